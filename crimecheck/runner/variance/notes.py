"""What variance reduction did and saved, in words."""

from collections.abc import Mapping

from crimecheck.core.outcomes import Outcomes
from crimecheck.runner.variance.means import FEWEST_FITS

_MOST_LISTED = 8  # parameters
ABOUT_PAIRS = (
    "Variance reduction by antithetic pairs, which sharpen the bias alone, and can double the cost "
    "of other scores. With model= in the Scenario, control variates would sharpen coverage too."
)


def about_controls(
    outcomes: Outcomes, savings: Mapping[str, float], *, truth_varies: bool
) -> list[str]:
    """`savings` has the parameters that were helped, and by what factor in fits."""
    notes = []
    if savings:
        gains = [f"{name} {_times(saving)}" for name, saving in savings.items()]
        if len(gains) > _MOST_LISTED:
            gains[_MOST_LISTED:] = ["…"]
        notes.append(
            "Variance reduction by control variates. For the bias, plain Monte Carlo would need "
            f"this many times the fits: {', '.join(gains)}."
        )
    scalars = [name for name in outcomes.parameters if name not in outcomes.fields]
    if rough := [name for name in scalars if name not in savings]:
        if outcomes.replicate.size < FEWEST_FITS:
            reason = f"control variates need {FEWEST_FITS} fits"
        elif truth_varies:
            reason = "the solver is not smooth enough, or the drawn truth makes the scatter"
        else:
            reason = "the solver is not smooth enough, or does not follow its model's slopes"
        notes.append(f"Fell back to plain Monte Carlo for {', '.join(rough)}: {reason}.")
    if outcomes.fields:
        notes.append(f"Fields are scored by plain Monte Carlo: {', '.join(outcomes.fields)}.")
    return notes


def _times(saving: float) -> str:
    return f"{float(f'{saving:.2g}'):,.0f}×" if saving < 1e6 else "over a million"
