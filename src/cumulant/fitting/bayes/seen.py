"""Sums over the rows that a posterior has seen, by which it knows them again in any order.

Each row gives a point on a circle, at an angle that is a random linear function of its values: a
random Fourier feature (Rahimi and Recht, 2007). Rounding hardly moves it, so a batch has the same
sum from any source.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from cumulant.data.table import Table
from cumulant.engine.rows import Block
from cumulant.fitting.bayes.fingerprint import Fingerprint, fingerprint, hashes
from cumulant.model.base import Training
from cumulant.support.json_numbers import decode, encode
from cumulant.support.types import Array, Json

MOST_BATCHES = 1000  # the latest ones, which are remembered along with the first
_BUCKETS, _CHANCE = 1024, 0.01
_ROUND = 252_000  # times a value with three decimals, or a simple fraction, it is a whole number


class Total(NamedTuple):
    """The sums over consecutive batches. Only `ordered` depends on the order of the rows."""

    nobs: int
    point: complex
    ordered: Fingerprint

    def then(self, later: Total) -> Total:
        ordered = self.ordered.then(later.ordered)
        return Total(self.nobs + later.nobs, self.point + later.point, ordered)


_NOTHING = Total(0, 0j, Fingerprint(0, 0))


class Batch(NamedTuple):
    """`log_chance` is roughly that of a fresh batch having just these rows, in any order."""

    total: Total
    responses: int
    products: Array
    log_chance: float
    changes: int  # of the response, from one row to the next


class Seen(NamedTuple):
    """`totals` are running ones, after each batch. `turns` is the angle for a unit of each value.

    `responses` digests the responses and weights. `products` sums each column times a hash of
    them, and so tells which rows they were paired with.
    """

    turns: Array
    totals: tuple[Total, ...]
    responses: int
    products: Array

    @classmethod
    def of(cls, training: Training) -> Seen:
        def squares(block: Block) -> Array:
            counts = block.count(np.ones(len(block)))
            own = block.count(_row_values(block) ** 2).sum(axis=1)
            return np.concatenate([block.X.squares(counts), own, [counts.sum()]])

        sums = training.rows.sum(squares)
        sizes = np.sqrt(np.where(sums > 0, sums / sums[-1], 1.0))[:-1]
        turns = np.random.default_rng(0).uniform(10, 20, len(sizes)) / sizes
        empty = cls(turns, (_NOTHING,), 0, np.zeros(training.rows.shape.n_columns))
        return empty.then(empty.batch(training))

    def batch(self, training: Training) -> Batch:
        by_column, by_value = np.split(self.turns, [len(self.products)])

        def sums(block: Block) -> tuple[Any, ...]:
            counts, own = block.count(np.ones(len(block))), hashes(block.y, block.sizes)
            angles = block.X.times(by_column[None])[0] + by_value @ _row_values(block)
            angles = np.where(counts > 0, angles, 0.0)
            return (
                counts @ np.exp(1j * angles),
                int((own * counts.astype(np.uint64)).sum()),
                block.X.transposed_times((counts * own / 2.0**64)[None])[0],
                np.bincount((angles * 1e4 % _BUCKETS).astype(int) % _BUCKETS, counts, _BUCKETS),
                int(np.count_nonzero(np.diff(own[counts > 0]))),
            )

        point, responses, products, counts, changes = training.rows.sum(sums)
        # The multinomial chance of these counts of equal rows, if their shares were the true ones.
        nobs = round(counts.sum())
        terms = special.xlogy(counts, counts / nobs) - special.gammaln(counts + 1)
        n_continuous = training.tables.fold(_count_continuous)
        log_chance = math.lgamma(nobs + 1) + terms.sum() - 30 * n_continuous
        total = Total(nobs, complex(point), fingerprint(training.rows))
        return Batch(total, responses, products, log_chance, changes)

    def then(self, batch: Batch) -> Seen:
        totals = (*self.totals, self.totals[-1].then(batch.total))
        kept = (*totals[:2], *totals[2:][-MOST_BATCHES - 1 :])
        responses = (self.responses + batch.responses) % 2**64
        return Seen(self.turns, kept, responses, self.products + batch.products)

    def repeats(self, batch: Batch) -> bool:
        """Whether these are the rows of some consecutive batches, and not by chance.

        The bar rises with the batches, so that it holds for a whole stream of them.
        """
        new, ends = batch.total, {total.nobs: total for total in self.totals}
        bar = math.log(_CHANCE / (len(self.totals) - 1) ** 2)
        for start in self.totals:
            joined, end = start.then(new), ends.get(start.nobs + new.nobs)
            if end and abs(joined.point - end.point) < 1e-9 * new.nobs + 1e-14 * end.nobs:
                by_order = math.log(2) * batch.changes * (joined.ordered == end.ordered)
                if batch.log_chance - by_order < bar:
                    return True
        return False

    def agrees(self, other: Seen, places: list[tuple[int, int]]) -> bool:
        """Whether both have the same responses, paired alike with the columns that they share."""
        rounding = 1e-8 * self.totals[-1].nobs / self.turns
        return self.responses == other.responses and all(
            abs(self.products[i] - other.products[j]) <= rounding[i] for i, j in places
        )

    def to_json(self) -> Json:
        return {
            "turns": encode(self.turns),
            "totals": [
                [nobs, point.real, point.imag, ordered.to_json()]
                for nobs, point, ordered in self.totals[1:]
            ],
            "responses": f"{self.responses:016x}",
            "products": encode(self.products),
        }

    @classmethod
    def from_json(cls, saved: Json) -> Seen:
        totals = [
            Total(int(nobs), complex(real, imaginary), Fingerprint.from_json(ordered))
            for nobs, real, imaginary, ordered in saved["totals"]
        ]
        turns, products = decode(saved["turns"], -1), decode(saved["products"], -1)
        return cls(turns, (_NOTHING, *totals), int(saved["responses"], 16), products)


def _row_values(block: Block) -> Array:
    """What a row has besides its columns."""
    offset = np.zeros(len(block)) if block.offset is None else block.offset
    return np.vstack([block.y, block.sizes, offset])


def _count_continuous(table: Table) -> int:
    """How many columns have values with so many digits that they never recur by chance."""
    numbers = [c[:100] for c in table.columns.values() if isinstance(c, np.ndarray)]
    scaled = [_ROUND * values for values in numbers if values.dtype.kind == "f"]
    return sum(bool((np.abs(values - np.rint(values)) > 1e-3).any()) for values in scaled)
