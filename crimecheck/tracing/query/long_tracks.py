"""Readings that a filter takes one after another, and what they are without their noise."""

from __future__ import annotations

from collections import Counter
from typing import Any

from crimecheck.tracing.query.history import first_per_site
from crimecheck.tracing.query.replay import in_the_form_of, numbers, replay, replay_all, value_of
from crimecheck.tracing.query.similarity import flat, np
from crimecheck.tracing.record.tape import Node, ancestors, latest, loop_of

_FEWEST_DRAWN = 10  # numbers from one place, for them to be noise on a series


def of_each_turn(draws: list[Node]) -> list[Node]:
    """Those that give many numbers. A few are a random start or setting, and part of the truth."""
    counts = Counter(draw.site for draw in draws)
    return [d for d in draws if not d.numeric or d.size * counts[d.site] >= _FEWEST_DRAWN]


def noise_free(readings: list[Node], noise: list[Node], length: int = 0) -> list[Any]:
    """A vector for each, as far as they can be computed again.

    A state that nothing but noise moves would stay at zero, as it does in any linear model. The
    noise of its first turn is then left on, to set it going. `length` is that of a single table.
    """
    clean = _replayed(readings, {}, noise)
    if not clean or any(vector.any() for vector in clean):
        return clean
    length = length or len(readings)
    firsts = {draw: _first_turn_of(draw, length) for draw in first_per_site(noise, 1)}
    kept = {draw: value for draw, value in firsts.items() if value is not None}
    return _replayed(readings, kept, [draw for draw in noise if draw not in kept])


def _first_turn_of(draw: Node, length: int) -> Any:
    """The draw, with zeros for all turns but the first. None if it has no numbers of its own."""
    values = numbers(draw) if draw.kind == "draw" else None
    if values is None:
        return None
    if loop_of(draw) is not None and draw.size < length:  # it is itself only the first turn's
        return value_of(draw)
    shape = draw.shape or (1,)
    is_first = np.indices(shape)[int(np.argmax(shape))] == 0
    return in_the_form_of(draw, np.where(is_first, values.reshape(shape), 0))


def _replayed(readings: list[Node], changes: dict[Node, Any], noise: list[Node]) -> list[Any]:
    """A table that a long loop filled stands for what it held after the traced turns."""
    line = ancestors(readings, through=lambda node: node.kind != "summary")
    tables = [n for n in line if n.kind == "summary" and not ancestors([n]).isdisjoint(noise)]
    traced = {table: earlier for table in tables if (earlier := _as_traced(table)) is not None}
    if traced:
        early = replay_all(readings, {table: value_of(node) for table, node in traced.items()})
        is_traced = (np.array_equal(flat(a), numbers(b)) for a, b in zip(early, readings))
        readings = readings[: next((at for at, same in enumerate(is_traced) if not same), None)]
    quiet = {table: replay(node, changes, noise) for table, node in traced.items()}
    vectors = list(map(flat, replay_all(readings, changes | quiet, noise)))
    is_whole = all(v is not None and v.size == node.size for v, node in zip(vectors, readings))
    return vectors if is_whole else []


def _as_traced(table: Node) -> Node | None:
    """The last traced store into the table: nothing that it had written has changed since."""
    inside = (node for whole in table.parents for node in whole.parents)
    stores = [node for node in inside if node.name == "store" and node.shape == table.shape]
    for store in first_per_site(latest(stores), 1):
        written = numbers(store.args[2]) if type(store.args[2]) is Node else None
        now = flat(replay(store, {store.args[0]: value_of(table)}))
        if written is not None and np.array_equal(now, numbers(table)):
            return store
    return None


def in_rows(values: Any, shape: tuple[int, ...]) -> Any:
    """A whole series as an array whose first axis is time, which is taken to be the longest."""
    shape = shape or (1,)
    return np.moveaxis(values.reshape(shape), int(np.argmax(shape)), 0)
