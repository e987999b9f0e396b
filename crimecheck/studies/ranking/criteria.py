"""What solvers are ranked by.

A criterion reads *terms* from a solver's outcomes: a row for each data set, a column for each
quantity, and NaN where the fit failed or the value is missing. Its score is a function of their
means. For two solvers it gives *leads*: series that all have a positive mean only if the first is
the better.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import exprel

from crimecheck.core.errors import CrimecheckError, suggest
from crimecheck.core.outcomes import Outcomes
from crimecheck.core.types import Array
from crimecheck.execution.study import Study

# Two optimisers that find the same minimum stop at slightly different points, and pairing is sharp
# enough to see it. A lead below this share of the error is a tie.
NEGLIGIBLE = 1e-3
_SINGLE_PRECISION = 1e-6  # relative; a metric's last digits are no lead either
_ROUNDING = 1e-13  # of the truth; all errors below it are equally good
_TINY, _HUGE = 1e-140, 1e140  # errors are kept between these, so that they can be squared


@dataclass(frozen=True)
class Criterion:
    """The base of the criteria. `names` are the parameters, or the metric, that it reads."""

    names: tuple[str, ...]

    @property
    def title(self) -> str:
        """What the score is, in words."""
        raise NotImplementedError

    @property
    def definition(self) -> str:
        """A sentence for a paper, where the title does not say enough."""
        return ""

    @property
    def best(self) -> str:
        """Which scores are the good ones, in words."""
        return "lower is better"

    def terms(self, outcomes: Outcomes, replicates: Array) -> Array:
        """The terms of these replicates, which are in order."""
        terms = np.full((replicates.size, len(self.names)), np.nan)
        _, rows, fitted = np.intersect1d(replicates, outcomes.replicate, return_indices=True)
        if rows.size:
            for column, name in enumerate(self.names):
                terms[rows, column] = self._read(outcomes, name)[fitted]
        return terms

    def charged(self, terms: Array, rival: Array) -> Array:
        """The terms, with each that is missing as bad as the worst of either solver.

        To give up on a hard data set is then never better than to answer it.
        """
        if not np.isnan(terms).any():
            return terms
        both = np.vstack([terms, rival])
        ends = np.fmin.reduce(both), np.fmax.reduce(both)
        return max((np.where(np.isnan(terms), end, terms) for end in ends), key=self.loss)

    def score(self, terms: Array) -> tuple[float, Array]:
        """The score, and what each data set adds to it. The latter's spread gives its error."""
        with np.errstate(invalid="ignore"):
            return float(terms.mean()), terms[:, 0]

    def loss(self, terms: Array) -> float:
        """The score, turned so that lower is better."""
        return self.score(terms)[0]

    def leads(self, first: Array, second: Array) -> list[Array]:
        """The first solver's leads over the second, less what is negligible."""
        raise NotImplementedError

    def _read(self, outcomes: Outcomes, name: str) -> Array:
        raise NotImplementedError


@dataclass(frozen=True)
class RmsError(Criterion):
    """One parameter's rms error, or the geometric mean of several, in which units do not matter.

    is_relative: whether it is one field's, which is scored against the truth's variation.
    """

    is_relative: bool = False

    @property
    def title(self) -> str:
        if len(self.names) == 1:
            return f"{'relative ' if self.is_relative else ''}rms error of {self.names[0]}"
        return f"geometric mean of the {len(self.names)} parameters' rms errors"

    @property
    def definition(self) -> str:
        if not self.is_relative:
            return ""
        return "A field's error is relative to the truth's variation about its mean."

    def _read(self, outcomes: Outcomes, name: str) -> Array:
        columns = outcomes.of(name)
        size = 1.0 if name in outcomes.fields else np.abs(columns["truth"])
        error = np.abs(columns["estimate"] - columns["truth"])
        return np.asarray(np.clip(error, np.maximum(_ROUNDING * size, _TINY), _HUGE) ** 2)

    def score(self, terms: Array) -> tuple[float, Array]:
        means = terms.mean(axis=0)
        score = float(np.exp(np.log(means).mean() / 2))
        return score, score * (terms / means).mean(axis=1) / 2

    def leads(self, first: Array, second: Array) -> list[Array]:
        """Two series with one mean, twice the logarithm of the ratio of the scores.

        The first weighs both solvers alike, which is right for equal ones with heavy tails. The
        second weighs each by its own error, which is right where one is biased and one is noisy.
        """
        first = first * (1 + NEGLIGIBLE) ** 2
        mine, theirs = first.mean(axis=0), second.mean(axis=0)
        logarithmic_mean = np.maximum(mine, theirs) * exprel(-np.abs(np.log(theirs) - np.log(mine)))
        alike = (second - first) / logarithmic_mean
        return [alike.mean(axis=1), _log_ratio(first, second)]


@dataclass(frozen=True)
class MeanMetric(Criterion):
    """The mean of one of the scenario's metrics."""

    higher_is_better: bool = False

    @property
    def title(self) -> str:
        return self.names[0]

    @property
    def best(self) -> str:
        return "higher is better" if self.higher_is_better else "lower is better"

    @property
    def _sign(self) -> int:
        return -1 if self.higher_is_better else 1

    def _read(self, outcomes: Outcomes, name: str) -> Array:
        values = outcomes.metrics[name]
        return np.where(self._sign * values == np.inf, np.nan, values)  # as bad as a failed fit

    def loss(self, terms: Array) -> float:
        return self._sign * self.score(terms)[0]

    def leads(self, first: Array, second: Array) -> list[Array]:
        both = self._sign * np.hstack([first, second])
        finite = both[np.isfinite(both)]
        if not finite.size:
            return [np.zeros(len(both))]
        # An exact answer has an infinite PSNR. It counts as clearly better than any other.
        both = np.clip(both, finite.min() - (np.ptp(finite) or 1.0), _HUGE)
        scatter, size = both.std(axis=0).min(), np.abs(both.mean(axis=0)).min()
        leads = [both[:, 1] - both[:, 0] - max(NEGLIGIBLE * scatter, _SINGLE_PRECISION * size)]
        # A metric of one sign is often the size of an error, and then as skewed as that is.
        if size > 0 and (both.min() >= 0 or both.max() <= 0):
            leads.append(np.sign(both.mean()) * _log_ratio(both[:, :1], both[:, 1:]))
        return leads


@dataclass(frozen=True)
class _OnTarget(Criterion):
    """A mean that should be neither above nor below `target`."""

    target: float = 0.0

    def loss(self, terms: Array) -> float:
        return abs(self.score(terms)[0] - self.target)

    def leads(self, first: Array, second: Array) -> list[Array]:
        """|a| < b is the same as b − a > 0 and b + a > 0."""
        mine, theirs = first[:, 0] - self.target, second[:, 0] - self.target
        theirs = theirs * np.sign(theirs.mean()) - NEGLIGIBLE * np.sqrt(np.mean(mine**2))
        return [theirs - mine, theirs + mine]


class Bias(_OnTarget):
    """One parameter's mean error."""

    @property
    def title(self) -> str:
        return f"bias of {self.names[0]}"

    @property
    def best(self) -> str:
        return "nearer zero is better"

    def _read(self, outcomes: Outcomes, name: str) -> Array:
        columns = outcomes.of(name)
        return np.asarray(np.clip(columns["estimate"] - columns["truth"], -_HUGE, _HUGE))


class IntervalCoverage(_OnTarget):
    """How often one parameter's intervals hold the truth. Too often is wrong as well."""

    @property
    def title(self) -> str:
        return f"coverage of {self.names[0]}"

    @property
    def best(self) -> str:
        return f"nearer {self.target:g} is better"

    def _read(self, outcomes: Outcomes, name: str) -> Array:
        return outcomes.of(name)["covered"]


def _log_ratio(first: Array, second: Array) -> Array:
    """A series whose mean is log(second's mean / first's), and whose spread gives its error."""
    mine, theirs = first.mean(axis=0), second.mean(axis=0)
    ratio = np.log(np.abs(theirs)) - np.log(np.abs(mine))
    return np.asarray((second / theirs - first / mine + ratio).mean(axis=1))


def criterion_of(rank_by: str, study: Study) -> Criterion:
    """What `rank_by` means in this study: a metric, a parameter, `score` or `score:parameter`."""
    metrics, shapes = study.tabulator.metrics, study.tabulator.shapes
    if rank_by in metrics:
        return MeanMetric((rank_by,), bool(metrics[rank_by].higher_is_better))
    if rank_by in shapes:
        rank_by = f"rmse:{rank_by}"
    score, _, parameter = rank_by.partition(":")
    scores = ["rmse", "bias", "coverage"]
    if score not in scores:
        hint = suggest(rank_by, [*metrics, *scores, *shapes])
        raise CrimecheckError(f"Solvers cannot be ranked by {rank_by!r}. {hint}")
    if parameter and parameter not in shapes:
        raise CrimecheckError(f"There is no parameter {parameter!r}. {suggest(parameter, shapes)}")
    names = (parameter,) if parameter else tuple(study.first.target)
    if score == "rmse":
        return RmsError(names, is_relative=len(names) == 1 and bool(shapes[names[0]]))
    if len(names) > 1:
        raise CrimecheckError(f"Say whose {score} to rank by, as in '{score}:{names[0]}'.")
    if score == "coverage":
        return IntervalCoverage(names, study.level)
    if shapes[names[0]]:
        raise CrimecheckError(f"{names[0]} is a field. Rank it by rmse, or by a metric.")
    return Bias(names)
