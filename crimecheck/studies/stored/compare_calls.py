"""Calling each change better, same, worse or undecided."""

from dataclasses import replace

import numpy as np

from crimecheck.core.estimate import critical_value
from crimecheck.core.types import Array
from crimecheck.studies.stored.compare_scores import Change, changes
from crimecheck.studies.stored.compare_sides import Side

# The chance of any false "worse" in a whole comparison is at most their sum. Coverage gets most,
# since its replicates say least.
RISK_OF_COVERAGE, RISK_OF_OTHERS = 0.006, 0.003

# Score -> (the least change that matters, the change that "same" must exclude), in the units of
# `Change.harm`.
SIZES = {
    "coverage": (0.03, 0.05),
    "bias": (0.25, 0.5),
    "rmse": (0.1, 0.25),
    "width": (0.1, 0.25),
    "failed": (0.005, 0.05),
    "no_interval": (0.005, 0.05),
    "metric": (0.25, 0.5),
}
# Intervals that were too narrow may widen, up to this many times what normal errors would need.
_SPARE_WIDTH = 1.5
_ALWAYS_COVERS = 0.995

OF_INTERVALS = ("coverage", "width", "no_interval")
# How much a validation shows, from nothing up. One with a truth leak shows less than any.
_RANKS = {"crime": 1, "equivalent": 2, "unknown": 3, "partial": 4, "independent": 5}

# Clock speeds and shared cores alone can double a fit's time.
_MUCH_SLOWER = 2.5
_FEWEST_TIMED = 5
_LEAST_SECONDS = 2e-4  # a smaller change is lost in the harness's own work
# A shorter fit usually ends within its turn on the core, however many tasks wait for theirs.
_TIME_SLICE = 1e-3


def changes_between(old: Side, new: Side) -> list[Change]:
    """Every score of two runs, ready for `call_all`. Those that need no test are called already."""
    assert old.outcomes and new.outcomes
    pair = 2 if old.antithetic or new.antithetic else 1
    found = [_verdict(old, new), *changes(old.outcomes, new.outcomes, pair)]
    if new.repeats(old):  # no statistics are needed, however short the run
        return [replace(c, p=np.nan, call="same", note=c.note or "unchanged") for c in found]
    if old.level != new.level:
        note = f"the level was {old.level:g}, and is {new.level:g}"
        found = [
            Change(c.parameter, c.score, c.old, c.new, note=note) if c.score in OF_INTERVALS else c
            for c in found
        ]
    # Under other knobs a fit may rightly take longer.
    if old.machine and old.machine == new.machine and old.key.label == new.key.label:
        crowding = old.crowding, new.crowding
        found += change_in_time(old.outcomes.seconds, new.outcomes.seconds, crowding)
    return found


def _verdict(old: Side, new: Side) -> Change:
    """A test that shows less than it did is a regression, however good the scores are."""
    was, now = (0 if side.leaked else _RANKS.get(side.verdict, 3) for side in (old, new))
    call = "same" if was == now else "better" if was < now else "worse"
    words = [f"{s.verdict} with a truth leak" if s.leaked else s.verdict for s in (old, new)]
    return Change("", "verdict", call=call, note=" → ".join(dict.fromkeys(words)))


def call_all(studies: list[list[Change]], levels: list[float]) -> list[list[Change]]:
    """Call every score of every study, with Bonferroni's correction over all of them."""
    tested = [change.score for study in studies for change in study if not np.isnan(change.p)]
    coverages = tested.count("coverage")
    risk = RISK_OF_OTHERS / max(len(tested) - coverages, 1)
    risks = dict.fromkeys(SIZES, risk) | {"coverage": RISK_OF_COVERAGE / max(coverages, 1)}
    called = []
    for study, level in zip(studies, levels, strict=True):
        alone = [_called(change, risks, level) for change in study]
        widths = [_width(c, alone, level) if c.score == "width" else c for c in alone]
        called.append([_coverage(c, alone) if c.score == "coverage" else c for c in widths])
    return called


def _called(change: Change, risks: dict[str, float], level: float) -> Change:
    """A change must be significant and large enough to matter. Same must exclude a large one."""
    if np.isnan(change.p):
        return change
    size, excluded = SIZES[change.score]
    if change.p > risks[change.score] or abs(change.harm) < size:
        same = change.harm < size and change.most_harm < excluded
        return replace(change, call="same" if same else "undecided")
    if change.score == "coverage" and min(change.old, change.new) > level - size / 2:
        if change.harm > 0:
            return replace(change, call="better", note="it was above its level")
        return replace(change, call="same", note="now above its level")
    return replace(change, call="worse" if change.harm > 0 else "better")


def _coverage(coverage: Change, study: list[Change]) -> Change:
    """Failed fits count as misses. Where they are called worse, that one cause is named once."""
    for failed in study:
        if (failed.parameter, failed.score, failed.call) == ("", "failed", "worse"):
            unexplained = coverage.harm - failed.harm
            if coverage.call in ("worse", "undecided") and unexplained < SIZES["failed"][0]:
                return replace(coverage, call="same", note="but for the fits that now fail")
    return coverage


def _width(width: Change, study: list[Change], level: float) -> Change:
    """A width means nothing alone: narrower is better only where coverage held."""
    others = {change.score: change for change in study if change.parameter == width.parameter}
    if (coverage := others.get("coverage")) is None or "rmse" not in others:
        return width
    if width.call == "better" and coverage.call in ("worse", "undecided"):
        return replace(width, call=coverage.call, note=f"narrower, and coverage is {coverage.call}")
    mended = coverage.call == "better" and coverage.old < coverage.new < _ALWAYS_COVERS
    needed = 2 * critical_value(level) * others["rmse"].new
    if width.harm > 0 and mended and width.new < _SPARE_WIDTH * needed:
        return replace(width, call="same", note="wider, as its coverage needed")
    return width


def change_in_time(old: Array, new: Array, crowding: tuple[float, float]) -> list[Change]:
    """A change in the seconds for a fit on one computer, if it is too large to be noise.

    Noise only ever adds time. So the slower run is judged by its quickest quarter, less what other
    work on the computer explains (`crowding`, of each run), and the quicker by its median.
    """
    old, new = old[np.isfinite(old)], new[np.isfinite(new)]
    if min(old.size, new.size) < _FEWEST_TIMED:
        return []
    for call, quick, slow, crowded in (
        ("worse", old, new, crowding[1]),
        ("better", new, old, crowding[0]),
    ):
        usual, least = np.median(quick), np.quantile(slow, 0.25)
        least = least / crowded if least > _TIME_SLICE else least
        if least > max(_MUCH_SLOWER * usual, usual + _LEAST_SECONDS):
            factor = np.median(slow) / max(usual, np.finfo(float).eps)
            note = f"{factor:,.1f} times as {'slow' if call == 'worse' else 'quick'}"
            return [Change("", "seconds", np.median(old), np.median(new), call=call, note=note)]
    return []
