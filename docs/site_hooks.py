"""Fills the reference pages from the code, as MkDocs builds the site."""

import html
import inspect
import itertools
import re
import textwrap
from collections.abc import Callable, Iterator
from functools import cached_property

import griffe
from typer.testing import CliRunner

import crimecheck as cc
from crimecheck.cli.app import GROUPS, app
from crimecheck.scenarios.ring_measured import anchor_ring

# Every result has these, and reference.md says so once.
COMMON_MEMBERS = {"describe", "json_items", "sentence", "to_dict", "to_frame"}


def api() -> str:
    """A heading, a signature and a docstring for each public name, and then for each result."""
    parts, seen = [], set()
    for module in (cc, cc.noise, cc.solvers, cc.strategies, cc.results):
        prefix = module.__name__.replace("crimecheck", "cc")
        parts.append(f"## {prefix}")
        for name in sorted(module.__all__, key=str.lower):
            thing = getattr(module, name)
            if callable(thing) and thing not in seen:
                seen.add(thing)
                parts.append(f"### {prefix}.{name}")
                parts += result(thing) if module is cc.results else call(thing)
    parts += [f"## {anchor_ring.__module__}", "### anchor_ring", *call(anchor_ring)]
    return "\n\n".join(parts)


def call(thing: Callable[..., object]) -> Iterator[str]:
    """How to call a function or a class, and its docstring."""
    if not (inspect.isclass(thing) and issubclass(thing, Exception)):
        yield f"```python\n{textwrap.fill(signature(thing), 100, subsequent_indent='    ')}\n```"
    yield from sections(inspect.getdoc(thing) or "")


def result(kind: type) -> Iterator[str]:
    """A result's docstring, and a list of its properties and methods."""
    # Lines of the form "name: meaning" would otherwise run together into one paragraph.
    yield from sections(re.sub(r"\n(\w+(?:, \w+)*): ", r"\n\n- `\1`: ", inspect.getdoc(kind) or ""))
    for name, member in vars(kind).items():
        is_method = inspect.isfunction(member)
        is_public = not name.startswith("_") and name not in COMMON_MEMBERS
        if is_public and (is_method or isinstance(member, property | cached_property)):
            summary = " ".join((inspect.getdoc(member) or "").partition("\n\n")[0].split())
            yield f"- `{signature(member) if is_method else name}`: {summary}".removesuffix(": ")


def signature(thing: Callable[..., object]) -> str:
    """A call's name, arguments and defaults, without the type annotations."""
    arguments = [
        argument.replace(annotation=argument.empty)
        for name, argument in inspect.signature(thing).parameters.items()
        if name != "self" and not name.startswith("_")
    ]
    return f"{thing.__name__}{inspect.Signature(arguments)}"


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
            described_together = itertools.groupby(section.value, lambda item: item.description)
            yield "\n".join(entry(list(items)) for _, items in described_together)


def entry(items: list[griffe.DocstringElement]) -> str:
    """Arguments, attributes or results that share a description, as one item of a list."""
    names = ", ".join(f"`{item.name}`" for item in items if getattr(item, "name", ""))
    kind = html.escape(str(items[0].annotation or ""))
    head = f"{names} ({kind})" if names and kind else names or kind
    return f"- {head}: {' '.join(items[0].description.split())}".removesuffix(": ")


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
