"""A δ that is rounding, known by its signature: whole steps, or a new error at every truth."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.linear import span_of
from crimecheck.core.types import Array, Parameters
from crimecheck.detection.scenario.mismatch import Sides
from crimecheck.detection.scenario.patterns import is_noise
from crimecheck.detection.scenario.probes import Observations
from crimecheck.detection.scenario.truths import moved
from crimecheck.detection.scenario.values import as_numbers, held_by
from crimecheck.tracing import criteria
from crimecheck.tracing.values import kind_of, like

_COARSEST_STEP = 0.1  # of the data's range; coarser steps are a threshold, which is physics
_MOST_DIGITS = 10
_OFF_STEP = 1e-4  # of a step: the error of dividing by it
# δ is followed along a short path, at uneven steps so that none is a multiple of a rounding step.
_PATH = np.array([0.0, 0.37, 0.61, 1.0, 0.13, 0.83, 0.23, 0.5, 0.71, 0.93])
_TRIAL_STEPS = (1e-2, 1e-5, 1e-8, 1e-11)  # tried in turn, until the data move only a little
_FIRST_LOOK = 4  # points; most discrepancies are plainly smooth after these
_PATH_LENGTH = 30  # times δ, which crosses many rounding steps
_LONGEST_PATH = 10.0  # times the trial step
_SMOOTH = 0.03  # of δ; a scatter below this along the path is curvature
MOSTLY_JITTER = 0.25  # of δ; a rounding error is seldom four times its standard deviation
_FEWEST_LEVELS = 4


def is_quantised(seen: Observations, sides: Sides) -> bool:
    """Whether one side is the other, written with fewer digits or in whole steps.

    A straight line on an even grid is in whole steps too, so the steps must hold at another truth.
    """
    if seen.other is None:
        return False
    layout, made = sides.yardstick.layout, sides.yardstick.flat
    try:
        predicted_too = layout.flatten(sides.predict(seen.other.target))
    except CrimecheckError:
        return False
    made = np.array([made, layout.flatten(seen.other.clean)])
    predicted = np.array([made[0] - sides.delta, predicted_too])
    pairs = [(made[:, where], predicted[:, where]) for where in layout.slices.values()]
    return all(
        np.allclose(ours, theirs, rtol=criteria.DOUBLE_ROUNDING, atol=0)
        or is_rounded(ours, theirs)
        or is_rounded(theirs, ours)
        for ours, theirs in pairs
    )


def is_rounded(coarse: Array, fine: Array) -> bool:
    """Whether `coarse` is `fine` in whole steps, in decimals or in significant digits."""
    error, levels = np.abs(coarse - fine), np.unique(coarse)
    if levels.size < _FEWEST_LEVELS or error.max() > _COARSEST_STEP * np.ptp(coarse):
        return False
    sizes = np.abs(coarse)
    magnitudes = 10 ** np.floor(np.log10(np.where(sizes > 0, sizes, sizes.max())))
    steps = itertools.chain(
        [np.diff(levels).min()],  # of a converter
        (magnitudes.max() / 10**digits for digits in range(_MOST_DIGITS)),  # decimals
        (magnitudes / 10**digits for digits in range(_MOST_DIGITS)),  # significant digits
    )
    return any(np.all(error <= step) and _in_steps(coarse, step) for step in steps)


def _in_steps(values: Array, step: Any) -> bool:
    counts = values / step
    off = np.abs(counts - np.round(counts))
    return bool(off.max() < _OFF_STEP and np.abs(counts).max() < 10**_MOST_DIGITS)


def uses_single_precision(seen: Observations) -> bool:
    """Whether the generator or the model had such numbers in hand."""
    arrays = (as_numbers(held.value) for held in held_by([*seen.nature, *seen.belief]))
    narrow = (np.float16, np.float32, np.complex64)
    return any(array is not None and array.dtype in narrow for array in arrays)


def jitter(seen: Observations, sides: Sides) -> float:
    """How much δ jumps about as the truth or the design moves a little, as a share of its size.

    Physics changes smoothly; a rounding error, or a hash of the design, is new at every step.
    """
    truth, x = sides.case.truth, sides.scenario.x
    share = _jitter_along(sides, lambda step: (moved(truth, step), x))
    if share < MOSTLY_JITTER and (is_noise(sides.delta) or uses_single_precision(seen)):
        share = max(share, _jitter_along(sides, lambda step: (truth, contracted(x, step))))
    return share


def _jitter_along(sides: Sides, place: Callable[[float], tuple[Parameters, Any]]) -> float:
    """`place(step)` is a truth and a design."""
    yardstick = sides.yardstick
    wanted = min(_PATH_LENGTH * yardstick.relative(sides.delta), criteria.LARGEST_ROUNDING)
    deltas = [yardstick.scaled(sides.delta)]
    try:
        for trial in _TRIAL_STEPS:
            change = yardstick.relative(sides.at(*place(trial))[0] - yardstick.flat)
            if change < 2 * criteria.LARGEST_ROUNDING:
                break
        if not change:
            return 0.0
        length = trial * min(wanted / change, _LONGEST_PATH)
        for count, degree in ((_FIRST_LOOK, 1), (_PATH.size, 3)):
            for at in _PATH[len(deltas) : count]:
                deltas.append(yardstick.scaled(sides.delta_at(*place(at * length))))
            left = span_of(np.vander(_PATH[:count], degree + 1)).residual(np.transpose(deltas))
            scatter = np.linalg.norm(left) / math.sqrt(count - degree - 1)
            share = float(scatter / (np.linalg.norm(deltas[0]) or np.inf))
            if share < _SMOOTH:
                break
    except CrimecheckError:  # the path left the generator's domain, which shows nothing
        return 0.0
    return share


def contracted(design: Any, share: float) -> Any:
    """The design with each real array drawn towards its mean, so that it stays within range."""
    if type(design) is dict:
        return {name: contracted(part, share) for name, part in design.items()}
    if type(design) in (list, tuple) and as_numbers(design) is None:
        return type(design)(contracted(part, share) for part in design)
    array = as_numbers(design)
    if array is None or array.dtype.kind != "f" or kind_of(design) == "scalar":
        return design
    return like(design, array + share * (array.mean() - array))
