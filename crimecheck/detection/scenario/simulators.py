"""δ where the generator or the model is random: the difference of their means, or of their laws."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.irregular import same_data
from crimecheck.core.layout import DataLayout, numbers_in
from crimecheck.core.types import Array, Data, Parameters
from crimecheck.detection.evidence import Mismatch
from crimecheck.detection.scenario.averaging import MeanDifference, mean_difference
from crimecheck.detection.scenario.mismatch import Sides, Yardstick
from crimecheck.detection.scenario.noise import is_white_gaussian
from crimecheck.detection.scenario.patterns import is_rough
from crimecheck.detection.scenario.probes import Observations
from crimecheck.detection.scenario.summaries import columns_of, summarise
from crimecheck.execution.simulation import Simulator
from crimecheck.tracing import criteria

_FIRST_DRAWS = 32  # which show the data's form and their scatter
_AGREE_WITHIN = 0.5  # a distance; two means that are not known to be closer are not convicted
_CURVED = 4.0  # the variance of the points' means, over that which chance gives them

_NO_COMMON_FORM = (
    "The generator's data and the model's have different forms, so they cannot be set against each "
    "other. Give as model= a simulator, model(x, rng, **parameters), of what the solver assumes."
)
_RANDOM_EFFECT = (
    "The model is the median of the generator's data and not their mean, and whole data sets move "
    "together: a random effect, or skewed noise. Add physics that moves the median too."
)
ONLY_SCATTER = (
    "The generator and the model have the same mean, and differ only in their scatter. That tests "
    "the noise model, and may or may not test the forward model. Add physics that moves the mean."
)


@dataclass
class Contrast:
    """δ with the doubts about it. `sides.case` holds the generator's mean data, if it has any.

    draws: how many it took to tell, of each random side.
    only_scatter: the two sides are simulators with the same mean.
    """

    sides: Sides
    mismatch: Mismatch | None
    doubts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    noise_differs: bool = False
    draws: int = 0
    only_scatter: bool = False


class PairedDraws:
    """The generator's data and the model's at one truth, on the same random streams."""

    def __init__(self, seen: Observations, sides: Sides, truth: Parameters) -> None:
        study = seen.study
        self.truth, self.target = truth, study.scenario.target(truth)
        self.nature = seen.simulator
        self.belief = Simulator(sides.scenario, study.seed, sides.nuisance)
        self._first: dict[int, tuple[Data, Data]] = {}  # which several steps ask for
        self.fixed = None if study.model_is_random else sides.predict(self.target)

    def take(self, start: int, stop: int) -> Iterator[tuple[Data, Data]]:
        """A simulation that fails costs its pair."""
        with self.nature.session(), self.belief.session():
            for replicate in range(start, stop):
                with contextlib.suppress(CrimecheckError):
                    pair = self._first.get(replicate) or self._draw(replicate)
                    if replicate < _FIRST_DRAWS:
                        self._first[replicate] = pair
                    yield pair

    def _draw(self, replicate: int) -> tuple[Data, Data]:
        made = self.nature.clean(self.truth, self.target, replicate, random=True)
        modelled = self.fixed
        if modelled is None:
            modelled = self.belief.clean(self.truth, self.target, replicate, random=True)
        if isinstance(made, dict) and isinstance(modelled, dict):
            made = dict.fromkeys(modelled) | made  # in the same order
        return self._measured(made), modelled

    def _measured(self, made: Data) -> Data:
        """A table also holds its design. The model predicts the column that is nearest to it."""
        if not hasattr(made, "columns") or not isinstance(self.fixed, np.ndarray):
            return made
        columns = [numbers_in(made[name], finite=False) for name in made.columns]
        fitting = [column for column in columns if column.shape == self.fixed.shape]
        return min(fitting, key=lambda column: np.nansum((column - self.fixed) ** 2), default=made)

    def differences(self, vector: Callable[[Data], Array]) -> Callable[[int, int], Array]:
        """A function that gives a row for each of a stretch of draws, for `mean_difference`."""

        def rows(start: int, stop: int) -> Array:
            pairs = [(vector(made), vector(modelled)) for made, modelled in self.take(start, stop)]
            if len({side.size for pair in pairs for side in pair}) != 1:
                raise CrimecheckError("Too many simulations failed, or their data changed form.")
            # A gap adds nothing.
            return np.nan_to_num([made - modelled for made, modelled in pairs])

        return rows

    def mean_data(self, count: int, turn: int) -> tuple[Data, Data]:
        """The generator's mean and the data of the model, which must not be random.

        The latter get as much Monte Carlo error, or a solver that amplifies it would favour them.
        Each `turn` has draws of its own, so that one unlucky mean does not count at every truth.
        """
        layout = DataLayout.of(self.fixed)
        rows = self.differences(_values)(turn * count, (turn + 1) * count)
        modelled = layout.flatten(self.fixed)
        error = (-1.0) ** np.arange(len(rows)) @ (rows - rows.mean(axis=0)) / len(rows)
        return layout.unflatten(modelled + rows.mean(axis=0)), layout.unflatten(modelled + error)


def _values(data: Data) -> Array:
    """Gaps stay in their places."""
    return numbers_in(data, finite=False)


def compare_draws(seen: Observations, sides: Sides) -> Contrast:
    """Only what exceeds the Monte Carlo error is a discrepancy."""
    try:
        paired = PairedDraws(seen, sides, sides.case.truth)
        first = list(paired.take(0, _FIRST_DRAWS))
        if first and all(same_data(made, modelled) for made, modelled in first):
            return Contrast(sides, Mismatch(0.0, location=sides.location))
        aligned = len({_values(data).size for pair in first for data in pair}) == 1
        if paired.fixed is not None and not aligned:
            return Contrast(sides, None, [_NO_COMMON_FORM])
        if paired.fixed is not None:
            return _compare(paired, sides, first, _values)
        return _compare_simulators(paired, sides, first, aligned)
    except CrimecheckError as error:
        return Contrast(
            sides, None, [f"The generator and the model could not be compared: {error}"]
        )


def _compare_simulators(
    paired: PairedDraws, sides: Sides, first: list[tuple[Data, Data]], aligned: bool
) -> Contrast:
    """By statistics that a data set of any length has, and if it can be done, point by point."""
    laws = _compare(paired, sides, first, summarise)
    laws.notes.append("The sizes are of summary statistics: counts, quantiles and correlations.")
    laws_differ = laws.mismatch is not None and not laws.mismatch.same_numbers
    # In a table of choices the law is all there is; measurements have a mean, and noise beside it.
    are_counts = not np.any(numbers_in(first[0][0]) % 1)
    if not aligned or (laws_differ and are_counts and len(columns_of(first[0][0])) > 1):
        return laws
    means = _compare(paired, sides, first, _values)
    is_unsettled = means.mismatch is None
    if (is_unsettled and not laws_differ) or (means.mismatch and not means.mismatch.same_numbers):
        return means
    laws.only_scatter = laws_differ
    if laws_differ and not are_counts and _has_mean_curve([_values(pair[1]) for pair in first]):
        laws.doubts.append(ONLY_SCATTER)
    return laws


def _has_mean_curve(draws: list[Array]) -> bool:
    """Whether the mean varies along the data. A sample or a stationary series has only a law."""
    by_chance = np.nanmean(np.nanvar(draws, axis=0, ddof=1)) / len(draws)
    return bool(np.nanvar(np.nanmean(draws, axis=0)) > _CURVED * by_chance)


def _compare(
    paired: PairedDraws,
    sides: Sides,
    first: list[tuple[Data, Data]],
    vector: Callable[[Data], Array],
) -> Contrast:
    """Average `vector` of the generator's data less that of the model's, until it is settled.

    The outcome is a δ, a doubt, or the finding that the two differ only by scatter.
    """
    made = np.array([vector(pair[0]) for pair in first])
    centre = np.nan_to_num(np.nanmean([vector(pair[1]) for pair in first], axis=0))
    # On common streams, differences scatter less than the data, which are the yardstick.
    variance = np.nan_to_num(np.nanvar(made, axis=0)) if paired.fixed is None else 0.0 * centre
    if vector is _values and (noise := _noise_variance(sides, first[0][1])) is not None:
        variance = variance + noise
    counts = vector is _values and not np.any(np.nan_to_num(made) % 1)
    found = mean_difference(
        paired.differences(vector),
        noise_variance=variance,
        counts=counts,
        needs_shape=paired.fixed is not None,
    )
    relative = found.kept * float(np.linalg.norm(found.mean)) / (criteria.spread(centre) or 1.0)
    mismatch = Mismatch(relative, float(found.distance), location=sides.location)
    if found.is_systematic:
        note = (
            f"δ is the mean over {found.draws:,} draws, and is well beyond its Monte Carlo error."
        )
        if paired.fixed is not None:
            sides = sides.averaged(found, paired.nature.seed)
        return Contrast(sides, mismatch, notes=[note], draws=found.draws)
    if found.bound > _AGREE_WITHIN:
        return Contrast(sides, None, [_unsettled(found)])
    if found.is_skewed and not is_rough(np.nan_to_num(made - centre).ravel()):
        return Contrast(sides, None, [_RANDOM_EFFECT])
    artefact = (
        f"random scatter: in {found.draws:,} draws, any δ has a distance under {found.bound:.2g}"
    )
    unassumed = paired.fixed is not None and sides.scenario.assumed_noise is None
    differs = unassumed and not is_white_gaussian(np.nan_to_num(made - centre))
    return Contrast(sides, replace(mismatch, artefact=artefact), noise_differs=differs)


def _noise_variance(sides: Sides, modelled: Data) -> Array | None:
    try:
        covariance = Yardstick(sides.scenario.noise, modelled).covariance
    except (TypeError, ValueError):  # the data are not arrays
        return None
    return covariance.variance if covariance else None


def _unsettled(found: MeanDifference) -> str:
    return (
        f"In {found.draws:,} draws the generator does not differ from the model by more than its "
        f"own scatter, which could hide a distance of {found.bound:.2g}. Raise the discrepancy, or "
        "give the generator as its mean, with its randomness in noise=."
    )


def values_differ(seen: Observations, sides: Sides, *, with_count: bool) -> bool:
    """Whether two simulators differ in more than the order of their rows, and their number."""
    paired = PairedDraws(seen, sides, sides.case.truth)
    summaries = functools.partial(summarise, with_order=False, with_count=with_count)
    try:
        return mean_difference(paired.differences(summaries), needs_shape=False).is_systematic
    except CrimecheckError:
        return False
