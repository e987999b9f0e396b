import contextlib
import signal
import time

import pytest

from crimecheck.tracing.record.time_limits import time_limit

pytestmark = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer")


def work_that_swallows_errors(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        with contextlib.suppress(Exception):
            sum(range(10_000))


def test_work_that_swallows_errors_is_stopped_all_the_same():
    with pytest.raises(TimeoutError), time_limit(0.02):
        work_that_swallows_errors(2)


def test_an_outer_limit_is_not_taken_for_the_inner_one():
    def inner():
        with contextlib.suppress(TimeoutError), time_limit(5):
            work_that_swallows_errors(2)

    with pytest.raises(LookupError), time_limit(0.02, LookupError):
        inner()


def test_work_goes_on_after_an_inner_limit_and_no_timer_is_left():
    with time_limit(5, LookupError):
        with pytest.raises(TimeoutError), time_limit(0.02):
            work_that_swallows_errors(2)
        work_that_swallows_errors(0.05)
    assert signal.getitimer(signal.ITIMER_VIRTUAL) == (0, 0)
