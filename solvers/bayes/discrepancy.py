"""A discrepancy's prior on a design, and draws of it given the data."""

from dataclasses import dataclass

import numpy as np

from crimecheck.core.types import Array
from crimecheck.solvers.bayes.constraints import Signs
from crimecheck.solvers.bayes.inputs import Inputs
from crimecheck.solvers.bayes.kernels import LinearFunctional, Process, groups
from crimecheck.solvers.bayes.likelihood import Errors
from crimecheck.solvers.bayes.priors import Prior, Scale


@dataclass(frozen=True, eq=False)
class Field:
    """A process over some of the inputs. `unit` is their range, in the units of users' lengths."""

    process: Process
    columns: list[int]
    unit: float
    signs: Signs | None = None

    @classmethod
    def over(
        cls,
        inputs: Inputs,
        columns: list[int],
        length: Scale | None,
        constraints: LinearFunctional | None = None,
        known: Array | None = None,
        *,
        weights: Array | None = None,
        tolerance: float = 1e-12,
    ) -> "Field":
        """A process over these columns of the inputs. A known `length` is put on its lattice."""
        unit = inputs.length_unit(columns)
        origin = 1.0 if length is None or isinstance(length, Prior) else length / unit
        points = inputs.points[:, columns]
        process = Process(
            points, constraints, known, weights=weights, origin=origin, tolerance=tolerance
        )
        return cls(process, columns, unit)

    def indices(self, lengths: Array) -> Array:
        """The nearest places on the lattice, for lengths in the user's units."""
        return self.process.index(lengths / self.unit)

    def given(self, signed: Array) -> tuple[Process, Array]:
        """The process once the signed quantities are drawn, and its known values for each draw."""
        known = np.tile(self.process.known, (len(signed), 1))
        return self.signs.pinned if self.signs else self.process, np.hstack([known, signed])

    def draw_prior(self, amplitude: float, length: float, rng: np.random.Generator) -> Array:
        """One draw on the design, weighted as the data are."""
        index = int(self.indices(np.array(length)))
        signed = self.signs.draw_prior(index, amplitude, rng) if self.signs else np.zeros(0)
        process, known = self.given(signed[None])
        node = process.node(index)
        normals = rng.standard_normal(node.spectrum.size)
        return np.asarray(node.gain @ known[0] + amplitude * node.factor @ normals)

    def extend(
        self,
        points: Array,
        lengths: Array,
        coefficients: Array,
        amplitude: Array,
        signed: Array,
        rng: np.random.Generator,
    ) -> Array:
        """Draws at `points`, each given its coefficients on the design."""
        process, known = self.given(signed)
        probe = LinearFunctional.values(points[:, self.columns])
        values = np.empty((len(lengths), len(probe)))
        for index, rows in groups(self.indices(lengths)):
            there = process.extension(index, probe)
            fresh = rng.standard_normal((len(rows), there.rest.shape[1]))
            own = coefficients[rows, : there.factor.shape[1]]
            unit = own @ there.factor.T + fresh @ there.rest.T
            values[rows] = known[rows] @ there.gain.T + amplitude[rows, None] * unit
        return values


def draw_coefficients(
    field: Field | None,
    residuals: Array,
    scales: Array,
    signed: Array,
    emulation: Array | None,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Given the residuals, the coefficients of the discrepancy and of the emulator's error.

    By Matheron's rule: a draw from the prior, moved by what it leaves of the residuals.
    """
    (count, size), (noise, amplitude, lengths) = residuals.shape, scales.T
    process, known = field.given(signed) if field else (None, signed)
    indices = field.indices(lengths) if field else np.zeros(count, dtype=int)
    errors = Errors(size, noise, amplitude, process, indices, emulation)
    rank = max((node.spectrum.size for node, _ in errors.nodes), default=0)
    # Draw the noise, δ and the emulator's error from their priors, and take them off the residuals.
    coefficients = rng.standard_normal((count, rank))
    left = residuals - errors.noise[:, None] * rng.standard_normal((count, size))
    for node, rows in errors.nodes:
        drawn = coefficients[rows, : node.spectrum.size] @ node.factor.T
        left[rows] -= known[rows] @ node.gain.T + amplitude[rows, None] * drawn
    emulation = np.zeros((count, 0, size)) if emulation is None else emulation
    normals = rng.standard_normal(emulation.shape[:2])
    left -= np.einsum("nk,nki->ni", normals, emulation)
    # What is left, times the inverse covariance, moves each draw by its covariance with the data.
    pull = errors.whiten(errors.whiten(left[:, None]), transposed=True)
    for node, rows in errors.nodes:
        moved = amplitude[rows, None] * pull[rows, 0] @ node.factor
        coefficients[rows, : node.spectrum.size] += moved
    return coefficients, normals + np.vecdot(emulation, pull)
