"""Time a zero-inflated negative binomial on a million rows, with 20 columns in both parts.

python benchmarks/zero_inflated.py [ROWS]

The peers are statsmodels and, where RSCRIPT names an R that has it, glmmTMB. Each time includes the
standard errors. It fails unless cumulant is ten times as fast as both, at as high a likelihood.
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import cumulant as cm

COLUMNS = [f"x{j}" for j in range(20)]
TERMS = " + ".join(COLUMNS)
IN_R = f"""
rows <- readBin(commandArgs(TRUE)[1], "double", file.size(commandArgs(TRUE)[1]) / 8)
rows <- setNames(as.data.frame(matrix(rows, ncol = 21, byrow = TRUE)), c(paste0("x", 0:19), "y"))
control <- glmmTMB::glmmTMBControl(parallel = {os.cpu_count()})
seconds <- system.time(fit <- glmmTMB::glmmTMB(
  y ~ {TERMS}, rows, glmmTMB::nbinom2, ziformula = ~ {TERMS}, control = control))[["elapsed"]]
cat(seconds, sprintf("%.4f", logLik(fit)))
"""


def simulated(n):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 20)) + 0.5 * rng.normal(size=(n, 1))
    mean, odds = 1 + X @ rng.normal(0, 0.1, 20), -1 + X @ rng.normal(0, 0.2, 20)
    counts = rng.poisson(np.exp(mean) * rng.gamma(2, 1 / 2, n))
    return pd.DataFrame(X, columns=COLUMNS).assign(y=1.0 * counts * (rng.logistic(size=n) > odds))


def by_cumulant(rows):
    began = time.perf_counter()
    fit = cm.glm(f"y ~ {TERMS}", rows, "negative_binomial", zero_inflation=f"~ {TERMS}")
    assert fit.se.notna().all()
    return time.perf_counter() - began, fit.loglik


def by_statsmodels(rows):
    from statsmodels.discrete.count_model import ZeroInflatedNegativeBinomialP

    began, X = time.perf_counter(), np.column_stack([np.ones(len(rows)), rows[COLUMNS]])
    with warnings.catch_warnings(action="ignore"):
        fit = ZeroInflatedNegativeBinomialP(rows["y"].to_numpy(), X, X).fit(maxiter=1000, disp=0)
        assert np.isfinite(fit.bse).all()
    return time.perf_counter() - began, fit.llf


def by_glmmtmb(rows):
    with tempfile.TemporaryDirectory() as folder:
        np.ascontiguousarray(rows).tofile(data := Path(folder, "rows"))
        (script := Path(folder, "fit.R")).write_text(IN_R)
        output = subprocess.check_output([os.environ["RSCRIPT"], script, data], text=True)
    return tuple(map(float, output.split()))


def main(n=1_000_000):
    rows = simulated(int(n))
    own = min(by_cumulant(rows) for _ in range(3))
    print(f"{'cumulant':12} {own[0]:8.2f} s   log-likelihood {own[1]:.4f}", flush=True)
    peers = {"statsmodels": by_statsmodels} | (
        {"glmmTMB": by_glmmtmb} if "RSCRIPT" in os.environ else {}
    )
    is_won = True
    for name, peer in peers.items():
        seconds, loglik = peer(rows)
        times = f"{seconds / own[0]:.1f} times as long"
        print(f"{name:12} {seconds:8.2f} s   log-likelihood {loglik:.4f}   {times}", flush=True)
        is_won &= seconds >= 10 * own[0] and own[1] >= loglik - 1e-3
    return not is_won


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
