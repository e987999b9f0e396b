"""Iterative inversions: a library's optimiser or sampler, or a loop that was written by hand."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from crimecheck.tracing.query.history import GRIDS, History
from crimecheck.tracing.query.models import FunctionModel, GridModel, Model, TapeModel
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import is_constant, is_rescaled, np, relative, resemblance
from crimecheck.tracing.query.steering import SELECTING, given_to, is_read_again, steers
from crimecheck.tracing.record.tape import (
    Node,
    Site,
    Span,
    ancestors,
    descendants,
    in_order,
)

MOST_UNKNOWNS = 60


class Fit(NamedTuple):
    span: Span
    data: Node
    model: Model
    best: Any  # the trial that came nearest to the data
    misfit: float
    inside: list[Node]
    given: set[Node]  # what the solver took from before it began


def find_fits(history: History, span: Span) -> Iterator[Fit]:
    """Readings of a span as a fit, each with other data, and the likeliest first."""
    inside, given = given_to(history, span)
    candidates = [
        each for each in given if each.numeric and each.size >= 3 and not _is_a_bundle(each)
    ]
    candidates += _fixed_inside(inside, given)
    candidates = [each for each in in_order(candidates)[::-1][:24] if _varies(each)]
    candidates = [each for each in candidates if each.name not in GRIDS]
    if span.kind == "loop":
        candidates = [each for each in candidates if is_read_again(history, each, span)]
        candidates = [each for each in candidates if steers(history, each, span)]
    found = [
        Fit(span, data, model, trial, misfit, inside, given)
        for size in {each.size for each in candidates}
        for data, model, trial, misfit in _function_fits(
            span, [one for one in candidates if one.size == size], inside
        )
    ]
    found.sort(key=lambda fit: _rank(history, fit))
    if span.kind == "loop":
        found = [each for each in found if not _is_a_last_stage(each)]
    if span.kind == "loop" and (not found or found[0].misfit > 0.9):
        yield from filter(None, [_typed_fit(span, candidates, inside, given)])
    yield from found[:1]
    yield from [each for each in found[1:3] if not _rank(history, each)[0]]


def _is_a_last_stage(fit: Fit) -> bool:
    """A function of a whole curve, which the loop computes from its real unknowns."""
    model, size = fit.model, fit.data.size
    if not isinstance(model, FunctionModel) or fit.best.size * 2 <= size + 1:
        return False
    long = [each for each in fit.inside if each.size * 2 > min(size, fit.best.size)]
    steered = descendants([fit.data], long)
    calls = [
        each
        for each in fit.inside
        if each.kind == "user" and each.name == model.sample.code.co_name
    ]
    return bool(calls) and all(steered.isdisjoint(each.inputs) for each in calls)


def _rank(history: History, fit: Fit) -> tuple[bool, float]:
    """A model may come nearer to its own design, or to a random start, than to noisy data."""
    data = history.data(fit.data, set())
    noisy = any(each.size > 1 for each in ancestors([fit.data]).intersection(history.draws))
    noisy = (noisy or bool(data.noise)) and (data.clean is None or not is_constant(data.clean))
    return not (noisy and fit.misfit < 0.95), fit.misfit * (
        3 if fit.data.index >= fit.span.start else 1
    )


def _is_a_bundle(node: Node) -> bool:
    """Such as `args=(x, y, sigma)`."""
    return node.kind == "pack" and len(node.shape) > 1 and node.shape[0] <= 6


def _varies(node: Node) -> bool:
    vector = numbers(node)
    return vector is not None and not is_constant(vector)


def _fixed_inside(inside: list[Node], given: set[Node]) -> list[Node]:
    """Data that the objective prepares for itself, as `log(y)` or `y[mask]`."""
    fixed, sites, found = {each for each in given if each.size > 2}, set(), []
    draws = {each for each in inside[:3000] if each.kind == "draw"}
    noise = descendants(draws, [each for each in inside[:3000] if each.name == "mul"])
    noisy = [each for each in inside[:3000] if each in draws or not noise.isdisjoint(each.parents)]
    gets_noise = {
        one for each in noisy if each.name == "add" or each in draws for one in each.parents
    }
    for node in inside[:3000]:
        # A start is fixed too, for as long as the solver stays there, but it is short.
        long = all(each in fixed and each.size * 2 >= node.size > 2 for each in node.parents)
        if node.parents and node.kind != "draw" and long:
            fixed.add(node)
            if node.numeric and node.site not in sites and node not in gets_noise:
                sites.add(node.site)
                found.append(node)
    lists = [
        each
        for each in inside[:3000]
        if each.kind == "pack" and each.size > 8 and given.issuperset(each.parents)
    ]
    return lists[:2] + [each for each in found[:12] if _repeats(each, inside[:3000])]


def _repeats(node: Node, inside: list[Node]) -> bool:
    later = [
        each
        for each in inside
        if each.site is node.site
        and each.function is node.function
        and each.kind == node.kind
        and each.index > node.index
    ]
    if not later:  # it was looked up once, and kept
        users = [each.site for each in inside if node in each.parents]
        return len(users) > len(set(users))
    return all(relative(numbers(each), numbers(node)) == 0 for each in later[:12])


def _function_fits(span: Span, candidates: list[Node], inside: list[Node]) -> list[Any]:
    """The values that come nearest to the data, in the outermost function that has good ones."""
    samples = span.all_samples
    repeated = [each for each in samples.values() if len(each) > 1 and each[-1].size < 2**19]
    best: list[Any] = []
    repeated.sort(key=lambda calls: calls[-1].depth)
    models = [FunctionModel(calls, numbers(candidates[0])) for calls in repeated[:80]]
    models = [each for each in models if each.trials]
    # A sampler's outer functions take many walkers at once.
    models.sort(
        key=lambda each: (
            each.trials[0].size > min(MOST_UNKNOWNS, each.size / 2),
            each.sample.code not in span.samples,  # the user's own come first
        )
    )
    nearest, depth = math.inf, None
    for model in models[:12]:
        beside = model.sample.depth == depth  # as a Jacobian is beside its residual
        if nearest < 0.5 and not (beside and model.sample.code in span.samples):
            continue
        found = list(_nearest(model, model.samples, candidates, inside))
        least = min((each[3] for each in found), default=math.inf)
        if least < 0.5 * nearest:
            best, nearest, depth = found, least, model.sample.depth
        elif beside and least < 1.3 * nearest:
            best += found
    return best


def _nearest(
    model: FunctionModel, calls: Any, candidates: list[Node], inside: list[Node]
) -> Iterator[Any]:
    trials = model.trials
    last = model.candidates(trials[-1])
    distinct = [each for each in trials if not np.array_equal(each, trials[-1])]
    if not last and len(trials) > 2:  # the last trial may have been out of bounds
        last = model.candidates(trials[-2])
    other = (
        model.candidates(distinct[len(distinct) // 2]) or model.candidates(distinct[0])
        if last and distinct
        else {}
    )
    moving = {
        key: v for key, v in last.items() if key in other and not np.array_equal(v, other[key])
    }
    for data in candidates:
        observed = numbers(data)
        tainted = _sites_after(data, inside)
        usable = {
            key: min(relative(vector, observed), relative(other[key], observed))
            for key, vector in moving.items()
            if key[0] not in tainted
            and getattr(key[0], "co_firstlineno", None)
            not in _tainted_functions(key[0], tainted, model)
            and not is_rescaled(vector, trials[-1])
            and not np.isin(trials[-1], vector).all()  # it only passes the unknowns on
        }
        if not usable:
            continue
        least = min(usable.values())
        # Of equals, the function's own result is the cheapest to ask for.
        source = min(
            (k for k, v in usable.items() if v <= least * (1 + 1e-9)),
            key=lambda k: (k[0] is not model.sample.code, type(k[0]) is not Site),
        )
        own = FunctionModel(calls, observed)
        residual = observed - moving[source]
        rivals = [k for k in usable if k != source and not is_rescaled(moving[k], residual)]
        rivals = [k for k in rivals if type(k[0]) is Site or resemblance(moving[k], residual) < 0.9]
        own.source = source
        own.rivals = sorted(rivals, key=lambda k: (k[0] is not model.sample.code, usable[k]))[:4]
        stride = len(trials) // (60 if least > 0.3 else 4) + 1
        misfits = [
            (relative(own.predict(each), observed), i)
            for i, each in list(enumerate(trials))[::-stride][:60]
        ]
        misfit, index = min(misfits)
        is_its_own_result = misfit == 0 and data in inside and data.site is source[0]
        if (
            misfit < 3
            and not is_its_own_result
            and not own.reads(
                observed,
                [numbers(each) for each in candidates if each in ancestors([data]) - {data}],
            )
        ):
            yield data, own, trials[index], misfit


def _tainted_functions(source: Any, tainted: set[Any], model: FunctionModel) -> set[int]:
    """A function's result is as tainted as its last site."""
    file = getattr(source, "co_filename", None)
    return {
        each.function.line
        for each in tainted
        if each.function and each.file == file and source is not model.sample.code
    }


def _sites_after(data: Node, inside: list[Node], before: Iterable[Node] = ()) -> set[Any]:
    """Sites that work on the data themselves, and so cannot be a prediction of them."""
    long = [each for each in (*before, *inside) if each.size * 2 >= data.size]
    reached = {each for each in descendants([data], long) if each.kind != "user"}
    first: dict[Any, Node] = {}
    for node in inside:
        first.setdefault(node.site, node)
    return {site for site, node in first.items() if node in reached and node is not data}


def _typed_fit(
    span: Span, candidates: list[Node], inside: list[Node], given: set[Node]
) -> Fit | None:
    """A prediction with no function of its own: the nearest value in the last traced turn."""
    found = []
    for data in candidates:
        observed, tainted = numbers(data), _sites_after(data, inside, in_order(ancestors(given)))
        last = {each.site: each for each in inside if each.size == data.size and each.numeric}
        found += [
            (relative(numbers(v), observed), v, data) for k, v in last.items() if k not in tainted
        ]
    for misfit, prediction, data in sorted(found, key=lambda each: each[0])[:3]:
        long = {each for each in inside if each.size * 2 > data.size}
        line = ancestors([prediction], through=long.__contains__)
        unknowns = [
            each
            for each in in_order(line)
            if each.index >= span.start
            and each.numeric
            and each.size * 2 <= data.size
            and each.parents
        ]
        few = 0 < sum(each.size for each in unknowns) <= MOST_UNKNOWNS
        if few and 0 < misfit < 30 and _is_set_against(prediction, data, inside):
            inputs = [each for each in _inputs_only(unknowns, span) if numbers(each) is not None]
            if inputs:
                model = TapeModel(prediction, inputs)
                return Fit(span, data, model, model.trials[0], misfit, inside, given)
    return None


def _is_set_against(prediction: Node, data: Node, inside: list[Node]) -> bool:
    """A misfit or a likelihood is formed, which a recursion inside a model does not do."""
    long = [each for each in inside if each.size * 2 > data.size]
    ours, theirs = descendants([prediction], long), descendants([data], long)
    logs = descendants([each for each in ours if each.name.startswith("log")], long)
    return any(
        each.name in ("sub", "truediv") or not logs.isdisjoint(each.inputs)
        for each in ours & theirs
        if not (ours - theirs).isdisjoint(each.inputs)
        and not (theirs - ours).isdisjoint(each.inputs)
    )


def _inputs_only(unknowns: list[Node], span: Span) -> list[Node]:
    """Step back from `-rate` and `2 * width` to the values that they were computed from."""
    found: dict[Node, None] = {}
    for node in unknowns:
        while (
            node.kind == "op"
            and len(node.parents) == 1
            and node.parents[0].index >= span.start
            and node.name != "item"
        ):
            node = node.parents[0]
        found[node] = None
    return list(found)


def find_grid_fit(history: History, node: Node) -> Fit | None:
    """Data set against the predictions of a whole grid of parameters at once."""
    if node.name != "sub" or len(node.inputs) != 2 or node.kind != "op":
        return None
    data, table = sorted(node.inputs, key=lambda each: each.size)
    if data.size < 3 or table.size < 8 * data.size or table.size % data.size or not _varies(data):
        return None
    line = ancestors([table], ancestors([data]))
    grids = [
        each
        for each in in_order(line)
        if each.name in ("linspace", "arange", "logspace", "geomspace")
    ]
    if not 0 < len(grids) <= 4 or not any(each.name in SELECTING for each in history.after([node])):
        return None
    model, observed = GridModel(table, grids), numbers(data)
    misfit, index = min(
        (relative(model.predict(each), observed), i) for i, each in enumerate(model.trials)
    )
    span = Span("loop", node.site, node.span, node.index, 0)  # type: ignore[arg-type]
    span.end = node.index + 1
    return (
        Fit(span, data, model, model.trials[index], misfit, [node], {data, table})
        if misfit < 1
        else None
    )
