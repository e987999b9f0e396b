"""Where a field's values lie: what `Scenario(geometry=)` takes, read into one of two records.

Geometry only decides how a field is drawn. Its score is weighted by `Scenario(weights=)`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from crimecheck.core.errors import CrimecheckError, suggest
from crimecheck.core.types import Array, Function

_AXIS_NAMES = ("x", "y", "z")
# The attributes that hold a mesh's points and cells: in scikit-fem, SciPy, pyEIT and trimesh.
_MESH_ATTRIBUTES = (("p", "t"), ("points", "simplices"), ("node", "element"), ("vertices", "faces"))
_FORMS = (
    'Give coordinates, as an array or {"depth (m)": depths}; a mesh, as (points, triangles); or '
    "a function draw(axes, values)."
)


@dataclass(frozen=True, eq=False)
class FieldGrid:
    """A field on a rectangular grid, with the centres or the edges of its cells along each axis."""

    labels: tuple[str, ...]
    coordinates: tuple[Array, ...]
    shape: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class FieldMesh:
    """A field at `points`, one a row, or on the `cells` whose corners they are."""

    labels: tuple[str, ...]
    points: Array
    cells: Array | None = None
    on_cells: bool = False


Geometry: TypeAlias = FieldGrid | FieldMesh | Function


def read_geometries(given: Mapping[str, Any], shapes: Mapping[str, Any]) -> dict[str, Geometry]:
    """The geometry of each field that has one, checked against the `shapes` of what is scored."""
    fields = [name for name, shape in shapes.items() if shape]
    geometries = {}
    for name, form in given.items():
        if name not in fields:
            raise CrimecheckError(
                f"geometry names {name!r}, which is no field that is scored. "
                + suggest(name, fields)
            )
        try:
            geometries[name] = _read(form, tuple(shapes[name]))
        except (TypeError, ValueError) as error:
            raise CrimecheckError(
                f"geometry[{name!r}] does not suit a field of shape {tuple(shapes[name])}: "
                f"{str(error).rstrip('.')}. {_FORMS}"
            ) from None
    return geometries


def _read(form: Any, shape: tuple[int, ...]) -> Geometry:
    size = math.prod(shape)
    if mesh := _points_and_cells(form, size):
        return _mesh(*mesh, size)
    if callable(form):
        return form  # type: ignore[no-any-return]
    if isinstance(form, Mapping):
        return _from_axes(tuple(map(str, form)), list(form.values()), shape)
    if isinstance(form, tuple | list) and 0 < len(form) <= len(_AXIS_NAMES) and np.ndim(form[0]):
        return _from_axes(_AXIS_NAMES[: len(form)], list(form), shape)
    coordinates = _finite(form)
    if coordinates.ndim != 2:
        return _from_axes(_AXIS_NAMES[:1], [coordinates], shape)
    columns = list(coordinates.T if len(coordinates) == size else coordinates)
    return _from_axes(_AXIS_NAMES[: len(columns)], columns, shape)


def _points_and_cells(form: Any, size: int) -> tuple[Any, Any] | None:
    """Of a mesh in any of its forms; None for anything else."""
    for points, cells in _MESH_ATTRIBUTES:
        if hasattr(form, points) and hasattr(form, cells):
            return getattr(form, points), getattr(form, cells)
    if hasattr(form, "get_masked_triangles"):  # Matplotlib's Triangulation
        return np.c_[form.x, form.y], form.triangles
    if isinstance(form, tuple | list) and len(form) == 2 and np.ndim(form[1]) == 2:
        is_meshgrid = np.size(form[0]) == np.size(form[1]) == size  # an x and a y for each value
        return None if is_meshgrid else (form[0], form[1])
    return None


def _finite(values: Any) -> Array:
    array = np.asarray(values, dtype=float)
    if not array.size or not np.isfinite(array).all():
        raise ValueError("its coordinates must be finite numbers")
    return array


def _from_axes(labels: tuple[str, ...], given: list[Any], shape: tuple[int, ...]) -> Geometry:
    """A grid if there is an array for each axis; points if each array has one entry a value."""
    if not 0 < len(given) <= len(_AXIS_NAMES):
        raise ValueError("it must have one, two or three coordinates")
    axes, size = tuple(map(_finite, given)), math.prod(shape)
    lengths = tuple(axis.size for axis in axes)
    if all(axis.ndim == 1 for axis in axes):
        long = tuple(length for length in shape if length > 1)
        if len(long) == len(axes) and all(
            count in (length, length + 1) for count, length in zip(lengths, long, strict=True)
        ):
            return FieldGrid(labels, axes, long)
        if len(long) <= 1 and math.prod(lengths) == size:  # a grid that is stored flat
            return FieldGrid(labels, axes, lengths)
    if len(axes) > 1 and set(lengths) == {size}:
        return FieldMesh(labels, np.column_stack([axis.ravel() for axis in axes]))
    raise ValueError(f"it has {' × '.join(map(str, lengths))} coordinates")


def _mesh(points: Any, cells: Any, size: int) -> FieldMesh:
    """A mesh for a field of `size` values. One that has as many cells as points is on its cells."""
    points, cells = _finite(points), _finite(cells)
    if points.ndim != 2 or cells.ndim != 2 or np.any(cells % 1):
        raise ValueError("a mesh is a table of points, and a table of their numbers")
    # Some libraries keep a point, and a cell, in each column.
    if len(points) <= 3 < points.shape[1]:
        points = points.T
    if len(cells) in (3, 4) and cells.shape[1] > 4:
        cells = cells.T
    if cells.min() == 1 and cells.max() == len(points):  # counted from 1, as MATLAB does
        cells = cells - 1
    if cells.min() < 0 or cells.max() >= len(points):
        raise ValueError(f"its cells name points that are not among its {len(points):,}")
    if points.shape[1] == 3 and not np.ptp(points[:, 2]):  # a flat mesh with a third column
        points = points[:, :2]
    if (points.shape[1], cells.shape[1]) not in ((2, 3), (2, 4), (3, 4)):
        raise ValueError("its cells must be triangles or quadrilaterals in a plane, or tetrahedra")
    if size not in (len(points), len(cells)):
        raise ValueError(f"the mesh has {len(points):,} points and {len(cells):,} cells")
    labels = _AXIS_NAMES[: points.shape[1]]
    return FieldMesh(labels, points, cells.astype(int), on_cells=size == len(cells))
