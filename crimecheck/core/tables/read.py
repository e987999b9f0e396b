"""The one reader of users' tables, and the one writer."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.outputs import replacing
from crimecheck.core.tables import files, touchstone, workbook
from crimecheck.core.tables.cells import SEPARATORS, is_number

if TYPE_CHECKING:
    import pandas as pd

# Only the variable that is picked counts against the limit on size.
_READ_IN_PART = (".h5", ".hdf5", ".nc")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def read_table(
    path: str | PathLike[str],
    *,
    sheet: str | int | None = None,
    variable: str | None = None,
    block: str | int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    labels: Sequence[str] = (),
) -> pd.DataFrame:
    """Read a table as people and instruments save it, or say why it is ambiguous.

    Titles, comments, closing notes and empty rows are skipped. Nothing in the file is run or
    unpickled, and one that holds more than 500 MB is refused.

    Parameters
    ----------
    path
        Text (also packed as .gz, .bz2, .xz or .zip), a Touchstone file, a workbook, or a .npy,
        .npz, .mat or HDF5 file. A sheet, variable or block may follow, as in
        ``"runs.xlsx::Monday::2"``.
    sheet
        A workbook's sheet, by name or by number from 1. Needed if several hold numbers.
    variable
        In a file of arrays: a matrix, a group or structure, or vectors as in ``"t,signal"``.
        Needed if the file holds several tables.
    block
        One of several tables in a text or a sheet, by its number from 1 or by words above it. For
        a matrix, ``"transposed"`` or ``"as-is"``.
    separator
        One of ``, ; |``, a tab or a space. By default, the one that fits.
    decimal
        ``"."`` or ``","``; the other then parts thousands. By default, the one that fits.
    encoding
        Python's name for it, such as ``"shift_jis"``. By default UTF-8, UTF-16 or Western.
    labels
        Columns that name groups. Such a column stays text if, say, it has both 1.1 and 1.10.

    Returns
    -------
    pandas.DataFrame
        Columns with no name are called "1", "2", ... One that holds anything but numbers is text.

    Raises
    ------
    CrimecheckError
        If the file can be read in two ways, or not at all. The message gives the line and the fix.

    Notes
    -----
    The header is the last line above the data. It may be a comment, and may have a line of units
    under it. Comments begin with `#`, `%`, `!` or `//`. Missing values are empty cells, NA, N/A,
    NaN, NULL, "missing" and ".". Exponents may be written with e or D. Sweeps that follow each
    other with no heading between them are one table.

    In a workbook, a formula gives the value that was saved with it. In a file of arrays, vectors of
    one length are the columns of one table, a complex `s` becomes `s_real` and `s_imag`, and
    netCDF's scaling and fill values are applied. HDF5 and MATLAB 7.3 files need h5py. Touchstone
    columns are named from the option line, as `freq (GHz)`, `ReS21`, `magS21` or `S21 (dB)`.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import crimecheck as cc
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     file = pathlib.Path(folder, "bench.csv")
    ...     _ = file.write_text("Bench 3\\n\\nLoad;Signal\\nN;mV\\n1;2,5\\n2;4,75\\n")
    ...     cc.read_table(file)["Signal"].tolist()
    [2.5, 4.75]
    """
    from crimecheck.core.array_files import ARRAY_SUFFIXES
    from crimecheck.core.tables.arrays import ORIENTATIONS, read_array_table

    if separator not in (None, *SEPARATORS) or decimal not in (None, ".", ","):
        raise CrimecheckError("separator must be one of , ; | tab and space, and decimal . or ,")
    file, parts = _file_and_parts(path)
    source, is_stated = str(file), decimal is not None
    if file.suffix.lower() in ARRAY_SUFFIXES:
        if parts[:1] and parts[0] in ORIENTATIONS:
            parts, block = parts[1:], parts[0]
        chosen = _picks(file, parts, {"variable": variable, "block": block}, sheet=sheet)
        return read_array_table(file, *chosen)
    if is_sheet := workbook.is_workbook(file):
        sheet, block = _picks(file, parts, {"sheet": sheet, "block": block}, variable=variable)
        sheet, text, decimal = workbook.read_sheet(file, sheet, decimal)
        source, separator = f"{file}::{sheet}", "\t" if "\t" in text else separator
    else:
        (block,) = _picks(file, parts, {"block": block}, sheet=sheet, variable=variable)
        text = files.read_text(file, encoding)
        if ports := touchstone.SUFFIX.fullmatch(file.suffix):
            text, decimal = touchstone.as_table(text, int(ports[1]), source), decimal or "."

    from crimecheck.core.tables.blocks import find_blocks, pick_block
    from crimecheck.core.tables.dialect import choose_dialect
    from crimecheck.core.tables.lines import Lines
    from crimecheck.core.tables.parse import BlockParser

    try:
        lines = Lines(text)
        picked = pick_block(lines, find_blocks(lines, separator), block, source)
        dialect = choose_dialect(lines, picked, separator, source, is_sheet=is_sheet)
        return BlockParser(lines, picked, dialect, decimal, is_stated, source).table(labels)
    except csv.Error as error:
        raise CrimecheckError(f"{source} is not a table: {error}.") from None


def _file_and_parts(path: str | PathLike[str]) -> tuple[Path, list[str]]:
    """The file in "book.xlsx::Monday::2", and what follows it."""
    if not isinstance(path, str | PathLike):
        raise CrimecheckError(f"A table is read from a file's path; got {type(path).__name__}.")
    name, *parts = str(path).split("::")
    try:
        if parts and not Path(name).exists():  # the colons may belong to the file's own name
            name, parts = str(path), []
        if Path(name).suffix.lower() not in _READ_IN_PART:
            files.require_small(Path(name).stat().st_size, name)
    except (OSError, ValueError) as error:
        raise CrimecheckError(f"Cannot read {name}: {getattr(error, 'strerror', error)}.") from None
    return Path(name), parts


def _picks(
    file: Path, parts: list[str], given: dict[str, str | int | None], **unfit: object
) -> list[str | None]:
    """What is picked at each level, by argument or after the file's name. `unfit` must be None."""
    for name, value in unfit.items():
        if value is not None:
            raise CrimecheckError(f"{file} has no {name}s. Pick its {' or '.join(given)} instead.")
    remaining = list(parts)
    picks = []
    for value in given.values():
        if value is None and remaining:
            value = remaining.pop(0)
        picks.append(None if value is None else str(value))
    if remaining:
        raise CrimecheckError(
            f"{file} has only a {' and a '.join(given)} to pick, so {remaining[0]!r} is too much."
        )
    return picks


def write_csv(table: pd.DataFrame, path: str | PathLike[str], *, index: bool = False) -> None:
    """Write at full precision. Text that a spreadsheet would run gets a leading apostrophe."""

    def as_text(cell: object) -> object:
        is_risky = isinstance(cell, str) and _FORMULA.match(cell) and not is_number(cell)
        return f"'{cell}" if is_risky else cell

    safe = (table.reset_index() if index else table).rename(columns=as_text)
    for position, dtype in enumerate(safe.dtypes):
        if dtype.kind not in "fiubcmM":
            safe.isetitem(position, safe.iloc[:, position].astype(object).map(as_text))
    with replacing(path) as draft:
        safe.to_csv(draft, index=False)
