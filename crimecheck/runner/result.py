"""What a run gives back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.outcomes import Outcomes
from crimecheck.core.readable import duration, number, plus_minus
from crimecheck.core.registry import Recipe, registered
from crimecheck.core.result import Result
from crimecheck.core.scenario import Scenario
from crimecheck.core.status import Status
from crimecheck.core.types import Array
from crimecheck.detection.judge import Audit
from crimecheck.execution.study import Study
from crimecheck.runner.expectations import CARRIED_STATE, Check, carries_state, check
from crimecheck.runner.marks import Mark, honesty_mark, solver_mark
from crimecheck.runner.replicates import replay_command
from crimecheck.runner.sentence import Remark, kind_of_interval, solver_reading
from crimecheck.scoring.fields import Pointwise, pointwise
from crimecheck.scoring.members import member_table, worst_members
from crimecheck.scoring.scores import mean_of
from crimecheck.scoring.summary import brief, long_table, metric_table

TWIN_WAIVER = "the twin commits the crime on purpose"


@dataclass(frozen=True, eq=False, repr=False)
class Run(Result):
    """How well a solver recovered the truth, and whether the test was honest.

    Attributes
    ----------
    summary : DataFrame
        A row for each parameter, with every score beside its Monte Carlo standard error.
    twin : Run or None
        The same run with the crime committed on purpose, if that was asked for.
    notes : list of str
        What a reader of the scores should know.
    stored_as : int or None
        Its number in the store, if it has one.
    reused : int
        How many replicates were read from the store, and not fitted now.

    Notes
    -----
    `replicates` has a row for each replicate and parameter, `failures` one for each failed fit, and
    `metrics` one for each metric. `fields` has each field's scores point by point, and
    `reconstructions` every estimate of it, with `keep_fields=True`. `members` and `worst` describe
    a family of truths. `seconds` is the mean time of a fit.

    The solver's status is "failed" if its coverage is surely short and may be so by 3 points, its
    error bars are surely over twice its real error, over 5% of its fits fail or lack an interval,
    or its field is no better than a flat one. It is undecided if the solver gives no uncertainty,
    if it carries state from fit to fit, or if every replicate has the same data.

    Examples
    --------
    >>> import numpy as np, crimecheck as cc
    >>> scenario = cc.Scenario(
    ...     truth={"mean": 5.0},
    ...     x=np.zeros(16),
    ...     generator=lambda x, mean: x + mean + 2.0,
    ...     noise=cc.noise.Gaussian(0.1),
    ...     solver=lambda x, y: cc.Estimate(value={"mean": y.mean()}, se={"mean": 0.025}),
    ... )
    >>> cc.run(scenario, 50).sentence
    'The 95% intervals of mean hold the truth 0% of the time.'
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
        """What was run."""
        return self.study.scenario

    @cached_property
    def audit(self) -> Audit:
        """Whether the test was honest."""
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

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """A row for each of the scenario's metrics: `value`, `mcse`, `n`, `higher_is_better`."""
        return metric_table(self.outcomes)

    @property
    def seconds(self) -> float:
        """The solver's mean wall time for one fit that succeeded; NaN if none was timed."""
        return float(mean_of(self.outcomes.seconds)[0])

    @property
    def reconstructions(self) -> dict[str, Array]:
        """Each field's estimates, with a row for each of `outcomes.replicate`."""
        if self.outcomes.fields and not self.outcomes.kept:
            raise CrimecheckError(
                "This run kept no reconstructions. Run with keep_fields=True, or make one again "
                "with cc.replay(scenario, replicate)."
            )
        return self.outcomes.kept

    @cached_property
    def members(self) -> pd.DataFrame:
        """Truth against estimate, for each parameter and each truth of a family.

        Where truths are drawn, each replicate is a member. `error` is the rms error.
        """
        count = self.scenario.members if self.scenario.truth_varies else 1
        return member_table(self.outcomes, count)

    @property
    def worst(self) -> pd.DataFrame:
        """For each parameter, the row of `members` with the largest error."""
        return worst_members(self.members)

    @cached_property
    def _reading(self) -> Remark:
        twin = self.twin.summary if self.twin else pd.DataFrame()
        reading = solver_reading(self.summary, twin, self.study.level)
        if reading.status == "failed" or not (doubt := self._doubt()):
            return reading
        return Remark("undecided", f"{doubt} {reading.text}")

    def _doubt(self) -> str:
        """Why good scores would not show that the solver is good; "" if they would."""
        if self.study.twin is None and carries_state(self.audit):
            return CARRIED_STATE
        covered = self.summary["coverage"].notna().any()
        if covered and self.outcomes.attempted > 1 and self.study.has_one_data_set:
            return "Every replicate has the same data, so coverage is untested: add noise=."
        return ""

    @property
    def solver_status(self) -> Status:
        """Whether its fits succeeded and its error bars were right; `audit.status` is the test's.

        A solver that gives no uncertainty is "undecided": hold it to a limit with `check`.
        """
        return self._reading.status

    @property
    def sentence(self) -> str:
        """How the solver did."""
        return self._reading.text

    def failures_by_kind(self) -> list[str]:
        """A paragraph for each kind of failure, which ends with the command to replay one."""
        return [
            f"{len(rows):,} of {self.outcomes.attempted:,} "
            + ("simulations failed" if kind == "simulation" else f"fits failed ({kind})")
            + f"; the scores leave them out. The first: {rows['message'].iloc[0]}"
            + f"\n  {rows['replay'].iloc[0]}"
            for kind, rows in self.failures.groupby("kind", sort=False)
        ]

    def describe(self) -> list[Any]:
        """The two answers, then the scores, then the evidence."""
        blocks = [self._headline(), brief(self.summary), *self.about_metrics()]
        blocks += self.about_members()
        if self.twin:
            blocks += ["The twin, with data from the solver's own model:", brief(self.twin.summary)]
            blocks += [*self.twin.about_metrics(), *self.twin.failures_by_kind()]
        findings = self.audit.describe()[1:]  # its first block is the verdict, given above
        blocks += [*self.failures_by_kind(), *findings, *self.notes]
        if self.stored_as is not None:
            had = f"; {self.reused:,} of its replicates were there already" if self.reused else ""
            blocks.append(f"Stored as run {self.stored_as}{had}.")
        return blocks

    @property
    def marks(self) -> list[Mark]:
        """The answers to the two questions: is the test honest, and how did the solver do?"""
        return [honesty_mark(self.audit), solver_mark(self.solver_status, self.sentence)]

    def about_fits(self) -> str:
        """How many fits were made, which interval was scored, and what a fit cost."""
        facts = [
            f"{self.outcomes.attempted:,} replicates, seed {self.study.seed}",
            kind_of_interval(self.outcomes, self.study.level),
            f"{duration(self.seconds)} a fit" if self.seconds > 0 else "",
        ]
        return ", ".join(filter(None, facts))

    def _headline(self) -> str:
        return "\n".join([f"{self.scenario.name}: {self.about_fits()}.", *map(str, self.marks)])

    def about_metrics(self) -> list[str]:
        """A paragraph with a line for each metric, or nothing if there are none."""
        lines, fits = [], self.outcomes.replicate.size
        for name, value, mcse, count, higher in self.metrics.itertuples():
            lacking = (
                f" It could not be computed for {fits - count:,} fits." if count < fits else ""
            )
            better = "higher" if higher else "lower"
            lines.append(f"{name}: {plus_minus(value, mcse)} ({better} is better).{lacking}")
        return ["\n".join(lines)] if lines else []

    def about_members(self) -> list[str]:
        """A paragraph on the worst members, or nothing unless the truths are a family."""
        if not self.scenario.is_family:
            return []
        noun = "member" if self.scenario.members else "replicate"
        lines = []
        for name, row in self.worst.iterrows():
            if name in self.outcomes.fields:
                harm = f"its error is {row['error']:.1%}"
            else:
                harm = f"{number(row['truth'])} came back as {number(row['estimate'])}"
            lines.append(f"The worst for {name} is {noun} {int(row['member'])}: {harm}.")
        never = self.members.groupby("member")["n"].max().loc[lambda fits: fits == 0].index
        if self.scenario.members and len(never):
            lines.append(f"No fit succeeded for {len(never):,} members; the first is {never[0]}.")
        return ["\n".join(lines)]

    def to_frame(self) -> pd.DataFrame:
        """The summary."""
        return self.summary

    def check(self, expect: Mapping[str, Any] | None = None) -> Check:
        """Hold the run to `expect`; by default, to what its scenario was registered with."""
        if expect is None:
            source, name = self.study.source, self.scenario.name
            recipe = source if isinstance(source, Recipe) else registered(discover=False).get(name)
            expect = recipe.expect if recipe else {}
        return check(expect, self.study, self.audit, self.outcomes, self.summary)

    def json_items(self) -> dict[str, Any]:
        origin, twin = self.scenario.origin, self.twin
        return {
            "name": self.scenario.name,
            "knobs": origin.knobs if origin else {},
            "seed": self.study.seed,
            "level": self.study.level,
            "replicates": self.outcomes.attempted,
            "verdict": self.audit.verdict,
            "audit": self.audit,
            "solver_status": self.solver_status,
            "sentence": self.sentence,
            "summary": self.summary,
            "metrics": self.metrics,
            "seconds": self.seconds,
            "failures": self.failures,
            "twin": {"summary": twin.summary, "failures": twin.failures} if twin else None,
            "notes": self.notes,
            "stored_as": self.stored_as,
            "reused": self.reused,
        }
