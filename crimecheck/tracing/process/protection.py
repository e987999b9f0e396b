"""Keeping what a process writes away from the user's files.

The code always runs on a copy that is thrown away, and may write nowhere else. No reading or
writing is redirected, so the code sees its own changes just as it would without an audit.

| | the copy | other writing is refused by |
|---|---|---|
| Linux with private mounts | a layer over the whole disk, made by the kernel | Landlock |
| other Linux, macOS | the project's folder, copied | Python's audit hooks, and the system's guard |
| Windows | the same | Python's audit hooks |
"""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
from pathlib import Path

from crimecheck.tracing.process.project_copy import ProjectCopy
from crimecheck.tracing.process.sandbox import DEVICES, lay_over_disk, restrict_writes
from crimecheck.tracing.process.write_guard import WriteGuard


def protect_files(scratch: Path, targets: list[Path], layers: bool = True) -> ProjectCopy | None:
    """Make this process harmless to the user's files. Call it before any thread starts.

    `targets` are the files or folders to be run. Returns the copy in which to find them, or None
    if their own paths are safe to use.
    """
    folders = [Path.cwd(), *(path if path.is_dir() else path.parent for path in targets)]
    layered = lay_over_disk(scratch / "layers", folders) if layers else []
    writable = [*layered, str(scratch), *DEVICES]
    # The scratch folder's parent is the audit's own, so a trial write there harms nothing.
    guarded = restrict_writes(writable, trial=scratch.parent / "trial")

    copy = None
    if not all(any(folder.is_relative_to(top) for top in layered) for folder in folders):
        copy = ProjectCopy(scratch / "copy", may_link=guarded)
        copy.make(*folders)
        _move_into(copy)
        _move_caches(scratch / "caches")
    # Python calls an audit hook even for `id()`, so it is left out where it could add nothing.
    if copy or not guarded:
        WriteGuard(writable, system_guards=guarded).install()
    return copy


def _move_into(copy: ProjectCopy) -> None:
    """Work in the copy, and import the project's modules from it."""
    os.chdir(copy.mirror(Path.cwd()))
    os.environ["PWD"] = str(Path.cwd())
    # Many scripts begin by going to their own folder, by its full path.
    change_folder = os.chdir
    os.chdir = lambda path: change_folder(
        path if isinstance(path, int) else copy.inside(os.fsdecode(path))
    )
    sys.path[:] = map(copy.inside, sys.path)
    if search := os.environ.get("PYTHONPATH"):
        os.environ["PYTHONPATH"] = os.pathsep.join(map(copy.inside, search.split(os.pathsep)))


def _move_caches(caches: Path) -> None:
    """Libraries that keep a cache in the home folder, or beside their source, get another."""
    caches.mkdir()
    with contextlib.suppress(OSError, RuntimeError):  # no such cache, or no home folder
        # Without its list of fonts, Matplotlib takes seconds to import.
        usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        shutil.copytree(usual / "matplotlib", caches / "matplotlib")
    os.environ["XDG_CACHE_HOME"] = str(caches)
    for variable in ("NUMBA_CACHE_DIR", "IPYTHONDIR", "KERAS_HOME"):
        os.environ[variable] = str(caches / variable.lower())
    flags = [os.environ.get("PYTENSOR_FLAGS"), f"base_compiledir={caches.as_posix()}/pytensor"]
    os.environ["PYTENSOR_FLAGS"] = ",".join(filter(None, flags))
