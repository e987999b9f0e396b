"""The points that a solver leaves out. A discrepancy that lies only there never reaches it."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from crimecheck.tracing.criteria import EXACT
from crimecheck.tracing.query.history import SMALLEST_FIELD, History
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import norm, np, root_mean_square
from crimecheck.tracing.record.tape import Node, latest

LEFT_OUT = "The data differ from the solver's model only at points that it may leave out."

_MOST_ARRAYS = 8
_LEAST_KEPT = 0.1  # of the points
_LESSER_PART = 0.7  # of δ's norm
_NEARLY_ALL = 0.9  # of the points that are kept
_IGNORED = 1e4  # times the usual uncertainty, which leaves a point no weight


def masks_among(given: Iterable[Node], size: int, least_kept: int) -> Iterator[Any]:
    """For each array of the solver's that could be a mask, the points that it would keep."""
    for node in latest((node for node in given if node.size == size), _MOST_ARRAYS):
        for kept in _readings(node):
            if least_kept <= kept.sum() < size:
                yield kept


def lies_in_the_gaps(history: History, case: Inversion) -> bool:
    """Whether δ is only where the data are blank, or where a mask of the solver's is.

    The mask may be made from the data, as one of the saturated points is.
    """
    data, delta = case.data, case.delta
    if delta is None or delta.size != data.node.size:
        return False
    used = {node for step in case.results.union(case.solver_steps) for node in step.inputs}
    masks = (node for node in used if node.size == delta.size and _is_a_mask(node))
    least = max(SMALLEST_FIELD, int(_LEAST_KEPT * delta.size))
    blank = data.observed == 0
    filled = [~blank] if least <= (~blank).sum() < delta.size else []
    readings = itertools.chain(filled, masks_among(masks, delta.size, least))
    lesser = (kept for kept in readings if norm(delta[kept]) < _LESSER_PART * norm(delta))
    return any(_mostly_agree(delta[kept], data.clean[kept]) for kept in lesser)


def _mostly_agree(delta: Any, clean: Any) -> bool:
    """But for a factor, which may have been fitted to the gaps too, and for a few points.

    Noise takes some over the edge of a mask.
    """
    ratios = sorted((delta[clean != 0] / clean[clean != 0]).tolist(), key=abs)
    if len(ratios) < SMALLEST_FIELD:
        return False
    error = ratios[len(ratios) // 2]
    agree = np.abs(delta - error * clean) < EXACT * root_mean_square(clean)
    return bool(abs(error) < _LESSER_PART and agree.mean() > _NEARLY_ALL)


def _is_a_mask(node: Node) -> bool:
    return type(node.value) is np.ndarray and bool(np.isin(node.value, (0, 1)).all())


def _readings(node: Node) -> list[Any]:
    if type(node.value) is np.ndarray and node.value.dtype.kind == "b":
        return [node.value.ravel(), ~node.value.ravel()]
    if (values := numbers(node)) is None:
        return []
    sizes = np.abs(values)
    as_uncertainties = sizes <= _IGNORED * np.median(sizes)
    is_an_axis = np.count_nonzero(sizes) >= sizes.size - 1  # which may start at zero
    return [as_uncertainties] if is_an_axis else [as_uncertainties, sizes > 0]
