"""The shape of an obstacle, from the far field of waves that it scatters."""

from collections.abc import Callable
from typing import Any

import numpy as np

from crimecheck.core.errors import require_between, require_count
from crimecheck.core.registry import register
from crimecheck.core.scenario import Scenario
from crimecheck.core.types import Array, Function, Parameters
from crimecheck.generators.scattering import Curve, kite, mie, nystrom, radii
from crimecheck.noise import Gaussian
from crimecheck.scenarios._control import committed
from crimecheck.solvers.models.scattering import PointSources

_DISC_CENTRE = 0.25 + 0.15j  # off the origin, so that the radius varies with the angle
_ANGLES = 64  # at which the radius is estimated: enough for the most modes allowed


def _around(count: int) -> Array:
    """Angles at equal steps around the circle."""
    return np.linspace(0, 2 * np.pi, count, endpoint=False)


def _study(
    size: float,
    outline: Callable[[float], Curve],
    generator: Function,
    wavenumber: float,
    modes: int,
    sigma: float,
) -> Scenario:
    """Fit the radius at each angle. `outline(size)` is the true boundary, scored by its modes."""
    from crimecheck.solvers.fields.gauss_newton import GaussNewton

    x: dict[str, Any] = {
        "wavenumber": require_between("wavenumber", wavenumber, 0, 10),
        "incident": _around(4),
        "observed": _around(32),
        "angles": _around(_ANGLES),
        "modes": require_count("modes", modes, 1, 24),
    }

    def first_modes(size: float) -> Parameters:
        """The true radius, cut to the modes that the solver fits: no fit could do better."""
        spectrum = np.fft.rfft(radii(outline(size), _around(1024)), norm="forward")
        return {"radius": np.fft.irfft(spectrum[: modes + 1], _ANGLES, norm="forward")}

    # The prior is a unit circle, roughened by each mode in inverse proportion to its order.
    orders, apart = np.arange(modes + 1), np.subtract.outer(x["angles"], x["angles"])
    prior = np.cos(apart[..., None] * orders) @ (0.5 / (1 + orders)) ** 2
    model = PointSources(max(48, 8 * modes))
    return Scenario(
        truth={"size": size},
        x=x,
        generator=generator,
        estimand=first_modes,
        geometry={"radius": {"angle (rad)": x["angles"]}},
        noise=Gaussian(sigma),
        solver=GaussNewton(
            model,
            prior_mean=np.ones(_ANGLES),
            prior_cov=prior,
            sigma=sigma,
            jacobian=model.jacobian,
        ),
    )


@register(
    "scattering/kite",
    ranges={"wavenumber": (1.0, 2.0), "modes": (12, 2), "impedance": (0.0, 0.2)},
    tags=["scattering", "field", "numerical"],
    replicates=50,
    expect={"verdict": "independent", "max_rmse": 0.3, "min_coverage": 0.8, "max_failures": 0.02},
)
def kite_shaped(
    wavenumber: float = 1.5, modes: int = 10, impedance: float = 0.0, sigma: float = 0.02
) -> Scenario:
    """A few Fourier modes and point sources, against a kite solved by boundary integrals.

    wavenumber: of the incident waves. A higher one sees finer detail, and has more false minima.
    modes: the highest Fourier order of the fitted boundary.
    impedance: how much the boundary absorbs; the solver takes it to be 0.
    """
    require_between("impedance", impedance, 0, or_low=True)

    def outline(size: float) -> Curve:
        return lambda t: size * kite(t)

    def boundary_integrals(x: Any, size: float) -> Array:
        return nystrom(outline(size), x["wavenumber"], x["incident"], x["observed"], impedance)

    return _study(1.0, outline, boundary_integrals, wavenumber, modes, sigma)


@register(
    "scattering/disc",
    ranges={"modes": (4, 1), "impedance": (0.0, 0.2)},
    tags=["scattering", "field", "structural"],
    replicates=100,
    expect={"verdict": "independent", "max_rmse": 0.19, "max_coverage": 0.55, "max_failures": 0.02},
)
def disc(
    wavenumber: float = 1.5, modes: int = 4, impedance: float = 0.1, sigma: float = 0.02
) -> Scenario:
    """A sound-soft model, against the Mie series of an off-centre disc that absorbs a little."""
    require_between("impedance", impedance, 0, or_low=True)

    def outline(size: float) -> Curve:
        return lambda t: _DISC_CENTRE + size * np.exp(1j * t)

    def series(x: Any, size: float) -> Array:
        return mie(size, _DISC_CENTRE, x["wavenumber"], x["incident"], x["observed"], impedance)

    return _study(0.8, outline, series, wavenumber, modes, sigma)


@register(
    "scattering/crime",
    tags=["scattering", "field", "control"],
    replicates=50,
    expect={"verdict": "crime", "max_rmse": 0.16, "min_coverage": 0.95, "max_failures": 0.02},
)
def crime(wavenumber: float = 1.5, modes: int = 10, sigma: float = 0.02) -> Scenario:
    """The kite cut to the solver's own modes, and scattered by the solver's own sources."""
    return committed(kite_shaped(wavenumber, modes, sigma=sigma))
