import dataclasses
import subprocess
import sys

import numpy as np
import pytest

import crimecheck as cc
from crimecheck.core.registry import as_scenario


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"truth": {"amplitude": 2.0, "speed": 1.3}}, "names agree"),
        ({"truth": {"amplitude": np.nan, "rate": 1.0}}, "finite"),
        ({"truth": [2.0, 1.3]}, "dict"),
        ({"noise": 0.03}, "noise model"),
        ({"solver": lambda y: y}, "solver\\(x, y\\)"),
        ({"model": lambda t, height, rate: t}, "names agree"),
        ({"nois": None}, "Did you mean 'noise'"),
    ],
)
def test_a_bad_field_is_refused_with_its_cause(decay, change, cause):
    with pytest.raises(cc.CrimecheckError, match=cause):
        decay.decay().replace(**change)


def test_swapping_the_solver_resets_the_model(decay):
    built_in = cc.solvers.LeastSquares(decay.one_pool, {"amplitude": 1, "rate": 1})
    scenario = decay.decay().replace(solver=built_in)
    assert scenario.model is built_in.model
    assert scenario.replace(solver=decay.fit).model is None
    assert dataclasses.replace(scenario, solver=decay.fit).model is None
    assert scenario.replace(solver=decay.fit, model=decay.one_pool).model is decay.one_pool


def test_a_registered_function_is_loaded_with_its_knobs(decay):
    assert cc.load("decay/slow-pool", n=12).x.size == 12
    assert decay.decay().replace(noise=None).name == "decay/slow-pool"
    with pytest.raises(cc.CrimecheckError, match="Did you mean 'slow'"):
        cc.load("decay/slow-pool", slw=0.1)
    with pytest.raises(cc.CrimecheckError, match="Did you mean 'decay/slow-pool'"):
        cc.load("decay/slowpool")
    with pytest.raises(cc.CrimecheckError, match="taken"):
        cc.register("decay/slow-pool")(lambda: None)
    with pytest.raises(cc.CrimecheckError, match="no knob"):
        cc.register("decay/other", ranges={"fast": (0, 1)})(decay.decay)


def test_registering_the_built_in_scenarios_imports_nothing_heavy():
    code = "import sys, crimecheck.scenarios; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"pandas", "skfem", "matplotlib", "scipy.linalg", "scipy.sparse", "scipy.special"}
    assert not heavy & set(modules)


def test_every_public_name_imports():
    for package in (cc, cc.solvers):
        assert all(getattr(package, name) is not None for name in package.__all__)


def test_with_no_generator_the_data_come_from_the_model_whatever_the_solver(decay):
    parts = {"x": np.arange(3.0), "noise": None, "solver": decay.fit, "model": decay.one_pool}
    scenario = cc.Scenario(truth={"amplitude": 2.0, "rate": np.log(2)}, **parts)
    swapped = scenario.replace(solver=lambda x, y: y[:2])
    assert swapped.generate(scenario.truth) == pytest.approx([2, 1, 0.5])
    halving = cc.Scenario(
        truth={"half_life": 1.0},
        estimand=lambda half_life: {"amplitude": 2.0, "rate": np.log(2) / half_life},
        **parts,
    )
    assert halving.generate(halving.truth) == pytest.approx([2, 1, 0.5])
    with pytest.raises(cc.CrimecheckError, match="generator=, or else model="):
        cc.Scenario(truth=scenario.truth, **parts | {"model": None})


def test_a_name_is_the_registered_one_or_else_the_given_one_or_else_the_generators(decay):
    parts = {"truth": {"amplitude": 2, "rate": 1}, "x": 1.0, "noise": None, "solver": decay.fit}
    unnamed = cc.Scenario(generator=decay.one_pool, **parts)
    assert unnamed.name == "one_pool"
    assert unnamed.replace(generator=lambda x, amplitude, rate: x).name == "<lambda>"
    assert unnamed.replace(name="mine").replace(noise=None).name == "mine"
    assert as_scenario(lambda: unnamed.replace(name="mine")).name == "mine"
