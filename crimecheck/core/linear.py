"""Linear least squares, by an SVD of the matrix with its columns scaled to length one.

The scaling makes the rank independent of the parameters' units. Where to cut the rank depends on
how well the matrix is known, so it is the caller's choice.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from crimecheck.core.types import Array

# Singular values, as shares of the largest.
FINITE_DIFFERENCE_CUT = 1e-7  # what a Jacobian by finite differences cannot tell from zero
ROUNDING_CUT = 1e-13  # the same, for a matrix that is exact to double precision
_NEAR_NULL = 1e-4  # a direction that is 10,000 times less well determined than the best
_TAKES_PART = 0.05  # of the largest entry of a null direction


@dataclass(frozen=True, eq=False)
class ColumnSpace:
    """The column space of a matrix A of shape (rows, columns).

    Attributes
    ----------
    basis
        Orthonormal columns, shape (rows, rank).
    from_basis
        Turns coordinates in `basis` into coefficients of A's columns, shape (columns, rank).
    lengths
        Of A's columns, and 1 for a column of zeros.
    null_directions
        Rows of length one: combinations of columns that nearly cancel.
    """

    basis: Array
    from_basis: Array
    lengths: Array
    null_directions: Array

    @property
    def rank(self) -> int:
        return int(self.basis.shape[1])

    @property
    def full_rank(self) -> bool:
        return self.rank == self.lengths.size

    @cached_property
    def inverse(self) -> Array:
        """A⁺, shape (columns, rows)."""
        return np.asarray(self.from_basis @ self.basis.T)

    @property
    def inverse_gram(self) -> Array:
        """(AᵀA)⁺. Without `full_rank` it claims a precision that the data do not give."""
        return np.asarray(self.from_basis @ self.from_basis.T)

    @property
    def leverage(self) -> Array:
        """How much each row decides its own fitted value: the diagonal of A A⁺."""
        return np.asarray(np.sum(self.basis**2, axis=1))

    def solve(self, vectors: Array) -> Array:
        """The coefficients that fit each vector best. Leading axes pass through."""
        return np.asarray((vectors @ self.basis) @ self.from_basis.T)

    def project(self, vectors: Array) -> Array:
        """The part of each vector that the columns can fit."""
        return np.asarray((vectors @ self.basis) @ self.basis.T)

    def residual(self, vectors: Array) -> Array:
        """The part that they cannot."""
        return np.asarray(vectors - self.project(vectors))

    def involved(self) -> Array:
        """For each null direction, which columns take part in it."""
        shares = np.abs(self.null_directions * self.lengths)
        return np.asarray(shares > _TAKES_PART * shares.max(axis=1, keepdims=True, initial=0.0))


def span_of(matrix: Array, cut: float = FINITE_DIFFERENCE_CUT) -> ColumnSpace:
    """The column space of a finite `matrix`, less singular values under `cut` of the largest."""
    lengths = np.linalg.norm(matrix, axis=0)
    lengths = np.where(lengths > 0, lengths, 1.0)
    rows, columns = matrix.shape
    # A wide matrix has null directions that only the full decomposition holds.
    left, values, right = np.linalg.svd(matrix / lengths, full_matrices=columns > rows)
    largest = values.max(initial=0.0)
    rank = int(np.sum(values > cut * largest))
    null = right[np.sum(values > max(cut, _NEAR_NULL) * largest) :] / lengths
    return ColumnSpace(
        basis=left[:, :rank],
        from_basis=right[:rank].T / values[:rank] / lengths[:, None],
        lengths=lengths,
        null_directions=null / np.linalg.norm(null, axis=1)[:, None],
    )
