"""The points that a solver leaves out. A discrepancy that lies only there never reaches it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import np
from crimecheck.tracing.record.tape import Node, latest

LEFT_OUT = "The data differ from the solver's model only at points that it may leave out."

_MOST_ARRAYS = 8
_IGNORED = 1e4  # times the usual uncertainty, which leaves a point no weight


def masks_among(given: Iterable[Node], size: int, least_kept: int) -> Iterator[Any]:
    """For each array of the solver's that could be a mask, the points that it would keep."""
    for node in latest((node for node in given if node.size == size), _MOST_ARRAYS):
        for kept in _readings(node):
            if least_kept <= kept.sum() < size:
                yield kept


def _readings(node: Node) -> list[Any]:
    if type(node.value) is np.ndarray and node.value.dtype.kind == "b":
        return [node.value.ravel(), ~node.value.ravel()]
    if (values := numbers(node)) is None:
        return []
    sizes = np.abs(values)
    as_uncertainties = sizes <= _IGNORED * np.median(sizes)
    is_an_axis = np.count_nonzero(sizes) >= sizes.size - 1  # which may start at zero
    return [as_uncertainties] if is_an_axis else [as_uncertainties, sizes > 0]
