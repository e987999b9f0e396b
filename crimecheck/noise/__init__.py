"""Noise models. Each is a `noise(clean, rng)` that knows its covariance, and they add with `+`.

Complex data get independent noise of the stated size on each of their two parts. Correlation runs
along the data's last axis, or along any that `axis=` names. `combined` applies a scenario's `noise`
field to a whole data set, and `assumed` says what the solver is taken to believe of it.
"""

from crimecheck.noise.base import Noise
from crimecheck.noise.correlated import AR1, Correlated, Drift, Kernel, OneOverF
from crimecheck.noise.independent import (
    Binomial,
    Gaussian,
    LevelDependent,
    LogNormal,
    Outliers,
    Poisson,
    StudentT,
)

__all__ = [
    "AR1",
    "Binomial",
    "Correlated",
    "Drift",
    "Gaussian",
    "Kernel",
    "LevelDependent",
    "LogNormal",
    "Noise",
    "OneOverF",
    "Outliers",
    "Poisson",
    "StudentT",
]
