"""`cc.audit`: is a scenario's validation rigged?"""

import functools
import math
from collections.abc import Callable
from typing import Any

from crimecheck.core.irregular import same_data
from crimecheck.core.registry import ScenarioLike
from crimecheck.detection.evidence import Evidence
from crimecheck.detection.judge import Audit, judge, require_reason
from crimecheck.detection.scenario.inquiry import Inquiry
from crimecheck.execution.parcel import Pickled
from crimecheck.execution.simulation import examine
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

    A pass needs a discrepancy that is systematic, that reaches the solver, and that was measured
    on the model which the solver uses. That usually takes five calls of the solver, and more for
    one that never evaluates its model: up to about 100 if that model is a random simulator.

    Parameters
    ----------
    scenario
        A `Scenario`, a function that returns one, or a registered name.
    allow_crime
        A reason, which waives a failure and is printed with the verdict.
    seed
        Draws the truth and the noise, as in `run`.
    timeout
        Seconds for one fit. The fits are then made in a worker, which is killed if one hangs.
    n_jobs
        With more than one, the fits are made in a worker, as a run's would be.

    Returns
    -------
    Audit
        With `.verdict`, `.findings`, `.ok` and `.sentence`.

    Notes
    -----
    The discrepancy δ is generator(truth) − model(estimand). Its `relative` size is its norm over
    that of the data about their mean, for the output where that is largest. Its `distance` is its
    norm after whitening by the noise. The two sides give the same numbers if `relative` < 1e-6 with
    `distance` < 3 or no noise, or if `relative` < 1e-3 with `distance` < 0.1. So they do if δ is
    shown to be only rounding, single precision, an integrator's tolerance, interpolation in a table
    of the model's output, or random scatter. If only the noise differs from what the solver
    assumes, the verdict is `crime` or `equivalent`.

    Shared code is a function that both sides run and whose result responds to the truth. NumPy,
    SciPy, PyTorch, JAX, the standard library, wrappers and changes of units do not count.

    Without `model`, δ is measured on a function or a matrix that the solver is seen to use. A
    `model` that is given is believed if the solver is seen to use it, or recovers the truth exactly
    from its data. Otherwise the solver is tried on both sides' data at further truths. A trained
    solver must then do clearly better on the model's data, so draw the truth from what it was
    trained on.

    δ does not count if it vanishes when the noise inside the generator is switched off, if it is
    noise on a copy of the model's matrix, or if it is under 5% and looks like the error of an
    approximation to the model: a projection on a few modes, a kernel cut short, or an emulator.

    A leak is anything that still matches the truth while the solver works on data from another
    truth: its values, a multiple, a smoothed or noisy copy, tight bounds, or an array that was
    computed from a true field's values, support, edges or spectrum. Starts of zeros and ones are
    not leaks, nor is reading the truth's names or shape.

    Examples
    --------
    >>> import crimecheck as cc
    >>> cc.audit("heat/crime").verdict
    'crime'
    """
    require_reason(allow_crime)
    with Workers(n_jobs, timeout) as workers:
        return audit_study(Study.of(scenario, seed, timeout=timeout), workers, allow_crime)


def audit_study(study: Study, workers: Workers, allow_crime: str | None = None) -> Audit:
    """As `audit`, for a study that is already built."""
    scenario = study.scenario
    for function in (scenario.solver, scenario.model, scenario.generator):
        if elsewhere := _own_auditor(function):
            return elsewhere(scenario, twin=study.twin is not None, allow_crime=allow_crime)
    try:
        evidence = _gather(Inquiry(study), workers)
    except WorkerLost as lost:
        evidence = _gather(Inquiry(study, with_solver=False), workers)
        evidence.notes.append(
            f"One of the audit's fits was lost ({lost}), so this verdict rests on the generator "
            "and the model alone, and a leak of the truth would not have been seen."
        )
    return judge(evidence, allow_crime)


def _own_auditor(function: Any) -> Callable[..., Audit] | None:
    """A function that runs in another process, such as a lifted script, must be audited there."""
    while function is not None:
        if hasattr(type(function), "audit_elsewhere"):
            return function.audit_elsewhere  # type: ignore[no-any-return]
        is_partial = isinstance(function, functools.partial)
        function = function.func if is_partial else getattr(function, "__wrapped__", None)
    return None


def _gather(inquiry: Inquiry, workers: Workers) -> Evidence:
    parcel = Pickled(inquiry)
    while True:
        evidence: Evidence | None = workers.call(parcel, Inquiry.think, fits=math.inf)
        if evidence is not None:
            return evidence
        workers.call(parcel, Inquiry.fit, fits=_WATCHED_FIT)


def deferred_audit(study: Study, allow_crime: str | None = None) -> Callable[[], Audit]:
    """The audit, to be made in this process when it is first wanted."""

    def make() -> Audit:
        now = examine(study.scenario, study.seed)[0] if study.nature.repeatable else study.first
        if same_data(study.first.clean, now.clean):
            return audit_study(study, Workers(), allow_crime)
        doubt = (
            "The generator no longer gives the data of this run: a variable that it reads has "
            "changed. Call cc.audit on the scenario when you run it."
        )
        return judge(Evidence(study.scenario.name, doubts=[doubt]), allow_crime)

    return make
