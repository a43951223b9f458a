"""Whether mixed models reach R's likelihood, on simulated designs that are small and awkward.

    python benchmarks/mixed_designs.py RSCRIPT [COUNT]     # an Rscript with lme4 and glmmTMB

Linear models are set against lme4, and the others against glmmTMB. A fit fails if its
log-likelihood is 1e-4 below theirs, or if it warns that it did not converge.
"""

import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

import cumulant as cm

TERMS = [
    "(1 | g)",
    "(x | g)",
    "(x || g)",
    "(1 | g) + (1 | h)",
    "(1 | g/h)",
    "(x + z | g)",
    "(x | g) + (1 | h)",
]
FAMILIES = (
    ["gaussian"] * 5 + ["binomial"] * 2 + ["poisson"] * 2 + ["negative_binomial", "gamma", "beta"]
)
IN_R = """
suppressMessages({library(lme4); library(glmmTMB)})
folder <- commandArgs(TRUE)[1]
cases <- read.csv(file.path(folder, "cases.csv"))
families <- list(binomial = binomial(), poisson = poisson(), negative_binomial = nbinom2(),
                 gamma = Gamma("log"), beta = beta_family())
theirs <- function(case) {
  d <- read.csv(file.path(folder, paste0(case$seed, ".csv")))
  f <- as.formula(case$formula)
  if (case$family == "gaussian") return(logLik(lmer(f, d, REML = case$reml == "True")))
  -glmmTMB(f, d, families[[case$family]], se = FALSE)$fit$objective
}
cases$theirs <- sapply(seq_len(nrow(cases)), function(i)
  tryCatch(suppressMessages(suppressWarnings(theirs(cases[i, ]))), error = function(e) NA))
write.csv(cases, file.path(folder, "theirs.csv"))
"""


def design(seed):
    """From 3 to 40 groups of uneven size, with variances from none to very large."""
    rng = np.random.default_rng(seed)
    family, terms = rng.choice(FAMILIES), rng.choice(TERMS)
    count = int(rng.choice([3, 5, 8, 15, 40]))
    sizes = rng.geometric(1 / rng.choice([4, 8, 20]), count) + rng.choice([0, 3])
    sizes[0] += max(0, 5 * count + 10 - sizes.sum())
    g = np.repeat(np.arange(count), sizes)
    x, z, h = rng.normal(size=len(g)), rng.integers(2, size=len(g)), rng.integers(4, size=len(g))
    sds = rng.choice([0, 0.1, 0.5, 1, 30 if family == "gaussian" else 2], 3)
    a, b = rng.normal(size=(2, count))
    b = (r := rng.choice([0, 0.6, -1])) * a + np.sqrt(1 - r * r) * b
    eta = (
        0.3
        + 0.4 * x
        + sds[0] * a[g]
        + sds[1] * b[g] * x / 2
        + min(sds[2], 1) * rng.normal(size=4)[h]
    )
    mean, share = np.exp(eta.clip(max=9)), 1 / (1 + np.exp(-eta.clip(-5, 5)))
    draws = {
        "gaussian": lambda: eta + rng.normal(size=len(g)),
        "binomial": lambda: 1 * (rng.random(len(g)) < share),
        "poisson": lambda: rng.poisson(mean),
        "negative_binomial": lambda: rng.negative_binomial(2, 2 / (2 + mean)),
        "gamma": lambda: rng.gamma(3, mean / 3),
        "beta": lambda: rng.beta(8 * share, 8 * (1 - share)).clip(1e-6, 1 - 1e-6),
    }
    x = x * rng.choice([1, 1, 1, 100]) + rng.choice([0, 0, 5])
    data = pd.DataFrame({"y": draws[family](), "x": x, "z": z, "g": g, "h": h})
    data[["g", "h"]] = "L" + data[["g", "h"]].astype(str)
    reml = family == "gaussian" and rng.random() < 0.6
    return data, {
        "seed": seed,
        "formula": f"y ~ x + z + {terms}",
        "family": str(family),
        "reml": bool(reml),
    }


def in_r(rscript, seeds):
    with tempfile.TemporaryDirectory() as folder:
        designs = list(map(design, seeds))
        for data, case in designs:
            data.to_csv(Path(folder, f"{case['seed']}.csv"), index=False)
        pd.DataFrame([case for _, case in designs]).to_csv(Path(folder, "cases.csv"), index=False)
        Path(folder, "fit.R").write_text(IN_R)
        subprocess.run([rscript, Path(folder, "fit.R"), folder], check=True)
        return pd.read_csv(Path(folder, "theirs.csv")).set_index("seed")["theirs"]


def outcome(seed, theirs):
    data, case = design(seed)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = cm.glm(case["formula"], data, case["family"], reml=case["reml"])
    if not fit.converged or any(w.category is cm.ConvergenceWarning for w in caught):
        return "FAILED: not converged"
    if np.isnan(theirs):
        return "no answer from R"
    gap = fit.loglik - theirs
    return "FAILED: lower" if not gap > -1e-4 else "higher by 0.01" if gap > 0.01 else "the same"


if __name__ == "__main__":
    references = in_r(sys.argv[1], range(int(sys.argv[2]) if sys.argv[2:] else 500))
    counts = Counter(outcome(seed, theirs) for seed, theirs in references.items())
    print(dict(counts))
    sys.exit(any("FAILED" in name for name in counts))
