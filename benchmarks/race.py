"""cumulant, with its defaults, against each peer at the loosest tolerance that is as accurate."""

import argparse
import time
import timeit
import warnings
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import numpy as np
import pandas as pd
from in_r import in_r
from libraries import Timed, ours, peers
from problems import PROBLEMS, Portfolio
from structured import STRUCTURED, Structured

from cumulant.support.threads import thread_count

ACCURACY = 1e-3  # in -2 log-likelihood, from the best that any library reaches
ROUNDS = 3
BEHIND = 1.5  # a peer that takes so many times as long as another, twice, is out
# The lasso comes last: adelie ties this thread to one core, and later peers would inherit that.
EVERY = STRUCTURED | PROBLEMS


def run(function, *arguments):
    """The result, and the time of one call, from enough of them to be measured."""
    time.sleep(0.3)  # lets the last library's threads stop spinning
    began = time.perf_counter()
    result, taken = function(*arguments), time.perf_counter() - began
    if isinstance(result, Timed):
        return result, result.seconds
    if taken < 0.1:
        calls, total = timeit.Timer(lambda: function(*arguments)).autorange()
        taken = total / calls
    return result, taken


def one_read(size):
    """The time that all cores take to read this many bytes of memory."""
    halves = np.array_split(np.ones(50_000_000), thread_count())
    with ThreadPoolExecutor(len(halves)) as pool:
        return min(run(lambda: list(pool.map(np.max, halves)))[1] for _ in "123") * size / 4e8


def entries(name, problem):
    """cumulant first."""
    if isinstance(problem, Structured):
        yield from problem.entries()
        return
    yield from (ours(problem), *peers(name, problem))
    if isinstance(problem, Portfolio):
        formula = f"claims ~ {'+'.join(problem.numbers)} | {'+'.join(problem.factors)}"
        settings = "offset = ~log_years, vcov = 'iid', fixef.rm = 'none', nthreads = cores"
        work = f"fepois({formula}, d, {settings}, glm.tol = tol)"
        if not problem.needs_errors:  # it has none for the levels
            yield from in_r("fixest", problem.frame, work, "fitted(m)")
    elif name == "small":
        frame = pd.DataFrame(problem.X).add_prefix("x").assign(y=problem.y)
        work = "fastglmPure(cbind(1, X), y, binomial(), method = 2, tol = tol)"
        before = "y <- d$y; X <- unname(as.matrix(d[-ncol(d)]))"
        yield from in_r("fastglm", frame, work, "m$coefficients", before, 500, (1, 1, -1))


def shortfall(problem, theirs, own):
    if isinstance(problem, Structured):
        return np.array(problem.shortfall(theirs, own))
    return (problem.criterion(theirs) - problem.criterion(own)) / ACCURACY


def race(name):
    problem = EVERY[name]()
    us, *others = entries(name, problem)
    reached, tolerances, times = us.answer(us.fit(None)), {us: None}, {}
    for peer in others:
        behind = 0
        for tol in (10.0**-k for k in range(3, 11 if peer.has_tolerance else 4)):
            result, taken = run(peer.fit, tol)
            gaps = shortfall(problem, peer.answer(result), reached)
            if (gaps < -1).any():
                raise SystemExit(f"{name}: {peer.name} found a better optimum than cumulant.")
            if (gaps <= 1).all():
                tolerances[peer], times[peer] = tol, taken
                break
            behind += taken > BEHIND * min(times.values(), default=np.inf)
            if behind == 2:  # and a tighter tolerance would take longer still
                break
    if not times:
        print(f"{name}: no peer is as accurate. For those in R, set RSCRIPT.")
        return np.nan
    own = np.inf
    for turn in range(ROUNDS):
        own = min(own, run(us.fit, None)[1])
        for peer in times if turn else ():
            if turn == 1 or times[peer] < BEHIND * min(times.values()):
                times[peer] = min(times[peer], run(peer.fit, tolerances[peer])[1])
    fastest = min(times, key=times.get)
    ratio, reads = times[fastest] / own, own / one_read(problem.size)
    cells = f"{own:.3g} s | {fastest.name} | {times[fastest]:.3g} s | {ratio:.1f} | {reads:.0f}"
    print(f"| {name} | {cells} |", flush=True)
    return ratio


def chart(ratios, path):
    from matplotlib.figure import Figure

    figure = Figure((6.4, 4), layout="constrained")
    ax = figure.subplots()
    ax.bar_label(ax.barh(list(ratios), list(ratios.values())), fmt=" %.1f")
    ax.axvline(1, color="black", linewidth=0.8)
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_xlabel("Times as fast as the fastest peer (the line)")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", help=f"of {', '.join(EVERY)}")
    parser.add_argument("--chart", help="an image file to write")
    options = parser.parse_args()
    if unknown := set(options.problems) - set(EVERY):
        parser.error(f"there is no problem {unknown.pop()!r}")
    warnings.filterwarnings("ignore", module="(?!cumulant)")
    libraries = "numpy scikit-learn statsmodels glum pyfixest adelie polars-ds glmm".split()  # noqa: SIM905
    print(f"{thread_count()} threads;", ", ".join(f"{name} {version(name)}" for name in libraries))
    print("| problem | cumulant | fastest peer | its time | ratio | reads |\n" + "| --- " * 6 + "|")
    ratios = {name: race(name) for name in EVERY if name in (options.problems or EVERY)}
    if options.chart:
        chart(ratios, options.chart)


if __name__ == "__main__":
    main()
