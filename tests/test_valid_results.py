"""An error, a test or an effect is given only by a formula that holds for the fit at hand."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import cumulant as cm


def make_rows(n=400):
    rng = np.random.default_rng(0)
    firm = np.arange(n) % 8
    rows = pd.DataFrame({"x": rng.normal(size=n), "years": rng.uniform(0.2, 3, n), "firm": firm})
    eta = 0.4 * rows.x + 0.5 * rng.normal(size=8)[firm]
    hit = 1 * (rng.logistic(size=n) < eta)
    return rows.assign(y=eta + rng.normal(size=n), count=rng.poisson(np.exp(eta)), hit=hit)


ROWS = make_rows()


def stored(fit):
    return pickle.loads(pickle.dumps(fit))


def lacking(fit):
    return list(fit.se.index[fit.se.isna()])


# Clusters


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("count", "poisson")])
def test_clusters_set_the_degrees_of_freedom(response, family):
    plain = cm.glm(f"{response} ~ x + years", ROWS, family)
    clustered = plain.robust(cluster="firm")
    for fit in clustered, stored(clustered), plain.bootstrap(20, cluster="firm"):
        assert_allclose(fit.pvalues, 2 * stats.t.sf(abs(fit.coef / fit.se), 7))
        assert_allclose(fit.confint().upper, fit.coef + stats.t.ppf(0.975, 7) * fit.se)
        test = fit.test("x", "years")
        assert_allclose(test.pvalue, stats.f.sf(test.statistic, 2, 7))
    margins = clustered.margins()
    assert_allclose(margins.upper, margins.effect + stats.t.ppf(0.975, 7) * margins.se)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "ordinal"])
@pytest.mark.parametrize("firms", ["C(firm)", "C(firm, contr.sum)"])
def test_a_clusters_own_level_has_no_clustered_error(firms, family):
    rows = ROWS.assign(count=ROWS["count"].clip(0, 3))
    fit = cm.glm(f"count ~ x + {firms}", rows, family).robust(cluster="firm")
    for each in fit, stored(fit):
        assert list(each.se.dropna().index) == list(each.pvalues.dropna().index) == ["x"]
        assert each.predict_interval(rows[:2])["lower"].isna().all(axis=None)
        assert "rests on one cluster" in " ".join(str(each).split())
    assert fit.margins("firm").se.isna().all()
    assert fit.margins("x").se.notna().all()
    assert fit.effect("x").se.isna().all()
    with pytest.raises(ValueError, match="one cluster"):
        fit.test(firms)


@pytest.mark.parametrize(
    ("term", "without"),
    [
        ("I(firm == 3)", ["I(firm == 3)"]),
        ("I(firm != 3)", ["Intercept", "I(firm != 3)"]),
        ("I((firm == 3) * years)", ["I((firm == 3) * years)"]),
        ("I(firm < 2)", []),
        ("I(2e4 + years) + I((2e4 + years) ** 2)", []),
    ],
)
def test_only_what_rests_on_one_cluster_loses_its_error(term, without):
    assert lacking(cm.glm(f"y ~ x + {term}", ROWS).robust(cluster="firm")) == without


def test_rounding_is_not_reported_as_an_error():
    rows = {"g": list("aaabbbbccc"), "y": [0.3, 0.3, 0.3, 1, 2, 4, 8, 0.7, 0.7, 0.7]}
    for family in "gaussian", "gamma", "quasipoisson":
        assert lacking(cm.glm("y ~ g", rows, family).robust()) == ["Intercept", "g[T.c]"]
    line = cm.glm("I(0.1 + 0.7 * x) ~ x + years", ROWS)
    assert line.dispersion == 0
    assert line.pvalues.isna().all()
    assert line.robust().pvalues.isna().all()


# The bootstrap


@pytest.mark.parametrize("reference", ["common", "rare"])
def test_a_rare_level_costs_the_other_coefficients_no_resample(reference):
    rows = ROWS.assign(g=["rare"] * 3 + ["common"] * 397, hit=[0, 1, 0, *ROWS.hit[3:]])
    fit = cm.glm(f"hit ~ x + C(g, reference='{reference}')", rows, "binomial")
    with pytest.warns(cm.DataWarning, match="no bootstrap error"):
        resampled = fit.bootstrap(100)
    assert lacking(stored(resampled)) == ["Intercept"] * (reference == "rare") + [fit.coef.index[2]]
    assert_allclose(
        resampled.se["x"], cm.glm("hit ~ x", rows, "binomial").bootstrap(100).se["x"], 0.05
    )
    assert np.isfinite(resampled.confint(method="percentile").loc["x"]).all()


def test_a_bootstrap_is_refused_where_no_coefficient_has_a_spread():
    fit = cm.glm("y ~ x", {"x": range(6), "y": [0, 0, 1, 0, 1, 1]}, "binomial")
    with pytest.raises(cm.DataError, match="are separated"):
        fit.bootstrap(30)


# Edges and small samples


def test_a_maximum_on_the_edge_has_no_wald_tests_and_names_another_route():
    rows = {"x": [1, 2, 3, 4] * 5, "y": [0, 0, 1, 1] * 3 + [1, 1, 0, 1] * 2}
    with pytest.warns(cm.BoundaryWarning, match="poisson family and take robust errors"):
        fit = cm.glm("y ~ x", rows, "binomial", link="log")
    for each in fit, fit.robust("HC0"), stored(fit):
        assert each.table().drop(columns="estimate").isna().all(axis=None)
        assert each.cov.isna().all(axis=None)
        assert each.predict_interval({"x": [2]})[["lower", "upper"]].isna().all(axis=None)
    assert fit.margins().pvalue.isna().all()
    assert 0.001 < fit.drop1().pvalue["x"] < 0.1
    with pytest.raises(ValueError, match="edge"):
        fit.test("x")


def test_firths_table_is_the_penalised_profile():
    x, y = np.repeat([0, 1], [8, 6]), np.repeat([0, 1, 1], [5, 3, 6])
    X = np.column_stack([np.ones(14), x])

    def penalised(a, b):
        p = special.expit(X @ [a, b])
        return (
            stats.bernoulli.logpmf(y, p).sum() + np.linalg.slogdet(X.T * (p * (1 - p)) @ X)[1] / 2
        )

    def ratio(b):
        return 2 * (
            penalised(*fit.coef) + optimize.minimize_scalar(lambda a: -penalised(a, b), (-1, 0)).fun
        )

    fit = cm.glm("y ~ C(x)", {"x": x, "y": y}, "binomial", firth=True)
    assert fit.confint(method="wald").lower.iloc[1] < 0 < fit.confint().lower.iloc[1]
    for each in fit, stored(fit):
        row = each.table().iloc[1]
        assert_allclose([ratio(row.lower), ratio(row.upper)], stats.chi2.ppf(0.95, 1), rtol=1e-4)
        assert_allclose([row.pvalue, each.pvalues.iloc[1]], stats.chi2.sf(ratio(0), 1), rtol=1e-4)
        assert_allclose(each.relativities("x").lower[1], np.exp(row.lower))
    with pytest.raises(ValueError, match="95% limits alone"):
        stored(fit).table(0.9)


def test_a_large_firth_fit_keeps_walds_limits_only_where_they_are_the_profiles():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.arange(60_000) < 8, rng.normal(size=(60_000, 3))])
    fit = cm.glm_arrays(X, rng.logistic(size=60_000) < 9 * X[:, 0] - 2, "binomial", firth=True)
    shown, wald = fit.confint(), fit.confint(method="wald")
    assert list((shown != wald).any(axis=1)) == [False, True, False, False, False]
    profile = fit.confint(method="profile", names=["x0", "x1"])
    assert ((shown - profile).dropna().abs().max(axis=1) < 0.05 * fit.se[profile.index]).all()


def test_tweedie_draws_and_limits_have_the_datas_zeros():
    rng = np.random.default_rng(1)
    loss = np.r_[150, 150, rng.gamma(rng.poisson(1.5, 4000))]
    fit = cm.glm("loss ~ 1", {"loss": loss}, cm.Tweedie(1.5))
    for each in fit, stored(fit):
        assert_allclose((each.simulate({"loss": loss}) == 0).mean(), (loss == 0).mean(), rtol=0.15)
        assert each.predict_interval({"loss": [1]}, "observation", 0.2).lower.item() > 0


# Margins


@pytest.mark.parametrize(
    "term", ["I(years > 2)", "I(firm == 3)", "where(years > 2, 1, 0)", "I(1 * (x < years))"]
)
def test_the_margin_of_a_step_is_a_difference(term):
    fit = cm.glm(f"hit ~ {term}", ROWS, "binomial")
    margins = fit.margins()
    assert list(margins.index) == [term]
    assert_allclose(margins.effect, np.diff(special.expit(fit.coef.cumsum())))


def test_a_step_beside_a_slope_leaves_the_slope_its_own():
    fit = cm.glm("y ~ years + where(years > 2, 1, 0)", ROWS.round(1))
    assert_allclose(fit.margins().effect, fit.coef[1:], rtol=1e-6)


def test_a_staircase_has_no_slope():
    with pytest.warns(cm.DataWarning, match="no average slope"):
        assert cm.glm("y ~ floor(years)", ROWS).margins().effect.isna().all()


@pytest.mark.parametrize("terms", ["x", "I(x * 3)", "scale(x)", None])
def test_the_margin_of_zeros_and_ones_is_a_difference(terms):
    x, y = np.repeat([0, 1], [900, 100]), np.repeat([1, 0, 1, 0], [18, 882, 50, 50])
    fit = (
        cm.glm(f"y ~ {terms}", {"x": x, "y": y}, "binomial")
        if terms
        else cm.glm_arrays(x[:, None], y, "binomial")
    )
    se = np.sqrt(0.02 * 0.98 / 900 + 0.25 / 100)
    assert_allclose(fit.margins()[["effect", "se"]], [[0.48, se]], rtol=1e-6)


@pytest.mark.parametrize(
    ("term", "slope"),
    [
        ("log(size)", lambda v: 1 / v),
        ("sqrt(size)", lambda v: 0.5 / np.sqrt(v)),
        ("log(size + 1)", lambda v: 1 / (v + 1)),
        ("log(size - 0.0009)", lambda v: 1 / (v - 0.0009)),
        ("I(size ** 2)", lambda v: 2 * v),
    ],
)
@pytest.mark.parametrize("top", [1e2, 1e7, 1e15])
def test_a_slope_is_right_over_a_wide_range(term, slope, top):
    rows = ROWS.assign(size=np.geomspace(1e-3, top, len(ROWS)))
    fit = cm.glm(f"y ~ {term}", rows)
    expected = fit.table()[["estimate", "se"]][1:] * slope(rows["size"]).mean()
    assert_allclose(fit.margins()[["effect", "se"]], expected, rtol=1e-5)


@pytest.mark.parametrize("arms", [["a", "b"], ["b", "a"], [0, 1]])
def test_a_risk_difference_has_an_error_when_one_arm_has_no_events(arms):
    rows = {"y": [0] * 79 + [1] * 3, "arm": np.repeat(arms, [40, 42])}
    with warnings.catch_warnings(action="ignore", category=cm.SeparationWarning):
        margins = cm.glm("y ~ arm", rows, "binomial").margins()
        every = cm.glm("y ~ arm", rows | {"y": [0] * 40 + [1] * 42}, "binomial").margins()
    assert_allclose(margins[["effect", "se"]].abs(), [[3 / 42, np.sqrt(3 * 39 / 42**3)]], 1e-5)
    assert every.se.isna().all()


# Where kinds of model meet


def test_an_absorbed_level_within_one_cluster_has_no_clustered_error():
    rows = ROWS.assign(region=ROWS.firm // 2)
    plain = cm.glm("y ~ x | firm", rows)
    surveyed = cm.glm("y ~ x | firm", rows, survey=cm.Survey(clusters="region"))
    for fit in plain.robust(cluster="firm"), plain.robust("HC0", cluster="region"), surveyed:
        for each in fit, stored(fit):
            assert each.predict_interval(rows[:8])["lower"].isna().all()
        assert fit.effect("x").se.isna().all()
        assert fit.contrasts("firm").se.isna().all()
        assert_allclose(fit.margins("x").se, fit.se)


def test_a_few_absorbed_levels_within_one_cluster_leave_a_mean_its_error():
    rows = ROWS.assign(batch=np.arange(400) // 20)
    once = pd.concat([rows, rows[:2].assign(firm=[98, 99], count=1)], ignore_index=True)

    def errors(data):
        fit = cm.glm("count ~ x | firm", data, "poisson").robust(cluster="batch")
        return fit.effect("x", at=[1]).se

    assert_allclose(errors(once), errors(rows), rtol=0.03)
    assert errors(once.assign(count=[*rows["count"], 500, 500])).isna().all()


def test_a_model_of_several_parts_keeps_its_clustered_slopes_beside_absorbed_levels():
    plain = cm.glm("censored(y, left=-1000) ~ x | firm", ROWS)  # no row is censored
    fit = plain.robust(cluster="firm")
    assert_allclose(fit.margins("x").se, fit.se["x"], rtol=1e-4)
    assert fit.effect("x", at=[0]).se.isna().all()
    assert fit.contrasts("firm").se.isna().all()
    skewed = cm.glm("exp(y / 10) ~ x | firm", ROWS, "lognormal")
    assert skewed.bootstrap(5).margins("x").se.isna().all()


def test_absorbed_levels_that_span_clusters_have_the_limits_of_dummies():
    rows = ROWS.assign(batch=np.where(ROWS.firm == 5, 99, np.arange(400) // 20))
    own, peer = (
        cm.glm(formula, rows).robust(cluster="batch").predict_interval(rows[:8])
        for formula in ("y ~ x | firm", "y ~ x + C(firm)")
    )
    assert list(own["lower"].isna()) == list(rows.firm[:8] == 5)
    assert_allclose(own, peer, rtol=1e-6)


@pytest.mark.filterwarnings("ignore::cumulant.DataWarning")
@pytest.mark.parametrize(("firms", "cluster"), [("| firm", None), ("+ C(firm)", "firm")])
def test_an_effect_that_needs_levels_without_draws_has_no_bootstrap_error(firms, cluster):
    fit = cm.glm(f"count ~ years {firms}", ROWS, "poisson").bootstrap(8, cluster=cluster)
    assert fit.margins("years").se.isna().all()
    assert fit.relativities("firm").lower[1:].isna().all()
    ratio = fit.contrasts("years", at=[1, 2], scale="ratio")
    assert_allclose(ratio.se / ratio.estimate, fit.se["years"], rtol=1e-5)


@pytest.mark.filterwarnings("ignore::cumulant.DataWarning")
def test_one_rare_level_costs_a_slope_no_bootstrap_error():
    fit = cm.glm("y ~ x + rare", ROWS.assign(y=np.exp(ROWS.y), rare=ROWS.index == 0), "gamma")
    resampled = fit.bootstrap(20)
    assert lacking(resampled) == ["rare[T.True]"]
    assert resampled.margins("x").se.notna().all()


def test_the_small_sample_factor_leaves_a_smooths_bias_alone():
    fit = cm.glm("y ~ s(x)", ROWS.assign(y=ROWS.y + np.sin(2 * ROWS.x)))
    for cluster in None, np.arange(400):
        plain, scaled = (fit.robust(kind, cluster=cluster).curve("x").se for kind in ("HC0", "HC1"))
        share = ((scaled / plain) ** 2 - 1) / (400 / fit.df_resid - 1)
        assert 0.3 < share.mean() < 0.95


def test_drop1_beside_random_effects_tests_the_other_parts_too():
    def fit(spread):
        return cm.glm("y ~ x + (1 | firm)", ROWS, dispersion=spread)

    whole, tests = fit("~ years"), fit("~ years").drop1()
    assert list(tests.index) == ["x", "dispersion~years"]
    expected = 2 * (whole.loglik - fit("~ 1").loglik)
    assert_allclose(tests.iloc[1][["df", "statistic"]], [1, expected], atol=1e-4)


def test_a_smooths_own_straight_part_has_no_test():
    fit = cm.glm("y ~ x + s(x) + years", ROWS)
    assert list(fit.drop1().df) == [0, 1]
    assert np.isnan(fit.drop1().pvalue["x"])
    with pytest.raises(ValueError, match="as many parameters"):
        cm.anova(cm.glm("y ~ s(x) + years", ROWS), fit)


def test_a_profile_of_a_large_factors_contrast_is_of_that_contrast():
    rows = pd.DataFrame({"level": np.arange(500) % 250})
    rows["count"] = np.random.default_rng(0).poisson(2000 + rows.level)
    fit = cm.glm("count ~ C(level, contr.sum)", rows, "poisson", link="identity")
    names = list(fit.coef.index[:2])
    assert_allclose(fit.confint(method="profile", names=names), fit.confint(names=names), atol=1)


@pytest.mark.parametrize("family", ["beta", "negative_binomial"])
def test_a_score_test_allows_for_the_familys_own_parameter(family):
    rng, mean = np.random.default_rng(0), special.expit(1 + ROWS.x + 0.3 * ROWS.years)
    share = rng.beta(8 * mean, 8 * (1 - mean))
    y = share if family == "beta" else rng.negative_binomial(4, 1 / (1 + 2 * mean))
    fit = cm.glm("y ~ x + years", ROWS.assign(y=y), family)
    assert_allclose(fit.add1(test="score").statistic, fit.add1(test="lr").statistic, rtol=0.1)


def test_many_small_levels_make_no_false_overdispersion_or_lack_of_zeros():
    rng, person = np.random.default_rng(0), np.arange(900) // 3
    count = rng.poisson(np.exp(rng.normal(-1, 1, 300)[person]))
    rows = pd.DataFrame({"person": person, "x": rng.normal(size=900), "count": count})
    some = rows[rows.groupby("person")["count"].transform("sum") > 0]
    fit, peer = (cm.glm("count ~ x | person", own, "poisson") for own in (rows, some))
    assert_allclose(fit.overdispersion(), peer.overdispersion(), rtol=1e-5)
    assert np.isnan(fit.check_zeros().pvalue)


def test_a_balanced_mean_holds_another_parts_offset_at_its_mean():
    fit = cm.glm("count ~ x", ROWS, "poisson", hurdle="~ offset(log(years))")
    expected = fit.predict({"x": [0], "years": [ROWS.years.mean()]})
    assert_allclose(fit.effect("x", at=[0], balanced=True)["mean"], expected)


def test_a_surveys_row_has_the_leverage_of_its_whole_weight():
    fit = cm.glm("y ~ x", ROWS, survey=cm.Survey(weights="years"))
    assert_allclose(fit.influence(), cm.glm("y ~ x", ROWS, weights="years").influence())


def test_a_latent_variance_is_not_assumed_beside_other_sources_of_spread():
    rng = np.random.default_rng(0)
    rows = ROWS.assign(n=8, k=rng.binomial(8, rng.beta(2 + ROWS.firm, 4)))[:120]
    fit = cm.glm("k ~ (1 | firm)", rows, "beta_binomial", trials="n")
    with pytest.raises(ValueError, match="no intraclass correlation"):
        _ = fit.random["firm"].icc


def test_fits_of_different_designs_are_not_pooled():
    plain = cm.glm("count ~ x", ROWS, "poisson")
    for pair, what in (
        ((plain, plain.refit(exposure="years")), "exposure"),
        ((plain, plain.refit(". ~ . + (1 | firm)")), "random"),
        ((plain.robust(), plain.robust(cluster="firm")), "kind of errors"),
    ):
        with pytest.raises(ValueError, match=what):
            cm.pool(pair)


def test_limits_of_a_lift_count_frequencies_as_rows():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=150), "k": rng.integers(1, 5, 150)})
    data["y"] = rng.poisson(np.exp(1 + data.x / 2)) * (rng.random(150) < 0.7)
    counted = cm.glm("y ~ x", data, "poisson", zero_inflation="~ 1", frequencies="k")
    repeated = cm.glm("y ~ x", data.loc[data.index.repeat(data.k)], "poisson", zero_inflation="~ 1")
    limits = ["lower", "upper"]
    assert_allclose(counted.lift(bins=1)[limits], repeated.lift(bins=1)[limits], 1e-5)


def test_effects_name_a_missing_level_and_bands_of_an_expression():
    data = pd.DataFrame({"g": ["a", "b", None, None] * 3, "x": range(1, 13), "y": [1, 2, 4, 6] * 3})
    assert cm.glm("y ~ isnan(g)", data).margins().loc["isnan(g)", "effect"] == pytest.approx(3.5)
    assert cm.glm("y ~ qcut(log(x), 2)", data, "poisson").relativities("x").index.name == "log(x)"
