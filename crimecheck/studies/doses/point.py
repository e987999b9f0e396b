"""One setting of the knobs, fitted for as long as a search needs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from crimecheck.core.outcomes import Outcomes, join
from crimecheck.core.registry import Recipe
from crimecheck.core.seeds import Stream, stream
from crimecheck.execution.study import Study
from crimecheck.execution.workers import Workers
from crimecheck.runner.replicates import nothing_succeeded, outcomes_of, tabulator_of
from crimecheck.runner.variance.reduction import Reduction, plan_controls
from crimecheck.studies.allowance import Allowance, BudgetSpent
from crimecheck.studies.doses.margins import Criterion, Limit, Margin, Tolerances
from crimecheck.studies.ranges import Range, study_at

FIRST_FITS = 48
# A search looks many times, so a break must be plain. A pass is needed of every criterion at once.
_BROKEN, _SOUND, _CERTAIN = -3.3, 2.3, 3.7


@dataclass(frozen=True, eq=False)
class SearchSetup:
    """What the trials of one search share."""

    recipe: Recipe
    tolerances: Tolerances
    seed: int
    level: float
    workers: Workers
    allowance: Allowance

    @classmethod
    def of(
        cls,
        recipe: Recipe,
        ranges: Mapping[str, Range],
        limits: Mapping[str, Limit],
        seed: int,
        level: float,
        workers: Workers,
        allowance: Allowance,
    ) -> Self:
        """Checks the limits, and that the scenario can be built at each end of each range."""
        off = {knob: span.at(0) for knob, span in ranges.items()}
        names = list(tabulator_of(study_at(recipe, off, seed, level)).shapes)
        for knob, span in ranges.items():
            study_at(recipe, off | {knob: span.at(1)}, seed, level)
        return cls(recipe, Tolerances.of(limits, names, level), seed, level, workers, allowance)

    def study(self, knobs: dict[str, Any], series: int) -> Study:
        """Trials of different `series` have independent noise."""
        seed = int(stream(self.seed, Stream.ANALYSIS, series).integers(2**31))
        return study_at(self.recipe, knobs, seed, self.level)


class DosePoint:
    """With `reduce`, control variates sharpen the scores where the scenario has a model."""

    def __init__(
        self, bench: SearchSetup, knobs: dict[str, Any], series: int, reduce: bool = True
    ) -> None:
        self.bench, self.knobs = bench, knobs
        self.study = bench.study(knobs, series)
        self.reduction = Reduction(self.study)
        if reduce and self.study.scenario.model is not None and self.study.replicates.noise:
            bench.allowance.take(1)
            self.reduction = plan_controls(self.study, bench.workers)
            bench.allowance.calls += self.reduction.calls - 1
        self.outcomes = Outcomes()
        self.margins: dict[Criterion, Margin] = {}

    @property
    def fits(self) -> int:
        return self.outcomes.attempted

    def extend(self, count: int) -> None:
        allowance, done = self.bench.allowance, self.fits
        count = allowance.take(count, min(count, FIRST_FITS // 2))
        parts = [self.outcomes]
        for part in outcomes_of(self.study, [range(done, done + count)], self.bench.workers):
            parts.append(part)
            if allowance.late:
                break
        outcomes = join(parts)
        if outcomes.attempted < done + count:
            allowance.calls -= done + count - outcomes.attempted
            raise BudgetSpent
        self.outcomes = outcomes
        summary = self.reduction.summarise(outcomes)[0] if outcomes.replicate.size > 1 else None
        self.margins = self.bench.tolerances.margins(summary, self.fits)

    def settle(self, most: int) -> None:
        """Fit until it is plainly broken or plainly sound, or `most` fits are made."""
        while not (self.broken or self.sound) and self.fits < most:
            self.extend(min(max(self.fits, FIRST_FITS), most - self.fits))

    @property
    def worst(self) -> Criterion:
        return min(self.margins, key=lambda criterion: self.margins[criterion].z)

    @property
    def broken(self) -> bool:
        return any(margin.z < _BROKEN for margin in self.margins.values())

    @property
    def sound(self) -> bool:
        return bool(self.margins) and all(each.z > _SOUND for each in self.margins.values())

    @property
    def certain(self) -> bool:
        """So sound that an answer may rest on this trial alone."""
        return self.sound and self.margins[self.worst].z > _CERTAIN

    def require_a_success(self) -> None:
        if self.fits and not self.outcomes.replicate.size:
            raise nothing_succeeded(self.study, self.outcomes.failures)

    def table(self) -> pd.DataFrame:
        """A row for each criterion; that of failures only where a fit failed."""
        return pd.DataFrame(
            {
                "parameter": criterion.parameter,
                "score": criterion.score,
                "value": margin.score,
                "mcse": margin.score_mcse,
                "limit": criterion.limit,
                "fits": self.fits,
            }
            for criterion, margin in self.margins.items()
            if criterion.score != "succeeded" or self.outcomes.failures
        )
