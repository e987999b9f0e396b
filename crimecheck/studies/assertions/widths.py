"""Two faults of error bars that coverage does not show. They are looked for before a pass."""

from collections.abc import Iterator

import numpy as np

from crimecheck.core.estimate import critical_value
from crimecheck.core.outcomes import Outcomes
from crimecheck.core.status import Status
from crimecheck.runner.variance.means import Mean, wild
from crimecheck.scoring.scores import mean_of
from crimecheck.scoring.widths import excess_width
from crimecheck.studies.assertions.bounds import FEWEST_TO_PASS, SHOWN, margin
from crimecheck.studies.assertions.result import ScoreTest

# Student's factor over the normal one, at 7 degrees of freedom and 95%. Past it, error bars of two
# thirds their true size still cover 85% of the time.
_STRETCHED = 1.2
# The scatter over the standard error: what may pass, and what it must surely exceed to fail.
_MOST_UNDERSTATED, _SURELY_UNDERSTATED = 1.25, 1.2


def too_wide(outcomes: Outcomes, name: str, level: float, most: float) -> Iterator[ScoreTest]:
    """A failure, if the intervals would still cover at `level` when shrunk by more than `most`."""
    if (excess := excess_width(outcomes, name, level)) > most:
        subject = f"the width of {name}'s intervals, over what their errors need,"
        yield ScoreTest(
            "width", name, "failed", subject, excess, (excess, excess), most, side="at most"
        )


def understated(outcomes: Outcomes, name: str, level: float, risk: float) -> Iterator[ScoreTest]:
    """The scatter over the standard error, where that error is stretched far to make an interval.

    With few degrees of freedom an interval is so wide that it hides a standard error that is much
    too small.
    """
    columns = outcomes.of(name)
    usable = np.isfinite(columns["width"]) & (columns["se"] > 0)
    if name in outcomes.fields or usable.sum() < FEWEST_TO_PASS:
        return
    errors, se = (columns["estimate"] - columns["truth"])[usable], columns["se"][usable]
    if np.median(columns["width"][usable] / 2 / se) < _STRETCHED * critical_value(level):
        return
    tame = ~wild(errors)
    actual, claimed = (errors[tame] - errors[tame].mean()) ** 2, se[tame] ** 2
    squared = actual.mean() / claimed.mean()
    ratio = Mean(squared, mean_of(actual - squared * claimed)[1] / claimed.mean())
    status: Status = "passed" if squared <= _MOST_UNDERSTATED**2 else "undecided"
    if squared - margin(ratio, actual.size, risk) > _SURELY_UNDERSTATED**2:
        status = "failed"
    shown = margin(ratio, actual.size, SHOWN)
    span = np.sqrt(max(squared - shown, 0)), np.sqrt(squared + shown)
    subject = f"the scatter of {name}, over its standard error,"
    yield ScoreTest(
        "scatter", name, status, subject, np.sqrt(squared), span, _MOST_UNDERSTATED, side="at most"
    )
