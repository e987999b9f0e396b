"""The forward model that a solver is seen to use, recovered from a trace of one fit.

A function that was called with the estimate can be called again with the truth. It may give the
prediction, the residuals or one loss; a matrix may serve as well.
"""

import contextlib
import inspect
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CellType, FunctionType
from typing import Any

import numpy as np

from crimecheck.core.estimate import Estimate
from crimecheck.core.layout import DataLayout, outputs
from crimecheck.core.types import Array, Data, Parameters
from crimecheck.detection.scenario.slots import Slot, find_slots
from crimecheck.detection.scenario.trace import Call, Trace, Watched, label_of, snapshot
from crimecheck.detection.scenario.values import (
    Matrices,
    as_matrix,
    flat_numbers,
    held_by,
    within,
)
from crimecheck.tracing.criteria import spread

_MOST_LOSS_POINTS = 3000  # reading a prediction from a loss takes two calls for each point
_MOST_CANDIDATES, _MOST_LOSSES = 8, 2
_WORST_MISFIT = 0.9  # of the data's spread; a constant scores 1, so this was not fitting them
_TIE = 0.999  # of two that fit alike the earlier wins, which is the outer function
_NUDGE = 1e-3  # of the data's spread, to see how a result depends on them
_SHORT = 0.1  # of δ: a step over which any likelihood is a parabola
_CENTRED = 0.1  # the parabola's vertex is then within δ / 200
_MOST_COLUMNS = 20  # of a design matrix, whose columns may be in another order than the estimand

Predict = Callable[[Parameters], Array]


@dataclass(frozen=True)
class Seen:
    """`predict(parameters)` gives flat data. `misfit` is that of the estimate."""

    predict: Predict
    name: str
    location: str
    misfit: float


def seen_model(
    trace: Trace, other: Trace, y: Data, estimate: Estimate, target: Parameters
) -> Seen | None:
    """`y` is the very object that the traced solver was given. The closest fit to it wins.

    `other` is a fit to other data.
    """
    data = DataLayout.of(y).flatten(y).copy()
    value = {name: np.reshape(estimate.value[name], np.shape(target[name])) for name in target}
    replays = list(_replays(trace, y, data, estimate, value))
    # A loss costs thousands of calls to read, so it is the last resort.
    chosen = [r for r in replays if not r.is_loss][:_MOST_CANDIDATES] or replays[:_MOST_LOSSES]
    candidates: list[tuple[Predict, str, str]]
    candidates = [(r.predict, label_of(r.watched.code), r.watched.location) for r in chosen]
    candidates += _operators(trace, other, data, value)
    best, limit = None, _WORST_MISFIT * spread(data)
    for predict, name, location in candidates:
        with contextlib.suppress(Exception), np.errstate(all="ignore"):  # not the model, then
            misfit = float(np.linalg.norm(predict(value) - data))
            if misfit < limit and np.isfinite(predict(target)).all():
                best, limit = Seen(predict, name, location, misfit), _TIE * misfit
    return best


def has_loss_centred_on(
    trace: Trace, y: Data, estimate: Estimate, target: Parameters, delta: Array
) -> bool:
    """Whether a loss of the solver's, at the truth, is least for `y` and worse for y ± δ alike.

    The prediction inside that loss is then `y`, whatever model it calls on the way.
    """
    data = DataLayout.of(y).flatten(y).copy()
    value = {name: np.reshape(estimate.value[name], np.shape(target[name])) for name in target}
    losses = (replay for replay in _replays(trace, y, data, estimate, value) if replay.is_loss)
    for loss in itertools.islice(losses, _MOST_LOSSES):
        with contextlib.suppress(Exception), np.errstate(all="ignore"):  # it cannot be replayed
            up, at, down = (loss.run(target, step * delta)[0] for step in (_SHORT, 0, -_SHORT))
            if abs(up - down) < _CENTRED * abs(up + down - 2 * at):
                return True
    return False


def _replays(
    trace: Trace, y: Data, data: Array, estimate: Estimate, value: Parameters
) -> Iterator["_Replay"]:
    """The traced functions that were given the estimate, and whose result could be a fit's."""
    se = {name: draws.std(axis=0) for name, draws in estimate.draws.items()} | estimate.se
    for watched in trace.users:
        size = flat_numbers(watched.calls[-1].result).size if watched.calls else 0
        # Residuals may come with a row of penalty for each datum or parameter.
        if size != 1 and not data.size <= size <= 2 * data.size + sum(map(np.size, value.values())):
            continue
        if watched.count > 1 and (located := find_slots(watched.calls, value, se)):
            yield _Replay(watched, *located, y, data)


class _Replay:
    """A traced function, called again with other parameters in the slots of one of its calls."""

    def __init__(
        self, watched: Watched, call: Call, slots: list[Slot], y: Data, data: Array
    ) -> None:
        self.watched, code = watched, watched.code
        self.is_loss = flat_numbers(watched.calls[-1].result).size == 1
        cells = tuple(CellType(call.scope.get(name)) for name in code.co_freevars)
        self.function = FunctionType(code, watched.namespace, closure=cells)
        self.call, self.slots, self.data, self.layout = call, slots, data, DataLayout.of(y)
        # The data, and each copy of them that the function can reach.
        reachable = [call.arguments, call.scope]
        self.holders = {
            id(held): (name, held)
            for name, array in outputs(y).items()
            for held in [array, *(inner for part in reachable for inner in within(part, 3))]
            if type(held) is np.ndarray and held.dtype.kind in "fc" and np.array_equal(held, array)
        }

    def run(self, parameters: Parameters, change: Array | None = None) -> Array:
        """The function's flat result, with the data moved by `change`."""
        moved = {} if change is None else outputs(self.layout.unflatten(change))
        saved = [(held, held.copy(), name) for name, held in self.holders.values() if moved]
        try:
            for held, before, name in saved:
                held[...] = before + moved[name]
            arguments = {name: snapshot(item) for name, item in self.call.arguments.items()}
            for slot in self.slots:
                slot.fill(arguments, parameters)
            signature = inspect.signature(self.function)
            bound = inspect.BoundArguments(signature, arguments)
            result = self.function(*bound.args, **bound.kwargs)
        finally:
            for held, before, _ in saved:
                held[...] = before
        with contextlib.suppress(Exception):  # by output's name, where it has the data's form
            if DataLayout.of(result) == self.layout:
                return self.layout.flatten(result)
        return flat_numbers(result)

    def predict(self, parameters: Parameters) -> Array:
        result = self.run(parameters)
        step = _NUDGE * (float(self.data.std()) or float(np.abs(self.data).max()))
        if result.size == 1 < self.data.size:
            return self.data - self._from_loss(parameters, result[0], 100 * step)
        slope = (self.run(parameters, np.full(self.data.size, step)) - result) / step
        if not slope.any():
            return result if result.size == self.data.size else np.full(self.data.size, np.nan)
        # Residuals: each is a weight times (data − model). Penalty rows ignore the data.
        return np.asarray(self.data - result[slope != 0] / slope[slope != 0])

    def _from_loss(self, parameters: Parameters, loss: float, step: float) -> Array:
        """A sum of squares is a parabola in each datum, with its vertex at the prediction."""
        if self.data.size > _MOST_LOSS_POINTS:
            raise ValueError("too many points")
        gaps = np.empty(self.data.size)
        for index in range(self.data.size):
            change = np.zeros(self.data.size)
            change[index] = step
            up, down = self.run(parameters, change)[0], self.run(parameters, -change)[0]
            if abs(bend := up + down - 2 * loss) <= 1e-10 * (abs(up) + abs(down)):
                raise ValueError("no parabola")
            gaps[index] = step * (up - down) / (2 * bend)
        return gaps


def _operators(
    trace: Trace, other: Trace, data: Array, value: Parameters
) -> Iterator[tuple[Predict, str, str]]:
    """Each fixed matrix that could take the parameters to the data, with its name and place."""

    def flat(parameters: Parameters) -> Array:
        return np.concatenate([np.ravel(parameters[name]) for name in value])

    estimate = flat(value)
    others = Matrices(held.value for held in held_by([other]))
    for held, name, place in held_by([trace]):
        if (matrix := as_matrix(held)) is None or (shape := matrix.shape)[0] != data.size:
            continue
        if matrix not in others:
            continue  # it changes with the data: a Jacobian, not the model
        columns, fixed = np.arange(estimate.size), np.zeros(shape[1])
        if type(matrix) is np.ndarray and estimate.size <= shape[1] <= _MOST_COLUMNS:
            columns, fixed = _columns_of(matrix, data, estimate) or (columns, fixed)
        if shape[1] == estimate.size or fixed.any():

            def predict(
                parameters: Parameters, m: Any = matrix, c: Array = columns, f: Array = fixed
            ) -> Array:
                vector = f.copy()
                vector[c] = flat(parameters)
                return np.ravel(m @ vector)

            yield predict, f"the matrix {name}", place


def _columns_of(matrix: Array, data: Array, estimate: Array) -> tuple[Array, Array] | None:
    """Which column each parameter multiplies, and the coefficients of all the columns."""
    if matrix.dtype.kind != "f" or not np.isfinite(matrix).all():
        return None
    scale = np.linalg.norm(matrix, axis=0).clip(1e-300)
    solution = np.linalg.lstsq(matrix / scale, data)[0] / scale
    columns = np.abs(solution - estimate[:, None]).argmin(axis=1)
    close = np.abs(solution[columns] - estimate) * scale[columns] <= 1e-6 * np.linalg.norm(data)
    return (columns, solution) if close.all() and len(set(columns)) == columns.size else None
