"""A model given by its matrix, which is used where it lies."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from cumulant.data.columns import to_column
from cumulant.data.frames import Frame
from cumulant.data.identity import common_index, index_of, is_pandas
from cumulant.data.table import Factor, Table
from cumulant.design.base import Design
from cumulant.design.dense import Dense
from cumulant.engine.rows import Block, Rows
from cumulant.families.base import Family
from cumulant.formula.evaluate import Evaluator
from cumulant.formula.syntax import Atom
from cumulant.model import exposure, screening
from cumulant.model.base import Dropped, Model, NewRows, Problem, Training, saved_roles
from cumulant.model.response import Response
from cumulant.model.unseen import Unseen
from cumulant.support.errors import DataError, listing
from cumulant.support.partitions import InMemory, Partitions
from cumulant.support.types import Array, Json

_NUMERIC_TYPE = re.compile(r"(u?int|float|U?Int|Float)\d+|bool|Boolean|float|double")


@dataclass(frozen=True)
class ArrayModel(Model):
    n_features: int
    intercept: bool
    roles: Mapping[str, str]
    labels: tuple[str, ...] = ()  # the columns' own names, if X was a frame
    response_name = "y"

    @property
    def description(self) -> str:  # type: ignore[override]
        names = [f"x{j}" for j in range(min(self.n_features, 4))]
        if self.n_features > 4:
            names[2:] = "...", f"x{self.n_features - 1}"
        return "y ~ " + (" + ".join(["0"] * (not self.intercept) + names) or "1")

    @cached_property
    def names(self) -> list[str]:
        return ["Intercept"] * self.intercept + [f"x{j}" for j in range(self.n_features)]

    @property
    def terms(self) -> dict[str, range]:
        return {name: range(j, j + 1) for j, name in enumerate(self.names) if j >= self.intercept}

    def _design(self, X: Any) -> Design:
        """Where both the fit's columns and these have names, they are taken by name."""
        labels = labels_of(X)
        if labels != self.labels and _are_names(labels) and _are_names(self.labels):
            if absent := set(self.labels) - set(labels):
                raise DataError(
                    f"X lacks the fit's columns {listing(map(repr, sorted(absent)))}. It has "
                    f"{listing(map(repr, labels))}. To take columns by position, give X.to_numpy()."
                )
            if len(set(labels)) < len(labels) or len(set(self.labels)) < len(self.labels):
                raise DataError("X has two columns of one name. Give them in the fit's order.")
            places = list(map(dict(zip(labels, range(len(labels)), strict=True)).get, self.labels))
            X = X.iloc[:, places] if is_pandas(X) else X.select(list(self.labels))
        design = as_design(X, self.intercept)
        if (count := design.n_columns - self.intercept) != self.n_features:
            raise DataError(
                f"X must have the fit's {self.n_features:,} columns, and has {count:,}."
            )
        return design

    def observe(
        self, data: Any, family: Family, where: str | None, unseen: Unseen = Unseen()
    ) -> Problem:
        """`data` is (X, y), or (X, y, a dict with the weights, offset and so on)."""
        if where is not None:
            raise ValueError("A fit to arrays has no columns for `where` to name.")
        if not isinstance(data, tuple) or len(data) not in (2, 3):
            raise DataError("This model was fitted to arrays, so give its new data as (X, y).")
        given = dict(data[2]) if len(data) == 3 else {}
        self._require(given, ["offset", "exposure", "trials"])
        X, index = self._design(data[0]), row_index(data[0], {"y": data[1], **given})
        return prepare(X, data[1], index, family, self.intercept, given, "drop", True, self)

    def _require(self, given: Mapping[str, Any], roles: Any) -> None:
        for role in roles:
            if role in self.roles and given.get(role) is None:
                raise DataError(f"The fit had `{role}`, so new rows need it too: give `{role}=`.")

    def new_rows(
        self, data: Any, given: Mapping[str, Any], unseen: Unseen, random: str = "fitted"
    ) -> NewRows:
        X = self._design(data)
        self._require(given, given)
        values = {role: value for role, value in given.items() if value is not None}
        screening.require_lengths(values, X.n_rows)

        def encode(table: Table) -> tuple[Block, Array | None]:
            table = screening.with_given(Table(missing_cells(X), table.positions), values)
            if (usable := screening.complete_rows(table)) is not None:
                table = table.take(usable)
            rows, roles = X if usable is None else X.take(usable), {role: role for role in values}
            if "offset" not in self.roles:
                screening.require_new_offset(table, roles)
            return screening.new_block(rows, table, roles, []), usable

        source = Frame({}, row_index(data, values))
        return NewRows(source, InMemory([Table({}, range(X.n_rows))]), encode)

    def to_json(self) -> Json:
        return {
            "kind": "arrays",
            "features": self.n_features,
            "intercept": self.intercept,
            "roles": dict(self.roles),
            **({"labels": list(self.labels)} if self.labels else {}),
        }

    @classmethod
    def from_json(cls, saved: Json) -> ArrayModel:
        labels = tuple(map(str, saved.get("labels", ())))
        return cls(int(saved["features"]), bool(saved["intercept"]), saved_roles(saved), labels)


def labels_of(X: Any) -> tuple[str, ...]:
    attribute = "column_names" if hasattr(type(X), "column_names") else "columns"
    return tuple(map(str, getattr(X, attribute, ())))


def _are_names(labels: tuple[str, ...]) -> bool:
    """Not the numbers that pandas gives to columns without names."""
    return labels != tuple(map(str, range(len(labels))))


def as_numbers(X: Any) -> Any:
    """A frame whose columns mean what they do in a formula, as a matrix. Anything else as it is."""
    if not labels_of(X):
        return X
    kinds = X.dtypes if hasattr(X, "dtypes") else X.schema.types
    if all(_NUMERIC_TYPE.fullmatch(str(kind)) for kind in set(kinds)):
        return X
    table, columns = (frame := Frame(X)).table(frame.names), []
    for name, column in table.columns.items():
        is_number = column.is_boolean if isinstance(column, Factor) else column.dtype.kind != "M"
        if not is_number:
            raise DataError(
                f"X must hold real numbers, but {name!r} is a factor, a categorical or a date. "
                "Use a formula, or convert that column."
            )
        columns.append(screening.numbers(table, name))
    return np.transpose(columns)


def row_index(X: Any, given: Mapping[str, Any]) -> Any:
    """The pandas index of the rows, on which X and the values beside it must agree."""
    indexes = {name: index_of(values) for name, values in {"X": X, **given}.items()}
    return common_index(indexes)


def as_design(X: Any, intercept: bool) -> Design:
    sparse = sys.modules.get("scipy.sparse")
    is_sparse = sparse is not None and sparse.issparse(X)
    if isinstance(X, str):
        raise TypeError(f"X must be a matrix, not {X[:80]!r}. For a formula, use cm.glm.")
    X = as_numbers(X)
    if np.ma.isMA(X):
        X = np.ma.filled(X.astype(float), np.nan)
    values: Any = X if is_sparse else np.asarray(X)
    if values.ndim != 2:
        raise DataError(
            f"X must have two dimensions, rows by columns, not the shape {values.shape}. For one "
            "column, give X.reshape(-1, 1); for one row, X.reshape(1, -1)."
        )
    if values.dtype.kind not in "biuf":
        try:
            values = values.astype(float, casting="unsafe" if values.dtype == object else "safe")
        except (TypeError, ValueError):
            raise DataError(
                "X must hold real numbers. For factors and dates, use cm.glm."
            ) from None
    if not is_sparse:
        return Dense(values if values.dtype.char in "fd" else values.astype(float), intercept)
    from cumulant.design.sparse import Sparse

    values = values.tocsr().astype(float, copy=False)
    if not values.has_canonical_format:
        values = values.copy()
        values.sum_duplicates()
    return Sparse(values, intercept)


def missing_cells(X: Design) -> dict[str, Any]:
    """For each column that is not all finite, a copy with zero in place of its finite values."""
    values: Any = X.values  # type: ignore[attr-defined]
    rows = np.flatnonzero(~np.isfinite(values @ np.ones(values.shape[1], dtype=values.dtype)))
    stand_ins: dict[str, Array] = {}
    for row_group in np.array_split(rows, len(rows) * values.shape[1] // 2**22 + 1):
        cells = values[row_group] if isinstance(values, np.ndarray) else values[row_group].toarray()
        for j in np.flatnonzero(~np.isfinite(cells).all(axis=0)):
            column = stand_ins.setdefault(f"x{j}", np.zeros(X.n_rows))
            column[row_group] = np.where(np.isfinite(cells[:, j]), 0, cells[:, j])
    return stand_ins


def prepare(
    X: Design,
    y: Any,
    index: Any,
    family: Family,
    intercept: bool,
    given: Mapping[str, Any],
    missing: str,
    screen: bool,
    fitted: ArrayModel | None = None,
    labels: tuple[str, ...] = (),
) -> Problem:
    """Unless asked to `screen` X, trust that it is finite: the first pass shows if it is not."""
    if not X.n_columns:
        raise DataError(
            "X has no columns and there is no intercept, so there is nothing to estimate."
        )
    responses = _responses(y, family)
    screening.require_lengths({**responses, **given}, X.n_rows)
    source = Frame(responses, index)
    columns = {name: to_column(name, values) for name, values in responses.items()}
    table = screening.with_given(Table(columns, range(X.n_rows)).detached(), given)
    roles = {role: role for role in given}
    if screen := screen or screening.has_gaps(table):
        table = Table(table.columns | missing_cells(X), table.positions)
    tables: Partitions[Table] = InMemory([table])
    dropped, n_read = Dropped(0, {}), len(table)
    if screen or roles or not n_read:
        tables, dropped, n_read = screening.keep_rows(tables, roles, "y", missing)
        (table,) = tables.gather(lambda kept: kept)
        X = X if len(table) == n_read else X.take(np.asarray(table.positions))
    warnings: list[Warning] = []
    response = Response([Atom.column(name) for name in responses], Evaluator({}))
    if fitted is None:
        family = response.bind(family, tables, "trials" in roles, warnings)
        exposure.require_once(tables, family, roles, {})
    y = response.values(family, table)
    block = screening.training_block(X, y, response.name, family, table, roles, [])
    model = fitted or ArrayModel(X.n_columns - intercept, intercept, roles, labels)
    training = Training(Rows(InMemory([block])), tables, source, n_read)
    return Problem(model, family, training, dropped, warnings)


def _responses(y: Any, family: Family) -> dict[str, Any]:
    if np.ndim(y) == 0:
        raise DataError(f"y must have a value for each row, not be {y!r}.")
    if len(getattr(y, "shape", None) or np.shape(y)) == 1:
        return {"y": y}
    columns = [y[name] for name in y.columns] if is_pandas(y) else list(np.asarray(y).T)
    if family.response == "columns" or (family.response == "classes" and len(columns) > 1):
        return {f"y{j}": column for j, column in enumerate(columns)}
    if len(columns) != 1:
        raise DataError(
            f"The {family.name} family takes one column for y, not the shape {np.shape(y)}. For "
            "successes out of a total, give `trials`."
        )
    return {"y": columns[0]}


def narrowed(problem: Problem, keep: Array) -> Problem:
    """The problem in the columns where the mask is true, which it is for any intercept."""
    if keep.all():
        return problem
    intercept = problem.model.intercept
    model = ArrayModel(int(keep.sum()) - intercept, intercept, problem.model.roles)
    return replace(problem.on(problem.training.rows.select(keep)), model=model)
