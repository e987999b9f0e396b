"""The solver calls of one assertion, within its budget."""

import time
import warnings
from collections.abc import Iterator
from dataclasses import replace

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.layout import Layout, from_outputs, outputs
from crimecheck.core.outcomes import Outcomes, join
from crimecheck.execution.study import Study
from crimecheck.execution.workers import WorkerLost, Workers
from crimecheck.runner.replicates import outcomes_of, score_batch
from crimecheck.runner.variance.linearised import LinearisedSolver
from crimecheck.runner.variance.reduction import attempted, plan_controls

# What one fit in fifty falls into, one in three does at this noise. Five noises, each with both
# signs, miss it once in a hundred.
STRESS = 4.0
_STRESSED_FITS = 10
_MOST_TRUTHS = 12  # each costs several calls of the generator, which may be dear
_BATCH = 16  # fits at a time, for a solver that makes many at once


class Fits:
    """`deadline` is a reading of `time.monotonic`. `mirrored` holds the antithetic replicates."""

    def __init__(self, study: Study, workers: Workers, max_calls: int, deadline: float) -> None:
        self.study, self.workers = study, workers
        self.calls, self._max_calls, self._deadline = 0, max_calls, deadline
        self.step = _BATCH if study.fitter.batches else 1
        self._mirror, self.mirrored = study.but(antithetic=True), Outcomes()

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() >= self._deadline

    def _spend(self, wanted: int) -> int:
        count = 0 if self.out_of_time else max(min(wanted, self._max_calls - self.calls), 0)
        self.calls += count
        return count

    def stand_in(self) -> LinearisedSolver | None:
        """From the model, or else from the generator, whose slopes are usually much the same."""
        scenario, truth = self.study.scenario, self.study.first.truth
        if scenario.model is not None and self._spend(1):
            plan = plan_controls(self.study, self.workers)
            self.calls += plan.calls - 1
            return plan.stand_in
        if scenario.truth_varies or Layout.of(truth).size > _MOST_TRUTHS:
            return None
        try:
            return LinearisedSolver(self.study, scenario.generate, truth)
        except CrimecheckError:  # it has no slope
            return None

    def in_order(self) -> Iterator[Outcomes]:
        """Independent replicates, in the same steps whatever the number of workers."""
        start = 0
        while count := self._spend(self.step * max(len(self.workers.lanes), 1)):
            stop = start + count
            spans = [range(at, min(at + self.step, stop)) for at in range(start, stop, self.step)]
            parts = list(outcomes_of(self.study, spans, self.workers))
            for span in spans:
                yield join([part for part in parts if attempted(part)[0] in span])
            start = stop

    def mirror(self, wanted: int) -> bool:
        """Fit more of the first replicates with their noise negated. False if there is no room."""
        done, count = self.mirrored.attempted, self._spend(wanted)
        spans = [range(2 * pair + 1, 2 * pair + 2) for pair in range(done, done + count)]
        parts = outcomes_of(self._mirror, spans, self.workers)
        self.mirrored = join([self.mirrored, *(replace(part, fields={}) for part in parts)])
        return count > 0

    def stressed(self) -> Outcomes:
        """The first replicates with louder noise. They are no part of any score."""
        spans = [range(self._spend(_STRESSED_FITS))]
        chunks = self.workers.spread(self.study.parcel, _score_stressed, spans)
        return join(
            [replace(part, fields={}) for _, part in chunks if not isinstance(part, WorkerLost)]
        )


def _score_stressed(study: Study, start: int, stop: int) -> Outcomes:
    batch = study.but(antithetic=True).replicates.take(start, stop)
    clean = outputs(batch.clean)
    louder = {
        name: (clean[name] + STRESS * (data * 1.0 - clean[name])).astype(data.dtype)
        for name, data in outputs(batch.data).items()
    }
    with warnings.catch_warnings(action="ignore"):  # these data are none of the user's
        return score_batch(study, replace(batch, data=from_outputs(louder)))
