"""Calling a user's function on many parameter sets at once, where that is shown to be safe."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from crimecheck.core.layout import DataLayout, Layout, copy_of_design, from_outputs, outputs
from crimecheck.core.types import Array, Data, Function

FEWEST_TO_BROADCAST = 4  # rows; the check alone calls the function on three
_RECHECK_EVERY = 16  # calls
_ALWAYS_CHECKED = 2000  # rows, beside which one more call costs nothing

# Broadcasting may change the order of a sum, and so the last digits. A value may differ by this
# share of itself, plus the lesser of a share of the largest output and a share of its own output.
_OF_ITSELF, _OF_LARGEST, _OF_OWN_OUTPUT = 1e-12, 1e-13, 1e-9
_DISTINCT = 1e7  # tolerances, by which rows must differ for their agreement to prove anything


class Batched:
    """`Batched(one, attempts)(rows)` equals `np.array([one(row) for row in rows])`.

    Each attempt is a way to get that in one call, by broadcasting. A function can broadcast with
    no error and still be wrong (`np.sum`, `cumsum`, `np.interp`, `max`), so an attempt must first
    match single calls on rows that differ, and one row of later calls is checked now and then.
    """

    def __init__(
        self, one: Callable[[Array], Array], attempts: list[Callable[[Array], Array]]
    ) -> None:
        self.one, self.attempts = one, list(attempts)
        self.trusted = False
        self._unchecked = 0

    def __call__(self, rows: Array) -> Array:
        while self.attempts and len(rows) >= FEWEST_TO_BROADCAST:
            try:
                with warnings.catch_warnings(action="ignore"):
                    result = np.asarray(self.attempts[0](rows))
                    if self._agrees(rows, result):
                        return result
            except Exception:  # it does not broadcast this way
                pass
            del self.attempts[0]
            self.trusted = False
        return np.array([self.one(row) for row in rows])

    def _agrees(self, rows: Array, result: Array) -> bool:
        """Whether `result` matches single calls: three at first, then one now and then."""
        self._unchecked = (self._unchecked + 1) % _RECHECK_EVERY
        if self.trusted and self._unchecked and len(rows) < _ALWAYS_CHECKED:
            return len(result) == len(rows)
        picks = [len(rows) - 1] if self.trusted else [0, len(rows) // 2, len(rows) - 1]
        singles = np.array([self.one(rows[pick]) for pick in picks])
        if result.shape != (len(rows), *singles.shape[1:]):
            return False
        sizes = np.where(np.isfinite(singles), np.abs(singles), 0.0).max(axis=0)
        tolerance = _OF_LARGEST * sizes.max(initial=0.0)
        slack = np.minimum(
            tolerance, _OF_OWN_OUTPUT * sizes
        )  # outputs may be in very different units
        if not np.allclose(result[picks], singles, rtol=_OF_ITSELF, atol=slack, equal_nan=True):
            return False
        # Rows that give nearly the same values would hide one leaking into another.
        self.trusted = self.trusted or bool(np.any(np.ptp(singles, axis=0) > _DISTINCT * tolerance))
        return True


def batched_model(model: Function, x: Any, parameters: Layout, data: DataLayout) -> Batched:
    """`model(x, **parameters)` as a function from rows of flat parameters to rows of flat data.

    A row at which the model raises comes back as NaN, as one outside its domain would. So call
    the model once yourself first, to show the user a real mistake.
    """

    def one(row: Array) -> Array:
        try:
            return _flat(model(copy_of_design(x), **parameters.unflatten(row.copy())), data, ())
        except Exception:
            return np.full(data.size, np.nan)

    # Each parameter gets an axis for the rows, and then one of length 1 for each axis of the data.
    pad = (-1,) + (1,) * max(len(shape) for shape in data.shapes.values())
    places = [(name, at, parameters.shapes[name] + pad) for name, at in parameters.slices.items()]

    def broadcast(rows: Array) -> Array:
        # With replicates on a later axis, `a, b = vector` and `vector[0]` still mean elements.
        columns = rows.T.copy()
        named = {name: columns[at].reshape(shape) for name, at, shape in places}
        # A Series refuses to broadcast beyond one axis, and its values do not.
        plain = np.array(x) if type(x).__name__ == "Series" else copy_of_design(x)
        return _flat(model(plain, **named), data, (len(rows),))

    def leading(rows: Array) -> Array:
        # With replicates on the first axis, `vector @ basis` works.
        named = parameters.unflatten(rows.copy())
        named = {name: v if v.ndim > 1 else v.reshape(pad) for name, v in named.items()}
        return _flat(model(copy_of_design(x), **named), data, (len(rows),))

    has_arrays = any(parameters.shapes.values())  # without one, the two ways are the same
    return Batched(one, [broadcast, leading] if has_arrays else [broadcast])


def _flat(made: Data, layout: DataLayout, leading: tuple[int, ...]) -> Array:
    """What the model made, as real rows of the data's layout. A stray imaginary part gives NaN."""
    plain = type(made) is np.ndarray and made.dtype == float and not layout.complex_outputs
    if plain and leading and made.shape == leading + layout.shapes[None]:
        return np.asarray(made.reshape(*leading, -1))
    arrays = {}
    for name, shape in layout.shapes.items():
        array = np.asarray(outputs(made)[name])
        if array.ndim < len(leading + shape) and leading:
            raise ValueError("One answer for all rows: a guard in the model saw another row.")
        if array.dtype.kind == "c" and name not in layout.complex_outputs:
            array = np.where(array.imag == 0, array.real, np.nan)
        full = leading + shape
        arrays[name] = array if array.shape == full else np.broadcast_to(array, full)
    return np.array(layout.flatten(from_outputs(arrays)))  # the model may reuse its buffer
