"""Whether a function or a matrix is the whole of an estimator's step, and not only a part of it."""

from __future__ import annotations

import ast
from typing import Any

from crimecheck.tracing.query.estimators import User
from crimecheck.tracing.query.history import History, only_moves
from crimecheck.tracing.query.innovations import resamplings
from crimecheck.tracing.query.noise import noise_sources
from crimecheck.tracing.query.replay import in_the_form_of, numbers, replay, value_of
from crimecheck.tracing.query.similarity import flat, norm, np
from crimecheck.tracing.query.state_maps import (
    Called,
    Driven,
    Integrated,
    Matrix,
    StateMap,
    is_same,
    repeated,
)
from crimecheck.tracing.record.tape import Node, Site, ancestors, loop_of

_CALLS_FOLLOWED = 3  # the later turns do the same with their results
_MOST_HOPS, _MOST_USES = 6, 6  # copies and views through which a result is followed; uses of each


def is_the_step(way: StateMap, user: User) -> bool:
    """A library may add a control or an offset to its product, and a loop a drift to its call."""
    if isinstance(way, Driven):
        return True  # nothing else would make it fit every step
    if isinstance(way, Integrated):
        calls = (span.node for span in user.spans[:_CALLS_FOLLOWED] if span.node is not None)
        return not any(_is_added_to(user.history, call) for call in calls)
    if isinstance(way, Matrix):
        if user.is_seen_to_step_by(way):
            return True
        # It may keep its steps to itself. Of the vectors that it holds, one is then its start.
        shows_another = any(map(user.is_seen_to_step_by, user.variants_of(way)))
        return not shows_another and (bool(np.any(way.offset)) or len(user.offsets(way.size)) <= 1)
    assert isinstance(way, Called)
    spans = [call.span for call in way.calls if call.span.kind == "user"] or [way.calls[0].span]
    results = [span.node for span in spans if span.node is not None and span.node.numeric]
    results = results[:_CALLS_FOLLOWED]
    return not any(
        _is_added_to(user.history, node) or _is_stepped_twice(node, way) for node in results
    )


def is_fed_its_results(way: Called, user: User, state: Any, meeting: Node) -> bool:
    """Whether nothing else moves a state from one call to the next, if no reading corrects it.

    A second stage, or a term that the estimator learns, may make up for what the function lacks.
    """
    history = user.history
    if user.is_set_between_calls:
        return False
    first = next((call.span.node for call in way.calls if call.span.kind == "user"), None)
    if first is None:
        is_called_back = all(call.span.kind == "library" for call in way.calls)
        return is_called_back and _is_alone(way, user, state)
    *earlier, last = history.twins(first)
    given = [node for node in last.inputs if node.shape == way.shape][:1]
    line = ancestors(given)
    fed = [node for node in earlier if node in line and node.shape == way.shape]
    if not fed:  # it is given what a library made of its results
        return user.is_a_library and _is_the_whole_callback(first) and _is_alone(way, user, state)
    members = sum(loop_of(node) is loop_of(last) for node in (*earlier, last))
    fed = fed[-members:] if members <= len(earlier) else fed[-1:]
    return _passes_unchanged(history, repeated(state, way.shape), fed, given[0], meeting)


def _passes_unchanged(
    history: History, state: Any, fed: list[Node], given: Node, meeting: Node
) -> bool:
    """Whether, had one turn's results all been this state, the next would be `given` just that."""
    changes = {node: in_the_form_of(node, state) for node in fed}
    since = [turn for turn in history.twins(meeting) if turn.index > fed[0].index]
    changes |= {turn: in_the_form_of(turn, np.zeros(turn.size)) for turn in since}
    noise = ancestors([given]).intersection(noise_sources(history)) - ancestors(fed[0].parents)
    return is_same(flat(replay(given, resamplings([given]) | changes, noise)), flat(state))


def _is_the_whole_callback(call: Node) -> bool:
    """Whether it is a library's callback but for a wrapper, as in `lambda x: step(x, 29)`."""
    site = call.site
    body = getattr(site.function.definition, "body", None) if site and site.function else None
    is_direct = call.span is not None and call.span.kind == "library"
    return is_direct and site is not None and body is site.expression


def _is_alone(way: Called, user: User, state: Any) -> bool:
    """Whether the library is given no other step that changes a state little, as a second stage."""
    others = (other for other in user.maps(way.size) if isinstance(other, Called))
    direct = (o for o in others if o.calls[0].span.kind == "library" and o.calls is not way.calls)
    images = (other.image(state, way.size) for other in direct)
    stepped = way.image(state, way.size)
    near = (
        image for image in images if image is not None and norm(image - state) < norm(state) / 2
    )
    return all(is_same(image, state) or is_same(image, stepped) for image in near)


def _is_stepped_twice(result: Node, way: Called) -> bool:
    """As in `step(step(x))`."""
    sites = {call.span.site for call in (*way.others, *way.calls)} - {result.site}
    return any(_holds(site, result.site) or _holds(result.site, site) for site in sites)


def _holds(outer: Site | None, inner: Site | None) -> bool:
    parts = ast.walk(outer.expression) if outer and outer.expression else ()
    return inner is not None and any(part is inner.expression for part in parts)


def _are_one_statement(one: Site | None, other: Site | None) -> bool:
    return one is not None and other is not None and one.statement is other.statement


def _is_added_to(history: History, result: Node) -> bool:
    """As in `step(x) + drift` or `0.98 * step(x)`. Noise and the readings do not count."""
    level = [result]
    for _ in range(_MOST_HOPS):
        uses = [(node, use) for node in level for use in history.children(node)[:_MOST_USES]]
        uses = [(node, use) for node, use in uses if use.span is node.span or use.is_traced_call]
        if any(_alters(history, node, use, result) for node, use in uses):
            return True
        level = [use for _, use in uses if only_moves(use) or use.is_traced_call]
    return False


def _alters(history: History, node: Node, use: Node, result: Node) -> bool:
    """Whether `use` changes `node`, a step's `result` or a view of it, by more than noise."""
    is_at_once = not only_moves(node) and _are_one_statement(use.site, node.site)
    is_scaled = use.kind == "op" and is_at_once and use.name in ("mul", "truediv")
    is_shifted = use.name == "add" or (use.name == "sub" and is_at_once)
    if use.size != node.size or not (is_scaled or is_shifted):
        return False
    line = ancestors(given for given in use.parents if given is not node)
    if any(step.site is result.site for step in line):
        return False  # it comes from the states too, as a correction does
    noise = line.intersection(noise_sources(history))
    quiet = flat(replay(use, {node: value_of(node)}, noise)) if noise else numbers(use)
    return quiet is not None and not is_same(quiet, numbers(node))
