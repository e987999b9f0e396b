"""Where a posterior may have its modes: the local minima of the misfit, sought over the prior."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from crimecheck.core.derivatives import first_steps
from crimecheck.core.errors import FitError
from crimecheck.core.types import Array
from crimecheck.solvers.bayes.design import ModelOnDesign, data_spread
from crimecheck.solvers.bayes.mixture import Mixture
from crimecheck.solvers.bayes.priors import Prior, Scale
from crimecheck.solvers.differences import Problem
from crimecheck.solvers.marquardt import minimise

_STARTS = 12  # valleys of the scan, from which fits begin
_MODES = 8  # the best are kept; each adds components to the proposal
_MAX_BEND, _REACH = 10, 2.5  # a ridge may bend by so many errors, over so many sds
_ITERATIONS = 25  # the samplers finish what these leave

_PLATEAU = 1e-9  # relative; misfits that differ by less are level
_PULL = 100  # a prior sd costs as much as one residual of the misfit over this
_LEAST_MISFIT = 1e-11  # of the data's spread, so that exact data do not divide by zero
_FINE_SCAN = 0.01  # slopes that change by less between points let a parabola find the minimum
_UNDETERMINED = 1e-7  # a singular value that differences cannot tell from zero
# The first proposal's components at a mode: how many times the noise alone would make them wide,
# and their shares. A discrepancy can widen the posterior by much more.
_TIGHT = ((1, 0.7), (4, 0.3))
_LOOSE = ((1, 0.4), (5, 0.3), (30, 0.3))
_PRIOR_SHARE = 0.15  # beside 1 for the best mode, in case the search has missed one


@dataclass(frozen=True, eq=False)
class Mode:
    """A least-squares fit: its coordinates, its residuals' rms, and the slopes of the model."""

    coordinates: Array
    misfit: float
    slopes: Array


def _valleys(design: ModelOnDesign, data: Array) -> tuple[Array, Array]:
    """The rows of the scan that fit better than their neighbours, best first; and their misfits."""
    scan = design.scan
    residuals = scan.curves - data
    squares = np.fmin(np.einsum("ij,ij->i", residuals, residuals), np.inf)
    around = squares[scan.neighbours]
    # The margin keeps rounding on a plateau from counting.
    lowest = (squares <= around.min(axis=0)) & (squares < (1 - _PLATEAU) * around.max(axis=0))
    lowest[squares.argmin()] = True
    rows = np.flatnonzero(lowest)
    rows = rows[np.argsort(squares[rows])[:_STARTS]]
    return rows, np.sqrt(squares[rows] / design.size)


def _find_modes(
    design: ModelOnDesign, data: Array, start: Array | None, floor: float
) -> list[Mode]:
    """Distinct fits, best first. `start` is in coordinates; no misfit is taken below `floor`."""
    rows, misfits = _valleys(design, data)
    starts = [design.scan.coordinates[rows], design.centre[None]]
    begin = np.vstack(starts if start is None else [*starts, start])
    # A faint pull towards the prior keeps a parameter that has no effect from wandering off.
    pull = max(float(np.nan_to_num(misfits[0], posinf=0)) / _PULL, floor) / design.widths

    def predict(coordinates: Array) -> Array:
        curves = design.curves(design.parameters.values(coordinates))
        return np.concatenate([curves, (coordinates - design.centre) * pull], axis=1)

    wanted = np.tile(np.append(data, np.zeros(pull.size)), (len(begin), 1))
    problem = Problem(predict, wanted, np.full(pull.size, -np.inf), np.full(pull.size, np.inf))
    found = minimise(problem, begin, max_iterations=_ITERATIONS)
    curves = predict(found.values)
    misfits = np.sqrt(np.mean((curves[:, : data.size] - data) ** 2, axis=1))
    order = np.argsort(misfits)[: np.isfinite(misfits).sum()]
    if not order.size:
        raise FitError(
            "The model gave NaN or infinity wherever it was tried. Keep the priors to where it "
            "is defined."
        )
    at = found.values[order]
    steps = np.where(found.steps[order] > 0, found.steps[order], first_steps(at))
    all_slopes = problem.slopes(order, at, curves[order], steps)[0][:, :, : data.size]
    modes: list[Mode] = []
    for point, misfit, slopes in zip(at, misfits[order].clip(floor), all_slopes, strict=True):
        if all(_apart(mode, point, design.widths) for mode in modes):
            modes.append(Mode(point, float(misfit), np.nan_to_num(slopes)))
    return modes[:_MODES]


class ModeSearch:
    """The least-squares modes of one data set. Fits are made only if they are needed."""

    def __init__(self, design: ModelOnDesign, data: Array, start: Array | None = None) -> None:
        self.design, self.data, self.start = design, data, start
        self.floor = _LEAST_MISFIT * data_spread(design, data)

    @cached_property
    def modes(self) -> list[Mode]:
        return _find_modes(self.design, self.data, self.start, self.floor)

    @cached_property
    def _lone_valley(self) -> tuple[int, float] | None:
        """The row and misfit of the scan's one valley, if there is one parameter and no other."""
        if len(self.design.names) > 1 or self.start is not None:
            return None
        rows, misfits = _valleys(self.design, self.data)
        lone = rows.size == 1 and np.isfinite(misfits[0])
        return (int(rows[0]), max(float(misfits[0]), self.floor)) if lone else None

    def peaks(self) -> tuple[Array, float]:
        """For one parameter: coordinates at or near the modes, and the best one's misfit."""
        if self._lone_valley:
            row, misfit = self._lone_valley
            return self.design.scan.coordinates[row], misfit
        return np.array([mode.coordinates[0] for mode in self.modes]), self.modes[0].misfit

    @property
    def best(self) -> Array:
        """The least-squares fit: from the scan alone, where that is fine enough."""
        scan = self.design.scan
        if self._lone_valley and 0 < (row := self._lone_valley[0]) < len(scan.curves) - 1:
            near = slice(row - 1, row + 2)
            curves, gaps = scan.curves[near], np.diff(scan.coordinates[near, 0])
            tangents = np.diff(curves, axis=0) / gaps[:, None]
            if np.linalg.norm(tangents[1] - tangents[0]) < _FINE_SCAN * np.linalg.norm(tangents[0]):
                # The cost's slope on each side, and where the line between the two crosses zero.
                before, after = np.diff(np.sum((curves - self.data) ** 2, axis=1)) / gaps
                step = -gaps[0] / 2 - before / (after - before) * gaps.sum() / 2
                return np.asarray(scan.coordinates[row] + step)
        return self.modes[0].coordinates


def _apart(mode: Mode, point: Array, widths: Array) -> bool:
    """Whether a point lies more than one posterior sd from a mode."""
    step = point - mode.coordinates
    return bool(np.sum((step @ mode.slopes / mode.misfit) ** 2) + np.sum((step / widths) ** 2) > 1)


def spread_root(mode: Mode, error: float, widths: Array) -> Array | None:
    """A square root of the covariance near a mode, for errors of this size. None if it has none."""
    system = np.vstack([mode.slopes.T / error, np.diag(1 / widths)])
    sizes = np.linalg.norm(system, axis=0)
    if not np.all((sizes > 0) & (sizes < np.inf)):
        return None
    _, strengths, turn = np.linalg.svd(system / sizes, full_matrices=False)
    if strengths[-1] < _UNDETERMINED and np.isinf(widths).any():
        return None
    return np.asarray(turn.T / strengths.clip(1e-12) / sizes[:, None])


def is_curved(design: ModelOnDesign, mode: Mode, sigma: Scale) -> bool:
    """Whether the posterior near a mode may be a ridge that bends by much more than its width.

    A proposal can then cover the middle of the ridge, miss its ends, and still have even weights.
    """
    error = _error(mode, sigma)
    root = spread_root(mode, error, design.widths)
    if root is None or len(root) == 1:
        return False
    points = mode.coordinates + _REACH * np.vstack([root.T, -root.T, np.zeros(len(root))])
    curves = design.curves(design.parameters.values(points))
    bends = curves[:-1].reshape(2, len(root), -1).mean(axis=0) - curves[-1]
    return bool(np.any(np.linalg.norm(bends, axis=1) > _MAX_BEND * error))


def _error(mode: Mode, sigma: Scale) -> float:
    """The size of the errors about a mode: its misfit, or a known σ if that is larger."""
    return mode.misfit if isinstance(sigma, Prior) else max(mode.misfit, sigma)


def outlines(scales: list[Scale], misfit: float, log_error: float) -> Array:
    """Centres and widths for the coordinates of those scales that are unknown. The first is σ."""
    return np.array(
        [
            scale.outline if at else scale.outline_near(misfit, log_error)
            for at, scale in enumerate(scales)
            if isinstance(scale, Prior)
        ]
    ).reshape(-1, 2)


def first_proposal(
    design: ModelOnDesign, modes: list[Mode], scales: list[Scale], loose: bool
) -> Mixture:
    """Components at every mode, narrow and wide, and one like the prior.

    scales: σ, and then any others.
    loose: whether something besides the noise can take up the misfit.
    """
    parts = []
    for rank, mode in enumerate(modes):
        # σ is about the misfit, to within what so many residuals can tell, unless δ shares it.
        if loose:
            hyper = outlines(scales, mode.misfit / 2, 1.0)
        else:
            hyper = outlines(scales, mode.misfit, 1.5 / np.sqrt(design.size))
        error = _error(mode, scales[0])
        for factor, share in _LOOSE if loose else _TIGHT:
            root = spread_root(mode, factor * error, design.widths)
            if root is None and not rank:
                flat = [
                    name
                    for name, prior in zip(design.names, design.parameters.free, strict=True)
                    if not prior.proper
                ]
                raise FitError(
                    f"The data do not determine all of {', '.join(flat)}, and their priors are "
                    "flat, so there is no posterior. Give them priors."
                )
            if root is not None:
                weight = share * (modes[0].misfit / mode.misfit) ** 2
                parts.append((weight, mode.coordinates, root, hyper))
    if np.isfinite(design.widths).all():
        hyper = outlines(scales, modes[0].misfit, 1.5)
        parts.append((_PRIOR_SHARE, design.centre, np.diag(design.widths), hyper))
    return _side_by_side(parts)


def _side_by_side(parts: list[tuple[float, Array, Array, Array]]) -> Mixture:
    """Each part is a share, θ's centre and root, and the scales' outlines, independent of θ."""
    size, free = len(parts[0][1]), len(parts[0][3])
    roots = np.zeros((len(parts), size + free, size + free))
    for whole, (_, _, root, hyper) in zip(roots, parts, strict=True):
        whole[:size, :size], whole[size:, size:] = root, np.diag(hyper[:, 1])
    shares = np.array([share for share, *_ in parts])
    centres = np.array([np.append(centre, hyper[:, 0]) for _, centre, _, hyper in parts])
    return Mixture(shares / shares.sum(), centres, roots)
