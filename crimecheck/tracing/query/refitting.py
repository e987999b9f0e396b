"""Levenberg–Marquardt, to find how near a model can come to noise-free data.

It is written here because the audited environment may have no SciPy.
"""

from __future__ import annotations

import math
import time
from collections.abc import Collection
from typing import Any, NamedTuple

from crimecheck.tracing.criteria import DOUBLE_ROUNDING, precision_of, spread
from crimecheck.tracing.query.models import Model
from crimecheck.tracing.query.similarity import norm, np

REFIT_SECONDS = 6.0  # for one fit to the noise-free data
_MOST_STEPS, _MOST_DAMPINGS = 200, 14
_SOLVED = 1e-10  # of the data's spread: far under what counts as the same numbers
_STALLED = 1e-4  # two steps in a row that gain less than this share end the fit
# A difference should move the prediction by this share of the data's spread: well over rounding,
# and well under curvature.
_AIM_IN_DOUBLE, _AIM_IN_SINGLE = 1e-5, 2e-3
# The damping is eased after a step that gains, and tightened after one that does not.
_FIRST_DAMPING, _LEAST_DAMPING, _LEAST_TIGHTENED = 1e-6, 1e-18, 1e-12
_EASING, _TIGHTENING = 30, 20
# The step of a difference is tuned in a few attempts, and is a share of its unknown.
_FIRST_DIFFERENCE, _LONGEST_SHARE, _ALWAYS_ALLOWED = 1e-6, 1e-2, 1e-4
_ATTEMPTS, _NEAR_THE_AIM, _NEARER, _MOST_GROWTH = 4, 30, 0.1, 1e3


class Refit(NamedTuple):
    unknowns: Any
    residual: Any
    converged: bool


def refit(
    model: Model, data: Any, start: Any, seconds: float, pinned: Collection[int] = ()
) -> Refit | None:
    """None if the model fails at the start. The unknowns at the `pinned` positions stay there."""
    deadline = time.process_time() + seconds
    model.target = data
    fit = _Fit(model, data, start.astype(float), pinned)
    if fit.left is None:
        return None
    stalls = 0
    for turn in range(_MOST_STEPS):
        size = norm(fit.left)
        if size < _SOLVED * spread(data) or not fit.free or stalls >= 2:
            return Refit(fit.at, fit.left, True)
        if time.process_time() > deadline:
            break
        if not fit.step(tune=turn == 0):
            return Refit(fit.at, fit.left, True)
        stalls = stalls + 1 if norm(fit.left) > size * (1 - _STALLED) else 0
    return Refit(fit.at, fit.left, False)


def jacobian(model: Model, data: Any, unknowns: Any) -> Any:
    """Of the prediction, by differences, in real numbers. None if the model fails there."""
    fit = _Fit(model, data, unknowns.astype(float), ())
    return None if fit.left is None else fit.jacobian(tune=True)


class _Fit:
    """`at` are the unknowns so far, and `left` is the residual there."""

    def __init__(self, model: Model, data: Any, start: Any, pinned: Collection[int]) -> None:
        self.model, self.data = model, data
        self.free = [position for position in range(start.size) if position not in pinned]
        self.at, self.left = start, self.residual(start)
        self.damping = _FIRST_DAMPING
        self.differences = _FIRST_DIFFERENCE * np.where(start == 0, 1.0, np.abs(start))
        is_single = self.left is not None and precision_of(self.left + data) > DOUBLE_ROUNDING
        is_single = is_single or precision_of(model.trials[-1]) > DOUBLE_ROUNDING
        self.aim = (_AIM_IN_SINGLE if is_single else _AIM_IN_DOUBLE) * spread(data)

    def residual(self, unknowns: Any) -> Any:
        predicted = self.model.predict(unknowns)
        if predicted is None or predicted.size != self.data.size or norm(predicted) == math.inf:
            return None
        return predicted - self.data

    def step(self, tune: bool) -> bool:
        """Move to a smaller residual. False if no damping finds one."""
        slopes = self.jacobian(tune)
        lengths = np.linalg.norm(slopes, axis=0)
        lengths[lengths == 0] = 1.0
        u, singular, vt = np.linalg.svd(slopes / lengths, full_matrices=False)
        along = u.T @ real_parts(self.left)
        for _ in range(_MOST_DAMPINGS):
            trial = self.at.copy()
            trial[self.free] -= vt.T @ (singular * along / (singular**2 + self.damping)) / lengths
            found = self.residual(trial)
            if found is not None and norm(found) < norm(self.left):
                self.at, self.left = trial, found
                self.damping = max(self.damping / _EASING, _LEAST_DAMPING)
                return True
            self.damping = max(self.damping * _TIGHTENING, _LEAST_TIGHTENED)
        return False

    def jacobian(self, tune: bool) -> Any:
        return real_parts(np.stack([self.column(position, tune) for position in self.free], axis=1))

    def column(self, position: int, tune: bool) -> Any:
        """A forward difference. With `tune`, its step is set by how far it moves the prediction."""
        value = self.at[position]
        for attempt in range(_ATTEMPTS):
            moved, step = self.at.copy(), self.differences[position]
            moved[position] += step
            found = self.residual(moved)
            if found is None:  # out of the model's domain: try the other side, and then nearer
                self.differences[position] *= -_NEARER if attempt else -1.0
                continue
            change = norm(found - self.left)
            is_near = self.aim / _NEAR_THE_AIM < change < self.aim * _NEAR_THE_AIM
            if is_near or not tune or attempt == _ATTEMPTS - 1:
                return (found - self.left) / ((moved[position] - value) or 1.0)
            wanted = abs(step) * min(self.aim / change if change else math.inf, _MOST_GROWTH)
            longest = max(_LONGEST_SHARE * abs(value), _ALWAYS_ALLOWED)
            self.differences[position] = math.copysign(min(wanted, longest), step)
        return np.zeros_like(self.left)


def real_parts(array: Any) -> Any:
    return np.concatenate([array.real, array.imag]) if array.dtype.kind == "c" else array
