"""Parameters that vary with the inputs: y = f(x, θ(x)) + δ(x) + noise.

Each parameter is handled as its normal score under its prior, c + W·z(x). The constants c are
standard normal, and the z are independent processes that average to zero over the design.
"""

import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from crimecheck.core.batching import Batched
from crimecheck.core.derivatives import jacobian
from crimecheck.core.errors import CrimecheckError
from crimecheck.core.layout import copy_of_design
from crimecheck.core.types import Array
from crimecheck.solvers.bayes.design import ModelOnDesign, data_spread
from crimecheck.solvers.bayes.discrepancy import Field
from crimecheck.solvers.bayes.kernels import groups
from crimecheck.solvers.bayes.likelihood import Errors, cholesky, log_determinant, solve_lower
from crimecheck.solvers.bayes.priors import Scale, Unknowns

# A normal z is stretched to _WIDTH · sinh(_TAIL · z) / _TAIL, which takes 3 sds to 5.
_TAIL, _WIDTH = 0.55, 1.1
_STRETCHED = 3  # coefficients of each process; the later ones are held by their prior
_NUDGE = 0.01  # in prior sds, for the test that each point follows its own parameters
_MAX_LEAK, _ROUNDING = 1e-3, 1e-12  # of that nudge's effect, and of the model's size
_STRAIGHT = 1e-9  # a model that bends by less of its change is linear
_ACCURACY = 1e-4  # of the data's spread: the processes are cut off there, so σ cannot be less
# A climb tries this many halvings of each step, and ends on a gain in log density below the last.
_CLIMB_STEPS, _HALVINGS, _LEAST_GAIN = 30, 8, 1e-2


class PointwiseCorrection:
    """The weighted model, from scores of shape (draws, parameters, points)."""

    def __init__(self, design: ModelOnDesign, varying: list[int]) -> None:
        self.design, self.varying = design, varying
        self._batched = Batched(self._one, [self._call])
        self._require_pointwise()

    def _require_pointwise(self) -> None:
        """Give alternate points two sets of values: each must answer to its own alone."""
        design = self.design
        low = np.full((len(design.names), design.size), -_NUDGE)
        high = low.copy()
        high[self.varying] = _NUDGE
        odd = np.arange(design.size) % 2 == 1
        found = self(np.array([np.where(odd, low, high)]))[0]
        ends = design.curves(self.values(np.array([low, high]))[:, :, 0])
        error = np.abs(found - np.where(odd, *ends)).max()
        if (
            not error
            <= _MAX_LEAK * np.abs(ends[0] - ends[1]).max() + _ROUNDING * np.abs(ends).max()
        ):
            raise CrimecheckError(
                "The model must take an array for each varying parameter, with a value for each "
                "point, and give each point what it would have with that value everywhere. Wrap "
                "it in a loop over the points, or leave those parameters out of varying=."
            )

    @cached_property
    def linear(self) -> bool:
        """Whether the model is straight in the scores, tried along an arbitrary direction."""
        steps = np.sqrt(2.0 + np.arange(len(self.design.names))) % 1 + 0.5
        curves = self.design.curves(self.values(np.outer([-1, 0, 2], steps)[:, :, None])[:, :, 0])
        low, middle, high = curves
        return bool(
            np.abs(2 * low - 3 * middle + high).max() <= _STRAIGHT * np.abs(high - low).max()
        )

    def values(self, scores: Array) -> Array:
        """The parameters that have these normal scores under their priors."""
        priors = self.design.parameters.free
        return np.stack(
            [prior.from_score(scores[:, at]) for at, prior in enumerate(priors)], axis=1
        )

    def score_of(self, coordinates: Array) -> Array:
        """The scores of one point in the priors' coordinates, from a table out to seven sds."""
        grid = np.linspace(-7, 7, 281)
        priors = self.design.parameters.free
        tables = [prior.coordinate(prior.from_score(grid)) for prior in priors]
        return np.array([np.interp(c, t, grid) for c, t in zip(coordinates, tables, strict=True)])

    def _call(self, values: Array) -> Array:
        """The user's model: a varying parameter gets an array, and any other a single value."""
        design, leading = self.design, values.shape[:-2]
        shape = design.shape.shapes[None]
        named = {}
        for at, name in enumerate(design.names):
            own = values[..., at, :].copy()
            constant = own[..., 0].reshape(leading + (1,) * len(shape) if leading else ())[()]
            named[name] = own.reshape(leading + shape) if at in self.varying else constant
        x = copy_of_design(design.x)
        return np.array(design.model(x, **named), dtype=float).reshape(*leading, design.size)

    def _one(self, values: Array) -> Array:
        try:
            return self._call(values)
        except Exception:  # outside the model's domain
            return np.full(self.design.size, np.nan)

    def __call__(self, scores: Array) -> Array:
        return np.asarray(self._batched(self.values(scores)) * self.design.weights)

    def slopes(self, scores: Array) -> Array:
        """Of each point, in each parameter's score there: (parameters, points)."""
        zero = np.zeros(len(scores))
        return jacobian(lambda shift: self((scores + shift[:, None])[None])[0], zero).T


@dataclass(frozen=True, eq=False)
class Correction:
    """The prior's structure on a design.

    rotation: W, with a row for each parameter and a column for each process.
    room: the most coefficients that a process can have.
    A latent row holds the constants, and then that many coefficients for each process.
    A row of scales holds σ, δ's amplitude and length, and then those two for each process.
    """

    model: PointwiseCorrection
    rotation: Array
    variation: Field
    discrepancy: Field
    room: int

    @property
    def size(self) -> int:
        """The length of a latent row."""
        return len(self.rotation) + len(self.rotation.T) * self.room

    def split(self, latent: Array) -> tuple[Array, Array]:
        """The constants, and the coefficients as (draws, processes, room)."""
        count = len(self.rotation)
        return latent[:, :count], latent[:, count:].reshape(len(latent), -1, self.room)

    def shapes(self, scales: Array) -> list[Array]:
        """For each process, what each coefficient adds to it: (draws, coefficients, points)."""
        found = []
        for amplitude, lengths in scales[:, 3:].T.reshape(-1, 2, len(scales)):
            nodes = [
                (self.variation.process.node(index), rows)
                for index, rows in groups(self.variation.indices(lengths))
            ]
            rank = max(node.spectrum.size for node, _ in nodes)
            shapes = np.zeros((len(scales), rank, self.model.design.size))
            for node, rows in nodes:
                shapes[rows, : node.spectrum.size] = node.factor.T
            shapes *= amplitude[:, None, None]
            found.append(shapes)
        return found

    def scores(self, latent: Array, shapes: list[Array]) -> Array:
        """c + W·z(x) at the design's points: (draws, parameters, points)."""
        constants, coefficients = self.split(latent)
        processes = [
            coefficients[:, None, process, : shape.shape[1]] @ shape
            for process, shape in enumerate(shapes)
        ]
        return np.asarray(constants[:, :, None] + self.rotation @ np.concatenate(processes, axis=1))


class FunctionalTarget:
    """Its core is the unknown scales, and its extra normals give the latent row.

    They do so through the posterior of the model linearised about some θ(x), which is Gaussian
    given the scales. The density is that of the real model, unless `exact` is off. A record holds
    the parameters' averages over the design, the scales and the latent row.
    """

    def __init__(self, correction: Correction, data: Array, scales: list[Scale]) -> None:
        self.correction, self.data, self.unknowns = correction, data, Unknowns(scales)
        self.extra, self.exact = correction.size, True
        self.footprint = data.size * 16 * correction.rotation.shape[1]
        self.floor = _ACCURACY * data_spread(correction.model.design, data)
        self.about = self.slopes = self.offset = np.zeros(0)

    def linearised(self, scores: Array, *, exact: bool = True) -> "FunctionalTarget":
        """A copy in which data − model ≈ offset − Σ slopes · scores, about these scores."""
        other, model = copy.copy(self), self.correction.model
        other.about, other.slopes, other.exact = scores, model.slopes(scores), exact
        other.offset = self.data - model(scores[None])[0] + np.sum(other.slopes * scores, axis=0)
        return other

    def _errors(self, scales: Array) -> Errors:
        field = self.correction.discrepancy
        indices = field.indices(scales[:, 2])
        noise = np.hypot(scales[:, 0], self.floor)
        return Errors(self.data.size, noise, scales[:, 1], field.process, indices)

    def _latent(self, errors: Errors, shapes: list[Array], normals: Array) -> tuple[Array, Array]:
        """Latent rows from the linearised posterior, and the log of the map's Jacobian."""
        correction, count, size = self.correction, len(normals), len(self.slopes)
        along = correction.rotation.T @ self.slopes
        fixed = np.vstack([self.slopes, self.offset])
        columns = [slope * shape for slope, shape in zip(along, shapes, strict=True)]
        columns.append(np.broadcast_to(fixed, (count, *fixed.shape)))
        whitened = errors.whiten(np.concatenate(columns, axis=1))
        # The offset is the last column, so one factorisation gives both the root of the precision
        # and, in its last row, the pull of the data.
        lower = cholesky(whitened @ whitened.mT + np.eye(whitened.shape[1]))
        # The constants come last here, so that they depend on the first normals alone.
        used = [
            size + process * correction.room + np.arange(shape.shape[1])
            for process, shape in enumerate(shapes)
        ]
        order = np.concatenate([*used, np.arange(size)])
        precision_root, pull = lower[:, :-1, :-1], lower[:, -1:, :-1]
        latent = normals.copy()
        moved = solve_lower(precision_root, pull + normals[:, None, order], transposed=True)
        latent[:, order] = moved[:, 0]
        return latent, -log_determinant(precision_root) / 2

    def _stretched(self, extra: Array) -> tuple[Array, Array | float]:
        """Longer tails for the constants and the smoothest coefficients, and the log Jacobian.

        A nonlinear model's posterior reaches further than the linearised one. Normal draws would
        seldom go there, and their weights would not show it.
        """
        correction = self.correction
        if not self.exact or correction.model.linear:
            return extra, 0.0
        constants, coefficients = correction.split(np.arange(correction.size)[None])
        leading = np.append(constants, coefficients[:, :, :_STRETCHED])
        normals = extra.copy()
        normals[:, leading] = _WIDTH * np.sinh(_TAIL * extra[:, leading]) / _TAIL
        return normals, np.log(np.cosh(_TAIL * extra[:, leading])).sum(axis=1)

    def _log_posterior(self, errors: Errors, latent: Array, scores: Array) -> Array:
        """The likelihood of these scores, times the standard normal prior of their latent rows."""
        if self.exact:
            residuals = self.data - self.correction.model(scores)
        else:
            residuals = self.offset - np.sum(self.slopes * scores, axis=1)
        fit = errors.log_likelihood(errors.whiten(residuals[:, None])[:, 0])
        return np.asarray(fit - np.vecdot(latent, latent) / 2)

    def sort_key(self, core: Array) -> Array:
        """About the number of coefficients."""
        return np.asarray(np.sum(1 / self.unknowns.values(core)[:, 4::2], axis=1))

    def __call__(self, core: Array, extra: Array) -> tuple[Array, Array]:
        scales = self.unknowns.values(core)
        errors, shapes = self._errors(scales), self.correction.shapes(scales)
        normals, log_stretch = self._stretched(extra)
        latent, log_jacobian = self._latent(errors, shapes, normals)
        scores = self.correction.scores(latent, shapes)
        log_density = self._log_posterior(errors, latent, scores) + self.unknowns.log_prior(core)
        averages = self.correction.model.values(scores).mean(axis=2)
        records = np.hstack([averages, scales, latent])
        return log_density + log_jacobian + log_stretch + np.vecdot(extra, extra) / 2, records

    def separation(self, core: Array, other: "FunctionalTarget") -> float:
        """How far the other's constants lie from these, in posterior sds at these scales."""
        size = len(self.slopes)
        scales = self.unknowns.values(np.tile(core, (size + 1, 1)))
        # The map from normals to constants is linear: zero and each unit vector give its matrix.
        normals = np.eye(size + 1, self.extra, -1)
        constants = self._latent(self._errors(scales), self.correction.shapes(scales), normals)[0]
        root = (constants[1:, :size] - constants[0, :size]).T
        return float(np.linalg.norm(np.linalg.solve(root, (other.about - self.about).mean(axis=1))))

    def climb(self, core: Array, scores: Array) -> tuple["FunctionalTarget", float]:
        """Gauss-Newton from θ(x), at fixed scales.

        Gives the target linearised at the mode, and the log of Laplace's evidence there.
        """
        correction, fractions = self.correction, 0.5 ** np.arange(_HALVINGS)[:, None]
        scales = self.unknowns.values(core[None])
        errors, shapes = self._errors(scales), correction.shapes(scales)
        tries = self._errors(np.repeat(scales, len(fractions), axis=0))
        latent = np.zeros((1, correction.size))
        latent[0, : len(scores)] = scores.mean(axis=1)
        target, best = self.linearised(scores), -np.inf
        for _ in range(_CLIMB_STEPS):
            goal, log_jacobian = target._latent(errors, shapes, np.zeros(latent.shape))
            trials = latent + fractions * (goal - latent)
            fields = correction.scores(trials, shapes)
            heights = np.fmax(target._log_posterior(tries, trials, fields), -np.inf)
            top = int(heights.argmax())
            if not heights[top] > best + _LEAST_GAIN:
                break
            latent, best, target = trials[top, None], heights[top], self.linearised(fields[top])
        return target, float(best + log_jacobian[0])
