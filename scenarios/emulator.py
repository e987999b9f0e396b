"""A pendulum's frequency and damping, fitted through a surrogate for its simulator.

The simulator makes the data, so the surrogate's own error is the discrepancy. `ignored` leaves it
out of the intervals, and `carried` allows for it.
"""

from typing import Any

import numpy as np
import scipy

from crimecheck.core.errors import require_between, require_count
from crimecheck.core.registry import register
from crimecheck.core.scenario import Scenario
from crimecheck.core.types import Array
from crimecheck.generators.pendulum import swing
from crimecheck.noise import Correlated, Gaussian, Noise
from crimecheck.scenarios._control import committed
from crimecheck.solvers.models.surrogate import Surrogate

# The surrogate is trained across this box, and truths come from its middle four fifths.
_BOX = {"frequency": (1.6, 2.4), "damping": (0.1, 0.5)}


def _simulator(x: Any, frequency: float, damping: float) -> Array:
    return swing(x["times"], x["release"], frequency, damping)


def _study(runs: int, sigma: float, carry_error: bool) -> Scenario:
    """Train a surrogate on `runs` runs. The table goes into `x`, for solvers of the user's own."""
    from crimecheck.solvers.least_squares.solver import LeastSquares

    require_count("runs", runs, 6, 500)
    require_between("sigma", sigma, 0)
    low, high = np.transpose(list(_BOX.values()))
    # A golden-ratio lattice fills the box evenly with any number of runs.
    lattice = (np.arange(runs)[:, None] + 0.5) * [1 / runs, (5**0.5 - 1) / 2] % 1
    x: dict[str, Any] = {"times": np.linspace(0.2, 5, 25), "release": 2.0}
    x["inputs"] = low + (high - low) * lattice
    x["outputs"] = np.array([_simulator(x, *run) for run in x["inputs"]])
    interpolant = Surrogate(x["inputs"], x["outputs"])

    def surrogate(x: Any, frequency: Any, damping: Any) -> Array:
        return interpolant(frequency, damping)

    errors: Noise = Gaussian(sigma)
    if carry_error:
        errors += Correlated(interpolant.error_covariance())
    return Scenario(
        truth={
            name: scipy.stats.uniform(0.9 * start + 0.1 * end, 0.8 * (end - start))
            for name, (start, end) in _BOX.items()
        },
        x=x,
        generator=_simulator,
        noise=Gaussian(sigma),
        solver=LeastSquares(surrogate, {"frequency": 2.0, "damping": 0.3}, noise=errors),
    )


@register(
    "emulator/ignored",
    ranges={"runs": (100, 8)},
    tags=["emulator", "numerical"],
    replicates=400,
    expect={"verdict": "independent", "max_rmse": 0.007, "max_coverage": 0.4, "max_failures": 0},
)
def ignored(runs: int = 12, sigma: float = 0.005) -> Scenario:
    """A surrogate that is taken to be the simulator itself.

    runs: of the simulator, on which the surrogate is trained.
    """
    return _study(runs, sigma, carry_error=False)


@register(
    "emulator/carried",
    ranges={"runs": (100, 8)},
    tags=["emulator", "remedy"],
    replicates=400,
    expect={"verdict": "independent", "max_rmse": 0.008, "min_coverage": 0.93, "max_failures": 0},
)
def carried(runs: int = 12, sigma: float = 0.005) -> Scenario:
    """The same surrogate, with its leave-one-out error added to the noise."""
    return _study(runs, sigma, carry_error=True)


@register(
    "emulator/crime",
    tags=["emulator", "control"],
    replicates=400,
    expect={"verdict": "crime", "max_rmse": 0.001, "min_coverage": 0.9, "max_failures": 0},
)
def crime(runs: int = 12, sigma: float = 0.005) -> Scenario:
    """The surrogate, tested on its own output."""
    return committed(ignored(runs, sigma))
