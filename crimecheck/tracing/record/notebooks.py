"""Running a notebook's cells as plain Python."""

from __future__ import annotations

import ast
import builtins
import json
import re
from collections.abc import Iterator
from pathlib import Path

_TIMED = re.compile(r"^(\s*)%(?:time|timeit|prun)\s+(?:-\w+\s*\d*\s+)*(.*)")
_MAGIC = re.compile(
    r"^(\s*)(?:[\w, ]+=\s*)?(?:%[a-zA-Z]|!(?!=))|^(\s*)(?:\?\??[\w.]+|[\w.]+\?\??)\s*$"
)
_FUTURE = re.compile(r"^from __future__ import (?!.*(?:annotations|[(\\])).*$", re.MULTILINE)
_PYTHON_CELLS = ("%%time", "%%capture", "%%prun")


def cells(path: str) -> Iterator[tuple[str, str]]:
    """The name and the source of each code cell. Cells count from 1, and lines keep their place."""
    notebook = json.loads(Path(path).read_bytes())
    for number, cell in enumerate(notebook["cells"], 1):
        if cell.get("cell_type") == "code":
            yield f"{path}[cell {number}]", "".join(cell["source"])


def as_python(source: str) -> str:
    source = _FUTURE.sub("", source)  # IPython allows it anywhere in a cell
    try:
        compile(source, "cell", "exec", 0x2400)  # only parse, and allow `await`
    except SyntaxError:
        pass
    else:
        return source
    first, _, rest = source.lstrip().partition("\n")
    if first.startswith(("%%writefile", "%%file")):
        mode = "a" if " -a " in first else "w"
        return f"with open({first.split()[-1]!r}, {mode!r}) as _file: _file.write({rest!r})"
    if first.startswith("%%") and not first.startswith(_PYTHON_CELLS):
        return ""
    return "\n".join(map(_line, source.split("\n")))


def keep_last_value(cell: ast.Module) -> None:
    """The next cell may read it as `_`."""
    last = cell.body[-1] if cell.body else None
    if isinstance(last, ast.Expr):
        last.value = ast.Call(ast.Name("_cc_keep", ast.Load()), [last.value], [])
        ast.fix_missing_locations(ast.copy_location(last.value, last))


def remember(value: object) -> None:
    if value is not None:
        vars(builtins)["_"] = value  # so that a variable of that name comes first


def _line(line: str) -> str:
    if timed := _TIMED.match(line):
        return timed[1] + timed[2]
    if line.startswith("%run ") and line.split()[-1].endswith(".py"):
        return f"_cc_run({line.split()[-1]!r})"
    if line.startswith("%pylab"):
        return "from pylab import *; import numpy as np, matplotlib.pyplot as plt"
    if line.lstrip().startswith("%%"):
        return ""
    magic = _MAGIC.match(line)
    return (magic[1] or magic[2] or "") + "pass" if magic else line
