"""Finding the interval that a solver means by a bare covariance.

If its variance was known, the interval is normal. If it was estimated from residuals, the interval
is Student's, and their number matters: with 4 bins and 2 parameters it is over twice as wide. The
answer does not say which, so the solver is asked, in at most three calls that answer:

1. A fit is watched. If the covariance came as it is from a library, that settles it. With
   few residuals, rough data are fitted too: if the solver then drops some, every fit is watched.
2. The model's exact data are fitted, with one point nudged. A variance that was estimated then
   collapses, and how far the estimate moves beside its error counts the residuals. With no model,
   the noise is raised instead, which shows whether the variance was estimated but not from how
   many.

The third call is for when one of these fails. The data for these calls depend on the scenario and
the seed alone, so all workers find the same.
"""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from crimecheck.core.answers.fits import LEASTSQ_REFUSAL
from crimecheck.core.answers.forms import Freedom, Unsettled, Vector
from crimecheck.core.errors import CrimecheckError
from crimecheck.core.estimate import Estimate
from crimecheck.core.layout import DataLayout, Layout, copy_of, is_numeric, numbers_in, outputs
from crimecheck.core.readings import as_estimate, settled
from crimecheck.core.scenario import Scenario
from crimecheck.core.seeds import Stream, preserved_globals, seed_globals, stream
from crimecheck.core.types import Array, Data
from crimecheck.execution.library_fits import LibraryFit, library_fits
from crimecheck.execution.simulation import model_arguments
from crimecheck.noise.combined import add_noise_once

MOST_EXTRA_CALLS = 3
# Calls that raise are made up for, or a solver that fails on a tenth of its data would be misread
# in 3% of runs.
_MOST_RETRIES = 4

# The first call has this share of the noise. Data that hang a solver or kill its process lie in
# the tails, and would do so again in every worker.
_QUIET = 0.25
# With more degrees of freedom than this, one more or less moves an interval by under 0.3%.
_FEW_DEGREES = 20
# Data that make a solver drop points: this multiple of the noise, and an outlier of this one.
_ROUGHER, _OUTLIER = 3.0, 30.0
# A known variance stays within this factor, even with weights that are taken from the data.
_UNCHANGED_WITHIN = 1.5
# With no model, noise is added instead: these multiples of its true size, until it drowns
# the discrepancy. Errors also grow when the estimate strays, so they must grow by more.
_LOUDER = (1.0, 8.0)
_GROWN_BY = 4.0
# A known variance changes by at most this many times the share by which the estimates move,
_MOST_SENSITIVE = 10.0
# and by this share through weights that are taken from the data.
_LEAST_CHANGE = 0.2
# The moved point, beside the residuals: small enough that the model is straight over it.
_NUDGE = 0.01
# After a fit that failed, the parameters move by this share, so that all the data are new.
_RETRY_SHIFT = 1e-6
# How near a whole number a count of degrees of freedom must come to be believed.
_WHOLE_WITHIN = 0.005
# Data may hold this many numbers for each residual: a time, a value and an error, say.
_MOST_NUMBERS_EACH = 3
# A curve's move is a projection of the nudge, if it is this near to one.
_PROJECTED_WITHIN = 0.01


class Answer(NamedTuple):
    """One of the extra calls. `variances` are those of every value that the solver returned."""

    unsettled: Unsettled
    estimate: Estimate
    variances: Array

    @classmethod
    def of(cls, unsettled: Unsettled) -> "Answer":
        estimate = as_estimate(settled(unsettled, Freedom(estimated=False), 0))
        if estimate.cov is None:
            return cls(unsettled, estimate, Layout.of(estimate.se).flatten(estimate.se) ** 2)
        return cls(unsettled, estimate, np.diag(estimate.cov))

    @property
    def parameters(self) -> int:
        """How many were fitted. One that was held fixed has no variance."""
        return int(np.sum(self.variances > 0))

    @property
    def values(self) -> Array:
        return Layout.of(self.estimate.value).flatten(self.estimate.value)

    def over(self, other: "Answer | None") -> Array:
        """These variances over the other's; [1] if they cannot be compared."""
        if other is None or other.variances.shape != self.variances.shape:
            return np.ones(1)
        ratios = self.variances / other.variances
        return np.ones(1) if np.isnan(ratios).all() else ratios[~np.isnan(ratios)]

    def distance_from(self, values: Array) -> float:
        """Squared, in units of the covariance. NaN if that is missing or singular."""
        free = self.variances > 0
        se = np.sqrt(self.variances[free])
        shift = (self.values - values)[free] / se
        with contextlib.suppress(np.linalg.LinAlgError):
            if self.estimate.cov is not None:
                correlation = self.estimate.cov[np.ix_(free, free)] / np.outer(se, se)
                return float(shift @ np.linalg.solve(correlation, shift))
        return np.nan


def size_of_data(y: Data) -> int:
    """The numbers in a data set, less its gaps. A table counts by its complete rows."""
    return len(y.dropna()) if hasattr(y, "iloc") else numbers_in(y).size


def counted(unsettled: Unsettled, seen: list[LibraryFit]) -> Unsettled:
    """The answer, with the residuals of the library fit that it came from, if one was `seen`."""
    variances = Answer.of(unsettled).variances
    for fit in reversed(seen):
        if _passed_on(fit, variances):
            return unsettled._replace(residuals=fit.residuals, fitted=fit.fitted)
    return unsettled


class FreedomFinder:
    """`read(y)` fits a data set and reads the answer. `calls` counts how often that was done."""

    def __init__(
        self, scenario: Scenario, clean: Data, seed: int, read: Callable[[Data], Any]
    ) -> None:
        self.scenario, self.clean, self.seed, self.read = scenario, clean, seed, read
        self.calls = self._failed = 0

    @property
    def _may_ask(self) -> bool:
        return self.calls < MOST_EXTRA_CALLS + min(self._failed, _MOST_RETRIES)

    def find(self) -> Freedom:
        """If the solver answers none of the calls, it is taken for a plain `curve_fit`."""
        with (
            preserved_globals(),
            warnings.catch_warnings(action="ignore"),
            np.errstate(all="ignore"),
        ):
            while self._may_ask:
                seed_globals(self.seed, Stream.SOLVER, self.calls)
                data, jitter = self._sample(stream(self.seed, Stream.SOLVER, 0, self.calls))
                with library_fits() as seen:
                    answer = self._ask(data)
                if answer is not None:
                    return self._from_first(answer, seen, data, jitter)
        return Freedom()

    def _sample(self, rng: np.random.Generator) -> tuple[Data, Array | None]:
        """A quiet data set, and noise of full size for it if it is made of arrays."""
        data = self.clean
        with contextlib.suppress(CrimecheckError):
            data = add_noise_once(self.scenario.noise, copy_of(self.clean), rng)
        if not all(map(is_numeric, outputs(data).values())):
            return data, None
        layout = DataLayout.of(data)
        noisy = layout.flatten(data)
        clean = numbers_in(self.clean, finite=False)
        if clean.shape != noisy.shape or np.array_equal(clean, noisy, equal_nan=True):
            # The noise is inside the generator. The data's own roughness stands in for it.
            return data, np.nanstd(np.diff(noisy)) * rng.standard_normal(noisy.size)
        are_counts = not np.any(np.nan_to_num(noisy) % 1)  # which a solver may insist on
        quiet = data if are_counts else layout.unflatten(clean + _QUIET * (noisy - clean))
        return quiet, noisy - clean

    def _ask(self, data: Data) -> Answer | None:
        """None if no call is left, or the fit gave no usable variance."""
        if not self._may_ask:
            return None
        self.calls += 1
        try:
            unsettled = self.read(copy_of(data))
        except (Exception, SystemExit):
            self._failed += 1
            return None
        if not isinstance(unsettled, Unsettled):
            return None
        answer = Answer.of(unsettled)
        return answer if np.isfinite(answer.variances).any() else None

    def _from_first(
        self, first: Answer, seen: list[LibraryFit], data: Data, jitter: Array | None
    ) -> Freedom:
        size = size_of_data(data)
        for fit in reversed(seen):
            if _passed_on(fit, first.variances):
                if fit.routine == "leastsq" and first.unsettled.may_be_leastsq:
                    return Freedom(refusal=LEASTSQ_REFUSAL)
                if refusal := _misplaced(fit, first, self.scenario):
                    return Freedom(refusal=refusal)
                freedom = _counted(fit.residuals, fit.fitted, size, estimated=fit.estimated)
                is_open = first.unsettled.residuals is None  # lmfit's answers have their own count
                return freedom._replace(varies=is_open and self._drops_points(fit, data, jitter))
        whole_fits = [fit for fit in seen if first.parameters <= fit.fitted < fit.residuals]
        if jitter is not None:
            estimated, df = self._experiment(first, data, jitter, may_guess=not whole_fits)
        else:
            tables = _roughened(data, stream(self.seed, Stream.SOLVER, 0, MOST_EXTRA_CALLS))
            estimated, df = any(_follows_noise(first, self._ask(y)) for y in tables), None
        # What cannot be shown to be estimated gets the narrower interval: never a false pass.
        if not estimated or first.unsettled.residuals is not None:
            return Freedom(estimated=estimated)
        if df is not None:
            return _counted(df + first.parameters, first.parameters, size)
        if whole_fits:
            return _counted(whole_fits[-1].residuals, whole_fits[-1].fitted, size)
        return Freedom(lost=first.parameters)

    def _drops_points(self, fit: LibraryFit, data: Data, jitter: Array | None) -> bool:
        """Whether louder noise and an outlier change the number of residuals, where it matters."""
        if not fit.estimated or jitter is None or fit.residuals - fit.fitted > _FEW_DEGREES:
            return False
        layout, rough = DataLayout.of(data), _ROUGHER * jitter
        rough[rough.size // 2] += _OUTLIER * np.sqrt(np.nanmean(jitter**2))
        with library_fits() as seen:
            answer = self._ask(layout.unflatten(layout.flatten(data) + rough))
        residuals = counted(answer.unsettled, seen).residuals if answer else None
        return residuals not in (None, fit.residuals)

    def _experiment(
        self, first: Answer, data: Data, jitter: Array, *, may_guess: bool
    ) -> tuple[bool, int | None]:
        """Whether the variance is estimated, and its degrees of freedom if they can be counted.

        may_guess: whether to take a count that nothing confirms.
        """
        layout = DataLayout.of(data)
        observed, start = layout.flatten(data), first.values
        while self._may_ask:
            # A solver that keeps failing on exact data is asked as one without a model is.
            exact = self._predicted(first, start, layout) if self._failed < _MOST_RETRIES else None
            if exact is None:
                louder = (layout.unflatten(observed + more * jitter) for more in _LOUDER)
                return any(_follows_noise(first, self._ask(y)) for y in louder), None
            exact = np.where(np.isnan(observed), np.nan, exact)
            moved = _points_to_nudge(exact, first.parameters)
            step = _NUDGE * np.sqrt(np.nanmean((observed - exact) ** 2))
            if (answer := self._ask(layout.unflatten(exact + step * moved))) is not None:
                if np.any(np.abs(np.log(first.over(answer))) < np.log(_UNCHANGED_WITHIN)):
                    return False, None
                if (after := self._predicted(first, answer.values, layout)) is None:
                    return True, None
                followed = ((after - exact) / step)[present := ~np.isnan(exact)]
                nudge = _Nudge(moved[present], followed, answer.distance_from(start))
                df = nudge.confirmed_df(first.parameters, np.unique(exact[present]).size)
                return True, df or (nudge.guessed_df(first.parameters) if may_guess else None)
            start = start * (1 + _RETRY_SHIFT * np.sqrt(self.calls))
        return False, None

    def _predicted(self, first: Answer, values: Array, layout: DataLayout) -> Array | None:
        """The model at these values, if there is a model and its data have this form."""
        parameters = Layout.of(first.estimate.value).unflatten(values)
        try:
            predicted = self.scenario.predict(model_arguments(self.scenario, parameters, {}))
            layout.require(predicted, "The model")
        except CrimecheckError:
            return None
        return layout.flatten(predicted)


def _roughened(data: Data, rng: np.random.Generator) -> Iterator[Data]:
    """A table with loud noise on one column of floats at a time, since any may be the measurement.

    The last comes first, as it most often is. Other objects give nothing.
    """
    columns = data.select_dtypes("floating").columns if hasattr(data, "select_dtypes") else []
    for column in reversed(columns):
        rough = data.copy()
        rough[column] += _LOUDER[-1] * data[column].std() * rng.standard_normal(len(data))
        yield rough


def _follows_noise(quiet: Answer, loud: Answer | None) -> bool:
    """Whether the variances changed by more than the move of the estimates can explain."""
    if loud is None or loud.values.shape != quiet.values.shape:
        return False
    change = np.log(loud.over(quiet))
    if change.min() > np.log(_GROWN_BY):
        return True
    # Where a discrepancy outweighs the noise they hardly grow, but then the estimates hardly move.
    move = np.nanmax(np.abs(loud.values / quiet.values - 1))
    return bool(np.abs(change).min() > max(_MOST_SENSITIVE * move, _LEAST_CHANGE))


def _points_to_nudge(exact: Array, parameters: int) -> Array:
    """The second point, since solvers often drop the first, and any repeats of it."""
    present = np.flatnonzero(~np.isnan(exact))
    point = present[min(1, present.size - 1)]
    repeats = np.asarray(exact == exact[point])
    is_flat_stretch = repeats.sum() * (parameters + 1) > present.size
    return np.arange(exact.size) == point if is_flat_stretch else repeats


class _Nudge(NamedTuple):
    """How a fit to exact data answered when some points were `moved`.

    For least squares with any weights, let Δ be the move of the estimate, C its covariance and H
    the leverage of those points. Then `distance` = ΔᵀC⁻¹Δ = df · H / (1 − H). H is the share of
    the move that the curve `followed`; where points are averaged, it is the whole bin's.

    A covariance that is four times too large looks like a quarter of the degrees of freedom, and
    its intervals would be widened twice. So a count needs something to confirm it.
    """

    moved: Array
    followed: Array
    distance: float

    def confirmed_df(self, parameters: int, distinct: int) -> int | None:
        """The count, if it is just that of equal bins, or of averages at `distinct` points."""
        count, point = self.moved.size, int(np.argmax(self.moved))
        for width in range(1, count // (parameters + 1) + 1):
            start, df = point // width * width, count // width - parameters
            within = slice(start, start + width)
            leverage = self.followed[within].sum() / self.moved[within].sum()
            if count % width == 0 and _is_near(self._df_at(leverage), df):
                return df
        df = distinct - parameters
        return df if _is_near(self._df_at(self.followed[self.moved].mean()), df) else None

    def guessed_df(self, parameters: int) -> int | None:
        """The count, if it is a whole number and points may have been left out."""
        # The fitted curve projects the data if every point was used, with equal weight.
        projected = self.followed @ self.followed / self.followed[self.moved].sum()
        if abs(projected - 1) < _PROJECTED_WITHIN:
            return None
        df = self._df_at(self.followed[self.moved].mean())
        is_possible = 0 < df < self.moved.size - parameters
        return round(df) if is_possible and _is_near(df, round(df)) else None

    def _df_at(self, leverage: float) -> float:
        return self.distance * (1 - leverage) / leverage


def _is_near(df: float, whole: int) -> bool:
    return whole > 0 and abs(df - whole) <= _WHOLE_WITHIN * np.sqrt(whole)


def _misplaced(fit: LibraryFit, answer: Answer, scenario: Scenario) -> str:
    """A refusal, if values that are read by position were fitted under each other's names."""
    if not isinstance(answer.unsettled.answer, Vector) or fit.variances is None:
        return ""
    read_as = list(answer.estimate.value)
    fitted_as = list(fit.names[: len(read_as)])
    as_returned = np.array_equal(answer.variances, fit.variances[: len(read_as)])
    if not as_returned or fitted_as == read_as or sorted(fitted_as) != sorted(read_as):
        return ""
    source = "model's signature" if scenario.model else "order of the truth"
    return (
        f"The solver's {fit.routine} fits ({', '.join(fitted_as)}), but its values have no labels, "
        f"and the {source} is ({', '.join(read_as)}). Give both one order, or return "
        f"(dict(zip({fitted_as}, popt)), pcov)."
    )


def _passed_on(fit: LibraryFit, variances: Array) -> bool:
    """Whether the solver's variances are this fit's, perhaps reordered or with some left out."""
    given = variances[variances > 0]
    if fit.variances is None or not given.size:
        return False
    # lmfit adds the variances of constrained parameters, and a solver may drop a nuisance's.
    same = np.isclose(given[:, None], fit.variances, rtol=1e-12, atol=0)
    return bool(same.any(axis=0).all() or same.any(axis=1).all())


def _counted(residuals: int, fitted: int, size: int, *, estimated: bool = True) -> Freedom:
    """The rule for all fits, from one that had these `residuals` from `size` numbers.

    The two differ only for data that vary in length or have gaps.
    """
    if not estimated:
        return Freedom(estimated=False)
    if size % residuals == 0 and size // residuals <= _MOST_NUMBERS_EACH:
        return Freedom(lost=fitted, numbers_each=size // residuals)
    if 2 * residuals > size:  # a few points are left out
        return Freedom(lost=size - residuals + fitted)
    return Freedom(fixed=residuals - fitted)
