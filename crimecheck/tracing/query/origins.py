"""Where data came from: a simulation, a measurement, or a fit to one."""

from __future__ import annotations

from typing import Any

from crimecheck.tracing.query.history import GRIDS, RESHAPING, Data, History, mixes
from crimecheck.tracing.query.inversion import Inversion, identity
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import is_constant, is_rescaled, norm, np, relative, spread
from crimecheck.tracing.record.library_calls import SOLVING_ROUTINES
from crimecheck.tracing.record.tape import Node, ancestors, descendants, enclosing, in_order

_LOADING = {"loadtxt", "genfromtxt", "load", "fromfile", "read_csv", "read_table", "read_excel"}


def stored_source(data: Data) -> Node | None:
    """The table, typed in or read from a file, that the data are, or are a transform of."""
    node, size = data.node, data.node.size
    for _ in range(60):
        line = ancestors([node])
        if not any(map(_computes, line)):
            vector = numbers(node)
            return node if vector is None or not is_constant(vector) else None
        arrays = [
            each
            for each in node.parents
            if each.kind != "draw" and (not each.numeric or each.size * 2 >= size > 1)
        ]
        if not arrays or node.kind == "draw":
            return None
        if (
            node.name not in RESHAPING
            and node.kind == "op"
            and any(each.numeric and each.size != node.size for each in arrays)
        ):
            return None
        node = min(
            arrays, key=lambda each: (not each.numeric, relative(numbers(each), numbers(node)))
        )
    return None


def _file_behind(data: Data, design: set[Node]) -> Node | None:
    """A table from a file, of which noise-free data are a statistic."""
    line = [] if data.noise else in_order(data.signal - design)
    parsed = [each for each in line if each.name == "float" and not each.parents]
    tables = [
        each for each in line if each.name in _LOADING and not 0 < each.size <= data.node.size
    ]
    return next(iter(tables or parsed[7:8]), None)


def _computes(node: Node) -> bool:
    if node.kind == "op":
        return node.numeric and node.name in (
            "add",
            "sub",
            "mul",
            "truediv",
            "pow",
            "matmul",
            "store",
        )
    if node.kind == "library":
        calculates = node.name not in RESHAPING and any(each.numeric for each in node.inputs)
        models = node.watch is not None and bool(node.watch.model_code) and not node.watch.reads
        return (
            node.random
            or models
            or node.name in GRIDS
            or (calculates and (node.numeric or node.watch is not None))
        )
    return node.kind == "draw"


def frozen_residual(data: Data, residual: Any) -> bool:
    """Whether the residual is no more than the rounding of data that are given to many digits."""
    values = (
        np.concatenate([data.observed.real, data.observed.imag])
        if data.observed.dtype.kind == "c"
        else data.observed
    )
    if norm(residual) > 2e-4 * spread(data.clean) or values.size < 6:
        return False
    texts = [np.format_float_scientific(each, unique=True) for each in values[values != 0][:400]]
    digits = max(len(each.partition("e")[0].lstrip("-").replace(".", "")) for each in texts)
    last = min(
        int(each.partition("e")[2]) + 1 - len(each.partition("e")[0].lstrip("-").replace(".", ""))
        for each in texts
    )
    unit = np.maximum(
        10.0**last, 10.0 ** (np.floor(np.log10(np.abs(values) + 1e-300)) + 1 - digits)
    )
    return bool(norm(residual) <= 0.45 * norm(unit))


def unless_synthetic(
    case: Inversion,
    earlier: list[Inversion],
    estimates: list[Any],
    design: set[Node],
    by_model: bool = False,
) -> None:
    """Say why this inversion is no validation, if it is none.

    `by_model`: the solver's own function was called on the way to the data.
    """
    data, signal = case.data, case.data.signal
    if is_bootstrap(case, earlier):
        return
    source = stored_source(data) or _file_behind(data, design)
    if (
        source is not None
        and source in design
        and source is not data.node
        and source.numeric
        and source.size == data.node.size
    ):
        source = None  # typed points of observation
    itself = source is not None and is_rescaled(numbers(source), data.clean)
    if case.same_numbers and not (itself and not data.noise and _is_trivial(data.observed)):
        if itself and not data.noise:
            case.notes.append(
                "The data are stored numbers, and the solver's model reproduces them: they are "
                "its frozen output."
            )
        return
    own = signal - ancestors([source] if source else []) - design
    own -= {each for each in own if each.name in RESHAPING and source in each.parents}
    typed_truth = by_model or any(_is_recovered(each, estimates) for each in own if each.size <= 12)
    linked = any(
        each.truth is source
        or (not own.isdisjoint(line) and (source not in line or each.truth in signal))
        for each in case.comparisons
        for line in [ancestors([each.truth])]
    )
    if source is not None and (itself or not (linked or (typed_truth and data.noise))):
        case.no_validation = (
            f"The data inverted at {case.site.location} are typed in or read from a file "
            f"({source.location}), and the solver's model does not reproduce them: they come with "
            "no synthetic truth."
        )
    elif not (
        data.noise or data.suspect or case.comparisons or case.resembles_truth or typed_truth
    ):
        case.no_validation = (
            f"The numbers fitted at {case.site.location} have no noise, and the result is not "
            "compared with any truth."
        )


def _is_trivial(values: Any) -> bool:
    """A ramp, or a table that is mostly zeros, is easily matched."""
    return is_constant(np.diff(values)) or 2 * np.count_nonzero(values) < values.size


def follow_measurements(cases: list[Inversion]) -> None:
    """What is computed from measured data, with no noise added, holds no synthetic truth."""
    sources = {
        stored_source(each.data) or _file_behind(each.data, set())
        for each in cases
        if each.no_validation
    } - {None}
    for case in cases if sources else ():
        claims = case.data.noise or any(each.asserted for each in case.comparisons)
        if not (case.no_validation or claims or sources.isdisjoint(case.data.signal)):
            case.no_validation = (
                f"The numbers inverted at {case.site.location} are computed from stored data."
            )


def is_poorly_measured(history: History, case: Inversion) -> bool:
    """Too few data to tell, or noise that was left on because it reaches the solver's model too."""
    if case.data.noise:  # a product of the data, such as their moments, is not the data
        return mixes(case.data.node) and not case.comparisons
    if 1 < case.data.node.size < 4:
        return True
    line = case.data.signal - ancestors(each.truth for each in case.comparisons)
    noise = [each for each in history.draws if each in line and each.size > 3]
    scaled = descendants(noise, [each for each in in_order(line) if _only_scales(each)])
    return any(
        each.name in ("add", "sub", "mul") and not _only_scales(each)
        for one in scaled
        for each in history.children.get(one, ())
        if each in line
    )


def _only_scales(node: Node) -> bool:
    return node.kind == "op" and sum(each.size > 1 for each in node.parents) == 1


def is_part_of_a_generator(case: Inversion, others: list[Inversion]) -> bool:
    """A step that solves for something on the way to data, to which noise is then added."""
    if (
        case.data.noise
        or stored_source(case.data)
        or any(each.asserted for each in case.comparisons)
    ):
        return False
    return any(each.data.noise and each.data.node in case.results for each in others)


def is_bootstrap(case: Inversion, others: list[Inversion]) -> bool:
    node, signal = case.data.node, case.data.signal
    fits = [each for each in others if node in each.results and each.data.node is not node]
    fits = [each for each in fits if not is_part_of_a_generator(each, [case])]
    asserted = any(each.asserted and each.truth in signal for each in case.comparisons)
    if fits and not asserted:
        case.no_validation = (
            f"The data inverted at {case.site.location} derive from the inversion at "
            f"{fits[0].site.location}, as in a bootstrap, and no truth is asserted."
        )
    return bool(fits) and not asserted


def _is_recovered(node: Node, estimates: list[Any]) -> bool:
    values = numbers(node) if node.kind in ("leaf", "pack", "draw") else None
    if values is None or not estimates:
        return False
    found = np.concatenate(estimates)
    return all(each != 0 and np.abs(found - each).min() < 0.15 * abs(each) for each in values)


def same_grid_in(functions: list[Any], generator: set[Node], solver: list[Node]) -> int:
    """The number of cells, if a shared function steps or solves on as many on both sides."""

    def cells(nodes: Any) -> int:
        inside = [
            each
            for each in nodes
            if each.site and each.site.function and identity(each.site.function) in functions
        ]
        steps = [
            each.size
            for each in inside
            if len(each.shape) in (1, 2, 3)
            and (each.name in SOLVING_ROUTINES - {"inv"} or _is_stepped(each))
        ]
        return max(steps, default=0)

    ours, theirs = cells(in_order(generator)), cells(solver)
    return ours if ours == theirs and ours >= 8 else 0


def _is_stepped(node: Node) -> bool:
    """An array that a loop updates from its own neighbours."""
    spans = enclosing(node.span)
    if not spans or spans[0].kind != "loop" or node.size < 8:
        return False
    sliced = node.name == "item" and any(type(each) is slice for each in node.args)
    return (sliced and node.parents[0].index > spans[0].start) or node.name in ("roll", "matmul")
