"""A table from the arrays in a NumPy, MATLAB or HDF5 file."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from crimecheck.core.array_files import read_arrays
from crimecheck.core.errors import CrimecheckError
from crimecheck.core.tables.files import MOST_BYTES
from crimecheck.core.types import Array

ORIENTATIONS = ("as-is", "transposed")
# A matrix that is wider than long, with no more rows than this, may well be [x, y, ...] stacked.
_MOST_STACKED_VECTORS = 8
_MOST_LISTED = 12


def read_array_table(path: Path, variable: str | None, orientation: str | None) -> pd.DataFrame:
    """A matrix, an array of records, or vectors of one length side by side.

    `variable` names an array, a group or structure, or several arrays between commas. It may be
    None if the file holds only one table.
    """
    names = None if variable is None else [name.strip(" /") for name in variable.split(",")]
    arrays = read_arrays(path, names, most_bytes=MOST_BYTES)
    tables = _tables_in(arrays)
    if names and all(name in arrays for name in names):
        tables = [names]
    if len(tables) != 1:
        raise CrimecheckError(_why_no_table(path, arrays, tables))
    columns: dict[str, Array] = {}
    leaves = [name.rpartition("/")[2] for name in tables[0]]  # without their groups
    for name, leaf in zip(tables[0], leaves, strict=True):
        array = _upright(arrays[name], f"{path}::{name}", orientation)
        label = leaf if leaves.count(leaf) == 1 else name
        columns |= _columns("" if array.ndim == 2 and len(leaves) == 1 else label, array)
    if len({len(values) for values in columns.values()}) > 1:
        raise CrimecheckError(f"{path}: {_listed(arrays, tables[0])} differ in length.")
    table = pd.DataFrame(columns)
    # Variables come in the order of the alphabet, or of chance, so the first need not be x.
    is_unordered = len(tables[0]) > 1 and tables[0] != names and path.suffix.lower() != ".npy"
    table.attrs.update(source=str(path), unordered=is_unordered)
    return table


def _tables_in(arrays: dict[str, Array]) -> list[list[str]]:
    """The names that make each table. Single numbers and strings are settings, and make none."""
    tables: dict[object, list[str]] = defaultdict(list)
    for name, array in arrays.items():
        if array.size <= 1 or (array.dtype == object and not _is_text(array)):
            continue
        if array.size == max(array.shape) and not array.dtype.names:
            tables[name.rpartition("/")[0], array.size].append(name)
        else:
            tables[name].append(name)
    return [names for names in tables.values() if not all(_is_text(arrays[n]) for n in names)]


def _is_text(array: Array) -> bool:
    return all(isinstance(cell, str | bytes) for cell in array.flat)


def _why_no_table(path: Path, arrays: dict[str, Array], tables: list[list[str]]) -> str:
    if not tables:
        return f"{path} holds no vector or matrix of numbers. It has: {_listed(arrays, [*arrays])}."
    listed = "; ".join(_listed(arrays, names) for names in tables[:_MOST_LISTED])
    return (
        f"{path} holds {len(tables)} tables: {listed}. "
        f'Pick one, as in "{path}::{",".join(tables[0][:_MOST_LISTED])}".'
    )


def _listed(arrays: dict[str, Array], names: list[str]) -> str:
    sizes = {name: "×".join(map(str, arrays[name].shape)) or "1" for name in names[:_MOST_LISTED]}
    return ", ".join(f"{name} ({size})" for name, size in sizes.items()) or "nothing"


def _upright(array: Array, source: str, orientation: str | None) -> Array:
    """A vector, or a matrix with a row for each measurement."""
    if orientation not in (None, *ORIENTATIONS):
        raise CrimecheckError(f"{source} may be followed by ::as-is or ::transposed, and no more.")
    if orientation is None or array.ndim != 2:
        array = np.atleast_1d(array.squeeze())
    if array.ndim > 2 or array.size == 0 or (array.dtype == object and not _is_text(array)):
        raise CrimecheckError(
            f"{source} is no vector or matrix: it has the shape {array.shape} and holds "
            f"{array.dtype}. Save the part that is the table."
        )
    if orientation is None and len(array) < array.shape[-1] and len(array) <= _MOST_STACKED_VECTORS:
        raise CrimecheckError(
            f"{source} has {len(array)} rows and {array.shape[1]} columns. If each row is one "
            f'quantity, write "{source}::transposed", and otherwise "{source}::as-is".'
        )
    return array.T if orientation == "transposed" else array


def _columns(name: str, array: Array) -> dict[str, Array]:
    """Columns of reals or text. A matrix's are numbered from 1, after its name if it has one."""
    if array.dtype.names:
        parts = {field: array[field] for field in array.dtype.names}
    elif array.ndim > 1:
        vectors = array.reshape(len(array), -1).T
        parts = {f"{name}_{at}" if name else str(at): part for at, part in enumerate(vectors, 1)}
    elif array.dtype.kind == "c":
        parts = {f"{name}_real": array.real, f"{name}_imag": array.imag}
    elif array.dtype.kind in "SUO":
        texts = [c.decode(errors="replace") if isinstance(c, bytes) else str(c) for c in array]
        return {name: np.array([text.strip() for text in texts], dtype=object)}  # MATLAB pads
    else:
        return {name: array}
    return {key: values for part in parts.items() for key, values in _columns(*part).items()}
