"""Bayesian calibration: with no discrepancy, a free one, an orthogonal one or a constrained one."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy

from crimecheck.core.errors import CrimecheckError, require_between, require_count
from crimecheck.core.scenario import Scenario
from crimecheck.core.types import Array, Data, Function
from crimecheck.solvers.bayes import importance, quadrature
from crimecheck.solvers.bayes.constant import ConstantTarget
from crimecheck.solvers.bayes.constraints import (
    Signs,
    checked_facts,
    directions,
    integration_rule,
    probe_of,
)
from crimecheck.solvers.bayes.design import ModelOnDesign
from crimecheck.solvers.bayes.discrepancy import Field
from crimecheck.solvers.bayes.emulator import Emulator
from crimecheck.solvers.bayes.kernels import LinearFunctional
from crimecheck.solvers.bayes.mixture import resample
from crimecheck.solvers.bayes.modes import ModeSearch, first_proposal, is_curved
from crimecheck.solvers.bayes.posterior import Posterior, PosteriorCurves
from crimecheck.solvers.bayes.priors import Flat, Prior, checked_prior, checked_scale
from crimecheck.solvers.bayes.solver import Report, Solver, accuracy, prior_noise
from crimecheck.solvers.least_squares.options import checked_start

MAX_SIGNS = 30  # each adds a dimension to the weights, which grow too uneven
_SAME_SPACE = 1e-7  # unit directions by differences agree to about this


class Bayesian(Solver[Posterior]):
    """The posterior of y = model(x, θ) + noise. It suits a model that is right.

    `solver(x, y)` gives a `Posterior`: an `Estimate` that can also `predict` and `check` itself.

    Parameters
    ----------
    model
        `model(x, **parameters)`, or an `Emulator`.
    priors
        Name -> a frozen `scipy.stats` distribution, or (low, high) for a uniform one.
    start
        Name -> a first guess. A parameter with a start and no prior gets a flat one. Where all have
        priors it may be a function, `start(x, y)` -> such a dict.
    sigma
        The noise's sd: a number, one for each point, or its prior. By default flat in ln σ.
    draws
        How many to return. They are worth at least half as many independent ones.
    report
        `report(fit)` -> further draws by name, such as those of a prediction to be scored.
    mcmc
        Go straight to the fallback, as a second opinion.

    Notes
    -----
    It uses quadrature for one parameter and importance sampling for several, and falls back on
    ensemble MCMC if their own checks fail. If that does not converge either, it raises `FitError`.
    Modes are sought at up to 4,096 points over the prior, so give `start` for a narrower one.

    Examples
    --------
    >>> import numpy as np
    >>> from crimecheck.solvers import Bayesian
    >>> x = np.linspace(0.2, 4, 20)
    >>> fit = Bayesian(lambda x, slope: slope * x, {"slope": (0, 2)}, sigma=0.1)(x, 0.65 * x)
    >>> print(f"{fit.mean['slope']:.3f} ± {fit.se['slope']:.3f}")  # 0.1 / ‖x‖
    0.650 ± 0.009
    """

    def __init__(
        self,
        model: Function,
        priors: Mapping[str, Any] | None = None,
        *,
        start: Mapping[str, float] | Function | None = None,
        sigma: Any = None,
        draws: int = 2000,
        report: Report | None = None,
        mcmc: bool = False,
    ) -> None:
        if not isinstance(priors, Mapping | None) or not (
            callable(start) or isinstance(start, Mapping | None)
        ):
            raise CrimecheckError("priors and start must be dicts by parameter name.")
        ranges = model.ranges if isinstance(model, Emulator) else {}
        checked = {
            name: checked_prior(f"priors[{name!r}]", given)
            for name, given in (ranges | dict(priors or {})).items()
        }
        guesses = start if isinstance(start, Mapping) else {}
        for name, guess in guesses.items():
            number = require_between(f"start[{name!r}]", guess, -np.inf)
            if name in checked:
                require_between(f"start[{name!r}]", number, checked[name].low, checked[name].high)
            checked.setdefault(name, Prior(Flat(number)))
        if not checked:
            raise CrimecheckError(
                "Give each parameter a prior, as priors={'rate': scipy.stats.norm(1, 0.5)}, or "
                "for a flat prior a first guess, as start={'rate': 1.0}."
            )
        super().__init__(model, checked, sigma, draws, report, mcmc)
        # The search begins at the middle of each prior anyway, and a flat one's is its start.
        self.start = start if callable(start) or any(checked[n].proper for n in guesses) else None

    def _field(self, design: ModelOnDesign, search: ModeSearch | None) -> Field | None:
        """The discrepancy's prior. Without `search` it must not depend on any data."""
        return None

    def _start(self, design: ModelOnDesign, data: Array) -> Array | None:
        """The user's first guess in the priors' coordinates, if there is one."""
        if self.start is None:
            return None
        guesses = self.start
        if callable(guesses):
            y = design.shape.unflatten(data / design.weights)
            guesses = checked_start(guesses(design.x, y), self.model, finite=False)
        return np.array(
            [
                prior.coordinate(guesses[name]) if name in guesses else prior.outline[0]
                for name, prior in self.priors.items()
            ]
        )

    def _fit(self, design: ModelOnDesign, data: Array, rng: np.random.Generator) -> Posterior:
        search = ModeSearch(design, data, self._start(design, data))
        field = self._field(design, search)
        scales, size = self._scales(design, data, field), len(design.names)
        target, sample = ConstantTarget(design, data, field, scales), None
        # One parameter fits on a grid. Where the grid or its reweighting fails its checks, `sample`
        # stays None, and the samplers take over.
        if size == 1 and not self.mcmc and not design.emulator:
            draw = quadrature.integrate(design, data, field, scales, *search.peaks())
            if draw and target.extra:
                sample = importance.reweigh(target.with_signs(draw, rng), self.draws)
            elif draw:
                sample = draw(self.draws, rng)
        if sample is None:
            first = first_proposal(design, search.modes, scales, bool(field or design.emulator))
            mcmc = self.mcmc or is_curved(design, search.modes[0], scales[0])
            sample = importance.sample(target, first, self.draws, rng, mcmc=mcmc)
        picked = sample.records[resample(sample.weights, self.draws, rng)]
        values, hyper, signed = np.split(picked, [size, size + 3], axis=1)
        mean, cov = sample.moments(size)
        labels = ["sigma", "amplitude", "length"] if field else ["sigma"]
        return Posterior(
            draws=design.named(values),
            se=design.named(np.sqrt(np.diagonal(cov))),
            mean=design.named(mean),
            hyperparameters=dict(zip(labels, hyper.T, strict=False)),
            curves=PosteriorCurves(
                design, data, field, values, hyper, signed, int(rng.integers(2**62))
            ),
            **accuracy(sample, self.draws),
        )

    def prior_scenario(self, x: Any) -> Scenario:
        """Truths, discrepancies and noise drawn from this solver's own prior, for `cc.sbc`."""
        with np.errstate(all="ignore"):
            design = self._design(x, None)
            field = self._field(design, None)
        self._require_own_priors(design, field is not None)
        scales = self._scales(design, np.ones(design.size), field)
        truth = dict[str, Any](self.priors)
        noise = prior_noise(design, field, scales)
        if design.emulator is None:
            return Scenario(
                truth=truth,
                x=design.x,
                generator=self.model,
                noise=noise,
                solver=self._without_report(),
            )
        # The solver believes that the simulator differs from the emulator, so that is drawn too.
        rank = design.emulator.error([design.x], design.named(design.middle[None])).shape[1]

        def simulator(x: Any, emulator_error: Array, **parameters: float) -> Data:
            error = design.emulator.error([x], parameters)[0]  # type: ignore[union-attr]
            return self.model(x, **parameters) + design.shape.unflatten(emulator_error @ error)

        return Scenario(
            truth=truth | {"emulator_error": scipy.stats.norm(np.zeros(rank))},
            x=design.x,
            generator=simulator,
            noise=noise,
            solver=self._without_report(),
            estimand=lambda emulator_error, **parameters: parameters,
        )


class KennedyOHagan(Bayesian):
    """y = model(x, θ) + δ(x) + noise, with δ a Gaussian process of covariance a²·exp(−(r/ψ)²).

    It widens the intervals by what δ could hide, and does not remove the bias.

    Parameters
    ----------
    model, priors
        As for `Bayesian`.
    amplitude
        a, or its prior. By default about an eighth of the data's sd, with a long upper tail.
    length
        ψ, or its prior. With one input it is in that input's units; with several, a share of each
        one's range. By default about half the range.
    **options
        `start`, `sigma`, `draws`, `report` and `mcmc`, as for `Bayesian`.

    Notes
    -----
    `y` is one real array. `x` is an array, a matrix, or a tuple, dict or DataFrame of inputs, and
    one length serves them all. Lengths are rounded to steps of 8%, and noise is resolved down to
    1e-5 of the amplitude.

    Examples
    --------
    A line misses these data, and δ makes up the difference.

    >>> import numpy as np
    >>> from crimecheck.solvers import KennedyOHagan
    >>> x = np.linspace(0.2, 4, 20)
    >>> solver = KennedyOHagan(lambda x, slope: slope * x, {"slope": (0, 2)}, sigma=0.01)
    >>> solver(x, 0.65 * x / (1 + x / 20)).predict([2.0]).value.round(2)  # 1.3 / 1.1
    array([1.18])
    """

    def __init__(
        self,
        model: Function,
        priors: Mapping[str, Any] | None = None,
        *,
        amplitude: Any = None,
        length: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(model, priors, **options)
        self.amplitude = checked_scale("amplitude", amplitude)
        self.length = checked_scale("length", length)

    def _field(self, design: ModelOnDesign, search: ModeSearch | None) -> Field:
        return design.remember("field", lambda: self._fixed_field(design))

    def _fixed_field(self, design: ModelOnDesign) -> Field:
        """The prior, where it is the same for all data on this design."""
        return self._given(design, None, None)

    def _given(
        self, design: ModelOnDesign, constraints: LinearFunctional | None, known: Array | None
    ) -> Field:
        """A process over all the inputs, given that `constraints` have the values `known`."""
        columns = list(range(design.inputs.low.size))
        return Field.over(
            design.inputs, columns, self.length, constraints, known, weights=design.weights
        )


class Orthogonal(KennedyOHagan):
    """A discrepancy that no change of θ can imitate: ∫ δ·∂model/∂θ dx = 0 (Plumlee).

    It estimates the θ that brings the model closest to reality, which is not the physical one.

    Parameters
    ----------
    model, priors
        As for `Bayesian`.
    domain
        (low, high) for each input: the box to integrate over. By default, the data's points.
    at
        Name -> the value at which to take ∂model/∂θ. By default, the least-squares fit.
    **options
        `amplitude` and `length`, as for `KennedyOHagan`, and the options of `Bayesian`.

    Examples
    --------
    >>> import numpy as np
    >>> from crimecheck.solvers import Orthogonal
    >>> x = np.linspace(0.2, 4, 20)
    >>> y = 0.65 * x / (1 + x / 20)
    >>> fit = Orthogonal(lambda x, slope: slope * x, {"slope": (0, 2)}, sigma=0.01)(x, y)
    >>> print(f"{fit.mean['slope']:.2f}, and by least squares {x @ y / (x @ x):.2f}")
    0.56, and by least squares 0.56
    """

    def __init__(
        self,
        model: Function,
        priors: Mapping[str, Any] | None = None,
        *,
        domain: Any = None,
        at: Mapping[str, float] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(model, priors, **options)
        if at is not None and (not isinstance(at, Mapping) or at.keys() != self.priors.keys()):
            raise CrimecheckError(f"at must give a value for each of {', '.join(self.priors)}.")
        self.domain = domain
        self.at = at and [require_between(f"at[{n!r}]", at[n], -np.inf) for n in self.priors]

    def _field(self, design: ModelOnDesign, search: ModeSearch | None) -> Field:
        if self.at or design.remember("linear", lambda: self._keeps_directions(design)):
            return super()._field(design, search)
        if search is None:
            raise CrimecheckError(
                "The model is not linear, so this prior depends on the least-squares fit. To draw "
                "from it, say where to take the sensitivities, with at=."
            )
        best = design.parameters.values(search.best[None])[0]
        return self._given(design, self._constraints(design, best), None)

    def _fixed_field(self, design: ModelOnDesign) -> Field:
        at = np.array(self.at) if self.at else design.middle
        return self._given(design, self._constraints(design, at), None)

    def _constraints(self, design: ModelOnDesign, at: Array) -> LinearFunctional:
        """The integrals of δ against the sensitivities at `at`, which must all be zero."""
        there, points, weights = design.remember("rule", lambda: self._rule(design))
        return LinearFunctional.values(
            points, directions(there.sensitivities(at) * weights[:, None])
        )

    def _rule(self, design: ModelOnDesign) -> tuple[ModelOnDesign, Array, Array]:
        """For those integrals: the model at their nodes, the scaled nodes, and the weights."""
        inputs = design.inputs
        if self.domain is None:
            return design, inputs.points, design.weights
        positions, weights = integration_rule(self.domain, inputs)
        return design.elsewhere(inputs.design_at(positions)), inputs.unit(positions), weights

    def _keeps_directions(self, design: ModelOnDesign) -> bool:
        """Whether the sensitivities span one space all over the prior, as a linear model's do."""
        scan = design.scan.coordinates
        # Three points from different parts of the prior.
        trials = design.parameters.values(scan[[len(scan) // 7, len(scan) // 3, -len(scan) // 5]])
        first, *others = (self._constraints(design, at).weights for at in [design.middle, *trials])
        assert first is not None
        return len(first) == len(design.names) and all(
            rows is not None and np.abs(rows - rows @ first.T @ first).max(initial=0) < _SAME_SPACE
            for rows in others
        )


class Constrained(KennedyOHagan):
    """A discrepancy of which something is known (Brynjarsdóttir and O'Hagan).

    It recovers the physical θ as far as the constraints are true, so they must come from physics.
    Each is a dict by position. With several inputs a position is a tuple, and a slope is a tuple
    with None for the inputs along which nothing is known.

    Parameters
    ----------
    model, priors
        As for `Bayesian`.
    values, slopes
        δ and its derivative, such as `values={0: 0}`.
    signs, slope_signs
        1 where δ or its derivative is positive, and −1 where it is negative.
    **options
        `amplitude` and `length`, as for `KennedyOHagan`, and the options of `Bayesian`.

    Examples
    --------
    The line is known to be right near zero, so the interval holds the physical slope.

    >>> import numpy as np
    >>> from crimecheck.solvers import Constrained
    >>> x = np.linspace(0.2, 4, 20)
    >>> solver = Constrained(
    ...     lambda x, slope: slope * x, {"slope": (0, 2)}, values={0: 0}, slopes={0: 0}, sigma=0.01
    ... )
    >>> lower, upper = solver(x, 0.65 * x / (1 + x / 20)).limits()["slope"]
    >>> print(lower < 0.65 < upper)
    True
    """

    def __init__(
        self,
        model: Function,
        priors: Mapping[str, Any] | None = None,
        *,
        values: Mapping[Any, float] | None = None,
        slopes: Mapping[Any, Any] | None = None,
        signs: Mapping[Any, float] | None = None,
        slope_signs: Mapping[Any, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(model, priors, **options)
        self.known = checked_facts("values", values, slopes=False)
        self.known += checked_facts("slopes", slopes, slopes=True)
        self.signs = checked_facts("signs", signs, slopes=False)
        self.signs += checked_facts("slope_signs", slope_signs, slopes=True)
        if not self.known and not self.signs:
            raise CrimecheckError(
                "Give values=, slopes=, signs= or slope_signs=. With none, use KennedyOHagan."
            )
        require_count("The number of signs", len(self.signs), 0, MAX_SIGNS)
        for fact in self.signs:
            if abs(fact.number) != 1:
                raise CrimecheckError(f"A sign is 1 or -1; got {fact.number:g} at {fact.position}.")
            if any(
                (known.position, known.axis) == (fact.position, fact.axis) for known in self.known
            ):
                raise CrimecheckError(f"{fact.position} has both a value and a sign. Keep one.")

    def _fixed_field(self, design: ModelOnDesign) -> Field:
        field = self._given(design, *probe_of(self.known, design.inputs))
        if not self.signs:
            return field
        signs = Signs(field.process, *probe_of(self.signs, design.inputs))
        return dataclasses.replace(field, signs=signs)
