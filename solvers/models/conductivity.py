"""Steady flow through the unit square, by finite volumes on a grid of square cells.

`log_conductivity[i, j]` is the cell that is i-th along x and j-th along y.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy

from crimecheck.core.types import Array


def finite_volumes(x: Mapping[str, Any], log_conductivity: Array) -> Array:
    """What each sensor reads of each source, shape (sources, sensors)."""
    sources, sensors = (_pads(x, role, len(log_conductivity)) for role in ("sources", "sensors"))
    potentials = _solve(np.exp(-log_conductivity), sources)
    return np.asarray(np.tensordot(potentials, sensors, ((1, 2), (1, 2))))


def sensitivities(x: Mapping[str, Any], log_conductivity: Array) -> Array:
    """The Jacobian of `finite_volumes`. By reciprocity it needs one solve for each pad."""
    resistivity, count = np.exp(-log_conductivity), len(x["sources"])
    pads = np.concatenate([_pads(x, role, len(resistivity)) for role in ("sources", "sensors")])
    # Every pad is driven in turn, with a border of zeros for the grounded edge.
    grounded = np.pad(_solve(resistivity, pads), [(0, 0), (1, 1), (1, 1)])
    across, along = _conductances(resistivity)
    x_flow, y_flow = (
        np.diff(grounded[:, :, 1:-1], axis=1) * across,
        np.diff(grounded[:, 1:-1]) * along,
    )
    # A cell's effect on a reading is the product of the source's flow and the sensor's, summed over
    # its four faces.
    faces = (x_flow[:, :-1], x_flow[:, 1:], y_flow[..., :-1], y_flow[..., 1:])
    shared = sum(flow[:count, None] * flow[count:] for flow in faces)
    return np.asarray(-resistivity / 2 * shared).reshape(-1, resistivity.size)


def _pads(x: Mapping[str, Any], role: str, cells: int) -> Array:
    """The share of each pad that falls in each cell."""
    edges = np.linspace(0, 1, cells + 1)
    shares = np.diff(scipy.special.ndtr((edges - x[role][..., None]) / x["width"]))
    return np.asarray(shares[:, 0, :, None] * shares[:, 1, None, :])


def _conductances(resistivity: Array) -> tuple[Array, Array]:
    """Of the faces across x and across y: two half cells in series, or one at the edge."""
    padded = np.zeros(np.add(resistivity.shape, 2))
    padded[1:-1, 1:-1] = resistivity
    return 2 / (padded[1:] + padded[:-1])[:, 1:-1], 2 / (padded[:, 1:] + padded[:, :-1])[1:-1]


def _solve(resistivity: Array, loads: Array) -> Array:
    """The potentials for each load. A cell touches the next in its row, and that a row on."""
    cells, (across, along) = len(resistivity), _conductances(resistivity)
    bands = np.zeros((cells + 1, cells, cells))
    bands[0] = across[1:] + across[:-1] + along[:, 1:] + along[:, :-1]
    bands[1, :, :-1] = -along[:, 1:-1]
    bands[cells, :-1] = -across[1:-1]
    flat = scipy.linalg.solveh_banded(
        bands.reshape(cells + 1, -1), loads.reshape(len(loads), -1).T, lower=True
    )
    return np.asarray(flat.T).reshape(loads.shape)
