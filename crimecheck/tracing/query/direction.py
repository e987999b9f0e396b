"""Which way a routine goes, and whether its input could be a discretised model's output.

A routine is given a closed form, and its result is compared with another. That may test an inverse
or a forward model, and the script reads the same. But a forward model smooths, so its inverse
sharpens: the routine is run again with a slow ripple on its input, and with a quick one.
"""

from __future__ import annotations

import contextlib
import math
from typing import Any, Literal

from crimecheck.tracing.query.history import SMALLEST_FIELD, combines_points
from crimecheck.tracing.query.noise import Data
from crimecheck.tracing.query.replay import in_the_form_of, numbers, replay
from crimecheck.tracing.query.similarity import flat, is_grid, norm, np
from crimecheck.tracing.query.steps import is_library_work
from crimecheck.tracing.record.tape import Node, ancestors, loops_round, module_of
from crimecheck.tracing.record.time_limits import time_limit
from crimecheck.tracing.routines import SOLVING, SUMMING

_SLOW, _QUICK = 24, 8  # the periods of the two ripples, in points
_RIPPLE = 1e-3  # of the largest value: well over single precision, and hardly changing the input
_SECONDS = 8.0
# The response grows as the frequency to some power, the order. Noise in its measurement stays under
# the first of these. Abel's and Radon's inverses have 0.5, and a derivative has at least the
# second.
_LEAST_ORDER, _ORDER_OF_A_DERIVATIVE = 0.1, 0.8

Direction = Literal["inverse", "forward", ""]


def direction_of(step: Node, data: Node, result: Node) -> Direction:
    """Of the way from `data` to `result`, on which `step` is the routine. "" if it is not clear."""
    order = _order(data, result)
    if order is None or abs(order) < _LEAST_ORDER:
        return ""
    if order < 0:
        return "forward"
    inside = ancestors([step]) - ancestors(step.inputs)
    solving = any(node.name in SOLVING or (node.watch and node.watch.solves) for node in inside)
    return "inverse" if solving or order < _ORDER_OF_A_DERIVATIVE else ""


def _order(data: Node, result: Node) -> float | None:
    """The highest along any axis. None if the routine cannot be run again."""
    orders = []
    with contextlib.suppress(TimeoutError), time_limit(_SECONDS):
        values = numbers(data).reshape(data.shape)
        plain = flat(replay(result, {data: in_the_form_of(data, values)}))
        for axis in (axis for axis, length in enumerate(data.shape) if length >= _SLOW):
            slow, quick = (_response(data, result, plain, axis, p) for p in (_SLOW, _QUICK))
            if slow and quick:
                orders.append(math.log(quick / slow) / math.log(_SLOW / _QUICK))
        return max(orders, default=None)
    return None


def _response(data: Node, result: Node, plain: Any, axis: int, period: int) -> float:
    values, length = numbers(data).reshape(data.shape), data.shape[axis]
    ripple = np.hanning(length) * np.cos(2 * np.pi * np.arange(length) / period)
    ripple = ripple.reshape([-1] + [1] * (values.ndim - axis - 1)) / norm(ripple)
    rippled = values + _RIPPLE * np.abs(values).max() * ripple
    moved = flat(replay(result, {data: in_the_form_of(data, rippled)}))
    if moved is None or plain is None or moved.size != plain.size:
        return 0.0
    change = norm(moved - plain)
    return change if change < math.inf else 0.0


def is_closed_form(data: Data, solver: Node | None = None) -> bool:
    """Whether each datum was computed alone, by code that has nothing to do with the solver's."""
    watch = solver.watch if solver else None
    ours = {code.co_filename for code in watch.model_code} if watch else set()
    for node in data.signal:
        fields = [given for given in node.inputs if given.size >= SMALLEST_FIELD]
        if is_library_work(node) and node.watch is not None:
            theirs = {code.co_filename for code in node.watch.model_code}
            takes_a_field = any(not is_grid(numbers(field), field.shape) for field in fields)
            if takes_a_field or node.watch.solves or not ours.isdisjoint(theirs):
                return False
        if node.kind == "summary" and node.numeric:
            return False  # work that was not traced
        is_an_object = any(holder.value is node.function for holder in node.extras[:1])
        if fields and is_an_object and not module_of(node.function).startswith("jax._src.numpy"):
            return False  # an object was applied, such as a network or an operator
        # One sum of a whole array is a norm. A sum for each datum is a quadrature.
        is_a_quadrature = node.name in SUMMING and (node.size > 1 or bool(loops_round(node)))
        if (fields and (is_a_quadrature or combines_points(node))) or len(loops_round(node)) > 1:
            return False
    return True
