"""The posterior of parameters that are the same at every input: y = f(x, θ) + δ(x) + noise."""

import functools
from collections.abc import Callable

import numpy as np

from crimecheck.core.types import Array
from crimecheck.solvers.bayes.design import ModelOnDesign
from crimecheck.solvers.bayes.discrepancy import Field
from crimecheck.solvers.bayes.likelihood import Errors, blocks
from crimecheck.solvers.bayes.mixture import normalised
from crimecheck.solvers.bayes.priors import Scale, Unknowns
from crimecheck.solvers.bayes.target import Sample

_ROUNDING = 1e-13  # of the largest datum: the least noise that exact data can have
_PILOT_DRAWS, _PILOT_BINS = 400, 20  # twenty draws a bin show roughly what the signs favour
_LEAST_FAVOUR = 0.002  # added to each bin's share, so that none is left out for good


class ConstantTarget:
    """A `Target` whose core is θ and those of σ, the amplitude and the length that are unknown.

    A record holds θ, those three, and the signed quantities, which take an extra normal each.
    """

    def __init__(
        self, design: ModelOnDesign, data: Array, field: Field | None, scales: list[Scale]
    ) -> None:
        self.design, self.data, self.field = design, data, field
        self.unknowns = Unknowns([*design.parameters.free, *scales])
        self.rounding = _ROUNDING * np.abs(data).max()
        self.extra = len(field.signs.probe) if field and field.signs else 0
        self.footprint = design.footprint * (1 + self.extra // 2)

    def sort_key(self, core: Array) -> Array:
        return core[:, -1]  # the length, if it is unknown

    def __call__(self, core: Array, extra: Array) -> tuple[Array, Array]:
        log_likelihood, log_factor, records = self._parts(self.unknowns.values(core), extra)
        return self.unknowns.log_prior(core) + log_likelihood + log_factor, records

    def with_signs(
        self, draw: Callable[..., Sample], rng: np.random.Generator
    ) -> Callable[[int], tuple[Array, Array]]:
        """Weighted draws of one parameter, from a quadrature that knows nothing of the signs.

        A pilot shows which values the signs favour, and the draws are tilted towards those.
        """
        log_weights, pilot = self._weighed(draw(_PILOT_DRAWS, rng).records, rng)
        # The quadrature's draws come in rising order, so each run of them is a bin.
        middles = np.median(pilot[:, 0].reshape(_PILOT_BINS, -1), axis=1)
        favour = (
            np.nan_to_num(normalised(log_weights)).reshape(_PILOT_BINS, -1).sum(axis=1)
            + _LEAST_FAVOUR
        )

        def weighted(count: int) -> tuple[Array, Array]:
            tilt = functools.partial(np.interp, xp=middles, fp=favour)
            log_weights, records = self._weighed(draw(count, rng, tilt).records, rng)
            return log_weights - np.log(tilt(records[:, 0])), records

        return weighted

    def _weighed(self, records: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """For draws that ignore the signs: log weights, and records with the signed values."""
        normals = rng.standard_normal((len(records), self.extra))
        chunks = blocks(len(records), self.design.size)
        parts = [self._parts(records[rows], normals[rows])[1:] for rows in chunks]
        log_factor, records = (np.concatenate(part) for part in zip(*parts, strict=True))
        return np.fmax(log_factor, -np.inf), np.nan_to_num(records)

    def _parts(self, records: Array, normals: Array) -> tuple[Array, Array, Array]:
        """Logs of the likelihood and of the signs' factor, and records with the signed values."""
        design, field = self.design, self.field
        values, (noise, amplitude, lengths) = records[:, :-3], records[:, -3:].T
        indices = field.indices(lengths) if field else np.zeros(len(records), dtype=int)
        process = field.process if field else None
        noise = np.hypot(noise, self.rounding)
        errors = Errors(design.size, noise, amplitude, process, indices, design.emulation(values))
        whitened = errors.whiten(errors.centred(self.data - design.curves(values))[:, None])[:, 0]
        log_factor = np.zeros(len(records))
        if field and field.signs:
            signed, log_factor = field.signs.weigh(errors, indices, whitened, normals)
            records = np.hstack([records, signed])
        return errors.log_likelihood(whitened), log_factor, records
