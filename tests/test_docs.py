"""The manual's examples run and print what it shows, and its links lead somewhere."""

import re
import shlex
import shutil
import sys
import types
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

import crimecheck as cc
from crimecheck.cli.app import app
from crimecheck.core import registry

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.M | re.S)


def blocks(page, language):
    """Each block's line, its code, and the output that is shown straight after it."""
    text = page.read_text(encoding="utf-8")
    found = (match for match in FENCE.finditer(text) if match[1] == language)
    return [(text.count("\n", 0, match.start(2)), match[2], match[3]) for match in found]


def command_lines(code):
    lines = code.replace("\\\n", " ").splitlines()
    return [
        shlex.split(line, comments=True)[1:] for line in lines if line.startswith("crimecheck ")
    ]


def assert_shows(printed, shown):
    """Line breaks do not count, and … stands for anything."""
    pieces = [re.escape(" ".join(piece.split())) for piece in (shown or "").split("…")]
    assert re.search(".*".join(pieces), " ".join(printed.split())), printed


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_recipes", registry.registered())  # what they register goes
    return tmp_path


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_examples_run_in_order_and_print_what_is_shown(page, empty_folder, capsys, monkeypatch):
    examples = blocks(page, "python")
    script = empty_folder / "page.py"  # an audit quotes its lines, and a store names its file
    script.write_text("".join(code for _, code, _ in examples), encoding="utf-8")
    module, line = types.ModuleType("page"), 0
    module.__file__ = str(script)
    monkeypatch.setitem(sys.modules, "page", module)
    for _, code, shown in examples:
        exec(compile("\n" * line + code, str(script), "exec"), vars(module))
        assert_shows(capsys.readouterr().out, shown)
        line += code.count("\n")
    for name, value in list(vars(module).items()):
        if name.startswith("test_") and not value.__code__.co_argcount:
            value()


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "sh")], ids=lambda p: p.name)
def test_shell_lines_parse_and_those_with_an_output_print_it(page, empty_folder):
    shutil.copytree(ROOT / "examples", "examples")
    commands = typer.main.get_command(app).commands
    for _, code, shown in blocks(page, "sh"):
        for name, *words in command_lines(code):
            commands[name].make_context(name, words)  # it raises on an unknown option
        if shown:
            printed = [CliRunner().invoke(app, words).output for words in command_lines(code)]
            assert_shows("".join(printed), shown)


def test_an_output_that_is_not_printed_is_noticed():
    assert_shows("covers 95%\nof the time", "covers … of the time")
    with pytest.raises(AssertionError):
        assert_shows("covers 95% of the time", "covers 10% of the time")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:)([^)#\s]+)[^)]*\)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_reference_names_every_public_call_and_command():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    names = [f"cc.{name}" for name in cc.__all__] + [each.name for each in app.registered_commands]
    assert [name for name in names if f"`{name}`" not in reference] == []
