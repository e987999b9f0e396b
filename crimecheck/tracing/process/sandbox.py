"""Keeping what a process writes away from the user's files.

On Linux the process gets a private view of the disk, in which every folder has a layer on top
that takes the changes and is thrown away. That holds for compiled code and subprocesses too.
Where that cannot be had, Python's own file functions are redirected to a scratch folder, and the
kernel, if it can, refuses all other writing.
"""

from __future__ import annotations

import ctypes
import os
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

from crimecheck.tracing.process.redirecting import redirect_writes

_NEW_MOUNTS, _NEW_USERS, _PRIVATE_TREE = 0x20000, 0x10000000, 0x44000
_DEVICES = ("/proc", "/sys", "/dev")


def protect_files(scratch: Path, layers: bool = True) -> None:
    """Call it before any thread starts."""
    linux = sys.platform == "linux"
    layered = _lay_over_disk(scratch / "layers") if linux and layers else []
    writable = [*layered, str(scratch), *_DEVICES]
    redirect_writes(scratch / "files", writable)
    if linux:
        _refuse_other_writes(writable)


def _lay_over_disk(store: Path) -> list[str]:
    """The folders that got a layer."""
    libc, user, group = ctypes.CDLL(None), os.getuid(), os.getgid()
    store.mkdir()
    try:
        if libc.unshare(_NEW_MOUNTS):
            if libc.unshare(_NEW_USERS | _NEW_MOUNTS):
                return []
            Path("/proc/self/setgroups").write_text("deny")
            Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
            Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
        if libc.mount(None, b"/", None, ctypes.c_ulong(_PRIVATE_TREE), None):
            return []
        if libc.mount(b"tmpfs", bytes(store), b"tmpfs", ctypes.c_ulong(0), None):
            return []
        lines = Path("/proc/self/mountinfo").read_text().splitlines()
    except OSError:
        return []
    mounts = {line.split()[4].replace("\\040", " ") for line in lines} - {str(store)}
    # The store is reached through a descriptor, since its own folder gets a layer too.
    home, here, layered = os.open(store, os.O_RDONLY), Path.cwd(), []
    folders = list(_whole_folders(Path("/"), mounts))
    # An ordinary user's layer cannot take a change below a folder that is someone else's.
    folders += {_own_part(each) for each in (here, store.parent)} if user else ()
    for number, folder in enumerate(folders):
        upper, work = (Path(f"/proc/self/fd/{home}/{name}{number}") for name in ("upper", "work"))
        upper.mkdir()
        upper.chmod(folder.stat().st_mode)
        work.mkdir()
        lower = os.open(folder, os.O_PATH)
        options = f"lowerdir=/proc/self/fd/{lower},upperdir={upper},workdir={work}"
        for extra in (",redirect_dir=on", ",userxattr"):
            if not libc.mount(
                b"overlay", bytes(folder), b"overlay", ctypes.c_ulong(0), (options + extra).encode()
            ):
                layered.append(str(folder))
                break
        os.close(lower)
    os.close(home)
    os.chdir(here)
    return layered


def _own_part(folder: Path) -> Path:
    """The highest folder from which the way down is all the user's."""
    owner = os.getuid(), os.getgid()
    while (
        folder != folder.parent
        and (folder.parent.stat().st_uid, folder.parent.stat().st_gid) == owner
    ):
        folder = folder.parent
    return folder


def _whole_folders(folder: Path, mounts: set[str]) -> Iterator[Path]:
    """The largest folders that have no other file system mounted inside them."""
    if str(folder) in _DEVICES:
        return
    prefix = str(folder).rstrip("/") + "/"
    if not any(each.startswith(prefix) and each != "/" for each in mounts):
        yield folder
    elif os.access(folder, os.R_OK | os.X_OK):
        for entry in os.scandir(folder):
            if entry.is_dir(follow_symlinks=False) and os.access(entry, os.X_OK):
                yield from _whole_folders(Path(entry), mounts)


def _refuse_other_writes(writable: list[str]) -> None:
    """Landlock, by its system calls 444 to 446. It does nothing on a kernel without it."""
    libc = ctypes.CDLL(None)
    version = libc.syscall(444, None, 0, 1)
    if version < 2:  # the first version forbids moving a file between folders
        return
    rights = 0x3FF2 | (0x4000 if version >= 3 else 0)  # write, remove, make, move, truncate
    rules = libc.syscall(444, struct.pack("Q", rights), 8, 0)
    for folder in filter(os.path.isdir, writable):
        descriptor = os.open(folder, os.O_PATH)
        libc.syscall(445, rules, 1, struct.pack("=Qi", rights, descriptor), 0)
        os.close(descriptor)
    libc.prctl(38, 1, 0, 0, 0)  # no new privileges
    libc.syscall(446, rules, 0)
    os.close(rules)
