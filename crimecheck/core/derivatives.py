"""Jacobians by central differences, at steps that suit each parameter.

A parameter's size is only a first guess at its scale: a line centre of 193 THz may matter to a
megahertz, and a zero says nothing. So each step grows until the change that it makes rises above
rounding, or shrinks until the function no longer bends over it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from crimecheck.core.types import Array

EPSILON = float(np.finfo(float).eps)
SINGLE_EPSILON = float(np.finfo(np.float32).eps)

# The most that a step may bend the function, relative to the change that it makes. The error of
# the slope goes as its square.
_MAX_BEND = 1e-4
_ROUNDINGS_IN_A_BEND = 100  # a smaller bend may be rounding alone, which no shorter step cures
# One try rescales a step by no more than this, since a change of 0 or NaN gives no better hint.
_MOST_SHRINK, _MOST_GROWTH = 1e-4, 1e6
_TRIES = 10  # enough to cross 36 decades downwards
_MARGIN = 10  # a new step aims this far inside the limit that the last one broke
_CLOSE = 4  # steps within this factor are about as good as each other
_HOPELESS_BEND = 1e3  # caps the estimated error, so that it stays finite


def jacobian(function: Callable[[Array], Array], at: Array) -> Array:
    """d function / d parameters, shape (outputs, parameters)."""
    return steps_and_jacobian(function, at)[1]


def steps_and_jacobian(function: Callable[[Array], Array], at: Array) -> tuple[Array, Array]:
    """For each parameter a step over which the function is nearly linear, and the Jacobian."""
    point = np.array(at, dtype=float)[None]

    def flat(values: Array) -> Array:
        try:
            return np.array(function(values), dtype=float).reshape(centre.size)
        except Exception:  # a trial step may leave the model's domain
            return np.full(centre.size, np.nan)

    with np.errstate(all="ignore"):
        centre = np.array(function(point[0].copy()), dtype=float)
        precision, unbounded = precision_of(centre), np.full(point.size, np.inf)
        differences = CentralDifferences(
            lambda points, _: np.array([flat(values) for values in points]),
            lower=-unbounded,
            upper=unbounded,
            precision=precision,
        )
        slopes, steps = differences.slopes(
            point, centre.reshape(1, -1), first_steps(point, precision)
        )
    return steps[0], np.ascontiguousarray(slopes[0].T).reshape(*centre.shape, point.size)


def precision_of(values: Array) -> float:
    """The relative rounding error of whatever computed these values.

    Values that survive a trip through single precision were computed in it, unless they are all
    round numbers such as 3 or 0.25, which survive anyway.
    """
    survive = np.array_equal(values, values.astype(np.float32))
    return SINGLE_EPSILON if survive and np.any(values * 2**12 % 1) else EPSILON


def norm(vectors: Array) -> Array:
    """The length along the last axis, with no temporary array."""
    return np.asarray(np.sqrt(np.vecdot(vectors, vectors)))


def first_steps(values: Array, precision: float = EPSILON) -> Array:
    """The steps that balance rounding against bending, if each parameter's size is its scale."""
    return np.asarray(precision ** (1 / 3) * np.where(values == 0, 1.0, np.abs(values)))


@dataclass(frozen=True)
class CentralDifferences:
    """The slopes of a function at many points at once.

    function: `function(points, rows)` -> a row of values for each point, NaN outside its domain.
        `rows` says from which of the original points each one was moved.
    lower, upper: limits on each parameter, which no step crosses.
    precision: the function's relative rounding error.
    """

    function: Callable[[Array, Array], Array]
    lower: Array
    upper: Array
    precision: float = EPSILON

    def slopes(self, points: Array, centre: Array, steps: Array) -> tuple[Array, Array]:
        """The Jacobians, shape (points, parameters, outputs), and the steps that gave them.

        `centre` is the function at `points`, and the search begins at `steps`.
        """
        count, size = points.shape
        # Each parameter of each point has a search of its own, and they run side by side.
        row, column = np.divmod(np.arange(count * size), size)
        slopes = np.zeros((count * size, centre.shape[1]))
        rounding = self.precision * norm(centre)[row]
        enough = self.precision**-0.5 * rounding  # a change that keeps half of the digits
        smallest = 4 * np.spacing(np.abs(points.ravel()))
        largest = (self.upper - self.lower)[column] / 4  # so that two steps fit on one side
        trial = steps.ravel().clip(smallest, largest)
        chosen, errors = trial.copy(), np.full(trial.size, np.inf)
        too_short, too_long = np.zeros(trial.size), np.full(trial.size, np.inf)
        todo = np.arange(trial.size)
        for _ in range(_TRIES):
            step = trial[todo]
            slope, bend = self._parabola(points, centre, row[todo], column[todo], step)
            change = norm(slope) * step
            # Relative error: rounding, plus the third-order term, which goes as the bend squared.
            error = rounding[todo] / change + np.minimum(bend / change, _HOPELESS_BEND) ** 2
            better = error < errors[todo]
            kept = todo[better]
            slopes[kept], chosen[kept], errors[kept] = slope[better], step[better], error[better]

            allowed = np.maximum(_MAX_BEND * change, _ROUNDINGS_IN_A_BEND * rounding[todo])
            shrink = ~(bend <= allowed)  # NaN shrinks too
            grow = ~shrink & (change <= enough[todo])
            if not np.any(shrink | grow):
                break
            too_short[todo[grow]], too_long[todo[shrink]] = step[grow], step[shrink]
            factor = np.where(
                shrink,
                np.fmax(_MAX_BEND / _MARGIN * change / bend, _MOST_SHRINK),
                np.fmin(_MARGIN * enough[todo] / change, _MOST_GROWTH),
            )
            low, high, aim = too_short[todo], too_long[todo], step * factor
            aim = np.where((low < aim) & (aim < high), aim, np.sqrt(low * high))
            trial[todo] = aim.clip(smallest[todo], largest[todo])
            # Once a change of step makes things worse, the best one is behind, unless it was
            # leapt over. Then it lies between a step that was too short and one too long.
            leapt = (low > 0) & (high < np.inf)
            searching = np.where(leapt, high > _CLOSE * low, better | np.isinf(errors[todo]))
            todo = todo[(shrink | grow) & searching & (trial[todo] != step)]
            if not todo.size:
                break
        return slopes.reshape(count, size, -1), chosen.reshape(count, size)

    def _parabola(
        self, points: Array, centre: Array, row: Array, column: Array, step: Array
    ) -> tuple[Array, Array]:
        """Through three points along one parameter of each row: the slope, and the bend's size."""
        here, centre = points[row, column], centre[row]

        def secant(by: Array, which: Array | slice = slice(None)) -> tuple[Array, Array]:
            moved = points[row[which]]
            moved[np.arange(len(moved)), column[which]] += by[which]
            exact = ((here + by) - here)[which, None]  # the step as rounding left it
            return exact, (self.function(moved, row[which]) - centre[which]) / exact

        # At a bound, or at the edge of the function's domain, both points go the other way.
        up, rise = secant(np.where(here + step <= self.upper[column], step, -2 * step))
        down, fall = secant(np.where(here - step >= self.lower[column], -step, 2 * step))
        for distance, slope, other in ((up, rise, down), (down, fall, up)):
            outside = np.flatnonzero(~np.isfinite(slope.sum(axis=1)))
            if outside.size:
                distance[outside], slope[outside] = secant(other[:, 0] / 2, outside)
        curvature = (rise - fall) / (up - down)
        return rise - curvature * up, norm(curvature) * step**2
