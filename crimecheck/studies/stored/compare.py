"""`cc.compare`: has a solver got worse?"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from crimecheck.core.display import number
from crimecheck.core.outcomes import COLUMNS
from crimecheck.core.result import Result
from crimecheck.studies.stored.compare_scores import Change, call_all, changes
from crimecheck.studies.stored.compare_sides import Side, pairs_of

CALLS = ("worse", "undecided", "better", "same", "new")
_RANKS = {
    "crime": 0,
    "equivalent": 1,
    "unknown": 2,
    "no-validation": 2,
    "partial": 3,
    "independent": 4,
}
_COLUMNS = [
    "scenario",
    "parameter",
    "score",
    "old",
    "new",
    "p",
    "call",
    "note",
    "old_run",
    "new_run",
]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    """table: a row for each score, with its `call`: better, same, worse or undecided."""

    table: pd.DataFrame
    notes: list[str]

    @property
    def status(self) -> str:
        calls = set(self.table["call"]) - {"new"}
        if "worse" in calls:
            return "failed"
        return "undecided" if "undecided" in calls or not calls else "passed"

    @property
    def ok(self) -> bool:
        return self.status == "passed"

    @property
    def sentence(self) -> str:
        counts = self.table["call"].value_counts()
        if set(counts.index) <= {"new"}:
            return "Undecided: there is no earlier run to compare with."
        head = {"failed": "Worse", "undecided": "Undecided", "passed": "No regression"}[self.status]
        return f"{head}: {', '.join(f'{counts[c]} {c}' for c in CALLS if c in counts)}."

    def shown(self, *calls: str) -> pd.DataFrame:
        """The rows with these calls as text, the worst first."""
        rows = pd.concat([self.table[self.table["call"] == call] for call in calls])
        texts = {
            side: [
                _text(score, value) for score, value in zip(rows["score"], rows[side], strict=True)
            ]
            for side in ("old", "new")
        }
        return rows.assign(**texts)[
            ["call", "scenario", "parameter", "score", "old", "new", "note"]
        ]

    def describe(self) -> list[Any]:
        moved = self.shown("worse", "undecided", "better", "new")
        return [self.sentence, *([moved] if len(moved) else []), *self.notes]

    def to_dict(self) -> dict[str, Any]:
        return {"status": self.status, "scores": self.table, "notes": self.notes}


def compare(old: Any, new: Any = None) -> Comparison:
    """Call each score better, same, worse or undecided.

    Each side is a store (its latest runs), `"runs.db@12"` (one run), `"runs.db@baseline"` (a pin),
    or results of `cc.run`. Given one store alone, its latest runs meet its baseline if it has one,
    and otherwise the runs before them.

    "Worse" needs a change that is both large enough to matter and significant after correction for
    the number of scores. "Same" excludes a fall in coverage of 0.05.
    """
    pairs = pairs_of(old, new)
    levels = [after.level if after else 0.0 for _, after in pairs]
    rows, notes = [], []
    for (before, after), study in zip(
        pairs, call_all([_changes(*p) for p in pairs], levels), strict=True
    ):
        side = after or before
        assert side is not None
        if before and after and before.outcomes and after.outcomes:
            notes += _notes(before, after)
            if _is_unchanged(before, after):
                study = [replace(each, call="same") for each in study]
        runs = {"old_run": before and before.run, "new_run": after and after.run}
        rows += [vars(each) | runs | {"scenario": side.label} for each in study]
    table = pd.DataFrame(rows, columns=_COLUMNS).astype({"old_run": "Int64", "new_run": "Int64"})
    if (table["p"].notna() & (table["call"] == "undecided")).any():
        notes.append("More replicates, on the same seed, would settle the undecided scores.")
    return Comparison(table, notes)


def _changes(old: Side | None, new: Side | None) -> list[Change]:
    def about(score: str, call: str, note: str) -> Change:
        return Change("", score, np.nan, np.nan, call=call, note=note)

    if new is None:
        return [about("scenario", "worse", "it has vanished")]
    if new.outcomes is None:
        return [about("scenario", *new.trouble)]
    if old is None:
        return [about("scenario", "new", "no earlier run")]
    if old.outcomes is None:
        mended = old.trouble[0] == "worse"
        return [about("scenario", "better" if mended else "undecided", f"before, {old.trouble[1]}")]
    ranks = [(not side.leaked) * (1 + _RANKS.get(side.verdict, 2)) for side in (old, new)]
    call = "same" if ranks[0] == ranks[1] else "better" if ranks[0] < ranks[1] else "worse"
    verdicts = [side.verdict + " with a truth leak" * side.leaked for side in (old, new)]
    verdict = about("verdict", call, " → ".join(dict.fromkeys(verdicts)))
    found = changes(old.outcomes, new.outcomes, 2 if old.antithetic or new.antithetic else 1)
    if old.level != new.level:
        note = f"the level was {old.level:g}, and is {new.level:g}"
        found = [
            Change(c.parameter, c.score, c.old, c.new, note=note)
            if c.score in ("coverage", "width")
            else c
            for c in found
        ]
    return [verdict, *found]


def _is_unchanged(old: Side, new: Side) -> bool:
    """The same code gave the same numbers: no statistics are needed, however short the run."""
    before, after = old.outcomes, new.outcomes
    if not before or not after or old.fingerprint is None or old.fingerprint != new.fingerprint:
        return False
    return (old.verdict, old.leaked, before.failures) == (
        new.verdict,
        new.leaked,
        after.failures,
    ) and all(
        np.array_equal(before.columns[name], after.columns[name], equal_nan=True)
        for name in COLUMNS
    )


def _notes(old: Side, new: Side) -> list[str]:
    assert old.outcomes and new.outcomes
    counts = old.outcomes.attempted, new.outcomes.attempted
    notes = {
        f"it is set against {old.label}": old.label != new.label,
        "the seeds differ, so small changes are harder to see": old.seed != new.seed,
        f"the first {min(counts):,} replicates of each are compared": counts[0] != counts[1],
        f"the audit is waived: {new.waiver}": bool(new.waiver),
    }
    said = [note for note, applies in notes.items() if applies]
    return [f"{new.label}: {'; '.join(said)}."] if said else []


def _text(score: str, value: float) -> str:
    if np.isnan(value):
        return ""
    return f"{value:.1%}" if score in ("coverage", "failed") else number(value)
