"""A node as the script knows it: an expression in its own names, and the line that gives it."""

from __future__ import annotations

import ast
from typing import NamedTuple

from crimecheck.tracing.query.history import History, only_moves
from crimecheck.tracing.record.tape import Node, ancestors, enclosing

_MOST_HOPS = 4  # from a value to the variable that it ends up in
_MOST_USES = 8


class Name(NamedTuple):
    """The expression has the node's value once the statement at `location` has run."""

    expression: str
    location: str


def name_of_node(history: History, node: Node) -> Name | None:
    """The variable that it is assigned to, in the outermost function that it is handed up to."""
    named = [(alias, name) for alias in _aliases(history, node) if (name := assigned_name(alias))]
    if named:
        return min(named, key=lambda pair: len(enclosing(pair[0].span)))[1]
    return _as_written(node)


def _as_written(node: Node) -> Name | None:
    """The expression itself, unless to evaluate it would draw again or fit again."""
    site = node.site
    if site is None or site.statement is None or not isinstance(site.expression, ast.expr):
        return None
    is_its_value = node.kind in ("library", "user") or (node.kind == "op" and node.name != "call")
    steps = ancestors(
        [node], through=lambda n: n.site is not None and n.site.statement is site.statement
    )
    own = [step for step in steps if step.site and step.site.statement is site.statement]
    if not is_its_value or any(step.kind == "draw" or step.random or step.watch for step in own):
        return None
    expression = site.expression
    if node.name == "store" and isinstance(expression, ast.Subscript):
        expression = expression.value  # after `image[2:5] = 1`, the node is the whole image
    text = ast.unparse(expression)
    is_pytests = "@py" in text  # the variables that pytest adds to an assertion
    return None if is_pytests else Name(text, f"{site.file}:{site.statement.lineno}")


def _aliases(history: History, node: Node) -> list[Node]:
    """The node, and later ones that hold the same numbers."""
    found, level = [node], [node]
    for _ in range(_MOST_HOPS):
        children = [child for parent in level for child in history.children(parent)[:_MOST_USES]]
        level = [n for n in children if n.is_traced_call or (only_moves(n) and n.size == node.size)]
        found += level
    return found


def assigned_name(node: Node) -> Name | None:
    """The variable, if the node is the whole right-hand side of an assignment."""
    site = node.site
    if site is not None and site.variable:
        return Name(site.variable, site.location)
    if site is None or not isinstance(site.statement, (ast.Assign, ast.AugAssign, ast.AnnAssign)):
        return None
    statement = site.statement
    target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
    value = statement.value
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):  # a, b = 1.0, 2.0
        pairs = zip(target.elts, value.elts)
        target, value = next((pair for pair in pairs if pair[1] is site.expression), (target, None))
    if _picks_item(value, node):  # x = lstsq(A, y)[0]
        return Name(ast.unparse(target), f"{site.file}:{statement.lineno}")
    is_its_result = node.kind != "leaf" or site.name == "literal" or node.function is not None
    is_the_whole = site.expression is value or isinstance(site.expression, ast.AugAssign)
    if not is_the_whole or not is_its_result or node.kind == "pack":
        return None
    text = _part_of(target, node)
    return Name(text, f"{site.file}:{statement.lineno}") if text and "@py" not in text else None


def _picks_item(value: ast.expr | None, node: Node) -> bool:
    """Whether the expression takes this item, by its number or key, from a call's result."""
    if not (isinstance(value, ast.Subscript) and isinstance(value.slice, ast.Constant)):
        return False
    is_of_the_call = node.site is not None and value.value is node.site.expression
    is_an_item = node.kind == "op" and node.name == "call" and len(node.args) == 2
    return is_of_the_call and is_an_item and node.args[1] == value.slice.value


def _part_of(target: ast.expr, node: Node) -> str | None:
    """The whole target, or the part of it that an item of the call's result goes to."""
    is_an_item = node.kind == "op" and node.name == "call" and len(node.args) == 2
    key = node.args[1] if is_an_item else None
    if isinstance(target, (ast.Tuple, ast.List)):
        if type(key) is not int or key >= len(target.elts):
            return None
        part = target.elts[key]
        names = ast.unparse(part)
        return None if isinstance(part, ast.Starred) or names == "_" else names
    if not is_an_item:
        return ast.unparse(target)
    if node.function is getattr:
        return f"{ast.unparse(target)}.{key}"
    return f"{ast.unparse(target)}[{key!r}]" if type(key) in (int, str) else None
