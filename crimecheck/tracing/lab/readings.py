"""Whether a run may have been given measurements. They come from a file, or are typed in."""

from __future__ import annotations

import ast
import dis
import math
import re
import sys
from collections.abc import Collection, Mapping
from typing import Any

from crimecheck.tracing.lab.frames import stack
from crimecheck.tracing.lab.hearing import listen

_LOOKS_OUTSIDE = {"open", "os.listdir", "os.scandir", "sqlite3.connect", "subprocess.Popen"}
_READERS_OF_CODE = ("<frozen importlib", "linecache")  # an import, and a warning
_TABLE = 6  # numbers. A shorter list is most often of parameters, sizes or limits
# Compiled code opens files unheard, so their names count. So do numbers that are typed as text.
_FILE_OR_TABLE = re.compile(rf"\.[A-Za-z]\w{{1,4}}$|(?:\d[^\w.]+[\d.]*){{{_TABLE}}}")
_WRITERS = ("save", "write", "to_", "print")


class Readings:
    """`sources` are the user's files that have been compiled so far, by their names."""

    def __init__(self, sources: Mapping[str, str]) -> None:
        self.sources, self.has_looked_outside = sources, False
        listen(_LOOKS_OUTSIDE, self._hear)

    def _hear(self, event: str, _: Any) -> None:
        if self.has_looked_outside:
            return
        for frame in stack(sys._getframe(1)):
            file = frame.f_code.co_filename
            self.has_looked_outside = file in self.sources
            if self.has_looked_outside or any(name in file for name in _READERS_OF_CODE):
                return

    def most(self, called: Collection[str]) -> float:
        """How many there may be, if only the functions at these `file:line` have run so far."""
        running = [f for f in stack(sys._getframe()) if f.f_code.co_filename in self.sources]
        count = math.inf if self.has_looked_outside else 0.0
        for file, source in self.sources.items():
            ahead = [_lines_ahead(frame) for frame in running if frame.f_code.co_filename == file]
            tree = ast.parse(source)
            for node in ast.walk(tree):
                # A decorator may compile its function, and then no call of it is seen.
                if isinstance(node, ast.FunctionDef) and not node.decorator_list:
                    node.body = node.body if f"{file}:{node.lineno}" in called else []
            count += _typed_in(tree, ahead)
        return count


def _lines_ahead(frame: Any) -> range:
    """Those that a running function or script has yet to reach."""
    last = max(line or 0 for _, line in dis.findlinestarts(frame.f_code))
    return range(frame.f_lineno + 1, last + 1)


def _typed_in(node: ast.AST, ahead: list[range]) -> float:
    """The numbers in its short lists. A table or a file can be interpolated to any length."""
    if isinstance(node, ast.stmt):
        if any(node.lineno in lines for lines in ahead):
            return 0
        # The statement that is running may be a loop, all of which has run.
        ahead = [lines for lines in ahead if lines.start != node.lineno + 1]
    if isinstance(node, ast.Expr):
        called = ast.unparse(getattr(node.value, "func", node)).rpartition(".")[2]
        if isinstance(node.value, ast.Constant) or called.startswith(_WRITERS):
            return 0
    if isinstance(node, (ast.Constant, ast.List, ast.Tuple, ast.Dict)):
        typed = [part.value for part in ast.walk(node) if isinstance(part, ast.Constant)]
        count = sum(type(value) in (int, float, complex) for value in typed)
        if count >= _TABLE or any(_FILE_OR_TABLE.search(t) for t in typed if isinstance(t, str)):
            return math.inf
        return 0 if isinstance(node, ast.Constant) else count
    return sum(_typed_in(child, ahead) for child in ast.iter_child_nodes(node))
