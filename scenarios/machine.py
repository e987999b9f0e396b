"""The simple machine: its efficiency, under each way of admitting that friction was left out.

`theta` is the physical efficiency, and `theta_l2` the slope of the line nearest to reality. The
solver's one answer is scored against both, and its predictions inside and outside the data.
"""

from typing import Any

import numpy as np

from crimecheck.core.errors import require_between, require_count
from crimecheck.core.registry import register
from crimecheck.core.scenario import Scenario
from crimecheck.core.types import Array, Parameters
from crimecheck.generators.machine import work_with_friction
from crimecheck.noise import Gaussian

_RANGES = {"friction": (0.0, 0.1)}
_TAGS = ["machine", "bayesian"]
_EFFORTS = (0.2, 4.0)  # the range of the data
_PREDICTED = {"prediction_inside": 1.5, "prediction_outside": 6.0}  # at these efforts


def _scored(fit: Any) -> Parameters:
    """Further draws to score: θ against the nearest line's slope, and the predictions."""
    predictions = fit.predict(list(_PREDICTED.values())).draws.T
    return {"theta_l2": fit.draws["theta"], **dict(zip(_PREDICTED, predictions, strict=True))}


def _machine(method: str, n: int, friction: float, sigma: float, **options: Any) -> Scenario:
    """The study with the Bayesian solver called `method`, which gets `options`."""
    import scipy.stats

    from crimecheck.solvers.bayes import methods
    from crimecheck.solvers.bayes.priors import InverseGammaVariance
    from crimecheck.solvers.models.machine import CutGamma, frictionless

    require_count("n", n, 3, 2000)
    require_between("friction", friction, 0, or_low=True)
    # Every other method has a discrepancy, whose size and length need priors.
    if method != "Bayesian":
        options |= {"amplitude": InverseGammaVariance(2.6, 0.144), "length": CutGamma(5, 5, 4)}
    solver = getattr(methods, method)(
        frictionless,
        {"theta": scipy.stats.uniform(-10, 20)},  # flat wherever it matters, and can be drawn from
        sigma=InverseGammaVariance(181 / 19, 8.5263e-4),
        report=_scored,
        **options,
    )

    def nature(effort: Array, theta: float) -> Array:
        return work_with_friction(effort, theta, friction)

    def estimand(theta: float) -> Parameters:
        # The nearest line over the range of efforts has the slope ∫ x·work / ∫ x².
        nodes, weights = np.polynomial.legendre.leggauss(32)
        effort = np.interp(nodes, (-1, 1), _EFFORTS)
        nearest = weights @ (effort * nature(effort, theta)) / (weights @ effort**2)
        predictions = {name: nature(np.array(at), theta) for name, at in _PREDICTED.items()}
        return {"theta": theta, "theta_l2": nearest, **predictions}

    return Scenario(
        truth={"theta": 0.65},
        x=np.linspace(*_EFFORTS, n),
        generator=nature,
        noise=Gaussian(sigma),
        solver=solver,
        estimand=estimand,
    )


@register(
    "machine/none",
    ranges=_RANGES,
    tags=_TAGS,
    replicates=400,
    expect={
        "verdict": "independent",
        "max_coverage": {"theta": 0.05},
        "max_rel_bias": {"theta": 0.135, "theta_l2": 0.005},
        "max_failures": 0.01,
    },
)
def none(n: int = 31, friction: float = 0.05, sigma: float = 0.01) -> Scenario:
    """No discrepancy: a narrow interval about the wrong efficiency.

    friction: the work is theta · effort / (1 + friction · effort).
    """
    return _machine("Bayesian", n, friction, sigma)


@register(
    "machine/koh",
    ranges=_RANGES,
    tags=_TAGS,
    replicates=400,
    expect={
        "verdict": "independent",
        "max_coverage": {"theta": 0.1},
        "min_coverage": {"prediction_inside": 0.9},
        "max_rel_bias": {"theta": 0.18},
        "max_failures": 0.01,
    },
)
def koh(n: int = 31, friction: float = 0.05, sigma: float = 0.01) -> Scenario:
    """Kennedy and O'Hagan's free discrepancy: a wider interval, and no less bias."""
    return _machine("KennedyOHagan", n, friction, sigma)


@register(
    "machine/orthogonal",
    ranges=_RANGES,
    tags=_TAGS,
    replicates=400,
    expect={
        "verdict": "independent",
        "max_coverage": {"theta": 0.05},
        "min_coverage": {"theta_l2": 0.89, "prediction_inside": 0.9},
        "max_rel_bias": {"theta": 0.135, "theta_l2": 0.001},
        "max_failures": 0.01,
    },
)
def orthogonal(n: int = 31, friction: float = 0.05, sigma: float = 0.01) -> Scenario:
    """An orthogonal discrepancy: right about the nearest line, and sure of the wrong efficiency."""
    return _machine("Orthogonal", n, friction, sigma, domain=_EFFORTS)


@register(
    "machine/constrained",
    ranges=_RANGES,
    tags=_TAGS,
    replicates=200,
    expect={
        "verdict": "independent",
        "min_coverage": {"theta": 0.93, "prediction_inside": 0.88},
        "max_rel_bias": {"theta": 0.02},
        "max_failures": 0.01,
    },
)
def constrained(n: int = 31, friction: float = 0.05, sigma: float = 0.01) -> Scenario:
    """Friction vanishes with the effort, and grows with it: the efficiency comes back."""
    # Of the discrepancy: it is zero and flat at no effort, and falls at efforts of 0.5 and 1.5.
    facts = {"values": {0: 0}, "slopes": {0: 0}, "slope_signs": {0.5: -1, 1.5: -1}}
    return _machine("Constrained", n, friction, sigma, **facts)
