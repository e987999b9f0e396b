"""Whether a score has changed between two runs whose replicates are paired by number.

Every test is on the paired differences d, with the statistic Σd / √Σd². If nothing has changed,
old and new are exchangeable, d is symmetric, and the tail is nearly normal or lighter however wild
the fits are. That holds for two different seeds too; a shared seed only adds power.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy

from crimecheck.core.outcomes import Outcomes
from crimecheck.core.types import Array

# The chance of any false "worse" in a whole comparison is at most their sum. Coverage gets most,
# since its replicates say least.
RISK_OF_COVERAGE, RISK_OF_OTHERS = 0.006, 0.003

# Score -> (the least change that matters, the change that "same" must exclude).
# Bias, RMSE and width are in units of the old RMSE or width.
SIZES = {
    "coverage": (0.03, 0.05),
    "bias": (0.25, 0.5),
    "rmse": (0.1, 0.25),
    "width": (0.1, 0.25),
    "failed": (0.005, 0.05),
}
_ROUNDING = 1e-13  # of the truth: smaller errors than this are the arithmetic's


@dataclass(frozen=True)
class Change:
    """harm: how much worse the score is, in the units of `SIZES`; `most_harm` bounds it at 97.5%.
    p: one-sided, in the direction of the change.
    """

    parameter: str
    score: str
    old: float
    new: float
    harm: float = np.nan
    most_harm: float = np.nan
    p: float = np.nan
    call: str = "undecided"
    note: str = ""


def changes(old: Outcomes, new: Outcomes, pair: int = 1) -> list[Change]:
    """Not yet called. `pair` is 2 where replicates come in antithetic pairs."""
    count = min(old.attempted, new.attempted)
    failed = [~np.isin(np.arange(count), each.replicate) for each in (old, new)]
    found = [_share("", "failed", failed[0] * 1.0, failed[1] * 1.0, np.arange(count) // pair)]
    both, *rows = np.intersect1d(old.replicate, new.replicate, True, return_indices=True)
    for name in old.parameters:
        if name not in new.parameters:
            found.append(
                Change(name, "estimate", np.nan, np.nan, call="worse", note="no longer scored")
            )
            continue
        before, after = (
            {label: column[kept] for label, column in each.of(name).items()}
            for each, kept in zip((old, new), rows, strict=True)
        )
        with np.errstate(all="ignore"):
            found += _of_parameter(name, before, after, both // pair, name in old.fields)
    return found


def _of_parameter(
    name: str, old: dict[str, Array], new: dict[str, Array], groups: Array, is_field: bool
) -> list[Change]:
    errors = [each["estimate"] - each["truth"] for each in (old, new)]
    known = np.isfinite(errors[0]) & np.isfinite(errors[1])
    found = []
    lost = [~np.isfinite(error) * 1.0 for error in errors]
    if lost[0].any() or lost[1].any():  # a derived quantity can be missing where the fit is not
        found.append(_share(name, "failed", lost[0], lost[1], groups))
    if known.sum() < 2:
        return [*found, Change(name, "rmse", np.nan, np.nan, note="too few fits in common")]
    before, after = (error[known] for error in errors)
    floor = max(_ROUNDING * (1 if is_field else np.abs(old["truth"]).max()), 1e-150)
    scale = max(np.sqrt(np.mean(before**2)), floor)
    if not is_field:
        found.append(_bias(name, before, after, groups[known], scale))
    found.append(_size(name, "rmse", before**2, after**2, groups[known], scale, power=0.5))
    if np.isnan(old["covered"]).all():
        return found
    if np.isnan(new["covered"]).all():
        was = float(np.nanmean(old["covered"]))
        return [
            *found,
            Change(name, "coverage", was, np.nan, call="worse", note="no intervals now"),
        ]
    # A fit that gives no interval does not cover.
    covered = [np.nan_to_num(each["covered"]) for each in (old, new)]
    found.append(_share(name, "coverage", covered[0], covered[1], groups))
    if (wide := np.isfinite(old["width"]) & np.isfinite(new["width"])).sum() > 1:
        widths = old["width"][wide], new["width"][wide]
        found.append(_size(name, "width", *widths, groups[wide], max(widths[0].mean(), floor)))
    return found


def _paired(differences: Array, groups: Array, unseen: float = 0) -> tuple[float, float, float]:
    """The mean, its 95% margin, and the p-value. `unseen` is added to the sum of squares."""
    sums, count = np.bincount(groups, differences), differences.size
    sums = sums[np.unique(groups)]
    total, squares = sums.sum(), sums @ sums
    if sums.size < 2:
        return total / count, np.inf, 0.5
    spread = (max(squares - total**2 / sums.size, 0) + unseen) * sums.size / (sums.size - 1)
    margin = scipy.special.stdtrit(sums.size - 1, 0.975) * np.sqrt(spread) / count
    if squares == 0:
        return 0.0, margin, 0.5
    if np.isin(sums, (-1, 0, 1)).all():  # McNemar's test, mid-p
        flips, fewer = int(squares), int(squares - abs(total)) // 2
        tails = [scipy.special.bdtr(k, flips, 0.5) if k >= 0 else 0 for k in (fewer - 1, fewer)]
        return total / count, margin, float(np.mean(tails))
    return total / count, margin, scipy.special.ndtr(-abs(total) / np.sqrt(squares))


def _share(name: str, score: str, old: Array, new: Array, groups: Array) -> Change:
    # Few pairs that all agree do not show that the next would; a field's shares vary smoothly.
    binary = np.isin(old, (0, 1)).all() and np.isin(new, (0, 1)).all()
    harm, margin, p = _paired(
        old - new if score == "coverage" else new - old, groups, 4.0 if binary else 0.0
    )
    return Change(name, score, old.mean(), new.mean(), harm, harm + margin, p)


def _size(
    name: str, score: str, old: Array, new: Array, groups: Array, scale: float, power: float = 1
) -> Change:
    unit = scale ** (1 / power)
    rise, margin, p = _paired((new - old) / unit, groups)
    before, after = old.mean() ** power, new.mean() ** power
    most = max(old.mean() / unit + rise + margin, 0) ** power - before / scale
    return Change(name, score, before, after, (after - before) / scale, most, p)


def _bias(name: str, old: Array, new: Array, groups: Array, scale: float) -> Change:
    """|new| and |old| differ only if both their difference and their sum differ from zero."""
    parts = [_paired((new + sign * old) / scale, groups) for sign in (-1, 1)]
    harm = (abs(new.mean()) - abs(old.mean())) / scale
    (apart, apart_margin, _), (together, together_margin, _) = parts
    most = min(abs(apart) + apart_margin, abs(together) + together_margin)
    if harm < 0:
        most = min(most, harm + max(apart_margin, together_margin))
    return Change(name, "bias", old.mean(), new.mean(), harm, most, max(p for *_, p in parts))


def call_all(studies: list[list[Change]], levels: list[float]) -> list[list[Change]]:
    """Call every score of every study, with Bonferroni's correction over all of them."""
    tested = [each.score == "coverage" for study in studies for each in study if each.p >= 0]
    risks = RISK_OF_OTHERS / max(tested.count(False), 1), RISK_OF_COVERAGE / max(sum(tested), 1)
    return [
        _widths_by_coverage(
            [_called(each, risks[each.score == "coverage"], level) for each in study]
        )
        for study, level in zip(studies, levels, strict=True)
    ]


def _called(change: Change, risk: float, level: float) -> Change:
    if np.isnan(change.p):
        return change
    size, excluded = SIZES[change.score]
    if change.p > risk or abs(change.harm) < size:
        same = change.harm < size and change.most_harm < excluded
        return replace(change, call="same" if same else "undecided")
    if change.score == "coverage" and min(change.old, change.new) > level - size / 2:
        if change.harm > 0:
            return replace(change, call="better", note="it was above its level")
        return replace(change, call="same", note="now above its level")
    return replace(change, call="worse" if change.harm > 0 else "better")


def _widths_by_coverage(study: list[Change]) -> list[Change]:
    """A width means nothing alone: narrower is better only where coverage held."""
    coverages = {each.parameter: each for each in study if each.score == "coverage"}
    return [_width(c, coverages[c.parameter]) if c.score == "width" else c for c in study]


def _width(width: Change, coverage: Change) -> Change:
    if width.call == "better" and coverage.call in ("worse", "undecided"):
        return replace(width, call=coverage.call, note=f"narrower, and coverage is {coverage.call}")
    # Intervals that were too narrow must widen, though not so far that they always cover.
    if width.harm > 0 and coverage.call == "better" and coverage.old < coverage.new < 0.995:
        return replace(width, call="same", note="wider, as its coverage needed")
    return width
