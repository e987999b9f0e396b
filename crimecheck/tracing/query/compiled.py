"""Calls of a function that a compiler such as `jax.jit` ran only once, on symbols.

The compiled function is then called with numbers, and the hooks see nothing more. But the symbols
have shapes, so those numbers can be put in their places, to give calls that can be made again.
"""

from __future__ import annotations

from collections import Counter
from types import CodeType
from typing import Any

from crimecheck.tracing.query.history import History
from crimecheck.tracing.query.replay import numbers, value_of
from crimecheck.tracing.query.similarity import np
from crimecheck.tracing.record.library_calls import SampledCall
from crimecheck.tracing.record.parts import is_a_container, with_parts
from crimecheck.tracing.record.tape import (
    Node,
    Span,
    enclosing,
    held_in,
    in_order,
    users_code_behind,
)
from crimecheck.tracing.values import as_array, is_symbolic, like

_MOST_TRIALS = 40
_DEEPEST = 4  # of lists and dictionaries in each other, which may even hold themselves


def concrete_samples(history: History, span: Span) -> dict[CodeType, list[SampledCall]]:
    """The sampled calls of each function in a span, with numbers for all their symbols."""
    found = {}
    for code, calls in span.all_samples.items():
        concrete = [call for call in calls if not symbols_in(call.variables)]
        if len(concrete) < len(calls) and len(concrete) < 2:
            symbolic = next(call for call in calls if call not in concrete)
            filled = (_filled(symbolic, arrays) for arrays in _arrays_of_calls(history, span))
            concrete += [call for call in filled if call is not None]
        found[code] = concrete
    return found


def with_its_settings(history: History, call: SampledCall) -> SampledCall:
    """The call with numbers for those symbols that the compiled function is always given alike.

    They are settings, and no unknowns, unless the call has no other symbols.
    """
    symbols = {name: value for name, value in call.variables.items() if is_symbolic(value)}
    fixed = {}
    for span in enclosing(call.span) if symbols else ():
        for symbol, node in _fixed_arguments(history, span):
            values = like(symbol, value_of(node))
            fixed.update({name: values for name, ours in symbols.items() if ours is symbol})
    return call.with_variables(fixed) if 0 < len(fixed) < len(symbols_in(call.variables)) else call


def _fixed_arguments(history: History, span: Span) -> list[tuple[Any, Node]]:
    """Of a call of the user's compiled function: each symbol, with the numbers behind it."""
    code = users_code_behind(span.function) if span.kind == "library" else None
    if code is None or span.node is None or code not in span.samples:
        return []

    def by_name(call: Node) -> dict[str, Any]:
        return dict(zip(code.co_varnames[: code.co_argcount], call.args)) | call.keywords

    turns = [by_name(call) for call in history.twins(span.node)[:_MOST_TRIALS]]
    variables, found = span.samples[code][0].variables, []
    for name, node in turns[0].items():
        symbol: Any = variables.get(name)
        if type(node) is Node and is_symbolic(symbol) and not hasattr(symbol, "primal"):
            given = (turn.get(name) for turn in turns)
            values: list[Any] = [numbers(one) if type(one) is Node else None for one in given]
            is_fixed = all(np.array_equal(value, values[0]) for value in values)
            if is_fixed and node.numeric and node.shape == tuple(symbol.shape):
                found.append((symbol, node))
    return found


def symbols_in(thing: Any, depth: int = 0) -> list[Any]:
    if is_a_container(thing) and depth < _DEEPEST:
        items = list(thing.values()) if type(thing) is dict else thing
        return [symbol for item in items[:_MOST_TRIALS] for symbol in symbols_in(item, depth + 1)]
    return [thing] if is_symbolic(thing) else []


def _arrays_of_calls(history: History, span: Span) -> list[list[Node]]:
    """Those that each call at this place was given; or, of a lone call, those that it gave too."""
    if span.kind != "library" or span.node is None:
        return []
    calls = history.twins(span.node)
    given = [_unpacked(call.inputs) for call in calls[:: len(calls) // _MOST_TRIALS + 1]]
    if len(calls) == 1:
        results = [node for node in in_order(history.after(calls))[:_MOST_TRIALS] if node.numeric]
        last = {node.shape: node for node in reversed(results)}
        shapes = Counter(node.shape for node in given[0])
        given.append([last.get(n.shape, n) if shapes[n.shape] == 1 else n for n in given[0]])
    return given


def _unpacked(nodes: list[Node]) -> list[Node]:
    found = []
    for node in nodes:
        if node.kind == "pack":
            found += _unpacked(node.inputs)
        elif is_a_container(node.value) and not node.numeric:
            found += [held_in(node, a) for a in map(as_array, node.value) if a is not None]
        else:
            found.append(node)
    return [node for node in found if node.numeric]


def _filled(call: SampledCall, arrays: list[Node]) -> SampledCall | None:
    """None unless the arrays of each shape are exactly as many as the symbols of that shape."""
    wanted = Counter(tuple(symbol.shape) for symbol in symbols_in(call.variables))
    queues = {shape: [node for node in arrays if node.shape == shape] for shape in wanted}
    if any(len(queues[shape]) != count for shape, count in wanted.items()):
        return None

    def fill(thing: Any, depth: int = 0) -> Any:
        if not symbols_in(thing, depth):
            return thing
        if type(thing) is dict:
            return {key: fill(item, depth + 1) for key, item in thing.items()}
        if is_a_container(thing):
            return with_parts(thing, {at: fill(item, depth + 1) for at, item in enumerate(thing)})
        return like(thing, value_of(queues[tuple(thing.shape)].pop(0)))

    return call.with_variables(fill(call.variables))
