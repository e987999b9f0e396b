"""The hooks for calls, and the budgets that decide which of them are traced."""

from __future__ import annotations

import functools
import sys
import threading
import types
from collections.abc import Collection
from typing import Any

from crimecheck.tracing.record.draws import is_draw
from crimecheck.tracing.record.library_calls import (
    SampledCall,
    can_sample,
    sample_of_a_layer,
)
from crimecheck.tracing.record.parts import parts_of
from crimecheck.tracing.record.recording import Recording
from crimecheck.tracing.record.tape import (
    REGIONS,
    Node,
    NodeKind,
    Region,
    Site,
    Span,
    enclosing,
    module_of,
    name_of,
    receiver_of,
)
from crimecheck.tracing.record.watch import Watch
from crimecheck.tracing.routines import PLOTTING, SHAPE_ONLY
from crimecheck.tracing.values import (
    attributes,
    is_a_network,
    is_resource,
    is_users_class,
    kind_of,
    parameters_of,
)

__tracebackhide__ = True

# Past this the run goes on untraced, and the report says so. A node takes about 400 bytes.
MOST_NODES = 150_000
_NODES_OF_A_CALL = 50_000  # past this, the functions that one call goes on to call run untraced
_TRACED_CALLBACKS = 3  # of each function, in one library call; the later ones are only sampled
_LONG_WATCHES = 4  # long library calls that are searched for the models of earlier ones
_WATCHES_OF_A_SITE = 8  # the profile function slows a library several times over
# The calls of a function are sampled ever more thinly: the gap grows by one in each 12.
_THINNING, _MOST_SAMPLES = 12, 160
_LARGE_SAMPLE_BYTES, _MOST_LARGE_SAMPLES = 2**17, 3
_MOST_RETURNED = 8  # parts of a traced call's result that are noted
_LONG_RESULT = 64  # a list of more items is kept whole, and not part by part

# Packages in which no model is to be found, so that their calls are not profiled.
_UNWATCHED = (
    *("numpy", "builtins", "math", "cmath", "statistics", "random", "_random", "pandas", "time"),
    *("pytest", "_pytest", "unittest", "pathlib", "posix", "os", "json", "IPython", "functools"),
    *("itertools", "argparse", "logging", "_io", "copy", "torch", "jax", "jaxlib", *PLOTTING),
)
_OWN_AUDITS = ("crimecheck.studies", "crimecheck.runner", "crimecheck.detection")
# These only call the user's `main`, whose work is then no callback's.
_LAUNCHERS = ("absl.app", "click.", "typer.", "fire.", "hydra.", "tyro.")
_PARALLEL = ("subprocess", "multiprocessing", "concurrent", "joblib.parallel", "distributed")
# Kinds of callable that hold no values of their own.
_STATELESS = {"function", "builtin_function_or_method", "type", "ufunc", "_ArrayFunctionDispatcher"}


class CallHooks(Recording):
    """The part of `Hooks` that puts calls on the tape, and samples the user's functions."""

    def begin(
        self, site: Site, function: Any, args: Any, keywords: dict[str, Any], frame: int, actor: Any
    ) -> Span | None:
        """Open a call. `actor` is the function, or the object whose operator this is."""
        tape, owner = self.tape, receiver_of(function)
        if _computes_nothing(function, owner) or (module := module_of(actor)).startswith(
            _LAUNCHERS
        ):
            return None
        frozen = tuple([tape.freeze(arg, site) for arg in args])
        named = {key: tape.freeze(arg, site) for key, arg in keywords.items()}
        traced = _is_traced(actor)
        bound = function if owner is None else owner
        holder = None
        if not traced and (owner is not None or type(function).__name__ not in _STATELESS):
            holder = tape.freeze(bound, site)
        span = self.push("user" if traced else "library", site, frame)
        span.function, span.args, span.keywords = function, frozen, named
        state = _state(bound) if holder and kind_of(bound) == "object" else None
        span.receiver = holder, bound, state
        if frame:
            self.open_calls[frame] = span
        if not traced:
            self._enter_library(span, module)
            if module.startswith("torch.nn") and parameters_of(actor) and not keywords:
                self._sample_a_layer(span, args)
        return span

    def _enter_library(self, span: Span, module: str) -> None:
        """Note work that leaves the tape, and profile a library that may hold a model."""
        if module.startswith(_OWN_AUDITS):
            span.muted = True
            self.delegated.append(None)  # in case it raises
        elif module.startswith(_PARALLEL):
            self.elsewhere = True
        elif module and module.partition(".")[0] not in _UNWATCHED:
            self.epoch += 1
            watches = self.tape.watches.setdefault(span.site, [])
            profile_is_free = sys.getprofile() is None or type(sys.getprofile()) is Watch
            if len(watches) < _WATCHES_OF_A_SITE and profile_is_free:
                span.watch = Watch(span, dict(attributes(span.receiver[1])), self._models_so_far())
                watches.append(span.watch)
                span.watch.start()

    def _sample_a_layer(self, span: Span, args: Any) -> None:
        """One layer that a loop calls by itself may be the whole model, as in a regression."""
        outer = span.outer
        if outer is not None and outer.kind == "loop" and not is_a_network(span.function):
            sample = sample_of_a_layer(span.function, args, outer)
            kept = outer.samples.setdefault(sample.code, [])
            if len(kept) < _MOST_SAMPLES:
                kept.append(sample)

    def _models_so_far(self) -> Collection[types.CodeType]:
        """The functions that a long call is searched for. Each search costs a third of a second."""
        return self.tape.library_models if self.tape.long_watches < _LONG_WATCHES else ()

    def finish(self, span: Span, result: Any) -> Any:
        """Close a call, and put its result on the tape."""
        holder, bound, state = span.receiver
        self.unwind(span)
        if is_resource(receiver_of(span.function)):
            span.function = _unbound
        if span.muted:
            self.delegated.append(result)
        elif span.kind == "user" and span.turns:  # its body was traced
            self._add_traced_call(span, result)
        else:
            node = self._add_opaque_call(span, result, holder)
            if state is not None and state != _state(bound) and not _is_generator(bound):
                changed = self.tape.add("state", span.site, bound, span.function, node, holder)
                changed.watch = span.watch
            if span.watch is not None:
                self.tape.note_watch(span.watch)
            if span.samples or span.watch is not None:
                self.tape.spans.append(span)
        return result

    def _add_traced_call(self, span: Span, result: Any) -> None:
        """A node for the call, above the node of the value that it returned."""
        tape = self.tape
        source = tape.find(result) if kind_of(result) not in ("inert", "pack") else None
        is_several = kind_of(result) in ("pack", "object")
        parts = [result, *list(parts_of(result).values())[:_MOST_RETURNED]] if is_several else []
        span.returned = tuple(node for part in parts if (node := tape.find(part)) is not None)
        if source is not None and source.numeric:
            span.node = node = tape.add("user", span.site, None, span.function, *span.args)
            node.keywords, node.extras, node.parents = span.keywords, (source,), (source,)
            node.random = span.drew
            tape.alias(node, source, result)
            tape.user_calls[node] = span

    def _add_opaque_call(self, span: Span, result: Any, holder: Any) -> Node:
        """The result depends on the arguments, the object, and all that any callback computed."""
        tape, site, function, sort = self.tape, span.site, span.function, kind_of(result)
        source = tape.find(result) if sort != "inert" else None
        inner = tuple(tape.nodes[span.start :])
        is_known = source is not None and (source.index >= span.start or sort != "array")
        kept = None if sort == "pack" or is_known else result
        span.node = node = tape.add(_kind_of_call(span), site, kept, function, *span.args)
        node.keywords, node.watch = span.keywords, span.watch
        if node.kind == "user":
            inner += tuple(read for read in tape.nodes_inside(function) if read.index < node.index)
        node.extras = (holder, *inner) if type(holder) is Node else inner
        node.parents = (*node.inputs, *node.extras)
        if node.name in SHAPE_ONLY:
            node.kind, node.parents = "leaf", ()
        self._note_draws(span, node)
        if sort == "pack":
            if len(result) > _LONG_RESULT:
                node.value = type(result)(result)
            tape.adopt(site, result, node)
        elif issubclass(type(result), tuple) and not is_users_class(type(result)):
            tape.adopt(site, result, node)  # such as the factors of a matrix, by name
        elif sort == "object" and not is_known and _simulates(node):
            tape.expose(site, result, node)
        return node

    def _note_draws(self, span: Span, node: Node) -> None:
        """A call that was not watched is taken to draw if the first at its site did."""
        watch = span.watch or next(iter(self.tape.watches.get(span.site, ())), None)
        node.random = span.drew or (watch is not None and watch.random)
        if self.tape.top is not None and node.kind == "draw":
            self.tape.top.drew = True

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
        if top is None:
            return True
        if region.calls >= region.next_sample:
            region.next_sample = region.calls + 1 + region.calls // _THINNING
            self._sample(sys._getframe(1), top)
        if top.muted:
            return False
        if len(self.tape.nodes) > MOST_NODES:
            self.overflowed = True
            return False
        if top.kind == "library":
            return self._callback(region, top)
        if top.kind == "user":
            top.turns += 1  # which says that its body was traced
        return len(self.tape.nodes) - top.start < _NODES_OF_A_CALL

    def _callback(self, region: Region, top: Span) -> bool:
        """Whether to trace a function that the library call `top` calls."""
        count = top.callbacks[region] = top.callbacks.get(region, 0) + 1
        if count > _TRACED_CALLBACKS:
            return False
        if top.watch is not None and module_of(top.function).startswith("scipy"):
            top.watch.finished = True  # the model is the user's, so there is no more to learn
            sys.setprofile(None)
        return True

    def _sample(self, frame: types.FrameType, top: Span) -> None:
        """Keep this call's arguments, for each loop and library call that it lies in."""
        frame = _whole_call(frame) if top.kind == "library" else frame
        code = frame.f_code
        spans = [span for span in enclosing(top) if span.kind != "user" or span is top]
        spans = [span for span in spans if len(span.samples.get(code, ())) < _MOST_SAMPLES]
        if not spans or not can_sample(code):
            return
        # The globals are copied, since the script may go on to change them. A library does not.
        earlier = spans[0].samples.get(code) if spans[0].kind == "library" else None
        sample = SampledCall(frame, top, earlier[0].world if earlier else dict(frame.f_globals))
        is_large = sample.size > _LARGE_SAMPLE_BYTES
        for span in spans:
            kept = span.samples.setdefault(code, [])
            if is_large and len(kept) >= _MOST_LARGE_SAMPLES:
                kept.pop()
            kept.append(sample)


def _whole_call(frame: types.FrameType) -> types.FrameType:
    """That of `numpy.vectorize`, if it is calling this function for one point after another."""
    outer = frame.f_back
    while outer is not None and outer.f_globals.get("__name__", "").startswith("numpy.lib"):
        if outer.f_code.co_name == "__call__":
            return outer
        outer = outer.f_back
    return frame


def _computes_nothing(function: Any, owner: Any) -> bool:
    """Such as a list's `append`. A string's `format` shows a value, which is worth noting."""
    return kind_of(owner) == "pack" or (type(owner) is str and name_of(function) != "format")


def _kind_of_call(span: Span) -> NodeKind:
    if span.kind == "user":
        return "user"
    return "draw" if is_draw(span.function) else "library"


def _simulates(node: Node) -> bool:
    return node.random and any(given.size > 1 for given in node.inputs)


def _unbound(*_: Any, **__: Any) -> None:
    """Stands on the tape for the method of a file, which the tape must not keep open."""
    raise LookupError


def _state(thing: Any) -> list[int]:
    """Changes when a call gives the object new attributes."""
    held = list(attributes(thing).values())
    if issubclass(type(thing), dict):
        held += dict.values(thing)
    return [id(value) for value in held if kind_of(value) != "inert"]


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
    return any(type(method) is types.FunctionType and _is_traced(method) for method in methods)
