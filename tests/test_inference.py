"""Errors, tests, intervals and diagnostics, against statsmodels, closed forms and simulation."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, sparse, special, stats

import cumulant as cm
from cumulant.inference.errors import clusters

TERMS = "x + z + g"
KINDS = ["deviance", "pearson", "response", "working", "quantile"]
MODELS = {
    "gaussian": "normal",
    "binomial": "binary",
    "poisson": "count",
    "quasipoisson": "spread",
    "gamma": "amount",
    "negative_binomial": "spread",
    "beta": "share",
    "multinomial": "grade",
    "ordinal": "grade",
    "dirichlet": "share + rest",
    "multivariate_gaussian": "normal + amount",
}


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 150
    x, g = rng.normal(size=n), rng.choice(list("abc"), n)
    eta = 0.3 + 0.5 * x + 0.4 * (g == "b")
    share = rng.beta(6 * special.expit(eta), 6 * special.expit(-eta))
    columns = {
        "x": x,
        "z": x / 2 + rng.normal(size=n),
        "g": g,
        "firm": rng.integers(30, size=n),
        "times": rng.integers(1, 4, n),
        "w": rng.uniform(0.5, 2, n),
        "normal": eta + rng.normal(size=n),
        "binary": rng.binomial(1, special.expit(eta)),
        "count": rng.poisson(np.exp(eta)),
        "spread": rng.poisson(np.exp(eta + 1) * rng.gamma(2, 0.5, n)),
        "amount": rng.gamma(3, np.exp(eta) / 3),
        "share": share,
        "rest": 1 - share,
        "grade": np.digitize(eta + rng.logistic(size=n), [-0.3, 1]),
    }
    return pd.DataFrame(columns, index=np.arange(n) * 2 + 5)


def fitted(family, data, terms=TERMS, **options):
    return cm.glm(f"{MODELS[family]} ~ {terms}", data, family, **options)


def matrix(data):
    return np.column_stack([np.ones(len(data)), data.x, data.z, data.g == "b", data.g == "c"])


def flat(table):
    return np.asarray(table).T.ravel()


def jacobian(function, at, step=1e-5):
    return np.stack(
        [(function(at + h) - function(at - h)) / (2 * step) for h in step * np.eye(len(at))], -1
    )


def class_probabilities(family, X, theta):
    if family == "multinomial":
        return special.softmax(np.c_[np.zeros(len(X)), X @ theta.reshape(2, -1).T], axis=1)
    below = special.expit(theta[-2:] - (X[:, 1:] @ theta[:-2])[:, None])
    return np.diff(below, axis=1, prepend=0, append=1)


def class_parameters(fit):
    ordered = fit.family.name == "ordinal"
    return np.append(fit.coef, fit.family.thresholds) if ordered else flat(fit.coef)


# Robust errors


@pytest.mark.parametrize("kind", ["HC0", "HC1", "HC2", "HC3"])
def test_weighted_sandwiches_match_statsmodels(data, kind):
    theirs = sm.WLS(data.normal, matrix(data), data.w).fit(cov_type=kind)
    ours = fitted("gaussian", data, weights="w").robust(kind)
    assert_allclose(ours.cov, theirs.cov_params(), rtol=1e-8)
    assert_allclose(ours.se, theirs.bse, rtol=1e-8)


def test_clustered_errors_match_statsmodels_for_every_kind_of_matrix(data):
    X = matrix(data)
    theirs = sm.GLM(data["count"], X, sm.families.Poisson())
    theirs = theirs.fit(cov_type="cluster", cov_kwds={"groups": data.firm})
    assert_allclose(fitted("poisson", data).robust(cluster="firm").cov, theirs.cov_params(), 1e-6)
    for given in X[:, 1:], sparse.csr_array(X[:, 1:]):
        ours = cm.glm_arrays(given, data["count"], "poisson").robust(cluster=data.firm)
        assert_allclose(ours.se, theirs.bse, rtol=1e-6)


@pytest.mark.parametrize("family", ["multinomial", "ordinal"])
def test_sandwiches_of_classes_match_numerical_scores(data, family):
    fit, X, rows = fitted(family, data), matrix(data), np.arange(len(data))
    theta, size = class_parameters(fit), fit.coef.size

    def scores(at):
        return jacobian(lambda t: np.log(class_probabilities(family, X, t)[rows, data.grade]), at)

    curvatures = -jacobian(scores, theta, 1e-4)
    S, total = scores(theta), curvatures.sum(axis=0)
    moves = S @ np.linalg.inv(total)
    assert_allclose(fit.robust("HC0").cov, (moves.T @ moves)[:size, :size], atol=1e-6)
    sums = pd.DataFrame(moves).groupby(data.firm.to_numpy()).sum().to_numpy()
    expected = len(sums) / (len(sums) - 1) * (sums.T @ sums)[:size, :size]
    assert_allclose(fit.robust("HC0", cluster="firm").cov, expected, atol=1e-6)
    # HC3 and Cook's distance rest on the Newton step that leaving out each row would cause.
    moves = np.linalg.solve(total - curvatures, S[..., None])[..., 0]
    assert_allclose(fit.robust("HC3").cov, (moves.T @ moves)[:size, :size], atol=1e-6)
    cooks = np.einsum("ni,ij,nj->n", moves, total, moves) / len(theta)
    assert_allclose(fit.influence()["cooks"], cooks, atol=1e-6)
    assert fit.influence()["leverage"].sum() == pytest.approx(len(theta))


def test_several_responses_have_the_errors_and_leverage_of_each_alone(data):
    both, one = fitted("multivariate_gaussian", data), fitted("gaussian", data)
    for options in {"kind": "HC2"}, {"kind": "HC1"}, {"cluster": "firm"}:
        assert_allclose(both.robust(**options).se["normal"], one.robust(**options).se)
    assert_allclose(both.influence()["leverage"], one.influence()["leverage"])
    for kind in "mean", "observation":
        limits = both.predict_interval(data, kind)["upper"]["normal"]
        assert_allclose(limits, one.predict_interval(data, kind)["upper"], rtol=1e-7)


@pytest.mark.parametrize("family", MODELS)
def test_frequencies_give_what_repeated_rows_do(data, family):
    terms = "x" if family in ("beta", "dirichlet") else TERMS  # each refit searches for peaks
    short = fitted(family, data, terms, frequencies="times")
    long = fitted(family, data.loc[data.index.repeat(data.times)], terms)
    for options in {"kind": "HC1"}, {"kind": "HC3"}, {"cluster": "firm"}:
        assert_allclose(short.robust(**options).se, long.robust(**options).se, rtol=1e-6)
    assert_allclose(short.drop1(), long.drop1(), rtol=1e-5)
    for measure in lambda fit: fit.influence(), lambda fit: fit.residuals("pearson"):
        assert_allclose(measure(short), measure(long).groupby(level=0).first(), 1e-5, 1e-9)


def test_rows_that_are_missing_or_have_no_weight_count_for_nothing(data):
    holed = data.assign(x=data.x.where(data.firm != 3), w=1.0 * (data.firm > 1))
    fit = fitted("gamma", holed, weights="w")
    clean = fitted("gamma", holed[holed.w > 0].dropna())
    for options in {"kind": "HC1"}, {"kind": "HC3"}, {"cluster": "firm"}:
        assert_allclose(fit.robust(**options).se, clean.robust(**options).se, rtol=1e-7)
    assert fit.influence().index.equals(holed[holed.w > 0].dropna().index)


def test_a_large_factor_and_a_nearly_collinear_column_give_the_dense_answers():
    rng, n = np.random.default_rng(1), 1500
    rows = pd.DataFrame({"g": rng.permutation(n) % 220, "year": rng.uniform(1990, 2020, n)})
    rows = rows.assign(y=rng.normal(size=n), firm=rng.integers(700, size=n), t=rows.year - 2005)
    coded = cm.glm("y ~ C(g) + year + I(year ** 2)", rows)
    X = np.c_[np.ones(n), np.eye(220)[rows.g, 1:], rows.t, rows.t**2]
    theirs, same = sm.OLS(rows.y, X), [*range(1, 220), 221]
    for ours, se in [
        (coded.robust("HC3"), theirs.fit(cov_type="HC3").bse),
        (coded.robust(cluster="firm"), theirs.fit("pinv", "cluster", {"groups": rows.firm}).bse),
    ]:
        assert_allclose(ours.se.iloc[same], se.iloc[same], rtol=1e-7)
        assert_allclose(np.diag(ours.cov), ours.se**2, rtol=1e-7)
        limits = ours.predict_interval(rows[:3])
        assert (limits.lower < limits.upper).all()
    assert_allclose(coded.influence().leverage, theirs.fit().get_influence().hat_matrix_diag)
    expected = theirs.fit().get_prediction().conf_int()
    assert_allclose(coded.predict_interval(rows)[["lower", "upper"]], expected, atol=1e-8)
    assert coded.drop1().loc["C(g)", "statistic"] == pytest.approx(coded.test("C(g)").statistic)


def test_clusters_that_are_added_up_on_the_way_give_the_same_errors(data, monkeypatch, calls):
    data.to_csv("rows.csv", index=False)
    fit = fitted("poisson", cm.scan("rows.csv", chunk_rows=23))
    expected, merges = fit.robust(cluster="firm").se, calls(f"{clusters.__name__}.merged")
    monkeypatch.setattr(clusters, "_MERGED_FROM", 1)
    pd.testing.assert_series_equal(fit.robust(cluster="firm").se, expected)
    assert len(merges) > 1


@pytest.mark.parametrize("via", ["scan", "dask"])
def test_streamed_and_partitioned_rows_give_the_same_answers(data, tmp_path, via):
    data = data.assign(x=data.x.where(data.firm != 3), firm="f" + data.firm.astype(str))
    data.to_csv(tmp_path / "rows.csv", index=False)
    source = cm.scan(tmp_path / "rows.csv", chunk_rows=23)
    if via == "dask":
        source = pytest.importorskip("dask.dataframe").from_pandas(data, npartitions=3)
    whole, parts = fitted("poisson", data), fitted("poisson", source)
    for answer in [
        lambda fit: fit.robust().se,
        lambda fit: fit.robust(cluster="firm").se,
        lambda fit: fit.bootstrap(3).se,
        lambda fit: fit.bootstrap(3, cluster="firm").se,
        lambda fit: fit.residuals("quantile"),
        lambda fit: fit.influence(),
        lambda fit: fit.drop1(),
        lambda fit: fit.overdispersion(),
        lambda fit: fit.confint(method="profile", names="x"),
    ]:
        assert_allclose(answer(parts), answer(whole), rtol=1e-6)
    small = fitted("poisson", data, "x")
    assert_allclose(cm.anova(small, parts), cm.anova(small, whole), rtol=1e-6)
    assert_allclose(np.asarray(whole.predict_interval(source)), whole.predict_interval(data))
    firth = [fitted("binomial", rows, "x", firth=True).coef for rows in (source, data)]
    assert_allclose(*firth, rtol=1e-6)


def test_a_saved_fit_keeps_its_kind_of_errors_and_says_what_needs_rows(data):
    fit = fitted("binomial", data, firth=True).robust(cluster="firm")
    loaded = pickle.loads(pickle.dumps(fit))
    assert str(loaded) == str(fit)
    assert "30 clusters by firm" in str(fit)
    assert "Firth" in str(fit)
    assert_allclose(loaded.predict_interval(data), fit.predict_interval(data))
    assert_allclose(loaded.test("g"), fit.test("g"))
    for needs_rows in loaded.robust, loaded.bootstrap, loaded.residuals, loaded.influence:
        with pytest.raises(ValueError, match="needs the rows"):
            needs_rows()


# The bootstrap, and coverage


def test_the_bootstrap_is_seeded_and_agrees_with_the_sandwich(data):
    fit = fitted("poisson", data, "x")
    resampled = fit.bootstrap(300)
    assert_allclose(resampled.se, fit.robust("HC0").se, rtol=0.15)
    assert_allclose(resampled.confint(method="percentile"), resampled.confint(), atol=0.04)
    by_firm = fit.bootstrap(300, cluster="firm").se
    assert_allclose(by_firm, fit.robust(cluster="firm").se, rtol=0.15)
    assert fit.bootstrap(5, seed=1).se.equals(fit.bootstrap(5, seed=1).se)
    assert not fit.bootstrap(5, seed=1).se.equals(fit.bootstrap(5, seed=2).se)


def test_the_bootstrap_resamples_observations_not_rows_of_a_table():
    fit = cm.glm("y ~ 1", {"y": [0, 1], "n": [300, 100]}, frequencies="n")
    assert fit.bootstrap(300).se.item() == pytest.approx(np.sqrt(0.25 * 0.75 / 400), rel=0.12)


@pytest.mark.parametrize("family", ["ordinal", "multinomial", "negative_binomial"])
def test_the_bootstrap_serves_families_with_more_parameters(data, family):
    fit = fitted(family, data, "x")
    assert_allclose(fit.bootstrap(40).se, fit.se, rtol=0.4)


def test_intervals_cover_and_clustered_ones_do_so_where_plain_ones_fail():
    rng, firm, covered = np.random.default_rng(0), np.arange(800) // 5, []
    for _ in range(600):
        x = rng.uniform(-2, 2, (160, 1))[firm]
        shared = rng.gamma(2, 0.5, 160)[firm]
        alone, alike = (
            cm.glm_arrays(x, rng.poisson(np.exp(0.5 + 0.2 * x[:, 0]) * effect), "poisson")
            for effect in (1, shared)
        )
        fits = alone, alone.robust(), alike.robust(cluster=firm), alike
        covered.append([abs(fit.coef["x0"] - 0.2) < 1.96 * fit.se["x0"] for fit in fits])
    *right, plain = np.mean(covered, axis=0)
    assert_allclose(right, 0.95, atol=0.03)
    assert plain < 0.75


@pytest.mark.parametrize("family", ["gamma", "beta", "inverse_gaussian", cm.Tweedie(1.5)])
def test_intervals_for_observations_hold_their_share_of_new_ones(data, family):
    rng = np.random.default_rng(3)
    truth = cm.glm(f"{'share' if family == 'beta' else 'amount'} ~ x", data, family)
    rows = pd.DataFrame({"x": rng.normal(size=3000)})
    rows["y"] = truth.simulate(rows)
    limits = cm.glm("y ~ x", rows[:1500], family).predict_interval(rows[1500:], "observation", 0.9)
    assert (rows.y[1500:] < limits.lower).mean() == pytest.approx(0.05, abs=0.02)
    assert (rows.y[1500:] > limits.upper).mean() == pytest.approx(0.05, abs=0.02)


# Intervals


def test_gaussian_intervals_match_statsmodels(data):
    theirs = sm.WLS(data.normal, matrix(data), data.w).fit().get_prediction()
    fit = fitted("gaussian", data, weights="w")
    for kind in "mean", "observation":
        ours = fit.predict_interval(data, kind, 0.9)[["lower", "upper"]]
        assert_allclose(ours, theirs.conf_int(kind == "observation", 0.1))


def test_limits_for_counts_are_counts_and_a_falling_link_keeps_their_order(data):
    limits = fitted("poisson", data).predict_interval(data, "observation")
    plug_in = stats.poisson(limits["mean"]).ppf(0.975)
    assert set(limits.upper - plug_in) <= {0, 1, 2}
    grouped = cm.glm("y ~ 1", {"y": [3000], "n": [10000]}, "binomial", trials="n")
    limits = grouped.predict_interval({"n": [20]}, "observation")
    assert_allclose(limits, [[0.3, *stats.binom(20, 0.3).ppf([0.025, 0.975]) / 20]])
    limits = fitted("gamma", data, "x", link="inverse").predict_interval(data)
    assert ((limits.lower < limits["mean"]) & (limits["mean"] < limits.upper)).all()


@pytest.mark.parametrize("family", ["multinomial", "ordinal"])
def test_two_classes_give_the_binomial_s_answers(data, family):
    ours, theirs = (cm.glm(f"binary ~ {TERMS}", data, name) for name in (family, "binomial"))
    upper = ours.predict_interval(data)["upper"][1]
    assert_allclose(upper, theirs.predict_interval(data)["upper"], rtol=1e-7)
    assert_allclose(ours.drop1(), theirs.drop1(), rtol=1e-6)
    assert_allclose(ours.vif(), theirs.vif(), rtol=1e-6)
    assert_allclose(ours.robust("HC2").se[-4:].squeeze(), theirs.robust("HC2").se[-4:])
    assert_allclose(flat(ours.residuals("working")), theirs.residuals("working"), rtol=1e-7)
    profiles = [fit.confint(method="profile")[-4:] for fit in (ours, theirs)]
    assert_allclose(*profiles, rtol=1e-5)
    firth = [cm.glm("binary ~ x", data, name, firth=True) for name in (family, "binomial")]
    assert flat(firth[0].coef)[-1] == pytest.approx(firth[1].coef["x"], rel=1e-6)


@pytest.mark.parametrize("family", ["binomial", "gamma", "ordinal", "beta"])
def test_a_profile_limit_is_where_the_likelihood_ratio_test_turns(data, family):
    data = data.assign(year=data.z + 2000)
    fit = fitted(family, data, "year + I(year ** 2)")
    critical = stats.t(fit.df_resid if family == "gamma" else np.inf).ppf(0.95)
    for limit in fit.confint(0.9, "profile", names="I(year ** 2)").iloc[0]:
        fixed = fitted(family, data.assign(o=limit * data.z**2), "z", offset="o")
        rise = (
            fixed.deviance - fit.deviance if family == "gamma" else 2 * (fit.loglik - fixed.loglik)
        )
        assert rise / fit.dispersion == pytest.approx(critical**2, rel=1e-5)


def test_a_separated_coefficient_has_one_finite_profile_limit():
    with pytest.warns(cm.SeparationWarning):
        fit = cm.glm("y ~ 0 + g", {"g": list("aabb"), "y": [0, 0, 4, 6]}, "poisson")
    limits = fit.confint(method="profile")
    assert_allclose(limits.iloc[0], [-np.inf, np.log(stats.chi2(1).ppf(0.95) / 4)], rtol=1e-6)
    assert np.isfinite(limits.iloc[1]).all()
    assert fit.predict_interval({"g": ["a", "b"]}).upper.isna().tolist() == [True, False]


def test_a_profile_is_followed_along_the_edge_of_the_valid_means():
    table = {"x": [0, 1, 2], "y": [3, 6, 9], "n": [10, 10, 10]}
    fit = cm.glm("y ~ x", table, "binomial", link="log", trials="n")
    upper = fit.confint(0.999, "profile").loc["x", "upper"]
    best = optimize.minimize_scalar(
        lambda a: -stats.binom(10, np.exp(a + upper * np.arange(3))).logpmf(table["y"]).sum(),
        bounds=(-9, -2 * upper),
    )
    assert 2 * (fit.loglik + best.fun) == pytest.approx(stats.chi2(1).ppf(0.999), rel=1e-5)
    with pytest.warns(cm.BoundaryWarning):
        fit = cm.glm(
            "y ~ x", {"x": [0, 1], "y": [5, 10], "n": [10, 10]}, "binomial", link="log", trials="n"
        )
    lower, upper = fit.confint(method="profile").loc["Intercept"]
    ratios = 2 * (
        stats.binom.logpmf(5, 10, 0.5) - stats.binom.logpmf(5, 10, np.exp([lower, upper]))
    )
    assert_allclose(ratios, stats.chi2(1).ppf(0.95), rtol=1e-5)


def test_exponentiated_tables(data):
    fit = fitted("binomial", data)
    plain, ratios = fit.table(0.9), fit.table(0.9, exponentiate=True)
    moved = ["estimate", "lower", "upper"]
    assert_allclose(ratios[moved], np.exp(plain[moved]))
    assert ratios.pvalue.equals(plain.pvalue)
    text = str(fit.summary(0.9, exponentiate=True))
    assert "odds ratio" in text
    assert "95%" in text


# Tests


def test_f_tests_match_statsmodels(data):
    fit, theirs = fitted("gaussian", data, "x * z + g"), smf.ols("normal ~ x * z + g", data).fit()
    table, expected = fit.drop1(), sm.stats.anova_lm(theirs, typ=2)
    assert set(table.index) == {"g", "x:z"}
    assert_allclose(table, expected.loc[table.index, ["df", "F", "PR(>F)"]])
    formulas = "normal ~ 1", "normal ~ x", "normal ~ x * z + g"
    expected = sm.stats.anova_lm(*(smf.ols(formula, data).fit() for formula in formulas))
    table = cm.anova(*(cm.glm(formula, data) for formula in formulas[::-1]))
    assert_allclose(table.statistic, expected.F)
    for text in "x = z", "2 * x - z = 0.5, g[T.b] = g[T.c]", "x:z = x = 0":
        ours, expected = fit.test(text), theirs.f_test(text)
        assert_allclose([ours.statistic, ours.pvalue], [expected.fvalue, expected.pvalue])


def test_several_responses_are_tested_by_wilks_s_ratio(data):
    theirs = sm.MANOVA.from_formula(f"normal + amount ~ {TERMS}", data).mv_test()
    table = fitted("multivariate_gaussian", data).drop1()
    for term in table.index:
        wilks = theirs.results[term]["stat"].iloc[0]
        assert_allclose(table.loc[term], wilks[["Num DF", "F Value", "Pr > F"]].astype(float))


@pytest.mark.parametrize("family", ["poisson", "multinomial", "ordinal", "beta", "dirichlet"])
def test_likelihood_ratios_are_those_of_refitting(data, family):
    large, small = fitted(family, data), fitted(family, data, "x + z")
    df, rise = small.df_resid - large.df_resid, 2 * (large.loglik - small.loglik)
    expected = [df, rise, stats.chi2(df).sf(rise)]
    assert_allclose(large.drop1().loc["g"], expected, rtol=1e-7)
    assert_allclose(cm.anova(small, large).iloc[1, 2:], expected, rtol=1e-7)


def test_drop1_counts_only_the_rank_that_a_term_adds(data):
    with pytest.warns(cm.RankWarning):
        fit = fitted("poisson", data.assign(is_b=1 * (data.g == "b")), "g + is_b")
    assert fit.drop1()["df"].to_dict() == {"g": 1, "is_b": 0}
    alone = fitted("gaussian", data, "0 + x")
    assert alone.drop1().loc["x", "pvalue"] == pytest.approx(alone.pvalues["x"])


def test_anova_knows_nesting_by_the_columns_and_not_their_names(data):
    line, curve = fitted("poisson", data, "x"), fitted("poisson", data, "bs(x, df=4)")
    assert cm.anova(line, curve)["df"].iloc[1] == 3
    assert cm.anova(fitted("poisson", data, "offset(x)"), line)["df"].iloc[1] == 1
    for other, message in [
        (fitted("poisson", data, "z + g"), "does not contain"),
        (fitted("poisson", data, "x + g + offset(z)"), "does not contain"),
        (fitted("poisson", data, "I(2 * x)"), "same model"),
        (fitted("poisson", data, link="sqrt"), "differ in family, link"),
        (fitted("poisson", data[1:]), "one has 150 and another 149"),
        (fitted("poisson", data, weights="w"), "weights differ"),
        (cm.glm("spread ~ x + g", data, "poisson"), "responses differ"),
    ]:
        with pytest.raises(ValueError, match=message):
            cm.anova(line, other)


def test_a_joint_test_does_not_depend_on_the_origin_of_a_polynomial(data):
    fits = (
        fitted("poisson", data.assign(t=5 * data.x + origin), "t + I(t ** 2) + I(t ** 3)")
        for origin in (0, 2000)
    )
    assert_allclose(*(fit.test("t", "I(t ** 2)", "I(t ** 3)") for fit in fits), rtol=1e-6)


def test_hypotheses_may_name_any_coefficient(data):
    fit = fitted("multinomial", data, "x + I(x ** 2)")
    result = fit.test("2:I(x**2) / 2 = -`1:x` + 1e-1")
    estimate = fit.coef.loc["I(x ** 2)", 2] / 2 + fit.coef.loc["x", 1] - 0.1
    assert result.estimate == pytest.approx(estimate)
    assert fit.test("x").tolist() == fit.test("1:x = 0", "2:x").tolist()


# Diagnostics


def test_residuals_and_influence_match_statsmodels(data):
    family = sm.families.Gamma(sm.families.links.Log())
    theirs = sm.GLM(data.amount, matrix(data), family, var_weights=data.w).fit(tol=1e-13)
    fit = fitted("gamma", data, weights="w")
    for kind in KINDS[:4]:
        assert_allclose(fit.residuals(kind), getattr(theirs, f"resid_{kind}"), atol=1e-6)
    influence = theirs.get_influence(observed=False)
    expected = np.c_[influence.hat_matrix_diag, influence.cooks_distance[0]]
    assert_allclose(fit.influence(), expected, atol=1e-6)


@pytest.mark.parametrize(
    "family", ["binomial", "poisson", "negative_binomial", "gamma", "beta", "ordinal"]
)
def test_quantile_residuals_of_a_true_model_are_normal(data, family):
    rows = data.sample(3000, replace=True, random_state=0, ignore_index=True)
    rows[MODELS[family]] = fitted(family, data).simulate(rows, seed=5)
    assert stats.kstest(fitted(family, rows).residuals("quantile"), "norm").pvalue > 0.01


def test_quantile_residuals_stay_finite_far_into_the_tails():
    fit = cm.glm("y ~ 1", {"y": [0.0] * 999 + [1.0]})
    assert_allclose(fit.residuals("quantile"), fit.residuals("response") / fit.dispersion**0.5)


def test_variance_inflation_is_that_of_the_columns_correlations(data):
    R, table = np.corrcoef(matrix(data)[:, 1:].T), fitted("gaussian", data).vif()
    assert table.vif["x"] == pytest.approx(np.linalg.inv(R)[0, 0])
    determinant = np.linalg.det
    assert table.vif["g"] == pytest.approx(
        determinant(R[:2, :2]) * determinant(R[2:, 2:]) / determinant(R)
    )
    assert table.se_factor["g"] == pytest.approx(table.vif["g"] ** 0.25)


def test_overdispersion_is_found_and_small_means_raise_no_false_alarms(data):
    found = fitted("quasipoisson", data)
    assert found.overdispersion().ratio == pytest.approx(found.dispersion)
    assert found.overdispersion().pvalue < 1e-6
    rng = np.random.default_rng(0)
    x, trials = rng.normal(size=(1000, 1)), rng.integers(1, 4, 1000)
    alarms = [
        [
            cm.glm_arrays(x, y, family, trials=n).overdispersion().pvalue < 0.05
            for y, family, n in [
                (rng.poisson(np.exp(x[:, 0] / 2 - 2)), "poisson", None),
                (rng.binomial(trials, special.expit(x[:, 0])), "binomial", trials),
            ]
        ]
        for _ in range(200)
    ]
    assert_allclose(np.mean(alarms, axis=0), 0.05, atol=0.035)


# Firth's correction


def test_firth_adds_a_half_to_each_cell_of_a_saturated_table():
    table = {"g": list("aaabbb"), "y": [0, 1, 2] * 2, "n": [5, 0, 2, 1, 3, 0]}
    fit = cm.glm("y ~ 0 + g", table, "multinomial", frequencies="n", firth=True)
    assert_allclose(fit.coef, np.log([[0.5 / 5.5, 2.5 / 5.5], [3.5 / 1.5, 0.5 / 1.5]]), rtol=1e-6)
    fit = cm.glm("y ~ 0 + g", {"g": list("ab"), "y": [0, 7]}, "poisson", firth=True)
    assert_allclose(fit.fitted, [0.5, 7.5], rtol=1e-6)
    cells = {"g": list("ab"), "y": [0, 9], "n": [4, 9]}
    fit = cm.glm("y ~ 0 + g", cells, "binomial", trials="n", firth=True)
    assert_allclose(fit.fitted, [0.5 / 5, 9.5 / 10], rtol=1e-6)
    assert fit.loglik == pytest.approx(stats.binom([4, 9], fit.fitted).logpmf([0, 9]).sum())


@pytest.mark.parametrize("model", ["logit", "probit", "cloglog", "ordinal"])
def test_firth_maximises_the_penalised_likelihood_of_separated_data(model):
    x = np.linspace(-2, 2, 12)
    X, y = np.c_[np.ones(12), x], np.digitize(x, [-1, 0.5] if model == "ordinal" else [0.5])
    inverse = {"logit": special.expit, "probit": special.ndtr, "cloglog": stats.gumbel_l.cdf}

    def probabilities(theta):
        if model == "ordinal":
            return class_probabilities(model, X, theta)
        return np.c_[1 - (p := inverse[model](X @ theta)), p]

    def objective(theta):
        p, slopes = probabilities(theta), jacobian(probabilities, theta)
        information = np.einsum("nci,ncj->ij", slopes / np.maximum(p, 1e-300)[..., None], slopes)
        return -np.log(p[range(12), y]).sum() - np.linalg.slogdet(information)[1] / 2

    options = {"family": model} if model == "ordinal" else {"family": "binomial", "link": model}
    fit = cm.glm("y ~ x", {"x": x, "y": y}, firth=True, **options)
    theta = class_parameters(fit)
    assert_allclose(jacobian(objective, theta, 1e-3), 0, atol=1e-5)
    if model == "logit":
        limit, test = fit.confint(method="profile").loc["x", "lower"], fit.drop1().statistic["x"]
        for slope, rise in (limit, stats.chi2(1).ppf(0.95)), (0, test):
            best = optimize.minimize_scalar(lambda a, b=slope: objective(np.array([a, b])))
            assert 2 * (best.fun - objective(theta)) == pytest.approx(rise, rel=1e-5)


# Refusals


@pytest.mark.parametrize(
    ("family", "action", "message"),
    [
        ("poisson", lambda f: f.robust("firm"), "give `cluster=`"),
        ("poisson", lambda f: f.robust("HC3", cluster="firm"), "does not go with `cluster`"),
        ("poisson", lambda f: f.robust(cluster="frim"), "Did you mean 'firm'"),
        ("poisson", lambda f: f.robust(cluster=[1, 2]), "each of the 150 rows"),
        ("poisson", lambda f: f.robust(cluster=[1] * 150), "one cluster"),
        ("poisson", lambda f: f.robust(cluster=[1, None] * 75), "missing in data row 2"),
        ("poisson", lambda f: f.robust().drop1(), "would ignore"),
        ("poisson", lambda f: f.robust().confint(method="profile"), "would ignore"),
        ("poisson", lambda f: f.robust(cluster="g").test("x", "z", "g"), "rests on one cluster"),
        ("poisson", lambda f: f.robust(cluster="grade").test("x", "z", "g"), "too few clusters"),
        ("poisson", lambda f: f.bootstrap(1), "2 or more"),
        ("poisson", lambda f: f.confint(method="percentile"), "resamples of a bootstrap"),
        ("poisson", lambda f: f.confint(method="exact"), "no method"),
        ("poisson", lambda f: f.confint(names="xx"), "no coefficient 'xx'"),
        ("poisson", lambda f: f.test("xx = 1"), "no coefficient 'xx'"),
        ("poisson", lambda f: f.test("x * z = 1"), "not a linear"),
        ("poisson", lambda f: f.test("x ="), "not a linear"),
        ("poisson", lambda f: f.test("x = x"), "says nothing"),
        ("poisson", lambda f: f.test("x = z", "z = x"), "follows from the others"),
        ("poisson", lambda f: f.residuals("raw"), "no kind of residual"),
        ("poisson", lambda f: f.predict_interval({}, trials=3), "does not change"),
        ("quasipoisson", lambda f: f.predict_interval({}, "observation"), "no distribution"),
        ("ordinal", lambda f: f.predict_interval({}, "observation"), "has classes"),
        ("multinomial", lambda f: f.residuals("quantile"), "one ordered response"),
        ("beta", lambda f: f.residuals(), "no deviance"),
        ("gaussian", lambda f: f.table(exponentiate=True), "not a ratio"),
        ("gaussian", lambda f: f.overdispersion(), "not gaussian"),
        ("binomial", lambda f: f.overdispersion(), "single trials"),
    ],
)
def test_what_has_no_meaning_is_refused_with_the_reason(data, family, action, message):
    with pytest.raises(ValueError, match=message):
        action(fitted(family, data))


def test_clusters_must_match_the_rows():
    with pytest.raises(cm.DataError, match="of one length"):
        cm.glm("y ~ 1", {"y": [1, 2, 4], "c": [1, 2, 1, 2]}).robust(cluster="c")
    with pytest.raises(cm.DataError, match="no column names"):
        cm.glm_arrays([[0], [1], [2]], [1, 2, 4]).robust(cluster="c")


@pytest.mark.parametrize("family", ["gaussian", "gamma", "negative_binomial"])
def test_firth_is_refused_where_it_is_not_defined(data, family):
    with pytest.raises(ValueError, match=r"[Ff]irth"):
        fitted(family, data, firth=True)


def test_a_row_that_is_fitted_exactly_has_no_hc3(data):
    fit = fitted("gaussian", data.assign(g=["a"] + ["b"] * 149))
    assert fit.influence().cooks.isna().sum() == 1
    with pytest.raises(ValueError, match="zero in 1 row"):
        fit.robust("HC3")
