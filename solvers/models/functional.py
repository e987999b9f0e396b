"""Models that take a value of each parameter for each point."""

import numpy as np

from crimecheck.core.types import Array


def two_terms(x: Array, theta1: Array, theta2: Array) -> Array:
    """A decay and a wave of fitted sizes, on a known trend."""
    return np.asarray(theta1 * np.exp(-0.3 * x) + theta2 * np.sin(np.pi * x / 5) + 0.2 * x)


def first_order(x: dict[str, Array], amplitude: Array, rate: Array) -> Array:
    """A decay in time. It knows nothing of the temperature in `x`."""
    return np.asarray(amplitude * np.exp(-rate * x["time"]))
