"""What is known of the roles, in the script's own names, for whoever must go on from here."""

from __future__ import annotations

import ast
import re

from crimecheck.tracing.plumbing import is_plumbing
from crimecheck.tracing.query.history import (
    FURTHEST_BACK,
    History,
    is_shown,
    only_moves,
    sources_of,
)
from crimecheck.tracing.query.inversion import (
    Function,
    Inversion,
    functions_behind,
    functions_called,
    identity,
)
from crimecheck.tracing.query.naming import Name, name_of_node
from crimecheck.tracing.query.noise import Data, data_at, noise_levels
from crimecheck.tracing.query.operators import is_operator
from crimecheck.tracing.query.outline import is_in
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import FEW_PARAMETERS, resemblance, scaled_error
from crimecheck.tracing.query.steps import solves
from crimecheck.tracing.record.tape import Node, Span, ancestors, in_order, latest
from crimecheck.tracing.routines import APPLYING, GRIDS, convolves
from crimecheck.tracing.rules.likely_roles import RoleFinder
from crimecheck.tracing.rules.unread import Suspect
from crimecheck.tracing.values import kind_of

_MOST_TRIED = 30  # nodes, for one that has a name
_MOST_NAMED = 4  # things that served both sides
_LIKE_ITS_TRUTH = 0.5
_LIKELIEST = 3  # of each kind of candidate
_MOST_RESULTS = 500


def inversion_of(history: History, suspect: Suspect) -> Inversion | None:
    """A suspect as an inversion of which nothing is concluded."""
    step = suspect.step
    if suspect.data is None:
        return None
    has_numbers = suspect.data.numeric
    data = data_at(history, suspect.data, set()) if has_numbers else Data.as_they_are(suspect.data)
    if isinstance(step, Span):
        results = history.after(history.between(step.start, step.end + 1))
        case = Inversion.in_span(history, step, data, results & history.after([data.node]))
        case.solver_steps = history.between(step.start, step.end)
    else:
        case = Inversion.at_step(history, step, data)
    case.doubts.append(suspect.message)
    return case


def roles_of(history: History, case: Inversion) -> dict[str, Name]:
    """Those of "data", "truth", "estimate" and "model" that have a name in the script."""
    met = sorted(case.comparisons, key=lambda comparison: not comparison.asserted)
    estimates = [*filter(None, [case.estimate]), *(m.estimate for m in met)]
    truths = [*filter(None, [case.truth]), *(n for m in met for n in _and_its_wholes(m.truth))]
    # A peak that is read off an axis is the estimate. The axis, which no truth is like, is not.
    largest = max([FEW_PARAMETERS, *(node.size for node in truths + estimates)])
    estimates = [n for one in estimates for n in _and_its_wholes(one) if n.size <= largest]
    estimates += _likely_estimates(history, case)
    candidates = {
        "data": [case.data.node, *latest(ancestors([case.data.node], through=only_moves))],
        "truth": truths + _likely_truths(case, estimates),
        "estimate": [node for node in estimates if node in case.results],
        "model": list(filter(None, [case.operator])),
    }
    roles = {}
    for role, nodes in candidates.items():
        names = list(filter(None, (name_of_node(history, node) for node in nodes[:_MOST_TRIED])))
        if role == "estimate":  # a call or a formula inside the solver is no result
            names = [name for name in names if not re.search(r"\w\(| [-+*/@] ", name.expression)]
        if names:
            roles[role] = names[0]
    if case.truth is None and (parameters := _true_parameters(case, estimates)):
        roles["truth"] = parameters
    guesses = _functions_on_both_sides(history, case) if case.agreement is None else []
    for function in [*filter(None, [case.model]), *case.shared, *guesses]:
        if "model" not in roles and _has_a_plain_name(history, function):
            roles["model"] = Name(function.name, f"{function.file}:{function.line}")
    return roles


def roles_to_hand_over(history: History, case: Inversion | None, script: str) -> dict[str, Name]:
    """For an undecided case, or for a run in which none was even found.

    A case that met its truth within the script knows its roles. Of any other, the step that was
    noticed may be deep in a library, or no solver at all, so the script's outline is asked.
    """
    own = roles_of(history, case) if case else {}
    plain = {
        role: name
        for role, name in own.items()
        if is_in(name.location, script) and re.fullmatch(r"[^\W_][\w.]*", name.expression)
    }
    if case and (case.comparisons or case.agreement) and plain.keys() >= {"data", "estimate"}:
        return {role: name for role, name in own.items() if role != "model" or role in plain}
    if "outline" not in history.remembered:
        history.remembered["outline"] = RoleFinder(history, script)
    step = [case.data.node, *in_order(case.results)[:_MOST_TRIED]] if case else []
    if not (found := history.remembered["outline"].roles(step)):
        return own
    kept = plain if case and case.comparisons else {r: plain[r] for r in plain.keys() & {"model"}}
    return {**kept, **found}


def _true_parameters(case: Inversion, estimates: list[Node]) -> Name | None:
    """Several numbers that are no one value: the arguments of the call that made the data."""
    if case.unknowns is None:
        return None
    for call in latest(node for node in case.data.signal if node.kind == "user"):
        site = call.site
        if site and site.statement and isinstance(site.expression, ast.Call):
            pairs = zip(site.expression.args, call.args)
            texts = [ast.unparse(text) for text, arg in pairs if _is_a_number(arg)]
            is_spread = any(isinstance(text, ast.Starred) for text in site.expression.args)
            if len(texts) == case.unknowns.size and not is_spread:
                return Name(f"[{', '.join(texts)}]", f"{site.file}:{site.statement.lineno}")
    # The solver may have fitted logarithms, which the script then turns into its estimate.
    errors = [scaled_error(numbers(node), case.unknowns) for node in estimates[:1]]
    if not case.same_numbers or max(errors, default=0.0) > _LIKE_ITS_TRUTH:
        return None
    return Name(
        f"[{', '.join(f'{value:.9g}' for value in case.unknowns)}]", case.data.node.location
    )


def _is_a_number(arg: object) -> bool:
    return arg.size == 1 if isinstance(arg, Node) else type(arg) is int


def _and_its_wholes(node: Node) -> list[Node]:
    """What it is an entry or a copy of comes first, since that holds all the parameters."""
    return [source for source in in_order(sources_of(node)) if source.numeric]


def _likely_estimates(history: History, case: Inversion) -> list[Node]:
    """The first results that are kept or shown; of a loop, the last."""
    results = in_order(case.results - {case.data.node})
    arrays = [node for node in results if node.numeric and node.size > 1 and not node.depth]
    shown = [node for node in arrays if any(map(is_shown, history.children(node)))]
    after_loops = [node for node in arrays if node.kind == "summary"]
    objects = [node for node in results[:_LIKELIEST] if kind_of(node.value) == "object"]
    outer = [node for node in arrays if node.span is None or node.span.kind != "loop"]
    return (
        after_loops[:_LIKELIEST] + outer[:_LIKELIEST] + shown[:_LIKELIEST] + objects + arrays[::-1]
    )


def _likely_truths(case: Inversion, estimates: list[Node]) -> list[Node]:
    """What went into the data and is like a result; or else the arguments of their simulation."""
    signal = case.data.signal - noise_levels(case.data) - {case.data.node}
    line = [
        node for node in latest(signal, FURTHEST_BACK) if node.numeric and node.name not in GRIDS
    ]
    alike = [
        node
        for estimate in estimates[: 2 * _LIKELIEST]
        for node in line
        if node.size == estimate.size != case.data.node.size
        if resemblance(numbers(node), numbers(estimate)) > _LIKE_ITS_TRUTH
    ]
    solvers_side = ancestors(in_order(case.results)[:_MOST_TRIED], [case.data.node])
    calls = [node for node in latest(signal) if node.kind == "user" or node.watch is not None]
    given = [node for call in calls[:_LIKELIEST] for node in call.inputs if node.name not in GRIDS]
    return alike + [node for node in given if node not in solvers_side]


def _functions_on_both_sides(history: History, case: Inversion) -> list[Function]:
    """Those that ran where the data were made, and again and again in what was done with them."""
    signal = case.data.signal
    counts: dict[Function, int] = {}
    made = functions_called(signal)
    spans = [span for span in history.spans if span.node in case.results or span.site is case.site]
    for span in spans:
        for code, calls in span.all_samples.items():
            counts[identity(code)] = max(counts.get(identity(code), 0), len(calls))
    for function in functions_called(
        ancestors(in_order(case.results)[:_MOST_RESULTS], [case.data.node]) - signal
    ):
        counts.setdefault(function, 1)
    own = functions_behind({node for node in signal if node.watch is None})
    # Of a library's many helpers, only those that gave an array could be a model.
    watches = [node.watch for node in signal if node.watch is not None]
    gave = (code for watch in watches for code, kept in watch.outputs.items() if kept)
    made &= own | {identity(code) for code in gave if code.co_name[0] not in "_<"}
    both = [function for function in counts if function in made]
    return sorted(both, key=lambda function: (function not in own, -counts[function], function))


def _has_a_plain_name(history: History, function: Function) -> bool:
    """Whether it is a function of the user's with arguments, and no method or lambda."""
    codes = [code for span in history.spans for code in span.samples]
    codes += [code for span in history.user_calls.values() for code in span.samples]
    code = next((code for code in codes if identity(code) == function), None)
    if code is None or not code.co_argcount or function.name == "lambda":
        return False
    return code.co_varnames[0] not in ("self", "cls") and not is_plumbing(code.co_filename)


def on_both_sides(history: History, case: Inversion) -> list[str]:
    """The functions and objects that served the simulation and the solver, as text."""
    signal = case.data.signal
    things = [f"{f.name}() ({f.file}:{f.line})" for f in _functions_on_both_sides(history, case)]
    both = ancestors(in_order(case.results)[:_MOST_RESULTS], [case.data.node]) & signal
    # An image on its way to the data is a table too.
    applied = ancestors(
        (given for step in signal if _applies_an_operator(step) for given in step.inputs),
        through=only_moves,
    )
    operators = {node for node in applied & both if is_operator(node)}
    objects = latest(operators | {n for n in both if kind_of(n.value) == "object" and n.watch})
    names = dict.fromkeys(filter(None, (name_of_node(history, n) for n in objects[:_MOST_TRIED])))
    variables = [name for name in names if name.expression.replace(".", "_").isidentifier()]
    held = [f"`{name.expression}` ({name.location})" for name in variables]
    return things[:_MOST_NAMED] + held[:_MOST_NAMED]


def _applies_an_operator(step: Node) -> bool:
    is_a_call = step.kind == "user" or step.watch is not None
    return is_a_call or step.name in APPLYING or solves(step) or convolves(step.name)
