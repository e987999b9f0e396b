"""The one reader of users' tables, and the one writer."""

from __future__ import annotations

import csv
import io
import json
import re
import unicodedata
from collections import Counter
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import numpy as np
from numpy.typing import NDArray

from crimecheck.core.errors import CrimecheckError, suggest
from crimecheck.core.outputs import replacing
from crimecheck.core.tables import dialect as dialects
from crimecheck.core.tables.dialect import MISSING, NOT_A_ROW, SEPARATORS, SPACES, Dialect, tidy

if TYPE_CHECKING:
    import pandas as pd

_SAMPLED_ROWS = 300
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|average|mean):?", re.I)
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def read_table(
    path: str | PathLike[str], *, separator: str | None = None, decimal: str | None = None
) -> pd.DataFrame:
    """Read a text table as people save it, or say why it is ambiguous.

    Titles, comments and empty rows are skipped. Columns with no name are called "1", "2", ...
    A column that holds anything but numbers is kept as text: `numbers` names the cell at fault.
    """
    if separator not in (None, *SEPARATORS) or decimal not in (None, ".", ","):
        raise CrimecheckError("separator must be one of , ; | tab and space, and decimal . or ,")
    source = str(path)
    lines = _read_lines(source)
    kept = [at for at, line in enumerate(lines) if line[:1].isalnum() or not NOT_A_ROW.match(line)]
    sample = lines[: kept[:_SAMPLED_ROWS][-1] + 1] if kept else []
    try:
        dialect = dialects.choose_dialect(sample, source, separator)
    except csv.Error as error:
        raise CrimecheckError(f"{source} is not a table: {error}.") from None
    dialects.refuse_doubtful_rows(lines, dialect, source)
    kept = [at for at in kept if at >= dialect.first]
    del kept[len(kept) - dialects.footer_length(lines, kept, dialect) :]
    decimal = decimal or dialects.choose_decimal(dialect, source)
    return _parse([lines[at] for at in kept], np.array(kept) + 1, dialect, decimal, source)


def column(table: pd.DataFrame, name: str | int) -> pd.Series:
    """The column of this name, in any letter case and spacing, or of this number (from 1)."""
    found = find_column(table, name)
    if found is not None:
        return table[found]
    if str(name).isdecimal() and 1 <= int(name) <= table.shape[1]:
        return table.iloc[:, int(name) - 1]
    known = suggest(name, table.columns)
    raise CrimecheckError(f"{_source(table)} has no column {name!r}. {known}")


def find_column(table: pd.DataFrame, name: str | int) -> str | None:
    """The table's own spelling of a column's name, or None. A unit in brackets may be left out."""
    repeated = table.attrs.get("repeated", ())
    for key in (str, _folded, _bare, lambda text: _bare(re.sub(r"[(\[].*[)\]]\s*$", "", text))):
        wanted = _bare(str(name)) if key not in (str, _folded) else key(str(name))
        found: list[str] = [each for each in table.columns if wanted and key(str(each)) == wanted]
        if len(found) > 1 or (found and found[0] in repeated):
            raise CrimecheckError(
                f"{_source(table)} has more than one column called {name!r}. "
                "Rename one, or give the column's number."
            )
        if found:
            return found[0]
    units = table.attrs.get("units", {})
    found = [each for each in table.columns if _folded(units.get(each, "")) == _folded(str(name))]
    return found[0] if len(found) == 1 and name != "" else None


def numbers(
    table: pd.DataFrame, name: str | int, *, allow_missing: bool = False
) -> NDArray[np.float64]:
    """A column as finite floats. `allow_missing` lets empty and NA cells (as NaN) and ±inf pass."""
    cells = column(table, name)
    values: NDArray[np.float64]
    if cells.dtype.kind in "fiub":
        values = cells.to_numpy(dtype=float, na_value=np.nan, copy=True)
    else:
        decimal = table.attrs.get("decimal", ".")
        values, faulty = _convert(cells, decimal)
        if faulty is not None:
            cell = str(cells.iloc[faulty])
            mark = "commas" if decimal == "," else "points"
            hint = f" The rest of the file has decimal {mark}."
            hint = hint if re.fullmatch(r"[-+]?[\d.,]+", cell) else ""
            _refuse(table, cells, faulty, f"holds {cell!r}, which is not a number.{hint}")
    if not allow_missing and not np.isfinite(values).all():
        row = int(np.argmin(np.isfinite(values)))
        problem = "is empty or NA" if np.isnan(values[row]) else f"holds {values[row]}"
        _refuse(table, cells, row, f"{problem}, where a finite number is needed.")
    return values


def locate(table: pd.DataFrame, row: int) -> str:
    """Where the row at this position came from, for a message: "file, line 7"."""
    label = table.index[row]
    if "lines" not in table.attrs or not isinstance(label, int | np.integer):
        return f"{_source(table)}, row {row + 1}"
    starts, lines = json.loads(table.attrs["lines"])
    run = int(np.searchsorted(starts, label, side="right")) - 1
    return f"{_source(table)}, line {lines[run] + label - starts[run]}"


def write_csv(table: pd.DataFrame, path: str | PathLike[str], *, index: bool = False) -> None:
    """Write at full precision. Text that a spreadsheet would run gets a leading apostrophe."""

    def as_text(cell: object) -> object:
        risky = isinstance(cell, str) and _FORMULA.match(cell) and not dialects.is_number(cell)
        return f"'{cell}" if risky else cell

    safe = (table.reset_index() if index else table).rename(columns=as_text)
    for position, dtype in enumerate(safe.dtypes):
        if dtype.kind not in "fiubcmM":
            safe.isetitem(position, safe.iloc[:, position].astype(object).map(as_text))
    with replacing(path) as draft:
        safe.to_csv(draft, index=False)


def _read_lines(source: str) -> list[str]:
    try:
        text = Path(source).read_text(encoding="utf-8-sig", errors="backslashreplace")
    except OSError as error:
        raise CrimecheckError(f"Cannot read {source}: {error.strerror}.") from None
    if "\0" in text:
        raise CrimecheckError(
            f"{source} is not UTF-8 text (a workbook, or UTF-16?). Save it as CSV in UTF-8."
        )
    return text.split("\n")


def _parse(
    rows: list[str], lines: NDArray[np.int_], dialect: Dialect, decimal: str | None, source: str
) -> pd.DataFrame:
    import pandas as pd

    text = "\n".join(rows)
    if decimal is None:  # only whole numbers were sampled
        decimal = "," if dialect.separator != "," and re.search(r"\d,\d", text) else "."
    room = max(dialect.width, *map(len, dialect.rows)) + 1  # to catch rows that are too long
    quoted_commas = decimal == dialect.separator
    version = tuple(map(int, pd.__version__.split(".")[:2]))
    exact = {"float_precision": "round_trip"} if version < (3, 1) else {}  # later, the default
    try:
        table = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=r"\s+" if dialect.separator == SPACES else dialect.separator,
            decimal="." if quoted_commas else decimal,
            names=range(room),
            dtype=str if quoted_commas else dict.fromkeys(dialect.text_columns, str),
            keep_default_na=False,
            na_values={i: [""] if i in dialect.text_columns else MISSING for i in range(room)},
            skipinitialspace=True,
            low_memory=False,
            **exact,
        )
    except pd.errors.ParserError as error:
        found = re.search(r"in line (\d+)|at row (\d+)", str(error))
        row = int(found[2] or int(found[1]) - 1) if found else 0
        problem = "has too many cells" if found and found[1] else "opens a quote that never closes"
        raise CrimecheckError(f"{source}, line {lines[row]} {problem}: {rows[row]!r}.") from None
    if len(table) < len(rows):  # some quoted text runs over several lines
        reader = csv.reader(rows, delimiter=dialect.separator, skipinitialspace=True)
        starts = [0, *(reader.line_num for _ in reader)][:-1]
        rows, lines = [rows[at] for at in starts], lines[starts]
    _check_widths(table, rows, lines, dialect, source)
    table = table.iloc[:, : dialect.width].copy()
    for index in range(dialect.width):
        if table[index].dtype.kind not in "fiu":
            table[index] = _clean(table[index], decimal, index in dialect.text_columns)
    _refuse_total(table, dialect, f"{source}, line {lines[-1]}")
    table = _label(table, dialect)
    runs = np.flatnonzero(np.diff(lines, prepend=-1) != 1)
    # As one string, since pandas copies `attrs` deeply at every step.
    where = json.dumps([runs.tolist(), lines[runs].tolist()])
    table.attrs.update(source=source, decimal=decimal, lines=where)
    return table


def _check_widths(
    table: pd.DataFrame, rows: list[str], lines: NDArray[np.int_], dialect: Dialect, source: str
) -> None:
    suspect = table.iloc[:, dialect.width :].notna().any(axis=1)
    if dialect.separator == SPACES:  # nothing shows which cell a short row lacks
        suspect |= table[dialect.width - 1].isna()
    for row in np.flatnonzero(suspect):
        cells = dialects.split(rows[row], dialect.separator)
        if len(cells) < dialect.width or any(cells[dialect.width :]):
            raise CrimecheckError(
                f"{source}, line {lines[row]} has {len(cells)} cells separated by "
                f"{SEPARATORS[dialect.separator]}, where the table has {dialect.width}: "
                f"{rows[row].strip()[:200]!r}."
            )


def _clean(cells: pd.Series, decimal: str, is_text: bool) -> pd.Series | NDArray[np.float64]:
    if not is_text:
        values, faulty = _convert(cells, decimal)
        if faulty is None:
            return values
    changes = {cell: str(cell).strip() for cell in cells.dropna().unique()}
    return cells if all(old == new for old, new in changes.items()) else cells.map(changes)


def _convert(cells: pd.Series, decimal: str) -> tuple[NDArray[np.float64], int | None]:
    """The cells as floats, up to the position of the first that is no number."""
    values = np.full(len(cells), np.nan)
    other_mark, thousands = "." if decimal == "," else ",", dialects.THOUSANDS[decimal]
    texts = [tidy(cell) for cell in cells.astype(object).fillna("").astype(str).tolist()]
    # 1,234 alone may have either mark; beside 1,234.5 it cannot.
    grouped = any(thousands.fullmatch(t) and not dialects.EITHER_WAY.fullmatch(t) for t in texts)
    for row, text in enumerate(texts):
        if text in MISSING:
            continue
        if grouped and (found := thousands.fullmatch(text)):
            text = text.replace(found[1], "")
        if other_mark in text or not dialects.NUMBER.fullmatch(text):
            return values, row
        values[row] = float(text.replace(",", ".").lower().replace("d", "e"))
    return values, None


def _refuse_total(table: pd.DataFrame, dialect: Dialect, line: str) -> None:
    """A spreadsheet's summary row would pass for one more measurement."""
    for index in dialect.text_columns:
        label = table[index].iloc[-1]
        if _SUMMARY.fullmatch(str(label)) and (table[index] == label).sum() == 1 < len(table):
            raise CrimecheckError(
                f"{line}: {label!r} looks like a summary of the rows above. Delete the row, or "
                "give it another label if it is data."
            )


def _label(table: pd.DataFrame, dialect: Dialect) -> pd.DataFrame:
    """Name the columns, and drop those with neither a name nor a value."""
    given = dialect.names or ("",) * dialect.width
    empty = [index for index, name in enumerate(given) if not name and table[index].isna().all()]
    table = table.drop(columns=empty)
    names = [given[index] or str(number) for number, index in enumerate(table.columns, start=1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        table.attrs["repeated"] = repeated
    unique = [f"{n}.{i + 1}" if n in names[:i] else n for i, n in enumerate(names)]
    # Names such as V and A look like units, so that line names the columns too.
    units = dict(enumerate(dialect.units))
    table.attrs["units"] = {n: units.get(i, "") for n, i in zip(unique, table.columns, strict=True)}
    table.columns = unique
    return table


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().strip()


def _bare(name: str) -> str:
    return re.sub(r"[\s_.\-()\[\]#%]", "", _folded(name))


def _source(table: pd.DataFrame) -> str:
    return str(table.attrs.get("source", "The table"))


def _refuse(table: pd.DataFrame, cells: pd.Series, row: int, problem: str) -> NoReturn:
    raise CrimecheckError(f"{locate(table, row)}: column {cells.name!r} {problem}")
