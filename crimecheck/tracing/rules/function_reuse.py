"""One function for both sides, where the solver's whole model cannot be recovered.

    y = blur(truth) + noise
    x = cg(LinearOperator(shape, lambda v: blur(blur(v)) + weight * v), blur(y))

The function may be the user's or a library's, compiled or not. Three things are shown:

1. The solver calls it with one value after another, in a computation that the data steer (`uses`).
2. Its call, with the generator's values for its unknowns and its own for all else (`true_call`),
   gives the data without their noise (`carrying`).
3. The function is the whole model, and no last stage after two that differ (`stages`).

It never clears.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from types import CodeType
from typing import Any

from crimecheck.tracing.criteria import shared_code_text
from crimecheck.tracing.query.carrying import Link
from crimecheck.tracing.query.generators import Maker, generators
from crimecheck.tracing.query.history import SMALLEST_FIELD, first_per_site, sources_of
from crimecheck.tracing.query.inversion import Inferred, Inversion, identity
from crimecheck.tracing.query.noise import Data
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.shared_parts import mixed_result
from crimecheck.tracing.query.similarity import (
    FEW_PARAMETERS,
    flat,
    is_multiple,
    relative,
    resemblance,
    scaled_error,
)
from crimecheck.tracing.query.stages import is_the_whole_model
from crimecheck.tracing.query.steering import place_of_span
from crimecheck.tracing.query.swapping import changes_in
from crimecheck.tracing.query.true_call import TrueCall
from crimecheck.tracing.query.uses import InLibrary, OnTheTape, Use
from crimecheck.tracing.record.tape import Node, ancestors, latest
from crimecheck.tracing.routines import APPLYING
from crimecheck.tracing.rules.casebook import Casebook

_MOST_MAKERS, _MOST_SWAPS, _MOST_RESULTS, _MOST_READ = 60, 24, 60, 80
_MANY_TRIALS = 12
# An estimate has found its truth if it is this near to a few parameters, or this like a field.
_RECOVERED, _LIKE_A_FIELD, _FEW = 0.1, 0.5, 20


def makers(book: Casebook) -> Iterator[Node]:
    """The results of calls that ran a function which also ran elsewhere."""
    shared = (
        result
        for result, call in generators(book.history).items()
        if any(call.profile.elsewhere(key, call.span) for key, _ in call.ran)
    )
    # Those that come first make the data, and the later ones belong to the solver.
    return (maker for maker in itertools.islice(shared, _MOST_MAKERS) if _is_open(book, maker))


def _is_open(book: Casebook, maker: Node) -> bool:
    """A simulation that iterates may have been taken for a solver, with nothing concluded."""
    cases = [case for case in book.cases if maker in case.results]
    is_mistaken = bool(cases) and all(c.agreement is None and not c.data.noise for c in cases)
    return book.is_unsettled(maker) or (is_mistaken and maker.site is cases[0].site)


def recognise_reuse(book: Casebook, maker: Node) -> Inversion | None:
    """`maker` is the result of a call, which may have become data."""
    generator = generators(book.history)[maker]
    tried = []
    for use, true_call in itertools.islice(generator.searches(), _MOST_SWAPS):
        tried.append((use, true_call))
        link = generator.carriage(use).link(true_call) if true_call.predictions else None
        case = _as_inversion(generator, use, true_call, link) if link else None
        if case and is_the_whole_model(generator, use, true_call, case):
            _share(case, true_call.made.code, maker)
            return case
    return _as_mixture(generator, tried) if maker.kind == "library" and maker.random else None


def _as_mixture(generator: Maker, tried: list[tuple[Use, TrueCall]]) -> Inversion | None:
    """A library's simulation may be put together from several functions, of few parameters each."""
    shared = {
        true_call.made.code: (use, true_call)
        for use, true_call in tried
        if isinstance(use, InLibrary) and sum(map(len, true_call.truths())) <= FEW_PARAMETERS
        if true_call.agrees
    }
    parts = [array for _, call in shared.values() for array in call.predictions.values()]
    result = mixed_result(generator, parts) if shared else None
    if result is None:
        return None
    use = next(iter(shared.values()))[0]
    # The solver must take what the call gave, with nothing added.
    taken = [node for node in generator.carriage(use).read if node.numeric]
    if not taken or not all(generator.result in sources_of(node) for node in taken):
        return None
    data = Data(result, numbers(result), numbers(result), [generator.result])
    case = Inversion.at_step(generator.history, use.step, data)
    case.made = generator.result.location
    case.agreement = Inferred("the data are noise and a mixture of the solver's own functions")
    case.share(identity(code) for code in shared)
    return case


def _share(case: Inversion, code: CodeType | None, maker: Node) -> None:
    if code is not None:
        case.share([identity(code)])
    else:  # a compiled routine has no source to point to
        case.find("shared-code", shared_code_text([f"{maker.name}()"]), maker.location)


def _as_inversion(generator: Maker, use: Use, true_call: TrueCall, link: Link) -> Inversion | None:
    """The case, if the data steer these calls and are more than the start of a longer run."""
    if isinstance(use, OnTheTape) and not use.meet(link.source):
        return None
    if not link.data.noise and generator.iterates(true_call.made):
        return None  # the working of one solver, which the next may take up
    case = Inversion.at_step(generator.history, use.step, link.data, use.step.index)
    case.site, case.agreement = use.site, link.agreement
    if link.source is not link.data.node:
        case.made = link.source.location
    truths = generator.truth_nodes(true_call)
    is_hidden = ancestors([use.step], {*generator.made, link.source}).isdisjoint(truths)
    estimate = estimate_of(case, max(true_call.truths(), key=len))
    is_recovered = is_hidden and estimate is not None
    if isinstance(use, OnTheTape):
        is_steered = _steers_the_tape(
            use, true_call, bool(case.data.noise), is_hidden, is_recovered
        )
    else:
        assert isinstance(use, InLibrary)
        is_steered = _steers_a_library(use, true_call, case, is_recovered)
    if not is_steered or _is_a_design(generator, true_call) or true_call.keeps_another_sign():
        return None
    if estimate is not None:
        case.resembles_truth, case.estimate = True, estimate
        case.truth = next((node for node in truths if node.size == estimate.size), None)
    return case


def _steers_the_tape(
    use: OnTheTape, true_call: TrueCall, is_noisy: bool, is_hidden: bool, is_recovered: bool
) -> bool:
    """Without noise to mark the data, the results must be set against them as they are."""
    has_few = max(map(len, true_call.truths())) <= _FEW
    if not (use.has_a_misfit or (is_hidden and is_noisy and has_few) or is_recovered):
        return False
    # Runs round a nominal one are ranked and counted too, but each begins afresh.
    if use.is_fed_back or ((is_noisy or use.walks_at_random) and use.chooses(true_call.is_batch)):
        return True
    # A library is handed simulations, their parameters and the data, as an ensemble method is.
    has_many = true_call.is_batch or use.goes_on_untraced or len(use.turns) >= _MANY_TRIALS
    labels = [node for node in use.inputs if node.numeric]
    is_taught = not ancestors(use.handed_over, use.work).isdisjoint(labels)
    # Or each trial is correlated with the data, as in a bank of filters or a beamformer.
    scans = any(node.name in APPLYING for node in use.meetings)
    return is_hidden and is_noisy and has_many and (is_taught or scans)


def _steers_a_library(
    use: InLibrary, true_call: TrueCall, case: Inversion, is_recovered: bool
) -> bool:
    """A library may as well be applying the function to the data, or stepping on from them."""
    tried = [flat(value) for change in true_call.unknowns for value in change.values]
    given = [numbers(node) for node in use.read[:_MOST_READ] if node.numeric and node.size > 1]
    if sum(any(relative(trial, v) == 0 for v in given) for trial in tried) * 2 > len(tried):
        return False
    starts_from_them = any(relative(trial, case.data.observed) == 0 for trial in tried)
    may_not_search = true_call.is_symbolic and not use.runs_often()
    if not starts_from_them and (
        (case.data.noise and not may_not_search) or is_recovered or true_call.approaches_the_truth()
    ):
        return True
    return true_call.approaches(case.data.observed)


def estimate_of(case: Inversion, truth: Any) -> Node | None:
    """The result that is most like the truth. Of a chain of samples, its last one is looked at."""
    sized = (n for n in case.results if n.numeric and truth.size in (n.size, *n.shape[-1:]))
    # What only takes noise off the data comes no nearer to the truth than they are without it.
    least, likeness = max(_LIKE_A_FIELD, resemblance(case.data.clean, truth)), {}
    for node in first_per_site(latest(sized), 1)[:_MOST_RESULTS]:
        vector = numbers(node)
        if vector is None or vector.size < truth.size or is_multiple(vector, case.data.observed):
            continue
        last = vector[-truth.size :]
        if truth.size > _FEW and node.size == truth.size:
            likeness[node] = resemblance(last, truth) - least
        elif 1 < truth.size <= _FEW:
            likeness[node] = _RECOVERED - scaled_error(last, truth)
            if truth.size >= SMALLEST_FIELD:
                likeness[node] = max(likeness[node], resemblance(last, truth) - (1 - _RECOVERED))
    best = max(likeness, key=likeness.__getitem__, default=None)
    return best if best is not None and likeness[best] > 0 else None


def _is_a_design(generator: Maker, true_call: TrueCall) -> bool:
    """One number from each call is data only if many calls have the same truth.

    Otherwise the arguments are places of observation, such as an optimiser chooses.
    """
    if any(array.size > 1 for array in true_call.predictions.values()):
        return False
    calls = generator.profile.calls[generator.key_of(true_call.made)]
    twins = [call for call in calls if place_of_span(call.span) == generator.place]
    if len(twins) < 2:
        return True
    moving = {change.path for change in changes_in(twins)}
    return not generator.steps_in_time and all(c.path in moving for c in true_call.unknowns)
