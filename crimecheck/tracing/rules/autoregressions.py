"""A series that an autoregression drew, and that is fitted with one of that order or more.

    x = lfilter([1], [1, -0.75, 0.5], rng.normal(size=500))
    weights, width = yule_walker(x, order=2)

The series must give back the very innovations that were drawn, which shows its order. The solver's
order shows in its result, which must be one of the usual estimates from that series, or in the
`order` of a library's ARIMA model. It never clears.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

from crimecheck.tracing.criteria import EXACT
from crimecheck.tracing.query.densities import value_given
from crimecheck.tracing.query.estimates import ShortResult, short_results, solver_of
from crimecheck.tracing.query.history import History, first_per_site, only_moves, sources_of
from crimecheck.tracing.query.inversion import Inferred, Inversion
from crimecheck.tracing.query.laws import comes_from_an_estimate
from crimecheck.tracing.query.objectives import objectives_after
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.samples import sample_case
from crimecheck.tracing.query.series import (
    SHORTEST_SERIES,
    Recursion,
    RecursionLaw,
    recursion_after,
    usual_estimates,
)
from crimecheck.tracing.query.similarity import np
from crimecheck.tracing.query.steps import is_library_work, solves
from crimecheck.tracing.record.tape import Node, ancestors, in_order, module_of
from crimecheck.tracing.rules.casebook import Casebook
from crimecheck.tracing.rules.likelihoods import weigh

_MOST_DRAWS, _MOST_STRETCHES, _MOST_OBJECTIVES = 8, 4, 2
_HIGHEST_ORDER, _DATA_FOR_A_WEIGHT = 32, 8  # a longer array is no estimate of the weights
_BESIDE_THE_WEIGHTS = 2  # numbers that may come with them: a leading 1 or a constant, and a width
_SAME_ESTIMATOR = 0.25  # of a standard error: Burg's and the exact likelihood's are this near
_ADVICE = "Draw the series from a process that the solver leaves out, or add noise of observation."


def innovations(book: Casebook) -> list[Node]:
    """Draws that are as long as a series, or are made in a loop."""
    found = (n for n in book.history.draws if n.numeric and not n.depth)
    found = (n for n in found if n.size >= SHORTEST_SERIES or (n.size == 1 and n.span))
    return first_per_site(found, 1)[:_MOST_DRAWS]


def recognise_series(book: Casebook, draw: Node) -> Inversion | None:
    """`draw` may be the innovations of a series, or the first of them."""
    history = book.history
    recursion = recursion_after(history, draw) if book.is_unsettled(draw) else None
    if recursion is None or not recursion.is_stationary:
        return None
    law = RecursionLaw(history, history.twins(draw), recursion)
    if comes_from_an_estimate(history, law, set()):
        return None
    stretches = _stretches(history, recursion.series)
    solver = _model_of_its_orders(history, recursion, stretches)
    if solver is None and not recursion.averaged:
        solver = _fit_of_its_order(history, recursion, stretches)
    if solver is None:
        return _by_its_likelihood(history, law) if recursion.width else None
    case = sample_case(history, solver, law, is_sample=True)
    case.advice = _ADVICE
    if draw.size > 1 and recursion.series.kind != "pack":
        case.made = recursion.series.location
    case.agreement = Inferred("the series follows a recursion of the kind and order that is fitted")
    return case


def _by_its_likelihood(history: History, law: RecursionLaw) -> Inversion | None:
    """A typed likelihood may have other unknowns than the weights, such as a rate of return."""
    for objective in itertools.islice(objectives_after(history, law.draws[0]), _MOST_OBJECTIVES):
        reads_the_series = all(law.data in ancestors([node]) for node in objective.given)
        if reads_the_series and (case := weigh(history, objective, law)) and case.convicts:
            return case
    return None


def _stretches(history: History, series: Node) -> list[Node]:
    """The series, and long parts of it: its start is often dropped. None is thinned."""
    parts = (n for n in in_order(history.after([series])) if series in sources_of(n))
    whole = numbers(series)
    found = []
    for part in (node for node in parts if node.size * 2 >= series.size and node.numeric):
        values = numbers(part)
        start = int(np.argmax(whole == values[-1])) + 1 - values.size
        if np.array_equal(whole[start : start + values.size], values):
            found.append(part)
    return found


def _model_of_its_orders(history: History, recursion: Recursion, stretches: list[Node]) -> Any:
    """The `fit` of one of statsmodels' ARIMA models, whose orders hold the series' own."""
    for model in (user for part in stretches for user in history.children(part)):
        is_arima = module_of(model.function).startswith("statsmodels.tsa")
        orders: Any = value_given(model.keywords.get("order")) if is_arima else None
        if np.size(orders) != len("pdq"):
            continue
        remembered, differenced, averaged = orders
        holds_it = remembered >= recursion.weights.size and averaged >= recursion.averaged
        if holds_it and not differenced and (_has_a_constant(model) or not recursion.has_a_mean):
            return next((user for user in history.children(model) if user.name == "fit"), None)
    return None


def _has_a_constant(model: Node) -> bool:
    """By default `ARIMA` has one, and `SARIMAX` has not."""
    return bool(model.keywords.get("trend", "c" if model.name == "ARIMA" else "n") != "n")


def _fit_of_its_order(history: History, recursion: Recursion, stretches: list[Node]) -> Any:
    """The step or the loop that gave weights, at least as many as the series has."""
    series, least = recursion.series, recursion.weights.size
    signals = list({part.size: numbers(part) for part in stretches[::-1]}.values())
    signals = sorted(signals, key=len, reverse=True)[:_MOST_STRETCHES]
    known: dict[int, list[Any]] = {}
    for held in short_results(
        history, series, min(_HIGHEST_ORDER, series.size // _DATA_FOR_A_WEIGHT)
    ):
        size = held.values.size
        for order in range(max(least, size - _BESIDE_THE_WEIGHTS, 1), size + 1):
            if order not in known:
                known[order] = [
                    one for x in signals for one in usual_estimates(x, order, recursion.has_a_mean)
                ]
            error = _least_error(held.values, np.array(known[order]))
            is_near = error < _SAME_ESTIMATOR / math.sqrt(series.size)
            if is_near and _is_a_fit(held, error, order, stretches):
                return solver_of(series, held.node)
    return None


def _least_error(values: Any, estimates: Any) -> float:
    """They may be given with the other sign, as a polynomial's coefficients are."""
    order = estimates.shape[1]
    windows = [values[start : start + order] for start in range(values.size - order + 1)]
    forms = np.array([form for w in windows for form in (w, -w, w[::-1])])
    return float(np.abs(forms[:, None] - estimates).max(axis=2).min())


def _is_a_fit(held: ShortResult, error: float, order: int, stretches: list[Node]) -> bool:
    """A near match must come from a library that was given the series and nothing else of its size.

    One weight alone is also the correlation of neighbours, so something must have been solved.
    """
    steps = ancestors([held.node], stretches)
    calls = [n for n in steps if is_library_work(n) and not set(n.inputs).isdisjoint(stretches)]
    is_solved = any(map(solves, steps))
    if error < EXACT:
        return order > 1 or is_solved
    others = [n for n in steps if n.size * 2 > stretches[0].size and not (n.depth or only_moves(n))]
    return bool(calls) and not others and (order > 1 or is_solved)
