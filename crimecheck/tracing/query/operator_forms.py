"""Following an operator to where it meets the data, by the steps that leave it the same one.

Its transpose, its spectrum, its inverse and its normal equations are the operator still. A part of
it, a coarser copy or one with other entries is another, and is not followed.
"""

from __future__ import annotations

from crimecheck.tracing.query.history import History, only_moves
from crimecheck.tracing.query.operators import acts_like_matrix
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import resemblance
from crimecheck.tracing.query.steps import is_library_work, solves
from crimecheck.tracing.record.tape import Node, ancestors, loop_of
from crimecheck.tracing.routines import APPLYING, FOURIER

_RECASTING = FOURIER | {
    *("conj", "conjugate", "flip", "flipud", "fliplr", "roll", "pad", "abs", "absolute", "square"),
    *("neg", "todense", "toarray", "vstack", "concatenate", "matrix", "diag", "where", "invert"),
}
_FACTORING = ("qr", "cholesky", "eigh", "eig", "cho_factor", "lu_factor")
_ALIKE = 0.5  # a library's result that correlates so with the operator is a changed copy of it


def carries_numbers(node: Node) -> bool:
    """One number, such as a norm, carries neither data nor an operator, unless a solver sums so."""
    return node.size != 1 or bool(node.depth) or loop_of(node) is not None


def uses_of_operator(history: History, operator: Node, data: Node) -> set[Node]:
    """What is computed from the whole operator as it is, apart from the data themselves."""
    line = ancestors([data]) - ancestors([operator])
    observed = history.after([data])
    uses, forms = {operator}, {operator}
    for node in history.between(operator.index + 1):
        if node in line or uses.isdisjoint(node.parents) or not carries_numbers(node):
            continue
        if node in observed or _keeps_it(node, uses, forms):
            uses.add(node)
            if not forms.isdisjoint(node.parents) and not (node in observed or _is_a_product(node)):
                forms.add(node)
    return uses - {operator}


def _is_a_product(node: Node) -> bool:
    """After one of these a regulariser may be added."""
    return node.name in APPLYING or node.name in ("pow", "square") or solves(node)


def _keeps_it(step: Node, uses: set[Node], forms: set[Node]) -> bool:
    """`forms` are the operator itself in other arrangements; `uses` are those and all since."""
    ours = max((parent for parent in step.parents if parent in uses), key=lambda node: node.size)
    if step.name == "attribute" and not ours.size:  # an object's grid or shape is not the object
        return acts_like_matrix(step.value) or callable(step.value)
    if forms.isdisjoint(step.parents) or step.kind in ("pack", "summary", "state", "user"):
        return True
    if solves(step) or step.name in _FACTORING:
        return True
    if only_moves(step) or step.name in _RECASTING:  # a solver may take it row by row
        return step.size * 2 > ours.size or not step.size or loop_of(step) is not None
    if is_library_work(step) and step.name not in APPLYING | {"mul", "add", "sub"}:
        return not resemblance(numbers(step), numbers(ours)) > _ALIKE
    return _is_algebra(step, ours, [p for p in step.parents if p not in uses and p.size != 1])


def _is_algebra(step: Node, ours: Node, others: list[Node]) -> bool:
    """`others` are the arrays in it that are not the operator's."""
    if step.name == "pow":
        return step.args[1:] == (2,)
    if step.name in APPLYING:  # with itself, with weights, or on a solver's start
        is_weighted = all(len(set(other.shape)) == 1 for other in others)
        return not step.size or is_weighted
    if step.name in ("mul", "truediv"):
        return not ours.size or all(other.size < ours.size for other in others)
    if step.name in ("add", "sub"):
        return not others
    return step.name == "store" or not step.size  # into a larger array, or into an object
