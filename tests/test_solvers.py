"""Every solver finds the same optimum, and the named ones are the textbook methods."""

import json
import sys

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats

import cumulant as cm
from cumulant.cli import main

WITH_SLOPES = ["newton", "irls", "lbfgs", "gd", "sgd"]
ITERATIVE = [*WITH_SLOPES, "nelder_mead", "evolution", "grid"]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(3)
    x, z = rng.normal(size=(2, 240))
    eta = 0.3 + 0.8 * x
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "year": 2000 + 10 * x,
            "tiny": 1e-6 * z,
            "w": rng.uniform(0.5, 2, 240),
            "level": eta + rng.normal(size=240),
            "won": rng.binomial(1, special.expit(eta)),
            "count": rng.poisson(np.exp(eta)),
            "spread": rng.negative_binomial(2, 2 / (2 + np.exp(eta + 1))),
            "size": rng.gamma(3, np.exp(eta) / 3),
            "share": rng.beta(3 * np.exp(eta), 3),
            "grade": np.digitize(eta + rng.logistic(size=240), [0, 1]),
        }
    )


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def design(data, *columns):
    return np.column_stack([np.ones(len(data)), data[list(columns)]])


def assert_within_tolerance(fit, solver, coef, se):
    limit = {"sgd": 0.11}.get(solver, 2e-4)
    assert fit.converged
    assert fit.solver == solver
    assert (np.abs(np.asarray(fit.coef) - np.asarray(coef)) <= limit * np.asarray(se)).all()


# The textbook methods


def test_newton_doubles_its_correct_digits(data):
    solver = cm.Newton(tol=1e-12, start=[0.5, 0.9])
    trace = cm.glm("count ~ x", data, "poisson", solver=solver).trace
    digits = -np.log10(trace["gradient_norm"].to_numpy() / len(data))
    near = (digits[:-1] > 0) & (digits[:-1] < 7)  # beyond this, rounding sets the limit
    assert near.sum() >= 3
    assert (digits[1:][near] >= 2 * digits[:-1][near]).all()


def test_gradient_descent_gains_digits_at_a_steady_rate(data):
    trace = cm.glm("count ~ x", data, "poisson", solver=cm.GD(rate=0.1)).trace
    gains = -np.diff(np.log10(trace["gradient_norm"]))[-20:]
    assert_allclose(gains, gains.mean(), rtol=0.02)
    assert 0 < gains.mean() < 0.2


@pytest.mark.parametrize("solver", [cm.Newton, cm.IRLS, cm.ClosedForm])
def test_a_linear_model_takes_one_step(data, solver):
    fit = cm.glm("level ~ x + z", data, solver=solver(start=[50, -20, 7]))
    assert fit.n_iter == 1
    assert fit.trace["step"].tolist() == [0, 1]
    assert_allclose(fit.coef, np.linalg.lstsq(design(data, "x", "z"), data["level"])[0])


@pytest.mark.parametrize(
    ("response", "family", "link", "same"),
    [
        ("won", "binomial", "logit", True),
        ("count", "poisson", "log", True),
        ("won", "binomial", "probit", False),
    ],
)
def test_newton_and_irls_agree_only_for_a_canonical_link(data, response, family, link, same):
    newton, irls = (
        cm.glm(f"{response} ~ x + z", data, family, link=link, solver=solver)
        for solver in ("newton", "irls")
    )
    steps = [fit.trace["gradient_norm"].to_numpy()[1:3] for fit in (newton, irls)]
    gaps = np.abs(steps[0] / steps[1] - 1)
    assert gaps.max() < 1e-9 if same else gaps.min() > 1e-3
    assert newton.n_iter == irls.n_iter or not same
    assert_allclose(newton.coef, irls.coef, atol=1e-6)


@pytest.mark.parametrize("solver", [cm.Newton, cm.IRLS])
def test_probit_steps_are_those_on_paper(data, solver):
    X, sign, b = design(data, "x"), 2 * data["won"].to_numpy() - 1, np.array([0.5, 0.1])
    fit = cm.glm("won ~ x", data, "binomial", link="probit", solver=solver(start=b))
    for reported in fit.trace["gradient_norm"][:3]:
        eta = X @ b
        score = sign * stats.norm.pdf(eta) / stats.norm.cdf(sign * eta)
        observed = score * (score + eta)
        expected = stats.norm.pdf(eta) ** 2 / stats.norm.cdf(eta) / stats.norm.sf(eta)
        assert reported == pytest.approx(np.linalg.norm(X.T @ score))
        weights = observed if solver is cm.Newton else expected
        b = b + np.linalg.solve(X.T * weights @ X, X.T @ score)


@pytest.mark.parametrize("solver", ["newton", "irls"])
def test_200_features_take_at_most_12_iterations(solver):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 200)) + 0.5 * rng.normal(size=(3000, 1))
    y = rng.binomial(1, special.expit(X @ rng.normal(0, 0.15, 200)))
    fit = cm.glm_arrays(X, y, "binomial", solver=solver)
    assert fit.converged
    assert len(fit.trace) - 1 == fit.n_iter <= 12
    assert np.abs(X.T @ (y - np.asarray(fit.fitted))).max() < 1e-6


def test_plain_gradient_descent_steps_against_the_mean_gradient(data):
    X, y, b = design(data, "x"), data["won"].to_numpy(), np.zeros(2)
    solver = cm.GD(rate=0.7, standardize=False, max_iter=3, start=b)
    with pytest.warns(cm.ConvergenceWarning):
        fit = cm.glm("won ~ x", data, "binomial", solver=solver)
    for _ in range(3):
        b = b + 0.7 * X.T @ (y - special.expit(X @ b)) / len(y)
    assert_allclose(fit.coef, b)


# One optimum


@pytest.mark.parametrize("solver", ITERATIVE)
def test_unscaled_columns_and_weights_give_statsmodels_answer(data, solver):
    X = design(data, "year", "tiny")
    reference = sm.GLM(data["count"], X, sm.families.Poisson(), var_weights=data["w"]).fit()
    fit = cm.glm("count ~ year + tiny", data, "poisson", weights="w", solver=solver)
    assert_within_tolerance(fit, solver, reference.params, reference.bse)


@pytest.mark.parametrize("solver", ITERATIVE)
@pytest.mark.parametrize(
    ("formula", "family", "link"),
    [
        ("I(1e6 * level) ~ x", "gaussian", None),
        ("won ~ x", "binomial", "cauchit"),
        ("count ~ x", "poisson", "sqrt"),
        ("size ~ x", "gamma", None),
        ("spread ~ 0 + x", "negative_binomial", None),
        ("share ~ 0 + x", "beta", None),
        ("grade ~ x", "ordinal", None),
        ("grade ~ 0 + x", "multinomial", None),
    ],
)
def test_every_solver_serves_every_kind_of_family(data, formula, family, link, solver):
    best = cm.glm(formula, data, family, link=link)
    fit = cm.glm(formula, data, family, link=link, solver=solver)
    assert_within_tolerance(fit, solver, best.coef, best.se)


@pytest.mark.parametrize("solver", ["closed_form", *ITERATIVE])
def test_a_prior_gives_the_conjugate_posterior(data, solver):
    X = design(data, "x")
    cov = np.linalg.inv(X.T @ X / 2 + np.eye(2) / 0.1**2)
    mean = cov @ (X.T @ data["level"] / 2 + 1 / 0.1**2)
    fit = cm.glm("level ~ x", data, dispersion=2, prior=cm.Normal(1, 0.1), solver=solver)
    assert_within_tolerance(fit, solver, mean, np.sqrt(cov.diagonal()))


@pytest.mark.parametrize("solver", ["closed_form", *ITERATIVE])
def test_a_ridge_penalty_gives_its_closed_form(data, solver):
    X = design(data, "x")
    inverse = np.linalg.inv(X.T @ X + len(X) * np.diag([0, 0.5]))
    fit = cm.glm("level ~ x", data, penalty=cm.Ridge(0.5, standardize=False), solver=solver)
    se = data["level"].std() * np.sqrt(inverse.diagonal())
    assert_within_tolerance(fit, solver, inverse @ X.T @ data["level"], se)


def test_gradient_descent_reaches_the_end_of_a_narrow_valley(data):
    best, fit = (
        cm.glm("grade ~ year", data, "multinomial", penalty=cm.Ridge(0.1), solver=solver)
        for solver in ("newton", "gd")
    )
    assert_allclose(fit.predict(data), best.predict(data), atol=1e-5)


@pytest.mark.parametrize("solver", ITERATIVE)
@pytest.mark.parametrize("source", ["scan", "dask"])
def test_rows_in_sorted_parts_give_the_same_fit(data, source, solver, tmp_path):
    ordered = data.sort_values("won")[["won", "x"]]
    ordered.to_parquet(tmp_path / "rows.parquet", index=False)
    parts = {
        "scan": cm.scan(tmp_path / "rows.parquet", chunk_rows=100),
        "dask": dd.from_pandas(ordered, npartitions=2, sort=False),
    }
    best = cm.glm("won ~ x", data, "binomial")
    fit = cm.glm("won ~ x", parts[source], "binomial", solver=solver)
    assert_within_tolerance(fit, solver, best.coef, best.se)


@pytest.mark.parametrize("solver", WITH_SLOPES)
def test_a_sparse_matrix_gives_the_same_fit(data, solver):
    X = np.maximum(data[["x", "z"]].to_numpy(), 0)
    best = cm.glm_arrays(X, data["won"], "binomial")
    fit = cm.glm_arrays(sparse.csr_array(X), data["won"], "binomial", solver=solver)
    assert_within_tolerance(fit, solver, best.coef, best.se)


def test_sgd_takes_single_rows(data):
    best = cm.glm("won ~ year", data, "binomial")
    fit = cm.glm("won ~ year", data, "binomial", solver=cm.SGD(batch_size=1))
    assert_within_tolerance(fit, "sgd", best.coef, best.se)


@pytest.mark.parametrize("solver", [cm.SGD, cm.Evolution])
def test_a_seed_fixes_the_result(data, solver):
    first, again, other = (
        cm.glm("won ~ x", data, "binomial", solver=solver(seed=seed)).coef for seed in (1, 1, 2)
    )
    assert_array_equal(first, again)
    assert (first != other).all()


# One judge


@pytest.mark.parametrize("solver", [cm.Newton, cm.LBFGS, cm.GD, cm.NelderMead, cm.Grid])
def test_a_fit_cut_short_says_how_far_it_is(data, solver):
    best = cm.glm("won ~ x", data, "binomial")
    with pytest.warns(cm.ConvergenceWarning, match="standard errors from the optimum") as caught:
        fit = cm.glm("won ~ x", data, "binomial", solver=solver(max_iter=1))
    away, said = fit.coef - best.coef, fit.trace["distance"].iloc[-1]
    assert not fit.converged
    assert said == pytest.approx(np.sqrt(away @ np.linalg.solve(best.cov, away)), rel=0.25)
    assert f"{said:.2g}" in str(caught[0].message)


@pytest.mark.parametrize("rate", [1e-9, 1e3])
def test_a_bad_rate_is_never_taken_for_convergence(data, rate):
    with pytest.warns(cm.ConvergenceWarning):
        fit = cm.glm("count ~ x", data, "poisson", solver=cm.GD(rate=rate, max_iter=50))
    assert not fit.converged


@pytest.mark.parametrize("solver", ["lbfgs", "gd", "nelder_mead"])
def test_separation_is_found_whatever_the_solver(data, solver):
    with pytest.warns(cm.SeparationWarning):
        fit = cm.glm("won ~ x", data.assign(won=data["x"] > 0), "binomial", solver=solver)
    assert fit.coef["x"] == np.inf


def test_the_summary_names_the_solver_and_its_tolerance(data):
    def line(*model, **options):
        lines = str(cm.glm(*model, **options)).splitlines()
        return next(line for line in lines if line.startswith("Solver"))

    assert "closed_form" in line("level ~ x", data)
    assert "newton" in line("won ~ x", data, "binomial")
    assert "tolerance 0.1" in line("won ~ x", data, "binomial", solver="sgd")


@pytest.mark.parametrize(
    ("solver", "columns", "reason"),
    [
        ("closed_form", 1, "not poisson with log"),
        ("grid", 7, r"5\^8 = 390,625 points"),
        ("nelder_mead", 50, "this model has 51"),
        ("evolution", 50, "at most 40 parameters"),
        ("adam", 1, "The choices are: auto, closed_form"),
    ],
)
def test_a_bad_pairing_is_refused_with_the_reason(data, solver, columns, reason):
    X = np.random.default_rng(0).normal(size=(len(data), columns))
    with pytest.raises(ValueError, match=reason):
        cm.glm_arrays(X, data["count"], "poisson", solver=solver)


@pytest.mark.parametrize(
    ("solver", "setting", "value"),
    [
        (cm.Newton, "tol", -1),
        (cm.Newton, "max_iter", 2.5),
        (cm.LBFGS, "memory", 0),
        (cm.GD, "rate", 0),
        (cm.SGD, "batch_size", 0),
        (cm.SGD, "seed", None),
        (cm.Evolution, "population", 3),
        (cm.Grid, "points", 2),
    ],
)
def test_a_bad_setting_is_named(solver, setting, value):
    with pytest.raises(ValueError, match=f"`{setting}` must be"):
        solver(**{setting: value})


# Side by side


@pytest.fixture(scope="module")
def comparison(data):
    return cm.compare_solvers("count ~ x", data, "poisson")


def test_the_comparison_runs_all_that_suit_from_one_start(comparison):
    table = comparison.table
    assert list(table.index) == ITERATIVE
    assert list(comparison.left_out) == ["closed_form"]
    assert table["converged"].all()
    assert (table["distance"] <= 1.1 * table["tolerance"]).all()
    assert table.loc["newton", "passes"] < table.loc["gd", "passes"] < table.loc["grid", "passes"]
    assert len({comparison.trace(name)["objective"][0] for name in ITERATIVE}) == 1


def test_the_distance_is_in_standard_errors(data):
    reference = sm.GLM(data["count"], design(data, "x"), sm.families.Poisson()).fit()
    away = reference.params.to_numpy() - [1, 0.5]
    result = cm.compare_solvers("count ~ x", data, "poisson", [cm.GD(start=[1, 0.5])])
    wanted = np.sqrt(away @ np.linalg.solve(reference.cov_params(), away))
    assert result.trace("gd")["distance"][0] == pytest.approx(wanted, rel=1e-5)


@pytest.mark.parametrize("against", ["iterations", "passes", "seconds"])
def test_the_distance_plot_ends_at_the_table(comparison, against):
    ax = comparison.plot_distance(against)
    assert ax.get_yscale() == "log"
    ends = [line.get_xydata()[-1] for line in ax.lines]
    assert_allclose(ends, comparison.table[[against, "distance"]], atol=1e-10)


def test_paths_are_drawn_on_the_scale_of_the_data(data):
    solvers = [cm.GD(start=[-20, 0.01]), "newton"]
    ax = cm.compare_solvers("won ~ year", data, "binomial", solvers).plot_paths()
    path = ax.lines[0].get_xydata()
    assert_allclose(path[0], [-20, 0.01])
    assert_allclose(path[-1], cm.glm("won ~ year", data, "binomial").coef, rtol=1e-4)
    assert (ax.get_xlabel(), ax.get_ylabel(), len(ax.collections)) == ("Intercept", "year", 1)


def test_labels_stay_text(data):
    label = r"<b>$\oops$"
    result = cm.compare_solvers("level ~ x", data, solvers={label: "gd"})
    assert "<b>$" not in result._repr_html_()
    assert label in repr(result)
    result.plot_distance().figure.canvas.draw()


def test_a_comparison_that_makes_no_sense_is_refused(data):
    with pytest.raises(ValueError, match="This one has 3 parameters"):
        cm.compare_solvers("level ~ x + z", data, solvers=["gd"]).plot_paths()
    with pytest.raises(ValueError, match="closed form"):
        cm.compare_solvers("won ~ x", data, "binomial", ["closed_form"])
    with pytest.raises(cm.DataError, match="separation"):
        cm.compare_solvers("won ~ x", data.assign(won=data["x"] > 0), "binomial")


def test_without_matplotlib_a_plot_says_how_to_install_it(comparison, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="pip install"):
        comparison.plot_distance()


def test_the_command_compares_and_draws(data, comparison, tmp_path, capsys):
    data.to_csv(tmp_path / "rows.csv", index=False)
    words = ["compare", str(tmp_path / "rows.csv"), "count ~ x", "--family", "poisson"]
    picture = tmp_path / "solvers.png"
    assert main([*words, "--solvers", "newton,gd", "--json", "--plot", str(picture)]) == 0
    printed = json.loads(capsys.readouterr().out)["solvers"]
    assert list(printed) == ["newton", "gd"]
    assert printed["gd"]["passes"] == comparison.table.loc["gd", "passes"]
    assert picture.read_bytes().startswith(b"\x89PNG")
    assert main([*words, "--plot", str(tmp_path / "solvers.txt")]) == 1
    assert ".png, .svg or .pdf" in capsys.readouterr().err
