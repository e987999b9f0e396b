"""Where in a file each role is read or set."""

from __future__ import annotations

import ast
import functools
from typing import Any

from crimecheck.tracing.lab.messages import Place
from crimecheck.tracing.lab.syntax import (
    FUNCTIONS,
    Planter,
    is_given,
    names_in,
    names_of,
    statements,
)

_LEAVES = (ast.Return, ast.Raise, ast.Break, ast.Continue)  # nothing runs after one of these
_BLOCKS = ("body", "orelse", "finalbody")


class RolePlanter(Planter):
    """Plants `_lab_.visit(role, ...)` after the statement at each role's line.

    A role with no line is searched for: it is planted after every statement that may change it.
    """

    def __init__(self, file: str, roles: dict[str, Place]) -> None:
        super().__init__(file)
        self.roles = {
            role: place
            for role, place in roles.items()
            if place["file"] == file or not place["line"]
        }
        self.scope: Any = None
        self.placed: set[str] = set()

    def plant(self, tree: ast.Module) -> None:
        for place in self.roles.values():
            if "inline" in place:
                _Naming(place).visit(tree)
        super().plant(tree)

    def generic_visit(self, node: Any) -> Any:
        outer = self.scope
        if isinstance(node, (ast.Module, ast.ClassDef, *FUNCTIONS)):
            self.scope = node
        first_line = node.body[0].lineno if isinstance(node, FUNCTIONS) else 0
        super().generic_visit(node)  # the innermost statement at a line takes its role
        for field in _BLOCKS if self.roles else ():
            if isinstance(block := getattr(node, field, None), list):
                setattr(node, field, self._block(block, outermost=node is self.scope))
        if isinstance(node, FUNCTIONS):
            # A role at the line of a `def` is one of the function's arguments.
            roles = self._placed_at(node.lineno, first_line - 1)
            given = {argument.arg for argument in ast.walk(node.args) if type(argument) is ast.arg}
            node.body[:0] = self._visits(roles + self._searching_for(given), node)
        self.scope = outer
        return node

    def _block(self, block: list[Any], outermost: bool) -> list[Any]:
        """The statements, each with the visits to the roles that it bears."""
        new = []
        for statement, following in zip(block, [*block[1:], None]):
            # Of several statements on one line, the last takes its roles.
            shares_line = following is not None and following.lineno == statement.end_lineno
            roles = self._placed_at(statement.lineno, statement.end_lineno - shares_line)
            roles += self._searched_at(statement, outermost)
            early = [role for role in roles if _comes_first(self.roles[role], statement)]
            new += [*self._visits(early, statement), statement]
            new += self._visits([role for role in roles if role not in early], statement)
        return new

    def _placed_at(self, first: int, last: int) -> list[str]:
        """The roles whose line lies in this range. Each is given out once."""
        lines = {role: place["line"] for role, place in self.roles.items()}
        roles = [role for role in lines if first <= lines[role] <= last and role not in self.placed]
        self.placed.update(roles)
        return roles

    def _searched_at(self, statement: Any, outermost: bool) -> list[str]:
        """The roles with no line that this statement may change."""
        if isinstance(statement, (ast.ImportFrom, ast.Import, ast.ClassDef, *FUNCTIONS)):
            return []
        # Nothing may come between a docstring and `from __future__ import`.
        if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
            return []
        # A method or an optimiser may change a value without naming it, so each of a scope's own
        # statements is a candidate. Within loops and branches, only the assignments are.
        if isinstance(self.scope, ast.Module) and outermost:
            return [role for role, place in self.roles.items() if not place["line"]]
        return self._searching_for(_bound_in(self.scope) if outermost else _assigned_by(statement))

    def _searching_for(self, names: set[str]) -> list[str]:
        """The roles with no line that read one of these variables."""
        return [
            role
            for role, place in self.roles.items()
            if not place["line"] and names & names_of(place["expression"])
        ]

    def _visits(self, roles: list[str], statement: Any) -> list[Any]:
        return [planted for role in roles for planted in self._visit(role, statement)]

    def _visit(self, role: str, statement: Any) -> list[Any]:
        """The planted code for one role after one statement."""
        names = names_of(self.roles[role]["expression"])
        is_settable = role != "model" and isinstance(self.scope, FUNCTIONS)
        # Only compiled code can bind a function's variable, so the planted code does that.
        local = sorted(names & _bound_in(self.scope)) if is_settable else []
        rebinding = "; ".join(f"{name} = _lab_.roles.rebound[{name!r}]" for name in local)
        facts = role, self.file, statement.lineno, bool(names & _updated_by(statement)), local
        return statements(f"if _lab_.visit{facts!r}: {rebinding or 'pass'}", at=statement)


class _Naming(ast.NodeTransformer):
    """Turns `solve(A, A @ x)` into `name = A @ x; solve(A, name)`, so that the data can be set."""

    def __init__(self, place: Place) -> None:
        self.place = place

    def visit(self, node: ast.AST) -> Any:
        name, text = self.place["expression"], self.place["inline"]
        if (
            isinstance(node, ast.stmt)
            and node.lineno == self.place["line"]
            and is_given(node, text)
        ):
            named = statements(f"{name} = {text}", at=node)[0]
            named.end_lineno = node.lineno
            return [named, _Replacing(text, name).visit(node)]
        return self.generic_visit(node)


class _Replacing(ast.NodeTransformer):
    def __init__(self, text: str, name: str) -> None:
        self.text, self.name = text, name

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.expr) and ast.unparse(node) == self.text:
            return ast.copy_location(ast.Name(self.name, ast.Load()), node)
        return self.generic_visit(node)


def _comes_first(place: Place, statement: Any) -> bool:
    """Whether a role is visited before its statement, and not after."""
    return place.get("before", False) or isinstance(statement, _LEAVES)


@functools.cache
def _bound_in(scope: Any) -> set[str]:
    """The variables that a function binds itself, its arguments among them."""
    found, pending = set(), list(ast.iter_child_nodes(scope))
    while pending:
        node = pending.pop()
        if isinstance(node, ast.arg):
            found.add(node.arg)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            found.add(node.id)
        elif not isinstance(node, (ast.Lambda, ast.comprehension, ast.ClassDef, *FUNCTIONS)):
            pending += ast.iter_child_nodes(node)
    return found


def _assigned_by(statement: Any) -> set[str]:
    """The variables on the left of an assignment, or that a call may append to."""
    if isinstance(statement, (ast.AugAssign, ast.AnnAssign)):
        return names_in(statement.target)
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return names_in(statement.value.func)
    return {name for target in getattr(statement, "targets", ()) for name in names_in(target)}


def _updated_by(statement: Any) -> set[str]:
    """Variables that are built up step by step, as in `y[i] = ...`: their last value is whole."""
    if isinstance(statement, ast.Assign) and all(
        isinstance(target, (ast.Name, ast.Attribute, ast.Tuple)) for target in statement.targets
    ):
        return set()
    return _assigned_by(statement)
