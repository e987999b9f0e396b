"""The rewriting of expressions: each operation, call and item goes through a hook.

    a * f(b)      becomes      _cc_.op(2, a, _cc_.leave(1, _cc_.enter(1, f, b)(...)))

Statements are left to `rewriting`.
"""

from __future__ import annotations

import ast
import copy
import operator
from typing import Any

from crimecheck.tracing.record.tape import REGIONS, SITES, Region, Role, Site

OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.USub: "neg",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Eq: "eq",
    ast.BitAnd: "and_",
    ast.BitOr: "or_",
    ast.Invert: "invert",
}
# These look at their caller's frame, or compute no numbers.
_UNTOUCHED_CALLS = {"super", "locals", "globals", "vars", "isinstance", "len", "range", "type"}
_PAUSES = (ast.Yield, ast.YieldFrom, ast.Await)


def _whole_numbers(tree: ast.Module) -> dict[str, int]:
    """Names given to whole numbers, which have no identity to be followed by."""
    found = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign):
            names, values = (
                getattr(side, "elts", [side]) for side in (node.targets[0], node.value)
            )
            for name, value in zip(names, values):
                if isinstance(name, ast.Name) and type(literal(value)) is int:
                    found[name.id] = literal(value)
    return found


def hook(name: str, *args: Any, at: Any, keywords: Any = ()) -> Any:
    """The call `_cc_.name(*args)`, on the line of `at`. Plain arguments become constants."""
    values: list[Any] = [arg if isinstance(arg, ast.AST) else ast.Constant(arg) for arg in args]
    method = ast.Attribute(ast.Name("_cc_", ast.Load()), name, ast.Load())
    return ast.copy_location(ast.Call(method, values, list(keywords)), at)


def may_pause(node: ast.AST) -> bool:
    """Whether it may stop half way and let other code run, so that no span can stay open."""
    return any(isinstance(part, _PAUSES) for part in ast.walk(node))


def literal(node: ast.AST) -> Any:
    """The number that is written here, with its sign; otherwise None."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        inner = literal(node.operand)
        return None if inner is None else -inner
    is_number = isinstance(node, ast.Constant) and type(node.value) in (int, float, complex)
    return node.value if is_number else None  # type: ignore[attr-defined]


class ExpressionRewriter:
    """Builds new nodes and changes none, so the two bodies can share what they have in common."""

    def __init__(self, tree: ast.Module, file: str, asserting: set[int]) -> None:
        self.file, self.asserting = file, asserting
        self.whole_numbers = _whole_numbers(tree)
        self.function: Region | None = None
        self.regions: tuple[Region, ...] = ()
        self.role: Role = ""
        self.current: ast.stmt | None = None  # the statement that is being rewritten

    def site(self, node: Any, name: str, operation: Any = None) -> int:
        """Register a site, and give its number."""
        site = Site(self.file, node.lineno, name, self.function)
        site.operation, site.regions = operation, self.regions
        site.expression, site.statement = node, self.current
        site.role = "assert" if node.lineno in self.asserting else self.role
        if name == "call" or isinstance(node, ast.BinOp):
            site.whole_numbers = self.named_in(node)
        SITES.append(site)
        return len(SITES) - 1

    def named_in(self, node: Any) -> dict[str, int]:
        """The variables that hold whole numbers, among a call's or an operator's own operands."""
        found = {}
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.Name) and child.id in self.whole_numbers:
                found[child.id] = self.whole_numbers[child.id]
            elif isinstance(child, (ast.List, ast.Tuple, ast.keyword, ast.Dict)):
                found.update(self.named_in(child))
        return found

    def region(self, node: Any, name: str, names: tuple[str, ...] = ()) -> int:
        """Register a function or a loop, and give its number."""
        first = min([node.lineno, *(mark.lineno for mark in getattr(node, "decorator_list", ()))])
        REGIONS.append(Region(self.file, first, name, names))
        REGIONS[-1].site.function, REGIONS[-1].definition = self.function, node
        return len(REGIONS) - 1

    def in_role(self, node: Any, role: Role) -> Any:
        before, self.role = self.role, role
        new = self.visit(node)
        self.role = before
        return new

    def operand(self, node: Any) -> Any:
        """A literal stays as it is, since the site of its operator notes it."""
        return node if literal(node) is not None else self.visit(node)

    def key(self, node: Any) -> Any:
        """`_cc_.keys[1:3, i]` gives what is between the brackets as a value."""
        keys = ast.Attribute(ast.Name("_cc_", ast.Load()), "keys", ast.Load())
        return ast.copy_location(ast.Subscript(keys, self.visit(node.slice), ast.Load()), node)

    def operation(self, node: Any, op: Any, *operands: Any) -> Any:
        name = OPERATORS[type(op)]
        site = self.site(node, name, getattr(operator, name))
        SITES[site].constants = (
            literal(operands[0]) is not None,
            literal(operands[-1]) is not None,
        )
        return hook("op", site, *map(self.operand, operands), at=node)

    def visit(self, node: Any) -> Any:
        """An expression with its hooks."""
        if (number := literal(node)) is not None:
            if type(number) is not float:  # whole numbers have no identity to be followed by
                return node
            return hook("literal", self.site(node, "literal"), number, at=node)
        if isinstance(node, ast.BinOp) and type(node.op) in OPERATORS:
            return self.operation(node, node.op, node.left, node.right)
        if isinstance(node, ast.UnaryOp) and type(node.op) in OPERATORS:
            return self.operation(node, node.op, node.operand)
        if isinstance(node, ast.Compare) and len(node.ops) == 1 and type(node.ops[0]) in OPERATORS:
            return self.operation(node, node.ops[0], node.left, node.comparators[0])
        if isinstance(node, ast.Call):
            return self.call(node)
        if isinstance(node, ast.Lambda):
            return self.define_lambda(node)
        if isinstance(node, (ast.ListComp, ast.GeneratorExp, ast.DictComp)):
            return self.comprehension(node)
        return self.other_expression(node)

    def other_expression(self, node: Any) -> Any:
        """Items, attributes, conditions and f-strings. Of the rest only the parts are hooked."""
        loaded = isinstance(getattr(node, "ctx", None), ast.Load)
        if isinstance(node, ast.Subscript) and loaded:
            site = self.site(node, "item")
            return hook("item", site, self.visit(node.value), self.key(node), at=node)
        if isinstance(node, ast.Attribute) and loaded and not node.attr.startswith("__"):
            site = self.site(node, "attribute")
            return hook("attribute", site, self.visit(node.value), node.attr, at=node)
        if isinstance(node, ast.IfExp) and not self.role:
            parts = self.in_role(node.test, "test"), self.visit(node.body), self.visit(node.orelse)
            return ast.copy_location(ast.IfExp(*parts), node)
        new = self.children(node)
        if isinstance(node, ast.Starred) and loaded:
            new.value = hook("each", self.site(node, "item"), new.value, at=node)
        if isinstance(node, ast.FormattedValue):
            new.value = hook("shown", self.site(node, "shown"), new.value, at=node.value)
        return new

    def children(self, node: Any) -> Any:
        """A copy of the node, with hooks in its parts."""
        new = copy.copy(node)
        for field, value in ast.iter_fields(node):
            if isinstance(value, (ast.expr, ast.keyword)):
                setattr(new, field, self.visit(value))
            elif isinstance(value, list):
                nested = (ast.expr, ast.keyword)
                setattr(new, field, [self.visit(v) if isinstance(v, nested) else v for v in value])
        return new

    def call(self, node: ast.Call) -> Any:
        """`f(x)` becomes `leave(site, enter(site, f, x)(*args(), **keywords()))`."""
        new = self.children(node)
        if isinstance(node.func, ast.Attribute):
            new.func = self.children(node.func)
        if isinstance(node.func, ast.Name) and node.func.id in _UNTOUCHED_CALLS:
            return new
        # The call itself stays in the user's frame, for the libraries that look at their caller.
        site = self.site(node, "call")
        callee = hook("enter", site, new.func, *new.args, at=node, keywords=new.keywords)
        args: list[Any] = [ast.Starred(hook("args", at=node), ast.Load())]
        made = ast.Call(callee, args, [ast.keyword(None, hook("keywords", at=node))])
        traced = hook("leave", site, ast.copy_location(made, node), at=node)
        owner = node.func.value if getattr(node.func, "attr", "") == "resize" else None  # type: ignore[attr-defined]
        if not isinstance(owner, (ast.Name, ast.Attribute)):
            return traced
        # NumPy refuses to resize an array that anything else holds, even a bound method.
        return ast.copy_location(ast.IfExp(hook("released", owner, at=node), node, traced), node)

    def define_lambda(self, node: ast.Lambda) -> Any:
        number = self.region(node, "lambda")
        saved = self.function, self.regions, self.role
        self.function, self.regions, self.role = REGIONS[number], (REGIONS[number],), ""
        new = copy.copy(node)
        new.body = ast.IfExp(hook("on", number, at=node), self.visit(node.body), node.body)
        self.function, self.regions, self.role = saved
        return new

    def comprehension(self, node: Any) -> Any:
        """A loop like any other. A generator expression has no span, since it runs piecemeal."""
        if any(clause.is_async for clause in node.generators) or may_pause(node):
            return node
        lazy = isinstance(node, ast.GeneratorExp)
        number, new, before = self.region(node, "loop"), copy.copy(node), self.regions
        new.generators = [copy.copy(clause) for clause in node.generators]
        for clause in new.generators:
            items = self.visit(clause.iter)
            clause.iter = hook("each", self.site(node, "item"), items, at=clause.iter)
        self.regions += (REGIONS[number],)
        field = "value" if isinstance(node, ast.DictComp) else "elt"
        plain, turn = getattr(node, field), hook("lazy_turn" if lazy else "turn", number, at=node)
        setattr(new, field, ast.IfExp(turn, self.visit(plain), plain))
        self.regions = before
        return new if lazy else hook("closed", hook("open", number, at=node), new, at=node)
