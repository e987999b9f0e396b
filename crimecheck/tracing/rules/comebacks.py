"""Signs that something comes back, which keep a run from being called `no-validation`.

    assert abs(back(there(a)) - a) < 0.2        # no rule reads an inexact round trip

Each is too loose for a verdict. `absence` asks for them last.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from crimecheck.tracing.query.history import SMALLEST_FIELD, History, first_per_site
from crimecheck.tracing.query.innovations import sides_of, turns_of
from crimecheck.tracing.query.links import contents_of
from crimecheck.tracing.query.noise import Data
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.returns import returned_fields, returned_parameters
from crimecheck.tracing.query.routes import path_of
from crimecheck.tracing.query.similarity import np, resemblance
from crimecheck.tracing.query.steps import is_library_work
from crimecheck.tracing.record.tape import Node, ancestors, enclosing, loop_of
from crimecheck.tracing.routines import ARITHMETIC
from crimecheck.tracing.rules.casebook import Casebook
from crimecheck.tracing.rules.comparisons import claims

Sign = tuple[str, Node, "Node | None"]  # what was seen, the step, and what may be its data

_MOST_STEPS = 60
_FEW_TURNS = 3
_SAME_SERIES = 0.999  # a correlation, with room for rounding


def comebacks(book: Casebook, known: set[Node], stored: set[Node]) -> Iterator[Sign]:
    """`known` are the nodes that were read already, and `stored` those that came from files."""
    yield from _round_trips(book, known, stored)
    yield from _observers(book.history, stored)
    yield from _lost_series(book, stored)
    for search in (returned_fields, returned_parameters):
        for origin, result in search(book.history, known):
            yield (
                f"The result at {result.location} is like a value at {origin.location} that it "
                "was computed from, by steps that could not be read.",
                result,
                None,
            )


def _round_trips(book: Casebook, known: set[Node], stored: set[Node]) -> Iterator[Sign]:
    """A value goes through one function and then another, and is checked against the result."""
    for claim in claims(book):
        node, estimate, truth = claim
        parts = (part for part in contents_of([truth]) if part.parents or part is truth)
        if node in known or truth in stored or ancestors([estimate]).isdisjoint(parts):
            continue
        path = path_of(claim)
        spans = {span for step in path for span in enclosing(step.span)} - {*enclosing(node.span)}
        calls = {step.site for step in path if is_library_work(step)} | {s.site for s in spans}
        if len(calls) > 1:
            yield (
                f"At {node.location} a result is checked against a value that it was computed "
                "from, by steps that could not be read.",
                estimate,
                None,
            )


def _observers(history: History, stored: set[Node]) -> Iterator[Sign]:
    """One simulated state is steered by its difference from another, which moves by itself."""
    differences = (node for node in history.nodes if sides_of(node) and loop_of(node))
    for first in first_per_site(differences, 1)[:_MOST_STEPS]:
        if len(turns := turns_of(history, first)) < SMALLEST_FIELD:
            continue
        free = set(sides_of(turns[-1])) - history.after([first]) - stored
        late = {node.site for node in ancestors(free) if node.index > turns[-_FEW_TURNS].index}
        if any(n.site in late and n.name in ARITHMETIC for n in ancestors(turns[:_FEW_TURNS])):
            yield (
                f"The difference at {first.location} draws one state towards another that is "
                "simulated. That may be an observer, or a controller.",
                first,
                free.pop(),
            )


def _lost_series(book: Casebook, stored: set[Node]) -> Iterator[Sign]:
    """Numbers that a loop computed come back as if typed: as text, or as whole numbers."""
    singles = (node for node in book.history.nodes if node.size == 1 and loop_of(node))
    computed = (n for n in singles if n.name in ARITHMETIC and not (n.depth or n in stored))
    firsts = first_per_site(computed, 1)[:_MOST_STEPS]
    for data in (case.data for case in book.cases):
        line = ancestors([data.node])
        earlier = (n for n in firsts if n.index < data.node.index and n not in line)
        series = (first for first in earlier if _is_the_series(book.history, first, data))
        curves = (n for n in book.history.between(0, data.node.index) if n.size == data.node.size)
        cut = (n for n in curves if n.kind == "user" and n not in stored and _is_cut_from(n, data))
        for first in itertools.chain(series, (node for node in cut if node not in line)):
            yield (
                f"The numbers at {data.node.location} look typed, but are those computed at "
                f"{first.location}, by a way that was not seen.",
                first,
                data.node,
            )


def _is_the_series(history: History, first: Node, data: Data) -> bool:
    series = list(map(numbers, history.twins(first)))
    is_whole = len(series) == data.node.size and all(values is not None for values in series)
    return is_whole and resemblance(np.concatenate(series), data.observed) > _SAME_SERIES


def _is_cut_from(curve: Node, data: Data) -> bool:
    """Whether they are its values, as whole numbers."""
    values = numbers(curve)
    cuts = () if values is None else (np.trunc(values.real), np.round(values.real))
    return any(np.array_equal(cut, data.observed) for cut in cuts)
