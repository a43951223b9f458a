"""Models of several parts on awkward rows: a limit is named, and what is open is NaN."""

import numpy as np
import pandas as pd
import pytest

import cumulant as cm

LEVELS = pd.DataFrame({"x": 0.0, "g": list("abc")})


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"x": rng.normal(size=240), "g": np.resize(list("abc"), 240)})
    d["y"] = rng.poisson(np.exp(1 + 0.4 * d.x)) * (rng.random(240) > 0.3)
    d["t"] = np.exp(d.x + 0.3 * rng.normal(size=240))
    return d


@pytest.mark.parametrize("level", ["a", "c"])
@pytest.mark.parametrize(("hurdle", "mean"), [("~ 1", np.nan), ("~ g", 0.0)])
def test_a_level_of_zeros_leaves_its_mean_beyond_a_hurdle_open(rows, level, hurdle, mean):
    rows["y"] *= rows.g != level
    with pytest.warns(cm.SeparationWarning, match="not determined"):
        fit = cm.glm("y ~ x + g", rows, "poisson", hurdle=hurdle)
    rest = cm.glm("y ~ x + g", rows[rows.g != level], "poisson", hurdle="~ 1")
    is_level = LEVELS.g == level
    own = fit.predict(LEVELS, part="mean")
    assert own[is_level].isna().all()
    np.testing.assert_allclose(own[~is_level], rest.predict(LEVELS[~is_level], part="mean"), 1e-6)
    np.testing.assert_equal(fit.predict(LEVELS)[is_level].item(), mean)
    assert fit.se["x"] == pytest.approx(rest.se["x"], 1e-5)


def test_a_level_of_zeros_is_open_beside_a_smooth(rows):
    rows["y"] *= rows.g != "c"
    with pytest.warns(cm.SeparationWarning, match="not determined"):
        assert np.isnan(cm.glm("y ~ s(x) + g", rows, "poisson", hurdle="~ g").coef["g[T.c]"])


@pytest.mark.parametrize("scale", [1e-8, 1, 1e9])
def test_a_censored_level_is_infinite_under_a_thin_tail(rows, scale):
    rows["y"] = np.where(rows.g == "c", 0, np.maximum(np.log(rows.t) - 1, 0)) * scale
    with pytest.warns(cm.SeparationWarning):
        fit = cm.glm("censored(y, left=0) ~ x + g", rows)
    assert fit.coef["g[T.c]"] == -np.inf
    assert fit.quantile(LEVELS, 0.5)["quantile"].iloc[2] == -np.inf


@pytest.mark.parametrize("family", ["lognormal", "gamma"])
def test_a_censored_level_survives_at_any_time(rows, family):
    rows["event"] = rows.g != "c"
    with pytest.warns(cm.SeparationWarning):
        fit = cm.glm("Surv(t, event) ~ x + g", rows, family, link="log")
    assert fit.survival(LEVELS, 1e9)["survival"].iloc[2] == 1
    assert fit.restricted_mean(LEVELS, 1e9)["restricted_mean"].iloc[2] == 1e9


def test_a_spread_of_one_row_is_refused(rows):
    rows.loc[0, "g"] = "d"
    with pytest.raises(cm.DataError, match="exactly"):
        cm.glm("t ~ x + g", rows, dispersion="~ g")


def test_intervals_that_one_line_meets_are_refused(rows):
    rows["low"], rows["high"] = rows.x - rows.t - 0.5, rows.x + 1
    with pytest.raises(cm.DataError, match="every row between its ends"):
        cm.glm("interval(low, high) ~ x", rows)


def test_a_bootstrap_has_errors_beside_many_absorbed_levels(rows):
    rows["s"] = np.arange(len(rows)) % 30
    fit = cm.glm("y ~ x | s", rows, "poisson", zero_inflation="~ 1")
    assert (fit.bootstrap(5).se > 0).all()


@pytest.mark.parametrize("mean", [30, 3000])
def test_a_level_of_zeros_is_found_among_large_counts(rows, mean):
    rows["y"] = np.random.default_rng(1).poisson(mean, 240) * (rows.g != "c") * (rows.x < 1.5)
    with pytest.warns(cm.SeparationWarning):
        fit = cm.glm("y ~ g", rows, "poisson", zero_inflation="~ 1")
    assert fit.converged
    assert fit.coef["g[T.c]"] == -np.inf
    with pytest.warns(cm.SeparationWarning):
        both = cm.glm("y ~ g", rows, "poisson", zero_inflation="~ g")
    assert both.converged
    assert both.coef["g[T.c]"] != np.inf
    assert both.predict(LEVELS).iloc[2] == 0


@pytest.mark.parametrize("seed", [28, 58, 69])
def test_intervals_that_only_tell_a_sign_do_not_determine_the_scale(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=20)
    low = np.where(x + rng.normal(size=20) > 0, 0.0, -40.0)
    with pytest.raises(cm.DataError, match="too wide to tell"):
        cm.glm("interval(low, high) ~ x", {"low": low, "high": low + 40, "x": x})


def test_a_mean_that_runs_to_zero_under_the_identity_link_is_refused():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, 60)
    data = {"x": x, "y": rng.poisson(8 * x**3) * (rng.random(60) < 0.8)}
    with pytest.raises(cm.DataError, match="edge of the means"):
        cm.glm("y ~ x", data, "poisson", link="identity", zero_inflation="~ 1")
    with pytest.raises(cm.DataError, match="mean outside its range"):
        cm.glm("y ~ x", data, "poisson", link="identity", hurdle="~ 1")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_level_of_zeros_under_a_hurdle_is_no_bar_to_the_identity_link():
    data = {"g": list("aaaabbbbcc"), "y": [0, 2, 3, 4, 0, 5, 7, 9, 0, 0]}
    fit = cm.glm("y ~ 0 + g", data, "gamma", link="identity", hurdle="~ 1")
    np.testing.assert_allclose(fit.coef[:3], [3, 7, np.nan], rtol=1e-5)
