"""The truth in the solver's hands.

The solver is watched on data from *another* truth, so whatever it holds that still matches the
scenario's truth cannot have come from the data.
"""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from crimecheck.core.layout import numbers_in
from crimecheck.core.types import Array
from crimecheck.detection.evidence import Finding
from crimecheck.detection.scenario.hidden import built_in, recompiled
from crimecheck.detection.scenario.probes import Observations, Plan, Request, differ
from crimecheck.detection.scenario.resemblance import TruthMatcher, scalars_of
from crimecheck.detection.scenario.trace import Trace, label_of
from crimecheck.detection.scenario.values import SMALLEST_FIELD, InHand, as_numbers, held_by
from crimecheck.tracing.criteria import leak_text, significant_digits
from crimecheck.tracing.values import kind_of, write_into

# Ranges of factors. Both sides are tried, since to pick the fit nearest the truth may give the same
# answer for all values that are too low.
_WRONG_BY = ((0.37, 0.6), (1.7, 2.6))
_TELLING_DIGITS = 4  # in all the typed values together; fewer may match by chance


class LeakSuspect(NamedTuple):
    """`holder` is the object that matched, or None for values that a function was called with."""

    finding: Finding
    holder: Any


def held_truth(seen: Observations) -> Plan[list[Finding]]:
    """A leak of the truth into a start, a bound, a prior or a weight."""
    if seen.elsewhere is None:
        return []
    found = _suspects(seen.elsewhere.trace, seen) + _made_from_truth(seen.elsewhere.trace, seen)
    if found and all(suspect.holder is not None for suspect in found):
        # A solver that reads only the truth's names or shape, or logs its own error, gives the
        # same answer when the values are wrong.
        for factors in _WRONG_BY:
            scrambled = _scrambled([suspect.holder for suspect in found], factors, seen)
            blind = yield Request(seen.elsewhere.data, watch=True, around=scrambled)
            if differ(seen.elsewhere, blind):
                break
        else:
            found = _beyond_reach(blind.trace, found, seen)
    return [suspect.finding for suspect in found[:1]] or _typed_truth(seen)


def _made_from_truth(
    trace: Trace, seen: Observations, *, in_objects: bool = True
) -> list[LeakSuspect]:
    """What the solver keeps from fit to fit, if it is a function of the truth or a noisy copy.

    These signs are weaker than a match. So what the generator also has, such as the shape of the
    domain, counts as known; and what a fit computes or draws for itself does not count.
    """
    matcher = TruthMatcher(seen)
    earlier = _candidates(seen.clean.trace, seen, in_objects)
    lasting = {id(held.value) for held, _ in earlier if held.value is not None}
    lasting -= {id(held.value) for held in held_by(seen.nature)}
    # A solver may start where its last fit ended.
    answers = [scalars_of(fit.value) for fit in (seen.noisy, seen.clean) if fit.value]
    starts = [
        start
        for start in _first_arguments(trace)
        if matcher.is_perturbed(start) and not any(np.allclose(start, a) for a in answers)
    ]
    found = []
    for (holder, name, place), array in _candidates(trace, seen, in_objects):
        if id(holder) not in lasting:
            continue
        if any(np.isin(start, array).all() for start in starts):
            how = "a start that is the truth with a little noise"
        else:
            is_square = array.ndim == 2 and array.shape[0] == array.shape[1]
            how = matcher.derivation(array)
            if is_square and not how:  # a covariance, or a matrix of weights
                how = matcher.derivation(array.diagonal())
        if how:
            found.append(LeakSuspect(_finding(how, name, place), holder))
    return found


def _first_arguments(trace: Trace) -> Iterator[Array]:
    """The real vectors in each function's first call, and its real numbers as one more."""
    for watched in trace.users:
        for call in watched.first[:1]:
            given = [as_numbers(value) for value in call.arguments.values()]
            reals = [array for array in given if array is not None and array.dtype.kind == "f"]
            yield from (array for array in reals if array.ndim == 1)
            yield np.array([array for array in reals if array.ndim == 0])


def _finding(what: str, name: str, place: str) -> Finding:
    text = f"On data from another truth, the solver still holds {what} ({name})."
    return Finding("truth-leak", leak_text(text), place)


def _typed_truth(seen: Observations) -> list[Finding]:
    """Every true value spelt out in one of the solver's own functions, as in a penalty."""
    truth = np.abs(numbers_in(seen.case.target))
    if seen.study.scenario.truth_varies or truth.size >= SMALLEST_FIELD:
        return []
    digits = [significant_digits(value) for value in set(truth) if value]
    if sum(count for count in digits if count > 1) < _TELLING_DIGITS:
        return []
    for watched in seen.clean.trace.users:
        typed = [abs(value) for value in watched.code.co_consts if type(value) in (int, float)]
        if np.isin(truth, typed).all():
            text = (
                f"The true values are typed into {label_of(watched.code)}, which the solver runs."
            )
            return [Finding("truth-leak", leak_text(text), watched.location)]
    return []


def _beyond_reach(
    blind: Trace, scrambled: list[LeakSuspect], seen: Observations
) -> list[LeakSuspect]:
    """What the solver still used while the suspects were scrambled: a copy, or a literal."""
    changed = {id(suspect.holder) for suspect in scrambled if _is_changeable(suspect.holder)}
    again = _suspects(blind, seen, in_objects=False) or _made_from_truth(
        blind, seen, in_objects=False
    )
    return [suspect for suspect in again if id(suspect.holder) not in changed]


def _suspects(trace: Trace, seen: Observations, *, in_objects: bool = True) -> list[LeakSuspect]:
    """A leak does not change with the data, so it also shows in the fit to the first truth's."""
    matcher = TruthMatcher(seen)
    control = _candidates(seen.clean.trace, seen, in_objects)
    constant = {hash(array.tobytes()) for _, array in control if matcher.may_match(array)}
    found = []
    for (holder, name, place), array in _candidates(trace, seen, in_objects):
        if not matcher.may_match(array) or hash(array.tobytes()) not in constant:
            continue
        if how := matcher.match(array):
            found.append(LeakSuspect(_finding(how, name, place), holder))
    return found


def _candidates(
    trace: Trace, seen: Observations, in_objects: bool
) -> Iterator[tuple[InHand, Array]]:
    """Each set of numbers that the solver had in hand, with where it was seen."""
    # A design that is one array holds no prior; a dict may.
    scenario = seen.study.scenario
    skip = None if isinstance(scenario.x, dict) else scenario.x
    in_hand = held_by([trace.without_numpy], in_objects=in_objects, skip=skip)
    for held in itertools.chain(in_hand, built_in(trace, scenario.solver) if in_objects else ()):
        if held.value is not skip and (array := _as_vector(held.value)) is not None:
            yield held, array
    for watched in trace.users:  # a start shows as the first call's arguments
        for call in watched.first[:1]:
            given = [as_numbers(value) for value in call.arguments.values()]
            numbers = [n for n in given if n is not None and n.ndim == 0 and n.dtype.kind == "f"]
            if numbers:
                name = f"the first call of {label_of(watched.code)}"
                yield InHand(None, name, call.caller), np.array(numbers)


def _as_vector(value: Any) -> Array | None:
    """Real numbers as an array; a list of priors gives their medians. None for anything else."""
    if isinstance(value, dict):
        value = list(dict.values(value))
    if isinstance(value, list | tuple) and value and all(map(_is_prior, value)):
        value = [float(np.mean(prior.median())) for prior in value]
    is_mask = type(value) is np.ndarray and value.dtype == bool
    array = value.view(np.uint8) if is_mask else as_numbers(value)
    if array is None or array.dtype.kind == "c":
        return None
    # Whole numbers in a list may be a start. In a tuple or an array they are shapes and indices.
    return array.astype(float) if isinstance(value, list) and array.dtype.kind != "f" else array


def _is_prior(value: Any) -> bool:
    return type(value).__module__.startswith("scipy.stats") and hasattr(value, "kwds")


def _is_changeable(holder: Any) -> bool:
    if isinstance(holder, dict | list):
        entries = holder.values() if isinstance(holder, dict) else holder
        return all(isinstance(entry, int | float) for entry in entries)
    array = as_numbers(holder) if kind_of(holder) in ("array", "foreign") else None
    return array is not None and array.dtype.kind == "f" and write_into(holder, array)


@contextlib.contextmanager
def _scrambled(
    holders: list[Any], factors: tuple[float, float], seen: Observations
) -> Iterator[None]:
    """Other values in those holders that can be changed, and their own back afterwards."""
    with contextlib.ExitStack() as undo:
        compiled = built_in(seen.clean.trace, seen.study.scenario.solver)
        if {id(held.value) for held in compiled} & set(map(id, holders)):
            undo.enter_context(recompiled())
        for holder in {id(holder): holder for holder in filter(_is_changeable, holders)}.values():
            if isinstance(holder, dict | list):
                keys = list(holder) if isinstance(holder, dict) else range(len(holder))
                for key, factor in zip(keys, np.linspace(*factors, len(keys)), strict=True):
                    undo.callback(holder.__setitem__, key, holder[key])
                    holder[key] = holder[key] * float(factor)
                continue
            before = np.array(as_numbers(holder))
            undo.callback(write_into, holder, before)
            ramp = np.linspace(*factors, before.size).reshape(before.shape)
            write_into(holder, np.roll(before, before.size // 3) * ramp)
        yield
