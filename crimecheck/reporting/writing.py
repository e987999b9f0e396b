"""Sections to files, each in the format that its ending names."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from crimecheck.core.display import as_text
from crimecheck.core.outputs import FilePath, replacing, write_text
from crimecheck.core.report_files import FIGURE_ENDINGS, report_paths
from crimecheck.core.result import Result
from crimecheck.reporting.html_page import render_page
from crimecheck.reporting.methods_text import methods
from crimecheck.reporting.page import Section
from crimecheck.reporting.paper import render_latex, render_markdown
from crimecheck.reporting.privacy import shareable
from crimecheck.reporting.style import save_figure, styled

# For a section that has no picture, and is drawn as text.
_MOST_ROWS, _MOST_COLUMNS, _WIDTH = 20, 8, 110
_INCHES_PER_LINE, _INCHES_PER_LETTER = 0.17, 0.078


def write_report(
    paths: FilePath | Sequence[FilePath],
    title: str,
    sections: Sequence[Section],
    results: Sequence[Result] = (),
) -> None:
    """Write each file whole or not at all. `results` are what the methods are told from."""
    paragraphs = list(dict.fromkeys(map(methods, results)))
    for path in report_paths(paths):
        ending = path.suffix.lower()
        if ending in FIGURE_ENDINGS:
            _write_figures(path, figures_of(sections))
        elif ending == ".tex":
            write_text(path, render_latex(sections, paragraphs))
        elif ending == ".md":
            write_text(path, render_markdown(sections, paragraphs))
        else:
            write_text(path, render_page(title, sections, paragraphs))


def figures_of(sections: Sequence[Section]) -> list[Figure]:
    """The pictures in their order; with none, the first section drawn as text."""
    figures = [picture.figure for section in sections for picture in section.pictures()]
    return figures or [_text_figure(sections[0] if sections else Section("Nothing to report"))]


def _write_figures(path: Path, figures: list[Figure]) -> None:
    """A PDF has a page for each figure. The other formats hold one: the main figure."""
    kind = path.suffix.lower().removeprefix(".")
    with replacing(path) as draft:
        if kind == "pdf":
            _write_pdf(draft, figures)
        else:
            save_figure(figures[0], draft, kind)


@styled
def _write_pdf(path: Path, figures: list[Figure]) -> None:
    from matplotlib.backends.backend_pdf import PdfPages

    # With no date, the same result gives the same file.
    with PdfPages(path, metadata={"CreationDate": None}) as pages:
        for figure in figures:
            save_figure(figure, pages, "pdf")


@styled
def _text_figure(section: Section) -> Figure:
    # Cleaned before it is wrapped, which could cut a path in two.
    lines = textwrap.wrap(shareable(f"{section.title}. {section.answers()}"), _WIDTH)
    for _, table in list(section.tables())[:1]:
        shown = shareable(as_text(table.iloc[:_MOST_ROWS, :_MOST_COLUMNS])).splitlines()
        lines += ["", *(line[:_WIDTH] for line in shown)]
    size = _INCHES_PER_LETTER * (_WIDTH + 4), _INCHES_PER_LINE * (len(lines) + 2)
    figure = Figure(figsize=size)
    figure.text(0.02, 0.5, "\n".join(lines), family="monospace", va="center")
    return figure
