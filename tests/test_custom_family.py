"""Families written as expressions: classical ones against scipy.stats, and broken ones."""

import contextlib
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import cumulant as cm
from cumulant.cli.families import family_from_option
from cumulant.families.custom import ExponentialFamily


class ContinuousBernoulli:
    def __init__(self, eta):
        self.eta = eta

    def rvs(self, random_state):
        return np.log1p(random_state.random(len(self.eta)) * np.expm1(self.eta)) / self.eta

    def logpdf(self, y):
        return self.eta * y - np.log(special.exprel(self.eta))


BERNOULLI, POISSON = "log(1 + exp(eta))", ("y", "exp(eta)", "-loggamma(y + 1)", "y >= 0")
VON_MISES = "log(besseli(0, sqrt(eta1**2 + eta2**2)))"
# The family's arguments, a typical eta, and the distribution at eta.
CLASSICS = {
    "bernoulli": (("y", BERNOULLI), [0.1], lambda e: stats.bernoulli(special.expit(e))),
    "binomial": (
        ("y", f"9*{BERNOULLI}", "loggamma(10) - loggamma(y + 1) - loggamma(10 - y)", "0 <= y <= 9"),
        [-1],
        lambda e: stats.binom(9, special.expit(e)),
    ),
    "poisson": (POISSON, [7], lambda e: stats.poisson(np.exp(e))),
    "geometric": (
        ("y", "eta - log(1 - exp(eta))", "0"),
        [-0.3],
        lambda e: stats.geom(-np.expm1(e)),
    ),
    "negative binomial": (
        ("y", "-2.5*log(1 - exp(eta))", "loggamma(y + 2.5) - loggamma(2.5) - loggamma(y + 1)"),
        [-0.5],
        lambda e: stats.nbinom(2.5, -np.expm1(e)),
    ),
    "pareto": (("log(y)", "-log(-1 - eta)", "0", "y >= 1"), [-4], lambda e: stats.pareto(-1 - e)),
    "laplace": (("abs(y)", "log(-2/eta)", "0"), [-1e-7], lambda e: stats.laplace(scale=-1 / e)),
    "chi-squared": (
        ("log(y)", "loggamma(eta + 1) + (eta + 1)*log(2)", "-y/2"),
        [2],
        lambda e: stats.chi2(2 * e + 2),
    ),
    "weibull": (
        ("y^1.7", "-log(-eta) - log(1.7)", "0.7*log(y)", "y > 0", "eta < 0"),
        [-1e5],
        lambda e: stats.weibull_min(1.7, scale=(-e) ** (-1 / 1.7)),
    ),
    "log-series": (
        ("y", "log(-log(1 - exp(eta)))", "-log(y)"),
        [-0.4],
        lambda e: stats.logser(np.exp(e)),
    ),
    "continuous bernoulli": (("y", "log((exp(eta) - 1)/eta)", "0"), [0.01], ContinuousBernoulli),
    "von mises": (
        (["cos(y)", "sin(y)"], VON_MISES, "-log(2*pi)"),
        [1, -2],
        lambda a, b: stats.vonmises(np.hypot(a, b), np.arctan2(b, a)),
    ),
    "gamma": (
        (["log(y)", "y"], "loggamma(eta1 + 1) - (eta1 + 1)*log(-eta2)", "0"),
        [2, -1e-4],
        lambda a, b: stats.gamma(a + 1, scale=-1 / b),
    ),
    "beta": (
        (
            ["log(y)", "log(1 - y)"],
            "loggamma(eta1) + loggamma(eta2) - loggamma(eta1 + eta2)",
            "-log(y*(1 - y))",
        ),
        [2, 50],
        stats.beta,
    ),
    "inverse gaussian": (
        (
            ["y", "1/y"],
            "-2*sqrt(eta1*eta2) - log(-2*eta2)/2",
            "-log(2*pi*y**3)/2",
            "y > 0",
            "eta1 < 0 and eta2 < 0",
        ),
        [-1, -3],
        lambda a, b: stats.invgauss(np.sqrt(b / a) / (-2 * b), scale=-2 * b),
    ),
    "log-normal": (
        (["log(y)", "log(y)**2"], "-eta1**2/(4*eta2) - log(-2*eta2)/2", "-log(y) - log(2*pi)/2"),
        [20, -1],
        lambda a, b: stats.lognorm(np.sqrt(-0.5 / b), scale=np.exp(-a / (2 * b))),
    ),
}


def log_density(distribution, y):
    return (getattr(distribution, "logpmf", None) or distribution.logpdf)(y)


def draw(name, n):
    arguments, typical, distribution = CLASSICS[name]
    rng = np.random.default_rng(2)
    x = rng.uniform(-1, 1, n)
    y = distribution(*np.outer(typical, 1 + 0.3 * x)).rvs(random_state=rng).astype(float)
    return ExponentialFamily(*arguments), distribution, x, y


@pytest.mark.parametrize("name", CLASSICS)
def test_start_is_the_maximum_with_an_intercept_alone(name):
    family, _, _, y = draw(name, 500)
    with np.errstate(all="ignore"):
        assert family.supports(y).all()
        means = family.statistic(y).mean(axis=1)
        assert_allclose(family.mean(family.start(means)[:, None])[:, 0], means, rtol=1e-5)


@pytest.mark.parametrize("name", CLASSICS)
def test_classical_families_maximise_scipys_density(name):
    family, distribution, x, y = draw(name, 2000)
    fit = cm.glm("y ~ x", {"x": x, "y": y}, family)
    coef, se = (np.asarray(table).reshape(2, -1) for table in (fit.coef, fit.se))

    def loglik(coef):
        return log_density(distribution(*(coef.T @ [np.ones_like(x), x])), y).sum()

    assert fit.loglik == pytest.approx(loglik(coef), rel=1e-9)
    steps = 1e-3 * np.diag(se.ravel()).reshape(-1, *se.shape)
    slopes = [(loglik(coef + h) - loglik(coef - h)) / 2e-3 for h in steps]
    signs = [(1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1)]
    information = [
        [-sum(c * loglik(coef + a * g + b * h) for a, b, c in signs) / 4e-6 for g in steps]
        for h in steps
    ]
    assert_allclose(np.linalg.solve(information, slopes), 0, atol=1e-4)  # in standard errors
    assert_allclose(np.diag(np.linalg.inv(information)), 1, rtol=5e-3)


def exactly(function, point, order):
    with mpmath.workdps(100):
        return float(mpmath.diff(function, mpmath.mpf(point) + mpmath.mpf(10) ** -60, order))


@pytest.mark.parametrize(
    ("text", "function", "points"),
    [
        (BERNOULLI, lambda e: mpmath.log1p(mpmath.exp(e)), [-800, -40, 0, 20, 40, 800]),
        ("log(exp(exp(eta)) - 1)", lambda e: mpmath.log(mpmath.expm1(mpmath.exp(e))), [-40, 10]),
        ("log(besseli(0, eta))", lambda e: mpmath.log(mpmath.besseli(0, e)), [-1000, 1e-9, 1000]),
        (
            "log((exp(eta) - 1)/eta)",
            lambda e: mpmath.log(mpmath.expm1(e) / e),
            [0, 1e-9, 1e-3, 900],
        ),
        ("log(sinh(eta)/eta)", lambda e: mpmath.log(mpmath.sinh(e) / e), [-800, 0, 1e-5]),
        ("log(gamma(eta))", mpmath.loggamma, [1e-9, 300]),
    ],
)
def test_derived_functions_are_accurate_in_the_far_corners(text, function, points):
    loss, slope, curvature = ExponentialFamily("y", text).derivatives(
        np.zeros(len(points)), np.array([points], dtype=float), "expected"
    )
    for order, got in enumerate([loss, slope[0], curvature[0, 0]]):
        wanted = [exactly(function, point, order) for point in points]
        assert_allclose(got, wanted, rtol=1e-9, atol=1e-50 if 0 in points else 0)


def test_many_hard_rows_are_as_accurate_as_one():
    eta = np.random.default_rng(0).uniform(-700, 700, (1, 20_000))
    loss, slope, curvature = ExponentialFamily("y", BERNOULLI).derivatives(
        0 * eta[0], eta, "expected"
    )
    assert_allclose(loss, np.logaddexp(0, eta[0]), rtol=1e-10)
    assert_allclose(slope, special.expit(eta), rtol=1e-10)
    assert_allclose(curvature[0, 0], special.expit(eta[0]) * special.expit(-eta[0]), rtol=1e-7)


def test_von_mises_is_uniform_at_zero():
    family = ExponentialFamily(["cos(y)", "sin(y)"], VON_MISES)
    loss, slope, curvature = family.derivatives(np.zeros(1), np.zeros((2, 1)), "expected")
    assert_allclose(
        np.ravel([loss, *slope, *curvature.values()]), [0, -1, 0, 0.5, 0, 0.5], 0, 1e-15
    )


@pytest.mark.parametrize(
    ("log_partition", "options", "interval"),
    [
        ("exp(eta)", {}, (-math.inf, math.inf)),
        ("-log(-1 - eta)", {}, (-math.inf, -1)),
        ("-log(1 - eta**2)", {}, (-1, 1)),
        ("eta**2", {"domain": "1234.5 < eta < 1234.6"}, (1234.5, 1234.6)),
        ("-log(-eta)", {"natural": "-1/z"}, (0, math.inf)),
        ("-log(-eta)", {"natural": "-exp(-z)", "domain": "eta < 0"}, (-math.inf, math.inf)),
    ],
)
def test_domain_is_found(log_partition, options, interval):
    assert_allclose(ExponentialFamily("y", log_partition, **options).domain, interval, 1e-14)


def test_responses_at_the_limit_of_the_mean_escape():
    y, eta = np.array([0, 0.5, 1, 3]), np.ones((1, 4))
    for family, ways in [
        (ExponentialFamily("y", BERNOULLI), [-1, 0, 1, 1]),
        (ExponentialFamily("y", BERNOULLI, natural="-z"), [1, 0, -1, -1]),
        (ExponentialFamily("y", "log(exp(exp(eta)) - 1)"), [-1, -1, -1, 0]),
    ]:
        assert (family.margins(y, eta, np.empty(0)) * family.escapes(y)).tolist() == [ways]


def test_separation_is_found():
    data = {"g": list("aaabbb"), "y": [1, 2, 3, 0, 0, 0]}
    with pytest.warns(cm.SeparationWarning):
        fit = cm.glm("y ~ g", data, ExponentialFamily(*POISSON))
    assert_allclose(fit.coef, [math.log(2), -math.inf])
    assert_allclose(fit.predict({"g": ["a", "b"]}), [2, 0])


@pytest.mark.parametrize("y", [-1, 0])
def test_a_response_outside_the_support_is_refused(y):
    family = ExponentialFamily("log(y)", "loggamma(eta)", support="y >= 0")
    with pytest.raises(cm.DataError, match="y >= 0"):
        cm.glm("y ~ 1", {"y": [1, y, 2]}, family)


def test_a_family_pickles_and_is_shared_between_threads():
    family = pickle.loads(pickle.dumps(ExponentialFamily("y", BERNOULLI)))
    blocks = [np.linspace(30 + i, 300, 20)[None] for i in range(8)]
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda eta: family.derivatives(eta[0], eta, "expected"), blocks)
    for eta, result in zip(blocks, found, strict=True):
        assert_allclose(result.curvature[0, 0], np.exp(-eta[0]), rtol=1e-12)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"log_partition": "-exp(eta)"}, "not convex"),
        ({"log_partition": "eta**3"}, "not convex at eta = -1"),
        ({"log_partition": "2*eta"}, "not strictly convex"),
        ({"statistic": ["y", "y**2"], "log_partition": "exp(eta1 + eta2)"}, "not strictly convex"),
        ({"statistic": ["y", "y**2"], "log_partition": "eta1*eta2"}, "not convex"),
        ({"log_partition": "-log(eta**2)"}, "separate stretches"),
        ({"log_partition": "-log(eta)", "domain": "eta < 0"}, "No point"),
        ({"log_partition": "exp(theta)"}, "no symbol 'theta'"),
        ({"log_partition": "exp(eta) + y"}, "no symbol 'y'"),
        ({"log_partition": "epx(eta)"}, "Did you mean 'exp'"),
        ({"log_partition": "2eta"}, "needs its"),
        ({"log_partition": "exp(eta"}, "brackets"),
        ({"log_partition": "eta.real"}, "not arithmetic"),
        ({"log_partition": "print('x')"}, "has no meaning"),
        ({"log_partition": "besseli(eta, 2)"}, "constant order"),
        ({"log_partition": "eta + 9**9**9"}, "limit is 100"),
        ({"log_partition": "eta + exp(exp(exp(9)))"}, "infinite"),
        ({"log_partition": "eta/0"}, "infinite"),
        ({"log_partition": "eta + " * 400 + "1"}, "limit is 1,000"),
        ({"log_partition": "eta + " * 120 + "1"}, "limit is 100"),
        ({"log_partition": "exp(" * 30 + "eta" + ")" * 30}, "nesting"),
        ({"log_partition": 3}, "in quotes"),
        ({"statistic": "1"}, "depend on y"),
        ({"statistic": ["y"] * 11}, "1 to 10"),
        ({"statistic": ["y", "y**2"], "natural": "z"}, "single statistic"),
        ({"support": "y < 0 or y > 1"}, "joined by 'and'"),
        ({"natural": "z**2"}, "increasing or decreasing"),
    ],
)
def test_what_is_not_a_family_is_refused_with_the_reason(arguments, message):
    with pytest.raises(cm.FormulaError, match=message):
        ExponentialFamily(**{"statistic": "y", "log_partition": "exp(eta)", **arguments})


TOKENS = "eta y exp log ( ) ( + - * / ** , . 0 2 1e308 1j if and < lambda : [ ] ' _ \\ \0 \u03b7"
WELL_FORMED = st.recursive(
    st.sampled_from(["eta", "eta", "eta", "0", "1", "-1", "0.5", "99", "1e-9", "1e99", "pi"]),
    lambda inner: st.one_of(
        st.builds("({}{}{})".format, inner, st.sampled_from([*"+-*/^"]), inner),
        st.builds(
            "{}{})".format,
            st.sampled_from(
                ["besseli(1,", *map("{}(".format, ["exp", "log", "sqrt", "abs", "tan"])]
            ),
            inner,
        ),
    ),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.lists(st.sampled_from(TOKENS.split(" ")), max_size=9).map("".join) | WELL_FORMED)
def test_any_text_gives_a_family_or_our_own_error(text):
    with contextlib.suppress(cm.FormulaError):
        family = ExponentialFamily("y", text)
        assert family.domain[0] < family.domain[1]


def test_the_command_reads_a_family_from_toml(tmp_path):
    path = tmp_path / "family.toml"
    path.write_text('statistic = "y"\nlog_partition = "exp(eta)"\n')
    assert "eta = log(mu)" in str(family_from_option(str(path)).explain())
    for content, message in [
        ('statistic = "y"\nlog_partion = "eta"', "Did you mean 'log_partition'"),
        ('statistic = "y"', "needs a line"),
        ("statistic = y", "TOML"),
    ]:
        path.write_text(content)
        with pytest.raises(cm.DataError, match=message):
            family_from_option(str(path))
