"""Plain means whose errors allow for wild fits, and the columns that they are taken from."""

from typing import NamedTuple

import numpy as np

from crimecheck.core.outcomes import COLUMNS, Outcomes
from crimecheck.core.types import Array

FEWEST_FITS = 10  # below this a spread is too uncertain to build on
LONG_RUN = 300  # meets a fault that strikes one fit in a hundred, 19 times in 20
_WILD = 8.0  # robust standard deviations: normal errors never get there, and skewed ones seldom
_SD_PER_MAD = 1.4826  # for normal errors


class Mean(NamedTuple):
    """An estimate and its Monte Carlo standard error."""

    value: float
    mcse: float


def attempted(outcomes: Outcomes) -> Array:
    """The numbers of all the replicates, those that failed too, in order."""
    failed = np.array([failure.replicate for failure in outcomes.failures], dtype=int)
    return np.union1d(outcomes.replicate, failed)


def with_failures(outcomes: Outcomes, name: str, replicates: Array) -> dict[str, Array]:
    """One parameter's columns with a row for each of `replicates`, NaN where it has no answer."""
    columns = {label: np.full(replicates.size, np.nan) for label in COLUMNS}
    if outcomes.replicate.size:
        rows = np.searchsorted(replicates, outcomes.replicate)
        for label, column in outcomes.of(name).items():
            columns[label][rows] = column
    return columns


def errors_of(outcomes: Outcomes, name: str, replicates: Array | None = None) -> Array:
    """The errors of `replicates`, by default all that were attempted; NaN where the fit failed."""
    replicates = attempted(outcomes) if replicates is None else replicates
    columns = with_failures(outcomes, name, replicates)
    return np.asarray(columns["estimate"] - columns["truth"])


def robust_spread(errors: Array) -> float:
    """The standard deviation of the bulk."""
    return float(_SD_PER_MAD * np.nanmedian(np.abs(errors - np.nanmedian(errors))))


def wild(errors: Array) -> Array:
    """Which errors lie far outside the bulk."""
    return np.asarray(np.abs(errors - np.nanmedian(errors)) > _WILD * robust_spread(errors))


def two_largest_squares(residuals: Array) -> float:
    """What to add to a sum of squares that a few replicates may carry.

    A run that met too few of those has both a wrong mean and too small an error. Counting two more
    mends that, as it does for a small Poisson count.
    """
    return float(np.sum(np.sort(residuals**2)[-2:]))


def plain_mean(values: Array, suspect: Array) -> Mean:
    """The mean of the finite values. The two largest of the `suspect` ones count twice."""
    known = np.isfinite(values)
    count, mean = int(known.sum()), float(values[known].mean())
    centred = values[known] - mean
    squares = np.sum(centred**2) + two_largest_squares(centred[suspect[known]])
    return Mean(mean, float(np.sqrt(squares / count / (count - 1))) if count > 1 else np.nan)


def guarded_share_error(share: float, count: float) -> float:
    """A share's error with two more hits and misses (Agresti and Coull), so it is never zero."""
    guarded = (share * count + 2) / (count + 4)
    return float(np.sqrt(guarded * (1 - guarded) / (count + 4)))


def unseen_rate(count: int) -> float:
    """The rate that `count` fits would meet at least once, 19 times in 20."""
    return float(1 - 0.05 ** (1 / count))


def about_wild_fits(count: int) -> str:
    """What so few fits leave open."""
    return (
        f"{count:,} independent fits cannot rule out wild fits at a rate of up to "
        f"{unseen_rate(count):.1%}, and the Monte Carlo errors allow only for those that were "
        "met."
    )
