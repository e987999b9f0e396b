"""A fitted curve as a function of its data, with no look at what computes it.

The steps from the data to the curve are made again on other values. A curve that was drawn on an
axis of its own, as for a plot, is taken at the data's points instead.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from crimecheck.tracing.query.history import (
    SMALLEST_FIELD,
    History,
    first_per_site,
    is_shown,
    only_moves,
    pieces_of,
)
from crimecheck.tracing.query.noise import Data
from crimecheck.tracing.query.opaque_calls import calls_back
from crimecheck.tracing.query.replay import in_the_form_of, numbers, replay, value_of
from crimecheck.tracing.query.similarity import flat, relative
from crimecheck.tracing.record.tape import Node, ancestors, in_order, loop_of, receiver_of
from crimecheck.tracing.record.time_limits import time_limit

_MOST_RESULTS, _MOST_ARRAYS, _MOST_AXES, _MOST_POINTS = 400, 10, 2, 2
_SECONDS = 6.0  # for one more fit
WORST_FIT = 0.7  # relative to the data's spread


class Curve(NamedTuple):
    """`moved` puts the result at `node` on the data's own `points`.

    `held` are the searches on its way that cannot be made again, as for a kernel's width.
    """

    node: Node
    data: Data
    points: Node
    moved: dict[Node, Any]
    held: dict[Node, Any]

    def through(self, values: Any) -> Any:
        """The curve that the solver fits to these values, or None."""
        changes = self.moved | self.held | {self.data.node: in_the_form_of(self.data.node, values)}
        with contextlib.suppress(TimeoutError), time_limit(_SECONDS):
            curve = flat(replay(self.node, changes))
            return curve if relative(curve, values) < math.inf else None
        return None

    @property
    def steps(self) -> set[Node]:
        return steps_behind(self.node, self.data.node)

    @property
    def predicts(self) -> bool:
        """Whether the fit left a model that is asked for points. A mere filter leaves none."""
        asked = (node for node in pieces_of([self.node]) if node.kind == "library")
        return bool(self.moved) or any(self.data.node not in node.inputs for node in asked)


def steps_behind(curve: Node, data: Node) -> set[Node]:
    """Back to its points. Whatever chose a few settings, such as a kernel's width, is left out."""
    return ancestors([curve], [data], lambda node: not node.numeric or node.size >= SMALLEST_FIELD)


def curves_after(history: History, step: Node, data: Data) -> Iterator[Curve]:
    """The results of a step that may be curves through these data."""
    results = history.after([step])
    arrays = (n for n in in_order(results)[:_MOST_RESULTS] if n.size >= SMALLEST_FIELD)
    handed_over = first_per_site((n for n in arrays if _is_handed_over(history, n)), 1)
    for node in handed_over + prediction_after(history, step):
        side = ancestors([node], [data.node])
        searches = (n for n in side if calls_back(n) and data.node not in n.inputs)
        held = {n: value_of(n) for n in searches if data.node in ancestors([n])}
        all_points = _points_of(data, side - history.after([data.node, *data.noise]))
        if all_points and 0 < relative(numbers(node), data.observed) < WORST_FIT:
            yield Curve(node, data, all_points[0], {}, held)
            continue
        for points in all_points:
            for axis in _axes_of(node, points, side - history.after([points, data.node])):
                yield Curve(node, data, points, {axis: value_of(points)}, held)


def prediction_after(history: History, fit: Node) -> list[Node]:
    """An estimator's curve at its own points, for a script that asks it only for a score."""
    predict = getattr(receiver_of(fit.function), "predict", None) if fit.name == "fit" else None
    if predict is None or not fit.inputs:
        return []
    fitted = next((node for node in history.children(fit) if node.kind == "state"), fit)
    curve = Node("library", fit.site, fit.span, fitted.index + 1)
    curve.function, curve.args, curve.extras = predict, (fit.inputs[0],), (fitted,)
    curve.parents = (*curve.args, fitted)
    with contextlib.suppress(Exception):  # it takes other arguments
        curve.value = flat(predict(value_of(fit.inputs[0])))
        curve.numeric, curve.size, curve.shape = True, curve.value.size, curve.value.shape
        return [curve]
    return []


def _is_handed_over(history: History, node: Node) -> bool:
    """By a call or an object; or to a plot, or to nothing. The rest are steps on the way."""
    if not node.numeric or node.depth or node.random:
        return False
    users = history.children(node)
    is_last = any(map(is_shown, users)) or not (users or loop_of(node))
    is_from_an_object = any(not parent.numeric for parent in node.parents)
    return is_last or is_from_an_object or (node.kind != "op" and not only_moves(node))


def _points_of(data: Data, side: set[Node]) -> list[Node]:
    """Arrays with a row for each datum, of numbers that went into the data too."""
    rows, signal = max(data.node.shape, default=data.node.size), data.signal - {data.node}
    arrays = (node for node in in_order(side) if node.numeric and rows in node.shape)
    shared = (node for node in arrays if _has_an_array_of(ancestors([node]), signal))
    plainest = sorted(
        itertools.islice(shared, _MOST_ARRAYS),
        key=lambda node: not _has_an_array_of(pieces_of([node]), signal),
    )
    return plainest[:_MOST_POINTS]


def _has_an_array_of(nodes: set[Node], others: set[Node]) -> bool:
    return any(node.size >= SMALLEST_FIELD for node in nodes & others)


def _axes_of(curve: Node, points: Node, others: set[Node]) -> list[Node]:
    """What the curve may have been drawn on: a row for each value, like one of the points."""
    rows = max(curve.shape, default=curve.size)
    axes = [n for n in in_order(others) if n.numeric and n.shape == (rows, *points.shape[1:])]
    return list(dict.fromkeys(axes[:1] + axes[-1:]))[:_MOST_AXES]
