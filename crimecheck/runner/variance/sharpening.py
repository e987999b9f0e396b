"""One parameter's row of a summary, sharpened by control variates where they help."""

from dataclasses import dataclass

import numpy as np

from crimecheck.core.types import Array
from crimecheck.runner.variance.controls import (
    controlled_coverage,
    controlled_mean,
    controlled_squares,
    expectation,
    mimic_interval,
)
from crimecheck.runner.variance.linearised import LinearisedSolver
from crimecheck.runner.variance.means import (
    Mean,
    guarded_share_error,
    plain_mean,
    wild,
    with_failures,
)
from crimecheck.runner.variance.regression import ControlRegression, regress
from crimecheck.runner.variance.tails import (
    UNTRIED_DEPARTURE,
    Tails,
    departure_weights,
    largest_departure,
)

# Disagreements on coverage to allow for, if the extreme fits show one. A run that missed three
# is then still within 1.96 errors.
_UNMET_DISAGREEMENTS = 1.6


@dataclass(frozen=True)
class _Unmet:
    """For each score, the size of one fit that the run may have missed."""

    bias: float = 0.0
    mse: float = 0.0
    variance: float = 0.0
    coverage: float = 0.0


def guarded_scores(columns: dict[str, Array], row: dict[str, float]) -> dict[str, float]:
    """What changes in a plain row if it has wild fits: their errors are widened."""
    errors = columns["estimate"] - columns["truth"]
    if not (suspect := wild(errors)).any():
        return {}
    bias = plain_mean(errors, suspect)
    return _as_scores(columns, row, bias, *_plain_squares(errors, row, suspect))


def controlled_scores(
    name: str,
    columns: dict[str, Array],
    row: dict[str, float],
    controls: Array,
    stand_in: LinearisedSolver,
    tails: Tails | None,
) -> dict[str, float]:
    """The scores that control variates sharpen; none if they do not help the bias."""
    errors = columns["estimate"] - columns["truth"]
    if (fit := regress(errors, controls)) is None:
        return {}

    def widened(mean: Mean, departure: float) -> Mean:
        return Mean(mean.value, float(np.hypot(mean.mcse, departure / row["n"])))

    bias = controlled_mean(errors, fit(controls), fit.held_out, expectation(fit, stand_in))
    unmet = _unmet(name, columns, controls, fit, bias.value, stand_in, tails)
    bias = widened(bias, unmet.bias)
    if bias.mcse >= plain_mean(errors, wild(errors)).mcse:
        return {}
    # Squares have a long tail in any case, so every fit is suspect.
    mse, variance = _plain_squares(errors, row, np.isfinite(errors))
    coverage = None
    if not stand_in.varies:  # the stand-in is simulated at one truth only
        squares = controlled_squares(errors, [0, bias.value], fit, controls, stand_in)
        if min(square.value for square in squares) > 0:
            mse, variance = widened(squares[0], unmet.mse), widened(squares[1], unmet.variance)
        coverage = controlled_coverage(columns, controls, stand_in)
    scores = _as_scores(columns, row, bias, mse, variance)
    if coverage:
        scores["coverage"], scores["coverage_mcse"] = widened(coverage, unmet.coverage)
    elif np.isfinite(row["coverage"]):
        scores["coverage_mcse"] = guarded_share_error(row["coverage"], row["n"])
    return scores


def _plain_squares(errors: Array, row: dict[str, float], suspect: Array) -> tuple[Mean, Mean]:
    """The mean squared error, and the variance."""
    variance = plain_mean((errors - row["bias"]) ** 2, suspect)
    return plain_mean(errors**2, suspect), Mean(row["emp_se"] ** 2, variance.mcse)


def _unmet(
    name: str,
    columns: dict[str, Array],
    controls: Array,
    fit: ControlRegression,
    bias: float,
    stand_in: LinearisedSolver,
    tails: Tails | None,
) -> _Unmet:
    errors = columns["estimate"] - columns["truth"]
    mse, variance = float(np.nanmean(errors**2)), float(np.nanvar(errors))
    if tails is None:
        size = UNTRIED_DEPARTURE * np.sqrt(variance)
        return _Unmet(size, size**2 + 2 * abs(bias) * size, size**2, _UNMET_DISAGREEMENTS)
    if not tails.replicates.size:
        return _Unmet()
    extreme = with_failures(tails.outcomes, name, tails.replicates)
    extreme_controls = stand_in.controls(tails.replicates)
    own, predicted = extreme["estimate"] - extreme["truth"], fit(extreme_controls)
    usual = float(np.sqrt(np.nanmean((errors - fit.held_out) ** 2)))
    weights = departure_weights(own, predicted, bias, usual)
    interval = mimic_interval(columns, controls)
    disagree = interval and np.any(interval.covers(extreme_controls) != extreme["covered"])
    return _Unmet(
        bias=largest_departure(own, predicted, bias, weights),
        mse=largest_departure(own**2, predicted**2, mse, weights),
        variance=largest_departure((own - bias) ** 2, (predicted - bias) ** 2, variance, weights),
        coverage=_UNMET_DISAGREEMENTS if disagree else 0.0,
    )


def _as_scores(
    columns: dict[str, Array], row: dict[str, float], bias: Mean, mse: Mean, variance: Mean
) -> dict[str, float]:
    """The three means, and the scores that follow from them, under the summary's names."""
    size = np.copysign(np.nanmean(np.abs(columns["truth"])), row["truth"]) or np.nan
    rounding = float(np.spacing(np.nanmax(np.abs(columns["estimate"]))))
    scores = {"bias": bias.value, "bias_mcse": max(bias.mcse, rounding)}
    scores |= {"rel_bias": bias.value / size, "rel_bias_mcse": scores["bias_mcse"] / abs(size)}
    scores |= {"mse": mse.value, "mse_mcse": mse.mcse}
    for score, square in (("rmse", mse), ("emp_se", variance)):
        scores[score] = np.sqrt(square.value)
        scores[f"{score}_mcse"] = square.mcse / (2 * scores[score])
    scores["se_ratio"] = row["model_se"] / scores["emp_se"]
    of_spread = scores["se_ratio"] * scores["emp_se_mcse"]
    scores["se_ratio_mcse"] = np.hypot(row["model_se_mcse"], of_spread) / scores["emp_se"]
    return scores
