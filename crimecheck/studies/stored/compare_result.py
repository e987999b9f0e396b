"""What `compare` gives back."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from crimecheck.core.readable import duration, number
from crimecheck.core.result import Judgement
from crimecheck.core.status import Status, worst_status

CALLS = ("worse", "undecided", "better", "same", "new")
STATUS_OF_CALL: dict[str, Status] = {
    "worse": "failed",
    "undecided": "undecided",
    "better": "passed",
    "same": "passed",
}
_SHARES = ("coverage", "failed", "no_interval")


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Judgement):
    """How later runs stand beside earlier ones.

    table: a row for each score, with its `call`: better, same, worse, undecided or new.
    shortfalls: by scenario, what is poor in the later run though it is no worse than before.
    """

    table: pd.DataFrame
    notes: list[str]
    shortfalls: dict[str, list[str]] = field(default_factory=dict)

    @property
    def status(self) -> Status:
        calls = set(self.table["call"]) - {"new"}
        return worst_status(STATUS_OF_CALL[call] for call in calls)

    @property
    def sentence(self) -> str:
        counts = self.table["call"].value_counts()
        if set(counts.index) <= {"new"}:
            return "Undecided: there is no earlier run to compare with."
        head = {"failed": "Worse", "undecided": "Undecided", "passed": "No regression"}[self.status]
        calls = ", ".join(f"{counts[call]} {call}" for call in CALLS if call in counts)
        if not self.shortfalls:
            return f"{head}: {calls}."
        count = len(self.shortfalls)
        poor = "1 scenario is" if count == 1 else f"{count} scenarios are"
        return f"{head}: {calls}. {'But ' if self.ok else ''}{poor} still poor."

    @property
    def remarks(self) -> list[str]:
        """The shortfalls and the notes, as sentences."""
        poor = [f"{name} is still poor: {'; '.join(how)}." for name, how in self.shortfalls.items()]
        return poor + self.notes

    def shown(self, *calls: str) -> pd.DataFrame:
        """The rows with these calls as text, in that order."""
        rows = pd.concat([self.table[self.table["call"] == call] for call in calls])
        texts = {side: list(map(_text, rows["score"], rows[side])) for side in ("old", "new")}
        # Later lines of an error, such as how to replay it, would make the table too wide to read.
        texts["note"] = [note.partition("\n")[0] for note in rows["note"]]
        columns = ["call", "scenario", "parameter", "score", "old", "new", "note"]
        return rows.assign(**texts)[columns]

    def describe(self) -> list[Any]:
        moved = self.shown("worse", "undecided", "better", "new")
        return [self.sentence, *([moved] if len(moved) else []), *self.remarks]

    def to_frame(self) -> pd.DataFrame:
        return self.table

    def json_items(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "scores": self.table,
            "shortfalls": self.shortfalls,
            "notes": self.notes,
        }


def _text(score: str, value: float) -> str:
    if np.isnan(value):
        return ""
    if score == "seconds":
        return duration(value)
    return f"{value:.1%}" if score in _SHARES else number(value)
