"""Sections as parts of a paper: the tables and the methods, in LaTeX or in Markdown."""

from collections.abc import Iterator, Sequence

import pandas as pd

from crimecheck.core.display import as_cells
from crimecheck.core.report_files import SIGNATURE
from crimecheck.reporting.markup import as_latex, as_markdown, markdown_table
from crimecheck.reporting.page import OVERVIEW_KEY, Section, overview
from crimecheck.runner.marks import Mark

_LONGEST_UNWRAPPED = 40  # characters in a cell


def render_latex(sections: Sequence[Section], methods: Sequence[str]) -> str:
    r"""A fragment to `\input`."""
    parts = [f"% {SIGNATURE}\n% It needs \\usepackage{{booktabs, graphicx}}."]
    parts += [r"\paragraph{Methods.}", *map(as_latex, methods)] if methods else []
    for caption, table in _captioned(sections):
        parts.append(as_latex(caption) if table is None else _latex_table(caption, table))
    return "\n\n".join(parts) + "\n"


def render_markdown(sections: Sequence[Section], methods: Sequence[str]) -> str:
    """The same, with tables as GitHub and Pandoc read them."""
    parts = [f"<!-- {SIGNATURE} -->"]
    parts += ["## Methods", *map(as_markdown, methods)] if methods else []
    parts.append("## Results")
    for caption, table in _captioned(sections):
        # The label also keeps a caption that starts with "1." or "-" from becoming a list.
        parts.append(f"**{'Result' if table is None else 'Table'}.** {as_markdown(caption)}")
        if table is not None:
            headings, rows = as_cells(table)
            cells = [list(map(as_markdown, row)) for row in rows]
            parts.append(markdown_table(list(map(as_markdown, headings)), cells))
    return "\n\n".join(parts) + "\n"


def _captioned(sections: Sequence[Section]) -> Iterator[tuple[str, pd.DataFrame | None]]:
    """Each table with its caption. A section's answer goes with its first table, or alone."""
    if len(table := overview(sections)):
        caption = "Overview." + (f" {OVERVIEW_KEY}" if "worst" in table else "")
        yield caption, table.map(lambda cell: cell.answer if isinstance(cell, Mark) else cell)
    for section in sections:
        answer, tables = f"{section.title}. {section.answers()}", list(section.tables())
        if tables or section.answers():
            yield answer, tables[0][1] if tables else None
        for heading, table in tables[1:]:
            yield f"{section.title}: {heading or 'continued'}", table


def _latex_table(caption: str, table: pd.DataFrame) -> str:
    """A float with booktabs rules, in which only a column of long texts is wrapped."""
    headings, rows = as_cells(table)
    columns = "".join(
        "p{18em}" if max(map(len, column)) > _LONGEST_UNWRAPPED else "l"
        for column in zip(headings, *rows, strict=True)
    )
    head, *body = (" & ".join(map(as_latex, row)) + r" \\" for row in [headings, *rows])
    return "\n".join(
        [
            r"\begin{table}[htbp]",
            r"\centering",
            rf"\caption{{{as_latex(caption)}}}\smallskip",
            # Shrunk if it is wider than the text, and never stretched.
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}",
            *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table}",
        ]
    )
