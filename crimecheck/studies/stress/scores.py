"""Scores with their errors, from the mimic's predictions and the normal remainder beside them."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy

from crimecheck.core.derivatives import norm
from crimecheck.core.types import Array

_SHARP = 1e-9  # of an arm: the least spread, which keeps a division finite
_CERTAIN = 7.0  # standard deviations, beyond which a chance is 0 or 1 to twelve digits


class Remainder(NamedTuple):
    """The mean and the variance of what the controls leave, or a change in them, with errors.

    The variance is negative where the solver scatters less than the mimic.
    """

    mean: float = 0.0
    mean_error: float = 0.0
    variance: float = 0.0
    variance_error: float = 0.0


# A quantity's kind -> its predictions and its remainder; a score -> its value and its error.
_Parts: TypeAlias = dict[Any, tuple[Array, Remainder]]
_Scores: TypeAlias = dict[str, tuple[float, float]]
_NOT_SCORED = (np.nan, np.nan)


def _mean(values: Array) -> tuple[float, float]:
    """Over the population, with its error. Its two halves may mirror each other."""
    count = values.size // 2
    pairs = (values[:count] + values[count:]) / 2
    mean = pairs.sum() / count
    return float(mean), float(norm(pairs - mean) / count)


def _normal_cdf(scores: Array) -> Array:
    """Where the mimic is good nearly all are 0 or 1, which are slow to work out."""
    chances, unsure = (scores > 0).astype(float), ~(np.abs(scores) > _CERTAIN)
    chances[unsure] = scipy.special.ndtr(scores[unsure])
    return chances


def _root(square: float, error: float) -> tuple[float, float]:
    root = np.sqrt(max(square, 0.0))
    return float(root), float(np.sqrt(root**2 + error) - root)


def field_scores(parts: _Parts) -> _Scores:
    squares, left = parts["squared_error"]
    scores = {"bias": _NOT_SCORED, "rmse": _root(squares[0] + left.mean, left.mean_error)}
    scores["coverage"] = _NOT_SCORED
    if "covered" in parts:
        covered, left = parts["covered"]
        scores["coverage"] = float(np.clip(covered[0] + left.mean, 0, 1)), left.mean_error
    return scores


def scalar_scores(parts: _Parts, with_errors: bool) -> _Scores:
    errors, left = parts["error"]
    bias, bias_mcse = _mean(errors + left.mean)
    square, square_mcse = _mean((errors + left.mean) ** 2)
    square_error = np.linalg.norm([square_mcse, 2 * bias * left.mean_error, left.variance_error])
    return {
        "bias": (bias, float(np.hypot(bias_mcse, left.mean_error))),
        "rmse": _root(square + left.variance, float(square_error)),
        "coverage": _coverage(parts, with_errors) if "log_arm" in parts else _NOT_SCORED,
    }


def _coverage(parts: _Parts, with_errors: bool) -> tuple[float, float]:
    """The chance that the interval's middle is within one arm of the truth."""
    (middles, middle), (log_arms, log_arm) = parts["middle"], parts["log_arm"]
    centre, scatter = middles.mean(), middles.var()

    def covered(
        shift: float = 0.0, variance: float = 0.0, widening: float = 0.0
    ) -> tuple[float, float]:
        arms = np.exp((log_arms + log_arm.mean + widening).clip(max=300))
        added = middle.variance + variance
        # A variance that is to be taken off shrinks the mimic's own scatter.
        shrinking = np.sqrt(max(1 + added / scatter, 0)) if added < 0 < scatter else 1
        off = centre + shrinking * (middles - centre) + middle.mean + shift
        spread = np.sqrt(max(added, 0) + arms**2 * max(log_arm.variance, 0)) + _SHARP * arms
        return _mean(_normal_cdf((arms - off) / spread) - _normal_cdf((-arms - off) / spread))

    coverage, mcse = covered()
    if not with_errors:
        return coverage, mcse
    # Each error is tried in the direction that lowers the coverage.
    moved = [
        covered(shift=np.copysign(middle.mean_error, centre + middle.mean)),
        covered(variance=middle.variance_error),
        covered(widening=-log_arm.mean_error),
    ]
    return coverage, float(np.linalg.norm([mcse, *(other - coverage for other, _ in moved)]))
