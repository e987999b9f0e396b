"""Work out how a table was saved from its first lines: separator, decimal mark and header.

Every separator is tried. The one that gives the most numbers, under a header that fits, is taken;
if two do equally well and disagree, the file is refused.
"""

import csv
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, replace

from crimecheck.core.errors import CrimecheckError

SPACES = " "
ONE_COLUMN = "\x1f"  # a separator that no table holds
SEPARATORS = {
    "\t": "tabs",
    ";": "semicolons",
    ",": "commas",
    "|": "bars",
    SPACES: "spaces",
    ONE_COLUMN: "nothing (one column)",
}
MISSING = ("", "NA", "na", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "-nan", "NULL", "null", ".")
COMMENT = r"(?:%|#(?!N/A|[A-Z/0]+[!?]))"  # a spreadsheet's #DIV/0! is a cell, not a comment
NOT_A_ROW = re.compile(rf'[\s,;|"\x1a]*$|[\s,;|]*[-=]{{3}}[-=\s,;|]*$|```|\s*{COMMENT}')

NUMBER = re.compile(r"[+-]?((\d+([.,]\d+)?\.?|[.,]\d+)([ed][+-]?\d+)?|inf(inity)?)", re.I)
# Decimal mark -> numbers with thousands separators.
THOUSANDS = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}([, '’])\d{3}(\1\d{3})*(\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}([. '’])\d{3}(\1\d{3})*(,\d*)?"),
}
EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 may be a thousand and more
_UNIT = re.compile(
    r"-|%|[(\[].*[)\]]|units?|a\.?u\.?|deg|rad|dBm?|pp[mb]|bar|psi|counts|min|°.?"
    r"|[pnuμmckgt]?(m|s|g|V|A|W|N|K|C|Hz|Pa|Ω|ohm|mol|L|bar)([/*·^].*)?",
    re.I,
)
_HEADER_BONUS = 0.5  # in shares of cells that are numbers


@dataclass(frozen=True)
class Dialect:
    separator: str
    first: int  # the index of the first line of data
    width: int
    names: tuple[str, ...] | None
    rows: tuple[list[str], ...]  # the sampled rows of data
    text_columns: frozenset[int]
    score: float
    units: tuple[str, ...] = ()  # a second line of names


def tidy(cell: str) -> str:
    """A cell without padding, typographic minus signs or full-width forms."""
    if not cell.isascii() and not re.search("[²³¹⁰-₟]", cell):  # 10² is not 102
        cell = unicodedata.normalize("NFKC", cell).replace("−", "-")
    return cell.strip()


def is_number(cell: str) -> bool:
    cell = tidy(cell)
    return any(form.fullmatch(cell) for form in (NUMBER, *THOUSANDS.values()))


def _decimal_mark(number: str) -> str:
    if not NUMBER.fullmatch(number):
        return next(mark for mark, form in THOUSANDS.items() if form.fullmatch(number))
    return "," if "," in number else "."


def split(line: str, separator: str) -> list[str]:
    if separator == SPACES:
        line = line.replace("\t", " ").strip()
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def choose_dialect(lines: list[str], source: str, separator: str | None) -> Dialect:
    lines = _join_quoted(lines)
    trials = [_trial(lines, each) for each in ([separator] if separator else SEPARATORS)]
    found = [each for each in trials if each is not None]
    if not found:
        raise CrimecheckError(f"{source} has no rows of numbers.")
    # A line of names is a header for every column that it has, not one long name.
    if any(each.names and each.width > 1 and each.separator != SPACES for each in found):
        found = [each for each in found if each.width > 1]
    best = max(found, key=lambda each: (each.score, each.width))
    if best.first and not best.names and best.separator in (",", ONE_COLUMN):
        names, cells = (split(lines[at], ",") for at in (best.first - 1, best.first))
        if 1 < len(names) < len(cells) and not NOT_A_ROW.match(lines[best.first - 1]):
            raise CrimecheckError(
                f"{source}, line {best.first + 1} has {len(cells)} cells under {len(names)} names. "
                "If numbers hold commas, separate the columns with semicolons. If the line above "
                "is a title, start it with #."
            )
    for other in found:
        if other.score == best.score and not best.names and other.rows != best.rows:
            raise CrimecheckError(
                f"{source}, line {best.first + 1}: {lines[best.first].strip()!r} may be separated "
                f"by {SEPARATORS[best.separator]} or by {SEPARATORS[other.separator]}. "
                "Add a line of column names above it."
            )
    if best.width == 1 and best.first >= 2 and not best.units:
        first, second = (line.strip() for line in lines[best.first - 2 : best.first])
        if first.isidentifier() and best.names == (second,):
            raise CrimecheckError(
                f"{source}, line {best.first}: {second!r} is not a number. If it is the column's "
                "name, put an empty line between it and the title."
            )
    return best


def refuse_doubtful_rows(lines: list[str], dialect: Dialect, source: str) -> None:
    """A header of mostly numbers would pass for data, and a row labelled #3 for a comment."""
    for index, cell in enumerate(dialect.rows[0] if not dialect.names else ()):
        if index not in dialect.text_columns and cell not in MISSING and not is_number(cell):
            raise CrimecheckError(
                f"{source}, line {dialect.first + 1} holds {cell!r} among numbers, so it may be "
                "names or data. Begin each name with a letter, or mend the cell."
            )
    for at, line in enumerate(lines if 0 in dialect.text_columns else ()):
        numbered = line[:1] == "#" and line[1:2].isdigit()
        if numbered and len(split(line, dialect.separator)) == dialect.width:
            raise CrimecheckError(
                f"{source}, line {at + 1}: {line.strip()[:80]!r} may be a comment or a row. Put "
                "its label in quotes, or a space after the #."
            )


def footer_length(lines: list[str], kept: list[int], dialect: Dialect) -> int:
    """How many of the last rows are notes: words alone, set off from the table by a gap."""
    for count in range(1, min(len(kept), 20) if dialect.width > 1 else 0):
        cells = [cell for cell in split(lines[kept[-count]], dialect.separator) if cell]
        if any(map(is_number, cells)) or (len(cells) > 1 and dialect.separator != SPACES):
            break
        if kept[-count] - kept[-count - 1] > 1 and '"' not in lines[kept[-count]]:
            return count
    return 0


def choose_decimal(dialect: Dialect, source: str) -> str | None:
    """The decimal mark, or None if the sampled numbers have none."""
    marked = [
        cell
        for row in dialect.rows
        for index, cell in enumerate(map(tidy, row))
        if index not in dialect.text_columns and is_number(cell) and ("," in cell or "." in cell)
    ]
    sure = [cell for cell in marked if not EITHER_WAY.fullmatch(cell)]
    marks = Counter(map(_decimal_mark, sure or marked))
    if not sure and "," in marks and dialect.separator != ";":
        example = next(cell for cell in marked if "," in cell)
        raise CrimecheckError(
            f"{source}: the comma in {example!r} (from line {dialect.first + 1} on) may mark "
            "decimals or thousands. Save the file with decimal points and no thousands "
            "separators, or with semicolons between the columns if it marks decimals."
        )
    return marks.most_common(1)[0][0] if marks else None


def _join_quoted(lines: list[str]) -> list[str]:
    """Move quoted text that runs over several lines up to its first; the others become empty."""
    joined = list(lines)
    unpaired = [at for at, line in enumerate(lines) if line.count('"') % 2]
    for start, end in zip(unpaired[::2], unpaired[1::2], strict=False):
        if re.search(r'(^|[,;|\s])"[^"]*$', lines[start]):
            joined[start : end + 1] = [" ".join(lines[start : end + 1])] + [""] * (end - start)
    return joined


def _trial(lines: list[str], separator: str) -> Dialect | None:
    """The table that this separator gives, if it gives one."""
    rows = {
        at: split(line, separator) for at, line in enumerate(lines) if not NOT_A_ROW.match(line)
    }
    with_numbers = [row for row in rows.values() if any(map(is_number, row))]
    if not with_numbers:
        return None
    late = with_numbers[len(with_numbers) // 2 :]  # past any preamble
    width = Counter(map(len, late)).most_common(1)[0][0]
    if (width == 1) != (separator == ONE_COLUMN):
        return None
    late = [row for row in late if len(row) == width]
    filled = [[cell for cell in cells if cell not in MISSING] for cells in zip(*late, strict=True)]
    share = [sum(map(is_number, cells)) / len(cells) if cells else None for cells in filled]
    numeric = [index for index, part in enumerate(share) if part is not None and part >= 0.5]
    text = frozenset(index for index, part in enumerate(share) if part is not None and part < 0.5)
    first = _first_row(rows, width, numeric, {index: set(filled[index]) for index in text})
    if first is None:
        return None
    body = tuple(row for at, row in rows.items() if at >= first)
    cells = [cell for row in body for cell in row if cell not in MISSING]
    regular = sum(len(row) == width for row in body) / len(body)
    score = sum(map(is_number, cells)) / len(cells) * (regular if separator == SPACES else 1)
    dialect = Dialect(separator, first, width, None, body, text, score)
    names, units = map(tuple, _header(lines[:first], dialect, numeric))
    if not names:
        return dialect
    return replace(dialect, names=names, units=units, width=len(names), score=score + _HEADER_BONUS)


def _first_row(
    rows: dict[int, list[str]], width: int, numeric: list[int], labels: dict[int, set[str]]
) -> int | None:
    """Find a clean row, then go back over faulty ones: they must be reported, not skipped."""

    def count(row: list[str]) -> int:
        return sum(is_number(row[index]) for index in numeric if index < len(row))

    def is_data(row: list[str]) -> bool:
        if all(cell in MISSING or cell[0] == "#" or is_number(cell) for cell in row):
            return True
        known = any(row[index] in seen for index, seen in labels.items() if index < len(row))
        spoilt = all(re.match(r"[<>~+-]?\s*\.?\d", cell) for cell in row)  # "<0.1", "2 V"
        return len(row) >= width and (known or spoilt or count(row) > 0)

    clean = (at for at, row in rows.items() if len(row) >= width and 2 * count(row) > len(numeric))
    first = next(clean, None)
    for at in reversed([at for at in rows if first is not None and at < first]):
        if not is_data(rows[at]):
            break
        first = at
    return first


def _header(above: list[str], dialect: Dialect, numeric: list[int]) -> tuple[list[str], list[str]]:
    """The names, from the last line above the data, which may be a comment; and any units."""
    written = [line for line in above if line.strip(' \t,;|"#%-=')]
    plain = [line for line in written if not NOT_A_ROW.match(line)]
    commented = [line.lstrip(" \t").lstrip("#% ") for line in written[-1:] if line not in plain]
    for candidates in (plain[-2:], commented):
        rows = [_names(line, dialect) for line in candidates]
        if not rows or rows[-1] is None:
            continue
        last, before = rows[-1], rows[0] if len(rows) == 2 else None
        are_units = all(not cell or _UNIT.fullmatch(tidy(cell)) for cell in last)
        if are_units and before and all(before[index] for index in numeric):
            return before, last
        if 2 * sum(bool(last[i]) and not is_number(last[i]) for i in numeric) >= len(numeric):
            return last, []
    return [], []


def _names(line: str, dialect: Dialect) -> list[str] | None:
    cells = split(line, dialect.separator)
    if len(cells) == dialect.width - 1 and line[0] == '"' and dialect.rows[0][0] == "1":
        return ["", *cells]  # R leaves its row numbers unnamed
    if dialect.separator == SPACES:
        spaced = re.split(r"\s{2,}|\t", line.strip())
        with_units = re.findall(r"\S+(?:\s+[(\[][^)\]]*[)\]])?", line)
        return next((c for c in (cells, spaced, with_units) if len(c) == dialect.width), None)
    used = max(index + 1 for row in dialect.rows for index, cell in enumerate(row) if cell)
    if len(cells) < min(used, dialect.width):
        return None
    return cells + [""] * (dialect.width - len(cells))
