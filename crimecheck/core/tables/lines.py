"""The lines of a text: which are rows, and which are comments, rules or empty."""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from crimecheck.core.types import Array

# A spreadsheet's #DIV/0! and #N/A are cells, and not comments.
_COMMENT_MARK = r"(?:%|!|//|#(?!N/A|[A-Z/0]+[!?]))"
COMMENT = re.compile(rf"\s*{_COMMENT_MARK}")
_EMPTY = r'[\s,;|"\x1a]*$'  # DOS ended a file with \x1a
_RULE = r"[\s,;|:]*[-=]{3}[-=\s,;|:]*$|```"
NOT_A_ROW = re.compile(rf"{_EMPTY}|{_RULE}|{COMMENT.pattern}")
_NUMBERS_THEN_REMARK = re.compile(r"([-+\d\s.,;eE]*[\d.]) +(?:[#%] +\w|#[a-zA-Z]|!).*")

# A quote that stays open for longer than this is a slip, and not a cell of several lines.
_MOST_LINES_IN_A_CELL = 50
# How a table was saved is worked out from a sample: of so many lines, or fewer if they are long.
_LEAST_SAMPLED, _MOST_SAMPLED, _CHARACTERS_SAMPLED = 10, 300, 200_000
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)

# With more shapes than this, the rows have ids of their own, and a word of four characters or more
# counts as any other. Those that spell a number or a missing one, or follow a #, are kept.
_MOST_SHAPES = 10_000
_WORD = re.compile(rb"(?<![\w#])(?!inf|nan|null|missing)\w[\w-]{3,}", re.I)


class Lines:
    """A text's lines, grouped so that a million need not each be looked at.

    Lines that differ only in their digits and signs have one *shape*. Whatever is asked about the
    make-up of a line is asked of the first of its shape.
    """

    def __init__(self, text: str) -> None:
        self.text = text.split("\n")
        self._find_shapes(text)
        if self._join_quoted() | self._cut_remarks():
            # A newline inside a joined cell must not end its line.
            self._find_shapes("\n".join(line.replace("\n", " ") for line in self.text))
        self.is_row = self.each(lambda line: not NOT_A_ROW.match(line))
        fitting = _CHARACTERS_SAMPLED * len(self.text) // (len(text) + 1)
        self.sample_size = min(max(fitting, _LEAST_SAMPLED), _MOST_SAMPLED)

    def each(self, question: Callable[[str], Any]) -> Array:
        """The answer for every line."""
        return np.array([question(self.text[at]) for at in self.examples.tolist()])[self.shape]

    def _find_shapes(self, text: str) -> None:
        codes = np.frombuffer(text.encode().translate(_DIGITS_TO_ZERO) + b"\0", np.uint8)
        is_digit = codes == ord("0")
        # Keep only the last digit of a run, and drop a sign that comes before one. Deleting NULs
        # does that much faster than indexing with a mask.
        is_dropped = (is_digit | (codes == ord("-")))[:-1] & is_digit[1:]
        kept = (codes[:-1] * ~is_dropped).tobytes().translate(None, b"\0")
        self.shape: Array = _numbered(kept)
        if self.shape.max() > _MOST_SHAPES:
            self.shape = _numbered(_WORD.sub(b"word", kept))
        self.examples: Array = np.flatnonzero(
            np.diff(np.maximum.accumulate(self.shape), prepend=-1)
        )

    def _join_quoted(self) -> bool:
        """Move a quoted cell of several lines up to its first, and say whether there was one."""
        unpaired = np.flatnonzero(self.each(lambda line: line.count('"') % 2)).tolist()
        joined = False
        for start, end in pairwise(unpaired):
            opens = re.search(r'(^|[,;|\s])"([^"]|"")*$', self.text[start])
            if (
                opens
                and end - start < _MOST_LINES_IN_A_CELL
                and not COMMENT.match(self.text[start])
            ):
                whole = "\n".join(self.text[start : end + 1])
                self.text[start : end + 1] = [whole] + [""] * (end - start)
                joined = True
        return joined

    def _cut_remarks(self) -> bool:
        """Cut a comment off the end of a row of numbers, and say whether there was one."""
        remarked = np.flatnonzero(self.each(lambda line: bool(_NUMBERS_THEN_REMARK.match(line))))
        for at in remarked.tolist():
            self.text[at] = _NUMBERS_THEN_REMARK.sub(r"\1", self.text[at], count=1)
        return bool(remarked.size)


def _numbered(text: bytes) -> Array:
    """For each line, the number of its kind, in the order of first appearance."""
    return np.asarray(pd.factorize(np.array(text.split(b"\n"), dtype=object))[0])
