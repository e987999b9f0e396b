"""The turns of a filter that is written out: its readings, its gain, and a run from any start."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

from crimecheck.tracing.query.history import History
from crimecheck.tracing.query.innovations import (
    of_one_member,
    resamplings,
    sides_of,
)
from crimecheck.tracing.query.inversion import Function, functions_called
from crimecheck.tracing.query.long_tracks import (
    noise_free,
    of_each_turn,
)
from crimecheck.tracing.query.models import Model
from crimecheck.tracing.query.noise import Data, noise_sources
from crimecheck.tracing.query.operators import is_operator, same_content
from crimecheck.tracing.query.refitting import Refit, refit
from crimecheck.tracing.query.replay import in_the_form_of, numbers, replay_all, value_of
from crimecheck.tracing.query.similarity import flat, np, varies
from crimecheck.tracing.query.state_maps import repeated
from crimecheck.tracing.record.tape import Node, ancestors, in_order, latest, loops_round
from crimecheck.tracing.record.time_limits import time_limit

FEWEST_MEASURED = 10  # turns after the free ones: fewer could be met by chance
_LARGEST_MEMBER = 12  # numbers, in the state of one member of an ensemble
_MULTIPLYING = ("mul", "matmul", "dot")
_DIVIDING = ("truediv", "inv", "pinv", "solve")
_BENDING = ("pow", "sin", "cos", "tanh", "exp", "sqrt")
_SECONDS_OF_A_FIT = 3.0


class Track:
    """The turns of one difference, each between a reading and what the filter expected of it."""

    def __init__(self, history: History, turns: list[Node]) -> None:
        self.history, self.first, self.turns = history, turns[:1], turns[1:]
        self.steered = history.after(turns[:1])
        pairs = [sorted(sides_of(turn), key=self.steered.__contains__) for turn in self.turns]
        self.readings, self.predictions = [pair[0] for pair in pairs], [pair[-1] for pair in pairs]
        self.noise: list[Node] = []
        self.clean: dict[Node, Any] = {}
        self.is_cut_short = False  # the later readings could not be computed again
        self.members = turns[0].size // max(self.readings[0].size, 1) if self.turns else 1
        self.is_an_ensemble = self.members > 1

    def is_a_filter(self) -> bool:
        """Whether each turn takes a new reading, and its prediction comes of the earlier ones."""
        is_fresh = len(set(self.readings)) == len(self.turns) > FEWEST_MEASURED
        is_fed_back = self.steered.issuperset(self.predictions)
        is_whole = is_fresh and (self.members == 1 or self.ensemble is not None)
        return is_fresh and is_fed_back and is_whole and self.steered.isdisjoint(self.readings)

    def take_off_the_noise(self) -> bool:
        """False if too few readings can be had without it.

        Random numbers that both sides are given are a design, and stay.
        """
        line = ancestors(self.turns)
        # The filter may start from a reading, whose noise is none the less noise.
        late = ancestors(self.predictions[-1:], {*self.readings, *self.turns, *self.first})
        given = {n for node in late if node in self.steered for n in node.parents} - self.steered
        shared = ancestors(self.readings[-1:]) & ancestors(
            n for n in given if n.index > self.turns[0].index
        )
        line -= {node for node in self.history.draws if any(node.site is n.site for n in shared)}
        self.noise = of_each_turn([n for n in noise_sources(self.history) if n in line])
        vectors = noise_free(self.readings, self.noise) if self.noise else []
        self.clean = {node: in_the_form_of(node, v) for node, v in zip(self.readings, vectors)}
        self.is_cut_short = len(vectors) < len(self.readings)
        for series in (self.turns, self.readings, self.predictions):
            del series[len(vectors) :]
        return len(vectors) > FEWEST_MEASURED

    @functools.cached_property
    def ensemble(self) -> Node | None:
        """The largest array of all the members that leads to one prediction and on to the next."""
        line = ancestors(self.predictions[:1], through=self.steered.__contains__) & self.steered
        line &= ancestors(self.predictions[1:2], self.turns[:1])
        tables = (node for node in line if node.numeric and self.members in node.shape)
        whole = [
            n for n in tables if len(n.shape) <= 2 and n.size <= _LARGEST_MEMBER * self.members
        ]
        return max(whole, key=lambda node: (node.size, node.index), default=None)

    def _gains(self, turn: Node) -> list[Node]:
        uses = (use for use in self.history.children(turn) if use.name in _MULTIPLYING)
        return [given for use in uses for given in use.parents if given is not turn]

    def has_a_kalman_gain(self) -> bool:
        """It comes from a variance that is itself divided by and handed on from turn to turn."""
        line = ancestors(self._gains(self.turns[2])) - self.steered
        divisions = [node for node in line if node.name in _DIVIDING and loops_round(node)]
        is_handed_on = any(
            earlier.site is node.site
            for node in latest(divisions, 2)
            for earlier in ancestors(node.parents)
        )
        return is_handed_on and self.has_a_gain_that_changes()

    def has_a_gain_that_changes(self) -> bool:
        """As a Kalman filter's does, while it learns how sure it is."""
        early, late = (map(numbers, self._gains(self.turns[at])) for at in (0, -1))
        return any(not np.array_equal(*pair) for pair in zip(early, late))

    def may_only_follow(self) -> bool:
        """With all its state read and a fixed gain it infers nothing, like a car behind another."""
        reads_it_all = not self.is_an_ensemble and 1 < self.turns[0].size >= self.state_size
        return reads_it_all and not self.has_a_gain_that_changes()

    @functools.cached_property
    def state_size(self) -> int:
        """The longest vector that the filter computes, other than a record of its past."""
        steps = self.steered & ancestors(self.predictions[-1:])
        vectors = (n for n in steps if n.numeric and n.name != "store" and n.kind != "pack")
        return max((n.size for n in vectors if n.size == max(n.shape, default=1)), default=1)

    def data(self, since: int) -> Data:
        readings = self.readings[since:]
        observed = _by_channel(list(map(numbers, readings)))
        clean = _by_channel([flat(self.clean[reading]) for reading in readings])
        has_noise = not np.array_equal(observed, clean)
        return Data(readings[0], observed, clean, self.noise if has_noise else [])

    def changes(self, start: Any) -> dict[Node, Any]:
        """Noise-free readings, and the first innovations or all the members set to `start`."""
        if self.is_an_ensemble and self.ensemble is not None:
            members = in_the_form_of(self.ensemble, repeated(start, self.ensemble.shape))
            started = self._resamplings | {self.ensemble: members}
        else:
            parts = start.reshape(-1, self.turns[0].size)
            started = {turn: in_the_form_of(turn, part) for turn, part in zip(self.turns, parts)}
        return self._tables | self.clean | started

    def expected(self, start: Any, since: int) -> Any:
        """The later predictions, from that start. None if they cannot be computed."""
        found = replay_all(self.predictions[since:], self.changes(start), self.noise)
        vectors = [of_one_member(values, self.readings[0]) for values in found]
        return None if any(vector is None for vector in vectors) else _by_channel(vectors)

    @functools.cached_property
    def _resamplings(self) -> dict[Node, Any]:
        return resamplings(self.predictions[-1:])

    @functools.cached_property
    def _tables(self) -> dict[Node, Any]:
        """What long loops left behind cannot be computed again, and serves only for the start."""
        line = ancestors(self.turns[-1:], through=lambda node: node.kind != "summary")
        return {node: value_of(node) for node in line if node.kind == "summary" and node.numeric}

    def start(self, free: int) -> Any:
        """The first innovations as they were, or the mean of the members."""
        if not self.is_an_ensemble or self.ensemble is None:
            return np.concatenate([numbers(turn).real for turn in self.turns[:free]])
        shape = self.ensemble.shape
        return numbers(self.ensemble).reshape(shape).mean(shape.index(self.members)).ravel()

    def least_innovations(self, free: int, since: int) -> Refit | None:
        """The fit of so many `free` innovations, to the readings from the turn `since`."""
        model = _FreeStart(self, free, since)
        with (
            contextlib.suppress(TimeoutError, np.linalg.LinAlgError),
            time_limit(_SECONDS_OF_A_FIT),
        ):
            found = refit(model, self.data(since).clean, model.trials[0], _SECONDS_OF_A_FIT)
            return found if found is not None and found.converged else None
        return None

    def moves_by_itself(self, since: int) -> bool:
        """Whether its predictions still change when no reading corrects it any more."""
        innovations = np.zeros((len(self.turns), self.turns[0].size))
        innovations[:since] = [numbers(turn).real for turn in self.turns[:since]]
        coasting = self.expected(innovations, since + 1)
        return coasting is not None and any(map(varies, coasting.reshape(self.turns[0].size, -1)))

    @functools.cached_property
    def _sides(self) -> tuple[set[Node], set[Node]]:
        """The steps that made the readings, and those that made the predictions."""
        return ancestors(self.readings), self.steered & ancestors(self.predictions)

    def shared_functions(self) -> set[Function]:
        return set.intersection(*map(functions_called, self._sides))

    def shared_matrices(self) -> list[Node]:
        """Those that step the truth, and the filter's state too."""
        theirs, ours = map(_steps_by, self._sides)
        return in_order(one for one in theirs if any(same_content(one, other) for other in ours))

    def is_stepped_as_the_truth(self) -> bool:
        """By the same matrix, or by the same function with the same settings."""
        theirs, ours = map(_settings_of, self._sides)
        differ = any(theirs.get(key, value) != value for key, value in ours.items())
        return bool(self.shared_matrices() or (self.shared_functions() and not differ))

    def is_told_of_changes(self) -> bool:
        """Whether it is given anything that varies, such as a control, but readings and gains."""
        gains = {gain.site for turn in self.turns for gain in self._gains(turn)}
        steps = self.steered & ancestors(self.predictions[-1:]) - set(self.turns)
        told: dict[tuple[Any, int], set[bytes]] = {}
        for step in (node for node in steps if node.index > self.turns[0].index):
            for position, given in enumerate(step.args):
                is_outside = type(given) is Node and given not in self.steered and given.numeric
                if is_outside and given.site not in gains and step.name not in ("item", "store"):
                    told.setdefault((step.site, position), set()).add(numbers(given).tobytes())
        return any(len(values) > 1 for values in told.values())

    def lacks_a_nonlinear_term(self) -> bool:
        """Whether the truth has one, such as a drag, between two steps by the filter's matrix."""
        theirs, ours = self._sides
        matrices = self.shared_matrices()
        steps = [node for node in theirs if any(matrix in node.parents for matrix in matrices)]
        between = self.history.after(steps) & ancestors(steps)
        told = ancestors(self.predictions, self.readings)  # such as a control from the true state
        return _is_nonlinear(between - told) and not _is_nonlinear(ours)


def _is_nonlinear(states: set[Node]) -> bool:
    """Whether one of these is a product of two others, or a power or a wave of one."""
    products = (node for node in states if node.name in ("mul", "truediv"))
    is_a_product = any(
        len(node.inputs) == 2 and states.issuperset(node.inputs) for node in products
    )
    return is_a_product or any(node.name in _BENDING for node in states)


def _settings_of(nodes: set[Node]) -> dict[tuple[Any, Any], float]:
    """The single numbers that a function is given in all its calls, by function and argument."""
    given: dict[tuple[Any, Any], set[float]] = {}
    for call in (node for node in nodes if node.kind == "user"):
        for key, arg in (*enumerate(call.args), *call.keywords.items()):
            values = numbers(arg) if type(arg) is Node else flat(arg)
            if values is not None and values.size == 1:
                given.setdefault((call.function, key), set()).add(values[0])
    return {key: values.pop() for key, values in given.items() if len(values) == 1}


def _by_channel(readings: list[Any]) -> Any:
    """Each channel's series after the other, so that a smooth δ looks smooth."""
    return np.column_stack(readings).ravel()


def _steps_by(nodes: set[Node]) -> set[Node]:
    """The square matrices that these nodes apply, other than the identity."""
    given = {n for node in nodes if node.name in ("matmul", "dot") for n in node.parents}
    square = (n for n in given if n.numeric and is_operator(n) and n.shape[0] == n.shape[1])
    return {n for n in square if not np.array_equal(numbers(n), np.eye(n.shape[0]).ravel())}


class _FreeStart(Model):
    """A filter's later predictions, as a function of its first innovations."""

    def __init__(self, track: Track, free: int, since: int) -> None:
        self.track, self.since = track, since
        self.trials = [track.start(free)]

    def predict(self, unknowns: Any) -> Any:
        return self.track.expected(unknowns, self.since)
