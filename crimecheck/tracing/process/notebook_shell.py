"""A stand-in for IPython's shell, which runs a notebook's cells through the audit's compiler.

The real shell would compile the cells itself, and start a thread for its history. This one carries
out the magics that change what later cells see, and ignores those that only display something.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import importlib
import inspect
import linecache
import os
import re
import shlex
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

from crimecheck.tracing.record.notebooks import (
    PYTHON_CELLS,
    as_python,
    cells,
    is_python,
    magic_call,
    with_automagic,
)

# (source, file name, a function that edits the tree first or None) -> code
Compiler = Callable[[Any, str, Any], types.CodeType]

_PYLAB = "from pylab import *; import numpy, matplotlib, numpy as np, matplotlib.pyplot as plt"
_OPTIONS_OF_RUN = re.compile(r"^(?:-[a-zA-Z]\w*\s+)*")


class NotebookShell:
    """What `get_ipython()` returns. `user_ns` is the notebook's scope, under IPython's name."""

    def __init__(self, scope: dict[str, Any], compile_source: Compiler, names: dict[str, Any]):
        self.user_ns, self.compile_source, self.names = scope, compile_source, names
        self.config: dict[str, Any] = {}
        self.skipped_work: list[str] = []  # shell commands that would have run Python
        self._lazy_annotations = False
        vars(builtins).update(get_ipython=lambda: self, display=lambda *_, **__: None)
        scope["_cc_keep"] = _remember

    def run_notebook(self, path: str) -> None:
        for cell in cells(path):
            try:
                self._run_cell(cell.source, cell.name)
            except Exception:
                if "raises-exception" not in cell.tags:
                    raise

    def _run_cell(self, source: str, name: str) -> None:
        linecache.cache[name] = (len(source), None, source.splitlines(True), name)
        self._lazy_annotations |= bool(re.search(r"from __future__ import.*annotations", source))
        python = as_python(with_automagic(source, self.user_ns))
        lines, start = python.split("\n"), 0
        # A magic at the top level runs between two pieces of the cell. Inside traced code,
        # all that `%run` does would be taken for the inner work of one library call.
        for number, line in enumerate(lines):
            if magic_call(line) and is_python("\n".join(lines[start:number])):
                self._run_lines(lines[start:number], start, name)
                exec(line, self.user_ns)
                start = number + 1
        self._run_lines(lines[start:], start, name)

    def _run_lines(self, lines: list[str], start: int, name: str) -> None:
        code = self.compile_source("\n" * start + "\n".join(lines), name, self._prepare)
        result = eval(code, self.user_ns)
        if inspect.iscoroutine(result):  # the cell has an `await`
            importlib.import_module("asyncio").run(result)

    def _prepare(self, cell: ast.Module) -> None:
        _UseOurShell().visit(cell)
        last = cell.body[-1] if cell.body else None
        if isinstance(last, ast.Expr):  # the next cell may read its value as `_`
            keep = ast.Call(ast.Name("_cc_keep", ast.Load()), [last.value], [])
            last.value = ast.copy_location(keep, last)
        if self._lazy_annotations:  # in IPython a future import holds for all later cells
            cell.body[:0] = ast.parse("from __future__ import annotations").body
        ast.fix_missing_locations(cell)

    # The methods below have IPython's names, since transformed cells and users call them.

    def run_line_magic(self, magic_name: str, line: str) -> Any:
        line = self._expanded(line)
        if magic_name == "run":
            self._run(line)
        elif magic_name == "cd":
            folder = " ".join(word for word in _words(line) if word != "-q")
            with contextlib.suppress(OSError):  # IPython prints the error, and goes on
                os.chdir(Path(folder or "~").expanduser())
        elif magic_name == "pwd":
            return str(Path.cwd())
        elif magic_name in ("env", "set_env"):
            return _environment(line)
        elif magic_name == "mkdir":
            self.system(f"mkdir {line}")
        elif magic_name == "pylab":
            exec(_PYLAB, self.user_ns)
        return None

    def magic(self, line: str) -> Any:
        name, _, rest = line.lstrip("%").partition(" ")
        return self.run_line_magic(name, rest)

    def run_cell_magic(self, magic_name: str, line: str, cell: str) -> None:
        if magic_name in ("writefile", "file"):
            words = _words(self._expanded(line))
            mode = "a" if {"-a", "--append"} & set(words) else "w"
            with Path(words[-1]).open(mode, encoding="utf-8") as file:
                file.write(cell)
            importlib.invalidate_caches()  # it may be a module
        elif magic_name.startswith("python") or (magic_name == "script" and "python" in line):
            self.skipped_work.append(f"%%{magic_name} {line}".strip())
        elif magic_name in ("bash", "sh"):
            for command in cell.splitlines():
                self.system(command)
        elif magic_name in PYTHON_CELLS:  # called by hand, so its lines have no place
            self._run_cell(cell, f"<%%{magic_name}>")

    def system(self, cmd: str) -> None:
        """Shell commands are not run: they install packages and fetch files, as a rule."""
        words = _words(self._expanded(cmd).partition(" #")[0])
        if words[:1] == ["mkdir"]:
            for folder in words[1:]:
                if not folder.startswith("-"):
                    Path(folder).mkdir(parents=True, exist_ok=True)
        elif _runs_python(words):
            self.skipped_work.append(f"!{cmd}")

    def getoutput(self, cmd: str) -> list[str]:
        self.system(cmd)
        return []

    def _expanded(self, line: str) -> str:
        """With `$name` and `{expression}` filled in. IPython too leaves those that fail."""

        def value(match: re.Match[str]) -> str:
            try:
                return str(eval(match[1] or match[2], self.user_ns))
            except Exception:
                return match[0]

        return re.sub(r"\$(\w+)|\{([^{}]+)\}", value, line)

    def _run(self, line: str) -> None:
        """`%run`: a notebook shares our scope, and a script's names are taken over at its end."""
        options = _OPTIONS_OF_RUN.findall(line)[0]
        name, *arguments = _words(line[len(options) :])
        if "-m" in options.split():
            self.skipped_work.append(f"%run {line}")
            return
        choices = [Path(name + suffix).expanduser() for suffix in ("", ".py", ".ipynb")]
        path = next(filter(Path.is_file, choices), choices[0]).resolve()
        if path.suffix.lower() == ".ipynb":
            self.run_notebook(str(path))
            return
        scope = self.user_ns if "-i" in options.split() else dict(self.names)
        scope.update(__file__=str(path), __name__=path.stem if "-n" in options else "__main__")
        argv, sys.argv = sys.argv, [str(path), *arguments]
        sys.path.insert(0, str(path.parent))
        try:
            exec(self.compile_source(path.read_bytes(), str(path), None), scope)
        except SystemExit as stop:
            if stop.code not in (None, 0):
                raise
        finally:
            sys.argv = argv
            sys.path.remove(str(path.parent))
        self.user_ns.update(scope, __name__="__main__")
        del self.user_ns["__file__"]


class _UseOurShell(ast.NodeTransformer):
    """IPython's own `get_ipython` would give None. Libraries should get that, but not the cells."""

    def visit_ImportFrom(self, node: ast.ImportFrom) -> Any:
        if (node.module or "").partition(".")[0] == "IPython" and node.names[0].name != "*":
            ours = [alias for alias in node.names if alias.name == "get_ipython"]
            node.names = [alias for alias in node.names if alias not in ours]
            if ours:
                builtin = ast.copy_location(ast.ImportFrom("builtins", ours, 0), node)
                return [builtin, node] if node.names else builtin
        return node

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        if node.attr == "get_ipython" and isinstance(node.ctx, ast.Load):
            return ast.copy_location(ast.Name("get_ipython", ast.Load()), node)
        return self.generic_visit(node)


def _remember(value: object) -> None:
    if value is not None:
        vars(builtins)["_"] = value  # there, so that a variable of that name comes first


def _words(line: str) -> list[str]:
    """Split as a shell does, but a backslash stays, since on Windows it is part of a path."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
    try:
        return list(lexer)
    except ValueError:  # an open quote
        return line.split()


def _runs_python(words: list[str]) -> bool:
    program = Path(words[0]).name if words else ""
    is_interpreter = "python" in program or "sys.executable" in program
    has_script = any(word.endswith(".py") for word in words[1:]) and "setup.py" not in words
    return program == "pytest" or program.endswith(".py") or (is_interpreter and has_script)


def _environment(line: str) -> Any:
    """`%env`, `%env NAME`, and `%env NAME=value` or `%env NAME value`."""
    name, *value = re.split(r"\s*=\s*|\s+", line.strip(), maxsplit=1)
    if value:
        os.environ[name] = value[0]
        return None
    return os.environ.get(name) if name else dict(os.environ)
