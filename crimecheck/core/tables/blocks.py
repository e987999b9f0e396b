"""Where the tables in a text begin and end.

A *run* is a stretch of adjacent rows of numbers. Runs belong to one *block* unless a heading, or a
change of width, comes between them. Only what is plainly a preamble or a closing note is left out
of every block: a doubtful line stays in, so that it is reported and not lost.
"""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.tables.cells import (
    MISSING,
    ONE_COLUMN,
    SEPARATORS,
    SPACES,
    SPOILT,
    is_number,
    is_word,
    split,
)
from crimecheck.core.tables.header import numbers_its_columns
from crimecheck.core.tables.lines import COMMENT, Lines

_CELLS_COUNTED = 200  # enough to know a row of numbers, however wide
_MOST_LISTED = 12
_LINES_SEARCHED_FOR_A_TITLE = 4
# Words with a space between them, an instrument's "END", or a line such as "[EndOfFile]".
_PROSE = re.compile(r"[^\W\d_].*\s\S|\W*(end|eof)|[\[<>*$]+ ?[A-Za-z/]|[:*]\s", re.I)
# Words that report a failed fit are a row, wherever they stand.
_FAILURE = re.compile(r"converge|fail|singular|^error", re.I)


@dataclass
class Block:
    """One table, as indices of lines. Its heading lies between `start` and `first`."""

    start: int
    first: int  # its first row of numbers
    last: int  # its last row of numbers
    count: int  # how many rows of numbers it has
    stop: int = 0  # past any faulty rows at its end


def find_blocks(lines: Lines, separator: str | None) -> list[Block]:
    """The tables in a text, in order. There is always at least one, which may hold no numbers."""
    return _Finder(lines, separator or _likely_separator(lines)).blocks()


def pick_block(lines: Lines, blocks: list[Block], wanted: str | None, source: str) -> Block:
    """The block of this number (from 1) or with these words above it, or else the only one."""
    if wanted is None:
        matches = blocks
    elif wanted.isdecimal():
        matches = blocks[int(wanted) - 1 : int(wanted)]
    else:
        headings = ["\n".join(lines.text[block.start : block.first]) for block in blocks]
        words = re.compile(rf"(?<!\w){re.escape(wanted)}(?!\w)", re.I)
        matches = [b for b, heading in zip(blocks, headings, strict=True) if words.search(heading)]
    if len(matches) == 1:
        return matches[0]
    listed = [
        f"  {number}: lines {block.first + 1} to {block.stop}{_title(lines, block)}"
        for number, block in enumerate(blocks[:_MOST_LISTED], start=1)
    ]
    if len(blocks) > _MOST_LISTED:
        listed.append(f"  and {len(blocks) - _MOST_LISTED:,} more")
    problem = "" if wanted is None else f", and {wanted!r} does not name just one"
    count = f"{len(blocks):,} blocks" if len(blocks) > 1 else "one block"
    raise CrimecheckError(
        f'{source} holds {count} of numbers{problem}. Pick one, as in "{source}::1", by its '
        "number or by words above it.\n" + "\n".join(listed)
    )


def _title(lines: Lines, block: Block) -> str:
    start = max(block.start, block.first - _LINES_SEARCHED_FOR_A_TITLE)
    above = [" ".join(line.strip(" \t,;|").split()) for line in lines.text[start : block.first]]
    shown = [line[:40] for line in above if line][-2:]
    return f", under {' / '.join(shown)!r}" if shown else ""


def _likely_separator(lines: Lines) -> str:
    """The one that makes most of the cells numbers. Each block then chooses its own with care."""
    counts = np.bincount(lines.shape, weights=lines.is_row)
    commonest = np.argsort(-counts, kind="stable")[: lines.sample_size]

    def share_of_numbers(line: str, separator: str) -> float:
        cells = split(line, separator)
        if (len(cells) == 1) != (separator == ONE_COLUMN):
            return 0.0
        if separator == SPACES:
            is_parted_otherwise = re.search("[,;|\t]", re.sub('"[^"]*"', "", line))
            if _is_sentence(cells) or (is_parted_otherwise and any(map(is_word, cells))):
                return 0.0  # these spaces lie inside a title or a label
        filled = [cell for cell in cells if cell not in MISSING]
        return sum(map(is_number, filled)) / max(len(filled), 1)

    def score(separator: str) -> float:
        shares = [share_of_numbers(lines.text[at], separator) for at in lines.examples[commonest]]
        return float(counts[commonest] @ shares)

    return max(SEPARATORS, key=score)


class _Finder:
    """Cuts the lines into blocks, with one separator for all of them."""

    def __init__(self, lines: Lines, separator: str) -> None:
        self.lines, self.separator = lines, separator

    def cells(self, at: int) -> list[str]:
        """The cells of a line. Past the last line there are none."""
        return split(self.lines.text[at], self.separator) if at < len(self.lines.text) else []

    def rows(self, start: int, stop: int) -> list[int]:
        return [at for at in range(start, stop) if self.lines.is_row[at]]

    def follows_gap(self, at: int) -> bool:
        return at > 0 and not self.lines.is_row[at - 1]

    @cached_property
    def is_numeric(self) -> np.ndarray:
        """Which lines are rows of numbers. A setting, such as "Gain,40", has only one."""

        def count(line: str) -> int:
            cells = split(line, self.separator)[:_CELLS_COUNTED]
            if self.separator == SPACES and _is_sentence(cells):
                return 0
            return sum(map(is_number, cells))

        counts = self.lines.each(count) * self.lines.is_row
        # One line with several numbers is a title, unless it is the last: a table of one row.
        has_wide_rows = np.sum(counts >= 2) >= 2 or np.any(counts[counts > 0][-1:] >= 2)
        is_numeric: np.ndarray = counts >= (2 if has_wide_rows else 1)
        # A plate's columns are headed 1, 2, 3, ... Such a line differs in shape from the next.
        changes = np.flatnonzero(is_numeric[:-1] & (np.diff(self.lines.shape) != 0))
        could_be = self.lines.each(lambda line: "." not in line and not line[:1].isdigit())
        for at in changes[could_be[changes]].tolist():
            if numbers_its_columns(self.cells(at), self.cells(at + 1)):
                is_numeric[at] = False
        return is_numeric

    def blocks(self) -> list[Block]:
        edges = np.flatnonzero(np.diff(self.is_numeric, prepend=False, append=False))
        blocks: list[Block] = []
        for first, stop in edges.reshape(-1, 2).tolist():
            if blocks and not self._starts_anew(blocks[-1], first, stop - first):
                blocks[-1].last, blocks[-1].count = stop - 1, blocks[-1].count + stop - first
            else:
                blocks.append(Block(0, first, stop - 1, stop - first))
        end = len(self.lines.text)
        if not blocks:
            return [Block(0, 0, end - 1, 0, end)]
        for block, following in zip(blocks, [*blocks[1:], None], strict=True):
            block.stop = self._end(block, following.first if following else end, following is None)
            if following:
                following.start = block.stop
        main = max(blocks, key=lambda block: (self._has_names(block), block.count))
        return [block for block in blocks if block is main or not self._is_aside(block, main)]

    def _starts_anew(self, block: Block, first: int, length: int) -> bool:
        """Whether the run at `first` begins another table than `block`."""
        old, new = self.cells(block.last), self.cells(first)
        between = self.rows(block.last + 1, first)
        if any(self._is_heading(at, old) for at in between) or self._repeats_names(block, first):
            return True
        if _reach(old) == _reach(new):
            return False
        if len(old) == len(
            new
        ):  # some cells are empty, or settings were padded to the table's width
            is_labelled = is_word(self.cells(block.first)[0]) and is_word(old[0])
            return is_labelled and not is_word(new[0])
        # One row of another width is a faulty row, unless it is a note, or follows a title.
        return length > 1 or self._is_note(first, old) or (block.count == 1 and is_word(old[0]))

    def _is_heading(self, at: int, row: list[str]) -> bool:
        """Whether this line, below a row of numbers like `row`, is a title or a line of names."""
        cells = self.cells(at)
        if numbers_its_columns(cells, self.cells(at + 1)):
            return True
        words = _words_for_numbers(cells, row)
        if any(map(is_number, cells)) or not any(map(is_word, cells)):
            return False
        if self.follows_gap(at) and len(row) > 1:
            return bool(words) or len(cells) == 1
        if len(row) == 1:
            return self.follows_gap(at) and bool(words)
        is_alone = not any(cells[1:])
        return len(set(words)) > 1 or (is_alone and (bool(words) or len(cells) == 1))

    def _repeats_names(self, block: Block, first: int) -> bool:
        """Whether the names above `block`, which may be a comment, stand above this run too."""
        names = self.lines.text[block.first - 1]
        if block.first == 0 or self.lines.text[first - 1] != names:
            return False
        if COMMENT.match(names):  # but a remark that comes before every row is no heading
            return block.count > 1
        cells = self.cells(block.first - 1)
        return bool(self.lines.is_row[first - 1]) and all(map(is_word, cells[1:] or cells))

    def _end(self, block: Block, limit: int, is_last: bool) -> int:
        """Past the rows that follow the last row of numbers, and are failed or faulty rows."""
        row, stop = self.cells(block.last), block.last + 1
        for at in self.rows(stop, limit):
            is_names = at == limit - 1 and all(map(is_word, self.cells(at)))
            is_heading = is_names or self.follows_gap(at) or self._is_heading(at, row)
            if (is_heading and not is_last) or self._is_note(at, row):
                break
            stop = at + 1
        return stop

    def _is_note(self, at: int, row: list[str]) -> bool:
        """Whether this line, below a table of rows like `row`, is a remark and not data."""
        cells = self.cells(at)
        filled = [cell for cell in cells if cell]
        is_prose = bool(_PROSE.match(self.lines.text[at].strip(' \t,;|"')))
        if not any(map(is_word, cells)) or any(SPOILT.fullmatch(cell) for cell in cells):
            return False
        is_labelled_alike = is_word(row[0]) and cells[0] == row[0]
        if is_labelled_alike or (_FAILURE.search(filled[0]) and not self.follows_gap(at)):
            return False
        if len(row) == 1:
            return is_prose
        is_misplaced = bool(_words_for_numbers(cells, row)) or len(cells) < _reach(row)
        if self.follows_gap(at):
            return is_misplaced or (is_prose and len(filled) == 1)
        has_numbers = any(is_number(cell) for cell in cells[: len(row)])
        is_full_row = len(cells) == len(row) and (has_numbers or is_word(row[0]))
        return is_misplaced and is_prose and not is_full_row

    def _is_aside(self, block: Block, main: Block) -> bool:
        """Whether a block is only an instrument's settings, or a note that has numbers in it."""
        rows = [self.cells(at) for at in self.rows(block.first, block.last + 1)[:_MOST_LISTED]]
        model = self.cells(main.last)
        if self._has_names(block) and (block.count > 1 or len(rows[0]) == len(model) > 2):
            return False
        if block.count == 1 and _reach(rows[0]) != _reach(model):
            return not self._has_names(block) or is_word(rows[0][0])
        labels = [row[0] for row in rows if is_word(row[0])]
        are_settings = len(set(labels)) == len(rows)
        if is_word(model[0]) and _reach(rows[0]) == _reach(model):  # they look like its rows
            return are_settings and block.first < main.first and self._has_names(main)
        return are_settings

    def _has_names(self, block: Block) -> bool:
        """Whether a line just above the block has a name for each of its columns of numbers."""
        row = self.cells(block.first)
        above = [self.cells(at) for at in self.rows(max(block.first - 2, 0), block.first)]
        return any(
            numbers_its_columns(cells, row)
            or len(_words_for_numbers(cells, row)) == sum(map(is_number, row))
            for cells in above
        )


def _is_sentence(cells: list[str]) -> bool:
    """Whether words between spaces are a title such as "Run 3 of 5", and not a labelled row."""
    return sum(map(is_word, cells)) >= max(sum(map(is_number, cells)), 2)


def _reach(cells: list[str]) -> int:
    """How many cells there are up to the last number."""
    return max((index + 1 for index, cell in enumerate(cells) if is_number(cell)), default=0)


def _words_for_numbers(cells: list[str], row: list[str]) -> list[str]:
    """The words among `cells` that stand where `row` has a number."""
    pairs = zip(cells, row, strict=False)
    return [c for c, other in pairs if is_number(other) and is_word(c) and not SPOILT.fullmatch(c)]
