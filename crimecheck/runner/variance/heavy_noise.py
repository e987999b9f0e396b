"""Noise whose variance lies in rare draws, such as outliers, that a run has not met.

The run's rms error is then too small, and so is its Monte Carlo error, with nothing in the fits to
show it. But a built-in noise knows its variance, so the shortfall can be measured on the data.
"""

import numpy as np

from crimecheck.core.layout import row_of
from crimecheck.execution.study import Study
from crimecheck.noise import Gaussian
from crimecheck.noise.combined import covariance_of, is_built_in
from crimecheck.scoring.scores import mean_of

_MOST_NUMBERS = 2_000_000  # of noise that is drawn again; a longer run has met no less
_LUCK = 3.0  # standard errors of a shortfall, which the run's own errors allow for
NOTABLE_SHARE = 0.8  # of the variance: with less, an rms error may be 12% too small


def may_be_heavy(study: Study) -> bool:
    """Whether all replicates have one built-in noise, other than the plain Gaussian."""
    noise = study.replicates.noise
    is_known = noise is not None and is_built_in(noise) and not study.replicates.one_by_one
    return is_known and type(noise) is not Gaussian


def share_met_by_run(study: Study, count: int) -> float:
    """The share of the noise's variance in `count` replicates; 1 if luck explains the rest."""
    if not may_be_heavy(study):
        return 1.0
    replicates = study.replicates
    batch = replicates.take(0, min(count, max(_MOST_NUMBERS // replicates.numbers_each, 1)))
    noise = replicates.layout.flatten(batch.data) - replicates.layout.flatten(batch.clean)
    variance = covariance_of(replicates.noise, row_of(batch.clean, 0)).variance
    if not (noisy := variance > 0).any():
        return 1.0
    share, error = mean_of(np.mean(noise[:, noisy] ** 2 / variance[noisy], axis=1))
    return float(share) if share + _LUCK * error < 1 else 1.0


def about_heavy_noise(share: float) -> str:
    """What a run that met only this share of the noise's variance leaves open."""
    return (
        f"These replicates hold only {share:.0%} of the noise's variance, and the rest lies in "
        "rarer draws. Unless the solver is robust to those, its spread and rms error are larger "
        "than they look here."
    )
