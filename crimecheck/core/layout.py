"""Parameters and data as flat real vectors, and back; and many data sets as one batch.

A data set is an array, or a dict of arrays with one for each output. For data that fit no array,
see `irregular`.
"""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.frameworks import to_numpy
from crimecheck.core.types import Array, Data, Parameters

_NUMPY_VALUES = (np.ndarray, np.generic)
_STACKABLE = (np.ndarray, np.generic, int, float, complex, list)


@dataclass(frozen=True)
class Layout:
    """Where each named parameter sits in a vector. Leading axes pass through."""

    shapes: dict[str, tuple[int, ...]]
    slices: dict[str, slice] = field(init=False, repr=False, compare=False)
    size: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        slices, end = {}, 0
        for name, shape in self.shapes.items():
            start, end = end, end + math.prod(shape)
            slices[name] = slice(start, end)
        vars(self).update(slices=slices, size=end)

    @classmethod
    def of(cls, parameters: Mapping[str, Any], leading: int = 0) -> Self:
        """The layout of these values, whose first `leading` axes count replicates or draws."""
        return cls(
            {
                name: () if isinstance(value, float) else np.shape(value)[leading:]
                for name, value in parameters.items()
            }
        )

    def flatten(self, parameters: Mapping[str, Any]) -> Array:
        return _join([(parameters[name], shape) for name, shape in self.shapes.items()])

    def unflatten(self, vector: Array) -> Parameters:
        leading = vector.shape[:-1]
        return {
            name: vector[..., where].reshape(leading + self.shapes[name])[()]
            for name, where in self.slices.items()
        }


def _join(pieces: list[tuple[Any, tuple[int, ...]]]) -> Array:
    flat = []
    for piece, shape in pieces:
        array = np.asarray(piece, dtype=float)
        flat.append(array.reshape(*array.shape[: array.ndim - len(shape)], math.prod(shape)))
    return flat[0] if len(flat) == 1 else np.concatenate(flat, axis=-1)


def outputs(data: Data) -> dict[str | None, Any]:
    """The arrays of a data set by output. A lone array has the key None."""
    if type(data) is np.ndarray:  # asked first, since the test for a Mapping is slow
        return {None: data}
    return dict(data) if isinstance(data, Mapping) else {None: data}


def from_outputs(arrays: Mapping[str | None, Any]) -> Data:
    """The inverse of `outputs`."""
    return arrays[None] if None in arrays else dict(arrays)


def is_numeric(value: Any) -> bool:
    """Whether this is a NumPy array of numbers with no mask, or one NumPy number."""
    is_array = isinstance(value, _NUMPY_VALUES) and not has_mask(value)
    return is_array and value.dtype.kind in "biufc"


def has_mask(value: Any) -> bool:
    """Whether this is a masked array. NumPy's own conversions drop the mask without a word."""
    return type(value) is not np.ndarray and isinstance(value, np.ma.MaskedArray)


def with_gaps(value: Any) -> Any:
    """A masked array as a plain one with NaN for its gaps, and anything else as it is."""
    if not has_mask(value):
        return value
    return np.where(value.mask, np.nan, value.data) if np.ma.is_masked(value) else value.data


def copy_of(data: Data) -> Data:
    """A data set that a solver may change at will."""
    return data.copy() if is_numeric(data) else copy.deepcopy(data)


def copy_of_design(x: Any) -> Any:
    """An array or a table is copied. Any other design may be large, or hold caches, and is not."""
    return x.copy() if type(x) is np.ndarray or hasattr(x, "iloc") else x


def numbers_in(data: Data, *, finite: bool = True) -> Array:
    """The numbers of any data set as one real vector, by default without its gaps."""
    if isinstance(data, Mapping):
        data = list(data.values())
    elif hasattr(type(data), "iloc") and data.ndim == 2:
        whole = data.to_numpy().T  # far quicker than column by column, if all are numbers
        data = whole if whole.dtype.kind in "biuf" else [c.to_numpy() for _, c in data.items()]
    if isinstance(data, list | tuple):
        return np.concatenate([np.zeros(0), *(numbers_in(part, finite=finite) for part in data)])
    array = np.asarray(with_gaps(data))
    if not is_numeric(array):
        return np.zeros(0)
    flat = np.ravel([array.real, array.imag] if array.dtype.kind == "c" else array).astype(float)
    return flat[np.isfinite(flat)] if finite else flat


class Ragged:
    """Data sets that make no single array, one for each replicate. It is indexed as arrays are."""

    def __init__(self, data_sets: Sequence[Data]) -> None:
        self.data_sets = list(data_sets)

    def __len__(self) -> int:
        return len(self.data_sets)

    def __getitem__(self, index: Any) -> Any:
        """A copy of one data set; or for a slice or an array of rows, those rows."""
        if isinstance(index, int | np.integer):
            return copy_of(self.data_sets[index])
        return Ragged([self.data_sets[row] for row in np.arange(len(self))[index]])


def row_of(data: Data, index: Any) -> Data:
    """One replicate, or several, of data that have a leading axis of replicates."""
    if isinstance(data, dict):
        return {name: array[index] for name, array in data.items()}
    return data[index]


def stack(data_sets: list[Data]) -> Data:
    """Data sets, or dicts of parameters, along a new leading axis; `Ragged` if they make none."""
    by_output = [outputs(data) for data in data_sets]
    names, arrays = by_output[0].keys(), {}
    if any(parts.keys() != names for parts in by_output):
        return Ragged(data_sets)
    for name in names:
        rows = [parts[name] for parts in by_output]
        kinds = set(map(type, rows))
        if np.ma.MaskedArray in kinds or not all(issubclass(kind, _STACKABLE) for kind in kinds):
            return Ragged(data_sets)
        try:
            arrays[name] = np.array(rows)
        except ValueError:  # their lengths differ
            return Ragged(data_sets)
    return from_outputs(arrays) if all(map(is_numeric, arrays.values())) else Ragged(data_sets)


@dataclass(frozen=True)
class DataLayout:
    """A data set as one real vector: output by output, real parts before imaginary parts."""

    shapes: dict[str | None, tuple[int, ...]]
    complex_outputs: frozenset[str | None]

    @classmethod
    def of(cls, data: Data, leading: int = 0) -> Self:
        arrays = outputs(data)
        return cls(
            {name: np.shape(array)[leading:] for name, array in arrays.items()},
            frozenset(name for name, array in arrays.items() if np.iscomplexobj(array)),
        )

    @cached_property
    def slices(self) -> dict[str | None, slice]:
        slices, start = {}, 0
        for name, shape in self.shapes.items():
            size = math.prod(shape) * (2 if name in self.complex_outputs else 1)
            slices[name] = slice(start, start + size)
            start += size
        return slices

    @cached_property
    def size(self) -> int:
        return max(int(where.stop) for where in self.slices.values())

    def flatten(self, data: Data) -> Array:
        arrays, pieces = outputs(data), []
        for name, shape in self.shapes.items():
            if name in self.complex_outputs:
                pieces += [(np.real(arrays[name]), shape), (np.imag(arrays[name]), shape)]
            else:
                pieces.append((arrays[name], shape))
        return _join(pieces)

    def unflatten(self, vector: Array) -> Data:
        arrays = {}
        for name, where in self.slices.items():
            piece = vector[..., where]
            if name in self.complex_outputs:
                real, imaginary = np.split(piece, 2, axis=-1)
                piece = real + 1j * imaginary
            arrays[name] = piece.reshape(vector.shape[:-1] + self.shapes[name])
        return from_outputs(arrays)

    def require(self, data: Data, who: str, reference: str = "the generator") -> None:
        """Refuse data of another form than this layout's. `who` made them."""
        other = DataLayout.of(data)
        if other.shapes != self.shapes or other.complex_outputs - self.complex_outputs:
            raise CrimecheckError(
                f"{who} gave {other}, but {reference} gave {self}. Make the two agree."
            )

    def __str__(self) -> str:
        return ", ".join(
            f"{'' if name is None else f'{name!r}: '}"
            f"{'complex' if name in self.complex_outputs else 'real'} data of shape {shape}"
            for name, shape in self.shapes.items()
        )


def checked_data(data: Data, who: str) -> Data:
    """A copy of `data` as arrays, refused unless they are finite numbers. `who` made them."""
    arrays = {}
    for name, value in outputs(data).items():
        where = who if name is None else f"{who} (output {name!r})"
        try:
            array = np.array(with_gaps(to_numpy(value)))
        except ValueError:
            array = np.array(None)
        if array.dtype.kind not in "biufc" or array.size == 0:
            raise CrimecheckError(
                f"{where} gave {type(value).__name__}, which is no array of numbers. "
                "Return an array, or a dict of arrays for several outputs."
            )
        if not np.isfinite(array).all():
            bad = np.flatnonzero(~np.isfinite(array))
            raise CrimecheckError(
                f"{where} gave NaN or infinity at {bad.size} of {array.size} points, first at "
                f"index {bad[0]}. Keep the design and the truth where the formula is defined."
            )
        arrays[name] = array
    if not arrays:
        raise CrimecheckError(f"{who} gave an empty dict. Return at least one array.")
    return from_outputs(arrays)
