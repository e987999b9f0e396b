"""Whether a run may have been given measurements. They come from a file, or are typed in."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Mapping
from typing import Any

from crimecheck.tracing.lab.frames import stack

_LOOKS_OUTSIDE = ("open", "os.listdir", "os.scandir", "sqlite3.connect", "subprocess.Popen")
_FEWEST_READINGS = 6  # a shorter list is of parameters, sizes or limits
# Compiled code opens files unheard, so their names count. So do numbers that are typed as text.
_FILE_OR_TABLE = re.compile(rf"\.[A-Za-z]\w{{1,4}}$|(?:\d[^\w.]+[\d.]*){{{_FEWEST_READINGS}}}")
_WRITERS = ("save", "write", "to_", "print")


class Readings:
    """`sources` are the user's files that have been compiled so far, by their names."""

    def __init__(self, sources: Mapping[str, str]) -> None:
        self.sources, self.has_looked_outside = sources, False
        sys.addaudithook(self._hear)

    def _hear(self, event: str, _: Any) -> None:
        if event not in _LOOKS_OUTSIDE or self.has_looked_outside:
            return
        for frame in stack(sys._getframe(1)):
            if frame.f_code.co_filename in self.sources:
                self.has_looked_outside = True
            if self.has_looked_outside or frame.f_code.co_filename.startswith("<frozen importlib"):
                return

    def are_possible(self) -> bool:
        """If not, every number so far was computed or drawn by the code."""
        return self.has_looked_outside or any(
            _has_readings(ast.parse(source)) for source in self.sources.values()
        )


def _has_readings(node: ast.AST) -> bool:
    if isinstance(node, ast.Expr):
        is_writing = ast.unparse(getattr(node.value, "func", node)).rpartition(".")[2]
        if isinstance(node.value, ast.Constant) or is_writing.startswith(_WRITERS):
            return False
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str) and bool(_FILE_OR_TABLE.search(node.value))
    if isinstance(node, (ast.List, ast.Tuple, ast.Dict)):
        typed = [part.value for part in ast.walk(node) if isinstance(part, ast.Constant)]
        if sum(type(value) in (int, float, complex) for value in typed) >= _FEWEST_READINGS:
            return True
    return any(map(_has_readings, ast.iter_child_nodes(node)))
