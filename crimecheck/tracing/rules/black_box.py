"""A fitter as a black box: does it leave the noise, and nothing else, unexplained?"""

from __future__ import annotations

import contextlib
from typing import Any

from crimecheck.tracing.query.history import Data, History, place
from crimecheck.tracing.query.inversion import Inversion, latest
from crimecheck.tracing.query.replay import numbers, replay
from crimecheck.tracing.query.similarity import EXACT, flat, norm, relative
from crimecheck.tracing.record.library_calls import time_limit
from crimecheck.tracing.record.probing import spying
from crimecheck.tracing.record.tape import Node, ancestors, in_order

_SECONDS = 10.0


def recognise_rerun(history: History, solver: Node) -> Inversion | None:
    """Only ever convicts: a misfit to noise-free data may be a local minimum, or smoothing."""
    given = ancestors(solver.parents, through=lambda each: not each.numeric)
    arrays = [each for each in latest(given, 200) if each.numeric and 8 <= each.size <= 20_000]
    for node in arrays[:6]:
        others = [each for each in arrays if node not in ancestors([each]) and each is not node]
        data = history.data(node, ancestors(others, through=lambda each: each.size != 1))
        if not (data.noise and data.has_signal):
            continue
        case = Inversion(solver.site, place(solver), data, history.after([solver]))  # type: ignore[arg-type]
        residual = _least_residual(solver, data)
        if residual is None:
            return None
        case.measure(residual)
        case.is_fit, case.comparisons = True, history.comparisons(case.results, data, solver.index)
        case.notes.append("The fit was run again on the noise-free data, and reproduced them.")
        return case
    return None


def _least_residual(solver: Node, data: Data) -> Any:
    quiet = _sightings(solver, data, data.clean)
    exact = {}
    for source, values in quiet.items():
        for each in values:
            if relative(each, data.clean) < EXACT:  # a flexible model comes near, too
                exact[source] = each - data.clean
    noisy = _sightings(solver, data, data.observed) if exact else {}
    for source, residual in exact.items():
        nearest = min(
            noisy.get(source) or [data.observed], key=lambda each: norm(each - data.observed)
        )
        if _leaves_the_noise(nearest, data):
            return residual
    return None


def _leaves_the_noise(fitted: Any, data: Data) -> bool:
    """A copy of the data, or a curve through all of them, would follow the noise too."""
    return 0.7 < norm(fitted - data.observed) / norm(data.observed - data.clean) < 1.02


def recognise_residual(history: History, node: Node) -> Inversion | None:
    """The same of a closed form: a curve that is computed from the data and taken from them."""
    if len(node.inputs) != 2 or any(each.size != node.size for each in node.inputs):
        return None
    given, fitted = in_order(node.inputs)
    data = history.data(given, ancestors([fitted], [given], lambda each: each.size != 1))
    if not (data.noise and data.has_signal and given in ancestors([fitted])):
        return None
    if not _leaves_the_noise(numbers(fitted), data):
        return None
    case = Inversion(node.site, place(node), data, history.after([given]) - {given})  # type: ignore[arg-type]
    with time_limit(_SECONDS):
        quiet = flat(replay(fitted, {}, data.noise))
    case.is_fit, case.comparisons = True, history.comparisons(case.results, data, given.index)
    if relative(quiet, data.clean) < 1e-8:
        case.measure(quiet - data.clean)
        case.notes.append("Computed again from the noise-free data, the fitted curve equals them.")
    else:
        case.notes.append("A curve is fitted to simulated data, but its model could not be found.")
    return case


def _sightings(solver: Node, data: Data, values: Any) -> dict[Any, list[Any]]:
    size = data.node.size
    with spying(size) as spy, contextlib.suppress(TimeoutError), time_limit(_SECONDS):
        replay(solver, {data.node: values.reshape(data.node.shape).copy()})
    return {
        source: [flat(each) for each in seen if each.size == size]
        for source, seen in spy.seen.items()
    }
