"""A forward routine and an inverse one that belong together."""

from __future__ import annotations

from typing import Any

from crimecheck.tracing.query.inversion import Function, Inversion, functions_called, identity
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import (
    flat,
    is_constant,
    is_rescaled,
    relative,
)
from crimecheck.tracing.query.steps import is_library_work
from crimecheck.tracing.record.tape import Node, module_of


def calls_of(nodes: list[Node], least: int = 1) -> set[Function]:
    return functions_called(each for each in nodes if each.kind == "user" and each.size > least)


def round_trip(case: Inversion, evidence: str) -> None:
    message = (
        f"The input goes through a transform and then its inverse, {evidence}. A convention that "
        "is wrong both ways cancels. Test each way against a closed form or measured values."
    )
    case.find("round-trip", message, case.site.location)


def same_machinery(
    case: Inversion, step: Node, forward: list[Node], ours: set[Node], truth: Node
) -> bool:
    """One routine, one module or one mesh for both directions."""
    asserted = any(each.asserted for each in case.comparisons)
    if is_library_work(step) and (truth.size > 1 or asserted) and _reproduces(case, ours):
        return True
    makers = [
        each
        for each in forward
        if (is_library_work(each) or each.kind == "user") and each.site is not step.site
    ]
    if not makers or not (is_library_work(step) or step.kind == "user"):
        return False
    for maker in makers[::-1]:
        one_routine = _target(maker) is _target(step) and module_of(step.function) != "_operator"
        paired = (
            is_library_work(step)
            and is_library_work(maker)
            and (
                (
                    module_of(maker.function) == module_of(step.function)
                    and module_of(step.function) != "_operator"
                )
                or (_holder(maker) is not None and _holder(maker) is _holder(step))
            )
        )
        untouched = (
            is_rescaled(numbers(maker), case.data.clean)
            or not maker.numeric
            or maker.size != case.data.node.size
        )
        if (one_routine or paired) and untouched and truth.size > 1:
            case.mismatch = (0.0, None)
            round_trip(
                case,
                "by one routine"
                if one_routine
                else "by a pair of routines from one module, on one grid",
            )
            case.notes.append(
                "The forward half of that pair is taken as the solver's model. It made the data, "
                "so they do not differ from it."
            )
            case.share(sorted(calls_of([maker]) if one_routine else ()))
            return True
    return False


def _target(node: Node) -> Any:
    return getattr(node.function, "__func__", node.function)


def _holder(node: Node) -> Any:
    return getattr(node.function, "__self__", None)


def _reproduces(case: Inversion, ours: set[Node]) -> bool:
    """Whether the solver's set-up ran the code that made the data, and got the same arrays."""
    made = [each.watch for each in case.data.signal if each.watch is not None]
    if not any(each.solves for each in made):
        return False
    theirs = [
        (code, array)
        for watch in made
        for code, kept in watch.outputs.items()
        for array in kept
        if array.size >= 30 and code in watch.model_code and not is_constant(array.ravel())
    ]
    equal = [
        (array.size, code)
        for each in ours
        if each.watch is not None and each not in case.data.signal
        for code, array in theirs
        if any(relative(flat(one), flat(array)) < 1e-9 for one in each.watch.outputs.get(code, ()))
    ]
    if not equal:
        return False
    case.mismatch = (0.0, None)
    case.share([identity(max(equal, key=lambda each: each[0])[1])])
    case.share_grid(0)
    case.notes.append(
        "The solver's set-up computed the very arrays that the simulation did, so it linearises "
        "the model that made the data."
    )
    return True
