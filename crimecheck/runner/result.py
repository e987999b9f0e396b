"""What a run gives back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from crimecheck.core.outcomes import Outcomes
from crimecheck.core.registry import Recipe, registered
from crimecheck.core.result import Result
from crimecheck.core.scenario import Scenario
from crimecheck.detection.judge import Audit
from crimecheck.execution.study import Study
from crimecheck.runner.expectations import Check, check
from crimecheck.runner.replicates import replay_command
from crimecheck.runner.sentence import plain_reading
from crimecheck.scoring.fields import Pointwise, pointwise
from crimecheck.scoring.summary import brief, long_table

TWIN_WAIVER = "the twin commits the crime on purpose"


@dataclass(frozen=True, eq=False, repr=False)
class Run(Result):
    """summary: a row for each parameter, every score beside its Monte Carlo standard error.
    twin: the same run with the crime committed on purpose, if that was asked for.
    notes: what a reader of the scores should know.
    stored_as: its number in the store, if it has one.
    reused: how many replicates were read from the store, and not fitted now.
    """

    study: Study
    outcomes: Outcomes
    summary: pd.DataFrame
    get_audit: Callable[[], Audit]
    twin: "Run | None" = None
    notes: list[str] = field(default_factory=list)
    stored_as: int | None = None
    reused: int = 0

    @property
    def scenario(self) -> Scenario:
        return self.study.scenario

    @cached_property
    def audit(self) -> Audit:
        return self.get_audit()

    @cached_property
    def replicates(self) -> pd.DataFrame:
        """A row for each replicate and parameter."""
        return long_table(self.outcomes)

    @cached_property
    def failures(self) -> pd.DataFrame:
        """A row for each failed replicate, with the command that replays it."""
        rows = [(*f, replay_command(self.study, f.replicate)) for f in self.outcomes.failures]
        return pd.DataFrame(rows, columns=["replicate", "kind", "message", "replay"])

    @cached_property
    def fields(self) -> dict[str, Pointwise]:
        """The pointwise scores of each field."""
        return {name: pointwise(totals) for name, totals in self.outcomes.fields.items()}

    @property
    def sentence(self) -> str:
        twin = self.twin.summary if self.twin else pd.DataFrame()
        return plain_reading(self.summary, twin, self.study.level)

    def failures_by_kind(self) -> list[str]:
        return [
            f"{len(rows):,} of {self.outcomes.attempted:,} fits failed ({kind}); the scores leave "
            f"them out. The first: {rows['message'].iloc[0]}\n  {rows['replay'].iloc[0]}"
            for kind, rows in self.failures.groupby("kind", sort=False)
        ]

    def describe(self) -> list[Any]:
        size = f"{self.outcomes.attempted:,} replicates, seed {self.study.seed}."
        blocks = [*self.audit.describe(), f"{size} {self.sentence}", brief(self.summary)]
        if self.twin:
            blocks += ["The twin, with data from the solver's own model:", brief(self.twin.summary)]
            blocks += self.twin.failures_by_kind()
        blocks += [*self.failures_by_kind(), *self.notes]
        if self.stored_as is not None:
            had = f"; {self.reused:,} of its replicates were there already" if self.reused else ""
            blocks.append(f"Stored as run {self.stored_as}{had}.")
        return blocks

    def check(self, expect: Mapping[str, Any] | None = None) -> Check:
        """Hold the run to `expect`; by default, to what its scenario was registered with."""
        if expect is None:
            source, name = self.study.source, self.scenario.name
            recipe = source if isinstance(source, Recipe) else registered(discover=False).get(name)
            expect = recipe.expect if recipe else {}
        return check(self.scenario.name, expect, self.audit, self.outcomes, self.summary)

    def to_dict(self) -> dict[str, Any]:
        origin, twin = self.scenario.origin, self.twin
        return {
            "name": self.scenario.name,
            "knobs": origin.knobs if origin else {},
            "seed": self.study.seed,
            "level": self.study.level,
            "replicates": self.outcomes.attempted,
            "verdict": self.audit.verdict,
            "audit": self.audit,
            "summary": self.summary,
            "failures": self.failures,
            "twin": {"summary": twin.summary, "failures": twin.failures} if twin else None,
            "notes": self.notes,
            "stored_as": self.stored_as,
            "reused": self.reused,
        }
