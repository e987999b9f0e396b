"""What the instruments share for editing a syntax tree."""

from __future__ import annotations

import ast
import functools
import types
from typing import Any

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
# How the names of compilers end. They read a function's code, and would trip over a hook in it.
_COMPILERS = ("jit", "vectorize", "stencil", "cfunc", "kernel", "script", "numba")


class Planter(ast.NodeTransformer):
    """Edits one file's tree in place, but for the functions that Numba and its like compile."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.compiled: set[str] = set()

    def plant(self, tree: ast.Module) -> None:
        self.compiled = {  # as in `fast = njit(model)`
            getattr(call.args[0], "id", "")
            for call in ast.walk(tree)
            if isinstance(call, ast.Call) and call.args and _compiles(call.func, ("jit",))
        }
        self.visit(tree)

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, FUNCTIONS) and (
            node.name in self.compiled or any(map(_compiles, node.decorator_list))
        ):
            return node
        return super().visit(node)


def _compiles(node: ast.AST, endings: tuple[str, ...] = _COMPILERS) -> bool:
    words = [getattr(part, "id", None) or getattr(part, "attr", "") for part in ast.walk(node)]
    # JAX runs the function on symbols, which pass through the hooks unharmed.
    return "jax" not in words and any(word.endswith(endings) for word in words)


def statements(source: str, at: Any) -> list[Any]:
    """New code that bears the line of the node `at`, so that tracebacks stay true."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        ast.copy_location(node, at)
    return tree.body


def names_in(node: ast.AST, context: Any = ast.expr_context) -> set[str]:
    """The variables that a piece of code mentions, or with `ast.Store` those that it binds."""
    return {
        part.id
        for part in ast.walk(node)
        if isinstance(part, ast.Name) and isinstance(part.ctx, context)
    }


def is_given(statement: ast.stmt, text: str) -> bool:
    """Whether a statement that holds no others hands this expression to a call."""
    if hasattr(statement, "body"):
        return False
    calls = (node for node in ast.walk(statement) if isinstance(node, ast.Call))
    given = (part for call in calls for part in (*call.args, *(k.value for k in call.keywords)))
    return text in map(ast.unparse, given)


@functools.cache
def compiled(expression: str) -> types.CodeType:
    return compile(expression, "<role>", "eval")


@functools.cache
def names_of(expression: str) -> set[str]:
    """The variables in an expression that is given as text."""
    return names_in(ast.parse(expression.strip(), mode="eval"))


@functools.cache
def items_of(expression: str) -> list[str]:
    """The members of a role that is written as a tuple, such as `(a, k)`; else the role itself."""
    tree = ast.parse(expression.strip(), mode="eval").body
    is_group = isinstance(tree, (ast.Tuple, ast.List)) and names_in(tree)
    return [ast.unparse(item) for item in (tree.elts if is_group else [tree])]  # type: ignore[attr-defined]


def is_a_place(expression: str) -> bool:
    """Whether it is a variable or a part of one, and no result that is computed afresh."""
    tree = ast.parse(expression.strip(), mode="eval").body
    while isinstance(tree, (ast.Attribute, ast.Subscript)):
        tree = tree.value
    return isinstance(tree, ast.Name)


def is_a_slice(expression: str) -> bool:
    """Whether it picks some of an array's entries, and is no one item of a container."""
    tree = ast.parse(expression.strip(), mode="eval").body
    return isinstance(tree, ast.Subscript) and not isinstance(tree.slice, ast.Constant)
