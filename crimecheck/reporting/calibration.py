"""The page of a calibration: the curve, its readings, and the curves that fit as well."""

from typing import Any

import numpy as np

from crimecheck.reporting.page import Picture, Section
from crimecheck.reporting.style import BELIEF, GOOD, MUTED, NATURE, panels, styled

_MARKED_READINGS = 12  # more would hide the curve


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
    return isinstance(block, str) and block in result.sentence


def _badge(coverage: Any) -> str:
    if coverage.better:
        return "another form fits better"
    if coverage.holds:
        return "holds"
    return "does not hold" if coverage.scatter else "depends on the form"


@styled
def _curve(calibration: Any, predictions: Any, labels: tuple[str, str], level: float) -> Picture:
    figure, (whole, close) = panels(2, height=3.4)
    low, high = calibration.range
    x = np.linspace(low, high, 400)
    fitted, (below, above) = calibration(x), calibration.band(x, level=level)
    for axes, base, at_points in ((whole, 0, 0), (close, fitted, calibration(calibration.x))):
        axes.fill_between(x, below - base, above - base, color=BELIEF, alpha=0.15, linewidth=0)
        axes.plot(x, fitted - base, color=BELIEF, label="fitted curve")
        axes.plot(calibration.x, calibration.y - at_points, ".", color=NATURE, label="standards")
        for _, turn in calibration.stretches()[:-1]:
            axes.axvline(turn, color=MUTED, linestyle=":")
    span = high - low
    whole.set(xlabel=labels[0], ylabel=labels[1], xlim=(low - 0.08 * span, high + 0.08 * span))
    whole.set_ylim(whole.get_ylim())  # a far reading must not flatten the curve
    close.set(xlabel=labels[0], ylabel="residual")
    for index in range(0 if predictions is None else min(len(predictions), _MARKED_READINGS)):
        reading, roots = predictions.reading[index], predictions.roots(index)
        for piece in predictions.pieces(index):
            whole.plot(np.clip(piece, low - span, high + span), [reading] * 2, "|-", color=GOOD)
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
    figure, (axes,) = panels(1, height=3.4)
    x = np.linspace(calibration.range[0], calibration.range[1], 400)
    residuals = calibration.y - calibration(calibration.x)
    axes.plot(calibration.x, residuals, ".", color=MUTED, label="standards")
    axes.axhline(0, color=MUTED, linewidth=0.8)
    for rival in rivals:
        axes.plot(x, rival.shape(x) - calibration(x), label=rival.name)
    axes.set(xlabel=labels[0], ylabel=f"{labels[1]}, less the fitted curve")
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return Picture(figure, "Each fits the table about as well as the fitted curve, or better.")
