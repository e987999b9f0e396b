"""The truth, reaching the solver by a path that avoids the data.

Only the truth itself counts. A solver may know the noise level, as the discrepancy principle needs,
and may compare its own trials with each other, as an accept step does.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from crimecheck.tracing.criteria import EXACT, holds_the_truth, leak_text
from crimecheck.tracing.query.carriers import carriers
from crimecheck.tracing.query.fits import MOST_UNKNOWNS, Fit
from crimecheck.tracing.query.history import History, place, sources_of
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.likely_data import is_scaled_draw
from crimecheck.tracing.query.meetings import TruthComparison, compares
from crimecheck.tracing.query.models import UNCHANGED, FunctionModel
from crimecheck.tracing.query.noise import noise_levels
from crimecheck.tracing.query.opaque_calls import calls_back
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import is_rescaled, np, relative, scaled_error
from crimecheck.tracing.record.tape import Node, Span, ancestors, descendants, enclosing, in_order
from crimecheck.tracing.routines import APPLYING, ARITHMETIC, CHOOSING, JOINING

# A value that went into the data is a truth if the noise-free estimate is within this share of it.
_NEAR_A_PARAMETER, _NEAR_A_FIELD, _NEAR_A_WHOLE_NUMBER = 0.1, 0.2, 0.03
_FIRST_NODES, _MOST_WALKERS = 200, 50  # among which a start is looked for
_MOST_COPIES = 300
_FIRST_TRIALS, _MOST_COMPARISONS = 3, 3


def find_leaks(history: History, case: Inversion, fit: Fit, estimates: list[Any]) -> None:
    """A start, a bound or a prior of a fit. `estimates` are its noise-free results."""
    signal, starts = case.data.signal, _starts(fit)
    known = _known_by_right(history, case, fit, starts)
    steps = filter(_is_used, [*fit.inside, *filter(None, [fit.span.node])])
    used = fit.given.intersection(parent for step in steps for parent in step.parents)
    passed = ancestors(used - (known - starts), _through_the_data(history, case, fit), _is_used)
    claimed = ancestors(met.truth for met in case.comparisons) - noise_levels(case.data)
    path = in_order(descendants((passed & signal) - known, in_order(passed)))
    leaked = [n for n in path if n.numeric and (n in claimed or _is_estimated(n, estimates))]
    if leaked and carriers(_first_of(leaked), passed, case.data.node).isdisjoint(used):
        leaked = []
    first = fit.model.trials[0]
    if leaked:
        sinks = [n for n in descendants(leaked, in_order(passed)) if n.kind != "pack" or n.numeric]
        sink = max(sinks, key=lambda node: node.index)
        seen = f"A start, bound or prior comes from the true value at {leaked[0].location}."
        _leak(case, seen, fit.span.site.location if sink in signal else sink.location)
    elif named := _leaked_whole_number(passed, known, signal, fit, estimates):
        _leak(case, f"A start, bound or prior comes from the true value `{named[0]}`.", named[1])
    elif case.same_numbers and _starts_at_truth(first, estimates[0]):
        _leak(case, "The solver starts at the true values.", fit.span.site.location)


def _first_of(nodes: list[Node]) -> list[Node]:
    """Those that come from none of the others."""
    return [node for node in nodes if ancestors(node.parents).isdisjoint(nodes)]


def _leak(case: Inversion, seen: str, location: str) -> None:
    case.find("truth-leak", leak_text(seen), location)


def _starts_at_truth(start: Any, truth: Any) -> bool:
    is_there = scaled_error(start, truth) < EXACT
    return is_there and holds_the_truth(start.real, truth.real, EXACT * start.size)


def _starts(fit: Fit) -> set[Node]:
    """The nodes that hold the solver's first trials, or parts of them."""
    trials = fit.model.trials
    starts = {node for node in fit.given if _is_start(node, trials[0])}
    if fit.span.kind == "library":  # a constant of the model may equal a default start
        curves = (node for node in fit.inside if node.size >= fit.data.size)
        arguments = fit.span.node.inputs if fit.span.node else []
        handed = ancestors(arguments, through=lambda n: _is_used(n) and n.size < fit.data.size)
        starts -= ancestors(curves) - handed
    for node in fit.inside[:_FIRST_NODES]:
        if fit.span.kind == "library" and node.name in ARITHMETIC:
            continue  # a library hands over its start as it is
        if any(_is_start(node, trial) or _is_part(node, trial) for trial in trials[:_FIRST_TRIALS]):
            starts.add(node)
    return starts


def _is_start(node: Node, trial: Any) -> bool:
    """That trial, or an ensemble that holds it."""
    if not node.numeric or (node.size != trial.size and node.shape[1:] != trial.shape):
        return False
    values = numbers(node)
    rows = () if values is None else values.reshape(-1, trial.size)[:_MOST_WALKERS]
    return any(scaled_error(row, trial) < UNCHANGED for row in rows)


def _is_part(node: Node, trial: Any) -> bool:
    return node.numeric and node.size == 1 and bool(node.parents) and numbers(node)[0] in trial


def _through_the_data(history: History, case: Inversion, fit: Fit) -> set[Node]:
    """The nodes by way of which the truth may rightly reach the solver."""
    data = case.data
    line = ancestors([data.node])
    tried = line if len(line) < _MOST_COPIES else ()
    copies = [node for node in tried if relative(numbers(node), data.observed) == 0]
    curves = {node for node in line if node.size >= data.node.size > fit.best.size}
    return history.after([data.node, *data.noise, *copies]) | curves


def _known_by_right(history: History, case: Inversion, fit: Fit, starts: set[Node]) -> set[Node]:
    """What the solver's model is built from, such as the design and the physical constants."""
    data, first = case.data, fit.model.trials[0]
    line = ancestors([data.node])
    ensembles = {node for node in starts if node.size > first.size}
    moved = descendants(ensembles, [node for node in fit.inside if node.shape[1:] == first.shape])
    curves = [node for node in fit.inside if node.size >= data.node.size]
    model = curves + [node for node in fit.given if node.size >= data.node.size]
    # A prior may be joined to the residuals.
    model = [node for node in model if node not in moved and node.name not in JOINING]
    if not curves and isinstance(fit.model, FunctionModel):  # it predicts point by point
        model += [node for node in fit.inside if node.site is fit.model.source.origin]
    apart = {data.node, *starts} | (history.after(data.noise) & line)
    known = ancestors([node for node in model if node not in line or node in fit.given], apart)
    return known - (ancestors(starts) - ancestors(curves, apart))


def _leaked_whole_number(
    passed: set[Node], known: set[Node], signal: set[Node], fit: Fit, estimates: list[Any]
) -> tuple[str, str] | None:
    """Integers have no identity, and are followed by their variables. Gives one, and its place."""

    def variables(nodes: Iterable[Node]) -> set[str]:
        return {name for node in nodes if node.site for name in node.site.whole_numbers}

    curves = (node for node in [*known, *fit.inside] if node.size >= fit.data.size)
    true, found = variables(signal - known) - variables(curves), np.concatenate(estimates)
    sites = [node.site for node in in_order(passed - known - signal) if node.site]
    for site in [*sites, fit.span.site]:
        for name, value in site.whole_numbers.items():
            is_estimated = np.abs(found - value).min() < _NEAR_A_WHOLE_NUMBER * value
            if name in true and value > 1 and is_estimated:
                return name, site.location
    return None


def _is_used(node: Node) -> bool:
    """An object or a closure may hold the truth beside the data, and make no use of it."""
    return node.numeric or node.kind != "summary"


def _is_estimated(node: Node, estimates: list[Any]) -> bool:
    """Whether the solver recovers this value, which makes it a truth and no constant."""
    values = numbers(node)
    if values is None or not values.any():
        return False
    if values.size > MOST_UNKNOWNS:
        return node.kind != "draw" and any(relative(values, e) < _NEAR_A_FIELD for e in estimates)
    found = np.concatenate(estimates)
    return all(np.abs(found - value).min() <= _NEAR_A_PARAMETER * abs(value) for value in values)


def find_field_leak(case: Inversion, truth: Node, solver: Node) -> None:
    """A start, a prior or a weight that was computed from the true field."""
    data = case.data
    rightly = descendants([truth], in_order(ancestors([data.node]))) - {truth} | {data.node}
    others = ancestors(solver.parents, rightly, _is_used)
    # The noise-free data may be computed a second time, to find the size of the noise.
    again = {node for node in descendants([truth], in_order(others)) if _is_the_signal(node, case)}
    again -= set(solver.parents)  # that is the prediction from a true start
    again |= _other_readings(truth, others, solver)
    others = ancestors(solver.parents, rightly | again - {truth}, _is_used)
    path = descendants([truth], in_order(others)) & others
    if truth not in path or not all(node.size or node.kind == "pack" for node in path):
        return
    if not carriers([truth], path, data.node).isdisjoint(solver.parents):
        sink = max(path, key=lambda node: node.index)
        seen = f"A start, prior or weight comes from the true field at {truth.location}."
        _leak(case, seen, solver.location if sink is truth else sink.location)


def _other_readings(truth: Node, nodes: set[Node], solver: Node) -> set[Node]:
    """Noise on some of the truth's values, or on what a matrix of the solver's makes of it."""
    made = descendants([truth], in_order(nodes))
    held = ancestors(solver.parents, made)
    readings = set()
    for total in (node for node in made if node.name == "add" and len(node.inputs) == 2):
        signal = [term for term in total.inputs if term in made]
        if len(signal) == 1 and any(map(is_scaled_draw, total.inputs)):
            products = (n for n in ancestors(signal) & made if n.name in APPLYING)
            if total.size != truth.size or any(not held.isdisjoint(n.inputs) for n in products):
                readings.add(total)
    return readings


def _is_the_signal(node: Node, case: Inversion) -> bool:
    return node.size == case.data.node.size and relative(numbers(node), case.data.clean) < UNCHANGED


def find_tuning(history: History, case: Inversion, siblings: list[Inversion]) -> None:
    """Several inversions of the same data, of which the nearest to the truth is kept."""
    same_data = [other for other in siblings if other.data.node is case.data.node]
    for met in [met for met in case.comparisons if _is_with_the_truth(met, case)][
        :_MOST_COMPARISONS
    ]:
        twins = [m.node for other in same_data for m in other.comparisons]
        twins = [node for node in dict.fromkeys(twins) if place(node) == place(met.node)]
        if any(map(_optimises, enclosing(met.node.span))):
            choice: Node | None = met.node
        elif len(twins) > 1:
            both = history.after(twins[:1]) & history.after(twins[1:2])
            choices = (node for node in in_order(both) if _chooses(node))
            choice = next((node for node in choices if _goes_by(node, twins, case)), None)
        else:
            continue
        if choice is not None:
            message = (
                "Of several inversions of the same data, the one nearest to the truth is chosen. "
                "Choose the weight from the data: by cross-validation, the L-curve or the "
                "discrepancy principle."
            )
            case.find("truth-leak", message, choice.location)


def _goes_by(choice: Node, errors: list[Node], case: Inversion) -> bool:
    """And not by another column of a table in which they are only recorded."""
    # A key that only picks an entry out of each row leaves no step on the tape.
    scores = list(choice.extras) if calls_back(choice) else choice.inputs
    return not carriers(errors, ancestors(scores), case.data.node).isdisjoint(scores)


def _is_with_the_truth(met: TruthComparison, case: Inversion) -> bool:
    """And not with a noise level, a start, a prior's mean or an earlier trial."""
    if met.truth not in case.data.signal and met.truth in ancestors([met.estimate]):
        return False
    if case.truth is not None and met.truth.size > 1:
        return is_rescaled(numbers(met.truth), numbers(case.truth)) or met.truth is case.truth
    origins = sources_of(met.truth) & (case.data.signal - noise_levels(case.data))
    return any(origin.numeric for origin in origins)


def _optimises(span: Span) -> bool:
    name = span.node.name if span.kind == "library" and span.node else ""
    searches = name.startswith(("minimize", "fmin", "brent", "golden", "brute"))
    return searches or (name in ("min", "max") and "key" in span.keywords)


def _chooses(node: Node) -> bool:
    keeps = node.name in ("min", "max") and not all(given.numeric for given in node.inputs)
    decides = compares(node) and node.site is not None and node.site.role == "test"
    return node.name in CHOOSING or keeps or decides
