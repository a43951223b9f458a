"""A short digest of a fit's responses and weights, which tells whether two fits share them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from cumulant.engine.rows import Block, Rows
from cumulant.support.types import Array

_BASE, _MODULUS = 0x9E3779B97F4A7C15, 2**64


class Fingerprint(NamedTuple):
    """A polynomial in the rows' hashes, so it is the same however they are cut into batches."""

    length: int
    digest: int

    def then(self, later: Fingerprint) -> Fingerprint:
        digest = self.digest + pow(_BASE, self.length, _MODULUS) * later.digest
        return Fingerprint(self.length + later.length, digest % _MODULUS)

    def to_json(self) -> list[Any]:
        return [self.length, f"{self.digest:016x}"]

    @classmethod
    def from_json(cls, saved: list[Any]) -> Fingerprint:
        length, digest = saved
        return cls(int(length), int(digest, 16))


def fingerprint(rows: Rows) -> Fingerprint:
    return rows.sum(_of_block, Fingerprint.then)


def _of_block(block: Block) -> Fingerprint:
    powers = np.full(len(block), np.uint64(_BASE)).cumprod()
    own = hashes(block.y, block.weigh(np.ones(len(block))))
    return Fingerprint(len(block), int((own * powers).sum()))


def hashes(y: Array, weights: Array) -> Array:
    """64 bits for each row."""
    base, result = np.uint64(_BASE), np.zeros(len(weights), dtype=np.uint64)
    for values in np.vstack([y, weights]):
        # The last bits are dropped, since they may not survive a trip through a text file.
        result = (result + (((values + 0.0).view(np.uint64) + np.uint64(2**11)) >> 12)) * base
        result ^= result >> 29
        result *= base
        result ^= result >> 32
    return result
