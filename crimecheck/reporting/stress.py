"""The page of a stress test: one chart of all the effects, and their table."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from crimecheck.effects.catalogue import EFFECTS, Effect
from crimecheck.reporting.audit import NOT_AUDITED, audit_section
from crimecheck.reporting.discrepancy.axes import logarithmic
from crimecheck.reporting.page import Picture, Section
from crimecheck.reporting.style import BELIEF, GOOD, MUTED, NATURE, styled
from crimecheck.runner.marks import SOLVER, Mark, honesty_mark
from crimecheck.studies.stress.finding import SILENT, EffectFinding
from crimecheck.studies.stress.result import ANY_SHAPE, Stress
from crimecheck.studies.stress.script import ScriptStress

_INCHES_PER_ROW, _INCHES_AROUND = 0.27, 1.3
# What became of an effect -> its colour and marker. The shapes tell them apart in grey too.
_KEY = {
    "breaks, and the fit looks good": (BELIEF, "o"),
    "breaks, and the residuals show it": (NATURE, "s"),
    "breaks": ("k", "D"),
    "survives up to here": (GOOD, ">"),
}


def stress_section(result: Stress) -> Section:
    """The chart, and then the table and the notes."""
    # Any solver breaks at some dose, so this mark has no colour.
    marks = [NOT_AUDITED, Mark(SOLVER, "Effect by effect", reason=result.sentence)]
    blocks = [*_chart(result), *result.describe()[1:]]
    return Section(f"{result.name}: stress", blocks=blocks, marks=marks)


def script_stress_sections(result: ScriptStress) -> list[Section]:
    """The reviewer's page: does it matter, how does the estimate fare, and what is the evidence."""
    lead: list[Any] = [result.about_seed()]
    if result.assertions:
        lead += [*_chart(result.assertions), result.assertions.brief()]
    lead += [result.about_roles(), result.caveat]
    recovery = [*_chart(result.recovery), *result.recovery.describe()[1:-1]]
    marks = [honesty_mark(result.audit), Mark(SOLVER, "Effect by effect", reason=result.sentence)]
    return [
        Section(result.name, blocks=lead, marks=marks),
        Section("Its estimate, over fresh noise", result.recovery.sentence, recovery),
        replace(audit_section(result.audit), title="The audit", marks=()),
    ]


def _chart(result: Stress) -> list[Picture]:
    """None, unless some effect has a dose to draw."""
    if not any(found.status in ("breaks", "survives") for found in result.findings.values()):
        return []
    caption = (
        "The further left, the less it takes; a bar shows how well the dose is known. Hold each "
        "dose against what you know of the instrument."
    )
    return [Picture(stress_figure(result), caption)]


@styled
def stress_figure(result: Stress) -> Figure:
    """A row for each effect, at the dose that breaks the solver. Those on the noise stand apart."""
    rows = [(name, EFFECTS[name], found) for name, found in result.ordered.items()]
    if result.smallest and result.any_shape:
        rows.insert(0, ("any shape", ANY_SHAPE, result.any_shape))
    groups = {
        "dose on the signal": [row for row in rows if not row[1].on_noise],
        "dose on the noise": [row for row in rows if row[1].on_noise],
    }
    groups = {label: group for label, group in groups.items() if group}
    height = _INCHES_PER_ROW * len(rows) + _INCHES_AROUND * (len(groups) + 1) / 2
    figure = Figure(figsize=(9, height), layout="constrained")
    ratios = [len(group) + 0.5 for group in groups.values()]
    axes = figure.subplots(len(groups), height_ratios=ratios, squeeze=False)[:, 0]
    for panel, (label, group) in zip(axes, groups.items(), strict=True):
        _draw_group(panel, group)
        panel.set_xlabel(label)
    kinds = {_kind(found) for _, _, found in rows if found.status != "undecided"}
    key = [
        Line2D([], [], color=colour, marker=marker, linestyle="", label=kind)
        for kind, (colour, marker) in _KEY.items()
        if kind in kinds
    ]
    figure.legend(handles=key, loc="outside upper center", ncols=max(len(key), 1))
    return figure


def _kind(found: EffectFinding) -> str:
    """Its entry in the key."""
    silent, seen, unchecked, survives = _KEY
    if found.status == "survives":
        return survives
    if np.isnan(found.noticed):
        return unchecked
    return silent if found.noticed < SILENT else seen


def _draw_group(panel: Any, rows: list[tuple[str, Effect, EffectFinding]]) -> None:
    """One panel: each effect's dose and its interval, and the outcome in words to the right."""
    sizes = [found.size for _, _, found in rows if found.size > 0] or [0.1]
    # An interval may reach zero, which a logarithmic axis lacks, so it is cut at the left edge.
    least = min(sizes) / 2
    for place, (_, effect, found) in enumerate(rows):
        text = "undecided"
        if found.status != "undecided":
            colour, marker = _KEY[_kind(found)]
            panel.plot(np.clip(found.interval, least, None), [place] * 2, color=colour)
            panel.plot(found.size, place, color=colour, marker=marker)
            text = _label(effect, found)
        beside = {"xycoords": ("axes fraction", "data"), "va": "center"}
        panel.annotate(text, (1.01, place), **beside)
    panel.set(xlim=(least, 2 * max(sizes)), ylim=(len(rows) - 0.5, -0.5))
    logarithmic(panel, "x")
    panel.set_yticks(range(len(rows)), [name for name, _, _ in rows])
    in_percent = all(effect.in_percent for _, effect, _ in rows)
    panel.xaxis.set_major_formatter(
        lambda dose, _: f"{100 * dose:g}%" if in_percent else f"{dose:g}"
    )
    panel.grid(color=MUTED, alpha=0.25)


def _label(effect: Effect, found: EffectFinding) -> str:
    """One effect's outcome in words, such as "0.3% breaks slope"."""
    if found.limit is None:
        return f"survives {effect.size_text(found.size)}"
    dose = effect.size_text(found.direction.sign * found.size)
    wandering = f" in {found.direction.wandering}" if found.direction.wandering else ""
    victim = f"breaks {found.limit.parameter}" if found.limit.parameter else "makes fits fail"
    return f"{dose}{wandering} {victim}"
