"""Truths that are not among the solver's kind of numbers in the data's history.

An honest study often has none there: its data come from a closed form, and the truth is computed
only to be plotted; or they come from a finer grid, and the truth exists only on that.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from crimecheck.tracing.query.history import FURTHEST_BACK, SMALLEST_FIELD, History, combines_points
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.meetings import bystanders
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import is_grid, is_multiple, np, resemblance
from crimecheck.tracing.query.steps import solves
from crimecheck.tracing.record.tape import Node, Site, in_order, latest

_MOST_SHOWN, _MOST_FIELDS, _MOST_SHAPES, _MOST_ESTIMATES, _MOST_MOVED = 8, 24, 4, 6, 3
_LARGEST_TRANSFER = 4_000_000  # entries of the matrix that takes one grid's values to another's
_LIKE_AN_ESTIMATE = 0.7  # the least correlation of a field from another grid with some result

Shape = tuple[int, ...]


def shown_truths(history: History, case: Inversion, used: set[Node]) -> list[Node]:
    """Those of the size of some result. `used` are the nodes of the data and of the solver."""
    sizes = {node.size for node in case.results}
    sized = (node for node in _shown_fields(history, case, used) if node.size in sizes)
    return list(itertools.islice(sized, _MOST_SHOWN)) + _gathered(case)


def _gathered(case: Inversion) -> list[Node]:
    """A truth that is computed point by point, in a loop that takes each error in turn."""
    found: dict[tuple[Site | None, Node], list[Node]] = {}
    for node in in_order(n for n in case.results if n.size == 1 and n.name == "sub"):
        ours = [given for given in node.inputs if given in case.results]
        theirs = [given for given in node.inputs if given not in case.results]
        if len(ours) == len(theirs) == 1 and ours[0].name == "item":
            found.setdefault((node.site, ours[0].parents[0]), []).append(theirs[0])
    for (_, estimate), values in found.items():
        if len(values) == estimate.size >= SMALLEST_FIELD:
            field = np.concatenate(list(map(numbers, values)))
            if not is_multiple(field, case.data.clean):
                return [_as_node(values[0], field)]
    return []


def _shown_fields(history: History, case: Inversion, used: set[Node]) -> Iterator[Node]:
    """No outcome of noise, of a solver or of the data."""
    data = case.data
    # Data that are a ramp may be the very grid on which the truth is computed.
    is_a_ramp = not data.noise and is_grid(data.clean)
    outcomes = case.results if is_a_ramp else history.after([data.node, *data.noise])
    if "worked on" not in history.remembered:
        steps = (n for n in history.nodes if n.random or solves(n) or combines_points(n))
        history.remembered["worked on"] = history.after(steps)
    fields = bystanders(history, used | outcomes | history.remembered["worked on"])
    return (node for node in fields if not is_multiple(numbers(node), data.clean))


def moved_truths(history: History, case: Inversion, side: set[Node]) -> list[Node]:
    """Fields on other grids that are like a result, each moved to its grid in several ways.

    `side` is all that reaches the solver by paths that avoid the data.
    """
    data, signal = case.data, case.data.signal
    made = latest(signal - side - history.after([data.node, *data.noise]), FURTHEST_BACK)
    made = [node for node in made if node.numeric and node.size >= SMALLEST_FIELD]
    shown = itertools.islice(_shown_fields(history, case, signal | side), _MOST_SHOWN)
    fields = [*made[:_MOST_FIELDS], *shown]
    estimates, found = _estimates_by_shape(case) if fields else {}, []
    for field in fields:
        for shape, vectors in estimates.items():
            key = "on the grid", field, shape
            if key not in history.remembered:
                history.remembered[key] = _on_the_grid(field, shape)
            ways = history.remembered[key]
            likeness = (
                max(resemblance(ways[0].ravel(), vector) for vector in vectors) if ways else 0.0
            )
            if likeness > _LIKE_AN_ESTIMATE:
                found.append((likeness, [_as_node(field, array) for array in ways]))
    found.sort(key=lambda pair: -pair[0])
    return [node for _, nodes in found[:_MOST_MOVED] for node in nodes]


def _estimates_by_shape(case: Inversion) -> dict[Shape, list[Any]]:
    found: dict[Shape, list[Any]] = {}
    for node in latest(case.results, FURTHEST_BACK):
        if node.numeric and node.size >= SMALLEST_FIELD and node.kind != "pack":
            shape = _squeezed(node.shape)
            is_wanted = len(found.get(shape, ())) < _MOST_ESTIMATES
            if is_wanted and (shape in found or len(found) < _MOST_SHAPES):
                found.setdefault(shape, []).append(numbers(node))
    return found


def _squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length > 1)


def _on_the_grid(field: Node, shape: Shape) -> list[Any]:
    """The field's values on a grid over the same region; none if it has that many already."""
    own, size = _squeezed(field.shape), int(np.prod(shape))
    if len(shape) == 1 < len(own):  # an image that the solver holds as a vector
        shape = tuple(round(length * (size / field.size) ** (1 / len(own))) for length in own)
    if field.size == size or len(shape) != len(own) or np.prod(shape) != size:
        return []
    values = numbers(field)
    if values is None or max(own) * max(shape) > _LARGEST_TRANSFER or is_grid(values, own):
        return []
    found = []
    for transfer in _TRANSFERS:
        array = values.reshape(own)
        for old, new in zip(own, shape):  # each turn takes the first axis, and puts it last
            array = np.tensordot(array, _matrix_of(transfer, old, new), (0, 0))
        found.append(array)
    return found


@functools.lru_cache(maxsize=8)
def _matrix_of(transfer: Callable[[int, int], Any], old: int, new: int) -> Any:
    return transfer(old, new)


def _cell_means(old: int, new: int) -> Any:
    ours, theirs = np.linspace(0, 1, old + 1)[:, None], np.linspace(0, 1, new + 1)
    overlap = np.minimum(ours[1:], theirs[1:]) - np.maximum(ours[:-1], theirs[:-1])
    return np.maximum(overlap, 0) * new


def _interpolation(points: Callable[[int], Any]) -> Callable[[int, int], Any]:
    def transfer(old: int, new: int) -> Any:
        positions = np.interp(points(new), points(old), np.arange(old))
        return np.maximum(1 - np.abs(np.arange(old)[:, None] - positions), 0)

    return transfer


# Where the points lie in their region is not on the tape, so each usual layout is tried.
_TRANSFERS = (
    _cell_means,
    _interpolation(lambda count: np.linspace(0, 1, count)),
    _interpolation(lambda count: (np.arange(count) + 0.5) / count),
    _interpolation(lambda count: np.arange(count) / count),
)


def _as_node(field: Node, array: Any) -> Node:
    node = Node("summary", field.site, None, field.index)
    node.value, node.numeric, node.parents = array, True, (field,)
    node.shape, node.size = array.shape, array.size
    return node
