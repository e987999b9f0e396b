"""The posterior of one parameter, on a grid over it, the length and a variance.

The grid closes in on the posterior pass by pass. It is accepted when its edges hold no mass and
every other node gives the same answer; otherwise the samplers take over.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from crimecheck.core.types import Array, Function
from crimecheck.solvers.bayes.design import ModelOnDesign
from crimecheck.solvers.bayes.discrepancy import Field
from crimecheck.solvers.bayes.likelihood import tabulate
from crimecheck.solvers.bayes.priors import InverseGammaVariance, Prior, Scale
from crimecheck.solvers.bayes.target import Sample

_PASSES = 10  # a grid that has not settled by then is left to the samplers
_TAIL = 1e-7  # of the mass may lie beyond a window
_EDGE = 2e-6  # of the mass may lie on an outermost node
_HALVING = 0.03  # the error with half the nodes; with all, it is at most the square of that
_MAX_CELLS = 400_000  # past this, sampling is quicker
_FINE = 16  # points between nodes, for drawing

_NOTHING = 1e-200  # a mass that is zero but for the floor under the logarithms
_MOST_ON_A_NODE = 0.45  # two nodes with half each can hide a peak between them, and still agree
_CLIFF, _NODES_AT_A_CLIFF = 1e-3, 64  # the mass beside a drop to nothing, and lengths to place it
_WELL_SPREAD = 0.6  # with mass on this share of the nodes, only more nodes can help
_SCOUTS = 17  # points across the prior, at which a finished grid is tested for a missed mode


@dataclass(frozen=True, eq=False)
class _Variances:
    """Pairs (σ², a²) along an axis. With a `shape`, both have an inverse-gamma factor in common."""

    noise: Array
    amplitude: Array
    log_prior: Array
    shape: float | None = None
    scale: Array | float = 0.0


def _conjugate(scale: Scale) -> tuple[float, float] | None:
    """The shape and scale of an inverse-gamma variance; None for any other prior, or a number."""
    if isinstance(scale, Prior) and isinstance(scale.distribution, InverseGammaVariance):
        return scale.distribution.shape, scale.distribution.scale * scale.factor**2
    return None


def _variance_axis(noise: Scale, amplitude: Scale, misfit: float) -> Array | None:
    """The first nodes of the axis. None if the two variances would need an axis each."""
    if isinstance(noise, Prior) and isinstance(amplitude, Prior):
        return np.linspace(-4, 14, 19) if _conjugate(noise) and _conjugate(amplitude) else None
    if isinstance(amplitude, Prior) or (
        isinstance(noise, Prior) and (amplitude or not _conjugate(noise))
    ):
        return math.log(misfit) + np.linspace(-9, 6, 21)
    return np.zeros(1)


def _variances(noise: Scale, amplitude: Scale, axis: Array) -> _Variances:
    """The pairs at these nodes. An inverse-gamma factor is integrated out, and needs no axis."""
    free, ones = np.exp(axis), np.ones(axis.size)
    first, second = _conjugate(noise), _conjugate(amplitude)
    if first and second:  # the axis is ln(a/σ)
        shape, scale = first[0] + second[0], first[1] + second[1] / free**2
        return _Variances(ones, free**2, -2 * second[0] * axis, shape, scale)
    if isinstance(amplitude, Prior):  # the axis is ln a
        assert not isinstance(noise, Prior)
        return _Variances(noise**2 * ones, free**2, amplitude.log_density(free) + axis)
    if first and not amplitude:  # σ is integrated out, and there is no δ
        return _Variances(ones, 0 * ones, 0 * ones, *first)
    if isinstance(noise, Prior):  # the axis is ln σ
        return _Variances(free**2, amplitude**2 * ones, noise.log_density(free) + axis)
    return _Variances(noise**2 * ones, amplitude**2 * ones, 0 * ones)


class _Grid:
    """The posterior over centre + width·sinh(steps), lattice indices and the variance axis.

    The sinh puts nodes close together at the peak, and far apart in the tails. `cells` is indexed
    by length, parameter and variance. `masses` are its marginals: of the parameter, the length and
    the variance, in that order.
    """

    def __init__(
        self,
        design: ModelOnDesign,
        data: Array,
        field: Field | None,
        scales: list[Scale],
        line: tuple[float, float, Array],
        indices: Array,
        axis: Array,
    ) -> None:
        self.design, self.data, self.field, self.scales = design, data, field, scales
        (self.centre, self.width, self.steps), self.indices, self.axis = line, indices, axis
        self.variances = _variances(scales[0], scales[1], axis)
        self.stride = int(indices[1] - indices[0]) if indices.size > 1 else 1
        key = (scales[2], indices.tobytes())
        self.lengths, self.log_length_prior = design.remember(key, self._length_cells)
        self.coordinates = self.centre + self.width * np.sinh(self.steps)
        self.values = design.parameters.values(self.coordinates[:, None])[:, 0]
        self.quadratic, log_cells = self.log_density(self.coordinates)
        log_cells += np.log(np.cosh(self.steps))[:, None]  # the width of each cell
        self.top = float(log_cells.max())
        self.cells = np.exp(np.maximum(log_cells - self.top, -600))
        self.total = float(self.cells.sum())
        self.by_length, self.by_variance = self.cells.sum(axis=2), self.cells.sum(axis=0).T
        self.masses = [
            self.by_length.sum(axis=0) / self.total,
            self.by_length.sum(axis=1) / self.total,
            self.by_variance.sum(axis=1) / self.total,
        ]

    def _length_cells(self) -> tuple[Array, Array]:
        """The middle of each node's cell of lengths, and the log of its prior mass."""
        prior = self.scales[2]
        if not self.field or not isinstance(prior, Prior):
            return np.array([prior]), np.zeros(1)
        ends = self.indices + self.stride * np.array([[-0.5], [0.5]])
        low, high = (self.field.process.length(ends) * self.field.unit).clip(prior.low, prior.high)
        middles = np.sqrt(low * high)
        return middles, prior.log_density(middles) + np.log(middles * np.log(high / low))

    def log_density(self, coordinates: Array) -> tuple[Array, Array]:
        """rᵀC⁻¹r, and the log density: both by length, coordinate and variance."""
        design, variances = self.design, self.variances
        residuals = self.data - design.curves(design.parameters.values(coordinates[:, None]))
        nodes = [self.field.process.node(at) for at in self.indices.tolist()] if self.field else []
        quadratic, determinants = tabulate(residuals, nodes, variances.noise, variances.amplitude)
        if variances.shape is None:
            found = -quadratic / 2
        else:  # integrating out the common factor leaves Student's form
            found = np.log(quadratic + 2 * variances.scale)
            found *= -(variances.shape + design.size / 2)
        found += variances.log_prior - determinants / 2 + self.log_length_prior[:, None, None]
        found += design.parameters.log_prior(coordinates[:, None])[:, None]
        return quadratic, np.fmax(found, -np.inf, out=found)

    def moments(self, mass: Array) -> tuple[float, float]:
        """The parameter's mean and sd under these masses, about the peak to keep the digits."""
        origin = self.values[self.masses[0].argmax()]
        offsets = np.where(mass > _NOTHING, self.values - origin, 0)
        mean = mass @ offsets / mass.sum()
        return origin + mean, math.sqrt(mass @ (offsets - mean) ** 2 / mass.sum())

    def resolved(self) -> list[bool]:
        """For each axis, whether every other node gives the same total, mean and spread."""
        whole = self.masses[0]
        halves = [
            whole * (np.arange(whole.size) % 2),
            self.by_length[::2].sum(axis=0) / self.total,
            self.by_variance[::2].sum(axis=0) / self.total,
        ]
        mean, sd = self.moments(whole)
        verdicts = []
        for mass, half in zip(self.masses, halves, strict=True):
            other = self.moments(half)
            error = max(abs(2 * half.sum() - 1) * sd, abs(other[0] - mean), abs(other[1] - sd))
            smooth = mass.max() < _MOST_ON_A_NODE and not _has_cliff(mass)
            verdicts.append(mass.size == 1 or (error < _HALVING * sd and smooth))
        # The lattice of lengths has nothing between its neighbours.
        verdicts[1] |= self.stride == 1
        return verdicts

    def contained(self) -> bool:
        """Whether the outermost nodes of every axis hold next to no mass."""
        return all(mass.size == 1 or max(mass[0], mass[-1]) < _EDGE for mass in self.masses)

    def misses(self, scouts: Array) -> bool:
        """Whether any of these coordinates has a density that matters, and that the nodes deny."""
        found = np.exp(self.log_density(scouts)[1] - self.top).sum(axis=(0, 2))
        density = self.masses[0] * self.total / np.cosh(self.steps)
        beside, after = np.pad(density, 1), np.searchsorted(self.coordinates, scouts)
        expected = np.maximum(beside[after], beside[after + 1])
        return bool(np.any(found > 2 * expected + _TAIL * density.max()))


def _has_cliff(mass: Array) -> bool:
    """Whether the density drops to nothing from a node that matters, as at the end of a prior."""
    empty = np.concatenate([[False], mass < _NOTHING, [False]])
    return bool(mass[empty[2:] | empty[:-2]].max(initial=0) > _CLIFF)


def _window(nodes: Array, mass: Array) -> tuple[float, float]:
    """The range that holds the mass, and more on a side where the mass reaches the edge."""
    first = int(np.searchsorted(np.cumsum(mass), _TAIL))
    last = mass.size - 1 - int(np.searchsorted(np.cumsum(mass[::-1]), _TAIL))
    reach = (nodes[-1] - nodes[0]) / 3
    low = nodes[first - 1] if first else nodes[0] - reach
    return low, nodes[last + 1] if last < mass.size - 1 else nodes[-1] + reach


def _next_line(grid: _Grid, count: int) -> tuple[float, float, Array]:
    """The parameter's next nodes: centred on the peak, as fine as it is narrow, over the window."""
    low, high = grid.centre + grid.width * np.sinh(_window(grid.steps, grid.masses[0]))
    density = np.log(grid.masses[0] / np.cosh(grid.steps))
    peak = int(density.argmax())
    centre, width = grid.coordinates[peak], (high - low) / 12
    if 0 < peak < density.size - 1:  # the parabola through the peak and its neighbours
        near = slice(peak - 1, peak + 2)
        gaps = np.diff(grid.coordinates[near])
        slopes = np.diff(density[near]) / gaps
        bend = 2 * (slopes[0] - slopes[1]) / gaps.sum()
        if bend > 0:
            centre += slopes[0] / bend - gaps[0] / 2
            width = min(width, 1 / math.sqrt(bend))
    first, last = np.arcsinh((np.array([low, high]) - centre) / width)
    return centre, width, np.linspace(first, last, count)


def _more_nodes(grid: _Grid, resolved: list[bool], counts: list[int]) -> list[int]:
    """Half as many again, on each axis that is too coarse although its window fits."""
    counts = counts.copy()
    for axis, mass in enumerate(grid.masses):
        if not resolved[axis] and np.sum(mass > _TAIL) > _WELL_SPREAD * mass.size:
            counts[axis] = counts[axis] * 3 // 2
    if _has_cliff(grid.masses[1]):
        counts[1] = _NODES_AT_A_CLIFF
    return counts


def _lattice(field: Field, low: float, high: float, count: int) -> Array:
    """About `count` evenly spaced indices of lengths, which cover `low` to `high`."""
    low, high = max(math.floor(low), field.process.first), min(math.ceil(high), field.process.last)
    stride = max(math.ceil((high - low) / count), 1)
    return np.arange(low, high + stride, stride)


def integrate(
    design: ModelOnDesign,
    data: Array,
    field: Field | None,
    scales: list[Scale],
    peaks: Array,
    misfit: float,
) -> Callable[..., Sample] | None:
    """What draws from the posterior, signs aside; or None if no grid passes the checks.

    scales: σ, the amplitude and the length.
    peaks: coordinates at or near the modes, best first.
    """
    axis = _variance_axis(scales[0], scales[1], misfit)
    if axis is None:
        return None
    indices = np.zeros(1, dtype=int)
    if field and isinstance(scales[2], Prior):
        shortest, longest = field.indices(scales[2].bulk)
        indices = _lattice(field, shortest, longest, 11)
    scanned = design.scan.coordinates[:, 0]
    at = int(np.clip(np.searchsorted(scanned, peaks[0]), 1, scanned.size - 1))
    # The first line is as fine as the scan at the peak, and reaches 1,500 times as far. A
    # discrepancy multiplies the cells, so then the parameter gets fewer nodes.
    line = (peaks[0], scanned[at] - scanned[at - 1], np.linspace(-8, 8, 25 if field else 97))
    counts = [33 if field else 65, 20, 21]
    for attempt in range(_PASSES):
        if line[2].size * indices.size * axis.size > _MAX_CELLS or not line[1] > 0:
            break
        grid = _Grid(design, data, field, scales, line, indices, axis)
        if not math.isfinite(grid.top):
            break
        resolved = grid.resolved()
        if all(resolved) and grid.contained():
            scouts = np.append(
                peaks, scanned[np.linspace(0, scanned.size - 1, _SCOUTS).astype(int)]
            )
            return None if grid.misses(scouts) else functools.partial(_draw, grid)
        if attempt:  # the first grid is only a search, and says nothing of the nodes needed
            counts = _more_nodes(grid, resolved, counts)
        line = _next_line(grid, counts[0])
        if field and indices.size > 1:
            indices = _lattice(field, *_window(indices, grid.masses[1]), counts[1])
        if axis.size > 1:
            axis = np.linspace(*_window(axis, grid.masses[2]), counts[2])
    return None


@functools.cache
def _interpolation(count: int) -> tuple[Array, Array]:
    """Positions between `count` even nodes, and the matrix that takes a cubic spline there."""
    places = np.linspace(0, count - 1, (count - 1) * _FINE + 1)
    return places, scipy.interpolate.CubicSpline(np.arange(count), np.eye(count))(places)


def _draw(
    grid: _Grid, count: int, rng: np.random.Generator, tilt: Function | None = None
) -> Sample:
    """A draw from each slice of equal probability, in order, with a cell of hyperparameters.

    tilt: a function of the parameter, by which to multiply its density.
    """

    def values_at(places: Array) -> Array:
        steps = grid.steps[0] + places * (grid.steps[1] - grid.steps[0])
        return grid.design.parameters.values(grid.centre + grid.width * np.sinh(steps)[:, None])

    mass, size = grid.masses[0], grid.steps.size
    # The parameter: invert the cumulative sum of a spline through the log density.
    fine, spline = _interpolation(size)
    density = np.exp(spline @ np.log(mass + 1e-12))
    if tilt:
        density *= tilt(values_at(fine)[:, 0])
    total = np.append(0, np.cumsum(density[1:] + density[:-1]))
    places = np.interp((np.arange(count) + rng.random(count)) / count * total[-1], total, fine)
    # The hyperparameters: a cell at the nearest node. Each node's cells sum to one, so a single
    # running sum serves them all.
    node = np.rint(places).astype(int)
    table = grid.cells.transpose(1, 0, 2).reshape(size, -1)
    running = np.cumsum(table / table.sum(axis=1, keepdims=True))
    cell = np.searchsorted(running, node + rng.random(count)) - node * table.shape[1]
    length, pair = np.divmod(cell.clip(0, table.shape[1] - 1), grid.axis.size)
    # The factor that was integrated out has an inverse-gamma posterior, given the rest.
    variances, factor = grid.variances, np.ones(count)
    if variances.shape is not None:
        scale = (variances.scale + grid.quadratic / 2)[length, node, pair]
        factor = scale / rng.gamma(variances.shape + grid.design.size / 2, size=count)
    noise, amplitude = (np.sqrt(factor * v[pair]) for v in (variances.noise, variances.amplitude))
    records = np.column_stack([values_at(places), noise, amplitude, grid.lengths[length]])
    mean, sd = grid.moments(mass)
    moments = (np.array([mean]), np.array([[sd**2]]))
    return Sample(records, np.full(count, 1 / count), "quadrature", count, moments)
