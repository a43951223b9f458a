from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from scipy import special

import cumulant as cm
from cumulant.families.elementary import exp, is_compiled, log, with_compiled

rng = np.random.default_rng(0)
ENDS = np.array([0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 5e-324, 1e308, 709.7, 710, -745, -746])


@pytest.mark.parametrize(
    ("ours", "exact", "x"),
    [
        (exp, Decimal.exp, rng.normal(size=2000)),
        (exp, Decimal.exp, rng.uniform(-740, 709, 2000)),
        (exp, Decimal.exp, 1e-9 * rng.normal(size=200)),
        (log, Decimal.ln, rng.uniform(0.5, 2, 2000)),
        (log, Decimal.ln, np.exp(rng.uniform(-740, 709, 2000))),
        (log, Decimal.ln, 1 + 1e-9 * rng.normal(size=200)),
    ],
)
def test_the_compiled_functions_are_right_to_the_last_place(ours, exact, x):
    for value, found in zip(x, with_compiled(ours, x), strict=True):
        assert abs(Decimal(found) - exact(Decimal(value))) <= Decimal(np.spacing(abs(found)))


@pytest.mark.parametrize(("ours", "numpy"), [(exp, np.exp), (log, np.log)])
def test_the_ends_of_the_range_and_any_layout_give_what_numpy_does(ours, numpy):
    with np.errstate(all="ignore"):
        for x in ENDS, np.tile(ENDS, (3, 1)).T, ENDS[::2], ENDS[:0], np.arange(4), *ENDS:
            np.testing.assert_allclose(with_compiled(ours, x), numpy(x), rtol=1e-15, strict=True)
    assert not is_compiled.get()


@pytest.mark.parametrize(
    "family", ["poisson", "binomial", "multinomial", "negative_binomial", cm.Tweedie(1.5)]
)
def test_a_fit_is_the_same_with_compiled_code(family, monkeypatch, calls):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(3000, 4))).add_prefix("x")
    counts = rng.negative_binomial(2, 2 / (2 + np.exp(data.x0 / 2)))
    most = {"binomial": 1, "multinomial": 4}.get(family, 1000)
    data = data.assign(g=rng.choice(list("abcde"), 3000), y=np.minimum(counts, most))
    plain = cm.glm("y ~ g * x0 + x1 + x2 + x3", data, family)
    monkeypatch.setattr("cumulant.formula.pieces.COMPILED_FROM", 0)
    kernels = calls("cumulant.design.kernels_numba.gather")
    compiled = cm.glm("y ~ g * x0 + x1 + x2 + x3", data, family)
    assert kernels
    np.testing.assert_allclose(compiled.coef, plain.coef, atol=1e-9)
    np.testing.assert_allclose(compiled.se, plain.se, rtol=1e-9)
    assert compiled.loglik == pytest.approx(plain.loglik, rel=1e-12)


@pytest.mark.parametrize("odd", [3.0, 1023.0, 1024.0, 2.5])
def test_compiled_poisson_rows_take_any_count(odd):
    y, eta = np.array([0, 1, 7, odd]), np.array([0.3, -1, 2, 1])
    loss = with_compiled(
        cm.glm("y ~ 1", {"y": [1, 2]}, "poisson").family.derivatives, y, eta[None]
    ).loss
    np.testing.assert_allclose(loss, special.kl_div(y, np.exp(eta)), 1e-13)
