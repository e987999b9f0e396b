"""A search for the one argument at which a function gives one measured number."""

from __future__ import annotations

from crimecheck.tracing.query.history import Data, History, compares
from crimecheck.tracing.query.inversion import Inversion, functions_called
from crimecheck.tracing.query.models import FunctionModel
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import gap
from crimecheck.tracing.query.steering import given_to, steers
from crimecheck.tracing.record.tape import (
    Node,
    Span,
    ancestors,
    enclosing,
    in_order,
    module_of,
    outermost,
)


def recognise_scalar_search(history: History, span: Span) -> Inversion | None:
    """Bisection, Newton's method or a root finder, on a number that the same function made."""
    if span.kind != "loop" and not module_of(span.function).startswith("scipy.optimize"):
        return None
    inside, given = given_to(history, span)
    for meeting in filter(compares, inside[:500]):
        target = next((each for each in meeting.inputs if each in given), None)
        trial = next((each for each in meeting.inputs if each not in given), None)
        if target is None or trial is None or target.size != 1 or trial.kind != "user":
            continue
        line = ancestors([target])
        shared = functions_called(ancestors([trial], given)) & functions_called(line)
        if not shared or (span.kind == "loop" and not steers(history, target, span)):
            continue
        data = _as_the_solver_would(history, span, target, trial)
        if data is not None:
            results = history.after([*inside, *filter(None, [span.node])])
            case = Inversion(span.site, tuple(each.site for each in enclosing(span)), data, results)
            case.comparisons = history.comparisons(results, data, span.end)
            claimed = any(each.truth in line for each in case.comparisons)
            if span.kind == "loop" and (span.drew or not claimed):
                return None  # the "target" may be the best cost so far
            case.mismatch = (0.0, None)
            case.share(sorted(functions_called([trial]) & shared) or sorted(shared))
            return case
    return None


def _as_the_solver_would(history: History, span: Span, target: Node, trial: Node) -> Data | None:
    """The target without its noise, if the solver's function gives that for some true value."""
    line = in_order(ancestors([target]))
    function = functions_called([trial])
    makers = [each for each in line if each.kind == "user" and functions_called([each]) == function]
    if makers:
        data = history.data(target, set(), makers[-1:])
        if gap(data.clean, numbers(makers[-1])) < 1e-12:
            return data
    data = history.without(target, [each for each in history.draws if each in line])
    calls = outermost(span.samples)
    if data.clean is None or len(calls) < 2:
        return None
    model = FunctionModel(calls, data.clean)
    model.source = (trial.site, 0)
    truths = [each for each in line if each.kind == "leaf" and each.size == 1][:30]
    fits = model.trials and model.trials[0].size == 1
    exact = (gap(model.predict(numbers(each)), data.clean) < 1e-10 for each in truths)
    return data if fits and any(exact) else None
