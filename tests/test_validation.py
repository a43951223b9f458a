"""Searching among models and judging them, against scikit-learn and against refits by hand."""

import json
import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from policies import policies
from scipy import stats
from sklearn import metrics

import cumulant as cm
from cumulant.cli import main

close = np.testing.assert_allclose
OLD, NEW = policies(), policies(1000, 1)


@pytest.fixture(autouse=True)
def _without_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize(
    ("before", "change", "after"),
    [
        ("claims ~ age + garage", ". ~ . + age:garage", "claims ~ age + garage + age:garage"),
        ("claims ~ 0 + region", "~ . + {age * 2}", "claims ~ 0 + region + {age * 2}"),
        ("claims ~ bs(age, df=4) + garage", ". ~ . - age", "claims ~ garage"),
        ("claims ~ age + (1 | broker)", ". ~ . - (1 | broker)", "claims ~ age"),
        ("claims ~ age | broker", "claimed ~ . + power", "claimed ~ age + power | broker"),
        ("claims ~ age | broker", ". ~ . | . + region", "claims ~ age | broker + region"),
        ("claims ~ age + power", ". ~ .**2 - 1", "claims ~ 0 + age + power + age:power"),
    ],
)
def test_a_refit_is_the_changed_formula(before, change, after):
    fit = cm.glm(before, OLD, "poisson", exposure="years").refit(change)
    assert fit.formula == after
    close(
        fit.table(), cm.glm(after, OLD, "poisson", exposure="years").table(), rtol=1e-6, atol=1e-9
    )


def test_a_refit_keeps_its_rows_options_and_errors():
    fit = cm.glm("claims ~ .", OLD[["claims", "age", "miles"]], "poisson")
    smaller = fit.refit(". ~ . - miles")
    assert smaller.refit(". ~ 1").nobs == fit.nobs < len(OLD)
    close(cm.anova(smaller, fit)["pvalue"].iloc[1], fit.drop1()["pvalue"]["miles"])
    assert fit.refit(penalty=cm.Ridge(1)).alpha == 1
    clustered = cm.glm("claims ~ age", OLD, "poisson").robust(cluster="broker")
    expected = cm.glm("claims ~ age + power", OLD, "poisson").robust(cluster="broker")
    close(clustered.refit(". ~ . + power").se, expected.se, rtol=1e-6)
    close(clustered.add1(["power"]).iloc[0], expected.test("power")[2:], rtol=1e-6)
    with pytest.raises(cm.FormulaError, match="Did you mean 'miles'"):
        fit.refit(". ~ . - mile")
    with pytest.raises(TypeError, match="penalty"):
        fit.refit(penalti=1)


@pytest.mark.parametrize("family", ["poisson", "gaussian"])
def test_each_addition_is_tested(family):
    fit = cm.glm("claims ~ region + C(bonus) + ns(age, df=3) + power", OLD, family)
    ratios, scores = fit.add1(), fit.add1(test="score")
    assert len(ratios) == 6
    for term in ratios.index:
        larger = fit.refit(f". ~ . + {term}")
        close(ratios.loc[term], cm.anova(fit, larger).iloc[1, 2:], rtol=1e-6)
        if family == "poisson":
            X, errors = larger.design().to_numpy(), OLD.claims - fit.fitted
            rao = sm.WLS(errors / fit.fitted, X, fit.fitted).fit().fittedvalues @ errors
            close(scores.loc[term, "statistic"], rao, rtol=1e-6)
    close(scores["df"], ratios["df"])
    if family == "gaussian":
        close(scores, ratios, rtol=1e-6)


def test_an_addition_with_gaps_is_tested_on_its_own_rows():
    with pytest.warns(cm.DataWarning, match="miles is missing"):
        table = cm.glm("claims ~ age", OLD, "poisson").add1(["miles"])
    close(table, cm.glm("claims ~ age + miles", OLD, "poisson").drop1().loc[["miles"]], rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        (
            "claims ~ qcut(power, 4) + ns(fill(miles, 'mean'), df=2)",
            "poisson",
            {"exposure": "years"},
        ),
        ("claimed ~ age + job", "binomial", {"where": "power > 60"}),
        ("size ~ age + (1 | region)", "gaussian", {}),
        ("claims ~ age + region", "poisson", {"penalty": cm.Lasso(0.01)}),
    ],
)
@pytest.mark.filterwarnings("ignore:Some values lie outside")
def test_cross_validation_is_a_refit_to_the_other_folds(formula, family, options):
    table = cm.glm(formula, OLD, family, **options).cross_validate("bonus")
    assert list(table.index) == list(range(6))
    for fold in 0, 4:
        fit = cm.glm(formula, OLD[OLD.bonus != fold], family, **options)
        expected = fit.score(OLD[OLD.bonus == fold], where=options.get("where"))[table.columns]
        close(table.loc[fold], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("claimed ~ body", "binomial", {"link": "probit"}),
        ("claimed ~ age + body", "binomial", {"frequencies": "copies"}),
        ("claims ~ age + body", "poisson", {"exposure": "years"}),
        ("claims ~ age", "quasipoisson", {"exposure": "years"}),
        ("size ~ age + body", "gaussian", {"weights": "years", "frequencies": "copies"}),
        ("size ~ age", "gamma", {"weights": "years"}),
        ("cost ~ age", cm.Tweedie(1.5), {"exposure": "years"}),
    ],
)
def test_folds_that_are_scored_together_are_scored_as_if_alone(formula, family, options):
    rows = OLD.assign(copies=np.arange(len(OLD)) % 3, fold=np.arange(len(OLD)) // 7 % 4)[:900]
    table = cm.glm(formula, rows, family, **options).cross_validate("fold")
    for fold in range(4):
        fit = cm.glm(formula, rows[rows.fold != fold], family, **options)
        close(table.loc[fold], fit.score(rows[rows.fold == fold])[table.columns], rtol=1e-5)


def test_folds_keep_groups_whole_and_count_what_they_cannot_score():
    fit = cm.glm("claims ~ age + region", OLD, "poisson")
    sizes = fit.cross_validate(6, "bonus")["rows"]
    assert sorted(sizes) == sorted(OLD.bonus.value_counts())
    rare = fit.refit(
        data=OLD.assign(region=OLD.region.mask(OLD.index == OLD.claims.idxmax(), "isle"))
    )
    assert rare.cross_validate()["unscored"].sum() == 1
    assert rare.cross_validate(unseen="average")["rows"].sum() == len(OLD)
    arrays = cm.glm_arrays(OLD[["age"]], OLD.claims, "poisson").cross_validate(seed=3)
    close(arrays, fit.refit(". ~ age").cross_validate(seed=3), rtol=1e-6)


def test_a_penalty_is_chosen_by_a_measure_on_given_folds():
    alphas, formula = [0.1, 0.01, 1e-4], "claimed ~ age + power + body"

    def fitted(share):
        penalty = cm.ElasticNet("cv", share, alphas=alphas, folds="bonus", measure="auc")
        return cm.glm(formula, OLD, "binomial", penalty=penalty)

    fit, each = fitted([0.1, 1]), {share: fitted(share).cv.table["auc"] for share in (0.1, 1)}
    by_hand = fit.refit(penalty=cm.ElasticNet(0.01, 0.1)).cross_validate("bonus")
    close(each[0.1][0.01], np.average(by_hand["auc"], weights=by_hand["rows"]), rtol=1e-5)
    assert (fit.l1_ratio, fit.alpha) == pd.concat(each).idxmax()
    assert pickle.loads(pickle.dumps(fit)).cv.best == fit.alpha


@pytest.mark.parametrize(
    ("response", "family", "options"),
    [
        ("claims", "poisson", {"exposure": "years"}),
        ("claimed", "binomial", {}),
        ("size", "gamma", {"weights": "years"}),
        ("size", "gaussian", {}),
        ("region", "multinomial", {}),
        ("cost", cm.Tweedie(1.5), {"exposure": "years"}),
    ],
)
def test_any_predictions_get_a_fits_scores(response, family, options):
    fit = cm.glm(f"{response} ~ age + miles", OLD, family, **options)
    given = {role: NEW[name] for role, name in options.items()}
    ours, theirs = fit.score(NEW), cm.score(NEW[response], fit.predict(NEW), family, **given)
    assert set(ours.index) - set(theirs.index) <= {"log_loss"}
    close(theirs, ours[theirs.index], rtol=1e-8)
    assert theirs["unscored"] == NEW.miles.isna().sum()


def test_rows_without_a_prediction_are_counted():
    fit = cm.glm("claims ~ region + cut(age, [18, 40, 85]) + log(power)", OLD, "poisson")
    new = NEW.copy()
    new.loc[0, "region"], new.loc[1, "age"], new.loc[2, "power"] = "moon", 99, 0
    scores = fit.score(new)
    assert scores.pop("unscored") == fit.predict(new, unseen="nan").isna().sum() == 3
    close(scores, fit.score(NEW[3:]))
    assert fit.score(new, unseen="reference")["unscored"] == 2
    with pytest.raises(cm.DataError, match="moon"):
        fit.score(NEW.assign(region="moon"))


def test_curves_are_scikit_learns():
    fit = cm.glm("claimed ~ age + region", OLD, "binomial")
    chances, table = fit.predict(NEW), fit.roc(NEW)
    false, true, thresholds = metrics.roc_curve(NEW.claimed, chances, drop_intermediate=False)
    close(table[["false_positive_rate", "recall"]].T, [false, true])
    close(table.index, thresholds)
    row = fit.roc(NEW, at=0.55).iloc[0]
    close(row["precision"], metrics.precision_score(NEW.claimed, chances >= 0.55))
    close(row["recall"], metrics.recall_score(NEW.claimed, chances >= 0.55))
    close(fit.plot.roc(NEW).lines[0].get_ydata(), true)
    close(fit.plot.precision_recall(NEW).lines[0].get_ydata(), table["precision"])


def test_actual_against_expected():
    fit = cm.glm("claims ~ age + power", OLD, "poisson", exposure="years")
    table = fit.actual_expected("region", NEW)
    totals = NEW.assign(mean=fit.predict(NEW)).groupby("region")[["years", "claims", "mean"]].sum()
    close(table[["exposure", "actual", "expected"]], totals)
    close(table["upper"], stats.gamma.ppf(0.975, totals.claims + 1) / totals["mean"])
    lift, lorenz = fit.lift(NEW, 5), fit.lorenz(NEW)
    close(lift["exposure"], NEW.years.sum() / 5, rtol=0.01)
    close(lift["actual"].sum(), NEW.claims.sum())
    assert lift["expected_rate"].is_monotonic_increasing
    close(1 - 2 * np.trapezoid(lorenz["actual"], lorenz["exposure"]), fit.score(NEW)["gini"])
    close(fit.plot.lift(NEW, bins=5).lines[0].get_ydata(), lift["actual_rate"])
    close(fit.plot.lorenz(NEW).lines[0].get_ydata(), lorenz["actual"])


@pytest.mark.parametrize("family", ["poisson", "gamma", "binomial", "gaussian"])
def test_the_limits_of_actual_over_expected_cover_the_truth(family):
    response = {"poisson": "claims", "binomial": "claimed"}.get(family, "size")
    fit, rows = (
        cm.glm(f"{response} ~ age", OLD, family),
        pd.DataFrame({"age": np.tile(NEW.age, 20)}),
    )
    rows["cell"], rows[response] = (rows.index // 20).astype(str), fit.simulate(rows)
    table = fit.actual_expected("cell", rows)
    assert 0.93 < ((table["lower"] < 1) & (table["upper"] > 1)).mean() < 0.99


def test_a_double_lift_is_over_the_rows_that_both_score():
    a, b = (cm.glm(f"claims ~ {x}", OLD, "poisson", exposure="years") for x in ("age", "miles"))
    table, rows = cm.double_lift(a, b, NEW, bins=4), NEW.dropna(subset="miles")
    totals = table["exposure"] @ table[["actual_rate", "a_rate", "b_rate"]]
    close(totals, [rows.claims.sum(), a.predict(rows).sum(), b.predict(rows).sum()])
    assert table["ratio"].is_monotonic_increasing
    close(a.plot.double_lift(b, NEW, bins=4).lines[1].get_ydata(), table["a_rate"])


def test_the_command_scores(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    OLD.to_csv("d.csv", index=False)
    limits = ["--monotone", "bonus=decreasing", "--bounds", "age=:-0.02", "--where", "broker < 20"]
    model = ["claims ~ C(bonus) + age", "--family", "poisson", "--save", "m.json"]
    assert main(["fit", "d.csv", *model, *limits]) == 0
    assert cm.load("m.json").coef["age"] == -0.02
    for extra in [], ["--lift"], ["--by", "job"], ["--json"]:
        capsys.readouterr()
        assert main(["score", "m.json", "d.csv", "--where", "broker >= 20", *extra]) == 0
    close(
        pd.Series(json.loads(capsys.readouterr().out)),
        cm.load("m.json").score(OLD[OLD.broker >= 20]),
    )
