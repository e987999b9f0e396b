"""`cc.stress`: the dose of each generic effect at which a solver gives way."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from crimecheck.core.errors import CrimecheckError, require_between, require_count
from crimecheck.core.limits import LimitSpec
from crimecheck.core.registry import ScenarioLike
from crimecheck.effects.catalogue import EFFECTS, checked_doses, require_effects
from crimecheck.effects.signal import Signal
from crimecheck.execution.needs import Need
from crimecheck.execution.study import Study
from crimecheck.execution.workers import Workers
from crimecheck.noise import Gaussian
from crimecheck.studies.allowance import Allowance, BudgetSpent, SmallBudgetWarning
from crimecheck.studies.doses.margins import CoverageSpec, Tolerances
from crimecheck.studies.stress.campaign import FEWEST_CALLS, Campaign
from crimecheck.studies.stress.claims import uses_defaults
from crimecheck.studies.stress.directions import Direction, directions_of, why_not
from crimecheck.studies.stress.finding import EffectFinding
from crimecheck.studies.stress.result import Stress
from crimecheck.studies.variants import varied

_ANY_SHAPE = "any shape"


def stress(
    scenario: ScenarioLike,
    effects: Iterable[str] | Mapping[str, float] | None = None,
    *,
    min_coverage: CoverageSpec = "auto",
    max_rel_bias: LimitSpec = None,
    max_bias: LimitSpec = None,
    max_rmse: LimitSpec = None,
    max_failures: float | None = None,
    noise: Any = None,
    seed: int = 0,
    level: float = 0.95,
    max_calls: int | None = 20_000,
    max_time: float | None = None,
    n_jobs: int = 1,
    timeout: float | None = None,
    **more_limits: LimitSpec,
) -> Stress:
    """Find how much of each generic effect the solver can take, and whether anyone would notice.

    The scenario needs no generator: the effects of `distort` and `distort_noise` are applied to the
    solver's own model. This measures fragility. It does not say that nature has these effects.

    Parameters
    ----------
    scenario : Scenario, callable or str
        A scenario, its function or its registered name.
    effects : list of str or dict, optional
        The effects to try; by default all. A dict gives the largest dose to try of each.
    min_coverage, max_rel_bias, max_bias, max_rmse, max_failures
        The limits, as in `breakdown`. With none given, 95% intervals must cover 85% of the time,
        and the error of a field, or of a number without an interval, must not double.
    noise : float or noise model, optional
        In place of the scenario's; a number is a Gaussian's standard deviation. Noise-free data
        need it.
    seed : int
        The same seed gives the same answer.
    level : float
        The level of the solver's intervals.
    max_calls, max_time : number or None
        The solver calls and the seconds that may be spent. Fewer give rougher doses, and a warning
        says beforehand if they cannot reach every effect.
    n_jobs : int
        Worker processes; -1 for one a core.
    timeout : float, optional
        Seconds for one fit. A fit that takes longer has failed.
    **more_limits : float
        Limits on the scenario's metrics, such as ``min_ssim=0.8``.

    Returns
    -------
    Stress
        Its `table` has a row for each effect, the silent failures first.

    Notes
    -----
    The same noise is fitted with and without each dose, so a dose rests on as few as 8 pairs of
    fits, and a failure in a few per cent of fits can be missed. Drawn truths, random generators,
    `max_failures`, and fits that fail or jump need the search of `breakdown`, at thousands of
    calls; a shorter budget then gives doses that are only upper bounds. The data must be arrays
    without gaps.

    A number whose intervals are far wider than its errors need is judged by its error, as one
    without intervals is. With `max_time`, the number of fits depends on the machine's speed.

    The largest doses tried are 10% for `shift`, `blur` and `outliers`, 20% for `stretch` and
    `wander`, 0.9 for `correlation`, 10 for `tails`, 95% for `uneven`, and 50% for the rest.

    Examples
    --------
    >>> import numpy as np
    >>> import crimecheck as cc
    >>> line = lambda x, slope: slope * x
    >>> scenario = cc.Scenario(
    ...     truth={"slope": 2.0}, x=np.linspace(0, 1, 20), model=line,
    ...     noise=cc.noise.Gaussian(0.05), solver=cc.solvers.LeastSquares(line, {"slope": 1.0}),
    ... )
    >>> cc.stress(scenario, ["gain"]).table.loc["gain", "status"]
    'breaks'
    """
    limits = {
        "min_coverage": min_coverage,
        "max_rel_bias": max_rel_bias,
        "max_bias": max_bias,
        "max_rmse": max_rmse,
        "max_failures": max_failures,
        **more_limits,
    }
    worst = worst_doses(effects)
    study = study_with_noise(scenario, noise, seed, level, timeout)
    with campaign_of(study, limits, max_calls, max_time, n_jobs) as campaign:
        directions, left_out = planned(worst, study, campaign.signal)
        found = dict.fromkeys(directions, EffectFinding())
        with contextlib.suppress(BudgetSpent):
            campaign.time_a_fit()
            _warn_if_short(campaign, len(directions))
            expected_a_forecast = campaign.may_forecast
            campaign.start()
            if expected_a_forecast and not campaign.may_forecast:
                _warn_if_short(campaign, len(directions), "Some fits fail or jump. ")
            shapes: dict[str, list[Direction]] = {_ANY_SHAPE: campaign.worst_shapes()}
            found = campaign.find(directions | shapes if shapes[_ANY_SHAPE] else directions)
    smallest = found.pop(_ANY_SHAPE, None)
    calls = campaign.allowance.calls
    return Stress(study.scenario.name, found, smallest, left_out, uses_defaults(limits), calls)


def _warn_if_short(campaign: Campaign, effects: int, cause: str = "") -> None:
    """Say what a short budget can show, before it is spent."""
    if shortfall := campaign.shortfall(effects):
        warnings.warn(cause + shortfall, SmallBudgetWarning, stacklevel=3)


def planned(
    worst: Mapping[str, float], study: Study, signal: Signal
) -> tuple[dict[str, list[Direction]], dict[str, str]]:
    """The directions of each effect that applies, and the reason for each that does not."""
    left_out = {name: reason for name in worst if (reason := why_not(name, study, signal))}
    if len(left_out) == len(worst):
        because = "; ".join(f"{name}: {reason}" for name, reason in left_out.items())
        raise CrimecheckError(f"None of these effects applies ({because}).")
    applying = {name: dose for name, dose in worst.items() if name not in left_out}
    truth = study.first.truth
    return {name: directions_of(name, dose, truth) for name, dose in applying.items()}, left_out


@contextlib.contextmanager
def campaign_of(
    study: Study,
    limits: Mapping[str, Any],
    max_calls: int | None,
    max_time: float | None,
    n_jobs: int,
) -> Iterator[Campaign]:
    """Checks the limits and the allowance before any fit, and keeps the workers up."""
    if not uses_defaults(limits):
        Tolerances.of(limits, study)
    if max_calls is not None:
        require_count("max_calls", max_calls, FEWEST_CALLS)
    allowance = Allowance(max_calls, max_time)
    with Workers(n_jobs, study.timeout) as workers:
        yield Campaign(study, limits, workers, allowance)


def study_with_noise(
    scenario: ScenarioLike, noise: Any, seed: int, level: float, timeout: float | None
) -> Study:
    """A dose is judged against the noise, so there must be some."""
    if noise is not None:
        is_model = callable(noise) or isinstance(noise, Mapping)
        stated = noise if is_model else Gaussian(require_between("noise", noise, 0))
        scenario = varied(scenario, lambda built: built.replace(noise=stated))
    study = Study.of(scenario, seed, level, timeout)
    study.require("A stress test", Need.REGULAR)
    if study.scenario.noise is None and not study.is_random:
        raise CrimecheckError(
            "These data have no noise, and a dose can only be judged against some. State the "
            "standard deviation of your instrument's: noise=0.01, or --noise 0.01."
        )
    return study


def worst_doses(effects: Iterable[str] | Mapping[str, float] | None) -> dict[str, float]:
    """The largest dose to try of each effect that is wanted."""
    if isinstance(effects, Mapping):
        for name, dose in effects.items():
            require_between(f"The largest dose of {name}", dose, 0)
        worst = checked_doses(effects)
    else:
        names = (
            EFFECTS if effects is None else [effects] if isinstance(effects, str) else list(effects)
        )
        require_effects(names)
        worst = {name: EFFECTS[name].worst for name in names}
    if not worst:
        raise CrimecheckError(f"Name at least one effect: {', '.join(EFFECTS)}.")
    return worst
