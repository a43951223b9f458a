"""Simulated motor policies, with the gaps and rare levels that raw data has."""

import numpy as np
import pandas as pd


def policies(n=3000, seed=0):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"age": rng.integers(18, 85, n), "power": rng.gamma(9, 10, n)})
    d["region"] = rng.choice(["city", 'o\'er "hill"', "suburb"], n, p=[0.3, 0.2, 0.5])
    shares = np.array([40, 30, 15, 10, 2, 2, 1]) / 100
    d["body"] = rng.choice(["hatch", "saloon", "van", "coupe", "cabrio", "bus", "ute"], n, p=shares)
    d["bonus"], d["garage"] = rng.integers(0, 6, n), rng.random(n) < 0.4
    d["years"], d["broker"] = rng.uniform(0.1, 1, n), rng.integers(0, 30, n)
    eta = np.exp((18 - d.age) / 10) + 0.3 * (d.region == "city") - 0.05 * d.bonus + d.power / 300
    eta += rng.normal(0, 0.3, 30)[d.broker]
    d["claims"] = rng.poisson(np.exp(eta) * d.years)
    d["cost"] = rng.gamma(2 * d.claims, 500 + 300 * (d.body == "coupe"))
    d["size"], d["claimed"] = rng.gamma(3, np.exp(eta)), 1 * (d.claims > 0)
    d["miles"] = np.where(rng.random(n) < 0.1, np.nan, rng.gamma(4, 2, n))
    d["job"] = pd.Series(rng.choice(["clerk", "nurse"], n)).mask(rng.random(n) < 0.15)
    return d
