"""How the solver did, in plain words that say only what the Monte Carlo error allows."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from crimecheck.core.estimate import critical_value
from crimecheck.core.limits import DEFAULT_MAX_FAILURES
from crimecheck.core.outcomes import Outcomes
from crimecheck.core.readable import plus_minus, share
from crimecheck.core.status import Status, worst_status
from crimecheck.scoring.scores import clopper_pearson
from crimecheck.scoring.summary import sizes_of_truths

# The chance of accusing a sound solver, which all its parameters share.
_FALSE_ALARM = 0.01
# Coverage is vouched for only if it cannot be short of its level by this much.
_LARGEST_SHORTFALL = 0.1
# A long run shows that nearly any solver falls a little short. By this much, it has still done
# well.
_SLIGHT_SHORTFALL = 0.03
# Error bars this many times the real error throw away three quarters of the data.
_FAR_TOO_WIDE = 2.0
# Bars that average this many times the real error are too wide, however often the others miss.
_HUGE = 10.0
# If k bars dwarf the rest, the mean width is about √k of its Monte Carlo errors. So this asks for
# some nine of them, and one wild fit accuses nobody.
_STEADY_WIDTH = 3.0
# Past these degrees of freedom Student's interval is within 1% of the normal one.
_MOST_DF_NAMED = 200
# Less than the gap between the critical values of any two of those.
_SAME_FACTOR = 1e-6


class Remark(NamedTuple):
    """One thing that the scores show, and what it says of the solver."""

    status: Status
    text: str


def solver_reading(summary: pd.DataFrame, twin: pd.DataFrame, level: float) -> Remark:
    """The solver's status, and the scores in a sentence or two, with the worst news first.

    It passes if it keeps its own promise: an answer, with error bars of the right size. One that
    gives no uncertainty promises nothing, and is undecided.
    """
    remarks = _remarks(summary, twin, level)
    status = worst_status(remark.status for remark in remarks)
    return Remark(status, " ".join(remark.text for remark in remarks))


def plain_reading(summary: pd.DataFrame, twin: pd.DataFrame, level: float) -> str:
    """The sentence alone."""
    return solver_reading(summary, twin, level).text


def kind_of_interval(outcomes: Outcomes, level: float) -> str:
    """Which interval was scored, if it is the same multiple of the standard error in every fit.

    It is read from the intervals themselves, so a stored run can say it too.
    """
    scalars = [name not in outcomes.fields for name in outcomes.parameters]
    with np.errstate(all="ignore"):
        factors = (outcomes.columns["width"] / outcomes.columns["se"])[:, scalars] / 2
    factors = factors[np.isfinite(factors)]
    choices = np.array([np.inf, *range(1, _MOST_DF_NAMED + 1)])
    if not factors.size or np.ptp(factors) > _SAME_FACTOR:
        return ""
    matches = choices[np.abs(critical_value(level, choices) - factors[0]) < _SAME_FACTOR]
    if not matches.size:
        return ""
    return (
        "normal intervals" if np.isinf(matches[0]) else f"Student's intervals ({matches[0]:g} df)"
    )


def _remarks(summary: pd.DataFrame, twin: pd.DataFrame, level: float) -> list[Remark]:
    if "no_interval" not in summary:  # it was stored by an earlier release
        summary = summary.assign(no_interval=0.0)
    covered = summary[summary["coverage"].notna()]
    if covered.empty:
        found = [_error_alone(summary, twin), _failed_fits(summary)]
    else:
        coverage, wide = _coverage(covered, twin, level), _too_wide(covered, level)
        # Intervals that are far too wide cover, and deserve no praise for it.
        found = [wide, _missing_intervals(summary), _failed_fits(summary)]
        found = found if wide and coverage.status != "failed" else [coverage, *found]
    remarks = [remark for remark in found if remark]
    return sorted(remarks, key=lambda remark: remark.status != "failed")


def _coverage(covered: pd.DataFrame, twin: pd.DataFrame, level: float) -> Remark:
    confidence = 1 - _FALSE_ALARM / len(covered)
    bounds = {name: _bounds(row, confidence) for name, row in covered.iterrows()}
    short = [name for name, (_, upper) in bounds.items() if upper < level]
    name = covered.loc[short or list(bounds), "coverage"].idxmin()
    lowest, (lower, upper) = covered.at[name, "coverage"], bounds[name]
    if short:
        claim = f"; the twin claims {twin.at[name, 'coverage']:.0%}" if name in twin.index else ""
        text = f"The {100 * level:g}% intervals of {name} hold the truth {lowest:.0%} of the time"
        slight = lower > level - _SLIGHT_SHORTFALL
        return Remark("passed" if slight else "failed", f"{text}{claim}.")
    if lower < level - _LARGEST_SHORTFALL:
        text = f"Too few replicates to judge coverage: {name}'s is {lower:.0%} to {upper:.0%}."
        return Remark("undecided", text)
    text = f"No sign that coverage falls short of {100 * level:g}%: the lowest is {lowest:.1%}."
    return Remark("passed", text)


def _bounds(row: pd.Series, confidence: float) -> tuple[float, float]:
    """Of one row's coverage."""
    coverage, count = row["coverage"], row["n"]
    if pd.notna(row["truth"]) or count <= 2 or not row["coverage_mcse"]:
        return clopper_pearson(coverage * count, count, confidence)
    # A field's coverage is a mean over many points, and far steadier than a share of fits.
    half = critical_value(confidence, count - 1) * row["coverage_mcse"]
    return max(coverage - half, 0.0), min(coverage + half, 1.0)


def _too_wide(covered: pd.DataFrame, level: float) -> Remark | None:
    """Against the whole error, bias included: bars that allow for a bias are not too wide."""
    implied = covered["width"] / (2 * critical_value(level))
    ratio = covered["model_se"].fillna(implied) / covered["rmse"]
    doubt = critical_value(1 - _FALSE_ALARM, covered["n"].to_numpy() - 1.0)
    least = ratio / (1 + doubt * covered["rmse_mcse"] / covered["rmse"])
    # A few huge bars raise the mean, and Student's interval on few points is rightly long.
    # Neither makes the intervals miss less often than they should.
    rarely_miss = covered["coverage"] + covered["no_interval"] > (1 + level) / 2
    many_huge = (
        (least > _HUGE)
        & (implied > _HUGE * covered["rmse"])
        & (covered["width"] > _STEADY_WIDTH * covered["width_mcse"])
    )
    wide = ratio[(least > _FAR_TOO_WIDE) & (rarely_miss | many_huge) & (covered["emp_se"] > 0)]
    if wide.empty:
        return None
    name = wide.idxmax()
    times = f"{wide[name]:.1f}" if wide[name] < 10 else f"{wide[name]:,.0f}"
    if rarely_miss[name]:
        text = f"The error bars of {name} are far too wide: {times} times its real error."
    else:
        text = f"Many error bars of {name} are far too wide: overall, {times} times its real error."
    return Remark("failed", text)


def _missing_intervals(summary: pd.DataFrame) -> Remark | None:
    silent = summary.index[summary["coverage"].isna()]
    missing = summary["no_interval"].drop(silent)
    if missing.any():
        text = (
            f"{share(missing.max())} of the fits gave no interval for {missing.idxmax()}, or an "
            "infinite one, and count as misses."
        )
        return Remark("failed" if missing.max() > DEFAULT_MAX_FAILURES else "passed", text)
    if len(silent):
        return Remark("undecided", f"The solver gives no uncertainty for {', '.join(silent)}.")
    return None


def _failed_fits(summary: pd.DataFrame) -> Remark | None:
    # A derived quantity may be missing from fits that succeeded, so the least share is theirs.
    if not (failed := summary["failed"].min()):
        return None
    status: Status = "failed" if failed > DEFAULT_MAX_FAILURES else "passed"
    return Remark(status, f"{share(failed)} of the replicates gave no estimate.")


def _error_alone(summary: pd.DataFrame, twin: pd.DataFrame) -> Remark:
    missing = "The solver gives no uncertainty, so coverage is missing."
    size = sizes_of_truths(summary)
    relative = (summary["rmse"] / size).dropna()
    if relative.empty:
        name = summary["rmse"].idxmax()
        error = plus_minus(summary.at[name, "rmse"], summary.at[name, "rmse_mcse"])
        return Remark("undecided", f"The error of {name} is {error}. {missing}")
    name = relative.idxmax()
    in_twin = (
        f" ({twin.at[name, 'rmse'] / size[name]:.1%} in the twin)" if name in twin.index else ""
    )
    text = f"The error of {name} is {relative[name]:.1%}{in_twin}."
    if pd.isna(summary.at[name, "truth"]) and relative[name] >= 1:
        return Remark("failed", f"{text} A flat answer would do as well. {missing}")
    return Remark("undecided", f"{text} {missing}")
