"""Inverse prediction as a solver for scenarios: calibrate, then invert, in every replicate."""

import copy
import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError, require_count, suggest
from crimecheck.core.estimate import Estimate, Estimates, critical_value
from crimecheck.core.signatures import named_parameters
from crimecheck.core.types import Array, Data, Function
from crimecheck.solvers.calibration.curves import Curves, Polynomial, linear_fit
from crimecheck.solvers.calibration.fitting import Regression, finite_numbers
from crimecheck.solvers.calibration.inverse import Inverse, Question
from crimecheck.solvers.calibration.lookup import interpolate, is_monotonic
from crimecheck.solvers.calibration.predictions import predict

METHODS = ("root", "lookup", "reversed")
_CURVES_AT_ONCE = 256  # their tabulated profiles stay in the processor's cache
_REASONS = {
    "no-root": "The fitted curve never gives this reading.",
    "ambiguous": "The fitted curve gives this reading at several inputs.",
    "outside": "The reading lies outside the calibrated range.",
}


class InversePrediction:
    """A solver for the input `x0` behind a reading, which calibrates anew in every replicate.

    The design `x` holds the standards. The data are a dict: "calibration" is the response to each
    standard, "reading" the `repeats` readings of the unknown input, and "standards" the standards
    as measured, with `measured_standards` or `sigma_x`. Unlike `calibrate`, it never learns
    weights.

    Parameters
    ----------
    degree, model, start, bounds, sigma, sigma_x, absolute_sigma
        The curve and its errors, as for `calibrate`.
    measured_standards : bool
        Whether to fit against the measured "standards", and not the design.
    method : {"root", "lookup", "reversed"}
        Solve the curve; interpolate in a table; or regress x on y, which is the bad example.
    points : int
        Of that table.
    extrapolate : bool
        Whether a reading beyond the calibrated range gets an estimate, or is a failed fit. Without
        it, an interval that has no end stops at the end of that range.
    **options
        Those of `Calibration.predict`, such as ``repeats``, ``interval`` and ``within``.

    Returns
    -------
    InversePrediction
        ``solver(x, y)`` gives an `Estimate` of "x0", and ``solver.model`` is its forward model.

    Examples
    --------
    >>> from crimecheck.solvers import InversePrediction
    >>> data = {"calibration": [3.1, 4.9, 7.0, 8.9, 11.1], "reading": [8.0]}
    >>> round(float(InversePrediction(1)([1, 2, 3, 4, 5], data).value["x0"]), 6)
    3.5
    """

    def __init__(
        self,
        degree: int | None = None,
        *,
        model: Function | None = None,
        start: Mapping[str, Any] | Function | None = None,
        bounds: Mapping[str, tuple[Any, Any]] | None = None,
        sigma: Any = None,
        sigma_x: Any = None,
        absolute_sigma: bool = False,
        measured_standards: bool = False,
        method: str = "root",
        points: int = 256,
        extrapolate: bool = False,
        **options: Any,
    ) -> None:
        self.regression = Regression(degree, model, start, bounds, sigma, sigma_x, absolute_sigma)
        self.question = Question.of({"draws": 2000} | options)
        if method not in METHODS:
            raise CrimecheckError(f"No method {method!r}. {suggest(method, METHODS)}")
        if method == "reversed" and (model is not None or sigma is not None):
            raise CrimecheckError("Reversed regression takes a degree, and no model or weights.")
        self.method, self.extrapolate = method, extrapolate
        self.points = require_count("points", points, 2, 10**5)
        self.measured_standards = measured_standards or sigma_x is not None
        self.model = _forward(model, self.question.repeats, self.measured_standards)

    def __repr__(self) -> str:
        return f"InversePrediction({self.regression.name}, {self.method})"

    def at_level(self, level: float) -> "InversePrediction":
        """The same solver, with intervals at another level."""
        other = copy.copy(self)
        other.question = replace(self.question, level=level)
        return other

    def __call__(self, x: Any, y: Data) -> Estimate:
        self._require_outputs(y)
        return self.fit_many(x, {name: np.asarray(part)[None] for name, part in y.items()})[0]

    def _require_outputs(self, y: Data) -> None:
        needed = {"calibration", "reading"}
        if self.measured_standards:
            needed.add("standards")
        if not isinstance(y, Mapping) or y.keys() != needed:
            raise CrimecheckError(f"InversePrediction needs a dict of {sorted(needed)}.")

    def fit_many(self, x: Any, ys: Data) -> Estimates:
        """Estimates for stacked data sets. A row that has none is among their failures."""
        self._require_outputs(ys)
        standards, responses = finite_numbers("x", x), np.asarray(ys["calibration"], dtype=float)
        readings = np.asarray(ys["reading"], dtype=float).reshape(len(responses), -1)
        if responses.shape[1:] != standards.shape or readings.shape[1] != self.question.repeats:
            raise CrimecheckError(
                f"Expected a response to each of {len(standards)} standards and repeats="
                f"{self.question.repeats} readings; got {responses[0].size} and "
                f"{readings.shape[1]}."
            )
        measured = np.asarray(ys["standards"], dtype=float) if self.measured_standards else None
        curves, failures = self.regression.fit(standards, responses, measured)
        means = readings.mean(axis=1)
        with np.errstate(all="ignore"):
            if self.method == "reversed":
                inputs = standards if measured is None else measured
                answers = self._reversed(inputs, responses, means, len(curves.parameters) - 1)
            else:
                answers = np.full((4, len(means)), np.nan)
                usable = np.setdiff1d(np.flatnonzero(np.isfinite(means)), list(failures))
                for first in range(0, len(usable), _CURVES_AT_ONCE):
                    rows = usable[first : first + _CURVES_AT_ONCE]
                    answers[:, rows], reasons = self._invert(curves.take(rows), means[rows])
                    failures |= {int(rows[row]): reason for row, reason in reasons.items()}
        for row in np.flatnonzero(np.isnan(answers[0])):
            failures.setdefault(int(row), "The data hold NaN or infinity.")
        answers[:, list(failures)] = np.nan
        coefficients = curves.reported()[0]
        # The curve goes back too, so that the forward model can be called at each estimate.
        nuisance = {"coefficients": coefficients}
        if self.regression.model is not None:
            nuisance = dict(zip(curves.form.names, coefficients.T, strict=True))
        return Estimates(
            value={"x0": answers[0], **nuisance},
            se={"x0": answers[1]},
            df=None if np.isinf(curves.df) else curves.df,
            interval={"x0": (answers[2], answers[3])},
            level=self.question.level,
            failures=failures,
        )

    def _invert(self, curves: Curves, readings: Array) -> tuple[Array, dict[int, str]]:
        """Rows of estimates, errors, lower and upper limits; and why some curves gave none."""
        inverse = Inverse(curves, self.question)
        found = predict(inverse, readings)
        reasons: dict[int, str] = {}
        for flag, reason in _REASONS.items():
            if flag != "outside" or not self.extrapolate or self.method == "lookup":
                reasons = (  # the first reason that applies stands
                    dict.fromkeys(np.flatnonzero(found.flags[flag]).tolist(), reason) | reasons
                )
        if not self.extrapolate:
            # The input is taken to lie among the standards, so no interval need be endless.
            found.lower[np.isneginf(found.lower)] = inverse.core[0]
            found.upper[np.isposinf(found.upper)] = inverse.core[1]
        if self.method == "lookup":
            x = np.linspace(*inverse.core, self.points)
            tables = curves.value(np.tile(x, (len(curves), 1)), np.arange(len(curves)))
            for row, table in enumerate(tables):
                found.estimate[row] = interpolate(readings[row], x, table)
                if not is_monotonic(table):
                    reasons[row] = "The fitted curve is not monotonic, so it gives no lookup table."
        return np.array([found.estimate, found.se, found.lower, found.upper]), reasons

    def _reversed(self, inputs: Array, responses: Array, readings: Array, degree: int) -> Array:
        """The usual prediction interval, with the roles of x and y swapped."""
        centre, spread = responses.mean(axis=1), responses.std(axis=1)
        form, df = Polynomial(degree), responses.shape[1] - degree - 1
        basis = form.basis((responses - centre[:, None]) / spread[:, None])
        parameters, directions, squares = linear_fit(
            basis, np.broadcast_to(inputs, responses.shape)
        )
        at = (readings - centre) / spread
        leverage = sum(form(at, direction) ** 2 for direction in directions)
        value = form(at, parameters)
        se = np.sqrt(squares / df * (1 / self.question.repeats + leverage))
        half = critical_value(self.question.level, df) * se
        return np.array([value, se, value - half, value + half])


def _polynomial(x: Array, coefficients: Array) -> Array:
    return np.asarray(sum(factor * x**power for power, factor in enumerate(coefficients)))


def _forward(curve: Function | None, repeats: int, measured_standards: bool) -> Function:
    """The data that a curve and an input would give."""
    response = curve or _polynomial
    parameters = named_parameters(response, 1)
    if {"x", "x0"} & parameters.keys():
        raise CrimecheckError(
            "x0 names the unknown input. Give the curve's parameter another name."
        )

    def calibration_and_reading(x: Array, x0: float, **values: Any) -> Data:
        standards = np.asarray(x, dtype=float)
        data = {
            "calibration": response(standards, **values),
            "reading": response(np.ones(repeats) * x0, **values),
        }
        return data | {"standards": standards} if measured_standards else data

    # A scenario reads the names of the parameters from the signature.
    argument = inspect.Parameter
    signature = [argument(name, argument.POSITIONAL_OR_KEYWORD) for name in ("x", "x0")]
    signature += [
        argument(name, argument.KEYWORD_ONLY, default=default)
        for name, default in parameters.items()
    ]
    vars(calibration_and_reading)["__signature__"] = inspect.Signature(signature)
    return calibration_and_reading
