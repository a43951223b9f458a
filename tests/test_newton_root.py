"""Newton's method by itself: `newton_root` and `maximize`."""

import math

import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize

import cumulant as cm


def cubic(x):
    return x**3 - 2 * x + 2


def test_the_steps_are_herons_and_double_the_digits():
    xs = cm.newton_root(lambda x: x**2 - 2, 1, lambda x: 2 * x).trace["x"].to_numpy()[:5]
    assert_allclose(xs, [1, 3 / 2, 17 / 12, 577 / 408, 665857 / 470832], rtol=1e-15)
    digits = -np.log10(np.abs(xs - math.sqrt(2)))
    assert (digits[1:] >= 2 * digits[:-1]).all()


@pytest.mark.parametrize(
    ("f", "x0", "root"),
    [
        (np.arctan, 3, 0),  # full steps would run away
        (math.log, 10, 1),  # a full step raises an error
        (lambda x: float(x) ** 0.5 - 0.1, 4, 0.01),  # a full step gives a complex number
        (lambda x: x**3, 1, 0),
        (lambda x: (x - 1) ** 5, 2, 1),
        (lambda x: 1e-30 * (x - 3), 0, 3),
        (cubic, -1, np.roots([1, 0, -2, 2]).real.min()),
    ],
)
def test_awkward_roots_are_found(f, x0, root):
    assert cm.newton_root(f, x0).x == pytest.approx(root, abs=1e-7)


@given(st.integers(-7, 7))
def test_the_units_of_x_do_not_matter(power):
    unit = 10.0**power
    root = cm.newton_root(lambda x: np.exp(x / unit) - 2, 0.1 * unit)
    peak = cm.maximize(lambda x: 100 * math.log(x) - 100 * x / unit, 0.1 * unit)
    assert_allclose([root.x / unit, peak.x / unit], [math.log(2), 1], rtol=1e-4)


def test_a_maximum_is_found_as_nearly_as_rounding_allows():
    assert cm.maximize(lambda x: 1e8 - (x - 2) ** 2, 0).x == pytest.approx(2, abs=1e-3)


def test_a_system_is_solved():
    result = cm.newton_root(lambda v: [v @ v - 1, v[0] - v[1]], [1, 0])
    assert_allclose(result.x, [math.sqrt(0.5)] * 2)
    assert list(result.trace) == ["x0", "x1", "residual_norm", "step", "seconds"]


@pytest.mark.parametrize("given", range(3))
def test_rosenbrocks_valley_is_climbed_with_or_without_derivatives(given):
    derivatives = [lambda v: -optimize.rosen_der(v), lambda v: -optimize.rosen_hess(v)][:given]
    result = cm.maximize(lambda v: -optimize.rosen(v), [-1.2, 1], *derivatives)
    assert_allclose(result.x, [1, 1], rtol=1e-7)
    assert result.trace["value"].diff().min() > -1e-15


@pytest.mark.parametrize(
    ("f", "x0", "peak"),
    [
        (np.sin, 4, math.pi / 2),  # where it curves upward
        (lambda p: 7 * math.log(p) + 3 * math.log(1 - p), 0.01, 0.7),
        (lambda x: -(x**4), 1, 0),
        (lambda x: np.exp(-(x**2)), 5, 0),
        (lambda x: np.sin(x) + x / 2, 5000, 2 * math.pi * (795 + 1 / 3 + 1)),  # among higher hills
    ],
)
def test_awkward_maxima_are_found(f, x0, peak):
    assert cm.maximize(f, x0).x == pytest.approx(peak, rel=1e-7, abs=1e-7)


@pytest.mark.parametrize(
    ("outcome", "search"),
    [
        ("flat", lambda: cm.newton_root(lambda x: x**2 - 2, 0)),
        ("flat", lambda: cm.newton_root(lambda x: x**2 + 1, 0.5)),
        ("flat", lambda: cm.maximize(lambda x: 1.0, 0)),
        ("flat", lambda: cm.maximize(lambda x: 1 - np.exp(-x), 0)),
        ("flat", lambda: cm.maximize(lambda v: 1 - (v[0] + v[1]) ** 2, [1, 2])),
        ("cycle", lambda: cm.newton_root(cubic, 0, safeguard=False)),
        ("saddle", lambda: cm.maximize(lambda v: v[0] ** 2 - v[1] ** 2, [0, 1])),
        ("saddle", lambda: cm.maximize(lambda x: x**3, -1)),
        ("minimum", lambda: cm.maximize(lambda x: x**2, 1, safeguard=False)),
        ("diverged", lambda: cm.maximize(math.log, 1, max_iter=200)),
        ("diverged", lambda: cm.newton_root(math.log, 10, safeguard=False)),
        ("stalled", lambda: cm.newton_root(lambda x: x**2 - 2, 1, lambda x: -2 * x)),
        ("stalled", lambda: cm.newton_root(lambda x: x**2 - 2, 1, lambda x: 1e12)),
        ("stalled", lambda: cm.newton_root(np.tan, math.pi / 2, lambda x: np.cos(x) ** -2)),
        ("max_iter", lambda: cm.newton_root(np.exp, 0)),
    ],
)
def test_a_failure_is_named(outcome, search):
    with pytest.warns(cm.ConvergenceWarning, match=outcome):
        result = search()
    assert (result.outcome, result.converged) == (outcome, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.sin, "one"), "`x0` must be a finite number"),
        ((np.log, -1), "`f` is not finite at `x0`"),
        ((np.sum, [1, 2]), r"`f` must give an array of shape \(2,\)"),
        ((np.sin, [1, 2], np.cos), r"`derivative` must give an array of shape \(2, 2\)"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        cm.newton_root(*arguments)


def test_each_tangent_meets_the_axis_at_the_next_step():
    ax = cm.newton_root(lambda x: x**2 - 2, 2).plot()
    plt.close(ax.figure)
    assert_allclose(ax.lines[2].get_xydata(), [[2, 2], [1.5, 0]])
    with pytest.raises(ValueError, match="one dimension"):
        cm.newton_root(lambda v: v, [1, 2, 3]).plot()


@pytest.mark.parametrize("start", [0.71, 0.72])
def test_a_tail_that_fades_is_not_a_root(start):
    with pytest.warns(cm.ConvergenceWarning):
        assert cm.newton_root(lambda x: x * np.exp(-x * x), start).outcome == "flat"


def test_a_root_beside_another_is_still_a_root():
    assert cm.newton_root(lambda x: (x - 1000) * (x - 1001), 1000).converged


@pytest.mark.parametrize("start", [[1, 1], [2, -1], [0.3, 5]])
def test_a_level_ridge_is_not_a_saddle(start):
    with pytest.warns(cm.ConvergenceWarning):
        assert cm.maximize(lambda v: -((v[0] + v[1]) ** 2), start).outcome == "flat"


def test_the_zero_of_a_wrong_gradient_is_not_a_saddle():
    with pytest.warns(cm.ConvergenceWarning, match="Check the derivatives"):
        result = cm.maximize(lambda x: -((x - 1) ** 2), 3, lambda x: -2 * (x - 2))
    assert result.outcome == "stalled"
