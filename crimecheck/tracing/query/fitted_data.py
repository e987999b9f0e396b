"""Which arrays a call or a loop may be fitting, and which of its steps work on them."""

from __future__ import annotations

from collections.abc import Iterable

from crimecheck.tracing.query.history import History, first_per_site, sources_of
from crimecheck.tracing.query.noise import is_noisy
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import relative, varies
from crimecheck.tracing.query.steering import is_read_again, steers
from crimecheck.tracing.query.steps import FEWEST_DATA
from crimecheck.tracing.record.tape import (
    Node,
    Site,
    Span,
    ancestors,
    descendants,
    latest,
)
from crimecheck.tracing.routines import GRIDS
from crimecheck.tracing.values import kind_of

_MOST_CANDIDATES = 24  # arrays that are tried as the data
_FIRST_NODES = 3000  # of a solver, among which it prepares its data
_LONGEST_BUNDLE, _MOST_PREPARED, _TURNS_COMPARED = 6, 12, 12


def data_candidates(
    history: History, span: Span, inside: list[Node], given: set[Node]
) -> list[Node]:
    """The arrays that could be what this span fits, the latest first."""
    arrays = [n for n in given if n.numeric and n.size >= FEWEST_DATA and not _is_a_bundle(n)]
    arrays = latest(arrays + _fixed_inside(span, inside[:_FIRST_NODES], given), _MOST_CANDIDATES)
    arrays = [node for node in arrays if not is_an_axis(node) and varies(numbers(node))]
    if span.kind != "loop":
        return arrays
    # A sweep that adds noise to a signal makes data, and the solvers are inside it.
    signals = {
        n for n in _getting_noise(inside[:_FIRST_NODES]) if n in arrays and not is_noisy(history, n)
    }
    arrays = [node for node in arrays if node not in signals]
    return [n for n in arrays if is_read_again(history, n, span) and steers(history, n, span)]


def is_an_axis(node: Node) -> bool:
    return any(source.name in GRIDS for source in sources_of(node))


def _is_a_bundle(node: Node) -> bool:
    """Such as `args=(x, y, sigma)`."""
    return node.kind == "pack" and len(node.shape) > 1 and node.shape[0] <= _LONGEST_BUNDLE


def _fixed_inside(span: Span, inside: list[Node], given: set[Node]) -> list[Node]:
    """Data that the objective prepares for itself, as `log(y)`, `y[mask]` or a list of them."""
    fixed = {node for node in given if node.size >= FEWEST_DATA}
    gets_noise, is_a_loop = _getting_noise(inside), span.kind == "loop"
    first: dict[Site | None, Node] = {}
    for node in inside:
        # A start is fixed too, for as long as the solver stays there, but it is short.
        arrays = [p for p in node.parents if not (is_a_loop and p.size == 1 and p in given)]
        from_curves = all(p in fixed and p.size * 2 >= node.size for p in arrays)
        if arrays and from_curves and node.kind != "draw" and node.size >= FEWEST_DATA:
            fixed.add(node)
            if node.numeric and node not in gets_noise:
                first.setdefault(node.site, node)
    lists = [node for node in inside if node.kind == "pack" and node.size > FEWEST_DATA]
    lists = [node for node in lists if given.issuperset(node.parents)]
    prepared = [*list(first.values())[:_MOST_PREPARED], *_simulated_inside(span, inside, given)]
    return lists[:2] + [node for node in dict.fromkeys(prepared) if _repeats(node, inside)]


def _simulated_inside(span: Span, inside: list[Node], given: set[Node]) -> list[Node]:
    """As the second term of `model(p) - model(truth)` is. A library's start is among its inputs."""
    if span.kind != "library" or span.node is None:
        return []
    known = given - ancestors(span.node.inputs, through=lambda node: node.kind == "pack")
    calls = (node for node in inside if node.is_traced_call and node.size >= FEWEST_DATA)
    return first_per_site((n for n in calls if n.inputs and known.issuperset(n.inputs)), 1)


def _getting_noise(inside: list[Node]) -> set[Node]:
    """Values to which the span adds noise, and which are therefore not yet data."""
    draws = [node for node in inside if node.kind == "draw"]
    scaled = descendants(draws, [node for node in inside if node.name == "mul"])
    sums = [node for node in inside if node.name == "add" and not scaled.isdisjoint(node.parents)]
    return {parent for node in draws + sums for parent in node.parents}


def _repeats(node: Node, inside: list[Node]) -> bool:
    """Whether it is the same in every trial."""
    step = node.site, node.function, node.kind
    later = [n for n in inside if n.index > node.index and (n.site, n.function, n.kind) == step]
    if not later:  # it was looked up once, and kept
        users = [user.site for user in inside if node in user.parents]
        return len(users) > len(set(users))
    return all(relative(numbers(twin), numbers(node)) == 0 for twin in later[:_TURNS_COMPARED])


def long_residuals(data: Node, inside: list[Node]) -> dict[Node, int]:
    """Sums such as `y - a * x - b`, of which no term is the prediction, with the data's sign."""
    # The sum may be formed for one datum at a time.
    items = [n for n in inside if n.name == "item" and n.size == 1 and data in n.parents[:1]]
    starts = {data, *items, *(data.parents if data.kind == "pack" else ())}
    signs, ends = dict.fromkeys(starts, 1), {}
    for node in inside:
        known = [given for given in node.inputs if given in signs]
        if node.name in ("add", "sub") and len(known) == 1 and node.size == known[0].size:
            is_subtracted = node.name == "sub" and node.args[1] is known[0]
            signs[node] = -signs[known[0]] if is_subtracted else signs[known[0]]
            if known[0] not in starts:
                ends[node] = signs[node]
    continued = {given.site for node in ends for given in node.inputs if given.kind != "leaf"}
    return {node: sign for node, sign in ends.items() if node.site not in continued}


def sites_after(data: Node, inside: list[Node], before: Iterable[Node] = ()) -> set[Site | None]:
    """Sites that work on the data themselves, and so cannot be a prediction of them."""
    # Under a compiler the values are symbols, of no known size.
    curves = [n for n in (*before, *inside) if n.size * 2 >= data.size or _is_a_symbol(n)]
    reached = {node for node in descendants([data], curves) if node.kind != "user"}
    first: dict[Site | None, Node] = {}
    for node in inside:
        if node.kind != "leaf":  # an operand that is new to the tape has the site of its step
            first.setdefault(node.site, node)
    return {site for site, node in first.items() if node in reached and node is not data}


def _is_a_symbol(node: Node) -> bool:
    return node.kind == "op" and not node.numeric and kind_of(node.value) == "foreign"
