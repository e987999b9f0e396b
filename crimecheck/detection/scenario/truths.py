"""Other truths than the run's first, at which to try the generator and the solver."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import scipy

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.layout import numbers_in
from crimecheck.core.scenario import Scenario
from crimecheck.core.types import Array, Data, Parameters
from crimecheck.detection.scenario.probes import Observations, watch_generator
from crimecheck.detection.scenario.trace import Trace
from crimecheck.detection.scenario.values import SMALLEST_FIELD
from crimecheck.execution.simulation import Simulator, TruthAndData
from crimecheck.execution.study import Study
from crimecheck.tracing.criteria import DOUBLE_ROUNDING, is_affine, spread

NEAR = 0.1  # the share by which a truth is moved, where the data stay recognisable
# Failing that: the other way, for a truth at the edge of its domain, and then ever less far.
_SHRINKING = (1, -1, 1e-2, 1e-4, 1e-6, 1e-8, 1e-10)
_RECOGNISABLE = 0.9  # of the data's spread: data that changed more are another curve altogether
_FAR = 6.0  # times the first step, so that even a coarse search grid moves
_TRIED_DRAWS = 4
_MOST_DRAWS = 64  # searched for a truth that differs; a family may have few members


def drawn_truths(study: Study) -> Iterator[Parameters]:
    """The truths of the run's later replicates, bar repeats of its first."""
    first, simulator = study.first.truth, Simulator(study.scenario, study.seed)
    for replicate in range(1, min(_MOST_DRAWS, study.scenario.members or _MOST_DRAWS)):
        with simulator.session():
            truth, _ = simulator.truth_at(replicate)
        if not all(np.array_equal(value, first[name]) for name, value in truth.items()):
            yield truth


def moved(truth: Parameters, step: float, turn: int = 0) -> Parameters:
    """Every value moved by about the share `step`, each by another. `turn` varies the pattern."""
    all_zero = not any(np.any(value) for value in truth.values())
    result = {}
    for index, (name, value) in enumerate(truth.items()):
        phases = 2.4 * index + 1.7 * turn + np.linspace(1, 7, np.size(value))
        shift = step * (1 + 0.6 * np.cos(phases)).reshape(np.shape(value))
        result[name] = (value * (1 + shift) + all_zero * shift)[()]
    return result


def past_a_cache(scenario: Scenario, truth: Parameters) -> Parameters:
    """Not quite the same truth, so that a cache cannot answer for it. An index must stay whole."""
    is_index = scenario.truth_varies and scenario.estimand is not None
    return truth if is_index else moved(truth, DOUBLE_ROUNDING)


def smoothed(truth: Parameters, share: float) -> Parameters:
    """Each field blurred over this share of its sides, and faded out towards its edges."""
    return {
        name: _smoothed(value, share) if np.size(value) >= SMALLEST_FIELD else value
        for name, value in truth.items()
    }


def _smoothed(field: Array, share: float) -> Array:
    sides = np.array(field.shape)
    radius = np.linalg.norm((2 * np.indices(field.shape).T + 1) / sides - 1, axis=-1).T
    background = np.median(field[radius >= min(radius.max(), 1.0)])
    window = np.cos(np.pi / 2 * radius.clip(max=1)) ** 2
    blurred = scipy.ndimage.gaussian_filter(field, share * sides)
    return np.asarray(background + window * (blurred - background))


def _reshaped(truth: Parameters, step: float) -> Parameters:
    """As `moved`, but a single spike, which would only grow, moves along too."""
    result = moved(truth, step)
    for name, value in truth.items():
        if np.size(value) >= 3 and is_affine(value, result[name]):
            result[name] = np.roll(result[name], 1)
    return result


def change_in(before: Data, after: Data) -> float:
    """How far data moved, relative to their spread."""
    old, new = numbers_in(before), numbers_in(after)
    if old.size != new.size or not old.size:
        return float(old.size != new.size)
    return float(np.linalg.norm(new - old)) / (spread(old) or 1.0)


def another_truth(study: Study, simulator: Simulator) -> tuple[TruthAndData, Trace] | None:
    """A truth whose data differ from the first's, and the generator's trace there."""
    first = study.first

    def tried(truths: Iterable[Parameters]) -> Iterator[tuple[TruthAndData, Trace]]:
        for truth in truths:
            try:
                case, trace = watch_generator(simulator, truth, study.is_random)
            except (CrimecheckError, ValueError):  # outside the generator's domain
                continue
            if change_in(first.clean, case.clean) > 0:
                yield case, trace

    if study.scenario.truth_varies:
        return next(tried(itertools.islice(drawn_truths(study), _TRIED_DRAWS)), None)
    found = None
    # The step shrinks until the data are recognisable: 10% of 193 THz is a long way.
    for found in tried(_reshaped(first.truth, NEAR * factor) for factor in _SHRINKING):
        if study.is_random or change_in(first.clean, found[0].clean) < _RECOGNISABLE:
            break
    # The truth may be an index or a count, which a small step leaves as it was.
    whole = {name: value for name, value in first.truth.items() if np.all(value % 1 == 0)}
    steps = ({name: value + step for name, value in whole.items()} for step in (1, -1))
    # Nor may it change any of a simulator's choices.
    further = [*(first.truth | step for step in steps if step), moved(first.truth, _FAR * NEAR)]
    return found or next(tried(further), None)


def far_truth(seen: Observations) -> TruthAndData | None:
    """A third truth: further off than the second, and on the other side if it can be."""
    scenario, first = seen.study.scenario, seen.case.truth
    if scenario.truth_varies:
        truths = list(drawn_truths(seen.study))[-1:]
    else:
        step = step_between(first, seen.other.truth) if seen.other else NEAR
        truths = [moved(first, factor * step, turn=1) for factor in (-_FAR, _FAR, -1.0)]
    for truth in truths:
        with contextlib.suppress(CrimecheckError, ValueError):  # outside the generator's domain
            return TruthAndData(truth, scenario.target(truth), seen.generate(truth))
    return None


def step_between(first: Parameters, other: Parameters) -> float:
    """The share by which a truth was moved: the step that `nearby_truth` settled on."""
    before, after = numbers_in(first), numbers_in(other)
    shares = after[before != 0] / before[before != 0] - 1
    return float(np.clip(np.median(shares), -NEAR, NEAR)) if shares.size else NEAR
