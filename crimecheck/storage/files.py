"""Which files a study reads, as Python's audit events show, here and in workers.

A file that the study makes for itself (a log, a scratch file, a table that it caches) is left out.
If such a file is changed by someone else, only the replay can see it.
"""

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
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crimecheck.storage.environment import is_installed, short_hash

MISSING = "missing"
_EVENTS = frozenset(
    [
        *("open", "os.listdir", "os.scandir", "os.mkdir", "os.rename"),
        *("sqlite3.connect", "ctypes.dlopen", "subprocess.Popen", "os.system"),
    ]
)
_IGNORED = re.compile(r"^/(proc|sys|dev|etc)(/|$)|\.(dist|egg)-info|__pycache__|python\d+\.zip$")
_CLOCK_TICK = 0.01  # a file's time may lag the clock by this much
_COARSEST_FILE_TIME = 2  # seconds, on FAT: within it a file can change and keep its times


@dataclass
class FileUse:
    """`digest` is of the file when it was first read, or None if the study made it."""

    digest: str | None
    written: bool = False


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
            stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            if status.st_ctime > time.time() - _COARSEST_FILE_TIME:
                return _digest.__wrapped__(file, stamp)
            return _digest(file.absolute(), stamp)
    except (OSError, ValueError):
        return MISSING


@functools.lru_cache(maxsize=1024)
def _digest(file: Path, stamp: object) -> str:
    """`stamp` only tells the cache when the file has changed."""
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()[:32]


class _Log:
    """What has been seen of the study that is running. There is one for the process."""

    def __init__(self) -> None:
        self.uses: dict[str, FileUse] = {}
        self.stores = {"__pycache__"}  # names that are no part of a folder's listing
        self.watchers, self.hooked = 0, False
        self.launched = float("inf")  # when the study last started a program
        self.thread = threading.local()

    def note_program(self, command: Any, folder: Any) -> None:
        """A program's own reading is not seen, so it is taken to read what its command names."""
        for path in _files_in_command(command, os.fsdecode(folder or "")):
            self._read(path)
        self.launched = time.time()

    def note_file(self, event: str, arguments: tuple[Any, ...], caller: str) -> None:
        """Sort one use of a file into reading or writing. `caller` is the module that made it."""
        target = arguments[1] if event == "os.rename" else arguments[0]
        if not isinstance(target, str | bytes | os.PathLike):  # a file that is open already
            return
        path = os.fsdecode(target)
        if caller in ("tokenize", "linecache"):  # source that is only being shown
            return
        if "importlib" in caller:
            if event != "open":  # it lists every folder on the path
                return
            with contextlib.suppress(ValueError):
                path = importlib.util.source_from_cache(path)
        if event in ("open", "os.mkdir") and Path(path).is_dir():
            return
        flags = arguments[2] if event == "open" else 0
        if event in ("os.rename", "os.mkdir") or flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
            self.uses.setdefault(_key(path), FileUse(None)).written = True
            return
        self._read(path)
        if (flags & os.O_RDWR or event == "sqlite3.connect") and _key(path) in self.uses:
            self.uses[_key(path)].written = True

    def _read(self, path: str) -> None:
        """Digest a file on its first reading, unless the study or its program has just made it."""
        if (path := _key(path)) in self.uses or not matters(path):
            return
        file = Path(path)
        is_output = file.is_file() and file.stat().st_mtime > self.launched - _CLOCK_TICK
        folder = self.uses.get(str(file.parent))
        in_own_folder = folder is not None and folder.digest is None
        self.uses[path] = FileUse(None if is_output or in_own_folder else digest_of(path))


_log = _Log()


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    """Python calls it for every audit event of the process, so it must return quickly."""
    if not _log.watchers or event not in _EVENTS or getattr(_log.thread, "muted", False):
        return
    with unwatched(), contextlib.suppress(OSError, ValueError):  # the caller will meet it too
        if event == "subprocess.Popen":
            _log.note_program(arguments[1], arguments[2])
        elif event == "os.system":
            _log.note_program(arguments[0], None)
        else:
            frame = sys._getframe().f_back
            _log.note_file(event, arguments, frame.f_globals.get("__name__", "") if frame else "")


def _key(path: str) -> str:
    """A relative path stays so, since from another folder the study would read another file."""
    return str(Path(path))


def matters(path: str) -> bool:
    """False for the system's files, and for those that a version number stands for."""
    return not is_installed(path) and not _IGNORED.search(path)


def _files_in_command(command: Any, folder: str) -> list[str]:
    """The program, and every word of its command line that names a file."""
    parts = [command] if isinstance(command, str | bytes | os.PathLike) else command
    words = [os.fsdecode(part) for part in parts]
    words += [word for part in words for word in re.split(r"""[\s'"=<();]+""", part) if word]
    program = [shutil.which(word) or word for word in words[:1]]
    paths = program + [str(Path(folder, word)) for word in words]
    return [path for path in paths if os.path.isfile(path)]  # noqa: PTH113


@contextlib.contextmanager
def watching(store: Path | None = None) -> Iterator[None]:
    """Note the files that are used inside it. Python cannot remove a hook, so that stays, idle."""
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
    """For the harness's own reading, which is no part of any study."""
    before, _log.thread.muted = getattr(_log.thread, "muted", False), True
    try:
        yield
    finally:
        _log.thread.muted = before


def close_study() -> dict[str, FileUse]:
    """Hand over what has been seen, and start on a clean sheet."""
    seen, _log.uses, _log.launched = _log.uses, {}, float("inf")
    return seen


def merge(seen: dict[str, FileUse]) -> None:
    """Take in what a worker saw."""
    for path, use in seen.items():
        _log.uses.setdefault(path, use).written |= use.written


def dependencies(named: dict[str, str]) -> dict[str, FileUse]:
    """The files that the study rests on; those with no digest turned out to be its own output.

    named: the digests of files that the code mentions, which compiled code may read unseen.
    """
    uses = {path: FileUse(digest) for path, digest in named.items()}
    for path in uses:
        spellings = [path, str(Path(path).absolute())]
        with contextlib.suppress(ValueError):  # there is no way from one Windows drive to another
            spellings.append(os.path.relpath(path))
        for spelling in spellings:
            uses[path] = _log.uses.get(spelling, uses[path])
    uses |= {path: use for path, use in _log.uses.items() if use.digest}
    return {path: use for path, use in uses.items() if Path(path).name not in _log.stores}
