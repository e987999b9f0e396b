"""What a stress test holds a solver to: the user's limits, or else its own claims."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.limits import DEFAULT_MAX_WIDTH
from crimecheck.core.outcomes import Outcomes
from crimecheck.execution.study import Study
from crimecheck.scoring.widths import excess_width
from crimecheck.studies.doses.margins import Tolerances

# With no intervals to hold it to, a solver has given way once its error is this many times larger.
GROWTH = 2.0


def uses_defaults(given: Mapping[str, Any]) -> bool:
    """Whether the user set no limit on a score. Failed fits are no score."""
    return all(
        limit is None or (key, limit) == ("min_coverage", "auto") or key == "max_failures"
        for key, limit in given.items()
    )


def tolerances_of(
    given: Mapping[str, Any], study: Study, undosed: Mapping[str, Any], fits: Outcomes
) -> Tolerances:
    """`undosed` has a summary's rows at no dose, and `fits` are those behind it.

    By default a number with intervals is judged by their coverage. A field, or a number without
    intervals, is judged by its error, and by each metric for which lower is better. So is one
    whose intervals are far wider than they need be, since those would cover at any dose.
    """
    if not uses_defaults(given):
        return Tolerances.of(given, study)
    by_coverage = [
        name
        for name, row in undosed.items()
        if given["min_coverage"]
        and not study.tabulator.shapes[name]
        and np.isfinite(row["coverage"])
        and not excess_width(fits, name, study.level) > DEFAULT_MAX_WIDTH
    ]
    errors = {name: row["rmse"] for name, row in undosed.items() if name not in by_coverage}
    limits: dict[str, Any] = {"min_coverage": dict.fromkeys(by_coverage, "auto") or None}
    limits["max_rmse"] = {name: GROWTH * error for name, error in errors.items() if error} or None
    if not any(limits.values()):
        raise CrimecheckError(
            "The solver gives no intervals, and its error is exactly zero on noisy data, so it "
            "cannot be using them. cc.audit would say where the truth leaks in."
        )
    row = next(iter(undosed.values()))
    for name, metric in study.tabulator.metrics.items():
        if errors and not metric.higher_is_better and row.get(name, 0) > 0:
            limits[f"max_{name}"] = GROWTH * row[name]
    return Tolerances.of({**given, **limits}, study)
