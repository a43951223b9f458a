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


def test_a_curve_through_the_noise_of_clusters_is_seldom_significant():
    rng, firm, pvalues = np.random.default_rng(1), np.repeat(np.arange(20), 10), []
    for _ in range(5):
        rows = {"x": rng.random(20)[firm], "y": rng.normal(size=20)[firm] + rng.normal(size=200)}
        pvalues.append(cm.glm("y ~ s(x)", rows).robust(cluster=firm).smooths["pvalue"].item())
    assert min(pvalues) > 0.05


def test_a_straight_curve_has_the_clustered_error_of_the_jackknife():
    rng = np.random.default_rng(0)
    x, noise = np.tile(rng.lognormal(size=40), 2), rng.normal(size=40)
    x, firm = x - x.mean(), rng.integers(8, size=80)
    y = x + np.r_[noise, -noise]
    slopes = [
        x[firm != j] @ (y - y.mean())[firm != j] / (x[firm != j] ** 2).sum() for j in range(8)
    ]
    fit = cm.glm("y ~ s(x)", {"x": x, "y": y}).robust(cluster=firm)
    expected = np.sqrt(7 / 8 * ((np.array(slopes) - 1) ** 2).sum())
    assert_allclose(fit.curve("x", at=[1], reference=0)["se"], expected, rtol=0.02)


def test_redundant_absorbed_levels_leave_the_effects_of_tobits_model(panel):
    rows = panel.assign(year=np.arange(len(panel)) % 8)
    fit = cm.glm("censored(y, left=0) ~ x + g | firm + year", rows)
    assert_allclose(fit.margins()[["effect", "se"]], np.c_[fit.coef, fit.se][:2], rtol=1e-5)


def test_levels_within_clusters_give_the_same_effects_whether_absorbed_or_not(panel):
    rows = panel.assign(count=panel["count"] * (np.arange(len(panel)) % 5 > 0))
    absorbed, shown = (
        cm.glm(f"count ~ x + g {levels}", rows, "poisson", zero_inflation="~ 1")
        .robust("HC0", cluster="firm")
        .margins(["x", "g"])
        for levels in ("| firm", "+ C(firm)")
    )
    assert_allclose(shown, absorbed, rtol=1e-4, equal_nan=False)
