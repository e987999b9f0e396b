"""δ for a filter whose true state is not at hand, as when only a position is simulated.

    z = np.sin(t) + noise                   # --data z
    states = kalman(z, F, H)                # --estimate states --model "(F, H)"

Left to itself, the filter's model gives H x, H F x, H F F x and so on. δ is what the nearest such
path leaves of the noise-free data. That these are all of the filter's model is tested on the filter
itself: it must follow that path far better than it follows the script's data.
"""

import numpy as np

from crimecheck.core.types import Array
from crimecheck.detection.lab.named_doubts import doubts_about_pattern, is_computed, may_be_measured
from crimecheck.detection.lab.roles import RolesDoNotHold, spelled
from crimecheck.detection.lab.series import Series, StepModel
from crimecheck.tracing import criteria
from crimecheck.tracing.lab.messages import Parts

_MOST_TURNS = 8  # of Gauss and Newton's method. A linear model needs one.
_STEP = 1e-3  # of a state's size, for a derivative: far above rounding in single precision too
_ON_A_PATH = 1e-4  # relative, for the error in each step of a path that is not exact
_FAR_BETTER = 0.3  # of the filter's misfit
_LASTS = 0.3  # of the misfit a third of the series earlier. A wrong start leaves less.


class FreeRun:
    """Raises unless one of the models moves the state, the other observes it, and a path exists."""

    def __init__(self, series: Series, text: str) -> None:
        self.series = series
        self.models = sorted(series.models(text), key=lambda model: not model.is_motion)
        self.motion, self.observation = self.models
        if self.observation.is_motion or not self.motion.is_motion:
            raise RolesDoNotHold("Name how the state moves and how it is observed: `(F, H)`.")
        with np.errstate(all="ignore"):  # a path may overflow
            self.prediction = self._nearest_path()
        self.delta = series.data - self.prediction
        self.mismatch = series.size(self.delta, series.data, self.motion.place)

    def _nearest_path(self) -> Array:
        """Its data. The search starts from the filter's estimates, which are not quite a path."""
        series, states = self.series, self.series.states
        scale = np.abs(states).max(axis=0) + criteria.EXACT * np.abs(states).max()
        for turn in range(_MOST_TURNS):
            moved, slopes = self._linearised(self.motion, np.roll(states, 1, axis=0), scale)
            seen, gains = self._linearised(self.observation, states, scale)
            if turn and np.all(np.abs(moved - states)[1:] <= _ON_A_PATH / len(states) * scale):
                return seen
            # Each state's change, as a matrix on the change in the first, and a last column.
            changes = [np.eye(len(scale), len(scale) + 1)]
            for slope, jump in zip(slopes[1:], (moved - states)[1:], strict=True):
                changes.append(slope @ changes[-1])
                changes[-1][:, -1] += jump
            effects = np.concatenate(gains @ changes)
            if not np.isfinite(effects).all():
                break
            wanted = (series.data - seen).ravel() - effects[:, -1]
            first = np.linalg.lstsq(effects[:, :-1], wanted, rcond=None)[0]
            states = states + changes @ np.append(first, 1.0)
        raise RolesDoNotHold(f"No path of {spelled(self.motion.place)} was found near the data.")

    def _linearised(self, model: StepModel, states: Array, scale: Array) -> tuple[Array, Array]:
        """The model at each state, and its Jacobian there."""
        steps = np.vstack([0 * scale, np.diag(_STEP * scale)])
        outputs = self._outputs(model, states[:, None] + steps)
        return outputs[:, 0], np.swapaxes(outputs[:, 1:] - outputs[:, :1], 1, 2) / (_STEP * scale)

    def _outputs(self, model: StepModel, states: Array) -> Array:
        forms = self.series.evaluate(model.place, model.is_motion, states, model.form)[1]
        if model.form not in forms or np.iscomplexobj(states):
            raise RolesDoNotHold(f"The model {spelled(model.place)} failed along its own path.")
        return forms[model.form] * np.float64(1)

    def doubts(self) -> list[str]:
        """Why the size of δ may not mean what it seems to."""
        series, where = self.series, spelled(self.motion.place)
        early, middle, late = self._misfits(series.data)
        # The filter's own draws stay as they are, and particles never settle to nothing.
        if self.mismatch.same_numbers:
            is_settled = late < max(_LASTS * early, criteria.SMALL * criteria.spread(series.data))
            return [] if is_settled else [f"The filter does not follow a path of {where} itself."]
        is_simulated = is_computed(self.motion.seen, series.count)
        if may_be_measured(series.data_parts) and not (
            is_simulated or series.subject.truth_reaches_data
        ):
            return ["With the noise off, the data may be measurements. Name their true values."]
        if late < _LASTS * middle:
            return ["With the noise off, the estimate is closing on the data."]
        if not self._misfits(self.prediction)[-1] < _FAR_BETTER * late:
            return [
                f"The filter follows a path of {where} no better than the data, so that is not all "
                "of its model. Write the whole step, such as `lambda x: F @ x + B @ u`."
            ]
        return doubts_about_pattern(*self.delta.T)

    def _misfits(self, data: Array) -> list[float]:
        """Of the filter's estimates to these data, in each third of the series."""
        series = self.series
        states = series.estimates(series.subject.run(data=self._as_parts(data)))
        left = data - self._outputs(self.observation, states[:, None])[:, 0]
        return [float(np.linalg.norm(third)) for third in np.array_split(left, 3)]

    def _as_parts(self, rows: Array) -> Parts:
        """The inverse of `by_step`."""
        parts, start = {}, 0
        for path, array in self.series.data_parts.items():
            axis, width = array.shape.index(len(rows)), array.size // len(rows)
            shape = np.moveaxis(array, axis, 0).shape
            parts[path] = np.moveaxis(rows[:, start : start + width].reshape(shape), 0, axis)
            start += width
        return parts
