"""Running one script again and again, each time under a plan, in a protected process."""

import contextlib
import os
import threading
import weakref
from collections.abc import Sequence
from typing import Any

from crimecheck.core.errors import CrimecheckError
from crimecheck.detection.scripts.launch import ProtectedChild, ScriptJob, start_protected
from crimecheck.tracing.lab.messages import Log, Plan, decode, encode

_SERVER = "crimecheck.tracing.lab.server:serve"
# One thread, so that the server can fork and sums come out the same each time.
_THREAD_COUNTS = ("OMP", "OPENBLAS", "MKL", "NUMEXPR", "BLIS", "POCL")
_ENVIRONMENT = {f"{library}_NUM_THREADS": "1" for library in _THREAD_COUNTS}
_EMPTY_LOG: dict[str, Any] = {
    **{key: {} for key in ("readings", "visits", "misses", "unset", "draws", "prediction")},
    "places": [],
    "assertions": [],
    "watched": {"entries": [], "numbers": [], "hits": [], "alterations": 0, "cut_short": True},
    "ending": None,
    "out_of_time": False,
    "seconds": 0.0,
    "setup": 0.0,
}


class Laboratory:
    """Starts its server when it is first needed, and again in each process that it is sent to.

    Without `fork`, as on Windows and macOS, every run is a process of its own. `libraries` are
    what a traced run reported of its imports.
    """

    def __init__(self, job: ScriptJob, fork: bool = True, libraries: Sequence[Any] = ()) -> None:
        self.job, self.fork = job, fork
        self.runs = 0
        self._avoid: list[str] = []  # packages that start a thread when they are imported
        self._head_starts = list(libraries)  # what earlier runs imported and compiled
        self._may_import_ahead, self._has_tried_without = True, False
        self._disown()

    def _disown(self) -> None:
        """Forget the server without ending it."""
        self._child: ProtectedChild | None = None
        self._stop: Any = None
        self._sent = 0
        self._process, self._lock = os.getpid(), threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return {"job": self.job, "fork": self.fork, "avoid": self._avoid}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Laboratory.__init__(self, state["job"], state["fork"])
        self._avoid = list(state["avoid"])

    def __enter__(self) -> "Laboratory":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def server_process(self) -> int | None:
        """Its process number, while there is a server."""
        return self._child.process.pid if self._child else None

    def close(self) -> None:
        """End the server. A later run starts another."""
        if self._stop is not None:
            self._stop()
        self._child, self._stop, self._sent = None, None, 0

    def run(self, plan: Plan, timeout: float | None = None) -> Log:
        """One run from the top. A crash or a hang is reported as the log's "ending"."""
        if self._process != os.getpid():  # the server of the process that we were forked from
            self._disown()
        with self._lock:
            self.runs += 1
            try:
                answer = self._ask(plan, timeout or self.job.timeout)
                has_died = "seconds" not in answer and not answer.get("out_of_time")
                if has_died and self._head_starts and not self._has_tried_without:
                    answer = self._ask_without_head_starts(plan, timeout or self.job.timeout)
            except BaseException:  # its answer would be taken for the next plan's
                self.close()
                raise
            if threaded := answer.pop("threaded", None):
                self._avoid.append(threaded)
            start = answer.pop("head_start", {})
            if start.get("modules") or start.get("compile"):
                self._keep(start)
            if answer.pop("last", False):
                self.close()
        log: Log = _EMPTY_LOG | answer  # type: ignore[assignment]
        return log

    def _ask_without_head_starts(self, plan: Plan, timeout: float) -> dict[str, Any]:
        """A run has died. Some of pytest's plugins must see a package being imported."""
        self.close()
        kept, self._head_starts, self._has_tried_without = self._head_starts, [], True
        answer = self._ask(plan, timeout)
        self._may_import_ahead = "seconds" not in answer
        self._head_starts = kept if self._may_import_ahead else []
        return answer

    def _keep(self, start: dict[str, Any]) -> None:
        """A module that cannot be imported ahead is reported by every run, and tried once."""
        own = [earlier for earlier in self._head_starts if "compile" in earlier]
        tried = {name for earlier in own for name in earlier["modules"]}
        start["modules"] = [name for name in start["modules"] if name not in tried]
        compiled = {miss for earlier in own for miss in earlier["compile"]}
        start["compile"] = [miss for miss in start["compile"] if miss not in compiled]
        if self.fork and self._may_import_ahead and (start["modules"] or start["compile"]):
            self._head_starts.append(start)

    def _ask(self, plan: Plan, timeout: float) -> dict[str, Any]:
        """Send one request and wait for its answer. A server that takes too long is killed."""
        child = self._child or self._start()
        requests, answers = child.process.stdin, child.process.stdout
        assert requests and answers
        request = {"plan": plan, "head_starts": self._head_starts[self._sent :]}
        self._sent = len(self._head_starts)
        late = threading.Event()

        def stop() -> None:
            late.set()
            child.kill()

        timer = threading.Timer(timeout, stop)
        timer.start()
        try:
            with contextlib.suppress(OSError):  # it has died, which the empty answer shows
                requests.write(encode(request))
                requests.flush()
            line = answers.readline()
        finally:
            timer.cancel()
            timer.join()
        if line.endswith(b"\n"):
            return dict(decode(line))
        if late.is_set():
            ending = f"It was killed at the time limit of {timeout:g} s."
            return {"ending": ending, "out_of_time": True, "last": True}
        if not child.messages():  # which raises if the child refused its order
            raise CrimecheckError(f"That Python cannot run the script: {child.output()[-400:]}")
        return {"ending": f"Its process died. {child.output()[-400:]}".strip(), "last": True}

    def _start(self) -> ProtectedChild:
        """Start a server, which ends with this object or this process at the latest."""
        order = {"fork": self.fork, "avoid": self._avoid}
        environment = _ENVIRONMENT | {"PYTHONHASHSEED": "0"}  # sets keep their order
        stack = contextlib.ExitStack()
        self._child = stack.enter_context(
            start_protected(self.job, _SERVER, order, environment=environment, pipes=True)
        )
        self._stop = weakref.finalize(self, _close_if_ours, stack, os.getpid())
        return self._child


def _close_if_ours(stack: contextlib.ExitStack, process: int) -> None:
    if os.getpid() == process:
        stack.close()
