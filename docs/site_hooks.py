"""Fills the reference pages from the code, as MkDocs builds the site."""

import html
import inspect
import re
from collections.abc import Iterator

import griffe
from typer.testing import CliRunner

import crimecheck as cc
from crimecheck.cli.app import GROUPS, app


def api() -> str:
    """A heading and a docstring for each public name."""
    parts = []
    for module in (cc, cc.noise, cc.solvers, cc.strategies):
        prefix = module.__name__.replace("crimecheck", "cc")
        parts.append(f"## {prefix}")
        for name in sorted(module.__all__, key=str.lower):
            thing = getattr(module, name)
            if inspect.isfunction(thing) or inspect.isclass(thing):
                parts += [f"### {prefix}.{name}", *sections(inspect.getdoc(thing) or "")]
    return "\n\n".join(parts)


def sections(docstring: str) -> Iterator[str]:
    """A NumPy-style docstring as paragraphs of Markdown."""
    for section in griffe.Docstring(docstring).parse("numpy", warnings=False):
        kind = section.kind.value
        if kind == "text":
            yield section.value
        elif kind == "examples":
            yield from (f"```pycon\n{text}\n```" for _, text in section.value)
        elif kind == "admonition":
            yield f"**{section.title}.** {section.value.description}"
        else:
            yield f"**{kind.capitalize()}**"
            yield "\n".join(map(entry, section.value))


def entry(item: griffe.DocstringElement) -> str:
    """One argument, attribute or result, as an item of a list."""
    name, kind = getattr(item, "name", ""), html.escape(str(item.annotation or ""))
    head = f"`{name}`" + (f" ({kind})" if kind else "") if name else kind
    return f"- {head}: {' '.join(item.description.split())}"


def commands() -> str:
    """Each command's `--help`."""
    parts = []
    for group, names in GROUPS.items():
        parts.append(f"## {group}")
        for name in names:
            shown = CliRunner().invoke(app, [name, "--help"], prog_name="crimecheck").output
            parts.append(f"### {name}\n\n```text\n{shown}```")
    return "\n\n".join(parts)


def on_page_markdown(markdown: str, **_: object) -> str:
    for marker, fill in {"<!-- api -->": api, "<!-- commands -->": commands}.items():
        if marker in markdown:
            markdown = markdown.replace(marker, fill())
    # The project's other files are not on the site, so a link to one becomes its path.
    return re.sub(r"\[([^]]*)\]\(\.\./([^)]*)\)", _as_path, markdown)


def _as_path(link: re.Match[str]) -> str:
    text, path = link.groups()
    return f"`{path}`" if text.strip("`") in path else f"{text} (`{path}`)"
