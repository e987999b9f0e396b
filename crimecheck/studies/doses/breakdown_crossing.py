"""Where noisy margins, measured at several doses, first cross zero."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from crimecheck.core.limits import Limit
from crimecheck.core.types import Array
from crimecheck.studies.doses.margins import Margin
from crimecheck.studies.doses.point import SOUND_Z

WINDOW = 0.55  # of the dose: farther points say little of the crossing
_Z = 1.96  # for a 95% interval
_GRID = np.linspace(-WINDOW, WINDOW, 2201)  # offsets, in steps of 0.05% of the dose
# The slope sets the allowance for a bend, which moves the slope. Three rounds settle both.
_ROUNDS = 3


class Crossing(NamedTuple):
    """As offsets, in units of the dose. One that lies beyond the window is infinite."""

    offset: float
    lower: float
    upper: float
    criterion: Limit


def crossing(
    offsets: Sequence[float], margins: Sequence[dict[Limit, Margin]], steepening: float
) -> Crossing:
    """The first crossing of any criterion, with its 95% interval. It takes two offsets or more.

    The margins' slope is expected to go as exp(`steepening` · offset).
    """

    def straightened(at: Array) -> Array:
        """Offsets on a scale along which the margins should fall in a line."""
        return np.asarray(at * scipy.special.exprel(steepening * at.clip(-2, 2)))

    found = []
    for criterion in dict.fromkeys(limit for table in margins for limit in table):
        rows = [
            (offset, table[criterion].margin, table[criterion].mcse, table[criterion].z)
            for offset, table in zip(offsets, margins, strict=True)
            if criterion in table
        ]
        at, values, errors, z = np.array(rows).T
        # What is well inside its limit at every dose tried is not what crosses between them.
        if len(rows) > 1 and (z.min() < SOUND_Z or np.sum(values > 0) < len(rows)):
            line, spread = _line(straightened(at), values, errors, straightened(_GRID))
            ends = [_first_below_zero(_GRID, line + side * _Z * spread) for side in (0, -1, 1)]
            found.append(Crossing(ends[0], ends[1], ends[2], criterion))
    if not found:
        return Crossing(np.inf, max(offsets), np.inf, next(iter(margins[0])))
    first = min(found, key=lambda candidate: candidate.offset)
    return first._replace(lower=min(c.lower for c in found), upper=min(c.upper for c in found))


def _line(at: Array, values: Array, errors: Array, grid: Array) -> tuple[Array, Array]:
    """A line and its standard error, allowing for a bend as large as that of a square law."""
    design, wanted = np.vander(at, 2), np.vander(grid, 2)
    slope = 0.0
    for _ in range(_ROUNDS):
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
    """The crossing nearest the middle: far from the points, a band says nothing."""
    middle = grid.size // 2
    if values[middle] < 0:
        inside = np.flatnonzero(values[:middle] >= 0)
        return float(grid[inside[-1]]) if inside.size else -np.inf
    outside = np.flatnonzero(values[middle:] < 0)
    return float(grid[middle + outside[0]]) if outside.size else np.inf
