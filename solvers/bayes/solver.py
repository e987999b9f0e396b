"""What the Bayesian solvers share: their options, their cache and their default priors."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Generic, Self, TypeVar

import cloudpickle
import numpy as np
import scipy

from crimecheck.core.errors import CrimecheckError, require_count
from crimecheck.core.layout import DataLayout, checked_data, copy_of_design
from crimecheck.core.signatures import name_of, named_parameters, require_call
from crimecheck.core.types import Array, Data, Function
from crimecheck.solvers.bayes.design import ModelOnDesign, data_spread
from crimecheck.solvers.bayes.discrepancy import Field
from crimecheck.solvers.bayes.inputs import as_design
from crimecheck.solvers.bayes.posterior import Posterior
from crimecheck.solvers.bayes.priors import (
    InverseGammaVariance,
    Prior,
    Scale,
    Unknowns,
    checked_scale,
)
from crimecheck.solvers.bayes.target import Sample

Fit = TypeVar("Fit", bound=Posterior)
Report = Callable[[Any], Mapping[str, Array]]

MAX_DRAWS = 1_000_000
MAX_PARAMETERS = 20  # beyond this, neither the scan nor a mixture covers the space
# The default prior of σ is nearly flat in ln σ, down to this share of the data's spread: where the
# data's rounding would show, or with a Gaussian process its kernel's.
_NOISE_FLOOR, _NOISE_FLOOR_WITH_KERNEL = 1e-10, 1e-5
_LENGTH_LOG_SD = 0.7  # δ's length is known to about a factor of two


class Solver(Generic[Fit]):
    """Checks the options that `Bayesian` describes, and leaves `_fit` to a subclass."""

    def __init__(
        self,
        model: Function,
        priors: dict[str, Prior],
        sigma: Any,
        draws: int,
        report: Report | None,
        mcmc: bool,
    ) -> None:
        if not callable(model):
            raise CrimecheckError(f"model must be a function; got {type(model).__name__}.")
        require_count("The number of parameters", len(priors), 1, MAX_PARAMETERS)
        require_call(model, "model", 1, priors)
        order = [name for name in named_parameters(model, 1) if name in priors]
        self.model, self.priors = model, {name: priors[name] for name in [*order, *priors]}
        pointwise = isinstance(sigma, Mapping) or np.ndim(sigma) > 0
        self.pointwise_sigma = sigma if pointwise else None
        self.sigma = None if pointwise else checked_scale("sigma", sigma)
        self.amplitude: Scale | None = None
        self.length: Scale | None = None
        self.draws = require_count("draws", draws, 20, MAX_DRAWS)
        if report is not None and not callable(report):
            raise CrimecheckError("report must be a function, report(fit) -> {name: draws}.")
        self.report, self.mcmc = report, mcmc
        self._cached: tuple[Any, ModelOnDesign] | None = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({name_of(self.model)})"

    def __getstate__(self) -> dict[str, Any]:
        """The cache is large, and a worker makes its own."""
        return vars(self) | {"_cached": None}

    def __call__(self, x: Any, y: Data, rng: np.random.Generator | int | None = None) -> Fit:
        """The posterior. Without `rng`, the same data give the same draws."""
        y = checked_data(y, "y")
        with np.errstate(all="ignore"):
            design = self._design(x, DataLayout.of(y))
            data = design.shape.flatten(y) * design.weights
            fit = self._fit(design, data, np.random.default_rng(0 if rng is None else rng))
        if not self.report:
            return fit
        draws = {name: np.asarray(drawn) for name, drawn in self.report(fit).items()}
        return dataclasses.replace(
            fit,
            draws=fit.draws | draws,
            value={name: value for name, value in fit.value.items() if name not in draws},
            se=fit.se | {name: drawn.std(axis=0) for name, drawn in draws.items()},
            mean=fit.mean | {name: drawn.mean(axis=0) for name, drawn in draws.items()},
        )

    def _fit(self, design: ModelOnDesign, data: Array, rng: np.random.Generator) -> Fit:
        raise NotImplementedError

    def _design(self, x: Any, shape: DataLayout | None) -> ModelOnDesign:
        """The model on this design. The last is kept, since a run fits many data sets on one."""
        x = as_design(x)
        try:
            key = cloudpickle.dumps(x)  # by content, since the caller may have changed it
        except Exception:
            key = object()
        cached = self._cached
        if cached is None or cached[0] != key or shape not in (None, cached[1].shape):
            own = copy_of_design(x)
            cached = (key, ModelOnDesign(self.model, self.priors, own, shape, self.pointwise_sigma))
            self._cached = cached
        return cached[1]

    def _scales(self, design: ModelOnDesign, data: Array, field: Field | None) -> list[Scale]:
        """σ, the discrepancy's amplitude and its length: as given, or scaled to these data."""
        spread = data_spread(design, data)
        floor = (_NOISE_FLOOR_WITH_KERNEL if field or design.emulator else _NOISE_FLOOR) * spread
        sigma = design.noise or self.sigma or Prior(InverseGammaVariance(0.01, floor**2 / 100))
        if field is None:
            return [sigma, 0.0, 1.0]
        # Its median is an eighth of the spread, and its tail is long enough for a model far off.
        amplitude = self.amplitude or Prior(InverseGammaVariance(1.0, (spread / 10) ** 2))
        return [sigma, amplitude, self.length or default_length(design, field, _LENGTH_LOG_SD)]

    def _without_report(self) -> Self:
        bare = copy.copy(self)
        bare.report = None
        return bare

    def _require_own_priors(self, design: ModelOnDesign, with_discrepancy: bool) -> None:
        """Refuse to draw data from a prior that is improper, or that the data would have set."""
        lacking = [name for name, width in design.named(design.widths).items() if width == np.inf]
        if not design.noise and not self.sigma:
            lacking.append("sigma")
        if with_discrepancy and not self.amplitude:
            lacking.append("amplitude")
        if lacking:
            raise CrimecheckError(
                f"Data cannot be drawn from the default prior of {', '.join(lacking)}, which is "
                "flat or scales with the data. Give the solver a prior for each."
            )


def default_length(design: ModelOnDesign, field: Field, log_sd: float) -> Prior:
    """Log-normal, about half the range of the inputs."""
    return design.remember(
        ("length", field.unit, log_sd),
        lambda: Prior(scipy.stats.lognorm(log_sd, scale=field.unit / 2)),
    )


def prior_noise(design: ModelOnDesign, field: Field | None, scales: list[Scale]) -> Function:
    """A noise function that adds a discrepancy and noise, with scales drawn from the prior."""
    shape, weights = design.shape, design.weights

    def discrepancy_and_noise(clean: Data, rng: np.random.Generator) -> Data:
        sigma, amplitude, length = Unknowns(scales).draw(rng)
        errors = sigma * rng.standard_normal(weights.size)
        if field:
            errors += field.draw_prior(amplitude, length, rng)
        return shape.unflatten(shape.flatten(clean) + errors / weights)

    return discrepancy_and_noise


def accuracy(sample: Sample, draws: int) -> dict[str, Any]:
    """The method, and what the draws are worth once they have been picked from the sample."""
    picked = 1 / (1 / sample.effective + 1 / draws)
    return {"method": sample.method, "effective_draws": draws if sample.exact_moments else picked}
