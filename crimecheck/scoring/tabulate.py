"""Setting estimates beside their truths."""

from dataclasses import replace

import numpy as np

from crimecheck.core.errors import CrimecheckError, suggest
from crimecheck.core.estimate import Estimates, critical_value, equal_tailed
from crimecheck.core.field_geometry import read_geometries
from crimecheck.core.outcomes import COLUMNS, Failure, Outcomes
from crimecheck.core.scenario import Scenario
from crimecheck.core.types import Array, Parameters
from crimecheck.scoring.derived import Derived
from crimecheck.scoring.entries import Entry, unlike_entries
from crimecheck.scoring.fields import checked_weights, reduce_field
from crimecheck.scoring.interchange import align, checked_groups
from crimecheck.scoring.metrics import checked_metrics, measure
from crimecheck.scoring.scores import covers

# Confidence levels this close are the same level, written as 0.95 and as 1 - 0.05.
_SAME_LEVEL = 1e-9


class Tabulator:
    """Turns batches of estimates into `Outcomes`.

    Making one checks the scenario's `derived`, `interchangeable`, `weights` and `metrics` against
    one `target`. `shapes` then names every quantity that is scored, and `weights` every field.
    """

    def __init__(
        self, scenario: Scenario, target: Parameters, level: float, *, keep_fields: bool = False
    ) -> None:
        self.level, self.keep_fields = level, keep_fields
        self.groups = checked_groups(scenario.interchangeable, target)
        self.derived: dict[str, Derived] = dict(unlike_entries(scenario, target))
        self.derived |= {name: Derived(name, f, target) for name, f in scenario.derived.items()}
        self.shapes = {name: np.shape(value) for name, value in target.items()}
        self.shapes |= {name: derived.shape for name, derived in self.derived.items()}
        fields = {name: shape for name, shape in self.shapes.items() if shape}
        if unknown := [name for name in scenario.weights if name not in fields]:
            raise CrimecheckError(
                f"weights names {unknown[0]!r}, which is no field. {suggest(unknown[0], fields)}"
            )
        self.weights = {
            name: checked_weights(name, scenario.weights.get(name), shape)
            for name, shape in fields.items()
        }
        read_geometries(scenario.geometry, self.shapes)  # a wrong one is refused before any fit
        self.metrics = checked_metrics(scenario.metrics, self._with_derived(target))

    def _with_derived(self, target: Parameters) -> Parameters:
        return target | {name: derived(target) for name, derived in self.derived.items()}

    def complete(self, estimates: Estimates, target: Parameters) -> tuple[Estimates, Parameters]:
        """Estimates in the truth's shapes and order, and both with the derived quantities."""
        estimates = align(self._reshaped(estimates), target, self.groups)
        if not self.derived:
            return estimates, target
        # What the solver itself says under the name of a derived quantity gives way.
        value = dict(estimates.value)
        parts: list[Parameters] = [estimates.se, estimates.draws, estimates.interval]
        se, draws, interval = (
            {name: item for name, item in part.items() if name not in self.derived}
            for part in parts
        )
        for name, derived in self.derived.items():
            if (drawn := derived.draws(estimates)) is not None:
                draws[name] = drawn
            if drawn is not None and not isinstance(derived, Entry):
                value[name] = np.median(drawn, axis=1)
                continue
            value[name] = derived(estimates.value)
            if (spread := derived.se(estimates)) is not None:
                se[name] = spread
            if isinstance(derived, Entry) and derived.vector in interval:
                lower, upper = interval[derived.vector]
                interval[name] = lower[..., derived.index], upper[..., derived.index]
        completed = replace(estimates, value=value, se=se, draws=draws, interval=interval, cov=None)
        return completed, self._with_derived(target)

    def _reshaped(self, estimates: Estimates) -> Estimates:
        """A solver may give a field flat."""

        def shaped(part: dict[str, Array], leading: int = 1) -> dict[str, Array]:
            return {
                name: array.reshape(
                    array.shape[:leading] + self.shapes.get(name, array.shape[leading:])
                )
                for name, array in part.items()
            }

        value, se, draws = shaped(estimates.value), shaped(estimates.se), shaped(estimates.draws, 2)
        return replace(estimates, value=value, se=se, draws=draws)

    def tabulate(self, replicates: Array, target: Parameters, estimates: Estimates) -> Outcomes:
        """`target` and `estimates` have a row for each of `replicates`."""
        failures = _failures(replicates, target, estimates)
        if len(failures) == len(replicates):
            return Outcomes(failures=list(failures.values()))
        rows = np.delete(np.arange(len(replicates)), list(failures))
        sound = rows if failures else slice(None)  # a slice copies nothing
        scored, fields, kept = [], {}, {}
        with np.errstate(all="ignore"):
            estimates, target = self.complete(estimates, target)
            for name in self.shapes:
                points = self._points(name, estimates, target)
                points = {column: values[sound] for column, values in points.items()}
                if name in self.weights:
                    if self.keep_fields:
                        kept[name] = points["estimate"].copy()
                    points, fields[name] = reduce_field(
                        points, self.weights[name], replicates[rows]
                    )
                scored.append(points)
            metrics = measure(self.metrics, estimates.value, target, rows)
        return Outcomes(
            parameters=tuple(self.shapes),
            replicate=replicates[rows],
            columns={name: np.stack([one[name] for one in scored], axis=1) for name in COLUMNS},
            failures=list(failures.values()),
            fields=fields,
            metrics=metrics,
            higher_is_better=tuple(n for n, m in self.metrics.items() if m.higher_is_better),
            seconds=np.zeros(0) if estimates.seconds is None else estimates.seconds[rows],
            kept=kept,
        )

    def _points(self, name: str, estimates: Estimates, target: Parameters) -> dict[str, Array]:
        """Each of `COLUMNS` for one quantity, in its own shape."""
        value = estimates.value[name]
        se = estimates.se.get(name, np.broadcast_to(np.nan, value.shape))
        if name in estimates.draws and name not in estimates.se:
            se = estimates.draws[name].std(axis=1, ddof=1)
        # curve_fit says "no covariance" with infinities. That is a claim, and a useless one.
        useless = np.isinf(se) | (se < 0)
        se = np.where(useless, np.nan, se)
        lower, upper = self._interval(name, estimates, se)
        covered, width = covers(lower, upper, target[name]), upper - lower
        return {
            "truth": target[name],
            "estimate": value,
            "se": se,
            "lower": lower,
            "upper": upper,
            "covered": np.where(useless & np.isnan(covered), 0.0, covered),
            "width": np.where(np.isfinite(width), width, np.nan),
        }

    def _interval(self, name: str, estimates: Estimates, se: Array) -> tuple[Array, Array]:
        """The solver's own interval, or else that of its draws, or else that of its error."""
        value, given = estimates.value[name], name in estimates.interval
        if given and abs(estimates.level - self.level) < _SAME_LEVEL:
            lower, upper = estimates.interval[name]
            return np.reshape(lower, value.shape), np.reshape(upper, value.shape)
        if name in estimates.draws:
            return equal_tailed(estimates.draws[name], self.level, axis=1)
        if given:
            raise CrimecheckError(
                f"The solver's intervals are at level {estimates.level:g}, but the run scores "
                f"{self.level:g}. Run with level={estimates.level:g}, or change the solver's."
            )
        factor = critical_value(self.level, estimates.df)
        half = se * np.reshape(factor, (-1,) + (1,) * (value.ndim - 1))
        return value - half, value + half


def _failures(replicates: Array, target: Parameters, estimates: Estimates) -> dict[int, Failure]:
    """By row: the fits that the solver gave up, and those whose answer is not finite."""
    failures = {
        row: Failure(int(replicates[row]), "unsuccessful", message)
        for row, message in estimates.failures.items()
    }
    for name in target:
        finite = np.isfinite(estimates.value[name]).reshape(len(replicates), -1).all(axis=1)
        for row in np.flatnonzero(~finite).tolist():
            message = f"The solver returned NaN or infinity for {name!r}."
            failures.setdefault(row, Failure(int(replicates[row]), "non-finite", message))
    return failures
