"""An estimate that stays at the truth whatever the data say.

This finds a leak by its effect, wherever the solver keeps it.
"""

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.detection.evidence import Finding
from crimecheck.detection.scenario.mismatch import Yardstick
from crimecheck.detection.scenario.probes import Observations, Plan, Probe, Request
from crimecheck.detection.scenario.truths import far_truth, step_between
from crimecheck.execution.simulation import TruthAndData
from crimecheck.tracing.criteria import RESOLVED

# The share of the truth's move that an estimate follows, to be suspected and to be convicted.
_SLUGGISH, _PINNED = 0.8, 0.25
_FIRST_STEPS = 1.3  # the first step is 4% to 16% of each value


def ignored_data(seen: Observations) -> Plan[list[Finding]]:
    """A suspicion, from the fits that every audit makes, is tried on a truth far off."""
    if seen.other is None or seen.elsewhere is None:
        return []
    fits = [seen.clean, seen.noisy, seen.elsewhere]
    sluggish = [
        name
        for name in _held_back(seen, fits, seen.other, _FIRST_STEPS)
        if _follows(seen.clean, seen.elsewhere, name)
        < _SLUGGISH * np.linalg.norm(seen.other.target[name] - seen.case.target[name])
    ]
    if not sluggish and not _frozen(seen, fits, seen.other):
        return []
    far = far_truth(seen)
    if far:
        fits.append((yield Request(far.clean)))
    names = _frozen(seen, fits, far or seen.other)
    # One side may be a bound that nature sets, such as 1 for a fraction.
    if not names and far and fits[-1].value and _lie_apart(seen.case, seen.other, far):
        # However far the truth went, the estimates must also stay within the first, short step.
        near = _held_back(seen, fits, seen.other, _FIRST_STEPS)
        pinned = [name for name in _held_back(seen, fits, far, _PINNED) if name in near]
        names = [name for name in pinned if _data_tell(seen, name, far)]
    if not names:
        return []
    message = (
        f"The estimate of {', '.join(names)} ignores the data: it stays where it is for data from "
        "other truths. Estimate it from the data, free of bounds or priors at the true value, or "
        "take it out of the truth."
    )
    return [Finding("truth-leak", message)]


def _frozen(seen: Observations, fits: list[Probe], other: TruthAndData) -> list[str]:
    """All the parameters if none moves at all; otherwise those that stay exactly at the truth."""
    values, target = [fit.value for fit in fits if fit.value], seen.case.target
    if not any(fit.value for fit in fits[:2]) or not any(fit.value for fit in fits[2:]):
        return []
    still = [n for n in target if all(np.array_equal(v[n], values[0][n]) for v in values)]
    if len(still) == len(target):
        return still
    return [
        name
        for name in still
        if np.array_equal(values[0][name], target[name])
        and not np.array_equal(other.target[name], target[name])
    ]


def _held_back(
    seen: Observations, fits: list[Probe], other: TruthAndData, share: float
) -> list[str]:
    """Those whose every estimate is near the first truth: within `share` of the way to `other`."""
    # A drawn truth may have a prior by right, and one draw is too noisy to tell by.
    if seen.study.scenario.truth_varies or not seen.is_deterministic or not fits[-1].value:
        return []
    values = [fit.value for fit in fits if fit.value and fit is not seen.noisy]
    return [
        name
        for name, truth in seen.case.target.items()
        if max(np.linalg.norm(value[name] - truth) for value in values)
        < share * np.linalg.norm(other.target[name] - truth)
    ]


def _follows(first: Probe, second: Probe, name: str) -> float:
    return float(np.linalg.norm(second.value[name] - first.value[name])) if first.value else 0.0


def _lie_apart(first: TruthAndData, near: TruthAndData, far: TruthAndData) -> bool:
    return step_between(first.truth, near.truth) * step_between(first.truth, far.truth) < 0


def _data_tell(seen: Observations, name: str, other: TruthAndData) -> bool:
    """Whether the data show a change in this parameter alone."""
    study, case = seen.study, seen.case
    if name not in case.truth:
        return False
    try:
        changed = seen.generate(case.truth | {name: other.truth[name]})
    except CrimecheckError:
        return False
    size = Yardstick(study.scenario.noise, case.clean).measure(changed)
    return not size.same_numbers and (size.distance is None or size.distance > RESOLVED)
