"""How often the 95% bands of `fit.curve` cover the true curve, averaged along it.

    python benchmarks/smooth_coverage.py [COUNT]     # of simulations, by default 200

Each has two curves, and each truth is centred over the rows. It fails outside 93% to 98%.
"""

import sys

import numpy as np
import pandas as pd
from scipy.special import expit

import cumulant as cm

CURVES = {
    "wave": lambda x: np.sin(2 * np.pi * x),
    "bump": lambda x: 1.5 * np.exp(-30 * (x - 0.4) ** 2),
    "growth": lambda x: np.exp(2 * x) / 4,
    "line": lambda x: x,
    "flat": lambda x: 0 * x,
}
DRAWS = {
    "gaussian": lambda rng, eta: rng.normal(eta, 0.7),
    "binomial": lambda rng, eta: rng.binomial(1, expit(eta)),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta + 0.5)),
    "gamma": lambda rng, eta: rng.gamma(3, np.exp(eta) / 3),
    "negative_binomial": lambda rng, eta: rng.negative_binomial(3, expit(-eta)),
}
ROWS = 400


def simulation(seed):
    """For each of its curves, the share of the rows at which the band covers the truth."""
    rng, family = np.random.default_rng(seed), list(DRAWS)[seed % len(DRAWS)]
    shapes = dict(zip("xz", rng.choice(list(CURVES), 2), strict=True))
    data = pd.DataFrame(rng.random((ROWS, 2)), columns=list(shapes))
    truths = pd.DataFrame({name: CURVES[shape](data[name]) for name, shape in shapes.items()})
    truths -= truths.mean()
    data["y"] = DRAWS[family](rng, truths.sum(axis=1))
    fit = cm.glm("y ~ s(x) + s(z)", data, family, link="log" if family == "gamma" else None)
    for name, shape in shapes.items():
        band = fit.curve(name, at=data[name]).reset_index()
        yield family, shape, truths[name].between(band["lower"], band["upper"]).mean()


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]) if sys.argv[1:] else 200)
    rows = [row for seed in seeds for row in simulation(seed)]
    table = pd.DataFrame(rows, columns=["family", "curve", "coverage"])
    for by in "family", "curve":
        print(table.groupby(by)["coverage"].mean().map("{:.1%}".format).to_string(), end="\n\n")
    print(f"Coverage: {(coverage := table['coverage'].mean()):.1%}")
    sys.exit(not 0.93 <= coverage <= 0.98)
