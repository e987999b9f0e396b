"""Computing a value on the tape again, from other inputs or without its noise."""

from __future__ import annotations

import operator
from collections.abc import Collection
from typing import Any

from crimecheck.tracing.query.similarity import flat, np
from crimecheck.tracing.record.draws import centre, no_noise, noise_free_generator
from crimecheck.tracing.record.probing import spying
from crimecheck.tracing.record.tape import (
    MISSING,
    Node,
    ancestors,
    descendants,
    in_order,
    name_of,
    receiver_of,
)
from crimecheck.tracing.values import kind_of

_ROUNDING = ("round", "around", "rint")
_IN_PLACE = {
    getattr(operator, "i" + name): getattr(operator, name)
    for name in ("add", "sub", "mul", "truediv", "pow", "matmul", "floordiv", "mod")
}


def value_of(node: Node) -> Any:
    """What the node held, or MISSING. Large values that were dropped are computed again."""
    if node.value is not MISSING:
        return node.value
    if node.kind == "user" and node.span is not None and len(node.parents) == 1 and node.extras:
        return value_of(node.extras[0])
    lacking = ancestors([node], through=lambda each: each.value is MISSING and not each.random)
    values: dict[Node, Any] = {}
    for each in in_order(lacking):
        can = each.value is MISSING and each.kind != "draw" and not each.random
        values[each] = _attempt(each, values, ()) if can else each.value
    return values[node]


def numbers(node: Node) -> Any:
    return flat(value_of(node)) if node.numeric else None


def replay(target: Node, changes: dict[Node, Any], noise: Collection[Node] = ()) -> Any:
    """The target's value had some nodes held others, and the `noise` been none; or MISSING."""
    line = in_order(ancestors([target], through=lambda each: each not in changes))
    changed = descendants([*changes, *noise], line)
    if target not in changed:
        return value_of(target)
    values = dict(changes)
    needed = ancestors([target], through=lambda each: each in changed and each not in changes)
    for node in line:
        if node in changed and node in needed and node not in changes:
            values[node] = _attempt(node, values, noise)
    return values[target]


def _attempt(node: Node, values: dict[Node, Any], noise: Collection[Node]) -> Any:
    try:
        return _compute(node, values, noise)
    except Exception:  # the audited code, on inputs that it was not written for
        return MISSING


def _compute(node: Node, values: dict[Node, Any], noise: Collection[Node]) -> Any:
    def given(arg: Any) -> Any:
        if type(arg) is not Node:
            return arg
        value = values[arg] if arg in values else value_of(arg)
        if value is MISSING:
            raise LookupError
        return value.copy() if node.kind != "op" and kind_of(value) == "array" else value

    traced = node.kind == "user" and node.parents == node.extras[:1]
    if traced:
        inner = values.get(node.extras[0], MISSING)
        by_argument = not noise and any(each in values for each in node.inputs)
        if inner is not MISSING and not by_argument:
            return inner
        if node.extras[0] not in values and not by_argument:
            return value_of(node.extras[0])
    if node.kind == "state" and values.get(node.args[0], MISSING) is not MISSING:
        return given(node.args[1])  # the call was made again, and changed its object again
    if node.kind in ("leaf", "summary", "state") or node.function is None:
        return MISSING
    args = [given(each) for each in node.args]
    keywords = {name: given(each) for name, each in node.keywords.items()}
    function = _IN_PLACE.get(node.function, node.function) if node.kind == "op" else node.function
    if node.kind in ("library", "draw") and node.extras:
        function = _rebound(node, function, given, values)
    if node.kind == "draw":
        return centre(function, args, keywords, value_of(node)) if node in noise else MISSING
    if (chance := _chance(node, args, noise)) is not None:
        return chance
    if noise and node.kind == "library" and _rounds(node, args):
        return args[0] if receiver_of(function) is None else receiver_of(function)
    if not node.random:
        return function(*args, **keywords)
    with no_noise(), spying(quiet=True):
        return function(
            *map(noise_free_generator, args),
            **{k: noise_free_generator(each) for k, each in keywords.items()},
        )


def _rebound(node: Node, function: Any, given: Any, values: dict[Node, Any]) -> Any:
    """The call on its object as that is now. A change that reached it otherwise is out of reach."""
    holder, owner = node.extras[0], receiver_of(function)
    held = holder.index < node.index and (owner is not None or holder.value is function)
    if node.kind == "library" and any(each in values for each in node.extras[held:]):
        inputs = any(each in values for each in node.inputs)
        if not inputs or any(each.kind == "draw" for each in node.extras):
            raise LookupError
    if not held or (holder not in values and kind_of(owner) != "array"):
        return function
    return given(holder) if owner is None else getattr(given(holder), name_of(function))


def _chance(node: Node, args: list[Any], noise: Collection[Node]) -> Any:
    """`random(n) < p` draws successes, whose mean is p."""
    if node.kind != "op" or node.name not in ("lt", "le", "gt", "ge"):
        return None
    for side, each in enumerate(node.args):
        if type(each) is Node and each in noise and each.name.startswith(("rand", "uniform")):
            other = args[1 - side]
            if each.name != "randn" and np.shape(other) == each.shape and np.all(args[side] == 0.5):
                return other if (node.name[0] == "l") == (side == 0) else 1 - other
    return None


def _rounds(node: Node, args: list[Any]) -> bool:
    """Rounding is noise too."""
    to_counts = node.name == "astype" and bool(args) and np.dtype(args[0]).kind in "iu"
    return node.name in _ROUNDING or to_counts
