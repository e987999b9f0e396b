"""How often a calibration's intervals would cover, were the truth not quite what was fitted.

An interval is exact only if the true curve has the fitted form, and the scatter is as assumed. So
each rival is taken as the truth in turn: the standards and the reading are drawn from it, and the
calibration is done again.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from crimecheck.core.errors import require_count
from crimecheck.core.readable import plus_minus
from crimecheck.core.result import Judgement
from crimecheck.core.seeds import Stream, stream
from crimecheck.core.status import Status
from crimecheck.core.types import Array
from crimecheck.solvers.calibration.curves import Curves
from crimecheck.solvers.calibration.fitting import Regression
from crimecheck.solvers.calibration.inverse import Inverse, Question
from crimecheck.solvers.calibration.predictions import predict, resolved
from crimecheck.solvers.calibration.rivals import AlternativeCurve, find_rivals
from crimecheck.solvers.calibration.scatter import Scatter

if TYPE_CHECKING:
    import pandas as pd

_VALUES_AT_ONCE = 2_000_000
_CLEARLY_BETTER = 12.0  # in χ², with the rival's own noise
# By default: enough replicates for ±0.5%, but fewer where they are fitted one by one, or where
# they would draw more values than this for each rival.
_REPLICATES, _SLOW_REPLICATES, _FEWEST_REPLICATES, _MOST_VALUES = 2000, 300, 100, 10**7
_NOT_SHOWN = "The intervals are not shown to hold: these standards"


@dataclass(frozen=True, repr=False, eq=False)
class Coverage(Judgement):
    """`shares` has a row for each rival, the fitted curve first, and a column for each input.

    scatter: the uneven scatter that the rivals were given, if the standards suggest any.
    caveat: on scatter that they neither suggest nor rule out, and that would matter; or empty.

    Notes
    -----
    The rivals are the next two polynomials, a natural cubic spline, an exponential, a hyperbola,
    and the fitted curve bent by the next power of x. One counts if its χ² is at most 1 above the
    fitted curve's, plus 2 for each parameter that it saves. The intervals hold if no rival doubles
    the share of misses, and `ok` also asks that none fits clearly better.
    """

    rivals: list[AlternativeCurve]
    inputs: Array
    shares: Array
    replicates: int
    level: float
    scatter: Scatter | None = None
    caveat: str = ""

    @property
    def mcse(self) -> Array:
        """The Monte Carlo error of each share."""
        return np.asarray(np.sqrt(self.shares * (1 - self.shares) / self.replicates))

    @property
    def worst(self) -> float:
        """The lowest coverage under any rival; NaN if there is none."""
        return float(np.nanmin(self.shares[1:])) if len(self.rivals) > 1 else np.nan

    @property
    def holds(self) -> bool:
        """Whether no rival, nor scatter that the standards allow, doubles the share of misses."""
        return self.worst >= _least_that_holds(self.level) and not self.caveat

    @property
    def status(self) -> Status:
        """A rival is only a possibility, so the worst that it can do is to leave this undecided."""
        return "passed" if self.holds and not self.better else "undecided"

    @property
    def sentence(self) -> str:
        if len(self.rivals) == 1:
            return "There are too few standards to try any other curve, so the form is untested."
        row, column = np.unravel_index(np.nanargmin(self.shares[1:]), self.shares[1:].shape)
        if self.scatter:
            doubt = f"the scatter {self.scatter.in_words}, as the standards suggest"
        else:
            doubt = "the true curve is another that fits this table as well"
        if self.caveat:
            doubt = f"the scatter is as assumed, and {doubt}"
        worst = plus_minus(self.worst, self.mcse[row + 1, column], percent=True)
        text = (
            f"If {doubt}, a {100 * self.level:g}% "
            f"interval covers at worst {worst} "
            f"of the time ({self.rivals[row + 1].name}, at x = {self._label(column)})."
        )
        if self.better:
            text += f" The table is fitted clearly better by {self.better}."
        return f"{self.caveat} {text}".strip()

    @property
    def better(self) -> str | None:
        """The rival, if any, that shows the fitted form to be wrong."""
        best = min(self.rivals, key=lambda rival: rival.excess)
        clearly = best.excess * (self.rivals[0].scale / best.scale) ** 2 < -_CLEARLY_BETTER
        return best.name if clearly else None

    def _label(self, column: Any) -> str:
        """An input, with enough digits to tell it from the others."""
        return resolved(self.inputs[column], float(np.ptp(self.inputs)))

    def to_dict(self) -> dict[str, Any]:
        curves = [
            {"curve": rival.name, "excess_chi2": rival.excess, "coverage": share, "mcse": mcse}
            for rival, share, mcse in zip(self.rivals, self.shares, self.mcse, strict=True)
        ]
        head = {"worst": self.worst, "inputs": self.inputs, "replicates": self.replicates}
        verdict = {"status": self.status, "sentence": self.sentence}
        return head | verdict | {"fitted_better_by": self.better, "curves": curves}

    def to_frame(self) -> "pd.DataFrame":
        """A row for each rival and input."""
        import pandas as pd

        rows = [
            (rival.name, rival.excess, *figures)
            for rival, shares, errors in zip(self.rivals, self.shares, self.mcse, strict=True)
            for figures in zip(self.inputs, shares, errors, strict=True)
        ]
        return pd.DataFrame(rows, columns=["curve", "excess_chi2", "input", "coverage", "mcse"])

    def describe(self) -> list[Any]:
        import pandas as pd

        table = {
            "if the truth were": [rival.name for rival in self.rivals],
            "Δχ²": [f"{rival.excess:+.1f}" for rival in self.rivals],
        }
        for column, shares in enumerate(self.shares.T):
            table[f"x = {self._label(column)}"] = [f"{share:.1%}" for share in shares]
        note = (
            f"Each figure is from {self.replicates:,} simulated calibrations, and good to about "
            f"±{np.nanmax(self.mcse):.1%}. The first row is the inverse crime, and flatters."
        )
        if self.scatter:
            note += " All the others have the uneven scatter."
        return [self.sentence, pd.DataFrame(table), note]


def simulate_coverage(
    regression: Regression,
    curve: Curves,
    y: Array,
    inputs: Array,
    question: Question,
    replicates: int | None,
    scatter: Scatter | None,
) -> Coverage:
    """Simulate under each rival. `scatter` is None if the fit has been weighted for it."""
    if replicates is None:
        one_by_one = regression.sigma_x is not None and not regression.is_deming
        most = _SLOW_REPLICATES if one_by_one else _REPLICATES
        replicates = int(np.clip(_MOST_VALUES // len(y), _FEWEST_REPLICATES, most))
    replicates = require_count("replicates", replicates, 10, 10**6)
    with np.errstate(all="ignore"):
        rivals = find_rivals(regression, curve, y)
        factors: list[Any] = [1.0] * len(rivals)
        hits = partial(_hits, regression, curve, inputs, question, replicates)
        note = ""
        if scatter and scatter.is_uneven:
            rivals.insert(1, replace(rivals[0], name="the fitted curve, with uneven scatter"))
            factors[1:] = [scatter.factor] * (len(rivals) - 1)
        elif scatter and scatter.is_untested:
            note = f"{_NOT_SHOWN} say nothing of how the noise changes along the range."
        elif scatter and scatter.is_possible:
            least = np.fmin.reduce(hits(rivals[0], scatter.factor)) / replicates
            if least < _least_that_holds(question.level):
                note = (
                    f"{_NOT_SHOWN} are too few to rule out a {scatter.fold} change in the noise "
                    f"along the range, under which the coverage would be {least:.0%}."
                )
        shares = np.array(list(map(hits, rivals, factors))) / replicates
    uneven = scatter if scatter and scatter.is_uneven else None
    return Coverage(rivals, inputs, shares, replicates, question.level, uneven, note)


def _least_that_holds(level: float) -> float:
    """The coverage at which the share of misses has doubled."""
    return 1 - 2 * (1 - level)


def _hits(
    regression: Regression,
    curve: Curves,
    inputs: Array,
    question: Question,
    replicates: int,
    rival: AlternativeCurve,
    factor: Array | float,
) -> Array:
    """For each input, the intervals that cover it. A failed calibration covers nothing.

    `factor` is each standard's true deviation over the assumed one.
    """
    x, truth, hits = curve.standards, rival.shape(inputs), np.zeros(len(inputs))
    sigma = curve.sigma * factor
    nature = Inverse(replace(curve, misfit=np.array([rival.scale]), sigma=sigma), question)
    rng = stream(question.seed, Stream.NOISE)  # the same noise for every rival
    step = int(np.clip(_VALUES_AT_ONCE // len(x), 1, _REPLICATES))
    for first in range(0, replicates, step):
        count = min(step, replicates - first)
        ys = rival.shape(x) + rival.scale * sigma * rng.standard_normal((count, len(x)))
        measured = None
        if regression.sigma_x is not None:
            measured = x + rival.scale * factor * regression.sigma_x * rng.standard_normal(ys.shape)
        inverse, rows = Inverse(regression.fit(x, ys, measured)[0], question), np.arange(count)
        noise = rng.standard_normal((count, 1)) * np.sqrt(nature.reading_variance(inputs))
        for column, readings in enumerate((truth + noise).T):
            at = np.full(count, inputs[column])
            if question.interval == "wald":
                found = predict(inverse, readings)
                hits[column] += np.sum((found.lower <= at) & (at <= found.upper))
            else:  # the inversion interval, which Monte Carlo approaches
                miss = np.abs(readings - inverse.curves.value(at, rows))
                hits[column] += np.sum(miss <= inverse.critical * inverse.spread(at, rows))
    return np.where(np.isfinite(truth), hits, np.nan)
