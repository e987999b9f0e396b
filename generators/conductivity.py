"""Steady flow through the unit square, by cubic finite elements on a mesh that follows a disc."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from crimecheck.core.types import Array

_SAMPLES = 768  # to a side at least, for cell averages
# In elements: how far the grid's points are shaken, and how clear of the disc's edge they stay, so
# that no triangle there is a sliver.
_JITTER, _CLEARANCE = 0.15, 0.45


@dataclass(frozen=True)
class Medium:
    """log σ is `contrast` in a disc and 0 outside, plus ripples of amplitude `heterogeneity`."""

    contrast: float
    centre: Array
    radius: float
    heterogeneity: float = 0.0

    def log_conductivity(self, points: Array, inside: Array) -> Array:
        x, y = 2 * np.pi * points
        # Their periods are no simple fractions of the side, so no grid of cells is in step with
        # them.
        ripples = np.sin(5.3 * x + 2.9 * y) * np.sin(6.1 * y - 2.3 * x)
        return np.asarray(self.contrast * inside + self.heterogeneity * ripples)

    def contains(self, points: Array) -> Array:
        return np.asarray(np.hypot(*(points.T - self.centre).T) < self.radius)

    def cell_averages(self, cells: int) -> Array:
        """Of log σ; the first axis is x."""
        samples = math.ceil(_SAMPLES / cells)
        axis = (np.arange(cells * samples) + 0.5) / (cells * samples)
        points = np.array(np.meshgrid(axis, axis, indexing="ij"))
        values = self.log_conductivity(points, self.contains(points))
        return np.asarray(values.reshape(cells, samples, cells, samples).mean(axis=(1, 3)))


def fitted_mesh(medium: Medium, elements: int) -> Any:
    """Delaunay triangles, about `elements` to a side, with edges all round the disc."""
    import skfem

    step, corners = 1 / elements, max(int(4 * np.pi * medium.radius * elements), 12)
    turn = 2 * np.pi / corners
    # A polygon of the disc's own area errs only to fourth order.
    radius = medium.radius * np.sqrt(turn / np.sin(turn))
    angles = turn * np.arange(corners)
    ring = medium.centre + radius * np.c_[np.cos(angles), np.sin(angles)]
    grid = np.mgrid[: elements + 1, : elements + 1].reshape(2, -1).T / elements
    free = np.all((grid > 0) & (grid < 1), axis=1)
    # Shaken in a fixed but patternless way, so that the mesh lines up with no solver's grid.
    grid[free] += _JITTER * step * np.sin(1e3 * grid[free] @ [[1.0, 0.61], [0.37, 1.0]])
    clear = np.abs(np.hypot(*(grid - medium.centre).T) - radius) > _CLEARANCE * step
    points = np.vstack([ring, grid[clear | ~free]])
    triangles = scipy.spatial.Delaunay(points).simplices
    return skfem.MeshTri(np.ascontiguousarray(points.T), np.ascontiguousarray(triangles.T))


def assemble(medium: Medium, elements: int) -> tuple[Any, Any]:
    """The basis, and the matrix of −∇·(σ∇u) in it."""
    import skfem

    mesh = fitted_mesh(medium, elements)
    basis = skfem.Basis(mesh, skfem.ElementTriP3(), intorder=8)
    # A triangle is wholly in or out, by its middle, so the jump falls on the mesh's edges.
    inside = medium.contains(mesh.p[:, mesh.t].mean(axis=1))[:, None]
    sigma = np.exp(medium.log_conductivity(np.asarray(basis.global_coordinates()), inside))
    flux = skfem.BilinearForm(
        lambda u, v, w: sigma * (u.grad[0] * v.grad[0] + u.grad[1] * v.grad[1])
    )
    return basis, flux.assemble(basis)


def potentials(
    medium: Medium, sources: Array, sensors: Array, width: float, elements: int = 37
) -> Array:
    """−∇·(σ∇u) = pad, with u = 0 on the edge; shape (sources, sensors).

    A pad is a Gaussian of unit integral and standard deviation `width`. Sensors average u over one.
    """
    import skfem

    basis, stiffness = assemble(medium, elements)
    x, y = np.asarray(basis.global_coordinates())
    free = basis.complement_dofs(basis.get_dofs())

    def load(centre: Array) -> Array:
        pad = np.exp(-((x - centre[0]) ** 2 + (y - centre[1]) ** 2) / (2 * width**2))
        weighted = skfem.LinearForm(lambda v, w: pad * v).assemble(basis)
        return np.asarray(weighted[free] / (2 * np.pi * width**2))

    driven, read = (np.array([load(centre) for centre in pads]) for pads in (sources, sensors))
    factors = scipy.sparse.linalg.splu(stiffness[free][:, free].tocsc(), "MMD_AT_PLUS_A")
    return np.asarray((read @ factors.solve(driven.T)).T)
