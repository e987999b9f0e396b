"""A transducer is calibrated anew in each replicate, and then run backwards for one input, `x0`.

Except in the optimistic case its amplifier saturates a little, so that no polynomial is exact.
"""

from functools import partial
from typing import Any

import numpy as np

from crimecheck.core.errors import require_count
from crimecheck.core.registry import register
from crimecheck.core.scenario import Scenario
from crimecheck.core.types import Array
from crimecheck.generators.transducer import QUARTIC, Transducer
from crimecheck.noise import Gaussian, LevelDependent

_SLIGHT = 0.6  # a saturation that takes a tenth off the top of the range
_LINEAR = (2.0, 6.0)  # the constant and the slope of a linear transducer
_LEAST_COVERAGE = 0.92  # of sound 95% intervals: well clear of the Monte Carlo error of 2,000 fits
# What `run --check` expects where the intervals are right.
_SOUND = {"verdict": "independent", "min_coverage": _LEAST_COVERAGE, "max_failures": 0.01}

case = partial(register, tags=("transducer", "calibration"), replicates=2000)


def _standards(n: int) -> Array:
    """The known inputs at which the transducer is calibrated."""
    return np.linspace(1.5, 10.5, require_count("n", n, 3))


def _solver(degree: int, **options: Any) -> Any:
    """A solver that fits a polynomial to the standards, and inverts it at the reading."""
    from crimecheck.solvers.calibration.solver import InversePrediction

    return InversePrediction(degree, **options)


def _sound_but_for(failures: float) -> dict[str, Any]:
    """The fits that succeed cover as they should. `min_coverage` counts the others as misses."""
    coverage = round(_LEAST_COVERAGE * (1 - failures), 2)
    return _SOUND | {"min_coverage": coverage, "max_failures": failures}


def _misled(max_coverage: float) -> dict[str, Any]:
    """What is expected of a solver that the scenario is built to mislead."""
    return {"verdict": "independent", "max_coverage": max_coverage, "max_failures": 0.02}


@case("transducer/optimistic", expect=_SOUND | {"verdict": "crime", "max_rel_bias": 0.012})
def optimistic(x0: float = 3.5, sigma: float = 1.0, n: int = 19) -> Scenario:
    """The fitted quartic is the true curve and the field is the laboratory: the crime."""
    solver = _solver(4)
    return Scenario(
        truth={"x0": x0},
        x=_standards(n),
        generator=partial(solver.model, coefficients=np.array(QUARTIC)),
        noise=Gaussian(sigma),
        solver=solver,
    )


@case(
    "transducer/deployed",
    ranges={
        "saturation": (0.0, 3.0),
        "drift": (0.0, 3.0),
        "field_noise": (1.0, 3.0),
        "relative_noise": (0.0, 0.1),
    },
    expect=_SOUND | {"max_rel_bias": 0.02},
)
def deployed(
    saturation: float = _SLIGHT,
    foldback: float = 0.0,
    drift: float = 0.0,
    field_noise: float = 1.0,
    relative_noise: float = 0.0,
    x0: float = 3.5,
    sigma: float = 1.0,
    n: int = 19,
    repeats: int = 1,
    degree: int = 4,
    interval: str = "inversion",
    method: str = "root",
    weighted: bool = False,
    extrapolate: bool = False,
    upper: float = np.inf,
) -> Scenario:
    """Every effect as a knob; by default only a slight saturation, which a quartic can follow."""
    nature, x = Transducer(QUARTIC, saturation, foldback, drift, repeats), _standards(n)

    def noise(times: float) -> Any:
        """The laboratory's noise, made so many times as large."""
        if relative_noise:
            return LevelDependent(times * relative_noise, floor=times * sigma)
        return Gaussian(times * sigma)

    # A weighted fit knows how the noise grows along the curve, but not its size.
    shape = np.hypot(sigma, relative_noise * nature.response(x)) if weighted else None
    solver = _solver(
        degree,
        sigma=shape,
        repeats=repeats,
        interval=interval,
        method=method,
        extrapolate=extrapolate,
        within=(-np.inf, upper),
    )
    # The audit and the twin need the nearest polynomial even where it cannot be inverted.
    nearest = np.polynomial.polynomial.polyfit(x, nature.response(x), degree)
    return Scenario(
        truth={"x0": x0},
        x=x,
        generator=nature,
        noise={"calibration": noise(1.0), "reading": noise(field_noise)},
        assumed_noise=noise(1.0) if weighted else Gaussian(sigma),
        solver=solver,
        model=partial(solver.model, coefficients=nearest),
    )


@case("transducer/saturating", ranges={"saturation": (0.0, 4.0)}, expect=_misled(0.7))
def saturating(
    saturation: float = 3.0,
    x0: float = 7.5,
    sigma: float = 0.1,
    n: int = 19,
    degree: int = 4,
    repeats: int = 10,
) -> Scenario:
    """The response levels off, which no polynomial does."""
    return deployed(saturation, x0=x0, sigma=sigma, n=n, degree=degree, repeats=repeats)


@case("transducer/wrong-degree", expect=_misled(0.76))
def wrong_degree(
    degree: int = 2, x0: float = 3.5, sigma: float = 1.0, n: int = 19, repeats: int = 10
) -> Scenario:
    """A parabola is fitted to a steeper curve, and repeated readings do not average that out."""
    return deployed(x0=x0, sigma=sigma, n=n, degree=degree, repeats=repeats)


@case("transducer/field-noise", ranges={"field_noise": (1.0, 3.0)}, expect=_misled(0.82))
def noisy_field(
    field_noise: float = 2.0, x0: float = 3.5, sigma: float = 1.0, n: int = 19
) -> Scenario:
    """Readings in the field are `field_noise` times as noisy as those in the laboratory."""
    return deployed(field_noise=field_noise, x0=x0, sigma=sigma, n=n)


@case("transducer/level-noise", ranges={"relative_noise": (0.0, 0.1)}, expect=_misled(0.82))
def level_noise(
    relative_noise: float = 0.03,
    weighted: bool = False,
    x0: float = 9.5,
    sigma: float = 0.3,
    n: int = 19,
) -> Scenario:
    """The noise grows with the signal, and the fit is not weighted for it."""
    return deployed(relative_noise=relative_noise, weighted=weighted, x0=x0, sigma=sigma, n=n)


@case("transducer/drift", ranges={"drift": (0.0, 3.0)}, expect=_misled(0.72))
def drifting(drift: float = 2.0, x0: float = 3.5, sigma: float = 1.0, n: int = 19) -> Scenario:
    """The zero has moved since the calibration, which no residual can show."""
    return deployed(drift=drift, x0=x0, sigma=sigma, n=n)


@case("transducer/edge", expect=_sound_but_for(failures=0.32))
def edge(x0: float = 1.8, extrapolate: bool = False, sigma: float = 1.0, n: int = 19) -> Scenario:
    """A reading near the flat, low end: inversions fail, and those that are left are biased."""
    return deployed(x0=x0, extrapolate=extrapolate, sigma=sigma, n=n)


@case("transducer/turning", ranges={"foldback": (0.0, 2.5)}, expect=_sound_but_for(failures=0.62))
def turning(
    foldback: float = 2.0, upper: float = np.inf, x0: float = 5.5, sigma: float = 0.3, n: int = 19
) -> Scenario:
    """The response turns back, so a reading may have two inputs; `upper` rules out the second."""
    return deployed(0.0, foldback, x0=x0, sigma=sigma, n=n, upper=upper)


@case("transducer/errors-in-x", ranges={"sigma_x": (0.0, 1.5)}, expect=_SOUND | {"max_rmse": 0.4})
def errors_in_x(
    sigma_x: float = 0.8, deming: bool = False, x0: float = 8.5, sigma: float = 1.0, n: int = 60
) -> Scenario:
    """A linear transducer's standards are measured with error, which flattens an ordinary fit."""
    # A line with equal errors has Deming's closed form, so this needs no odrpack.
    errors = {"sigma": sigma, "sigma_x": sigma_x} if deming else {}
    exact = {"calibration": Gaussian(sigma), "reading": Gaussian(sigma), "standards": Gaussian(0.0)}
    noise = exact | {"standards": Gaussian(sigma_x)}
    return Scenario(
        truth={"x0": x0},
        x=_standards(n),
        generator=Transducer(_LINEAR, _SLIGHT, measured_standards=True),
        noise=noise,
        assumed_noise=noise if deming else exact,
        solver=_solver(1, measured_standards=True, extrapolate=True, **errors),
    )


@case("transducer/reversed", expect=_misled(0.88))
def reversed_regression(x0: float = 1.8, sigma: float = 1.0, n: int = 19) -> Scenario:
    """x is regressed on y, as if the noise were in the standards: the bad example."""
    return deployed(x0=x0, sigma=sigma, n=n, method="reversed")
