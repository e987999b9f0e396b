"""Shepp and Logan's head, from its X-ray projections.

The line integrals of an ellipse are known exactly, so nature has no pixels. The solver is scored
against the head's average over each of its own.
"""

from typing import Any

import numpy as np

from crimecheck.core.errors import require_between, require_count
from crimecheck.core.registry import register
from crimecheck.core.scenario import Scenario
from crimecheck.core.types import Array
from crimecheck.generators.tomography import (
    DENSITIES,
    SHEPP_LOGAN,
    hardened,
    pixel_averages,
    sinogram,
)
from crimecheck.noise import Gaussian
from crimecheck.scenarios._control import committed
from crimecheck.solvers.models.tomography import projector


@register(
    "tomography/shepp-logan",
    ranges={"pixels": (48, 16), "angles": (60, 10), "hardening": (0.0, 0.8), "offset": (0.0, 0.05)},
    tags=["tomography", "field", "numerical"],
    replicates=200,
    expect={"verdict": "independent", "max_rmse": 0.22, "max_failures": 0},
)
def shepp_logan(
    pixels: int = 32,
    angles: int = 45,
    hardening: float = 0.0,
    offset: float = 0.0,
    sigma: float = 0.002,
    detectors: int = 61,
    rule: str = "gcv",
) -> Scenario:
    """Tikhonov on square pixels, against the exact sinogram of ten ellipses.

    pixels: to a side of the solver's image.
    angles, detectors: the numbers of views, and of rays in each.
    hardening: how differently the beam's two energies are absorbed.
    offset: how far the detectors lie from where the solver believes, on an image 2 wide.
    rule: how the weight is chosen, as for `Tikhonov`.
    """
    from crimecheck.solvers.fields.spectral import Tikhonov

    require_count("angles", angles, 1, 720)
    require_count("detectors", detectors, 2, 1024)
    require_between("hardening", hardening, 0, 1, or_low=True)
    require_between("offset", offset, -1, 1)
    x = {
        "angles": np.pi * np.arange(angles) / angles,
        # The centres of equal detectors, from -1 to 1.
        "offsets": (2 * np.arange(detectors) + 1) / detectors - 1,
        "pixels": require_count("pixels", pixels, 2, 256),
    }

    def measured(x: Any, densities: Array) -> Array:
        integrals = sinogram(SHEPP_LOGAN, densities, x["angles"], x["offsets"] - offset)
        return hardened(integrals, hardening)

    return Scenario(
        truth={"densities": DENSITIES},
        x=x,
        generator=measured,
        estimand=lambda densities: {"image": pixel_averages(SHEPP_LOGAN, densities, pixels)},
        noise=Gaussian(sigma),
        solver=Tikhonov(
            projector(x),
            rule,
            sigma=sigma or 1e-12,
            name="image",
            shape=(pixels, pixels),
            data_shape=(angles, detectors),
        ),
    )


@register(
    "tomography/crime",
    tags=["tomography", "field", "control"],
    replicates=200,
    expect={"verdict": "crime", "max_rmse": 0.036, "max_failures": 0},
)
def crime(
    pixels: int = 32, angles: int = 45, sigma: float = 0.002, detectors: int = 61, rule: str = "gcv"
) -> Scenario:
    """A head made of the solver's own pixels, projected by the solver's own matrix."""
    return committed(shepp_logan(pixels, angles, sigma=sigma, detectors=detectors, rule=rule))
