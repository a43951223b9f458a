"""Effects and scores, held to brute force through `predict`, and to other libraries."""

import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal
from scipy import sparse, stats
from sklearn import metrics

import cumulant as cm
from cumulant.results.fit import state_of


def simulated(n, seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"x": rng.uniform(1, 4, n), "z": rng.normal(size=n)})
    rows["g"], rows["flag"] = rng.choice(list("abc"), n), rng.random(n) < 0.4
    rows["years"], rows["times"] = rng.uniform(0.2, 2, n), rng.integers(1, 4, n)
    eta = 0.4 * rows.x - 0.5 * rows.z + 0.5 * (rows.g == "b") - 1
    rows["count"] = rng.poisson(rows.years * np.exp(eta) * rng.gamma(2, 0.5, n))
    rows["hit"] = (rng.logistic(size=n) < eta).astype(int)
    rows["grade"] = np.digitize(eta + rng.logistic(size=n), [-0.5, 1])
    rows["cost"], rows["y"] = rng.gamma(3, np.exp(eta)), eta + rng.normal(size=n)
    rows[["p", "q", "r"]] = rng.dirichlet([2, 3, 4], n)
    return rows


DATA, NEW = simulated(300, 0), simulated(200, 1)
NORMAL = {
    "statistic": ["y", "y**2"],
    "log_partition": "-eta1**2/(4*eta2) - log(-2*eta2)/2",
    "domain": "eta2 < 0",
}
MODELS = {
    "additive": ("hit ~ x + z + g", "binomial", {}),
    "interactions": ("hit ~ x * g + x:z + I(x**2)", "binomial", {"link": "probit"}),
    "exposure": ("count ~ poly(x, 3) + g * flag", "poisson", {"exposure": "years"}),
    "offset": ("count ~ x + g + offset(log(x))", "negative_binomial", {}),
    "contrasts": ("cost ~ log(x) + C(g, contr.sum)", "gamma", {"weights": "times"}),
    "gaussian": ("y ~ 0 + g + scale(x):z", "gaussian", {}),
    "beta": ("p ~ x + g", "beta", {}),
    "multinomial": ("grade ~ x * z + g", "multinomial", {}),
    "ordinal": ("grade ~ x + g * z", "ordinal", {}),
    "dirichlet": ("p + q + r ~ x + g", "dirichlet", {}),
    "several": ("y + cost ~ log(x) + g", "multivariate_gaussian", {}),
    "own": ("y ~ x + g", cm.ExponentialFamily(**NORMAL, log_base="-log(2*pi)/2"), {}),
}


def fitted(name, data=DATA):
    formula, family, options = MODELS[name]
    return cm.glm(formula, data, family, **options)


def average(fit, data=DATA, **changes):
    return np.atleast_1d(fit.predict(data.assign(**changes)).mean())


def slope(fit, name, data=DATA, step=1e-4):
    up, down = (average(fit, data, **{name: data[name] + s}) for s in (step, -step))
    return (up - down) / (2 * step)


def delta_method(fit, function):
    def at(step):
        moved = dataclasses.replace(state.estimate, parameters=state.estimate.parameters + step)
        return function(type(fit)(dataclasses.replace(state, estimate=moved)))

    state = state_of(fit)
    steps = 1e-4 * np.eye(len(state.estimate.parameters))
    gradient = np.array([(at(step) - at(-step)) / 2e-4 for step in steps])
    return np.sqrt(np.diag(gradient.T @ state.covariance.dense() @ gradient))


@pytest.mark.parametrize("name", MODELS)
def test_margins_are_differences_of_predictions(name):
    def brute(fit):
        both = slope(fit, "x"), average(fit, g="b") - average(fit, g="a")
        return np.column_stack(both).ravel()

    fit = fitted(name)
    table = fit.margins(["x", "g"])
    table = table[~table.index.str.endswith("[T.c]")]
    assert_allclose(table["effect"], brute(fit), rtol=1e-5, atol=1e-8)
    assert_allclose(table["se"], delta_method(fit, brute), rtol=1e-4)


@pytest.mark.parametrize("name", ["additive", "exposure", "offset", "ordinal", "multinomial"])
def test_effect_is_the_average_prediction(name):
    def brute(fit):
        return np.column_stack([average(fit, x=x, g="c") for x in (1.5, 3)]).ravel()

    fit = fitted(name)
    table = fit.effect("x", at=[1.5, 3], given={"g": "c"})
    assert_allclose(table["mean"], brute(fit), rtol=1e-9)
    assert_allclose(table["se"], delta_method(fit, brute), rtol=1e-5)
    assert ((table["lower"] > 0) & (table["lower"] < table["mean"])).all()


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
def test_a_whole_curve_is_as_exact_as_one_point(link):
    fit = cm.glm("hit ~ x + z", DATA, "binomial", link=link)
    curve = fit.effect("x")
    assert (curve.index[0], curve.index[-1], len(curve)) == (DATA.x.min(), DATA.x.max(), 50)
    for x in curve.index[::12]:
        assert_allclose(curve.loc[x], fit.effect("x", at=x).iloc[0], rtol=1e-8)


def test_margins_agree_with_statsmodels():
    theirs = smf.logit("hit ~ x + z + flag", DATA).fit(disp=0).get_margeff(dummy=True)
    table = theirs.summary_frame().loc[["x", "z", "flag[T.True]"]]
    ours = cm.glm("hit ~ x + z + flag", DATA, "binomial").margins()
    assert list(ours.index) == list(table.index)
    assert_allclose(ours.drop(columns="statistic"), table.drop(columns="z"), rtol=1e-4)


def test_a_spline_has_the_margin_of_the_polynomial_that_it_spans():
    spline, cubic = (cm.glm(f"hit ~ {t} * g", DATA, "binomial") for t in ("bs(x)", "poly(x, 3)"))
    assert_frame_equal(spline.margins(), cubic.margins(), rtol=1e-5)


def test_bands_are_a_factor_and_a_jump_has_no_slope():
    fit = cm.glm("y ~ cut(x, [0, 2, 5])", DATA)
    assert_allclose(fit.margins()[["effect", "se"]].iloc[0], [fit.coef.iloc[1], fit.se.iloc[1]])
    with pytest.warns(cm.DataWarning, match="no average slope"):
        assert cm.glm("y ~ floor(times)", DATA).margins()["effect"].isna().all()


def test_dates_move_by_the_day():
    rows = DATA.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(DATA.index, "D"))
    fit = cm.glm("y ~ day + z", rows)
    assert fit.margins().loc["day", "effect"] == pytest.approx(fit.coef["day"])
    expected = average(fit, rows, day=pd.Timestamp("2020-03-01"))
    assert_allclose(fit.effect("day", at=["2020-03-01"])["mean"], expected)


def test_frequencies_are_repeated_rows():
    formula, repeated = "count ~ log(x) * z + g", DATA.loc[DATA.index.repeat(DATA.times)]
    short = cm.glm(formula, DATA, "poisson", exposure="years", frequencies="times")
    long = cm.glm(formula, repeated, "poisson", exposure="years")
    assert_frame_equal(short.margins(), long.margins(), rtol=1e-5)
    assert_frame_equal(short.relativities("g"), long.relativities("g"), rtol=1e-5)
    assert_series_equal(short.score(), long.score(), rtol=1e-5)


def test_trials_are_single_outcomes():
    grouped = DATA.groupby(["g", "times"])["hit"].agg(["sum", "size"]).reset_index()
    short = cm.glm("sum ~ g + times", grouped, "binomial", trials="size")
    long = cm.glm("hit ~ g + times", DATA, "binomial")
    assert_frame_equal(short.margins(), long.margins(), rtol=1e-5)
    alike = ["log_loss", "brier", "accuracy", "auc"]
    assert_series_equal(short.score()[alike], long.score()[alike], rtol=1e-6)


def test_a_scanned_file_and_arrays_give_the_same_study(tmp_path):
    DATA.to_parquet(tmp_path / "rows.parquet")
    scan = cm.scan(tmp_path / "rows.parquet", chunk_rows=70)
    whole, parts = fitted("exposure"), fitted("exposure", scan)
    assert_frame_equal(whole.margins(), parts.margins(), rtol=1e-5)
    assert_series_equal(whole.score(DATA), parts.score(scan), rtol=1e-6)
    named, X = cm.glm("hit ~ x + z", DATA, "binomial"), DATA[["x", "z"]].to_numpy()
    for matrix in (X, sparse.csr_array(X)):
        fit = cm.glm_arrays(matrix, DATA.hit, "binomial")
        assert_allclose(fit.margins(), named.margins(), rtol=1e-5)
        assert_allclose(fit.effect("x1"), named.effect("z"), rtol=1e-5)
        assert_allclose(fit.score((matrix, DATA.hit)), named.score(), rtol=1e-6)


def test_an_effect_that_needs_an_empty_cell_is_nan():
    with pytest.warns(cm.RankWarning):
        fit = cm.glm("y ~ g * flag + x", DATA[~((DATA.g == "c") & DATA.flag)])
    with pytest.warns(cm.RankWarning, match="aliased"):
        effects = fit.margins()["effect"]
    assert list(effects.index[effects.isna()]) == ["g[T.c]", "flag[T.True]"]


def test_a_separated_level_has_the_effect_and_the_error_of_the_others_mean():
    rows = DATA.assign(hit=DATA.hit * (DATA.g != "c"))
    with pytest.warns(cm.SeparationWarning):
        fit = cm.glm("hit ~ g + x", rows, "binomial")
    table = fit.margins()
    assert_allclose(table.loc["g[T.c]", "effect"], -average(fit, rows, g="a"), rtol=1e-6)
    means = fit.effect("g")
    assert_allclose(table.loc["g[T.c]", "se"], means.loc["a", "se"], rtol=1e-6)
    assert list(means.index[means["se"].isna()]) == ["c"]
    assert fit.relativities("g").loc["c", "relativity"] == 0
    assert np.isfinite(fit.score()).all()


def test_relativities_of_one_factor_are_ratios_of_rates():
    fit = cm.glm("count ~ C(g, contr.treatment('b'))", DATA, "poisson", exposure="years")
    table, totals = fit.relativities("g", level=0.9), DATA.groupby("g")[["count", "years"]].sum()
    rates = totals["count"] / totals["years"]
    errors = np.sqrt(1 / totals["count"] + 1 / totals["count"]["b"]) * (totals.index != "b")
    assert_allclose(table["relativity"], rates / rates["b"], rtol=1e-7)
    assert_allclose(table["upper"], rates / rates["b"] * np.exp(1.644853627 * errors), rtol=1e-7)
    assert_allclose(table["exposure"], totals["years"])
    assert table["rows"].to_dict() == DATA.g.value_counts().to_dict()
    assert_frame_equal(
        pickle.loads(pickle.dumps(fit)).relativities("g", level=0.9), table.iloc[:, :3]
    )


@pytest.mark.parametrize("family", ["poisson", "multinomial", "ordinal"])
@pytest.mark.parametrize("terms", ["C(g, contr.sum) + x", "0 + g + x"])
def test_relativities_do_not_depend_on_the_coding(terms, family):
    plain, coded = (cm.glm(f"grade ~ {t}", DATA, family) for t in ("g + x", terms))
    assert_frame_equal(plain.relativities("g"), coded.relativities("g"), rtol=1e-5)


def test_scores_of_classes_agree_with_scikit_learn():
    fit = cm.glm("hit ~ g + times", DATA, "binomial")  # with many ties
    found, p = fit.score(NEW), fit.predict(NEW)
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(NEW.hit, p))
    assert found["log_loss"] == pytest.approx(metrics.log_loss(NEW.hit, p))
    assert found["brier"] == pytest.approx(metrics.brier_score_loss(NEW.hit, p))
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(NEW.hit, p > 0.5))
    for fit in map(fitted, ("multinomial", "ordinal")):
        found, p = fit.score(NEW), fit.predict(NEW)
        assert found["auc"] == pytest.approx(metrics.roc_auc_score(NEW.grade, p, multi_class="ovr"))
        assert found["log_loss"] == pytest.approx(metrics.log_loss(NEW.grade, p))


def test_scores_of_amounts_agree_with_their_definitions():
    fit = cm.glm("count ~ g + flag", DATA, "poisson", exposure="years")
    found, mu, y = fit.score(NEW), fit.predict(NEW), NEW["count"]
    assert found["deviance"] == pytest.approx(metrics.mean_poisson_deviance(y, mu))
    assert found["log_loss"] == pytest.approx(-stats.poisson.logpmf(y, mu).mean())
    assert found["actual_over_expected"] == pytest.approx(y.sum() / mu.sum())
    cells = NEW.assign(mu=mu).groupby(fit.predict(NEW, exposure=1))[["years", "count", "mu"]].sum()
    lorenz = np.vstack([[0, 0, 0], cells.cumsum() / cells.sum()])
    assert found["gini"] == pytest.approx(1 - 2 * metrics.auc(lorenz[:, 0], lorenz[:, 1]))
    gaps = (cells["count"] - cells["mu"]).abs().sum()
    assert found["calibration_error"] == pytest.approx(gaps / NEW.years.sum())
    fit = cm.glm("y ~ x", DATA, weights="times")
    r2 = metrics.r2_score(NEW.y, fit.predict(NEW), sample_weight=NEW.times)
    assert fit.score(NEW)["r2"] == pytest.approx(r2)


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_fit_scores_alike_and_skips_missing_rows(name):
    fit, gaps = fitted(name), DATA.assign(x=DATA.x.where(DATA.index >= 5))
    found = pickle.loads(pickle.dumps(fit)).score(gaps)
    assert found["rows"] == 295
    assert np.isfinite(found).all()
    assert found.pop("unscored") == 5
    assert_series_equal(found, fit.score(DATA[5:]))


def test_a_bayesian_fit_has_intervals_and_no_tests():
    table = cm.glm("hit ~ x + z + g", DATA, "binomial", prior=cm.Normal(0, 1e3)).margins()
    assert list(table) == ["effect", "se", "lower", "upper"]
    assert_frame_equal(table, fitted("additive").margins()[list(table)], rtol=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.margins("gg"), "Did you mean 'g'"),
        (lambda fit: fit.margins(level=95), "between 0 and 1"),
        (lambda fit: fit.effect("g", at=["d"]), "no level 'd'"),
        (lambda fit: fit.effect("x", at=[np.nan]), "finite numbers"),
        (lambda fit: fit.effect("x", at=[]), "at least one"),
        (lambda fit: fit.effect("x", given={"x": 1}), "other variables"),
        (lambda fit: fit.relativities("x"), "not a factor"),
        (lambda fit: fit.relativities("g"), "interacts"),
        (lambda fit: fitted("gaussian").relativities("g"), "identity link"),
        (lambda fit: fit.score(NEW.drop(columns="count")), "no column 'count'"),
        (lambda fit: fit.score(DATA.assign(g="d")), "'d'"),
        (lambda fit: pickle.loads(pickle.dumps(fit)).margins(), "needs the rows"),
    ],
)
def test_refusals_say_why(call, message):
    with pytest.raises(ValueError, match=message):
        call(fitted("exposure"))
