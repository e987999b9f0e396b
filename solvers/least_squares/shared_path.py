"""About one call of the model for each fit, for models whose calls are all that a fit costs.

Replicates of one truth end within a few standard errors of each other, where the model is nearly
a polynomial in its parameters. So they approach together, by steps that are rounded coarsely, and
share a polynomial where they arrive. Each is fitted on that, and then calls the model once, at its
answer. That call gives its residuals, and shows whether the polynomial's slopes will do for its
Jacobian. If not, the fit takes differences of its own there.

Steps are rounded in whitened coordinates, in which the errors of the estimates form a sphere.
However strongly the parameters are correlated, the replicates then fill only a few cells.
"""

import functools
import math
from dataclasses import replace

import numpy as np

from crimecheck.core.derivatives import norm
from crimecheck.core.types import Array
from crimecheck.solvers.differences import Problem
from crimecheck.solvers.least_squares.normal_equations import (
    blocks,
    gram_at,
    gram_of,
    groups,
    power_of_two,
    swept,
)
from crimecheck.solvers.least_squares.polynomial import LocalPolynomial, terms_of

# The next three gave the fewest calls on eight models, in batches of 10 to 2,000.
_COARSENESS = 1 / 3  # a step is rounded to this share of its length
# The side of a cell, in standard errors for each parameter: the number of cells that the replicates
# fill would otherwise grow exponentially with the parameters.
_CELL = 1.6
_ARRIVAL = 1.5  # cells; a step that is shorter leads to a polynomial
_WIDEST = 0.5  # of a parameter's scale: no step is rounded more coarsely than this
# How far a polynomial's slopes may be out, as a share of themselves. An error across the model's
# tangent plane moves the estimate by that many standard errors; one along it only scales those.
_ACROSS, _ALONG = 1e-3, 1e-2
_REMEMBERED = 4_000_000  # values of the model: 32 MB
_BLOCK = 200_000  # values in the Jacobians of one block of rows


def remembering(problem: Problem) -> Problem:
    """The same problem, in which a recent point costs no second call of the model."""

    @functools.lru_cache(max(_REMEMBERED // problem.data.shape[1], 1))
    def at(point: bytes) -> Array:
        return np.array(problem.predict(np.frombuffer(point)[None])[0])

    return replace(problem, predict=lambda points: np.array([at(row.tobytes()) for row in points]))


class SharedPath:
    """Takes the steps of many fits. The rows are the last axis, as in `normal_equations`.

    together: for each row of the data, whether it still follows the shared path.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self.size = remembering(problem), problem.lower.size
        self.cell = _CELL * self.size
        self.together = np.ones(len(problem.data), dtype=bool)

    def advance(
        self, rows: Array, values: Array, trial: Array, gram: Array, damping: Array, steps: Array
    ) -> tuple[Array, Array, Array]:
        """Where the rows go in place of `trial`, the Gram matrices there, and which have arrived.

        `gram` is that at `values`, and `damping` is what was added to its diagonal.
        """
        problem, size = self.problem, self.size
        scales = np.maximum(np.abs(values), steps / problem.precision ** (1 / 3))
        rounded, axes, is_short = self._rounded(gram, damping, scales)
        rounded = (values + rounded).clip(problem.lower[:, None], problem.upper[:, None])
        blocked = problem.blocked(values.T, gram[size, :size].T).any(axis=1)
        together = self.together[rows] & np.isfinite(rounded).all(axis=0) & ~blocked
        tried, arrived = np.full(gram.shape, np.nan), np.zeros(rows.size, dtype=bool)

        ending = np.flatnonzero(together & is_short)
        if ending.size:
            leaders, group = groups(np.vstack([rounded, *axes])[:, ending])
            for number, leader in enumerate(ending[leaders]):
                members = ending[group == number]
                which, ends, grams = self._arrive(
                    rows[members], rounded[:, leader], axes[..., leader]
                )
                members = members[which]
                arrived[members], rounded[:, members], tried[..., members] = True, ends, grams

        # A step that rounds to nothing would be tried for ever, so its row goes on alone.
        together &= arrived | (rounded != values).any(axis=0)
        trial = np.where(together, rounded, trial)
        self.together[rows] = together & ~arrived
        rest = np.flatnonzero(np.isnan(tried[size, size]))
        if rest.size:
            there, by = trial.take(rest, axis=1), steps.take(rest, axis=1)
            tried[..., rest] = gram_at(problem, rows[rest], there, by)
        # Damping does not change a short step, so a row whose short step went uphill goes on alone.
        self.together[rows[is_short & ~(tried[size, size] < gram[size, size])]] = False
        return trial, tried, arrived

    def _rounded(self, gram: Array, damping: Array, scales: Array) -> tuple[Array, Array, Array]:
        """The rounded steps, axes about a standard error long, and which steps are short."""
        axes, step = _whitened(gram)
        misfit = np.abs(gram[-1, -1] - sum(part**2 for part in step))
        noise = power_of_two(np.sqrt(misfit / self.problem.df))
        side = self.cell * noise
        is_short = np.abs(step).max(axis=0) < _ARRIVAL * side
        if damping.any():  # a short step needs no damping: the polynomial is what will be fitted
            damped, diagonal = gram.copy(), np.arange(self.size)
            damped[diagonal, diagonal] += np.where(is_short, 0.0, damping)
            axes, step = _whitened(damped)
        coarse = power_of_two(_COARSENESS * np.sqrt(sum(part**2 for part in step)))
        spacing = np.where(is_short, side, np.maximum(side, coarse))
        # Along a flat valley a few standard errors are far, and rounding by them loses the way.
        widest = _WIDEST / np.abs(axes / scales[:, None]).max(axis=0)
        spacing = np.minimum(spacing, power_of_two(widest))
        step = spacing * np.rint(step / spacing)
        rounded = sum(axes[:, index] * part for index, part in enumerate(step))
        return np.asarray(rounded), axes * noise, is_short

    def _arrive(self, rows: Array, origin: Array, axes: Array) -> tuple[Array, Array, Array]:
        """Fit rows on the polynomial about one point.

        Gives which of them end within its reach, where those end, and their Gram matrices there:
        NaN where the polynomial's slopes will not do.
        """
        problem, size = self.problem, self.size
        which = np.zeros(rows.size, dtype=bool)
        ends, grams = np.empty((size, rows.size)), np.full((size + 1, size + 1, rows.size), np.nan)
        nodes = origin + terms_of(size)[1] @ axes.T
        if not self._in_bounds(nodes).all():
            return which, ends[:, which], grams[..., which]
        polynomial, to_parameters = (
            LocalPolynomial(size, problem.predict(nodes)),
            np.linalg.inv(axes).T,
        )
        for part in blocks(0, rows.size, size * problem.data.shape[1], _BLOCK):
            data = problem.data[rows[part]]
            places = polynomial.fit(data)
            expected, slopes = polynomial.tangent(places)
            found = origin + np.vecdot(axes, places[:, None])
            # The noise is known only now: further off, misfit was taken for it.
            reach = self.cell * norm(data - expected) / math.sqrt(problem.df)
            near = (np.abs(places) * norm(slopes) < reach[:, None]).all(axis=1)
            which[part] = near = near & self._in_bounds(found)
            ends[:, part] = found.T
            if near.any():
                centre, slopes = problem.predict(found[near]), slopes[near]
                holds = _slopes_hold(polynomial, places[near], slopes, centre - expected[near])
                gram = gram_of(to_parameters @ slopes, data[near] - centre)
                grams[..., part.start + np.flatnonzero(near)] = np.where(holds, gram, np.nan)
        return which, ends[:, which], grams[..., which]

    def _in_bounds(self, points: Array) -> Array:
        inside = (points >= self.problem.lower) & (points <= self.problem.upper)
        return np.asarray(inside.all(axis=1))


def _slopes_hold(polynomial: LocalPolynomial, places: Array, slopes: Array, error: Array) -> Array:
    """Whether the polynomial's `error` at each place is small enough to vouch for its slopes.

    That error grows as the next power of the distance, so its own slope is that many times
    the error over the distance.
    """
    travelled = norm(np.sum(slopes * places[..., None], axis=1)) / (polynomial.degree + 1)
    across = np.sqrt(np.abs(swept(gram_of(slopes, error), polynomial.size)[-1, -1]))
    return np.asarray((across < _ACROSS * travelled) & (norm(error) < _ALONG * travelled))


def _whitened(gram: Array) -> tuple[Array, Array]:
    """Columns A with Aᵀ JᵀJ A = 1, by Gram and Schmidt, and the step along each of them, Aᵀ Jᵀr.

    They are NaN where J is singular.
    """
    size = len(gram) - 1
    axes, rest = np.zeros(gram[:size, :size].shape), gram.copy()
    axes[np.arange(size), np.arange(size)] = 1
    for pivot in range(size):
        later = slice(pivot + 1, None)
        overlaps = rest[pivot, later] / rest[pivot, pivot]
        axes[:, later] -= axes[:, pivot, None] * overlaps[:-1]
        rest[later, later] -= rest[later, pivot, None] * overlaps
    lengths = np.sqrt(np.diagonal(rest).T[:size])
    return axes / lengths, rest[:size, size] / lengths
