"""The ways to look at a field in a plane: an image, a mesh, or slices through a volume.

A view only paints. `fields` gives all that it paints the same colours and scale.
"""

import itertools
import textwrap
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.collections import PolyCollection

from crimecheck.core.errors import describe_exception
from crimecheck.core.field_geometry import FieldGrid, FieldMesh, Geometry
from crimecheck.core.types import Array, Function

_MOST_OBLONG = 3  # a picture whose sides differ by more is stretched to fill its panel
_PLANES_TRIED = 9  # along each axis of a mesh
_INK = 7000  # square points of a panel that the dots of a scattered field cover
_EDGES = np.array(list(itertools.combinations(range(4), 2)))  # of a tetrahedron


class View(NamedTuple):
    """`paint(axes, values)` draws the whole field's values. `label` says which slice it shows."""

    paint: Callable[[Any, Array], None]
    label: str = ""


def views_of(geometry: Geometry | None, truth: Array) -> list[View]:
    """One view of a plane; three of a volume, each where the truth varies most."""
    if isinstance(geometry, FieldMesh):
        if geometry.points.shape[1] == 3:
            return [_slice_of_mesh(geometry, truth.ravel(), axis) for axis in (2, 1, 0)]
        return [View(partial(_paint_mesh, geometry))]
    if geometry is not None and not isinstance(geometry, FieldGrid):
        return [View(partial(_paint_own, geometry))]
    shape = geometry.shape if geometry else np.squeeze(truth).shape
    if len(shape) == 2:
        return [View(partial(_paint_plane, geometry, shape, {}))]
    return [_slice_of_grid(geometry, truth.reshape(shape), axis) for axis in (-3, -2, -1)]


def _paint_own(draw: Function, axes: Any, values: Array) -> None:
    """Call the user's drawing, on a copy, lest it change the run's values."""
    try:
        draw(axes, values.copy())
    except Exception as error:  # a slip in a drawing must not cost the report of a long run
        message = textwrap.fill(f"Your drawing raised {describe_exception(error)}", 28, max_lines=8)
        axes.text(0.5, 0.5, message, ha="center", va="center", transform=axes.transAxes, size=7)


def _most_varied(variances: Any) -> int:
    """The place of the largest; among equals, the one nearest the middle."""
    variances = np.nan_to_num(variances)
    best = np.flatnonzero(np.isclose(variances, variances.max(), rtol=1e-6, atol=0))
    return int(best[np.abs(best - len(variances) // 2).argmin()])


def _slice_of_grid(grid: FieldGrid | None, truth: Array, axis: int) -> View:
    """The slice across `axis` that varies most. Axes before the last three are held midway."""
    axis += truth.ndim
    fixed = {extra: truth.shape[extra] // 2 for extra in range(truth.ndim - 3)}
    volume = np.moveaxis(truth[tuple(fixed.values())], axis - len(fixed), 0)
    fixed[axis] = index = _most_varied(volume.var(axis=(1, 2)))
    label = ", ".join(f"axis {which} = {at}" for which, at in fixed.items())
    if grid:
        label = f"{grid.labels[axis]} = {centres(grid, axis)[index]:.3g}"
    return View(partial(_paint_plane, grid, truth.shape, fixed), label)


def centres(grid: FieldGrid, axis: int) -> Array:
    """Of the cells along one axis, whether the grid gives those or their edges."""
    given = grid.coordinates[axis]
    return given if given.size == grid.shape[axis] else (given[1:] + given[:-1]) / 2


def _paint_plane(
    grid: FieldGrid | None, shape: tuple[int, ...], fixed: dict[int, int], axes: Any, values: Array
) -> None:
    """`fixed` gives the index along each axis that is not shown."""
    image = values.reshape(shape)[tuple(fixed.get(axis, slice(None)) for axis in range(len(shape)))]
    first, second = (axis for axis in range(len(shape)) if axis not in fixed)
    if grid is None:
        axes.imshow(image, interpolation="nearest")
        if fixed:
            _frame(axes, f"axis {second}", f"axis {first}")
        else:
            _frame(axes, "", "")
            axes.set(xticks=[], yticks=[])
        return
    # The first axis runs across, unless the second is called x, as an image's columns are.
    if grid.labels[second].split(" ")[0].lower() == "x":
        first, second, image = second, first, image.T
    across, up = (
        given if given.size > grid.shape[axis] else _edges(given)
        for axis in (first, second)
        for given in [grid.coordinates[axis]]
    )
    axes.pcolormesh(across, up, image.T, rasterized=True)
    _frame(axes, grid.labels[first], grid.labels[second])


def _edges(middles: Array) -> Array:
    """Of cells with these centres. The two outer cells are symmetric about theirs."""
    between = (middles[1:] + middles[:-1]) / 2
    return np.concatenate([[2 * middles[0] - between[0]], between, [2 * middles[-1] - between[-1]]])


def _frame(axes: Any, across: str, up: str) -> None:
    """Label the axes, and keep the true shape unless it is a thin strip."""
    ratio = np.ptp(axes.get_xlim()) / np.ptp(axes.get_ylim())
    aspect = "equal" if 1 / _MOST_OBLONG <= ratio <= _MOST_OBLONG else "auto"
    axes.set(xlabel=across, ylabel=up, aspect=aspect)
    axes.locator_params(nbins=3)


def _paint_mesh(mesh: FieldMesh, axes: Any, values: Array) -> None:
    """Dots if there are no cells; flat cells if the values are theirs; else shaded triangles."""
    values = values.ravel()
    if mesh.cells is None:
        _paint_points(axes, mesh.points, values)
    elif mesh.on_cells:
        _paint_polygons(axes, mesh.points[mesh.cells], values)
    else:  # a quadrilateral is two triangles
        fans = [mesh.cells[:, [0, last - 1, last]] for last in range(2, mesh.cells.shape[1])]
        triangles = np.concatenate(fans)
        hidden = np.isnan(values[triangles]).any(axis=1)
        axes.tripcolor(*mesh.points.T, triangles, values, mask=hidden, shading="gouraud")
    _frame(axes, *mesh.labels)


def _paint_points(axes: Any, points: Array, values: Array) -> None:
    """As dots: to join them would paint over holes and bays that nobody has told us of."""
    axes.scatter(*points.T, c=values, s=min(_INK / len(points), 80), linewidths=0, rasterized=True)


def _paint_polygons(axes: Any, corners: Array, values: Array) -> None:
    axes.add_collection(
        PolyCollection(list(corners), array=values, antialiased=False, linewidths=0)
    )
    axes.collections[-1].set_rasterized(True)
    axes.autoscale_view()


def _slice_of_mesh(mesh: FieldMesh, truth: Array, axis: int) -> View:
    """Of evenly spaced planes across `axis`, the one in which the truth varies most."""
    heights, shown = mesh.points[:, axis], [other for other in range(3) if other != axis]
    planes = np.linspace(heights.min(), heights.max(), _PLANES_TRIED + 2)[1:-1]
    cut = _slab if mesh.cells is None else _cross_section
    tried = [cut(mesh, axis, plane, truth)[1] for plane in planes]
    plane = planes[_most_varied([values.var() if values.size else -1 for values in tried])]

    def paint(axes: Any, values: Array) -> None:
        places, there = cut(mesh, axis, plane, values.ravel())
        (_paint_points if mesh.cells is None else _paint_polygons)(axes, places[..., shown], there)
        _frame(axes, *(mesh.labels[other] for other in shown))

    # Rounded, since the middle of a symmetric mesh is zero only to within rounding.
    height = round(plane / np.ptp(heights), 9) * np.ptp(heights) if np.ptp(heights) else plane
    return View(paint, f"{mesh.labels[axis]} = {height:z.3g}")


def _slab(mesh: FieldMesh, axis: int, plane: float, values: Array) -> tuple[Array, Array]:
    """The points nearest the plane, as many as one layer of a cube has, and their values."""
    distances = np.abs(mesh.points[:, axis] - plane)
    near = distances <= np.quantile(distances, len(distances) ** (-1 / 3), method="lower")
    return mesh.points[near], values[near]


def _cross_section(mesh: FieldMesh, axis: int, plane: float, values: Array) -> tuple[Array, Array]:
    """The cut through each tetrahedron, as four corners (a triangle repeats one); and values."""
    assert mesh.cells is not None
    above = mesh.points[mesh.cells, axis] > plane
    is_cut = above.any(axis=1) & ~above.all(axis=1)
    start, end = np.moveaxis(mesh.cells[is_cut][:, _EDGES], -1, 0)
    low, high = mesh.points[start, axis] - plane, mesh.points[end, axis] - plane
    crosses = (low > 0) != (high > 0)
    along = np.where(crosses, low / np.where(crosses, low - high, 1), np.nan)
    corners = mesh.points[start] + along[..., None] * (mesh.points[end] - mesh.points[start])
    # In the order of their angle about the centre. An edge that is not cut has NaN, and sorts last.
    offsets = np.delete(corners - np.nanmean(corners, axis=1, keepdims=True), axis, axis=2)
    order = np.argsort(np.arctan2(offsets[..., 1], offsets[..., 0]), axis=1)[:, :4]
    corners = np.take_along_axis(corners, order[..., None], axis=1)
    corners = np.where(np.isnan(corners), corners[:, :1], corners)
    if mesh.on_cells:
        return corners, values[is_cut]
    at_corners = values[start] + along * (values[end] - values[start])
    return corners, np.where(crosses, at_corners, 0).sum(axis=1) / crosses.sum(axis=1)
