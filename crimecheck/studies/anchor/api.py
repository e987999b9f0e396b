"""`cc.anchor`: a scenario from measured data, and what those data say of the fit."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy

from crimecheck.core.derivatives import jacobian
from crimecheck.core.errors import CrimecheckError, require_between, require_count, suggest
from crimecheck.core.layout import DataLayout, Layout, checked_data, from_outputs, outputs
from crimecheck.core.linear import span_of
from crimecheck.core.scenario import Scenario
from crimecheck.core.seeds import Stream, stream
from crimecheck.core.signatures import required_parameters
from crimecheck.core.types import Array, Data, Function, Parameters
from crimecheck.execution.study import Study
from crimecheck.execution.workers import Workers
from crimecheck.runner.result import Run
from crimecheck.runner.run import run
from crimecheck.scoring.derived import Derived
from crimecheck.studies.anchor.extras import ExtraPhysicsFitter, checked_extras
from crimecheck.studies.anchor.findings import Quantities
from crimecheck.studies.anchor.fitting import Measurement, solve
from crimecheck.studies.anchor.generic import checked_effects, generic_physics, try_generic
from crimecheck.studies.anchor.misfit import LinearisedFit, misfit_reach
from crimecheck.studies.anchor.noise import (
    deviations_of,
    fitted_noise,
    likeness,
    synthetic_residuals,
)
from crimecheck.studies.anchor.result import Anchor
from crimecheck.studies.anchor.rivals import ranked

_SPARE_POINTS = 5  # beyond the parameters, to learn anything of the noise
_ROUNDING = 1e-12  # residuals that are this share of the data hold no noise
_SYNTHETIC_SETS_SHOWN = 3
# A parameter is near zero if its whole value accounts for less than this share of the signal,
# unless it is judged and stands this many spreads clear of zero.
_NEAR_ZERO, _CLEAR_OF_ZERO = 0.1, 3.0


def anchor(
    x: Any,
    y: Data,
    solver: Function,
    *,
    model: Function | None = None,
    window: tuple[float, float] | None = None,
    extras: dict[str, Function] | None = None,
    effects: Iterable[str] | None = None,
    derived: Mapping[str, Function] | None = None,
    interchangeable: Sequence[Sequence[Any]] = (),
    judge: Sequence[str] | None = None,
    tolerance: float = 0.1,
    replicates: int = 200,
    seed: int = 0,
    n_jobs: int = 1,
    timeout: float | None = None,
) -> Anchor:
    """Fit measured data, say whether they bear the fit out, and build a scenario on them.

    The fit becomes the scenario's truth and the measured axis its design. Its noise is learnt from
    the residuals, less any pattern that could be the model's fault.

    Parameters
    ----------
    x : any
        The design, as the solver and the model take it.
    y : array or dict of arrays
        The measured data, real or complex.
    solver : callable
        ``solver(x, y)``, as in a `Scenario`.
    model : callable, optional
        The solver's forward model, ``model(x, **parameters)``. By default ``solver.model``.
    window : (float, float), optional
        Keep only these values of a one-dimensional `x`.
    extras : dict, optional
        Name -> ``generator(x, **parameters, dose=plausible)``: the model with one kind of extra
        physics. Each further parameter with a float for its default is a dose. An attribute
        ``start(x, y)`` -> dict may give one more first guess for fitting it to the data.
    effects : list of str, optional
        The generic effects of `cc.distort` to try besides. By default all; ``[]`` for none.
    derived, interchangeable
        As in a `Scenario`.
    judge : list of str, optional
        The quantities that the verdict is about. By default the derived ones, or else all.
    tolerance : float
        The relative error past which such a quantity is not to be trusted.
    replicates : int
        Fits of synthetic data, for the spread that the noise gives.
    seed : int
        Of the synthetic data.
    n_jobs : int
        Processes that share those fits; -1 for one on each core.
    timeout : float, optional
        Seconds after which any one call of the solver is stopped, and counts as failed.

    Returns
    -------
    Anchor
        With ``.status`` ("passed", "failed" or "undecided"), ``.sentence``, ``.summary``, and
        ``.scenario()`` for further studies.

    Notes
    -----
    The residuals are split into a slow pattern and a rough remainder. The noise is learnt from the
    remainder as white, level-dependent, AR(1), or AR(1) plus white. In `summary`, `misfit_reach` is
    the shift of a quantity if the smooth residuals all pulled one way. `could_hide` is the shift if
    the fit has absorbed three times the misfit that shows, as wrong line shapes do. `too_faint` is
    the same for the largest pattern that the noise would cover.

    Extra physics is seen if fitting its doses lowers the residuals by more than chance. The fit
    fails if such physics moves a judged quantity by more than the tolerance, and either explains
    nearly all the misfit or the misfit reaches twice the tolerance. It also fails if residuals that
    are unlike noise reach that far. It is undecided if two standard errors and what could hide
    exceed the tolerance, or if the evidence for such physics is mixed. Only physics in `extras` can
    explain a pattern away.

    Each of the result's `effects` has `.seen`, `.traceless` (it would leave no residual) and
    `.rival` (the fit with its doses free). `residuals_alike` says whether the measured residuals
    look like synthetic ones.

    A parameter near zero has no relative error, so unless `judge` names it, its shifts are measured
    against the change that would alter the whole signal.

    Examples
    --------
    >>> import numpy as np
    >>> import crimecheck as cc
    >>> from crimecheck.solvers import LeastSquares
    >>> solver = LeastSquares(lambda t, top, rate: top * np.exp(-rate * t), {"top": 1, "rate": 1})
    >>> t = np.linspace(0, 4, 100)
    >>> y = 2 * np.exp(-1.3 * t) + np.random.default_rng(0).normal(0, 0.01, t.size)
    >>> cc.anchor(t, y, solver).status
    'passed'
    >>> cc.anchor(t, y + 0.2, solver).closest.effect.name
    'offset'
    """
    tolerance, effects = require_between("tolerance", tolerance, 0), checked_effects(effects)
    require_count("replicates", replicates, 10)
    Workers(n_jobs, timeout)  # it checks them, and starts nothing
    rng = stream(require_count("seed", seed, 0), Stream.ANALYSIS)
    measured = _measurement(x, y, solver, model, window, seed)
    layout = DataLayout.of(measured.y)
    data = layout.flatten(measured.y)

    with Workers(1, timeout) as workers:
        truth = measured.fit(workers)
        _require_spare_points(layout.size, Layout.of(truth).size)
        extras = checked_extras(extras or {}, truth)
        scenario = Scenario(
            truth=truth,
            x=measured.x,
            generator=measured.model,
            noise=None,
            solver=solver,
            model=measured.model,
            derived=derived or {},
            interchangeable=interchangeable,
        )
        functions = {name: Derived(name, given, truth) for name, given in scenario.derived.items()}
        quantities = Quantities(functions)
        values = pd.Series(quantities(truth), dtype=float)
        judged = _judged(judge, list(values.index), list(functions))

        # A first noise model gives the weights, under which the extra physics is fitted.
        linear = _linearised(scenario, truth, layout, quantities)
        residuals = _residuals(data, layout.flatten(linear.fitted))
        noise = _noise_in(residuals, linear)
        weights = 1 / deviations_of(noise, linear.fitted)
        space = span_of(linear.slopes * weights[:, None])
        study = Study.of(scenario.replace(noise=noise), seed, timeout=timeout)
        fitter = ExtraPhysicsFitter(
            scenario, truth, layout, data, weights, space, partial(solve, study, workers)
        )
        named = [fitter.tried(name, function) for name, function in extras.items()]
        kinds = try_generic(fitter, generic_physics(fitter, effects))

    # What extra physics explains is no noise, so the noise is learnt again from what it leaves.
    generic = [effect for _, effect in kinds]
    if seen := [fit for effect, fit in ranked(named, generic) if effect.seen]:
        noise = _noise_in(data - seen[0].curve, linear)
    plain = run(
        scenario.replace(noise=noise), replicates, seed=seed, n_jobs=n_jobs, timeout=timeout
    )

    influences, misfit = linear.gradients @ space.inverse, linear.misfit(residuals)
    summary = _summary(values, plain).assign(
        misfit_reach=[misfit_reach(residuals * weights, influence) for influence in influences],
        could_hide=misfit.could_hide,
        too_faint=misfit.too_faint,
    )
    signal = np.linalg.norm((data - data.mean()) * weights) * np.linalg.norm(influences, axis=1)
    synthetic = synthetic_residuals(
        noise, linear.fitted, space, weights, _SYNTHETIC_SETS_SHOWN, rng
    )
    return Anchor(
        y=measured.y,
        truth=truth,
        linear=linear,
        synthetic=synthetic / weights,
        run=plain,
        extras={kind.name: kind for kind, _ in kinds} | extras,
        named=named,
        generic=generic,
        quantities=quantities,
        summary=summary,
        likeness=likeness(residuals * weights, noise, linear.fitted, space, weights, rng),
        scales=_scales(summary, signal, judged, [*functions, *(judged if judge else ())]),
        influences=influences,
        local_cost=float(space.leverage @ (residuals * weights) ** 2),
        judged=judged,
        tolerance=tolerance,
    )


def _measurement(
    x: Any, y: Data, solver: Function, model: Function | None, window: Any, seed: int
) -> Measurement:
    model = model or getattr(solver, "model", None)
    if not callable(solver) or not callable(model):
        raise CrimecheckError(
            "anchor needs solver(x, y) and its forward model. Add model=, a function "
            "model(x, **parameters)."
        )
    if window is not None:
        x, y = within(x, y, window)
    y = checked_data(y, "The measurement")
    _require_spare_points(DataLayout.of(y).size, len(required_parameters(model, 1)))
    return Measurement(np.asarray(x) if isinstance(x, pd.Series) else x, y, solver, model, seed)


def _linearised(
    scenario: Scenario, truth: Parameters, layout: DataLayout, quantities: Quantities
) -> LinearisedFit:
    fitted, names = scenario.predict(truth), Layout.of(truth)
    layout.require(fitted, "The model", "the measurement")

    def curve_at(point: Array) -> Array:
        return layout.flatten(scenario.predict(names.unflatten(point)))

    def quantities_at(point: Array) -> Array:
        return np.array(list(quantities(names.unflatten(point)).values()))

    at = names.flatten(truth)
    fitted = layout.unflatten(layout.flatten(fitted))  # complex, if the measurement is
    return LinearisedFit(scenario.x, fitted, jacobian(curve_at, at), jacobian(quantities_at, at))


def _residuals(data: Array, fitted: Array) -> Array:
    if np.linalg.norm(data - fitted) <= _ROUNDING * np.linalg.norm(data):
        raise CrimecheckError(
            "The model fits these data to rounding, so there is no noise to learn from. Anchor "
            "on measured data, or write a Scenario."
        )
    return np.asarray(data - fitted)


def _noise_in(residuals: Array, linear: LinearisedFit) -> Data:
    """A noise model for these residuals, less their smooth part if that could be a misfit."""
    if linear.misfit(residuals).is_pattern:
        space = linear.smooth_space
        return fitted_noise(linear.fitted, space.residual(residuals), space)
    return fitted_noise(linear.fitted, residuals, linear.space)


def _summary(values: pd.Series, plain: Run) -> pd.DataFrame:
    """By quantiles, since a few wild fits would rule a standard deviation."""
    fits = plain.replicates.groupby("parameter", observed=True)
    low, high = (fits["estimate"].quantile(scipy.special.ndtr(side)) for side in (-1, 1))
    table = pd.DataFrame({"value": values}).rename_axis("quantity")
    return table.assign(
        stated_se=fits["se"].median(), spread=(high - low) / 2, coverage=plain.summary["coverage"]
    )


def _scales(
    summary: pd.DataFrame, signal: Array, judged: list[str], asked_for: list[str]
) -> pd.Series:
    """What each quantity's errors are relative to: as a rule, its own size.

    A slope near zero has no relative error. Unless the user asked for it by name, it is measured by
    `signal`, the change in it that would alter the whole signal.
    """
    sizes = summary["value"].abs()
    matters = sizes.index.isin(judged) & (sizes > _CLEAR_OF_ZERO * summary["spread"])
    vanishing = (sizes < _NEAR_ZERO * signal) & ~matters & ~sizes.index.isin(asked_for)
    return sizes.mask(vanishing, signal)


def within(x: Any, y: Data, window: Any) -> tuple[Array, Data]:
    """The points whose `x` lies in the window."""
    try:
        low, high = sorted(float(end) for end in window)
        axis = np.asarray(x, dtype=float)
        inside = (low <= axis) & (axis <= high)
        kept = {name: np.asarray(part)[..., inside] for name, part in outputs(y).items()}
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


def _judged(judge: Sequence[str] | None, scalars: list[str], derived: list[str]) -> list[str]:
    names = list(dict.fromkeys([judge] if isinstance(judge, str) else judge or ()))
    if unknown := [name for name in names if name not in scalars]:
        raise CrimecheckError(
            f"judge names {unknown[0]!r}, which is no scalar. {suggest(unknown[0], scalars)}"
        )
    if not scalars:
        raise CrimecheckError("Every parameter is an array. Add derived= with a number to judge.")
    return names or [name for name in derived if name in scalars] or scalars
