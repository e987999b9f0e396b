"""Fitting one replicate after another until every demand on the solver is settled."""

from dataclasses import replace

import numpy as np

from crimecheck.core.limits import answered, never_recovered
from crimecheck.core.outcomes import Outcomes, join
from crimecheck.core.status import Status, worst_status
from crimecheck.noise.combined import is_symmetric
from crimecheck.runner.replicates import nothing_succeeded
from crimecheck.runner.variance.antithetic import cancels
from crimecheck.runner.variance.linearised import LinearisedSolver
from crimecheck.runner.variance.means import FEWEST_FITS, LONG_RUN, attempted, errors_of
from crimecheck.runner.variance.reduction import why_noise_is_hidden
from crimecheck.studies.allowance import BudgetSpent
from crimecheck.studies.assertions.bias import BiasTest
from crimecheck.studies.assertions.bounds import FALSE_ALARM, FEWEST_TO_PASS, MISS, ShareTest
from crimecheck.studies.assertions.coverage import CoverageTest
from crimecheck.studies.assertions.fits import Fits
from crimecheck.studies.assertions.limits import Demands
from crimecheck.studies.assertions.metrics import metric_check
from crimecheck.studies.assertions.result import ScoreTest
from crimecheck.studies.assertions.stress import Stress, stress
from crimecheck.studies.assertions.suspects import SuspectTruths
from crimecheck.studies.assertions.truths import DrawnTruths, has_no_chance
from crimecheck.studies.assertions.widths import too_wide, understated

_FEW = 3  # fits that show whether a solver repeats itself, or cannot be read
_TRIAL_PAIRS = 5  # antithetic fits that show whether more would help
_MORE_PAIRS = 8  # they then grow by one part in this many at a time
# How much longer the run grows between looks at the means. Looks cost time, and matter most once
# nothing else stands in the way.
_EAGER, _PATIENT = 1.04, 1.3


class SequentialTest:
    """One sequential test. `count` is the number of independent replicates so far.

    exact: whether there is no chance in the fits, and they have met every truth.
    stress: how the solver took hard data, once that has been tried.
    """

    def __init__(self, fits: Fits, demands: Demands) -> None:
        self.fits, self.study, self.demands = fits, fits.study, demands
        self.count, self.exact = 0, False
        self.stress: Stress | None = None
        self.stand_in: LinearisedSolver | None = None
        self._parts: list[Outcomes] = []
        self._truths, self._members = DrawnTruths(self.study), self.study.scenario.members
        self._suspects = SuspectTruths(fits, demands.tolerances, self._truths)
        ordered, risk = bool(self._members), FALSE_ALARM / max(len(demands.coverage), 1)
        self.coverage = [
            CoverageTest(name, self.study.level, ShareTest(*shares, risk, MISS, ordered=ordered))
            for name, shares in demands.coverage.items()
        ]
        self.successes: ShareTest | None = None
        if demands.successes:
            self.successes = ShareTest(*demands.successes, FALSE_ALARM, MISS, ordered=ordered)

    @property
    def outcomes(self) -> Outcomes:
        """All the independent replicates so far."""
        if len(self._parts) != 1:
            self._parts = [join(self._parts)]
        return self._parts[0]

    @property
    def least_fits(self) -> int:
        """No pass comes sooner: the listed truths must be met, and wild fits ruled out."""
        least = max(self.demands.least_fits, self._truths.fewest_to_meet)
        # Someone who lets any share of the fits fail is not asking about rare ones.
        if self.stress == "astray" or (self.stress == "impossible" and self.successes):
            least = max(least, LONG_RUN)
        return min(least, self.study.most_replicates or least)

    def run(self) -> Status:
        """Fit until it is settled, or there is no budget or no new data set left."""
        if not all(limit.is_field for limit in self.demands.limits.values()):
            self.stand_in = self.fits.stand_in()
        next_look, next_lesson, shares = float(FEWEST_FITS), FEWEST_TO_PASS, "undecided"
        for part in self.fits.in_order():
            self._take(part)
            if early := self._settled_early():
                return early
            before, shares = shares, self._of_shares()
            if self.count >= next_look or shares != before:
                next_look = self.count * (_EAGER if shares == "passed" else _PATIENT)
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
        controls = self.stand_in.controls(replicates) if self.stand_in else None
        for test in self.coverage:
            test.add(part, controls)
        if self.successes:
            metrics = [limit.parameter for limit in self.demands.metrics]
            whole = answered(part, self.demands.limits, metrics).tolist()
            for replicate in replicates.tolist():
                self.successes.add(float(replicate in whole))

    def _settled_early(self) -> Status | None:
        """The cases in which more fits would tell nothing more."""
        if any(test.missing and test.answers >= 2 * _FEW for test in self.coverage):
            return "undecided"
        just_enough = _FEW <= self.count < _FEW + self.fits.step
        if just_enough and not self.outcomes.parameters:
            failures = self.outcomes.failures
            if {failure.kind for failure in failures} == {"unreadable"}:
                raise nothing_succeeded(self.study, failures)
        if self._members:
            whole_story = self.count == self.study.most_replicates
        else:
            whole_story = just_enough and self._repeats()
        self.exact = whole_story and has_no_chance(self.study)
        return worst_status(check.status for check in self.checks()) if self.exact else None

    def _repeats(self) -> bool:
        outcomes = self.outcomes
        return not outcomes.failures and not np.ptp(outcomes.columns["estimate"], axis=0).any()

    def _look(self) -> Status:
        shares = self._of_shares()
        if shares == "failed" or not self.outcomes.parameters:
            return "failed" if shares == "failed" else "undecided"
        checks = self._mean_checks()
        while shares == "passed" and self._mirror_more(checks):
            checks = self._mean_checks()
        checks += self._interval_checks() + self._lost_member()
        status = worst_status([shares, *(check.status for check in checks)])
        if shares == "passed" and status != "failed":
            status = worst_status([status, self._of_suspects()])
        judges_a_mean = bool(self.demands.tolerances or self.demands.metrics)
        if status != "passed" or not judges_a_mean or self.count >= LONG_RUN:
            return status
        try:
            self.stress = self.stress or stress(
                self.fits, self.outcomes, self.demands, self.stand_in, self._truths
            )
        except BudgetSpent:
            return "undecided"
        return self._of_shares()  # which may now need a longer run

    def _of_suspects(self) -> Status:
        try:
            self._suspects.follow_up(self.outcomes, self.stand_in)
        except BudgetSpent:
            return "undecided"
        return self._suspects.found[0].status if self._suspects.found else "passed"

    def _of_shares(self) -> Status:
        statuses: list[Status] = ["passed" if self.count >= self.least_fits else "undecided"]
        statuses += [test.status for test in self.coverage]
        if self.successes:
            statuses.append(self.successes.status)
        return worst_status(statuses)

    def _mean_checks(self) -> list[ScoreTest]:
        if not self.outcomes.parameters:
            return []
        outcomes, limits = self.outcomes, self.demands.metrics
        # Stored runs are samples with their own noise, and none is a case to be met exactly.
        members = (
            None if self.study.most_replicates and self.study.scenario.is_stored else self._members
        )
        bias = BiasTest(self.demands.tolerances, self.stand_in, members, self.exact)
        drawn = self._truths.first(self.count) if self.demands.tolerances else {}
        checks = bias.checks(outcomes, self.fits.mirrored, drawn) + [
            metric_check(limit, outcomes, FALSE_ALARM / len(limits), exact=self.exact)
            for limit in limits
        ]
        if self.count >= self._truths.fewest_to_meet:
            return checks
        # The start of a list does not speak for its mean, though a member speaks for itself.
        return [
            check if check.score == "worst" else replace(check, status="undecided")
            for check in checks
        ]

    def _interval_checks(self) -> list[ScoreTest]:
        """The faults that intervals may have though they are known to cover on the whole."""
        checks: list[ScoreTest] = []
        level, most = self.study.level, self.demands.max_width
        for test in (test for test in self.coverage if test.status == "passed"):
            risk = FALSE_ALARM / len(self.coverage)
            if most is not None:
                checks += too_wide(self.outcomes, test.name, level, most)
            checks += understated(self.outcomes, test.name, level, risk)
            if self._members and not self.study.scenario.is_stored:
                checks += test.worst_member(self.outcomes, self._members, risk)
        return checks

    def _lost_member(self) -> list[ScoreTest]:
        """A listed truth at which no fit has succeeded holds up a pass, and in the end fails."""
        members = self._members
        if not (members and self.successes) or self.study.scenario.is_stored:
            return []
        most, sound = 1 - self.successes.bad, 1 - self.successes.good
        if (lost := never_recovered(self.outcomes, members, most)) is None:
            return []
        member, fits = lost
        by_chance = members * sound**fits
        status: Status = "failed" if self.exact or by_chance < FALSE_ALARM else "undecided"
        subject = f"the share of failed fits at truth {member} of the list"
        return [
            ScoreTest(
                "failed", f"truth {member}", status, subject, 1.0, (1.0, 1.0), most, sound, True
            )
        ]

    def _mirror_more(self, checks: list[ScoreTest]) -> bool:
        """Without a model, add antithetic fits for as long as they help to settle a bias."""
        scenario, done = self.study.scenario, self.fits.mirrored
        controlled = self.stand_in and scenario.model is not None
        if controlled or why_noise_is_hidden(self.study) or not is_symmetric(scenario.noise):
            return False
        if self.fits.decoy is not None or any(check.status == "failed" for check in checks):
            return False
        for check in checks:
            if check.status == "undecided" and check.score in ("bias", "tilt"):
                errors, others = (
                    errors_of(side, check.parameter) for side in (self.outcomes, done)
                )
                if not others.size or cancels(errors[: others.size], others):
                    wanted = max(_TRIAL_PAIRS, others.size // _MORE_PAIRS)
                    return self.fits.mirror(min(wanted, self.count - others.size))
        return False

    def checks(self) -> list[ScoreTest]:
        """Every score against its limit, as things stand."""
        if not self.count:
            return []
        checks = self._mean_checks() + [test.check(exact=self.exact) for test in self.coverage]
        checks += self._interval_checks() + self._lost_member() + self._suspects.found
        if self.successes:
            checks.append(_failure_check(self.successes, exact=self.exact))
        return checks


def _failure_check(successes: ShareTest, *, exact: bool) -> ScoreTest:
    share, (lower, upper) = successes.total / successes.count, successes.interval()
    status = successes.status
    if exact:
        status, lower, upper = "passed" if share > successes.bad else "failed", share, share
    return ScoreTest(
        "failed",
        "",
        status,
        "the share of failed fits",
        1 - share,
        (1 - upper, 1 - lower),
        1 - successes.bad,
        1 - successes.good,
        percent=True,
    )
