"""Fitting and scoring a study's replicates, here or in workers."""

import shlex
from collections.abc import Iterable, Iterator

import numpy as np

from crimecheck.core.errors import CrimecheckError, FitError
from crimecheck.core.layout import row_of
from crimecheck.core.outcomes import Failure, Outcomes, join
from crimecheck.core.signatures import name_of
from crimecheck.core.types import Parameters
from crimecheck.execution.piles import Fitted
from crimecheck.execution.replicates import Batch
from crimecheck.execution.simulation import missing_arguments
from crimecheck.execution.study import Study
from crimecheck.execution.workers import WorkerLost, Workers
from crimecheck.runner.order import why_misordered
from crimecheck.runner.same_solver import require_same_answers

# With no success yet, this many failures of a kind show that the fault is not in the data.
_HOPELESS = {"unreadable": 3, "timeout": 20, "crash": 20}

_NUMBERS_IN_BATCH = 2**20  # 8 MB of data
_BATCH_RANGE = 16, 4096
_MOST_SIMULATED_AT_ONCE = 128  # where each replicate costs a call of the generator


class NothingSucceeded(CrimecheckError):
    """No fit of a run could be scored. `in_twin` says whether that run was a twin."""

    in_twin = False


def batch_size(study: Study) -> int:
    """Replicates held at once. Batches start at its multiples, so that results repeat exactly."""
    block = study.replicates.block
    wanted = _room(study)
    if study.replicates.one_by_one:
        wanted = min(wanted, _MOST_SIMULATED_AT_ONCE)
    wanted = min(wanted, getattr(study.fitter.solver, "batch_size", wanted))
    return wanted // block * block or wanted


def _room(study: Study) -> int:
    return int(np.clip(_NUMBERS_IN_BATCH // study.replicates.numbers_each, *_BATCH_RANGE))


def score_batch(study: Study, batch: Batch) -> Outcomes:
    """Fit a batch and set the estimates beside their truths. Every row is scored, or has failed."""
    parts, failures = [], list(batch.failures)
    for sound in batch.sound_parts():
        for item in study.fitter.fit(sound):
            if not isinstance(item, Fitted):
                failures.append(item)
                continue
            whole = len(item.rows) == len(sound)
            target = sound.target if whole else row_of(sound.target, item.rows)
            parts.append(study.tabulator.tabulate(sound.start + item.rows, target, item.estimates))
    return join([*parts, Outcomes(failures=failures)])


def score_span(study: Study, start: int, stop: int) -> Outcomes:
    """The task that workers are given: replicates `start` to `stop`, a batch at a time."""
    # Single fits do not depend on their batch, and few long batches cost less than many short.
    singly = study.replicates.one_by_one and not study.fitter.batches
    size = _room(study) if singly else batch_size(study)
    cuts = [start, *range((start // size + 1) * size, stop, size), stop]
    batches = map(study.replicates.take, cuts, cuts[1:])
    return join([score_batch(study, batch) for batch in batches])


def outcomes_of(study: Study, spans: Iterable[range], workers: Workers) -> Iterator[Outcomes]:
    """The outcomes of these replicates, chunk by chunk as they finish."""
    _ = study.tabulator  # it checks the scenario, before any fit
    unit = batch_size(study) if study.fitter.batches else 1
    solver = f"{study.scenario.name}: {name_of(study.scenario.solver)}"
    early: list[Failure] | None = []  # the failures so far, until the first success
    for span, result in workers.spread(study.parcel, score_span, spans, unit):
        if isinstance(result, WorkerLost):
            result = Outcomes(failures=[Failure(span.start, result.kind, str(result))])
        elif result.replicate.size and solver not in workers.vouched_for:
            if workers.lanes:
                require_same_answers(study, span, result, score_batch)
            if study.twin is None and (refusal := why_misordered(study, result, workers)):
                raise NothingSucceeded(refusal)
            workers.vouched_for.add(solver)
        yield result
        early = None if early is None or result.replicate.size else early + result.failures
        for kind, count in _HOPELESS.items():
            if early and len(early) >= count and all(failure.kind == kind for failure in early):
                raise nothing_succeeded(study, early)


def nothing_succeeded(study: Study, failures: list[Failure]) -> NothingSucceeded:
    """The error for a run with no scores, which shows its first failure."""
    first = min(failures)
    error = NothingSucceeded(
        f"Every fit failed ({len(failures):,} tried). Replicate {first.replicate} "
        f"({first.kind}): {first.message}\n  {replay_command(study, first.replicate)}"
    )
    error.in_twin = study.twin is not None
    return error


def replay_command(study: Study, replicate: int) -> str:
    """What repeats one replicate alone: a shell command if there is one, otherwise a call."""
    origin, twin = study.scenario.origin, study.twin is not None
    if not origin or not origin.target or study.antithetic or not _are_literals(origin.knobs):
        options = {"twin": twin, "antithetic": study.antithetic}
        more = "".join(f", {option}=True" for option, is_on in options.items() if is_on)
        return f"cc.replay(scenario, {replicate}, seed={study.seed}{more})"
    words = ["crimecheck", "run", origin.target]
    for knob, value in origin.knobs.items():
        words += ["--set", f"{knob}={np.asarray(value).tolist()!r}"]
    if origin.solver:
        words += ["--solver", origin.solver]
    words += ["--seed", str(study.seed), "--replay", str(replicate)]
    if twin:
        words.append("--twin")
    return shlex.join(words)


def _are_literals(knobs: Parameters) -> bool:
    return all(value is None or np.isscalar(value) for value in knobs.values())


def twin_of(study: Study, workers: Workers) -> Study:
    """The same study with the crime committed on purpose."""
    if study.scenario.model is None:
        raise CrimecheckError(
            "The twin's data come from the solver's own forward model. Add model= to the "
            "Scenario: a function model(x, **parameters)."
        )
    nuisance: Parameters = {}
    if missing := missing_arguments(study.scenario, study.first.target):
        try:
            value = workers.call(study.parcel, _noise_free_fit)
            nuisance = {name: value[name] for name in missing}
        except (FitError, WorkerLost, KeyError) as error:
            raise CrimecheckError(
                f"The model takes {missing}, which the estimand lacks, and a fit to noise-free "
                f"data did not give them ({error}). Give them defaults in the model."
            ) from None
    twin = study.but(twin=nuisance)
    twin.replicates.take(0, 1)  # the model is checked before any fit
    return twin


def _noise_free_fit(study: Study) -> Parameters:
    return study.fitter.estimate(study.first.clean).value
