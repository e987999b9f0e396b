"""Why an assertion failed or stayed open, from the fits that it made already."""

import numpy as np

from crimecheck.core.estimate import critical_value
from crimecheck.detection.judge import Audit
from crimecheck.runner.replicates import replay_command
from crimecheck.runner.variance.controls import wild
from crimecheck.runner.variance.reduction import LONG_RUN
from crimecheck.scoring.summary import summarise
from crimecheck.studies.assertions.bias import FEWEST_TO_PASS
from crimecheck.studies.assertions.result import ScoreTest
from crimecheck.studies.assertions.sequential import SequentialTest


def likely_cause(check: ScoreTest, trial: SequentialTest, audit: Audit) -> str:
    """Of a check that failed."""
    if check.score == "failed" and len(trial.outcomes.failures) < check.value * trial.count / 2:
        return "a derived quantity is undefined at some of the solver's estimates."
    if check.score == "failed":
        first = trial.outcomes.failures[0]
        return (
            f"the solver fails on some data. The first time ({first.kind}): {first.message}\n"
            f"  {replay_command(trial.study, first.replicate)}"
        )
    row = summarise(trial.outcomes).loc[check.parameter]
    columns = trial.outcomes.of(check.parameter)
    if check.score == "coverage" and np.isnan(columns["covered"]).mean() > (1 - check.value) / 2:
        return "many fits give no finite uncertainty, and a missing interval holds no truth."
    if outlier := _about_wild_fits(check, trial):
        return outlier
    if check.score == "tilt":
        return (
            "the estimate does not follow the truth one for one, as under shrinkage to a prior or "
            "a wrong scale."
        )
    if check.score == "error":
        return "too little information in the data, too much smoothing, or a wrong model."
    spread = row["emp_se"] if row["emp_se"] > 0 else 0.0
    ratio = row["width"] / 2 / critical_value(trial.study.level) / spread if spread else np.inf
    if check.score == "bias":
        return _about_bias(abs(check.value), spread, audit)
    if abs(row["bias"]) > 0.6 * spread and (ratio > 0.75 or abs(row["bias"]) > 1.2 * spread):
        bias = format(row["bias"], ".1%" if check.parameter in trial.outcomes.fields else ".3g")
        why = _about_bias(abs(row["bias"]), spread, audit)
        return f"a bias of {bias} moves the intervals off the truth: {why}"
    if ratio < 0.95:
        return (
            f"the intervals are too narrow, about {ratio:.2g} of what the scatter needs. The noise "
            "may be correlated or uneven, or larger than the solver assumes."
        )
    return "the intervals have the wrong shape: the errors may be skewed or heavy-tailed."


def _about_bias(bias: float, spread: float, audit: Audit) -> str:
    if (mismatch := audit.evidence.mismatch) is None:
        return "model discrepancy, or the solver itself. Give the Scenario model= to tell which."
    shift = mismatch.distance if mismatch.absorbed is None else mismatch.absorbed
    # The discrepancy moves an efficient estimate by at most `shift` standard errors.
    if mismatch.same_numbers or (shift is not None and 0 < shift * spread < bias / 3):
        return (
            "the solver itself is biased, since its model is too near the data to explain this. "
            "Look at regularisation, bounds, early stopping, weights and nonlinearity."
        )
    return (
        "the data differ from the solver's model (model discrepancy), and the parameters absorb "
        "the difference. cc.anatomy(scenario) shows how."
    )


def _about_wild_fits(check: ScoreTest, trial: SequentialTest) -> str | None:
    columns = trial.outcomes.of(check.parameter)
    errors = columns["estimate"] - columns["truth"]
    # The spread of a few fits can be tiny by chance, so a wild one must leave its interval far
    # behind too.
    far = wild(errors) & ~(np.abs(errors - np.nanmedian(errors)) < columns["width"])
    if errors.size < FEWEST_TO_PASS or not far.any() or np.unique(errors).size < errors.size / 2:
        return None
    if check.score == "coverage":
        explained = far.mean() > (1 - check.value) / 3
    else:
        explained = abs(errors[~far].mean()) < abs(errors.mean()) / 2
    if not explained and check.status == "failed":
        return None
    return (
        f"{far.sum()} of {far.size} fits are wild, as when a solver ends in a wrong minimum. The "
        f"first:\n  {replay_command(trial.study, int(trial.outcomes.replicate[far][0]))}"
    )


def why_open(checks: list[ScoreTest], trial: SequentialTest) -> list[str]:
    """Of an assertion that is undecided; `checks` are those still open."""
    if missing := [test.name for test in trial.coverage if test.missing]:
        return [
            f"The solver gives no uncertainty for {', '.join(missing)}, so coverage cannot be "
            "judged. Return standard errors, pass level=None to leave coverage out, or name what "
            "is judged in a dict: rtol={name: …}."
        ]
    if trial.fits.out_of_time:
        return ["The time ran out. Raise max_time, or n_jobs."]
    causes = [
        "The budget ran out. Raise max_calls, or run pytest with --crimecheck-budget=nightly."
    ]
    if trial.fragile:
        causes.append(
            f"Louder noise sends the solver far astray, so it takes {LONG_RUN} fits to show that "
            "it does not go astray now and then at this noise."
        )
    for check in (each for each in checks[:3] if each.good is None):
        if not trial.demands.limits[check.parameter].is_field and (
            outlier := _about_wild_fits(check, trial)
        ):
            causes.append(f"For {check.parameter}, {outlier}")
        elif (half := (check.upper - check.lower) / 2) < check.limit:
            causes.append(f"It is hard to tell because {check.subject} is close to its tolerance.")
        elif np.isfinite(half):
            needed = float(f"{trial.count * (half / check.limit) ** 2:.1g}")
            causes.append(
                f"The tolerance of {check.parameter} is small beside its scatter: about "
                f"{needed:,.0f} fits may be needed."
            )
    return causes
