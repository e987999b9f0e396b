"""What the operating system itself can do to protect files. It binds compiled code and
subprocesses too, and each part does nothing where it cannot be had.

Linux can give a process a private view of the disk, in which each folder has a layer on top that
takes the changes: a copy of everything, at no cost. Linux (Landlock) and macOS (Seatbelt) can
refuse all writing outside some folders.
"""

from __future__ import annotations

import ctypes
import json
import os
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

DEVICES = ("/proc", "/sys", "/dev") if os.name == "posix" else ()

# From the kernel's headers: sched.h, mount.h, prctl.h and landlock.h.
_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_PRIVATE_TREE = 0x44000
_NO_NEW_PRIVILEGES = 38
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_WRITE_REMOVE_MAKE_MOVE, _TRUNCATE = 0x3FF2, 0x4000


def lay_over_disk(store: Path, needed: list[Path]) -> list[str]:
    """Put a private layer, in memory at `store`, on each folder. Returns those that got one.

    `needed` are the folders in which the code is most likely to write.
    """
    if sys.platform != "linux":
        return []
    store.mkdir()
    here = Path.cwd()
    # An ordinary user's layer cannot take a change below a folder that is someone else's, so
    # their own folders get another. Owners can be told apart only before the next step.
    own = {_own_part(folder) for folder in (store.parent, *needed)} if os.getuid() else set()
    try:
        if not (_take_private_mounts() and _mount("tmpfs", store)):
            return []
        lines = Path("/proc/self/mountinfo").read_text().splitlines()
    except OSError:
        return []
    mounts = {line.split()[4].replace("\\040", " ") for line in lines} - {str(store)}
    folders, layered = [*_whole_folders(Path("/"), mounts), *sorted(own)], []

    # The store is reached through a descriptor, since its own folder gets a layer too.
    descriptor = os.open(store, os.O_RDONLY)
    for number, folder in enumerate(folders):
        if _lay_over(folder, Path(f"/proc/self/fd/{descriptor}/{number}")):
            layered.append(str(folder))
    os.close(descriptor)
    os.chdir(here)  # until now the working folder was the one beneath the layer
    return layered


def _take_private_mounts() -> bool:
    """Root may do so directly, and another user only inside a namespace of users."""
    libc, user, group = ctypes.CDLL(None), os.getuid(), os.getgid()
    if libc.unshare(_NEW_MOUNTS):
        if libc.unshare(_NEW_USERS | _NEW_MOUNTS):
            return False
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    return not libc.mount(None, b"/", None, ctypes.c_ulong(_PRIVATE_TREE), None)


def _lay_over(folder: Path, store: Path) -> bool:
    upper, work = store / "upper", store / "work"
    upper.mkdir(parents=True)
    upper.chmod(folder.stat().st_mode)
    work.mkdir()
    lower = os.open(folder, os.O_PATH)
    options = f"lowerdir=/proc/self/fd/{lower},upperdir={upper},workdir={work}"
    # The first lets folders be renamed, but is only for root.
    done = any(
        _mount("overlay", folder, f"{options},{extra}")
        for extra in ("redirect_dir=on", "userxattr")
    )
    os.close(lower)
    return done


def _mount(kind: str, folder: Path, options: str = "") -> bool:
    name, no_flags = kind.encode(), ctypes.c_ulong(0)
    return not ctypes.CDLL(None).mount(name, bytes(folder), name, no_flags, options.encode())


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
    if str(folder) in DEVICES:
        return
    prefix = str(folder).rstrip("/") + "/"
    if not any(mount.startswith(prefix) and mount != "/" for mount in mounts):
        yield folder
    elif os.access(folder, os.R_OK | os.X_OK):
        for entry in os.scandir(folder):
            if entry.is_dir(follow_symlinks=False) and os.access(entry, os.X_OK):
                yield from _whole_folders(Path(entry), mounts)


def restrict_writes(writable: list[str], trial: Path) -> bool:
    """Have the system refuse writing outside `writable`, and return whether it now does.

    The answer is measured, by trying to make the file `trial`.
    """
    folders = [folder for folder in writable if Path(folder).is_dir()]
    if sys.platform == "linux":
        accepted = _use_landlock(folders)
    elif sys.platform == "darwin":
        accepted = _use_seatbelt(folders)
    else:
        accepted = False
    if not accepted or any(trial.is_relative_to(folder) for folder in folders):
        return accepted  # under a layer the trial would succeed, and show nothing
    try:
        trial.touch()
    except PermissionError:
        return True
    return False


def _use_landlock(folders: list[str]) -> bool:
    libc = ctypes.CDLL(None)
    version = libc.syscall(_CREATE_RULESET, None, 0, _ASK_VERSION)
    if version < 2:  # the first version forbids moving a file between folders
        return False
    rights = _WRITE_REMOVE_MAKE_MOVE | (_TRUNCATE if version >= 3 else 0)
    handled = struct.pack("Q", rights)
    rules = libc.syscall(_CREATE_RULESET, handled, len(handled), 0)
    for folder in folders:
        descriptor = os.open(folder, os.O_PATH)
        libc.syscall(_ADD_RULE, rules, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
        os.close(descriptor)
    libc.prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    failed = libc.syscall(_RESTRICT_SELF, rules, 0)
    os.close(rules)
    return not failed


def _use_seatbelt(folders: list[str]) -> bool:
    """The call behind macOS's `sandbox-exec`. In its profile, a later rule wins."""
    allowed = " ".join(f"(subpath {json.dumps(folder, ensure_ascii=False)})" for folder in folders)
    profile = f"(version 1) (allow default) (deny file-write*) (allow file-write* {allowed})"
    start = getattr(ctypes.CDLL(None), "sandbox_init", None)
    if start is None:
        return False
    return not start(profile.encode(), ctypes.c_uint64(0), ctypes.byref(ctypes.c_char_p()))
