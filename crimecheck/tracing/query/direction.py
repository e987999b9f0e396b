"""Which way a routine goes: forwards, or back.

A routine is given a closed form, and its result is compared with another. That may test an inverse
or a forward model, and the script reads the same. But a forward model smooths, so its inverse
sharpens: the routine is run again with a slow ripple on its input, and with a quick one.
"""

from __future__ import annotations

import contextlib
import math
from typing import Any, Literal

from crimecheck.tracing.query.replay import in_the_form_of, numbers, replay
from crimecheck.tracing.query.similarity import flat, norm, np
from crimecheck.tracing.record.tape import Node, ancestors
from crimecheck.tracing.record.time_limits import time_limit
from crimecheck.tracing.routines import SOLVING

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
        plain = numbers(result)
        if any(node.random for node in ancestors([result], [data])):  # which is replayed quietly
            plain = flat(replay(result, {data: in_the_form_of(data, numbers(data))}))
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
