"""The errors and warnings that users see, and the wording they share."""

from __future__ import annotations

import difflib
import os
import sys
import warnings
from collections.abc import Iterable
from types import FrameType
from typing import Any

from cumulant.support.hints import advice_on_name


class DataError(ValueError):
    """The data, or a saved model, cannot be used as it stands.

    >>> import cumulant as cm
    >>> cm.glm("y ~ 1", {"y": [1, -2]}, "poisson")
    Traceback (most recent call last):
    cumulant.support.errors.DataError: ...
    """

    _positions: Any = None  # of all the rows at fault, where the others could be used without them


class FormulaError(ValueError):
    """A formula, or an expression that defines a family, cannot be understood.

    >>> import cumulant as cm
    >>> cm.glm("y ~ x ** 2", {"x": [0, 1, 2], "y": [1, 3, 2]})
    Traceback (most recent call last):
    cumulant.support.errors.FormulaError: ...
    """


class SeparationWarning(UserWarning):
    """Some responses are predicted perfectly, so some coefficients are infinite.

    >>> import warnings, cumulant as cm
    >>> with warnings.catch_warnings(action="error"):
    ...     cm.glm("y ~ x", {"x": [1, 2, 3, 4], "y": [0, 0, 1, 1]}, "binomial")
    Traceback (most recent call last):
    cumulant.support.errors.SeparationWarning: ...
    """


class RankWarning(UserWarning):
    """Some columns are combinations of earlier ones, and have no coefficient.

    >>> import warnings, cumulant as cm
    >>> with warnings.catch_warnings(action="error"):
    ...     cm.glm("y ~ x + I(2 * x)", {"x": [0, 1, 2], "y": [1, 3, 2]})
    Traceback (most recent call last):
    cumulant.support.errors.RankWarning: ...
    """


class BoundaryWarning(UserWarning):
    """The maximum lies on the edge of what the model allows.

    >>> import warnings, cumulant as cm
    >>> with warnings.catch_warnings(action="error"):
    ...     cm.glm("y ~ 1", {"y": [4, 5, 6]}, "negative_binomial")
    Traceback (most recent call last):
    cumulant.support.errors.BoundaryWarning: ...
    """


class ConvergenceWarning(UserWarning):
    """The solver stopped short of the maximum.

    >>> import warnings, cumulant as cm
    >>> with warnings.catch_warnings(action="error"):
    ...     cm.newton_root(lambda x: x**2 + 1, 1)
    Traceback (most recent call last):
    cumulant.support.errors.ConvergenceWarning: ...
    """


class DataWarning(UserWarning):
    """The data can be used, but may not be what was meant.

    >>> import warnings, cumulant as cm
    >>> with warnings.catch_warnings(action="error"):
    ...     cm.glm("y ~ g", {"g": ["a", "a", "A", "A"], "y": [1, 3, 5, 7]})
    Traceback (most recent call last):
    cumulant.support.errors.DataWarning: ...
    """


WARNINGS = {
    kind.__name__: kind
    for kind in (SeparationWarning, RankWarning, BoundaryWarning, ConvergenceWarning, DataWarning)
}


def warn(warning: Warning) -> None:
    """Warn, pointing at the user's line however deep in the package the cause was found."""
    package, depth = os.path.dirname(os.path.dirname(__file__)) + os.sep, 1
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(warning, stacklevel=depth)


def listing(items: Iterable[object], most: int = 12) -> str:
    """The items with commas between them, cut short after `most`."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def unknown(kind: str, name: object, choices: Iterable[str], most: int = 30) -> str:
    """The message for a name that is not among the choices, with what may have been meant."""
    choices = list(dict.fromkeys(choices))
    hint = advice_on_name(kind, name) or _nearest(str(name), choices)
    parts = f"There is no {kind} {name!r}.", hint, f"The choices are: {listing(choices, most)}."
    return " ".join(filter(None, parts))


def _nearest(name: str, choices: list[str]) -> str | None:
    by_lower = {choice.lower(): choice for choice in choices}
    longer = [choice for choice in by_lower if len(name) > 2 and choice.startswith(name.lower())]
    close = difflib.get_close_matches(name.lower(), by_lower, n=1) or longer
    return f"Did you mean {by_lower[close[0]]!r}?" if close else None


def counted(count: float, noun: str) -> str:
    """'1 row', '2,000 rows'."""
    return f"{count:,.10g} {noun}{'' if count == 1 else 's'}"
