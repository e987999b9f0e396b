"""A δ that is a constant which one side has spoilt: 3.14 for π, or a rounded or noisy matrix."""

import itertools
import math

import numpy as np

from crimecheck.core.types import Array
from crimecheck.detection.scenario.mismatch import Sides
from crimecheck.detection.scenario.patterns import is_noise
from crimecheck.detection.scenario.probes import Observations
from crimecheck.detection.scenario.rounding import LARGEST_ROUNDING, is_rounded
from crimecheck.detection.scenario.trace import Trace
from crimecheck.detection.scenario.values import SMALLEST_FIELD, as_numbers, held_by, is_grid
from crimecheck.tracing.criteria import significant_digits

_ERROR_GROWTH = 10.0  # from a constant's relative error to the data's
_LARGEST_NOISE = 0.5  # of an array's norm; with more, the two are different arrays
_FEWEST_DIGITS = 3  # of a typed number; 1.4 is anybody's, and 1.41 is √2
_LN2, _TURN = math.log(2), 2 * math.pi
# What one side may compute, and so never hold, while the other has it typed out.
_WELL_KNOWN = (
    *(math.pi, _TURN, 2 * _TURN, math.pi / 2, math.radians(1), math.e, math.log(10), 1 / 3, 2 / 3),
    *(_LN2, 4 * _LN2, *map(math.sqrt, (2, 3, math.pi, _TURN, 2 * _LN2, 8 * _LN2))),
)


def has_rounded_constant(seen: Observations, sides: Sides) -> bool:
    """Whether one side holds a rounded copy of the other's constant, which could explain δ."""
    size = sides.yardstick.relative(sides.delta)
    if size > LARGEST_ROUNDING:
        return False
    least = size / _ERROR_GROWTH
    belief = [seen.declared] if sides.declared else seen.solving
    ours, theirs = _numbers(seen.nature), _numbers(belief)
    return (
        _has_rounded_number(ours - theirs, theirs - ours, least)
        or _has_rounded_number(theirs - ours, ours - theirs, least)
        or _has_rounded_array(_arrays(seen.nature), _arrays([seen.declared]), least)
    )


def _fixed(traces: list[Trace]) -> list[object]:
    """What the first and the last trace both had in hand."""
    first, last = ({id(h.value): h.value for h in held_by([t])} for t in (traces[0], traces[-1]))
    return [value for key, value in first.items() if key in last]


def _numbers(traces: list[Trace]) -> set[float]:
    """The sizes of the real numbers that a side's code spells out or keeps."""
    literals = [value for watched in traces[0].users for value in watched.code.co_consts]
    reals = (value for value in literals + _fixed(traces) if isinstance(value, float))
    return {abs(value) for value in reals if math.isfinite(value) and value}


def _has_rounded_number(typed: set[float], others: set[float], least_gap: float) -> bool:
    """Whether one of `typed` is a known number, cut short by a share of more than `least_gap`."""
    exact = np.array([*others, *_WELL_KNOWN, *np.reciprocal(_WELL_KNOWN)])
    for value in typed:
        digits = significant_digits(value)
        last_place = 10.0 ** (math.floor(math.log10(value)) + 1 - digits)
        gaps = np.abs(exact - value)
        explains = (least_gap * value < gaps) & (gaps <= last_place / 2)
        if digits >= _FEWEST_DIGITS and explains.any():
            return True
    return False


def _arrays(traces: list[Trace]) -> list[Array]:
    arrays = map(as_numbers, _fixed(traces))
    real = (array for array in arrays if array is not None and array.dtype.kind == "f")
    return [array for array in real if array.size >= SMALLEST_FIELD and not is_grid(array)]


def has_noisy_copy(seen: Observations, sides: Sides) -> bool:
    """Whether one of the generator's matrices is one of the model's with a draw of noise on it."""
    ours, theirs = _arrays(seen.nature), _arrays([seen.declared])
    # Arrays of the data's size may be data, and vectors are too short to tell noise from a pattern.
    matrices = [array for array in ours if array.ndim > 1 and array.size != sides.delta.size]
    for noisy, plain in itertools.product(matrices, theirs):
        if noisy.shape != plain.shape or any(noisy is array for array in theirs):
            continue
        added = noisy - plain
        if 0 < np.linalg.norm(added) < _LARGEST_NOISE * np.linalg.norm(plain):
            factors = np.divide(added, plain, out=np.zeros(plain.shape), where=plain != 0)
            if any(is_noise(pattern) for pattern in (added, factors[plain != 0])):
                return True
    return False


def _has_rounded_array(ours: list[Array], theirs: list[Array], least_gap: float) -> bool:
    """Whether an array of one side's is one of the other's with fewer digits."""
    for first, second in itertools.product(ours, theirs):
        if first.shape != second.shape or np.array_equal(first, second):
            continue
        gap = np.linalg.norm(first - second) / np.linalg.norm(first)
        if least_gap < gap < LARGEST_ROUNDING and (
            _is_shortened(first, second) or _is_shortened(second, first)
        ):
            return True
    return False


def _is_shortened(coarse: Array, fine: Array) -> bool:
    if coarse.dtype.itemsize < fine.dtype.itemsize:
        return np.array_equal(coarse, fine.astype(coarse.dtype))
    return is_rounded(coarse.astype(float), fine.astype(float))
