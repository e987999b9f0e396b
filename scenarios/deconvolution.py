"""A signal from its blur, or from another integral equation of the first kind."""

import math
from typing import Any

import numpy as np

from crimecheck.core.errors import require_between, require_count
from crimecheck.core.registry import register
from crimecheck.core.scenario import Scenario
from crimecheck.core.types import Array, Parameters
from crimecheck.generators.blur import (
    EQUATIONS,
    RoughSignal,
    gaussian_response,
    overlaps,
    quartic_blur,
)
from crimecheck.noise import Gaussian
from crimecheck.scenarios._control import committed
from crimecheck.solvers.models.blur import kernel_matrix, midpoints

_BOXES = np.array([[0.2, 0.25], [0.28, 0.3], [0.35, 0.45]])  # where each starts and ends
_NATURE_CELLS = 509  # a prime, so that no grid of a solver's is nested in it
_TRAINING_CELLS = 400  # at least, in the finer model from which the correction learns
_CORRELATION_LENGTH = 0.2  # of the rough signals, and of the prior that matches them


def _design(kernel: str, cells: int, n: int, **more: float) -> dict[str, Any]:
    """`n` points at which the data are read, and the edges of the solver's `cells`."""
    equation = EQUATIONS.get(kernel)
    observed, support = (equation.observed, equation.support) if equation else ((0, 1), (0, 1))
    points = midpoints(np.linspace(observed[0], observed[1], require_count("n", n, 4, 5000) + 1))
    edges = np.linspace(support[0], support[1], require_count("cells", cells, 4, 5000) + 1)
    return {"kernel": kernel, "points": points, "edges": edges, **more}


@register(
    "deconvolution/boxes",
    ranges={"cells": (256, 32), "kernel_error": (0.0, 0.2)},
    tags=["deconvolution", "field", "numerical"],
    expect={"verdict": "independent", "max_rmse": 0.095, "max_failures": 0},
)
def boxes(
    cells: int = 64, kernel_error: float = 0.0, sigma: float = 3e-4, n: int = 128, rule: str = "gcv"
) -> Scenario:
    """Tikhonov on a grid, against three boxes that are blurred in closed form.

    cells, n: the numbers of unknowns and of data.
    kernel_error: the share by which nature's blur is wider than the solver believes.
    rule: how the weight is chosen, as for `Tikhonov`.
    """
    from crimecheck.solvers.fields.spectral import Tikhonov

    require_between("kernel_error", kernel_error, -1)
    x = _design("quartic", cells, n, width=0.04)

    def blurred(x: Any, heights: Array) -> Array:
        return quartic_blur(x["points"], _BOXES, heights, x["width"] * (1 + kernel_error))

    return Scenario(
        truth={"heights": np.array([0.4, 0.95, 0.7])},
        x=x,
        generator=blurred,
        estimand=lambda heights: {"signal": overlaps(x["edges"], _BOXES) @ heights},
        geometry={"signal": {"position": x["edges"]}},
        noise=Gaussian(sigma),
        solver=Tikhonov(kernel_matrix(x), rule, sigma=sigma or 1e-12, name="signal"),
    )


@register(
    "deconvolution/crime",
    tags=["deconvolution", "field", "control"],
    expect={"verdict": "crime", "max_rmse": 0.025, "max_failures": 0},
)
def crime(cells: int = 64, sigma: float = 3e-4, n: int = 128, rule: str = "gcv") -> Scenario:
    """The boxes, blurred by the matrix that then unblurs them."""
    return committed(boxes(cells, sigma=sigma, n=n, rule=rule))


def _register_equation(name: str, noise_level: float, truncate: bool, **limits: Any) -> None:
    """One of Hansen's problems. `limits` join its `expect`."""

    def equation(
        cells: int = 16, sigma: float = noise_level, n: int = 64, rule: str = "discrepancy"
    ) -> Scenario:
        from crimecheck.solvers.fields.spectral import Tikhonov, TruncatedSVD

        known, x = EQUATIONS[name], _design(name, cells, n)

        def closed_form(x: Any, amplitude: float) -> Array:
            return amplitude * known.data(x["points"])

        method = TruncatedSVD if truncate else Tikhonov
        return Scenario(
            truth={"amplitude": 1.0},
            x=x,
            generator=closed_form,
            estimand=lambda amplitude: {"signal": amplitude * known.averages(x["edges"])},
            geometry={"signal": {"position": x["edges"]}},
            noise=Gaussian(sigma),
            solver=method(kernel_matrix(x), rule, sigma=sigma or 1e-12, name="signal"),
        )

    solver = "Truncated SVD" if truncate else "Tikhonov"
    equation.__doc__ = f"{solver} on a grid, against the closed form of Hansen's problem {name}."
    register(
        f"deconvolution/{name}",
        ranges={"cells": (128, 8)},
        tags=["deconvolution", "field", "numerical"],
        expect={"verdict": "independent", "max_failures": 0, **limits},
    )(equation)


_register_equation("phillips", 0.01, truncate=True, max_rmse=0.04)
_register_equation("deriv2", 1e-5, truncate=False, max_rmse=0.17)
_register_equation("foxgood", 1e-4, truncate=False, max_rmse=0.05)
_register_equation("baart", 1e-3, truncate=False, max_rmse=0.45)


def _rough(cells: int, kernel_error: float, sigma: float, form: str | None) -> Scenario:
    """Random signals under a Gaussian blur. `form` is that of the correction, or None for none."""
    from crimecheck.solvers.fields.gaussian import ApproximationError, LinearGaussian
    from crimecheck.solvers.fields.prior import exponential_covariance

    require_between("kernel_error", kernel_error, -1)
    x = _design("gaussian", require_count("cells", cells, 4, 200), 40, width=0.05)
    edges = np.linspace(0, 1, _NATURE_CELLS + 1)
    averaging = overlaps(x["edges"], np.c_[edges[:-1], edges[1:]])
    response = gaussian_response(x["points"], edges, x["width"] * (1 + kernel_error))

    def blurred(x: Any, signal: Array) -> Array:
        return np.asarray(response @ signal)

    def cell_averages(signal: Array) -> Parameters:
        return {"signal": averaging @ signal}

    # The correction learns from a finer matrix of the solver's own, never from the generator.
    split = math.ceil(_TRAINING_CELLS / cells)
    fine = x | {"edges": np.linspace(0, 1, cells * split + 1)}
    projection = np.kron(np.eye(cells), np.full(split, 1 / split))
    prior = exponential_covariance(midpoints(fine["edges"]), _CORRELATION_LENGTH)
    matrix, options = kernel_matrix(x), dict[str, Any](sigma=sigma, name="signal")
    return Scenario(
        truth={"signal": RoughSignal(_NATURE_CELLS, _CORRELATION_LENGTH)},
        x=x,
        generator=blurred,
        estimand=cell_averages,
        geometry={"signal": {"position": x["edges"]}},
        noise=Gaussian(sigma),
        solver=ApproximationError(
            matrix, kernel_matrix(fine), projection, prior_cov=prior, form=form, **options
        )
        if form
        else LinearGaussian(matrix, prior_cov=projection @ prior @ projection.T, **options),
    )


_ROUGH_RANGES = {"cells": (128, 8), "kernel_error": (0.0, 0.2)}


@register(
    "deconvolution/rough",
    ranges=_ROUGH_RANGES,
    tags=["deconvolution", "field", "numerical"],
    expect={"verdict": "independent", "max_rmse": 0.14, "max_coverage": 0.09, "max_failures": 0},
)
def rough(cells: int = 16, kernel_error: float = 0.0, sigma: float = 0.001) -> Scenario:
    """A Gaussian posterior with the right prior, which ignores its coarse grid's error."""
    return _rough(cells, kernel_error, sigma, None)


@register(
    "deconvolution/corrected",
    ranges=_ROUGH_RANGES,
    tags=["deconvolution", "field", "remedy"],
    expect={"verdict": "independent", "max_rmse": 0.09, "min_coverage": 0.92, "max_failures": 0},
)
def corrected(
    cells: int = 16, kernel_error: float = 0.0, sigma: float = 0.001, form: str = "enhanced"
) -> Scenario:
    """The same posterior, with the approximation-error correction.

    form: "enhanced" or "full", as for `ApproximationError`.
    """
    return _rough(cells, kernel_error, sigma, form)
