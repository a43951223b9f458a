"""The product of log-link models, as a price list."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from operator import mul
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from cumulant.data.identity import positions
from cumulant.data.opening import open_source
from cumulant.families.power import Tweedie
from cumulant.fitting.fitted import Fitted
from cumulant.formula.syntax import Atom
from cumulant.inference.prediction import predict
from cumulant.model.by_formula import FormulaModel
from cumulant.model.preparing import prepare
from cumulant.model.screening import numbers
from cumulant.results.fit import Fit, state_of
from cumulant.results.pickling import Immutable
from cumulant.support.errors import listing, unknown
from cumulant.support.output import replacing, require_kind
from cumulant.support.threads import computing

if TYPE_CHECKING:
    import pandas as pd

    from cumulant.export.tariff import Rating
    from cumulant.inference.validation.scores import Scored


def tariff(*fits: Fit) -> Tariff:
    """The product of log-link models, such as one of claims' frequency and one of their severity.

    >>> import cumulant as cm
    >>> data = {"car": list("aabb"), "claims": [1, 3, 5, 7], "size": [90, 110, 40, 60]}
    >>> frequency = cm.glm("claims ~ car", data, "poisson")
    >>> prices = cm.tariff(frequency, cm.glm("size ~ car", data, "gamma"))
    >>> round(prices.base), prices.tables["car"]["relativity"].round(4).to_dict()
    (200, {'a': 1.0, 'b': 1.5})
    """
    from cumulant.export.tariff import ratings

    if not fits or not all(isinstance(fit, Fit) for fit in fits):
        raise TypeError("Give one or more fits, as in cm.tariff(frequency, severity).")
    states = [state_of(fit).pruned for fit in fits]
    with computing():
        return Tariff(fits, states, *ratings(states))


class _Tables(dict[str, Any]):
    """By their variables. A term as the formula has it finds its table too."""

    terms: Mapping[str, str]

    def __missing__(self, name: str) -> Any:
        if (own := self.terms.get("".join(str(name).split()))) is None:
            raise KeyError(unknown("table", name, self))
        return self[own]


@dataclass(frozen=True, eq=False, repr=False)
class Tariff(Immutable):
    """A price for one unit of exposure is the `base` times a relativity from each of the `tables`.

    >>> import cumulant as cm
    >>> cm.tariff(cm.glm("y ~ g", {"g": list("aabb"), "y": [1, 3, 5, 7]}, "poisson"))
    <tariff: base 2; tables g>
    """

    _given: tuple[Fit, ...]
    _fits: list[Fitted]  # the same, without the terms that a lasso dropped
    _bases: list[float]
    _ratings: Mapping[str, Rating]

    @property
    def base(self) -> float:
        """The price where every relativity is 1."""
        return math.prod(self._bases)

    @property
    def _names(self) -> list[str]:
        names = [fit.model.response_name for fit in self._fits]
        is_clear = len({*names, "relativity", "exposure"}) == len(names) + 2
        return names if is_clear else [f"{j}: {name}" for j, name in enumerate(names, 1)]

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """By term: the `relativity`, each model's share of it, and for a factor its `exposure`."""
        tables = _Tables({name: own.table(self._names) for name, own in self._ratings.items()})
        own = ((term, name) for name, rating in self._ratings.items() for term in rating.terms)
        tables.terms = {"".join(term.split()): name for term, name in own}
        return tables

    def predict(self, data: Any, *, unseen: str = "raise") -> Any:
        """Each row's price for one unit of exposure. `unseen` is as in a fit's `predict`.

        >>> import cumulant as cm
        >>> prices = cm.tariff(cm.glm("y ~ g", {"g": list("aabb"), "y": [1, 3, 5, 7]}, "poisson"))
        >>> prices.predict({"g": ["b"]}).round(4).tolist()
        [6.0]
        """

        def for_unit(fit: Fitted) -> Any:
            unit = {"exposure": 1} if "exposure" in fit.model.roles else {"offset": 0}
            return predict(fit, data, unseen=unseen, **unit)  # type: ignore[arg-type]

        return reduce(mul, map(for_unit, self._fits)).rename("price")

    def lift(
        self,
        actual: str,
        data: Any,
        *,
        exposure: str | None = None,
        where: str | None = None,
        bins: int = 10,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """As a fit's, for the amounts in the column `actual`. By default `exposure` is the models'.

        >>> import cumulant as cm
        >>> data = {"g": list("aabb"), "y": [1, 3, 5, 7]}
        >>> cm.tariff(cm.glm("y ~ g", data, "poisson")).lift("y", data)["ratio"].round(4).tolist()
        [1.0, 1.0]
        """
        from cumulant.inference.validation.tables import lift

        return lift(self._scored(actual, data, exposure, where), bins, level)

    def actual_expected(
        self,
        by: str,
        actual: str,
        data: Any,
        *,
        exposure: str | None = None,
        where: str | None = None,
        bins: int = 10,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """The same by level, or by band, of any column.

        >>> import cumulant as cm
        >>> data = {"g": list("aabb"), "y": [1, 3, 5, 7]}
        >>> prices = cm.tariff(cm.glm("y ~ 1", data, "poisson"))
        >>> prices.actual_expected("g", "y", data)["ratio"].round(4).to_dict()
        {'a': 0.5, 'b': 1.5}
        """
        from cumulant.inference.validation.tables import actual_expected

        return actual_expected(self._scored(actual, data, exposure, where), by, bins, level)

    def _scored(self, actual: str, data: Any, exposure: str | None, where: str | None) -> Scored:
        from cumulant.inference.validation.scores import of_means

        models = [fit.model for fit in self._fits if isinstance(fit.model, FormulaModel)]
        exposure = exposure or next(
            (m.roles["exposure"] for m in models if "exposure" in m.roles), None
        )
        if exposure is None and any(m.offset_atoms or "weights" in m.roles for m in models):
            raise ValueError("Give `exposure`, the column of each row's time at risk.")
        source = open_source(data, models[0].reading)
        roles = {"exposure": exposure} if exposure else {}
        functions = {name: own for model in models for name, own in model.functions.items()}
        with computing():
            # A model of the amounts that is never fitted: it screens the rows, and the Tweedie
            # family accepts any amount from zero up.
            formula = f"{Atom.column(actual).written} ~ 1"
            problem = prepare(
                formula, source, Tweedie(1.5), roles, "drop", functions, True, where=where
            )
            tables = problem.training.tables
            prices = np.asarray(self.predict(source, unseen="nan"))[positions(tables)]
            sizes = np.concatenate(tables.gather(lambda t: numbers(t, exposure))) if exposure else 1
            return of_means(problem, (prices * sizes)[None])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a workbook, with a sheet for each table.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ g", {"g": list("aabb"), "y": [1, 3, 5, 7]}, "poisson")
        >>> cm.tariff(fit).save("tariff.xlsx")
        """
        from cumulant.export.workbook import write

        if Path(path).suffix.lower() != ".xlsx":
            raise ValueError(
                f"A tariff is saved as a workbook, so {os.fspath(path)!r} should end in .xlsx."
            )
        require_kind(path, "workbook")
        facts: list[tuple[str, Any]] = [("Base", self.base)]
        for name, base, fit in zip(self._names, self._bases, self._fits, strict=True):
            model = cast(FormulaModel, fit.model)
            offsets = [f"exp({atom.name})" for atom in model.offset_atoms]
            unit = [model.roles["exposure"]] if "exposure" in model.roles else offsets
            facts += [("Per unit of", own) for own in unit]
            facts += [(f"Base of {name}", base)] * (len(self._fits) > 1)
            facts.append((f"Model of {name}", f"{fit.family.name}; {fit.nobs:,} rows"))
        with replacing(path) as scratch:
            write(scratch, [*facts, *self._definitions()], self._ratings, self.tables)

    def _definitions(self) -> list[tuple[str, str]]:
        """What the levels hold, with the model's name where the models disagree."""
        from cumulant.export.tariff import definitions

        by_label: dict[str, dict[str, list[str]]] = {}
        for name, fit in zip(self._names, self._fits, strict=True):
            model = cast(FormulaModel, fit.model)
            for label, meaning in dict.fromkeys(definitions(model, model.encoder.variables)):
                by_label.setdefault(label, {}).setdefault(meaning, []).append(name)
        return [
            (label, meaning if len(meanings) == 1 else f"{meaning}, for {listing(names)}")
            for label, meanings in by_label.items()
            for meaning, names in meanings.items()
        ]

    def to_sql(self, dialect: str = "duckdb", *, unseen: str = "nan") -> str:
        """One expression for `predict`, as a fit's `to_sql`.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ g", {"g": list("aabb"), "y": [1, 3, 5, 7]}, "poisson")
        >>> "WHEN 'b' THEN 1.0986" in cm.tariff(fit).to_sql()
        True
        """
        from cumulant.export.sql.models import to_sql

        return to_sql(self._fits, dialect, unseen, per_unit=True)

    def __repr__(self) -> str:
        return f"<tariff: base {self.base:.6g}; tables {listing(self._ratings, 30)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """It is made again from its fits, whose pickles hold no rows."""
        return tariff, self._given
