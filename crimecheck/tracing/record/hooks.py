"""What rewritten code calls. Every hook gives the result that the original code would have."""

from __future__ import annotations

import functools
import operator
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any

from crimecheck.tracing.record.loop_hooks import LoopHooks
from crimecheck.tracing.record.recorder import Recorder
from crimecheck.tracing.record.tape import REGIONS, SITES, Node, Site
from crimecheck.tracing.values import copy_of, is_resource, kind_of

__tracebackhide__ = True

# The items of an array or a generator that are followed one by one; far fewer inside a callback.
_LAZY_TURNS, _NESTED_LAZY_TURNS = 4000, 200
_PLAIN = ("scalar", "array", "foreign", "inert", "pack")


def stored(whole: Any, key: Any, value: Any) -> Any:
    """`whole[key] = value` on a copy."""
    numpy = sys.modules["numpy"]
    is_count = kind_of(whole) == "array" and whole.dtype.kind in "iu"
    if is_count:  # without their noise, counts are no longer whole numbers
        whole = whole.astype(numpy.result_type(whole, value))
    else:
        whole = whole.copy() if hasattr(whole, "copy") else copy_of(whole)
    whole[key] = value
    return whole


class _Keys:
    def __getitem__(self, key: Any) -> Any:
        return key


class _Target:
    """Stands on the left of `whole[key] = value`, to see the key and the value."""

    def __init__(self, hooks: Hooks, site: Site, whole: Any) -> None:
        self.hooks, self.site, self.whole = hooks, site, whole

    def __setitem__(self, key: Any, value: Any) -> None:
        self.hooks.store(self.site, self.whole, key, value)


class _Stash(threading.local):
    """Holds a call's arguments between `enter` and the call."""

    def __init__(self) -> None:
        self.pending: list[Any] = []


class Hooks(LoopHooks):
    """The one object, `_cc_`, that rewritten code calls.

    It is written in four files: its state (`Recording`), calls (`CallHooks`), loops (`LoopHooks`),
    and here expressions.
    The first argument of a hook is the number of its site or region.
    """

    keys = _Keys()

    def __init__(self) -> None:
        super().__init__()
        self._stash = _Stash()
        self.typo: Any = None

    def __reduce__(self) -> Any:
        # A function that is pickled by value runs untraced, and needs no crimecheck to load.
        idle = dict.fromkeys(("on", "mute", "close"), operator.not_)
        return types.SimpleNamespace, (), idle

    def literal(self, number: int, value: float) -> float:
        value *= 1.0  # a new object: equal literals are no evidence of a common origin
        if self.live(2):
            self.tape.add("leaf", SITES[number], value)
        return value

    def op(self, number: int, *operands: Any) -> Any:
        """Arithmetic, or a comparison."""
        site = SITES[number]
        if not self.live(2):
            return self.spied(site, site.operation(*operands))
        first, last = kind_of(operands[0]), kind_of(operands[-1])
        if first in ("inert", "pack") and last in ("inert", "pack") and site.name != "eq":
            return site.operation(*operands)
        if first not in _PLAIN or last not in _PLAIN:  # an operator object, which may do anything
            actor = operands[-1] if first in _PLAIN else operands[0]
            span = self.begin(site, site.operation, operands, {}, 0, actor)
            try:
                result = site.operation(*operands)
            except BaseException:
                self.unwind(span)
                raise
            return self.finish(span, result) if span else result
        return self._record(site, site.operation, operands)

    def _record(self, site: Site, function: Any, operands: Any) -> Any:
        tape, constants = self.tape, site.constants
        args = [v if constants[i] else tape.freeze(v, site) for i, v in enumerate(operands)]
        result = function(*operands)
        tape.add("op", site, None if kind_of(result) == "pack" else result, function, *args)
        return result

    def item(self, number: int, whole: Any, key: Any) -> Any:
        """`whole[key]`."""
        site = SITES[number]
        if not self.live(2):
            return self.spied(site, whole[key])
        if kind_of(whole) in ("array", "foreign"):
            return self._record(site, operator.getitem, (whole, key))
        if type(whole).__name__ in ("RClass", "CClass"):  # numpy.r_ and numpy.c_
            return self._joined(site, whole, key)
        if type(whole).__name__ in ("MGridClass", "OGridClass"):  # numpy.mgrid and numpy.ogrid
            return self._grid(site, whole, key)
        if is_resource(whole):  # an archive of arrays
            value = whole[key]
            self.tape.add("library", site, value)
            return value
        return self._part(site, whole[key], operator.getitem, whole, key)

    def _joined(self, site: Site, joiner: Any, parts: Any) -> Any:
        def concatenate(parts: Any) -> Any:
            return joiner[parts]

        frozen, result = self.tape.freeze(parts, site), joiner[parts]
        self.tape.add("library", site, result, concatenate, frozen)
        return result

    def _grid(self, site: Site, maker: Any, ranges: Any) -> Any:
        def mgrid() -> Any:
            return maker[ranges]

        result = mgrid()
        is_several = kind_of(result) == "pack"
        node = self.tape.add("library", site, None if is_several else result, mgrid)
        if is_several:
            self.tape.adopt(site, result, node)
        return result

    def attribute(self, number: int, whole: Any, name: str) -> Any:
        value = getattr(whole, name)
        if kind_of(whole) == "inert" or not self.live(2):
            return value
        return self._part(SITES[number], value, getattr, whole, name)

    def _part(self, site: Site, value: Any, function: Any, whole: Any, key: Any) -> Any:
        """An item or an attribute that is seen for the first time comes from its owner."""
        tape, sort = self.tape, kind_of(value)
        if sort == "inert" or tape.find(value) is not None:
            return value
        owner = tape.find(whole)
        computed = owner is not None and owner.kind not in ("leaf", "summary")
        if computed or kind_of(whole) == "array":
            kept = None if sort == "pack" else value
            node = tape.add("op", site, kept, function, tape.freeze(whole, site), key)
            if sort == "pack":
                tape.adopt(site, value, node)
        elif owner is not None and sort != "pack":
            tape.add("summary", site, value, None, owner)
        return value

    def into(self, number: int, whole: Any) -> Any:
        return whole if kind_of(whole) in ("pack", "inert") else _Target(self, SITES[number], whole)

    def assigning(self, whole: Any, name: str) -> Any:
        """`whole.name = ...` is about to be done."""
        if kind_of(whole) == "object" and self.live(2):
            self.tape.note_assignment(whole, name)
        return whole

    def store(self, site: Site, whole: Any, key: Any, value: Any) -> None:
        """`whole[key] = value`, after which the whole has a new node."""
        if not self.live(0) or kind_of(whole) not in ("array", "foreign"):
            whole[key] = value
            self.spied(site, whole)
            return
        args = [self.tape.freeze(part, site) for part in (whole, key, value)]
        whole[key] = value
        self.tape.add("op", site, whole, stored, *args)

    def fetch_item(self, number: int, whole: Any, key: Any) -> Any:
        """The first half of `whole[key] += value`: how to write it back, and its old value.

        The site of the writing is the next one.
        """
        # The old value of the whole is noted first: the update may write to it through a view.
        site, before = SITES[number], None
        if self.live(2) and kind_of(whole) == "array":
            before = self.tape.freeze(whole, site)
        write = functools.partial(self._write_back, SITES[number + 1], whole, key, before)
        return write, self.item(number, whole, key)

    def _write_back(
        self, site: Site, whole: Any, key: Any, before: Node | None, value: Any
    ) -> None:
        if before is None or not self.live(0):
            self.store(site, whole, key, value)
            return
        args = self.tape.freeze(key, site), self.tape.freeze(value, site)
        whole[key] = value
        self.tape.add("op", site, whole, stored, before, *args)

    def fetch_attribute(self, number: int, whole: Any, name: str) -> Any:
        return functools.partial(setattr, whole, name), self.attribute(number, whole, name)

    def update(self, number: int, place: Any, value: Any) -> None:
        write, old = place
        write(self.op(number, old, value))

    def each(self, number: int, things: Any) -> Any:
        """Items keep their origin when an array is unpacked or looped over."""
        if not self.live(2):
            return things
        sort, tape = kind_of(things), self.tape
        if type(things) in (list, tuple, range) and self.tape.top and not self.tape.top.turns:
            self.tape.top.length = len(things)
            self.tape.top.of_cases = sort == "pack" and any(type(t) is not int for t in things)
        source = tape.freeze(things, SITES[number]) if sort == "array" else tape.find(things)
        if source is None or (sort == "pack" and source.kind == "pack"):
            return things
        return self._items(SITES[number], iter(things), source, tape)

    def _items(
        self, site: Site, items: Iterator[Any], source: Node, tape: Recorder
    ) -> Iterator[Any]:
        for position, item in enumerate(items):
            if self.tape is tape and position < _LAZY_TURNS and self.live(0):
                self._adopt_item(site, item, source, position)
            yield item

    def _adopt_item(self, site: Site, item: Any, source: Node, position: int) -> None:
        """An item of a `zip` or an `enumerate` comes from the array that was put into it."""
        tape = self.tape
        if (source.function is zip or source.function is enumerate) and type(item) is tuple:
            parts = item[1:] if source.function is enumerate else item
            for part, origin in zip(parts, source.args):
                if type(origin) is Node:
                    self._adopt_item(site, part, origin, position)
        elif kind_of(item) in ("scalar", "array", "foreign") and tape.find(item) is None:
            indexed = source.numeric or issubclass(type(source.value), tuple)
            tape.add("op" if indexed else "summary", site, item, _nth, source, position)

    def shown(self, number: int, value: Any) -> Any:
        """A value in an f-string."""
        if kind_of(value) != "inert" and self.live(2):
            self.tape.add("op", SITES[number], None, None, self.tape.freeze(value, SITES[number]))
        return value

    def enter(self, number: int, function: Any, /, *args: Any, **keywords: Any) -> Any:
        """A call is about to be made. It then fetches its arguments from the stash."""
        if self.live(2):
            try:
                self.begin(SITES[number], function, args, keywords, id(sys._getframe(1)), function)
            except Exception:  # an object that cannot be looked at must not change the run
                self.overflowed = True
        elif self.spy is not None:
            function = self.spy.replacing(function)
        self._stash.pending += (keywords, args)
        return function

    def released(self, thing: Any) -> bool:
        """Whether this is an array, which the tape then lets go of."""
        if kind_of(thing) == "array":
            self.tape.release(thing)
        return kind_of(thing) == "array"

    def args(self) -> Any:
        return self._stash.pending.pop()

    keywords = args

    def leave(self, number: int, result: Any) -> Any:
        """A call has returned."""
        site = SITES[number]
        if self.thread == threading.get_ident():
            span = self.open_calls.get(id(sys._getframe(1)))
            if span is not None and span.site is site:
                try:
                    self.finish(span, result)
                except Exception:
                    self.overflowed = True
        return self.spied(site, result)

    def spied(self, site: Site, value: Any) -> Any:
        """Show the value to the spy, if a model is being probed."""
        if self.spy is not None:
            self.spy.saw(site, value)
        return value

    def lazy_turn(self, number: int) -> bool:
        """A turn of a generator expression, which runs inside whoever consumes it."""
        region = REGIONS[number]
        if not self.live(2):
            return self.spy is not None and self.spy.wants(region)
        if region.epoch != self.test_number:
            region.epoch, region.calls = self.test_number, 0
        region.calls += 1
        top = self.tape.top
        nested = top is not None and top.depth > 1
        return region.calls < (_NESTED_LAZY_TURNS if nested else _LAZY_TURNS)


def _nth(things: Any, position: int) -> Any:
    return things.iloc[position] if hasattr(things, "iloc") else things[position]


HOOKS = Hooks()
