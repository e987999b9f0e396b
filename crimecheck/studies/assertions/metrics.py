"""The mean of one of the scenario's metrics against its limit, after any number of fits."""

import math

import numpy as np

from crimecheck.core.limits import Limit, metric_values
from crimecheck.core.outcomes import Outcomes
from crimecheck.core.status import Status
from crimecheck.runner.variance.means import FEWEST_FITS, Mean, plain_mean
from crimecheck.studies.assertions.bounds import FEWEST_TO_PASS, MISS, SHOWN, margin
from crimecheck.studies.assertions.result import ScoreTest


def metric_check(limit: Limit, outcomes: Outcomes, risk: float, *, exact: bool) -> ScoreTest:
    """A metric has no natural scale, so it passes or fails only when its side of the limit is sure.

    risk: that of failing a sound solver.
    exact: whether the fits so far are all that there are.
    """
    values = metric_values(outcomes, limit)
    values = values[~np.isnan(values)]
    if values.size and np.isfinite(values).all():
        # Metrics are often skewed, so the two most extreme values count twice in the error.
        mean = plain_mean(values, np.ones(values.size, dtype=bool))
    else:
        mean = Mean(float(values.mean()) if values.size else math.nan, 0.0)

    def reach(chance: float) -> float:
        return 0.0 if exact else margin(mean, values.size, chance)

    room = mean.value - limit.value if limit.is_floor else limit.value - mean.value
    status: Status = "undecided"
    if room < -reach(risk) and (exact or values.size >= FEWEST_FITS):
        status = "failed"
    elif room >= reach(MISS) and (exact or values.size >= FEWEST_TO_PASS):
        status = "passed"
    return ScoreTest(
        "metric",
        limit.parameter,
        status,
        f"the mean {limit.parameter}",
        mean.value,
        (mean.value - reach(SHOWN), mean.value + reach(SHOWN)),
        limit.value,
        side="at least" if limit.is_floor else "at most",
    )
