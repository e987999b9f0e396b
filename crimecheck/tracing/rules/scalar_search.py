"""A search for the one argument at which a function gives one measured number.

    quote = price(0.37)
    volatility = brentq(lambda v: price(v) - quote, 0, 2)

Bisection, Newton's method or a root finder, on a number that the same function made. The solver's
function must give that number at a value that went into it. It never clears.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from crimecheck.tracing.query.history import History
from crimecheck.tracing.query.inversion import Inversion, functions_called
from crimecheck.tracing.query.meetings import compares
from crimecheck.tracing.query.models import UNCHANGED, FunctionModel, Source
from crimecheck.tracing.query.noise import Data, data_at, without
from crimecheck.tracing.query.replay import numbers, replay, value_of
from crimecheck.tracing.query.similarity import flat, scaled_error
from crimecheck.tracing.query.steering import given_to, steers
from crimecheck.tracing.record.tape import Node, Span, ancestors, in_order, module_of, outermost
from crimecheck.tracing.rules.casebook import Casebook

_FIRST_NODES, _MOST_TRUTHS = 500, 30


def recognise_scalar_search(book: Casebook, span: Span) -> Inversion | None:
    """`span` is a loop, or a call of one of SciPy's optimisers or root finders."""
    history, is_loop = book.history, span.kind == "loop"
    if not is_loop and not module_of(span.function).startswith("scipy.optimize"):
        return None
    inside, given = given_to(history, span)
    for meeting, target, trial in _meetings(inside, given):
        shared = functions_called(ancestors([trial], given)) & functions_called(ancestors([target]))
        if not shared or (is_loop and not steers(history, target, span)):
            continue
        if found := _as_the_solver_would(history, span, target, trial):
            results = history.after([*inside, *filter(None, [span.node])])
            case = Inversion.in_span(history, span, found[0], results)
            case.measure(found[1] - found[0].clean)
            case.witnesses = [meeting] if meeting.numeric else []
            case.share(sorted(functions_called([trial]) & shared) or sorted(shared))
            is_claimed = any(met.truth in ancestors([target]) for met in case.comparisons)
            # In a loop the "target" may be the best cost so far.
            return None if is_loop and (span.drew or not is_claimed) else case
    return None


def _meetings(inside: list[Node], given: set[Node]) -> Iterator[tuple[Node, Node, Node]]:
    """Each comparison of one given number with the result of a function, and those two."""
    for meeting in filter(compares, inside[:_FIRST_NODES]):
        target = next((node for node in meeting.inputs if node in given), None)
        trial = next((node for node in meeting.inputs if node not in given), None)
        if target and trial and target.size == 1 and trial.kind == "user":
            yield meeting, target, trial


def _as_the_solver_would(
    history: History, span: Span, target: Node, trial: Node
) -> tuple[Data, Any] | None:
    """The target without its noise, and the solver's value for it, if some truth gives that."""
    line = in_order(ancestors([target]))
    function = functions_called([trial])
    makers = [node for node in line if node.kind == "user" and functions_called([node]) == function]
    if makers and len(makers[-1].inputs) == len(trial.inputs):
        # The solver's call, with the generator's values for the arguments that the search changes.
        pairs = zip(trial.inputs, makers[-1].inputs)
        changes = {
            ours: value_of(theirs)
            for ours, theirs in pairs
            if ours.index >= span.start and _is_searched(ours)
        }
        data, predicted = data_at(history, target, set(), makers[-1:]), flat(replay(trial, changes))
        if scaled_error(predicted, data.clean) < UNCHANGED:
            return data, predicted
    return _at_a_typed_truth(history, span, target, trial)


def _at_a_typed_truth(
    history: History, span: Span, target: Node, trial: Node
) -> tuple[Data, Any] | None:
    """Where the target was made inside another function, each number behind it is tried."""
    line = in_order(ancestors([target]))
    data = without(history, target, [draw for draw in history.draws if draw in line])
    calls = outermost(span.samples)
    model = FunctionModel(calls, 1) if len(calls) > 1 else None
    if model is None or not model.trials or model.trials[0].size != 1:
        return None
    model.source = Source(trial.site, 0)
    for truth in [node for node in line if node.kind == "leaf" and node.size == 1][:_MOST_TRUTHS]:
        predicted = model.predict(numbers(truth))
        if scaled_error(predicted, data.clean) < UNCHANGED:
            return data, predicted
    return None


def _is_searched(argument: Node) -> bool:
    """It is no literal in the solver's own call."""
    return argument.site is None or argument.site.name != "literal"
