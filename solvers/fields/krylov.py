"""Tikhonov for matrices that are too large to factorise, from products with them alone."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import scipy

from crimecheck.core.errors import FitError
from crimecheck.core.types import Array
from crimecheck.solvers.fields.base import Matrix
from crimecheck.solvers.fields.factorisation import singular
from crimecheck.solvers.fields.rules import Spectra, choose_weight

_STEPS = [round(24 * 1.5**level) for level in range(11)]  # 24 to 1,384
_SETTLED = 0.02  # a weight that changes by less with more steps; the field hardly feels that
_TOLERANCE = 1e-9  # LSQR's, far below any noise
_OUT_OF_ITERATIONS = 7  # LSQR's code for it
_MAX_ITERATIONS = 20_000


class Krylov:
    """Chooses a weight and solves, for one data set at a time.

    Golub and Kahan's recurrence gives a small problem with nearly the same misfit and penalty at
    every weight. A rule is applied to that, with more steps until its answer settles.
    """

    def __init__(self, matrix: Matrix, penalty: Matrix | None) -> None:
        self.matrix, self.penalty = matrix, penalty
        self.scale = float(abs(matrix).max())
        # The same recurrence on random signs tells what white noise would give.
        self.probe = np.random.default_rng(0).choice([-1.0, 1.0], matrix.shape[0])
        self.probe_entries: list[tuple[float, float]] = []

    def weight(self, rule: str, data: Array) -> float:
        recurrence, last = _bidiagonal(self.matrix, data), np.inf
        entries: list[tuple[float, float]] = []
        for steps in _STEPS:
            entries += islice(recurrence, steps - len(entries))
            if not entries:  # the matrix can make no part of these data
                return 0.0
            if len(self.probe_entries) < steps:
                self.probe_entries = list(islice(_bidiagonal(self.matrix, self.probe), steps))
            noise = _spectra(self.probe_entries[:steps], self.probe)
            weight = float(choose_weight(rule, replace(_spectra(entries, data), probe=noise))[0])
            if abs(weight / last - 1) < _SETTLED:
                return weight
            last = weight
        raise FitError(f"The rule {rule!r} did not settle on a weight. Try another, or a number.")

    def solve(self, weight: float, data: Array) -> Array:
        """The field at this weight, by LSQR. A penalty becomes extra rows, whose data are zero."""
        matrix, damp = self.matrix, weight
        if self.penalty is not None:
            blocks = [scipy.sparse.csr_array(block) for block in (matrix, weight * self.penalty)]
            matrix, damp = scipy.sparse.vstack(blocks, format="csr"), 0.0
            data = np.pad(data, (0, self.penalty.shape[0]))
        # LSQR's tests for convergence suit a matrix and data of size about one.
        scale, size = self.scale, np.abs(data).max() or 1.0
        field, stop = scipy.sparse.linalg.lsqr(
            matrix / scale, data / size, damp / scale, _TOLERANCE, _TOLERANCE, 0, _MAX_ITERATIONS
        )[:2]
        if stop == _OUT_OF_ITERATIONS:
            raise FitError(f"The iteration did not converge at the weight {weight:.3g}. Raise it.")
        return np.asarray(field * size / scale)


def _bidiagonal(matrix: Matrix, data: Array) -> Iterator[tuple[float, float]]:
    """The entries on and below the diagonal, column by column."""
    left, right, below = data, np.zeros(matrix.shape[1]), float(np.linalg.norm(data))
    while below > 0:
        left = left / below
        right = matrix.T @ left - below * right
        diagonal = float(np.linalg.norm(right))
        if diagonal == 0:
            return
        right /= diagonal
        left = matrix @ right - diagonal * left
        below = float(np.linalg.norm(left))
        yield diagonal, below


def _spectra(entries: list[tuple[float, float]], data: Array) -> Spectra:
    """Of the small problem, in which the data lie wholly along the first axis."""
    count, (diagonal, below) = len(entries), np.transpose(entries)
    factors = singular(np.eye(count + 1, count) * diagonal + np.eye(count + 1, count, -1) * below)
    power = (data @ data) * factors.left[:1] ** 2
    return Spectra(factors.roughness, power, (data @ data - power.sum(axis=1)).clip(0), len(data))
