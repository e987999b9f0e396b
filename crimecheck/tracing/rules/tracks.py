"""A library's filter, and a track that was made with no state of the filter's kind.

    kalman.F, kalman.H = constant_velocity, position
    for t in range(100):
        kalman.predict()
        kalman.update(2 * t + noise)

The model is read out of the filter: the matrices that it holds and the functions that it calls
(`state_maps`). Run from the start that suits them best, it gives the noise-free readings or it does
not. It can clear, if the filter is seen to step by one fixed matrix, once for each reading.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from crimecheck.tracing.criteria import EXACT
from crimecheck.tracing.query.estimators import User, arrays_among, first_calls, users
from crimecheck.tracing.query.history import History, first_per_site
from crimecheck.tracing.query.innovations import differs_between_runs, errors_of, is_offset
from crimecheck.tracing.query.inversion import Inversion, functions_called, size_of
from crimecheck.tracing.query.late_turns import changes_on_its_own, may_leave_late
from crimecheck.tracing.query.long_tracks import (
    in_rows,
    noise_free,
    of_each_turn,
)
from crimecheck.tracing.query.models import Model
from crimecheck.tracing.query.noise import Data, noise_sources
from crimecheck.tracing.query.operators import unexplained
from crimecheck.tracing.query.refitting import refit
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import flat, np, relative, varies
from crimecheck.tracing.query.state_maps import Called, Matrix, StateMap, is_same
from crimecheck.tracing.query.stepping import is_the_step
from crimecheck.tracing.query.steps import is_library_work
from crimecheck.tracing.query.swapping import shape_of
from crimecheck.tracing.record.tape import (
    Node,
    Span,
    ancestors,
    in_order,
    loop_of,
    loops_round,
    receiver_of,
)
from crimecheck.tracing.record.time_limits import time_limit
from crimecheck.tracing.rules.casebook import Casebook
from crimecheck.tracing.rules.transitions import ADVICE
from crimecheck.tracing.values import attributes

_LARGEST_STATE = 12  # numbers
_MOST_READINGS, _MOST_CALLED = 500, 150  # that a model is run for, as matrices and as functions
_FEWEST_SPARE = 8  # readings beyond those that a free start can match
_SECONDS_OF_A_FIT = 1.5
_SECONDS_OF_A_STEP = 0.5  # a filter takes hundreds of steps, so a slower function is not one
_FAR = -100  # times the probe: where a function that is only nearly linear shows it


class _Series(NamedTuple):
    """`clean` has a row for each reading. `turns` are the calls that take them, or the one call."""

    turns: list[Node]
    data: Data
    clean: Any
    last: Node  # the last reading


def filters(book: Casebook) -> Iterator[Node]:
    """The first call of each library that is given noisy numbers."""
    history = book.history
    noisy = history.after(noise_sources(history))
    given = [user for user in users(history) if user.work[-1] in noisy] if noisy else []
    libraries = (u for u in given if u.is_a_library and any(map(is_library_work, u.work)))
    calls = (user.spans[0].node for user in libraries)
    return (call for call in calls if call is not None and call not in book.explained())


def recognise_track(book: Casebook, first: Node) -> Inversion | None:
    """`first` is the first call of a library's object or function, which may be a filter."""
    user = next(user for user in users(book.history) if user.spans[0].node is first)
    steps = _ways_of_stepping(user)
    track = _series_of(user) if steps else None
    if track is None:
        return None
    steps = [way for way in steps if len(track.clean) >= way.size + _FEWEST_SPARE]
    delta, is_exact = _exact_delta(user, steps, track), True
    if delta is None:
        delta, is_exact = _least_delta(user, steps, track), False
    if delta is None or size_of(delta, track.data).same_numbers != is_exact:
        return None
    case = Inversion.at_step(book.history, track.turns[0], track.data)
    case.results |= book.history.after(user.work)
    errors = errors_of(book.history, case, set(user.work))
    if is_exact and any(is_offset(turns, track.data.sigma) for turns in errors):
        return None
    case.measure(delta)
    case.share(sorted(functions_called(track.data.signal) & functions_called(user.work)))
    case.notes.append("The figure is that of the filter's model, from the start that suits best.")
    case.advice = ADVICE
    book.taken.update(user.spans)
    return case


def _ways_of_stepping(user: User) -> list[StateMap]:
    ways = (way for size in _sizes(user) for way in user.maps(size) if _may_step(way, size))
    return [w for w in ways if _is_shown(w, user) or (_is_plain(w) and is_the_step(w, user))]


def _sizes(user: User) -> list[int]:
    """Of what may be its state: the side of a square matrix, or an argument that changes."""
    sizes = {
        len(array) for array, _ in user.held if array.ndim == 2 and array.size == len(array) ** 2
    }
    for _, changes, _ in user.variations:
        shapes = (shape_of(change.values[-1]) for change in changes if change.is_unknown)
        sizes.update(size for shape in shapes for size in shape or ())
    return sorted(size for size in sizes if 1 < size <= _LARGEST_STATE)


def _may_step(way: StateMap, size: int) -> bool:
    """A symmetric matrix is a covariance. What has other inputs is no model by itself."""
    if isinstance(way, Matrix):
        return len(way.array) == size and not np.array_equal(way.array, way.array.T)
    assert isinstance(way, Called)
    image = None
    with contextlib.suppress(TimeoutError), time_limit(_SECONDS_OF_A_STEP):
        image = None if way.inputs else way.image(_probe(size), size)
    return image is not None and not is_same(image, _probe(size))


def _is_shown(way: StateMap, user: User) -> bool:
    """Whether the library was seen to step its states in this way."""
    return user.is_seen_to_step_by(way) if isinstance(way, Matrix) else is_the_step(way, user)


def _is_plain(way: StateMap) -> bool:
    """Any vector would do as an offset, and so one counts only where it is seen to be added."""
    return isinstance(way, Matrix) and not np.any(way.offset)


def _probe(size: int) -> Any:
    """A state that is special in no way."""
    return 1 + np.sqrt(np.arange(2, size + 2)) / size


def _series_of(user: User) -> _Series | None:
    """The noisy numbers that the first of its calls to take any is given."""
    history = user.history
    noisy = history.after(noise_sources(history)) - history.after(user.work)
    for call in in_order(first_calls(user.spans)):
        turns = [turn for turn in history.twins(call) if loop_of(turn) is loop_of(call)]
        del turns[_MOST_READINGS:]
        given = [[node for node in turn.inputs if node in noisy and node.numeric] for turn in turns]
        is_one_each = all(len(nodes) == 1 for nodes in given)
        if is_one_each and (series := _as_series(history, turns, [one for (one,) in given])):
            return series
    return None


def _as_series(history: History, turns: list[Node], readings: list[Node]) -> _Series | None:
    """A few new numbers in each turn, or else a whole table in the first."""
    first = readings[0]
    in_turns = len(set(readings)) > _FEWEST_SPARE >= first.size
    if not in_turns:
        turns, readings = turns[:1], readings[:1]
    noise = of_each_turn(in_order(ancestors(readings).intersection(noise_sources(history))))
    vectors = noise_free(readings, noise, 0 if in_turns else max(first.shape, default=1))
    if not vectors:
        return None
    readings = readings[: len(vectors)]
    observed, clean = np.array(list(map(numbers, readings))), np.array(vectors)
    if not in_turns:
        observed, clean = _one_series(observed, first.shape), _one_series(clean, first.shape)
    observed, clean = observed[1:], clean[1:]  # the first may keep its noise
    if not (np.isfinite(observed).all() and any(map(varies, clean.T))):
        return None
    return _Series(
        turns, Data(first, observed.T.ravel(), clean.T.ravel(), noise), clean, readings[-1]
    )


def _one_series(values: Any, shape: tuple[int, ...]) -> Any:
    """A row for each time. Of a batch of series with several channels, the first is taken."""
    table = in_rows(values, shape)
    is_a_batch = table.ndim > 2 and table.shape[1] > _LARGEST_STATE
    return (table[:, 0] if is_a_batch else table).reshape(len(table), -1)


def _as_matrix(way: StateMap, size: int) -> Matrix | None:
    """A function too, if it is affine. `size` is that of its result."""
    if isinstance(way, Matrix):
        return way if len(way.array) == size else None
    images = [way.image(state, size) for state in (np.zeros(way.size), *np.eye(way.size))]
    if any(image is None for image in images):
        return None
    matrix = Matrix(np.column_stack(images[1:]) - images[0][:, None], images[0])
    probes = (scale * _probe(way.size) for scale in (1, _FAR))
    return matrix if all(matrix.takes(p, way.image(p, size)) for p in probes) else None


def _exact_delta(user: User, steps: list[StateMap], track: _Series) -> Any:
    """The δ of a pair of its maps that reproduces the readings, if there is one."""
    last = track.turns[-1]
    is_cut_short = len(track.turns) > 1 and any(loop.untraced_turns for loop in loops_round(last))
    if is_cut_short and may_leave_late(track.last):
        return None
    if changes_on_its_own(user.history, track.last, user.history.after(user.work)):
        return None
    channels, clean = track.clean.shape[1], track.clean.ravel()
    for stepping in steps:
        for observing in _ways_of_observing(user, stepping, channels):
            predicted = _Run(stepping, observing, channels).meeting(track.clean)
            if predicted is not None:
                delta = np.zeros(clean.size)
                delta[: predicted.size] = predicted - clean[: predicted.size]
                return delta.reshape(track.clean.shape).T.ravel()
    return None


def _ways_of_observing(user: User, stepping: StateMap, channels: int) -> list[StateMap]:
    size = stepping.size
    others = (way for way in user.maps(size) if way is not stepping)
    ways = (way for way in others if _is_plain(way) or (isinstance(way, Called) and not way.inputs))
    fitting = [way for way in ways if way.image(_probe(size), channels) is not None]
    # A library that is told of no way of observing takes the first entries.
    return fitting or [Matrix(np.eye(channels, size), 0.0)]


class _Run(Model):
    """The readings that a model gives, as a function of the state that it starts from."""

    def __init__(self, stepping: StateMap, observing: StateMap, channels: int) -> None:
        self.size, self.channels, self.turns = stepping.size, channels, 0
        self.stepping = _as_matrix(stepping, self.size) or stepping
        self.observing = _as_matrix(observing, channels) or observing
        called = (way for way in (stepping, observing) if isinstance(way, Called))
        starts = (flat(way.state.values[0]) for way in called)
        self.trials = [
            *(s for s in starts if s is not None and s.size == self.size),
            _probe(self.size),
        ]

    def predict(self, unknowns: Any) -> Any:
        state, readings = unknowns, []
        for _ in range(self.turns):
            readings.append(self.observing.image(state, self.channels))
            state = self.stepping.image(state, self.size)
            if state is None or readings[-1] is None:
                return None
        return np.concatenate(readings)

    def meeting(self, clean: Any) -> Any:
        """Its readings from the best start, if they are these. The first few are tried first."""
        is_quick = isinstance(self.stepping, Matrix) and isinstance(self.observing, Matrix)
        most = len(clean) if is_quick else min(len(clean), _MOST_CALLED)
        start = self.trials[0]
        for turns in (self.size + _FEWEST_SPARE, most):
            self.turns, wanted = turns, clean[:turns].ravel()
            found = refit(self, wanted, start, _SECONDS_OF_A_FIT)
            if found is None or not relative(wanted + found.residual, wanted) < EXACT:
                return None
            start, predicted = found.unknowns, wanted + found.residual
        return predicted


def _least_delta(user: User, steps: list[StateMap], track: _Series) -> Any:
    """What no start and no linear way of observing can take away. None unless that is sure."""
    steps = [way for way in steps if _is_shown(way, user)]
    matrix = _as_matrix(steps[0], steps[0].size) if len(steps) == 1 else None
    if matrix is None or not user.keeps_a_covariance(matrix.size):
        return None
    if not _steps_evenly(user, steps[0], track):
        return None
    called = (way for way in user.maps(matrix.size) if isinstance(way, Called))
    for way in called:
        sizes = {image.size for image in way.images(_probe(way.size))}
        if way.inputs or any(_as_matrix(way, size) is None for size in sizes):
            return None
    # Every reading of the model is a sum of the entries of the step's powers.
    affine = np.eye(matrix.size + 1)
    affine[:-1, :-1], affine[:-1, -1] = matrix.array, matrix.offset
    powers = itertools.accumulate([affine] * len(track.clean), np.matmul)
    curves = np.array([power.ravel() for power in powers])
    curves = curves[:, curves.any(axis=0)] / np.abs(curves[:, curves.any(axis=0)]).max(axis=0)
    if not np.isfinite(curves).all():
        return None
    return np.concatenate([unexplained(curves, channel) for channel in track.clean.T])


def _steps_evenly(user: User, stepping: StateMap, track: _Series) -> bool:
    """Whether it takes that one step for each reading: it is told of no times, and learns none."""
    is_swept = differs_between_runs(user.history, track.last, len(track.turns) > 1)
    if is_swept or not _stays_the_same(user, stepping):
        return False
    if len(track.turns) == 1:
        others = (array for array, node in user.held if node is not None and node not in user.work)
        series = [array for array in others if max((1, *array.shape)) >= len(track.clean)]
        return len(series) <= 1
    loop = loop_of(track.turns[0])
    if loop is None or user.is_set_between_calls:
        return False
    later, square = user.history.between(track.turns[1].index, loop.end), (stepping.size,) * 2
    is_rewritten = any(node.name == "store" and node.shape == square for node in later)
    return not is_rewritten and _is_called_alike_in_each_turn(user, loop, track.data.node)


def _is_called_alike_in_each_turn(user: User, loop: Span, reading: Node) -> bool:
    """Once each, with no argument that changes but the reading and its own results."""
    history = user.history
    calls = (n for n in user.work if n.kind == "library" and not n.depth and loop in loops_round(n))
    own = history.after(user.work)
    for turns in map(history.twins, first_per_site(calls, 1)):
        if not loop.turns - 2 <= len(turns) <= loop.turns:  # the first and the last may be left out
            return False
        for given in zip(*(turn.inputs for turn in turns)):
            is_fixed = all(np.array_equal(numbers(node), numbers(given[0])) for node in given)
            if not (is_fixed or given[0] is reading or given[-1] in own):
                return False
    return True


def _stays_the_same(user: User, stepping: StateMap) -> bool:
    """A matrix may be learnt, and a function may read a variable that the script changes."""
    if isinstance(stepping, Called):
        probe = _probe(stepping.size)
        image = stepping.image(probe, stepping.size)
        return all(stepping.as_in(call).takes(probe, image) for call in stepping.calls)
    assert isinstance(stepping, Matrix)
    owner = receiver_of(user.spans[0].function)
    held = map(flat, arrays_among(attributes(owner)))
    return owner is None or any(is_same(array, flat(stepping.array)) for array in held)
