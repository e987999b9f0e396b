"""Where a function that made some numbers is used again, in a computation that those steer.

A library's solver is handed the numbers and calls the function from inside. A solver that is
written out sets the function's results against them, and feeds that back or chooses by it.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Hashable, Iterator

from crimecheck.tracing.query.history import History, Place, is_plot, is_shown, only_moves
from crimecheck.tracing.query.meetings import compares
from crimecheck.tracing.query.profile import Call, CallProfile
from crimecheck.tracing.query.steering import ONLY_APPLYING, place_of_span
from crimecheck.tracing.query.steps import is_library_work, solves
from crimecheck.tracing.record.tape import (
    Node,
    Site,
    Span,
    ancestors,
    descendants,
    enclosing,
    in_order,
    loops_round,
    module_of,
    users_code_behind,
)
from crimecheck.tracing.routines import CHOOSING, ORDERING, SELECTING

_MOST_PLACES = 8
_MOST_POOLED = 12  # calls of a solver that takes one step at a time
_FEWEST_STEPS = 3
_COMPILED_LOOPS = ("scan", "fori_loop", "while_loop", "minimize")
_MANY = 5  # trials, for one to be picked out of them
_MOST_LIBRARY_CALLS = 4 * _MOST_PLACES


class Use:
    """The calls of the function at one place. `read` is what they are set against.

    That is everything which came from the generator's result without their help.
    """

    site: Site
    step: Node  # where the two meet
    read: list[Node]
    given: set[Node]  # all that the solver takes, whatever it came from

    def __init__(self, history: History, calls: list[Call]) -> None:
        self.history, self.calls = history, calls

    def then_applies(self, names: Collection[str]) -> bool:
        """Whether the solver puts the function's results through such a step, or a regression."""
        results = dict.fromkeys(call.span.node for call in self.calls if call.span.node is not None)
        steps = (
            step for node in list(results)[:_MOST_POOLED] for step in self.history.children(node)
        )
        return any(step.name in names or (solves(step) and step.depth) for step in steps)


class InLibrary(Use):
    """`spans` are one call of a library's solver, or its steps."""

    def __init__(
        self, history: History, calls: list[Call], spans: list[Span], later: set[Node]
    ) -> None:
        super().__init__(history, calls)
        self.spans, self.site = spans, spans[0].site
        steps = [span.node for span in spans if span.node is not None]
        own = history.after(steps[:1])
        self.given = {p for span in spans for p in _taken_by(history, span)}
        self.read, self.step = in_order(self.given & later - own), steps[0]

    def runs_often(self) -> bool:
        """Whether a function that was compiled here is more than tried once, or checked.

        A compiler keeps its work, so nothing is seen of it when a solver is later handed it.
        """
        is_a_solver = is_library_work(self.step) and not users_code_behind(self.step.function)
        is_a_solver |= self.step.name in _COMPILED_LOOPS
        if is_a_solver or len(self.history.twins(self.step)) >= _FEWEST_STEPS:
            return True
        held = [node for node in self.step.extras[:1] if node.value is self.step.function]
        takers = (user for node in held for user in self.history.children(node))
        solver = next(
            (node for node in takers if node is not self.step and is_library_work(node)), None
        )
        if solver is not None and solver.site is not None:
            self.site = solver.site
        return solver is not None


def _taken_by(history: History, span: Span) -> set[Node]:
    users = [*history.between(span.start, span.end), *filter(None, [span.node])]
    return {
        given
        for user in users
        for given in (*user.parents, *user.inputs)
        if given.index < span.start
    }


class OnTheTape(Use):
    def __init__(self, profile: CallProfile, calls: list[Call], later: set[Node]) -> None:
        super().__init__(profile.history, calls)
        spans = dict.fromkeys(call.span for call in calls)
        self.turns = [nodes for nodes in map(profile.nodes_of, spans) if nodes]
        self.work = {node for nodes in self.turns for node in nodes}
        self.results = self.history.after(self.work)
        self.given = {p for node in self.results for p in node.parents} - self.results
        self.pure = later - self.results
        steps = (n for n in in_order(self.results) if n.kind != "summary" and not is_shown(n))
        self.meetings = [node for node in steps if not self.pure.isdisjoint(node.parents)]
        self.read = in_order({p for node in self.meetings for p in node.parents} & self.pure)

    def meet(self, data: Node) -> bool:
        """Keep to the meetings with these data, as they are or as prepared. False if none."""
        preparing = (
            n for n in in_order(self.pure) if not (n.numeric and solves(n) and n.name != "svd")
        )
        self.size = data.size
        self.prepared = descendants([data], preparing)
        self.meetings = [n for n in self.meetings if not self.prepared.isdisjoint(n.parents)]
        if self.meetings:
            self.step = self.meetings[0]
            loops = [loop for loop in loops_round(self.step) if loop.start > data.index]
            self.site = loops[-1].site if loops else self.step.site  # type: ignore[assignment]
        return bool(self.meetings)

    @functools.cached_property
    def steered(self) -> set[Node]:
        return self.history.after(self.meetings)

    @property
    def has_a_misfit(self) -> bool:
        """Whether the results themselves are set against the data, and nothing made of either."""
        return any(self._is_a_misfit(node) for node in self.meetings[:_MOST_POOLED])

    def _is_a_misfit(self, node: Node) -> bool:
        ours = ancestors(
            node.parents, through=lambda n: only_moves(n) or n.kind in ("pack", "summary")
        )
        return node.name in ("sub", "truediv") and not self.work.isdisjoint(ours)

    @property
    def is_fed_back(self) -> bool:
        """A meeting leads to a further call, whose result meets the data again."""
        later = (nodes for nodes in self.turns if nodes[0].index > self.step.index)
        after = self.history.after(nodes[-1] for nodes in later if nodes[-1] in self.steered)
        # An object that holds the data is on the tape as a new one after each step.
        return bool(after) and (not after.isdisjoint(self.meetings) or bool(self.handed_over))

    @property
    def handed_over(self) -> list[Node]:
        """The meetings that take place inside a library."""
        return [node for node in self.meetings if is_library_work(node) and node not in self.work]

    def chooses(self, is_batch: bool) -> bool:
        """Whether the misfit picks among the trials."""
        has_many = is_batch or len(self.turns) >= _MANY or self.goes_on_untraced
        for node in in_order(self.steered):
            is_a_test = node.site is not None and node.site.role == "test" and compares(node)
            scores = max((given.size for given in node.inputs), default=0)
            picks = node.name in SELECTING | ORDERING and _MANY <= scores != self.size
            is_a_figure = node.name in ("min", "max") and all(n.numeric for n in node.inputs)
            if is_a_test and len(self.meetings) > 1:
                return True
            if has_many and ((picks and not is_a_figure) or (node.name in CHOOSING and not scores)):
                return True
        return False

    @property
    def goes_on_untraced(self) -> bool:
        return any(span.untraced_turns for span in enclosing(self.calls[-1].span.outer))

    @property
    def inputs(self) -> set[Node]:
        """What the calls took from outside."""
        return {given for node in self.work for given in (*node.parents, *node.inputs)} - self.work

    @property
    def walks_at_random(self) -> bool:
        """Whether a late trial comes from the random steps of earlier ones, as a sampler's does."""
        line = ancestors(given for node in self.turns[-1] for given in node.parents)
        first, second_last = self.turns[0][-1].index, self.turns[-2:][0][0].index
        return any(node.kind == "draw" and first < node.index < second_last for node in line)


def uses_of(profile: CallProfile, key: Hashable, maker: Span, later: set[Node]) -> Iterator[Use]:
    """`later` is all that came from the call `maker`."""
    outside, history = set(enclosing(maker)), profile.history
    in_libraries: dict[Place, dict[Span, list[Call]]] = {}
    on_the_tape: dict[Place, list[Call]] = {}
    for call in profile.elsewhere(key, maker):
        own = [span for span in enclosing(call.span) if span not in outside]
        library = next((span for span in own[::-1] if span.kind == "library"), None)
        if library is not None and library.node is not None and _may_solve(library, call):
            in_libraries.setdefault(place_of_span(library), {}).setdefault(library, []).append(call)
        if own and call.span.kind != "loop":
            on_the_tape.setdefault(place_of_span(call.span), []).append(call)
    given_data = set()
    for where, by_span in list(in_libraries.items())[:_MOST_LIBRARY_CALLS]:
        spans = [span for span in by_span if span.node in later][:_MOST_POOLED]
        if spans and len(by_span[spans[0]]) > 2:
            spans = spans[:1]
        calls = [call for span in spans for call in by_span[span]]
        if spans and (use := InLibrary(history, calls, spans, later)).read:
            given_data.add(where)
            yield use
    # The callbacks of a library that was given the data are that library's business.
    rest = [
        calls
        for where, calls in on_the_tape.items()
        if not any(where[start:] in given_data for start in range(len(where)))
    ]
    for calls in sorted(rest, key=len, reverse=True)[:_MOST_PLACES]:
        if (written := OnTheTape(profile, calls, later)).read:
            yield written


def _may_solve(span: Span, call: Call) -> bool:
    """A call of the function itself is no solver that calls it."""
    assert span.node is not None
    if span is call.span and call.depth <= min(
        (c[0].depth for c in span.all_samples.values()), default=0
    ):
        return bool(call.depth) and call.code in span.samples
    return not (module_of(span.function).startswith(ONLY_APPLYING) or is_plot(span.node))
