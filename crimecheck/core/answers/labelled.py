"""Containers whose entries have names: dicts, records, pandas, xarray, ArviZ and `uncertainties`.

Labels beat positions. Only what has no labels is read by position.
"""

import contextlib
import dataclasses
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from crimecheck.core.answers.forms import Unnamed, Unsettled
from crimecheck.core.answers.numbers import is_uncertain, own, unit_of
from crimecheck.core.errors import CrimecheckError, FitError
from crimecheck.core.estimate import Estimate
from crimecheck.core.layout import Layout
from crimecheck.core.types import Array, Parameters

_DRAW_AXES = ("chain", "draw", "sample")
# `uncertainties` builds a covariance matrix pair by pair, so a larger field gets its errors alone.
_MOST_CORRELATED = 100
# As a correlation. Inverting an ill-conditioned matrix leaves it a little lopsided.
_SYMMETRIC_WITHIN = 0.05


def from_labelled(result: Any) -> Unnamed | Estimate | Unsettled | None:
    """None if it has no names."""
    if hasattr(type(result), "get_samples") and hasattr(result, "num_samples"):  # NumPyro, Pyro
        return Estimate(draws=result.get_samples())
    if type(result).__name__ in ("InferenceData", "DataTree"):
        if not hasattr(result, "posterior"):
            raise CrimecheckError(f"The solver's {type(result).__name__} has no posterior group.")
        result = result.posterior
    if hasattr(type(result), "data_vars"):
        return _from_dataset(dict(result.data_vars))
    if type(result).__name__ == "DataArray" and _draw_axes(result):
        return _from_dataset({result.name: result})
    if labels := _minuit_labels(result):
        return Unnamed(own(result), labels=labels)
    entries = entries_of(result)
    return None if entries is None else from_entries(entries)


def _minuit_labels(values: Any) -> tuple[str, ...]:
    """Those of a `Minuit`'s `.values`. It makes up x0, x1, … for a function of an array."""
    return tuple(values.to_dict()) if type(values).__name__ == "ValueView" else ()


def entries_of(result: Any) -> Mapping[Any, Any] | None:
    """A container's entries by name, or None if they have none."""
    if isinstance(result, Mapping) or type(result).__name__ == "ParameterDict":
        return dict(result.items())
    if hasattr(result, "_asdict"):
        return dict(result._asdict())
    if dataclasses.is_dataclass(result):
        return {part.name: getattr(result, part.name) for part in dataclasses.fields(result)}
    if isinstance(result, SimpleNamespace):
        return vars(result)
    if isinstance(result, np.ndarray | np.void) and result.dtype.names:
        return {name: result[name] for name in result.dtype.names}
    if type(result).__name__ in ("DataFrame", "DataArray") and result.ndim == 2:
        result = _without_single_axis(result)
    if getattr(result, "ndim", None) == 1 and (labels := _labels(result, 0)) is not None:
        return dict(zip(labels, result.values, strict=True))
    return None


def _without_single_axis(table: Any) -> Any:
    """A table of one row or column, as that row or column."""
    table = table.to_pandas() if hasattr(table, "dims") else table
    if len(table) == 1 and _labels(table, 1) is not None:
        return table.iloc[0]
    return table.iloc[:, 0] if table.shape[1] == 1 else table


def _labels(table: Any, axis: int) -> list[str] | None:
    """The names along one axis of a pandas or xarray object. Numbers there are no names."""
    if hasattr(table, "iloc"):
        index = table.axes[axis]
    elif hasattr(table, "indexes"):
        index = table.indexes.get(table.dims[axis], [])
    else:
        return None
    if not len(index) or not all(isinstance(label, str) for label in index):
        return None
    if not index.is_unique:
        raise CrimecheckError(f"The solver's answer has a label twice: {list(index)}.")
    return [str(label) for label in index]


def has_labels(table: Any) -> bool:
    """Whether any axis of a pandas or xarray object has names."""
    return any(_labels(table, axis) for axis in range(getattr(table, "ndim", 0)))


def from_entries(entries: Mapping[Any, Any]) -> Estimate:
    """What is no number, such as a message, is passed over."""
    if "success" in entries and not entries["success"]:
        raise FitError(f"The solver did not succeed: {entries.get('message', 'success is false')}")
    values = {name: item for name, item in entries.items() if _is_real(item)}
    if not values:
        kinds = {name: type(item).__name__ for name, item in entries.items()}
        raise CrimecheckError(
            f"The solver's answer holds no real numbers: {kinds}. Return a dict such as "
            "{'rate': 1.3}, or a cc.Estimate."
        )
    if any(map(is_uncertain, values.values())):
        return _from_uncertain(values)
    return Estimate(value=values)


def _is_real(item: Any) -> bool:
    is_array = type(item) is np.ndarray and item.dtype.kind in "biuf"
    if is_array or isinstance(item, float) or is_uncertain(item):
        return True
    with contextlib.suppress(CrimecheckError):
        return item is not None and own(item) is not None
    return False


def _from_uncertain(values: Parameters) -> Estimate:
    """A number with no uncertainty, beside some that have one, gets none."""
    from uncertainties import covariance_matrix, unumpy

    cells = {
        name: np.array(getattr(item, "magnitude", item), dtype=object)
        for name, item in values.items()
        if is_uncertain(item)
    }
    value = {name: unumpy.nominal_values(array) for name, array in cells.items()}
    for name in value:
        if (unit := unit_of(values[name])) is not None:
            value[name] = unit._REGISTRY.Quantity(value[name], unit)
    flat = [cell for array in cells.values() for cell in array.flat]
    certain = {name: item for name, item in values.items() if name not in cells}
    se = {name: unumpy.std_devs(array) for name, array in cells.items()}
    if len(flat) > _MOST_CORRELATED or not all(map(is_uncertain, flat)):
        return Estimate(value=value | certain, se=se)
    cov = np.zeros((len(flat) + sum(np.size(own(item)) for item in certain.values()),) * 2)
    cov[: len(flat), : len(flat)] = covariance_matrix(flat)
    return Estimate(value=value | certain, se=se | dict.fromkeys(certain, np.nan), cov=cov)


def _draw_axes(array: Any) -> list[str]:
    return [axis for axis in _DRAW_AXES if axis in array.dims]


def _from_dataset(arrays: dict[Any, Any]) -> Unnamed | Estimate | Unsettled:
    if "curvefit_coefficients" in arrays:
        fitted, cov = arrays["curvefit_coefficients"], arrays["curvefit_covariance"]
        return Unsettled(with_covariance(fitted, cov), fitted.size)
    value: Parameters = {}
    draws: Parameters = {}
    for name, array in arrays.items():
        if not _is_real(array):
            continue
        axes = _draw_axes(array)
        array = array.transpose(*axes, ...)
        numbers = own(array.values)
        numbers = numbers.reshape(-1, *array.shape[len(axes) :]) if axes else numbers
        entries = {name: numbers}
        # One variable may hold several parameters, along an axis that names them.
        if array.ndim == len(axes) + 1 and (labels := _labels(array, -1)):
            entries = dict(zip(labels, np.moveaxis(numbers, -1, 0), strict=True)) | entries
        (draws if axes else value).update(entries)
    return Estimate(value=value, draws=draws)


def with_covariance(values: Any, cov: Any, df: float | None = None) -> Unnamed | Estimate:
    """Values and their covariance matrix, of which either or both may have labels."""
    entries, rows = entries_of(values), _labels(cov, 0)
    if entries is None and rows is None:
        return Unnamed(own(values), _symmetric(own(cov)), df, _minuit_labels(values))
    if entries is None:
        entries = dict(zip(rows or [], own(values), strict=True))
    return Estimate(value=dict(entries), cov=cov, df=df)


def _symmetric(matrix: Array) -> Array:
    """Two parameters and their two intervals have the shapes of (popt, pcov) too."""
    with np.errstate(invalid="ignore"):
        scale = np.sqrt(np.abs(np.outer(np.diag(matrix), np.diag(matrix))))
        lopsided = np.any(np.abs(matrix - matrix.T) > _SYMMETRIC_WITHIN * scale)
    if lopsided:
        raise CrimecheckError(
            "The solver returned values and a matrix that is not symmetric, so no covariance. "
            "For intervals, return cc.Estimate(value={name: …}, interval={name: (lower, upper)})."
        )
    return matrix


def size_of(values: Any) -> int | None:
    """How many numbers a vector or a container with names holds; None for anything else."""
    with contextlib.suppress(CrimecheckError):
        if (entries := entries_of(values)) is not None:
            return Layout.of({name: own(item) for name, item in entries.items()}).size
        vector: Array = np.asarray(own(values))
        return vector.size if vector.ndim == 1 else None
    return None
