"""The numbers inside whatever a traced function was given, held or returned."""

from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

from crimecheck.core.types import Array
from crimecheck.detection.scenario.trace import Trace

_MOST_COPIED = 300_000  # larger arrays are operators or meshes, which calls do not change
_MOST_MEMBERS = 64


def snapshot(value: Any, depth: int = 2) -> Any:
    """A copy that later changes in place do not reach. No method of a user's class is called."""
    kind = type(value)
    if kind is np.ndarray:
        return value.copy() if value.size <= _MOST_COPIED else value
    if depth and kind in (list, tuple):
        short = len(value) <= _MOST_MEMBERS
        return kind([snapshot(item, depth - 1) for item in value] if short else value)
    if depth and kind is dict and len(value) <= _MOST_MEMBERS:
        return {name: snapshot(item, depth - 1) for name, item in value.items()}
    return value


def is_sparse(value: Any) -> bool:
    return type(value).__module__.startswith("scipy.sparse") and hasattr(value, "tocsr")


def as_numbers(value: Any) -> Array | None:
    """`value` as an array, if it is a number or a regular collection of them."""
    if isinstance(value, np.ndarray):
        array = np.asarray(value)
    elif isinstance(value, int | float | complex | np.number | list | tuple):
        if isinstance(value, list | tuple) and not all(map(_is_plain, value[:_MOST_MEMBERS])):
            return None
        try:
            array = np.asarray(value)
        except ValueError:
            return None
    elif type(value).__module__.startswith("pandas") and hasattr(value, "iloc"):
        array = value.to_numpy()
    else:
        return None
    return array if array.dtype.kind in "iufc" and array.size else None


def _is_plain(item: Any) -> bool:
    if isinstance(item, list | tuple):
        return all(map(_is_plain, item[:_MOST_MEMBERS]))
    return isinstance(item, int | float | complex | np.number | np.ndarray)


def members(value: Any, *, attributes: bool) -> list[Any]:
    if isinstance(value, dict):
        found = list(dict.values(value))
    elif isinstance(value, list | tuple):
        found = list(value)
    elif attributes and not isinstance(value, type | ModuleType) and not is_sparse(value):
        try:
            found = list(object.__getattribute__(value, "__dict__").values())
        except AttributeError:
            found = []
    else:
        found = []
    return found if len(found) <= _MOST_MEMBERS else []


def within(value: Any, depth: int = 2, *, attributes: bool = True) -> Iterator[Any]:
    """`value`, and what it holds, down to `depth`."""
    yield value
    for member in members(value, attributes=attributes) if depth else ():
        yield from within(member, depth - 1, attributes=attributes)


def flat_numbers(value: Any, *, attributes: bool = False, depth: int = 3) -> Array:
    """All the numbers in `value`, as one real vector."""
    array = as_numbers(value.tocsr().data if is_sparse(value) else value)
    if array is not None:
        parts = [array.real, array.imag] if np.iscomplexobj(array) else [array]
    else:
        inner = members(value, attributes=attributes) if depth else []
        parts = [flat_numbers(each, depth=depth - 1) for each in inner]
    return np.concatenate([np.zeros(0), *(part.ravel() for part in parts)])


def held_by(
    traces: list[Trace], *, attributes: bool = True, skip: Any = None
) -> Iterator[tuple[Any, str, str]]:
    """Each object that the traced code had in hand, once, with a name for it and its place."""
    seen = {id(skip)}
    for watched in (each for trace in traces for each in trace.functions.values()):
        for call in watched.first[:2]:
            variables = [*call.arguments.items(), *call.scope.items()]
            variables += [] if watched.plumbing else watched.used_globals().items()
            named = [(f"{name} in", each) for name, each in variables] + [("from", call.result)]
            place = call.caller if watched.plumbing else watched.location
            for name, outer in named:
                if id(outer) in seen:
                    continue
                for value in within(outer, attributes=attributes and not watched.plumbing):
                    if id(value) not in seen:
                        seen.add(id(value))
                        yield value, f"{name} {watched.code.co_name}()", place


def same_values(first: Array, second: Array, tolerance: float = 1e-12) -> bool:
    if first.shape != second.shape:
        return False
    with np.errstate(all="ignore"):
        return bool(np.abs(first - second).max() <= tolerance * np.abs(first).max())


def is_affine(first: Array, second: Array) -> bool:
    """Whether second = a + b · first, with b not zero."""
    if not (np.isfinite(first).all() and np.isfinite(second).all()):
        return False
    u, v = (each.ravel() - each.mean() for each in (first, second))
    if not (u.any() and v.any()):
        return False
    u, v = u / np.abs(u).max(), v / np.abs(v).max()
    return bool(np.linalg.norm(v - u * (u @ v) / (u @ u)) <= 1e-6 * np.linalg.norm(v))


def is_matrix(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim == 2 and min(value.shape) > 1 and value.dtype.kind in "iufc"
    return (is_sparse(value) and value.ndim == 2) or (
        hasattr(type(value), "matvec") and hasattr(value, "shape")
    )


class Matrices:
    """The matrices that some code held, to be looked up by content: dense, sparse or transposed."""

    def __init__(self, values: Iterable[Any]) -> None:
        self._by_shape: dict[tuple[int, ...], list[Any]] = {}
        self._actions: dict[tuple[int, ...], Array] = {}
        for matrix in filter(is_matrix, values):
            self._by_shape.setdefault(tuple(sorted(matrix.shape)), []).append(matrix)

    def __contains__(self, matrix: Any) -> bool:
        alike = self._by_shape.get(tuple(sorted(matrix.shape)), [])
        if any(matrix is other for other in alike):
            return True
        if not alike or not _has_entries(matrix):
            return False
        shape = tuple(matrix.shape)
        # Equal action on a vector with no pattern is equal content.
        probe = np.cos(np.arange(1.0, shape[1] + 1) ** 1.5)
        if shape not in self._actions:
            forms = [form for each in filter(_has_entries, alike) for form in (each, each.T)]
            actions = [np.ravel(form @ probe) for form in forms if form.shape == shape]
            self._actions[shape] = np.reshape(actions, (-1, shape[0]))
        action = np.ravel(matrix @ probe)
        gaps = np.abs(self._actions[shape] - action).max(axis=1)
        return bool(action.any() and np.any(gaps <= 1e-11 * np.abs(action).max()))


def _has_entries(matrix: Any) -> bool:
    return isinstance(matrix, np.ndarray) or is_sparse(matrix)
