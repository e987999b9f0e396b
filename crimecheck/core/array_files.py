"""Named arrays from NumPy, MATLAB and HDF5 files. Nothing in a file is unpickled or run."""

import importlib
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from crimecheck.core.errors import CrimecheckError, describe_exception, suggest
from crimecheck.core.types import Array

# Each array's name, with a function that loads it: a file may hold far more than is wanted.
Contents: TypeAlias = Iterator[tuple[str, Callable[[], Any]]]

ARRAY_SUFFIXES = (".npy", ".npz", ".mat", ".h5", ".hdf5", ".hdf", ".he5", ".nc")


def read_arrays(
    path: str | os.PathLike[str], names: Iterable[str] | None = None
) -> dict[str, Array]:
    """The arrays in a file, or in a folder of .npy files, by name.

    A .npy file is named by its stem, or by its fields if it has any. What lies in an HDF5 group or
    a MATLAB structure is named `group/name`. MATLAB's arrays lose their axes of length one, and a
    cell array becomes an array of arrays.

    Parameters
    ----------
    path
        A file with one of `ARRAY_SUFFIXES`, or a folder.
    names
        Those to read, each of which must be there. By default, all.
    """
    path, wanted = Path(path), None if names is None else list(names)
    if not path.exists():
        raise CrimecheckError(f"There is no file {path}.")
    if not path.is_dir() and path.suffix.lower() not in ARRAY_SUFFIXES:
        raise CrimecheckError(f"{path} is no file of arrays: those end in {ARRAY_SUFFIXES}.")
    arrays, present = {}, []
    try:
        for name, load in _contents(path):
            present.append(name)
            if wanted is None or name in wanted:
                array = np.asarray(load())
                arrays[name] = array.astype(array.dtype.newbyteorder("="), copy=False)
    except CrimecheckError:
        raise
    except Exception as error:  # each library has errors of its own for a damaged file
        if "pickle" in str(error):
            raise CrimecheckError(
                f"{path} is damaged, or holds Python objects, which are not read because that "
                "could run code. Save arrays of numbers, and pad rows of unequal length with NaN."
            ) from None
        raise CrimecheckError(f"{path} cannot be read ({describe_exception(error)}).") from None
    if missing := [name for name in wanted or () if name not in arrays]:
        raise CrimecheckError(f"{path} has no array {missing[0]!r}. {suggest(missing[0], present)}")
    return arrays


def _contents(path: Path) -> Contents:
    if path.is_dir():
        for file in sorted(path.glob("*.npy")):
            yield file.stem, partial(np.load, file, allow_pickle=False)
    elif path.suffix.lower() in (".npy", ".npz"):
        yield from _numpy_contents(path)
    elif path.suffix.lower() == ".mat":
        yield from _matlab_contents(path)
    else:
        yield from _hdf5_contents(path, matlab=False)


def _numpy_contents(path: Path) -> Contents:
    with path.open("rb") as file:
        loaded = np.load(file, allow_pickle=False)
        if not isinstance(loaded, np.ndarray):
            yield from ((name, partial(loaded.__getitem__, name)) for name in loaded.files)
        elif loaded.dtype.names:
            yield from ((name, loaded[name].copy) for name in loaded.dtype.names)
        else:
            yield path.stem, loaded.view


def _matlab_contents(path: Path) -> Contents:
    from scipy.io import loadmat

    try:
        variables = loadmat(path, simplify_cells=True)
    except NotImplementedError:  # from version 7.3 on, the file is HDF5
        yield from _hdf5_contents(path, matlab=True)
        return
    for name, value in variables.items():
        if not name.startswith("__"):
            yield from _matlab_leaves(name, value)


def _matlab_leaves(name: str, value: Any) -> Contents:
    if isinstance(value, list) and value and isinstance(value[0], dict):  # an array of structures
        value = {key: [record[key] for record in value] for key in value[0]}
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _matlab_leaves(f"{name}/{key}", member)
    else:
        yield name, partial(_as_array, value)


def _as_array(value: Any) -> Array:
    """Rows of one length as one array, and others as an array of arrays."""
    if hasattr(value, "toarray"):
        return np.asarray(value.toarray())
    if not isinstance(value, list) and np.asarray(value).dtype != object:
        return np.asarray(value)
    try:
        return np.array(list(value))
    except ValueError:
        return np.fromiter(map(np.atleast_1d, value), dtype=object)


def _hdf5_contents(path: Path, *, matlab: bool) -> Contents:
    try:
        h5py = importlib.import_module("h5py")
    except ImportError:
        raise CrimecheckError(f"{path} is an HDF5 file, which needs: pip install h5py") from None

    def load(name: str) -> Any:
        array = np.asarray(file[name][()])
        if array.dtype.names == ("real", "imag"):
            array = array["real"] + 1j * array["imag"]
        if not matlab:
            return array
        if file[name].attrs.get("MATLAB_empty"):  # what it then holds is its shape
            return np.zeros(0)
        if array.dtype == object:  # a cell array holds references
            return _as_array([load(reference) for reference in array.T.ravel()])
        return array.T.squeeze()  # MATLAB writes its axes last to first

    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visit(names.append)  # which follows no link to another file
        for name in names:
            if isinstance(file[name], h5py.Dataset) and not name.startswith("#"):
                yield name, partial(load, name)
