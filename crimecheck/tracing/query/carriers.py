"""Which of the values that come from a truth really carry something of it.

    start = 0 * truth                    # none
    start = table["guess"]               # none, though the truth is another column of the table
    start = truth > 0                    # its support

The tape says only what each value was computed from. So the truth is replaced, and the rest is
computed again.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection

from crimecheck.tracing.query.replay import (
    SECONDS_OF_A_CONTROL,
    in_the_form_of,
    numbers,
    replay_all,
    value_of,
)
from crimecheck.tracing.query.similarity import flat, np
from crimecheck.tracing.record.tape import MISSING, Node, descendants, in_order
from crimecheck.tracing.record.time_limits import time_limit
from crimecheck.tracing.routines import CHOOSING, ORDERING, ROUNDING

# These may give the same for two truths, and depend on them all the same.
_COARSE = CHOOSING | ORDERING | ROUNDING | {"min", "max", "sign", "clip", "maximum", "minimum"}
_FACTOR, _SHIFT = 1.7, 0.3  # no change of scale alone, which a ratio would not show


def carriers(truths: Collection[Node], among: set[Node], data: Node) -> set[Node]:
    """The truths, and those nodes that they reach with the data held fixed. In doubt, one does."""
    path = in_order(descendants(truths, in_order(among)).difference(truths))
    changes = {truth: _another(truth) for truth in truths if numbers(truth) is not None}
    again = [MISSING] * len(path)
    if len(changes) == len(truths):
        with contextlib.suppress(TimeoutError), time_limit(SECONDS_OF_A_CONTROL):
            again = replay_all(path, {data: value_of(data), **changes})
    found = set(truths)
    unsure: set[Node] = set()
    for node, value in zip(path, again):
        if found.isdisjoint(node.parents):
            continue
        is_the_same = node.numeric and np.array_equal(flat(value), numbers(node), equal_nan=False)
        if value is MISSING or node.name in _COARSE or not unsure.isdisjoint(node.parents):
            unsure.add(node)
        if node in unsure or not is_the_same:
            found.add(node)
    return found


def _another(truth: Node) -> object:
    values = numbers(truth)
    shift = _SHIFT * (np.abs(values).max() or 1.0)
    return in_the_form_of(truth, _FACTOR * np.roll(values, 1) + shift)
