"""Fitting the same noise with and without a dose, so that the noise cancels in the difference."""

import functools
from typing import Any

import numpy as np

from crimecheck.core.batching import batched_model
from crimecheck.core.layout import Layout, stack
from crimecheck.core.outcomes import Failure, Outcomes, join
from crimecheck.core.seeds import Stream, preserved_globals, seed_globals, stream
from crimecheck.core.types import Array
from crimecheck.effects.noise import DistortedNoise
from crimecheck.effects.signal import Signal
from crimecheck.execution.replicates import Batch
from crimecheck.execution.study import Study
from crimecheck.execution.workers import WorkerLost, Workers
from crimecheck.noise.combined import covariance_of, is_symmetric
from crimecheck.runner.replicates import score_batch
from crimecheck.studies.allowance import Allowance
from crimecheck.studies.causes.residual_checks import FittedCurves, Inspection, raises_alarm
from crimecheck.studies.stress.directions import NO_DOSE, Direction
from crimecheck.studies.stress.finding import SILENT
from crimecheck.studies.stress.mimic import Mimic, learned, made_linear
from crimecheck.studies.stress.sample import DosedFits

ALPHA = 0.05  # the level at which the residual checks object, as in `detectability`

_BLOCK = 8  # replicates whose noise is drawn together
# The positions of this study's streams. They have two numbers, where a run's have one.
_FITTED, _POPULATION, _SMOOTH = 1, 2, 3
# The mimic's data sets: 4,000 give a coverage to 0.006. Large data get fewer, to bound the memory.
_POPULATION_SIZES, _POPULATION_VALUES = (2000, 4000), 2_000_000
_MOST_MIMICKED_DATA = 4000
# Values, 80 MB. The effects take turns, and each comes back to the doses that it has tried.
_CONTROLS_KEPT = 10_000_000
# The residuals of this many undosed fits are kept, and the checks are tried on this many rows.
_RESIDUALS_KEPT, _ROWS_CHECKED = 64, 1000


class PairedExperiment:
    """Makes a study's data at any dose and fits them. `baseline` holds the fits at no dose."""

    def __init__(
        self, study: Study, signal: Signal, workers: Workers, allowance: Allowance
    ) -> None:
        self.study, self.signal, self.workers, self.allowance = study, signal, workers, allowance
        self.layout = study.replicates.layout
        self.baseline = DosedFits(NO_DOSE, 0.0)
        self.mimic: Mimic | None = None
        self.inspection = None if study.scenario.model is None else Inspection(study, {}, 0)
        self._fitted_count = 0
        self._residuals: dict[int, Array] = {}  # of undosed fits, less the mimic's, by replicate
        # A search comes back to the same few doses, and a generator may be slow.
        self.clean = functools.lru_cache(maxsize=64)(self._clean)
        self.population = functools.lru_cache(maxsize=64)(self._population)

    def _clean(self, direction: Direction, size: float) -> Array:
        """Flat noise-free data. It raises CrimecheckError if the generator cannot make them."""
        clean = self.layout.flatten(self.signal.distorted(direction.on_signal(size)))
        return clean if direction.shape is None else clean + size * direction.shape

    def draw(self, direction: Direction, size: float, count: int, *position: int) -> Array:
        """Rows of flat data. One position gives the same random numbers at every dose."""
        noise = DistortedNoise(self.study.scenario.noise, direction.on_noise(size))
        clean, seed = self.clean(direction, size), self.study.seed
        if dose := direction.doses(size).get("smooth"):
            shapes = self.signal.smooth_errors(
                count, stream(seed, Stream.NOISE, _SMOOTH, *position)
            )
        with preserved_globals():
            seed_globals(seed, Stream.NOISE, hash(position))
            rng = stream(seed, Stream.NOISE, *position)
            data = self.layout.flatten(noise.sample(self.layout.unflatten(clean), count, rng))
        return np.asarray(data + dose * self.layout.flatten(shapes)) if dose else data

    def extend(self, sample: DosedFits, count: int) -> None:
        """Fit replicates until the sample has `count`. The baseline must have as many already."""
        start = sample.count
        self.allowance.take(count - start)
        blocks = range(start // _BLOCK, (count - 1) // _BLOCK + 1)
        drawn = [self.draw(sample.direction, sample.size, _BLOCK, _FITTED, b) for b in blocks]
        data = np.concatenate(drawn)[start - blocks[0] * _BLOCK :][: count - start]
        fitted = self._fit(data, start)
        if not start and sample is self.baseline:
            self._start_mimic(fitted, data)
        sample.outcomes = join([sample.outcomes, fitted.outcomes])
        controls = self.mimic.controls(data) if self.mimic else np.zeros((len(data), 0))
        sample.controls = np.concatenate([sample.controls, controls]) if start else controls
        self._note_residuals(sample, fitted, data[fitted.outcomes.replicate - start])

    def _fit(self, data: Array, start: int) -> FittedCurves:
        task = functools.partial(_fit_rows, data, start)
        span, parts = range(start, start + len(data)), []
        unit = len(data) if self.study.fitter.batches else 1
        for chunk, part in self.workers.spread(self.study.parcel, task, [span], unit):
            if isinstance(part, WorkerLost):
                part = _without_curves(
                    Outcomes(failures=[Failure(chunk.start, part.kind, str(part))])
                )
            parts.append((chunk.start, part))
        ordered = [part for _, part in sorted(parts, key=lambda pair: pair[0])]
        outcomes, filled = (
            join([p.outcomes for p in ordered]),
            [p for p in ordered if len(p.curves)],
        )
        if not filled:
            return _without_curves(outcomes)
        estimates, curves = (
            np.concatenate(rows) for rows in zip(*(p[2:] for p in filled), strict=True)
        )
        return FittedCurves(outcomes, filled[0].parameters, estimates, curves)

    def _start_mimic(self, fitted: FittedCurves, data: Array) -> None:
        """From the model if there is one, or else from the generator or the fits themselves."""
        self._fitted_count, study = fitted.parameters.size, self.study
        if self.layout.size > _MOST_MIMICKED_DATA or not fitted.outcomes.replicate.size:
            return
        if self.inspection is not None:
            model = self.inspection.model(fitted.parameters).one
            linear = made_linear(model, np.median(fitted.estimates, axis=0), self.layout.size)
        else:
            truth = Layout.of(study.first.truth)
            generator = batched_model(
                study.scenario.generator, study.scenario.x, truth, self.layout
            )
            linear = learned(data, fitted.outcomes) or made_linear(
                generator.one, truth.flatten(study.first.truth), self.layout.size
            )
        if linear is not None:
            noises = [covariance_of(study.scenario.noise, study.first.clean)]
            assumed = [self.inspection.covariance] if self.inspection else []
            self.mimic = Mimic(*linear, assumed + noises)
            values = self.population_size * self.mimic.controls(data[:1]).size
            self.population = functools.lru_cache(_CONTROLS_KEPT // values)(self._population)

    @functools.cached_property
    def population_size(self) -> int:
        return int(np.clip(_POPULATION_VALUES // self.layout.size, *_POPULATION_SIZES)) // 2 * 2

    def _many(self, direction: Direction, size: float) -> Array:
        """The mimic's data sets. The second half mirrors the first, where the noise allows."""
        if not is_symmetric(self.study.scenario.noise):
            return self.draw(direction, size, self.population_size, _POPULATION, 0)
        half = self.draw(direction, size, self.population_size // 2, _POPULATION, 0)
        return np.concatenate([half, 2 * self.clean(direction, size) - half])

    def _population(self, direction: Direction, size: float) -> Array:
        """The controls of many data sets at this dose. Without a mimic there are no columns."""
        if self.mimic is None:
            return np.zeros((2, 0))
        if direction.is_random or not self._noise_is_additive:
            return self.mimic.controls(self._many(direction, size))
        return np.asarray(self._controls_of_clean(self.clean(direction, size)))

    @functools.cached_property
    def _controls_of_clean(self) -> Any:
        assert self.mimic is not None
        return self.mimic.with_noise(self._many(NO_DOSE, 0.0) - self.clean(NO_DOSE, 0.0))

    @functools.cached_property
    def _noise_is_additive(self) -> bool:
        """Whether the errors stay as they are when the signal is a little weaker."""
        weaker = Direction({"gain": -1.0}, 0.1)
        before, after = [
            self.draw(weaker, size, _BLOCK, _FITTED, 0) - self.clean(weaker, size)
            for size in (0.0, weaker.worst)
        ]
        return bool(np.allclose(before, after, rtol=0, atol=1e-3 * before.std()))

    def _note_residuals(self, sample: DosedFits, fitted: FittedCurves, data: Array) -> None:
        if self.inspection is None or not len(fitted.curves):
            return
        residuals = self.inspection.covariance.whiten(data - fitted.curves)
        sample.alarms += self._alarms(residuals).tolist()
        beyond_mimic = residuals - self.mimic.residuals(data) if self.mimic else residuals
        for replicate, row in zip(fitted.outcomes.replicate, beyond_mimic, strict=True):
            if sample is self.baseline and replicate < _RESIDUALS_KEPT:
                self._residuals[replicate] = row.astype(np.float32)
            elif replicate in self._residuals:
                sample.misfit_sum = sample.misfit_sum + row - self._residuals[replicate]
                sample.misfit_count += 1

    def _alarms(self, residuals: Array) -> Array:
        assert self.inspection is not None
        return raises_alarm(
            self.inspection.of_residuals(residuals, self._fitted_count)[:, 2:], ALPHA
        )

    @property
    def checks_are_useless(self) -> bool:
        """Whether they object to most undosed fits, as they do to a regularised image's."""
        return bool(self.baseline.alarms and np.mean(self.baseline.alarms) >= SILENT)

    def noticed(self, sample: DosedFits, size: float) -> float:
        """How often the residual checks would object at `size`, which is near the sample's."""
        direction = sample.direction
        if not sample.alarms or (sample is not self.baseline and self.checks_are_useless):
            return np.nan
        if sample is self.baseline or (direction.is_random and self.mimic is None):
            return float(np.mean(sample.alarms))
        if self.mimic is None:
            residuals = np.array(list(self._residuals.values()))
        else:
            data = self.draw(direction, size, _ROWS_CHECKED, _POPULATION, 1)
            residuals = self.mimic.residuals(data) + np.mean(list(self._residuals.values()), axis=0)
        growth = (size / sample.size) ** direction.power
        misfit = growth * sample.misfit_sum / max(sample.misfit_count, 1)
        return float(self._alarms(residuals + misfit).mean())


def _without_curves(outcomes: Outcomes) -> FittedCurves:
    return FittedCurves(outcomes, Layout({}), np.zeros((0, 0)), np.zeros((0, 0)))


def _fit_rows(data: Array, first: int, study: Study, start: int, stop: int) -> FittedCurves:
    """A worker's task. The rows of `data` are the replicates from `first` onwards."""
    rows = study.replicates.layout.unflatten(data[start - first : stop - first].copy())
    batch = Batch(start, stack([study.first.target] * (stop - start)), rows, rows)
    if study.scenario.model is None:
        return _without_curves(score_batch(study, batch))
    return Inspection(study, {}, 0).fit(batch)
