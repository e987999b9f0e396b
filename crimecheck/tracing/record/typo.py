"""The typo test: one function is made wrong, for all its callers alike."""

from __future__ import annotations

import ast
import functools
from typing import Any

from crimecheck.tracing.values import kind_of

ERROR = 0.1


class Typo:
    def __init__(self) -> None:
        self.file, self.line = "", 0
        self.calls = 0

    def is_in(self, file: str) -> bool:
        return file == self.file

    def plant(self, tree: ast.Module, file: str) -> None:
        for node in ast.walk(tree) if self.is_in(file) else ():
            if isinstance(node, ast.FunctionDef):
                if min([node.lineno, *(each.lineno for each in node.decorator_list)]) == self.line:
                    node.decorator_list.append(ast.copy_location(_hook("mistyped"), node))
            elif isinstance(node, ast.Lambda) and node.lineno == self.line:
                node.body = ast.copy_location(ast.Call(_hook("wrong"), [node.body], []), node)
        ast.fix_missing_locations(tree)

    def mistyped(self, function: Any) -> Any:
        @functools.wraps(function)
        def wrong(*args: Any, **keywords: Any) -> Any:
            return self.wrong(function(*args, **keywords))

        return wrong

    def wrong(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self.wrong, value))
        if kind_of(value) in ("scalar", "array", "foreign"):
            self.calls += 1
            return value * (1 + ERROR)
        return value


def _hook(name: str) -> ast.expr:
    typo = ast.Attribute(ast.Name("_cc_", ast.Load()), "typo", ast.Load())
    return ast.Attribute(typo, name, ast.Load())


TYPO = Typo()
