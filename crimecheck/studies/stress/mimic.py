"""Least squares, made linear: a mimic of the solver that answers for any data at no cost.

Its answers are controls, which a forecast uses only as far as the solver's own fits follow them.
So a poor mimic costs fits, and never makes an answer wrong.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from crimecheck.core.covariance import Covariance
from crimecheck.core.linear import ColumnSpace, span_of
from crimecheck.core.types import Array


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
                total = squares + 2 * left @ misfit + misfit @ misfit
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


def _proportional(first: Array, second: Array) -> bool:
    scaled = (
        matrix / np.linalg.norm(matrix, axis=1, keepdims=True).clip(1e-300)
        for matrix in (first, second)
    )
    return bool(np.allclose(*scaled))
