"""Calls that may have made data, each with the searches that use a function which it ran."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator

from crimecheck.tracing.query.carrying import Carriage
from crimecheck.tracing.query.history import History, Place, only_moves
from crimecheck.tracing.query.profile import Call, profile_of
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import flat, np
from crimecheck.tracing.query.steering import place_of_span
from crimecheck.tracing.query.swapping import alike_calls, arrays_in, value_at
from crimecheck.tracing.query.true_call import TrueCall
from crimecheck.tracing.query.uses import Use, uses_of
from crimecheck.tracing.record.tape import Node, Span, ancestors, enclosing, latest
from crimecheck.tracing.values import kind_of

_MOST_FUNCTIONS, _MOST_UPSTREAM, _MOST_INPUTS = 30, 4, 200
# Of a function that steps in time, this call is taken: a first step may begin at rest.
_TURN_TAKEN = 3


class Maker:
    """One call on the tape.

    made: the nodes that it computed, and `later` all that came from them.
    given: all that those came from.
    """

    def __init__(self, history: History, span: Span) -> None:
        self.history, self.span, self.profile = history, span, profile_of(history)
        self.made, self.place = self.profile.nodes_of(span), place_of_span(span)

    @functools.cached_property
    def later(self) -> set[Node]:
        return self.history.after(self.made)

    @functools.cached_property
    def given(self) -> set[Node]:
        return ancestors([*self.made, *self._arguments]).difference(self.made)

    @property
    def _arguments(self) -> list[Node]:
        return [arg for arg in (*self.span.args, *self.span.keywords.values()) if type(arg) is Node]

    @property
    def result(self) -> Node:
        return self.span.node or next(iter(self.span.returned), self.made[-1])

    @property
    def ran(self) -> list[tuple[Hashable, Call]]:
        """The first call of each function that it ran, the outermost first."""
        return sorted(self.profile.outer[self.span].items(), key=lambda item: item[1].depth)

    @property
    def giving(self) -> list[tuple[Hashable, Call]]:
        """The same, but for a library's inner functions that were not seen to give an array."""
        watch, ran = self.span.watch, self.ran
        if watch is None or not watch.saw_it_all:
            return ran
        inner = [
            (k, made)
            for k, made in ran[1:]
            if k not in watch.samples or watch.outputs.get(made.code)
        ]
        return ran[:1] + inner

    def key_of(self, made: Call) -> Hashable:
        return next(key for key, call in self.ran if call is made)

    @functools.cached_property
    def steps_in_time(self) -> bool:
        """Whether it is given what an earlier turn of its loop computed."""
        loop = next((outer for outer in enclosing(self.span) if outer.kind == "loop"), None)
        if loop is None:
            return False
        line = ancestors(self.made, through=lambda node: node.index >= loop.start)
        steps = [n for n in line if n.index >= loop.start and n.parents and not only_moves(n)]
        inside = {node.site for node in steps if node.index >= self.span.start}
        before = [node.site for node in steps if node.index < self.span.start]
        return len(set(before)) < len(before) or not inside.isdisjoint(before)

    def iterates(self, made: Call) -> bool:
        """Whether it ran that function on one value after another, as a solver or a filter does."""
        own = [c for c in self.profile.calls[self.key_of(made)] if self.span in enclosing(c.span)]
        return self.steps_in_time or (
            len(own) > 2 and TrueCall(made, own[:_MOST_FUNCTIONS]).is_a_search
        )

    def searches(self) -> Iterator[tuple[Use, TrueCall]]:
        """Each search with a function that this call ran, the outermost function first."""
        shared = [(k, made) for k, made in self.giving if self.profile.elsewhere(k, self.span)]
        for key, made in shared[:_MOST_FUNCTIONS]:
            for use in uses_of(self.profile, key, self.span, self.later):
                for calls in alike_calls(use.calls, made):
                    true_call = TrueCall(made, calls)
                    if true_call.is_a_search and true_call.truths():
                        yield use, true_call

    def carriage(self, use: Use) -> Carriage:
        return Carriage(self.history, self.made, use, self.span.drew or self.result.random)

    def truth_nodes(self, true_call: TrueCall) -> list[Node]:
        """Those of its inputs that are, or hold, the values of the unknowns."""
        truths = [flat(value_at(true_call.made, change.path)) for change in true_call.unknowns]
        sizes = {truth.size for truth in truths if truth is not None}

        def holds_one(node: Node) -> bool:
            is_object = node in self._arguments and kind_of(node.value) == "object"
            held = map(flat, arrays_in(node.value)) if is_object else [numbers(node)]
            return any(np.array_equal(vector, truth) for vector in held for truth in truths)

        inputs = latest(self.given, _MOST_INPUTS)
        arrays = [node for node in inputs if node.size in sizes and holds_one(node)]
        return arrays or [node for node in self._arguments if not node.numeric and holds_one(node)]

    def upstream(self) -> list[Maker]:
        """The calls whose results this one is given, the nearest first."""
        last: dict[Place, Maker] = {}
        for span in sorted(self.profile.outer, key=lambda span: span.end):
            if span.kind != "loop" and span.end <= self.span.start:
                earlier = Maker(self.history, span)
                # Its own earlier turn may have left the state in an object.
                results = earlier.made if earlier.place == self.place else earlier.made[-1:]
                if not self.given.isdisjoint([*results, *span.returned]):
                    last[earlier.place] = earlier
        nearest = sorted(last.values(), key=lambda one: (-one.span.end, one.span.start))
        return nearest[:_MOST_UPSTREAM]


def generators(history: History) -> dict[Node, Maker]:
    """One call from each place outside the callbacks, by its result, in the order of the run."""
    if "generators" not in history.remembered:
        by_place: dict[Place, list[Span]] = {}
        for span in sorted(profile_of(history).outer, key=lambda span: (span.start, -span.end)):
            if span.kind != "loop" and not (span.outer and span.outer.depth):
                by_place.setdefault(place_of_span(span), []).append(span)
        found: dict[Node, Maker] = {}
        for turns in by_place.values():
            first, later = (Maker(history, s) for s in (turns[0], turns[:_TURN_TAKEN][-1]))
            chosen = later if later.span is not first.span and later.steps_in_time else first
            if chosen.made:  # a call that only passes a result on comes before the one that made it
                node = chosen.result if chosen.result not in found else chosen.made[-1]
                found.setdefault(node, chosen)
        history.remembered["generators"] = found
    known: dict[Node, Maker] = history.remembered["generators"]
    return known
