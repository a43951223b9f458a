"""No short cut decides the rank, and the maximum is the highest peak, by every route."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import cumulant as cm

pytestmark = pytest.mark.filterwarnings("ignore::cumulant.RankWarning")
CAUCHIT = {"family": "binomial", "link": "cauchit"}


def aliased(formula, data, *family):
    coef = cm.glm(formula, data, *family).coef
    return list(coef.index[coef.isna()])


@pytest.mark.parametrize("seed", range(6))
def test_a_difference_of_long_columns_is_aliased_in_many_rows(seed):
    rng = np.random.default_rng(seed)
    before = rng.normal(120, 15, 200_000)
    after, y = rng.normal(before, 5), rng.normal(before, 15)
    data = {"before": before, "after": after, "change": after - before, "y": y}
    assert aliased("y ~ before + after + change", data) == ["change"]


def test_a_column_that_is_nearly_a_difference_keeps_its_digits():
    rng = np.random.default_rng(0)
    a, b, gap = rng.normal(size=(3, 100_000))
    data = {"a": a, "b": a + 0.02 * b, "y": rng.random(len(a)) < special.expit(a + 0.05 * gap)}
    near = cm.glm("y ~ a + b + c", data | {"c": a - data["b"] + 1e-6 * gap}, "binomial")
    plain = cm.glm("y ~ a + b + c", data | {"c": gap}, "binomial")
    assert_allclose(
        [near.coef["c"], near.se["c"]], [1e6 * plain.coef["c"], 1e6 * plain.se["c"]], 1e-4
    )


@pytest.mark.parametrize("formula", ["y ~ {}", "y ~ C(g) + {}", "y ~ {} + C(g)"])
def test_the_last_of_dependent_columns_goes_whatever_their_scales(formula):
    y, a, c, d, e = np.random.default_rng(0).normal(size=(5, 600))
    data = {"y": y, "a": a, "g": np.arange(600) % 120}
    for small in 1e-2, 1e-4, 1e-9:
        assert aliased(formula.format("a + b + c"), data | {"b": a + small * c, "c": c}) == ["c"]
    chain = {"b": a + 0.004 * c, "c": c + 0.004 * d, "d": d + 0.004 * e, "e": e}
    assert aliased(formula.format("a + b + c + d + e"), data | chain) == ["e"]


@pytest.mark.parametrize("kind", ["plain", "timestamp", "one huge"])
def test_a_column_that_is_constant_within_levels_displaces_the_last_level(kind):
    rng, g = np.random.default_rng(0), np.arange(600) % 120
    z = rng.normal(size=120)
    z = {"plain": z, "timestamp": 1.7e9 + 100 * z, "one huge": np.r_[z[:3], 1e9, z[4:]]}[kind]
    data = {"y": rng.normal(size=600), "g": g, "z": z[g]}
    assert aliased("y ~ z + C(g)", data) == ["C(g)[T.119]"]
    assert aliased("y ~ C(g) + z", data) == ["z"]
    z[100:] = z[0]
    assert aliased("y ~ z + C(g)", data | {"z": z[g]}) == ["C(g)[T.99]"]


@pytest.mark.parametrize("place", [0, 777])
def test_one_huge_row_counts_for_the_rank_wherever_it_stands(place):
    y, a, b = np.random.default_rng(0).normal(size=(3, 100_000))
    a[place] = b[place] = 1e15
    assert aliased("y ~ 0 + a + b", {"y": y, "a": a, "b": b}) == ["b"]


def test_many_dense_columns_have_their_rank_from_double_precision(calls):
    """Part of a sample may prove it, and then the whole sample only steers."""
    rng = np.random.default_rng(0)
    X = rng.random((66_000, 200))
    y = X[:, 0] + rng.normal(size=len(X))
    samples = calls("cumulant.engine.rows.Rows.sample")
    ones = np.column_stack([np.ones(len(X)), X])
    exact = np.linalg.solve(ones.T @ ones, ones.T @ y)
    assert_allclose(cm.glm_arrays(X, y).coef, exact, atol=1e-7)
    assert len(samples) == 2
    X[:, 1] += 1000
    X[:, 7] = X[:, 2] + X[:, 1]
    assert list(np.flatnonzero(cm.glm_arrays(X, y).coef.isna())) == [8]


@pytest.mark.parametrize("unit", [1, 1e-50, 1e45])
def test_single_precision_only_starts_a_large_softmax(unit, calls):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(65_000, 2))
    y = (X @ rng.normal(size=(2, 4)) + rng.gumbel(size=(len(X), 4))).argmax(axis=1)
    X[:, 0] *= unit
    passes = calls("cumulant.design.dense.Dense.in_single")
    fit = cm.glm_arrays(X, y, "multinomial")
    assert passes
    exact = cm.glm_arrays(X, y, "multinomial", solver=cm.Newton(tol=1e-9))
    assert_allclose((fit.coef - exact.coef) / exact.se, 0, atol=1e-5)


@pytest.mark.parametrize("unit", [1e-30, 1e25])
def test_a_large_lasso_takes_columns_beyond_single_precision(unit):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(70_000, 5))
    y = X[:, 0] + rng.normal(size=len(X))
    plain, scaled = (cm.glm_arrays(X * u, y, penalty=cm.Lasso(1e-3)) for u in (1, unit))
    assert_allclose(scaled.coef.iloc[1:] * unit, plain.coef.iloc[1:], atol=1e-5)


def with_outliers(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=30)
    y = 1.0 * (rng.random(30) < stats.cauchy.cdf(2 * x))
    x[:2] = rng.normal(0, 15, 2)
    return pd.DataFrame({"x": x, "y": y})


def cauchit_loss(eta, y):
    return -np.log(np.arctan2(1, (1 - 2 * y) * eta) / np.pi)


def least(loss, data, penalty=lambda slope: 0):
    """The intercept, the slope and the loss at the best point of a wide grid, polished."""
    x, y = np.asarray(data["x"]), np.asarray(data["y"])

    def total(b):
        return loss(b[0][..., None] + b[1][..., None] * x, y).sum(axis=-1) + penalty(b[1])

    grid = np.array(np.meshgrid(*[np.sinh(np.linspace(-3.5, 3.5, 141))] * 2)).reshape(2, -1)
    start, options = grid[:, total(grid).argmin()], {"xatol": 1e-8, "fatol": 1e-12}
    found = optimize.minimize(total, start, method="Nelder-Mead", options=options)
    return *found.x, found.fun


@pytest.mark.parametrize("seed", [0, 1, 16, 24, 28, 34, 39, 43])
def test_a_cauchit_with_outliers_reaches_the_highest_peak(seed):
    data = with_outliers(seed)
    fit = cm.glm("y ~ x", data, **CAUCHIT)
    assert_allclose([*fit.coef, -fit.loglik], least(cauchit_loss, data), 1e-4)


@pytest.mark.parametrize("seed", [0, 7, 23, 65, 73])
def test_a_small_inverse_gaussian_reaches_the_highest_peak(seed):
    rng = np.random.default_rng([seed, 12, 1])
    x = rng.normal(size=12)
    data = {"x": x, "y": rng.wald(np.exp(0.5 + 0.8 * x), rng.choice([0.3, 1, 3]))}
    fit = cm.glm("y ~ x", data, "inverse_gaussian")
    best = least(lambda eta, y: (1 - y * np.exp(-eta)) ** 2 / y, data)
    assert_allclose([*fit.coef, fit.deviance], best, 1e-4)


def test_one_shared_mean_is_the_mean_response_whatever_the_link():
    data = with_outliers(28)
    fit = cm.glm("y ~ 1", data, **CAUCHIT)
    assert_allclose(fit.coef, stats.cauchy.ppf(data["y"].mean()), atol=1e-8)


def test_the_peak_does_not_depend_on_how_the_rows_are_given(tmp_path):
    data = with_outliers(28)
    best = least(cauchit_loss, data)[:2]
    data.to_csv(tmp_path / "rows.csv")
    for rows, options in [
        (data[::-1], {}),
        (data.assign(n=1000), {"frequencies": "n"}),
        (pd.concat([data] * 1000), {}),
        (pd.concat([data.assign(w=1), data.assign(w=0, x=1e3)]), {"weights": "w"}),
        (cm.scan(tmp_path / "rows.csv"), {}),
    ]:
        assert_allclose(cm.glm("y ~ x", rows, **CAUCHIT, **options).coef, best, 1e-4)
    assert_allclose(
        cm.glm("y ~ I(1e6 * x + 1e8)", data, **CAUCHIT).coef.iloc[1], best[1] / 1e6, 1e-4
    )


def test_a_few_wild_rows_among_many_do_not_hold_the_fit():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 2))
    y = rng.random(len(X)) < stats.cauchy.cdf(X @ [2, 1])
    X[5:7], y[5:7] = [[1e6, 0], [-1e6, 0]], [False, True]
    assert_allclose(cm.glm_arrays(X, y, **CAUCHIT).coef, [0, 2, 1], atol=0.15)


def test_a_start_or_a_named_solver_keeps_its_own_peak():
    for solver in "newton", "irls", cm.Auto(start=[-0.4, 0]):
        assert abs(cm.glm("y ~ x", with_outliers(28), **CAUCHIT, solver=solver).coef["x"]) < 0.01


def test_priors_penalties_and_refits_reach_the_highest_peak():
    data = with_outliers(28)
    fit = cm.glm("y ~ x", data, **CAUCHIT, prior=cm.Normal(0, 1000))
    assert_allclose(fit.coef, least(cauchit_loss, data)[:2], 1e-3)
    alphas = [0.1, 0.03, 0.01, 0.001]
    path = cm.glm("y ~ x", data, **CAUCHIT, penalty=cm.Lasso(alphas, standardize=False)).path
    for alpha, coef in zip(alphas, np.asarray(path.coef), strict=True):
        best = least(cauchit_loss, data, lambda slope, alpha=alpha: 30 * alpha * np.abs(slope))
        assert_allclose(coef, best[:2], atol=1e-3)
    fit = cm.glm("y ~ x + z", data.assign(z=np.cos(np.arange(30))), **CAUCHIT)
    rise = 2 * (fit.loglik + least(cauchit_loss, data)[2])
    assert_allclose(fit.drop1().loc["z", "statistic"], rise, atol=1e-5)


@pytest.mark.parametrize(
    ("rows", "large", "solver"), [(60, 20_000, "auto"), (60, 20_000, "irls"), (20_000, 1e9, "auto")]
)
def test_one_large_count_does_not_send_theta_to_infinity(rows, large, solver):
    y = np.random.default_rng(0).negative_binomial(1, 0.3, rows)
    counts, means = np.r_[y, large], np.r_[np.full(rows, y.mean()), large]
    fit = cm.glm("y ~ g", {"y": counts, "g": counts == large}, "negative_binomial", solver=solver)
    best = optimize.minimize_scalar(
        lambda theta: -stats.nbinom.logpmf(counts, theta, theta / (theta + means)).sum(),
        bounds=(0.2, 20),
    )
    assert_allclose(fit.family.theta, best.x, 1e-3)


THREE_CLASSES = ["y*(2-y)", "y*(y-1)/2"], "log(1+exp(eta1)+exp(eta2))"
NORMAL = ["y", "y**2"], "-eta1**2/(4*eta2) - log(-2*eta2)/2", None, None, "eta2 < 0"


@pytest.mark.parametrize(
    ("parts", "y"),
    [
        (THREE_CLASSES, [0, 1, 2, 0, 0, 0]),
        (THREE_CLASSES, [0, 1, 2, 1, 2, 2]),
        (NORMAL, [1, 2, 4, 3, 3, 3]),
    ],
)
def test_a_family_of_several_statistics_does_not_converge_without_a_maximum(parts, y):
    with pytest.warns(cm.ConvergenceWarning, match="separation"):
        fit = cm.glm("y ~ x", {"x": [0, 0, 0, 1, 1, 1], "y": y}, cm.ExponentialFamily(*parts))
    assert not fit.converged


def test_a_family_of_several_statistics_converges_to_a_maximum_that_is_far_out():
    data = {"x": [0, 0, 0, 1, 1, 1], "y": [1, 2, 4, 3, 3.01, 3.02]}
    fit = cm.glm("y ~ x", data, cm.ExponentialFamily(*NORMAL))
    assert_allclose(fit.coef["eta2"].sum(), -0.5 / np.var(data["y"][3:]), 1e-5)


def test_a_family_without_log_base_has_tests_but_no_log_likelihood():
    data = {"x": [0, 1, 2, 3, 4, 5], "y": [1, 0, 3, 4, 9, 12]}
    family = cm.ExponentialFamily("y", "exp(eta)")
    own, known = (cm.glm("y ~ x", data, each) for each in (family, "poisson"))
    assert np.isnan([own.loglik, own.aic, own.bic, own.score(data)["log_loss"]]).all()
    assert "AIC" not in str(own)
    assert_allclose(own.drop1(), known.drop1(), 1e-6)
    assert_allclose(own.confint(method="profile"), known.confint(method="profile"), 1e-5)
    tests = cm.anova(cm.glm("y ~ 1", data, family), own)
    assert_allclose(tests["statistic"].iloc[1], known.drop1()["statistic"], 1e-6)
    assert np.isnan(cm.glm("y ~ x", data, family, prior="weak").log_evidence)


def test_counts_whose_probabilities_add_up_need_no_log_base():
    y = np.array([0, 1, 1, 4, 2, 0])
    geometric = cm.ExponentialFamily("y", "-log(1 - exp(eta))", domain="eta < 0")
    fit = cm.glm("y ~ 1", {"y": y}, geometric)
    assert_allclose(fit.loglik, stats.geom.logpmf(y + 1, 1 / (1 + y.mean())).sum())
    assert np.isnan(cm.glm("y ~ 1", {"y": y + 0.5}, geometric).loglik)


def test_the_evidence_chooses_a_prior_for_a_family_without_log_base():
    data, prior = {"x": [0, 1, 2, 3, 4, 5], "y": [1, 0, 3, 4, 9, 12]}, cm.Normal(0, "evidence")
    families = cm.ExponentialFamily("y", "exp(eta)"), "poisson"
    own, known = (cm.glm("y ~ x", data, family, prior=prior) for family in families)
    assert_allclose([own.coef, own.se], [known.coef, known.se], 1e-5)
    assert np.isnan(own.log_evidence)


def test_firths_correction_reaches_the_highest_peak():
    data = with_outliers(28)
    fit = cm.glm("y ~ x", data, **CAUCHIT, firth=True)
    X = np.column_stack([np.ones(30), data["x"]])

    def penalised(b):
        eta = X @ b
        weights = stats.cauchy.pdf(eta) ** 2 / (stats.cauchy.cdf(eta) * stats.cauchy.sf(eta))
        return cauchit_loss(eta, data["y"]).sum() - np.linalg.slogdet(X.T * weights @ X)[1] / 2

    assert_allclose(fit.coef, optimize.minimize(penalised, [-1, 2]).x, atol=1e-3)
