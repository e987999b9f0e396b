"""`cc.stress_script`: what a reviewer asks after "is it the crime?", which is "does it matter?"."""

import contextlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from crimecheck.core.errors import CrimecheckError, require_count
from crimecheck.core.layout import row_of
from crimecheck.core.outputs import FilePath
from crimecheck.core.readable import percentage
from crimecheck.core.result import Result
from crimecheck.detection.judge import Audit
from crimecheck.detection.lab.lifted import LiftedScript
from crimecheck.detection.lab.lifting import from_script
from crimecheck.detection.scenario.audit import audit
from crimecheck.effects.catalogue import NOISE_EFFECTS
from crimecheck.execution.study import Study
from crimecheck.studies.allowance import Allowance, BudgetSpent
from crimecheck.studies.stress.api import planned, stress, study_with_noise, worst_doses
from crimecheck.studies.stress.campaign import FEWEST_CALLS, signal_of
from crimecheck.studies.stress.own_checks import OwnChecks
from crimecheck.studies.stress.result import Stress

DEFAULT_CALLS, DEFAULT_SECONDS = 1000, 300.0
# Runs with fresh noise. They give the typical error to a sixth, and show a seed that is 1 in 20.
_FRESH_RUNS = 20
# A seed is lucky if the script's error is under this share of the typical one, or if its
# assertions fail in this share of the runs with fresh noise.
_LUCKY_ERROR, _LUCKY_FAILURES = 1 / 3, 0.25
_FOR_RECOVERY = 0.6  # of the calls and the time, which the assertions must leave
_WILD = 10  # times the median error, which for a normal one is 6.7 standard deviations


def stress_script(
    path: FilePath,
    effects: Iterable[str] | Mapping[str, float] | None = None,
    *,
    lifting: Mapping[str, Any] | None = None,
    noise: Any = None,
    seed: int = 0,
    max_calls: int = DEFAULT_CALLS,
    max_time: float | None = DEFAULT_SECONDS,
    **options: Any,
) -> "ScriptStress":
    """Audit an unmodified script, try it on fresh noise, and find the doses that break it.

    This runs the script many times, with its files protected as in an audit.

    Parameters
    ----------
    path : str or path
        A script, a notebook, or one test as "test_fit.py::test_decay".
    effects, noise, seed
        As in `stress`. A script with noise-free data needs `noise`.
    lifting : dict, optional
        Keywords for `from_script`: the roles ``data``, ``truth``, ``estimate``, ``model`` and
        ``cov``, and ``python``. Roles that are left out come from the audit.
    max_calls, max_time : number
        The runs of the script and the seconds that may be spent, after lifting it.
    **options
        The limits of `stress`, and its ``level``, ``n_jobs`` and ``timeout``.

    Returns
    -------
    ScriptStress
        The `audit`, the script's `own_error` beside the `typical_error`, and the doses.

    Examples
    --------
    >>> import pathlib
    >>> import crimecheck as cc
    >>> _ = pathlib.Path("line.py").write_text(
    ...     "import numpy as np\\n"
    ...     "t, slope = np.arange(20.0), 1.5\\n"
    ...     "y = slope * t + np.random.normal(0, 0.001, 20)\\n"
    ...     "found = t @ y / (t @ t)\\n"
    ...     "assert abs(found - slope) < 0.015\\n"
    ... )
    >>> roles = {"data": "y", "truth": "slope", "estimate": "found"}
    >>> result = cc.stress_script("line.py", ["gain"], lifting=roles, max_calls=80)
    >>> f"{abs(result.table.loc['gain', 'dose']):.0%}"
    '1%'
    """
    worst = worst_doses(effects)
    require_count("max_calls", max_calls, _FRESH_RUNS + 2 * FEWEST_CALLS)
    scenario = from_script(path, **lifting or {})
    script: LiftedScript = scenario.solver.script  # type: ignore[attr-defined]
    with contextlib.closing(script):
        study = study_with_noise(scenario, noise, seed, 0.95, None)
        verdict, allowance = audit(scenario), Allowance(max_calls, max_time)
        errors, passed, checks = [], [], None
        with contextlib.suppress(BudgetSpent), allowance.keeping(_FOR_RECOVERY):
            fresh = study.replicates.take(0, _FRESH_RUNS).data
            for row in range(_FRESH_RUNS):
                allowance.take(1)
                replay = script.replay(row_of(fresh, row))
                errors.append(replay.error)
                passed.append(replay.passed)
            if script.own.checks and script.own.passed:
                checks = _own_checks(script, study, worst, allowance)
        recovery = stress(
            scenario,
            worst,
            noise=noise,
            seed=seed,
            max_calls=max_calls - allowance.calls,
            max_time=max_time and max(allowance.seconds_left, _FOR_RECOVERY * max_time),
            **options,
        )
    return ScriptStress(
        name=scenario.name,
        audit=verdict,
        roles=script.roles,
        own_error=script.own.error,
        fresh_errors=errors,
        fresh_failures=passed.count(False) if script.own.checks else None,
        is_noise_free=scenario.noise is None,
        assertions=checks,
        recovery=recovery,
        notes=[*script.notes, *_about_checks(script)],
    )


def _own_checks(
    script: LiftedScript, study: Study, worst: dict[str, float], allowance: Allowance
) -> Stress | None:
    signal, before = signal_of(study), allowance.calls
    checks = OwnChecks(script, signal, study.seed, allowance)
    if not checks.errors.any():  # there is no noise of the script's own to change
        worst = {name: dose for name, dose in worst.items() if name not in NOISE_EFFECTS}
    try:
        directions, left_out = planned(worst, study, signal)
    except CrimecheckError:
        return None
    found = {name: checks.find(ways) for name, ways in directions.items()}
    return Stress(study.scenario.name, found, None, left_out, False, allowance.calls - before)


def _about_checks(script: LiftedScript) -> list[str]:
    if not script.own.checks:
        return ["The script asserts nothing, so no dose could make it fail."]
    return [] if script.own.passed else ["The script's own assertions fail as it stands."]


@dataclass(frozen=True, eq=False, repr=False)
class ScriptStress(Result):
    """How much a script's validation depends on its seed and on its model.

    own_error, fresh_errors: the estimate's relative error, as the script ran and with fresh noise.
    fresh_failures: in how many of those runs its assertions failed; None if it has none.
    assertions: the doses at which they fail, on its own noise; None if that was not searched.
    recovery: the doses at which its estimate gives way, as from `stress`.
    """

    name: str
    audit: Audit
    roles: dict[str, str]
    own_error: float
    fresh_errors: list[float]
    fresh_failures: int | None
    is_noise_free: bool
    assertions: Stress | None
    recovery: Stress
    notes: list[str]

    json_keys = (
        *("name", "sentence", "verdict", "audit", "roles", "own_error", "typical_error"),
        *("fresh_failures", "lucky", "table", "assertions", "recovery", "notes", "caveat"),
    )
    caveat = Stress.caveat

    @property
    def verdict(self) -> str:
        return self.audit.verdict

    @property
    def typical_error(self) -> float:
        """The root mean square over the runs with fresh noise, bar failed and wild ones."""
        wild = self._wild_errors
        known = [error for error in self.fresh_errors if not (math.isnan(error) or error in wild)]
        return float(np.sqrt(np.mean(np.square(known)))) if known else math.nan

    @property
    def _wild_errors(self) -> list[float]:
        """Those far beyond the rest, as from a wrong minimum. One would swamp a mean square."""
        known = [error for error in self.fresh_errors if not math.isnan(error)]
        middle = float(np.median(known)) if known else 0.0
        return [error for error in known if error > _WILD * middle > 0]

    @property
    def lucky(self) -> bool:
        """Whether the script's own draw of the noise flatters it."""
        often = (self.fresh_failures or 0) >= max(_LUCKY_FAILURES * len(self.fresh_errors), 1)
        return not self.is_noise_free and (
            often or self.own_error < _LUCKY_ERROR * self.typical_error
        )

    @property
    def main(self) -> Stress:
        """The script's own assertions where they were searched, and otherwise its recovery."""
        return self.assertions or self.recovery

    @property
    def table(self) -> pd.DataFrame:
        return self.main.table

    @property
    def is_decided(self) -> bool:
        return self.main.is_decided or self.recovery.is_decided

    @property
    def sentence(self) -> str:
        return f"The verdict is {self.verdict}. {self.main.sentence}"

    def about_seed(self) -> str:
        """The script's own error, beside the typical one."""
        runs, noise = len(self.fresh_errors), "the stated" if self.is_noise_free else "fresh"
        text = f"The script's own estimate is off by {percentage(self.own_error)}."
        if math.isnan(self.typical_error):
            return f"{text} No run with {noise} noise gave an estimate."
        text += f" With {noise} noise it is typically off by {percentage(self.typical_error)}"
        if self.fresh_failures is None:
            text += f" ({runs} runs)."
        else:
            text += f", and its assertions fail in {self.fresh_failures} of {runs} runs."
        if wild := self._wild_errors:
            text += (
                f" That leaves out {len(wild)} that went wild, by up to {percentage(max(wild))}."
            )
        return f"{text} Its seed is a lucky one." if self.lucky else text

    def about_roles(self) -> str:
        """What was taken for what."""
        roles = ", ".join(f"{role} {text}" for role, text in self.roles.items())
        return " ".join([f"It was lifted with {roles}.", *self.notes])

    def describe(self) -> list[Any]:
        blocks = [f"{self.name}: {self.sentence}", self.audit.sentence, self.about_seed()]
        if self.assertions:
            blocks += ["Where its own assertions fail:", self.assertions.brief()]
            blocks += [f"Its estimate, over fresh noise: {self.recovery.sentence}"]
        return [*blocks, *self.recovery.describe()[1:-1], self.about_roles(), self.caveat]

    def to_frame(self) -> pd.DataFrame:
        return self.table
