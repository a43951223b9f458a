"""Columns that a formula prepares, against the same steps taken in pandas."""

import pickle

import numpy as np
import pandas as pd
import pytest
from policies import policies
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

import cumulant as cm
from cumulant.sklearn import GLMClassifier, GLMRegressor

close = np.testing.assert_allclose
OLD, NEW = policies(), policies(400, 1)
COMMON = OLD.body.value_counts().loc[lambda n: n >= 100].index


def bands(column, count):
    edges = [-np.inf, *OLD[column].quantile(np.arange(1, count) / count), np.inf]
    return lambda d: pd.cut(d[column], edges).cat.codes.astype("category")


BY_HAND = {
    "qcut(power, 4)": bands("power", 4),
    "qcut(age, 7)": bands("age", 7),
    "C(qcut(miles, 3), missing='unknown')": bands("miles", 3),
    "group(body, {'sporty': ['coupe', 'cabrio']})": lambda d: d.body.replace("cabrio", "coupe"),
    "group(bonus, {'high': [4, 5]})": lambda d: d.bonus.clip(upper=4).astype("category"),
    "lump(body, min=100)": lambda d: d.body.where(d.body.isin(COMMON), "other"),
    "C(job, missing='unknown')": lambda d: d.job.fillna("unknown"),
    "lump(C(job, missing='unknown'), min=10)": lambda d: d.job.fillna("unknown"),
    "fill(miles, 'median')": lambda d: d.miles.fillna(OLD.miles.median()),
    "fill(miles, 0)": lambda d: d.miles.fillna(0),
    "log(fill(miles, 'mean'))": lambda d: np.log(d.miles.fillna(OLD.miles.mean())),
    "fill(log(miles), 'mean')": lambda d: np.log(d.miles).fillna(np.log(OLD.miles).mean()),
}


@pytest.mark.parametrize("term", BY_HAND)
def test_what_is_learnt_is_frozen_and_saved(term, tmp_path):
    old, new = (d.assign(made=BY_HAND[term](d)) for d in (OLD, NEW))
    expected = cm.glm("claims ~ made", old, "poisson", exposure="years")
    OLD.to_csv(tmp_path / "old.csv", index=False)
    for data in OLD, cm.scan(tmp_path / "old.csv", chunk_rows=170):
        fit = cm.glm(f"claims ~ {term}", data, "poisson", exposure="years")
        assert fit.nobs == len(OLD)
        close(pickle.loads(pickle.dumps(fit)).predict(NEW), expected.predict(new), rtol=1e-8)
    assert fit.margins()["se"].gt(0).all()
    row = NEW[:1].assign(miles=None, job=None).to_dict("list")
    assert fit.predict(row).notna().all()


def test_frequencies_count_as_rows():
    counted = OLD[:600].assign(n=OLD.bonus[:600] + 1)
    formula = "claims ~ qcut(power, 3) + lump(body, min=150) + fill(miles, 'median')"
    whole = cm.glm(formula, counted.loc[counted.index.repeat(counted.n)], "poisson")
    pd.testing.assert_series_equal(
        cm.glm(formula, counted, "poisson", frequencies="n").coef, whole.coef
    )


def test_a_lump_takes_new_levels_and_a_misspelt_group_is_named():
    fit = cm.glm("claims ~ lump(body, min=100)", OLD, "poisson")
    close(*fit.predict({"body": ["tank", "bus"]}))
    assert list(fit.relativities("body").index) == [*sorted(COMMON), "other"]
    assert list(fit.contrasts("body").index)[-1] == "other - coupe"
    with pytest.warns(cm.DataWarning, match="Did you mean 'coupe'"):
        cm.glm("claims ~ group(body, {'sporty': ['coupé', 'cabrio']})", OLD, "poisson")


def test_the_largest_level_is_the_reference():
    data = OLD.assign(years=OLD.years * np.where(OLD.region == "city", 3, 1))

    def reference(data, **options):
        fit = cm.glm("claims ~ C(region, reference='largest')", data, "poisson", **options)
        table = pickle.loads(pickle.dumps(fit)).relativities("region")
        return table.index[table["lower"] == 1].item()

    assert (reference(data), reference(data, exposure="years")) == ("suburb", "city")
    assert reference(data.replace("city", "largest")) == "largest"


def test_terms_go_by_their_variables_and_bands_have_short_names():
    fit = cm.glm("claims ~ cut(age, [18, 30, 99]) * garage + ns(power, df=3)", OLD, "poisson")
    close(fit.test("power"), fit.test("ns(power, df=3)"))
    close(fit.test("ns( power,df = 3 )"), fit.test("ns(power, df=3)"))
    close(fit.test("garage:age"), fit.test("cut(age, [18, 30, 99]):garage"))
    assert "age[T.(30, 99]]:garage[T.True]" in str(fit).split("Rows")[1]
    plain = fit.refit(". ~ . - age:garage")
    close(plain.relativities("age"), plain.relativities("cut(age,[18,30,99])"))


@pytest.mark.parametrize("basis", ["cr", "cc"])
@pytest.mark.parametrize("formula", ["size ~ {}", "size ~ 0 + {} + region", "size ~ region * {}"])
def test_cubic_splines_alias_nothing(basis, formula):
    fit = cm.glm(formula.format(f"{basis}(age, df=5)"), OLD)
    centred = cm.glm(
        formula.replace("0 + ", "").format(f"{basis}(age, df=4, constraints='center')"), OLD
    )
    assert fit.coef.notna().all()
    close(fit.fitted, centred.fitted, rtol=1e-9)
    close(pickle.loads(pickle.dumps(fit)).predict(OLD), fit.fitted)


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("claims ~ region + body", "poisson", {"exposure": "years"}),
        ("claims ~ C(region, contr.sum) * ns(age, df=3) + garage * body", "poisson", {}),
        ("claims ~ region:age | body", "poisson", {}),
        ("bonus ~ region + body", "multinomial", {}),
        ("claims ~ region + body", "poisson", {"penalty": cm.Ridge(0.01)}),
    ],
)
def test_rules_for_unseen_levels(formula, family, options):
    old = OLD[~OLD.body.isin(["ute", "bus", "cabrio"])]
    fit = pickle.loads(pickle.dumps(cm.glm(formula, old, family, **options)))
    rows, volume = (
        NEW[:6].assign(region="moon", body=["tank"] * 3 + ["van"] * 3),
        old.get(options.get("exposure"), 1 + 0 * old.age),
    )
    with pytest.raises(cm.DataError, match="never saw"):
        fit.predict(rows)
    assert np.isnan(fit.predict(rows, unseen="nan")).all(axis=None)
    first = rows.assign(region="city").replace("tank", "coupe")
    close(fit.predict(rows, unseen="reference"), fit.predict(first))
    regions, bodies = (volume.groupby(old[x]).sum() / volume.sum() for x in ("region", "body"))
    average = sum(
        u * v * fit.predict(rows.assign(region=region).replace("tank", body), "link")
        for region, u in regions.items()
        for body, v in bodies.items()
    )
    close(fit.predict(rows, "link", unseen="average"), average, rtol=1e-9, atol=1e-12)


def test_an_average_leaves_out_levels_with_no_events():
    old = OLD.assign(claims=OLD.claims * (OLD.body != "bus"))
    with pytest.warns(cm.SeparationWarning):
        fit = cm.glm("claims ~ body", old, "poisson")
    rest = cm.glm("claims ~ body", old, "poisson", where="body != 'bus'")
    close(*(own.predict({"body": "tank"}, unseen="average") for own in (fit, rest)))


@pytest.mark.parametrize(
    "formula",
    [
        "claims ~ region * ns(age, df=3) + offset(log(years))",
        "claims ~ s(age) + garage + (1 | broker)",
        "claims ~ power + I(power + 1e-4 * age) | broker",
    ],
)
def test_the_terms_add_up_to_the_predictor(formula):
    fit = cm.glm(formula, OLD, "poisson")
    shares, X = fit.predict(NEW, "terms"), fit.design(NEW)
    close(shares.sum(axis=1), fit.predict(NEW, "link"), atol=1e-8)
    assert list(X) == list(fit.coef.index)
    ordinary = shares.drop(
        columns=["offset", "s(age)", "(random | broker)", "broker"], errors="ignore"
    )
    close(X @ fit.coef, ordinary.sum(axis=1), atol=1e-8)
    pd.testing.assert_frame_equal(fit.design(), fit.design(OLD))


def test_a_lasso_needs_no_column_that_it_dropped():
    fit = cm.glm("claims ~ miles + age + job + region", OLD, "poisson", penalty=cm.Lasso(0.05))
    assert fit.columns == ["age", "region"]
    whole = NEW.assign(miles=1, job="clerk")
    close(fit.predict(NEW[fit.columns]), np.exp(fit.design(whole) @ fit.coef))
    assert fit.score(NEW[[*fit.columns, "claims"]])["rows"] == len(NEW)


def test_a_rare_level_does_not_stop_a_search():
    X = OLD[["body", "age"]].copy()
    X.loc[0, "body"] = "tank"
    search = GridSearchCV(GLMRegressor("poisson", formula="body + age"), {"alpha": [1e-3, 1]})
    assert np.isfinite(search.fit(X, OLD.claims).cv_results_["mean_test_score"]).all()
    best = search.best_estimator_
    assert (best.alpha_, best.coef_names_[-1], len(best.coef_names_)) == (
        1e-3,
        "age",
        len(best.coef_),
    )


@pytest.mark.parametrize("weights", ["balanced", {0: 1, 1: 5}])
def test_class_weights_are_scikit_learns(weights):
    X = OLD[["age", "bonus"]]
    ours = GLMClassifier(class_weight=weights).fit(X, OLD.claimed)
    theirs = LogisticRegression(C=1e12, class_weight=weights, solver="newton-cholesky", tol=1e-10)
    close(ours.predict_proba(X), theirs.fit(X, OLD.claimed).predict_proba(X), rtol=1e-6)


def test_bands_of_an_expression_are_labelled_by_it():
    text = str(cm.glm("claims ~ qcut(log(power), 2) + qcut(age, 2)", OLD, "poisson"))
    assert f"\nlog(power)[T.({np.log(OLD.power).median():.5g}, inf)]" in text
    assert "\nage[T.(" in text


def test_a_new_level_is_named_though_lump_had_nothing_to_merge():
    fit = cm.glm("claims ~ lump(body, min=1)", OLD, "poisson")
    with pytest.raises(cm.DataError, match=r"no level 'tank'.*no rare level"):
        fit.predict({"body": [OLD.body[0], "tank"]})


@pytest.mark.parametrize("values", [["a", "b", "a"], pd.date_range("2024-01-01", periods=3)])
@pytest.mark.parametrize("test", ["isnan", "isfinite"])
def test_any_kind_of_column_is_tested_for_missing_values(test, values):
    data = pd.DataFrame({"y": [1, 2, 6, 7, 9], "g": pd.Series(values).reindex(range(5))})
    fit = cm.glm(f"y ~ {test}(g)", data)
    close(fit.predict(data), [3, 3, 3, 8, 8])
    close(fit.predict({"g": [None]}), [8])


def test_text_is_compared_where_it_is_not_missing():
    data = {"y": [1, 3, 6, 8], "g": ["a", "a", "b", None]}
    fit = cm.glm("y ~ where(isnan(g), 0, g == 'a')", data)
    close(fit.predict(data), [2, 2, 7, 7])
    close(fit.predict({"g": [None]}), [7])


@pytest.mark.parametrize(
    ("term", "name", "problem"),
    [
        ("I(1 / age)", "I(1 / age)", "two readings.*name 'age'"),
        ("ns(-age, df=3)", "I(-age)", "two readings.*name 'age'"),
        ("qcut(1 / age, 3)", "age", r"two readings.*name 'qcut\(1 / age, 3\)'"),
        ("qcut(age / power, 3)", "age", "two readings"),
        ("age", "I(-age)", "no variable"),
    ],
)
def test_monotone_refuses_a_name_that_points_two_ways(term, name, problem):
    with pytest.raises(ValueError, match=problem):
        cm.glm(f"claims ~ {term}", OLD, "poisson", monotone={name: "increasing"})


@pytest.mark.parametrize(
    ("term", "name", "sign"),
    [
        ("I(1 / age)", "age", 1),
        ("log(age)", "log(age)", 1),
        ("qcut(log(age), 3)", "age", 1),
        ("qcut(log(age), 3)", "log(age)", 1),
        ("qcut(1 / age, 3)", "qcut(1 / age, 3)", -1),
    ],
)
def test_monotone_goes_along_what_is_named(term, name, sign):
    for rule, direction in ("increasing", 1), ("decreasing", -1):
        fit = cm.glm(f"claims ~ {term}", OLD, "poisson", monotone={name: rule})
        steps = np.diff(fit.predict({"age": np.linspace(20, 80, 7)}))
        assert (sign * direction * steps > -1e-9).all()
