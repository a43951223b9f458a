"""Models of several parts, against likelihoods written out with SciPy's distributions."""

import json
import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import integrate, special, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import cumulant as cm
from cumulant.cli import main
from cumulant.families.registry import FAMILIES

N = 400
RNG = np.random.default_rng(3)
DATA = pd.DataFrame(
    {
        "x": RNG.normal(size=N),
        "z": RNG.normal(size=N),
        "g": np.resize(list("abc"), N),
        "site": np.arange(N) % 20,
        "n": RNG.integers(2, 15, N),
        "w": RNG.uniform(0.5, 2, N),
    }
)
X, Z = (sm.add_constant(DATA[name].to_numpy()) for name in "xz")


class Tweedie:
    def __init__(self, mu, phi, p):
        self.rate, self.counts = mu ** (2 - p) / (phi * (2 - p)), np.arange(1, 60)[:, None]
        self.amounts = self.counts * (2 - p) / (p - 1), 0, phi * (p - 1) * mu ** (p - 1)
        self.mean = lambda: mu

    def logpdf(self, y):
        terms = stats.poisson.pmf(self.counts, self.rate) * stats.gamma.pdf(
            y + (y == 0), *self.amounts
        )
        return np.where(y > 0, np.log(terms.sum(axis=0)), -self.rate)

    def rvs(self, random_state):
        shape = self.amounts[0][0] * random_state.poisson(self.rate)
        return random_state.gamma(shape, self.amounts[2])


def beta_shapes(eta, precision):
    return special.expit(eta) * precision, special.expit(-eta) * precision


# For each family: its own parameter, a true value of it, and the distribution of a row.
LAWS = {
    "gaussian": ("dispersion", 0.8, lambda eta, a: stats.norm(eta, a**0.5)),
    "poisson": (None, 1, lambda eta, a: stats.poisson(np.exp(eta))),
    "binomial": (None, 1, lambda eta, a: stats.binom(DATA.n, special.expit(eta))),
    "exponential": (None, 1, lambda eta, a: stats.expon(scale=np.exp(eta))),
    "gamma": ("dispersion", 0.4, lambda eta, a: stats.gamma(1 / a, scale=np.exp(eta) * a)),
    "inverse_gaussian": (
        "dispersion",
        0.2,
        lambda eta, a: stats.invgauss(np.exp(eta) * a, scale=1 / a),
    ),
    "negative_binomial": ("theta", 2, lambda eta, a: stats.nbinom(a, a / (a + np.exp(eta)))),
    "beta": ("precision", 6, lambda eta, a: stats.beta(*beta_shapes(eta, a))),
    "beta_binomial": ("precision", 4, lambda eta, a: stats.betabinom(DATA.n, *beta_shapes(eta, a))),
    "weibull": ("scale", 0.6, lambda eta, a: stats.weibull_min(1 / a, scale=np.exp(eta))),
    "lognormal": ("scale", 0.6, lambda eta, a: stats.lognorm(a, scale=np.exp(eta))),
    "loglogistic": ("scale", 0.3, lambda eta, a: stats.fisk(1 / a, scale=np.exp(eta))),
    "tweedie": ("dispersion", 1.2, lambda eta, a, p=1.5: Tweedie(np.exp(eta), a, p)),
}
COUNTS = ["poisson", "binomial", "negative_binomial", "beta_binomial"]
ALONE = ["beta_binomial", "weibull", "lognormal", "loglogistic", "tweedie"]
CONTINUOUS = [name for name in LAWS if name not in [*COUNTS, "tweedie"]]
CASES = [
    *((name, "alone") for name in ALONE),
    *((name, "dispersion") for name in LAWS if LAWS[name][0]),
    *((name, "zero_inflation") for name in [*COUNTS, "tweedie"]),
    *((name, "hurdle") for name in ["poisson", "negative_binomial", *CONTINUOUS[1:]]),
    *((name, "censored") for name in CONTINUOUS),
]


class Case:
    """Simulated rows, their fit, and each row's log-likelihood and mean by the same parameters."""

    def __init__(self, name, wrapper):
        self.name, self.wrapper, rng = name, wrapper, np.random.default_rng(1)
        self.own, true, self.law = LAWS[name]
        self.has_zeros = wrapper in ("zero_inflation", "hurdle")
        y = self.law(
            0.8 + 0.4 * X[:, 1], true * np.exp(0.3 * Z[:, 1] * (wrapper == "dispersion"))
        ).rvs(random_state=rng)
        self.y = y * (rng.logistic(size=N) > Z[:, 1] - 1) if self.has_zeros else y
        self.limits = np.quantile(y, [0.15, 0.75]).round(3)
        self.data = DATA.assign(y=self.y)
        self.options = {"trials": "n"} if name in ("binomial", "beta_binomial") else {}
        self.options |= {wrapper: "~ z"} if wrapper not in ("alone", "censored") else {}
        left = (
            "censored(y, left={}, right={})".format(*self.limits) if wrapper == "censored" else "y"
        )
        self.formula = f"{left} ~ x"
        self.fit = fit = cm.glm(self.formula, self.data, name, **self.options)
        shared = (
            [np.log(getattr(fit.family, self.own))] if self.own and wrapper != "dispersion" else []
        )
        self.estimate = np.r_[fit.coef, shared, [fit.family.power] if name == "tweedie" else []]

    def distribution(self, b, x=X, z=Z):
        rest = b[len(self.fit.coef) :]
        own = z @ b[2:4] if self.wrapper == "dispersion" else rest[0] if self.own else 0
        return self.law(x @ b[:2], np.exp(own), *rest[-1:] if self.name == "tweedie" else [])

    def logs(self, b):
        own, y = self.distribution(b), self.y
        density = own.logpmf if self.name in COUNTS else own.logpdf
        if self.wrapper == "censored":
            low, high = self.limits
            return np.where(
                y <= low, own.logcdf(low), np.where(y >= high, own.logsf(high), density(y))
            )
        if not self.has_zeros:
            return density(y)
        logs = np.log(self.multiple(b)) + density(y)
        return np.where(y > 0, logs, np.log1p(-self.multiple(b) * self.above_zero(b)))

    def above_zero(self, b, x=X):
        own = self.distribution(b, x)
        return -np.expm1(-own.rate) if self.name == "tweedie" else own.sf(0)

    def multiple(self, b, x=X, z=Z):
        rest = special.expit(-z @ b[2:4]) if self.has_zeros else 1
        return rest / self.above_zero(b, x) if self.wrapper == "hurdle" else rest

    def means(self, b, x=X, z=Z):
        trials = DATA.n.to_numpy() if "trials" in self.options else 1
        return self.multiple(b, x, z) * self.distribution(b, x, z).mean() / trials


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def case(request):
    own = Case(*request.param)
    own.covariance = np.linalg.inv(-approx_hess(own.estimate, lambda b: own.logs(b).sum()))
    return own


def delta_errors(case, function):
    slopes = np.atleast_2d(approx_fprime(case.estimate, function, centered=True))
    return np.sqrt(np.einsum("ij,jk,ik->i", slopes, case.covariance, slopes))


def test_every_family_of_parts_is_among_the_cases():
    made = {name: make() for name, make in FAMILIES.items() if name not in ("wishart", "custom")}
    assert {name for name, family in made.items() if family.is_composite} == set(ALONE)


def test_the_fit_is_the_maximum_of_the_likelihood_with_its_observed_information(case):
    fit, count = case.fit, len(case.fit.coef)
    assert fit.converged
    assert fit.loglik == pytest.approx(case.logs(case.estimate).sum(), abs=1e-7)
    assert fit.aic == pytest.approx(2 * len(case.estimate) - 2 * fit.loglik)
    scores = approx_fprime(case.estimate, case.logs, centered=True)
    assert_allclose(case.covariance @ scores.sum(axis=0), 0, atol=1e-6)
    assert_allclose(fit.cov, case.covariance[:count, :count], rtol=1e-3, atol=1e-7)
    sandwich = case.covariance @ scores.T @ scores @ case.covariance
    assert_allclose(fit.robust("HC0").se, np.sqrt(sandwich.diagonal())[:count], 1e-3)
    sums = pd.DataFrame(scores).groupby(DATA.site).sum().to_numpy() @ case.covariance
    errors = np.sqrt((sums**2).sum(axis=0) * 20 / 19)[:count]
    assert_allclose(fit.robust("HC0", cluster="site").se, errors, 1e-3)


def test_predictions_and_effects_are_of_the_whole_response(case):
    fit, means = case.fit, case.means(case.estimate)
    assert_allclose(fit.predict(case.data), means, 1e-8)
    limits, errors = fit.predict_interval(case.data), delta_errors(case, case.means)
    scale = (
        special.logit
        if fit.family.means == (0, 1)
        else np.log
        if case.name != "gaussian"
        else np.array
    )
    slopes = (scale(means + 1e-7) - scale(means - 1e-7)) / 2e-7
    assert_allclose(scale(limits["upper"]) - scale(means), 1.959964 * errors * slopes, 2e-3)

    trials = DATA.n if "trials" in case.options else None  # each counts in an average

    def slopes_of_mean(b):
        h = np.array([0, 1e-3])
        by_x = case.means(b, X + h) - case.means(b, X - h)
        by_z = case.means(b, X, Z + h) - case.means(b, X, Z - h)
        return np.average([by_x, by_z], 1, trials) / 2e-3

    margins = fit.margins()
    assert_allclose(margins["effect"], slopes_of_mean(case.estimate)[: len(margins)], 1e-4, 1e-9)
    assert_allclose(margins["se"], delta_errors(case, slopes_of_mean)[: len(margins)], 2e-3, 1e-6)
    assert fit.effect("x", at=[1])["mean"].item() == pytest.approx(
        np.average(case.means(case.estimate, X * 0 + 1), 0, trials)
    )


def test_draws_residuals_and_limits_have_the_models_distribution(case):
    fit, many = case.fit, pd.concat([case.data] * 5, ignore_index=True)
    trials = many.n if "trials" in case.options else 1
    draws = fit.simulate(many, seed=2) / trials
    misses = draws - fit.predict(many)
    assert abs(misses.mean()) < 4.5 * misses.sem()
    assert stats.kstest(fit.residuals(), "norm").pvalue > 0.005
    limits = fit.predict_interval(many[:150], "observation", level=0.8)
    inside = (draws[:150] >= limits["lower"] - 1e-9) & (draws[:150] <= limits["upper"] + 1e-9)
    assert 0.7 < inside.mean() < (0.9 if case.name in CONTINUOUS and not case.has_zeros else 1)
    assert fit.score(case.data)["log_loss"] == pytest.approx(-fit.loglik / N)


def test_a_saved_model_and_repeated_rows_give_the_same(case):
    fit = case.fit
    opened = pickle.loads(pickle.dumps(fit))
    assert str(opened) == str(fit)
    assert_allclose(opened.predict_interval(case.data), fit.predict_interval(case.data))
    twice = cm.glm(
        case.formula, case.data[::-1].assign(f=2), case.name, frequencies="f", **case.options
    )
    assert_allclose(twice.coef, fit.coef, atol=1e-6)
    assert_allclose(twice.se * 2**0.5, fit.se, 1e-4)
    assert twice.loglik == pytest.approx(2 * fit.loglik)


def counts(seed=0, theta=2, extra=-1):
    rng = np.random.default_rng(seed)
    y = rng.poisson(np.exp(1 + 0.4 * DATA.x) * rng.gamma(theta, 1 / theta, N))
    return DATA.assign(y=y * (rng.logistic(size=N) > DATA.z + extra))


def times(seed=0):
    rng = np.random.default_rng(seed)
    life, end = np.exp(1 + 0.4 * DATA.x) * rng.weibull(1.5, N), rng.uniform(0, 8, N)
    return DATA.assign(life=life, t=np.minimum(life, end), dead=life < end)


def test_a_hurdle_is_a_logistic_model_beside_one_of_the_amounts():
    data = times().assign(y=lambda d: d.life * (counts().y > 0), year=2000 + DATA.z / 100)
    zero = "~ year + I(year ** 2) + g + offset(x)"
    fit = cm.glm("y ~ x", data, "gamma", hurdle=zero, weights="w")
    zeros = cm.glm(f"I(y == 0) {zero}", data, "binomial")
    assert_allclose(fit.coef[2:], zeros.coef, 1e-4)
    assert_allclose(fit.se[2:], zeros.se, 1e-4)
    assert_allclose(
        fit.coef[:2], cm.glm("y ~ x", data[data.y > 0], "gamma", weights="w").coef, 1e-6
    )
    assert_allclose(fit.predict(data, part="zero"), zeros.fitted, 1e-5)
    assert_allclose(fit.predict(data, part="mean") * (1 - zeros.fitted), fit.fitted, 1e-5)
    assert_allclose(fit.drop1().loc["zero~g"], zeros.drop1().loc["g"], 1e-5)
    assert_allclose(fit.test("zero~g"), zeros.test("g"), 1e-4)
    own = fit.confint(method="profile", names="zero~g[T.b]")
    assert_allclose(own, zeros.confint(method="profile", names="g[T.b]"), 1e-4)


def test_weights_divide_a_dispersion_that_has_a_formula():
    data = times().assign(y=lambda d: 1e6 * np.log(d.life))
    weighted = cm.glm("y ~ x", data, dispersion="~ 0 + g", weights="w")
    shifted = cm.glm("y ~ x", data, dispersion="~ 0 + g + offset(-log(w))")
    assert_allclose(weighted.table(), shifted.table(), 1e-4)
    assert weighted.loglik == pytest.approx(shifted.loglik)
    plain = cm.glm("y ~ x", data, weights="w")
    test = cm.anova(plain, weighted).iloc[1]
    assert (test["df"], test["statistic"]) == (
        2,
        pytest.approx(2 * (weighted.loglik - plain.loglik)),
    )


def test_an_aliased_column_of_a_part_is_named():
    data = counts().assign(twice=2 * DATA.z)
    with pytest.warns(cm.RankWarning, match="zero~twice"):
        fit = cm.glm("y ~ x", data, "poisson", zero_inflation="~ z + twice")
    without = cm.glm("y ~ x", data, "poisson", zero_inflation="~ z")
    assert_allclose(fit.table()[:4], without.table(), 1e-4)
    assert fit.aic == pytest.approx(without.aic)
    with pytest.warns(cm.RankWarning):
        assert fit.predict(data.assign(twice=0.123)).isna().all()


@pytest.mark.parametrize("terms", ["x", "x + (1 | site)"])
def test_no_extra_zeros_is_a_named_result(terms):
    shifts = np.random.default_rng(0).normal(0, 0.8, 20)[DATA.site] * ("|" in terms)
    data = DATA.assign(y=np.random.default_rng(0).binomial(6, special.expit(DATA.x / 3 + shifts)))
    with pytest.warns(cm.BoundaryWarning, match="no more zeros"):
        fit = cm.glm(f"y ~ {terms}", data, "poisson", zero_inflation="~ g")
    plain = cm.glm(f"y ~ {terms}", data, "poisson")
    assert fit.converged
    assert_allclose(fit.coef, [*plain.coef, -np.inf, np.nan, np.nan], atol=1e-4)
    assert_allclose(fit.predict_interval(data), plain.predict_interval(data), 1e-3)
    assert not fit.predict(data, part="zero").any()


@pytest.mark.parametrize(
    ("family", "plain", "name"),
    [("negative_binomial", "poisson", "theta"), ("beta_binomial", "binomial", "precision")],
)
def test_no_extra_spread_is_a_named_result(family, plain, name):
    data = DATA.assign(y=(3 + (DATA.x > 0) + np.arange(N) % 2) * (counts().y > 0), n=9)
    options = {"zero_inflation": "~ z"} | ({"trials": "n"} if plain == "binomial" else {})
    with pytest.warns(cm.BoundaryWarning, match=f"{name} is infinite"):
        fit = cm.glm("y ~ x", data, family, **options)
    limit = cm.glm("y ~ x", data, plain, **options)
    assert getattr(fit.family, name) == np.inf
    assert_allclose(fit.table(), limit.table(), 1e-3, 1e-9)
    assert fit.loglik == pytest.approx(limit.loglik)
    assert_allclose(fit.residuals(), limit.residuals(), atol=1e-4)


def test_a_long_tail_beyond_a_hurdle_is_the_logarithmic_series():
    y = np.repeat([0, 1, 2, 3, 40, 300], [50, 80, 10, 4, 3, 1])
    with pytest.warns(cm.BoundaryWarning, match="logarithmic"):
        fit = cm.glm("y ~ 1", {"y": y}, "negative_binomial", hurdle="~ 1")
    assert fit.family.theta == 0
    assert fit.fitted[0] == pytest.approx(y.mean(), 1e-5)


@pytest.mark.parametrize("option", ["zero_inflation", "hurdle"])
def test_a_level_of_only_zeros_is_separated(option):
    data = counts().assign(y=lambda d: d.y * (d.g != "c"))
    with pytest.warns(cm.SeparationWarning, match=r"infinite: zero~g\[T.c\]\."):
        fit = cm.glm("y ~ x", data, "poisson", **{option: "~ g"})
    rest = cm.glm("y ~ x", data[data.g != "c"], "poisson", **{option: "~ g"})
    assert fit.converged
    assert fit.separated == ["zero~g[T.c]"]
    assert_allclose(fit.table()[:4], rest.table(), 1e-3)
    assert not fit.fitted[data.g == "c"].any()


def test_a_level_that_is_all_censored_is_separated():
    data = times().assign(dead=lambda d: d.dead & (d.g != "c"))
    with pytest.warns(cm.SeparationWarning, match=r"g\[T.c\]"):
        fit = cm.glm("Surv(t, dead) ~ x + g", data, "weibull")
    rest = cm.glm("Surv(t, dead) ~ x + g", data[data.g != "c"], "weibull")
    assert_allclose(fit.coef, [*rest.coef, np.inf], 1e-5)
    assert list(np.isinf(fit.quantile(data[:3])["quantile"])) == [False, False, True]
    assert fit.predict(data[2:3]).item() == np.inf


def test_the_three_ways_to_write_censoring_agree():
    data = times().assign(end=lambda d: np.where(d.dead, 99, d.t), high=lambda d: d.t.where(d.dead))
    sides = ["Surv(t, dead)", "censored(life, right=end)", "interval(t, high)"]
    first, *others = (cm.glm(f"{left} ~ x", data, "lognormal") for left in sides)
    logged = cm.glm("interval(log(t), log(high)) ~ x", data)
    for other in (*others, logged):
        assert_allclose(other.table(), first.table(), 1e-5)
    assert logged.dispersion == pytest.approx(first.family.scale**2)
    assert first.loglik == pytest.approx(logged.loglik - np.log(data.t[data.dead]).sum())


def test_intervals_may_be_open_at_either_end():
    life = times().life.to_numpy()
    low = np.where(life < 1, np.nan, np.floor(life))
    high = np.where(life > 5, np.nan, np.ceil(life))
    data = pd.concat([DATA.assign(low=low, high=high), DATA[:1]], ignore_index=True)
    for family in "weibull", "gamma":
        fit = cm.glm("interval(low, high) ~ x", data, family)
        own = LAWS[family][2](X @ fit.coef.to_numpy(), getattr(fit.family, LAWS[family][0]))
        chances = own.cdf(np.nan_to_num(high, nan=np.inf)) - own.cdf(np.nan_to_num(low))
        assert (fit.nobs, fit.loglik) == (N, pytest.approx(np.log(chances).sum()))


def test_survival_quantiles_and_restricted_means():
    case = Case("weibull", "censored")
    case.covariance = np.linalg.inv(-approx_hess(case.estimate, lambda b: case.logs(b).sum()))
    fit, row = case.fit, DATA[:1]

    def each(b):
        own = case.distribution(b, X[:1])
        mean = integrate.quad(lambda t: own.sf(t)[0], 0, 3, epsabs=1e-12)[0]
        return np.log([-own.logsf(2)[0], own.ppf(0.9)[0], mean])

    ends = each(case.estimate) + 1.959964 * np.outer([0, -1, 1], delta_errors(case, each))
    hazard, quantile, mean = np.exp(ends.T)
    assert_allclose(fit.survival(row, 2).iloc[0], np.exp(-hazard[[0, 2, 1]]), 1e-4)
    assert_allclose(fit.quantile(row, [0.5, 0.9]).xs(0.9, axis=1, level=1).iloc[0], quantile, 1e-4)
    assert_allclose(fit.restricted_mean(row, 3).iloc[0], mean, 1e-4)


def test_the_plot_has_kaplan_and_meiers_steps():
    data = times()
    steps, curve = cm.glm("Surv(t, dead) ~ x", data, "weibull").plot.survival().lines
    theirs = stats.ecdf(stats.CensoredData.right_censored(data.t, ~data.dead)).sf
    assert_allclose(steps.get_ydata()[1:], theirs.evaluate(steps.get_xdata()[1:]))
    assert np.abs(curve.get_ydata() - theirs.evaluate(curve.get_xdata())).max() < 0.06
    plt.close("all")


def test_too_few_zeros_are_seen(tmp_path):
    data = counts(theta=1e6)
    fit = cm.glm("y ~ x", data, "poisson")
    check, ax = fit.check_zeros(), fit.plot.rootogram()
    assert_allclose(check[:2], [(data.y == 0).sum(), np.exp(-fit.fitted).sum()])
    assert check["pvalue"] < 1e-10
    assert_allclose(ax.lines[0].get_ydata()[2] ** 2, stats.poisson.pmf(2, fit.fitted).sum())
    fit.report(tmp_path / "page.html")
    assert "The model has too few" in (tmp_path / "page.html").read_text()
    plt.close("all")
    draws = (data.assign(y=fit.simulate(data, seed)) for seed in range(100))
    statistics = [cm.glm("y ~ x", rows, "poisson").check_zeros()["statistic"] for rows in draws]
    assert stats.kstest(statistics, "norm").pvalue > 0.01


def test_nested_parts_are_tested_and_others_are_not():
    data = counts()

    def fit(**parts):
        return cm.glm("y ~ x", data, "negative_binomial", **parts)

    plain, constant, sloped = fit(), fit(zero_inflation="~ 1"), fit(zero_inflation="~ z")
    rises = 2 * np.diff([each.loglik for each in (plain, constant, sloped)])
    assert_allclose(
        cm.anova(sloped, plain, constant)["pvalue"][1:], stats.chi2.sf(rises, 1) / [2, 1], 1e-5
    )
    for pair in (
        (plain, sloped),
        (constant, fit(hurdle="~ z")),
        (sloped, fit(zero_inflation="~ x + w")),
    ):
        with pytest.raises(ValueError, match="not nested"):
            cm.anova(*pair)


def test_random_effects_and_smooths_take_parts():
    rng = np.random.default_rng(0)
    data = DATA.assign(y=np.exp(DATA.x + rng.normal(size=20)[DATA.site] + rng.normal(size=N)))
    fit = cm.glm(
        "y ~ x + (1 | site)", data.assign(y=data.y * (counts().y > 0)), "lognormal", hurdle="~ z"
    )
    linear = cm.glm("log(y) ~ x + (1 | site)", data[counts().y > 0], reml=False)
    assert_allclose(fit.coef[:2], linear.coef, atol=1e-4)
    assert_allclose(fit.random["site"].sd, linear.random["site"].sd, 1e-3)
    curved = data.assign(y=np.sin(2 * DATA.x) + rng.normal(0, 0.3, N))
    own, plain = (cm.glm("y ~ s(x)", curved, **parts) for parts in ({"dispersion": "~ 1"}, {}))
    assert_allclose(own.fitted, plain.fitted, atol=1e-4)


def test_columns_of_counts_are_the_multinomial_of_their_rows():
    counts = np.random.default_rng(0).multinomial(
        DATA.n, special.softmax(np.outer(DATA.x, [0, 1, -0.5]), 1)
    )
    data = DATA.assign(**dict(zip("abc", counts.T, strict=True)))
    fit = cm.glm("a + b + c ~ x", data, "multinomial")
    long = cm.glm(
        "kind ~ x", data.melt("x", list("abc"), "kind"), "multinomial", frequencies="value"
    )
    assert_allclose(fit.table(), long.table(), 1e-5)
    assert_allclose(fit.margins(), long.margins(), 1e-4)
    assert fit.loglik == pytest.approx(stats.multinomial.logpmf(counts, DATA.n, fit.fitted).sum())
    assert_allclose(fit.simulate(data, trials="n").sum(axis=1), DATA.n)
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(data), fit.fitted)
    with pytest.raises(cm.DataError, match="whole counts"):
        cm.glm("a + w + c ~ x", data, "multinomial")


@pytest.mark.parametrize(
    ("formula", "family", "options", "message"),
    [
        ("n ~ x", "poisson", {"hurdle": "~ z"}, "No response is zero"),
        ("I(0 * n) ~ x", "poisson", {"hurdle": "~ z"}, "Every response is zero"),
        ("w ~ x", "poisson", {"zero_inflation": "~ z"}, "whole number.*row"),
        ("Surv(x, dead) ~ z", "weibull", {}, "above zero, but .*row"),
        ("Surv(t, n) ~ z", "weibull", {}, "0 or 1, but .*row"),
        ("Surv(t, n > 99) ~ z", "weibull", {}, "Every row is censored"),
        ("Surv(w, t, dead) ~ z", "weibull", {}, "enter late"),
        ("interval(t, w) ~ z", "weibull", {}, "in order, but .*row"),
        ("censored(t, left=3, right=1) ~ z", "gaussian", {}, "in order"),
        ("censored(t) ~ z", "gaussian", {}, "one limit or both"),
        ("Surv(n, dead) ~ z", "poisson", {}, "continuous"),
        ("t ~ x", "gaussian", {"hurdle": "~ z"}, "can be negative"),
        ("n ~ x", "poisson", {"dispersion": "~ z"}, "negative_binomial"),
        ("n ~ x", "quasipoisson", {"hurdle": "~ z"}, "distribution function"),
        ("n ~ x", "poisson", {"hurdle": "~ z", "zero_inflation": "~ z"}, "Choose one"),
        ("n ~ x", "poisson", {"zero_inflation": "n ~ z"}, "nothing on its left"),
        ("n ~ x", "poisson", {"zero_inflation": "~ n"}, "depend on the response"),
        ("n ~ x", "poisson", {"zero_inflation": "~ (1 | g)"}, "ordinary term"),
        ("n ~ x", "poisson", {"zero_inflation": True}, "is a formula"),
        ("dead ~ x", "beta_binomial", {}, "several `trials`"),
        ("t ~ x", "weibull", {"prior": "weak"}, "maximum likelihood"),
        ("t ~ x", "weibull", {"solver": "lbfgs"}, "'auto' or 'newton'"),
        ("I(t * (g != 'a')) ~ g", "gaussian", {"dispersion": "~ g"}, "fit some rows exactly"),
        ("I(1.0 * (n > 8)) ~ x", "tweedie", {}, "power runs to 1"),
    ],
)
def test_what_has_no_meaning_is_refused(formula, family, options, message):
    with pytest.raises(ValueError, match=message):
        cm.glm(formula, times(), family, **options)


def test_the_command_fits_and_predicts_parts(tmp_path, capsys):
    rows, model, data = str(tmp_path / "rows.csv"), str(tmp_path / "model.json"), counts()
    data.to_csv(rows, index=False)
    fit = cm.glm("y ~ x", data, "negative_binomial", zero_inflation="~ z", dispersion="~ g")
    parts = ["--family", "negative_binomial", "--zero-inflation", "~ z", "--dispersion", "~ g"]
    assert main(["fit", rows, "y ~ x", *parts, "--json", "--save", model]) == 0
    shown = json.loads(capsys.readouterr().out)
    assert shown["parts"] == {"dispersion": "~ g", "zero_inflation": "~ z"}
    assert_allclose([row["estimate"] for row in shown["coefficients"].values()], fit.coef, 1e-6)
    assert main(["predict", model, rows, "--part", "zero"]) == 0
    lines = capsys.readouterr().out.split()
    assert_allclose(np.array(lines[1:], float), fit.predict(data, part="zero"), 1e-6)
