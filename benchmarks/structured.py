"""Problems with groups, large factors, random effects or curves, and each library's way to them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from in_r import in_r
from libraries import Entry
from problems import columns
from scipy import special

import cumulant as cm


@dataclass(frozen=True)
class Structured:
    """`entries` gives cumulant's, and then the peers'. `shortfall` measures a peer's answer against
    ours, in units of what is allowed: above 1 it is too rough, and below -1 it is better."""

    frame: pd.DataFrame
    entries: Callable
    shortfall: Callable

    @property
    def size(self):
        return self.frame.memory_usage().sum()


def table(random, n, p, **factors):
    """A frame of p numbers and these factors, a linear predictor, and the numbers as terms."""
    X, standard = columns(random, n, p)
    frame = pd.DataFrame(X).add_prefix("x")
    terms = " + ".join(frame)
    factors = {name: pd.Categorical(codes) for name, codes in factors.items()}
    return frame.assign(**factors), standard @ random.normal(0, 0.3, p), terms


def effects(random, codes, sd):
    return random.normal(0, sd, codes.max() + 1)[codes]


def with_errors(fit):
    assert fit.se.notna().all(axis=None)
    return fit


def differing(share):
    return lambda theirs, own: np.abs(theirs - own).max() / np.abs(own).max() / share


def groups(count=5_000, size=200):
    random = np.random.default_rng(0)
    store = random.permutation(count * size) % count
    frame, eta, terms = table(random, len(store), 5, store=store)
    frame["y"] = 1.0 * (random.logistic(size=len(store)) < eta + effects(random, store, 0.5))
    X = np.insert(frame.iloc[:, :5].to_numpy(), 0, 1, axis=1)

    def deviance(b):
        eta = (X * b.reshape(count, 6)[store]).sum(axis=1)
        return -2 * special.log_expit(np.where(frame.y, eta, -eta)).sum()

    def entries():
        import polars as pl
        import polars_ds

        rows = pl.from_pandas(frame.astype({"store": int}))

        def by_polars(tol):
            slopes = polars_ds.logistic_reg(*frame.columns[:5], target="y", tol=tol)
            return rows.group_by("store").agg(b=slopes)

        def ours(_):
            return with_errors(cm.glm_by("store", f"y ~ {terms}", frame, "binomial"))

        yield Entry("cumulant", ours, lambda fits: fits.coef.to_numpy())
        yield Entry("polars-ds", by_polars, lambda t: np.roll(t.sort("store")["b"].to_list(), 1, 1))
        one = "\\(i) fastglmPure(X[i, ], d$y[i], family, method = 2, tol = tol)$coefficients"
        work = "{X <- cbind(1, as.matrix(d[1:5])); family <- binomial(); "
        work += f"sapply(split(seq_len(nrow(d)), d$store), {one})}}"
        yield from in_r("fastglm", frame, work, "m")

    return Structured(frame, entries, lambda theirs, own: (deviance(theirs) - deviance(own)) / 0.05)


def two_way(workers=200_000, firms=20_000, years=10):
    """A worker changes firm in one year out of five, mostly to one nearby."""
    random, shape = np.random.default_rng(0), (workers, years)
    reach = random.choice([0, 50, firms], shape, p=[0.8, 0.18, 0.02])
    reach[:, 0] = firms
    firm = (random.integers(-reach, reach + 1).cumsum(axis=1) % firms).ravel()
    worker = np.arange(len(firm)) // years
    frame, eta, terms = table(random, len(firm), 3, worker=worker, firm=firm)
    eta += 2.5 + effects(random, worker, 0.3) + effects(random, firm, 0.3)
    frame["y"], formula = 1.0 * random.poisson(np.exp(eta)), f"y ~ {terms} | worker + firm"

    def entries():
        def ours(_):
            return with_errors(cm.glm(formula, frame, "poisson").robust(cluster="firm"))

        yield Entry("cumulant", ours, lambda fit: fit.fitted.to_numpy())
        work = f"fepois({formula}, d, cluster = ~firm, glm.tol = tol, nthreads = cores)"
        yield from in_r("fixest", frame, work, "fitted(m)")

    def shortfall(theirs, own):
        return 2 * np.sum(theirs - own - frame.y * np.log(theirs / own)) / 0.01

    return Structured(frame, entries, shortfall)


def mixed(frame, formula, family, **settings):
    def entries():
        import glmm

        def ours(_):
            return with_errors(cm.glm(formula, frame, family))

        def theirs(_):
            return glmm.fit(frame, formula, family, **settings)

        yield Entry("cumulant", ours, lambda fit: fit.coef.to_numpy())
        yield Entry("glmm", theirs, lambda fit: np.asarray(fit.beta), has_tolerance=False)

    return Structured(frame, entries, differing(1e-3))


def crossed(n=300_000):
    random = np.random.default_rng(0)
    user, item = ((count * random.beta(0.5, 1, n)).astype(int) for count in (20_000, 1_500))
    frame, eta, terms = table(random, n, 4, user=user, item=item)
    frame["y"] = random.normal(eta + effects(random, user, 0.6) + effects(random, item, 0.4))
    return mixed(frame, f"y ~ {terms} + (1 | user) + (1 | item)", "gaussian", satterthwaite=False)


def panel(subjects=20_000, visits=10):
    random = np.random.default_rng(0)
    subject, visit = np.divmod(np.arange(subjects * visits), visits)
    frame, eta, terms = table(random, len(subject), 3, subject=subject)
    frame["t"] = t = np.linspace(-1, 1, visits)[visit]
    eta += effects(random, subject, 1) + (0.5 + effects(random, subject, 0.7)) * t
    frame["y"] = 1.0 * (random.logistic(size=len(t)) < eta)
    return mixed(frame, f"y ~ {terms} + t + (1 + t | subject)", "binomial")


def smooths(n=1_000_000):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.random((n, 6))).add_prefix("x")
    eta = 0.3 * np.sin(frame.to_numpy() * np.arange(2, 14, 2)).sum(axis=1)
    curves, region = (
        " + ".join(f"s({x}, k=15, bs='cr')" for x in frame),
        random.integers(20, size=n),
    )
    frame["region"] = pd.Categorical(region)
    frame["y"] = 1.0 * random.poisson(np.exp(eta + effects(random, region, 0.2)))

    def entries():
        def ours(_):
            return with_errors(cm.glm(f"y ~ {curves} + region", frame, "poisson"))

        yield Entry("cumulant", ours, lambda fit: fit.fitted.to_numpy())
        work = f"bam(y ~ {curves} + region, poisson, d, discrete = TRUE, nthreads = cores)"
        yield from in_r("mgcv", frame, work, "fitted(m)")

    return Structured(frame, entries, lambda theirs, own: np.log(theirs / own).std() / 0.005)


STRUCTURED = {make.__name__: make for make in (groups, two_way, crossed, panel, smooths)}
