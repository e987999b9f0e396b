"""The generic effects of `cc.distort`, as extra physics that needs no second model.

Each is first fitted to first order in its dose, which takes one distorted curve. Only the few that
the data show best are then fitted in full.
"""

import inspect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.layout import Layout
from crimecheck.core.signatures import name_of
from crimecheck.core.types import Array, Data, Function
from crimecheck.effects.catalogue import EFFECTS, SIGNAL_EFFECTS, require_effects
from crimecheck.effects.generator import Distorted
from crimecheck.studies.anchor.extras import ExtraPhysicsFitter
from crimecheck.studies.anchor.rivals import ExtendedFit, ExtraPhysics

# `smooth` has no one shape to fit. The slow waves of `misfit.py` stand for it.
FITTED_EFFECTS = tuple(name for name in SIGNAL_EFFECTS if name != "smooth")
_PLAUSIBLE_DOSE = 0.01
_FITTED_IN_FULL = 3
_AT_THE_LIMIT = 0.999  # of the largest plausible dose


@dataclass(frozen=True, eq=False)
class GenericPhysics:
    """The model with one effect, whose size is one more parameter, named `dose`.

    parameter: the one that wanders, if the effect is `wander`.
    scale: what the usual plausible and largest doses are multiplied by.
    """

    model: Function
    effect: str
    dose: str
    parameter: str | None = None
    scale: float = 1.0

    @property
    def name(self) -> str:
        return f"wander of {self.parameter}" if self.parameter else self.effect

    @property
    def plausible(self) -> float:
        return _PLAUSIBLE_DOSE * self.scale

    @property
    def worst(self) -> float:
        return EFFECTS[self.effect].worst * self.scale

    @property
    def __name__(self) -> str:
        return f"{name_of(self.model)}_with_{self.effect}"

    @property
    def __signature__(self) -> inspect.Signature:
        own = inspect.signature(Distorted(self.model, {})).parameters.values()
        dose = inspect.Parameter(self.dose, inspect.Parameter.KEYWORD_ONLY, default=self.plausible)
        return inspect.Signature(sorted([*own, dose], key=lambda parameter: parameter.kind))

    def __call__(self, x: Any, /, **values: Any) -> Data:
        size = float(values.pop(self.dose, self.plausible))
        doses = {self.effect: {self.parameter: size} if self.parameter else size}
        return Distorted(self.model, doses)(x, **values)

    def in_words(self, doses: dict[str, float]) -> str:
        effect = EFFECTS[self.effect]
        size = doses[self.dose] if effect.signed else abs(doses[self.dose])
        phrase = effect.phrase.format(effect.size_text(size))
        return phrase.replace("a parameter that wanders", f"a wander of {self.parameter}")


def checked_effects(effects: Iterable[str] | None) -> list[str]:
    """The names of the generic effects to try; by default all."""
    if effects is None:
        return list(FITTED_EFFECTS)
    names = [effects] if isinstance(effects, str) else list(effects)
    if unfit := [name for name in names if name in EFFECTS and name not in FITTED_EFFECTS]:
        raise CrimecheckError(
            f"{unfit[0]!r} has no one shape to fit. Choose among {', '.join(FITTED_EFFECTS)}."
        )
    require_effects(names, FITTED_EFFECTS)
    return list(dict.fromkeys(names))


def generic_physics(fitter: ExtraPhysicsFitter, effects: list[str]) -> Iterator[GenericPhysics]:
    """One for each effect, and for `wander` one for each parameter that is a single number."""
    model, truth = fitter.scenario.generator, fitter.truth
    dose = "dose"
    while dose in truth:
        dose += "_"
    yield from (GenericPhysics(model, effect, dose) for effect in effects if effect != "wander")
    if "wander" not in effects:
        return
    signal = np.linalg.norm((fitter.fitted - fitter.fitted.mean()) * fitter.weights)
    sensitivities = Layout.of(truth).unflatten(fitter.space.lengths)
    for name, value in truth.items():
        if np.ndim(value) == 0 and value != 0:
            # 1% of a line's centre may be many linewidths. Let no dose outdo a like change of gain.
            scale = min(signal / abs(value * sensitivities[name]), 1.0)
            yield GenericPhysics(model, "wander", dose, name, float(f"{scale:.1g}") or 1.0)


def try_generic(
    fitter: ExtraPhysicsFitter, kinds: Iterable[GenericPhysics]
) -> list[tuple[GenericPhysics, ExtraPhysics]]:
    """Each kind that makes sense for these data, with what the data say of it."""
    tried = {kind: effect for kind in kinds if (effect := _to_first_order(fitter, kind))}
    shown = [(kind, effect.rival) for kind, effect in tried.items() if effect.seen and effect.rival]
    for kind, rough in sorted(shown, key=lambda pair: pair[1].cost)[:_FITTED_IN_FULL]:
        full = fitter.fit(kind, rough.values | rough.doses)
        if full and abs(full.doses[kind.dose]) <= kind.worst:
            tried[kind] = replace(tried[kind], rival=full, seen=fitter.is_seen(full))
    return list(tried.items())


def _to_first_order(fitter: ExtraPhysicsFitter, kind: GenericPhysics) -> ExtraPhysics | None:
    try:
        with np.errstate(all="ignore"):
            clean = fitter.layout.flatten(kind(fitter.scenario.x, **fitter.truth))
    except CrimecheckError:  # the data have no axis, or the model cannot be called there
        return None
    if not np.isfinite(clean).all():
        return None
    moved, traceless = fitter.solver_under(clean)
    rival = None if traceless else _linear_fit(fitter, kind, clean - fitter.fitted)
    doses, seen = {kind.dose: kind.plausible}, fitter.is_seen(rival)
    if rival and abs(rival.doses[kind.dose]) >= _AT_THE_LIMIT * kind.worst:
        seen = False  # it would go further still, so it only imitates other physics
    return ExtraPhysics(kind.name, "", doses, moved, traceless, rival, seen, True, kind.in_words)


def _linear_fit(
    fitter: ExtraPhysicsFitter, kind: GenericPhysics, change: Array
) -> ExtendedFit | None:
    """The best multiple of the `change` that the plausible dose makes, with the parameters free."""
    effect, weights = EFFECTS[kind.effect], fitter.weights
    residuals = (fitter.data - fitter.fitted) * weights
    visible = fitter.space.residual(change * weights)
    if not visible.any():
        return None
    most = (kind.worst / kind.plausible) ** effect.power
    multiple = np.clip(visible @ residuals / (visible @ visible), -most * effect.signed, most)
    rest, names = residuals - multiple * change * weights, Layout.of(fitter.truth)
    values = names.unflatten(names.flatten(fitter.truth) + fitter.space.solve(rest))
    dose = kind.plausible * np.sign(multiple) * abs(multiple) ** (1 / effect.power)
    curve = fitter.data - fitter.space.residual(rest) / weights
    return fitter.extended(values | {kind.dose: dose}, curve)
