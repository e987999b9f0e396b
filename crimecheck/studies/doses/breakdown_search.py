"""The search behind `cc.breakdown`: guess from theory, bracket, then measure at the crossing."""

import contextlib
import math
from typing import Any

import numpy as np
import pandas as pd
import scipy

from crimecheck.core.errors import FitError
from crimecheck.core.limits import Limit
from crimecheck.discrepancy.anatomy import anatomy_of
from crimecheck.execution.needs import Need
from crimecheck.execution.study import Study
from crimecheck.execution.workers import WorkerLost
from crimecheck.studies.doses.breakdown_crossing import WINDOW, crossing
from crimecheck.studies.doses.point import FIRST_FITS, DosePoint, SearchSetup
from crimecheck.studies.ranges import Range

# The shares of the range that are scanned. A break narrower than their spacing can be missed.
_GRID = np.linspace(0, 1, 9)
# The most fits for a point that only has to say on which side of the limit it lies.
_SETTLE = 4 * FIRST_FITS

# The rest of these are shares of the dose.
_FLANK = 0.28  # points this far on each side of the crossing give the slope
_NEAREST_FLANK = 0.6 * _FLANK  # a nearer one says too little of it
_GUESS_RTOL = 4e-3  # the theory's own error is larger than this
_SAME_PLACE = 0.05  # more fits go to a point this near the crossing, and not to a new one
_TOO_NEAR_TO_BISECT = 0.1  # a new point this near an unclear one would be unclear too
_CENTRED = 0.02  # a crossing that moves less than this needs no new regression

# A bisection keeps this share of the bracket from each end, so that it always narrows.
_GUARD = 0.2
# A point within this margin and this many errors of the limit is worth more in the regression.
_NEAR_MARGIN, _NEAR_Z = 0.2, 6
# The margin's slope is taken to change by no more than e to this power, over one dose.
_MOST_STEEPENING = 4
# Coverages are kept inside these, where the probit is finite.
_PROBIT_RANGE = 1e-9, 0.9999

# The interval's half-width is aimed at this share of `rtol`, so that the dose is within `rtol`
# more often than the interval's own 95%.
_AIM = 0.8
# With a model, so many calls are enough if the interval is then within twice its goal.
_ENOUGH_WITH_A_MODEL, _NEAR_ENOUGH = 1100, 2
# Each round adds a third of the calls made so far at the crossing, and keeps a twelfth on a flank.
_ROUND_SHARE, _FLANK_SHARE = 3, 12


class Search:
    """One knob's search. The allowance may end it at any fit, so `status`, `dose`, `interval` and
    `criterion` always hold the best answer so far.
    """

    def __init__(self, setup: SearchSetup, knob: str, knob_range: Range, rtol: float) -> None:
        self.setup, self.knob, self.knob_range, self.rtol = setup, knob, knob_range, rtol
        self.direction = math.copysign(1, knob_range.worst - knob_range.off)
        self._points: dict[float, DosePoint] = {}
        self._steepening = 0.0
        self.status, self.precise = "undecided", False
        self.dose: Any = None
        self.interval: tuple[Any, Any] = (knob_range.off, knob_range.worst)
        self.criterion: Limit | None = None

    @property
    def points(self) -> dict[float, DosePoint]:
        """Those that have fits, from off to worst."""
        doses = sorted(self._points, key=self.knob_range.progress)
        return {dose: self._points[dose] for dose in doses if self._points[dose].fits}

    def point(self, dose: float) -> DosePoint:
        """The point at this dose. Each has noise of its own, as the regression assumes."""
        dose = self.knob_range.nearest(dose)
        if dose not in self._points:
            self._points[dose] = DosePoint(self.setup, {self.knob: dose}, len(self._points))
        return self._points[dose]

    def beside(self, dose: float, offset: float) -> float:
        """The dose that lies further on by `offset`, a share of the dose."""
        return dose + self.direction * offset * self.knob_range.scale(dose)

    def run(self) -> None:
        """Guess, scan the range for a break, bisect, and then sharpen by regression."""
        guess = self._guess()
        if guess is not None:
            self._steepening = self._predicted_steepening(guess)
            for offset in (-_FLANK, _FLANK):
                self.point(self.beside(guess, offset)).settle(_SETTLE)
        if not self._scan():
            return
        self._bisect()
        if not self.precise:
            self._sharpen(guess)

    def _guess(self) -> float | None:
        """The first crossing of the scores that the anatomy predicts, at one fit a dose."""
        study = self.setup.study({self.knob: self.knob_range.off}, 0)
        has_one_signal = not study.why_not(Need.DETERMINISTIC, Need.REGULAR)
        if study.scenario.model is None or study.scenario.truth_varies or not has_one_signal:
            return None
        known: dict[float, float] = {}

        def margin(share: float) -> float:
            if (dose := self.knob_range.at(share)) not in known:
                known[dose] = self._predicted_margin(dose)
            return known[dose]

        for before, share in zip([None, *_GRID], _GRID, strict=False):
            if np.isnan(margin(share)) or (before is None and margin(share) < 0):
                return None
            if before is not None and margin(share) < 0:
                with contextlib.suppress(ValueError):  # a NaN on the way
                    root = scipy.optimize.brentq(
                        margin, before, share, rtol=_GUESS_RTOL, disp=False
                    )
                    return float(self.knob_range.at(root))
                return None
        return None

    def _predicted_steepening(self, guess: float) -> float:
        """How fast the margin's slope grows near the guess, so the regression can undo it."""
        doses = [self.beside(guess, offset) for offset in (-_FLANK, 0, _FLANK)]
        if self.knob_range.whole or any(self.knob_range.nearest(dose) != dose for dose in doses):
            return 0.0
        before, after = np.diff([self._predicted_margin(dose) for dose in doses])
        falls = before < 0 and after < 0
        return (
            float(np.clip(np.log(after / before) / _FLANK, -_MOST_STEEPENING, _MOST_STEEPENING))
            if falls
            else 0.0
        )

    def _predicted_margin(self, dose: float) -> float:
        """The least margin that the linear theory expects, from one fit to noise-free data."""
        self.setup.allowance.take(1)
        study = self.setup.study({self.knob: dose}, 0)
        try:
            table = self.setup.workers.call(study.parcel, _predicted_scores)
        except (FitError, WorkerLost):
            return np.nan
        margins = [np.nan]
        for limit in self.setup.tolerances.limits:
            if limit.key == "min_coverage":
                coverage = np.clip(table.at[limit.parameter, "coverage"], *_PROBIT_RANGE)
                margins.append(np.subtract(*scipy.special.ndtri([coverage, limit.value])))
            elif limit.score in ("bias", "rel_bias", "rmse"):
                margins.append(1 - abs(table.at[limit.parameter, limit.score]) / limit.value)
        return float(np.fmin.reduce(margins))

    def _bracket(self) -> tuple[float | None, float | None]:
        """The first dose that is plainly broken, and the last before it that is plainly sound."""
        sound = None
        for dose, point in self.points.items():
            if point.broken:
                return sound, dose
            sound = dose if point.sound else sound
        return sound, None

    def _scan(self) -> bool:
        """Whether some dose is plainly broken."""
        for dose in map(self.knob_range.at, _GRID):
            sound, broken = self._bracket()
            if broken is not None:
                return True
            if sound is None or self.knob_range.progress(dose) > self.knob_range.progress(sound):
                self.point(dose).settle(_SETTLE)
        while self._bracket()[1] is None:
            unclear = [point for point in self.points.values() if not point.sound]
            if not unclear:
                self.status, self.precise = "survives", True
                return False
            point = min(unclear, key=lambda point: point.fits)
            point.extend(point.fits)
        return True

    def _bisect(self) -> None:
        """Narrow the bracket for as long as points inside it give plain answers."""
        while True:
            sound, broken = self._bracket()
            if broken is None:
                return
            start = self.knob_range.off if sound is None else sound
            self.status, self.criterion = "breaks", self.points[broken].worst
            self.dose, self.interval = self._between(start, broken, 0.0), (start, broken)
            if broken == self.knob_range.off:
                self.points[broken].require_a_success()
                self.status, self.precise = "already-broken", True
                return
            if sound is None and self.knob_range.off not in self.points:
                self.point(self.knob_range.off).settle(_SETTLE)
                continue
            width, scale = abs(broken - start), self.knob_range.scale(self.dose)
            if sound is not None and width <= max(self.rtol * scale, self.knob_range.whole):
                if not (last := self.points[sound]).certain:
                    last.extend(last.fits)
                    continue
                self.dose, self.precise = broken if self.knob_range.whole else self.dose, True
                return
            dose = self.knob_range.nearest(self._between(start, broken, _GUARD))
            near = (abs(dose - other) < _TOO_NEAR_TO_BISECT * scale for other in self._unclear())
            if dose in self.points or any(near):
                return
            self.point(dose).settle(_SETTLE)

    def _unclear(self) -> list[float]:
        """The doses so near the limit that a regression will use more fits better."""
        worst = {dose: point.margins[point.worst] for dose, point in self.points.items()}
        return [
            dose
            for dose, point in self.points.items()
            if not (point.sound or point.broken)
            or (abs(worst[dose].margin) < _NEAR_MARGIN and abs(worst[dose].z) < _NEAR_Z)
        ]

    def _between(self, start: float, broken: float, guard: float) -> float:
        """Where the margins' chord crosses zero, kept `guard` of the way from each end."""
        before = self.points[start].margins if start in self.points else {}
        shares = [
            before[criterion].margin / (before[criterion].margin - after.margin)
            for criterion, after in self.points[broken].margins.items()
            if criterion in before and after.margin < 0 < before[criterion].margin
        ]
        return start + float(np.clip(min(shares, default=0.5), guard, 1 - guard)) * (broken - start)

    def _sharpen(self, guess: float | None) -> None:
        """Add fits at the crossing and on its flanks, until the interval is narrow enough."""

        def room() -> int:
            """The calls left of those that should be enough; negative where none is set."""
            return -1 if guess is None else _ENOUGH_WITH_A_MODEL - self.setup.allowance.calls

        centre = self.dose
        while True:
            if not any(
                abs(centre - d) < _FLANK * self.knob_range.scale(centre) for d in self._unclear()
            ):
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
            if miss <= _AIM or (miss <= _NEAR_ENOUGH and 0 <= room() < FIRST_FITS):
                return
            count = max(self.setup.allowance.calls // _ROUND_SHARE, _SETTLE)
            offsets = np.abs(self._offsets(centre))
            nearest = list(self.points)[offsets.argmin()] if offsets.min() < _SAME_PLACE else centre
            self.point(nearest).extend(min(count, room() - 1) if room() >= FIRST_FITS else count)

    def _flank(self, centre: float, side: int) -> None:
        """See that this side has its share of the fits."""
        doses = [
            dose
            for dose, offset in zip(self.points, side * self._offsets(centre), strict=True)
            if _NEAREST_FLANK < offset < WINDOW
        ]
        aim = self.beside(centre, side * _FLANK)
        flank = self.point(min(doses, key=lambda dose: abs(dose - aim), default=aim))
        wanted = max(self.setup.allowance.calls // _FLANK_SHARE, FIRST_FITS)
        if flank.fits < wanted * 2 / 3:  # a top-up of less than a third is not worth a round
            flank.extend(max(wanted - flank.fits, FIRST_FITS // 2))

    def _offsets(self, centre: float) -> Any:
        """Each point's distance past `centre`, as a share of that dose."""
        return (
            self.direction * (np.array(list(self.points)) - centre) / self.knob_range.scale(centre)
        )

    def _estimate(self, centre: float) -> tuple[float, float]:
        """The crossing, and its interval's half-width as a share of the goal."""
        broken = self._bracket()[1]
        last = self.knob_range.worst if broken is None else broken
        before = (
            d for d in self.points if self.knob_range.progress(d) < self.knob_range.progress(last)
        )
        first = [self.knob_range.off, *(d for d in before if self.points[d].certain)][-1]
        low, high = sorted((first, last))
        margins = [point.margins for point in self.points.values()]
        for _ in range(3):  # the window follows the crossing, which soon stops moving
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
            if abs(step) < _CENTRED:
                break
        self.criterion = found.criterion if np.isfinite(found.offset) else self.criterion
        answers = [centre, lower, upper]
        if self.knob_range.whole:  # the first count past the crossing
            answers = [int(self.direction * math.ceil(self.direction * end)) for end in answers]
        self.dose, self.interval = answers[0], (answers[1], answers[2])
        half = abs(answers[2] - answers[1]) / 2
        return centre, half / (self.rtol * self.knob_range.scale(centre))


def _predicted_scores(study: Study) -> pd.DataFrame:
    """The anatomy's forecast, under the names of a run's scores."""
    table = anatomy_of(study).table
    return table.assign(
        rel_bias=table["bias"] / table["truth"].fillna(1.0).replace(0.0, np.nan),
        rmse=np.hypot(table["bias"], table["spread"]),
    )
