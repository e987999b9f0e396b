"""Least squares, made linear: a mimic of the solver that answers for any data at no cost.

Its answers are controls, which a forecast uses only as far as the solver's own fits follow them.
So a poor mimic costs fits, and never makes an answer wrong.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from crimecheck.core.covariance import Covariance
from crimecheck.core.derivatives import jacobian
from crimecheck.core.linear import ColumnSpace, span_of
from crimecheck.core.outcomes import Outcomes
from crimecheck.core.types import Array

_MOST_PARAMETERS = 30  # more would need more undosed fits than a stress test makes
# A solver's gradient is learnt from its fits if there are this many more of them than data, and
# if a line through them leaves no more than this share of the estimates' variance.
_SPARE_FITS, _MOST_UNEXPLAINED = 12, 0.02


@dataclass(frozen=True, eq=False)
class WeightedFit:
    """The linear fit under one weighting of the data."""

    whiten: Callable[[Array], Array]
    span: ColumnSpace

    def residuals(self, departures: Array) -> Array:
        return self.span.residual(self.whiten(departures))


class Mimic:
    """`slopes` is the model's Jacobian at `curve`. The first of `noises` is the assumed one.

    A row of controls holds, for each weighting, the shift of each parameter and then the logarithm
    of the residuals' sum of squares.
    """

    def __init__(self, curve: Array, slopes: Array, noises: list[Covariance]) -> None:
        self.curve = curve
        whiteners = [noise.whiten for noise in noises] + [np.asarray]
        self.fits: list[WeightedFit] = []
        for whiten in whiteners:
            # White noise weighs the data as no weights do.
            if not any(_proportional(whiten(slopes.T), fit.whiten(slopes.T)) for fit in self.fits):
                self.fits.append(WeightedFit(whiten, span_of(whiten(slopes.T).T)))

    def controls(self, data: Array) -> Array:
        """For rows of flat data."""
        return self.with_noise(data - self.curve)(self.curve)

    def with_noise(self, errors: Array) -> Callable[[Array], Array]:
        """The controls of these errors on any noise-free data, with the costly part done once."""
        parts = []
        for fit in self.fits:
            white = fit.whiten(errors)
            left = fit.span.residual(white)
            parts.append((fit, fit.span.solve(white), left, np.vecdot(left, left)))

        def controls(clean: Array) -> Array:
            columns = []
            for fit, shifts, left, squares in parts:
                white = fit.whiten(clean - self.curve)
                misfit = fit.span.residual(white)
                total = squares + 2 * (left @ misfit) + misfit @ misfit
                columns += [
                    shifts + fit.span.solve(white),
                    np.log(total.clip(np.finfo(float).tiny)),
                ]
            return np.column_stack(columns)

        return controls

    def residuals(self, data: Array) -> Array:
        """What the analyst would see, whitened by the assumed noise."""
        return self.fits[0].residuals(data - self.curve)

    def gradient(self, weights: Array) -> Array:
        """How a weighted sum of the controls changes with each datum, the residuals' part aside."""
        unit_data, rows = np.eye(self.curve.size), weights.reshape(len(self.fits), -1)
        parts = (
            fit.span.solve(fit.whiten(unit_data)) @ row[:-1]
            for fit, row in zip(self.fits, rows, strict=True)
        )
        return np.asarray(sum(parts))


def made_linear(
    function: Callable[[Array], Array], at: Array, data_size: int
) -> tuple[Array, Array] | None:
    """A forward model's curve and slopes; None if it has too many parameters, or no slope."""
    if not 0 < at.size <= min(_MOST_PARAMETERS, data_size - 2):
        return None
    curve, slopes = function(at), jacobian(function, at)
    usable = np.isfinite(curve).all() and np.isfinite(slopes).all() and slopes.any()
    return (curve, slopes) if usable else None


def learned(data: Array, outcomes: Outcomes) -> tuple[Array, Array] | None:
    """A curve and slopes whose least squares answers as the solver did, where the data are few."""
    data, estimates = data[outcomes.replicate], outcomes.columns["estimate"]
    spare = len(data) - data.shape[1] - 1
    if outcomes.fields or spare < _SPARE_FITS or not np.isfinite(estimates).all():
        return None
    curve, centred = data.mean(axis=0), (estimates - estimates.mean(axis=0)).T
    span = span_of(data - curve)
    left = np.sum(span.residual(centred) ** 2, axis=1) / spare
    if np.any(left >= _MOST_UNEXPLAINED * centred.var(axis=1)):
        return None
    return curve, span_of(span.solve(centred).T).inverse.T


def _proportional(first: Array, second: Array) -> bool:
    scaled = (
        matrix / np.linalg.norm(matrix, axis=1, keepdims=True).clip(1e-300)
        for matrix in (first, second)
    )
    return bool(np.allclose(*scaled))
