"""Constrained fits meet the conditions for an optimum, and agree with other methods."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from policies import policies
from scipy import optimize

import cumulant as cm

close = np.testing.assert_allclose
DATA = policies()


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from(["gaussian", "poisson", "gamma"]), st.booleans())
def test_a_monotone_factor_is_isotonic_regression(seed, family, rises):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(12), counts := rng.integers(2, 9, 12))
    y = 1 + rng.poisson(4 + 0.3 * g)
    rule = "increasing" if rises else "decreasing"
    fit = cm.glm("y ~ C(g)", {"g": g, "y": y}, family, monotone={"g": rule})
    means = optimize.isotonic_regression(
        np.bincount(g, y) / counts, weights=counts, increasing=rises
    )
    close(fit.fitted, means.x[g], rtol=1e-9)
    steps = np.diff(np.append(0, fit.coef[1:]))
    assert (steps >= 0).all() if rises else (steps <= 0).all()


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_bounds_are_bounded_least_squares(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(40, 6)) @ rng.normal(size=(6, 6))
    y, ends = X @ rng.normal(size=6) + rng.normal(size=40), np.sort(rng.normal(size=(2, 6)), axis=0)
    fit = cm.glm_arrays(
        X, y, intercept=False, bounds={f"x{j}": tuple(ends[:, j]) for j in range(6)}
    )
    theirs = optimize.lsq_linear(X, y, tuple(ends), method="bvls", tol=1e-14)
    close(fit.coef, theirs.x, atol=1e-9)
    assert ((ends[0] <= fit.coef) & (fit.coef <= ends[1])).all()
    assert list(fit.se.isna()) == list(theirs.active_mask != 0)


@pytest.mark.parametrize(
    "curve", ["bs(age, df=9)", "ns(age, df=7)", "poly(age, 5)", "age + log(age)"]
)
@pytest.mark.parametrize("by", ["+", "*"])
def test_a_monotone_curve_meets_the_conditions_for_an_optimum(curve, by):
    formula = f"claims ~ ({curve}) {by} garage + power"
    data = DATA.assign(claims=DATA.claims + (DATA.age > 70) * (DATA.bonus > 3))
    fit = cm.glm(formula, data, "poisson", exposure="years", monotone={"age": "decreasing"})
    ages = np.linspace(18, 84, 6601)
    grids = [fit.design({"age": ages, "garage": own, "power": 0}) for own in (False, True)]
    A = np.vstack([np.diff(X, axis=0) for X in grids]) * 100
    assert (A @ fit.coef).max() < 1e-7  # a rise of 1e-9 from one age to the next
    assert fit.constraints.loc["age", "active"]
    # The score is a sum, with positive weights, of the constraints that bind.
    score, root = (
        fit.design().T @ (data.claims - fit.fitted),
        np.linalg.cholesky(np.linalg.inv(fit.design().T * fit.fitted @ fit.design())),
    )
    binding = A[A @ fit.coef > -1e-5]
    assert optimize.nnls(root.T @ binding.T, root.T @ score, maxiter=10**5)[1] < 1e-3


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("claims", "poisson"),
        ("claims", "negative_binomial"),
        ("claimed", "binomial"),
        ("C(claimed * 1 + garage)", "ordinal"),
    ],
)
def test_ties_are_the_fit_with_those_levels_merged(formula, family):
    fit = cm.glm(f"{formula} ~ C(bonus) + age", DATA, family, monotone={"bonus": "increasing"})
    effects = np.append(0, fit.coef.filter(like="bonus"))
    assert len(set(effects)) < 6
    merged = DATA.assign(effect=effects[DATA.bonus])
    term = "C(effect) + " * (len(set(effects)) > 1)
    plain = cm.glm(f"{formula} ~ {term}age", merged, family)
    close([fit.loglik, fit.coef["age"]], [plain.loglik, plain.coef["age"]], rtol=1e-7)
    for own in fit, pickle.loads(pickle.dumps(fit)):
        assert own.se.filter(like="bonus").isna().all()
        assert own.se["age"] > 0
        assert "bonus increasing; active: " in str(own)
    with pytest.raises(ValueError, match="constraint"):
        fit.drop1()


def test_a_constraint_that_does_not_bind_changes_nothing():
    plain = cm.glm("claims ~ age + power | broker", DATA, "poisson")
    fit = plain.refit(monotone={"age": "decreasing"}, bounds={"power": (0, 1)})
    close(fit.table(), plain.table(), rtol=1e-6)
    assert not fit.constraints["active"].any()


def test_a_threshold_is_monotone_in_its_column_whichever_way_it_is_written():
    for rule, formula in ("decreasing", "claims ~ I(age < 40)"), ("increasing", "claims ~ 1"):
        fit = cm.glm("claims ~ I(age < 40)", DATA, "poisson", monotone={"age": rule})
        close(fit.fitted, cm.glm(formula, DATA, "poisson").fitted, rtol=1e-7)


def test_separation_under_a_constraint():
    data = DATA.assign(claims=DATA.claims * ~DATA.bonus.isin([2, 5]))
    with pytest.warns(cm.SeparationWarning):
        fit = cm.glm("claims ~ C(bonus)", data, "poisson", monotone={"bonus": "decreasing"})
    assert fit.separated == ["C(bonus)[T.5]"]
    groups = data.groupby("bonus").claims
    means = optimize.isotonic_regression(groups.mean(), weights=groups.size(), increasing=False)
    close(fit.predict({"bonus": range(6)}), means.x, rtol=1e-8)
    bounded = cm.glm("claims ~ C(bonus)", data, "poisson", bounds={"bonus": (-2, None)})
    assert list(bounded.coef == -2) == [False, False, True, False, False, True]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("claims ~ age", {"monotone": {"age": "down"}}, "decreasing"),
        ("claims ~ age", {"monotone": {"aeg": "decreasing"}}, "Did you mean 'age'"),
        ("claims ~ age", {"bounds": {"age": (1, 0)}}, "lower first"),
        ("claims ~ age", {"bounds": {1: (0, 1)}}, "by name"),
        (
            "claims ~ age",
            {"bounds": {"age": (0.01, 1)}, "monotone": {"age": "decreasing"}},
            "meet all",
        ),
        ("claims ~ age * power", {"monotone": {"age": "decreasing"}}, "another number"),
        ("claims ~ s(age)", {"monotone": {"age": "decreasing"}}, "smooths"),
        ("claims ~ age", {"bounds": {"age": (0, 1)}, "penalty": cm.Ridge(1)}, "penalty"),
        ("claims ~ age", {"bounds": {"age": (0, 1)}, "hurdle": "~ 1"}, "one predictor"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(ValueError, match=message):
        cm.glm(formula, DATA, "poisson", **options)


def rows_for_bounded_means():
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 200))
    y, count = rng.binomial(1, 1 / (1 + np.exp(-x))), rng.poisson(np.exp(0.5 + 0.3 * x))
    return {"x": x, "z": z, "y": y, "count": count, "amount": rng.gamma(3, np.exp(0.2 * x))}


@pytest.mark.parametrize("link", ["inverse", "identity"])
def test_a_bound_is_met_where_the_intercept_must_move_to_keep_the_means_valid(link):
    data = rows_for_bounded_means()
    fit = cm.glm("amount ~ x", data, "gamma", link=link, bounds={"x": (2, None)})
    fixed = cm.glm("amount ~ 1 + offset(2 * x)", data, "gamma", link=link)
    close(fit.coef, [fixed.coef["Intercept"], 2], rtol=1e-6)


def test_bounds_that_no_valid_means_can_meet_are_refused():
    data = rows_for_bounded_means()
    with pytest.raises(cm.DataError, match="without a valid mean"):
        cm.glm("y ~ x", data, "binomial", link="identity", bounds={"x": (1, None)})


def test_a_constrained_maximum_may_lie_on_the_edge_of_the_valid_means():
    data = rows_for_bounded_means()
    with pytest.warns(cm.BoundaryWarning):
        fit = cm.glm("y ~ x + z", data, "binomial", link="log", bounds={"z": (0.2, None)})
    with pytest.warns(cm.BoundaryWarning):
        fixed = cm.glm("y ~ x + offset(0.2 * z)", data, "binomial", link="log")
    assert fit.converged
    close(fit.coef, [*fixed.coef, 0.2], atol=1e-6)


def test_the_solver_s_limit_holds_where_no_constraint_binds():
    options = {"bounds": {"x": (0, None)}, "solver": cm.Newton(max_iter=1)}
    with pytest.warns(cm.ConvergenceWarning):
        assert not cm.glm("count ~ x", rows_for_bounded_means(), "poisson", **options).converged
