"""A default fits the model that was meant, or the call is refused."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import cumulant as cm
from cumulant.cli import main


def make_rows(n=300):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=n), "years": rng.uniform(0.2, 3, n)})
    rows["y"], rows["g"] = rows.x + rng.normal(size=n), rng.choice(list("abc"), n)
    return rows.assign(count=rng.poisson(rows.years * np.exp(0.3 * rows.x)), hit=rows.y > 1)


ROWS = make_rows()
HITS = cm.glm("hit ~ x", ROWS, "binomial")


def worded(event, other):
    return ROWS.assign(s=np.where(ROWS.hit, event, other))


@pytest.mark.parametrize(
    "pair",
    [
        "case/control",
        "CASES/Controls",
        "Yes/no",
        "Y/n",
        "event/no_event",
        "Event/censored",
        "TRUE/false",
        "Success/failure",
        "diabetic/non-diabetic",
        "Positive/negative",
        "relapse/NoRelapse",
        "exposed/unexposed",
        "disease/disease-free",
        "b/a",
    ],
)
def test_the_event_is_the_success(pair):
    assert_allclose(cm.glm("s ~ x", worded(*pair.split("/")), "binomial").coef, HITS.coef)


def test_an_order_that_was_chosen_wins_and_one_that_was_only_sorted_is_refused():
    rows = worded("case", "control")
    assert_allclose(
        cm.glm("C(s, levels=['case', 'control']) ~ x", rows, "binomial").coef, -HITS.coef
    )
    chosen = worded("yes", "no").astype({"s": pd.CategoricalDtype(["yes", "no"])})
    assert_allclose(cm.glm("s ~ x", chosen, "binomial").coef, -HITS.coef)
    with pytest.raises(cm.DataError, match=r"levels=\['control', 'case'\]"):
        cm.glm("s ~ x", rows.astype({"s": "category"}), "binomial")


def test_poisson_with_robust_errors_gives_the_risk_ratio_of_two_words(tmp_path):
    rows = {
        "arm": ["a"] * 40 + ["b"] * 50,
        "s": np.repeat(["case", "control"] * 2, [10, 30, 25, 25]),
    }
    fit = cm.glm("s ~ arm", rows, "poisson")
    assert "Use robust errors" in str(fit)
    fit.robust("HC0").save(tmp_path / "model.json")
    fit = cm.load(tmp_path / "model.json")
    assert_allclose(np.exp(fit.coef.iloc[1]), 2)
    assert_allclose(fit.se.iloc[1], np.sqrt(1 / 10 - 1 / 40 + 1 / 25 - 1 / 50))
    assert "risk ratio" in str(fit.summary(exponentiate=True))
    assert fit.score(rows)["actual_over_expected"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("formula", "roles"),
    [
        ("count ~ x + offset(log(years))", {"exposure": "years"}),
        ("count ~ x + offset(log(365 * years))", {"exposure": "years"}),
        ("count ~ x + offset(years)", {"exposure": "years"}),
        ("count ~ x + offset(log(years))", {"offset": "logged"}),
        ("count ~ x + offset(log(years)) + offset(logged)", {}),
        ("count ~ x", {"exposure": "years", "offset": "logged"}),
        ("count ~ x", {"exposure": "years", "weights": "years"}),
        ("I(count / years) ~ x", {"exposure": "years"}),
    ],
)
def test_an_exposure_given_twice_is_refused(formula, roles):
    with pytest.raises(cm.DataError, match="given twice"):
        cm.glm(formula, ROWS.assign(logged=np.log(ROWS.years).round(3)), "poisson", **roles)


def test_an_exposure_is_refused_twice_beside_arrays_and_at_prediction():
    with pytest.raises(cm.DataError, match="given twice"):
        cm.glm_arrays(
            ROWS[["x"]], ROWS["count"], "poisson", exposure=ROWS.years, offset=np.log(ROWS.years)
        )
    fit = cm.glm("count ~ x", ROWS, "poisson", exposure="years")
    with pytest.raises(cm.DataError, match="given twice"):
        fit.predict(ROWS, offset=np.log(ROWS.years))
    assert_allclose(fit.predict(ROWS, offset=np.log(ROWS.years), exposure=1), fit.fitted)


def test_an_exposure_may_stand_beside_another_offset_or_its_own_log():
    plain = cm.glm("count ~ x + log(years)", ROWS, "poisson")
    fit = cm.glm("count ~ x + log(years) + offset(x / 2)", ROWS, "poisson", exposure="years")
    assert_allclose(fit.coef + np.array([0, 0.5, 1]), plain.coef, atol=1e-7)


@pytest.mark.parametrize(
    "function",
    [
        lambda v: (v - v.mean()) / v.std(),
        lambda v: v / v.max(),
        stats.rankdata,
        np.cumsum,
        np.gradient,
        lambda v: v > np.median(v),
        lambda v: np.minimum(v, np.quantile(v, 0.995)),
        lambda v: pd.qcut(v, 3, labels=list("abc")),
        lambda v: {"lag": np.roll(v, 1), "now": v},
    ],
)
def test_a_function_that_looks_at_other_rows_is_refused(function):
    with pytest.raises(cm.FormulaError, match="depends on the other rows"):
        cm.glm("y ~ f(x)", ROWS, functions={"f": function})


@pytest.mark.parametrize("again", [["--weights", "x"], ["--weights=x"], ["--family", "gamma"]])
def test_an_option_given_two_values_is_refused(again, capsys):
    ROWS.to_csv("rows.csv")
    words = ["fit", "rows.csv", "y ~ x", "--weights", "years", "--family", "gaussian"]
    assert main([*words, "--weights", "years", "--na", "?", "--na", "-"]) == 0
    assert main([*words, *again]) == 2
    assert "takes one value" in capsys.readouterr().err


def test_a_comparison_is_coded_as_a_column_of_booleans_is():
    rows = ROWS.assign(late=ROWS.years > 2)
    for terms in "{}:x", "0 + {}", "{} * x", "{}:g", "x + {}:x":
        made, plain = (cm.glm("y ~ " + terms.format(t), rows) for t in ("I(years > 2)", "late"))
        assert_allclose(made.coef, plain.coef)
    assert list(cm.glm("y ~ I(years > 2) * x", rows).coef.index[1::2]) == [
        "I(years > 2)",
        "I(years > 2):x",
    ]


def test_a_natural_spline_is_rs():
    x = np.r_[[1] * 12, 2:10, 9, 9.5, 10, 10]  # so many ties that a knot would lie on the bound
    fit = cm.glm("y ~ ns(x, df=4)", {"x": x, "y": np.log(x)})
    assert_allclose(fit.coef[1:], [1.37872799769, 1.82096079063, 2.449807312, 2.12058024579])
    with pytest.warns(cm.DataWarning, match="straight line"):
        beyond = fit.predict({"x": [12]})
    assert_allclose(
        beyond, np.dot([0, -0.687462144155, 0.630526953362, 1.05693519079], fit.coef[1:])
    )


GAPPY = ROWS.assign(x=ROWS.x.where(ROWS.index % 5 > 0), z=ROWS.years.where(ROWS.index % 3 > 0))


@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("where(isnan(x), 0, x)", GAPPY.x.fillna(0)),
        ("where(not isnan(x), exp(x), 1)", np.exp(GAPPY.x.fillna(0))),
        ("where(isfinite(x), x, z)", GAPPY.x.fillna(GAPPY.z)),
        ("isnan(x)", 1 * GAPPY.x.isna()),
        ("I(isnan(x) * z)", GAPPY.x.isna() * GAPPY.z),
    ],
)
def test_an_expression_that_fills_a_gap_keeps_the_row(term, values):
    rows = GAPPY.assign(filled=values)
    fit, plain = (cm.glm(f"y ~ {each}", rows) for each in (term, "filled"))
    assert_allclose(fit.coef, plain.coef)
    assert_allclose(fit.predict(rows), plain.predict(rows))
    assert fit.score(rows)["rows"] == fit.nobs == values.count()


def test_the_slope_of_a_filled_column_is_taken_where_it_has_values():
    fit = cm.glm("y ~ where(isnan(x), 0, x) + isnan(x)", GAPPY)
    assert_allclose(fit.margins()[["effect", "se"]], fit.table()[["estimate", "se"]][1:], rtol=1e-6)


@pytest.mark.parametrize(
    ("grades", "is_refused"),
    [
        (["Low", "Medium", "High"], True),
        (["0-4", "5-9", "10+"], True),
        (["bad", "fair", "good"], False),
        (["A1", "A2", "B1"], False),
    ],
)
def test_an_ordinal_response_is_not_fitted_in_a_wrong_alphabetical_order(grades, is_refused):
    rng = np.random.default_rng(0)
    x = rng.normal(size=90)
    codes = np.digitize(x + rng.logistic(size=90), [-1, 1])
    data = pd.DataFrame({"x": x, "codes": codes, "y": pd.Categorical(np.array(grades)[codes])})
    left = f"C(y, levels={grades})" if is_refused else "y"
    own, expected = (cm.glm(f"{y} ~ x", data, "ordinal").coef["x"] for y in (left, "codes"))
    assert own == pytest.approx(expected)
    if is_refused:
        with pytest.raises(cm.DataError, match="alphabetical order"):
            cm.glm("y ~ x", data, "ordinal")
