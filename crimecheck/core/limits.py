"""Limits on scores: the keys, their one parser, and the one rule for fits that went wrong.

`expect`, `assert_recovers`, `breakdown`, `falsify` and `compare` each have a statistical test of
their own, but all take the meaning of a limit from here.

The rule is that a fit which went wrong never helps to meet a limit:

- `min_coverage` is a share of the fits that were *attempted*. A fit that failed, or whose interval
  is missing or infinite, did not hold the truth.
- Every other score can come only from the fits that gave it. `max_failures` therefore stands
  beside those limits, so that a few survivors cannot pass for the whole.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import scipy

from crimecheck.core.errors import CrimecheckError, suggest
from crimecheck.core.outcomes import Outcomes
from crimecheck.core.types import Array

# As a user gives it: one number for every parameter, a dict by parameter, or None for no limit.
LimitSpec: TypeAlias = float | Mapping[str, float | None] | None

# Each key, and the column of a run's summary that it bounds. A metric adds min_NAME and max_NAME.
SCORE_OF_KEY = {
    "min_coverage": "coverage",
    "max_coverage": "coverage",
    "max_bias": "bias",
    "max_rel_bias": "rel_bias",
    "max_rmse": "rmse",
    "max_failures": "failed",
}
SHARES = ("coverage", "failed")

# With one fit in twenty missing, the survivors' scores can be off by as much as a 95% interval
# is allowed to miss.
DEFAULT_MAX_FAILURES = 0.05
SOUND_FAILURES = 0.1  # of `max_failures`: the share that must pass
# Intervals this many times wider than their errors need say next to nothing, though they cover.
DEFAULT_MAX_WIDTH = 5.0


@dataclass(frozen=True)
class Limit:
    """One bound on one score.

    key: as the user wrote it, such as "min_coverage" or "min_ssim".
    score: a column of the summary, or "metric".
    parameter: the parameter or the metric that is judged; empty for the share of failed fits.
    value: the bound. That of a bias bounds its size, whatever its sign.
    """

    key: str
    score: str
    parameter: str
    value: float

    @property
    def is_floor(self) -> bool:
        """Whether the score must stay above the value, and not below it."""
        return self.key.startswith("min_")

    @property
    def breach(self) -> str:
        """What has happened when it is not met, as a clause."""
        in_percent = self.score in (*SHARES, "rel_bias")
        shown = f"{100 * self.value:g}%" if in_percent else f"{self.value:g}"
        if self.score == "failed":
            return f"more than {shown} of the fits fail"
        subject = f"the {self.score.removeprefix('rel_')} of {self.parameter}"
        if self.score == "metric":
            subject = self.parameter
        return f"{subject} {'falls below' if self.is_floor else 'exceeds'} {shown}"


def parse_limits(
    given: Mapping[str, Any],
    parameters: Iterable[str],
    *,
    metrics: Iterable[str] = (),
    level: float | None = None,
) -> list[Limit]:
    """Check the limits that a user gave by key, and list one for each parameter judged.

    level: that of the intervals, for a test that fits until it has shown a score to be inside its
        limit. Limits that even a perfect solver could not be inside are then refused: a limit of
        zero, and a `min_coverage` of `level` or more.
    """
    names = list(parameters)
    metric_of_key = {f"{side}_{name}": name for name in metrics for side in ("min", "max")}
    limits = []
    for key, spec in given.items():
        if key not in SCORE_OF_KEY and key not in metric_of_key:
            hint = suggest(key, [*SCORE_OF_KEY, *metric_of_key])
            raise CrimecheckError(f"{key!r} is no limit. {hint}")
        if spec is None:
            continue
        if key not in SCORE_OF_KEY:
            limits.append(Limit(key, "metric", metric_of_key[key], _of_metric(key, spec)))
            continue
        values = {"": spec} if key == "max_failures" else by_parameter(key, spec, names)
        for name, value in values.items():
            limits.append(Limit(key, SCORE_OF_KEY[key], name, _of_score(key, value, level)))
    return limits


def by_parameter(key: str, spec: LimitSpec, parameters: list[str]) -> dict[str, float]:
    """A number applies to every parameter, and a dict to those that it names.

    A vector's name also stands for its entries, where they are scored as p[0], p[1] and so on.
    """
    if spec is None:
        return {}
    if not isinstance(spec, Mapping):
        return dict.fromkeys(parameters, spec)
    if not spec:
        raise CrimecheckError(f"{key} is an empty dict. Name a parameter, or leave it out.")
    for name in spec:
        if name not in parameters:
            raise CrimecheckError(
                f"{key} names {name!r}, which is not scored. {suggest(name, parameters)}"
            )
    given = {name: spec.get(name, spec.get(name.partition("[")[0])) for name in parameters}
    return {name: value for name, value in given.items() if value is not None}


def default_min_coverage(level: float) -> float:
    """Ten points below `level`, or less far where that is as easy to tell as 85% from 95%."""
    # On the arcsine scale a share's Monte Carlo error is the same everywhere.
    step = math.asin(math.sqrt(0.95)) - math.asin(math.sqrt(0.85))
    as_easy = math.sin(max(math.asin(math.sqrt(level)) - step, 0)) ** 2
    return round(max(level - 0.1, as_easy, level / 2), 12)


def covered_by_attempt(outcomes: Outcomes, parameter: str) -> Array:
    """For each fit attempted, in the order of replicates: did its interval hold the truth?

    1 or 0, or for a field the share of its points. The mean is what `min_coverage` bounds.
    """
    failed = np.array([failure.replicate for failure in outcomes.failures], dtype=int)
    covered = np.zeros(outcomes.attempted)
    if outcomes.replicate.size:
        columns = outcomes.of(parameter)
        usable = np.isfinite(columns["estimate"]) & ~np.isinf(columns["width"])
        covered[: usable.size] = np.where(usable, np.nan_to_num(columns["covered"]), 0.0)
    return covered[np.argsort(np.concatenate([outcomes.replicate, failed]))]


def coverage_of_attempts(row: Mapping[str, float]) -> tuple[float, float]:
    """What `min_coverage` bounds and its Monte Carlo error, from one row of a summary.

    The summary's own `coverage` leaves failed fits out. It is NaN if no fit gave an interval.
    """
    succeeded = 1 - row["failed"]
    mcse = math.hypot(row["coverage_mcse"] * succeeded, row["coverage"] * row["failed_mcse"])
    return row["coverage"] * succeeded, mcse


def metric_values(outcomes: Outcomes, limit: Limit) -> Array:
    """The metric of each fit that succeeded; NaN where it could not be computed.

    An exact answer can score infinitely well, as in PSNR. It counts as the best finite score, or
    one such fit would carry all the others over the limit.
    """
    values = outcomes.metrics.get(limit.parameter, np.full(outcomes.replicate.size, np.nan))
    finite = values[np.isfinite(values)]
    if not finite.size:
        return values
    return np.asarray(
        values.clip(max=finite.max()) if limit.is_floor else values.clip(finite.min())
    )


def answered(outcomes: Outcomes, parameters: Iterable[str], metrics: Iterable[str] = ()) -> Array:
    """The replicates that gave all that is judged. `max_failures` bounds the share of the rest.

    A derived quantity or a metric may be undefined at an estimate that is not.
    """
    if not outcomes.replicate.size:
        return outcomes.replicate
    whole = np.ones(outcomes.replicate.size, dtype=bool)
    for name in parameters:
        whole &= np.isfinite(outcomes.of(name)["estimate"])
    for name in metrics:
        whole &= ~np.isnan(outcomes.metrics.get(name, np.nan))
    return np.asarray(outcomes.replicate[whole])


def never_recovered(
    outcomes: Outcomes, members: int, max_failures: float
) -> tuple[int, int] | None:
    """A listed truth at which every fit has failed, and how many those were; the most, if several.

    It has no score, so without this a solver could pass by failing wherever it would be wrong.
    In a list so long that one truth is no more than a sound solver's share, it is let go.
    """
    if members * SOUND_FAILURES * max_failures >= 1:
        return None
    failed = np.array([failure.replicate for failure in outcomes.failures], dtype=int)
    counts = np.bincount(failed % members, minlength=members)
    counts[outcomes.replicate % members] = 0
    return (int(counts.argmax()), int(counts.max())) if counts.any() else None


def least_covered(
    outcomes: Outcomes, parameter: str, members: int, min_coverage: float
) -> tuple[int, float, float]:
    """The listed truth whose intervals most surely cover too seldom, its coverage, and a chance.

    That is the chance, at most, of any member looking so bad if all meet `min_coverage`. The run
    must have begun at replicate 0.
    """
    covered = covered_by_attempt(outcomes, parameter)
    turn = np.arange(covered.size) % members
    fits, hits = np.bincount(turn), np.bincount(turn, covered)
    chances = scipy.special.bdtr(hits, fits, min_coverage)
    member = int(chances.argmin())
    return member, float(hits[member] / fits[member]), float(members * chances[member])


def smallest_size(sizes: Array) -> float:
    """No truth counts as smaller than this, or one near 0 would break any relative limit."""
    return float(np.quantile(sizes, 0.25) or sizes.mean())


def _as_number(value: object) -> float:
    """NaN, which fails every comparison, for anything but a real number."""
    return float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan


def _of_metric(key: str, value: object) -> float:
    if not math.isfinite(number := _as_number(value)):
        raise CrimecheckError(f"{key} must be a finite number; got {value!r}.")
    return number


def _of_score(key: str, value: object, level: float | None) -> float:
    number, is_share = _as_number(value), SCORE_OF_KEY[key] in SHARES
    if not 0 <= number <= (1 if is_share else math.inf):
        kind = "a share from 0 to 1" if is_share else "a number, 0 or more"
        raise CrimecheckError(f"{key} must be {kind}; got {value!r}.")
    if level is not None:
        top = level if key == "min_coverage" else 1 if is_share else math.inf
        if not 0 < number < top:
            below = f" and below {top:g}" if is_share else ""
            raise CrimecheckError(f"{key} must be a finite number, above 0{below}; got {value!r}.")
    return number
