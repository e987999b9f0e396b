"""Work out how a block was saved from its first lines: separator, first row and header.

Every separator is tried. The one that gives the most numbers, under a header that fits, is taken;
if two do equally well and disagree, the file is refused.
"""

import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.tables.blocks import Block
from crimecheck.core.tables.cells import (
    MISSING,
    ONE_COLUMN,
    SEPARATORS,
    SPACES,
    SPOILT,
    counts_from,
    is_number,
    is_word,
    split,
)
from crimecheck.core.tables.header import Header, find_header, numbers_its_columns
from crimecheck.core.tables.lines import NOT_A_ROW, Lines

# A reading's score is the share of its cells that are numbers. A header that fits adds this.
_HEADER_BONUS = 0.5
_STARTS_AS_A_NUMBER = re.compile(r"[<>~+-]?\s*\.?\d")  # as "<0.1" and "2 V" do
_ROUGHLY = re.compile(r"(about|approx|ca|circa|below|above)\.? *[+-]?\.?\d", re.I)
_ENDS_IN_A_SEPARATOR = re.compile(r"\d[,;|]$")
_COMMAS_OF_TWO_KINDS = re.compile(r"\s*-?\d+,\d+(, +-?\d+,\d+)+\s*")  # 1,5, 2,25
# So many evenly spaced numbers, above rows that are not, are wavelengths or times that name
# columns.
_LEAST_NUMERIC_NAMES = 5

Rows = dict[int, list[str]]  # the cells of each row, by the index of its line


@dataclass(frozen=True)
class Dialect:
    """One way to read a block."""

    separator: str
    first: int  # the index of the first line of data
    width: int
    header: Header | None
    rows: list[list[str]]  # the sampled rows of data
    text_columns: frozenset[int]
    score: float


def choose_dialect(
    lines: Lines, block: Block, separator: str | None, source: str, *, is_sheet: bool
) -> Dialect:
    """The best reading of a block, unless something leaves it in doubt.

    `is_sheet` says that the text was made from a workbook, which does not keep how 2.0 was spelt.
    """
    rows = block.start + np.flatnonzero(lines.is_row[block.start : block.stop])
    opening = int(np.searchsorted(rows, block.first))
    sample = rows[: opening + lines.sample_size].tolist()
    trials = [_trial(lines, block, sample, tried) for tried in separator or SEPARATORS]
    found = [trial for trial in trials if trial is not None]
    if not found:
        raise CrimecheckError(f"{source} has no rows of numbers.")
    # A line of names is a header for every column that it has, and not one long name.
    if any(trial.header and trial.width > 1 and trial.separator != SPACES for trial in found):
        found = [trial for trial in found if trial.width > 1]
    best = max(found, key=lambda trial: (trial.score, trial.width))
    best = best if best.header else _with_numeric_names(best, sample)
    if best.header is None:
        _refuse_split_numbers(lines.text, best, source)
        _refuse_tie(lines.text, best, found, source)
        _refuse_numeric_names(best, source)
        best = _without_pandas_names(best, sample, source, is_sheet)
    _refuse_spoilt_first_value(lines.text, best, source)
    _refuse_labels_like_comments(lines, block, best, source)
    return best


def _trial(lines: Lines, block: Block, sample: list[int], separator: str) -> Dialect | None:
    """The table that this separator gives, if it gives one."""
    rows = {at: split(lines.text[at], separator) for at in sample}
    typical = [row for at, row in rows.items() if at >= block.first and any(map(is_number, row))]
    if not typical:
        return None
    width = Counter(map(len, typical[len(typical) // 2 :])).most_common(1)[0][0]
    if (width == 1) != (separator == ONE_COLUMN):
        return None
    if separator == SPACES and all(_ENDS_IN_A_SEPARATOR.search(row[0]) for row in typical):
        return None
    pattern = _Pattern.of([row for row in typical if len(row) == width], block.count)
    first = _first_row(rows, pattern)
    if first is None:
        return None
    body = [row for at, row in rows.items() if at >= first]
    filled = [cell for row in body for cell in row if cell not in MISSING]
    score = sum(map(is_number, filled)) / len(filled)
    if separator == SPACES:  # spaces inside labels give rows of many widths
        score *= sum(len(row) == width for row in body) / len(body)
    header = find_header(lines.text[block.start : first], body, width, pattern.numeric, separator)
    if header:
        width, score = len(header.names), score + _HEADER_BONUS
    return Dialect(separator, first, width, header, body, frozenset(pattern.labels), score)


@dataclass(frozen=True)
class _Pattern:
    """What the rows of a table look like, by which to know the first of them."""

    width: int
    numeric: list[int]  # the columns that are mostly numbers
    labels: dict[int, set[str]]  # what the other columns hold; empty ones are in neither
    count: int  # how many rows of numbers there are

    @classmethod
    def of(cls, rows: list[list[str]], count: int) -> Self:
        numeric, labels = [], {}
        for index, cells in enumerate(zip(*rows, strict=True)):
            filled = [cell for cell in cells if cell not in MISSING and not SPOILT.fullmatch(cell)]
            if filled and 2 * sum(map(is_number, filled)) >= len(filled):
                numeric.append(index)
            elif filled:
                labels[index] = set(filled)
        return cls(len(rows[0]), numeric, labels, count)

    def values(self, row: list[str]) -> list[str]:
        return [row[index] for index in self.numeric if index < len(row)]

    def is_clean(self, row: list[str]) -> bool:
        values = self.values(row)
        has_numbers = any(map(is_number, values)) and not any(map(is_word, values))
        return has_numbers and len(values) == len(self.numeric) and not self._is_too_wide(row)

    def is_names(self, row: list[str]) -> bool:
        values = self.values(row)
        return len(values) == len(self.numeric) and all(map(is_word, values))

    def is_data(self, row: list[str]) -> bool:
        """Whether a row that is not clean is a faulty or failed measurement all the same."""
        if all(not is_word(cell) or SPOILT.fullmatch(cell) for cell in row):
            # Some instruments write the number of rows above them.
            return self.width == 1 or [cell for cell in row if cell] != [str(self.count)]
        if len(row) < self.width or self._is_too_wide(row):
            return False
        values = self.values(row)
        is_known = any(row[index] in seen for index, seen in self.labels.items())
        has_failed = any(values) and all(v in MISSING or SPOILT.fullmatch(v) for v in values)
        is_spoilt = all(map(_STARTS_AS_A_NUMBER.match, row)) or any(map(_ROUGHLY.match, values))
        return is_known or has_failed or is_spoilt or any(map(is_number, values))

    def _is_too_wide(self, row: list[str]) -> bool:
        """As a title is, such as "Run 3 of 5" above two columns."""
        return any(row[self.width :]) and is_word(row[0])


def _first_row(rows: Rows, pattern: _Pattern) -> int | None:
    """Find a clean row, then go back over faulty ones: they must be reported, and not skipped."""
    numbered = {at for at, below in pairwise(rows) if numbers_its_columns(rows[at], rows[below])}
    clean = (at for at, row in rows.items() if at not in numbered and pattern.is_clean(row))
    if (first := next(clean, None)) is None:
        return None
    # Labels with empty cells are failed fits if names stand over them, and otherwise titles.
    under_names = first
    for at in reversed([at for at in rows if at < first]):
        row = rows[at]
        if at not in numbered and pattern.is_data(row):
            first = at
        elif len(row) < pattern.width or any(pattern.values(row)) or not pattern.labels:
            return under_names if pattern.is_names(row) else first
        under_names = at
    return first


def _refuse_split_numbers(text: list[str], best: Dialect, source: str) -> None:
    """Decimal commas between commas would double the columns."""
    if best.separator == "," and _COMMAS_OF_TWO_KINDS.fullmatch(text[best.first]):
        raise CrimecheckError(
            f"{source}, line {best.first + 1}: in {text[best.first].strip()!r}, commas may both "
            "mark decimals and part the columns. Separate the columns with semicolons."
        )
    if not best.first or best.separator not in (",", ONE_COLUMN):
        return
    names, cells = (split(text[at], ",") for at in (best.first - 1, best.first))
    if 1 < len(names) < len(cells) and not NOT_A_ROW.match(text[best.first - 1]):
        raise CrimecheckError(
            f"{source}, line {best.first + 1} has {len(cells)} cells under {len(names)} names. "
            "If numbers hold commas, separate the columns with semicolons. If the line above "
            "is a title, start it with #."
        )


def _refuse_tie(text: list[str], best: Dialect, found: list[Dialect], source: str) -> None:
    for other in found:
        is_two_columns = other.separator == "," and {len(row) for row in other.rows} == {2}
        is_as_good = other.score == best.score or (best.width == 1 and is_two_columns)
        if is_as_good and _values(other) != _values(best):
            raise CrimecheckError(
                f"{source}, line {best.first + 1}: {text[best.first].strip()!r} may be separated "
                f"by {SEPARATORS[best.separator]} or by {SEPARATORS[other.separator]}. "
                "Add a line of column names above it."
            )


def _values(dialect: Dialect) -> list[list[str]]:
    return [[cell for cell in row if cell] for row in dialect.rows]


def _refuse_numeric_names(best: Dialect, source: str) -> None:
    """A header of mostly numbers, such as nm,20,30, would pass for data."""
    first, later = best.rows[0], best.rows[1:]
    for index, cell in enumerate(first[: best.width]):
        is_empty_corner = index == 0 and not cell and all(row[0] for row in later)
        is_out_of_place = is_word(cell) and index not in best.text_columns
        if (is_out_of_place and not SPOILT.fullmatch(cell)) or (is_empty_corner and later):
            raise CrimecheckError(
                f"{source}, line {best.first + 1} holds {cell!r} among numbers, so it may be "
                "names or data. Begin each name with a letter, or mend the cell."
            )


def _with_numeric_names(best: Dialect, sample: list[int]) -> Dialect:
    """Take a first line such as nm,400,410,420,430,440 for the names that it is."""
    (corner, *names), later = best.rows[0], best.rows[1:]
    is_axis = len(names) >= _LEAST_NUMERIC_NAMES and _is_evenly_spaced(names)
    if is_number(corner) or not is_axis or not later:
        return best
    if len(names) + 1 != best.width or any(_is_evenly_spaced(row[1:]) for row in later):
        return best
    return replace(_past_first_row(best, sample), header=Header((corner or "row", *names)))


def _past_first_row(best: Dialect, sample: list[int]) -> Dialect:
    return replace(best, first=sample[sample.index(best.first) + 1], rows=best.rows[1:])


def _without_pandas_names(best: Dialect, sample: list[int], source: str, is_sheet: bool) -> Dialect:
    """Skip the first line if it is the "0,1" that pandas writes over columns with no names.

    It may also be the point (0, 1). How the other rows are written usually tells which.
    """
    later = best.rows[1:]
    if not later or not counts_from(best.rows[0], 0):
        return best
    columns = list(zip(*later, strict=False))
    has_fractions = [any("." in cell for cell in cells) for cells in columns]
    has_integers = [any(cell.lstrip("-").isdecimal() for cell in cells) for cells in columns]
    # pandas writes all of a column alike, and a whole float as 2.0.
    is_mixed = any(a and b for a, b in zip(has_fractions, has_integers, strict=True))
    if is_mixed and not is_sheet:
        return best
    has_whole_floats = any(cell.endswith(".0") for row in later for cell in row)
    if has_whole_floats or (best.width > 2 and any(has_fractions)):
        return _past_first_row(best, sample)
    if len(later) > 1 and _is_evenly_spaced([row[0] for row in best.rows]):
        return best
    raise CrimecheckError(
        f"{source}, line {best.first + 1} is {','.join(best.rows[0])}, which may be data, or the "
        "names that pandas gives to columns that have none. Put a line of names above it if it is "
        "data, and in its place if not."
    )


def _is_evenly_spaced(cells: list[str]) -> bool:
    try:
        steps = np.diff([float(cell) for cell in cells])
    except ValueError:
        return False
    return bool(steps.size and steps[0] != 0 and np.allclose(steps, steps[0], rtol=0.01, atol=0))


def _refuse_spoilt_first_value(text: list[str], best: Dialect, source: str) -> None:
    """In one column, a word under a word may be a name under a title, or a faulty value."""
    if best.width > 1 or best.first < 2 or best.header is None:
        return
    upper, lower = (line.strip() for line in text[best.first - 2 : best.first])
    if upper.isidentifier() and best.header.names == (lower,):
        raise CrimecheckError(
            f"{source}, line {best.first}: {lower!r} is not a number. If it is the column's "
            "name, put an empty line between it and the title."
        )


def _refuse_labels_like_comments(lines: Lines, block: Block, best: Dialect, source: str) -> None:
    """A row labelled #3 or %RH would be skipped as a comment."""
    if 0 not in best.text_columns:
        return
    for at in (block.start + np.flatnonzero(~lines.is_row[block.start :])).tolist():
        line = lines.text[at]
        if at > block.stop or not re.match(r"#\d|[#%!]\w", line):
            continue
        cells = split(line, best.separator)
        is_near = at >= best.first - 1 or line[1].isdigit()
        if len(cells) == best.width and is_near and any(map(is_number, cells[1:])):
            raise CrimecheckError(
                f"{source}, line {at + 1}: {line.strip()[:80]!r} may be a comment or a row. Put "
                f"its label in quotes, or a space after the {line[0]}."
            )
