"""The solver calls and the time that a search or an assertion may spend."""

import contextlib
import math
import time
from collections.abc import Iterator

from crimecheck.core.errors import require_between, require_count


class BudgetSpent(Exception):
    """The allowance ran out. The search ends with what it has."""


class SmallBudgetWarning(UserWarning):
    """`max_calls` or `max_time` is too small for what was asked, so some will be undecided."""


class Allowance:
    """A budget that starts when it is made. None is no limit.

    calls: those spent so far. A caller adds any that it made without asking.
    """

    def __init__(self, max_calls: int | None, max_time: float | None = None) -> None:
        self.calls = 0
        self.max_calls = math.inf if max_calls is None else require_count("max_calls", max_calls)
        seconds = math.inf if max_time is None else require_between("max_time", max_time, 0)
        self._deadline = time.perf_counter() + seconds

    @property
    def late(self) -> bool:
        """Whether the time has run out."""
        return time.perf_counter() > self._deadline

    @property
    def seconds_left(self) -> float:
        """Infinite without a limit, and negative once it is late."""
        return self._deadline - time.perf_counter()

    @property
    def left(self) -> float:
        """The calls that may still be made."""
        return 0 if self.late else max(self.max_calls - self.calls, 0)

    def take(self, wanted: int, least: int | None = None) -> int:
        """Up to `wanted` calls, and at least `least` (by default, all of them)."""
        granted = int(min(wanted, self.max_calls - self.calls))
        if granted < (wanted if least is None else least) or self.late:
            raise BudgetSpent
        self.calls += granted
        return granted

    @contextlib.contextmanager
    def keeping(self, share: float) -> Iterator[None]:
        """Hold back this share of the calls and of the time, for a later stage."""
        whole = self.max_calls, self._deadline
        now = time.perf_counter()
        self.max_calls *= 1 - share
        self._deadline = now + (1 - share) * (self._deadline - now)
        try:
            yield
        finally:
            self.max_calls, self._deadline = whole
