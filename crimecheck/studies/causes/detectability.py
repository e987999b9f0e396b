"""`cc.detectability`: would the usual checks notice what is wrong?"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy

from crimecheck.core.errors import CrimecheckError, require_between
from crimecheck.core.layout import copy_of
from crimecheck.core.outcomes import Outcomes, join
from crimecheck.core.readable import plus_minus
from crimecheck.core.registry import ScenarioLike
from crimecheck.core.result import Result
from crimecheck.core.types import Array, Function
from crimecheck.discrepancy.noise_free import require_model
from crimecheck.execution.needs import Need
from crimecheck.execution.parcel import Pickled
from crimecheck.execution.study import Study
from crimecheck.execution.workers import WorkerLost, Workers
from crimecheck.runner.replicates import batch_size, nothing_succeeded, twin_of
from crimecheck.runner.run import checked_length
from crimecheck.scoring.scores import wilson
from crimecheck.scoring.summary import summarise
from crimecheck.studies.causes.residual_checks import RESIDUAL_CHECKS, Inspection, raises_alarm

ANY = "any"
_FACTORS = (1.0, 1.25, 1.5, 2.0, 3.0, 5.0, 10.0)  # by which an analyst might inflate the noise
_ALPHAS = 0.001, 0.5  # a smaller level would take too many draws for each predictive check
# A width that the solver scales by the residuals has a log-log slope of 1 on them, and others 0.
_FOLLOWS_RESIDUALS = 0.5
# Coverage falls plainly short if it is this far under the level, at this risk of a false claim.
_SHORTFALL, _RISK = 0.02, 0.01
_MOSTLY = 0.5  # a check that alarms less often than this is not one to rely on


class _Checked(NamedTuple):
    """Each array has a row for each fit that succeeded."""

    outcomes: Outcomes
    squares: Array
    df: Array
    alarms: pd.DataFrame


def detectability(
    scenario: ScenarioLike,
    features: Mapping[str, Function] | None = None,
    *,
    replicates: int | None = None,
    alpha: float = 0.05,
    seed: int = 0,
    level: float = 0.95,
    n_jobs: int = 1,
    timeout: float | None = None,
) -> "Detectability":
    """How often each check of the fit raises an alarm, beside how often the intervals cover.

    The checks know what the analyst knows: the model and the assumed noise. They also run on the
    twin, where every alarm is false.

    Parameters
    ----------
    scenario : Scenario, callable or str
        A scenario, its function or its registered name.
    features : dict, optional
        Name -> ``feature(y)`` or ``feature(x, y)``, a number that the fitted model should
        reproduce, for a predictive check.
    replicates : int, optional
        Fits, for the scenario and again for its twin. By default the scenario's number.
    alpha : float
        Each check's level. "any" shares it among the checks.
    seed : int
        The same seed gives the same answer.
    level : float
        The level of the solver's intervals.
    n_jobs : int
        Worker processes; -1 for one a core.
    timeout : float, optional
        Seconds for one fit. A fit that takes longer has failed.

    Returns
    -------
    Detectability
        The rate of alarms of each of the `checks`, and the coverage of the `parameters`.

    Examples
    --------
    >>> import crimecheck as cc
    >>> cc.detectability("linear/projection", replicates=200).checks.index.tolist()
    ['chi-square', 'autocorrelation', 'runs', 'any']
    """
    study = Study.of(scenario, seed, level, timeout)
    alpha = require_between("alpha", alpha, *_ALPHAS)
    study.require("cc.detectability", Need.DETERMINISTIC, Need.REGULAR)
    require_model(study.scenario, "Checking a fit's residuals")
    count, features = checked_length(study, replicates), {} if features is None else features
    if not isinstance(features, Mapping) or {ANY, *RESIDUAL_CHECKS} & features.keys():
        raise CrimecheckError(
            "features must be a dict, name -> function of the data, such as {'peak': np.max}, "
            f"with other names than the checks'; got {features!r}."
        )
    # The fewest draws with which a feature alone can raise the joint alarm.
    draws = math.ceil(2 * (len(RESIDUAL_CHECKS) + len(features)) / alpha) - 1
    inspection = Inspection(study, dict(features), draws)
    if not inspection.covariance.variance.any():
        raise CrimecheckError("The checks compare residuals with noise. Give the Scenario noise=.")
    for name in features:
        inspection.measure(name, copy_of(study.first.clean))  # a bad feature is refused now
    with Workers(n_jobs, timeout) as workers:
        crime = Inspection(twin_of(study, workers), dict(features), draws)
        honest = _checked(inspection, count, alpha, workers)
        twin = _checked(crime, count, alpha, workers)
    rates = honest.alarms.mean()
    checks = pd.DataFrame(
        {
            "detected": rates,
            "detected_mcse": np.sqrt(rates * (1 - rates) / len(honest.alarms)),
            "false_alarms": twin.alarms.mean(),
        }
    ).rename_axis("check")
    tables = checks, _intervals(honest, level), _inflation(honest, alpha)
    fits = len(honest.alarms)
    return Detectability(study.scenario.name, *tables, level, fits, count - fits)


def _checked(inspection: Inspection, count: int, alpha: float, workers: Workers) -> _Checked:
    study = inspection.study
    unit = batch_size(study) if study.fitter.batches else 1
    chunks = workers.spread(Pickled(inspection), Inspection.check, [range(count)], unit)
    results = [result for _, result in chunks if not isinstance(result, WorkerLost)]
    outcomes = join([result[0] for result in results])
    if not outcomes.replicate.size:
        crashed = CrimecheckError("Every fit hung or killed its process.")
        raise nothing_succeeded(study, outcomes.failures) if outcomes.failures else crashed
    rows = np.concatenate([result[1] for result in results])
    rows = rows[rows[:, 0].argsort()]
    names, chances = [*RESIDUAL_CHECKS, *inspection.features], rows[:, 3:]
    alarms = {name: raises_alarm(chances[:, [at]], alpha) for at, name in enumerate(names)}
    alarms[ANY] = raises_alarm(chances, alpha)
    return _Checked(outcomes, rows[:, 1], rows[:, 2], pd.DataFrame(alarms))


def _reach(columns: dict[str, Array]) -> Array:
    """The factor by which each interval would have to widen to hold the truth."""
    error, estimate = columns["estimate"] - columns["truth"], columns["estimate"]
    with np.errstate(all="ignore"):
        arm = np.where(error > 0, estimate - columns["lower"], columns["upper"] - estimate)
        return np.asarray(np.abs(error) / arm)


def _intervals(checked: _Checked, level: float) -> pd.DataFrame:
    """Each parameter's coverage, as it is and with the noise inflated to match the residuals."""
    outcomes, quiet = checked.outcomes, ~checked.alarms[ANY].to_numpy()
    table = summarise(outcomes)[["bias", "coverage", "coverage_mcse"]].copy()
    scatter = np.sqrt(checked.squares / checked.df)
    for name in outcomes.parameters:
        columns = outcomes.of(name)
        known, reach = np.isfinite(columns["covered"]), _reach(columns)
        row = {"unnoticed": np.nan, "coverage_inflated": np.nan, "factor_needed": np.nan}
        if known.any():
            row["unnoticed"] = np.mean(((1 - columns["covered"]) * quiet)[known])
        if (usable := np.isfinite(reach) & np.isfinite(scatter)).sum() > 2:
            # Widths that follow the residuals' scatter have been inflated by the solver.
            logs = np.log(columns["width"][usable]), np.log(scatter[usable])
            follows = np.cov(*logs)[0, 1] > _FOLLOWS_RESIDUALS * np.var(logs[1])
            widened = 1.0 if follows else np.maximum(scatter[usable], 1.0)
            row["coverage_inflated"] = float(np.mean(reach[usable] <= widened))
            row["factor_needed"] = np.quantile(reach[usable], level)
        table.loc[name, list(row)] = list(row.values())
    return table


def _inflation(checked: _Checked, alpha: float) -> pd.DataFrame:
    """Coverage and the rate of χ² alarms, had the noise been taken to be larger."""
    rows = []
    for name in checked.outcomes.parameters:
        reach = _reach(checked.outcomes.of(name))
        for factor in _FACTORS if (known := np.isfinite(reach)).any() else ():
            alarms = scipy.special.chdtrc(checked.df, checked.squares / factor**2) <= alpha
            rows.append((name, factor, np.mean(reach[known] <= factor), alarms.mean()))
    return pd.DataFrame(rows, columns=["parameter", "factor", "coverage", "chi_square_detected"])


@dataclass(frozen=True, eq=False, repr=False)
class Detectability(Result):
    """Whether the usual checks would notice what is wrong.

    checks: the share of fits in which each check raises an alarm, and the same in the twin.
    parameters: `coverage`; `unnoticed`, the share of fits that miss the truth and raise no alarm;
        `coverage_inflated`, once the noise is scaled up to match each fit's residuals; and
        `factor_needed`, the widening that would restore the nominal coverage.
    inflation: coverage, and the χ² check's rate, with the noise taken `factor` times as large.

    Notes
    -----
    The checks are `chi-square` (the residuals are too large), `autocorrelation` (neighbours are
    alike), `runs` (they change sign too seldom), one for each feature, and `any` of them.
    """

    name: str
    checks: pd.DataFrame
    parameters: pd.DataFrame
    inflation: pd.DataFrame
    level: float
    fits: int
    failed: int

    json_keys = (
        "name",
        "sentence",
        "fits_well_and_is_wrong",
        "checks",
        "parameters",
        "inflation",
        "fits",
        "failed",
    )

    @property
    def detected(self) -> dict[str, float]:
        return dict(self.checks["detected"])

    @property
    def worst(self) -> str | None:
        """The parameter that covers least, if it plainly falls short."""
        coverage = self.parameters["coverage"].dropna()
        if coverage.empty:
            return None
        upper = wilson(coverage.min() * self.fits, self.fits, 1 - _RISK / len(coverage))[1]
        return coverage.idxmin() if upper < self.level - _SHORTFALL else None

    @property
    def fits_well_and_is_wrong(self) -> bool:
        return self.worst is not None and bool(self.checks["detected"].max() < _MOSTLY)

    @property
    def sentence(self) -> str:
        best = (self.checks["detected"] - self.checks["false_alarms"]).drop(ANY).idxmax()
        rate, false = self.checks.loc[best, ["detected", "false_alarms"]]
        checks = (
            f"the keenest check, {best}, raises an alarm in {rate:.0%} of fits ({false:.0%} with "
            "nothing wrong)"
        )
        if self.parameters["coverage"].isna().all():
            return f"The solver gives no intervals; {checks}."
        if self.worst is None:
            return f"There is no sign that the intervals fall short, and {checks}."
        row = self.parameters.loc[self.worst]
        opening = "It would be noticed" if rate - false >= _MOSTLY else "The checks cannot tell"
        opening = "It fits well and is wrong" if self.fits_well_and_is_wrong else opening
        text = (
            f"{opening}: {self.worst} is covered {row['coverage']:.0%} of the time, and {checks}."
        )
        if np.isnan(row["factor_needed"]):
            return text
        return (
            f"{text} With the noise inflated to match the residuals it is covered "
            f"{row['coverage_inflated']:.0%} of the time; its intervals would need to be "
            f"{row['factor_needed']:.2g} times as wide."
        )

    def describe(self) -> list[Any]:
        rates = self.checks.apply(
            lambda row: plus_minus(row["detected"], row["detected_mcse"], percent=True), axis=1
        )
        checks = pd.DataFrame(
            {"detected": rates, "false_alarms": self.checks["false_alarms"].map("{:.1%}".format)}
        )
        failed = [f"{self.failed:,} fits failed, and are left out."] if self.failed else []
        return [f"{self.name}: {self.sentence}", checks, self.parameters, *failed]

    def to_frame(self) -> pd.DataFrame:
        return self.checks
