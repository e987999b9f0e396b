"""IBFU-style calibration: does a parameter that varies end up in the correction, or in δ?

`NAME` is the physical parameter. `NAME_l2` is the constant that brings the model nearest to
reality, and the fitted parameter's average is scored against it. `prediction` lies beyond the data.
"""

from typing import Any

import numpy as np

from crimecheck.core.errors import require_between, require_count
from crimecheck.core.registry import register
from crimecheck.core.scenario import Scenario
from crimecheck.core.types import Array, Parameters
from crimecheck.generators.functional import arrhenius, decay_with_residue, rippled_response
from crimecheck.noise import Gaussian
from crimecheck.solvers.models.functional import first_order, two_terms

_TAGS = ["functional", "bayesian"]
_DRAWS = 200  # few, to keep a study quick; enough for a 95% interval
_BEYOND = 10.5  # where the prediction is made; the data end at 10


def _nearest(model: Any, x: Any, clean: Array, start: Parameters) -> Parameters:
    """The constants that fit noise-free data best, each as `NAME_l2`."""
    from crimecheck.solvers.least_squares.solver import LeastSquares

    best = LeastSquares(model, start)(x, clean).value
    return {f"{name}_l2": value for name, value in best.items()}


def _study(
    truth_at: Any, variation: float, length: float, n: int, ripple: float, sigma: float
) -> Scenario:
    """`length` is the ℓ of exp(−r²/2ℓ²), as a share of the range."""
    from scipy.stats import lognorm, norm

    from crimecheck.solvers.bayes.functional import Functional

    x = np.linspace(0, 10, require_count("n", n, 8, 500))
    truth, names = truth_at(x), ("theta1", "theta2")

    def nature(x: Array, theta1: Array, theta2: Array) -> Array:
        return rippled_response(x, theta1, theta2, ripple)

    def estimand(**truth: Array) -> Parameters:
        nearest = _nearest(two_terms, x, nature(x, **truth), dict.fromkeys(names, 1.0))
        beyond = np.array(_BEYOND)
        return truth | nearest | {"prediction": nature(beyond, **truth_at(beyond))}

    def scored(fit: Any) -> Parameters:
        draws = {f"{name}_l2": fit.draws[f"{name}_mean"] for name in names}
        # A truth that is constant is scored against the average of the fitted curve.
        draws |= {name: fit.draws[f"{name}_mean"] for name in names if np.ndim(truth[name]) == 0}
        return draws | {"prediction": fit.predict(_BEYOND).draws[:, 0]}

    solver = Functional(
        two_terms,
        dict.fromkeys(names, norm(1, 1)),
        variation=lognorm(0.5, scale=variation),
        variation_length=lognorm(0.5, scale=10 * 2**0.5 * length),
        amplitude=lognorm(0.5, scale=0.5),
        length=lognorm(0.5, scale=2**0.5),
        sigma=lognorm(0.7, scale=0.1),
        draws=_DRAWS,
        report=scored,
    )
    return Scenario(
        truth=truth, x=x, generator=nature, noise=Gaussian(sigma), solver=solver, estimand=estimand
    )


@register(
    "functional/constant",
    ranges={"ripple": (0.0, 1.0)},
    tags=_TAGS,
    replicates=20,
    expect={
        "verdict": "independent",
        "max_coverage": {"theta1": 0.4, "theta2": 0.4},
        "max_rel_bias": {"theta1": 0.4, "theta2": 0.32, "theta1_l2": 0.02, "theta2_l2": 0.02},
    },
)
def constant(n: int = 100, ripple: float = 1.0, sigma: float = 0.05) -> Scenario:
    """IBFU's first study: constant parameters, which take up the part of δ that looks like them.

    ripple: the amplitude of cos x, which the model lacks.
    """
    return _study(lambda x: {"theta1": 1.5, "theta2": 1.75}, 0.1, 10, n, ripple, sigma)


@register(
    "functional/varying",
    ranges={"ripple": (0.0, 1.0)},
    tags=_TAGS,
    replicates=20,
    expect={
        "verdict": "independent",
        "max_rmse": {"theta1": 1.5, "theta2": 1.5, "prediction": 0.4},
    },
)
def varying(
    n: int = 100,
    ripple: float = 1.0,
    sigma: float = 0.05,
    variation: float = 0.2,
    length: float = 0.5,
) -> Scenario:
    """IBFU's second study: two varying parameters and δ, which one curve cannot tell apart.

    variation: the median of the prior on the processes' amplitude, in prior sds.
    length: that of the prior on their length, as a share of the range.
    """
    return _study(
        lambda x: {"theta1": np.sin(x), "theta2": np.cos(x)}, variation, length, n, ripple, sigma
    )


@register(
    "functional/identifiable",
    ranges={"residue": (0.0, 0.05)},
    tags=_TAGS,
    replicates=60,
    expect={
        "verdict": "independent",
        "min_coverage": {"rate": 0.85},
        "max_rmse": {"rate": 0.1},
        "max_failures": 0.01,
    },
)
def identifiable(
    activation: float = 2500.0, residue: float = 0.02, sigma: float = 0.02, orthogonal: bool = False
) -> Scenario:
    """Decay curves at seven temperatures: the rate varies with one input, and δ with the other.

    activation: the rate's activation energy over the gas constant, in K.
    residue: the share of a slow decay that the model lacks.
    orthogonal: as for `Functional`. Here it harms, by moving part of δ into the rate.
    """
    from scipy.stats import lognorm, norm

    from crimecheck.solvers.bayes.functional import Functional

    require_between("residue", residue, 0, 1, or_low=True)
    grid = np.meshgrid(np.linspace(300, 340, 7), np.linspace(0, 4, 9), indexing="ij")
    x = {"temperature": grid[0].ravel(), "time": grid[1].ravel()}
    beyond = {"temperature": np.array([345.0]), "time": np.array([0.75])}

    def nature(x: Any, amplitude: float, rate: Array) -> Array:
        return decay_with_residue(x["time"], amplitude, rate, residue)

    def estimand(amplitude: float, rate: Array) -> Parameters:
        clean = nature(x, amplitude, rate)
        nearest = _nearest(first_order, x, clean, {"amplitude": 1.0, "rate": 1.0})
        hotter = nature(beyond, amplitude, arrhenius(beyond["temperature"], activation))
        return {"amplitude": amplitude, "rate": rate, **nearest, "prediction": hotter[0]}

    def scored(fit: Any) -> Parameters:
        return {
            "amplitude_l2": fit.draws["amplitude"],
            "rate_l2": fit.draws["rate_mean"],
            "prediction": fit.predict(beyond).draws[:, 0],
        }

    solver = Functional(
        first_order,
        {"amplitude": norm(1.5, 1), "rate": lognorm(0.7, scale=0.8)},
        varying=["rate"],
        variation_inputs="temperature",
        discrepancy_inputs="time",
        orthogonal=orthogonal,
        amplitude=lognorm(1.0, scale=0.05),
        sigma=lognorm(0.7, scale=0.03),
        draws=_DRAWS,
        report=scored,
    )
    return Scenario(
        truth={"amplitude": 2.0, "rate": arrhenius(x["temperature"], activation)},
        x=x,
        generator=nature,
        noise=Gaussian(sigma),
        solver=solver,
        estimand=estimand,
    )
