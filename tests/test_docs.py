"""The manual's examples run and print what it shows, and its links lead somewhere.

Each page runs from top to bottom in a new folder that holds a copy of `examples/`. A block whose
first line is a comment with a file's name is saved as that file. Other `python` blocks are
executed, and so is each line of a `sh` or `console` block. A `text` block shows what the block
before printed.
"""

import contextlib
import io
import os
import re
import runpy
import shlex
import shutil
import sys
import types
from pathlib import Path

import pytest
from typer.testing import CliRunner

import crimecheck as cc
from crimecheck.cli.app import app
from crimecheck.core import registry

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The commands on the page of figures take minutes, and many need outside data.
RUNNABLE = [page for page in PAGES if page.name != "benchmarks.md"]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.M | re.S)
FILE_NAME = re.compile(r"# (\w+\.\w+)\n")
NEED_THE_NETWORK = ("pip install ", "python bootstrap.py ")
FAILED, UNDECIDED = 1, 3  # exit statuses that are answers, where 2 is a mistake in the command
# It leaves sys.path alone, and does not end by collecting this whole process's garbage five times.
INNER_PYTEST = ("--import-mode=importlib", "-p", "no:unraisableexception")


def blocks(page):
    """Each block's language, its code, and the output that is shown straight after it."""
    return FENCE.findall(page.read_text(encoding="utf-8"))


def assert_shows(printed, shown):
    """Line breaks do not count, and … stands for anything."""
    pieces = [re.escape(" ".join(piece.split())) for piece in shown.split("…")]
    assert re.search(".*".join(pieces), " ".join(printed.split())), printed


def run_line(line):
    """The exit status and the output of one shell line, run in this process to save its imports."""
    program, *words = shlex.split(line, comments=True)
    if program == "crimecheck":
        result = CliRunner().invoke(app, words, catch_exceptions=False)
        return result.exit_code, result.output
    status = 0
    with contextlib.redirect_stdout(io.StringIO()) as output:
        if program == "pytest":
            status = pytest.main([*words, *INNER_PYTEST])
        elif program == "python":
            runpy.run_path(*words, run_name="__main__")
        else:
            assert program == "cd", f"These tests cannot run: {line}"
            os.chdir(*words)
    return status, output.getvalue()


def run_shell(code, shown):
    """Run each line. Only a block that shows its output may end in a failed or undecided check."""
    printed = ""
    for line in code.replace("\\\n", " ").splitlines():
        if line and not line.startswith(("#", *NEED_THE_NETWORK)):
            status, output = run_line(line)
            assert status in ((0, FAILED, UNDECIDED) if shown else (0,)), f"{line}\n{output}"
            printed += output
    return printed


def split_console(text):
    """The lines that were typed after `$ `, and those that were printed."""
    typed = re.findall(r"^\$ (.*\n)", text, re.M)
    return "".join(typed), re.sub(r"^\$ .*\n", "", text, flags=re.M)


def run_page(page, capsys, monkeypatch):
    """Run the blocks in order, and yield what each printed beside what the page shows."""
    sources = [code for kind, code, _ in blocks(page) if kind == "python"]
    script = Path("page.py").resolve()  # an audit quotes its lines, and a store names its file
    script.write_text("".join(c for c in sources if not FILE_NAME.match(c)), encoding="utf-8")
    module, lines_before = types.ModuleType("page"), 0
    module.__file__ = str(script)
    monkeypatch.setitem(sys.modules, "page", module)
    for kind, code, shown in blocks(page):
        if named := FILE_NAME.match(code):
            Path(named[1]).write_text(code, encoding="utf-8")
        elif kind == "python":
            exec(compile("\n" * lines_before + code, str(script), "exec"), vars(module))
            lines_before += code.count("\n")
            yield capsys.readouterr().out, shown
        elif kind in ("sh", "console"):
            if kind == "console":
                code, shown = split_console(code)
            yield run_shell(code, shown), shown
    for name, value in list(vars(module).items()):
        if name.startswith("test_"):
            value()


@pytest.fixture
def folder_with_examples(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_recipes", registry.registered())  # what a page registers goes
    return tmp_path


@pytest.mark.parametrize("page", [p for p in RUNNABLE if blocks(p)], ids=lambda page: page.name)
def test_a_page_runs_and_prints_what_it_shows(page, folder_with_examples, capsys, monkeypatch):
    for printed, shown in run_page(page, capsys, monkeypatch):
        assert_shows(printed, shown)


@pytest.mark.parametrize(
    "text",
    [
        "```python\nprint('covers 95%')\n```\n\n```text\ncovers 10%\n```\n",
        "```console\n$ crimecheck list ring/exact\nring/typo\n```\n",
        "```sh\ncrimecheck run no-such-file.py\n```\n",
        "```sh\ncrimecheck audit ring/trivial\n```\n",
    ],
    ids=["wrong output", "wrong console output", "wrong command", "a failure that is not shown"],
)
def test_a_wrong_page_is_noticed(text, folder_with_examples, capsys, monkeypatch):
    page = folder_with_examples / "page.md"
    page.write_text(text, encoding="utf-8")
    with pytest.raises(AssertionError):
        test_a_page_runs_and_prints_what_it_shows(page, folder_with_examples, capsys, monkeypatch)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:)([^)#\s]+)[^)]*\)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_reference_names_every_public_call_and_command():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    names = [f"cc.{name}" for name in cc.__all__]
    names += [command.name for command in app.registered_commands]
    assert [name for name in names if f"`{name}`" not in reference] == []
