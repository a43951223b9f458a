"""Averages of the whole response's mean, in a model of several parts.

A variable may move any of the parts, so every row is encoded afresh at each of its values.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cumulant.data.table import Table
from cumulant.engine.basis import Basis
from cumulant.engine.rows import Block
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.plug_in import PlugIn
from cumulant.fitting.predictor_covariance import slopes
from cumulant.inference import delta
from cumulant.inference.effects.averages import Averages, extrapolated, span
from cumulant.inference.effects.estimates import Estimates
from cumulant.inference.effects.inputs import Input, Reach, Setting, changed, pinnable, pinned
from cumulant.inference.prediction import over_normal
from cumulant.inference.tests.nesting import wrappers_of
from cumulant.model.base import Training
from cumulant.model.by_formula import FormulaModel
from cumulant.model.screening import numbers
from cumulant.support.types import Array

_NUDGE = 1e-4


def averages_of(fit: Fitted, training: Training, random_sd: float = 0.0) -> Averages:
    return (CompositeAverages if fit.family.is_composite else Averages)(fit, training, random_sd)


class CompositeAverages(Averages):
    def __init__(self, fit: Fitted, training: Training, random_sd: float = 0.0) -> None:
        if not isinstance(model := fit.model, FormulaModel):
            raise ValueError(f"Effects in a {fit.family.name} model need a formula. Use cm.glm.")
        super().__init__(fit, training, random_sd)
        self._model, estimate = pinnable(model), fit.estimate
        report = replace(fit.parameters, recodings=()).report
        direction, null = (
            None if own is None else report(own)
            for own in (estimate.direction, estimate.undetermined)
        )
        in_data = replace(
            estimate,
            parameters=report(estimate.parameters),
            direction=direction,
            undetermined=null,
            basis=Basis.plain(estimate.layout.p),
        )
        self._predictor = PlugIn(fit.predictor.family, in_data)

    def _for_differences(self, reach: Reach) -> PlugIn:
        """Where the mean is the predictor, the columns that stay as they are cancel in a
        difference, even if their coefficients are infinite, as for a wholly censored level."""
        family, estimate = self._predictor.family, self._predictor.estimate
        if family.link_name != "identity" or wrappers_of(family).zero:
            return self._predictor
        kept = estimate.layout.spread(np.isin(np.arange(estimate.layout.p), reach.columns), True)
        direction, null = (
            None if own is None else own * kept
            for own in (estimate.direction, estimate.undetermined)
        )
        return PlugIn(family, replace(estimate, direction=direction, undetermined=null))

    def _weighted_means(self, reach: Reach, is_relative: bool) -> Any:
        """A function of a table and its rows' factors. It gives the weighted means, the gradient of
        their sum, and the number of rows that rest on a coefficient with no error. As in a model
        of one part, absorbed levels and those within a cluster count only if they are varied."""
        model, lacking = self._model, self.fit.lacks_error.copy()
        predictor = self._for_differences(reach) if is_relative else self._predictor
        end = self.mean.layout.p if self.fit.robust else model.shown.start
        lacking[np.setdiff1d(np.arange(end), reach.columns)] = False
        family, layout, mean = self.fit.family, self.fit.estimate.layout, self.mean

        def tangent(block: Block) -> list[Array]:
            eta, m = predictor.eta(block), layout.n_predictors
            steps = np.broadcast_to(np.eye(m)[..., None], (m, m, len(block))).copy()
            if family.link_name not in ("log", "logit", "probit", "cloglog", "cauchit"):
                steps[0, 0] = 1 + eta[0] ** 2 if family.link_name == "identity" else eta[0] ** 2
            by = slopes(lambda own, z: own.mean(z)[0], predictor.at(block), eta, steps)
            return [predictor.mean(block)[0], by]

        def function(table: Table, factors: Array | float) -> tuple[Array, Array, Any]:
            block = model.block(family, table)
            if sd := mean.random_sd:
                offset = np.zeros(len(block)) + (0.0 if block.offset is None else block.offset)
                means, by = over_normal(lambda z: tangent(replace(block, offset=z)), offset, sd)
            else:
                means, by = tangent(block)
            weights = mean.weights(block) * factors
            n_unsupported = delta.rests_on(block, lacking, predictor).sum()
            return means * weights, layout.gradient(block, by * weights), n_unsupported

        return function

    def _sensitivities(self, block: Block) -> Array:
        """Roughly: a row's mean stands for its slope, as under the log link."""
        return np.asarray(self.mean.weights(block) * np.abs(self.fit.predictor.mean(block)[0]))

    def _estimates(self, values: Array, gradients: Array, n_unsupported: Array) -> Estimates:
        blend = (n_unsupported > 0) * np.random.default_rng(0).uniform(1, 2, len(n_unsupported))
        return Estimates(values[:, None], gradients[:, None].__getitem__, blend)

    def set_to(self, reach: Reach, settings: Sequence[Setting], is_relative: bool) -> Estimates:
        function = self._weighted_means(reach, is_relative)

        def totals(table: Table, block: Block) -> tuple[Array, ...]:
            each = (function(changed(table, setting), 1.0) for setting in settings)
            sums = [(means.sum(), *rest) for means, *rest in each]
            return tuple(map(np.array, zip(*sums, strict=True)))

        return self._estimates(*(total / self.count for total in self._over_tables(totals)))

    def slope(self, variable: Input, reach: Reach, steps: Sequence[Input]) -> Estimates:
        """By central differences over a step and over twice that, within the variable's range."""
        function, key = self._weighted_means(reach, is_relative=True), variable.key
        low, high = span(self.training, variable)
        encoder, mean = self._model.encoder, self.mean

        def totals(table: Table, block: Block) -> tuple[Any, ...] | None:
            if not (present := ~np.isnan(numbers(table, key))).any():
                return None
            table, block = table.take(present), block.take(np.flatnonzero(present))
            table = pinned(encoder, encoder.variables, steps, table)
            x, sums = numbers(table, key), []
            step = _NUDGE * np.where(x, np.minimum(np.abs(x), (high - low) / 10), (high - low) / 10)
            step = np.maximum(step, 1e-7 * (high - low) * (low <= 0))
            for size in step, 2 * step:
                ends = [
                    changed(table, [(variable, np.clip(x + h, low, high))]) for h in (size, -size)
                ]
                width = numbers(ends[0], key) - numbers(ends[1], key)
                up, down = (function(end, 1 / width) for end in ends)
                rates = up[0] - down[0]
                sums.append((rates.sum(), up[1] - down[1], up[2], np.abs(rates).sum()))
            count = mean.weights(block).sum()
            return count, *map(np.array, zip(*sums, strict=True))

        count, *sums = self._over_tables(totals)
        values, gradients, n_unsupported, size = (total / count for total in sums)
        values = extrapolated(variable, values, size[0])
        return self._estimates(values, 2 * gradients[:1] - gradients[1:], n_unsupported[:1])

    def undetermined(self, estimates: Estimates) -> Array:
        basis = self.fit.estimate.basis
        probe = self.mean.layout.spread(basis.probe, basis.of_parts(lambda part: part.probe, 0.0))
        gradients = estimates.gradients(np.arange(len(estimates.values)))
        # Slopes that cancel leave only rounding, which is small beside those by the other columns.
        rounding = 1e-5 * np.abs(probe)
        rounding[: len(self._lengths)] += 1e-6 / self._lengths
        return np.asarray(np.abs(gradients @ probe) > np.abs(gradients) @ rounding)
