"""One effect by `breakdown`'s own search, for solvers and scenarios that no forecast can follow."""

import contextlib
from dataclasses import dataclass, replace

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.registry import Recipe
from crimecheck.execution.needs import Need
from crimecheck.execution.parcel import Pickled
from crimecheck.execution.study import Study
from crimecheck.execution.workers import WorkerLost, Workers
from crimecheck.studies.allowance import Allowance, BudgetSpent
from crimecheck.studies.causes.residual_checks import Inspection, raises_alarm
from crimecheck.studies.doses.breakdown import Breakdown, search_range
from crimecheck.studies.doses.margins import Tolerances
from crimecheck.studies.doses.point import DosePoint, SearchSetup
from crimecheck.studies.ranges import Range, study_at
from crimecheck.studies.stress.directions import Direction, dosed
from crimecheck.studies.stress.experiment import ALPHA
from crimecheck.studies.stress.finding import EffectFinding

# A dose within 15% moves a coverage of 85% by about 0.03.
_RTOL = 0.15
# The other sign often breaks at the same dose, where no number of fits could tell them apart.
_CLEAR_OF_THE_BEST = 0.75
_KEPT_FOR_NOTICING = 0.1
_FITS_FOR_NOTICING = 48  # enough to tell "seldom" from "mostly"
# A glance bisects a ladder of doses, which reaches from the worst to about a thousandth of it. Its
# few fits at each show only a gross breach, such as intervals that miss more often than not.
_RUNGS, _RUNG_RATIO, _GLANCE_FITS = 7, 3.0, 8
CALLS_TO_GLANCE = 3 * _GLANCE_FITS
# A generator that cannot make the worst dose is tried at half of it, this many times.
_HALVINGS = 20


@dataclass(frozen=True)
class PlainSearch:
    """What the searches of one stress test share."""

    study: Study
    tolerances: Tolerances
    workers: Workers
    allowance: Allowance

    def setup(self, direction: Direction) -> SearchSetup:
        """For points along this direction, whose knob is `size`."""
        recipe, study = dosed(self.study.source, direction), self.study
        return SearchSetup(
            recipe, self.tolerances, study.seed, study.level, self.workers, self.allowance
        )

    def find(self, directions: list[Direction]) -> EffectFinding:
        """The direction that breaks first. Each is searched only to below the best dose so far."""
        best, results = EffectFinding(), []
        for index, direction in enumerate(directions):
            setup = self.setup(direction)
            ceiling = _CLEAR_OF_THE_BEST * best.size if best.status == "breaks" else direction.worst
            if not (worst := _largest_possible(setup.recipe, min(ceiling, direction.worst))):
                continue
            # The first direction has the longest way to go, and a share is kept for the checks.
            with self.allowance.keeping(0.5 if index + 1 < len(directions) else _KEPT_FOR_NOTICING):
                found = search_range(setup, "size", Range(0.0, worst), _RTOL)
            results.append(found)
            if found.status == "already-broken":
                return EffectFinding("already-broken", direction, 0.0, (0.0, 0.0), found.criterion)
            if found.dose is not None and found.interval is not None:
                best = EffectFinding(
                    "breaks", direction, found.dose, found.interval, found.criterion
                )
        if best.status == "breaks":
            lower = min(best.interval[0], *map(_safe_below, results))
            precise = all(found.precise for found in results)
            noticed = self._noticed(best)
            return replace(
                best, interval=(lower, best.interval[1]), noticed=noticed, precise=precise
            )
        if results and all(found.survives for found in results):
            tried = min(found.range.worst for found in results)
            return EffectFinding("survives", directions[0], tried, precise=True)
        return best

    def glance(self, direction: Direction) -> EffectFinding:
        """A dose that plainly breaks the solver, for a budget that is too small to find the least.

        A smaller dose must be seen to do less harm, or the effect might not be the cause.
        """
        setup, found = self.setup(direction), EffectFinding()
        worst = _largest_possible(setup.recipe, direction.worst)
        broken, unbroken = -1, _RUNGS  # rungs, counted down from the worst dose
        with contextlib.suppress(BudgetSpent):
            while worst and unbroken - broken > 1:
                rung = (broken + unbroken) // 2
                size = worst / _RUNG_RATIO**rung
                point = DosePoint(setup, {"size": size}, rung, reduce=False)
                point.extend(_GLANCE_FITS)
                if point.broken:
                    broken = rung
                    found = EffectFinding("breaks", direction, size, (0.0, size), point.worst)
                else:
                    unbroken = rung
        return found if unbroken < _RUNGS else EffectFinding()

    def _noticed(self, finding: EffectFinding) -> float:
        study = self.setup(finding.direction).study({"size": finding.size}, 0)
        if (
            study.scenario.model is None
            or study.scenario.noise is None
            or study.why_not(Need.REGULAR)
        ):
            return np.nan
        with contextlib.suppress(BudgetSpent, WorkerLost):
            count = self.allowance.take(_FITS_FOR_NOTICING, _FITS_FOR_NOTICING // 3)
            inspection = Pickled(Inspection(study, {}, 0))
            _, rows = self.workers.call(inspection, Inspection.check, 0, count, fits=count)
            # A fit that failed does not go unnoticed.
            return float(1 - np.sum(~raises_alarm(rows[:, 3:], ALPHA)) / count)
        return np.nan


def _safe_below(found: Breakdown) -> float:
    """The size below which this direction was shown not to break the solver."""
    if found.survives:
        return found.range.worst
    return found.interval[0] if found.interval else 0.0


def _largest_possible(recipe: Recipe, size: float) -> float:
    for _ in range(_HALVINGS):
        with contextlib.suppress(CrimecheckError):
            study_at(recipe, {"size": size}, 0).replicates.take(0, 1)
            return size
        size /= 2
    return 0.0
