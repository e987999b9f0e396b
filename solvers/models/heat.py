"""Heat by central differences on equal cells, with as many time steps as cells to each reading.

The steps are taken in the eigenvectors of the difference matrix, where they are plain powers.
Parameters may have the shape (fits, 1, 1), for many fits at once.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from crimecheck.core.types import Array


def fixed_ends(x: Mapping[str, Any], diffusivity: Any, cells: int) -> Array:
    """u_t = k u_ss with both ends at zero, by backward Euler."""
    nodes, orders = np.linspace(0, 1, cells + 1), np.arange(1, len(x["amplitudes"]) + 1)
    modes = np.sin(np.pi * np.outer(orders, nodes))
    # Sines are the eigenvectors of the difference matrix, and these are their eigenvalues.
    rates = (2 * cells * np.sin(np.pi * orders / (2 * cells))) ** 2
    step = 1 / (1 + diffusivity * np.outer(x["times"] / cells, rates))
    return np.asarray((x["amplitudes"] * step**cells) @ modes @ _reading(x["sensors"], cells))


def cooled_end(x: Mapping[str, Any], diffusivity: Any, transfer: Any, cells: int) -> Array:
    """u_t = k u_ss from u = 1, insulated at 0, with −k u_s = transfer · u at 1.

    Each step is Padé's (0, 2), which is of second order and damps the fastest modes.
    """
    # The two end nodes have half a cell each.
    volumes = np.r_[0.5, np.ones(cells - 1), 0.5] / cells
    gradient = np.diff(np.eye(cells + 1), axis=0)
    outflow = np.diag(np.r_[np.zeros(cells), 1.0])
    conductance = diffusivity * cells * (gradient.T @ gradient) + transfer * outflow
    # Scaling by the volumes' roots makes the problem symmetric.
    root = np.sqrt(volumes)
    rates, modes = np.linalg.eigh(conductance / np.outer(root, root))
    z = x["times"][:, None] / cells * rates[..., None, :]
    amounts = (root @ modes)[..., None, :] * np.exp(-cells * np.log1p(z + z**2 / 2))
    return np.asarray(amounts @ (modes.mT @ (_reading(x["sensors"], cells) / root[:, None])))


def _reading(sensors: Array, cells: int) -> Array:
    """Linear interpolation from the nodes, shape (nodes, sensors)."""
    return np.asarray(np.maximum(1 - np.abs(np.arange(cells + 1)[:, None] - cells * sensors), 0))
