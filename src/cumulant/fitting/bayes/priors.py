"""The priors that users state, and the normal distribution that each makes for a given model."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from cumulant.engine.penalties import Penalty, at_strengths
from cumulant.fitting.parameters import Parameters, by_name
from cumulant.linalg.cholesky import Cholesky
from cumulant.linalg.symmetric import Symmetric
from cumulant.model.base import Model
from cumulant.support.errors import listing, unknown
from cumulant.support.types import Array

EVIDENCE, REST = "evidence", "*"
AUXILIARY_SD = 10.0  # of log(theta) and of log(precision), whose means are zero
_MOST_DENSE = 200  # parameters
_EXTREME = 1e100  # so that a precision times a square stays finite


@dataclass(frozen=True, eq=False)
class Normal:
    """A normal prior on every coefficient, the intercept too, on the scale of the data.

    `mean` and `sd` are numbers, or dicts by coefficient or term in which "*" stands for the rest.
    An `sd` of "evidence" is chosen from the data. `cov`, in place of `sd`, is a full matrix: in the
    coefficients' order, or a DataFrame labelled by their names.

    >>> import cumulant as cm
    >>> prior = cm.Normal(0, {"Intercept": 10, "*": 1})
    >>> cm.glm("y ~ x", {"x": [-1, 1], "y": [-3, 3]}, prior=prior, dispersion=1).coef["x"].round(6)
    np.float64(2.0)
    """

    mean: Any = 0.0
    sd: Any = None
    _: KW_ONLY
    cov: Any = None

    def __post_init__(self) -> None:
        if (self.sd is None) == (self.cov is None):
            raise ValueError("A Normal prior needs `sd` or `cov`, not both, as in Normal(0, 2.5).")
        object.__setattr__(self, "mean", _checked("mean", self.mean))
        if self.sd is not None:
            object.__setattr__(self, "sd", _checked("sd", self.sd))
            return
        try:
            matrix = np.array(self.cov, dtype=float)
        except (TypeError, ValueError):
            raise ValueError("The prior's `cov` must be a square matrix of numbers.") from None
        if hasattr(self.cov, "columns") and list(self.cov.index) != list(self.cov.columns):
            raise ValueError("The prior's `cov` must have the same labels on its rows and columns.")
        if not _is_covariance(matrix):
            raise ValueError("The prior's `cov` must be a symmetric, positive definite matrix.")
        object.__setattr__(self, "cov", self.cov.copy() if hasattr(self.cov, "columns") else matrix)

    def __repr__(self) -> str:
        spread = f"sd={self.sd!r}" if self.cov is None else "cov=<{0} by {0}>".format(len(self.cov))
        return f"Normal(mean={self.mean!r}, {spread})"


def _checked(what: str, given: Any) -> Any:
    """A number or a dict of them, copied."""

    def one(value: Any) -> Any:
        if what == "sd" and isinstance(value, str) and value == EVIDENCE:
            return value
        if not isinstance(value, Real) or isinstance(value, bool):
            kinds = "a number, 'evidence'" if what == "sd" else "a number"
            raise ValueError(
                f"The prior's `{what}` must be {kinds} or a dict by name, not {value!r:.60}."
            )
        if not (1 / _EXTREME if what == "sd" else -_EXTREME) <= float(value) <= _EXTREME:
            should = "above zero and finite" if what == "sd" else "finite"
            raise ValueError(f"The prior's `{what}` must be {should}, not {value!r}.")
        return float(value)

    if hasattr(given, "items"):
        return {name: one(value) for name, value in by_name(given).items()}
    return one(given)


def _is_covariance(matrix: Array) -> bool:
    if matrix.ndim != 2 or not 0 < len(matrix) == matrix.shape[1] or not np.isfinite(matrix).all():
        return False
    sizes = np.sqrt(np.abs(matrix.diagonal()))
    is_symmetric = (np.abs(matrix - matrix.T) <= 1e-8 * np.outer(sizes, sizes)).all()
    return bool(is_symmetric and sizes.all() and Cholesky(Symmetric.of(matrix)).is_definite)


class Prior(NamedTuple):
    """On the working parameters, the density exp(log_height - penalties) / sqrt(2 pi) ** size."""

    penalties: tuple[Penalty, ...]
    log_height: float

    @classmethod
    def of(
        cls, parameters: Parameters, mean: Array, root: Any, log_root: float, tuned: Any = False
    ) -> Prior:
        """root @ (reported - mean) is standard normal. A vector is a diagonal root, and a
        matrix may be sparse.

        `log_root` is the log of its determinant. The evidence is to scale its `tuned` rows.
        """
        family, basis = parameters.family, parameters.basis
        log_root += np.linalg.slogdet(basis.vectors[:, basis.replaced])[1] * parameters.layout.k
        if family.has_thresholds:  # of the thresholds' equally likely orders, only one is valid
            log_root += math.lgamma(len(family.labels))
        centre, tuned = parameters.working(mean), np.broadcast_to(tuned, mean.shape)
        if family.has_thresholds or len(basis.replaced):
            from scipy import sparse

            root = (sparse.diags_array(root) if root.ndim == 1 else root) @ parameters.reporting()
        if not isinstance(root, np.ndarray) and (
            len(mean) <= _MOST_DENSE or root.nnz > len(mean) ** 2 / 20
        ):
            root = root.toarray()

        def penalty(own: Array, rank: int) -> Penalty:
            if root.ndim == 1:
                return Penalty(own * root**2, centre, rank=rank)
            square = root[own].T @ root[own]
            form = Symmetric.of if isinstance(square, np.ndarray) else Symmetric.of_sparse
            return Penalty(form(square), centre, rank=rank)

        parts = (~tuned, 0), (tuned, int(tuned.sum()))
        return cls(tuple(penalty(*part) for part in parts if part[0].any()), float(log_root))

    def at(self, log_strengths: Array) -> Prior:
        ranks = [each.rank for each in self.penalties if each.rank]
        log_height = self.log_height + float(np.dot(ranks, log_strengths)) / 2
        return Prior(at_strengths(self.penalties, log_strengths), log_height)

    def times(self, dispersion: float) -> tuple[Penalty, ...]:
        """The penalties on the engine's loss, which is at unit dispersion."""
        return tuple(each * dispersion for each in self.penalties)


def seeks_scale(normal: Normal) -> bool:
    return EVIDENCE in (normal.sd.values() if isinstance(normal.sd, dict) else [normal.sd])


def resolve(normal: Normal, model: Model, parameters: Parameters) -> Prior:
    """The user's prior for this model. An sd that the evidence is to choose is 1 for now."""
    own, size = parameters.coefficients, parameters.layout.size
    keys = _keys(model, parameters)
    mean = np.zeros(size)
    mean[own] = _for_each("mean", normal.mean, keys, 0.0)[own]
    if normal.cov is not None:
        lower = np.linalg.cholesky(_in_order(normal.cov, parameters.names))
        root = np.eye(size) / AUXILIARY_SD
        root[np.ix_(own, own)] = np.linalg.inv(lower)
        return Prior.of(parameters, mean, root, np.log(np.abs(root.diagonal())).sum())
    stated = _for_each("sd", normal.sd, keys, None)
    sd = np.nan_to_num(stated, nan=1.0)
    return Prior.of(parameters, mean, 1 / sd, -np.log(sd).sum(), np.isnan(stated))


def _keys(model: Model, parameters: Parameters) -> list[list[str]]:
    """The names that reach each reported parameter, the most particular first."""
    family = parameters.family
    term = {j: name for name, columns in model.terms.items() for j in columns}
    by_column = [[name, term.get(j, name)] for j, name in enumerate(model.names)]
    if family.predictors is not None:
        by_column = [
            [f"{label}:{names[0]}", *names] for label in family.predictors for names in by_column
        ]
    return by_column + [by_column[0] if family.has_thresholds else []] * family.n_auxiliary


def _for_each(what: str, given: Any, keys: list[list[str]], default: float | None) -> Array:
    """A value for each reported parameter, with NaN for "evidence"."""
    table: Mapping[str, Any] = given if isinstance(given, dict) else {REST: given}
    known = dict.fromkeys(name for names in keys for name in names)
    for name in table:
        if name != REST and name not in known:
            raise ValueError(f"In the prior's `{what}`: {unknown('coefficient', name, known)}")
    values = [
        next((table[n] for n in [*names, REST] if n in table), default) if names else AUXILIARY_SD
        for names in keys
    ]
    if absent := [names[0] for names, value in zip(keys, values, strict=True) if value is None]:
        raise ValueError(
            f"The prior has no `{what}` for {listing(dict.fromkeys(absent))}. Name them, or add "
            f"one for all the rest, as in {{'{REST}': 2.5}}."
        )
    return np.array([math.nan if value == EVIDENCE else value for value in values])


def _in_order(cov: Any, names: list[str]) -> Array:
    is_labelled = hasattr(cov, "columns")
    if len(cov) != len(names) or (is_labelled and set(cov.columns) != set(names)):
        raise ValueError(
            f"The prior's `cov` must have a row and a column for each of the {len(names):,} "
            f"coefficients: {listing(names)}."
        )
    return np.asarray(cov.loc[names, names] if is_labelled else cov, dtype=float)
