"""Readings of a library's optimiser or sampler, or of a loop, as the fit of a model to data."""

from __future__ import annotations

from typing import Any, NamedTuple

from crimecheck.tracing.query.compiled import concrete_samples
from crimecheck.tracing.query.history import History
from crimecheck.tracing.query.models import FunctionModel, Model, ProjectedModel
from crimecheck.tracing.query.noise import data_at
from crimecheck.tracing.query.operators import is_regression
from crimecheck.tracing.query.predictions import GOOD_MISFIT, best_readings, best_trial
from crimecheck.tracing.query.replay import numbers, value_of
from crimecheck.tracing.record.tape import (
    Node,
    Span,
    ancestors,
    descendants,
    users_code_behind,
)
from crimecheck.tracing.values import as_array

MOST_UNKNOWNS = 60  # more cannot be fitted again by differences in a few seconds
_ANY_RESEMBLANCE = 0.95  # a misfit, relative to the data's spread: a constant scores 1
_MOST_RIVALS = 2
_HANDICAP = 3  # on the misfit to "data" that are made inside: they may be a term of the objective


class Fit(NamedTuple):
    """One reading of a span: this model was fitted to these data."""

    span: Span
    data: Node
    model: Model
    best: Any  # the trial that came nearest to the data
    misfit: float
    inside: list[Node]
    given: set[Node]  # what the solver took from before it began

    @property
    def has_few_unknowns(self) -> bool:
        count = self.best.size
        return bool(count <= MOST_UNKNOWNS and count < self.data.size and self.model.is_real)

    @property
    def can_match_any_data(self) -> bool:
        return not self.has_few_unknowns or bool(self.best.size * 2 > self.data.size + 1)


def function_fits(
    history: History, span: Span, candidates: list[Node], inside: list[Node], given: set[Node]
) -> list[Fit]:
    """Readings of a span as the fit of a function, the likeliest first."""
    samples = concrete_samples(history, span) if candidates else {}
    found = []
    for size in sorted({node.size for node in candidates}):
        sized = [node for node in candidates if node.size == size]
        readings = best_readings(span, samples, sized, inside)
        found += [Fit(span, *reading, inside, given) for reading in readings]
    found.sort(key=lambda fit: _rank(history, fit))
    if span.kind == "loop":
        found = [fit for fit in found if not _is_a_last_stage(fit)]
    rivals = [fit for fit in found[1 : 1 + _MOST_RIVALS] if _fits_noisy_data(history, fit)]
    if found and not rivals and found[0].misfit == 0:
        # It may only be what the objective itself stored, or a term that equals `-t` at the start.
        others = (fit for fit in found if fit.data is not found[0].data)
        rivals = [fit for fit in others if fit.misfit < GOOD_MISFIT][:1]
    return found[:1] + rivals


def projected_fit(
    span: Span, candidates: list[Node], inside: list[Node], given: set[Node]
) -> Fit | None:
    """A search in each trial of which the data are fitted by least squares."""
    for step in (n for n in inside if n.name in ("lstsq", "nnls") and len(n.inputs) > 1):
        matrix, data = step.inputs[:2]
        if data not in candidates or matrix.index < span.start or not matrix.numeric:
            continue
        if not is_regression(as_array(value_of(matrix)), data.size):
            return None
        for calls in sorted(span.samples.values(), key=lambda calls: calls[-1].depth)[:2]:
            model = ProjectedModel(calls, matrix, numbers(data))
            if model.trials:
                misfit, best = best_trial(model, numbers(data), 1.0)
                if misfit < _ANY_RESEMBLANCE:
                    return Fit(span, data, model, best, misfit, inside, given)
        return None
    return None


def _is_a_last_stage(fit: Fit) -> bool:
    """A function of a whole curve, which the loop computes from its real unknowns."""
    model, size = fit.model, fit.data.size
    if not isinstance(model, FunctionModel) or fit.best.size * 2 <= size + 1:
        return False
    curves = [node for node in fit.inside if node.size * 2 > min(size, fit.best.size)]
    steered = descendants([fit.data], curves)
    calls = [node for node in fit.inside if users_code_behind(node.function) is model.sample.code]
    return bool(calls) and all(steered.isdisjoint(call.inputs) for call in calls)


def _fits_noisy_data(history: History, fit: Fit) -> bool:
    data = data_at(history, fit.data, set())
    draws = ancestors([fit.data]).intersection(history.draws)
    is_random = bool(data.noise) or any(draw.size > 1 for draw in draws)
    return is_random and (data.clean is None or data.has_signal) and fit.misfit < _ANY_RESEMBLANCE


def _rank(history: History, fit: Fit) -> tuple[bool, float]:
    """A model may come nearer to its own design, or to a random start, than to noisy data."""
    handicap = _HANDICAP if fit.data.index >= fit.span.start else 1
    return not _fits_noisy_data(history, fit), fit.misfit * handicap
