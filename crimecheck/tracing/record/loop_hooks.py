"""The hooks for loops, which are traced for their first turns only."""

from __future__ import annotations

import sys
import threading
from typing import Any

from crimecheck.tracing.record.call_hooks import MOST_NODES, Spans
from crimecheck.tracing.record.tape import REGIONS, Region, Span, enclosing
from crimecheck.tracing.values import kind_of

__tracebackhide__ = True


class Loops(Spans):
    def open(self, number: int) -> int:
        """A loop begins."""
        if self.live(2):
            if all(each.kind == "user" for each in enclosing(self.tape.top)):
                self.epoch += 1  # it may be a solver, whose first calls are to be sampled
            span = self.push("loop", REGIONS[number].site, id(sys._getframe(1)))
            span.region = REGIONS[number]
        return number

    def mute(self, number: int) -> None:
        if self.live(2):
            span = self.push("loop", REGIONS[number].site, id(sys._getframe(1)))
            span.region, span.muted, self.overflowed = REGIONS[number], True, True

    def turn(self, number: int) -> bool:
        """A loop goes round: is this turn to be traced?"""
        region = REGIONS[number]
        if not self.live(2):
            return self.spy is not None and self.spy.wants(region)
        tape = self.tape
        span = tape.top
        if span is None or span.region is not region:  # it began before the recording did
            return False
        span.turns += 1
        spent = len(tape.nodes) - span.start
        brief = span.depth or region.spent > 12_000  # in a callback, or seen enough
        limit = 100 if brief else 25_000 if span.drew else 5000
        few = span.turns <= (2 if brief else 12 if 0 < span.length <= 12 else 3)
        within = spent < limit and tape.copied - span.weight < 24 * 2**20
        if (few or within) and len(tape.nodes) < MOST_NODES:
            return True
        variables = _variables(sys._getframe(1), region)
        span.held = {name: tape.find(value) for name, value in variables.items()}
        span.muted = True
        return False

    def close(self, number: int, made: Any = None, depth: int = 1) -> None:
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
            self._summarise(span, [*_variables(frame, region).values(), made])

    def closed(self, number: int, made: Any) -> Any:
        self.close(number, made, 2)
        return made

    def _summarise(self, span: Span, values: list[Any]) -> None:
        """What the untraced turns computed comes from all that the traced turns did."""
        tape = self.tape
        whole = tape.add("summary", span.site, None)
        whole.parents, whole.random = tuple(tape.nodes[span.start : whole.index]), span.drew
        span.node = whole
        for value in values:
            sort, old = kind_of(value), tape.known.get(id(value))
            found = tape.find(value)
            if sort in ("scalar", "array") and (found is None or found is not (old and old[0])):
                tape.add("summary", span.site, value, None, whole)
            elif type(value) is list and value and found is None and tape.find(value[-1]) is None:
                node = tape.add("summary", span.site, None, None, whole)
                node.value = value[:] if len(value) <= 100_000 else node.value
                tape.adopt(span.site, value, node)


def _variables(frame: Any, region: Region) -> dict[str, Any]:
    scope = frame.f_locals
    return {name: scope[name] for name in region.names if name in scope}
