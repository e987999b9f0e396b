"""A δ that is one random draw: seeded inside the generator, or drawn once and stored."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.types import Array, Data
from crimecheck.detection.scenario.averaging import MeanDifference, mean_difference
from crimecheck.detection.scenario.mismatch import Sides
from crimecheck.detection.scenario.patterns import looks_like_noise
from crimecheck.detection.scenario.probes import Observations
from crimecheck.detection.scenario.rounding import contracted
from crimecheck.detection.scenario.truths import far_truth
from crimecheck.detection.scenario.values import as_numbers
from crimecheck.tracing import criteria

# What takes a seed as its first argument, by module.
_SEEDED = {
    "numpy.random": ("default_rng", "seed", "RandomState", "SeedSequence", "PCG64", "MT19937"),
    "random": ("seed", "Random"),
    "torch": ("manual_seed",),
    "jax.random": ("PRNGKey", "key"),
}
_MOST_RESEEDINGS = 256
# If other seeds move the data this many times further than δ, the draws are not what δ is made of.
# They build something that the solver knows too, such as a random sensing matrix.
_PART_OF_THE_DESIGN = 4.0
# Noise is added as it is, or scaled by the signal's root (counts) or by the signal.
_SIGNAL_POWERS = (0.0, 0.5, 1.0)
_UNCHANGED = 1e-3  # of δ's norm, which leaves room for single precision
# Of a pattern's norm. One that is made from the truth changes by far more at a distant one.
_SAME_PATTERN = 0.02
_SAME_SIZE = 0.15  # of a pattern, on a design that has shrunk by a fifth
_JITTER_MARGIN = 3.0
_MOST_CORRELATION = 0.7  # between neighbours, in a stored draw that is still told from physics
_DESIGN_NUDGE = 0.2


def over_other_seeds(seen: Observations, sides: Sides) -> MeanDifference | None:
    """δ's mean over other seeds, if the generator seeds its own draws and δ is made of them."""
    truth, layout = sides.case.truth, sides.yardstick.layout
    namespaces = {id(w.namespace): w.namespace for trace in seen.nature for w in trace.users}

    def draws(start: int, stop: int) -> Array:
        made = []
        for salt in range(start + 1, stop + 1):
            with _reseeded(salt, list(namespaces.values())):
                made.append(layout.flatten(sides.scenario.generate(truth)))
        return np.asarray(np.array(made) - (sides.yardstick.flat - sides.delta))

    try:
        change = np.linalg.norm(draws(0, 1)[0] - sides.delta)
        if change <= _UNCHANGED * np.linalg.norm(sides.delta):
            return None
        sizes = np.linalg.norm(draws(1, 6), axis=1)
        # One random number may be small by luck, but not a whole matrix of them.
        if sizes.min() > _PART_OF_THE_DESIGN * np.linalg.norm(sides.delta) and _all_alike(sizes):
            return None
        counts = not np.any(sides.yardstick.flat % 1)
        return mean_difference(draws, counts=counts, most=_MOST_RESEEDINGS)
    except CrimecheckError:
        return None


def _all_alike(sizes: Array) -> bool:
    return bool(sizes.max() < 2 * sizes.min())


class _StandIn(type):
    """Stands for a seeded function or class. `isinstance` answers as for the original."""

    original: Any
    salt: int

    def __call__(cls, *arguments: Any, **named: Any) -> Any:
        if sys._getframe(1).f_globals.get("__name__", "").startswith(("crimecheck.core", "torch")):
            return cls.original(*arguments, **named)  # the harness's own streams stay as they are
        arguments = (*map(cls.salted, arguments[:1]), *arguments[1:])
        named = {name: cls.salted(v) if name == "seed" else v for name, v in named.items()}
        return cls.original(*arguments, **named)

    def salted(cls, seed: Any) -> Any:
        if isinstance(seed, list | tuple):
            return [*seed, cls.salt]
        is_number = isinstance(seed, int | np.integer)
        return (int(seed) + 1_000_003 * cls.salt) % 2**31 if is_number else seed

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls.original)


@contextlib.contextmanager
def _reseeded(salt: int, namespaces: list[dict[str, Any]]) -> Iterator[None]:
    """Turn every seed into another. `namespaces` may have imported the functions by name."""
    homes = {name: vars(sys.modules[name]) for name in _SEEDED if name in sys.modules}
    originals = {id(homes[home][name]) for home in homes for name in _SEEDED[home]}
    with contextlib.ExitStack() as undo:
        places = [(homes[home], name) for home in homes for name in _SEEDED[home]]
        places += [(n, name) for n in namespaces for name, v in n.items() if id(v) in originals]
        for namespace, name in places:
            undo.callback(namespace.__setitem__, name, namespace[name])
            namespace[name] = _StandIn(name, (), {"original": namespace[name], "salt": salt})
        yield


def is_stored_draw(seen: Observations, sides: Sides, jitter: float) -> bool:
    """Whether δ looks like white noise, and follows neither the truth nor the design.

    A tiny δ need only look like noise: the rounding of a stored matrix does follow the truth.
    So does the δ of stored runs, each of which has its own noise. `jitter` is the share of δ that
    is new at each truth anyway.
    """
    signal = sides.yardstick.flat - sides.delta
    patterns = {power: _pattern(sides.delta, signal, power) for power in _SIGNAL_POWERS}
    is_tiny = sides.yardstick.relative(sides.delta) < criteria.SMALL
    if is_tiny or seen.other is None or sides.scenario.is_stored:
        return any(is_white(pattern, sides) for pattern in patterns.values())
    white = [p for p, pattern in patterns.items() if is_white(pattern, sides, _MOST_CORRELATION)]
    if not white:
        return False
    try:
        made, signal = sides.at((far_truth(seen) or seen.other).truth)
    except CrimecheckError:
        return False
    for power in white:
        pattern = patterns[power]
        tolerance = _SAME_PATTERN + _JITTER_MARGIN * jitter
        if not _is_same(pattern * _weights(signal, power), made - signal, tolerance):
            continue
        # A function of several covariates looks like noise in any order, but changes with them.
        if (nudged := _on_nudged_design(sides)) is None:
            return True
        expected = pattern * _weights(nudged[1], power)
        same_size = abs(_size(nudged[0]) - _size(expected)) < (_SAME_SIZE + jitter) * _size(
            expected
        )
        if same_size and _is_same(expected, nudged[0], tolerance):
            return True
    return False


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


def is_white(pattern: Array, sides: Sides, correlation: float = 0.0) -> bool:
    """In each output that has any of it, and in the design's order too.

    With `correlation`, it may be noise whose neighbours are that much alike.
    """
    points = as_numbers(sides.scenario.x)
    parts: Data = sides.yardstick.layout.unflatten(pattern)
    arrays = []
    for part in parts.values() if isinstance(parts, dict) else [parts]:
        arrays += [part.real, part.imag] if np.iscomplexobj(part) else [part]
        if points is not None and points.ndim == 1 and points.shape == part.shape:
            arrays.append(part.real[np.argsort(points.real)])
    return all(
        looks_like_noise(array)
        or (correlation > 0 and looks_like_noise(array[..., 1:] - correlation * array[..., :-1]))
        for array in map(np.atleast_1d, arrays)
        if array.any()
    )


def _on_nudged_design(sides: Sides) -> tuple[Array, Array] | None:
    """δ and the model's data there; None if the design cannot be changed."""
    if not sides.declared:
        return None
    try:
        made, signal = sides.at(sides.case.truth, contracted(sides.scenario.x, _DESIGN_NUDGE))
    except CrimecheckError:
        return None
    return made - signal, signal
