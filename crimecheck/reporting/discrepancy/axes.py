"""Axes that the pictures of the discrepancy analysis share."""

from typing import Any

import numpy as np
from matplotlib import ticker

from crimecheck.core.types import Array

MOST_PANELS = 9  # three rows of three, which still fit on a screen
ERRORS_IN_BAR = 2  # Monte Carlo errors to each side of a score: about a 95% interval
# Over more than two decades and a half, the powers of ten are ticks enough.
_WIDE_SPAN = 300


def logarithmic(panel: Any, which: str) -> None:
    """Make the axis "x" or "y" logarithmic, with plain labels: the style leaves `$…$` as text.

    Call it once the limits are set, since the ticks depend on them.
    """
    panel.set(**{f"{which}scale": "log"})
    axis = getattr(panel, f"{which}axis")
    low, high = sorted(axis.get_view_interval())
    axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < _WIDE_SPAN * low else (1,)))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_formatter(ticker.NullFormatter())


def percent(axis: Any) -> None:
    """Label shares of one as percentages."""
    axis.set_major_formatter(ticker.PercentFormatter(1.0))


def along(x: Any, size: int) -> tuple[Array, Array, str]:
    """Where to draw flat data: their places, the order that sorts them, and the axis's label."""
    if isinstance(x, np.ndarray) and x.shape == (size,) and x.dtype.kind in "iuf":
        order = np.argsort(x, kind="stable")
        return x[order], order, "x"
    return np.arange(size), np.arange(size), "data value"
