"""The names of a table's columns, from the lines above its first row."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from crimecheck.core.tables.cells import SPACES, counts_from, is_number, is_word, split, tidy
from crimecheck.core.tables.lines import NOT_A_ROW

_UNIT = re.compile(
    r"-|%|#|[(\[].*[)\]]|units?|a\.?u\.?|arb.*|deg.*|rad|dBm?|pp[mb]|psi|counts|cps|min|h|sec|°.?"
    r"|[pnuμmckgt]?(m|s|g|V|A|W|N|K|C|F|Hz|Pa|eV|Ω|ohms?|mol|L|bar|volts?)([/*·^ -].*)?",
    re.I,
)
# Fewer numbers than this, counting from 1, are as likely to be data as a plate's columns.
_LEAST_PLATE_COLUMNS = 3


@dataclass(frozen=True)
class Header:
    """`names` has one entry for each column. `aliases` are a second line, which names them too."""

    names: tuple[str, ...]
    aliases: tuple[str, ...] = ()


def numbers_its_columns(cells: list[str], below: list[str]) -> bool:
    """Whether a line is ",0,1", as pandas writes, or ",1,2,...,12", as a plate reader does.

    Its first cell is no number, and the row `below` begins with a label of its own.
    """
    label = next((index for index, cell in enumerate(below) if cell), None)
    if label is None or len(cells) <= label + 1 or is_number(cells[label]):
        return False
    # A reader may put the temperature before the wells, and the wavelength after them.
    numbers = [cell for cell in cells[label:] if is_number(cell)]
    is_empty_corner = not any(cells[: label + 1])
    if is_empty_corner and counts_from(cells[label + 1 :], 0):
        return not re.fullmatch(r"-?\d*[.,]\d+(e.*)?", below[label])  # or it is a gap in data
    is_plate = len(numbers) >= _LEAST_PLATE_COLUMNS and counts_from(numbers, 1)
    return is_plate and (is_empty_corner or below[label] == "A" or len(numbers) >= 12)


def find_header(
    above: list[str], rows: list[list[str]], width: int, numeric: list[int], separator: str
) -> Header | None:
    """The last line above the rows that has a name for them, which may be a comment.

    If that line is units, the names are the line before. `numeric` lists the columns of numbers.
    """
    written = [line for line in above if line.strip(' \t,;|"#%!-=')]
    plain = [line for line in written if not NOT_A_ROW.match(line)]
    # A marker such as "End Comments", or the number of rows, may stand between names and data.
    if width > 2 and len(plain) > 1 and _fitted(plain[-1], rows, width, separator) is None:
        is_marker = len(split(plain[-1], separator)) == 1
        if is_marker and all(map(is_word, split(plain[-2], separator)[:width])):
            del plain[-1]
    commented = [line for line in written[-2:] if NOT_A_ROW.match(line)]
    if not written or not NOT_A_ROW.match(written[-1]):
        commented = []
    if plain and numbers_its_columns(cells := split(plain[-1], separator), rows[0]):
        return _numbered(cells + [""] * (width - len(cells)))

    def names_in(line: str) -> tuple[str, ...] | None:
        if NOT_A_ROW.match(line):  # in "#,x,y" the mark is itself a name
            line = line if re.match(r"#[,;]", line) else line.lstrip(" \t").lstrip("#%!/ ")
        names = _fitted(line, rows, width, separator)
        named = sum(
            bool(names[index]) and not is_number(names[index]) for index in numeric if names
        )
        return tuple(names) if names and 2 * named >= len(numeric) else None

    last_lines = [names_in(line) for line in plain[-3:]]
    if len(last_lines) == 3 and len(numeric) == width:
        names, units, remarks = last_lines  # as Origin writes them
        if names and units and remarks and _are_units(units) and not _are_units(remarks):
            return Header(names, remarks)
    plain_header = _from_two_lines(last_lines[-2:], numeric)
    comment_header = _from_two_lines([names_in(line) for line in commented], numeric)
    if plain_header and comment_header and not plain_header.aliases:
        return Header(plain_header.names, comment_header.names)  # the plain line may be a title
    return plain_header or comment_header


def _numbered(cells: list[str]) -> Header:
    if "0" in cells:  # pandas' 0, 1, ... would clash with the columns' own numbers, from 1
        return Header(("",) * len(cells))
    corner = cells.index("1") - 1
    return Header((*cells[:corner], cells[corner] or "row", *cells[corner + 1 :]))


def _from_two_lines(lines: list[tuple[str, ...] | None], numeric: list[int]) -> Header | None:
    if not lines or lines[-1] is None:
        return None
    last, before = lines[-1], lines[0] if len(lines) == 2 else None
    if before is None or not all(is_word(before[index]) for index in numeric):
        return Header(last)
    named = [last[index] for index in numeric if last[index]]
    if _are_units(named):
        return Header(before, last)
    # Among labelled rows the last line may be a faulty row, which asking for a name above would
    # hide.
    has_a_unit = any(_UNIT.fullmatch(tidy(cell)) for cell in named)
    could_be_a_row = not has_a_unit and any(
        name for at, name in enumerate(last) if at not in numeric
    )
    return Header(last) if could_be_a_row else Header(last, before)


def _are_units(cells: Sequence[str]) -> bool:
    """Whether most of the cells that are filled hold a unit."""
    filled = [tidy(cell) for cell in cells if cell]
    return 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in filled) > len(filled)


def _fitted(line: str, rows: list[list[str]], width: int, separator: str) -> list[str] | None:
    """The line as a name for each column, or None if it cannot be cut to fit them."""
    cells = split(line, separator)
    if width == 1 and is_number(line.rpartition(",")[2]):
        return None  # "blank,0.1" is a row of two cells
    if len(cells) == width - 1 and _has_row_names(line, rows):
        return ["", *cells]
    if separator == SPACES:
        far_apart = re.split(r"\s{2,}|\t", line.strip())
        with_units = re.findall(r"\S+(?:\s+[(\[][^)\]]*[)\]])?", line)
        between_commas = [name.strip() for name in line.split(",")]
        cuts = (cells, far_apart, with_units, between_commas)
        return next((names for names in cuts if len(names) == width), None)
    used = max(index + 1 for row in rows for index, cell in enumerate(row) if cell)
    if len(cells) < min(used, width):
        # Some instruments write all the names in one cell, with spaces between them.
        spaced = re.split(r"\s{2,}", cells[0]) if len(cells) == 1 else []
        return spaced if len(spaced) == width else None
    return cells + [""] * (width - len(cells))


def _has_row_names(line: str, rows: list[list[str]]) -> bool:
    """R, and a printed DataFrame, give the column of row numbers no name and no cell."""
    firsts = [row[0] for row in rows]
    is_quoted = line.startswith('"') and firsts[0] == "1"
    return is_quoted or (line.startswith(" ") and counts_from(firsts, 0))
