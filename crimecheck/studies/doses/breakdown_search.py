"""The search behind `cc.breakdown`: guess from theory, bracket, then measure at the crossing."""

import contextlib
import math
from typing import Any

import numpy as np
import scipy

from crimecheck.core.errors import FitError
from crimecheck.discrepancy.anatomy import anatomy_of
from crimecheck.studies.doses.breakdown_crossing import WINDOW, crossing
from crimecheck.studies.doses.margins import Criterion
from crimecheck.studies.doses.point import FIRST_FITS, DosePoint, SearchSetup
from crimecheck.studies.ranges import Range

_GRID = np.linspace(0, 1, 9)
_FLANK = 0.28  # of the dose, on each side of the crossing: these trials give the slope
_SETTLE = 4 * FIRST_FITS
_ENOUGH_WITH_A_MODEL = 1100  # solver calls, if the interval is then near its goal


class Search:
    """`dose`, `interval` and `criterion` always hold the best answer so far."""

    def __init__(self, bench: SearchSetup, knob: str, span: Range, rtol: float) -> None:
        self.bench, self.knob, self.span, self.rtol = bench, knob, span, rtol
        self.direction = math.copysign(1, span.worst - span.off)
        self._trials: dict[float, DosePoint] = {}
        self._steepening = 0.0
        self.status, self.precise = "undecided", False
        self.dose: Any = None
        self.interval: tuple[Any, Any] = (span.off, span.worst)
        self.criterion: Criterion | None = None

    @property
    def trials(self) -> dict[float, DosePoint]:
        """Those that have fits, from off to worst."""
        doses = sorted(self._trials, key=self.span.progress)
        return {dose: self._trials[dose] for dose in doses if self._trials[dose].fits}

    def trial(self, dose: float) -> DosePoint:
        dose = self.span.nearest(dose)
        if dose not in self._trials:
            self._trials[dose] = DosePoint(self.bench, {self.knob: dose}, len(self._trials))
        return self._trials[dose]

    def beside(self, dose: float, offset: float) -> float:
        return dose + self.direction * offset * self.span.scale(dose)

    def run(self) -> None:
        guess = self._guess()
        if guess is not None:
            self._steepening = self._predicted_steepening(guess)
            for offset in (-_FLANK, _FLANK):
                self.trial(self.beside(guess, offset)).settle(_SETTLE)
        if not self._scan():
            return
        self._bisect()
        if not self.precise:
            self._sharpen(guess)

    def _guess(self) -> float | None:
        """The first crossing of the scores that the anatomy predicts, at one fit a dose."""
        scenario = self.bench.study({self.knob: self.span.off}, 0).scenario
        if scenario.model is None or scenario.truth_varies:
            return None
        known: dict[float, float] = {}

        def margin(share: float) -> float:
            if (dose := self.span.at(share)) not in known:
                known[dose] = self._predicted_margin(dose)
            return known[dose]

        for before, share in zip([None, *_GRID], _GRID, strict=False):
            if np.isnan(margin(share)) or (before is None and margin(share) < 0):
                return None
            if before is not None and margin(share) < 0:
                with contextlib.suppress(ValueError):  # a NaN on the way
                    root = scipy.optimize.brentq(margin, before, share, rtol=4e-3, disp=False)
                    return float(self.span.at(root))
                return None
        return None

    def _predicted_steepening(self, guess: float) -> float:
        doses = [self.beside(guess, offset) for offset in (-_FLANK, 0, _FLANK)]
        if self.span.whole or any(self.span.nearest(dose) != dose for dose in doses):
            return 0.0
        before, after = np.diff([self._predicted_margin(dose) for dose in doses])
        falls = before < 0 and after < 0
        return float(np.clip(np.log(after / before) / _FLANK, -4, 4)) if falls else 0.0

    def _predicted_margin(self, dose: float) -> float:
        self.bench.allowance.take(1)
        try:
            table = anatomy_of(self.bench.study({self.knob: dose}, 0)).table
        except FitError:
            return np.nan
        table = table.assign(
            rel_bias=table["bias"] / table["truth"].fillna(1.0).replace(0.0, np.nan),
            rmse=np.hypot(table["bias"], table["spread"]),
        )
        margins = [
            np.subtract(*scipy.special.ndtri([np.clip(table.at[name, score], 1e-9, 0.9999), limit]))
            if score == "coverage"
            else 1 - abs(table.at[name, score]) / limit
            for name, score, limit in self.bench.tolerances.criteria[:-1]
        ]
        return float(np.fmin.reduce(margins))

    def _bracket(self) -> tuple[float | None, float | None]:
        """The first dose that is plainly broken, and the last before it that is plainly sound."""
        sound = None
        for dose, trial in self.trials.items():
            if trial.broken:
                return sound, dose
            sound = dose if trial.sound else sound
        return sound, None

    def _scan(self) -> bool:
        """Whether some dose is plainly broken."""
        for dose in map(self.span.at, _GRID):
            sound, broken = self._bracket()
            if broken is not None:
                return True
            if sound is None or self.span.progress(dose) > self.span.progress(sound):
                self.trial(dose).settle(_SETTLE)
        while self._bracket()[1] is None:
            unclear = [trial for trial in self.trials.values() if not trial.sound]
            if not unclear:
                self.status, self.precise = "survives", True
                return False
            trial = min(unclear, key=lambda each: each.fits)
            trial.extend(trial.fits)
        return True

    def _bisect(self) -> None:
        """Narrow the bracket for as long as trials inside it give plain answers."""
        while True:
            sound, broken = self._bracket()
            if broken is None:
                return
            start = self.span.off if sound is None else sound
            self.status, self.criterion = "breaks", self.trials[broken].worst
            self.dose, self.interval = self._between(start, broken, 0.0), (start, broken)
            if broken == self.span.off:
                self.trials[broken].require_a_success()
                self.status, self.precise = "already-broken", True
                return
            if sound is None and self.span.off not in self.trials:
                self.trial(self.span.off).settle(_SETTLE)
                continue
            width, scale = abs(broken - start), self.span.scale(self.dose)
            if sound is not None and width <= max(self.rtol * scale, self.span.whole):
                if not (last := self.trials[sound]).certain:
                    last.extend(last.fits)
                    continue
                self.dose, self.precise = broken if self.span.whole else self.dose, True
                return
            dose = self.span.nearest(self._between(start, broken, 0.2))
            near = (abs(dose - each) < 0.1 * scale for each in self._unclear())
            if dose in self.trials or any(near):
                return
            self.trial(dose).settle(_SETTLE)

    def _unclear(self) -> list[float]:
        """The doses so near the limit that a regression will use more fits better."""
        worst = {dose: trial.margins[trial.worst] for dose, trial in self.trials.items()}
        return [
            dose
            for dose, trial in self.trials.items()
            if not (trial.sound or trial.broken)
            or (abs(worst[dose].margin) < 0.2 and abs(worst[dose].z) < 6)
        ]

    def _between(self, start: float, broken: float, guard: float) -> float:
        """Where the margins' chord crosses zero, kept `guard` of the way from each end."""
        before = self.trials[start].margins if start in self.trials else {}
        shares = [
            before[criterion].margin / (before[criterion].margin - after.margin)
            for criterion, after in self.trials[broken].margins.items()
            if criterion in before and after.margin < 0 < before[criterion].margin
        ]
        return start + float(np.clip(min(shares, default=0.5), guard, 1 - guard)) * (broken - start)

    def _sharpen(self, guess: float | None) -> None:
        def room() -> int:
            return -1 if guess is None else _ENOUGH_WITH_A_MODEL - self.bench.allowance.calls

        centre = self.dose
        while True:
            if not any(abs(centre - d) < _FLANK * self.span.scale(centre) for d in self._unclear()):
                self.precise = False
                self._bisect()  # plain answers on both sides: a jump, which no line would fit
                if self.precise:
                    return
                centre = self.dose
            if not 0 <= room() < _SETTLE:
                for side in (-1, 1):
                    self._flank(centre, side)
            centre, miss = self._estimate(centre)
            self.precise = miss <= 1
            if miss <= 0.8 or (miss <= 2 and 0 <= room() < FIRST_FITS):
                self.precise = True
                return
            count = max(self.bench.allowance.calls // 3, _SETTLE)
            offsets = np.abs(self._offsets(centre))
            nearest = list(self.trials)[offsets.argmin()] if offsets.min() < 0.05 else centre
            self.trial(nearest).extend(min(count, room() - 1) if room() >= FIRST_FITS else count)

    def _flank(self, centre: float, side: int) -> None:
        """See that this side has its share of the fits."""
        doses = [
            dose
            for dose, offset in zip(self.trials, side * self._offsets(centre), strict=True)
            if 0.6 * _FLANK < offset < WINDOW
        ]
        aim = self.beside(centre, side * _FLANK)
        flank = self.trial(min(doses, key=lambda dose: abs(dose - aim), default=aim))
        if flank.fits < (wanted := max(self.bench.allowance.calls // 12, FIRST_FITS)) / 1.5:
            flank.extend(max(wanted - flank.fits, FIRST_FITS // 2))

    def _offsets(self, centre: float) -> Any:
        return self.direction * (np.array(list(self.trials)) - centre) / self.span.scale(centre)

    def _estimate(self, centre: float) -> tuple[float, float]:
        """The crossing, and its interval's half-width as a share of the goal."""
        broken = self._bracket()[1]
        last = self.span.worst if broken is None else broken
        before = (d for d in self.trials if self.span.progress(d) < self.span.progress(last))
        first = [self.span.off, *(d for d in before if self.trials[d].certain)][-1]
        low, high = sorted((first, last))
        margins = [trial.margins for trial in self.trials.values()]
        for _ in range(3):
            offsets = self._offsets(centre)
            used = np.flatnonzero(np.abs(offsets) <= max(WINDOW, np.sort(np.abs(offsets))[1]))
            found = crossing(
                offsets[used].tolist(), [margins[index] for index in used], self._steepening
            )
            step = float(np.clip(found.offset, -WINDOW, WINDOW))
            centre, lower, upper = np.clip(
                [self.beside(centre, offset) for offset in (step, found.lower, found.upper)],
                low,
                high,
            ).tolist()
            if abs(step) < 0.02:
                break
        self.criterion = found.criterion if np.isfinite(found.offset) else self.criterion
        answers = [centre, lower, upper]
        if self.span.whole:  # the first count past the crossing
            answers = [int(self.direction * math.ceil(self.direction * each)) for each in answers]
        self.dose, self.interval = answers[0], (answers[1], answers[2])
        half = abs(answers[2] - answers[1]) / 2
        return centre, half / (self.rtol * self.span.scale(centre))
