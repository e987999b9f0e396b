"""The axes along which an array of data runs, and its values between the measured points."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from crimecheck.core.types import Array

# A shorter axis of an image or a table lists channels, which have no neighbours.
_SHORTEST_AXIS = 8
# A design that covers this ratio, in steps that are more even in its logarithm, is a log axis.
_LOG_AXIS_RATIO = 100


@dataclass(frozen=True, eq=False)
class Axis:
    """One axis of an array.

    position: of each point along it. For a log axis, such as a frequency sweep, the logarithm.
    is_design: whether the positions come from `x`. Otherwise they count the points.
    """

    number: int
    position: Array
    is_design: bool = False
    is_log: bool = False

    @property
    def length(self) -> float:
        return float(np.ptp(self.position))

    @cached_property
    def step(self) -> float:
        """The usual distance between neighbours."""
        return float(np.median(np.diff(np.unique(self.position))))

    def along(self, values: Array, dimensions: int) -> Array:
        """One value for each point, shaped to broadcast against the data."""
        return values.reshape([-1 if axis == self.number else 1 for axis in range(dimensions)])

    def design_at(self, position: Array) -> Array:
        """The `x` that has these positions."""
        return np.exp(position) if self.is_log else position

    def interpolate(self, data: Array, positions: list[Array], weights: Array) -> Array:
        """The weighted sum of the data at each of several sets of positions, by a cubic spline."""
        known, first = np.unique(self.position, return_index=True)
        spline = scipy.interpolate.CubicSpline(known, data.take(first, self.number), self.number)
        # A cubic runs wild past the ends, so it goes one step further and then stays level.
        ends = 2 * known[0] - known[1], 2 * known[-1] - known[-2]
        moved = sum(w * spline(at.clip(*ends)) for w, at in zip(weights, positions, strict=True))
        return np.asarray(data + moved - spline(self.position))  # repeated points stay distinct


def axes_of(x: Any, shape: tuple[int, ...]) -> list[Axis]:
    """The axes of data of this shape. Where the design runs along one, it gives the positions."""
    design = _as_coordinates(x)
    shortest = 2 if len(shape) == 1 else _SHORTEST_AXIS
    axes = []
    for number, size in enumerate(shape):
        if design is not None and design.size == size and shape.count(size) == 1:
            is_log = _is_logarithmic(design)
            axes.append(Axis(number, np.log(design) if is_log else design, True, is_log))
        elif size >= shortest:
            axes.append(Axis(number, np.arange(float(size))))
    return axes


def ramp(axes: list[Axis], dimensions: int) -> Array:
    """The coordinate u, from −1 to 1 along a curve, and from corner to corner of an image."""
    ramps = [axis.along(2 * fraction(axis) - 1, dimensions) for axis in axes]
    return np.asarray(sum(ramps) / len(ramps))


def fraction(axis: Axis) -> Array:
    """How far along the axis each point lies, from 0 to 1."""
    return np.asarray((axis.position - axis.position.min()) / axis.length)


def _as_coordinates(x: Any) -> Array | None:
    try:
        design = np.asarray(x)
    except (TypeError, ValueError, RuntimeError):  # the design may be any object
        return None
    usable = design.ndim == 1 and design.dtype.kind in "iuf" and np.isfinite(design).all()
    return design.astype(float) if usable and design.size > 1 and np.ptp(design) > 0 else None


def _is_logarithmic(design: Array) -> bool:
    points = np.unique(design)
    if points[0] <= 0 or points[-1] < _LOG_AXIS_RATIO * points[0]:
        return False
    plain, logged = np.diff(points), np.diff(np.log(points))
    return bool(logged.std() / logged.mean() < plain.std() / plain.mean())
