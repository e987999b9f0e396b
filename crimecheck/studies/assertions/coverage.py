"""One parameter's coverage, tested fit by fit."""

import numpy as np

from crimecheck.core.outcomes import Outcomes
from crimecheck.core.types import Array
from crimecheck.runner.variance.controls import Interval, mimic_interval
from crimecheck.runner.variance.linearised import LinearisedSolver
from crimecheck.runner.variance.reduction import attempted, with_failures
from crimecheck.studies.assertions.bounds import ShareTest
from crimecheck.studies.assertions.result import ScoreTest, Status

_MOST_DISAGREEMENT = 0.06  # a stand-in that misjudges more often loses the bet more than it wins


class CoverageTest:
    """A stand-in that was fitted to earlier replicates takes the luck out of later ones.

    It can only hasten a pass, and the bet stays fair however poorly it mimics the solver.
    """

    def __init__(self, name: str, share: ShareTest) -> None:
        self.name, self.share = name, share
        self.intervals = 0
        self._mimic: tuple[Interval, float] | None = None

    def add(self, covered: float | None, controls: Array | None) -> None:
        """`covered` is None for a failed fit. A missing interval, NaN, does not hold the truth."""
        if covered is not None:
            self.intervals += covered == covered
            covered = covered if covered == covered else 0.0
        if self._mimic is None or controls is None or self.share.cleared:
            self.share.add(covered)
        else:
            interval, expected = self._mimic
            self.share.add(covered, float(interval.covers(controls[None])[0]) - expected)

    def learn(self, outcomes: Outcomes, stand_in: LinearisedSolver) -> None:
        self._mimic, replicates = None, attempted(outcomes)
        if self.share.cleared or stand_in.varies or self.name in outcomes.fields:
            return
        columns, controls = (
            with_failures(outcomes, self.name, replicates),
            stand_in.controls(replicates),
        )
        ends = columns["lower"] - columns["truth"], columns["upper"] - columns["truth"]
        if (interval := mimic_interval(*ends, controls)) is None:
            return
        if np.mean(interval.covers(controls) != columns["covered"]) > _MOST_DISAGREEMENT:
            return
        simulated = interval.covers(stand_in.simulated(replicates.size))
        expected = float(simulated.mean() - 2 * simulated.std() / np.sqrt(simulated.size))
        # Nearer to the bad share, passing is no longer the answer to hasten.
        if expected > (self.share.bad + 2 * self.share.good) / 3:
            self._mimic = interval, expected

    @property
    def missing(self) -> bool:
        """Whether fits have succeeded, and none gave an interval."""
        return self.share.count > 0 and not self.intervals

    @property
    def status(self) -> Status:
        return self.share.status if self.intervals else "undecided"

    def check(self, *, exact: bool = False) -> ScoreTest:
        share, status = self.share, self.status
        value = share.total / share.count if self.intervals else np.nan
        if exact and self.intervals:
            status = "passed" if value > share.bad else "failed"
        limits = (value, value) if exact else share.interval()
        return ScoreTest("coverage", self.name, status, value, *limits, share.bad, share.good, True)
