"""Finding the interval that a solver means by a bare covariance.

If its variance was known, the interval is normal. If it was estimated from residuals, the interval
is Student's, and their number matters: with 4 bins and 2 parameters it is over twice as wide. The
answer does not say which, so the solver is asked, in at most three calls:

1. A fit is watched. If the covariance came as it is from a library, that settles everything.
2. The residuals are made smaller. A variance that was estimated shrinks with them.
3. One point of exact data is moved. How far the estimate moves, beside its error, counts them.

The data for these calls depend on the scenario and the seed alone, so all workers find the same.
"""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from crimecheck.core.answers.fits import LEASTSQ_REFUSAL
from crimecheck.core.answers.forms import Freedom, Unsettled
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

# The first call has this share of the noise. Data that hang a solver or kill its process lie in
# the tails, and would do so again in every worker.
_QUIET = 0.25
# The second call's residuals, as a share of the first's. An estimated variance falls to 1/16.
_SHRUNK = 0.25
# A known variance stays within this factor, even with weights that are taken from the data.
_UNCHANGED_WITHIN = 1.5
# With no model, the noise is raised instead: to these multiples of its true size, until it drowns
# the discrepancy. Errors also grow when the estimate strays, so they must grow by more.
_LOUDER = (1.0, 8.0)
_GROWN_BY = 4.0
# The moved point, beside the residuals: small enough that the model is straight over it.
_NUDGE = 0.01
# How near a whole number a count of degrees of freedom must come to be believed.
_WHOLE_WITHIN = 0.02
# Data may hold this many numbers for each residual: a time, a value and an error, say.
_MOST_NUMBERS_EACH = 3


class Answer(NamedTuple):
    """One of the extra calls. `variances` are those of every value that the solver returned."""

    unsettled: Unsettled
    estimate: Estimate
    variances: Array

    @property
    def parameters(self) -> int:
        """How many were fitted. One that was held fixed has no variance."""
        return int(np.sum(self.variances > 0))

    @property
    def values(self) -> Array:
        return Layout.of(self.estimate.value).flatten(self.estimate.value)


def size_of_data(y: Data) -> int:
    """The numbers in a data set, less its gaps. A table counts by its complete rows."""
    return len(y.dropna()) if hasattr(y, "dropna") else numbers_in(y).size


class FreedomFinder:
    """`read(y)` fits a data set and reads the answer. `calls` counts how often that was done."""

    def __init__(
        self, scenario: Scenario, clean: Data, seed: int, read: Callable[[Data], Any]
    ) -> None:
        self.scenario, self.clean, self.seed, self.read = scenario, clean, seed, read
        self.calls = 0

    def find(self) -> Freedom:
        """If the solver answers none of the calls, it is taken for a plain `curve_fit`."""
        with (
            preserved_globals(),
            warnings.catch_warnings(action="ignore"),
            np.errstate(all="ignore"),
        ):
            while self.calls < MOST_EXTRA_CALLS:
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
        if self.calls >= MOST_EXTRA_CALLS:
            return None
        self.calls += 1
        try:
            unsettled = self.read(copy_of(data))
        except (Exception, SystemExit):
            return None
        if not isinstance(unsettled, Unsettled):
            return None
        estimate = as_estimate(settled(unsettled, Freedom(estimated=False), 0))
        if estimate.cov is None:
            variances = Layout.of(estimate.se).flatten(estimate.se) ** 2
        else:
            variances = np.diag(estimate.cov)
        return Answer(unsettled, estimate, variances) if np.isfinite(variances).any() else None

    def _from_first(
        self, first: Answer, seen: list[LibraryFit], data: Data, jitter: Array | None
    ) -> Freedom:
        size = size_of_data(data)
        for fit in reversed(seen):
            if _passed_on(fit, first.variances):
                if fit.routine == "leastsq" and first.unsettled.may_be_leastsq:
                    return Freedom(refusal=LEASTSQ_REFUSAL)
                return _counted(fit.residuals, fit.fitted, size, estimated=fit.estimated)
        # What cannot be shown to be estimated gets the narrower interval: never a false pass.
        if jitter is None:
            return Freedom(estimated=False)
        layout = DataLayout.of(data)
        observed, fitted = layout.flatten(data), self._predicted(first.estimate, layout)
        if fitted is None:
            estimated = any(
                self._grew(first, layout.unflatten(observed + (loud - _QUIET) * jitter))
                for loud in _LOUDER
            )
        else:
            fitted = np.where(np.isnan(observed), np.nan, fitted)
            estimated = self._changed(
                first, layout.unflatten(fitted + _SHRUNK * (observed - fitted))
            )
        if not estimated or first.unsettled.residuals is not None:
            return Freedom(estimated=estimated)
        parameters = first.parameters
        if fitted is not None and (df := self._nudged(first, layout, observed, fitted)):
            return _counted(df + parameters, parameters, size)
        whole_fits = [fit for fit in seen if parameters <= fit.fitted < fit.residuals]
        if whole_fits:
            return _counted(whole_fits[-1].residuals, whole_fits[-1].fitted, size)
        return Freedom(lost=parameters)

    def _predicted(self, estimate: Estimate, layout: DataLayout) -> Array | None:
        """The model at an estimate, if there is a model and its data have this form."""
        try:
            predicted = self.scenario.predict(model_arguments(self.scenario, estimate.value, {}))
            layout.require(predicted, "The model")
        except CrimecheckError:
            return None
        return layout.flatten(predicted)

    def _ratios(self, first: Answer, data: Data) -> Array:
        """The variances from these data over the first ones; [1] if they cannot be compared."""
        second = self._ask(data)
        if second is None or second.variances.shape != first.variances.shape:
            return np.ones(1)
        ratios = second.variances / first.variances
        return np.ones(1) if np.isnan(ratios).all() else ratios[~np.isnan(ratios)]

    def _changed(self, first: Answer, data: Data) -> bool:
        return bool(np.all(np.abs(np.log(self._ratios(first, data))) > np.log(_UNCHANGED_WITHIN)))

    def _grew(self, first: Answer, data: Data) -> bool:
        return bool(np.all(self._ratios(first, data) > _GROWN_BY))

    def _nudged(
        self, first: Answer, layout: DataLayout, observed: Array, fitted: Array
    ) -> int | None:
        """The degrees of freedom, from the fit of exact data in which one point is moved.

        For least squares with any weights, let Δ be the move of the estimate, C its covariance and
        H the point's leverage. Then ΔᵀC⁻¹Δ = df · H / (1 − H). H is the share of the move that the
        fitted curve follows; where the solver averages points first, it is the whole bin's share.
        """
        present, parameters = np.flatnonzero(~np.isnan(fitted)), first.parameters
        # Not the first point, which solvers often drop. Repeats of it move with it.
        point = present[min(1, present.size - 1)]
        step = _NUDGE * np.sqrt(np.nanmean((observed - fitted) ** 2))
        moved = fitted == fitted[point]
        if moved.sum() * (parameters + 1) > present.size:  # a flat stretch, and no set of repeats
            moved = np.arange(fitted.size) == point
        answer = self._ask(layout.unflatten(fitted + step * moved))
        if answer is None or answer.estimate.cov is None:
            return None
        if (after := self._predicted(answer.estimate, layout)) is None:
            return None
        followed = (after - fitted) / step
        shift, free = answer.values - first.values, answer.variances > 0
        scaled = shift[free] / np.sqrt(answer.variances[free])
        spread = np.sqrt(np.outer(answer.variances[free], answer.variances[free]))
        try:
            distance = scaled @ np.linalg.solve(answer.estimate.cov[free][:, free] / spread, scaled)
        except np.linalg.LinAlgError:
            return None
        return _whole_df(distance, followed, moved, parameters)


def _whole_df(distance: float, followed: Array, moved: Array, parameters: int) -> int | None:
    """The first way of binning under which the degrees of freedom come out as they should."""

    def df_at(leverage: float) -> float:
        return distance * (1 - leverage) / leverage

    def is_near(df: float, whole: int) -> bool:
        return whole > 0 and abs(df - whole) <= _WHOLE_WITHIN * np.sqrt(whole)

    count, point = followed.size, int(np.argmax(moved))
    for width in range(1, count // (parameters + 1) + 1):
        start, bins = point // width * width, count // width
        leverage = followed[start : start + width].sum() / moved[start : start + width].sum()
        if count % width == 0 and is_near(df_at(leverage), bins - parameters):
            return bins - parameters
    # Repeats were averaged, or some points left out.
    df = df_at(followed[moved].mean())
    return round(df) if 0 < df < count - parameters and is_near(df, round(df)) else None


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
