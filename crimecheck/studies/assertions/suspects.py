"""A gross bias in a small part of a drawn truth's range, which the mean bias waters down.

The run meets such a part once or twice, as a wild fit. That may also have been the noise's doing,
so the same truth is fitted again with new noise, and the bias there is tested by itself. The ends
of the range, where bounds and starting values give way, are tried too, and so are the widest gaps
that the run left in it.
"""

from typing import NamedTuple

import numpy as np

from crimecheck.core.outcomes import Outcomes
from crimecheck.core.readable import number
from crimecheck.core.status import Status
from crimecheck.core.types import Array
from crimecheck.noise.combined import is_symmetric
from crimecheck.runner.variance.linearised import LinearisedSolver
from crimecheck.runner.variance.means import (
    FEWEST_FITS,
    attempted,
    errors_of,
    plain_mean,
    wild,
    with_failures,
)
from crimecheck.runner.variance.reduction import why_noise_is_hidden
from crimecheck.runner.variance.regression import regress
from crimecheck.studies.assertions.bounds import FALSE_ALARM, SHOWN, margin
from crimecheck.studies.assertions.fits import Fits
from crimecheck.studies.assertions.limits import BiasLimit
from crimecheck.studies.assertions.result import ScoreTest
from crimecheck.studies.assertions.truths import DrawnTruths

# A tolerance is for the mean over the truths, so one truth fails only at this many times it.
_GROSS = 2.0
_MOST_SUSPECTS = 5  # heavy-tailed noise makes many wild fits, and each costs a few more
_FIRST_LOOK = 2  # new data sets, which clear a truth if its error does not come back
# The share of it that must. At the edge of a faulty part, half of the fits fall outside.
_RECURS = 0.25
_MOST_NAMED = 3  # drawn truths, in a sentence


class _Suspect(NamedTuple):
    """A replicate whose error in `name` is wild, and is `excess` times the tolerance there."""

    excess: float
    replicate: int
    name: str
    error: float
    tolerance: float


class SuspectTruths:
    """`found` holds the check of a truth that was not cleared, if there is one."""

    def __init__(self, fits: Fits, limits: dict[str, BiasLimit], truths: DrawnTruths) -> None:
        self._fits, self._truths = fits, truths
        self._limits = {name: limit for name, limit in limits.items() if not limit.is_field}
        self._extra: Outcomes | None = None
        self._cleared: set[int] = set()
        self.found: list[ScoreTest] = []

    def follow_up(self, usual: Outcomes, stand_in: LinearisedSolver | None) -> None:
        """Clear or convict the truths of the wildest fits so far. May raise `BudgetSpent`."""
        if not (self._limits and self._truths.are_drawn):
            return
        if self._extra is None:
            self._extra = self._fits.again(self._truths.unmet(usual.attempted))
        suspects = [
            suspect
            for name in self._limits
            for suspect in self._suspects(name, usual, self._extra, stand_in)
        ]
        for suspect in sorted(suspects, reverse=True):
            if self.found or len(self._cleared) == _MOST_SUSPECTS:
                return
            if suspect.replicate not in self._cleared:
                self._try_again(suspect)

    def _suspects(
        self, name: str, usual: Outcomes, extra: Outcomes, stand_in: LinearisedSolver | None
    ) -> list[_Suspect]:
        replicates = np.concatenate([attempted(usual), attempted(extra)])
        sides = [with_failures(side, name, attempted(side)) for side in (usual, extra)]
        truths = np.concatenate([side["truth"] for side in sides])
        errors = np.concatenate([side["estimate"] for side in sides]) - truths
        if stand_in:  # beside what the noise explains, a far smaller fault stands out
            controls = stand_in.controls(attempted(usual))
            if extra.attempted:
                controls = np.concatenate([controls, stand_in.apart(attempted(extra))])
            if fit := regress(errors, controls):
                errors = errors - fit.held_out + fit.intercept
        tolerances = self._limits[name].at(truths)
        excess = np.abs(errors) / tolerances
        return [
            _Suspect(excess[row], int(replicates[row]), name, errors[row], tolerances[row])
            for row in np.flatnonzero(wild(errors) & (excess > _GROSS))
        ]

    def _try_again(self, suspect: _Suspect) -> None:
        """Fit its truth with new noise, until the error has gone or is surely a bias."""
        study, gross = self._fits.study, _GROSS * suspect.tolerance
        paired = not why_noise_is_hidden(study) and is_symmetric(study.scenario.noise)
        errors, wanted = np.zeros(0), _FIRST_LOOK
        while True:
            again = self._fits.at_truth_of(suspect.replicate, range(errors.size, wanted), paired)
            by_noise = errors_of(again, suspect.name).reshape(-1, 2 if paired else 1)
            errors = np.concatenate([errors, by_noise.mean(axis=1)])
            known = errors[np.isfinite(errors)]
            if not known.size or abs(known.mean()) < max(gross, _RECURS * abs(suspect.error)):
                self.found = []
                self._cleared.add(suspect.replicate)
                return
            self.found = [self._check(suspect, known)]
            if self.found[0].status == "failed":
                return
            wanted = max(2 * wanted, FEWEST_FITS)

    def _check(self, suspect: _Suspect, errors: Array) -> ScoreTest:
        mean, count = plain_mean(errors, wild(errors)), errors.size
        least = abs(mean.value) - margin(mean, count, FALSE_ALARM / _MOST_SUSPECTS)
        is_sure = count >= FEWEST_FITS and least > _GROSS * suspect.tolerance
        status: Status = "failed" if is_sure else "undecided"
        drawn = list(self._truths.first(suspect.replicate + 2).items())[:_MOST_NAMED]
        where = ", ".join(f"{name} = {number(values[suspect.replicate])}" for name, values in drawn)
        shown = margin(mean, count, SHOWN)
        return ScoreTest(
            "worst",
            suspect.name,
            status,
            f"the bias of {suspect.name} at the truth {where}",
            mean.value,
            (mean.value - shown, mean.value + shown),
            suspect.tolerance,
        )
