"""The model matrix for made-up rows, in which factors have the levels that they are given."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from cumulant.data.table import Table
from cumulant.design.base import Design
from cumulant.formula.encoder import Encoder
from cumulant.formula.rows import TableEncoder
from cumulant.formula.syntax import Atom
from cumulant.formula.terms import Term
from cumulant.support.errors import DataWarning
from cumulant.support.types import Array


def grid(axes: Mapping[Atom | str, Array]) -> Table:
    """Every combination of the axes, the last changing fastest. A factor's axis has places among
    its levels, and a column's has its values."""
    grids = zip(axes, np.meshgrid(*axes.values(), indexing="ij"), strict=True)
    columns = {side if isinstance(side, str) else _key(side): own.ravel() for side, own in grids}
    return Table(dict(columns), range(math.prod(map(len, axes.values()))))


def on_grid(encoder: Encoder, terms: Sequence[Term], table: Table) -> tuple[Design, list[int]]:
    """These terms' columns for the rows of a `grid`, and which columns they are."""
    part, columns = encoder.part(set(terms).__contains__, encoder.evaluator)
    rows = TableEncoder(encoder.evaluator, table)
    for atom in (atom for term in terms for atom in term if _key(atom) in table.columns):
        rows.set(encoder.variables[atom], np.asarray(table.columns[_key(atom)]))
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # of the outer knots
        return part.encode(rows), columns


def _key(atom: Atom) -> str:
    return f"\0{atom.name}"
