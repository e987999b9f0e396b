"""Starting a child process in which the user's code can do no harm, and seeing it to its end."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crimecheck.core.errors import CrimecheckError

DEFAULT_TIMEOUT = 600.0  # seconds
DEFAULT_MEMORY = 8000  # megabytes

# Seconds, all on top of the code's own limit.
_TO_START = 120.0  # for the interpreter to start, and the project to be copied
_TO_NOTICE = 3.0  # for the child to answer the signal; one that does not is in compiled code
_TO_EXAMINE = 60.0  # for a child that has begun its report
_POLLING = 0.004

_CHILD = Path(__file__).parents[2] / "tracing" / "process" / "child.py"
_OUTPUT_KEPT = 1500  # bytes: the end of a traceback


@dataclass(frozen=True)
class ScriptJob:
    """Files that run in order, in one process.

    `timeout` is in seconds and `memory` in megabytes. Without `layers` the project is copied even
    where Linux could lay a private layer over the disk.
    """

    files: tuple[str, ...]
    arguments: tuple[str, ...] = ()
    tests: bool = False
    python: str | None = None
    timeout: float = DEFAULT_TIMEOUT
    memory: int = DEFAULT_MEMORY
    layers: bool = True


@dataclass(frozen=True)
class ChildRun:
    """What a child said, what was wrong with its end (if anything), and its last output."""

    messages: list[dict[str, Any]]
    ending: str | None
    output: str


class ProtectedChild:
    """A running child. `folder` holds its messages and its output."""

    def __init__(self, process: "subprocess.Popen[bytes]", folder: Path) -> None:
        self.process, self.folder = process, folder

    def messages(self) -> list[dict[str, Any]]:
        """The whole messages so far. If the child refused its order, that is raised."""
        lines = (self.folder / "messages").read_bytes().split(b"\n")[:-1]
        messages = [json.loads(line) for line in lines]
        if messages and "problem" in messages[-1]:
            raise CrimecheckError(messages[-1]["problem"])
        return messages

    def output(self) -> str:
        """The end of what it printed."""
        with (self.folder / "output").open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _OUTPUT_KEPT, 0))
            return file.read().decode(errors="replace").strip()

    def ends_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self.process.poll() is None and time.monotonic() < deadline:
            time.sleep(_POLLING)
        return self.process.poll() is not None

    def ask_to_stop(self) -> None:
        """Have it call its `on_time_limit`."""
        with contextlib.suppress(OSError, LookupError):  # it has just ended, or never began
            if sys.platform == "win32":
                self.process.send_signal(signal.CTRL_BREAK_EVENT)
                return
            # `--python` may be a wrapper, so the interpreter has told us its own number.
            interpreter = self.messages()[0]["process"]
            if os.getpgid(interpreter) == self.process.pid:
                os.kill(interpreter, _stop_signal())

    def kill(self) -> None:
        """End it, with all the processes that it started."""
        with contextlib.suppress(OSError):
            if sys.platform != "win32":
                os.killpg(self.process.pid, signal.SIGKILL)
            elif self.process.poll() is None:
                tree = ["taskkill", "/F", "/T", "/PID", str(self.process.pid)]
                subprocess.run(tree, capture_output=True, check=False)
        self.process.kill()
        self.process.wait()


def run_protected(job: ScriptJob, entry: str, order: Mapping[str, Any]) -> ChildRun:
    """Call `entry`, a "module:function" under `crimecheck.tracing`, in a protected child.

    The function gets a `tracing.process.session.Session`, which holds `order` and the job's files.
    """
    with start_protected(job, entry, order) as child:
        ending = _supervise(child, job.timeout)
        child.kill()
        said = [message for message in child.messages() if message.keys() != {"process"}]
        return ChildRun(said, ending, child.output())


@contextlib.contextmanager
def start_protected(
    job: ScriptJob,
    entry: str,
    order: Mapping[str, Any],
    *,
    environment: Mapping[str, str] | None = None,
    pipes: bool = False,
) -> Iterator[ProtectedChild]:
    """Start a child as `run_protected` does, and kill it when the block ends.

    With `pipes`, its standard input and output are the caller's to use, and so is its time: the
    child should end when its input does.
    """
    python = shutil.which(job.python) if job.python else sys.executable
    if python is None:
        raise CrimecheckError(f"There is no Python program at {job.python!r}.")
    with tempfile.TemporaryDirectory(prefix="crimecheck-", ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        lifetime = 0 if pipes else job.timeout + _TO_START + _TO_EXAMINE
        _write_order(folder, job, {"entry": entry, "order": dict(order), "lifetime": lifetime})
        with (folder / "output").open("wb") as output:
            try:
                process = subprocess.Popen(
                    [python, str(_CHILD), str(folder / "order.json")],
                    stdin=subprocess.PIPE if pipes else subprocess.DEVNULL,
                    stdout=subprocess.PIPE if pipes else output,
                    stderr=output,
                    env={**_environment(folder), **(environment or {})},
                    # A group of its own, so that it can be stopped with all that it starts.
                    start_new_session=True,
                    creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
                )
            except OSError as error:
                raise CrimecheckError(f"Cannot start {python}: {error.strerror}.") from None
        child = ProtectedChild(process, folder)
        try:
            yield child
        finally:
            child.kill()
            for pipe in filter(None, (process.stdin, process.stdout)):
                with contextlib.suppress(OSError):
                    pipe.close()


def _write_order(folder: Path, job: ScriptJob, extras: dict[str, Any]) -> None:
    """In a file, since a command line on Windows is short, and has rules of its own for quotes."""
    (folder / "scratch" / "tmp").mkdir(parents=True)
    (folder / "messages").touch()
    targets = [file.partition("::") for file in job.files]
    order = vars(job) | extras
    order |= {
        "files": [str(Path(path).resolve()) + colons + test for path, colons, test in targets],
        "scratch": str(folder / "scratch"),
        "messages": str(folder / "messages"),
        "stop_signal": _stop_signal(),
    }
    (folder / "order.json").write_text(json.dumps(order), encoding="utf-8")


def _environment(folder: Path) -> dict[str, str]:
    temporary = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(folder / "scratch" / "tmp"))
    # Its output goes to a file, for which Windows would choose an encoding that has no σ.
    return {**os.environ, **temporary, "PYTHONIOENCODING": "utf-8:backslashreplace"}


def _stop_signal() -> int:
    """One that scripts and pytest's plugins leave alone, as they do not SIGALRM or SIGTERM."""
    return int(getattr(signal, "SIGBREAK" if sys.platform == "win32" else "SIGUSR2"))


def _supervise(child: ProtectedChild, timeout: float) -> str | None:
    """Wait for the child, and say what was wrong with its end."""
    # Its first message says that the code is about to run. The code's time counts from then.
    deadline, messages = time.monotonic() + _TO_START, child.folder / "messages"
    while not messages.stat().st_size and time.monotonic() < deadline:
        if child.ends_within(_POLLING):
            break
    if not child.ends_within(timeout):
        child.ask_to_stop()
        if not child.ends_within(_TO_NOTICE):
            is_reporting = any(last.get("finished") is False for last in child.messages()[-1:])
            if not (is_reporting and child.ends_within(_TO_EXAMINE)):
                return f"It was killed at the time limit of {timeout:g} s."
    status = child.process.returncode
    if status < 0:
        names = {number.value: number.name for number in signal.Signals}
        return f"It was killed by {names.get(-status, f'signal {-status}')}."
    return f"It ended with status {status}." if status else None
