"""One parameter's coverage, tested fit by fit."""

import math
from dataclasses import replace

import numpy as np

from crimecheck.core.limits import covered_by_attempt, least_covered
from crimecheck.core.outcomes import Outcomes
from crimecheck.core.status import Status
from crimecheck.core.types import Array
from crimecheck.runner.variance.controls import Interval, mimic_interval
from crimecheck.runner.variance.linearised import LinearisedSolver
from crimecheck.runner.variance.means import attempted, with_failures
from crimecheck.studies.assertions.bounds import ShareTest
from crimecheck.studies.assertions.result import ScoreTest

_DOUBTFUL = 0.05  # the chance that a member which just meets the limit holds up a pass
_MOST_DISAGREEMENT = 0.06  # a stand-in that misjudges more often loses the bet more than it wins


class CoverageTest:
    """A stand-in that was fitted to earlier replicates takes the luck out of later ones.

    It can only hasten a pass, and the bet stays fair however poorly it mimics the solver.

    answers: the fits that succeeded.
    claims: whether any of them gave an uncertainty, even an infinite one.
    """

    def __init__(self, name: str, level: float, share: ShareTest) -> None:
        self.name, self.level, self.share = name, level, share
        self.answers, self.claims = 0, False
        self._mimic: tuple[Interval, float] | None = None

    def add(self, part: Outcomes, controls: Array | None) -> None:
        """Take in the next fits. `controls` has a row for each that was attempted."""
        if part.replicate.size:
            self.answers += part.replicate.size
            self.claims |= not np.isnan(part.of(self.name)["covered"]).all()
        for row, covered in enumerate(covered_by_attempt(part, self.name).tolist()):
            luck = None
            if self._mimic and controls is not None and not self.share.cleared:
                interval, expected = self._mimic
                luck = float(interval.covers(controls[row : row + 1])[0]) - expected
            self.share.add(covered, luck)

    def learn(self, outcomes: Outcomes, stand_in: LinearisedSolver) -> None:
        """Fit the stand-in's interval to the fits so far, for use on those to come."""
        self._mimic, replicates = None, attempted(outcomes)
        if self.share.cleared or stand_in.varies or self.name in outcomes.fields:
            return
        columns = with_failures(outcomes, self.name, replicates)
        controls = stand_in.controls(replicates)
        if (interval := mimic_interval(columns, controls)) is None:
            return
        if np.mean(interval.covers(controls) != columns["covered"]) > _MOST_DISAGREEMENT:
            return
        simulated = interval.covers(stand_in.simulated(replicates.size))
        # Two errors low, so that the simulation's own luck cannot favour a pass.
        expected = float(simulated.mean() - 2 * simulated.std() / np.sqrt(simulated.size))
        # Nearer to the bad share, passing is no longer the answer to hasten.
        if expected > (self.share.bad + 2 * self.share.good) / 3:
            self._mimic = interval, expected

    @property
    def missing(self) -> bool:
        """Whether fits have succeeded, and none gave an uncertainty."""
        return self.answers > 0 and not self.claims

    @property
    def status(self) -> Status:
        return "undecided" if self.missing else self.share.status

    def worst_member(self, outcomes: Outcomes, members: int, risk: float) -> list[ScoreTest]:
        """A listed truth that looks to be seldom covered holds up a pass, until that is known."""
        if self.name in outcomes.fields:
            return []
        member, coverage, chance = least_covered(outcomes, self.name, members, self.share.bad)
        if chance > _DOUBTFUL:
            return []
        return [
            replace(
                self.check(),
                score="worst",
                status="failed" if chance < risk else "undecided",
                subject=f"the coverage of {self.name} at truth {member} of the list",
                value=coverage,
                interval=(coverage, coverage),
            )
        ]

    def check(self, *, exact: bool = False) -> ScoreTest:
        """With `exact`, the fits so far are all that there are."""
        share, status = self.share, self.status
        value = share.total / share.count if self.claims else math.nan
        if exact and self.claims:
            status = "passed" if value > share.bad else "failed"
        span = (value, value) if exact else share.interval()
        subject = f"the coverage of {self.name}"
        return ScoreTest(
            "coverage",
            self.name,
            status,
            subject,
            value,
            span,
            share.bad,
            self.level,
            percent=True,
        )
