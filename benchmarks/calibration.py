"""How often the default 95% limits of a slope cover its true value, for each kind of model.

    python benchmarks/calibration.py [COUNT [KIND ...]]     # of simulations, by default 1,000

Each has 300 rows in 30 groups, a slope of 0.5 and a second predictor. It fails below 93%.
"""

import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import cumulant as cm

ROWS, GROUPS, SLOPE = 300, 30, 0.5


class Study:
    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.g = g = np.arange(ROWS) % GROUPS
        self.x, self.z = 0.8 * rng.normal(size=(2, ROWS)) + 0.6 * rng.normal(size=(2, GROUPS))[:, g]
        self.eta, self.u = SLOPE * self.x - 0.3 * self.z, rng.normal(0, 0.7, GROUPS)[g]
        self.mu, self.noise = np.exp(self.eta), rng.normal(size=ROWS)

    def rows(self, y, **more):
        return pd.DataFrame({"y": y, "x": self.x, "z": self.z, "g": self.g, **more})

    def fit(self, y, family="gaussian", terms="", **options):
        return cm.glm(f"y ~ x + z {terms}", self.rows(y), family, **options)

    def short(self, y, family, **options):
        rows = self.rows(y, g=np.arange(ROWS) % 100, n=8)
        return cm.glm("y ~ x + z | g", rows, family, **options)

    def events(self, shift=0):
        return self.rng.binomial(1, expit(self.eta + shift))

    def counts(self, factor=1):
        return self.rng.poisson(self.mu * factor)

    def gamma(self, shape):
        return self.rng.gamma(shape, 1 / shape, ROWS)

    def tweedie(self):
        claims = self.rng.poisson(2 * np.sqrt(self.mu))
        return self.fit(self.rng.gamma(claims, np.sqrt(self.mu) / 2), "tweedie")

    def shares(self):
        """The solver is named to spare the search for other peaks, which takes most of a second."""
        y = self.rng.beta(8 * expit(self.eta), 8 * expit(-self.eta))
        return self.fit(y, "beta", solver="newton")

    def survival(self):
        time, end = self.mu * self.rng.weibull(1.5, ROWS), self.rng.exponential(2, ROWS)
        rows = self.rows(np.minimum(time, end), died=time < end)
        return cm.glm("Surv(y, died) ~ x + z", rows, "weibull")

    def tobit(self, shift=0, terms=""):
        rows = self.rows(np.maximum(self.eta + shift + self.noise, 0))
        return cm.glm(f"censored(y, left=0) ~ x + z {terms}", rows)

    def few_groups(self):
        g = self.g % 10
        y = self.rng.poisson(np.exp(SLOPE * self.x[g] + self.u[g]))
        return cm.glm("y ~ x + (1 | g)", self.rows(y, x=self.x[g], g=g), "poisson")

    def survey(self):
        rows = self.rows(self.events(), w=self.rng.uniform(1, 4, ROWS), s=self.g % 3)
        design = cm.Survey(weights="w", strata="s", clusters="g")
        return cm.glm("y ~ x + z", rows, "binomial", survey=design)

    def imputed(self):
        """A third of the responses are missing, and drawn from their predictive distribution."""
        y, lost = self.eta + self.noise, self.rng.random(ROWS) < expit(self.x - 1)
        X, fits = np.column_stack([np.ones(ROWS), self.x, self.z]), []
        b, squares = np.linalg.lstsq(X[~lost], y[~lost])[:2]
        for _ in range(5):
            variance = squares[0] / self.rng.chisquare((~lost).sum() - 3)
            drawn = self.rng.multivariate_normal(b, variance * np.linalg.inv(X[~lost].T @ X[~lost]))
            fits.append(self.fit(np.where(lost, self.rng.normal(X @ drawn, variance**0.5), y)))
        return cm.pool(fits)


KINDS = {
    "Gaussian": lambda s: s.fit(s.eta + s.noise),
    "Logistic": lambda s: s.fit(s.events(), "binomial"),
    "Poisson": lambda s: s.fit(s.counts(), "poisson"),
    "Quasi-Poisson": lambda s: s.fit(3 * s.counts(), "quasipoisson"),
    "Negative binomial": lambda s: s.fit(s.counts(s.gamma(2)), "negative_binomial"),
    "Gamma": lambda s: s.fit(s.mu * s.gamma(2), "gamma"),
    "Tweedie, power estimated": Study.tweedie,
    "Beta": Study.shares,
    "Ordinal": lambda s: s.fit(np.digitize(s.rng.logistic(s.eta), [-1, 0, 1]), "ordinal"),
    "Firth, rare events": lambda s: s.fit(s.events(-3), "binomial", firth=True),
    "Weak prior, rare events": lambda s: s.fit(s.events(-3), "binomial", prior="weak"),
    "Robust errors": lambda s: s.fit(s.eta + s.noise * s.x).robust(),
    "Clustered errors": lambda s: s.fit(s.eta + s.u + s.noise).robust(cluster="g"),
    "Bootstrap": lambda s: s.fit(s.events(), "binomial").bootstrap(200),
    "Absorbed, Gaussian": lambda s: s.fit(s.eta + s.u + s.noise, terms="| g"),
    "Absorbed, Poisson": lambda s: s.fit(s.counts(np.exp(s.u)), "poisson", "| g"),
    "Absorbed, logistic": lambda s: s.fit(s.events(s.u), "binomial", "| g"),
    "Absorbed, ordinal": lambda s: s.fit(
        np.digitize(s.eta + s.u + s.rng.logistic(size=ROWS), [-1, 1]), "ordinal", "| g"
    ),
    "Absorbed, negative binomial": lambda s: s.fit(
        s.counts(2 * np.exp(s.u) * s.gamma(2)), "negative_binomial", "| g"
    ),
    "Absorbed, gamma, 3 rows a level": lambda s: s.short(s.mu * s.gamma(1), "gamma"),
    "Absorbed, beta-binomial, 3 rows a level": lambda s: s.short(
        s.rng.binomial(8, s.rng.beta(4 * expit(s.eta), 4 * expit(-s.eta))),
        "beta_binomial",
        trials="n",
        solver="newton",
    ),
    "Absorbed, logistic, beside a smooth": lambda s: s.fit(
        s.events(s.u), "binomial", "- z + s(z) | g"
    ),
    "Absorbed, Tobit": lambda s: s.tobit(s.u, "| g"),
    "Random intercepts, Gaussian": lambda s: s.fit(s.eta + s.u + s.noise, terms="+ (1 | g)"),
    "Random slopes, Gaussian": lambda s: s.fit(s.eta + s.u * s.x + s.noise, terms="+ (x | g)"),
    "Random intercepts, logistic": lambda s: s.fit(s.events(s.u), "binomial", "+ (1 | g)"),
    "Random intercepts, Poisson": lambda s: s.fit(s.counts(np.exp(s.u)), "poisson", "+ (1 | g)"),
    "Random intercepts, Poisson, between 10 groups": Study.few_groups,
    "Beside a smooth": lambda s: s.fit(s.counts(np.exp(np.sin(2 * s.z))), "poisson", "- z + s(z)"),
    "Zero-inflated": lambda s: s.fit(
        s.counts(3 * (s.noise < 0.5)), "poisson", zero_inflation="~ z"
    ),
    "Hurdle": lambda s: s.fit(s.mu * s.gamma(2) * (s.noise < s.z), "gamma", hurdle="~ z"),
    "Varying spread": lambda s: s.fit(s.eta + s.noise * np.exp(s.z / 2), dispersion="~ z"),
    "Weibull, censored": Study.survival,
    "Tobit": Study.tobit,
    "Matched sets": lambda s: s.fit(s.events(s.u), "binomial", "+ strata(g)"),
    "Survey": Study.survey,
    "Pooled imputations": Study.imputed,
}


def covers(kind, seed):
    """Limits that are NaN count as a miss."""
    with warnings.catch_warnings(action="ignore"):
        lower, upper = KINDS[kind](Study(seed)).confint().loc["x"]
    return lower <= SLOPE <= upper


def main(count=1000, *kinds):
    print("| Model | Coverage |\n| --- | ---: |")
    least = 1
    with ProcessPoolExecutor() as pool:
        for kind in kinds or KINDS:
            share = np.mean(list(pool.map(partial(covers, kind), range(int(count)), chunksize=20)))
            print(f"| {kind} | {share:.1%} |", flush=True)
            least = min(least, share)
    return int(least < 0.93)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
