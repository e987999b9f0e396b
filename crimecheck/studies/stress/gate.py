"""`cc.assert_withstands`: holding a solver to the doses that an instrument may have."""

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError, Undecided
from crimecheck.core.readable import plus_minus
from crimecheck.core.registry import ScenarioLike
from crimecheck.detection.scenario.audit import audit_study
from crimecheck.effects.catalogue import EFFECTS, checked_doses
from crimecheck.effects.signal import wander_by_parameter
from crimecheck.studies.allowance import BudgetSpent
from crimecheck.studies.doses.point import FIRST_FITS, DosePoint
from crimecheck.studies.stress.api import campaign_of, study_with_noise
from crimecheck.studies.stress.campaign import Campaign
from crimecheck.studies.stress.claims import uses_defaults
from crimecheck.studies.stress.directions import NO_DOSE, Direction, why_not
from crimecheck.studies.stress.finding import EffectFinding
from crimecheck.studies.stress.result import Stress, dose_phrase

# The most fits at one mix, as many as `falsify` takes to confirm one.
_MOST_FITS = 64 * FIRST_FITS
# Where the mimic cannot rank them, every choice of signs is fitted: up to this many.
_MOST_CORNERS = 64
# With a bias of this share of the truth, an error that may double may be as large as the truth.
_GROSS_BIAS = 0.5


def assert_withstands(
    scenario: ScenarioLike,
    doses: Mapping[str, Any],
    *,
    noise: Any = None,
    seed: int = 0,
    level: float = 0.95,
    max_calls: int | None = 20_000,
    max_time: float | None = None,
    n_jobs: int = 1,
    timeout: float | None = None,
    **limits: Any,
) -> None:
    """Assert that the solver keeps its limits under these doses: of either sign, in any mix.

    Parameters
    ----------
    scenario : Scenario, callable or str
        A scenario, its function or its registered name. It needs no generator.
    doses : dict
        Effect -> the largest dose that the instrument may have, as in `distort` and
        `distort_noise`.
    noise, seed, level, max_calls, max_time, n_jobs, timeout
        As in `stress`.
    **limits
        As in `stress`: ``min_coverage``, ``max_rel_bias``, ``max_bias``, ``max_rmse``,
        ``max_failures``, and limits on metrics.

    Returns
    -------
    None
        It raises `AssertionError` if a dose breaks the solver or the solver was given the truth,
        and `Undecided` if the fits did not settle it.

    Examples
    --------
    >>> import numpy as np
    >>> import crimecheck as cc
    >>> line = lambda x, slope: slope * x
    >>> scenario = cc.Scenario(
    ...     truth={"slope": 2.0}, x=np.linspace(0, 1, 20), model=line,
    ...     noise=cc.noise.Gaussian(0.05), solver=cc.solvers.LeastSquares(line, {"slope": 1.0}),
    ... )
    >>> cc.assert_withstands(scenario, {"gain": 0.002, "offset": 0.001})
    """
    __tracebackhide__ = True
    limits = {"min_coverage": "auto", **limits}
    study = study_with_noise(scenario, noise, seed, level, timeout)
    with campaign_of(study, limits, max_calls, max_time, n_jobs) as campaign:
        ways = _ways(doses, campaign)
        audit = audit_study(study, campaign.workers)
        campaign.allowance.calls += audit.evidence.calls
        if audit.leaked:  # such a solver would withstand anything
            leaks = [found.message for found in audit.findings if found.rule == "truth-leak"]
            raise AssertionError(" ".join(["The solver was given the truth.", *leaks]))
        with contextlib.suppress(BudgetSpent):
            campaign.start()
            _require_a_claim(campaign)
            if len(ways) > 1:
                _require_each_alone(campaign, ways)
            _require_together(campaign, ways)
            if len(ways) == 1:  # its mixes were its two signs, at the full dose
                _require_below(campaign, ways[0])
            return
    raise Undecided(
        f"{study.scenario.name}: undecided after {campaign.allowance.calls:,} solver calls. Raise "
        "max_calls or max_time."
    )


def _ways(doses: Mapping[str, Any], campaign: Campaign) -> list[list[Direction]]:
    """For each effect, or each wandering parameter, its signs at the stated dose."""
    if not isinstance(doses, Mapping) or not (stated := checked_doses(doses)):
        raise CrimecheckError(
            f"Give a dict with a dose other than zero, such as {{'gain': 0.01}}; got {doses!r}."
        )
    ways = []
    for effect, dose in stated.items():
        if reason := why_not(effect, campaign.study, campaign.signal):
            raise CrimecheckError(f"The effect {effect} does not apply: {reason}.")
        signs = (1.0, -1.0) if EFFECTS[effect].signed else (1.0,)
        if effect == "wander":
            for name, size in wander_by_parameter(dose, campaign.signal.truth).items():
                ways.append([Direction({effect: {name: sign}}, abs(size)) for sign in signs])
        else:
            ways.append([Direction({effect: sign}, abs(dose)) for sign in signs])
    return ways


def _require_a_claim(campaign: Campaign) -> None:
    """An error that is gross to begin with would never double, and so would pass at any dose."""
    if not uses_defaults(campaign.given):
        return
    study = campaign.study
    for limit in campaign.plain.tolerances.limits:
        if limit.score != "rmse" or study.tabulator.shapes[limit.parameter]:
            continue
        row = campaign.undosed[limit.parameter]
        is_systematic = row["bias"] ** 2 > row["rmse"] ** 2 / 2
        if is_systematic and abs(row["rel_bias"]) > _GROSS_BIAS:
            raise Undecided(
                f"{study.scenario.name}: Even with no effect, {limit.parameter} is off by "
                f"{abs(row['rel_bias']):.0%}, so it means little that this error does not double. "
                "State the error that you accept: max_rmse= or max_rel_bias=."
            )


def _require_below(campaign: Campaign, signs: list[Direction]) -> None:
    """The full dose may cancel the solver's own bias, or set off a defence that less would not."""
    if campaign.referee:
        _require_each_alone(campaign, [signs])
        return
    _require_at(campaign, NO_DOSE)
    for direction in signs:
        _require_at(campaign, _mix([replace(direction, worst=direction.worst / 2)]))


def _require_each_alone(campaign: Campaign, ways: list[list[Direction]]) -> None:
    """One effect can hide another, as a ripple widens the intervals that an offset makes miss."""
    found = campaign.find({str(index): signs for index, signs in enumerate(ways)})
    for signs, finding in zip(ways, found.values(), strict=True):
        effect, stated = next(iter(signs[0].unit)), signs[0].worst
        if finding.limit is not None:
            result = _result(campaign, effect, finding)
            may = f" The instrument may have {EFFECTS[effect].size_text(stated)}."
            raise AssertionError(f"{result.name}: {result.sentence}{may if finding.size else ''}")
    for signs, finding in zip(ways, found.values(), strict=True):
        if finding.status != "survives" or finding.size < signs[0].worst:
            for direction in signs:  # the forecast left it open, so plain fits decide
                _require_at(campaign, _mix([direction]))


def _result(campaign: Campaign, effect: str, finding: EffectFinding) -> Stress:
    name, defaults = campaign.study.scenario.name, uses_defaults(campaign.given)
    return Stress(name, {effect: finding}, None, {}, defaults, campaign.allowance.calls)


def _require_together(campaign: Campaign, ways: list[list[Direction]]) -> None:
    for mix in _worst_mixes(campaign, ways):
        _require_at(campaign, mix)


def _require_at(campaign: Campaign, mix: Direction) -> None:
    """By fits alone, which also see the failures and jumps that a forecast might not."""
    point = DosePoint(campaign.plain.setup(mix), {"size": 1.0}, 0)
    point.settle(_MOST_FITS)
    if point.sound:
        return
    limit = point.worst
    margin, name = point.margins[limit], campaign.study.scenario.name
    is_share = limit.score in ("coverage", "failed", "rel_bias")
    shown = plus_minus(margin.score, margin.score_mcse, percent=is_share)
    score = f"({shown}, from {point.fits:,} fits)"
    if point.broken:
        raise AssertionError(f"{name}: With {_in_words(mix)}, {limit.breach} {score}.")
    raise Undecided(
        f"{name}: With {_in_words(mix)}, it is too close to tell whether {limit.breach} {score}."
    )


def _worst_mixes(campaign: Campaign, ways: list[list[Direction]]) -> list[Direction]:
    """For each limit, the mix that the mimic ranks worst; without one, every choice of signs."""
    referee = campaign.referee
    corners = np.prod([len(signs) for signs in ways])
    if referee is None or not referee.forecast.follows_mimic or len(ways) == 1:
        if corners > _MOST_CORNERS:
            raise CrimecheckError(
                f"These effects have {corners:,} choices of sign, and for this solver each must be "
                f"fitted. The limit is {_MOST_CORNERS}: state fewer in one assertion."
            )
        return [_mix(list(choice)) for choice in itertools.product(*ways)]
    mixes = {}
    for limit in referee.margins(NO_DOSE, 0.0, None, ()):

        def margin(choice: list[Direction | None]) -> float:
            return referee.margins(_mix(choice), 1.0, None, ())[limit].margin  # noqa: B023

        # From each sign of the first effect, change one effect at a time while that makes it worse.
        for start in (0, -1):
            choice: list[Direction | None] = [None] * len(ways)
            choice[0] = ways[0][start]
            before = None
            while before != choice:
                before = list(choice)
                for index, signs in enumerate(ways):
                    options = [
                        [*choice[:index], way, *choice[index + 1 :]] for way in (*signs, None)
                    ]
                    choice = min([choice, *options], key=margin)
            mixes[tuple(choice)] = _mix(choice)
    return list(mixes.values())


def _mix(choice: Sequence[Direction | None]) -> Direction:
    """Each chosen direction at its stated dose, as one direction of size one."""
    doses: dict[str, Any] = {}
    for direction in filter(None, choice):
        for effect, dose in direction.doses(direction.worst).items():
            doses[effect] = doses.get(effect, {}) | dose if effect == "wander" else dose
    return Direction(doses, 1.0)


def _in_words(mix: Direction) -> str:
    parts = []
    for effect, dose in mix.unit.items():
        for name, size in dose.items() if effect == "wander" else [("", dose)]:
            parts.append(dose_phrase(effect, size, name))
    return " and ".join(parts) or "no effect"
