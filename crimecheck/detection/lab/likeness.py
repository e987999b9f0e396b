"""How alike two arrays are, or two sets of named arrays."""

from collections.abc import Mapping

import numpy as np

from crimecheck.core.types import Array
from crimecheck.tracing.criteria import spread

# An estimate that is further from the truth than this, and less correlated, is no estimate of it.
RESEMBLANCE = 0.5
_FEWEST_TO_CORRELATE = 8  # any few numbers correlate by chance


def joined(parts: Mapping[str, Array]) -> Array:
    """All the numbers, as one vector of reals or complex numbers."""
    return np.concatenate([np.ravel(array) * 1.0 for array in parts.values()])


def identical(first: Mapping[str, Array], second: Mapping[str, Array]) -> bool:
    """Bit for bit."""
    return first.keys() == second.keys() and all(
        np.array_equal(first[path], second[path], equal_nan=True) for path in first
    )


def correlation(first: Array, second: Array) -> float:
    """Zero if either is constant or not finite."""
    if first.size != second.size or not np.isfinite(first).all() or not np.isfinite(second).all():
        return 0.0
    u, v = (np.ravel(array) - array.mean() for array in (first, second))
    scale = np.linalg.norm(u) * np.linalg.norm(v)
    return float(np.vdot(u, v).real / scale) if scale else 0.0


def relative_error(estimate: Array, truth: Array) -> float:
    """Of a field, relative to its variation; of a few parameters, to their size."""
    is_field = truth.size >= _FEWEST_TO_CORRELATE
    scale = spread(truth * 1.0) if is_field else float(np.linalg.norm(truth))
    error = float(np.linalg.norm(np.ravel(estimate) - np.ravel(truth) * 1.0)) / (scale or 1.0)
    return error if np.isfinite(error) else np.inf


def worst_error(estimate: Array, truth: Array) -> float:
    """Like `relative_error`, but each of a few parameters is measured on its own scale."""
    if truth.size >= _FEWEST_TO_CORRELATE:
        return relative_error(estimate, truth)
    scale = np.where(truth == 0, np.linalg.norm(truth) or 1.0, np.abs(truth)).ravel()
    error = float(np.max(np.abs(np.ravel(estimate) - np.ravel(truth) * 1.0) / scale))
    return error if np.isfinite(error) else np.inf


def resembles(estimate: Array, truth: Array) -> bool:
    """Whether this could be an estimate of that truth, however rough."""
    if truth.size >= _FEWEST_TO_CORRELATE and correlation(estimate, truth) > RESEMBLANCE:
        return True
    return relative_error(estimate, truth) < RESEMBLANCE
