"""Fields as pictures: the truth, a reconstruction and its error, beside the twin's."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.field_geometry import FieldGrid, Geometry, read_geometries
from crimecheck.core.layout import row_of
from crimecheck.core.types import Array
from crimecheck.reporting.field_views import View, centres, views_of
from crimecheck.reporting.page import Picture
from crimecheck.reporting.style import BELIEF, MUTED, NATURE, TWIN, panels, styled
from crimecheck.runner.result import Run

_HONEST, _CRIME = "this run", "twin"
_MOST_MARKED = 32  # points of a curve that get a dot each
_INCHES_PER_ROW, _INCHES_AROUND = 2.0, 0.9
_UNSCORED = "#e3e7eb"  # the background, which shows where a field has no value


class Reconstruction(NamedTuple):
    """One fit of a field, with its interval, and the rms error of all fits where that is shown."""

    truth: Array
    estimate: Array
    lower: Array
    upper: Array
    rmse: Array | None = None

    def within(self, scored: Array) -> "Reconstruction":
        """With NaN wherever the field is not scored."""
        parts: list[Any] = [None if a is None else np.where(scored, a, np.nan) for a in self]
        return Reconstruction(*parts)


@styled
def field_pictures(run: Run) -> list[Picture]:
    """One picture for each field of the run: curves in one dimension, and images in more."""
    pictures = []
    for name, field in run.fields.items():
        runs = {_HONEST: field}
        if run.twin and name in run.twin.fields:
            runs[_CRIME] = run.twin.fields[name]
        fits = {label: Reconstruction(**one.example, rmse=one.rmse) for label, one in runs.items()}
        figure, how = _draw(run, name, fits)
        twin = " The twin's data come from the solver's own model." if _CRIME in runs else ""
        caption = f"One reconstruction of {name}, and the error at each point over all replicates."
        pictures.append(Picture(figure, caption + how + twin))
    return pictures


@styled
def worst_member_pictures(run: Run) -> list[Picture]:
    """For a family of truths, the member of each field that came back worst."""
    if not run.scenario.is_family:
        return []
    pictures, members = [], run.scenario.members
    for name in [name for name in run.fields if name in run.worst.index]:
        member, replicates = int(run.worst.at[name, "member"]), run.outcomes.replicate
        own = np.flatnonzero((replicates % members if members else replicates) == member)
        row = own[np.nanargmax(run.outcomes.of(name)["estimate"][own])]
        if fit := _reconstruction(run, name, int(row)):
            label = f"{'member' if members else 'replicate'} {member}"
            figure, how = _draw(run, name, {label: fit})
            pictures.append(Picture(figure, f"The worst {name} of the family: {label}.{how}"))
    return pictures


def _reconstruction(run: Run, name: str, row: int) -> Reconstruction | None:
    """As the run kept it, or else from one more fit. None if that cannot be made."""
    replicate = int(run.outcomes.replicate[row])
    try:
        truth = run.study.replicates.targets(replicate, replicate + 1).get(name)
        if truth is None:  # a derived field
            return None
        if name in run.outcomes.kept:
            estimate = run.outcomes.kept[name][row]
        else:
            data = row_of(run.study.replicates.take(replicate, replicate + 1).data, 0)
            estimate = np.asarray(run.study.fitter.estimate(data, replicate).value[name])
    except CrimecheckError:
        return None
    missing = np.full(truth[0].shape, np.nan)
    return Reconstruction(truth[0], estimate.reshape(missing.shape), missing, missing)


def geometry_of(scenario: Any, name: str, shape: tuple[int, ...]) -> Geometry | None:
    """Where the values of one field lie, if the scenario says."""
    if name not in scenario.geometry:
        return None
    return read_geometries({name: scenario.geometry[name]}, {name: shape})[name]


def curve_axis(geometry: Geometry | None, values: Array) -> tuple[Array, str] | None:
    """The places along a field of one dimension, and their label. None for any other field."""
    if geometry is None and np.squeeze(values).ndim <= 1:
        return np.arange(values.size), "index"
    if isinstance(geometry, FieldGrid) and len(geometry.shape) == 1:
        return centres(geometry, 0), geometry.labels[0]
    return None


def _draw(run: Run, name: str, fits: dict[str, Reconstruction]) -> tuple[Figure, str]:
    """The figure, and what its caption must add."""
    truth = next(iter(fits.values())).truth
    scored = np.asarray(run.scenario.weights.get(name, 1)) > 0
    fits = {label: fit.within(scored) for label, fit in fits.items()}
    geometry = geometry_of(run.scenario, name, truth.shape)
    if axis := curve_axis(geometry, truth):
        has_band = any(np.isfinite(fit.lower).any() for fit in fits.values())
        return _curves(name, fits, *axis), " The band is its interval." if has_band else ""
    views = views_of(geometry, truth)
    if len(views) > 1:
        how = " The slices are those in which the truth varies most."
    else:
        how = " Row 0 is at the top." if geometry is None else ""
    return _images(name, fits, views), how


def _curves(name: str, fits: dict[str, Reconstruction], places: Array, axis: str) -> Figure:
    """A panel for each fit with its band, on one scale, and a last one for the rms errors."""
    order = np.argsort(places, kind="stable")
    has_rmse = all(fit.rmse is not None for fit in fits.values())
    figure, axes = panels(len(fits) + has_rmse)
    across, marker = places[order], "." if places.size <= _MOST_MARKED else ""
    for panel, (label, fit) in zip(axes, fits.items(), strict=False):
        truth, estimate, lower, upper = (np.ravel(part)[order] for part in fit[:4])
        colour = TWIN if label == _CRIME else BELIEF
        panel.fill_between(across, lower, upper, color=colour, alpha=0.25, linewidth=0)
        panel.plot(across, truth, color=NATURE, marker=marker, label="truth")
        panel.plot(across, estimate, color=colour, marker=marker, lw=1, label="reconstruction")
        panel.set_title(f"{name}: {label}")
        if fit.rmse is not None:
            axes[-1].plot(across, np.ravel(fit.rmse)[order], c=colour, marker=marker, label=label)
    _share_heights(axes[: len(fits)])
    if has_rmse:
        axes[-1].set(title="rms error", ylim=(0, None))
    for panel in axes:
        panel.set_xlabel(axis)
        panel.legend()
    return figure


def _images(name: str, fits: dict[str, Reconstruction], views: list[View]) -> Figure:
    """A row for each view of each fit. A column has one scale, so that rows can be compared."""
    truths = [fit.truth for fit in fits.values()]
    estimates = [fit.estimate for fit in fits.values()]
    errors = list(np.subtract(estimates, truths))
    spreads = [fit.rmse for fit in fits.values() if fit.rmse is not None]
    values = _extremes(truths + estimates)
    largest = _extremes([*np.abs(errors), *spreads])[1] or 1.0
    columns = {
        "truth": (truths, "viridis", values),
        "reconstruction": (estimates, "viridis", values),
        "its error": (errors, "RdBu_r", (-largest, largest)),
    }
    if spreads:
        columns["rms error"] = (spreads, "Reds", (0.0, largest))
    rows = [(index, label, view) for view in views for index, label in enumerate(fits)]
    figure, flat = panels(len(columns) * len(rows), columns=len(columns))
    figure.set_figheight(_INCHES_AROUND + _INCHES_PER_ROW * len(rows))
    figure.set_layout_engine("compressed")  # the layout that allows for panels of a fixed shape
    grid = np.reshape(flat, (len(rows), len(columns)))
    for column, (title, (fields, colours, limits)) in zip(grid.T, columns.items(), strict=True):
        painted = [
            paint_field(panel, view, fields[index], colours, limits)
            for panel, (index, _, view) in zip(column, rows, strict=True)
        ]
        column[0].set_title(title)
        if painted[0] is not None:
            bar = figure.colorbar(painted[0], ax=list(column), location="bottom", shrink=0.85)
            bar.ax.locator_params(nbins=3)
    for row, (_, label, view) in zip(grid, rows, strict=True):
        lines = [f"{name}: {label}", view.label, row[0].get_ylabel()]
        row[0].set_ylabel("\n".join(filter(None, lines)))
        for panel in row[1:]:
            panel.set_ylabel("")
    return figure


def paint_field(
    panel: Any, view: View, values: Array, colours: str, limits: tuple[float, float]
) -> Any:
    """Paint one view on a given scale. Returns what a colour bar can be made from, or None."""
    view.paint(panel, values)
    painted = [part for part in (*panel.images, *panel.collections) if part.get_array() is not None]
    for part in painted:
        part.set(cmap=colours, clim=limits)
    if painted:
        panel.set_facecolor(_UNSCORED)
        panel.spines[:].set(visible=True, color=MUTED)
    return painted[0] if painted else None


def _share_heights(axes: list[Any]) -> None:
    """Give the panels one vertical scale, wide enough for all."""
    limits = _extremes([panel.get_ylim() for panel in axes])
    for panel in axes:
        panel.set_ylim(limits)


def _extremes(arrays: Any) -> tuple[float, float]:
    """The least and the greatest finite value, or 0 and 1 if there is none."""
    finite = np.ravel(arrays)[np.isfinite(np.ravel(arrays))]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
