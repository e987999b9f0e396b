"""Whether a solver's objective is the log-density of the law that drew its data.

It is computed on a few fresh data sets. At one value of the unknowns these figures must be the
data sets' log-densities, up to a factor and a constant; a prior adds only to the constant. There it
must also be level on average, or else its normalisation is that of another law.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from crimecheck.tracing.criteria import DOUBLE_ROUNDING, EXACT, SMALL
from crimecheck.tracing.query.laws import Law
from crimecheck.tracing.query.models import Model
from crimecheck.tracing.query.objectives import Objective
from crimecheck.tracing.query.refitting import refit
from crimecheck.tracing.query.replay import in_the_form_of, replay_all
from crimecheck.tracing.query.similarity import gain, norm, np, relative
from crimecheck.tracing.record.tape import MISSING
from crimecheck.tracing.record.time_limits import time_limit

_SECONDS_OF_A_FIT = 0.6
_SPARE_DATA_SETS = 8  # beyond the number of unknowns: too many to be met by chance
_MANY = 40  # data, with which an estimate gives nearly the density that the truth does
_ALIKE = 0.7  # a reading that leaves more of the log-density than this is of something else
# The objective's mean slope, in its standard deviations: about the bias, in standard errors. The
# few data sets alone give 0.3.
_LEVEL = 1.2
_MOST_SECONDS = 2.5  # for one objective
_LOOSER_FOR_THE_FACTOR = 10  # it trades off against a width, and so is found less well
_STEP = 1e-3  # of an unknown, for that slope


class DensityMatch(NamedTuple):
    """`unknowns` are those at which it is that density; None if it is only another like it."""

    unknowns: Any


class _LogDensities(Model):
    """The objective on each fresh data set, scaled and shifted to come nearest to the target."""

    def __init__(self, values: list[Callable[[Any], Any]], is_log: bool, start: Any) -> None:
        self.values, self.is_log, self.trials = values, is_log, [start]
        self.factor: float | None = None  # None while it is free
        self._unit = 0.0  # its spread at the start, over the target's

    def totals(self, unknowns: Any) -> Any:
        """An objective may be a density, and may give a term for each datum."""
        found = []
        for value in self.values:
            if (terms := value(unknowns)) is None:
                return None
            found.append((terms if self.is_log else np.log(terms)).real.sum())
        return np.array(found) if np.isfinite(found).all() else None

    def predict(self, unknowns: Any) -> Any:
        if (totals := self.totals(unknowns)) is None:
            return None
        totals = totals - totals.mean()
        if self.factor:
            return totals * self.factor
        # What the target leaves of it is linear in the model's error, which keeps off false minima.
        self._unit = self._unit or norm(totals) / norm(self.target)
        return self.target + (totals - self.target * gain(self.target, totals)) / self._unit

    def factor_and_misfit(self, unknowns: Any) -> tuple[float, float]:
        """Of its best multiple. The misfit is 1 if it is nothing like the target."""
        totals = self.totals(unknowns)
        if totals is None or not totals.std() > 0:
            return 0.0, np.inf
        factor = gain(totals - totals.mean(), self.target)
        return factor, relative((totals - totals.mean()) * factor, self.target)

    def if_level(self, at: Any) -> Any:
        """The unknowns, if on average it is level there; NaN for those that no datum tells of."""
        told = np.array(at, float)
        for place, step in enumerate(np.diag(_STEP * np.maximum(np.abs(at), _STEP))):
            up, down = self.totals(at + step), self.totals(at - step)
            if up is None or down is None:
                return None
            if (up - down).std() < DOUBLE_ROUNDING * up.std():
                told[place] = np.nan  # such as the yield of an extended likelihood
            elif abs((up - down).mean()) > _LEVEL * (up - down).std():
                return None
        # If the data tell of none it is no likelihood, but such as a plain sum of residuals.
        return None if np.isnan(told).all() else told


def match_of(law: Law, objective: Objective) -> DensityMatch | None:
    """None if the objective is no likelihood of these data, or that cannot be computed."""
    if objective.starts[0].size >= law.count:
        return None  # it could meet any data
    fresh = law.fresh(objective.starts[0].size + _SPARE_DATA_SETS)
    if fresh is None:
        return None
    values = []
    for one in fresh:
        given = replay_all(objective.given, {law.data: in_the_form_of(law.data, one.values)})
        if any(value is MISSING for value in given):
            return None
        values.append(objective.on(dict(zip(objective.given, given))))
    targets = [np.array([one.log_density for one in fresh]), np.array([o.kernel for o in fresh])]
    # With many data, the solver's own end must already give something like their density.
    worst = _ALIKE if objective.ends_near and law.count > _MANY else np.inf
    targets = [target - target.mean() for target in targets]
    if not relative(*targets) > EXACT:  # the law has no term that could be left out
        del targets[1]
    is_alike = False
    with contextlib.suppress(TimeoutError), time_limit(_MOST_SECONDS):
        for target in targets:
            for model in _readings(values, objective.starts, target, worst):
                is_alike = is_alike or model.factor_and_misfit(model.trials[0])[1] < _ALIKE
                found = _matched(model, target, law.count, objective.is_single)
                if found is not None:
                    return DensityMatch(found)
    return DensityMatch(None) if is_alike else None


def _readings(
    values: list[Callable[[Any], Any]], starts: list[Any], target: Any, worst: float
) -> list[_LogDensities]:
    """As a logarithm or as a density, and from each start: those that begin nearest."""
    scored = []
    for is_log, start in itertools.product((True, False), starts):
        model = _LogDensities(values, is_log, start)
        model.target = target
        scored.append((model.factor_and_misfit(start)[1], model))
    scored.sort(key=lambda pair: pair[0])
    return [model for misfit, model in scored if misfit < worst]


def _matched(model: _LogDensities, target: Any, size: int, is_single: bool) -> Any:
    """The unknowns at which the objective is the target and is level, or None.

    A free factor can stand in for an unknown width, so the usual ones are tried as well.
    """
    tolerance = SMALL if is_single else EXACT
    model.target, start = target, model.trials[0]
    factor, misfit = model.factor_and_misfit(start)
    usual = np.array([1, 1 / 2, size, size / 2])  # a sum or a mean, perhaps doubled
    nearest = np.sign(factor) * usual[np.argsort(np.abs(np.log(usual / abs(factor))))[:2]]
    best = None
    for model.factor in (None, *nearest):
        found = refit(model, target, start, _SECONDS_OF_A_FIT)
        factor, left = model.factor_and_misfit(found.unknowns) if found else (0.0, np.inf)
        level = model.if_level(found.unknowns) if found and left < tolerance else None
        if level is not None:
            best = level[~np.isnan(level)]
            if np.isclose(abs(factor), usual, rtol=tolerance * _LOOSER_FOR_THE_FACTOR).any():
                break
        elif min(misfit, left) > _ALIKE:
            break
    return best
