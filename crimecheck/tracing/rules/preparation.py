"""What is done to data on their way to a solver may be all that they differ from its model by.

    counts = rng.poisson(decay(t, a, k))
    line = np.polyfit(t, np.log(counts + 1), 1)       # the 1 only guards the logarithm

That is the analyst's work, and no physics. Each question here is asked before a pass.
"""

from __future__ import annotations

from typing import Any

from crimecheck.tracing.criteria import EXACT, RESOLVED, SMALL
from crimecheck.tracing.query.carrying import holds
from crimecheck.tracing.query.history import (
    SMALLEST_FIELD,
    History,
    first_per_site,
    only_moves,
    values_behind,
)
from crimecheck.tracing.query.inversion import Inversion, Measured, functions_called
from crimecheck.tracing.query.noise import Data, is_pointwise, raw_stages, without
from crimecheck.tracing.query.operators import unexplained
from crimecheck.tracing.query.replay import numbers, replay, replayed_numbers, value_of
from crimecheck.tracing.query.similarity import (
    flat,
    gain,
    is_constant,
    norm,
    np,
    relative,
    root_mean_square,
)
from crimecheck.tracing.query.steps import FEWEST_DATA
from crimecheck.tracing.record.tape import Node, ancestors, in_order, loop_of, loops_round
from crimecheck.tracing.routines import (
    ARITHMETIC,
    CUTTING,
    FLOORING,
    JOINING,
    SMOOTHING,
    STACKING,
    interpolates,
)
from crimecheck.tracing.rules.doubts import Doubt

MOST_OF = 0.95  # of a size, with room for rounding and for a fit that is not linear
_BINNING = 0.01  # of the data's spread: what averaging a smooth curve over narrow bins may change
_OVER_ITS_ERROR = 2.0  # a δ must be so many times what rounding or a guard changes
_GUARDED = ("log", "log2", "log10", "sqrt", "truediv", "pow", "arcsin", "logit")
_AVERAGING = ("mean", "nanmean", "average")
_SAME_SIZE = 0.3  # the logarithm of a ratio of spreads, within which nothing else was done
_TAPERED = 0.5  # of its largest value
_LOOKING_UP = 0.01  # of the data's spread: a table that is off by more is a coarser model
_MOST_RAW = 6
_COUNTS = ("poisson", "binomial", "rvs")


def _from_the_noise(history: History, data: Data) -> set[Node]:
    """The steps that take its values to the data."""
    return history.after(data.noise) & values_behind(data.node)


def _past_the_simulation(noisy: set[Node], data: Data) -> set[Node]:
    """Those of the `noisy` steps that are no part of it."""
    # A loop that adds each turn's draw to a noisy state steps the simulation on.
    sums = (node for node in noisy if node.name == "add" and len(noisy & {*node.parents}) > 1)
    drawing = {loop_of(draw) for draw in data.noise if draw.size == 1} - {None}
    stepping = drawing.intersection(map(loop_of, sums))
    return {node for node in noisy if stepping.isdisjoint(loops_round(node))}


def _may_be_a_guard(history: History, case: Inversion) -> bool:
    """A floor under noisy data, or a part of a count added to them, before such a step."""
    data, delta = case.data, case.delta
    noisy = _past_the_simulation(_from_the_noise(history, data), data)
    before = ancestors(p for step in noisy if step.name in _GUARDED for p in step.parents) & noisy
    guards = (step for step in before if step.name in FLOORING or _adds_a_count(step, data))
    bare = {
        guard: replay(given, {}, data.noise)
        for guard in guards
        for given in [node for node in guard.parents if node in noisy and node.numeric][:1]
    }
    if delta is None or not (bare or any(step.name == "log1p" for step in noisy)):
        return False
    unguarded = replayed_numbers(data.node, bare, data.noise) if bare else None
    if unguarded is None or unguarded.size != delta.size:
        return True
    return norm(delta) < _OVER_ITS_ERROR * norm(unguarded - data.clean)


def _adds_a_count(step: Node, data: Data) -> bool:
    """No more than one. On other data a constant may be a background."""
    terms = [flat(value_of(arg) if type(arg) is Node else arg) for arg in step.args]
    is_small = any(term is not None and term.size == 1 and 0 < term[0].real <= 1 for term in terms)
    return step.name == "add" and is_small and any(draw.name in _COUNTS for draw in data.noise)


def _may_be_rounding(_: History, case: Inversion) -> bool:
    """Where there is noise, the rounding of the data went with it, and that of the points stays."""
    data, delta = case.data, case.delta
    if delta is None or delta.size != data.node.size:
        return False
    steps = (n for n in data.signal | case.solvers_side if n.name in CUTTING and n.numeric)
    uncut = {step: _before_cutting(step) for step in steps}
    changed = (n for n, old in uncut.items() if 0 < relative(numbers(n), numbers(old)) < np.inf)
    exact = {step: value_of(uncut[step]) for step in changed}
    unrounded = replayed_numbers(data.node, exact, data.noise) if exact else None
    if unrounded is None or unrounded.size != delta.size:
        return False
    error = norm(unrounded - data.clean)
    for points in (n for n in exact if n not in data.signal and n.size == delta.size > 1):
        with np.errstate(all="ignore"):
            slopes = np.nan_to_num(np.gradient(data.clean) / np.gradient(flat(exact[points])))
        error += norm(slopes * (numbers(points) - flat(exact[points])))
    return norm(delta) < _OVER_ITS_ERROR * error


def _before_cutting(node: Node) -> Node:
    while node.name in CUTTING and node.parents and node.parents[0].size == node.size:
        node = node.parents[0]
    return node


def _may_be_truncation(_: History, case: Inversion) -> bool:
    """Of a few parameters, from data whose last step took differences or the means of bins."""
    if not (case.is_fit or (case.truth is not None and case.truth.size < SMALLEST_FIELD)):
        return False

    def only_scales(node: Node) -> bool:
        arrays = sum(given.size > 1 for given in node.inputs)
        return only_moves(node) or (node.name in ("mul", "truediv", "neg") and arrays == 1)

    for step in ancestors([case.data.node], through=only_scales):
        slices = [given.parents[:1] for given in step.inputs if given.name == "item"]
        is_a_difference = step.name == "sub" and len(slices) == 2 and slices[0] == slices[1]
        is_small = isinstance(case.agreement, Measured) and case.agreement.relative < _BINNING
        is_binned = step.name == "mean" and is_small
        if step.size > 1 and (is_a_difference or is_binned or step.name in ("gradient", "diff")):
            return True
    return False


def _may_be_a_taper(history: History, case: Inversion) -> bool:
    """The noisy signal is multiplied by a window that the solver's model lacks.

    Weights are in its model too, and an instrument's gain does not fall so far.
    """
    data = case.data
    noisy = _past_the_simulation(_from_the_noise(history, data), data)
    for step in (node for node in noisy if node.name == "mul" and len(node.inputs) == 2):
        for signal, window in (step.inputs, step.inputs[::-1]):
            is_own = window not in noisy and window.size >= SMALLEST_FIELD and signal in noisy
            is_own = is_own and not any(node.kind == "draw" for node in ancestors([window]))
            sizes = numbers(window) if is_own and window not in case.solvers_side else None
            falls = sizes is not None and np.abs(sizes).min() < _TAPERED * np.abs(sizes).max()
            if falls and without(history, signal, data.noise).has_signal:
                return True
    return False


def _may_be_levelling(history: History, case: Inversion) -> bool:
    """A mean or a trend was taken off the noisy data, and δ is little more than a line."""
    data, delta = case.data, case.delta
    noisy = _from_the_noise(history, data)
    means = {step for step in noisy if step.name in _AVERAGING and step.size < data.node.size}
    is_centred = any(step.name == "sub" and means.intersection(step.inputs[1:]) for step in noisy)
    if delta is None or not (is_centred or any(step.name == "detrend" for step in noisy)):
        return False
    line = np.vander(np.arange(delta.size), 2)
    return _OVER_ITS_ERROR * norm(unexplained(line, delta)) < norm(delta)


def _may_be_interpolation(_: History, case: Inversion) -> bool:
    """One side reads a table of the other's model between its entries."""
    size, data = case.agreement, case.data
    if not isinstance(size, Measured) or size.relative > _LOOKING_UP or case.delta is None:
        return False
    tables = (node.inputs[-1] for node in data.signal if node.name == "interp" and node.inputs)
    curves = (numbers(table) for table in tables if table.size > data.node.size)
    if any(root_mean_square(case.delta) < _OVER_ITS_ERROR * _chord(curve) for curve in curves):
        return True
    lookups = (
        step for step in case.solver_steps if interpolates(step.name) or step.name == "shift"
    )
    made = ancestors(lookups).difference(case.solver_steps) - data.signal
    return not functions_called(made).isdisjoint(functions_called(data.signal))


def _chord(curve: Any) -> float:
    """A chord misses a curve by an eighth of its second difference, at the most."""
    return root_mean_square(np.diff(curve, 2)) / 8


def _may_be_filtering(history: History, case: Inversion) -> bool:
    """Whether the solver's model is nearer to the raw data than the prepared ones are."""
    clean, delta = case.data.clean, case.delta
    if delta is None or delta.size != clean.size:
        return False
    raws = [raw.clean for raw in raw_stages(history, case.data)]
    # They may have been normalised as well.
    raws += [clean.mean() + (v - v.mean()) * gain(v - v.mean(), clean) for v in raws]
    changed = (raw for raw in raws if relative(raw, clean) > EXACT)
    return any(norm(clean + delta - raw) < MOST_OF * norm(clean - raw) for raw in changed)


def _may_be_mixing(history: History, case: Inversion) -> bool:
    """Noisy points were combined, as into bins, an envelope or a spectrum, and δ may be just that.

    A linear solver's own first steps do the same, so there only an interpolation counts.
    """
    data, delta = case.data, case.delta
    if delta is None or not FEWEST_DATA <= delta.size == data.node.size:
        return False
    noisy = _from_the_noise(history, data)
    steps = [step for step in _past_the_simulation(noisy, data) if _mixes(step, noisy)]
    steps = [step for step in steps if case.is_fit or interpolates(step.name)]
    raw = _before_mixing(history, data, steps, noisy)
    if raw is None or holds(raw, data.clean):  # as the mean of repeats does
        return False
    if raw.size == delta.size:
        return norm(delta) < _OVER_ITS_ERROR * _change(raw, data.clean, delta)
    only_resample = all(
        step.name not in SMOOTHING and (interpolates(step.name) or step.name in _AVERAGING)
        for step in steps
    )
    if not only_resample or abs(np.log(np.std(data.clean) / np.std(raw))) > _SAME_SIZE:
        return True  # nothing bounds the error of such steps
    return root_mean_square(delta) < RESOLVED * max(map(_chord, (raw, data.clean)))


def _before_mixing(history: History, data: Data, steps: list[Node], noisy: set[Node]) -> Any:
    """The first signal that goes into those steps, without its noise; or None."""
    given = ancestors((p for step in steps for p in step.parents), through=lambda n: n.size < 2)
    arrays = (node for node in in_order(given & noisy) if node.numeric and node.size > FEWEST_DATA)
    stages = (without(history, node, data.noise) for node in first_per_site(arrays, 1)[:_MOST_RAW])
    return next((stage.clean for stage in stages if stage.has_signal), None)


def _mixes(step: Node, noisy: set[Node]) -> bool:
    """Whether a value that it gives depends on several noisy points."""
    given = [node for node in step.parents if node in noisy]
    if step.kind == "op" and step.name in ARITHMETIC:
        return step.name == "matmul" or (len(given) > 1 and min(n.size for n in given) == 1)
    is_a_call = step.kind == "library" and not (only_moves(step) or is_pointwise(step))
    return is_a_call and step.name not in JOINING | STACKING | CUTTING


def _change(raw: Any, clean: Any, delta: Any) -> float:
    """What was done to the data, less the offset and the gain that the fit shows it can take up."""
    free = [v for v in (np.ones(raw.size), clean + delta) if _is_across(delta, v)]
    columns = [np.ones(raw.size) if is_constant(v) else raw for v in free]
    return norm(unexplained(np.column_stack(columns), clean - raw) if columns else clean - raw)


def _is_across(delta: Any, direction: Any) -> bool:
    return bool(abs(np.vdot(direction, delta)) < SMALL * norm(direction) * norm(delta))


_MAY_BE_ALL = "and that may be all that they differ from the solver's model by."
CONVERSIONS = (
    Doubt(_may_be_interpolation, f"A table of the model is interpolated, {_MAY_BE_ALL}"),
    Doubt(_may_be_a_taper, f"The noisy data were tapered, {_MAY_BE_ALL}", binds_other_rules=True),
    Doubt(_may_be_levelling, f"A mean or a trend was taken off the noisy data, {_MAY_BE_ALL}"),
    Doubt(_may_be_rounding, f"The data or their points were rounded, {_MAY_BE_ALL}"),
    Doubt(
        _may_be_a_guard,
        f"The noisy data were kept from zero for a logarithm, a root or a ratio, {_MAY_BE_ALL}",
    ),
    Doubt(
        _may_be_truncation, f"The data were differenced or averaged before the fit, {_MAY_BE_ALL}"
    ),
)
FILTERING = Doubt(
    lambda history, case: _may_be_filtering(history, case) or _may_be_mixing(history, case),
    "The noisy data were filtered or reduced before the solver got them, and that may be all that "
    "they differ from its model by. Give it the raw data, and audit again.",
    binds_other_rules=True,  # the filter may stand for an instrument
)
