"""Whether the misfit that a fit leaves is its model's, or only that of a false minimum.

A second peak that sits on the first, or a sine at the wrong frequency, leaves a misfit just as
missing physics does. A model that is linear in its unknowns has one minimum. In any other, each
unknown is walked far out to both sides, and the fit is begun again wherever that gives a shape like
the one that is left over. The best minimum counts only if every unknown is at work there, and it
has no crowd of rivals.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any

from crimecheck.tracing.criteria import SMALL
from crimecheck.tracing.query.best_fit import NEAR, matches
from crimecheck.tracing.query.bias import typed_in
from crimecheck.tracing.query.fits import Fit
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.models import Model
from crimecheck.tracing.query.refitting import Refit, jacobian, real_parts, refit
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import norm, np, scaled_error
from crimecheck.tracing.record.tape import in_order

_SECONDS = 4.0  # for the whole search
_MOST_ROUNDS = 5  # each begins from a better minimum than the last
_RESTARTS = 3  # in a round, beside the best of each unknown
_GAIN = 0.99  # a minimum is better if it leaves less than this share of the misfit
# A walk begins with this step, and ends so far out, in units of the unknown's own size.
_FIRST_STEP, _REACH, _MOST_STEPS = 0.01, 12.0, 150
# The step grows while the prediction keeps its course, and shrinks where it turns: the cosines
# between one step and the next. So a rate takes a dozen steps, and a frequency as many as it needs.
_STRAIGHT, _TURNING, _GROWTH = 0.8, 0.3, 1.6
_BLOWN_UP = 1e3  # times the size of the data
_MOST_TYPED = 12
_BENDS = 1e-4  # of a change in the prediction: over single precision, and under any real curvature
_TIE = 1e-4  # of a correlation
_IDLE = 0.01  # of the misfit, or of the effect that the unknowns have elsewhere
_AS_GOOD, _CROWD = 1.15, 2  # so many other minima, within this factor of the least misfit
_ANOTHER_CURVE = 0.25  # of an unknown's whole effect: nearer ones are ripples in one valley
_RECOVERED = 0.15  # an estimate that is this near to the truth is in the truth's own valley
_LONG_STEPS = (3, -3, 100, -100)  # times a value, which take it out from under a clamp

_ADVICE = " Start the fit nearer to the truth, or name the truth, and audit again."
_SHIFTS = 0.02, 0.1  # the least and the most, as shares of each unknown


def least_misfit(fit: Fit, case: Inversion, found: Refit) -> tuple[Refit, str]:
    """The best fit to the noise-free data, and why a better one may yet exist, or ""."""
    search = _Search(fit.model, case, found)
    if not search.curved:
        return found, ""
    is_finished = search.run()
    best = search.best
    if matches(best, case.data):
        return best, ""
    if search.has_unknowns_to_spare():
        why = "a part of the model is idle there, or does the work of another"
    elif search.count_rivals() >= _CROWD:
        why = "several others fit about as well"
    elif not (is_finished or _is_by_the_truth(case, best)):
        why = "the model is too slow to be searched for a better one"
    else:
        return best, ""
    return best, f"The misfit may be only that of a false minimum: {why}.{_ADVICE}"


def _is_by_the_truth(case: Inversion, best: Refit) -> bool:
    """Whether the fit all but meets the data, or the solver recovered what it is compared with."""
    pairs = {(met.estimate, met.truth) for met in case.comparisons}
    errors = [scaled_error(numbers(estimate), numbers(truth)) for estimate, truth in pairs]
    is_recovered = bool(errors) and max(errors) < _RECOVERED
    return is_recovered or case.size_of(best.residual).relative < NEAR


class _Search:
    """`curved` are the positions of the unknowns in which the model is not linear."""

    def __init__(self, model: Model, case: Inversion, found: Refit) -> None:
        self.model, self.data, self.best = model, case.data, found
        self.deadline = time.process_time() + _SECONDS
        self.minima = [found]
        self.start = model.trials[0].real.astype(float)
        # A result that is far from its truth is set against it all the same.
        errors = (node for node in in_order(case.results) if node.name == "sub" and not node.depth)
        known = (n for error in errors for n in error.inputs if n not in case.results)
        claimed = (numbers(node) for node in known if node.size == self.start.size)
        self.claimed = [values.real for values in claimed if values is not None]
        self.typed = np.unique(np.real(typed_in(case)))[:_MOST_TYPED]
        # Where the solver began, but with no two unknowns equal and none at zero.
        shifts = np.random.default_rng(0).uniform(*_SHIFTS, self.start.size)
        self.elsewhere = self.start + shifts * _sizes(self.start)
        if self.misfit(self.elsewhere) is None:
            self.elsewhere = found.unknowns.real.astype(float)
        self.curved = self._curved_unknowns()
        self.effects: dict[int, float] = {}  # the most that each changed the best prediction by

    def misfit(self, unknowns: Any) -> Any:
        predicted, clean = self.model.predict(unknowns), self.data.clean
        if predicted is None or predicted.size != clean.size or norm(predicted) == np.inf:
            return None
        return real_parts((predicted - clean).astype(self.best.residual.dtype))

    def _curved_unknowns(self) -> list[int]:
        """The rest are linear all together, or have no effect, like the width of the noise."""
        at, here = self.elsewhere, self.misfit(self.elsewhere)
        along, curved = np.zeros(at.size), []
        for position, step in enumerate(np.diag(_sizes(at))):
            lines = (step, along + step * (1 + position / at.size))
            if here is not None and all(self._is_straight(at, here, line) for line in lines):
                along = lines[1]
            else:
                curved.append(position)
        return curved

    def _is_straight(self, at: Any, here: Any, line: Any) -> bool:
        ahead, behind = self.misfit(at + 2 * line), self.misfit(at - 2 * line)
        near = self.misfit(at + line / 2)
        if ahead is None or behind is None or near is None:
            return False
        bend = norm(ahead + behind - 2 * here) + norm(ahead + 3 * here - 4 * near)
        return bend <= _BENDS * norm(ahead - behind)

    def run(self) -> bool:
        """Move to better minima for as long as there are any. False if that was cut short."""
        for start in self.claimed[:_RESTARTS]:
            self._descend(start)
        for _ in range(_MOST_ROUNDS):
            before = self.best
            if matches(before, self.data):
                return True
            for start in self._restarts():
                self._descend(start)
                if matches(self.best, self.data):
                    return True
            if time.process_time() > self.deadline:
                return False
            if norm(self.best.residual) > _GAIN * norm(before.residual):
                return True
        return False

    def _descend(self, start: Any) -> None:
        """The linear unknowns go first, or a peak of the wrong height would be thrown off again."""
        found = None
        for pinned in (self.curved, ()):
            seconds = self.deadline - time.process_time()
            found = (
                refit(self.model, self.data.clean, start, seconds, pinned) if seconds > 0 else None
            )
            if found is None:
                return
            start = found.unknowns
        assert found is not None
        self.minima.append(found)
        if norm(found.residual) < _GAIN * norm(self.best.residual):
            self.best = found

    def _restarts(self) -> list[Any]:
        """The points of the walks whose change is most like the misfit."""
        base = self.best.unknowns.real.astype(float)
        here, slopes = self.misfit(base), jacobian(self.model, self.data.clean, base)
        if here is None or slopes is None or len(slopes) != len(here):
            return []
        # What small changes can do is taken out of both.
        local = np.linalg.qr(slopes)[0]
        left = here - local @ (local.T @ here)
        firsts: list[tuple[float, Any]] = []
        others: list[tuple[float, Any]] = []
        for position in self.curved:
            self.effects[position], scored = 0.0, []
            for walk in self._walks(base, here, position):
                changes = np.array([there - here for _, there in walk])
                self.effects[position] = max(self.effects[position], *map(norm, changes))
                changes -= changes @ local @ local.T
                likeness = np.abs(changes @ left) / (np.linalg.norm(changes, axis=1) + 1e-300)
                # Of points that are equal but for rounding, the nearest then comes first.
                likeness = np.round(likeness / (norm(left) or 1.0) / _TIE)
                scored += [(likeness[peak], walk[peak][0]) for peak in _peaks(likeness)]
            ranked = _best_first(scored)
            firsts, others = firsts + ranked[:1], others + ranked[1:]
        return [start for _, start in _best_first(firsts + _best_first(others)[:_RESTARTS])]

    def _walks(self, base: Any, here: Any, position: int) -> list[list[tuple[Any, Any]]]:
        """Up, down, and to each number that went into the data; as pairs of point and misfit."""
        size = max(abs(base[position]), abs(self.start[position])) or 1.0
        walks = [list(self._walk(base, here, position, way * size)) for way in (1, -1)]
        for value in self.typed if time.process_time() < self.deadline else ():
            point = np.where(np.arange(base.size) == position, value, base)
            is_in_reach = abs(value) < _REACH * size
            if is_in_reach and (there := self.misfit(point)) is not None:
                walks.append([(point, there)])
        return [walk for walk in walks if walk]

    def _walk(self, base: Any, here: Any, position: int, size: float) -> Iterator[tuple[Any, Any]]:
        point, step, course = base, _FIRST_STEP * size, None
        for _ in range(_MOST_STEPS):
            point = point + step * (np.arange(base.size) == position)
            is_far = abs(point[position] - base[position]) > _REACH * abs(size)
            there = None if is_far or time.process_time() > self.deadline else self.misfit(point)
            if there is None or norm(there) > _BLOWN_UP * norm(self.data.clean):
                return
            yield point, there
            change = there - here
            lengths = 0.0 if course is None else norm(change) * norm(course)
            cosine = change @ course / lengths if lengths else 1.0
            if cosine > _STRAIGHT:
                step *= _GROWTH
            elif cosine < _TURNING:
                step /= _GROWTH
            here, course = there, change

    def has_unknowns_to_spare(self) -> bool:
        """Whether the model has fewer ways to change at the best minimum than it has elsewhere."""
        if any(effect < _IDLE * norm(self.best.residual) for effect in self.effects.values()):
            return True
        ours, usual = map(self._singular_values, (self.best.unknowns.real, self.elsewhere))
        return bool(np.any((usual > SMALL) & (ours < _IDLE * usual) & (ours < SMALL)))

    def _singular_values(self, unknowns: Any) -> Any:
        slopes = jacobian(self.model, self.data.clean, unknowns)
        if slopes is None:
            return np.zeros(unknowns.size)
        lengths = np.linalg.norm(slopes, axis=0)
        return np.linalg.svd(slopes / np.where(lengths, lengths, 1.0), compute_uv=False)

    def count_rivals(self) -> int:
        """The other curves that fit about as well, as where a sine has found no tone to follow."""
        least, distinct = norm(self.best.residual), [self.best.residual]
        apart = _ANOTHER_CURVE * min(self.effects.values(), default=least)
        for found in self.minima:
            is_new = all(norm(found.residual - other) > apart for other in distinct)
            if found.converged and is_new and norm(found.residual) < _AS_GOOD * least:
                distinct.append(found.residual)
        return len(distinct) - 1


def _sizes(unknowns: Any) -> Any:
    return np.where(unknowns == 0, 1.0, np.abs(unknowns))


def _best_first(scored: list[tuple[float, Any]]) -> list[tuple[float, Any]]:
    return sorted(scored, key=lambda pair: -pair[0])


def _peaks(values: Any) -> Any:
    """The positions of those that are no lower than their neighbours; of a plateau, the first."""
    padded = np.pad(values, 1)
    return np.flatnonzero((values > padded[:-2]) & (values >= padded[2:]))


def is_held_back(model: Model, found: Refit) -> bool:
    """Whether an unknown ended where a clamp keeps it from acting, as a bound would."""
    at = found.unknowns.real
    here = model.predict(at)

    def acts(step: Any) -> bool:
        there = model.predict(at + step)
        return there is not None and not np.array_equal(there, here)

    for step in np.diag(_sizes(at)):
        is_free = acts(SMALL * step) and acts(-SMALL * step)
        if not is_free and any(acts(factor * step) for factor in _LONG_STEPS):
            return True
    return False
