"""Gaussian noise that is correlated from point to point, along any axes of the data."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from crimecheck.core.covariance import Autoregressive, Dense, RankOne, Separable, Spectral
from crimecheck.core.errors import CrimecheckError, require_between, require_count
from crimecheck.core.types import Array
from crimecheck.noise.base import Noise

Axes: TypeAlias = int | tuple[int, ...]

MAX_KERNEL_POINTS = 10_000  # its matrix then takes 800 MB


class AlongAxes(Noise):
    """Noise that is correlated along `axis`, and independent along the other axes."""

    axis: Any

    @property
    def _axes(self) -> tuple[int, ...]:
        axes = tuple(self.axis) if isinstance(self.axis, tuple | list) else (self.axis,)
        if not axes or not all(isinstance(axis, int | np.integer) for axis in axes):
            raise CrimecheckError(f"axis must be a whole number, or several; got {self.axis!r}.")
        return axes

    def _for_axes(self, ndim: int) -> Noise:
        if self.axis is None or self.axis == -1:
            return self
        ndim = max(ndim, 1)
        from_end = tuple(axis % ndim - ndim for axis in self._axes)
        if not all(-ndim <= axis < ndim for axis in self._axes) or len(set(from_end)) < len(
            from_end
        ):
            raise CrimecheckError(
                f"The noise has axis={self.axis}, but the data have {ndim} axes, and each may be "
                "named once."
            )
        counted = copy.copy(self)
        object.__setattr__(counted, "axis", from_end)
        return counted

    def _errors(self, level: Array, count: int, rng: np.random.Generator) -> Array:
        white = rng.standard_normal((count, level.size))
        return self._covariance(level).colour(white).reshape(count, *level.shape)

    def _described(self, **settings: Any) -> str:
        """As it would be typed, with the usual axis left out."""
        if self.axis != -1:
            settings["axis"] = self.axis
        return f"{type(self).__name__}({', '.join(f'{n}={v!r}' for n, v in settings.items())})"


@dataclass(frozen=True)
class AR1(AlongAxes):
    """Stationary noise whose correlation falls by the factor `rho` with each step.

    Parameters
    ----------
    sigma
        The standard deviation.
    rho
        The correlation between neighbours: one number, or one for each axis.
    axis
        The axis of the data along which it runs, or several, whose correlations multiply.

    Examples
    --------
    >>> import numpy as np, crimecheck as cc
    >>> noise = cc.noise.AR1(1.0, rho=(0.5, 0.2), axis=(0, 1))
    >>> noise.covariance(np.zeros((2, 2))).dense()[0].round(2)
    array([1. , 0.2, 0.5, 0.1])
    """

    sigma: float
    rho: Any
    axis: Axes = -1

    def __post_init__(self) -> None:
        require_between("sigma", self.sigma, 0, or_low=True)
        if len(self._rhos) != len(self._axes):
            raise CrimecheckError(
                f"rho is {self.rho}: give one, or one for each of axis={self.axis}."
            )
        for rho in self._rhos:
            require_between("rho", rho, -1, 1)

    @property
    def _rhos(self) -> list[float]:
        return list(self.rho) if np.ndim(self.rho) else [self.rho] * len(self._axes)

    def _covariance(self, level: Array) -> Separable:
        factors = [
            ((axis,), Autoregressive(self.sigma if index == 0 else 1.0, rho, level.shape[axis]))
            for index, (axis, rho) in enumerate(zip(self._axes, self._rhos, strict=True))
        ]
        return Separable(level.shape, factors)

    def __repr__(self) -> str:
        return self._described(sigma=self.sigma, rho=self.rho)


@dataclass(frozen=True)
class OneOverF(AlongAxes):
    """Noise of power ∝ 1/f^exponent, which is level below the record's lowest frequency.

    Parameters
    ----------
    sigma
        The root mean square over the record.
    exponent
        0 is white noise, 1 flicker noise and 2 a random walk.
    axis
        The axis of the data along which it runs. With several, f is the radial frequency.

    Examples
    --------
    >>> import numpy as np, crimecheck as cc
    >>> noise = cc.noise.OneOverF(2.0, axis=(0, 1))
    >>> round(float(noise.covariance(np.zeros((8, 6))).variance.mean()), 6)
    4.0
    """

    sigma: float
    exponent: float = 1.0
    axis: Axes = -1

    def __post_init__(self) -> None:
        require_between("sigma", self.sigma, 0, or_low=True)
        require_between("exponent", self.exponent, 0, or_low=True)

    def _covariance(self, level: Array) -> Separable:
        sizes = [level.shape[axis] for axis in self._axes]
        # In units of the longest axis's lowest frequency.
        along = np.ix_(*(np.arange(size) * (max(sizes) / size) for size in sizes))
        power = np.sqrt(sum(frequency**2 for frequency in along)).clip(1) ** -self.exponent
        spectral = Spectral(self.sigma**2 * power / power.mean())
        return Separable(level.shape, [(self._axes, spectral)])

    def __repr__(self) -> str:
        return self._described(sigma=self.sigma, exponent=self.exponent)


@dataclass(frozen=True)
class Drift(AlongAxes):
    """A straight drift from zero, new in each replicate and in each line of the data.

    Parameters
    ----------
    sigma
        The standard deviation at its end.
    axis
        The one axis of the data along which it runs. For several, add a `Drift` for each.

    Examples
    --------
    >>> import numpy as np, crimecheck as cc
    >>> noise = cc.noise.Drift(2.0)
    >>> noise.covariance(np.zeros(3)).variance
    array([0., 1., 4.])
    """

    sigma: float
    axis: int = -1

    def __post_init__(self) -> None:
        require_between("sigma", self.sigma, 0, or_low=True)
        if len(self._axes) > 1:
            raise CrimecheckError("A Drift runs along one axis. Add one for each, with +.")

    def _ramp(self, level: Array) -> Array:
        return np.linspace(0, self.sigma, level.shape[self._axes[0]])

    def _errors(self, level: Array, count: int, rng: np.random.Generator) -> Array:
        lines = np.delete(level.shape, self._axes[0])
        errors = self._ramp(level) * rng.standard_normal((count, *lines, 1))
        return np.moveaxis(errors, -1, self._axes[0])

    def _covariance(self, level: Array) -> Separable:
        return Separable(level.shape, [(self._axes, RankOne(self._ramp(level)))])

    def __repr__(self) -> str:
        return self._described(sigma=self.sigma)


class Correlated(AlongAxes):
    """Gaussian noise with any covariance matrix.

    Parameters
    ----------
    cov
        The matrix, for the points of `axis` flattened; or a list with one matrix for each axis,
        whose Kronecker product it is.
    axis
        One axis of the data, or several. By default as many of the last as make the matrix's size.

    Examples
    --------
    >>> import numpy as np, crimecheck as cc
    >>> noise = cc.noise.Correlated([[4, 1], [1, 9]], axis=0)
    >>> noise.covariance(np.zeros((2, 3))).variance
    array([4., 4., 4., 9., 9., 9.])
    """

    def __init__(self, cov: Any, axis: Axes | None = None) -> None:
        several = isinstance(cov, list | tuple) and len(cov) > 0 and np.ndim(cov[0]) == 2
        self._matrices = [Dense(matrix) for matrix in (cov if several else [cov])]
        self.axis = axis

    def _covariance(self, level: Array) -> Separable:
        sizes = [matrix.size for matrix in self._matrices]
        if self.axis is not None:
            axes = self._axes
        elif len(sizes) > 1:
            axes = tuple(range(-min(len(sizes), level.ndim), 0))
        else:
            enough = int(np.searchsorted(np.cumprod(level.shape[::-1]), sizes[0])) + 1
            axes = tuple(range(-min(enough, level.ndim), 0))
        groups = [(axis,) for axis in axes] if len(sizes) > 1 else [axes]
        if sizes != [math.prod(level.shape[axis] for axis in group) for group in groups]:
            raise CrimecheckError(
                f"The noise covariance is for {' × '.join(map(str, sizes))} points, but the data "
                f"have shape {level.shape}. Say with axis= where it belongs."
            )
        return Separable(level.shape, list(zip(groups, self._matrices, strict=True)))

    def __repr__(self) -> str:
        sizes = ", ".join(f"{matrix.size} × {matrix.size}" for matrix in self._matrices)
        return f"{type(self).__name__}({sizes}{'' if self.axis is None else f', axis={self.axis}'})"


class Kernel(Correlated):
    """Gaussian noise whose covariance is a function of two points' places.

    Parameters
    ----------
    kernel
        `kernel(a, b)` -> the covariance. It must broadcast.
    x
        The places, one for each point of `axis`. Each may be a row of coordinates.
    axis
        As for `Correlated`.

    Examples
    --------
    >>> import numpy as np, crimecheck as cc
    >>> noise = cc.noise.Kernel(lambda a, b: 0.5 ** abs(a - b), [0, 1, 3])
    >>> noise.covariance(np.zeros(3)).dense()[0]
    array([1.   , 0.5  , 0.125])
    """

    def __init__(
        self, kernel: Callable[[Array, Array], Array], x: Array, axis: Axes | None = None
    ) -> None:
        points = np.asarray(x)
        require_count("The number of points of a noise kernel", len(points), 1, MAX_KERNEL_POINTS)
        super().__init__(kernel(points[:, None], points[None, :]), axis)
