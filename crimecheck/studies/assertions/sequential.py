"""Fitting one replicate after another until bias, coverage and the failure rate are settled."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from crimecheck.core.outcomes import Outcomes, join
from crimecheck.noise.combined import is_built_in, is_symmetric
from crimecheck.runner.replicates import nothing_succeeded
from crimecheck.runner.variance.antithetic import cancels
from crimecheck.runner.variance.controls import FEWEST_FITS, robust_spread
from crimecheck.runner.variance.linearised import LinearisedSolver
from crimecheck.runner.variance.reduction import LONG_RUN, attempted
from crimecheck.studies.assertions.bias import FEWEST_TO_PASS, BiasTest, errors_of
from crimecheck.studies.assertions.bounds import ShareTest
from crimecheck.studies.assertions.coverage import CoverageTest
from crimecheck.studies.assertions.fits import STRESS, Fits
from crimecheck.studies.assertions.limits import BiasLimit
from crimecheck.studies.assertions.result import ScoreTest, Status

# A sound solver fails by bias, by coverage or by its failure rate with at most this chance each.
# What is left of 1 in 1,000 is for running out of budget.
FALSE_ALARM = 2.5e-4
MISS = 0.007  # passing needs every test to pass, so this risk is not divided among them
_FEW = 3  # fits that show whether a solver repeats itself, or cannot be read
_TRIAL_PAIRS = 5
_UNSEEN = 0.05  # a rate of wild fits that a short run could well miss


@dataclass(frozen=True)
class Demands:
    """coverage, failures: the share that must pass and the share that must be caught."""

    limits: dict[str, BiasLimit]
    coverage: tuple[float, float] | None
    failures: tuple[float, float] | None
    least_fits: int = 0


class SequentialTest:
    """One sequential test. `count` is the number of independent replicates so far.

    exact: whether every replicate is the same, so that one fit tells all.
    fragile: whether louder noise sends the solver wild, once that has been tried.
    """

    def __init__(self, fits: Fits, demands: Demands) -> None:
        self.fits, self.study, self.demands = fits, fits.study, demands
        self.count, self.exact = 0, False
        self.fragile: bool | None = None
        self.stand_in: LinearisedSolver | None = None
        self._parts: list[Outcomes] = []
        self.coverage, self.successes = [], None
        if demands.coverage:
            risk = FALSE_ALARM / len(demands.limits)
            self.coverage = [
                CoverageTest(name, ShareTest(*demands.coverage, risk, MISS))
                for name in demands.limits
            ]
        if demands.failures:
            good, bad = demands.failures
            self.successes = ShareTest(1 - good, 1 - bad, FALSE_ALARM, MISS)

    @property
    def outcomes(self) -> Outcomes:
        if len(self._parts) != 1:
            self._parts = [join(self._parts)]
        return self._parts[0]

    def run(self) -> Status:
        scenario = self.study.scenario
        scalars = not all(limit.is_field for limit in self.demands.limits.values())
        if scalars and scenario.noise is not None:
            self.stand_in = self.fits.stand_in()
        next_look, next_lesson, shares = float(FEWEST_FITS), FEWEST_TO_PASS, "undecided"
        for part in self.fits.in_order():
            self._take(part)
            if early := self._settled_early():
                return early
            before, shares = shares, self._of_shares()
            if self.count >= next_look or shares != before:
                # Looks cost time, and matter most once nothing else stands in the way.
                next_look = self.count * (1.04 if shares == "passed" else 1.3)
                if (status := self._look()) != "undecided":
                    return status
            if self.count >= next_lesson and self.stand_in and self.outcomes.parameters:
                next_lesson = 2 * self.count
                for test in self.coverage:
                    test.learn(self.outcomes, self.stand_in)
        return self._look()

    def _take(self, part: Outcomes) -> None:
        self._parts.append(part)
        self.count += part.attempted
        if part.fields:  # each part holds several arrays of a field's size
            self._parts = [self.outcomes]
        replicates = attempted(part)
        rows = {replicate: row for row, replicate in enumerate(part.replicate.tolist())}
        covered = {t.name: part.of(t.name)["covered"].tolist() for t in self.coverage if rows}
        # A derived quantity may be undefined at an estimate that is not.
        estimates = [part.of(name)["estimate"] for name in self.demands.limits if rows]
        answered = part.replicate[np.isfinite(estimates).all(axis=0)] if rows else replicates[:0]
        controls = self.stand_in.controls(replicates) if self.stand_in else [None] * len(replicates)
        for replicate, own in zip(replicates.tolist(), controls, strict=True):
            if self.successes:
                self.successes.add(float(replicate in answered))
            for test in self.coverage:
                test.add(covered[test.name][rows[replicate]] if replicate in rows else None, own)

    def _settled_early(self) -> Status | None:
        """The cases in which more fits would tell nothing more."""
        if any(test.missing and test.share.count >= 2 * _FEW for test in self.coverage):
            return "undecided"
        if not _FEW <= self.count < _FEW + self.fits.step:
            return None
        outcomes, scenario = self.outcomes, self.study.scenario
        if not outcomes.parameters and {each.kind for each in outcomes.failures} == {"unreadable"}:
            raise nothing_succeeded(self.study, outcomes.failures)
        if scenario.noise is None and not scenario.truth_varies and not outcomes.failures:
            repeats = not np.ptp(outcomes.columns["estimate"], axis=0).any()
            self.exact = repeats and not self.study.fitter.takes_rng
        return _worst(each.status for each in self.checks()) if self.exact else None

    def _look(self) -> Status:
        shares = self._of_shares()
        if shares == "failed" or not self.outcomes.parameters:
            return shares if shares == "failed" else "undecided"
        checks = self._bias_checks()
        while shares == "passed" and self._mirror_more(checks):
            checks = self._bias_checks()
        status = _worst([shares, *(check.status for check in checks)])
        if status != "passed" or self.count >= LONG_RUN:
            return status
        if self.fragile is None:
            self.fragile = self._goes_wild_under_stress()
        return "undecided" if self.fragile else status

    def _of_shares(self) -> Status:
        statuses = [test.status for test in self.coverage]
        statuses += [self.successes.status] if self.successes else []
        return _worst(
            [*statuses, "undecided" if self.count < self.demands.least_fits else "passed"]
        )

    def _bias_checks(self) -> list[ScoreTest]:
        limits = self.demands.limits
        tests = sum(1 + (limit.middle is not None) for limit in limits.values())
        test = BiasTest(limits, FALSE_ALARM / tests, MISS, self.stand_in, self.exact)
        return test.checks(self.outcomes, self.fits.mirrored) if self.outcomes.parameters else []

    def _mirror_more(self, checks: list[ScoreTest]) -> bool:
        """Without a model, add antithetic fits for as long as they help to settle a bias."""
        scenario, done = self.study.scenario, self.fits.mirrored
        noise, controlled = scenario.noise, self.stand_in and scenario.model is not None
        if controlled or noise is None or not is_symmetric(noise):
            return False
        if _worst(check.status for check in checks) != "undecided":
            return False
        for name in (check.parameter for check in checks if check.status == "undecided"):
            errors = errors_of(self.outcomes, name, attempted(self.outcomes))[0]
            others = errors_of(done, name, attempted(done))[0]
            helps = not others.size or cancels(errors[: others.size], others)
            if helps and not self.demands.limits[name].is_field:
                wanted = max(_TRIAL_PAIRS, others.size // 8)
                return self.fits.mirror(min(wanted, self.count - others.size))
        return False

    def _goes_wild_under_stress(self) -> bool:
        """A wrong minimum that one fit in fifty falls into catches many at louder noise."""
        noise, limits = self.study.scenario.noise, self.demands.limits
        if noise is None or (is_built_in(noise) and not is_symmetric(noise)):
            return False  # counts cannot be made louder
        if not (judged := {name: each.bias for name, each in limits.items() if each.bias}):
            return False
        stressed = self.fits.stressed()
        for name, tolerance in judged.items() if stressed.parameters else []:
            usual = errors_of(self.outcomes, name, self.outcomes.replicate)[0]
            loud = errors_of(stressed, name, stressed.replicate)[0]
            middle = 0.0 if limits[name].is_field else np.nanmedian(usual)
            reach = np.nanmedian(usual) if limits[name].is_field else robust_spread(usual)
            if np.any(np.abs(loud - middle) > max(5 * STRESS * reach, tolerance / _UNSEEN)):
                return True
        return False

    def checks(self) -> list[ScoreTest]:
        checks = self._bias_checks() + [test.check(exact=self.exact) for test in self.coverage]
        if (test := self.successes) and test.count and not self.exact:
            low, high = test.interval()
            figures = 1 - test.total / test.count, 1 - high, 1 - low, 1 - test.bad, 1 - test.good
            checks.append(ScoreTest("failed", "", test.status, *figures, percent=True))
        return checks


def _worst(statuses: Iterable[Status]) -> Status:
    return min(statuses, key=["failed", "undecided", "passed"].index, default="passed")
