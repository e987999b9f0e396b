"""Solvers whose answer depends on what they fitted before.

An assertion's replicates share a truth, so a solver that starts from its last answer starts at the
truth, which no real use would grant it. Such a solver is judged twice: as a fresh copy for each
fit, and straight after a *decoy*, a data set from another truth. The second needs no copy, so it
also holds for state in a module, and for a solver that was warm before the assertion began.
"""

import contextlib

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.layout import numbers_in, row_of
from crimecheck.core.outcomes import Outcomes
from crimecheck.core.types import Data, Parameters
from crimecheck.execution.study import Study
from crimecheck.runner.variance.means import robust_spread
from crimecheck.studies.assertions.limits import Demands

# Each truth is shrunk by the first of these shares that leaves the data recognisable. Half of
# 193 THz would leave no line to fit, and no solver need start well from that.
_STEPS = 0.5 / 4.0 ** np.arange(14)
_RECOGNISABLE = 0.9  # the most change in the data, as a share of their variation
_NEGLIGIBLE = 0.01  # of the scatter, the tolerance or a width
_ROUNDING = 1e-9  # of an estimate


def with_fresh_solvers(study: Study) -> Study | None:
    """The study with a new solver for each fit, as it is now; None if it cannot be copied."""
    try:
        return study.but(rebuild=True)
    except CrimecheckError:
        return None


def decoy_data(study: Study) -> Data:
    """Data from a truth in which every parameter has moved, as far as it sensibly can."""
    truth = study.first.truth
    if not study.scenario.is_stored:
        usual = study.draws(1) or [study.first.clean]
        moved = {name: _moved(study, name, usual[0]) for name in truth}
        if data := _simulated(study, moved):
            return data[0]
    last = (study.scenario.members or 1) - 1
    return row_of(study.replicates.take(last, last + 1).data, 0)


def _simulated(study: Study, truth: Parameters) -> list[Data]:
    """One data set, or none if the truth is outside the generator's domain."""
    with contextlib.suppress(CrimecheckError):
        return study.draws(1, truth)
    return []


def _moved(study: Study, name: str, usual: Data) -> object:
    truth, before = study.first.truth, numbers_in(usual)
    variation = np.linalg.norm(before - before.mean()) if before.size else 0.0
    for step in _STEPS:
        value = truth[name] * (1 - step)
        if data := _simulated(study, truth | {name: value}):
            after = numbers_in(data[0])
            comparable = variation > 0 and after.size == before.size and not study.is_random
            if not comparable or np.linalg.norm(after - before) < _RECOGNISABLE * variation:
                return value
    return truth[name]


def answers_differ(before: Outcomes, again: Outcomes, demands: Demands) -> bool:
    """Whether some replicates, fitted `again`, came out otherwise by enough to matter."""
    if again.failures:
        return True
    rows = np.searchsorted(before.replicate, again.replicate)
    for name, limit in demands.limits.items():
        old, new = before.of(name), again.of(name)
        scales = [robust_spread(old["estimate"] - old["truth"]), limit.bias]
        negligible = _NEGLIGIBLE * min((scale for scale in scales if scale > 0), default=0.0)
        same = np.allclose(
            new["estimate"], old["estimate"][rows], _ROUNDING, negligible, equal_nan=True
        )
        if name in demands.coverage:
            same &= np.allclose(new["width"], old["width"][rows], _NEGLIGIBLE, 0, equal_nan=True)
        if not same:
            return True
    return False
