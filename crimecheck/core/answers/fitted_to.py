"""Bringing an `Estimate` to the truth's shapes and units, or refusing it."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from crimecheck.core.answers.numbers import conversion
from crimecheck.core.errors import CrimecheckError
from crimecheck.core.estimate import Estimate
from crimecheck.core.layout import Layout
from crimecheck.core.types import Array

Shape = tuple[int, ...]

# Of two axes of draws, a second that is shorter than this more likely counts parameters.
_FEWEST_ALONG_SECOND_AXIS = 8


def fitted_to(estimate: Estimate, shapes: dict[str, Shape], units: Mapping[str, Any]) -> Estimate:
    """`estimate`, with its chains pooled and its units those of the truth."""
    if estimate.draws:
        estimate = _pooled(estimate, shapes)
    for name, shape in shapes.items():
        require_shape(name, np.shape(estimate.value[name]), shape)
        errors = {"se": estimate.se.get(name), "interval": estimate.interval.get(name, [None])[0]}
        for part, item in errors.items():
            if item is not None and np.size(item) != 1:  # one number may stand for a whole field
                require_shape(name, np.shape(item), shape, part)
    convertible = estimate.units.keys() & units.keys()
    return _converted(estimate, {name: units[name] for name in convertible})


def _matches(given: Shape, shape: Shape) -> bool:
    """A field may come flat, or with a network's spare axes of length one."""
    return given in (shape, (math.prod(shape),)) or _squeezed(given) == _squeezed(shape)


def _squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)


def require_shape(name: str, given: Shape, shape: Shape, part: str = "value") -> None:
    if not _matches(given, shape):
        raise CrimecheckError(
            f"The solver's {part} for {name!r} has shape {given}, but the truth has shape {shape}. "
            "Add estimand= to carry the truth onto the solver's grid. If these are draws, return "
            f"cc.Estimate(draws={{{name!r}: draws}})."
        )


def _draw_axes(name: str, draws: Array, shape: Shape) -> int:
    """1, or 2 for draws by chain."""
    if len(draws) > 1 and _matches(draws.shape[1:], shape):
        return 1
    by_chain = draws.ndim > 1 and _matches(draws.shape[2:], shape)
    if by_chain and draws.shape[1] >= _FEWEST_ALONG_SECOND_AXIS:
        return 2
    raise CrimecheckError(
        f"The solver's draws for {name!r} have shape {draws.shape}, but the truth has shape "
        f"{shape}. Draws go along the first axis, or by chain and draw along the first two."
    )


def _pooled(estimate: Estimate, shapes: dict[str, Shape]) -> Estimate:
    """With the draws of all chains along one axis."""
    chains = {
        name: draws.shape[:2]
        for name, draws in estimate.draws.items()
        if name in shapes and _draw_axes(name, draws, shapes[name]) == 2
    }
    if not chains:
        return estimate
    pooled = _editable(estimate)
    for name, draws in estimate.draws.items():
        # A nuisance parameter has no truth to show its shape, so it goes as the others do.
        if name in chains or (name not in shapes and draws.shape[:2] in chains.values()):
            pooled.draws[name] = draws.reshape(-1, *draws.shape[2:])
            if np.shape(estimate.value[name]) == draws.shape[1:]:  # the median of the chains
                pooled.value[name] = np.median(pooled.draws[name], axis=0)
    return pooled


def _converted(estimate: Estimate, units: dict[str, Any]) -> Estimate:
    if not units:
        return estimate
    converted, layout = _editable(estimate), Layout.of(estimate.value)
    factors = np.ones(layout.size)
    for name, unit in units.items():
        factor, offset = conversion(estimate.units[name], unit)
        factors[layout.slices[name]], converted.units[name] = factor, unit
        for part in (converted.value, converted.draws):
            if name in part:
                part[name] = factor * part[name] + offset
        if name in converted.se:
            converted.se[name] = factor * converted.se[name]
        if name in converted.interval:
            lower, upper = converted.interval[name]
            converted.interval[name] = factor * lower + offset, factor * upper + offset
    if estimate.cov is not None:
        object.__setattr__(converted, "cov", estimate.cov * np.outer(factors, factors))
    return converted


def _editable(estimate: Estimate) -> Estimate:
    """A copy with dicts of its own, since the solver may return the same object again."""
    edited = copy.copy(estimate)
    for part in ("value", "se", "interval", "draws", "units"):
        object.__setattr__(edited, part, dict(getattr(estimate, part)))
    return edited
