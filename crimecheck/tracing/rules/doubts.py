"""A reason to take a verdict back, as a row in the table of one of the common checks."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from crimecheck.tracing.query.history import History
from crimecheck.tracing.query.inversion import Inversion


class Doubt(NamedTuple):
    """With `binds_other_rules`, no later rule may reach a verdict on the same data either."""

    applies: Callable[[History, Inversion], bool]
    message: str
    binds_other_rules: bool = False


def withhold_on_a_doubt(history: History, case: Inversion, doubts: Iterable[Doubt]) -> bool:
    """On the first that applies. True if one does."""
    doubt = next((doubt for doubt in doubts if doubt.applies(history, case)), None)
    if doubt is not None:
        case.is_ambiguous |= doubt.binds_other_rules
        case.withhold(doubt.message)
    return doubt is not None
