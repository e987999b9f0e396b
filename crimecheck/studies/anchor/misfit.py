"""The smooth part of the residuals: whether there is one, and how far it could move the fit.

A wrong model leaves a pattern that varies about as slowly as the signal does. So the residuals are
split into a dozen slow waves, crowded together where the fit is decided, and a rough remainder.
Only the remainder is trusted to be noise, and the slow waves are measured against it.
"""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
import scipy

from crimecheck.core.layout import DataLayout, outputs
from crimecheck.core.linear import ColumnSpace, span_of
from crimecheck.core.residuals import lag_correlation
from crimecheck.core.types import Array, Data
from crimecheck.effects.axes import axes_of
from crimecheck.studies.anchor.noise import independent_deviations

# The fit absorbs part of a misfit, as bias, and leaves the rest in sight. For wrong line shapes and
# decays the absorbed part was 0.3 to 3.4 times the visible one (benchmarks/anchor.py).
ABSORBED_PER_VISIBLE = 3.0

# Slow waves along a curve, beyond one for each parameter; and the most that there may be.
_SPARE_WAVES, _MOST_WAVES = 11, 32
# Along each axis of an image, and of anything with more axes.
_WAVES_ON_AN_IMAGE, _WAVES_ON_A_VOLUME = 6, 3
# At most one wave for so many spare points, so that most are left to show the noise.
_POINTS_PER_WAVE = 3
# An envelope is one of so many waves, on one of so many of the model's shapes. It is added if this
# share of it is new.
_ENVELOPE_WAVES, _MOST_ENVELOPED, _MOSTLY_NEW = 3, 6, 0.5
# The waves follow the fit's leverage by this share, and are spread evenly by the rest.
_CROWDING = 0.7
# Most misfits lie in the slowest few waves, which are therefore tested apart from the whole.
_SLOWEST = 4
# How often noise may be taken for a pattern by each of those two tests. That costs a pass only
# where the pattern could matter, so it can be generous.
_FALSE_ALARM_OF_SLOWEST, _FALSE_ALARM_OF_ALL = 0.05, 0.02
# Noise explains a pattern only if it forgets itself this many times along the record. Anything
# slower could as well be misfit.
_FEWEST_CORRELATION_LENGTHS = 25
# A smaller correlation between neighbours, in its own standard errors, is taken to be none.
_CLEAR_CORRELATION = 2.0


@dataclass(frozen=True, eq=False)
class Misfit:
    """What the slow waves in some residuals amount to. Arrays have an entry for each quantity.

    is_pattern: whether they are larger than the rough remainder would make them.
    could_hide: how far a wrong model that leaves such a pattern may have moved each quantity.
    too_faint: the same for the largest pattern that would go unnoticed.
    """

    is_pattern: bool
    could_hide: Array
    too_faint: Array


@dataclass(frozen=True, eq=False)
class LinearisedFit:
    """The model near the fit.

    slopes: d (flat data) / d (flat parameters).
    gradients: d (quantities) / d (flat parameters).
    """

    x: Any
    fitted: Data
    slopes: Array
    gradients: Array

    @cached_property
    def layout(self) -> DataLayout:
        return DataLayout.of(self.fitted)

    @cached_property
    def space(self) -> ColumnSpace:
        """What the fit can absorb."""
        return span_of(self.slopes)

    @cached_property
    def waves(self) -> Array:
        """The slow waves, as columns that are the shorter the faster they vary."""
        blocks, start = [], 0
        for name, where in self.layout.slices.items():
            shape = self.layout.shapes[name] or (1,)
            # The real and imaginary parts of complex data each get their own.
            for leverage in self.space.leverage[where].reshape(-1, *shape):
                waves = _slow_waves(self.x, leverage, self.space.rank)
                basis = self.space.basis[start : start + leverage.size]
                blocks.append(np.hstack([waves, _envelopes(waves, basis)]))
                start += leverage.size
        return np.asarray(scipy.linalg.block_diag(*blocks))

    @cached_property
    def smooth_space(self) -> ColumnSpace:
        """What the fit and the slow waves can absorb together."""
        return span_of(np.hstack([self.space.basis, self.waves]))

    def misfit(self, residuals: Array) -> Misfit:
        """Measure the slow waves in flat residuals, of this fit or of one near it."""
        whitened = self._whitened(np.column_stack([residuals, self.slopes, self.waves]), residuals)
        white, slopes, waves = np.split(whitened, [1, 1 + self.slopes.shape[1]], axis=1)
        space = span_of(slopes)
        left = space.residual(white[:, 0])
        # The waves' lengths make the slowest come first.
        directions, lengths, _ = np.linalg.svd(space.residual(waves.T).T, full_matrices=False)
        amounts = left @ directions[:, lengths > 1e-7 * np.linalg.norm(waves)]
        df = left.size - space.rank - amounts.size
        if not amounts.size or df < 1:
            nothing = np.zeros(len(self.gradients))
            return Misfit(False, nothing, nothing)
        variance = max(left @ left - amounts @ amounts, 0.0) / df
        tests = [(amounts[:_SLOWEST], _FALSE_ALARM_OF_SLOWEST), (amounts, _FALSE_ALARM_OF_ALL)]
        # Sums of squares, less what noise alone would give: those found, and those needed.
        found = [part @ part - part.size * variance for part, _ in tests]
        needed = [
            (scipy.special.fdtri(part.size, df, 1 - chance) - 1) * part.size * variance
            for part, chance in tests
        ]
        is_pattern = bool(np.greater(found, needed).any())
        # By Cauchy and Schwarz, an absorbed error of length 1 moves a quantity at most this far.
        reach = ABSORBED_PER_VISIBLE * np.linalg.norm(self.gradients @ space.from_basis, axis=1)
        visible = np.sqrt(max(found)) if is_pattern else 0.0
        return Misfit(is_pattern, reach * visible, reach * np.sqrt(needed[0]))

    def _whitened(self, columns: Array, residuals: Array) -> Array:
        """The columns, transformed so that the rough part of the residuals would be white."""
        rough, kept = self.smooth_space.residual(residuals), 1 - self.smooth_space.leverage
        deviations = independent_deviations(self.fitted, rough, kept)
        columns = columns / deviations[:, None]
        space = span_of(self.smooth_space.basis / deviations[:, None])
        rough, parts = space.residual(residuals / deviations), []
        for name, where in self.layout.slices.items():
            length = np.shape(np.atleast_1d(outputs(self.fitted)[name]))[-1]
            rho = _quick_correlation(rough[where], space.basis[where], length)
            rows = columns[where].reshape(-1, length, columns.shape[1])
            innovations = (rows[:, 1:] - rho * rows[:, :-1]) / np.sqrt(1 - rho**2)
            parts.append(np.hstack([rows[:, :1], innovations]).reshape(-1, columns.shape[1]))
        return np.vstack(parts)


def _quick_correlation(rough: Array, removed: Array, length: int) -> float:
    """Between neighbours in the noise, from what is left of it once `removed` is taken out."""
    spent = float(np.sum(removed**2))
    # Taking out slow columns makes even white noise anticorrelated, and weakens any correlation.
    of_white = -np.sum(removed[1:] * removed[:-1]) / max(rough.size - spent, 1.0)
    rho = float(lag_correlation(rough) - of_white)
    if rho < _CLEAR_CORRELATION / np.sqrt(rough.size):
        return 0.0
    return float(min(rho * (1 + spent / rough.size), np.exp(-_FEWEST_CORRELATION_LENGTHS / length)))


def _slow_waves(x: Any, leverage: Array, parameters: int) -> Array:
    """Products of cosines along each axis of one real array, with a row for each of its points."""
    axes = {axis.number: axis for axis in axes_of(x, leverage.shape)}
    if len(axes) == 1:
        most = min(parameters + _SPARE_WAVES, _MOST_WAVES)
    else:
        most = _WAVES_ON_AN_IMAGE if len(axes) == 2 else _WAVES_ON_A_VOLUME
    factors = []
    for number, size in enumerate(leverage.shape):
        if number not in axes:  # channels have no neighbours, so each gets waves of its own
            factors.append(np.eye(size) if axes else np.ones((size, 1)))
            continue
        along = np.moveaxis(leverage, number, 0).reshape(size, -1).sum(axis=1)
        orders = np.arange(min(most, max((size - int(along.sum())) // _POINTS_PER_WAVE, 1)))
        phase = np.pi * _crowded(axes[number].position, along)
        factors.append(np.cos(np.outer(phase, orders)) / (1 + orders))
    return np.asarray(reduce(np.kron, factors))


def _envelopes(waves: Array, basis: Array) -> Array:
    """Slow changes in a signal that is itself quick, such as the damping of an oscillation.

    They are the model's own shapes times the slowest waves. For a line or a decay the waves
    already hold those, and none is added.
    """
    products = waves[:, 1 : 1 + _ENVELOPE_WAVES, None] * basis[:, None, :_MOST_ENVELOPED]
    products = products.reshape(len(waves), -1)
    new = np.linalg.norm(span_of(np.hstack([waves, basis])).residual(products.T), axis=1)
    quick = products[:, new > _MOSTLY_NEW * np.linalg.norm(products, axis=0)]
    room = max(len(waves) // _POINTS_PER_WAVE - waves.shape[1], 0)
    # The basis has columns of length 1, and a wave has entries of about 1.
    return np.asarray(np.sqrt(len(waves)) * quick[:, :room])


def _crowded(position: Array, leverage: Array) -> Array:
    """A coordinate from 0 to 1 along the axis, which runs faster where the leverage is high."""
    share = _CROWDING * leverage / (leverage.sum() or 1.0) + (1 - _CROWDING) / leverage.size
    place = np.unique(position, return_inverse=True)[1]  # points may repeat, and be in any order
    steps = np.bincount(place, share)
    return np.asarray((np.cumsum(steps) - steps / 2)[place] / steps.sum())


def misfit_reach(residuals: Array, influence: Array) -> float:
    """How far an estimate would move if the smooth part of the residuals all pulled one way.

    This takes the pattern at face value, with nothing hidden behind it. `influence` is the change
    in the estimate for a unit change in each datum.
    """
    pull = np.abs(influence[1:-1])
    # A residual times the mean of its neighbours is, on average, the square of the smooth part.
    smooth = pull @ (residuals[1:-1] * (residuals[2:] + residuals[:-2]) / 2)
    # Three standard errors of that sum. White noise has a sixth of its second difference's
    # variance.
    by_chance = 3 * np.linalg.norm(pull * np.diff(residuals, 2) ** 2 / 6)
    return float(np.sqrt(max(smooth - by_chance, 0.0) * pull.sum()))
