"""Whether the turns of a loop that were looked at speak for the rest.

A track may turn, or a sensor saturate, long after the first readings. A filter's model is then
right at first and wrong later, which is an honest test. So the rules for filters convict only if
nothing in the making of the readings could change course.
"""

from __future__ import annotations

import ast
from collections.abc import Container, Iterable, Iterator

from crimecheck.tracing.query.history import History, only_moves
from crimecheck.tracing.record.tape import (
    Node,
    Site,
    Span,
    ancestors,
    in_order,
    loop_of,
    loops_round,
)
from crimecheck.tracing.routines import APPLYING, ARITHMETIC, GRIDS

_LONG_ARRAY = 50  # entries: a longer one may run along the whole series, and a shorter is a state
_FIRST_TURNS = 3  # by when a loop with no branch has taken all its steps
_CHOOSING_BUILTINS = {"min", "max"}
_CHOOSING = _CHOOSING_BUILTINS | {"clip", "minimum", "maximum", "where", "sign"}
_CHOOSING |= {"piecewise", "interp"}
# What is built of these alone has one formula from its beginning to its end.
_UNIFORM = ARITHMETIC | APPLYING | GRIDS
_UNIFORM |= {"neg", "sin", "cos", "exp", "sqrt", "cumsum", "convolve", "lfilter", "column_stack"}
_UNIFORM |= {"stack", "dstack", "call", "iadd", "isub", "imul", "sum", "outer"}


def is_changed_late(node: Node, shared: Container[Site | None] = ()) -> bool:
    """Whether the untraced turns of its loops may compute it in another way.

    They may if its formulas hold a choice, or if a late branch sets a variable that they read
    or that holds it.
    The `shared` sites are the estimator's too, so a choice there is made on both sides.
    """
    loops = [loop for loop in loops_round(node) if loop.untraced_turns]
    if not loops:
        return False
    sites = {s.site for s in ancestors([node]) if s.span and s.index >= loops[-1].start}
    formulas = [s.expression for s in sites if s and s.expression and s not in shared]
    read = set().union(*map(_names, formulas))
    changed = {name for loop in loops for name in _changed_by_late_branches(loop)}
    is_overwritten = not changed.isdisjoint(_kept_in(node))
    is_redirected = not read.isdisjoint(changed | _CHOOSING_BUILTINS)
    return is_overwritten or is_redirected or any(map(_has_a_test, formulas))


def _kept_in(node: Node) -> set[str]:
    """The variables that its statement sets or adds to."""
    statement = node.site.statement if node.site else None
    is_simple = isinstance(statement, (ast.Assign, ast.AugAssign, ast.Expr))
    return set(_changed_by(statement)) if statement and is_simple else set()


def _changed_by_late_branches(loop: Span) -> Iterator[str]:
    for branch in loop.late_branches:
        yield from _changed_by(branch.expression) if branch.expression else ()


def _changed_by(statements: ast.AST) -> Iterator[str]:
    """The `x` of `x = 0`, of `x[k] = 0` and of `x.kick()`."""
    for part in ast.walk(statements):
        if isinstance(getattr(part, "ctx", None), ast.Store):
            yield from _names(getattr(part, "value", part))
        elif isinstance(part, ast.Expr) and isinstance(part.value, ast.Call):
            owner = getattr(part.value.func, "value", None)
            yield from _names(owner) if owner else ()


def _names(expression: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(expression) if isinstance(part, ast.Name)}


def _has_a_test(formula: ast.AST) -> bool:
    return any(isinstance(part, ast.Compare) for part in ast.walk(formula))


def changes_on_its_own(history: History, reading: Node, shared: set[Node]) -> bool:
    """Whether the making of the readings holds a choice, or a step that only later turns take.

    `shared` is what the filter runs or reads too, or what is checked otherwise.
    """
    shared_sites = {node.site for node in shared}
    last_in_loop = {loop_of(node): node for node in in_order(ancestors([reading]) - shared)}
    for loop, last in last_in_loop.items():
        turns = history.twins(last) if loop is not None else [reading]
        steps = _own_steps(turns[-1], shared_sites)
        repeated = [node for node in steps if loop_of(node) or node.size > _LONG_ARRAY]
        if any(map(_chooses, {node.site: node for node in repeated}.values())):
            return True
        if loop is not None and (
            _chooses_aside(history, loop, repeated, shared_sites)
            or _takes_a_new_step(history, loop, turns, steps)
            or _is_altered_later(history, loop, turns, shared)
            or is_changed_late(turns[-1], shared_sites)
        ):
            return True
    return False


def _own_steps(node: Node, shared: set[Site | None]) -> list[Node]:
    """The steps of the script itself that led to the node, but for those at the shared sites."""
    steps = (step for step in in_order(ancestors([node])) if step.site and step.site not in shared)
    return [step for step in steps if step.kind != "summary" and not step.depth]


def _chooses(node: Node) -> bool:
    formula = node.site.expression if node.site else None
    return node.name in _CHOOSING or (isinstance(formula, ast.expr) and _has_a_test(formula))


def _chooses_aside(
    history: History, loop: Span, steps: list[Node], shared: set[Site | None]
) -> bool:
    """Where `min(x, 6)` gives the whole number, that turn's reading does not come from the call."""
    statements = {step.site.statement for step in steps if step.site}
    choices = (node for node in history.between(loop.start, loop.end) if node.name in _CHOOSING)
    return any(n.site and n.site not in shared and n.site.statement in statements for n in choices)


def _takes_a_new_step(history: History, loop: Span, turns: list[Node], steps: list[Node]) -> bool:
    early = {node.site for node in history.between(0, turns[:_FIRST_TURNS][-1].index + 1)}
    return any(loop.start <= node.index < loop.end and node.site not in early for node in steps)


def _is_altered_later(history: History, loop: Span, turns: list[Node], shared: set[Node]) -> bool:
    """As by `if k > 60: z += bias`, which makes another node of only the later readings."""
    early = {use.site for turn in turns[:_FIRST_TURNS] for use in history.children(turn)}
    uses = ((turn, use) for turn in turns[_FIRST_TURNS:] for use in history.children(turn))
    altered = (use for turn, use in uses if use.name in ARITHMETIC and use.shape == turn.shape)
    return any(
        use.index < loop.end and use.site not in early and use not in shared for use in altered
    )


def is_overwritten_in_part(steps: Iterable[Node]) -> bool:
    """As by `readings[60:] += bias`, outside any loop."""
    stores = (node for node in steps if node.name == "store" and node.size > _LONG_ARRAY)
    return any(loop_of(node) is None and not _is_uniform(node) for node in stores)


def may_leave_late(reading: Node) -> bool:
    """Whether the readings after this one, which were not traced, may follow another formula."""
    line = ancestors([reading], through=lambda node: node.kind != "draw")
    last_in_loop = {loop_of(node): node for node in in_order(line) if node.kind != "summary"}
    if any(map(is_changed_late, last_in_loop.values())):
        return True
    return any(not _is_uniform(node) for node in line if node.size > _LONG_ARRAY and not node.depth)


def _is_uniform(node: Node) -> bool:
    """Whether this step treats the whole series alike."""
    if node.name == "store" or node.kind == "pack":  # turn by turn, or whole channels at once
        parts = node.parents[-1:] if node.name == "store" else node.parents
        is_by_channel = all(part.size >= max(node.shape, default=0) for part in parts)
        return is_by_channel or all(map(loop_of, parts))
    is_passed_on = node.is_traced_call or node.kind in ("draw", "summary") or only_moves(node)
    return is_passed_on or node.name in _UNIFORM
