"""What a sequential test of recovery found."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import pandas as pd

from crimecheck.core.readable import titled
from crimecheck.core.result import Judgement
from crimecheck.core.status import Status

Score: TypeAlias = Literal[
    "bias", "tilt", "worst", "error", "coverage", "width", "scatter", "metric", "failed"
]
_MOST_NAMED = 3  # checks in the opening sentence; the table has them all


@dataclass(frozen=True)
class ScoreTest:
    """One score against its limit.

    subject: the score, as a sentence would name it.
    interval: at 95%, allowing for the repeated looks.
    limit: what is allowed, on that `side`. For a share, the value that must be caught.
    good: for a share, the value that a sound solver has.
    """

    score: Score
    parameter: str
    status: Status
    subject: str
    value: float
    interval: tuple[float, float]
    limit: float
    good: float | None = None
    percent: bool = False
    side: Literal["within", "at most", "at least"] = "within"

    def show(self, value: float) -> str:
        """A value in this score's units."""
        return f"{100 * value:.3g}%" if self.percent else f"{value:.3g}"

    @property
    def half_width(self) -> float:
        return (self.interval[1] - self.interval[0]) / 2

    @property
    def span(self) -> str:
        """The interval, unless it is endless or too narrow for the digits that are shown."""
        lower, upper = map(self.show, self.interval)
        return f"{lower} to {upper}" if 0 < self.half_width < math.inf and lower != upper else "–"

    @property
    def wanted(self) -> str:
        if self.good is not None:
            return f"{self.show(self.good)}, not {self.show(self.limit)}"
        sign = "±" if self.side == "within" and not self.percent else ""
        return f"{self.side} {sign}{self.show(self.limit)}"

    @property
    def sentence(self) -> str:
        if math.isnan(self.value):
            return f"{self.subject} is missing"
        span = "" if self.span == "–" else f" (95% interval {self.span})"
        wanted = self.wanted if self.good is None else self.show(self.good)
        if self.score == "failed":
            wanted = f"at most {wanted}"
        return f"{self.subject} is {self.show(self.value)}{span}, and should be {wanted}"


@dataclass(frozen=True, repr=False)
class Recovery(Judgement):
    """The outcome of `assert_recovers`, which is the text of its error and of pytest's report.

    calls: the solver's, in all.
    causes: why it failed or is undecided, and what to do.
    unseen: the rate of wild fits that a pass cannot rule out; 0 if the fits were all there are.
    """

    name: str
    status: Status
    seed: int
    calls: int
    checks: list[ScoreTest]
    causes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unseen: float = 0.0

    @property
    def deciding(self) -> list[ScoreTest]:
        """The checks that kept it from passing. If a score is missing, that is the reason."""
        if self.status == "passed":
            return []
        found = [check for check in self.checks if check.status == self.status]
        missing = [check for check in found if math.isnan(check.value)]
        if self.status == "failed":  # where fits fail, the scores are missing for that reason
            return [check for check in found if check not in missing] or missing
        return missing or found

    @property
    def sentence(self) -> str:
        cost = f"after {self.calls:,} solver calls, seed {self.seed}"
        if self.status == "passed":
            return f"{titled(self.name)}: recovered, {cost}{self._left_open}."
        word = "not recovered" if self.status == "failed" else "undecided, which is not a pass"
        reasons = [check.sentence for check in self.deciding] or [
            "too few fits to rule out wild ones"
        ]
        if len(reasons) > _MOST_NAMED:
            reasons[_MOST_NAMED:] = [f"and {len(reasons) - _MOST_NAMED} more"]
        return f"{titled(self.name)}: {word}: {'; '.join(reasons)} ({cost})."

    @property
    def brief(self) -> str:
        """One line for pytest's summary."""
        worst = f"; {self.deciding[0].sentence}" if self.deciding else ""
        return f"{self.calls:,} solver calls, seed {self.seed}{worst}{self._left_open}"

    @property
    def _left_open(self) -> str:
        if self.status != "passed" or not self.unseen:
            return ""
        return f"; a fault in under {self.unseen:.1%} of fits could be missed"

    def to_frame(self) -> pd.DataFrame:
        rows = [
            (c.parameter, c.score, c.value, *c.interval, c.limit, c.status) for c in self.checks
        ]
        columns = ["parameter", "score", "value", "lower", "upper", "limit", "status"]
        return pd.DataFrame(rows, columns=columns)

    def json_items(self) -> dict[str, Any]:
        names = ("name", "status", "seed", "calls", "causes", "notes")
        return {name: getattr(self, name) for name in names} | {"checks": self.to_frame()}

    def describe(self) -> list[Any]:
        rows = [_as_text(check) for check in self.checks]
        columns = ["parameter", "score", "measured", "95% interval", "wanted", "status"]
        tables = [pd.DataFrame(rows, columns=columns)] if rows else []
        return [self.sentence, *self.causes, *tables, *self.notes]


def _as_text(check: ScoreTest) -> list[str]:
    measured = ["–", "–"] if math.isnan(check.value) else [check.show(check.value), check.span]
    status = "open" if check.status == "undecided" else check.status
    return [check.parameter or "(all)", check.score, *measured, check.wanted, status]
