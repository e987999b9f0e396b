"""`cc.assert_no_crime` and `cc.assert_recovers`. They need no test runner."""

import warnings

from crimecheck.core.errors import CrimecheckError, Undecided, require_between
from crimecheck.core.limits import DEFAULT_MAX_FAILURES, DEFAULT_MAX_WIDTH, LimitSpec
from crimecheck.core.registry import ScenarioLike
from crimecheck.core.status import Status
from crimecheck.detection.judge import Audit, require_reason
from crimecheck.detection.scenario.audit import audit_study
from crimecheck.execution.study import Study
from crimecheck.execution.workers import Workers
from crimecheck.studies.allowance import Allowance, SmallBudgetWarning
from crimecheck.studies.assertions.budget import forecast
from crimecheck.studies.assertions.context import current
from crimecheck.studies.assertions.history import with_fresh_solvers
from crimecheck.studies.assertions.limits import (
    Demands,
    bias_limits,
    coverage_shares,
    metric_limits,
    success_shares,
)
from crimecheck.studies.assertions.recovery import Gate


def assert_no_crime(
    scenario: ScenarioLike,
    *,
    allow_crime: str | None = None,
    seed: int | None = None,
    timeout: float | None = None,
) -> None:
    """Audit a scenario, and raise an error that explains unless its validation is honest.

    Parameters
    ----------
    scenario
        A `Scenario`, its function, or its registered name.
    allow_crime
        The reason for passing a failed audit. Every report prints it.
    seed
        By default that of the pytest run, or 0.
    timeout
        Seconds for one fit.

    Returns
    -------
    None

    Raises
    ------
    AssertionError
        If the audit fails. If its verdict is `unknown`, the error is `cc.Undecided`.

    Examples
    --------
    >>> import crimecheck as cc
    >>> cc.assert_no_crime("ring/exact")
    """
    __tracebackhide__ = True
    context = current()
    require_reason(allow_crime)
    study = Study.of(scenario, context.seed if seed is None else seed, timeout=timeout)
    with Workers(1, timeout) as workers:
        audit = audit_study(study, workers, allow_crime or context.waiver)
    context.listen(audit, None)
    _require_ok(audit, study.seed)


def assert_recovers(
    scenario: ScenarioLike,
    *,
    rtol: LimitSpec = None,
    atol: LimitSpec = None,
    level: float | None = 0.95,
    seed: int | None = None,
    allow_crime: str | None = None,
    min_coverage: LimitSpec = None,
    max_failures: float | None = DEFAULT_MAX_FAILURES,
    max_width: float | None = DEFAULT_MAX_WIDTH,
    max_calls: int | None = None,
    max_time: float | None = None,
    n_jobs: int = 1,
    timeout: float | None = None,
    **limits: float | None,
) -> None:
    """Audit the scenario, then fit replicates until it is settled whether the solver is sound.

    A sound solver fails at most once in 1,000. One with twice the bias allowed, `min_coverage` or
    `max_failures` is caught at least 99 times in 100.

    Parameters
    ----------
    scenario
        A `Scenario`, its function, or its registered name.
    rtol, atol
        The bias may be atol + rtol · |truth|. For a field they bound its whole error, relative to
        its variation. A number applies to every parameter; dicts alone name all that is judged.
    level
        The coverage that intervals should have. None leaves intervals out.
    seed
        By default that of the pytest run, or 0.
    allow_crime
        The reason for going on after a failed audit.
    min_coverage
        The coverage that must be caught; by default 0.85 at a level of 0.95. A fit that fails or
        gives no interval counts as a miss.
    max_failures
        The share of failed fits that must be caught; a tenth of it passes. None leaves it out.
    max_width
        Intervals fail if they are this many times wider than their errors need. None allows any.
    max_calls
        Solver calls in all; by default the pytest run's budget, or 1,000. If they are too few, a
        warning says so before the first, with the arguments that would do.
    max_time
        Seconds for the whole assertion.
    n_jobs
        Worker processes.
    timeout
        Seconds for one fit.
    **limits
        `min_NAME` or `max_NAME`: a limit on the mean of the scenario's metric of that name.

    Returns
    -------
    None

    Raises
    ------
    AssertionError
        If the audit or the solver fails. If the budget runs out, the error is `cc.Undecided`.

    Notes
    -----
    Coverage and failures are tested by betting martingales, which are exact, and the bias by a
    confidence sequence, which is exact for normal errors. A bias whose estimate is beyond the
    tolerance never passes. For a truth of zero, give `atol`.

    With drawn truths, a bias that follows the truth and cancels in the mean fails too. So does one
    of twice the tolerance in a small part of their range: its ends and gaps are tried, and the
    truth of a wild fit is fitted again with new noise. With a list, one bad member fails. Where
    intervals have under eight degrees of freedom, the scatter must also be within 1.25 standard
    errors. A solver that carries state must pass both as a fresh copy and straight after data from
    another truth. Without noise, three equal answers settle it.

    Before a short run passes, ten fits are made of hard data, such as four times the noise. If one
    goes astray, or no such data can be made, the run goes on to 300 fits. A pass from n fits can
    still miss a fault that strikes under about 3/n of them, and pytest's summary gives that rate.

    Examples
    --------
    >>> import crimecheck as cc
    >>> cc.assert_recovers("ring/exact", rtol=0.05, level=None)
    """
    __tracebackhide__ = True
    context = current()
    require_reason(allow_crime)
    allowance = Allowance(context.budget.most if max_calls is None else max_calls, max_time)
    seed = context.seed if seed is None else seed
    study = Study.of(scenario, seed, 0.95 if level is None else level, timeout)
    judged, successes = bias_limits(study, rtol, atol), success_shares(max_failures)
    demands = Demands(
        judged,
        coverage_shares(list(judged), level, min_coverage, successes),
        successes,
        max_width=None if max_width is None else require_between("max_width", max_width, 1),
        metrics=metric_limits(study, limits),
        least_fits=context.budget.least if max_calls is None else 0,
    )
    if not (demands.coverage or demands.tolerances or demands.metrics):
        raise CrimecheckError("With level=None only the bias is judged, so give rtol or atol.")
    if warning := forecast(study, demands, int(allowance.max_calls)):
        context.announce(warning)
        warnings.warn(warning, SmallBudgetWarning, stacklevel=2)

    fresh, recovery = with_fresh_solvers(study), None  # before the audit warms the solver
    with Workers(n_jobs, timeout) as workers:
        audit = audit_study(study, workers, allow_crime or context.waiver)
        allowance.calls += audit.evidence.calls
        if audit.ok:
            recovery = Gate(study, fresh, workers, allowance, demands, audit, warning).judge()
    context.listen(audit, recovery)
    _require_ok(audit, study.seed)
    if recovery and not recovery.ok:
        message = repr(recovery)
        if audit.waiver:
            message += f"\n\nThe audit ({audit.verdict}) was waived: {audit.waiver}"
        raise _error(recovery.status, message)


def _require_ok(audit: Audit, seed: int) -> None:
    __tracebackhide__ = True
    if not audit.ok:
        raise _error(
            audit.status,
            f"{audit!r}\n\nSeed {seed}. If this test is meant to be so, as a unit test of an "
            'optimiser is, say why: allow_crime="reason", or @pytest.mark.allow_crime("reason").',
        )


def _error(status: Status, message: str) -> AssertionError:
    return AssertionError(message) if status == "failed" else Undecided(message)
