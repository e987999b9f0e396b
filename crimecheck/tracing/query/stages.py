"""Whether a function that both sides run is the whole model, or only its last stage.

    y = instrument(gaussian(2.0)) + noise
    fit(lambda p: instrument(lorentzian(p)), y)

Here the solver's `instrument` gives the data if it is handed the Gaussian, which it never is.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable
from typing import Any

from crimecheck.tracing.criteria import SMALL
from crimecheck.tracing.query.carrying import holds
from crimecheck.tracing.query.generators import Maker
from crimecheck.tracing.query.history import combines_points, only_moves, sources_of
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.operators import same_content, unexplained
from crimecheck.tracing.query.profile import Call
from crimecheck.tracing.query.replay import numbers, replay
from crimecheck.tracing.query.similarity import (
    FEW_PARAMETERS,
    flat,
    is_multiple,
    is_rescaled,
    norm,
    resemblance,
)
from crimecheck.tracing.query.swapping import alike_calls, changes_in, shape_of
from crimecheck.tracing.query.true_call import TrueCall
from crimecheck.tracing.query.uses import InLibrary, OnTheTape, Use
from crimecheck.tracing.record.tape import Node, ancestors, enclosing, latest, outermost
from crimecheck.tracing.routines import APPLYING, GRIDS

_MOST_GROUPS, _MOST_CALLS, _MOST_ORIGINS = 3, 20, 12


def is_the_whole_model(generator: Maker, use: Use, true_call: TrueCall, case: Inversion) -> bool:
    """An earlier stage must be shared too. Without one, the argument must be the truth itself."""
    upstream = generator.upstream()
    stages = [_swaps_of(earlier, use, generator) for earlier in upstream]
    if any(swaps and not any(swap.agrees for swap in swaps) for swaps in stages):
        return False
    truths = generator.truth_nodes(true_call)
    if any(
        _gives(swap, truth, generator) for swaps in stages for swap in swaps for truth in truths
    ):
        return True
    if generator.steps_in_time:  # it must be the step, and no mere observation of a state
        return any(earlier.place == generator.place for earlier in upstream)
    field = max(true_call.truths(), key=len)
    if _is_beyond_its_shapes(use, field):
        return False
    if field.size <= max(FEW_PARAMETERS, (case.data.observed.size + 1) / 2):
        return bool(truths) or field.size <= FEW_PARAMETERS
    holders = [node for node in truths if node.size == field.size or not node.numeric]
    others = _in_the_same_solver(generator, generator.key_of(true_call.made), use)
    is_whole = bool(holders) and _is_the_true_field(holders[0], others, use, true_call, case)
    if is_whole:
        case.share_grid(field.size)
    return is_whole


def _in_the_same_solver(earlier: Maker, key: Hashable, use: Use) -> list[Call]:
    """Its calls of a function that the generator ran."""
    solvers = {span for call in use.calls for span in enclosing(call.span.outer)}
    solvers -= {span for span in enclosing(earlier.span) if span.kind != "loop"}
    solvers.update(use.spans if isinstance(use, InLibrary) else ())
    others = earlier.profile.elsewhere(key, earlier.span)
    return [call for call in others if not solvers.isdisjoint(enclosing(call.span))]


def _swaps_of(earlier: Maker, use: Use, later: Maker) -> list[TrueCall]:
    """The same solver's searches with the function of an earlier stage."""
    key, made = earlier.ran[0]
    calls, own = _in_the_same_solver(earlier, key, use), {call.span for call in use.calls}
    if earlier.place != later.place and any(own & set(enclosing(call.span)) for call in calls):
        return []  # the later stage runs it too, which says nothing of an earlier one
    swaps = (TrueCall(made, group) for group in alike_calls(calls, made)[:_MOST_GROUPS])
    return [swap for swap in swaps if swap.is_a_search and swap.predictions]


def _gives(stage: TrueCall, argument: Node, generator: Maker) -> bool:
    """Whether the solver's earlier stage gives what the later one was handed, but for noise."""
    since = stage.made.span.start
    line = ancestors([argument], through=lambda node: node.index >= since)
    noise = [draw for draw in generator.history.draws if draw in line and draw.index >= since]
    clean = flat(replay(argument, {}, noise))
    return clean is not None and any(holds(flat(v), clean) for v in stage.predictions.values())


def _is_the_true_field(
    node: Node, others: list[Call], use: Use, true_call: TrueCall, case: Inversion
) -> bool:
    """Whether the solver looks for this field, and not for something that it was made from."""
    field = max(true_call.truths(), key=len)
    claimed = [numbers(met.truth) for met in case.comparisons if met.truth in case.data.signal]
    if any(is_multiple(truth, field) for truth in claimed):
        return True
    if not _varies_freely(use, true_call, field.size) or _weights_it_first(others, node, case):
        return False
    earlier = [origin for origin in _origins(node) if not is_rescaled(numbers(origin), field)]
    later = {parent for step in use.history.between(use.step.index) for parent in step.inputs}
    if node not in later and not later.isdisjoint(earlier):
        return False  # the study comes back to that one, and not to this
    origins = list(map(numbers, earlier))
    if case.estimate is None:
        return not origins
    estimate = numbers(case.estimate)
    return all(resemblance(estimate, v) <= resemblance(estimate, field) for v in origins)


def _keeps_its_shape(node: Node) -> bool:
    scales = node.name in ("mul", "truediv") and sum(given.size > 1 for given in node.parents) == 1
    return only_moves(node) or node.is_traced_call or (scales and node.kind == "op")


def _last_steps(fields: list[Node]) -> list[Node]:
    """Those that gave the fields their shape. To add or to paint makes a phantom, and is none."""
    steps = ancestors(fields, through=_keeps_its_shape)
    return [n for n in steps if not _keeps_its_shape(n) and n.name not in ("add", "sub", "store")]


def _weights_it_first(calls: list[Call], true: Node, case: Inversion) -> bool:
    """Whether the solver always applies an array to its field that the generator does not."""
    spans = [
        call.span for call in calls[:_MOST_CALLS] if call.span.kind == "user" or not call.depth
    ]
    given = [[a for a in span.args if type(a) is Node and a.size == true.size] for span in spans]
    steps = [step for arguments in given[1:] for step in _last_steps(arguments)]
    applying = [step for step in steps if step.name in ("mul", "truediv") or combines_points(step)]
    uses = Counter(given for step in set(applying) for given in step.parents if given.size > 1)
    theirs = [given for step in _last_steps([true]) for given in step.parents]
    fixed = (array for array, count in uses.items() if count > 1 and array is not case.data.node)
    return any(not any(same_content(array, other) for other in theirs) for array in fixed)


def _origins(field: Node) -> list[Node]:
    """Earlier fields that an operator may have made it from."""
    line = ancestors(parent for step in _last_steps([field]) for parent in step.parents)
    earlier = (node for node in line if node.numeric and node.size == field.size > 1)
    fields = (n for n in earlier if not any(source.name in GRIDS for source in sources_of(n)))
    return latest(fields, _MOST_ORIGINS)


def _is_beyond_its_shapes(use: Use, field: Any) -> bool:
    """The solver makes its fields of a few shapes, of which the true one cannot be made."""
    given = (node for call in use.calls[:1] if call.span.node for node in call.span.node.inputs)
    bases = (basis for node in given if node.name in APPLYING for basis in node.inputs[:1])
    return any(
        norm(unexplained(numbers(basis).reshape(basis.shape), field)) > SMALL * norm(field)
        for basis in bases
        if len(basis.shape) == 2 and basis.shape[0] == field.size and basis.index < use.step.index
    )


def _varies_freely(use: Use, true_call: TrueCall, size: int) -> bool:
    """Whether the solver's field is not made from fewer numbers, as far as can be seen."""
    if isinstance(use, InLibrary):
        calls: list[Any] = outermost(use.spans[0].samples)
        if not calls or calls[0].code is true_call.made.code:
            return True
        shapes = (shape_of(change.values[-1]) for change in changes_in(calls[-_MOST_CALLS:]))
        return sum(math.prod(shape) for shape in shapes if shape is not None) >= size
    assert isinstance(use, OnTheTape)

    def is_wide(node: Node) -> bool:
        return node.size * 2 > size or not node.numeric or node in use.work

    line = ancestors(use.turns[-1], through=is_wide)
    return any(node in line and node not in use.turns[-1] for node in use.meetings)
