"""The scores of a simulation study, after Morris, White and Crowther (2019).

All come from errors, not estimates, so the truth may vary by replicate. A missing standard error
does not discard its estimate, and a missing or infinite interval does not hold the truth.
"""

from typing import TypeAlias

import numpy as np
import scipy

from crimecheck.core.estimate import critical_value
from crimecheck.core.outcomes import missing_as_misses
from crimecheck.core.types import Array

SCORES = ("bias", "rel_bias", "emp_se", "rmse", "model_se", "coverage", "width")
MORE_SCORES = ("mse", "be_coverage", "skew", "failed", "no_interval", "se_ratio", "rejection")

WithError: TypeAlias = tuple[float, float]  # a score, and its Monte Carlo standard error
_MISSING = (np.nan, np.nan)


def covers(lower: Array, upper: Array, truth: Array) -> Array:
    """1 or 0, and NaN where there is no interval. An endless one says nothing, and scores 0."""
    holds = (lower <= truth) & (truth <= upper) & np.isfinite(lower) & np.isfinite(upper)
    return np.where(np.isnan(lower) | np.isnan(upper), np.nan, holds)


def wilson(successes: float, count: float, level: float = 0.95) -> tuple[float, float]:
    """An interval for a share that stays honest at 0% and 100%, where the MCSE is 0."""
    z = critical_value(level)
    centre = (successes + z**2 / 2) / (count + z**2)
    half = z / (count + z**2) * np.sqrt(successes * (count - successes) / count + z**2 / 4)
    return max(centre - half, 0.0), min(centre + half, 1.0)


def clopper_pearson(successes: float, count: float, level: float) -> tuple[float, float]:
    """The exact interval for a share. Far out in the tails, Wilson's is too narrow."""
    misses, tail = count - successes, (1 - level) / 2
    lower = scipy.special.betaincinv(successes, misses + 1, tail) if successes > 0 else 0.0
    upper = scipy.special.betaincinv(successes + 1, misses, 1 - tail) if misses > 0 else 1.0
    return float(lower), float(upper)


def score_parameter(columns: dict[str, Array], attempted: int) -> dict[str, float]:
    """One row of a summary, from one parameter's `Outcomes` columns."""
    known = np.isfinite(columns["estimate"])
    if not known.all():
        columns = {name: column[known] for name, column in columns.items()}
    truth = columns["truth"]
    error = columns["estimate"] - truth
    with np.errstate(all="ignore"):
        bias, mse = mean_of(error), mean_of(error**2)
        mean_truth = _mean_truth(truth)
        size = np.copysign(mean_of(np.abs(truth))[0], mean_truth) or np.nan
        failed = 1 - error.size / attempted
        scores = {
            "bias": bias,
            "rel_bias": (bias[0] / size, bias[1] / abs(size)),
            "rmse": _root(mse),
            "model_se": _root(mean_of(columns["se"] ** 2)),
            "mse": mse,
            "failed": (failed, np.sqrt(failed * (1 - failed) / attempted)),
        }
        scores["emp_se"], scores["skew"] = _spread_and_skew(error)
        scores["se_ratio"] = _reported_over_actual(columns["se"], error)
        scores |= _interval_scores(columns, bias[0])
    row = {"truth": mean_truth, "n": error.size}
    for name in SCORES + MORE_SCORES:
        row[name], row[f"{name}_mcse"] = scores[name]
    return row


def _mean_truth(truth: Array) -> float:
    if not truth.size:
        return np.nan
    # The mean of equal numbers can differ from them by rounding.
    return float(truth[0] if np.ptp(truth) == 0 else truth.mean())


def _interval_scores(columns: dict[str, Array], bias: float) -> dict[str, WithError]:
    lower, upper = columns["lower"], columns["upper"]
    usable = np.isfinite(columns["width"])
    excludes_zero = np.where(np.isnan(lower) | np.isnan(upper), np.nan, (lower > 0) | (upper < 0))
    return {
        "coverage": _share(columns["covered"]),
        "be_coverage": _share(covers(lower, upper, columns["truth"] + bias)),
        "rejection": _share(excludes_zero),
        "width": mean_of(columns["width"][usable]),
        "no_interval": _share(1.0 - usable),
    }


def mean_of(values: Array) -> WithError:
    """The mean of those that are not missing."""
    values = values[~np.isnan(values)]
    if values.size < 2:
        return (values[0], np.nan) if values.size else _MISSING
    with np.errstate(invalid="ignore"):  # an exact answer has an infinite PSNR, with no spread
        return values.mean(), values.std(ddof=1) / np.sqrt(values.size)


def _share(values: Array) -> WithError:
    values = missing_as_misses(values)
    return (values.mean(), values.std() / np.sqrt(values.size)) if values.size else _MISSING


def _root(square: WithError) -> WithError:
    root = np.sqrt(square[0])
    return root, square[1] / (2 * root) if root else 0.0


def _reported_over_actual(se: Array, error: Array) -> WithError:
    """`model_se / emp_se`. The two come from the same fits, so their errors are not independent."""
    reported = ~np.isnan(se)
    if reported.sum() < 2 or np.ptp(error) == 0:
        return _MISSING
    claimed, actual = np.mean(se[reported] ** 2), error.var(ddof=1)
    if claimed == 0:
        return 0.0, 0.0
    # What each fit adds to the logarithm of claimed / actual.
    influence = np.where(reported, se**2 / claimed - 1, 0) / reported.mean()
    influence -= (error - error.mean()) ** 2 / actual
    ratio = np.sqrt(claimed / actual)
    return ratio, ratio * mean_of(influence)[1] / 2


def _spread_and_skew(error: Array) -> tuple[WithError, WithError]:
    """Their errors use the higher moments: normal theory halves them for heavy tails."""
    count = error.size
    if count < 2:
        return _MISSING, _MISSING
    spread = error.std(ddof=1)
    if spread == 0:
        return (0.0, 0.0), _MISSING
    z = (error - error.mean()) / error.std()
    square = z * z
    # The variance of the sample variance, times count over the variance squared.
    excess = np.mean(square * square) * ((count - 1) / count) ** 2 - (count - 3) / (count - 1)
    skew = np.mean(square * z)
    influence = square * z - 3 * z - 1.5 * skew * square
    return (spread, spread * np.sqrt(excess / count) / 2), (skew, mean_of(influence)[1])
