"""Effects and curves under clustered errors, against sums that are worked out by hand."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cumulant as cm


@pytest.fixture(scope="module")
def panel():
    rng, firm = np.random.default_rng(0), np.repeat(np.arange(30), 8)
    d = pd.DataFrame({"firm": firm, "x": rng.normal(size=240), "g": rng.choice(list("ab"), 240)})
    eta = 1 + rng.normal(0, 0.5, 30)[firm] + 0.5 * d.x + 0.4 * (d.g == "b")
    d["y"] = np.maximum(eta + rng.normal(size=240), 0) * (firm > 0)
    d["count"] = rng.poisson(np.exp(eta))
    return d


def test_a_wholly_censored_level_cancels_in_the_effects_of_tobits_model(panel):
    fit = cm.glm("censored(y, left=0) ~ x + g | firm", panel).robust(cluster="firm")
    assert_allclose(fit.margins()[["effect", "se"]], np.c_[fit.coef, fit.se][:2], rtol=1e-5)
    assert_allclose(fit.contrasts("g")["se"], fit.se["g[T.b]"], rtol=1e-5)
    assert (fit.effect("g")["mean"] == -np.inf).all()


def test_an_infinite_mean_time_is_given_as_the_reason_for_no_effects(panel):
    rows = panel.assign(time=panel["count"] + 1, event=panel["y"] > 0)
    fit = cm.glm("Surv(time, event) ~ x | firm", rows, "weibull")
    with pytest.warns(cm.DataWarning, match="all censored"):
        assert fit.margins()["effect"].isna().all()
