"""Which steps of a run could be an inversion, and which of their inputs the data."""

from __future__ import annotations

from typing import Any

from crimecheck.tracing.query.history import RESHAPING, History, is_plot
from crimecheck.tracing.query.inversion import latest
from crimecheck.tracing.query.operators import (
    acts_like_matrix,
    is_operator,
)
from crimecheck.tracing.query.steering import given_to, steers
from crimecheck.tracing.record.library_calls import SOLVING_ROUTINES
from crimecheck.tracing.record.tape import (
    Node,
    Span,
    ancestors,
    in_order,
    loops_round,
    module_of,
)

APPLYING = {"matmul", "dot", "einsum", "tensordot"}


FOURIER = {"fft", "fft2", "fftn", "rfft", "rfft2", "rfftn", "fftshift", "ifftshift"}


REGRESSIONS = {"fit", "linear_regression"}


def is_library_work(node: Node) -> bool:
    if node.kind != "library" or node.watch is None or is_plot(node):
        return False
    arithmetic = module_of(node.function) == "_operator"
    if arithmetic and not any(acts_like_matrix(each.value) for each in node.inputs):
        return False
    return bool(node.watch.model_code)


def solves(node: Node) -> bool:
    """Whether a call reaches a solving routine, or iterates on arrays."""
    if node.kind != "library" or is_plot(node):
        return False
    if node.name in SOLVING_ROUTINES or (
        node.name in REGRESSIONS and module_of(node.function).startswith(("numpy", "stat"))
    ):
        return True
    watch = node.watch
    return watch is not None and (
        watch.solves
        or any(
            watch.counts[code] >= 5
            for code, kept in watch.outputs.items()
            if kept and kept[0].size >= 8
        )
    )


def may_invert(node: Node) -> bool:
    """A step at which data could meet what is to undo them."""
    if node.kind == "library" and not is_plot(node):
        builds = isinstance(node.function, type)  # the object that it builds is looked into later
        return (
            solves(node)
            or (is_library_work(node) and not builds)
            or node.name in APPLYING
            or node.name in REGRESSIONS
        )
    if node.kind != "op" or len(node.inputs) != 2 or node.size < 2:
        return False
    if node.name == "matmul":
        return True
    large = all(each.size >= 4 for each in node.inputs)
    if (
        node.name in ("mul", "truediv")
        and large
        and any(_is_spectrum(each) for each in node.inputs)
    ):
        return True
    return node.name in ("sub", "truediv") and large and loop_of(node) is not None


def _is_spectrum(node: Node) -> bool:
    near = ancestors(
        [node], through=lambda each: each.kind == "user" or (each is node and each.name == "mul")
    )
    return any(each.name in FOURIER for each in near)


def loop_of(node: Node) -> Any:
    return next(iter(loops_round(node)), None)


def stages_of(node: Node, operator_side: set[Node]) -> list[Node]:
    """The data as the solver takes them, and as they were before it reshaped or weighted them."""
    found: list[Node] = []
    stack = [node]
    while stack and len(found) < 6:
        node = stack.pop()
        found.append(node)
        arrays = [each for each in node.parents if each.numeric and each.size >= 3]
        if (
            node.kind == "user"
            or node.name in RESHAPING
            or node.name in FOURIER
            or node.name in ("concatenate", "hstack", "vstack", "pad")
        ):
            stack += (
                arrays[:1]
                if node.kind != "library"
                else [
                    one
                    for each in arrays[:1]
                    for one in (each.inputs[:1] if each.kind == "pack" else [each])
                ]
            )
            stack += [
                one
                for each in node.parents
                if each.kind == "pack" and not each.numeric
                for one in each.inputs[:1]
            ]
        elif node.name in ("mul", "matmul", "dot") and node.kind == "library" and len(arrays) == 1:
            operators = [each for each in node.parents if acts_like_matrix(each.value)]
            stack += arrays if any(_is_from(each, operator_side) for each in operators) else []
        elif node.name in ("mul", "truediv", "sub", "matmul", "dot") and len(arrays) == 2:
            stack += [
                each
                for each in arrays
                if not _is_from(each, operator_side)
                and all(_is_from(one, operator_side) for one in arrays if one is not each)
            ]
    return found


def _is_from(node: Node, side: set[Node], depth: int = 3) -> bool:
    arrays = [each for each in node.parents if each.size != 1]
    return node in side or (
        depth > 0 and bool(arrays) and all(_is_from(each, side, depth - 1) for each in arrays)
    )


def loop_as_call(history: History, loop: Span) -> Node | None:
    """A loop as one step, if it is given a matrix: a solver may take that row by row."""
    given = in_order(
        each for each in given_to(history, loop)[1] if each.size >= 3 or is_operator(each)
    )[::-1]
    if not any(map(is_operator, given)):
        return None
    node = Node("summary", loop.site, loop.outer, loop.end)
    node.function, node.args = loop, tuple(sorted(given, key=is_operator))
    node.parents = node.args
    return node


def arrays_in(history: History, solver: Node, inputs: list[Node]) -> list[Node]:
    """The arrays that a step is given, also inside the objects of a framework."""
    found = [each for each in solver.inputs if each.numeric and each.size >= 3][:4]
    if solver.kind == "op":
        found = [each for each in found if is_noisy(history, each)] or found
    if is_library_work(solver) and (solves(solver) or solver.name in REGRESSIONS):
        wrapped = latest(
            ancestors(
                [each for each in inputs if not each.numeric], through=lambda each: not each.numeric
            ),
            200,
        )
        made = [
            one
            for each in wrapped
            if each.random and not each.numeric
            for one in history.children.get(each, ())
            if one.function is getattr
        ]
        found += [
            each
            for each in made + wrapped
            if each.numeric and each.size >= 3 and not is_operator(each)
        ][:6]
    return found


def is_noisy(history: History, node: Node) -> bool:
    line = ancestors(
        [node], through=lambda each: each.size >= node.size and each.name not in APPLYING
    )
    return any(each in line and each.size <= 2 * node.size for each in history.draws)


def is_the_matrix(given: Node, solver: Node) -> bool:
    if given not in solver.inputs:
        return False
    if solver.name in APPLYING or solver.kind == "summary":
        return any(
            0 < len(each.shape) < len(given.shape) and each.numeric for each in solver.inputs
        )
    if solver.name in REGRESSIONS and len(solver.args) > 1:
        return given is solver.args[0]
    routine = solver.name in SOLVING_ROUTINES and not is_library_work(solver)
    first = next((each for each in solver.inputs if each.size > 2 or not each.numeric), None)
    return routine and given is first and (len(given.shape) == 2 or solver.name.endswith("fit"))


def inverts(
    history: History, solver: Node, given: Node, others: list[Node], results: set[Node]
) -> bool:
    """Applying an operator is inverting only if it solves, or is fed back, or undoes noisy data."""
    if solver.kind == "summary":  # a whole loop
        return steers(history, given, solver.function)
    if solves(solver) or solver.name in REGRESSIONS:
        return True
    if solver.name in ("sub", "truediv") and (loop := loop_of(solver)) and given.index < loop.start:
        return any(
            each.site is solver.site and each is not solver for each in results
        ) or given in ancestors(others)
    if solver.name == "sub":
        return False
    if is_noisy(history, given):
        return True
    near = latest(ancestors(others, [given]), 40)
    later = [each for each in in_order(results)[:12] if each.kind == "library"]
    later = [each for each in later if each.watch is None or each.watch.solves]
    return (
        any(solves(each) for each in near + later)
        or solver.name == "truediv"
        or is_library_work(solver)
    )
