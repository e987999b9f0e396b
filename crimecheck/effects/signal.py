"""The effects on a signal, applied to one call of a generator."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import scipy

from crimecheck.core.errors import CrimecheckError, suggest
from crimecheck.core.layout import checked_data, from_outputs, outputs
from crimecheck.core.types import Array, Data, Parameters
from crimecheck.effects.axes import Axis, axes_of, fraction, ramp
from crimecheck.effects.catalogue import Doses

ALONG_AN_AXIS = ("slope", "drift", "shift", "stretch", "blur", "ripple", "wander", "smooth")
MOVING_THE_AXIS = ("shift", "stretch", "blur")

# Gauss-Hermite nodes of a blur. They are exact for features down to about half its width.
_BLUR_NODES = 21
# A blur between measured points reaches this many widths, with at most this many nodes.
_BLUR_REACH, _MOST_BLUR_NODES = 4, 65
# A generator follows its design if a small shift of that does what interpolation expects, to
# within this share. An ODE that starts at the design's first time does not.
_AGREEMENT = 0.5
# A wandering parameter is tried at these many values in turn, until the answer settles so far.
_WANDER_NODES, _WANDER_RTOL = (3, 5, 9, 17, 33, 65), 1e-4
# A smooth random error is made of a constant and of cosines of up to this many half waves.
_SMOOTH_HALF_WAVES = 3


class Signal:
    """A generator's output at one truth, which can then be distorted by any doses.

    `generate(x, truth)` is called again only for the effects that need other inputs.
    """

    def __init__(
        self, generate: Callable[[Any, Parameters], Data], x: Any, truth: Parameters
    ) -> None:
        self._generate, self.x, self.truth = generate, x, truth
        self.arrays = self._at(x, truth)
        self.axes = {name: axes_of(x, array.shape) for name, array in self.arrays.items()}
        self.ranges = {name: _range_of(array) for name, array in self.arrays.items()}

    def _at(self, x: Any, truth: Parameters) -> dict[str | None, Array]:
        made = outputs(checked_data(self._generate(x, truth), "The generator"))
        # In double precision, so that a small dose is not lost in rounding.
        return {name: array.astype(np.result_type(array, float)) for name, array in made.items()}

    def distorted(self, doses: Doses) -> Data:
        """The data under every effect but `smooth`, whose draws `smooth_errors` gives."""
        if not any(self.axes.values()) and (needing := set(doses) & set(ALONG_AN_AXIS)):
            raise CrimecheckError(
                f"The data have no axis for {' or '.join(sorted(needing))} to act along."
            )
        # In the order of an instrument: the source, the optics, and then the detector.
        arrays = self._moved(doses)
        return from_outputs({name: self._detected(name, arrays[name], doses) for name in arrays})

    def smooth_errors(self, count: int, rng: np.random.Generator) -> Data:
        """`count` smooth random shapes, each with the signal's range as its root mean square."""
        shapes = {}
        for name, array in self.arrays.items():
            shape = _smooth(self.axes[name], array.shape, count, rng)
            if np.iscomplexobj(array):
                shape = (shape + 1j * _smooth(self.axes[name], array.shape, count, rng)) / 2**0.5
            shapes[name] = self.ranges[name] * shape
        return from_outputs(shapes)

    def _detected(self, name: str | None, array: Array, doses: Doses) -> Array:
        def dose(effect: str) -> float:
            return float(doses.get(effect, 0.0))

        u = ramp(self.axes[name], array.ndim) if self.axes[name] else 0.0
        full_scale = np.abs(self.arrays[name]).max() or 1.0
        array = array * (1 + dose("gain")) * (1 + dose("drift") * u)
        array = array * (1 + dose("ripple") * np.sin(3 * np.pi * u))
        array = array / (1 + dose("saturation") * np.abs(array) / full_scale)
        return np.asarray(array + self.ranges[name] * (dose("offset") + dose("slope") * u))

    def _moved(self, doses: Doses) -> dict[str | None, Array]:
        """The signal under the effects that change the generator's inputs."""
        wander = wander_by_parameter(doses.get("wander", {}), self.truth)
        moves = any(effect in doses for effect in MOVING_THE_AXIS)
        if moves and self._design_axis is not None:
            axis = self._design_axis
            positions, weights = _positions(axis, doses, exact=True)
            try:
                parts = [self._wandered(axis.design_at(at), wander) for at in positions]
                return _weighted_sum(parts, weights)
            except CrimecheckError:  # the moved design has left the generator's domain
                pass
        arrays = dict(self._wandered(self.x, wander) if wander else self.arrays)
        if moves:
            for name, axes in self.axes.items():
                for axis in axes:
                    arrays[name] = axis.interpolate(arrays[name], *_positions(axis, doses))
        return arrays

    @functools.cached_property
    def _design_axis(self) -> Axis | None:
        """The one axis of all outputs, if the generator can be asked for other points on it."""
        if not all(len(axes) == 1 and axes[0].is_design for axes in self.axes.values()):
            return None
        axis = next(iter(self.axes.values()))[0]
        probe = axis.position + axis.step / 4
        try:
            with np.errstate(all="ignore"):
                direct = self._at(axis.design_at(probe), self.truth)
        except CrimecheckError:
            return None
        for name, array in self.arrays.items():
            expected = self.axes[name][0].interpolate(array, [probe], np.ones(1))
            if direct[name].shape != array.shape:
                return None
            change = np.linalg.norm(expected - array)
            if np.linalg.norm(direct[name] - expected) > _AGREEMENT * change:
                return None
        return axis

    def _wandered(self, x: Any, wander: dict[str, float]) -> dict[str | None, Array]:
        """Each point as the generator gives it with that point's own parameters.

        The generator takes one value of each, so it is called at a few, and each point is read off
        a polynomial through them.
        """

        @functools.cache
        def at(u: float) -> dict[str | None, Array]:
            moved = {name: self.truth[name] * (1 + dose * u) for name, dose in wander.items()}
            with np.errstate(all="ignore"):
                return self._at(x, self.truth | moved)

        if not wander:
            return at(0.0)
        before = None
        for count in _WANDER_NODES:
            # Chebyshev's nodes, rounded so that each set finds the one before it in the cache.
            nodes = np.cos(np.linspace(0, np.pi, count)).round(12)
            now = {
                name: self._through(name, nodes, [at(u)[name] for u in nodes.tolist()])
                for name in self.arrays
            }
            if before and all(_has_settled(now[n], before[n], at(0.0)[n]) for n in now):
                break
            before = now
        return now

    def _through(self, name: str | None, nodes: Array, values: list[Array]) -> Array:
        u = ramp(self.axes[name], values[0].ndim) if self.axes[name] else np.zeros(())
        basis = np.polynomial.chebyshev.chebvander(u.ravel(), len(nodes) - 1)
        weights = basis @ np.linalg.inv(np.polynomial.chebyshev.chebvander(nodes, len(nodes) - 1))
        parts = (weight.reshape(u.shape) * at for weight, at in zip(weights.T, values, strict=True))
        return np.asarray(sum(parts))


def wander_by_parameter(wander: Any, truth: Parameters) -> dict[str, float]:
    """One dose applies to every parameter that is a single number."""
    if not isinstance(wander, Mapping):
        wander = {name: wander for name, value in truth.items() if np.ndim(value) == 0}
        if not wander:
            raise CrimecheckError("No parameter is a single number, so none can wander.")
    for name in wander:
        if name not in truth:
            raise CrimecheckError(f"wander names {name!r}, no truth. {suggest(name, truth)}")
    return dict(wander)


def _range_of(array: Array) -> float:
    """From the least value to the greatest; for flat data, their size."""
    extent = np.hypot(np.ptp(array.real), np.ptp(array.imag))
    return float(extent or np.abs(array).max())


def _positions(axis: Axis, doses: Doses, exact: bool = False) -> tuple[list[Array], Array]:
    """Where along the axis the signal is taken, and the weight of each set of positions."""
    # A clock runs from its start, and an image is magnified about its centre.
    fixed = axis.position.min() if axis.is_design else axis.position.mean()
    stretched = axis.position + doses.get("stretch", 0.0) * (axis.position - fixed)
    centre = stretched + doses.get("shift", 0.0) * axis.length
    width = doses.get("blur", 0.0) * axis.length
    if not width:
        return [centre], np.ones(1)
    if exact:
        offsets, weights = scipy.special.roots_hermitenorm(_BLUR_NODES)
    else:  # measured data may be rough, so every point within reach should count
        count = np.clip(2 * _BLUR_REACH * width / axis.step, _BLUR_NODES, _MOST_BLUR_NODES)
        offsets = np.linspace(-_BLUR_REACH, _BLUR_REACH, int(count) | 1)
        weights = np.exp(-(offsets**2) / 2)
    return [centre + width * offset for offset in offsets], weights / weights.sum()


def _weighted_sum(parts: list[dict[str | None, Array]], weights: Array) -> dict[str | None, Array]:
    return {
        name: np.tensordot(weights, [part[name] for part in parts], axes=1) for name in parts[0]
    }


def _has_settled(now: Array, before: Array, unmoved: Array) -> bool:
    return bool(np.linalg.norm(now - before) <= _WANDER_RTOL * np.linalg.norm(now - unmoved))


def _smooth(
    axes: list[Axis], shape: tuple[int, ...], count: int, rng: np.random.Generator
) -> Array:
    """Random sums of the slowest cosines along each axis, each of root mean square one."""
    waves = [np.ones(shape)]
    for axis in axes:
        cosines = [np.cos(np.pi * k * fraction(axis)) for k in range(_SMOOTH_HALF_WAVES + 1)]
        waves = [wave * axis.along(cosine, len(shape)) for wave in waves for cosine in cosines]
    drawn = rng.standard_normal((count, len(waves))) @ np.reshape(waves, (len(waves), -1))
    return np.asarray(drawn / np.sqrt(np.mean(drawn**2, axis=1, keepdims=True))).reshape(-1, *shape)
