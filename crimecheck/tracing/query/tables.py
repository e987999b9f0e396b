"""Data that were typed in or read from a file, and what was done to them since."""

from __future__ import annotations

from typing import Any

from crimecheck.tracing.criteria import MOST, spread
from crimecheck.tracing.query.noise import Data
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import (
    is_constant,
    norm,
    np,
    relative,
    varies,
)
from crimecheck.tracing.record.tape import Node, ancestors, in_order
from crimecheck.tracing.routines import ARITHMETIC, GRIDS, JOINING, LOADING, RESHAPING, ROUNDING

_LONGEST_WAY_BACK = 60  # steps from the data to their table
_PARSED_NUMBERS = 8  # this many calls of `float(text)` are the reading of a table
# Rounding leaves an error of 0.29 units in the last place; a fit to a few points, a little more.
_UNITS_IN_THE_LAST_PLACE = 0.45
# Coarser tables are matched to their last digit by chance, as good measurements often are.
_COARSEST_FROZEN, _FEWEST_FROZEN = 2e-4, 6
_MOST_WRITTEN = 400  # values whose digits are counted


def stored_source(data: Data) -> Node | None:
    """The table, typed in or read from a file, that the data are, or are a transform of."""
    node = _without_a_penalty(data.node)
    size = node.size
    for _ in range(_LONGEST_WAY_BACK):
        if not any(map(computes, ancestors([node]))):
            vector = numbers(node)
            return node if vector is None or not is_constant(vector) else None
        arrays = _arrays_behind(node, size)
        if not arrays or node.name in GRIDS:
            return None
        vector = numbers(node)
        node = min(arrays, key=lambda array: (not array.numeric, relative(numbers(array), vector)))
    return None


def _without_a_penalty(node: Node) -> Node:
    """Zeros may have been joined to the data, for the rows of a regulariser."""
    joins = node.name in JOINING | {"item"}  # "item" is np.r_
    packs = [given for given in node.inputs if given.kind == "pack"] if joins else []
    parts = [part for pack in packs[:1] for part in pack.inputs]
    curves = [part for part in parts if varies(numbers(part))]
    return curves[0] if len(curves) == 1 < len(parts) and curves[0].size > 1 else node


def _arrays_behind(node: Node, size: int) -> list[Node]:
    """The parents that could be this value before a step that treats each point alone."""
    arrays = [
        p for p in node.parents if p.kind != "draw" and (not p.numeric or p.size * 2 >= size > 1)
    ]
    changes_size = any(array.numeric and array.size != node.size for array in arrays)
    is_a_model = changes_size and node.kind == "op" and node.name not in RESHAPING
    if node.kind == "draw":  # `normal(table, width)`
        return [array for array in arrays if array.size == node.size][:1]
    return [] if is_a_model else arrays


def table_behind(data: Data, design: set[Node]) -> Node | None:
    """A table, typed or from a file, of which noise-free data are a part or a statistic."""
    if data.noise:
        return None
    for table in in_order(data.signal):
        is_typed = table.kind == "pack" and table.size >= data.node.size / 2
        if table.name in LOADING or (is_typed and not any(map(computes, ancestors([table])))):
            whole = numbers(table)
            if whole is not None and np.isin(data.observed, whole).mean() > MOST:
                return table
        is_larger = table.name in LOADING and not 0 < table.size <= data.node.size
        if is_larger and (table not in design or not _is_calculated(data)):
            return table
    parsed = [node for node in parsed_numbers(data) if node not in design]
    return parsed[-1] if len(parsed) >= _PARSED_NUMBERS else None


def parsed_numbers(data: Data) -> list[Node]:
    """The calls of `float(text)` that went into them, if there are enough to be a table."""
    calls = (node for node in data.signal if node.name == "float")
    parsed = [call for call in calls if not any(parent.numeric for parent in call.parents)]
    return in_order(parsed) if len(parsed) >= _PARSED_NUMBERS else []


def _is_calculated(data: Data) -> bool:
    return any(node.name in ARITHMETIC or node.kind == "user" for node in data.signal)


def computes(node: Node) -> bool:
    """Whether the step makes new numbers, and does not only read or move them."""
    if node.kind == "op":
        is_an_axis = node.name == "call" and not node.parents  # `links` cut it loose from its call
        return node.numeric and (node.name in ARITHMETIC or node.name == "store" or is_an_axis)
    if node.kind != "library":
        return node.kind == "draw"
    watch = node.watch
    runs_a_model = watch is not None and bool(watch.model_code) and not watch.reads
    calculates = node.name not in RESHAPING and any(given.numeric for given in node.inputs)
    gives_something = node.numeric or watch is not None
    return node.random or runs_a_model or node.name in GRIDS or (calculates and gives_something)


def is_only_rounding(data: Data, residual: Any) -> bool:
    """Whether the residual is no more than the rounding of data that are given to many digits."""
    values = data.observed
    if stored_source(data) is None and ROUNDING.isdisjoint(node.name for node in data.signal):
        return False  # a ramp has few digits, and none was cut off
    if values.dtype.kind == "c":
        values = np.concatenate([values.real, values.imag])
    if norm(residual) > _COARSEST_FROZEN * spread(data.clean) or values.size < _FEWEST_FROZEN:
        return False
    texts = [
        np.format_float_scientific(abs(value), unique=True)
        for value in values[values != 0][:_MOST_WRITTEN]
    ]
    written = [(len(text.split("e")[0]) - 1, int(text.split("e")[1])) for text in texts]
    # The table has either so many decimals or so many significant digits.
    last_place = min(exponent + 1 - digits for digits, exponent in written)
    most_digits = max(digits for digits, _ in written)
    exponents = np.floor(np.log10(np.abs(values) + 1e-300))
    unit = 10.0 ** np.maximum(last_place, exponents + 1 - most_digits)
    return norm(residual) <= _UNITS_IN_THE_LAST_PLACE * norm(unit)
