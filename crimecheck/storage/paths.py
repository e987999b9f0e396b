"""Paths as a store keeps them, so that one written on Windows can be read anywhere, and back."""

import re
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath

_DRIVE_OR_SHARE = re.compile(r"[A-Za-z]:[\\/]|\\\\|//")


def within(path: str, folder: str) -> PurePath:
    """`path`, relative to `folder` if it lies there. Both are read as their own system would."""
    flavour = PureWindowsPath if _DRIVE_OR_SHARE.match(folder) else PurePosixPath
    whole = flavour(path)
    return whole.relative_to(folder) if whole.is_relative_to(folder) else whole


def portable_target(target: str | None) -> str | None:
    """`file.py::function` in one spelling: with slashes, and from the working folder if it can."""
    path, separator, function = (target or "").partition("::")
    if not path.endswith(".py"):
        return target
    return f"{within(path, str(Path.cwd())).as_posix()}{separator}{function}"


def located(path: str, folder: str, store: Path) -> Path:
    """Where to find a file that an author used in `folder`.

    A reviewer's copy lies in the working folder, or beside the store.
    """
    inside = within(path, folder).as_posix()
    places = [Path(inside), store.parent / inside, Path(folder, path)]
    return next((place for place in places if place.exists()), places[0])
