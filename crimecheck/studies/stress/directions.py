"""The ways to dose a scenario: each effect with each of its signs, or a mix of several."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.layout import outputs
from crimecheck.core.registry import Recipe, as_scenario
from crimecheck.core.scenario import Scenario
from crimecheck.core.seeds import Stream, preserved_globals, stream
from crimecheck.core.types import Array
from crimecheck.effects.catalogue import EFFECTS, NOISE_EFFECTS
from crimecheck.effects.generator import distort
from crimecheck.effects.noise import distort_noise
from crimecheck.effects.signal import ALONG_AN_AXIS, MOVING_THE_AXIS, Signal
from crimecheck.execution.study import Study
from crimecheck.noise.combined import add_noise

# Neighbouring points of a curve or an image differ by less than this share of its variance. Those
# of a list of unrelated measurements differ by twice the variance.
_ROUGHEST = 1.0
# Errors that are correlated by more than this, and beyond chance, are no longer independent.
_CORRELATED = 0.1
_NOISE_VALUES_INSPECTED = 10_000
_TRIAL_DOSE = 1e-9  # shows whether a generator takes any other truth at all


@dataclass(frozen=True, eq=False)
class Direction:
    """Doses in fixed proportion. A size, from 0 to `worst`, multiplies them all.

    unit: effect -> its dose at size one. That of `wander` is a dict by parameter.
    shape: flat data that are added at size one, for a discrepancy that is no named effect.
    """

    unit: Mapping[str, Any]
    worst: float
    shape: Array | None = field(default=None, repr=False)

    def doses(self, size: float) -> dict[str, Any]:
        return {effect: _scaled(dose, size) for effect, dose in self.unit.items() if size}

    def on_signal(self, size: float) -> dict[str, Any]:
        return {name: dose for name, dose in self.doses(size).items() if name not in NOISE_EFFECTS}

    def on_noise(self, size: float) -> dict[str, Any]:
        return {name: dose for name, dose in self.doses(size).items() if name in NOISE_EFFECTS}

    @property
    def is_random(self) -> bool:
        """Whether it changes each replicate in a way of its own."""
        return any(effect == "smooth" or effect in NOISE_EFFECTS for effect in self.unit)

    @property
    def power(self) -> int:
        """The data change as this power of a small size."""
        return min((EFFECTS[effect].power for effect in self.unit), default=1)

    @property
    def wandering(self) -> str:
        """The parameters that wander, if any."""
        return ", ".join(self.unit.get("wander", ()))

    @property
    def sign(self) -> float:
        """Of a single effect's dose."""
        dose = next(iter(self.unit.values()), 1.0)
        return float(np.sign(next(iter(dose.values())) if isinstance(dose, Mapping) else dose))


NO_DOSE = Direction({}, 0.0)


def _scaled(dose: Any, size: float) -> Any:
    if isinstance(dose, Mapping):
        return {parameter: size * share for parameter, share in dose.items()}
    return size * dose


def directions_of(effect: str, worst: float, truth: Mapping[str, Any]) -> list[Direction]:
    """Each sign of the effect; for `wander`, of each parameter in turn."""
    signs = (1.0, -1.0) if EFFECTS[effect].signed else (1.0,)
    if effect == "wander":
        names = [name for name, value in truth.items() if np.ndim(value) == 0 and value != 0]
        return [Direction({effect: {name: sign}}, worst) for name in names for sign in signs]
    return [Direction({effect: sign}, worst) for sign in signs]


def dosed(source: Scenario | Recipe, direction: Direction) -> Recipe:
    """A scenario function with the one knob `size`."""

    def build(size: float = 0.0) -> Scenario:
        scenario, changes = as_scenario(source), {}
        if doses := direction.on_signal(size):
            changes["generator"] = distort(scenario.generator, **doses)
        if doses := direction.on_noise(size):
            changes["noise"] = distort_noise(scenario.noise, **doses)
            changes["assumed_noise"] = scenario.assumed_noise
        return scenario.replace(**changes)

    return Recipe(source.name, build)


def why_not(effect: str, study: Study, signal: Signal) -> str:
    """Why an effect makes no sense for these data; empty if it does."""
    if effect in NOISE_EFFECTS:
        return _why_not_on_noise(effect, study, signal)
    if effect in ALONG_AN_AXIS and not any(signal.axes.values()):
        return "the data have no axis for it to act along"
    if effect in MOVING_THE_AXIS and not _has_neighbours(signal):
        return "neighbouring points are unrelated, so there is nothing between them"
    if effect == "wander" and not directions_of(effect, 1.0, signal.truth):
        return "no parameter is a single number other than zero"
    if effect == "wander":
        try:
            signal.distorted({effect: _TRIAL_DOSE})
        except CrimecheckError as error:
            return str(error).rstrip(".")
    return ""


def _has_neighbours(signal: Signal) -> bool:
    for name, array in signal.arrays.items():
        for axis in signal.axes[name]:
            steps = np.mean(np.abs(np.diff(array, axis=axis.number)) ** 2)
            if axis.is_design or steps < _ROUGHEST * np.var(array):
                return True
    return False


def _why_not_on_noise(effect: str, study: Study, signal: Signal) -> str:
    noise, clean = study.scenario.noise, study.first.clean
    if noise is None:
        return "the generator makes its own noise, which cannot be told from its signal"
    count = max(_NOISE_VALUES_INSPECTED // sum(a.size for a in signal.arrays.values()), 2)
    try:
        with preserved_globals():
            drawn = outputs(add_noise(noise, clean, count, stream(study.seed, Stream.NOISE, 0, 0)))
    except CrimecheckError as error:
        return str(error)
    if any(np.array_equal(array, np.round(array)) for array in drawn.values()):
        return "the data are counts, whose noise cannot change and leave them whole"
    if effect == "uneven" and not any(np.ptp(np.abs(a)) for a in signal.arrays.values()):
        return "the signal is flat, so the noise has nothing to follow"
    if effect == "correlation":
        if not any(signal.axes.values()):
            return "the data have no axis for it to act along"
        if any(_is_correlated(drawn[name] - array) for name, array in outputs(clean).items()):
            return "the noise is correlated already"
    return ""


def _is_correlated(errors: Array) -> bool:
    # By signs, so that a few large errors do not decide it.
    signs = np.sign(errors.real - np.median(errors.real)).reshape(len(errors), -1)
    return signs.shape[1] > 1 and abs(float(np.mean(signs[:, 1:] * signs[:, :-1]))) > _CORRELATED
