"""The noise as a yardstick for a difference between two data sets."""

from typing import Any

import numpy as np

from crimecheck.core.covariance import Covariance
from crimecheck.core.layout import DataLayout
from crimecheck.core.types import Array, Data
from crimecheck.noise.combined import covariance_of, is_built_in

# A standard deviation, estimated from draws, that is this share of its neighbours' is rounding.
_NO_SCATTER = 1e-11


def informative_covariance(noise: Any, clean: Data) -> Covariance:
    """The noise's covariance, with no weight for a point that a noise function always overwrites.

    A reading that is always censored has no variance, but it is uninformative, not exact.
    """
    covariance = covariance_of(noise, clean)
    if is_built_in(noise):
        return covariance
    layout, deviation = DataLayout.of(clean), np.sqrt(covariance.variance)
    data, erased = layout.flatten(clean), np.zeros(layout.size, dtype=bool)
    for where in layout.slices.values():
        steady = deviation[where] <= _NO_SCATTER * (
            np.abs(data[where]) + np.median(deviation[where])
        )
        erased[where] = steady & ~steady.all()  # an output with no noise at all is exact
    return _Without(covariance, erased) if erased.any() else covariance


class _Without(Covariance):
    """Another covariance, whose whitening leaves some points out."""

    def __init__(self, whole: Covariance, erased: Array) -> None:
        self.whole, self.kept, self.variance = whole, ~erased, whole.variance

    def apply(self, vectors: Array) -> Array:
        return self.whole.apply(vectors)

    def whiten(self, vectors: Array) -> Array:
        return np.asarray(self.whole.whiten(vectors * self.kept) * self.kept)
