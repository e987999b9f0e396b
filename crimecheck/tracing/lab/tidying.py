"""Undoing what one run wrote, so that the next does not find its cache or its output folder.

This is no protection: the whole process already works on a throw-away view of the user's files.
"""

from __future__ import annotations

import contextlib
import os
import shutil
from pathlib import Path
from typing import Any

from crimecheck.tracing.lab.hearing import listen

_WRITING = os.O_WRONLY | os.O_RDWR
# Compiled code and fonts are the same for every run, and slow to make.
_WORTH_KEEPING = ("__pycache__", "fontlist", ".pytensor", ".cache")


class Tidier:
    """Notes each path before Python first writes to it."""

    def __init__(self) -> None:
        self.before: dict[Path, bytes | None] = {}  # None for a path that did not exist
        self.listening = True
        listen({"open", "os.mkdir", "os.rename", "os.remove"}, self._hear)

    def _hear(self, event: str, details: tuple[Any, ...]) -> None:
        if event == "os.mkdir" or (event == "open" and details[2] & _WRITING):
            self._note(details[0])
        elif event == "os.rename":
            self._note(details[0])
            self._note(details[1])
        elif event == "os.remove" and details[1] in (None, -1):
            self._note(details[0])

    def _note(self, name: Any) -> None:
        if not self.listening or isinstance(name, int):
            return
        path = Path(os.fsdecode(name)).absolute()
        if path in self.before or any(word in str(path) for word in _WORTH_KEEPING):
            return
        with contextlib.suppress(OSError):
            if path.is_file():
                self.before[path] = path.read_bytes()
            elif not os.path.lexists(path):
                self.before[path] = None

    def restore(self) -> None:
        """Put back what was changed or removed, and remove what is new."""
        self.listening = False
        for path, content in reversed(self.before.items()):
            with contextlib.suppress(OSError):
                if content is not None:
                    path.write_bytes(content)
                elif path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()
