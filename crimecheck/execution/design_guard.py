"""Undoing what a solver does to the design, which is handed to every fit as the same object."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

_DEPTH = 3  # enough for a dict of objects that hold arrays
_MOST_ITEMS = 200  # of a container whose members are guarded one by one
_SMALL = 500  # entries of an array that is quicker to compare than to write over


class DesignGuard:
    """Remembers the arrays, containers and attributes within three steps of `x`."""

    def __init__(self, x: Any) -> None:
        self._undo: list[Callable[[], Any]] = []
        self._seen: set[int] = set()
        self._remember(x, _DEPTH)

    def restore(self) -> None:
        """Put back, in place, what was remembered."""
        for undo in self._undo:
            undo()

    def _remember(self, item: Any, depth: int) -> None:
        if id(item) in self._seen or callable(item):
            return
        self._seen.add(id(item))
        members: Any = ()
        if isinstance(item, np.ndarray):
            if item.flags.writeable and type(item) is np.ndarray and item.size <= _SMALL:
                self._undo.append(partial(_restore_small, item, item.copy(), item.tobytes()))
            elif item.flags.writeable:
                self._undo.append(partial(_restore_array, item, item.copy()))
        elif hasattr(item, "iloc"):
            self._undo.append(partial(_restore_table, item, item.copy()))
        elif isinstance(item, list):
            self._undo.append(partial(item.__setitem__, slice(None), list(item)))
            members = item
        elif isinstance(item, dict):
            self._undo += [item.clear, partial(item.update, dict(item))]
            members = item.values()
        elif isinstance(item, tuple):
            members = item
        elif isinstance(attributes := getattr(item, "__dict__", None), dict):
            # New attributes, and those that were None, stay: they are caches.
            kept = {name: value for name, value in attributes.items() if _is_numeric(value)}
            self._undo.append(partial(attributes.update, kept))
            members = kept.values()
        if depth and len(members) <= _MOST_ITEMS:
            for member in members:
                self._remember(member, depth - 1)


def _is_numeric(value: Any) -> bool:
    return (
        isinstance(value, float | np.ndarray) or hasattr(value, "tocsr") or hasattr(value, "iloc")
    )


def _restore_array(array: Any, saved: Any) -> None:
    if array.shape != saved.shape:
        array.shape = saved.shape
    if array.flags.writeable:
        array[...] = saved


def _restore_small(array: Any, saved: Any, contents: bytes) -> None:
    if array.tobytes() != contents or array.shape != saved.shape:
        _restore_array(array, saved)


def _restore_table(table: Any, saved: Any) -> None:
    if not table.equals(saved):
        table.__setstate__(copy.deepcopy(saved).__getstate__())
