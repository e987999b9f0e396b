"""The numbers inside whatever a traced function was given, held or returned."""

from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from crimecheck.core.types import Array
from crimecheck.detection.scenario.trace import MOST_MEMBERS, Trace
from crimecheck.tracing.criteria import DOUBLE_ROUNDING, EXACT, is_affine
from crimecheck.tracing.values import as_array, attributes, kind_of

SMALLEST_FIELD = 8  # values; fewer are a vector of ordinary parameters
_SMALLEST_GRID = 5
_EVEN = 0.01  # of a step


class InHand(NamedTuple):
    """An object that traced code had in hand, the variable that led to it, and a `file:line`."""

    value: Any
    name: str
    place: str


def is_sparse(value: Any) -> bool:
    return type(value).__module__.startswith("scipy.sparse") and hasattr(value, "tocsr")


def is_fitted_object(value: Any) -> bool:
    """A regressor, a network, an interpolant or a factorisation, whose numbers may be unseen."""
    kind = type(value)
    is_interpolant = kind.__module__.startswith("scipy.interpolate")
    return is_interpolant or any(
        hasattr(kind, name) for name in ("get_params", "state_dict", "perm_r")
    )


def as_numbers(value: Any) -> Array | None:
    """`value` as an array, if it is a number or a regular collection of them, in any library."""
    array: Array | None = as_array(value)
    return array if array is not None and array.size else None


def members(value: Any, *, in_objects: bool) -> list[Any]:
    """What a container holds and, with `in_objects`, an object's attributes."""
    if isinstance(value, dict):
        found = list(dict.values(value))
    elif isinstance(value, list | tuple):
        found = list(value)
    elif in_objects and not isinstance(value, type | ModuleType) and not is_sparse(value):
        found = list(attributes(value).values())
    else:
        found = []
    return found if len(found) <= MOST_MEMBERS else []


def within(value: Any, depth: int = 2, *, in_objects: bool = True) -> Iterator[Any]:
    """`value`, and what it holds, down to `depth`."""
    yield value
    for member in members(value, in_objects=in_objects) if depth else ():
        yield from within(member, depth - 1, in_objects=in_objects)


def flat_numbers(value: Any, *, in_objects: bool = False, depth: int = 3) -> Array:
    """All the numbers in `value`, as one real vector."""
    array = as_numbers(value.tocsr().data if is_sparse(value) else value)
    if array is not None:
        parts = [array.real, array.imag] if np.iscomplexobj(array) else [array]
    else:
        inner = members(value, in_objects=in_objects) if depth else []
        parts = [flat_numbers(member, depth=depth - 1) for member in inner]
    return np.concatenate([np.zeros(0), *(part.ravel() for part in parts)])


def held_by(
    traces: list[Trace], *, in_objects: bool = True, skip: Any = None, depth: int = 2
) -> Iterator[InHand]:
    """Each object that the traced code had in hand in its first calls, once."""
    seen = set()
    for trace in traces:
        key = in_objects, id(skip), depth
        if key not in trace.searches:
            trace.searches[key] = list(_search(trace, in_objects, skip, depth))
        for held in trace.searches[key]:
            if id(held.value) not in seen:
                seen.add(id(held.value))
                yield held


def _search(trace: Trace, in_objects: bool, skip: Any, depth: int) -> Iterator[InHand]:
    """Go through the arguments, locals, globals and results of each function's first calls."""
    seen = {id(skip)}
    for watched in trace.functions.values():
        place, own = watched.location, not watched.plumbing
        for call in watched.first[:2]:
            variables = [*call.arguments.items(), *call.scope.items()]
            variables += watched.used_globals().items() if own else []
            for name, outer in [*variables, ("a result", call.result)]:
                if id(outer) in seen:
                    continue
                names: dict[int, str] = {}
                for value in within(outer, depth, in_objects=in_objects and own):
                    if not isinstance(value, str) and (identity := id(value)) not in seen:
                        seen.add(identity)
                        if value is not outer:
                            names = names or _names_of_attributes(outer)
                        yield InHand(value, names.get(identity, name), place)


def _names_of_attributes(thing: Any) -> dict[int, str]:
    """By the identity of each value; the first name, where it has several."""
    return {id(value): str(name) for name, value in reversed(attributes(thing).items())}


def same_values(first: Array, second: Array, tolerance: float = DOUBLE_ROUNDING) -> bool:
    if first.shape != second.shape:
        return False
    with np.errstate(all="ignore"):
        return bool(np.abs(first - second).max() <= tolerance * np.abs(first).max())


def is_grid(value: Any) -> bool:
    """Whether it is an evenly spaced axis, other than a plain count."""
    if type(value) is not np.ndarray or value.ndim != 1 or value.dtype.kind != "f":
        return False
    if value.size < _SMALLEST_GRID or value[1] - value[0] == 1:
        return False
    first, second = value[1] - value[0], value[2] - value[1]
    if not abs(second - first) <= _EVEN * abs(first):  # a quick look, which few vectors pass
        return False
    return is_affine(np.arange(value.size, dtype=float), value)


def as_matrix(value: Any) -> Any:
    """A dense matrix as a NumPy array, a sparse or matrix-free one as it is; otherwise None."""
    if kind_of(value) in ("array", "foreign"):
        array = as_numbers(value)
        return array if array is not None and array.ndim == 2 and min(array.shape) > 1 else None
    if is_sparse(value):
        return value if value.ndim == 2 else None
    return value if hasattr(type(value), "matvec") and hasattr(value, "shape") else None


class Matrices:
    """The matrices among some values, to be looked up by content: dense, sparse or transposed."""

    def __init__(self, values: Iterable[Any]) -> None:
        self._by_shape: dict[tuple[int, ...], list[Any]] = {}
        self._actions: dict[tuple[int, ...], Array] = {}
        for matrix in map(as_matrix, values):
            if matrix is not None:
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
            forms = [form for other in filter(_has_entries, alike) for form in (other, other.T)]
            actions = [np.ravel(form @ probe) for form in forms if form.shape == shape]
            self._actions[shape] = np.reshape(actions, (-1, shape[0]))
        action = np.ravel(matrix @ probe)
        gaps = np.abs(self._actions[shape] - action).max(axis=1)
        return bool(action.any() and np.any(gaps <= EXACT * np.abs(action).max()))


def _has_entries(matrix: Any) -> bool:
    return isinstance(matrix, np.ndarray) or is_sparse(matrix)
