"""Kinds of extra physics: how far each would move a fit, and whether the data show it."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy

from crimecheck.core.derivatives import steps_and_jacobian
from crimecheck.core.errors import CrimecheckError, FitError
from crimecheck.core.estimate import Estimates
from crimecheck.core.layout import DataLayout, Layout, row_of, stack
from crimecheck.core.scenario import Scenario
from crimecheck.core.signatures import named_parameters, require_call
from crimecheck.core.types import Array, Data, Function, Parameters
from crimecheck.scoring.interchange import align, checked_groups

_FALSE_ALARM = 1e-3
_STEP = 1e-5
_TRACELESS = 0.01  # of an effect's size: if less is left in the residuals, no data will show it


@dataclass(frozen=True, eq=False)
class ExtendedFit:
    """A fit of the measured data. `curve` is flat, and `residuals` are weighted.

    local_cost: the squared residuals, each counted by its leverage on the model's parameters.
    """

    values: Parameters
    doses: dict[str, float]
    curve: Array
    residuals: Array
    local_cost: float

    @property
    def cost(self) -> float:
        return float(self.residuals @ self.residuals)

    @property
    def correlation(self) -> float:
        return float(np.clip(self.residuals[1:] @ self.residuals[:-1] / (self.cost or 1.0), 0, 1))

    def beats(self, other: "ExtendedFit") -> bool:
        """By an F test that counts correlated residuals as fewer independent ones."""
        count, doses = self.residuals.size, max(len(self.doses), 1)
        free = count - Layout.of(self.values).size - doses
        rho = min(self.correlation * (3 - 2 * free / count), 1.0)  # a fit absorbs some correlation
        # Slow wander under white noise hardly shows between neighbours, but does at low frequency.
        slow = np.mean(scipy.fft.dct(self.residuals, norm="ortho")[2:12] ** 2) * count
        share = min((1 - rho) / (1 + rho), self.cost / slow if slow else 1.0)
        independent = max(free * share, min(free, 3))
        needed = scipy.special.chdtri(doses, _FALSE_ALARM)
        return free > 0 and (other.cost - self.cost) * independent > needed * self.cost


@dataclass(frozen=True, eq=False)
class Effect:
    """One kind of extra physics.

    doses: its settings, as its function's defaults give them.
    moved: what the solver returns from noise-free data with it; None if that fit fails.
    traceless: whether it leaves no residual, so that no fit can reveal it.
    rival: the measured data fitted with its doses free.
    seen: whether that fit beats the model's.
    """

    name: str
    about: str
    doses: dict[str, float]
    moved: Parameters | None
    traceless: bool
    rival: ExtendedFit | None
    seen: bool


def doses_of(function: Function, model: Function) -> dict[str, float]:
    """The parameters that the model lacks and that have a float for a default."""
    own = named_parameters(model, 1)
    return {
        name: default
        for name, default in named_parameters(function, 1).items()
        if name not in own and isinstance(default, float)
    }


def checked_extras(extras: object, truth: Parameters) -> dict[str, Function]:
    if not isinstance(extras, dict) or not all(map(callable, extras.values())):
        raise CrimecheckError(
            "extras must be a dict, name -> generator(x, **parameters, dose=plausible value); "
            f"got {extras!r:.80}."
        )
    for function in extras.values():
        require_call(function, "generator", 1, truth)
    return extras


@dataclass(frozen=True, eq=False)
class ExtraPhysicsFitter:
    """The measured data, flat and with their `weights`, and the solver as `solve(y)` -> values."""

    scenario: Scenario
    layout: DataLayout
    data: Array
    weights: Array
    leverage: Array
    solve: Callable[[Data], Parameters]

    def effects(self, extras: dict[str, Function]) -> list[Effect]:
        if not extras:
            return []
        truth = dict(self.scenario.truth)
        plain = self._fit(self.scenario.generator, {})
        # The solver's own bias, as from a prior, is no effect of the physics.
        own = self.solve(self.scenario.generate(truth))
        return [self._effect(name, function, plain, own) for name, function in extras.items()]

    def _effect(
        self, name: str, function: Function, plain: ExtendedFit | None, own: Parameters
    ) -> Effect:
        scenario, truth = self.scenario, dict(self.scenario.truth)
        doses = doses_of(function, scenario.generator)
        clean = scenario.replace(generator=function).generate(truth)
        self.layout.require(clean, f"The extra physics {name!r}", "the measurement")
        flat = self.layout.flatten(clean)
        try:
            found = self.solve(clean)
            left = (flat - self.layout.flatten(scenario.predict(found))) * self.weights
            whole = (flat - self.layout.flatten(scenario.predict(truth))) * self.weights
            traceless = bool(np.linalg.norm(left) <= _TRACELESS * np.linalg.norm(whole))
            found, own = self._aligned(found), self._aligned(own)
            moved = {each: found[each] - own[each] + truth[each] for each in truth}
        except FitError:
            moved, traceless = None, False
        rival = None if traceless else self._best_fit(function, doses)
        about = (inspect.getdoc(getattr(function, "func", function)) or "").partition("\n")[0]
        seen = bool(rival and plain and rival.beats(plain))
        return Effect(name, about, doses, moved, traceless, rival, seen)

    def _best_fit(self, function: Function, doses: dict[str, float]) -> ExtendedFit | None:
        # The measured dose may be far from the plausible one, or of the other sign.
        factors = (1.0, 3.0, -1.0) if doses else (1.0,)
        guesses = [{dose: factor * value for dose, value in doses.items()} for factor in factors]
        if hasattr(function, "start"):
            guesses.append(
                doses | function.start(self.scenario.x, self.layout.unflatten(self.data))
            )
        best = None
        for fit in filter(None, [self._fit(function, guess) for guess in guesses]):
            best = fit if best is None or fit.cost < 0.999 * best.cost else best
        return best

    def _fit(self, function: Function, guess: Parameters) -> ExtendedFit | None:
        truth = dict(self.scenario.truth)
        layout = Layout.of(truth | guess)
        start = layout.flatten(truth | guess)
        curve = partial(self._curve, function, layout)
        with np.errstate(all="ignore"):
            if not np.isfinite(curve(start)).all():
                return None
            # In units of each parameter's own scale, so that a centre of 193 THz is like any other.
            scale = steps_and_jacobian(curve, start)[0] / _STEP

            def residuals(shift: Array) -> Array:
                return np.asarray((curve(start + scale * shift) - self.data) * self.weights)

            result = scipy.optimize.least_squares(
                residuals,
                np.zeros(start.size),
                lambda shift: np.nan_to_num(scipy.optimize.approx_fprime(shift, residuals, _STEP)),
                x_scale="jac",
                ftol=min(0.05 / self.data.size, 1e-5),
                max_nfev=60,
            )
        end = start + scale * result.x
        values = layout.unflatten(end)
        fitted = self._aligned({name: values[name] for name in truth})
        doses = {name: float(values[name]) for name in guess if name not in truth}
        return ExtendedFit(
            fitted, doses, curve(end), -result.fun, float(self.leverage @ result.fun**2)
        )

    def _curve(self, function: Function, layout: Layout, point: Array) -> Array:
        x, values = self.scenario.x, layout.unflatten(point.copy())
        try:
            made = function(x.copy() if type(x) is np.ndarray else x, **values)
            return np.array(self.layout.flatten(made))
        except Exception:  # a trial step may leave the function's domain
            return np.full(self.layout.size, np.nan)

    def _aligned(self, values: Parameters) -> Parameters:
        truth = dict(self.scenario.truth)
        groups = checked_groups(self.scenario.interchangeable, truth)
        aligned = align(Estimates(value=stack([values])), stack([truth]), groups)
        return dict(row_of(aligned.value, 0))
