"""A design as points in space, whatever form the user's model takes it in."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.types import Array


def as_design(x: Any) -> Any:
    """Numbers, lists and columns of them as an array of doubles. Anything else stays as it is."""
    if isinstance(x, tuple | Mapping) or hasattr(x, "columns"):
        return x
    try:
        array = np.atleast_1d(x)
    except ValueError:
        return x
    if array.dtype.kind == "f":
        return array.astype(float)
    return array if array.dtype.kind in "iu" else x


class Inputs:
    """Reads designs of the same form as `x`, which has a point for each value of data of `shape`.

    The forms are an array of one input; a matrix with a column, or a row, for each input; and a
    tuple, dict or DataFrame of inputs.
    """

    def __init__(self, x: Any, shape: tuple[int, ...]) -> None:
        self.example = x
        # Where the inputs are: along this axis of a matrix, or under these keys. With neither, x is
        # the one input.
        self.axis: int | None = None
        self.keys: list[Any] = []
        if isinstance(x, tuple | Mapping) or hasattr(x, "columns"):
            keys = range(len(x)) if isinstance(x, tuple) else x.keys()
            self.keys = [key for key in keys if _is_column(x[key], shape)]
            readable = bool(self.keys)
        else:
            form = x.shape if isinstance(x, np.ndarray) else None
            if form not in (shape, None):
                self.axis = -1 if x.shape[:-1] == shape else 0
            readable = form is not None and shape in (form, form[:-1], form[1:])
        if not readable:
            raise CrimecheckError(
                f"x must give a position for each value of y, which has shape {shape}: as an "
                "array of that shape, a matrix with a column for each input, or a tuple, dict or "
                f"DataFrame of such arrays. Got {type(x).__name__} {getattr(x, 'shape', '')}."
            )
        self.positions = self._read(x)
        self.low = self.positions.min(axis=0)
        span = np.ptp(self.positions, axis=0)
        self.span = np.where(span > 0, span, 1.0)
        self.points = self.unit(self.positions)

    def read(self, x: Any) -> Array:
        """The positions in `x`, one row each."""
        positions = self._read(x)
        if positions.shape[1] != self.low.size:
            raise CrimecheckError(
                f"The new x has {positions.shape[1]} inputs, but the data's had {self.low.size}. "
                "Give it in the same form."
            )
        return positions

    def _read(self, x: Any) -> Array:
        """A column for each input, taken from where the first x had it."""
        try:
            if self.keys:
                columns = np.broadcast_arrays(*[np.asarray(x[key], float) for key in self.keys])
            else:
                array = np.asarray(x, dtype=float)
                columns = (array,) if self.axis is None else (*np.moveaxis(array, self.axis, 0),)
            positions = np.stack([np.ravel(column) for column in columns], axis=1)
        except (IndexError, KeyError, TypeError, ValueError):
            raise CrimecheckError(
                "x must hold numbers, in the same form as the data's x."
            ) from None
        if not positions.size or not np.isfinite(positions).all():
            raise CrimecheckError("x is empty, or holds NaN or infinity. Drop those points.")
        return positions

    def unit(self, positions: Array) -> Array:
        """Positions with each input scaled so that the design runs from 0 to 1."""
        return np.asarray((positions - self.low) / self.span)

    def design_at(self, positions: Array) -> Any:
        """These positions in the form that the model takes."""
        if not self.keys:
            return positions[:, 0] if self.axis is None else np.moveaxis(positions, 1, self.axis)
        columns = dict(zip(self.keys, positions.T, strict=True))
        if isinstance(self.example, tuple):
            return tuple(columns.get(key, given) for key, given in enumerate(self.example))
        if isinstance(self.example, Mapping):
            return dict(self.example) | columns
        return type(self.example)(columns)

    def columns(self, what: str, chosen: Any) -> list[int]:
        """The columns of the inputs that are named, by key or by position; all for None."""
        known = self.keys or list(range(self.low.size))
        if chosen is None:
            return list(range(len(known)))
        wanted = list(chosen) if isinstance(chosen, list | tuple) else [chosen]
        if not wanted or any(key not in known for key in wanted):
            raise CrimecheckError(f"{what} must name inputs among {known}; got {chosen!r}.")
        return [known.index(key) for key in wanted]

    def length_unit(self, columns: list[int]) -> float:
        """The whole range, in the units of users' lengths: those of a lone input, else shares."""
        return float(self.span[columns[0]]) if len(columns) == 1 else 1.0


def _is_column(value: Any, shape: tuple[int, ...]) -> bool:
    """Whether an entry of x is an input, and not a setting that comes along with them."""
    array = np.asarray(value)
    return array.shape == shape and array.dtype.kind in "biuf"
