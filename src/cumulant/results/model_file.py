"""A fit as versioned JSON: no rows of data, and no code."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from cumulant.engine.basis import Basis
from cumulant.engine.layout import Layout
from cumulant.families import registry
from cumulant.fitting.bayes.fitted import FittedPosterior
from cumulant.fitting.census import Census
from cumulant.fitting.covariance import Explicit
from cumulant.fitting.estimate import Estimate
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.marginal.fitted import FittedMarginal
from cumulant.fitting.measures import Stored
from cumulant.fitting.penalised.fitted import FittedPath
from cumulant.fitting.scatter import Scatter
from cumulant.formula.evaluate import Functions
from cumulant.inference.tests.corrected import CorrectedTable, Correction
from cumulant.inference.tests.limits import ProfileTable, own_table
from cumulant.linalg.symmetric import Symmetric
from cumulant.model.base import Dropped, Model
from cumulant.model.by_arrays import ArrayModel
from cumulant.model.by_formula import FormulaModel
from cumulant.results.migration import migrated
from cumulant.solvers.driver import TraceRow
from cumulant.support import __version__
from cumulant.support.errors import WARNINGS, DataError
from cumulant.support.json_numbers import decode, encode
from cumulant.support.memory import require
from cumulant.support.output import replacing, require_kind
from cumulant.support.threads import computing
from cumulant.support.types import Json

T = TypeVar("T")

FORMAT, VERSION = "cumulant model", 2
MOST_WHOLE = 1000  # parameters, beyond which a large factor's levels keep no covariances

_KINDS = {kind.kind: kind for kind in (Fitted, FittedPosterior, FittedPath, FittedMarginal)}
_MEASURES = ("nobs", "deviance", "null_deviance", "loglik")


def save(path: str | os.PathLike[str], make: Callable[[], Json]) -> None:
    require_kind(path, "model")
    content = make()
    text = json.dumps({**content, "checksum": _checksum(content)}, allow_nan=False) + "\n"
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def read(path: str | os.PathLike[str], opened_as: Callable[[Json], T]) -> T:
    file = Path(path).expanduser()
    require(file.stat().st_size / 2, f"Opening {path}", "Check the path.")
    with file.open("rb") as opened:
        raw = opened.read(2**16)  # the rest is read only if this looks like JSON
        raw += opened.read() if raw.lstrip().startswith(b"{") else b""
    try:
        content = json.loads(raw)
    except (ValueError, RecursionError):
        content = None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise DataError(
            f"{path} is not a cumulant model, or it was cut short. Save the model again."
        )
    version = content.get("version")
    if isinstance(version, int) and version > VERSION:
        raise DataError(
            f"{path} has format version {version}, from a newer cumulant; this one ({__version__}) "
            f"reads up to version {VERSION}. Upgrade cumulant to open it."
        )
    try:
        if content.pop("checksum") != _checksum(content) or version not in range(1, VERSION + 1):
            raise ValueError("its content does not match its checksum")
        return opened_as(content)
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise DataError(f"{path} is damaged: {reason[:200]}. Save the model again.") from None


def _checksum(content: Json) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def heading(kind: str, model: Model) -> Json:
    versions = {"format": FORMAT, "version": VERSION, "written_by": __version__}
    return {**versions, "kind": kind, "model": model.to_json()}


def to_json(fit: Fitted) -> Json:
    return heading(fit.kind, fit.model) | own_json(fit)


def own_json(fit: Fitted) -> Json:
    """The content of a fit's file, without the model, which the fits of groups share."""
    table = own_table(fit)
    profile = table.columns(0.95) if isinstance(table, ProfileTable) else None
    own = (replace(fit, saved_table=profile) if profile else fit).own_json()
    if isinstance(table, CorrectedTable):
        own["correction"] = table.correction.to_json()
    estimate, measures, covariance = fit.estimate, fit.measures, None
    with computing():
        if fit.has_errors and not (isinstance(measures, Stored) and measures.covariance is None):
            covariance = _kept_covariance(fit).to_json()
        variances = encode(fit.errors**2) if fit.has_errors else None
    return {
        "kind": fit.kind,
        "family": registry.to_json(fit.family),
        "estimate": _estimate_json(estimate),
        "measures": {
            **{name: encode(getattr(measures, name)) for name in (*_MEASURES, "dispersion")},
            "known_dispersion": fit.known_dispersion,
            "variances": variances,
            "events": fit.events,
            "census": fit.census.to_json(),
            "covariance": covariance,
            "unsupported": np.flatnonzero(fit.lacks_error).tolist(),
            "scatter": [encode(measures.scatter.dispersion), measures.scatter.is_weighted],
        },
        "dropped": fit.dropped._asdict(),
        "warnings": [[type(warning).__name__, str(warning)] for warning in fit.warnings],
        "own": own,
    }


def _kept_covariance(fit: Fitted) -> Symmetric:
    """As much of the covariance as a file can reasonably hold.

    That is all of it for a small model, and for a large one the entries that intervals for new
    rows need. If even those are too costly, it is those among the coefficients that are shown
    beside absorbed factors.
    """
    own, size, parameters = fit.covariance, fit.estimate.layout.size, fit.parameters
    if size <= MOST_WHOLE and (own.suits_rows or not isinstance(own, Explicit)):
        return Symmetric.of(own.dense())
    if isinstance(own, Explicit) or (
        own.suits_rows and not (own.is_costly and fit.model.shown.start)
    ):
        return own.for_rows()
    places = np.sort(parameters.places)
    return own.among(places[:MOST_WHOLE] if fit.model.shown.start else places[:0], size)


def _basis_json(basis: Basis) -> Json:
    return {
        "aliased": np.flatnonzero(basis.aliased).tolist(),
        "probe": encode(basis.probe) if basis.aliased.any() else None,
        "replaced": basis.replaced.tolist(),
        "vectors": encode(basis.vectors.ravel()),
    }


def _basis(saved: Json, p: int) -> Basis:
    replaced = np.arange(p)[np.array(saved["replaced"], dtype=int)]
    probe = np.zeros(p) if saved["probe"] is None else decode(saved["probe"], p)
    vectors = decode(saved["vectors"], len(replaced), p)
    return Basis(replaced, vectors, _mask(saved["aliased"], p), probe)


def _estimate_json(estimate: Estimate) -> Json:
    basis = estimate.basis
    return {
        "parameters": encode(estimate.parameters),
        "held": np.flatnonzero(estimate.held).tolist(),
        **_basis_json(basis),
        **({"parts": list(map(_basis_json, basis.parts))} if basis.parts else {}),
        **({"roots": [encode(root) for _, root in basis.roots]} if basis.roots else {}),
        "direction": encode(estimate.direction),
        "undetermined": encode(estimate.undetermined),
        "separated_rows": estimate.separated_rows,
        "boundary": estimate.boundary,
        "objective": encode(estimate.value),
        "converged": bool(estimate.converged),
        "solver": estimate.solver,
        "tolerance": estimate.tolerance,
        "trace": encode([row[:-1] for row in estimate.trace]),
    }


def from_json(saved: Json, functions: Functions) -> Fitted:
    saved = migrated(saved)
    if saved["model"]["kind"] == "arrays":
        return with_model(saved, ArrayModel.from_json(saved["model"]))
    return with_model(saved, FormulaModel.from_json(saved["model"], functions))


def with_model(saved: Json, model: ArrayModel | FormulaModel) -> Fitted:
    """The inverse of `own_json`."""
    p = (
        model.n_features + model.intercept
        if isinstance(model, ArrayModel)
        else model.encoder.n_columns
    )
    family = registry.from_json(saved["family"])
    widths = tuple(part.encoder.n_columns if part else 1 for part in model.parts)
    named = [part.name for part in model.parts if part]
    if len(widths) not in (0, family.n_auxiliary) or named != list(getattr(family, "modelled", ())):
        raise ValueError("its parts do not suit its family")
    layout = Layout(family.n_predictors, p, widths or (1,) * family.n_auxiliary, model.intercept)
    estimate, measures = _estimate(saved["estimate"], layout, model), saved["measures"]
    if isinstance(measures["dispersion"], list) and not family.predictors:
        raise ValueError("its dispersion does not suit its family")
    kind, correction = _KINDS[saved["kind"]], saved["own"].get("correction")
    return kind(
        model,
        family,
        estimate,
        _measures(measures, layout, model),
        measures["known_dispersion"] and float(measures["known_dispersion"]),
        Dropped(
            int(saved["dropped"]["rows"]),
            {str(k): int(n) for k, n in saved["dropped"]["by_column"].items()},
        ),
        tuple(WARNINGS[category](str(message)) for category, message in saved["warnings"]),
        saved_correction=correction and Correction.from_json(correction, layout.size),
        **kind.own_fields(saved["own"], layout.size),
    )


def _mask(places: Any, size: int) -> Any:
    mask = np.zeros(size, dtype=bool)
    mask[np.array(places, dtype=int)] = True
    return mask


def _estimate(saved: Json, layout: Layout, model: Model) -> Estimate:
    size, p = layout.size, layout.p
    parameters = decode(saved["parameters"], size)
    random = zip(model.grouped("random"), saved.get("roots", ()), strict=True)
    roots = tuple((term.columns, decode(root, *term.shape[:1] * 2)) for term, root in random)
    parts = zip(saved.get("parts", ()), layout.widths if model.parts else (), strict=True)
    basis = replace(_basis(saved, p), roots=roots, parts=tuple(_basis(*own) for own in parts))
    separated = saved["direction"] is not None
    return Estimate(
        parameters,
        layout,
        basis,
        held=_mask(saved["held"], size),
        value=float(saved["objective"]),
        value_error=0.0,
        least_pivot=1.0,
        converged=bool(saved["converged"]),
        solver=str(saved["solver"]),
        tolerance=float(saved["tolerance"]),
        trace=[TraceRow._make([*map(float, row), None]) for row in saved["trace"]],
        boundary=saved["boundary"],
        direction=decode(saved["direction"], size) if separated else None,
        undetermined=decode(saved["undetermined"], size) if separated else None,
        separated_rows=float(saved["separated_rows"]),
    )


def _measures(saved: Json, layout: Layout, model: Model) -> Stored:
    size, covariance = layout.size, None

    def dispersion(value: Any) -> Any:
        return decode(value, layout.k, layout.k) if isinstance(value, list) else float(value)

    if saved["covariance"] is not None:
        covariance = Explicit(Symmetric.from_json(saved["covariance"], size))
    if not 1 <= float(saved["nobs"]) < np.inf:
        raise ValueError("it counts no rows")
    return Stored(
        **{name: float(saved[name]) for name in _MEASURES},
        dispersion=dispersion(saved["dispersion"]),
        scatter=Scatter(dispersion(saved["scatter"][0]), bool(saved["scatter"][1])),
        unsupported=np.flatnonzero(
            _mask(saved["unsupported"], layout.p + layout.n_auxiliary)
        ).tolist(),
        covariance=covariance,
        census=Census.from_json(saved["census"], model) if "census" in saved else None,
        events=None if saved.get("events") is None else int(saved["events"]),
        variances=np.full(size, np.nan)
        if saved["variances"] is None
        else decode(saved["variances"], size),
    )
