"""The covariance of the working parameters. Those that are held have none, and count as zero."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from cumulant.design.cholesky import Cholesky
from cumulant.errors import counted
from cumulant.memory import require
from cumulant.types import Array


class Covariance(ABC):
    @abstractmethod
    def __matmul__(self, vectors: Array) -> Array: ...

    @abstractmethod
    def diagonal(self) -> Array: ...

    @abstractmethod
    def dense(self) -> Array: ...


@dataclass(frozen=True)
class Explicit(Covariance):
    matrix: Array

    def __matmul__(self, vectors: Array) -> Array:
        return np.asarray(self.matrix @ vectors)

    def diagonal(self) -> Array:
        return self.matrix.diagonal()

    def dense(self) -> Array:
        return self.matrix


@dataclass(frozen=True)
class Inverse(Covariance):
    """`scale` times the inverse of the free parameters' information, formed only if asked for."""

    factor: Cholesky
    free: Array
    scale: float = 1.0

    def __matmul__(self, vectors: Array) -> Array:
        product = np.zeros(vectors.shape)
        product[self.free] = self.scale * self.factor.solve(vectors[self.free])
        product[np.flatnonzero(self.free)[self.factor.dependent]] = np.nan
        return product

    def diagonal(self) -> Array:
        variances = np.zeros(len(self.free))
        own = self.scale * self.factor.inverse().diag()
        variances[self.free] = np.where(self.factor.dependent, np.nan, own)
        return variances

    def dense(self) -> Array:
        size = len(self.free)
        what = f"The covariance of {counted(size, 'coefficient')}"
        require(5 * size**2, what, "Use `se`, which needs no such matrix.")
        matrix = self @ np.eye(size)
        return np.asarray((matrix + matrix.T) / 2)
