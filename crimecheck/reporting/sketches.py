"""Thumbnail charts that the page draws itself, as SVG.

A Matplotlib figure takes a quarter of a second, which a page of fifty scenarios cannot spend on
each. These take microseconds, and have no axes: only a title and a label at each end.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from crimecheck.core.types import Array
from crimecheck.reporting.style import MUTED

_SIDE = 100  # of the square that the template stretches to fit


class Stroke(NamedTuple):
    """An SVG path, which holds nothing but numbers and the letters M and L."""

    path: str
    colour: str
    width: float


class Sketch(NamedTuple):
    """One chart, with the labels of its two ends."""

    title: str
    strokes: list[Stroke]
    left: str
    right: str


@dataclass(frozen=True)
class Sketches:
    """A block of a page: a row of charts."""

    sketches: list[Sketch]
    caption: str


def strokes(
    lines: list[tuple[Array, Array, str]], *, level: float | None = None, at: float | None = None
) -> list[Stroke]:
    """Lines (x, y, colour) on one scale, with a grey rule at the height `level` or place `at`."""
    across = _limits([x for x, _, _ in lines], at)
    up = _limits([y for _, y, _ in lines], level)

    def stroke(x: Array, y: Array, colour: str, width: float) -> Stroke:
        known = np.isfinite(x) & np.isfinite(y)
        x, y = np.interp(x[known], across, (0, _SIDE)), np.interp(y[known], up, (_SIDE, 0))
        points = "L".join(f"{one:.1f} {other:.1f}" for one, other in zip(x, y, strict=True))
        return Stroke(f"M{points}" if points else "", colour, width)

    rules = [] if level is None else [(across, np.full(2, level))]
    rules += [] if at is None else [(np.full(2, at), up)]
    return [stroke(x, y, MUTED, 1) for x, y in rules] + [stroke(*line, 1.5) for line in lines]


def _limits(arrays: list[Array], also: float | None) -> Array:
    """The range of the finite values, widened to hold the rule at `also`."""
    values = np.concatenate([*arrays, [np.nan if also is None else also]])
    values = values[np.isfinite(values)]
    low, high = (values.min(), values.max()) if values.size else (0.0, 0.0)
    margin = 0.0 if high > low else abs(low) or 1.0  # what never moves lies in the middle
    return np.array([low - margin, high + margin])
