"""The short cuts for many levels, classes and columns, each held to the long way."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import cumulant as cm


def table(n, levels=4, classes=5):
    rng = np.random.default_rng(0)
    codes = rng.permutation(n) % levels
    rows = pd.DataFrame({"x": rng.normal(size=n), "g": pd.Categorical(codes)})
    eta = 0.5 * rows.x + 0.3 * rng.normal(size=levels)[codes]
    rows["count"], rows["hit"] = rng.poisson(np.exp(2 + eta)), rng.logistic(size=n) < eta
    rows["y"], rows["day"] = eta + rng.logistic(size=n), 2e7 + rng.integers(30, size=n)
    return rows.assign(grade=pd.qcut(rows.y, classes, labels=False))


def megabytes(job):
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("count ~ x + day + g", "poisson"),
        ("count ~ 0 + x + g", "poisson"),
        ("hit ~ x + day + g", "binomial"),
        ("y ~ day + g", "gaussian"),
        ("grade ~ x + g", "ordinal"),
    ],
)
def test_the_effects_of_many_levels_are_those_of_a_few_at_a_time(formula, family):
    rows = table(12_000, 300)
    fit, some = cm.glm(formula, rows, family).robust("HC1"), [0, 7, 299]
    few = fit.effect("g", at=some)
    assert_allclose(fit.effect("g").loc[few.index], few, rtol=1e-7)
    means = np.array([np.mean(fit.predict(rows.assign(g=level)), axis=0) for level in some])
    assert_allclose(few["mean"], means.T.ravel(), rtol=1e-7)
    found = fit.margins("g").filter(like="[T.7]", axis=0)
    assert_allclose(found["effect"], means[1] - means[0], rtol=1e-6)


def test_the_errors_of_many_levels_follow_from_the_covariance():
    fit = cm.glm("y ~ day + g", table(3000, 300))
    assert_allclose(fit.margins("g")["se"], fit.se.filter(like="g["), rtol=1e-8)
    rows = table(3000, 300)
    plain, full = (cm.glm(f"count ~ {one} + x + g", rows, "poisson") for one in (1, 0))
    assert_allclose(full.relativities("g"), plain.relativities("g"), rtol=1e-6)


@pytest.mark.filterwarnings("ignore::cumulant.SeparationWarning")
def test_separated_levels_have_their_limits_among_many():
    rows = table(3000, 300)
    rows.loc[rows.g == 5, "hit"], rows.loc[rows.g == 6, "hit"] = True, False
    fit = cm.glm("hit ~ x + g", rows, "binomial")
    means = [fit.predict(rows.assign(g=level)).mean() for level in range(4, 8)]
    assert_allclose(fit.effect("g")["mean"].iloc[4:8], means, atol=1e-9)


def ordinal_scores(fit, rows):
    """Each row's gradient and curvature of its log probability, by the slope and the thresholds."""
    x, y, best = rows.x.to_numpy(), rows.grade.to_numpy(), [*fit.coef, *fit.family.thresholds]

    def logs(parameters):
        cuts, eta = np.r_[-np.inf, parameters[1:], np.inf], parameters[0] * x
        return np.log(special.expit(cuts[y + 1] - eta) - special.expit(cuts[y] - eta))

    def slopes(function, at):
        return (
            np.array([function(at + h) - function(at - h) for h in 1e-4 * np.eye(len(at))]) / 2e-4
        )

    return slopes(logs, best).T, -slopes(lambda at: slopes(logs, at), best).T


@pytest.mark.parametrize("classes", [2, 3, 4, 9])
def test_ordinal_influence_is_that_of_the_whole_matrices(classes):
    rows = table(60, classes=classes)
    fit = cm.glm("grade ~ x", rows, "ordinal")
    scores, curvatures = ordinal_scores(fit, rows)
    total = curvatures.sum(axis=0)
    steps = np.linalg.solve(total - curvatures, scores[..., None])[..., 0]
    found = fit.influence()
    assert_allclose(found.leverage, (curvatures * np.linalg.inv(total)).sum(axis=(1, 2)), rtol=1e-4)
    assert_allclose(found.cooks, (steps @ total * steps).sum(axis=1) / classes, rtol=1e-4)


def test_multinomial_influence_and_working_residuals_are_those_of_the_whole_matrices():
    rows = table(1200, classes=40)
    fit = cm.glm("grade ~ x", rows, "multinomial")
    p, X = fit.fitted.to_numpy()[:, 1:], np.c_[np.ones(len(rows)), rows.x]
    W = p[..., None] * (np.eye(39) - p[:, None])
    Q = np.einsum("na,iajb,nb->nij", X, fit.cov.to_numpy().reshape(39, 2, 39, 2), X, optimize=True)
    scores = (np.eye(40)[rows.grade, 1:] - p)[..., None]
    inflated = np.linalg.solve(np.eye(39) - W @ Q, scores)
    assert_allclose(fit.influence().cooks, (inflated.mT @ Q @ inflated).ravel() / 78, rtol=1e-5)
    assert_allclose(fit.residuals("working"), np.linalg.solve(W, scores)[..., 0], atol=1e-8)


def test_many_ordered_classes_are_not_squared_for_each_row():
    fit = cm.glm("grade ~ x", table(3000, classes=100), "ordinal")
    assert max(megabytes(fit.influence), megabytes(fit.margins)) < 100  # one square takes 240


def test_a_bootstrap_does_not_square_a_large_factor(tmp_path):
    rows = table(40_000, 2000)
    fit = cm.glm("y ~ x + g", rows)
    assert megabytes(lambda: fit.bootstrap(3).predict_interval(rows)) < 30  # the square takes 32
    (resampled := fit.bootstrap(3)).save(tmp_path / "model.json")
    found = cm.load(tmp_path / "model.json").predict_interval(rows[:5])
    X = np.c_[np.ones(5), rows.x[:5], np.eye(2000)[rows.g[:5].astype(int), 1:]]
    errors = np.sqrt((X @ resampled.cov.to_numpy() * X).sum(axis=1))
    assert_allclose(found.upper - found["mean"], stats.t.ppf(0.975, fit.df_resid) * errors)


@pytest.mark.parametrize("power", [1.1, 1.5, 1.9])
def test_tweedie_residuals_of_heavy_rows_are_those_of_every_term(power):
    rng, years = np.random.default_rng(0), np.geomspace(10, 1e5, 12)
    rate = rng.gamma(rng.poisson(years), 2) / years
    fit = cm.glm(
        "rate ~ 1", {"rate": rate, "years": years}, cm.Tweedie(power), weights="years", dispersion=3
    )
    mu, precision = fit.fitted[0], years / fit.dispersion
    for row in 0, 4, 8, 11:
        events = precision[row] * mu ** (2 - power) / (2 - power)
        scale = (power - 1) * mu ** (power - 1) / precision[row]
        counts = np.arange(1, 2 * events + 100)
        below = special.gammainc(counts * (2 - power) / (power - 1), rate[row] / scale)
        share = np.exp(-events) + stats.poisson.pmf(counts, events) @ below
        assert_allclose(special.ndtr(fit.residuals("quantile")[row]), share, atol=1e-8)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "ordinal", "multinomial"])
@pytest.mark.parametrize("alpha", [0.5, [5, 0.5]])
def test_a_ridge_with_more_columns_than_rows_is_as_in_its_own_columns(family, alpha):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30, 70)) * rng.uniform(1, 9, 70), np.arange(30) % 3
    X[:, 3] += 1e6
    X[:, 4] = 1
    y, penalty = y > 0 if family == "binomial" else y, cm.Ridge(alpha, weights=np.arange(70))
    fit, long = (cm.glm_arrays(X, y, family, penalty=penalty, solver=s) for s in ("auto", "newton"))
    assert_allclose(fit.coef, long.coef, rtol=1e-5, atol=1e-7)


def test_cross_validation_is_the_same_for_factors_as_for_their_columns():
    rows, penalty = table(400, 12), cm.Lasso("cv")
    X = pd.get_dummies(rows[["x", "g"]], drop_first=True).to_numpy(float)
    fit = cm.glm("hit ~ x + g", rows, "binomial", penalty=penalty)
    assert_allclose(fit.cv.table, cm.glm_arrays(X, rows.hit, "binomial", penalty=penalty).cv.table)


def test_a_wide_frame_is_read_as_it_was_at_the_fit():
    X = np.random.default_rng(0).normal(size=(20, 400))
    rows = pd.DataFrame(X).add_prefix("v").assign(k=np.arange(20), y=X[:, 0])
    fit = cm.glm("y ~ .", rows, penalty=cm.Ridge(1))
    same = cm.glm_arrays(np.c_[X, np.arange(20)], X[:, 0], penalty=cm.Ridge(1))
    rows.iloc[:, :5] = 0.0
    rows.iloc[3, 7] = 0.0
    assert_allclose(fit.fitted, same.fitted)
