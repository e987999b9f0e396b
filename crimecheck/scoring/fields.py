"""A field as one row of scores, with its pointwise arrays kept as totals."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.outcomes import FieldSums
from crimecheck.core.types import Array

# A truth whose variation is below this share of its size is constant, but for rounding.
_CONSTANT_BELOW = 1e-12
# Errors are also totalled in this many groups of replicates, whose scatter gives the Monte Carlo
# errors of a field's bias and spread to about a fifth.
_GROUPS = 16
# A field of more points than this gets half as many groups, to spare memory.
_LARGE_FIELD = 2**16


@dataclass(frozen=True, eq=False)
class Pointwise:
    """A field's scores at each point, in its own shape and units.

    `truth` and `mean` are averages over the replicates. `example` holds `truth`, `estimate`,
    `lower` and `upper` for the first replicate that succeeded.
    """

    truth: Array
    mean: Array
    bias: Array
    rmse: Array
    coverage: Array
    example: dict[str, Array]


def checked_weights(name: str, weights: Any, shape: tuple[int, ...]) -> Array:
    """Flat, and summing to one."""
    given = np.ones(shape) if weights is None else np.asarray(weights, dtype=float)
    if given.shape != shape or not np.all(np.isfinite(given) & (given >= 0)) or not given.any():
        raise CrimecheckError(
            f"weights[{name!r}] must have the field's shape {shape}, with no negative value and "
            f"not all zero; it has shape {given.shape}."
        )
    return np.asarray(given.ravel() / given.sum())


def reduce_field(
    points: dict[str, Array], weights: Array, replicates: Array
) -> tuple[dict[str, Array], FieldSums]:
    """From columns of shape (replicates, *field) to one number a replicate, and the totals."""
    shape, used = points["truth"].shape[1:], weights > 0
    flat = {name: array.reshape(len(array), -1) for name, array in points.items()}

    def mean(values: Array) -> Array:
        # Not a matrix product, whose rounding would depend on the number of rows.
        kept = values if used.all() else np.compress(used, values, axis=1)
        return np.asarray(np.multiply(kept, weights[used], order="C").sum(axis=1))

    truth, error = flat["truth"], flat["estimate"] - flat["truth"]
    # Errors are relative to the truth's variation; failing that, to its size; failing that, to 1.
    size, scale = np.sqrt(mean(truth**2)), np.sqrt(mean((truth - mean(truth)[:, None]) ** 2))
    scale = np.where(scale > _CONSTANT_BELOW * size, scale, np.where(size > 0, size, 1.0))
    # Once a fit gives an interval anywhere, a point without one is a miss.
    silent = np.isnan(flat["covered"]).all(axis=1)
    nothing = np.full(len(truth), np.nan)
    columns = {
        "truth": np.zeros(len(truth)),
        "estimate": np.sqrt(mean(error**2)) / scale,
        "se": np.sqrt(mean(flat["se"] ** 2)) / scale,
        "lower": nothing,
        "upper": nothing,
        "covered": np.where(silent, np.nan, mean(flat["covered"] == 1)),
        "width": mean(flat["width"]) / scale,
    }
    sums = {
        "truth": truth.sum(axis=0),
        "error": error.sum(axis=0),
        "squared_error": np.sum(error**2, axis=0),
        "relative_error": (1 / scale) @ error * np.sqrt(weights),
        "covered": np.sum(flat["covered"] == 1, axis=0),
        "intervals": np.sum(flat["covered"] >= 0, axis=0),
    }
    groups = _group_of(replicates, weights.size)
    for group in np.unique(groups).tolist():
        members = np.flatnonzero(groups == group)
        sums[f"group_{group}"] = (1 / scale[members]) @ error[members] * np.sqrt(weights)
    example = {name: points[name][0].copy() for name in ("truth", "estimate", "lower", "upper")}
    shaped = {name: total.reshape(shape) for name, total in sums.items()}
    return columns, FieldSums(len(truth), shaped, int(replicates[0]), example)


def _group_of(replicates: Array, points: int) -> Array:
    """By the replicate's number alone, so that chunks and workers make no difference.

    Neighbours share a group, which keeps an antithetic pair together.
    """
    groups = _GROUPS if points <= _LARGE_FIELD else _GROUPS // 2
    return np.asarray(replicates // 2 % groups, dtype=int)


def pointwise(totals: FieldSums) -> Pointwise:
    """The scores at each point, from their totals."""
    truth, bias, mse, coverage = (
        totals.sums[name] / totals.count for name in ("truth", "error", "squared_error", "covered")
    )
    if not totals.sums["intervals"].any():
        coverage = np.full(coverage.shape, np.nan)
    return Pointwise(truth, truth + bias, bias, np.sqrt(mse), coverage, totals.example)


def field_scores(
    scores: dict[str, float], totals: FieldSums, fits: tuple[Array, Array] | None = None
) -> dict[str, float]:
    """Split a field's mean squared relative error into bias and spread.

    `fits` holds the replicates' numbers and their relative errors. Without it, or with too few,
    the Monte Carlo errors are upper bounds, reached when the noise is all in one direction.
    """
    count = totals.count
    squared_bias, variance = _split(totals.sums["relative_error"], scores["mse"] * count, count)
    bias, spread = np.sqrt(max(squared_bias, 0)), np.sqrt(variance)
    bias_mcse, spread_mcse = spread / np.sqrt(count), spread / np.sqrt(2 * max(count - 1, 1))
    if fits is not None and (errors := _jackknife(totals, *fits)) is not None:
        bias_mcse = _error_of_root(bias**2, errors[0])
        spread_mcse = _error_of_root(variance, errors[1])
    ratio = scores["model_se"] / (spread or np.nan)
    ratio_mcse = np.hypot(scores["model_se_mcse"], ratio * spread_mcse) / (spread or np.nan)
    return scores | {
        "truth": np.nan,
        "bias": bias,
        "bias_mcse": bias_mcse,
        "rel_bias": bias,
        "rel_bias_mcse": bias_mcse,
        "emp_se": spread,
        "emp_se_mcse": spread_mcse,
        "se_ratio": ratio,
        "se_ratio_mcse": ratio_mcse,
        "skew": np.nan,
        "skew_mcse": np.nan,
    }


def _split(total: Array, total_square: float, count: int) -> tuple[float, float]:
    """Unbiased estimates of the squared bias and the variance, from the totals of `count` fits."""
    if count < 2:
        return total_square, np.nan
    squared_mean = float(np.sum((total / count) ** 2))
    variance = max(total_square / count - squared_mean, 0) * count / (count - 1)
    # The mean of few noisy fields is itself noisy, and its norm would overstate the bias.
    return squared_mean - variance / count, variance


def _jackknife(totals: FieldSums, replicates: Array, errors: Array) -> Array | None:
    """The standard errors of what `_split` gives, by leaving out each group in turn."""
    total = totals.sums["relative_error"]
    groups = _group_of(replicates, total.size)
    sums = {group: totals.sums.get(f"group_{group}") for group in np.unique(groups).tolist()}
    parts = {group: part for group, part in sums.items() if part is not None}
    # A run that was stored without groups, and perhaps resumed since, has them only in part.
    slack = 1e-9 * np.sum(errors)
    whole = replicates.size == totals.count and np.allclose(sum(parts.values()), total, 0, slack)
    if len(parts) < _GROUPS // 2 or not whole:
        return None
    left_out = np.array(
        [
            _split(total - part, np.sum(errors[groups != group] ** 2), np.sum(groups != group))
            for group, part in parts.items()
        ]
    )
    return np.asarray(np.sqrt((len(parts) - 1) * left_out.var(axis=0)))


def _error_of_root(square: float, error: float) -> float:
    """The delta method divides by the root, which may be zero. A central difference does not."""
    return float(np.sqrt(square + error) - np.sqrt(max(square - error, 0))) / 2
