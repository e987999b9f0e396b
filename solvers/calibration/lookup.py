"""A curve as a table, for instruments that cannot find roots."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np

from crimecheck.core.result import Result
from crimecheck.core.tables.read import write_csv
from crimecheck.core.types import Array
from crimecheck.solvers.calibration.curves import Curves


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

    def to_frame(self) -> Any:
        import pandas as pd

        return pd.DataFrame({"x": self.x, "y": self.y})

    def to_csv(self, path: str | PathLike[str]) -> None:
        write_csv(self.to_frame(), path)

    def to_dict(self) -> dict[str, Any]:
        return {"points": len(self.x), "within": self.x[[0, -1]].tolist(), "error": self.error}

    def describe(self) -> list[Any]:
        return [
            f"A lookup table of {len(self.x):,} points for x from {self.x[0]:.7g} to "
            f"{self.x[-1]:.7g}. Linear interpolation in it is off by up to {self.error:.2g} in x."
        ]


def interpolate(readings: Array, x: Array, y: Array) -> Array:
    order = slice(None) if y[0] < y[-1] else slice(None, None, -1)
    return np.asarray(np.interp(readings, y[order], x[order], left=np.nan, right=np.nan))


def tabulate(curve: Curves, x: Array) -> LookupTable:
    y = curve.value(x)
    errors = [
        np.abs(interpolate(curve.value(between), x, y) - between).max()
        for between in (x[:-1] + share * np.diff(x) for share in np.arange(1, 64) / 64)
    ]
    return LookupTable(x, y, float(np.max(errors)))
