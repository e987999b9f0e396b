"""Why a δ that was measured on named roles may be no discrepancy. One doubt withholds a pass."""

from typing import Any

import numpy as np

from crimecheck.core.types import Array
from crimecheck.detection.lab.likeness import RESEMBLANCE, correlation, identical, joined
from crimecheck.detection.lab.logs import Sighting, Sightings
from crimecheck.detection.lab.named_model import NamedModel
from crimecheck.detection.lab.script_noise import STILL_ALIKE, ScriptNoise
from crimecheck.detection.scenario.patterns import looks_like_noise
from crimecheck.detection.scripts.reports import shortened
from crimecheck.tracing import criteria
from crimecheck.tracing.lab.messages import Parts
from crimecheck.tracing.lab.parts import split
from crimecheck.tracing.lab.sketches import sketch, tolerance
from crimecheck.tracing.query.similarity import looks_like_outliers

_FEWEST_FOR_A_SHAPE = 30
_FEWEST_FOR_A_WAVE = 10
# The roughness of six points to a period; and of under five, once the script's noise is found.
_WAVE, _WAVE_BESIDE_NOISE = 1.0, 2.5
_MOST_GROUPS = 4  # of draws that are no noise; each costs a run
_DIFFERENCES = 8  # their order. They shrink a smooth curve, and make noise a hundred times larger.
_SCATTER = 0.3  # of δ's own size. Independent readings give about 1.6.
_STILL_THE_SAME = 0.7  # of δ: two independent draws of scatter are 1.4 apart
_MOST_DECIMALS = 8  # of a reading
_SAME_NOISE = 1e-2  # relative; the noise is a small difference of large numbers


def doubts_about_noise(
    noise: ScriptNoise, model: NamedModel, vector: Array, delta: Array, is_at_truth: bool
) -> list[str]:
    """δ is the noise-free data less the model at `vector`. It must owe nothing to chance."""
    clean = noise.data_in(noise.clean)
    own, is_shuffled = joined(clean) - delta, False
    for group in noise.others[:_MOST_GROUPS]:
        draws = dict.fromkeys(noise.groups, "centre") | {group: "fresh"}
        data, predicted = model.with_draws(vector, draws) or (np.empty(0), np.empty(0))
        # Random sample points and a random matrix are in the solver's model too. Noise is not,
        # unless the model reads the data.
        is_design = predicted.size == own.size and not np.allclose(
            predicted, own, criteria.SMALL, 0
        )
        # Points in a random order hide any shape. Then the noise that was found must be all, or δ
        # be the same again in the order of the prediction, as a histogram's is not.
        if is_design and (not model.follows_the_data or _is_given(noise, group)):
            old, new = delta[np.argsort(own.real)], (data - predicted)[np.argsort(predicted.real)]
            if noise.groups or (
                correlation(old, new) > RESEMBLANCE and not doubts_about_pattern(old)
            ):
                is_shuffled = True
                continue
        if not data.size and noise.groups and _picks_the_points(noise, group):
            continue
        # The scatter of a smooth statistic may be like the last one's by chance, but not twice.
        again = model.with_draws(vector, draws, seed=2) if data.size else None
        if again is None or not all(_is_alike(a - b, delta) for a, b in [(data, predicted), again]):
            where = shortened(noise.subject.own["draws"][group]["location"])
            return [f"δ changes with the random draws at {where}, so it may be noise."]
    shaped = split(delta, clean)
    # A few points show no shape for certain. Less will do where nothing was typed or read.
    roughest = _WAVE_BESIDE_NOISE if noise.groups else _WAVE
    is_wave = is_computed(model.seen, delta.size) and _roughness(delta) < roughest
    return (
        ([] if is_shuffled or is_wave else doubts_about_pattern(*shaped.values()))
        or _doubts_about_rounding(joined(clean), delta)
        or _doubts_about_the_mean(noise, delta)
        or _doubts_about_processing(noise, delta, is_at_truth)
    )


def _is_alike(other: Array, delta: Array) -> bool:
    is_near = np.linalg.norm(other - delta) < _STILL_THE_SAME * np.linalg.norm(delta)
    return bool(is_near) and correlation(other, delta) > RESEMBLANCE


def _is_given(noise: ScriptNoise, group: str) -> bool:
    """Whether these draws reach the solver beside the data, as a known input does."""
    subject = noise.subject
    log = subject.run(data=noise.own, draws={group: "fresh"}, seed=1)
    return not identical(subject.read(log, "estimate"), subject.read(subject.own, "estimate"))


def _picks_the_points(noise: ScriptNoise, group: str) -> bool:
    """Whether fresh draws give another number of data, as a random mask does."""
    log = noise.subject.run(whole=False, draws={group: "fresh"}, seed=1)
    data = noise.subject.read(log, "data")
    return bool(data) and joined(data).size != joined(noise.own).size


def doubts_about_pattern(*outputs: Array) -> list[str]:
    """Noise that could not be switched off, as from a file, must not pass for a discrepancy."""
    sides = [side for delta in outputs for side in (delta.real, delta.imag) if side.any()]
    if sides and all(looks_like_outliers(side.ravel()) for side in sides):
        return ["δ is a few outliers, and no physics that the solver lacks."]
    # A few points cannot show that they have a shape, but only that they are smooth.
    if not all(
        looks_like_noise(side) if side.size >= _FEWEST_FOR_A_SHAPE else has_scatter(side.ravel())
        for side in sides
    ):
        return []
    return ["δ looks like one more draw of noise, and not like physics that the solver lacks."]


def is_computed(seen: dict[str, Any], count: int) -> bool:
    """Whether the run had too few readings, typed or from a file, to make so many data."""
    return bool(seen.get("readings", np.inf) < count)


def may_be_measured(data: Parts) -> bool:
    """For data with no added noise, which the model at a truth nearly gives."""
    if all(map(_is_smooth_to_rounding, data.values())):
        return False
    # Readings have few digits. Their noise would also show in δ, if there are enough of them.
    values = np.abs(joined(data))
    is_rounded = np.allclose(values, np.round(values, _MOST_DECIMALS), criteria.DOUBLE_ROUNDING, 0)
    return is_rounded or values.size < _FEWEST_FOR_A_SHAPE


def has_scatter(delta: Array) -> bool:
    """Whether most points leave the line through their neighbours, as readings do."""
    bends = np.abs(np.diff(delta, 2))
    return not bends.size or bool(np.median(bends) > _SCATTER * np.std(delta))


def _roughness(delta: Array) -> float:
    """Of a few points: their fourth differences, over their spread. Noise has about 7."""
    if not _FEWEST_FOR_A_WAVE <= delta.size < _FEWEST_FOR_A_SHAPE:
        return np.inf
    return float(np.abs(np.diff(delta, 4)).mean() / np.std(delta))


def _is_smooth_to_rounding(data: Array) -> bool:
    """Whether high differences along the longest axis all but vanish."""
    if data.ndim == 0 or max(data.shape) < 2 * _DIFFERENCES:
        return False
    differences = np.abs(np.diff(data * 1.0, _DIFFERENCES, axis=int(np.argmax(data.shape))))
    # Not the largest, for a formula may have a kink; and not the zeros of padding or a plateau.
    differences = differences[differences > 0]
    typical = criteria.spread(data * 1.0) / np.sqrt(data.size)
    return bool(differences.size and np.quantile(differences, 0.9) < criteria.EXACT * typical)


def _doubts_about_rounding(clean: Array, delta: Array) -> list[str]:
    """Data that are stored as whole numbers, or to a few decimals, lie on evenly spaced levels."""
    levels = np.unique(clean.real)
    step = np.diff(levels).min(initial=np.inf)
    counts = (levels - levels[0]) / step
    is_rounded = levels.size > 2 and np.allclose(counts, np.round(counts), 0, criteria.SMALL)
    if is_rounded and np.abs(delta.real).max() <= step * (1 + criteria.SMALL):
        return [
            "δ is no larger than the rounding of the data, and no physics that the solver lacks."
        ]
    return []


def _doubts_about_the_mean(noise: ScriptNoise, delta: Array) -> list[str]:
    """One-sided noise shifts the data by about its own width, and that is no physics."""
    width = np.linalg.norm(joined({p: noise.own[p] - noise.clean[p] for p in noise.paths}))
    size = np.inf if noise.mean is None else np.linalg.norm(noise.mean)
    if size <= criteria.RESOLVED * width and np.linalg.norm(delta - noise.mean) < size:
        return ["δ is mostly the mean of the noise. Centre the noise on zero, and audit again."]
    return []


def _doubts_about_processing(noise: ScriptNoise, delta: Array, is_at_truth: bool) -> list[str]:
    """Smoothing, or a baseline taken off, after the noise is the solver's work and no physics.

    Such a step changes the noise too. Physics that is added after the noise does not.
    """
    if not noise.groups or len(noise.paths) > 1:
        return []
    for group in map(noise.subject.own["draws"].get, noise.groups):
        is_larger = group and group["size"] > delta.size * (2 if np.iscomplexobj(delta) else 1)
        # Points that were only picked, as for a training set, still have one draw each.
        if group and is_larger and noise.gaussian_widths is None:
            return [
                f"The data were binned or cut after they got their noise at "
                f"{shortened(group['location'])}, and δ may be only that work. Name them there."
            ]
    own, clean = (sketch(parts[noise.paths[0]]) for parts in (noise.own, noise.clean))
    quiet, noisy = (
        Sightings(noise.subject.run(whole=False, watch={}, draws=dict.fromkeys(groups, "centre")))
        for groups in (noise.groups, ())
    )
    for seen in quiet.changed_in(noisy):
        with_noise: Any = noisy.counterpart(seen)
        if seen.size == delta.size and _is_the_signal(seen, clean, delta, is_at_truth):
            before, after = with_noise.sketch - seen.sketch, own - clean
            if not criteria.is_affine(before, after, _SAME_NOISE):
                return [
                    f"The data were worked on after they got their noise at {seen.location}, and "
                    "δ may be only that work. Name the data as they are there."
                ]
    return []


def _is_the_signal(seen: Sighting, clean: Array, delta: Array, is_at_truth: bool) -> bool:
    """Whether this may be the solver's own model, before anything was done to it."""
    if not is_at_truth:  # a best fit has taken up a part of what was done
        return correlation(seen.sketch, clean) > STILL_ALIKE
    return criteria.is_affine(seen.sketch, clean - sketch(delta), tolerance(seen.sketch))
