"""What `cc.anchor` gives back, and its verdict."""

import re
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from crimecheck.core.display import number, with_error
from crimecheck.core.errors import CrimecheckError, suggest
from crimecheck.core.layout import DataLayout
from crimecheck.core.result import Result
from crimecheck.core.scenario import Scenario
from crimecheck.core.signatures import named_parameters
from crimecheck.core.types import Array, Data, Function, Parameters
from crimecheck.detection.judge import Audit
from crimecheck.runner.result import Run
from crimecheck.scoring.derived import Derived
from crimecheck.studies.anchor.extras import Effect, ExtendedFit
from crimecheck.studies.anchor.verdict import Status, doses_in_words, figure, verdict_on

VERDICTS = {"passed": "no misfit that matters", "failed": "not trusted", "undecided": "undecided"}


@dataclass(frozen=True)
class Quantities:
    """Parameters -> every number among them and the derived quantities."""

    derived: dict[str, Derived]

    def __call__(self, parameters: Parameters) -> dict[str, float]:
        every = {name: each(parameters) for name, each in self.derived.items()} | parameters
        return {name: float(value) for name, value in every.items() if np.ndim(value) == 0}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Anchor(Result):
    """A scenario's truth, design and noise from measured data, and what else those data say.

    summary: for each quantity its value, the solver's stated standard error, the spread and
        coverage under the fitted noise, and how far the misfit could move it.
    likeness: features of the measured residuals, beside the range of synthetic ones.
    run: the scenario with no extra physics, which is the solver marking its own work.
    synthetic: a few synthetic residuals, flat.
    scales: what each quantity's shifts are relative to.
    influences: the change in each quantity for a unit change in each weighted datum.
    local_cost: as for a `Rival`.
    """

    y: Data
    fitted: Data
    synthetic: Array
    run: Run
    extras: dict[str, Function]
    effects: list[Effect]
    quantities: Quantities
    summary: pd.DataFrame
    likeness: pd.DataFrame
    scales: pd.Series
    influences: Array
    local_cost: float
    judged: list[str]
    tolerance: float

    @property
    def truth(self) -> Parameters:
        return dict(self.run.scenario.truth)

    @property
    def x(self) -> Any:
        return self.run.scenario.x

    @property
    def noise(self) -> Any:
        return self.run.scenario.noise

    @property
    def audit(self) -> Audit:
        return self.run.audit

    @property
    def residuals(self) -> Array:
        """Flat, real parts before imaginary parts."""
        layout = DataLayout.of(self.y)
        return np.asarray(layout.flatten(self.y) - layout.flatten(self.fitted))

    def scenario(self, generator: str | Function | None = None, /, **doses: Any) -> Scenario:
        """The anchored scenario, with data from the extra physics of this name or any generator."""
        if isinstance(generator, str):
            if generator not in self.extras:
                raise CrimecheckError(
                    f"No extra physics is named {generator!r}. {suggest(generator, self.extras)}"
                )
            generator = self.extras[generator]
        function = generator or self.run.scenario.generator
        known = [name for name in named_parameters(function, 1) if name not in self.truth]
        for dose in doses.keys() - set(known):
            raise CrimecheckError(f"The generator has no dose {dose!r}. {suggest(dose, known)}")
        return self.run.scenario.replace(
            generator=partial(function, **doses) if doses else function
        )

    def shift(self, values: Parameters | None) -> pd.Series:
        """Each quantity at these parameters, relative to the fit."""
        moved = pd.Series(self.quantities(values) if values else {}, dtype=float)
        return ((moved - self.summary["value"]) / self.scales).reindex(self.summary.index)

    @cached_property
    def shifts(self) -> pd.DataFrame:
        """For each kind of extra physics at its plausible dose, each quantity's relative error."""
        rows = {each.name: self.shift(each.moved) for each in self.effects}
        table = pd.DataFrame(list(rows.values()), index=list(rows), columns=self.summary.index)
        return table.rename_axis(index="extra physics", columns=None)

    def rms(self, rival: ExtendedFit | None = None) -> float:
        """Of the residuals of the solver's fit, or of a rival's."""
        left = DataLayout.of(self.y).flatten(self.y) - rival.curve if rival else self.residuals
        return float(np.sqrt(np.mean(left**2)))

    @property
    def rivals(self) -> list[tuple[Effect, ExtendedFit]]:
        """The fits with extra physics, best first where the parameters are decided.

        One with more doses than a rival that the data show must beat that rival to count.
        """
        fitted = [(each, each.rival) for each in self.effects if each.rival]
        shown = [rival for effect, rival in fitted if effect.seen]
        earned = [
            (effect, rival)
            for effect, rival in fitted
            if all(rival.beats(other) for other in shown if len(other.doses) < len(rival.doses))
        ]
        return sorted(earned, key=lambda pair: pair[1].local_cost)

    @property
    def closest(self) -> tuple[Effect, ExtendedFit] | None:
        """The best of the rivals that the data show, or that at least halve the misfit."""
        good = [(e, r) for e, r in self.rivals if e.seen or r.local_cost < self.local_cost / 2]
        return good[0] if good else None

    @property
    def status(self) -> Status:
        return self._verdict[0]

    @property
    def sentence(self) -> str:
        return self._verdict[1]

    @property
    def residuals_alike(self) -> bool:
        return bool(self.likeness["alike"].all())

    def worst(self, relative: pd.Series) -> tuple[str, float]:
        """The judged quantity that is largest in size, and that size."""
        sizes = relative[self.judged].abs().fillna(0.0)
        return str(sizes.idxmax()), float(sizes.max())

    @cached_property
    def _verdict(self) -> tuple[Status, str]:
        return verdict_on(self)

    def caveats(self) -> list[str]:
        """What a good fit does not show."""
        notes = []
        if self.status == "passed" and self.closest:
            closest, moved = self.closest[0], self.shift(self.closest[1].values)
            name = self.worst(moved)[0]
            doubt = "" if closest.seen else " Correlated noise alone could improve a fit that much."
            notes.append(
                f"The data fit better with {closest.name}, which changes {name} by "
                f"{moved[name]:+.1%}.{doubt}"
            )
        name, ratio = self.worst(self.summary["spread"] / self.summary["stated_se"])
        if ratio > 1.5:
            notes.append(
                f"The solver's standard error of {name} is {ratio:.1f} times too small for noise "
                f"like these residuals: its 95% intervals would cover "
                f"{self.summary.at[name, 'coverage']:.0%} of the time."
            )
        hidden = []
        for effect in self.effects:
            name, size = self.worst(self.shifts.loc[effect.name])
            if effect.traceless and size >= 0.005:
                shift = self.shifts.at[effect.name, name]
                hidden.append(f"{doses_in_words(effect.doses)} would move {name} by {shift:+.1%}")
        if hidden:
            notes.append(
                "Some physics leaves no residual, so only another measurement can rule it out: "
                f"{'; '.join(hidden)}."
            )
        return notes

    def about_noise(self) -> str:
        unlike = ", ".join(self.likeness.index[~self.likeness["alike"]])
        verdict = (
            f"do not look like the measured ones ({unlike})"
            if unlike
            else "look like the measured ones"
        )
        return f"Synthetic residuals {verdict}. Their noise is {_noise(self.noise)}."

    def about_audit(self) -> str:
        return (
            "With no extra physics on, the anchored scenario is the solver marking its own work. "
            f"Audit: {self.audit.verdict}. {self.audit.sentence}"
        )

    def brief_summary(self) -> pd.DataFrame:
        table = self.summary
        return pd.DataFrame(
            {
                "value ± spread": [
                    with_error(*row) for row in table[["value", "spread"]].to_numpy()
                ],
                "solver's se": table["stated_se"].map(lambda se: number(float(f"{se:.2g}"))),
                "coverage": table["coverage"].map(partial(_percent, form=".0%")),
                "misfit could move it": (table["misfit_reach"] / self.scales).map(
                    partial(_percent, form=".1%")
                ),
            }
        )

    def brief_shifts(self) -> pd.DataFrame:
        table = self.shifts[self.shown].map(_percent)
        table.insert(
            0, "dose", [doses_in_words(each.doses) for each in self.effects], allow_duplicates=True
        )
        table.insert(table.shape[1], "in the data", [_evidence(each) for each in self.effects])
        return table

    def brief_likeness(self) -> pd.DataFrame:
        table = self.likeness
        ranges = zip(table["synthetic_low"], table["synthetic_high"], strict=True)
        return pd.DataFrame(
            {
                "measured": table["measured"].map("{:.2f}".format),
                "synthetic": [f"{low:.2f} to {high:.2f}" for low, high in ranges],
                "alike": table["alike"].map({True: "yes", False: "no"}),
            }
        )

    def brief_rivals(self) -> pd.DataFrame:
        fits = {"none": None} | {each.name: each.rival for each in self.effects if each.rival}
        rows = {}
        for label, rival in fits.items():
            values = self.quantities(rival.values if rival else self.truth)
            rows[label] = {
                "fitted dose": doses_in_words(rival.doses) if rival else "",
                "residual rms": f"{self.rms(rival):.3g}",
            } | {name: figure(values[name]) for name in self.shown}
        return pd.DataFrame.from_dict(rows, "index").rename_axis("extra physics")

    @property
    def shown(self) -> list[str]:
        """The judged quantities, then those that some effect moves."""
        moved = (self.shifts.abs().max() >= 0.02) & (self.scales == self.summary["value"].abs())
        return [*self.judged, *(name for name in moved.index[moved] if name not in self.judged)]

    def describe(self) -> list[Any]:
        blocks = [self.sentence, *self.caveats(), self.brief_summary()]
        if self.effects:
            blocks += ["If this physics were there, the fit would be off by:", self.brief_shifts()]
            blocks += ["The measured data, fitted again with each:", self.brief_rivals()]
        failures = self.run.failures_by_kind()
        return [*blocks, self.about_noise(), self.brief_likeness(), *failures, self.about_audit()]

    def to_dict(self) -> dict[str, Any]:
        effects = [
            {
                "name": each.name,
                "doses": each.doses,
                "shifts": self.shifts.loc[each.name].to_dict(),
                "traceless": each.traceless,
                "seen": each.seen,
                "fit": each.rival
                and {
                    "doses": each.rival.doses,
                    "values": self.quantities(each.rival.values),
                    "residual_rms": self.rms(each.rival),
                },
            }
            for each in self.effects
        ]
        return {
            "verdict": VERDICTS[self.status],
            "status": self.status,
            "sentence": self.sentence,
            "caveats": self.caveats(),
            "judged": self.judged,
            "tolerance": self.tolerance,
            "truth": self.truth,
            "noise": repr(self.noise),
            "residual_rms": self.rms(),
            "summary": self.summary,
            "effects": effects,
            "residuals_alike": self.residuals_alike,
            "likeness": self.likeness,
            "failures": self.run.failures,
            "audit": self.audit,
        }


def _evidence(effect: Effect) -> str:
    if effect.traceless:
        return "cannot be seen"
    return "seen" if effect.seen else "not seen" if effect.rival else "could not be fitted"


def _percent(share: float, form: str = "+.1%") -> str:
    return "–" if np.isnan(share) else format(round(share, 3) + 0.0, form)


def _noise(noise: Any) -> str:
    return re.sub(r"\d+\.\d{4,}(e[-+]\d+)?", lambda found: f"{float(found[0]):.3g}", repr(noise))
