"""Whether measured data bear out the fit that was made of them.

Real residuals are never pure noise, so a misfit counts by how far it could move the answer. Extra
physics that merely improves the fit may be standing in for something else: it convicts only if it
explains nearly everything, or the misfit is gross whatever its cause. The rules below are tried in
order, and a fit passes only if none objects.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from crimecheck.core.readable import plus_minus
from crimecheck.core.status import Status

_GROSS = 2.0  # tolerances
# Noise must keep a quantity within the tolerance 19 times in 20, not merely more often than not.
_SPREADS = 2.0


@dataclass(frozen=True, eq=False)
class Explanation:
    """A fit with extra physics. Each series is by judged quantity.

    label: its name and fitted dose. `about` is a sentence on it, or empty.
    shifts: how far its values are from the solver's, relative to those.
    is_whole: whether it explains nearly all of the misfit.
    """

    name: str
    label: str
    about: str
    rms: float
    values: pd.Series
    shifts: pd.Series
    is_whole: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class Figures:
    """All that the verdict rests on. Each series is by judged quantity.

    values, spreads: the fit, and its scatter under the learnt noise.
    scales: what makes a change in each quantity relative. The four series below are relative.
    is_slow: whether the residuals are mostly smooth, be that noise or misfit.
    reach: how far the smooth part of the residuals could pull each quantity, at face value.
    reach_left: the same, once the best explanation has been taken out.
    could_hide: how far a wrong model, of any shape, may have moved it and left these residuals.
    too_faint: the same, for the largest pattern that the noise would cover.
    explanations: the best that the data show, and then each that it does not rule out.
    closest: the best explanation, even if it is not clearly shown.
    """

    tolerance: float
    values: pd.Series
    spreads: pd.Series
    scales: pd.Series
    rms: float
    residuals_alike: bool
    is_slow: bool
    reach: pd.Series
    reach_left: pd.Series
    could_hide: pd.Series
    too_faint: pd.Series
    explanations: list[Explanation]
    closest: Explanation | None
    tried_any: bool


def verdict_on(figures: Figures) -> tuple[Status, str]:
    """The status, and the sentence that gives its reason."""
    if sentence := _physics_that_matters(figures) or _gross_pattern(figures):
        return "failed", sentence
    for doubt in (_hinted_physics, _pattern_or_noise, _too_noisy, _shape_untested):
        if sentence := doubt(figures):
            return "undecided", sentence
    return "passed", (
        f"The data show no misfit that moves the fit by more than {_tolerance(figures)}: "
        f"{_values(figures)}."
    )


def _physics_that_matters(figures: Figures) -> str | None:
    if not figures.explanations:
        return None
    best, tolerance = figures.explanations[0], figures.tolerance
    name, size = largest(best.shifts)
    agreed = all(abs(other.shifts[name]) > tolerance for other in figures.explanations)
    is_gross = figures.reach[name] > _GROSS * tolerance
    if size > tolerance and ((best.is_whole and agreed) or is_gross):
        return (
            f"{name} cannot be trusted here: the data show physics that the model lacks. "
            + f"{best.about} {_refit(figures, best, name)}".strip()
        )
    return None


def _gross_pattern(figures: Figures) -> str | None:
    name, size = largest(figures.reach_left)
    if figures.residuals_alike or size <= _GROSS * figures.tolerance:
        return None
    return (
        f"{name} cannot be trusted here: the model does not describe the data. The residuals "
        f"have a gross pattern, and a misfit of that size could move {name} by "
        f"{size:.0%}.{_closest(figures, name)}"
    )


def _hinted_physics(figures: Figures) -> str | None:
    for explanation in figures.explanations:
        name, size = largest(explanation.shifts)
        if size > figures.tolerance:
            return (
                f"The fit gives {_values(figures)}, but its residuals hint at {explanation.name}. "
                f"{_refit(figures, explanation, name)} These data do not settle whether that is "
                "the cause."
            )
    return None


def _pattern_or_noise(figures: Figures) -> str | None:
    in_sight = figures.reach_left if figures.is_slow or not figures.residuals_alike else 0.0
    misfit, noise = np.maximum(figures.could_hide, in_sight), _noise_error(figures)
    # Where the noise alone is past the tolerance, and the larger, it is the one to blame.
    to_blame = (noise <= figures.tolerance) | (misfit > noise)
    name, size = largest((misfit + noise).where(to_blame))
    if size <= figures.tolerance:
        return None
    return (
        f"The fit gives {_values(figures)}, but its residuals have a smooth pattern. If that is "
        f"the model's fault, and not slow wander of the instrument, {name} could be off by "
        f"{size:.0%}.{_closest(figures, name)} Try a model of another shape, or measure again: a "
        "misfit comes back the same."
    )


def _too_noisy(figures: Figures) -> str | None:
    name, size = largest(_noise_error(figures))
    if size <= figures.tolerance:
        return None
    if np.isinf(size):
        return f"The solver fitted none of the synthetic data, so the spread of {name} is unknown."
    return (
        f"These data do not fix {name} to {_tolerance(figures)}: noise like their residuals "
        f"moves it by up to {size:.0%} (two standard errors), which could hide a misfit."
    )


def _shape_untested(figures: Figures) -> str | None:
    """Residuals that look like noise are no evidence, if a gross misfit would look the same."""
    name, size = largest(figures.too_faint)
    if size <= _GROSS * figures.tolerance:
        return None
    return (
        f"The fit gives {_values(figures)}, and no misfit that matters shows. But the noise is "
        f"high enough to cover a wrong shape that moves {name} by {size:.0%}. It takes more points "
        "or less noise to test the model."
    )


def _noise_error(figures: Figures) -> pd.Series:
    return _SPREADS * figures.spreads.fillna(np.inf) / figures.scales


def largest(relative: pd.Series) -> tuple[str, float]:
    """The quantity that is largest in size, and that size."""
    sizes = relative.abs().fillna(0.0)
    return str(sizes.idxmax()), float(sizes.max())


def _tolerance(figures: Figures) -> str:
    return f"{100 * figures.tolerance:g}%"


def _values(figures: Figures) -> str:
    return ", ".join(
        f"{name} = {plus_minus(value, figures.spreads[name])}"
        for name, value in figures.values.items()
    )


def _closest(figures: Figures, name: str) -> str:
    if figures.closest:
        return f" {_refit(figures, figures.closest, name)} That is the closest explanation tried."
    return " None of the extra physics that was tried explains it." if figures.tried_any else ""


def _refit(figures: Figures, explanation: Explanation, name: str) -> str:
    return (
        f"With {explanation.label} the residual rms falls from {figures.rms:.2g} to "
        f"{explanation.rms:.2g}, and {name} is {figure(explanation.values[name])}, not "
        f"{figure(figures.values[name])}."
    )


def figure(value: float) -> str:
    """To four digits, but thousands in full: a Q of 15,327."""
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"
