"""The digest of any Python value, by its contents."""

import contextlib
import copyreg
import hashlib
import io
import os
import random
from collections.abc import Callable, MappingView
from contextvars import ContextVar
from functools import cached_property
from types import BuiltinMethodType, MappingProxyType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from crimecheck.core.frameworks import to_numpy

_PLAIN = {type(None), bool, int, complex, type(...), type(NotImplemented), range}
# The harness seeds these before each call, so their state now is of no account.
_GLOBAL_GENERATORS = {id(np.random.mtrand._rand), id(random._inst)}
# A number this short was typed. A longer one was computed, and another processor may differ on it.
_TYPED_DIGITS = 8
_MOST_TYPED = 1000  # entries of an array that someone wrote out
_LONG_LIST = 50  # beyond this, a list of floats is quicker to digest as an array


class Ingredient(NamedTuple):
    """`portable` leaves out what differs between machines: folders, computed numbers, bytecode."""

    digest: str
    portable: str


class Contents:
    """`name_of` gives a name for code, which is digested apart, and None for other values.

    An object that cannot be seen into counts by its class alone: a change there is left to the
    replay. `texts` holds the strings that were met, which may name files.
    """

    def __init__(self, value: Any, name_of: Callable[[Any], Any]) -> None:
        self._name_of = name_of
        self._exact, self._portable = hashlib.sha256(), hashlib.sha256()
        self._seen: dict[int, tuple[int, Any]] = {}
        self.texts: set[str] = set()
        self._add(value)

    @property
    def ingredient(self) -> Ingredient:
        return Ingredient(self._exact.hexdigest()[:32], self._portable.hexdigest()[:32])

    def _feed(self, text: str, portable: str | None = None) -> None:
        self._exact.update(f"{len(text)}:{text}".encode(errors="surrogatepass"))
        self._portable.update((text if portable is None else portable).encode(errors="replace"))

    def _add(self, item: Any) -> None:
        """Digest a value. One that was met before counts by its place, so cycles end."""
        kind = type(item)
        if kind is float:
            self._feed(repr(item), None if _is_typed(item) else "computed")
        elif kind in _PLAIN:  # Python refuses to write a huge integer in decimals
            self._feed(hex(item) if kind is int else repr(item))
        elif kind is str or isinstance(item, os.PathLike):
            text = os.fsdecode(item)
            self.texts.add(text)
            self._feed(f"'{text}", "'" if os.path.isabs(text) else None)  # noqa: PTH117
        elif kind in (bytes, bytearray, memoryview):
            self._feed(hashlib.sha256(bytes(item)).hexdigest())
        elif id(item) in self._seen:
            self._feed(f"again {self._seen[id(item)][0]}")
        else:
            if kind is not tuple:  # whether equal tuples are one object is an accident
                self._seen[id(item)] = len(self._seen), item  # kept, so that its id stays its own
            # If it is too deep or answers oddly, what lies beside it still counts.
            with contextlib.suppress(Exception):
                self._add_compound(item)

    def _add_compound(self, item: Any) -> None:
        """A container, an array, a piece of code, or else an object by its parts."""
        kind = type(item)
        if kind in (list, tuple):
            self._feed(f"{kind.__name__} {len(item)}")
            if len(item) > _LONG_LIST and set(map(type, item)) == {float}:
                item = [np.array(item)]
            for member in item:
                self._add(member)
        elif kind in (dict, MappingProxyType):
            self._add(("dict", *item.items()))
        elif kind in (set, frozenset):
            self._add(("set", *sorted(item, key=self._order)))
        elif kind in (np.ndarray, np.memmap) or isinstance(item, np.generic):
            self._add_array(np.asarray(item))
        elif (array := to_numpy(item)) is not item:  # a tensor's pickle holds its address
            self._add_array(array)
        elif (name := self._name_of(item)) is not None:
            self._add(("code", name))
        else:
            if kind.__module__.startswith("crimecheck.") and hasattr(kind, "digest"):
                # A program or a file of runs. A reviewer who builds the program gets other bytes.
                self._feed(item.digest(), "on disk")
            self._add(self._parts(item))

    def _order(self, member: Any) -> str:
        return Contents(member, self._name_of).ingredient.digest

    def _add_array(self, array: Any) -> None:
        """Its floats count on another computer only if they look typed, and not computed."""
        self._feed(f"{array.dtype} {array.shape}")
        if array.dtype.hasobject or (array.dtype.kind in "UT" and array.size < _MOST_TYPED):
            self._add(array.tolist())
            return
        digest = hashlib.sha256(np.ascontiguousarray(array).ravel().view(np.uint8).data).hexdigest()
        is_portable = array.dtype.kind not in "fc" or (
            array.dtype == float and array.size < _MOST_TYPED and all(map(_is_typed, array.flat))
        )
        self._feed(digest, None if is_portable else "computed")

    def _parts(self, item: Any) -> Any:
        """Simpler values that stand for this one."""
        kind = type(item)
        if id(item) in _GLOBAL_GENERATORS:
            return kind.__name__
        if kind is MethodType:
            return item.__func__, item.__self__
        if isinstance(item, BuiltinMethodType) and not isinstance(item.__self__, ModuleType):
            return item.__name__, item.__self__
        if kind is ContextVar:
            return item.name, item.get()  # one that is not set raises, and counts for nothing
        if kind is property:
            return item.fget, item.fset
        if kind in (staticmethod, classmethod, cached_property):
            return kind.__name__, item.func if kind is cached_property else item.__func__
        if isinstance(item, io.IOBase) and hasattr(item, "name"):
            return str(item.name) if not item.closed and item.readable() else "output"
        if isinstance(item, MappingView):
            return list(item)  # type: ignore[call-overload]
        if kind is np.lib.npyio.NpzFile:
            return dict(item)
        if kind.__module__ == "lmfit.parameter" and isinstance(item, dict):
            state: Any = item.__reduce__()[2]  # its symbols come in any order
            return state["params"], sorted(state["unique_symbols"].items())
        if hasattr(kind, "py_func") or "py_func" in getattr(item, "__dict__", ()):  # Numba's
            return item.py_func, getattr(item, "targetoptions", None)
        return self._pickled_parts(item)

    def _pickled_parts(self, item: Any) -> Any:
        """What pickling would save. Nothing is pickled, so lambdas and locks are no obstacle."""
        kind, attributes = type(item), getattr(item, "__dict__", None)
        try:
            reducer: Any = copyreg.dispatch_table.get(kind)
            parts = reducer(item) if reducer else item.__reduce_ex__(4)
        except Exception:
            if kind.__module__ == "ctypes" or "CDLL" in kind.__qualname__:
                # A library's file; its handle differs from one process to the next.
                return getattr(item, "_name", None) or getattr(item, "_objects", None)
            return kind, attributes
        if isinstance(parts, str):
            return kind, parts
        if kind.__module__.startswith("crimecheck.") and len(parts) > 2 and parts[2] is attributes:
            # Our own caches follow from the other attributes, and only show what was called first.
            attributes = {
                name: value
                for name, value in (attributes or {}).items()
                if not isinstance(getattr(kind, name, None), cached_property)
            }
            parts = (*parts[:2], attributes or None, *parts[3:])
        # A class may leave out of its pickles what still changes its answers.
        library = self._name_of(kind).startswith("installed ")
        return (
            *parts[:3],
            [list(members or ()) for members in parts[3:5]],
            None if library else attributes,
        )


def _is_typed(number: float) -> bool:
    return float(f"{number:.{_TYPED_DIGITS}g}") == number
