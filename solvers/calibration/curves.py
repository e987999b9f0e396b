"""Fitted curves with their uncertainty: one, or one for each replicate of a simulation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import comb
from typing import Any

import numpy as np

from crimecheck.core.batching import Batched
from crimecheck.core.errors import FitError
from crimecheck.core.types import Array, Function
from crimecheck.solvers.calibration.roots import Profile

_INNER_NODES = 129  # across the standards; two turning points closer than these are missed
_OUTER_STEPS = np.geomspace(1 / 128, 1e9, 60)  # in calibrated ranges; the last is "infinity"


@dataclass(frozen=True)
class Polynomial:
    """A polynomial in (x − centre) / half, which stays well conditioned in any units."""

    degree: int
    centre: float = 0.0
    half: float = 1.0

    def __call__(self, x: Array, parameters: Array) -> Array:
        # Horner's rule, in place.
        u = (x - self.centre) / self.half
        value: Array = parameters[-1] * u
        for coefficient in parameters[-2:0:-1]:
            value += coefficient
            value *= u
        value += parameters[0]
        return value

    def change(self, x: Array, parameters: Array, direction: Array) -> Array:
        """The derivative along a direction in the parameters."""
        return self(x, direction)

    def basis(self, x: Array) -> Array:
        """The powers of the scaled x, along a new last axis."""
        return np.polynomial.polynomial.polyvander((x - self.centre) / self.half, self.degree)

    @property
    def names(self) -> Sequence[str]:
        return ["constant", "x", *(f"x^{power}" for power in range(2, self.degree + 1))]

    @property
    def to_reported(self) -> Array:
        """The matrix that turns the parameters into coefficients of powers of x itself."""
        shift, powers = -self.centre / self.half, range(self.degree + 1)
        terms = [[comb(k, j) * shift ** max(k - j, 0) for k in powers] for j in powers]
        return np.asarray(terms / self.half ** np.arange(self.degree + 1.0)[:, None])


class UserCurve:
    """A user's `model(x, **parameters)`; NaN wherever it raises."""

    def __init__(self, model: Function, names: Sequence[str]) -> None:
        self.model, self.names = model, names
        self.to_reported = np.eye(len(names))
        self._batched = Batched(self._one_row, [self._all_rows])

    def __call__(self, x: Array, parameters: Array) -> Array:
        if parameters.ndim == 1:
            return self._evaluate(x.ravel(), parameters).reshape(x.shape)
        if x.size == 0:
            return x
        rows = np.vstack([parameters.reshape(len(self.names), -1), x.reshape(len(x), -1).T]).T
        return np.reshape(self._batched(rows), x.shape)

    def change(self, x: Array, parameters: Array, direction: Array) -> Array:
        # Directions are a standard error long, so this step suits any units.
        step = 0.01 * direction
        return np.asarray((self(x, parameters + step) - self(x, parameters - step)) / 0.02)

    def _call(self, x: Array, parameters: Any) -> Array:
        value = self.model(x.copy(), **dict(zip(self.names, parameters, strict=True)))
        return np.full(x.shape, value, dtype=float)

    def _evaluate(self, x: Array, parameters: Array) -> Array:
        """If the model raises, the points are halved until those at fault stand alone."""
        try:
            return self._call(x, parameters)
        except Exception:  # some point lies outside the model's domain
            if x.size <= 1:
                return np.full(x.shape, np.nan)
            return np.concatenate(
                [self._evaluate(part, parameters) for part in np.array_split(x, 2)]
            )

    def _one_row(self, row: Array) -> Array:
        return self._evaluate(row[len(self.names) :], row[: len(self.names)])

    def _all_rows(self, rows: Array) -> Array:
        """One call for all rows, each a set of parameters and then its values of x."""
        parameters, x = rows.T[: len(self.names)], rows.T[len(self.names) :]
        spread = np.tile(parameters, len(x)) if len(x) > 1 else parameters
        return self._call(x.ravel(), spread).reshape(x.shape).T


@dataclass(frozen=True, eq=False)
class Curves:
    """Curves of one form, fitted to the same standards. The last axis runs over the curves.

    parameters: shape (p, curves).
    directions: shape (p, p, curves); the covariance is the sum of their outer products.
    misfit: the residuals' standard deviation, in units of `sigma`.
    df: the degrees of freedom of the noise's size; infinite if `sigma` is known as it stands.

    Methods take `x` and `rows`: for each entry along the first axis of `x`, its curve.
    """

    form: Polynomial | UserCurve
    parameters: Array
    directions: Array
    misfit: Array
    df: float
    standards: Array
    sigma: Array

    @cached_property
    def profiles(self) -> dict[Any, Profile]:
        """Kept from one question to the next, by the limits of the search."""
        return {}

    def __len__(self) -> int:
        return len(self.misfit)

    @property
    def scale(self) -> Array:
        """The noise's standard deviation, in units of `sigma`."""
        return self.misfit if np.isfinite(self.df) else np.ones(len(self))

    def take(self, rows: Any) -> "Curves":
        """Some of the curves."""
        return replace(
            self,
            parameters=self.parameters[:, rows],
            directions=self.directions[..., rows],
            misfit=self.misfit[rows],
        )

    def _pick(self, array: Array, x: Array, rows: Any) -> Array:
        """Each entry's own curve from the last axis of `array`, shaped to broadcast against x."""
        if len(self) == 1:
            return array[..., 0]
        return array[..., rows].reshape(*array.shape[:-1], len(x), *[1] * (x.ndim - 1))

    def value(self, x: Array, rows: Any = None) -> Array:
        """The fitted response."""
        return self.form(x, self._pick(self.parameters, x, rows))

    def variance(self, x: Array, rows: Any = None) -> Array:
        """Of the fitted value."""
        parameters, directions = (
            self._pick(array, x, rows) for array in (self.parameters, self.directions)
        )
        changes = (self.form.change(x, parameters, direction) for direction in directions)
        return np.asarray(sum(change**2 for change in changes))

    def tangents(self, x: Array) -> Array:
        """For a single curve: how it changes along each of its directions, as columns."""
        parameters, directions = self.parameters[:, 0], self.directions[..., 0]
        return np.column_stack([self.form.change(x, parameters, way) for way in directions])

    def noise_variance(self, x: Array, rows: Any = None) -> Array:
        """Of one reading. Between weighted standards it is interpolated."""
        levels, variances = self._by_level
        relative = np.interp(x, levels, variances) if np.ptp(variances) else variances[0]
        return np.asarray(self._pick(self.scale, x, rows) ** 2 * relative)

    def slope(self, x: Array, rows: Any = None) -> Array:
        """By differences over a hundredth of the local distance between nodes."""
        step = 0.01 * np.interp(x, self.nodes[1:], np.diff(self.nodes))
        left, centre, right = (self.value(at, rows) for at in (x - step, x, x + step))
        back, forth = (centre - left) / (x - (x - step)), (right - centre) / ((x + step) - x)
        both = (back + forth) / 2  # at the edge of a model's domain there is only one
        return np.asarray(np.where(np.isnan(both), np.fmax(back, forth), both))

    @cached_property
    def _by_level(self) -> tuple[Array, Array]:
        """The distinct standards, and the mean of sigma² at each."""
        levels, where = np.unique(self.standards, return_inverse=True)
        return levels, np.bincount(where, self.sigma**2) / np.bincount(where)

    @property
    def range(self) -> tuple[float, float]:
        levels = self._by_level[0]
        return float(levels[0]), float(levels[-1])

    @cached_property
    def nodes(self) -> Array:
        """Where searches look: close together among the standards, ever wider beyond them."""
        levels, (low, high) = self._by_level[0], self.range
        position = (np.linspace(0, 1, len(levels)) + (levels - low) / (high - low)) / 2
        inner = np.interp(np.linspace(0, 1, _INNER_NODES), position, levels)
        outer = (high - low) * _OUTER_STEPS
        return np.unique(np.concatenate([low - outer, inner, high + outer]))

    def reported(self) -> tuple[Array, Array]:
        """The coefficients as users read them, and their covariance; a row for each curve."""
        matrix = self.form.to_reported
        directions = np.einsum("jk,dkr->rdj", matrix, self.directions)
        return np.einsum("jk,kr->rj", matrix, self.parameters), directions.mT @ directions


def linear_fit(basis: Array, ys: Array) -> tuple[Array, Array, Array]:
    """Parameters, their directions at unit noise, and sums of squares, as `Curves` holds them.

    `basis` has shape (1 or curves, points, p).
    """
    q, r = np.linalg.qr(basis)
    try:
        inverse = np.linalg.inv(r)
    except np.linalg.LinAlgError:
        raise FitError("These points do not determine the curve.") from None
    projected = np.einsum("...np,...n->...p", q, ys)
    residuals = ys - np.einsum("...np,...p->...n", q, projected)
    parameters = np.einsum("...jk,...k->...j", inverse, projected)
    directions = np.broadcast_to(inverse, (len(ys), *inverse.shape[1:]))
    return parameters.T, directions.T, np.sum(residuals**2, axis=1)
