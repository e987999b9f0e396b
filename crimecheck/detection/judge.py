"""From evidence to a verdict."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, Literal, TypeAlias

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.result import Result
from crimecheck.detection.evidence import Evidence, Finding, Mismatch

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


@dataclass(frozen=True, repr=False)
class Audit(Result):
    verdict: Verdict
    findings: list[Finding]
    evidence: Evidence
    waiver: str | None = None

    @property
    def leaked(self) -> bool:
        return any(finding.rule == "truth-leak" for finding in self.findings)

    @property
    def status(self) -> Literal["passed", "failed", "undecided"]:
        if self.waiver:
            return "passed"
        if self.verdict in ("crime", "equivalent") or self.leaked:
            return "failed"
        return "passed" if self.verdict in ("independent", "partial") else "undecided"

    @property
    def ok(self) -> bool:
        return self.status == "passed"

    @property
    def sentence(self) -> str:
        leak = " But the solver was given the truth, so it proves nothing." if self.leaked else ""
        meaning = MEANINGS[self.verdict]
        if self.verdict in ("independent", "partial") and leak:
            meaning = meaning.partition(". ")[0] + "." + leak
        return meaning + (f" Waived: {self.waiver}" if self.waiver else "")

    def describe(self) -> list[Any]:
        findings = [
            f"[{each.rule}] {each.message}" + (f"\n  {each.location}" if each.location else "")
            for each in self.findings
        ]
        reason = [self.evidence.no_validation] if self.verdict == "no-validation" else []
        head = f"{self.evidence.name}: {self.verdict}. {self.sentence}"
        return [head, *reason, *findings, *self.evidence.notes]

    def to_dict(self) -> dict[str, Any]:
        mismatch = self.evidence.mismatch
        return {
            "name": self.evidence.name,
            "verdict": self.verdict,
            "ok": self.ok,
            "waiver": self.waiver,
            "relative": mismatch.relative if mismatch else None,
            "distance": mismatch.distance if mismatch else None,
            "findings": [asdict(finding) for finding in self.findings],
            "sites": self.evidence.sites,
            "notes": self.evidence.notes,
        }


def require_reason(allow_crime: object) -> None:
    if allow_crime is not None and not (isinstance(allow_crime, str) and allow_crime.strip()):
        raise CrimecheckError(
            'allow_crime takes the reason, such as allow_crime="a unit test of the optimiser"; '
            f"got {allow_crime!r}."
        )


def judge(evidence: Evidence, allow_crime: str | None = None) -> Audit:
    require_reason(allow_crime)
    measured = _about_size(evidence.mismatch) if evidence.mismatch else []
    return Audit(_verdict(evidence), [*evidence.findings, *measured], evidence, allow_crime)


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=list(MEANINGS).index, default="unknown")


def _verdict(evidence: Evidence) -> Verdict:
    sharing = ("shared-code", "shared-operator", "round-trip")
    shared = any(each.rule in sharing for each in evidence.findings)
    if evidence.mismatch is None:
        return "no-validation" if evidence.no_validation else "unknown"
    if evidence.mismatch.same_numbers:
        return "crime" if shared else "equivalent"
    if shared:
        return "partial"
    return "independent" if evidence.separate else "unknown"


def _about_size(mismatch: Mismatch) -> list[Finding]:
    distance, where = mismatch.distance, mismatch.location
    if mismatch.same_numbers:
        in_noise = "" if distance is None else f", distance {distance:.2g}"
        message = (
            f"The data and the solver's model agree (relative {mismatch.relative:.2g}{in_noise}). "
            "Make the data with physics or a method that the solver lacks."
        )
        return [Finding("same-numbers", message, where)]
    findings = []
    if distance is not None and distance < 1:
        message = (
            f"The discrepancy is real but lost in the noise (distance {distance:.2g}), so this "
            "test can hardly fail. Raise the dose, or lower the noise."
        )
        findings.append(Finding("weak", message, where))
    if distance and mismatch.absorbed and (share := (mismatch.absorbed / distance) ** 2) > 0.5:
        message = (
            f"The parameters absorb {min(share, 1):.0%} of the discrepancy's squared size: it "
            "becomes bias and leaves little residual. Do not take a good fit for a right answer."
        )
        findings.append(Finding("absorbed", message, where))
    return findings
