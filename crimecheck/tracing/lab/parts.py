"""The numbers inside any value, and the same value with other numbers in it.

A part is known by its path, such as `.x` or `['rate']`: the text that reaches it from the value.
In a long list of records, `[:].x` is the `x` of them all.
"""

from __future__ import annotations

import contextlib
import sys
import types
from collections.abc import Iterator
from typing import Any

from crimecheck.tracing.lab.messages import Parts
from crimecheck.tracing.values import as_array, attributes, kind_of, like, write_into

_MOST_MEMBERS = 100  # of one container or object
_FEWEST_RECORDS = 8
_CODE = (types.FunctionType, types.MethodType, types.BuiltinFunctionType, types.ModuleType)


def parts_of(value: Any, path: str = "", depth: int = 3, limit: int = 300) -> Parts:
    """The arrays within `depth` steps of a value, the nearest first. They may share its memory."""
    found: Parts = {}
    level, seen = [(path, value)], {id(value)}
    for remaining in range(depth, -1, -1):
        inner = []
        for where, thing in level:
            if (array := numbers_in(thing)) is not None:
                found[where] = array
            elif remaining and (thing is value or id(thing) not in seen):
                seen.add(id(thing))
                inner += [(where + step, member) for step, _, member in _members(thing)]
        level = inner[: max(limit - len(found), 0)]
    return found


def numbers_in(thing: Any) -> Any:
    """As `as_array`, and also a named parameter such as lmfit's, or a view such as iminuit's."""
    if _is_a_view(thing):
        with contextlib.suppress(Exception):  # it is still being built, or has no positions
            if len(thing) <= _MOST_MEMBERS:
                return as_array([thing[index] for index in range(len(thing))])
    if _holds_boxed_numbers(thing):
        with contextlib.suppress(Exception):
            items = thing if type(thing) is list else thing.tolist()
            return sys.modules["numpy"].array(items, dtype=float)
    # It has no value yet while it is being built.
    return as_array(getattr(thing, "value", None) if _is_named_number(thing) else thing)


def _holds_boxed_numbers(thing: Any) -> bool:
    """An array of objects, such as angles that wrap or each step's readings, or a list of such."""
    first = thing[0] if type(thing) is list and thing else thing
    is_boxed = kind_of(first) == "array" and first.dtype.kind == "O" and first.size
    return bool(is_boxed) and hasattr(type(first.flat[0]), "__float__")


def _are_records(thing: Any) -> bool:
    """A long list of objects or dicts of one class, such as a filter keeps for its steps."""
    if type(thing) is not list or len(thing) < _FEWEST_RECORDS or len(set(map(type, thing))) > 1:
        return False
    return type(thing[0]) is dict or (kind_of(thing[0]) == "object" and bool(attributes(thing[0])))


def _holder(thing: Any) -> Any:
    return thing if isinstance(thing, (dict, list)) else attributes(thing)


def _is_named_number(thing: Any) -> bool:
    cls = type(thing)
    return kind_of(thing) == "object" and hasattr(cls, "__float__") and hasattr(cls, "value")


def _is_a_view(thing: Any) -> bool:
    """A sequence with nothing to look into, since another object holds its numbers."""
    cls = type(thing)
    is_a_sequence = hasattr(cls, "__len__") and hasattr(cls, "__setitem__")
    is_opaque = kind_of(thing) == "object" and not hasattr(cls, "keys") and not attributes(thing)
    return is_a_sequence and is_opaque


def _members(thing: Any) -> Iterator[tuple[str, Any, Any]]:
    """The step to each member, its key or attribute name, and the member."""
    if kind_of(thing) not in ("pack", "object") or isinstance(thing, _CODE):
        return
    if isinstance(thing, dict):
        for key, member in list(dict.items(thing))[:_MOST_MEMBERS]:
            yield f"[{key!r}]", key, member
    elif _are_records(thing):  # read by columns
        holders = list(map(_holder, thing))
        for step, key, _ in _members(thing[0]):
            if all(key in holder for holder in holders):
                yield f"[:]{step}", key, [holder[key] for holder in holders]
    elif isinstance(thing, (list, tuple)):
        plain: Any = list if isinstance(thing, list) else tuple  # a subclass may be half built
        for index, member in enumerate(plain.__getitem__(thing, slice(_MOST_MEMBERS))):
            yield f"[{index}]", index, member
    else:
        for name, member in list(attributes(thing).items())[:_MOST_MEMBERS]:
            yield f".{name}", name, member


def with_parts(value: Any, new: Parts, path: str = "", in_place: bool = False) -> Any:
    """The value with these parts replaced. Containers and objects are changed where they are.

    An array is replaced by a new one, unless `in_place` asks that its aliases change too.
    """
    if path in new:
        return _with_numbers(value, new[path], in_place)
    changed = {
        key: with_parts(member, new, path + step, in_place)
        for step, key, member in _members(value)
        if any(_leads_to(path + step, wanted) for wanted in new)
    }
    if isinstance(value, tuple):
        items = [changed.get(index, item) for index, item in enumerate(value)]
        return getattr(type(value), "_make", tuple)(items) if changed else value
    for key, member in changed.items():
        for record, item in zip(value, member) if _are_records(value) else [(value, member)]:
            if _holder(record)[key] is not item:
                _holder(record)[key] = item
    return value


def split(numbers: Any, template: Parts) -> Parts:
    """The numbers, dealt in order into parts of the template's shapes. Real parts stay real."""
    parts, start = {}, 0
    for path, array in template.items():
        piece = numbers.ravel()[start : start + array.size].reshape(array.shape)
        parts[path] = piece if array.dtype.kind == "c" else piece.real
        start += array.size
    return parts


def _leads_to(path: str, wanted: str) -> bool:
    """Whether `wanted` lies at or below `path`: `.x` leads to `.x[0]`, and not to `.xy`."""
    return wanted.startswith(path) and wanted[len(path) :][:1] in ("", ".", "[")


def _with_numbers(value: Any, numbers: Any, in_place: bool) -> Any:
    """One array or number, of the same type as before, that holds other numbers."""
    if _is_named_number(value):
        value.value = as_array(numbers).item()
        return value
    if _is_a_view(value):
        for index, number in enumerate(as_array(numbers).tolist()):
            value[index] = number
        return value
    if _holds_boxed_numbers(value):
        if type(value) is list:
            return [_with_numbers(item, row, in_place) for item, row in zip(value, numbers)]
        boxed = value if in_place else value.copy()
        for index, new in enumerate(numbers.reshape(value.size, -1)):
            old = value.flat[index]
            is_an_array = kind_of(old) == "array"
            boxed.flat[index] = like(old, new) if is_an_array else type(old)(new.item())
        return boxed
    if in_place and write_into(value, numbers):
        return value
    new = like(value, numbers)
    if type(new) is not type(value) and hasattr(value, "copy") and hasattr(value, "__setitem__"):
        # A library's own vector, which only it can build: fill a copy.
        with contextlib.suppress(Exception):
            filled = value.copy()
            filled[...] = new
            if (as_array(filled) == new).all():
                return filled
    return new
