"""Groups, constraints, resamples and searches, on data that is awkward for them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import cumulant as cm


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=120)
    y = x + rng.logistic(size=120)
    columns = {"g": np.repeat(["a", "b"], 60), "h": np.arange(120) % 3, "x": x, "y": y}
    return pd.DataFrame(columns).assign(event=y > 0, grade=np.digitize(y, [-1, 0, 1]))


@pytest.mark.parametrize(
    ("f", "start"),
    [
        (lambda v: 3 * v[0] ** 2 * v[1] ** 2 - (v**4).sum(), [0, 0]),
        (lambda v: v.prod() - (v**4).sum(), [0, 0, 0]),
        (lambda v: -(v[1] - v[0] ** 2) * (v[1] - 2 * v[0] ** 2), [0, 1]),  # Peano's surface
    ],
)
def test_a_saddle_that_falls_along_every_axis_is_no_maximum(f, start):
    with pytest.warns(cm.ConvergenceWarning):
        assert cm.maximize(f, start).outcome == "saddle"


def test_a_peak_with_no_curvature_is_a_maximum():
    assert cm.maximize(lambda v: -(v[0] ** 4) - (v[1] - v[0] ** 2) ** 2, [0, 0]).converged


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"penalty": cm.Lasso(0.01)}, "penalised"),
        ({"prior": "weak"}, "posterior modes"),
        ({"firth": True}, "Firth's"),
        ({"bounds": {"x": (None, 0.5)}}, "x at most 0.5"),
    ],
)
def test_the_summary_of_groups_says_how_they_were_shrunk(rows, options, words):
    fits = cm.glm_by("g", "event ~ x", rows, "binomial", **options)
    assert words in str(fits)
    assert str(pickle.loads(pickle.dumps(fits))) == str(fits)


def test_groups_with_no_coefficient_to_show_still_predict(rows):
    fits, means = cm.glm_by("g", "y ~ 1 | h", rows), rows.groupby(["g", "h"])["y"].transform("mean")
    for own in fits, pickle.loads(pickle.dumps(fits)):
        assert_allclose(own.predict(rows), means)


@pytest.mark.parametrize("options", [{}, {"penalty": cm.Ridge(0.01)}])
def test_a_group_that_lacks_an_inner_class_is_refused(rows, options):
    rows = rows.query("g == 'b' or grade != 1")
    with pytest.warns(cm.ConvergenceWarning):
        fits = cm.glm_by("g", "grade ~ x", rows, "ordinal", **options)
    assert fits.status.tolist() == ["failed", "ok"]
    assert fits.predict(rows.query("g == 'a'")).isna().all(axis=None)
    with pytest.raises(cm.DataError, match="No row is of the class 1"):
        fits["a"]


def test_resamples_that_lack_an_inner_class_give_no_spread(rows):
    rows = pd.concat([rows.query("grade != 1"), rows.query("grade == 1")[:1]])
    with pytest.raises(cm.DataError, match="no bootstrap error"):
        cm.glm("grade ~ x", rows, "ordinal").bootstrap(10)


def test_an_update_that_lacks_an_inner_class_cannot_close_it(rows):
    fit = cm.glm("grade ~ x", rows, "ordinal", prior="weak")
    later = rows.query("grade != 1").assign(x=lambda own: own["x"] + 0.01)
    assert (fit.update(later[:10]).predict(rows, "plugin") > 0).all(axis=None)
    with pytest.raises(cm.DataError, match="lack the class 1"):
        fit.update(pd.concat([later] * 4))


@pytest.mark.parametrize("unit", [1e-15, 1, 1e17])
@pytest.mark.parametrize("ends", [(0.1, 5), (2, 5), (-1, 0.1)])
def test_bounds_are_free_of_a_columns_units(rows, unit, ends):
    X = np.column_stack([np.ones(120), rows["x"], rows["h"]])
    best = optimize.lsq_linear(X, rows["y"], ([-9, ends[0], 1], [9, ends[1], 9]), "bvls")
    bounds = {"x": (ends[0] / unit, ends[1] / unit), "h": (1, None)}
    fit = cm.glm("y ~ x + h", rows.assign(x=rows["x"] * unit), bounds=bounds)
    assert_allclose(fit.coef * [1, unit, 1], best.x, 1e-7)
    assert fit.constraints["active"].tolist() == [best.x[1] == ends[0], best.x[1] == ends[1], True]


@pytest.mark.filterwarnings("ignore::cumulant.DataWarning")
@pytest.mark.parametrize("seed", [20, 25, 97])
def test_separation_under_constraints_is_never_silent(seed):
    rng = np.random.default_rng(seed)
    x, level = rng.normal(size=15), np.arange(15) % 6
    data = {"x": x, "level": level, "y": x + rng.normal(size=6)[level] > 0}
    with pytest.warns((cm.SeparationWarning, cm.ConvergenceWarning)):
        fit = cm.glm("y ~ x + C(level)", data, "binomial", monotone={"level": "decreasing"})
    chances = np.where(data["y"], fit.predict(data), 1 - fit.predict(data))
    assert_allclose(fit.deviance, -2 * np.log(chances).sum(), atol=1e-6)
