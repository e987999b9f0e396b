"""Why an assertion failed or stayed open, from the fits that it made already."""

from typing import Any

import numpy as np

from crimecheck.core.estimate import critical_value
from crimecheck.detection.judge import Audit
from crimecheck.runner.replicates import replay_command
from crimecheck.runner.variance.means import LONG_RUN, wild
from crimecheck.scoring.summary import score_row
from crimecheck.studies.assertions.bounds import FEWEST_TO_PASS
from crimecheck.studies.assertions.result import Score, ScoreTest
from crimecheck.studies.assertions.sequential import SequentialTest

# A bias, in standard deviations, that alone takes 95% coverage to 91%, and one that takes it to
# 78%.
_FELT_BIAS, _RUINOUS_BIAS = 0.6, 1.2
# Widths, over what the scatter needs, that alone take it to 94%, and to 86%.
_NARROW, _VERY_NARROW = 0.95, 0.75
_MOST_EXPLAINED = 3  # open checks

# The scores whose failure has one usual cause.
_USUAL_CAUSES: dict[Score, str] = {
    "tilt": (
        "the error depends on the truth, as under shrinkage to a prior, a wrong scale, a grid, or "
        "one parameter taking up another's effect."
    ),
    "worst": "the solver does worse on this truth than on the others.",
    "error": (
        "too little information in the data, the wrong smoothing, or a wrong model. A field's "
        "error is relative to its variation about its mean: if its entries are separate "
        "parameters, give each a name."
    ),
    "width": (
        "the error bars are far too wide, as when curve_fit has absolute_sigma=True and no sigma, "
        "or a variance is taken for a standard error. If they are meant to be, give max_width=None."
    ),
    "scatter": (
        "the error bars are too small. The intervals cover only because they allow for so few "
        "degrees of freedom."
    ),
    "metric": "cc.run(scenario) shows whether bias or scatter is the larger part of the error.",
}


def likely_cause(check: ScoreTest, trial: SequentialTest, audit: Audit) -> str:
    """Of a check that failed."""
    outcomes = trial.outcomes
    failed_share = len(outcomes.failures) / trial.count
    of_one_truth = check.value == 1 and failed_share > 0
    if check.score == "failed" and failed_share < check.value / 2 and not of_one_truth:
        return "a derived quantity or a metric is undefined at some of the solver's estimates."
    if check.score == "failed" or not outcomes.parameters:
        return _about_failures(trial)
    if check.score in _USUAL_CAUSES:
        return _USUAL_CAUSES[check.score]
    if check.score == "coverage":
        half_the_misses = (1 - check.value) / 2
        if (outcomes.of(check.parameter)["width"] < 0).any():
            return "some intervals have their ends swapped: give them as (lower, upper)."
        if failed_share > half_the_misses or failed_share > (trial.study.level - check.value) / 2:
            return f"failed fits hold no truth, and {_about_failures(trial)}"
        if np.isnan(outcomes.of(check.parameter)["width"]).mean() > half_the_misses:
            return "many fits give no finite uncertainty, and a missing interval holds no truth."
    if outlier := _about_wild_fits(check, trial):
        return outlier
    row = score_row(outcomes, check.parameter)
    if check.score == "bias":
        return _about_bias(abs(check.value), np.nan_to_num(row["emp_se"]), audit)
    return _about_coverage(row, trial.study.level, audit)


def _about_failures(trial: SequentialTest) -> str:
    first = trial.outcomes.failures[0]
    who = "the simulator fails" if first.kind == "simulation" else "the solver fails on some data"
    return (
        f"{who}. The first time ({first.kind}): {first.message}\n"
        f"  {replay_command(trial.study, first.replicate)}"
    )


def _about_coverage(row: dict[str, Any], level: float, audit: Audit) -> str:
    bias, spread = abs(row["bias"]), np.nan_to_num(row["emp_se"])
    ratio = row["width"] / 2 / critical_value(level) / spread if spread else np.inf
    if bias > (_FELT_BIAS if ratio > _VERY_NARROW else _RUINOUS_BIAS) * spread:
        shown = format(row["bias"], ".1%" if np.isnan(row["truth"]) else ".3g")  # a field has none
        why = _about_bias(bias, spread, audit)
        return f"a bias of {shown} moves the intervals off the truth: {why}"
    if ratio < _NARROW:
        return (
            f"the intervals are too narrow, about {ratio:.2g} of what the scatter needs. The noise "
            "may be correlated or uneven, or larger than the solver assumes."
        )
    return "the intervals have the wrong shape: the errors may be skewed or heavy-tailed."


def _about_bias(bias: float, spread: float, audit: Audit) -> str:
    if (mismatch := audit.evidence.mismatch) is None:
        return "model discrepancy, or the solver itself. Give the Scenario model= to tell which."
    shift = mismatch.distance if mismatch.absorbed is None else mismatch.absorbed
    # The discrepancy moves an efficient estimate by at most `shift` standard errors. A third of
    # the bias leaves room for a solver that is not efficient.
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
    answers_repeat = np.unique(errors).size < errors.size / 2
    if errors.size < FEWEST_TO_PASS or answers_repeat or check.parameter in trial.outcomes.fields:
        return None
    # The spread of a few fits can be tiny by chance, so a wild one must leave its interval far
    # behind too.
    far = wild(errors) & ~(np.abs(errors - np.nanmedian(errors)) < columns["width"])
    if not far.any():
        return None
    if check.score == "coverage":  # they must be a third of the misses
        explained = far.mean() > (1 - check.value) / 3
    else:  # or half of the bias
        explained = abs(errors[~far].mean()) < abs(errors.mean()) / 2
    if not explained and check.status == "failed":
        return None
    return (
        f"{far.sum()} of {far.size} fits are wild, as when a solver ends in a wrong minimum. The "
        f"first:\n  {replay_command(trial.study, int(trial.outcomes.replicate[far][0]))}"
    )


def why_open(checks: list[ScoreTest], trial: SequentialTest, forecast: str) -> list[str]:
    """Of an assertion that is undecided.

    checks: those still open.
    forecast: what was said of its budget beforehand, if anything.
    """
    if missing := [test.name for test in trial.coverage if test.missing]:
        return [
            f"The solver gives no uncertainty for {', '.join(missing)}, so coverage cannot be "
            "judged. Return standard errors, pass level=None to leave coverage out, or name what "
            "is judged in a dict: rtol={name: …}."
        ]
    if trial.count and not trial.outcomes.parameters:
        return [f"No fit succeeded: {_about_failures(trial)}"]
    if trial.fits.allowance.late:
        return ["The time ran out. Raise max_time, or n_jobs."]
    if trial.count == trial.study.most_replicates:
        causes = [
            f"There are only {trial.count:,} different data sets. Give more, add noise=, or ask "
            "less: level=None, max_failures=None or a wider tolerance."
        ]
    else:
        raise_it = "Raise max_calls, or run pytest with --crimecheck-budget=nightly."
        causes = [f"The budget ran out. {forecast or raise_it}"]
    if trial.stress == "astray":
        causes.append(
            f"Louder noise or extreme data send the solver astray, so it takes {LONG_RUN} fits to "
            "show that it does not go astray now and then on ordinary data."
        )
    elif trial.stress == "impossible" and trial.count < trial.least_fits:
        causes.append(
            f"These data cannot be made harder, so it takes {LONG_RUN} fits to show that the "
            "solver does not go astray now and then. max_failures=None leaves that out."
        )
    means = [check for check in checks if check.good is None]
    return causes + [why for check in means[:_MOST_EXPLAINED] if (why := _why_hard(check, trial))]


def _why_hard(check: ScoreTest, trial: SequentialTest) -> str | None:
    """Why a mean is still open."""
    if check.side != "within" or check.half_width < check.limit:
        if trial.count < FEWEST_TO_PASS:
            return None
        return f"It is hard to tell because {check.subject} is close to its limit."
    if outlier := _about_wild_fits(check, trial):
        return f"For {check.parameter}, {outlier}"
    if not np.isfinite(check.half_width):
        return None
    needed = float(f"{trial.count * (check.half_width / check.limit) ** 2:.1g}")
    return (
        f"The tolerance of {check.parameter} is small beside its scatter: about {needed:,.0f} "
        "fits may be needed."
    )


def what_was_shown(checks: list[ScoreTest]) -> list[str]:
    """The part of an undecided assertion that did pass, so that its calls are not wasted."""
    passed = [
        f"{c.subject} is {c.show(c.value)} (wanted: {c.wanted})"
        for c in checks
        if c.status == "passed"
    ]
    if not passed:
        return []
    if len(passed) > _MOST_EXPLAINED:
        passed[_MOST_EXPLAINED:] = [f"and {len(passed) - _MOST_EXPLAINED} more in the table"]
    return [f"What these fits did show: {'; '.join(passed)}."]
