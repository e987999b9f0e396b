"""A δ that is a random draw with no seed in sight: kept in an array, or made by a program."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.layout import numbers_in
from crimecheck.core.types import Array, Data, Parameters
from crimecheck.detection.scenario.mismatch import Sides
from crimecheck.detection.scenario.patterns import is_rough, looks_like_noise
from crimecheck.detection.scenario.probes import Observations
from crimecheck.detection.scenario.rounding import contracted
from crimecheck.detection.scenario.truths import far_truth
from crimecheck.detection.scenario.values import SMALLEST_FIELD, as_numbers
from crimecheck.tracing import criteria

# Noise is added as it is, or scaled by the signal's root (counts) or by the signal.
_SIGNAL_POWERS = (0.0, 0.5, 1.0)
# Of a pattern's norm. One that is made from the truth changes by far more at a distant one.
_SAME_PATTERN = 0.02
_SAME_SIZE = 0.15  # of a pattern, on a design that has shrunk by a fifth
_ALIKE = 0.7  # a cosine, which two patterns of a dozen random values seldom reach
_JITTER_MARGIN = 3.0
CORRELATIONS = (0.0, 0.7, 1.0)  # between neighbours: white noise, coloured, and a random walk
_ENOUGH_POINTS = 20  # on fewer, physics may look rough, and its steps like those of a walk
_SPIKE = 3.0  # times the median size, which is two standard deviations of Gaussian noise
_SAME_SIGNS = 0.8  # the share of points
_DESIGN_NUDGE = 0.2
# Measures of a signal, of which the noise may be a set share.
_LEVELS: tuple[Callable[[Array], Any], ...] = (
    np.linalg.norm,
    np.std,
    np.ptp,
    lambda signal: np.abs(signal).max(),
    lambda signal: np.abs(signal).mean(),
)

_Both: TypeAlias = tuple[Array, Array]  # the generator's flat data, and the model's


def is_stored_draw(seen: Observations, sides: Sides, jitter: float) -> bool:
    """Whether δ looks like noise, and follows neither the truth nor the design.

    A tiny δ need only look like noise: the rounding of a stored matrix does follow the truth.
    `jitter` is the share of δ that is new at each truth anyway.
    """
    if seen.other is None:
        return could_be_noise(sides.delta, sides)
    if sides.yardstick.relative(sides.delta) < criteria.SMALL and could_be_noise(
        sides.delta, sides
    ):
        return True
    powers = _noisy_powers(sides.delta, sides, CORRELATIONS)
    if not powers:
        return False
    try:
        far = sides.at(_with_own_noise((far_truth(seen) or seen.other).truth, sides))
    except CrimecheckError:
        return False
    nudged = _on_nudged_design(sides)
    if is_plainly_noise(sides):
        # Whatever weights it was given, a draw keeps its signs, where a ripple would move.
        signs = np.sign([np.subtract(*both) for both in filter(None, [far, nudged])])
        if np.mean(signs == np.sign(sides.delta), axis=1).min() > _SAME_SIGNS:
            return True
    return any(_stays(sides, power, far, nudged, jitter) for power in powers)


def is_plainly_noise(sides: Sides) -> bool:
    """Whether δ is white and rough at many points, on a smooth curve with no second covariate."""
    has_field = any(np.size(value) >= SMALLEST_FIELD for value in sides.case.target.values())
    signal, x = sides.signal, sides.scenario.x
    is_curve = x is None or ((points := as_numbers(x)) is not None and points.ndim == 1)
    if has_field or not is_curve or signal.size < _ENOUGH_POINTS:
        return False
    return (
        is_rough(np.sign(sides.delta))
        and not is_rough(signal - signal.mean())
        and len(_noisy_powers(sides.delta, sides, [0.0])) == len(_SIGNAL_POWERS)
    )


def follows_the_truth(seen: Observations, sides: Sides, design: Any) -> bool:
    """Whether a δ on few points is like itself at a far truth, without being the same pattern.

    On so few, any shape could be noise. But a stored draw would stay, and rounding would be new.
    """
    far = far_truth(seen) if sides.delta.size < _ENOUGH_POINTS else None
    if far is None:
        return False
    try:
        (made, signal), (far_made, far_signal) = (
            sides.at(case.truth, design) for case in (sides.case, far)
        )
    except CrimecheckError:
        return False
    delta, far_delta = made - signal, far_made - far_signal
    expected = (_pattern(delta, signal, p) * _weights(far_signal, p) for p in _SIGNAL_POWERS)
    stays = any(_is_same(pattern, far_delta, _SAME_PATTERN) for pattern in expected)
    return not stays and bool(delta @ far_delta > _ALIKE * _size(delta) * _size(far_delta))


def could_be_noise(delta: Array, sides: Sides, correlations: Sequence[float] = (0.0,)) -> bool:
    """Whether it has no shape: as it is, or relative to the signal."""
    return bool(_noisy_powers(delta, sides, correlations))


def _noisy_powers(delta: Array, sides: Sides, correlations: Sequence[float]) -> list[float]:
    """The powers of the signal by which `delta` could be noise scaled."""
    signal = sides.signal
    # Noise that is scaled by the signal vanishes with it.
    vanishes = np.all(np.abs(delta[signal == 0]) <= criteria.EXACT * np.abs(delta).max())
    powers = _SIGNAL_POWERS if vanishes else (0.0,)
    patterns = {power: _pattern(delta, signal, power) for power in powers}
    # A drift is added as it is. A smooth δ over a signal near zero could pass for one.
    steady = [correlation for correlation in correlations if correlation < 1]
    return [
        power
        for power, pattern in patterns.items()
        if is_white(pattern, sides, correlations)
        and (not power or is_white(_without_spikes(pattern), sides, steady))
    ]


def _without_spikes(pattern: Array) -> Array:
    """Where the signal is near zero, a few huge ratios would hide any shape in the rest."""
    limit = _SPIKE * np.median(np.abs(pattern))
    return np.asarray(pattern.clip(-limit, limit))


def _with_own_noise(truth: Parameters, sides: Sides) -> Parameters:
    """`truth`, but with the first truth's noise, where that was passed as one of its entries."""
    signal = sides.signal
    patterns = [_pattern(sides.delta, signal, power) for power in _SIGNAL_POWERS]
    return truth | {
        name: value
        for name, value in sides.case.truth.items()
        if name not in sides.case.target
        and any(criteria.is_affine(np.asarray(value), pattern) for pattern in patterns)
    }


def _stays(sides: Sides, power: float, far: _Both, nudged: _Both | None, jitter: float) -> bool:
    """Whether δ is one pattern times the signal to this power, at a far truth and another design.

    A function of several covariates looks like noise in any order, but changes with them.
    """
    signal = sides.signal
    pattern = _pattern(sides.delta, signal, power)
    growths = []
    for made, predicted in filter(None, [far, nudged]):
        expected = pattern * _weights(predicted, power)
        if not _is_same(expected, made - predicted, _SAME_PATTERN + _JITTER_MARGIN * jitter):
            return False
        growths.append(_size(made - predicted) / _size(expected))
    if nudged is None or abs(growths[1] - 1) < _SAME_SIZE + jitter:
        return True
    # Noise at a given ratio to the signal grows with it, for either reason alike.
    return any(
        np.allclose(
            [level(far[1]), level(nudged[1])],
            np.multiply(growths, level(signal)),
            _SAME_PATTERN + jitter,
            0,
        )
        for level in _LEVELS
    )


def _weights(signal: Array, power: float) -> Array:
    return signal if power == 1 else np.asarray(np.abs(signal) ** power)


def _pattern(delta: Array, signal: Array, power: float) -> Array:
    scale = _weights(signal, power)
    return np.asarray(np.divide(delta, scale, out=np.zeros(delta.shape), where=scale != 0))


def _size(pattern: Array) -> float:
    return float(np.linalg.norm(pattern))


def _is_same(first: Array, second: Array, tolerance: float) -> bool:
    """Up to a factor, since noise is often scaled by the signal's peak or its rms."""
    return criteria.is_affine(np.append(first, 0.0), np.append(second, 0.0), tolerance)


def is_white(pattern: Array, sides: Sides, correlations: Sequence[float] = (0.0,)) -> bool:
    """In each output that has any of it, and in the design's order too.

    It may be noise whose neighbours are as much alike as one of `correlations`.
    """
    points = as_numbers(sides.scenario.x)
    correlations = [c for c in correlations if c < 1 or pattern.size >= _ENOUGH_POINTS]
    parts: Data = sides.yardstick.layout.unflatten(pattern)
    arrays = []
    for part in parts.values() if isinstance(parts, dict) else [parts]:
        arrays += [part.real, part.imag] if np.iscomplexobj(part) else [part]
        if points is not None and points.ndim == 1 and points.shape == part.shape:
            arrays.append(part.real[np.argsort(points.real)])
    return all(
        any(looks_like_noise(_innovations(array, correlation)) for correlation in correlations)
        for array in map(np.atleast_1d, arrays)
        if array.any()
    )


def _innovations(values: Array, correlation: float) -> Array:
    """What is new in each value, given the one before."""
    if not correlation:
        return values
    new = values[..., 1:] - correlation * values[..., :-1]
    # The steps of a constant are rounding errors, which are no noise.
    return np.where(np.abs(new) > criteria.EXACT * np.abs(values).max(), new, 0.0)


def _on_nudged_design(sides: Sides) -> _Both | None:
    """None if the design cannot be changed, or if a side has its own copy, as a program may."""
    if not sides.declared:
        return None
    try:
        made, signal = sides.at(sides.case.truth, contracted(sides.scenario.x, _DESIGN_NUDGE))
    except CrimecheckError:
        return None
    before = sides.yardstick.flat
    ignored = np.array_equal(made, before) or np.array_equal(signal, numbers_in(sides.modelled))
    return None if ignored else (made, signal)
