"""From evidence to a verdict.

Every verdict but `unknown` is a claim. A conviction needs the two sides to agree, by measurement
or for a stated reason. A pass needs a measured δ, and no doubt left about it.
"""

import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.result import Judgement
from crimecheck.core.status import Status
from crimecheck.detection.evidence import Evidence, Finding, Mismatch
from crimecheck.tracing import criteria

if TYPE_CHECKING:
    import pandas as pd

Verdict: TypeAlias = Literal[
    "crime", "equivalent", "unknown", "partial", "independent", "no-validation"
]

# From worst to best. Code with no validation does not drag down one that stands beside it.
MEANINGS: dict[Verdict, str] = {
    "crime": "The solver's own model made the data. This shows only that the optimiser converges.",
    "equivalent": "Separate code gives the same numbers. This checks the implementation, and says "
    "nothing of the model.",
    "unknown": "The evidence does not settle whether this validation is honest.",
    "partial": "The data differ from the solver's model, but the two share code. This shows "
    "robustness to that difference; a typo in the shared code would cancel.",
    "independent": "The data come from separate code and really differ from the solver's model. "
    "This validation can fail.",
    "no-validation": "No synthetic truth is recovered here, so there is no validation to judge.",
}
_CONVICTIONS = ("crime", "equivalent")
_PASSES = ("independent", "partial")
_SHARING = ("shared-code", "shared-operator", "round-trip")
_MOSTLY_ABSORBED = 0.5  # of δ's squared size


@dataclass(frozen=True, repr=False)
class Audit(Judgement):
    """Whether a validation is rigged, and the evidence.

    Attributes
    ----------
    verdict
        "crime", "equivalent", "unknown", "partial", "independent" or "no-validation".
    findings
        What was seen, each with a `rule`, a `message` and a `location`.
    evidence
        The record that was judged.
    waiver
        The reason given as `allow_crime`, if any.

    Examples
    --------
    >>> audit = judge(Evidence("study", mismatch=Mismatch(0.02, 4.0), separate=True))
    >>> audit.verdict, audit.ok
    ('independent', True)
    """

    verdict: Verdict
    findings: list[Finding]
    evidence: Evidence
    waiver: str | None = None

    @property
    def leaked(self) -> bool:
        """Whether the solver was given the truth."""
        return any(finding.rule == "truth-leak" for finding in self.findings)

    @property
    def status(self) -> Status:
        if self.waiver:
            return "passed"
        if self.verdict in _CONVICTIONS or self.leaked:
            return "failed"
        return "passed" if self.verdict in _PASSES else "undecided"

    @property
    def sentence(self) -> str:
        meaning = MEANINGS[self.verdict]
        what_was_seen = meaning.partition(". ")[0].removesuffix(".") + "."
        if self.leaked and self.verdict not in _CONVICTIONS:
            meaning = f"{what_was_seen} But the solver was given the truth, so it proves nothing."
        elif self.verdict in _PASSES and self.evidence.mismatch:
            meaning += f" It was shown against a discrepancy of {_size(self.evidence.mismatch)}."
        elif self.verdict in _CONVICTIONS and self.evidence.noise_differs:
            meaning = (
                f"{what_was_seen} Only the noise differs from what the solver assumes: the noise "
                "model was tested, and the forward model was not."
            )
        return meaning + (f" Waived: {self.waiver}" if self.waiver else "")

    def describe(self) -> list[Any]:
        here = f"{Path.cwd()}{os.sep}"
        findings = [
            f"[{finding.rule}] {finding.message}"
            + (f"\n  {finding.location.removeprefix(here)}" if finding.location else "")
            for finding in self.findings
        ]
        reason = [self.evidence.no_validation] if self.verdict == "no-validation" else []
        repeats = f" ({self.evidence.repeats:,} inversions)" if self.evidence.repeats > 1 else ""
        head = f"{self.evidence.name}{repeats}: {self.verdict}. {self.sentence}"
        return [head, *reason, *findings, *self.evidence.notes]

    def to_frame(self) -> "pd.DataFrame":
        """A row for each finding."""
        import pandas as pd

        columns = [column.name for column in fields(Finding)]
        return pd.DataFrame(map(asdict, self.findings), columns=columns)

    def json_items(self) -> dict[str, Any]:
        mismatch = self.evidence.mismatch
        return {
            "name": self.evidence.name,
            "verdict": self.verdict,
            "ok": self.ok,
            "sentence": self.sentence,
            "waiver": self.waiver,
            "relative": mismatch.relative if mismatch else None,
            "distance": mismatch.distance if mismatch else None,
            "findings": [asdict(finding) for finding in self.findings],
            "sites": self.evidence.sites,
            "notes": self.evidence.notes,
            "rule": self.evidence.rule or None,
            "roles": self.evidence.roles,
            "repeats": self.evidence.repeats,
        }


def require_reason(allow_crime: object) -> None:
    """Refuse a waiver that gives no reason."""
    if allow_crime is not None and not (isinstance(allow_crime, str) and allow_crime.strip()):
        raise CrimecheckError(
            'allow_crime takes the reason, such as allow_crime="a unit test of the optimiser"; '
            f"got {allow_crime!r}."
        )


def judge(evidence: Evidence, allow_crime: str | None = None) -> Audit:
    """The verdict on `evidence`. Where it is `unknown`, the doubts lead the notes."""
    require_reason(allow_crime)
    verdict, findings = _verdict(evidence), list(evidence.findings)
    if verdict in _CONVICTIONS:
        findings.append(_agreement(evidence))
    elif verdict in _PASSES and evidence.mismatch:
        findings += _about_size(evidence.mismatch)
    elif verdict == "unknown":
        evidence = replace(evidence, notes=list(dict.fromkeys(evidence.doubts + evidence.notes)))
    return Audit(verdict, findings, evidence, allow_crime)


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """The verdict on a whole, from those on its parts."""
    return min(verdicts, key=list(MEANINGS).index, default="unknown")


def _verdict(evidence: Evidence) -> Verdict:
    shared = any(finding.rule in _SHARING for finding in evidence.findings)
    # A measurement outranks an inference.
    if evidence.mismatch.same_numbers if evidence.mismatch else evidence.inferred:
        return "crime" if shared else "equivalent"
    if evidence.doubts:
        return "unknown"
    if evidence.mismatch is None:
        return "no-validation" if evidence.no_validation else "unknown"
    if shared:
        return "partial"
    return "independent" if evidence.separate else "unknown"


def _size(mismatch: Mismatch) -> str:
    size = f"{100 * mismatch.relative:.3g}% of the data's variation"
    if mismatch.distance is None:
        return size
    return f"{size}, a distance of {mismatch.distance:.3g} in the noise"


def _agreement(evidence: Evidence) -> Finding:
    if mismatch := evidence.mismatch:
        in_noise = "" if mismatch.distance is None else f", distance {mismatch.distance:.2g}"
        but_for = f" but for {mismatch.artefact}" if mismatch.artefact else ""
        how, where = f"{but_for} (relative {mismatch.relative:.2g}{in_noise})", mismatch.location
    else:
        how, where = (
            f". Inferred, not measured: {evidence.inferred}",
            evidence.sites.get("made", ""),
        )
    remedy = evidence.advice or "Make the data with physics or a method that the solver lacks."
    return Finding("same-numbers", f"The data and the solver's model agree{how}. {remedy}", where)


def _about_size(mismatch: Mismatch) -> list[Finding]:
    distance, findings = mismatch.distance, []
    if criteria.is_weak(mismatch.relative, distance):
        if distance is None:
            how, remedy = f"tiny (relative {mismatch.relative:.2g})", "Raise the dose."
        else:
            how = f"lost in the noise (distance {distance:.2g})"
            remedy = "Raise the dose, or lower the noise."
        message = f"The discrepancy is real but {how}, so this test can hardly fail. {remedy}"
        findings.append(Finding("weak", message, mismatch.location))
    share = (mismatch.absorbed / distance) ** 2 if distance and mismatch.absorbed else 0.0
    if share > _MOSTLY_ABSORBED:
        message = (
            f"The parameters absorb {min(share, 1):.0%} of the discrepancy's squared size: it "
            "becomes bias and leaves little residual. Do not take a good fit for a right answer."
        )
        findings.append(Finding("absorbed", message, mismatch.location))
    return findings
