"""Whether an array is a function of a true field: of its values, support, edges or spectrum.

Such are a segmentation, a prior variance, an adaptive weight and the ideal Wiener filter. The
function may be any that only rises or only falls, or any at all of a field with a few levels.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import scipy

from crimecheck.core.types import Array
from crimecheck.tracing import criteria

_FEWEST_CELLS = 32  # fewer may be in the same order by chance
_MOST_CELLS = 4096  # a sample of this many is enough to tell
_FEW_LEVELS, _MOST_TURNS = 8, 10
SPARSE = 0.5  # of its grid; a field that fills more may just be zero outside a known domain
_EDGE_WIDTHS = (0.5, 0.7, 1.0, 1.5, 2.0)  # in cells
# What the field leaves unexplained, over what the best plain coordinate leaves. A centred window
# is a function of a centred blob, and owes nothing to it.
_LEFT_BY_FIELD = 0.02


class Aspects:
    """What may be computed from a true field, cell by cell. Each is made when first needed."""

    def __init__(self, field: Array) -> None:
        self.field = np.squeeze(field).astype(float)

    def behind(self, array: Array) -> str:
        """The aspect that `array` is a function of; empty for none."""
        if array.size != self.field.size or not np.isfinite(array).all() or not self._can_tell:
            return ""
        values = array.ravel()[self._sample].astype(float)
        if np.ptp(values) == 0:
            return ""
        values /= np.abs(values).max()
        by_position = min(_unexplained(values, coordinate) for coordinate in self._coordinates)
        for name, aspect in self._aspects if by_position > criteria.EXACT else ():
            if _unexplained(values, aspect, _FEW_LEVELS) < _LEFT_BY_FIELD * by_position:
                return name
        return ""

    @cached_property
    def _can_tell(self) -> bool:
        """A vector that keeps turning lists the cells of some mesh, whose coordinates are unknown.

        It may be a function of one of those, as an honest weight is, unless it has few levels.
        """
        if self._sample.size < _FEWEST_CELLS:
            return False
        if self.field.ndim > 1 or np.unique(self.field).size <= _FEW_LEVELS:
            return True
        steps = np.sign(np.diff(self.field))
        return bool(np.count_nonzero(np.diff(steps[steps != 0])) <= _MOST_TURNS)

    @cached_property
    def _sample(self) -> Array:
        """Some of the cells that may be unknown to the solver."""
        cells = np.flatnonzero(self.field)
        if cells.size <= SPARSE * self.field.size:
            cells = np.arange(self.field.size)
        return np.random.default_rng(0).permutation(cells)[:_MOST_CELLS]

    @cached_property
    def _aspects(self) -> list[tuple[str, Array]]:
        return [(name, aspect.ravel()[self._sample]) for name, aspect in _aspects_of(self.field)]

    @cached_property
    def _coordinates(self) -> list[Array]:
        """Each axis, and the distances from the middle and from a spectrum's origin."""
        places = np.transpose(np.unravel_index(self._sample, self.field.shape))
        sides = np.array(self.field.shape)
        found = list(places.T)
        wrapped = np.minimum(places, sides - places)
        for offsets in (places - (sides - 1) / 2, places - sides // 2, wrapped):
            found += [*np.abs(offsets.T), np.abs(offsets / sides).max(axis=1)]
            found += [np.linalg.norm(offsets / unit, axis=1) for unit in (1, sides)]
        return found


def _aspects_of(field: Array) -> Iterator[tuple[str, Array]]:
    yield "values", field
    yield "values", np.abs(field)
    for metric in ("taxicab", "chessboard") if not field.all() else ():
        yield "support", scipy.ndimage.distance_transform_cdt(field == 0, metric)
    slopes = [np.gradient(field, axis=axis) for axis in range(field.ndim)]
    steps = [np.diff(field, axis=axis, append=field.take([-1], axis)) for axis in range(field.ndim)]
    for parts in (slopes, steps):
        yield "edges", np.linalg.norm(parts, axis=0)
    for width in _EDGE_WIDTHS:
        yield "edges", scipy.ndimage.gaussian_gradient_magnitude(field, width)
    spectrum = np.abs(np.fft.fftn(field))
    yield "spectrum", spectrum
    yield "spectrum", np.fft.fftshift(spectrum)


def _unexplained(values: Array, by: Array, free_levels: int = 0) -> float:
    """The share of their variance that the best monotonic function of `by` leaves.

    If `by` has no more than `free_levels` levels, any function will do.
    """
    _, level, counts = np.unique(by, return_inverse=True, return_counts=True)
    curves = [np.bincount(level, values) / counts]
    if counts.size > free_levels:
        fit = scipy.optimize.isotonic_regression
        curves = [fit(curves[0], weights=counts, increasing=rises).x for rises in (True, False)]
    return float(min(np.mean((values - curve[level]) ** 2) for curve in curves) / values.var())
