"""Experiments that switch off the noise inside a generator. If δ goes with it, it was no physics.

Noise may be drawn on each call, or kept in an array. It need not be simply added: the modulus of a
noisy signal is too large on average, and that is still only noise.
"""

import contextlib
import gc
from collections.abc import Iterator
from types import CellType, FrameType
from typing import Any

import numpy as np
import scipy

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.layout import copy_of
from crimecheck.core.types import Array
from crimecheck.detection.scenario.hidden import callables_held, opaque
from crimecheck.detection.scenario.mismatch import Sides, local_geometry
from crimecheck.detection.scenario.patterns import is_noise, is_rough
from crimecheck.detection.scenario.probes import Observations
from crimecheck.detection.scenario.trace import profiling
from crimecheck.detection.scenario.truths import past_a_cache
from crimecheck.detection.scenario.values import (
    SMALLEST_FIELD,
    as_numbers,
    held_by,
    is_grid,
    within,
)
from crimecheck.tracing.record.draws import draw_centre, no_noise, noise_free_generator
from crimecheck.tracing.values import kind_of, write_into

_GONE = 0.02  # the share of δ that may be left
_MOST_ARRAYS = 6  # each costs a call of the model
_MOST_COLUMNS = 24  # a design with more is an image or an operator
_AROUND = 3.0  # standard deviations; one-sided noise lies less far than this from zero
_DRAWS_PER_POINT = 20  # a loop that draws until it is satisfied may never be, on constant draws
_NEAR_ZERO = 0.2  # of the mean of one-sided noise: the least of a few dozen draws is below this
_LEAST_SCATTER = 0.3  # of that mean; a uniform draw has the least, 0.58
_CHANCE = 1e-4  # that noise is taken for a covariate which biases the fit


def is_made_by_drawn_noise(seen: Observations, sides: Sides) -> bool:
    """For a random generator. An effect that moves whole data sets is physics, and no noise."""
    if sides.scatter is None or not is_rough(sides.scatter.draw):
        return False
    if _is_one_sided(sides.delta, sides.scatter.draw):
        return True
    truth = past_a_cache(sides.scenario, sides.case.truth)
    stand_in = noise_free_generator(np.random.default_rng(0))
    try:
        with (
            seen.simulator.session(),
            no_noise(),
            _held_generators_quiet(seen),
            _limited_draws(sides.delta.size),
        ):
            made = sides.scenario.generate(truth, stand_in)
        return _is_gone(sides.yardstick.layout.flatten(made) - sides.signal, sides)
    except (CrimecheckError, ValueError):  # it needs whole numbers, say, or gives another form
        return False


def _is_one_sided(delta: Array, scatter: Array) -> bool:
    """Whether δ is the mean of noise that starts from zero, as `rng.random()` does."""
    noise = np.sign(delta.sum()) * (delta + scatter)
    starts_at_zero = 0 <= noise.min() < _NEAR_ZERO * noise.mean()
    return bool(starts_at_zero and scatter.std() > _LEAST_SCATTER * noise.mean())


def _is_gone(left: Array, sides: Sides) -> bool:
    return bool(np.linalg.norm(left) < _GONE * np.linalg.norm(sides.delta))


@contextlib.contextmanager
def _held_generators_quiet(seen: Observations) -> Iterator[None]:
    """Stand-ins for the random generators in the simulator's modules, objects and closures."""
    values = (held.value for held in held_by(seen.nature))
    generators = [value for value in values if noise_free_generator(value) is not value]
    identities = set(map(id, generators))
    with contextlib.ExitStack() as undo:
        for holder in gc.get_referrers(*generators) if generators else ():
            if isinstance(holder, CellType):
                undo.callback(setattr, holder, "cell_contents", holder.cell_contents)
                holder.cell_contents = noise_free_generator(holder.cell_contents)
            for name, value in list(holder.items()) if type(holder) is dict else ():
                if id(value) in identities:
                    undo.callback(holder.__setitem__, name, value)
                    holder[name] = noise_free_generator(value)
        yield


def _limited_draws(points: int) -> contextlib.AbstractContextManager[None]:
    turns = iter(range(_DRAWS_PER_POINT * points))

    def count(frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and frame.f_code is draw_centre.__code__ and next(turns, None) is None:
            raise CrimecheckError("The generator does not end without its noise.")

    return profiling(count)


def is_made_by_stored_noise(seen: Observations, sides: Sides) -> bool:
    """Whether δ vanishes when the noisy arrays that only the generator reads are made quiet."""
    truth, x = past_a_cache(sides.scenario, sides.case.truth), sides.scenario.x
    own = {id(part) for part in within([x, sides.case.truth], depth=3)}
    stored = [held.value for held in held_by(seen.nature) if id(held.value) not in own]
    kept = [array for array in stored if _is_noisy(array) and _is_in_each_call(array, seen)]
    # The design may hold noise too. But a covariate that the model omits is physics if it biases.
    in_design = any(map(_is_noisy, _columns(x))) and not _biases_the_fit(sides)
    design = copy_of(x) if in_design else None
    suspects = kept + list(filter(_is_noisy, _columns(design)))
    try:
        with contextlib.ExitStack() as stack:
            left = None
            for array in suspects[:_MOST_ARRAYS]:
                with contextlib.ExitStack() as trial:
                    trial.enter_context(_quiet(array))
                    made, signal = sides.at(truth, design)
                    if _is_gone(signal - sides.signal, sides):  # the model does not read it
                        left = made - signal
                        stack.push(trial.pop_all())
                truth = past_a_cache(sides.scenario, truth)
    except CrimecheckError:
        return False
    return left is not None and _is_gone(left, sides)


def may_hold_noise(seen: Observations) -> bool:
    """Whether the generator keeps noise of its own, white or correlated, or cannot be watched."""
    scenario = seen.study.scenario
    if scenario.is_stored or opaque(callables_held(seen.nature, scenario.generator)):
        return True
    shared = {id(held.value) for held in held_by(seen.belief)}
    own = (held.value for held in held_by(seen.nature) if id(held.value) not in shared)
    kept = (as_numbers(value) for value in own if _is_in_each_call(value, seen))
    reals = (array.ravel() for array in kept if array is not None and array.dtype.kind in "fc")
    return any(
        not is_grid(array) and (_is_noisy(array) or _is_noisy(np.diff(array))) for array in reals
    )


def _columns(design: Any) -> list[Any]:
    """The arrays of a design, and the columns of its tables, as views that can be written to."""
    arrays = [part for part in within(design, in_objects=False) if type(part) is np.ndarray]
    return [
        column
        for array in arrays
        for column in (min(array, array.T, key=len) if array.ndim == 2 else [array])
    ][:_MOST_COLUMNS]


def _is_noisy(value: Any) -> bool:
    array = (
        as_numbers(value)
        if isinstance(value, list) or kind_of(value) in ("array", "foreign")
        else None
    )
    return array is not None and array.size >= SMALLEST_FIELD and is_noise(array)


def _is_in_each_call(array: Any, seen: Observations) -> bool:
    """What was computed on the way is new in each call, and to change it would change nothing."""
    return all(any(held.value is array for held in held_by([trace])) for trace in seen.nature)


def _biases_the_fit(sides: Sides) -> bool:
    """Whether the parameters take up more of δ than they would of noise."""
    geometry = local_geometry(sides)
    count = sum(map(np.size, geometry.shift.values())) if geometry else 0
    if geometry is None or count >= sides.delta.size:
        return False
    share = min(geometry.absorbed**2, 1.0)
    return bool(scipy.special.betaincc(count / 2, (sides.delta.size - count) / 2, share) < _CHANCE)


@contextlib.contextmanager
def _quiet(array: Any) -> Iterator[None]:
    """Noise lies around 0 if it is added, and around 1 if it is a factor."""
    before = np.array(as_numbers(array))
    centre = 0.0 if abs(before.mean()) < _AROUND * before.std() else 1.0
    try:
        write_into(array, np.full(before.shape, centre))
        yield
    finally:
        write_into(array, before)
