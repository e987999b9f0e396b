"""Which steps of a run could be an inversion, and which of their inputs the data."""

from __future__ import annotations

from crimecheck.tracing.query.history import SMALLEST_FIELD, History, is_plot, sources_of
from crimecheck.tracing.query.noise import is_noisy
from crimecheck.tracing.query.operators import (
    acts_like_matrix,
    is_differential,
    is_operator,
    is_transposed,
)
from crimecheck.tracing.query.replay import value_of
from crimecheck.tracing.query.steering import given_to, steers
from crimecheck.tracing.record.tape import (
    Node,
    Span,
    ancestors,
    in_order,
    latest,
    loop_of,
    module_of,
)
from crimecheck.tracing.routines import (
    APPLYING,
    FOURIER,
    JOINING,
    REGRESSIONS,
    RESHAPING,
    SOLVING,
    convolves,
)

FEWEST_DATA = 3
DECOMPOSING = frozenset({"svd", "eig", "eigh", "eigvals", "eigvalsh", "svds", "eigs", "qr"})
_ITERATIONS = 5  # a library function that gives a field this often is being iterated
_MOST_STAGES = 6
_STEPS_OF_A_WEIGHT = 3  # from the solver's own arrays
_MOST_ARRAYS, _MOST_HELD, _MOST_WRAPPED = 4, 6, 200  # that are tried as one step's data
_JUST_BEFORE, _JUST_AFTER = 40, 12  # steps round a product, among which a solve may be


def is_library_work(node: Node) -> bool:
    """A call in which code ran that could be someone's model."""
    if node.kind != "library" or node.watch is None or is_plot(node):
        return False
    is_arithmetic = module_of(node.function) == "_operator"
    if is_arithmetic and not any(acts_like_matrix(given.value) for given in node.inputs):
        return False
    return bool(node.watch.model_code)


def solves(node: Node) -> bool:
    """Whether a call reaches a solving routine, or iterates on arrays."""
    if node.kind != "library" or is_plot(node):
        return False
    regresses = node.name in REGRESSIONS and module_of(node.function).startswith(("numpy", "stat"))
    is_an_inverse = node.name == "matrix_power" and node.args[1:] == (-1,)
    if node.name in SOLVING or regresses or is_an_inverse:
        return True
    watch = node.watch
    if watch is None:
        return False
    fields = (
        code for code, kept in watch.outputs.items() if kept and kept[0].size >= SMALLEST_FIELD
    )
    return watch.solves or any(watch.counts[code] >= _ITERATIONS for code in fields)


def is_a_fit(call: Node) -> bool:
    """Unlike `solve(K, load)`, which may be a forward problem."""
    names = ("fit", "lstsq", "linregress", "least_squares", "leastsq")
    return call.name.endswith(names) and solves(call)


def is_a_factor(node: Node | None) -> bool:
    """Such as the singular vectors of a matrix."""
    return node is not None and any(source.name in DECOMPOSING for source in sources_of(node))


def solves_a_forward_problem(node: Node) -> bool:
    """It solves with a differential operator, which gives the effect of a known source."""
    if not (solves(node) and any(is_differential(value_of(given)) for given in node.inputs[:1])):
        return False
    # A smoothness penalty gives normal equations such a matrix too. Their right side is Aᵀy.
    return not any(is_transposed(part) for side in node.inputs[1:2] for part in side.parents)


def may_invert(node: Node) -> bool:
    """A step at which data could meet what is to undo them."""
    if node.kind == "library" and not is_plot(node):
        builds = isinstance(node.function, type)  # the object that it builds is looked into later
        is_known = node.name in APPLYING or node.name in REGRESSIONS
        if node.numeric and node.size == 1 and is_library_work(node):
            return False  # a score, such as the likeness of two images
        is_known = is_known or bool(design_of_inverse_filter(node))
        return is_known or solves(node) or (is_library_work(node) and not builds)
    if node.kind != "op" or len(node.inputs) != 2 or node.size < 2:
        return False
    if node.name == "matmul":
        return True
    if any(given.size <= FEWEST_DATA for given in node.inputs):
        return False
    filters = node.name in ("mul", "truediv") and any(map(_is_spectrum, node.inputs))
    return filters or (node.name in ("sub", "truediv") and loop_of(node) is not None)


def design_of_inverse_filter(node: Node) -> list[Node]:
    """If it convolves with taps that were got by dividing by a spectrum: those divisors."""
    if not (convolves(node.name) or node.name == "lfilter") or is_library_work(node):
        return []
    taps = min((n for n in node.inputs if n.size > 1), key=lambda n: n.size, default=None)
    divisions = (n for n in ancestors([taps] if taps else []) if n.name == "truediv")
    divisors = (n.args[1] for n in divisions if type(n.args[1]) is Node and n.args[1].size > 1)
    return [node for node in divisors if any(n.name in FOURIER for n in ancestors([node]))]


def _is_spectrum(node: Node) -> bool:
    near = ancestors(
        [node],
        through=lambda n: n.kind == "user" or n.name == "item" or (n is node and n.name == "mul"),
    )
    return any(step.name in FOURIER for step in near)


def stages_of(node: Node, operator_side: set[Node]) -> list[Node]:
    """The data as the solver takes them, and as they were before it reshaped or weighted them."""
    found: list[Node] = []
    stack = [node]
    while stack and len(found) < _MOST_STAGES:
        found.append(stack.pop())
        stack += _stage_before(found[-1], operator_side)
    return found


def _stage_before(node: Node, side: set[Node]) -> list[Node]:
    """The input that a step only reshapes, transforms, or weights by the solver's own arrays."""
    arrays = [parent for parent in node.parents if parent.numeric and parent.size >= FEWEST_DATA]
    fields = [given for given in node.inputs if given.size >= SMALLEST_FIELD]
    if node.is_traced_call and len(fields) == 1 and _is_called_by(node, side):
        return fields  # Aᵀ(y), where the solver goes on to call Aᵀ
    if node.kind == "user" or node.name in RESHAPING | FOURIER | JOINING | {"pad"}:
        return _first_argument(node, arrays)
    if node.name in ("mul", "matmul", "dot") and node.kind == "library" and len(arrays) == 1:
        operators = [parent for parent in node.parents if acts_like_matrix(parent.value)]
        return arrays if any(_is_from(operator, side) for operator in operators) else []
    if node.name == "sub" and len(arrays) == 1 and len(node.inputs) == 2:
        # One of their own values, or their mean, is taken off.
        level = next(given for given in node.inputs if given is not arrays[0])
        return arrays if arrays[0] in level.parents else []
    if node.name == "sub" and len(arrays) == 2 and _is_a_prediction(arrays[1], side):
        return arrays[:1]
    if node.name in ("mul", "truediv", "sub", "matmul", "dot") and len(arrays) == 2:
        others = [array for array in arrays if not _is_from(array, side)]
        return others if len(others) == 1 else []
    return []


def _is_called_by(call: Node, side: set[Node]) -> bool:
    return any(n.is_traced_call and n.function is call.function and n is not call for n in side)


def _is_a_prediction(node: Node, side: set[Node]) -> bool:
    """The solver's operator on a start or on a prior's mean."""
    return node.name in APPLYING and any(is_operator(n) and n in side for n in node.inputs)


def _first_argument(node: Node, arrays: list[Node]) -> list[Node]:
    """Of a list that is joined, its first part: the data come before the zeros of a penalty."""
    first = arrays[:1]
    if first and first[0].kind == "pack" and node.kind == "library":
        first = first[0].inputs[:1]
    ragged = [parent for parent in node.parents if parent.kind == "pack" and not parent.numeric]
    return first + [part for parts in ragged for part in parts.inputs[:1]]


def _is_from(node: Node, side: set[Node], depth: int = _STEPS_OF_A_WEIGHT) -> bool:
    """Whether it is computed from that side alone."""
    if node in side or node.kind == "draw":  # one generator may serve both sides
        return node in side
    arrays = [parent for parent in node.parents if parent.size != 1]
    return depth > 0 and bool(arrays) and all(_is_from(array, side, depth - 1) for array in arrays)


def loop_as_call(history: History, loop: Span) -> Node | None:
    """A loop as one step, if it is given a matrix: a solver may take that row by row."""
    given = latest(n for n in given_to(history, loop)[1] if n.size >= FEWEST_DATA or is_operator(n))
    if not any(map(is_operator, given)):
        return None
    node = Node("summary", loop.site, loop.outer, loop.end)
    node.function = loop
    node.parents = node.args = tuple(sorted(given, key=is_operator))
    return node


def arrays_in(history: History, solver: Node, inputs: list[Node]) -> list[Node]:
    """The arrays that a step is given, also inside the objects of a framework."""
    found = list(filter(_could_be_data, solver.inputs))[:_MOST_ARRAYS]
    if solver.kind == "op":
        found = [array for array in found if is_noisy(history, array)] or found
    if is_library_work(solver) and (solves(solver) or solver.name in REGRESSIONS):
        objects = [given for given in inputs if not given.numeric]
        wrapped = latest(ancestors(objects, through=lambda node: not node.numeric), _MOST_WRAPPED)
        simulated = [node for node in wrapped if node.random and not node.numeric]
        parts = [n for whole in simulated for n in history.children(whole) if n.function is getattr]
        found += [n for n in parts + wrapped if _could_be_data(n) and not is_operator(n)][
            :_MOST_HELD
        ]
    return found


def _could_be_data(node: Node) -> bool:
    return node.numeric and node.size >= FEWEST_DATA


def is_the_matrix(given: Node, solver: Node) -> bool:
    """Whether the routine takes this input as its operator or design, and not as its data."""
    if given not in solver.inputs:
        return False
    if solver.name in APPLYING or solver.kind == "summary":
        return any(n.numeric and 0 < len(n.shape) < len(given.shape) for n in solver.inputs)
    if solver.name in REGRESSIONS and len(solver.args) > 1:
        return given is solver.args[0]
    is_routine = solver.name in SOLVING and not is_library_work(solver)
    first = next((node for node in solver.inputs if node.size > 2 or not node.numeric), None)
    takes_points = solver.name.endswith("fit") or solver.name == "linregress"
    return is_routine and given is first and (len(given.shape) == 2 or takes_points)


def inverts(
    history: History, solver: Node, given: Node, others: list[Node], results: set[Node]
) -> bool:
    """Applying an operator is inverting only if it solves, or is fed back, or undoes noisy data."""
    if solver.kind == "summary":  # a whole loop
        return steers(history, given, solver.function)
    if solves(solver) or solver.name in REGRESSIONS:
        return True
    loop = loop_of(solver)
    if solver.name in ("sub", "truediv") and loop and given.index < loop.start:
        is_fed_back = any(node.site is solver.site for node in results - {solver})
        return is_fed_back or given in ancestors(others)
    if solver.name == "sub":  # a row of the data, less a function's prediction of that row
        is_a_row = loop is not None and given.name == "item" and given.size >= SMALLEST_FIELD
        return is_a_row and any(other.is_traced_call for other in others)
    if is_noisy(history, given) or solver.name == "truediv" or is_library_work(solver):
        return True
    # An inverse that was just computed is applied, or a right-hand side is made for a solve.
    before = latest(ancestors(others, [given]), _JUST_BEFORE)
    after = [n for n in in_order(results)[:_JUST_AFTER] if n.watch is None or n.watch.solves]
    return any(map(solves, before + after))
