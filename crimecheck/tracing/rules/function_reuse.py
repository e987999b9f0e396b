"""One function for both sides, where the solver's whole model cannot be recovered.

    y = blur(truth) + noise
    x = cg(LinearOperator(shape, lambda v: blur(blur(v)) + weight * v), blur(y))

The data are the function's result and noise, and the solver calls it with other unknowns: on a
grid, inside a linear operator or deep in a framework. The solver's call is made again with the
generator's unknowns, and must give the generator's result. It never clears.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from crimecheck.tracing.query.compiled import symbols_in
from crimecheck.tracing.query.history import SMALLEST_FIELD, History, first_per_site, is_plot, place
from crimecheck.tracing.query.inversion import Inversion, Measured, identity
from crimecheck.tracing.query.models import UNCHANGED, slots
from crimecheck.tracing.query.noise import Data, arrives_unchanged, with_its_noise
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import flat, is_multiple, np, relative
from crimecheck.tracing.query.steering import searches
from crimecheck.tracing.query.steps import FEWEST_DATA, is_library_work, solves
from crimecheck.tracing.record.draws import no_noise
from crimecheck.tracing.record.library_calls import LARGEST_COPIED, SampledCall
from crimecheck.tracing.record.probing import spying
from crimecheck.tracing.record.tape import (
    Node,
    Site,
    ancestors,
    enclosing,
    in_order,
    loop_of,
    loops_round,
    outermost,
)
from crimecheck.tracing.routines import APPLYING, SELECTING
from crimecheck.tracing.rules.casebook import Casebook
from crimecheck.tracing.values import as_array, attributes, copy_of, kind_of, like

_MOST_MAKERS, _MOST_USES = 60, 6
_MANY = 5  # calls or scores, for one to be picked out of them


class Use(NamedTuple):
    """A solver's calls of the function."""

    site: Site
    calls: list[SampledCall]
    step: Node  # where they meet the data
    largest_unknown: float  # the size of the solver's own; 0 if it has no function to show that


def makers(book: Casebook) -> Iterator[Node]:
    """Calls whose result may have become data."""
    history = book.history
    outer = (n for n in history.nodes if n.numeric and n.size >= FEWEST_DATA and not n.depth)
    calls = (node for node in outer if node in history.user_calls or is_library_work(node))
    # Those that come first make the data, and the later ones belong to the solver.
    return filter(book.is_unsettled, first_per_site(calls, 1)[:_MOST_MAKERS])


def recognise_reuse(book: Casebook, maker: Node) -> Inversion | None:
    """`maker` is a call whose result may have become data."""
    history = book.history
    holder = history.user_calls.get(maker) or maker.watch
    first_calls = [calls[0] for calls in holder.samples.values() if calls] if holder else []
    if not first_calls:
        return None
    made = min(first_calls, key=lambda call: call.depth)
    data, factor = _data_from(history, maker)
    uses = _in_libraries(history, made, data), _on_the_tape(history, maker, made.code, data)
    for use in itertools.islice(itertools.chain(*uses), _MOST_USES):
        case = Inversion.at_step(history, use.step, data, use.step.index)
        case.site = use.site
        unknowns = [name for name in made.variables if _varies(name, use.calls, made)]
        values = [flat(made.variables[name]) for name in unknowns] + [factor]
        fields = [v for v in values if v is not None and v.size * 2 > data.node.size + 1]
        if unknowns and _is_a_validation(history, case, maker, use, fields):
            misfit = _swapped(use.calls[-1], made, unknowns)
            if misfit < UNCHANGED:
                case.agreement = Measured(misfit)
                case.share([identity(made.code)])
                if fields and use.largest_unknown:
                    case.share_grid(fields[0].size)
                return case
    return None


def _is_a_validation(
    history: History, case: Inversion, maker: Node, use: Use, fields: list[Any]
) -> bool:
    """Whether the function is the solver's whole model, and its result the data."""
    data, truths = case.data, [numbers(met.truth) for met in case.comparisons]
    for field in fields:
        # A long argument may be another model's output, unless it is what the solver recovers.
        is_recovered = any(is_multiple(t, field) or is_multiple(t, data.clean) for t in truths)
        if field.size > use.largest_unknown and not is_recovered:
            return False
    has_offset = data.node is not maker and data.node.size == maker.size
    if has_offset and data.noise and not is_multiple(data.clean, numbers(maker)):
        # That is a discrepancy, unless a regression takes it up.
        return any(solves(node) for node in history.children(data.node))
    if data.noise:
        return True
    # With no noise to mark them, data are made before the search, and from a claimed truth.
    is_claimed = any(met.truth in maker.inputs for met in case.comparisons)
    return is_claimed and set(loops_round(maker)).isdisjoint(enclosing(use.step.span))


def _swapped(theirs: SampledCall, made: SampledCall, unknowns: list[str]) -> float:
    """How far the solver's call, given the generator's unknowns, is from the generator's result."""
    buffers = made.variables.keys() & {"out"}  # NumPy's name for where a result is to be put
    again = _quietly(theirs, {name: made.variables[name] for name in [*unknowns, *buffers]})
    misfit = relative(again, _quietly(made, {}))
    return math.inf if misfit < UNCHANGED and _is_pointwise(made, unknowns, again) else misfit


def _data_from(history: History, maker: Node) -> tuple[Data, Any]:
    """The result with its noise. A matrix is first applied to a vector, which is given too."""
    signal, factor = maker, None
    for child in history.children(maker)[:3] if len(maker.shape) == 2 else ():
        if child.name in APPLYING and child.shape == maker.shape[:1]:
            signal = child
            factor = next((numbers(node) for node in child.parents if node is not maker), None)
    data = with_its_noise(history, signal, any_offset=signal is maker)
    works_on_data = any(given.size * 4 > maker.size > SMALLEST_FIELD for given in maker.inputs)
    if maker.random and not data.noise and not works_on_data:  # it draws its own
        span = history.user_calls.get(maker)
        start = span.start if span else maker.index
        data = data._replace(noise=[n for n in history.draws if start <= n.index <= maker.index])
    return data, factor


def _in_libraries(history: History, made: SampledCall, data: Data) -> Iterator[Use]:
    """Library calls that are given the data, and call the function again and again."""
    for span in searches(history):
        samples, step = span.all_samples, span.node
        calls = samples.get(made.code, [])
        # A compiler needs to call it only once.
        is_repeated = len(calls) >= 3 or any(symbols_in(call.variables) for call in calls)
        if span.kind != "library" or step is None or not is_repeated:
            continue
        if data.node in ancestors([step]) and arrives_unchanged(history, data, step):
            sizes = [array.size for array in slots(outermost(samples)[-1]).values()]
            is_seen = span.samples and not symbols_in(calls[-1].variables)
            largest = max(sizes, default=0) if is_seen else math.inf
            yield from (Use(span.site, group, step, largest) for group in _by_receiver(calls, made))


def _by_receiver(calls: list[SampledCall], made: SampledCall) -> list[list[SampledCall]]:
    """The calls on the generator's own object; or else those on each other one."""
    free = {name: made.variables.get(name) for name in made.code.co_freevars}
    wrapped = {name: value for name, value in free.items() if callable(value)}
    groups: dict[int, list[SampledCall]] = {}
    for call in calls:
        # A decorator gives many functions one code.
        if all(call.variables.get(name) is function for name, function in wrapped.items()):
            groups.setdefault(id(call.variables.get("self")), []).append(call)
    same = groups.get(id(made.variables.get("self")))
    return [same] if same else [group for group in groups.values() if len(group) > 1][:8]


def _on_the_tape(history: History, maker: Node, code: CodeType, data: Data) -> Iterator[Use]:
    """Calls whose misfit to the data is fed back to them, or picks one out of many."""
    line = ancestors([data.node])
    groups: dict[Any, list[Node]] = {}
    for node, span in history.user_calls.items():
        if code in span.samples and node not in line and place(node) != place(maker):
            groups.setdefault(place(node), []).append(node)
    observed = history.after([data.node]) if groups else set()
    for nodes in groups.values():
        both = [node for node in in_order(history.after(nodes) & observed) if not is_plot(node)]
        step = next((node for node in both if node not in nodes and node.numeric), None)
        if step is None or not arrives_unchanged(history, data, step):
            continue
        if _picks_one(nodes, both, data) or not history.after([step]).isdisjoint(nodes):
            calls = [history.user_calls[node].samples[code][0] for node in nodes]
            site = (loop_of(step) or step).site
            assert site is not None
            yield Use(site, calls, step, 0)


def _picks_one(calls: list[Node], both: list[Node], data: Data) -> bool:
    """`both` are the nodes that come from these calls and from the data."""
    size = data.node.size
    is_a_table = any(node.size >= SMALLEST_FIELD * size for node in calls + both)
    scores = [[given.size for given in node.inputs] for node in both if node.name in SELECTING]
    picks = any(size not in sizes and max(sizes, default=0) >= _MANY for sizes in scores)
    return picks and (len(calls) >= _MANY or is_a_table)


def _varies(name: str, calls: list[SampledCall], made: SampledCall) -> bool:
    """Whether the solver changes this argument, or gives a whole grid of it."""
    theirs, values = made.variables[name], [call.variables.get(name) for call in calls]
    arrays = list(map(as_array, values))
    if symbols_in(values[-1]):
        return True
    if as_array(theirs) is None or any(array is None for array in arrays):
        if kind_of(theirs) == "pack":
            return len(set(map(repr, values))) > 1
        return kind_of(theirs) == "object" and _holds_the_unknowns(values, theirs)
    # Those that were too large to copy may have been changed in place.
    is_unseen = values[0] is not theirs and (
        arrays[0].size > LARGEST_COPIED or _is_opaque(values[0])
    )
    is_a_grid = len(calls) == 1 and SMALLEST_FIELD <= arrays[0].size != as_array(theirs).size
    differs = any(not np.array_equal(array, arrays[0]) for array in arrays)
    return type(values[0]) is not int and (differs or is_unseen or is_a_grid)


def _is_opaque(array: Any) -> bool:
    """Another library's vector, of which no copy could be made."""
    return kind_of(array) == "foreign" and copy_of(array) is array


def _holds_the_unknowns(ours: list[Any], theirs: Any) -> bool:
    """The solver's objects differ in some numbers, and are the generator's in all else."""
    if any(type(thing) is not type(theirs) for thing in ours):
        return False

    def same(first: Any, second: Any) -> bool:
        one, other = as_array(first), as_array(second)
        return first is second or (one is not None and np.array_equal(one, other))

    held = {name: [attributes(thing).get(name) for thing in ours] for name in attributes(theirs)}
    fixed = [name for name, values in held.items() if all(same(v, values[0]) for v in values)]
    return len(fixed) < len(held) and all(same(held[k][0], attributes(theirs)[k]) for k in fixed)


def _quietly(call: SampledCall, changes: dict[str, Any]) -> Any:
    with contextlib.suppress(Exception), no_noise(), spying(quiet=True):
        return flat(call.call(call.variables | changes))
    return None


def _is_pointwise(made: SampledCall, unknowns: list[str], result: Any) -> bool:
    """Such as a change of units, which is no model: to move one value moves only one."""
    for name in unknowns:
        vector = flat(made.variables[name])
        if vector is not None and vector.size == result.size:
            moved = vector.copy()
            moved[moved.size // 2] += 1e-3 * np.abs(moved).max()
            changed = _quietly(made, {name: like(made.variables[name], moved)})
            return bool(np.sum(changed != result) <= 1)
    return False
