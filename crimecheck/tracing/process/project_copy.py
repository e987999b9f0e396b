"""A throwaway copy of the folders that audited code works in.

The copy repeats the whole path (`/home/ada/study` becomes `COPY/0/home/ada/study`), so relative
paths between folders keep their meaning, and `..` does not lead back to the user's files.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class Size(NamedTuple):
    megabytes: int
    files: int


# A project of this size is copied in some seconds. A larger one is refused.
LARGEST_PROJECT = Size(megabytes=1000, files=20_000)
# Code often reads `../data` or imports from `../..`. Where nothing marks the project's top, that
# many folders above it are taken too, if the user would not notice the time.
LEVELS_ABOVE = 2
LARGEST_SURROUNDINGS = Size(megabytes=100, files=2000)

_MARKS_OF_A_PROJECT = (".git", ".hg", "pyproject.toml", "setup.py")
_MARKS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
_TOOLS_FOLDERS = (".git", ".hg", ".tox", ".mypy_cache", "node_modules", "site-packages")


class ProjectTooLarge(Exception):
    """The folder that holds the audited code is past `LARGEST_PROJECT`."""


class _Entry(NamedTuple):
    path: Path
    kind: str  # "folder", "file", "alias" (a link within the copy) or "left out"
    size: int = 0


class ProjectCopy:
    """The copy, under `root`.

    With `may_link`, what is not copied can still be read, through a symbolic link. That is safe
    only where the system itself refuses to write through the link.
    """

    def __init__(self, root: Path, may_link: bool) -> None:
        self.root, self.may_link = root, may_link
        self.copied: list[Path] = []
        self.left_out: list[Path] = []
        self._needed: tuple[Path, ...] = ()
        self._drives: dict[str, Path] = {}  # "/", "C:\\" or "\\\\server\\share\\": its folder here

    def make(self, working_folder: Path, *code_folders: Path) -> None:
        """Copy the project around each folder."""
        self._needed = (working_folder, *code_folders)
        for folder in code_folders:
            if not self._copy_around(folder):
                raise ProjectTooLarge(
                    f"{folder} holds more than {LARGEST_PROJECT.megabytes:,} MB or "
                    f"{LARGEST_PROJECT.files:,} files. On this system audited code runs in a copy "
                    "of its folder, so that it cannot change your files. Put the code and the "
                    "data that it reads in a smaller folder."
                )
        # Often it is the home folder, and has nothing to do with the code. It may stay empty.
        if not self._is_too_wide(working_folder):
            self._copy_around(working_folder)
        self.mirror(working_folder).mkdir(parents=True, exist_ok=True)
        if self.may_link:
            self._link_surroundings(working_folder)

    def mirror(self, path: Path) -> Path:
        """The place of an absolute path under `root`, whether or not it was copied."""
        drive = self._drives.setdefault(path.anchor, self.root / str(len(self._drives)))
        return drive.joinpath(*path.parts[1:])

    def inside(self, path: str) -> str:
        """The copy of a file or folder, or the path itself if there is none."""
        real = Path(os.path.realpath(path))
        is_copied = _is_under(real, self.copied) and not _is_under(real, self.left_out)
        return str(self.mirror(real)) if is_copied else path

    def with_real_paths(self, json_text: str) -> str:
        """JSON in which each path of the copy is replaced by the user's own."""
        for anchor, drive in self._drives.items():
            ours, theirs = json.dumps(f"{drive}{os.sep}"), json.dumps(anchor)
            json_text = json_text.replace(ours[1:-1], theirs[1:-1])
        return json_text

    def _copy_around(self, folder: Path) -> bool:
        """Copy the widest project that holds `folder` and is within its limit, if any is."""
        if _is_under(folder, self.copied):
            return True
        for top, limit in self._candidates(folder):
            entries = _within(limit, self._survey(top, top))
            if entries is not None:
                self.mirror(top).mkdir(parents=True, exist_ok=True)
                for entry in entries:
                    # A file may be unreadable, or gone by now. A plain run would miss it too.
                    with contextlib.suppress(FileNotFoundError, PermissionError, FileExistsError):
                        self._copy(entry)
                self.copied.append(top)
                return True
        return False

    def _candidates(self, folder: Path) -> list[tuple[Path, Size]]:
        """The folders that may be the project's top, the widest first, each with its limit."""
        found = [(folder, LARGEST_PROJECT)]
        for level, above in enumerate(folder.parents, 1):
            if self._is_too_wide(above):
                break
            if _holds_any(above, _MARKS_OF_A_PROJECT):
                found.append((above, LARGEST_PROJECT))
            elif level <= LEVELS_ABOVE:
                found.append((above, LARGEST_SURROUNDINGS))
        return found[::-1]

    def _is_too_wide(self, folder: Path) -> bool:
        """Whether it is the home folder, the temporary one or a drive, or holds one of those."""
        home = Path(os.path.realpath(os.path.expanduser("~")))  # noqa: PTH111 (never raises)
        return any(wide.is_relative_to(folder) for wide in (home, self.root, Path(folder.anchor)))

    def _survey(self, folder: Path, top: Path, seen: tuple[Path, ...] = ()) -> Iterator[_Entry]:
        """What a copy of `folder` would hold. `seen` are the real folders on the way to it."""
        seen = (*seen, folder.resolve())
        for path in _listing(folder):
            real = Path(os.path.realpath(path))  # not `is_symlink`, which misses junctions
            if real != seen[-1] / path.name:
                if real.is_relative_to(top):
                    yield _Entry(path, "alias")
                    continue
                if self.may_link or real in seen:
                    yield _Entry(path, "left out")
                    continue
            if os.path.isfile(real):  # noqa: PTH113 (never raises)
                with contextlib.suppress(FileNotFoundError):
                    yield _Entry(path, "file", real.stat().st_size)
            elif not os.path.isdir(real) or self._is_not_the_projects(real):  # noqa: PTH112
                yield _Entry(path, "left out")
            elif path.name != "__pycache__":
                yield _Entry(path, "folder")
                yield from self._survey(path, top, seen)

    def _is_not_the_projects(self, folder: Path) -> bool:
        if any(needed.is_relative_to(folder) for needed in self._needed):
            return False  # as after `python -m venv .`
        if self._is_too_wide(folder.parent) and not _holds_any(folder, ("__init__.py",)):
            return True  # a script that lies in the home folder does not own all that is there
        return (
            folder.name in _TOOLS_FOLDERS
            or _holds_any(folder, _MARKS_OF_AN_ENVIRONMENT)
            or self.root.is_relative_to(folder)
        )

    def _copy(self, entry: _Entry) -> None:
        target = self.mirror(entry.path)
        if entry.kind == "folder":
            target.mkdir()
        elif entry.kind == "file":
            shutil.copy2(entry.path, target)
        elif entry.kind == "alias":
            real = Path(os.path.realpath(entry.path))
            try:
                target.symlink_to(self.mirror(real), real.is_dir())
            except OSError:  # on Windows a link takes a privilege
                if real.is_file():
                    shutil.copy2(real, target)
        else:
            self.left_out.append(entry.path)
            if self.may_link:
                target.symlink_to(entry.path)

    def _link_surroundings(self, working_folder: Path) -> None:
        """Let relative paths that leave the copied folders find the user's files, to read."""
        bare = {above for top in (*self.copied, working_folder) for above in top.parents}
        for folder in bare | {working_folder}:
            if _is_under(folder, self.copied):
                continue
            for path in _listing(folder):
                with contextlib.suppress(FileExistsError):
                    self.mirror(path).symlink_to(path)


def _within(limit: Size, entries: Iterator[_Entry]) -> list[_Entry] | None:
    """All the entries, or None as soon as they pass the limit."""
    taken, size = [], 0
    for entry in entries:
        taken.append(entry)
        size += entry.size
        if len(taken) > limit.files or size > limit.megabytes * 2**20:
            return None
    return taken


def _listing(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:
        return []


def _holds_any(folder: Path, names: tuple[str, ...]) -> bool:
    return any(os.path.lexists(folder / name) for name in names)


def _is_under(path: Path, folders: list[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)
