"""Far fields of plane waves that meet an obstacle in the plane, shape (incident, observed).

On the boundary u = (i · impedance / k) ∂u/∂ν, so that an impedance of 0 is sound-soft. Points of
the plane are complex numbers, and far away u − e^(ik x·d) = u∞ e^(ikr)/√r.
"""

from collections.abc import Callable

import numpy as np
import scipy

from crimecheck.core.types import Array

# Parameter in [0, 2π) -> boundary point, anticlockwise.
Curve = Callable[[Array], Array]


def kite(t: Array) -> Array:
    """Colton and Kress's kite, the usual obstacle that is not convex."""
    return np.asarray(np.cos(t) + 0.65 * np.cos(2 * t) - 0.65 + 1.5j * np.sin(t))


def radii(curve: Curve, angles: Array) -> Array:
    """How far a curve that is star-shaped about the origin lies in each direction."""
    points = curve(np.linspace(0, 2 * np.pi, 2**14, endpoint=False))
    return np.asarray(np.interp(angles, np.angle(points), np.abs(points), period=2 * np.pi))


def mie(
    radius: float,
    centre: complex,
    k: float,
    incident: Array,
    observed: Array,
    impedance: float = 0.0,
) -> Array:
    """A disc, by separation of variables."""
    size, special = k * radius, scipy.special
    # Orders beyond the size parameter die away fast; this many reach double precision.
    last = int(size + 4 * size ** (1 / 3)) + 12
    n = np.arange(-last, last + 1)
    reflected = (special.jv(n, size) - 1j * impedance * special.jvp(n, size)) / (
        special.hankel1(n, size) - 1j * impedance * special.h1vp(n, size)
    )
    series = np.exp(1j * (observed - incident[:, None])[..., None] * n) @ reflected
    # Moving the disc off the origin only changes the phase.
    path = _dot(np.exp(1j * incident[:, None]) - np.exp(1j * observed), centre)
    return np.asarray(-np.sqrt(2 / (np.pi * k)) * np.exp(1j * (k * path - np.pi / 4)) * series)


def nystrom(
    curve: Curve,
    k: float,
    incident: Array,
    observed: Array,
    impedance: float = 0.0,
    nodes: int = 128,
) -> Array:
    """Any smooth curve, by the potential (D − ikS)φ, which has no spurious resonances.

    The kernels' logarithms are integrated exactly against trigonometric polynomials, so the error
    falls exponentially with `nodes`, an even number.
    """
    t = 2 * np.pi * np.arange(nodes) / nodes
    waves = np.fft.fftfreq(nodes, 1 / nodes)
    # d/dt as a matrix, which is exact for trigonometric polynomials.
    derivative = np.fft.ifft(1j * waves[:, None] * np.fft.fft(np.eye(nodes), axis=0), axis=0).real
    z = curve(t)
    velocity = derivative @ z
    speed = np.abs(velocity)
    normal = -1j * velocity / speed
    single, double, adjoint = _layers(k, t, z, velocity, derivative @ velocity)

    along, half = derivative / speed[:, None], np.eye(nodes) / 2
    # Maue's identity gives the double layer's normal derivative through the single layer.
    hypersingular = along @ single @ along + k**2 * single * _dot(normal[:, None], normal)
    # The potential's value and normal derivative just outside, by the jump relations.
    trace = half + double - 1j * k * single
    flux = hypersingular - 1j * k * (adjoint - half)
    directions, outward = np.exp(1j * incident), np.exp(1j * observed)
    arriving = np.exp(1j * k * _dot(z[:, None], directions))
    arriving *= 1 + impedance * _dot(normal[:, None], directions)
    density = np.linalg.solve(trace - 1j * impedance / k * flux, -arriving)
    radiated = (1 + _dot(normal[:, None], outward)) * np.exp(-1j * k * _dot(z[:, None], outward))
    scale = np.exp(-1j * np.pi / 4) * np.sqrt(k / (8 * np.pi)) * 2 * np.pi / nodes
    return np.asarray(scale * (density.T * speed) @ radiated)


def _layers(
    k: float, t: Array, z: Array, velocity: Array, acceleration: Array
) -> tuple[Array, Array, Array]:
    """The single layer S, the double layer D and its adjoint, as matrices on the nodes."""
    nodes, speed, special = len(t), np.abs(velocity), scipy.special
    identity, gap = np.eye(nodes), z[:, None] - z
    distance = np.abs(gap) + identity  # the diagonals are set below, from their limits
    logarithm = np.log(4 * np.sin((t[:, None] - t) / 2) ** 2 + identity)
    # The integral of that logarithm against the wave of order m is −2π/|m|, and 0 for m = 0.
    integrals = -2 * np.pi / np.abs(np.fft.fftfreq(nodes, 1 / nodes)).clip(1)
    integrals[0] = 0
    log_weights = scipy.linalg.circulant(np.fft.ifft(integrals).real)

    def matrix(kernel: Array, log_part: Array, limit: Array) -> Array:
        smooth = np.where(identity, limit, kernel - log_part * logarithm)
        return np.asarray(log_weights * log_part + 2 * np.pi / nodes * smooth)

    single = matrix(
        0.25j * special.hankel1(0, k * distance) * speed,
        -special.j0(k * np.abs(gap)) * speed / (4 * np.pi),
        (0.25j - (np.euler_gamma + np.log(k * speed / 2)) / (2 * np.pi)) * speed,
    )
    facing = k * _dot(gap, -1j * velocity) / distance
    double = matrix(
        0.25j * special.hankel1(1, k * distance) * facing,
        -special.j1(k * distance) * facing / (4 * np.pi),
        _dot(acceleration, -1j * velocity) / (4 * np.pi * speed**2),
    )
    return single, double, double.T * speed / speed[:, None]


def _dot(a: Array, b: Array | complex) -> Array:
    """The scalar product of points of the plane that are written as complex numbers."""
    return np.asarray(np.real(a * np.conj(b)))
