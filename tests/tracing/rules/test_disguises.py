"""A crime in any disguise never passes, and an honest study in the same one is never convicted."""

import os

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy.optimize import curve_fit

import crimecheck as cc

EXAMPLES = int(os.environ.get("CRIMECHECK_DISGUISES", "12"))

MODELS = [
    "def NAME(t, a, k): return a * np.exp(-k * t)",
    "NAME = lambda t, a, k: a / np.exp(k * t)",
    "def inner(t, a, k): return a * np.exp(-k * t)\ndef NAME(*given): return inner(*given)",
    "class Model:\n  def __call__(self, t, a, k): return a * np.exp(-k * t)\nNAME = Model()",
    "def NAME(t, a, k): return np.array([a * np.exp(-k * time) for time in t])",
]
CRIMES = ["NAME(t, 2.0, 0.7)", "2.0 * np.exp(-0.7 * t)", "NAME(1e3 * t, 2.0, 0.7e-3)"]
STORAGE = [
    "",
    "y = y.astype(np.float32)",
    "y = np.array(y.tolist())",
    "np.savetxt('y.txt', y, '%.8g'); y = np.loadtxt('y.txt')",
    "y = {'table': y}['table'].copy()",
]
NOISES = [
    "",
    "y = y + rng.normal(0, 0.003, 50)",
    "y = y * (1 + 0.003 * rng.standard_t(6, 50))",
    "y = y + 0.002 * rng.integers(-2, 3, 50)",
    "e = rng.uniform(-1, 1, 50); y = y + 0.02 * e / np.linalg.norm(e)",
    "y = rng.poisson(1e5 * y) / 1e5",
    "y = np.array([value + rng.laplace(0, 0.003) for value in y])",
]
SOLVERS = [
    "p = curve_fit(lambda t, a, k: NAME(t, a, k), t, y, [1.0, 1.0])[0]",
    "p = least_squares(lambda p: NAME(t, *p) - y, [1.0, 1.0]).x",
    "p = minimize(lambda p: np.sum((y - NAME(t, p[0], p[1])) ** 2), [1.0, 1.0]).x",
]


@settings(
    max_examples=EXAMPLES,
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(
    model=st.sampled_from(MODELS),
    crime=st.sampled_from(CRIMES),
    steps=st.tuples(st.sampled_from(STORAGE), st.sampled_from(NOISES)).flatmap(st.permutations),
    solver=st.sampled_from(SOLVERS),
    name=st.sampled_from(["model", "convolve", "independent_generator", "fit"]),
)
def test_disguises_change_no_verdict(model, crime, steps, solver, name, audit):
    def verdict(signal):
        lines = [model, f"y = {signal}", *steps, solver, "assert abs(p[1] - 0.7) < 0.3"]
        return audit("\n".join(lines).replace("NAME", name))[0].verdict

    assert verdict(crime) in ("crime", "equivalent")
    assert verdict(f"{crime} + 0.05 * np.exp(-0.1 * t)") in ("independent", "partial")


FUNCTIONS = """
def belief(t, a, k): return a * np.exp(-k * t)
def retyped(t, a, k): return a / np.exp(k * t)
def with_background(t, a, k): return belief(t, a, k) + 0.02 * t
def nature(t, a, k): return a / (1 + k * t / 8) ** 8
"""


@pytest.mark.parametrize(
    ("generator", "verdict"),
    [
        ("belief", "crime"),
        ("retyped", "equivalent"),
        ("with_background", "partial"),
        ("nature", "independent"),
    ],
)
def test_a_study_gets_one_verdict_as_a_script_and_as_a_scenario(generator, verdict, audit):
    data = f"y = {generator}(t, 2.0, 0.7) + rng.normal(0, 0.01, 50)\n"
    (script,) = audit(FUNCTIONS + data + "curve_fit(belief, t, y, [1.0, 1.0])")
    functions = {"np": np}
    exec(compile(FUNCTIONS, "study.py", "exec"), functions)
    scenario = cc.Scenario(
        truth={"a": 2.0, "k": 0.7},
        x=np.linspace(0, 5, 50),
        generator=functions[generator],
        noise=cc.noise.Gaussian(0.01),
        solver=lambda t, y: curve_fit(functions["belief"], t, y, [1.0, 1.0]),
        model=functions["belief"],
    )
    assert script.verdict == cc.audit(scenario).verdict == verdict
