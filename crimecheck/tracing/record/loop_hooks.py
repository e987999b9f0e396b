"""The hooks for loops, which are traced for their first turns only."""

from __future__ import annotations

import copy
import functools
import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

from crimecheck.tracing.record.call_hooks import MOST_NODES, CallHooks
from crimecheck.tracing.record.tape import REGIONS, SITES, Region, Site, Span, enclosing
from crimecheck.tracing.values import attributes, is_users_class, kind_of

__tracebackhide__ = True

# A loop is traced until it has added this many nodes. One that draws gets more, because noise that
# is added point by point can be taken off only if every point is on the tape.
_NODES_OF_A_LOOP, _NODES_OF_A_LOOP_THAT_DRAWS = 5000, 25_000
# Inside a callback, or once all its runs together have added this many, a glimpse is enough.
_SEEN_ENOUGH, _NODES_OF_A_GLIMPSE = 12_000, 100
_BYTES_OF_A_LOOP = 24 * 2**20
# Whatever they cost, the first turns are traced: feedback shows only from the second. So is the
# whole of a short sequence, which is most often a list of cases.
_LEAST_TURNS, SHORT_SEQUENCE = 3, 12
_LONGEST_KEPT_LIST = 100_000


class LoopHooks(CallHooks):
    """The part of `Hooks` that opens, cuts short and closes the spans of loops."""

    def open(self, number: int) -> int:
        """A loop begins."""
        if self.live(2):
            if all(span.kind == "user" for span in enclosing(self.tape.top)):
                self.epoch += 1  # it may be a solver, whose first calls are to be sampled
            span = self.push("loop", REGIONS[number].site, id(sys._getframe(1)))
            span.region = REGIONS[number]
        return number

    def mute(self, number: int) -> None:
        """A function begins that must not be traced at all."""
        if self.live(2):
            span = self.push("loop", REGIONS[number].site, id(sys._getframe(1)))
            span.region, span.muted, self.overflowed = REGIONS[number], True, True

    def turn(self, number: int) -> bool:
        """A loop goes round: is this turn to be traced?"""
        region, span = REGIONS[number], self.tape.top
        if not self.live(2):
            if span is not None and span.region is region:
                span.untraced_turns += 1
            return self.spy is not None and self.spy.wants(region)
        span = self.tape.top  # `live` may have closed a call that raised
        if span is None or span.region is not region:  # it began before the recording did
            return False
        span.turns += 1
        if len(self.tape.nodes) < MOST_NODES and self._can_afford_a_turn(span, region):
            return True
        for value in _variables(sys._getframe(1), region).values():
            self.tape.find(value)  # notes what the traced turns wrote to
        span.muted, span.untraced_turns = True, 1
        return False

    def _can_afford_a_turn(self, span: Span, region: Region) -> bool:
        if span.depth or region.spent > _SEEN_ENOUGH:
            least, most_nodes = 2, _NODES_OF_A_GLIMPSE
        else:
            least = SHORT_SEQUENCE if 0 < span.length <= SHORT_SEQUENCE else _LEAST_TURNS
            span.waited |= self._waits(span, region)
            is_wanted = span.drew or span.waited
            most_nodes = _NODES_OF_A_LOOP_THAT_DRAWS if is_wanted else _NODES_OF_A_LOOP
        nodes, copied = len(self.tape.nodes) - span.start, self.tape.copied - span.weight
        return span.turns <= least or (nodes < most_nodes and copied < _BYTES_OF_A_LOOP)

    def _waits(self, span: Span, region: Region) -> bool:
        """Whether its budget is spent, and a branch has yet to be taken, as at a first reading."""
        is_spent = len(self.tape.nodes) - span.start >= _NODES_OF_A_LOOP
        return is_spent and not self.branches_taken.issuperset(region.branches)

    def branch(self, number: int, condition: Any) -> bool:
        """An `if` in a loop. The way that it goes has a site: `number` if true, or the next."""
        outcome, span = bool(condition), self.tape.top
        site = SITES[number + (not outcome)]
        if site not in self.branches_taken and span is not None:
            if not span.muted:
                self.branches_taken.add(site)
            elif span.region in site.regions and site not in span.late_branches:
                span.late_branches.append(site)
        return outcome

    def close(self, number: int, made: Any = None, depth: int = 1) -> None:
        """A loop ends. `made` is the result of a comprehension."""
        if self.thread != threading.get_ident():
            return
        frame, region, tape = sys._getframe(depth), REGIONS[number], self.tape
        span = tape.top
        while span is not None and not (span.region is region and span.frame == id(frame)):
            if span.muted and span.frame != id(frame):
                return
            span = span.outer
        if span is None:
            return
        self.unwind(span)
        region.spent += span.end - span.start
        self.spent_on.add(region)
        if span.turns > 1:
            tape.spans.append(span)
        if span.muted and span.turns:
            self._summarise(span, {**_variables(frame, region), "": made})

    def closed(self, number: int, made: Any) -> Any:
        self.close(number, made, 2)
        return made

    def _summarise(self, span: Span, variables: dict[str, Any]) -> None:
        """What the untraced turns computed comes from all that the traced turns did."""
        tape = self.tape
        whole = span.node = tape.add("summary", span.site, None)
        whole.parents, whole.random = tuple(tape.nodes[span.start : whole.index]), span.drew
        for name, value in _with_attributes(variables):
            before = tape.known.get(id(value), (None,))[0]
            found = tape.find(value)
            if kind_of(value) in ("scalar", "array", "foreign"):
                if found is None or found is not before:  # it is new, or was written to
                    tape.add("summary", _site_of_variable(span.site, name), value, None, whole)
            elif type(value) is list and value and found is None and tape.find(value[-1]) is None:
                node = tape.add("summary", span.site, None, None, whole)
                if len(value) <= _LONGEST_KEPT_LIST:
                    node.value = value[:]
                tape.adopt(span.site, value, node)


def _with_attributes(variables: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """A solver's object may keep its state in them."""
    for name, value in variables.items():
        yield name, value
        if kind_of(value) == "object" and is_users_class(type(value)):
            yield from ((f"{name}.{key}", part) for key, part in attributes(value).items())


def _variables(frame: FrameType, region: Region) -> dict[str, Any]:
    scope = frame.f_locals
    return {name: scope[name] for name in region.names if name in scope}


@functools.cache
def _site_of_variable(loop: Site, name: str) -> Site:
    """Where a variable has the value that the loop left in it."""
    site = copy.copy(loop)
    site.variable = name
    return site
