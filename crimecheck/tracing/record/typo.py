"""The typo test: one function or operator is made wrong, for all its users alike."""

from __future__ import annotations

import ast
import functools
from typing import Any

from crimecheck.tracing.values import kind_of

ERROR = 0.1  # large enough that any check which can see it should


class Typo:
    """The error is planted in what is defined or assigned at `file` and `line`."""

    def __init__(self) -> None:
        self.file, self.line = "", 0
        self.calls = 0  # how many values it has made wrong

    def is_in(self, file: str) -> bool:
        return file == self.file

    def plant(self, tree: ast.Module, file: str) -> None:
        """Change the tree in place. A function on that line comes before an assignment."""
        if not self.is_in(file):
            return
        here = [node for node in ast.walk(tree) if _first_line(node) == self.line]
        functions = [node for node in here if isinstance(node, (ast.FunctionDef, ast.Lambda))]
        values = [node for node in here if isinstance(node, (ast.Assign, ast.Return))]
        for node in functions or values[:1]:
            if isinstance(node, ast.FunctionDef):
                node.decorator_list.append(ast.copy_location(_hook("mistyped"), node))
            elif isinstance(node, ast.Lambda):
                node.body = _made_wrong("wrong", node.body)
            elif node.value is not None:
                node.value = _made_wrong("wrong_operator", node.value)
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

    def wrong_operator(self, operator: Any) -> Any:
        """A matrix, a kernel, or an object that can be scaled as they can."""
        if kind_of(operator) != "object":
            return self.wrong(operator)
        try:
            scaled = (1 + ERROR) * operator
        except Exception:  # no value is then counted, and the report says so
            return operator
        self.calls += 1
        return scaled


def _first_line(node: ast.AST) -> int:
    decorators = getattr(node, "decorator_list", ())
    return min([getattr(node, "lineno", 0), *(decorator.lineno for decorator in decorators)])


def _made_wrong(hook: str, value: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Call(_hook(hook), [value], []), value)


def _hook(name: str) -> ast.expr:
    typo = ast.Attribute(ast.Name("_cc_", ast.Load()), "typo", ast.Load())
    return ast.Attribute(typo, name, ast.Load())


TYPO = Typo()
