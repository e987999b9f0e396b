"""Rows under a table that sum it up. A spreadsheet's mean would pass for one more measurement."""

import re

import numpy as np
import pandas as pd

from crimecheck.core.tables.cells import is_number

# A total or a mean, as spreadsheets label it in English and in the commoner European languages.
_TOTAL = re.compile(
    r"((grand |sub)?totals?|sum|average|avg|mean|summe|gesamt|mittelwert|somme|moyenne|suma"
    r"|promedio|totale)[.:]?",
    re.I,
)
_SPREAD = re.compile(r"(%? ?r?sd|st(d|andard)?[. _]*dev(iation)?|std|stabw)[.:]?", re.I)
# These come with a summary. On their own they may as well name a method or a sample.
_OTHER_STATISTIC = re.compile(
    r"(median|min(imum)?|max(imum)?|count|n|sem?|var(iance)?|%? ?cv|\d\d%)[.:]?", re.I
)
_MOST_ROWS = 8  # as many as pandas' `describe` gives
_FEWEST_SUMMED = 3  # rows; the mean of two is too easily met by chance
_ROUNDING = 0.005  # a mean is often shown to three digits


def summary_row(table: pd.DataFrame) -> tuple[int, str] | None:
    """The position of a row that sums up those above it, and what to call it; or None."""
    for _, cells in table.items():
        if cells.dtype.kind not in "fiu" and (row := _labelled_as_summary(cells)) is not None:
            return row, repr(cells.iloc[row])
    if (row := _unlabelled_summary(table)) is not None:
        return row, "the row with no label"
    return None


def _labelled_as_summary(labels: pd.Series) -> int | None:
    start = max(len(labels) - _MOST_ROWS, 1)
    last = [str(label) for label in labels.iloc[start:]]
    for offset, label in enumerate(last):
        if not _is_statistic(label) or (labels == label).sum() > 1:
            continue
        row = start + offset
        closes_the_table = all(map(_is_statistic, last[offset:]))
        # Among labels that each come once, "mean" may be one method among others.
        above = labels.iloc[:row].dropna()
        stands_out = above.duplicated().any() or all(is_number(str(cell)) for cell in above)
        if _TOTAL.fullmatch(label) and (closes_the_table or stands_out):
            return row
        if _SPREAD.fullmatch(label) and closes_the_table and stands_out:
            return row
    return None


def _is_statistic(label: str) -> bool:
    return any(form.fullmatch(label) for form in (_TOTAL, _SPREAD, _OTHER_STATISTIC))


def _unlabelled_summary(table: pd.DataFrame) -> int | None:
    """The first of the closing rows that lack a first cell, if it holds only sums and means."""
    is_bare = table.iloc[:, 0].isna().to_numpy()
    row = int(is_bare.argmax())
    if row < max(_FEWEST_SUMMED, len(table) - _MOST_ROWS) or not is_bare[row:].all():
        return None
    values = table.select_dtypes("number")
    values = values.loc[:, values.iloc[row].notna()]
    above, found = values.iloc[:row], values.iloc[row]
    is_summary = np.isclose(found, [above.sum(), above.mean()], _ROUNDING, 0).any(axis=0)
    return row if is_summary.all() and (above.nunique() > 1).any() else None
