"""A δ that is one random draw: seeded inside the generator, or drawn once and stored."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.types import Array, Data
from crimecheck.detection.scenario.artefacts import contracted
from crimecheck.detection.scenario.averaging import mean_difference
from crimecheck.detection.scenario.mismatch import Sides
from crimecheck.detection.scenario.patterns import looks_like_noise
from crimecheck.detection.scenario.probes import Observations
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
_UNCHANGED = 1e-3  # of a pattern's norm, which leaves room for single precision
_DESIGN_NUDGE = 0.05


def is_seeded_draw(seen: Observations, sides: Sides) -> bool:
    """Whether the generator seeds its own draws, and δ averages away over other seeds."""
    truth, layout = sides.case.truth, sides.yardstick.layout
    namespaces = {id(w.namespace): w.namespace for trace in seen.nature for w in trace.users}

    def draws(start: int, stop: int) -> Array:
        made = []
        for salt in range(start + 1, stop + 1):
            with _reseeded(salt, list(namespaces.values())):
                made.append(layout.flatten(sides.scenario.generate(truth)))
        return np.array(made) - (sides.yardstick.flat - sides.delta)

    try:
        change = np.linalg.norm(draws(0, 1)[0] - sides.delta)
        if change <= _UNCHANGED * np.linalg.norm(sides.delta):
            return False
        sizes = np.linalg.norm(draws(1, 6), axis=1)
        # One random number may be small by luck, but not a whole matrix of them.
        if sizes.min() > _PART_OF_THE_DESIGN * np.linalg.norm(sides.delta) and _all_alike(sizes):
            return False
        counts = not np.any(sides.yardstick.flat % 1)
        return not mean_difference(draws, counts=counts, most=_MOST_RESEEDINGS).is_systematic
    except CrimecheckError:
        return False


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


def is_stored_draw(seen: Observations, sides: Sides) -> bool:
    """Whether δ looks like white noise, and follows neither the truth nor the design.

    A tiny δ need only look like noise: the rounding of a stored matrix does follow the truth.
    So does the δ of stored runs, each of which has its own noise.
    """
    signal = sides.yardstick.flat - sides.delta
    is_tiny = sides.yardstick.relative(sides.delta) < criteria.SMALL
    if is_tiny or seen.other is None or sides.scenario.is_stored:
        return any(_is_white(_pattern(sides.delta, signal, p), sides) for p in _SIGNAL_POWERS)
    try:
        other_signal = sides.yardstick.layout.flatten(sides.predict(seen.other.target))
    except CrimecheckError:
        return False
    elsewhere = sides.yardstick.layout.flatten(seen.other.clean) - other_signal, other_signal
    for power in _SIGNAL_POWERS:
        pattern = _pattern(sides.delta, signal, power)
        if _is_same(pattern, _pattern(*elsewhere, power)) and _is_white(pattern, sides):
            return not _follows_the_design(sides, power)
    return False


def _pattern(delta: Array, signal: Array, power: float) -> Array:
    scale = np.abs(signal) ** power
    return np.asarray(np.divide(delta, scale, out=np.zeros(delta.shape), where=scale > 0))


def _is_same(first: Array, second: Array) -> bool:
    """Up to a factor, since noise is often scaled by the signal's peak or its rms."""
    return criteria.is_affine(np.append(first, 0.0), np.append(second, 0.0), _UNCHANGED)


def _is_white(pattern: Array, sides: Sides) -> bool:
    """In each output that has any of it, and in the design's order too."""
    points = as_numbers(sides.scenario.x)
    parts: Data = sides.yardstick.layout.unflatten(pattern)
    arrays = []
    for part in parts.values() if isinstance(parts, dict) else [parts]:
        arrays += [part.real, part.imag] if np.iscomplexobj(part) else [part]
        if points is not None and points.ndim == 1 and points.shape == part.shape:
            arrays.append(part.real[np.argsort(points.real)])
    return all(looks_like_noise(array) for array in arrays if array.any())


def _follows_the_design(sides: Sides, power: float) -> bool:
    """A function of several covariates looks like noise in any order, but changes with them."""
    if not sides.declared:
        return False
    try:
        scenario = sides.scenario.replace(x=contracted(sides.scenario.x, _DESIGN_NUDGE))
        flatten = sides.yardstick.layout.flatten
        made = flatten(scenario.generate(sides.case.truth))
        signal = flatten(scenario.predict(sides.arguments(sides.case.target)))
    except CrimecheckError:
        return False
    if np.array_equal(made, sides.yardstick.flat):
        return False
    before = _pattern(sides.delta, sides.yardstick.flat - sides.delta, power)
    return not _is_same(_pattern(made - signal, signal, power), before)
