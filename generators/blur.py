"""Blurred signals and first-kind integral equations, with their data in closed form."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from crimecheck.core.types import Array


def quartic_blur(points: Array, boxes: Array, heights: Array, width: float) -> Array:
    """Boxes, one (from, to) a row, under the kernel 15 (w² − t²)² / (16 w⁵) on |t| < w."""
    u = np.clip((points[:, None, None] - boxes) / width, -1, 1)
    # The kernel's integral, so that a box's blur is its difference at the box's two ends.
    passed = 15 / 16 * (u - 2 * u**3 / 3 + u**5 / 5)
    return np.asarray((passed[..., 0] - passed[..., 1]) @ heights)


def gaussian_response(points: Array, edges: Array, width: float) -> Array:
    """What each point sees of a unit step between neighbouring edges, under a Gaussian blur."""
    return np.asarray(np.diff(scipy.special.ndtr((edges - points[:, None]) / width)))


def overlaps(edges: Array, boxes: Array) -> Array:
    """The share of each cell that each box covers, shape (cells, boxes)."""
    covered = np.diff(edges[:, None].clip(boxes[:, 0], boxes[:, 1]), axis=0)
    return np.asarray(covered / np.diff(edges)[:, None])


@dataclass(frozen=True)
class RoughSignal:
    """Random signals on equal cells of [0, 1], of mean 0 and covariance exp(−|Δt|/length)."""

    cells: int
    length: float

    def rvs(self, random_state: np.random.Generator) -> Array:
        memory = np.exp(-1 / (self.cells * self.length))
        signal = random_state.standard_normal(self.cells)
        signal[1:] *= np.sqrt(1 - memory**2)
        # Each value keeps a share of the one before; doubling the reach sums that recursion.
        for reach in 2 ** np.arange((self.cells - 1).bit_length()):
            signal[reach:] += memory**reach * signal[:-reach]
        return signal


@dataclass(frozen=True)
class Equation:
    """g(s) = ∫ K(s, t) f(t) dt, known by g and by an antiderivative of f. K is left to solvers."""

    observed: tuple[float, float]
    support: tuple[float, float]
    data: Callable[[Array], Array]
    antiderivative: Callable[[Array], Array]

    def averages(self, edges: Array) -> Array:
        """Of the true f over each cell: what a solver on that grid should find."""
        return np.asarray(np.diff(self.antiderivative(edges)) / np.diff(edges))


def _phillips(s: Array) -> Array:
    phase = np.pi * np.abs(s) / 3
    return np.asarray((6 - np.abs(s)) * (1 + np.cos(phase) / 2) + 9 * np.sin(phase) / (2 * np.pi))


# Four of Hansen's test problems. The sinc of an imaginary number gives baart's sinh(s)/s.
EQUATIONS = {
    "phillips": Equation(
        (-6, 6), (-6, 6), _phillips, lambda t: t.clip(-3, 3) * (1 + np.sinc(t.clip(-3, 3) / 3))
    ),
    "deriv2": Equation((0, 1), (0, 1), lambda s: (s**3 - s) / 6, lambda t: t**2 / 2),
    "foxgood": Equation(
        (0, 1), (0, 1), lambda s: ((1 + s**2) ** 1.5 - s**3) / 3, lambda t: t**2 / 2
    ),
    "baart": Equation(
        (0, np.pi / 2), (0, np.pi), lambda s: 2 * np.sinc(1j * s / np.pi).real, lambda t: -np.cos(t)
    ),
}
