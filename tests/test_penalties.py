import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, special, stats
from sklearn import linear_model

import cumulant as cm
from cumulant.engine import likelihood


def softmax_loss(y, eta, _):
    return special.logsumexp(eta, axis=1) - eta[np.arange(len(y)), y]


def ordinal_loss(y, eta, family):
    cuts = np.concatenate([[-np.inf], family.thresholds, [np.inf]])
    return -np.log(special.expit(cuts[y + 1] - eta) - special.expit(cuts[y] - eta))


def beta_loss(y, eta, family):
    mean = special.expit(eta)
    return -stats.beta.logpdf(y, mean * family.precision, (1 - mean) * family.precision)


def negative_binomial_loss(y, eta, family):
    return -stats.nbinom.logpmf(y, family.theta, family.theta / (family.theta + np.exp(eta)))


def classes(rng, eta):
    return np.digitize(eta + rng.logistic(size=len(eta)), [-0.6, 0.6])


def coin(rng, eta):
    return rng.binomial(1, special.expit(eta))


# Options, a way to draw the response, and each row's loss written from its density.
MODELS = {
    "gaussian": ({}, lambda rng, eta: rng.normal(eta), lambda y, eta, _: (y - eta) ** 2 / 2),
    "binomial": ({}, coin, lambda y, eta, _: np.logaddexp(0, eta) - y * eta),
    "probit": (
        {"family": "binomial", "link": "probit"},
        coin,
        lambda y, eta, _: -stats.norm.logcdf((2 * y - 1) * eta),
    ),
    "poisson": (
        {},
        lambda rng, eta: rng.poisson(np.exp(eta)),
        lambda y, eta, _: np.exp(eta) - y * eta,
    ),
    "gamma": (
        {},
        lambda rng, eta: rng.gamma(3, np.exp(eta)),
        lambda y, eta, _: y * np.exp(-eta) + eta,
    ),
    "inverse": (
        {"family": "gamma", "link": "inverse"},
        lambda rng, eta: rng.gamma(3, np.exp(eta / 3)),
        lambda y, eta, _: y * eta - np.log(eta),
    ),
    "negative_binomial": (
        {},
        lambda rng, eta: rng.poisson(rng.gamma(0.7, 6 * np.exp(eta))),
        negative_binomial_loss,
    ),
    "beta": ({}, lambda rng, eta: rng.beta(4 * np.exp(eta), 4), beta_loss),
    "ordinal": ({}, classes, ordinal_loss),
    "multinomial": ({}, classes, softmax_loss),
    "multivariate_gaussian": (
        {},
        lambda rng, eta: rng.normal(np.outer(eta, [1, -1])),
        lambda y, eta, _: ((y - eta) ** 2).sum(axis=1) / 2,
    ),
    "own": (
        {"family": cm.ExponentialFamily(statistic="y", log_partition="exp(eta)")},
        lambda rng, eta: rng.poisson(np.exp(eta)),
        lambda y, eta, _: np.exp(eta) - y * eta,
    ),
}


def simulate(name, seed, n, p):
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(n, p)) + 0.6 * rng.normal(size=(n, 1))
    y = MODELS[name][1](rng, Z[:, :3] @ [0.6, -0.5, 0.3])
    return (Z + rng.normal(size=p)) * np.exp(rng.normal(size=p)), y, rng.uniform(0.5, 2, n)


def fit_to(name, X, y, **options):
    return cm.glm_arrays(X, y, **{"family": name, **MODELS[name][0], **options})


def violation(name, fit, X, y, w, alpha, l1_ratio, coef=None):
    """How far the optimality conditions are from holding, by numerical derivatives."""
    b = np.array(fit.coef if coef is None else coef)
    intercept, b = (0.0, b) if name == "ordinal" else (b[0], b[1:])
    eta, loss, w = intercept + X @ b, MODELS[name][2], w / w.sum()
    steps = 1e-5 * np.eye(eta.shape[1]) if eta.ndim == 2 else [1e-5]
    rises = [loss(y, eta + h, fit.family) - loss(y, eta - h, fit.family) for h in steps]
    slopes = w * np.array(rises) / 2e-5
    scale = np.sqrt(w @ (X - w @ X) ** 2)
    b = np.atleast_2d(b.T) * scale
    gradient = slopes @ (X - w @ X) / scale + alpha * (1 - l1_ratio) * b
    kink = alpha * l1_ratio
    excess = np.where(b != 0, abs(gradient + kink * np.sign(b)), abs(gradient) - kink)
    return max(excess.max(), abs(slopes.sum(axis=1)).max())


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=6, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**6),
    shape=st.sampled_from([(120, 5), (150, 80)]),
    alpha=st.sampled_from([0.3, 0.1, 0.04]),
    l1_ratio=st.sampled_from([1.0, 0.5, 0.0]),
)
def test_a_fit_meets_the_optimality_conditions(name, seed, shape, alpha, l1_ratio):
    if name in ("beta", "negative_binomial"):  # with many columns their precision has no maximum
        shape = shape[0] * 4, shape[1]
    X, y, w = simulate(name, seed, *shape)
    solver = "newton" if name == "beta" else "auto"  # which would search for other peaks
    fit = fit_to(name, X, y, weights=w, penalty=cm.ElasticNet(alpha, l1_ratio), solver=solver)
    assert violation(name, fit, X, y, w, alpha, l1_ratio) < 1e-6


@pytest.mark.parametrize("name", ["gaussian", "binomial", "poisson", "multinomial"])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.5, 0.0])
@pytest.mark.parametrize("square_matrix", [True, False])
def test_more_columns_than_rows(name, l1_ratio, square_matrix, monkeypatch, calls):
    matrix_free = calls("cumulant.solvers.matrix_free.MatrixFree.steps")
    if not square_matrix:
        monkeypatch.setattr(likelihood, "_MOST_ENTRIES", 0)
    X, y, w = simulate(name, 1, 40, 150)
    fit = fit_to(name, X, y, weights=w, penalty=cm.ElasticNet(0.02, l1_ratio))
    assert violation(name, fit, X, y, w, 0.02, l1_ratio) < 1e-5
    assert bool(matrix_free) != square_matrix
    if l1_ratio == 1 and name != "multinomial":
        assert 1 < np.count_nonzero(fit.coef) == fit.effective_df <= 40


@pytest.mark.parametrize("name", ["binomial", "probit", "gaussian", "negative_binomial"])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.3, 0.0])
def test_every_fit_on_a_large_path_is_optimal(name, l1_ratio):
    X, y, w = simulate(name, 2, 4000, 100)
    alphas = np.geomspace(0.2, 0.002, 9)
    fit = fit_to(name, X, y, weights=w, penalty=cm.ElasticNet(alphas, l1_ratio))
    for alpha, coef in fit.path.coef.iloc[-1 if name == "negative_binomial" else 0 :].iterrows():
        assert violation(name, fit, X, y, w, alpha, l1_ratio, coef) < 3e-5


def test_the_elastic_net_is_scikit_learns():
    X, y, w = simulate("gaussian", 3, 100, 12)
    theirs = linear_model.ElasticNet(alpha=0.1, l1_ratio=0.7, tol=1e-13).fit(X, y, w)
    ours = cm.glm_arrays(X, y, weights=w, penalty=cm.ElasticNet(0.1, 0.7, standardize=False))
    np.testing.assert_allclose(ours.coef, [theirs.intercept_, *theirs.coef_], atol=1e-8)
    assert ((ours.coef[1:] == 0) == (theirs.coef_ == 0)).all()


def test_ridge_has_its_closed_form_and_degrees_of_freedom(monkeypatch):
    X, y, _ = simulate("gaussian", 4, 300, 200)
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    solver = np.linalg.solve(Z.T @ Z + 300 * 0.5 * np.eye(200), Z.T)
    fit = cm.glm_arrays(X, y, penalty=cm.Ridge(0.5))
    np.testing.assert_allclose(fit.coef[1:], solver @ y / X.std(axis=0), rtol=1e-7)
    df = 1 + np.trace(solver @ Z)
    assert fit.effective_df == pytest.approx(df)
    assert fit.dispersion == pytest.approx(((y - fit.predict(X)) ** 2).sum() / (300 - df))
    monkeypatch.setattr(likelihood, "_MOST_ENTRIES", 0)
    wide = cm.glm_arrays(X, y, penalty=cm.Ridge(0.5))
    assert wide.effective_df == pytest.approx(df, rel=0.05)
    assert "about" in repr(wide)


@pytest.mark.parametrize("penalty", [cm.Ridge(0.01), cm.Lasso(0.02)])
def test_a_huge_sparse_model_needs_no_square_matrix(penalty):
    rng = np.random.default_rng(5)
    X = sparse.random_array((600, 200_000), density=1e-4, format="csr", rng=rng)
    y = rng.binomial(1, 0.4, 600)
    fit = cm.glm_arrays(X, y, "binomial", penalty=penalty)
    used = np.flatnonzero(X.sum(axis=0))
    coef = np.array(fit.coef)[[0, *(used + 1)]]
    dense, w = X[:, used].toarray(), np.ones(600)
    assert violation("binomial", fit, dense, y, w, penalty.alpha, penalty.l1_ratio, coef) < 1e-5
    assert np.count_nonzero(fit.coef) == np.count_nonzero(coef)


@pytest.mark.parametrize("shared", [0, 1])
def test_a_long_path_is_scikit_learns_from_few_columns_to_most(shared):
    rng = np.random.default_rng(7)
    X = rng.normal(size=(2000, 300)) + shared * rng.normal(size=(2000, 1))
    y = X @ (rng.normal(size=300) * (rng.random(300) < 0.05)) + 3 * rng.normal(size=2000)
    X, y = X - X.mean(axis=0), y - y.mean()
    alphas, theirs, _ = linear_model.lasso_path(X, y, alphas=50, tol=1e-10, max_iter=10**5)
    ours = cm.glm_arrays(X, y, penalty=cm.Lasso(alphas, standardize=False)).path.coef
    assert np.count_nonzero(theirs[:, -1]) > 200
    np.testing.assert_allclose(ours.iloc[:, 1:].T, theirs, atol=1e-4)


def test_a_sparse_lasso_that_keeps_a_thousand_columns_is_scikit_learns():
    rng = np.random.default_rng(8)
    X = sparse.random_array((8000, 6000), density=2e-3, format="csc", rng=rng)
    y = X @ rng.normal(size=6000) + rng.normal(size=8000)
    theirs = linear_model.Lasso(1e-3, tol=1e-12).fit(X, y)
    ours = cm.glm_arrays(X, y, penalty=cm.Lasso(1e-3, standardize=False))
    assert 1000 < np.count_nonzero(theirs.coef_) < 2000
    assert ours.solver == "quasi_newton"
    np.testing.assert_allclose(ours.coef[1:], theirs.coef_, atol=1e-4)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(6)
    data = pd.DataFrame({"x": rng.normal(size=900), "z": rng.normal(size=900)})
    data["g"] = rng.choice([f"g{i:02}" for i in range(80)], 900)
    data["h"] = rng.choice(list("abc"), 900)
    data["f"] = rng.integers(1, 4, 900)
    data["y"] = rng.poisson(np.exp(0.5 * data.x + 0.6 * (data.g < "g10") + 0.3 * (data.h == "b")))
    return data


@pytest.mark.parametrize("penalty", [cm.Ridge(0.1), cm.Lasso([0.1, 0.05, 0.02])])
def test_factors_sparse_and_dense_columns_agree(table, penalty, tmp_path):
    fit = cm.glm("y ~ x + g + h + x:h", table, "poisson", penalty=penalty)
    dummies = pd.get_dummies(table[["g", "h"]], drop_first=True).to_numpy(float)
    X = np.column_stack([table.x, dummies, dummies[:, -2:] * table[["x"]].to_numpy()])
    for form in X, sparse.csc_array(X):
        other = cm.glm_arrays(form, table.y, "poisson", penalty=penalty)
        np.testing.assert_allclose(other.path.coef, fit.path.coef, atol=1e-7)
    table.to_csv(tmp_path / "rows.csv", index=False)
    rows = cm.scan(tmp_path / "rows.csv", chunk_rows=250)
    streamed = cm.glm("y ~ x + g + h + x:h", rows, "poisson", penalty=penalty)
    np.testing.assert_allclose(streamed.coef, fit.coef, atol=1e-7)


def test_frequencies_are_repeated_rows(table):
    penalty, repeated = cm.ElasticNet(0.05, 0.5), table.loc[table.index.repeat(table.f)]
    counted = cm.glm("y ~ x + z + h", table, "poisson", frequencies="f", penalty=penalty)
    plain = cm.glm("y ~ x + z + h", repeated, "poisson", penalty=penalty)
    np.testing.assert_allclose(counted.coef, plain.coef, atol=1e-8)


def test_a_standardised_fit_ignores_the_units_and_origin_of_a_column(table):
    moved = table.assign(x=1.7e9 + 50 * table.x, z=1e-9 * table.z, one=3.3)
    fit = cm.glm("y ~ x + z + h", table, "poisson", penalty=cm.ElasticNet(0.01, 0.5))
    other = cm.glm("y ~ x + z + h + one", moved, "poisson", penalty=cm.ElasticNet(0.01, 0.5))
    np.testing.assert_allclose(other.predict(moved), fit.predict(table), rtol=1e-6)
    assert other.coef["one"] == 0
    assert other.effective_df == pytest.approx(fit.effective_df)
    assert other.deviance == pytest.approx(fit.deviance)


def test_a_weight_of_zero_leaves_a_term_unpenalised(table):
    fit = cm.glm("y ~ x + z + h", table, "poisson", penalty=cm.Lasso(50, weights={"h": 0}))
    plain = cm.glm("y ~ h", table, "poisson").coef
    np.testing.assert_allclose(fit.coef[plain.index], plain, atol=1e-8)
    assert fit.coef["x"] == fit.coef["z"] == 0
    doubled = cm.glm("y ~ x + z", table, penalty=cm.Lasso(0.01, weights=[2, 2]))
    np.testing.assert_allclose(
        doubled.coef, cm.glm("y ~ x + z", table, penalty=cm.Lasso(0.02)).coef
    )


def test_unpenalised_terms_can_still_be_aliased_or_separated(table):
    penalty = cm.Lasso(0.01, weights={"x": 0, "twin": 0})
    with pytest.warns(cm.RankWarning, match="twin"):
        fit = cm.glm("y ~ x + twin + z", table.assign(twin=2 * table.x), "poisson", penalty=penalty)
    assert np.isnan(fit.coef["twin"])
    emptied, penalty = table.assign(y=table.y * (table.h != "c")), cm.Ridge(0.1, weights={"h": 0})
    with pytest.warns(cm.SeparationWarning):
        fit = cm.glm("y ~ x + h", emptied, "poisson", penalty=penalty)
    assert fit.separated == ["h[T.c]"]
    assert fit.predict(emptied)[table.h == "c"].max() == 0
    assert np.isfinite(cm.glm("y ~ x + h", emptied, "poisson", penalty=cm.Ridge(0.1)).coef).all()


def test_an_infinite_theta_gives_the_poisson_fit(table):
    tame, penalty = table.assign(y=np.minimum(table.y, 2) + 1), cm.ElasticNet([0.1, 0.01], 0.5)
    with pytest.warns(cm.BoundaryWarning):
        fit = cm.glm("y ~ x + g", tame, "negative_binomial", penalty=penalty)
    poisson = cm.glm("y ~ x + g", tame, "poisson", penalty=penalty)
    np.testing.assert_allclose(fit.coef, poisson.coef, atol=1e-7)
    assert fit.deviance == pytest.approx(poisson.deviance)


def test_a_path_keeps_its_order_and_starts_from_nothing(table):
    fit = cm.glm("y ~ x + g", table, "poisson", penalty=cm.Lasso([0.02, 0.3, 0.05]))
    assert list(fit.path.coef.index) == [0.02, 0.3, 0.05]
    for alpha, coef in fit.path.coef.iterrows():
        alone = cm.glm("y ~ x + g", table, "poisson", penalty=cm.Lasso(alpha))
        np.testing.assert_allclose(coef, alone.coef, atol=1e-7)
    assert (fit.alpha, list(fit.coef)) == (0.05, list(coef))
    kept = (cm.glm("y ~ x + z", table, penalty=cm.Lasso("path")).path.coef != 0).sum(axis=1)
    assert list(kept.iloc[[0, 1, -1]]) == [1, 2, 3]


def test_cross_validation_refits_and_standardises_in_each_fold(table):
    alphas = [0.3, 0.03, 0.003]
    penalty = cm.Lasso("cv", alphas=alphas, folds=3, groups="h")
    fit = cm.glm("y ~ x + z", table, "poisson", penalty=penalty)
    totals = np.zeros(3)
    for _, held in table.groupby("h"):
        for i, alpha in enumerate(alphas):
            rest = cm.glm("y ~ x + z", table.drop(held.index), "poisson", penalty=cm.Lasso(alpha))
            mu = rest.predict(held)
            totals[i] += 2 * (special.xlogy(held.y, held.y / mu) - held.y + mu).sum()
    np.testing.assert_allclose(fit.cv.table["deviance"], totals / 900, rtol=1e-8)
    assert fit.alpha == fit.cv.best == alphas[totals.argmin()] <= fit.cv.one_se


def test_folds_follow_the_seed_and_not_the_source(table, tmp_path):
    def curve(data, seed):
        penalty = cm.Ridge("cv", alphas=[1, 0.1], seed=seed, rule="one_se")
        fit = cm.glm("y ~ x + z", data, "poisson", penalty=penalty)
        assert fit.alpha == fit.cv.one_se
        return fit.cv.table.to_numpy()

    table.to_csv(tmp_path / "rows.csv", index=False)
    streamed = curve(cm.scan(tmp_path / "rows.csv", chunk_rows=200), 1)
    np.testing.assert_allclose(streamed, curve(table, 1))
    assert not np.allclose(streamed, curve(table, 2))


def test_folds_are_stratified_so_that_each_has_a_rare_class():
    X, y = np.random.default_rng(7).normal(size=(100, 2)), np.arange(100) < 5
    fit = cm.glm_arrays(X, y, "binomial", penalty=cm.Lasso("cv", alphas=[10]))
    assert fit.cv.table["se"].item() < 1e-9


def test_a_penalised_fit_is_saved_whole_and_offers_no_tests(table, tmp_path):
    fit = cm.glm("h ~ x + y", table, "multinomial", penalty=cm.Lasso("cv", alphas=[0.1, 0.01]))
    assert list(fit.coef.columns) == ["a", "b", "c"]
    assert fit.coef.loc["Intercept"].sum() == pytest.approx(0, abs=1e-12)
    fit.save(tmp_path / "model.json")
    for copy in cm.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit)):
        assert repr(copy) == repr(fit)
        pd.testing.assert_frame_equal(copy.path.coef, fit.path.coef)
        pd.testing.assert_frame_equal(copy.cv.table, fit.cv.table)
        pd.testing.assert_frame_equal(copy.predict(table), fit.predict(table))
    for ask in (lambda: fit.pvalues, lambda: fit.se, fit.confint, lambda: fit.cov):
        with pytest.raises(ValueError, match="would mislead"):
            ask()


def test_the_plots_show_the_path_and_the_curve(table):
    from matplotlib.figure import Figure

    fit = cm.glm("y ~ x + z", table, penalty=cm.Lasso("cv", alphas=[1, 0.1, 0.001]))
    line = fit.plot.path(ax=Figure().subplots()).lines[0]
    np.testing.assert_array_equal(line.get_ydata(), fit.path.coef["x"][::-1])
    line = fit.plot.cv(ax=Figure().subplots()).lines[0]
    np.testing.assert_array_equal(line.get_ydata(), fit.cv.table["deviance"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"penalty": cm.Lasso(-1)}, "above zero"),
        (lambda: {"penalty": cm.Lasso([])}, "above zero"),
        (lambda: {"penalty": cm.Lasso("best")}, "'path' or 'cv'"),
        (lambda: {"penalty": cm.ElasticNet(1, 2)}, "l1_ratio"),
        (lambda: {"penalty": cm.Lasso(1, folds=3)}, "for cross-validation"),
        (lambda: {"penalty": cm.Lasso("cv", groups="h")}, "5 folds and only 3 groups"),
        (lambda: {"penalty": cm.Lasso(1, weights={"xx": 0})}, "xx"),
        (lambda: {"penalty": cm.Lasso(1, weights=[1])}, "each of the 2 columns"),
        (lambda: {"penalty": cm.Lasso(1, weights=[1, -1])}, "not for z"),
        (lambda: {"penalty": cm.Lasso(1), "solver": "lbfgs"}, "exact zeros"),
        (lambda: {"penalty": cm.Lasso(1), "solver": "closed_form"}, "no closed form"),
        (lambda: {"penalty": "l2"}, "cm.Ridge"),
    ],
)
def test_bad_options_are_refused(table, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        cm.glm("y ~ x + z", table, **options())


@pytest.mark.parametrize("alpha", [1e-4, 1e-12])
def test_a_very_weak_penalty_under_separation_is_followed_to_its_optimum(alpha):
    data = {"x": [-1, 1], "y": [0, 1]}
    fit = cm.glm("y ~ x", data, "binomial", penalty=cm.Lasso(alpha))
    assert fit.coef["x"] == pytest.approx(np.log(1 / alpha - 1))


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_no_intercept_where_zero_is_no_valid_predictor(l1_ratio):
    rng = np.random.default_rng(0)
    X = rng.uniform(0.5, 2, (60, 3))
    y = rng.gamma(4, 1 / (4 * X.sum(axis=1)))
    penalty = cm.ElasticNet(0.01, l1_ratio, standardize=False)
    b = cm.glm_arrays(X, y, "gamma", link="inverse", intercept=False, penalty=penalty).coef
    pull = 0.01 * (np.sign(b) if l1_ratio else b)
    np.testing.assert_allclose(X.T @ (1 / (X @ b) - y) / 60, pull, atol=1e-8)


def test_a_path_keeps_no_term_where_the_intercept_predicts_every_row():
    with pytest.warns(cm.SeparationWarning):
        fit = cm.glm("y ~ x", {"x": [1, 2, 4], "y": [0] * 3}, "poisson", penalty=cm.Lasso("path"))
    assert not fit.path.coef["x"].any()


def test_cross_validation_warns_of_a_class_that_one_fold_alone_has():
    data = {"x": np.sin(np.arange(21)), "y": [0, 1] * 10 + [2]}
    with pytest.warns(cm.DataWarning, match="In 1 of the 5 folds"):
        cm.glm("y ~ x", data, "multinomial", penalty=cm.Lasso("cv", alphas=[1, 0.1]))


@pytest.mark.parametrize("weights", [{"h[T.b]": 0, "h": 2}, {"h": 2, "h[T.b]": 0}])
def test_a_columns_own_weight_overrides_its_terms(table, weights):
    fit = cm.glm("y ~ h", table, penalty=cm.Lasso(50, weights=weights))
    difference = table.y[table.h == "b"].mean() - table.y[table.h != "b"].mean()
    np.testing.assert_allclose(fit.coef[1:], [difference, 0])


def test_a_vanishing_lasso_has_the_degrees_of_freedom_of_the_plain_softmax(table):
    data = table.assign(y=np.minimum(table.y, 3))
    fit = cm.glm("y ~ x + z", data, "multinomial", penalty=cm.Lasso(1e-7))
    assert fit.effective_df == 3 * 3
    assert fit.aic == pytest.approx(cm.glm("y ~ x + z", data, "multinomial").aic)


@pytest.mark.parametrize("family", ["beta", "negative_binomial"])
def test_without_a_deviance_the_held_out_measure_is_the_whole_log_likelihood(family):
    rng = np.random.default_rng(0)
    x, folds = rng.normal(size=90), np.arange(90) % 3
    y = rng.beta(2, 3, 90) if family == "beta" else rng.negative_binomial(2, 0.3, 90)
    loss = beta_loss if family == "beta" else negative_binomial_loss
    data, scores = pd.DataFrame({"x": x, "y": y}), []
    for fold in range(3):
        fit = cm.glm("y ~ x", data[folds != fold], family, penalty=cm.Ridge(0.1))
        eta = fit.coef["Intercept"] + fit.coef["x"] * x
        scores.append(2 * loss(y, eta, fit.family)[folds == fold].mean())
    penalty = cm.Ridge("cv", alphas=[0.1], folds=folds)
    table = cm.glm("y ~ x", data, family, penalty=penalty).cv.table
    np.testing.assert_allclose(table.iloc[0], [np.mean(scores), stats.sem(scores)], rtol=1e-4)


def test_folds_may_be_named_by_numbers_and_text_together():
    data = {"x": [0, 1, 2, 3, 4, 5], "y": [1, 3, 2, 5, 4, 7]}
    mixed, plain = (
        cm.glm("y ~ x", data, penalty=cm.Lasso("cv", alphas=[1, 0.1], folds=names * 3)).cv.table
        for names in ([1, "a"], [1, 2])
    )
    pd.testing.assert_frame_equal(mixed, plain)
