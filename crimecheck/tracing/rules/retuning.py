"""Work on data that were cleared, with the very operator on which they were cleared.

    x = tikhonov(weight)                                              this is read, and cleared
    weight = brentq(lambda w: norm(A @ tikhonov(w) - y) - noise, 0, 1)   and this cannot be

A search for the regulariser's weight looks like a fit of one parameter, and an iteration may be
read only in part. Neither has a model of its own, so neither is a further validation.
"""

from __future__ import annotations

from crimecheck.tracing.query.history import SMALLEST_FIELD, History, is_shown, only_moves
from crimecheck.tracing.query.inversion import Inversion, functions_behind
from crimecheck.tracing.query.operators import is_operator, is_transposed
from crimecheck.tracing.query.steps import DECOMPOSING
from crimecheck.tracing.record.tape import Node, ancestors
from crimecheck.tracing.routines import APPLYING, GRIDS
from crimecheck.tracing.rules.casebook import Casebook


def merge_retunings(book: Casebook) -> None:
    """Make each undecided case of that kind a part of the one that was cleared."""
    cleared = [case for case in book.cases if case.clears and case.model_operator is not None]
    for case in [case for case in book.cases if _is_undecided(case)]:
        owner = next((other for other in cleared if _repeats(book.history, case, other)), None)
        if owner is not None:
            owner.results = owner.results | case.results
            owner.solver_steps += case.solver_steps
            book.drop([case])


def _is_undecided(case: Inversion) -> bool:
    is_open = case.agreement is None or bool(case.may_validate)
    return is_open and not case.is_ambiguous and bool(case.solver_steps)


def _repeats(history: History, case: Inversion, cleared: Inversion) -> bool:
    """Whether it takes the same data and operator, and nothing else that could be a model."""
    operator, data = cleared.model_operator, cleared.data.node
    assert operator is not None
    stages = ancestors([case.data.node], through=lambda n: only_moves(n) or n.name in APPLYING)
    forms = ancestors([operator], through=lambda node: only_moves(node) or is_transposed(node))
    steps = set(case.solver_steps)
    given = {parent for step in steps if not is_shown(step) for parent in step.parents} - steps
    algebra = ancestors(given - history.after([data]), through=_is_algebra)
    if data not in stages or forms.isdisjoint(algebra):
        return False
    if any(step in forms for step in steps):
        return False  # the search builds the operator, and may change it
    work = history.after([data, *forms])
    others = (node for node in given - work if node.size >= SMALLEST_FIELD or is_operator(node))
    generator = functions_behind(cleared.data.signal)
    if not generator.isdisjoint(functions_behind(steps) - functions_behind({data})):
        return False
    theirs = ancestors(cleared.results, {data})
    return all(_is_plain(node, theirs) for node in others)


def _is_algebra(node: Node) -> bool:
    """The operator is still the same one in its normal equations, and in its singular values."""
    return only_moves(node) or node.name in APPLYING | DECOMPOSING


def _is_plain(node: Node, theirs: set[Node]) -> bool:
    """A start or an identity; or a matrix, such as a penalty's, that the cleared solver has too."""
    return (node.name in GRIDS and not node.name.endswith("space")) or (
        is_operator(node) and node in theirs
    )
