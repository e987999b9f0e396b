"""What `verify` gives back."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import pandas as pd

from crimecheck.core.result import Judgement
from crimecheck.core.status import Status, worst_status

_MOST_NAMED = 8
_WORDS = {"passed": "verified", "failed": "does not hold", "undecided": "undecided"}


@dataclass
class Verified:
    """One run. `problems` are (kind, message); `doubts` are what could not be checked.

    verdict, leaked: as stored. A twin has no verdict.
    replaced: a later run has taken its place, so only its numbers were checked.
    """

    run: int
    scenario: str
    verdict: str | None = None
    leaked: bool = False
    replayed: int = 0
    replaced: bool = False
    problems: list[tuple[str, str]] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def status(self) -> Status:
        return "failed" if self.problems else "undecided" if self.doubts else "passed"

    @property
    def claim(self) -> str:
        """The stored verdict, in words."""
        return f"{self.verdict}, with a truth leak" if self.leaked else self.verdict or ""

    @property
    def is_honest_test(self) -> bool:
        return self.verdict in ("independent", "partial") and not self.leaked

    def add(self, kind: str, messages: Iterable[str]) -> None:
        self.problems += [(kind, message) for message in messages]

    def lines(self) -> list[str]:
        head = f"Run {self.run}, {self.scenario}: {_WORDS[self.status]}"
        head += f"; {self.replayed:,} replicates were replayed." if self.replayed else "."
        if self.verdict:
            head += f" Its stored verdict is {self.claim}"
            head += "." if self.is_honest_test else ", so its scores do not validate the solver."
        problems = [f"[{kind}] {message}" for kind, message in self.problems]
        return [head, *problems, *self.doubts, *self.notes]


@dataclass(frozen=True, repr=False)
class Verification(Judgement):
    """Whether a store tells the truth. What it tells may still be that the test was a crime."""

    runs: list[Verified]
    notes: list[str]

    @property
    def status(self) -> Status:
        return worst_status(run.status for run in self.runs)

    @property
    def sentence(self) -> str:
        if not self.runs:
            return "The store holds no runs."
        sentence = {
            "passed": "The store holds: it says what its code gives.",
            "failed": "The store does not hold.",
            "undecided": "No fault was found in the store, but not all of it could be checked.",
        }[self.status]
        latest = [run for run in self.runs if run.verdict and not run.replaced]
        if claims := sorted({run.claim for run in latest if not run.is_honest_test}):
            sentence += f" Not all its tests passed the audit, which said {' and '.join(claims)}."
        return sentence

    def describe(self) -> list[Any]:
        earlier = {run.run: run for run in self.runs if run.replaced and run.status == "passed"}
        blocks = ["\n".join(run.lines()) for run in self.runs if run.run not in earlier]
        if earlier:
            named = [f"{number} ({run.claim or 'a twin'})" for number, run in earlier.items()]
            blocks.append(
                f"Later runs have replaced run {listed(named)}. The numbers there are "
                "consistent, but were not replayed."
            )
        return [self.sentence, *blocks, *self.notes]

    def to_frame(self) -> pd.DataFrame:
        columns = ["run", "scenario", "status", "verdict", "leaked", "replayed", "replaced"]
        rows = [[getattr(run, name) for name in columns] for run in self.runs]
        return pd.DataFrame(rows, columns=columns)

    def json_items(self) -> dict[str, Any]:
        runs = [
            asdict(run)
            | {"status": run.status}
            | {"problems": [{"kind": kind, "message": text} for kind, text in run.problems]}
            for run in self.runs
        ]
        return {"status": self.status, "runs": runs, "notes": self.notes}


def listed(items: Sequence[Any]) -> str:
    """The first few, and how many more there are."""
    more = f" and {len(items) - _MOST_NAMED:,} more" if len(items) > _MOST_NAMED else ""
    return ", ".join(map(str, items[:_MOST_NAMED])) + more
