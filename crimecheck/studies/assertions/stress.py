"""Looking for rare wild fits before a short run may pass.

A solver that ends in a wrong minimum once in fifty fits does so in none of 108, one time in nine.
So it is given a few hard data sets. If it goes astray on one, or none can be made, only a long run
will do.
"""

from typing import Literal, TypeAlias

import numpy as np

from crimecheck.core.outcomes import Outcomes
from crimecheck.core.types import Array
from crimecheck.execution.study import Study
from crimecheck.noise.combined import is_built_in, is_symmetric
from crimecheck.runner.variance.linearised import LinearisedSolver
from crimecheck.runner.variance.means import attempted, errors_of, robust_spread
from crimecheck.runner.variance.reduction import why_noise_is_hidden
from crimecheck.runner.variance.regression import regress
from crimecheck.runner.variance.tails import extreme_replicates
from crimecheck.studies.assertions.fits import STRESS_NOISE_FACTOR, Fits
from crimecheck.studies.assertions.limits import Demands
from crimecheck.studies.assertions.truths import DrawnTruths

Stress: TypeAlias = Literal["withstood", "astray", "impossible"]

STRESSED_FITS = 10  # five noises, each with both signs, all miss a 2% trap once in a hundred
_UNSEEN = 0.05  # a rate of wild fits that a short run could well miss
_EXTREME_FACTOR = 2.0  # five times this scatter is well past the extremes of a few thousand counts
_TAIL_OF_FAILURES = 2.0  # standard deviations: the mean of the most extreme 5% of errors
_ASTRAY = 5.0  # standard deviations of the scatter that such hard data should cause


def can_be_stressed(study: Study) -> bool:
    """Whether hard data sets can be made or picked for this study."""
    return not why_noise_is_hidden(study) and (
        _can_be_louder(study) or not study.scenario.truth_varies
    )


def _can_be_louder(study: Study) -> bool:
    """Counts cannot. A user's noise function is tried: if the fits then fail, that shows."""
    return is_symmetric(study.scenario.noise) or not is_built_in(study.scenario.noise)


def stress(
    fits: Fits,
    usual: Outcomes,
    demands: Demands,
    stand_in: LinearisedSolver | None,
    truths: DrawnTruths,
) -> Stress:
    """Compare the fits of hard data with the `usual` ones. May raise `BudgetSpent`."""
    study = fits.study
    if not can_be_stressed(study):
        return "impossible"
    if _can_be_louder(study):
        hard, factor = fits.louder(_at_extreme_truths(truths)), STRESS_NOISE_FACTOR
        # The shifts are linear in the noise, so those of louder noise are known too.
        rows, scale = hard.replicate // 2, np.where(hard.replicate % 2, -factor, factor)
    elif stand_in:
        hard = fits.again(extreme_replicates(stand_in, STRESSED_FITS).tolist())
        rows, scale, factor = hard.replicate, np.ones(hard.replicate.size), _EXTREME_FACTOR
    else:
        return "impossible"
    if hard.replicate.size <= hard.attempted / 2:
        return "impossible"
    controls = None
    if stand_in:
        controls = stand_in.controls(attempted(usual)), scale[:, None, None] * stand_in.apart(rows)
    # A wild fit of any parameter can move the mean of a metric.
    for name, limit in (demands.limits if demands.metrics else demands.tolerances).items():
        errors, hard_errors = errors_of(usual, name), errors_of(hard, name, hard.replicate)
        middle, spread = np.nanmedian(errors), robust_spread(errors)
        if limit.is_field:  # its error is a norm, which grows with the noise
            middle, spread = 0.0, middle
        departure = _largest_beyond(hard_errors - middle, factor * spread)
        if limit.bias and not limit.is_field:
            if controls and (fit := regress(errors, controls[0])):
                # A bound moves a fit by little, which shows only beside the stand-in's answer.
                curvature = factor**2 * np.nanstd(errors - fit.held_out)
                departure = max(
                    departure, _largest_beyond(hard_errors - fit(controls[1]), curvature)
                )
            if hard.failures:  # fits that are lost from one tail shift the mean of the rest
                departure = max(departure, _TAIL_OF_FAILURES * spread)
        if departure * _UNSEEN > limit.bias:
            return "astray"
    return "withstood"


def _largest_beyond(departures: Array, scatter: float) -> float:
    """The largest of the departures that this scatter does not explain; 0 if there is none."""
    sizes = np.abs(departures)
    return float(np.max(sizes[sizes > _ASTRAY * scatter], initial=0.0))


def _at_extreme_truths(truths: DrawnTruths) -> list[int]:
    """Replicates to stress: those with the highest and lowest truths, and then the first."""
    return list(dict.fromkeys([*truths.ends(), *range(STRESSED_FITS)]))[: STRESSED_FITS // 2]
