"""Pictures of how scores change with the knobs: a sweep, a breakdown and a falsification."""

import math
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from crimecheck.core.display import heading_of
from crimecheck.reporting.discrepancy.axes import ERRORS_IN_BAR, logarithmic, percent
from crimecheck.reporting.page import Picture
from crimecheck.reporting.style import BELIEF, GOOD, MUTED, panels, styled
from crimecheck.studies.doses.breakdown import Breakdown
from crimecheck.studies.doses.falsify import Falsification
from crimecheck.studies.doses.sweep_result import Sweep
from crimecheck.studies.ranges import distinct_texts

# A picture shows only so much as can be read. The result's table has everything.
_MOST_PARAMETERS = 4  # a row of panels each
_MOST_CURVES = 7  # in a panel
_MOST_MAPS = 4  # a figure each, for the values of a third knob or for the solvers
_MOST_TICKS = 5  # along a side of a map
_WIDE_RANGE = 10  # a knob that spans this factor gets a logarithmic axis


@styled
def sweep_pictures(result: Sweep) -> list[Picture]:
    """Curves of the scores over one knob, or maps of them over two."""
    names = result.table["parameter"].unique()[:_MOST_PARAMETERS]
    table = result.table[result.table["parameter"].isin(names)]
    scores = [score for score in ("bias", "rmse", "coverage") if table[score].notna().any()]
    texts = table[result.labels].apply(distinct_texts)
    varying = [label for label in result.labels if texts[label].nunique() > 1] or result.labels
    knobs = [label for label in varying if label != "solver"]
    if len(knobs) < 2:
        return [_curves(table, texts[varying], scores, result.level)]
    # The first two knobs span each map, and whatever else varies tells the maps apart.
    rest = _joined(texts[[label for label in varying if label not in knobs[:2]]])
    return [
        _maps(own, texts.loc[own.index, knobs[:2]], scores, label)
        for label, own in list(table.groupby(rest, sort=False))[:_MOST_MAPS]
    ]


def _joined(texts: pd.DataFrame) -> pd.Series:
    """Each row as one label: "knob = value, ..."."""
    labels = [
        ", ".join(f"{knob} = {value}" for knob, value in row.items()) for _, row in texts.iterrows()
    ]
    return pd.Series(labels, texts.index)


def _grid(table: pd.DataFrame, scores: list[str]) -> tuple[Any, list[tuple[Any, Any, str]]]:
    """A panel for each parameter and score, with that parameter's rows."""
    groups = list(table.groupby("parameter", sort=False))
    figure, axes = panels(len(groups) * len(scores), columns=len(scores), height=2.4)
    cells = [(name, own, score) for name, own in groups for score in scores]
    for panel, (name, _, score) in zip(axes, cells, strict=True):
        panel.set(title=f"{heading_of(score)} of {name}")
    return figure, [(panel, own, score) for panel, (_, own, score) in zip(axes, cells, strict=True)]


def _curves(table: pd.DataFrame, texts: pd.DataFrame, scores: list[str], level: float) -> Picture:
    """The scores along the first column of `texts`, with a curve for each value of the others."""
    knob, others = texts.columns[0], _joined(texts.iloc[:, 1:])
    numeric = all(isinstance(value, Real) and np.isfinite(float(value)) for value in table[knob])
    places = table[knob].astype(float) if numeric else texts[knob]
    figure, cells = _grid(table.loc[places.sort_values().index] if numeric else table, scores)
    for panel, own, score in cells:
        for label, curve in list(own.groupby(others))[:_MOST_CURVES]:
            x, errors = places[curve.index], ERRORS_IN_BAR * curve[f"{score}_mcse"]
            panel.errorbar(x, curve[score], errors, fmt=".-" if numeric else "o", label=label)
        panel.axhline(level if score == "coverage" else 0, color=MUTED, lw=0.8)
        panel.set(xlabel=knob)
        if score == "coverage":
            percent(panel.yaxis)
        if numeric and 0 < _WIDE_RANGE * places.min() <= places.max():
            logarithmic(panel, "x")
        elif numeric:
            panel.locator_params(axis="x", nbins=4)
    if others.nunique() > 1:
        figure.legend(*cells[0][0].get_legend_handles_labels(), loc="outside lower left", ncols=4)
    return Picture(
        figure, "Bars are two Monte Carlo errors. All points share their random numbers."
    )


def _maps(table: pd.DataFrame, texts: pd.DataFrame, scores: list[str], label: str) -> Picture:
    """The scores over the two knobs in `texts`. `label` says where the other knobs are held."""
    across, up = texts.columns
    figure, cells = _grid(table, scores)
    for panel, own, score in cells:
        cut = texts.loc[own.index].assign(_score=own[score]).drop_duplicates([across, up])
        values = cut.pivot(index=up, columns=across, values="_score")
        # The pivot sorts the labels as text. This puts them back in the order of the sweep.
        values = values.reindex(index=cut[up].unique(), columns=cut[across].unique())
        reach = own[score].abs().max()
        colours, low, high = {
            "bias": ("RdBu_r", -reach, reach),
            "rmse": ("magma_r", 0, reach),
            "coverage": ("viridis", 0, 1),
        }[score]
        image = panel.imshow(values, colours, aspect="auto", origin="lower", vmin=low, vmax=high)
        figure.colorbar(image)
        for axis, ticks in ((panel.xaxis, values.columns), (panel.yaxis, values.index)):
            every = math.ceil(len(ticks) / _MOST_TICKS)
            axis.set_ticks(range(0, len(ticks), every), ticks[::every])
        panel.set(xlabel=across, ylabel=up)
    return Picture(figure, f"Scores over {across} and {up}{f', at {label}' if label else ''}.")


@styled
def breakdown_pictures(result: Breakdown) -> list[Picture]:
    """A panel for each score that has a limit, over the doses that were tried."""
    if result.table.empty:
        return []
    groups = list(result.table.groupby("score", sort=False))
    figure, axes = panels(len(groups), height=3.2)
    for panel, (score, table) in zip(axes, groups, strict=True):
        for name, own in list(table.groupby("parameter", sort=False))[:_MOST_CURVES]:
            values, errors = own["value"].abs(), ERRORS_IN_BAR * own["mcse"]
            drawn = panel.errorbar(own["dose"], values, errors, fmt=".-", label=name or "fits")
            # A limit that all share is black, and a parameter's own takes its colour.
            colour = "k" if table["limit"].nunique() == 1 else drawn[0].get_color()
            panel.axhline(own["limit"].iloc[0], color=colour, ls="--", lw=0.8)
        if result.interval:
            panel.axvspan(*result.interval, color=MUTED, alpha=0.3, lw=0)
            panel.axvline(result.dose, color="k", lw=0.8)
        if score in ("coverage", "failed", "rel_bias"):
            percent(panel.yaxis)
        panel.set(xlabel=result.knob, ylabel=heading_of(score))
        panel.legend()
    band = ", and the band is the dose's 95% interval" if result.interval else ""
    return [Picture(figure, f"The doses that were tried. The dashed line is the limit{band}.")]


@styled
def falsification_pictures(result: Falsification) -> list[Picture]:
    """Each mix that was tried, as a line through its doses."""
    if result.table.empty:
        return []
    doses = result.table.drop(columns="verdict")
    knobs = [column.removeprefix("dose_") for column in doses]
    figure, (panel,) = panels(1, height=1.6 + 0.3 * len(knobs))
    floor = doses.where(doses > 0, 1.0).to_numpy().min() / 4  # where "off" is drawn
    for verdict, colour in (("sound", GOOD), ("unclear", MUTED), ("broken", BELIEF)):
        own = doses[result.table["verdict"] == verdict].to_numpy().clip(floor)
        lines = panel.plot(own.T, np.arange(len(knobs)), ".-", color=colour, alpha=0.45, lw=0.6)
        # One entry in the legend for each verdict.
        for line in lines[:1]:
            line.set_label(verdict)
    if result.doses:
        smallest = np.clip(list(result.doses.values()), floor, None)
        panel.plot(smallest, np.arange(len(knobs)), "ko-", label="the smallest mix")
    logarithmic(panel, "x")
    ticks = [tick for tick in (0.001, 0.01, 0.1, 1.0) if tick > 2 * floor]
    panel.set_xticks([floor, *ticks], ["off", *(f"{100 * tick:g}%" for tick in ticks)])
    panel.set_yticks(range(len(knobs)), knobs)
    panel.set(xlabel="dose, as a share of the knob's range")
    panel.invert_yaxis()
    figure.legend(loc="outside lower left", ncols=4)
    shown = "line is one mix" if len(knobs) > 1 else "dot is one dose"
    return [Picture(figure, f"Each {shown} that was tried.")]
