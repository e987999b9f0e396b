"""Pictures of other regimes and other designs."""

import numpy as np

from crimecheck.reporting.discrepancy.axes import along
from crimecheck.reporting.page import Picture
from crimecheck.reporting.style import BELIEF, GOOD, MUTED, NATURE, panels, styled
from crimecheck.studies.design.choose import D_OPTIMAL, ROBUST, Design
from crimecheck.studies.design.transport import Transport

_MOST_SHOWN = 5  # regimes or bars: with the panel of drift, five regimes fill two rows
_MOST_CURVES = 7  # in a panel: the legend of more would cover them
_MARKER_HEIGHTS = (-0.08, -0.18)  # a row for each design, below curves that run from 0 to 1
_COLOURS = {ROBUST: GOOD, D_OPTIMAL: BELIEF}
_LABELS = {ROBUST: "robust", D_OPTIMAL: "D-optimal"}


@styled
def transport_pictures(result: Transport) -> list[Picture]:
    """The error of the prediction in each regime, and how the fitted parameters drift."""
    shown = list(result.curves)[:_MOST_SHOWN]
    # Four panels make a square, and any other number makes rows of three.
    figure, (*axes, drift) = panels(len(shown) + 1, columns=2 if len(shown) == 3 else 3)
    # One scale for all, or a small error would look as bad as a large one.
    for panel in axes[1:]:
        panel.sharey(axes[0])
    for panel, label in zip(axes, shown, strict=True):
        curves = result.curves[label]
        places, order, name = along(curves.x, curves.nature.size)
        noise = curves.noise[order]
        panel.fill_between(places, -noise, noise, color=MUTED, alpha=0.2, lw=0)
        panel.plot(places, (curves.predicted - curves.nature)[order], color=BELIEF)
        panel.axhline(0, color=NATURE, lw=0.8)
        panel.set(title=f"Prediction − nature: {label}", xlabel=name)
    table = result.drift[result.drift["regime"].isin(shown)]
    # Standard errors put unlike parameters on one scale, where the solver gives any.
    column = "drift_in_se" if table["drift_in_se"].notna().any() else "drift"
    for name, own in list(table.groupby("parameter", sort=False))[:_MOST_CURVES]:
        drift.plot(own["regime"], own[column], "o-", label=name)
    drift.set(title="Drift, in standard errors" if column == "drift_in_se" else "Drift")
    drift.tick_params(axis="x", rotation=20)
    drift.legend()
    caption = "The calibrated model's error in each regime, against the noise (grey)."
    return [Picture(figure, caption)]


@styled
def design_pictures(result: Design) -> list[Picture]:
    """Where each design measures, and the error that it predicts."""
    figure, (pool, errors) = panels(2, height=3.2)
    exposure, values = result.exposure, result.pool.values
    flat = np.array(values) if all(map(np.isscalar, values)) else None
    places, order, label = along(flat, len(exposure))
    # Each candidate's place on the axis, by its index in the pool.
    where = np.empty(len(exposure))
    where[order] = places
    for column, colour in (("leverage", NATURE), ("discrepancy", MUTED)):
        shape = (exposure[column] / (exposure[column].max() or 1.0)).to_numpy()
        pool.plot(places, shape[order], color=colour, label=column)
    for height, (design, chosen) in zip(_MARKER_HEIGHTS, result.indices.items(), strict=True):
        heights = [height] * len(chosen)
        pool.plot(where[chosen], heights, "o", color=_COLOURS[design], label=_LABELS[design])
    name = (result.pool.key or label) if label == "x" else "candidate"
    pool.set(title="The candidates, and those chosen", xlabel=name, yticks=[0, 1])
    figure.legend(*pool.get_legend_handles_labels(), loc="outside lower left", ncols=4)
    # Parameters have unlike units, so each is measured by its error in the D-optimal design.
    unit = result.table.loc[D_OPTIMAL, "rmse"].head(_MOST_SHOWN)
    for shift, design in ((-0.2, ROBUST), (0.2, D_OPTIMAL)):
        own, rows = result.table.loc[design].head(_MOST_SHOWN), np.arange(len(unit)) + shift
        errors.barh(rows, own["rmse"] / unit, 0.36, color=_COLOURS[design])
        errors.barh(rows, own["se"] / unit, 0.12, color="k")
    errors.set_yticks(range(len(unit)), unit.index)
    errors.set(title="Predicted RMSE", xlabel="relative to the D-optimal design's")
    errors.invert_yaxis()
    caption = "Curves are scaled to a peak of one. The black bars are the errors from noise alone."
    return [Picture(figure, caption)]
