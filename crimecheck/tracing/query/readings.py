"""The noisy readings of an orbit that an estimator takes, and how it observes a state itself."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from crimecheck.tracing.query.estimators import User, users
from crimecheck.tracing.query.history import first_per_site, is_shown, only_moves, place
from crimecheck.tracing.query.innovations import sides_of
from crimecheck.tracing.query.inversion import identity
from crimecheck.tracing.query.late_turns import is_overwritten_in_part
from crimecheck.tracing.query.noise import Data, noise_sources
from crimecheck.tracing.query.orbits import Orbit
from crimecheck.tracing.query.replay import in_the_form_of, numbers, replay
from crimecheck.tracing.query.similarity import flat, np
from crimecheck.tracing.query.state_maps import Called, StateMap, repeated, tolerance_of
from crimecheck.tracing.record.tape import Node, ancestors, in_order, latest
from crimecheck.tracing.routines import APPLYING

_MOST_READ = 12  # places at which readings are taken, and readings at each
_MOST_OBSERVED = 60  # turns whose readings are looked for among a function's arguments
_MOSTLY = 0.5  # the share of them that must be found there
_LATER_TURN = 3  # the reading that is checked beside the first
_SECONDS_OF_A_MAP = 0.15
_MOST_BACK = 16  # steps from what the estimator takes to the reading as it was made
_FEWEST_FOUND = 6  # values of a table of readings, of which only the first turns can be checked
# Among many values, any number has a close neighbour. Values that are off by this much must not.
_CONTROL_SHIFT, _MOST_BY_CHANCE = 1.0137, 0.5


class Meeting(NamedTuple):
    """At `step`, the estimator's own work meets the `reading`."""

    step: Node
    reading: Node


def found_among(pool: Any, values: Any) -> Any:
    """For each of the values, whether it is in the pool. None is, where chance would do as much."""
    if not (pool.size and values.size):
        return np.zeros(values.size, bool)
    ordered, values = np.sort(pool.real), values.real
    gap = tolerance_of(pool, values) * np.maximum(abs(values), np.median(abs(values)))

    def found(wanted: Any) -> Any:
        above = np.searchsorted(ordered, wanted).clip(0, ordered.size - 1)
        return np.minimum(abs(ordered[above] - wanted), abs(ordered[above - 1] - wanted)) <= gap

    hits = found(values)
    by_chance = found(values * _CONTROL_SHIFT) & (values != 0)
    return hits & (by_chance.sum() <= _MOST_BY_CHANCE * hits.sum())


class Assimilation:
    """What one `user` of a way of stepping makes of the readings of one `orbit`."""

    def __init__(self, orbit: Orbit, user: User, stepping: StateMap) -> None:
        self.history, self.orbit, self.user, self.stepping = orbit.history, orbit, user, stepping
        self.results = self.history.after(user.work)
        self.noisy = orbit.noisy - self.results
        self._known_images: dict[StateMap, tuple[list[Any], bool]] = {}

    @functools.cached_property
    def meetings(self) -> list[Meeting]:
        """The first at each place. Readings may be handed over inside a list or an object."""
        steps = (n for n in in_order(self.results) if n.kind != "summary" and not is_shown(n))
        meeting = (n for n in steps if not self.noisy.isdisjoint((*n.parents, *n.inputs)))
        found = []
        for step in first_per_site(meeting, 1)[:_MOST_READ]:
            given = [node for node in (*step.parents, *step.inputs) if node in self.noisy]
            unwrapped = ancestors(given, through=lambda n: not n.numeric and n in self.noisy)
            readings = (node for node in in_order(unwrapped & self.noisy) if node.numeric)
            found += [Meeting(step, node) for node in first_per_site(readings, 1)[:_MOST_READ]]
        return [meeting for meeting in found if self._steers(meeting)]

    def _steers(self, meeting: Meeting) -> bool:
        """Whether it corrects the states. A start does not, and nor does a score of forecasts."""
        step, work = meeting.step, self.user.work
        if self._is_only_stepped(meeting.reading) or self._is_in_the_step(step):
            return False
        if self.user.is_a_library and step in work:
            return True
        if self.results.isdisjoint(step.parents):
            return False
        steered = self.history.after([step])
        resamples = any(node.kind == "draw" and node.name.startswith("choice") for node in steered)
        return resamples or any(node in steered and node.index > step.index for node in work[::-1])

    def _is_in_the_step(self, node: Node) -> bool:
        """Whether it lies inside the function that steps the states."""
        code = self.stepping.calls[0].code if isinstance(self.stepping, Called) else None
        functions = {identity(site.function) for site in place(node) if site and site.function}
        return code is not None and identity(code) in functions

    def _is_only_stepped(self, reading: Node) -> bool:
        """Its very numbers are given to the function, as a start or to predict the next ones."""
        if not isinstance(self.stepping, Called):
            return False
        if self.stepping.state.is_symbolic:
            return reading.size <= self.orbit.size and len(self.history.twins(reading)) == 1
        trials = [vector for vector in map(flat, self.stepping.state.values) if vector is not None]
        turns = [
            v for v in map(numbers, self.history.twins(reading)[:_MOST_OBSERVED]) if v is not None
        ]
        if not (trials and turns):
            return False
        tried, read = np.concatenate(trials), np.concatenate(turns)
        return bool(max(np.isin(tried, read).mean(), np.isin(read, tried).mean()) > _MOSTLY)

    def data(self) -> tuple[Meeting, Data] | None:
        """Readings that the estimator's own way of observing makes of the true states.

        None if there are others that it does not, such as those of a second, biased sensor.
        """
        explained = {meeting: self._explained(meeting) for meeting in self.meetings}
        found = [(meeting, data) for meeting, data in explained.items() if data is not None]
        found = [pair for pair in found if not self._may_be_a_start(*pair)]
        if not found:
            return None
        best = max(found, key=lambda pair: self._count(pair[0].reading))
        others = (meeting.reading for meeting, data in explained.items() if data is None)
        most = self._count(best[0].reading)
        is_rival = (2 * self._count(other) > most or self._is_a_series(other) for other in others)
        return None if any(is_rival) or self._is_overwritten(best[0]) else best

    def where_made(self, reading: Node) -> Node:
        """The last step at which noise came onto what was computed from the states."""
        line = latest(ancestors([reading]) & self.noisy)
        clean = self.orbit.later - self.orbit.noisy
        steps = (node for node in line if node.kind != "summary" and node.name != "store")
        return next((node for node in steps if not clean.isdisjoint(node.parents)), reading)

    def _count(self, reading: Node) -> int:
        return reading.size * len(self.history.twins(reading))

    def _is_a_series(self, reading: Node) -> bool:
        return len(self.history.twins(reading)) > 2

    def _explained(self, meeting: Meeting) -> Data | None:
        """The reading as data, if without its noise it is what the estimator would expect.

        So must a later one be, since a sensor that drifts is right at first.
        """
        for reading in self._as_made(meeting):
            if data := self._as_expected(reading, meeting):
                later = [turn for turn in self.history.twins(reading) if turn in self.noisy]
                later = [turn for turn in later[:_LATER_TURN][-1:] if turn.index > reading.index]
                return data if all(self._as_expected(turn, meeting) for turn in later) else None
        return None

    def _as_expected(self, reading: Node, meeting: Meeting) -> Data | None:
        observed = numbers(reading)
        for clean, noise in self.orbit.without_noise(reading):
            if clean is None or observed is None or clean.size != observed.size:
                continue
            # What no noise reaches is a place, a time or a gap among the readings.
            is_read = np.isfinite(observed) & (clean != observed)
            if is_read.any() and self._is_observed(clean[is_read], meeting, reading):
                return Data(reading, observed, clean, noise)
        return None

    def _is_overwritten(self, meeting: Meeting) -> bool:
        """Whether some of the readings were changed, other than by filling their table."""
        known = self.orbit.earlier | ancestors([meeting.step, self.user.work[-1]], self.noisy)
        end = self.orbit.nodes[-1].index
        steps = ancestors([meeting.reading]) - known
        return is_overwritten_in_part(
            n for n in steps if n.index > end or n not in self.orbit.later
        )

    def _may_be_a_start(self, meeting: Meeting, data: Data) -> bool:
        """A library that is handed one noisy state, and keeps nothing of it, may only forecast."""
        step, is_one_of_many = meeting.step, data.node.size < meeting.reading.size
        is_one_of_many = is_one_of_many and self._is_a_series(data.node)
        if step.kind != "library" or step not in self.user.work or step.depth or is_one_of_many:
            return False
        is_kept = not self.history.after([step]).isdisjoint(self.history.twins(step)[1:])
        return not is_kept and np.unique(data.clean).size <= self.orbit.size

    def _as_made(self, meeting: Meeting) -> Iterator[Node]:
        """The values that may be the reading as the sensor gave it.

        Those are what a long loop stored in it, what an ensemble filter perturbed to get it, the
        reading itself, and what a gain was applied to.
        """

        def weights(node: Node) -> bool:
            return node.name in APPLYING and node.span is meeting.step.span

        def prepares(node: Node) -> bool:
            moves = only_moves(node) or node.name == "store"
            return node in self.noisy and (moves or weights(node) or self._only_perturbs(node))

        line = in_order(ancestors([meeting.reading], through=prepares) & self.noisy)[-_MOST_BACK:]
        for node in line:
            if node.kind == "summary" and node.numeric:
                yield from self._stored_in(node)
            elif node.name == "add" and self._only_perturbs(node):
                yield from [given for given in node.parents if given in self.noisy][:1]
        yield meeting.reading
        for node in filter(weights, line[::-1]):
            yield from (given for given in node.parents if given in self.noisy)

    def _only_perturbs(self, node: Node) -> bool:
        """Whether it adds more noise to a reading, as an ensemble filter does for each member."""
        terms = [term for term in node.parents if term not in self.orbit.later]
        if node.name != "add" or len(terms) != 1:
            return False
        quiet = flat(replay(terms[0], {}, ancestors(terms) & set(noise_sources(self.history))))
        return quiet is not None and not quiet.any()

    def _stored_in(self, table: Node) -> list[Node]:
        """One thing that the traced turns put into it. The first may be of a state at rest."""
        inside = [n for whole in table.parents for n in whole.parents if n in self.noisy]
        values = numbers(table)
        stores = [node for node in inside if node.name == "store" and node.shape == table.shape]
        stored = [node.args[2] for node in first_per_site(stores, 2)[::-1]]
        noisy = [node for node in stored if type(node) is Node and node in self.noisy]
        return [node for node in noisy if np.isin(numbers(node), values).all()][:1]

    def _is_observed(self, values: Any, meeting: Meeting, reading: Node) -> bool:
        """Whether the values are among those that it would expect of the true states."""
        state, stepped = self.orbit.states[-1], _Expectation(self.user, self.stepping, meeting)
        expected = stepped.of(state)
        if self._holds(np.concatenate(self.orbit.states), values) and _is_among(state, expected):
            return True
        for user, way in self._maps():
            images, is_of_all_states = self._images(way)
            if images and self._holds(np.concatenate(images), values, is_of_all_states):
                own = np.concatenate(list(way.images(state)))
                # Sigma points are spread again before they are observed.
                direct = _Expectation(user, way, meeting).of(own) if user is not self.user else None
                if _is_among(own, expected) or (direct is not None and _is_among(own, direct)):
                    return True
        # It may be a formula that is written out, which costs a replay for each state.
        likely = self._likely_states(reading) if expected is not None else []
        pool = [vector for vector in map(stepped.of, likely) if vector is not None]
        return bool(pool) and bool(found_among(np.concatenate(pool), values).all())

    def _images(self, way: StateMap) -> tuple[list[Any], bool]:
        """Of the first true states, and whether those are all. A slow function gets few."""
        if way not in self._known_images:
            end, left = time.process_time() + _SECONDS_OF_A_MAP, self.orbit.states[::-1]
            images: list[Any] = []
            while left and time.process_time() < end:
                images += way.images(left.pop())
            self._known_images[way] = images, not left
        return self._known_images[way]

    def _holds(self, pool: Any, values: Any, is_of_all_states: bool = True) -> bool:
        """Whether the values are in the pool.

        A few will do for a table of readings that goes on after the last state that was looked at.
        """
        found = found_among(pool, values)
        goes_on = values.size > self.orbit.size and (self.orbit.goes_on or not is_of_all_states)
        return bool(found.all() or (goes_on and (found & (values != 0)).sum() >= _FEWEST_FOUND))

    def _likely_states(self, reading: Node) -> list[Any]:
        """The last true states before the reading was taken, and the first of all."""
        behind = ancestors([reading])
        last = sum(node in behind for node in self.orbit.nodes)
        steps = self.orbit.steps
        return [
            state
            for step in (*steps[max(last - 2, 0) : last], *steps[:_LATER_TURN])
            for state in step
        ]

    def _maps(self) -> Iterator[tuple[User, StateMap]]:
        """The ways in which it may observe: its own, and those of what is given its results."""
        others = (
            u for u in users(self.history) if u is not self.user and u.work[-1] in self.results
        )
        for user in (self.user, *others):
            yield from ((user, w) for w in user.maps(self.orbit.size) if w is not self.stepping)


def _is_among(own: Any, expected: Any) -> bool:
    """Whether all that it expects is among its own values. True if nothing is seen of that."""
    return expected is None or bool(found_among(own, expected[expected != 0]).all())


class _Expectation:
    """What a reading is set against, as a function of what each call of one function gives."""

    def __init__(self, user: User, way: StateMap, meeting: Meeting) -> None:
        sides = sides_of(meeting.step) if isinstance(way, Called) else []
        self.prediction = next((side for side in sides if side is not meeting.reading), None)
        line = ancestors(filter(None, [self.prediction]))
        sites = {span.site for span in user.spans}
        calls = [node for node in user.work if node in line and node.site in sites and node.numeric]
        self.calls = [node for node in calls if place(node) == place(calls[-1])]
        self.noise = [source for source in noise_sources(user.history) if source in line]

    def of(self, result: Any) -> Any:
        """None if that cannot be computed again."""
        filled = {node: repeated(result, node.shape) for node in self.calls}
        if self.prediction is None or not filled or any(v is None for v in filled.values()):
            return None
        changes = {node: in_the_form_of(node, values) for node, values in filled.items()}
        return flat(replay(self.prediction, changes, self.noise))
