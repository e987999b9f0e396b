"""A noise model from a fit's residuals, and whether its residuals look like the measured ones."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from crimecheck.core.layout import DataLayout, from_outputs, outputs
from crimecheck.core.linear import ColumnSpace
from crimecheck.core.residuals import growth_with, in_rms, lag_correlation, largest_in_rms, skewness
from crimecheck.core.types import Array, Data
from crimecheck.noise.base import Noise
from crimecheck.noise.combined import add_noise, covariance_of
from crimecheck.noise.correlated import AR1
from crimecheck.noise.independent import Gaussian, LevelDependent

DRAWS = 1000  # synthetic sets of residuals, to which the measured ones are compared
_FALSE_ALARM = 0.02  # that any feature of true noise is called unlike
_VALUES_AT_ONCE = 200_000

# Any other law must beat white noise by this much in BIC. By BIC alone, one short white record in
# twenty is taken for correlated, and its sound error bars for too small.
_CLEAR_EVIDENCE = 4.0
# Laws that grow with the signal: as its root (counts) or in proportion, above a floor that is one
# of these shares of the noise at the top.
_POWERS, _FLOORS = (0.5, 1.0), (0.01, 0.03, 0.1, 0.3, 1.0)
# Correlated laws: so many values of rho are tried, on records of at least so many points.
_CORRELATIONS_TRIED, _SHORTEST_RECORD = 80, 8
# A correlation longer than a third of the record cannot be told from a trend. The more slow shapes
# have been taken out, the shorter it must be, until it fits so many times.
_FEWEST_CORRELATION_LENGTHS, _ALWAYS_ENOUGH_LENGTHS = 3, 15
# The shares of white noise that are tried on top, where rho is large enough to tell the two apart.
_WHITE_SHARES, _DISTINCT_RHO = (0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.7, 0.85), 0.5


class ScoredNoise(NamedTuple):
    """A noise model, and its BIC less that of white noise."""

    score: float
    noise: Noise


def fitted_noise(fitted: Data, residuals: Array, absorbed: ColumnSpace) -> Data:
    """For each output, the best of white, level-dependent, AR(1) and AR(1) plus white.

    `absorbed` spans what has been taken out of the flat residuals. They are smaller and less
    correlated than the noise that made them, and this is allowed for.
    """
    layout, kept = DataLayout.of(fitted), 1 - absorbed.leverage
    models: dict[str | None, Noise] = {}
    for name, where in layout.slices.items():
        rows = residuals[where].reshape(-1, (layout.shapes[name] or (1,))[-1])
        columns = absorbed.basis[where].T.reshape(absorbed.rank, *rows.shape)
        laws = _independent(rows.ravel(), outputs(fitted)[name], kept[where])
        models[name] = _best([*laws, *_correlated(rows, columns)])
    return from_outputs(models)


def independent_deviations(fitted: Data, residuals: Array, kept: Array) -> Array:
    """Each flat datum's standard deviation, under the best law that has no correlation.

    `kept` is the share of each datum's variance that is left in its residual.
    """
    models = {
        name: _best(_independent(residuals[where], outputs(fitted)[name], kept[where]))
        for name, where in DataLayout.of(fitted).slices.items()
    }
    return deviations_of(from_outputs(models), fitted)


def deviations_of(noise: Data, fitted: Data) -> Array:
    """Each flat datum's standard deviation. An exact one gets the largest, so as not to rule."""
    variance = covariance_of(noise, fitted).variance
    return np.asarray(np.sqrt(np.where(variance > 0, variance, variance.max() or 1.0)))


def _best(laws: list[ScoredNoise]) -> Noise:
    """The first is white noise."""
    best = min(laws, key=lambda law: law.score)
    return best.noise if best.score < -_CLEAR_EVIDENCE else laws[0].noise


def _scored(squares: Array, expected: Array, settings: int) -> tuple[float, float]:
    """BIC and scale, for squared Gaussian values whose means are scale² · expected."""
    expected = expected.clip(1e-9 * expected.max())
    variance = np.mean(squares / expected)
    score = np.sum(np.log(variance * expected)) + settings * np.log(squares.size)
    return float(score), float(np.sqrt(variance))


def _independent(residuals: Array, signal: Array, kept: Array) -> list[ScoredNoise]:
    """White noise, and then each law that grows with the signal."""
    if not residuals.any() or kept.sum() < 1e-6:
        return [ScoredNoise(0.0, Gaussian(0.0))]
    squares, level = residuals**2, np.resize(np.abs(signal), residuals.size)
    white, top = _scored(squares, kept, 0)[0], float(level.max()) or 1.0
    laws = [ScoredNoise(0.0, Gaussian(float(np.sqrt(squares.sum() / kept.sum()))))]
    for power, floor in itertools.product(_POWERS, _FLOORS):
        score, scale = _scored(squares, kept * (floor**2 + (level / top) ** (2 * power)), 2)
        noise = LevelDependent(scale / top**power, scale * floor, power)
        laws.append(ScoredNoise(score - white, noise))
    return laws


def _correlated(residuals: Array, absorbed: Array) -> list[ScoredNoise]:
    """Whittle's likelihood in the cosine basis, against the spectrum that survives the fit."""
    length = residuals.shape[1]
    if length < _SHORTEST_RECORD or not residuals.any():
        return []
    squares = scipy.fft.dct(residuals, norm="ortho").ravel() ** 2
    basis = scipy.fft.dct(absorbed, norm="ortho").reshape(len(absorbed), squares.size)
    leverage = np.sum(basis**2, axis=0)
    cosine = np.tile(np.cos(np.pi * (np.arange(length) + 0.5) / length), len(residuals))
    white, laws = _scored(squares, 1 - leverage, 0)[0], []
    lengths = np.clip(leverage.sum(), _FEWEST_CORRELATION_LENGTHS, _ALWAYS_ENOUGH_LENGTHS)
    longest = np.arctanh(np.exp(-lengths / length))
    for rho in np.tanh(np.linspace(-1.0, longest, _CORRELATIONS_TRIED)).tolist():
        spectrum = (1 - rho**2) / (1 - 2 * rho * cosine + rho**2)
        # The diagonal of (I − P) S (I − P), where P projects onto what the fit absorbs.
        leaked = np.sum(basis * ((basis * spectrum) @ basis.T @ basis), axis=0)
        surviving = spectrum * (1 - 2 * leverage) + leaked
        for share in (0.0, *_WHITE_SHARES) if rho > _DISTINCT_RHO else (0.0,):
            expected = (1 - share) * surviving + share * (1 - leverage)
            score = _scored(squares, expected, 2 if share else 1)[0] - white
            variance = float(squares.sum() / expected.sum())  # so that the residuals' rms agrees
            slow = AR1((variance * (1 - share)) ** 0.5, rho)
            noise = slow + Gaussian((variance * share) ** 0.5) if share else slow
            laws.append(ScoredNoise(score, noise))
    return laws


def synthetic_residuals(
    noise: Data,
    fitted: Data,
    space: ColumnSpace,
    weights: Array,
    count: int,
    rng: np.random.Generator,
) -> Array:
    """Weighted noise, less what a fit would absorb of it: its part in `space`."""
    layout = DataLayout.of(fitted)
    errors = layout.flatten(add_noise(noise, fitted, count, rng)) - layout.flatten(fitted)
    return space.residual(errors * weights)


def likeness(
    residuals: Array,
    noise: Data,
    fitted: Data,
    space: ColumnSpace,
    weights: Array,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Features of the weighted residuals, beside the range that synthetic ones give."""
    level, leverage = np.abs(DataLayout.of(fitted).flatten(fitted)), space.leverage
    measured = _features(residuals[None], leverage, level).iloc[0]
    chunk = int(np.clip(_VALUES_AT_ONCE // residuals.size, 1, DRAWS))
    synthetic = pd.concat(
        _features(synthetic_residuals(noise, fitted, space, weights, chunk, rng), leverage, level)
        for _ in range(math.ceil(DRAWS / chunk))
    )
    tail = _FALSE_ALARM / len(measured) / 2
    low, high = synthetic.quantile(tail), synthetic.quantile(1 - tail)
    table = pd.DataFrame({"measured": measured, "synthetic_low": low, "synthetic_high": high})
    return table.assign(alike=~((measured < low) | (measured > high))).rename_axis("feature")


def _features(residuals: Array, leverage: Array, level: Array) -> pd.DataFrame:
    """None depends on the residuals' size, which the noise model was made to match."""
    far = max(residuals.shape[1] // 20, 2)
    concentration = in_rms(residuals) ** 2 @ leverage / leverage.sum()
    return pd.DataFrame(
        {
            "correlation of neighbours": lag_correlation(residuals),
            f"correlation {far} points apart": lag_correlation(residuals, far),
            "largest residual, in rms": largest_in_rms(residuals),
            "skewness": skewness(residuals),
            "growth with the signal": growth_with(residuals, level),
            "concentration where the fit is decided": concentration,
        }
    )
