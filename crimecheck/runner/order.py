"""Values without labels that came in another order than they are read in, as `polyfit`'s do.

Scored as they stand, they would show a gross bias in a sound solver. So where the first answer
looks like the truth shuffled, noise-free data are fitted once, and the run is refused if they
agree.
"""

import contextlib
import warnings

import numpy as np
import scipy

from crimecheck.core.answers.forms import Unsettled, Vector
from crimecheck.core.errors import CrimecheckError
from crimecheck.core.irregular import same_data
from crimecheck.core.layout import copy_of
from crimecheck.core.outcomes import Outcomes
from crimecheck.core.seeds import preserved_globals
from crimecheck.core.types import Array, Parameters
from crimecheck.execution.study import Study
from crimecheck.execution.workers import WorkerLost, Workers

_NEARER = 5.0  # a value belongs to another truth if it is this many times nearer to that one


def why_misordered(study: Study, outcomes: Outcomes, workers: Workers) -> str:
    """A refusal, if the solver's values are in the wrong order; otherwise ""."""
    columns = [outcomes.parameters.index(name) for name in _numbers(study, outcomes)]
    values, truths = (outcomes.columns[label][0, columns] for label in ("estimate", "truth"))
    if _shuffle(values, truths) is None:
        return ""
    try:
        return str(workers.call(study.parcel, _on_noise_free_data, _numbers(study, outcomes)))
    except WorkerLost:
        return ""


def _numbers(study: Study, outcomes: Outcomes) -> list[str]:
    """The estimand's single numbers that are scored."""
    target = study.first.target
    return [name for name in target if name in outcomes.parameters and not np.ndim(target[name])]


def _shuffle(values: Array, truths: Array) -> Array | None:
    """For each value, the truth that it belongs to; None unless that is plainly another's."""
    gaps = np.abs(values[:, None] - truths)
    if not np.isfinite(gaps).all() or not np.any(_NEARER * gaps < gaps.diagonal()[:, None]):
        return None
    # The root favours leaving a value in its place, where truths are equal.
    rows, owners = scipy.optimize.linear_sum_assignment(np.sqrt(gaps))
    moved = truths[owners] != truths
    is_plain = np.all((_NEARER * gaps[rows, owners] < gaps.diagonal())[moved])
    return np.asarray(owners) if moved.any() and is_plain else None


def _on_noise_free_data(study: Study, names: list[str]) -> str:
    fitter, target = study.fitter, study.first.target
    try:
        with preserved_globals(), warnings.catch_warnings(action="ignore"):
            reading = fitter.reader.read(fitter.call(copy_of(study.first.clean), 0))
    except (Exception, SystemExit):
        return ""
    answer = reading.answer if isinstance(reading, Unsettled) else reading
    if not isinstance(answer, Vector) or not fitter.reader.goes_by_position(answer):
        return ""
    value = answer.layout.unflatten(answer.value)
    owners = _shuffle(*(np.array([side[name] for name in names]) for side in (value, target)))
    if owners is None:
        return ""
    meant = [names[owner] for owner in owners]
    shuffled = target | {name: target[other] for name, other in zip(names, meant, strict=True)}
    if _is_symmetric(study, shuffled):  # the data cannot tell, so the solver did swap them
        return ""
    source = "model's signature" if study.scenario.model else "order of the truth"
    return (
        f"The solver's values have no labels, and look like ({', '.join(meant)}), but the {source} "
        f"is ({', '.join(names)}). Give both one order, or label them: dict(zip({meant}, values))."
    )


def _is_symmetric(study: Study, shuffled: Parameters) -> bool:
    """Whether these parameters give the same data as the true ones, on either side."""
    with contextlib.suppress(CrimecheckError):
        if study.scenario.estimand:
            scenario = study.scenario
            return scenario.model is not None and same_data(
                scenario.predict(study.first.target), scenario.predict(shuffled)
            )
        for model in (False, True) if study.scenario.model else (False,):
            usual, other = (study.draws(1, truth, model=model) for truth in (None, shuffled))
            if usual and other and same_data(usual[0], other[0]):
                return True
    return False
