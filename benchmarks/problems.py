"""Simulated problems, one for each shape of data that GLMs are fitted to."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import signal, sparse, special


@dataclass(frozen=True)
class Matrix:
    """Classes from a matrix. An answer is (fits, classes - 1 or all, 1 + columns) coefficients."""

    X: Any
    y: np.ndarray
    ridge: float = 0.0
    lassos: tuple[float, ...] = ()

    def criterion(self, answer):
        """For each fit, -2 log-likelihood plus twice the penalty."""
        n, values = len(self.y), []
        for b, lasso in zip(answer, self.lassos or [0.0], strict=True):
            scores = np.pad(self.X @ b[:, 1:].T + b[:, 0], [(0, 0), (self.y.max() + 1 - len(b), 0)])
            loss = -special.log_softmax(scores, axis=1)[np.arange(n), self.y].sum()
            penalty = self.ridge * (b[:, 1:] ** 2).sum() / 2 + lasso * np.abs(b[:, 1:]).sum()
            values.append(2 * (loss + n * penalty))
        return np.array(values)

    @property
    def size(self):
        """In bytes."""
        X = self.X
        return X.data.nbytes + X.indices.nbytes if sparse.issparse(X) else X.nbytes


@dataclass(frozen=True)
class Portfolio:
    """Claim counts from a frame. An answer is the fitted means."""

    frame: pd.DataFrame
    numbers: list[str]
    factors: list[str]
    needs_errors: bool

    @property
    def formula(self):
        return "claims ~ " + " + ".join(self.numbers + self.factors)

    def criterion(self, answer):
        return np.array([2 * np.sum(answer - self.frame.claims.to_numpy() * np.log(answer))])

    @property
    def size(self):
        return self.frame.memory_usage().sum()


def columns(random, n, p):
    """Neighbours correlate by 0.7, and no column is centred or scaled. Also, the standard form."""
    noise = random.normal(size=(n, p))
    noise[:, 1:] *= np.sqrt(1 - 0.7**2)
    standard = signal.lfilter([1], [1, -0.7], noise, axis=1)
    return (standard + random.normal(0, 0.3, p)) * random.lognormal(0, 0.6, p), standard


def logistic(n, p, seed=0):
    random = np.random.default_rng(seed)
    X, standard = columns(random, n, p)
    odds = standard @ random.normal(0, 1.5 / np.sqrt(p), p) - 1
    return Matrix(X, (random.logistic(size=n) < odds).astype(int))


def softmax(n, p, classes):
    random = np.random.default_rng(0)
    X, standard = columns(random, n, p)
    scores = standard @ random.normal(0, 1.5 / np.sqrt(p), (p, classes))
    return Matrix(X, (scores + random.gumbel(size=scores.shape)).argmax(axis=1))


def portfolio(n, n_numbers, levels, needs_errors):
    random = np.random.default_rng(0)
    X, standard = columns(random, n, n_numbers)
    numbers = {f"n{j}": column for j, column in enumerate(X.T)}
    rate, factors, common = standard @ random.normal(0, 0.15, n_numbers) - 0.5, {}, random.random(n)
    for j, count in enumerate(levels):  # a third of each factor follows the others
        codes = (count * np.where(random.random(n) < 1 / 3, common, random.random(n)) ** 1.5) // 1
        factors[f"f{j}"] = pd.Categorical(codes.astype(int)).rename_categories("L{}".format)
        rate += random.normal(0, 0.2, count)[codes.astype(int)]
    log_years = np.log(random.uniform(0.2, 1.8, n))
    claims = random.poisson(np.exp(rate + log_years)).astype(float)
    frame = pd.DataFrame({**numbers, **factors, "log_years": log_years, "claims": claims})
    return Portfolio(frame, list(numbers), list(factors), needs_errors)


def documents(n, vocabulary, length):
    random = np.random.default_rng(0)
    zipf = 1 / np.arange(1, vocabulary + 1)
    words = random.choice(vocabulary, n * length, p=zipf / zipf.sum()).astype(np.int32)
    rows = np.repeat(np.arange(n, dtype=np.int32), length)
    X = sparse.csr_matrix((np.ones(n * length), (rows, words)), (n, vocabulary)) / np.sqrt(length)
    odds = X @ random.normal(0, 2, vocabulary)
    return Matrix(X, (random.logistic(size=n) < odds - odds.mean()).astype(int), ridge=1 / n)


def few_matter(n, p, n_alphas):
    random = np.random.default_rng(0)
    X = columns(random, n, p)[1]
    X = np.asfortranarray((X - X.mean(axis=0)) / X.std(axis=0))
    odds = X[:, random.choice(p, p // 20, replace=False)] @ random.normal(0, 0.3, p // 20)
    y = (random.logistic(size=n) < odds).astype(int)
    top = np.abs((y - y.mean()) @ X).max() / n
    return Matrix(X, y, lassos=tuple(top * np.logspace(-0.001, -2, n_alphas)))


PROBLEMS = {
    "tall": lambda: logistic(1_000_000, 50),
    "wide": lambda: logistic(100_000, 500),
    "small": lambda: logistic(500, 8),
    "multiclass": lambda: softmax(200_000, 40, 7),
    "claims": lambda: portfolio(1_000_000, 6, [3, 6, 10, 11, 20, 22, 38, 400], True),
    "postcodes": lambda: portfolio(2_000_000, 5, [20_000, 50, 10], False),
    "text": lambda: documents(200_000, 50_000, 60),
    "lasso_path": lambda: few_matter(20_000, 1_000, 50),
}
