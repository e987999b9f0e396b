"""Why a search that found no break may still not say that the solver survives."""

from collections.abc import Iterable

import numpy as np

from crimecheck.core.limits import DEFAULT_MAX_WIDTH
from crimecheck.scoring.widths import excess_width
from crimecheck.studies.doses.point import DosePoint

# An error that grows by less than this over the doses has not been harmed by them.
_HARMED = 2.0


def unjudged(points: Iterable[DosePoint]) -> dict[str, str]:
    """The parameters that only coverage could have broken, and why it could not.

    A user who gives other limits has chosen what is judged.
    """
    tried = list(points)
    tolerances = tried[0].setup.tolerances
    limits = [limit for limit in tolerances.limits if limit.score != "failed"]
    if any(limit.key != "min_coverage" for limit in limits):
        return {}
    found = {}
    for limit in limits:
        name = limit.parameter
        if any(limit not in point.margins for point in tried):
            found[name] = f"the solver gives no uncertainty for {name}"
        elif (excess := _idle_width(tried, name)) > DEFAULT_MAX_WIDTH:
            found[name] = (
                f"the intervals of {name} are up to {excess:,.0f} times as wide as its errors need "
                "at any dose, so they could hardly miss"
            )
    return found


def _idle_width(points: list[DosePoint], name: str) -> float:
    """The widest intervals, over what the largest errors need.

    Those that are wide to allow for the worst dose are not too wide. Nor are those that are right
    at some dose, and only swell with a misfit that does the estimate no harm.
    """
    widths = np.array([np.nanmedian(point.outcomes.of(name)["width"]) for point in points])
    excess = np.array([excess_width(point.outcomes, name, point.study.level) for point in points])
    if not (known := excess > 0).any():
        return np.nan
    needed = widths[known] / excess[known]
    if excess[known].min() <= DEFAULT_MAX_WIDTH and needed.max() <= _HARMED * needed.min():
        return float(excess[known].min())
    return float(widths[known].max() / needed.max()) if needed.max() else np.inf


def about_unjudged(reasons: dict[str, str]) -> str:
    """The sentence of a search that found no break, but could not judge these."""
    why = "; and ".join(reasons.values())
    return (
        f"Undecided: no break was found, but {why}. Give max_rel_bias=, max_bias= or max_rmse=, "
        "or name what is judged in a dict: min_coverage={name: 0.85}."
    )
