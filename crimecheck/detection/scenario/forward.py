"""Which forward model δ is measured on: the declared one, or one that the solver is seen to use."""

import contextlib
import itertools
import math
from dataclasses import dataclass, field
from functools import partial

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.layout import DataLayout
from crimecheck.core.signatures import forward_parameters
from crimecheck.core.types import Parameters
from crimecheck.detection.evidence import Mismatch
from crimecheck.detection.scenario.mismatch import Sides, Yardstick
from crimecheck.detection.scenario.observed_model import seen_model
from crimecheck.detection.scenario.places import place_of
from crimecheck.detection.scenario.probes import Observations, generate
from crimecheck.detection.scenario.truths import drawn_truths
from crimecheck.execution.simulation import Simulator, TruthAndData, missing_arguments

_FURTHER_TRUTHS = 3  # over which δ is averaged, where the truth varies
_WORSE_FIT = 3.0  # times the declared model's misfit, which δ may happen to make small
_SAME_MODEL = 1e-5  # `relative`; a model that is read back from residuals loses some digits


@dataclass
class Forward:
    """`agrees` is whether the solver was seen to evaluate this model; None if it showed none."""

    sides: Sides
    agrees: bool | None = None
    notes: list[str] = field(default_factory=list)


def is_built_in_pair(seen: Observations) -> bool:
    """Whether the solver is one of crimecheck's, and the model the one that it was given."""
    scenario = seen.study.scenario
    ours = type(scenario.solver).__module__.startswith("crimecheck.solvers.")
    # A partial gives the values of nuisance parameters.
    model = scenario.model.func if isinstance(scenario.model, partial) else scenario.model
    return ours and getattr(scenario.solver, "model", None) is model


def forward_model(seen: Observations) -> Forward | None:
    """The declared model, unless there is none, or the solver is seen to use another."""
    study, declared = seen.study, _declared(seen)
    if study.nature.irregular or study.model_is_random or (declared and is_built_in_pair(seen)):
        return Forward(declared) if declared else None
    if declared and not study.is_random and declared.measure([]).same_numbers:
        return Forward(declared)
    observed, name = _observed(seen)
    if observed is None:
        return Forward(declared) if declared else None
    if declared is None:
        return Forward(observed, True, [f"The solver is seen to use {name}."])
    if Yardstick(None, declared.modelled).measure(observed.modelled).relative < _SAME_MODEL:
        return Forward(declared, True)
    is_generator = not study.is_random and observed.measure([]).same_numbers
    if not is_generator and _misfit(seen, observed) > _WORSE_FIT * _misfit(seen, declared):
        return Forward(declared)  # what was seen is something else, such as a square inverse
    # A solver that does run the declared function may have been misread: it fits logarithms, say.
    if not calls_of_model(seen) or is_generator:
        note = f"The solver is seen to use {name}, which is not the model that the scenario names."
        return Forward(observed, True, [note])
    return Forward(declared, False)


def _misfit(seen: Observations, sides: Sides) -> float:
    """How far a model, at the solver's estimate, is from the data that were fitted."""
    try:
        return sides.yardstick.measure(sides.predict(seen.clean.value)).relative
    except CrimecheckError:
        return math.inf


def calls_of_model(seen: Observations) -> int:
    """How often, in one fit, the solver ran all of the declared model's own code."""
    ran = seen.clean.trace.functions
    counts = [ran[id(w.code)].count if id(w.code) in ran else 0 for w in seen.declared.users]
    return min(counts, default=0)


def measure(seen: Observations, sides: Sides) -> Mismatch:
    """δ at the first truths that the run uses, for a generator that is not random."""
    study, others = seen.study, []
    # Fitted nuisance values, and a replayed function's state, belong to the first truth alone.
    if study.scenario.truth_varies and study.twin is None and sides.declared and not sides.nuisance:
        for truth in itertools.islice(drawn_truths(study), _FURTHER_TRUTHS):
            others.append(TruthAndData(truth, study.scenario.target(truth), seen.generate(truth)))
    return sides.measure(others)


def _declared(seen: Observations) -> Sides | None:
    """None if there is no model, or if it has parameters that nothing gives a value."""
    study, case = seen.study, seen.case
    scenario = study.scenario
    fitted: Parameters = seen.clean.estimate.value if seen.clean.estimate else {}
    missing = missing_arguments(scenario, case.target)
    nuisance = study.twin or {name: fitted[name] for name in missing if name in fitted}
    if scenario.model is None or len(nuisance) < len(missing):
        return None
    sides = Sides(scenario, case, nuisance, place_of(scenario.model))
    model = Simulator(scenario, study.seed, nuisance)
    generate(model, case.truth, study.model_is_random, seen.declared)
    defaulted = forward_parameters(scenario.model).keys() - case.target.keys() - nuisance.keys()
    free = {name: fitted[name] for name in defaulted & fitted.keys()}
    if free and seen.is_deterministic:
        # A default is no part of the model where the solver fits that parameter.
        closest = Sides(scenario, case, nuisance | free, sides.location)
        if closest.measure([]).same_numbers:
            return closest
    return sides


def _observed(seen: Observations) -> tuple[Sides | None, str]:
    """The model that the solver was seen to evaluate, and its name."""
    clean, case = seen.clean, seen.case
    if clean.estimate is None:
        return None, ""
    found = seen_model(clean.trace, seen.solving[-1], clean.y, clean.estimate, case.target)
    if found:
        layout = DataLayout.of(case.clean)
        scenario = seen.study.scenario.replace(
            model=lambda x, **parameters: layout.unflatten(found.predict(parameters))
        )
        sides = Sides(scenario, case, {}, found.location, declared=False)
        with contextlib.suppress(CrimecheckError):
            layout.require(sides.modelled, "The model")
            return sides, found.name
    return None, ""
