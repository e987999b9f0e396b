"""`cc.anchor`: a scenario from measured data, and what those data say of the fit."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy

from crimecheck.core.derivatives import jacobian
from crimecheck.core.errors import (
    CrimecheckError,
    FitError,
    describe_exception,
    require_between,
    require_count,
    suggest,
)
from crimecheck.core.estimate import Estimate
from crimecheck.core.layout import DataLayout, Layout, checked_data, from_outputs, outputs
from crimecheck.core.readings import Reader
from crimecheck.core.scenario import Scenario
from crimecheck.core.seeds import Stream, preserved_globals, seed_globals, stream
from crimecheck.core.signatures import (
    named_parameters,
    require_call,
    required_parameters,
    takes_any_name,
)
from crimecheck.core.types import Array, Data, Function, Parameters
from crimecheck.execution.study import Study
from crimecheck.noise.combined import covariance_of
from crimecheck.runner.result import Run
from crimecheck.runner.run import run
from crimecheck.scoring.derived import Derived
from crimecheck.studies.anchor.extras import ExtraPhysicsFitter, checked_extras
from crimecheck.studies.anchor.noise import (
    fitted_noise,
    likeness,
    misfit_reach,
    synthetic_residuals,
)
from crimecheck.studies.anchor.result import Anchor, Quantities

_SPARE_POINTS = 5  # beyond the parameters, to learn anything of the noise


def anchor(
    x: Any,
    y: Data,
    solver: Function,
    *,
    model: Function | None = None,
    window: tuple[float, float] | None = None,
    extras: dict[str, Function] | None = None,
    derived: Mapping[str, Function] | None = None,
    interchangeable: Sequence[Sequence[Any]] = (),
    judge: Sequence[str] | None = None,
    tolerance: float = 0.1,
    replicates: int = 200,
    seed: int = 0,
    n_jobs: int = 1,
) -> Anchor:
    """Fit measured data, and build a scenario on the fit, the design and the residuals' noise.

    model: the solver's forward model. By default `solver.model`.
    window: (low, high), to keep only those values of a one-dimensional `x`.
    extras: name -> `generator(x, **parameters, dose=plausible)`, the model with one kind of extra
        physics. Each further parameter with a float for its default is a dose. An attribute
        `start(x, y)` -> dict may give one more first guess for fitting it to the data.
    derived, interchangeable: as in a `Scenario`.
    judge: the quantities that the verdict is about. By default the derived ones, or else all.
    tolerance: the relative error past which such a quantity is not to be trusted.
    replicates: fits of synthetic data, for the spread that the noise gives.
    """
    tolerance = require_between("tolerance", tolerance, 0)
    require_count("replicates", replicates, 10)
    rng = stream(require_count("seed", seed, 0), Stream.ANALYSIS)
    model = model or getattr(solver, "model", None)
    if not callable(solver) or not callable(model):
        raise CrimecheckError(
            "anchor needs solver(x, y) and its forward model. Add model=, a function "
            "model(x, **parameters)."
        )
    x, y = (x, y) if window is None else within(x, y, window)
    x, y = np.asarray(x) if isinstance(x, pd.Series) else x, checked_data(y, "The measurement")
    layout = DataLayout.of(y)
    _require_spare_points(layout.size, len(required_parameters(model, 1)))
    truth = _fit(x, y, solver, model, seed)
    _require_spare_points(layout.size, Layout.of(truth).size)
    extras = checked_extras(extras or {}, truth)
    scenario = Scenario(
        truth=truth,
        x=x,
        generator=model,
        noise=None,
        solver=solver,
        model=model,
        derived=derived or {},
        interchangeable=interchangeable,
    )
    functions = {name: Derived(name, each, truth) for name, each in scenario.derived.items()}
    quantities = Quantities(functions)
    judged = _judged(judge, list(quantities(truth)), list(functions))

    fitted, data = scenario.predict(truth), layout.flatten(y)
    layout.require(fitted, "The model", "the measurement")
    fitted = layout.unflatten(layout.flatten(fitted))
    residuals = data - layout.flatten(fitted)
    if np.linalg.norm(residuals) <= 1e-12 * np.linalg.norm(data):
        raise CrimecheckError(
            "The model fits these data to rounding, so there is no noise to learn from. Anchor "
            "on measured data, or write a Scenario."
        )
    names = Layout.of(truth)
    at = names.flatten(truth)
    slopes = jacobian(lambda point: layout.flatten(scenario.predict(names.unflatten(point))), at)
    noise = fitted_noise(fitted, residuals, _basis(slopes))
    scenario = scenario.replace(noise=noise)
    variance = covariance_of(noise, fitted).variance
    weights = np.where(variance > 0, variance, variance.max()) ** -0.5
    slopes, residuals = slopes * weights[:, None], residuals * weights
    basis = _basis(slopes)

    fitter = Study.of(scenario, seed).fitter

    def solve(clean: Data) -> Parameters:
        value = fitter.estimate(clean).value
        return {name: value[name] for name in truth}

    leverage = np.sum(basis**2, axis=1)
    effects = ExtraPhysicsFitter(scenario, layout, data, weights, leverage, solve).effects(extras)
    plain = run(scenario, replicates, seed=seed, n_jobs=n_jobs)

    values = pd.Series(quantities(truth))
    gradients = jacobian(lambda p: np.array([*quantities(names.unflatten(p)).values()]), at)
    lengths = np.linalg.norm(slopes, axis=0).clip(1e-300)
    influences = (gradients / lengths) @ np.linalg.pinv(slopes / lengths)
    table = _summary(values, plain).assign(
        misfit_reach=[misfit_reach(residuals, influence) for influence in influences]
    )
    # A slope near zero has no relative error: it is measured by how much of the signal it changes.
    signal = np.linalg.norm((data - data.mean()) * weights) * np.linalg.norm(influences, axis=1)
    matters = values.index.isin(judged) & (values.abs() > 3 * table["spread"])
    named = values.index.isin([*functions, *(judged if judge else ())])
    vanishing = (values.abs() < 0.1 * signal) & ~matters & ~named
    return Anchor(
        y=y,
        fitted=fitted,
        synthetic=synthetic_residuals(noise, fitted, basis, weights, 3, rng) / weights,
        run=plain,
        extras=extras,
        effects=effects,
        quantities=quantities,
        summary=table,
        likeness=likeness(residuals, noise, fitted, basis, weights, rng),
        scales=values.abs().mask(vanishing, signal),
        influences=influences,
        local_cost=float(leverage @ residuals**2),
        judged=judged,
        tolerance=tolerance,
    )


def _summary(values: pd.Series, plain: Run) -> pd.DataFrame:
    """By quantiles, since a few wild fits would rule a standard deviation."""
    fits = plain.replicates.groupby("parameter", observed=True)
    low, high = (fits["estimate"].quantile(scipy.special.ndtr(side)) for side in (-1, 1))
    table = pd.DataFrame({"value": values}).rename_axis("quantity")
    return table.assign(
        stated_se=fits["se"].median(), spread=(high - low) / 2, coverage=plain.summary["coverage"]
    )


def within(x: Any, y: Data, window: Any) -> tuple[Array, Data]:
    """The points whose `x` lies in the window."""
    try:
        low, high = sorted(float(end) for end in window)
        axis = np.asarray(x, dtype=float)
        inside = (low <= axis) & (axis <= high)
        kept = {name: np.asarray(each)[..., inside] for name, each in outputs(y).items()}
    except (TypeError, ValueError, IndexError):
        raise CrimecheckError(
            "A window is two numbers, (low, high), and needs one number in x for each point of y."
        ) from None
    if not inside.any():
        raise CrimecheckError(
            f"No point lies in the window {low:.10g} to {high:.10g}: x runs from "
            f"{np.nanmin(axis, initial=np.inf):.10g} to {np.nanmax(axis, initial=-np.inf):.10g}. "
            "Give the window in the units of x."
        )
    return axis[inside], from_outputs(kept)


def _require_spare_points(points: int, parameters: int) -> None:
    if points < parameters + _SPARE_POINTS:
        raise CrimecheckError(
            f"There are {points} data values for {parameters} parameters, and learning the noise "
            f"takes at least {parameters + _SPARE_POINTS}. Widen the window."
        )


def _fit(x: Any, y: Data, solver: Function, model: Function, seed: int) -> Parameters:
    options = {"rng": stream(seed, Stream.SOLVER)} if "rng" in named_parameters(solver, 2) else {}
    require_call(solver, "solver", 2, options)
    signature = list(named_parameters(model, 1))
    try:
        with preserved_globals():
            seed_globals(seed, Stream.SOLVER, 0)
            result = solver(
                x.copy() if type(x) is np.ndarray else x, checked_data(y, ""), **options
            )
        # No truth says what to expect, so the names come from the answer or the model's signature.
        named = result.value if isinstance(result, Estimate) else result
        named = named if type(named) is dict else {}
        expected = {name: named[name] for name in signature or named if name in named}
        reader = Reader(
            expected or dict.fromkeys(signature[:1] or "?", 0.0), model, DataLayout.of(y).size
        )
        value = reader.estimate(result).value
    except Exception as error:
        if isinstance(error, CrimecheckError) and not isinstance(error, FitError):
            raise
        reason = error if isinstance(error, FitError) else describe_exception(error)
        raise FitError(f"The solver could not fit the measured data. {reason}") from error
    truth = {
        name: each for name, each in value.items() if name in signature or takes_any_name(model)
    }
    require_call(model, "model", 1, truth)
    if not all(np.isfinite(each).all() for each in truth.values()):
        raise FitError("The solver returned NaN or infinity for the measured data.")
    return truth


def _judged(judge: Sequence[str] | None, scalars: list[str], derived: list[str]) -> list[str]:
    names = [judge] if isinstance(judge, str) else list(judge or ())
    for name in set(names) - set(scalars):
        raise CrimecheckError(f"judge names {name!r}, which is no scalar. {suggest(name, scalars)}")
    if not scalars:
        raise CrimecheckError("Every parameter is an array. Add derived= with a number to judge.")
    return names or [name for name in derived if name in scalars] or scalars


def _basis(slopes: Array) -> Array:
    return np.asarray(scipy.linalg.orth(slopes / np.linalg.norm(slopes, axis=0).clip(1e-300), 1e-8))
