"""Turning the objects of a run into nodes of the tape, within a budget of memory."""

from __future__ import annotations

import operator
import weakref
from collections import deque
from types import CodeType
from typing import TYPE_CHECKING, Any

from crimecheck.tracing.contents import reachable
from crimecheck.tracing.record.tape import MISSING, Node, NodeKind, Site, Span
from crimecheck.tracing.values import (
    as_array,
    attributes,
    bare,
    fingerprint,
    form_of,
    is_a_network,
    is_resource,
    is_table,
    is_users_class,
    kind_of,
    parameters_of,
    precision_of,
)

if TYPE_CHECKING:
    from crimecheck.tracing.record.watch import Watch

# Copies of arrays are dropped past this total, and computed again if a rule asks for them.
_KEPT_BYTES = 90 * 2**20
_SMALL_BYTES = 2048  # to drop less than this saves nothing
# A longer or deeper list is taken as one opaque value, and not item by item.
_LONGEST_PACK, _DEEPEST_PACK = 20_000, 3
_MOST_PARTS = 64  # of a result that is a tuple or a dict; more are a list of numbers
_MOST_PARAMETERS = 24  # a longer vector is not unpacked into variables
_MOST_ATTRIBUTES = 20
_RECENT_STEPS = 30  # among which the one that wrote to an array is looked for


def pack(kind: type, keys: Any, *items: Any) -> Any:
    """Builds a list, a tuple or a dict again, when its node is replayed."""
    return dict(zip(keys, items)) if kind is dict else kind(items)


def reshape(array: Any, shape: tuple[int, ...]) -> Any:
    """Stands on the tape for a change of shape that was made in place."""
    return array.reshape(shape)


class Recorder:
    """The tape. Values are known by identity. Arrays are copied, because code writes to them."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.spans: list[Span] = []  # the closed ones that may be solvers
        self.top: Span | None = None  # the innermost that is open
        # By id: the node, the object or a weak reference to it, and its fingerprint.
        self.known: dict[int, tuple[Node, Any, Any]] = {}
        self.watches: dict[Site, list[Watch]] = {}
        self.library_models: frozenset[CodeType] = frozenset()  # that may have given data
        self.long_watches = 0  # those that could not see all of their call
        self.user_calls: dict[Node, Span] = {}
        self.copied = 0  # bytes, ever
        self._kept = 0  # bytes, now
        self._large: deque[tuple[Node, int]] = deque()  # values that may be dropped, and bytes
        # `f(*vector)` makes new objects of the entries, so those are known by their value.
        self._entries: dict[float, tuple[Node, int]] = {}
        self._assigned: dict[Node, list[str]] = {}  # the attributes that were set since its node

    def add(
        self, kind: NodeKind, site: Site | None, value: Any, function: Any = None, *args: Any
    ) -> Node:
        """A new node, which from now on stands for `value`."""
        node = Node(kind, site, self.top, len(self.nodes))
        self.nodes.append(node)
        node.function, node.args = function, args
        node.parents = tuple([arg for arg in args if type(arg) is Node])
        sort = kind_of(value)
        if sort == "array":
            self._keep_array(node, value)
        elif sort != "inert":
            node.value = value
            self.known[id(value)] = (node, value, None)
            if sort == "scalar":
                node.numeric, node.size = True, 1
            elif sort == "foreign":
                self._keep_foreign(node, value)
        return node

    def _keep_array(self, node: Node, value: Any) -> None:
        """A copy for the tape, and a fingerprint by which a later write is noticed."""
        array = bare(value)
        node.numeric, node.shape, node.size = array.dtype.kind in "fciu", array.shape, array.size
        self.known[id(value)] = (node, weakref.ref(value), fingerprint(array))
        if array.dtype.hasobject:
            return
        if array.dtype.char in "efF":
            node.precision = precision_of(array)
        if array is not value and not is_users_class(type(value)):  # it may carry a unit
            node.form = form_of(value)
        is_result = node.function is operator.getitem or node.kind not in ("op", "leaf")
        if is_result and array.ndim == 1 and array.size <= _MOST_PARAMETERS:
            entries = enumerate(array.tolist() if array.dtype.kind == "f" else ())
            self._entries.update({entry: (node, at) for at, entry in entries if entry % 1})
        if array.nbytes <= _KEPT_BYTES // 3:
            node.value = array.copy()
            self._count(node, array.nbytes)

    def _keep_foreign(self, node: Node, value: Any) -> None:
        """Its numbers as a NumPy array. A table is kept whole, for its labels."""
        array = as_array(value)
        if array is None:
            return
        node.numeric, node.shape, node.size = True, array.shape, array.size
        node.precision = precision_of(value)
        if is_table(value):
            node.value = value.copy()
        else:
            node.value, node.form = array.copy(), form_of(value)
            if hasattr(type(value), "__weakref__"):  # an optimiser may write to it
                self.known[id(value)] = (node, weakref.ref(value), fingerprint(array))
        self._count(node, array.nbytes)

    def _count(self, node: Node, size: int) -> None:
        """Add to the bytes that are kept, and drop values if they are now too many."""
        self.copied += size
        self._kept += size
        if size > _SMALL_BYTES:
            # Those that are cheap to compute again are the first to go.
            (self._large.appendleft if node.kind == "op" else self._large.append)((node, size))
        while self._kept > _KEPT_BYTES and self._large:
            first, _ = self._large[0]
            dropped, freed = self._large.popleft() if first.kind == "op" else self._large.pop()
            self._kept -= freed
            dropped.value = MISSING

    def alias(self, node: Node, source: Node, value: Any) -> None:
        """Let `node` stand for the value that `source` holds, with no second copy."""
        node.numeric, node.shape, node.size = source.numeric, source.shape, source.size
        node.form, node.precision = source.form, source.precision
        # A second reference would keep a large value alive after the source has dropped it.
        node.value = source.value if source.size * 8 < _SMALL_BYTES else MISSING
        self.known[id(value)] = (node, *self.known[id(value)][1:])

    def find(self, thing: Any) -> Node | None:
        """The node that stands for an object, if there is one."""
        entry = self.known.get(id(thing))
        if entry is None:
            return None
        node, holder, mark = entry
        if mark is None:
            return node
        if type(holder) is not weakref.ref:
            return node if mark == _pack_mark(thing) else None
        if holder() is not thing:
            return None
        array = thing if kind_of(thing) == "array" else as_array(thing)
        if array is None or mark == (now := fingerprint(array)):
            return node
        if mark[1] == now[1] and node.size == array.size:  # as after `array.shape = ...`
            return self.add("library", node.site, thing, reshape, node, array.shape)
        return self._written_to(node, thing)

    def _written_to(self, node: Node, thing: Any) -> Node:
        """It changed through a view or in a library: at a guess, by the last step that had it."""
        recent = self.nodes[-_RECENT_STEPS:]
        users = [step for step in recent if node in step.parents][-1:]
        views = [step for step in recent if users and users[0] in step.parents][-1:]
        causes = [*users, *views]
        if kind_of(thing) == "foreign":
            # An optimiser is not handed the parameters that it changes. Calls that give nothing,
            # such as `loss.backward()`, were made for an effect of this kind.
            since = (step for step in recent if step.index > node.index and step.value is MISSING)
            causes += [step for step in since if step.kind in ("library", "summary")]
        return self.add("summary", (views or users or [node])[0].site, thing, None, node, *causes)

    def freeze(self, thing: Any, site: Site, depth: int = 0) -> Any:
        """An argument as the tape holds it: a node, or the thing itself if it has no history."""
        sort = kind_of(thing)
        if sort == "inert":
            return None if is_resource(thing) else thing
        if (node := self.find(thing)) is not None:
            if sort == "object" and node.kind not in ("library", "state", "op"):
                return self._with_contents(node, thing, site)
            if node in self._assigned:
                node = self._with_assigned(node, thing, site)
            return self._after_training(node, thing, site) if sort == "object" else node
        if sort == "pack":
            return self._pack(thing, site, depth)
        in_callback = self.top is not None and self.top.depth
        is_numpy_scalar = sort == "scalar" and type(thing) is not float
        if is_numpy_scalar and not in_callback and (entry := self._entries.get(thing)):
            return self.add("op", site, thing, operator.getitem, *entry)
        node = self.add("leaf", site, thing)
        return self._with_contents(node, thing, site) if sort == "object" else node

    def note_assignment(self, thing: Any, name: str) -> None:
        """A library's object is not searched at each use, so what the user puts in it is noted."""
        if (node := self.find(thing)) is not None and node.kind in ("library", "state", "op"):
            self._assigned.setdefault(node, []).append(name)

    def _with_assigned(self, node: Node, thing: Any, site: Site) -> Node:
        """The object after its attributes were set, which depends on their new values."""
        own = attributes(thing)
        values = [own.get(name, own.get("_" + name)) for name in self._assigned.pop(node)]
        held = [self.find(value) for value in values if kind_of(value) not in ("inert", "scalar")]
        return self._as_state(node, thing, site, list(filter(None, held))) if any(held) else node

    def _after_training(self, node: Node, thing: Any, site: Site) -> Node:
        """A module whose parameters an optimiser has changed depends on what changed them.

        A network and its layers are left out: they would be read as regressions on their features.
        """
        is_inner = self.top is not None and self.top.depth
        parameters = [] if is_inner or is_a_network(thing) else parameters_of(thing)
        last = [self.freeze(parameter, site) for parameter in parameters[-1:]]
        if not last or last[0].kind != "summary" or last[0] in node.parents:
            return node
        return self._as_state(node, thing, site, last)

    def _as_state(self, node: Node, thing: Any, site: Site, causes: list[Node]) -> Node:
        changed = self.add("state", site, thing, setattr, node, node)
        changed.parents = (node, *causes)
        return changed

    def nodes_inside(self, thing: Any) -> list[Node]:
        """Of the values that an object holds now, or that a function reads."""
        held = reachable(thing, depth=3, limit=150)  # this runs at each call, so it must be quick
        found = (self.find(item) for item in held if type(item) not in (tuple, dict))
        return [node for node in found if node is not None]

    def _with_contents(self, node: Node, thing: Any, site: Site) -> Node:
        """An object depends on the values that it holds now."""
        parents = tuple(held for held in self.nodes_inside(thing) if held is not node)
        if set(parents) <= set(node.parents):
            return node
        holder = self.add("summary", site, thing)
        holder.parents = parents if node.kind in ("leaf", "summary") else (*parents, node)
        return holder

    def _pack(self, thing: Any, site: Site, depth: int) -> Any:
        """A list, a tuple or a dict gets a node if anything in it has a history."""
        if depth > _DEEPEST_PACK or len(thing) > _LONGEST_PACK:
            return thing
        keys = list(thing) if type(thing) is dict else None
        items = [self.freeze(item, site, depth + 1) for item in (thing.values() if keys else thing)]
        nodes = [item for item in items if type(item) is Node]
        integers = sum(type(item) is int for item in items)
        all_numbers = not keys and sum(node.numeric for node in nodes) + integers == len(items)
        if not nodes and not (all_numbers and len(items) > 3):  # fewer integers are a shape
            return type(thing)(thing)
        node = self.add("pack", site, None, pack, type(thing), keys, *items)
        if all_numbers:
            _take_as_array(node, items)
        if len(items) > 8 and node.size == len(items):  # a series, which may be used again
            self.remember_pack(thing, node)
        return node

    def remember_pack(self, thing: Any, node: Node) -> None:
        self.known[id(thing)] = (node, thing, _pack_mark(thing))

    def adopt(self, site: Site, value: Any, whole: Node, depth: int = 0) -> None:
        """Give the unknown items of a tuple, a list or a dict their origin.

        Numbers that a call has picked out of many come from that choice, even if they are known.
        """
        is_chosen = whole.kind == "library" and whole.name in ("min", "max")
        keys = list(value) if type(value) is dict else range(len(value))
        if len(keys) > _MOST_PARTS:
            whole.numeric = (array := as_array(value)) is not None
            if whole.numeric:
                whole.shape, whole.size = array.shape, array.size
            self.remember_pack(value, whole)
            return
        for key in keys:
            item = value[key]
            sort = kind_of(item)
            if sort == "inert" or (self.find(item) and not (is_chosen and sort == "scalar")):
                continue
            kept = None if sort == "pack" else item
            part = self.add("op", site, kept, operator.getitem, whole, key)
            if sort == "pack" and depth < 2:
                self.adopt(site, item, part, depth + 1)

    def expose(self, site: Site, thing: Any, whole: Node) -> None:
        """Note the arrays in an object, for data that a framework makes and keeps inside."""
        for name, value in list(attributes(thing).items())[:_MOST_ATTRIBUTES]:
            if kind_of(value) == "array" and self.find(value) is None:
                self.add("op", site, value, getattr, whole, name)

    def take_back_dropped(self) -> None:
        """Once the run is over, an array that it still holds as it was needs no copy."""
        for node, holder, mark in self.known.values():
            array = holder() if node.value is MISSING and type(holder) is weakref.ref else None
            if kind_of(array) == "array" and node.numeric and fingerprint(array) == mark:
                node.value = bare(array)

    def note_watch(self, watch: Watch) -> None:
        """Where it was cut short, any function may have been about to give an array."""
        self.long_watches += not watch.saw_it_all
        giving = [code for code in watch.samples if watch.outputs.get(code) or not watch.saw_it_all]
        self.library_models = self.library_models.union(giving)

    def truncate(self, count: int) -> None:
        """Forget all but the first `count` nodes."""
        del self.nodes[count:]
        self.spans = [span for span in self.spans if span.end <= count and span.start < count]
        self.known = {key: entry for key, entry in self.known.items() if entry[0].index < count}
        self.user_calls = {k: span for k, span in self.user_calls.items() if k.index < count}
        self._large = deque((node, size) for node, size in self._large if node.index < count)
        self._kept = sum(size for _, size in self._large)
        self.watches.clear()
        self.long_watches = 0
        self._entries.clear()
        self._assigned.clear()

    def release(self, array: Any) -> None:
        """NumPy refuses to resize an array that is weakly referenced."""
        self.known.pop(id(array), None)


def _take_as_array(node: Node, items: list[Any]) -> None:
    """A list of numbers, or of arrays of one shape, counts as an array."""
    shapes = {item.shape if type(item) is Node else () for item in items}
    if len(shapes) == 1:
        node.numeric, node.shape = True, (len(items), *shapes.pop())
        node.size = sum(item.size if type(item) is Node else 1 for item in items)


def _pack_mark(thing: Any) -> tuple[int, int]:
    """Tells whether a list or a dict has changed, from at most 2,000 of its items."""
    items = thing.values() if type(thing) is dict else thing[:: len(thing) // 2000 + 1]
    return len(thing), hash(tuple(map(id, items)))
