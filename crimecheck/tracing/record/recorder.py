"""Turning the objects of a run into nodes of the tape, within a budget of memory."""

from __future__ import annotations

import operator
import weakref
from collections import deque
from typing import Any

from crimecheck.tracing.record.tape import MISSING, Node, Site, Span
from crimecheck.tracing.values import (
    as_array,
    attributes,
    bare,
    fingerprint,
    is_resource,
    kind_of,
    reachable,
)

_KEPT_BYTES = 90 * 2**20
_LONGEST_PACK = 20_000


def pack(kind: type, keys: Any, *items: Any) -> Any:
    return dict(zip(keys, items)) if kind is dict else kind(items)


class Recorder:
    """Values are known by identity. Arrays are copied, because code writes to them."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.spans: list[Span] = []
        self.top: Span | None = None
        self.known: dict[int, tuple[Node, Any, Any]] = {}  # id: node, holder, fingerprint
        self.watches: dict[Site, list[Any]] = {}
        self.user_calls: dict[Node, Span] = {}
        self.copied = 0
        self._kept = 0
        self._elements: dict[float, tuple[Node, int]] = {}  # unpacking makes new objects
        self._large: deque[Node] = deque()

    def add(
        self, kind: str, site: Site | None, value: Any, function: Any = None, *args: Any
    ) -> Node:
        """A new node, which from now on stands for `value`."""
        node = Node(kind, site, self.top, len(self.nodes))
        self.nodes.append(node)
        node.function, node.args = function, args
        node.parents = tuple([each for each in args if type(each) is Node])
        sort = kind_of(value)
        if sort == "array":
            self._keep(node, value)
        elif sort != "inert":
            node.value = value
            self.known[id(value)] = (node, value, None)
            if sort == "scalar":
                node.numeric, node.size = True, 1
            elif sort == "foreign" and (array := as_array(value)) is not None:
                node.numeric, node.shape, node.size = True, array.shape, array.size
                node.value = value.copy() if hasattr(type(value), "iloc") else array.copy()
                self._count(node, array.nbytes)
        return node

    def _keep(self, node: Node, value: Any) -> None:
        array = bare(value)
        node.numeric, node.shape, node.size = array.dtype.kind in "fciu", array.shape, array.size
        self.known[id(value)] = (node, weakref.ref(value), fingerprint(array))
        if array.dtype.hasobject:
            return
        is_result = node.function is operator.getitem or node.kind not in ("op", "leaf")
        if is_result and array.ndim == 1 and array.size <= 24 and array.dtype.kind == "f":
            self._elements.update({v: (node, i) for i, v in enumerate(array.tolist()) if v % 1})
        if array.nbytes <= _KEPT_BYTES // 3:
            node.value = array.copy()
            self._count(node, array.nbytes)

    def _count(self, node: Node, size: int) -> None:
        self.copied += size
        self._kept += size
        if size > 2048:
            # Those that are cheap to compute again are the first to go.
            (self._large.appendleft if node.kind == "op" else self._large.append)(node)
        while self._kept > _KEPT_BYTES and self._large:
            first = self._large[0]
            dropped = self._large.popleft() if first.kind == "op" else self._large.pop()
            self._kept -= as_array(dropped.value).nbytes
            dropped.value = MISSING

    def alias(self, node: Node, source: Node, value: Any) -> None:
        """Let `node` stand for the value that `source` holds, with no second copy."""
        node.numeric, node.shape, node.size = source.numeric, source.shape, source.size
        node.value = source.value if source.size < 256 else MISSING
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
        if mark == fingerprint(thing):
            return node
        # Written to through a view, or by a library: by the latest step that had it, at a guess.
        users = [each for each in self.nodes[-30:] if node in each.parents][-1:]
        views = [each for each in self.nodes[-30:] if users and users[0] in each.parents][-1:]
        return self.add(
            "summary", (views or users or [node])[0].site, thing, None, node, *users, *views
        )

    def freeze(self, thing: Any, site: Site, depth: int = 0) -> Any:
        """An argument as the tape holds it: a node, or the thing itself if it has no history."""
        sort = kind_of(thing)
        if sort == "inert":
            return None if is_resource(thing) else thing
        if (node := self.find(thing)) is not None:
            if sort == "object" and not _is_library_result(node):
                return self._with_contents(node, thing, site)
            return node
        if sort == "pack":
            return self._pack(thing, site, depth)
        if (
            sort == "scalar"
            and type(thing) is not float
            and not (self.top and self.top.depth)
            and (place := self._elements.get(thing))
        ):
            return self.add("op", site, thing, operator.getitem, *place)
        node = self.add("leaf", site, thing)
        return self._with_contents(node, thing, site) if sort == "object" else node

    def _with_contents(self, node: Node, thing: Any, site: Site) -> Node:
        """An object depends on the values that it holds now."""
        held = [
            self.find(each)
            for each in reachable(thing, 3, 150)
            if kind_of(each) != "pack" or type(each) is list
        ]
        parents = tuple(each for each in held if each is not None and each is not node)
        if set(parents) <= set(node.parents):
            return node
        holder = self.add("summary", site, thing)
        holder.parents = (*parents, node) if node.kind not in ("leaf", "summary") else parents
        return holder

    def _pack(self, thing: Any, site: Site, depth: int) -> Any:
        if depth > 3 or len(thing) > _LONGEST_PACK:
            return thing
        keys = list(thing) if type(thing) is dict else None
        items = [self.freeze(v, site, depth + 1) for v in (thing.values() if keys else thing)]
        all_numbers = keys is None and all(
            each.numeric if type(each) is Node else type(each) is int for each in items
        )
        if not any(type(each) is Node for each in items) and not (all_numbers and len(items) > 3):
            return type(thing)(thing)
        node = self.add("pack", site, None, pack, type(thing), keys, *items)
        shapes = {each.shape if type(each) is Node else () for each in items}
        if all_numbers and len(shapes) == 1:
            node.numeric, node.shape = True, (len(items), *shapes.pop())
            node.size = sum(each.size if type(each) is Node else 1 for each in items)
        if len(items) > 8 and node.size == len(items):
            self.remember_pack(thing, node)
        return node

    def remember_pack(self, thing: Any, node: Node) -> None:
        self.known[id(thing)] = (node, thing, _pack_mark(thing))

    def adopt(self, site: Site, value: Any, whole: Node, depth: int = 0) -> None:
        """Give the unknown items of a tuple, a list or a dict their origin."""
        keys = list(value) if type(value) is dict else range(len(value))
        if len(keys) > 64:
            whole.numeric = (array := as_array(value)) is not None
            if whole.numeric:
                whole.shape, whole.size = array.shape, array.size
            self.remember_pack(value, whole)
            return
        for key in keys:
            item = value[key]
            sort = kind_of(item)
            if sort == "inert" or self.find(item) is not None:
                continue
            part = self.add(
                "op", site, None if sort == "pack" else item, operator.getitem, whole, key
            )
            if sort == "pack" and depth < 2:
                self.adopt(site, item, part, depth + 1)

    def expose(self, site: Site, thing: Any, whole: Node) -> None:
        """Note the arrays in an object, for data that a framework makes and keeps inside."""
        for name, value in list(attributes(thing).items())[:20]:
            if kind_of(value) == "array" and self.find(value) is None:
                self.add("op", site, value, getattr, whole, name)

    def truncate(self, count: int) -> None:
        del self.nodes[count:]
        self.spans = [each for each in self.spans if each.end <= count and each.start < count]
        self.known = {key: entry for key, entry in self.known.items() if entry[0].index < count}
        self.user_calls = {k: v for k, v in self.user_calls.items() if k.index < count}
        self._large = deque(each for each in self._large if each.index < count)
        self._kept = sum(as_array(each.value).nbytes for each in self._large)
        self.watches.clear()
        self._elements.clear()

    def release(self, array: Any) -> None:
        """NumPy refuses to resize an array that is weakly referenced."""
        self.known.pop(id(array), None)


def _pack_mark(thing: Any) -> Any:
    items = thing.values() if type(thing) is dict else thing[:: len(thing) // 2000 + 1]
    return len(thing), hash(tuple(map(id, items)))


def _is_library_result(node: Node) -> bool:
    return node.kind in ("library", "state", "op")
