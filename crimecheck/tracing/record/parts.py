"""Taking an argument apart, and putting it together again with other parts.

A solver's unknowns may lie in a list, a dictionary, the attributes of an object or the variables of
a closure. All of these are read here as a mapping from keys to parts.
"""

from __future__ import annotations

import contextlib
import copy
import types
from typing import Any, NamedTuple

from crimecheck.tracing.values import attributes, kind_of

MOST_PARTS = 64  # a longer list is data, and no bundle of parameters
_MOST_ATTRIBUTES = 200


class Attribute(NamedTuple):
    """The key of an attribute, which an item of the same name is not mistaken for."""

    name: str


def is_a_container(thing: Any) -> bool:
    """A plain list, tuple or dictionary, or a named tuple."""
    return kind_of(thing) == "pack" or (
        kind_of(thing) == "object" and issubclass(type(thing), tuple)
    )


def parts_of(thing: Any) -> dict[Any, Any]:
    """What it holds now. Nothing, for an array or for an object that cannot be looked into."""
    cls = type(thing)
    if cls is types.FunctionType:
        return _closure_of(thing)
    if kind_of(thing) not in ("pack", "object") or cls is types.MethodType:
        return {}
    own = attributes(thing)
    parts: dict[Any, Any] = {}
    if len(own) <= _MOST_ATTRIBUTES:
        parts = {Attribute(name): value for name, value in own.items()}
    if issubclass(cls, dict) and dict.__len__(thing) <= MOST_PARTS:
        parts.update(dict.items(thing))
    for base in (list, tuple):
        if issubclass(cls, base) and base.__len__(thing) <= MOST_PARTS:
            parts.update(enumerate(base.__iter__(thing)))
    return parts


def _closure_of(function: types.FunctionType) -> dict[Any, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # not yet assigned
            found[name] = cell.cell_contents
    return found


def with_parts(thing: Any, parts: dict[Any, Any]) -> Any:
    """A shallow copy of the thing that holds these parts, which must be all of them."""
    cls = type(thing)
    if cls is types.FunctionType:
        cells = tuple(types.CellType(parts.get(name)) for name in thing.__code__.co_freevars)
        function = cls(thing.__code__, thing.__globals__, None, thing.__defaults__, cells)
        function.__kwdefaults__ = thing.__kwdefaults__
        return function
    items = {key: part for key, part in parts.items() if type(key) is not Attribute}
    if issubclass(cls, tuple):
        made: Any = tuple.__new__(cls, items.values())
    elif cls in (list, dict):
        made = items if cls is dict else list(items.values())
    else:
        made = _blank_copy(thing)
        for key, item in items.items():
            made[key] = item
    attributes(made).update({key.name: v for key, v in parts.items() if type(key) is Attribute})
    return made


def _blank_copy(thing: Any) -> Any:
    """Its own code is not run, unless it has a compiled base that only it can copy."""
    try:
        return object.__new__(type(thing))
    except TypeError:
        return copy.copy(thing)
