"""Values that come back: something is turned into unlike numbers, and a later result is like it.

That is the outline of every validation, whatever made the data and whatever inverted them. It is
too loose for a verdict, but where it shows, the run cannot be said to hold no validation.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from crimecheck.tracing.criteria import SMALL
from crimecheck.tracing.query.history import (
    SMALLEST_FIELD,
    History,
    first_per_site,
    is_plot,
    is_shown,
    only_moves,
    sources_of,
)
from crimecheck.tracing.query.meetings import COMMONPLACE, compares, is_scored
from crimecheck.tracing.query.opaque_calls import iterates
from crimecheck.tracing.query.operators import is_transposed
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import FEW_PARAMETERS, is_grid, np, resemblance
from crimecheck.tracing.query.steps import FEWEST_DATA, is_library_work
from crimecheck.tracing.record.tape import Node, ancestors, in_order, loop_of
from crimecheck.tracing.routines import GRIDS

_MOST_ORIGINS, _MOST_RESULTS, _MOST_STEPS = 12, 40, 1500
_LIKE_ITS_ORIGIN = 0.5  # the least correlation of a field that has come back
_RESTORING = 0.7  # it leaves at most this share of what was lost on the way
# The largest relative error of a parameter that has come back.
_RECOVERED, _RECOVERED_WITHOUT_NOISE = 0.1, 0.02
_LEAST_SHARE = 0.3  # of a result's entries, of which one of many may match by chance
_LAST_TURNS = 4


class Return(NamedTuple):
    """`result` is like a value at `origin`, from which it was computed."""

    origin: Node
    result: Node


def returned_fields(history: History, apart_from: set[Node]) -> Iterator[Return]:
    """Curves and images that are lost in some steps and restored in later ones."""
    fields = (n for n in history.nodes if n.numeric and n.size >= SMALLEST_FIELD and not n.depth)
    origins = (node for node in first_per_site(fields, 1) if node not in apart_from)
    origins = (node for node in origins if loop_of(node) is None)
    shaped = [
        node for node in list(origins)[:_MOST_RESULTS] if not is_grid(numbers(node), node.shape)
    ]
    for origin in shaped[:_MOST_ORIGINS]:
        if (result := _restored(history, origin)) is not None:
            yield Return(origin, result)


def _restored(history: History, origin: Node) -> Node | None:
    """The first later value that is more like the origin than any way to it has kept."""
    target = numbers(origin)
    kept = {origin: 1.0}  # the least resemblance along the best way to each node
    later = in_order(history.after([origin]) - {origin})
    for node in later[:_MOST_STEPS] + later[_MOST_STEPS:][-_MOST_RESULTS:]:
        before = max((kept[parent] for parent in node.parents if parent in kept), default=None)
        is_a_routine = iterates(node) and not is_library_work(node)
        if before is None or is_plot(node) or (is_a_routine and before > _LIKE_ITS_ORIGIN):
            continue  # what goes straight into a solver is data, and comes back as their fit
        if not node.numeric or is_transposed(node):
            kept[node] = before
            continue
        now = resemblance(numbers(node), target) if node.size == origin.size else 0.0
        is_restored = now > _LIKE_ITS_ORIGIN and 1 - now < _RESTORING * (1 - before) - SMALL
        if is_restored and not node.depth and _is_reported(history, node):
            return node
        kept[node] = min(now, before)
    return None


def returned_parameters(history: History, apart_from: set[Node]) -> Iterator[Return]:
    """Numbers that go into a curve or a sample, and are found again in what is reported of it."""
    few = (n for n in history.nodes if n.numeric and n.size <= FEW_PARAMETERS and n.parents)
    reported = [n for n in few if not (n.depth or n in apart_from) and _is_reported(history, n)]
    for result in first_per_site(reversed(reported), _LAST_TURNS)[:_MOST_RESULTS]:
        found = numbers(result)
        if found is None or result.name == "norm":  # that is an error, and no estimate
            continue
        earlier = ancestors([result]) - sources_of(result)
        series = [node for node in earlier if _is_a_series(node, result)]
        # A root is sought for one computed number, which the search reads.
        read = (node for node in earlier if found.size == 1 == node.size and node.parents)
        series += [n for n in read if any(use.depth > n.depth == 0 for use in history.children(n))]
        line = ancestors(series)
        error = _RECOVERED_WITHOUT_NOISE if line.isdisjoint(history.draws) else _RECOVERED
        near = [
            (step, position)
            for step in in_order(line)[:_MOST_STEPS]
            for value in _typed_at(step)
            if abs(value) not in COMMONPLACE
            for position in np.flatnonzero(np.abs(np.abs(found) - abs(value)) < error * abs(value))
        ]
        if near and len({position for _, position in near}) >= _LEAST_SHARE * found.size:
            yield Return(near[0][0], result)


def _is_reported(history: History, node: Node) -> bool:
    """Shown, checked, or the last word. A part of it will do."""
    users = history.children(node)
    if not users:
        return node.span is None
    users = users + [
        later for user in users if only_moves(user) for later in history.children(user)
    ]
    return any(is_shown(user) or (compares(user) and is_scored(history, user)) for user in users)


def _is_a_series(node: Node, result: Node) -> bool:
    """Many computed numbers, or an object in which a library may hold them."""
    if node.depth:
        return False  # a trial of a solver, which its start went into
    if node.numeric:
        is_computed = (
            node.kind not in ("leaf", "pack") and node.name not in GRIDS and not only_moves(node)
        )
        return is_computed and node.size > max(result.size, FEWEST_DATA)
    return is_library_work(node)


def _typed_at(step: Node) -> list[float]:
    """The numbers that enter the run at this step."""
    if step.kind == "leaf":
        values = numbers(step) if step.size <= FEW_PARAMETERS else None
        return [] if values is None else list(values.real)
    is_a_setting = step.kind == "op" and step.name not in ("add", "sub", "mul", "truediv")
    given = () if is_a_setting else (*step.args, *step.keywords.values())
    return [arg for arg in given if type(arg) in (int, float) and arg not in step.shape]
