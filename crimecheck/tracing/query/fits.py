"""Iterative inversions: a library's optimiser or sampler, or a loop that was written by hand.

Among all that the solver computes, the prediction is the value that changes from trial to trial,
does not come from the data, and comes nearest to them.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any, NamedTuple

from crimecheck.tracing.query.compiled import concrete_samples
from crimecheck.tracing.query.history import SMALLEST_FIELD, History, sources_of
from crimecheck.tracing.query.models import UNCHANGED, FunctionModel, Model, ProjectedModel, Source
from crimecheck.tracing.query.noise import data_at
from crimecheck.tracing.query.operators import is_regression
from crimecheck.tracing.query.replay import numbers, value_of
from crimecheck.tracing.query.similarity import is_rescaled, np, relative, resemblance, varies
from crimecheck.tracing.query.steering import is_read_again, steers
from crimecheck.tracing.query.steps import FEWEST_DATA
from crimecheck.tracing.record.tape import (
    Node,
    Site,
    Span,
    ancestors,
    descendants,
    latest,
    users_code_behind,
)
from crimecheck.tracing.routines import GRIDS
from crimecheck.tracing.values import as_array, kind_of

MOST_UNKNOWNS = 60  # more cannot be fitted again by differences in a few seconds
# Misfits are relative to the data's spread, so that a constant scores 1.
_GOOD_MISFIT, _ANY_RESEMBLANCE, _WORST_MISFIT = 0.5, 0.95, 3.0
NEARLY_AS_GOOD = 1.3  # times the least misfit
# How much is tried, the likeliest first: arrays as the data, and functions as the model.
_MOST_CANDIDATES, _MOST_FUNCTIONS, _MOST_PROBED, _MOST_TRIALS = 24, 80, 12, 60
_LARGEST_SAMPLE_BYTES = 2**19
_FIRST_NODES = 3000  # of a solver, among which it prepares its data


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


class _Reading(NamedTuple):
    data: Node
    model: FunctionModel
    best: Any
    misfit: float


def data_candidates(
    history: History, span: Span, inside: list[Node], given: set[Node]
) -> list[Node]:
    """The arrays that could be what this span fits, the latest first."""
    arrays = [n for n in given if n.numeric and n.size >= FEWEST_DATA and not _is_a_bundle(n)]
    arrays = latest(arrays + _fixed_inside(inside[:_FIRST_NODES], given), _MOST_CANDIDATES)
    arrays = [node for node in arrays if not _is_an_axis(node) and varies(numbers(node))]
    if span.kind != "loop":
        return arrays
    return [n for n in arrays if is_read_again(history, n, span) and steers(history, n, span)]


def _is_an_axis(node: Node) -> bool:
    return any(source.name in GRIDS for source in sources_of(node))


def function_fits(
    history: History, span: Span, candidates: list[Node], inside: list[Node], given: set[Node]
) -> list[Fit]:
    """Readings of a span as the fit of a function, the likeliest first."""
    samples = concrete_samples(history, span) if candidates else {}
    found = []
    for size in sorted({node.size for node in candidates}):
        sized = [node for node in candidates if node.size == size]
        readings = _best_readings(span, samples, sized, inside)
        found += [Fit(span, *reading, inside, given) for reading in readings]
    found.sort(key=lambda fit: _rank(history, fit))
    if span.kind == "loop":
        found = [fit for fit in found if not _is_a_last_stage(fit)]
    rivals = [fit for fit in found[1:3] if _fits_noisy_data(history, fit)]
    if found and not rivals and found[0].misfit == 0:
        # It may only be what the objective itself stored, or a term that equals `-t` at the start.
        others = (fit for fit in found if fit.data is not found[0].data)
        rivals = [fit for fit in others if fit.misfit < _GOOD_MISFIT][:1]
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
                misfit, best = _best_trial(model, numbers(data), 1.0)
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
    handicap = 3 if fit.data.index >= fit.span.start else 1  # it may be a term of the objective
    return not _fits_noisy_data(history, fit), fit.misfit * handicap


def _is_a_bundle(node: Node) -> bool:
    """Such as `args=(x, y, sigma)`."""
    return node.kind == "pack" and len(node.shape) > 1 and node.shape[0] <= 6


def _fixed_inside(inside: list[Node], given: set[Node]) -> list[Node]:
    """Data that the objective prepares for itself, as `log(y)`, `y[mask]` or a list of them."""
    fixed = {node for node in given if node.size >= FEWEST_DATA}
    gets_noise = _getting_noise(inside)
    first: dict[Site | None, Node] = {}
    for node in inside:
        # A start is fixed too, for as long as the solver stays there, but it is short.
        from_curves = all(p in fixed and p.size * 2 >= node.size for p in node.parents)
        if node.parents and from_curves and node.kind != "draw" and node.size >= FEWEST_DATA:
            fixed.add(node)
            if node.numeric and node not in gets_noise:
                first.setdefault(node.site, node)
    lists = [node for node in inside if node.kind == "pack" and node.size > SMALLEST_FIELD]
    lists = [node for node in lists if given.issuperset(node.parents)]
    return lists[:2] + [node for node in list(first.values())[:12] if _repeats(node, inside)]


def _getting_noise(inside: list[Node]) -> set[Node]:
    """Values to which the span adds noise, and which are therefore not yet data."""
    draws = [node for node in inside if node.kind == "draw"]
    scaled = descendants(draws, [node for node in inside if node.name == "mul"])
    sums = [node for node in inside if node.name == "add" and not scaled.isdisjoint(node.parents)]
    return {parent for node in draws + sums for parent in node.parents}


def _repeats(node: Node, inside: list[Node]) -> bool:
    """Whether it is the same in every trial."""
    step = node.site, node.function, node.kind
    later = [n for n in inside if n.index > node.index and (n.site, n.function, n.kind) == step]
    if not later:  # it was looked up once, and kept
        users = [user.site for user in inside if node in user.parents]
        return len(users) > len(set(users))
    return all(relative(numbers(twin), numbers(node)) == 0 for twin in later[:12])


def _best_readings(
    span: Span, samples: dict[CodeType, Any], candidates: list[Node], inside: list[Node]
) -> list[_Reading]:
    """The values that come nearest to the data, in the outermost function that has good ones."""
    best: list[_Reading] = []
    nearest, depth = math.inf, None
    for model in _likely_models(span, samples, candidates[0].size):
        is_beside = model.sample.depth == depth  # as a Jacobian is beside its residual
        if nearest < _GOOD_MISFIT and not (is_beside and model.sample.code in span.samples):
            continue
        found = list(_readings(model, candidates, inside))
        least = min((reading.misfit for reading in found), default=math.inf)
        if least < nearest / 2:
            best, nearest, depth = found, least, model.sample.depth
        elif is_beside and least < NEARLY_AS_GOOD * nearest:
            best += found
    return best


def _likely_models(span: Span, samples: dict[CodeType, Any], size: int) -> list[FunctionModel]:
    """The functions that were called with changing arguments."""
    repeated = [c for c in samples.values() if len(c) > 1 and c[-1].size < _LARGEST_SAMPLE_BYTES]
    repeated.sort(key=lambda calls: calls[-1].depth)
    models = [FunctionModel(calls, size) for calls in repeated[:_MOST_FUNCTIONS]]

    def unlikeliness(model: FunctionModel) -> tuple[bool, bool]:
        # A sampler's outer functions take many walkers at once. The user's own come first.
        has_many = model.trials[0].size > min(MOST_UNKNOWNS, size / 2)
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
        # It does more than pass the unknowns on.
        if not (is_rescaled(vector, trials[-1]) or np.isin(trials[-1], vector).all())
    }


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
        misfits = {
            source: min(relative(vector, observed) for vector in pair)
            for source, pair in moving.items()
            if source.sign or not _is_tainted(source, tainted, model)
        }
        # Where there is such a residual, its terms are not the prediction, however near they come.
        misfits = {source: misfit for source, misfit in misfits.items() if source.sign} or misfits
        misfits = _without_time_steps(misfits, data, inside)
        if not misfits:
            continue
        own = _with_nearest_source(model, misfits, {k: v[0] for k, v in moving.items()}, observed)
        misfit, best = _best_trial(own, observed, min(misfits.values()))
        is_itself = misfit == 0 and data in inside and data.site is own.source.origin
        design = [numbers(node) for node in candidates if node in ancestors(data.parents)]
        if misfit < _WORST_MISFIT and not is_itself and not own.reads(observed, design):
            yield _Reading(data, own, best, misfit)


def long_residuals(data: Node, inside: list[Node]) -> dict[Node, int]:
    """Sums such as `y - a * x - b`, of which no term is the prediction, with the data's sign."""
    signs, ends = {data: 1}, {}
    for node in inside:
        known = [given for given in node.inputs if given in signs]
        if node.name in ("add", "sub") and node.size == data.size and len(known) == 1:
            is_subtracted = node.name == "sub" and node.args[1] is known[0]
            signs[node] = -signs[known[0]] if is_subtracted else signs[known[0]]
            if known[0] is not data:
                ends[node] = signs[node]
    continued = {given.site for node in ends for given in node.inputs}
    return {node: sign for node, sign in ends.items() if node.site not in continued}


def _without_time_steps(
    misfits: dict[Source, float], data: Node, inside: list[Node]
) -> dict[Source, float]:
    """A state halfway through the model's own loop may be nearer to the data than its result."""
    theirs = descendants([data], inside)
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
        weighted = is_a_result and resemblance(values[source], residual) >= 0.9
        return weighted or is_rescaled(values[source], residual)

    rivals = [source for source in misfits if source != own.source and not is_the_residual(source)]
    own.rivals = sorted(rivals, key=lambda s: (s.origin is not code, misfits[s]))[:4]
    return own


def _best_trial(model: FunctionModel, observed: Any, last_misfit: float) -> tuple[float, Any]:
    """A solver that ended near the data needs only a few of its trials looked at."""
    stride = len(model.trials) // (_MOST_TRIALS if last_misfit > 0.3 else 4) + 1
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


def sites_after(data: Node, inside: list[Node], before: Iterable[Node] = ()) -> set[Site | None]:
    """Sites that work on the data themselves, and so cannot be a prediction of them."""
    # Under a compiler the values are symbols, of no known size.
    curves = [n for n in (*before, *inside) if n.size * 2 >= data.size or _is_a_symbol(n)]
    reached = {node for node in descendants([data], curves) if node.kind != "user"}
    first: dict[Site | None, Node] = {}
    for node in inside:
        first.setdefault(node.site, node)
    return {site for site, node in first.items() if node in reached and node is not data}


def _is_a_symbol(node: Node) -> bool:
    return node.kind == "op" and not node.numeric and kind_of(node.value) == "foreign"
