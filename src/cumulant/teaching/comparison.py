"""Several solvers on one objective, each measured against the same optimum."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cumulant.engine.likelihood import Likelihood
from cumulant.families.base import Family
from cumulant.families.links import Link
from cumulant.fitting.estimate import maximise
from cumulant.fitting.findings import findings
from cumulant.fitting.likelihood import given_start
from cumulant.fitting.parameters import Parameters
from cumulant.fitting.setup import build
from cumulant.fitting.start import find_start
from cumulant.formula.evaluate import Functions
from cumulant.inference.search.call import Call
from cumulant.linalg.symmetric import Symmetric
from cumulant.model.base import ROLES, Problem
from cumulant.present.page import Grid, Page
from cumulant.solvers.driver import Solution, Solver, minimise, trace_table
from cumulant.solvers.newton import Newton, positive_factor
from cumulant.solvers.registry import SOLVERS, resolve
from cumulant.solvers.search import Search
from cumulant.support.errors import DataError, counted, unknown, warn
from cumulant.support.threads import computing
from cumulant.support.types import Array
from cumulant.teaching import plots

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_COSTS = ("iterations", "passes", "seconds")
_MOST_DEFAULT_WORK = 3e8  # rows times passes, roughly, that a search may cost without being named


class _Run(NamedTuple):
    solution: Solution
    path: Array
    distances: Array


class _Optimum(NamedTuple):
    x: Array
    value: float
    curvature: Symmetric
    unit: float

    def distances(self, path: Array) -> Array:
        """The Mahalanobis distance of each point from the optimum, in standard errors."""
        away = (path - self.x).T
        return np.asarray(np.sqrt(np.abs((away * (self.curvature @ away)).sum(axis=0)) / self.unit))


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare_solvers` gives. It prints as a table; `left_out` has reasons by solver.

    >>> import cumulant as cm
    >>> data = {"x": [1, 2, 3, 4], "y": [1, 0, 3, 5]}
    >>> list(cm.compare_solvers("y ~ x", data, "poisson").left_out)
    ['closed_form']
    """

    left_out: Mapping[str, str]
    _title: str
    _runs: Mapping[str, _Run]
    _objective: Likelihood
    _parameters: Parameters
    _optimum: _Optimum

    @property
    def table(self) -> pd.DataFrame:
        """A row for each solver. `distance` is from the optimum, in standard errors.

        >>> import cumulant as cm
        >>> data = {"x": [1, 2, 3], "y": [1, 3, 2]}
        >>> cm.compare_solvers("y ~ x", data, solvers=["newton"]).table["iterations"].to_dict()
        {'newton': 1}
        """
        import pandas as pd

        rows = {
            label: {
                "iterations": len(solution.trace) - 1,
                "passes": solution.trace[-1].passes,
                "seconds": solution.trace[-1].seconds,
                "distance": distances[-1],
                "tolerance": solution.tolerance,
                "converged": solution.converged,
            }
            for label, (solution, _, distances) in self._runs.items()
        }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("solver")

    def trace(self, solver: str) -> pd.DataFrame:
        """One solver's trace, as a fit's, but with the true `distance` and not its estimate.

        >>> import cumulant as cm
        >>> data = {"x": [1, 2, 3], "y": [1, 3, 2]}
        >>> cm.compare_solvers("y ~ x", data, solvers=["gd"]).trace("gd").index.name
        'iteration'
        """
        if solver not in self._runs:
            raise ValueError(unknown("compared solver", solver, self._runs))
        run = self._runs[solver]
        table: pd.DataFrame = trace_table(run.solution.trace)
        return table.assign(distance=run.distances)

    def plot_distance(self, against: str = "iterations", ax: Axes | None = None) -> Axes:
        """The distance from the optimum against "iterations", "passes" or "seconds", on log scales.

        >>> import cumulant as cm
        >>> data = {"x": [1, 2, 3, 4], "y": [1, 0, 3, 5]}
        >>> cm.compare_solvers("y ~ x", data, "poisson", ["gd"]).plot_distance().get_yscale()
        'log'
        """
        if against not in _COSTS:
            raise ValueError(unknown("setting of `against`", against, _COSTS))
        curves = {}
        for label in self._runs:
            trace = self.trace(label).rename_axis("iterations").reset_index()
            curves[label] = trace[against].to_numpy(), trace["distance"].to_numpy()
        return plots.distances(curves, against, ax)

    def plot_paths(self, ax: Axes | None = None) -> Axes:
        """Each solver's path over the contours of the likelihood, for two coefficients.

        >>> import cumulant as cm
        >>> data = {"x": [1, 2, 3, 4], "y": [1, 0, 3, 5]}
        >>> cm.compare_solvers("y ~ x", data, "poisson", ["gd"]).plot_paths().get_xlabel()
        'Intercept'
        """
        objective, optimum = self._objective, self._optimum
        if not self._has_paths:
            raise ValueError(
                "Paths are drawn for a model with two coefficients and nothing else to estimate, "
                f"such as y ~ x. This one has {counted(objective.size, 'parameter')}."
            )
        # Rings about the optimum follow a narrow valley, which a square grid would cut across.
        reach = 3 * max(1.0, *(run.distances[0] for run in self._runs.values()))
        radii, angles = reach * np.geomspace(1e-2, 1, 20), np.linspace(0, 2 * math.pi, 61)
        circle = np.column_stack([np.cos(angles), np.sin(angles)])
        with computing():
            axes = np.linalg.inv(np.linalg.cholesky(optimum.curvature.dense() / optimum.unit))
            rings = optimum.x + radii[:, None, None] * (circle @ axes)
            values = np.apply_along_axis(lambda x: objective.evaluate(x).value, -1, rings)
            heights = np.sqrt(2 * np.abs(values - optimum.value) / optimum.unit)
        paths = {label: self._reported(run.path) for label, run in self._runs.items()}
        names = [self._parameters.names[j] for j in np.flatnonzero(objective.free)]
        centre = self._reported(optimum.x)
        return plots.paths(paths, self._reported(rings), heights, centre, names, ax)

    @property
    def _has_paths(self) -> bool:
        return self._objective.size == 2 and not len(self._parameters.auxiliary)

    def _reported(self, x: Array) -> Array:
        working = np.apply_along_axis(self._objective.parameters, -1, x)
        return np.asarray(self._parameters.report(working)[..., self._objective.free])

    def _page(self) -> Page:
        formats = ["{:,}", "{:,.0f}", "{:.4f}", "{:.1e}", "{:g}"]
        table, family = self.table, self._objective.family
        rows = [
            [label, *map(str.format, formats, cells), "yes" if converged else "NO"]
            for label, *cells, converged in table.itertuples()
        ]
        facts = [
            ("Family", f"{family.name}, {family.link_name} link"),
            ("Rows", f"{self._objective.totals.nobs:,.0f} used"),
            ("Parameters", f"{self._objective.size:,}"),
        ]
        notes = ["The distance from the optimum and the tolerance are in standard errors."]
        notes += [f"Left out, {name}: {reason}" for name, reason in self.left_out.items()]
        return Page(self._title, facts, [Grid(["", *table.columns], rows)], [], notes)

    def __repr__(self) -> str:
        return self._page().text()

    def _repr_html_(self) -> str:
        return self._page().html()


def compare_solvers(
    formula: str,
    data: Any,
    family: str | Family = "gaussian",
    solvers: Iterable[str | Solver] | Mapping[str, str | Solver] | None = None,
    *,
    link: str | Link | None = None,
    weights: str | None = None,
    frequencies: str | None = None,
    trials: str | None = None,
    offset: str | None = None,
    exposure: str | None = None,
    missing: str = "drop",
    functions: Functions | None = None,
) -> Comparison:
    """Maximise one likelihood by several solvers, from the same start.

    `solvers` lists names or solver objects, or is a dict of them by label. By default it is all
    that can serve the model. The other options are those of `glm`.

    >>> import cumulant as cm
    >>> data = {"x": [1, 2, 3, 4], "y": [1, 0, 3, 5]}
    >>> result = cm.compare_solvers("y ~ x", data, "poisson", ["newton", cm.GD(max_iter=2)])
    >>> result.table["converged"].to_dict()
    {'newton': True, 'gd': False}
    """
    columns = zip(ROLES, (weights, frequencies, trials, offset, exposure), strict=True)
    roles = {role: name for role, name in columns if name is not None}
    call = Call(
        formula,
        data,
        family,
        roles,
        link=link,
        solver="newton",
        missing=missing,
        functions=functions,
    )
    options = call.options()
    wanted = _labelled([name for name in SOLVERS if name != "auto"] if solvers is None else solvers)
    with computing():
        problem = call.problem(options)
        if problem.family.is_composite:
            raise ValueError(
                "A model of several parts has one solver, so there are none to compare."
            )
        if problem.model.grouped("random") or problem.model.smooths:
            raise ValueError(
                "Random effects and smooths have a solver of their own, so there are none to "
                "compare. Leave them out, or write them as ordinary terms, such as C(g)."
            )
        return _compare(problem, wanted, named=solvers is not None)


def _labelled(solvers: Iterable[str | Solver] | Mapping[str, str | Solver]) -> dict[str, Solver]:
    labelled: dict[str, Solver] = {}
    if isinstance(solvers, Mapping):
        labelled = {str(label): resolve(solver) for label, solver in solvers.items()}
    else:
        for given in [solvers] if isinstance(solvers, (str, Solver)) else solvers:
            solver = resolve(given)
            count = 1 + sum(other.name == solver.name for other in labelled.values())
            labelled[solver.name + f" ({count})" * (count > 1)] = solver
    if not labelled:
        raise ValueError("`solvers` is empty. Name some, or leave it out to compare them all.")
    return labelled


def _compare(problem: Problem, solvers: Mapping[str, Solver], named: bool) -> Comparison:
    model, family = problem.model, problem.family
    objective, basis = build(problem.training.rows, family, model.intercept, sampled=False)
    left_out = {}
    for label, solver in solvers.items():
        try:
            solver.choose(objective)
        except ValueError as refusal:
            if named:
                raise
            left_out[label] = str(refusal)
        else:
            if not named and _is_slow(solver, objective):
                left_out[label] = "It would be slow on a model of this size. Name it to run it."
    maximum = maximise(objective, basis, Newton(tol=1e-9))
    warnings = list(findings(model, family, maximum))
    if maximum.direction is not None or maximum.boundary or not maximum.converged:
        raise DataError(f"There is no regular optimum to compare the solvers by. {warnings[-1]}")
    for warning in *problem.warnings, *warnings:
        warn(warning)
    point = objective.evaluate(maximum.parameters[objective.free], "observed")
    curvature = positive_factor(objective, point, "observed")[0].matrix
    optimum = _Optimum(point.x, point.value, curvature, objective.unit(point.value) or 1.0)
    runs, usual = {}, find_start(objective)
    for label, solver in solvers.items():
        if label not in left_out:
            start, path = given_start(problem, objective, basis, solver), list[Array]()
            solution = minimise(solver, objective, usual if start is None else start, path)
            if solution.value == math.inf:
                raise DataError(f"The likelihood cannot be computed at the `start` of {label}.")
            runs[label] = _Run(solution, np.array(path), optimum.distances(np.array(path)))
    parameters = Parameters(model.names, family, objective.layout, basis)
    return Comparison(left_out, model.description, runs, objective, parameters, optimum)


def _is_slow(solver: Solver, objective: Likelihood) -> bool:
    """A derivative-free search needs about three times the passes for each further parameter."""
    work = 100 * 3.0 ** min(objective.size, 20) * max(objective.rows.shape.n_rows, 10_000)
    return isinstance(solver, Search) and work > _MOST_DEFAULT_WORK
