"""One model for each group: each must be what `cm.glm` gives on that group's rows."""

import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit

import cumulant as cm
from cumulant.cli import main


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    store = rng.permutation(np.repeat(list("abcde"), [60, 63, 75, 200, 900]))
    n = len(store)
    frame = pd.DataFrame({"store": store, "x": rng.normal(size=n), "w": rng.uniform(0.5, 2, n)})
    frame["g"], frame["half"] = rng.choice(list("uvw"), n), rng.integers(2, size=n)
    eta = 0.3 + 0.4 * frame.x + 0.3 * (frame.g == "v")
    return frame.assign(
        real=eta + rng.normal(size=n),
        event=rng.binomial(1, expit(eta)),
        of_five=rng.binomial(5, expit(eta)),
        five=5,
        count=rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, n)),
        size=rng.gamma(3, np.exp(eta) / 3),
        share=rng.beta(6 * expit(eta), 6 * expit(-eta)),
    )


def agrees(fits, group, alone, tolerance=1e-6):
    assert_allclose(fits.coef.loc[group], alone.coef, rtol=tolerance, atol=1e-8)
    assert_allclose(fits.se.loc[group], alone.se, rtol=tolerance * 10)
    assert_allclose(fits.pvalues.loc[group], alone.pvalues, rtol=1e-3, atol=1e-12)


@pytest.mark.parametrize(
    ("response", "family", "options"),
    [
        ("real", "gaussian", {}),
        ("real", "gaussian", {"weights": "w", "offset": "half"}),
        ("event", "binomial", {}),
        ("event", "binomial", {"link": "probit", "weights": "w"}),
        ("event", "binomial", {"link": "cloglog"}),
        ("event", "binomial", {"firth": True}),
        ("of_five", "binomial", {"trials": "five"}),
        ("count", "poisson", {"exposure": "w"}),
        ("count", "quasipoisson", {}),
        ("count", "negative_binomial", {}),
        ("size", "gamma", {"link": "log"}),
        ("size", "lognormal", {}),
        ("size", "inverse_gaussian", {"link": "log"}),
        ("share", "beta", {"solver": "newton"}),
    ],
)
def test_each_group_is_its_own_fit(data, response, family, options):
    fits = cm.glm_by("store", f"{response} ~ x + g", data, family, **options)
    predicted = fits.predict(data)
    assert list(fits) == list("abcde")
    for store, rows in data.groupby("store"):
        alone = cm.glm(f"{response} ~ x + g", rows, family, **options)
        agrees(fits, store, alone)
        assert fits.nobs[store] == alone.nobs
        assert_allclose(fits[store].deviance, alone.deviance, rtol=1e-8)
        assert_allclose(np.asarray(predicted)[rows.index], alone.predict(rows), rtol=1e-6)


def test_groups_agree_with_statsmodels_and_share_their_knots(data):
    fits = cm.glm_by("store", "event ~ x", data, "binomial")
    theirs = smf.logit("event ~ x", data[data.store == "b"]).fit(disp=False)
    assert_allclose(fits.coef.loc["b"], theirs.params, rtol=1e-6)
    assert_allclose(fits.se.loc["b"], theirs.bse, rtol=1e-6)
    curved = cm.glm_by("store", "real ~ ns(x, df=3)", data)
    basis = np.asarray(cm.glm("real ~ ns(x, df=3)", data).design(data))[data.store == "a"]
    assert_allclose(curved.coef.loc["a"], np.linalg.lstsq(basis, data.real[data.store == "a"])[0])


def test_a_troubled_group_has_its_status_and_costs_the_others_nothing(data):
    clean = cm.glm_by("store", "event ~ x + g", data, "binomial")
    some = data[data.store == "d"]
    troubled = {
        "separated": some.assign(event=1 * (some.x > 0)),
        "aliased": some[some.g != "u"],
        "too small": some[:2],
    }
    every = [data, *(rows.assign(store=name) for name, rows in troubled.items())]
    every.append(some.assign(store="empty", x=np.nan))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fits = cm.glm_by("store", "event ~ x + g", pd.concat(every, ignore_index=True), "binomial")
    assert {cm.SeparationWarning, cm.RankWarning} <= {w.category for w in caught}
    assert [fits.status[name] for name in troubled] == list(troubled)
    assert fits.status["empty"] == "too small"
    assert (fits.status[list("abcde")] == "ok").all()
    assert_allclose(fits.coef.loc[list("abcde")], clean.coef, atol=1e-9)
    assert fits.coef.loc["separated", "x"] == np.inf
    assert_allclose(fits.coef.loc["aliased"], fits["aliased"].coef, atol=1e-8)
    with pytest.warns(cm.RankWarning, match="no rows like them"):
        assert fits.predict(some[some.g == "u"].assign(store="aliased")).isna().all()
    with pytest.raises(cm.DataError, match="missing value"):
        fits["empty"]


def test_a_column_far_from_zero_loses_no_digits(data):
    fits = cm.glm_by("store", "count ~ x", data, "poisson")
    moved = cm.glm_by("store", "count ~ x", data.assign(x=data.x + 1e6), "poisson")
    assert_allclose(moved.coef.x, fits.coef.x, rtol=1e-7)
    assert_allclose(moved.se.x, fits.se.x, rtol=1e-6)


def test_several_columns_and_any_source(data, tmp_path):
    fits = cm.glm_by(["store", "half"], "real ~ x", data)
    agrees(fits, ("c", 1), cm.glm("real ~ x", data.query("store == 'c' and half == 1")))
    data.to_parquet(path := tmp_path / "rows.parquet", row_group_size=300)
    for source in (pl.from_pandas(data), cm.scan(path)):
        assert_allclose(cm.glm_by(["store", "half"], "real ~ x", source).coef, fits.coef)
    every = cm.glm_by("store", "real ~ .", data[["store", "real", "x"]])
    assert list(every.coef) == ["Intercept", "x"]


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("real ~ x", {"penalty": cm.Ridge(0.1)}),
        ("real ~ x", {"where": "w > 1"}),
        ("real ~ x", {"monotone": {"x": "decreasing"}}),
        ("real ~ x + (1 | g)", {}),
        ("real ~ x | g", {}),
        ("real ~ x", {"dispersion": "~ half"}),
    ],
)
@pytest.mark.filterwarnings("ignore::cumulant.BoundaryWarning")
def test_other_kinds_of_model_are_fitted_group_by_group(data, formula, options):
    fits = cm.glm_by("store", formula, data, **options)
    alone = cm.glm(formula, data[data.store == "d"], **options)
    assert_allclose(fits.coef.loc["d"], alone.coef, atol=1e-6)


def test_the_groups_are_stored_as_a_whole(data, tmp_path):
    fits = cm.glm_by(["store", "half"], "count ~ ns(x, df=2)", data, "poisson")
    fits.save(tmp_path / "groups.json")
    for again in (cm.load(tmp_path / "groups.json"), pickle.loads(pickle.dumps(fits))):
        pd.testing.assert_frame_equal(again.se, fits.se)
        assert_allclose(again.predict(data), fits.predict(data))
        assert_allclose(again["e", 0].predict(data), fits["e", 0].predict(data))
        assert repr(again) == repr(fits)


def test_refusals_name_the_cause(data):
    fits = cm.glm_by("store", "real ~ x", data)
    new = {"store": ["a", "z"], "x": [0.0, 0.0]}
    with pytest.raises(cm.DataError, match=r"no model for the .*store"):
        fits.predict(new)
    assert np.isnan(fits.predict(new, unseen="nan")).tolist() == [False, True]
    with pytest.raises(KeyError, match="z"):
        fits["z"]
    with pytest.raises(TypeError, match="before the formula"):
        cm.glm_by("real ~ x", "store", data)
    with pytest.raises(ValueError, match="stor"):
        cm.glm_by("stor", "real ~ x", data)
    with pytest.raises(TypeError, match="weights"):
        cm.glm_by("store", "real ~ x", data, weight="w")


def test_the_command_fits_and_predicts_by_group(data, tmp_path, capsys):
    rows, model, out = (str(tmp_path / name) for name in ("rows.csv", "model.json", "out.csv"))
    data.to_csv(rows, index=False)
    assert main(["fit", rows, "real ~ x", "--by", "store", "--save", model]) == 0
    assert "5 by store: 5 ok" in capsys.readouterr().out
    assert main(["predict", model, rows, "--output", out]) == 0
    expected = cm.glm_by("store", "real ~ x", data).predict(data)
    assert_allclose(pd.read_csv(out).iloc[:, -1], expected)


@pytest.mark.parametrize(
    ("formula", "family"), [("event ~ x + g", "binomial"), ("real ~ x", "gaussian")]
)
def test_resamples_fitted_together_are_those_fitted_one_by_one(data, formula, family):
    """Naming the solver makes each refit go through it."""
    together, alone = (cm.glm(formula, data, family, solver=own) for own in ("auto", "newton"))
    assert_allclose(together.bootstrap(30).se, alone.bootstrap(30).se, rtol=1e-6)
    assert_allclose(together.cross_validate(), alone.cross_validate(), rtol=1e-6)


def test_absorbed_levels_count_towards_a_group_that_is_too_small():
    data = {"g": list("aaabbbb"), "f": list("pqqppqq"), "x": [1, 2, 3, 1, 2, 3, 5]}
    with pytest.warns(cm.DataWarning, match="no more rows than coefficients"):
        fits = cm.glm_by("g", "y ~ x | f", data | {"y": [1, 2, 4, 1, 3, 2, 7]})
    assert fits.status.tolist() == ["too small", "ok"]


def test_a_group_counts_only_its_own_random_levels():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"brood": np.repeat(np.arange(41), 3), "x": rng.normal(size=123)})
    rows["year"] = np.select([rows.brood < 8, rows.brood < 40], ["a", "b"], "c")
    rows["y"] = rows.x + rng.normal(0, 3, 41)[rows.brood] + rng.normal(size=123)
    with pytest.warns(cm.ConvergenceWarning, match="1 of the 3"):
        fits = cm.glm_by("year", "y ~ x + (1 | brood)", rows)
    alone = cm.glm("y ~ x + (1 | brood)", rows[rows.year == "a"])
    np.testing.assert_allclose(fits["a"].se, alone.se, 1e-4)
    assert repr(fits["a"].random["brood"]).startswith("<random effects of 8 levels")
    with pytest.raises(cm.DataError, match="one level"):
        fits["c"]
