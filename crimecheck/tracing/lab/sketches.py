"""A sketch is a few hundred of an array's entries: enough to tell it from any other array."""

from __future__ import annotations

import sys
from typing import Any

from crimecheck.tracing.criteria import spread

ENTRIES = 256
# Relative to an array's spread. Both lie well above rounding, and far below any real discrepancy.
EQUAL, EQUAL_IN_SINGLE = 3e-6, 5e-5
_ROUGHNESS = 0.3


def sketch(array: Any) -> Any:
    """A copy of evenly spaced entries. The stride is odd, so that it does not follow the rows."""
    return array.flat[:: array.size // ENTRIES | 1 if array.size > 2 * ENTRIES else 1]


def gap(found: Any, wanted: Any) -> float:
    """The distance between two sketches, over the spread of the second; infinite if it has none."""
    numpy = sys.modules["numpy"]
    if found.shape != wanted.shape:
        return float("inf")
    with numpy.errstate(all="ignore"):
        distance = float(numpy.linalg.norm(found - wanted * 1.0) / numpy.float64(spread(wanted)))
    return distance if distance == distance else float("inf")


def tolerance(*arrays: Any) -> float:
    """The `gap` below which these arrays are equal, at the coarser of their precisions."""
    is_single = any(array.dtype.char in "efF" for array in arrays)
    return EQUAL_IN_SINGLE if is_single else EQUAL


def equal(found: Any, wanted: Any) -> bool:
    return gap(found, wanted) < tolerance(found, wanted)


def varies(array: Any) -> bool:
    """Whether it is finite and not constant. Constant arrays are alike by chance."""
    numpy = sys.modules["numpy"]
    return bool(numpy.isfinite(array).all() and (array != array.flat[0]).any())


def altered(array: Any, dose: complex) -> Any:
    """The array times 1 + dose · w, for a fixed field w of size about 1.

    The smooth part of w gets through any regulariser, and no model can fit the rough part.
    """
    numpy = sys.modules["numpy"]
    index = numpy.arange(array.size)
    place = (index + 0.5) / array.size
    smooth = 0.8 + 0.5 * numpy.cos(5 * place + 1)
    rough = numpy.sqrt(2) * numpy.cos(index * (index * 1.618034 + 1.0) % (2 * numpy.pi))
    return array * (1 + dose * (smooth + _ROUGHNESS * rough)).reshape(array.shape)
