"""The page for a scenario that is anchored on measured data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from crimecheck.core.layout import DataLayout
from crimecheck.core.types import Array
from crimecheck.reporting.page import Heading, Picture, Section
from crimecheck.reporting.style import BELIEF, GOOD, MUTED, NATURE, panels, styled
from crimecheck.studies.anchor import text
from crimecheck.studies.anchor.result import VERDICTS, Anchor

_MOST_MARKERS = 1500  # more points than this are drawn as a line
_MOST_PANELS = 6  # quantities whose shifts are drawn: two rows of three


@dataclass(frozen=True)
class Axes:
    """How to show the data; by default against the design if it is one number a point."""

    x_label: str = "x"
    y_label: str = "y"
    x: Array | None = None


def anchor_section(
    anchor: Anchor,
    title: str = "Measured data",
    axes: Axes | None = None,
    notes: Sequence[str] = (),
) -> Section:
    """The verdict, the fit, the extra physics and the noise. `notes` follow the first picture."""
    axes = axes or Axes()
    blocks: list[Any] = [*anchor.caveats(), _fit(anchor, axes), *notes, text.brief_summary(anchor)]
    blocks.append(
        "The spread and the coverage are under the learnt noise. The misfit in sight is how far a "
        "quantity would move if the smooth part of the residuals all pulled one way. A fit absorbs "
        "more than it leaves in sight: the last column is what such a pattern could hide, if "
        "nothing is known of its cause."
    )
    if anchor.effects:
        blocks += [
            Heading("How far each kind of extra physics would move the fit"),
            "The solver's error on noise-free data that have a plausible dose of each.",
            text.brief_shifts(anchor),
            _shifts(anchor),
            Heading("The measured data, fitted again with each"),
            text.brief_rivals(anchor),
            *text.about_generic(anchor),
        ]
    blocks += [
        Heading("Do synthetic residuals look like the real ones?"),
        text.about_noise(anchor),
        _residuals(anchor, axes),
        text.brief_likeness(anchor),
        Heading("The audit of the anchored scenario"),
        text.about_audit(anchor),
        *anchor.audit.findings,
        *anchor.run.failures_by_kind(),
    ]
    return Section(title, anchor.sentence, blocks, VERDICTS[anchor.status], anchor.status)


def _along(anchor: Anchor, axes: Axes, panel: Any) -> Array:
    """Label the panel, and give a position for each flat datum."""
    size = anchor.residuals.size
    x = anchor.x if axes.x is None else axes.x
    plain = isinstance(x, np.ndarray) and x.dtype.kind in "fiu" and x.shape == (size,)
    panel.set_xlabel(axes.x_label if plain else "data value, output by output")
    panel.ticklabel_format(axis="x", useOffset=False)
    panel.locator_params(axis="x", nbins=4)
    return np.asarray(x) if plain else np.arange(size)


@styled
def _fit(anchor: Anchor, axes: Axes) -> Picture:
    """The data and the residuals, for the solver and for the closest fit with extra physics."""
    figure, (curves, below) = panels(2, columns=2, height=3.4)
    x, layout = _along(anchor, axes, curves), DataLayout.of(anchor.y)
    _along(anchor, axes, below)
    order = np.argsort(x)
    x, data = x[order], layout.flatten(anchor.y)[order]
    fits = [("the solver's fit", BELIEF, layout.flatten(anchor.fitted)[order])]
    if closest := anchor.closest:
        fits.append((f"with {closest.effect.name}", GOOD, closest.fit.curve[order]))
    style = "." if x.size <= _MOST_MARKERS else "-"
    curves.plot(x, data, style, color=NATURE, markersize=4, linewidth=0.5, label="measured")
    below.axhline(0, color=MUTED, linewidth=0.6)
    for label, colour, curve in fits:
        curves.plot(x, curve, color=colour, linewidth=1.3, label=label)
        below.plot(x, data - curve, color=colour, linewidth=1, alpha=0.75)
    curves.set_ylabel(axes.y_label)
    below.set_ylabel("residual")
    figure.legend(loc="outside upper center", ncols=3)
    return Picture(figure, "The measured data with the fit, and what the fit leaves.")


@styled
def _shifts(anchor: Anchor) -> Picture:
    """A panel for each quantity, with a bar for how far each effect would move it."""
    names, labels = text.shown_quantities(anchor)[:_MOST_PANELS], list(anchor.shifts.index)
    figure, axes = panels(len(names), height=1 + 0.25 * len(labels))
    colours = [BELIEF if effect.traceless else NATURE for effect in anchor.effects]
    for at, (name, panel) in enumerate(zip(names, axes, strict=True)):
        panel.barh(range(len(labels)), 100 * anchor.shifts[name], color=colours)
        panel.axvline(0, color="k", linewidth=0.6)
        # Only the first panel in each row of three names the effects.
        panel.set_yticks(range(len(labels)), labels if at % 3 == 0 else [""] * len(labels))
        panel.invert_yaxis()
        panel.set_xlabel(f"error of {name}, %")
    return Picture(figure, "Orange effects leave no residual: no fit to these data can show them.")


@styled
def _residuals(anchor: Anchor, axes: Axes) -> Picture:
    """The real residuals beside synthetic ones on one scale, for the eye to tell them apart."""
    figure, grid = panels(4, columns=2, height=1.9)
    curves = [anchor.residuals, *anchor.synthetic]
    limit = 1.05 * np.abs(curves).max()
    for at, (curve, panel) in enumerate(zip(curves, grid, strict=True)):
        x = _along(anchor, axes, panel)
        order = np.argsort(x)
        panel.plot(x[order], curve[order], color=MUTED if at else BELIEF, linewidth=1)
        panel.set(title="synthetic" if at else "measured", ylim=(-limit, limit))
    return Picture(figure, "The measured residuals, and three sets from the fitted noise.")
