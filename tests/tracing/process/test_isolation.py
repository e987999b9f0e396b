import os
import sys
import threading
import types

import numpy as np
import pytest

from crimecheck.tracing.process.isolation import can_fork, run_isolated


@pytest.fixture
def threaded(monkeypatch):
    """A second thread, and no way to fork unnoticed."""
    monkeypatch.setattr(os, "fork", lambda: pytest.fail("it forked"), raising=False)
    done = threading.Event()
    thread = threading.Thread(target=done.wait)
    thread.start()
    yield
    done.set()
    thread.join()


def test_a_process_with_threads_does_the_work_itself_and_undoes_it(threaded, monkeypatch, capfd):
    module = types.ModuleType("users_model")
    vars(module).update(_cc_=None, calls=0, log=[1], cache={}, rng=np.random.default_rng(5))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    position = np.random.get_state()[2]

    def work(out):
        module.calls, module.added, module.cache["key"] = 1, 1, module.rng.random()
        module.log.append(np.random.rand())
        print("from Python")
        os.write(2, b"from compiled code")
        out.write("whole\nhalf")
        raise SystemExit

    assert not can_fork()
    assert run_isolated(work, 60, None) == ["whole"]
    assert (module.calls, module.log, module.cache) == (0, [1], {})
    assert not hasattr(module, "added")
    assert module.rng.random() == np.random.default_rng(5).random()
    assert np.random.get_state()[2] == position
    assert capfd.readouterr() == ("", "")


def test_a_hang_is_ended_even_if_it_catches_errors(threaded):
    def work(out):
        out.write("before\n")
        while True:
            try:
                sum(range(99))
            except Exception:
                out.write("caught\n")

    assert run_isolated(work, 0.05, None) == ["before"]
