"""Priors, each with a coordinate that runs over the whole real line."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import scipy

from crimecheck.core.errors import CrimecheckError, require_between
from crimecheck.core.types import Array

_ONE_SD = (0.16, 0.5, 0.84)  # a normal curve's quantiles at −1, 0 and 1 sd
_FARTHEST_SCORE = 8  # beyond it, a normal probability rounds to 1
_STRAIGHT = 1e-6  # in sds; quantiles that keep this near a line are those of a normal curve


@dataclass(frozen=True)
class InverseGammaVariance:
    """The prior of a standard deviation whose square is inverse gamma.

    Give it as a Bayesian solver's `sigma` or `amplitude`. It is the fastest kind, since the
    variance can be integrated out in closed form.

    Parameters
    ----------
    shape, scale
        Of the variance, as in `scipy.stats.invgamma(shape, scale=scale)`. It says as much as
        2·shape observations whose mean square is scale / shape.

    Examples
    --------
    >>> from crimecheck.solvers import InverseGammaVariance
    >>> print(f"{InverseGammaVariance(1.0, 0.01).ppf(0.5):.3f}")  # the median, √(0.01 / ln 2)
    0.120
    """

    shape: float
    scale: float

    def __post_init__(self) -> None:
        require_between("shape", self.shape, 0)
        require_between("scale", self.scale, 0)

    def support(self) -> tuple[float, float]:
        return 0.0, math.inf

    def logpdf(self, sd: Array) -> Array:
        ratio = self.scale / sd**2
        constant = math.log(2) - math.lgamma(self.shape)
        return np.asarray(constant + self.shape * np.log(ratio) - ratio - np.log(sd))

    def ppf(self, share: Array) -> Array:
        return np.asarray(np.sqrt(self.scale / scipy.special.gammainccinv(self.shape, share)))


@dataclass(frozen=True)
class Flat:
    """The improper uniform prior. Its `ppf` only says where to look: about `start`, in its sign."""

    start: float

    def support(self) -> tuple[float, float]:
        return -math.inf, math.inf

    def logpdf(self, value: Array) -> Array:
        return np.zeros(np.shape(value))

    def ppf(self, share: Array) -> Array:
        score = scipy.special.ndtri(share)
        return np.asarray(self.start * np.exp(np.sign(self.start) * score) if self.start else score)


class Prior:
    """A distribution, with its logit, logarithm or value as the coordinate, as its ends require."""

    def __init__(self, distribution: Any, factor: float = 1.0) -> None:
        """The prior of `factor` times a draw from `distribution`."""
        self.distribution, self.factor = distribution, factor
        self.low, self.high = (factor * float(end) for end in distribution.support())
        self.proper = not isinstance(distribution, Flat)

    def quantile(self, share: Any) -> Array:
        # SciPy's newer distributions call it `icdf`.
        inverse = getattr(self.distribution, "ppf", None) or self.distribution.icdf
        return np.asarray(self.factor * inverse(np.asarray(share)), dtype=float)

    def rvs(self, random_state: np.random.Generator) -> float:
        return float(self.quantile(random_state.random()))

    def log_density(self, value: Array) -> Array:
        return np.asarray(self.distribution.logpdf(value / self.factor) - math.log(self.factor))

    def coordinate(self, value: Any) -> Array:
        """ln(value − low) − ln(high − value), less the term of an end that is infinite."""
        if self.low == -math.inf and self.high == math.inf:
            return np.asarray(value, dtype=float)
        above = np.log(value - self.low) if self.low > -math.inf else 0.0
        below = np.log(self.high - value) if self.high < math.inf else 0.0
        return np.asarray(above - below)

    def value(self, coordinate: Array) -> Array:
        """The inverse of `coordinate`."""
        if self.high == math.inf:
            return coordinate if self.low == -math.inf else self.low + np.exp(coordinate)
        if self.low == -math.inf:
            return np.asarray(self.high - np.exp(-coordinate))
        return np.asarray(self.low + (self.high - self.low) / (1 + np.exp(-coordinate)))

    def log_coordinate_density(self, coordinate: Array) -> Array:
        """The log density of the coordinate, up to a constant."""
        if self._linear_in_score:
            centre, width = self._score_line
            return -(((coordinate - centre) / width) ** 2) / 2
        # Each return adds the log of d value / d coordinate.
        density = self.log_density(self.value(coordinate))
        if self.high == math.inf:
            return density if self.low == -math.inf else density + coordinate
        if self.low == -math.inf:
            return np.asarray(density - coordinate)
        size = np.abs(coordinate)
        return np.asarray(density - size - 2 * np.log1p(np.exp(-size)))

    @cached_property
    def outline(self) -> tuple[float, float]:
        """The centre and standard deviation of a normal curve like the coordinate's."""
        lower, middle, upper = self.coordinate(self.quantile(_ONE_SD))
        return float(middle), float(upper - lower) / 2 if self.proper else math.inf

    @cached_property
    def bulk(self) -> Array:
        """The range that holds all but two millionths."""
        return self.quantile([1e-6, 1 - 1e-6])

    def outline_near(self, guess: float, log_error: float) -> tuple[float, float]:
        """The `outline` after seeing that a positive quantity is about `guess`."""
        centre, width = self.outline
        lower, upper = self.coordinate(guess * np.exp([-log_error, log_error]))
        if not math.isfinite(upper - lower):
            return centre, width
        seen, error = (lower + upper) / 2, (upper - lower) / 2
        trust = 1 / (1 + (error / width) ** 2)
        return trust * seen + (1 - trust) * centre, error * math.sqrt(trust)

    def from_score(self, score: Array) -> Array:
        """The value at the quantile where a standard normal variable is `score`."""
        if self._linear_in_score:
            centre, width = self._score_line
            return self.value(centre + width * score)
        return self.quantile(scipy.special.ndtr(score.clip(-_FARTHEST_SCORE, _FARTHEST_SCORE)))

    @cached_property
    def _score_line(self) -> tuple[float, float]:
        """The centre and width of the line through the coordinates at −1 and 1 sd."""
        lower, upper = self.coordinate(self.quantile(scipy.special.ndtr([-1.0, 1.0])))
        return float(lower + upper) / 2, float(upper - lower) / 2

    @cached_property
    def _linear_in_score(self) -> bool:
        """True of normal and log-normal priors, which then need no calls of SciPy's."""
        centre, width = self._score_line
        scores = np.arange(-4.0, 5.0)
        found = self.coordinate(self.quantile(scipy.special.ndtr(scores)))
        return self.proper and bool(
            np.all(np.abs(found - centre - width * scores) < _STRAIGHT * width)
        )


# What is known of a noise level, an amplitude or a length: its value, or its prior.
Scale = Prior | float


class Unknowns:
    """Quantities side by side. Those with a prior have a column each in rows of coordinates."""

    def __init__(self, quantities: Sequence[Scale]) -> None:
        self.quantities = list(quantities)
        self.free = [quantity for quantity in quantities if isinstance(quantity, Prior)]

    def values(self, coordinates: Array) -> Array:
        """A column for every quantity, known or not."""
        columns = iter(coordinates.T)
        values = np.empty((len(coordinates), len(self.quantities)))
        for index, given in enumerate(self.quantities):
            values[:, index] = given.value(next(columns)) if isinstance(given, Prior) else given
        return values

    def log_prior(self, coordinates: Array) -> Array:
        total = np.zeros(len(coordinates))
        for prior, column in zip(self.free, coordinates.T, strict=True):
            total += prior.log_coordinate_density(column)
        return total

    def draw(self, rng: np.random.Generator) -> Array:
        return np.array([q.rvs(rng) if isinstance(q, Prior) else q for q in self.quantities])


def checked_prior(what: str, given: Any) -> Prior:
    """A `Prior` from a distribution or a pair (low, high). `what` names it in an error."""
    if isinstance(given, tuple | list) and len(given) == 2:
        low = require_between(f"The lower end of {what}", given[0], -math.inf)
        high = require_between(f"The upper end of {what}", given[1], low)
        given = scipy.stats.uniform(low, high - low)
    try:
        with np.errstate(all="ignore"):
            unfrozen = hasattr(given, "freeze")  # a family without its parameters
            discrete = hasattr(given, "pmf") and not hasattr(given, "icdf")
            if unfrozen or discrete:
                raise TypeError
            prior = Prior(given)
            if math.isfinite(float(prior.log_density(prior.quantile(0.5)))):
                return prior
    except (AttributeError, TypeError, ValueError):
        pass
    raise CrimecheckError(
        f"{what} must be a continuous distribution of one number, such as "
        f"scipy.stats.norm(1, 0.5), or a pair (low, high); got {given!r:.80}."
    )


def checked_scale(what: str, given: Any) -> Scale | None:
    """A positive number, or the prior of one. None asks for the default."""
    if given is None:
        return None
    if isinstance(given, Real):
        return require_between(what, given, 0)
    prior = checked_prior(what, given)
    if prior.low < 0:
        raise CrimecheckError(
            f"The prior of {what} allows negative values. Use one such as scipy.stats.lognorm "
            "or halfnorm."
        )
    return prior


def scaled(scale: Scale, factor: float) -> Scale:
    if isinstance(scale, Prior):
        return Prior(scale.distribution, scale.factor * factor)
    return scale * factor
