"""The exact posterior of a linear problem, with or without the error of its own model."""

from typing import Any

import numpy as np
import scipy

from crimecheck.core.covariance import Covariance, Dense
from crimecheck.core.errors import CrimecheckError, require_count, suggest
from crimecheck.core.estimate import Estimates
from crimecheck.core.linear import ROUNDING_CUT
from crimecheck.core.types import Array, Data
from crimecheck.solvers.fields.base import (
    FieldSolver,
    LinearModel,
    Matrix,
    checked_matrix,
    known_noise,
    noise_covariance,
    real_form,
)
from crimecheck.solvers.fields.factorisation import MAX_FACTORISED
from crimecheck.solvers.fields.prior import checked_prior, condition

_FORMS = ("enhanced", "full")


class _Posterior(FieldSolver):
    """A posterior whose mean is linear in the data, and whose covariance is the same for all."""

    model: LinearModel

    def _condition(
        self, mean: Array, root: Array, expected: Array, response: Array, errors: Covariance
    ) -> None:
        """For the field mean + root z, and the data expected + response z + errors."""
        self.directions, spread = condition(errors.whiten(response.T).T)
        self.mean, self.expected, self.errors = mean, expected, errors
        self.spread = root @ spread
        self.cov = self.spread @ self.spread.T

    def fit_many(self, x: Any, ys: Data) -> Estimates:
        rows, failures = self.model.rows(ys)
        components = self.errors.whiten(rows - self.expected) @ self.directions
        fields = self.mean + components @ self.spread.T
        value = {self.model.name: self.model.fields(fields, failures)}
        return Estimates(value=value, cov=self.cov, failures=failures)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.model.name})"


class LinearGaussian(_Posterior):
    """The posterior mean and covariance of u, for y = Au + noise and a Gaussian prior.

    Its intervals are exact on average over fields drawn from the prior, if A is right.

    Parameters
    ----------
    matrix
        A, dense or sparse, real or complex. It is factorised once.
    prior_cov
        A variance, one for each cell, or a matrix, which may be singular.
    prior_mean
        A number, or one for each cell.
    sigma, noise
        The errors, as for `LeastSquares`. One is needed, and its size is taken as known.
    name, shape, data_shape
        The field's name and shape, and the shape of the data, as for `Tikhonov`.

    Examples
    --------
    A prior and data of equal precision meet half way.

    >>> import numpy as np
    >>> from crimecheck.solvers import LinearGaussian
    >>> fit = LinearGaussian(np.eye(2), prior_cov=1.0, sigma=1.0)(None, [2.0, 4.0])
    >>> fit.value["field"], fit.se["field"] ** 2
    (array([1., 2.]), array([0.5, 0.5]))
    """

    def __init__(
        self,
        matrix: Matrix,
        *,
        prior_cov: Any,
        prior_mean: Any = 0.0,
        sigma: Any = None,
        noise: Any = None,
        name: str = "field",
        shape: Any = None,
        data_shape: Any = None,
    ) -> None:
        self.model = LinearModel(matrix, name, shape, data_shape)
        errors = noise_covariance(known_noise(self, sigma, noise), self.model.data)
        mean, root = checked_prior(prior_mean, prior_cov, self.model.shape)
        real = real_form(self.model.matrix)
        self._condition(mean, root, real @ mean, real @ root, errors)


class ApproximationError(_Posterior):
    """`LinearGaussian` on a coarse grid, with Kaipio and Somersalo's correction.

    Write y = A P u + e + noise, where e = (A_fine − A P) u. The prior gives e a mean and a
    covariance, which join the noise's. The solver estimates P u.

    Parameters
    ----------
    matrix, fine
        A and A_fine, for the same data. Do not make the test data with `fine`: that would be the
        inverse crime again.
    projection
        P, which takes a field on the fine grid to the coarse one.
    prior_cov, prior_mean
        Of the field on the fine grid, as for `LinearGaussian`.
    form
        "enhanced" takes e to be independent of P u; "full" keeps their correlation.
    sigma, noise
        The errors, as for `LeastSquares`. One is needed, and its size is taken as known.
    name, shape, data_shape
        The coarse field's name and shape, and the shape of the data, as for `Tikhonov`.

    Examples
    --------
    A precise sensor reads one of two cells, and the coarse model takes that for their average.

    >>> from crimecheck.solvers import ApproximationError
    >>> solver = ApproximationError([[1]], [[1, 0]], [[0.5, 0.5]], prior_cov=1.0, sigma=1e-3)
    >>> fit = solver(None, [2.0])
    >>> fit.value["field"].round(2), fit.se["field"].round(2)
    (array([1.]), array([0.5]))
    """

    def __init__(
        self,
        matrix: Matrix,
        fine: Matrix,
        projection: Matrix,
        *,
        prior_cov: Any,
        prior_mean: Any = 0.0,
        form: str = "enhanced",
        sigma: Any = None,
        noise: Any = None,
        name: str = "field",
        shape: Any = None,
        data_shape: Any = None,
    ) -> None:
        if form not in _FORMS:
            raise CrimecheckError(f"There is no form {form!r}. {suggest(form, _FORMS)}")
        self.model = LinearModel(matrix, name, shape, data_shape)
        require_count("The number of data", self.model.data.size, 1, MAX_FACTORISED)
        measured = noise_covariance(known_noise(self, sigma, noise), self.model.data)
        coarse, fine = real_form(self.model.matrix), real_form(checked_matrix("fine", fine))
        projection = checked_matrix("projection", projection)
        if fine.shape[0] != coarse.shape[0] or projection.shape != (coarse.shape[1], fine.shape[1]):
            raise CrimecheckError(
                "matrix, fine and projection must have the shapes (data, coarse cells), (data, "
                f"fine cells) and (coarse cells, fine cells); got {coarse.shape}, {fine.shape} "
                f"and {projection.shape}."
            )
        mean, root = checked_prior(prior_mean, prior_cov, (fine.shape[1],))
        # The fine field is mean + root z, so the coarse field and e are both linear in white z.
        projected = projection @ root
        seen = _span(projected.T)  # the directions of z that move the coarse field
        error, projected = fine @ root - coarse @ projected, projected @ seen
        response = coarse @ projected
        if form == "full":
            # The part of e that moves with the coarse field is signal, and not noise.
            explained = error @ seen
            response, error = response + explained, error - explained @ seen.T
        errors = Dense(measured.dense() + error @ error.T)
        self._condition(projection @ mean, projected, fine @ mean, response, errors)


def _span(columns: Array) -> Array:
    """An orthonormal basis of the columns. Pivoted QR is much quicker here than an SVD."""
    basis, triangle, _ = scipy.linalg.qr(columns, mode="economic", pivoting=True)
    sizes = np.abs(np.diagonal(triangle))
    return np.asarray(basis[:, sizes > ROUNDING_CUT * sizes[0]])
