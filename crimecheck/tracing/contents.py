"""What other people's objects and functions hold, found without running their code."""

from __future__ import annotations

import functools
import types
from collections.abc import Iterator
from typing import Any

from crimecheck.tracing.values import SEQUENCES, attributes, kind_of

# Of a long list only the first items are looked at: the rest are nearly always of the same sort.
_MOST_ITEMS = 200


def contents(thing: Any) -> list[Any]:
    """What an object holds. For a function, the variables that it reads."""
    cls = type(thing)
    if cls is types.FunctionType:
        return _variables_read_by(thing)
    if cls is types.MethodType:
        return [thing.__self__, thing.__func__]
    if cls is functools.partial:
        return [thing.func, thing.args, thing.keywords]
    held = list(attributes(thing).values())
    if issubclass(cls, dict):
        return held + list(dict.values(thing))
    for base in SEQUENCES:
        if issubclass(cls, base):
            return held + list(base.__getitem__(thing, slice(_MOST_ITEMS)))
    return held


def _variables_read_by(function: types.FunctionType) -> list[Any]:
    found = list(function.__defaults__ or ())
    for cell in function.__closure__ or ():
        try:
            found.append(cell.cell_contents)
        except ValueError:  # not yet assigned
            continue
    scope = function.__globals__
    if "_cc_" in scope:  # a library's globals hold none of the user's values
        names = global_names(function.__code__) - {"_cc_"}
        found += [scope[name] for name in sorted(names) if name in scope]
    return found


def global_names(code: types.CodeType) -> set[str]:
    """The globals and attributes that some code names, in its inner functions too."""
    names = set(code.co_names)
    for constant in code.co_consts:
        if type(constant) is types.CodeType:
            names |= global_names(constant)
    return names


def reachable(thing: Any, depth: int = 4, limit: int = 400) -> Iterator[Any]:
    """At most `limit` of the things inside an object, to `depth` levels, the nearest first."""
    seen, level = {id(thing)}, [thing]
    for _ in range(depth):
        inner = []
        for holder in level:
            for item in contents(holder)[:_MOST_ITEMS]:
                kind = kind_of(item)
                if kind == "inert" or id(item) in seen:
                    continue
                seen.add(id(item))
                yield item
                if len(seen) > limit:
                    return
                if kind in ("object", "pack"):
                    inner.append(item)
        level = inner
