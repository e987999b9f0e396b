"""A random simulator that makes the data, and that a search then runs to find what is like them.

    observed = simulate(2.0)
    kept = [m for m in prior if abs(simulate(m).mean() - observed.mean()) < 0.1]

That is approximate Bayesian computation, or a fit by simulated moments. The solver must change some
of the simulator's arguments and leave the rest as they were for the data, which must steer it as
they came. This is an inference, and it never clears.
"""

from __future__ import annotations

import ast

from crimecheck.tracing.contents import global_names
from crimecheck.tracing.query.history import History, first_per_site, only_moves
from crimecheck.tracing.query.inversion import Inferred, Inversion, identity
from crimecheck.tracing.query.laws import Law, comes_from_an_estimate
from crimecheck.tracing.query.samples import same_setting, sample_case
from crimecheck.tracing.query.similarity import flat, np
from crimecheck.tracing.query.steering import given_to, searches, steers
from crimecheck.tracing.record.library_calls import SampledCall
from crimecheck.tracing.record.tape import Node, Span, ancestors, descendants, users_code_behind
from crimecheck.tracing.routines import ORDERING
from crimecheck.tracing.rules.casebook import Casebook

_MOST_MAKERS = 4
_FEWEST_TRIALS = 5  # fewer calls are a few more examples, and no search
_DISTANCES = ("abs", "absolute", "fabs", "norm", "pow", "square")


def makers(book: Casebook) -> list[Node]:
    """Calls of the user's functions that draw an array."""
    calls = (n for n in book.history.nodes if n.is_traced_call and n.random and not n.depth)
    return first_per_site((node for node in calls if node.size > 1), 1)[:_MOST_MAKERS]


def recognise_simulator(book: Casebook, maker: Node) -> Inversion | None:
    """`maker` is a call of the simulator, which may have made the data."""
    history, code = book.history, users_code_behind(maker.function)
    call = history.user_calls.get(maker)
    if code is None or call is None or not call.samples.get(code) or not book.is_unsettled(maker):
        return None
    for span in (span for span in searches(history, 1) if span.start > maker.index):
        is_searched = _only_unknowns_differ(
            call.samples[code][0], span.samples.get(code, []), maker.size
        )
        if is_searched and _is_set_against(history, maker, span):
            inside = history.between(call.start, maker.index)
            law = Law(history, maker, [node for node in inside if node in history.draws] or [maker])
            if comes_from_an_estimate(history, law, set(inside)):
                return None
            case = sample_case(history, span, law, is_sample=True)
            case.made = maker.location
            case.agreement = Inferred("the solver runs the simulator that drew the data")
            case.share([identity(code)])
            return case
    return None


def _only_unknowns_differ(made: SampledCall, trials: list[SampledCall], size: int) -> bool:
    """A few numbers change from trial to trial. The others, and the globals, are the data's."""
    if len(trials) < _FEWEST_TRIALS:
        return False
    read = global_names(made.code) & (made.world or {}).keys()
    unknowns = 0
    for name, true in made.variables.items():
        tried = [trial.variables[name] for trial in trials]
        numbers = list(map(flat, [true, *tried]))
        if all(one is not None and one.size == numbers[0].size for one in numbers):
            is_fixed = (np.array(numbers[1:]) == numbers[1]).all(axis=0)
            unknowns += int((~is_fixed).sum())
            if not np.array_equal(numbers[0][is_fixed], numbers[1][is_fixed]):
                return False
        elif not all(same_setting(true, one) for one in tried):
            return False
    worlds = made.world or {}, trials[-1].world or {}
    return 0 < unknowns < size / 2 and all(
        same_setting(*(w.get(name) for w in worlds)) for name in read
    )


def _is_set_against(history: History, maker: Node, span: Span) -> bool:
    """The data, or figures that sum them up, meet the simulations and decide something."""
    inside, given = given_to(history, span)
    from_the_data = history.after([maker])
    before = (ancestors(given) & from_the_data) - {maker}
    if any(n.size >= maker.size and not only_moves(n) and n.span is maker.span for n in before):
        return False  # something was added to them
    simulated = descendants((n for n in inside if n.function is maker.function), inside)
    theirs = from_the_data - simulated
    gaps = (n for n in simulated if n.name == "sub" and not theirs.isdisjoint(n.inputs))
    # Nearness counts, and not which is the greater, as it does in a test or a contest.
    distances = [use for gap in gaps for use in history.children(gap) if use.name in _DISTANCES]
    if not distances or any(_keeps_the_far(history, distance) for distance in distances[:1]):
        return False
    taken = given & from_the_data
    return span.kind == "library" or any(steers(history, node, span) for node in taken)


def _keeps_the_far(history: History, distance: Node) -> bool:
    """As in `if distance > limit: detected.append(effect)`, which is a study of power."""
    for test in (use for use in history.children(distance) if use.name in ORDERING):
        statement = test.site.statement if test.site else None
        is_if_far = (test.args[0] is distance) == (test.name in ("gt", "ge"))
        if is_if_far and isinstance(statement, ast.If) and not statement.orelse:
            return not isinstance(statement.body[-1], ast.Continue)
    return False
