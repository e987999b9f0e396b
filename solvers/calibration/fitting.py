"""How a calibration curve is fitted: its form, its weights and the errors in its standards."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from crimecheck.core.covariance import eigen_root
from crimecheck.core.errors import CrimecheckError, require_count
from crimecheck.core.signatures import name_of
from crimecheck.core.types import Array, Function
from crimecheck.solvers.calibration import orthogonal
from crimecheck.solvers.calibration.curves import (
    Curves,
    Polynomial,
    UserCurve,
    linear_fit,
)
from crimecheck.solvers.least_squares.solver import LeastSquares

MAX_DEGREE = 12  # a higher one swings wildly between any usual standards


@dataclass(frozen=True, eq=False)
class Regression:
    """The options of `calibrate`, checked."""

    degree: int | None = None
    model: Function | None = None
    start: Mapping[str, Any] | Function | None = None
    bounds: Mapping[str, tuple[Any, Any]] | None = None
    sigma: Any = None
    sigma_x: Any = None
    absolute_sigma: bool = False

    def __post_init__(self) -> None:
        if self.model is None:
            if self.start is not None or self.bounds is not None:
                raise CrimecheckError(
                    "start and bounds belong to a model; a polynomial needs none."
                )
            degree = 1 if self.degree is None else self.degree
            object.__setattr__(self, "degree", require_count("degree", degree, 1, MAX_DEGREE))
        elif self.degree is not None:
            raise CrimecheckError("Give a degree or a model, not both.")
        elif self.start is None:
            raise CrimecheckError("A model needs first guesses, such as start={'gain': 1.0}.")
        if self.sigma is None and (self.sigma_x is not None or self.absolute_sigma):
            raise CrimecheckError(
                "Errors in x, and absolute_sigma, need sigma too: the standard deviation of y."
            )

    @property
    def name(self) -> str:
        """The curve, as a sentence names it."""
        if self.model is not None:
            return f"the model {name_of(self.model)}"
        return "a straight line" if self.degree == 1 else f"a polynomial of degree {self.degree}"

    @property
    def is_deming(self) -> bool:
        """Whether errors in both variables have a closed form."""
        alike = self.sigma_x is not None and np.ptp(self.sigma) == np.ptp(self.sigma_x) == 0
        return bool(self.degree == 1 and alike)

    def deviations(self, curve: Curves) -> Array:
        """Of each standard about the fitted curve, up to a factor, with any error in x."""
        if self.sigma_x is None:
            return curve.sigma
        return np.asarray(np.hypot(curve.sigma, curve.slope(curve.standards) * self.sigma_x))

    def polished(self, standards: Array, y: Array) -> "Regression":
        """With a model's start at the best fit: batched fits stop a few digits short of it."""
        if self.model is None or self.start is None:
            return self
        if not callable(self.start):
            self._degrees_of_freedom(standards, len(self.start))
        solver = LeastSquares(self.model, self.start, self.bounds, sigma=self.sigma)
        return replace(self, start=solver(standards, y).value)

    def fit(
        self, standards: Array, ys: Array, measured: Array | None = None
    ) -> tuple[Curves, dict[int, str]]:
        """A curve for each row of `ys`, and why some rows failed.

        `measured` holds the standards as each row recorded them, where these differ.
        """
        sigma = per_point("sigma", 1.0 if self.sigma is None else self.sigma, standards)
        x = standards[None] if measured is None else measured
        failures: dict[int, str] = {}
        with np.errstate(all="ignore"):
            if self.degree is not None:
                curves = self._polynomial(standards, x, ys, sigma, self.degree)
            else:
                curves, failures = self._user_curve(standards, x, ys, sigma)
            if self.sigma_x is not None:
                sigma_x = per_point("sigma_x", self.sigma_x, standards, or_zero=True)
                refine = orthogonal.deming if self.is_deming else orthogonal.orthogonal
                curves = refine(curves, np.broadcast_to(x, ys.shape), ys, sigma_x)
        if self.absolute_sigma:
            curves = replace(curves, df=np.inf)
        # So far the directions were for noise of exactly `sigma`.
        curves = replace(curves, directions=curves.directions * curves.scale)
        for row in np.flatnonzero(~np.isfinite(curves.directions + curves.parameters).all((0, 1))):
            failures.setdefault(int(row), "The fit found no curve that these points determine.")
        return curves, failures

    def _polynomial(
        self, standards: Array, x: Array, ys: Array, sigma: Array, degree: int
    ) -> Curves:
        df = self._degrees_of_freedom(standards, degree + 1)
        low, high = float(standards.min()), float(standards.max())
        form = Polynomial(degree, (low + high) / 2, (high - low) / 2)
        parameters, directions, squares = linear_fit(form.basis(x) / sigma[:, None], ys / sigma)
        return Curves(form, parameters, directions, np.sqrt(squares / df), df, standards, sigma)

    def _user_curve(
        self, standards: Array, x: Array, ys: Array, sigma: Array
    ) -> tuple[Curves, dict[int, str]]:
        assert self.model is not None and self.start is not None
        solver = LeastSquares(self.model, self.start, self.bounds, sigma=sigma)
        if len(x) == 1 and len(ys) > 1:  # one design for all, so one batch
            fits = [solver.fit_many(x[0], ys)]
        else:
            fits = [solver.fit_many(*pair) for pair in zip(x, ys[:, None], strict=True)]
        names = list(fits[0].value)
        if any(value.ndim > 1 for value in fits[0].value.values()):
            raise CrimecheckError("Each parameter of a calibration model must be a single number.")
        failures = {
            at + row: why for at, fit in enumerate(fits) for row, why in fit.failures.items()
        }
        form, df = UserCurve(self.model, names), self._degrees_of_freedom(standards, len(names))
        parameters = np.hstack([[fit.value[name] for name in names] for fit in fits])
        covariance = np.concatenate([np.asarray(fit.cov) for fit in fits])
        residuals = (ys - form(np.broadcast_to(x, ys.shape), parameters[..., None])) / sigma
        scale = np.sqrt(np.sum(residuals**2, axis=1) / df)
        _require_pointwise(form, standards, parameters[:, 0])
        directions = eigen_root(covariance).T / np.where(scale > 0, scale, 1.0)
        return Curves(form, parameters, directions, scale, df, standards, sigma), failures

    def _degrees_of_freedom(self, standards: Array, parameters: int) -> int:
        """Refuses a table that leaves none, or has too few levels to fix the curve."""
        levels = len(np.unique(standards))
        if len(standards) <= parameters or levels < max(parameters, 2):
            raise CrimecheckError(
                f"Too few points: {self.name} needs at least {parameters + 1} rows, with "
                f"{max(parameters, 2)} different values of x, to tell the noise from the curve. "
                f"There are {len(standards)}, with {levels}. Add points, or fit a simpler curve."
            )
        return len(standards) - parameters


def finite_numbers(name: str, given: Any) -> Array:
    """A private one-dimensional copy, in double precision."""
    try:
        if np.iscomplexobj(given):
            raise TypeError
        values: Array = np.ma.filled(np.ma.array(given, dtype=float, ndmin=1, copy=True), np.nan)
    except (TypeError, ValueError):
        raise CrimecheckError(f"{name} must hold real numbers; got {given!r:.80}.") from None
    if values.size != max(values.shape):
        raise CrimecheckError(f"{name} must be one list of numbers; its shape is {values.shape}.")
    values = values.ravel()
    if not np.isfinite(values).all():
        row = np.isfinite(values).argmin()
        raise CrimecheckError(f"{name} must be finite, but number {row + 1} is {values[row]}.")
    return np.asarray(values)


def per_point(name: str, given: Any, standards: Array, *, or_zero: bool = False) -> Array:
    """A positive number for each standard, from one for all or one each."""
    values = finite_numbers(name, given)
    if len(values) not in (1, len(standards)):
        raise CrimecheckError(f"{name} has {len(values)} values for {len(standards)} points.")
    too_low = values < 0 if or_zero else values <= 0
    if too_low.any():
        row = too_low.argmax()
        raise CrimecheckError(f"{name} must be above 0, but number {row + 1} is {values[row]:g}.")
    return np.broadcast_to(values, standards.shape)


def _require_pointwise(form: UserCurve, standards: Array, parameters: Array) -> None:
    """Refuse a model whose value at one x depends on which others it is called with."""
    whole = form(standards, parameters)
    alone = np.concatenate([form(standards[[at]], parameters) for at in (0, -1)])
    if np.isfinite(whole).all() and not np.allclose(
        alone, whole[[0, -1]], 1e-5, 1e-5 * np.ptp(whole)
    ):
        raise CrimecheckError(
            f"{name_of(form.model)}() gives another value at a point when called with that point "
            "alone, so it cannot be inverted. It must not use x as a whole (its mean, its length)."
        )
