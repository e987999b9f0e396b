"""A forward routine and an inverse one that belong together. A part of the `closed_form` rule.

    sinogram = radon(image, angles)
    assert error(iradon(sinogram, angles), image) < 0.03

The inverse never evaluates a forward model, so nothing can be measured. Where both directions are
one routine, one module or one mesh, the crime is inferred, and called so. It never clears.
"""

from __future__ import annotations

from types import CodeType
from typing import Any

from crimecheck.tracing.criteria import round_trip_text
from crimecheck.tracing.query.inversion import (
    Function,
    Inferred,
    Inversion,
    functions_called,
    identity,
)
from crimecheck.tracing.query.models import UNCHANGED
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import flat, is_rescaled, relative, varies
from crimecheck.tracing.query.steps import is_library_work
from crimecheck.tracing.record.tape import Node, module_of, receiver_of

_TELLING_ARRAY = 30  # smaller arrays, such as shapes and weights, are equal on any mesh


def calls_of(nodes: list[Node], least: int = 1) -> set[Function]:
    """The user's functions that gave more than `least` numbers."""
    return functions_called(node for node in nodes if node.kind == "user" and node.size > least)


def find_round_trip(case: Inversion, evidence: str) -> None:
    seen = f"The input goes through a transform and then its inverse, {evidence}."
    case.find("round-trip", round_trip_text(seen), case.site.location)


def same_machinery(case: Inversion, step: Node, forward: list[Node], side: set[Node]) -> bool:
    """Whether it convicts. `side` is all that reaches the estimate by paths that avoid the data."""
    assert case.truth is not None
    is_field = case.truth.size > 1
    if (
        is_library_work(step)
        and (is_field or case.asserted)
        and _repeats_the_simulation(case, side)
    ):
        return True
    if not (is_field and _is_a_routine(step)):
        return False
    for maker in reversed(forward):
        if not _is_a_routine(maker) or maker.site is step.site or _is_altered(maker, case):
            continue
        is_one = _target(maker) is _target(step) and module_of(step.function) != "_operator"
        if is_one or _are_a_pair(maker, step):
            how = "one routine" if is_one else "a pair of routines from one module, on one grid"
            case.agreement = Inferred(f"the data are made and inverted by {how}")
            find_round_trip(case, f"by {how}")
            case.share(sorted(calls_of([maker]) if is_one else ()))
            return True
    return False


def _is_a_routine(node: Node) -> bool:
    return is_library_work(node) or node.kind == "user"


def _target(node: Node) -> Any:
    return getattr(node.function, "__func__", node.function)


def _is_altered(maker: Node, case: Inversion) -> bool:
    """Whether more than noise and a change of units lies between its result and the data."""
    is_comparable = maker.numeric and maker.size == case.data.node.size
    return is_comparable and not is_rescaled(numbers(maker), case.data.clean)


def _are_a_pair(maker: Node, step: Node) -> bool:
    if not (is_library_work(maker) and is_library_work(step)):
        return False
    one_module = module_of(maker.function) == module_of(step.function) != "_operator"
    owner = receiver_of(maker.function)
    return one_module or (owner is not None and owner is receiver_of(step.function))


def _repeats_the_simulation(case: Inversion, side: set[Node]) -> bool:
    """Whether the solver's set-up ran the code that made the data, and got the same arrays."""
    signal = case.data.signal
    made = [node.watch for node in signal if node.watch is not None]
    if not any(watch.solves for watch in made):
        return False
    later = (n for n in side - signal if n.index > case.data.node.index or not n.numeric)
    ours = [node.watch for node in later if node.watch is not None]
    equal: dict[CodeType, int] = {}
    for watch in made:
        for code in watch.outputs.keys() & watch.model_code:
            again = [array for other in ours for array in other.outputs.get(code, ())]
            for array in map(flat, watch.outputs[code]):
                if array.size >= _TELLING_ARRAY and varies(array) and _is_among(array, again):
                    equal[code] = array.size
    if not equal:
        return False
    case.agreement = Inferred(
        "the solver's set-up computed the very arrays that the simulation did, so it linearises "
        "the model that made the data"
    )
    case.share([identity(max(equal, key=equal.__getitem__))])
    case.share_grid(0)
    return True


def _is_among(vector: Any, arrays: list[Any]) -> bool:
    return any(relative(flat(array), vector) < UNCHANGED for array in arrays)
