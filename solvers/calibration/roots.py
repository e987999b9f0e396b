"""Every solution of function(x) = y, for many y, or many functions, at once.

A function is called as `function(x, rows)`, like the methods of `Curves`.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from crimecheck.core.types import Array

RowFunction = Callable[[Array, Array], Array]

_ROUNDING = 8 * np.finfo(float).eps
_SECANT_STEPS = 10  # a root that needs more is left to bisection
_HALVINGS = 64  # enough to exhaust double precision
# A turning point is sought on a grid, again and again. Each round narrows the search fourfold.
_TURN_GRID, _TURN_ROUNDS = 9, 9


class Profile:
    """Functions tabulated so that each is monotonic from one node to the next.

    Nodes are moved onto the turning points, and onto the ends of each function's domain, which is
    followed outwards from the node nearest to `centre`.
    """

    def __init__(self, function: RowFunction, count: int, nodes: Array, centre: float) -> None:
        self.function = function
        self.x = np.tile(nodes, (count, 1))
        self.y = function(self.x, np.arange(count))
        middle = int(np.abs(nodes - centre).argmin())
        for outwards in (slice(middle, None), slice(middle, None, -1)):
            self._stop_at_domain(self.x[:, outwards], self.y[:, outwards])
        self.turns = self._settle_on_turns()

    def _stop_at_domain(self, x: Array, y: Array) -> None:
        """In place: move every node past a function's first undefined one onto its edge."""
        beyond = np.logical_or.accumulate(~np.isfinite(y), axis=1)
        rows = np.flatnonzero(beyond[:, -1] & ~beyond[:, 0])
        if rows.size:
            first = beyond[rows].argmax(axis=1)
            edge = bisect(
                lambda at: np.isfinite(self.function(at, rows)), x[rows, first - 1], x[rows, first]
            )
            x[rows] = np.where(beyond[rows], edge[:, None], x[rows])
            y[rows] = np.where(beyond[rows], self.function(edge, rows)[:, None], y[rows])

    def _settle_on_turns(self) -> Array:
        """Move the node nearest to each turning point onto it, and say which nodes those are."""
        rise = np.diff(self.y, axis=1)
        moves = np.abs(rise) > _ROUNDING * np.abs(self.y[:, 1:])
        # A flat step keeps the direction of the last step that was not.
        last = np.maximum.accumulate(np.where(moves, np.arange(rise.shape[1]), 0), axis=1)
        direction = np.take_along_axis(np.where(moves, np.sign(rise), 0), last, axis=1)
        turns = np.pad(direction[:, 1:] * direction[:, :-1] < 0, [(0, 0), (1, 1)])
        rows, at = np.nonzero(turns)
        if rows.size:
            low, high, turn = self.x[rows, at - 1], self.x[rows, at + 1], np.arange(rows.size)
            for _ in range(_TURN_ROUNDS):
                trial = np.linspace(low, high, _TURN_GRID, axis=1)
                values = self.function(trial, rows)
                best = (values * direction[rows, at, None])[:, 1:-1].argmin(axis=1) + 1
                low, high = trial[turn, best - 1], trial[turn, best + 1]
            found = np.isfinite(values[turn, best])
            self.x[rows[found], at[found]] = trial[turn, best][found]
            self.y[rows[found], at[found]] = values[turn, best][found]
        return turns

    def reach(self, low: float, high: float) -> tuple[Array, Array]:
        """How far each function goes on beyond [low, high] before it turns or ends."""
        before = np.where(self.turns & (self.x < low), self.x, self.x[:, :1]).max(axis=1)
        after = np.where(self.turns & (self.x > high), self.x, self.x[:, -1:]).min(axis=1)
        return before, after

    def crossings(self, y: Array, limits: tuple[Array, Array] | None = None) -> tuple[Array, Array]:
        """Each root's position in `y`, and the root. Several functions take one y each."""
        which, cell = self._cells(y)
        rows = which if len(self.x) > 1 else np.zeros_like(which)
        low, high = self.x[rows, cell], self.x[rows, cell + 1]
        if limits is not None:
            keep = (low >= limits[0][rows]) & (high <= limits[1][rows])
            which, cell, rows, low, high = (part[keep] for part in (which, cell, rows, low, high))
        target = y[which]
        at_low, at_high = self.y[rows, cell] - target, self.y[rows, cell + 1] - target
        tolerance = 1e-9 * (high - low) + _ROUNDING * np.abs(low)
        small = 1e-4 * np.minimum(np.abs(at_low), np.abs(at_high))
        root = secant(
            lambda x: self.function(x, rows) - target,
            (low, at_low),
            (high, at_high),
            tolerance,
            small,
        )
        if (lost := np.flatnonzero(~((low <= root) & (root <= high)))).size:
            root[lost] = bisect(
                lambda x: (self.function(x, rows[lost]) > target[lost]) == (at_low[lost] > 0),
                low[lost],
                high[lost],
            )
        return which, root

    def _cells(self, y: Array) -> tuple[Array, Array]:
        """Each cell that holds a root, and the position in `y` of the value that it gives."""
        if len(self.x) > 1:
            which, cell = np.nonzero(np.diff(self.y > y[:, None], axis=1))
            return which, cell
        found = []  # one function, many y: a binary search on each monotonic stretch
        for first, last in pairwise([0, *np.flatnonzero(self.turns[0]), self.x.shape[1] - 1]):
            values = self.y[0, first : last + 1]
            which = np.flatnonzero((values[0] > y) != (values[-1] > y))
            if values[0] < values[-1]:
                cell = first + np.searchsorted(values[1:-1], y[which], side="right")
            else:
                cell = last - 1 - np.searchsorted(values[-2:0:-1], y[which], side="right")
            found.append((which, cell))
        which, cell = np.concatenate(found, axis=1)
        return which, cell


def secant(
    residual: Callable[[Array], Array],
    first: tuple[Array, Array],
    second: tuple[Array, Array],
    tolerance: Array | float,
    small: Array | float,
) -> Array:
    """From two points and their residuals. Quick, but NaN where it has not settled on a root.

    It has settled when a step is within `tolerance`, and the residual before it was `small`.
    """
    (x0, r0), (x1, r1) = first, second
    move = x1 - x0
    moving = np.ones(move.shape, dtype=bool)
    for _ in range(_SECANT_STEPS):
        move = np.where(moving, move * r1 / (r0 - r1), 0.0)
        x1 = x1 + move
        moving = np.abs(move) > tolerance
        if not moving.any():
            break
        r0, r1 = r1, np.where(moving, residual(x1), r1)
    # A step can also be small because an earlier residual was huge.
    return np.where(~moving & (np.abs(r1) <= small), x1, np.nan)


def bisect(holds: Callable[[Array], Array], good: Array, bad: Array) -> Array:
    """The last point on the way from `good` to `bad` at which a condition holds."""
    for _ in range(_HALVINGS):
        middle = good + (bad - good) / 2
        passed = holds(middle)
        good, bad = np.where(passed, middle, good), np.where(passed, bad, middle)
    return good
