"""What is known of a discrepancy: values, slopes, signs, or orthogonality to the model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.linear import span_of
from crimecheck.core.types import Array
from crimecheck.solvers.bayes.inputs import Inputs
from crimecheck.solvers.bayes.kernels import (
    JITTER,
    VALUE,
    LinearFunctional,
    Process,
    covariance,
    groups,
)
from crimecheck.solvers.bayes.likelihood import Errors, blocks
from crimecheck.solvers.bayes.mixture import sobol

# Gauss-Legendre nodes along each axis, for one, two and three inputs. More inputs would need too
# many, and get Sobol points.
_NODES, _SOBOL_POINTS = (64, 20, 8), 512
_RANK_CUT = 1e-6  # sensitivities are differences, so a weaker direction may be their error
# Points for the signs' prior probability: few where each draw needs its own, many where it is kept.
_POINTS_EACH_DRAW, _POINTS_ONCE = 64, 2048
_CANDIDATES = 512  # weighted draws, of which one becomes a draw from the prior


@dataclass(frozen=True)
class Fact:
    """δ, or its slope along the input `axis`, has this number as its value or its sign."""

    position: tuple[float, ...]
    axis: int
    number: float


def checked_facts(what: str, given: Any, *, slopes: bool) -> list[Fact]:
    """From position -> number, where a slope has a number or None for each input."""
    facts = []
    try:
        for key, entry in ({} if given is None else given).items():
            position = tuple(np.array(key, dtype=float, ndmin=1).tolist())
            numbers = list(entry) if np.ndim(entry) else [entry]
            if len(numbers) != (len(position) if slopes else 1):
                raise ValueError
            facts += [
                Fact(position, axis if slopes else VALUE, float(number))
                for axis, number in enumerate(numbers)
                if number is not None
            ]
        if all(np.isfinite([*fact.position, fact.number]).all() for fact in facts):
            return facts
    except (AttributeError, TypeError, ValueError):
        pass
    several = "{(0.0, 1.0): (-1, None)}" if slopes else "{(0.0, 1.0): -1}"
    raise CrimecheckError(
        f"{what} must be a dict from a position to a finite number, such as {{0.5: -1}}, or with "
        f"two inputs {several}; got {given!r:.80}."
    )


def probe_of(facts: list[Fact], inputs: Inputs) -> tuple[LinearFunctional, Array]:
    """Where the facts apply, and their numbers, both with the inputs scaled to the unit range."""
    for fact in facts:
        if len(fact.position) != inputs.low.size:
            raise CrimecheckError(
                f"The constraint at {fact.position} needs a coordinate for each of the "
                f"{inputs.low.size} inputs."
            )
    positions = np.array([fact.position for fact in facts]).reshape(-1, inputs.low.size)
    axes = np.array([fact.axis for fact in facts], dtype=int)
    # A slope scales with its input's span. `VALUE` is −1, and picks the 1 at the end.
    numbers = np.array([fact.number for fact in facts]) * np.append(inputs.span, 1.0)[axes]
    return LinearFunctional(inputs.unit(positions), axes), numbers


def integration_rule(domain: Any, inputs: Inputs) -> tuple[Array, Array]:
    """Positions and weights for the uniform measure on a box."""
    count = inputs.low.size
    try:
        ends = [domain[key] for key in inputs.keys] if isinstance(domain, Mapping) else domain
        low, high = np.array(ends, dtype=float).reshape(count, 2).T
        if not np.all((low < high) & np.isfinite(high - low)):
            raise ValueError
    except (KeyError, TypeError, ValueError):
        raise CrimecheckError(
            f"domain must give (low, high) for each of the {count} inputs; got {domain!r:.80}."
        ) from None
    if count > len(_NODES):
        shares = sobol(_SOBOL_POINTS, count)
        return low + (high - low) * shares, np.full(len(shares), 1 / len(shares))
    nodes, weights = np.polynomial.legendre.leggauss(_NODES[count - 1])
    picks = np.indices((nodes.size,) * count).reshape(count, -1).T
    return low + (high - low) * (nodes[picks] + 1) / 2, (weights[picks] / 2).prod(axis=1)


def directions(sensitivities: Array) -> Array:
    """Orthonormal rows that span the columns."""
    return span_of(sensitivities, _RANK_CUT).basis.T


def positive_draws(mean: Array, matrix: Array, floor: Array, shares: Array) -> tuple[Array, Array]:
    """Draws of N(mean, matrix) with every element positive, and their log weights (GHK).

    Each element is drawn given those before it, at the quantile `shares`. The weights average to
    the probability of all being positive. `floor` is the least variance that each one keeps.
    """
    values, matrix = mean.copy(), matrix.copy()
    log_weight = np.zeros(len(mean))
    for at in range(mean.shape[1]):
        sd = np.sqrt(np.maximum(matrix[:, at, at], 0) + floor[:, at])
        log_chance = scipy.special.log_ndtr(values[:, at] / sd)
        # A draw from the normal that is cut at zero, in logarithms so that a far tail survives.
        score = -scipy.special.ndtri_exp(log_chance + np.log(shares[:, at]))
        # One step of Cholesky's factorisation conditions the later elements on this one.
        column = matrix[:, at + 1 :, at] / sd[:, None]
        values[:, at] += sd * score
        values[:, at + 1 :] += column * score[:, None]
        matrix[:, at + 1 :, at + 1 :] -= column[:, :, None] * column[:, None]
        log_weight += log_chance
    return values, log_weight


@dataclass(frozen=True, eq=False)
class _Link:
    """The signed quantities at one length and unit amplitude, each turned to be positive.

    mean, matrix: their prior mean and covariance.
    floor: the least variance that each keeps.
    with_data: their covariance with δ at the data's points.
    """

    mean: Array
    matrix: Array
    floor: Array
    with_data: Array


class Signs:
    """The prior of `process`, at each length and amplitude, given the signs of `probe`."""

    def __init__(self, process: Process, probe: LinearFunctional, signs: Array) -> None:
        self.process, self.probe, self.signs = process, probe, np.sign(signs)
        both = LinearFunctional(
            np.vstack([process.constraints.points, probe.points]),
            np.concatenate([process.constraints.axes, probe.axes]),
        )
        # Once the signed quantities are drawn, they are known values like the others.
        self.pinned = Process(
            process.design.points, both, weights=process.weights, origin=process.origin
        )
        self._links: dict[int, _Link] = {}
        self._log_chances: dict[int, float] = {}

    def _link(self, index: int) -> _Link:
        if index not in self._links:
            there = self.process.extension(index, self.probe)
            root = self.signs[:, None] * np.hstack([there.factor, there.rest])
            own = covariance(self.probe, self.probe, float(self.process.length(index)))
            self._links[index] = _Link(
                self.signs * (there.gain @ self.process.known),
                root @ root.T,
                JITTER * np.diagonal(own),
                self.signs[:, None] * there.factor @ self.process.node(index).factor.T,
            )
        return self._links[index]

    def weigh(
        self, errors: Errors, indices: Array, whitened: Array, normals: Array
    ) -> tuple[Array, Array]:
        """Draws of the signed quantities given the data, and the log of the likelihood's factor."""
        distinct, where = np.unique(indices, return_inverse=True)
        links = [self._link(index) for index in distinct.tolist()]
        mean = np.array([link.mean for link in links])[where]
        matrix = np.array([link.matrix for link in links])[where]
        floor = np.array([link.floor for link in links])[where]
        with_data = np.array([link.with_data for link in links])[where]
        amplitude = errors.amplitude[:, None]
        # The factor is P(signs | data) / P(signs). Given the data, the quantities are Gaussian.
        seen = errors.whiten(with_data * amplitude[:, None])
        values, log_weight = positive_draws(
            mean / amplitude + np.vecdot(seen, whitened[:, None]),
            matrix - seen @ seen.mT,
            floor,
            scipy.special.ndtr(normals),
        )
        return values * amplitude * self.signs, log_weight - self._log_chance(indices, amplitude)

    def _log_chance(self, indices: Array, amplitude: Array) -> Array:
        """The log of the signs' prior probability."""
        found = np.empty(len(indices))
        for index, rows in groups(indices):
            link = self._link(index)
            if link.mean.any():
                found[rows] = _log_orthant(link, link.mean / amplitude[rows], _POINTS_EACH_DRAW)
                continue
            # With a mean of zero the chance does not depend on the amplitude, and can be kept.
            if index not in self._log_chances:
                self._log_chances[index] = float(
                    _log_orthant(link, link.mean[None], _POINTS_ONCE)[0]
                )
            found[rows] = self._log_chances[index]
        return found

    def draw_prior(self, index: int, amplitude: float, rng: np.random.Generator) -> Array:
        """One draw of the signed quantities, with their signs and without data."""
        link = self._link(index)
        values, log_weight = _orthant_draws(
            link, link.mean[None] / amplitude, rng.random((_CANDIDATES, link.mean.size))
        )
        # The largest after Gumbel noise is a pick in proportion to the weights.
        pick = np.argmax(log_weight + rng.gumbel(size=log_weight.size))
        return np.asarray(values[pick] * amplitude * self.signs)


def _orthant_draws(link: _Link, means: Array, shares: Array) -> tuple[Array, Array]:
    """`positive_draws` for each mean with each row of quantiles."""
    count = len(means) * len(shares)
    return positive_draws(
        np.repeat(means, len(shares), axis=0),
        np.broadcast_to(link.matrix, (count, *link.matrix.shape)),
        np.broadcast_to(link.floor, (count, link.floor.size)),
        np.tile(shares, (len(means), 1)),
    )


def _log_orthant(link: _Link, means: Array, count: int) -> Array:
    """For each mean, the log of the chance that all are positive, from `count` Sobol points."""
    shares = sobol(count, link.mean.size)
    weights = np.concatenate(
        [
            _orthant_draws(link, means[rows], shares)[1]
            for rows in blocks(len(means), count * link.matrix.size)
        ]
    )
    return np.asarray(np.logaddexp.reduce(weights.reshape(-1, count), axis=1) - np.log(count))
