"""The decomposition in which a quadratic penalty acts on each component alone."""

from dataclasses import dataclass

import numpy as np
import scipy

from crimecheck.core.derivatives import EPSILON
from crimecheck.core.errors import CrimecheckError
from crimecheck.core.linear import ROUNDING_CUT
from crimecheck.core.types import Array
from crimecheck.solvers.fields.base import Matrix, dense, stacked

MAX_FACTORISED = 5000  # a square matrix of this side takes 200 MB
# Past this many operations an SVD takes seconds, and AᵀA is decomposed in its place.
_SVD_WORK = 2e9
_SMOOTH = 1e-9  # a roughness under this, beside a balanced matrix, is rounding
_LEAST_SQUARE = 1e-12  # of the largest eigenvalue of AᵀA; smaller ones keep under four digits
_UNSEEN = (
    "Some fields change neither the data nor the penalty, so no weight can settle them. Use a "
    "penalty of lower order, or none."
)


@dataclass(frozen=True)
class Factors:
    """A @ basis = left, with orthonormal columns, and L @ basis has orthogonal columns.

    roughness: the norms of those columns, rising; 1/(singular value) where L is the identity.
    """

    left: Array
    basis: Array
    roughness: Array


def factorise(matrix: Matrix, penalty: Matrix | None) -> Factors:
    """The singular value decomposition of A, or the generalised one of the pair (A, L)."""
    rows, columns = matrix.shape
    small = rows * columns * min(rows, columns) <= _SVD_WORK
    if penalty is None:
        return singular(dense(matrix)) if small else _through_gram(matrix)
    # Brought to one size, neither matrix is lost in the other's rounding.
    balance = _norm(matrix) / _norm(penalty)
    left, cosines, vectors = (_pair if small else _pair_through_gram)(matrix, balance * penalty)
    roughness = np.linalg.norm(penalty @ vectors, axis=0)
    # Rounding leaves a trace of roughness on the fields that the penalty cannot see.
    roughness[balance * roughness < _SMOOTH] = 0
    if not roughness.any():
        raise CrimecheckError("The penalty acts on nothing that the data see. Lower its order.")
    order = np.argsort(roughness / cosines)
    return Factors(left[:, order], (vectors / cosines)[:, order], (roughness / cosines)[order])


def singular(matrix: Array) -> Factors:
    """The plain SVD, less the components that are rounding."""
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    kept = values > EPSILON * max(matrix.shape) * values[0]
    return Factors(left[:, kept], right[kept].T / values[kept], 1 / values[kept])


def _through_gram(matrix: Matrix) -> Factors:
    """The same from the eigenvectors of AᵀA or AAᵀ, whichever is smaller."""
    tall = matrix if matrix.shape[0] >= matrix.shape[1] else matrix.T
    values, short = _roots(*scipy.linalg.eigh(_gram(tall), driver="evd", overwrite_a=True))
    long = tall @ short / values
    left, right = (long, short) if tall is matrix else (short, long)
    return Factors(left, right / values, 1 / values)


def _pair(matrix: Matrix, penalty: Matrix) -> tuple[Array, Array, Array]:
    """U, c and X with A X = U diag(c), where [A; L] X has orthonormal columns.

    With [A; L] = QR, this is the SVD of Q's upper part.
    """
    orthogonal, triangle = np.linalg.qr(dense(stacked(matrix, penalty)))
    if len(triangle) < matrix.shape[1] or scipy.linalg.lapack.dtrcon(triangle)[0] < ROUNDING_CUT:
        raise CrimecheckError(_UNSEEN)
    top = singular(orthogonal[: matrix.shape[0]])
    rotation = top.basis / top.roughness
    return top.left, 1 / top.roughness, scipy.linalg.solve_triangular(triangle, rotation)


def _pair_through_gram(matrix: Matrix, penalty: Matrix) -> tuple[Array, Array, Array]:
    """The same from the generalised eigenproblem AᵀA x = c² (AᵀA + LᵀL) x."""
    gram = _gram(matrix)
    try:
        cosines, vectors = _roots(*scipy.linalg.eigh(gram, gram + _gram(penalty)))
    except np.linalg.LinAlgError:
        raise CrimecheckError(_UNSEEN) from None
    return matrix @ vectors / cosines, cosines, vectors


def _roots(squares: Array, vectors: Array) -> tuple[Array, Array]:
    """Squaring costs half the digits, so what lies under a millionth of the largest is dropped."""
    kept = np.flatnonzero(squares > _LEAST_SQUARE * squares[-1])[::-1]
    return np.sqrt(squares[kept]), vectors[:, kept]


def _gram(matrix: Matrix) -> Array:
    return dense(matrix.T @ matrix)


def _norm(matrix: Matrix) -> float:
    """Frobenius's, for a dense or a sparse array."""
    return float(np.sqrt((matrix * matrix).sum()))


def differences(shape: tuple[int, ...], order: int) -> Matrix:
    """Differences of this order between neighbouring cells, along each axis of the field."""
    blocks = []
    for axis, length in enumerate(shape):
        if length > order:
            step = scipy.sparse.eye_array(length, format="csr")
            for _ in range(order):
                step = step[1:] - step[:-1]
            # In a field that is flattened row by row, the other axes come along as identities.
            before, after = (int(np.prod(part)) for part in (shape[:axis], shape[axis + 1 :]))
            inner = scipy.sparse.kron(step, scipy.sparse.eye_array(after))
            blocks.append(scipy.sparse.kron(scipy.sparse.eye_array(before), inner))
    if not blocks:
        raise CrimecheckError(f"A field of shape {shape} has no differences of order {order}.")
    return scipy.sparse.vstack(blocks, format="csr")
