"""A sound-soft, star-shaped obstacle, by the method of fundamental solutions.

Point sources inside the obstacle are given the strengths that best cancel the incident wave on
its boundary. The boundary is the radius at `x["angles"]`, equally spaced, cut to `x["modes"]`
Fourier modes.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from crimecheck.core.types import Array


@dataclass(frozen=True)
class PointSources:
    """The model, with `count` sources, fitted at twice as many points of the boundary."""

    count: int = 48

    def __call__(self, x: Mapping[str, Any], radius: Array) -> Array:
        """The far field, shape (incident, observed)."""
        boundary, sources = self._places(x, radius)
        return np.asarray(_strengths(x, boundary, sources)[0].T @ _radiated(x, sources).T)

    def jacobian(self, x: Mapping[str, Any], radius: Array) -> Array:
        """Moving the boundary out by h scatters the field that is −h ∂u/∂r on it."""
        k, (boundary, sources) = x["wavenumber"], self._places(x, radius)
        strengths, inverse = _strengths(x, boundary, sources)
        outward, gap = (boundary / np.abs(boundary))[:, None], boundary[:, None] - sources
        distance = np.abs(gap)
        hankel = scipy.special.j1(k * distance) + 1j * scipy.special.y1(k * distance)
        # ∂u/∂r on the boundary: the sources' part, and then the incident wave's.
        slope = -k * (hankel * (gap * outward.conj()).real / distance) @ strengths
        slope += 1j * k * (outward * np.exp(-1j * x["incident"])).real * _incident(x, boundary)
        moves = _interpolation(x, self._around(2)).real
        changes = (_radiated(x, sources) @ inverse * -slope.T[:, None, :]) @ moves
        return np.asarray(changes.reshape(-1, len(radius)))

    def _around(self, per_source: int) -> Array:
        return np.linspace(0, 2 * np.pi, per_source * self.count, endpoint=False)

    def _places(self, x: Mapping[str, Any], radius: Array) -> tuple[Array, Array]:
        """The points of the boundary and the sources, as complex numbers."""
        # The boundary's formula at a complex angle is a parallel curve just inside it.
        on, inside = self._around(2), self._around(1) + 8j / self.count
        boundary, sources = (_interpolation(x, t) @ radius * np.exp(1j * t) for t in (on, inside))
        return boundary, sources


def _interpolation(x: Mapping[str, Any], angles: Array) -> Array:
    """The matrix from radii at `x["angles"]` to their first modes' sum at `angles`."""
    orders = np.arange(-x["modes"], x["modes"] + 1)
    analysis = np.exp(-1j * np.outer(orders, x["angles"])) / len(x["angles"])
    return np.asarray(np.exp(1j * np.outer(angles, orders)) @ analysis)


def _incident(x: Mapping[str, Any], boundary: Array) -> Array:
    """Each plane wave at each point of the boundary."""
    ahead = np.outer(boundary, np.exp(-1j * x["incident"])).real
    return np.asarray(np.exp(1j * x["wavenumber"] * ahead))


def _strengths(x: Mapping[str, Any], boundary: Array, sources: Array) -> tuple[Array, Array]:
    """The sources' strengths, and the matrix that gives them for any boundary values."""
    phase = x["wavenumber"] * np.abs(boundary[:, None] - sources)
    fields = scipy.special.j0(phase) + 1j * scipy.special.y0(phase)
    inverse = np.linalg.solve(fields.conj().T @ fields, fields.conj().T)
    return -inverse @ _incident(x, boundary), inverse


def _radiated(x: Mapping[str, Any], sources: Array) -> Array:
    """The far field of each unit source, shape (observed, sources)."""
    k = x["wavenumber"]
    phase = k * np.outer(np.exp(-1j * x["observed"]), sources).real + np.pi / 4
    return np.asarray(np.sqrt(2 / (np.pi * k)) * np.exp(-1j * phase))
