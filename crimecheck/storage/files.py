"""Which files a study reads, as Python's audit events show, here and in workers."""

import contextlib
import functools
import hashlib
import importlib.util
import os
import re
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from crimecheck.storage.environment import is_installed, short_hash

MISSING = "missing"
_EVENTS = frozenset(
    {
        "open",
        "os.listdir",
        "os.scandir",
        "os.mkdir",
        "os.rename",
        "sqlite3.connect",
        "ctypes.dlopen",
    }
)
_LAUNCHES = frozenset(["subprocess.Popen", "os.system"])
_IGNORED = re.compile(r"^/(proc|sys|dev|etc)(/|$)|\.(dist|egg)-info|__pycache__|python\d+\.zip$")
_CLOCK_TICK = 0.01  # a file's time may lag the clock by this much


@dataclass
class FileUse:
    """digest: of the file when it was first read; None if the study made it.
    readers: the functions that were running.
    """

    digest: str | None
    written: bool = False
    readers: set[str] = field(default_factory=set)


def function_key(code: CodeType) -> str:
    return f"{code.co_filename}::{code.co_qualname}"


def digest_of(path: str) -> str:
    """Of a file's bytes, or of the names in a folder."""
    file = Path(path)
    try:
        with unwatched():
            if file.is_dir():
                names = sorted(n for n in os.listdir(file) if n not in _log.stores)  # noqa: PTH208
                return short_hash(ascii(names).encode())
            if not file.is_file():  # reading a pipe would empty it
                return MISSING
            status = file.stat()
            # A file that was changed just now could change again and keep its times.
            settled = status.st_ctime < time.time() - 2 or object()
            stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, settled
            return _digest(file.absolute(), stamp)
    except (OSError, ValueError):
        return MISSING


@functools.lru_cache(maxsize=1024)
def _digest(file: Path, stamp: object) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()[:32]


class _Log:
    """One for the process: what an earlier study read may still sit in a cache."""

    def __init__(self) -> None:
        self.current: dict[str, FileUse] = {}
        self.earlier: dict[str, FileUse] = {}
        self.stores = {"__pycache__"}  # no part of a folder's listing
        self.watchers, self.hooked, self.launched = 0, False, float("inf")
        self.thread = threading.local()

    def note(self, event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        if event in _LAUNCHES:
            for path in _files_in_command(arguments[event != "os.system"]):
                self._read(path, frame)
            self.launched = time.time()
            return
        target = arguments[event == "os.rename"]
        if not isinstance(target, str | bytes | os.PathLike):
            return
        path, caller = os.fsdecode(target), frame.f_globals.get("__name__", "") if frame else ""
        if caller in ("tokenize", "linecache"):  # source that is only being shown
            return
        if "importlib" in caller:
            if event != "open":
                return
            with contextlib.suppress(ValueError):
                path = importlib.util.source_from_cache(path)
        if event in ("open", "os.mkdir") and Path(path).is_dir():
            return
        flags = arguments[2] if event == "open" else 0
        if event in ("os.rename", "os.mkdir") or flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
            self.current.setdefault(_key(path), FileUse(None)).written = True
            return
        self._read(path, frame)
        if (flags & os.O_RDWR or event == "sqlite3.connect") and _key(path) in self.current:
            self.current[_key(path)].written = True

    def _read(self, path: str, frame: FrameType | None) -> None:
        if not matters(path := _key(path)):
            return
        if path not in self.current:
            file = Path(path)  # if it is newer than the last program started, it is its output
            made = file.is_file() and file.stat().st_mtime > self.launched - _CLOCK_TICK
            made = made or self.current.get(str(file.parent), FileUse("")).digest is None
            self.current[path] = FileUse(None if made else digest_of(path))
        while frame and not frame.f_globals.get("__name__", "").startswith("crimecheck.runner"):
            if not is_installed(frame.f_code.co_filename):
                self.current[path].readers.add(function_key(frame.f_code))
            frame = frame.f_back


_log = _Log()


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if _log.watchers and (event in _EVENTS or event in _LAUNCHES):
        if getattr(_log.thread, "muted", False):
            return
        with unwatched(), contextlib.suppress(OSError, ValueError):  # the caller will meet it too
            _log.note(event, arguments, sys._getframe().f_back)


def _key(path: str) -> str:
    """A relative path stays so, since from another folder the study would read another file."""
    return str(Path(path))


def matters(path: str) -> bool:
    return not is_installed(path) and not _IGNORED.search(path)


def _files_in_command(command: Any) -> list[str]:
    parts = [command] if isinstance(command, str | bytes | os.PathLike) else command
    words = [os.fsdecode(part) for part in parts]
    words += [word for part in words for word in re.split(r"""[\s'"=<();]+""", part) if word]
    program = [shutil.which(word) or word for word in words[:1]]
    return [word for word in program + words if os.path.isfile(word)]  # noqa: PTH113


@contextlib.contextmanager
def watching(store: Path | None = None) -> Iterator[None]:
    """Python cannot remove a hook, so it stays, idle."""
    if not _log.hooked:
        sys.addaudithook(_hook)
        _log.hooked = True
    if store is not None:
        _log.stores |= {store.name, f"{store.name}-journal"}
    _log.watchers += 1
    try:
        yield
    finally:
        _log.watchers -= 1


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    before, _log.thread.muted = getattr(_log.thread, "muted", False), True
    try:
        yield
    finally:
        _log.thread.muted = before


def close_study() -> dict[str, FileUse]:
    """Hand over what has been seen, and start on a clean sheet."""
    seen, _log.current, _log.launched = _log.current, {}, float("inf")
    _log.earlier |= {path: use for path, use in seen.items() if use.digest and use.readers}
    return seen


def merge(seen: dict[str, FileUse]) -> None:
    """Take in what a worker saw."""
    for path, use in seen.items():
        known = _log.current.setdefault(path, use)
        known.readers |= use.readers
        known.written |= use.written


def dependencies(named: dict[str, str], functions: set[str]) -> dict[str, FileUse]:
    """The files that the study rests on; those with no digest turned out to be its own output.

    named: the digests of files that the code mentions, which compiled code may read unseen.
    functions: what these read for earlier studies counts too.
    """
    uses = {path: FileUse(digest) for path, digest in named.items()}
    uses |= {path: use for path, use in _log.earlier.items() if use.readers & functions}
    for path in uses:
        for spelling in (path, str(Path(path).absolute()), os.path.relpath(path)):
            uses[path] = _log.current.get(spelling, uses[path])
    uses |= {path: use for path, use in _log.current.items() if use.digest}
    return {path: use for path, use in uses.items() if Path(path).name not in _log.stores}
