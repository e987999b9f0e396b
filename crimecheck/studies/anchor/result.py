"""What `cc.anchor` gives back."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import pandas as pd

from crimecheck.core.errors import CrimecheckError, suggest
from crimecheck.core.result import Judgement
from crimecheck.core.scenario import Scenario
from crimecheck.core.signatures import named_parameters
from crimecheck.core.status import Status
from crimecheck.core.types import Function
from crimecheck.detection.judge import Audit
from crimecheck.studies.anchor import text
from crimecheck.studies.anchor.findings import Findings
from crimecheck.studies.anchor.rivals import ExtraPhysics
from crimecheck.studies.anchor.verdict import verdict_on

VERDICTS = {"passed": "no misfit that matters", "failed": "not trusted", "undecided": "undecided"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Anchor(Findings, Judgement):
    """A scenario's truth, design and noise from measured data, and a verdict on the fit.

    Attributes
    ----------
    status, ok, sentence
        Whether the fit can be trusted to the tolerance, and why.
    truth, x, noise
        The anchored scenario, which `scenario()` builds.
    summary : DataFrame
        For each quantity: its value, its errors, and how far a misfit could move it.
    effects, generic, shifts
        What the data say of each kind of extra physics, and how far each would move the fit.
    likeness : DataFrame
        Features of the measured residuals, beside the range of synthetic ones.
    run, audit
        The scenario with no extra physics.
    """

    @property
    def x(self) -> Any:
        return self.run.scenario.x

    @property
    def noise(self) -> Any:
        return self.run.scenario.noise

    @property
    def audit(self) -> Audit:
        return self.run.audit

    @cached_property
    def _verdict(self) -> tuple[Status, str]:
        return verdict_on(self.figures)

    @property
    def status(self) -> Status:
        return self._verdict[0]

    @property
    def sentence(self) -> str:
        return self._verdict[1]

    def caveats(self) -> list[str]:
        """What a good fit does not show."""
        return text.caveats(self, self.ok)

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
        if unknown := [dose for dose in doses if dose not in known]:
            raise CrimecheckError(
                f"The generator has no dose {unknown[0]!r}. {suggest(unknown[0], known)}"
            )
        return self.run.scenario.replace(
            generator=partial(function, **doses) if doses else function
        )

    def describe(self) -> list[Any]:
        blocks = [self.sentence, *self.caveats(), text.brief_summary(self)]
        if self.effects:
            blocks += [
                "If this physics were there, the fit would be off by:",
                text.brief_shifts(self),
                "The measured data, fitted again with each:",
                text.brief_rivals(self),
                *text.about_generic(self),
            ]
        blocks += [text.about_noise(self), text.brief_likeness(self)]
        return [*blocks, *self.run.failures_by_kind(), text.about_audit(self)]

    def to_frame(self) -> pd.DataFrame:
        return self.summary.copy()

    def to_dict(self) -> dict[str, Any]:
        return {
            "verdict": VERDICTS[self.status],
            "status": self.status,
            "ok": self.ok,
            "sentence": self.sentence,
            "caveats": self.caveats(),
            "judged": self.judged,
            "tolerance": self.tolerance,
            "truth": self.truth,
            "noise": repr(self.noise),
            "residual_rms": self.rms(),
            "summary": self.summary,
            "effects": list(map(self._record, self.effects)),
            "generic": list(map(self._record, self.generic)),
            "residuals_alike": self.residuals_alike,
            "likeness": self.likeness,
            "failures": self.run.failures,
            "audit": self.audit,
        }

    def _record(self, effect: ExtraPhysics) -> dict[str, Any]:
        fit = effect.rival and {
            "doses": effect.rival.doses,
            "values": self.quantities(effect.rival.values),
            "residual_rms": self.rms(effect.rival),
        }
        return {
            "name": effect.name,
            "doses": effect.doses,
            "shifts": self.shift(effect.moved).to_dict(),
            "traceless": effect.traceless,
            "seen": effect.seen,
            "fit": fit,
        }
