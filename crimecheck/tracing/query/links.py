"""Following an array by its content into a table or a file, and out again."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from typing import Any

from crimecheck.tracing.criteria import EXACT
from crimecheck.tracing.query.history import SMALLEST_FIELD, only_moves
from crimecheck.tracing.query.replay import numbers, value_of
from crimecheck.tracing.query.similarity import norm, np, relative, varies
from crimecheck.tracing.record.tape import Node, ancestors, loop_of
from crimecheck.tracing.routines import GRIDS, RESHAPING, STACKING
from crimecheck.tracing.values import as_array, is_table, like

# What comes back from a text file may have been written with only three digits.
_FEW_DIGITS = 3e-3
_EVEN = 2e-15  # a grid is even to its last digits, which an estimate of a ramp is not
_LEAST_TO_RECOGNISE = 4  # fewer numbers may be equal by chance
# The arrays of one size that are remembered, and the latest of them that are tried.
_MOST_REMEMBERED, _MOST_TRIED = 400, 60


def mend_links(nodes: list[Node]) -> None:
    """Make each array that was read back a child of the one that was put away."""
    by_size: dict[int, list[Node]] = {}
    columns: deque[Node] = deque(maxlen=_MOST_TRIED)
    _link_shares(nodes)
    _read_matrix_algebra(nodes)
    loaded = _loaded(nodes)
    whole: tuple[Node, ...] = ()
    put_in: set[Node] = set()
    for node in nodes:
        if not node.numeric or node.size < 2:
            continue
        earlier = by_size.setdefault(node.size, [])
        if node in loaded:
            _link(node, earlier, _FEW_DIGITS if node.size >= _LEAST_TO_RECOGNISE else 0.0)
            continue
        if _is_handed_over(node):
            if found := _place_among(node, reversed(columns)):
                _make_child(node, found[0], _picked, found[1])
        elif node.size >= SMALLEST_FIELD and not node.depth and _may_be_dealt_from(node):
            columns.append(node)
        if _is_a_grid_handed_back(node):
            node.value, node.parents = value_of(node), ()
        elif _is_taken_out(node):
            if node.parents != whole:  # a loop takes one row after another of the same table
                whole, put_in = node.parents, contents_of(node.parents)
            _link(node, [array for array in earlier if array in put_in], 0.0)
        if len(earlier) < _MOST_REMEMBERED:
            earlier.append(node)


def contents_of(tables: Iterable[Node]) -> set[Node]:
    """They and all that was put into them. What is taken out again is a child of one of these."""
    return ancestors(tables, through=_moves)


def _read_matrix_algebra(nodes: list[Node]) -> None:
    """On `np.matrix`, `*` is a product and `.I` an inverse. The tape keeps only plain arrays."""
    for node in nodes:
        if node.kind != "op" or len(node.shape) != 2 or node.size < 2:
            continue
        shapes = [given.shape for given in node.inputs if len(given.shape) == 2]
        if node.function is getattr and node.args[1] == "I" and shapes:
            node.kind, node.function, node.args = "library", np.linalg.pinv, node.args[:1]
        elif node.name == "mul" and len(shapes) == 2 and _is_a_product(node, *shapes):
            node.kind, node.function = "library", np.matmul


def _is_a_product(node: Node, left: tuple[int, ...], right: tuple[int, ...]) -> bool:
    """Of matrices, and not point by point. One row tells."""
    if left[1] != right[0] or left[1] < 2 or node.shape != (left[0], right[1]):
        return False
    if not left == right == node.shape and 1 not in (*left, *right):
        return True
    first, second, result = (as_array(step.value) for step in (*node.inputs, node))
    if first is None or second is None or result is None:
        return False
    row = np.abs(result).sum(axis=1).argmax()
    is_pointwise = left == right and np.array_equal(first[row] * second[row], result[row])
    return not is_pointwise and bool(np.allclose(first[row] @ second, result[row], EXACT, 0))


def _link_shares(nodes: list[Node]) -> None:
    """A call that only deals out its arrays, as into a part to fit and one to test, is no step.

    Each part then comes from its own array, and from the same rows of it when it is replayed.
    """
    results: dict[Node, list[Node]] = {}
    for node in nodes:
        if node.name == "call" and node.parents and node.parents[0].watch is not None:
            results.setdefault(node.parents[0], []).append(node)
    for call, parts in results.items():
        wholes = [given for given in call.inputs if given.numeric and given.size >= SMALLEST_FIELD]
        if not wholes or sum(part.size for part in parts) != sum(whole.size for whole in wholes):
            continue
        places = [_place_among(part, wholes) for part in parts]
        # Among equal values, such as counts, it cannot be told which went where.
        if all(places) and all(np.unique(numbers(whole)).size == whole.size for whole in wholes):
            call.watch, call.random = None, False
            for part, (whole, rows) in zip(parts, filter(None, places)):
                _make_child(part, whole, _picked, rows)


def _place_among(part: Node, wholes: Iterable[Node]) -> tuple[Node, Any] | None:
    """The first array that holds all the part's values, and where."""
    vector = numbers(part)
    for source in wholes if varies(vector) else ():
        whole = numbers(source)
        if whole is None or whole.size < vector.size or vector[0] not in whole:
            continue
        if np.isin(vector, whole).all():
            order = np.argsort(whole, kind="stable")
            return source, order[np.searchsorted(whole[order], vector)].reshape(part.shape)
    return None


def _loaded(nodes: list[Node]) -> set[Node]:
    """What a library gave from no numbers, and whatever only passes that on."""
    loaded: set[Node] = set()
    computed: set[Node] = set()
    for node in nodes:
        is_fresh = computed.isdisjoint(node.parents)
        if node.numeric or not is_fresh:
            computed.add(node)
        sources = [parent for parent in node.parents if parent.numeric or parent in loaded]
        passes_on = (_moves(node) and node.name != "store") or not node.numeric
        if (is_fresh and _may_load(node)) or (passes_on and sources and loaded.issuperset(sources)):
            loaded.add(node)
    return loaded


def _moves(node: Node) -> bool:
    stacks = node.name in STACKING or node.name == "store" or node.kind in ("pack", "summary")
    return stacks or only_moves(node) or node.is_traced_call


def _may_load(node: Node) -> bool:
    if node.kind != "library" or node.random:
        return False
    if node.watch is not None and node.watch.model_code:
        return node.watch.reads
    return node.name not in GRIDS


def _is_a_grid_handed_back(node: Node) -> bool:
    """A library's solver gives its points with its estimate, and they owe nothing to the data.

    A truth that is computed on them would else seem to be one more result.
    """
    if node.name not in ("call", "attribute") or node.size < SMALLEST_FIELD or node.depth:
        return False
    holder = node.parents[0] if node.parents else node
    if holder.numeric or holder.watch is None or not holder.watch.model_code:
        return False
    if not any(given.size > 1 for given in ancestors(holder.parents)) or not varies(numbers(node)):
        return False
    values = numbers(node).reshape(node.shape)
    bends = (np.abs(np.diff(values, 2, axis)).max(initial=0) for axis in range(values.ndim))
    return bool(max(bends) < _EVEN * np.abs(values).max())


def _is_taken_out(node: Node) -> bool:
    """Of a table or an object."""
    if node.name not in RESHAPING or node.depth or node.size < _LEAST_TO_RECOGNISE:
        return False
    if loop_of(node) is not None and any(parent.name == "store" for parent in node.parents):
        return False  # a slice of an array that a loop is stepping
    return any(not parent.numeric or parent.size > node.size for parent in node.parents)


def _link(node: Node, earlier: list[Node], tolerance: float) -> None:
    vector: Any = numbers(node) if earlier else None
    if varies(vector):
        known = {array: numbers(array) for array in earlier[-_MOST_TRIED:]}
        distances = {
            array: norm(old - vector)
            for array, old in known.items()
            if vector is not None and np.shape(old) == vector.shape
        }
        source = min(distances, key=distances.__getitem__, default=None)
        if source is not None and relative(known[source], vector) <= tolerance:
            _make_child(node, source, _carried, node.value if is_table(node.value) else node.shape)


def _is_handed_over(node: Node) -> bool:
    """A column, or a group or chunk of one, that a library has copied for a callback or a loop."""
    if node.kind == "leaf" and node.form is not None and loop_of(node) is not None:
        return node.size >= SMALLEST_FIELD  # a batch
    if not node.depth or not _LEAST_TO_RECOGNISE <= node.size == max(node.shape):
        return False
    return node.kind in ("leaf", "summary") and all(p.kind == "leaf" for p in node.parents)


def _may_be_dealt_from(node: Node) -> bool:
    """A column, or a tensor that was ready before the training began."""
    if loop_of(node) is not None and (node.form is not None or node.kind == "pack"):
        return False  # weights, and lists of scores, would crowd out the rest
    return len(node.shape) == 1 or (node.form is not None and node.kind != "pack")


def _make_child(node: Node, source: Node, function: Any, argument: Any) -> None:
    node.value = value_of(node)
    node.kind, node.function, node.keywords = "op", function, {}
    node.args, node.extras, node.parents = (source, argument), (), (source,)


def _picked(value: Any, rows: Any) -> Any:
    return np.ravel(as_array(value))[rows]


def _carried(value: Any, form: Any) -> Any:
    """`form` is a shape, or a table whose labels and methods later steps may need."""
    return like(form, value) if is_table(form) else np.reshape(as_array(value), form)
