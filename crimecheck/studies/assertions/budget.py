"""What a budget of solver calls can show, worked out before any is spent."""

import math
from typing import NamedTuple

import numpy as np

from crimecheck.core.readable import titled
from crimecheck.execution.study import Study
from crimecheck.runner.variance.means import LONG_RUN
from crimecheck.studies.assertions.bounds import FEWEST_TO_PASS, MISS
from crimecheck.studies.assertions.limits import (
    Demands,
    Shares,
    success_shares,
)
from crimecheck.studies.assertions.stress import STRESSED_FITS, can_be_stressed
from crimecheck.studies.assertions.truths import MOST_GAPS, DrawnTruths, has_no_chance

# The audit's usual fits, the stand-in's one, and one to learn the degrees of freedom.
_CALLS_BEFORE = 7
_NINE_IN_TEN = 1.28  # standard deviations of luck that advice should survive
_HEADROOM = 1.5  # over the usual need, in a budget that is advised; what is not needed is not spent
_PERCENTS = np.arange(1, 100) / 100  # the limits that advice chooses from


class _Need(NamedTuple):
    """A demand, the fits that it takes, and the arguments that would drop or loosen it."""

    claim: str
    fits: int
    remedy: str = ""


def fits_to_clear(shares: Shares, luck: float = 0.0) -> int:
    """The fits in which a sound solver clears a `ShareTest`, with this much bad luck.

    luck: in standard deviations. At 0 it is Wald's average.
    """
    good, bad = shares
    win, loss = math.log(good / bad), math.log((1 - good) / (1 - bad))
    drift, spread = good * win + (1 - good) * loss, (win - loss) * math.sqrt(good * (1 - good))
    # The n at which n · drift − luck · spread · √n reaches the goal.
    half = luck * spread / (2 * drift)
    return math.ceil((half + math.sqrt(half**2 - math.log(MISS) / drift)) ** 2)


def _fits_without_a_failure(shares: Shares) -> int:
    return math.ceil(-math.log(MISS) / math.log(shares.good / shares.bad))


def forecast(study: Study, demands: Demands, max_calls: int) -> str:
    """What this budget can and cannot show, and what to change; "" if it should be enough."""
    if has_no_chance(study) and not study.scenario.members:
        return ""
    judges_a_mean = bool(demands.tolerances or demands.metrics)
    stressed = STRESSED_FITS if judges_a_mean and can_be_stressed(study) else 0
    if demands.tolerances and DrawnTruths(study).are_drawn:
        stressed += len(DrawnTruths(study).ends()) + MOST_GAPS
    room = max(max_calls - _CALLS_BEFORE - stressed, 0)
    needs = _needs(study, demands, room)
    if not (unmet := [need for need in needs if need.fits > room]):
        return ""

    def listed(chosen: list[_Need], word: str) -> str:
        return f" {word} ".join(f"{need.claim} ({need.fits:,} fits)" for need in chosen)

    met = [need for need in needs if need.fits <= room]
    can = f"can show {listed(met, 'and')}, and " if met else "can at most "
    name = titled(study.scenario.name)
    text = (
        f"{name}: {max_calls:,} solver calls leave about {room:,} fits to judge "
        f"by. That {can}catch a gross fault. It is too few to show {listed(unmet, 'or')}."
    )
    most = max(need.fits for need in unmet) + _CALLS_BEFORE + stressed
    enough = f"max_calls={math.ceil(_HEADROOM * most / 10) * 10} or more"
    if met and all(need.remedy for need in unmet):
        remedies = " and ".join(dict.fromkeys(need.remedy for need in unmet))
        return f"{text} To make it decidable, give {remedies}; or else {enough}."
    return f"{text} To make it decidable, give {enough}."


def _needs(study: Study, demands: Demands, room: int) -> list[_Need]:
    needs = []
    if members := DrawnTruths(study).fewest_to_meet:
        needs.append(_Need("how it does on the listed truths", members))
    if has_no_chance(study):
        return needs
    if demands.tolerances:
        needs.append(_Need("a bias that is well within its tolerance", FEWEST_TO_PASS))
    if demands.metrics:
        needs.append(_Need("a metric that is well within its limit", FEWEST_TO_PASS))
    if demands.coverage:
        fits = max(map(fits_to_clear, demands.coverage.values()))
        needs.append(_Need("that the intervals cover", fits, _coverage_remedy(study.level, room)))
    if demands.successes:
        if (demands.tolerances or demands.metrics) and not can_be_stressed(study):
            fits = min(LONG_RUN, study.most_replicates or LONG_RUN)
            needs.append(_Need("that fits rarely fail or go wild", fits, "max_failures=None"))
        else:
            fits = _fits_without_a_failure(demands.successes)
            needs.append(_Need("that fits rarely fail", fits, _failures_remedy(room)))
    return needs


def _coverage_remedy(level: float, room: int) -> str:
    for least in _PERCENTS[level > _PERCENTS][::-1].tolist():
        if least < level / 2:  # a weaker claim is hardly worth making
            break
        if fits_to_clear(Shares(level, least), _NINE_IN_TEN) <= room:
            return f"level=None (or min_coverage={least:g})"
    return "level=None"


def _failures_remedy(room: int) -> str:
    for most in _PERCENTS[_PERCENTS < 0.5].tolist():
        shares = success_shares(most)
        if shares and _fits_without_a_failure(shares) <= room:
            return f"max_failures=None (or {most:g})"
    return "max_failures=None"
