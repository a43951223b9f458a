"""Comparisons of averaged means, against predictions that are averaged by hand."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

import cumulant as cm

close = np.testing.assert_allclose


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(3), 600
    d = pd.DataFrame({"x": rng.normal(size=n), "g": rng.choice(list("abc"), n, p=[0.5, 0.3, 0.2])})
    d["sex"], d["site"] = rng.choice(["f", "m"], n), rng.integers(0, 25, n)
    d["ward"], d["years"] = rng.choice(["east", "west"], n), rng.uniform(0.5, 2, n)
    eta = 0.4 * d.x + 0.5 * (d.g == "b") * (1 + (d.sex == "m")) + rng.normal(0, 0.4, 25)[d.site]
    d["y"], d["count"] = eta + rng.normal(size=n), rng.poisson(np.exp(eta) * d.years)
    d["ill"], d["zeros"] = 1 * (d.y > 0.3), d["count"] * (rng.random(n) < 0.7)
    d["grade"] = np.digitize(d.y, [-0.3, 0.8])
    return d


MODELS = {
    "linear": ("y ~ x + g * sex", "gaussian", {}),
    "logistic": ("ill ~ x + g * sex", "binomial", {}),
    "rates": ("count ~ ns(x, df=3) + g + sex", "poisson", {"exposure": "years"}),
    "absorbed": ("count ~ x + g * sex | site", "poisson", {}),
    "mixed": ("y ~ x + g * sex + (1 | site)", "gaussian", {}),
    "mixed counts": ("count ~ x + g * sex + (1 | site)", "poisson", {}),
    "smooth": ("ill ~ s(x) + g * sex", "binomial", {}),
    "inflated": ("zeros ~ x + g * sex", "poisson", {"zero_inflation": "~ g"}),
    "ordinal": ("grade ~ x + g * sex", "ordinal", {}),
    "multinomial": ("grade ~ x + g * sex", "multinomial", {}),
    "survey": ("ill ~ x + g * sex", "binomial", {"survey": cm.Survey(clusters="site")}),
    "ridge": ("ill ~ x + g * sex", "binomial", {"penalty": cm.Ridge(0.01)}),
    "firth": ("ill ~ x + g * sex", "binomial", {"firth": True}),
}


def fitted(name, data):
    formula, family, options = MODELS[name]
    return cm.glm(formula, data, family, **options)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("scale", ["difference", "ratio", "link"])
def test_contrasts_are_those_of_averaged_predictions(name, scale, data):
    if scale == "ratio" and name in ("linear", "mixed"):
        data = data.assign(y=data.y + 5)
    fit, kind = fitted(name, data), "link" if scale == "link" else "mean"
    expected = []
    for _, rows in data.groupby("ward"):
        means = np.array([np.mean(fit.predict(rows.assign(g=g), kind), axis=0) for g in "abc"])
        gaps = means[1:] / means[0] if scale == "ratio" else means[1:] - means[0]
        expected += gaps.T.ravel().tolist()
    table = fit.contrasts("g", by="ward", scale=scale)
    close(table["estimate"], expected, rtol=1e-7)
    assert table.index.names[0] == "ward"
    if name != "ridge":
        assert ((table["lower"] < table["estimate"]) & (table["estimate"] < table["upper"])).all()
        assert table["interaction"].notna().all() or (name, scale) in EQUAL_BY_CONSTRUCTION


EQUAL_BY_CONSTRUCTION = [("rates", "ratio"), ("rates", "link")]


@pytest.mark.parametrize("name", ["linear", "logistic", "absorbed", "smooth", "inflated", "survey"])
def test_subgroups_on_the_link_are_the_coefficients_and_their_test(name, data):
    fit = fitted(name, data)
    table = fit.contrasts("g", by="sex", scale="link")
    for row, hypothesis in [
        (("f", "b - a"), "g[T.b]"),
        (("m", "c - a"), "g[T.c] + g[T.c]:sex[T.m]"),
    ]:
        columns = ["estimate", "se", "pvalue"]
        close(table.loc[row, columns], fit.test(hypothesis)[columns], rtol=1e-7)
    close(table.loc[("m", "b - a"), "interaction"], fit.pvalues["g[T.b]:sex[T.m]"], rtol=1e-7)


def test_a_ratios_error_is_by_the_delta_method(data):
    fit = fitted("logistic", data)

    def log_ratio(b):
        def risk(g):
            male, own = data.sex == "m", b.get(f"g[T.{g}]", 0)
            eta = b["Intercept"] + b["x"] * data.x + own + b["sex[T.m]"] * male
            return np.mean(1 / (1 + np.exp(-eta - b.get(f"g[T.{g}]:sex[T.m]", 0) * male)))

        return np.log(risk("c") / risk("b"))

    steps = 1e-6 * np.eye(len(fit.coef))
    slopes = np.array([log_ratio(fit.coef + h) - log_ratio(fit.coef - h) for h in steps]) / 2e-6
    margin = stats.norm.ppf(0.95) * np.sqrt(slopes @ fit.cov @ slopes)
    row = fit.contrasts("g", scale="ratio", pairs=True, level=0.9).loc["c / b"]
    close(row[["lower", "upper"]], np.exp(log_ratio(fit.coef) + np.array([-margin, margin])), 1e-7)


def test_tukey_is_the_one_way_analysis(data):
    table = cm.glm("y ~ g", data).contrasts("g", pairs=True, adjust="tukey")
    theirs = stats.tukey_hsd(*(rows.y for _, rows in data.groupby("g")))
    lower = np.tril_indices(3, -1)
    assert list(table.index) == ["b - a", "c - a", "c - b"]
    close(table["pvalue"], theirs.pvalue[lower], atol=1e-9)
    close(table["lower"], theirs.confidence_interval().low[lower], rtol=1e-7)


@pytest.mark.parametrize("adjust", ["holm", "bonferroni"])
def test_adjustments_are_within_each_subgroup(adjust, data):
    fit = fitted("logistic", data)
    plain, table = (fit.contrasts("g", by="sex", pairs=True, adjust=a) for a in (None, adjust))
    for sex in "fm":
        close(table.loc[sex, "pvalue"], multipletests(plain.loc[sex, "pvalue"], method=adjust)[1])
    wider = fit.contrasts("g", by="sex", pairs=True, level=1 - 0.05 / 3)
    close(table["lower"], (plain if adjust == "holm" else wider)["lower"])


@pytest.mark.parametrize("name", ["linear", "logistic", "rates", "absorbed", "mixed", "inflated"])
def test_balanced_means_are_over_an_even_grid(name, data):
    fit = fitted(name, data)
    grid = pd.DataFrame(itertools.product("abc", "fm", range(25)), columns=["g", "sex", "site"])
    grid = grid.assign(x=data.x.mean(), years=data.years.mean())
    means = fit.predict(grid, **({"random": "zero"} if name == "mixed" else {}))
    close(fit.effect("g", balanced=True)["mean"], means.groupby(grid.g).mean(), rtol=1e-8)
    cells = means.groupby([grid.sex, grid.g]).mean()
    close(fit.effect("g", by="sex", balanced=True)["mean"], cells, rtol=1e-8)
    gaps = cells.unstack().pipe(lambda t: t[["b", "c"]].sub(t["a"], axis=0))
    close(fit.contrasts("g", by="sex", balanced=True)["estimate"], gaps.stack(), rtol=1e-7)


def test_bands_are_balanced_as_factors_are(data):
    fit = cm.glm("y ~ g + cut(x, [-9, -1, 0, 9])", data)
    expected = fit.predict({"g": "a", "x": [-2, -0.5, 1]}).mean()
    close(fit.effect("g", balanced=True).loc["a", "mean"], expected)
    close(
        fit.effect("x", at=[1], balanced=True)["mean"],
        fit.predict({"g": list("abc"), "x": 1}).mean(),
    )


def test_a_mixed_models_contrast_has_its_own_degrees_of_freedom(data):
    fit = cm.glm("y ~ x + g + (1 | site)", data)
    columns = ["estimate", "se", "lower", "pvalue"]
    close(fit.contrasts("g")[columns], fit.table().loc[["g[T.b]", "g[T.c]"], columns], rtol=1e-6)


def test_an_effect_of_two_variables(data):
    fit = fitted("logistic", data)
    table = fit.effect(["x", "g"], at={"x": [-1, 2]})
    assert list(table.index) == list(itertools.product([-1, 2], "abc"))
    close(table["mean"], [fit.predict(data.assign(x=x, g=g)).mean() for x, g in table.index])
    close(table.loc[2.0], fit.effect("g", given={"x": 2}))


def test_other_data_and_a_saved_model(data, tmp_path):
    fit = fitted("rates", data)
    fit.save(tmp_path / "model.json")
    data.to_csv(tmp_path / "rows.csv", index=False)
    saved, rows = cm.load(tmp_path / "model.json"), cm.scan(tmp_path / "rows.csv", chunk_rows=77)
    close(saved.contrasts("g", by="ward", data=rows), fit.contrasts("g", by="ward"), rtol=1e-7)
    east = fit.contrasts("x", at=[0, 1], data=data[data.ward == "east"])
    close(east, fit.contrasts("x", at=[0, 1], by="ward").loc["east"].iloc[:, :6], rtol=1e-9)


def test_a_separated_level_has_an_infinite_contrast(data):
    with pytest.warns(cm.SeparationWarning):
        fit = cm.glm("ill ~ x + g", data.assign(ill=data.ill * (data.g != "c")), "binomial")
    table = fit.contrasts("g", scale="link", exponentiate=True)
    assert table.loc["c / a", "estimate"] == 0
    assert np.isnan(table.loc["c / a", "pvalue"])
    close(table.loc["b / a", "lower"], fit.confint(exponentiate=True).loc["g[T.b]", "lower"])


def test_arrays_and_priors(data):
    arrays = cm.glm_arrays(np.c_[data.x, data.sex == "m"], data.ill, "binomial")
    expected = cm.glm("ill ~ x + sex", data, "binomial").contrasts("x", at=[0, 1], by="sex")
    close(arrays.contrasts("x0", at=[0, 1], by="x1"), expected, rtol=1e-6)
    bayesian = cm.glm("ill ~ g", data, "binomial", prior="weak").contrasts("g", adjust="tukey")
    assert list(bayesian) == ["estimate", "se", "lower", "upper"]


@pytest.mark.parametrize(
    ("variable", "options", "message"),
    [
        ("x", {}, "List the values"),
        ("g", {"by": "g"}, "another variable"),
        ("g", {"by": "x"}, "bands"),
        ("g", {"by": "sx"}, "sex"),
        ("g", {"scale": "odds"}, "link"),
        ("g", {"adjust": "fdr"}, "holm"),
        ("g", {"exponentiate": True}, "scale='link'"),
        ("g", {"at": ["a", "a"]}, "all different"),
        ("x", {"at": [-9, 0], "scale": "ratio"}, "negative"),
    ],
)
def test_refusals(variable, options, message, data):
    with pytest.raises(ValueError, match=message):
        fitted("linear", data).contrasts(variable, **options)


def test_a_table_takes_its_method_and_limits_are_exponentiated(data):
    fit = cm.glm("ill ~ x", data[:40], "binomial")
    limits = np.exp(fit.confint(method="profile"))
    close(fit.confint(method="profile", exponentiate=True), limits)
    close(fit.table(exponentiate=True, method="profile")[["lower", "upper"]], limits)


@pytest.mark.parametrize("random", ["fitted", "zero", "average"])
def test_the_setting_of_random_is_that_of_predictions(data, random):
    fit = cm.glm("ill ~ x + g + (1 | site)", data, "binomial")
    means = np.array([fit.predict(data.assign(g=g), random=random).mean() for g in "abc"])
    table = fit.contrasts("g", random=random)
    close(table["estimate"], means[1:] - means[0], rtol=1e-6)
    close(table["se"], fit.margins("g", random=random)["se"], rtol=1e-6)
    close(fit.contrasts("g", scale="ratio", random=random)["estimate"], means[1:] / means[0], 1e-6)
    close(fit.contrasts("g", scale="link", random=random)["se"], fit.se.iloc[2:], rtol=1e-6)
    assert ("levels of site in the data" in str(cm.table(table))) == (random == "fitted")


def test_the_plot_of_an_effect_takes_the_setting_of_random(data):
    from matplotlib.figure import Figure

    fit = cm.glm("ill ~ x + (1 | site)", data, "binomial")
    ax = fit.plot.effect("x", at=[0, 1], random="average", ax=Figure().subplots())
    means = [fit.predict(data.assign(x=x), random="average").mean() for x in (0, 1)]
    close(ax.lines[0].get_ydata(), means, rtol=1e-6)
