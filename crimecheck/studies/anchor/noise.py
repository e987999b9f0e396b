"""A noise model from a fit's residuals, and whether its residuals look like the measured ones."""

import itertools

import numpy as np
import pandas as pd
import scipy

from crimecheck.core.layout import DataLayout, from_outputs, outputs
from crimecheck.core.types import Array, Data
from crimecheck.noise.base import Noise
from crimecheck.noise.combined import add_noise
from crimecheck.noise.correlated import AR1
from crimecheck.noise.independent import Gaussian, LevelDependent

DRAWS = 1000
_FALSE_ALARM = 0.02  # that any feature of true noise is called unlike


def fitted_noise(fitted: Data, residuals: Array, basis: Array) -> Data:
    """For each output, the best by BIC of white, level-dependent, AR(1) and AR(1) plus white.

    basis: orthonormal columns that span what the fit absorbs. Residuals are smaller and less
    correlated than the noise that made them, and this is allowed for.
    """
    layout = DataLayout.of(fitted)
    models: dict[str | None, Noise] = {}
    for name, where in layout.slices.items():
        shape = (-1, (layout.shapes[name] or (1,))[-1])
        part, absorbed = residuals[where].reshape(shape), basis[where].T
        if not part.any():
            models[name] = Gaussian(0.0)
            continue
        level = np.resize(np.abs(outputs(fitted)[name]), part.size)
        candidates = [
            *_independent(part.ravel(), level, 1 - np.sum(absorbed**2, axis=0)),
            *_correlated(part, absorbed.reshape(len(absorbed), *part.shape)),
        ]
        models[name] = min(candidates, key=lambda candidate: candidate[0])[1]
    return from_outputs(models)


def _scored(squares: Array, expected: Array, settings: int) -> tuple[float, float]:
    """BIC and scale, for squared Gaussian values whose means are scale² · expected."""
    expected = expected.clip(1e-9 * expected.max())
    variance = np.mean(squares / expected)
    score = np.sum(np.log(variance * expected)) + settings * np.log(squares.size)
    return float(score), float(np.sqrt(variance))


def _independent(residuals: Array, level: Array, kept: Array) -> list[tuple[float, Noise]]:
    squares = residuals**2
    white = _scored(squares, kept, 0)[0]
    found: list[tuple[float, Noise]] = [(0.0, Gaussian(float(np.sqrt(squares.sum() / kept.sum()))))]
    top = float(level.max()) or 1.0
    for power, floor in itertools.product((0.5, 1.0), (0.01, 0.03, 0.1, 0.3, 1.0)):
        score, scale = _scored(squares, kept * (floor**2 + (level / top) ** (2 * power)), 2)
        found.append((score - white, LevelDependent(scale / top**power, scale * floor, power)))
    return found


def _correlated(residuals: Array, absorbed: Array) -> list[tuple[float, Noise]]:
    """Whittle's likelihood in the cosine basis, against the spectrum that survives the fit."""
    length = residuals.shape[1]
    if length < 8:
        return []
    squares = scipy.fft.dct(residuals, norm="ortho").ravel() ** 2
    basis = scipy.fft.dct(absorbed, norm="ortho").reshape(len(absorbed), -1)
    leverage = np.sum(basis**2, axis=0)
    cosine = np.tile(np.cos(np.pi * (np.arange(length) + 0.5) / length), len(residuals))
    white = _scored(squares, 1 - leverage, 0)[0]
    found: list[tuple[float, Noise]] = []
    # A correlation longer than a third of the record cannot be told from a trend.
    for rho in np.tanh(np.linspace(-1.0, np.arctanh(np.exp(-3 / length)), 80)).tolist():
        spectrum = (1 - rho**2) / (1 - 2 * rho * cosine + rho**2)
        leaked = np.sum(basis * ((basis * spectrum) @ basis.T @ basis), axis=0)
        surviving = spectrum * (1 - 2 * leverage) + leaked
        for share in (0.0, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.7, 0.85)[: 9 if rho > 0.5 else 1]:
            expected = (1 - share) * surviving + share * (1 - leverage)
            score = _scored(squares, expected, 2 if share else 1)[0] - white
            variance = float(squares.sum() / expected.sum())  # so that the residuals' rms agrees
            smooth = AR1((variance * (1 - share)) ** 0.5, rho)
            found.append((score, smooth + Gaussian((variance * share) ** 0.5) if share else smooth))
    return found


def synthetic_residuals(
    noise: Data, fitted: Data, basis: Array, weights: Array, count: int, rng: np.random.Generator
) -> Array:
    """Weighted noise, less what a fit would absorb of it."""
    layout = DataLayout.of(fitted)
    errors = (
        layout.flatten(add_noise(noise, fitted, count, rng)) - layout.flatten(fitted)
    ) * weights
    return np.asarray(errors - (errors @ basis) @ basis.T)


def likeness(
    residuals: Array,
    noise: Data,
    fitted: Data,
    basis: Array,
    weights: Array,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Features of the weighted residuals, beside the range that synthetic ones give."""
    leverage = np.sum(basis**2, axis=1)
    level = np.abs(DataLayout.of(fitted).flatten(fitted))
    level = (level - level.mean()) / (level.std() or 1.0)
    measured = pd.DataFrame(_features(residuals[None], leverage, level)).iloc[0]
    chunk = int(np.clip(200_000 // residuals.size, 1, DRAWS))
    synthetic = pd.concat(
        pd.DataFrame(
            _features(
                synthetic_residuals(noise, fitted, basis, weights, chunk, rng), leverage, level
            )
        )
        for _ in range(-(-DRAWS // chunk))
    )
    tail = _FALSE_ALARM / len(measured) / 2
    low, high = synthetic.quantile(tail), synthetic.quantile(1 - tail)
    table = pd.DataFrame({"measured": measured, "synthetic_low": low, "synthetic_high": high})
    return table.assign(alike=~((measured < low) | (measured > high))).rename_axis("feature")


def _features(residuals: Array, leverage: Array, level: Array) -> dict[str, Array]:
    """None depends on the residuals' size, which the noise model was made to match."""
    standard = residuals / np.sqrt(np.mean(residuals**2, axis=1, keepdims=True))
    squares, size = standard**2, standard.shape[1]
    far = max(size // 20, 2)
    return {
        "correlation of neighbours": np.vecdot(standard[:, 1:], standard[:, :-1]) / size,
        f"correlation {far} points apart": np.vecdot(standard[:, far:], standard[:, :-far]) / size,
        "largest residual, in rms": np.sqrt(squares.max(axis=1)),
        "skewness": np.vecdot(squares, standard) / size,
        "growth with the signal": np.abs(standard) @ level / size,
        "concentration where the fit is decided": squares @ leverage / leverage.sum(),
    }


def misfit_reach(residuals: Array, influence: Array) -> float:
    """How far an estimate would move if the smooth part of the residuals all pulled one way.

    influence: the change in the estimate for a unit change in each datum.
    """
    pull = np.abs(influence[1:-1])
    smooth = pull @ (residuals[1:-1] * (residuals[2:] + residuals[:-2]) / 2)
    by_chance = 3 * np.linalg.norm(pull * np.diff(residuals, 2) ** 2 / 6)
    return float(np.sqrt(max(smooth - by_chance, 0.0) * pull.sum()))
