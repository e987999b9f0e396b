"""The bias against its tolerance, after any number of fits."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy

from crimecheck.core.outcomes import Outcomes
from crimecheck.core.status import Status, worst_status
from crimecheck.core.types import Array
from crimecheck.runner.trends import patterns
from crimecheck.runner.variance.controls import controlled_mean, expectation
from crimecheck.runner.variance.linearised import LinearisedSolver
from crimecheck.runner.variance.means import (
    FEWEST_FITS,
    Mean,
    attempted,
    errors_of,
    plain_mean,
    robust_spread,
    wild,
    with_failures,
)
from crimecheck.runner.variance.regression import ControlRegression, regress
from crimecheck.scoring.summary import score_row
from crimecheck.studies.assertions.bounds import FALSE_ALARM, FEWEST_TO_PASS, MISS, SHOWN, margin
from crimecheck.studies.assertions.limits import BiasLimit
from crimecheck.studies.assertions.result import Score, ScoreTest

_FEWEST_COARSE = 150  # answers that repeat may hide a rare other answer, which moves the mean
_NEARLY_AS_LARGE = 0.8  # a plainer pattern is reported if it explains this much of the largest
_ZERO = Mean(0.0, 0.0)
_OWN_SCATTER = 5  # fits of one member, from which its own scatter is used
_DOUBTFUL = 0.05  # the chance that a sound solver must make more fits for the sake of a member


@dataclass(frozen=True, eq=False)
class _Errors:
    """One parameter's errors in the order of replicates, and what can take the luck out of them.

    values: NaN where the fit failed.
    mirrored: those of the first replicates again, with their noise negated.
    fit, fitted, expected: the regression on the controls, its values, and their true mean.
    """

    values: Array
    mirrored: Array
    fit: ControlRegression | None = None
    fitted: Array | None = None
    expected: Mean = _ZERO

    @property
    def quiet(self) -> Array:
        """The errors, less the part that their noise explains."""
        if self.fit is None:
            return self.values
        return np.asarray(self.values - self.fit.held_out + self.expected.value)

    @property
    def coarse(self) -> bool:
        """Whether most answers repeat, as when they are rounded."""
        known = self.values[np.isfinite(self.values)]
        return bool(np.unique(known).size < known.size / 2)

    def mean(self, weights: Array) -> tuple[Mean, int]:
        """The sharpest estimate of the mean of weight × error, and the values behind it."""
        values = self.values * weights
        count = int(np.isfinite(values).sum())
        if count < 2:
            return Mean(float(np.nansum(values)) if count else np.nan, np.inf), count
        suspect = wild(values)
        found = [(plain_mean(values, suspect), count)]
        if self.fit is not None and self.fitted is not None:
            luck, held_out = (
                (part - self.expected.value) * weights for part in (self.fitted, self.fit.held_out)
            )
            no_luck = Mean(0.0, self.expected.mcse)
            found.append((controlled_mean(values, luck, held_out, no_luck), count))
        pairs = self.mirrored.size
        if pairs >= FEWEST_FITS and not suspect[pairs:].any():  # or pairs would hide a wild fit
            both = np.stack([values[:pairs], self.mirrored * weights[:pairs]])
            means = np.nan_to_num(both, nan=np.nanmean(both)).mean(axis=0)
            found.append((plain_mean(means, np.isfinite(means)), pairs))
        return min(found, key=lambda estimate: margin(estimate[0], estimate[1], MISS))


@dataclass(frozen=True)
class BiasTest:
    """It fails when the bias is surely beyond the tolerance. It passes when the estimate is within
    the tolerance, and the bias is surely within twice that.

    members: how many truths are taken in turn, if they are a list.
    exact: whether there is no chance in the fits, so that their errors are the whole story.
    """

    limits: dict[str, BiasLimit]
    stand_in: LinearisedSolver | None = None
    members: int | None = None
    exact: bool = False

    def checks(
        self, outcomes: Outcomes, mirrored: Outcomes, drawn: dict[str, Array]
    ) -> list[ScoreTest]:
        """`mirrored` holds the antithetic fits, and `drawn` the truths that vary."""
        checks: list[ScoreTest] = []
        replicates = attempted(outcomes)
        risk = FALSE_ALARM / max(len(self.limits), 1) / (1 + bool(drawn) + bool(self.members))
        for name, limit in self.limits.items():
            errors = self._errors(name, outcomes, mirrored)
            truths = with_failures(outcomes, name, replicates)["truth"]
            if limit.is_field:
                checks += self._of_field(name, outcomes, risk)
            else:
                mean, count = errors.mean(np.ones(replicates.size))
                checks.append(self._judge("bias", name, mean, count, risk, coarse=errors.coarse))
            if drawn and not limit.is_field:
                checks.append(self._tilt(name, errors, drawn, truths, risk))
            if self.members:
                checks += self._worst_member(name, errors.quiet, truths, risk)
        return checks

    def _errors(self, name: str, outcomes: Outcomes, mirrored: Outcomes) -> _Errors:
        errors = _Errors(errors_of(outcomes, name), errors_of(mirrored, name))
        if self.stand_in is None or self.limits[name].is_field:
            return errors
        controls = self.stand_in.controls(attempted(outcomes))
        if (fit := regress(errors.values, controls)) is None:
            return errors
        expected = expectation(fit, self.stand_in)
        return replace(errors, fit=fit, fitted=fit(controls), expected=expected)

    def _of_field(self, name: str, outcomes: Outcomes, risk: float) -> Iterator[ScoreTest]:
        """A field's error is judged whole: pure noise has no bias, and is no reconstruction."""
        row = score_row(outcomes, name)
        count = int(row["n"])
        error = self._judge("error", name, Mean(row["rmse"], row["rmse_mcse"]), count, risk)
        yield error
        bias = self._judge("bias", name, Mean(row["bias"], row["bias_mcse"]), count, risk)
        if error.status == bias.status == "failed":  # it says why the error is large
            yield bias

    def _tilt(
        self, name: str, errors: _Errors, drawn: dict[str, Array], truths: Array, risk: float
    ) -> ScoreTest:
        """The worst of the parts of the bias that follow the truths, and cancel in the mean."""
        limit = self.limits[name]
        # Its own truth comes first. It is not among those drawn if an estimand made it.
        own = np.nan_to_num(truths, nan=np.nanmedian(truths))
        weights = patterns({name: own} | drawn, errors.quiet)
        if limit.spans_decades:
            clause = "falls on its smaller truths, scaled up to its mean truth,"
            weights[clause] = limit.bias / limit.at(truths)
        found = []
        for clause, weight in weights.items():
            mean, count = errors.mean(weight)
            check = self._judge(
                "tilt", name, mean, count, risk / len(weights), coarse=errors.coarse
            )
            found.append(replace(check, subject=f"the part of {name}'s bias that {clause}"))
        worst = _of_worst_status(found)
        large = _NEARLY_AS_LARGE * max(abs(check.value) for check in worst)
        plainest = next((check for check in found if abs(check.value) >= large), worst[0])
        return replace(plainest, status=worst[0].status)

    def _worst_member(
        self, name: str, errors: Array, truths: Array, risk: float
    ) -> Iterator[ScoreTest]:
        """Each listed truth is a case in its own right, and good ones must not hide a bad one.

        To prove each of them within its tolerance would multiply the fits by their number. So a
        member holds up a pass only if it looks to be beyond, and is then fitted until that is
        known.
        """
        assert self.members is not None
        limit, found = self.limits[name], []
        # The excess, in standard errors, that the worst member of a sound solver seldom shows.
        doubtful = -scipy.special.ndtri(_DOUBTFUL / 2 / self.members)
        scatter = robust_spread(errors) if np.isfinite(errors).any() else 0.0
        for member in range(min(self.members, errors.size)):
            known = np.isfinite(errors[member :: self.members])
            if (count := int(known.sum())) == 0:
                continue
            mean = plain_mean(errors[member :: self.members], np.zeros_like(known))
            tolerance = float(limit.at(truths[member :: self.members][known])[0])
            excess = abs(mean.value) - tolerance
            # A few fits say too little of their own scatter, so that of all the fits serves.
            mcse = mean.mcse if count >= _OWN_SCATTER else scatter / np.sqrt(count)
            status: Status = "undecided" if excess > doubtful * mcse else "passed"
            if excess > self._margin(mean, count, risk / self.members):
                status = "failed"
            score = "error" if limit.is_field else "bias"
            subject = f"the {score} of {name} at truth {member} of the list"
            check = self._result("worst", name, status, mean, count)
            found.append(replace(check, limit=tolerance, subject=subject))
        if worst := _of_worst_status(found):
            yield max(worst, key=lambda check: abs(check.value) / check.limit)

    def _margin(self, mean: Mean, count: int, risk: float) -> float:
        return 0.0 if self.exact else margin(mean, count, risk)

    def _judge(
        self, score: Score, name: str, mean: Mean, count: int, risk: float, *, coarse: bool = False
    ) -> ScoreTest:
        tolerance, size = self.limits[name].bias, abs(mean.value)
        # Each risk is shared by the plain estimate and the sharpened one.
        surely_beyond = size - self._margin(mean, count, risk / 2) > tolerance
        within = size <= tolerance and size + self._margin(mean, count, MISS / 2) < 2 * tolerance
        status: Status = "undecided"
        if surely_beyond and (self.exact or count >= (_FEWEST_COARSE if coarse else FEWEST_FITS)):
            status = "failed"
        elif within and (self.exact or count >= FEWEST_TO_PASS):
            status = "passed"
        return self._result(score, name, status, mean, count)

    def _result(self, score: Score, name: str, status: Status, mean: Mean, count: int) -> ScoreTest:
        limit, shown = self.limits[name], self._margin(mean, count, SHOWN)
        lower = max(mean.value - shown, 0.0) if limit.is_field else mean.value - shown
        return ScoreTest(
            score,
            name,
            status,
            f"the {score} of {name}",
            mean.value,
            (lower, mean.value + shown),
            limit.bias,
            percent=limit.is_field,
        )


def _of_worst_status(checks: list[ScoreTest]) -> list[ScoreTest]:
    status = worst_status(check.status for check in checks)
    return [check for check in checks if check.status == status]
