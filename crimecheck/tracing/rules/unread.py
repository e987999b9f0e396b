"""Signs of a validation that no rule could read. With one of these, the verdict is unknown.

`no-validation` is a claim, and having lost track is no evidence for it. So each step that could be
a solver must be accounted for: it belongs to an inversion that was read, or works on measurements,
or solves a forward problem, or was given nothing that a model made.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from crimecheck.tracing.criteria import spread
from crimecheck.tracing.query.history import (
    History,
    combines_points,
    first_per_site,
    is_plot,
    is_shown,
    pieces_of,
    place,
    sources_of,
)
from crimecheck.tracing.query.inversion import FIRST_RESULTS, Inversion, functions_called, identity
from crimecheck.tracing.query.meetings import (
    as_comparison,
    compares,
    operands,
)
from crimecheck.tracing.query.noise import FAINTEST_SIGNAL, Data, data_at, noise_sources
from crimecheck.tracing.query.opaque_calls import (
    before_its_adjoint,
    given_to_call,
    is_a_misfit_to_readings,
    is_its_operator,
    is_its_right_side,
    is_opaque,
    is_the_table,
    is_typed,
    iterates,
    loads,
    opaque_among,
    simulates,
)
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import is_multiple, varies
from crimecheck.tracing.query.steering import given_to, searches, steers
from crimecheck.tracing.query.steps import (
    FEWEST_DATA,
    is_library_work,
    solves,
    solves_a_forward_problem,
)
from crimecheck.tracing.query.tables import stored_source
from crimecheck.tracing.record.tape import (
    Node,
    Span,
    ancestors,
    descendants,
    in_order,
    latest,
    loop_of,
)
from crimecheck.tracing.routines import APPLYING, SOLVING
from crimecheck.tracing.rules.absence import signs_of_a_validation
from crimecheck.tracing.rules.casebook import Casebook

_MOST_SUSPECTS = 200
_MOST_INPUTS = 12  # of one step, that are tried as its data
_SOON_AFTER = 40  # the nodes after a draw, among which it is added to a signal


class Suspect(NamedTuple):
    """A step that may be a solver, with what may be its data."""

    message: str
    step: Node | Span
    data: Node | None


class Unread:
    """Sorts the nodes that no rule explained by where their numbers came from."""

    def __init__(self, book: Casebook) -> None:
        self.book, self.history = book, book.history
        history = self.history
        forward = [node for node in history.nodes if solves_a_forward_problem(node)]
        self.known = book.explained() | ancestors(case.data.node for case in book.cases)
        self.known.update(step for case in book.cases for step in case.solver_steps)
        self.places = set(map(place, self.known))
        self.forward = ancestors(forward) | history.after(forward)
        self.set_up = ancestors(
            node for case in book.cases for node in in_order(case.results)[:FIRST_RESULTS]
        )
        # To work on a truth, as for a reference figure, is not to invert data.
        self.truths = {n for case in book.cases if case.truth for n in _forms_of(history, case)}
        self.draws = [draw for draw in noise_sources(history) if place(draw) not in self.places]
        self.noisy = history.after(self.draws)
        simulated = (case.data.node for case in book.cases if not case.no_validation)
        self.judged = history.after(simulated) - book.explained()
        self.stored = history.after(filter(loads, history.nodes))
        self.modelled = history.after(node for node in history.nodes if self._is_a_model(node))
        self.open = [node for node in book.loose() if place(node) not in self.places]

    def _is_a_model(self, node: Node) -> bool:
        """A step that makes a curve or an object out of other numbers."""
        if node.kind == "user":
            return node.size >= FEWEST_DATA
        is_work = is_library_work(node) and not loads(node) and bool(node.parents)
        return is_work or (combines_points(node) and node.size >= FEWEST_DATA)

    def suspects(self) -> Iterator[Suspect]:
        """Those that are given noisy data, the likeliest first."""
        calls = list(itertools.islice(self._calls(self._noisy_data), _MOST_INPUTS))
        yield from calls or itertools.chain(
            self._loops(self._is_noisy_signal), self._simulations(), self._claims()
        )

    def quiet_suspects(self) -> Iterator[Suspect]:
        """Those with no noise to mark their data, of which the roles are far less sure."""
        yield from self._loops(self._is_models_output)
        yield from self._calls(self._modelled_data)
        yield from self._second_stages()
        cases = self.book.cases
        if all(case.no_validation for case in cases):
            for case in cases:
                if case.may_validate:
                    case.no_validation = None
                    case.withhold(case.may_validate)
            if all(case.no_validation for case in cases):
                yield from itertools.starmap(Suspect, signs_of_a_validation(self.book, self.known))

    def _calls(self, data_of: Callable[[Node, list[Node]], Node | None]) -> Iterator[Suspect]:
        """Library calls that solve, iterate or run a model of their own."""
        calls = first_per_site(opaque_among(n for n in self.open if not n.depth), 1)
        calls.sort(key=lambda call: (is_shown(call), not iterates(call)))
        for call in self.history.at_most(_MOST_SUSPECTS, calls, "library calls"):
            data = data_of(call, given_to_call(call))
            if data is not None and not self._only_draws(call):
                yield Suspect(
                    f"Simulated data reach the call at {call.location}, but its forward model "
                    "could not be found.",
                    call,
                    data if data is not call else None,
                )

    def _only_draws(self, call: Node) -> bool:
        """It draws a figure, also through a function of the user's."""
        if not iterates(call) or call.name == "print":  # which calls an object's `__repr__` back
            return is_shown(call)
        inside = [node for node in call.extras if node.depth > call.depth]
        solves_inside = any(solves(node) or loop_of(node) is not loop_of(call) for node in inside)
        if solves(call) or solves_inside or not any(map(is_plot, inside)):
            return False
        return not any(node.numeric for node in self.history.after([call]))

    def _noisy_data(self, call: Node, given: list[Node]) -> Node | None:
        """A signal with noise, a random sample that is fitted, or a simulation in an object."""
        starts = call.args[1:2] if call.name in ("minimize", "basinhopping") else ()
        arrays = [n for n in given if n in self.noisy and n.size >= FEWEST_DATA and n not in starts]
        for node in arrays[:_MOST_INPUTS]:
            data = data_at(self.history, node, set())
            is_sample = bool(data.noise) and (iterates(call) or "fit" in call.name.lower())
            if is_its_right_side(node, call) and not data.has_signal:
                is_sample = False  # that only gives white noise a covariance
            if data.may_hold_noise or is_sample or self._is_simulated(data):
                return node
        objects = (n for n in given if n in self.noisy and not n.numeric and simulates(n))
        return next(objects, None) if iterates(call) else None

    def _is_simulated(self, data: Data) -> bool:
        if not data.noise or data.clean is None:
            return bool(data.noise) and data.node in self.modelled
        is_visible = data.has_signal and spread(data.clean) > FAINTEST_SIGNAL * spread(
            data.observed
        )
        return is_visible and not self._is_measured(data)

    def _is_measured(self, data: Data) -> bool:
        """Noise may be put on measurements too, to see what error they give."""
        source = stored_source(data)
        return source is not None and data.node not in self.modelled and is_the_table(data, source)

    def _modelled_data(self, call: Node, given: list[Node]) -> Node | None:
        """The output of a model, or data that another solver was judged on, go into a solver."""
        given = [before_its_adjoint(node) for node in given if not is_its_operator(node, call)]
        is_read = call in self.forward or call in self.set_up or call in self.stored
        if is_read or not iterates(call) or any(map(is_a_misfit_to_readings, given)):
            return None
        # Of SciPy's routines, those that only smooth or interpolate solve something too.
        may_fit = is_library_work(call) or call.name in SOLVING or call.watch is None
        judged = self.judged if may_fit or any(n.depth for n in call.extras) else set()
        made = (n for n in given if n in self.modelled or n in judged)
        made = (node for node in made if node.numeric and node.size != 1)
        return next((node for node in made if node not in self.truths), None)

    def _second_stages(self) -> Iterator[Suspect]:
        """A fit that was cleared may give only the start of another, on the same data."""
        read = {case.site for case in self.book.cases}
        for case in (case for case in self.book.cases if case.clears and case.is_fit):
            calls = (n for n in in_order(case.results) if n.site not in read and not n.depth)
            for call in first_per_site(filter(is_opaque, calls), 1):
                takes = ancestors(call.parents, through=lambda n: n.kind == "pack")
                has_a_model = is_library_work(call) or any(n.depth for n in call.extras)
                is_a_solver = has_a_model and iterates(call) and not self._only_draws(call)
                if is_a_solver and case.data.node in takes:
                    yield Suspect(
                        f"The call at {call.location} takes the data and the result of an earlier "
                        "fit, but its forward model could not be found.",
                        call,
                        case.data.node,
                    )

    def _loops(self, are_data: Callable[[Node, Span], bool]) -> Iterator[Suspect]:
        """Loops that are steered by simulated data, or that iterate the function that made them."""
        history = self.history
        for span in searches(history, 1):
            if span.kind != "loop" or span.depth or not self._is_open(span):
                continue
            given = ancestors(given_to(history, span)[1], through=lambda n: n.name in APPLYING)
            arrays = [n for n in latest(given) if n.numeric and n.size >= FEWEST_DATA]
            for node in arrays[:_MOST_INPUTS]:
                if are_data(node, span) and steers(history, node, span):
                    yield Suspect(
                        f"The loop at {span.site.location} works on simulated data, but its "
                        "forward model could not be found.",
                        span,
                        node,
                    )
                    break

    def _is_open(self, span: Span) -> bool:
        inside = self.history.between(span.start, span.end)
        is_read = any(place(node) in self.places for node in inside if node.name == "sub")
        return self.book.is_open(span) and not is_read and self.forward.isdisjoint(inside)

    def _is_noisy_signal(self, node: Node, _: Span) -> bool:
        return node in self.noisy and self._is_simulated(data_at(self.history, node, set()))

    def _is_models_output(self, node: Node, loop: Span) -> bool:
        """Made by a function that the loop iterates, or computed and then aimed at."""
        iterated = {identity(code) for code in loop.samples}
        is_its_own = bool(iterated & functions_called(ancestors([node])))
        is_product = any(map(combines_points, sources_of(node))) and len(node.shape) == 1
        users = [
            user for user in self.history.children(node) if loop.start <= user.index < loop.end
        ]
        is_a_target = sum(user.name == "sub" for user in users) > 2 and varies(numbers(node))
        is_computed = node not in self.stored and not is_typed(node)
        return is_its_own or ((is_product or is_a_target) and is_computed)

    def _simulations(self) -> Iterator[Suspect]:
        """A signal gets noise, and is then worked on: more than saved, shown or summed."""
        history = self.history
        for draw in first_per_site(self.draws, 1)[:_MOST_SUSPECTS]:
            near = descendants([draw], history.between(draw.index, draw.index + _SOON_AFTER))
            for node in [n for n in in_order(near) if n.numeric and not n.depth][:_MOST_INPUTS]:
                data = data_at(history, node, set(), every=True)
                is_reading = node.name == "add" and loop_of(node) and self._has_a_signal_term(node)
                if draw in data.noise and (is_reading or self._is_simulated(data)):
                    step = next(
                        filter(self._works_on_data, in_order(history.after([node]) - {node})), None
                    )
                    if step is not None:
                        yield Suspect(
                            f"Data are simulated at {node.location} and used at {step.location}, "
                            "but what is done with them could not be read.",
                            step,
                            node,
                        )
                    break

    def _has_a_signal_term(self, total: Node) -> bool:
        """A reading of a few numbers shows no pattern, so its signal is known by being computed."""
        terms = (term for term in total.inputs if term.size == total.size)
        return any(term.kind == "user" or combines_points(term) for term in terms)

    def _works_on_data(self, node: Node) -> bool:
        if place(node) in self.places or is_plot(node):
            return False
        is_misfit = node.name == "sub" and len(node.inputs) == 2 and loop_of(node) is not None
        picks = node.name.startswith("arg") or node.name == "backward"
        return is_misfit or picks or combines_points(node) or is_opaque(node)

    def _claims(self) -> Iterator[Suspect]:
        """A random result is, in the end, compared with a number that it was computed from."""
        history = self.history
        meetings = (n for n in self.open if n in self.noisy and compares(n) and not is_plot(n))
        for node in first_per_site(meetings, 1)[-_MOST_SUSPECTS:]:
            inputs = operands(node) if len(history.after([node])) < _MOST_INPUTS else []
            pairs = [(a, b) for a in inputs for b in inputs if a in self.noisy and a.size == b.size]
            for estimate, truth in pairs:
                if self._comes_from(estimate, truth) and as_comparison(node, estimate, truth):
                    yield Suspect(
                        f"At {node.location} a result of simulated data is compared with what they "
                        "were made from, but the inversion between the two could not be read.",
                        estimate,
                        None,
                    )
                    return

    def _comes_from(self, estimate: Node, truth: Node) -> bool:
        """By way of noise that the truth is free of."""
        line = ancestors([estimate])
        parts = pieces_of([truth])
        fresh = line.intersection(self.history.draws) - ancestors([truth])
        return bool(fresh) and any(part in line and part.numeric for part in parts)


def _forms_of(history: History, case: Inversion) -> list[Node]:
    """The truth, and its multiples. None if the data are only the truth and noise."""
    assert case.truth is not None
    truth = numbers(case.truth)
    near = [*sources_of(case.truth), *history.children(case.truth)]
    is_data = is_multiple(truth, case.data.clean)
    return [] if is_data else [node for node in near if is_multiple(numbers(node), truth)]
