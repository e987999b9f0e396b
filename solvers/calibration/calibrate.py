"""Fit a calibration curve, and run it backwards."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError, FitError, require_count
from crimecheck.core.result import Result
from crimecheck.core.types import Array, Function
from crimecheck.solvers.calibration import monte_carlo, predictions, rivals
from crimecheck.solvers.calibration.curves import Curves
from crimecheck.solvers.calibration.fitting import Regression, finite_numbers, per_point
from crimecheck.solvers.calibration.inverse import Inverse, Question, checked_limits
from crimecheck.solvers.calibration.lookup import LookupTable, tabulate
from crimecheck.solvers.calibration.predictions import MEANINGS, Predictions, resolved


def calibrate(
    x: Any,
    y: Any,
    degree: int | None = None,
    *,
    model: Function | None = None,
    start: Mapping[str, Any] | Function | None = None,
    bounds: Mapping[str, tuple[Any, Any]] | None = None,
    sigma: Any = None,
    weights: Any = None,
    sigma_x: Any = None,
    absolute_sigma: bool = False,
) -> "Calibration":
    """Fit the response `y` to the standards `x`.

    degree: of a polynomial; by default a straight line.
    model, start, bounds: any other curve `model(x, **parameters)`, as for `LeastSquares`.
    sigma: the standard deviation of y, one number or one for each point. `weights` is 1/sigma².
    sigma_x: the same for x. This makes it Deming's or an orthogonal regression.
    absolute_sigma: the sigmas are known, and not to be rescaled to match the residuals.
    """
    x, y = finite_numbers("x", x), finite_numbers("y", y)
    if len(x) != len(y):
        raise CrimecheckError(f"x has {len(x)} values and y has {len(y)}. They must pair up.")
    if weights is not None:
        if sigma is not None:
            raise CrimecheckError("Give sigma or weights, not both.")
        sigma = per_point("weights", weights, x) ** -0.5
    sigma = None if sigma is None else per_point("sigma", sigma, x)
    sigma_x = None if sigma_x is None else per_point("sigma_x", sigma_x, x, or_zero=True)
    regression = Regression(degree, model, start, bounds, sigma, sigma_x, absolute_sigma)
    regression = regression.polished(x, y)
    curve, failures = regression.fit(x, y[None])
    if failures:
        raise FitError(failures[0])
    if np.ptp(y) == 0:
        raise CrimecheckError(f"Every y is {y[0]:g}, so a reading says nothing of x.")
    return Calibration(x, y, regression, curve)


@dataclass(frozen=True, repr=False, eq=False)
class Calibration(Result):
    """A fitted curve. Call it for the response at x. `**options` are those of `Question`."""

    x: Array
    y: Array
    regression: Regression
    curve: Curves

    def __call__(self, x: Any) -> Array:
        with np.errstate(all="ignore"):
            return self.curve.value(np.array(x, dtype=float, ndmin=1)).reshape(np.shape(x))[()]

    @property
    def coefficients(self) -> Array:
        """Constant first; a model's are in the order of its signature."""
        return np.asarray(self.curve.reported()[0][0])

    @property
    def cov(self) -> Array:
        return np.asarray(self.curve.reported()[1][0])

    @property
    def se(self) -> Array:
        return np.asarray(np.sqrt(np.diag(self.cov)))

    @property
    def residual_sd(self) -> float:
        """In units of `sigma`, where that was given: its square is χ² per degree of freedom."""
        return float(self.curve.misfit[0])

    @property
    def df(self) -> float:
        return self.curve.df

    @property
    def range(self) -> tuple[float, float]:
        return self.curve.range

    def standard_error(self, x: Any) -> Array:
        """Of the fitted response at x."""
        variance = self.curve.variance(np.array(x, dtype=float, ndmin=1))
        return np.asarray(np.sqrt(variance).reshape(np.shape(x)))[()]

    def band(self, x: Any, **options: Any) -> tuple[Array, Array]:
        """The limits within which a reading at x is expected."""
        inverse = Inverse(self.curve, Question.of(options))
        half = inverse.critical * inverse.spread(finite_numbers("x", x))
        return self(x) - half, self(x) + half

    def stretches(self, within: tuple[float, float] | None = None) -> list[tuple[float, float]]:
        """The parts of the calibrated range, or of `within`, on which the curve is monotonic."""
        low, high = self.range if within is None else checked_limits(within)
        with np.errstate(all="ignore"):
            profile = Inverse(self.curve, Question()).profile
        turns = profile.x[profile.turns]
        margin = 1e-6 * np.ptp(self.range)  # turning points are no more precise
        inner = turns[(low + margin < turns) & (turns < high - margin)]
        return list(pairwise([low, *inner.tolist(), high]))

    def predict(self, readings: Any, **options: Any) -> Predictions:
        """The input behind each reading, with its interval."""
        return predictions.predict(Inverse(self.curve, Question.of(options)), _readings(readings))

    def predict_sample(self, readings: Any, *, pool: bool = False, **options: Any) -> Predictions:
        """One input, from repeated readings. With `pool` their scatter informs the noise too."""
        values, curve = _readings(readings), self.curve
        if pool:
            if self.regression.sigma is not None or options.get("reading_sigma") is not None:
                raise CrimecheckError("Only an unweighted calibration can pool its noise.")
            df = curve.df + len(values) - 1
            scale = np.sqrt((curve.df * curve.scale**2 + len(values) * values.var()) / df)
            directions = curve.directions * scale / np.where(curve.scale > 0, curve.scale, 1.0)
            curve = replace(curve, misfit=scale, directions=directions, df=df)
        question = Question.of(options | {"repeats": len(values)})
        return predictions.predict(Inverse(curve, question), values.mean(keepdims=True))

    def simulate(self, reading: float, **options: Any) -> monte_carlo.Simulation:
        """The Monte Carlo distribution of the input behind one reading."""
        inverse, values = Inverse(self.curve, Question.of(options)), _readings(reading)
        if len(values) > 1:
            raise CrimecheckError("simulate takes one reading; predict takes many.")
        with np.errstate(all="ignore"):
            roots = inverse.roots(values)[1]
            if len(roots) != 1:
                why = MEANINGS["ambiguous" if len(roots) else "no-root"]
                raise CrimecheckError(f"The reading {values[0]:g} has no one estimate: {why}.")
            return monte_carlo.simulate(inverse, values[0], roots[0])

    def lookup_table(
        self, points: int = 256, within: tuple[float, float] | None = None
    ) -> LookupTable:
        """The curve as a table over the calibrated range, or `within`. It must not turn there."""
        stretches = self.stretches(within)
        low, high = stretches[0][0], stretches[-1][1]
        if len(stretches) > 1:
            raise CrimecheckError(
                f"No lookup table from {low:g} to {high:g}: the curve is not monotonic there. "
                f"Keep within one of these stretches: {_spans(stretches)}."
            )
        with np.errstate(all="ignore"):
            x = np.linspace(low, high, require_count("points", points, 2, 10**6))
            if not abs(np.sign(np.diff(self(x))).sum()) == points - 1:
                raise CrimecheckError(
                    f"No lookup table from {low:g} to {high:g}: the curve is flat or not finite "
                    "somewhere there. Choose narrower limits."
                )
            return tabulate(self.curve, x)

    def coverage(
        self, inputs: Any, *, replicates: int | None = None, **options: Any
    ) -> rivals.Coverage:
        """How often intervals at these inputs would cover, were the truth another good fit."""
        inputs, question = finite_numbers("inputs", inputs), Question.of(options)
        return rivals.coverage(self.regression, self.curve, self.y, inputs, question, replicates)

    def to_dict(self) -> dict[str, Any]:
        return {
            "curve": self.regression.name,
            "terms": list(self.curve.form.names),
            "coefficients": self.coefficients.tolist(),
            "standard_errors": self.se.tolist(),
            "covariance": self.cov.tolist(),
            "residual_sd": self.residual_sd,
            "df": self.df,
            "points": len(self.x),
            "range": self.range,
            "stretches": self.stretches(),
        }

    def describe(self) -> list[Any]:
        import pandas as pd

        how = "" if self.regression.sigma is None else ", with weights"
        how = how if self.regression.sigma_x is None else ", with errors in both variables"
        misfit = f"Residual standard deviation {self.residual_sd:.7g}"
        misfit = f"χ² per degree of freedom {self.residual_sd**2:.5g}" if how else misfit
        terms = {
            "term": self.curve.form.names,
            "coefficient": list(map(resolved, self.coefficients, self.se * 1e-4)),
            "se": self.se,
        }
        blocks = [
            f"Fitted {self.regression.name} to {len(self.x):,} points{how}, for x from "
            f"{_spans([self.range])}. {misfit}.",
            pd.DataFrame(terms),
        ]
        if len(stretches := self.stretches()) > 1:
            blocks.append(f"The curve turns. It can be inverted on each of: {_spans(stretches)}.")
        return blocks


def _readings(given: Any) -> Array:
    if np.size(given) == 0:
        raise CrimecheckError("There are no readings.")
    return finite_numbers("readings", given)


def _spans(stretches: list[tuple[float, float]]) -> str:
    return "; ".join(
        " to ".join(resolved(end, high - low) for end in (low, high)) for low, high in stretches
    )
