"""Linear fits, whose bias, spread and coverage are known in closed form."""

from functools import partial

import numpy as np

from crimecheck.core.errors import require_between, require_count
from crimecheck.core.registry import register
from crimecheck.core.scenario import Scenario
from crimecheck.generators.linear import bent_line, stiffening_stress
from crimecheck.noise import AR1, Gaussian
from crimecheck.solvers.models.linear import hooke, line

_LINE = {"intercept": 1.0, "slope": 2.0}
_FLAT = {"intercept": 0.0, "slope": 0.0}  # where the fit starts, which owes nothing to the truth


@register(
    "linear/projection",
    ranges={"absorbed": (0.0, 4.0), "visible": (0.0, 10.0)},
    tags=["linear"],
    replicates=1000,
    # The slope is two standard errors (2.6%) high, so it covers Φ(−0.04) − Φ(−3.96) = 48%.
    expect={
        "verdict": "independent",
        "min_coverage": {"intercept": 0.92, "slope": 0.42},
        "max_coverage": {"intercept": 0.98, "slope": 0.55},
        "max_rel_bias": {"intercept": 0.003, "slope": 0.029},
        "max_failures": 0,
    },
)
def projection(
    absorbed: float = 2.0, visible: float = 1.0, sigma: float = 0.1, n: int = 40
) -> Scenario:
    """A line, with a discrepancy whose absorbed and visible parts are set in noise units.

    absorbed: the part that the slope takes up, which is its bias in standard errors.
    visible: the norm of the part that stays in the residuals.
    """
    from crimecheck.solvers.least_squares.solver import LeastSquares

    x = np.linspace(-1, 1, require_count("n", n, 4))
    noise, level = Gaussian(require_between("sigma", sigma, 0)), float(np.mean(x**2))
    # On a symmetric grid, x² − mean(x²) is orthogonal to both of the line's columns.
    tilt = require_between("absorbed", absorbed, -np.inf) * sigma / float(np.linalg.norm(x))
    bend = require_between("visible", visible, -np.inf) * sigma / np.linalg.norm(x**2 - level)
    return Scenario(
        truth=_LINE,
        x=x,
        generator=partial(bent_line, tilt=tilt, bend=float(bend), level=level),
        noise=noise,
        solver=LeastSquares(line, _FLAT, noise=noise),
    )


@register(
    "linear/curvature",
    ranges={"stiffening": (0.0, 0.3)},
    tags=["linear"],
    replicates=1000,
    # The bias is γ Σε³/Σε² = 0.0759, or 3.8%: six standard errors.
    expect={
        "verdict": "independent",
        "max_rel_bias": 0.04,
        "max_coverage": 0.02,
        "max_failures": 0,
    },
)
def curvature(
    stiffening: float = 0.1,
    power: float = 2.0,
    load: float = 1.0,
    sigma: float = 0.045,
    n: int = 40,
) -> Scenario:
    """A material that stiffens, fitted with a linear modulus at strains up to `load`.

    stiffening, power: the stress gains stiffening · strain^power.
    """
    from crimecheck.solvers.least_squares.solver import LeastSquares

    strain = np.linspace(0, require_between("load", load, 0), require_count("n", n, 2) + 1)[1:]
    return Scenario(
        truth={"modulus": 2.0},
        x=strain,
        generator=partial(
            stiffening_stress,
            stiffening=require_between("stiffening", stiffening, -np.inf),
            power=require_between("power", power, 0),
        ),
        noise=Gaussian(sigma),
        solver=LeastSquares(hooke, {"modulus": 1.0}),
    )


@register(
    "linear/correlated",
    ranges={"rho": (0.0, 0.9)},
    tags=["linear"],
    replicates=1000,
    # The means agree, so the audit sees the same numbers. The true spread is nearly twice the
    # reported one, which leaves about 67% coverage.
    expect={
        "verdict": "equivalent",
        "min_coverage": 0.6,
        "max_coverage": 0.75,
        "max_rel_bias": 0.006,
        "max_failures": 0,
    },
)
def correlated(
    rho: float = 0.6, sigma: float = 0.1, n: int = 100, whiten: bool = False
) -> Scenario:
    """The right line, with noise that is correlated where the fit takes it to be white.

    rho: the correlation between neighbouring points.
    whiten: tell the fit of it, which restores the coverage.
    """
    from crimecheck.solvers.least_squares.solver import LeastSquares

    noise = AR1(require_between("sigma", sigma, 0), rho)
    assumed = noise if whiten else Gaussian(sigma)
    return Scenario(
        truth=_LINE,
        x=np.linspace(-1, 1, require_count("n", n, 3)),
        generator=bent_line,
        noise=noise,
        solver=LeastSquares(line, _FLAT, noise=assumed),
        assumed_noise=assumed,
    )
