"""A map of conductivity, from the potentials that known sources raise at an array of sensors."""

from typing import Any

import numpy as np

from crimecheck.core.errors import require_between, require_count
from crimecheck.core.registry import register
from crimecheck.core.scenario import Scenario
from crimecheck.core.types import Array, Parameters
from crimecheck.generators.conductivity import Medium, potentials
from crimecheck.noise import Gaussian
from crimecheck.scenarios._control import committed
from crimecheck.solvers.models.conductivity import finite_volumes, sensitivities

_RANGES = {"cells": (24, 6), "misplacement": (0.0, 0.02), "heterogeneity": (0.0, 0.5)}
# The disc lies off the centre, so that no symmetry of the sensors or the cells helps the fit.
_CENTRE, _RADIUS = np.array([0.6, 0.42]), 0.2
# Of the log conductivity: the prior's standard deviation, and the distance over which it varies.
_PRIOR_SD, _PRIOR_LENGTH = 0.5, 0.3
# The golden angle, in radians: no two sensors slip the same way.
_SLIP_TURN = 2.4


def _square_array(positions: Array) -> Array:
    """The points of a square grid, one a row."""
    return np.array([(x, y) for x in positions for y in positions])


def _prior(cells: int) -> Array:
    """The prior covariance between the cells."""
    from crimecheck.solvers.fields.prior import exponential_covariance

    centres = _square_array((np.arange(cells) + 0.5) / cells)
    return exponential_covariance(centres, _PRIOR_LENGTH, _PRIOR_SD)


def _grid_errors(x: Any, draws: int = 300, split: int = 3) -> Array:
    """What a finer grid of the solver's own would change, over fields drawn from the prior."""
    cells, rng = x["cells"], np.random.default_rng(0)
    white = rng.standard_normal(((cells * split) ** 2, draws))
    fields = (np.linalg.cholesky(_prior(cells * split)) @ white).T
    return np.array(
        [
            finite_volumes(x, blocks.reshape(cells * split, -1))
            - finite_volumes(x, blocks.mean(axis=(1, 3)))
            for blocks in fields.reshape(draws, cells, split, cells, split)
        ]
    )


def _study(
    cells: int,
    misplacement: float,
    heterogeneity: float,
    sigma: float,
    elements: int,
    correct: bool,
) -> Scenario:
    """Nature has finite elements and sensors that slip; the solver has square cells."""
    from crimecheck.solvers.fields.gauss_newton import GaussNewton

    require_between("misplacement", misplacement, 0, 0.1, or_low=True)
    require_between("heterogeneity", heterogeneity, 0, 3, or_low=True)
    require_count("elements", elements, 5, 150)
    x = {
        "sources": _square_array(np.arange(1, 4) / 4),
        "sensors": _square_array(np.arange(1, 8, 2) / 8),
        "width": 0.05,
        "cells": require_count("cells", cells, 2, 24 if correct else 64),
    }

    def finite_elements(x: Any, contrast: float) -> Array:
        turns = _SLIP_TURN * np.arange(len(x["sensors"]))
        sensors = x["sensors"] + misplacement * np.c_[np.cos(turns), np.sin(turns)]
        medium = Medium(contrast, _CENTRE, _RADIUS, heterogeneity)
        return potentials(medium, x["sources"], sensors, x["width"], elements)

    def cell_averages(contrast: float) -> Parameters:
        """What is scored: the true field, averaged over each of the solver's cells."""
        medium = Medium(contrast, _CENTRE, _RADIUS, heterogeneity)
        return {"log_conductivity": medium.cell_averages(cells)}

    return Scenario(
        truth={"contrast": 1.2},
        x=x,
        generator=finite_elements,
        estimand=cell_averages,
        geometry={"log_conductivity": dict.fromkeys("xy", np.linspace(0, 1, cells + 1))},
        noise=Gaussian(sigma),
        solver=GaussNewton(
            finite_volumes,
            prior_mean=np.zeros((cells, cells)),
            prior_cov=_prior(cells),
            sigma=sigma,
            jacobian=sensitivities,
            model_errors=_grid_errors(x) if correct else None,
        ),
    )


@register(
    "conductivity/inclusion",
    ranges=_RANGES,
    tags=["conductivity", "field", "numerical"],
    replicates=100,
    expect={"verdict": "independent", "max_rmse": 0.44, "max_coverage": 0.94, "max_failures": 0.02},
)
def inclusion(
    cells: int = 12,
    misplacement: float = 0.0,
    heterogeneity: float = 0.0,
    sigma: float = 2e-4,
    elements: int = 37,
) -> Scenario:
    """Gauss-Newton on square cells, against finite elements that follow a disc."""
    return _study(cells, misplacement, heterogeneity, sigma, elements, correct=False)


@register(
    "conductivity/corrected",
    ranges=_RANGES,
    tags=["conductivity", "field", "remedy"],
    replicates=100,
    expect={"verdict": "independent", "max_rmse": 0.28, "min_coverage": 0.98, "max_failures": 0.02},
)
def corrected(
    cells: int = 12,
    misplacement: float = 0.0,
    heterogeneity: float = 0.0,
    sigma: float = 2e-4,
    elements: int = 37,
) -> Scenario:
    """The same fit, with the approximation-error correction for its coarse cells."""
    return _study(cells, misplacement, heterogeneity, sigma, elements, correct=True)


@register(
    "conductivity/crime",
    tags=["conductivity", "field", "control"],
    replicates=100,
    expect={"verdict": "crime", "max_rmse": 0.2, "min_coverage": 0.98, "max_failures": 0.02},
)
def crime(cells: int = 12, sigma: float = 2e-4) -> Scenario:
    """A disc made of the solver's own cells, and solved on them."""
    return committed(inclusion(cells, sigma=sigma))
