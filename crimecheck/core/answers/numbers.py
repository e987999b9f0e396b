"""Tensors, masked arrays and quantities with units, as plain numbers in double precision."""

import contextlib
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError

_PLAIN = (np.ndarray, int, np.float32)


def own(value: Any, unit: Any = None) -> Any:
    """A private copy: a float, or an array. A quantity is first converted to `unit`, if given."""
    if isinstance(value, float):
        return value
    with contextlib.suppress(TypeError, ValueError):
        array = np.asarray(value if type(value) in _PLAIN else _bare(value, unit))
        if array.dtype.kind in "biufO" or array.dtype.name == "bfloat16":
            return array.astype(float)[()]
    raise CrimecheckError(f"An estimate must hold real numbers; got {value!r:.80}.")


def _bare(value: Any, unit: Any) -> Any:
    if isinstance(value, list | tuple):
        unit = unit_of(value) if unit is None else unit
        return [item if isinstance(item, float) else _bare(item, unit) for item in value]
    if unit_of(value) is not None:
        value = _magnitude(value, unit)
    if hasattr(value, "detach"):  # PyTorch: it may need gradients, or be on another device
        value = value.detach().cpu()
        return (value if value.is_complex() else value.double()).numpy()
    if isinstance(value, np.ma.MaskedArray):  # what lies under a mask is no answer
        return np.where(np.ma.getmaskarray(value), np.nan, value.data)
    return value


def unit_of(value: Any) -> Any:
    """The unit of a pint or astropy quantity, or of the first in a list; otherwise None."""
    if isinstance(value, list | tuple):
        return unit_of(value[0]) if value else None
    if hasattr(type(value), "m_as"):
        return value.units
    return value.unit if hasattr(type(value), "to_value") else None


def _magnitude(quantity: Any, unit: Any) -> Any:
    unit = unit_of(quantity) if unit is None else unit
    try:
        return quantity.m_as(unit) if hasattr(type(quantity), "m_as") else quantity.to_value(unit)
    except (TypeError, ValueError):
        raise CrimecheckError(
            f"The solver gave {unit_of(quantity)} where {unit} was expected, and the one cannot "
            "be converted to the other."
        ) from None


def conversion(unit: Any, wanted: Any) -> tuple[float, float]:
    """The factor and the offset that take numbers in `unit` to `wanted`."""
    make = getattr(getattr(unit, "_REGISTRY", None), "Quantity", None)  # pint refuses 0 * °C
    zero, one = (own(make(n, unit) if make else n * unit, wanted) for n in (0.0, 1.0))
    return float(one - zero), float(zero)


def is_uncertain(value: Any) -> bool:
    """Whether it is a number of the `uncertainties` package, or an array or list of them."""
    if hasattr(type(value), "m_as"):
        value = value.magnitude
    if isinstance(value, list | tuple):
        return any(map(is_uncertain, value))
    if isinstance(value, np.ndarray):
        return value.dtype == object and any(map(is_uncertain, value.flat))
    return hasattr(type(value), "nominal_value")
