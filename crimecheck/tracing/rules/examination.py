"""From a finished tape to the evidence about each inversion on it."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from crimecheck.tracing.query.fits import find_fits, find_grid_fit
from crimecheck.tracing.query.history import History, place, thinned
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.links import mend_links
from crimecheck.tracing.query.operators import is_operator
from crimecheck.tracing.query.origins import (
    follow_measurements,
    is_bootstrap,
    is_part_of_a_generator,
    is_poorly_measured,
)
from crimecheck.tracing.query.similarity import np
from crimecheck.tracing.query.steering import searches
from crimecheck.tracing.query.steps import is_library_work, loop_as_call, may_invert, solves
from crimecheck.tracing.record.recorder import Recorder
from crimecheck.tracing.record.tape import Node, Span, ancestors, enclosing
from crimecheck.tracing.rules.black_box import recognise_rerun, recognise_residual
from crimecheck.tracing.rules.closed_form import recognise_claim
from crimecheck.tracing.rules.comparisons import claims, likenesses
from crimecheck.tracing.rules.distributions import (
    recognise_likelihood,
    recognise_own_sample,
    recognise_sample_fit,
)
from crimecheck.tracing.rules.function_reuse import makers, recognise_reuse
from crimecheck.tracing.rules.iterative import recognise_fit
from crimecheck.tracing.rules.leaks import find_tuning
from crimecheck.tracing.rules.linear import recognise_direct
from crimecheck.tracing.rules.nested_loops import find_pointwise_fit
from crimecheck.tracing.rules.operator_reuse import products, recognise_product
from crimecheck.tracing.rules.scalar_search import recognise_scalar_search
from crimecheck.tracing.rules.unread import (
    called_on_own_output,
    reused_simulators,
    unread_calls,
    unread_claims,
    unread_loops,
)


class Examination:
    def __init__(self, tape: Recorder, nodes: list[Node]) -> None:
        mend_links(nodes)
        self.history = History(tape, nodes)
        self.cases: list[Inversion] = []
        self.doubts: list[str] = []
        self.taken: set[Span] = set()

    def run(self) -> Iterator[None]:
        """Yields after each case, so that what is known so far can be reported."""
        yield from self._read_searches()
        inside = {each.node for each in self.taken}
        loose = [
            each
            for each in self.history.nodes
            if each not in inside and self.taken.isdisjoint(enclosing(each.span))
        ]
        yield from self._read_steps(loose)
        yield from self._read_claims(loose)
        yield from self._read_forwards(loose)
        with self._guarded("the end"):
            self._afterthoughts(loose)

    def _read_searches(self) -> Iterator[None]:
        calls = [each for each in self.history.nodes if each.kind == "library"]
        for node in thinned(calls, 40) if any(each.watch for each in calls) else ():
            yield from self._try(node.location, self._own_sample, node)
        for span in searches(self.history):
            holds_one = any(span in enclosing(each) for each in self.taken)
            if self.taken.isdisjoint(enclosing(span)) and not holds_one:
                yield from self._try(span.site.location, self._search, span)

    def _read_steps(self, loose: list[Node]) -> Iterator[None]:
        history = self.history
        special = (each for each in loose if each.name == "sub" or each.kind == "library")
        for node in thinned(special, 2):
            yield from self._try(node.location, self._special, node)
        read = {place(one) for each in self.taken for one in history.between(each.start, each.end)}
        for node in thinned(filter(may_invert, loose), 4)[:400]:
            if place(node) not in read and not self._continues(node):
                yield from self._try(node.location, recognise_direct, history, node, self.cases)
        for span in (each for each in searches(history) if each.kind == "loop"):
            if self._explained().isdisjoint(history.between(span.start, span.end)):
                yield from self._try(span.site.location, self._whole, span)

    def _read_claims(self, loose: list[Node]) -> Iterator[None]:
        history = self.history
        hidden = set(history.nodes) - set(loose)
        for source in (claims, likenesses):
            places = {place(each) for each in self._explained()}
            known = {each for each in loose if place(each) in places}
            for claim in source(history, known | hidden):
                if claim.estimate not in self._explained():
                    where = claim.node.location
                    yield from self._try(where, recognise_claim, history, claim, self.cases)

    def _read_forwards(self, loose: list[Node]) -> Iterator[None]:
        """From the data's end, for solvers that could not be taken apart. These only convict."""
        history = self.history
        for maker in makers(history):
            yield from self._try(maker.location, self._forwards, maker, recognise_reuse)
        for maker in products(history):
            yield from self._try(maker.location, self._forwards, maker, recognise_product)
        fitters = (each for each in history.nodes if is_library_work(each) and solves(each))
        for node in thinned(fitters, 1)[:4]:
            yield from self._try(node.location, self._rerun, node)
        residuals = (each for each in loose if each.name == "sub" and each.size >= 8)
        for node in thinned(residuals, 1)[:40]:
            if node not in self._explained():
                yield from self._try(node.location, recognise_residual, history, node)

    def _try(self, where: str, step: Callable[..., Inversion | None], *args: Any) -> Iterator[None]:
        with self._guarded(where):
            if case := step(*args):
                case.rough |= is_poorly_measured(self.history, case)
                self.cases.append(case)
                yield

    def _own_sample(self, node: Node) -> Inversion | None:
        if case := recognise_own_sample(self.history, node):
            self.taken.update(each for each in self.history.spans if each.site is node.site)
        return case

    def _search(self, span: Span) -> Inversion | None:
        if case := recognise_scalar_search(self.history, span) or recognise_likelihood(
            self.history, span
        ):
            self.taken.add(span)
            return case
        fit, fits = None, find_fits(self.history, span)
        for fit in fits:
            if case := recognise_fit(self.history, fit, self.cases):
                break
        # What came nearest to the data may be a term of the Jacobian.
        for rival in fits if fit and case and not case.same_numbers else ():
            if fit and rival.data is fit.data and rival.misfit < 1.3 * fit.misfit:
                other = recognise_fit(self.history, rival, self.cases)
                case = other if other and other.same_numbers else case
        if (
            fit
            and case
            and not case.same_numbers
            and case.no_validation is None
            and any(map(is_operator, fit.given))
        ):
            other = self._whole(span)  # its matrix may be a better witness than its functions
            case = other if other and (other.same_numbers or case.mismatch is None) else case
        if not case and span.kind == "loop" and (fit := find_pointwise_fit(self.history, span)):
            case = recognise_fit(self.history, fit, self.cases)
        if case:
            self.taken.add(span)
        return case

    def _whole(self, span: Span) -> Inversion | None:
        node = loop_as_call(self.history, span) if span.kind == "loop" else span.node
        return recognise_direct(self.history, node, self.cases) if node else None

    def _forwards(
        self, maker: Node, judge: Callable[[History, Node], Inversion | None]
    ) -> Inversion | None:
        """A conviction that begins at the data's maker gives way only to a sound measurement."""
        theirs = [each for each in self.cases if maker in ancestors([each.data.node])]
        takes_data = any(each.data.node in maker.inputs and each.data.noise for each in self.cases)
        if takes_data or any(each.same_numbers for each in theirs) or maker in self._explained():
            return None
        case = judge(self.history, maker)
        trusted = [each for each in self.cases if each.measured and not each.no_validation]
        if case is None or any(
            not _is_a_later_stage(each, case) for each in theirs if each in trusted
        ):
            return None
        inside = [each for each in self.cases if each.data.node in case.results]
        dropped = theirs + [each for each in inside if each not in trusted]
        self.cases = [each for each in self.cases if each not in dropped]
        return case

    def _rerun(self, node: Node) -> Inversion | None:
        theirs = [each for each in self.cases if node in each.results]
        if any(each.measured or each.no_validation for each in theirs):
            return None
        if case := recognise_rerun(self.history, node):
            self.cases = [each for each in self.cases if each not in theirs]
        return case

    def _special(self, node: Node) -> Inversion | None:
        fit = find_grid_fit(self.history, node)
        return (
            recognise_fit(self.history, fit, self.cases)
            if fit
            else recognise_sample_fit(self.history, node)
        )

    @contextlib.contextmanager
    def _guarded(self, where: str) -> Iterator[None]:
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("ignore")
                yield
        except Exception as error:  # most often the audited code, called out of its turn
            self.doubts.append(
                f"The step at {where} could not be examined: {type(error).__name__}: {error}"
            )

    def _explained(self) -> set[Node]:
        return set().union(*(each.results for each in self.cases))

    def _continues(self, node: Node) -> bool:
        """A later step of an inversion that is known, and not a new one on fresh data."""
        for case in (each for each in self.cases if node in each.results):
            fresh = ancestors([node], through=case.results.__contains__) - ancestors(
                [case.data.node]
            )
            if not any(each.kind == "draw" and each.size > 1 for each in fresh):
                return True
        return False

    def _afterthoughts(self, loose: list[Node]) -> None:
        """What shows only between cases, and the calls that may be inversions of no known kind."""
        history = self.history
        self.cases = [each for each in self.cases if not is_part_of_a_generator(each, self.cases)]
        for case in self.cases:
            if case.no_validation is None:
                find_tuning(history, case, [each for each in self.cases if each.key == case.key])
                is_bootstrap(case, [each for each in self.cases if each.is_fit])
        follow_measurements(self.cases)
        known = self._explained() | ancestors(each.data.node for each in self.cases)
        nothing_judged = all(each.no_validation for each in self.cases)
        self.doubts += unread_calls(history, loose, known, nothing_judged)
        if nothing_judged:
            for signs in (reused_simulators, called_on_own_output, unread_loops, unread_claims):
                self.doubts += signs(history, known)

    def report(self) -> dict[str, Any]:
        return {"cases": [each.to_dict() for each in self.cases], "doubts": self.doubts[:5]}


def _is_a_later_stage(case: Inversion, source: Inversion) -> bool:
    """Such as Aᵀy, against which an operator was measured with its regulariser in it."""
    later = source.data.node in ancestors(case.data.node.parents) and bool(source.data.noise)
    return later and case.data.node.kind == "user"
