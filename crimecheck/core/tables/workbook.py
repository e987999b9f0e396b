"""The sheets of an Excel or OpenDocument workbook, as the text that would be saved from them."""

import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from crimecheck.core.errors import CrimecheckError, suggest
from crimecheck.core.tables.cells import is_number
from crimecheck.core.tables.files import require_small

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# The first bytes of a zip archive and of Excel's older format. Many instruments give the ending
# .xls to plain text, which has neither.
_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# A float holds every whole number up to this.
_LARGEST_EXACT_INTEGER = 2**53
_BYTES_A_CELL = 8  # empty ones too, up to the farthest that is filled


def is_workbook(path: Path) -> bool:
    """Whether the file has a workbook's ending, and is one."""
    if path.suffix.lower() not in WORKBOOK_SUFFIXES or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_SIGNATURES[0])) in _SIGNATURES


class SheetText(NamedTuple):
    """A sheet's rows as lines of cells between tabs."""

    name: str
    text: str
    decimal: str | None  # None if nothing but cells of text can show the mark


def read_sheet(path: Path, sheet: str | None, decimal: str | None) -> SheetText:
    """One sheet, with its fractions written with `decimal`, or else with a point.

    `sheet` is a name or a number from 1, and may be None if only one sheet holds numbers. A formula
    gives the value that was saved with it, and no macro is run.
    """
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                require_small(sum(part.file_size for part in archive.infolist()), str(path))
        with CalamineWorkbook.from_path(path) as book:
            names = book.sheet_names if sheet is None else [_named(sheet, book.sheet_names, path)]
            sheets = {
                name: _rows(book.get_sheet_by_name(name, load_merged_cells=False), path)
                for name in names
            }
    except (CalamineError, zipfile.BadZipFile, OSError) as error:
        raise CrimecheckError(f"{path} cannot be read as a workbook: {error}.") from None
    name = _only_sheet(sheets, path)
    rows = sheets[name]
    if decimal is None and any(type(cell) is float and cell % 1 for row in rows for cell in row):
        decimal = "."
    lines = ("\t".join(_as_text(cell, decimal or ".") for cell in row) for row in rows)
    return SheetText(name, "\n".join(lines), decimal)


def _named(sheet: str, names: list[str], path: Path) -> str:
    for name in names:
        if name.casefold().strip() == sheet.casefold().strip():
            return name
    if sheet.isdecimal() and 1 <= int(sheet) <= len(names):
        return names[int(sheet) - 1]
    raise CrimecheckError(f"{path} has no sheet {sheet!r}. {suggest(sheet, names)}")


def _rows(sheet: Any, path: Path) -> list[list[Any]]:
    """From cell A1, so that a message's line is the sheet's row."""
    require_small(_BYTES_A_CELL * (sheet.total_height + 1) * (sheet.total_width + 1), str(path))
    # Without preserve_errors, #DIV/0! would pass for an empty cell.
    return list(sheet.to_python(skip_empty_area=False, preserve_errors=True))


def _only_sheet(sheets: dict[str, list[list[Any]]], path: Path) -> str:
    """Empty sheets, and those of notes alone, are passed over."""
    names = [name for name, rows in sheets.items() if any(map(_holds_numbers, rows))]
    names = names or [name for name, rows in sheets.items() if rows]  # text pasted in one column
    if len(names) > 1:
        raise CrimecheckError(
            f"{path} has {len(names)} sheets with numbers: {', '.join(map(repr, names))}. "
            f'Pick one, as in "{path}::{names[0]}".'
        )
    if not sheets:
        raise CrimecheckError(f"{path} has no sheets.")
    return (names or list(sheets))[0]


def _holds_numbers(row: Iterable[Any]) -> bool:
    return any(type(cell) in (int, float) or is_number(str(cell)) for cell in row)


def _as_text(cell: Any, decimal: str) -> str:
    if isinstance(cell, float):
        if cell.is_integer() and abs(cell) < _LARGEST_EXACT_INTEGER:
            return str(int(cell))
        return repr(cell).replace(".", decimal)  # which gives back the same bits
    text = " ".join(str(getattr(cell, "value", cell)).split())  # an error has a `value`
    if '"' in text or text.startswith(("#", "%", "!")):  # quoted, it cannot pass for a comment
        return '"' + text.replace('"', '""') + '"'
    return text
