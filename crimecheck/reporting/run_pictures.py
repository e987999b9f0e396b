"""Pictures of a run: the data and both models, δ, the estimates, and their intervals."""

import contextlib
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.layout import DataLayout, outputs, row_of
from crimecheck.core.types import Array, Data
from crimecheck.execution.replicates import model_arguments
from crimecheck.noise.combined import covariance_of
from crimecheck.reporting.page import Picture
from crimecheck.reporting.style import BELIEF, MUTED, NATURE, TWIN, panels, styled
from crimecheck.runner.result import Run

_MOST_OUTPUTS, _MOST_PARAMETERS, _MOST_POINTS, _MOST_INTERVALS = 4, 9, 5000, 400


def _modelled(run: Run) -> Data | None:
    nuisance = run.twin.study.twin if run.twin else None
    with contextlib.suppress(CrimecheckError):  # no model, or none that works without a fit
        return run.scenario.predict(
            model_arguments(run.scenario, run.study.first.target, nuisance or {})
        )
    return None


@styled
def data_pictures(run: Run) -> list[Picture]:
    if run.study.is_irregular or run.study.is_random:
        return []  # no one curve stands for a random simulator's data
    clean, modelled = run.study.first.clean, _modelled(run)
    layout = DataLayout.of(clean)
    noisy = row_of(run.study.replicates.take(0, 1).data, 0)
    sigma = layout.unflatten(np.sqrt(covariance_of(run.scenario.noise, clean).variance))
    series: list[tuple[str, list[Any]]] = []
    for name in layout.shapes:
        parts = {"real part": np.real, "imaginary part": np.imag}
        for label, part in parts.items() if name in layout.complex_outputs else [("", np.real)]:
            arrays: list[Any] = [
                None if each is None else part(outputs(each)[name])
                for each in (noisy, clean, modelled, sigma)
            ]
            series.append((", ".join(str(word) for word in (name, label) if word), arrays))
    series, columns = series[:_MOST_OUTPUTS], 1 if modelled is None else 2
    figure, axes = panels(columns * len(series), columns=columns)
    for row, (label, arrays) in enumerate(series):
        mine = axes[columns * row : columns * (row + 1)]
        is_image = np.ndim(arrays[0]) == 2 and min(np.shape(arrays[0])) > 7
        (_draw_images if is_image else _draw_curves)(mine, run.scenario.x, *arrays)
        for panel, title in zip(mine, ["data", "δ = generator − model"], strict=False):
            panel.set_title(f"{title} ({label})" if label else title)
    caption = "The first replicate's data, and the generator at the truth."
    if modelled is not None:
        caption = (
            "The first replicate's data with both models at the truth, and their difference δ. "
            "A δ that hides in the noise at every point can still add up to a large bias."
        )
    return [Picture(figure, caption)]


def _draw_curves(
    axes: list[Any], x: Any, noisy: Array, clean: Array, modelled: Any, sigma: Array
) -> None:
    usable = isinstance(x, np.ndarray) and x.shape == (clean.size,) and x.dtype.kind in "iuf"
    across = x if usable else np.arange(clean.size)
    shown = np.argsort(across, kind="stable")[:: -(-clean.size // _MOST_POINTS)]
    across, noisy, clean, sigma = (np.ravel(each)[shown] for each in (across, noisy, clean, sigma))
    marker = "_" if clean.size < 4 else None
    axes[0].plot(
        across, noisy, ".", color=MUTED, markersize=3 if clean.size > 100 else 6, label="data"
    )
    axes[0].plot(across, clean, color=NATURE, marker=marker, label="generator")
    if modelled is not None:
        modelled = np.ravel(modelled)[shown]
        axes[0].plot(across, modelled, "--", color=BELIEF, marker=marker, label="solver's model")
        axes[1].fill_between(
            across, -sigma, sigma, color=MUTED, alpha=0.25, linewidth=0, label="noise, ±1 sd"
        )
        axes[1].plot(across, clean - modelled, color=NATURE, marker=marker, label="δ")
    for panel in axes:
        panel.set_xlabel("x" if usable else "index")
        panel.legend()


def _draw_images(
    axes: list[Any], x: Any, noisy: Array, clean: Array, modelled: Any, sigma: Array
) -> None:
    axes[0].figure.colorbar(axes[0].imshow(noisy, aspect="auto"), ax=axes[0])
    if modelled is not None:
        reach = np.abs(clean - modelled).max() or sigma.max() or 1.0
        image = axes[1].imshow(
            clean - modelled, aspect="auto", cmap="RdBu_r", vmin=-reach, vmax=reach
        )
        axes[1].figure.colorbar(image, ax=axes[1])


@styled
def estimate_pictures(run: Run) -> list[Picture]:
    names = [name for name in run.outcomes.parameters if name not in run.fields][:_MOST_PARAMETERS]
    if not names:
        return []
    figure, axes = panels(len(names), height=2.5)
    for name, panel in zip(names, axes, strict=True):
        twin = run.twin.outcomes if run.twin and name in run.twin.outcomes.parameters else None
        _draw_estimates(panel, run.outcomes.of(name), twin.of(name) if twin else None)
        panel.set_title(name)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    pictures = [Picture(figure, "The estimates against the truth. Wild ones pile up at the edges.")]
    if covered := [name for name in names if np.isfinite(run.summary.at[name, "coverage"])]:
        figure, axes = panels(len(covered))
        for name, panel in zip(covered, axes, strict=True):
            _draw_zip(panel, run.outcomes.of(name), run.study.level)
            panel.set_title(f"{name}: {run.summary.at[name, 'coverage']:.1%} cover")
        axes[0].set_ylabel("replicates, from best to worst (%)")
        caption = (
            "Zip plot: each line is an interval, less the truth. Orange ones miss. With honest "
            "intervals, only those above the dashed line would."
        )
        pictures.append(Picture(figure, caption))
    return pictures


def _reach(values: Array) -> tuple[float, float]:
    """The bulk of the values, and zero."""
    finite = values[np.isfinite(values)]
    low, high = np.quantile(finite, [0.002, 0.998]) if finite.size else (0.0, 0.0)
    low, high = min(low, 0.0), max(high, 0.0)
    margin = 0.05 * (high - low) or 1.0
    return low - margin, high + margin


def _draw_estimates(panel: Any, columns: dict[str, Array], twin: dict[str, Array] | None) -> None:
    runs = [("twin", TWIN, twin)] if twin else []
    runs.append(("scenario", NATURE, columns))
    truth = columns["truth"]
    if np.ptp(truth):
        for label, colour, each in runs:
            points = each["truth"][:_MOST_POINTS], each["estimate"][:_MOST_POINTS]
            panel.plot(*points, ".", color=colour, markersize=2, alpha=0.6, label=label)
        panel.plot(*[[truth.min(), truth.max()]] * 2, color="k", linewidth=1, label="truth")
        panel.set(xlabel="truth", ylabel="estimate")
        return
    errors = [each["estimate"] - each["truth"] for _, _, each in runs]
    low, high = _reach(np.concatenate(errors))
    for (label, colour, _), error in zip(runs, errors, strict=True):
        clipped = error[np.isfinite(error)].clip(low, high)
        panel.hist(clipped, np.linspace(low, high, 61), color=colour, alpha=0.65, label=label)
    panel.axvline(0, color="k", linewidth=1, label="truth")
    panel.set(xlabel="estimate − truth", yticks=[])
    _few_ticks(panel)


def _draw_zip(panel: Any, columns: dict[str, Array], level: float) -> None:
    known = ~np.isnan(columns["covered"])
    estimate, lower, upper = (
        columns[c][known] - columns["truth"][known] for c in ("estimate", "lower", "upper")
    )
    with np.errstate(all="ignore"):  # how far the truth lies towards the interval's end
        strain = np.nan_to_num(
            estimate / np.where(estimate > 0, estimate - lower, estimate - upper)
        )
    order = np.lexsort((strain, columns["covered"][known] == 0))
    shown = order[np.linspace(0, order.size - 1, min(order.size, _MOST_INTERVALS)).astype(int)]
    low, high = _reach(np.r_[lower, upper])
    colours = np.where(columns["covered"][known][shown] == 1, NATURE, BELIEF)
    heights = (np.arange(shown.size) + 0.5) * 100 / shown.size
    ends = lower[shown].clip(low, high), upper[shown].clip(low, high)
    panel.hlines(heights, *ends, colors=colours, linewidth=min(150 / shown.size, 2))
    panel.axvline(0, color="k", linewidth=1)
    panel.axhline(100 * level, color="k", linewidth=0.8, linestyle="--")
    panel.set(xlim=(low, high), ylim=(0, 100), xlabel="interval − truth")
    _few_ticks(panel)


def _few_ticks(panel: Any) -> None:
    panel.locator_params(axis="x", nbins=5)
    panel.ticklabel_format(axis="x", scilimits=(-2, 4))
