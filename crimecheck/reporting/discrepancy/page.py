"""The results of the discrepancy analysis as a page: each a sentence, a picture and its tables."""

from collections.abc import Callable
from typing import Any

from crimecheck.discrepancy.anatomy import Anatomy
from crimecheck.reporting.audit import NOT_AUDITED, evidence_blocks
from crimecheck.reporting.discrepancy import causes, doses
from crimecheck.reporting.discrepancy import design as regimes
from crimecheck.reporting.page import Code, Heading, Picture, Section
from crimecheck.runner.marks import SOLVER, Mark, honesty_mark
from crimecheck.studies.causes.detectability import Detectability
from crimecheck.studies.causes.error_budget import ErrorBudget
from crimecheck.studies.causes.refine import Refinement
from crimecheck.studies.design.choose import Design
from crimecheck.studies.design.transport import Transport
from crimecheck.studies.doses.breakdown import Breakdown
from crimecheck.studies.doses.falsify import Falsification
from crimecheck.studies.doses.sweep_result import Sweep

# A result's class -> the end of its title, and the function that draws it.
_KINDS: dict[type, tuple[str, Callable[[Any], list[Picture]]]] = {
    Anatomy: ("where the discrepancy goes", causes.anatomy_pictures),
    Detectability: ("would anyone notice?", causes.detectability_pictures),
    Refinement: ("refinement", causes.refinement_pictures),
    ErrorBudget: ("error budget", causes.budget_pictures),
    Sweep: ("sweep", doses.sweep_pictures),
    Breakdown: ("breakdown", doses.breakdown_pictures),
    Falsification: ("the smallest mix that breaks it", doses.falsification_pictures),
    Transport: ("outside the regime", regimes.transport_pictures),
    Design: ("what to measure", regimes.design_pictures),
}
# A search's status -> the solver's mark and its colour.
_OUTCOMES = {
    "survives": ("Survives", "passed"),
    "undecided": ("Not settled", "undecided"),
    "breaks": ("Breaks", "failed"),
    "falsified": ("Breaks", "failed"),
    "already-broken": ("Broken from the start", "failed"),
}


def section_of(result: Any) -> Section:
    """The answer, the picture, and then what the result prints."""
    title, draw = _KINDS[type(result)]
    blocks = result.describe()[1:]
    paste = []
    if isinstance(result, Falsification) and result.found:
        # The last block printed is that test, which a page shows as code.
        blocks, paste = blocks[:-1], [Heading("A test to paste"), Code(result.test)]
    evidence = []
    if isinstance(result, Sweep):
        evidence = [Heading("Evidence"), *evidence_blocks(result.audit)]
    marks = _marks(result)
    sentence = "" if marks else result.sentence  # a mark holds it
    blocks = [*draw(result), *blocks, *paste, *evidence]
    return Section(f"{result.name}: {title}", sentence, blocks, marks=marks)


def _marks(result: Any) -> list[Mark]:
    """Only the searches and sweeps speak to the two questions; the rest explain a bias."""
    if isinstance(result, Sweep):
        return [honesty_mark(result.audit), Mark(SOLVER, "Point by point", reason=result.sentence)]
    if isinstance(result, Breakdown | Falsification):
        answer, tone = _OUTCOMES[result.status]
        return [NOT_AUDITED, Mark(SOLVER, answer, tone, result.sentence)]
    return []
