import multiprocessing
import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, special
from threadpoolctl import threadpool_info, threadpool_limits

import cumulant as cm
from cumulant.design.coded import Coded, LevelSlot
from cumulant.design.dense import Dense
from cumulant.design.mapped import Mapped
from cumulant.design.rebased import Rebased
from cumulant.design.sparse import Sparse
from cumulant.linalg.cholesky import Cholesky
from cumulant.support.threads import thread_count


def designs(rng, n=40):
    """Each kind of design, with the matrix that it stands for."""
    values = rng.normal(size=(n, 3)) * (rng.random((n, 3)) < 0.6)
    X = np.column_stack([np.ones(n), values])
    yield Dense(values, True), X
    yield Dense(np.asfortranarray(values.astype("f")), False), values.astype("f").astype(float)
    yield Sparse(sparse.csr_array(values), True), X
    vectors = np.array([[0.5, -1, 1, 0]])
    yield (
        Rebased(Dense(values, True), np.array([2]), vectors),
        np.c_[X[:, :2], X @ vectors[0], X[:, 3]],
    )
    codes = np.stack(
        [rng.choice([4, 5, 6, 7, 12], n), rng.choice([8, 9, 12], n), rng.choice([10, 11], n)]
    )
    slopes, full = rng.normal(size=(1, n)), np.pad(X, [(0, 0), (0, 9)])
    full[np.arange(n), codes] = np.vstack([np.ones((2, n)), slopes])
    large = LevelSlot(0, np.array([4, 5, -1, 6, 7])), LevelSlot(2, np.array([10, 11]))
    coded = Coded(
        Dense(values, True), np.arange(4), codes.astype("u4"), slopes, 12, False, large[:1]
    )
    yield replace(coded, linked=large[1:]), full[:, :12]
    yield replace(coded, linked=large[1:], compiled=True), full[:, :12]
    local = rng.normal(size=(2, 1))
    base = replace(coded, codes=np.where(codes > 9, codes + 1, codes).astype("u4"), n_columns=13)
    yield Mapped(base, np.array([10]), local), np.c_[full[:, :10], full[:, 10:12] @ local]
    yield coded, full[:, :12]
    yield replace(coded, compiled=True), full[:, :12]
    yield (
        replace(coded, codes=coded.codes[:2], values=slopes[:0]),
        np.pad(full[:, :10], [(0, 0), (0, 2)]),
    )


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_every_design_gives_the_products_of_its_matrix(seed):
    rng = np.random.default_rng(seed)
    for whole, matrix in designs(rng):
        keep = np.append([True] * 3, rng.random(whole.n_columns - 3) < 0.6)
        forms = [(whole, matrix), (whole.take(slice(5, 30)), matrix[5:30])]
        for design, X in [*forms, (whole.select(keep), matrix[:, keep])]:
            b, r = rng.normal(size=(2, X.shape[1])), rng.normal(size=(5, len(X)))
            np.testing.assert_allclose(design.times(b), b @ X.T, atol=1e-12)
            np.testing.assert_allclose(design.transposed_times(r), r @ X, atol=1e-12)
            np.testing.assert_allclose(design.squares(r[0]), r[0] @ X**2, atol=1e-12)
            for w in r[0], np.abs(r[0]):
                np.testing.assert_allclose(design.gram(w).dense(), X.T * w @ X, atol=1e-12)
            gram = design.gram(w).plus_diagonal(np.ones(X.shape[1]))
            inverse, factor = np.linalg.inv(gram.dense()), Cholesky(gram)
            np.testing.assert_allclose(factor.solve(b[0]), inverse @ b[0], atol=1e-12)
            np.testing.assert_allclose(
                design.quadratic(factor.selected_inverse()), (X @ inverse * X).sum(1)
            )


@pytest.fixture(scope="module")
def tall():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(130_000, 6)) + rng.normal(size=(130_000, 1))
    return X, (rng.logistic(size=len(X)) < X @ np.linspace(-0.5, 0.5, 6)).astype(float)


def coefficients(X, y):
    return cm.glm_arrays(X, y, "binomial").coef.to_numpy()


def test_the_number_of_threads_changes_no_digit(tall, monkeypatch):
    found = []
    for count in "1", "2", "5":
        monkeypatch.setenv("CUMULANT_NUM_THREADS", count)
        found.append(cm.glm_arrays(*tall, "binomial").table().to_numpy())
    np.testing.assert_array_equal(found[:2], found[1:])


def test_fits_at_once_agree_and_leave_blas_as_it_was(tall):
    alone = coefficients(*tall)
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        before = threadpool_info()
        np.testing.assert_array_equal(
            list(pool.map(lambda _: coefficients(*tall), range(4))), [alone] * 4
        )
        assert threadpool_info() == before


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork here")
def test_a_forked_worker_can_fit(tall):
    alone = coefficients(*tall)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(coefficients, tall).get(120), alone)


def awkward(kind, X, y, rng):
    """Data that a sample of the rows misjudges."""
    X, y, weights = X.copy(), y.copy(), np.ones(len(y))
    if kind == "sorted":
        order = np.lexsort([X[:, 0], y])
        X, y = X[order], y[order]
    elif kind == "rare outcome":
        y = (rng.logistic(size=len(y)) < X[:, 0] / 2 - 9).astype(float)
    elif kind == "rare column":
        X[:, 0] = np.arange(len(y)) % 9000 == 1
    elif kind == "outliers":
        X[::30_001, 1] = 500
    elif kind == "uneven weights":
        weights = rng.lognormal(0, 3, len(y))
    elif kind == "nearly collinear":
        X[:, 1] = X[:, 0] + 1e-4 * X[:, 1]
    return np.asfortranarray(X) if kind == "fortran" else X, y, weights


@pytest.mark.parametrize(
    "kind",
    [
        "fortran",
        "sorted",
        "rare outcome",
        "rare column",
        "outliers",
        "uneven weights",
        "nearly collinear",
    ],
)
def test_the_short_cuts_for_large_data_reach_the_same_maximum(tall, kind):
    X, y, weights = awkward(kind, *tall, np.random.default_rng(1))
    fit, X = cm.glm_arrays(X, y, "binomial", weights=weights), sm.add_constant(X)
    p = special.expit(X @ fit.coef.to_numpy())
    covariance = np.linalg.inv(X.T * (weights * p * (1 - p)) @ X)
    errors = np.sqrt(covariance.diagonal())
    assert fit.solver.startswith("quasi_newton")
    assert np.abs(covariance @ (X.T @ (weights * (y - p))) / errors).max() < 1e-4
    np.testing.assert_allclose(fit.se, errors, rtol=1e-5)


def test_a_tall_fit_takes_few_passes(tall):
    assert cm.glm_arrays(*tall, "binomial").trace["passes"].iloc[-1] < 4


@pytest.mark.parametrize("link", ["logit", "probit"])
@pytest.mark.parametrize("every", [100, 5000, 200_000])
def test_the_short_cuts_for_large_data_miss_no_separation(tall, link, every):
    rare = np.arange(len(tall[1])) % every == 0
    with pytest.warns(cm.SeparationWarning, match="x6"):
        cm.glm_arrays(np.c_[tall[0], rare], tall[1] * ~rare, "binomial", link=link)


def test_large_nested_factors_get_newtons_answer():
    rng = np.random.default_rng(2)
    area = rng.integers(3000, size=200_000)
    region = np.where(rng.random(len(area)) < 0.98, area // 300, rng.integers(10, size=len(area)))
    data = pd.DataFrame({"area": area, "region": region, "x": rng.normal(size=len(area))})
    data["y"] = rng.poisson(np.exp(rng.normal(0, 0.3, 3000)[area] + region / 10 + data.x / 5))
    auto, newton = (
        cm.glm("y ~ C(area) + C(region) * x", data, "poisson", solver=s) for s in ("auto", "newton")
    )
    assert ((auto.coef - newton.coef) / newton.se).abs().max() < 1e-4


@pytest.mark.parametrize("kind", ["free", "associated", "nested", "empty level", "separated"])
def test_a_factor_with_too_many_levels_to_sample_gets_newtons_answer(kind):
    rng = np.random.default_rng(3)
    area = (2500 * rng.random(120_000) ** 1.5).astype(int)
    tied = rng.random(len(area)) < {"associated": 0.999, "nested": 1}.get(kind, 0.2)
    region = np.where(tied, area // 500, rng.integers(5, size=len(area)))
    data = pd.DataFrame({"area": area, "region": region, "x": rng.normal(size=len(area))})
    data["y"] = rng.poisson(np.exp(rng.normal(0, 0.3, 2500)[area] + region / 10 + data.x / 5))
    data["w"] = rng.uniform(0.5, 2, len(area)) * ((area != 2000) | (kind != "empty level"))
    data["y"] *= (area != 2000) | (kind != "separated")
    fits, said = [], []
    for solver in "auto", cm.Newton(tol=1e-9):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            formula = "y ~ C(area) + C(region) + x"
            fits.append(cm.glm(formula, data, "poisson", weights="w", solver=solver))
        said.append([str(warning.message) for warning in caught])
    auto, newton = fits
    assert said[0] == said[1]
    assert bool(said[0]) == (kind in ("nested", "separated"))
    assert (np.isfinite(auto.coef) == np.isfinite(newton.coef)).all()
    assert ((auto.coef - newton.coef) / newton.se).abs().max() < 2e-5


@pytest.mark.parametrize(("family", "link"), [("poisson", None), ("binomial", "probit")])
@pytest.mark.parametrize(("n", "levels"), [(300, 3), (120_000, 3), (120_000, 600)])
def test_stopping_early_still_meets_the_tolerance(family, link, n, levels):
    rng = np.random.default_rng(5)
    x, g = rng.standard_t(8, n), rng.integers(levels, size=n)
    y = rng.poisson(np.exp(x / 4 + rng.normal(0, 0.3, levels)[g]))
    data = {"x": x, "g": g, "y": y if family == "poisson" else y > 0}
    fit, exact = (
        cm.glm("y ~ x + C(g)", data, family, link=link, solver=solver)
        for solver in ("auto", cm.Newton(tol=1e-10))
    )
    assert (abs(fit.coef - exact.coef) <= 1e-5 * exact.se).all()


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="only Linux ties threads")
def test_a_caller_that_openmp_tied_to_one_core_still_gets_them_all(monkeypatch):
    for name in ("CUMULANT_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("OMP_PROC_BIND", "TRUE")
    cores = os.sched_getaffinity(0)

    def count_when_tied():
        os.sched_setaffinity(0, {min(cores)})
        return thread_count()

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(count_when_tied).result() == len(cores)


def test_changing_a_frame_after_the_fit_changes_nothing():
    frame = pd.DataFrame(np.random.default_rng(0).random((50, 3)), columns=["a", "b", "y"])
    expected, fit = cm.glm("y ~ a + b", frame.copy()).se, cm.glm("y ~ a + b", frame)
    frame.loc[:, "a"] = 1.0
    np.testing.assert_allclose(fit.se, expected)
