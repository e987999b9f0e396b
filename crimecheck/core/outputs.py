"""Writing a file for the user: whole or not at all, and never over something that they need."""

import contextlib
import itertools
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from crimecheck.core.errors import CrimecheckError

FilePath: TypeAlias = str | os.PathLike[str]

# Nothing that crimecheck writes has one of these endings, so such a name is a slip.
_SOURCE_CODE = frozenset(
    {
        *(".py", ".pyi", ".pyx", ".ipynb", ".m", ".r", ".rmd", ".jl", ".stan", ".sh", ".bat"),
        *(".c", ".h", ".cc", ".cpp", ".hpp", ".cu", ".f", ".f90", ".rs", ".java", ".js"),
        *(".toml", ".cfg", ".ini", ".yml", ".yaml"),
    }
)
# The only binary files that crimecheck writes. Any other holds somebody's data.
_PICTURES = (".png", ".pdf")
_BYTES_INSPECTED = 1024
# SQLite keeps these beside a database, and reads or deletes whatever has such a name.
_JOURNALS = ("-journal", "-wal", "-shm")

# The outputs of the running command that exist already, and whether each has been read since.
_was_read: dict[str, bool] = {}
_hook_is_installed = False


def require_replaceable(path: FilePath) -> None:
    """Refuse a name in no folder, or one that holds source code, a store or an input."""
    file = Path(path)
    if not file.parent.is_dir():
        raise CrimecheckError(f"Cannot write {file}: there is no folder {str(file.parent)!r}.")
    if file.is_dir():
        raise CrimecheckError(f"Cannot write {file}: it is a folder. Name a file.")
    if file.name.endswith(_JOURNALS):
        raise CrimecheckError(f"{file} is the name of a database's journal. Name another file.")
    if held := _precious_content(file):
        raise CrimecheckError(f"{file} is {held}, and would be overwritten. Name another file.")


def _precious_content(file: Path) -> str | None:
    if not file.is_file():
        return None
    if _was_read.get(os.path.realpath(file)):
        return "an input"
    if not os.access(file, os.R_OK):
        return "unreadable"
    start, suffix = _start_of(file), file.resolve().suffix.lower()
    if start.startswith(b"SQLite"):
        return "a database"
    if suffix in _SOURCE_CODE or start.startswith(b"#!"):
        return "source code"
    if b"\0" in start and suffix not in _PICTURES:
        return "a file of data"
    if suffix == ".xml" and start.startswith(b"<") and b"<testsuite" not in start:
        return "no JUnit report"
    return None


def _start_of(file: Path) -> bytes:
    # Read through a descriptor of the system's, which does not count as reading an input.
    with os.fdopen(os.open(file, os.O_RDONLY), "rb") as opened:
        return opened.read(_BYTES_INSPECTED)


def _is_other_document(file: Path, draft: Path) -> bool:
    """Whether a table or a text is somebody's own, and not an earlier version of this draft."""
    suffix = file.suffix.lower()
    if suffix not in (".csv", ".tsv", ".md", ".txt"):
        return False
    old, new = (_start_of(path).splitlines() for path in (file, draft))
    has_rows = len(old) > 1 or file.stat().st_size > _BYTES_INSPECTED
    if not (has_rows and new):
        return False
    # An earlier table may lack a score or sweep another knob, but most of its columns are ours.
    columns = old[0].split(b",")
    return 2 * sum(column in new[0].split(b",") for column in columns) < len(columns)


def _kept_beside(file: Path, draft: Path) -> Path:
    """Give the draft a free name next to the file, so that the work behind it is not lost."""
    names = (file.with_stem(f"{file.stem}-{number}") for number in itertools.count(1))
    return draft.replace(next(name for name in names if not name.exists()))


@contextlib.contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Give a draft to write, which takes the place of `path` only if all goes well."""
    require_replaceable(path)
    try:
        if Path(path).exists() and not Path(path).is_file():
            yield Path(path)  # a pipe or a device, such as /dev/stdout
            return
        final = Path(path).resolve()  # a link stays a link
        with tempfile.TemporaryDirectory(dir=final.parent, prefix=".crimecheck-") as folder:
            draft = Path(folder, Path(path).name)
            yield draft
            if final.exists() and _is_other_document(final, draft):
                raise CrimecheckError(
                    f"{path} holds something else, and would be overwritten. It was left as it "
                    f"is, and the output is in {_kept_beside(final, draft).name} beside it."
                )
            if final.exists():
                shutil.copymode(final, draft)
            draft.replace(final)
    except OSError as error:
        raise CrimecheckError(f"Cannot write {path}: {error.strerror or error}.") from None


def write_text(path: FilePath, text: str) -> None:
    """Write `text` as UTF-8, whole or not at all."""
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")


@contextlib.contextmanager
def guarding(outputs: Iterable[FilePath], inputs: Iterable[FilePath]) -> Iterator[None]:
    """Keep a command's outputs off its inputs, and off each other.

    `inputs` are the files that the command was told of. A scenario may read others, so an output
    that exists already is watched, and reading it stops the command before any work is lost.
    """
    taken = list(inputs)
    try:
        for output in outputs:
            require_replaceable(output)
            if any(_same_file(output, other) for other in taken):
                raise CrimecheckError(
                    f"{output} is named twice, and would be overwritten. Choose another."
                )
            taken.append(output)
            if Path(output).is_file():
                _watch(output)
        yield
    finally:
        _was_read.clear()


def _same_file(first: FilePath, second: FilePath) -> bool:
    try:
        return (Path(first).is_file() and Path(first).samefile(second)) or _same_name(first, second)
    except (OSError, ValueError):  # the second does not exist, or is a word and no path
        return False


def _same_name(first: FilePath, second: FilePath) -> bool:
    """For files that are not written yet."""
    if Path(first).exists():
        return False
    return os.path.normcase(os.path.realpath(first)) == os.path.normcase(os.path.realpath(second))


def _watch(output: FilePath) -> None:
    global _hook_is_installed
    _was_read[os.path.realpath(output)] = False
    if not _hook_is_installed:  # Python cannot remove a hook, so there is only ever one
        sys.addaudithook(_notice_reading)
        _hook_is_installed = True


def _notice_reading(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not _was_read:
        return
    file, mode, _ = arguments
    if isinstance(file, int) or "r" not in (mode or ""):
        return
    if (name := os.path.realpath(os.fsdecode(file))) in _was_read:
        _was_read[name] = True  # the user's code may swallow the error
        raise CrimecheckError(f"{file} is an input, and would be overwritten. Name another output.")
