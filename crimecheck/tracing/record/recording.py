"""The state of a recording: its tape, its thread, and the spans that are open."""

from __future__ import annotations

import os
import sys
import threading
from typing import TYPE_CHECKING, Any

from crimecheck.tracing.record.recorder import Recorder
from crimecheck.tracing.record.tape import Region, Site, Span, SpanKind, enclosing

if TYPE_CHECKING:
    from crimecheck.tracing.record.spy import Spy

__tracebackhide__ = True


class Recording:
    """What all the hooks share. See `Hooks`."""

    def __init__(self) -> None:
        self.tape = Recorder()
        self.thread: int | None = None  # the one that is recorded
        self.spy: Spy | None = None  # stands in for the tape while a model is probed
        self.open_calls: dict[int, Span] = {}  # by the id of the calling frame
        self.epoch = (
            0  # counts the solvers that may have begun, for each of which calls are sampled
        )
        self.test_number = 0
        self.overflowed = False  # a part of the run went untraced
        self.elsewhere = False  # work was handed to another thread or process
        self.delegated: list[Any] = []  # the results of crimecheck's own runs and audits
        self.untraced: list[str] = []  # files that could not be rewritten
        self.spent_on: set[Region] = set()  # the loops that have used some of their budget
        self.branches_taken: set[Site] = set()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.pause)

    def record(self) -> None:
        self.thread = threading.get_ident()

    def pause(self) -> None:
        self.unwind(None)
        self.thread = None

    def rewind(self, count: int) -> None:
        """Forget all but the first nodes, and begin the budgets anew."""
        self.tape.truncate(count)
        self.open_calls.clear()
        self.overflowed = self.elsewhere = False
        self.delegated = []
        self.test_number += 1
        for region in self.spent_on:
            region.spent = 0
        self.spent_on.clear()
        self.branches_taken.clear()

    def live(self, depth: int = 1) -> bool:
        """Whether to record what the frame `depth` levels up is doing."""
        if self.thread != threading.get_ident():
            return False
        if depth and self.open_calls and (lost := self.open_calls.get(id(sys._getframe(depth)))):
            self.unwind(lost)  # that call raised
        top = self.tape.top
        return top is None or not top.muted

    def unwind(self, span: Span | None) -> None:
        """Close a span, and any inside it that an exception left open."""
        tape = self.tape
        if span is not None and span not in enclosing(tape.top):
            return
        while (top := tape.top) is not None:
            tape.top, top.end, top.receiver = top.outer, len(tape.nodes), (None, None, None)
            if top.kind != "loop":
                self.open_calls.pop(top.frame, None)
            if top.outer is not None:
                top.outer.drew |= top.drew
            if top.watch is not None and sys.getprofile() in (top.watch, None):
                watches = [outer.watch for outer in enclosing(top.outer) if outer.watch]
                sys.setprofile(watches[0] if watches and not watches[0].finished else None)
            if top is span:
                break

    def push(self, kind: SpanKind, site: Site, frame: int) -> Span:
        """Open a span inside the innermost one. `frame` is the id of the frame that does so."""
        tape = self.tape
        span = tape.top = Span(kind, site, tape.top, len(tape.nodes), frame)
        span.weight = tape.copied
        return span
