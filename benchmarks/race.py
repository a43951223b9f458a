"""cumulant, with its defaults, against each peer at the loosest tolerance that is as accurate."""

import argparse
import time
import timeit
import warnings
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import numpy as np
from libraries import ours, peers
from problems import PROBLEMS

from cumulant.support.threads import thread_count

ACCURACY = 1e-3  # in -2 log-likelihood, from the best that any library reaches
ROUNDS = 3


def seconds(function):
    """For one call, from enough of them to be measured."""
    calls, total = timeit.Timer(function).autorange()
    return total / calls


def one_read(size):
    """The time that all cores take to read this many bytes of memory."""
    halves = np.array_split(np.ones(50_000_000), thread_count())
    with ThreadPoolExecutor(len(halves)) as pool:
        return min(seconds(lambda: list(pool.map(np.max, halves))) for _ in "123") * size / 4e8


def race(name):
    problem = PROBLEMS[name]()
    us = ours(problem)
    reached = problem.criterion(us.answer(us.fit(None)))
    tolerances = {us: None}
    for peer in peers(name, problem):
        for tol in 10.0 ** -np.arange(3, 11):
            theirs = problem.criterion(peer.answer(peer.fit(tol)))
            if (theirs < reached - ACCURACY).any():
                raise SystemExit(f"{name}: {peer.name} found a better optimum than cumulant.")
            if (theirs <= reached + ACCURACY).all():
                tolerances[peer] = tol
                break
    times = dict.fromkeys(tolerances, np.inf)
    for _ in range(ROUNDS):
        for entry, tol in tolerances.items():
            time.sleep(0.3)  # lets the last library's threads stop spinning
            times[entry] = min(times[entry], seconds(lambda: entry.fit(tol)))  # noqa: B023
    own = times.pop(us)
    fastest = min(times, key=times.get)
    ratio, reads = times[fastest] / own, own / one_read(problem.size)
    cells = (
        name,
        f"{own:.3g} s",
        fastest.name,
        f"{times[fastest]:.3g} s",
        f"{ratio:.1f}",
        f"{reads:.0f}",
    )
    print("|", " | ".join(cells), "|", flush=True)
    return ratio


def chart(ratios, path):
    from matplotlib.figure import Figure

    figure = Figure((6.4, 3.2), layout="constrained")
    ax = figure.subplots()
    ax.bar_label(ax.barh(list(ratios), list(ratios.values())), fmt=" %.1f")
    ax.axvline(1, color="black", linewidth=0.8)
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_xlabel("Times as fast as the fastest peer (the line)")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", help=f"of {', '.join(PROBLEMS)}")
    parser.add_argument("--chart", help="an image file to write")
    options = parser.parse_args()
    if unknown := set(options.problems) - set(PROBLEMS):
        parser.error(f"there is no problem {unknown.pop()!r}")
    warnings.filterwarnings("ignore", module="(?!cumulant)")
    libraries = "numpy", "scikit-learn", "statsmodels", "glum", "pyfixest", "adelie"
    print(f"{thread_count()} threads;", ", ".join(f"{name} {version(name)}" for name in libraries))
    print("| problem | cumulant | fastest peer | its time | ratio | reads |\n" + "| --- " * 6 + "|")
    ratios = {name: race(name) for name in options.problems or PROBLEMS}
    if options.chart:
        chart(ratios, options.chart)


if __name__ == "__main__":
    main()
