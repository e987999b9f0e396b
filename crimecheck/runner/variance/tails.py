"""Allowing for rare fits that a run may not have met.

A solver that meets a bound on 2% of data sets does so in none of 100 fits, one time in eight. All
100 then follow the stand-in, and the residuals promise a precision that is not there. So the solver
is tried on the most extreme of many data sets. If it departs from its usual ways there, the errors
of the run are widened as though it had met one more such fit. The scores do not change.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from crimecheck.core.outcomes import Outcomes, join
from crimecheck.core.types import Array
from crimecheck.execution.study import Study
from crimecheck.execution.workers import Workers
from crimecheck.runner.replicates import outcomes_of
from crimecheck.runner.variance.linearised import LinearisedSolver

MOST_PROBED = 12  # parameters; each costs two fits
# Where the tails were not tried: the size of a fit to allow for, in standard deviations. It is
# that of failures on the most extreme 1% of data sets.
UNTRIED_DEPARTURE = 3.0

# The extremes of 2,000 data sets lie 3.5 standard deviations out, and those of 300 nearly 3.
_MOST_CANDIDATES, _FEWEST_CANDIDATES = 2000, 300
_MOST_NUMBERS = 20_000_000  # of noise, drawn to find them
# A smooth solver leaves a residual that goes as the noise squared. At the most extreme data set
# that is about ten times its root mean square.
_SMOOTH_DEPARTURE = 16.0
# A departure is weighed by its size over the stand-in's own shift, within these ends. A bound
# takes off little of the shift, and less in the data sets that are less extreme. A jump to another
# minimum is as large in all, and a run that missed three of them must still be within 1.96 errors.
_LIGHTEST, _HEAVIEST = 0.4, 1.6


def extreme_replicates(stand_in: LinearisedSolver, most: int | None = None) -> Array:
    """The replicates whose noise moves each parameter furthest, and the one that fits worst.

    most: keep no more than this many, those of the first parameters.
    """
    count = int(np.clip(_MOST_NUMBERS // stand_in.data_size, _FEWEST_CANDIDATES, _MOST_CANDIDATES))
    if stand_in.varies:  # each then costs a call of the generator, and several of the model
        count = _FEWEST_CANDIDATES
    controls = stand_in.controls(np.arange(count))
    spread = controls.std(axis=0)
    # The solver's weighting is not known yet, so what is extreme in all of them is taken.
    sizes = np.mean((controls - controls.mean(axis=0)) / np.where(spread > 0, spread, 1), axis=1)
    ends = np.column_stack([sizes.argmax(axis=0), sizes.argmin(axis=0)]).ravel()
    return np.unique(ends[:-1][:most])  # the last is the replicate that fits best


@dataclass(frozen=True, eq=False)
class Tails:
    """The solver's fits of the most extreme `replicates`."""

    replicates: Array
    outcomes: Outcomes

    @classmethod
    def fitted(cls, study: Study, stand_in: LinearisedSolver, workers: Workers) -> Self | None:
        """None if that would take too many fits. An antithetic study fits each as a pair."""
        if stand_in.size > MOST_PROBED:
            return None
        replicates = extreme_replicates(stand_in)
        if study.antithetic:
            replicates = np.column_stack([2 * replicates, 2 * replicates + 1]).ravel()
        spans = [range(replicate, replicate + 1) for replicate in replicates.tolist()]
        return cls(replicates, join(list(outcomes_of(study, spans, workers))))


# For a search that holds scores to limits far coarser than one fit's share in them.
IGNORED_TAILS = Tails(np.zeros(0, dtype=int), Outcomes())


def departure_weights(errors: Array, predicted: Array, bias: float, usual: float) -> Array:
    """How much each extreme fit's departure from `predicted` counts; 0 if it is only curvature.

    usual: the root mean square of the departures in the run.
    """
    failed = np.isnan(errors)
    departures = np.abs(np.where(failed, bias, errors) - predicted)
    with np.errstate(all="ignore"):
        weights = np.nan_to_num(departures / np.abs(predicted - bias)).clip(_LIGHTEST, _HEAVIEST)
    return np.where(failed | (departures > _SMOOTH_DEPARTURE * usual), weights, 0.0)


def largest_departure(values: Array, predicted: Array, mean: float, weights: Array) -> float:
    """The size of the fit to allow for. One that failed moves the `mean` nowhere."""
    return float(np.max(weights * np.abs(np.where(np.isnan(values), mean, values) - predicted)))
