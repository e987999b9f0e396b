"""What an estimator does to one state: the functions that it calls and the matrices that it holds.

Any of them may be its way of stepping a state, or of observing one. Which is which is found by
trying them on true states.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any

from crimecheck.tracing.criteria import (
    DOUBLE_ROUNDING,
    ROUNDING_GROWTH,
    SINGLE_PRECISION,
    precision_of,
)
from crimecheck.tracing.query.profile import Call
from crimecheck.tracing.query.similarity import flat, norm, np
from crimecheck.tracing.query.swapping import (
    ABSENT,
    Variation,
    results_of,
    shape_of,
    truth_for,
    value_at,
)
from crimecheck.tracing.record.library_calls import SampledCall
from crimecheck.tracing.record.tape import Node
from crimecheck.tracing.values import as_array, fingerprint, like

FIRST_CALLS = 12  # of an estimator's first calls, among which one has the inputs of a given turn
_FEWEST_SCALAR_MEMBERS = 13  # fewer numbers are one state, of which a single number is a part
_LEAST_TOLERANCE = 10 * DOUBLE_ROUNDING  # a step may solve, or take a matrix's exponential
_MOST_TOLERANCE = 4 * ROUNDING_GROWTH * SINGLE_PRECISION


def tolerance_of(*vectors: Any) -> float:
    """What two ways of taking one step may differ by, as a share of the state."""
    return max(_LEAST_TOLERANCE, 2 * ROUNDING_GROWTH * max(map(precision_of, vectors)))


def is_same(vector: Any, state: Any) -> bool:
    """Whether they differ by no more than rounding. A missing vector is like no state."""
    if vector is None or vector.size != state.size:
        return False
    gap, size = norm(vector - state), norm(state)
    if not _LEAST_TOLERANCE * size < gap < _MOST_TOLERANCE * size:  # the precision is slow to tell
        return gap <= _LEAST_TOLERANCE * size
    return gap <= tolerance_of(vector, state) * size


def repeated(state: Any, shape: tuple[int, ...]) -> Any:
    """The state for each member of an ensemble of that shape; None if it does not fit."""
    if math.prod(shape) == state.size:
        return state.reshape(shape)
    if state.size == 1:
        fits = max(shape, default=0) == math.prod(shape) >= _FEWEST_SCALAR_MEMBERS
    else:
        fits = len(shape) == 2 and state.size in shape
    if not fits:
        return None
    by_columns = len(shape) == 2 and shape[0] == state.size != shape[1]
    return np.broadcast_to(state[:, None] if by_columns else state, shape)


class StateMap:
    """Something that makes a vector of a state."""

    size: int  # of the state that it takes

    def images(self, state: Any) -> Iterator[Any]:
        """Each vector that it may make of the state."""
        raise NotImplementedError

    def image(self, state: Any, size: int) -> Any:
        """The first of that size, or None."""
        return next((image for image in self.images(state) if image.size == size), None)

    def takes(self, state: Any, to: Any) -> bool:
        """Whether it makes the one into the other."""
        return any(is_same(image, to) for image in self.images(state))


class Matrix(StateMap):
    """`node` is None for one that a library made by itself."""

    def __init__(self, array: Any, offset: Any, node: Node | None = None) -> None:
        self.array, self.offset, self.node, self.size = array, offset, node, array.shape[1]

    def images(self, state: Any) -> Iterator[Any]:
        yield self.array @ state + self.offset


class Driven(Matrix):
    """A matrix with another offset in each turn, such as a control's effect. `offset` has rows."""

    def images(self, state: Any) -> Iterator[Any]:
        yield from self.array @ state + self.offset

    def takes(self, state: Any, to: Any) -> bool:
        images = self.array @ state + self.offset
        return is_same(images[np.abs(images - to).sum(axis=1).argmin()], to)


class Called(StateMap):
    """A function, with `state` among the things that change between the estimator's `calls`.

    others: the function's calls elsewhere. One that was given the same state also has the inputs
        that go with it, such as a time or a control. Settings stay as the estimator has them.
    """

    def __init__(
        self,
        calls: list[Call],
        state: Variation,
        inputs: list[Variation],
        others: list[Call],
        size: int,
    ) -> None:
        self.calls, self.state, self.inputs, self.others = calls, state, inputs, others
        self.size, self.shape = size, shape_of(state.values[-1]) or ()

    @functools.cached_property
    def _other_states(self) -> list[Any]:
        return [flat(value_at(call, self.state.path)) for call in self.others]

    def as_in(self, call: Call) -> Called:
        """With the settings that it had in this one of its calls."""
        return Called([call], self.state, self.inputs, self.others, self.size)

    def call_with(self, state: Any) -> Call | None:
        """The call elsewhere that was given this state."""
        pairs = zip(self.others, self._other_states)
        return next((call for call, given in pairs if is_same(given, state)), None)

    def images(self, state: Any) -> Iterator[Any]:
        swap = {self.state.path: like(self.state.values[-1], repeated(state, self.shape))}
        trials = [(call, swap) for call in self._with_distinct_inputs]
        if self.inputs and (made := self.call_with(state)) is not None:
            theirs = {change.path: truth_for(change, made) for change in self.inputs}
            known = {path: value for path, value in theirs.items() if value is not ABSENT}
            trials.insert(0, (self.calls[-1], swap | known))
        for call, changes in trials:
            for array in results_of(call, changes).values():
                yield from self._of_one_member(array, math.prod(self.shape) // state.size)

    @functools.cached_property
    def _with_distinct_inputs(self) -> list[Call]:
        def inputs_of(call: Call) -> tuple[Any, ...]:
            arrays = (as_array(value_at(call, change.path)) for change in self.inputs)
            return tuple(None if array is None else fingerprint(array) for array in arrays)

        return list({inputs_of(call): call for call in self.calls}.values())[:FIRST_CALLS]

    def _of_one_member(self, array: Any, members: int) -> Iterator[Any]:
        """The members are equal, so the first along any axis of their number will do."""
        if members == 1:
            yield array.ravel()
        for axis, size in enumerate(array.shape if members > 1 else ()):
            if size == members:
                yield np.take(array, 0, axis).ravel()


class Integrated(StateMap):
    """A library's integrator, which is told the states' rates of change by the same formula.

    Two runs of it agree only to its tolerance, and may be of different lengths. So the formulas are
    compared instead: `ours` is a call of the estimator's, and `theirs` are of the simulation's.
    """

    def __init__(self, ours: SampledCall, theirs: list[SampledCall], size: int) -> None:
        self.ours, self.theirs, self.size = ours, theirs, size

    def images(self, state: Any) -> Iterator[Any]:
        yield from ()

    def takes(self, state: Any, to: Any) -> bool:
        return self._agrees

    @functools.cached_property
    def _agrees(self) -> bool:
        return bool(self.theirs) and all(map(self._agrees_with, self.theirs))

    def _agrees_with(self, made: SampledCall) -> bool:
        pairs = zip(_time_and_state(self.ours), _time_and_state(made))
        ours = results_of(self.ours, {(name,): made.variables[other] for name, other in pairs})
        rates = [
            np.hstack([np.zeros(0), *map(flat, r.values())]) for r in (ours, results_of(made, {}))
        ]
        return bool(rates[1].size) and is_same(*rates)


def _time_and_state(call: SampledCall) -> list[str]:
    """The names of the first two arguments that are numbers, the shorter first."""
    given = [name for name, value in call.variables.items() if flat(value) is not None][:2]
    return sorted(given, key=lambda name: len(shape_of(call.variables[name]) or ()))
