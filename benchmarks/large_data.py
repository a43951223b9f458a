"""Logistic fits of simulated data that is streamed from Parquet or held by a Dask cluster.

python benchmarks/large_data.py memory    # peak memory of a streamed fit
python benchmarks/large_data.py cluster   # time against dask-glm (pip install dask-glm)
python benchmarks/large_data.py bytes     # what a pass sends between processes
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import cumulant as cm

NAMES = [f"x{j}" for j in range(19)]
FORMULA = "y ~ " + " + ".join(NAMES)
TRUTH = np.linspace(-0.5, 0.5, len(NAMES))
ACCURACY = 1e-6  # the most that a coefficient may differ from the maximum


def simulate(part, rows):
    import pandas as pd

    random = np.random.default_rng(part)
    X = random.normal(size=(len(NAMES), rows)).T
    y = random.logistic(size=rows) < X @ TRUTH - 1
    return pd.DataFrame(X, columns=NAMES).assign(y=y.astype(float))


def write_parquet(folder, rows):
    for part, start in enumerate(range(0, rows, 1_000_000)):
        simulate(part, min(rows - start, 1_000_000)).to_parquet(Path(folder, f"{part}.parquet"))


def streamed_fit(folder):
    start = time.perf_counter()
    fit = cm.glm(FORMULA, cm.scan(folder), "binomial")
    off = np.max(np.abs(fit.coef[NAMES] - TRUTH) / fit.se[NAMES])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.perf_counter() - start, peak * (1 if sys.platform == "darwin" else 1024), off


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def memory(rows):
    with tempfile.TemporaryDirectory() as folder:
        in_new_process(write_parquet, folder, rows)
        seconds, peak, off = in_new_process(streamed_fit, folder)
    print(f"{rows:,} rows by 20 columns: {seconds:.1f} s, peak resident memory {peak / 1e6:.0f} MB")
    print(f"Every coefficient is within {off:.1f} standard errors of the simulated one.")


def two_workers():
    from distributed import Client

    return Client(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )


def on_workers(rows, partitions):
    import dask.dataframe as dd
    from distributed import wait

    frame = dd.from_map(simulate, range(partitions), rows=rows // partitions, meta=simulate(0, 0))
    frame = frame.persist()
    wait(frame)
    return frame


def as_arrays(frame):
    import dask
    from distributed import wait

    lengths = tuple(frame.map_partitions(len).compute())
    X, y = frame.assign(one=1.0)[["one", *NAMES]], frame["y"]
    arrays = dask.persist(X.to_dask_array(lengths), y.to_dask_array(lengths))
    wait(arrays)
    return arrays


def best_of_three(fit):
    times = []
    for _ in range(3):
        result = None  # or Dask would reuse it
        time.sleep(0.5)
        start = time.perf_counter()
        result = fit()
        times.append(time.perf_counter() - start)
    return min(times), result


def cluster(rows):
    """Both start from a frame that the workers hold, and dask-glm is spared scaling its matrix.

    Each of dask-glm's solvers is timed at the loosest tolerance that is accurate enough.
    """
    from dask_glm import algorithms

    warnings.filterwarnings("ignore", ".*fuse_ave_width")
    with two_workers():
        frame = on_workers(rows, partitions=8)
        ours, found = best_of_three(lambda: cm.glm(FORMULA, frame, "binomial").coef)
        making, (X, y) = best_of_three(lambda: as_arrays(frame))
        maximum = algorithms.newton(X, y, tol=1e-10, normalize=False)

        def error(coefficients):
            return np.max(np.abs(coefficients - maximum))

        print(f"cumulant: {ours:.2f} s, off by {error(found):.0e}")
        if error(found) > ACCURACY:
            sys.exit(f"cumulant does not come within {ACCURACY:g}.")
        for solver in (algorithms.newton, algorithms.lbfgs):
            fits = (partial(solver, X, y, tol=10.0**e, normalize=False) for e in range(2, -9, -1))
            if fit := next((fit for fit in fits if error(fit()) <= ACCURACY), None):
                theirs, found = best_of_three(fit)
                result = (
                    f"{making + theirs:.2f} s, off by {error(found):.0e}; "
                    f"{(making + theirs) / ours:.1f} times ours, or {theirs / ours:.1f} without "
                    f"the {making:.2f} s that making its matrix takes"
                )
            else:
                result = f"does not come within {ACCURACY:g}"
            print(f"dask-glm {solver.__name__}: {result}")


def bytes_sent(rows):
    """All traffic on the loopback interface, Dask's own included, so run it on a quiet machine."""
    import psutil

    from cumulant.data.cluster import OnWorkers

    def sent():
        counters = psutil.net_io_counters(pernic=True)
        return next(counters[name].bytes_sent for name in counters if name.startswith("lo"))

    passes, fold = [], OnWorkers.fold

    def metered(*arguments):
        before = sent()
        result = fold(*arguments)
        passes.append(sent() - before)
        return result

    OnWorkers.fold = metered
    print("rows        partitions  passes  bytes a pass (median)  bytes a fit")
    with two_workers():
        for n, partitions in [(rows, 10), (4 * rows, 10), (4 * rows, 100)]:
            frame = on_workers(n, partitions)
            passes.clear()
            cm.glm(FORMULA, frame, "binomial")
            typical = np.median(passes)
            print(f"{n:<12,}{partitions:<12}{len(passes):<8}{typical:<23,.0f}{sum(passes):,}")


if __name__ == "__main__":
    benchmarks = {
        "memory": (memory, 50_000_000),
        "cluster": (cluster, 16_000_000),
        "bytes": (bytes_sent, 1_000_000),
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--rows", type=int)
    options = parser.parse_args()
    run, usual_rows = benchmarks[options.benchmark]
    run(options.rows or usual_rows)
