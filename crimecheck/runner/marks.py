"""The two questions that every report answers apart: is the test honest, and did the solver pass?

An honest test that the solver fails is bad news, so neither answer may stand for both.
"""

from typing import NamedTuple

from crimecheck.core.status import Status
from crimecheck.detection.judge import Audit

HONESTY, SOLVER = "Is the test honest?", "How did the solver do?"
# The answer on a page that is about the other question alone.
NOT_ASKED = "Not asked here"

_SOLVER_WORDS = {"passed": "Well", "failed": "BADLY", "undecided": "Not settled"}


class Mark(NamedTuple):
    """A question, its answer in a word or two, and why. `tone` is a status, or "" for no colour."""

    question: str
    answer: str
    tone: str = ""
    reason: str = ""

    def __str__(self) -> str:
        return f"{self.question} {self.answer}. {self.reason}".strip()


def honesty_mark(audit: Audit) -> Mark:
    """From an audit. A waiver lets a test pass, but does not make it honest."""
    return verdict_mark(audit.verdict, audit.leaked, bool(audit.waiver))._replace(
        reason=audit.sentence
    )


def verdict_mark(verdict: str, leaked: bool, waived: bool) -> Mark:
    """The same, from the little that a store keeps of an audit."""
    if verdict in ("independent", "partial") and not leaked:
        return Mark(HONESTY, f"Yes: {verdict}", "passed")
    if waived:
        return Mark(HONESTY, f"Waived: {verdict}", "undecided")
    if verdict in ("crime", "equivalent"):
        return Mark(HONESTY, f"NO: {verdict}", "failed")
    if leaked:
        return Mark(HONESTY, f"NO: {verdict}, truth leaked", "failed")
    return Mark(HONESTY, f"Cannot tell: {verdict}", "undecided")


def solver_mark(status: Status, reason: str = "") -> Mark:
    """From whatever the solver was held to."""
    return Mark(SOLVER, _SOLVER_WORDS[status], status, reason)
