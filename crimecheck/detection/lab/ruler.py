"""How far a prediction is from a script's noise-free data, and whether that is anything at all."""

from dataclasses import replace

import numpy as np

from crimecheck.core.types import Array
from crimecheck.detection.evidence import Mismatch
from crimecheck.detection.lab.likeness import joined
from crimecheck.detection.lab.roles import location_of_place
from crimecheck.detection.lab.script_noise import ScriptNoise
from crimecheck.detection.scripts.reports import shortened
from crimecheck.tracing import criteria
from crimecheck.tracing.lab.messages import Place
from crimecheck.tracing.lab.sketches import EQUAL_IN_SINGLE
from crimecheck.tracing.query.history import SMALLEST_FIELD
from crimecheck.tracing.query.similarity import looks_like_outliers

LONG_SUM = 1e-10  # relative: what rounding leaves when one formula is computed in two ways
_STRAY = 1e-3  # of the largest δ: a point that is off by more is one of those that hold it
_MOST_OUTLIERS = 0.25  # of the points
_MOST_UNFILLED = 0.02  # of the points: at most so many go to start a recursion


class Ruler:
    """For the predictions of one model, which has so many `unknowns`."""

    def __init__(self, noise: ScriptNoise, model: Place, unknowns: int) -> None:
        self.noise, self.unknowns = noise, unknowns
        self.own, self.clean = (joined(noise.data_in(parts)) for parts in (noise.own, noise.clean))
        place = model if model["line"] else noise.subject.places["estimate"]
        self.location = location_of_place(place)

    def size(self, prediction: Array) -> Mismatch:
        """The size of δ, relative to the data and in the script's own noise."""
        clean, distance = self.clean, None
        delta = np.nan_to_num(clean - prediction, nan=np.inf)
        relative = float(np.linalg.norm(delta)) / (criteria.spread(clean) or 1.0)
        if self.noise.groups:
            # To find each point's own width takes more runs, which mere rounding does not deserve.
            typical = np.full(clean.size, np.std(self.own - clean))
            widths = typical if relative < LONG_SUM else joined(self.noise.widths)
            distance = float(np.linalg.norm(delta[widths > 0] / widths[widths > 0]))
        rounding = criteria.rounding_of(clean, prediction)
        if max(map(criteria.precision_of, (clean, prediction))) > criteria.DOUBLE_ROUNDING:
            rounding = max(rounding, EQUAL_IN_SINGLE)
        return Mismatch(relative, distance, None, self.location, rounding)

    def explained(self, prediction: Array) -> Mismatch:
        """The same, with what δ is if it is no physics."""
        mismatch, delta = self.size(prediction), self.clean - prediction
        if mismatch.same_numbers:
            return mismatch
        is_off = np.abs(delta) > _STRAY * np.abs(delta).max()
        rest = self.size(np.where(is_off, self.clean, prediction))
        if rest.relative <= max(rest.rounding, LONG_SUM):
            if _unfilled_ends(self.clean)[is_off].all():
                return replace(mismatch, artefact="points at an end that were left at zero")
            # Of a sparse field, physics too may show at a few lone points.
            is_few = self.unknowns < SMALLEST_FIELD and is_off.mean() < _MOST_OUTLIERS
            if is_few and looks_like_outliers(delta):
                return replace(mismatch, artefact="a few outliers")
        if self.noise.mean is not None and self.size(prediction + self.noise.mean).same_numbers:
            return replace(mismatch, artefact="the mean of the noise")
        return mismatch

    def doubts_about_the_draws(self) -> list[str]:
        """What was taken off as noise may be the very discrepancy, as a jittered matrix is."""
        count = self.own.size
        smallest = min(self.noise.own[path].size for path in self.noise.paths)
        for name in self.noise.groups:
            group = self.noise.subject.own["draws"][name]
            drawn = group["size"] * group["calls"]
            is_matrix = group["size"] == self.unknowns * count > 2 * count
            # Outliers are few draws too, but each moves one point at most.
            harmless = 0 if is_matrix else drawn
            if (is_matrix or 2 * drawn < smallest) and self._points_moved(name) > harmless:
                return [
                    f"The data differ from the model only by the draws at "
                    f"{shortened(group['location'])}. Those are not one for each point, so they "
                    "may be an error in the model as well as noise."
                ]
        return []

    def _points_moved(self, group: str) -> float:
        """By these draws alone."""
        subject = self.noise.subject
        draws = {name: "centre" for name in self.noise.groups if name != group}
        data = subject.read(subject.run(whole=False, draws=draws), "data")
        if any(np.shape(data.get(p, ())) != self.noise.clean[p].shape for p in self.noise.paths):
            return np.inf
        return int(np.count_nonzero(joined(self.noise.data_in(data)) != self.clean))


def _unfilled_ends(clean: Array) -> Array:
    """Which points are zeros at either end, as a loop leaves them that needs earlier values."""
    is_zero = clean == 0
    ends = np.minimum.accumulate(is_zero) | np.minimum.accumulate(is_zero[::-1])[::-1]
    return np.asarray(ends & (ends.mean() <= _MOST_UNFILLED))
