"""Data that are no fixed array: event lists, records with gaps, tables, or any other object."""

import pickle
from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.frameworks import to_numpy
from crimecheck.core.layout import copy_of, has_mask, is_numeric, numbers_in, outputs, with_gaps
from crimecheck.core.types import Data

# Two calls gave the same data if they differ by less than this share of the data's range, which
# leaves room for an iterative solver's random start, or by this many roundings of their size.
_SAME_WITHIN = 1e-10
_ROUNDINGS = 16


def checked_draw(data: Any, who: str) -> Data:
    """A copy of what a random function gave: arrays where it is numbers, and otherwise as it is.

    NaN marks a gap, and a data set may be empty. Infinities, and nothing but NaN, are the signs of
    a simulation that blew up, and are refused. `who` made the data.
    """
    if is_finite_array(data):
        return data.copy()  # the usual case, and the quick one
    if data is None or (isinstance(data, Mapping) and not data):
        raise CrimecheckError(f"{who} gave {data}. Return the data.")
    data = _plain(data)
    numbers = numbers_in(data, finite=False)
    if np.isinf(numbers).any() or (numbers.size and np.isnan(numbers).all()):
        raise CrimecheckError(f"{who} gave infinity, or nothing but NaN.")
    return data


def is_finite_array(data: Any) -> bool:
    """Whether these are plain numbers with no gap. It is asked of every replicate."""
    if type(data) is not np.ndarray or data.dtype.kind not in "biufc":
        return False
    return bool(np.count_nonzero(np.isfinite(data)) == data.size)  # quicker than `all`


def is_irregular_by_design(data: Any, noise: Any) -> bool:
    """Whether even a formula means these data to be no plain array.

    That is so for masked points, and for a table that has text or gets its noise by column.
    """
    if hasattr(type(data), "columns") and hasattr(data, "to_numpy"):
        return isinstance(noise, Mapping) or not is_numeric(data.to_numpy())
    return any(has_mask(part) and np.ma.is_masked(part) for part in outputs(data).values())


def _plain(value: Any) -> Any:
    value = to_numpy(value)
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    if has_mask(value):  # with NaN beneath, so that code which drops the mask still sees the gaps
        return np.ma.array(with_gaps(value), mask=value.mask, copy=True)
    if type(value) is tuple and not _alike(parts := tuple(map(_plain, value))):
        return parts  # as one array, (choices, rewards) would lose its integers
    if isinstance(value, Number | np.generic | np.ndarray) or type(value) in (list, tuple):
        try:
            if is_numeric(array := np.array(value)):
                return array
        except ValueError:  # rows of different lengths, such as spike trains
            pass
    return copy_of(value)


def _alike(parts: tuple[Any, ...]) -> bool:
    return all(map(is_numeric, parts)) and len({(part.shape, part.dtype) for part in parts}) == 1


def are_regular(data_sets: list[Data]) -> bool:
    """Whether these are finite arrays, or dicts of them, all of one shape."""
    shapes = []
    for data in data_sets:
        arrays = outputs(data)
        if not all(is_numeric(a) and a.size and np.isfinite(a).all() for a in arrays.values()):
            return False
        shapes.append({name: array.shape for name, array in arrays.items()})
    return all(shape == shapes[0] for shape in shapes)


def same_data(one: Data, other: Data) -> bool:
    """Whether two data sets agree, up to rounding. Each output is held to its own scale."""
    ours, theirs = outputs(one), outputs(other)
    return ours.keys() == theirs.keys() and all(_same(ours[name], theirs[name]) for name in ours)


def _same(one: Any, other: Any) -> bool:
    one, other = with_gaps(one), with_gaps(other)
    if not is_numeric(one) or not is_numeric(other):
        return bool(_digest(one) == _digest(other))
    if one.shape != other.shape:
        return False
    if np.array_equal(one, other):
        return True
    finite = numbers_in(one)
    if one.dtype.kind not in "fc" or not finite.size:
        return False
    rounding = _ROUNDINGS * np.finfo(one.dtype).eps * np.abs(finite).max()
    tolerance = _SAME_WITHIN * np.ptp(finite) + rounding
    return bool(np.allclose(one, other, rtol=0, atol=tolerance, equal_nan=True))


def _digest(value: Any) -> Any:
    import cloudpickle
    import joblib

    try:
        return joblib.hash(value)  # which is the same for equal contents, however they were built
    except (pickle.PicklingError, ValueError):  # it holds a local class, or a masked array
        return cloudpickle.dumps(value)
