"""A Gaussian-process stand-in for a simulator, from a table of its runs."""

import inspect
import keyword
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from crimecheck.core.errors import CrimecheckError, require_count
from crimecheck.core.layout import checked_data
from crimecheck.core.types import Array
from crimecheck.solvers.bayes.inputs import Inputs, as_design
from crimecheck.solvers.bayes.kernels import correlation
from crimecheck.solvers.bayes.likelihood import blocks, cholesky
from crimecheck.solvers.bayes.mixture import sobol

MAX_RUNS = 1500  # the cost of a fit grows as their cube
_VALUES_PER_AXIS = 10  # runs, in a table of single values: the usual rule for a Gaussian process
# Principal components of the curves. Each has a process of its own, if it is among the first and
# is strong enough beside the strongest. The weakest are rounding, and are not even kept as error.
_COMPONENTS, _WORTH_EMULATING, _ROUNDING = 30, 1e-5, 1e-9
# The error that is the same for all parameters, as shares of its average variance over the table:
# a part with no pattern, and a part with the average's own. See `_least_error`.
_ROUGH, _EVERYWHERE = 0.1, 0.5
_AVERAGED = 64  # settings of the parameters, for that average
# Logarithms of a length, in ranges of the table, and of the nugget, as a share of the variance.
_FIRST_LENGTHS, _LENGTH_BOUNDS = (-2.0, -1.0, 0.0, 1.0), (-4.0, 4.0)
_FIRST_NUGGET, _NUGGET_BOUNDS = -14.0, (-20.0, 0.0)
_NEARNESS = 8  # the kernel to this power has about a third of its length: it picks the nearby runs
_EDGE_SLACK = 1e-6  # of the range of x, so that rounding does not put an end point outside


class _Kriging:
    """One output over points in the unit cube, with a length for each axis and a nugget.

    They are set by maximum likelihood. The variance is then raised wherever the errors of leaving
    out the nearby runs are larger than they claim to be.
    """

    def __init__(self, points: Array, values: Array) -> None:
        self.points, self.mean = points, values.mean()
        self.values = values - self.mean
        size, unit = points.shape[1], self.values / (self.values.std() or 1.0)
        starts = [np.append(np.full(size, length), _FIRST_NUGGET) for length in _FIRST_LENGTHS]
        best = min(starts, key=lambda logs: self._cost(logs, unit)[0])
        bounds = [_LENGTH_BOUNDS] * size + [_NUGGET_BOUNDS]
        logs = scipy.optimize.minimize(
            self._cost, best, (unit,), jac=True, bounds=bounds, tol=1e-5, options={"maxiter": 40}
        ).x
        self.lengths, self.nugget = np.exp(logs[:-1]), float(np.exp(logs[-1]))
        self.whitener = self._whitener(logs)[1]
        self.whitened = self.whitener @ self.values
        # Leaving a run out needs no new fit: its error is (K⁻¹y)ᵢ / (K⁻¹)ᵢᵢ. Its `surprise` is the
        # process's variance as that one error would estimate it.
        self.weights, precisions = self.whitener.T @ self.whitened, np.sum(self.whitener**2, axis=0)
        self.left_out = self.weights / precisions
        self.variance, self.surprises = np.mean(self.whitened**2), self.weights**2 / precisions

    def _whitener(self, logs: Array) -> tuple[Array, Array]:
        """The kernel K between the runs, and W with WᵀW = (K + nugget)⁻¹."""
        scaled = self.points / np.exp(logs[:-1])
        matrix = correlation(scaled, scaled)
        lower = np.linalg.cholesky(matrix + np.exp(logs[-1]) * np.eye(len(matrix)))
        return matrix, scipy.linalg.lapack.dtrtri(lower, lower=True)[0]

    def _cost(self, logs: Array, values: Array) -> tuple[float, Array]:
        """−2 ln L with the variance profiled out, and its gradient."""
        matrix, whitener = self._whitener(logs)
        whitened = whitener @ values
        variance, weights = np.mean(whitened**2) + 1e-300, whitener.T @ whitened
        slope = whitener.T @ whitener - np.outer(weights, weights) / variance
        along = [
            2 * np.sum(slope * matrix * (column[:, None] - column) ** 2)
            for column in (self.points / np.exp(logs[:-1])).T
        ]
        cost = values.size * np.log(variance) - 2 * np.log(np.diagonal(whitener)).sum()
        return float(cost), np.append(along, np.exp(logs[-1]) * np.trace(slope))

    def _links(self, points: Array, axes: slice = slice(None)) -> Array:
        """The kernel between these points and the runs, along these axes."""
        return correlation(points / self.lengths[axes], (self.points / self.lengths)[:, axes])

    def predict(self, points: Array) -> Array:
        # The weights are large and cancel. A matrix product would round a row otherwise in company
        # than alone, and a solver that sees this calls the emulator row by row.
        return np.asarray(self.mean + np.einsum("ik,k->i", self._links(points), self.weights))

    def predict_curves(self, inputs: Array, settings: Array) -> Array:
        """At every input, for each row of settings. The kernel is a product over the axes."""
        count = inputs.shape[1]
        of_inputs = self._links(inputs, slice(count)) * self.weights
        of_settings = self._links(settings, slice(count, None))
        return np.asarray(self.mean + np.einsum("ik,jk->ij", of_settings, of_inputs))

    def covariance(self, sets: Array) -> Array:
        """Within each set of points. The sets, of shape (sets, points, axes), differ by a shift."""
        links = self._links(sets.reshape(-1, sets.shape[2]))
        seen = (links @ self.whitener.T).reshape(*sets.shape[:2], -1)
        near = np.maximum(links, 1e-20) ** _NEARNESS
        local = np.maximum(near @ self.surprises / near.sum(axis=1), self.variance)
        sizes = np.sqrt(local).reshape(*sets.shape[:2], 1)
        own = correlation(sets[0] / self.lengths, sets[0] / self.lengths)
        return np.asarray(
            sizes * sizes.mT * (own + self.nugget * np.eye(len(own)) - seen @ seen.mT)
        )


def _checked_table(parameters: Any, outputs: Any) -> tuple[dict[str, Array], Array]:
    """Each parameter's column, and the outputs as an array with the runs along its first axis."""
    if not hasattr(parameters, "keys") or not len(parameters.keys()):
        raise CrimecheckError("parameters must be a dict, name -> its value in each run.")
    outputs = checked_data(np.asarray(outputs), "outputs")
    columns = checked_data({name: parameters[name] for name in parameters}, "parameters")
    runs = outputs.shape[0] if outputs.ndim else 1
    require_count("The number of runs", runs, len(columns) + 3, MAX_RUNS)
    for name, column in columns.items():
        if column.shape != (runs,) or column.min() == column.max():
            raise CrimecheckError(
                f"parameters[{name!r}] must vary, and have a value for each of the {runs} "
                f"rows of outputs; got shape {column.shape}."
            )
        if not str(name).isidentifier() or keyword.iskeyword(name) or name == "x":
            raise CrimecheckError(f"Rename the parameter {name!r} to a Python name, not x.")
    if np.iscomplexobj(outputs) or not np.ptp(outputs, axis=0).any():
        raise CrimecheckError("outputs must be real, and differ from run to run.")
    return columns, outputs


class Emulator:
    """A model, `emulator(x, **parameters)`, whose error the Bayesian solvers carry along.

    It is made from a table of a simulator's runs, which are either curves or single values.

    Parameters
    ----------
    x
        For curves, the design that every run has. For single values, an entry for each run.
    parameters
        A dict or DataFrame, name -> the value in each run.
    outputs
        A row for each run, or one number for each.

    Attributes
    ----------
    ranges
        Each parameter's range in the table, which is its default prior.
    relative_error
        The rms error of leaving each run out, over the outputs' sd.

    Notes
    -----
    Single values need ten runs for each input and parameter. It takes up to 1,500 runs, and a fit
    with it up to 300 points. Its error is overstated on purpose, since a Gaussian process taken at
    its word gives intervals that are far too narrow.

    Examples
    --------
    >>> import numpy as np
    >>> from crimecheck.solvers import Emulator
    >>> t, rates = np.array([0.0, 1.0, 2.0]), np.linspace(0.5, 2, 12)
    >>> emulator = Emulator(t, {"rate": rates}, np.exp(-np.outer(rates, t)))
    >>> emulator(t, rate=1.0).round(3)  # exp(−t)
    array([1.   , 0.368, 0.135])
    """

    def __init__(self, x: Any, parameters: Mapping[str, Any], outputs: Any) -> None:
        columns, outputs = _checked_table(parameters, outputs)
        runs = len(outputs)
        self.ranges = {name: (float(c.min()), float(c.max())) for name, c in columns.items()}
        self.inputs = Inputs(as_design(x), outputs.shape[1:] or outputs.shape)
        self.__signature__ = inspect.Signature(
            [inspect.Parameter(n, inspect.Parameter.POSITIONAL_OR_KEYWORD) for n in ["x", *columns]]
        )
        # For curves: the mean and the components, a row each, and the sd of what they cannot span.
        self.shapes: Array | None = None
        self.unseen = 0.0
        settings, outputs = self._unit(columns), outputs.astype(float)
        self._floor: tuple[bytes, Array] | None = None
        if outputs.ndim == 1:
            axes = self.inputs.points.shape[1] + len(columns)
            what = f"With {axes} inputs and parameters, the number of runs"
            require_count(what, runs, _VALUES_PER_AXIS * axes, MAX_RUNS)
            self.parts = [_Kriging(np.hstack([self.inputs.points, settings]), outputs)]
            misses = self.parts[0].left_out
        else:
            misses = self._fit_curves(settings, outputs.reshape(runs, -1))
        self.relative_error = float(np.sqrt(np.mean(misses**2)) / outputs.std())

    def _fit_curves(self, settings: Array, curves: Array) -> Array:
        """Emulate the principal components one by one. The weakest are left as error.

        Gives the error of each curve when its run is left out.
        """
        mean = curves.mean(axis=0)
        scores, strengths, shapes = np.linalg.svd(curves - mean, full_matrices=False)
        rank = int(np.sum(strengths > _ROUNDING * strengths[0]))
        count = min(int(np.sum(strengths > _WORTH_EMULATING * strengths[0])), _COMPONENTS)
        self.parts = [_Kriging(settings, score) for score in scores.T[:count]]
        self.shapes = np.vstack([mean, strengths[:rank, None] * shapes[:rank]])
        # With fewer runs than shapes, a new curve is as far from their span as one left out is.
        gaps = 1 / np.sum((scores[:, :rank] / strengths[:rank]) ** 2, axis=1)
        if len(curves) - 1 <= rank < curves.shape[1]:
            self.unseen = float(np.sqrt(gaps.mean() / (curves.shape[1] - rank)))
        scores = scores[:, :rank]
        scores[:, :count] = np.transpose([part.left_out for part in self.parts])
        # Where one component is off the others tend to be, and their errors add up.
        unit = scores / np.linalg.norm(scores, axis=0)
        self.together = np.linalg.cholesky(unit.T @ unit + np.eye(rank) / 2).T
        self._last: tuple[bytes, Array] = (self.inputs.points.tobytes(), self.shapes)
        return np.asarray(scores @ self.shapes[1:])

    def _unit(self, parameters: Mapping[str, Any]) -> Array:
        """Rows of parameters, scaled so that the table runs from 0 to 1."""
        columns = [(parameters[name] - a) / (b - a) for name, (a, b) in self.ranges.items()]
        return np.stack([np.ravel(column) for column in np.broadcast_arrays(*columns)], axis=1)

    def _points(self, x: Any) -> Array:
        return self.inputs.unit(self.inputs.read(as_design(x)))

    def _shapes_at(self, points: Array) -> Array:
        """The mean curve and the components, interpolated between the table's points."""
        if self._last[0] != points.tobytes():
            if np.any(np.abs(points - 0.5) > 0.5 + _EDGE_SLACK):
                raise CrimecheckError(
                    "The emulator's curves do not reach that far in x. Add runs that do."
                )
            self._last = (points.tobytes(), self._interpolant(points).T)
        return self._last[1]

    @cached_property
    def _interpolant(self) -> Any:
        assert self.shapes is not None
        points, rows = np.unique(self.inputs.points, axis=0, return_index=True)
        if points.shape[1] > 1:
            return scipy.interpolate.RBFInterpolator(points, self.shapes.T[rows], kernel="cubic")
        spline = scipy.interpolate.CubicSpline(points[:, 0], self.shapes.T[rows])
        return lambda at: spline(at[:, 0])

    def _sets(self, points: Array, settings: Array) -> Array:
        """Every point of x beside each row of parameters: (rows, points, inputs + parameters)."""
        sets = np.empty((len(settings), len(points), points.shape[1] + settings.shape[1]))
        sets[..., : points.shape[1]], sets[..., points.shape[1] :] = points, settings[:, None]
        return sets

    def __call__(self, x: Any, *values: Any, **named: Any) -> Array:
        parameters = self.__signature__.bind(x, *values, **named).arguments
        points, settings = self._points(x), self._unit(parameters)
        given = np.broadcast_shapes(*(np.shape(parameters[name]) for name in self.ranges))
        if given[-1:] not in ((), (1,)):
            raise CrimecheckError("An emulator takes one value of each parameter for all of x.")
        if self.shapes is None:
            curves = self.parts[0].predict_curves(points, settings)
        else:
            shapes = self._shapes_at(points)
            scores = np.column_stack([part.predict(settings) for part in self.parts])
            curves = shapes[0] + scores @ shapes[1 : 1 + len(self.parts)]
        return curves.reshape(*given[:-1], -1)

    def error(self, designs: list[Any], parameters: Mapping[str, Any]) -> Array:
        """E for each set of parameters, where the error over all these designs is N(0, EᵀE)."""
        points, settings = np.vstack([self._points(x) for x in designs]), self._unit(parameters)
        lost = ~np.isfinite(settings).all(axis=1)
        matrices = self._covariances(points, np.nan_to_num(settings).clip(-1e3, 1e3))
        # The fewer the runs, the less they say of the kernel's own lengths and variance.
        runs, axes = self.parts[0].points.shape
        matrices = (matrices + self._least_error(points)) * (1 + 2 * (axes + 1) ** 2 / runs)
        matrices[lost] = np.nan
        return np.asarray(cholesky(matrices).mT)

    def _covariances(self, points: Array, settings: Array) -> Array:
        """The error's covariance over these points, for each row of parameters."""
        runs = len(self.parts[0].points)
        if self.shapes is None:
            sets = self._sets(points, settings)
            chunks = blocks(len(sets), runs * len(points))
            return np.concatenate([self.parts[0].covariance(sets[rows]) for rows in chunks])
        # A component that is not emulated errs by its whole variance, which is 1 / runs.
        variances = np.full((len(settings), 1, len(self.shapes) - 1), 1 / runs)
        for column, part in enumerate(self.parts):
            variances[..., column] = part.covariance(settings[:, None])[:, 0]
        root = np.sqrt(variances.clip(0)) * self.together @ self._shapes_at(points)[1:]
        return np.asarray(root.mT @ root)

    def _least_error(self, points: Array) -> Array:
        """The part of the covariance that is the same for all parameters.

        Without it, the mere size of a residual would draw the posterior towards the runs. A smooth
        kernel also claims that some patterns of error cannot occur, and precise data would lean on
        just those, so a part of it has no pattern.
        """
        if self._floor is None or self._floor[0] != points.tobytes():
            average = self._covariances(points, sobol(_AVERAGED, len(self.ranges))).mean(axis=0)
            white = _ROUGH * np.diagonal(average).mean() + self.unseen**2
            self._floor = points.tobytes(), _EVERYWHERE * average + white * np.eye(len(points))
        return self._floor[1]
