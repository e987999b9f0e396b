"""A search for the one argument at which a function gives one measured number.

    quote = price(0.37)
    volatility = brentq(lambda v: price(v) - quote, 0, 2)

Bisection, Newton's method or a root finder, on a number that the same function made. The solver's
function, with its own settings, must give that number at a value that went into it, and the search
must end there. It never clears.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from crimecheck.tracing.query.history import History
from crimecheck.tracing.query.inversion import Inversion, functions_called
from crimecheck.tracing.query.meetings import compares
from crimecheck.tracing.query.models import UNCHANGED, FunctionModel, Source
from crimecheck.tracing.query.noise import Data, data_at
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import np, scaled_error
from crimecheck.tracing.query.steering import given_to, steers
from crimecheck.tracing.query.true_numbers import ABSORBED, typed_numbers
from crimecheck.tracing.record.tape import (
    Node,
    Span,
    ancestors,
    module_of,
    outermost,
    users_code_behind,
)
from crimecheck.tracing.rules.casebook import Casebook

_FIRST_NODES = 500  # of a search, among which its first comparison is
_FEWEST_TURNS = 8
_MOST_TRUTHS = 40  # numbers behind the target, each of which costs a call
# How near to the truth the last trial that was seen must be. A second root is further off.
_ENDS_NEAR, _ENDS_NEAR_WITH_NOISE = 0.05, 0.5


def recognise_scalar_search(book: Casebook, span: Span) -> Inversion | None:
    """`span` is a loop, or a call of one of SciPy's optimisers or root finders."""
    history, is_loop = book.history, span.kind == "loop"
    if span.drew if is_loop else not module_of(span.function).startswith("scipy.optimize"):
        return None
    inside, given = given_to(history, span)
    for meeting, target, trial in _meetings(inside, given):
        shared = functions_called(ancestors([trial], given)) & functions_called(ancestors([target]))
        if not shared or (is_loop and not steers(history, target, span)):
            continue
        makers = [n for n in ancestors([target]) if functions_called([n]) & shared and not n.random]
        data = data_at(history, target, set(), makers)
        if found := _truth_behind(data, span, trial):
            truth, predicted = found
            results = history.after([*inside, *filter(None, [span.node])])
            case = Inversion.in_span(history, span, data, results)
            case.measure(predicted - data.clean)
            case.witnesses = [meeting] if meeting.numeric else []
            case.share(sorted(functions_called([trial]) & shared) or sorted(shared))
            return _if_claimed(case, truth, is_loop and _may_be_a_cost(history, meeting, target))
    return None


def _meetings(inside: list[Node], given: set[Node]) -> Iterator[tuple[Node, Node, Node]]:
    """Each comparison of one given number with the result of a function, and those two."""
    for meeting in filter(compares, inside[:_FIRST_NODES]):
        target = next((node for node in meeting.inputs if node in given), None)
        trial = next((node for node in meeting.inputs if node not in given), None)
        if target and trial and target.size == 1 and trial.kind == "user":
            yield meeting, target, trial


def _truth_behind(data: Data, span: Span, trial: Node) -> tuple[Any, Any] | None:
    """The number, of those that made the target, at which the search ends; and its prediction."""
    calls = outermost(span.samples)
    model = FunctionModel(calls, 1) if len(calls) > 1 else None
    if model is None or not model.trials or model.trials[0].size != 1:
        return None
    is_called_itself = users_code_behind(trial.function) is model.sample.code
    model.source = model.own_result if is_called_itself else Source(trial.site, 0)
    reach, last = _ENDS_NEAR_WITH_NOISE if data.noise else _ENDS_NEAR, model.trials[-1]
    near = (one for one in typed_numbers(data.node)[:, None] if scaled_error(last, one) < reach)
    for truth in sorted(near, key=lambda one: abs(one - last))[:_MOST_TRUTHS]:
        predicted = model.predict(truth)
        if scaled_error(predicted, data.clean) < UNCHANGED:
            return truth, predicted
    return None


def _if_claimed(case: Inversion, truth: Any, may_be_a_cost: bool) -> Inversion | None:
    """The result may be compared with another number than the one that the function was given."""
    line = ancestors([case.data.node])
    claims = [numbers(met.truth) for met in case.comparisons if met.truth in line]
    if may_be_a_cost and not claims:
        return None
    if claims and not any(np.isclose(claim, truth, UNCHANGED, 0).any() for claim in claims):
        case.withhold(ABSORBED)
    return case


def _may_be_a_cost(history: History, meeting: Node, target: Node) -> bool:
    """The best cost so far is soon replaced. A reading is what every turn is compared with."""
    turns = history.twins(meeting)
    return len(turns) < _FEWEST_TURNS or not all(target in turn.inputs for turn in turns)
