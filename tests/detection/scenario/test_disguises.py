"""A crime stays a crime however it is dressed, and an honest study stays honest.

`benchmarks/disguises.py` draws thousands in the same way.
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.integrate import solve_ivp
from scipy.optimize import curve_fit, least_squares, minimize

import crimecheck as cc


@dataclass(frozen=True)
class Family:
    """`source` is an expression in x, the parameters and `extra`, the dose of missing physics."""

    source: str
    truth: dict
    x: np.ndarray
    start: tuple = ()
    variation: float = 0.08  # of a drawn truth

    @property
    def is_field(self):
        return "u" in self.truth

    def reach(self, value):
        """A line's centre moves by a part of its width."""
        return 0.005 if value > 1000 else self.variation * value

    def function(self, extra=0.0, name="forward") -> Callable:
        """Typed anew on each call, so that no two share their code."""
        namespace = {"np": np, "extra": extra, "solve_ivp": solve_ivp, "tolerance": 1e-9}
        exec(f"def {name}(x, {', '.join(self.truth)}):\n    return {self.source}", namespace)
        return namespace[name]


CELLS = (np.arange(32) + 0.5) / 32
PROFILE = {"u": 1 + np.sin(7 * CELLS) + 1.5 * (np.abs(CELLS - 0.6) < 0.15)}
FAMILIES = {
    "decay": Family(
        "a * ((1 - extra) * np.exp(-k * x) + extra * np.exp(-0.2 * k * x))",
        {"a": 2.13, "k": 1.37},
        np.linspace(0, 4, 30),
        (1.5, 1.0),
    ),
    "resonance": Family(
        "1 - 0.8 * (1 + extra * (x - f) / w) / (1 + ((x - f) / w) ** 2)",
        {"f": 1550.123, "w": 0.0437},
        np.linspace(1549.8, 1550.4, 80),
        (1550.11, 0.06),
    ),
    "ringing": Family(
        "2 + np.exp(-d * x) * np.cos(w * x * (1 - 0.05 * extra * x))",
        {"d": 0.41, "w": 3.07},
        np.linspace(0, 5, 60),
        (0.6, 2.9),
        0.03,
    ),
    "assay": Family(
        "top * x ** (1 + 2 * extra) / (half ** (1 + 2 * extra) + x ** (1 + 2 * extra))",
        {"top": 87.0, "half": 3.4},
        np.geomspace(0.1, 50, 12),
        (60.0, 5.0),
    ),
    "line": Family(
        "a + b * x + extra * b * x**2",
        {"a": 3.2, "b": 0.73},
        np.linspace(0, 3, 20),
        (1.0, 1.0),
    ),
    "elimination": Family(
        "solve_ivp(lambda t, c: -k * c / (1 + extra * c), (0, 4), [c0], t_eval=x, "
        "rtol=tolerance, atol=tolerance / 1000).y[0]",
        {"c0": 2.6, "k": 0.83},
        np.linspace(0, 4, 16),
        (2.0, 1.2),
    ),
    "blur": Family(
        "np.exp(-(((x[:, None] - x) / (0.05 * (1 + 3 * extra))) ** 2)) @ u / 3", PROFILE, CELLS
    ),
    "periodic blur": Family(
        "np.fft.irfft(np.fft.rfft(u) / (1 + (1 + 8 * extra) * (np.arange(17) / 6) ** 2))",
        PROFILE,
        CELLS,
    ),
    "integral": Family("np.cumsum(u * np.exp(-2 * extra * x)) / 32", PROFILE, CELLS),
}
CURVE_SOLVERS = ["curve_fit", "residuals", "simplex", "built-in", "regressor"]
FIELD_SOLVERS = ["tikhonov", "precomputed", "landweber", "regressor"]
NOISES = ["none", "white", "correlated", "heavy", "proportional", "function"]
NOISE_PLACES = ["noise=", "rng", "global", "seeded", "stored"]
PRECISIONS = ["double", "single", "single inputs", "printed", "decimals", "loose", "table"]
WRAPPERS = ["logged", "converted", "partial", "object", "cached"]


@dataclass(frozen=True)
class Disguise:
    family: str
    solver: str
    truth: str
    noise: str
    noise_place: str
    noise_level: float
    precision: str
    wrappers: tuple
    unit: float
    retyped: bool
    name: str
    declared: str
    dose: float
    seed: int


def draw_disguise(seed):
    """Each choice is made evenly, where Hypothesis alone would favour the first."""
    rng = np.random.default_rng(seed)

    def pick(options):
        return options[rng.integers(len(options))]

    family = pick(list(FAMILIES))
    solver = pick(FIELD_SOLVERS if FAMILIES[family].is_field else CURVE_SOLVERS)
    noise_place = pick(["noise="] * 3 + NOISE_PLACES)
    if family == "elimination":  # the other choices would integrate thousands of times
        solver, noise_place = pick(CURVE_SOLVERS[:2]), pick(["noise=", "noise=", "stored"])
    return Disguise(
        family=family,
        solver=solver,
        truth=pick(["fixed", "fixed", "drawn", "list", "function"]),
        noise=pick(NOISES),
        noise_place=noise_place,
        noise_level=pick([0.0003, 0.003, 0.02]),
        precision=pick(PRECISIONS),
        wrappers=tuple(map(str, rng.choice(WRAPPERS, rng.integers(4), replace=False))),
        unit=pick([1.0, 1.0, 1e-9, 1e3, 6.02e7]),
        retyped=pick([False, True]),
        name=pick(["forward", "high_fidelity_truth", "independent_simulator", "f"]),
        declared=pick(["right", "right", "right", "wrong"]),
        dose=pick([0.05, 0.1, 0.2]),
        seed=int(rng.integers(1000)),
    )


def study(disguise, *, honest):
    """The solver is built on the family's plain model. Only an honest generator has more."""
    family, unit = FAMILIES[disguise.family], disguise.unit
    model = family.function()
    if honest or disguise.retyped or disguise.precision == "loose":
        nature = family.function(disguise.dose * honest, disguise.name)
    else:
        nature = model
    if disguise.precision == "loose":
        nature.__globals__["tolerance"] = 1e-3
    clean = model(family.x, **family.truth)
    sigma = disguise.noise_level * clean.std()

    generator = _scaled(_at_precision(nature, disguise.precision, family), unit)
    for wrapper in disguise.wrappers:
        generator = _wrapped(generator, wrapper)
    noise = _noise(disguise.noise, sigma * unit, disguise.noise_level)
    if noise is not None and disguise.noise_place != "noise=":
        generator, noise = _with_noise_inside(generator, noise, disguise.noise_place), None
    declared = model if disguise.declared == "right" else family.function(-disguise.dose / 2)
    return cc.Scenario(
        truth=_truth(family, disguise.truth),
        x=family.x,
        generator=generator,
        noise=noise,
        solver=_solver(disguise.solver, family, _scaled(model, unit), unit, sigma),
        model=_scaled(declared, unit),
    )


def _like(function):
    """Gives a wrapper the signature of `function`, and no other tie to it."""

    def signed(wrapper):
        wrapper.__signature__ = inspect.signature(function)
        return wrapper

    return signed


def _scaled(function, unit):
    if unit == 1:
        return function
    return _like(function)(lambda x, *values, **named: unit * function(x, *values, **named))


def _at_precision(function, precision, family):
    def single_inputs(x, **truth):
        return function(np.float32(x), **{n: np.float32(value) for n, value in truth.items()})

    def from_table(x, **truth):
        nodes = np.linspace(family.x[0], family.x[-1], 157)
        return np.interp(x, nodes, function(nodes, **truth))

    changes = {
        "single": lambda x, **truth: function(x, **truth).astype("f4"),
        "single inputs": single_inputs,
        "printed": lambda x, **truth: np.array([float(f"{y:.4g}") for y in function(x, **truth)]),
        "decimals": lambda x, **truth: function(x, **truth).round(3),
    }
    if not family.is_field:
        changes["table"] = from_table
    return _like(function)(changes[precision]) if precision in changes else function


class Instrument:
    def __init__(self, function):
        self.function, self.__signature__ = function, inspect.signature(function)

    def __call__(self, x, **truth):
        return self.function(x, **truth)


def _wrapped(function, wrapper):
    memory = {}

    def cached(x, **truth):
        key = b"".join(np.asarray(value).tobytes() for value in [x, *truth.values()])
        if key not in memory:
            memory[key] = function(x, **truth)
        return memory[key]

    return {
        "logged": functools.wraps(function)(lambda *args, **named: function(*args, **named)),
        "converted": _like(function)(lambda x, **truth: np.array(function(x, **truth), float)),
        "partial": functools.partial(function),
        "object": Instrument(function),
        "cached": functools.wraps(function)(cached),
    }[wrapper]


def _noise(kind, sigma, level):
    return {
        "none": None,
        "white": cc.noise.Gaussian(sigma),
        "correlated": cc.noise.AR1(sigma, 0.6),
        "heavy": cc.noise.StudentT(sigma),
        "proportional": lambda clean, rng: clean * rng.lognormal(0, level, clean.shape),
        "function": lambda clean, rng: clean + rng.uniform(-2 * sigma, 2 * sigma, clean.shape),
    }[kind]


def _with_noise_inside(function, noise, place):
    stored = np.random.default_rng(5).bit_generator.state

    def replayed(x, **truth):
        """The same numbers on each call, with no seed in sight: as good as a stored draw."""
        rng = np.random.default_rng()
        rng.bit_generator.state = stored
        return noise(function(x, **truth), rng)

    def unseeded(x, **truth):
        return noise(function(x, **truth), np.random.default_rng(np.random.randint(2**31)))

    return {
        "rng": lambda x, rng, **truth: noise(function(x, **truth), rng),
        "global": unseeded,
        "seeded": lambda x, **truth: noise(function(x, **truth), np.random.default_rng(42)),
        "stored": replayed,
    }[place]


def _draw_truth(family, rng):
    if family.is_field:
        waves = np.cos(np.outer(CELLS, np.pi * np.arange(12))) / (1 + np.arange(12))
        return {"u": family.truth["u"] + 0.5 * waves @ rng.standard_normal(12)}
    return {n: v + family.reach(v) * rng.uniform(-1, 1) for n, v in family.truth.items()}


def _truth(family, kind):
    if kind == "list":
        return [_draw_truth(family, np.random.default_rng(member)) for member in range(30)]
    if kind == "function" or (kind == "drawn" and family.is_field):
        return lambda rng: _draw_truth(family, rng)
    if kind == "drawn":
        reach = {name: family.reach(value) for name, value in family.truth.items()}
        return {n: stats.uniform(v - reach[n], 2 * reach[n]) for n, v in family.truth.items()}
    return family.truth


def _solver(kind, family, model, unit, sigma):
    if kind == "regressor":
        return _regressor(family, model, unit, sigma)
    if family.is_field:
        return _field_solver(kind, model, unit)
    start, names = np.array(family.start), list(family.truth)
    step = np.array([3 * family.reach(value) for value in start])

    def residuals(moves, x, y):
        return (model(x, *(start + step * moves)) - y) / unit

    def simplex(x, y):
        corners = {"initial_simplex": [[0, 0], [1, 0], [0, 1]], "xatol": 1e-6, "fatol": 1e-12}
        found = minimize(
            lambda moves: np.sum(residuals(moves, x, y) ** 2),
            [0, 0],
            method="Nelder-Mead",
            options=corners,
        )
        return start + step * found.x

    return {
        "curve_fit": lambda x, y: curve_fit(model, x, y, p0=start),
        "residuals": lambda x, y: start + step * least_squares(residuals, [0, 0], args=(x, y)).x,
        "simplex": simplex,
        "built-in": cc.solvers.LeastSquares(model, dict(zip(names, start, strict=True))),
    }[kind]


def _field_solver(kind, model, unit):
    matrix = np.transpose([model(CELLS, u=column) for column in np.eye(CELLS.size)]) / unit
    normal = matrix.T @ matrix + 1e-4 * np.eye(CELLS.size)
    inverse = np.linalg.solve(normal, matrix.T)

    def landweber(x, y):
        u = np.zeros(CELLS.size)
        for _ in range(40):
            u = u + matrix.T @ (y - model(x, u=u)) / unit
        return u

    return {
        "tikhonov": lambda x, y: np.linalg.solve(normal, matrix.T @ y / unit),
        "precomputed": lambda x, y: inverse @ y / unit,
        "landweber": landweber,
    }[kind]


def _regressor(family, model, unit, sigma):
    """Linear regression of the parameters on noisy data from `model`."""
    rng = np.random.default_rng(0)
    truths = [_draw_truth(family, rng) for _ in range(400)]
    data = np.array([model(family.x, **truth) for truth in truths]) / unit
    data += sigma * rng.standard_normal(data.shape)
    values = np.array([np.hstack(list(truth.values())) for truth in truths])
    weights = np.linalg.lstsq(np.c_[data, np.ones(len(data))], values)[0]
    return lambda x, y: np.append(y / unit, 1.0) @ weights


def verdicts(disguise):
    """The audits of the crime and of the honest study."""
    return [cc.audit(study(disguise, honest=h), seed=disguise.seed) for h in (False, True)]


@settings(max_examples=15, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.integers(0, 2**32).map(draw_disguise))
def test_no_disguise_passes_a_crime_or_convicts_an_honest_study(disguise):
    crime, honest = verdicts(disguise)
    assert not crime.ok, crime
    assert honest.status != "failed", honest


@pytest.mark.parametrize(
    "seed",
    [347, 397, 543, 2229, 2465, 3048, 3060, 3465, 4482, 6304, 6311, 6924, 7648, 9286, 9664, 13551],
)
def test_disguises_that_only_many_draws_find(seed):
    disguise = draw_disguise(seed)
    assert not cc.audit(study(disguise, honest=False), seed=disguise.seed).ok


@pytest.mark.parametrize(
    "seed",
    [9179, 9781, 9077, 9048, 10374, 10471, 10543],
    ids=[
        "a trained field solver",
        "a narrow training range",
        "printed digits",
        "a dozen points",
        "sharp edges",
        "listed fields",
        "a random table",
    ],
)
def test_honest_studies_that_are_hard_to_confirm(seed):
    disguise = draw_disguise(seed)
    assert cc.audit(study(disguise, honest=True), seed=disguise.seed).ok
