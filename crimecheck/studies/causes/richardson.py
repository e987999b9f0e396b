"""The resolutions of a refinement, and the limit of values found at them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import scipy

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.registry import Recipe
from crimecheck.core.types import Array

_ORDERS = (0.1, 30.0)  # values that need an order outside these do not converge as a power
_RUNGS = (1, 2, 4, 8)  # three give an order, and a fourth shows how far to trust it
# At second order a change is a quarter of the one before, so both must be small by that measure.
_USUAL_FALL = 4


@dataclass(frozen=True)
class Ladder:
    """`values` run from coarse to fine. A count grows as it refines, and a step shrinks."""

    knob: str
    values: list[Any]
    is_count: bool

    @classmethod
    def of(cls, recipe: Recipe, knob: str, values: Iterable[Any] | None) -> Self:
        """From the user's values, or else from the knob's own."""
        recipe.with_knobs(**{knob: None})  # it refuses a knob that does not exist
        if values is None:
            start = recipe.defaults.get(knob)
            if not isinstance(start, Real) or not 0 < float(start) < math.inf:
                raise CrimecheckError(
                    f"{knob} is {start!r}, which is no resolution to start from. Give values=, "
                    "three or more from coarse to fine."
                )
            ends = recipe.ranges.get(knob)
            # A range runs from off, the finest, to worst. So a count's falls, and a step's rises.
            counts = ends[0] > ends[1] if ends else isinstance(start, Integral)
            values = [start * rung if counts else start / rung for rung in _RUNGS]
            try:
                recipe.build(**{knob: values[-1]})
            except CrimecheckError:  # past the scenario's own limit, and three will do
                values.pop()
        given = np.asarray(list(values) if isinstance(values, Iterable) else values)
        usable = given.dtype.kind in "iuf" and given.ndim == 1 and np.isfinite(given).all()
        if not usable or np.unique(given).size < 3 or given.min() <= 0:
            raise CrimecheckError(
                f"An order of convergence needs three or more different values of {knob}, each "
                f"above 0; got {values!r}."
            )
        rising = given[-1] > given[0]
        is_count = given.dtype.kind != "f" or (given.min() >= 1 and bool(rising))
        return cls(knob, sorted(set(given.tolist()), reverse=not is_count), is_count)

    def step(self, value: Any) -> Any:
        """The step size h, for a value of the knob."""
        return 1 / np.asarray(value, dtype=float) if self.is_count else np.asarray(value)

    def value(self, step: float) -> float:
        """The coarsest value of the knob that has this step or a finer one, rounding aside."""
        return float(np.ceil(1 / step - 1e-9)) if self.is_count else step


@dataclass(frozen=True)
class Extrapolation:
    """value(h) ≈ `limit` + C h^`order`. NaN where the values show no convergence.

    error: how far the limit moved when the finest value was added.
    """

    order: float = np.nan
    limit: float = np.nan
    error: float = np.nan


def extrapolate(steps: Array, values: Array, negligible: float = 0.0) -> Extrapolation:
    """From the three finest values. Changes below `negligible` count as settled."""
    if len(values) < 3:
        return Extrapolation()
    found = _from_three(steps[-3:], values[-3:])
    last = abs(values[-1] - values[-2])
    if np.isnan(found.limit):
        settled = max(last, abs(values[-2] - values[-3]) / _USUAL_FALL) <= negligible
        return Extrapolation(np.nan, float(values[-1]), float(last)) if settled else found
    earlier = _from_three(steps[-4:-1], values[-4:-1]).limit if len(values) > 3 else np.nan
    error = abs(found.limit - (values[-1] if np.isnan(earlier) else earlier))
    return Extrapolation(found.order, found.limit, float(error))


def _from_three(steps: Array, values: Array) -> Extrapolation:
    """The order at which the two differences have their observed ratio, for any three steps."""
    (coarse, fine), (first, second) = steps[:2] / steps[2], -np.diff(values)

    def mismatch(order: float) -> float:
        return float(np.log((coarse**order - fine**order) / (fine**order - 1) * second / first))

    if np.sign(first) * np.sign(second) <= 0 or mismatch(_ORDERS[0]) * mismatch(_ORDERS[1]) > 0:
        return Extrapolation()
    order = scipy.optimize.brentq(mismatch, *_ORDERS, xtol=1e-13)
    return Extrapolation(order, float(values[2] - second / (fine**order - 1)))
