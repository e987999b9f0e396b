"""The page of a calibration: the curve, its readings, and the curves that fit as well."""

from typing import Any

import numpy as np

from crimecheck.core.types import Array
from crimecheck.effects.axes import axes_of
from crimecheck.reporting.discrepancy.axes import logarithmic
from crimecheck.reporting.page import Picture, Section
from crimecheck.reporting.style import BELIEF, GOOD, MUTED, NATURE, panels, styled

_MARKED_READINGS = 12  # more would hide the curve
_POINTS_ON_A_CURVE = 400  # about one for each pixel of a panel
_LOG_MARGIN = 1.5  # the factor of room beyond the lowest and the highest standard
_MOST_TICKS = 5  # long numbers would run into each other


def calibration_sections(
    calibration: Any,
    predictions: Any = None,
    coverage: Any = None,
    labels: tuple[str, str] = ("x", "y"),
    level: float = 0.95,
) -> list[Section]:
    """From a `Calibration`, and its `Predictions` and `Coverage` where there are any."""
    sentence, *blocks = calibration.describe()
    picture = _curve(calibration, predictions, labels, level)
    badge, tone = ("uneven scatter", "undecided") if calibration.caution else ("", "")
    sections = [Section("The curve", sentence, [picture, *blocks], badge, tone)]
    if predictions is not None:
        if doubtful := int(np.any(list(predictions.flags.values()), axis=0).sum()):
            badge, tone = f"{doubtful:,} flagged", "undecided"
        blocks = [part for part in predictions.describe() if not _is_said(part, predictions)]
        sections.insert(0, Section("The readings", predictions.sentence, blocks, badge, tone))
    if coverage is not None:
        sentence, *blocks = coverage.describe()
        if others := [
            rival for rival in coverage.rivals if rival.shape != coverage.rivals[0].shape
        ]:
            blocks.append(_rivals(calibration, others, labels))
        title = "If the true curve were another"
        sections.append(Section(title, sentence, blocks, _badge(coverage), coverage.status))
    return sections


def _is_said(block: Any, result: Any) -> bool:
    """Whether the section's sentence already holds this block."""
    return isinstance(block, str) and block in result.sentence


def _badge(coverage: Any) -> str:
    """The check of coverage in a few words: that it holds, or what it depends on."""
    if coverage.better:
        return "another form fits better"
    if coverage.holds:
        return "holds"
    if coverage.caveat:
        return "depends on the scatter"
    return "does not hold" if coverage.scatter else "depends on the form"


def _along(calibration: Any, *panels_of_x: Any) -> Array:
    """Where to draw the curve. A dilution series gets a logarithmic axis."""
    is_log = axes_of(calibration.x, calibration.x.shape)[0].is_log
    low, high = calibration.range
    for axes in panels_of_x:
        if is_log:
            axes.set_xlim(low / _LOG_MARGIN, high * _LOG_MARGIN)  # the ticks depend on it
            logarithmic(axes, "x")
        else:
            axes.locator_params(axis="x", nbins=_MOST_TICKS)
    return np.asarray((np.geomspace if is_log else np.linspace)(low, high, _POINTS_ON_A_CURVE))


def _is_weighted(calibration: Any) -> bool:
    """Whether the fit takes some standards to scatter more than others."""
    return bool(np.ptp(calibration.curve.sigma) and calibration.curve.scale[0])


def _unit(calibration: Any, x: Array) -> Any:
    """Of residuals. Where the scatter varies, most would vanish on one common scale."""
    return np.sqrt(calibration.curve.noise_variance(x)) if _is_weighted(calibration) else 1.0


def _in_units(label: str, calibration: Any) -> str:
    return f"{label}, in standard deviations" if _is_weighted(calibration) else label


def _residuals(calibration: Any) -> Array:
    x = calibration.x
    return np.asarray((calibration.y - calibration(x)) / _unit(calibration, x))


@styled
def _curve(calibration: Any, predictions: Any, labels: tuple[str, str], level: float) -> Picture:
    """The curve with its band and the first readings, and beside it the residuals."""
    figure, (whole, close) = panels(2, height=3.4)
    x = _along(calibration, whole, close)
    fitted, (below, above) = calibration(x), calibration.band(x, level=level)
    whole.fill_between(x, below, above, color=BELIEF, alpha=0.15, linewidth=0)
    whole.plot(x, fitted, color=BELIEF, label="fitted curve")
    whole.plot(calibration.x, calibration.y, ".", color=NATURE, label="standards")
    half = (above - fitted) / _unit(calibration, x)
    close.fill_between(x, -half, half, color=BELIEF, alpha=0.15, linewidth=0)
    close.axhline(0, color=BELIEF)
    close.plot(calibration.x, _residuals(calibration), ".", color=NATURE)
    # Where the curve turns, one reading has two inputs.
    for _, turn in calibration.stretches()[:-1]:
        for axes in (whole, close):
            axes.axvline(turn, color=MUTED, linestyle=":")
    if whole.get_xscale() == "log" and min(fitted.min(), calibration.y.min()) > 0:
        logarithmic(whole, "y")
        whole.set_ylim(min(fitted.min(), calibration.y.min()) / 2, 2 * above.max())
    whole.margins(x=0.08)
    # Fixed now, since a far reading must not flatten the curve.
    whole.set(ylabel=labels[1], xlim=whole.get_xlim(), ylim=whole.get_ylim())
    close.set_ylabel(_in_units("residual", calibration))
    for axes in (whole, close):
        axes.set_xlabel(labels[0])
    for index in range(0 if predictions is None else min(len(predictions), _MARKED_READINGS)):
        reading, roots = predictions.reading[index], predictions.roots(index)
        for piece in predictions.pieces(index):
            whole.plot(np.clip(piece, *whole.get_xlim()), [reading] * 2, "|-", color=GOOD)
        label = None if index else "readings"
        whole.plot(roots, [reading] * len(roots), "D", color=GOOD, markersize=4, label=label)
    whole.legend()
    caption = (
        f"The curve and its residuals, with the band that should hold {100 * level:g}% of new "
        "readings. An input's inversion interval is where its reading crosses that band."
    )
    return Picture(figure, caption)


@styled
def _rivals(calibration: Any, rivals: list[Any], labels: tuple[str, str]) -> Picture:
    """How far each other curve that the standards allow lies from the fitted one."""
    figure, (axes,) = panels(1, height=3.4)
    x = _along(calibration, axes)
    axes.plot(calibration.x, _residuals(calibration), ".", color=MUTED, label="standards")
    axes.axhline(0, color=MUTED, linewidth=0.8)
    for rival in rivals:
        axes.plot(x, (rival.shape(x) - calibration(x)) / _unit(calibration, x), label=rival.name)
    axes.set(xlabel=labels[0], ylabel=_in_units(f"{labels[1]}, less the fit", calibration))
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return Picture(figure, "Each fits the table about as well as the fitted curve, or better.")
