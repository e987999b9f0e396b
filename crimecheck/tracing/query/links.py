"""Following an array by its content into a table or a file, and out again."""

from __future__ import annotations

from collections import deque
from typing import Any

from crimecheck.tracing.query.history import GRIDS, RESHAPING
from crimecheck.tracing.query.replay import numbers, value_of
from crimecheck.tracing.query.similarity import is_constant, np, relative
from crimecheck.tracing.record.tape import Node, ancestors
from crimecheck.tracing.values import as_array

_FEW_DIGITS = 3e-3
_STACKING = {"column_stack", "stack", "vstack", "hstack", "DataFrame", "store", "dict", "zip"}


def mend_links(nodes: list[Node]) -> None:
    """Make each array that was read back a child of the one that was put away."""
    by_size: dict[int, list[Node]] = {}
    columns: deque[Node] = deque(maxlen=40)
    loaded: set[Node] = set()
    computed: set[Node] = set()
    for node in nodes:
        fresh = computed.isdisjoint(node.parents)
        if node.numeric or not fresh:
            computed.add(node)
        sources = [each for each in node.parents if each.numeric or each in loaded]
        passes_on = (_moves(node) and node.name != "store") or not node.numeric
        if (fresh and _may_load(node)) or (passes_on and sources and loaded.issuperset(sources)):
            loaded.add(node)
        if not node.numeric or node.size < 2:
            continue
        earlier = by_size.setdefault(node.size, [])
        if node in loaded:
            _link(node, earlier, _FEW_DIGITS if node.size > 3 else 0.0)
            continue
        if _is_handed_over(node):
            _link_part(node, columns)
        elif len(node.shape) == 1 and node.size > 7 and not node.depth:
            columns.append(node)
        taken_out = any(not each.numeric or each.size > node.size for each in node.parents)
        if taken_out and node.size > 3 and node.name in RESHAPING and not node.depth:
            stored = ancestors([node], through=_moves)
            _link(node, [each for each in earlier if each in stored], 0.0)
        if len(earlier) < 400:
            earlier.append(node)


def _moves(node: Node) -> bool:
    return (
        node.name in RESHAPING
        or node.name in _STACKING
        or node.name == "call"
        or node.kind in ("pack", "summary")
    )


def _may_load(node: Node) -> bool:
    if node.kind != "library" or node.random:
        return False
    if node.watch is not None and node.watch.model_code:
        return bool(node.watch.reads)
    return node.name not in GRIDS


def _link(node: Node, earlier: list[Node], tolerance: float) -> None:
    vector = numbers(node) if earlier else None
    if vector is None or is_constant(vector):
        return
    source = min(earlier[-60:], key=lambda each: relative(numbers(each), vector))
    if relative(numbers(source), vector) <= tolerance:
        node.value = value_of(node)
        node.kind, node.function, node.keywords = "op", _carried, {}
        node.args, node.extras, node.parents = (source, node.shape), (), (source,)


def _is_handed_over(node: Node) -> bool:
    """A column, or a group or chunk of one, that a library has copied for a callback."""
    if not node.depth or not 4 <= node.size == max(node.shape):
        return False
    return node.kind == "leaf" or (
        node.kind == "summary" and all(each.kind == "leaf" for each in node.parents)
    )


def _link_part(node: Node, columns: deque[Node]) -> None:
    vector = numbers(node)
    for source in reversed(columns) if vector is not None and not is_constant(vector) else ():
        whole = numbers(source)
        if whole is not None and whole.size >= vector.size and np.isin(vector, whole).all():
            order = np.argsort(whole, kind="stable")
            rows = order[np.searchsorted(whole[order], vector)]
            node.value = value_of(node)
            node.kind, node.function, node.keywords = "op", _picked, {}
            node.args, node.extras, node.parents = (source, rows.reshape(node.shape)), (), (source,)
            return


def _picked(value: Any, rows: Any) -> Any:
    return as_array(value)[rows]


def _carried(value: Any, shape: tuple[int, ...]) -> Any:
    return np.reshape(as_array(value), shape)
