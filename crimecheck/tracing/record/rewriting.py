"""Source, rewritten so that it reports its arithmetic and its calls to `_cc_`, the hooks.

Each function and loop keeps its original body beside the traced one, and asks the hooks which to
run. So a hot loop is traced for some turns and then runs at nearly full speed.

    y = f(x) + 1      becomes      y = _cc_.op(7, _cc_.leave(6, _cc_.enter(6, f, x)(...)), 1)

where 6 and 7 are the numbers of sites. This file rewrites statements, and `expressions` their
parts.
"""

from __future__ import annotations

import ast
import copy
import operator
from typing import Any

from crimecheck.tracing.record.expressions import (
    OPERATORS,
    ExpressionRewriter,
    hook,
    literal,
    may_pause,
)
from crimecheck.tracing.record.tape import REGIONS, SITES

# Code that watches the lives of objects would see that the tape holds them.
_LIFETIMES = {"weakref", "getrefcount", "tracemalloc", "gc"}
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


def instrument(tree: ast.Module, file: str, asserting: set[int]) -> ast.Module:
    """The module with its hooks. `asserting` are the lines that belong to assertions."""
    body = _Rewriter(tree, file, asserting).block(tree.body, True)
    return ast.fix_missing_locations(ast.Module(body, []))


def assert_lines(tree: ast.Module) -> set[int]:
    """Found beforehand, because pytest turns assertions into other statements."""
    asserts = [node for node in ast.walk(tree) if isinstance(node, ast.Assert)]
    return {line for node in asserts for line in range(node.lineno, (node.end_lineno or 0) + 1)}


def _unseen(node: Any) -> Any:
    """Take the line off code that the user did not write, so that coverage tools pass over it."""
    node.lineno = node.end_lineno = node.col_offset = node.end_col_offset = -1
    return node


def _words(node: ast.AST) -> set[str]:
    """The names of the variables and attributes in it."""
    return {getattr(part, "id", None) or getattr(part, "attr", "") for part in ast.walk(node)}


def _explains_an_assertion(node: ast.AST, asserting: set[int]) -> bool:
    """The `if` that pytest writes in the place of an `assert`."""
    return (
        isinstance(node, ast.If)
        and node.lineno in asserting
        and node.body[0].lineno == node.lineno
        and isinstance(node.body[-1], ast.Raise)
    )


def _goes_on_working(statements: list[ast.stmt]) -> bool:
    """Whether they compute a variable's value, and do not end the loop."""
    parts = [part for statement in statements for part in ast.walk(statement)]
    values = (part.value for part in parts if isinstance(part, (ast.Assign, ast.AugAssign)))
    ends = any(isinstance(part, (ast.Break, ast.Return, ast.Raise)) for part in parts)
    return not ends and any(isinstance(value, (ast.Call, ast.BinOp)) for value in values)


class _Rewriter(ExpressionRewriter):
    """Adds statements: assignments, branches, and the two bodies of functions and loops."""

    def __init__(self, tree: ast.Module, file: str, asserting: set[int]) -> None:
        super().__init__(tree, file, asserting)
        self.declared: list[ast.stmt] = []  # `global` may be said only once, before both bodies
        self.definitions: dict[ast.AST, Any] = {}  # both bodies define the same inner functions
        self.branches: dict[ast.AST, int] = {}  # and their `if`s have the same sites

    def block(self, body: list[Any], traced: bool) -> list[Any]:
        return [self.statement(node, traced) for node in body]

    def statement(self, node: Any, traced: bool) -> Any:
        """Functions have hooks even if a plain body defines them, since they may outlive it."""
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            if node not in self.definitions:
                self.definitions[node] = self.define(node)
            return self.definitions[node]
        if isinstance(node, ast.ClassDef):  # hooks would become its attributes' business
            new_class = copy.copy(node)
            new_class.body = self.block(node.body, False)
            return new_class
        if isinstance(node, (ast.Global, ast.Nonlocal)) and self.function:
            self.declared.append(node)
            return _unseen(ast.Pass())
        if isinstance(node, ast.Global):
            return ast.copy_location(ast.Pass(), node)
        if traced and isinstance(node, (ast.For, ast.While)):
            return self.loop(node)
        if _explains_an_assertion(node, self.asserting):
            return node
        new = copy.copy(node)
        for field in _BLOCKS:
            if isinstance(getattr(node, field, None), list):
                setattr(new, field, self.block(getattr(node, field), traced))
        if traced:
            self.current = node
            new = self.expressions(new)
        return self.with_branches_noted(node, new)

    def with_branches_noted(self, node: Any, new: Any) -> Any:
        """In a loop, a branch that only the untraced turns take may hide another study."""
        if not self.regions or self.regions[-1].name != "loop":
            return new
        if isinstance(node, ast.If):
            new.test = self.branch(node, new.test, node.body, node.orelse)
        elif isinstance(node, ast.Assign) and isinstance(new.value, ast.IfExp):
            new.value = copy.copy(new.value)
            new.value.test = self.branch(node, new.value.test, [node], [node])
        return new

    def branch(self, node: Any, test: ast.expr, *ways: list[ast.stmt]) -> Any:
        """The test, with a hook that notes which way it goes. Each way has a site."""
        if node not in self.branches:
            self.branches[node] = len(SITES)
            for statements in ways:
                site = SITES[self.site(node, "branch")]
                site.expression = ast.Module(statements, [])
                if _goes_on_working(statements):
                    self.regions[-1].branches.append(site)
        return hook("branch", self.branches[node], test, at=test)

    def expressions(self, node: Any) -> Any:
        """Hook the expressions of one statement, which must be a copy."""
        if isinstance(node, ast.AugAssign):
            return self.augmented(node)
        if isinstance(node, (ast.If, ast.Assert)):
            node.test = self.in_role(node.test, "test")
        elif isinstance(node, (ast.Assign, ast.AnnAssign, ast.Return, ast.Expr)) and node.value:
            node.value = self.visit(node.value)
        if isinstance(node, ast.Assign):
            if isinstance(node.targets[0], (ast.Tuple, ast.List)) and len(node.targets) == 1:
                node.value = hook("each", self.site(node, "item"), node.value, at=node.value)
            node.targets = [self.target(target) for target in node.targets]
        return node

    def target(self, node: Any) -> Any:
        """`a[i] = ...` stores through a hook. A name needs none: values are known by identity."""
        new = copy.copy(node)
        if isinstance(node, (ast.Tuple, ast.List)):
            new.elts = [self.target(part) for part in node.elts]
        elif isinstance(node, ast.Subscript):
            new.value = hook("into", self.site(node, "store"), self.visit(node.value), at=node)
            new.slice = self.visit(node.slice)
        elif isinstance(node, ast.Attribute):
            new.value = hook("assigning", node.value, node.attr, at=node)
        return new

    def augmented(self, node: ast.AugAssign) -> Any:
        """`a[i] += b` is a fetch, an operation and a store, and evaluates `a` and `i` once."""
        name, target = OPERATORS.get(type(node.op)), node.target
        if name is None or (isinstance(target, ast.Attribute) and target.attr.startswith("__")):
            return node
        site = self.site(node, name, getattr(operator, "i" + name.rstrip("_")))
        SITES[site].constants = (False, literal(node.value) is not None)
        value = self.operand(node.value)
        if isinstance(target, ast.Name):
            call = hook("op", site, ast.Name(target.id, ast.Load()), value, at=node)
            return ast.copy_location(ast.Assign([target], call, lineno=node.lineno), node)
        if isinstance(target, ast.Attribute):
            fetch, key = "fetch_attribute", ast.Constant(target.attr)
        else:
            fetch, key = "fetch_item", self.key(target)
        fetching = self.site(node, "item")
        self.site(node, "store")  # which the hook finds as the next one
        place = hook(fetch, fetching, self.visit(target.value), key, at=node)
        return ast.copy_location(ast.Expr(hook("update", site, place, value, at=node)), node)

    def define(self, node: Any) -> Any:
        """A function whose body is `if _cc_.on(number): traced; else: plain`."""
        number = self.region(node, node.name)
        saved = self.function, self.regions, self.declared
        self.function, self.regions, self.declared = REGIONS[number], (REGIONS[number],), []
        documented = ast.get_docstring(node) is not None
        body = node.body[documented:] or [_unseen(ast.Pass())]
        new, plain = copy.copy(node), self.block(body, False)
        if _words(node) & _LIFETIMES:
            both = self.guarded(number, "mute", plain, node)
        else:
            both = ast.If(_unseen(hook("on", number, at=node)), self.block(body, True), plain)
        new.body = [*node.body[:documented], *self.declared, _unseen(both)]
        self.function, self.regions, self.declared = saved
        return new

    def guarded(self, number: int, opening: str, body: list[Any], at: Any) -> Any:
        """The body in a span, which is closed however the body ends."""
        opened = _unseen(ast.Expr(_unseen(hook(opening, number, at=at))))
        closed = _unseen(ast.Expr(_unseen(hook("close", number, at=at))))
        return _unseen(ast.Try([opened, *body], [], [], [closed]))

    def loop(self, node: Any) -> Any:
        """A loop whose body is `if _cc_.turn(number): traced; else: plain`, inside a span."""
        names = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
        number = self.region(node, "loop", tuple(sorted(names)))
        new, before, self.current = copy.copy(node), self.regions, node
        if isinstance(node, ast.For):
            new.iter = hook("each", self.site(node, "item"), self.visit(node.iter), at=node.iter)
        self.regions += (REGIONS[number],)
        pauses = may_pause(node)
        turn = _unseen(hook("lazy_turn" if pauses else "turn", number, at=node))
        if isinstance(node, ast.While) and not isinstance(node.test, ast.Constant):
            test = ast.IfExp(hook("live", at=node), self.in_role(node.test, "test"), node.test)
            new.test = ast.copy_location(test, node.test)
        both = ast.If(turn, self.block(node.body, True), self.block(node.body, False))
        self.regions = before
        new.body, new.orelse = [_unseen(both)], self.block(node.orelse, True)
        return new if pauses else self.guarded(number, "open", [new], node)
