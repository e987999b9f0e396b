"""Noise that is independent from point to point."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from crimecheck.core.covariance import Covariance, Diagonal
from crimecheck.core.errors import CrimecheckError, require_between, require_count
from crimecheck.core.types import Array
from crimecheck.noise.base import Noise


@dataclass(frozen=True, eq=False)
class Gaussian(Noise):
    """White noise.

    Parameters
    ----------
    sigma
        The standard deviation: one number, or one for each point.

    Examples
    --------
    >>> import numpy as np, crimecheck as cc
    >>> noise = cc.noise.Gaussian([0.5, 2.0])
    >>> noise.covariance(np.array([0.0, 0.0])).variance
    array([0.25, 4.  ])
    """

    sigma: Any

    def __post_init__(self) -> None:
        sigma = np.asarray(self.sigma)
        if sigma.dtype.kind not in "iuf" or not np.all(np.isfinite(sigma) & (sigma >= 0)):
            raise CrimecheckError(f"sigma must be finite and at least 0; got {self.sigma!r:.80}.")

    def __call__(self, clean: Array, rng: np.random.Generator) -> Array:
        # A random simulator's run pays for this once a replicate. The numbers are `sample`'s.
        if isinstance(self.sigma, float) and type(clean) is np.ndarray and clean.dtype == float:
            return clean + self.sigma * rng.standard_normal(clean.shape)
        return super().__call__(clean, rng)

    def _sigma(self, level: Array) -> Array:
        try:
            return np.broadcast_to(np.asarray(self.sigma, dtype=float), level.shape)
        except ValueError:
            raise CrimecheckError(
                f"sigma has shape {np.shape(self.sigma)}, but the data have shape {level.shape}."
            ) from None

    def _errors(self, level: Array, count: int, rng: np.random.Generator) -> Array:
        return self._sigma(level) * rng.standard_normal((count, *level.shape))

    def _covariance(self, level: Array) -> Covariance:
        return Diagonal(self._sigma(level) ** 2)


@dataclass(frozen=True)
class LevelDependent(Noise):
    """Gaussian, of standard deviation √(floor² + (relative · |clean|^power)²).

    Parameters
    ----------
    relative
        The part that grows with the signal.
    floor
        The part that does not.
    power
        1 for a share of the signal, and 0.5 for shot noise.

    Examples
    --------
    >>> import numpy as np, crimecheck as cc
    >>> noise = cc.noise.LevelDependent(0.1, floor=3.0)
    >>> noise.covariance(np.array([0.0, 40.0])).variance
    array([ 9., 25.])
    """

    relative: float
    floor: float = 0.0
    power: float = 1.0

    def __post_init__(self) -> None:
        for name in ("relative", "floor", "power"):
            require_between(name, getattr(self, name), 0, or_low=True)

    def _at(self, level: Array) -> Gaussian:
        return Gaussian(np.hypot(self.floor, self.relative * np.abs(level) ** self.power))

    def _errors(self, level: Array, count: int, rng: np.random.Generator) -> Array:
        return self._at(level)._errors(level, count, rng)

    def _covariance(self, level: Array) -> Covariance:
        return self._at(level)._covariance(level)


@dataclass(frozen=True)
class LogNormal(Noise):
    """clean · exp(sigma · z): Gaussian noise on the logarithm, so the median is `clean`.

    Parameters
    ----------
    sigma
        The standard deviation of the natural logarithm.

    Examples
    --------
    >>> import numpy as np, crimecheck as cc
    >>> noise = cc.noise.LogNormal(3.0)
    >>> bool(noise(np.ones(100), np.random.default_rng(0)).min() > 0)
    True
    """

    sigma: float

    def __post_init__(self) -> None:
        require_between("sigma", self.sigma, 0, or_low=True)

    @property
    def symmetric(self) -> bool:
        return False

    def _errors(self, level: Array, count: int, rng: np.random.Generator) -> Array:
        return np.asarray(level * np.expm1(Gaussian(self.sigma)._errors(level, count, rng)))

    def _covariance(self, level: Array) -> Covariance:
        return Diagonal(level**2 * np.exp(self.sigma**2) * np.expm1(self.sigma**2))


@dataclass(frozen=True)
class StudentT(Noise):
    """Noise with heavy tails.

    Parameters
    ----------
    sigma
        The standard deviation, whatever `df` is.
    df
        Student's degrees of freedom, above 2. Fewer give heavier tails.

    Examples
    --------
    >>> import numpy as np, crimecheck as cc
    >>> noise = cc.noise.StudentT(2.0, df=3)
    >>> noise.covariance(np.array([0.0])).variance
    array([4.])
    """

    sigma: float
    df: float = 5.0

    def __post_init__(self) -> None:
        require_between("sigma", self.sigma, 0, or_low=True)
        require_between("df", self.df, 2)

    def _errors(self, level: Array, count: int, rng: np.random.Generator) -> Array:
        # A normal over a chi, so that a twin shares the normal.
        normal = Gaussian(self.sigma)._errors(level, count, rng)
        return np.asarray(normal * np.sqrt((self.df - 2) / rng.chisquare(self.df, normal.shape)))

    def _covariance(self, level: Array) -> Covariance:
        return Gaussian(self.sigma)._covariance(level)


@dataclass(frozen=True)
class Outliers(Noise):
    """A Gaussian error on a few of the points. Add it to the usual noise.

    Parameters
    ----------
    rate
        The probability that a point gets one.
    sigma
        Its standard deviation.

    Examples
    --------
    >>> import numpy as np, crimecheck as cc
    >>> noise = cc.noise.Gaussian(1.0) + cc.noise.Outliers(0.25, 4.0)
    >>> noise.covariance(np.array([0.0])).variance
    array([5.])
    """

    rate: float
    sigma: float

    def __post_init__(self) -> None:
        require_between("rate", self.rate, 0, 1, or_low=True)
        require_between("sigma", self.sigma, 0, or_low=True)

    def _errors(self, level: Array, count: int, rng: np.random.Generator) -> Array:
        normal = Gaussian(self.sigma)._errors(level, count, rng)
        return np.where(rng.random(normal.shape) < self.rate, normal, 0.0)

    def _covariance(self, level: Array) -> Covariance:
        return Diagonal(np.full(level.size, self.rate * self.sigma**2))


@dataclass(frozen=True)
class Poisson(Noise):
    """Counts of mean `scale` · clean, divided by `scale`. The variance is floored at one count.

    Parameters
    ----------
    scale
        The counts for one unit of signal.

    Examples
    --------
    >>> import numpy as np, crimecheck as cc
    >>> noise = cc.noise.Poisson()
    >>> noise.covariance(np.array([0.0, 9.0])).variance
    array([1., 9.])
    """

    scale: float = 1.0

    def __post_init__(self) -> None:
        require_between("scale", self.scale, 0)

    @property
    def symmetric(self) -> bool:
        return False

    def sample(self, clean: Array, count: int, rng: np.random.Generator) -> Array:
        if np.iscomplexobj(clean) or np.min(clean) < 0:
            raise CrimecheckError(
                "Poisson noise needs real data that are nowhere negative; the lowest is "
                f"{np.min(clean):.3g}."
            )
        mean = self.scale * np.asarray(clean, dtype=float)
        return np.asarray(rng.poisson(mean, (count, *mean.shape)) / self.scale)

    def _errors(self, level: Array, count: int, rng: np.random.Generator) -> Array:
        return np.asarray(self.sample(level, count, rng) - level)

    def _covariance(self, level: Array) -> Covariance:
        return Diagonal(np.maximum(self.scale * level, 1.0) / self.scale**2)


@dataclass(frozen=True)
class Binomial(Noise):
    """The share of successes, where `clean` is the probability of each.

    Parameters
    ----------
    trials
        The tries at each point. With one, the data are 0 or 1.

    Examples
    --------
    >>> import numpy as np, crimecheck as cc
    >>> noise = cc.noise.Binomial()
    >>> noise(np.array([0.0, 1.0]), np.random.default_rng(0))
    array([0., 1.])
    """

    trials: int = 1

    def __post_init__(self) -> None:
        require_count("trials", self.trials)

    @property
    def symmetric(self) -> bool:
        return False

    def sample(self, clean: Array, count: int, rng: np.random.Generator) -> Array:
        if np.iscomplexobj(clean) or np.min(clean) < 0 or np.max(clean) > 1:
            raise CrimecheckError(
                "Binomial noise needs probabilities, from 0 to 1; these data run from "
                f"{np.min(clean):.3g} to {np.max(clean):.3g}."
            )
        chance = np.asarray(clean, dtype=float)
        return np.asarray(rng.binomial(self.trials, chance, (count, *chance.shape)) / self.trials)

    def _errors(self, level: Array, count: int, rng: np.random.Generator) -> Array:
        return np.asarray(self.sample(level, count, rng) - level)

    def _covariance(self, level: Array) -> Covariance:
        # Floored, as Poisson's is: a certain outcome is allowed one miss in the whole record.
        floor = 1 / (self.trials * level.size)
        return Diagonal(np.maximum(level * (1 - level), min(floor, 0.25)) / self.trials)
