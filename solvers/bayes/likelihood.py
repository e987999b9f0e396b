"""The likelihood of residuals r ~ N(0, σ²I + a²R + EEᵀ), for many draws at once.

σ is the noise, a the discrepancy's amplitude, R its kernel on the design, and E an emulator's
error. R includes a white part, 1e-5 of its amplitude, which keeps noise-free data within
reach of double precision. Vectors lie along the last axis, and draws along the first.
"""

from collections.abc import Iterator

import numpy as np
import scipy

from crimecheck.core.types import Array
from crimecheck.solvers.bayes.kernels import JITTER, Factorisation, Process, groups

_BLOCK = 100_000  # values in one temporary array, which then stays in the processor's cache
_FEWEST_ROWS = 32  # in a block; with fewer, Python's overhead would outweigh that


def blocks(count: int, values_each: int) -> Iterator[slice]:
    """Slices that take `count` draws a block at a time."""
    size = max(_BLOCK // values_each, _FEWEST_ROWS)
    return (slice(first, first + size) for first in range(0, count, size))


def solve_lower(lower: Array, vectors: Array, *, transposed: bool = False) -> Array:
    """L⁻¹b or L⁻ᵀb, for L of shape (draws, n, n) and b of shape (draws, m, n)."""
    if transposed:
        # An upper triangle with both axes reversed is a lower one.
        return solve_lower(lower.mT[:, ::-1, ::-1], vectors[..., ::-1])[..., ::-1]
    solved = np.empty(vectors.shape)
    for row in range(lower.shape[1]):
        known = np.vecdot(solved[..., :row], lower[:, None, row, :row])
        solved[..., row] = (vectors[..., row] - known) / lower[:, None, row, row]
    return solved


def cholesky(matrices: Array) -> Array:
    """One that is not positive definite gives NaN, and spoils no other. It alters its argument."""
    broken = ~np.isfinite(matrices.sum(axis=(1, 2)))
    matrices[broken] = np.eye(matrices.shape[1])
    try:
        lower = np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:  # some far-out draw is singular to rounding
        lower = np.array([_lone_cholesky(matrix) for matrix in matrices])
    lower[broken] = np.nan
    return lower


def _lone_cholesky(matrix: Array) -> Array:
    lower, fault = scipy.linalg.lapack.dpotrf(matrix, lower=True)
    return np.asarray(lower * (np.nan if fault else 1))


def log_determinant(lower: Array) -> Array:
    """Of each L Lᵀ."""
    return np.asarray(2 * np.log(np.diagonal(lower, axis1=1, axis2=2)).sum(axis=1))


class Errors:
    """What separates the data from the model, under each draw's hyperparameters."""

    def __init__(
        self,
        size: int,
        noise: Array,
        amplitude: Array,
        process: Process | None,
        indices: Array,
        emulation: Array | None = None,
    ) -> None:
        """`emulation` is Eᵀ, of shape (draws, any, size)."""
        noise = np.sqrt(noise**2 + JITTER * amplitude**2)
        self.noise, self.amplitude = noise, amplitude
        self.nodes = [(process.node(at), rows) for at, rows in groups(indices)] if process else []
        self.shifted = process is not None and bool(process.known.any())
        self.lower = None if emulation is None else self._factorise(emulation)
        if self.lower is not None:
            self.log_determinant = log_determinant(self.lower)
            return
        # Without an emulator no matrix is needed. Along each of δ's directions the variance is σ²
        # times `growth`, and whitening takes `shrinkage` off that component.
        spectra = np.zeros((len(noise), max((n.spectrum.size for n, _ in self.nodes), default=0)))
        for node, rows in self.nodes:
            spectra[rows, : node.spectrum.size] = node.spectrum
        growth = 1 + spectra * ((amplitude / noise) ** 2)[:, None]
        self.shrinkage = 1 - 1 / np.sqrt(growth)
        self.log_determinant = 2 * size * np.log(noise) + np.log(growth).sum(axis=1)

    def _factorise(self, emulation: Array) -> Array:
        """The Cholesky factor of each draw's whole covariance."""
        matrices = emulation.mT @ emulation
        for node, rows in self.nodes:
            matrices[rows] += self.amplitude[rows, None, None] ** 2 * (node.factor @ node.factor.T)
        diagonal = np.arange(matrices.shape[1])
        matrices[:, diagonal, diagonal] += self.noise[:, None] ** 2
        return cholesky(matrices)

    def centred(self, residuals: Array) -> Array:
        """Residuals less the mean that known values give the discrepancy."""
        if self.shifted:
            residuals = residuals.copy()
            for node, rows in self.nodes:
                residuals[rows] -= node.mean
        return residuals

    def whiten(self, vectors: Array, *, transposed: bool = False) -> Array:
        """Wb, where WᵀW inverts the covariance, for b of shape (draws, m, size)."""
        if self.lower is not None:
            return solve_lower(self.lower, vectors, transposed=transposed)
        whitened = vectors / self.noise[:, None, None]
        for node, rows in self.nodes:
            part, rank = whitened[rows], node.spectrum.size
            flat = part.reshape(-1, part.shape[2])
            along = (flat @ node.basis).reshape(*part.shape[:2], rank)
            along *= self.shrinkage[rows, None, :rank]
            flat -= along.reshape(len(flat), rank) @ node.basis.T
            whitened[rows] = part
        return np.asarray(whitened)

    def log_likelihood(self, whitened: Array) -> Array:
        """Of whitened residuals, up to a constant."""
        return np.asarray(-(self.log_determinant + np.vecdot(whitened, whitened)) / 2)


def tabulate(
    residuals: Array, nodes: list[Factorisation], variance: Array, squared_amplitude: Array
) -> tuple[Array, Array]:
    """The same likelihood on a grid of lengths, residuals and pairs of variances.

    Gives rᵀC⁻¹r, of shape (lengths, residuals, pairs), and ln det C, of shape (lengths, 1, pairs).
    """
    size, rank = residuals.shape[1], max((node.spectrum.size for node in nodes), default=0)
    variance = variance + JITTER * squared_amplitude
    # One more direction stands for all those that the discrepancy does not reach.
    squares = np.zeros((max(len(nodes), 1), len(residuals), rank + 1))
    spectra = np.zeros((len(squares), rank + 1, 1))
    totals = np.tile(np.vecdot(residuals, residuals), (len(squares), 1))
    for row, node in enumerate(nodes):
        centred = residuals
        if node.mean.any():
            centred = residuals - node.mean
            totals[row] = np.vecdot(centred, centred)
        squares[row, :, : node.spectrum.size] = centred @ node.basis
        spectra[row, : node.spectrum.size, 0] = node.spectrum
    squares *= squares
    squares[:, :, rank] = np.maximum(totals - squares.sum(axis=2), 0)
    growth = 1 + spectra * (squared_amplitude / variance)
    determinants = size * np.log(variance) + np.log(growth).sum(axis=1, keepdims=True)
    return squares @ (1 / (growth * variance)), determinants
