"""Estimators for scikit-learn's pipelines and searches."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from scipy.sparse import issparse

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.class_weight import compute_class_weight
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import (
        _check_sample_weight,
        check_consistent_length,
        check_is_fitted,
        check_X_y,
        validate_data,
    )
except ImportError:
    raise ImportError(
        "cumulant.sklearn needs scikit-learn. Install it with: pip install scikit-learn"
    ) from None

from cumulant.api import glm, glm_arrays
from cumulant.data.columns import to_column
from cumulant.data.table import Column, Factor, as_level
from cumulant.families import registry
from cumulant.fitting.penalised.penalties import ElasticNet
from cumulant.model.by_arrays import as_numbers, row_index
from cumulant.results.fit import state_of
from cumulant.support.errors import DataError
from cumulant.support.types import Array

__all__ = ["GLMClassifier", "GLMRegressor"]

_Y, _WEIGHTS = "(y)", "(sample_weight)"


class _GLM(BaseEstimator):  # type: ignore[misc]
    unseen, class_weight = "raise", None  # what an estimator has that was pickled without them

    def __init__(
        self,
        family: Any,
        link: Any,
        formula: str | None,
        alpha: Any,
        l1_ratio: Any,
        standardize: bool,
        fit_intercept: bool,
        solver: Any,
        unseen: str,
    ) -> None:
        self.family, self.link, self.formula, self.solver = family, link, formula, solver
        self.alpha, self.l1_ratio, self.standardize = alpha, l1_ratio, standardize
        self.fit_intercept, self.unseen = fit_intercept, unseen

    def _fit(self, X: Any, y: Array, sample_weight: Any, family: Any) -> Self:
        penalty = None
        if np.ndim(self.alpha) or self.alpha != 0:
            penalty = ElasticNet(self.alpha, self.l1_ratio, standardize=self.standardize)
        options = {"link": self.link, "penalty": penalty, "solver": self.solver, "missing": "raise"}
        weights = None if sample_weight is None else _check_sample_weight(sample_weight, y[:, None])
        if self.formula is None:
            self.fit_ = glm_arrays(
                X, y, family, intercept=self.fit_intercept, weights=weights, **options
            )
            return self
        left, tilde, terms = self.formula.partition("~")
        if not tilde or left.count("(") > left.count(")"):  # as in I(~flag), where it means "not"
            terms = self.formula
        elif left.strip():
            raise ValueError(f"The response is `y`, so give the terms alone: {terms.strip()!r}.")
        data, role = self._columns(X) | {_Y: y}, None
        if weights is not None:
            data[role := _WEIGHTS] = weights
        formula = f"`{_Y}` ~ {terms}{' - 1' * (not self.fit_intercept)}"
        self.fit_ = glm(formula, data, family, weights=role, **options)
        return self

    def _checked(self, X: Any, y: Any = "no_validation", *, reset: bool, **options: Any) -> Any:
        if self.formula is None:
            if (numbers := as_numbers(X)) is not X:
                validate_data(self, X, reset=reset, skip_check_array=True)
                return numbers if isinstance(y, str) else check_X_y(numbers, y, **options)
            return validate_data(self, X, y, reset=reset, accept_sparse="csr", **options)
        if issparse(X) or len(np.shape(X)) != 2:
            raise ValueError(
                "With a formula, X must be a frame or a dense matrix, with a row for each case. "
                "For one column, give X[['name']]; for a sparse matrix, leave out `formula`."
            )
        if reset:
            y = validate_data(self, y=y, **options)
            check_consistent_length(X, y)
        validate_data(self, X, reset=reset, skip_check_array=True)
        return (X, y) if reset else X

    def _columns(self, X: Any) -> dict[str, Any]:
        names = getattr(self, "feature_names_in_", [f"x{j}" for j in range(self.n_features_in_)])
        return dict(zip(names, _split(X), strict=True))

    def _predicted(self, X: Any) -> Array:
        check_is_fitted(self)
        X = self._checked(X, reset=False)
        rows = X if self.formula is None else self._columns(X)
        unseen = "raise" if self.formula is None else self.unseen
        return np.array(self.fit_.predict(rows, unseen=unseen))

    @property
    def alpha_(self) -> float:
        """The strength of the penalty: as given, or as "cv" chose it."""
        check_is_fitted(self)
        return float(getattr(self.fit_, "alpha", 0.0))

    @property
    def l1_ratio_(self) -> float:
        """The same for its share of lasso."""
        check_is_fitted(self)
        return float(getattr(self.fit_, "l1_ratio", 0.0))

    @property
    def coef_names_(self) -> Array:
        """The name of each column of `coef_`."""
        check_is_fitted(self)
        fit = state_of(self.fit_)
        if self.formula is None and hasattr(self, "feature_names_in_"):
            return np.array(self.feature_names_in_)
        names = [
            name for name in self.fit_.coef.index if name != "Intercept" or not fit.model.intercept
        ]
        return np.array(names, dtype=object)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """`coef_names_`, under scikit-learn's name.

        >>> GLMRegressor().fit([[0], [1], [2]], [1, 3, 2]).get_feature_names_out().tolist()
        ['x0']
        """
        return self.coef_names_

    def _coefficients(self) -> tuple[Array, Array]:
        """The intercepts and the rest, with a row for each predictor."""
        check_is_fitted(self)
        table, fit = np.atleast_2d(np.array(self.fit_.coef).T), state_of(self.fit_)
        first = int(fit.model.intercept and not fit.family.has_thresholds)
        return table[:, :first].sum(axis=1), table[:, first:]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.formula is None
        tags.input_tags.string = tags.input_tags.categorical = self.formula is not None
        return tags


class GLMRegressor(RegressorMixin, _GLM):  # type: ignore[misc]
    """A GLM that predicts the mean. After `fit`, `fit_` is the whole `cumulant.Fit`.

    `formula` has the terms alone, such as "bs(age, df=4) + region", and names the columns of a
    frame. An `alpha` above zero, or "cv", adds `cm.ElasticNet(alpha, l1_ratio)`. `unseen` is the
    rule for a level that the fit never saw, as in a fit's `predict`.

    >>> model = GLMRegressor("poisson").fit([[0], [0], [1], [1]], [1, 3, 5, 7])
    >>> model.predict([[1]]).round(6).tolist()
    [6.0]
    """

    def __init__(
        self,
        family: Any = "gaussian",
        *,
        link: Any = None,
        formula: str | None = None,
        alpha: Any = 0.0,
        l1_ratio: Any = 0.0,
        standardize: bool = True,
        fit_intercept: bool = True,
        solver: Any = "auto",
        unseen: str = "average",
    ) -> None:
        super().__init__(
            family, link, formula, alpha, l1_ratio, standardize, fit_intercept, solver, unseen
        )

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`sample_weight` gives variance weights.

        >>> round(GLMRegressor().fit([[0], [0], [1]], [1, 5, 9], [3, 1, 1]).intercept_, 6)
        2.0
        """
        family = registry.resolve(self.family, self.link)
        if family.response not in ("number", "binary") or family.predictors:
            raise ValueError(
                "GLMRegressor predicts one number. For classes, use GLMClassifier; for several "
                "predictors, cumulant.glm."
            )
        row_index(X, {"y": y, "sample_weight": sample_weight})
        X, y = self._checked(X, y, reset=True, y_numeric=True)
        return self._fit(X, y, sample_weight, self.family)

    def predict(self, X: Any) -> Array:
        """The mean of each row.

        >>> GLMRegressor().fit([[0], [1], [2]], [1, 3, 2]).predict([[3]]).round(6).tolist()
        [3.0]
        """
        return self._predicted(X)

    @property
    def coef_(self) -> Array:
        """The coefficients but the intercept; NaN where a column is aliased."""
        return np.asarray(self._coefficients()[1][0])

    @property
    def intercept_(self) -> float:
        """The intercept, or zero if there is none."""
        return float(self._coefficients()[0][0])


class GLMClassifier(ClassifierMixin, _GLM):  # type: ignore[misc]
    """Logistic regression or, for more than two classes, softmax. The rest is as `GLMRegressor`.

    `family` may also be "binomial", "multinomial", or "ordinal" for numbers or a categorical.
    `class_weight` is a dict of weights by class, or "balanced".

    >>> model = GLMClassifier().fit([[0], [0], [0], [1], [1], [1]], list("aababb"))
    >>> model.predict([[1]]).tolist(), model.predict_proba([[1]]).round(3).tolist()
    (['b'], [[0.333, 0.667]])
    """

    _ranks: Any = slice(None)

    def __init__(
        self,
        family: str = "auto",
        *,
        link: Any = None,
        formula: str | None = None,
        alpha: Any = 0.0,
        l1_ratio: Any = 0.0,
        standardize: bool = True,
        fit_intercept: bool = True,
        solver: Any = "auto",
        unseen: str = "average",
        class_weight: Any = None,
    ) -> None:
        super().__init__(
            family, link, formula, alpha, l1_ratio, standardize, fit_intercept, solver, unseen
        )
        self.class_weight = class_weight

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`sample_weight` gives each row's weight.

        >>> GLMClassifier().fit([[0], [1], [2], [3]], list("abab")).classes_.tolist()
        ['a', 'b']
        """
        row_index(X, {"y": y, "sample_weight": sample_weight})
        labels, (X, y) = y, self._checked(X, y, reset=True)
        check_classification_targets(y)
        given = None
        if self.family == "ordinal":
            given = to_column("y", _split(labels)[0] if np.ndim(labels) == 2 else labels)
        if self.class_weight is not None:
            sample_weight = _class_weighted(
                self.class_weight, y, _check_sample_weight(sample_weight, y[:, None])
            )
        self.classes_ = np.unique(y[_check_sample_weight(sample_weight, y[:, None]) != 0])
        count = len(self.classes_)
        self._ranks = _ranks(self.classes_, given)
        codes = self._ranks[np.minimum(np.searchsorted(self.classes_, y), count - 1)]
        if count < 2:
            raise ValueError(
                "y has one class in the rows of any weight, and a classifier needs two or more."
            )
        choices = ["binomial"] * (count == 2) + ["multinomial", "ordinal"]
        if self.family not in ["auto", *choices]:
            raise ValueError(f"For {count} classes, `family` is 'auto' or one of {choices}.")
        return self._fit(X, codes, sample_weight, self.family.replace("auto", choices[0]))

    def predict_proba(self, X: Any) -> Array:
        """A column of probabilities for each of `classes_`.

        >>> model = GLMClassifier().fit([[0], [1], [2], [3]], list("abab"))
        >>> model.predict_proba([[1.5]]).round(3).tolist()
        [[0.5, 0.5]]
        """
        chances = self._predicted(X)
        return (
            chances[:, self._ranks]
            if chances.ndim == 2
            else np.column_stack([1 - chances, chances])
        )

    def predict(self, X: Any) -> Array:
        """The likeliest class of each row.

        >>> GLMClassifier().fit([[0], [1], [2], [3]], list("abab")).predict([[9]]).tolist()
        ['b']
        """
        chances = self.predict_proba(X)
        if np.isnan(chances).any():
            raise ValueError(
                f"Row {np.isnan(chances).any(axis=1).argmax()} of X has no class: a value is "
                "missing, or it needs an aliased column. Fill it in, or give `alpha` above zero."
            )
        return np.asarray(self.classes_[chances.argmax(axis=1)])

    @property
    def coef_(self) -> Array:
        """A row of coefficients for each class of a softmax, and otherwise one row."""
        return self._by_class(self._coefficients()[1])

    @property
    def intercept_(self) -> Array:
        """The intercept for each row of `coef_`."""
        return self._by_class(self._coefficients()[0])

    def _by_class(self, values: Array) -> Array:
        has_reference = 1 < len(values) < len(self.classes_)
        return np.insert(values, 0, 0.0, axis=0) if has_reference else values


def _split(X: Any) -> list[Any]:
    """The columns, each of its own type, which one array of them all would lose."""
    if hasattr(X, "iloc"):
        return [column for _, column in X.items()]
    if hasattr(X, "columns"):  # Polars lists their names, and Arrow the columns themselves
        return [X[column] if isinstance(column, str) else column for column in X.columns]
    return list(np.asarray(X, getattr(X, "dtype", object)).T)


def _class_weighted(class_weight: Any, y: Array, weights: Array) -> Array:
    classes, codes = np.unique(y, return_inverse=True)
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(codes, weights)
        each = totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, 1)
    else:
        each = compute_class_weight(class_weight, classes=classes, y=y)
    return np.asarray(weights * each[codes])


def _ranks(classes: Array, ordinal: Column | None) -> Array:
    """Each class's place in the model: in the declared order, if the response is `ordinal`."""
    if not isinstance(ordinal, Factor) or ordinal.is_boolean:
        return np.arange(len(classes))
    if not ordinal.declared:
        raise DataError(
            "y is text, whose order is unknown. Give it as an ordered categorical, or as numbers."
        )
    return np.argsort(np.argsort([ordinal.levels.index(as_level(label)) for label in classes]))
