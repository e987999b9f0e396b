"""A ring resonator's notch, validated in three ways, of which one is honest; and a typo."""

from functools import partial

import numpy as np

from crimecheck.core.errors import require_between, require_count
from crimecheck.core.registry import register
from crimecheck.core.scenario import Scenario
from crimecheck.core.types import Function
from crimecheck.generators.ring import ring, rlc_reflection
from crimecheck.noise import Gaussian
from crimecheck.solvers.models.ring import guess_notch, lorentzian, slipped_round_trips

# The resonance's place, and the rates at which the ring loses light: inside, and to the guide.
_TRUTH = {"omega_0": 0.1, "kappa_i": 0.05, "kappa_e": 0.02}
# With the right model, intervals cover at 95%, and the bias is far below the spread of 0.15%.
_FLAWLESS = {"min_coverage": 0.91, "max_coverage": 0.985, "max_rel_bias": 5e-4, "max_failures": 0}


def _notch(generator: Function, model: Function, sigma: float, n: int) -> Scenario:
    """A sweep across the dip, made by `generator` and fitted with `model` from a guess."""
    from crimecheck.solvers.least_squares.solver import LeastSquares

    return Scenario(
        truth=_TRUTH,
        x=np.linspace(-0.5, 0.5, require_count("n", n, 5)),
        generator=generator,
        noise=Gaussian(sigma),
        solver=LeastSquares(model, guess_notch),
        # The dip has the same shape with the two rates swapped, so either order is a right answer.
        interchangeable=[("kappa_i", "kappa_e")],
    )


@register(
    "ring/trivial",
    ranges={"sigma": (0.001, 0.1)},
    tags=["ring"],
    replicates=1000,
    expect={"verdict": "crime", **_FLAWLESS},
)
def trivial(sigma: float = 0.005, n: int = 1000) -> Scenario:
    """A Lorentzian fitted to data from the same Lorentzian: the inverse crime."""
    return _notch(lorentzian, lorentzian, sigma, n)


@register(
    "ring/rlc",
    ranges={"sigma": (0.001, 0.1)},
    tags=["ring"],
    replicates=1000,
    expect={"verdict": "equivalent", **_FLAWLESS},
)
def rlc(carrier: float = 1e6, sigma: float = 0.005, n: int = 1000) -> Scenario:
    """A Lorentzian fitted to an RLC circuit, which is the same model in disguise.

    carrier: the circuit's resonant frequency. The higher it is, the closer the two shapes are.
    """
    circuit = partial(rlc_reflection, carrier=require_between("carrier", carrier, 0.5))
    return _notch(circuit, lorentzian, sigma, n)


@register(
    "ring/exact",
    ranges={
        "finesse": (1000.0, 10.0),
        "backscatter": (0.0, 1.0),
        "ripple": (0.0, 0.03),
        "fano": (0.0, 0.3),
        "thermal": (0.0, 1.0),
        "laser_linewidth": (0.0, 0.1),
        "dark_counts": (0.0, 0.05),
        "coupler_loss": (0.0, 0.1),
    },
    tags=["ring"],
    replicates=1000,
    # The pseudo-true κi and κe lie 1.54% and 0.92% high, at several standard errors.
    expect={
        "verdict": "independent",
        "max_rel_bias": {"omega_0": 1e-3, "kappa_i": 0.017, "kappa_e": 0.011},
        "max_coverage": {"kappa_i": 0.02},
        "max_failures": 0,
    },
)
def exact(
    finesse: float = 15.0,
    sigma: float = 0.005,
    n: int = 1000,
    backscatter: float = 0.0,
    ripple: float = 0.0,
    ripple_period: float = 10.0,
    ripple_phase: float = 0.0,
    fano: float = 0.0,
    thermal: float = 0.0,
    laser_linewidth: float = 0.0,
    dark_counts: float = 0.0,
    coupler_loss: float = 0.0,
) -> Scenario:
    """A Lorentzian fitted to the sum of a ring's round trips, with extra physics on knobs.

    The doses are those of `generators.ring.ring`. `sigma` is the noise's sd, and `n` the number of
    points in the sweep.
    """
    nature = partial(
        ring,
        finesse=finesse if finesse == np.inf else require_between("finesse", finesse, 0),
        backscatter=require_between("backscatter", backscatter, 0, or_low=True),
        ripple=require_between("ripple", ripple, 0, 1, or_low=True),
        ripple_period=require_between("ripple_period", ripple_period, 0),
        ripple_phase=require_between("ripple_phase", ripple_phase, -np.inf),
        fano=require_between("fano", fano, -np.inf),
        thermal=require_between("thermal", thermal, -np.inf),
        laser_linewidth=require_between("laser_linewidth", laser_linewidth, 0, or_low=True),
        dark_counts=require_between("dark_counts", dark_counts, 0, or_low=True),
        coupler_loss=require_between("coupler_loss", coupler_loss, 0, 1, or_low=True),
    )
    return _notch(nature, lorentzian, sigma, n)


@register(
    "ring/typo",
    ranges={"finesse": (1000.0, 10.0)},
    tags=["ring"],
    replicates=1000,
    expect={"verdict": "independent", "max_coverage": {"kappa_i": 0.02, "kappa_e": 0.02}},
)
def typo(
    own_data: bool = False, finesse: float = 15.0, sigma: float = 0.005, n: int = 1000
) -> Scenario:
    """A formula with a slip: it passes on its own data (the twin), and fails on the true ring's.

    own_data: make the data with the slipped formula too, which hides the slip.
    """
    # The free spectral range counts as measured beforehand, so the slip is the only error.
    fsr = require_between("finesse", finesse, 0) * (_TRUTH["kappa_i"] + _TRUTH["kappa_e"])
    slipped = partial(slipped_round_trips, fsr=fsr)
    nature = slipped if own_data else partial(ring, finesse=finesse)
    return _notch(nature, slipped, sigma, n).replace(interchangeable=())
