"""IBFU-style functional calibration: parameters that may vary with the inputs."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import scipy

from crimecheck.core.errors import CrimecheckError, FitError, require_between, suggest
from crimecheck.core.scenario import Scenario
from crimecheck.core.types import Array, Function, Parameters
from crimecheck.solvers.bayes import importance
from crimecheck.solvers.bayes.constraints import directions
from crimecheck.solvers.bayes.correction import Correction, FunctionalTarget, PointwiseCorrection
from crimecheck.solvers.bayes.design import ModelOnDesign, data_spread
from crimecheck.solvers.bayes.discrepancy import Field
from crimecheck.solvers.bayes.emulator import Emulator
from crimecheck.solvers.bayes.functional_posterior import (
    HYPERPRIORS,
    FunctionalCurves,
    FunctionalPosterior,
)
from crimecheck.solvers.bayes.kernels import LinearFunctional
from crimecheck.solvers.bayes.mixture import Mixture, resample
from crimecheck.solvers.bayes.modes import ModeSearch, outlines
from crimecheck.solvers.bayes.priors import (
    Flat,
    Prior,
    Scale,
    Unknowns,
    checked_prior,
    checked_scale,
    scaled,
)
from crimecheck.solvers.bayes.solver import (
    Report,
    Solver,
    accuracy,
    default_length,
    prior_noise,
)

MAX_POINTS = 500  # each draw has a matrix with a row for each coefficient of each process
# The default priors are log-normal. The variation is a modest share of a parameter's prior sd, so
# that a constant is preferred; its length is held a little tighter than δ's.
_VARIATION, _VARIATION_LOG_SD, _LENGTH_LOG_SD = 0.3, 1.0, 0.5
_TOLERANCE = 1e-8  # of the variation's variance; a coarser cut than δ's saves coefficients
_STARTS = 3  # least-squares modes from which to climb
# Linearising and adapting take turns, until the slopes change by less than this share.
_ROUNDS, _SETTLED = 4, 0.05
# A second mode matters if its log evidence is within 6 (1 in 400), and it lies 5 sds away.
_RIVAL_EVIDENCE, _RIVAL_DISTANCE = 6, 5


class Functional(Solver[FunctionalPosterior]):
    """y = model(x, best + constant + variation(x)) + δ(x) + noise.

    Each parameter's correction has a constant part, with that parameter's prior, and a Gaussian
    process that a shrinkage prior holds near zero unless the data ask for it. It suits data whose
    design can tell a varying parameter from δ; one curve cannot.

    Parameters
    ----------
    model
        `model(x, **parameters)`, which must take one value of a parameter for each point.
    best
        Name -> a prior whose median is the best estimate, or the best estimate alone. That gets a
        normal prior, one sd of which moves the model by the sd of its own curve.
    varying
        The parameters that may vary. By default all.
    variation
        The processes' amplitude in prior sds, or its prior. By default about 0.3.
    variation_length
        Their length, or its prior, in the units of `length`.
    variation_inputs, discrepancy_inputs
        The inputs that each may depend on, by key or column. By default all.
    orthogonal
        Keep δ orthogonal to the model's sensitivities at the best estimate.
    rotate
        Make the processes independent along the sensitivities' principal directions, and not along
        the parameters, so that collinear parameters do not trade against each other.
    amplitude, length
        Of δ, as for `KennedyOHagan`.
    sigma, draws, report, mcmc
        As for `Bayesian`.

    Notes
    -----
    It follows the idea of IBFU (Myhill, Martinez and Russcher, 2026), and reproduces no table of
    that paper. It takes up to 500 points and no emulator, resolves noise down to 1e-4 of the data's
    sd, and fails where the posterior has separate modes.

    Examples
    --------
    A gain that rises from 1 to 1.5 along x, where δ is known to be small.

    >>> import numpy as np
    >>> from crimecheck.solvers import Functional
    >>> x = np.linspace(1, 2, 12)
    >>> solver = Functional(lambda x, gain: gain * x, {"gain": 1.2}, sigma=0.01, amplitude=1e-3)
    >>> solver(x, (0.5 + x / 2) * x).value["gain"][[0, -1]].round(1)
    array([1. , 1.5])
    """

    def __init__(
        self,
        model: Function,
        best: Mapping[str, Any],
        *,
        varying: Sequence[str] | None = None,
        variation: Any = None,
        variation_length: Any = None,
        variation_inputs: Any = None,
        discrepancy_inputs: Any = None,
        orthogonal: bool = True,
        rotate: bool = True,
        amplitude: Any = None,
        length: Any = None,
        sigma: Any = None,
        draws: int = 1000,
        report: Report | None = None,
        mcmc: bool = False,
    ) -> None:
        if not isinstance(best, Mapping) or not best:
            raise CrimecheckError("best must be a dict, name -> the best estimate or its prior.")
        if isinstance(model, Emulator):
            raise CrimecheckError(
                "Functional cannot carry an emulator's error. Give it the model itself, or use "
                "KennedyOHagan."
            )
        priors = {
            name: Prior(Flat(require_between(f"best[{name!r}]", given, -np.inf)))
            if isinstance(given, Real)
            else checked_prior(f"best[{name!r}]", given)
            for name, given in best.items()
        }
        super().__init__(model, priors, sigma, draws, report, mcmc)
        self.varying = _positions(varying, list(self.priors))
        self.amplitude = checked_scale("amplitude", amplitude)
        self.length = checked_scale("length", length)
        self.variation = checked_scale("variation", variation) or Prior(
            scipy.stats.lognorm(_VARIATION_LOG_SD, scale=_VARIATION)
        )
        self.variation_length = checked_scale("variation_length", variation_length)
        self.variation_inputs, self.discrepancy_inputs = variation_inputs, discrepancy_inputs
        self.orthogonal, self.rotate = orthogonal, rotate

    def _with_proper_priors(self, design: ModelOnDesign) -> ModelOnDesign:
        """Give each bare best estimate a normal prior, one sd of which matches the curve's sd."""
        if all(prior.proper for prior in self.priors.values()):
            return design
        spread = data_spread(design, design.curves(design.middle[None])[0])
        effects = np.sqrt(np.mean(design.sensitivities(design.middle) ** 2, axis=0))
        priors = dict(self.priors)
        for name, middle, effect in zip(design.names, design.middle, effects, strict=True):
            if not priors[name].proper:
                if not 0 < effect < np.inf:
                    raise CrimecheckError(
                        f"At the best estimate the model does not depend smoothly on {name}, so "
                        "nothing sets its scale. Give it a prior in best=."
                    )
                priors[name] = Prior(scipy.stats.norm(middle, spread / effect))
        return ModelOnDesign(self.model, priors, design.x, design.shape, self.pointwise_sigma)

    def _correction(self, given: ModelOnDesign) -> Correction:
        """The prior's structure on this design, which does not depend on the data."""
        inputs = given.inputs
        if given.size > MAX_POINTS:
            raise CrimecheckError(
                f"Functional takes at most {MAX_POINTS} points; got {given.size:,}. Average "
                "neighbouring ones."
            )
        along = inputs.columns("variation_inputs", self.variation_inputs)
        across = inputs.columns("discrepancy_inputs", self.discrepancy_inputs)
        design = self._with_proper_priors(given)
        model = PointwiseCorrection(design, self.varying)
        slopes = model.slopes(np.zeros((len(design.names), design.size)))
        rotation = np.eye(len(slopes))[:, self.varying]
        if self.rotate:
            rotation = rotation @ np.linalg.svd(slopes[self.varying])[0]
        points = inputs.points[:, along]
        # The variation averages to zero, or it would be confounded with the constant.
        average = LinearFunctional.values(points, np.full((1, design.size), 1 / design.size))
        variation = Field.over(inputs, along, self.variation_length, average, tolerance=_TOLERANCE)
        constraints = None
        if self.orthogonal:
            weights = directions((slopes * design.weights).T)
            constraints = LinearFunctional.values(inputs.points[:, across], weights)
        discrepancy = Field.over(inputs, across, self.length, constraints, weights=design.weights)
        return Correction(model, rotation, variation, discrepancy, len(np.unique(points, axis=0)))

    def _all_scales(
        self, correction: Correction, data: Array, factors: Mapping[str, float]
    ) -> list[Scale]:
        """σ, δ's amplitude and length, and those two for each process. `factors` rescale them."""
        design = correction.model.design
        sigma, *others = self._scales(design, data, correction.discrepancy)
        others += [
            self.variation,
            self.variation_length or default_length(design, correction.variation, _LENGTH_LOG_SD),
        ]
        others = [
            scaled(scale, factors.get(name, 1.0))
            for name, scale in zip(HYPERPRIORS, others, strict=True)
        ]
        return [sigma, *others[:2], *others[2:] * len(self.varying)]

    def _fit(
        self, design: ModelOnDesign, data: Array, rng: np.random.Generator, **factors: float
    ) -> FunctionalPosterior:
        correction = design.remember("correction", lambda: self._correction(design))
        scales = self._all_scales(correction, data, factors)
        target, first, proposal = _prepare(FunctionalTarget(correction, data, scales), rng)
        sample = importance.sample(target, first, self.draws, rng, mcmc=self.mcmc, adapted=proposal)
        picked = sample.records[resample(sample.weights, self.draws, rng)]
        size, seed = len(design.names), int(rng.integers(2**62))
        averages, hyper, latent = np.split(picked, [size, size + len(scales)], axis=1)
        own = correction.model.design
        curves = FunctionalCurves(
            design=own,
            data=data,
            field=correction.discrepancy,
            values=latent,
            scales=hyper[:, :3],
            signed=hyper[:, :0],  # no signs are constrained
            seed=seed,
            correction=correction,
            all_scales=hyper,
        )
        fields = correction.model.values(curves.scores_at(own))
        mean, cov = sample.moments(size)
        labels = ["sigma", "amplitude", "length"]
        labels += [f"{n}_{j + 1}" for j in range(len(self.varying)) for n in HYPERPRIORS[2:]]

        def refit(name: str, factor: float) -> FunctionalPosterior:
            with np.errstate(all="ignore"):
                return self._fit(design, data, np.random.default_rng(seed), **{name: factor})

        return FunctionalPosterior(
            draws=self._named(own, averages, fields),
            mean=self._named(own, mean, fields.mean(axis=0)),
            se=self._named(own, np.sqrt(np.diagonal(cov)), fields.std(axis=0)),
            hyperparameters=dict(zip(labels, hyper.T, strict=True)),
            curves=curves,
            refit=refit,
            **accuracy(sample, self.draws),
        )

    def _named(self, design: ModelOnDesign, averages: Array, fields: Array) -> Parameters:
        """By name: a varying parameter's field, and its average as `NAME_mean`; others' values."""
        named = {}
        for at, name in enumerate(design.names):
            if at in self.varying:
                named[name] = design.shape.unflatten(fields[..., at, :])
            named[f"{name}_mean" if at in self.varying else name] = averages[..., at][()]
        return named

    def prior_scenario(self, x: Any) -> Scenario:
        """θ(x), discrepancies and noise drawn from this solver's own prior, for `cc.sbc`."""
        with np.errstate(all="ignore"):
            given = self._design(x, None)
            correction = given.remember("correction", lambda: self._correction(given))
        design = correction.model.design
        self._require_own_priors(design, with_discrepancy=True)
        scales = self._all_scales(correction, np.ones(design.size), {})

        def estimand(scores: Array) -> Parameters:
            fields = correction.model.values(scores[None])[0]
            return self._named(design, fields.mean(axis=1), fields)

        def varying_model(x: Any, scores: Array) -> Array:
            named = estimand(scores)
            return np.asarray(self.model(x, **{name: named[name] for name in design.names}))

        return Scenario(
            truth={"scores": _PriorScores(correction, Unknowns(scales))},
            x=design.x,
            generator=varying_model,
            noise=prior_noise(design, correction.discrepancy, scales[:3]),
            solver=self._without_report(),
            estimand=estimand,
        )


def _positions(varying: Sequence[str] | None, names: list[str]) -> list[int]:
    """Where the varying parameters stand among all of them."""
    if varying is None:
        return list(range(len(names)))
    chosen = [varying] if isinstance(varying, str) else varying
    if not chosen:
        raise CrimecheckError("varying names nothing. If no parameter varies, use KennedyOHagan.")
    for name in chosen:
        if name not in names:
            raise CrimecheckError(
                f"varying names {name!r}, which best lacks. {suggest(name, names)}"
            )
    return [at for at, name in enumerate(names) if name in chosen]


class _PriorScores:
    """A truth to draw from: every parameter's score at every point, under the solver's prior."""

    def __init__(self, correction: Correction, scales: Unknowns) -> None:
        self.correction, self.scales = correction, scales

    def rvs(self, random_state: np.random.Generator) -> Array:
        shapes = self.correction.shapes(self.scales.draw(random_state)[None])
        latent = random_state.standard_normal((1, self.correction.size))
        return np.asarray(self.correction.scores(latent, shapes)[0])


def _prepare(
    target: FunctionalTarget, rng: np.random.Generator
) -> tuple[FunctionalTarget, Mixture, Mixture]:
    """The target linearised about the posterior's θ(x); a wide proposal; and a fitted one."""
    model, scales = target.correction.model, target.unknowns.quantities
    design = model.design
    modes = ModeSearch(design, target.data).modes
    starts = [np.tile(model.score_of(m.coordinates)[:, None], design.size) for m in modes[:_STARTS]]
    # σ starts below a constant fit's misfit, since the processes will take up much of that.
    centre, widths = outlines(scales, modes[0].misfit / 3, 1.5).T
    first = proposal = Mixture(np.ones(1), centre[None], np.diag(widths)[None])
    target = max((target.climb(centre, start) for start in starts), key=lambda found: found[1])[0]
    for _ in range(_ROUNDS):
        proposal = importance.adapt(
            target.linearised(target.about, exact=False), first, proposal, rng
        )
        centre, before = proposal.centres[proposal.shares.argmax()], target
        target, evidence = target.climb(centre, target.about)
        if np.abs(target.slopes - before.slopes).max() < _SETTLED * np.abs(before.slopes).max():
            break
    # With the scales settled, see whether another start leads to a mode that matters as much.
    for start in starts if len(starts) > 1 else []:
        other, rival = target.climb(centre, start)
        if (
            rival > evidence - _RIVAL_EVIDENCE
            and target.separation(centre, other) > _RIVAL_DISTANCE
        ):
            raise FitError(
                "The posterior has several separate modes, and Functional follows only one. "
                "Choose between them with narrower priors in best=."
            )
    return target, first, proposal
