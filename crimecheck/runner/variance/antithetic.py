"""Antithetic pairs: each noise is used twice, the second time negated."""

import numpy as np

from crimecheck.core.types import Array
from crimecheck.runner.variance.controls import allowance
from crimecheck.scoring.scores import covers

# A pair's sum must vary far less than its difference. At a ratio of one, pairs gain nothing.
_MOST_EVEN = 0.25
_LONG_TAILED = ("bias", "mse", "emp_se")  # what is left of a pair goes as the noise squared


def cancels(first: Array, second: Array) -> bool:
    """Whether errors cancel within these pairs, judged by those in which both fits succeeded."""
    both = np.isfinite(first) & np.isfinite(second)
    if both.sum() < 2:
        return False
    even, odd = (first + second)[both], (first - second)[both]
    return bool(even.var(ddof=1) <= _MOST_EVEN * np.mean(odd**2))


def paired_errors(columns: dict[str, Array], row: dict[str, float]) -> dict[str, float]:
    """A summary row's Monte Carlo errors, with the pair as the unit that is independent.

    `columns` has a row for each replicate from 0, and NaN where the fit failed.
    """
    error = columns["estimate"] - columns["truth"]
    z = (error - row["bias"]) / (row["emp_se"] or np.nan)
    influences = {
        ("bias", "rel_bias"): error,
        ("mse", "rmse"): error**2,
        ("emp_se",): z**2,
        ("skew",): z**3 - 3 * z - 1.5 * row["skew"] * z**2,
        ("model_se",): columns["se"] ** 2,
        ("width",): columns["width"],
        ("coverage",): columns["covered"],
        ("be_coverage",): covers(
            columns["lower"], columns["upper"], columns["truth"] + row["bias"]
        ),
        ("failed",): np.isnan(error) * 1.0,
    }
    return {
        f"{score}_mcse": row[f"{score}_mcse"]
        * _design_effect(values, guarded=scores[0] in _LONG_TAILED)
        for scores, values in influences.items()
        for score in scores
    }


def _design_effect(values: Array, *, guarded: bool) -> float:
    known = np.isfinite(values)
    if known.sum() < 2 or np.ptp(values[known]) == 0:
        return 1.0
    centred = np.where(known, values - values[known].mean(), 0.0)
    pairs = np.add.reduceat(centred, np.arange(0, centred.size, 2))
    if pairs.size < 2:
        return np.nan
    squares = np.sum(pairs**2) * pairs.size / (pairs.size - 1) + guarded * allowance(pairs)
    return float(np.sqrt(squares / (np.sum(centred**2) * known.sum() / (known.sum() - 1))))
