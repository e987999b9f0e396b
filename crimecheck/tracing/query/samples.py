"""The inversion of data that are a random draw, for which there may be no signal to measure on."""

from __future__ import annotations

import math

from crimecheck.tracing.query.history import History
from crimecheck.tracing.query.inversion import Inferred, Inversion
from crimecheck.tracing.query.laws import Law
from crimecheck.tracing.query.noise import Data, without
from crimecheck.tracing.query.operators import same_content
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import flat, np
from crimecheck.tracing.query.true_numbers import ABSORBED
from crimecheck.tracing.record.tape import Node, Span, ancestors
from crimecheck.tracing.routines import ARITHMETIC
from crimecheck.tracing.values import kind_of

_ADVICE = "Draw the data from another law: with heavier tails, a second component or another mean."
_MOST_WITNESSES = 3  # the control run looks at no more
_STANDARD_ERRORS = 4.0  # by which an estimate seldom misses its truth, even an inefficient one


def sample_case(
    history: History, solver: Node | Span, law: Law, is_sample: bool = False
) -> Inversion:
    """The case, with no verdict yet. Unless `is_sample`, a signal is looked for under the noise."""
    data = Data.as_they_are(law.data)
    if not is_sample and type(law) is Law:
        quiet = without(history, law.data, law.draws)
        data = quiet if quiet.is_noisy_signal else data
    if isinstance(solver, Node):
        case = Inversion.at_step(history, solver, data)
        case.solver_steps = [solver]
    else:
        steps = [*history.between(solver.start, solver.end), *filter(None, [solver.node])]
        case = Inversion.in_span(history, solver, data, history.after(steps))
        case.solver_steps = steps
        uses = [node for node in history.children(law.data) if node in case.results]
        case.witnesses = uses[:_MOST_WITNESSES]
    case.is_sample, case.advice = not data.noise, _ADVICE
    if case.is_sample:
        is_joined = len({draw.site for draw in law.draws}) > 1
        case.made = (law.data if is_joined else law.draws[0]).location
    return case


def convict_unless_absorbed(case: Inversion, sample: Node, reason: str) -> None:
    """The solver's family is the sample's. That is a crime if its members mean the same too.

    A normal sample is still normal after an error of calibration, which a study may well add on
    purpose. Its estimate is then compared with a number that was worked on before it reached the
    sample, and misses that by more than chance.
    """
    plain = ancestors([sample], through=lambda step: step.name not in ARITHMETIC)
    worked_on, values = ancestors([sample]) - plain, numbers(sample)
    for _, estimate, truth in case.comparisons:
        if truth in worked_on and estimate.size == truth.size:
            true = numbers(truth)
            # A location is found to the sample's width, and a scale or a rate to a share of itself.
            share = values.std() / max(abs(values.mean()), values.std())
            error = np.maximum(values.std(), share * abs(true)) / math.sqrt(values.size)
            if np.any(abs(numbers(estimate) - true) > _STANDARD_ERRORS * error):
                case.withhold(ABSORBED)
                return
    case.agreement = Inferred(reason)


def same_setting(first: object, second: object) -> bool:
    """Whether two arguments or attributes are equal. No code of theirs is run to tell."""
    if type(first) is Node and type(second) is Node:
        return same_content(first, second)
    if flat(first) is not None:
        return bool(np.array_equal(flat(first), flat(second)))
    is_plain = type(first) is type(second) and kind_of(first) == "inert"
    return first is second or (is_plain and first == second)
