"""One self-contained HTML page. Every piece of text is escaped on its way in."""

import base64
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jinja2
from matplotlib.figure import Figure

from crimecheck.core.display import as_html
from crimecheck.core.outputs import FilePath, write_text
from crimecheck.reporting.style import styled


@dataclass(frozen=True)
class Picture:
    figure: Figure
    caption: str


@dataclass(frozen=True)
class Code:
    """Source lines or a command, with where they are from."""

    text: str
    label: str = ""


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Section:
    """One subject: a sentence that says what came out, then its blocks.

    A block is a sentence, a DataFrame, a `Heading`, a `Picture`, `Code`, or anything with a
    `rule`, a `message` and a `location` (a finding). `tone` colours the badge: "passed",
    "failed" or "undecided".
    """

    title: str
    sentence: str = ""
    blocks: Iterable[Any] = field(default_factory=list)
    badge: str = ""
    tone: str = ""


def render_page(title: str, sections: Sequence[Section]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("crimecheck.reporting"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"png": _png, "table": as_html}
    environment.tests["a"] = lambda block, kind: type(block).__name__ == kind
    return environment.get_template("page.html").render(title=title, sections=sections)


def write_page(path: FilePath, title: str, sections: Sequence[Section]) -> None:
    write_text(path, render_page(title, sections))


@styled
def _png(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=120, metadata={"Software": None})
    return base64.b64encode(buffer.getvalue()).decode("ascii")
