"""Statistics that a data set of any length has, by which two simulators are compared."""

import itertools

import numpy as np

from crimecheck.core.layout import numbers_in
from crimecheck.core.types import Array, Data

_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
_MOST_COLUMNS = 8  # a wider array is a picture, not a table


def columns_of(data: Data) -> list[Array]:
    """The numbers of each output, or of each column of a table. Anything else is one column."""
    if isinstance(data, dict) or hasattr(data, "columns"):
        return [numbers_in(data[name]) for name in sorted(data, key=str)]
    if isinstance(data, tuple):
        return [numbers_in(part) for part in data]
    if isinstance(data, np.ndarray) and data.ndim == 2:
        for table in (data.T, data):
            if len(table) <= _MOST_COLUMNS:
                return [numbers_in(column) for column in table]
    return [numbers_in(data)]


def is_event_list(data: Data) -> bool:
    """Whether the data could be one: a vector, or a table with a row for each event."""
    if isinstance(data, np.ndarray):
        return data.ndim == 1 or (data.ndim == 2 and data.shape[1] <= _MOST_COLUMNS < len(data))
    return hasattr(data, "iloc")


def _quantiles(column: Array) -> Array:
    """Between the middles of the levels, so that those of counts do not move in rare jumps."""
    levels, counts = np.unique(column, return_counts=True)
    if levels.size <= 2:  # the mean says it all
        return np.full(len(_QUANTILES), column.mean())
    middles = (np.cumsum(counts) - counts / 2) / column.size
    return np.asarray(np.interp(_QUANTILES, middles, levels))


def summarise(data: Data, *, with_order: bool = True, with_count: bool = True) -> Array:
    """Each column's length and distribution, and how it goes with the others and the row before."""
    columns = [c if c.size else np.zeros(1) for c in columns_of(data)[:_MOST_COLUMNS]]
    centred = [column - column.mean() for column in columns]
    found = []
    for column, about_mean in zip(columns, centred, strict=True):
        # Where the counts differ, the spread and the quantiles must not follow them.
        deviation = np.sqrt(about_mean @ about_mean / max(column.size - 1, 1))
        found += [with_count * column.size, column.mean(), deviation, *_quantiles(column)]
    for first, second in itertools.combinations(centred, 2):
        found.append(first @ second / first.size if first.size == second.size else 0.0)
    for earlier, later in itertools.product(centred, repeat=2) if with_order else ():
        in_step = earlier.size == later.size > 1
        # What follows, and how far it jumps: a player stays after a win, and shifts after a loss.
        for sequel in (later[1:], np.abs(np.diff(later))):
            found.append(earlier[:-1] @ sequel / sequel.size if in_step else 0.0)
    for column in columns if with_order else ():
        # The wandering of a random walk swamps all of the above, but not the size of its steps.
        found.append(np.abs(np.diff(column)).sum() / max(column.size - 1, 1))
    return np.array(found, dtype=float)
