"""From a finished tape to the evidence about each inversion on it: the table of rules, in order."""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple

from crimecheck.tracing.query.history import History, Place, place
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.links import mend_links
from crimecheck.tracing.query.meetings import TruthComparison
from crimecheck.tracing.query.noise import has_a_mean
from crimecheck.tracing.query.origins import (
    follow_measurements,
    is_part_of_a_generator,
    mark_if_bootstrap,
)
from crimecheck.tracing.query.similarity import np, relative
from crimecheck.tracing.query.steering import place_of_span
from crimecheck.tracing.record.recorder import Recorder
from crimecheck.tracing.record.tape import Node, Span
from crimecheck.tracing.rules import (
    autoregressions,
    batches,
    closed_form,
    comparisons,
    distributions,
    field_loops,
    fitted_curves,
    function_reuse,
    grids,
    histograms,
    inverse_pairs,
    iterative,
    learned,
    likelihoods,
    linear,
    mixtures,
    nested_loops,
    networks,
    operator_reuse,
    programs,
    residuals,
    scalar_search,
    simulators,
    smoothers,
    tracking,
    tracks,
    transitions,
)
from crimecheck.tracing.rules.agreements import spare_first_stages, spare_joint_inversions
from crimecheck.tracing.rules.allowance import ExaminationTime, OutOfTime
from crimecheck.tracing.rules.casebook import Casebook
from crimecheck.tracing.rules.confirmation import confirm
from crimecheck.tracing.rules.golden import golden_values
from crimecheck.tracing.rules.handover import inversion_of
from crimecheck.tracing.rules.leaks import find_tuning
from crimecheck.tracing.rules.retuning import merge_retunings
from crimecheck.tracing.rules.turns import Turns, late_work
from crimecheck.tracing.rules.unread import Suspect, Unread

_MOST_SUSPECTS = 3  # the later ones are most often the stages of the same inversion
_STAGES_OF_A_SUSPECT = 4


class Rule(NamedTuple):
    """`recognise` is tried on each of the `candidates`, which are taken from the tape.

    starts_at: "solver" for a call or a loop, whose inside is then closed to the later rules;
        "maker" for the step that made the data, whose conviction overrules weaker readings of them.
    """

    name: str
    candidates: Callable[[Casebook], Iterable[Any]]
    recognise: Callable[[Casebook, Any], Inversion | None]
    starts_at: Literal["solver", "step", "maker"] = "step"


_searches = Casebook.open_searches

# The narrow rules come first, then those that can measure δ, and last those that only convict.
RULES = (
    Rule("own-sample", distributions.fits_of_own_samples, distributions.recognise_own_sample),
    Rule("same-transition", transitions.steps, transitions.recognise_transition),
    Rule("held-model", tracks.filters, tracks.recognise_track),
    Rule("histogram", histograms.searches, histograms.recognise_histogram, "solver"),
    Rule("program", programs.inferences, programs.recognise_program, "solver"),
    Rule("scalar-search", _searches, scalar_search.recognise_scalar_search, "solver"),
    Rule("iterative", _searches, iterative.recognise_search, "solver"),
    Rule("batches", batches.loops, batches.recognise_batches, "solver"),
    Rule("network", batches.loops, networks.recognise_network, "solver"),
    Rule("nested-loops", _searches, nested_loops.recognise_nested_loops, "solver"),
    Rule("grid", grids.differences, grids.recognise_grid),
    Rule("family", distributions.library_calls, distributions.recognise_family),
    Rule("tracking", tracking.innovations, tracking.recognise_tracking),
    Rule("linear", linear.steps, linear.recognise_linear),
    Rule("linear", linear.loops, linear.recognise_as_linear),
    Rule("field-loop", linear.loops, field_loops.recognise_field_loop, "solver"),
    Rule("learned", learned.uses_of_objects, learned.recognise_learned),
    Rule("fitted-curve", fitted_curves.fits, fitted_curves.recognise_curve),
    Rule("smoother", smoothers.fits, smoothers.recognise_smoother),
    Rule("closed-form", comparisons.claims, closed_form.recognise_claim),
    Rule("closed-form", comparisons.likenesses, closed_form.recognise_claim),
    Rule("closed-form", comparisons.undoings, closed_form.recognise_claim),
    Rule("autoregression", autoregressions.innovations, autoregressions.recognise_series, "maker"),
    Rule("mixture", mixtures.samples, mixtures.recognise_mixture, "maker"),
    Rule("function-reuse", function_reuse.makers, function_reuse.recognise_reuse, "maker"),
    Rule("operator-reuse", operator_reuse.products, operator_reuse.recognise_product, "maker"),
    Rule("inverse-pair", inverse_pairs.transforms, inverse_pairs.recognise_pair, "maker"),
    Rule("simulator", simulators.makers, simulators.recognise_simulator, "maker"),
    Rule("typed-likelihood", likelihoods.draws, likelihoods.recognise_likelihood, "maker"),
    Rule("residual", residuals.differences, residuals.recognise_residual),
)


class Examination:
    """One pass of all the rules over the nodes of a script or a test."""

    def __init__(self, tape: Recorder, nodes: list[Node]) -> None:
        tape.take_back_dropped()
        mend_links(nodes)
        self.history = History(tape, nodes)
        self.book, self.time = Casebook(self.history), ExaminationTime()
        self.doubts: list[str] = []  # about the run as a whole
        self.findings: list[tuple[str, str, str]] = []  # that belong to no inversion
        self._turns: dict[tuple[Rule, Place], Turns] = {}

    def run(self) -> Iterator[None]:
        """Yields after each case, so that what is known so far can be reported."""
        for rule in RULES:
            if (rule.starts_at == "maker" or rule.name == "linear") and not self._has_convicted:
                self.time.extend_for_a_last_rule()
            with self._guarded(f"The {rule.name} rule"):
                yield from self._apply(rule)
        with self._guarded("The last checks"):
            self._cross_check()  # it takes verdicts back, so it is never cut short
        for step in (self._find_unread, self._find_golden_values):
            self.time.extend_for_a_last_rule()
            with self._guarded("The last checks"), self.time.enforced():
                step()
        if not self._has_convicted:  # then nothing that was missed can make the verdict worse
            self.doubts += self.history.cut_short

    def _apply(self, rule: Rule) -> Iterator[None]:
        for candidate in self.time.each(lambda: rule.candidates(self.book)):
            if self._try(rule, candidate):
                if self._has_convicted:
                    self.time.shorten_after_a_conviction()
                yield

    @property
    def _has_convicted(self) -> bool:
        return any(case.convicts for case in self.book.cases)

    def _try(self, rule: Rule, candidate: Node | Span | TruthComparison) -> bool:
        """Try a rule on one candidate, unless that repeats a turn that was read. True on a case."""
        book = self.book
        start = candidate.node if isinstance(candidate, TruthComparison) else candidate
        where = place(start) if isinstance(start, Node) else place_of_span(start)
        turns = self._turns.setdefault((rule, where), Turns(self.history))
        if rule.starts_at == "solver" and isinstance(start, Span) and not book.is_open(start):
            return False
        case = None
        if start is not candidate or turns.wants(start):
            with self._guarded(f"The step at {start.site.location if start.site else ''}"):
                case = self._confirmed(rule, candidate)
            if start is candidate:
                turns.add(start, case)
        if rule.starts_at == "solver" and isinstance(start, Span) and (case or turns.examined):
            book.taken.add(start)
        return case is not None

    def _confirmed(self, rule: Rule, candidate: Any) -> Inversion | None:
        """The rule's proposal, entered in the book if the common check lets it stand."""
        book = self.book
        with self.time.enforced():
            case = rule.recognise(book, candidate)
        if case is None:
            return None
        overruled = book.overrules(candidate, case) if rule.starts_at == "maker" else []
        if overruled is None:
            self._contest_passes(case)
        if overruled is None or not confirm(self.history, case):
            return None
        case.rule = rule.name
        if isinstance(candidate, TruthComparison):
            # Only a conviction on data that an undecided case's "solver" made takes its place.
            overruled = [c for c in book.unmarked() if candidate.node in c.results]
            if not all(case.convicts and case.data.node in c.results for c in overruled):
                return None
        if rule.starts_at == "maker":  # an undecided case may have taken the maker for a solver
            overruled += [c for c in book.cases if c.agreement is None and candidate in c.results]
        book.drop(overruled)
        book.cases.append(case)
        return case

    def _contest_passes(self, conviction: Inversion) -> None:
        """A conviction gives way to a measured δ. But if that is of its data, neither stands."""
        rivals = [case for case in self.book.cases if case.clears and not case.is_the_objective]
        rivals = [c for c in rivals if relative(c.data.observed, conviction.data.observed) == 0]
        if not rivals or has_a_mean(conviction.data):  # which that rule takes for noise
            return
        if confirm(self.history, conviction) and conviction.convicts:
            for case in rivals:
                case.is_ambiguous = True
                case.withhold(
                    "A discrepancy was measured, and yet all that made the data reaches the "
                    "solver. The measurement may be of only a part of its model."
                )

    @contextlib.contextmanager
    def _guarded(self, what: str) -> Iterator[None]:
        """An error becomes a doubt, so that one odd step costs no other its verdict."""
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("ignore")
                yield
        except OutOfTime:
            self.history.cut_short[:0] = ["The examination ran out of time."]
        except Exception as error:  # most often the audited code, called out of its turn
            self.doubts.append(f"{what} could not be examined: {type(error).__name__}: {error}")

    def _cross_check(self) -> None:
        """What shows only between the cases."""
        book = self.book
        book.drop([case for case in book.cases if is_part_of_a_generator(case, book.cases)])
        for case in book.cases:
            if case.no_validation is None:
                find_tuning(self.history, case, [c for c in book.cases if c.key == case.key])
                mark_if_bootstrap(case, [other for other in book.cases if other.is_fit])
        follow_measurements(book.cases)
        spare_joint_inversions(book.cases)
        spare_first_stages(book.cases)
        merge_retunings(book)
        self.doubts += [doubt for turns in self._turns.values() for doubt in turns.doubts()]

    def _find_unread(self) -> None:
        """Once there is a conviction, nothing that was missed can make the verdict worse."""
        if self._has_convicted:
            return
        unread = Unread(self.book)
        self._add_suspects(unread.suspects(), _MOST_SUSPECTS)
        is_in_doubt = any(case.doubts and not case.no_validation for case in self.book.cases)
        if not (self.doubts or is_in_doubt):
            self._add_suspects(unread.quiet_suspects(), 1)
        self.doubts += late_work(self.history)

    def _add_suspects(self, suspects: Iterator[Suspect], most: int) -> None:
        """Enter them as undecided cases, one for each inversion that they seem to belong to."""
        found: list[Inversion] = []
        for suspect in itertools.islice(suspects, _STAGES_OF_A_SUSPECT * most):
            case = inversion_of(self.history, suspect)
            if case is None:
                self.doubts += [] if found or self.doubts else [suspect.message]
            elif len(found) < most and not any(_is_a_stage_of(case, other) for other in found):
                found.append(case)
        self.book.cases += found
        merge_retunings(self.book)

    def _find_golden_values(self) -> None:
        self.findings = list(dict.fromkeys(golden_values(self.history)))


def _is_a_stage_of(case: Inversion, other: Inversion) -> bool:
    return case.data.node is other.data.node or not case.results.isdisjoint(other.results)
