"""Whether a table's numbers have decimal points or decimal commas, and their values."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.tables.cells import EITHER_WAY, MISSING, NUMBER, THOUSANDS, is_number, tidy
from crimecheck.core.types import Array

MARKS = {".": "point", ",": "comma"}
_UNDER_A_THOUSAND = re.compile(r"[+-]?[1-9]\d{0,2}")
_HUNDREDS = re.compile(r"[+-]?[1-9]\d\d")


def choose_decimal(columns: list[list[str]], separator: str, source: str) -> str:
    """The decimal mark of these columns of numbers. 1.200 alone does not show it."""
    columns = [[tidy(cell) for cell in cells if is_number(cell)] for cells in columns]
    marked = [cell for cells in columns for cell in cells if "," in cell or "." in cell]
    if sure := [cell for cell in marked if not EITHER_WAY.fullmatch(cell)]:
        return Counter(map(_mark_in, sure)).most_common(1)[0][0]
    if not marked:
        return "."
    mark = _mark_in(marked[0])
    # Semicolons go with decimal commas, and other separators with points.
    is_usual = (mark == ",") == (separator == ";")
    is_mixed = any(_mark_in(cell) != mark for cell in marked)
    looks_grouped = separator != "," and any(map(_looks_grouped, columns))
    if is_usual and not is_mixed and not looks_grouped:
        return mark
    raise CrimecheckError(
        f"{source}: the {MARKS[mark]} in {marked[0]!r} may mark decimals or thousands. Say which "
        "mark is the decimal one, with `--decimal .` or `--decimal ,` (in Python, decimal=)."
    )


def _mark_in(number: str) -> str:
    if not NUMBER.fullmatch(number):
        return next(mark for mark, form in THOUSANDS.items() if form.fullmatch(number))
    return "," if "," in number else "."


def _looks_grouped(cells: list[str]) -> bool:
    """Whether these look like counts that pass a thousand, such as 950 and 1.200.

    A program that writes 950 with no decimals would write 1.2, and not 1.200.
    """
    doubtful = [cell for cell in cells if EITHER_WAY.fullmatch(cell)]
    if not doubtful or not any(map(_UNDER_A_THOUSAND.fullmatch, cells)):
        return False
    return any(cell.endswith("0") for cell in doubtful) or any(map(_HUNDREDS.fullmatch, cells))


def to_floats(cells: Iterable[str], decimal: str, *, is_stated: bool) -> tuple[Array, int | None]:
    """The cells as floats, up to the position of the first that is no number.

    `is_stated` says that the user gave the decimal mark, so the other one parts thousands.
    """
    texts = [tidy(cell) for cell in cells]
    values = np.full(len(texts), np.nan)
    other_mark, thousands = "." if decimal == "," else ",", THOUSANDS[decimal]
    has_thousands = is_stated or _has_thousands(texts, decimal)
    for row, text in enumerate(texts):
        if text in MISSING:
            continue
        if has_thousands and (grouped := thousands.fullmatch(text)):
            text = text.replace(grouped[1], "")
        if other_mark in text or not NUMBER.fullmatch(text):
            return values, row
        try:
            values[row] = float(text.replace(",", ".").lower().replace("d", "e"))
        except ValueError:  # such as "1.5.", with a full stop
            return values, row
    return values, None


def _has_thousands(texts: list[str], decimal: str) -> bool:
    """1,234 is a thousand and more beside 1,234.5, or among whole numbers such as 950."""
    grouped = [text for text in texts if THOUSANDS[decimal].fullmatch(text)]
    if not all(map(EITHER_WAY.fullmatch, grouped)):
        return True
    return bool(grouped) and not any(decimal in text for text in texts) and _looks_grouped(texts)
