"""The findings of `cc.anchor` as sentences and short tables, for the terminal and the page."""

import re
from functools import partial

import numpy as np
import pandas as pd

from crimecheck.core.readable import number, plus_minus
from crimecheck.scoring.scores import wilson
from crimecheck.studies.anchor.findings import Findings
from crimecheck.studies.anchor.rivals import ExtraPhysics
from crimecheck.studies.anchor.verdict import figure, largest

# Error bars are called too small if the spread is this many times as large, and the replicates
# show, at this confidence, that the intervals miss more often than they should.
_TOO_SMALL, _SURE = 1.5, 0.9999
# Relative shifts that are worth a sentence, and worth a column for a quantity that is not judged.
_WORTH_A_SENTENCE, _WORTH_A_COLUMN = 0.005, 0.02


def caveats(found: Findings, passed: bool) -> list[str]:
    """What a good fit does not show."""
    notes = [_better_fit(found), _unseen_misfit(found)] if passed else []
    return [note for note in (*notes, _small_error_bars(found), _traceless(found)) if note]


def _better_fit(found: Findings) -> str | None:
    if not found.closest:
        return None
    effect, fit = found.closest
    moved = found.shift(fit.values)
    name = found.worst(moved)[0]
    cause = effect.in_words(fit.doses) if effect.is_generic else effect.name
    doubt = "" if effect.seen else " Correlated noise alone could improve a fit that much."
    return f"The data fit better with {cause}, which changes {name} by {moved[name]:+.1%}.{doubt}"


def _unseen_misfit(found: Findings) -> str | None:
    name, size = largest(found.figures.could_hide)
    if size >= _WORTH_A_SENTENCE:
        return (
            f"The residuals have a smooth pattern, which could mean an error of {size:.1%} in "
            f"{name}. The ± is for the noise alone."
        )
    name, size = largest(found.figures.too_faint)
    if size > found.tolerance:
        return (
            f"The noise is high enough to cover a wrong shape that moves {name} by {size:.0%}. "
            "More points or less noise would make this pass mean more."
        )
    return None


def _small_error_bars(found: Findings) -> str | None:
    name, ratio = found.worst(found.summary["spread"] / found.summary["stated_se"])
    if not ratio > _TOO_SMALL:
        return None
    coverage, fits = found.summary.at[name, "coverage"], found.run.summary.at[name, "n"]
    if not wilson(coverage * fits, fits, _SURE)[1] < 0.95:
        return None
    return (
        f"The solver's standard error of {name} is {ratio:.1f} times too small for noise like "
        f"these residuals: its 95% intervals would cover {coverage:.0%} of the time."
    )


def _traceless(found: Findings) -> str | None:
    hidden = []
    for effect in found.effects:
        shifts = found.shifts.loc[effect.name]
        name, size = found.worst(shifts)
        if effect.traceless and size >= _WORTH_A_SENTENCE:
            doses = effect.in_words(effect.doses)
            hidden.append(f"{doses} would move {name} by {shifts[name]:+.1%}")
    if not hidden:
        return None
    return (
        "Some physics leaves no residual, so only another measurement can rule it out: "
        f"{'; '.join(hidden)}."
    )


def about_noise(found: Findings) -> str:
    unlike = ", ".join(found.likeness.index[~found.likeness["alike"]])
    look = "look like the measured ones"
    if unlike:
        look = f"do not {look} ({unlike})"
    noise = repr(found.run.scenario.noise)
    rounded = re.sub(r"\d+\.\d{4,}(e[-+]\d+)?", lambda match: f"{float(match[0]):.3g}", noise)
    return f"Synthetic residuals {look}. Their noise is {rounded}."


def about_audit(found: Findings) -> str:
    return (
        "With no extra physics on, the anchored scenario is the solver marking its own work. "
        f"Audit: {found.run.audit.verdict}. {found.run.audit.sentence}"
    )


def about_generic(found: Findings) -> list[str]:
    """Where the tables show only the user's physics, a line on the generic effects."""
    if not (found.named and found.generic):
        return []
    seen = ", ".join(effect.name for effect in found.generic if effect.seen)
    outcome = f"These also improve the fit: {seen}." if seen else "None improves the fit."
    return [f"The generic effects were tried too. {outcome}"]


def shown_quantities(found: Findings) -> list[str]:
    """The judged quantities, then those that some effect moves."""
    is_relative = found.scales == found.summary["value"].abs()
    moved = (found.shifts.abs().max() >= _WORTH_A_COLUMN) & is_relative
    return [*found.judged, *(name for name in moved.index[moved] if name not in found.judged)]


def brief_summary(found: Findings) -> pd.DataFrame:
    table, share = found.summary, partial(_percent, form=".1%")
    return pd.DataFrame(
        {
            "value ± spread": list(map(plus_minus, table["value"], table["spread"])),
            "solver's se": table["stated_se"].map(lambda se: number(float(f"{se:.2g}"))),
            "coverage": table["coverage"].map(partial(_percent, form=".0%")),
            "misfit in sight": (table["misfit_reach"] / found.scales).map(share),
            "it could hide": (table["could_hide"] / found.scales).map(share),
        }
    )


def brief_shifts(found: Findings) -> pd.DataFrame:
    table = found.shifts[shown_quantities(found)].map(_percent)
    doses = [_doses(effect, effect.doses) for effect in found.effects]
    table.insert(0, "dose", doses, allow_duplicates=True)
    table.insert(table.shape[1], "in the data", list(map(_evidence, found.effects)))
    return table


def brief_likeness(found: Findings) -> pd.DataFrame:
    table = found.likeness
    ranges = zip(table["synthetic_low"], table["synthetic_high"], strict=True)
    return pd.DataFrame(
        {
            "measured": table["measured"].map("{:.2f}".format),
            "synthetic": [f"{low:.2f} to {high:.2f}" for low, high in ranges],
            "alike": table["alike"].map({True: "yes", False: "no"}),
        }
    )


def brief_rivals(found: Findings) -> pd.DataFrame:
    shown = shown_quantities(found)

    def row(doses: str, rms: float, values: dict[str, float]) -> dict[str, str]:
        head = {"fitted dose": doses, "residual rms": f"{rms:.3g}"}
        return head | {name: figure(values[name]) for name in shown}

    rows = {"none": row("", found.rms(), found.quantities(found.truth))}
    for effect in found.effects:
        if fit := effect.rival:
            values = found.quantities(fit.values)
            rows[effect.name] = row(_doses(effect, fit.doses), found.rms(fit), values)
    return pd.DataFrame.from_dict(rows, "index").rename_axis("extra physics")


def _doses(effect: ExtraPhysics, doses: dict[str, float]) -> str:
    """Short enough for a cell. A generic effect has one dose, which is a share."""
    if effect.is_generic:
        return f"{100 * next(iter(doses.values())) + 0.0:.2g}%"
    return effect.in_words(doses)


def _evidence(effect: ExtraPhysics) -> str:
    if effect.traceless:
        return "cannot be seen"
    if effect.rival is None:
        return "could not be fitted"
    return "seen" if effect.seen else "not seen"


def _percent(share: float, form: str = "+.1%") -> str:
    return "–" if np.isnan(share) else format(round(share, 3) + 0.0, form)
