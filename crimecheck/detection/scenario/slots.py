"""Where, in a traced function's arguments, each parameter sits."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from crimecheck.core.types import Function, Parameters
from crimecheck.detection.scenario.trace import MOST_MEMBERS, Call
from crimecheck.tracing.values import as_array, kind_of, like

Path = tuple[Any, ...]
_DEEPEST = 3  # steps of a path, as in args[0]["rate"]
# An optimiser ends on its estimate, to this share; a sampler stays within so many standard errors.
_CONVERGED, _STANDARD_ERRORS = 1e-3, 5
# Added to a candidate's gap, which is at most 1, so that the plainest reading wins.
_COST_OF_A_FORM, _COST_OF_NAME_ALONE = 0.3, 2.0
_AT_THE_ESTIMATE = 1e-3  # a gap so small that no other call need be looked at
# How solvers commonly hold a parameter, each with its inverse.
_FORMS: list[tuple[Function, Function]] = [
    (np.asarray, np.asarray),
    (np.log, np.exp),
    (np.log10, lambda value: 10**value),
    (np.reciprocal, np.reciprocal),
]


@dataclass(frozen=True)
class Slot:
    """`path` leads from the arguments to where `form(parameter)` is held."""

    parameter: str
    path: Path
    form: Function

    def fill(self, arguments: dict[str, Any], parameters: Parameters) -> None:
        value = self.form(parameters[self.parameter])
        arguments[self.path[0]] = _with(arguments[self.path[0]], self.path[1:], value)


def _with(container: Any, path: Path, value: Any) -> Any:
    """A copy of `container` that has `value` at `path`."""
    if kind_of(container) == "foreign":
        return like(container, _with(as_array(container)[()], path, value))
    if not path:
        return np.reshape(value, np.shape(container))[()]
    if hasattr(container, "valuesdict"):  # lmfit's Parameters
        container = container.copy()
        container[path[0]].value = float(value)
        container.update_constraints()
        return container
    changed: Any = list(container) if isinstance(container, tuple) else container.copy()
    changed[path[0]] = _with(container[path[0]], path[1:], value)
    return tuple(changed) if isinstance(container, tuple) else changed


def _places(value: Any, path: Path, size: int) -> Iterator[tuple[Path, Any]]:
    """Each number in `value`, or with `size` above one each array of that size."""
    if hasattr(type(value), "valuesdict"):
        value = value.valuesdict()
    elif kind_of(value) == "foreign":
        value = as_array(value)
    if isinstance(value, float | np.floating) or (
        type(value) is np.ndarray and value.dtype.kind == "f"
    ):
        if np.size(value) == size:
            yield path, value
            return
        if size > 1:
            return
    if type(value) is np.ndarray and value.ndim != 1:
        return
    if type(value) in (dict, list, tuple, np.ndarray) and len(path) < _DEEPEST:
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in items if len(value) <= MOST_MEMBERS else ():
            yield from _places(item, (*path, key), size)


def find_slots(
    calls: list[Call], value: Parameters, se: Parameters
) -> tuple[Call, list[Slot]] | None:
    """The call whose arguments are nearest to the estimate, if it holds every parameter."""
    best: tuple[float, Call, list[Slot]] | None = None
    moving = {size: _moving(calls, size) for size in set(map(np.size, value.values()))}
    for call in reversed(calls):
        slots: list[Slot] = []
        worst = 0.0
        places = {size: dict(_places(call.arguments, (), size)) for size in moving}
        for name, estimate in value.items():
            size, taken = np.size(estimate), [slot.path for slot in slots]
            free = {path: held for path, held in places[size].items() if path not in taken}
            options = list(_options(free, moving[size], name, estimate, se.get(name, 0.0)))
            if not options:
                break
            gap, slot = min(options, key=lambda option: (name not in option[1].path, option[0]))
            slots.append(slot)
            worst = max(worst, gap)
        else:
            if best is None or worst < best[0]:
                best = worst, call, slots
            if worst < _AT_THE_ESTIMATE:
                break
    return best[1:] if best else None


def _moving(calls: list[Call], size: int) -> set[Path]:
    """What never moves is a setting or the design, whatever its value."""
    first, *others = (dict(_places(call.arguments, (), size)) for call in calls[:4] + calls[-2:])
    differ = operator.ne if size == 1 else lambda a, b: not np.array_equal(a, b)
    return {path for other in others for path in other if differ(other[path], first.get(path))}


def _options(
    places: dict[Path, Any], moving: set[Path], name: str, estimate: Any, se: Any
) -> Iterator[tuple[float, Slot]]:
    """Each place that could hold this parameter, with a cost: the lower, the likelier."""
    flat = np.ravel(estimate)
    allowed = max(
        _CONVERGED * float(np.linalg.norm(flat)) or 1e-12,
        _STANDARD_ERRORS * float(np.linalg.norm(np.nan_to_num(se, posinf=0))),
    )
    for path, held in places.items():
        if name in path:  # a search need not end where its answer is
            yield _COST_OF_NAME_ALONE, Slot(name, path, np.asarray)
        for rank, (form, inverse) in enumerate(_FORMS if path in moving or name in path else []):
            with np.errstate(all="ignore"):
                gap = np.linalg.norm(inverse(np.ravel(held)) - flat)
            if gap <= allowed:
                yield float(gap / allowed) + _COST_OF_A_FORM * bool(rank), Slot(name, path, form)
