"""Whether measured data bear out the fit that was made of them.

Real residuals are never pure noise, so a misfit counts by how far it could move the answer. And
extra physics that merely improves the fit may be standing in for something else: it convicts only
if it explains nearly everything, or the misfit is gross whatever its cause.
"""

from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np
import pandas as pd

from crimecheck.core.display import with_error
from crimecheck.studies.anchor.extras import Effect, ExtendedFit
from crimecheck.studies.anchor.noise import misfit_reach

if TYPE_CHECKING:
    from crimecheck.studies.anchor.result import Anchor

Status: TypeAlias = Literal["passed", "failed", "undecided"]

_GROSS = 2.0  # tolerances


def verdict_on(anchor: "Anchor") -> tuple[Status, str]:
    tolerance = anchor.tolerance
    seen = [(effect, rival) for effect, rival in anchor.rivals if effect.seen]
    reach = anchor.summary["misfit_reach"] / anchor.scales
    if seen:
        effect, best = seen[0]
        name, size = anchor.worst(anchor.shift(best.values))
        only_noise_left = best.correlation < 3 / np.sqrt(best.residuals.size)
        explained = only_noise_left or best.local_cost < 0.05 * anchor.local_cost
        as_good = [rival for _, rival in seen if not best.beats(rival)]
        agreed = all(abs(anchor.shift(rival.values)[name]) > tolerance for rival in as_good)
        if size > tolerance and ((explained and agreed) or reach[name] > _GROSS * tolerance):
            return "failed", (
                f"{name} cannot be trusted here: the data show physics that the model lacks. "
                + f"{effect.about} {_refit(anchor, effect, best, name)}".strip()
            )
        left = [misfit_reach(best.residuals, influence) for influence in anchor.influences]
        reach = pd.Series(left, index=reach.index) / anchor.scales

    name, size = anchor.worst(reach)
    pattern = not anchor.residuals_alike
    if pattern and size > _GROSS * tolerance:
        return "failed", (
            f"{name} cannot be trusted here: the model does not describe the data. The residuals "
            f"are a pattern and not noise, and a misfit of that size could move {name} by "
            f"{size:.0%}.{_closest(anchor, name)}"
        )
    for effect, rival in seen:
        moved, by = anchor.worst(anchor.shift(rival.values))
        if by > tolerance and (rival is best or not best.beats(rival)):
            return "undecided", (
                f"The fit is close, with {_values(anchor)}, but its residuals hint at "
                f"{effect.name}. {_refit(anchor, effect, rival, moved)} These data do not settle "
                "whether that is the cause."
            )
    if pattern and size > tolerance:
        return "undecided", (
            f"The fit is close, with {_values(anchor)}, but its residuals have a pattern that at "
            f"worst could move {name} by {size:.0%}.{_closest(anchor, name)}"
        )
    name, size = anchor.worst(anchor.summary["spread"].fillna(np.inf) / anchor.scales)
    if size > tolerance:
        return "undecided", (
            f"These data do not fix {name} to {_share(tolerance)}: noise like their residuals "
            f"spreads it by {size:.0%}, which could hide a misfit."
        )
    return "passed", (
        f"The data show no misfit that moves the fit by more than {_share(tolerance)}: "
        f"{_values(anchor)}."
    )


def _share(tolerance: float) -> str:
    return f"{100 * tolerance:g}%"


def _values(anchor: "Anchor") -> str:
    table = anchor.summary[["value", "spread"]]
    return ", ".join(f"{name} = {with_error(*table.loc[name])}" for name in anchor.judged)


def _closest(anchor: "Anchor", name: str) -> str:
    if anchor.closest is None:
        return " None of the extra physics that was tried explains it." * bool(anchor.effects)
    return f" {_refit(anchor, *anchor.closest, name)} That is the closest explanation tried."


def _refit(anchor: "Anchor", effect: Effect, rival: ExtendedFit, name: str) -> str:
    return (
        f"With {effect.name} ({doses_in_words(rival.doses)}) the residual rms falls from "
        f"{anchor.rms():.2g} to {anchor.rms(rival):.2g}, and {name} is "
        f"{figure(anchor.quantities(rival.values)[name])}, not "
        f"{figure(anchor.summary.at[name, 'value'])}."
    )


def doses_in_words(doses: dict[str, float]) -> str:
    return ", ".join(f"{name} = {value:.3g}" for name, value in doses.items()) or "as written"


def figure(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"
