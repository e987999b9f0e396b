"""Gathering single answers into arrays, so that they can be scored many at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from crimecheck.core.answers.forms import Freedom, Unsettled, Vector
from crimecheck.core.estimate import Estimates
from crimecheck.core.readings import Reading, form_of, stack_readings
from crimecheck.core.types import Array

_MOST_HELD = 4_000_000  # numbers of draws and covariances, before they are scored and let go


@dataclass(frozen=True, eq=False)
class Fitted:
    """The estimates for these `rows` of a batch."""

    rows: Array
    estimates: Estimates


class Piles:
    """The readings of one batch, in a pile for each form. `seconds` has the time of each row."""

    def __init__(self, seconds: Array) -> None:
        self.seconds = seconds
        self._piles: dict[tuple[Any, ...], tuple[int, dict[int, Reading]]] = {}

    def add(self, row: int, reading: Reading) -> Fitted | None:
        """Its pile, if that is now full."""
        if (form := form_of(reading)) not in self._piles:
            self._piles[form] = _MOST_HELD // _size(reading), {}
        room, pile = self._piles[form]
        pile[row] = reading
        return self._stacked(form) if len(pile) > room else None

    def rest(self) -> Iterator[Fitted]:
        return map(self._stacked, list(self._piles))

    def _stacked(self, form: tuple[Any, ...]) -> Fitted:
        _, pile = self._piles.pop(form)
        rows = np.array(list(pile))
        return Fitted(rows, stack_readings(list(pile.values()), self.seconds[rows]))


def _size(reading: Reading) -> int:
    """How many numbers it holds."""
    size = 0 if reading.cov is None else reading.cov.size
    if isinstance(reading, Vector):
        return size + reading.value.size
    return size + sum(np.size(part) for part in [*reading.value.values(), *reading.draws.values()])


class PairPile:
    """A short cut for `(popt, pcov)`, which would otherwise take a tenth as long to read as to fit.

    Once one such pair has been read in full, those of the same form go straight into arrays.
    """

    def __init__(self, count: int) -> None:
        self.taken = np.zeros(count, dtype=bool)
        self._form: tuple[Any, ...] | None = None

    def learn(self, result: Any, reading: Unsettled) -> None:
        """Take later results that are like this one, if it is such a pair."""
        form, vector = _form_of_pair(result), reading.answer
        if self._form or not form or not isinstance(vector, Vector):
            return
        count, size = self.taken.size, vector.value.size
        if count * size**2 <= _MOST_HELD:
            self._form, self._first, self._layout = form, reading, vector.layout
            self._values, self._covs = np.empty((count, size)), np.empty((count, size, size))

    def take(self, row: int, result: Any) -> bool:
        """Whether the result has the form that was learned, and is now in the pile."""
        if self._form is None or _form_of_pair(result) != self._form:
            return False
        self._values[row], self._covs[row] = result
        self.taken[row] = True
        return True

    def take_first(self, row: int, result: Any, reading: Reading) -> bool:
        """The same for the pair that showed the form, which then need not be scored apart.

        Its `reading` is taken, since the solver may have reused its arrays by now.
        """
        is_pair = self._form is not None and _form_of_pair(result) == self._form
        if not is_pair or not isinstance(reading, Vector):
            return False
        return self.take(row, (reading.value, reading.cov))

    def stacked(self, freedom: Freedom, sizes: Array, seconds: Array) -> Fitted:
        """`sizes` has the number of data of each row."""
        rows = np.flatnonzero(self.taken)
        df = freedom.df(self._first, sizes[rows])
        estimates = Estimates(
            value=self._layout.unflatten(self._values[rows]),
            cov=self._covs[rows],
            df=np.full(rows.size, np.inf if df is None else df, dtype=float),
            seconds=seconds[rows],
        )
        return Fitted(rows, estimates)


def _form_of_pair(result: Any) -> tuple[Any, ...] | None:
    if type(result) is not tuple or len(result) != 2:
        return None
    value, cov = result
    if not type(value) is type(cov) is np.ndarray:
        return None
    return value.shape, cov.shape, value.dtype, cov.dtype
