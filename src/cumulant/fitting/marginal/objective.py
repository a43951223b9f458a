"""Laplace's approximation to the evidence, as a function of all that is not integrated out.

With F the penalised loss at its minimum, H its curvature there and S the penalty, minus the log
evidence is F / phi + log |H| / 2 - log |S| / 2, and a term in the dispersion phi alone. The
gradient follows the minimum by implicit differentiation (Wood, 2011).
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeVar

import numpy as np

from cumulant.engine.likelihood import Likelihood
from cumulant.engine.objective import Objective, Point
from cumulant.engine.penalties import penalised, penalty_at
from cumulant.engine.rows import Block
from cumulant.families.base import Curvature, Family
from cumulant.fitting.covariance import Explicit
from cumulant.fitting.marginal.components import Components, SumsOfSquares
from cumulant.fitting.measures import log_likelihood
from cumulant.fitting.predictor_covariance import PredictorCovariance, slopes, square
from cumulant.linalg.cholesky import EXACT, Cholesky
from cumulant.linalg.symmetric import Symmetric
from cumulant.solvers.driver import distance
from cumulant.solvers.line_search import backtrack
from cumulant.solvers.newton import newton_step, positive_factor
from cumulant.support.types import Array

M = TypeVar("M", bound="Marginal")

LEAST_PIVOT = 1e-13  # of a posterior's precision
SHORT_STEP = 1e-2  # as a share of the step that was proposed
_TOLERANCE, _MOST_STEPS = 1e-7, 100  # for the mode


class Mode(NamedTuple):
    """Vectors and matrices run over all the parameters."""

    objective: Likelihood  # with the random effects scaled, and the penalties
    parameters: Array
    loss: float
    gradient: Array  # of the loss
    hessian: Symmetric  # with the penalties
    factor: Cholesky  # of that, at the parameters that were sought


class RowTerms(NamedTuple):
    """The terms of the evidence and its gradient that take another pass over the rows."""

    slope: Array  # of log |H| / 2 by the parameters
    gradient: Array  # of the loss
    value: float = 0.0  # a correction to Laplace's, as by quadrature
    expected: Array | None = None  # these two replace the one random term's `SumsOfSquares`
    squares: Array | None = None
    by_dispersion: float = 0.0


@dataclass
class Laplace:
    """The approximation at one point x. All but its value is worked out when it is wanted."""

    marginal: Marginal
    x: Array
    thetas: list[Array]
    mode: Mode

    def __post_init__(self) -> None:
        marginal, mode = self.marginal, self.mode
        self.factor, integrated = mode.factor, marginal.integrated
        if (integrated != mode.objective.free).any():
            self.factor = Cholesky(mode.hessian.select(integrated), LEAST_PIVOT, accuracy=EXACT)
        log_prior, rank, self._shares = marginal.components.log_determinant(self.thetas, integrated)
        self.size = mode.loss + penalty_at(mode.objective.penalties, mode.parameters)[0]
        self.n_flat = int(integrated.sum()) - rank
        self.dispersion = phi = marginal.dispersion_at(self.x, self.size, self.n_flat)
        self.log_occam = (mode.loss - self.size) / phi
        self.log_occam += self.n_flat * math.log(2 * math.pi * phi) / 2
        self.log_occam += (log_prior - self.factor.log_determinant()) / 2
        misfit = mode.loss - marginal.least_loss
        self.value = misfit / phi - marginal.normaliser(mode, phi) - self.log_occam
        if not (self.factor.is_definite and math.isfinite(self.value)):
            self.value = math.inf

    @cached_property
    def inverse(self) -> Symmetric:
        return self.factor.selected_inverse().padded(self.marginal.integrated)

    @cached_property
    def rows(self) -> RowTerms:
        return self.marginal.row_terms(self)

    @cached_property
    def _adjoint(self) -> Array:
        """H^-1 times the slope of log |H| / 2. Its product with a change in the gradient gives
        the change in log |H| / 2 that comes of the mode's moving."""
        integrated, pull = self.marginal.integrated, np.zeros(len(self.mode.parameters))
        if self.rows.slope.any():
            pull[integrated] = self.factor.solve(self.rows.slope[integrated])
        return pull

    @cached_property
    def sums_of_squares(self) -> list[SumsOfSquares]:
        components, b = self.marginal.components, self.mode.parameters
        v, phi = self._adjoint, self.dispersion
        sums, rows = [], self.rows
        for term in components.random_terms:
            u, own, q = b[term.columns], term.columns, len(term.columns)
            variances = [self.inverse.at(own[i], own[j]).sum() for i, j in np.ndindex(q, q)]
            expected = own.shape[1] * np.eye(q) - np.reshape(variances, (q, q))
            squares, moved = u @ u.T if rows.squares is None else rows.squares, u @ v[own].T
            observed = squares / phi - moved - moved.T
            sums.append((expected if rows.expected is None else rows.expected, observed))
        for penalty, share in zip(self.mode.objective.penalties, self._shares, strict=False):
            size, slope = penalty.value_and_gradient(b)
            if isinstance(penalty.precision, Symmetric):
                trace = self.inverse.trace_with(penalty.precision)
            else:
                trace = float(self.inverse.diag() @ penalty.precision)
            sums.append((np.array([[share - trace]]), np.array([[2 * (size / phi - v @ slope)]])))
        parts = zip(self.thetas, components.masks, sums, strict=True)
        return [SumsOfSquares(theta, mask, *own) for theta, mask, own in parts]

    @cached_property
    def gradient(self) -> Array:
        marginal, mode, phi, rows = self.marginal, self.mode, self.dispersion, self.rows
        parts = [np.empty(0), *(squares.gradient() for squares in self.sums_of_squares)]
        if marginal.outer.any():
            by_all = rows.gradient / phi + rows.slope - mode.hessian @ self._adjoint
            parts[0] = by_all[marginal.outer]
        if marginal.dispersion == "sought":
            above, below = (marginal.normaliser(mode, phi * math.exp(h)) for h in (1e-4, -1e-4))
            own = self.size / phi + self.n_flat / 2 + (above - below) / 2e-4
            parts.append(np.array([rows.by_dispersion - own]))
        return np.concatenate(parts)

    @cached_property
    def _changes(self) -> tuple[Array, Array, Array]:
        """Three matrices with a column for each of x: the derivative of minus the penalised loss's
        gradient, H^-1 times that, and the derivative of the mode."""
        marginal, mode, outer = self.marginal, self.mode, np.flatnonzero(self.marginal.outer)
        pulls, moves = np.zeros((2, len(mode.parameters), len(self.x)))
        pulls[:, : len(outer)] = -mode.hessian.columns(outer)
        moves[outer, range(len(outer))] = 1
        changes = marginal.components.changes(self.thetas, np.nan_to_num(mode.parameters, posinf=0))
        for j, (pull, shift) in enumerate(changes, len(outer)):
            pulls[:, j], moves[:, j] = pull, shift
        answers, free = np.zeros(pulls.shape), mode.objective.free
        answers[free] = mode.factor.solve(pulls.compress(free, axis=0))
        return pulls, answers, moves + answers

    @property
    def moves(self) -> Array:
        """The derivatives of the mode by x."""
        return self._changes[2]

    @property
    def joint_information(self) -> Array:
        """The information about the outer coefficients, with the others at their mode and log |H|
        left aside."""
        (pulls, _, moves), outer = self._changes, slice(self.marginal.own.start)
        return np.asarray(-pulls[:, outer].T @ moves[:, outer] / self.dispersion)

    @cached_property
    def information(self) -> Array:
        """A cheap curvature: the joint one for the outer coefficients, and the average information
        (Gilmour, Thompson and Cullis, 1995) for the components."""
        marginal, phi, (pulls, answers, _) = self.marginal, self.dispersion, self._changes
        outer, own, matrix = slice(marginal.own.start), marginal.own, np.zeros((len(self.x),) * 2)
        matrix[outer, outer] = self.joint_information
        total = self.mode.objective.penalty_diagonal
        prior = np.divide(1, total, out=np.zeros(len(total)), where=total > 0)
        pulls, b = pulls[:, own], np.nan_to_num(self.mode.parameters, posinf=0)
        matrix[own, own] = pulls.T @ (prior[:, None] * pulls - answers[:, own]) / (2 * phi)
        for place, squares in zip(marginal.components.places, self.sums_of_squares, strict=True):
            matrix[own, own][place, place] += squares.curvature()
        across, bend = b @ pulls / (2 * phi), (self.size - marginal.least_loss) / phi
        if marginal.dispersion == "profiled":
            matrix[own, own] -= np.outer(across, across) / bend
        elif marginal.dispersion == "sought":
            matrix[-1, own], matrix[own, -1], matrix[-1, -1] = across, across, bend
        return (matrix + matrix.T) / 2


@dataclass
class Marginal(Objective):
    """Minus the log evidence, up to a constant.

    Its arguments x are the `outer` coefficients, the components' parameters, and the log dispersion
    if that is "sought". One that is "profiled" has a closed form. The other free coefficients are
    taken at their mode, and those that are `integrated` count in H. If no penalty holds them, their
    prior is flat, as in REML.
    """

    keeps_rows: ClassVar[bool] = False  # it has its own copy, which the user cannot change

    likelihood: Likelihood
    components: Components
    dispersion: float | Literal["sought", "profiled"]
    outer: Array
    integrated: Array
    start: Array  # where the search for a mode begins, unless a nearby one is known
    last: Laplace | None = None
    allows_edge: bool = False  # whether a mode may lie on the edge of the valid means
    _normalisers: dict[float, float] = field(default_factory=dict)

    @cached_property
    def own(self) -> slice:
        """Where the components' parameters stand in x."""
        return slice(count := int(self.outer.sum()), count + len(self.components))

    @cached_property
    def least_loss(self) -> float:
        """The loss of a perfect fit, where the dispersion is profiled. It need not be 0."""
        family = self.likelihood.family
        if self.dispersion != "profiled" or family.is_quadratic:
            return 0.0
        guess = family.start(self.likelihood.totals.means)[0]

        def total(block: Block) -> float:
            y, eta = block.y, np.full((1, len(block)), guess)
            own = family.derivatives(y, eta).loss - family.deviance(y, eta) / 2
            return float(block.weigh(own).sum())

        return float(self.likelihood.rows.sum(total))

    def recast(self, kind: type[M], **changes: Any) -> M:
        """The same function, computed by another of these classes."""
        shared = {each.name: getattr(self, each.name) for each in fields(Marginal)}
        return kind(**shared | changes)

    def holding(self, held: Array, parameters: Array) -> Self:
        """With these outer parameters fixed at the values given, and so left out of x."""
        likelihood, outer = self.likelihood.holding(held, parameters), self.outer & ~held
        return replace(self, likelihood=likelihood, outer=outer, start=parameters, last=None)

    @property
    def passes(self) -> float:
        return self.likelihood.passes

    def evaluate(self, x: Array, curvature: Curvature = None) -> Point:
        """It has no curvature of its own. `Laplace.information` stands in for one."""
        if (laplace := self.at(x)) is None:
            return Point(x, math.inf, np.zeros(len(x)))
        value, gradient = laplace.value + laplace.rows.value, laplace.gradient.copy()
        if self.components.floor:  # below it, shrink a slope towards zero in step with theta
            own, floored = gradient[self.own], self.components.packed(laplace.thetas)
            np.multiply(own, x[self.own] / floored, out=own, where=own * floored > 0)
        return Point(x, value if np.isfinite(gradient).all() else math.inf, gradient)

    def at(self, x: Array, near: Laplace | None = None) -> Laplace | None:
        """None where there is no mode. It is sought from the last, or from one that is `near`."""
        if self.last is not None and np.array_equal(self.last.x, x):
            return self.last
        if not np.isfinite(x).all():
            return None
        thetas, near = self.components.thetas(x[self.own]), near or self.last
        objective = self.penalised(thetas)
        for start in self._guess(x, thetas, near), self.start.copy():
            start[self.outer] = x[: self.own.start]
            mode = self.find_mode(objective.holding(self.outer, start), start, thetas)
            if mode and (laplace := Laplace(self, x, thetas, mode)).value < math.inf:
                self.last = laplace
                return laplace
        return None

    def whole(self, laplace: Laplace) -> Laplace:
        """The same point with its mode and curvature, which a quicker subclass may lack."""
        return laplace

    def penalised(self, thetas: list[Array]) -> Likelihood:
        rows, roots = self.likelihood.rows, self.components.roots(thetas)
        if roots:
            rows = rows.viewed(lambda block: replace(block, X=block.X.rescaled(roots)))
        return replace(self.likelihood, rows=rows, penalties=self.components.scaled(thetas))

    def _guess(self, x: Array, thetas: list[Array], near: Laplace | None) -> Array:
        """The mode moved along its tangent or, after a long step, with the same effects."""
        if near is None:
            return self.start.copy()
        guess, pairs = near.mode.parameters.copy(), zip(thetas, near.thetas, strict=True)
        ratios = [np.linalg.solve(now, before) for now, before in pairs]
        if "_changes" in vars(near) and all(np.abs(r - np.eye(len(r))).max() < 0.4 for r in ratios):
            return np.asarray(guess + near.moves @ (x - near.x))
        for term, ratio in zip(self.components.random_terms, ratios, strict=False):
            guess[term.columns] = ratio @ guess[term.columns] / max(1, np.abs(ratio).max()) ** 2
        return guess

    def find_mode(self, objective: Likelihood, start: Array, thetas: list[Array]) -> Mode | None:
        """By Newton's method, whose last curvature is the one that is wanted. None if it creeps
        along the edge of the valid means, since the gradient of the evidence is then wrong."""
        recording = _Recording(objective)
        point, n_short = recording.evaluate(start[objective.free], "observed"), 0
        for _ in range(_MOST_STEPS):
            (loss, gradient, hessian), own = recording.sums, point.hessian
            if point.value == math.inf or own is None:
                return None
            factor = steering = Cholesky(own, LEAST_PIVOT, accuracy=EXACT)
            if not factor.is_definite:
                steering = positive_factor(objective, point, "observed")[0]
            step = newton_step(point, 1.0, steering, 1.0)
            is_exact = objective.is_quadratic and step.decrement < 1.999 * point.value
            is_last = is_exact or distance(objective, step) <= _TOLERANCE
            if is_last or not (reached := backtrack(recording, step, "observed")):
                break
            point, length = reached
            n_short = n_short + 1 if length < SHORT_STEP else 0
            if n_short > 1 and not (objective.is_unbounded or self.allows_edge):
                return None
        else:
            return None
        x = point.x - step.correction if is_last else point.x
        parameters, penalties = objective.parameters(x), objective.penalties
        size, pull = penalty_at(penalties, parameters)
        loss = point.value - is_last * step.decrement / 2 - size
        if objective.size < len(parameters):
            change = np.zeros(len(parameters))
            change[objective.free] = x - point.x
            gradient = np.where(objective.free, -pull, gradient + hessian @ change)
        return Mode(objective, parameters, loss, gradient, hessian, steering)

    def dispersion_at(self, x: Array, size: float, n_flat: int) -> float:
        if self.dispersion == "profiled":
            deviance = max(2 * (size - self.least_loss), 1e-300)
            return deviance / max(self.likelihood.totals.nobs - n_flat, 1e-10)
        return math.exp(min(x[-1], 700)) if self.dispersion == "sought" else self.dispersion

    def normaliser(self, mode: Mode, dispersion: float) -> float:
        """The part of the log-likelihood that depends on the dispersion alone."""
        if not isinstance(self.dispersion, str):
            return 0.0
        if self.dispersion == "profiled" or self.likelihood.is_quadratic:
            return -self.likelihood.totals.nobs * math.log(dispersion) / 2
        if dispersion not in self._normalisers:
            loglik = log_likelihood(mode.objective, mode.parameters, dispersion)
            self._normalisers[dispersion] = loglik + mode.loss / dispersion
        return self._normalisers[dispersion]

    def row_terms(self, laplace: Laplace) -> RowTerms:
        mode = laplace.mode
        if self.likelihood.is_quadratic:
            return RowTerms(np.zeros(len(mode.parameters)), mode.gradient)
        return RowTerms(
            log_det_slope(mode.objective, mode.parameters, laplace.inverse) / 2, mode.gradient
        )


@dataclass
class _Recording:
    """Keeps the last sums that had a curvature, which are also for the parameters that are held."""

    objective: Likelihood
    sums: Any = None

    def evaluate(self, x: Array, curvature: Curvature = None) -> Point:
        whole = self.objective
        if not curvature:
            return whole.evaluate(x)
        loss, gradient, hessian = whole.sweep(x, curvature, whole.layout.hessian, "bulky")
        self.sums = loss, gradient, (hessian := penalised(hessian, whole.penalties))
        return whole.point(x, loss, gradient, None)._replace(hessian=hessian.select(whole.free))


def log_det_slope(objective: Likelihood, parameters: Array, inverse: Symmetric) -> Array:
    """The gradient of log |H| by the parameters, from the rows' third derivatives."""
    layout, family = objective.layout, objective.family
    is_single = layout.k == 1 and not inverse.diag()[layout.p :].any()
    own = inverse.select(np.arange(layout.size) < layout.p) if is_single else None
    covariance = None if is_single else PredictorCovariance(Explicit(inverse), layout, is_own=True)

    def total(block: Block) -> Array:
        eta, auxiliary = layout.predictors(block, parameters)
        if covariance is None:
            Q = block.X.quadratic(own)  # type: ignore[arg-type]
            return layout.gradient(
                block, block.weigh(family.at(auxiliary).third(block.y, eta, Q) * Q)
            )
        Q = covariance(block.X, block.designs)

        def leverage(at: Family, z: Array) -> Array:
            W = square(at.derivatives(block.y, z, "observed").curvature, len(Q))
            return np.asarray(np.einsum("ijn,ijn->n", W, Q))

        return layout.gradient(block, block.weigh(slopes(leverage, family.at(auxiliary), eta, Q)))

    objective.tally.passes += 1
    return objective.rows.sum(total, load="bulky" if is_single else None)
