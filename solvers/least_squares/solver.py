"""Nonlinear least squares, for one data set or thousands at once."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from crimecheck.core.batching import FEWEST_TO_BROADCAST, Batched, batched_model
from crimecheck.core.covariance import Covariance, Diagonal
from crimecheck.core.derivatives import EPSILON, SINGLE_EPSILON
from crimecheck.core.errors import CrimecheckError, describe_exception, require_count
from crimecheck.core.estimate import Estimate, Estimates
from crimecheck.core.layout import DataLayout, Layout, copy_of_design, from_outputs, outputs
from crimecheck.core.signatures import name_of
from crimecheck.core.types import Array, Data, Function, Parameters
from crimecheck.solvers.differences import Problem
from crimecheck.solvers.least_squares.normal_equations import blocks
from crimecheck.solvers.least_squares.options import (
    Weighting,
    checked_bounds,
    checked_start,
    flat_bounds,
    flat_starts,
)
from crimecheck.solvers.least_squares.trust_region import Solution, Status
from crimecheck.solvers.marquardt import minimise

_REWEIGHTINGS = 4  # for weights that follow the curve; each round gains a digit or more
_PROBE_SPREAD = 1e-4  # of the start: far above rounding, and hardly leaving the model's domain
_SANDWICH_BLOCK = 200_000  # values in the Jacobians of one block of rows
_REASONS = {
    Status.NOT_FINITE: "The data, the start or the model at the start is not finite.",
    Status.EXHAUSTED: "The fit did not converge. Start closer, or raise max_iterations.",
    Status.STALLED: "The fit stalled short of a minimum. Is the model smooth in its parameters?",
    Status.NO_EFFECT: "The fit ended where a parameter has no effect. Start closer, or bound it.",
}


class LeastSquares:
    """A solver that minimises the weighted squares of y − model(x, **parameters).

    `solver(x, y)` gives an `Estimate`, or raises `FitError`. In a run it fits thousands of data
    sets at once, through `fit_many`.

    Parameters
    ----------
    model
        `model(x, **parameters)` -> an array, real or complex, or a dict of arrays.
    start
        Name -> number or array, or `start(x, y)` -> such a dict. These are what is fitted; the
        model's other parameters keep their defaults.
    bounds
        Name -> (lower, upper), with None for no limit. The model is never called outside them.
    sigma
        The size of the errors: a number, one for each point, a covariance matrix, or a dict of
        these by output. Give at most one of `sigma`, `weights` and `noise`.
    weights
        1/sigma², point by point.
    noise
        A `cc.noise` model, or a dict of them, whose covariance weights the fit. One that depends on
        the signal is evaluated at the fitted curve.
    absolute_sigma
        Whether the errors' size is known, and not estimated from the residuals. By default it is
        known for `noise`, and estimated otherwise, as in `curve_fit`.
    sandwich
        Report the HC3 covariance, which holds when the weights are wrong.
    max_iterations
        A fit that needs more fails.

    Notes
    -----
    A replicate's answer never depends on the others in its batch. `fit_many` stops within about
    0.01 standard errors of the minimum, and a single call 0.000001. Steps follow each parameter's
    own scale. `sandwich` does not allow for correlation that `noise` or `sigma` leaves out.
    `crimecheck.solvers.marquardt.minimise` is the same method on flat arrays.

    A model that cannot broadcast, such as one that integrates an ODE, is called about one to five
    times for each fit in a batch of thousands. That needs one truth, and a `start` that is a dict.
    A batch of only a few data sets takes up to twice the calls that `curve_fit` would, and a poor
    start in a flat valley several times as many.

    Examples
    --------
    >>> import numpy as np
    >>> from crimecheck.solvers import LeastSquares
    >>> def decay(t, amplitude, rate):
    ...     return amplitude * np.exp(-rate * t)
    >>> t = np.linspace(0, 4, 30)
    >>> solver = LeastSquares(decay, {"amplitude": 1, "rate": 1}, bounds={"rate": (0, None)})
    >>> print(f"{solver(t, decay(t, 2.0, 1.3)).value['rate']:.4f}")
    1.3000
    """

    _has_one_truth = True

    def __init__(
        self,
        model: Function,
        start: Mapping[str, Any] | Function,
        bounds: Mapping[str, tuple[Any, Any]] | None = None,
        *,
        sigma: Any = None,
        weights: Any = None,
        noise: Any = None,
        absolute_sigma: bool | None = None,
        sandwich: bool = False,
        max_iterations: int = 5000,
    ) -> None:
        if not callable(model):
            raise CrimecheckError(f"model must be a function; got {type(model).__name__}.")
        self.model = model
        self.start = start if callable(start) else checked_start(start, model)
        self.bounds = checked_bounds(bounds)
        self.weighting = Weighting(sigma, weights, noise)
        self.absolute_sigma = noise is not None if absolute_sigma is None else absolute_sigma
        self.sandwich = sandwich
        self.max_iterations = require_count("max_iterations", max_iterations)
        if not callable(self.start):
            layout = Layout.of(self.start)
            lower, upper = flat_bounds(self.bounds, layout)
            flat = layout.flatten(self.start)
            for name, outside in layout.unflatten((flat < lower) | (flat > upper)).items():
                if outside.any():
                    raise CrimecheckError(f"start[{name!r}] lies outside its bounds. Move it in.")

    def __repr__(self) -> str:
        return f"LeastSquares({name_of(self.model)})"

    def __call__(self, x: Any, y: Data) -> Estimate:
        ys = from_outputs({name: np.asarray(part)[None] for name, part in outputs(y).items()})
        return self._fit(x, ys, polish=True)[0]

    def fit_many(self, x: Any, ys: Data) -> Estimates:
        """Fit each data set along the first axis of `ys`, independently of the others."""
        return self._fit(x, ys, polish=False)

    def for_varied_truths(self) -> "LeastSquares":
        """This solver, for batches whose fits end far apart: it tries to share less among them."""
        solver = copy.copy(self)
        solver._has_one_truth = False
        return solver

    def _fit(self, x: Any, ys: Data, polish: bool) -> Estimates:
        shape = DataLayout.of(ys, leading=1)
        try:
            data = shape.flatten(ys)
        except (TypeError, ValueError):
            raise CrimecheckError("y must be an array of numbers, or a dict of them.") from None
        layout, start = flat_starts(self.start, self.model, x, data, shape)
        df = shape.size - layout.size
        if df < 0:
            raise CrimecheckError(
                f"{shape.size} data values cannot determine {layout.size} parameters."
            )
        lower, upper = flat_bounds(self.bounds, layout)
        start = start.clip(lower, upper)
        usable = np.argmax(np.isfinite(start).all(axis=1))
        precision = self._precision(x, layout.unflatten(start[usable].copy()), shape)
        # The probe's rows are too alike to earn trust for the fit, so it has its own copy.
        predict, probe = (batched_model(self.model, x, layout, shape) for _ in range(2))
        with np.errstate(all="ignore"):
            costly = not polish and not _broadcasts(probe, start[usable], lower, upper)
            alike = self._has_one_truth and not callable(self.start)
            plain = Problem(predict, data, lower, upper, None, precision, costly, alike)
            solution = self._solve(plain, start, shape, polish)
        failed = np.flatnonzero(solution.status).tolist()
        failures = {row: _REASONS[Status(solution.status[row])] for row in failed}
        solution.values[failed] = solution.inverse[failed] = np.nan
        # A size of error that was estimated calls for Student's intervals.
        known = self.absolute_sigma and not self.sandwich
        return Estimates(
            value=layout.unflatten(solution.values),
            cov=solution.inverse,
            df=None if known or not df else df,
            failures=failures,
        )

    def _precision(self, x: Any, start: Parameters, shape: DataLayout) -> float:
        """Call the model once in the open, so that a mistake in it is not taken for a bad fit."""
        try:
            with np.errstate(all="ignore"):
                made = self.model(copy_of_design(x), **start)
        except Exception as error:
            if callable(self.start) and isinstance(error, ArithmeticError):
                return EPSILON
            raise CrimecheckError(
                f"At the start, {name_of(self.model)}() raised {describe_exception(error)}"
            ) from error
        arrays = {name: np.asarray(part) for name, part in outputs(made).items()}
        spread = {
            name: part if part.ndim else np.broadcast_to(part, shape.shapes.get(name, ()))
            for name, part in arrays.items()
        }
        shape.require(from_outputs(spread), "The model", "the measurement")
        single = any(part.dtype in (np.float32, np.complex64) for part in arrays.values())
        return SINGLE_EPSILON if single else EPSILON

    def _solve(self, plain: Problem, start: Array, shape: DataLayout, polish: bool) -> Solution:
        """The solution, with the estimates' covariance in place of (JᵀJ)⁻¹."""
        if not self.weighting.follows_signal(shape):
            return self._minimum(_whitened(plain, self.weighting.covariance(shape)), start, polish)
        # The weights need a curve, so an unweighted fit comes first.
        solution = minimise(plain, start, max_iterations=self.max_iterations)
        plain = replace(plain, alike=False)
        for _ in range(_REWEIGHTINGS):
            rows = np.flatnonzero(solution.status == Status.CONVERGED)
            curves = plain.predict(solution.values[rows])
            covariances = [self.weighting.covariance(shape, curve) for curve in curves]
            if rows.size and isinstance(covariances[0], Diagonal):
                ones = np.ones(shape.size)
                weights = np.array([errors.whiten(ones) for errors in covariances if errors])
                problem = replace(plain, data=plain.data[rows] * weights, weights=weights)
                solution.take(rows, self._minimum(problem, solution.values[rows], polish))
                continue
            # Correlated errors give each row a matrix of its own, so these go one by one.
            for row, covariance in zip(rows[:, None], covariances, strict=True):
                problem = _whitened(replace(plain, data=plain.data[row]), covariance)
                solution.take(row, self._minimum(problem, solution.values[row], polish))
        return solution

    def _minimum(self, problem: Problem, start: Array, polish: bool) -> Solution:
        """One weighted fit. Its `inverse` is scaled to be the covariance."""
        solution = minimise(problem, start, max_iterations=self.max_iterations, polish=polish)
        if self.sandwich:
            count, points = problem.data.shape
            for part in blocks(0, count, start.shape[1] * points, _SANDWICH_BLOCK):
                rows = np.arange(part.start, part.stop)
                solution.inverse[rows] = _sandwich(problem, solution, rows)
        elif not self.absolute_sigma:
            solution.inverse *= (solution.cost / (problem.df or np.nan))[:, None, None]
        return solution


def _broadcasts(predict: Batched, start: Array, lower: Array, upper: Array) -> bool:
    """Tried on rows of its own, so that the answer is the same for a batch of any size."""
    factors = 1 + _PROBE_SPREAD * np.arange(FEWEST_TO_BROADCAST)[:, None]
    predict((start * factors).clip(lower, upper))
    return bool(predict.attempts)


def _whitened(problem: Problem, covariance: Covariance | None) -> Problem:
    """The same problem with white errors, where plain least squares is the right fit."""
    if covariance is None:
        return problem
    return replace(
        problem,
        predict=lambda values: covariance.whiten(problem.predict(values)),
        data=covariance.whiten(problem.data),
    )


def _sandwich(problem: Problem, solution: Solution, rows: Array) -> Array:
    """Each point's squared pull on the estimates, had the fit been made without it, summed."""
    values = solution.values[rows]
    centre = problem.at(values, rows)
    slopes = problem.slopes(rows, values, centre, solution.steps[rows])[0]
    influence = solution.inverse[rows] @ slopes
    leverage = np.sum(influence * slopes, axis=1)
    pulls = influence * ((problem.data[rows] - centre) / (1 - leverage))[:, None]
    return np.asarray(pulls @ pulls.mT)
