"""Pictures of why a solver is wrong: anatomy, detectability, refinement and the error budget.

The colours keep their meanings. Orange is the solver's belief and the bias that comes of it, blue
is nature and what the residuals show of it, and grey is noise.
"""

from typing import Any

import numpy as np

from crimecheck.discrepancy.anatomy import Anatomy
from crimecheck.reporting.discrepancy.axes import MOST_PANELS, along, logarithmic, percent
from crimecheck.reporting.field_views import views_of
from crimecheck.reporting.fields import curve_axis, geometry_of, paint_field
from crimecheck.reporting.page import Picture
from crimecheck.reporting.style import BELIEF, GOOD, MUTED, NATURE, panels, styled
from crimecheck.studies.causes.detectability import Detectability
from crimecheck.studies.causes.error_budget import CAUSES, ErrorBudget
from crimecheck.studies.causes.refine import Refinement

_MOST_CURVES = 6  # in a panel: the legend of more would cover them
_MOST_ROWS = 4  # of panels: the table below the picture has every parameter
_MOST_BARS = 2 * MOST_PANELS  # more names would overlap
_LOG_MARGIN = 1.2  # the factor of room beyond the coarsest and the finest resolution


@styled
def anatomy_pictures(result: Anatomy) -> list[Picture]:
    """The discrepancy against the noise, and the bias that it causes."""
    local = result.local
    figure, (left, right) = panels(2)
    places, order, label = along(local.study.scenario.x, local.data.size)
    noise = np.sqrt(local.noise.variance)[order]
    left.fill_between(places, -noise, noise, color=MUTED, alpha=0.2, lw=0, label="noise")
    left.plot(places, local.delta[order], color="k", lw=1, label="discrepancy")
    if result.split:
        absorbed = result.absorbed_part
        left.plot(places, absorbed[order], color=BELIEF, label=f"absorbed ({result.absorbed:.3g})")
        visible = (local.delta - absorbed)[order]
        left.plot(places, visible, "--", color=NATURE, label=f"visible ({result.visible:.3g})")
    left.set(xlabel=label, title="Generator − model")
    figure.legend(*left.get_legend_handles_labels(), loc="outside lower left", ncols=4)
    fields = [name for name, bias in result.bias.items() if np.ndim(bias)]
    if fields and not result.split:
        _draw_field(right, result, fields[0])
        return [Picture(figure, "The discrepancy, and the solver's answer to noise-free data.")]
    table = result.table.head(_MOST_BARS)
    # Parameters have unlike units, so each bias is measured by its spread, or else by its truth.
    noisy = (table["spread"] > 0).any()
    sizes = table["bias"] / (table["spread"] if noisy else table["truth"].abs())
    right.barh(table.index, sizes.replace([np.inf, -np.inf], np.nan), 0.5, color=BELIEF)
    if noisy:
        right.axvspan(-1, 1, color=MUTED, alpha=0.2, lw=0, zorder=0)
    right.axvline(0, color="k", lw=0.6)
    right.set(
        title="Bias", xlabel="in standard deviations of the estimate" if noisy else "relative"
    )
    right.invert_yaxis()
    caption = "The absorbed part becomes bias and leaves no residual. Only the visible part shows."
    return [Picture(figure, caption)]


def _draw_field(panel: Any, result: Anatomy, name: str) -> None:
    """A field's bias: a curve beside its truth, or anything else as a map of the difference."""
    truth, bias = (np.asarray(part[name]) for part in (result.local.fit.truth, result.bias))
    geometry = geometry_of(result.local.study.scenario, name, bias.shape)
    if axis := curve_axis(geometry, bias):
        order = np.argsort(axis[0], kind="stable")
        places, answer = axis[0][order], np.ravel(result.pseudo_true[name])[order]
        panel.plot(places, truth.ravel()[order], color=NATURE, label="truth")
        panel.plot(places, answer, color=BELIEF, label="from noise-free data")
        panel.set(title=name, xlabel=axis[1])
        panel.legend()
        return
    # Limits that are symmetric about zero make white mean no bias.
    view, reach = views_of(geometry, truth)[0], np.abs(bias).max() or 1.0
    if painted := paint_field(panel, view, bias, "RdBu_r", (-reach, reach)):
        panel.figure.colorbar(painted)
    panel.set_title(f"Bias of {name}" + (f", at {view.label}" if view.label else ""))


@styled
def detectability_pictures(result: Detectability) -> list[Picture]:
    """How often intervals miss, beside how often each check objects."""
    figure, axes = panels(1 if result.inflation.empty else 2, height=3.2)
    checks, missed = result.checks, 1 - result.parameters["coverage"].dropna().head(MOST_PANELS)
    labels = [*(f"{name} is missed" for name in missed.index), *checks.index]
    colours = [BELIEF] * len(missed) + [NATURE] * len(checks)
    bars, rows = axes[0], np.arange(len(labels))
    bars.barh(rows, [*missed, *checks["detected"]], 0.6, color=colours, tick_label=labels)
    # What each bar would be if the model were right.
    usual = [1 - result.level] * len(missed) + list(checks["false_alarms"])
    bars.plot(usual, rows, "|", color="k", ms=12, label="with nothing wrong")
    bars.set(xlim=(0, 1), title="Misses (orange) and alarms (blue)", xlabel="share of fits")
    bars.invert_yaxis()
    # Inside the panel, the legend's tick would be read as one more measurement.
    figure.legend(*bars.get_legend_handles_labels(), loc="outside lower left")
    percent(bars.xaxis)
    # There is a second panel only if the noise was inflated.
    for panel in axes[1:]:
        for name, own in list(result.inflation.groupby("parameter", sort=False))[:_MOST_CURVES]:
            panel.plot(own["factor"], own["coverage"], ".-", label=f"coverage of {name}")
        panel.plot(own["factor"], own["chi_square_detected"], "k--", label="χ² alarms")
        panel.axhline(result.level, color=MUTED, lw=0.8)
        panel.set(xlabel="factor on the noise's standard deviation", title="Inflating the noise")
        logarithmic(panel, "x")
        percent(panel.yaxis)
        panel.legend()
    caption = (
        "A long orange bar above short blue ones is a fit that looks good and is wrong. Inflating "
        "the noise widens the intervals and silences χ², but leaves the bias."
    )
    return [Picture(figure, caption)]


@styled
def refinement_pictures(result: Refinement) -> list[Picture]:
    """A row for each parameter: its estimate, and its numerical bias, against resolution."""
    names = list(result.summary.index[:_MOST_ROWS])
    figure, axes = panels(2 * len(names), columns=2, height=2.4)
    for name, left, right in zip(names, axes[::2], axes[1::2], strict=True):
        own, row = result.table[result.table["parameter"] == name], result.summary.loc[name]
        left.plot(own["resolution"], own["estimate"], "o-", color=BELIEF)
        left.axhline(row["limit"] - row["remaining"], color=NATURE, label="truth")
        left.axhline(row["limit"], color="k", ls="--", lw=0.8, label="limit")
        left.set(title=f"{name}, from noise-free data", xlabel=result.ladder.knob)
        left.legend()
        errors = own["numerical"].abs()
        # An error of zero has no place on a logarithmic axis.
        right.plot(own["resolution"], errors.where(errors > 0), "o-", color=BELIEF)
        if row["se"] > 0:
            allowed = f"{100 * result.share:g}% of the standard error"
            right.axhline(result.share * row["se"], color=GOOD, label=allowed)
            right.legend()
        order = f", order {row['order']:.2g}" if np.isfinite(row["order"]) else ""
        right.set(title=f"Numerical bias{order}", xlabel=result.ladder.knob, xlim=left.get_xlim())
        coarsest, finest = own["resolution"].min(), own["resolution"].max()
        for panel in (left, right):
            panel.set_xlim(coarsest / _LOG_MARGIN, finest * _LOG_MARGIN)
            logarithmic(panel, "x")
        if (errors > 0).any():
            logarithmic(right, "y")
    return [Picture(figure, "The inferred parameters, and their distance from the limit.")]


@styled
def budget_pictures(result: ErrorBudget) -> list[Picture]:
    """A panel for each parameter, with a bar for each cause of its error."""
    table = result.table.head(MOST_PANELS)
    figure, axes = panels(len(table), height=2.2)
    for panel, (name, row) in zip(axes, table.iterrows(), strict=True):
        parts = row[list(CAUSES)].dropna()
        errors = [np.nan_to_num(row.get(f"{cause}_mcse", 0.0)) for cause in parts.index]
        # The first cause is noise, and the rest are parts of the bias.
        colours = [MUTED] + [BELIEF] * (len(parts) - 1)
        panel.barh(parts.index, parts, 0.6, xerr=errors, color=colours)
        panel.axvline(0, color="k", lw=0.6)
        panel.set(title=name)
        panel.locator_params(axis="x", nbins=4)
        panel.invert_yaxis()
    caption = "The orange parts add up to the bias. Noise is a standard deviation."
    return [Picture(figure, caption)]
