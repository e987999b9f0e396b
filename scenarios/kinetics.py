"""A drug's clearance and volume, from its level in plasma after one injection.

The solver always fits one compartment with a constant clearance. Nature breaks the first assumption
in `tissue`, and the second in `saturable`.
"""

from typing import Any

import numpy as np

from crimecheck.core.errors import require_between
from crimecheck.core.registry import register
from crimecheck.core.scenario import Scenario
from crimecheck.core.types import Array
from crimecheck.generators.kinetics import two_compartments
from crimecheck.noise import LevelDependent
from crimecheck.scenarios._control import committed
from crimecheck.solvers.models.kinetics import one_compartment

_RANGES = {"saturable": (0.0, 0.8), "exchange": (0.0, 0.1), "dose": (10.0, 1000.0)}


@register(
    "kinetics/tissue",
    ranges=_RANGES,
    tags=["kinetics", "structural"],
    expect={
        "verdict": "independent",
        "max_rel_bias": 0.09,
        "max_coverage": {"clearance": 0.02},
        "max_failures": 0,
    },
)
def tissue(
    saturable: float = 0.0, exchange: float = 0.02, dose: float = 100.0, sigma: float = 0.05
) -> Scenario:
    """One compartment, fitted to a drug that also seeps into tissue.

    saturable: the share of the clearance that saturates at high levels.
    exchange: the rate between plasma and tissue.
    dose: the amount injected; saturation matters more at a higher one.
    sigma: the noise, as a share of each level.
    """
    from crimecheck.solvers.least_squares.solver import LeastSquares

    require_between("saturable", saturable, 0, 1 + 1e-12, or_low=True)
    require_between("exchange", exchange, 0, or_low=True)
    require_between("dose", dose, 0)

    def plasma(x: Any, clearance: float, volume: float) -> Array:
        return two_compartments(
            x["times"], x["dose"], clearance, volume, exchange=exchange, saturable=saturable
        )

    # The solver knows that the noise grows with the level, and finds its size from the residuals.
    start, noise = {"clearance": 3.0, "volume": 30.0}, LevelDependent(sigma)
    return Scenario(
        truth={"clearance": 4.0, "volume": 20.0},
        x={"times": np.array([0.25, 0.5, 1, 1.5, 2, 3, 4, 5, 6, 8, 10, 12]), "dose": dose},
        generator=plasma,
        noise=noise,
        assumed_noise=noise,
        solver=LeastSquares(
            one_compartment,
            start,
            dict.fromkeys(start, (0, None)),
            noise=LevelDependent(1.0),
            absolute_sigma=False,
        ),
    )


@register(
    "kinetics/saturable",
    ranges=_RANGES,
    tags=["kinetics", "structural"],
    expect={
        "verdict": "independent",
        "max_rel_bias": 0.11,
        "max_coverage": {"clearance": 0.02},
        "max_failures": 0,
    },
)
def saturating(
    saturable: float = 0.3, exchange: float = 0.0, dose: float = 100.0, sigma: float = 0.05
) -> Scenario:
    """One compartment, fitted to a drug whose clearance partly saturates."""
    return tissue(saturable, exchange, dose, sigma)


@register(
    "kinetics/crime",
    tags=["kinetics", "control"],
    expect={"verdict": "crime", "max_rel_bias": 0.005, "min_coverage": 0.92, "max_failures": 0},
)
def crime(dose: float = 100.0, sigma: float = 0.05) -> Scenario:
    """One compartment, tested on its own output."""
    return committed(tissue(dose=dose, sigma=sigma))
