"""What was found in the measured data, and the figures that the verdict takes from it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from crimecheck.core.layout import DataLayout
from crimecheck.core.residuals import lag_correlation
from crimecheck.core.types import Array, Data, Function, Parameters
from crimecheck.runner.result import Run
from crimecheck.scoring.derived import Derived
from crimecheck.studies.anchor.misfit import LinearisedFit, misfit_reach
from crimecheck.studies.anchor.rivals import ExtendedFit, ExtraPhysics, FittedPhysics, ranked
from crimecheck.studies.anchor.verdict import Explanation, Figures, largest

# Shares of the misfit, where the fit is decided, that extra physics leaves: if it explains nearly
# all, and if it explains most.
_NEARLY_ALL_EXPLAINED, _MOSTLY_EXPLAINED = 0.05, 0.5
# Residuals whose correlation is within this many standard errors of zero are only noise.
_WHITE_WITHIN = 3.0
# Past this correlation of neighbours, most of the residuals' variance is smooth.
_SLOW = 0.5


@dataclass(frozen=True)
class Quantities:
    """Parameters -> every number among them and the derived quantities."""

    derived: dict[str, Derived]

    def __call__(self, parameters: Parameters) -> dict[str, float]:
        every = {name: derive(parameters) for name, derive in self.derived.items()} | parameters
        return {name: float(value) for name, value in every.items() if np.ndim(value) == 0}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Findings:
    """The fit, its noise, and the refits with extra physics. `Anchor` adds the verdict.

    truth: the solver's fit, which is the anchored scenario's truth.
    synthetic: a few synthetic residuals, flat.
    run: the scenario with no extra physics, which is the solver marking its own work.
    extras: the generator of each kind of extra physics, by name.
    named, generic: what the data say of the user's extra physics, and of the generic effects.
    summary: for each quantity its value, the solver's stated standard error, the spread and
        coverage under the learnt noise, and how far the misfit could move it.
    likeness: features of the measured residuals, beside the range of synthetic ones.
    scales: what each quantity's shifts are relative to.
    influences: the change in each quantity for a unit change in each weighted datum.
    local_cost: as for an `ExtendedFit`.
    """

    y: Data
    truth: Parameters
    linear: LinearisedFit
    synthetic: Array
    run: Run
    extras: dict[str, Function]
    named: list[ExtraPhysics]
    generic: list[ExtraPhysics]
    quantities: Quantities
    summary: pd.DataFrame
    likeness: pd.DataFrame
    scales: pd.Series
    influences: Array
    local_cost: float
    judged: list[str]
    tolerance: float

    @property
    def fitted(self) -> Data:
        return self.linear.fitted

    @property
    def effects(self) -> list[ExtraPhysics]:
        """The physics that the user named; with none, the generic effects."""
        return self.named or self.generic

    @property
    def residuals(self) -> Array:
        """Flat, real parts before imaginary parts."""
        layout = DataLayout.of(self.y)
        return np.asarray(layout.flatten(self.y) - layout.flatten(self.fitted))

    @property
    def residuals_alike(self) -> bool:
        return bool(self.likeness["alike"].all())

    def rms(self, rival: ExtendedFit | None = None) -> float:
        """Of the residuals of the solver's fit, or of a rival's."""
        return float(np.sqrt(np.mean((self._left_by(rival) if rival else self.residuals) ** 2)))

    def _left_by(self, rival: ExtendedFit) -> Array:
        return np.asarray(DataLayout.of(self.y).flatten(self.y) - rival.curve)

    def shift(self, values: Parameters | None) -> pd.Series:
        """Each quantity at these parameters, relative to the fit."""
        moved = pd.Series(self.quantities(values) if values else {}, dtype=float)
        return ((moved - self.summary["value"]) / self.scales).reindex(self.summary.index)

    @cached_property
    def shifts(self) -> pd.DataFrame:
        """For each of `effects` at its plausible dose, each quantity's relative error."""
        rows = {effect.name: self.shift(effect.moved) for effect in self.effects}
        table = pd.DataFrame(list(rows.values()), index=list(rows), columns=self.summary.index)
        return table.rename_axis(index="extra physics", columns=None)

    def worst(self, relative: pd.Series) -> tuple[str, float]:
        """The judged quantity that is largest in size, and that size."""
        return largest(relative[self.judged])

    @cached_property
    def rivals(self) -> list[FittedPhysics]:
        """The fits with extra physics, best first."""
        return ranked(self.named, self.generic)

    @property
    def closest(self) -> FittedPhysics | None:
        """The best of the rivals that the data show, or that at least halve the misfit."""
        good = (refit for refit in self.rivals if refit.effect.seen or self._explains_most(refit))
        return next(good, None)

    def _explains_most(self, refit: FittedPhysics) -> bool:
        return refit.fit.local_cost < _MOSTLY_EXPLAINED * self.local_cost

    def _explains_all(self, refit: FittedPhysics) -> bool:
        """At a low signal many shapes leave only noise, so a generic effect has to do more."""
        effect, fit = refit
        only_noise_left = fit.correlation < _WHITE_WITHIN / np.sqrt(fit.residuals.size)
        if fit.local_cost < _NEARLY_ALL_EXPLAINED * self.local_cost:
            return True
        return bool(only_noise_left and not effect.is_generic)

    @cached_property
    def figures(self) -> Figures:
        """What the verdict is drawn from."""
        seen = [refit for refit in self.rivals if refit.effect.seen]
        reach = reach_left = self.summary["misfit_reach"]
        could_hide = self.summary["could_hide"]
        if seen:
            best = seen[0]
            left = [misfit_reach(best.fit.residuals, influence) for influence in self.influences]
            reach_left = pd.Series(left, index=reach.index)
            shift = (self.shift(best.fit.values) * self.scales).abs().fillna(np.inf)
            could_hide = could_hide.clip(shift, shift + self._could_hide_behind(best, reach_left))
            seen = [best, *(refit for refit in seen[1:] if not best.fit.beats(refit.fit))]
            seen += self._unseen_but_better(best)
        scales = self.scales[self.judged]
        return Figures(
            tolerance=self.tolerance,
            values=self.summary["value"][self.judged],
            spreads=self.summary["spread"][self.judged],
            scales=scales,
            rms=self.rms(),
            residuals_alike=self.residuals_alike,
            is_slow=bool(lag_correlation(self.residuals) > _SLOW),
            reach=reach[self.judged] / scales,
            reach_left=reach_left[self.judged] / scales,
            could_hide=could_hide[self.judged] / scales,
            too_faint=self.summary["too_faint"][self.judged] / scales,
            explanations=[self._explanation(refit) for refit in seen],
            closest=self._explanation(self.closest) if self.closest else None,
            tried_any=bool(self.effects),
        )

    def _unseen_but_better(self, best: FittedPhysics) -> list[FittedPhysics]:
        """Named physics that fits better than `best`, and so cannot be ruled out in its favour.

        It is not "seen" if what it leaves is smooth, since that counts as fewer points.
        """
        unseen = (r for r in self.rivals if not (r.effect.seen or r.effect.is_generic))
        return [refit for refit in unseen if refit.fit.cost < best.fit.cost]

    def _could_hide_behind(self, best: FittedPhysics, reach_left: pd.Series) -> Any:
        """The most that the rest of the pattern may add to an explanation's own shift."""
        if best.effect.is_generic:
            # It may only resemble the cause. A wandering rate fits two pools perfectly, and
            # moves the rate the other way. So it can accuse, but never acquit.
            return np.inf
        if self._explains_most(best):
            # The user's list says which shapes nature may take. Once one of them accounts for most
            # of the misfit, the rest is taken at face value.
            return reach_left
        return self.linear.misfit(self._left_by(best.fit)).could_hide

    def _explanation(self, refit: FittedPhysics) -> Explanation:
        effect, fit = refit
        doses = effect.in_words(fit.doses)
        return Explanation(
            name=effect.name,
            label=doses if effect.is_generic else f"{effect.name} ({doses})",
            about=effect.about,
            rms=self.rms(fit),
            values=pd.Series(self.quantities(fit.values)),
            shifts=self.shift(fit.values)[self.judged],
            is_whole=self._explains_all(refit),
        )
