"""Finding a column in a table, and taking its numbers, with messages that say where a fault is.

`read_table` leaves what these need in the table's `attrs`. Any other DataFrame works too.
"""

import json
import re
import unicodedata
from collections.abc import Callable
from typing import NoReturn

import numpy as np
import pandas as pd

from crimecheck.core.errors import CrimecheckError, suggest
from crimecheck.core.tables.decimal_mark import MARKS, to_floats
from crimecheck.core.types import Array


def column(table: pd.DataFrame, name: str | int) -> pd.Series:
    """The column of this name, in any letter case and spacing, or of this number (from 1)."""
    found = find_column(table, name)
    if found is not None:
        return table[found]
    if str(name).isdecimal() and 1 <= int(name) <= table.shape[1]:
        return table.iloc[:, int(name) - 1]
    known = suggest(name, table.columns)
    raise CrimecheckError(f"{source_of(table)} has no column {name!r}. {known}")


def find_column(table: pd.DataFrame, name: str | int) -> str | None:
    """The table's own spelling of a column's name, or None. A unit in brackets may be left out."""
    name = str(name)
    if name in table.columns and table.columns.is_unique and not table.attrs.get("repeated"):
        return name  # at once, since a field may have thousands of columns
    for spelling in _SPELLINGS:
        wanted = _bare(name) if spelling is _without_unit else spelling(name)
        found: list[str] = [label for label in table if wanted and spelling(str(label)) == wanted]
        if len(found) > 1 or (found and found[0] in table.attrs.get("repeated", ())):
            raise CrimecheckError(
                f"{source_of(table)} has more than one column called {name!r}. "
                "Rename one, or give the column's number."
            )
        if found:
            return found[0]
    aliases = table.attrs.get("aliases", {})
    found = [label for label in table if name and _folded(aliases.get(label, "")) == _folded(name)]
    return found[0] if len(found) == 1 else None


def x_and_y(table: pd.DataFrame, x: str | None, y: str | None) -> tuple[str, str]:
    """The names of the design's column and the data's.

    By default they are those called x and y, or else the first two after any row numbers.
    """
    usual = [find_column(table, "x"), find_column(table, "y")] if x is None or y is None else []
    if None in usual:
        usual = [*data_columns(table)[:2]]
        if len(usual) < 2 or table.attrs.get("unordered"):
            raise CrimecheckError(f"Name the columns with --x and --y. {list_columns(table)}")
    x_name = str(usual[0] if x is None else column(table, x).name)
    y_name = str(usual[1] if y is None else column(table, y).name)
    if x_name == y_name:
        raise CrimecheckError(f"--x and --y both name the column {x_name!r}. Give two columns.")
    return x_name, y_name


def data_columns(table: pd.DataFrame) -> list[str]:
    """The names of the columns, without the row numbers that pandas and R write first."""
    return [name for name in table.columns if name != table.attrs.get("row_numbers")]


def list_columns(table: pd.DataFrame) -> str:
    """The close of a message that asks for a column."""
    return suggest("", table.columns)


def numbers(table: pd.DataFrame, name: str | int, *, allow_missing: bool = False) -> Array:
    """A column as finite floats. `allow_missing` lets empty and NA cells (as NaN) and ±inf pass."""
    cells = column(table, name)
    if cells.dtype.kind in "fiub":
        values: Array = cells.to_numpy(dtype=float, na_value=np.nan, copy=True)
    else:
        decimal = table.attrs.get("decimal", ".")
        is_stated = table.attrs.get("decimal_is_stated", False)
        values, faulty = to_floats(as_texts(cells), decimal, is_stated=is_stated)
        if faulty is not None:
            cell = str(cells.iloc[faulty])
            problem = f"holds {cell!r}, which is not a number."
            if re.fullmatch(r"[-+]?[\d.,]+", cell):
                problem += f" The rest of the file has decimal {MARKS[decimal]}s (see --decimal)."
            _refuse(table, cells, faulty, problem)
    if not allow_missing and not np.isfinite(values).all():
        row = int(np.argmin(np.isfinite(values)))
        problem = "is empty or NA" if np.isnan(values[row]) else f"holds {values[row]}"
        _refuse(table, cells, row, f"{problem}, where a finite number is needed.")
    return values


def as_texts(cells: pd.Series) -> list[str]:
    """The cells as strings, with "" for a missing one."""
    texts: list[str] = cells.astype(object).where(cells.notna(), "").astype(str).tolist()
    return texts


def locate(table: pd.DataFrame, row: int) -> str:
    """Where the row at this position came from, for a message: "file, line 7"."""
    label = table.index[row]
    if "lines" not in table.attrs or not isinstance(label, int | np.integer):
        return f"{source_of(table)}, row {row + 1}"
    # Each run of adjacent lines is kept as its first row, and that row's line.
    starts, lines = json.loads(table.attrs["lines"])
    run = int(np.searchsorted(starts, label, side="right")) - 1
    return f"{source_of(table)}, line {lines[run] + label - starts[run]}"


def source_of(table: pd.DataFrame) -> str:
    """The file that a table came from, to begin a message."""
    return str(table.attrs.get("source", "The table"))


def _refuse(table: pd.DataFrame, cells: pd.Series, row: int, problem: str) -> NoReturn:
    raise CrimecheckError(f"{locate(table, row)}: column {cells.name!r} {problem}")


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().strip()


def _bare(name: str) -> str:
    if re.fullmatch(r"[-\d.\s]+", name):  # the columns 1.5, -15 and 15 all differ
        return name.strip()
    return re.sub(r"[\s_.\-()\[\]#%]", "", _folded(name))


def _without_unit(name: str) -> str:
    return _bare(re.sub(r"[(\[].*[)\]]\s*$", "", name))


# Ways to compare names, from the strictest. The first that finds a column decides.
_SPELLINGS: tuple[Callable[[str], str], ...] = (str, _folded, _bare, _without_unit)
