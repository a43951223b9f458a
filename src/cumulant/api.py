"""The ways in: a formula with data, the same for each group, or arrays."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cumulant.families.base import Family
from cumulant.families.links import Link
from cumulant.fitting.by_groups import fit_by
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.options import check
from cumulant.formula.evaluate import Functions
from cumulant.inference.search.call import Call
from cumulant.inference.tests.limits import pvalues
from cumulant.model import by_arrays
from cumulant.model.base import ROLES
from cumulant.model.grouping import Groups
from cumulant.model.screening import complete_rows
from cumulant.model.survey import Survey
from cumulant.results.fit import Fit
from cumulant.results.groups import GroupFits
from cumulant.results.kinds import announced
from cumulant.solvers.driver import Solver
from cumulant.support.errors import DataError, unknown, warn
from cumulant.support.threads import computing


def glm(
    formula: str,
    data: Any,
    family: str | Family = "gaussian",
    *,
    link: str | Link | None = None,
    weights: str | None = None,
    frequencies: str | None = None,
    trials: str | None = None,
    offset: str | None = None,
    exposure: str | None = None,
    dispersion: float | str | None = None,
    zero_inflation: str | None = None,
    hurdle: str | None = None,
    penalty: Any = None,
    prior: Any = None,
    firth: bool = False,
    monotone: Mapping[str, str] | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    reml: bool | None = None,
    quadrature: int = 1,
    solver: str | Solver = "auto",
    missing: str = "drop",
    where: str | None = None,
    survey: Survey | None = None,
    functions: Functions | None = None,
    **unknown_keywords: Any,
) -> Fit:
    """Fit a generalised linear model to a frame, a dict of columns or a file.

    Args:
        formula: Such as "y ~ log(x) + group". It may have random effects, (1 | g); smooths, s(x);
            and absorbed factors after a bar, y ~ x | firm. A censored response is
            Surv(time, event), censored(y, left=0) or interval(low, high). Matched cases and
            controls take + strata(set).
        family: A name, such as "binomial" for logistic regression, "poisson" or "gamma", or an
            object such as `Tweedie(1.5)`.
        link: Such as "log" or "probit", if not the family's own.
        weights: The column of variance weights.
        frequencies: The column that counts identical rows.
        trials: The column of binomial trials; the response then counts successes.
        offset: The column to add to the linear predictor.
        exposure: The column of time or size at risk, whose log is an offset.
        dispersion: A known value for what would be estimated, such as a Gaussian's variance.
            Or a formula such as "~ x" for its log, or for that of theta, a precision or a scale.
        zero_inflation: A formula such as "~ z", for the log odds of an extra zero.
        hurdle: The same for the log odds of any zero. The family then has the other responses.
        penalty: A `Ridge`, `Lasso` or `ElasticNet`.
        prior: "weak" or a `Normal`, for a Bayesian fit.
        firth: Whether to make Firth's correction.
        monotone: Factors, bands or curves that must be "increasing" or "decreasing", by name.
        bounds: The least and the greatest value of coefficients or terms, as in {"x": (0, None)}.
        reml: For random effects and smooths, whether to use REML and not maximum likelihood. By
            default it is used for a linear model, and for any model with a smooth.
        quadrature: For one random effect, the number of Gauss-Hermite nodes. One is Laplace's.
        solver: A name, such as "newton", or an object such as `Newton(tol=1e-8)`.
        missing: "drop" leaves out rows with a missing value, and "raise" refuses them.
        where: A condition that chooses the rows, such as "age >= 65 and sex == 'F'".
        survey: A `Survey`, for a sample with weights, strata or clusters.
        functions: Your own row-wise functions for the formula, by name.

    >>> import cumulant as cm
    >>> data = {"dose": [0, 1, 2], "dead": [2, 5, 8], "n": [10, 10, 10]}
    >>> cm.glm("dead ~ dose", data, "binomial", trials="n").coef.round(3).to_dict()
    {'Intercept': -1.386, 'dose': 1.386}
    """
    _refuse(unknown_keywords, glm)
    roles = _given(weights, frequencies, trials, offset, exposure)
    call = Call(
        formula, data, family, roles, link=link, dispersion=dispersion,
        zero_inflation=zero_inflation, hurdle=hurdle, penalty=penalty, prior=prior, firth=firth,
        monotone=monotone, bounds=bounds, reml=reml, quadrature=quadrature, solver=solver,
        missing=missing, where=where, survey=survey, functions=functions, announce=announced,
    )  # fmt: skip
    return announced(call.fitted())


def glm_by(
    by: str | Sequence[str],
    formula: str,
    data: Any,
    family: str | Family = "gaussian",
    **options: Any,
) -> GroupFits:
    """Fit one model to each level of a column, or to each combination of the levels of several.

    The options are those of `glm`, but for `survey`. Knots and levels are learnt from all the rows,
    so that the groups' coefficients can be compared.

    >>> import cumulant as cm
    >>> data = {"store": list("aaabbb"), "x": [0, 1, 2] * 2, "y": [1, 3, 2, 2, 6, 7]}
    >>> cm.glm_by("store", "y ~ x", data).coef["x"].round(4).to_dict()
    {'a': 0.5, 'b': 2.5}
    """
    known = inspect.signature(glm).parameters
    _refuse({name: value for name, value in options.items() if name not in known}, glm)
    names = [by] if isinstance(by, str) else list(by) if isinstance(by, Sequence) else []
    if (
        not names
        or not all(isinstance(name, str) and "~" not in name for name in names)
        or len(set(names)) < len(names)
    ):
        raise TypeError(
            "The column to group by, or a list of different ones, comes before the formula."
        )
    if options.get("survey") is not None:
        raise ValueError("A survey's design spans its groups. Fit each by cm.glm with `where`.")
    call = Call(
        formula, data, family, _given(*(options.pop(role, None) for role in ROLES)), **options
    )
    settled = call.options()
    with computing():
        problem = call.problem(settled, names)
        training, tables = problem.training, problem.training.tables
        # A group all of whose rows were dropped still has its row in the result.
        if call.where is None and training.rows.shape.n_rows < training.n_read:
            every = training.source.read(names, codes=names)
            tables = every.map(
                lambda table: table if (own := complete_rows(table)) is None else table.take(own)
            )
        fits = fit_by(problem, settled.method_for(problem), Groups.of(names, tables), pvalues)
    for warning in fits.warnings():
        warn(warning)
    return GroupFits(fits)


def glm_arrays(
    X: Any,
    y: Any,
    family: str | Family = "gaussian",
    *,
    intercept: bool = True,
    link: str | Link | None = None,
    weights: Any = None,
    frequencies: Any = None,
    trials: Any = None,
    offset: Any = None,
    exposure: Any = None,
    dispersion: float | None = None,
    penalty: Any = None,
    prior: Any = None,
    firth: bool = False,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    solver: str | Solver = "auto",
    missing: str = "drop",
    **unknown_keywords: Any,
) -> Fit:
    """Fit a model to a dense or sparse matrix, whose columns are named x0, x1, ...

    The options are those of `glm`, with arrays in place of column names.

    >>> import cumulant as cm
    >>> cm.glm_arrays([[0.0], [1.0], [2.0]], [1, 3, 2]).coef.round(3).to_dict()
    {'Intercept': 1.5, 'x0': 0.5}
    """
    _refuse(unknown_keywords, glm_arrays)
    given = _given(weights, frequencies, trials, offset, exposure)
    if isinstance(dispersion, str) and "~" in dispersion:
        raise ValueError("A formula for `dispersion` needs named columns. Use cm.glm.")
    options = check(
        family,
        link,
        given,
        dispersion,
        penalty,
        prior,
        firth,
        solver,
        missing,
        constraints=(None, bounds),
    )
    if intercept not in (True, False):
        raise ValueError(f"`intercept` must be True or False, not {intercept!r}.")
    intercept = bool(intercept) or options.family.has_thresholds
    design = by_arrays.as_design(X, intercept)
    index = by_arrays.row_index(X, {"y": y, **given})

    def attempt(screen: bool) -> Fitted:
        problem = by_arrays.prepare(
            design,
            y,
            index,
            options.parts.family(options.family),
            intercept,
            given,
            missing,
            screen,
            labels=by_arrays.labels_of(X),
        )
        return options.method_for(problem).fit(problem)

    with computing():
        try:  # X is searched for missing values only if they show, which spares a pass
            return announced(attempt(screen=False))
        except DataError:
            if not by_arrays.missing_cells(design):
                raise
        return announced(attempt(screen=True))


def _given(*values: Any) -> dict[str, Any]:
    return {role: value for role, value in zip(ROLES, values, strict=True) if value is not None}


def _refuse(keywords: Mapping[str, Any], function: Callable[..., Any]) -> None:
    for name in keywords:
        raise TypeError(unknown("option", name, list(inspect.signature(function).parameters)[:-1]))
