"""Pictures of a run's data: what nature makes, beside what the solver's model expects."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.layout import DataLayout, numbers_in, outputs, row_of
from crimecheck.core.types import Array, Data
from crimecheck.execution.simulation import model_arguments
from crimecheck.noise.combined import covariance_of
from crimecheck.reporting.discrepancy.axes import along
from crimecheck.reporting.page import Picture
from crimecheck.reporting.style import BELIEF, MUTED, NATURE, panels, styled
from crimecheck.runner.result import Run

_MOST_OUTPUTS = 4  # a row of panels each
_MOST_POINTS = 5000  # longer data are thinned, since a panel could show no more
_SMALLEST_IMAGE = 8  # an array with a shorter side is a few curves
_SHORTEST_CURVE = 4  # fewer points get a mark each, or a lone one would not show
_MANY_POINTS = 100  # more are drawn smaller
# Of a random simulator: enough to show a shape, and never more than the run itself paid for.
_MOST_DRAWS, _BINS = 40, 30
_SIDES = (("generator", NATURE), ("solver's model", BELIEF))


class Output(NamedTuple):
    """One real array of the data: with noise, without, as modelled, and the noise's size."""

    noisy: Array
    clean: Array
    modelled: Array | None
    sigma: Array


@styled
def data_pictures(run: Run) -> list[Picture]:
    """The first replicate beside both models; for a random simulator, many draws of each."""
    if run.study.is_irregular or run.study.is_random:
        return _random_pictures(run)
    parts = list(_outputs_of(run).items())[:_MOST_OUTPUTS]
    columns = 1 if parts[0][1].modelled is None else 2
    figure, axes = panels(columns * len(parts), columns=columns)
    for row, (label, output) in zip(np.reshape(axes, (-1, columns)), parts, strict=True):
        if output.noisy.ndim == 2 and min(output.noisy.shape) >= _SMALLEST_IMAGE:
            _draw_images(row, output)
        else:
            _draw_curves(row, run.scenario.x, output)
        for panel, title in zip(row, ["data", "δ = generator − model"], strict=False):
            panel.set_title(f"{title} ({label})" if label else title)
    if columns == 1:
        return [Picture(figure, "The first replicate's data, and the generator at the truth.")]
    caption = (
        "The first replicate's data with both models at the truth, and their difference δ. "
        "A δ that hides in the noise at every point can still add up to a large bias."
    )
    return [Picture(figure, caption)]


def _nuisance(run: Run) -> dict[str, Any]:
    """The model's other parameters, as the twin had them."""
    return (run.twin.study.twin if run.twin else None) or {}


def _outputs_of(run: Run) -> dict[str, Output]:
    """By label. A complex output gives two."""
    clean, modelled = run.study.first.clean, None
    layout = DataLayout.of(clean)
    with contextlib.suppress(CrimecheckError):  # no model, or none that works without a fit
        arguments = model_arguments(run.scenario, run.study.first.target, _nuisance(run))
        predicted = run.scenario.predict(arguments)
        modelled = predicted if DataLayout.of(predicted).shapes == layout.shapes else None
    noisy = row_of(run.study.replicates.take(0, 1).data, 0)
    sigma = layout.unflatten(np.sqrt(covariance_of(run.scenario.noise, clean).variance))
    found = {}
    for name in layout.shapes:
        parts = {"real part": np.real, "imaginary part": np.imag}
        for label, part in parts.items() if name in layout.complex_outputs else [("", np.real)]:
            found[", ".join(str(word) for word in (name, label) if word)] = Output._make(
                None if data is None else np.asarray(part(outputs(data)[name]), dtype=float)
                for data in (noisy, clean, modelled, sigma)
            )
    return found


def _draw_curves(axes: Any, x: Any, output: Output) -> None:
    """The data with both models, and then their difference against the noise."""
    size = output.clean.size
    across, order, label = along(x, size)
    step = -(-size // _MOST_POINTS)
    across, shown = across[::step], order[::step]
    noisy, clean, sigma = (np.ravel(a)[shown] for a in (output.noisy, output.clean, output.sigma))
    marker, dots = "_" if size < _SHORTEST_CURVE else None, 3 if size > _MANY_POINTS else 6
    axes[0].plot(across, noisy, ".", color=MUTED, markersize=dots, label="data")
    axes[0].plot(across, clean, color=NATURE, marker=marker, label="generator")
    if output.modelled is not None:
        modelled = np.ravel(output.modelled)[shown]
        axes[0].plot(across, modelled, "--", color=BELIEF, marker=marker, label="solver's model")
        axes[1].fill_between(across, -sigma, sigma, fc=MUTED, alpha=0.25, label="noise, ±1 sd")
        axes[1].plot(across, clean - modelled, color=NATURE, marker=marker, label="δ")
    for panel in axes:
        panel.set_xlabel(label)
        panel.legend()


def _draw_images(axes: Any, output: Output) -> None:
    """The data as an image, and then the difference of the models, white where they agree."""
    axes[0].figure.colorbar(axes[0].imshow(output.noisy, aspect="auto"), ax=axes[0])
    if output.modelled is not None:
        delta = output.clean - output.modelled
        reach = np.abs(delta).max() or output.sigma.max() or 1.0
        image = axes[1].imshow(delta, aspect="auto", cmap="RdBu_r", vmin=-reach, vmax=reach)
        axes[1].figure.colorbar(image, ax=axes[1])


def _random_pictures(run: Run) -> list[Picture]:
    """No one curve stands for such data, so their distributions are drawn."""
    count = min(_MOST_DRAWS, run.outcomes.attempted)
    sides = [run.study.draws(count if run.study.is_random else 1)]
    if run.scenario.model is not None:
        with contextlib.suppress(CrimecheckError):
            sides.append(run.study.draws(count, model=True, nuisance=_nuisance(run)))
    tables = [[_columns(draw) for draw in draws] for draws in sides if draws]
    charts = []
    for name in list(tables[0][0] if tables else ())[:_MOST_OUTPUTS]:
        columns = [[draw[name] for draw in draws if name in draw] for draws in tables]
        if all(columns):
            charts += _charts(name, columns, run.scenario.x)
    if not charts:
        return []
    figure, axes = panels(len(charts), columns=2 if len(charts) % 3 else 3, height=2.5)
    for panel, (title, draw, arguments) in zip(axes, charts, strict=True):
        draw(panel, *arguments)
        panel.set_title(title)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    caption = f"What {len(sides[0]):,} simulations at the first truth hold, before any added noise."
    return [Picture(figure, caption)]


def _columns(data: Data) -> dict[str, Array]:
    """The numbers of one data set, gaps included, by output or by column."""
    is_table = hasattr(data, "columns")
    parts = dict(data.items()) if is_table or isinstance(data, Mapping) else {"data": data}
    return {str(name): numbers_in(part, finite=False) for name, part in parts.items()}


def _charts(name: str, sides: list[list[Array]], x: Any) -> list[tuple[str, Any, tuple[Any, ...]]]:
    """For one output: a title, a way to draw, and its arguments. `sides` holds lists of draws."""
    pooled = [np.concatenate(draws) for draws in sides]
    if not all(np.isfinite(values).any() for values in pooled):
        return []
    charts: list[Any] = [(f"{name}: all values", _draw_histograms, (pooled,))]
    lengths = [np.array([draw.size for draw in draws]) for draws in sides]
    if np.ptp(np.concatenate(lengths)):
        charts.append((f"{name}: number of values", _draw_histograms, (lengths,)))
    elif lengths[0][0] >= _SHORTEST_CURVE:
        charts.append((f"{name}: mean ± 1 sd", _draw_means, (sides, x)))
    return charts


def _draw_histograms(panel: Any, sides: list[Array]) -> None:
    """The generator's values and the model's, on the same bins."""
    sides = [values[np.isfinite(values)] for values in sides]
    both = np.concatenate(sides)
    low, high = np.quantile(both, [0.002, 0.998], method="nearest")  # wild ones pile up at the ends
    edges = np.histogram_bin_edges([low, high], _BINS)
    if not np.any(both % 1):  # counts: each bin holds as many whole numbers
        step = np.ceil((high - low + 1) / _BINS)
        edges = np.arange(low, high + 1.5 * step, step) - 0.5
    for values, (label, colour) in zip(sides, _SIDES, strict=False):
        shares = np.histogram(values.clip(low, high), edges)[0] / values.size
        panel.stairs(100 * shares, edges, color=colour, linewidth=1.5, label=label)
    panel.set_ylabel("share (%)")


def _draw_means(panel: Any, sides: list[list[Array]], x: Any) -> None:
    """The mean and the spread of the draws at each point, for the generator and the model."""
    across, order, axis = along(x, sides[0][0].size)
    step = -(-order.size // _MOST_POINTS)
    for draws, (label, colour) in zip(sides, _SIDES, strict=False):
        known = np.ma.masked_invalid(np.array(draws)[:, order[::step]])
        mean, spread = known.mean(axis=0), known.std(axis=0)
        panel.fill_between(across[::step], mean - spread, mean + spread, fc=colour, alpha=0.2)
        panel.plot(across[::step], mean, color=colour, label=label)
    panel.set_xlabel(axis)
