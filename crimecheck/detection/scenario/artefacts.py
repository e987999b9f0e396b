"""A δ that is arithmetic and not physics: rounding, an integrator's tolerance, a table's spacing.

Each is shown by an experiment that makes it go away, or by its own signature.
"""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.linear import span_of
from crimecheck.core.types import Array, Parameters
from crimecheck.detection.scenario.mismatch import Sides, Yardstick
from crimecheck.detection.scenario.probes import Observations
from crimecheck.detection.scenario.trace import profiling
from crimecheck.detection.scenario.truths import change_in, moved
from crimecheck.detection.scenario.values import as_numbers, held_by
from crimecheck.tracing import criteria
from crimecheck.tracing.values import kind_of, like

_REMOVED = 0.05  # an experiment explains δ if it leaves less than this share of it

# Rounding

_COARSEST_STEP = 0.1  # of the data's range; coarser steps are a threshold, which is physics
_MOST_DIGITS = 10
_OFF_STEP = 1e-4  # of a step: the error of dividing by it
# δ is followed along a short path, at uneven steps so that none is a multiple of a rounding step.
_PATH = np.array([0.0, 0.37, 0.61, 1.0, 0.13, 0.83, 0.23, 0.5, 0.71, 0.93])
_TRIAL_STEPS = (1e-2, 1e-5, 1e-8, 1e-11)  # tried in turn, until the data move only a little
_FIRST_LOOK = 4  # points; most discrepancies are plainly smooth after these
_PATH_LENGTH = 30  # times δ, which crosses many rounding steps
_SMOOTH = 0.03  # of δ; a scatter below this along the path is curvature
_JITTER = 0.25  # of δ; a rounding error is seldom four times its standard deviation
LARGEST_ROUNDING = 0.15  # `relative`

# Tolerances

_INTEGRATORS = ("scipy.integrate", "scipy.sparse.linalg._isolve", "torchdiffeq")
_TOLERANCES = ("rtol", "atol", "btol", "tol", "epsabs", "epsrel")
_TIGHTER = 1e-5
_ODEINT_DEFAULT = 1.5e-8  # what `None` stands for there
_TIGHTEST_RELATIVE = 1e-12

# Tables

_FEWEST_NODES = 4
_MOST_TABLES = 6
_NEAREST_NODE = 0.7  # of their spread: the most that the data change on the way to a node


def is_quantised(seen: Observations, sides: Sides) -> bool:
    """Whether one side is the other, written with fewer digits or in whole steps.

    A straight line on an even grid is in whole steps too, so the steps must hold at another truth.
    """
    if seen.other is None:
        return False
    layout, made = sides.yardstick.layout, sides.yardstick.flat
    try:
        predicted_too = layout.flatten(sides.predict(seen.other.target))
    except CrimecheckError:
        return False
    made = np.array([made, layout.flatten(seen.other.clean)])
    predicted = np.array([made[0] - sides.delta, predicted_too])
    pairs = [(made[:, where], predicted[:, where]) for where in layout.slices.values()]
    return all(
        np.allclose(ours, theirs, rtol=criteria.DOUBLE_ROUNDING, atol=0)
        or _is_rounded(ours, theirs)
        or _is_rounded(theirs, ours)
        for ours, theirs in pairs
    )


def _is_rounded(coarse: Array, fine: Array) -> bool:
    error, levels = np.abs(coarse - fine), np.unique(coarse)
    if levels.size < _FEWEST_NODES or error.max() > _COARSEST_STEP * np.ptp(coarse):
        return False
    sizes = np.abs(coarse)
    magnitudes = 10 ** np.floor(np.log10(np.where(sizes > 0, sizes, sizes.max())))
    steps = itertools.chain(
        [np.diff(levels).min()],  # of a converter
        (magnitudes.max() / 10**digits for digits in range(_MOST_DIGITS)),  # decimals
        (magnitudes / 10**digits for digits in range(_MOST_DIGITS)),  # significant digits
    )
    return any(np.all(error <= step) and _in_steps(coarse, step) for step in steps)


def _in_steps(values: Array, step: Any) -> bool:
    counts = values / step
    off = np.abs(counts - np.round(counts))
    return bool(off.max() < _OFF_STEP and np.abs(counts).max() < 10**_MOST_DIGITS)


def uses_single_precision(seen: Observations) -> bool:
    """Whether the generator or the model had such numbers in hand."""
    arrays = (as_numbers(held.value) for held in held_by([*seen.nature, *seen.belief]))
    narrow = (np.float16, np.float32, np.complex64)
    return any(array is not None and array.dtype in narrow for array in arrays)


def jitters(seen: Observations, sides: Sides) -> bool:
    """Whether δ jumps about by much of its own size as the truth or the design moves a little.

    Physics changes smoothly; a rounding error is new at every step.
    """
    truth, x, yardstick = sides.case.truth, sides.scenario.x, sides.yardstick
    size = yardstick.relative(sides.delta)
    if size > LARGEST_ROUNDING:
        return False
    wanted = min(_PATH_LENGTH * size, LARGEST_ROUNDING)

    def along(place: Callable[[float], tuple[Parameters, Any]]) -> bool:
        """`place(step)` is a truth and a design."""
        try:
            for trial in _TRIAL_STEPS:
                there, design = place(trial)
                made = sides.scenario.replace(x=design).generate(there)
                change = yardstick.relative(yardstick.layout.flatten(made) - yardstick.flat)
                if change < 2 * LARGEST_ROUNDING:
                    break
            step = trial * min(wanted / change, 10.0) if change else 0.0
            return step > 0 and _scatters(sides, lambda at: sides.delta_at(*place(at * step)))
        except CrimecheckError:  # the path left the generator's domain, which shows nothing
            return False

    if along(lambda step: (moved(truth, step), x)):
        return True
    rounds_design = sides.declared and uses_single_precision(seen)
    return rounds_design and along(lambda step: (truth, contracted(x, step)))


def _scatters(sides: Sides, delta_at: Callable[[float], Array]) -> bool:
    scaled = sides.yardstick.scaled
    deltas = [scaled(sides.delta)]
    size = np.linalg.norm(deltas[0])
    for count, degree, share in ((_FIRST_LOOK, 1, _SMOOTH), (_PATH.size, 3, _JITTER)):
        deltas += [scaled(delta_at(at)) for at in _PATH[len(deltas) : count]]
        left = span_of(np.vander(_PATH[:count], degree + 1)).residual(np.transpose(deltas))
        if np.linalg.norm(left) / math.sqrt(count - degree - 1) < share * size:
            return False
    return True


def contracted(design: Any, share: float) -> Any:
    """The design with each real array drawn towards its mean, so that it stays within range."""
    if type(design) is dict:
        return {name: contracted(part, share) for name, part in design.items()}
    if type(design) in (list, tuple) and as_numbers(design) is None:
        return type(design)(contracted(part, share) for part in design)
    array = as_numbers(design)
    if array is None or array.dtype.kind != "f" or kind_of(design) == "scalar":
        return design
    return like(design, array + share * (array.mean() - array))


def is_tolerance(seen: Observations, sides: Sides) -> bool:
    """Whether δ goes away when the library's integrators are told to work harder."""
    watched = [
        entry for trace in [*seen.nature, *seen.belief] for entry in trace.functions.values()
    ]
    if not any(_is_integrator(entry.namespace) for entry in watched):
        return False
    # Not quite the same truth, or a cache would answer with the loose result.
    fixed = sides.scenario.truth_varies and sides.scenario.estimand is not None
    truth = sides.case.truth if fixed else moved(sides.case.truth, criteria.DOUBLE_ROUNDING)
    try:
        with _tightened():
            left = sides.delta_at(truth)
    except CrimecheckError:
        return False
    before, after = (np.linalg.norm(sides.yardstick.scaled(d)) for d in (sides.delta, left))
    return bool(after < _REMOVED * before)


def _is_integrator(namespace: dict[str, Any]) -> bool:
    return str(namespace.get("__name__")).startswith(_INTEGRATORS)


@contextlib.contextmanager
def _tightened() -> Iterator[None]:
    """Tighten the tolerances of each call into an integrator, as a debugger would set a local."""
    outermost: list[FrameType] = []

    def tighten(frame: FrameType, event: str, _: Any) -> None:
        if outermost:
            if event == "return" and frame is outermost[0]:
                outermost.clear()
        elif event == "call" and _is_integrator(frame.f_globals):
            given = frame.f_locals
            for name in given.keys() & _TOLERANCES:
                loose = _ODEINT_DEFAULT if given[name] is None else given[name]
                floor = 0.0 if name in ("atol", "epsabs") else _TIGHTEST_RELATIVE
                given[name] = np.maximum(np.multiply(loose, _TIGHTER), floor)
                outermost[:] = [frame]

    with profiling(tighten):
        yield


def is_interpolation(seen: Observations, sides: Sides) -> bool:
    """Whether one side looks the other up in a table: δ then vanishes at the table's nodes."""
    size = sides.yardstick.relative(sides.delta)
    if size > LARGEST_ROUNDING:
        return False
    trials = itertools.islice(_at_nodes(sides, _axes(seen)), _MOST_TABLES)
    for truth, x in trials:
        with contextlib.suppress(CrimecheckError):
            scenario = sides.scenario.replace(x=x)
            made = scenario.generate(truth)
            if change_in(sides.case.clean, made) > _NEAREST_NODE:
                continue  # that vector was no axis of this table
            left = Yardstick(None, made).measure(
                scenario.predict(sides.arguments(scenario.target(truth)))
            )
            if left.same_numbers and left.relative < _REMOVED * size:
                return True
    return False


def _axes(seen: Observations) -> list[Array]:
    """The increasing vectors that the generator or the model held, bar the design itself."""
    found: dict[bytes, Array] = {}
    design = as_numbers(seen.study.scenario.x)
    for held in held_by([*seen.nature, seen.declared]):
        axis = as_numbers(held.value)
        if axis is None or axis.ndim != 1 or axis.dtype.kind != "f" or axis.size < _FEWEST_NODES:
            continue
        if np.all(np.diff(axis) > 0) and not np.array_equal(axis, design):
            found.setdefault(axis[:: axis.size // 64 + 1].tobytes(), axis)
    # Nodes are evenly spaced more often than anything else that happens to increase.
    return sorted(found.values(), key=lambda axis: np.std(np.diff(axis)) / np.mean(np.diff(axis)))


def _at_nodes(sides: Sides, axes: list[Array]) -> Iterator[tuple[Parameters, Any]]:
    """Truths and designs that lie on the nodes, for tables over the design or the parameters."""
    truth, x = sides.case.truth, sides.scenario.x
    points = as_numbers(x)
    if sides.declared and points is not None and points.ndim == 1 and points.dtype.kind == "f":
        for axis in [axis for axis in axes if axis[0] <= points.min() < points.max() <= axis[-1]][
            :2
        ]:
            yield truth, like(x, axis[np.searchsorted(axis, points)])
    options = {
        name: [float(axis[axis > value][0]) for axis in axes if axis[0] < value < axis[-2]][:3]
        for name, value in truth.items()
        if np.ndim(value) == 0
    }
    tabulated = {name: nodes for name, nodes in options.items() if nodes}
    for nodes in itertools.product(*tabulated.values()) if tabulated else ():
        yield truth | dict(zip(tabulated, nodes, strict=True)), x
