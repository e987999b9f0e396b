"""The kinds of nonlinear step in a formula or a network, by the names that libraries give them.

Layers and activations, however many, build no sine; and rectifiers build no exponential. So a
formula with a kind of step that a network lacks is none of that network's outputs.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

from crimecheck.tracing.contents import reachable
from crimecheck.tracing.query.formulas import is_closed_form
from crimecheck.tracing.query.history import SMALLEST_FIELD, only_moves
from crimecheck.tracing.query.losses import is_a_loss
from crimecheck.tracing.query.noise import Data
from crimecheck.tracing.query.opaque_calls import calls_back
from crimecheck.tracing.query.replay import in_the_form_of, numbers, replay
from crimecheck.tracing.query.similarity import flat, relative
from crimecheck.tracing.query.tables import stored_source
from crimecheck.tracing.record.tape import (
    Node,
    ancestors,
    descendants,
    in_order,
    latest,
    module_of,
    name_of,
    receiver_of,
    users_code_behind,
)
from crimecheck.tracing.routines import APPLYING, GRIDS, JOINING, RESHAPING, STACKING
from crimecheck.tracing.values import attributes, parameters_of

WAVE, EXPONENTIAL, KINK, POWER, LOGARITHM = "wave", "exponential", "kink", "power", "logarithm"
UNKNOWN = "unknown"

# Names are in lower case and without underscores, so that a function and its layer have one.
_BUMPS = "rbf rbfkernel matern maternkernel"
_PIECEWISE_POLYNOMIALS = (
    "splrep splev univariatespline lsqunivariatespline makesmoothingspline makesplrep"
    " makelsqspline bspline splinetransformer lowess"
)
_STEPS = (
    "decisiontreeregressor extratreeregressor extratreesregressor randomforestregressor"
    " gradientboostingregressor kneighborsregressor adaboostregressor baggingregressor"
)
_NAMES = {
    WAVE: "sin cos tan sinc j0 j1 jv",
    EXPONENTIAL: "exp expm1 tanh sinh cosh sigmoid logistic expit softplus silu swish gelu mish erf"
    f" elu selu celu softmax {_BUMPS}",
    KINK: "relu relu6 leakyrelu prelu abs absolute maximum minimum clamp clip where sign hardtanh"
    f" heaviside elu selu celu matern maternkernel lt le gt ge {_PIECEWISE_POLYNOMIALS} {_STEPS}",
    POWER: "pow power square sqrt reciprocal softsign log log1p cdist pdist norm outer poly product"
    f" rationalquadratic dotproduct polynomialfeatures {_BUMPS} {_PIECEWISE_POLYNOMIALS}",
    LOGARITHM: "log log1p log2 log10 softplus mish",
}
_LINEAR = re.compile(
    r"add|sub|subtract|neg|sum|mean|std|min|max|t|to|type|mm|addmm|permute|expand\w*|repeat|store"
    r"|contiguous|requiresgrad|sort|argsort|meshgrid|diag|identity|call|cholesky|chofactor"
    r"|linear|dense|dropout|(batch|layer)norm(1d)?|sequential|modulelist|mlp|parameter|vmap|jvp"
    r"|(constant|zero|linear)mean|(scale|white|constant)kernel|multivariatenormal|squareform"
    r"|pipeline|(standard|minmax)scaler|linearregression|ridge|lasso|kernelridge|svr|mlpregressor"
    r"|gaussianprocessregressor|dummyregressor|traintestsplit"
)
_SOLVING_LINEARLY = frozenset({"solve", "inv", "pinv", "lstsq", "cho_solve", "solve_triangular"})
_NETWORK_LIBRARIES = ("torch.nn", "jax", "flax", "equinox", "haiku", "gpytorch")
_MOST_TRIED = 6  # steps of a formula
_SHAPING = 0.01  # of the data's spread: what halving a step must change them by
_DEEPEST, _MOST_PARTS = 5, 300  # of a library's network, in which its layers are looked for


def is_beyond(data: Data, steps: set[Node]) -> bool:
    """Whether the data are a formula of the points, with a kind of step that the model lacks.

    `steps` are the model's, back to the points. A learned inverse has the points and the formula
    the other way about, and so has all the formula's steps among its own.
    """
    ours = kinds_in_model(steps)
    # With no activation or kernel it may be a series, which converges.
    is_read = UNKNOWN not in ours and not ours.isdisjoint({EXPONENTIAL, KINK})
    return is_read and has_another_kind(data, steps)


def has_another_kind(data: Data, steps: set[Node]) -> bool:
    """The same, for only those of the model's steps that can be seen and are known."""
    if not data.has_signal or stored_source(data) or not steps.isdisjoint([data.node, *data.noise]):
        return False
    points = {node for node in data.signal & steps if node.numeric and node.size >= SMALLEST_FIELD}
    ours = kinds_in_model(steps)
    lacking = [node for node, kind in _steps_of_formula(data, points) if kind not in ours]
    return any(_shapes(node, data) for node in lacking[:_MOST_TRIED]) and is_closed_form(data)


def _steps_of_formula(data: Data, points: set[Node]) -> Iterator[tuple[Node, str]]:
    """The nonlinear steps between the points and the data, each with its kind.

    Those are left out whose form a later one may undo, as in `sign(sin(x))` or `log(exp(x))`.
    """
    line = descendants(points, in_order(data.signal))
    varying = {node for node in line if node.size >= SMALLEST_FIELD}
    named = {n: _kinds_of(n.name) for n in varying - points if n.kind in ("op", "library")}
    undoing = {
        node
        for node, kinds in named.items()
        if kinds & {KINK, LOGARITHM, UNKNOWN} and node.name not in ("mul", "truediv")
    }
    visible = ancestors([data.node], through=lambda node: node not in undoing)
    # `x * sigmoid(x)` is an activation, so only a power of the points themselves counts.
    transcendental = [node for node, kinds in named.items() if kinds - {POWER, UNKNOWN}]
    curved = descendants(transcendental, in_order(line))
    for node in latest(visible.intersection(named)):
        kinds, factors = (
            named[node],
            [given for given in node.args if type(given) is Node and given in varying],
        )
        is_a_product = node.name == "mul" and len(factors) == 2
        is_a_quotient = node.name == "truediv" and node.args[1] in factors
        if kinds in ({WAVE}, {EXPONENTIAL}, {KINK}):
            yield node, min(kinds)
        elif node.name.startswith("log") and curved.isdisjoint(node.parents):
            yield node, LOGARITHM
        elif node not in curved and (is_a_product or is_a_quotient or kinds == {POWER}):
            yield node, POWER


def _shapes(step: Node, data: Data) -> bool:
    """Whether it has a part in the signal: not in the noise alone, and not times zero."""
    if (values := numbers(step)) is None:
        return False
    without = replay(data.node, {step: in_the_form_of(step, values / 2)}, data.noise)
    return _SHAPING < relative(flat(without), data.clean) < math.inf


def kinds_in_model(nodes: Iterable[Node]) -> set[str]:
    """Those that these steps may apply. `UNKNOWN` stands for any."""
    found: set[str] = set()
    for node in nodes:
        if node.numeric and node.size < SMALLEST_FIELD:
            continue  # a setting
        if node.kind == "library" and not (node.numeric or node.inputs):
            continue  # such as a generator of random numbers
        arrays = [given for given in node.inputs if not 0 < given.size < SMALLEST_FIELD]
        if node.name in ("mul", "truediv"):
            is_scaling = len(arrays) < 2 and (node.name == "mul" or node.args[1] not in arrays)
            found |= set() if is_scaling else {POWER}
        elif node.kind in ("op", "library") and not only_moves(node):
            found.update(*map(_kinds_of, _names_behind(node)))
        elif node.kind == "user" and not node.is_traced_call and node.numeric:
            found.add(UNKNOWN)
    return found


def is_a_layer(node: Node) -> bool:
    """A call of an object from a library of networks that holds weights."""
    if node.kind != "library" or isinstance(node.function, type) or is_a_loss(node):
        return False
    thing = _unwrapped(node.function)
    if "_modules" in attributes(thing):
        return bool(parameters_of(thing))
    is_an_object = not (_is_a_function(thing) or module_of(thing).startswith("jax"))
    return _is_stock(thing) and is_an_object and not calls_back(node)


def _is_stock(thing: Any) -> bool:
    modules = module_of(thing), type(thing).__module__
    return callable(thing) and any(module.startswith(_NETWORK_LIBRARIES) for module in modules)


def _kinds_of(name: str) -> set[str]:
    plain = name.lower().replace("_", "")
    kinds = {kind for kind, names in _NAMES.items() if plain in names.split()}
    is_linear = (
        name in APPLYING | JOINING | STACKING | GRIDS | _SOLVING_LINEARLY
        or _LINEAR.fullmatch(plain)
    )
    return kinds or (set() if is_linear or name.lstrip("_") in RESHAPING else {UNKNOWN})


def _names_behind(node: Node) -> Iterator[str]:
    """Of the step; or of its parts, if it is a whole network. The user's own are on the tape."""
    thing = _unwrapped(node.function)
    if node.kind == "op":
        yield node.name
    elif isinstance(thing, type):
        return  # it only builds a part, which is looked at where it is used
    elif _is_an_estimator(owner := receiver_of(thing)):
        yield from _parts_of_an_estimator(owner)
    elif not calls_back(node) or "_modules" in attributes(thing):
        parts = [thing] + ([] if _is_a_function(thing) else _layers_in(thing))
        traced = (users_code_behind(getattr(type(part), "forward", None)) for part in parts)
        yield from (_text_name(part) for part, code in zip(parts, traced) if code is None)


def _is_an_estimator(thing: Any) -> bool:
    """Or a kernel: the objects of scikit-learn that have settings."""
    return type(thing).__module__.startswith("sklearn.") and hasattr(type(thing), "get_params")


def _parts_of_an_estimator(estimator: Any) -> Iterator[str]:
    """Its classes, and the kernels and activations that it is given by name or as functions."""
    for part in filter(_is_an_estimator, [estimator, *reachable(estimator, _DEEPEST, _MOST_PARTS)]):
        yield type(part).__name__
        for setting in map(attributes(part).get, ("kernel", "activation")):
            if setting is not None and not _is_an_estimator(setting):
                yield setting if type(setting) is str else UNKNOWN


def _unwrapped(function: Any) -> Any:
    """The network inside `vmap(network)`, or behind its method `apply`."""
    inner = attributes(function).get("__wrapped__") or getattr(function, "__self__", None)
    return inner if _is_stock(inner) and not _is_a_function(inner) else function


def _is_a_function(thing: Any) -> bool:
    return "__name__" in attributes(thing) or "function" in type(thing).__name__


def _layers_in(network: Any) -> list[Any]:
    """All that it may call. What only sets a layer's first weights or its bounds is left out."""
    if "_modules" in attributes(network):
        inner = (part for part in network.modules() if part is not network)
        return [part for part in inner if not re.search("constraints|priors", module_of(part))]
    parts = reachable(network, _DEEPEST, _MOST_PARTS) if "equinox" in module_of(network) else ()
    layers = attributes(network).get("layers", ())
    return [part for part in (*parts, *layers) if callable(part)]


def _text_name(thing: Any) -> str:
    name = attributes(thing).get("__name__") or name_of(thing)
    is_identity = name == "<lambda>" and module_of(thing).startswith(_NETWORK_LIBRARIES)
    return "identity" if is_identity else str(name)
