"""An audit as a part of a page: what the validation shows, the evidence, and the remedy."""

import linecache
from typing import Any

from crimecheck.detection.judge import Audit, Verdict
from crimecheck.detection.scripts.result import ScriptAudit
from crimecheck.reporting.page import Code, Heading, Section

_ROLES = {
    "made": "The data were made",
    "inverted": "They were inverted",
    "compared": "The result met the truth",
}

_SCOPE: dict[Verdict, tuple[str, str]] = {
    "crime": (
        "that the solver can undo its own forward model.",
        "that the model is right. An error in it would enter the data too, and cancel.",
    ),
    "equivalent": (
        "that two pieces of code compute one model, and that the solver can undo it.",
        "that the model is right, or how the solver fares on data that depart from it.",
    ),
    "partial": (
        "how the solver fares under the one difference between the data and its model.",
        "that the shared code is right, or how the solver fares under other differences.",
    ),
    "independent": (
        "how the solver fares on data that its own model did not make.",
        "that real data depart from the model in this way only.",
    ),
}

_REMEDIES: dict[Verdict, str] = {
    "crime": "Keep the solver, and change only the line that makes the data: use a closed form, "
    "another method on a finer grid that is not a multiple of the solver's, or add one effect "
    "that real data have and the model lacks.",
    "equivalent": "Keep the solver, and add to the line that makes the data one effect that real "
    "data have and the model lacks, at its plausible size.",
    "partial": "Make the data without the shared code, so that an error in it cannot cancel.",
    "no-validation": "Make data from a known truth with a model that the solver does not use, "
    "invert them, and compare the result with that truth.",
}


def audit_section(audit: Audit) -> Section:
    blocks = [*_scope(audit), Heading("Evidence"), *evidence_blocks(audit), *_remedy(audit)]
    return Section(audit.evidence.name, audit.sentence, blocks, audit.verdict, audit.status)


def script_sections(result: ScriptAudit) -> list[Section]:
    """A section for each validation that was found in a script."""
    return [audit_section(validation) for validation in result.validations]


def evidence_blocks(audit: Audit) -> list[Any]:
    """The sites and findings, each source line quoted once, and then the notes."""
    evidence = audit.evidence
    blocks: list[Any] = [evidence.no_validation] if audit.verdict == "no-validation" else []
    for role, label in _ROLES.items():
        if where := evidence.sites.get(role):
            source = evidence.quotes.get(where) or _read(where)
            blocks.append(Code(source, f"{label} at {where}") if source else f"{label} at {where}.")
    quoted = set(evidence.sites.values())
    for finding in audit.findings:
        blocks.append(finding)
        where = finding.location
        if where not in quoted and (source := evidence.quotes.get(where) or _read(where)):
            blocks.append(Code(source))
        quoted.add(where)
    return [*blocks, *evidence.notes]


def _read(location: str) -> str:
    file, _, line = location.rpartition(":")
    return linecache.getline(file, int(line)).strip() if line.isdecimal() else ""


def _scope(audit: Audit) -> list[str]:
    if audit.verdict not in _SCOPE or (
        audit.leaked and audit.verdict in ("partial", "independent")
    ):
        return []
    shown, not_shown = _SCOPE[audit.verdict]
    return [f"It shows {shown}\nIt does not show {not_shown}"]


def _remedy(audit: Audit) -> list[Any]:
    steps = [_REMEDIES[audit.verdict]] if audit.verdict in _REMEDIES else []
    if audit.leaked:
        steps.insert(0, "Take every start, bound, prior and weight from the data alone.")
    return [Heading("The smallest change that helps"), *steps] if steps else []
