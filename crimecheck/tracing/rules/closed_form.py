"""Inversions with no forward model to be seen: closed forms, and a library's inverse routine."""

from __future__ import annotations

from crimecheck.tracing.query.history import (
    RESHAPING,
    Data,
    History,
    TruthComparison,
    mixes,
    place,
)
from crimecheck.tracing.query.inversion import Inversion, functions_behind
from crimecheck.tracing.query.origins import unless_synthetic
from crimecheck.tracing.query.replay import numbers, replay
from crimecheck.tracing.query.similarity import (
    EXACT,
    flat,
    gap,
    is_constant,
    is_rescaled,
    relative,
)
from crimecheck.tracing.query.steps import is_library_work, solves
from crimecheck.tracing.record.tape import (
    Node,
    ancestors,
    descendants,
    enclosing,
    in_order,
    module_of,
)
from crimecheck.tracing.rules.inverse_pairs import calls_of, round_trip, same_machinery

_ARITHMETIC = {"add", "sub", "mul", "truediv", "pow", "matmul", "dot"}


def recognise_claim(
    history: History, claim: TruthComparison, earlier: list[Inversion]
) -> Inversion | None:
    estimate, truth = claim.estimate, claim.truth
    line, source = ancestors([estimate]), ancestors([truth])
    roots = {truth} if truth in line else {each for each in source & line if each.kind != "pack"}
    path = in_order(descendants(roots, in_order(line)) - source)
    if not path:
        return None
    noise = [each for each in history.draws if each in line and each not in source]
    noisy = [
        each
        for each in in_order(descendants(noise, in_order(line)) & set(path))
        if each.size > 3 or (each.size > 1 and len(noise) <= 5)
    ]
    stages = _stages(path)
    if not noise and stages[1:] and module_of(stages[0].function).startswith("scipy.optimize"):
        return None  # a root is put back into its equation
    one_by_one = all(each.size * 20 <= estimate.size for each in noise)
    if len(noise) > 5 and (not noisy or (one_by_one and not source.isdisjoint(history.draws))):
        return _filtering(history, claim, noise, line)
    if noisy and (
        found := next((each for each in noisy if not _is_noise_alone(each, noise)), None)
    ):
        data = history.data(found, set(), [truth])
        inverse = [each for each in path if each.index > found.index]
    elif len(stages) >= 2 or (stages and truth not in line and _is_inverse_call(stages[-1])):
        given = [
            each for each in stages[-1].inputs if each.numeric and (each in path or len(stages) < 2)
        ]
        if len(stages) >= 2 and not _is_inverse_call(stages[-1]) and stages[-1].kind != "user":
            calls = [each for each in stages if each.kind != "op"]
            last = [each for each in calls[-1].inputs if each in path] if len(calls) > 1 else []
            given = last or calls[:1] or [stages[(len(stages) - 1) // 2]]
        given = given or stages[-2:-1]
        if not given:
            return None
        found = max(given, key=lambda each: (each.size, each.index))
        data = Data(found, numbers(found), numbers(found), [])
        inverse = [each for each in path if each.index > found.index]
    else:
        return None
    if (
        data.observed is None
        or not inverse
        or data.node in source
        or any(relative(data.observed, each.data.observed) == 0 for each in earlier)
    ):
        return None
    step = next(
        (each for each in stages if each.index > data.node.index and each.name not in RESHAPING),
        inverse[-1],
    )
    step = next(
        (each for each in stages if each.index > data.node.index and _is_inverse_call(each)), step
    )
    case = Inversion(step.site, place(step), data, history.after([step]))  # type: ignore[arg-type]
    case.comparisons = (
        [claim]
        if claim.node is not estimate
        else history.comparisons(case.results, data, step.index + 1)
    )
    case.resembles_truth = True
    return _weigh(history, case, claim, step, inverse, earlier)


def _filtering(
    history: History, claim: TruthComparison, noise: list[Node], line: set[Node]
) -> Inversion | None:
    """Readings that are made and used one by one, as by a Kalman filter."""
    noisy = descendants(noise, in_order(line))
    readings = [
        each
        for each in in_order(noisy)
        if each.name == "add" and not noisy.issuperset(each.parents)
    ]
    if not readings:
        return None
    signal = ancestors(readings[:20])
    step = next((each for each in in_order(noisy - signal) if each.name == "sub"), claim.estimate)
    data = Data(readings[0], numbers(readings[0]), None, noise)
    case = Inversion(step.site, place(step), data, history.after([step]))  # type: ignore[arg-type]
    case.comparisons = [claim]
    applied = {
        one
        for each in line - ancestors(readings)
        if mixes(each)
        for one in each.inputs
        if len(one.shape) == 2
    }
    steps = [
        each
        for each in signal
        if each.name in _ARITHMETIC and each not in ancestors([*applied, *noise])
    ]
    products = [each for each in steps if mixes(each)]
    scaled = {each for each in steps if any(one.kind == "draw" for one in each.parents)}
    rest = [each for each in steps if not mixes(each) and scaled.isdisjoint([each, *each.parents])]
    if products and not rest and all(not applied.isdisjoint(each.inputs) for each in products):
        case.mismatch = (0.0, None)
        case.share_operator(next(one for one in in_order(products)[0].inputs if one in applied))
    else:
        case.notes.append(
            "The readings are used one by one, and the model behind that could not be compared "
            "with them."
        )
    return case


def _is_noise_alone(node: Node, noise: list[Node]) -> bool:
    vector = flat(replay(node, {}, set(noise) & ancestors([node])))
    return (
        vector is not None
        and is_constant(vector)
        and not (node.kind == "draw" or node.name == "add")
    )


def _stages(path: list[Node]) -> list[Node]:
    """The steps from the truth to the estimate, a call counting as one."""
    levels = {each: sum(one.kind != "loop" for one in enclosing(each.span)) for each in path}
    top = [each for each in path if levels[each] == min(levels.values())]
    steps = [
        each
        for each in top
        if each.name not in (*RESHAPING, "call") and each.kind not in ("pack", "state", "summary")
    ]
    return list({each.site: each for each in steps}.values())


def _is_inverse_call(node: Node) -> bool:
    return is_library_work(node) or solves(node)


def _shares_an_operator(data: Data, estimate: Node, truth: Node) -> bool:
    """The solver is given a kernel, a matrix or random numbers that went into the data."""
    line = ancestors([data.node])
    given = ancestors([estimate], [data.node], lambda each: each.size != 1)
    if truth.name == "item" and truth.size > 1 and not given.isdisjoint(truth.parents):
        return True  # the "truth" is a part of the solver's design
    both = given & line
    mixed = {one for each in line if mixes(each) for one in each.inputs}
    return any(each.size > 3 and (each in mixed or each.kind == "draw") for each in both - {truth})


def _weigh(
    history: History,
    case: Inversion,
    claim: TruthComparison,
    step: Node,
    inverse: list[Node],
    earlier: list[Inversion],
) -> Inversion | None:
    data, estimate, truth = case.data, claim.estimate, claim.truth
    target = numbers(truth)
    if data.clean is None:
        case.notes.append("The noise could not be taken off the data.")
        return case
    if data.noise and truth.size > 1 and not data.has_signal:
        return None
    if not data.noise and isinstance(step.function, type):
        return None  # put into an object, and taken out again
    if data.noise and (is_rescaled(data.clean, target) or is_constant(data.clean)):
        case.no_validation = (
            f"The data at {data.node.location} are the truth itself plus noise: denoising or "
            "averaging, with no forward model."
        )
        return case
    if not data.noise and relative(data.clean, target) < 1e-3:
        return None
    roots = {truth, *(truth.parents if truth.kind == "pack" else ())}
    forward = in_order((descendants(roots, in_order(data.signal)) & data.signal) - roots)
    recovered = flat(replay(estimate, {}, set(data.noise))) if data.noise else numbers(estimate)
    error = gap(recovered, target)
    ours = {
        each
        for each in ancestors([step, estimate], [data.node])
        if each.index > data.node.index or not each.numeric
    }
    called_back = functions_behind(
        {each for each in step.extras if each.index > data.node.index}
    ) & calls_of(forward, 0)
    if called_back and error < 1e-4:  # a root or a minimum of the function that made the data
        case.mismatch = (0.0, None)
        case.share(sorted(called_back))
    elif error < EXACT and (forward or data.noise or _is_inverse_call(step)):
        case.mismatch = (error, None)
        calls = [each for each in forward if each.kind in ("user", "library")]
        if forward and (
            truth.size == data.node.size
            or (
                any(each.kind == "user" or is_library_work(each) for each in calls)
                and step.kind != "op"
            )
        ):
            round_trip(case, "and the result equals the input to rounding")
        if not data.noise and not (
            calls and any(each.kind in ("user", "library") for each in inverse)
        ):
            return None  # an identity of algebra
    elif not same_machinery(case, step, forward, ours, truth):
        if not (
            data.noise
            or is_library_work(step)
            or (
                step.kind == "user"
                and any(each.kind == "user" for each in forward)
                and claim.asserted
            )
        ):
            return None
        # An operator that made the data may be the solver's own in another guise.
        hidden = any(
            is_library_work(each) or mixes(each)
            for each in forward
            if each.size >= 8 and truth.size >= 8
        )
        hidden |= is_library_work(step) and any(
            is_library_work(each) and solves(each) for each in forward
        )
        hidden |= bool(
            calls_of(list(ancestors([estimate], [data.node]) - set(inverse)))
            & calls_of(list(data.signal))
        )
        hidden |= _shares_an_operator(data, estimate, truth)
        # A difference that goes on to steer the solver is no comparison with the truth.
        again = history.after([claim.node]) - {claim.node} if claim.node is not estimate else ()
        hidden |= any(each.site is estimate.site for each in again)
        if error < 0.7 and not hidden:
            case.mismatch, case.indirect = (error, None), True
            case.notes.append(
                "The solver has no forward model to be seen, so the discrepancy is that of its "
                "noise-free result."
            )
            case.share(sorted(calls_of(inverse) & calls_of(forward)))
        else:
            case.notes.append(
                "The solver's forward model could not be found, so it was not compared with the "
                "data."
            )
    unless_synthetic(
        case,
        earlier,
        [recovered] if recovered is not None else [],
        ancestors([truth]) | (ancestors([estimate], [data.node]) - history.after([data.node])),
    )
    return case
