"""How alike two sets of numbers are. NumPy is the audited process's own."""

from __future__ import annotations

import importlib
import math
from typing import Any

from crimecheck.tracing.values import as_array

EXACT = 1e-6


class _Borrowed:
    """A module that is looked up when it is used, after the audited code has run."""

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("numpy"), name)


np: Any = _Borrowed()


def flat(thing: Any) -> Any:
    """A vector of floats or complex numbers, or None."""
    array = as_array(thing)
    if array is None:
        return None
    return np.ravel(array).astype(complex if array.dtype.kind == "c" else float, copy=False)


def norm(vector: Any) -> float:
    size = float(np.linalg.norm(vector))
    return size if math.isfinite(size) else math.inf


def spread(vector: Any) -> float:
    """The norm about the mean, or of the numbers themselves if they are constant."""
    about_mean, whole = norm(vector - vector.mean()), norm(vector)
    return about_mean if about_mean > 1e-12 * whole else whole


def is_constant(vector: Any) -> bool:
    return not norm(vector - vector.mean()) > 1e-12 * norm(vector)


def relative(vector: Any, reference: Any) -> float:
    if vector is None or reference is None or vector.size != reference.size or not vector.size:
        return math.inf
    scale = spread(reference)
    return norm(vector - reference) / scale if 0 < scale < math.inf else math.inf


def gap(vector: Any, reference: Any) -> float:
    """Like `relative`, but for a few parameters, each of which has its own scale."""
    if vector is None or reference is None or vector.size != reference.size or not vector.size:
        return math.inf
    if vector.size > 12:
        return min(relative(vector, reference), norm(vector - reference) / (norm(reference) or 1))
    scale = np.where(reference == 0, max(norm(reference), 1.0), np.abs(reference))
    return norm((vector - reference) / scale) / math.sqrt(vector.size)


def gain(vector: Any, reference: Any) -> Any:
    """The factor that takes `vector` nearest to `reference`."""
    power = np.vdot(vector, vector).real
    return np.vdot(vector, reference) / power if power > 0 else 0.0


def resemblance(vector: Any, reference: Any) -> float:
    """The size of the correlation."""
    if vector is None or reference is None or vector.size != reference.size or vector.size < 3:
        return 0.0
    if is_constant(vector) or is_constant(reference):
        return 0.0
    first, second = vector - vector.mean(), reference - reference.mean()
    found = abs(np.vdot(first, second)) / (norm(first) * norm(second))
    return float(found) if math.isfinite(found) else 0.0


def is_rescaled(vector: Any, reference: Any) -> bool:
    return resemblance(vector, reference) > 1 - 1e-12


def is_multiple(vector: Any, reference: Any) -> bool:
    return (
        is_rescaled(vector, reference)
        and relative(vector * gain(vector, reference), reference) < EXACT
    )
