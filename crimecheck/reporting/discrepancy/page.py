"""The results of the discrepancy analysis as a page: each a sentence, a picture and its tables."""

from collections.abc import Callable
from typing import Any

from crimecheck.discrepancy.anatomy import Anatomy
from crimecheck.reporting.discrepancy import causes, doses
from crimecheck.reporting.discrepancy import design as regimes
from crimecheck.reporting.page import Code, Picture, Section
from crimecheck.studies.causes.detectability import Detectability
from crimecheck.studies.causes.error_budget import ErrorBudget
from crimecheck.studies.causes.refine import Refinement
from crimecheck.studies.design.choose import Design
from crimecheck.studies.design.transport import Transport
from crimecheck.studies.doses.breakdown import Breakdown
from crimecheck.studies.doses.falsify import Falsification
from crimecheck.studies.doses.sweep_result import Sweep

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


def section_of(result: Any) -> Section:
    title, draw = _KINDS[type(result)]
    blocks = result.describe()[1:]
    if isinstance(result, Falsification) and result.found:
        blocks[-1] = Code(result.test, "A test to paste")
    return Section(f"{result.name}: {title}", result.sentence, [*draw(result), *blocks])
