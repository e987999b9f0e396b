"""Refusing to change files outside some folders, through Python's audit hooks.

The interpreter itself announces each opening, removal and renaming, whichever function asked for
it and under whatever name that was imported. It does not see what compiled code or another
process does: that is left to `sandbox`.
"""

from __future__ import annotations

import errno
import os
import sys
from typing import Any

REFUSAL = "an audit may not change files outside its copy of the project"

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_WINDOWS_WRITING = 0x40000000  # GENERIC_WRITE
_WINDOWS_DEVICES = ("nul", "con", "conout$", "\\\\.\\")

# Events that change what a path leads to, through any link: the positions of those paths.
# A hard link counts, since the new name could be written to.
_CHANGE_CONTENT = {
    "os.chflags": (0,),
    "os.chmod": (0,),
    "os.chown": (0,),
    "os.link": (0, 1),
    "os.removexattr": (0,),
    "os.setxattr": (0,),
    "os.truncate": (0,),
    "os.utime": (0,),
    "_winapi.CopyFile2": (1,),
}
# Events that make or remove the name itself: the positions of each path and of its `dir_fd`.
_CHANGE_NAME: dict[str, tuple[tuple[int, int | None], ...]] = {
    "os.mkdir": ((0, 2),),
    "os.remove": ((0, 1),),
    "os.rename": ((0, 2), (1, 3)),
    "os.rmdir": ((0, 1),),
    "os.symlink": ((1, 2),),
    "_winapi.CreateJunction": ((1, None),),
}
_EVENTS = {"open", "sqlite3.connect", "_winapi.CreateFile", *_CHANGE_CONTENT, *_CHANGE_NAME}


class WriteGuard:
    """While `active`, Python raises PermissionError for a change outside `writable`.

    Without `system_guards`, it also refuses the openings after which writing could not be seen:
    of a folder as a descriptor, and of an SQLite database.
    """

    def __init__(self, writable: list[str], system_guards: bool = False) -> None:
        self.allow_only(writable)
        self.system_guards = system_guards
        self.active = True

    def allow_only(self, folders: list[str]) -> None:
        self.writable = tuple(_as_prefix(os.path.realpath(folder)) for folder in folders)

    def install(self) -> None:
        """A hook lasts as long as the process does."""

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in _EVENTS and self.active:  # most events are others, so this must be quick
                self.check(event, arguments)

        sys.addaudithook(hook)

    def check(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Raise PermissionError if this audit event would change a protected file."""
        path = arguments[0]
        if event in _CHANGE_CONTENT:
            for position in _CHANGE_CONTENT[event]:
                self._require_writable(arguments[position])
        elif event in _CHANGE_NAME:
            if event == "os.mkdir" and os.path.lexists(path):
                return  # it will fail by itself, with the error that the caller expects
            for position, descriptor in _CHANGE_NAME[event]:
                self._check_name(arguments[position], arguments[descriptor] if descriptor else None)
        elif self._opens_to_write(event, arguments):
            self._require_writable(_database_file(path) if event == "sqlite3.connect" else path)

    def _opens_to_write(self, event: str, arguments: tuple[Any, ...]) -> bool:
        if event == "_winapi.CreateFile":
            return bool(arguments[1] & _WINDOWS_WRITING)
        if event == "sqlite3.connect":
            name = os.fsdecode(arguments[0])
            harmless = not name or any(word in name for word in (":memory:", "mode=ro", "mode=mem"))
            return not (harmless or self.system_guards)
        path, mode, flags = arguments
        is_folder = mode is None and os.path.isdir(path)  # noqa: PTH112 (it may be a descriptor)
        return bool(flags & _WRITING) or (is_folder and not self.system_guards)

    def _check_name(self, path: Any, descriptor: int | None) -> None:
        folder, name = os.path.split(os.fsdecode(path).rstrip(os.sep))
        if descriptor not in (None, -1) and not os.path.isabs(folder):  # noqa: PTH117
            # The event does not say where the descriptor leads. Either the system checks that, or
            # only writable folders could be opened, and a bare name stays inside those.
            if folder and not self.system_guards:
                raise PermissionError(errno.EACCES, REFUSAL, os.fsdecode(path))
        else:
            self._require_writable(path, os.path.realpath(folder) + os.sep + name)

    def _require_writable(self, path: Any, real: str | None = None) -> None:
        if isinstance(path, int):
            return  # it was checked when it was opened
        name = os.fsdecode(path)
        if name.startswith("/dev/fd/") or (os.name == "nt" and _is_windows_device(name)):
            return
        if not _as_prefix(real or os.path.realpath(name)).startswith(self.writable):
            raise PermissionError(errno.EACCES, REFUSAL, name)


def _as_prefix(path: str) -> str:
    """In a form that only the paths inside it begin with."""
    return os.path.normcase(os.path.normpath(path)).rstrip(os.sep) + os.sep


def _is_windows_device(name: str) -> bool:
    return name.lower() in _WINDOWS_DEVICES or name.startswith(_WINDOWS_DEVICES[-1])


def _database_file(database: Any) -> str:
    name = os.fsdecode(database)
    if not name.startswith("file:"):
        return name
    from urllib.parse import urlsplit
    from urllib.request import url2pathname

    return url2pathname(urlsplit(name).path)
