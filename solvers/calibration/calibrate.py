"""Fit a calibration curve, and run it backwards."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from crimecheck.core.errors import CrimecheckError, FitError, require_count
from crimecheck.core.result import Result
from crimecheck.core.types import Array, Function
from crimecheck.solvers.calibration import monte_carlo, predictions
from crimecheck.solvers.calibration.coverage import Coverage, simulate_coverage
from crimecheck.solvers.calibration.curves import Curves
from crimecheck.solvers.calibration.fitting import Regression, finite_numbers, per_point
from crimecheck.solvers.calibration.inverse import Inverse, Question, checked_limits
from crimecheck.solvers.calibration.lookup import LookupTable, is_monotonic, tabulate
from crimecheck.solvers.calibration.predictions import MEANINGS, Predictions, resolved
from crimecheck.solvers.calibration.scatter import Scatter, scatter_of

if TYPE_CHECKING:
    import pandas as pd

_MOST_TABLE_POINTS = 10**6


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
    """Fit the response `y` to the standards `x`, so that readings can be turned back into inputs.

    If no weights are given and the standards show beyond doubt that their scatter changes with the
    level, the fit is weighted for it. Where they only suggest it, the results carry a caution.

    Parameters
    ----------
    x, y : array
        The standards, and the response to each. Values of `x` may repeat.
    degree : int, optional
        Of a polynomial; by default a straight line.
    model : callable, optional
        Any other curve, ``model(x, **parameters)``.
    start, bounds : dict, optional
        Its first guesses and limits, as for `LeastSquares`.
    sigma : float or array, optional
        The standard deviation of y, one number or one for each point. ``sigma=1`` keeps a fit
        unweighted whatever its scatter.
    weights : array or "auto", optional
        1 / sigma². "auto" learns them from the standards, however little those show.
    sigma_x : float or array, optional
        The standard deviation of x. This makes it Deming's or an orthogonal regression.
    absolute_sigma : bool
        Whether the sigmas are known, and not to be rescaled to match the residuals.

    Returns
    -------
    Calibration
        The curve, with ``.coefficients``, ``.predict(readings)`` and ``.coverage(inputs)``.

    Examples
    --------
    >>> from crimecheck.solvers import calibrate
    >>> line = calibrate([1, 2, 3, 4, 5], [3.1, 4.9, 7.0, 8.9, 11.1])
    >>> line.predict(8.0).sentence
    'The reading 8 gives the input 3.5, between 3.297981 and 3.705406.'
    """
    x, y = finite_numbers("x", x), finite_numbers("y", y)
    if len(x) != len(y):
        raise CrimecheckError(f"x has {len(x)} values and y has {len(y)}. They must pair up.")
    if weights is not None and sigma is not None:
        raise CrimecheckError("Give sigma or weights, not both.")
    must_learn = isinstance(weights, str) and weights == "auto"
    if weights is not None and not must_learn:
        sigma = per_point("weights", weights, x) ** -0.5
    sigma = None if sigma is None else per_point("sigma", sigma, x)
    sigma_x = None if sigma_x is None else per_point("sigma_x", sigma_x, x, or_zero=True)
    regression = Regression(degree, model, start, bounds, sigma, sigma_x, absolute_sigma)
    regression, curve = _fitted(regression, x, y)
    if np.ptp(y) == 0:
        raise CrimecheckError(f"Every y is {y[0]:g}, so a reading says nothing of x.")
    assumed = regression.deviations(curve)
    scatter = scatter_of(curve, y, assumed)
    if sigma is not None or not (must_learn or scatter.is_certain):
        return Calibration(x, y, regression, curve, scatter)
    # An unweighted curve is poor where the scatter is least, so the law is learnt once more.
    curve = _fitted(replace(regression, sigma=scatter.factor), x, y)[1]
    scatter = scatter_of(curve, y, assumed)
    regression, curve = _fitted(replace(regression, sigma=scatter.factor), x, y)
    curve = replace(curve, df=min(scatter.df, curve.df))
    return Calibration(x, y, regression, curve, scatter, learnt_weights=True)


def _fitted(regression: Regression, x: Array, y: Array) -> tuple[Regression, Curves]:
    regression = regression.polished(x, y)
    curve, failures = regression.fit(x, y[None])
    if failures:
        raise FitError(failures[0])
    return regression, curve


@dataclass(frozen=True, repr=False, eq=False)
class Calibration(Result):
    """A fitted curve. Call it for the response at x. `**options` are those of `Question`.

    scatter: what the standards say of their scatter, against that which was given or assumed.
    learnt_weights: whether the fit is weighted for that.

    Notes
    -----
    The options of `predict` are `level`, `interval`, `repeats` (each reading is a mean of so many),
    `mean_response` (the reading has no noise), `reading_sigma` (its noise, if not the standards'),
    `within` (known limits of the input), `calibration_error=False` (leave out the curve's
    uncertainty), `df`, and `draws` and `seed` for Monte Carlo.

    With V(x) the variance of the reading plus that of the curve, the interval "inversion" holds
    every x with (reading − fit(x))² ≤ t² V(x), and is exact for a polynomial with Gaussian noise.
    "wald" is the estimate ± t √V / slope, which is poor where the curve is flat. "monte-carlo"
    takes the quantiles of simulated roots. Turning points are sought on 129 points across the
    standards.

    The fit is weighted if `scatter.odds` is over 200. Over 1, `caution` says that the intervals do
    not hold, and over 0.1, `assumption` says that even scatter is not confirmed.
    """

    x: Array
    y: Array
    regression: Regression
    curve: Curves
    scatter: Scatter
    learnt_weights: bool = False

    def __call__(self, x: Any) -> Array:
        with np.errstate(all="ignore"):
            return self.curve.value(np.array(x, dtype=float, ndmin=1)).reshape(np.shape(x))[()]

    @property
    def coefficients(self) -> Array:
        """Constant first; a model's are in the order of its signature."""
        return np.asarray(self.curve.reported()[0][0])

    @property
    def cov(self) -> Array:
        """Of the coefficients."""
        return np.asarray(self.curve.reported()[1][0])

    @property
    def se(self) -> Array:
        return np.asarray(np.sqrt(np.diag(self.cov)))

    @property
    def residual_sd(self) -> float:
        """In units of `sigma`, where that was given: its square is χ² per degree of freedom.

        With learnt weights it is in units of y: the root mean square over the standards.
        """
        return float(self.curve.misfit[0])

    @property
    def df(self) -> float:
        """Of the noise's size: infinite with `absolute_sigma`, and fewer with learnt weights."""
        return self.curve.df

    @property
    def range(self) -> tuple[float, float]:
        """The lowest and the highest standard."""
        return self.curve.range

    @property
    def caution(self) -> str:
        """Why the intervals may not hold, if the scatter looks uneven. See also `assumption`."""
        if self.learnt_weights or not self.scatter.is_uneven:
            return ""
        text = f"The scatter of the standards looks uneven: it {self.scatter.in_words}"
        if np.ptp(self.curve.sigma):
            text += ", beyond the sigma or weights given"
        if self.scatter.rests_on is not None:
            text += f". That rests on one standard, at x = {self.scatter.rests_on:.7g}: check it"
        return (
            f"{text}. With such scatter the intervals do not hold, and are too narrow where it is "
            "largest. Weight the fit (sigma= or --sigma), or have the weights learnt "
            "(weights='auto' or --weights auto)."
        )

    @property
    def assumption(self) -> str:
        """What the intervals take for granted, if the standards neither doubt nor confirm it."""
        scatter = self.scatter
        if self.learnt_weights or self.caution or not (scatter.is_possible or scatter.is_untested):
            return ""
        law = "follows the sigma or weights given" if np.ptp(self.curve.sigma) else "is even"
        return (
            f"The intervals assume that the scatter {law} along the range, which these standards "
            "are too few to confirm. Repeats at both ends would tell."
        )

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
        return self._predicted(Inverse(self.curve, Question.of(options)), _readings(readings))

    def _predicted(self, inverse: Inverse, readings: Array) -> Predictions:
        return replace(predictions.predict(inverse, readings), caution=self.caution)

    def predict_sample(self, readings: Any, *, pool: bool = False, **options: Any) -> Predictions:
        """One input, from repeated readings. With `pool` their scatter informs the noise too."""
        values = _readings(readings)
        question = Question.of(options | {"repeats": len(values)})
        curve = self._pooled(values, question) if pool else self.curve
        return self._predicted(Inverse(curve, question), values.mean(keepdims=True))

    def _pooled(self, values: Array, question: Question) -> Curves:
        """The curve, with the noise's size taken from its residuals and these repeats together."""
        curve, weighted = self.curve, self.regression.sigma is not None
        if (weighted and not self.learnt_weights) or question.reading_sigma is not None:
            raise CrimecheckError("Only a calibration with no sigma or weights can pool its noise.")
        nearest = np.abs(self(self.x) - values.mean()).argmin()
        squares = len(values) * values.var() / curve.sigma[nearest] ** 2
        df = curve.df + len(values) - 1
        scale = np.sqrt((curve.df * curve.scale**2 + squares) / df)
        directions = curve.directions * scale / np.where(curve.scale > 0, curve.scale, 1.0)
        return replace(curve, misfit=scale, directions=directions, df=df)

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
            x = np.linspace(low, high, require_count("points", points, 2, _MOST_TABLE_POINTS))
            if not is_monotonic(self(x)):
                raise CrimecheckError(
                    f"No lookup table from {low:g} to {high:g}: the curve is flat or not finite "
                    "somewhere there. Choose narrower limits."
                )
            return tabulate(self.curve, x)

    def coverage(self, inputs: Any, *, replicates: int | None = None, **options: Any) -> Coverage:
        """How often intervals at these inputs would cover, were the truth another good fit."""
        ignored = None if self.learnt_weights else self.scatter
        inputs, question = finite_numbers("inputs", inputs), Question.of(options)
        return simulate_coverage(
            self.regression, self.curve, self.y, inputs, question, replicates, ignored
        )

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
            "scatter": {
                "uneven": self.scatter.is_uneven,
                "odds": self.scatter.odds,
                "ratio": self.scatter.ratio,
                "weighted_for": self.learnt_weights,
            },
            "caution": self.caution,
            "assumption": self.assumption,
        }

    @property
    def sentence(self) -> str:
        how, misfit = "", f"Residual standard deviation {self.residual_sd:.7g}"
        if self.learnt_weights:
            how = ", with weights"
            misfit = (
                f"The weights were learnt from the standards, whose scatter {self.scatter.in_words}"
            )
        elif self.regression.sigma is not None:
            in_both = self.regression.sigma_x is not None
            how = ", with errors in both variables" if in_both else ", with weights"
            misfit = f"χ² per degree of freedom {self.residual_sd**2:.5g}"
        return (
            f"Fitted {self.regression.name} to {len(self.x):,} points{how}, for x from "
            f"{_spans([self.range])}. {misfit}."
        )

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        terms = list(self.curve.form.names)
        return pd.DataFrame({"term": terms, "coefficient": self.coefficients, "se": self.se})

    def describe(self) -> list[Any]:
        # Four digits past the error, since correlated coefficients must cancel when they are used.
        digits = list(map(resolved, self.coefficients, self.se * 1e-4))
        blocks = [self.sentence, self.to_frame().assign(coefficient=digits)]
        if doubt := self.caution or self.assumption:
            blocks.append(doubt)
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
