"""Parallel-beam projection of square pixels."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy


def projector(x: Mapping[str, Any]) -> Any:
    """The length of each ray in each pixel of [−1, 1]², as a sparse matrix.

    Rays go by angle and then by offset, and pixels row by row from the top left.
    """
    side, offsets = 2 / x["pixels"], np.asarray(x["offsets"])
    centres = -1 + side * (np.arange(x["pixels"]) + 0.5)
    order = np.argsort(offsets)
    blocks = []
    for angle in x["angles"]:
        cos, sin = np.cos(angle), np.sin(angle)
        shadows = np.add.outer(-centres * sin, centres * cos).ravel()
        # A square's shadow is a trapezium. The floor halves a ray that runs along an edge.
        narrow, wide = np.sort(side * np.abs([cos, sin])).clip(1e-6 * side)
        reach = (wide + narrow) / 2
        # Each pixel meets only the run of rays that falls within its shadow.
        first, stop = np.searchsorted(offsets[order], [shadows - reach, shadows + reach])
        pixel, later = np.nonzero(np.arange((stop - first).max()) < (stop - first)[:, None])
        ray = order[first[pixel] + later]
        share = ((reach - np.abs(offsets[ray] - shadows[pixel])) / narrow).clip(0, 1)
        entries = (share * side**2 / wide, (ray, pixel))
        blocks.append(scipy.sparse.csr_array(entries, shape=(len(offsets), len(shadows))))
    return scipy.sparse.vstack(blocks, format="csr")
