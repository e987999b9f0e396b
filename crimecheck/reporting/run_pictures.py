"""Pictures of a run's estimates and intervals, and of many runs side by side."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from crimecheck.core.readable import share
from crimecheck.core.types import Array
from crimecheck.reporting.discrepancy.axes import logarithmic, percent
from crimecheck.reporting.page import Picture
from crimecheck.reporting.privacy import shareable
from crimecheck.reporting.sketches import Sketch, Sketches, strokes
from crimecheck.reporting.style import BELIEF, MUTED, NATURE, TWIN, panels, styled
from crimecheck.runner.overview import relative_error, worst_parameter
from crimecheck.runner.result import Run
from crimecheck.scoring.summary import reads_in_percent

_MOST_PARAMETERS = 9  # three rows of three panels
# Past these, a panel has no pixels left to show more dots, lines or bars.
_MOST_POINTS, _MOST_INTERVALS = 5000, 400
_MOST_BINS, _BINS_OF_SKETCH = 60, 25
_BULK = (0.002, 0.998)  # the quantiles beyond which an estimate is drawn at the edge
_FEW_POINTS = 200  # fewer are drawn larger
_INCHES_PER_RUN = 0.22
_LONGEST_LABEL = 40  # characters; the end is kept, since it names the parameter
_COLOURS = {"twin": TWIN, "this run": NATURE}


def _shown(run: Run) -> list[str]:
    """The parameters that are drawn, in their own order. Of too many, those that cover worst."""
    numbers = run.summary.drop(index=list(run.fields))
    worst = numbers["coverage"].sort_values(kind="stable").index[:_MOST_PARAMETERS]
    return [name for name in numbers.index if name in worst]


def _fits(run: Run, name: str) -> dict[str, dict[str, Array]]:
    """One parameter's columns. The twin's come first, so that they lie underneath."""
    runs = {"twin": run.twin, "this run": run}
    return {
        label: one.outcomes.of(name)
        for label, one in runs.items()
        if one and name in one.outcomes.parameters
    }


@styled
def estimate_pictures(run: Run) -> list[Picture]:
    """Each parameter's errors; or, where the truth varies, its estimates against the truth."""
    if not (names := _shown(run)):
        return []
    figure, axes = panels(len(names), height=2.5)
    relative = run.summary.index[reads_in_percent(run.summary)]
    for name, panel in zip(names, axes, strict=True):
        fits = _fits(run, name)
        if np.ptp(fits["this run"]["truth"]):
            _draw_against_truth(panel, fits)
            if run.scenario.is_family and name in run.worst.index:
                worst = run.worst.loc[name, ["truth", "estimate"]]
                panel.plot(*worst, "o", color=BELIEF, mfc="none", ms=10, label="worst member")
        else:
            _draw_errors(panel, fits, in_percent=name in relative)
        panel.set_title(name)
    key = {label: line for a in axes for line, label in zip(*a.get_legend_handles_labels())}  # noqa: B905
    figure.legend(key.values(), key.keys(), loc="outside upper center", ncols=len(key))
    caption = "The estimates against the truth."
    if run.twin:
        caption += " The twin's data come from the solver's own model."
    return [Picture(figure, caption)]


def _reach(values: Array) -> tuple[float, float]:
    """The bulk of the values, and zero."""
    finite = values[np.isfinite(values)]
    low, high = np.quantile(finite, _BULK) if finite.size else (0.0, 0.0)
    low, high = min(low, 0.0), max(high, 0.0)
    margin = 0.05 * (high - low) or 1.0
    return low - margin, high + margin


def _histograms(fits: dict[str, dict[str, Array]], bins: int) -> tuple[Array, dict[str, Array]]:
    """The edges, and by label the counts of the errors. Wild ones pile up at the ends."""
    errors = {label: fit["estimate"] - fit["truth"] for label, fit in fits.items()}
    low, high = _reach(np.concatenate(list(errors.values())))
    edges = np.linspace(low, high, bins + 1)
    return edges, {
        label: np.histogram(error[np.isfinite(error)].clip(low, high), edges)[0]
        for label, error in errors.items()
    }


def _draw_errors(panel: Any, fits: dict[str, dict[str, Array]], *, in_percent: bool) -> None:
    """A histogram of one parameter's errors, over the twin's."""
    bins = min(int(3 * np.sqrt(fits["this run"]["truth"].size)), _MOST_BINS)
    edges, counts = _histograms(fits, bins)
    if in_percent:
        edges = 100 * edges / abs(fits["this run"]["truth"][0])
    for label, count in counts.items():
        panel.stairs(count, edges, fill=True, color=_COLOURS[label], alpha=0.65, label=label)
    panel.axvline(0, color="k", linewidth=1, label="truth")
    panel.set(xlabel="error, in % of the truth" if in_percent else "estimate − truth", yticks=[])
    _few_ticks(panel)


def _draw_against_truth(panel: Any, fits: dict[str, dict[str, Array]]) -> None:
    """A dot for each fit. Those of a faultless solver would lie on the diagonal."""
    truth = fits["this run"]["truth"]
    dots = 5 if truth.size < _FEW_POINTS else 2
    for label, fit in fits.items():
        points = fit["truth"][:_MOST_POINTS], fit["estimate"][:_MOST_POINTS]
        panel.plot(*points, ".", color=_COLOURS[label], markersize=dots, alpha=0.6, label=label)
    ends = [truth.min(), truth.max()]
    panel.plot(ends, ends, color="k", linewidth=1, label="truth")
    panel.set(xlabel="truth", ylabel="estimate")


def error_sketches(run: Run) -> list[Sketches]:
    """The errors as thumbnails, for a run that gets no figure."""
    sketches = []
    for name in [*run.fields, *_shown(run)]:
        edges, counts = _histograms(_fits(run, name), _BINS_OF_SKETCH)
        steps = np.repeat(edges, 2)
        lines = [(steps, np.r_[0, np.repeat(c, 2), 0], _COLOURS[key]) for key, c in counts.items()]
        sketches.append(Sketch(name, strokes(lines, at=0), f"{edges[0]:.2g}", f"{edges[-1]:.2g}"))
    twin = "; pink is the twin" if run.twin else ""
    return [Sketches(sketches, f"The errors of the fits. The grey line is no error{twin}.")]


@styled
def interval_pictures(run: Run) -> list[Picture]:
    """A zip plot for each parameter that has intervals."""
    coverage = run.summary["coverage"]
    if not (names := [name for name in _shown(run) if np.isfinite(coverage[name])]):
        return []
    figure, axes = panels(len(names))
    for name, panel in zip(names, axes, strict=True):
        _draw_zip(panel, run.outcomes.of(name), run.study.level)
        panel.set_title(f"{name}: {share(coverage[name])} cover")
    axes[0].set_ylabel("replicates, from best to worst (%)")
    caption = (
        "Zip plot: each line is an interval, less the truth. Orange ones miss. With honest "
        "intervals, only those above the dashed line would."
    )
    return [Picture(figure, caption)]


def _draw_zip(panel: Any, columns: dict[str, Array], level: float) -> None:
    """The intervals, stacked from the best centred to the worst miss."""
    known = ~np.isnan(columns["covered"])
    estimate, lower, upper = (
        (columns[part] - columns["truth"])[known] for part in ("estimate", "lower", "upper")
    )
    covered = columns["covered"][known] == 1
    with np.errstate(all="ignore"):  # how far the truth lies towards the interval's end
        strain = np.nan_to_num(estimate / (estimate - np.where(estimate > 0, lower, upper)))
    order = np.lexsort((strain, ~covered))
    # Of too many, an even sample of that order keeps the share that miss.
    shown = order[np.linspace(0, order.size - 1, min(order.size, _MOST_INTERVALS)).astype(int)]
    low, high = _reach(np.r_[lower, upper])
    heights = (np.arange(shown.size) + 0.5) * 100 / shown.size
    ends = lower[shown].clip(low, high), upper[shown].clip(low, high)
    colours = np.where(covered[shown], NATURE, BELIEF)
    panel.hlines(heights, *ends, colors=colours, linewidth=min(150 / shown.size, 2))
    panel.axvline(0, color="k", linewidth=1)
    panel.axhline(100 * level, color="k", linewidth=0.8, linestyle="--")
    panel.set(xlim=(low, high), ylim=(0, 100), xlabel="interval − truth")
    _few_ticks(panel)


def _few_ticks(panel: Any) -> None:
    panel.locator_params(axis="x", nbins=5)
    panel.ticklabel_format(axis="x", scilimits=(-2, 4))


@styled
def overview_picture(runs: Sequence[Run]) -> Picture:
    """A row for each run: its worst parameter's coverage and error, beside the twin's."""
    names = [worst_parameter(run.summary) for run in runs]
    rows = np.arange(len(runs))
    figure = Figure(figsize=(9, 1.1 + _INCHES_PER_RUN * len(runs)), layout="constrained")
    covers = any(run.summary["coverage"].notna().any() for run in runs)
    axes = figure.subplots(1, 1 + covers, squeeze=False)[0]
    error = axes[-1]
    for label, side in (("twin", [run.twin for run in runs]), ("this run", runs)):
        scores = np.array([_worst_scores(one, name) for one, name in zip(side, names, strict=True)])
        if np.isfinite(scores).any():
            style = {"color": _COLOURS[label], "ms": 8 if label == "twin" else 5}
            errors = np.where(scores[:, 1] > 0, 100 * scores[:, 1], np.nan)
            error.plot(errors, rows, "o", label=label, **style)
            if covers:
                axes[0].plot(scores[:, 0], rows, "o", **style)
    caption = "Each scenario's worst parameter."
    if covers:
        axes[0].axvline(runs[0].study.level, color="k", linewidth=0.8, linestyle="--")
        axes[0].set(xlim=(-0.03, 1.03), xlabel="coverage")
        percent(axes[0].xaxis)
        caption += " Intervals should cover as the dashed line does."
    error.set(xlabel="rms error (%)", yticks=[])
    labels = [f"{run.scenario.name}: {name}" for run, name in zip(runs, names, strict=True)]
    axes[0].set_yticks(rows, [shareable(label)[-_LONGEST_LABEL:] for label in labels])
    if any(np.isfinite(line.get_xdata()).any() for line in error.lines):
        logarithmic(error, "x")
    for panel in axes:
        panel.set_ylim(len(runs) - 0.5, -0.5)
        across = panel.get_yaxis_transform()
        panel.hlines(rows, 0, 1, transform=across, color=MUTED, linewidth=0.3, zorder=0)
    if len(error.lines) > 1:
        figure.legend(loc="outside upper center", ncols=2)
    return Picture(figure, caption)


def _worst_scores(run: Run | None, name: str) -> tuple[float, float]:
    """One parameter's coverage and relative error, or NaN where there is no such run or row."""
    if run is None or name not in run.summary.index:
        return np.nan, np.nan
    return run.summary.at[name, "coverage"], relative_error(run.summary)[name]
