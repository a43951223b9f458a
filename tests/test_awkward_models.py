"""Mixed, smooth and several-part models on awkward data, against independent references."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import interpolate, optimize, special, stats

import cumulant as cm


def grouped(seed, levels, size, sd=0.7):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(levels), size)
    x = rng.normal(size=len(g))
    eta = 0.4 * x + rng.normal(0, sd, levels)[g]
    return rng, pd.DataFrame({"g": g, "x": x, "first": np.arange(len(g)) % size == 0}), eta


def curvature(function, x, step=1e-3):
    ways = step * np.eye(len(x))
    signs = (1, 1), (1, -1), (-1, 1), (-1, -1)
    rows = [
        [sum(s * t * function(x + s * a + t * b) for s, t in signs) for a in ways] for b in ways
    ]
    return np.array(rows) / (4 * step**2)


def test_an_exponential_frailty_model_is_a_poisson_model_of_the_events():
    rng, data, eta = grouped(0, 70, 3)
    life = rng.exponential(np.exp(eta))
    data["time"], data["died"] = life.clip(max=2), 1 * (life < 2)
    times = cm.glm("Surv(time, died) ~ x + (1 | g)", data, "exponential", link="log")
    events = cm.glm("died ~ x + (1 | g)", data, "poisson", exposure="time")
    assert_allclose(times.coef, -events.coef, atol=1e-4)
    assert_allclose(times.se, events.se, rtol=1e-4)


@pytest.mark.parametrize(
    ("family", "link", "law"),
    [
        ("gamma", "sqrt", lambda eta, v: stats.gamma(1 / v, scale=v * eta**2)),
        ("inverse_gaussian", "log", lambda eta, v: stats.invgauss(np.exp(eta) * v, scale=1 / v)),
        ("beta", "logit", lambda eta, v: stats.beta(*(v * special.expit([eta, -eta])))),
    ],
)
def test_banded_responses_have_the_errors_of_their_own_likelihood(family, link, law):
    rng = np.random.default_rng(1)
    x = rng.uniform(size=80)
    y = law(0.6 + 0.4 * x, 6.0 if family == "beta" else 0.3).rvs(random_state=rng)
    low = np.floor(y * 5) / 5
    high = np.where(low >= np.quantile(low, 0.8), np.inf, low + 0.2)
    data = {"x": x, "low": low, "high": np.where(high == np.inf, np.nan, high)}
    fit = cm.glm("interval(low, high) ~ x", data, family, link=link, dispersion="~ 1")

    def loglik(b):
        own = law(b[0] + b[1] * x, np.exp(b[2]))
        return np.log(own.cdf(high) - own.cdf(low)).sum()

    assert fit.loglik == pytest.approx(loglik(fit.coef.to_numpy()))
    assert_allclose(fit.cov, np.linalg.inv(-curvature(loglik, fit.coef.to_numpy())), rtol=1e-3)


def test_pairs_with_two_variances_have_the_errors_of_the_exact_likelihood():
    rng, data, eta = grouped(3, 70, 2)
    data["y"] = eta + rng.normal(size=140) * np.where(data["first"], 0.4, 0.7)
    fit = cm.glm("y ~ x + (1 | g)", data, dispersion="~ first")

    def loglik(b):
        covariance = b[4] ** 2 + np.diag(np.exp([b[2] + b[3], b[2]]))
        pairs = (data.y - b[0] - b[1] * data.x).to_numpy().reshape(-1, 2)
        return stats.multivariate_normal(cov=covariance).logpdf(pairs).sum()

    hessian = curvature(loglik, np.append(fit.coef, fit.random["g"].sd))
    assert_allclose(fit.se, np.sqrt(np.linalg.inv(-hessian).diagonal()[:4]), rtol=2e-3)


@pytest.mark.parametrize("seed", [3, 4, 16])
def test_a_curve_in_a_skewed_variable_has_the_highest_restricted_likelihood(seed):
    rng, n = np.random.default_rng(seed), 200
    x = rng.lognormal(0, 2, n)
    y = np.sin(14 * stats.rankdata(x) / n) + rng.normal(size=n)
    knots = np.quantile(x, np.linspace(0, 1, 10))
    spline = interpolate.CubicSpline(knots, np.eye(10), bc_type="natural")
    widths, bends = np.diff(knots), spline(knots, 2)
    root = np.vstack([bends[1:] + bends[:-1], (bends[1:] - bends[:-1]) / 3**0.5])
    root *= np.sqrt(np.tile(widths, 2))[:, None]

    def at(log):
        """Minus twice the restricted log-likelihood, and the fitted values."""
        q, r = np.linalg.qr(np.vstack([spline(x), np.exp(log) * root]))
        squares = y @ y - np.sum((y @ q[:n]) ** 2)
        value = (n - 2) * np.log(squares) + 2 * np.log(np.abs(r.diagonal())).sum() - 16 * log
        return value, q[:n] @ (y @ q[:n])

    best = min(np.arange(-10, 12, 0.25), key=lambda log: at(log)[0])
    best = optimize.minimize_scalar(lambda log: at(log)[0], bounds=(best - 0.25, best + 0.25)).x
    assert_allclose(cm.glm("y ~ s(x)", {"x": x, "y": y}).fitted, at(best)[1], atol=2e-3)


def test_the_average_over_effects_is_free_of_the_responses_units():
    rng, data, eta = grouped(4, 10, 4)
    data["y"] = 1e9 * (eta + rng.normal(0, 0.3, 40))
    fit = cm.glm("y ~ x + (1 | g)", data)
    assert_allclose(fit.predict(data, random="average"), fit.predict(data, random="zero"))


def test_the_units_of_weights_move_only_the_dispersions_intercept():
    rng, data, _ = grouped(5, 20, 3)
    data["w"] = rng.uniform(0.5, 2, 60)
    data["y"] = np.sin(2 * data.x) + rng.normal(0, 0.3, 60)
    formula, large = "y ~ s(x, bs='ps')", data.assign(w=1e8 * data.w)
    plain = cm.glm(formula, data, dispersion="~ first", weights="w")
    for options in (
        {"weights": "w", "dispersion": "~ first"},
        {"dispersion": "~ first + offset(-log(w))"},
    ):
        fit = cm.glm(formula, large, **options)
        assert_allclose(fit.coef - plain.coef, [0, np.log(1e8), 0], atol=1e-3)


def test_a_mixed_model_that_fits_a_level_exactly_is_refused():
    rng, data, eta = grouped(6, 70, 3)
    data["rare"] = data.g < 2
    data["y"] = np.where(data.rare, eta, eta + rng.normal(size=210))
    with pytest.raises(cm.DataError, match="fit some rows exactly"):
        cm.glm("y ~ x + (1 | g)", data, dispersion="~ rare")


def test_an_identity_link_finds_a_peak_that_is_far_from_the_fit_without_effects():
    rng = np.random.default_rng(3)
    g, u = np.repeat(np.arange(12), 10), rng.lognormal(0, 1.2, 12)
    z = rng.uniform(size=120) + 2 * np.log(u)[g]
    z -= z.min()
    y = rng.poisson(1 + 3 * z**3 + u[g])
    fit = cm.glm("y ~ z + (1 | g)", {"y": y, "z": z, "g": g}, "poisson", link="identity")
    mu, effects = fit.fitted.to_numpy(), fit.random["g"].effects["Intercept"].to_numpy()
    variance = fit.random["g"].sd.item() ** 2
    assert fit.converged
    assert_allclose(np.bincount(g, y / mu - 1), effects / variance, atol=1e-5)
    occam = effects @ effects / variance + np.log1p(variance * np.bincount(g, y / mu**2)).sum()
    assert fit.loglik == pytest.approx(stats.poisson(mu).logpmf(y).sum() - occam / 2)


def test_a_betas_narrow_intervals_give_the_fit_to_their_middles():
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    y = rng.beta(4 * np.exp(x / 4), 4)
    rows = {"x": x, "y": y, "low": y - 1e-12, "high": y + 1e-12}
    narrow = cm.glm("interval(low, high) ~ x", rows, "beta", solver="newton")
    exact = cm.glm("interval(y, y) ~ x", rows, "beta", solver="newton")
    np.testing.assert_allclose([narrow.coef, narrow.se], [exact.coef, exact.se], rtol=1e-5)
