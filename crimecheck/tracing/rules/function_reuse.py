"""One function for both sides, where the solver's whole model cannot be recovered.

The data are its result and noise, and the solver calls it with other unknowns: in a filter, on a
grid, inside a linear operator or deep in a framework. The solver's call is made again with the
generator's unknowns, and must give the generator's result.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from crimecheck.tracing.query.history import Data, History, is_plot, place, thinned
from crimecheck.tracing.query.inversion import Inversion, functions_called, identity
from crimecheck.tracing.query.models import slots
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import flat, is_multiple, np, relative
from crimecheck.tracing.query.steering import SELECTING, searches
from crimecheck.tracing.query.steps import APPLYING, is_library_work, loop_of
from crimecheck.tracing.record.draws import no_noise
from crimecheck.tracing.record.library_calls import SampledCall
from crimecheck.tracing.record.probing import spying
from crimecheck.tracing.record.tape import (
    Node,
    Site,
    ancestors,
    descendants,
    enclosing,
    in_order,
    loops_round,
    outermost,
)
from crimecheck.tracing.values import as_array, attributes, kind_of


class Use(NamedTuple):
    """A solver's calls of the function."""

    site: Site
    calls: list[SampledCall]
    step: Node  # where they meet the data
    largest_unknown: float


def makers(history: History) -> list[Node]:
    found = (
        each
        for each in history.nodes
        if each.numeric and each.size >= 3 and not each.depth
        if each in history.user_calls or is_library_work(each)
    )
    return thinned(found, 1)[:60]


def recognise_reuse(history: History, maker: Node) -> Inversion | None:
    made = _call_of(history, maker)
    if made is None:
        return None
    data, factor = _data_from(history, maker)
    uses = _in_libraries(history, made, data), _on_the_tape(history, maker, made.code, data)
    for use in itertools.islice(itertools.chain(*uses), 6):
        case = Inversion(use.site, place(use.step), data, history.after([use.step]))
        case.comparisons = history.comparisons(case.results, data, use.step.index)
        unknowns = _varying(use.calls, made)
        true = [numbers(each.truth) for each in case.comparisons]
        fields = [flat(made.variables[name]) for name in unknowns] + [factor]
        fields = [each for each in fields if each is not None and _is_field(each, data)]
        # A long argument may be another model's output, unless it is what the solver recovers.
        recovered = all(
            each.size <= use.largest_unknown
            or any(is_multiple(one, each) or is_multiple(one, data.clean) for one in true)
            for each in fields
        )
        if not (unknowns and recovered and (data.noise or _is_a_round_trip(case, maker, use))):
            continue
        taken = {
            name: made.variables[name] for name in [*unknowns, *made.variables.keys() & {"out"}]
        }
        again = _quietly(use.calls[-1], taken)
        if relative(again, _quietly(made, {})) < 1e-9 and not _is_pointwise(made, unknowns, again):
            case.mismatch = (0.0, None)
            case.share([identity(made.code)])
            if fields and use.largest_unknown:
                case.share_grid(fields[0].size)
            return case
    return None


def _is_a_round_trip(case: Inversion, maker: Node, use: Use) -> bool:
    """With no noise to mark them, data are made before the search, and from a claimed truth."""
    loops = set(loops_round(maker))
    claimed = any(each.truth in maker.inputs for each in case.comparisons)
    return claimed and loops.isdisjoint(enclosing(use.step.span))


def _call_of(history: History, node: Node) -> SampledCall | None:
    holder = history.user_calls.get(node) or node.watch
    calls = [each[0] for each in holder.samples.values() if each] if holder else []
    return min(calls, key=lambda each: each.depth, default=None)


def _data_from(history: History, maker: Node) -> tuple[Data, Any]:
    """The result with its noise. A matrix is first applied to a vector, which is given too."""
    signal, factor = maker, None
    for child in history.children.get(maker, ())[:3] if len(maker.shape) == 2 else ():
        if child.name in APPLYING and child.shape == maker.shape[:1] and child.parents:
            signal = child
            factor = next((numbers(each) for each in child.parents if each is not maker), None)
    data = with_its_noise(history, signal)
    works_on_data = any(each.size * 4 > maker.size > 8 for each in maker.inputs)
    if maker.random and not data.noise and not works_on_data:  # it draws its own
        span = history.user_calls.get(maker)
        inside = history.between(span.start if span else maker.index, maker.index + 1)
        data = data._replace(noise=[each for each in history.draws if each in inside])
    return data, factor


def with_its_noise(history: History, signal: Node) -> Data:
    """The first value that is this one and noise, or else this one."""
    before = ancestors([signal])
    near = history.between(signal.index, signal.index + 40 + 8 * min(signal.size, 500))
    noisy = history.after(each for each in history.draws if each not in before)
    noisy &= descendants([signal], near)
    alike = [each for each in in_order(noisy) if each.size == signal.size and each.numeric]
    for node in alike[:6] + alike[-1:]:  # the last, where a loop adds it point by point
        data = history.data(node, before, every=True)
        if data.noise and is_multiple(data.clean, numbers(signal)):
            return data
    return Data(signal, numbers(signal), numbers(signal), [])


def _in_libraries(history: History, made: SampledCall, data: Data) -> Iterator[Use]:
    code = made.code
    for span in searches(history):
        samples = span.all_samples
        step = span.node
        if span.kind != "library" or step is None or len(samples.get(code, ())) < 3:
            continue
        if data.node in ancestors([step]) and arrives_unchanged(history, data, step):
            last = outermost(samples)[-1]
            sizes = [each.size for each in slots(last).values()] if span.samples else [math.inf]
            yield from (
                Use(span.site, calls, step, max(sizes, default=0))
                for calls in _by_receiver(samples[code], made)
            )


def _by_receiver(calls: list[SampledCall], made: SampledCall) -> list[list[SampledCall]]:
    groups: dict[int, list[SampledCall]] = {}
    wrapped = [
        (k, v) for k, v in made.variables.items() if k in made.code.co_freevars and callable(v)
    ]
    # A decorator gives many functions one code.
    for call in (each for each in calls if all(each.variables.get(k) is v for k, v in wrapped)):
        groups.setdefault(id(call.variables.get("self")), []).append(call)
    same = groups.get(id(made.variables.get("self")))
    return [same] if same else [each for each in groups.values() if len(each) > 1][:8]


def _on_the_tape(history: History, maker: Node, code: CodeType, data: Data) -> Iterator[Use]:
    """Calls whose misfit to the data is fed back to them, or picks one out of many."""
    function, line = functions_called([maker]), ancestors([data.node])
    groups: dict[Any, list[Node]] = {}
    for node, span in history.user_calls.items():
        if code in span.samples and node not in line and place(node) != place(maker):
            groups.setdefault(place(node), []).append(node)
    observed = history.after([data.node]) if groups and function else set()
    for nodes in groups.values():
        both = [each for each in in_order(history.after(nodes) & observed) if not is_plot(each)]
        step = next((each for each in both if each not in nodes and each.numeric), None)
        if step is None or step.site is None or not arrives_unchanged(history, data, step):
            continue
        many = len(nodes) >= 5 or any(each.size >= 8 * data.node.size for each in [*nodes, *both])
        picks = any(
            each.name in SELECTING and max((one.size for one in each.inputs), default=0) >= 5
            for each in both
            if all(one.size != data.node.size for one in each.inputs)
        )
        later = history.after([step])
        if (many and picks) or any(each in later for each in nodes):
            calls = [history.user_calls[each].samples[code][0] for each in nodes]
            loop = loop_of(step) or step
            yield Use(loop.site, calls, step, 0)  # type: ignore[arg-type]


def arrives_unchanged(history: History, data: Data, step: Node) -> bool:
    """No other signal is mixed into the data on their way to the solver."""
    later = history.after([data.node])
    for node in ancestors([step], through=later.__contains__) & later - {step, data.node}:
        if node.span is not step.span or node.size != data.node.size:
            continue
        others = [each for each in node.parents if each not in later and each.size > 1]
        # Once the noise is on, a change of the data alone is the solver's own preparation.
        if not data.noise or (node.name in ("add", "sub", "mul", "truediv") and others):
            cleaned = history.data(node, data.signal)
            if not is_multiple(cleaned.clean, data.clean):
                return False
    return True


def _varying(calls: list[SampledCall], made: SampledCall) -> list[str]:
    """The arguments that the solver changes, or gives a whole grid of."""
    found = []
    for name, theirs in made.variables.items():
        values = [each.variables.get(name) for each in calls]
        arrays = [as_array(each) for each in values]
        if any(each is None for each in arrays) or as_array(theirs) is None:
            changes = kind_of(theirs) == "pack" and len(set(map(repr, values))) > 1
            changes |= kind_of(theirs) == "object" and _holds_the_unknowns(values, theirs)
        else:
            # Those that were too large to copy may have been changed in place.
            unseen = values[0] is not theirs and (
                kind_of(values[0]) == "foreign" or arrays[0].size > 4096
            )
            is_grid = len(calls) == 1 and 8 <= arrays[0].size != as_array(theirs).size
            differs = any(not np.array_equal(each, arrays[0]) for each in arrays)
            changes = type(values[0]) is not int and (differs or unseen or is_grid)
        found += [name] * changes
    return found


def _holds_the_unknowns(ours: list[Any], theirs: Any) -> bool:
    """The solver's objects differ in some numbers, and are the generator's in all else."""
    if any(type(each) is not type(theirs) for each in ours):
        return False

    def same(first: Any, second: Any) -> bool:
        numeric = as_array(first) is not None and as_array(second) is not None
        return first is second or (numeric and np.array_equal(first, second))

    held = {name: [attributes(each).get(name) for each in ours] for name in attributes(theirs)}
    fixed = [name for name, values in held.items() if all(same(each, values[0]) for each in values)]
    alike = all(same(held[name][0], attributes(theirs)[name]) for name in fixed)
    return alike and len(fixed) < len(held)


def _is_field(values: Any, data: Data) -> bool:
    return bool(values.size * 2 > data.node.size + 1)


def _quietly(call: SampledCall, changes: dict[str, Any]) -> Any:
    with contextlib.suppress(Exception), no_noise(), spying(quiet=True):
        return flat(call.call(call.variables | changes))
    return None


def _is_pointwise(made: SampledCall, unknowns: list[str], result: Any) -> bool:
    """Such as a change of units, which is no model."""
    for name in unknowns:
        array = as_array(made.variables[name])
        if array is not None and array.size == result.size:
            moved = array.astype(np.result_type(array, float))
            moved.flat[moved.size // 2] += 1e-3 * np.abs(moved).max()
            return bool(np.sum(_quietly(made, {name: moved}) != result) <= 1)
    return False
