"""Posteriors against the conjugate closed form, and against integration by brute force."""

import json
import pickle
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import cumulant as cm
from cumulant.cli import main
from cumulant.inference.posterior.importance import smoothed
from cumulant.results.fit import state_of


def rows(n, seed=0):
    rng = np.random.default_rng(seed)
    x, g = rng.normal(size=n), np.resize(["a", "b", "c"], n)
    eta = 0.3 + 0.8 * x + 0.5 * (g == "b")
    mean, chance = np.exp(eta), special.expit(eta)
    columns = {
        "x": x,
        "g": g,
        "noise": rng.normal(size=n),
        "w": rng.uniform(0.5, 2, n),
        "y": eta + rng.normal(size=n),
        "yes": rng.binomial(1, chance),
        "count": rng.poisson(mean * rng.gamma(3, 1 / 3, n)),
        "size": rng.gamma(4, mean / 4),
        "share": rng.beta(8 * chance, 8 * (1 - chance)),
        "grade": np.digitize(eta + rng.logistic(size=n), [-0.5, 0.5, 1.5]),
    }
    return pd.DataFrame(columns)


def matrix(data):
    return np.column_stack([np.ones(len(data)), data.x, data.g == "b", data.g == "c"])


DATA = rows(60)
X, NAMES = matrix(DATA), ["Intercept", "x", "g[T.b]", "g[T.c]"]
MEAN, COV = np.array([0.5, -1, 0, 0]), 0.5 * np.eye(4) + 0.3
PRIOR = cm.Normal({"Intercept": 0.5, "x": -1}, cov=COV)


def conjugate(X, y, variances, mean, cov):
    posterior = np.linalg.inv(np.linalg.inv(cov) + X.T / variances @ X)
    mode = posterior @ (np.linalg.solve(cov, mean) + X.T @ (y / variances))
    marginal = stats.multivariate_normal(X @ mean, X @ cov @ X.T + np.eye(len(y)) * variances)
    return mode, posterior, marginal.logpdf(y)


def assert_conjugate(fit, *arguments, rtol=1e-8):
    for got, want in zip((fit.coef, fit.cov, fit.log_evidence), conjugate(*arguments), strict=True):
        assert_allclose(got, want, rtol=rtol, atol=1e-11)


# The Gaussian, where all is exact


@settings(max_examples=15)
@given(st.sets(st.integers(3, 59), max_size=6))
def test_any_batches_give_the_conjugate_posterior(cuts):
    first, *later = (DATA[a:b] for a, b in pairwise([0, *sorted(cuts), 60]))
    whole, fit = (
        cm.glm("y ~ x + g", data, prior=PRIOR, dispersion=2, weights="w") for data in (DATA, first)
    )
    for batch in later:
        fit = pickle.loads(pickle.dumps(fit)).update(batch)
    assert_conjugate(fit, X, DATA.y.to_numpy(), 2 / DATA.w.to_numpy(), MEAN, COV)
    assert fit.nobs == 60
    assert_allclose(cm.compare(whole, fit)["probability"], 0.5)


@pytest.mark.parametrize("first", [8, 50])
def test_updates_survive_badly_scaled_columns(first):
    data = DATA.assign(year=2000 + DATA.x)
    options = {"prior": cm.Normal(0, 100), "dispersion": 1}
    whole, part = (cm.glm("y ~ year + I(year**2)", d, **options) for d in (data, data[:first]))
    updated = part.update(data[first:])
    assert_allclose(updated.predict(data), whole.predict(data), atol=1e-6)
    assert_allclose([*updated.se, updated.log_evidence], [*whole.se, whole.log_evidence], rtol=1e-6)


def test_more_coefficients_than_rows_and_repeated_columns():
    rng = np.random.default_rng(1)
    wide, y = np.tile(rng.normal(size=(6, 5)), 2), rng.normal(size=6)
    options = {"intercept": False, "prior": cm.Normal(0, 2), "dispersion": 0.5}
    fit = cm.glm_arrays(wide[:4], y[:4], **options).update((wide[4:], y[4:]))
    assert_conjugate(fit, wide, y, 0.5, np.zeros(10), 4 * np.eye(10))


def test_a_large_factor_has_the_same_posterior_and_draws():
    rng = np.random.default_rng(2)
    codes, x, y = np.arange(600) % 300, rng.normal(size=600), rng.normal(size=600)
    data = {"g": pd.Categorical(codes), "x": x, "y": y}
    fit = cm.glm("y ~ g + x", data, prior=cm.Normal(0, 1), dispersion=1)
    dummies = np.column_stack([np.ones(600), np.eye(300)[codes, 1:], x])
    assert_conjugate(fit, dummies, y, 1.0, np.zeros(301), np.eye(301), rtol=1e-6)
    assert_allclose(fit.sample(4000).std(), fit.se, rtol=0.05)
    frame = pd.DataFrame(data)
    updated = cm.glm("y ~ g + x", frame[:400], prior=cm.Normal(0, 1), dispersion=1).update(
        frame[400:]
    )
    assert_allclose([*updated.coef, *updated.se], [*fit.coef, *fit.se], atol=1e-8)
    weak = cm.glm("y ~ g + x", frame, prior="weak", dispersion=1)
    assert weak.log_evidence == pytest.approx(
        cm.glm_arrays(dummies[:, 1:], y, prior="weak", dispersion=1).log_evidence
    )
    assert not state_of(weak.update(frame[400:])).posterior.precision.is_dense


def test_priors_by_term_and_by_labelled_matrix():
    y, sd = DATA.y.to_numpy(), {"g": 0.5, "g[T.c]": 0.1, "*": 3}
    fit = cm.glm("y ~ x + g", DATA, prior=cm.Normal(1, sd), dispersion=1)
    variances = np.diag([9, 9, 0.25, 0.01])
    assert_conjugate(fit, X, y, 1.0, np.ones(4), variances)
    shuffled = pd.DataFrame(variances, NAMES, NAMES).iloc[::-1, ::-1]
    again = cm.glm("y ~ x + g", DATA, prior=cm.Normal(1, cov=shuffled), dispersion=1)
    assert_allclose(again.coef, fit.coef)


def test_the_evidence_chooses_the_dispersion_and_the_scale():
    def minus_evidence(logs):
        variance, sd = np.exp(logs)
        return -conjugate(X, DATA.y.to_numpy(), variance, np.zeros(4), sd**2 * np.eye(4))[2]

    best = optimize.minimize(minus_evidence, [0, 0], tol=1e-9)
    fit = cm.glm("y ~ x + g", DATA, prior=cm.Normal(0, "evidence"))
    assert_allclose([fit.dispersion, fit.prior_sd], np.exp(best.x), rtol=1e-4)
    assert fit.log_evidence == pytest.approx(-best.fun)


def test_gaussian_predictive_intervals_are_exact():
    fit = cm.glm("y ~ x + g", DATA, prior=PRIOR, dispersion=2)
    mode, cov, _ = conjugate(X, DATA.y.to_numpy(), 2.0, MEAN, COV)
    predictive = stats.norm(X @ mode, np.sqrt(2 + np.diag(X @ cov @ X.T)))
    assert_allclose(fit.predict_interval(DATA, "observation")["upper"], predictive.ppf(0.975))
    marginals = stats.norm(mode, np.sqrt(cov.diagonal()))
    assert_allclose(fit.confint(0.8)["lower"], marginals.ppf(0.1))
    assert_allclose(fit.prob_positive, marginals.sf(0))


# Logistic regression, against a grid


def by_brute_force(fit, data, sd):
    """The log evidence, and each coefficient's mean, 2.5% limit and 97.5% limit."""
    axes = [m + s * np.linspace(-12, 12, 241) for m, s in zip(fit.coef, fit.se, strict=True)]
    a, b = np.meshgrid(*axes, indexing="ij")
    logs = stats.norm(0, sd).logpdf(a) + stats.norm(0, sd).logpdf(b)
    for x, y in zip(data.x, data.yes, strict=True):
        logs += special.log_expit((2 * y - 1) * (a + b * x))
    mass, described = special.softmax(logs), []
    for axis, share in zip(axes, (mass.sum(axis=1), mass.sum(axis=0)), strict=True):
        limits = np.interp([0.025, 0.975], share.cumsum() - share / 2, axis)
        described.append([share @ axis, *limits])
    return special.logsumexp(logs) + np.log(fit.se.prod() / 100), np.array(described)


def test_logistic_posterior_is_near_the_true_one_and_the_check_is_nearer():
    data = rows(200)
    fit = cm.glm("yes ~ x", data, "binomial", prior=cm.Normal(0, 2))
    log_evidence, true = by_brute_force(fit, data, 2)
    check, sd = fit.check_laplace(20_000), fit.se.to_numpy()[:, None]
    assert fit.log_evidence == pytest.approx(log_evidence, abs=0.01)
    assert check.log_evidence == pytest.approx(log_evidence, abs=0.003)
    assert np.abs((fit.table()[["estimate", "lower", "upper"]] - true) / sd).max(axis=None) < 0.2
    assert np.abs((check.table[["mean", "lower", "upper"]] - true) / sd).max(axis=None) < 0.04


def test_the_check_passes_a_large_sample_and_flags_a_tiny_skewed_one():
    large = cm.glm("yes ~ x + g", rows(2000), "binomial", prior="weak").check_laplace(1000)
    assert large.trusted
    assert large.pareto_k < 0.7
    assert "can be trusted" in str(large)
    tiny = cm.glm("y ~ x", {"x": [-2, -1, 1, 2], "y": [0, 0, 1, 1]}, "binomial", prior="weak")
    assert not tiny.check_laplace().trusted
    assert "Do not trust" in tiny.check_laplace()._repr_html_()


def test_the_check_corrects_nothing_where_the_posterior_is_exact():
    fit = cm.glm("y ~ x + g", DATA, prior=PRIOR)
    check = fit.check_laplace(1000)
    assert check.trusted
    assert_allclose(check.table[["lower", "upper"]], fit.confint())
    assert check.log_evidence == pytest.approx(fit.log_evidence)


@pytest.mark.parametrize("k", [-0.3, 0.3, 0.9])
def test_pareto_k_recovers_a_known_tail(k):
    ratios = stats.genpareto(k).ppf((np.arange(100_000) + 0.5) / 100_000)
    assert smoothed(ratios)[1] == pytest.approx(k, abs=0.02)


def test_the_chosen_scale_is_a_peak_of_the_evidence():
    def fitted(sd):
        return cm.glm("yes ~ x + g", rows(150), "binomial", prior=cm.Normal(0, sd))

    fit = fitted("evidence")
    below, same, above = (fitted(fit.prior_sd * by).log_evidence for by in (0.99, 1, 1.01))
    assert max(below, above) < same == pytest.approx(fit.log_evidence)


def test_a_scale_that_vanishes_is_announced():
    with pytest.warns(cm.BoundaryWarning, match="goes to zero"):
        cm.glm("y ~ 1", {"y": [0, 1] * 5}, "binomial", prior=cm.Normal(0, "evidence"))


# Prediction


@pytest.mark.parametrize(
    ("family", "link", "response", "mean"),
    [
        ("binomial", "logit", "yes", special.expit),
        ("binomial", "probit", "yes", special.ndtr),
        ("binomial", "cloglog", "yes", lambda z: -np.expm1(-np.exp(min(z, 50)))),
        ("binomial", "cauchit", "yes", stats.cauchy.cdf),
        ("negative_binomial", "log", "count", np.exp),
    ],
)
def test_prediction_integrates_over_the_posterior(family, link, response, mean):
    fit = cm.glm(f"{response} ~ x", rows(3000), family, link=link, prior="weak")
    for x in (0.0, 1.5, -20.0):
        row = np.array([1, x])
        m, s = row @ fit.coef, np.sqrt(row @ fit.cov @ row)
        want = integrate.quad(
            lambda z, m, s: mean(m + s * z) * np.exp(-z * z / 2), -12, 12, (m, s), epsabs=0
        )[0]
        assert fit.predict({"x": [x]}).item() == pytest.approx(
            want / np.sqrt(2 * np.pi), 1e-5, 1e-9
        )
        assert fit.predict({"x": [x]}, "plugin").item() == pytest.approx(mean(m))


def test_class_probabilities_are_the_mean_over_draws():
    new = {"x": [0.0, 4.0]}
    fit = cm.glm("grade ~ x", rows(100), "multinomial", prior="weak")
    etas = fit.sample(100_000).to_numpy().reshape(-1, 3, 2) @ [[1, 1], new["x"]]
    shares = special.softmax(np.pad(etas, [(0, 0), (1, 0), (0, 0)]), axis=1)
    assert_allclose(fit.predict(new), shares.mean(axis=0).T, atol=3e-3)
    fit = cm.glm("grade ~ x", DATA, "ordinal", prior="weak")
    draws = fit.sample(100_000).to_numpy()
    below = special.expit(draws[:, 1:, None] - draws[:, :1, None] * new["x"]).mean(axis=0)
    assert_allclose(fit.predict(new).cumsum(axis=1).iloc[:, :3], below.T, atol=3e-3)


def test_a_link_with_a_pole_predicts_at_the_mode_and_says_so():
    fit = cm.glm("size ~ g", DATA, "gamma", link="inverse", prior="weak")
    assert_allclose(fit.predict(DATA), fit.predict(DATA, "plugin"))
    assert "mean at the mode" in " ".join(str(fit).split())


# Every family


FAMILIES = [
    ("y", "gaussian"),
    ("yes", "binomial"),
    ("count", "poisson"),
    ("count", "negative_binomial"),
    ("size", "gamma"),
    ("size", "inverse_gaussian"),
    ("size", cm.Tweedie(1.5)),
    ("share", "beta"),
    ("grade", "ordinal"),
    ("grade", "multinomial"),
    ("share + I(1 - share)", "dirichlet"),
]


@pytest.mark.parametrize(("response", "family"), FAMILIES)
def test_each_family_agrees_with_its_likelihood_on_many_rows(response, family, tmp_path):
    data, formula = rows(1200), f"{response} ~ x + g"
    quick = {"solver": "newton"} if family in ("beta", "dirichlet") else {}  # no search for peaks
    plain, fit = (cm.glm(formula, data, family, prior=own, **quick) for own in (None, "weak"))
    assert np.abs(np.asarray((fit.coef - plain.coef) / plain.se)).max() < 0.1
    assert_allclose(fit.se, plain.se, rtol=0.3)
    cm.glm(formula, data[:700], family, prior="weak", **quick).save(tmp_path / "model.json")
    updated = cm.load(tmp_path / "model.json").update(data[700:])
    assert np.abs(np.asarray((updated.coef - fit.coef) / fit.se)).max() < 0.3
    assert_allclose(updated.predict(data[:5]), fit.predict(data[:5]), rtol=0.02)
    assert "p-value" not in str(updated)


def test_the_weak_prior_is_finite_under_separation_and_free_of_units():
    data = pd.DataFrame({"x": [-2.0, -1, 1, 3], "y": [0, 0, 1, 1]})
    moved = data.assign(x=1e6 + 1000 * data.x)
    one, other = (cm.glm("y ~ x", each, "binomial", prior="weak") for each in (data, moved))
    assert 0 < one.coef["x"] < 5
    assert one.coef["x"] == pytest.approx(1000 * other.coef["x"])
    assert one.log_evidence == pytest.approx(other.log_evidence)
    assert_allclose(one.predict(data), other.predict(moved), rtol=1e-6)


def test_the_weak_prior_is_the_one_that_the_manual_states():
    y, centred = DATA.y.to_numpy(), np.eye(4)
    centred[0, 1] = -DATA.x.mean()
    root = centred * y.std() * [5, 2.5 / DATA.x.std(ddof=0), 2.5, 2.5]
    fit = cm.glm("y ~ x + g", DATA, prior="weak", dispersion=1)
    assert_conjugate(fit, X, y, 1.0, np.array([y.mean(), 0, 0, 0]), root @ root.T)


def test_frequencies_and_a_scan_give_the_fit_of_the_plain_rows(tmp_path):
    repeated = DATA.loc[DATA.index.repeat(1 + DATA.grade)]
    repeated.to_csv(tmp_path / "rows.csv")
    model = {"formula": "size ~ x + g", "family": "gamma", "prior": "weak"}
    plain = cm.glm(data=repeated, **model)
    counted = cm.glm(data=DATA.assign(n=1 + DATA.grade), frequencies="n", **model)
    scanned = cm.glm(data=cm.scan(tmp_path / "rows.csv", chunk_rows=70), **model)
    for fit in counted, scanned:
        assert_allclose([*fit.se, fit.log_evidence], [*plain.se, plain.log_evidence], rtol=1e-5)
    assert_allclose(cm.compare(plain, scanned)["probability"], 0.5, rtol=1e-5)


def test_a_prior_takes_the_plain_fits_route_on_many_rows():
    rng = np.random.default_rng(3)
    X = rng.normal(size=(80_000, 8))
    y = rng.binomial(1, special.expit(X[:, 0]))
    plain, *others = (
        cm.glm_arrays(X, y, "binomial", prior=prior) for prior in (None, "weak", cm.Normal(0, 2.5))
    )
    for fit in others:
        assert fit.solver == plain.solver
        assert fit.trace["passes"].iloc[-1] <= plain.trace["passes"].iloc[-1]


def test_draws_are_seeded():
    fit = cm.glm("count ~ x", DATA, "negative_binomial", prior="weak")
    draws = fit.sample(50_000, 7)
    assert draws.equals(fit.sample(50_000, 7))
    assert not draws.equals(fit.sample(50_000, 8))
    assert_allclose(draws[["Intercept", "x"]].cov(), fit.cov, rtol=0.05)
    assert draws["theta"].median() == pytest.approx(fit.family.theta, rel=0.03)


# Comparing, updating and refusing


def logistic(formula="yes ~ x + g", data=DATA):
    return cm.glm(formula, data, "binomial", prior="weak")


def test_compare_gives_bayes_factors():
    small, large = logistic("yes ~ x"), logistic("yes ~ x + noise")
    table, factor = cm.compare(small, large), np.exp(large.log_evidence - small.log_evidence)
    assert table["bayes_factor"].to_dict() == pytest.approx(
        {"yes ~ x": 1, "yes ~ x + noise": factor}
    )
    assert table["probability"].iloc[0] == pytest.approx(1 / (1 + factor))


def test_compare_takes_the_same_rows_in_another_order_or_grouped():
    grouped = DATA.assign(n=1 + DATA.grade)
    written = grouped.loc[grouped.index.repeat(grouped.n)]
    want = cm.compare(logistic(data=written), logistic("yes ~ x", written))
    counted = cm.glm("yes ~ x + g", grouped, "binomial", prior="weak", frequencies="n")
    shuffled = logistic("yes ~ x", written.sample(frac=1, random_state=0))
    assert_allclose(cm.compare(reloaded(counted), shuffled), want, rtol=1e-6)
    for other in "yes", "no":  # the same tally of responses, but for other rows
        data = DATA.assign(**{other: DATA.yes.to_numpy()[::-1]})
        with pytest.raises(cm.DataError, match="different rows"):
            cm.compare(logistic(), logistic(f"{other} ~ {'x' if other == 'yes' else 'w'}", data))


def reloaded(fit):
    return pickle.loads(pickle.dumps(fit))


@pytest.mark.parametrize(
    "seen", [slice(20), slice(20, 45), slice(45, 60), slice(45), slice(20, 60), slice(60)]
)
@pytest.mark.parametrize("digits", [1, 15])
def test_an_update_refuses_rows_that_it_has_seen(digits, seen, tmp_path):
    data = DATA.round(digits)
    fit = cm.glm("y ~ scale(x) + g", data[:20], prior="weak")
    fit = reloaded(fit.update(data[20:45]).update(data[45:]))
    shuffled = data[seen].sample(frac=1, random_state=0)
    shuffled.to_csv(tmp_path / "rows.csv")
    for again in data[seen], shuffled, cm.scan(tmp_path / "rows.csv", chunk_rows=7):
        with pytest.raises(cm.DataError, match="already seen these same rows"):
            fit.update(again)
    assert fit.update(shuffled, allow_repeats=True).nobs == 60 + len(shuffled)


def test_seen_rows_are_known_when_written_out_and_as_arrays():
    grouped = DATA.assign(n=1 + DATA.grade)
    fit = cm.glm("y ~ x", grouped, prior="weak", frequencies="n")
    with pytest.raises(cm.DataError, match="already"):
        fit.update(grouped.loc[grouped.index.repeat(grouped.n)].assign(n=1))
    fit = cm.glm_arrays(X[:, 1:], DATA.yes, "binomial", prior="weak")
    with pytest.raises(cm.DataError, match="already"):
        fit.update((X[::-1, 1:], DATA.yes.to_numpy()[::-1]))
    with pytest.raises(cm.DataError, match="already"):  # in this order, they are no coincidence
        logistic("yes ~ 1").update(DATA)


def test_rows_that_only_resemble_earlier_ones_are_new():
    assert logistic().update(DATA.assign(x=DATA.noise)).nobs == 120
    assert logistic("yes ~ 1").update(DATA.sort_values("yes")).nobs == 120
    fit = cm.glm("y ~ 1", {"y": [1]}, "binomial", prior=cm.Normal(0, 2))
    for _ in range(20):
        fit = fit.update({"y": [1]})
    eta = np.linspace(-10, 20, 3001)
    mass = special.softmax(21 * special.log_expit(eta) - eta**2 / 8)
    assert fit.predict({"y": [1]}).item() == pytest.approx(mass @ special.expit(eta), abs=0.02)


def test_a_nearly_level_evidence_is_followed_to_its_peak():
    rng = np.random.default_rng(3)
    rows = {
        "x": rng.normal(0, 10, 3000),
        "g": rng.integers(0, 6, 3000),
        "y": rng.normal(5, 100, 3000),
    }

    def fitted(sd):
        return cm.glm("y ~ x + C(g)", rows, prior=cm.Normal(0, {"C(g)": sd, "*": 10}))

    best = fitted("evidence")
    assert all(fitted(best.prior_sd * k).log_evidence < best.log_evidence for k in (0.97, 1.03))


def test_the_memory_of_batches_is_bounded(monkeypatch):
    monkeypatch.setattr("cumulant.fitting.bayes.seen.MOST_BATCHES", 5)
    fit, sizes = cm.glm("y ~ x", DATA[:4], prior="weak"), []
    for start in range(4, 60, 2):
        sizes.append(len(pickle.dumps(fit := fit.update(DATA[start : start + 2]))))
    assert sizes[-1] < sizes[7] + 20
    for again in DATA[:4], DATA[50:52], DATA:
        with pytest.raises(cm.DataError, match="already"):
            fit.update(again)


def test_a_model_of_the_first_release_keeps_its_dispersion_and_its_normal_limits():
    old = cm.load(Path(__file__).parent / "saved" / "bayesian_evidence.json")
    with pytest.warns(cm.DataWarning, match="too narrow"):
        new = reloaded(old.update({"x": DATA.x, "z": DATA.noise, "real": 5 * DATA.y}))
    assert new.dispersion == old.dispersion
    assert_allclose(new.confint()["upper"], new.coef + stats.norm.ppf(0.975) * new.se)
    assert_allclose(cm.compare(old, reloaded(old))["probability"], 0.5)


# An unknown dispersion


@pytest.mark.parametrize("first", [4, 7])
def test_a_flat_prior_and_a_chosen_dispersion_give_students_limits(first):
    data, flat = DATA[:7], cm.Normal(0, 1e4)
    plain, whole = cm.glm("y ~ x", data), cm.glm("y ~ x", data, prior=flat)
    fit = cm.glm("y ~ x", data[:first], prior=flat)
    if first < len(data):
        fit = reloaded(fit).update(data[first:])
    else:
        assert_allclose(fit.effect("x"), plain.effect("x"), rtol=2e-3)
    assert_allclose(fit.confint(), plain.confint(), rtol=2e-3)
    assert_allclose(fit.prob_positive, stats.t.cdf(plain.coef / plain.se, 5), rtol=1e-3)
    assert fit.log_evidence == pytest.approx(whole.log_evidence)
    for kind in "mean", "observation":
        limits = fit.predict_interval(DATA, kind)
        assert_allclose(limits, plain.predict_interval(DATA, kind), atol=0.005)
    assert_allclose(fit.sample(100_000).quantile([0.025, 0.975]).T, plain.confint(), atol=0.04)


def test_gamma_limits_allow_for_the_dispersion():
    data = {"y": [9.1, 10.4, 9.7, 11.2, 10.1]}
    fit = cm.glm("y ~ 1", data, "gamma", prior=cm.Normal(0, 100))
    eta, shape = np.linspace(1.3, 3.3, 2001), np.geomspace(1, 1e4, 200)[:, None]
    logs = sum(stats.gamma.logpdf(y, shape, scale=np.exp(eta) / shape) for y in data["y"])
    mass = special.softmax(logs).sum(axis=0)
    want = np.interp([0.025, 0.975], mass.cumsum() - mass / 2, eta)
    assert_allclose(fit.confint().iloc[0], want, atol=0.004)


def test_beta_limits_allow_for_the_precision():
    data = {"y": [0.41, 0.52, 0.47, 0.58, 0.5]}
    fit = cm.glm("y ~ 1", data, "beta", prior=cm.Normal(0, 10))
    eta, log = np.linspace(-2, 2, 1001), np.linspace(-2, 9, 100)[:, None]
    a, b = (np.exp(log) * special.expit(side * eta) for side in (1, -1))
    logs = sum(stats.beta.logpdf(y, a, b) for y in data["y"]) - (eta**2 + log**2) / 200
    mass = special.softmax(logs).sum(axis=0)
    want = np.interp([0.025, 0.975], mass.cumsum() - mass / 2, eta)
    assert_allclose(fit.confint().iloc[0], want, atol=0.025)


# A level with no events


def two_levels(first, second):
    return pd.DataFrame({"g": ["a"] * len(first) + ["b"] * len(second), "y": first + second})


ZEROS, B = two_levels([3, 5, 2, 4, 6], [0] * 5), {"g": ["b"]}


def by_quadrature(data, density, mean, sd):
    """The mean and 95% limits of level b's mean, and the limits of its coefficient."""
    a, b = np.linspace(-4, 4, 81)[:, None], np.linspace(-5 * sd, 5, 1001)
    logs = -(a**2 + b**2) / (2 * sd**2)
    for (g, y), count in data.value_counts().items():
        logs = logs + count * density(y, mean(a + b if g == "b" else a))
    mass, means = special.softmax(logs).ravel(), mean(a + b).ravel()
    mean_limits, limits = (
        np.quantile(values, [0.025, 0.975], weights=mass, method="inverted_cdf")
        for values in (means, (0 * a + b).ravel())
    )
    return mass @ means, mean_limits, limits


LEVELS = [
    ("poisson", ZEROS, stats.poisson.logpmf, np.exp),
    (cm.NegativeBinomial(2), ZEROS, lambda y, mu: stats.nbinom.logpmf(y, 2, 2 / (2 + mu)), np.exp),
    ("binomial", two_levels([1, 0, 1, 1, 0], [0] * 5), stats.bernoulli.logpmf, special.expit),
]


@pytest.mark.parametrize("sd", [2.5, 10])
@pytest.mark.parametrize(("family", "data", "density", "inverse"), LEVELS)
def test_a_level_of_zeros_has_its_true_mean_and_limits(family, data, density, inverse, sd):
    mean, mean_limits, limits = by_quadrature(data, density, inverse, sd)
    fit = cm.glm("y ~ g", data, family, prior=cm.Normal(0, sd))
    for each in fit, reloaded(fit):
        got = each.predict_interval(B).iloc[0]
        assert got["mean"] == each.predict(B).item() == pytest.approx(mean, rel=0.04)
        assert_allclose(got[["lower", "upper"]], mean_limits, rtol=0.1, atol=1e-3)
        assert_allclose(each.confint().iloc[1], limits, rtol=0.04, atol=0.05)
    assert fit.fitted.iloc[-1] == pytest.approx(-fit.residuals("response").iloc[-1])
    assert fit.fitted.iloc[-1] == pytest.approx(mean, rel=0.04)
    assert fit.score()["actual_over_expected"] == pytest.approx(1, abs=0.1)
    assert fit.sample(20_000)["g[T.b]"].quantile(0.975) == pytest.approx(limits[1], abs=0.15)


def test_a_corrected_posterior_is_the_same_for_grouped_rows_and_is_drawn(tmp_path):
    fit = cm.glm("y ~ g", ZEROS, "poisson", prior="weak")
    grouped = ZEROS.value_counts().reset_index()
    again = cm.glm("y ~ g", grouped, "poisson", prior="weak", frequencies="count")
    assert_allclose(again.table(), fit.table(), rtol=1e-6)
    assert fit.predict_interval(B, "observation")[["lower", "upper"]].iloc[0].tolist() == [0, 1]
    shaded = fit.plot.posterior(ax=Figure().subplots()).collections[0].get_paths()[0].vertices
    assert_allclose([shaded[:, 0].min(), shaded[:, 0].max()], fit.confint().iloc[1])
    limits = fit.relativities("g").loc["b", ["lower", "upper"]]
    np.testing.assert_allclose(limits, np.exp(fit.confint().loc["g[T.b]"]))
    assert fit.effect("g").loc["b", ["lower", "upper"]].isna().all()
    fit.report(tmp_path / "report.html")


def test_an_update_remembers_a_level_of_zeros():
    fit = reloaded(cm.glm("y ~ g", ZEROS, "poisson", prior=cm.Normal(0, 10)))
    later = two_levels([4, 7, 1], [0, 0])
    want = by_quadrature(pd.concat([ZEROS, later]), stats.poisson.logpmf, np.exp, 10)[0]
    assert fit.update(later).predict(B).item() == pytest.approx(want, rel=0.1)
    many = two_levels([3, 5] * 3000, [0, 0])  # too many to weigh a sample by
    assert want / 2 < fit.update(many).predict(B).item() < 2 * want
    with pytest.raises(cm.DataError, match="approximation"):
        fit.update(two_levels([4], [4, 5, 3, 4, 4]))


def test_a_model_too_large_to_sample_corrects_its_means_and_withholds_limits():
    data = two_levels([3, 5] * 3000, [0] * 5)
    fit = reloaded(cm.glm("y ~ g", data, "poisson", prior=cm.Normal(0, 10)))
    b = np.linspace(-60, 5, 3001)
    mass = special.softmax(-20 * np.exp(b) - b**2 / 200)
    assert fit.predict(B).item() == pytest.approx(mass @ (4 * np.exp(b)), rel=0.05)
    assert fit.confint().isna().all(axis=1).tolist() == [False, True]
    assert "no limits for g[T.b]" in str(fit)
    assert fit.predict_interval({"g": ["a"]}).notna().all(axis=None)
    for action in lambda: fit.predict_interval(B), fit.sample:
        with pytest.raises(cm.DataError, match="far from normal"):
            action()


def test_a_mean_that_cannot_be_corrected_is_refused():
    fit = cm.glm("y ~ g", ZEROS, "poisson", prior=cm.Normal(0, 1e4))
    assert fit.predict({"g": ["a"]}).item() == pytest.approx(4, rel=0.01)
    with pytest.raises(cm.DataError, match="narrower prior"):
        fit.predict(B)


@pytest.mark.parametrize(
    ("family", "link", "y", "true"),
    [
        ("poisson", "identity", 0, stats.expon(scale=1 / 5)),
        ("binomial", "log", 1, stats.beta(5, 1)),
    ],
)
def test_a_mode_on_the_edge_has_its_true_mean_and_limits(family, link, y, true):
    with pytest.warns(cm.BoundaryWarning):
        fit = cm.glm("y ~ 1", {"y": [y] * 5}, family, link=link, prior=cm.Normal(0, 10))
    want = [true.mean(), *true.interval(0.95)]
    assert_allclose(fit.predict_interval({"y": [y]}).iloc[0], want, atol=0.01)


@pytest.mark.parametrize("family", ["multinomial", "ordinal"])
def test_two_classes_with_a_level_of_one_class_are_the_binomials(family):
    _, data, density, inverse = LEVELS[2]
    fit = cm.glm("y ~ g", data, family, prior=cm.Normal(0, 10))
    mean, limits, _ = by_quadrature(data, density, inverse, 10)
    got = fit.predict_interval(B).xs(1, axis=1, level=1).iloc[0]
    assert_allclose(got, [mean, *limits], rtol=0.1, atol=1e-3)


@pytest.mark.parametrize("family", ["multinomial", "ordinal"])
def test_classes_are_corrected_without_a_sample(family, monkeypatch):
    data, prior = two_levels([0, 1, 2] * 10, [0] * 5), cm.Normal(0, 5)
    want = cm.glm("y ~ g", data, family, prior=prior).predict(B)
    monkeypatch.setattr("cumulant.fitting.bayes.sampling.MOST_ROWS", 0)
    fit = cm.glm("y ~ g", data, family, prior=prior)
    assert_allclose(fit.predict(B), want, atol=0.01)
    assert "could not be sampled" in " ".join(repr(fit).split())


def gaussian(prior, **options):
    return cm.glm("y ~ x + g", DATA, prior=prior, **options)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: cm.Normal(0), "needs `sd` or `cov`"),
        (lambda: cm.Normal(0, -1), "above zero"),
        (lambda: cm.Normal(np.nan, 1), "finite"),
        (lambda: cm.Normal(0, cov=[[1, 2], [2, 1]]), "positive definite"),
        (lambda: cm.Normal(0, cov={"x": 1}), "square matrix"),
        (lambda: gaussian("flat"), "'weak' or a cm.Normal"),
        (lambda: gaussian(cm.Normal(0, {"xx": 1})), "Did you mean 'x'"),
        (lambda: gaussian(cm.Normal(0, {"x": 1})), "no `sd` for Intercept"),
        (lambda: gaussian(cm.Normal(0, cov=np.eye(2))), "each of the 4"),
        (lambda: cm.glm("count ~ x", DATA, "quasipoisson", prior="weak"), "no density"),
        (lambda: cm.glm("x ~ I(2 * x)", DATA, prior="weak"), "do not determine the dispersion"),
        (lambda: logistic().pvalues, "prob_positive"),
        (lambda: logistic().robust("HC0"), "has a prior"),
        (lambda: logistic().sample(0), "`n` must be"),
        (lambda: logistic().update(DATA.assign(g="d")), "'d'.*cannot add a coefficient"),
        (lambda: logistic().update(DATA.assign(x=DATA.x.shift()), missing="raise"), "x in 1"),
        (lambda: logistic().update(rows(60, 1)).check_laplace(), "updated model"),
        (lambda: cm.compare(logistic(), logistic(data=DATA[1:])), r"different rows \(60 and 59"),
        (lambda: cm.compare(logistic(), logistic(data=rows(60, 1))), "different rows"),
        (lambda: cm.compare(logistic(), cm.glm("yes ~ x", DATA, prior="weak")), "discrete"),
        (lambda: cm.compare(logistic(), cm.glm("yes ~ x", DATA)), "Argument 2"),
    ],
)
def test_refusals(action, message):
    with pytest.raises((TypeError, ValueError), match=message):
        action()


def test_plots_draw_the_posterior_and_the_predictive_mean():
    fit = logistic()
    ax = fit.plot.posterior(["x"], ax=Figure().subplots())
    shaded = ax.collections[0].get_paths()[0].vertices[:, 0]
    assert_allclose([shaded.min(), shaded.max()], fit.confint().loc["x"])
    want = fit.predict({"x": [-1, 2], "g": ["b", "b"]})
    for each in fit, pickle.loads(pickle.dumps(fit)):
        ax = each.plot.predictive("x", at=[-1, 2], given={"g": "b"}, ax=Figure().subplots())
        assert_allclose(ax.lines[0].get_ydata(), want)


# The command


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA[:30].to_csv("first.csv", index=False)
    DATA[30:].to_csv("later.csv", index=False)
    options = ["--prior", "2", "--dispersion", "1", "--save", "model.json"]
    assert main(["fit", "first.csv", "y ~ x + g", *options]) == 0
    return tmp_path


def test_the_command_updates_a_model(folder, capsys):
    before = (folder / "model.json").read_bytes()
    capsys.readouterr()
    assert main(["update", "model.json", "later.csv", "--save", "new.json", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["nobs"] == 60
    assert (folder / "model.json").read_bytes() == before
    assert main(["update", "model.json", "later.csv", "--level", "0.9"]) == 0
    assert "95%" in capsys.readouterr().out
    assert_conjugate(cm.load("model.json"), X, DATA.y.to_numpy(), 1.0, np.zeros(4), 4 * np.eye(4))


@pytest.mark.parametrize(
    "bad", [DATA.assign(g="d"), DATA.drop(columns="y"), DATA[:0], DATA.assign(y=1e300)]
)
def test_a_failed_update_leaves_the_model_as_it_was(folder, bad, capsys):
    bad.to_csv("bad.csv", index=False)
    before = {file: file.read_bytes() for file in folder.iterdir()}
    assert main(["update", "model.json", "bad.csv"]) == 1
    assert "fault in cumulant" not in capsys.readouterr().err
    assert {file: file.read_bytes() for file in folder.iterdir()} == before


def test_the_command_refuses_the_same_rows_unless_they_are_called_new(folder, capsys):
    assert main(["update", "model.json", "first.csv"]) == 1
    assert "--allow-repeats" in capsys.readouterr().err
    assert main(["update", "model.json", "first.csv", "--allow-repeats"]) == 0
    assert cm.load("model.json").nobs == 60


def test_the_command_refuses_to_update_a_plain_fit(folder, capsys):
    assert main(["fit", "first.csv", "y ~ x", "--save", "plain.json"]) == 0
    assert main(["update", "plain.json", "later.csv"]) == 1
    assert "--prior" in capsys.readouterr().err


def test_weights_and_frequencies_are_not_the_same_rows():
    data = DATA.assign(two=2)
    fits = (
        cm.glm("y ~ x", data, prior="weak", **{role: "two"}) for role in ("weights", "frequencies")
    )
    with pytest.raises(cm.DataError, match="different rows"):
        cm.compare(*fits)
