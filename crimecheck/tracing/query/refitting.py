"""Levenberg–Marquardt, to find how near a model can come to noise-free data."""

from __future__ import annotations

import math
import time
from typing import Any, NamedTuple

from crimecheck.tracing.query.models import Model
from crimecheck.tracing.query.similarity import norm, np, spread


class Refit(NamedTuple):
    unknowns: Any
    residual: Any
    converged: bool


def refit(model: Model, data: Any, start: Any, seconds: float, pinned: Any = ()) -> Refit | None:
    """Those unknowns whose positions are `pinned` keep their start."""
    deadline, scale = time.process_time() + seconds, spread(data)
    free = [i for i in range(start.size) if i not in pinned]

    def residual(unknowns: Any) -> Any:
        predicted = model.predict(unknowns)
        if predicted is None or predicted.size != data.size or norm(predicted) == math.inf:
            return None
        return predicted - data

    at, left = start.astype(float), residual(start.astype(float))
    if left is None:
        return None
    steps, damping, slow = 1e-6 * np.where(at == 0, 1.0, np.abs(at)), 1e-6, 0
    for turn in range(200):
        size = norm(left)
        if size < 1e-10 * scale or not free or slow >= 2:
            return Refit(at, left, True)
        if time.process_time() > deadline:
            break
        columns = [_column(residual, at, left, i, steps, 1e-5 * scale, turn == 0) for i in free]
        jacobian = _real(np.stack(columns, axis=1))
        lengths = np.linalg.norm(jacobian, axis=0)
        lengths[lengths == 0] = 1.0
        u, singular, vt = np.linalg.svd(jacobian / lengths, full_matrices=False)
        along = u.T @ _real(left)
        for _ in range(14):
            trial = at.copy()
            trial[free] -= vt.T @ (singular * along / (singular**2 + damping)) / lengths
            found = residual(trial)
            if found is not None and norm(found) < size:
                at, left, damping = trial, found, max(damping / 30, 1e-18)
                break
            damping = max(damping * 20, 1e-12)
        else:
            return Refit(at, left, True)
        slow = slow + 1 if norm(left) > size * (1 - 1e-4) else 0
    return Refit(at, left, False)


def _column(residual: Any, at: Any, left: Any, i: int, steps: Any, aim: float, tune: bool) -> Any:
    """A forward difference, whose step is chosen by how far it moves the prediction."""
    for attempt in range(4):
        moved = at.copy()
        moved[i] += steps[i]
        found = residual(moved)
        if found is None:
            steps[i] *= -0.1 if attempt else -1.0
            continue
        change = norm(found - left)
        if not tune or attempt == 3 or 0.03 < change / aim < 30:
            return (found - left) / ((moved[i] - at[i]) or 1.0)
        wanted = abs(steps[i]) * min(aim / change if change else 1e3, 1e3)
        steps[i] = math.copysign(min(wanted, max(1e-2 * abs(at[i]), 1e-4)), steps[i])
    return np.zeros_like(left)


def _real(array: Any) -> Any:
    return np.concatenate([array.real, array.imag]) if array.dtype.kind == "c" else array
