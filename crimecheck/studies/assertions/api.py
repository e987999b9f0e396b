"""`cc.assert_no_crime` and `cc.assert_recovers`. They need no test runner."""

import math
import time

from crimecheck.core.errors import CrimecheckError, Undecided, require_between, require_count
from crimecheck.core.registry import ScenarioLike
from crimecheck.detection.judge import Audit, require_reason
from crimecheck.detection.scenario.audit import audit_study
from crimecheck.execution.study import Study
from crimecheck.execution.workers import Workers
from crimecheck.runner.variance.reduction import LONG_RUN, about_wild_fits
from crimecheck.studies.assertions.bounds import default_min_coverage
from crimecheck.studies.assertions.causes import likely_cause, why_open
from crimecheck.studies.assertions.context import current
from crimecheck.studies.assertions.fits import Fits
from crimecheck.studies.assertions.limits import Tolerance, limits_of
from crimecheck.studies.assertions.result import Recovery
from crimecheck.studies.assertions.sequential import Demands, SequentialTest


def assert_no_crime(
    scenario: ScenarioLike,
    *,
    allow_crime: str | None = None,
    seed: int | None = None,
    timeout: float | None = None,
) -> None:
    """Raise an AssertionError unless the audit is ok; `Undecided` if its verdict is unknown."""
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
    rtol: Tolerance = None,
    atol: Tolerance = None,
    level: float | None = 0.95,
    seed: int | None = None,
    allow_crime: str | None = None,
    min_coverage: float | None = None,
    max_failures: float | None = 0.05,
    max_calls: int | None = None,
    max_time: float | None = None,
    n_jobs: int = 1,
    timeout: float | None = None,
) -> None:
    """Audit the scenario, then fit replicates until it is settled whether the solver is sound.

    A sound solver fails at most once in 1,000. One with twice the bias allowed, `min_coverage` or
    `max_failures` is caught at least 99 times in 100. A budget that runs out raises `Undecided`.

    rtol, atol: the bias may be atol + rtol · |truth|. Dicts name the parameters that are judged.
    level: the coverage that intervals should have; None leaves coverage out.
    seed: by default that of the pytest run, or 0.
    allow_crime: the reason for going on after a failed audit.
    min_coverage: the coverage that must be caught; by default 0.85 at a level of 0.95.
    max_failures: the share of failed fits that must be caught; a tenth of it passes. None leaves
        it out.
    max_calls: solver calls in all; by default the pytest run's budget, or 1,000.
    max_time, timeout: seconds for the whole assertion, and for one fit.
    """
    __tracebackhide__ = True
    context, started = current(), time.monotonic()
    require_reason(allow_crime)
    budget = context.budget.most if max_calls is None else require_count("max_calls", max_calls)
    deadline = math.inf if max_time is None else started + require_between("max_time", max_time, 0)
    seed = context.seed if seed is None else seed
    study = Study.of(scenario, seed, 0.95 if level is None else level, timeout)
    if level is None and rtol is None and atol is None:
        raise CrimecheckError("With level=None only the bias is judged, so give rtol or atol.")
    demands = Demands(
        limits_of(study, rtol, atol),
        _coverage(level, min_coverage),
        _failures(max_failures),
        context.budget.least if max_calls is None else 0,
    )
    with Workers(n_jobs, timeout) as workers:
        audit = audit_study(study, workers, allow_crime or context.waiver)
        fits = Fits(study, workers, budget - audit.evidence.calls, deadline)
        recovery = _recover(SequentialTest(fits, demands), audit) if audit.ok else None
    context.listen(audit, recovery)
    _require_ok(audit, study.seed)
    if recovery and recovery.status != "passed":
        waived = f"\n\nThe audit ({audit.verdict}) was waived: {audit.waiver}" * bool(audit.waiver)
        error = AssertionError if recovery.status == "failed" else Undecided
        raise error(f"{recovery!r}{waived}")


def _coverage(level: float | None, least: float | None) -> tuple[float, float] | None:
    if level is None:
        if least is not None:
            raise CrimecheckError("level=None leaves coverage out, so min_coverage has no use.")
        return None
    least = default_min_coverage(level) if least is None else least
    return level, require_between("min_coverage", least, 0, level)


def _failures(most: float | None) -> tuple[float, float] | None:
    return None if most is None else (require_between("max_failures", most, 0, 1) / 10, most)


def _require_ok(audit: Audit, seed: int) -> None:
    __tracebackhide__ = True
    if not audit.ok:
        error = AssertionError if audit.status == "failed" else Undecided
        raise error(
            f"{audit!r}\n\nSeed {seed}. If this test is meant to be so, as a unit test of an "
            'optimiser is, say why: allow_crime="reason", or @pytest.mark.allow_crime("reason").'
        )


def _recover(trial: SequentialTest, audit: Audit) -> Recovery:
    status, study = trial.run(), trial.study
    calls = audit.evidence.calls + trial.fits.calls
    result = Recovery(study.scenario.name, status, study.seed, calls, trial.checks())
    if status == "failed":
        result.causes.append(f"Likely cause: {likely_cause(result.deciding[0], trial, audit)}")
    elif status == "undecided":
        result.causes.extend(why_open(result.deciding, trial))
    elif trial.count < LONG_RUN and not trial.exact:
        result.notes.append(about_wild_fits(trial.count))
    if all(limit.bias is None for limit in trial.demands.limits.values()):
        result.notes.append("The bias was not judged: give rtol or atol.")
    return result
