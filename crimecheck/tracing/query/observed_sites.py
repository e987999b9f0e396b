"""An observed variable of a probabilistic program, as a function of the latent ones.

This is the one file that knows how NumPyro and Pyro state a model.
"""

from __future__ import annotations

from typing import Any

from crimecheck.tracing.query.densities import family_named
from crimecheck.tracing.query.history import History, first_per_site, only_moves
from crimecheck.tracing.query.replay import in_the_form_of, numbers, replay, value_of
from crimecheck.tracing.query.similarity import flat, np
from crimecheck.tracing.record.tape import Node, Span, ancestors, in_order, module_of
from crimecheck.tracing.values import as_array, like

_LANGUAGES = ("numpyro", "pyro")
# The calls that infer, or begin to. Others run a program only to draw from it or to score a point.
_INFERRING = ("run", "step", "update", "stable_update", "init", "initialize_model", "warmup")


class ObservedSite:
    """`sample(name, distribution, obs=data)`, in a run on plain numbers.

    Its distribution depends on the `latents`, whose priors have their `centre`.
    """

    def __init__(self, history: History, node: Node, data: Node) -> None:
        self.node, self.data, self._law = node, data, node.inputs[0]

        def is_latent(step: Node) -> bool:
            # A parameter may be given back as the very object that it was started with.
            is_a_start = any(
                use.name == "param" and _is_a_variable(use) for use in history.children(step)
            )
            return step.numeric and (is_a_start or _is_a_variable(step))

        line = ancestors([self._law], through=lambda step: not is_latent(step))
        self.latents = in_order(filter(is_latent, line))
        self.family = family_named(self._law.name)
        self.centre = np.concatenate(list(map(_centre, self.latents)))

    def _distribution(self, unknowns: Any) -> Any:
        parts = np.split(unknowns, np.cumsum([latent.size for latent in self.latents])[:-1])
        changes = dict(zip(self.latents, map(in_the_form_of, self.latents, parts)))
        # Naming some noise makes the replay follow the user's functions inside.
        return replay(self._law, changes, self.latents)

    def mean(self, unknowns: Any) -> Any:
        """In the shape of the data, or one that broadcasts to it."""
        distribution = self._distribution(unknowns)
        return distribution.loc if self.family in ("cauchy", "t") else distribution.mean

    def log_density(self, unknowns: Any, values: Any) -> Any:
        template = value_of(self.data)
        values = like(template, as_array(values).astype(as_array(template).dtype))
        form = self.data.form or self.latents[0].form
        return self._distribution(unknowns).log_prob(form(values) if form else values)


def _is_a_variable(node: Node) -> bool:
    is_stated = node.name in ("sample", "param") and bool(node.args) and type(node.args[0]) is str
    return is_stated and _language(node.function) in _LANGUAGES and _observed(node) is None


def _centre(latent: Node) -> Any:
    """Its prior's mean, or where that has none its value in the run."""
    try:
        mean = np.zeros(latent.shape) + as_array(value_of(latent.inputs[0]).mean)
    except Exception:  # a parameter, or a prior with no mean
        return numbers(latent)
    return flat(mean) if np.isfinite(mean).all() else numbers(latent)


def _language(function: Any) -> str:
    return module_of(function).partition(".")[0]


def _observed(node: Node) -> Node | None:
    """The array that the variable is given, before the program took it in."""
    given = node.keywords.get("obs")
    is_stated = node.kind == "library" and _language(node.function) in _LANGUAGES
    if type(given) is not Node or not is_stated:
        return None
    while given.parents and (not given.numeric or (given.depth and _is_a_view(given))):
        given = (given.inputs or given.parents)[0]
    return given


def _is_a_view(node: Node) -> bool:
    return only_moves(node) and node.parents[0].size == node.size


def infers(span: Span) -> bool:
    """Whether this is a call that fits a probabilistic program."""
    is_a_call = span.kind == "library" and _language(span.function) in _LANGUAGES
    return is_a_call and span.node is not None and span.node.name in _INFERRING


def observations(history: History, span: Span) -> list[Node]:
    """The observed variables of the program that a call fits, as it first states them."""
    first: dict[Any, Node] = {}
    for node in first_per_site(filter(_observed, history.between(span.start, span.end)), 1):
        first.setdefault(node.site, node)
    return list(first.values())


def observed_site(history: History, node: Node) -> ObservedSite | None:
    """None if it has no latent variables, or they had no numbers."""
    data = _observed(node)
    if data is None or not data.numeric:
        return None
    try:
        return ObservedSite(history, node, data)
    except Exception:  # a run on symbols, or a version that keeps things elsewhere
        return None


def steps_of(variable: Node) -> list[tuple[Any, ...]]:
    """How one run built a variable's distribution: each step, and each number that it was given."""
    line = ancestors(variable.inputs[:1], through=lambda n: n.depth > 0 and not _is_a_variable(n))
    steps: list[tuple[Any, ...]] = []
    for node in in_order(line):
        if node.depth and node.kind != "leaf":
            steps.append((node.site, [arg for arg in node.args if type(arg) in (int, float, str)]))
        elif (values := numbers(node)) is not None:
            steps.append((None, values.tobytes()))
    return sorted(steps, key=lambda step: (id(step[0]), str(step[1])))
