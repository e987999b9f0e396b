"""Limits on processor time, for the user's code that is called again after the run.

That code is called inside `except Exception`, since it may fail on inputs that it was not written
for. So a limit stops it with something that is no `Exception`, and that becomes an ordinary error
only where the limit was set.
"""

from __future__ import annotations

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

_SOONEST = 1e-3  # seconds: a timer that is set to zero is switched off
_INSISTENCE = 0.3  # seconds until the next try, since a bare `except:` swallows anything


class _Limit(BaseException):
    """One that is in force. It is raised when its time is up."""

    def __init__(self, seconds: float) -> None:
        self.end = time.process_time() + seconds


_IN_FORCE: list[_Limit] = []


@contextlib.contextmanager
def time_limit(seconds: float, error: type[BaseException] = TimeoutError) -> Iterator[None]:
    """Raise `error` out of the block after so many seconds, where the system has timers."""
    if not hasattr(signal, "setitimer") or threading.current_thread() != threading.main_thread():
        yield
        return
    limit, outer = _Limit(seconds), len(_IN_FORCE)
    try:
        _IN_FORCE.append(limit)
        _set_the_timer()
        yield
    except _Limit as reached:
        if reached is not limit:
            raise
        raise error from None
    finally:
        del _IN_FORCE[outer:]
        _set_the_timer()


def _nearest() -> _Limit:
    return min(_IN_FORCE, key=lambda limit: limit.end)


def _set_the_timer() -> None:
    if not _IN_FORCE:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        return
    signal.signal(signal.SIGVTALRM, _stop)
    left = max(_nearest().end - time.process_time(), _SOONEST)
    signal.setitimer(signal.ITIMER_VIRTUAL, left, _INSISTENCE)


def _stop(*_: Any) -> None:
    if _IN_FORCE:
        raise _nearest()
