"""Finding the prediction among all that a solver's functions compute.

It is the value that changes from trial to trial, does not come from the data, and comes nearest to
them.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from crimecheck.tracing.query.fitted_data import is_an_axis, long_residuals, sites_after
from crimecheck.tracing.query.history import SMALLEST_FIELD
from crimecheck.tracing.query.models import UNCHANGED, FunctionModel, Source
from crimecheck.tracing.query.opaque_calls import is_typed
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import is_rescaled, np, relative, resemblance
from crimecheck.tracing.record.tape import (
    Node,
    Site,
    Span,
    ancestors,
    descendants,
    in_order,
    users_code_behind,
)

# Misfits are relative to the data's spread, so that a constant scores 1.
GOOD_MISFIT, _WORST_MISFIT = 0.5, 3.0
NEARLY_AS_GOOD = 1.3  # times the least misfit
# How much is tried, the likeliest first.
_MOST_FUNCTIONS, _MOST_PROBED, _MOST_TRIALS = 80, 12, 60
_LARGEST_SAMPLE_BYTES = 2**19
_MOST_OF_ONE_WALKER = 60  # unknowns
_SUMS_TRIED, _MOST_RIVALS, _FEW_TRIALS = 3, 4, 4
_WEIGHTED = 0.9  # the least correlation of a weighted residual with the plain one
_ENDED_NEAR = 0.3  # of the data's spread


class _Reading(NamedTuple):
    data: Node
    model: FunctionModel
    best: Any
    misfit: float


def best_readings(
    span: Span, samples: dict[CodeType, Any], candidates: list[Node], inside: list[Node]
) -> list[_Reading]:
    """The values that come nearest to the data, in the outermost function that has good ones."""
    best: list[_Reading] = []
    nearest, depth = math.inf, None
    for model in _likely_models(span, samples, candidates[0].size):
        is_beside = model.sample.depth == depth  # as a Jacobian is beside its residual
        if nearest < GOOD_MISFIT and not (is_beside and model.sample.code in span.samples):
            continue
        found = list(_readings(model, candidates, inside))
        least = min((reading.misfit for reading in found), default=math.inf)
        if least < nearest / 2:
            best, nearest, depth = found, least, model.sample.depth
            if any(is_one_term(reading.model, inside) for reading in found):
                nearest = 2 * NEARLY_AS_GOOD * max(least, GOOD_MISFIT)  # their sum is still sought
        elif is_beside and least < NEARLY_AS_GOOD * nearest:
            best += found
    return best


def gives_the_prediction(node: Node, model: FunctionModel) -> bool:
    origin = model.source.origin
    return node.site is origin or users_code_behind(node.function) is origin


def is_one_term(model: FunctionModel, inside: list[Node]) -> bool:
    """As one peak is, in `peak(a) + peak(b)`: two of its results are added together."""
    ours = {n for n in inside if n.size == model.size and gives_the_prediction(n, model)}
    sums = descendants(ours, (node for node in inside if node.name == "add"))
    pairs = (in_order(n.parents) for n in in_order(sums - ours) if len(sums & {*n.parents}) > 1)
    # A step of an iteration is added to what it was computed from.
    return any(
        first not in ancestors([second]) for first, second in itertools.islice(pairs, _SUMS_TRIED)
    )


def _likely_models(span: Span, samples: dict[CodeType, Any], size: int) -> list[FunctionModel]:
    """The functions that were called with changing arguments."""
    repeated = [c for c in samples.values() if len(c) > 1 and c[-1].size < _LARGEST_SAMPLE_BYTES]
    repeated.sort(key=lambda calls: calls[-1].depth)
    models = [FunctionModel(calls, size) for calls in repeated[:_MOST_FUNCTIONS]]

    def unlikeliness(model: FunctionModel) -> tuple[bool, bool]:
        # A sampler's outer functions take many walkers at once. The user's own come first.
        has_many = model.trials[0].size > min(_MOST_OF_ONE_WALKER, size / 2)
        return has_many, model.sample.code not in span.samples

    return sorted((model for model in models if model.trials), key=unlikeliness)[:_MOST_PROBED]


def _moving_values(model: FunctionModel) -> dict[Source, tuple[Any, Any]]:
    """Each value of the data's size that depends on the unknowns, at two of the trials."""
    trials = model.trials
    last = model.candidates(trials[-1])
    if not last and len(trials) > 2:  # the last trial may have been out of bounds
        last = model.candidates(trials[-2])
    distinct = [trial for trial in trials if not np.array_equal(trial, trials[-1])]
    if not (last and distinct):
        return {}
    other = model.candidates(distinct[len(distinct) // 2]) or model.candidates(distinct[0])
    return {
        source: (vector, other[source])
        for source, vector in last.items()
        if source in other and not np.array_equal(vector, other[source])
        if not _only_passes_on(trials[-1], vector, vector != other[source])
    }


def _only_passes_on(unknowns: Any, vector: Any, moves: Any) -> bool:
    """`moves` marks its entries that change. `slope * x` holds the slope too, where x is 1."""
    holds_them = bool(np.isin(unknowns, vector).all())
    are_few = unknowns.size < SMALLEST_FIELD and not np.isin(vector[moves], unknowns).all()
    return is_rescaled(vector, unknowns) or (holds_them and not are_few)


def _readings(
    model: FunctionModel, candidates: list[Node], inside: list[Node]
) -> Iterator[_Reading]:
    """For each candidate, the value in this function that comes nearest to it."""
    plain = _moving_values(model)
    for data in candidates:
        observed, tainted = numbers(data), sites_after(data, inside)
        signs = {node.site: sign for node, sign in long_residuals(data, inside).items()}
        moving = plain | {
            source._replace(sign=sign): (observed - sign * pair[0], observed - sign * pair[1])
            for source, pair in plain.items()
            if isinstance(source.origin, Site) and (sign := signs.get(source.origin))
        }
        theirs = [pair[0] for source, pair in plain.items() if source.origin in tainted]
        misfits = {
            source: min(relative(vector, observed) for vector in pair)
            for source, pair in moving.items()
            if source.sign or not _is_tainted(source, tainted, model)
            # A function's result is as tainted as the step that gave it.
            if source != model.own_result or not any(np.array_equal(pair[0], v) for v in theirs)
        }
        # Where there is such a residual, its terms are not the prediction, however near they come.
        misfits = {source: misfit for source, misfit in misfits.items() if source.sign} or misfits
        misfits = _without_time_steps(misfits, data, inside)
        if not misfits:
            continue
        own = _with_nearest_source(model, misfits, {k: v[0] for k, v in moving.items()}, observed)
        misfit, best = best_trial(own, observed, min(misfits.values()))
        is_itself = misfit == 0 and data in inside and data.site is own.source.origin
        design = [numbers(node) for node in _design(data, candidates)]
        if misfit < _WORST_MISFIT and not is_itself and not own.reads(observed, design):
            yield _Reading(data, own, best, misfit)


def _design(data: Node, candidates: list[Node]) -> list[Node]:
    """What the data were made from, or was typed beside them. The points may resemble the data."""
    line = ancestors(data.parents)
    typed = [n for n in candidates if is_typed(n) and relative(numbers(n), numbers(data)) > 0]
    return typed + [n for n in line if n in candidates or (n.size == data.size and is_an_axis(n))]


def _without_time_steps(
    misfits: dict[Source, float], data: Node, inside: list[Node]
) -> dict[Source, float]:
    """A state halfway through the model's own loop may be nearer to the data than its result."""
    theirs = descendants([data], (node for node in inside if node.size * 2 > data.size))
    meeting = {parent.site for node in theirs - {data} for parent in node.parents}

    def is_a_step(source: Source) -> bool:
        site = source.origin
        in_loop = isinstance(site, Site) and any(
            region.name == "loop" for region in site.regions[1:]
        )
        return in_loop and source.position is not None and site not in meeting

    rest = {source: misfit for source, misfit in misfits.items() if not is_a_step(source)}
    return rest if min(rest.values(), default=math.inf) < 1 else misfits


def _with_nearest_source(
    model: FunctionModel, misfits: dict[Source, float], values: dict[Source, Any], observed: Any
) -> FunctionModel:
    """A copy of the model that predicts by its nearest value, and knows the runners-up."""
    own, code = FunctionModel(model.samples, model.size), model.sample.code
    own.observed, least = observed, min(misfits.values())
    equals = [source for source, misfit in misfits.items() if misfit <= least * (1 + UNCHANGED)]
    # Of equals, the function's own result is the cheapest to ask for. Else the last is the most
    # complete: a term may have been zero in every trial.
    own.source = min(equals[::-1], key=lambda s: (s.origin is not code, type(s.origin) is not Site))
    residual = observed - values[own.source]

    def is_the_residual(source: Source) -> bool:
        is_a_result = type(source.origin) is not Site
        weighted = is_a_result and resemblance(values[source], residual) >= _WEIGHTED
        return weighted or is_rescaled(values[source], residual)

    rivals = [source for source in misfits if source != own.source and not is_the_residual(source)]
    own.rivals = sorted(rivals, key=lambda s: (s.origin is not code, misfits[s]))[:_MOST_RIVALS]
    return own


def best_trial(model: FunctionModel, observed: Any, last_misfit: float) -> tuple[float, Any]:
    """A solver that ended near the data needs only a few of its trials looked at."""
    stride = len(model.trials) // (_MOST_TRIALS if last_misfit > _ENDED_NEAR else _FEW_TRIALS) + 1
    stride |= 1  # a symmetric model and its adjoint take turns
    trials = model.trials[::-stride][:_MOST_TRIALS][::-1]
    scored = [(relative(model.predict(trial), observed), trial) for trial in trials]
    return min(scored, key=lambda pair: pair[0])


def _is_tainted(source: Source, tainted: set[Site | None], model: FunctionModel) -> bool:
    """An inner function's result is as tainted as any site in it."""
    origin = source.origin
    if not isinstance(origin, CodeType):
        return origin in tainted
    functions = {(s.file, s.function.line) for s in tainted if s is not None and s.function}
    return (
        origin is not model.sample.code and (origin.co_filename, origin.co_firstlineno) in functions
    )
