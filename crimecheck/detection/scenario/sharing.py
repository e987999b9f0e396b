"""Model code that both sides of a scenario run."""

import inspect
from types import CodeType

import numpy as np

from crimecheck.core.signatures import name_of
from crimecheck.core.types import Array
from crimecheck.detection.evidence import Finding
from crimecheck.detection.scenario.hidden import behind_wrappers, callables_held, opaque
from crimecheck.detection.scenario.probes import Observations
from crimecheck.detection.scenario.trace import Call, Watched, definition_of, is_users, label_of
from crimecheck.detection.scenario.values import as_numbers, flat_numbers, same_values, within
from crimecheck.execution.simulation import TruthAndData
from crimecheck.tracing import criteria
from crimecheck.tracing.values import is_symbolic

_MOST_NAMED = 3
_MOST_CONVERSIONS = 3  # one helper may serve a few units, chosen by its other arguments
_MOST_COMPARED = 20_000  # values of an array; a pointwise map shows in any part of it


def shared_code(seen: Observations) -> list[Finding]:
    """One finding, at the outermost function of the user's that both sides run."""
    scenario = seen.study.scenario
    ours = callables_held(seen.nature, scenario.generator)
    theirs = callables_held(seen.belief, scenario.model, scenario.solver)
    their_code = {key for trace in seen.belief for key in trace.functions}
    their_code |= behind_wrappers(theirs, their_code).keys()

    shared = [
        (label_of(watched.code), watched.location) for watched in _model_code(seen, their_code)
    ]
    # Numba announces its calls to a profiler, but shows no result.
    ran = {
        key
        for trace in seen.nature
        for key, watched in trace.functions.items()
        if any(call.result is not None for call in watched.calls)
    }
    for key, function in behind_wrappers(ours, ran).items():
        if key in their_code and (code := function.__code__).co_argcount:
            place = definition_of(code) if is_users(code, function.__globals__) else ""
            shared.append((label_of(code), place))
    their_opaque = opaque(theirs)
    shared += [(name_of(model), "") for key, model in opaque(ours).items() if key in their_opaque]
    if not shared:
        return []
    named = [entry for entry in shared if not entry[0].startswith("the ")] or shared[:1]
    names = list(dict.fromkeys(name for name, _ in named))[:_MOST_NAMED]
    return [Finding("shared-code", criteria.shared_code_text(names), named[0][1])]


def _model_code(seen: Observations, among: set[int]) -> list[Watched]:
    """The generator's functions that could hold a model. `among` has the ids of their code."""
    found = []
    for key, watched in (seen.nature[0].functions | seen.nature[-1].functions).items():
        if key not in among or watched.plumbing or _takes_anything(watched.code):
            continue
        ours = [trace.functions[key] for trace in seen.nature if key in trace.functions]
        theirs = [trace.functions[key] for trace in seen.belief if key in trace.functions]
        if _is_model_code(ours, theirs, seen.case):
            found.append(watched)
    return found


def _takes_anything(code: CodeType) -> bool:
    """Whether its signature is (*args, **kwargs), after `self`: it knows nothing of any model."""
    starred = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
    is_method = code.co_qualname.endswith(".__call__")
    return code.co_flags & starred == starred and code.co_argcount <= is_method


def _is_model_code(ours: list[Watched], theirs: list[Watched], case: TruthAndData) -> bool:
    """`ours` is the function as the generator ran it, at each truth."""
    calls = [call for watched in ours for call in watched.calls]
    if all(map(_passes_on, calls)):
        return False
    if any(is_symbolic(part) for call in calls for part in within(call.result, in_objects=False)):
        return True  # it was being compiled, which shows no numbers
    results = [_joined([call.result for call in watched.calls]) for watched in ours]
    if not any(result.size for result in results):
        return False
    if len(results) > 1 and np.array_equal(results[0], results[1], equal_nan=True):
        return False  # it does not respond to the truth
    if any(_goes_all_the_way(call, case) for call in calls):
        return True
    calls += [call for watched in theirs for call in watched.calls]
    return not all(map(_only_rearranges, calls)) and not _is_conversion(calls)


def _joined(values: list[object]) -> Array:
    parts = [flat_numbers(value, in_objects=True) for value in values]
    return np.concatenate([np.zeros(0), *parts])


def _passes_on(call: Call) -> bool:
    """Whether it returns what another function of the user's gave it, once or in a loop."""
    if call.inner is None:
        return False
    if call.inner is call.result:
        return True
    inner, result = flat_numbers(call.inner), flat_numbers(call.result)
    return inner.size > 0 and same_values(inner, result[-inner.size :], criteria.SINGLE_PRECISION)


def _goes_all_the_way(call: Call, case: TruthAndData) -> bool:
    """From the truth to the data: that is the model, however simple."""
    return np.array_equal(flat_numbers(call.result), flat_numbers(case.clean)) and bool(
        np.isin(flat_numbers(case.truth), flat_numbers(call.arguments)).all()
    )


def _only_rearranges(call: Call) -> bool:
    given, result = _joined(list(call.arguments.values())), _joined([call.result])
    # In single precision, so that a cast counts as no computation.
    return criteria.only_rearranges(given.astype("f4"), result[:_MOST_COMPARED].astype("f4"))


def _is_conversion(calls: list[Call]) -> bool:
    """A change of units: one argument, mapped point by point."""
    return any(_converts(name, calls) for name in calls[0].arguments)


def _converts(argument: str, calls: list[Call]) -> bool:
    # Calls with other settings (another unit, say) may be other conversions.
    groups: dict[int, list[Array]] = {}
    inputs = set()
    for call in calls:
        given, result = as_numbers(call.arguments.get(argument)), as_numbers(call.result)
        if given is None or result is None or given.shape != result.shape:
            return False
        others = [value for name, value in call.arguments.items() if name != argument]
        words = tuple(value for value in others if isinstance(value, str))
        pair = np.stack([side.ravel()[:_MOST_COMPARED] for side in (given, result)])
        groups.setdefault(hash((flat_numbers(others).tobytes(), words)), []).append(pair)
        inputs.add(pair[0].tobytes())
    if len(groups) > _MOST_CONVERSIONS or len(inputs) == 1:
        return False
    return all(criteria.is_change_of_units(*np.hstack(pairs)) for pairs in groups.values())
