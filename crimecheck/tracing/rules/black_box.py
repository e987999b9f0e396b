"""A fitter as a black box: does it leave the noise, and nothing else, unexplained?

    y = hinge(t) + noise
    fit = library.Hinge(t, y)

It is run again on the noise-free data. If something in it then equals them, and the same thing
stayed clear of the noise before, its model made the data. A misfit may be a local minimum or
smoothing, so it never clears.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from crimecheck.tracing.criteria import EXACT
from crimecheck.tracing.query.history import SMALLEST_FIELD, first_per_site
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.noise import Data, data_at
from crimecheck.tracing.query.replay import in_the_form_of, numbers, replay
from crimecheck.tracing.query.similarity import flat, norm, relative
from crimecheck.tracing.query.steps import is_library_work, solves
from crimecheck.tracing.record.library_calls import time_limit
from crimecheck.tracing.record.probing import spying
from crimecheck.tracing.record.tape import Node, ancestors, in_order, latest
from crimecheck.tracing.rules.casebook import Casebook

_SECONDS = 4.0
_MOST_FITTERS, _MOST_INPUTS, _MOST_RESIDUALS, _LARGEST_DATA = 4, 6, 40, 20_000
# The residual over the noise, for a model of few parameters. A flexible one follows the noise too.
_LEAST_LEFT, _MOST_LEFT = 0.7, 1.02


def fitters(book: Casebook) -> Iterator[Node]:
    calls = (node for node in book.history.nodes if is_library_work(node) and solves(node))
    for node in first_per_site(calls, 1)[:_MOST_FITTERS]:
        theirs = (case for case in book.cases if node in case.results)
        if not any(case.is_well_measured or case.no_validation for case in theirs):
            yield node


def recognise_rerun(book: Casebook, solver: Node) -> Inversion | None:
    given = latest(ancestors(solver.parents, through=lambda node: not node.numeric), 200)
    arrays = [n for n in given if n.numeric and SMALLEST_FIELD <= n.size <= _LARGEST_DATA]
    for node in arrays[:_MOST_INPUTS]:
        others = [array for array in arrays if node not in ancestors([array])]
        data = data_at(book.history, node, ancestors(others, through=lambda n: n.size != 1))
        if data.is_noisy_signal:
            residual = _exact_residual(solver, data)
            if residual is None:
                return None
            book.drop([case for case in book.cases if solver in case.results])
            case = Inversion.at_step(book.history, solver, data, solver.index)
            case.measure(residual)
            case.is_fit = True
            case.notes.append("The fit was run again on the noise-free data, and reproduced them.")
            return case
    return None


def _exact_residual(solver: Node, data: Data) -> Any:
    exact = {}
    for source, values in _sightings(solver, data, data.clean).items():
        for vector in values:
            if relative(vector, data.clean) < EXACT:
                exact[source] = vector - data.clean
    noisy = _sightings(solver, data, data.observed) if exact else {}
    for source, residual in exact.items():
        fits = noisy.get(source) or [data.observed]
        if _leaves_the_noise(min(fits, key=lambda fit: norm(fit - data.observed)), data):
            return residual
    return None


def _sightings(solver: Node, data: Data, values: Any) -> dict[Any, list[Any]]:
    """All of the data's size that the solver computes when it is given these values."""
    size = data.node.size
    with spying(size) as spy, contextlib.suppress(TimeoutError), time_limit(_SECONDS):
        replay(solver, {data.node: in_the_form_of(data.node, values)})
    return {source: [flat(v) for v in seen if v.size == size] for source, seen in spy.seen.items()}


def _leaves_the_noise(fitted: Any, data: Data) -> bool:
    """A copy of the data, or a curve through all of them, would follow the noise too."""
    return (
        _LEAST_LEFT < norm(fitted - data.observed) / norm(data.observed - data.clean) < _MOST_LEFT
    )


def residuals(book: Casebook) -> Iterator[Node]:
    found = (node for node in book.loose() if node.name == "sub" and node.size >= SMALLEST_FIELD)
    return (n for n in first_per_site(found, 1)[:_MOST_RESIDUALS] if n not in book.explained())


def recognise_residual(book: Casebook, node: Node) -> Inversion | None:
    """The same of a closed form: a curve that is computed from the data and taken from them."""
    history = book.history
    if [given.size for given in node.inputs] != [node.size] * 2:
        return None
    given, fitted = in_order(node.inputs)
    data = data_at(history, given, ancestors([fitted], [given], lambda step: step.size != 1))
    if not (data.is_noisy_signal and given in ancestors([fitted])):
        return None
    if not _leaves_the_noise(numbers(fitted), data):
        return None
    case = Inversion.at_step(history, node, data)
    case.is_fit, case.results = True, history.after([given]) - {given}
    case.find_comparisons(history, given.index)
    with time_limit(_SECONDS):
        quiet = flat(replay(fitted, {}, data.noise))
    if relative(quiet, data.clean) < EXACT / 100:  # barely regularised fits come within EXACT
        case.measure(quiet - data.clean)
        case.notes.append("Computed again from the noise-free data, the fitted curve equals them.")
    else:
        case.withhold("A curve is fitted to simulated data, but its model could not be found.")
    return case
