"""A polynomial in the parameters that stands in for a model near one point."""

import functools
import math
from itertools import combinations_with_replacement

import numpy as np

from crimecheck.core.types import Array
from crimecheck.solvers.least_squares.normal_equations import gram_of, swept

# A polynomial above the second degree may take the calls of this many Jacobians, which is about
# what a whole fit takes without it.
_JACOBIANS, _HIGHEST_DEGREE = 7, 4
_ITERATIONS = 4  # of Gauss-Newton; so near the minimum, each gains a digit or more


@functools.cache
def terms_of(size: int) -> tuple[Array, Array, Array]:
    """For so many parameters: each term's powers, the nodes, and values there -> coefficients."""
    affordable = (
        degree
        for degree in range(2, _HIGHEST_DEGREE + 1)
        if math.comb(size + degree, degree) <= _JACOBIANS * (size + 1)
    )
    # A term is a choice of factors, of which number 0 is the constant 1.
    choices = combinations_with_replacement(range(size + 1), max(affordable, default=2))
    powers = np.array([np.bincount(factors, minlength=size + 1)[1:] for factors in choices])
    # The powers 0, 1, 2, 3, 4 stand for nodes at 0, 1, −1, 2, −2, which determine just these terms.
    nodes = np.where(powers % 2, powers + 1, -powers) / 2
    return powers, nodes, np.linalg.inv(np.prod(nodes[:, None] ** powers, axis=-1))


class LocalPolynomial:
    """Through `values`, which has a row of the model's output for each node of `terms_of(size)`."""

    def __init__(self, size: int, values: Array) -> None:
        self.size = size
        self.powers, _, to_coefficients = terms_of(size)
        self.degree = int(self.powers.max())
        self.coefficients = to_coefficients @ values

    def tangent(self, places: Array) -> tuple[Array, Array]:
        """The output at these rows of coordinates, and J as (rows, p, n)."""
        raised = places[:, :, None] ** np.arange(self.degree + 1)
        # For each row: the terms, and then their derivatives by each coordinate.
        terms = np.ones((len(places), self.size + 1, len(self.powers)))
        for index, powers in enumerate(self.powers.T):
            derivative = terms[:, index + 1] * powers * raised[:, index, powers - 1]
            terms *= raised[:, None, index, powers]
            terms[:, index + 1] = derivative
        both = terms @ self.coefficients  # a product for each row, so no row affects another
        return both[:, 0], both[:, 1:]

    def fit(self, data: Array) -> Array:
        """The coordinates that fit each row of the data best."""
        places = np.zeros((len(data), self.size))
        for _ in range(_ITERATIONS):
            centre, slopes = self.tangent(places)
            places += swept(gram_of(slopes, data - centre), self.size)[:-1, -1].T
        return places
