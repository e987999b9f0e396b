"""A sample that is drawn from a distribution, and fitted with one.

    sample = stats.weibull_min.rvs(1.7, scale=3.0, size=500)
    shape, _, scale = stats.weibull_min.fit(sample, floc=0)

There is no noise-free signal to measure on. The crime is inferred where the family, or the object,
that is fitted is the one that drew the sample, with nothing fixed at another value. The first is
the rule `family`, and the second `own-sample`. Neither clears.
"""

from __future__ import annotations

from typing import Any

from crimecheck.tracing.query.densities import family_of, family_of_draw, value_given
from crimecheck.tracing.query.history import History, first_per_site, sources_of
from crimecheck.tracing.query.inversion import Inferred, Inversion
from crimecheck.tracing.query.laws import Law, as_piece, comes_from_an_estimate
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.samples import convict_unless_absorbed, same_setting, sample_case
from crimecheck.tracing.query.similarity import np
from crimecheck.tracing.query.steps import is_library_work, solves
from crimecheck.tracing.record.library_calls import DRAWING_NAMES
from crimecheck.tracing.record.tape import (
    Node,
    ancestors,
    latest,
    module_of,
    receiver_of,
)
from crimecheck.tracing.routines import RESHAPING
from crimecheck.tracing.rules.casebook import Casebook
from crimecheck.tracing.values import as_array, attributes, kind_of

_SMALLEST_SAMPLE = 20  # fewer numbers may be a state or a setting
_MOST_PARAMETERS = 3  # in one argument of a family's `fit`: a longer one is the sample
_SHARE_OF_DATA = 0.25  # a call that is given this much of its result's size transforms data
_MOST_VARIANTS = 60  # models that one loop fits, among which the one that drew may be
_SAMPLING = DRAWING_NAMES | {"rand", "random", "choice", "uniform", "multinomial", "binomial"}
_SCORING = ("pdf", "pmf", "lik", "prob", "score")
# A setting with one of these in its name says how to fit a model, and not which.
_OF_THE_FIT = ("seed", "random", "init", "iter", "tol", "verbose")


def library_calls(book: Casebook) -> list[Node]:
    return first_per_site((node for node in book.history.nodes if node.kind == "library"), 2)


def recognise_family(book: Casebook, node: Node) -> Inversion | None:
    """A call of a SciPy family's `fit` on a plain draw."""
    if node.name != "fit" or not module_of(node.function).startswith("scipy.stats"):
        return None
    sample = next((given for given in node.inputs if given.size > _MOST_PARAMETERS), None)
    history, draw = book.history, _draw_behind(sample, node) if sample else None
    if sample is None or draw is None or node in book.explained():
        return None
    law = Law(history, draw, [draw])
    if comes_from_an_estimate(history, law, set()):
        return None
    case = sample_case(history, node, law, is_sample=True)
    fitted = next((given.value for given in node.inputs if hasattr(given.value, "rvs")), None)
    if family_of_draw(draw) != family_of(receiver_of(node.function) or fitted):
        case.withhold("The sample and the fit are of two families, whose distance is not measured.")
    elif not _fixes_only_true_values(node, draw):
        case.withhold("The fit holds a parameter at a value that the sample may not have had.")
    else:
        convict_unless_absorbed(case, sample, "the fitted family is the one that drew the sample")
    return case


def _draw_behind(sample: Node, fit: Node) -> Node | None:
    """The draw, with no signal under it, of which the sample is a part, a shift or a multiple."""
    while sample.name in RESHAPING and sample.parents:
        if not _keeps_the_law(sample):
            return None
        sample = sample.parents[0]
    is_free = not any(name.startswith("f") for name in fit.keywords)
    if is_free and (piece := as_piece(sample)) and piece.factor > 0:
        sample = piece.draw  # the fit has a location and a scale of its own
    if sample.kind != "draw":
        return None
    has_a_signal = any(given.size > 1 for given in sample.inputs)
    return None if has_a_signal and "multivariate" not in family_of_draw(sample) else sample


def _keeps_the_law(move: Node) -> bool:
    """A cut on the values does not, nor does rounding, nor taking every other one of a series."""
    if move.name == "astype":
        return bool(np.allclose(numbers(move), numbers(move.parents[0])))
    key = value_given(move.args[1]) if move.name == "item" and len(move.args) > 1 else ()
    parts = key if type(key) is tuple else [key]
    return all(kind_of(part) == "inert" and getattr(part, "step", None) is None for part in parts)


def _fixes_only_true_values(fit: Node, sample: Node) -> bool:
    """SciPy's `fit` holds a parameter that is given as `floc`, `f0`, `fdf` or `fix_df`."""
    fixed = {
        name: value_given(value) for name, value in fit.keywords.items() if name.startswith("f")
    }
    true = _true_parameters(sample)
    names = {name: name.removeprefix("fix_") if "_" in name else name[1:] for name in fixed}
    return all(
        np.array_equal(true.get(names[name], np.nan), value) for name, value in fixed.items()
    )


def _true_parameters(sample: Node) -> dict[str, Any]:
    """By name, and the shapes by position too. Of NumPy's draws only a location of 0 is known."""
    family, args, named = receiver_of(sample.function), sample.args, sample.keywords
    if sample.name != "rvs":
        is_located = family_of_draw(sample) in ("norm", "laplace", "logistic", "gumbel", "uniform")
        return {"loc": value_given(named.get("loc", args[0] if args else 0)) if is_located else 0}
    if hasattr(family, "dist"):  # frozen
        family, args, named = family.dist, family.args, family.kwds
    shapes = (getattr(family, "shapes", None) or "").replace(",", " ").split()
    true = {"loc": 0, "scale": 1, **dict(zip([*shapes, "loc", "scale"], args)), **named}
    true |= {str(position): true.get(name) for position, name in enumerate(shapes)}
    return {name: value_given(value) for name, value in true.items()}


def fits_of_own_samples(book: Casebook) -> list[Node]:
    """They are picked out here, since a loop may try many other models before the one that drew."""
    calls = first_per_site((n for n in book.history.nodes if n.kind == "library"), _MOST_VARIANTS)
    return first_per_site((call for call in calls if _own_sample(book.history, call)), 2)


def recognise_own_sample(book: Casebook, node: Node) -> Inversion | None:
    """A library's model is fitted to, or filters, what it or its like has drawn."""
    history, name = book.history, type(receiver_of(node.function)).__name__
    if (found := _own_sample(history, node)) is None:
        return None
    sample, maker = found
    case = sample_case(history, node, Law(history, sample, [maker]), is_sample=True)
    case.agreement = Inferred(f"the {name} that is fitted is set up as the one that drew")
    message = (
        f"The {name} that inverts the data is the model that drew them. Draw them from a process "
        "that it leaves out."
    )
    case.find("shared-code", message, maker.location)
    book.taken.update(span for span in history.spans if span.site is node.site)
    return case


def _own_sample(history: History, call: Node) -> tuple[Node, Node] | None:
    """The sample that this call fits, and the call of the same model that drew it."""
    model = receiver_of(call.function)
    if kind_of(model) != "object" or any(word in call.name for word in _SCORING):
        return None
    if not (any(child.kind == "state" for child in history.children(call)) or solves(call)):
        return None
    for sample in (n for n in call.inputs if n.numeric and n.size >= _SMALLEST_SAMPLE):
        for maker in (n for n in sources_of(sample) if _draws_from(n, type(model), sample)):
            moves = (node for node in sources_of(sample) if node.index > maker.index)
            if all(map(_keeps_the_law, moves)) and _is_set_up_alike(history, maker, call):
                return sample, maker
    return None


def _draws_from(maker: Node, kind: type, sample: Node) -> bool:
    """From a model that was set up by hand: one that was fitted first makes a bootstrap."""
    is_of_that_model = type(receiver_of(maker.function)) is kind
    if not (is_of_that_model and maker.watch and is_library_work(maker)):
        return False
    names = {name for code in maker.watch.model_code for name in code.co_names}
    earlier = [node for node in ancestors(maker.parents) if node.kind == "library" and node.inputs]
    is_given_data = any(given.size > _SHARE_OF_DATA * sample.size for given in maker.inputs)
    was_fitted = any(type(receiver_of(node.function)) is kind for node in earlier)
    return not (names.isdisjoint(_SAMPLING) or is_given_data or was_fitted)


def _is_set_up_alike(history: History, maker: Node, user: Node) -> bool:
    """One object that is left as it was, or two that were built with the same settings."""
    model = receiver_of(user.function)
    theirs, ours = _settings(maker), _settings(user)
    held = {array.shape for array in map(as_array, ours.values()) if array is not None}
    between = history.between(maker.index, user.index)
    if any(node.name == "store" and node.shape in held and not node.depth for node in between):
        return False
    if receiver_of(maker.function) is model:
        return all(ours.get(name) is value for name, value in theirs.items() if value is not None)
    # The script gives the one that draws its true parameters, and may change a setting too.
    arguments = getattr(getattr(type(model).__init__, "__code__", None), "co_varnames", ())
    names = filter(_names_the_model, theirs.keys() & ours.keys() & set(arguments))
    is_alike = all(same_setting(theirs[name], ours[name]) for name in names)
    return is_alike and _are_built_alike(_construction(maker), _construction(user))


def _settings(call: Node) -> dict[str, Any]:
    """The attributes of its object: as the call found them, if it was watched."""
    return call.watch.settings if call.watch else attributes(receiver_of(call.function))


def _names_the_model(setting: str) -> bool:
    return not any(word in setting for word in _OF_THE_FIT)


def _are_built_alike(first: Node | None, second: Node | None) -> bool:
    if first is None or second is None or len(first.args) != len(second.args):
        return False
    names = filter(_names_the_model, first.keywords)
    named = [(first.keywords[name], second.keywords.get(name)) for name in names]
    return all(same_setting(*pair) for pair in [*zip(first.args, second.args), *named])


def _construction(call: Node) -> Node | None:
    """The call of the class that built this call's object."""
    kind = type(receiver_of(call.function))
    return next((n for n in latest(ancestors(call.extras[:1])) if n.function is kind), None)
