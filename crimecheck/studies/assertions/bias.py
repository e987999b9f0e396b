"""The bias against its tolerance, after any number of fits."""

from dataclasses import dataclass

import numpy as np

from crimecheck.core.outcomes import Outcomes
from crimecheck.core.types import Array
from crimecheck.runner.variance.controls import (
    FEWEST_FITS,
    Mean,
    controlled_bias,
    plain_mean,
    regress,
    wild,
)
from crimecheck.runner.variance.linearised import LinearisedSolver
from crimecheck.runner.variance.reduction import attempted, with_failures
from crimecheck.scoring.fields import field_scores
from crimecheck.scoring.scores import score_parameter
from crimecheck.studies.assertions.bounds import t_boundary
from crimecheck.studies.assertions.limits import BiasLimit
from crimecheck.studies.assertions.result import Score, ScoreTest, Status

FEWEST_TO_PASS = 20
_FEWEST_COARSE = 150  # answers that repeat may hide a rare other answer, which moves the mean


@dataclass(frozen=True)
class BiasTest:
    """It fails when the bias is surely beyond the tolerance. It passes when the estimate is within
    the tolerance, and the bias is surely within twice that.

    exact: whether every replicate is the same, so that one fit tells all.
    """

    limits: dict[str, BiasLimit]
    false_alarm: float
    miss: float
    stand_in: LinearisedSolver | None = None
    exact: bool = False

    def checks(self, outcomes: Outcomes, mirrored: Outcomes) -> list[ScoreTest]:
        """`mirrored` holds the first replicates again, with their noise negated."""
        checks, replicates = [], attempted(outcomes)
        controls = self.stand_in.controls(replicates) if self.stand_in else None
        for name, limit in self.limits.items():
            if limit.bias is None:
                continue
            if limit.is_field:
                checks.append(self._of_field(name, outcomes))
                continue
            errors, truth = errors_of(outcomes, name, replicates)
            others = errors_of(mirrored, name, attempted(mirrored))[0]
            # Over drawn truths, a wrong slope leaves errors that cancel in the mean.
            signs: dict[Score, Array] = {"bias": np.ones(errors.size)}
            if limit.middle is not None:
                signs["tilt"] = np.sign(np.nan_to_num(truth - limit.middle))
            for score, sign in signs.items():
                signed = None if controls is None else controls * sign[:, None, None]
                mean, count = self._mean(errors * sign, signed, others * sign[: others.size])
                coarse = np.unique(errors[np.isfinite(errors)]).size < count / 2
                checks.append(self._judge(score, name, mean, count, coarse=coarse))
        return checks

    def _mean(self, errors: Array, controls: Array | None, others: Array) -> tuple[Mean, int]:
        """The sharpest estimate at hand, and the number of independent values behind it."""
        count = int(np.isfinite(errors).sum())
        if count < 2:
            return Mean(float(np.nansum(errors)) if count else np.nan, np.inf), count
        suspect = wild(errors)
        found = [(plain_mean(errors, suspect), count)]
        if self.stand_in and controls is not None and (fit := regress(errors, controls)):
            found.append((controlled_bias(errors, fit, controls, self.stand_in), count))
        if others.size >= FEWEST_FITS and not suspect[others.size :].any():
            pairs = np.stack([errors[: others.size], others])
            means = np.nan_to_num(pairs, nan=np.nanmean(pairs)).mean(axis=0)
            found.append((plain_mean(means, np.isfinite(means)), others.size))
        return min(found, key=lambda each: each[0].mcse * t_boundary(each[1], self.miss))

    def _of_field(self, name: str, outcomes: Outcomes) -> ScoreTest:
        with np.errstate(all="ignore"):
            row = score_parameter(outcomes.of(name), outcomes.attempted)
            row = field_scores(row, outcomes.fields[name])
        # The errors of a drawn field cancel in the mean, even for an answer of zero everywhere.
        if self.limits[name].middle is not None or self.exact:
            return self._judge("error", name, Mean(row["rmse"], row["rmse_mcse"]), int(row["n"]))
        return self._judge("bias", name, Mean(row["bias"], row["bias_mcse"]), int(row["n"]))

    def _judge(
        self, score: Score, name: str, mean: Mean, count: int, *, coarse: bool = False
    ) -> ScoreTest:
        limit, size = self.limits[name], abs(mean.value)
        assert limit.bias is not None

        def margin(alpha: float) -> float:
            boundary = t_boundary(count, alpha)
            return 0.0 if self.exact else np.inf if boundary == np.inf else boundary * mean.mcse

        # Each risk is shared by the plain estimate and the sharpened one.
        status: Status = "undecided"
        if size - margin(self.false_alarm / 2) > limit.bias:
            enough = self.exact or count >= (_FEWEST_COARSE if coarse else FEWEST_FITS)
            status = "failed" if enough else status
        elif size <= limit.bias and size + margin(self.miss / 2) < 2 * limit.bias:
            status = "passed" if self.exact or count >= FEWEST_TO_PASS else status
        lower, upper = mean.value - margin(0.05), mean.value + margin(0.05)
        lower = max(lower, 0.0) if limit.is_field else lower
        return ScoreTest(
            score, name, status, mean.value, lower, upper, limit.bias, None, limit.is_field
        )


def errors_of(outcomes: Outcomes, name: str, replicates: Array) -> tuple[Array, Array]:
    """The errors and the truths of these replicates, NaN where the fit failed."""
    if not outcomes.parameters:
        return np.full(replicates.size, np.nan), np.full(replicates.size, np.nan)
    columns = with_failures(outcomes, name, replicates)
    return columns["estimate"] - columns["truth"], columns["truth"]
