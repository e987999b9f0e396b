"""What a Bayesian fit returns: an `Estimate` that also predicts and checks itself."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from crimecheck.core.errors import require_between
from crimecheck.core.estimate import Estimate, equal_tailed
from crimecheck.core.layout import DataLayout
from crimecheck.core.readable import number
from crimecheck.core.result import Result
from crimecheck.core.types import Array, Data
from crimecheck.solvers.bayes.checks import Checks, count_modes, predictive_checks
from crimecheck.solvers.bayes.design import ModelOnDesign
from crimecheck.solvers.bayes.discrepancy import Field, draw_coefficients
from crimecheck.solvers.bayes.inputs import as_design
from crimecheck.solvers.bayes.likelihood import blocks

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Band(Result):
    """Draws of a curve."""

    flat: Array
    shape: DataLayout

    @property
    def draws(self) -> Data:
        """Shaped like the data, after a first axis of draws."""
        return self.shape.unflatten(self.flat)

    @property
    def value(self) -> Data:
        """The pointwise median."""
        return self.shape.unflatten(np.median(self.flat, axis=0))

    def limits(self, level: float = 0.95) -> tuple[Data, Data]:
        """The pointwise equal-tailed interval, each end shaped like the data."""
        lower, upper = equal_tailed(self.flat, require_between("level", level, 0, 1))
        return self.shape.unflatten(lower), self.shape.unflatten(upper)

    @property
    def sentence(self) -> str:
        table = self.to_frame()
        return (
            f"The curve runs from {number(table['value'].min())} to "
            f"{number(table['value'].max())}, and its 95% band is at most "
            f"{number((table['upper'] - table['lower']).max())} wide."
        )

    def to_frame(self) -> "pd.DataFrame":
        """A row for each point: the median, and the 95% limits."""
        import pandas as pd

        lower, upper = equal_tailed(self.flat, 0.95)
        columns = {"value": np.median(self.flat, axis=0), "lower": lower, "upper": upper}
        return pd.DataFrame(columns).rename_axis("point")

    def describe(self) -> list[Any]:
        return [self.to_frame(), self.sentence]

    def json_items(self) -> dict[str, Any]:
        return dict(self.to_frame().to_dict("list"))


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(Band):
    """Reality, which is `model` plus `discrepancy`. `observation` adds the noise."""

    model: Band
    discrepancy: Band
    observation: Band


@dataclass(frozen=True, eq=False)
class PosteriorCurves:
    """The curves behind each draw.

    scales: a row (σ, amplitude, length) for each draw.
    signed: the quantities whose signs are constrained.
    """

    design: ModelOnDesign
    data: Array
    field: Field | None
    values: Array
    scales: Array
    signed: Array
    seed: int

    def model_at(self, there: ModelOnDesign) -> Array:
        """The model's draws on a design, weighted as its data are."""
        parts = blocks(len(self.values), there.size)
        return np.concatenate([there.curves(self.values[rows]) for rows in parts])

    def at(self, there: ModelOnDesign) -> tuple[Array, Array, Array]:
        """Draws of the model, the discrepancy and the noise. Those on the data's design repeat."""
        design = self.design
        on_design, elsewhere = (np.random.default_rng([self.seed, part]) for part in (0, 1))
        model = self.model_at(there) / there.weights
        discrepancy = np.zeros(model.shape)
        if self.field or design.emulator:
            coefficients, emulator_error = self._given_data(there, on_design)
            model += emulator_error
        if self.field:
            points = design.inputs.unit(design.inputs.read(there.x))
            _, amplitude, lengths = self.scales.T
            discrepancy += self.field.extend(
                points, lengths, coefficients, amplitude, self.signed, elsewhere
            )
        noise = self.scales[:, :1] * elsewhere.standard_normal(model.shape) / there.weights
        return model, discrepancy, noise

    def _given_data(self, there: ModelOnDesign, rng: np.random.Generator) -> tuple[Array, Array]:
        """For each draw: δ's coefficients on the data's design, and the emulator's error there."""
        design, count = self.design, len(self.values)
        residuals = self.data - self.model_at(design)
        coefficients, error = np.zeros((count, design.size)), np.zeros((count, there.size))
        for rows in blocks(count, design.footprint):
            both = emulation = None
            if design.emulator:  # its errors on the two designs are correlated: one root for both
                designs = [design.x] if there is design else [design.x, there.x]
                both = design.emulator.error(designs, design.named(self.values[rows]))
                emulation = both[..., : design.size] * design.weights
            drawn, normals = draw_coefficients(
                self.field, residuals[rows], self.scales[rows], self.signed[rows], emulation, rng
            )
            coefficients[rows, : drawn.shape[1]] = drawn
            if both is not None:
                error[rows] = np.einsum("nk,nki->ni", normals, both[..., -there.size :])
        return coefficients, error


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Posterior(Estimate):
    """`value` holds the posterior medians, and `se` the standard deviations.

    mean: the posterior means.
    hyperparameters: draws of the noise's sd and of each process's amplitude and length.
    method: "quadrature", "importance sampling" or "MCMC".
    effective_draws: how many independent draws `draws` is worth, at least.
    """

    mean: dict[str, Any]
    hyperparameters: dict[str, Array]
    method: str
    effective_draws: float
    curves: PosteriorCurves = field(repr=False)

    @cached_property
    def modes(self) -> dict[str, int]:
        """For each parameter, the number of well-separated peaks that hold 2% or more."""
        return {name: count_modes(draws) for name, draws in self.draws.items() if draws.ndim == 1}

    def predict(self, x: Any = None) -> Prediction:
        """Reality at `x`, inside the data or outside; by default at the data's own points."""
        design = self.curves.design
        with np.errstate(all="ignore"):
            there = design if x is None else design.elsewhere(as_design(x))
            model, discrepancy, noise = self.curves.at(there)
        parts = (model, discrepancy, model + discrepancy + noise)
        return Prediction(
            model + discrepancy, there.shape, *(Band(part, there.shape) for part in parts)
        )

    def check(self) -> Checks:
        """Posterior predictive checks: does what the fit leaves over look like its noise?"""
        curves, reality = self.curves, self.predict().flat
        scores = (curves.data - reality * curves.design.weights) / curves.scales[:, :1]
        rng = np.random.default_rng([curves.seed, 2])
        return predictive_checks(scores, np.median(reality, axis=0), curves.design, rng)

    def describe(self) -> list[Any]:
        scales = ", ".join(f"{k} {number(np.median(v))}" for k, v in self.hyperparameters.items())
        split = [
            f"The posterior of {name} has {count} separate modes, so its median and interval "
            "mislead. Look at its draws, or choose a mode with the prior."
            for name, count in self.modes.items()
            if count > 1
        ]
        return [
            *super().describe(),
            f"By {self.method}, with {self.effective_draws:,.0f} effective draws. "
            f"Posterior medians: {scales}.",
            *split,
        ]

    def json_items(self) -> dict[str, Any]:
        return {
            "value": self.value,
            "mean": self.mean,
            "se": self.se,
            "interval": self.limits(),
            "hyperparameters": {k: np.median(v) for k, v in self.hyperparameters.items()},
            "method": self.method,
            "effective_draws": self.effective_draws,
            "modes": self.modes,
        }
