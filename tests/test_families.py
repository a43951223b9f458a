"""One set of laws for every family in the registry, with every link that it takes."""

import contextlib
import json
import math
import pickle
import subprocess
import sys

import mpmath
import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import cumulant as cm
from cumulant.cli.families import families, family_from_option
from cumulant.families.links import LINKS, Power
from cumulant.families.registry import FAMILIES, from_json, resolve, to_json
from cumulant.families.scalar import ScalarFamily

# A family whose constructor takes arguments lists them here.
ARGUMENTS = {
    "negative_binomial": [(), (2.5,)],
    "tweedie": [(1.4,), (2.5,)],
    "wishart": [(6,)],
    "custom": [("y**2", "-log(-2*eta)", "log(y)", "y > 0", "eta < 0", "-exp(-z)")],
}
LABELS = ("a", "b", "c")


def every_family():
    for make, name in {make: name for name, make in reversed(FAMILIES.items())}.items():
        for arguments in ARGUMENTS.get(name, [()]):
            seen = {}
            for link in [None, *LINKS, "canonical", Power(1 / 3)]:
                with contextlib.suppress(ValueError):
                    family = make(*arguments).with_link(link)
                    seen.setdefault(family.link_name, family)
            for link, family in seen.items():
                if not family.is_composite:  # tests/test_parts.py has the laws for those
                    yield pytest.param(family, id=f"{name}{list(arguments[:1]) or ''}-{link}")


laws = pytest.mark.parametrize("family", list(every_family()))


@pytest.fixture(autouse=True)
def quiet():
    """As the engine calls a family."""
    with np.errstate(all="ignore"):
        yield


class Example:
    """A model with one covariate that is valid for the family, and responses drawn from it."""

    def __init__(self, family, n, spread=1.0):
        self.rng = np.random.default_rng(1)
        family = family.for_response(() if family.response in ("number", "binary") else LABELS)
        k = family.n_predictors
        if isinstance(family, ScalarFamily):
            low, high = family.link.predictor(np.array([0.3, 0.6]))
            self.intercept, self.slope = np.array([(low + high) / 2]), np.array([(high - low) / 2])
        elif family.name == "wishart":
            self.intercept, self.slope = np.array([1, 0.3, 2]), np.array([0.3, -0.2, 0.5])
        else:
            self.intercept, self.slope = np.linspace(0.3, 0.9, k), np.linspace(0.5, -0.4, k)
        self.x = spread * self.rng.uniform(-1, 1, n)
        self.eta = self.intercept[:, None] + self.slope[:, None] * self.x
        self.auxiliary = np.full(family.n_auxiliary, 1.2)
        self.family = family.at(self.auxiliary)
        self.dispersion = 0.05 if family.estimates_dispersion and family.has_density else 1.0
        if family.name == "multivariate_gaussian":
            self.dispersion = np.eye(k) + 0.5
        self.ones = np.ones(n)
        self.y = self.draw()

    def draw(self):
        family = self.family
        if family.name == "custom":
            return self.rng.rayleigh(np.sqrt(family.mean(self.eta)[0] / 2))
        if not family.has_density:  # anything with the right mean will do
            return (1 + self.rng.uniform(-0.5, 0.5, len(self.x))) * family.mean(self.eta)[0]
        y = family.sample(self.eta, self.ones, self.dispersion, self.rng)
        return y if family.response in ("classes", "ordered") else y.astype(float)

    def moved(self, index, step, curvature=None):
        """The derivatives with one predictor or auxiliary parameter moved."""
        shift = step * np.eye(len(self.eta) + len(self.auxiliary))[index]
        family = self.family.at(self.auxiliary + shift[len(self.eta) :])
        return family.derivatives(self.y, self.eta + shift[: len(self.eta), None], curvature)

    def log_density(self):
        return self.family.log_density(self.y, self.eta, self.ones, None, self.dispersion)


def square(derivatives):
    matrix = np.zeros((len(derivatives.slope), *derivatives.slope.shape))
    for (i, j), entry in derivatives.curvature.items():
        assert i >= j
        matrix[i, j] = matrix[j, i] = entry
    return matrix


def within_chance(values):
    """Whether the values' expectation could be zero."""
    error = values.std(axis=-1) / math.sqrt(values.shape[-1])
    return np.all(np.abs(values.mean(axis=-1)) <= 4.5 * error + 1e-9)


@laws
def test_derivatives_match_numerical_ones(family):
    example, h = Example(family, 40), 1e-6
    assert example.family.supports(example.y).all()
    exact = example.moved(0, 0, "observed")
    for i in range(len(exact.slope)):
        up, down = example.moved(i, h), example.moved(i, -h)
        assert_allclose(exact.slope[i], (up.loss - down.loss) / (2 * h), rtol=1e-6, atol=1e-7)
        assert_allclose(square(exact)[i], (up.slope - down.slope) / (2 * h), rtol=1e-6, atol=1e-7)


@laws
def test_slope_averages_zero_and_observed_curvature_averages_the_expected(family):
    example = Example(family, 20_000)
    observed, expected = example.moved(0, 0, "observed"), example.moved(0, 0, "expected")
    assert within_chance(observed.slope)
    assert within_chance(square(observed) - square(expected))
    if family.is_canonical:
        assert_allclose(square(observed), square(expected), atol=1e-12)


@laws
def test_arrays_are_the_callers_to_overwrite(family):
    example = Example(family, 5)
    loss, slope, curvature = example.family.derivatives(example.y, example.eta, "expected")
    arrays = [example.y, example.eta, loss, slope, *curvature.values()]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])


@laws
def test_the_order_in_memory_does_not_matter(family):
    example = Example(family, 5)
    y, eta = np.asfortranarray(example.y), np.asfortranarray(example.eta)
    assert_allclose(example.family.derivatives(y, eta).slope, example.moved(0, 0).slope, 1e-12)


@laws
def test_pearson_residuals_are_standardised(family):
    example = Example(family, 20_000)
    residuals = example.family.pearson(example.y, example.eta)
    assert within_chance(residuals)
    if family.response in ("classes", "ordered"):
        assert within_chance((residuals**2).sum(axis=0) - (len(LABELS) - 1))
    elif family.has_density:
        assert within_chance(residuals**2 - np.diag(np.atleast_2d(example.dispersion))[:, None])


def symmetric(triangle):
    return np.array([triangle[:2], triangle[1:]])


def tweedie_series(y, mu, phi, p):
    rate, counts = mu ** (2 - p) / (phi * (2 - p)), np.arange(1, 300)
    amounts = stats.gamma.pdf(y, counts * (2 - p) / (p - 1), scale=phi * (p - 1) * mu ** (p - 1))
    return math.log(stats.poisson.pmf(counts, rate) @ amounts) if y else -rate


def scipy_log_density(family, y, eta, phi):
    mu = family.mean(eta[:, None])[0, 0]
    match family.name:
        case "gaussian":
            return stats.norm.logpdf(y, mu, math.sqrt(phi))
        case "binomial":
            return stats.bernoulli.logpmf(y, mu)
        case "poisson":
            return stats.poisson.logpmf(y, mu)
        case "exponential" | "gamma":
            return stats.gamma.logpdf(y, 1 / phi, scale=mu * phi)
        case "inverse_gaussian":
            return stats.invgauss.logpdf(y, mu * phi, scale=1 / phi)
        case "negative_binomial":
            return stats.nbinom.logpmf(y, family.theta, family.theta / (family.theta + mu))
        case "tweedie":
            return tweedie_series(y, mu, phi, family.power)
        case "multinomial":
            return special.log_softmax([0, *eta])[y]
        case "ordinal":
            latent = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}
            cuts = np.array([-np.inf, 0, *family.auxiliary, np.inf])
            return math.log(np.diff(latent[family.link_name].cdf(cuts - eta))[y])
        case "beta":
            return stats.beta.logpdf(y, mu * family.precision, (1 - mu) * family.precision)
        case "dirichlet":
            return stats.dirichlet.logpdf(y, np.exp(eta))
        case "multivariate_gaussian":
            return stats.multivariate_normal.logpdf(y, eta, phi)
        case "wishart":
            return stats.wishart.logpdf(symmetric(y), family.df, np.linalg.inv(symmetric(eta)))
        case "custom":
            return stats.rayleigh.logpdf(y, scale=math.sqrt(mu / 2))
    pytest.fail(f"Add an independent density for {family.name}.")


@laws
def test_density_matches_scipy(family):
    if family.has_density:
        example = Example(family, 8)
        rows = zip(example.y.T, example.eta.T, strict=True)
        wanted = [scipy_log_density(example.family, *row, example.dispersion) for row in rows]
        assert_allclose(example.log_density(), wanted, rtol=1e-10, atol=1e-12)


@laws
def test_start_is_valid_and_near(family):
    example = Example(family, 2000, spread=0)
    start = example.family.start(example.family.statistic(example.y).mean(axis=1))
    k = len(example.eta)
    eta = np.tile(start[:k, None], 2000)
    assert np.isfinite(example.family.at(start[k:]).derivatives(example.y, eta).loss).all()
    assert_allclose(example.family.at(start[k:]).mean(eta), example.family.mean(example.eta), 0.2)
    assert k > 1 or family.domain[0] < start[0] < family.domain[1]


@laws
def test_known_coefficients_are_recovered(family):
    example = Example(family, 3000)
    several = family.response == "columns"
    data = dict(zip(LABELS, example.y, strict=True)) if several else {"y": example.y}
    fit = cm.glm(f"{' + '.join(data)} ~ x", {**data, "x": example.x}, family, solver="newton")
    truth = np.array([example.intercept, example.slope])[int(family.has_thresholds) :]
    coef, se = (np.asarray(table).reshape(truth.shape) for table in (fit.coef, fit.se))
    assert fit.converged
    assert np.all(np.abs(coef - truth) < 4.5 * se)
    assert np.all(se < np.abs(example.slope).max() / 3)


@laws
def test_far_tails_are_finite_and_consistent(family):
    example = Example(family, 12)
    if family.name == "wishart":
        sizes = [1e-100, 1e100]
    else:
        # Unless the response is bounded, the loss itself overflows as the mean nears zero.
        bounded = family.response != "number" or family.name == "beta"
        sizes = [-600, -30, 30, 600] if bounded else [-15, 30, 100]
        low, high = family.domain
        sizes = [min(s, 6) if family.link_name == "cloglog" else s for s in sizes if low < s < high]
    for size in sizes:
        eta = size * example.eta if family.name == "wishart" else size + 0 * example.eta
        at = [example.family.derivatives(example.y, eta * s, "expected") for s in (1, 1 + 1e-7)]
        assert np.isfinite([at[0].loss, *at[0].slope, *at[0].curvature.values()]).all(), size
        predicted = (at[0].slope[: len(eta)] * eta).sum(axis=0) * 1e-7
        allowed = 1e-3 * np.abs(predicted) + 1e-12 * (1 + np.abs(at[0].loss))
        assert np.all(np.abs(at[1].loss - at[0].loss - predicted) <= allowed), size


@laws
def test_saving_and_pickling_keep_the_family(family):
    example = Example(family, 5)
    saved = from_json(json.loads(json.dumps(to_json(example.family)))).at(example.auxiliary)
    for copy in (saved, pickle.loads(pickle.dumps(example.family))):
        assert_allclose(copy.derivatives(example.y, example.eta).loss, example.moved(0, 0).loss, 0)


@laws
def test_explanation_is_of_the_code_that_fits(family):
    example = Example(family, 4)
    if family.name == "multivariate_gaussian":
        example.family = family.for_response(LABELS[:2])
        example.y, example.eta, example.dispersion = example.y[:2], example.eta[:2], np.eye(2) / 4
    family, explanation = example.family, example.family.explain()
    parts, phi = explanation.parts, np.ravel(example.dispersion)[0]
    y = family.statistic(example.y)[1:] if family.response in ("classes", "ordered") else example.y

    def symbols(name, count):
        return [sympy.Symbol(name + str(i + 1) * (count > 1)) for i in range(count)]

    z, eta = symbols("z", len(example.eta)), symbols("eta", len(parts["statistic"]))
    natural = dict(zip(eta, parts["natural"], strict=True))
    given = {name: getattr(family, name, 0) for name in ("theta", "df", "precision")}
    given |= {"phi": phi, "p": getattr(family, "power", 0), "c1": 0, "c2": 1.2}
    variables = [*z, *symbols("y", len(np.atleast_2d(y))), *sympy.symbols(list(given))]
    exact = example.moved(0, 0, "observed")

    def at(matrix, row):
        values = [*example.eta[:, row], *np.atleast_2d(y)[:, row].astype(float), *given.values()]
        numbers = dict(zip(variables, map(sympy.Float, values), strict=True))
        return np.array(matrix.xreplace(natural).xreplace(numbers).evalf(), dtype=float)

    for row in range(2):
        error = at(parts["statistic"] - parts["mean"], row)
        chain = at(parts["natural"].jacobian(z), row)
        hessian = chain.T @ at(parts["variance"], row) @ chain / phi
        for component, size in zip(parts["natural"], error[:, 0], strict=True):
            hessian -= size * at(sympy.hessian(component, z), row)
        assert_allclose(-(chain.T @ error)[:, 0], exact.slope[: len(z), row], 1e-9, 1e-12)
        assert_allclose(hessian, square(exact)[: len(z), : len(z), row], 1e-9, 1e-12)
        if "link" in parts:
            means = dict(zip(symbols("mu", len(eta)), parts["mean"], strict=True))
            assert_allclose(at(parts["link"].xreplace(means), row), at(parts["natural"], row), 1e-9)
        if "log_base" in parts:
            exponent = parts["natural"].T * parts["statistic"] - parts["log_partition"]
            wanted = at(parts["log_base"], row) + at(exponent, row) / phi
            assert_allclose(example.log_density()[row], wanted[0, 0], 1e-9, 1e-12)
    assert "a(eta) = " in str(explanation)
    assert r"a(\eta) = " in explanation._repr_markdown_()


@pytest.mark.parametrize("precision", [1e-3, 1e4, 1e12])
def test_shares_are_accurate_at_any_precision(precision):
    y = 0.25 + 0.3 / math.sqrt(1 + precision)

    def loss(z, log_precision):
        a, b = (mpmath.exp(log_precision) / (1 + mpmath.exp(s * z)) for s in (-1, 1))
        gammas = mpmath.loggamma(a) + mpmath.loggamma(b) - mpmath.loggamma(a + b)
        return gammas - a * mpmath.log(y) - b * mpmath.log1p(-y)

    point = [special.logit(0.25), math.log(precision)]
    with mpmath.workdps(50):
        orders = [(0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2)]
        wanted = [float(mpmath.diff(loss, [*map(mpmath.mpf, point)], order)) for order in orders]
    beta = resolve("beta").at(point[1:])
    got = beta.derivatives(np.array([y]), np.array([point[:1]]), "observed")
    assert_allclose(np.ravel([got.loss, *got.slope, *got.curvature.values()]), wanted, 1e-7)
    eta = np.log([[0.25 * precision], [0.75 * precision]])
    assert_allclose(resolve("dirichlet").derivatives(np.c_[[y, 1 - y]], eta).loss, wanted[0], 1e-7)


@pytest.mark.parametrize("power", [1.01, 1.5, 1.99])
@pytest.mark.parametrize("phi", [0.002, 0.1, 3])
def test_tweedie_density_integrates_to_its_distribution(power, phi):
    family, one = cm.Tweedie(power), np.ones(1)
    distribution = family.distribution(np.zeros((1, 1)), one, phi)
    y = np.linspace(max(1 - math.sqrt(phi), 0.5), 1 + math.sqrt(phi), 4001)
    density = np.exp(family.log_density(y, np.zeros((1, 4001)), np.ones(4001), None, phi))
    wanted = distribution.cdf(y[-1]) - distribution.cdf(y[0])
    assert_allclose(integrate.simpson(density, x=y), wanted[0], rtol=1e-5)


def test_impossible_responses_are_not_supported():
    shares = np.array([[0.33, 0.33, 0.33], [0.5, 0.5, 0], [0.2, 0.2, 0.2], [20, 30, 50]]).T
    assert resolve("dirichlet").supports(shares).tolist() == [True, False, False, False]
    assert resolve("beta").supports(np.array([0, 0.5, 1])).tolist() == [False, True, False]
    matrices = np.array([[2, 1, 2], [1, 2, 1], [-1, 0, -1], [1, 1, 1]]).T
    assert cm.Wishart(3).supports(matrices).tolist() == [True, False, False, False]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cm.Wishart(0), "above zero"),
        (lambda: cm.Wishart(6).for_response("ab"), "lower triangle"),
        (lambda: cm.Wishart(2).for_response("abcdef"), "above 2"),
        (lambda: resolve("dirichlet").for_response("a"), "beta"),
        (lambda: resolve("beta", "canonical"), "no canonical"),
        (lambda: cm.Tweedie(2.5).sample(np.ones((1, 1)), 1, 1, None), "no distribution"),
        (lambda: resolve("wishart"), r"cm.Wishart\(df"),
        (lambda: resolve("poison"), "Did you mean 'poisson'"),
        (lambda: resolve("multinomial", "logit"), "one link"),
        (lambda: resolve("gamma", ["log"]), "no link"),
        (lambda: family_from_option("wishart"), "wishart:6"),
        (lambda: family_from_option("poisson:2"), "takes no number"),
        (lambda: family_from_option("wishart:six"), "df as a number"),
        (lambda: family_from_option("gama"), "Did you mean 'gamma'"),
    ],
)
def test_refusals_say_what_to_do(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_the_command_names_lists_and_explains_families(capsys):
    assert family_from_option("Inverse-Gaussian") == "inverse_gaussian"
    assert family_from_option("TWEEDIE:1.5").power == 1.5
    assert family_from_option("negative_binomial:2").theta == 2
    families()
    assert "wishart:6" in capsys.readouterr().out
    families("quasipoisson")
    assert "no density" in capsys.readouterr().out


def test_built_in_families_do_not_import_sympy():
    code = "import sys, cumulant.families.registry; sys.exit('sympy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
