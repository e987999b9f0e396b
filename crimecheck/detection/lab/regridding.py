"""A truth on another grid than its estimate's: the usual remedy for the crime."""

from collections.abc import Callable

import numpy as np

from crimecheck.core.types import Array
from crimecheck.detection.lab.likeness import RESEMBLANCE, correlation
from crimecheck.detection.lab.pairing import Pairing
from crimecheck.detection.lab.subject import Subject

_FEWEST_CELLS = 8  # fewer values are parameters, and lie on no grid


def regridded(subject: Subject) -> list[Pairing]:
    """The truth on the estimate's grid, in each way that the two grids may be aligned."""
    truths, parts = subject.read(subject.own, "truth"), subject.read(subject.own, "estimate")
    if len(truths) != 1:
        return []
    ((name, truth),) = truths.items()
    pairings = []
    for path in subject.responding:
        fine = truth.squeeze()
        shape = _shape_like(parts[path].squeeze(), fine)
        if shape and min(*shape, *fine.shape) >= _FEWEST_CELLS and shape != fine.shape:
            fields = [_resampled(fine, shape, alignment) for alignment in _ALIGNMENTS]
            if correlation(fields[0], parts[path]) > RESEMBLANCE:
                cuts = (_resampled(fine, shape, cut) for cut in _CUTS)
                fields += [cut for cut in cuts if correlation(cut, parts[path]) > RESEMBLANCE]
                pairings += [Pairing({name: field}, (path,)) for field in fields]
                break
    return pairings


def _shape_like(estimate: Array, truth: Array) -> tuple[int, ...]:
    """The estimate's shape. An image that is kept as a vector has the proportions of the truth."""
    if estimate.ndim == truth.ndim:
        return tuple(estimate.shape)
    scale = (estimate.size / truth.size) ** (1 / max(truth.ndim, 1))
    shape = tuple(round(length * scale) for length in truth.shape)
    return shape if estimate.ndim == 1 and np.prod(shape) == estimate.size else ()


def _on_nodes(old: int, new: int) -> Array:
    return _interpolation(np.linspace(0, old - 1, new), old)


def _on_centres(old: int, new: int) -> Array:
    return _interpolation((np.arange(new) + 0.5) * old / new - 0.5, old)


def _from_the_start(old: int, new: int) -> Array:
    """As `x[::4]` does, and a periodic grid."""
    return _interpolation(np.arange(new) * old / new, old)


def _by_area(old: int, new: int) -> Array:
    edges = np.linspace(0, old, new + 1)[:, None]
    cells = np.arange(old)
    overlaps = np.minimum(edges[1:], cells + 1) - np.maximum(edges[:-1], cells)
    return np.asarray(overlaps.clip(0) * new / old)


def _cut(share: float) -> Callable[[int, int], Array]:
    """The estimate is a part of the truth. This `share` of the rest comes before it."""
    return lambda old, new: _interpolation(np.arange(new) + round((old - new) * share), old)


def _interpolation(places: Array, old: int) -> Array:
    """The matrix that interpolates linearly between `old` values."""
    return np.asarray((1 - np.abs(places.clip(0, old - 1)[:, None] - np.arange(old))).clip(0))


_ALIGNMENTS = (_on_nodes, _on_centres, _from_the_start, _by_area)
_CUTS = tuple(map(_cut, (0, 0.5 - 1e-9, 0.5 + 1e-9, 1)))  # an odd margin is halved in two ways


def _resampled(
    field: Array, shape: tuple[int, ...], alignment: Callable[[int, int], Array]
) -> Array:
    for axis, length in enumerate(shape):
        weights = alignment(field.shape[axis], length)
        field = np.moveaxis(np.tensordot(weights, field, (1, axis)), 0, axis)
    return field
