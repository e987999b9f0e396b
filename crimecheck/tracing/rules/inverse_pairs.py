"""A forward routine and an inverse one that belong together.

    sinogram = radon(image, angles)
    assert error(iradon(sinogram, angles), image) < 0.03

The inverse never evaluates a forward model, so nothing can be measured. Where both directions are
one routine, one module or one mesh, the crime is inferred, and called so. It never clears.

The `closed_form` rule asks this of a result that met its truth (`same_machinery`). The rule here
starts from the forward call, and so needs no comparison and no replay.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator
from types import CodeType
from typing import Any

from crimecheck.tracing.criteria import round_trip_text
from crimecheck.tracing.query.history import (
    History,
    combines_points,
    first_per_site,
    is_shown,
    sources_of,
)
from crimecheck.tracing.query.inversion import (
    Function,
    Inferred,
    Inversion,
    functions_called,
    identity,
)
from crimecheck.tracing.query.losses import is_a_loss
from crimecheck.tracing.query.models import UNCHANGED
from crimecheck.tracing.query.noise import with_its_noise
from crimecheck.tracing.query.operators import same_content
from crimecheck.tracing.query.replay import numbers, replayed_numbers
from crimecheck.tracing.query.similarity import flat, is_rescaled, np, relative, resemblance, varies
from crimecheck.tracing.query.steps import is_library_work
from crimecheck.tracing.query.swapping import arrays_by_path
from crimecheck.tracing.record.tape import Node, ancestors, in_order, module_of, receiver_of
from crimecheck.tracing.rules.casebook import Casebook

_A_PAIR = "a pair of routines from one module, on one grid"
_MOST_CALLS, _MOST_COMPANIONS = 40, 4
_LIKE_A_FIELD = 0.5  # the least correlation of an estimate with its truth
_TELLING_ARRAY = 30  # smaller arrays, such as shapes and weights, are equal on any mesh


def calls_of(nodes: list[Node], least: int = 1) -> set[Function]:
    """The user's functions that gave more than `least` numbers."""
    return functions_called(node for node in nodes if node.kind == "user" and node.size > least)


def find_round_trip(case: Inversion, evidence: str) -> None:
    seen = f"The input goes through a transform and then its inverse, {evidence}."
    case.find("round-trip", round_trip_text(seen), case.site.location)


def transforms(book: Casebook) -> Iterator[Node]:
    """A library's routines that take a field and give another."""
    calls = (node for node in book.history.nodes if _is_a_transform(node) and not node.depth)
    return filter(book.is_unsettled, first_per_site(calls, 1)[:_MOST_CALLS])


def _is_a_transform(node: Node) -> bool:
    fields = [node, *node.inputs[:1]]
    return (
        is_library_work(node)
        and [n.numeric and n.size > _TELLING_ARRAY for n in fields] == [True] * 2
    )


def recognise_pair(book: Casebook, forward: Node) -> Inversion | None:
    """Look for its companion, which takes the result back to something like the argument."""
    history, truth = book.history, forward.inputs[0]
    companions = [node for node in companions_of(history, forward) if node.size == truth.size]
    data = with_its_noise(history, forward) if companions else None
    for back in first_per_site(companions, 1)[:_MOST_COMPANIONS]:
        assert data is not None
        true = numbers(truth)
        likeness = resemblance(numbers(back), true)
        is_restored = likeness > max(_LIKE_A_FIELD, resemblance(data.clean, true))
        if (
            is_restored
            and not _was_fitted_to(truth, back)
            and _are_only_weighted(back.inputs[0], data.node, truth)
        ):
            case = Inversion.at_step(history, back, data)
            is_looked_at = case.comparisons or any(map(is_shown, case.results))
            if data.noise or is_looked_at:
                case.truth, case.estimate, case.resembles_truth = truth, back, True
                case.agreement = Inferred(f"the data are made and inverted by {_A_PAIR}")
                find_round_trip(case, f"by {_A_PAIR}")
                return case
    return None


def companions_of(history: History, forward: Node) -> list[Node]:
    """The later routines that take its result, and may be its inverse."""
    later = in_order(history.after([forward]) - {forward})
    return [node for node in later if _is_a_transform(node) and _belong_together(forward, node)]


def _belong_together(forward: Node, back: Node) -> bool:
    """Two routines of one module with the same settings, and inner code or tables in common."""
    assert forward.watch is not None and back.watch is not None
    if _target(forward) is _target(back) or not _are_a_pair(forward, back):
        return False
    shares_code = not forward.watch.model_code.isdisjoint(back.watch.model_code)
    shares_a_table = any(np.size(v) > _TELLING_ARRAY for v in _settings_of(forward).values())
    return (shares_code or shares_a_table) and _are_set_alike(forward, back, forward.inputs[:1])


def _are_set_alike(forward: Node, back: Node, signal: Collection[Node]) -> bool:
    """Whether the inverse has all that the forward call has beside the signal.

    What only the forward call sets, the other leaves at a default that may be another value.
    """
    arrays = (given for given in forward.inputs if given not in signal)
    if not all(any(same_content(array, other) for other in back.inputs) for array in arrays):
        return False
    owner = receiver_of(forward.function)
    theirs, ours = _settings_of(forward), _settings_of(back)
    if owner is not None and owner is receiver_of(back.function):  # it may have filled its caches
        theirs = {key: value for key, value in theirs.items() if key in forward.keywords}
    return all(np.array_equal(ours.get(key, ()), value) for key, value in theirs.items())


def _settings_of(call: Node) -> dict[Any, Any]:
    """Its plain keywords, and the numbers that its object held."""
    assert call.watch is not None
    held = call.watch.settings
    plain = {
        k: v for k, v in {**held, **call.keywords}.items() if type(v) in (int, float, str, bool)
    }
    return {**plain, **arrays_by_path(held)}


def _are_only_weighted(given: Node, data: Node, truth: Node) -> bool:
    """Whether the inverse takes the data as they are, or times weights that a library computed."""
    steps = sources_of(given)
    products = [step for step in steps if step.name == "mul" and len(step.inputs) == 2]
    for signal, weights in (pair for step in products for pair in (step.inputs, step.inputs[::-1])):
        is_computed = any(map(is_library_work, sources_of(weights)))
        if data in sources_of(signal) and is_computed and truth not in ancestors([weights]):
            return True
    return data in steps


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
    if not (is_field and _is_a_routine(step)) or _was_fitted_to(case.truth, step):
        return False
    if any(is_a_loss(node) and case.truth in node.inputs for node in forward):
        return False  # the supposed truth is a goal, and the supposed data were steered towards it
    for maker in reversed(forward):
        if not _is_a_routine(maker) or maker.site is step.site or _is_altered(maker, step, case):
            continue
        if any(combines_points(node) for node in ancestors(maker.inputs) if node in forward):
            continue  # the truth went through another operator first
        is_one = _target(maker) is _target(step) and module_of(step.function) != "_operator"
        signal = {case.truth, *forward}
        if is_one or (_are_a_pair(maker, step) and _are_set_alike(maker, step, signal)):
            how = "one routine" if is_one else _A_PAIR
            case.agreement = Inferred(f"the data are made and inverted by {how}")
            find_round_trip(case, f"by {how}")
            case.share(sorted(calls_of([maker]) if is_one else ()))
            return True
    return False


def _was_fitted_to(truth: Node, step: Node) -> bool:
    """Whether its object learned from that array, as one that compresses or scales data does."""
    holders = step.extras[:1] if step.kind == "library" else ()
    return truth in ancestors(
        node for node in holders if not node.numeric and node.index < step.index
    )


def _is_a_routine(node: Node) -> bool:
    return is_library_work(node) or node.kind == "user"


def _target(node: Node) -> Any:
    return getattr(node.function, "__func__", node.function)


def _is_altered(maker: Node, step: Node, case: Inversion) -> bool:
    """Whether more than noise and a change of units lies between its result and the solver.

    A change may be undone on the way, as where the logarithm of a transmission is taken.
    """
    data = case.data
    if not (maker.numeric and maker.size == data.node.size):
        return False
    given = (node for node in step.inputs if node.size == maker.size and data.noise)
    stages = itertools.chain([data.clean], (replayed_numbers(n, {}, data.noise) for n in given))
    return not any(is_rescaled(numbers(maker), stage) for stage in stages)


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
