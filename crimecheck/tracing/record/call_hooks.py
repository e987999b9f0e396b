"""The hooks for calls and loops, and the budgets that decide what is traced."""

from __future__ import annotations

import functools
import os
import sys
import threading
import types
from typing import Any

from crimecheck.tracing.record.draws import is_draw
from crimecheck.tracing.record.library_calls import SampledCall, Watch, can_sample
from crimecheck.tracing.record.recorder import Recorder
from crimecheck.tracing.record.tape import (
    REGIONS,
    Node,
    Region,
    Site,
    Span,
    enclosing,
    module_of,
    name_of,
    receiver_of,
)
from crimecheck.tracing.values import attributes, is_resource, kind_of, reachable

__tracebackhide__ = True

MOST_NODES = 150_000
_CALLBACKS = 3
PLOTTING = ("matplotlib", "mpl_toolkits", "seaborn", "plotly", "bokeh", "corner", "pylab", "arviz")
_UNWATCHED = (
    *("numpy", "builtins", "math", "cmath", "statistics", "random", "_random", "pandas", "time"),
    *("pytest", "_pytest", "unittest", "pathlib", "posix", "os", "json", "IPython", "functools"),
    *("itertools", "argparse", "logging", "_io", "copy", "torch", "jax", "jaxlib", *PLOTTING),
)
_OWN_AUDITS = ("crimecheck.studies", "crimecheck.runner", "crimecheck.detection")
_PARALLEL = ("subprocess", "multiprocessing", "concurrent", "joblib.parallel", "distributed")
_SHAPE_ONLY = {"zeros_like", "ones_like", "empty_like", "shape", "size", "ndim"}


class Spans:
    def __init__(self) -> None:
        self.tape = Recorder()
        self.thread: int | None = None  # the one that is recorded
        self.spy: Any = None  # stands in for the tape while a model is probed
        self.open_calls: dict[int, Span] = {}  # by the id of the calling frame
        self.epoch = self.test_number = 0
        self.overflowed = self.elsewhere = False
        self.delegated: list[Any] = []  # the results of crimecheck's own runs and audits
        self.untraced: list[str] = []
        self.spent_on: set[Region] = set()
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
            tape.top, top.end, top.held = top.outer, len(tape.nodes), None
            if top.kind != "loop":
                self.open_calls.pop(top.frame, None)
            if top.outer is not None:
                top.outer.drew |= top.drew
            if top.watch is not None and sys.getprofile() in (top.watch, None):
                outer = [each.watch for each in enclosing(top.outer) if each.watch]
                sys.setprofile(outer[0] if outer and not outer[0].finished else None)
            if top is span:
                break

    def push(self, kind: str, site: Site, frame: int) -> Span:
        tape = self.tape
        span = tape.top = Span(kind, site, tape.top, len(tape.nodes), frame)
        span.weight = tape.copied
        return span

    def begin(
        self, site: Site, function: Any, args: Any, keywords: dict[str, Any], frame: int, actor: Any
    ) -> Any:
        """Open a call. `actor` is the function, or the object whose operator this is."""
        tape, owner = self.tape, receiver_of(function)
        if kind_of(owner) == "pack" or (type(owner) is str and name_of(function) != "format"):
            return None
        frozen = tuple([tape.freeze(each, site) for each in args])
        named = {key: tape.freeze(each, site) for key, each in keywords.items()}
        traced = _is_traced(actor)
        bound = owner if owner is not None else function
        holder = None
        if not traced and (owner is not None or type(function).__name__ not in _STATELESS):
            holder = tape.freeze(bound, site)
        span = self.push("user" if traced else "library", site, frame)
        span.function, span.args, span.keywords = function, frozen, named
        span.held = holder, bound, _state(bound) if holder and kind_of(bound) == "object" else None
        if frame:
            self.open_calls[frame] = span
        module = "" if traced else module_of(actor)
        if module.startswith(_OWN_AUDITS):
            span.muted = True
            self.delegated.append(None)  # in case it raises
        elif module.startswith(_PARALLEL):
            self.elsewhere = True
        elif module and module.partition(".")[0] not in _UNWATCHED:
            self._watch(span)
        return span

    def _watch(self, span: Span) -> None:
        self.epoch += 1
        watches = self.tape.watches.setdefault(span.site, [])
        if len(watches) < 8 and (sys.getprofile() is None or type(sys.getprofile()) is Watch):
            span.watch = Watch(dict(attributes(receiver_of(span.function))))
            watches.append(span.watch)
            span.watch.start()

    def finish(self, span: Span, result: Any) -> Any:
        tape, site, function = self.tape, span.site, span.function
        holder, bound, before = span.held
        self.unwind(span)
        if is_resource(receiver_of(function)):
            function = span.function = _unbound
        if span.muted:
            self.delegated.append(result)
            return result
        sort = kind_of(result)
        source = tape.find(result) if sort != "inert" else None
        if span.kind == "user" and span.turns:  # its body was traced
            if source is not None and source.numeric and sort != "pack":
                span.node = node = tape.add("user", site, None, function, *span.args)
                node.keywords, node.extras, node.parents = span.keywords, (source,), (source,)
                node.random = span.drew
                tape.alias(node, source, result)
                tape.user_calls[node] = span
            return result
        kind = "draw" if span.kind == "library" and is_draw(function) else span.kind
        inner = tuple(tape.nodes[span.start :])
        known = source is not None and (source.index >= span.start or sort != "array")
        span.node = node = tape.add(
            kind, site, None if sort == "pack" or known else result, function, *span.args
        )
        node.keywords, node.watch = span.keywords, span.watch
        if kind == "user":
            reads = [tape.find(each) for each in reachable(function, 3, 150)]
            inner += tuple(each for each in reads if each is not None and each.index < node.index)
        node.extras = (holder, *inner) if type(holder) is Node else inner
        node.parents = (*node.inputs, *node.extras)
        if name_of(function) in _SHAPE_ONLY:
            node.kind, node.parents = "leaf", ()
        watch = span.watch or next(iter(tape.watches.get(site, ())), None)
        node.random = span.drew or (watch is not None and watch.random)
        if tape.top is not None and kind == "draw":
            tape.top.drew = True
        if sort == "pack":
            node.value = type(result)(result) if len(result) > 64 else node.value
            tape.adopt(site, result, node)
        if before is not None and before != _state(bound) and not _is_generator(bound):
            tape.add("state", site, bound, function, node, holder).watch = span.watch
        if (
            sort == "object"
            and node.random
            and not known
            and any(each.size > 1 for each in node.inputs)
        ):
            tape.expose(site, result, node)
        if span.samples or span.watch is not None:
            tape.spans.append(span)
        return result

    def on(self, number: int) -> bool:
        """A function begins: is it to be traced?"""
        region = REGIONS[number]
        if self.thread != threading.get_ident():
            self.elsewhere |= self.thread is not None
            return self.spy is not None and self.spy.wants(region)
        if region.epoch != self.epoch:
            region.epoch, region.calls, region.next_sample = self.epoch, 0, 1
        region.calls += 1
        top = self.tape.top
        if region.calls >= region.next_sample and top is not None:
            region.next_sample = region.calls + 1 + region.calls // 12
            self._sample(sys._getframe(1), top)
        if top is None:
            return True
        if top.muted:
            return False
        if len(self.tape.nodes) > MOST_NODES:
            self.overflowed = True
            return False
        if top.kind == "library":
            return self._callback(region, top)
        top.turns += top.kind == "user"
        return len(self.tape.nodes) - top.start < 50_000

    def _callback(self, region: Region, top: Span) -> bool:
        count = top.callbacks[region] = top.callbacks.get(region, 0) + 1
        if top.watch is not None and module_of(top.function).startswith("scipy"):
            top.watch.finished = True  # the model is the user's, so there is no more to learn
            sys.setprofile(None)
        return count <= _CALLBACKS

    def _sample(self, frame: Any, top: Span) -> None:
        code = frame.f_code
        spans = [each for each in enclosing(top) if each.kind != "user" or each is top]
        spans = [each for each in spans if len(each.samples.get(code, ())) < 160]
        if not spans or not can_sample(code):
            return
        earlier = spans[0].samples.get(code)
        world = (
            earlier[0].world if earlier and spans[0].kind == "library" else dict(frame.f_globals)
        )
        sample = SampledCall(frame, world)
        large = sample.size > 2**17
        for span in spans:
            kept = span.samples.setdefault(code, [])
            if large and len(kept) >= 3:
                kept.pop()
            kept.append(sample)


_STATELESS = {"function", "builtin_function_or_method", "type", "ufunc", "_ArrayFunctionDispatcher"}


def _unbound(*_: Any, **__: Any) -> None:
    """Stands on the tape for the method of a file, which the tape must not keep open."""
    raise LookupError


def _state(thing: Any) -> list[int]:
    held = [
        *attributes(thing).values(),
        *(dict.values(thing) if issubclass(type(thing), dict) else ()),
    ]
    return [id(each) for each in held if kind_of(each) != "inert"]


def _is_generator(thing: Any) -> bool:
    return "random" in type(thing).__module__


def _is_traced(function: Any) -> bool:
    """Whether a call goes straight into rewritten code."""
    cls = type(function)
    if cls is types.MethodType:
        return _is_traced(function.__func__)
    if cls is functools.partial:
        return _is_traced(function.func)
    if cls is types.FunctionType:
        return "_cc_" in function.__code__.co_names
    names: tuple[str, ...]
    if issubclass(cls, type):
        cls, names = function, ("__init__", "__post_init__")
    else:
        names = ("__call__", "__matmul__", "__mul__")
    methods = [vars(base).get(name) for base in cls.__mro__ for name in names]
    return any(type(each) is types.FunctionType and _is_traced(each) for each in methods)
