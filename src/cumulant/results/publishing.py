"""Fits for a paper: in a table, or in a forest plot."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from cumulant.results.fit import Fit, state_of
from cumulant.results.pooled import PooledFit
from cumulant.solvers.driver import require_count
from cumulant.support.errors import unknown
from cumulant.support.threads import computing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from cumulant.present.journal.entries import ModelColumn
    from cumulant.present.journal.lines import Line
    from cumulant.present.journal.table import JournalTable


def table(
    fits: Any,
    exponentiate: bool = False,
    labels: Mapping[str, str] | None = None,
    *,
    terms: str | Sequence[str] | None = None,
    level: float = 0.95,
    method: str | None = None,
    digits: int | None = None,
) -> JournalTable:
    """Models side by side, as a journal prints them. `.save(path)` writes the table to a file.

    Args:
        fits: A fit, a pooled one or a table of `contrasts`; a list of them; or a dict by name.
        exponentiate: Whether to give odds or rate ratios, and not coefficients.
        labels: Names for columns or terms, beyond those of a Stata, SPSS or SAS file.
        terms: Those to show, in order. By default all, but for the intercept of ratios.
        level: Of the intervals.
        method: Of the intervals, as in `confint`.
        digits: The decimals. By default each row has as many as its interval calls for.

    >>> import cumulant as cm
    >>> fit = cm.glm("y ~ g", {"g": list("aabb"), "y": [1, 3, 5, 7]}, "poisson")
    >>> cm.table(fit, exponentiate=True, labels={"g": "Group"}).rows[:3]
    [['Group', '', ''], ['a', 'Reference', ''], ['b', '3.00 (0.97 to 9.30)', '0.057']]
    """
    from cumulant.present.journal.table import JournalTable

    return JournalTable.of(
        *_lined_up(fits, exponentiate, labels, terms, level, method, digits), digits
    )


def forest(
    fits: Any,
    exponentiate: bool = False,
    labels: Mapping[str, str] | None = None,
    *,
    terms: str | Sequence[str] | None = None,
    level: float = 0.95,
    method: str | None = None,
    digits: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """What `cm.table` holds, as a forest plot on a matplotlib axis. Intercepts are left out.

    >>> import cumulant as cm
    >>> fit = cm.glm("y ~ g", {"g": list("aabb"), "y": [1, 3, 5, 7]}, "poisson")
    >>> cm.forest(fit, exponentiate=True).get_xlabel()
    'Rate ratio (95% CI)'
    """
    from cumulant.present.journal.forest import draw

    results, lines = _lined_up(
        fits, exponentiate, labels, terms, level, method, digits, is_plot=True
    )
    return draw(results, lines, digits, ax)


def _lined_up(
    fits: Any,
    exponentiate: bool,
    labels: Mapping[str, str] | None,
    terms: str | Sequence[str] | None,
    level: float,
    method: str | None,
    digits: int | None,
    is_plot: bool = False,
) -> tuple[list[ModelColumn], list[Line]]:
    from cumulant.present.journal import entries
    from cumulant.present.journal.lines import lines

    if digits is not None:
        require_count("digits", digits)
    if not isinstance(labels, Mapping | None) or exponentiate not in (True, False):
        raise TypeError("Give several fits as one list, and `labels` as a dict by column or term.")
    named, known = _named(fits), dict[str, str]()
    for own in named.values():
        known |= own[0].model.column_labels if isinstance(own, list) else own.attrs["labels"]
    names, results = entries.Labels(labels or {}, known), list["ModelColumn"]()
    with computing():
        for name, own in named.items():
            if isinstance(own, list):
                results += entries.of_fits(name, own, names, exponentiate, level, method)
            elif (
                (exponentiate and not own.attrs["is_ratio"])
                or method
                or level not in (0.95, own.attrs["level"])
            ):
                raise ValueError("Give `contrasts` its own `scale`, `exponentiate` and `level`.")
            else:
                results.append(entries.of_contrasts(name, own, names))
    for name in labels or ():
        if name not in names.asked:
            raise ValueError(f"In `labels`: {unknown('column or term', name, sorted(names.asked))}")
    if not isinstance(fits, Mapping) and not any(isinstance(own, list) for own in named.values()):
        results = entries.stacked(results)
    terms = [terms] if isinstance(terms, str) else terms
    return results, lines(results, terms, is_plot or results[0].is_ratio)


def _named(fits: Any) -> dict[str, Any]:
    """For each name, a list of what lies behind the fits to be pooled, or a table of contrasts."""
    if not isinstance(fits, Mapping):
        each = list(fits) if isinstance(fits, list | tuple) else [fits]
        fits = {f"Model {j}" * (len(each) > 1): own for j, own in enumerate(each, 1)}
    named = {}
    for name, own in fits.items():
        if isinstance(own, Fit | PooledFit):
            named[str(name)] = list(map(state_of, [own] if isinstance(own, Fit) else own.fits))
        elif "versus" in getattr(own, "attrs", ()):
            named[str(name)] = own
    if not 0 < len(named) == len(fits):
        raise TypeError(
            "Give a fit, a pooled one or a table of `contrasts`; a list of them; or a dict by name."
        )
    return named
