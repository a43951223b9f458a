"""What must hold with no peer to race: memory, scaling, start-up, and the cost of extras."""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
from libraries import ours
from problems import PROBLEMS, logistic

import cumulant as cm


def best(*functions, rounds=7):
    """The least time of each, taking turns, after one call that is not counted."""
    times = np.empty((rounds + 1, len(functions)))
    for place in np.ndindex(times.shape):
        start = time.perf_counter()
        functions[place[1]]()
        times[place] = time.perf_counter() - start
    return times[1:].min(axis=0)


def fitting(problem, **options):
    fit = ours(problem, **options).fit
    return lambda: fit(None)


def memory():
    for name, most in ("tall", 100), ("claims", 200), ("postcodes", 500):
        fit = fitting(PROBLEMS[name]())
        fit()
        tracemalloc.start()
        fit()
        yield f"{name}: MB beyond the data", tracemalloc.get_traced_memory()[1] / 1e6, most
        tracemalloc.stop()


def scaling():
    few, many = best(fitting(logistic(200_000, 50)), fitting(logistic(2_000_000, 50)))
    yield "ten times the rows: time, over the time for one", many / few, 12
    fit = fitting(PROBLEMS["tall"]())

    def on(threads):
        os.environ["CUMULANT_NUM_THREADS"] = threads
        fit()
        del os.environ["CUMULANT_NUM_THREADS"]

    one, two = best(lambda: on("1"), lambda: on("2"))
    yield "tall: time on two threads, over the time on one", two / one, 1 / 1.6


def start():
    with tempfile.TemporaryDirectory() as folder:
        problem, path = logistic(1000, 3), Path(folder, "rows.csv")
        rows = pd.DataFrame(problem.X, columns=list("abc")).assign(y=problem.y)
        rows.assign(g=np.resize(list("uvw"), 1000)).to_csv(path, index=False)

        def command(*words):
            return lambda: subprocess.run([sys.executable, *words], check=True, capture_output=True)

        fit, peer = best(
            command("-m", "cumulant", "fit", path, "y ~ .", "--family", "binomial"),
            command("-c", "import statsmodels.api"),
        )
    yield "`cumulant fit` on 1,000 rows, over `import statsmodels.api`", fit / peer, 1


def first_fit():
    """What a user waits for in a new process, imports included: with the compiled kernels to make,
    and with them in the cache."""
    with tempfile.TemporaryDirectory() as folder:
        problem, path = PROBLEMS["claims"](), Path(folder, "rows.parquet")
        problem.frame.to_parquet(path)
        call = f"glm({problem.formula!r}, {str(path)!r}, 'poisson', offset='log_years')"
        command = sys.executable, "-c", f"import cumulant; cumulant.{call}.se"
        for cache, most in ("cold", 15), ("warm", 4):
            began = time.perf_counter()
            subprocess.run(command, check=True, env=os.environ | {"NUMBA_CACHE_DIR": folder})
            what = f"claims: seconds for a new process's first fit, with a {cache} cache"
            yield what, time.perf_counter() - began, most


def extras():
    tall = PROBLEMS["tall"]()
    plain, prior = best(fitting(tall), fitting(tall, prior=cm.Normal(0, 1)))
    yield "tall: with a prior, over without", prior / plain, 1.2
    X = tall.X[:, :20].copy()
    y = np.random.default_rng(0).poisson(np.exp(X[:, :5].sum(axis=1) / 10))
    own = cm.ExponentialFamily(statistic="y", log_partition="exp(eta)", log_base="-loggamma(y + 1)")
    built_in, derived = best(*(lambda f=f: cm.glm_arrays(X, y, f) for f in ("poisson", own)))
    yield "a Poisson of your own, over the built-in one", derived / built_in, 1.5
    fit = fitting(PROBLEMS["claims"]())
    claims = fit()[0]
    tasks = {
        "robust errors": lambda: claims.robust("HC3").se,
        "influence": claims.influence,
        "margins": claims.margins,
    }
    once, *others = best(fit, *tasks.values(), rounds=3)
    for task, seconds in zip(tasks, others, strict=True):
        yield f"claims: {task}, in fits", seconds / once, 3


BUDGETS = {budget.__name__: budget for budget in (memory, scaling, start, first_fit, extras)}


def main(names):
    if not set(names) <= set(BUDGETS):
        return f"The budgets are {', '.join(BUDGETS)}."
    print("| what | measured | budget |\n| --- | --- | --- |")
    over = []
    for name in names or BUDGETS:
        for what, measured, most in BUDGETS[name]():
            print(f"| {what} | {measured:.3g} | {most:.3g} |", flush=True)
            over += [what] * int(measured > most)
    return f"Over budget: {'; '.join(over)}." if over else None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
