"""A scenario's `noise` field, in any of its forms, applied to a whole data set."""

import contextlib
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from crimecheck.core.covariance import Blocks, Covariance, Dense, Diagonal
from crimecheck.core.errors import CrimecheckError, describe_exception, suggest
from crimecheck.core.irregular import are_regular, checked_draw, is_finite_array, same_data
from crimecheck.core.layout import (
    DataLayout,
    Ragged,
    checked_data,
    copy_of,
    from_outputs,
    has_mask,
    is_numeric,
    numbers_in,
    outputs,
    row_of,
    stack,
    with_gaps,
)
from crimecheck.core.seeds import Stream, preserved_globals, seed_globals, stream
from crimecheck.core.types import Array, Data, Function
from crimecheck.noise.base import Noise
from crimecheck.noise.independent import Gaussian

SILENCE = Gaussian(0.0)
_TRIAL_DRAWS = 8  # enough to see whether a noise function repeats, or changes the data's shape
# A noise function's covariance comes from so many draws for each point, within these limits.
_DRAWS_FOR_EACH_POINT = 20
_DRAWS_RANGE = 30, 4000
_MOST_NUMBERS = 4_000_000
_MOST_CORRELATED_POINTS = 2000  # beyond this, so few draws show no correlation


def noise_by_output(noise: Any, clean: Data) -> dict[str | None, Any] | None:
    """Each output's noise; None for a function that takes the whole data set."""
    names = outputs(clean).keys()
    if isinstance(noise, Mapping):
        if noise.keys() != names:
            made = "one array" if None in names else f"the outputs {list(names)}"
            raise CrimecheckError(
                f"The noise is given for {list(noise)}, but the generator makes {made}. Name "
                "each output once, with None for one that has no noise."
            )
        return {name: noise[name] or SILENCE for name in names}
    if noise is None or isinstance(noise, Noise):
        return dict.fromkeys(names, noise or SILENCE)
    return None


def _models(noise: Any) -> list[Any]:
    parts = noise.values() if isinstance(noise, Mapping) else [noise]
    return [part for part in parts if part is not None]


def is_built_in(noise: Any) -> bool:
    """Whether every part is a model of `crimecheck.noise`, and none a user's function."""
    if noise is None or isinstance(noise, Noise):
        return True
    return all(isinstance(part, Noise) for part in _models(noise))


def is_symmetric(noise: Any) -> bool:
    """Whether the noise is known to be as likely negated. A user's function is not known."""
    return all(isinstance(part, Noise) and part.symmetric for part in _models(noise))


def add_noise(noise: Any, clean: Data, count: int, rng: np.random.Generator) -> Data:
    """`count` noisy copies of regular data, along a new first axis (or `Ragged`)."""
    parts = noise_by_output(noise, clean)
    if parts is None:
        return _call_many(noise, clean, count, rng)
    noisy = {
        name: parts[name].sample(array, count, rng)
        if isinstance(parts[name], Noise)
        else _call_many(parts[name], array, count, rng)
        for name, array in outputs(clean).items()
    }
    if any(isinstance(part, Ragged) for part in noisy.values()):
        return Ragged([from_outputs(row_of(noisy, row)) for row in range(count)])
    return from_outputs(noisy)


def add_noise_once(noise: Any, clean: Data, rng: np.random.Generator) -> Data:
    """One noisy data set, from clean data of any form. A table's outputs are its columns."""
    if isinstance(noise, Noise) and is_finite_array(clean) and clean.size:
        return noise(clean, rng)  # the usual case, and the quick one
    if are_regular([clean]):
        return row_of(add_noise(noise, clean, 1, rng), 0)
    if noise is None:
        return copy_of(clean)
    if not isinstance(noise, Mapping | Noise):
        return checked_draw(_call(noise, copy_of(clean), rng), "The noise")
    if hasattr(clean, "assign") and isinstance(noise, Mapping):
        if unknown := [name for name in noise if name not in clean.columns]:
            hint = suggest(unknown[0], clean.columns)
            raise CrimecheckError(f"The noise names {unknown[0]!r}, which is no column. {hint}")
        columns = {name: clean[name].to_numpy() for name in noise}
        return clean.assign(**add_noise_once(noise, columns, rng))
    if isinstance(clean, Mapping):
        parts = noise_by_output(noise, clean) or {}
        return {
            name: add_noise_once(None if parts[name] is SILENCE else parts[name], part, rng)
            for name, part in clean.items()
        }
    if has_mask(clean):
        return np.ma.array(add_noise_once(noise, with_gaps(clean), rng), mask=clean.mask, copy=True)
    if not is_numeric(clean) or not isinstance(noise, Noise):
        raise CrimecheckError(
            f"The generator gave {type(clean).__name__}, so the noise must say where it goes: a "
            "dict by output or column, a function noise(clean, rng), or None."
        )
    gaps = np.isnan(clean)
    return np.where(gaps, clean, noise(np.where(gaps, 0, clean), rng)) if clean.size else clean


def _call(function: Function, clean: Data, rng: np.random.Generator) -> Any:
    try:
        return function(clean, rng)
    except CrimecheckError:
        raise
    except Exception as error:
        raise CrimecheckError(
            f"The noise, called as noise(clean, rng), raised {describe_exception(error)}"
        ) from error


def _call_many(function: Function, clean: Data, count: int, rng: np.random.Generator) -> Data:
    copies = stack([clean] * count)  # a noise function may add in place
    drawn = [_call(function, row_of(copies, row), rng) for row in range(count)]
    stacked = stack(drawn)
    if not isinstance(stacked, Ragged) and are_regular([stacked]):
        return stacked
    return stack([_as_data(data, clean) for data in drawn])


def _as_data(drawn: Any, clean: Data) -> Data:
    """A noise function's output. What has the clean data's own shape becomes arrays like them."""
    with contextlib.suppress(CrimecheckError):
        arrays = checked_data(drawn, "The noise")
        if DataLayout.of(arrays).shapes == DataLayout.of(clean).shapes:
            return arrays
    return checked_draw(drawn, "The noise")


def trial_draws(noise: Any, clean: Data, count: int) -> list[Data]:
    """Noisy data sets from a fixed stream, to see what kind of noise this is."""
    with preserved_globals():
        seed_globals(0, Stream.ANALYSIS, 0)
        rng = stream(0, Stream.ANALYSIS)
        if not are_regular([clean]):
            return [add_noise_once(noise, clean, rng) for _ in range(count)]
        drawn = add_noise(noise, clean, count, rng)
    return [row_of(drawn, row) for row in range(count)]


def covariance_of(noise: Any, clean: Data) -> Covariance:
    """The covariance of the flattened data. A noise function's is estimated from draws."""
    parts = noise_by_output(noise, clean)
    if parts is None:
        return _estimated(noise, clean)
    blocks = [
        parts[name].covariance(array)
        if isinstance(parts[name], Noise)
        else _estimated(parts[name], array)
        for name, array in outputs(clean).items()
    ]
    return blocks[0] if len(blocks) == 1 else Blocks(blocks)


def _estimated(function: Function, clean: Data) -> Covariance:
    if callable(stated := getattr(function, "covariance", None)):  # it may know its own
        return cast(Covariance, stated(clean))
    layout = DataLayout.of(clean)
    count = int(
        np.clip(
            min(_DRAWS_FOR_EACH_POINT * layout.size, _MOST_NUMBERS // layout.size), *_DRAWS_RANGE
        )
    )
    correlated = layout.size <= _MOST_CORRELATED_POINTS
    if correlated:
        count = max(count, _MOST_CORRELATED_POINTS)
    with preserved_globals():
        seed_globals(0, Stream.ANALYSIS, 0)
        drawn = _call_many(function, clean, count, stream(0, Stream.ANALYSIS))
    if isinstance(drawn, Ragged) or DataLayout.of(drawn, leading=1).shapes != layout.shapes:
        raise CrimecheckError("The noise gives data of changing shape, so it has no covariance.")
    # A gap counts as no error, and as no draw.
    values = np.ma.masked_invalid(layout.flatten(drawn))
    errors = (values - values.mean(axis=0)).filled(0.0)
    variance = np.sum(errors**2, axis=0) / np.maximum(values.count(axis=0) - 1, 1)
    if not correlated or layout.size == 1 or np.ma.is_masked(values):
        return Diagonal(variance)
    return _with_correlations(errors, variance)


def _with_correlations(errors: Array, variance: Array) -> Covariance:
    """Shrink sample correlations by their own noise, so that white noise comes out white."""
    count, size = errors.shape
    scale = np.sqrt(variance)
    standard = errors / np.where(scale > 0, scale, 1.0)
    correlation = standard.T @ standard / (count - 1)
    np.fill_diagonal(correlation, 0.0)
    excess = np.sum(correlation**2) / (size * (size - 1) / count)
    if excess < 1 + 8 / size:  # four standard deviations of what white noise gives
        return Diagonal(variance)
    shrunk = (1 - 1 / excess) * correlation + np.eye(size)
    return Dense(shrunk * np.outer(scale, scale))


def check_noise(noise: Any, clean: Data) -> bool:
    """Refuse noise that cannot serve a run, and say whether its data are irregular.

    A noise function that ignored `rng` would make runs that repeat, or that cannot be repeated.
    """
    regular = are_regular([clean])
    if regular and is_built_in(noise):
        return False
    draws = trial_draws(noise, clean, _TRIAL_DRAWS)
    regular = regular and are_regular(draws)
    if regular:
        DataLayout.of(clean).require(draws[0], "The noise")
    if any(
        _repeats([outputs(data).get(name) for data in draws], outputs(clean).get(name))
        for name in outputs(draws[0])
    ):
        raise CrimecheckError(
            "The noise function repeats itself: every replicate would get the same data. "
            "Draw from the rng that it is given, and do not seed a generator inside it."
        )
    if not all(map(same_data, draws, trial_draws(noise, clean, _TRIAL_DRAWS))):
        raise CrimecheckError(
            "The noise function draws from a generator of its own, so the same seed would not "
            "give the same data. Draw from the rng that it is given."
        )
    return not regular


def _repeats(draws: list[Any], clean: Any) -> bool:
    """Whether one output got the same errors every time."""
    first, *others = (numbers_in(data, finite=False) for data in draws)
    if not all(np.array_equal(first, other, equal_nan=True) for other in others):
        return False
    signal = numbers_in(clean, finite=False)
    errors = first - signal if first.shape == signal.shape else np.setdiff1d(first, signal)
    errors = errors[np.isfinite(errors)]
    # Coarse, rare noise can repeat by chance, so only errors that vary along the data count.
    return bool(errors.any()) and np.unique(errors).size > min(2, errors.size - 1)
