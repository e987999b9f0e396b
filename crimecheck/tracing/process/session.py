"""A protected process, as its entry point sees it: the order, the limits and the way back."""

from __future__ import annotations

import contextlib
import json
import math
import os
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

from crimecheck.tracing.process.project_copy import ProjectCopy, ProjectTooLarge
from crimecheck.tracing.process.protection import protect_files
from crimecheck.tracing.process.unattended import run_unattended

_real_exit = os._exit  # taken now, since an entry point may replace it


class Session:
    """What `detection.scripts.launch.run_protected` hands to an entry point.

    Attributes
    ----------
    files, arguments, tests, timeout
        As in the `ScriptJob`, with paths as this process sees them.
    order
        Whatever else the caller sent.
    on_time_limit
        Called in the main thread, with the frame that was running, when the time is up.
    """

    def __init__(self, order: dict[str, Any]) -> None:
        self._settings = order
        self.order: dict[str, Any] = order["order"]
        self.files: list[str] = order["files"]
        self.arguments: list[str] = order["arguments"]
        self.tests: bool = order["tests"]
        self.timeout: float = order["timeout"]
        self.scratch = Path(order["scratch"])
        self.on_time_limit: Callable[[FrameType | None], None] = lambda frame: self.exit()
        self._copy: ProjectCopy | None = None
        # Opened before the files are protected: afterwards the parent would not see the writing.
        self._messages = Path(order["messages"]).open("a", encoding="utf-8")  # noqa: SIM115

    def run(self, entry: Callable[[Session], None]) -> NoReturn:
        """Protect the files, set the limits, call `entry` and end the process."""
        targets = [file.partition("::") for file in self.files]
        paths = [Path(path) for path, _, _ in targets]
        try:
            self._copy = protect_files(self.scratch, paths, self._settings["layers"])
        except ProjectTooLarge as error:
            self.refuse(str(error))
        self.files = [self.inside(path) + colons + test for path, colons, test in targets]
        self.arguments = [self._argument_inside(word) for word in self.arguments]
        run_unattended()
        self._set_limits()
        try:
            entry(self)
        except BaseException:
            traceback.print_exc(file=sys.__stderr__)
            self.exit(1)
        self.exit()

    def inside(self, path: str) -> str:
        """One of the user's paths, as this process sees it."""
        return self._copy.inside(path) if self._copy else path

    def with_real_paths(self, json_text: str) -> str:
        """JSON in which the paths that this process sees have become the user's again."""
        return self._copy.with_real_paths(json_text) if self._copy else json_text

    def say(self, message: dict[str, Any]) -> None:
        """Send a message to the parent."""
        self.write(json.dumps(message, default=repr) + "\n")

    def write(self, lines: str) -> None:
        """Send whole lines of JSON."""
        self._messages.write(self.with_real_paths(lines))
        self.flush()

    def flush(self) -> None:
        self._messages.flush()

    def refuse(self, problem: str) -> NoReturn:
        """End because of bad input. The parent raises `problem` as its own error."""
        self.say({"problem": problem})
        self.exit()

    def exit(self, status: int = 0) -> NoReturn:
        """End at once, without waiting for the audited code's threads and exit handlers."""
        with contextlib.suppress(Exception):
            sys.stdout.flush()
        _real_exit(status)

    def _argument_inside(self, word: str) -> str:
        """Arguments such as `/project/out` and `--out=/project/out` lead into the copy too."""
        option, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
        return option + equals + (self.inside(value) if os.path.isabs(value) else value)  # noqa: PTH117

    def _set_limits(self) -> None:
        """The parent keeps the time and sends a signal, so no timer or thread is needed here."""
        with contextlib.suppress(ImportError, ValueError, OSError):  # Windows, or a lower limit
            import resource

            resource.setrlimit(resource.RLIMIT_DATA, (self._settings["memory"] * 2**20,) * 2)
        signal.signal(self._settings["stop_signal"], lambda _, frame: self.on_time_limit(frame))
        if hasattr(signal, "alarm"):  # only in case the parent is killed; 0 sets none
            signal.alarm(math.ceil(self._settings["lifetime"]))
        self.say({"process": os.getpid()})
