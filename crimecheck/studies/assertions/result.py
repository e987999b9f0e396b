"""What a sequential test of recovery found."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import pandas as pd

from crimecheck.core.result import Result

Status: TypeAlias = Literal["passed", "failed", "undecided"]
Score: TypeAlias = Literal["bias", "tilt", "error", "coverage", "failed"]

_LABELS: dict[Score, str] = {
    "bias": "the bias of {}",
    "tilt": "the part of {}'s bias that changes sign between its low and high truths",
    "error": "the error of {}",
    "coverage": "the coverage of {}",
    "failed": "the share of failed fits",
}


@dataclass(frozen=True)
class ScoreTest:
    """One score against its limit. The interval, at 95%, allows for the repeated looks.

    limit: the most bias that is allowed; for a share, the value that must be caught.
    good: for a share, the value that must pass.
    """

    score: Score
    parameter: str
    status: Status
    value: float
    lower: float
    upper: float
    limit: float
    good: float | None = None
    percent: bool = False

    def show(self, value: float) -> str:
        return f"{100 * value:.3g}%" if self.percent else f"{value:.3g}"

    @property
    def subject(self) -> str:
        return _LABELS[self.score].format(self.parameter)

    @property
    def span(self) -> str:
        if not 0 < self.upper - self.lower < math.inf:
            return "–"
        return f"{self.show(self.lower)} to {self.show(self.upper)}"

    @property
    def wanted(self) -> str:
        if self.good is None:
            return f"within {'' if self.percent else '±'}{self.show(self.limit)}"
        return f"{self.show(self.good)}, not {self.show(self.limit)}"

    @property
    def sentence(self) -> str:
        if math.isnan(self.value):
            return f"{self.subject} is missing"
        span = "" if self.span == "–" else f" (95% interval {self.span})"
        wanted = self.wanted if self.good is None else self.show(self.good)
        most = "at most " * (self.score == "failed")
        return f"{self.subject} is {self.show(self.value)}{span}, and should be {most}{wanted}"


@dataclass(frozen=True, repr=False)
class Recovery(Result):
    """calls: the solver's, in all. causes: why it failed or is undecided, and what to do."""

    name: str
    status: Status
    seed: int
    calls: int
    checks: list[ScoreTest]
    causes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def deciding(self) -> list[ScoreTest]:
        """The checks that kept it from passing."""
        found = [each for each in self.checks if each.status == self.status != "passed"]
        return [each for each in found if math.isnan(each.value)] or found

    @property
    def sentence(self) -> str:
        cost = f"after {self.calls:,} solver calls, seed {self.seed}"
        if self.status == "passed":
            return f"{self.name}: recovered, {cost}."
        word = "not recovered" if self.status == "failed" else "undecided, which is not a pass"
        reasons = "; ".join(each.sentence for each in self.deciding[:3]) or "too few fits"
        more = f"; and {len(self.deciding) - 3} more" * (len(self.deciding) > 3)
        return f"{self.name}: {word}: {reasons}{more} ({cost})."

    @property
    def brief(self) -> str:
        worst = f"; {self.deciding[0].sentence}" if self.deciding else ""
        return f"{self.calls:,} solver calls, seed {self.seed}{worst}"

    def table(self) -> pd.DataFrame:
        rows = [
            [
                each.parameter or "(all)",
                each.score,
                *(["–", "–"] if math.isnan(each.value) else [each.show(each.value), each.span]),
                each.wanted,
                "open" if each.status == "undecided" else each.status,
            ]
            for each in self.checks
        ]
        columns = ["parameter", "score", "measured", "95% interval", "wanted", "status"]
        return pd.DataFrame(rows, columns=columns)

    def describe(self) -> list[Any]:
        return [self.sentence, *self.causes, self.table(), *self.notes]
