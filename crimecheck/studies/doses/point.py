"""One setting of the knobs, fitted for as long as a search needs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from crimecheck.core.limits import Limit
from crimecheck.core.outcomes import Outcomes, join
from crimecheck.core.registry import Recipe
from crimecheck.core.seeds import Stream, stream
from crimecheck.execution.study import Study
from crimecheck.execution.workers import Workers
from crimecheck.runner.replicates import nothing_succeeded, outcomes_of
from crimecheck.runner.trends import surest_part
from crimecheck.runner.variance.reduction import Reduction, plan_controls
from crimecheck.studies.allowance import Allowance, BudgetSpent
from crimecheck.studies.doses.margins import Margin, Tolerances
from crimecheck.studies.ranges import Range, study_at

# Enough for a first look at a coverage of 85%, and for control variates to be fitted.
FIRST_FITS = 48
# Each is a margin in Monte Carlo errors. A search looks many times, so a break must be plain (1
# false alarm in 2,000 looks). A pass is needed of every limit at once, so less is asked of each.
BROKEN_Z, SOUND_Z = -3.3, 2.3
# For a point on which an answer rests alone: wrong once in 10,000.
_CERTAIN_Z = 3.7
# The chance, at each look, of taking noise for a bias that follows the truth.
_FALSE_PATTERN = 1e-3


@dataclass(frozen=True, eq=False)
class SearchSetup:
    """What the points of one search share."""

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
        limits: Mapping[str, Any],
        seed: int,
        level: float,
        workers: Workers,
        allowance: Allowance,
    ) -> Self:
        """Checks the limits, and that the scenario can be built at each end of each range."""
        off = {knob: knob_range.at(0) for knob, knob_range in ranges.items()}
        tolerances = Tolerances.of(limits, study_at(recipe, off, seed, level))
        for knob, knob_range in ranges.items():
            study_at(recipe, off | {knob: knob_range.at(1)}, seed, level)
        return cls(recipe, tolerances, seed, level, workers, allowance)

    def study(self, knobs: dict[str, Any], series: int) -> Study:
        """Points of different `series` have independent noise."""
        seed = int(stream(self.seed, Stream.ANALYSIS, series).integers(2**31))
        return study_at(self.recipe, knobs, seed, self.level, self.workers.timeout)


class DosePoint:
    """One setting of the knobs, with the fits made there so far and their margins to the limits.

    Points of one `series` share their noise. With `reduce`, control variates sharpen the scores
    where the scenario has a model.
    """

    def __init__(
        self, setup: SearchSetup, knobs: dict[str, Any], series: int, reduce: bool = True
    ) -> None:
        self.setup, self.knobs = setup, knobs
        self.study = setup.study(knobs, series)
        self.reduction = Reduction(self.study)
        if reduce and self.study.scenario.model is not None and self.study.replicates.noise:
            setup.allowance.take(1)
            self.reduction = plan_controls(self.study, setup.workers)
            setup.allowance.calls += self.reduction.calls - 1
        self.outcomes = Outcomes()
        self.margins: dict[Limit, Margin] = {}

    @property
    def fits(self) -> int:
        return self.outcomes.attempted

    def extend(self, count: int) -> None:
        """Make `count` more fits, or as many as the allowance has left if that is worth a look."""
        allowance, done = self.setup.allowance, self.fits
        if (most := self.study.most_replicates) is not None:  # stored simulations run out
            if done == most:
                raise BudgetSpent
            count = min(count, most - done)
        count = allowance.take(count, min(count, FIRST_FITS // 2))
        parts = [self.outcomes]
        for part in outcomes_of(self.study, [range(done, done + count)], self.setup.workers):
            parts.append(part)
            if allowance.late:
                break
        outcomes = join(parts)
        if outcomes.attempted < done + count:
            allowance.calls -= done + count - outcomes.attempted
            raise BudgetSpent  # the quick fits came back first, so this part is no fair sample
        self.outcomes = outcomes
        summary = self.reduction.summarise(outcomes)[0] if outcomes.replicate.size > 1 else None
        if summary is not None and self.study.scenario.truth_varies:
            self._show_hidden_biases(summary)
        self.margins = self.setup.tolerances.margins(summary, self.fits)

    def _show_hidden_biases(self, summary: pd.DataFrame) -> None:
        """A part of a bias that follows the truth takes the mean's place, if surely larger."""
        for limit in self.setup.tolerances.limits:
            name, score = limit.parameter, limit.score
            if score not in ("bias", "rel_bias") or name in self.outcomes.fields:
                continue
            errors = self.reduction.quiet_errors(self.outcomes, name)
            part = surest_part(self.study, self.outcomes, limit, errors, _FALSE_PATTERN)
            if part and part.size - part.doubt > abs(summary.at[name, score]):
                summary.loc[name, [score, f"{score}_mcse"]] = part.size, part.mcse

    def settle(self, most: int) -> None:
        """Fit until it is plainly broken or plainly sound, or `most` fits are made."""
        while not (self.broken or self.sound) and self.fits < most:
            self.extend(min(max(self.fits, FIRST_FITS), most - self.fits))

    @property
    def worst(self) -> Limit:
        """The limit that is most plainly broken, or nearest to it."""
        return min(self.margins, key=lambda limit: self.margins[limit].z)

    @property
    def broken(self) -> bool:
        return any(margin.z < BROKEN_Z for margin in self.margins.values())

    @property
    def sound(self) -> bool:
        return bool(self.margins) and all(margin.z > SOUND_Z for margin in self.margins.values())

    @property
    def certain(self) -> bool:
        """So sound that an answer may rest on this point alone."""
        return self.sound and self.margins[self.worst].z > _CERTAIN_Z

    def require_a_success(self) -> None:
        """Raise the solver's own error if no fit succeeded: that is a mistake, not a finding."""
        if self.fits and not self.outcomes.replicate.size:
            raise nothing_succeeded(self.study, self.outcomes.failures)

    def table(self) -> pd.DataFrame:
        """A row for each limit."""
        return pd.DataFrame(
            {
                "parameter": limit.parameter,
                "score": limit.score,
                "value": margin.score,
                "mcse": margin.score_mcse,
                "limit": limit.value,
                "fits": self.fits,
            }
            for limit, margin in self.margins.items()
        )
