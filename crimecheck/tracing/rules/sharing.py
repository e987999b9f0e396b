"""What the data and the solver have in common: a function, an operator or a grid."""

from __future__ import annotations

from collections.abc import Iterable

from crimecheck.tracing.criteria import is_change_of_units
from crimecheck.tracing.query.fits import Fit
from crimecheck.tracing.query.history import SMALLEST_FIELD, History
from crimecheck.tracing.query.holdings import Stretch
from crimecheck.tracing.query.inversion import (
    Function,
    Inversion,
    functions_behind,
    functions_called,
    identity,
)
from crimecheck.tracing.query.matching import Match
from crimecheck.tracing.query.models import FunctionModel, TapeModel
from crimecheck.tracing.query.operators import (
    MOST_DIMENSIONS,
    acts_like_matrix,
    is_operator,
    same_content,
)
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import is_rescaled, np
from crimecheck.tracing.query.steps import is_library_work
from crimecheck.tracing.record.tape import (
    Node,
    Span,
    ancestors,
    descendants,
    enclosing,
    in_order,
    latest,
    users_code_behind,
)
from crimecheck.tracing.routines import FOURIER, RESHAPING, SOLVING

_APPLYING = ("matmul", "dot", "solve", "spsolve", "mul", "matvec")
# After these an operator is still the same one.
_RECASTING = RESHAPING | FOURIER | {"todense", "toarray", "conj", "conjugate"}
_RECASTING |= {"roll", "pad", "store", "vstack"}


def share_in_fit(history: History, case: Inversion, fit: Fit) -> None:
    """A function is shared if it made the data, and the fit's unknowns act through it."""
    signal = case.data.signal
    for node in in_order(fit.given):
        if is_operator(node) and not 0 < node.size <= fit.data.size:
            twins = [other for other in signal if same_content(node, other)]
            if any(_is_applied(history, twin, signal) for twin in twins):
                case.share_operator(node)
    generator = functions_behind(signal)
    shared = _best_first([f for f in _working(fit) if f in generator], signal)
    # A shared operator says more than the library functions behind it.
    case.share(f for f in shared if not case.findings or f.file == fit.span.site.file)
    if case.agreement is not None and not case.shared:
        case.share(_same_shape(fit, signal))


def _working(fit: Fit) -> list[Function]:
    """The functions through which the unknowns act, the outermost first."""
    model = fit.model
    # The hooks do not see into a function that is compiled, or whose results are cached.
    wrapped = [n for n in fit.inside if n.kind == "library" and users_code_behind(n.function)]
    unseen = sorted(functions_called(node for node in wrapped if node.size != 1))
    if isinstance(model, FunctionModel):
        other = next(trial for trial in model.trials if not np.array_equal(trial, fit.best))
        return [identity(code) for code in model.working_code(fit.best, other)][::-1] + unseen
    assert isinstance(model, TapeModel)
    outside = set(enclosing(fit.span))
    line = in_order(ancestors([model.prediction], model.unknowns))
    return unseen + [
        identity(node.site.function)
        for node in latest(descendants(model.unknowns, line) - set(model.unknowns))
        if node.site and node.site.function and _call_round(node) not in (None, *outside)
        if not _only_changes_units(_call_round(node))
    ]


def _only_changes_units(call: Span | None) -> bool:
    result = call.node if call else None
    if result is None or result.size < SMALLEST_FIELD or numbers(result) is None:
        return False
    curves = (numbers(given) for given in result.inputs if given.size == result.size)
    # A model of a few parameters may be a power or an exponential of its axis.
    has_parameters = any(given.size < result.size for given in result.inputs)
    return not has_parameters and any(is_change_of_units(v, numbers(result)) for v in curves)


def _call_round(node: Node) -> Span | None:
    """The innermost call of a function of the user's that it lies in."""
    return next((span for span in enclosing(node.span) if span.kind == "user"), None)


def _is_applied(history: History, node: Node, signal: set[Node]) -> bool:
    users = signal.intersection(history.children(node))
    return any(user.name in _APPLYING and user.size != node.size for user in users)


def _best_first(functions: list[Function], signal: set[Node]) -> list[Function]:
    """The user's own function is named before a library's, and a library's before its wrappers."""
    own = {identity(node.site.function) for node in signal if node.site and node.site.function}
    if own.isdisjoint(functions):
        functions = functions[::-1]

    def obscurity(function: Function) -> tuple[bool, bool]:
        return function not in own, function.name.startswith("_") or function.name == "lambda"

    return sorted(dict.fromkeys(functions), key=obscurity)


def _same_shape(fit: Fit, signal: set[Node]) -> list[Function]:
    """A function that gives both sides a curve which the unknowns only scale."""
    generator, predicted = functions_called(signal), fit.model.predict(fit.best)
    for node in ancestors([*fit.inside, *fit.given], [fit.data]):
        if node.kind == "user" and is_rescaled(numbers(node), predicted):
            curves = [numbers(given) for given in node.inputs if given.size == node.size]
            converts = any(is_change_of_units(curve, numbers(node)) for curve in curves)
            if not converts and (shared := functions_called([node]) & generator):
                return sorted(shared)
    return []


def share_in_linear(case: Inversion, solver: Node, match: Match) -> None:
    """The operator itself is shared, or else the function that built it for both sides."""
    operator, signal = match.operator, case.data.signal - {case.data.node}
    if operator is None:
        if match.truth is not None and case.same_numbers:
            _share_in_library(case, solver, signal)
        if isinstance(stretch := match.held.value, Stretch) and not case.findings:
            steps = ancestors([stretch.result], ancestors([stretch.field]))
            case.share(sorted(functions_called(steps) & functions_called(signal)))
        return

    forms = _forms_of(operator, case.same_numbers)
    if twin := _twin_in(signal, forms, operator):
        case.share_operator(twin)
        return
    alike = [node for node in signal if len(node.shape) == len(operator.shape)]
    builders = [n for n in forms if n.kind == "user" or (n is operator and is_library_work(n))]
    shared = functions_called(builders) & functions_called(alike)
    case.share(sorted(shared or _built_alike(forms, alike) or _column_by_column(forms, case)))


def _forms_of(operator: Node, may_be_scaled: bool) -> list[Node]:
    """The operator, and those that it is a dense copy, a transform or a multiple of."""

    def recasts(node: Node) -> bool:
        scales = node.name == "mul" and may_be_scaled
        return (
            not node.numeric or node.kind in ("user", "pack") or node.name in _RECASTING or scales
        )

    return latest(ancestors([operator], through=recasts))


def _twin_in(signal: set[Node], forms: list[Node], operator: Node) -> Node | None:
    """The earliest node behind the data that has the content of one of these forms."""
    for form in forms:
        is_kernel = form.size > 1 and len(operator.shape) == 1
        operates = is_kernel or len(form.shape) > 1 or acts_like_matrix(form.value)
        if operates and (twins := [node for node in signal if same_content(form, node)]):
            return in_order(twins)[0]
    return None


def _share_in_library(case: Inversion, solver: Node, signal: set[Node]) -> None:
    """The operator was found inside the solver, which may have been given a part of it."""
    both = in_order(ancestors(solver.parents, [case.data.node]) & signal)
    if given := [node for node in both if node.size > 1 or acts_like_matrix(node.value)]:
        case.share_operator(given[-1])
    else:
        case.share(sorted(functions_called([solver]) & functions_called(case.data.signal)))


def _built_alike(ours: list[Node], theirs: list[Node]) -> set[Function]:
    """A function, such as a constructor, that computed both operators in two calls."""
    calls = {node.site: _call_round(node) for node in theirs if node.kind != "leaf"}
    return {
        identity(node.site.function)
        for node in ours
        if node.site and node.site.function and node.numeric
        if calls.get(node.site) not in (None, _call_round(node))
    }


def _column_by_column(forms: list[Node], case: Inversion) -> set[Function]:
    """The function that made the data, where it gave the matrix its columns too."""
    columns = [column for form in forms if form.kind == "pack" for column in form.inputs]
    whole = [node for node in case.data.signal if is_rescaled(numbers(node), case.data.clean)]
    return functions_called(columns) & functions_called(whole)


def cells_on_both_sides(shared: list[Function], generator: set[Node], solver: list[Node]) -> int:
    """The number of cells, if a shared function steps or solves on as many on both sides; or 0."""

    def cells(nodes: Iterable[Node]) -> int:
        sites = (
            n for n in nodes if n.site and n.site.function and identity(n.site.function) in shared
        )
        steps = (n for n in sites if n.name in SOLVING - {"inv"} or _is_stepped(n))
        return max(
            (node.size for node in steps if 1 <= len(node.shape) <= MOST_DIMENSIONS), default=0
        )

    count = cells(generator)
    return count if SMALLEST_FIELD <= count == cells(solver) else 0


def _is_stepped(node: Node) -> bool:
    """An array that a loop updates from its own neighbours."""
    loop = node.span
    if loop is None or loop.kind != "loop" or node.size < SMALLEST_FIELD:
        return False
    is_sliced = node.name == "item" and any(type(arg) is slice for arg in node.args)
    return (is_sliced and node.parents[0].index > loop.start) or node.name in ("roll", "matmul")
