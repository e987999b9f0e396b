"""A run's scores at any dose, each with its error, from the mimic and a few paired fits.

Each quantity that a fit gives is regressed on the mimic's controls, over the undosed fits. At a
dose it is taken to be the regression's value, plus a normal remainder. The paired fits there say
how far the remainder's mean and variance have moved. Without controls, the remainder is everything.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
import scipy

from crimecheck.core.types import Array
from crimecheck.studies.stress.experiment import Quantity, Sample

# Where an error comes from: too few undosed fits, or too few dosed ones.
Source: TypeAlias = Literal["baseline", "pairs"]
BOTH: tuple[Source, ...] = ("baseline", "pairs")

# A control must take this share off the variance that is left, and have this many fits to itself.
_USEFUL_SHARE, _FITS_PER_CONTROL = 0.3, 5
_ROUNDING = 1e-12  # of the variance: what is left below it needs no control
# A change is carried to other doses by a power law, whose power may be this far out.
_POWER_ERROR = 0.25
# The remainder is not normal if a fit lies this many deviations out (1 in 150,000) while it holds
# this share of the variance, or if the undosed fits cover this many errors less or more than
# forecast.
_WILD, _MATTERS, _SURPRISE = 4.5, 0.05, 3.3
# These quantities change as the square of a small change in the data, and the others in proportion.
_QUADRATIC = ("log_arm", "squared_error", "covered", "metric")
_MIMICKED = ("error", "middle", "log_arm")


@dataclass(frozen=True)
class Response:
    """One quantity's regression on the controls. `variance` is the remainder's."""

    intercept: float
    weights: Array
    variance: float
    explained: float
    count: int

    @classmethod
    def of(cls, values: Array, controls: Array, use_controls: bool) -> Self:
        """Controls are added one at a time, for as long as each is worth having."""
        known = np.isfinite(values)
        values, controls = values[known], controls[known]
        spread = controls.std(axis=0).clip(np.finfo(float).tiny)
        standard, centred = (controls - controls.mean(axis=0)) / spread, values - values.mean()

        def fit(columns: list[int]) -> tuple[float, list[int], Array]:
            slopes = np.linalg.lstsq(standard[:, columns], centred)[0]
            left = centred - standard[:, columns] @ slopes
            return float(left @ left) / (len(values) - len(columns) - 1), columns, slopes

        variance, chosen, slopes = fit([])
        total, most = variance, len(values) // _FITS_PER_CONTROL if use_controls else 0
        while len(chosen) < min(most, controls.shape[1]) and variance > _ROUNDING * total:
            unused = [column for column in range(controls.shape[1]) if column not in chosen]
            tried = [fit([*chosen, column]) for column in unused]
            best = min(tried, key=lambda option: option[0])
            if best[0] > (1 - _USEFUL_SHARE) * variance:
                # A derived quantity may need several controls, none of which helps alone.
                best = fit(chosen + unused) if controls.shape[1] <= most else best
                if best[0] > (1 - _USEFUL_SHARE) ** 2 * variance:
                    break
            variance, chosen, slopes = best
        weights = np.zeros(controls.shape[1])
        weights[chosen] = slopes / spread[chosen]
        intercept = float(values.mean() - controls.mean(axis=0) @ weights)
        return cls(intercept, weights, variance, max(total - variance, 0.0), len(values))

    def predict(self, controls: Array) -> Array:
        return np.asarray(self.intercept + controls @ self.weights)


class Remainder(NamedTuple):
    """The mean and the variance of what the controls leave, or a change in them, with errors."""

    mean: float = 0.0
    mean_error: float = 0.0
    variance: float = 0.0
    variance_error: float = 0.0


class Forecast:
    """What the undosed fits say of the solver. `truth` is by parameter."""

    def __init__(self, baseline: Sample, truth: dict[str, float]) -> None:
        self.baseline, self.truth = baseline, truth
        self.count, self.values = baseline.count, baseline.values
        self.responses = {
            quantity: Response.of(values, baseline.controls, quantity.kind in _MIMICKED)
            for quantity, values in self.values.items()
            if np.isfinite(values).sum() > 1
        }
        self.failed = len(baseline.outcomes.failures) / baseline.count
        self._changes: dict[tuple[Sample, int], dict[Quantity, Remainder]] = {}

    @property
    def follows_mimic(self) -> bool:
        """Whether the controls explain nearly all of every estimate's scatter."""
        return all(
            response.variance < _MATTERS * response.explained
            for quantity, response in self.responses.items()
            if quantity.kind in ("error", "squared_error")
        )

    def is_regular(self, population: Array) -> bool:
        """Whether the undosed fits bear out a normal remainder."""
        succeeded = self.baseline.outcomes.replicate.size
        for quantity, response in self.responses.items():
            left = self.values[quantity] - response.predict(self.baseline.controls)
            matters = response.variance > _MATTERS * response.explained
            wild = np.nanmax(np.abs(left)) > _WILD * np.sqrt(response.variance)
            if response.count < succeeded or (quantity.kind == "error" and matters and wild):
                return False
        for name, row in self.scores(population, None, 0.0, ()).items():
            if Quantity(name, "log_arm") in self.responses:
                seen, expected = self.baseline.outcomes.of(name)["covered"].mean(), row["coverage"]
                error = np.sqrt(expected * (1 - expected) / succeeded)
                if abs(seen - expected) > _SURPRISE * error + 1 / succeeded:
                    return False
        return True

    def has_new_failures(self, sample: Sample) -> bool:
        """Whether a replicate lost its estimate or its interval under the dose."""
        values, lost = sample.values, np.full(sample.count, np.nan)
        return any(
            (
                np.isnan(values.get(quantity, lost))
                & ~np.isnan(self.values[quantity][: sample.count])
            ).any()
            for quantity in self.responses
        )

    def changes(self, sample: Sample) -> dict[Quantity, Remainder]:
        """How far the dose moved each remainder, replicate by replicate."""
        key = sample, sample.count
        if key not in self._changes:
            rows, values = slice(sample.count), sample.values
            self._changes[key] = {
                quantity: _change(
                    self.values[quantity][rows] - response.predict(self.baseline.controls[rows]),
                    values[quantity] - response.predict(sample.controls),
                    response.variance,
                )
                for quantity, response in self.responses.items()
            }
        return self._changes[key]

    def scores(
        self, population: Array, sample: Sample | None, size: float, sources: Collection[Source]
    ) -> dict[str, dict[str, Any]]:
        """A summary's rows at `size`, given the mimic's controls there and the nearest fits."""

        def remainder(quantity: Quantity) -> Remainder:
            return self._remainder(quantity, sample, size, sources)

        failed_mcse = np.sqrt(self.failed * (1 - self.failed) / self.count)
        common = {"failed": self.failed, "failed_mcse": failed_mcse}
        for quantity, response in self.responses.items():
            if quantity.kind == "metric":
                left = remainder(quantity)
                common[quantity.name] = response.intercept + left.mean
                common[f"{quantity.name}_mcse"] = left.mean_error
        rows = {}
        for name in self.baseline.outcomes.parameters:
            parts = {
                quantity.kind: (response.predict(population), remainder(quantity))
                for quantity, response in self.responses.items()
                if quantity.name == name and quantity.kind != "metric"
            }
            scores = (
                _field_scores(parts)
                if "squared_error" in parts
                else _scalar_scores(parts, bool(sources))
            )
            truth = abs(self.truth.get(name, 0.0)) or np.nan
            scores["rel_bias"] = scores["bias"][0] / truth, scores["bias"][1] / truth
            rows[name] = common | {score: pair[0] for score, pair in scores.items()}
            rows[name] |= {f"{score}_mcse": pair[1] for score, pair in scores.items()}
        return rows

    def _remainder(
        self, quantity: Quantity, sample: Sample | None, size: float, sources: Collection[Source]
    ) -> Remainder:
        response, change = self.responses[quantity], Remainder()
        if sample is not None and size:
            growth = (size / sample.size) ** sample.direction.power
            change = _carried(self.changes(sample)[quantity], growth, quantity.kind)
        mean_square, variance_square = 0.0, 0.0
        if "baseline" in sources:
            mean_square += response.variance / response.count
            # The regression's slopes are uncertain too, and with them the variance that it
            # explains.
            total = 2 * response.variance + 4 * response.explained
            variance_square += response.variance * total / (response.count - 1)
        if "pairs" in sources:
            mean_square += change.mean_error**2
            variance_square += change.variance_error**2
        variance = max(response.variance + change.variance, 0.0)
        return Remainder(change.mean, mean_square**0.5, variance, variance_square**0.5)


def _change(before: Array, after: Array, variance: float) -> Remainder:
    both = np.isfinite(before) & np.isfinite(after)
    before, after, count = before[both], after[both], int(both.sum())
    if count < 2:
        return Remainder(0.0, np.sqrt(variance) * 1e3, 0.0, variance * 1e3)  # nothing is known
    # So few pairs call for Student's interval, and the errors are widened to give it.
    widening = scipy.special.stdtrit(count - 1, 0.975) / scipy.special.ndtri(0.975)
    scatter = np.var(after - before, ddof=1)
    terms = ((after - after.mean()) ** 2 - (before - before.mean()) ** 2) * count / (count - 1)
    # What normal remainders would give. It holds up the few terms' own variance, which may be 0.
    term_variance = max(np.var(terms, ddof=1), scatter * (4 * variance + 2 * scatter))
    return Remainder(
        float(np.mean(after - before)),
        float(widening * np.sqrt(scatter / count)),
        float(terms.mean()),
        float(widening * np.sqrt(term_variance / count)),
    )


def _carried(change: Remainder, growth: float, kind: str) -> Remainder:
    """The change at a dose that moves the data `growth` times as far as the measured one."""
    factor = growth**2 if kind in _QUADRATIC else growth
    mean = change.mean * factor
    if kind == "log_arm" and change.mean > 0:  # a misfit adds to the square of the arm
        mean = float(np.log1p(np.expm1(2 * min(change.mean, 100)) * factor) / 2)
        factor = mean / change.mean
    variance, doubt = change.variance * growth**2, _POWER_ERROR * abs(np.log(growth))
    return Remainder(
        mean,
        float(np.hypot(change.mean_error * factor, doubt * mean)),
        variance,
        float(np.hypot(change.variance_error * growth**2, 2 * doubt * variance)),
    )


_Parts: TypeAlias = dict[Any, tuple[Array, Remainder]]
_Scores: TypeAlias = dict[str, tuple[float, float]]
_NOT_SCORED = (np.nan, np.nan)


def _mean(values: Array) -> tuple[float, float]:
    """Over the population, with its error. Its two halves may mirror each other."""
    pairs = values.reshape(2, -1).mean(axis=0)
    return float(pairs.mean()), float(pairs.std() / np.sqrt(pairs.size))


def _root(square: float, error: float) -> tuple[float, float]:
    root = np.sqrt(max(square, 0.0))
    return float(root), float(np.sqrt(root**2 + error) - root)


def _field_scores(parts: _Parts) -> _Scores:
    squares, left = parts["squared_error"]
    scores = {"bias": _NOT_SCORED, "rmse": _root(squares[0] + left.mean, left.mean_error)}
    scores["coverage"] = _NOT_SCORED
    if "covered" in parts:
        covered, left = parts["covered"]
        scores["coverage"] = float(np.clip(covered[0] + left.mean, 0, 1)), left.mean_error
    return scores


def _scalar_scores(parts: _Parts, with_errors: bool) -> _Scores:
    errors, left = parts["error"]
    bias, bias_mcse = _mean(errors + left.mean)
    square, square_mcse = _mean((errors + left.mean) ** 2)
    square_error = np.linalg.norm([square_mcse, 2 * bias * left.mean_error, left.variance_error])
    return {
        "bias": (bias, float(np.hypot(bias_mcse, left.mean_error))),
        "rmse": _root(square + left.variance, float(square_error)),
        "coverage": _coverage(parts, with_errors) if "log_arm" in parts else _NOT_SCORED,
    }


def _coverage(parts: _Parts, with_errors: bool) -> tuple[float, float]:
    """The chance that the interval's middle is within one arm of the truth."""
    (middles, middle), (log_arms, log_arm) = parts["middle"], parts["log_arm"]

    def covered(
        shift: float = 0.0, variance: float = 0.0, widening: float = 0.0
    ) -> tuple[float, float]:
        arms = np.exp((log_arms + log_arm.mean + widening).clip(max=300))
        off = middles + middle.mean + shift
        spread = np.sqrt(middle.variance + variance + arms**2 * log_arm.variance) + 1e-9 * arms
        return _mean(
            scipy.special.ndtr((arms - off) / spread) - scipy.special.ndtr((-arms - off) / spread)
        )

    coverage, mcse = covered()
    if not with_errors:
        return coverage, mcse
    # Each error is tried in the direction that lowers the coverage.
    moved = [
        covered(shift=np.copysign(middle.mean_error, middles.mean() + middle.mean)),
        covered(variance=middle.variance_error),
        covered(widening=-log_arm.mean_error),
    ]
    return coverage, float(np.linalg.norm([mcse, *(other - coverage for other, _ in moved)]))
