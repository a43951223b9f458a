"""Many rows take quicker routes to the evidence, which must give what the plain route does."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cumulant as cm
from cumulant.fitting.marginal import expansion, method
from cumulant.formula import pieces, smooths

N = 8000
RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.uniform(size=N), "z": RNG.normal(size=N), "w": RNG.uniform(1, 2, N)})
DATA = DATA.assign(
    g=RNG.choice(list("abc"), N), user=RNG.integers(1300, size=N), item=RNG.integers(1100, size=N)
)
ETA = (
    np.sin(5 * DATA.x)
    + RNG.normal(0, 0.8, 1300)[DATA.user]
    + DATA.z * RNG.normal(0.3, 0.6, 1300)[DATA.user]
)
DATA["real"] = ETA + RNG.normal(0, 0.5, 1100)[DATA.item] + RNG.normal(size=N)
DATA["count"] = RNG.poisson(np.exp(ETA.clip(-3, 3)) * RNG.gamma(3, 1 / 3, N))
DATA["event"] = RNG.logistic(size=N) < ETA


def both_ways(monkeypatch, route, formula, family, **options):
    """The plain fit, and that of rows which count as many. The second must take this route."""
    plain, taken, (owner, name) = cm.glm(formula, DATA, family, **options), [], route
    own = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: taken.append(own(*args)) or taken[-1])
    monkeypatch.setattr(method, "is_large", lambda _: True)
    for module in pieces, smooths:
        monkeypatch.setattr(module, "COMPILED_FROM", N)
    quick = cm.glm(formula, DATA, family, **options)
    assert taken[0] is not None
    return plain, quick


def assert_same(plain, quick):
    assert quick.converged
    assert quick.loglik == pytest.approx(plain.loglik, abs=2e-3)
    assert_allclose((quick.coef - plain.coef) / plain.se, 0, atol=2e-3)
    assert_allclose(quick.se, plain.se, 2e-3)
    assert_allclose(quick.predict_interval(DATA[:50]), plain.predict_interval(DATA[:50]), 2e-3)


@pytest.mark.parametrize(
    ("formula", "family"),
    [("event ~ x + g + (z | user)", "binomial"), ("count ~ x + (1 | user)", "negative_binomial")],
)
def test_one_grouping_a_level_at_a_time(monkeypatch, formula, family):
    plain, quick = both_ways(monkeypatch, (method.Levelwise, "of"), formula, family)
    assert_same(plain, quick)
    assert_allclose(quick.random["user"].sd, plain.random["user"].sd, 1e-3)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("count ~ g + s(x) + s(z, bs='ps')", "poisson"),
        ("event ~ z + s(x, by=g, k=6) + s(w, by=z, k=5)", "binomial"),
        ("exp(real / 4) ~ g + te(x, z, k=4)", "gamma"),
    ],
)
def test_smooths_in_bands_and_between_passes(monkeypatch, formula, family):
    plain, quick = both_ways(monkeypatch, (method, "between_passes"), formula, family, weights="w")
    assert_same(plain, quick)
    assert_allclose(quick.smooths["edf"], plain.smooths["edf"], atol=2e-3)
    assert_allclose(quick.influence()["leverage"], plain.influence()["leverage"], 5e-3)


def test_a_backfit_only_starts_crossed_effects(monkeypatch):
    formula = "real ~ x + (1 | user) + (1 | item)"
    quick = cm.glm(formula, DATA)
    monkeypatch.setattr(expansion, "backfitted", lambda marginal, about, x: x)
    plain = cm.glm(formula, DATA)
    assert quick.n_iter < plain.n_iter
    assert_same(plain, quick)
