"""An estimate that stays at the truth whatever the data say.

This finds a leak by its effect, wherever the solver keeps it.
"""

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.detection.evidence import Finding
from crimecheck.detection.scenario.mismatch import Yardstick
from crimecheck.detection.scenario.probes import Observations, Plan, Probe, Request
from crimecheck.detection.scenario.truths import far_truth
from crimecheck.execution.simulation import TruthAndData
from crimecheck.tracing.criteria import RESOLVED

_PINNED = 0.1  # an estimate that follows less than this share of the truth's move is held back


def ignored_data(seen: Observations) -> Plan[list[Finding]]:
    """One more fit, far off on the other side, confirms a suspicion."""
    if seen.other is None or seen.elsewhere is None:
        return []
    trials = [(seen.other, seen.elsewhere)]
    if not _unmoved(seen, trials):
        return []
    if far := far_truth(seen):
        trials.append((far, (yield Request(far.clean))))
    names = _unmoved(seen, trials)
    if not names:
        return []
    message = (
        f"The estimate of {', '.join(names)} ignores the data: it stays where it is for data from "
        "other truths. Estimate it from the data, free of bounds or priors at the true value, or "
        "take it out of the truth."
    )
    return [Finding("truth-leak", message)]


def _unmoved(seen: Observations, trials: list[tuple[TruthAndData, Probe]]) -> list[str]:
    """All the parameters if none moves at all; otherwise those that are pinned at the truth."""
    at_first = [fit.value for fit in (seen.clean, seen.noisy) if fit.value]
    trials = [(case, fit) for case, fit in trials if fit.value]
    if not at_first or not trials:
        return []
    values, target = [*at_first, *(fit.value for _, fit in trials)], seen.case.target
    still = [n for n in target if all(np.array_equal(v[n], values[0][n]) for v in values)]
    if len(still) == len(target):
        return still
    pinned = []
    for name, truth in target.items():
        moves = [np.linalg.norm(case.target[name] - truth) for case, _ in trials]
        gaps = [np.linalg.norm(value[name] - truth) for value in values]
        if (name in still and max(gaps) == 0 < min(moves)) or (
            max(gaps) < _PINNED * moves[0] and _data_tell(seen, name, trials[0][0])
        ):
            pinned.append(name)
    return pinned


def _data_tell(seen: Observations, name: str, other: TruthAndData) -> bool:
    """Whether the data show a change in this parameter alone. A drawn truth may have a prior."""
    study, case = seen.study, seen.case
    if study.scenario.truth_varies or not seen.is_deterministic:
        return False
    if name not in case.truth:
        return False
    try:
        changed = seen.generate(case.truth | {name: other.truth[name]})
    except CrimecheckError:
        return False
    size = Yardstick(study.scenario.noise, case.clean).measure(changed)
    return not size.same_numbers and (size.distance is None or size.distance > RESOLVED)
