"""A probabilistic program, in NumPyro or Pyro, that is conditioned on simulated data.

    y = 2.0 * x + 1.0 + noise
    def model(x, y):
        a, b = sample("a", Normal(0, 5)), sample("b", Normal(0, 5))
        sample("y", Normal(a * x + b, 0.5), obs=y)

However it is then compiled and solved, the program is first stated in plain Python. The mean of
its observed variable, as a function of the latent ones, is the solver's model, and the `iterative`
rule does the rest. A sample with no signal in it is set against that variable's density. It can
clear.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from crimecheck.tracing.criteria import SMALL
from crimecheck.tracing.query.fits import MOST_UNKNOWNS, Fit
from crimecheck.tracing.query.history import History, only_moves
from crimecheck.tracing.query.inversion import Inferred, Inversion, identity
from crimecheck.tracing.query.laws import law_behind
from crimecheck.tracing.query.models import TapeModel
from crimecheck.tracing.query.noise import Data
from crimecheck.tracing.query.objectives import Objective
from crimecheck.tracing.query.observed_sites import (
    ObservedSite,
    infers,
    observations,
    observed_site,
    steps_of,
)
from crimecheck.tracing.query.replay import numbers, value_of
from crimecheck.tracing.query.similarity import (
    FEW_PARAMETERS,
    flat,
    is_rescaled,
    np,
    relative,
    varies,
)
from crimecheck.tracing.query.true_numbers import typed_numbers
from crimecheck.tracing.record.tape import Node, Span, ancestors, descendants, in_order, latest
from crimecheck.tracing.routines import APPLYING, ARITHMETIC
from crimecheck.tracing.rules.casebook import Casebook
from crimecheck.tracing.rules.iterative import recognise_fit
from crimecheck.tracing.rules.likelihoods import weigh
from crimecheck.tracing.values import as_array

_MOST_SITES = 3
_GUESSES = 60  # at the unknowns, among which a start is chosen
_PROBE = 0.3  # a step in each unknown that shows whether it acts
_STRAIGHT = SMALL / 10  # a mean that bends less is linear, in single precision too
# Their mean is the middle that noise is taken off to. A skewed family's may differ from it.
_CENTRED = ("norm", "t", "laplace", "cauchy", "poisson", "bernoulli", "binom")
_SMOOTH = ARITHMETIC | APPLYING | {"neg", "sum", "exp", "sqrt", "deterministic"}


def inferences(book: Casebook) -> list[Span]:
    return [span for span in book.open_searches() if infers(span)]


def recognise_program(book: Casebook, span: Span) -> Inversion | None:
    """A crime at any observed variable is one. A pass needs there to be no other."""
    nodes = observations(book.history, span)
    cases: list[Inversion] = []
    for site in filter(None, (observed_site(book.history, node) for node in nodes[:_MOST_SITES])):
        case = _by_its_own_draw(book.history, span, site) or _by_its_mean(book, span, site)
        if case is None or not (case.convicts or case.no_validation):
            other = _by_its_density(book.history, span, site)
            case = other if case is None or (other and other.convicts) else case
        if case is not None and case.convicts:
            return case
        cases += filter(None, [case])
    if cases and cases[0].clears and len(nodes) > 1:
        cases[0].withhold("The program observes several variables, which were not fitted together.")
    return cases[0] if cases and (len(nodes) == 1 or not cases[0].no_validation) else None


def _by_its_own_draw(history: History, span: Span, site: ObservedSite) -> Inversion | None:
    """The data are what that very statement drew, by the same steps on the same numbers."""
    line = ancestors([site.data])
    maker = next((node for node in latest(line) if node.site is site.node.site), None)
    if maker is None or not is_rescaled(numbers(maker), numbers(site.data)):
        return None
    if any(infers(other) and other.node in line for other in history.spans):
        return None  # a draw from a posterior
    if steps_of(maker) != steps_of(site.node):
        return None
    case = Inversion.in_span(history, span, Data.as_they_are(site.data), history.after([site.node]))
    case.is_sample, case.made = True, maker.location
    case.agreement = Inferred("the program that is fitted is the one that drew the data")
    case.share([identity(maker.site.function)] if maker.site and maker.site.function else [])
    return case


class _Mean(TapeModel):
    """Of the latent variables, only those that act on it are its unknowns."""

    def __init__(self, site: ObservedSite) -> None:
        self.prediction, self.unknowns = site.node, site.latents
        self.site, self.acting = site, np.arange(site.centre.size)
        # Away from the priors' centres, where a factor of zero may hide the others.
        probe = site.centre + _PROBE * np.linspace(1 / 2, 1, site.centre.size)
        here, steps = self.predict(probe), np.eye(probe.size) * _PROBE / 2
        acts = [not np.array_equal(self.predict(probe + step), here) for step in steps]
        self.acting = np.flatnonzero(acts)
        self.trials = [site.centre[self.acting]]

    def predict(self, unknowns: Any) -> Any:
        whole = self.site.centre.copy()
        whole[self.acting] = np.real(unknowns)
        with contextlib.suppress(Exception):  # outside a distribution's domain
            return flat(np.broadcast_to(as_array(self.site.mean(whole)), self.site.data.shape))
        return None

    def is_linear(self, at: Any, steps: list[Node]) -> bool:
        """A switch or a hinge may look so at any few points, so its steps are looked at too."""
        moving = descendants(self.unknowns, steps).difference(self.unknowns, [self.site.node])
        is_smooth = (
            n.name in _SMOOTH or only_moves(n) or isinstance(n.function, type) or n.is_traced_call
            for n in moving
        )
        if not all(is_smooth):
            return False
        far = 2 * at + 1
        ends = [self.predict(at), self.predict(far)]
        if any(end is None for end in ends):
            return False
        return relative(self.predict((at + far) / 2), (ends[0] + ends[1]) / 2) < _STRAIGHT


def _by_its_mean(book: Casebook, span: Span, site: ObservedSite) -> Inversion | None:
    """The mean is the solver's model, which is fitted to the noise-free data."""
    if site.centre.size > min(MOST_UNKNOWNS, site.data.size - 1):
        return None
    model, observed = _Mean(site), numbers(site.data)
    if not model.acting.size or not varies(model.predict(model.trials[0] + _PROBE)):
        return None
    best = _best_guess(site.data, model.trials[0], lambda at: relative(model.predict(at), observed))
    program = ancestors([site.node], ancestors([site.data]))
    inside = in_order(node for node in program if node.index >= site.latents[0].index)
    given = {parent for node in inside for parent in node.parents}.difference(inside) | {site.data}
    misfit = relative(model.predict(best), observed)
    case = recognise_fit(book, Fit(span, site.data, model, best, misfit, inside, given))
    if case is None or not case.clears:
        return case
    if not (site.family in _CENTRED and model.is_linear(best, inside)):
        # Unlike an optimiser's, a sampler's trials are not seen, and so give no start.
        case.withhold("The program's mean does not meet the data, but a better fit may be missed.")
    return case


def _best_guess(data: Node, centre: Any, cost: Callable[[Any], float]) -> Any:
    """The priors' centre, with each unknown in turn set to the best of the data's own numbers."""
    typed, best = typed_numbers(data), centre.astype(float)
    if not typed.size:
        return best
    picks = np.random.default_rng(0)
    guesses = [best, *picks.choice(typed, (_GUESSES, best.size))]
    best = min(guesses, key=cost)
    for place in range(min(best.size, FEW_PARAMETERS)):
        others = [np.where(np.arange(best.size) == place, value, best) for value in typed]
        best = min([best, *others[:FEW_PARAMETERS]], key=cost)
    return best


class _Density(Objective):
    def __init__(self, span: Span, site: ObservedSite) -> None:
        self.solver, self.site, self.given = span, site, [site.data]
        on_the_data = self.on({site.data: value_of(site.data)})

        def cost(unknowns: Any) -> float:
            terms = on_the_data(unknowns)
            return np.inf if terms is None else float(np.nan_to_num(-terms.sum(), nan=np.inf))

        self.starts = [_best_guess(site.data, site.centre, cost)]

    def on(self, changes: dict[Node, Any]) -> Any:
        def value(unknowns: Any) -> Any:
            with contextlib.suppress(Exception):
                return self.vector(self.site.log_density(unknowns, changes[self.site.data]))
            return None

        return value


def _by_its_density(history: History, span: Span, site: ObservedSite) -> Inversion | None:
    """The variable's density is the solver's likelihood, as in `typed-likelihood`."""
    if site.centre.size > FEW_PARAMETERS:
        return None
    draws = (node for node in ancestors([site.data]) if node.kind == "draw")
    for draw in latest(draws, 1):
        if law := law_behind(history, draw, [site.data]):
            return weigh(history, _Density(span, site), law)
    return None
