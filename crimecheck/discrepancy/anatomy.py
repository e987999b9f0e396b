"""`cc.anatomy`: where a discrepancy goes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from crimecheck.core.readable import number
from crimecheck.core.registry import ScenarioLike
from crimecheck.core.result import Result
from crimecheck.core.types import Array, Parameters
from crimecheck.discrepancy.forecast import Forecast, forecast, unknown
from crimecheck.discrepancy.geometry import Split, split
from crimecheck.discrepancy.identifiability import Unidentifiable, unidentifiable
from crimecheck.discrepancy.local import Linearisation
from crimecheck.discrepancy.noise_free import NoiseFree, noise_free_fit, require_model
from crimecheck.execution.needs import Need
from crimecheck.execution.study import Study
from crimecheck.execution.workers import Workers

_FIELD = 8  # values; fewer are a vector of ordinary parameters
_MOST_DIFFERENCED = 1000  # unknowns, each of which costs two calls of the model or more
_LINEAR_WITHIN = 0.2  # a bias that linear least squares predicts no better has another cause
_SOLVER_TOLERANCE = 1e-7  # of the truth: a bias this small is the optimiser's
_NIL = 1e-9  # of the whitened data: a distance this small is rounding
_UNREACHABLE = 1e12  # data values; a crossover beyond this is not worth stating


def anatomy(
    scenario: ScenarioLike,
    *,
    jacobian: Any = None,
    level: float = 0.95,
    seed: int = 0,
    timeout: float | None = None,
) -> "Anatomy":
    """Split δ = generator − model into the part that becomes bias and the part that shows.

    With P the projector onto the columns of the model's Jacobian, after whitening by the noise,
    the parameters absorb Pδ and the residuals keep (I − P)δ. It costs one fit to noise-free data
    and one Jacobian.

    Parameters
    ----------
    scenario
        A `Scenario` with a `model`, a function that returns one, or a registered name. Its
        generator must not be random.
    jacobian
        The matrix, shape (data, parameters) in the order of the model's signature, or
        `jacobian(x, **parameters)` that gives it. By default it comes from finite differences.
    level
        Of the intervals whose coverage is predicted.
    seed
        Draws the truth, where that is a distribution.
    timeout
        Seconds for the fit, which is then made in a worker.

    Returns
    -------
    Anatomy
        With `.distance`, `.absorbed` and `.visible`, and `.bias` and `.coverage` by parameter.

    Examples
    --------
    >>> import crimecheck as cc
    >>> parts = cc.anatomy("heat/series")
    >>> bool(parts.absorbed > parts.visible)
    True
    """
    study = Study.of(scenario, seed, level, timeout)
    _require_anatomy(study)
    with Workers(1, timeout) as workers:
        return anatomy_of(study, jacobian, noise_free_fit(study, workers=workers))


def _require_anatomy(study: Study) -> None:
    require_model(study.scenario, "The anatomy of a discrepancy")
    study.require("The anatomy of a discrepancy", Need.DETERMINISTIC, Need.REGULAR)


def anatomy_of(study: Study, jacobian: Any = None, fit: NoiseFree | None = None) -> "Anatomy":
    """As `anatomy`, for a study that is already built, and perhaps already fitted."""
    _require_anatomy(study)
    local = Linearisation(study, fit or noise_free_fit(study), jacobian)
    white = local.noise.whiten(local.delta)
    if not (why := _why_no_split(local)):
        predicted = forecast(local)
        parts = split(white, local.noise.whiten(local.jacobian.T).T)
        return Anatomy(local, predicted, float(np.linalg.norm(white)), parts)
    return Anatomy(local, unknown(local.fit), float(np.linalg.norm(white)), None, why)


def _why_no_split(local: Linearisation) -> str:
    """Empty if the solver is near enough to plain least squares for the split to mean something."""
    unknowns, data = local.layout.size, local.data.size
    fields = [name for name, value in local.arguments.items() if np.size(value) >= _FIELD]
    arrays = any(np.ndim(value) for value in local.arguments.values())
    if arrays and unknowns >= data:
        return (
            f"The split has no meaning: {unknowns:,} unknowns can absorb any {data:,} data values, "
            "so the regularisation decides what is absorbed."
        )
    if unknowns > _MOST_DIFFERENCED and local.supplied is None:
        return (
            f"The split has no meaning for a regularised field, and with {unknowns:,} unknowns it "
            "was not tried. If the solver is plain least squares, pass jacobian=."
        )
    if fields and len(local.linear.span.null_directions):
        return (
            f"The split has no meaning: the data leave part of {fields[0]} undetermined, so the "
            "regularisation decides what is absorbed."
        )
    for name in (name for name in fields if name in local.fit.truth):
        bias = np.ravel(local.fit.bias[name])
        linear = local.linear.gain[local.layout.slices[name]] @ local.delta
        size = max(np.linalg.norm(bias), np.linalg.norm(linear))
        allowed = _LINEAR_WITHIN * size + _SOLVER_TOLERANCE * np.linalg.norm(local.fit.truth[name])
        if np.linalg.norm(bias - linear) > allowed:
            return (
                f"The split has no meaning: the solver's {name} is not that of least squares, so "
                "its regularisation decides what is absorbed."
            )
    return ""


@dataclass(frozen=True, eq=False, repr=False)
class Anatomy(Result):
    """`distance`, `absorbed` and `visible` are the whitened norms of δ, Pδ and (I − P)δ.

    The dicts are by parameter, and pointwise for a field. What has no meaning is NaN.

    Notes
    -----
    `pseudo_true` is the solver's answer to noise-free data, and `bias` is that less the truth.
    `crossover` is the number of data values beyond which bias outweighs noise. `unidentifiable`
    lists the combinations of parameters that the data hardly determine, and pairs that can be
    exchanged. `table` has a row for each parameter.

    The bias comes from your solver. The spread and `coverage` assume that it acts like least
    squares weighted by `assumed_noise`, on Gaussian noise of mean zero. For a regularised field,
    `absorbed` and `visible` have no meaning.
    """

    json_keys = (
        *("name", "sentence", "distance", "absorbed", "visible", "pseudo_true", "bias"),
        *("coverage", "crossover", "unidentifiable", "notes"),
    )

    local: Linearisation
    forecast: Forecast
    distance: float
    split: Split | None
    why_no_split: str = ""

    @property
    def name(self) -> str:
        return self.local.study.scenario.name

    @property
    def absorbed(self) -> float:
        return self.split.absorbed if self.split else np.nan

    @property
    def visible(self) -> float:
        return self.split.visible if self.split else np.nan

    @property
    def pseudo_true(self) -> Parameters:
        """What the solver makes of noise-free data, and so converges to."""
        return self.local.fit.value

    @property
    def bias(self) -> Parameters:
        return self.local.fit.bias

    @property
    def coverage(self) -> Parameters:
        """The coverage of the solver's intervals that the bias predicts."""
        return self.forecast.coverage

    @property
    def crossover(self) -> Parameters:
        """The number of data values, at this design, beyond which bias outweighs noise."""
        size, count = self.local.fit.size, self.local.data.size
        with np.errstate(all="ignore"):
            return {
                name: float(count * np.divide(size(name, spread), size(name, self.bias[name])) ** 2)
                for name, spread in self.forecast.spread.items()
            }

    @cached_property
    def unidentifiable(self) -> list[Unidentifiable]:
        """Near-null directions and symmetries: other parameter values that fit as well."""
        if self.split is None:
            return []
        return unidentifiable(self.local.study.scenario, self.local.arguments, self.split.span)

    @property
    def absorbed_part(self) -> Array:
        """Pδ as flat data, in the data's units."""
        if self.split is None:
            return np.full(self.local.data.size, np.nan)
        shift = self.split.span.inverse @ self.local.noise.whiten(self.local.delta)
        return np.asarray(self.local.jacobian @ shift)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each parameter. A field's errors are relative to its variation."""
        fit, predicted, crossover = self.local.fit, self.forecast, self.crossover
        rows = {}
        for name, truth in fit.truth.items():
            weights = fit.tabulator.weights.get(name, np.ones(1))
            rows[name] = {
                "truth": np.nan if np.ndim(truth) else truth,
                "pseudo_true": np.nan if np.ndim(truth) else fit.value[name],
                "bias": fit.size(name, self.bias[name]),
                "spread": fit.size(name, predicted.spread[name]),
                "se": fit.size(name, predicted.se[name]),
                "coverage": float(np.ravel(predicted.coverage[name]) @ weights),
                "crossover": crossover[name],
            }
        return pd.DataFrame.from_dict(rows, "index").rename_axis("parameter")

    @property
    def sentence(self) -> str:
        table = self.table
        if self.split is None:
            biases = ", ".join(
                f"{name} by {f'{bias:.1%}' if np.ndim(self.bias[name]) else number(bias)}"
                for name, bias in table["bias"].items()
            )
            return f"{self.why_no_split} On noise-free data the solver misses {biases}."
        level = f"{100 * self.local.study.level:g}% intervals"
        if self.distance <= _NIL * np.linalg.norm(self.local.noise.whiten(self.local.nature)):
            text = "The generator and the model give the same noise-free data."
            if not (covered := table["coverage"].dropna()).empty:
                text += f" The {level} of {covered.idxmin()} will cover {covered.min():.0%}."
            return text
        text = (
            f"The discrepancy has size {self.distance:.3g}: the parameters absorb "
            f"{self.absorbed:.3g} and the residuals can show {self.visible:.3g}."
        )
        ratios = (table["bias"].abs() / table["spread"])[table["spread"] > 0].dropna()
        if ratios.empty:
            return text
        name = ratios.idxmax()
        text += f" It moves {name} by {number(float(f'{ratios[name]:.2g}'))} times its spread"
        if np.isfinite(coverage := table.at[name, "coverage"]):
            text += f", so its {level} will cover {coverage:.0%}"
        if (crossover := table.at[name, "crossover"]) < _UNREACHABLE:
            when = f"beyond {crossover:,.0f} data values" if crossover > 2 else "at any sample size"
            text += f"; bias outweighs noise {when}"
        return text + "."

    @property
    def notes(self) -> list[str]:
        local, scenario, notes = self.local, self.local.study.scenario, []
        if scenario.truth_varies:
            notes.append(f"The truth varies; this is the first draw of seed {local.study.seed}.")
        if not local.noise.variance.any():
            notes.append("There is no noise, so the sizes are in the data's own units.")
        elif self.split and scenario.assumed_noise is None and local.assumed is not local.noise:
            notes.append(
                "No assumed_noise was given, so the solver is taken to believe in white noise."
            )
        if unexplained := self.unexplained:
            notes.append(
                f"The bias of {', '.join(unexplained)} is not that of linearised least squares "
                "(a prior, a bound, other weights or strong curvature), so the predicted coverage "
                "is rough. cc.run measures it."
            )
        return notes

    @property
    def unexplained(self) -> list[str]:
        """The parameters whose bias is not what the linear theory says."""
        size, predicted = self.local.fit.size, self.forecast
        return [
            name
            for name, bias in self.bias.items()
            if abs(size(name, bias - predicted.linear_bias[name]))
            > _LINEAR_WITHIN * max(abs(size(name, bias)), size(name, predicted.spread[name]))
            and size(name, predicted.spread[name]) > 0
        ]

    def describe(self) -> list[Any]:
        findings = [f"{found.rule}: {found.message}" for found in self.unidentifiable]
        table = self.table.dropna(axis="columns", how="all")
        return [f"{self.name}: {self.sentence}", table, *findings, *self.notes]

    def to_frame(self) -> pd.DataFrame:
        """A row for each parameter: `table`."""
        return self.table
