"""A filter, which takes its readings one by one and steps a state between them.

    for _ in range(200):
        true = step(true)
        z = see(true) + noise
        x = step(x)
        x = x + K @ (z - see(x))

The true state is put in the place of the filter's, and both run on for a few turns without noise.
If the filter's model made the readings, it then predicts each exactly. It can clear, where the two
sides observe a state alike and step it differently.
"""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from crimecheck.tracing.query.history import (
    History,
    combines_points,
    first_per_site,
    only_moves,
    place,
    sources_of,
)
from crimecheck.tracing.query.innovations import (
    differs_between_runs,
    of_one_member,
    resamplings,
    sides_of,
    turns_of,
    where_read,
    work_of_a_filter,
)
from crimecheck.tracing.query.inversion import Inversion, functions_called
from crimecheck.tracing.query.late_turns import changes_on_its_own
from crimecheck.tracing.query.models import UNCHANGED
from crimecheck.tracing.query.noise import Data, noise_sources
from crimecheck.tracing.query.operators import is_operator, same_content
from crimecheck.tracing.query.replay import in_the_form_of, numbers, replay, value_of
from crimecheck.tracing.query.similarity import flat, norm, np, varies
from crimecheck.tracing.query.state_maps import repeated
from crimecheck.tracing.record.tape import Node, ancestors, descendants, in_order, latest, loop_of
from crimecheck.tracing.rules.casebook import Casebook
from crimecheck.tracing.rules.transitions import ADVICE

_MOST_PLACES, _MOST_ANCESTORS = 40, 3000
# A few turns are measured: late enough for the filter to have found its truth, and early enough
# for their history to be quickly replayed.
_FEWEST_TURNS, _TURNS_MEASURED, _LAST_TURN = 3, 6, 16
# The values that are tried as the filter's state; and for each, as its truth.
_MOST_STATES, _LATEST_TRUTHS, _NEAREST_TRUTHS = 30, 4, 24

_SECONDS = 1.5  # for the search among those, at one place
_ROOTS = ("cholesky", "sqrtm", "eigh", "svd")  # of a covariance


class _Swap(NamedTuple):
    """With `truth` in the place of `state`, the filter predicts this for that reading."""

    state: Node
    truth: Node
    predicted: Any
    clean: Any

    @property
    def error(self) -> float:
        return norm(self.predicted - self.clean) / (norm(self.clean) or 1.0)


def innovations(book: Casebook) -> list[Node]:
    """The first of each difference that a loop forms."""
    places = book.explained_places()
    inside = (node for node in book.loose() if sides_of(node) and loop_of(node))
    pairs = (node for node in inside if node.numeric and place(node) not in places)
    return first_per_site(pairs, 1)[:_MOST_PLACES]


def recognise_filter(book: Casebook, first: Node) -> Inversion | None:
    """`first` is a difference in the first turn of a loop, which may be the innovation."""
    history = book.history
    read = _last_turns(history, first) if first not in book.explained() else []
    if not read:
        return None
    swaps = read[0].one_step_back() if read[0].noise else []
    whole = (s for s in swaps if s.error < UNCHANGED or read[0].is_set_by(s, read[0]))
    swap = next(whole, None)
    runs = [turn.run_from(swap) for turn in read] if swap else []
    if swap is None or any(vector is None for run in runs for vector in run):
        return None
    predicted, clean = (np.concatenate(vectors) for vectors in zip(*runs))
    observed = np.concatenate([numbers(turn.reading) for turn in read])
    if not varies(clean):
        return None
    reading, prediction = read[0].reading, read[0].prediction
    case = Inversion.at_step(history, first, Data(reading, observed, clean, read[0].noise))
    case.truth, case.estimate, case.witnesses = swap.truth, swap.state, [read[0].difference]
    case.measure(predicted - clean)
    case.made = where_read(reading)
    case.notes.append(
        f"The figure is that of {len(read)} turns of the filter, from the true state."
    )
    _share(case, _path(swap.truth, reading), _path(swap.state, prediction))
    since = history.between(read[0].before.index, read[1].difference.index)
    spreads = any(n.name in _ROOTS for n in ancestors([read[1].prediction]).intersection(since))
    if not (case.same_numbers or (read[1].is_set_by(swap, read[0]) and not spreads)):
        return None  # points that are spread round the state feel a curvature, which is no δ
    if case.same_numbers and changes_on_its_own(history, reading, work_of_a_filter(history, first)):
        return None
    if not case.same_numbers and swap.state in sources_of(prediction):
        return None  # it has no step of its own, like a plant that is made to follow a set point
    if not case.same_numbers and differs_between_runs(history, read[-1].reading):
        return None
    case.advice = ADVICE
    if case.same_numbers and norm(predicted - clean) > UNCHANGED * norm(clean):
        case.withhold("The two models differ by little in a few steps, which may add up over many.")
    return case


def _last_turns(history: History, first: Node) -> list[_Turn]:
    """The turns to measure on; none, unless this difference is a filter's innovation."""
    turns = turns_of(history, first)[:_LAST_TURN]
    if len(turns) < _FEWEST_TURNS:
        return []
    steered = history.after([first])
    read = [_Turn(history, *pair, steered) for pair in zip(turns, turns[1:])]
    read = [turn for turn in read[-_TURNS_MEASURED:] if turn.is_an_innovation]
    if read and read[0].reading in ancestors(read[-1].reading.parents):
        return []  # a state that steps on, such as one of two orbits that are compared
    # A solver that reads the same data in every turn is no filter.
    return read if _FEWEST_TURNS <= len(read) == len({turn.reading for turn in read}) else []


class _Turn:
    """One difference between a reading and its prediction."""

    def __init__(
        self, history: History, before: Node, difference: Node, steered: set[Node]
    ) -> None:
        self.history, self.before, self.difference = history, before, difference
        self.reading, self.prediction = sorted(sides_of(difference), key=steered.__contains__)
        self._end = math.inf
        self.is_an_innovation = self.prediction in steered and self.reading not in steered

    @functools.cached_property
    def noise(self) -> list[Node]:
        line = ancestors([self.reading])
        return [source for source in noise_sources(self.history) if source in line]

    def run_from(self, swap: _Swap) -> tuple[Any, Any]:
        """Its prediction and its reading, with no noise since the filter held the truth."""
        truth = {swap.truth: value_of(swap.truth)}
        both = truth | {swap.state: in_the_form_of(swap.state, _as_state(swap.truth, swap.state))}
        noise = ancestors([self.prediction], both).intersection(noise_sources(self.history))
        return self._predicted(both, noise), flat(replay(self.reading, truth, self.noise))

    def _predicted(self, changes: dict[Node, Any], noise: Collection[Node]) -> Any:
        values = replay(self.prediction, self.resamplings | changes, noise)
        return of_one_member(values, self.reading)

    @functools.cached_property
    def resamplings(self) -> dict[Node, Any]:
        return resamplings([self.prediction]) if self.prediction.size > self.reading.size else {}

    def is_set_by(self, swap: _Swap, start: _Turn) -> bool:
        """Whether all that it keeps from before the `start` was replaced by the truth.

        A state may be kept in several variables, of which the rest show only a turn later. A gain
        may come from earlier turns, and is left out.
        """
        corrections = [step for step in self.history.children(start.difference) if step.numeric]
        cut = {swap.state, *corrections}
        if swap.state.size == swap.truth.size:
            return self.history.twins(self.difference)[0] not in ancestors([self.prediction], cut)
        members = swap.state.size // swap.truth.size
        unset = ancestors([self.prediction], cut | self.resamplings.keys())
        return not any(members in node.shape and node.index < start.before.index for node in unset)

    def one_step_back(self) -> list[_Swap]:
        """The filter's state before its last step, and the truth then, the best pairs first.

        Nothing unless the filter's way of observing a state is that of the readings.
        """
        self._end = time.process_time() + _SECONDS
        since = self.history.between(self.before.index, self.difference.index)
        states = latest(descendants([self.before], since) & ancestors([self.prediction]))
        truths = latest(ancestors([self.reading]) - set(self.noise), _MOST_ANCESTORS)
        exact = (swap for swap in self._swaps(states, truths) if swap.error < UNCHANGED)
        # Of those, the latest true state is the one that was observed.
        for seen in sorted(exact, key=lambda swap: (-swap.truth.index, -swap.state.index)):
            earlier = [n for n in self.history.twins(seen.truth) if n.index < seen.truth.index]
            # A stage of observing, such as H x, is no state: the next one does not come from it.
            if earlier and earlier[-1] in ancestors([seen.truth]):
                line = ancestors([seen.state])
                steps = self._swaps([state for state in states if state in line], earlier[-1:])
                found = sorted(steps, key=lambda swap: swap.error)
                return found if time.process_time() < self._end else []  # the best may be untried
        return []

    def _swaps(self, states: list[Node], truths: list[Node]) -> Iterator[_Swap]:
        """The latest truths are tried, and the nearest, for those that were all made beforehand."""
        states = sorted((node for node in states if node.numeric), key=lambda node: node.size == 1)
        pairs = []
        for state in states[:_MOST_STATES]:
            filled = (
                (node, _as_state(node, state)) for node in truths if node.numeric and node.parents
            )
            fitting = [(state, truth, values) for truth, values in filled if values is not None]
            pairs += fitting[:_LATEST_TRUTHS]
            if only_moves(self.reading):  # it is taken from a table
                computed = [pair for pair in fitting[_LATEST_TRUTHS:] if not only_moves(pair[1])]
                computed.sort(key=lambda pair: _distance(pair[2], pair[0]))
                pairs += computed[:_NEAREST_TRUTHS]
        noise = [
            source for source in noise_sources(self.history) if source.index > self.before.index
        ]
        for state, truth, values in pairs:
            if time.process_time() > self._end:
                return
            predicted = self._predicted({state: in_the_form_of(state, values)}, noise)
            clean = flat(replay(self.reading, {truth: value_of(truth)}, self.noise))
            if predicted is not None and clean is not None and predicted.size == clean.size:
                yield _Swap(state, truth, predicted, clean)


def _as_state(truth: Node, state: Node) -> Any:
    """The truth's numbers, repeated for each member if the state is an ensemble."""
    fits = truth.size == state.size or truth.size in (1, *state.shape)
    true = numbers(truth) if fits else None
    return None if true is None else flat(repeated(true, state.shape))


def _distance(values: Any, state: Node) -> float:
    held = numbers(state)
    return norm(values - held) / (norm(values) or 1.0) if held is not None else math.inf


def _path(start: Node, end: Node) -> set[Node]:
    return descendants([start], in_order(ancestors([end], [start]))) - {start}


def _share(case: Inversion, theirs: set[Node], ours: set[Node]) -> None:
    """`theirs` leads from a true state to a reading, and `ours` from a filter's to its guess."""

    def matrices(path: set[Node]) -> list[Node]:
        applied = (given for node in path if combines_points(node) for given in node.inputs)
        return in_order(given for given in applied if is_operator(given) and given not in path)

    case.share(sorted(functions_called(theirs) & functions_called(ours)))
    for matrix in matrices(theirs) if not case.shared else ():
        if any(same_content(matrix, other) for other in matrices(ours)):
            case.share_operator(matrix)
