"""Named arrays from NumPy, MATLAB and HDF5 files. Nothing in a file is unpickled or run."""

import importlib
import math
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from crimecheck.core.errors import CrimecheckError, describe_exception, suggest
from crimecheck.core.types import Array

# Each array's name and bytes, and a function that loads it: a file may hold more than is wanted.
Contents: TypeAlias = Iterator[tuple[str, int, Callable[[], Any]]]

ARRAY_SUFFIXES = (".npy", ".npz", ".mat", ".h5", ".hdf5", ".hdf", ".he5", ".nc")


def read_arrays(
    path: str | os.PathLike[str],
    names: Iterable[str] | None = None,
    *,
    most_bytes: float = math.inf,
) -> dict[str, Array]:
    """The arrays in a file, or in a folder of .npy files, by name.

    A .npy file is named by its stem, or by its fields if it has any. What lies in an HDF5 group or
    a MATLAB structure is named `group/name`. MATLAB's arrays lose their axes of length one, and a
    cell array becomes an array of arrays. netCDF's scale, offset and marks for gaps are applied.

    Parameters
    ----------
    path
        A file with one of `ARRAY_SUFFIXES`, or a folder.
    names
        Those to read, each of which must be there. A group stands for its members. By default, all.
    most_bytes
        Arrays that declare more than this in all are refused before they are loaded.
    """
    path, wanted = Path(path), None if names is None else list(names)
    if not path.exists():
        raise CrimecheckError(f"There is no file {path}.")
    if not path.is_dir() and path.suffix.lower() not in ARRAY_SUFFIXES:
        raise CrimecheckError(f"{path} is no file of arrays: those end in {ARRAY_SUFFIXES}.")
    arrays, present, total = {}, [], 0
    try:
        for name, size, load in _contents(path, wanted, most_bytes):
            present.append(name)
            if wanted is None or any(_is_within(name, group) for group in wanted):
                total += size
                _require_size(path, total, most_bytes)
                array = np.asarray(load())
                arrays[name] = array.astype(array.dtype.newbyteorder("="), copy=False)
    except CrimecheckError:
        raise
    except Exception as error:  # each library has errors of its own for a damaged file
        if "pickle" in str(error) or "Python objects" in str(error):
            raise CrimecheckError(
                f"{path} is damaged, or holds Python objects, which are not read because that "
                "could run code. Save arrays of numbers, and pad rows of unequal length with NaN."
            ) from None
        raise CrimecheckError(f"{path} cannot be read ({describe_exception(error)}).") from None
    for name in wanted or ():
        if not any(_is_within(found, name) for found in arrays):
            raise CrimecheckError(f"{path} has no array {name!r}. {suggest(name, present)}")
    return arrays


def _is_within(name: str, group: str) -> bool:
    return name == group or name.startswith(f"{group}/")


def _require_size(path: Path, size: float, most_bytes: float) -> None:
    if size > most_bytes:
        raise CrimecheckError(f"The arrays in {path} are larger than {most_bytes / 1e6:,g} MB.")


def _contents(path: Path, wanted: list[str] | None, most_bytes: float) -> Contents:
    if path.is_dir():
        for file in sorted(path.glob("*.npy")):
            yield file.stem, file.stat().st_size, partial(np.load, file, allow_pickle=False)
    elif path.suffix.lower() in (".npy", ".npz"):
        yield from _numpy_contents(path)
    elif path.suffix.lower() == ".mat":
        yield from _matlab_contents(path, wanted, most_bytes)
    else:
        yield from _hdf5_contents(path, matlab=False)


def _numpy_contents(path: Path) -> Contents:
    if path.suffix.lower() == ".npz":
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            for member in archive.zip.infolist() if archive.zip else ():
                name = member.filename.removesuffix(".npy")
                yield name, member.file_size, partial(archive.__getitem__, name)
        return
    mapped = np.lib.format.open_memmap(path, mode="r")  # so that nothing is loaded yet
    parts = {name: mapped[name] for name in mapped.dtype.names or ()} or {path.stem: mapped}
    for name, part in parts.items():
        yield name, part.nbytes, partial(np.array, part)


def _matlab_contents(path: Path, wanted: list[str] | None, most_bytes: float) -> Contents:
    from scipy.io import loadmat, whosmat

    try:
        shapes = {name: shape for name, shape, _ in whosmat(path)}
    except NotImplementedError:  # from version 7.3 on, the file is HDF5
        yield from _hdf5_contents(path, matlab=True)
        return
    # SciPy loads a variable whole, so its size is judged first, as if it held doubles.
    tops = {name.partition("/")[0] for name in (shapes if wanted is None else wanted)}
    _require_size(path, sum(8 * math.prod(shapes.get(name, [0])) for name in tops), most_bytes)
    variables = loadmat(path, simplify_cells=True, variable_names=list(tops))
    for name in shapes:
        yield from _matlab_leaves(name, variables.get(name))


def _matlab_leaves(name: str, value: Any) -> Contents:
    if isinstance(value, list) and value and isinstance(value[0], dict):  # an array of structures
        value = {key: [record[key] for record in value] for key in value[0]}
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _matlab_leaves(f"{name}/{key}", member)
    else:
        yield name, 0, partial(_as_array, value)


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
            return _unpacked(array, file[name].attrs)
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
                yield name, file[name].nbytes, partial(load, name)


def _unpacked(array: Array, attributes: Any) -> Array:
    """The values meant, where netCDF's attributes say that they are scaled or mark gaps."""
    if array.dtype.kind not in "fiu":
        return array
    marks = [np.ravel(attributes.get(key, [])) for key in ("_FillValue", "missing_value")]
    is_gap = np.isin(array, [mark for some in marks if some.dtype.kind in "fiu" for mark in some])
    if "scale_factor" in attributes or "add_offset" in attributes:
        scale, offset = attributes.get("scale_factor", 1), attributes.get("add_offset", 0)
        array = array.astype(float) * np.squeeze(scale) + np.squeeze(offset)
    return np.where(is_gap, np.nan, array) if is_gap.any() else array
