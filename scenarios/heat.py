"""A rod's diffusivity, and how readily heat leaves its end, from temperatures along it.

`series` has numerical error alone. `rod` is a sound test, with separate methods and a fine enough
grid; `leaky` adds physics that the solver lacks; and `crime` is the control.
"""

from typing import Any

import numpy as np

from crimecheck.core.errors import require_between, require_count
from crimecheck.core.registry import register
from crimecheck.core.scenario import Scenario
from crimecheck.core.types import Array
from crimecheck.generators.heat import cooling_rod, sine_series
from crimecheck.noise import Gaussian
from crimecheck.scenarios._control import committed
from crimecheck.solvers.models.heat import cooled_end, fixed_ends

_ROD_RANGES = {
    "cells": (32, 4),
    "source": (0.0, 0.05),
    "leak": (0.0, 0.05),
    "nonlinearity": (0.0, 0.2),
}


@register(
    "heat/series",
    ranges={"cells": (256, 8)},
    tags=["heat", "numerical"],
    expect={
        "verdict": "independent",
        "max_rel_bias": 0.022,
        "max_coverage": 0.3,
        "max_failures": 0,
    },
)
def series(cells: int = 16, sigma: float = 0.002) -> Scenario:
    """Backward Euler on a coarse grid, against the exact series.

    cells: the solver's, and also its number of time steps. The bias goes as one over it.
    """
    from crimecheck.solvers.least_squares.solver import LeastSquares

    require_count("cells", cells, 4, 100_000)

    def exact(x: Any, diffusivity: float) -> Array:
        return sine_series(x["sensors"], x["times"], x["amplitudes"], diffusivity)

    def backward_euler(x: Any, diffusivity: Any) -> Array:
        return fixed_ends(x, diffusivity, cells)

    return Scenario(
        truth={"diffusivity": 0.5},
        x={
            "sensors": np.arange(1, 8) / 8,
            "times": np.array([0.1]),
            "amplitudes": np.array([1.0, 0.0, 0.5]),
        },
        generator=exact,
        noise=Gaussian(sigma),
        solver=LeastSquares(backward_euler, {"diffusivity": 1.0}, {"diffusivity": (0, None)}),
    )


@register(
    "heat/rod",
    ranges=_ROD_RANGES,
    tags=["heat", "numerical"],
    expect={
        "verdict": "independent",
        "max_rel_bias": 0.003,
        "min_coverage": 0.9,
        "max_failures": 0,
    },
)
def rod(
    cells: int = 16,
    source: float = 0.0,
    leak: float = 0.0,
    nonlinearity: float = 0.0,
    sigma: float = 0.005,
    elements: int = 31,
) -> Scenario:
    """Finite differences against cubic finite elements, with the extra physics off.

    cells, elements: the solver's grid, and nature's mesh.
    source: the strength of a heater that the solver does not know of.
    leak: the heat transfer at the end that it takes as insulated.
    nonlinearity: the relative rise of the conductivity with the temperature.
    """
    from crimecheck.solvers.least_squares.solver import LeastSquares

    require_count("cells", cells, 2, 512)
    require_count("elements", elements, 2, 200)
    require_between("source", source, -10, 10)
    require_between("leak", leak, 0, or_low=True)
    require_between("nonlinearity", nonlinearity, -1, 10)

    def finite_elements(x: Any, diffusivity: float, transfer: float) -> Array:
        return cooling_rod(
            x["sensors"],
            x["times"],
            diffusivity,
            transfer,
            source=source,
            leak=leak,
            nonlinearity=nonlinearity,
            elements=elements,
        )

    def finite_differences(x: Any, diffusivity: Any, transfer: Any) -> Array:
        return cooled_end(x, diffusivity, transfer, cells)

    start = {"diffusivity": 1.0, "transfer": 1.0}
    return Scenario(
        truth={"diffusivity": 0.5, "transfer": 0.8},
        x={"sensors": np.array([0.1, 0.35, 0.6, 0.85]), "times": np.linspace(0.05, 1, 20)},
        generator=finite_elements,
        noise=Gaussian(sigma),
        solver=LeastSquares(finite_differences, start, dict.fromkeys(start, (0, None))),
    )


@register(
    "heat/leaky",
    ranges=_ROD_RANGES,
    tags=["heat", "structural"],
    expect={
        "verdict": "independent",
        "max_rel_bias": 0.05,
        "max_coverage": {"diffusivity": 0.02, "transfer": 0.2},
        "max_failures": 0,
    },
)
def leaky(
    cells: int = 16,
    source: float = 0.0,
    leak: float = 0.01,
    nonlinearity: float = 0.0,
    sigma: float = 0.005,
    elements: int = 31,
) -> Scenario:
    """The same rod, losing a little heat at the end that the solver takes as insulated."""
    return rod(cells, source, leak, nonlinearity, sigma, elements)


@register(
    "heat/crime",
    tags=["heat", "control"],
    expect={"verdict": "crime", "max_rel_bias": 0.002, "min_coverage": 0.92, "max_failures": 0},
)
def crime(cells: int = 16, sigma: float = 0.005) -> Scenario:
    """The rod's finite differences, tested on their own output."""
    return committed(rod(cells, sigma=sigma))
