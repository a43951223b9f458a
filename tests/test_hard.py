"""Hard problems get the right answer or the right warning, by independent checks."""

import warnings
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import linalg, optimize, sparse, special, stats

import cumulant as cm


def attempt(formula, data, family="gaussian", **options):
    """The fit, and the kinds of warning that it gave."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = cm.glm(formula, data, family, **options)
        assert str(fit)
    return fit, {warning.category for warning in caught}


def small_problem(seed, family):
    """Few rows, ties and strong effects, so that many have no regular maximum."""
    rng = np.random.default_rng(seed)
    n = rng.choice([12, 25])
    x, g = rng.normal(size=n).round(rng.choice([0, 3])), np.append([0, 1, 2], rng.choice(3, n - 3))
    eta = rng.choice([1, 2.5]) * (x + rng.normal(size=3)[g]) * 0.7
    if family == "binomial":
        y = rng.binomial(1, special.expit(eta))
    elif family in ("multinomial", "ordinal"):
        y = np.digitize(rank := eta + rng.logistic(size=n), np.quantile(rank, [0.3, 0.7]))
    else:
        y = rng.poisson(np.exp(eta - 1))
    data = pd.DataFrame({"y": y, "x": x, "g": np.array(["a", "b", "c"])[g]})
    return data, np.column_stack([np.ones(n), x, g == 1, g == 2])


def ordinary(n=60, seed=0):
    rng = np.random.default_rng(seed)
    x, g = rng.normal(size=n), np.array(["a", "b", "c"])[np.arange(n) % 3]
    return pd.DataFrame(
        {"x": x, "g": g, "y": rng.poisson(np.exp(1 + x / 2)), "e": rng.normal(size=n)}
    )


# Separation


def constraints(family, X, y):
    """A separating direction grows some rows of the first, shrinks none, and nulls the second."""
    if family == "binomial":
        return X * (2 * y - 1)[:, None], X[:0]
    if family == "poisson":
        return -X[y == 0], X[y > 0]
    if family == "multinomial":
        unit = np.eye(3)[:, 1:]
        pairs = [(x, c, j) for x, c in zip(X, y, strict=True) for j in range(3) if j != c]
        rows = np.array([np.kron(unit[c] - unit[j], x) for x, c, j in pairs])
    else:
        upper = np.column_stack([-X[y < 2, 1:], np.eye(2)[y[y < 2]]])
        rows = np.vstack([upper, np.column_stack([X[y > 0, 1:], -np.eye(2)[y[y > 0] - 1]])])
    return rows, rows[:0]


def infinite_parameters(may_grow, fixed):
    """By one linear programme over all rows."""
    m, p = may_grow.shape
    best = optimize.linprog(
        np.append(np.zeros(p), -np.ones(m)),
        np.column_stack([-may_grow, np.eye(m)]),
        np.zeros(m),
        np.column_stack([fixed, np.zeros((len(fixed), m))]),
        np.zeros(len(fixed)),
        [(None, None)] * p + [(0, 1)] * m,
    )
    others = np.vstack([may_grow[best.x[p:] < 0.5], fixed, np.zeros(p)])
    return (np.abs(linalg.null_space(others)) > 1e-8).any(axis=1)


@pytest.mark.parametrize(
    ("family", "link"),
    [
        *[("binomial", link) for link in ("logit", "probit", "cloglog", "cauchit")],
        *[("poisson", "log"), ("multinomial", None), ("ordinal", "logit"), ("ordinal", "probit")],
    ],
)
def test_separation_is_found_just_where_a_linear_programme_finds_it(family, link):
    outcomes = set()
    for seed in range(8 if link == "cauchit" else 20):  # each of its fits searches for peaks
        data, X = small_problem(seed, family)
        fit, raised = attempt("y ~ x + g", data, family, link=link)
        expected = infinite_parameters(*constraints(family, X, data.y.to_numpy()))
        found = np.isinf(np.asarray(fit.coef).T.ravel())
        assert found.tolist() == expected[: len(found)].tolist(), seed
        assert raised == ({cm.SeparationWarning} if expected.any() else set()), seed
        outcomes.add(expected.any())
    assert outcomes == {True, False}


@pytest.mark.parametrize("n", [60, 120_000])
@pytest.mark.parametrize(
    ("family", "link"),
    [
        *[("poisson", "log"), (cm.Tweedie(1.9), "log"), (cm.NegativeBinomial(2), "log")],
        *[("binomial", "logit"), ("binomial", "cauchit")],
    ],
)
def test_the_other_coefficients_take_their_limits(family, link, n):
    data = ordinary(n)
    data.loc[:4, ["g", "y"]] = "rare", 0
    formula = "I(y > 2) ~ x + g" if family == "binomial" else "y ~ x + g"
    fit, raised = attempt(formula, data, family, link=link)
    rest = cm.glm(formula, data[5:], family, link=link)
    assert (raised, fit.separated) == ({cm.SeparationWarning}, ["g[T.rare]"])
    assert_allclose(fit.coef, [*rest.coef, -np.inf], atol=1e-6)
    assert fit.deviance == pytest.approx(rest.deviance)
    assert_allclose(fit.predict(data[:9]), [0] * 5 + [*rest.fitted[:4]], rtol=1e-6)


def test_a_separated_reference_level_is_named_as_the_cause():
    data = ordinary()
    with pytest.warns(cm.SeparationWarning, match="reference level of g"):
        cm.glm("y ~ x + g", data.assign(y=data.y * (data.g != "a")), "poisson")


@pytest.mark.parametrize("level", ["a", "b"])
@pytest.mark.parametrize("seed", range(4))
def test_a_log_link_takes_a_level_with_a_negative_mean_to_zero(level, seed):
    data = ordinary(seed=seed)
    data["y"] = data.y.where(data.g != level, data.e - 1)
    fit, raised = attempt("y ~ x + g", data, link="log")
    rest = cm.glm("y ~ x + g", data[data.g != level], link="log")
    assert raised == {cm.SeparationWarning}
    assert_allclose(fit.fitted, rest.fitted.reindex(data.index, fill_value=0), rtol=1e-5)


def test_the_narrowest_gap_is_told_from_the_narrowest_overlap():
    x = [-5, -1, 0, 1e-8, 1, 5]
    assert attempt("y ~ x", {"x": x, "y": [0, 0, 0, 1, 1, 1]}, "binomial")[0].separated
    assert not attempt("y ~ x", {"x": x, "y": [0, 0, 1, 0, 1, 1]}, "binomial")[1]


def test_a_row_of_zero_weight_does_not_hide_separation():
    data = {"x": [1, 2, 3, 4, 5], "y": [0, 0, 1, 1, 0], "w": [1, 1, 1, 1, 0]}
    assert attempt("y ~ x", data, "binomial", weights="w")[1] == {cm.SeparationWarning}


def test_a_saturated_model_and_a_far_row_are_not_separation():
    table = {"g": ["a", "b"], "y": [1, 10**9 - 1], "n": [10**9] * 2}
    fit = cm.glm("y ~ 0 + g", table, "binomial", trials="n")
    assert_allclose(fit.coef, np.array([-1, 1]) * np.log(10**9 - 1), rtol=1e-7)
    data = ordinary().assign(y=lambda d: d.y > 2)
    far = pd.concat([data, pd.DataFrame({"x": [1e9], "y": [True]})])
    assert_allclose(
        cm.glm("y ~ x", far, "binomial").coef, cm.glm("y ~ x", data, "binomial").coef, 1e-6
    )


# The edge of the domain


@pytest.mark.parametrize(
    ("family", "link", "low", "high"),
    [
        ("binomial", "log", -np.inf, 0),
        ("binomial", "identity", 0, 1),
        ("poisson", "identity", 0, np.inf),
        ("poisson", "sqrt", 0, np.inf),
    ],
)
def test_a_bounded_link_meets_the_conditions_for_a_constrained_maximum(family, link, low, high):
    """The losses are convex, so it is enough that the rows on the edge can balance the score."""
    for seed in range(12):
        data, X = small_problem(seed, family)
        fit, raised = attempt("y ~ x + g", data, family, link=link)
        y, mu = data.y.to_numpy(), fit.fitted.to_numpy()
        with np.errstate(all="ignore"):
            by_mean = np.where(y > 0, y / mu, 0)
            by_mean -= np.where(y < 1, (1 - y) / (1 - mu), 0) if family == "binomial" else 1
        score = X.T @ (by_mean * {"log": mu, "identity": 1, "sqrt": 2 * np.sqrt(mu)}[link])
        eta = fit.predict(data, "link").to_numpy()
        assert ((low <= eta) & (eta <= high)).all(), seed
        edge = np.vstack([-X[np.isfinite(eta) & (eta < low + 1e-4)], X[eta > high - 1e-4]])
        assert optimize.nnls(np.vstack([edge, np.zeros(4)]).T, score)[1] < 1e-3, seed
        assert (cm.BoundaryWarning in raised) == bool(len(edge)), seed
        assert raised <= {cm.BoundaryWarning, cm.SeparationWarning}, seed
        if link == "log":
            assert (np.isinf(fit.coef) == infinite_parameters(-X[y == 0], X[y > 0])).all(), seed


def test_the_edge_is_reached_without_creeping_along_it():
    fit, raised = attempt("y ~ x + g", small_problem(3, "binomial")[0], "binomial", link="identity")
    assert raised == {cm.BoundaryWarning}
    assert fit.trace.passes.iloc[-1] < 500


@pytest.mark.parametrize(
    ("family", "link", "sign"), [("gamma", "inverse", 1), ("exponential", "canonical", -1)]
)
def test_an_inverse_link_solves_the_score_equations(family, link, sign):
    for seed in range(10):
        data = ordinary(30, seed).assign(y=lambda d: np.exp(2 * d.x + d.e))
        X, fit = sm.add_constant(data.x), cm.glm("y ~ x", data, family, link=link)
        assert (fit.fitted > 0).all()
        assert_allclose(X.T @ (sign / (X @ fit.coef.to_numpy())), X.T @ data.y, rtol=1e-6)


def test_a_log_link_fits_negative_responses():
    data = ordinary().assign(y=lambda d: np.exp(d.x - 1) + d.e)
    best = optimize.least_squares(
        lambda b: np.exp(b[0] + b[1] * data.x) - data.y, [-1, 1], ftol=1e-15
    )
    assert_allclose(cm.glm("y ~ x", data, link="log").coef, best.x, rtol=1e-5)


def test_counts_that_are_not_overdispersed_have_an_infinite_theta():
    data = ordinary().assign(y=lambda d: np.exp(1 + d.x / 2).round())
    fit, raised = attempt("y ~ x", data, "negative_binomial")
    poisson = cm.glm("y ~ x", data, "poisson")
    assert (raised, fit.family.theta) == ({cm.BoundaryWarning}, np.inf)
    assert_allclose([*fit.coef, *fit.se, fit.loglik], [*poisson.coef, *poisson.se, poisson.loglik])


@pytest.mark.parametrize("slope", [0, 1])
@pytest.mark.parametrize("intercept", [0, -0.85, 6])
def test_shares_that_the_model_reproduces_have_an_infinite_precision(intercept, slope):
    data = ordinary().assign(y=lambda d: special.expit(intercept + slope * d.x))
    fit, raised = attempt("y ~ x", data, "beta")
    assert (raised, fit.family.precision, fit.loglik) == ({cm.BoundaryWarning}, np.inf, np.inf)
    assert_allclose(fit.coef, [intercept, slope], atol=1e-8)


@pytest.mark.parametrize(
    ("family", "link", "y", "expected"),
    [
        ("gaussian", "identity", 3.3, None),
        ("gamma", "log", 2.2, None),
        ("poisson", "log", 3, None),
        ("poisson", "log", 0, cm.SeparationWarning),
        ("binomial", "logit", 1, cm.SeparationWarning),
        ("binomial", "log", 1, cm.BoundaryWarning),
        ("poisson", "identity", 0, cm.BoundaryWarning),
        ("poisson", "sqrt", 0, cm.BoundaryWarning),
    ],
)
def test_a_constant_response(family, link, y, expected):
    fit, raised = attempt("y ~ x", ordinary().assign(y=y), family, link=link)
    assert raised == {expected} - {None}
    assert_allclose(fit.fitted, y, atol=1e-8)
    assert not fit.pvalues["x"] < 0.05


# Rank and scale


def exact_least_squares(X, y):
    """The normal equations, in rational arithmetic."""
    rows = np.vectorize(Fraction)(np.column_stack([X, y]).astype(float))
    system = rows[:, :-1].T @ rows
    for j in range(len(system)):
        pivot = system[j] / system[j, j]
        system = system - np.outer(system[:, j], pivot)
        system[j] = pivot
    return system[:, -1].astype(float)


@pytest.mark.parametrize(
    ("form", "copies"), [(np.asarray, 1), (np.asarray, 10_000), (sparse.csr_array, 1)]
)
def test_longley_has_nine_correct_digits(form, copies):
    data = sm.datasets.longley.load()
    fit = cm.glm_arrays(form(np.tile(data.exog, (copies, 1))), np.tile(data.endog, copies))
    assert_allclose(fit.coef, exact_least_squares(sm.add_constant(data.exog), data.endog), 1e-9)


@pytest.mark.parametrize("n", [200, 100_000])
@pytest.mark.parametrize("family", ["gaussian", "poisson", "negative_binomial", "ordinal"])
def test_a_cubic_in_calendar_year_is_the_centred_one(family, n):
    data = ordinary(n).assign(year=lambda d: (2005 + 6 * d.x).round())
    data["y"] = (data.y * np.exp(data.e / 2)).round().clip(0, 3 if family == "ordinal" else None)
    raw = cm.glm("y ~ year + I(year ** 2) + I(year ** 3) + g", data, family)
    centred = cm.glm("y ~ poly(I(year - 2005), 3, raw=True) + g", data, family)
    assert_allclose(raw.fitted, centred.fitted, rtol=1e-5)
    assert_allclose(raw.table().iloc[-3:, :2], centred.table().iloc[-3:, :2], rtol=1e-5)


@pytest.mark.parametrize("n", [60, 120_000])
def test_an_aliased_column_is_named_and_left_out(n):
    data = ordinary(n).assign(total=lambda d: d.x / 3 + d.e)
    with pytest.warns(cm.RankWarning, match="NaN: total"):
        fit = cm.glm("y ~ x + e + total + g", data, "poisson")
    assert_allclose(fit.coef.dropna(), cm.glm("y ~ x + e + g", data, "poisson").coef, atol=1e-7)
    with pytest.warns(cm.RankWarning):
        predicted = fit.predict({"x": [3, 3], "e": [1, 1], "total": [2, 5], "g": ["a", "a"]})
    assert predicted.isna().tolist() == [False, True]


def test_more_columns_than_rows_keeps_the_first():
    X, y = np.random.default_rng(0).normal(size=(5, 30)), np.arange(1.0, 6)
    with pytest.warns(cm.RankWarning):
        fit = cm.glm_arrays(X, y, "poisson")
    assert_allclose(fit.coef.dropna(), np.linalg.solve(sm.add_constant(X[:, :4]), np.log(y)), 1e-6)


@pytest.mark.parametrize("scale", [1e-100, 1e-12, 1e12, 1e100])
@pytest.mark.parametrize("family", ["poisson", "gamma", "inverse_gaussian", "gaussian"])
def test_the_scale_of_weights_and_responses_does_not_matter(family, scale):
    data = ordinary().assign(y=lambda d: d.y + 1, w=scale)
    plain = cm.glm("y ~ x", data, family, link="log")
    weighted = cm.glm("y ~ x", data, family, link="log", weights="w")
    scaled = cm.glm("I(y * w) ~ x", data, family, link="log")
    assert_allclose(weighted.coef, plain.coef, rtol=1e-6)
    assert_allclose(scaled.coef - [np.log(scale), 0], plain.coef, rtol=1e-6)


@pytest.mark.parametrize("scale", [1e9, 1e14])
def test_huge_negative_binomial_counts_are_gamma_amounts(scale):
    data = ordinary().assign(y=lambda d: (scale * np.exp(d.x + d.e / 2)).round())
    fit, gamma = cm.glm("y ~ x", data, "negative_binomial"), cm.glm("y ~ x", data, "gamma")
    assert_allclose(fit.coef, gamma.coef, rtol=1e-6)
    shape = stats.gamma.fit(data.y / gamma.fitted, floc=0)[0]
    assert fit.family.theta == pytest.approx(shape, rel=1e-5)


def test_a_row_far_in_the_wrong_tail_still_counts():
    x, y, n = np.array([-1, 0, 1, 40]), np.array([16e4, 5e5, 84e4, 0]), np.array([1e6] * 3 + [1])
    fit = cm.glm("y ~ x", {"x": x, "y": y, "n": n}, "binomial", link="probit", trials="n")

    def loss(b):
        return -y @ special.log_ndtr(b[0] + b[1] * x) - (n - y) @ special.log_ndtr(-b[0] - b[1] * x)

    best = optimize.minimize(loss, [0, 1], method="Nelder-Mead", options={"xatol": 1e-9})
    assert_allclose(fit.coef, best.x, atol=1e-6)


def test_rows_that_a_sample_would_miss_still_decide_the_fit():
    rng, n = np.random.default_rng(0), 150_000
    X = rng.normal(size=(n, 4))
    X[3:, 3], X[77, 0] = 0, 1e3
    y, w = rng.poisson(np.exp(X[:, 1] / 2)) + (X[:, 3] != 0), np.where(np.arange(n) == 5, 1e7, 1)
    fit = cm.glm_arrays(X, y, "poisson", weights=w)
    design, mu = sm.add_constant(X), fit.fitted.to_numpy()
    covariance = np.linalg.inv(design.T * (w * mu) @ design)
    assert_allclose(fit.se, np.sqrt(covariance.diagonal()), rtol=1e-6)
    assert_allclose(covariance @ design.T @ (w * (y - mu)) / fit.se, 0, atol=1e-4)


# Saying so


def test_a_solver_that_is_cut_short_says_so():
    fit, raised = attempt("y ~ x", ordinary(), "poisson", solver=cm.Newton(max_iter=1))
    assert (raised, fit.converged) == ({cm.ConvergenceWarning}, False)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["north", "North", "south"] * 20, "letter case"),
        ([f"id{i // 1.1}" for i in range(60)], "identifier"),
    ],
)
def test_a_doubtful_factor_is_pointed_out(column, message):
    with pytest.warns(cm.DataWarning, match=message):
        cm.glm("e ~ g", ordinary().assign(g=column))


@pytest.mark.parametrize("cell", ["12,5", "1,234.5", "#N/A", "see note"])
def test_numbers_as_text_never_become_a_factor(cell):
    data = ordinary().assign(x=lambda d: d.x.astype(str).where(d.index != 6, cell))
    with pytest.raises(cm.DataError, match=f"'x' looks numeric.*row 7 holds '{cell}'"):
        cm.glm("y ~ x", data)


def test_an_infinite_value_is_refused_by_name():
    with pytest.raises(cm.DataError, match="'x' must be finite"):
        cm.glm("y ~ x", ordinary().assign(x=lambda d: d.x.where(d.index != 6, np.inf)))


def test_a_log_binomial_model_that_is_separated_and_on_its_edge_keeps_its_likelihood():
    x = [
        9893.48752711967,
        10182.84302379955,
        10202.007336715045,
        9893.522895737378,
        10037.281512186632,
    ]
    rows = {"x": x, "f": list("ababa"), "y": [0, 1, 1, 0, 0]}
    fit, raised = attempt("y ~ x + f", rows, "binomial", link="log")
    assert raised == {cm.SeparationWarning, cm.BoundaryWarning}
    assert fit.loglik == pytest.approx(0, abs=1e-6)
