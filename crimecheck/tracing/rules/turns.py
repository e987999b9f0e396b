"""The turns of a loop round an inversion: which repeat it, and which may hide another verdict.

A Monte Carlo loop repeats one validation, and a few turns stand for all. A sweep changes it, and
one of its turns may be the crime. So a pass needs every turn examined, or shown to be a repeat.
"""

from __future__ import annotations

import ast
import builtins
import math
from collections.abc import Iterator

from crimecheck.tracing.query.history import SMALLEST_FIELD, History, combines_points, sources_of
from crimecheck.tracing.query.inversion import Inversion, Measured
from crimecheck.tracing.query.models import UNCHANGED
from crimecheck.tracing.query.noise import noise_sources, without
from crimecheck.tracing.query.similarity import relative
from crimecheck.tracing.query.steps import is_library_work
from crimecheck.tracing.record.loop_hooks import SHORT_SEQUENCE
from crimecheck.tracing.record.tape import Node, Site, Span, ancestors, enclosing, loops_round

_FRUITLESS_TRIES = 4  # turns that give no inversion, before a place is given up
_SAMPLE_OF_REPEATS = 3  # turns of a long loop that must agree before the rest count as repeats
_MOST_EXAMINED = 3 * SHORT_SEQUENCE
_SAME_SIZE = 1e-3  # two fits to the same noise-free data find δ to within this share


class Turns:
    """What one rule has made so far of one place."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.examined: list[tuple[Inversion, list[Span]]] = []  # each with the loops round it
        self.fruitless = self.skipped = 0

    def wants(self, turn: Node | Span) -> bool:
        """Whether to examine this turn. One that is passed over is counted."""
        if not self.examined:
            return self.fruitless < _FRUITLESS_TRIES
        cases = [case for case, _ in self.examined]
        if not all(case.clears for case in cases):
            # Nothing can pass now. A second turn shows whether a weight is tuned on the truth.
            is_settled = any(case.convicts for case in cases) or len(cases) >= _FRUITLESS_TRIES
            is_wanted = len(cases) < 2 or not is_settled
        else:
            is_wanted = not self._is_a_repeat(turn)
        if not is_wanted:
            cases[-1].repeats += 1
        elif len(cases) + self.fruitless >= _MOST_EXAMINED:
            self.skipped += 1
            return False
        return is_wanted

    def add(self, turn: Node | Span, case: Inversion | None) -> None:
        if case is not None:
            self.examined.append((case, _loops(turn)))
        elif not (self._is_a_further_step(turn) or self._only_has_other_settings(turn)):
            self.fruitless += 1

    def _is_a_further_step(self, turn: Node | Span) -> bool:
        """Another call of a compiled step, in which nothing could be seen, on its own result."""
        if not isinstance(turn, Span) or turn.samples:
            return False
        return any(turn.node in case.results for case, _ in self.examined)

    def _only_has_other_settings(self, turn: Node | Span) -> bool:
        """The same routine on the same closed-form data, with no other arrays.

        No setting gives it the model that made them, since no discretised model did.
        """
        if not isinstance(turn, Node) or not is_library_work(turn):
            return False
        arrays = [given for given in turn.inputs if given.size > 1 or callable(given.value)]
        for case, _ in self.examined:
            truth, data = case.truth, case.data
            if truth is None or truth.size < SMALLEST_FIELD or not case.clears:
                continue
            is_closed_form = truth not in data.signal and not any(map(combines_points, data.signal))
            if is_closed_form and all(data.node in sources_of(array) for array in arrays):
                return True
        return False

    def _is_a_repeat(self, turn: Node | Span) -> bool:
        """In a long loop whose first turns agree, one with the same noise-free data is."""
        loops = _loops(turn)
        if not loops or loops[0].turns + loops[0].untraced_turns <= SHORT_SEQUENCE:
            return False
        siblings = [case for case, theirs in self.examined if theirs[:1] == loops[:1]]
        if len(siblings) < _SAMPLE_OF_REPEATS:
            return False
        if _has_random_truth(self.history, siblings[0], loops[0]):
            return True
        return _all_agree(siblings) and self._has_the_same_signal(turn, siblings[0])

    def _has_the_same_signal(self, turn: Node | Span, case: Inversion) -> bool:
        """Whether this turn's data differ from the case's by their noise alone."""
        end = turn.index if isinstance(turn, Node) else turn.end
        twins = [twin for twin in self.history.twins(case.data.node) if twin.index <= end]
        if not twins or twins[-1] is case.data.node:
            return True
        sites, line = {draw.site for draw in case.data.noise}, ancestors(twins[-1:])
        noise = [n for n in noise_sources(self.history) if n.site in sites and n in line]
        return relative(without(self.history, twins[-1], noise).clean, case.data.clean) < UNCHANGED

    def doubts(self) -> Iterator[str]:
        """Why the turns that were cleared do not speak for all."""
        cases = [case for case, _ in self.examined]
        if not cases or not any(case.clears for case in cases):
            return
        where = cases[0].site.location
        if self.skipped or self.fruitless:
            count = self.skipped + self.fruitless
            yield f"The inversion at {where} was made {count:,} more times, which were not read."
        for loop in {loop for _, loops in self.examined for loop in loops if loop.untraced_turns}:
            inside = [case for case, loops in self.examined if loop in loops]
            if self._may_change_late(loop, inside):
                yield (
                    f"The loop at {loop.site.location} changes the study from turn to turn, and "
                    f"its last {loop.untraced_turns:,} turns were not traced. Audit those alone."
                )

    def _may_change_late(self, loop: Span, cases: list[Inversion]) -> bool:
        makes_the_data = loop in loops_round(cases[0].data.node)
        if makes_the_data and (loop.late_branches or loop.of_cases):
            return True
        return not (_all_agree(cases) or _has_random_truth(self.history, cases[0], loop))


def _loops(turn: Node | Span) -> list[Span]:
    outer = turn.span if isinstance(turn, Node) else turn.outer
    return [span for span in enclosing(outer) if span.kind == "loop"]


def _all_agree(cases: list[Inversion]) -> bool:
    sizes = [case.agreement.relative for case in cases if isinstance(case.agreement, Measured)]
    return all(math.isclose(size, sizes[0], rel_tol=_SAME_SIZE) for size in sizes)


def _has_random_truth(history: History, case: Inversion, loop: Span) -> bool:
    """The turns then differ by chance, and not by design."""
    drawn = case.data.signal.intersection(history.draws) - set(case.data.noise)
    return any(loop.start <= draw.index < loop.end for draw in drawn)


def late_work(history: History) -> Iterator[str]:
    """Branches that only untraced turns took, and that do more than report or stop."""
    for loop in history.spans:
        for branch in filter(_does_work, loop.late_branches):
            yield (
                f"The branch at {branch.location} was first taken late in a long loop, where it "
                "was not traced."
            )


def _does_work(branch: Site) -> bool:
    """Whether it keeps the result of a call with several arguments, or calls a plain function."""
    assert branch.expression is not None
    for statement in ast.walk(branch.expression):
        if isinstance(statement, (ast.Assign, ast.Assert, ast.Expr)):
            for call in (part for part in ast.walk(statement) if isinstance(part, ast.Call)):
                name = getattr(call.func, "id", None)
                keeps = not isinstance(statement, ast.Expr) and len(call.args) > 1
                if name not in vars(builtins) and (name or keeps):
                    return True
    return False
