"""Signs of a validation that no rule could read. With one of these, the verdict is unknown."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from crimecheck.tracing.query.history import (
    RESHAPING,
    History,
    alike,
    compares,
    is_plot,
    operands,
    place,
    thinned,
)
from crimecheck.tracing.query.inversion import functions_called, identity
from crimecheck.tracing.query.steering import given_to, searches
from crimecheck.tracing.query.steps import APPLYING, is_library_work, solves
from crimecheck.tracing.record.tape import (
    Node,
    ancestors,
    enclosing,
    in_order,
    loops_round,
    module_of,
    name_of,
)


def unread_calls(
    history: History, nodes: list[Node], known: set[Node], eager: bool
) -> Iterator[str]:
    """`known` are the nodes that belong to an inversion which was read. With `eager`, any work
    of a library is suspect.
    """
    noisy = history.after(each for each in history.draws if each.size != 1 and each not in known)
    places = set(map(place, known))
    calls = [each for each in nodes if each.kind == "library" and place(each) not in places]
    called_back = {each.site for each in history.nodes if _is_in_a_callback(each)}
    for node in thinned((each for each in calls if each.site not in called_back), 1):
        optimises = module_of(node.function).startswith("scipy.optimize")
        suspect = solves(node) or optimises or (is_library_work(node) and eager)
        if suspect and _takes_synthetic_data(history, node, noisy):
            yield (
                f"Simulated data reach the call at {node.location}, but its forward model could "
                "not be found."
            )


def _is_in_a_callback(node: Node) -> bool:
    calls = [each for each in enclosing(node.span) if each.kind == "library"]
    return any(each.watch or module_of(each.function).startswith("scipy") for each in calls)


def _takes_synthetic_data(history: History, node: Node, noisy: set[Node]) -> bool:
    starts = node.args[1:2] if node.name in ("minimize", "basinhopping") else ()
    random_start = any(type(each) is Node and each.kind == "draw" for each in starts)
    if random_start and len(ancestors([node]).intersection(history.draws)) == 1:
        return False
    given = ancestors(
        node.parents,
        through=lambda each: not each.numeric or each.span is not node.span or each.name == "item",
    )
    if solves(node) and any(map(_simulates_into_an_object, given)):
        return True
    for each in [one for one in in_order(given & noisy) if one.size >= 3][:12]:
        data = history.data(each, set())
        clean = [one for one in data.signal - noisy if one.kind != "leaf"]
        has_signal = any(one.numeric and one.size * 2 >= each.size for one in clean)
        by_library = any(one.kind != "draw" and not solves(one) for one in data.noise)
        fits = "fit" in node.name.lower() or node.name in ("minimize", "migrad")
        if data.suspect or (data.noise and (has_signal or by_library or fits)):
            return True
    return False


def _simulates_into_an_object(node: Node) -> bool:
    if node.kind != "library" or node.numeric or isinstance(node.function, type):
        return False
    return node.random and not solves(node) and any(each.size > 1 for each in node.inputs)


def unread_claims(history: History, known: set[Node]) -> Iterator[str]:
    """A random result is, in the end, compared with a number that it was computed from."""
    noisy = history.after(each for each in history.draws if each not in known) - known
    meetings = (each for each in in_order(noisy) if compares(each) and not is_plot(each))
    for node in thinned(meetings, 1)[-200:]:
        inputs = operands(node)[:6]
        pairs = [(a, b) for a in inputs for b in inputs if a in noisy and a.size == b.size]
        for estimate, truth in pairs if len(history.after([node])) < 12 else ():
            if _comes_from(history, estimate, truth) and alike(node, estimate, truth):
                yield (
                    f"At {node.location} a result of simulated data is compared with what they "
                    "were made from, but the inversion between the two could not be read."
                )
                return


def _comes_from(history: History, estimate: Node, truth: Node) -> bool:
    """By way of noise that the truth is free of."""
    line = ancestors([estimate])
    parts = ancestors([truth], through=lambda each: each.name in RESHAPING or each.kind == "pack")
    fresh = line.intersection(history.draws) - ancestors([truth])
    return bool(fresh) and any(each in line and each.numeric for each in parts)


def unread_loops(history: History, known: set[Node]) -> Iterator[str]:
    """A loop that is steered by a signal with noise on it."""
    for span in (each for each in searches(history) if each.kind == "loop"):
        given = ancestors(given_to(history, span)[1], through=lambda each: each.name in APPLYING)
        arrays = [each for each in in_order(given - known) if each.numeric and each.size >= 8]
        for node in arrays[-8:]:
            data = history.data(node, set())
            if data.noise and data.has_signal:
                inside = history.between(span.start, span.end)
                misfits = [
                    each
                    for each in inside
                    if each.name in ("sub", "truediv") and node in each.parents
                ]
                if len(misfits) > 1:
                    yield (
                        f"The loop at {span.site.location} works on simulated data, but its "
                        "forward model could not be found."
                    )
                    break


def called_on_own_output(history: History, known: set[Node]) -> Iterator[str]:
    """A library calls a function again and again, and was given something made by it."""
    for span in searches(history):
        repeated = {identity(code) for code, calls in span.samples.items() if len(calls) >= 3}
        if span.kind == "library" and span.node and repeated and span.node not in known:
            line = ancestors([span.node], known)
            given = [
                each for each in line if each.index < span.start and not _is_in_a_callback(each)
            ]
            made = functions_called(each for each in given if each.kind == "user" and each.size > 2)
            for _, _, name in sorted(repeated & made)[:1]:
                yield (
                    f"The call at {span.site.location} iterates {name}() and is given its output, "
                    "but could not be read as a fit."
                )


def reused_simulators(history: History, known: set[Node]) -> Iterator[str]:
    """A function whose result meets a random draw, and which is then called again and again."""
    by_function: dict[Any, dict[Any, list[Node]]] = {}
    for node in (each for each in history.user_calls if each not in known):
        function = getattr(node.function, "__func__", node.function)
        by_function.setdefault(id(function), {}).setdefault(place(node), []).append(node)
    for places in by_function.values():
        first, *others = (nodes[0] for nodes in places.values())
        children = history.children.get(first, ())
        drawn = any(one.kind == "draw" for each in children for one in (each, *each.parents))
        loops = set(loops_round(first))
        for node in others if drawn else ():
            calls = places[place(node)]
            feeds_back = calls[-1] in history.after(calls[:1]) - {calls[0]}
            nested = len(loops_round(node)) > 1
            if (
                len(calls) >= 5
                and (feeds_back or nested)
                and loops.isdisjoint(enclosing(node.span))
            ):
                yield (
                    f"{name_of(first.function)}() makes random data at {first.location} and is "
                    f"iterated at {node.location}, but that could not be read as a fit."
                )
