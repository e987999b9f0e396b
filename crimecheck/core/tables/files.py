"""A file as text: unpacked, held to a size, and decoded."""

import bz2
import codecs
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from crimecheck.core.errors import CrimecheckError

# Reading takes about ten times a file's size in memory, and some fifty bytes more for each line.
MOST_BYTES = 500_000_000
MOST_LINES = 20_000_000

# The first of these that fits the bytes is used; UTF-16 and UTF-32 fit by their byte-order mark.
# Digits are the same in every one-byte code page, so at worst a name comes out wrong.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]

# About a tenth of the bytes in a binary file are these control characters, and none in a table.
_CONTROL = re.compile(r"[\x01-\x08\x0e-\x19\x1c-\x1e]")
_MOST_CONTROL_SHARE = 0.01
_CHARACTERS_INSPECTED = 65_536
_MARKUP = re.compile(r'\s*(\{\s*"|\[\s*[\[{]|<\?xml|<!doctype|<html)', re.I)


def require_small(size: int, source: str) -> None:
    """Refuse a file that holds more than `MOST_BYTES`, as it is or once unpacked."""
    if size > MOST_BYTES:
        raise CrimecheckError(
            f"{source} is larger than {MOST_BYTES // 10**6} MB (unpacked), which is the limit for "
            "a table. Save only the rows and columns that are needed."
        )


def read_text(path: Path, encoding: str | None) -> str:
    """The file's text, with a newline at the end of each line and no NULs."""
    text = _decode(_read_bytes(path), encoding, str(path))
    start = text[:_CHARACTERS_INSPECTED]
    if len(_CONTROL.findall(start)) > _MOST_CONTROL_SHARE * len(start) + 1:
        raise CrimecheckError(
            f"{path} is a binary file. Export it as text or as a workbook; if it is a workbook or "
            "a file of arrays already, give it its usual ending, such as .xlsx or .npy."
        )
    if _MARKUP.match(start):
        raise CrimecheckError(f"{path} is JSON, XML or HTML, and not a table. Save it as CSV.")
    # Instruments pad fields of fixed width with NULs.
    text = text.replace("\0", "").removeprefix("\ufeff")
    if "\r" in text:  # Python's csv module on Windows is apt to write the first of these
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if text.count("\n") > MOST_LINES:
        raise CrimecheckError(f"{path} has more than {MOST_LINES:,} lines, which is the limit.")
    return text


def _open_zipped(path: Path, mode: str) -> IO[bytes]:
    """The one file in an archive. macOS adds a folder of its own, which does not count."""
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.search("^__MACOSX/|/$", name)]
        if len(names) != 1:
            raise CrimecheckError(f"{path} holds {len(names):,} files. Unpack it, and name one.")
        try:
            return archive.open(names[0])
        except RuntimeError as error:  # a password, or a method that Python lacks
            raise zipfile.BadZipFile(error) from None


UNPACKERS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_zipped,
}


def _read_bytes(path: Path) -> bytes:
    try:
        with UNPACKERS.get(path.suffix.lower(), open)(path, "rb") as file:
            # A packed file or a pipe may hold any amount, so reading stops just past the limit.
            content: bytes = file.read(MOST_BYTES + 1)
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        reason = getattr(error, "strerror", None) or error
        raise CrimecheckError(f"Cannot read {path}: {reason}.") from None
    require_small(len(content), str(path))
    return content


def _decode(content: bytes, encoding: str | None, source: str) -> str:
    if encoding is not None:
        try:
            return content.decode(codecs.lookup(encoding).name)
        except (LookupError, UnicodeError) as error:
            raise CrimecheckError(f"Cannot read {source} as {encoding}: {error}.") from None

    from charset_normalizer import from_bytes

    # The library would rank encodings by how much the text looks like prose. On a table that takes
    # "°C" for Chinese, and even rejects valid UTF-8, so it is given one byte to rank by.
    matches = from_bytes(
        content,
        cp_isolation=_ENCODINGS,
        steps=1,
        chunk_size=1,
        threshold=float("inf"),
        preemptive_behaviour=False,
    )
    return str(matches.best())
