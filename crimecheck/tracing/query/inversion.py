"""One inversion and what was learnt of it, on its way to the judge."""

from __future__ import annotations

import math
from collections.abc import Iterable
from types import CodeType
from typing import Any, NamedTuple

from crimecheck.tracing import criteria
from crimecheck.tracing.query.history import History, Place, only_moves, place
from crimecheck.tracing.query.meetings import TruthComparison, comparisons
from crimecheck.tracing.query.noise import Data
from crimecheck.tracing.query.similarity import norm
from crimecheck.tracing.record.tape import (
    Node,
    Region,
    Site,
    Span,
    ancestors,
    enclosing,
    in_order,
    users_code_behind,
)

# What a whole model in single precision may be off by, relative to the size of its values. An
# error in an argument, such as a phase of many turns, is larger than a few units in the last place.
_SINGLE_PRECISION_MODEL = 5e-5
FIRST_RESULTS = 8
_LONGEST_WAY_BACK = 50  # steps from the data to the one that computed their signal
_MAY_BE_ROUNDING = 10 * criteria.SMALL  # relative: above this, the precision cannot matter


class Function(NamedTuple):
    file: str
    line: int
    name: str


class Measured(NamedTuple):
    """The size of δ, as `criteria` defines it. `artefact` says what it is, if it is no physics."""

    relative: float
    distance: float | None = None
    rounding: float = 0.0
    artefact: str = ""

    @property
    def same_numbers(self) -> bool:
        agree = criteria.same_numbers(self.relative, self.distance, self.rounding)
        return agree or bool(self.artefact)


class Inferred(NamedTuple):
    """The two sides must give the same numbers, for this reason. There is no figure to print."""

    reason: str


def size_of(delta: Any, data: Data) -> Measured:
    """`delta` is the model's prediction less the noise-free data."""
    sigma, size = data.sigma, norm(delta)
    spread = criteria.spread(data.clean) or math.inf
    rounding = 0.0
    if criteria.DOUBLE_ROUNDING < size / spread < _MAY_BE_ROUNDING:
        arrays = (node for node in data.signal if node.size * 2 > data.node.size)
        precisions = [node.precision for node in arrays]
        precisions += map(criteria.precision_of, (data.clean, data.clean + delta))
        rounding = criteria.ROUNDING_GROWTH * max(precisions)
        if max(precisions) > criteria.DOUBLE_ROUNDING:
            rounding = max(rounding, _SINGLE_PRECISION_MODEL)
        rounding *= norm(data.clean) / spread
    return Measured(size / spread, size / sigma if sigma else None, rounding)


class Inversion:
    """What a rule proposes: these data were inverted at this site, and gave these results."""

    def __init__(self, site: Site, key: Place, data: Data, results: set[Node]) -> None:
        self.site, self.data, self.results = site, data, results
        self.key = key  # the same for each turn of a loop
        self.rule = ""
        self.repeats = 1  # the turns of a loop that it stands for
        self.made = made_at(data)
        # The roles, as far as they are known.
        self.truth: Node | None = None
        self.estimate: Node | None = None
        self.unknowns: Any = None  # of a fit: their values for the noise-free data
        self.operator: Node | None = None  # that both sides apply
        self.model_operator: Node | None = None  # the solver's, on which δ was measured
        self.model: Function | None = None  # that gives the solver's prediction
        self.shared: list[Function] = []
        self.comparisons: list[TruthComparison] = []
        self.solver_steps: list[Node] = []  # what the solver was seen to compute
        self.witnesses: list[Node] = []  # those of them that the control run is to look at
        # How the solver's model stands to the data.
        self.agreement: Measured | Inferred | None = None
        self.delta: Any = None
        self.absorbed: float | None = None
        self.is_fit = False  # of a few parameters
        self.is_sample = False  # the data are a plain random sample, with no signal under them
        self.resembles_truth = False
        self.partly_measured = False  # δ is that of one trial, or of a part of the model
        self.is_the_objective = False  # δ is that of the very misfit which the solver is handed
        self.measured_on_result = False  # δ is that of a result, or of a guess at an operator
        # It was read, and may be meant in two ways. No other rule or experiment can settle that.
        self.is_ambiguous = False
        # What is to be said.
        self.no_validation: str | None = None
        # Why that is not sure. It holds no crime that was seen, so it stops no other from passing.
        self.may_validate = ""
        self.findings: list[tuple[str, str, str]] = []
        self.doubts: list[str] = []  # one is enough to keep it from passing
        self.notes: list[str] = []
        self.advice = ""

    @classmethod
    def at_step(cls, history: History, step: Node, data: Data, since: int = -1) -> Inversion:
        """The inversion that one node makes, or begins."""
        assert step.site is not None
        case = cls(step.site, place(step), data, history.after([step]))
        case.find_comparisons(history, step.index + 1 if since < 0 else since)
        return case

    @classmethod
    def in_span(cls, history: History, span: Span, data: Data, results: set[Node]) -> Inversion:
        case = cls(span.site, tuple(outer.site for outer in enclosing(span)), data, results)
        case.find_comparisons(history, span.end)
        return case

    def find_comparisons(self, history: History, since: int) -> None:
        self.comparisons = comparisons(history, self.results, self.data, since)

    def size_of(self, delta: Any) -> Measured:
        return size_of(delta, self.data)

    def measure(self, delta: Any) -> None:
        self.agreement, self.delta = self.size_of(delta), delta

    def withhold(self, why: str) -> None:
        """Take back what was concluded, which leaves the verdict unknown."""
        self.agreement, self.notes = None, []
        self.findings = [finding for finding in self.findings if finding[0].startswith("shared")]
        self.doubts.append(why)

    @property
    def first_results(self) -> list[Node]:
        """By these a solver has taken all that it is built from."""
        compared = min((met.node.index for met in self.comparisons), default=math.inf)
        return [node for node in in_order(self.results)[:FIRST_RESULTS] if node.index < compared]

    @property
    def solvers_side(self) -> set[Node]:
        """What reaches those by other paths than the data's."""
        return ancestors(self.first_results, [self.data.node])

    @property
    def asserted(self) -> bool:
        return any(comparison.asserted for comparison in self.comparisons)

    @property
    def same_numbers(self) -> bool:
        agreement = self.agreement
        return isinstance(agreement, Inferred) or (agreement is not None and agreement.same_numbers)

    @property
    def convicts(self) -> bool:
        return self.same_numbers and self.no_validation is None

    @property
    def clears(self) -> bool:
        is_open = self.agreement is None or self.doubts or self.no_validation
        return not (is_open or self.same_numbers)

    @property
    def is_well_measured(self) -> bool:
        is_rough = self.agreement is None or self.partly_measured or self.measured_on_result
        return self.same_numbers or self.is_ambiguous or not is_rough

    def find(self, rule: str, message: str, location: str) -> None:
        """Add a finding, unless there is one of its kind."""
        if all(rule != finding[0] for finding in self.findings):
            self.findings.append((rule, message, location))

    def share(self, functions: Iterable[Function]) -> None:
        """Both sides run these, of which the first is named."""
        self.shared = list(functions)
        for file, line, name in self.shared[:1]:
            self.find("shared-code", criteria.shared_code_text([f"{name}()"]), f"{file}:{line}")

    def share_operator(self, operator: Node) -> None:
        """Both sides apply this matrix, kernel or object."""
        self.operator = operator
        is_matrix = operator.numeric and len(operator.shape) == 2
        what = "{} × {} array".format(*operator.shape) if is_matrix else "operator"
        self.find("shared-operator", criteria.shared_operator_text(what), operator.location)
        if _is_random(operator):
            self.advice = (
                "The operator is random, and has no grid to refine. Make the data with one that "
                "differs from the solver's as a real one would, or with a part that it leaves out."
            )

    def share_grid(self, cells: int) -> None:
        """`cells` is 0 where the number is not known."""
        if self.operator is not None and _is_random(self.operator):
            return
        grid = f"grid of {cells:,} values" if cells else "mesh"
        seen = f"The data were made on the solver's own {grid}, so its error cancels."
        self.find("same-grid", criteria.same_grid_text(seen), self.made)
        self.advice = self.advice or "Make the data from a closed form, or by another method."


def _is_random(operator: Node) -> bool:
    """Whether its entries were drawn, and not only the places of its sensors."""
    line = ancestors([operator])
    return any(node.kind == "draw" and len(node.shape) == 2 < min(node.shape) for node in line)


def made_at(data: Data) -> str:
    """The last step that computed the signal: not one that added noise or moved numbers."""
    node, noise = data.node, set(data.noise)
    for _ in range(_LONGEST_WAY_BACK):
        is_noisy = not noise.isdisjoint(ancestors([node]))
        moves = only_moves(node) or node.kind == "summary"
        earlier = _towards_the_signal(node, noise) if is_noisy or moves else None
        if earlier is None:
            break
        node = earlier
    return node.location


def _towards_the_signal(node: Node, noise: set[Node]) -> Node | None:
    """The parent with the longest history, and one without noise if there is such."""
    parents = list(node.parents)
    if node.numeric and node.name and not only_moves(node):
        parents = [parent for parent in parents if parent.numeric]
    if node.size > 1 and node.kind != "pack":
        parents = [parent for parent in parents if parent.size > 1 or not parent.numeric]
    lines = {parent: ancestors([parent]) for parent in parents[-_LONGEST_WAY_BACK:]}
    quiet = [parent for parent, line in lines.items() if noise.isdisjoint(line)]
    rest = [p for p in lines if p not in noise or any(given.size > 1 for given in p.inputs)]
    return max(quiet or rest, key=lambda parent: (len(lines[parent]), parent.index), default=None)


def functions_behind(nodes: set[Node]) -> set[Function]:
    """The functions that computed some nodes, among them those that only lead there, as `main`."""
    sites = {node.site for node in nodes if node.kind != "leaf"}
    regions = {site.function for site in sites if site and site.function}
    return functions_called(nodes) | set(map(identity, regions))


def functions_called(nodes: Iterable[Node]) -> set[Function]:
    """The functions, the user's or a library's, of which the nodes are results."""
    found: set[Function] = set()
    for node in nodes:
        if node.watch is not None:
            found.update(map(identity, node.watch.model_code))
        if node.kind in ("user", "library") and (code := users_code_behind(node.function)):
            found.add(identity(code))
    return found


def identity(function: Region | CodeType) -> Function:
    if isinstance(function, Region):
        return Function(function.file, function.line, function.name)
    return Function(function.co_filename, function.co_firstlineno, function.co_name.strip("<>"))
