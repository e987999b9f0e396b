"""`cc.choose_design`: what to measure, when the model may be wrong."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from crimecheck.core.errors import CrimecheckError, require_count, suggest
from crimecheck.core.linear import span_of
from crimecheck.core.readable import number
from crimecheck.core.registry import ScenarioLike
from crimecheck.core.result import Result
from crimecheck.core.seeds import Stream, stream
from crimecheck.core.types import Array
from crimecheck.discrepancy.forecast import gradients
from crimecheck.discrepancy.geometry import principal_angles
from crimecheck.discrepancy.local import Linearisation
from crimecheck.studies.design.candidates import Pool, given_basis, linearised
from crimecheck.studies.design.search import Information, best_subset
from crimecheck.studies.ranges import distinct_texts, dose_text

MAX_UNKNOWNS = 50  # each step of the search inverts a matrix of this order for every candidate
_NO_BETTER = 0.01  # errors within this share of each other are called the same
ROBUST, D_OPTIMAL = "robust", "d_optimal"


def choose_design(
    scenario: ScenarioLike,
    count: int,
    candidates: Any = None,
    *,
    basis: Any = None,
    knobs: Iterable[str] | None = None,
    parameters: Iterable[str] | None = None,
    seed: int = 0,
    timeout: float | None = None,
) -> "Design":
    """The `count` candidates that minimise bias² + variance, beside the D-optimal ones.

    The squared biases of the plausible discrepancies are summed, so the choice cannot count on
    two of them cancelling. Each parameter's error is in units of its D-optimal standard error.

    Parameters
    ----------
    scenario : Scenario, callable or str
        A scenario, its function or its registered name.
    count : int
        How many to choose.
    candidates : optional
        Points that x could hold (by default, x itself); ``{"entry": points}`` where x is a dict; or
        ``{"knob": values}``, each of them a whole experiment.
    basis : optional
        The plausible discrepancies at their worst size: functions of x, or a matrix with a column
        for each. By default, what the knobs make at the worst end of their ranges.
    knobs : list of str, optional
        The knobs to guard against. By default, each that has a range.
    parameters : list of str, optional
        Those whose errors count. By default all, derived quantities too.
    seed : int
        The same seed gives the same answer.
    timeout : float, optional
        Seconds for one fit. A fit that takes longer has failed.

    Returns
    -------
    Design
        The `robust` and the `d_optimal` choice, and a `table` of their predicted errors.

    Notes
    -----
    Small problems are searched exhaustively, and larger ones by exchange from several starts. A
    candidate is used at most once, so list it twice to allow repeats. The predictions are
    linearised at the truth, and take the noise to be independent.

    Examples
    --------
    >>> import crimecheck as cc
    >>> design = cc.choose_design("linear/curvature", 4)
    >>> bool(design.robust.max() < design.d_optimal.max())
    True
    """
    pool = Pool.of(scenario, candidates, seed)
    count = require_count("count", count, 1, len(pool.values))
    studies = pool.studies({})
    rows, parts = pool.rows(studies), linearised(studies, timeout)
    require_count("The number of the model's unknowns", parts[0].layout.size, 1, MAX_UNKNOWNS)
    wanted = _wanted(parts[0], parameters)
    shapes = pool.knob_basis(knobs, parts) if basis is None else given_basis(basis, parts)
    if not shapes:
        raise CrimecheckError(
            "There is no discrepancy to guard against: no knob moves the generator away from the "
            "model. Give such a knob a range, or give basis=."
        )
    true, assumed = (
        np.concatenate([getattr(part, which).variance for part in parts])
        for which in ("noise", "assumed")
    )
    if not np.all(assumed > 0):
        raise CrimecheckError("A design weighs bias against noise. Give every output some noise=.")
    # From here on everything is in units of the noise that the solver assumes.
    weights = assumed[:, None] ** -0.5
    slopes = weights * np.vstack([part.jacobian for part in parts])
    plausible = weights * np.column_stack(list(shapes.values()))
    actual = weights[:, 0] * np.concatenate([part.delta for part in parts])
    _require_determined(slopes, "All the candidates together", "Fix a parameter, or add others.")
    whole = span_of(slopes)
    # In these mixed parameters the search is well conditioned, whatever the units.
    mix = whole.inverse @ whole.basis * np.sqrt(len(rows))
    information = Information.of(rows, slopes, plausible, true / assumed, mix)

    def score(chosen: Array) -> tuple[pd.DataFrame, Array]:
        own = np.concatenate([rows[index] for index in chosen])
        _require_determined(slopes[own], f"{count} candidates", "Raise count.")
        table = _errors(wanted, slopes[own], plausible[own], actual[own], (true / assumed)[own])
        return table, np.degrees(principal_angles(slopes[own], plausible[own]))

    rng = stream(seed, Stream.ANALYSIS)
    classic = best_subset(information.terms, count, information.volume, rng)
    units = score(classic)[0]["se"]
    scaled = np.vstack([gradient / (units[name] or 1.0) for name, gradient in wanted.items()])
    cost = partial(information.squared_error, wanted=scaled)
    indices = {
        ROBUST: best_subset(information.terms, count, cost, rng, classic),
        D_OPTIMAL: classic,
    }
    scores = {label: score(chosen) for label, chosen in indices.items()}
    every = {"all": np.degrees(principal_angles(slopes, plausible))}
    return Design(
        name=pool.recipe.name,
        pool=pool,
        indices=indices,
        table=pd.concat({label: table for label, (table, _) in scores.items()}, names=["design"]),
        angles={label: angles for label, (_, angles) in scores.items()} | every,
        basis=list(shapes),
        exposure=pd.DataFrame(
            [
                [np.linalg.norm(columns[own]) for columns in (whole.basis, plausible)]
                for own in rows
            ],
            columns=["leverage", "discrepancy"],
        ),
        notes=_notes(parts),
    )


def _wanted(part: Linearisation, parameters: Iterable[str] | None) -> dict[str, Array]:
    """The gradient of each quantity whose error counts, by the model's parameters."""
    known = gradients(part.fit, part.layout)
    names = [parameters] if isinstance(parameters, str) else list(parameters or known)
    for name in names:
        if name not in known:
            raise CrimecheckError(f"The model does not determine {name!r}. {suggest(name, known)}")
    return {name: known[name] for name in names}


def _require_determined(slopes: Array, what: str, remedy: str) -> None:
    if span_of(slopes).rank < slopes.shape[1]:
        raise CrimecheckError(f"{what} cannot determine {slopes.shape[1]} unknowns. {remedy}")


def _errors(
    wanted: dict[str, Array], slopes: Array, plausible: Array, actual: Array, ratio: Array
) -> pd.DataFrame:
    """The predicted errors of weighted least squares. `ratio` is true over assumed variance."""
    inverse, rows = span_of(slopes).inverse, {}
    for name, gradient in wanted.items():
        gain = gradient @ inverse
        squares = [gain**2 * ratio, (gain @ plausible) ** 2, (gain @ actual) ** 2]
        se, bias, here = (np.sqrt(square.sum() / len(gain)) for square in squares)
        rows[name] = se, bias, np.hypot(se, bias), np.hypot(se, here)
    columns = ["se", "bias", "rmse", "rmse_here"]
    return pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("parameter")


def _notes(parts: list[Linearisation]) -> list[str]:
    """A covariance that is diagonal turns a vector of ones into its variances."""
    noise = parts[0].noise
    ones = np.ones(noise.size)
    if np.allclose(noise.apply(ones), noise.variance, rtol=1e-6, atol=0):
        return []
    return ["The noise is correlated, which this choice ignores. Check both designs with cc.run."]


@dataclass(frozen=True, eq=False, repr=False)
class Design(Result):
    """The robust choice of measurements, beside the D-optimal one.

    table: by design and parameter, the predicted `se`, the plausible `bias` and their `rmse`;
        `rmse_here` is with the scenario's own discrepancy instead.
    angles: for each design, and for "all" candidates, the principal angles in degrees between the
        sensitivities and the basis. At 0° a discrepancy passes for a change of parameters.
    exposure: for each candidate, its share of the information and its discrepancy in noise units.
    """

    name: str
    pool: Pool
    indices: dict[str, Array]
    table: pd.DataFrame
    angles: dict[str, Array]
    basis: list[str]
    exposure: pd.DataFrame
    notes: list[str]

    json_keys = (
        "name",
        "sentence",
        "robust",
        "d_optimal",
        "indices",
        "table",
        "angles",
        "basis",
        "notes",
    )

    @property
    def robust(self) -> Any:
        return self.pool.chosen(self.indices[ROBUST])

    @property
    def d_optimal(self) -> Any:
        return self.pool.chosen(self.indices[D_OPTIMAL])

    @property
    def sentence(self) -> str:
        robust, classic = (self.table.loc[label, "rmse"] for label in (ROBUST, D_OPTIMAL))
        against = f"Against the plausible discrepancies ({', '.join(self.basis)})"
        if np.allclose(robust, classic, rtol=_NO_BETTER, atol=0):
            return f"{against}, no choice does better than the D-optimal one."
        name = (robust / classic).idxmin()
        return (
            f"{against}, the robust design brings the error of {name} to {number(robust[name])}, "
            f"from the D-optimal design's {number(classic[name])}."
        )

    def describe(self) -> list[Any]:
        texts = _point_texts(self.pool.values)
        lines = [
            f"{label}: {', '.join(texts[index] for index in chosen)}. Principal angles: "
            f"{', '.join(f'{angle:.1f}°' for angle in self.angles[label])}."
            for label, chosen in self.indices.items()
        ]
        return [f"{self.name}: {self.sentence}", *lines, self.table.reset_index(), *self.notes]

    def to_frame(self) -> pd.DataFrame:
        return self.table


def _point_texts(points: Any) -> list[str]:
    if all(map(np.isscalar, points)):
        return distinct_texts(points)
    return [f"({', '.join(map(dose_text, np.ravel(point)))})" for point in points]
