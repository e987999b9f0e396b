"""A δ that is a constant which one side has spoilt: 3.14 for π, or a rounded or noisy matrix."""

import itertools
import math

import numpy as np

from crimecheck.core.types import Array
from crimecheck.detection.scenario.mismatch import Sides
from crimecheck.detection.scenario.patterns import is_noise
from crimecheck.detection.scenario.probes import Observations
from crimecheck.detection.scenario.rounding import is_rounded
from crimecheck.detection.scenario.trace import Trace
from crimecheck.detection.scenario.values import SMALLEST_FIELD, as_numbers, held_by, is_grid
from crimecheck.tracing.criteria import LARGEST_ROUNDING
from crimecheck.tracing.typed_constants import ERROR_GROWTH, may_explain

_LARGEST_NOISE = 0.5  # of an array's norm; with more, the two are different arrays


def has_rounded_constant(seen: Observations, sides: Sides) -> bool:
    """Whether one side holds a rounded copy of the other's constant, which could explain δ."""
    size = sides.yardstick.relative(sides.delta)
    if size > LARGEST_ROUNDING:
        return False
    belief = [seen.declared] if sides.declared else seen.solving
    return may_explain(size, _numbers(seen.nature), _numbers(belief)) or _has_rounded_array(
        _arrays(seen.nature), _arrays([seen.declared]), size / ERROR_GROWTH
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
