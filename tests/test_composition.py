"""Models that the engine knows nothing of, made from its parts."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special
from statsmodels.discrete.truncated_model import TruncatedLFPoisson

import cumulant as cm
from cumulant.design.dense import Dense
from cumulant.engine.rows import Rows
from cumulant.families.base import Derivatives, Family
from cumulant.families.registry import resolve
from cumulant.fitting.likelihood import MaximumLikelihood
from cumulant.inference.tests.ratios import drop1
from cumulant.model.by_formula import prepare
from cumulant.solvers.auto import Auto
from cumulant.support.threads import computing

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {"x": RNG.normal(size=600), "z": RNG.normal(size=600), "g": np.arange(600) % 30}
)
DATA["count"] = RNG.poisson(np.exp(0.8 + 0.4 * DATA.x)) * (RNG.logistic(size=600) > DATA.z - 1)


@pytest.fixture(autouse=True)
def quietly():
    with computing():
        yield


def problem_of(formula, family, data=DATA):
    return prepare(formula, data, resolve(family, None), {}, "drop", {}, False)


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


def test_smaller_models_are_refitted_by_the_method_of_the_larger():
    widths = []

    class Watched(MaximumLikelihood):
        def fit(self, problem):
            widths.append(problem.training.rows.shape.n_columns)
            return super().fit(problem)

    drop1(Watched(Auto(), None).fit(problem_of("count ~ x + C(g)", "poisson")))
    assert widths == [31, 30, 2]
