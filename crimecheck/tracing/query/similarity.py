"""How alike two sets of numbers are. A missing vector (None) is like no other."""

from __future__ import annotations

import importlib
import math
from typing import TYPE_CHECKING, Any

from crimecheck.tracing.criteria import (
    DOUBLE_ROUNDING,
    EXACT,
    SINGLE_PRECISION,
    SMALL,
    significant_digits,
    spread,
)
from crimecheck.tracing.values import as_array

__all__ = ["np"]

# Up to this many numbers are unlike parameters, each on its own scale. More are a curve or a field.
FEW_PARAMETERS = 12
# Independent values have a correlation with their neighbours of about 1/√n. This many times that
# is no chance.
_CHANCE_CORRELATION = 3.0
_LEAST_TO_TELL_NOISE = 12
# Outliers are at most this share of the points, and hold at least this share of the squared size.
_MOST_OUTLIERS, _POWER_OF_OUTLIERS = 0.2, 0.7
_OVER_THE_REST = 3.0  # a quick oscillation leaves its running median too, but at every point
_DIGITS_COUNTED = 40  # of so many values
# Most long vectors show at a glance, on so many points, that they are not the same.
_GLANCE, _PLAINLY_UNLIKE = 61, 0.99
_BEND = 0.2  # of their spread: the change that makes values an arbitrary curve
_HIGHEST_DIFFERENCE = 6
_NEIGHBOURHOOD = 5  # a running median of so many points removes spikes of one or two
_PLAINLY_SMOOTH = 0.7  # a correlation of neighbours, however few they are
_POINTS_FOR_AN_ORDER = 3  # of a difference
_OVER_CHANCE = 6  # noise has a tone so much higher once in e to that power


class _Borrowed:
    """NumPy is the audited process's own, and is looked up only after that code has run."""

    def __getattr__(self, name: str) -> Any:
        found = vars(self)[name] = getattr(importlib.import_module("numpy"), name)
        return found


if TYPE_CHECKING:
    import numpy as np
else:
    np = _Borrowed()


def flat(thing: Any) -> Any:
    """A vector of floats or complex numbers, or None."""
    array = as_array(thing)
    if array is None:
        return None
    return np.ravel(array).astype(complex if array.dtype.kind == "c" else float, copy=False)


def norm(vector: Any) -> float:
    size = float(np.linalg.norm(vector))
    return size if math.isfinite(size) else math.inf


def root_mean_square(vector: Any) -> float:
    return norm(vector) / math.sqrt(vector.size)


def is_constant(vector: Any) -> bool:
    return not norm(vector - vector.mean()) > DOUBLE_ROUNDING * norm(vector)


def varies(vector: Any) -> bool:
    return vector is not None and not is_constant(vector)


def _comparable(vector: Any, reference: Any) -> bool:
    return vector is not None and reference is not None and 0 < vector.size == reference.size


def relative(vector: Any, reference: Any) -> float:
    """The distance between them, over the reference's spread. Its own mean scores 1."""
    if not _comparable(vector, reference):
        return math.inf
    scale = spread(reference)
    return norm(vector - reference) / scale if 0 < scale < math.inf else math.inf


def scaled_error(vector: Any, reference: Any) -> float:
    """Like `relative`, but a few parameters are each measured on their own scale."""
    if not _comparable(vector, reference):
        return math.inf
    if vector.size > FEW_PARAMETERS:
        return min(relative(vector, reference), norm(vector - reference) / (norm(reference) or 1))
    scale = np.where(reference == 0, max(norm(reference), 1.0), np.abs(reference))
    return norm((vector - reference) / scale) / math.sqrt(vector.size)


def gain(vector: Any, reference: Any) -> Any:
    """The factor that takes `vector` nearest to `reference`."""
    power = np.vdot(vector, vector).real
    return np.vdot(vector, reference) / power if power > 0 else 0.0


def resemblance(vector: Any, reference: Any) -> float:
    """The size of the correlation."""
    if not _comparable(vector, reference) or vector.size <= 2:
        return 0.0
    (first, one), (second, other) = _centred(vector), _centred(reference)
    found = abs(np.vdot(first, second)) / one / other if one and other else 0.0
    return float(found) if math.isfinite(found) else 0.0


def _centred(vector: Any) -> tuple[Any, float]:
    """The vector about its mean, and the size of that, which is 0 for a constant."""
    mean = vector.sum() / vector.size
    wobble = vector - mean
    size = math.sqrt(np.vdot(wobble, wobble).real)
    return wobble, size if size > DOUBLE_ROUNDING * abs(mean) * math.sqrt(vector.size) else 0.0


def is_rescaled(vector: Any, reference: Any) -> bool:
    """Whether they differ only by a factor and an offset."""
    if _comparable(vector, reference) and vector.size > _GLANCE**2:
        stride = vector.size // _GLANCE
        few, theirs = vector[::stride], reference[::stride]
        is_telling = _centred(theirs)[1] > SMALL * np.abs(reference).max()  # not only its tails
        if is_telling and resemblance(few, theirs) < _PLAINLY_UNLIKE:
            return False
    return resemblance(vector, reference) > 1 - DOUBLE_ROUNDING


def is_multiple(vector: Any, reference: Any) -> bool:
    """Whether they differ only by a factor."""
    if not is_rescaled(vector, reference):
        return False
    return relative(vector * gain(vector, reference), reference) < EXACT


def is_grid(vector: Any, shape: tuple[int, ...] = ()) -> bool:
    """Whether it is constant, or coordinates that are evenly spaced on a linear or a log scale."""
    if not varies(vector):
        return vector is not None
    values = vector.reshape(shape) if math.prod(shape) == vector.size else vector
    with np.errstate(all="ignore"):
        scales = [values, np.log(values)]
    return any(
        all(norm(np.diff(scale, 2, axis)) < EXACT * norm(scale) for axis in range(scale.ndim))
        for scale in scales
        if norm(scale) < math.inf and max(scale.shape) > 2
    )


def bent(values: Any) -> Any:
    """As smooth as the values are, in whatever order they come, but of no model's form."""
    scale = spread(values) / values.size**0.5
    return values + _BEND * scale * np.sin(2 * ((values - values.mean()) / scale).real + 1)


def has_few_digits(vector: Any) -> bool:
    """Whether the numbers are as an instrument gives them, and not as a program does."""
    if vector is None:
        return False
    parts = np.concatenate([vector.real, vector.imag])
    values = np.unique(parts[np.isfinite(parts) & (parts != 0)])
    picked = values[:: values.size // _DIGITS_COUNTED + 1]
    is_single = np.array_equal(values, values.astype(np.float32))
    precision = SINGLE_PRECISION if is_single else DOUBLE_ROUNDING
    most = -math.log10(precision) - 1
    is_written = (
        not values.size or np.median([significant_digits(v, precision) for v in picked]) < most
    )
    # Counts that were scaled have all their digits, and take only a few levels.
    return bool(is_written or values.size * 2 < np.count_nonzero(parts))


def is_smooth(vector: Any) -> bool:
    """Whether neighbouring values are more alike than chance would make them."""
    chance = _CHANCE_CORRELATION / math.sqrt(vector.size)
    return resemblance(vector[1:], vector[:-1]) > min(chance, _PLAINLY_SMOOTH)


def roughness(vector: Any) -> float:
    """The size of the most white noise, or of lone spikes, that can be in it.

    Differences of rising order take away ever more of a smooth curve, and leave noise as it is.
    """
    orders = range(1, min(_HIGHEST_DIFFERENCE, vector.size // _POINTS_FOR_AN_ORDER) + 1)
    sizes = (
        norm(np.diff(vector, k)) / math.sqrt(math.comb(2 * k, k) * (1 - k / vector.size))
        for k in orders
    )
    return min(sizes, default=math.inf)


def looks_like_outliers(vector: Any) -> bool:
    """Whether a few lone points hold nearly all of it. Those at an end may be a boundary's work."""
    if not varies(vector) or vector.size < _LEAST_TO_TELL_NOISE:
        return False
    values = np.abs(vector) if np.iscomplexobj(vector) else vector
    padded = np.pad(values, _NEIGHBOURHOOD // 2, mode="edge")
    level = np.median([padded[i : i + values.size] for i in range(_NEIGHBOURHOOD)], axis=0)
    heights = np.sort(np.abs(values - level))
    tallest = norm(heights[-int(_MOST_OUTLIERS * values.size) :])
    stand_out = tallest > _OVER_THE_REST * norm(heights[: -int(_MOST_OUTLIERS * values.size)])
    return stand_out and tallest**2 > _POWER_OF_OUTLIERS * norm(values) ** 2


def looks_like_noise(vector: Any) -> bool:
    """Whether the values could be independent draws: not smooth, not a tone, not a few spikes."""
    if not varies(vector) or vector.size < _LEAST_TO_TELL_NOISE or is_smooth(vector):
        return False
    wobble = vector - vector.mean()
    power = np.abs(np.fft.fft(wobble)) ** 2
    # The highest of n periodogram values of noise is about log(n) times their mean.
    has_a_tone = power.max() > (math.log(vector.size) + _OVER_CHANCE) * power.mean()
    # A spike at one edge must not hide that the rest is smooth, or is nothing.
    cap = np.quantile(np.abs(vector - np.median(vector.real)), 1 - _MOST_OUTLIERS)
    capped = np.clip(vector.real - np.median(vector.real), -cap, cap)
    is_spiky = cap < SMALL * wobble.std() or is_smooth(capped)
    return not (has_a_tone or is_spiky)
