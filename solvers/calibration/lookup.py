"""A curve as a table, for instruments that cannot find roots."""

from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from crimecheck.core.result import Result
from crimecheck.core.tables.read import write_csv
from crimecheck.core.types import Array
from crimecheck.solvers.calibration.curves import Curves

if TYPE_CHECKING:
    import pandas as pd

# The error of interpolation is sought at this many steps across each cell.
_STEPS_IN_A_CELL = 64


@dataclass(frozen=True, repr=False, eq=False)
class LookupTable(Result):
    """Equally spaced inputs and their readings. Call it to interpolate; beyond it you get NaN.

    error: the most by which interpolation differs from the curve's own root, in units of x.
    """

    x: Array
    y: Array
    error: float

    def __call__(self, readings: Any) -> Array:
        return interpolate(np.asarray(readings, dtype=float), self.x, self.y)

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame({"x": self.x, "y": self.y})

    def to_csv(self, path: str | PathLike[str]) -> None:
        """Write it whole or not at all, and never over source code or a store."""
        write_csv(self.to_frame(), path)

    def to_dict(self) -> dict[str, Any]:
        return {"points": len(self.x), "within": self.x[[0, -1]].tolist(), "error": self.error}

    @property
    def sentence(self) -> str:
        return (
            f"A lookup table of {len(self.x):,} points for x from {self.x[0]:.7g} to "
            f"{self.x[-1]:.7g}. Linear interpolation in it is off by up to {self.error:.2g} in x."
        )

    def describe(self) -> list[Any]:
        return [self.sentence]


def is_monotonic(y: Array) -> bool:
    """Whether every step is a rise, or every step a fall."""
    steps = np.diff(y)
    return bool((steps > 0).all() or (steps < 0).all())


def interpolate(readings: Array, x: Array, y: Array) -> Array:
    """The x of each reading, from a monotonic table; NaN beyond it."""
    order = slice(None) if y[0] < y[-1] else slice(None, None, -1)
    return np.asarray(np.interp(readings, y[order], x[order], left=np.nan, right=np.nan))


def tabulate(curve: Curves, x: Array) -> LookupTable:
    """The curve at these inputs, and the error of interpolating between them."""
    y, shares = curve.value(x), np.arange(1, _STEPS_IN_A_CELL) / _STEPS_IN_A_CELL
    errors = [
        np.abs(interpolate(curve.value(between), x, y) - between).max()
        for between in (x[:-1] + share * np.diff(x) for share in shares)
    ]
    return LookupTable(x, y, float(np.max(errors)))
