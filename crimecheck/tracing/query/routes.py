"""The way from a truth to its estimate, and the data that lie on it."""

from __future__ import annotations

import functools

from crimecheck.tracing.query.direction import Direction, direction_of
from crimecheck.tracing.query.formulas import is_closed_form
from crimecheck.tracing.query.history import (
    A_POINT,
    SMALLEST_FIELD,
    History,
    only_moves,
)
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.meetings import TruthComparison
from crimecheck.tracing.query.noise import Data, data_at, noise_sources
from crimecheck.tracing.query.replay import replay
from crimecheck.tracing.query.similarity import (
    flat,
    is_constant,
)
from crimecheck.tracing.query.steps import is_library_work, solves
from crimecheck.tracing.record.tape import (
    Node,
    ancestors,
    descendants,
    enclosing,
    in_order,
    module_of,
)

_MOST_STAGES = 3
_FEW_DRAWS = 5  # more are readings that come one by one
_MANY_READINGS = 20


def path_of(claim: TruthComparison) -> list[Node]:
    """The steps to the estimate from the truth, or from what both were computed from."""
    line, source = ancestors([claim.estimate]), ancestors([claim.truth])
    common = {node for node in source & line if node.kind != "pack"}
    roots = {claim.truth} if claim.truth in line else common
    return in_order(descendants(roots, in_order(line)) - source)


def stages_on(path: list[Node]) -> list[Node]:
    """The steps from the truth to the estimate, a call counting as one."""
    levels = {node: sum(span.kind != "loop" for span in enclosing(node.span)) for node in path}
    top = min(levels.values(), default=0)
    steps = [node for node in path if levels[node] == top and not only_moves(node)]
    steps = [node for node in steps if node.kind not in ("pack", "state", "summary")]
    return list({node.site: node for node in steps}.values())


def is_inverse_call(node: Node) -> bool:
    return is_library_work(node) or solves(node)


def data_on(
    history: History, claim: TruthComparison, path: list[Node], stages: list[Node]
) -> Data | None:
    """Where noise is first added to the signal; without noise, what the last stage is given."""
    line, source = ancestors([claim.estimate]), ancestors([claim.truth])
    noise = [draw for draw in noise_sources(history) if draw in line and draw not in source]
    noisy = in_order(descendants(noise, in_order(line)).intersection(path))
    is_few = len(noise) <= _FEW_DRAWS
    noisy = [node for node in noisy if node.size > (1 if is_few else A_POINT)]
    is_piecemeal = all(draw.size * _MANY_READINGS <= claim.estimate.size for draw in noise)
    if not is_few and (not noisy or (is_piecemeal and not source.isdisjoint(history.draws))):
        return None  # a filter's readings
    for node in noisy:
        if not _is_noise_alone(node, noise):
            return data_at(history, node, set(), [claim.truth])
    if not noise and stages[1:] and module_of(stages[0].function).startswith("scipy.optimize"):
        return None  # a root is put back into its equation
    given = _given_to_last_stage(path, stages, claim.truth in line)
    if claim.truth not in line:
        given = _last_formula(stages, given) or given
    return Data.as_they_are(max(given, key=lambda n: (n.size, n.index))) if given else None


def _given_to_last_stage(path: list[Node], stages: list[Node], has_truth: bool) -> list[Node]:
    """Without noise, the data are what the last call takes, or else the middle of the way."""
    if len(stages) < 2:
        # One call may invert closed-form data, which share only their grid with the truth.
        is_lone_inverse = bool(stages) and not has_truth and is_inverse_call(stages[0])
        return [node for node in stages[0].inputs if node.numeric] if is_lone_inverse else []
    last = stages[-1]
    if is_inverse_call(last) or last.kind == "user":
        return [node for node in last.inputs if node.numeric and node in path] or stages[-2:-1]
    calls = [stage for stage in stages if stage.kind != "op"]
    given = [node for node in calls[-1].inputs if node in path] if len(calls) > 1 else []
    return given or calls[:1] or [stages[(len(stages) - 1) // 2]]


def _last_formula(stages: list[Node], given: list[Node]) -> list[Node]:
    """An inverse in stages, as a filter and a backprojection, takes a closed form at first."""
    line = ancestors(given)
    fields = (stage for stage in stages[::-1] if stage in line and stage.size >= SMALLEST_FIELD)
    calls = [stage for stage in fields if stage.kind == "user"][:_MOST_STAGES]
    if not calls or calls[0] not in given:
        return []
    return [call for call in calls if is_closed_form(Data.as_they_are(call))][:1]


def _is_noise_alone(node: Node, noise: list[Node]) -> bool:
    if node.kind == "draw" or node.name == "add":
        return False
    vector = flat(replay(node, {}, ancestors([node]).intersection(noise)))
    return vector is not None and is_constant(vector)


class Passage:
    """The way from the truth to the data (`forward`), and on to the estimate (`inverse`)."""

    def __init__(
        self, case: Inversion, claim: TruthComparison, step: Node, inverse: list[Node]
    ) -> None:
        self.case, self.claim, self.step, self.inverse = case, claim, step, inverse
        self.data, self.estimate, self.truth = case.data, claim.estimate, claim.truth
        roots = {self.truth, *(self.truth.parents if self.truth.kind == "pack" else ())}
        self.forward = in_order(descendants(roots, in_order(self.data.signal)) - roots)
        self.solvers_side = ancestors([step, self.estimate], [self.data.node])
        # Neither noise nor the truth's own values mark its input as data.
        self.has_only_closed_forms = not self.data.noise and self.truth not in self.data.signal

    @functools.cached_property
    def direction(self) -> Direction:
        return direction_of(self.step, self.data.node, self.estimate)
