"""What every plot starts from. matplotlib is an extra, so it is imported here, on first use."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cumulant.present.page import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def require_matplotlib() -> None:
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        message = "Plots need matplotlib. Install it with: pip install matplotlib"
        raise ImportError(message) from None


def axes(given: Axes | None, size: tuple[float, float] = (6.4, 4.2)) -> Axes:
    """The user's axes, or those of a new figure."""
    if given is not None:
        return given
    require_matplotlib()
    from matplotlib import pyplot

    return pyplot.subplots(figsize=size, layout="constrained")[1]


def literal(text: object) -> str:
    """A name from the data, which matplotlib must not take for mathematics."""
    return printable(str(text)).replace("$", r"\$")
