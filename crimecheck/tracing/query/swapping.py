"""The solver's call of a function, made again with the generator's values for its unknowns.

Whatever changes between the solver's calls is an unknown, be it an argument, one entry of it, or an
attribute of an object. Whatever stays is a setting, and is left as the solver has it. So a finer
grid, or another fixed parameter, gives another result than the generator's.
"""

from __future__ import annotations

import contextlib
import math
import random
import sys
from collections.abc import Hashable, Iterator
from types import FunctionType
from typing import Any, NamedTuple

from crimecheck.tracing.query.profile import Call
from crimecheck.tracing.query.similarity import FEW_PARAMETERS, flat, np
from crimecheck.tracing.record.draws import no_noise, noise_free_generator
from crimecheck.tracing.record.library_calls import SampledCall
from crimecheck.tracing.record.parts import parts_of, with_parts
from crimecheck.tracing.record.probing import spying
from crimecheck.tracing.record.time_limits import time_limit
from crimecheck.tracing.values import as_array, fingerprint, is_symbolic, kind_of, like

Path = tuple[Any, ...]  # a variable's name, and the keys that lead into it
ABSENT: Any = object()

_DEEPEST, _MOST_PARTS = 4, 600  # that are looked at, of one call's arguments or of its result
_MOST_CALLS, _MOST_GROUPS = 40, 8
_SECONDS = 6.0
# Up to so many entries of an array may be its unknowns, and the others settings. In a field, an
# entry that stays is more likely held at a bound.
_MOST_SINGLE_ENTRIES = 60
# What takes under this share of the values that the unknowns take is a setting that is switched.
_SHARE_OF_A_SWITCH = 1 / 8
_FIRST_CALLS = 3  # are all kept


class Variation(NamedTuple):
    """Something that differs between the solver's calls, with its value in each."""

    path: Path
    values: list[Any]
    distinct: float  # how many values it takes; a symbol takes any

    @property
    def is_unknown(self) -> bool:
        """Real numbers, and no counter or flag."""
        arrays = map(as_array, self.values)
        return self.is_symbolic or any(a is not None and a.dtype.kind in "fc" for a in arrays)

    @property
    def is_symbolic(self) -> bool:
        return is_symbolic(self.values[-1])

    @property
    def moving(self) -> Any:
        """Which of its entries change, where the others are shown to stay; otherwise None."""
        vectors = list(map(flat, self.values))
        if any(vector is None or vector.size != vectors[0].size for vector in vectors):
            return None
        steps = np.diff(vectors, axis=0) != 0
        moving = steps.any(axis=0)
        # Steps for a derivative move one entry each, and may not have reached the rest.
        is_shown = steps.sum(axis=1).max(initial=0) > 1 or self.distinct > moving.size + 1
        return moving if is_shown and moving.sum() <= _MOST_SINGLE_ENTRIES else None


def shape_of(thing: Any) -> tuple[int, ...] | None:
    if is_symbolic(thing):
        return tuple(thing.shape)
    array = as_array(thing)
    return None if array is None else tuple(array.shape)


def value_at(call: Call, path: Path) -> Any:
    thing = call.variables.get(path[0], ABSENT)
    for depth, key in enumerate(path[1:], 1):
        thing = _parts(call, path[:depth], thing).get(key, ABSENT)
    return thing


def _parts(call: Call, path: Path, thing: Any) -> dict[Any, Any]:
    """As they were at the time of the call, where that was noted."""
    noted = call.held.get(path[0]) if len(path) == 1 else None
    return parts_of(thing) if noted is None else noted


def alike_calls(calls: list[Call], made: Call) -> list[list[Call]]:
    """A function may serve many ends. These groups serve one each, those most like `made` first."""
    ours = _purpose(made)
    by_purpose: dict[tuple[Hashable, ...], list[Call]] = {}
    for call in calls:
        by_purpose.setdefault(_purpose(call), []).append(call)
    groups = []
    for purpose in sorted(by_purpose, key=lambda p: -sum(a == b for a, b in zip(p, ours))):
        by_owner: dict[int, list[Call]] = {}
        for call in by_purpose[purpose]:
            by_owner.setdefault(id(_first_object(call)), []).append(call)
        are_trials = len(by_owner) * 2 > len(by_purpose[purpose]) > 2  # a new object for each
        own = by_owner.pop(id(_first_object(made)), [])
        groups += [by_purpose[purpose]] if are_trials else [own, *by_owner.values()]
    thinned = (
        group[:_FIRST_CALLS] + group[_FIRST_CALLS:][:: -1 - len(group) // _MOST_CALLS][::-1]
        for group in groups
    )
    return [group for group in thinned if group][:_MOST_GROUPS]


def _first_object(call: Call) -> Any:
    return next((v for v in call.variables.values() if kind_of(v) == "object"), None)


def _purpose(call: Call) -> tuple[Hashable, ...]:
    def kind(value: Any) -> Hashable:
        if type(value) is bool or value is None:
            return value
        # A decorator gives many functions one code, and tells them apart by its closure.
        shape = shape_of(value)
        code: Hashable = value.__code__ if type(value) is FunctionType else type(value).__name__
        return code if shape is None else shape

    return tuple(map(kind, call.variables.values()))


def in_plain_containers(call: Call, made: Call) -> Call:
    """The call, with a plain dictionary wherever the generator gave one and a solver wraps it."""
    plain = {}
    for name, true in made.variables.items():
        ours = call.variables.get(name)
        if type(true) is dict and kind_of(ours) == "object":
            parts = _parts(call, (name,), ours)
            holders = (one for one in (parts, *parts.values()) if type(one) is dict)
            whole = next((one for one in holders if true and one.keys() >= true.keys()), None)
            plain.update({} if whole is None else {name: {key: whole[key] for key in true}})
    if not plain or not isinstance(call, SampledCall):
        return call
    changed = call.with_variables(plain)
    changed.held = {name: parts for name, parts in call.held.items() if name not in plain}
    return changed


def changes_in(calls: list[Call]) -> list[Variation]:
    """All that differs between the calls, or is a symbol in them."""
    variables = [call.variables for call in calls]
    level: list[tuple[Path, list[Any]]] = [
        ((name,), [given.get(name, ABSENT) for given in variables]) for name in variables[-1]
    ]
    found, seen = [], 0
    while level and seen < _MOST_PARTS:
        (path, values), seen = level.pop(0), seen + 1
        is_whole = len(path) >= _DEEPEST or shape_of(values[-1]) is not None
        parts = [] if is_whole else [_parts(c, path, v) for c, v in zip(calls, values)]
        if parts and parts[-1] and len(set(map(type, values))) == 1:
            level += [((*path, k), [held.get(k, ABSENT) for held in parts]) for k in parts[-1]]
            continue
        distinct = len({_mark(call, path, value) for call, value in zip(calls, values)})
        if is_symbolic(values[-1]) or distinct > 1:
            found.append(Variation(path, values, math.inf if is_symbolic(values[-1]) else distinct))
    return found


def _mark(call: Call, path: Path, value: Any) -> Hashable:
    """Equal for equal values."""
    if len(path) == 1 and path[0] in call.marks:
        return call.marks[path[0]]  # type: ignore[no-any-return]
    if (array := as_array(value)) is not None:
        return fingerprint(array)
    if kind_of(value) == "pack" and not value:  # as `**keywords` is, anew in each call
        return ()
    return value if type(value) in (str, bool, type(None)) else id(value)


def switches_among(changes: list[Variation]) -> list[Variation]:
    """Settings that go to and fro, such as a kernel and its mirror image, or a sweep's weight."""
    most = max((change.distinct for change in changes if not change.is_symbolic), default=0)
    few = max(_SHARE_OF_A_SWITCH * most, 2 if most > 2 else 0)
    differentiated = any(hasattr(change.values[-1], "primal") for change in changes)

    sizes = {c.path: math.prod(c.values[-1].shape) for c in changes if c.is_symbolic}

    def is_a_switch(change: Variation) -> bool:
        if change.is_symbolic and differentiated:  # beside those that a gradient is taken for
            return not hasattr(change.values[-1], "primal")
        if change.is_symbolic:  # beside a few parameters, a curve is their design
            return sizes[change.path] > FEW_PARAMETERS >= min(sizes.values())
        return change.is_unknown and change.distinct <= few

    return list(filter(is_a_switch, changes))


def truth_for(change: Variation, made: Call) -> Any:
    """What the solver's call is to be given for it; ABSENT if the generator has nothing like it."""
    ours, theirs = change.values[-1], value_at(made, change.path)
    shape, true_shape = shape_of(ours), shape_of(theirs)
    if shape is None or true_shape is None:
        is_plain = theirs is None or ours is None or kind_of(theirs) == "pack"
        return theirs if is_plain or type(ours) is type(theirs) else ABSENT
    if math.prod(shape) != math.prod(true_shape) or not change.is_unknown:
        return theirs  # `predictions` asks whether the other size is only a batch
    true = flat(theirs)
    if true is None:
        return ABSENT
    moving = None if change.is_symbolic else change.moving
    true = true if moving is None else np.where(moving, true, flat(ours))
    return like(theirs if kind_of(theirs) == "foreign" else ours, true.reshape(shape))


def results_of(call: Call, changes: dict[Path, Any]) -> dict[Path, Any]:
    """The arrays that the call gives with these changes, and without noise. None if it fails."""
    with contextlib.suppress(Exception), time_limit(_SECONDS), _repeatable(), spying(quiet=True):
        given = call.variables
        variables = {name: _changed(call, (name,), given[name], changes) for name in given}
        before = {id(array) for array in arrays_by_path(variables, raw=True).values()}
        result = call.call(variables)
        # A method may leave its result in its object.
        return arrays_by_path(result) or {
            path: np.array(as_array(array))
            for path, array in arrays_by_path(variables, raw=True).items()
            if id(array) not in before
        }
    return {}


def _changed(call: Call, path: Path, thing: Any, changes: dict[Path, Any]) -> Any:
    """A copy, as it was at the time of the call but for the changes."""
    if path in changes:
        return noise_free_generator(changes[path])
    is_noted = len(path) == 1 and path[0] in call.held
    if not is_noted and not any(other[: len(path)] == path for other in changes):
        return noise_free_generator(thing)
    parts = _parts(call, path, thing)
    return with_parts(thing, {k: _changed(call, (*path, k), v, changes) for k, v in parts.items()})


@contextlib.contextmanager
def _repeatable() -> Iterator[None]:
    """What cannot be quietened draws the same numbers each time."""
    random.seed(0)
    np.random.seed(0)
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.manual_seed(0)
    with no_noise():
        yield


def arrays_by_path(thing: Any, raw: bool = False) -> dict[Path, Any]:
    """The real or complex numbers in it, the nearest first."""
    found: dict[Path, Any] = {}
    level: list[tuple[Path, Any]] = [((), thing)]
    for _ in range(_MOST_PARTS):
        if not level:
            break
        path, part = level.pop(0)
        array = as_array(part) if type(part) is not tuple else None
        if array is not None and array.dtype.kind in "fc" and array.size:
            found[path] = part if raw else np.array(array)
        elif array is None and len(path) < _DEEPEST and not callable(part):
            level += [((*path, key), inner) for key, inner in parts_of(part).items()]
    return found


def arrays_in(thing: Any) -> list[Any]:
    return list(arrays_by_path(thing).values())
