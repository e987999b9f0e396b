"""X-ray projections of ellipses, in closed form."""

import numpy as np

from crimecheck.core.types import Array

# Shepp and Logan's head: semi-axes a and b, centre x and y, tilt in degrees.
SHEPP_LOGAN = np.array(
    [
        [0.69, 0.92, 0, 0, 0],
        [0.6624, 0.874, 0, -0.0184, 0],
        [0.11, 0.31, 0.22, 0, -18],
        [0.16, 0.41, -0.22, 0, 18],
        [0.21, 0.25, 0, 0.35, 0],
        [0.046, 0.046, 0, 0.1, 0],
        [0.046, 0.046, 0, -0.1, 0],
        [0.046, 0.023, -0.08, -0.605, 0],
        [0.023, 0.023, 0, -0.606, 0],
        [0.023, 0.046, 0.06, -0.605, 0],
    ]
)
# What each ellipse adds, in the modified phantom of higher contrast.
DENSITIES = np.array([1, -0.8, -0.2, -0.2, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1])


def sinogram(ellipses: Array, densities: Array, angles: Array, offsets: Array) -> Array:
    """Integrals along the lines x cos θ + y sin θ = s, shape (angles, offsets)."""
    a, b, x0, y0, tilt = ellipses.T
    theta = angles[:, None, None]
    turned = theta - np.radians(tilt)
    # The square of each ellipse's half-width, as seen from that angle.
    shadow = (a * np.cos(turned)) ** 2 + (b * np.sin(turned)) ** 2
    off_centre = offsets[:, None] - x0 * np.cos(theta) - y0 * np.sin(theta)
    return np.asarray((2 * a * b * np.sqrt((shadow - off_centre**2).clip(0)) / shadow) @ densities)


def hardened(integrals: Array, spread: float) -> Array:
    """What a beam of two energies measures, absorbed 1 ± `spread` times as strongly."""
    return np.asarray(integrals - np.log(np.cosh(spread * integrals)))


def pixel_averages(ellipses: Array, densities: Array, pixels: int, lines: int = 64) -> Array:
    """The image on [−1, 1]², top row first: exact along `lines` lines in each row of pixels."""
    edges = np.linspace(-1, 1, pixels + 1)
    heights = 1 - 2 * (np.arange(pixels * lines) + 0.5) / (pixels * lines)
    image = np.zeros((len(heights), pixels))
    for (a, b, x0, y0, tilt), density in zip(ellipses, densities, strict=True):
        cos, sin, y = np.cos(np.radians(tilt)), np.sin(np.radians(tilt)), heights[:, None] - y0
        # A level line cuts a chord from the ellipse: `half` to each side of `middle`.
        reach = (a * sin) ** 2 + (b * cos) ** 2
        middle = x0 + y * cos * sin * (a**2 - b**2) / reach
        half = a * b * np.sqrt((reach - y**2).clip(0)) / reach
        image += density * np.diff(edges.clip(middle - half, middle + half)) * pixels / 2
    return np.asarray(image.reshape(pixels, lines, pixels).mean(axis=1))
