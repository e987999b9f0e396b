"""What the data and the solver have in common: a function, an operator or a grid."""

from __future__ import annotations

from crimecheck.tracing.query.fits import Fit
from crimecheck.tracing.query.history import RESHAPING, History
from crimecheck.tracing.query.inversion import (
    Function,
    Inversion,
    functions_behind,
    functions_called,
    identity,
)
from crimecheck.tracing.query.matching import Match
from crimecheck.tracing.query.models import FunctionModel, TapeModel
from crimecheck.tracing.query.operators import acts_like_matrix, is_operator, same_content
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import is_rescaled, np
from crimecheck.tracing.query.steps import FOURIER, is_library_work
from crimecheck.tracing.record.tape import Node, ancestors, descendants, enclosing, in_order

_APPLYING = ("matmul", "dot", "solve", "spsolve", "mul", "matvec")
_RECASTING = {*RESHAPING, *FOURIER, "todense", "toarray", "conj", "roll", "pad", "store"}


def share_in_fit(history: History, case: Inversion, fit: Fit) -> None:
    signal = case.data.signal
    for node in in_order(fit.given):
        if is_operator(node) and not 0 < node.size <= fit.data.size:
            twins = [each for each in signal if same_content(node, each)]
            if any(_is_applied(history, each, signal) for each in twins):
                case.share_operator(node)
    generator = functions_behind(signal)
    shared = _best_first([each for each in _working(fit) if each in generator], signal)
    # A shared operator says more than the library functions behind it.
    case.share([each for each in shared if not case.findings or each[0] == fit.span.site.file])
    if case.mismatch is not None and not case.shared:
        case.share(_same_shape(fit, signal))


def _working(fit: Fit) -> list[Function]:
    """The functions through which the unknowns act."""
    model = fit.model
    if isinstance(model, FunctionModel):
        other = next(each for each in model.trials if not np.array_equal(each, fit.best))
        return [identity(code) for code in model.working_code(fit.best, other)][::-1]
    assert isinstance(model, TapeModel)
    outside, line = (
        set(enclosing(fit.span)),
        in_order(ancestors([model.prediction], model.unknowns)),
    )
    return [
        identity(node.site.function)
        for node in in_order(descendants(model.unknowns, line) - set(model.unknowns))[::-1]
        if node.site and node.site.function
        if any(each.kind == "user" for each in set(enclosing(node.span)) - outside)
    ]


def _is_applied(history: History, node: Node, signal: set[Node]) -> bool:
    users = signal.intersection(history.children.get(node, ()))
    return any(each.name in _APPLYING and each.size != node.size for each in users)


def _best_first(functions: list[Function], signal: set[Node]) -> list[Function]:
    """The user's own function is named before a library's, and a library's before its wrappers."""
    own = {identity(each.site.function) for each in signal if each.site and each.site.function}
    if not own.intersection(functions):
        functions = functions[::-1]
    return sorted(
        dict.fromkeys(functions),
        key=lambda each: (each not in own, each[2].startswith("_") or each[2] == "lambda"),
    )


def _same_shape(fit: Fit, signal: set[Node]) -> list[Function]:
    """A function that gives both sides a curve which the unknowns only scale."""
    generator, predicted = functions_called(signal), fit.model.predict(fit.best)
    for node in ancestors([*fit.inside, *fit.given], [fit.data]):
        if node.kind == "user" and is_rescaled(numbers(node), predicted):
            passes_on = any(is_rescaled(numbers(each), predicted) for each in node.inputs)
            if not passes_on and (shared := functions_called([node]) & generator):
                return sorted(shared)
    return []


def share_in_direct(case: Inversion, solver: Node, match: Match) -> None:
    node, signal = match.operator, case.data.signal - {case.data.node}
    if node is None:  # the operator was found inside a library
        if match.truth is not None and case.same_numbers:
            both = in_order(ancestors(solver.parents, [case.data.node]) & signal)
            if given := [each for each in both if each.size > 1 or acts_like_matrix(each.value)]:
                case.share_operator(given[-1])
            else:
                case.share(sorted(functions_called([solver]) & functions_called(case.data.signal)))
        return

    def recasts(each: Node) -> bool:
        scales = each.name == "mul" and case.same_numbers
        return not each.numeric or each.kind == "user" or each.name in _RECASTING or scales

    # The operator itself, or the one that it is a dense copy, a transform or a multiple of.
    forms = in_order(ancestors([node], through=recasts))[::-1]
    for form in forms:
        is_kernel = form.size > 1 and len(node.shape) == 1
        operates = is_kernel or len(form.shape) > 1 or acts_like_matrix(form.value)
        if operates and (twins := [each for each in signal if same_content(form, each)]):
            case.share_operator(in_order(twins)[0])
            return
    alike = [each for each in signal if len(each.shape) == len(node.shape)]
    builders = [
        each for each in forms if each.kind == "user" or (each is node and is_library_work(each))
    ]
    shared = functions_called(builders) & functions_called(alike)
    case.share(sorted(shared or _column_by_column(forms, case)))


def _column_by_column(forms: list[Node], case: Inversion) -> set[Function]:
    """The function that made the data, where it gave the matrix its columns too."""
    columns = [one for each in forms if each.kind == "pack" for one in each.inputs]
    whole = [each for each in case.data.signal if is_rescaled(numbers(each), case.data.clean)]
    return functions_called(columns) & functions_called(whole)
