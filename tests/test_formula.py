"""Formulas give formulaic's columns, keep what they learnt, and refuse all else."""

# ruff: noqa: SIM905

import random
import warnings

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cumulant as cm
from cumulant.families.gaussian import Gaussian
from cumulant.formula.parser import ONE, ZERO, Chain, Dot, Number, parse
from cumulant.formula.syntax import Atom
from cumulant.formula.terms import expand
from cumulant.model import preparing


def make_data(n=90):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "y": rng.normal(size=n),
            "x": rng.uniform(1, 5, n),
            "z": rng.normal(size=n),
            "k": rng.integers(1, 5, n),
            "g": rng.choice(["a", "b", "c"], n).astype(object),
            "h": rng.choice(["u", "v"], n).astype(object),
            "f": pd.Categorical(rng.choice(["low", "mid", "high"], n), ["low", "mid", "high"]),
            "odd name": rng.normal(size=n),
        }
    )


DATA = make_data()


def matrix(formula, data=DATA, **functions):
    problem = preparing.prepare(formula, data, Gaussian(), {}, "drop", functions, False)
    names = problem.model.names
    blocks = problem.training.rows.gather(lambda block: block.X.times(np.eye(len(names))).T)
    return pd.DataFrame(np.vstack(blocks), columns=names)


def assert_as_formulaic(terms):
    ours, theirs = matrix(f"y ~ {terms}"), formulaic.model_matrix(terms, DATA)
    assert list(ours.columns) == list(theirs.columns), terms
    assert_allclose(ours, theirs.to_numpy(dtype=float), atol=1e-10, err_msg=terms)


@pytest.mark.parametrize(
    "terms",
    [
        *["1", "x + z", "0 + x", "x - 1", "g", "0 + g", "0 + g + h", "f", "`odd name` + x"],
        *["g * h", "g:h", "0 + g:h", "g + g:h", "x * g", "x:g", "g / x", "g / h", "g * h * f"],
        *["(x + z + g) ** 2", "(x + z) * g - z:g", "x:z:g + h", "(g + h):x", "h %in% g"],
        *["I(x ** 2)", "I(x * z - 1)", "log(x)", "np.sqrt(x):g", "np.maximum(x, 2)", "{x + z}"],
        *["center(x)", "scale(x) * g", "center(log(x))", "poly(x, 3)", "poly(x, 2):h"],
        *[
            "bs(x, df=5)",
            "bs(x, knots=[2, 3], degree=2)",
            "0 + bs(x, df=5, include_intercept=True)",
        ],
        *["0 + cr(x, df=4)", "0 + cc(x, df=4)", "cr(x, df=4, constraints='center')"],
        *["C(k)", "C(g, contr.treatment('b'))", "C(g, contr.SAS)", "C(g, levels=['c', 'a', 'b'])"],
        *["C(g, contr.sum) * x", "C(k, contr.helmert)", "C(k, contr.diff)", "C(k, contr.poly)"],
    ],
)
def test_columns_are_formulaics(terms):
    assert_as_formulaic(terms)


def test_random_sets_of_interactions_are_formulaics():
    rng = random.Random(0)
    for _ in range(40):
        terms = [":".join(rng.sample("xzghf", rng.randint(1, 3))) for _ in range(rng.randint(1, 4))]
        assert_as_formulaic(" + ".join([rng.choice("01"), *terms]))


def test_a_dot_leaves_out_the_response_and_the_columns_with_a_role():
    fit = cm.glm("log(x) ~ . - H - k", DATA[["x", "z", "k", "h", "y"]], weights="k")
    assert list(fit.coef.index) == ["Intercept", "z", "y"]


def test_comparisons_and_booleans_are_zeros_and_ones():
    columns = matrix("y ~ I(x > 3) + I(g in ['a', 'b']) + b", DATA.assign(b=DATA.z > 0))
    assert list(columns.columns)[1::2] == ["I(x > 3)", "b[T.True]"]
    assert_allclose(columns.iloc[:, 1:].T, [DATA.x > 3, DATA.g != "c", DATA.z > 0])


@pytest.mark.parametrize("term", ["(k == 1) | (k == 2)", "k == 1 or k == 2", "~(k > 2) & (k > 0)"])
def test_comparisons_are_joined(term):
    assert_allclose(matrix(f"y ~ I({term})").iloc[:, 1], DATA.k <= 2)


@pytest.mark.parametrize("term", ["I(g in ['a', 'B'])", "where('B' != g, x, 0)"])
def test_a_comparison_with_a_level_that_no_row_has_is_pointed_out(term):
    with pytest.warns(cm.DataWarning, match="'g' is never 'B'.*Did you mean 'b'"):
        cm.glm(f"y ~ {term}", DATA)


def test_a_date_is_compared_with_a_date():
    dated = DATA.assign(day=pd.to_datetime("2020-01-01") + pd.to_timedelta(DATA.k, unit="D"))
    assert_allclose(matrix("y ~ I(day > '2020-01-03')", dated).iloc[:, 1], DATA.k > 2)
    for other in "2020", "'03/01/2020'", "2020-01-03":
        with pytest.raises(cm.FormulaError, match="'2024-01-31'"):
            matrix(f"y ~ I(day > {other})", dated)


def test_a_single_value_stands_for_every_row():
    fit = cm.glm("y ~ x + g", DATA)
    expected = fit.predict({"x": [1, 2], "g": ["b", "b"]})
    assert_allclose(fit.predict({"g": "b", "x": [1, 2]}), expected)
    assert_allclose(fit.predict({"g": "b", "x": 1}), expected[:1])


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: cm.glm("y ~ x", DATA, "normal"), "choose gaussian"),
        (lambda: cm.glm("y ~ x", DATA, freq_weights="k"), "give `frequencies`"),
        (lambda: cm.glm("y ~ x", DATA, offset="log(k)"), r"add \+ offset\(log\(k\)\)"),
        (lambda: cm.glm("y ~ x", DATA, dispersion=[1]), "a number above zero"),
        (lambda: cm.glm("g ~ x", DATA, "binomial"), r"I\(g == 'c'\)"),
        (lambda: cm.glm("y ~ x", DATA).predict(DATA.iloc[0]), r"iloc\[\[0\]\]"),
        (lambda: cm.glm_arrays("y ~ x", DATA), "use cm.glm"),
        (lambda: cm.glm_arrays(DATA[["x"]], DATA.y, weights="k"), "the values themselves"),
        (lambda: cm.glm_arrays(DATA[["x"]], DATA.y, intercept="no"), "True or False"),
    ],
)
def test_a_mistaken_call_gets_advice(mistake, advice):
    with pytest.raises((ValueError, TypeError), match=advice):
        mistake()


@pytest.mark.parametrize("right", [True, False])
def test_bands_are_those_of_pandas(right):
    bands = pd.get_dummies(pd.cut(DATA.k, [0, 2, 3, 9], right=right))
    assert_allclose(matrix(f"y ~ 0 + cut(k, [0, 2, 3, 9], right={right})"), bands.astype(float))


def test_levels_and_centres_come_from_the_rows_kept():
    gaps = DATA.assign(y=DATA.y.where(DATA.f != "low"))
    columns = matrix("y ~ f + center(x)", gaps)
    assert list(columns.columns) == ["Intercept", "f[T.high]", "center(x)"]
    assert columns["center(x)"].mean() == pytest.approx(0, abs=1e-12)


def test_a_few_new_rows_are_encoded_as_they_were_in_the_fit():
    fit = cm.glm("y ~ scale(z) * g + poly(k, 2) + bs(x, df=5) + C(f, contr.sum)", DATA)
    assert_allclose(fit.predict(DATA[7:9]), fit.fitted[7:9])


@pytest.mark.parametrize("term", ["bs(x, df=5)", "cr(x, df=4, constraints='center')"])
def test_a_spline_goes_on_as_its_tangent(term):
    fit, end = cm.glm(f"y ~ {term}", DATA), DATA.x.max()
    with pytest.warns(cm.DataWarning, match="outside the knots"):
        inside, at, beyond = fit.predict({"x": [end - 1e-6, end, end + 10]})
    assert (beyond - at) / 10 == pytest.approx((at - inside) / 1e-6, rel=1e-4)


def test_the_users_functions_give_one_column_or_several():
    columns = matrix(
        "y ~ half(x) + waves(z) + named(z)",
        half=lambda x: x / 2,
        waves=lambda z: np.column_stack([np.sin(z), np.cos(z)]),
        named=lambda z: {"cube": z**3},
    )
    assert list(columns.columns)[1:] == ["half(x)", "waves(z)[0]", "waves(z)[1]", "named(z)[cube]"]
    assert_allclose(columns.iloc[:, 1:].T, [DATA.x / 2, np.sin(DATA.z), np.cos(DATA.z), DATA.z**3])


def test_small_integers_do_not_overflow():
    data = {"y": [1, 2, 4], "x": np.array([100, 110, 120], dtype=np.int8)}
    assert matrix("y ~ I(x * x)", data)["I(x * x)"].tolist() == [10_000, 12_100, 14_400]


def test_a_date_is_a_number_of_days():
    dates = pd.to_datetime("2020-01-01") + pd.to_timedelta(DATA.k, unit="D")
    fit = cm.glm("y ~ day", DATA.assign(day=dates))
    assert fit.coef["day"] == pytest.approx(np.polyfit(DATA.k, DATA.y, 1)[0])
    assert "days since 1970" in str(fit)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("x + z", "needs a response"),
        ("y ~ x +", "ends"),
        ("y ~ x z", "'z' at character 7"),
        ("y ~ log(x", "never closed"),
        ("y ~ lgo(x)", "Did you mean 'log'"),
        ("y ~ x^2", r"I\(x \*\* 2\)"),
        ("y ~ I(x^2)", r"powers with \*\*"),
        ("y / x ~ z", r"inside I\(\)"),
        ("y ~ y + x", "also on the right"),
        ("y + x ~ z", "takes one response"),
        ("y ~ x - offset(z)", "sign inside"),
        ("y ~ factor(k)", r"Write C\(x\)"),
        ("y ~ as.factor(k)", r"write C\(x\)"),
        ("y ~ pmax(x, 2)", r"maximum\(a, b\)"),
        ("y ~ poly(x, 2, raw=TRUE)", "Write True"),
        ("y ~ cut(x, c(0, 2, 9))", r"list as \[1, 2\]"),
        ("y ~ I(g %in% c('a'))", r"write x in \["),
        ("y ~ splines::bs(x)", "package's name"),
        ("d$y ~ d$x", "name alone"),
        ("y ~ log(x, 2)", r"log2\(x\)"),
        ("y ~ C(g, ref='b')", "Did you mean 'reference'"),
        ("y ~ x > 3", r"comparison goes inside I\(\)"),
        ("y ~ x / 10", r"Arithmetic goes inside I\(\)"),
        ("y ~ x, z", r"joined by \+"),
        ("y ~ I(k == 1 | k == 2)", "each comparison in brackets"),
        ("y ~ I((x > 2) & z > 0)", "each comparison in brackets"),
        ("y ~ Intercept", "Rename it"),
        (DATA, "A formula is text"),
        ("y ~ 0", "nothing to estimate"),
        ("y ~ x:offset(z)", "interaction"),
        ("y ~ poly(k, 4)", "distinct values"),
        ("y ~ bs(x, df=2)", "`df` must be"),
        ("y ~ C(g, reference='d')", "no level 'd'"),
        ("y ~ cut(x, [3, 1])", "rising list"),
        ("y ~ cut(x, [0, 3, 9], ['a', 'b'])", "labels by name"),
        ("y ~ s(x, by=g, by=h)", "same setting twice"),
        ("y ~ C(g, contr.sum, contrasts=contr.poly)", "one contrast"),
        ("y ~ interaction(g, by=h)", "no settings"),
        ("y ~ lump(C(g, reference='b'), min=2)", "outermost"),
        ("C(h, reference='v') ~ x", "reference first"),
    ],
)
def test_a_bad_formula_is_explained(formula, message):
    with pytest.raises(cm.FormulaError, match=message):
        cm.glm(formula, DATA)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ odd_name", "Did you mean 'odd name'"),
        ("y ~ log(k - 1)", r"log\(k - 1\) is not a finite number in data row"),
        ("y ~ . - gg", "Did you mean 'g'"),
        ("y ~ odd-name", "between backticks"),
        ("y ~ log(g)", "'g' must be numeric here, but is text: its levels are"),
        ("y ~ cut(k, [2, 3, 4])", "no place for the value 1"),
        ("y ~ C(g, levels=['a', 'b'])", "no place for the value 'c'"),
    ],
)
def test_a_term_that_does_not_suit_the_data_is_explained(formula, message):
    with pytest.raises(cm.DataError, match=message):
        cm.glm(formula, DATA)


@pytest.mark.parametrize(
    "code",
    [
        "open('ran', 'w')",
        "__import__('os').mkdir('ran')",
        "np.save('ran', x)",
        "x.tofile('ran')",
        "I((lambda: open('ran', 'w'))())",
        "I([open('ran', 'w') for _ in x])",
        "bs(x, df=open('ran', 'w'))",
        "C(g, open('ran', 'w'))",
        """I(f"{open('ran', 'w')}")""",
    ],
)
def test_a_formula_runs_no_code(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for formula in f"y ~ {code}", f"{code} ~ z":
        with pytest.raises((cm.FormulaError, cm.DataError)):
            cm.glm(formula, DATA)
    assert not list(tmp_path.iterdir())


WIDE = " + ".join(f"x{j}" for j in range(60))


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        pytest.param("x + " * 30_000 + "x", "limit is 100,000", id="length"),
        pytest.param("(" * 5000 + "x" + ")" * 5000, "over 100 deep", id="brackets"),
        pytest.param("abs(" * 150 + "x" + ")" * 150, "more than 100 deep", id="calls"),
        pytest.param("I(" + "-" * 20_000 + "x)", "too complex|100 deep", id="signs"),
        pytest.param(f"({WIDE}) ** 9", "limit of 20,000 terms", id="power"),
        pytest.param(WIDE.replace("+", "*"), "limit of 20,000 terms", id="product"),
        pytest.param("C(x):C(z):C(y):C(`odd name`)", "limit is 2,000,000", id="columns"),
        pytest.param(":".join(f"C(k + {j})" for j in range(9)), "limit is 8", id="factors"),
        pytest.param("bs(x, df=10 ** 9)", "to 1,000", id="spline"),
        pytest.param(f"bs(x, knots={[2] * 1100})", "1,000 knots", id="knots"),
        pytest.param("poly(x, 31)", "to 30", id="degree"),
        pytest.param("I(x + 9 ** 9 ** 9 ** 9)", "not a finite number", id="number"),
    ],
)
def test_a_formula_past_a_limit_is_refused_with_the_figure(terms, message):
    with pytest.raises((cm.FormulaError, cm.DataError), match=message):
        cm.glm(f"y ~ {terms}", DATA)


def test_a_model_too_large_for_memory_is_refused_with_the_figure():
    with pytest.raises(cm.DataError, match="GB of memory"):
        cm.glm_arrays(np.ones((2, 10**6)), [1, 2])


def test_thousands_of_terms_are_within_the_limits():
    data = {f"column_{j}": np.arange(3.0) for j in range(3000)}
    assert matrix("y ~ " + " + ".join(data), {**data, "y": [1, 2, 3]}).shape == (3, 3001)


def test_the_tree_keeps_the_operators_and_their_precedence():
    x, y, z = map(Atom.column, "xyz")
    left, right, _ = parse("y ~ 0 + x:z - (x + z) ** 2")
    square = Chain(Chain(ZERO, [("+", x), ("+", z)]), [("**", Number("2"))])
    assert left == Chain(ZERO, [("+", y)])
    assert right == Chain(ONE, [("+", ZERO), ("+", Chain(x, [(":", z)])), ("-", square)])
    assert isinstance(parse("y ~ .").right.steps[0][1], Dot)


def test_each_term_has_a_role():
    terms = expand(parse("y ~ x:z + offset(log(k)) + x"), lambda _: []).terms
    assert [([atom.name for atom in term], term.role) for term in terms] == [
        ([], "fixed"),
        (["offset(log(k))"], "offset"),
        (["x"], "fixed"),
        (["x", "z"], "fixed"),
    ]


def test_the_longest_and_deepest_formulas_do_not_exhaust_the_stack():
    def count(terms):
        return len(expand(parse(f"y ~ {terms}"), lambda _: []).terms)

    names = [chr(0x4E00 + j) for j in range(20_000)]  # one letter each, to be short enough
    assert count("0+" + "+".join(names)) == 20_000
    with pytest.raises(cm.FormulaError, match="limit of 20,000 terms"):
        count("+".join(names))
    assert count(":".join("x" * 20_000)) == 2
    assert count("x + x * x:(" * 100 + "x" + ")" * 100) == 2


PIECES = [
    *"x z g k f y 0 1 2 . + - * / : ** ^ %in% ~ ( ) ) [ ] { } , = == > & | ` ' \\ # é".split(),
    *"I( C( Q( log( bs( cr( cc( poly( cut( scale( offset( np.where( df= levels= 'a'".split(),
    *["None", "1e999", "contr.sum", "not ", " in ", "\n", "\0", "`odd name`"],
]
CALLS = "I C Q log bs cr cc poly cut scale center offset where clip round maximum isnan".split()
VALUES = [
    *"x z g k f 0 2 4 -1 2.5 1e999 None True 'a' [] [2,3] ['a'] [[1]] {} {'a':1} [x] pi".split(),
    *"contr.sum contr.poly([1]) contr.treatment(x) np.pi x.y".split(),
]
KEYWORDS = "df knots degree levels reference labels right scale ddof lower_bound raw".split()


def expression(rng, depth=2):
    """Sound as syntax, so that it reaches the evaluator, but seldom sensible."""
    if not depth or rng.random() < 0.3:
        return rng.choice(VALUES)
    if rng.random() < 0.3:
        operator = rng.choice(["+", "**", "%", "&", "<", "==", "in", "not in", "or"])
        return f"({expression(rng, depth - 1)} {operator} {expression(rng, depth - 1)})"
    arguments = [rng.choice(["x", "g", expression(rng, depth - 1)])]
    arguments += rng.choices(VALUES, k=rng.choice([0, 0, 1, 1, 2]))
    arguments += [f"{rng.choice(KEYWORDS)}={rng.choice(VALUES)}"] * (rng.random() < 0.3)
    return f"{rng.choice(CALLS)}({', '.join(arguments)})"


def random_formula(rng):
    if rng.random() < 0.3:
        return rng.choice(["y ~ ", "y ~ ", ""]) + "".join(rng.choices(PIECES, k=rng.randint(1, 7)))
    term = f"{{{expression(rng)}}}"
    return rng.choice([f"y ~ {term}", f"y ~ {term}:h", f"{term} ~ z"])


@pytest.mark.parametrize("seed", range(3))
def test_any_text_gives_a_fit_or_our_own_error(seed):
    rng, fitted, data = random.Random(seed), 0, DATA.to_dict("list")
    for _ in range(600):
        formula = random_formula(rng)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cm.DataWarning)
            warnings.simplefilter("ignore", cm.RankWarning)
            try:
                fitted += cm.glm(formula, data).converged
            except (cm.FormulaError, cm.DataError):
                continue
            except Exception as error:
                pytest.fail(f"{formula!r} raised {error!r}")
    assert fitted > 20


def test_a_fit_to_named_columns_predicts_by_name(tmp_path):
    X = pd.DataFrame({"a": [0, 1, 2, 4], "b": [1, 0, 3, 1]})
    cm.glm_arrays(X, [1, 3, 2, 5]).save(tmp_path / "model.json")
    fit = cm.load(tmp_path / "model.json")
    assert_allclose(fit.predict(X), fit.predict(X.to_numpy()))
    assert_allclose(fit.predict(X.assign(c="x")[["c", "b", "a"]]), fit.predict(X))
    with pytest.raises(cm.DataError, match="lacks the fit's columns 'b'"):
        fit.predict(X.rename(columns={"b": "c"}))


@pytest.mark.parametrize(
    ("terms", "as_r_reads_it"),
    [
        ("(x - 1)", "0 + x"),
        ("(0 + x + z) ** 2", "0 + x * z"),
        ("g / (x - 1)", "0 + g + g:x"),
        ("x - (z - 1)", "x"),
        ("(x - 1) + (z + 1)", "x + z"),
    ],
)
def test_brackets_do_not_keep_an_intercept_that_is_removed(terms, as_r_reads_it):
    assert list(matrix(f"y ~ {terms}")) == list(matrix(f"y ~ {as_r_reads_it}"))


FEW = DATA[["y", "x", "z", "g"]]


def test_a_column_in_another_letter_case_is_removed_from_interactions_and_parts():
    assert list(matrix("y ~ (. - X) ** 2", FEW)) == list(matrix("y ~ z * g"))
    assert list(matrix("y ~ . ** 2 - X:z", FEW)) == list(matrix("y ~ x + z + g + x:g + z:g"))
    names = cm.glm("y ~ 1", FEW, dispersion="~ . - X - g").coef.index
    assert list(names) == ["Intercept", "dispersion~Intercept", "dispersion~z"]
    with pytest.raises(cm.DataError, match="no column 'gg'"):
        cm.glm("y ~ 1", FEW, dispersion="~ . - gg")
    with pytest.raises(cm.FormulaError, match="Rename it"):
        cm.glm("y ~ 1", FEW.assign(Intercept=FEW.x), dispersion="~ Intercept")


def test_a_dot_leaves_out_absorbed_factors():
    assert_allclose(cm.glm("y ~ . | g", FEW).coef, cm.glm("y ~ x + z + g", FEW).coef[["x", "z"]])


@pytest.mark.parametrize("terms", ["g / .", ". ** 2 - x", "0 + . + offset(z)", "x | g[{z * 2}]"])
def test_a_refit_keeps_every_term(terms):
    fit = cm.glm(f"y ~ {terms}", FEW)
    pd.testing.assert_series_equal(fit.refit(". ~ .").coef, fit.coef)


def test_a_random_term_is_removed_with_any_spacing():
    fit = cm.glm("y ~ x + (1 | g)", FEW.assign(y=FEW.y + 3 * (FEW.g == "a")))
    assert not fit.refit(". ~ . - (1|g)").random


def test_a_comparison_with_no_number_is_neither_true_nor_false():
    fit = cm.glm("y ~ I(log(x) > 1)", DATA)
    with pytest.raises(cm.DataError, match="not a finite number in data row 2"):
        fit.predict({"x": [2, -2]})
    for term in "I(log(z) > 0)", "I(not log(z) > 0)", "where(log(z) > 0, x, 0)":
        with pytest.raises(cm.DataError, match="not a finite number"):
            cm.glm(f"y ~ {term}", DATA)
    for term in (
        "z > 0 and log(z) > 0",
        "not (z <= 0 or log(z) <= 0)",
        "where(z > 0, log(z) > 0, 0)",
    ):
        assert_allclose(cm.glm(f"y ~ I({term})", DATA).design().iloc[:, 1], DATA.z > 1)
    assert cm.glm("y ~ x", DATA, where="not log(z) > 0").nobs == DATA.z.between(0, 1).sum()


def test_the_ends_of_an_interval_may_have_any_names():
    data = DATA.assign(low=DATA.x, high=DATA.x + 1, **{"from": DATA.x})
    fits = (cm.glm(f"interval({low}, high) ~ z", data) for low in ("`from`", "low"))
    assert_allclose(*(fit.coef for fit in fits))


@pytest.mark.parametrize("right", ["x + 0:z", "0 * x", "x + z - 0 / x"])
def test_zero_is_not_part_of_a_term(right):
    with pytest.raises(cm.FormulaError, match="0 removes the intercept"):
        cm.glm(f"y ~ {right}", {"y": [1, 2, 4, 3], "x": [1, 2, 3, 5], "z": [2, 1, 1, 3]})


def test_a_backtick_in_a_name_is_doubled(tmp_path):
    y, x = [1, 2, 4, 3, 7], np.array([1, 2, 3, 5, 6])
    data = {"y": y, "`o`x": x}
    fit = cm.glm("y ~ .", data).refit(". ~ . + I(```o``x` ** 2)")
    np.testing.assert_allclose(fit.coef, np.polyfit(x, y, 2)[::-1])
    fit.save(tmp_path / "fit.json")
    np.testing.assert_allclose(cm.load(tmp_path / "fit.json").predict(data), fit.predict(data))
