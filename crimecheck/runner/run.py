"""`cc.run` and `cc.replay`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from crimecheck.core.errors import CrimecheckError, require_count
from crimecheck.core.estimate import Estimate
from crimecheck.core.layout import row_of
from crimecheck.core.outcomes import Outcomes
from crimecheck.core.registry import ScenarioLike, as_recipe
from crimecheck.core.scenario import DEFAULT_REPLICATES, Scenario
from crimecheck.detection.judge import Audit, require_reason
from crimecheck.detection.scenario.audit import audit_study, deferred_audit
from crimecheck.execution.study import Study
from crimecheck.execution.workers import Workers
from crimecheck.noise.combined import is_built_in
from crimecheck.noise.independent import Gaussian
from crimecheck.runner.gathering import gathered
from crimecheck.runner.holdout import held_out, is_held_out
from crimecheck.runner.replicates import nothing_succeeded, outcomes_of, twin_of
from crimecheck.runner.result import TWIN_WAIVER, Run
from crimecheck.runner.stored import RunCache, keeping
from crimecheck.runner.variance.heavy_noise import (
    NOTABLE_SHARE,
    about_heavy_noise,
    share_met_by_run,
)
from crimecheck.runner.variance.reduction import plan_reduction
from crimecheck.scoring.summary import summarise
from crimecheck.storage.database import StorePath

MAX_ROWS = 100_000_000  # replicates × parameters


def run(
    scenario: ScenarioLike,
    replicates: int | None = None,
    *,
    seed: int = 0,
    n_jobs: int = 1,
    level: float = 0.95,
    timeout: float | None = None,
    twin: bool = False,
    variance_reduction: bool = False,
    rebuild: bool = False,
    allow_crime: str | None = None,
    store: StorePath | None = None,
    fresh: bool = False,
    holdout: bool = False,
    scheduler: Any = None,
    keep_fields: bool = False,
) -> Run:
    """Fit `replicates` simulated data sets, and score how well the truth comes back.

    Parameters
    ----------
    scenario
        A `Scenario`, its function, or its registered name.
    replicates
        By default the registered number, or 1,000; or all of a list of truths, if nothing else
        varies.
    seed
        Fixes the data, whatever the solver or the number of workers.
    n_jobs
        Worker processes; -1 for one a core.
    level
        The confidence level of the intervals that are scored.
    timeout
        Seconds for one fit. With it or several workers, a fit that hangs or kills its process
        costs that replicate alone.
    twin
        Also run with data from `model` and `assumed_noise`, on the same random numbers.
    variance_reduction
        Smaller Monte Carlo errors from as many fits, for a smooth solver.
    rebuild
        Give each fit a new solver, for one that carries state from fit to fit.
    allow_crime
        The reason for waiving the audit.
    store
        A file that keeps the run. What it holds already is not fitted again, unless something has
        changed that could change a result.
    fresh
        Fit everything again, whatever the store holds.
    holdout
        Use seeds and truths that other runs never see. The store counts each look.
    scheduler
        A Dask scheduler's address, a cluster or a client, in place of `n_jobs`.
    keep_fields
        Keep every reconstruction of a field, and not only their scores.

    Returns
    -------
    Run
        With `.summary`, `.replicates`, `.failures`, `.audit` and `.twin`.

    Notes
    -----
    A failure's kind is `simulation`, `exception`, `unsuccessful`, `non-finite`, `unreadable`,
    `timeout` or `crash`. A run in which no fit succeeds is an error. For a solver that cannot be
    pickled, pass the scenario function, which each worker then calls itself.

    A stored run is reused only if its fingerprint is unchanged, and up to three of its replicates,
    fitted again, agree to 1e-4 of the typical error. The fingerprint covers the code that the
    scenario can reach, the values that it captures, the files and environment variables that it
    reads, what has been set on the installed modules that it uses, the versions of Python and all
    packages, and the run's settings. It leaves out comments, the git commit and the number of
    workers. Several processes may write to one store, on a file system whose locks work.

    A holdout moves each fixed truth by 5% to 15% (less where that would change the data by over
    30%), and is refused for a list of truths.

    Examples
    --------
    >>> import numpy as np, crimecheck as cc
    >>> scenario = cc.Scenario(
    ...     truth={"mean": 1.0},
    ...     x=100,
    ...     generator=lambda n, rng, mean: rng.exponential(mean, n),
    ...     noise=None,
    ...     solver=lambda n, y: {"mean": np.median(y)},
    ... )
    >>> round(float(cc.run(scenario, 200).summary.bias["mean"]), 1)  # ln 2 − 1
    -0.3
    """
    require_store(store, holdout)
    source = scenario if isinstance(scenario, Scenario) else as_recipe(scenario)
    with (
        workers_for(n_jobs, timeout, scheduler) as workers,
        keeping(store, None, fresh) as keeper,
    ):
        try:
            study = study_of(source, seed, level, timeout, rebuild, holdout)
            return run_study(
                study.but(keep_fields=True) if keep_fields else study,
                replicates,
                workers,
                twin=twin,
                variance_reduction=variance_reduction,
                allow_crime=allow_crime,
                keeper=keeper,
            )
        except CrimecheckError as error:
            if keeper is not None:
                keeper.note_error(source.name, holdout, error)
            raise


def require_store(store: StorePath | None, holdout: bool) -> None:
    if holdout and store is None:
        raise CrimecheckError("A holdout needs a store, to count the looks: add --store runs.db.")


def workers_for(n_jobs: int, timeout: float | None, scheduler: Any) -> Workers:
    if scheduler is None:
        return Workers(n_jobs, timeout)
    from crimecheck.execution.dask_lane import DaskWorkers

    return DaskWorkers(scheduler, timeout)


def study_of(
    source: ScenarioLike,
    seed: int,
    level: float,
    timeout: float | None,
    rebuild: bool,
    holdout: bool,
) -> Study:
    """The study to run, on its holdout seed and truths if that is asked for."""
    study = Study.of(source, seed, level, timeout, rebuild)
    if is_held_out(seed) and not holdout:
        raise CrimecheckError(f"The seed {seed} is kept for holdouts. Choose a smaller one.")
    return held_out(study) if holdout else study


def run_study(
    study: Study,
    replicates: int | None,
    workers: Workers,
    *,
    twin: bool = False,
    variance_reduction: bool = False,
    allow_crime: str | None = None,
    keeper: RunCache | None = None,
) -> Run:
    """`run`, on workers that are up already."""
    require_reason(allow_crime)
    count = checked_length(study, replicates)
    if keeper is not None:
        if twin and study.scenario.model is None:
            twin_of(study, workers)  # it says what is missing, before any fit
        reduce = variance_reduction
        kept = keeper.run(study, count, workers, twin=twin, reduce=reduce, waiver=allow_crime)
        notes = _about_noise(kept) + _about_data(study, kept.twin.study if kept.twin else None)
        return replace(kept, notes=kept.notes + notes)
    twin_study = twin_of(study, workers) if twin else None
    if study.fitter.batches and not workers.lanes:
        # For a batched solver the audit can cost as much as the run, so it waits until read.
        get_audit = deferred_audit(study, allow_crime)
    else:
        get_audit = partial(_known, audit_study(study, workers, allow_crime))
    result = _scored(study, count, workers, variance_reduction, get_audit)
    result = replace(
        result, notes=result.notes + _about_noise(result) + _about_data(study, twin_study)
    )
    if twin_study is None:
        return result
    twin_audit = deferred_audit(twin_study, TWIN_WAIVER)
    return replace(result, twin=_scored(twin_study, count, workers, variance_reduction, twin_audit))


def _scored(
    study: Study, count: int, workers: Workers, reduce: bool, get_audit: Callable[[], Audit]
) -> Run:
    if not reduce:
        outcomes = collect(study, count, workers)
        return Run(study, outcomes, summarise(outcomes), get_audit)
    reduction = plan_reduction(study, workers)
    outcomes = collect(reduction.study, count, workers)
    summary, notes = reduction.summarise(outcomes)
    return Run(reduction.study, outcomes, summary, get_audit, notes=notes)


def _known(audit: Audit) -> Audit:
    return audit


def checked_length(study: Study, replicates: int | None) -> int:
    """The number of replicates to make: the one asked for, or else the default."""
    if replicates is None:
        origin = study.scenario.origin
        replicates = origin.replicates if origin else DEFAULT_REPLICATES
        replicates = min(replicates, study.most_replicates or replicates)
    count = require_count("replicates", replicates, 1, MAX_ROWS // len(study.tabulator.shapes))
    study.replicates.require_length(count)
    return count


def collect(study: Study, count: int, workers: Workers) -> Outcomes:
    """The first `count` replicates. It is an error if none succeeds."""
    outcomes = gathered(study, count, outcomes_of(study, [range(count)], workers), Outcomes())
    if not outcomes.replicate.size:
        raise nothing_succeeded(study, outcomes.failures)
    return outcomes


def _about_noise(run: Run) -> list[str]:
    share = share_met_by_run(run.study, run.outcomes.attempted)
    return [about_heavy_noise(share)] if share < NOTABLE_SHARE else []


def _about_data(study: Study, twin: Study | None) -> list[str]:
    """What a reader should know of how the data were made."""
    notes = []
    if not study.is_repeatable:
        notes.append(
            "The generator draws from a source that cannot be seeded, so this run cannot be "
            "replayed, and workers may repeat one another's draws. Draw from a parameter rng, or "
            "give an external program {seed}."
        )
    if twin is None or study.scenario.assumed_noise is not None or twin.replicates.noise is None:
        return notes
    noise = twin.replicates.noise
    parts = noise.values() if isinstance(noise, dict) else [noise]
    if all(isinstance(part, Gaussian) for part in parts):
        belief = f"white Gaussian noise of the same variance: {noise!r}"
    else:
        shown = repr(noise) if is_built_in(noise) else "the scenario's noise"
        belief = f"the data's own kind of noise: {shown}"
    return [
        *notes,
        f"No assumed_noise was given, so the twin takes the solver to believe in {belief}.",
    ]


def replay(
    scenario: ScenarioLike,
    replicate: int,
    *,
    seed: int = 0,
    level: float = 0.95,
    twin: bool = False,
    antithetic: bool = False,
) -> Estimate:
    """Fit one replicate of a run again, in this process. The solver's own errors are not caught.

    Parameters
    ----------
    scenario, seed, level
        As the run had them.
    replicate
        Its number, from 0.
    twin
        Take the replicate of the run's twin.
    antithetic
        Whether the run was made in pairs, as its `.failures` then say.

    Returns
    -------
    Estimate
        The solver's answer, as the run read it.

    Examples
    --------
    >>> import crimecheck as cc
    >>> scenario = cc.Scenario(
    ...     truth=[{"a": 1.0}, {"a": 5.0}],
    ...     x=None,
    ...     model=lambda x, a: [2 * a],
    ...     noise=None,
    ...     solver=lambda x, y: {"a": y[0] / 2},
    ... )
    >>> float(cc.replay(scenario, 1).value["a"])
    5.0
    """
    replicate = require_count("replicate", replicate, 0)
    study = study_of(
        scenario, seed, level, None, False, is_held_out(require_count("seed", seed, 0))
    )
    study = study.but(antithetic=antithetic)
    study = twin_of(study, Workers()) if twin else study
    batch = study.replicates.take(replicate, replicate + 1)
    if batch.failures:
        raise CrimecheckError(f"This replicate has no data. {batch.failures[0].message}")
    return study.fitter.replay(row_of(batch.data, 0), replicate)
