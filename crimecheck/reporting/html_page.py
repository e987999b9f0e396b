"""Sections as one self-contained HTML page. Every piece of text is escaped on its way in."""

import base64
import io
from collections.abc import Iterable, Sequence
from typing import Any

import jinja2
from markupsafe import Markup
from matplotlib.figure import Figure

from crimecheck.core.display import as_cells, unbroken
from crimecheck.reporting.page import OVERVIEW_KEY, Heading, Section, overview
from crimecheck.reporting.privacy import cleaner
from crimecheck.reporting.style import save_figure


def render_page(title: str, sections: Sequence[Section], methods: Sequence[str] = ()) -> str:
    """The whole document. It loads nothing, and runs no script."""
    clean = cleaner()

    def finish(value: Any) -> Any:
        # Markup is what the template itself has made, of texts that have been through here.
        return value if isinstance(value, Markup) else clean(str(value))

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("crimecheck.reporting"),
        autoescape=True,
        finalize=finish,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "png": _png,
        "cells": as_cells,
        "unbroken": unbroken,
        "by_heading": _by_heading,
    }
    environment.tests["a"] = lambda block, kind: type(block).__name__ == kind
    return environment.get_template("page.html").render(
        title=title,
        sections=sections,
        overview=overview(sections),
        key=OVERVIEW_KEY,
        methods=methods,
    )


def _by_heading(blocks: Iterable[Any]) -> list[tuple[Heading | None, list[Any]]]:
    """The blocks that come before any heading, and then each heading that has some."""
    groups: list[tuple[Heading | None, list[Any]]] = [(None, [])]
    for block in blocks:
        if isinstance(block, Heading):
            groups.append((block, []))
        else:
            groups[-1][1].append(block)
    return [group for group in groups if group[1]]


def _png(figure: Figure) -> Markup:
    """The figure as base64, to be embedded: a page must be one file."""
    buffer = io.BytesIO()
    save_figure(figure, buffer, "png")
    return Markup(base64.b64encode(buffer.getvalue()).decode("ascii"))
