"""What a functional calibration returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from crimecheck.core.errors import FitError, require_between
from crimecheck.core.estimate import equal_tailed
from crimecheck.core.types import Array
from crimecheck.solvers.bayes.correction import Correction, PointwiseCorrection
from crimecheck.solvers.bayes.design import ModelOnDesign
from crimecheck.solvers.bayes.inputs import as_design
from crimecheck.solvers.bayes.likelihood import blocks
from crimecheck.solvers.bayes.posterior import Band, Posterior, PosteriorCurves

if TYPE_CHECKING:
    import pandas as pd

HYPERPRIORS = ("amplitude", "length", "variation", "variation_length")


@dataclass(frozen=True, eq=False)
class FunctionalCurves(PosteriorCurves):
    """Here `values` holds the latent rows, and `all_scales` the processes' scales too."""

    correction: Correction
    all_scales: Array

    def scores_at(self, there: ModelOnDesign) -> Array:
        """Each draw's θ(x) on a design, as normal scores: (draws, parameters, points)."""
        correction, latent, scales = self.correction, self.values, self.all_scales
        if there is self.design:
            parts = blocks(len(latent), 16 * there.size)
            return np.concatenate(
                [correction.scores(latent[r], correction.shapes(scales[r])) for r in parts]
            )
        inputs, rng = self.design.inputs, np.random.default_rng([self.seed, 3])
        points = inputs.unit(inputs.read(there.x))
        constants, coefficients = correction.split(latent)
        # Each process has an amplitude and a length, after the three scales of σ and δ.
        processes = [
            correction.variation.extend(
                points, scales[:, 4 + 2 * j], own, scales[:, 3 + 2 * j], self.signed, rng
            )
            for j, own in enumerate(coefficients.swapaxes(0, 1))
        ]
        return np.asarray(constants[:, :, None] + correction.rotation @ np.stack(processes, axis=1))

    def model_at(self, there: ModelOnDesign) -> Array:
        model = self.correction.model
        model = model if there is self.design else PointwiseCorrection(there, model.varying)
        return model(self.scores_at(there))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FunctionalPosterior(Posterior):
    """A varying parameter's draws are fields over the data's points; `NAME_mean` is its average."""

    curves: FunctionalCurves = field(repr=False)
    refit: Callable[[str, float], "FunctionalPosterior"] = field(repr=False)

    def parameters(self, x: Any = None) -> dict[str, Band]:
        """θ(x), inside the data or outside; by default at the data's own points."""
        design = self.curves.design
        with np.errstate(all="ignore"):
            there = design if x is None else design.elsewhere(as_design(x))
            values = self.curves.correction.model.values(self.curves.scores_at(there))
        return {name: Band(values[:, at], there.shape) for at, name in enumerate(design.names)}

    def shares(self) -> "pd.DataFrame":
        """How the misfit of the best estimate is divided. The shares sum to one.

        Each is a part's projection on the misfit, so parts that work against each other give a
        share below zero or above one. The correction is `constant` plus `varying`.
        """
        import pandas as pd

        curves, design = self.curves, self.curves.design
        model, best = curves.correction.model, design.curves(design.middle[None])[0]
        with np.errstate(all="ignore"):
            constants = curves.correction.split(curves.values)[0]
            level = design.curves(model.values(constants[:, :, None])[:, :, 0])
            corrected, discrepancy, _ = (draws * design.weights for draws in curves.at(design))
        parts = {
            "constant": level - best,
            "varying": corrected - level,
            "discrepancy": discrepancy,
            "noise": curves.data - corrected - discrepancy,
        }
        misfit = curves.data - best
        shares = np.array([part @ misfit for part in parts.values()]).T / (
            misfit @ misfit or np.nan
        )
        lower, upper = equal_tailed(shares, 0.95)
        columns = {"share": shares.mean(axis=0), "lower": lower, "upper": upper}
        return pd.DataFrame(columns, index=pd.Index(list(parts), name="part"))

    def sensitivity(self, factor: float = 3.0) -> "pd.DataFrame":
        """Fit again with each hyperprior divided and multiplied by `factor`.

        `shift` is how far θ(x) moves, in posterior sds, and `width` the ratio of its new sd to the
        old: both are rms over the points, for the parameter that changes most. `varying` and
        `discrepancy` are the shares. A fit that fails leaves its row empty.
        """
        import pandas as pd

        require_between("factor", factor, 1)
        rows = {("as given", 1.0): self._against(self)}
        for name in HYPERPRIORS:
            for times in (1 / factor, factor):
                try:
                    rows[name, times] = self._against(self.refit(name, times))
                except FitError:
                    rows[name, times] = [np.nan] * 4
        index = pd.MultiIndex.from_tuples(list(rows), names=["hyperprior", "factor"])
        return pd.DataFrame(
            list(rows.values()), index, ["shift", "width", "varying", "discrepancy"]
        )

    def _against(self, other: "FunctionalPosterior") -> list[float]:
        """One row of `sensitivity`: how another fit differs from this one."""
        old, new = (np.array([b.flat for b in fit.parameters().values()]) for fit in (self, other))
        variances = [fields.var(axis=1).mean(axis=1) for fields in (old, new)]
        moves = np.mean((new.mean(axis=1) - old.mean(axis=1)) ** 2, axis=1)
        widths = np.sqrt(variances[1] / variances[0])
        return [
            float(np.sqrt(moves / variances[0]).max()),
            float(widths[np.abs(np.log(widths)).argmax()]),
            *other.shares().loc[["varying", "discrepancy"], "share"],
        ]

    def describe(self) -> list[Any]:
        return [*super().describe(), "Shares of the best estimate's misfit:", self.shares()]

    def json_items(self) -> dict[str, Any]:
        return super().json_items() | {"shares": self.shares().to_dict("index")}
