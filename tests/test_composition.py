"""Models that the engine knows nothing of, made from its parts."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special
from statsmodels.discrete.truncated_model import TruncatedLFPoisson

import cumulant as cm
from cumulant.design.dense import Dense
from cumulant.engine.penalties import Penalty, at_strengths
from cumulant.engine.rows import Rows
from cumulant.families.base import Derivatives, Family
from cumulant.families.registry import resolve
from cumulant.fitting.estimate import maximise
from cumulant.fitting.evidence import choose
from cumulant.fitting.fitted import Fitted, Method
from cumulant.fitting.likelihood import MaximumLikelihood
from cumulant.fitting.marginal.objective import Marginal
from cumulant.fitting.measures import Measures
from cumulant.fitting.setup import build
from cumulant.fitting.start import find_start
from cumulant.inference.tests.ratios import drop1
from cumulant.linalg.symmetric import Symmetric
from cumulant.model.by_formula import prepare
from cumulant.solvers.auto import Auto
from cumulant.support.threads import computing

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {"x": RNG.normal(size=600), "z": RNG.normal(size=600), "g": np.arange(600) % 30}
)
SHIFT = RNG.normal(0, 0.7, 30)[DATA.g]
DATA["count"] = RNG.poisson(np.exp(0.8 + 0.4 * DATA.x)) * (RNG.logistic(size=600) > DATA.z - 1)
DATA["height"] = RNG.normal(1 + DATA.x + SHIFT)
DATA["event"] = 1 * (RNG.logistic(size=600) < DATA.x + SHIFT)


@pytest.fixture(autouse=True)
def quietly():
    with computing():
        yield


def problem_of(formula, family, data=DATA):
    return prepare(formula, data, resolve(family, None), {}, "drop", {})


class Hurdle(Family):
    """Poisson counts cut off at zero. The auxiliary predictor is the log odds of a zero."""

    name, n_auxiliary, is_canonical = "hurdle", 1, True

    def at(self, auxiliary):
        return self._with(odds=auxiliary[0])

    def supports(self, y):
        return y >= 0

    def start(self, means):
        return np.array([math.log(means[0]), 0.0])

    def derivatives(self, y, eta, curvature=None):
        mu, zero, is_zero = np.exp(eta[0]), special.expit(self.odds), y == 0
        mean = mu / -np.expm1(-mu)  # of a count that is not zero
        loss = np.logaddexp(0, self.odds) - np.where(
            is_zero, self.odds, y * eta[0] - np.log(np.expm1(mu))
        )
        entries = {(0, 0): ~is_zero * mean * (1 + mu - mean), (1, 1): zero * (1 - zero)}
        return Derivatives(loss, np.stack([~is_zero * (mean - y), zero - is_zero]), entries)

    def margins(self, y, eta, auxiliary):
        return np.stack([(y > 0) * -eta[0], np.where(y == 0, 1, -1) * auxiliary[0]])

    def escapes(self, y):
        return np.stack([y == 1, y >= 0])

    def log_base(self, y):
        return -special.gammaln(y + 1)

    mean = recipe = None


def hurdle(zero_columns):
    problem = problem_of("count ~ x", "poisson")
    Z = Dense(zero_columns, intercept=True)
    rows = Rows(problem.training.rows.parts.map(lambda block: replace(block, designs=(Z,))))
    return MaximumLikelihood(Auto(), None).fit(replace(problem.on(rows), family=Hurdle()))


def test_a_hurdle_is_a_family_whose_second_predictor_has_a_design_of_its_own():
    fit, positive = hurdle(DATA[["z"]].to_numpy()), DATA[DATA["count"] > 0]
    counts = TruncatedLFPoisson(positive["count"], sm.add_constant(positive.x))
    zeros = sm.Logit(DATA["count"] == 0, sm.add_constant(DATA.z))
    parts = [part.fit(method="newton", disp=0) for part in (counts, zeros)]
    assert_allclose(fit.values, np.concatenate([part.params for part in parts]), 1e-6)
    assert_allclose(fit.errors, np.concatenate([part.bse for part in parts]), 1e-4)
    assert fit.measures.loglik == pytest.approx(sum(part.llf for part in parts))


def test_separation_in_the_second_predictor_is_found():
    marks_zeros = (DATA["count"] == 0) & (DATA.g < 3)
    fit = hurdle(np.column_stack([DATA.z, marks_zeros]))
    assert list(np.isinf(fit.values)) == [False] * 4 + [True]
    assert isinstance(fit.warnings[0], cm.SeparationWarning)


def on_groups(basis):
    """Independent normal effects, whose variance the evidence is to choose."""
    root = basis.to_data(np.eye(len(basis.aliased)))[:, -30:]
    return Penalty(Symmetric.of(root @ root.T), np.zeros(len(root)), rank=30)


@dataclass(frozen=True)
class RandomIntercept(Method):
    """The model's last columns, one for each group, are the random effects."""

    def fit(self, problem):
        rows, family = problem.training.rows, problem.family
        likelihood, basis = build(rows, family, True, sampled=False, penalised=True)
        penalty = on_groups(basis)
        best = choose(likelihood, basis, [penalty], None if family.estimates_dispersion else 1.0)
        penalties = tuple(p * best.dispersion for p in at_strengths([penalty], best.log_strengths))
        objective = replace(likelihood, penalties=penalties)
        mode = maximise(objective, basis, self.solver, best.mode)
        fit = Fitted.of(problem, self, Measures(objective, mode, problem.training, best.dispersion))
        fit.memo["variance"] = math.exp(-best.log_strengths[0])
        return fit


def with_groups(formula, family, data=DATA):
    """The columns of the formula, and then one for every group."""
    data = data.assign(**{f"g{j}": 1.0 * (data.g == j) for j in range(30)})
    return problem_of(f"{formula} + {' + '.join(data.columns[-30:])}", family, data)


def test_a_random_intercept_is_a_penalty_whose_strength_the_evidence_chooses():
    fit = RandomIntercept(Auto(), None).fit(with_groups("height ~ x", "gaussian"))
    theirs = sm.MixedLM.from_formula("height ~ x", DATA, groups="g").fit(method="bfgs", gtol=1e-9)
    assert fit.memo["variance"] == pytest.approx(theirs.cov_re.iloc[0, 0], 1e-4)
    assert fit.dispersion == pytest.approx(theirs.scale, 1e-5)
    assert_allclose(fit.values[:2], theirs.fe_params, 1e-5)
    assert_allclose(fit.values[2:], [u.item() for u in theirs.random_effects.values()], atol=1e-4)


def test_separation_is_checked_on_what_no_penalty_holds():
    data = DATA.assign(rare=1.0 * DATA.event * (DATA.z > 1), event=DATA.event * (DATA.g > 0))
    data["rare"] *= data.event
    likelihood, basis = build(
        with_groups("event ~ x + rare", "binomial", data).training.rows,
        resolve("binomial", None),
        True,
        sampled=False,
        penalised=True,
    )
    mode = maximise(replace(likelihood, penalties=(on_groups(basis),)), basis, Auto())
    assert list(np.flatnonzero(basis.to_data(mode.direction).round(9))) == [2]
    assert mode.separated_rows == data.rare.sum()


@pytest.mark.parametrize(
    ("formula", "family"),
    [("event ~ x", "binomial"), ("count ~ x", "negative_binomial"), ("exp(height) ~ x", "gamma")],
)
def test_the_gradient_of_the_evidence_is_that_of_its_values(formula, family):
    problem = with_groups(formula, family)
    likelihood, basis = build(problem.training.rows, problem.family, True, False, penalised=True)
    size, dispersion = likelihood.size, None if family == "gamma" else 1.0
    first = np.arange(size) < 10
    penalties = [Penalty(1.0 * own, np.ones(size), rank=own.sum()) for own in (first, ~first)]
    marginal = Marginal(likelihood, basis, penalties, dispersion, find_start(likelihood))
    x = np.array([0.5, -0.3, 0.2])[: 2 + (dispersion is None)]
    steps = 1e-4 * np.eye(len(x))
    slopes = [
        (marginal.evaluate(x + h).value - marginal.evaluate(x - h).value) / 2e-4 for h in steps
    ]
    assert_allclose(marginal.evaluate(x).gradient, slopes, 1e-5, 1e-6)


def test_smaller_models_are_refitted_by_the_method_of_the_larger():
    widths = []

    class Watched(MaximumLikelihood):
        def fit(self, problem):
            widths.append(problem.training.rows.shape.n_columns)
            return super().fit(problem)

    drop1(Watched(Auto(), None).fit(problem_of("count ~ x + C(g)", "poisson")))
    assert widths == [31, 30, 2]
