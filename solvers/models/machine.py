"""The simple machine as its user believes it to be, and the priors usually stated for it."""

from dataclasses import dataclass

import numpy as np
import scipy

from crimecheck.core.types import Array


def frictionless(effort: Array, theta: float) -> Array:
    """The work that comes out, at the efficiency `theta`."""
    return theta * effort


@dataclass(frozen=True)
class CutGamma:
    """A gamma distribution with nothing above `top`."""

    shape: float
    rate: float
    top: float

    def support(self) -> tuple[float, float]:
        return 0.0, self.top

    def logpdf(self, value: Array) -> Array:
        """Up to a constant."""
        return np.asarray((self.shape - 1) * np.log(value) - self.rate * value)

    def ppf(self, share: Array) -> Array:
        kept = scipy.special.gammainc(self.shape, self.rate * self.top)
        return np.asarray(scipy.special.gammaincinv(self.shape, share * kept) / self.rate)
