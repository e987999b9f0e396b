"""Copy on write, for Python's own file functions."""

from __future__ import annotations

import builtins
import contextlib
import errno
import functools
import io
import os
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND


class _Copies(threading.local):
    inside = False  # our own file operations go to the real functions


class Redirection:
    def __init__(self, root: Path, writable: list[str]) -> None:
        self.root = root
        self.writable = tuple(os.path.realpath(each) + os.sep for each in writable)
        self.removed: set[Path] = set()
        self.used = False
        self.state = _Copies()

    @contextlib.contextmanager
    def _own(self) -> Iterator[None]:
        self.state.inside = True
        try:
            yield
        finally:
            self.state.inside = False

    def _places(self, path: Any, follow: bool = True) -> tuple[Path, Path] | None:
        """The real path and its copy's; None for a path that is safe to write to."""
        if not isinstance(path, (str, bytes, os.PathLike)):
            return None
        given = Path(os.fsdecode(path))
        real = given.resolve() if follow else given.parent.resolve() / given.name
        if (str(real) + os.sep).startswith(self.writable):
            return None
        return real, self.root.joinpath(real.drive.strip(":\\"), *real.parts[1:])

    def _is_removed(self, real: Path) -> bool:
        return not self.removed.isdisjoint((real, *real.parents))

    def to_read(self, path: Any) -> Any:
        if self.state.inside or not self.used:
            return path
        with self._own():
            places = self._places(path)
            if places is None:
                return path
            real, copy = places
            changed = self._is_removed(real) or (copy.exists() and not real.is_dir())
            return str(copy) if changed else path

    def to_write(self, path: Any, follow: bool = True) -> Any:
        if self.state.inside:
            return path
        with self._own():
            places = self._places(path, follow)
            if places is None:
                return path
            real, copy = places
            self.used = True
            if real.parent.is_dir() and not self._is_removed(real.parent):
                copy.parent.mkdir(parents=True, exist_ok=True)
            if not copy.exists() and not self._is_removed(real):
                if real.is_dir():
                    copy.mkdir()
                elif real.is_file():
                    shutil.copy2(real, copy)
            return str(copy)

    def to_remove(self, path: Any, whole: bool = False) -> Any:
        copy = self.to_write(path, follow=False)
        if copy is not path:
            with self._own():
                real = self._places(path, follow=False)[0]  # type: ignore[index]
                if whole and real.is_dir() and not self._is_removed(real):
                    shutil.copytree(real, copy, dirs_exist_ok=True, copy_function=_copy_if_new)
                self.removed.add(real)
        return copy

    def listing(self, scandir: Any, path: Any) -> Any:
        """The real folder's entries and its copy's."""
        if self.state.inside or not self.used:
            return scandir(path)
        with self._own():
            places = self._places(path)
            if places is None:
                return scandir(path)
            real, copy = places
            if not copy.is_dir() and (self._is_removed(real) or not real.is_dir()):
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
            kept = (
                [
                    each
                    for each in scandir(path)
                    if not self._is_removed(real / os.fsdecode(each.name))
                ]
                if real.is_dir()
                else []
            )
            new = list(scandir(copy)) if copy.is_dir() else []
            return _Entries({each.name: each for each in [*new, *kept]}.values())


def _copy_if_new(source: str, target: str) -> None:
    if not Path(target).exists():
        shutil.copy2(source, target)


class _Entries:
    def __init__(self, entries: Any) -> None:
        self.entries = iter(list(entries))

    def __iter__(self) -> _Entries:
        return self

    def __next__(self) -> Any:
        return next(self.entries)

    __enter__ = __iter__

    def close(self, *_: Any) -> None:
        self.entries = iter(())

    __exit__ = close


class _Replacement:
    """Not a function, so that it does not become a method of a class that stores it."""

    def __init__(self, original: Any, translate: Any) -> None:
        self.original, self.translate = original, translate
        functools.update_wrapper(self, original)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        for name in ("file", "path", "src", "dst"):
            if name in keywords:
                args += (keywords.pop(name),)
        relative = any(keywords.get(key) is not None for key in ("dir_fd", "src_dir_fd"))
        if args and not relative:
            paths = self.translate(*args, **keywords)
            args = (*paths, *args[len(paths) :])
        return self.original(*args, **keywords)


def redirect_writes(root: Path, writable: list[str]) -> None:
    files = Redirection(root, writable)

    def opening(file: Any, mode: str = "r", *_: Any, **__: Any) -> list[Any]:
        return [files.to_write(file) if set(mode) & set("wax+") else files.to_read(file)]

    def by_flags(path: Any, flags: int, *_: Any, **__: Any) -> list[Any]:
        return [files.to_write(path) if flags & _WRITING else files.to_read(path)]

    translations = {
        ("stat", "lstat", "access"): lambda path, *_, **__: [files.to_read(path)],
        ("mkdir", "chmod", "utime", "truncate"): lambda path, *_, **__: [files.to_write(path)],
        ("remove", "unlink", "rmdir"): lambda path, *_, **__: [files.to_remove(path)],
        ("rename", "replace"): lambda a, b, **_: [files.to_remove(a, True), files.to_write(b)],
        ("symlink",): lambda a, b, *_, **__: [a, files.to_write(b, False)],
        ("link",): lambda a, b, **_: [files.to_write(a), files.to_write(b, False)],
        ("open",): by_flags,
    }
    for names, translate in translations.items():
        for name in names:
            original = getattr(os, name)
            setattr(os, name, new := _Replacement(original, translate))
            for supported in (
                os.supports_follow_symlinks,
                os.supports_fd,
                os.supports_effective_ids,
            ):
                if original in supported:
                    supported.add(new)
    builtins.open = io.open = _Replacement(io.open, opening)
    scandir, listdir = os.scandir, os.listdir

    def names_in(path: Any = ".") -> Any:
        return [each.name for each in files.listing(scandir, path)] if files.used else listdir(path)

    os.scandir, os.listdir = (lambda path=".": files.listing(scandir, path)), names_in
    # Removing a tree by descriptors would get round the redirection.
    vars(shutil).update(_use_fd_functions=False, _rmtree_impl=vars(shutil).get("_rmtree_unsafe"))
