"""One line of a table as cells, and what a cell may hold."""

import csv
import re
import unicodedata
from functools import lru_cache

SPACES = " "
ONE_COLUMN = "\x1f"  # a separator that no table holds
# Where two separators read a file equally well, the earlier is taken.
SEPARATORS = {
    "\t": "tabs",
    ";": "semicolons",
    ",": "commas",
    "|": "bars",
    SPACES: "spaces",
    ONE_COLUMN: "nothing (one column)",
}

# How spreadsheets, R, pandas, SQL, Stata, Julia and C write a missing number.
MISSING = frozenset(
    {"", ".", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "missing"}
    | {"NaN", "nan", "NAN", "-nan", "-nan(ind)"}
)
# Fortran writes an exponent with D.
NUMBER = re.compile(r"[+-]?((\d+([.,]\d+)?\.?|[.,]\d+)([ed][+-]?\d+)?|inf(inity)?)", re.I)
# For each decimal mark, the numbers that have thousands separators. Group 1 is the separator.
THOUSANDS = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}([, '’])\d{3}(\1\d{3})*(\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}([. '’])\d{3}(\1\d{3})*(,\d*)?"),
}
# 1,234 and 1.234 may each be a little over one, or over a thousand.
EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
# What stands where a measurement went wrong: "<0.1", "#DIV/0!", "Overflow".
SPOILT = re.compile(
    r"[<>~≈]\s*[+-]?\.?\d.*|#[A-Z/0]+[!?]|--+|[*?#]+|[<>]\s*LO[DQ]|n\.?d\.?"
    r"|fail(ed|ure)?|missing|over(flow|load)?|ovrflw|invalid|saturated|timeout",
    re.I,
)
_RAISED_OR_LOWERED = re.compile("[²³¹⁰-₟]")
_DIGIT = re.compile(r"\d|inf", re.I)


def tidy(cell: str) -> str:
    """A cell without padding, typographic minus signs or full-width forms."""
    # Normalising would turn 10² into 102.
    if not cell.isascii() and not _RAISED_OR_LOWERED.search(cell):
        cell = unicodedata.normalize("NFKC", cell).replace("−", "-")
    return cell.strip()


@lru_cache(maxsize=4096)
def is_number(cell: str) -> bool:
    """Whether the cell is a number under either decimal mark."""
    if not _DIGIT.search(cell):
        return False
    cell = tidy(cell)
    return any(form.fullmatch(cell) for form in (NUMBER, *THOUSANDS.values()))


def is_word(cell: str) -> bool:
    """Whether the cell holds text, and not a number or the sign of a missing one."""
    return cell not in MISSING and not is_number(cell)


def split(line: str, separator: str) -> list[str]:
    """The cells of one line, without their quotes and padding."""
    if separator == SPACES:
        line = line.replace("\t", " ").strip()
    line = line.replace("\n", " ")  # from a quoted cell of several lines
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def counts_from(cells: list[str], start: int) -> bool:
    """Whether the cells are start, start + 1, ...: the numbers of columns, or of rows."""
    return bool(cells) and all(cell == str(number) for number, cell in enumerate(cells, start))
