"""Whatever refits a model goes through the model's own method."""

import numpy as np
import pandas as pd
import pytest

from cumulant.families.registry import resolve
from cumulant.fitting.likelihood import MaximumLikelihood
from cumulant.inference.tests.ratios import drop1
from cumulant.model.preparing import prepare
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


def test_smaller_models_are_refitted_by_the_method_of_the_larger():
    widths = []

    class Watched(MaximumLikelihood):
        def fit(self, problem):
            widths.append(problem.training.rows.shape.n_columns)
            return super().fit(problem)

    drop1(Watched(Auto(), None).fit(problem_of("count ~ x + C(g)", "poisson")))
    assert widths == [31, 30, 2]
