"""A notebook's cells as plain Python, with each line in its place.

IPython's syntax becomes calls of `get_ipython()`, by IPython's own transformer where it is
installed. Then code that is merely timed is put back inline, so that it is traced like the rest,
and what only displays something is dropped. `process.notebook_shell` carries out the other calls.
"""

from __future__ import annotations

import ast
import importlib
import io
import json
import re
import textwrap
import tokenize
from collections.abc import Container, Iterator
from pathlib import Path
from typing import NamedTuple

_TIMERS = ("time", "timeit", "prun")
PYTHON_CELLS = (*_TIMERS, "capture")
_LINES_WITH_EFFECT = ("run", "cd", "pwd", "env", "set_env", "mkdir", "pylab")
_CELLS_WITH_EFFECT = ("writefile", "file")
# The magics that people type without their %, as IPython allows in a cell of one line.
_AUTOMAGICS = (
    *_TIMERS,
    *_LINES_WITH_EFFECT,
    *("pip", "conda", "ls", "ll", "cat", "cp", "mv", "rm", "who", "whos", "history", "clear"),
    *("matplotlib", "load_ext", "autoreload", "config", "precision", "reset", "lsmagic"),
)

_SHELL_WITH_EFFECT = re.compile(r"\bmkdir\b|python|pytest|\.py\b")
_FUTURE = re.compile(r"^from __future__ import (?:\([^)]*\)|[\w, ]+);? *", re.MULTILINE)
_TIMER_OPTIONS = re.compile(r"^(?:-[nrpls]\s*\w+\s+|-[qoct]\s+|--[\w-]+\s+)*")
_ESCAPED = re.compile(r"(\s*(?:[\w.,()\[\] ]+=\s*)?)(%(?=[a-zA-Z])|!!?(?!=))(.*)")
_HELP = re.compile(r"(\s*)(?:\?\??[\w.%*]*|[\w.%*]+\?\??)\s*")
_CALL = re.compile(r"get_ipython\(\)\.(run_line_magic|run_cell_magic|system|getoutput)(\(.*\))\s*")


class NotebookCell(NamedTuple):
    name: str  # as in `study.ipynb[cell 4]`, counting all cells from 1
    source: str
    tags: list[str]


def cells(path: str) -> Iterator[NotebookCell]:
    """The code cells that Jupyter would run."""
    notebook = json.loads(Path(path).read_bytes())
    for number, cell in enumerate(notebook["cells"], 1):
        tags = cell.get("metadata", {}).get("tags", [])
        if cell.get("cell_type") == "code" and "skip-execution" not in tags:
            source = "".join(cell["source"]).replace("\r\n", "\n")
            yield NotebookCell(f"{path}[cell {number}]", source, tags)


def with_automagic(source: str, variables: Container[str]) -> str:
    """`cd data` means `%cd data`, unless there is a variable `cd`."""
    word, _, rest = source.strip().partition(" ")
    is_magic = word in _AUTOMAGICS and word not in variables and "\n" not in rest
    if is_magic and not rest.lstrip().startswith(("=", ",")):
        return source.replace(word, f"%{word}", 1)
    return source


def as_python(source: str) -> str:
    """The cell as Python, in which `get_ipython()` does what is left of its magics."""
    # IPython allows a future import anywhere. The shell applies the one that still matters.
    source = _FUTURE.sub(lambda match: "\n" * match[0].count("\n"), source)
    if is_python(source):  # most cells, which then need no import of IPython
        return source
    blank = str(re.findall(r"^(?:[ \t]*\n)*", source)[0])
    body = textwrap.dedent(source[len(blank) :])
    if body.startswith("%%"):
        return blank + _cell_magic(body)
    return blank + "\n".join(map(_simplified, _transformed(_joined(body)).split("\n")))


def magic_call(text: str) -> tuple[str, tuple[str, ...]] | None:
    """The method and the arguments, if `text` is just a call of the shell with literal strings."""
    match = _CALL.fullmatch(text)
    try:
        return (match[1], ast.literal_eval(match[2][:-1] + ",)")) if match else None
    except (ValueError, SyntaxError):
        return None


def is_python(source: str) -> bool:
    """Whether it is whole statements of plain Python."""
    try:
        ast.parse(source)
    except SyntaxError:
        return False
    return True


def _cell_magic(source: str) -> str:
    first, _, body = source.partition("\n")
    name, _, line = first[2:].strip().partition(" ")
    if name in PYTHON_CELLS:
        setup = _TIMER_OPTIONS.sub("", line + " ").strip() if name == "timeit" else ""
        return f"{setup}\n{as_python(body)}"
    if name in _CELLS_WITH_EFFECT or _SHELL_WITH_EFFECT.search(source):
        return f"get_ipython().run_cell_magic({name!r}, {line!r}, {body!r})"
    return ""


def _joined(source: str) -> str:
    """A magic that is continued with backslashes is put on its first line, and the rest emptied."""
    lines = source.split("\n")
    for first in range(len(lines)):
        following = first + 1
        while following < len(lines) and lines[first][-1:] == "\\" and _ESCAPED.match(lines[first]):
            lines[first], lines[following] = lines[first][:-1] + " " + lines[following], ""
            following += 1
    return "\n".join(lines)


def _transformed(source: str) -> str:
    try:
        transformers = importlib.import_module("IPython.core.inputtransformer2")
    except ImportError:
        return _transformed_without_ipython(source)
    python: str = transformers.TransformerManager().transform_cell(source)
    return python if source.endswith("\n") else python.removesuffix("\n")


def _transformed_without_ipython(source: str) -> str:
    """The common forms: `%magic`, `!command`, either one assigned, and `name?`."""
    lines = source.split("\n")
    for number, line in enumerate(lines):
        escaped, asking = _ESCAPED.fullmatch(line), _HELP.fullmatch(line)
        if not (escaped or asking) or _is_continued("\n".join(lines[:number])):
            continue
        if asking:
            lines[number] = asking[1] + "pass"
        elif escaped and escaped[2] == "%":
            name, _, rest = escaped[3].partition(" ")
            lines[number] = f"{escaped[1]}get_ipython().run_line_magic({name!r}, {rest!r})"
        elif escaped:
            lines[number] = f"{escaped[1]}get_ipython().getoutput({escaped[3]!r})"
    return "\n".join(lines)


def _is_continued(source: str) -> bool:
    """Whether the next line would lie inside brackets or a string, or follow a backslash."""
    try:
        list(tokenize.generate_tokens(io.StringIO(source + "\n").readline))
    except (tokenize.TokenError, SyntaxError):
        return True
    return False


def _simplified(line: str) -> str:
    """Timed code is put inline, and a magic that changes nothing becomes `pass`."""
    lead, marker, rest = line.partition("get_ipython()")
    call = magic_call(marker + rest)
    if call is None:
        return line
    method, (first, *others) = call
    if method == "run_line_magic" and first in _TIMERS:
        return lead + (_TIMER_OPTIONS.sub("", others[0].strip()) or "None")
    if method == "run_line_magic":
        has_effect = first in _LINES_WITH_EFFECT
    else:
        has_effect = bool(_SHELL_WITH_EFFECT.search(first))
    is_assigned = bool(lead.strip())
    return line if has_effect or is_assigned else lead + "pass"
