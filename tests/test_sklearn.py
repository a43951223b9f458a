import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks

import cumulant as cm
from cumulant.sklearn import GLMClassifier, GLMRegressor

UNDETERMINED = (
    "Its 30 columns outnumber its 15 rows. With no penalty the new rows' predictions are "
    "not determined, so `predict` refuses to name a class for them."
)


def expected_failures(estimator):
    if isinstance(estimator, GLMClassifier) and not estimator.alpha:
        names = "dense", "sparse"
        return {f"check_sample_weight_equivalence_on_{name}_data": UNDETERMINED for name in names}
    return {}


@pytest.mark.filterwarnings("ignore::cumulant.SeparationWarning", "ignore::cumulant.RankWarning")
@parametrize_with_checks(
    [GLMRegressor(), GLMClassifier(), GLMClassifier(alpha=0.01, l1_ratio=0.5)],
    expected_failed_checks=expected_failures,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=300), "g": rng.choice(list("abc"), 300)})
    data["count"] = rng.poisson(np.exp(0.5 * data.x + (data.g == "b")))
    data["kind"] = np.array(["low", "mid", "top"])[np.minimum(data["count"], 2)]
    return data.assign(w=rng.uniform(0.5, 2, 300))


def test_a_formula_reads_a_frame_and_dot_leaves_out_the_response(table):
    model = GLMRegressor("poisson", formula=".").fit(table[["x", "g"]], table["count"], table.w)
    fit = cm.glm("count ~ x + g", table, "poisson", weights="w")
    pd.testing.assert_series_equal(model.fit_.coef, fit.coef)
    assert list(model.feature_names_in_) == ["x", "g"]
    np.testing.assert_allclose([model.intercept_, *model.coef_], fit.coef)
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(copy.predict(table[["x", "g"]]), fit.predict(table))


def test_a_ridge_classifier_is_scikit_learns(table):
    X, y = table[["x", "w"]], table.kind
    ours = GLMClassifier(alpha=1 / 300, standardize=False).fit(X, y)
    theirs = linear_model.LogisticRegression(tol=1e-12, solver="newton-cg").fit(X, y)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-7)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    assert list(ours.predict(X)) == list(theirs.predict(X))


def test_a_search_over_a_pipeline_gives_the_same_with_two_jobs(table):
    pipeline = make_pipeline(OneHotEncoder(), GLMRegressor("poisson"))
    search = GridSearchCV(pipeline, {"glmregressor__alpha": [100, 0.01]}, cv=3)
    one, two = (
        clone(search).set_params(n_jobs=n).fit(table[["g"]], table["count"]) for n in (1, 2)
    )
    assert one.best_params_ == {"glmregressor__alpha": 0.01}
    np.testing.assert_allclose(*(s.cv_results_["mean_test_score"] for s in (one, two)))


def test_mistakes_are_named(table):
    with pytest.raises(ValueError, match="terms alone"):
        GLMRegressor(formula="count ~ x").fit(table[["x"]], table["count"])
    with pytest.raises(ValueError, match="GLMClassifier"):
        GLMRegressor("multinomial").fit(table[["x"]], table["count"])
    with pytest.raises(ValueError, match="For 3 classes"):
        GLMClassifier("binomial").fit(table[["x"]], table.kind)


def test_the_regressor_refuses_a_family_with_several_predictors():
    normal = cm.ExponentialFamily(
        ["y", "y**2"], "-eta1**2/(4*eta2) - log(-2*eta2)/2", domain="eta2 < 0"
    )
    with pytest.raises(ValueError, match="one number"):
        GLMRegressor(normal).fit([[0], [1], [2]], [1, 3, 2])


def test_a_tilde_inside_a_term_is_no_response(table):
    X = table.assign(flag=table.g == "b")[["flag"]]
    model = GLMRegressor(formula="I(~flag)").fit(X, table["count"])
    np.testing.assert_allclose(model.predict(X), table["count"].groupby(X.flag).transform("mean"))


@pytest.fixture(scope="module")
def graded():
    rng = np.random.default_rng(1)
    rows = pd.DataFrame({"x": rng.normal(size=90), "g": pd.Categorical(rng.integers(0, 3, 90))})
    rows["y"] = rows["x"] + (rows["g"] == 1) + rng.normal(size=90)
    return rows.assign(grade=pd.qcut(rows["y"], 3, ["low", "middle", "high"]))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning")
def test_an_ordinal_response_keeps_its_order_as_a_frame_of_one_column(graded):
    model = GLMClassifier("ordinal").fit(graded[["x"]], graded[["grade"]])
    assert model.coef_[0] == pytest.approx(cm.glm("grade ~ x", graded, "ordinal").coef.to_numpy())
    with pytest.raises(cm.DataError, match="order is unknown"):
        model.fit(graded[["x"]], graded[["grade"]].astype(str))


def test_columns_without_names_keep_their_types_in_a_formula(graded):
    dummies = pd.get_dummies(graded[["x", "g"]], drop_first=True)
    expected = linear_model.LinearRegression().fit(dummies, graded["y"]).predict(dummies)
    frame = graded[["x", "g"]].set_axis([0, 1], axis=1)
    for X in frame, [[x, "abc"[g]] for x, g in zip(graded["x"], graded["g"], strict=True)]:
        model = GLMRegressor(formula="x0 + x1").fit(X, graded["y"])
        assert model.predict(X) == pytest.approx(expected)


def test_a_formula_fitted_to_a_frame_predicts_a_matrix_by_position(graded):
    X = graded[["x", "y"]]
    model = GLMRegressor(formula="x").fit(X, graded["y"])
    with pytest.warns(UserWarning, match="feature names"):
        assert model.predict(X.to_numpy()) == pytest.approx(model.predict(X))


def test_a_formula_refuses_what_is_not_a_table_and_a_missing_class(graded):
    for X in graded["x"], graded["x"].to_numpy(), sparse.csr_array(graded[["x"]]):
        with pytest.raises(ValueError, match="a frame or a dense matrix"):
            GLMRegressor(formula="x0").fit(X, graded["y"])
    with pytest.raises(ValueError, match="NaN"):
        GLMClassifier(formula="x").fit(graded, graded["grade"].where(graded["x"] < 1))
