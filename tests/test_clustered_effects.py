"""Effects and curves under clustered errors, against sums that are worked out by hand."""

import pickle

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


@pytest.mark.parametrize("levels", ["| firm", "+ C(firm)"])
def test_a_clustered_slope_has_the_error_of_the_mean_count_too(panel, levels):
    fit = cm.glm(f"count ~ x {levels}", panel, "poisson").robust(cluster="firm")
    # The average slope is the coefficient times the mean count.
    of_mean = ((panel["count"] - fit.fitted) ** 2).sum() / fit.df_resid / len(panel)
    variance = (fit.se["x"] * panel["count"].mean()) ** 2 + fit.coef["x"] ** 2 * of_mean
    assert_allclose(fit.margins("x")["se"], np.sqrt(variance), rtol=1e-4)


def test_a_loaded_model_has_clustered_errors_only_where_the_levels_cancel(panel):
    fit = cm.glm("count ~ x + g | firm", panel, "poisson").robust(cluster="firm")
    loaded = pickle.loads(pickle.dumps(fit))
    assert loaded.contrasts("g", data=panel)["se"].isna().all()
    ratio = loaded.contrasts("g", data=panel, scale="ratio")
    assert_allclose(ratio["se"] / ratio["estimate"], fit.se["g[T.b]"], rtol=1e-5)
