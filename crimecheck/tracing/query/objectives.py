"""A solver's objective, as a function of its unknowns and of the data.

It is a function that the solver called again and again, or a value that is typed in its loop.
Nothing is assumed of how it is computed.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from crimecheck.tracing.contents import global_names
from crimecheck.tracing.criteria import DOUBLE_ROUNDING
from crimecheck.tracing.query.compiled import concrete_samples
from crimecheck.tracing.query.history import (
    SMALLEST_FIELD,
    History,
    Place,
    is_plot,
    only_moves,
    place,
)
from crimecheck.tracing.query.models import FunctionModel
from crimecheck.tracing.query.replay import in_the_form_of, numbers, replay, value_of
from crimecheck.tracing.query.similarity import FEW_PARAMETERS, flat, np, scaled_error
from crimecheck.tracing.query.steering import given_to, searches, steers
from crimecheck.tracing.record.library_calls import SampledCall
from crimecheck.tracing.record.parts import parts_of, with_parts
from crimecheck.tracing.record.tape import (
    Node,
    Span,
    ancestors,
    descendants,
    enclosing,
    in_order,
    latest,
)
from crimecheck.tracing.routines import SELECTING
from crimecheck.tracing.values import as_array, kind_of, like, precision_of

_FEWEST_TRIALS, _FEWEST_TURNS = 3, 6  # fewer are a check at a few points, and no search
_LEAST_MOVE = 1e-2  # of the unknowns: trials that stay nearer together take a derivative
_DEEPEST = 3  # objects within objects, in which a function may keep its data
# For one solver: the functions and the typed sums that are tried as its objective, the values that
# are looked for among its arguments, and the inputs that are asked whether they steer it.
_MOST_FUNCTIONS, _MOST_TYPED, _MOST_GIVEN, _MOST_STEERING = 8, 4, 40, 3


class Objective:
    """`given` are the values, made from the draw, that it reads; `starts` are likely unknowns."""

    solver: Node | Span
    given: list[Node]
    starts: list[Any]
    ends_near = False  # the first start is where the solver ended, which is near its best
    is_single = False  # it has been seen to compute in single precision

    def vector(self, result: Any) -> Any:
        """A value of the objective as a vector. Its precision is noted."""
        self.is_single = self.is_single or precision_of(result) > DOUBLE_ROUNDING
        return flat(result)

    def on(self, changes: dict[Node, Any]) -> Any:
        """The function from the unknowns to its value as a vector, had `given` held these."""
        raise NotImplementedError


def objectives_after(history: History, draw: Node) -> Iterator[Objective]:
    """Those that depend on a draw, the likeliest first."""
    reached = history.after([draw])
    spans = [span for span in searches(history, 1) if span.start > draw.index]
    for span in spans:
        inside, given = given_to(history, span)
        taken = [node for node in given & reached if node.index < span.start]
        if taken and (span.kind == "library" or _is_a_search(history, span, taken, inside)):
            stages = latest(ancestors(taken) & reached, _MOST_GIVEN)
            yield from functions_of(history, span, _as_one_list(history, stages))
            if span.kind == "loop":
                yield from _typed(span, [node for node in inside if node in reached], reached)


def _is_a_search(history: History, loop: Span, taken: list[Node], inside: list[Node]) -> bool:
    """The data steer it, or one of its results is picked or plotted."""
    if loop.turns + loop.untraced_turns < _FEWEST_TURNS:
        return False
    later = (node for node in history.after(inside) if node.index >= loop.end)
    steering = (steers(history, node, loop) for node in taken[:_MOST_STEERING])
    return any(map(looks_for_the_best, later)) or any(steering)


def looks_for_the_best(node: Node) -> bool:
    """The least of plain numbers is only a figure, such as the worst error of a check."""
    return (node.name in SELECTING and node.name not in ("min", "max")) or is_plot(node)


class _Function(Objective):
    """The data are found by their values, among its arguments and the variables that it reads."""

    def __init__(self, span: Span, model: FunctionModel, stages: list[Node]) -> None:
        self.solver, self.model, self.ends_near = span, model, True
        self.starts = [model.trials[-1], model.trials[len(model.trials) // 2]]
        sample = model.sample
        names = {name for code in span.samples for name in global_names(code)}
        self._globals = {key: v for key, v in (sample.world or {}).items() if key in names}
        self._stages = [(node, numbers(node)) for node in stages if node.numeric]
        self._unknown = {slot[0] for slot in model.shapes if len(slot) == 1}
        self.given = []
        self._with_data({})  # which fills `given` with the stages that it finds

    def _with_data(self, changes: dict[Node, Any]) -> SampledCall:
        sample = self.model.sample
        known = {key: v for key, v in sample.variables.items() if key not in self._unknown}
        changed = sample.with_variables({k: self._swapped(v, changes) for k, v in known.items()})
        if sample.world is not None:
            read = {key: self._swapped(value, changes) for key, value in self._globals.items()}
            changed.world = sample.world | read
        return changed

    def _swapped(self, thing: Any, changes: dict[Node, Any], depth: int = 0) -> Any:
        """The thing, or a copy with other data in it."""
        values: Any = flat(thing) if kind_of(thing) != "inert" else None
        for node, own in self._stages if values is not None else ():
            if own is not None and own.size == values.size and np.array_equal(own, values):
                if node not in self.given:
                    self.given.append(node)
                if node not in changes:
                    return thing
                return like(thing, as_array(changes[node]).astype(as_array(thing).dtype))
        parts = parts_of(thing) if depth < _DEEPEST else {}
        swapped = {key: self._swapped(part, changes, depth + 1) for key, part in parts.items()}
        is_same = all(swapped[key] is part for key, part in parts.items())
        return thing if is_same else with_parts(thing, swapped)

    def on(self, changes: dict[Node, Any]) -> Any:
        original, sample = self.model.sample, self._with_data(changes)

        def value(unknowns: Any) -> Any:
            self.model.sample = sample
            try:
                result = sample.call(self.model.variables_at(unknowns))
                return self.vector(_objective_in(result))
            except Exception:  # the audited code, on inputs that it was not written for
                return None
            finally:
                self.model.sample = original
                original.scope.update(self._globals)

        return value


def _objective_in(result: Any) -> Any:
    """It may come before its gradient; and an extended likelihood gives a yield and a density."""
    if type(result) is not tuple:
        return result
    return result[1] / result[0] if np.size(result[1]) > FEW_PARAMETERS else result[0]


def _as_one_list(history: History, stages: list[Node]) -> list[Node]:
    """Data that are drawn one by one into a list, which the solver goes through, have no node."""
    arrays = [node for node in stages if node.numeric]
    items = history.twins(arrays[0]) if {node.size for node in arrays} == {1} else []
    return [as_one_node(items)] if len(items) >= SMALLEST_FIELD else stages


def as_one_node(items: list[Node]) -> Node:
    """A node for the list of some single numbers, which the script never formed."""
    whole = Node("pack", items[0].site, items[0].span, items[-1].index + 1)
    whole.function, whole.value = lambda *values: list(values), list(map(value_of, items))
    whole.args = whole.parents = tuple(items)
    whole.numeric, whole.shape, whole.size = True, (len(items),), len(items)
    return whole


def functions_of(history: History, span: Span, stages: list[Node]) -> Iterator[Objective]:
    """The user's before a library's, and the outermost first."""
    sampled = [
        (code not in span.samples, calls[-1].depth, calls)
        for code, calls in concrete_samples(history, span).items()
        if len(calls) > 1
    ]
    found = 0
    for *_, calls in sorted(sampled, key=lambda one: one[:2]):
        model = FunctionModel(calls, stages[-1].size)
        trials = model.trials
        if len(trials) < _FEWEST_TRIALS - (span.kind == "library") or not model.is_real:
            continue
        moves = max(scaled_error(trial, trials[-1]) for trial in trials) > _LEAST_MOVE
        if moves and trials[0].size <= FEW_PARAMETERS and found < _MOST_FUNCTIONS:
            objective = _Function(span, model, stages)
            if objective.given:
                found += 1
                yield objective


class TapeObjective(Objective):
    """A node, computed again with other values for the nodes that stand for the unknowns."""

    def __init__(self, solver: Node | Span, node: Node, unknowns: list[Node], data: set[Node]):
        self.solver, self.node, self.unknowns = solver, node, unknowns
        line = in_order(ancestors([node], through=lambda step: step not in unknowns))
        moving = descendants(unknowns, line)
        steps = moving.difference(unknowns)
        self.given = in_order({n for step in steps for n in step.parents if n in data} - moving)

    def placed(self, unknowns: Any) -> dict[Node, Any]:
        ends = np.cumsum([node.size for node in self.unknowns])
        parts = np.split(unknowns, ends[:-1])
        return {node: in_the_form_of(node, part) for node, part in zip(self.unknowns, parts)}

    def on(self, changes: dict[Node, Any]) -> Any:
        # Calls of the user's functions must be followed inside, where they read global data. That
        # is how noise is taken off, so something is named as the noise.
        return lambda at: self.vector(replay(self.node, changes | self.placed(at), self.unknowns))


def _typed(loop: Span, inside: list[Node], reached: set[Node]) -> Iterator[Objective]:
    """Sums over the data that each turn forms, the last of them first."""
    turns: dict[Place, list[Node]] = {}
    for node in inside:
        is_direct = all(span.kind == "loop" for span in enclosing(node.span)[:1])
        if node.numeric and node.size == 1 and is_direct and node.kind in ("op", "library"):
            turns.setdefault(place(node), []).append(node)
    repeated = [twins for twins in turns.values() if len(twins) > 1]
    firsts = {twins[0] for twins in repeated}
    sums = [twins for twins in repeated if _is_a_total(twins[0], firsts)]
    for twins in sums[::-1][:_MOST_TYPED]:
        pairs = _differing(twins[0], twins[-1])
        if 0 < sum(node.size for node in pairs) <= FEW_PARAMETERS:
            objective = TapeObjective(loop, twins[0], list(pairs), reached)
            objective.starts = [np.concatenate(list(map(numbers, pairs.values())))]
            if objective.given:
                yield objective


def _is_a_total(node: Node, scalars: set[Node]) -> bool:
    """It sums an array up, or adds something to such a sum."""
    if node.kind == "library":
        return not only_moves(node) and any(parent.size > 1 for parent in node.parents)
    return node.name in ("add", "sub") and not scalars.isdisjoint(node.parents)


def _differing(first: Node, last: Node) -> dict[Node, Node]:
    """Where two turns of one calculation begin to differ: those nodes of each."""
    found: dict[Node, Node] = {}
    stack, seen = [(first, last)], set()
    while stack:
        ours, theirs = stack.pop()
        if ours is theirs or ours in seen or (ours.site and ours.site.name == "literal"):
            continue
        seen.add(ours)
        is_alike = ours.site is theirs.site and len(ours.parents) == len(theirs.parents)
        is_computed = ours.kind not in ("leaf", "draw", "summary") and not ours.random
        if is_alike and is_computed and ours.parents != theirs.parents:
            stack += zip(ours.parents, theirs.parents)
        elif _has_other_values(ours, theirs):
            found[ours] = theirs
    return found


def _has_other_values(ours: Node, theirs: Node) -> bool:
    is_comparable = ours.numeric and ours.size == theirs.size
    return is_comparable and not np.array_equal(numbers(ours), numbers(theirs))
