"""Ordinary fits equal statsmodels', and do not depend on how the same data is given."""

import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel
from threadpoolctl import threadpool_info

import cumulant as cm


def make_data(n=300):
    rng = np.random.default_rng(1)
    x, z, g = rng.uniform(-1, 1, n), rng.uniform(-1, 1, n), rng.choice(["a", "b", "c"], n)
    eta = 0.5 * x - 0.3 * z + 0.2 * (g == "b")
    mean, share, trials = np.exp(1 + eta), 1 / (1 + np.exp(1 - eta)), rng.integers(1, 9, n)
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "g": g,
            "n": trials,
            "w": rng.uniform(0.5, 2, n),
            "real": mean + rng.normal(size=n) / 2,
            "binary": rng.binomial(1, share),
            "successes": rng.binomial(trials, share),
            "count": rng.negative_binomial(3, 3 / (3 + mean)),
            "amount": rng.gamma(4, mean / 4),
            "share": rng.beta(10 * share, 10 * (1 - share)),
            "grade": np.digitize(eta + rng.logistic(size=n), [-1, 0, 1]),
        }
    )


DATA = make_data()
X = np.column_stack([DATA.x, DATA.z, DATA.g == "b", DATA.g == "c"])
WITH_ONES = sm.add_constant(X)
THEIRS, LINKS = sm.families, sm.families.links
THEIR_LINKS = {
    "identity": LINKS.Identity,
    "log": LINKS.Log,
    "logit": LINKS.Logit,
    "sqrt": LINKS.Sqrt,
    "probit": LINKS.Probit,
    "cloglog": LINKS.CLogLog,
    "cauchit": LINKS.Cauchy,
    "inverse": LINKS.InversePower,
    "inverse_squared": LINKS.InverseSquared,
}
SCALAR = [
    ("real", "gaussian", THEIRS.Gaussian, ["identity", "log", "inverse"]),
    ("binary", "binomial", THEIRS.Binomial, ["logit", "probit", "cloglog", "cauchit", "log"]),
    ("count", "poisson", THEIRS.Poisson, ["log", "identity", "sqrt"]),
    ("amount", "gamma", THEIRS.Gamma, ["log", "inverse", "identity"]),
    ("amount", "inverse_gaussian", THEIRS.InverseGaussian, ["log", "inverse"]),
    ("count", cm.NegativeBinomial(2), lambda link: THEIRS.NegativeBinomial(link, 0.5), ["log"]),
    ("count", cm.Tweedie(1.5), lambda link: THEIRS.Tweedie(link, 1.5), ["log"]),
]
each_family = pytest.mark.parametrize(
    ("y", "family"),
    [
        *[("real", "gaussian"), ("binary", "binomial"), ("count", "quasipoisson")],
        *[("amount", "gamma"), ("count", "negative_binomial"), ("share", "beta")],
        *[("grade", "multinomial"), ("grade", "ordinal")],
        ("real + amount", "multivariate_gaussian"),
    ],
)


def glm(y, family, data=DATA, **options):
    return cm.glm(f"{y} ~ x + z + g", data, family, **options)


def their_glm(y, family, link, scale=None, **options):
    with warnings.catch_warnings(action="ignore"):
        model = sm.GLM(y, WITH_ONES, family(THEIR_LINKS[link]()), **options)
        start = [model.family.link(np.mean(y)), 0, 0, 0, 0] if np.ndim(y) == 1 else None
        result = model.fit(start, tol=1e-11, tol_criterion="params", maxiter=500, scale=scale)
        assert result.null_deviance > 0  # computed here, where its warnings are silenced
    return result


def assert_same(fit, other):
    for name in "coef", "se", "deviance", "null_deviance", "loglik", "dispersion", "df_resid":
        ours, theirs = getattr(fit, name), getattr(other, name)
        assert_allclose(ours, theirs, rtol=1e-6, atol=1e-8, err_msg=name)


def assert_as_theirs(fit, theirs):
    assert_allclose(fit.coef, theirs.params, rtol=1e-6, atol=1e-8)
    assert_allclose(fit.se, theirs.bse, rtol=1e-6)
    assert_allclose(fit.fitted, theirs.mu, rtol=1e-6)
    assert fit.deviance == pytest.approx(theirs.deviance)
    assert fit.null_deviance == pytest.approx(theirs.null_deviance)
    assert fit.dispersion == pytest.approx(theirs.scale)


@pytest.mark.parametrize(
    ("y", "family", "theirs", "link"), [(*row[:3], link) for row in SCALAR for link in row[3]]
)
def test_scalar_families_equal_statsmodels(y, family, theirs, link):
    fit = glm(y, family, link=link, weights="w")
    assert_as_theirs(fit, their_glm(DATA[y], theirs, link, var_weights=DATA.w))


def test_trials_equal_statsmodels():
    fit, pairs = glm("successes", "binomial", trials="n"), [DATA.successes, DATA.n - DATA.successes]
    theirs = their_glm(np.transpose(pairs), THEIRS.Binomial, "logit")
    assert_as_theirs(fit, theirs)
    assert fit.aic == pytest.approx(theirs.aic)
    assert_allclose(fit.confint(0.9), theirs.conf_int(0.1), rtol=1e-6)
    assert_same(glm("I(successes / n)", "binomial", weights="n"), fit)


def test_exposure_and_offsets_equal_statsmodels():
    fit = glm("count", "quasipoisson", exposure="w", offset="share")
    options = {"exposure": DATA.w, "offset": DATA.share}
    assert_as_theirs(fit, their_glm(DATA["count"], THEIRS.Poisson, "log", "X2", **options))
    assert_same(cm.glm("count ~ x + z + g + offset(log(w) + share)", DATA, "quasipoisson"), fit)
    assert_allclose(fit.predict(DATA, exposure=1) * DATA.w, fit.fitted)


def test_a_known_dispersion_gives_z_tests():
    theirs = their_glm(DATA.amount, THEIRS.Gamma, "log", scale=1.0)
    for fit in glm("amount", "gamma", dispersion=1), glm("amount", "exponential"):
        assert_allclose(fit.pvalues, theirs.pvalues, rtol=1e-4)
        assert fit.loglik == pytest.approx(theirs.llf)


def test_least_squares_has_t_tests_and_counts_its_variance():
    fit, theirs = glm("real", "gaussian"), sm.OLS(DATA.real, WITH_ONES).fit()
    assert_allclose(fit.pvalues, theirs.pvalues, rtol=1e-6)
    assert_allclose(fit.cov, theirs.cov_params(), rtol=1e-8)
    assert (fit.aic, fit.bic) == pytest.approx((theirs.aic + 2, theirs.bic + np.log(len(DATA))))


@pytest.mark.parametrize(
    ("y", "family", "model", "take"),
    [
        ("count", "negative_binomial", lambda y: sm.NegativeBinomial(y, WITH_ONES), slice(5)),
        ("grade", "multinomial", lambda y: sm.MNLogit(y, WITH_ONES), slice(5)),
        ("grade", "ordinal", lambda y: OrderedModel(y, X, distr="logit"), slice(4)),
        ("share", "beta", lambda y: BetaModel(y, WITH_ONES), slice(5)),
    ],
)
def test_families_with_more_parameters_equal_statsmodels(y, family, model, take):
    with warnings.catch_warnings(action="ignore"):
        theirs = model(DATA[y].to_numpy()).fit(method="bfgs", gtol=1e-9, maxiter=500, disp=0)
    fit = glm(y, family)
    assert_allclose(fit.coef, theirs.params[take], atol=1e-5)
    assert fit.aic == pytest.approx(theirs.aic)


@each_family
def test_the_order_of_rows_does_not_matter(y, family):
    fit, shuffled = glm(y, family), glm(y, family, DATA.sample(frac=1, random_state=0))
    assert_same(shuffled, fit)
    assert_allclose(shuffled.fitted.sort_index(), fit.fitted, rtol=1e-6)


@each_family
def test_the_units_of_a_column_do_not_matter(y, family):
    fit, other = (
        glm(y, family),
        glm(y, family, DATA.assign(x=DATA.x * 1e-40, z=(DATA.z + 1e5) * 1e30)),
    )
    assert_allclose(other.fitted, fit.fitted, rtol=1e-6)
    assert_allclose(other.coef.loc["x"] * 1e-40, fit.coef.loc["x"], rtol=1e-6)
    assert_allclose(other.se.loc["z"] * 1e30, fit.se.loc["z"], rtol=1e-6)


@each_family
def test_frequencies_are_repeated_rows(y, family):
    data, formula = DATA.assign(n=DATA.n - 1), f"{y} ~ bs(x, df=4) + scale(z) + g"
    repeated = cm.glm(formula, data.loc[data.index.repeat(data.n)], family, weights="w")
    assert_same(cm.glm(formula, data, family, weights="w", frequencies="n"), repeated)


@each_family
def test_rows_of_zero_weight_or_with_a_gap_are_as_if_absent(y, family):
    kept = DATA.n > 2
    fit = glm(y, family, DATA[kept])
    assert_same(glm(y, family, DATA.assign(w=kept * 1.0), weights="w"), fit)
    assert_same(glm(y, family, DATA.assign(x=DATA.x.where(kept))), fit)


@each_family
def test_many_rows_give_the_answer_of_few(y, family):
    data = DATA.assign(n=400)
    many = glm(y, family, data.loc[data.index.repeat(400)])
    assert_same(many, glm(y, family, data, frequencies="n"))


def test_every_source_gives_the_same_fit(tmp_path):
    data = DATA.assign(g=DATA.g.where(DATA.n > 1), x=DATA.x.where(DATA.n < 8))
    data.to_csv(tmp_path / "rows.csv", index=False)
    data.to_csv(tmp_path / "rows.tsv", index=False, sep="\t")
    data.to_parquet(tmp_path / "rows.parquet")
    before, fit = data.copy(), glm("count", "poisson", data)
    frame = pl.from_pandas(data.astype({"g": "string"}), nan_to_null=False)
    others = [frame, pa.table(data), frame.to_dict(as_series=False), data.convert_dtypes()]
    for source in *others, *tmp_path.iterdir():
        other = glm("count", "poisson", source)
        assert list(other.coef.index) == list(fit.coef.index)
        assert_same(other, fit)
    pd.testing.assert_frame_equal(data, before)


@pytest.mark.parametrize(
    "form",
    [np.ascontiguousarray, np.asfortranarray, np.float32, sparse.csr_array, sparse.coo_matrix],
)
@pytest.mark.parametrize(("y", "family"), [("count", "poisson"), ("grade", "multinomial")])
def test_arrays_give_the_formulas_fit(form, y, family):
    fit = cm.glm_arrays(form(X), DATA[y].to_numpy(), family, weights=DATA.w.to_numpy())
    by_formula = glm(y, family, weights="w")
    assert_same(fit, by_formula)
    assert_allclose(fit.predict(form(X)), by_formula.fitted, rtol=1e-6)


def test_gaps_in_a_matrix_are_dropped_or_refused():
    gaps = np.where((DATA.n == 1).to_numpy()[:, None] & [False, True, False, False], np.nan, X)
    assert_same(cm.glm_arrays(gaps, DATA.real), glm("real", "gaussian", DATA[DATA.n > 1]))
    with pytest.raises(cm.DataError, match="'x1' is missing"):
        cm.glm_arrays(gaps, DATA.real, missing="raise")


def test_the_later_level_is_the_success():
    data, fit = DATA.assign(said=DATA.binary.map({0: "no", 1: "yes"})), glm("binary", "binomial")
    assert_same(glm("said", "binomial", data), fit)
    assert_allclose(glm("C(said, levels=['yes', 'no'])", "binomial", data).coef, -fit.coef)


def test_new_rows_with_a_gap_or_an_unseen_level():
    fit, new = glm("count", "poisson"), {"x": [0, None, 0], "z": [0, 0, 0], "g": ["a", "a", "d"]}
    with pytest.raises(cm.DataError, match="never saw"):
        fit.predict(new)
    assert_allclose(fit.predict(new, unseen="nan"), [np.exp(fit.coef.iloc[0]), np.nan, np.nan])


def test_changed_rows_are_noticed():
    matrix = X.copy()
    fit = cm.glm_arrays(matrix, DATA.binary, "binomial")
    matrix[:, 0] *= 2
    with pytest.raises(cm.DataError, match="has changed"):
        _ = fit.se


def test_a_matrix_is_not_copied():
    many = np.random.default_rng(0).normal(size=(100_000, 40))
    y = np.arange(100_000) % 3
    tracemalloc.start()
    cm.glm_arrays(many, y, "poisson")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.8 * many.nbytes


def test_fits_from_several_threads_agree_and_leave_blas_as_it_was():
    many, y = np.tile(X, (200, 1)), np.tile(DATA.binary, 200)
    alone, before = cm.glm_arrays(many, y, "binomial").coef, threadpool_info()
    with ThreadPoolExecutor(3) as pool:
        for coef in pool.map(lambda _: cm.glm_arrays(many, y, "binomial").coef, range(3)):
            assert_array_equal(coef, alone)
    assert threadpool_info() == before


@pytest.mark.parametrize(
    ("y", "family", "options", "error", "message"),
    [
        ("count", "poison", {}, ValueError, "Did you mean 'poisson'"),
        ("count", "poisson", {"link": "lgo"}, ValueError, "Did you mean 'log'"),
        ("count", "poisson", {"weight": "w"}, TypeError, "Did you mean 'weights'"),
        ("count", "poisson", {"trials": "n"}, ValueError, "binomial"),
        ("count", "poisson", {"dispersion": 2}, ValueError, "quasipoisson"),
        ("real", "gaussian", {"exposure": "w"}, ValueError, "log or cloglog"),
        ("real", "gaussian", {"weights": "x"}, cm.DataError, "zero or more"),
        ("real", "gaussian", {"frequencies": "w"}, cm.DataError, "whole numbers"),
        ("count", "binomial", {}, cm.DataError, "give `trials`"),
        ("count", "gamma", {}, cm.DataError, "Tweedie"),
        ("C(n)", "binomial", {}, cm.DataError, "two levels"),
        ("I(g)", "ordinal", {}, cm.DataError, "order is unknown"),
    ],
)
def test_what_makes_no_sense_is_refused(y, family, options, error, message):
    with pytest.raises(error, match=message):
        glm(y, family, **options)


def test_a_fits_family_brings_nothing_of_that_fit_to_the_next():
    ordinal = cm.glm("grade ~ x", DATA, "ordinal").family
    assert_allclose(
        cm.glm("binary ~ x", DATA, ordinal).fitted[1], cm.glm("binary ~ x", DATA, "binomial").fitted
    )
    softmax = cm.glm("grade ~ x", DATA, "multinomial", penalty=cm.Ridge(0.1)).family
    expected = sm.MNLogit(DATA.grade, sm.add_constant(DATA.x)).fit(disp=0)
    assert_allclose(cm.glm("grade ~ x", DATA, softmax).se, expected.bse, rtol=1e-6)


def test_a_table_to_start_from_is_read_by_its_labels():
    coef = cm.glm("grade ~ x", DATA, "multinomial").coef
    solver = cm.Newton(start=coef.iloc[::-1, ::-1])
    assert cm.glm("grade ~ x", DATA, "multinomial", solver=solver).n_iter == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cm.glm("real ~ x", DATA).simulate(DATA, seed=None), "`seed` must be"),
        (lambda: cm.glm("real ~ x", DATA[:2]).simulate(DATA), "no residual degrees"),
        (lambda: cm.glm("real ~ x", DATA).confint("profile"), "`level` must lie"),
        (lambda: cm.glm("binary ~ x", DATA, "binomial").simulate(DATA, trials=2.5), "not 2.5"),
        (lambda: cm.Tweedie("1.5"), "power must be"),
        (lambda: cm.NegativeBinomial("2"), "theta must be"),
        (lambda: cm.Wishart("6"), "df must be"),
        (lambda: cm.Power("2"), "power of a link"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
