"""What the rules have found so far, which tells the later ones where not to look."""

from __future__ import annotations

from crimecheck.tracing.query.history import History, Place, place
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.steering import place_of_span, searches
from crimecheck.tracing.record.tape import Node, Span, ancestors, enclosing

MOST_TURNS = 200  # of one place, that are looked at at all


class Casebook:
    """The inversions of one run. Every rule is handed this, and reads the tape through it."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.cases: list[Inversion] = []
        self.taken: set[Span] = set()  # the calls and loops that were read as solvers

    def explained(self) -> set[Node]:
        """The results of the inversions."""
        return set().union(*(case.results for case in self.cases))

    def explained_places(self) -> set[Place]:
        """Their places, which stand for the turns of a loop that were not examined too."""
        return set(map(place, self.explained()))

    def unmarked(self) -> list[Inversion]:
        """Undecided cases whose data no added noise marks. The "solver" may be a generator."""
        undecided = (case for case in self.cases if not (case.agreement or case.no_validation))
        return [case for case in undecided if not self._has_added_noise(case)]

    def _has_added_noise(self, case: Inversion) -> bool:
        """A random truth is drawn too, but is added to nothing."""
        noisy = self.history.after(case.data.noise) & ancestors([case.data.node])
        return any(node.name in ("add", "sub") for node in noisy)

    def is_open(self, span: Span) -> bool:
        """Whether it is no part of a solver that was read, and holds none."""
        holds_one = any(span in enclosing(solver) for solver in self.taken)
        return self.taken.isdisjoint(enclosing(span)) and not holds_one

    def open_searches(self) -> list[Span]:
        spans = searches(self.history, MOST_TURNS)
        read = set(map(place_of_span, self.taken))
        return [span for span in spans if place_of_span(span) not in read and self.is_open(span)]

    def loose(self) -> list[Node]:
        """The nodes outside those solvers."""
        calls = {span.node for span in self.taken}
        outside = (n for n in self.history.nodes if self.taken.isdisjoint(enclosing(n.span)))
        return [node for node in outside if node not in calls]

    def drop(self, cases: list[Inversion]) -> None:
        self.cases = [case for case in self.cases if case not in cases]

    def is_unsettled(self, maker: Node) -> bool:
        """Whether a rule that starts from a value should ask what became of it."""
        # A random matrix that was taken for readings to be averaged explains nothing.
        cases = [c for c in self.cases if not (c.no_validation and c.data.node.kind == "draw")]
        takes_data = any(c.data.node in maker.inputs and c.data.noise for c in cases)
        is_convicted = any(case.same_numbers for case in self._fed_by(maker))
        return not (takes_data or is_convicted or any(maker in c.results for c in cases))

    def overrules(self, maker: Node, conviction: Inversion) -> list[Inversion] | None:
        """The cases that a conviction replaces, which began at the maker of their data.

        None if it must itself give way, which it does only to a sound measurement.
        """
        sound = [case for case in self.cases if case.is_well_measured and not case.no_validation]
        theirs = self._fed_by(maker)
        if any(case in sound and not _is_a_later_stage(case, conviction) for case in theirs):
            return None
        doubted = (case for case in sound if case.is_ambiguous and case.unknowns is not None)
        if any(case.site is conviction.site for case in doubted):
            return None  # the same fit was read on another of its data sets
        inside = [case for case in self.cases if case.data.node in conviction.results]
        return theirs + [case for case in inside if case not in sound]

    def _fed_by(self, maker: Node) -> list[Inversion]:
        return [case for case in self.cases if maker in ancestors([case.data.node])]


def _is_a_later_stage(case: Inversion, source: Inversion) -> bool:
    """Such as Aᵀy, against which an operator was measured with its regulariser in it."""
    is_later = source.data.node in ancestors(case.data.node.parents) and bool(source.data.noise)
    return is_later and case.data.node.kind == "user"
