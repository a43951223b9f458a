"""What a student is shown: the steps of a fit, their pictures, and corrections to Laplace's."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import cumulant as cm


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def test_the_trace_has_newtons_iterates():
    x, y, b = np.arange(6.0) + 2000, np.array([1, 0, 3, 2, 6, 9]), np.array([-799.0, 0.4])
    solver = cm.Newton(start=list(b))
    trace = cm.glm("y ~ step", {"step": x, "y": y}, "poisson", solver=solver).trace
    X = np.column_stack([np.ones(6), x - 2000])
    for row in trace[["Intercept", "coef[step]"]].to_numpy()[:4]:
        assert_allclose(row, b, rtol=1e-7)
        mu = np.exp(b[0] + b[1] * x)
        change = np.linalg.solve(X.T * mu @ X, X.T @ (y - mu))
        b = b + np.array([change[0] - 2000 * change[1], change[1]])


def test_a_path_in_two_dimensions_is_drawn():
    peak = cm.maximize(lambda v: -100 * (v[1] - v[0] ** 2) ** 2 - (1 - v[0]) ** 2, [-1.2, 1])
    assert_allclose(peak.plot().lines[0].get_xydata(), peak.trace[["x0", "x1"]])


def test_the_first_steps_of_a_diverging_search_stay_in_view():
    with pytest.warns(cm.ConvergenceWarning):
        lost = cm.newton_root(np.arctan, 1.5, lambda x: 1 / (1 + x * x), safeguard=False)
    assert lost.trace["x"].abs().max() > 1e10
    assert 5 < np.ptp(lost.plot().get_xlim()) < 100


def test_the_posteriors_plot_shows_the_prior_on_its_scale():
    fit = cm.glm("y ~ 1", {"y": [2.0] * 3}, prior=cm.Normal(1, 1), dispersion=1)
    at, heights = next(
        line.get_data() for line in fit.plot.posterior().lines if line.get_color() == "C1"
    )
    assert_allclose(-heights / 0.8, stats.norm.pdf(at, 1, 1) / stats.norm.pdf(0, 0, 0.5), rtol=0.01)


def test_the_check_corrects_draws_and_predictions_as_quadrature_does():
    y = [3, 6, 5]
    fit = cm.glm("y ~ 1", {"y": y}, "poisson", prior=cm.Normal(0, 3))
    check, b = fit.check_laplace(40_000), np.linspace(-1, 4, 20_001)
    density = np.exp(sum(y) * b - len(y) * np.exp(b) - b**2 / 18)
    density /= density.sum()
    limits = np.exp(np.interp([0.025, 0.975], density.cumsum(), b))
    assert_allclose(check.sample(20_000).mean(), density @ b, atol=0.008)
    assert abs(fit.coef.iloc[0] - density @ b) > 0.03
    assert_allclose(check.predict({"y": [0]}), density @ np.exp(b), rtol=0.005)
    assert_allclose(check.predict_interval({"y": [0]}).iloc[0, 1:], limits, rtol=0.02)
