"""One assertion's sequential tests, from the first fit to the result."""

from dataclasses import dataclass

from crimecheck.core.status import Status
from crimecheck.detection.judge import Audit
from crimecheck.execution.study import Study
from crimecheck.execution.workers import Workers
from crimecheck.runner.expectations import carries_state
from crimecheck.runner.variance.means import LONG_RUN, about_wild_fits, unseen_rate
from crimecheck.studies.allowance import Allowance, BudgetSpent
from crimecheck.studies.assertions.causes import likely_cause, what_was_shown, why_open
from crimecheck.studies.assertions.fits import Fits
from crimecheck.studies.assertions.history import answers_differ, decoy_data
from crimecheck.studies.assertions.limits import Demands
from crimecheck.studies.assertions.result import Recovery
from crimecheck.studies.assertions.sequential import SequentialTest

_REFITS = 3  # after a decoy, to see whether a solver's state matters
_STATEFUL = "The solver's answer depends on more than its data, so"
_COLD = f"{_STATEFUL} each of these fits was made by a fresh copy of it."
_AFTER_DECOY = (
    f"{_STATEFUL} each of these fits came after one of data from another truth. If it draws random "
    "numbers, take them from rng=, and it will need a third of the calls."
)


@dataclass(frozen=True, eq=False)
class Gate:
    """All that judging a solver needs, once its scenario has passed the audit.

    fresh: the study with a new solver for each fit, if the solver can be copied.
    forecast: what was said of the budget beforehand.
    """

    study: Study
    fresh: Study | None
    workers: Workers
    allowance: Allowance
    demands: Demands
    audit: Audit
    forecast: str

    def judge(self) -> Recovery:
        """One test for most solvers. One that carries state must pass cold, and after a decoy."""
        if not carries_state(self.audit):
            trial, status = self._test(Fits(self.study, self.workers, self.allowance))
            if status != "passed" or not self._has_changed(trial):
                return self._result(trial, status)
        decoy = decoy_data(self.study)
        after_decoy = Fits(self.study, self.workers, self.allowance, decoy)
        if self.fresh is not None:
            trial, status = self._test(Fits(self.fresh, self.workers, self.allowance))
            if status != "passed" or self._decoy_is_harmless(trial, after_decoy):
                return self._result(trial, status, _COLD)
        return self._result(*self._test(after_decoy), _AFTER_DECOY)

    def _test(self, fits: Fits) -> tuple[SequentialTest, Status]:
        trial = SequentialTest(fits, self.demands)
        return trial, trial.run()

    def _has_changed(self, trial: SequentialTest) -> bool:
        """Whether the first fit now comes out otherwise: some state builds up only slowly, and a
        solver that fits many at once may pool them.
        """
        if not self.study.is_repeatable or trial.exact:
            return False
        try:
            again = trial.fits.again(trial.outcomes.replicate[:1].tolist())
        except BudgetSpent:  # the audit has looked for state too, and found none
            return False
        return answers_differ(trial.outcomes, again, self.demands)

    def _decoy_is_harmless(self, trial: SequentialTest, fits: Fits) -> bool:
        """Whether the solver converges to the same answers from another truth as when cold."""
        try:
            again = fits.again(trial.outcomes.replicate[:_REFITS].tolist(), fits.decoy)
        except BudgetSpent:
            return False
        return not answers_differ(trial.outcomes, again, self.demands)

    def _result(self, trial: SequentialTest, status: Status, *causes: str) -> Recovery:
        study, checks = self.study, trial.checks()
        unseen = 0.0 if trial.exact or not trial.count else unseen_rate(trial.count)
        name, calls = study.scenario.name, self.allowance.calls
        result = Recovery(name, status, study.seed, calls, checks, unseen=unseen)
        result.causes.extend(causes)
        if status == "failed":
            cause = likely_cause(result.deciding[0], trial, self.audit)
            result.causes.append(f"Likely cause: {cause}")
        elif status == "undecided":
            result.causes.extend(what_was_shown(checks))
            result.causes.extend(why_open(result.deciding, trial, self.forecast))
        if status != "failed" and 0 < trial.count < LONG_RUN and not trial.exact:
            result.notes.append(about_wild_fits(trial.count))
        if not self.demands.tolerances:
            result.notes.append("The bias was not judged: give rtol or atol.")
        return result
