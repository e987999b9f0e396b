"""What is installed here, and which code is the user's own."""

import functools
import hashlib
import os
import platform
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

from crimecheck.tracing.plumbing import installed_package

_HARNESS = Path(__file__).parents[1]
# The rooms whose code can change a result.
_OWN_PARTS = [
    *("core", "detection", "discrepancy", "execution"),
    *("noise", "runner", "scoring", "tracing"),
]
# In a checkout these lie beside the package, not inside it.
_MODEL_PARTS = ["generators", "scenarios", "solvers"]
_MODELS = [
    _HARNESS / part if (_HARNESS / part).is_dir() else _HARNESS.parent / part
    for part in _MODEL_PARTS
]
_OWN = tuple(f"{folder}{os.sep}" for folder in [_HARNESS, *_MODELS])
_STANDARD = tuple(
    f"{folder}{os.sep}" for folder in {sysconfig.get_path("stdlib"), Path(os.__file__).parent}
)
_METADATA = re.compile(r"([^-]+)-([^-]+?)(?:-.*)?\.(?:dist|egg)-info")


def short_hash(data: bytes) -> str:
    """128 bits of SHA-256, as text."""
    return hashlib.sha256(data).hexdigest()[:32]


@functools.lru_cache(maxsize=4096)
def is_installed(filename: str) -> bool:
    """Whether a version number stands for this file: Python's, a package's or crimecheck's."""
    if filename.startswith((*_OWN, *_STANDARD, "<frozen ")):
        return True
    # With one more part, the folder that packages are installed in counts too.
    return installed_package(f"{filename}/_") is not None


def packages() -> dict[str, str]:
    """Every installed version, from the folders' names: reading the metadata is far slower.

    All count, since compiled libraries and optional back ends are used without being imported.
    """
    found: dict[str, str] = {}
    for folder in map(Path, sys.path):
        if not (os.access(folder, os.R_OK) and folder.is_dir()):
            continue
        changed = folder.stat().st_mtime_ns  # any installation moves it, which renews the cache
        for name in os.listdir(folder):  # noqa: PTH208
            if name.endswith("-info") and (match := _METADATA.fullmatch(name)):
                version = match[2] + _local_build(f"{folder}/{name}", changed)
                found.setdefault(match[1].lower().replace("_", "-"), version)
    own = found.get("crimecheck", "0").partition("+")[0]
    return dict(sorted((found | {"crimecheck": f"{own}+{_own_source()}"}).items()))


@functools.lru_cache(maxsize=4096)
def _local_build(metadata: str, changed: int) -> str:
    """What was installed from a folder or a repository can change and keep its version."""
    if not os.access(f"{metadata}/direct_url.json", os.R_OK):
        return ""
    record = Path(metadata, "RECORD")
    lines = record.read_bytes().splitlines() if record.is_file() else []
    # The record holds a hash of each installed file. These lines differ for the same source.
    kept = [line for line in lines if not re.search(rb"-info/|\.pyc,|^\.\./|__editable__", line)]
    return "+" + short_hash(b"".join(sorted(kept)))[:12]


@functools.cache
def _own_source() -> str:
    """An editable install of crimecheck changes without a new version."""
    folders = [*(_HARNESS / part for part in _OWN_PARTS), *_MODELS]
    files = [file for folder in folders for file in sorted(map(str, folder.rglob("*.py")))]
    return short_hash(b"".join(Path(file).read_bytes() for file in files))[:12]


def interpreter() -> dict[str, str]:
    """Python's version, and the system that it was built for."""
    return {"python": sys.version.split()[0], "platform": f"{sys.platform} {platform.machine()}"}


def git_commit() -> str | None:
    """Of the working folder."""
    if not any((folder / ".git").exists() for folder in [Path.cwd(), *Path.cwd().parents]):
        return None
    try:
        done = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout.decode().strip()
