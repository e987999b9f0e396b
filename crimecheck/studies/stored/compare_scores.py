"""How much each score has changed between two runs whose replicates are paired by number.

Every test is on the paired differences d, with the statistic Σd / √Σd². If nothing has changed,
old and new are exchangeable, d is symmetric, and the tail is nearly normal or lighter however wild
the fits are. That holds for two different seeds too; a shared seed only adds power.

Fits that went wrong count as `core.limits` has it: they never help a score.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy

from crimecheck.core.limits import covered_by_attempt
from crimecheck.core.outcomes import Outcomes
from crimecheck.core.types import Array

_ROUNDING = 1e-13  # of the truth: smaller errors than this are the arithmetic's
_SMALLEST_SCALE = 1e-150  # its square is still a number
_CONFIDENCE = 0.975  # of `most_harm`
# A few pairs that all agree do not show that the next would. So the margin of a share counts this
# many more disagreements than were seen, as Agresti and Coull's interval does.
_UNSEEN_FLIPS = 4.0
# A metric whose replicates all but agree is judged in units of this share of its mean.
_LEAST_METRIC_SPREAD = 0.01
_ABSURD_WIDTH = 100  # times the old run's median
_USELESS = f"missing, infinite or {_ABSURD_WIDTH} times too wide"


@dataclass(frozen=True)
class Change:
    """One score, in two runs.

    harm: how much worse it is. A share's is a difference; that of the bias, RMSE and width is in
        units of the old RMSE or width, and a metric's in units of its old spread.
    most_harm: an upper confidence bound on `harm`.
    p: one-sided, in the direction of the change. It is NaN where no test was needed for the call.
    """

    parameter: str
    score: str
    old: float = np.nan
    new: float = np.nan
    harm: float = np.nan
    most_harm: float = np.nan
    p: float = np.nan
    call: str = "undecided"
    note: str = ""


def changes(old: Outcomes, new: Outcomes, pair: int = 1) -> list[Change]:
    """Not yet called. `pair` is 2 where replicates come in antithetic pairs, which count as one."""
    attempts = np.arange(min(old.attempted, new.attempted))
    failed = [1.0 * ~np.isin(attempts, side.replicate) for side in (old, new)]
    found = [_share("", "failed", failed[0], failed[1], attempts // pair)]
    both, *rows = np.intersect1d(old.replicate, new.replicate, True, return_indices=True)
    with np.errstate(all="ignore"):
        for name in old.parameters:
            if name not in new.parameters:
                found.append(Change(name, "estimate", call="worse", note="no longer scored"))
                continue
            before, after = (
                {label: column[kept] for label, column in side.of(name).items()}
                for side, kept in zip((old, new), rows, strict=True)
            )
            errors, floor = _errors(name, before, after, both // pair, name in old.fields)
            found += errors + _coverage(name, old, new, attempts // pair)
            found += _intervals(name, before["width"], after["width"], both // pair, floor)
        for name, values in old.metrics.items():
            if name not in new.metrics:
                found.append(Change(name, "metric", call="worse", note="no longer scored"))
                continue
            sides = values[rows[0]], new.metrics[name][rows[1]]
            found += _metric(name, *sides, both // pair, name in new.higher_is_better)
    return found


def _errors(
    name: str, old: dict[str, Array], new: dict[str, Array], groups: Array, is_field: bool
) -> tuple[list[Change], float]:
    """The changes in bias and RMSE, and the size below which an error is only rounding."""
    errors = [side["estimate"] - side["truth"] for side in (old, new)]
    largest = 1 if is_field else np.abs(old["truth"]).max(initial=0)
    floor = max(_ROUNDING * largest, _SMALLEST_SCALE)
    # A derived quantity can be missing where the fit is not.
    found, known = _missing(name, "failed", errors[0], errors[1], groups)
    if known.sum() < 2:
        return [*found, Change(name, "rmse", note="too few fits in common")], floor
    before, after = (error[known] for error in errors)
    scale = max(np.sqrt(np.mean(before**2)), floor)
    if not is_field:
        found.append(_bias(name, before, after, groups[known], scale))
    return [*found, _size(name, "rmse", before**2, after**2, groups[known], scale, 0.5)], floor


def _missing(
    name: str, score: str, old: Array, new: Array, groups: Array
) -> tuple[list[Change], Array]:
    """The change in the share of values that are missing, if any are; and where both have one."""
    lost = ~np.isfinite(old), ~np.isfinite(new)
    known = ~(lost[0] | lost[1])
    return [] if known.all() else [_share(name, score, 1.0 * lost[0], 1.0 * lost[1], groups)], known


def _coverage(name: str, old: Outcomes, new: Outcomes, groups: Array) -> list[Change]:
    """Coverage over all attempts. To stop giving intervals is worse without any test."""
    had, has = (not np.isnan(side.of(name)["covered"]).all() for side in (old, new))
    before, after = (covered_by_attempt(side, name)[: groups.size] for side in (old, new))
    if not had:
        return [Change(name, "coverage", new=after.mean(), call="new")] if has else []
    if not has:
        return [Change(name, "coverage", before.mean(), call="worse", note="no intervals now")]
    return [_share(name, "coverage", before, after, groups)]


def _intervals(name: str, old: Array, new: Array, groups: Array, floor: float) -> list[Change]:
    """From the widths. An interval that is missing, infinite or absurdly wide is of no use."""
    usable = np.isfinite(old)
    if not usable.any() or np.isnan(new).all():  # coverage tells of these
        return []
    # A few enormous widths would swamp the test of their mean, so they are counted instead.
    absurd = _ABSURD_WIDTH * max(np.median(old[usable]), floor)
    capped = [np.where(widths < absurd, widths, np.nan) for widths in (old, new)]
    found, known = _missing(name, "no_interval", capped[0], capped[1], groups)
    found = [replace(change, note=_USELESS) for change in found]
    if known.sum() < 2:
        known = usable & np.isfinite(new)
    if known.sum() >= 2:
        scale = max(old[known].mean(), floor)
        found.append(_size(name, "width", old[known], new[known], groups[known], scale))
    return found


def _metric(
    name: str, old: Array, new: Array, groups: Array, higher_is_better: bool
) -> list[Change]:
    """The change in a metric's mean, and in the share of fits that lack it."""
    found, known = _missing(name, "failed", old, new, groups)
    if known.sum() < 2:
        return [*found, Change(name, "metric", note="too few fits in common")]
    old, new = old[known], new[known]
    scale = max(old.std(), _LEAST_METRIC_SPREAD * abs(old.mean()), _SMALLEST_SCALE)
    harm, margin, p = _paired((old - new if higher_is_better else new - old) / scale, groups[known])
    return [*found, Change(name, "metric", old.mean(), new.mean(), harm, harm + margin, p)]


def _paired(differences: Array, groups: Array, unseen: float = 0) -> tuple[float, float, float]:
    """The mean, its margin, and the p-value. `unseen` is added to the sum of squares."""
    sums, count = np.bincount(groups, differences), differences.size
    sums = sums[np.unique(groups)]
    total, squares = sums.sum(), sums @ sums
    if sums.size < 2:
        return total / count, np.inf, 0.5
    spread = (max(squares - total**2 / sums.size, 0) + unseen) * sums.size / (sums.size - 1)
    margin = scipy.special.stdtrit(sums.size - 1, _CONFIDENCE) * np.sqrt(spread) / count
    if squares == 0:
        return 0.0, margin, 0.5
    if np.isin(sums, (-1, 0, 1)).all():  # McNemar's test, mid-p
        flips, fewer = int(squares), int(squares - abs(total)) // 2
        tails = [scipy.special.bdtr(k, flips, 0.5) if k >= 0 else 0 for k in (fewer - 1, fewer)]
        return total / count, margin, float(np.mean(tails))
    return total / count, margin, scipy.special.ndtr(-abs(total) / np.sqrt(squares))


def _share(name: str, score: str, old: Array, new: Array, groups: Array) -> Change:
    """The change in a share of the fits. A rise is harm, except in coverage."""
    binary = np.isin(old, (0, 1)).all() and np.isin(new, (0, 1)).all()  # a field's are not
    worsening = old - new if score == "coverage" else new - old
    harm, margin, p = _paired(worsening, groups, _UNSEEN_FLIPS if binary else 0.0)
    return Change(name, score, old.mean(), new.mean(), harm, harm + margin, p)


def _size(
    name: str, score: str, old: Array, new: Array, groups: Array, scale: float, power: float = 1
) -> Change:
    """Of a score that is a mean raised to `power`, and is better when it is smaller."""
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
