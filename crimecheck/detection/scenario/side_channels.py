"""The truth on its way from the generator to the solver: left behind, or sent with the data."""

import numpy as np

from crimecheck.core.layout import numbers_in
from crimecheck.core.types import Array, Data, Parameters
from crimecheck.detection.evidence import Finding
from crimecheck.detection.scenario.probes import (
    Observations,
    Plan,
    Probe,
    Request,
    differ,
    error_of,
)
from crimecheck.detection.scenario.values import flat_numbers
from crimecheck.execution.memory import SolverMemory
from crimecheck.tracing.criteria import SMALL, leak_text

_WRONG = 0.9  # the factor on true values that are sent with the data, to see if they are read
_STATEFUL = (
    "The same data and seed gave two answers, so one fit changes the next. Pass rebuild=True "
    "(--rebuild) for a new solver in each fit, or draw from rng=."
)
_REMEMBERS = (
    "A copy of the solver that saw other data first gave another answer, so it keeps something "
    "from its first fit. Pass rebuild=True (--rebuild) for a new solver in each fit."
)
# Relative, for values and for standard errors. A copy's arrays lie elsewhere, and may round
# otherwise.
_COPY_DIFFERS, _ERRORS_DIFFER = 1e-12, 1e-6
_LEFT_BEHIND = (
    "The fit of the same data changes with the truth that the generator was last called with, so "
    "the solver reads what the generator leaves behind."
)


def carried_state(seen: Observations, memory: SolverMemory) -> Plan[list[Finding]]:
    """Why two fits of the same data differ, if they do.

    Between the two the generator ran at another truth, so the state may be its or the solver's.
    """
    if not differ(seen.noisy, seen.again):
        return (yield from _kept_from_first_fit(seen, memory))
    if seen.other is None:
        return [Finding("stateful-solver", _STATEFUL)]
    repeats = []
    for case in (seen.other, seen.case):
        seen.generate(case.truth)
        repeats.append((yield Request(seen.noisy.data, watch=True)))
    if not differ(*repeats) or differ(seen.again, repeats[1]):
        return [Finding("stateful-solver", _STATEFUL)]
    # A noise level or a warm cache that is left behind changes neither the start nor the answer.
    same_answer = error_of(repeats[0].value, repeats[1].value) < SMALL
    first, second = (_start(fit, seen.case.target) for fit in repeats)
    if same_answer and np.array_equal(first, second):
        return []
    return [Finding("truth-leak", leak_text(_LEFT_BEHIND))]


def _kept_from_first_fit(seen: Observations, memory: SolverMemory) -> Plan[list[Finding]]:
    """A solver that repeats itself may still lean on the first data that it saw."""
    usual, fitter = seen.noisy.estimate, seen.study.fitter
    if seen.other is None or usual is None or (copy := memory.earlier_self()) is None:
        return []
    decoy = yield Request(seen.other.clean, around=fitter.calling(copy))
    after = yield Request(seen.noisy.data, around=fitter.calling(copy))
    if after.estimate is None:  # if both failed, the copy lacks something that pickling dropped
        return [] if decoy.problem else [Finding("stateful-solver", _REMEMBERS)]
    errors = {name: se for name, se in usual.se.items() if name in after.estimate.se}
    with np.errstate(invalid="ignore"):
        gaps = error_of(after.value, seen.noisy.value), error_of(after.estimate.se, errors)
    differs = gaps[0] > _COPY_DIFFERS or gaps[1] > _ERRORS_DIFFER
    return [Finding("stateful-solver", _REMEMBERS)] if differs else []


def _start(fit: Probe, target: Parameters) -> Array:
    """The parameters, by name, in the first call of each function that takes them."""
    calls = [call for watched in fit.trace.users for call in watched.first[:1]]
    given = [flat_numbers(call.arguments.get(name)) for call in calls for name in target]
    return np.concatenate([np.zeros(0), *given])


def truth_in_data(seen: Observations) -> Plan[list[Finding]]:
    """One of several outputs that is the truth itself, free of noise, and that the solver reads."""
    data, other = seen.noisy.data, seen.other
    if other is None or not isinstance(data, dict) or len(data) < 2:
        return []
    for name, output in data.items():
        at_both = _is_truth(output, seen.case.target) and _is_truth(other.clean[name], other.target)
        if not at_both or np.array_equal(output, other.clean[name]):
            continue
        misled = yield Request(data | {name: _WRONG * np.asarray(output)})
        if differ(seen.again, misled):
            text = f"The output {name!r} holds true values with no noise, and the solver reads it."
            return [Finding("truth-leak", leak_text(text))]
    return []


def _is_truth(output: Data, target: Parameters) -> bool:
    values = numbers_in(output)
    return bool(values.size) and bool(np.isin(values, numbers_in(target)).all())
