"""The truth, reaching the solver by a path that avoids the data."""

from __future__ import annotations

from typing import Any

from crimecheck.tracing.query.fits import Fit
from crimecheck.tracing.query.history import History, compares, place
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import gap, np, relative
from crimecheck.tracing.record.tape import Node, Span, ancestors, descendants, enclosing, in_order

_REMEDY = "A solver of real data cannot know that. Take it from the data, or fix it beforehand."
_JOINING = {"concatenate", "hstack", "append"}  # a prior may be joined to the residuals
_CHOOSING = {"argmin", "argmax", "nanargmin", "nanargmax", "idxmin", "idxmax", "argsort", "sorted"}


def find_leaks(history: History, case: Inversion, fit: Fit, estimates: list[Any]) -> None:
    data, signal, first = case.data, case.data.signal, fit.model.trials[0]
    line = ancestors([data.node])
    copies = (
        [each for each in line if relative(numbers(each), data.observed) == 0]
        if len(line) < 300
        else []
    )
    observed = history.after([data.node, *data.noise, *copies]) | {
        each for each in line if each.size >= data.node.size > first.size
    }
    starts = {each for each in fit.given if _is_start(each, first)}
    starts |= {
        each
        for each in fit.inside[:200]
        if any(_is_start(each, one) or _is_part(each, one) for one in fit.model.trials[:3])
    }
    # What the model itself is built from is known to the solver by right.
    ensembles = {each for each in starts if each.size > first.size}
    moved = descendants(ensembles, [each for each in fit.inside if each.shape[1:] == first.shape])
    model = [each for each in [*fit.inside, *fit.given] if each.size >= data.node.size]
    model = [each for each in model if each not in moved and each.name not in _JOINING]
    if not any(each.size >= data.node.size for each in fit.inside):
        source = getattr(fit.model, "source", (None,))[0]
        model += [each for each in fit.inside if each.site is source]
    apart = {data.node, *starts} | (history.after(data.noise) & line)
    known = ancestors([each for each in model if each not in line or each in fit.given], apart)
    known -= ancestors(starts) - ancestors(
        [each for each in fit.inside if each.size >= data.node.size], apart
    )
    users = [*fit.inside, *filter(None, [fit.span.node])]
    used = fit.given.intersection(one for each in users if _is_used(each) for one in each.parents)
    passed = ancestors(
        [each for each in used if each not in known or each in starts], observed, _is_used
    )
    sources = (passed & signal) - known
    claimed = ancestors([each.truth for each in case.comparisons])
    path = descendants(sources, in_order(passed))
    leaked = [
        each
        for each in in_order(path)
        if each.numeric and (each in claimed or _is_estimated(each, estimates))
    ]
    if leaked:
        sinks = [
            each
            for each in descendants(leaked, in_order(passed))
            if each.kind != "pack" or each.numeric
        ]
        where = max(sinks, key=lambda each: each.index)
        where_used = where.location if where not in signal else fit.span.site.location
        message = (
            f"A start, bound or prior comes from the true value at {leaked[0].location}. {_REMEDY}"
        )
        case.find("truth-leak", message, where_used)
    elif named := _leaked_whole_number(passed, known, signal, fit, estimates):
        message = f"A start, bound or prior comes from the true value `{named[0]}`. {_REMEDY}"
        case.find("truth-leak", message, named[1])
    elif case.same_numbers and _starts_at_truth(first, estimates[0]):
        message = f"The solver starts at the true values. {_REMEDY}"
        case.find("truth-leak", message, fit.span.site.location)


def _leaked_whole_number(
    passed: set[Node], known: set[Node], signal: set[Node], fit: Fit, estimates: list[Any]
) -> tuple[str, str] | None:
    """Integers are followed by their names."""

    def names(nodes: Any) -> set[str]:
        return {name for each in nodes if each.site for name in each.site.whole_numbers}

    true = names(signal - known) - names(
        each for each in [*known, *fit.inside] if each.size >= fit.data.size
    )
    found = np.concatenate(estimates)
    for site in [
        *(each.site for each in in_order(passed - known - signal) if each.site),
        fit.span.site,
    ]:
        for name, value in site.whole_numbers.items():
            if name in true and value > 1 and np.abs(found - value).min() < 0.03 * value:
                return name, site.location
    return None


def _is_used(node: Node) -> bool:
    """An object or a closure may hold the truth beside the data, and make no use of it."""
    return node.numeric or node.kind != "summary"


def _is_part(node: Node, trial: Any) -> bool:
    return node.numeric and node.size == 1 and bool(node.parents) and numbers(node)[0] in trial


def _is_start(node: Node, first: Any) -> bool:
    """The first trial, or an ensemble that holds it."""
    if not node.numeric or (node.size != first.size and node.shape[1:] != first.shape):
        return False
    values = numbers(node)
    rows = () if values is None else values.reshape(-1, first.size)[:50]
    return any(gap(row, first) < 1e-9 for row in rows)


def _is_estimated(node: Node, estimates: list[Any]) -> bool:
    values = numbers(node)
    if values is None or (node.kind == "draw" and node.size > 60):
        return False
    if values.size > 60:
        return any(relative(values, each) < 0.2 for each in estimates)
    found = np.concatenate(estimates)
    return all(np.abs(found - each).min() <= 0.1 * abs(each) for each in values) and values.any()


def _starts_at_truth(start: Any, truth: Any) -> bool:
    telling = ~np.isin(start, (0.0, 1.0))
    return bool(telling.sum() >= 2 and gap(start, truth) < 1e-6)


def find_field_leak(case: Inversion, truth: Node, solver: Node) -> None:
    """A start, a prior or a weight that was computed from the true field."""
    data = case.data
    line = ancestors([data.node])
    made = descendants([truth], in_order(line)) - {truth}
    others = ancestors(solver.parents, made | {data.node}, _is_used)
    path = descendants([truth], in_order(others)) & others
    if truth in path and all(each.numeric or each.kind == "pack" for each in path):
        where = max(path, key=lambda each: each.index)
        message = (
            f"A start, prior or weight comes from the true field at {truth.location}. {_REMEDY}"
        )
        case.find("truth-leak", message, solver.location if where is truth else where.location)


def find_tuning(history: History, case: Inversion, siblings: list[Inversion]) -> None:
    """Several inversions of the same data, of which the nearest to the truth is kept."""
    same_data = [each for each in siblings if each.data.node is case.data.node and each.comparisons]
    for comparison in case.comparisons[:3]:
        if any(map(_optimises, enclosing(comparison.node.span))):
            _tuned(case, comparison.node)
            return
        twins = [
            one.node
            for each in same_data
            for one in each.comparisons
            if place(one.node) == place(comparison.node)
        ]
        scores = [history.after([each]) for each in list(dict.fromkeys(twins))[:3]]
        if len(scores) < 2:
            continue
        for node in in_order(scores[0] & scores[1]):
            keeps = node.name in ("min", "max") and not all(each.numeric for each in node.inputs)
            decides = compares(node) and node.site is not None and node.site.role == "test"
            if node.name in _CHOOSING or keeps or decides:
                _tuned(case, node)
                return


def _optimises(span: Span) -> bool:
    name = span.node.name if span.kind == "library" and span.node else ""
    searches = name.startswith(("minimize", "fmin", "brent", "golden", "brute"))
    return searches or (name in ("min", "max") and "key" in span.keywords)


def _tuned(case: Inversion, node: Node) -> None:
    message = (
        "Of several inversions of the same data, the one nearest to the truth is chosen. Choose "
        "the weight from the data: by cross-validation, the L-curve or the discrepancy principle."
    )
    case.find("truth-leak", message, node.location)
