"""A short digest of a fit's responses and weights, which tells whether two fits share them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cumulant.engine.rows import Block, Rows

_BASE, _MODULUS = 0x9E3779B97F4A7C15, 2**64


class Fingerprint(NamedTuple):
    """A polynomial in the rows' hashes, so it is the same however they are cut into batches."""

    length: int
    digest: int

    def then(self, later: Fingerprint) -> Fingerprint:
        digest = self.digest + pow(_BASE, self.length, _MODULUS) * later.digest
        return Fingerprint(self.length + later.length, digest % _MODULUS)


def fingerprint(rows: Rows) -> Fingerprint:
    return rows.sum(_of_block, Fingerprint.then)


def _of_block(block: Block) -> Fingerprint:
    base, hashes = np.uint64(_BASE), np.zeros(len(block), dtype=np.uint64)
    for values in np.vstack([block.y, block.weigh(np.ones(len(block)))]):
        # The last bits are dropped, since they may not survive a trip through a text file.
        hashes = (hashes + (((values + 0.0).view(np.uint64) + np.uint64(2**11)) >> 12)) * base
        hashes ^= hashes >> 29
        hashes *= base
        hashes ^= hashes >> 32
    powers = np.full(len(block), base).cumprod()
    return Fingerprint(len(block), int((hashes * powers).sum()))
