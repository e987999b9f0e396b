"""Where noisy margins, measured at several doses, first cross zero."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from crimecheck.core.types import Array
from crimecheck.studies.doses.margins import Criterion, Margin

WINDOW = 0.55  # of the dose: farther trials say little of the crossing
_Z = 1.96


class Crossing(NamedTuple):
    """As offsets, in units of the dose. One that lies beyond the window is infinite."""

    offset: float
    lower: float
    upper: float
    criterion: Criterion


def crossing(
    offsets: Sequence[float], margins: Sequence[dict[Criterion, Margin]], steepening: float
) -> Crossing:
    """The first crossing of any criterion, with its 95% interval. It takes two offsets or more.

    The margins' slope is expected to go as exp(`steepening` · offset).
    """

    def straightened(at: Array) -> Array:
        return np.asarray(at * scipy.special.exprel(steepening * at.clip(-2, 2)))

    grid, found = np.linspace(-WINDOW, WINDOW, 2201), []
    for criterion in dict.fromkeys(each for table in margins for each in table):
        rows = [
            (offset, table[criterion].margin, table[criterion].mcse, table[criterion].z)
            for offset, table in zip(offsets, margins, strict=True)
            if criterion in table
        ]
        at, values, errors, z = np.array(rows).T
        # What is well inside its limit at every dose tried is not what crosses between them.
        if len(rows) > 1 and (z.min() < 2.3 or np.sum(values > 0) < len(rows)):
            line, spread = _line(straightened(at), values, errors, straightened(grid))
            ends = [_first_below_zero(grid, line + side * _Z * spread) for side in (0, -1, 1)]
            found.append(Crossing(ends[0], ends[1], ends[2], criterion))
    if not found:
        return Crossing(np.inf, max(offsets), np.inf, next(iter(margins[0])))
    first = min(found, key=lambda each: each.offset)
    return first._replace(lower=min(c.lower for c in found), upper=min(c.upper for c in found))


def _line(at: Array, values: Array, errors: Array, grid: Array) -> tuple[Array, Array]:
    """A line and its standard error, allowing for a bend as large as that of a square law."""
    design, wanted = np.vander(at, 2), np.vander(grid, 2)
    slope = 0.0
    for _ in range(3):
        bend = slope * at**2
        cov = np.diag(errors**2 + (slope * at**3) ** 2) + 0.5 * np.outer(bend, bend)
        weights = np.linalg.pinv(cov, hermitian=True)
        inverse = np.linalg.pinv(design.T @ weights @ design, hermitian=True)
        line = inverse @ design.T @ weights @ values
        slope = float(np.hypot(line[0], np.sqrt(inverse[0, 0])))
    left = values - design @ line
    misfit = max(left @ weights @ left / (len(at) + 2), 1.0)  # a jump or a kink widens it
    return wanted @ line, np.sqrt(misfit * np.vecdot(wanted @ inverse, wanted))


def _first_below_zero(grid: Array, values: Array) -> float:
    """The crossing nearest the middle: far from the trials, a band says nothing."""
    middle = grid.size // 2
    if values[middle] < 0:
        inside = np.flatnonzero(values[:middle] >= 0)
        return float(grid[inside[-1]]) if inside.size else -np.inf
    outside = np.flatnonzero(values[middle:] < 0)
    return float(grid[middle + outside[0]]) if outside.size else np.inf
