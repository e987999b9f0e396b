"""`cc.audit`: is a scenario's validation rigged?"""

import math
from collections.abc import Callable

import numpy as np

from crimecheck.core.layout import DataLayout
from crimecheck.core.registry import ScenarioLike
from crimecheck.detection.evidence import Evidence
from crimecheck.detection.judge import Audit, judge, require_reason
from crimecheck.detection.scenario.inquiry import Inquiry
from crimecheck.execution.parcel import Pickled
from crimecheck.execution.replicates import first_case
from crimecheck.execution.study import Study
from crimecheck.execution.workers import WorkerLost, Workers

_WATCHED_FIT = 2  # a watched fit may take this many timeouts


def audit(
    scenario: ScenarioLike,
    *,
    allow_crime: str | None = None,
    seed: int = 0,
    timeout: float | None = None,
    n_jobs: int = 1,
) -> Audit:
    """Judge a scenario by the code that each side runs, and by the gap between their numbers.

    It usually calls the solver four times, and never more than seven. With `timeout` or several
    jobs, those calls are made in a worker. `allow_crime="reason"` waives a failure.
    """
    require_reason(allow_crime)
    with Workers(n_jobs, timeout) as workers:
        return audit_study(Study.of(scenario, seed, timeout=timeout), workers, allow_crime)


def audit_study(study: Study, workers: Workers, allow_crime: str | None = None) -> Audit:
    try:
        evidence = _gather(study, workers, with_solver=True)
    except WorkerLost as lost:
        evidence = _gather(study, workers, with_solver=False)
        evidence.notes.append(
            f"One of the audit's fits was lost ({lost}), so this verdict rests on the generator "
            "and the model alone, and a leak of the truth would not have been seen."
        )
    return judge(evidence, allow_crime)


def _gather(study: Study, workers: Workers, *, with_solver: bool) -> Evidence:
    parcel = Pickled(Inquiry(study))

    def fit_all() -> int:
        count = 1
        while workers.call(parcel, Inquiry.fit_next, fits=_WATCHED_FIT):
            count += 1
        return count

    workers.call(parcel, Inquiry.watch_nature, fits=math.inf)
    calls = fit_all() if with_solver else 0
    if workers.call(parcel, Inquiry.measure, fits=math.inf) and with_solver:
        calls += fit_all()
    evidence: Evidence = workers.call(parcel, Inquiry.conclude, fits=math.inf)
    evidence.calls = calls
    return evidence


def deferred_audit(study: Study, allow_crime: str | None = None) -> Callable[[], Audit]:
    """The audit, to be made in this process when it is first wanted."""

    def make() -> Audit:
        flat = DataLayout.of(study.first.clean).flatten
        then, now = flat(study.first.clean), flat(first_case(study.scenario, study.seed).clean)
        if np.allclose(now, then, rtol=1e-12, atol=0):
            return audit_study(study, Workers(), allow_crime)
        note = (
            "The generator no longer gives the data of this run: it is random, or a variable that "
            "it reads has changed. Call cc.audit on the scenario when you run it."
        )
        return judge(Evidence(study.scenario.name, notes=[note]), allow_crime)

    return make
