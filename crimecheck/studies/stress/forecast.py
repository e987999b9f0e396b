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
from crimecheck.studies.stress.sample import DosedFits, Quantity
from crimecheck.studies.stress.scores import Remainder, field_scores, scalar_scores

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
# Nor is it if a dose moves the fits so unevenly as to add this share to their variance, judged on
# this many pairs or more.
_MOST_SCATTER, _FEWEST_FOR_SCATTER = 0.2, 4
_UNKNOWN = 1e3  # standard deviations: the error of a change that no pair has measured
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


class DoseForecast:
    """What the undosed fits say of the solver. `truth` is by parameter."""

    def __init__(self, baseline: DosedFits, truth: dict[str, float]) -> None:
        self.baseline, self.truth = baseline, truth
        self.count, self.values = baseline.count, baseline.values
        self.responses = {
            quantity: Response.of(values, baseline.controls, quantity.kind in _MIMICKED)
            for quantity, values in self.values.items()
            if np.isfinite(values).sum() > 1
        }
        self.failed = len(baseline.outcomes.failures) / baseline.count
        self._changes: dict[tuple[DosedFits, int], dict[Quantity, Remainder]] = {}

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

    def can_follow(self, sample: DosedFits) -> bool:
        """False if a replicate lost its estimate under the dose, or the estimates jumped about."""
        values, lost = sample.values, np.full(sample.count, np.nan)
        for quantity in self.responses:
            had = ~np.isnan(self.values[quantity][: sample.count])
            if np.isnan(values.get(quantity, lost)[had]).any():
                return False
        for quantity, response in self.responses.items():
            if quantity.kind == "error" and sample.count >= _FEWEST_FOR_SCATTER:
                # Jumps matter beside the scatter, or beside intervals that a misfit has widened.
                log_arms = values.get(Quantity(quantity.name, "log_arm"), lost)
                claimed = np.exp(2 * np.fmin.reduce(log_arms)) / 4
                scale = np.fmax(response.variance + response.explained, claimed)
                before, after = self._fits(quantity, sample)
                if np.var(after.left - before.left) > _MOST_SCATTER * scale:
                    return False
        return True

    def _fits(self, quantity: Quantity, sample: DosedFits) -> tuple["_Split", "_Split"]:
        """The replicates that gave this quantity both without and with the dose."""
        rows, predict = slice(sample.count), self.responses[quantity].predict
        values = self.values[quantity][rows], sample.values[quantity]
        both = np.isfinite(values[0]) & np.isfinite(values[1])
        before, after = predict(self.baseline.controls[rows][both]), predict(sample.controls[both])
        return _Split(before, values[0][both] - before), _Split(after, values[1][both] - after)

    def changes(self, sample: DosedFits) -> dict[Quantity, Remainder]:
        """How far the dose moved each remainder, replicate by replicate."""
        key = sample, sample.count
        if key not in self._changes:
            self._changes[key] = {
                quantity: _change(
                    *self._fits(quantity, sample), response.variance + response.explained
                )
                for quantity, response in self.responses.items()
            }
        return self._changes[key]

    def scores(
        self, population: Array, sample: DosedFits | None, size: float, sources: Collection[Source]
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
                field_scores(parts)
                if "squared_error" in parts
                else scalar_scores(parts, bool(sources))
            )
            truth = abs(self.truth.get(name, 0.0)) or np.nan
            scores["rel_bias"] = scores["bias"][0] / truth, scores["bias"][1] / truth
            rows[name] = common | {score: pair[0] for score, pair in scores.items()}
            rows[name] |= {f"{score}_mcse": pair[1] for score, pair in scores.items()}
        return rows

    def _remainder(
        self, quantity: Quantity, sample: DosedFits | None, size: float, sources: Collection[Source]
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
        variance = response.variance + change.variance
        return Remainder(change.mean, mean_square**0.5, variance, variance_square**0.5)


class _Split(NamedTuple):
    """Some fits' values, as what the regression predicts and what is left."""

    predicted: Array
    left: Array

    def excess_squares(self) -> Array:
        """Each fit's part in the values' variance, beyond the predictions' own."""
        predicted, left = self.predicted - self.predicted.mean(), self.left - self.left.mean()
        return np.asarray(left * (left + 2 * predicted) * len(left) / (len(left) - 1))


def _change(before: _Split, after: _Split, variance: float) -> Remainder:
    """`variance` is the values' at no dose."""
    moved, count = after.left - before.left, len(before.left)
    if count < 2:
        return Remainder(0.0, _UNKNOWN * np.sqrt(variance), 0.0, _UNKNOWN * variance)
    # So few pairs call for Student's interval, and the errors are widened to give it.
    widening = scipy.special.stdtrit(count - 1, 0.975) / scipy.special.ndtri(0.975)
    scatter, terms = np.var(moved, ddof=1), after.excess_squares() - before.excess_squares()
    # What normal values would give. It holds up the few terms' own variance, which may be 0.
    term_variance = max(np.var(terms, ddof=1), scatter * (4 * variance + 2 * scatter))
    return Remainder(
        float(moved.mean()),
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
