"""One block of a text as a DataFrame. pandas reads the rows, and what it gives is checked."""

import io
import json
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile

import numpy as np
import pandas as pd

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.tables.blocks import Block
from crimecheck.core.tables.cells import MISSING, SEPARATORS, SPACES, split
from crimecheck.core.tables.columns import as_texts, column
from crimecheck.core.tables.decimal_mark import choose_decimal, to_floats
from crimecheck.core.tables.dialect import Dialect
from crimecheck.core.tables.lines import Lines
from crimecheck.core.tables.summary import summary_row
from crimecheck.core.types import Array

_MOST_QUOTED = 200  # characters of a faulty line


class BlockParser:
    """Reads one block in one dialect.

    `decimal` is None if it is not known, and `is_stated` says that it came from the user.
    """

    def __init__(
        self,
        lines: Lines,
        block: Block,
        dialect: Dialect,
        decimal: str | None,
        is_stated: bool,
        source: str,
    ) -> None:
        self.lines, self.dialect, self.source = lines, dialect, source
        # The index of each row's line.
        self.rows = dialect.first + np.flatnonzero(lines.is_row[dialect.first : block.stop])
        self.is_stated = is_stated
        self.decimal = decimal or choose_decimal(self._sampled(), dialect.separator, source)

    def table(self, labels: Sequence[str] = ()) -> pd.DataFrame:
        """The table. In the columns that `labels` name, 1.1 and 1.10 stay apart."""
        table = self._read(self.dialect.text_columns)
        self._check_widths(table)
        table = table.iloc[:, : self.dialect.width].copy()
        for index in range(self.dialect.width):
            if table[index].dtype.kind not in "fiu":
                table[index] = self._cleaned(table[index], index in self.dialect.text_columns)
        self._refuse_summary(table)
        positions = self._name_columns(table)
        self._keep_labels_apart(table, labels, positions)
        starts = np.flatnonzero(np.diff(self.rows, prepend=-2) != 1)
        table.attrs.update(
            source=self.source,
            decimal=self.decimal,
            decimal_is_stated=self.is_stated,
            empty_rows=(*self._count_empty_rows(), len(table)),
            # As one string, since pandas copies `attrs` deeply at every step.
            lines=json.dumps([starts.tolist(), (self.rows[starts] + 1).tolist()]),
        )
        return table

    def _sampled(self) -> list[list[str]]:
        """Each column of numbers in the first rows, in rows from all over, and in unusual rows."""
        size = self.lines.sample_size
        spread = self.rows[:: max(len(self.rows) // size, 1)]
        is_new_shape = ~pd.Index(self.lines.shape[self.rows]).duplicated()
        further = [*spread, *self.rows[is_new_shape][:size]]
        rows = self.dialect.rows + [self._cells(at) for at in further]
        numeric = set(range(self.dialect.width)) - self.dialect.text_columns
        return [[row[index] for row in rows if index < len(row)] for index in sorted(numeric)]

    def _cells(self, at: int) -> list[str]:
        return split(self.lines.text[at], self.dialect.separator)

    def _read(self, as_text: frozenset[int]) -> pd.DataFrame:
        """The rows, with spare columns at the end to catch any that is too long."""
        separator, text = self.dialect.separator, self.lines.text
        room = max(self.dialect.width, *map(len, self.dialect.rows)) + 1
        has_quoted_commas = self.decimal == separator
        version = tuple(map(int, pd.__version__.split(".")[:2]))
        exact = {"float_precision": "round_trip"} if version < (3, 1) else {}  # later, the default
        try:
            table = pd.read_csv(
                io.BytesIO("\n".join([text[at] for at in self.rows.tolist()]).encode()),
                sep=r"\s+" if separator == SPACES else separator,
                decimal="." if has_quoted_commas else self.decimal,
                names=range(room),
                dtype=str if has_quoted_commas else dict.fromkeys(as_text, str),
                keep_default_na=False,
                na_values={i: [""] if i in as_text else list(MISSING) for i in range(room)},
                skipinitialspace=True,
                low_memory=False,
                **exact,
            )
        except pd.errors.ParserError as error:
            if found := re.search(r"in line (\d+)", str(error)):
                raise self._fault(int(found[1]) - 1, "has too many cells") from None
            table = None
        if table is None or len(table) != len(self.rows):
            is_unpaired = self.lines.each(lambda line: line.count('"') % 2)[self.rows]
            raise self._fault(int(np.argmax(is_unpaired)), "opens a quote that never closes")
        return table

    def _fault(self, row: int, problem: str) -> CrimecheckError:
        line = self.lines.text[self.rows[row]].strip()[:_MOST_QUOTED]
        return CrimecheckError(f"{self.source}, line {self.rows[row] + 1} {problem}: {line!r}.")

    def _check_widths(self, table: pd.DataFrame) -> None:
        width, separator = self.dialect.width, self.dialect.separator
        suspect = table.iloc[:, width:].notna().any(axis=1)
        if separator == SPACES:  # nothing shows which cell a short row lacks
            suspect |= table[width - 1].isna()
        for row in np.flatnonzero(suspect).tolist():
            cells = self._cells(self.rows[row])
            if len(cells) < width or any(cells[width:]):
                raise self._fault(
                    row,
                    f"has {len(cells)} cells separated by {SEPARATORS[separator]}, where the "
                    f"table has {width}",
                )

    def _cleaned(self, cells: pd.Series, is_text: bool) -> pd.Series | Array:
        """A column that pandas left as text: numbers if they all are, and else without padding."""
        if not is_text:
            values, faulty = to_floats(as_texts(cells), self.decimal, is_stated=self.is_stated)
            if faulty is None:
                return values
        changes = {cell: str(cell).strip() for cell in cells.dropna().unique()}
        return cells if all(old == new for old, new in changes.items()) else cells.map(changes)

    def _refuse_summary(self, table: pd.DataFrame) -> None:
        if found := summary_row(table):
            row, label = found
            raise CrimecheckError(
                f"{self.source}, line {self.rows[row] + 1}: {label} looks like a summary of the "
                "rows above. Delete the summary, or give the row another label if it is data."
            )

    def _name_columns(self, table: pd.DataFrame) -> dict[str, int]:
        """Name the columns, drop the wholly empty ones, and give each one's position."""
        header = self.dialect.header
        given = header.names if header else ("",) * self.dialect.width
        for index, name in enumerate(given):
            if not name and table[index].isna().all():
                del table[index]
        names = [given[index] or str(number) for number, index in enumerate(table, start=1)]
        seen: Counter[str] = Counter()
        positions = {}
        for number, (name, index) in enumerate(zip(names, table, strict=True), start=1):
            positions[f"{name}.{number}" if seen[name] else name] = index
            seen[name] += 1
        table.columns = list(positions)
        table.attrs["repeated"] = [name for name, count in seen.items() if count > 1]
        if header and header.aliases:
            aliases = dict(enumerate(header.aliases))
            table.attrs["aliases"] = {name: aliases.get(at, "") for name, at in positions.items()}
        first = table.iloc[:, 0]
        is_whole = first.dtype.kind in "fi" and (first % 1 == 0).all()
        if header and is_whole and not given[positions[first.name]]:
            table.attrs["row_numbers"] = first.name
        return positions

    def _keep_labels_apart(
        self, table: pd.DataFrame, labels: Sequence[str], positions: dict[str, int]
    ) -> None:
        """Put a column back to text if reading it as numbers has merged two of its labels."""
        names = []
        for label in labels:
            with suppress(CrimecheckError):  # whoever asks for the column will be told
                names.append(str(column(table, label).name))
        names = [name for name in names if table[name].dtype.kind in "fiu"]
        if not names:
            return
        written = self._read(frozenset(positions[name] for name in names))
        for name in names:
            texts = self._cleaned(written[positions[name]], is_text=True)
            if pd.Series(texts)[table[name].notna()].nunique() > table[name].nunique():
                table[name] = texts

    def _count_empty_rows(self) -> tuple[int, int]:
        """How many rows are bare separators, as a failed fit may leave: inside, and below."""
        is_row, text = self.lines.is_row, self.lines.text
        start, stop = int(self.rows[0]), int(self.rows[-1]) + 1

        def is_empty(at: int) -> bool:
            cells = [] if is_row[at] else self._cells(at)
            return len(cells) >= self.dialect.width and not any(cells) and bool(text[at].strip(" "))

        inside = (start + np.flatnonzero(~is_row[start:stop])).tolist()
        count = sum(map(is_empty, inside))
        # In one column a missing value leaves a blank line, as does double spacing.
        if self.dialect.width == 1 and len(inside) < len(self.rows) - 1:
            count += sum(not text[at] for at in inside)
        if self.dialect.header:
            count += len(list(takewhile(is_empty, reversed(range(start)))))
        return count, len(list(takewhile(is_empty, range(stop, len(text)))))
