"""A summary in one plain sentence."""

import pandas as pd

from crimecheck.core.estimate import critical_value
from crimecheck.scoring.scores import wilson


def plain_reading(summary: pd.DataFrame, twin: pd.DataFrame, level: float) -> str:
    """Names the worst parameter, and says only what the Monte Carlo error allows."""
    covered = summary[summary["coverage"].notna()]
    if not covered.empty:
        name = covered["coverage"].idxmin()
        share, count = covered.at[name, "coverage"], covered.at[name, "n"]
        confidence = 1 - 0.01 / len(covered)
        lower, upper = wilson(share * count, count, confidence)
        if pd.isna(covered.at[name, "truth"]) and count > 2:  # a field: a mean over many points
            half = critical_value(confidence, count - 1) * covered.at[name, "coverage_mcse"]
            lower, upper = max(share - half, 0.0), min(share + half, 1.0)
        if upper < level:
            flattered = (
                f"; the twin claims {twin.at[name, 'coverage']:.0%}" if name in twin.index else ""
            )
            return (
                f"The {100 * level:g}% intervals of {name} hold the truth {share:.0%} of the "
                f"time{flattered}."
            )
        if lower < level - 0.1:
            return f"Too few replicates to judge coverage: {name}'s is {lower:.0%} to {upper:.0%}."
        return f"No sign that coverage falls short of {100 * level:g}%: the lowest is {share:.1%}."
    size = summary["truth"].abs().fillna(1.0)  # a field's scores are relative already
    relative = (summary["rmse"] / size)[size > 0].dropna()
    if relative.empty:
        return "The solver gives no uncertainty, so coverage is missing."
    name = relative.idxmax()
    flattered = (
        f" ({twin.at[name, 'rmse'] / size[name]:.1%} in the twin)" if name in twin.index else ""
    )
    return (
        f"The error of {name} is {relative[name]:.1%}{flattered}. The solver gives no uncertainty, "
        "so coverage is missing."
    )
