"""Fits to both sides' data at further truths, which show the side that a solver was built on."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.layout import Layout
from crimecheck.core.types import Array, Parameters
from crimecheck.detection.scenario.averaging import chance_of_mean
from crimecheck.detection.scenario.probes import Observations, Pairs, Plan, Probe, Request
from crimecheck.detection.scenario.truths import drawn_truths, moved, smoothed, step_between
from crimecheck.detection.scenario.values import SMALLEST_FIELD
from crimecheck.tracing import criteria

# Ratios of the errors on the two sides' data.
CLEARLY_BETTER = 0.6  # over several truths, enough to say where stored numbers came from
# A few values at chosen truths may be right by luck at two truths of four, but hardly at three.
_FAR_BETTER = 0.5
_BETTER = 0.8  # enough to doubt a formula
_NEARBY_TRUTHS = 3
_NEARBY_STEPS = (2.0, -2.0, -1.0)  # times the step to the audit's second truth
_SMOOTHING = (0.05, 0.09, 0.15)  # of a field's side
_MOST_DRAWN, _FIRST_LOOK = 24, 4
_FEWEST_DRAWN = 8  # before stopping early; a ratio over fewer truths may be luck
_STEADY_BY_CHANCE = 0.05  # a mean error that is less likely than this is taken to be real
_ERRORS = 4.0  # standard errors between the solver's best data and the side that is ruled out


@dataclass
class TrialErrors:
    """The solver's errors on each side's data, a vector for each truth."""

    drawn: bool
    on_generator: list[Array] = field(default_factory=list)
    on_model: list[Array] = field(default_factory=list)

    @property
    def _both(self) -> Array:
        """The errors on the model's data and on the generator's.

        Over drawn truths each parameter counts alike, though one be known to a part in a million.
        """
        both = np.array([self.on_model, self.on_generator])
        if not self.drawn or not both.size or both.shape[-1] >= SMALLEST_FIELD:
            return both
        return np.asarray(both / np.linalg.norm(both, axis=(0, 1)).clip(criteria.DOUBLE_ROUNDING))

    @property
    def ratio(self) -> float:
        """The error on the model's data over that on the generator's."""
        on_model, on_generator = map(np.linalg.norm, self._both)
        return float(on_model / (on_generator or 1e-300))

    @property
    def _best_data(self) -> tuple[float, float]:
        """Where the solver does best, and ±: from the model's data (0) to the generator's (1).

        Over the truths that it was trained on, a solver's errors on its own model's data are
        uncorrelated with the shift that δ causes, however large they are.
        """
        if not self.drawn or len(self.on_model) < _FIRST_LOOK:
            return np.nan, np.nan
        errors, on_generator = self._both
        shifts = on_generator - errors
        along, squares = -np.sum(errors * shifts, axis=1), np.sum(shifts**2, axis=1)
        total, count = squares.sum() or 1e-300, len(errors)
        best = along.sum() / total
        # Widened for few truths, about as Student's law is.
        error = np.linalg.norm(along - best * squares) / total * count / (count - 3)
        return float(best), float(error)

    @property
    def favour_the_model(self) -> bool:
        if len(self.on_model) < _NEARBY_TRUTHS + self.drawn:
            return False
        best, error = self._best_data
        are_few_values = not self.drawn and self.on_model[0].size < SMALLEST_FIELD
        if self.ratio < (_FAR_BETTER if are_few_values else CLEARLY_BETTER):
            return True
        return abs(best) < 0.5 and best + _ERRORS * error < 1 and self._looks_trained

    @property
    def _looks_trained(self) -> bool:
        """`_best_data` holds for what was trained on these truths, which leaves no steady error.

        A regulariser's does stay, and may by accident point against the shift that δ causes.
        """
        steady = self._both.mean(axis=1)
        is_less = np.linalg.norm(steady[0]) < CLEARLY_BETTER * np.linalg.norm(steady[1])
        return bool(is_less) or chance_of_mean(self._both[0]) > _STEADY_BY_CHANCE

    @property
    def favour_the_generator(self) -> bool:
        best, error = self._best_data
        return bool(self.on_model) and self.ratio > 1 / _BETTER and not best - error < 0.5


def errors_over_truths(
    seen: Observations, fits: tuple[Probe, Probe], pairs: Pairs, is_formula: bool
) -> Plan[TrialErrors]:
    """Fit both sides' data at up to a few dozen truths, and stop once the model is favoured.

    `fits` are those at the first truth. A formula learned nothing, and needs only a few.
    """
    # What was learned from noisy data over drawn truths is at its best only on such data.
    learned = seen.study.scenario.truth_varies and not is_formula
    scale, layout, errors = (
        seen.case.target,
        Layout.of(seen.case.target),
        TrialErrors(drawn=learned),
    )

    def record(target: Parameters, *both: Probe) -> None:
        if not all(fit.value for fit in both):
            return
        on_generator, on_model = (
            layout.flatten({n: (fit.value[n] - target[n]) / size_or_one(scale[n]) for n in scale})
            for fit in both
        )
        # Chosen truths count alike, or the smooth ones, where errors are small, would not count.
        size = float(np.linalg.norm([on_generator, on_model]))
        if size < criteria.EXACT:  # exact on both sides' data, which favours neither
            on_generator = on_model = np.full(layout.size, criteria.EXACT)
        weight = 1.0 if learned else 1 / max(size, criteria.EXACT)
        errors.on_generator.append(weight * on_generator)
        errors.on_model.append(weight * on_model)

    if learned or not can_be_smoothed(seen):
        record(scale, *fits)
    most = _MOST_DRAWN if learned else _NEARBY_TRUTHS
    for number, truth in enumerate(itertools.islice(_truths(seen, learned), most), 1):
        try:
            pair, target = pairs(truth, number, learned), seen.study.scenario.target(truth)
        except CrimecheckError:  # outside the generator's domain
            continue
        if pair:
            record(target, (yield Request(pair[0])), (yield Request(pair[1])))
        if errors.favour_the_model and (not learned or number >= _FEWEST_DRAWN):
            break
    return errors


def size_or_one(values: Any) -> float:
    return float(np.linalg.norm(values)) or 1.0


def can_be_smoothed(seen: Observations) -> bool:
    has_field = any(np.size(value) >= SMALLEST_FIELD for value in seen.case.truth.values())
    return has_field and not seen.study.scenario.is_stored


def _truths(seen: Observations, learned: bool) -> Iterator[Parameters]:
    """Of a field, smooth ones: a solver recovers those well, so that a wrong model shows."""
    first = seen.case.truth
    if can_be_smoothed(seen) and not learned:
        yield from (smoothed(first, share) for share in _SMOOTHING)
    elif seen.study.scenario.truth_varies:
        yield from drawn_truths(seen.study)
    else:
        step = step_between(first, seen.other.truth) if seen.other else 0.0
        for turn, factor in enumerate(_NEARBY_STEPS, 1):
            yield moved(first, factor * step, turn)
