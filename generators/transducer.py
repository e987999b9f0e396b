"""A transducer, on the calibration bench and then in the field."""

from dataclasses import dataclass

import numpy as np

from crimecheck.core.types import Array, Data

QUARTIC = (0.681125, 1.2, 0.3, 0.05, 0.002)  # constant first; it reads 11 at x = 3.5
FULL_SCALE = 130.0


@dataclass(frozen=True)
class Transducer:
    """A sensing element with a polynomial response, and an amplifier behind it.

    saturation: full scale over the amplifier's ceiling, which it nears as a hyperbolic tangent.
    foldback: the gain falls by exp(−foldback) at full scale; above 1 the response turns back.
    drift: how far the zero has moved between the calibration and the reading.
    measured_standards: whether the standards' values are measurements, and so part of the data.
    """

    element: tuple[float, ...] = QUARTIC
    saturation: float = 0.0
    foldback: float = 0.0
    drift: float = 0.0
    repeats: int = 1
    measured_standards: bool = False

    def response(self, x: Array) -> Array:
        """The noise-free output at these inputs, on the bench."""
        signal = np.polynomial.polynomial.polyval(x, self.element) / FULL_SCALE
        signal = signal * np.exp(-self.foldback * signal)
        if self.saturation:
            signal = np.tanh(self.saturation * signal) / self.saturation
        return np.asarray(FULL_SCALE * signal)

    def __call__(self, x: Array, x0: float) -> Data:
        """The responses to the standards `x`, and the readings of an unknown `x0` in the field."""
        data = {
            "calibration": self.response(x),
            "reading": self.response(np.full(self.repeats, x0)) + self.drift,
        }
        return data | {"standards": np.array(x)} if self.measured_standards else data
