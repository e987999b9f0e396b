"""Gathering the evidence on one scenario, a fit at a time."""

from dataclasses import dataclass, replace

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.layout import row_of
from crimecheck.core.types import Data
from crimecheck.detection.evidence import Evidence, Finding
from crimecheck.detection.scenario import burden
from crimecheck.detection.scenario.forward import forward_model
from crimecheck.detection.scenario.ignored_data import ignored_data
from crimecheck.detection.scenario.leaks import held_truth
from crimecheck.detection.scenario.mismatch import local_geometry
from crimecheck.detection.scenario.noise import compare_noise
from crimecheck.detection.scenario.operators import same_grid, shared_operators
from crimecheck.detection.scenario.places import first_place
from crimecheck.detection.scenario.probes import (
    Observations,
    Plan,
    Probe,
    Request,
    error_of,
    probe,
    quietly,
    watch_generator,
)
from crimecheck.detection.scenario.sharing import shared_code
from crimecheck.detection.scenario.side_channels import carried_state, truth_in_data
from crimecheck.detection.scenario.trace import Trace
from crimecheck.detection.scenario.truths import another_truth, moved
from crimecheck.execution.memory import SolverMemory
from crimecheck.execution.simulation import Simulator, TruthAndData
from crimecheck.execution.study import Study
from crimecheck.tracing.criteria import EXACT, round_trip_text

_UNDONE = 1e-9  # a relative error below this is exact recovery
_SEARCHED_FOR_DATA = 20  # replicates, where simulations may fail
_ABOUT_THE_SOLVER = ("truth-leak", "stateful-solver", "round-trip")
_NO_MODEL = (
    "The solver is not seen to use a forward model, so there is nothing to set the generator "
    "against. Give the Scenario model=, the function that the solver assumes made the data. If "
    "the solver fits no model, give the data that it would invert exactly, such as a peak on a "
    "flat baseline."
)
_INCOMPLETE_MODEL = (
    "`model` has parameters beyond the estimand that the solver does not report, so it cannot be "
    "evaluated at the truth. Give them defaults."
)


@dataclass
class Inquiry:
    """It stays in one process. `think` and `fit` take turns, so that only the fits are timed.

    with_solver: False after a fit was lost; each one that is wanted then counts as failed.
    """

    study: Study
    with_solver: bool = True
    calls: int = 0
    _plan: Plan[Evidence] | None = None
    _wanted: Request | None = None
    _answer: Probe | None = None

    def prepare(self) -> None:
        self.study.prepare()

    def think(self) -> Evidence | None:
        """Go on until a fit is wanted (None), or the evidence is complete."""
        self._plan = self._plan or _gather(self.study)
        try:
            with quietly():
                self._wanted = self._plan.send(self._answer)  # type: ignore[arg-type]
        except StopIteration as finished:
            evidence: Evidence = replace(finished.value, calls=self.calls)
            return evidence
        return None

    def fit(self) -> None:
        assert self._wanted is not None
        if self.with_solver:
            self._answer, self.calls = probe(self.study, self._wanted), self.calls + 1
        else:
            self._answer = Probe(self._wanted.data, problem="It was not called.")


def _gather(study: Study) -> Plan[Evidence]:
    """The whole audit, as a plan: watch, look for leaks, weigh δ, then look for sharing."""
    scenario = study.scenario
    memory = SolverMemory(study.fitter)
    seen = yield from _observe(study)
    # A built-in solver is better known by the model that it was given.
    solver = first_place(study, scenario.solver, getattr(scenario.solver, "model", None))
    evidence = Evidence(
        scenario.name + " (twin)" * (study.twin is not None),
        separate=True,
        sites={"made": first_place(study, scenario.generator), "inverted": solver},
    )
    # Leaks come first, while a generator that leaves its truth behind has left the real one.
    leak = (yield from ignored_data(seen)) or (yield from held_truth(seen))
    leak = leak or (yield from truth_in_data(seen))
    state = yield from carried_state(seen, memory)
    about_solver = leak + [found for found in state if not leak or found.rule != "truth-leak"]
    about_noise, evidence.noise_differs = compare_noise(seen)
    about_model = yield from _weigh_discrepancy(seen, evidence)

    same_numbers = bool(evidence.mismatch and evidence.mismatch.same_numbers)
    sharing = shared_code(seen) + shared_operators(seen, same_numbers)
    if (
        sharing
        and scenario.noise is None
        and error_of(seen.clean.value, seen.case.target) < _UNDONE
    ):
        text = round_trip_text("With no noise, the solver undoes the generator exactly.")
        sharing.append(Finding("round-trip", text))
    for finding in sharing + same_grid(seen) + about_solver + about_noise + about_model:
        site = evidence.sites["inverted" if finding.rule in _ABOUT_THE_SOLVER else "made"]
        evidence.findings.append(replace(finding, location=finding.location or site))
    if evidence.mismatch and not evidence.mismatch.location:
        evidence.mismatch = replace(evidence.mismatch, location=evidence.sites["made"])
    if seen.clean.problem and seen.clean.y is not None:
        evidence.notes.append(f"The solver failed on noise-free data: {seen.clean.problem}")
    return evidence


def _observe(study: Study) -> Plan[Observations]:
    """The two calls of the generator and the four fits that every audit makes."""
    simulator = Simulator(study.scenario, study.seed, study.twin)
    data = _first_data(study)
    # The first truth comes last, so that a generator that leaves it behind leaves the real one.
    other, other_trace = another_truth(study, simulator) or (None, None)
    noisy = yield Request(data, watch=other is None)
    later_traces = [*filter(None, [other_trace]), *_past_a_cache(study, simulator, other)]
    case, trace = watch_generator(simulator, study.first.truth, study.is_random)
    clean = yield Request(case.clean, watch=True)
    elsewhere = (yield Request(other.clean, watch=True)) if other else None
    again = yield Request(data)
    if all(fit.unreadable for fit in (noisy, clean, again)):
        raise CrimecheckError(noisy.problem.partition(": ")[2])
    nature = [trace, *later_traces]
    return Observations(study, simulator, case, other, nature, noisy, clean, elsewhere, again)


def _past_a_cache(study: Study, simulator: Simulator, other: TruthAndData | None) -> list[Trace]:
    """The generator's trace at a truth that the run has not used, and so no cache can answer."""
    if other is None or not study.scenario.truth_varies or study.scenario.estimand:
        return []  # a moved truth is new anyway, and an index cannot be moved
    try:
        return [watch_generator(simulator, moved(other.truth, EXACT), study.is_random)[1]]
    except CrimecheckError:
        return []


def _first_data(study: Study) -> Data:
    """The run's first data set."""
    for replicate in range(_SEARCHED_FOR_DATA):
        batch = study.replicates.take(replicate, replicate + 1)
        if not batch.failures:
            return row_of(batch.data, 0)
    return study.first.clean


def _weigh_discrepancy(seen: Observations, evidence: Evidence) -> Plan[list[Finding]]:
    """Put δ and the doubts about it into `evidence`. Returns the findings about the model."""
    forward = forward_model(seen)
    if forward is None:
        evidence.doubts.append(_INCOMPLETE_MODEL if seen.study.scenario.model else _NO_MODEL)
        return []
    comparison = burden.systematic_part(seen, forward.sides)
    mismatch = evidence.mismatch = comparison.mismatch
    evidence.notes += forward.notes + comparison.notes
    evidence.doubts += comparison.doubts
    evidence.noise_differs |= comparison.noise_differs
    has_mean = seen.is_deterministic or comparison.sides is not forward.sides
    geometry = local_geometry(comparison.sides) if has_mean else None
    if mismatch and geometry and mismatch.distance:
        evidence.mismatch = replace(mismatch, absorbed=mismatch.distance * geometry.absorbed)
    if mismatch and not mismatch.same_numbers and not evidence.doubts:
        doubt = yield from burden.doubt_about_solver(seen, forward, comparison, geometry)
        evidence.doubts += filter(None, [doubt])
    return geometry.findings if geometry else []
