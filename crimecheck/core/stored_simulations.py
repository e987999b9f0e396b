"""Pairs of truth and data from a simulator that ran elsewhere, as a scenario's generator."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from crimecheck.core.array_files import read_arrays
from crimecheck.core.errors import CrimecheckError
from crimecheck.core.irregular import are_regular
from crimecheck.core.layout import Layout, copy_of, from_outputs, numbers_in
from crimecheck.core.truths import StoredTruth, TruthList, real_value
from crimecheck.core.types import Array, Data

Names: TypeAlias = str | Sequence[str] | Mapping[Any, str]
FilePath: TypeAlias = str | os.PathLike[str]


class StoredSimulations:
    """Simulations that were made earlier. Use it as `generator=runs, truth=runs.truths`.

    Parameters
    ----------
    source
        A .npz, .mat or HDF5 file, or a folder of .npy files, that holds all the runs; or a list of
        such files, with one run in each. Nothing in them is unpickled.
    truth
        The arrays that hold the truth: their names, or a dict parameter -> array. A tuple of
        parameters names the columns of one matrix: `{("a", "k"): "theta"}`.
    data
        The array that holds the data; or for several outputs a list, or a dict output -> array.
    axis
        The axis that counts the runs. By default the first, or else the last if the lengths agree
        only there. A MATLAB file in which both would do is refused.

    Attributes
    ----------
    truths
        A truth for each run. A slice of them makes a smaller study.

    Examples
    --------
    >>> import tempfile, numpy as np, crimecheck as cc
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.savez(f"{folder}/runs.npz", slope=[1.0, 2.0], y=[[0, 1, 2], [0, 2, 4]])
    ...     runs = cc.StoredSimulations(f"{folder}/runs.npz", truth="slope", data="y")
    >>> runs.truths[1], runs(None, slope=2.0)
    ({'slope': 2.0}, array([0, 2, 4]))
    """

    def __init__(
        self,
        source: FilePath | Sequence[FilePath],
        *,
        truth: Names,
        data: Names,
        axis: int | None = None,
    ) -> None:
        parameters = _by_name("truth", truth)
        outputs = {None: data} if isinstance(data, str) else _by_name("data", data)
        names = list(dict.fromkeys([*parameters.values(), *outputs.values()]))
        if isinstance(source, str | os.PathLike):
            self.path = Path(source).absolute()
            runs = _split(_arrays(source, names), list(parameters.values()), axis, self.path)
        else:
            paths = list(source)
            runs = [_arrays(path, names) for path in paths]
            self.path = Path(paths[0] if paths else "").absolute()
        if not runs:
            raise CrimecheckError(f"There are no runs in {source!r}.")
        self.__name__ = self.path.name
        self.truths = TruthList(_truth(run, parameters, row) for row, run in enumerate(runs))
        self._data = [
            from_outputs({output: _numbers(name, run[name]) for output, name in outputs.items()})
            for run in runs
        ]

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, name: str) -> Array:
        """Another array of the (first) file, such as the design."""
        if not isinstance(name, str):
            raise TypeError("These are indexed by an array's name. Slice .truths instead.")
        return _arrays(self.path, [name])[name]

    def __call__(self, x: Any, /, **truth: Any) -> Data:
        """The data of the first run that has this truth."""
        if (row := self._rows.get(_key(truth))) is None:
            raise CrimecheckError(
                f"None of the {len(self):,} runs in {self.__name__} has the truth "
                f"{truth!r:.200}. Give the Scenario truth=runs.truths."
            )
        return copy_of(self._data[row])

    def data_at(self, truth: Mapping[str, Any]) -> Data:
        """As a call, except that runs which share a truth are told apart by `StoredTruth.row`."""
        row = getattr(truth, "row", len(self))
        if row < len(self) and _key(truth) == _key(self.truths[row]):
            return copy_of(self._data[row])
        return self(None, **truth)

    @cached_property
    def is_irregular(self) -> bool:
        """Whether the data vary in length or have gaps. A run that is all NaN merely failed."""
        finished = [data for data in self._data if numbers_in(data).size or not np.size(data)]
        return not are_regular(finished)

    def digest(self) -> str:
        """A hash of the truths and the data."""
        from joblib import hash as digest

        return str(digest([[_key(truth) for truth in self.truths], self._data], hash_name="sha1"))

    @cached_property
    def _rows(self) -> dict[Any, int]:
        return {_key(truth): row for row, truth in reversed(list(enumerate(self.truths)))}

    def __repr__(self) -> str:
        return f"<{len(self):,} stored simulations in {self.__name__}>"


def _arrays(path: FilePath, names: list[str]) -> dict[str, Array]:
    arrays = read_arrays(path, names)
    if groups := [name for name in names if name not in arrays]:
        raise CrimecheckError(f"{groups[0]!r} is a group. Name its arrays, among {list(arrays)}.")
    return arrays


def _key(truth: Mapping[str, Any]) -> tuple[Any, ...]:
    ordered = dict(sorted(truth.items()))
    return *ordered, Layout.of(ordered).flatten(ordered).tobytes()


def _by_name(role: str, names: Any) -> dict[Any, str]:
    """What the scenario calls it -> what the file does. A group's name is left out of the first."""
    if not isinstance(names, Mapping):
        listed = names if isinstance(names, list | tuple) else [names]
        names = {str(name).rpartition("/")[2]: name for name in listed}
        if len(names) < len(listed):
            raise CrimecheckError(f"{role} has a name twice. Give a dict, new name -> array.")
    if not names or not all(isinstance(name, str) for name in names.values()):
        raise CrimecheckError(f"{role} must name arrays in the file; got {names!r:.200}.")
    return dict(names)


def _split(
    arrays: dict[str, Array], truths: list[str], axis: int | None, path: Path
) -> list[dict[str, Any]]:
    """The arrays run by run. A truth that is one number holds for all runs."""
    fixed = {name: arrays[name].reshape(()) for name in truths if arrays[name].size == 1}
    varying = {name: array for name, array in arrays.items() if name not in fixed}
    if axis is None and len(fixed) == len(set(truths)):
        if any(np.squeeze(array).ndim > 1 for array in varying.values()):
            raise CrimecheckError(
                f"{path.name} has one truth, and data of shape {_shapes(varying)}. If these are "
                "many runs, say which axis= counts them; if one, give the file in a list."
            )
        return [fixed | {name: np.squeeze(array) for name, array in varying.items()}]
    for name in truths:  # a row or a column of numbers is one number for each run
        if name in varying and varying[name].size == max(varying[name].shape):
            varying[name] = varying[name].ravel()
    axis = _axis_of_runs(varying, axis, path)
    rows = {name: np.moveaxis(a, axis if a.ndim > 1 else 0, 0) for name, a in varying.items()}
    count = len(next(iter(rows.values())))
    return [fixed | {name: array[row] for name, array in rows.items()} for row in range(count)]


def _axis_of_runs(arrays: dict[str, Array], given: int | None, path: Path) -> int:
    def agrees(axis: int) -> bool:
        try:
            return len({a.shape[axis if a.ndim > 1 else 0] for a in arrays.values()}) == 1
        except (IndexError, TypeError):
            return False

    possible = [axis for axis in ([0, -1] if given is None else [given]) if agrees(axis)]
    if not possible:
        raise CrimecheckError(
            f"The arrays in {path.name} do not agree on the number of runs: their shapes are "
            f"{_shapes(arrays)}. Each needs one entry for each run, along the same axis=."
        )
    has_matrix = any(array.ndim > 1 for array in arrays.values())
    if len(possible) > 1 and has_matrix and path.suffix.lower() == ".mat":
        raise CrimecheckError(
            f"In {path.name} either the first or the last axis could count the runs: the shapes "
            f"are {_shapes(arrays)}. Give axis=0 or axis=-1."
        )
    return possible[0]


def _shapes(arrays: dict[str, Array]) -> str:
    return ", ".join(f"{name} {array.shape}" for name, array in arrays.items())


def _truth(run: dict[str, Any], parameters: dict[Any, str], row: int) -> StoredTruth:
    truth = StoredTruth()
    truth.row = row
    for parameter, name in parameters.items():
        value = real_value(f"{name!r} of run {row}", run[name])
        if isinstance(parameter, str):
            truth[parameter] = value if np.size(value) > 1 else np.ravel(value).item()
        elif np.size(value) == len(parameter):
            truth.update(zip(parameter, np.ravel(value).tolist(), strict=True))
        else:
            raise CrimecheckError(
                f"{name!r} has {np.size(value)} numbers for each run, but {parameter} names "
                f"{len(parameter)}."
            )
    return truth


def _numbers(name: str, value: Any) -> Array:
    if (array := np.asarray(value)).dtype.kind not in "biufc":
        raise CrimecheckError(f"The array {name!r} holds {array.dtype}, and not numbers.")
    return array
