"""The solver calls of one assertion, within its allowance."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from crimecheck.core.layout import copy_of, from_outputs, outputs
from crimecheck.core.outcomes import Failure, Outcomes, join
from crimecheck.core.seeds import preserved_globals
from crimecheck.core.types import Data, Function
from crimecheck.execution.study import Study
from crimecheck.execution.workers import WorkerLost, Workers
from crimecheck.runner.replicates import outcomes_of, score_batch, score_span
from crimecheck.runner.variance.linearised import LinearisedSolver
from crimecheck.runner.variance.means import attempted
from crimecheck.runner.variance.reduction import (
    generator_stand_in,
    plan_controls,
    why_noise_is_hidden,
)
from crimecheck.studies.allowance import Allowance

# Before a short run may pass, a few fits are made with the noise scaled by this factor, to expose
# a rare wrong minimum. One that traps 2% of ordinary fits traps about a third of these.
STRESS_NOISE_FACTOR = 4.0
_BATCH = 16  # fits at a time, for a solver that makes many at once
_NEW_NOISE = 10**9  # replicates from here on have noise that no run has used


class Fits:
    """Makes the fits that a `SequentialTest` asks for, and charges them to the allowance.

    decoy: if given, data that the solver fits before each replicate, so that whatever it
        remembers comes from another truth.
    mirrored: the first replicates again, with their noise negated.
    step: how many replicates are fitted at a time.
    """

    def __init__(
        self, study: Study, workers: Workers, allowance: Allowance, decoy: Data | None = None
    ) -> None:
        self.study, self.workers, self.allowance, self.decoy = study, workers, allowance, decoy
        self.step = _BATCH if study.fitter.batches and decoy is None else 1
        self.mirrored = Outcomes()
        self._extra_calls = study.fitter.extra_calls

    def _up_to(self, wanted: int, calls_each: int = 1) -> int:
        """As many of these fits as the allowance has room for, now charged to it."""
        count = int(min(wanted, self.allowance.left // calls_each))
        self.allowance.calls += count * calls_each
        return count

    def _charge_extra_calls(self) -> None:
        """A process's first fit may call the solver again, to learn its degrees of freedom."""
        made = self.study.fitter.extra_calls
        if self.workers.lanes:
            with contextlib.suppress(WorkerLost):
                made = self.workers.call(self.study.parcel, _extra_calls) * len(self.workers.lanes)
        self.allowance.calls += max(made - self._extra_calls, 0)
        self._extra_calls = max(made, self._extra_calls)

    def stand_in(self) -> LinearisedSolver | None:
        """The source of control variates: the model, or else the generator."""
        if why_noise_is_hidden(self.study):
            return None
        if self.study.scenario.model is None or not self.allowance.left:
            return generator_stand_in(self.study)
        plan = plan_controls(self.study, self.workers)
        self.allowance.calls += plan.calls
        self._charge_extra_calls()
        return plan.stand_in

    def in_order(self) -> Iterator[Outcomes]:
        """Independent replicates, in the same steps whatever the number of workers."""
        start, last = 0, self.study.most_replicates
        at_once = 1 if self.decoy is not None else self.step * max(len(self.workers.lanes), 1)
        while count := self._up_to(
            at_once if last is None else min(at_once, last - start), 1 if self.decoy is None else 2
        ):
            stop = start + count
            spans = [range(at, min(at + self.step, stop)) for at in range(start, stop, self.step)]
            if self.decoy is None:
                parts = list(outcomes_of(self.study, spans, self.workers))
            else:
                parts = [self._after(self.decoy, start)]
            if start == 0 or not self.workers.lanes:
                self._charge_extra_calls()
            for span in spans:
                yield join([part for part in parts if attempted(part)[0] in span])
            start = stop

    def _after(self, decoy: Data, replicate: int) -> Outcomes:
        try:
            outcomes: Outcomes = self.workers.call(
                self.study.parcel, _score_after, decoy, replicate, fits=2
            )
        except WorkerLost as lost:
            return Outcomes(failures=[Failure(replicate, lost.kind, str(lost))])
        return outcomes

    def again(self, replicates: list[int], decoy: Data | None = None) -> Outcomes:
        """These replicates as they are, each after the decoy if any. May raise `BudgetSpent`."""
        if decoy is None:
            self.allowance.take(len(replicates))
            return self._apart(score_span, replicates)
        self.allowance.take(2 * len(replicates))
        return join([self._after(decoy, replicate) for replicate in replicates])

    def mirror(self, wanted: int) -> bool:
        """Fit more of the first replicates with their noise negated. False if there is no room."""
        done, count = self.mirrored.attempted, self._up_to(wanted)
        second_halves = [2 * pair + 1 for pair in range(done, done + count)]
        self.mirrored = join([self.mirrored, self._apart(_score_paired, second_halves)])
        return count > 0

    def louder(self, replicates: Iterable[int]) -> Outcomes:
        """Each of these replicates with louder noise, and then with that negated.

        They are numbered 2r and 2r + 1, and are no part of any score. May raise `BudgetSpent`.
        """
        halves = [2 * replicate + half for replicate in replicates for half in (0, 1)]
        self.allowance.take(len(halves))
        return self._apart(_score_louder, halves)

    def at_truth_of(self, replicate: int, noises: range, paired: bool) -> Outcomes:
        """That replicate's truth with new noises; if `paired`, each is then negated too.

        They are no part of any score. May raise `BudgetSpent`.
        """
        each = 2 if paired else 1
        numbers = range(_NEW_NOISE + each * noises.start, _NEW_NOISE + each * noises.stop)
        self.allowance.take(len(numbers))
        return self._apart(partial(_score_at_truth_of, replicate, paired), list(numbers))

    def _apart(self, task: Function, replicates: list[int]) -> Outcomes:
        """Fits that stay out of the totals of fields."""
        spans, parts = [range(replicate, replicate + 1) for replicate in replicates], []
        for span, part in self.workers.spread(self.study.parcel, task, spans):
            if isinstance(part, WorkerLost):
                part = Outcomes(failures=[Failure(span.start, part.kind, str(part))])
            parts.append(replace(part, fields={}))
        return join(parts)


def _extra_calls(study: Study) -> int:
    return study.fitter.extra_calls


def _score_after(study: Study, decoy: Data, replicate: int) -> Outcomes:
    # What becomes of the decoy's own fit does not matter.
    with (
        preserved_globals(),
        warnings.catch_warnings(action="ignore"),
        contextlib.suppress(Exception, SystemExit),
    ):
        study.fitter.call(copy_of(decoy), replicate)
    return score_span(study, replicate, replicate + 1)


def _score_paired(study: Study, start: int, stop: int) -> Outcomes:
    return score_batch(study, study.but(antithetic=True).replicates.take(start, stop))


def _score_at_truth_of(
    replicate: int, paired: bool, study: Study, start: int, stop: int
) -> Outcomes:
    batch = study.replicates.at_truth_of(replicate, antithetic=paired).take(start, stop)
    return score_batch(study, batch)


def _score_louder(study: Study, start: int, stop: int) -> Outcomes:
    batch = study.but(antithetic=True).replicates.take(start, stop)
    clean = outputs(batch.clean)
    louder = {
        name: (clean[name] + STRESS_NOISE_FACTOR * (data * 1.0 - clean[name])).astype(data.dtype)
        for name, data in outputs(batch.data).items()
    }
    with warnings.catch_warnings(action="ignore"):  # these data are none of the user's
        return score_batch(study, replace(batch, data=from_outputs(louder)))
