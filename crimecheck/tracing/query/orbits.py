"""States that follow one from another, as the truth of a twin experiment does.

They are known by their values, and so it does not matter what steps them: a function, a formula, a
generator, or a library that gives them all in one table.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Container, Hashable, Iterator
from typing import Any

from crimecheck.tracing.query.history import History, first_per_site, only_moves, place
from crimecheck.tracing.query.late_turns import is_changed_late
from crimecheck.tracing.query.noise import noise_sources
from crimecheck.tracing.query.opaque_calls import calls_back
from crimecheck.tracing.query.replay import numbers, replay, replay_all, value_of
from crimecheck.tracing.query.similarity import flat, np
from crimecheck.tracing.query.state_maps import is_same
from crimecheck.tracing.record.compilers import uncompiled
from crimecheck.tracing.record.tape import (
    MISSING,
    Node,
    Site,
    ancestors,
    descendants,
    enclosing,
    in_order,
    loop_of,
    loops_round,
)
from crimecheck.tracing.record.time_limits import time_limit

_FEWEST_STATES = 3
_MOST_STATES = 1000  # of one orbit, that are replayed
_MOST_ORBITS, _MOST_OF_A_LOOP, _MOST_PLACES = 24, 6, 600
_MOST_AXES = 3  # of a table of states: time, a batch, and the state itself
_SECONDS_OF_A_SIMULATION = 4.0
_MOST_HOPS = 4  # a draw may be scaled or shifted before it is used

Step = tuple[Any, Any]  # a state, and the next one had no noise come between


class Orbit:
    """`nodes` hold the states, of `size` numbers each."""

    nodes: list[Node]
    size: int

    def __init__(self, history: History) -> None:
        self.history = history

    @functools.cached_property
    def steps(self) -> list[Step]:
        """All that are on the tape, in order. None at all if one cannot be computed again."""
        return self._steps(_MOST_STATES)

    @functools.cached_property
    def states(self) -> list[Any]:
        """Each once: as they were, and as they would have been without the noise of their step."""
        last = [numbers(node) for node in self.nodes[-1:] if node.size == self.size]
        vectors = [*(vector for step in self.steps for vector in step), *last]
        return list({vector.tobytes(): vector for vector in vectors}.values())

    @functools.cached_property
    def first_steps(self) -> list[Step]:
        """A few, which are quick to compute."""
        return self._steps(2 * _FEWEST_STATES)

    @functools.cached_property
    def first_moves(self) -> list[Step]:
        """Those of them that go somewhere. A state that stays where it is shows nothing."""
        return [step for step in self.first_steps if step[0].any() and not is_same(*step)]

    def _steps(self, most: int) -> list[Step]:
        raise NotImplementedError

    def without_noise(self, reading: Node) -> Iterator[tuple[Any, list[Node]]]:
        """What a reading would be of these very states, with the noise that was taken off."""
        raise NotImplementedError

    def may_change_late(self, shared: Container[Site | None]) -> bool:
        """Whether turns that were not traced may step it in another way."""
        return False

    @property
    def goes_on(self) -> bool:
        """Whether there are more states than `steps` holds."""
        is_cut_short = any(loop.untraced_turns for loop in loops_round(self.nodes[-1]))
        return is_cut_short or len(self.steps) >= _MOST_STATES - 1

    @functools.cached_property
    def later(self) -> set[Node]:
        return self.history.after(self.nodes)

    @functools.cached_property
    def earlier(self) -> set[Node]:
        return ancestors(self.nodes)

    @functools.cached_property
    def noisy(self) -> set[Node]:
        """What came from the states, and has noise on it that does not go back into them."""
        sources = set(noise_sources(self.history))
        drawn = self.history.after(sources) - self.later
        entries = [n for n in self.later if n in sources or not drawn.isdisjoint(n.parents)]
        own = {place(node) for node in entries if node in self.earlier}
        return self.history.after(n for n in entries if n.kind != "summary" and place(n) not in own)


class InTurns(Orbit):
    """One step of a loop gives the states, one in each turn."""

    def __init__(self, history: History, nodes: list[Node]) -> None:
        super().__init__(history)
        self.nodes, self.size = nodes[:_MOST_STATES], nodes[0].size

    def _steps(self, most: int) -> list[Step]:
        """Every other state is held at its value, and those between are computed from them."""
        states = self.nodes[:most]
        following: dict[Node, Any] = {}
        for first in (0, 1):
            held = {node: value_of(node) for node in states[first::2]}
            between = states[first + 1 :: 2]
            noise = self._noise_behind(between)
            following.update(zip(between, map(flat, replay_all(between, held, noise))))
        steps = [(numbers(a), following[b]) for a, b in zip(states, states[1:])]
        return [] if any(state is None for step in steps for state in step) else steps

    def without_noise(self, reading: Node) -> Iterator[tuple[Any, list[Node]]]:
        noise = self._noise_behind([reading])
        places = {place(draw) for draw in noise if draw in self.earlier}
        own = [draw for draw in noise if place(draw) not in places]
        if own:
            yield flat(replay(reading, {}, own)), own
        if len(own) < len(noise):  # one draw may serve for the states and for the readings
            yield flat(replay(reading, {n: value_of(n) for n in self.nodes}, noise)), noise

    def _noise_behind(self, nodes: list[Node]) -> list[Node]:
        line = ancestors(nodes)
        return [
            n
            for n in noise_sources(self.history)
            if n in line and n.site not in self._sites_of_no_noise
        ]

    @functools.cached_property
    def _sites_of_no_noise(self) -> set[Site | None]:
        """Where random numbers are drawn that are no noise, but a setting or a known input."""
        draws = (draw for draw in noise_sources(self.history) if draw in self.earlier)
        first = first_per_site(draws, 1)[:_MOST_PLACES]
        return {
            draw.site for draw in first if self._is_a_setting(draw) or self._is_a_known_input(draw)
        }

    def _is_a_setting(self, draw: Node) -> bool:
        """Such as a random matrix, which every step takes whole."""
        level = [draw]
        for _ in range(_MOST_HOPS):
            children = [child for node in level for child in self.history.children(node)]
            whole = [child for child in children if child.name != "item" or child.size == draw.size]
            in_turns = [child for child in whole if child in self.later]
            if len(in_turns) > 2 * len({child.site for child in in_turns}) > 0:
                return True
            level = [child for child in whole if child not in self.later][:_MOST_OF_A_LOOP]
        return False

    def _is_a_known_input(self, draw: Node) -> bool:
        """Such as a random control, which a call that has no part in the states is given too."""
        alone = descendants(
            [draw], (n for n in self.history.between(draw.index) if n not in self.later)
        )
        own = {place(node) for node in self.earlier if node.kind in ("user", "library")}
        calls = (n for n in self.noisy if n.kind in ("user", "library"))
        given = (n for n in calls if not self.noisy.isdisjoint(n.inputs) or n.watch is not None)
        return any(not alone.isdisjoint(n.inputs) and place(n) not in own for n in given)

    def may_change_late(self, shared: Container[Site | None]) -> bool:
        return is_changed_late(self.nodes[-1], shared)


class InRows(Orbit):
    """A call gives all the states at once, as the rows or the columns of a table."""

    def __init__(self, history: History, table: Node, axis: int) -> None:
        super().__init__(history)
        self.table, self.axis = table, axis
        self.size = table.size // table.shape[axis]
        self.call = table if table.kind == "library" else _call_behind(table)
        self.nodes = [self.call]

    @functools.cached_property
    def noisy(self) -> set[Node]:
        """The call may draw the readings too."""
        return self.later if self.call.random else super().noisy

    @property
    def _quiet(self) -> dict[Node, Any]:
        """The call's result without the noise that it draws."""
        known, key = self.history.remembered, ("quiet", self.call)
        if self.call.random and key not in known:
            known[key] = MISSING
            with (
                contextlib.suppress(TimeoutError),
                time_limit(_SECONDS_OF_A_SIMULATION),
                uncompiled(),
            ):
                known[key] = replay(self.call, {}, [self.call])
        return {self.call: known[key]} if self.call.random else {}

    def _steps(self, most: int) -> list[Step]:
        clean = flat(replay(self.table, self._quiet))
        if clean is None or clean.size != self.table.size:
            return []
        rows = np.moveaxis(clean.reshape(self.table.shape), self.axis, 0).reshape(-1, self.size)
        return list(zip(rows[:most], rows[1:]))

    def without_noise(self, reading: Node) -> Iterator[tuple[Any, list[Node]]]:
        settings = self.earlier - {self.call}
        noise = in_order(ancestors([reading]).intersection(noise_sources(self.history)) - settings)
        yield flat(replay(reading, self._quiet, noise)), noise


def _call_behind(part: Node) -> Node:
    """The call whose result this is a part of."""
    while part.kind == "op" and only_moves(part) and part.parents:
        part = part.parents[0]
    return part


def orbits(history: History) -> list[Orbit]:
    """Those on which noisy readings may have been taken, in the order of the run."""
    if "orbits" not in history.remembered:
        found = [*_in_turns(history), *_in_rows(history)] if noise_sources(history) else []
        history.remembered["orbits"] = sorted(found, key=lambda orbit: orbit.nodes[0].index)
    known: list[Orbit] = history.remembered["orbits"]
    return known[:_MOST_ORBITS]


def _in_turns(history: History) -> Iterator[Orbit]:
    """Each step on the way from one state to the next gives an orbit. The outermost are kept."""
    cycles: list[tuple[set[Node], list[Orbit]]] = []  # the steps of one turn, and their orbits
    for turns in map(_one_run, _repeated_steps(history)):
        if len(turns) < _FEWEST_STATES or turns[1] not in (way := _way_round(turns[1], turns[2])):
            continue
        early = turns[: _FEWEST_STATES + 1]
        kept = next((kept for steps, kept in cycles if not steps.isdisjoint(early)), None)
        if kept is None:
            cycles.append((descendants(turns[1:2], in_order(way)), kept := []))
        if len(kept) < _MOST_OF_A_LOOP and not any(_are_alike(turns, one.nodes) for one in kept):
            kept.append(InTurns(history, turns))
    for _, kept in cycles:
        if kept[0].noisy:
            yield from kept


def _repeated_steps(history: History) -> list[list[Node]]:
    """The turns of each step in a loop of the script's own: the outermost and largest first."""
    inside = (n for n in history.nodes if n.numeric and n.parents and not n.depth and n.span)
    by_place: dict[Hashable, list[Node]] = {}
    for step in (n for n in inside if n.name != "store" and n.kind not in ("summary", "draw")):
        by_place.setdefault((place(step), step.kind, step.shape), []).append(step)
    repeated = [turns for turns in by_place.values() if len(turns) >= _FEWEST_STATES]
    repeated.sort(key=lambda turns: (len(enclosing(turns[0].span)), -turns[0].size))
    return repeated[:_MOST_PLACES]


def _way_round(before: Node, turn: Node) -> set[Node]:
    """The steps since `before` that led to `turn`. It is among them only if it leads there too."""
    return ancestors([turn], through=lambda node: node.index > before.index)


def _one_run(turns: list[Node]) -> list[Node]:
    """Up to where an outer loop begins the simulation afresh, if it does so the first time."""
    first = loop_of(turns[0])
    count = next((count for count, turn in enumerate(turns) if loop_of(turn) is not first), 0)
    goes_on = not count or turns[count - 1] in _way_round(turns[count - 1], turns[count])
    return turns if goes_on else turns[:count]


def _are_alike(turns: list[Node], others: list[Node]) -> bool:
    """Whether they are the same states, as they are stored and as they are read back."""
    return any(
        np.array_equal(numbers(turns[1]), numbers(other)) for other in others[:_FEWEST_STATES]
    )


def _in_rows(history: History) -> Iterator[Orbit]:
    """Either of the first two axes of a simulation's table may be time."""
    results = (n for n in history.nodes if n.kind == "library" or n.name in ("call", "attribute"))
    tables = (n for n in results if n.numeric and 1 < len(n.shape) <= _MOST_AXES and not n.depth)
    for table in first_per_site(tables, _FEWEST_STATES):
        call = _call_behind(table)
        simulates = call.watch is not None or calls_back(call)
        for axis in (0, 1) if call.kind == "library" and simulates else ():
            is_long = table.shape[axis] > _FEWEST_STATES
            if is_long and (orbit := InRows(history, table, axis)).noisy:
                yield orbit
