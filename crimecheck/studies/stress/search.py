"""Following the forecast to the dose at which one effect breaks the solver."""

import math

from crimecheck.studies.doses.point import SOUND_Z
from crimecheck.studies.stress.directions import Direction
from crimecheck.studies.stress.finding import EffectFinding
from crimecheck.studies.stress.path import TO_SURVIVE, DosePath, DoseReferee, Irregular, Z, closest

# Paired fits: for a first look, to show that another sign is no worse, and at a dose that breaks.
_FIRST, _FOR_A_RIVAL, _TO_BREAK = 2, 4, 8
MOST_PAIRS, MOST_UNDOSED = 128, 512
# The error wanted of a margin. It is 0.01 in a coverage of 85%, and about 5% in its dose.
_GOAL = 0.045
# More fits are of little use once a margin's error is within this factor of the mimic's own.
_NO_GAIN = 1.3
# The forecast's own form may be this far out, as a share of the dose.
_MODEL_ERROR = 0.03


class EffectSearch:
    """One effect's directions. Each `step` makes a few fits, so that all effects advance alike."""

    def __init__(self, referee: DoseReferee, directions: list[Direction]) -> None:
        self.referee = referee
        self.paths = [path for path in (DosePath(referee, d) for d in directions) if path.worst]

    def step(self) -> bool:
        """Whether there was anything left to fit. It may raise `Irregular` or `BudgetSpent`."""
        lead = min(self.paths, key=DosePath.crossing)
        size = lead.crossing()
        if size == 0:
            raise Irregular
        if size == math.inf:
            return any(self._show_survival(path) for path in self.paths)
        if self._reach(lead, size, _FIRST):
            return True
        rivals = [path for path in self.paths if path is not lead]
        # A rival's first look comes before the lead's later ones, which it might make needless.
        return (
            any(
                self._reach(path, min(size, path.worst), _FIRST)
                for path in rivals
                if not path.samples
            )
            or self._reach(lead, size, _TO_BREAK)
            or self._sharpen(lead, size, _GOAL)
            or any(self._reach(path, min(size, path.worst), _FOR_A_RIVAL) for path in rivals)
        )

    def _reach(self, path: DosePath, size: float, count: int) -> bool:
        """One step towards having `count` fits near this size, if one is needed."""
        sample = path.near(size)
        if sample is None:
            towards = path.next_size(size)
            path.fit(size if path.near(towards) else towards, _FIRST)
        elif sample.count < count:
            path.fit(size, 2 * sample.count)
        else:
            return False
        return True

    def _show_survival(self, path: DosePath) -> bool:
        return self._reach(path, path.worst, TO_SURVIVE) or self._sharpen(path, path.worst, 0.0)

    def _sharpen(self, path: DosePath, size: float, goal: float) -> bool:
        """Double the fits that limit the closest margin, unless it is safe or known to `goal`."""
        limit, margin = closest(path.margins(size))
        by_pairs = path.margins(size, ["pairs"])[limit].mcse
        by_baseline = path.margins(size, ["baseline"])[limit].mcse
        by_mimic = path.margins(size, [])[limit].mcse
        sample, baseline = path.near(size), self.referee.experiment.baseline
        if margin.z > SOUND_Z or margin.mcse <= max(goal, _NO_GAIN * by_mimic) or sample is None:
            return False
        if by_pairs > by_baseline and sample.count < MOST_PAIRS:
            path.fit(size, 2 * sample.count)
        elif by_pairs <= by_baseline and baseline.count < MOST_UNDOSED:
            self.referee.grow_baseline()
        else:
            return False
        return True

    def finding(self) -> EffectFinding:
        """The best answer so far. Nothing is claimed of a dose on the mimic's word alone."""
        lead = min(self.paths, key=DosePath.crossing)
        size = lead.crossing()
        if not lead.samples or size == 0:
            return EffectFinding()
        lower = min(path.lower_bound(size) for path in self.paths) * (1 - _MODEL_ERROR)
        if size == math.inf:
            if lower == math.inf and all(path.survives() for path in self.paths):
                return EffectFinding(
                    "survives", lead.direction, min(path.worst for path in self.paths), precise=True
                )
            return EffectFinding()
        upper, sample = lead.bound(-Z, size) * (1 + _MODEL_ERROR), lead.nearest(size)
        if upper == math.inf or sample is None:
            return EffectFinding()
        limit, margin = min(lead.margins(size).items(), key=lambda item: item[1].margin)
        checked = lead.near(size) and sample.count >= _TO_BREAK
        precise = checked and margin.mcse <= _NO_GAIN * _GOAL and all(p.samples for p in self.paths)
        noticed = self.referee.experiment.noticed(sample, size)
        return EffectFinding(
            "breaks", lead.direction, size, (lower, upper), limit, noticed, bool(precise)
        )
