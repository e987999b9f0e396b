"""Regressing a solver's errors on the stand-in's answers, which are called the controls.

Each regression is judged by its leave-one-out residuals, so that overfitting cannot flatter it.
"""

from dataclasses import dataclass

import numpy as np

from crimecheck.core.linear import span_of
from crimecheck.core.types import Array
from crimecheck.runner.variance.means import FEWEST_FITS

_LEAST_GAIN = 3.0  # in variance; below it the solver is not smooth enough to trust a regression
_FITS_PER_CONTROL = 4  # with fewer, a regression on all the controls loses more than it wins
_COLLINEAR = 1e-10  # controls are exact but for rounding in sums over the data
_MOST_LEVERAGE = 1 - 1e-9  # at 1 a fit decides its own prediction, and cannot be left out


@dataclass(frozen=True, eq=False)
class ControlRegression:
    """A straight-line fit to some `columns` of the controls of one `weighting`.

    held_out: its prediction for each replicate, made from the others.
    """

    weighting: int
    columns: Array
    slopes: Array
    intercept: float
    held_out: Array

    def __call__(self, controls: Array) -> Array:
        return np.asarray(controls[:, self.weighting, self.columns] @ self.slopes + self.intercept)


def regress(
    values: Array, controls: Array, *, with_scatter: bool = False
) -> ControlRegression | None:
    """The choice of controls that predicts best; None if none helps. NaN values are left out.

    with_scatter: use the residual norm too, which the ends of an interval depend on.
    """
    known = np.isfinite(values)
    count, shifts = int(known.sum()), controls.shape[2] - 1
    if count < FEWEST_FITS or np.ptp(values[known]) == 0:
        return None
    centred = values[known] - values[known].mean()
    scatter = [shifts] if with_scatter else []
    best, least = None, np.sum(centred**2) / _LEAST_GAIN
    for weighting in range(controls.shape[1]):
        choices = [[_most_correlated(centred, controls[known, weighting, :-1])]]
        if 1 < shifts <= count / _FITS_PER_CONTROL - 1:
            choices.append(list(range(shifts)))
        for columns in choices:
            fit = _least_squares(values, known, controls, weighting, np.array(columns + scatter))
            if (left := np.sum((values - fit.held_out)[known] ** 2)) < least:
                best, least = fit, left
    return best


def _most_correlated(centred: Array, columns: Array) -> int:
    columns = columns - columns.mean(axis=0)
    lengths = np.linalg.norm(columns, axis=0)
    return int(np.argmax(np.abs(centred @ columns) / np.where(lengths > 0, lengths, 1.0)))


def _least_squares(
    values: Array, known: Array, controls: Array, weighting: int, columns: Array
) -> ControlRegression:
    design, wanted = controls[:, weighting, columns], values[known]
    middle = design[known].mean(axis=0)
    space = span_of(design[known] - middle, _COLLINEAR)
    slopes = space.solve(wanted - wanted.mean())
    intercept = wanted.mean() - middle @ slopes
    held_out = design @ slopes + intercept
    leverage = (space.leverage + 1 / wanted.size).clip(max=_MOST_LEVERAGE)
    held_out[known] = wanted - (wanted - held_out[known]) / (1 - leverage)
    return ControlRegression(weighting, columns, slopes, intercept, held_out)
