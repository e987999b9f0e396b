"""The most probable field under a nonlinear model and a Gaussian prior."""

from typing import Any

import numpy as np
import scipy

from crimecheck.core.batching import batched_model
from crimecheck.core.covariance import Covariance, Dense
from crimecheck.core.errors import CrimecheckError, FitError, describe_exception, require_count
from crimecheck.core.estimate import Estimates
from crimecheck.core.layout import DataLayout, Layout, checked_data
from crimecheck.core.signatures import name_of, required_parameters
from crimecheck.core.types import Array, Data, Function
from crimecheck.solvers.fields.base import (
    FieldSolver,
    dense,
    finite_rows,
    known_noise,
    noise_covariance,
    real_form,
)
from crimecheck.solvers.fields.prior import checked_prior, curvature_root

_TOLERANCE = 0.01  # on the length of a step, in posterior standard deviations
_FIRST_DAMPING = 0.01  # as a share of the data's whole curvature
_STALLED = 0.5  # an approximate Jacobian may find no lower point this near the minimum
_STEP = 1e-5  # for differences, in prior standard deviations
_MAX_COVARIANCE = 400  # cells; past this, a matrix for each replicate would fill the memory
_STALL = "The fit stalled short of a minimum. Check the Jacobian, or bring the prior mean closer."

_LEAST_KEPT = 0.1  # the share of its promised gain that a step must bring
# For a step that brought more than each share, the factor on the damping. Otherwise it doubles.
_EASING = ((0.95, 0.01), (0.6, 0.2), (0.3, 1.0))


class GaussNewton(FieldSolver):
    """Minimises ‖W(model(x, u) − y)‖² + (u − m)ᵀ C⁻¹ (u − m), from the prior mean m.

    W whitens the noise. The uncertainty is Laplace's: that of the problem linearised at the
    minimum.

    Parameters
    ----------
    model
        `model(x, field)` -> data. Its one parameter without a default names the field.
    prior_mean
        m, an array of the field's shape.
    prior_cov
        C: a variance, one for each cell, or a matrix, which may be singular.
    sigma, noise
        The errors, as for `LeastSquares`. One is needed, and its size is taken as known.
    jacobian
        `jacobian(x, field)` -> d data / d field, a (data, cells) matrix, dense or sparse. By
        default it is found by differences.
    model_errors
        Draws of (a finer model − this model) over the prior, along the first axis. Their mean and
        covariance join the noise's: the enhanced approximation-error method.
    max_iterations
        A fit that needs more fails.

    Notes
    -----
    Up to 400 cells the estimate has a full covariance, which `derived` quantities need. Past that
    it has only standard errors. A fit that stalls has failed.

    Examples
    --------
    >>> import numpy as np
    >>> from crimecheck.solvers import GaussNewton
    >>> def transmitted(x, absorption):
    ...     return np.exp(-np.cumsum(absorption))
    >>> solver = GaussNewton(transmitted, prior_mean=np.zeros(3), prior_cov=1.0, sigma=1e-4)
    >>> solver(None, transmitted(None, [0.1, 0.5, 0.2])).value["absorption"].round(3)
    array([0.1, 0.5, 0.2])
    """

    def __init__(
        self,
        model: Function,
        *,
        prior_mean: Any,
        prior_cov: Any,
        sigma: Any = None,
        noise: Any = None,
        jacobian: Function | None = None,
        model_errors: Data = None,
        max_iterations: int = 100,
    ) -> None:
        names = required_parameters(model, 1) if callable(model) else []
        if len(names) != 1 or not (jacobian is None or callable(jacobian)):
            raise CrimecheckError(
                "model, and jacobian if it is given, must be functions of (x, field); any further "
                "parameters need defaults."
            )
        if not np.ndim(prior_mean):
            raise CrimecheckError(
                "prior_mean must have the field's shape, as np.zeros((8, 8)) has."
            )
        self.model, self.jacobian = model, jacobian
        self.layout = Layout({names[0]: np.shape(prior_mean)})
        self.mean, self.root = checked_prior(prior_mean, prior_cov, np.shape(prior_mean))
        self.weighting = known_noise(self, sigma, noise)
        self.model_errors = model_errors
        if model_errors is not None:
            self.model_errors = checked_data(model_errors, "model_errors")
        self.max_iterations = require_count("max_iterations", max_iterations)

    def __repr__(self) -> str:
        return f"GaussNewton({name_of(self.model)})"

    def fit_many(self, x: Any, ys: Data) -> Estimates:
        data = DataLayout.of(ys, leading=1)
        rows, failures = finite_rows(data, ys)
        problem = _Problem(self, x, data)
        size = self.layout.size
        values, errors = np.full((2, len(rows), size), np.nan)
        cov = np.full((len(rows), size, size), np.nan) if size <= _MAX_COVARIANCE else None
        for row in sorted(set(range(len(rows))) - failures.keys()):
            try:
                with np.errstate(all="ignore"):
                    values[row], spread = problem.minimise(rows[row])
            except FitError as error:
                failures[row] = str(error)
                continue
            errors[row] = np.linalg.norm(spread, axis=0)
            if cov is not None:
                cov[row] = spread.T @ spread
        value, se = self.layout.unflatten(values), self.layout.unflatten(errors)
        return Estimates(value=value, se=se, cov=cov, failures=failures)


class _Problem:
    """The fit in white coordinates: the field is mean + root z, and the noise has variance one."""

    def __init__(self, solver: GaussNewton, x: Any, data: DataLayout) -> None:
        self.solver, self.x, self.data = solver, x, data
        data.require(self._call(solver.model, solver.mean), "The model", "the measurement")
        self.offset, self.errors = _total_errors(solver, data)
        self.many = batched_model(solver.model, x, solver.layout, data)
        # Every data set starts here, so this linearisation is made once.
        self.origin = np.zeros(solver.root.shape[1])
        self.expected = self._predict(self.origin[None])[0]
        self.first = _Linearised(self._slopes(self.origin, self.expected))

    def _call(self, function: Function, field: Array) -> Any:
        """Call the user's function in the open, so that its exception reaches the message."""
        try:
            return function(self.x, *self.solver.layout.unflatten(field.copy()).values())
        except Exception as error:
            raise FitError(f"{name_of(function)}() raised {describe_exception(error)}") from error

    def _predict(self, points: Array) -> Array:
        """The whitened model, for rows of z."""
        return self.errors.whiten(self.many(self.solver.mean + points @ self.solver.root.T))

    def _slopes(self, z: Array, predicted: Array) -> Array:
        """B = d prediction / dz."""
        solver = self.solver
        if solver.jacobian is None:
            slopes = (self._predict(z + _STEP * np.eye(len(z))) - predicted).T / _STEP
        else:
            matrix = real_form(dense(self._call(solver.jacobian, solver.mean + solver.root @ z)))
            if matrix.shape != (self.data.size, solver.layout.size):
                raise CrimecheckError(
                    "The Jacobian must have a row for each datum and a column for each of the "
                    f"{solver.layout.size} cells; for {self.data} it has shape {matrix.shape}."
                )
            slopes = self.errors.whiten((matrix @ solver.root).T).T
        if not np.isfinite(slopes).all():
            raise FitError("The model or its Jacobian gave NaN or infinity.")
        return np.asarray(slopes)

    def minimise(self, row: Array) -> tuple[Array, Array]:
        """The field, and S with SᵀS its covariance.

        Steps are damped as if the prior were tighter, at first by much. So the coarse features
        settle before the fine ones move, which keeps clear of most false minima.
        """
        solver, target = self.solver, self.errors.whiten(row - self.offset)
        z, predicted, local = self.origin, self.expected, self.first
        damping = _FIRST_DAMPING * float(np.trace(local.gram))
        for _ in range(solver.max_iterations):
            misfit = target - predicted
            downhill, refused = local.slopes.T @ misfit - z, False
            while True:
                step = local.solve(downhill, damping)
                promised = step @ (downhill + damping * step)
                if promised < _TOLERANCE**2 and damping > 1 and not refused:
                    damping = 0.0  # the step may be short only because it is damped
                    continue
                if promised < _TOLERANCE**2:
                    newton = local.solve(downhill, 0.0)
                    # With a large misfit, the model's own curvature shortens the way that is left.
                    if newton @ downhill > _STALLED**2 * max(misfit @ misfit / len(misfit), 1):
                        raise FitError(_STALL)
                    return solver.mean + solver.root @ (z + step), local.spread(solver.root)
                moved = self._predict((z + step)[None])[0]
                change = moved - predicted
                # The fall in cost over the promised one, written so that no large squares cancel.
                kept = (change @ (2 * misfit - change) - step @ (2 * z + step)) / promised
                if kept > _LEAST_KEPT:
                    break
                damping, refused = 4 * damping + 1, True
            damping *= next((factor for share, factor in _EASING if kept > share), 2.0)
            z, predicted = z + step, moved
            local = _Linearised(self._slopes(z, predicted))
        raise FitError("The fit did not converge. Raise max_iterations, or tighten the prior.")


class _Linearised:
    """The curvature BᵀB + I of the cost at one point."""

    def __init__(self, slopes: Array) -> None:
        self.slopes, self.gram = slopes, slopes.T @ slopes

    def _triangle(self, damping: float) -> Array:
        return curvature_root(self.slopes, self.gram, 1 + damping)

    def solve(self, right: Array, damping: float) -> Array:
        """(BᵀB + (1 + damping) I)⁻¹ right."""
        return np.asarray(scipy.linalg.lapack.dpotrs(self._triangle(damping), right)[0])

    def spread(self, root: Array) -> Array:
        """S with SᵀS = root (BᵀB + I)⁻¹ rootᵀ, the field's posterior covariance."""
        return np.asarray(scipy.linalg.solve_triangular(self._triangle(0.0), root.T, "T"))


def _total_errors(solver: GaussNewton, data: DataLayout) -> tuple[Array, Covariance]:
    """The mean and the covariance of all that separates the data from the model."""
    noise = noise_covariance(solver.weighting, data)
    if solver.model_errors is None:
        return np.zeros(data.size), noise
    given = DataLayout.of(solver.model_errors, leading=1)
    if given.shapes != data.shapes or len(draws := data.flatten(solver.model_errors)) < 2:
        raise CrimecheckError(
            f"model_errors must hold two or more draws of {data}, along its first axis."
        )
    return draws.mean(axis=0), Dense(noise.dense() + np.cov(draws.T))
