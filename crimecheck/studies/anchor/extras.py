"""Kinds of extra physics: how far each would move a fit, and whether the data show it."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import scipy

from crimecheck.core.derivatives import jacobian, steps_and_jacobian
from crimecheck.core.errors import CrimecheckError, FitError
from crimecheck.core.estimate import Estimates
from crimecheck.core.frameworks import Caller
from crimecheck.core.layout import DataLayout, Layout, copy_of_design, row_of, stack
from crimecheck.core.linear import ColumnSpace
from crimecheck.core.scenario import Scenario
from crimecheck.core.signatures import named_parameters, require_call
from crimecheck.core.types import Array, Data, Function, Parameters
from crimecheck.scoring.interchange import align, checked_groups
from crimecheck.studies.anchor.rivals import ExtendedFit, ExtraPhysics

_TRACELESS = 0.01  # of an effect's size: if less is left in the residuals, no data will show it
# The measured dose may be far from the plausible one, or of the other sign.
_FIRST_GUESSES = (1.0, 3.0, -1.0)
# A later guess must lower the cost to this share, so that of equal fits the most plausible stays.
_BETTER = 0.999
# A parameter's own scale is this many of the steps that suit its finite differences.
_STEPS_PER_SCALE = 1e5
# A fit stops once χ² falls by less than this, or after so many trials.
_SETTLED_CHI2, _MOST_TRIALS = 0.05, 60


def doses_of(function: Function, model: Function) -> dict[str, float]:
    """The parameters that the model lacks and that have a float for a default."""
    own = named_parameters(model, 1)
    return {
        name: default
        for name, default in named_parameters(function, 1).items()
        if name not in own and isinstance(default, float)
    }


def checked_extras(extras: object, truth: Parameters) -> dict[str, Function]:
    """The user's `extras`, once each is known to take the model's parameters."""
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
    """Tries extra physics on the solver and on the measured data.

    data, weights: flat. `space` is that of the model's weighted slopes.
    solve: the solver, as a function of the data alone.
    """

    scenario: Scenario
    truth: Parameters
    layout: DataLayout
    data: Array
    weights: Array
    space: ColumnSpace
    solve: Callable[[Data], Parameters]

    @cached_property
    def fitted(self) -> Array:
        return self.layout.flatten(self.scenario.predict(self.truth))

    @cached_property
    def plain(self) -> ExtendedFit | None:
        """The model itself under these weights, which any extra physics has to beat."""
        return self.fit(self.scenario.generator, {})

    @cached_property
    def _unmoved(self) -> Parameters:
        """The solver's answer with no extra physics. Its own bias, as from a prior, shows here."""
        return self._aligned(self.solve(self.layout.unflatten(self.fitted)))

    def tried(self, name: str, function: Function) -> ExtraPhysics:
        """All that is to be known of physics that the user has named."""
        doses = doses_of(function, self.scenario.generator)
        clean = self.scenario.replace(generator=function).generate(self.truth)
        self.layout.require(clean, f"The extra physics {name!r}", "the measurement")
        moved, traceless = self.solver_under(self.layout.flatten(clean))
        rival = None if traceless else self._best_fit(function, doses)
        about = (inspect.getdoc(getattr(function, "func", function)) or "").partition("\n")[0]
        return ExtraPhysics(name, about, doses, moved, traceless, rival, self.is_seen(rival))

    def is_seen(self, rival: ExtendedFit | None) -> bool:
        return bool(rival and self.plain and rival.beats(self.plain))

    def solver_under(self, clean: Array) -> tuple[Parameters | None, bool]:
        """Where these flat, noise-free data move the solver, and whether they leave no residual."""
        try:
            found, unmoved = self._aligned(self.solve(self.layout.unflatten(clean))), self._unmoved
            left = clean - self.layout.flatten(self.scenario.predict(found))
        except FitError:
            return None, False
        whole = np.linalg.norm((clean - self.fitted) * self.weights)
        traceless = bool(np.linalg.norm(left * self.weights) <= _TRACELESS * whole)
        moved = {name: found[name] - unmoved[name] + value for name, value in self.truth.items()}
        return moved, traceless

    def _best_fit(self, function: Function, doses: dict[str, float]) -> ExtendedFit | None:
        guesses = [
            {dose: factor * value for dose, value in doses.items()}
            for factor in (_FIRST_GUESSES if doses else _FIRST_GUESSES[:1])
        ]
        if hasattr(function, "start"):
            own_guess = function.start(self.scenario.x, self.layout.unflatten(self.data))
            guesses.append(doses | own_guess)
        best = None
        for guess in guesses:
            fit = self.fit(function, guess)
            if fit and (best is None or fit.cost < _BETTER * best.cost):
                best = fit
        return best

    def fit(self, function: Function, guess: Parameters) -> ExtendedFit | None:
        """Least squares, from the solver's fit and this guess. None if it cannot start there."""
        names = Layout.of(self.truth | guess)
        start = names.flatten(self.truth | guess)
        curve_at = partial(self._curve, Caller(function, 1), names)
        with np.errstate(all="ignore"):
            if not np.isfinite(curve_at(start)).all():
                return None
            # In units of each parameter's own scale, so that a centre of 193 THz is like any other.
            scale = steps_and_jacobian(curve_at, start)[0] * _STEPS_PER_SCALE

            def weighted(shift: Array) -> Array:
                return np.asarray(curve_at(start + scale * shift) * self.weights)

            def slopes(shift: Array) -> Array:
                return np.nan_to_num(jacobian(lambda step: weighted(shift + step), 0 * shift))

            result = scipy.optimize.least_squares(
                lambda shift: weighted(shift) - self.data * self.weights,
                np.zeros(start.size),
                slopes,
                x_scale="jac",
                ftol=min(_SETTLED_CHI2 / self.data.size, 1e-5),
                max_nfev=_MOST_TRIALS,
            )
            end = start + scale * result.x
            return self.extended(names.unflatten(end), curve_at(end))

    def extended(self, values: Parameters, curve: Array) -> ExtendedFit:
        """The record of a fit, from its parameters and doses, and its flat curve."""
        parameters = self._aligned({name: values[name] for name in self.truth})
        doses = {name: float(value) for name, value in values.items() if name not in parameters}
        residuals = (self.data - curve) * self.weights
        local_cost = float(self.space.leverage @ residuals**2)
        return ExtendedFit(parameters, doses, curve, residuals, local_cost)

    def _curve(self, call: Caller, names: Layout, point: Array) -> Array:
        try:
            made = call(copy_of_design(self.scenario.x), **names.unflatten(point.copy()))
            return np.array(self.layout.flatten(made))
        except Exception:  # a trial step may leave the function's domain
            return np.full(self.layout.size, np.nan)

    def _aligned(self, values: Parameters) -> Parameters:
        """Interchangeable parameters, in the order that is nearest to the solver's fit."""
        groups = checked_groups(self.scenario.interchangeable, self.truth)
        aligned = align(Estimates(value=stack([values])), stack([self.truth]), groups)
        return dict(row_of(aligned.value, 0))
