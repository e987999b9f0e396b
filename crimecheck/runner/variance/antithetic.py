"""Antithetic pairs: each noise is used twice, the second time negated."""

import numpy as np

from crimecheck.core.types import Array
from crimecheck.runner.variance.means import errors_of, guarded_share_error, two_largest_squares
from crimecheck.runner.variance.tails import (
    UNTRIED_DEPARTURE,
    Tails,
    departure_weights,
    largest_departure,
)
from crimecheck.scoring.scores import covers

# A pair's sum must vary far less than its difference. At a ratio of one, pairs gain nothing.
_MOST_EVEN = 0.25
# Pairs that fail together hide the rarer ones that lose only one fit, whose other then cancels
# nothing. Where any fit fails, one such survivor is allowed for, of this many standard deviations.
_LONE_SURVIVOR = 2.0
_LONG_TAILED = ("bias", "mse", "emp_se")  # what is left of a pair goes as the noise squared


def cancels(first: Array, second: Array) -> bool:
    """Whether errors cancel within these pairs, judged by those in which both fits succeeded."""
    both = np.isfinite(first) & np.isfinite(second)
    if both.sum() < 2:
        return False
    even, odd = (first + second)[both], (first - second)[both]
    return bool(even.var(ddof=1) <= _MOST_EVEN * np.mean(odd**2))


def paired_errors(
    name: str, columns: dict[str, Array], row: dict[str, float], tails: Tails | None
) -> dict[str, float]:
    """A summary row's Monte Carlo errors, with the pair as the unit that is independent.

    `columns` has a row for each replicate from 0, and NaN where the fit failed.
    """
    errors: dict[str, float] = {}
    for scores, influence in _influences(columns, row).items():
        effect = design_effect(influence, guarded=scores[0] in _LONG_TAILED)
        errors |= {f"{score}_mcse": row[f"{score}_mcse"] * effect for score in scores}
    if np.isfinite(row["coverage"]):  # the two fits of a pair nearly always cover together
        guarded = guarded_share_error(row["coverage"], row["n"] / 2)
        errors["coverage_mcse"] = max(errors["coverage_mcse"], guarded)
    size, square = _unmet_departure(name, columns["estimate"] - columns["truth"], row, tails)
    unmet = {"bias": size, "mse": square}
    unmet |= {score: square / (2 * row[score]) for score in ("rmse", "emp_se") if row[score]}
    for score, departure in unmet.items():
        errors[f"{score}_mcse"] = float(np.hypot(errors[f"{score}_mcse"], departure / row["n"]))
    errors["rel_bias_mcse"] = errors["bias_mcse"] / (np.nanmean(np.abs(columns["truth"])) or np.nan)
    return errors


def _influences(columns: dict[str, Array], row: dict[str, float]) -> dict[tuple[str, ...], Array]:
    """For each score, values whose mean moves as that score does."""
    error, lower, upper = columns["estimate"] - columns["truth"], columns["lower"], columns["upper"]
    z = (error - row["bias"]) / (row["emp_se"] or np.nan)
    return {
        ("bias",): error,
        ("mse", "rmse"): error**2,
        ("emp_se",): z**2,
        ("skew",): z**3 - 3 * z - 1.5 * row["skew"] * z**2,
        ("model_se",): columns["se"] ** 2,
        ("se_ratio",): (columns["se"] / row["model_se"]) ** 2 - z**2,
        ("width",): columns["width"],
        ("coverage",): columns["covered"],
        ("be_coverage",): covers(lower, upper, columns["truth"] + row["bias"]),
        ("rejection",): covers(lower, upper, np.zeros(1)),
        ("no_interval",): np.where(np.isnan(error), np.nan, np.isnan(columns["width"])),
        ("failed",): np.isnan(error).astype(float),
    }


def design_effect(values: Array, *, guarded: bool = False) -> float:
    """The error of the mean of paired `values`, over what it would be if they were independent."""
    known = np.isfinite(values)
    if known.sum() < 2 or np.ptp(values[known]) == 0:
        return 1.0
    pairs = _pair_sums(values)
    if pairs.size < 2:
        return np.nan
    squares = np.sum(pairs**2) * pairs.size / (pairs.size - 1)
    if guarded:
        squares += two_largest_squares(pairs)
    return float(np.sqrt(squares / (values[known].var(ddof=1) * known.sum())))


def _pair_sums(values: Array) -> Array:
    """About the mean, to which a missing value is set."""
    known = np.isfinite(values)
    centred = np.where(known, values - values[known].mean(), 0.0)
    return np.add.reduceat(centred, np.arange(0, centred.size, 2))


def _unmet_departure(
    name: str, errors: Array, row: dict[str, float], tails: Tails | None
) -> tuple[float, float]:
    """How far the most extreme pairs are from cancelling, beyond what curvature explains.

    It gives the departure of the error, and of its square.
    """
    if tails is None:
        return UNTRIED_DEPARTURE * row["emp_se"], (UNTRIED_DEPARTURE * row["emp_se"]) ** 2
    bias, extreme = row["bias"], errors_of(tails.outcomes, name, tails.replicates)
    partners = extreme.reshape(-1, 2)[:, ::-1].ravel()
    # Each fit should be its partner's mirror image. Only one of a pair need depart to show.
    predicted = np.where(np.isnan(partners), extreme, 2 * bias - partners)
    predicted = np.where(np.isnan(predicted), bias, predicted)
    usual = float(np.sqrt(np.mean(_pair_sums(errors) ** 2)))
    weights = departure_weights(extreme, predicted, bias, usual)
    size = largest_departure(extreme, predicted, bias, weights)
    if np.isnan(extreme).any() or np.isnan(errors).any():
        size = max(size, _LONE_SURVIVOR * row["emp_se"])
    return size, largest_departure(extreme**2, predicted**2, row["mse"], weights)
