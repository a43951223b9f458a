"""The chance that just these rows are the cases, given how many each set has."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from cumulant.engine.likelihood import Likelihood
from cumulant.engine.rows import Rows
from cumulant.families.base import Curvature
from cumulant.fitting.matched.recursion import over_sets
from cumulant.linalg.symmetric import Symmetric
from cumulant.support.memory import require
from cumulant.support.partitions import add
from cumulant.support.threads import fold
from cumulant.support.types import Array

_SETS_A_TASK = 4096


class Sets(NamedTuple):
    """A row for each person, set by set. Where the controls are fewer, they take the cases' place,
    and the set's columns and offsets change sign: the likelihood is the same, and quicker."""

    X: Array
    offset: Array
    is_case: Array
    starts: Array
    cases: Array

    @classmethod
    def of(cls, rows: Rows) -> Sets:
        """From rows whose weights count people, and are zero in sets that tell nothing."""
        identity = np.eye(rows.shape.n_columns)
        parts = rows.gather(
            lambda b: np.vstack([
                b.y, b.weigh(np.ones(len(b))), b.predictor(0 * identity[:1]), b.X.times(identity)
            ])
        )  # fmt: skip
        share, sets, count, *_ = table = np.concatenate(parts, axis=1)
        counts = np.rint([share * count, (1 - share) * count]).astype(int).ravel()
        require(3 * counts.sum() * len(table), "The matched sets", "Use fewer terms.")
        people = np.repeat(np.arange(len(counts)), counts)
        people = people[np.argsort(sets[people % len(sets)], kind="stable")]
        is_case, table = people < len(sets), table[:, people % len(sets)]
        starts = np.flatnonzero(np.diff(table[1], prepend=-1, append=-1))
        sizes, cases = np.diff(starts), np.add.reduceat(is_case, starts[:-1], dtype=int)
        is_turned = np.repeat(2 * cases > sizes, sizes)
        table[3:, is_turned] *= -1
        X = np.ascontiguousarray(table[4:].T)
        return cls(X, table[3], is_case != is_turned, starts, np.minimum(cases, sizes - cases))

    def gaps(self) -> tuple[Array, Array]:
        """The columns and the offset of each case, less those of each control in its set."""
        sizes = np.diff(self.starts)
        require(
            3 * (self.cases @ (sizes - self.cases)) * (self.X.shape[1] + 2),
            "The search for separation",
            "Merge or leave out rare levels.",
        )
        rivals = np.repeat(sizes - self.cases, self.cases)
        firsts = np.repeat((sizes - self.cases).cumsum() - sizes + self.cases, self.cases)
        places = np.arange(rivals.sum()) + np.repeat(firsts - rivals.cumsum() + rivals, rivals)
        cases = np.repeat(np.flatnonzero(self.is_case), rivals)
        controls = np.flatnonzero(~self.is_case)[places]
        return self.X[cases] - self.X[controls], self.offset[cases] - self.offset[controls]


@dataclass(frozen=True, kw_only=True)
class ConditionalLikelihood(Likelihood):
    is_sum_over_rows: ClassVar[bool] = False

    sets: Sets

    def sweep(
        self, x: Array, kind: Curvature = None, second: Any = None, load: Any = None
    ) -> tuple[float, Array, Any]:
        X, offset, is_case, starts, cases = self.sets
        eta, p = X @ self.parameters(x) + offset, X.shape[1]
        require(2 * (int(cases.max()) + 1) * p**2, "The largest matched set", "Use fewer terms.")

        def sums(first: int) -> tuple[Array, ...]:
            last, q = first + _SETS_A_TASK, p if kind else 0
            totals = np.zeros(1), np.zeros(p), np.zeros((q, q))
            over_sets(X, eta, starts[first : last + 1], cases[first:last], *totals)
            return totals

        self.tally.passes += 1
        total, mean, lower = fold(sums, range(0, len(cases), _SETS_A_TASK), add)
        hessian = Symmetric.of(lower + np.tril(lower, -1).T) if kind else None
        return total[0] - eta @ is_case, mean - is_case @ X, hessian
