"""Samples that are drawn from a distribution, and fitted with one."""

from __future__ import annotations

from typing import Any

from crimecheck.tracing.query.history import RESHAPING, Data, History, place
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.models import FunctionModel
from crimecheck.tracing.query.operators import same_content
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import np
from crimecheck.tracing.query.steering import given_to
from crimecheck.tracing.query.steps import is_library_work, solves
from crimecheck.tracing.record.draws import DRAWING_NAMES
from crimecheck.tracing.record.tape import (
    Node,
    Span,
    ancestors,
    enclosing,
    module_of,
    outermost,
    receiver_of,
)
from crimecheck.tracing.values import kind_of

_DENSITIES = ("logpdf", "pdf", "logpmf", "pmf")
_SAMPLING = DRAWING_NAMES | {"rand", "random", "choice", "uniform", "multinomial", "binomial"}
_MAXIMA: dict[str, Any] = {
    "norm": lambda values: [values.mean(), values.std()],
    "lognorm": lambda values: [np.log(values).mean(), np.log(values).std()],
    "expon": lambda values: [values.mean()],
    "poisson": lambda values: [values.mean()],
}
_SCIPY_NAMES = {
    "normal": "norm",
    "randn": "norm",
    "standard_normal": "norm",
    "exponential": "expon",
    "lognormal": "lognorm",
    "binomial": "binom",
    "standard_t": "t",
    "chisquare": "chi2",
}


def recognise_sample_fit(history: History, node: Node) -> Inversion | None:
    """A call of a SciPy family's `fit`, or of its density inside an optimiser, on a plain draw."""
    if node.name not in ("fit", *_DENSITIES) or not module_of(node.function).startswith(
        "scipy.stats"
    ):
        return None
    solvers = [each.node for each in enclosing(node.span) if each.kind == "library" and each.node]
    solver = node if node.name == "fit" else next(iter(solvers), None)
    sample = next((each for each in node.inputs if each.size > 3), None)
    while sample is not None and sample.name in RESHAPING and sample.parents:
        sample = sample.parents[0]
    if solver is None or solver.site is None or sample is None or sample.kind != "draw":
        return None
    if any(each.size > 1 for each in sample.inputs) and "multivariate" not in _family(sample):
        return None  # noise about a signal
    data = Data(sample, numbers(sample), numbers(sample), [])
    case = Inversion(solver.site, place(solver), data, history.after([solver]))
    case.comparisons = history.comparisons(case.results, data, solver.index + 1)
    fitted = next((each.value for each in node.inputs if hasattr(each.value, "rvs")), None)
    if _family(sample) == _family(node, fitted):
        case.mismatch = (0.0, None)
        case.notes.append("The sample is drawn from the very family that is fitted to it.")
    else:
        case.notes.append(
            "The sample and the fit are of two families, and their distance is not measured."
        )
    return case


def _family(node: Node, fitted: object = None) -> str:
    if node.kind == "draw" and node.name != "rvs":
        return _SCIPY_NAMES.get(node.name, node.name)
    owner = receiver_of(node.function) or fitted
    return str(getattr(getattr(owner, "dist", owner), "name", type(owner).__name__))


def recognise_own_sample(history: History, node: Node) -> Inversion | None:
    """A library's model is fitted to, or filters, what it or its like has drawn."""
    model = receiver_of(node.function)
    changes = any(each.kind == "state" for each in history.children.get(node, ()))
    scores = any(word in node.name for word in ("pdf", "pmf", "lik", "prob", "score"))
    if kind_of(model) != "object" or scores or not (changes or solves(node)):
        return None
    for sample in (each for each in node.inputs if each.numeric and each.size >= 20):
        moved = ancestors([sample], through=lambda each: each.name in (*RESHAPING, "call"))
        for maker in moved:
            if _draws_from(maker, type(model), sample) and _is_set_up_alike(maker, node):
                data = Data(sample, numbers(sample), numbers(sample), [])
                case = Inversion(node.site, place(node), data, history.after([node]))  # type: ignore[arg-type]
                case.comparisons = history.comparisons(case.results, data, node.index + 1)
                case.mismatch, case.made = (0.0, None), maker.location
                message = (
                    f"The {type(model).__name__} that inverts the data is the model that drew "
                    "them. Draw them from a process that it leaves out."
                )
                case.find("shared-code", message, maker.location)
                return case
    return None


def _draws_from(maker: Node, kind: type, sample: Node) -> bool:
    """From a model that was set up by hand: one that was fitted first makes a bootstrap."""
    if type(receiver_of(maker.function)) is not kind or not is_library_work(maker):
        return False
    names = {name for code in maker.watch.model_code for name in code.co_names}
    earlier = [each for each in ancestors([maker]) if each.kind == "library" and each is not maker]
    given_data = any(each.size * 4 > sample.size for each in maker.inputs)
    was_fitted = any(type(receiver_of(each.function)) is kind and each.inputs for each in earlier)
    return not (names.isdisjoint(_SAMPLING) or given_data or was_fitted)


def _is_set_up_alike(maker: Node, user: Node) -> bool:
    """One object that is left as it was, or two that were built with the same settings."""
    if receiver_of(maker.function) is receiver_of(user.function):
        theirs, ours = maker.watch.settings, user.watch.settings if user.watch else {}
        return all(ours.get(name) is value for name, value in theirs.items() if value is not None)
    kind = type(receiver_of(user.function))
    built = [
        max(
            (each for each in ancestors(node.extras[:1]) if each.function is kind),
            key=lambda each: each.index,
            default=None,
        )
        for node in (maker, user)
    ]
    if built[0] is None or built[1] is None or len(built[0].args) != len(built[1].args):
        return False
    names = [name for name in built[0].keywords if "seed" not in name and "random" not in name]
    pairs = [(built[0].keywords[name], built[1].keywords.get(name)) for name in names]
    return all(_same(*each) for each in [*zip(built[0].args, built[1].args), *pairs])


def _same(first: object, second: object) -> bool:
    if type(first) is Node and type(second) is Node:
        return same_content(first, second)
    return type(first) is type(second) and first == second


def recognise_likelihood(history: History, span: Span) -> Inversion | None:
    """A likelihood typed by hand, whose maximum is that of the family which drew the sample."""
    calls = outermost(span.samples)
    if span.node is None or span.kind != "library" or len(calls) < 3:
        return None
    given = ancestors(given_to(history, span)[1], through=lambda each: each.name in RESHAPING)
    for sample in (each for each in given if each.kind == "draw" and each.size >= 20):
        if _family(sample) not in _MAXIMA or any(each.size > 1 for each in sample.inputs):
            continue
        results = [each for each in history.after([span.node]) if each.numeric and each.size <= 4]
        trials = FunctionModel(calls, numbers(sample)).trials[-1:]
        maximum = _MAXIMA[_family(sample)](numbers(sample))
        if any(_holds(each, maximum) for each in [*trials, *map(numbers, results[:20])]):
            data = Data(sample, numbers(sample), numbers(sample), [])
            case = Inversion(span.site, place(span.node), data, history.after([span.node]))
            case.comparisons = history.comparisons(case.results, data, span.end)
            case.mismatch = (0.0, None)
            case.notes.append(
                "The fit is the maximum likelihood of the family that drew the sample."
            )
            return case
    return None


def _holds(estimate: Any, maximum: list[float]) -> bool:
    """Each value, as itself or as its square, reciprocal or logarithm."""
    if estimate is None or estimate.size != len(maximum):
        return False
    forms = np.abs([estimate, estimate**0.5, 1 / estimate, np.exp(estimate)])
    return all(np.nanmin(np.abs(forms / abs(each) - 1)) < 2e-3 for each in maximum)
