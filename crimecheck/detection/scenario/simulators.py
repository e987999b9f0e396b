"""δ where the generator or the model is random: the difference of their means, or of their laws."""

import contextlib
import itertools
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
from crimecheck.detection.scenario.probes import Observations
from crimecheck.execution.simulation import Simulator
from crimecheck.tracing import criteria

_FIRST_DRAWS = 32  # which show the data's form and their scatter
_AGREE_WITHIN = 0.5  # a distance; two means that are not known to be closer are not convicted
_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
_MOST_COLUMNS = 8  # a wider array is a picture, not a table

_NO_COMMON_FORM = (
    "The generator's data and the model's have different forms, so they cannot be set against each "
    "other. Give as model= a simulator, model(x, rng, **parameters), of what the solver assumes."
)
_ONLY_SCATTER = (
    "The generator and the model have the same mean, and differ only in their scatter. That tests "
    "the noise model, and may or may not test the forward model. Add physics that moves the mean."
)


@dataclass
class Comparison:
    """δ with the doubts about it. `sides.case` holds the generator's mean data, if it has any.

    draws: how many it took to tell, of each random side.
    """

    sides: Sides
    mismatch: Mismatch | None
    doubts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    noise_differs: bool = False
    draws: int = 0


class PairedDraws:
    """The generator's data and the model's at one truth, on the same random streams."""

    def __init__(self, seen: Observations, sides: Sides, truth: Parameters) -> None:
        study = seen.study
        self.truth, self.target = truth, study.scenario.target(truth)
        self.nature = seen.simulator
        self.belief = Simulator(sides.scenario, study.seed, sides.nuisance)
        self.fixed = None if study.model_is_random else sides.predict(self.target)

    def take(self, start: int, stop: int) -> Iterator[tuple[Data, Data]]:
        """A simulation that fails costs its pair."""
        with self.nature.session(), self.belief.session():
            for replicate in range(start, stop):
                with contextlib.suppress(CrimecheckError):
                    made = self.nature.clean(self.truth, self.target, replicate, random=True)
                    modelled = self.fixed
                    if modelled is None:
                        modelled = self.belief.clean(
                            self.truth, self.target, replicate, random=True
                        )
                    if isinstance(made, dict) and isinstance(modelled, dict):
                        made = dict.fromkeys(modelled) | made  # in the same order
                    yield self._measured(made), modelled

    def _measured(self, made: Data) -> Data:
        """A table also holds its design. The model predicts the column that is nearest to it."""
        if not hasattr(made, "columns") or not isinstance(self.fixed, np.ndarray):
            return made
        columns = [numbers_in(made[name], finite=False) for name in made.columns]
        fitting = [column for column in columns if column.shape == self.fixed.shape]
        return min(fitting, key=lambda column: np.nansum((column - self.fixed) ** 2), default=made)

    def differences(self, vector: Callable[[Data], Array]) -> Callable[[int, int], Array]:
        def rows(start: int, stop: int) -> Array:
            pairs = [(vector(made), vector(modelled)) for made, modelled in self.take(start, stop)]
            if len({side.size for pair in pairs for side in pair}) != 1:
                raise CrimecheckError("Too many simulations failed, or their data changed form.")
            return np.nan_to_num(
                [made - modelled for made, modelled in pairs]
            )  # a gap adds nothing

        return rows

    def mean_data(self, count: int) -> Data:
        """The generator's mean, in the form of the model's data, which must not be random."""
        layout = DataLayout.of(self.fixed)
        mean = self.differences(_values)(0, count).mean(axis=0)
        return layout.unflatten(layout.flatten(self.fixed) + mean)


def _values(data: Data) -> Array:
    """Gaps stay in their places."""
    return numbers_in(data, finite=False)


def compare_draws(seen: Observations, sides: Sides) -> Comparison:
    """Only what exceeds the Monte Carlo error is a discrepancy."""
    try:
        paired = PairedDraws(seen, sides, sides.case.truth)
        first = list(paired.take(0, _FIRST_DRAWS))
        if first and all(same_data(made, modelled) for made, modelled in first):
            return Comparison(sides, Mismatch(0.0, location=sides.location))
        aligned = len({_values(data).size for pair in first for data in pair}) == 1
        if paired.fixed is not None and not aligned:
            return Comparison(sides, None, [_NO_COMMON_FORM])
        if paired.fixed is not None:
            return _compare(paired, sides, first, _values)
        return _compare_simulators(paired, sides, first, aligned)
    except CrimecheckError as error:
        return Comparison(
            sides, None, [f"The generator and the model could not be compared: {error}"]
        )


def _compare_simulators(
    paired: PairedDraws, sides: Sides, first: list[tuple[Data, Data]], aligned: bool
) -> Comparison:
    """By statistics that a data set of any length has, and if it can be done, point by point."""
    laws = _compare(paired, sides, first, _summaries)
    laws.notes.append("The sizes are of summary statistics: counts, quantiles and correlations.")
    laws_differ = laws.mismatch is not None and not laws.mismatch.same_numbers
    # In choices or counts the law is all there is; measurements have a mean, and noise beside it.
    are_counts = not np.any(numbers_in(first[0][0]) % 1)
    if not aligned or (laws_differ and are_counts):
        return laws
    means = _compare(paired, sides, first, _values)
    if means.mismatch is None or not means.mismatch.same_numbers:
        return means
    if laws_differ:
        laws.doubts.append(_ONLY_SCATTER)
    return laws


def _compare(
    paired: PairedDraws,
    sides: Sides,
    first: list[tuple[Data, Data]],
    vector: Callable[[Data], Array],
) -> Comparison:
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
        return Comparison(sides, mismatch, notes=[note], draws=found.draws)
    if found.bound > _AGREE_WITHIN:
        return Comparison(sides, None, [_unsettled(found)])
    artefact = (
        f"random scatter: in {found.draws:,} draws, any δ has a distance under {found.bound:.2g}"
    )
    unassumed = paired.fixed is not None and sides.scenario.assumed_noise is None
    differs = unassumed and not is_white_gaussian(np.nan_to_num(made - centre))
    return Comparison(sides, replace(mismatch, artefact=artefact), noise_differs=differs)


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


def _columns(data: Data) -> list[Array]:
    if isinstance(data, dict) or hasattr(data, "columns"):
        return [numbers_in(data[name]) for name in sorted(data, key=str)]
    if isinstance(data, tuple):
        return [numbers_in(part) for part in data]
    if isinstance(data, np.ndarray) and data.ndim == 2:
        for table in (data.T, data):
            if len(table) <= _MOST_COLUMNS:
                return [numbers_in(column) for column in table]
    return [numbers_in(data)]


def _summaries(data: Data) -> Array:
    """Each column's length and distribution, and how it depends on the row before."""
    columns, found = _columns(data)[:_MOST_COLUMNS], []
    for column in columns:
        values = column if column.size else np.zeros(1)
        found += [column.size, values.mean(), values.std(), *np.quantile(values, _QUANTILES)]
    for earlier, later in itertools.product(columns, repeat=2):
        in_step = earlier.size == later.size > 1
        products = (earlier[:-1] - earlier.mean()) * (later[1:] - later.mean()) if in_step else [0]
        found.append(np.mean(products))
    return np.array(found, dtype=float)
