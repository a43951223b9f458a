"""How the cost of every public method of a fit grows with the rows, the levels and the classes.

python benchmarks/growth.py               # every method
python benchmarks/growth.py margins vif   # some methods

Each runs at one size and at ten times that, on a new fit, in a child process on one thread. It may
cost as many times more as the data grew, with some slack. This needs Linux.
"""

import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import time
import warnings
from pathlib import Path

for variable in "CUMULANT_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS":
    os.environ[variable] = "1"
os.environ["MPLBACKEND"] = "agg"

import numpy as np  # noqa: E402
import pandas as pd  # noqa: E402

import cumulant as cm  # noqa: E402

SLACK, SPARE_SECONDS, SPARE_MEGABYTES = 2, 0.2, 40
MOST_SECONDS, MOST_MEGABYTES = 25, 2000


def rows(n, levels=5, classes=3):
    rng = np.random.default_rng(0)
    codes = rng.permutation(n) % levels
    data = pd.DataFrame({"x": rng.normal(size=n), "g": pd.Categorical(codes)})
    data["year"] = rng.integers(40, size=n)
    eta = 0.3 * data["x"] + 0.2 * rng.normal(size=levels)[codes]
    data["count"] = rng.poisson(np.exp(1 + eta))
    data["yes"] = rng.logistic(size=n) < eta
    data["grade"] = pd.qcut(eta + rng.logistic(size=n), classes, labels=False)
    turn = data.groupby("g", observed=True).cumcount()  # no level lacks one of three classes
    data["grade"] = data["grade"].where(turn > 2, turn)
    return data


def more_rows(times):
    return rows(8000 * times)


def more_levels(times):
    """The rows grow too, so that each level keeps enough of them."""
    return rows(9000 * times, levels=500 * times)


def more_pairs(times):
    """Both factors are too large to square, at either size."""
    data = rows(30_000 * times, levels=2000 * times)
    return data.assign(h=np.random.default_rng(1).integers(1200 * times, size=len(data)))


def more_grades(times):
    return rows(4000, classes=15 * times)


def more_classes(times):
    return rows(4000, classes=5 * times)


# The data, the model, and the most that the work itself grows. A multinomial's curvature has the
# square of its classes for each row.
CASES = {
    "rows": (more_rows, "count ~ x + g", "poisson", {}, 10),
    "levels": (more_levels, "count ~ x + g", "poisson", {}, 10),
    "levels, logit": (more_levels, "yes ~ x + g", "binomial", {}, 10),
    "levels, sum contrasts": (more_levels, "count ~ x + C(g, contr.sum)", "poisson", {}, 10),
    "levels, prior": (more_levels, "count ~ x + g", "poisson", {"prior": "weak"}, 10),
    "levels, multinomial": (more_levels, "grade ~ x + g", "multinomial", {}, 10),
    "levels, absorbed": (more_levels, "count ~ x | g + year", "poisson", {}, 10),
    "levels, absorbed pairs": (more_pairs, "count ~ x | g + h", "poisson", {}, 10),
    "classes, ordinal": (more_grades, "grade ~ x + g", "ordinal", {}, 10),
    "classes, multinomial": (more_classes, "grade ~ x", "multinomial", {}, 100),
}
# The calls of each method that takes arguments. The others are called with none, or just read.
CALLS = {
    "robust": {
        "robust": lambda fit, data: fit.robust().se,
        "robust, HC1": lambda fit, data: fit.robust("HC1").se,
        "robust, clustered": lambda fit, data: fit.robust(cluster="year").se,
        "robust, two ways": lambda fit, data: fit.robust(cluster=["g", "year"]).se,
    },
    "bootstrap": {"bootstrap": lambda fit, data: fit.bootstrap(2).se},
    "test": {"test": lambda fit, data: fit.test(last_term(fit))},
    "residuals": {
        f"residuals, {kind}": lambda fit, data, kind=kind: fit.residuals(kind)
        for kind in ("deviance", "pearson", "working", "quantile")
    },
    "predict": {"predict": lambda fit, data: fit.predict(data)},
    "predict_interval": {"predict_interval": lambda fit, data: fit.predict_interval(data)},
    "simulate": {"simulate": lambda fit, data: fit.simulate(data)},
    "relativities": {"relativities": lambda fit, data: fit.relativities("g")},
    "effect": {
        "effect of a number": lambda fit, data: fit.effect("x", at=[-1, 0, 1]),
        "effect of a factor": lambda fit, data: fit.effect("g"),
    },
    "summary": {"summary": lambda fit, data: str(fit.summary())},
    "report": {"report": lambda fit, data: fit.report("report.html")},
    "save": {"save": lambda fit, data: fit.save("model.json")},
}
SQUARE = {"cov"}  # the answer itself is a square of the coefficients
EXEMPT = {  # the limits that the manual states
    # Each level takes a pass over the rows.
    "levels, multinomial": {"margins", "effect of a factor"},
    # Leverages and the levels' errors take a square of the second large factor.
    "levels, absorbed pairs": {
        *("robust", "influence", "report", "predict_interval", "relativities"),
        "effect of a factor",
    },
}
METHODS = [name for name in vars(cm.Fit) if not name.startswith("_")]


def last_term(fit):
    return fit.coef.index[-1].partition("[")[0]


def calls(method):
    def plainly(fit, data):
        value = getattr(fit, method)
        return value if isinstance(getattr(cm.Fit, method), property) else value()

    return CALLS.get(method, {method: plainly})


def megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) / 1024 for line in lines if line.startswith(field))


def cost(job, seconds=MOST_SECONDS):
    """Processor seconds and added megabytes: infinite past the limits, and None if refused."""
    context = multiprocessing.get_context("fork")
    answers, answer = context.Pipe(duplex=False)

    def measure():
        room = int((megabytes("VmSize") + MOST_MEGABYTES) * 2**20)
        resource.setrlimit(resource.RLIMIT_AS, (room, room))
        signal.setitimer(signal.ITIMER_PROF, seconds)
        before, start = megabytes("VmRSS"), time.process_time()
        try:
            job()
            answer.send((time.process_time() - start, megabytes("VmHWM") - before))
        except (MemoryError, TypeError, ValueError):
            answer.send(None)

    child = context.Process(target=measure)
    child.start()
    answer.close()
    try:
        return answers.recv()
    except EOFError:
        return np.inf, np.inf
    finally:
        child.join()


def compared(few, many, growth):
    """Both costs, and whether the second is within bounds. None if the model has no such method."""
    if (small := cost(few)) is None:
        return None
    most = SLACK * growth * np.array(small) + (SPARE_SECONDS, SPARE_MEGABYTES)
    large = cost(many, min(most[0], MOST_SECONDS)) or (np.inf, np.inf)
    return small, large, bool(np.all(large < most))


def measured(case, methods, applied):
    data, formula, family, options, growth = CASES[case]
    tables = data(1), data(10)

    def fitting(table):
        return lambda: cm.glm(formula, table, family, **options)

    jobs = [job for method in methods for job in calls(method).items()]
    tiny = rows(400)
    for _, call in jobs:  # imports are no part of the cost
        try:
            call(fitting(tiny)(), tiny)
        except (TypeError, ValueError):
            continue
    yield "the fit", (result := compared(*map(fitting, tables), growth))
    if not result[2]:
        return
    fits = [fitting(table)() for table in tables]
    for name, call in jobs:
        if name in EXEMPT.get(case, ()) or (name in SQUARE and case.startswith("levels")):
            continue
        few, many = (
            lambda pair=pair, call=call: call(*pair) for pair in zip(fits, tables, strict=True)
        )
        if result := compared(few, many, growth):
            applied.add(name)
            yield name, result


def main(methods):
    if not set(methods) <= set(METHODS):
        return f"The methods are {', '.join(METHODS)}."
    warnings.simplefilter("ignore")
    print("| ten times the | method | seconds | then | MB | then | |\n" + "| --- " * 7 + "|")
    methods, steep, applied = methods or METHODS, [], set()
    for case in CASES:
        for name, (small, large, holds) in measured(case, methods, applied):
            figures = f"{small[0]:.3f} | {large[0]:.3f} | {small[1]:.0f} | {large[1]:.0f}"
            print(f"| {case} | {name} | {figures} | {'' if holds else 'too steep'} |", flush=True)
            steep += [f"{name} ({case})"] * (not holds)
    if never := [name for method in methods for name in calls(method) if name not in applied]:
        return f"No model took {', '.join(never)}. Give its arguments in CALLS."
    return f"Too steep: {'; '.join(steep)}." if steep else None


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        sys.exit(main(sys.argv[1:]))
