"""Random simulators: none is frozen, each is seeded, and their data may take any form."""

import itertools
import random
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import crimecheck as cc
from crimecheck.core.irregular import same_data
from crimecheck.core.layout import row_of
from crimecheck.execution.needs import Need
from crimecheck.execution.study import Study

MODULE_RNG = np.random.default_rng(5)


def level_of(generator, **fields):
    parts = {"truth": {"level": 1.0}, "x": 4, "noise": None, "solver": mean}
    return cc.Scenario(generator=generator, **parts | fields)


def mean(x, y):
    return {"level": np.nanmean(y)}


def data_of(scenario, start=0, stop=400, seed=0):
    return Study.of(scenario, seed).replicates.take(start, stop).data


def holding(draw):
    return lambda n, level: np.full(n, level + draw())


class Instrument:
    """It makes its generator when it is first used."""

    def __call__(self, n, level):
        if not hasattr(self, "state"):
            self.state = np.random.RandomState()
        return np.full(n, level + self.state.randn())


def compiled():
    numba = pytest.importorskip("numba")
    return holding(numba.njit(lambda: np.random.randn()))


def with_torch(own):
    torch = pytest.importorskip("torch")
    generator = torch.Generator() if own else None
    return lambda n, level: level + torch.randn(1, generator=generator).expand(n)


def with_jax():
    jax = pytest.importorskip("jax")
    return lambda n, key, level: np.full(n, level + jax.random.normal(key))


def frozen_distribution():
    normal = stats.norm()
    normal.random_state = np.random.default_rng(1)
    return holding(normal.rvs)


# Each adds one standard normal to all its points.
SOURCES = {
    "rng": lambda: lambda n, rng, level: np.full(n, level + rng.normal()),
    "rng with a default": lambda: lambda n, level, rng=MODULE_RNG: [level + rng.normal()] * n,
    "rng's children": lambda: lambda n, rng, level: [level + rng.spawn(2)[1].normal()] * n,
    "rng and a global": lambda: lambda n, rng, level: [level + np.random.randn()] * n,
    "NumPy's global": lambda: holding(np.random.randn),
    "Python's global": lambda: holding(lambda: random.gauss(0, 1)),
    "unseeded": lambda: holding(lambda: np.random.default_rng().normal()),
    "closure": lambda: holding(np.random.default_rng(3).normal),
    "Python's, in a partial": lambda: holding(partial(random.Random(1).gauss, 0, 1)),
    "module": lambda: lambda n, level: np.full(n, level + MODULE_RNG.normal()),
    "attribute": Instrument,
    "distribution": frozen_distribution,
    "Numba": compiled,
    "PyTorch's global": partial(with_torch, own=False),
    "PyTorch's own": partial(with_torch, own=True),
    "JAX": with_jax,
}


@pytest.mark.parametrize("source", SOURCES)
def test_each_replicate_draws_anew_and_can_be_made_again_alone(source):
    scenario = level_of(SOURCES[source]())
    study, data = Study.of(scenario), data_of(scenario)
    assert study.is_random
    assert study.is_repeatable
    assert stats.kstest(data[:, 0], stats.norm(1).cdf).pvalue > 1e-3
    assert np.unique(data[:, 0]).size == 400
    assert np.array_equal(data_of(scenario, 37, 38)[0], data[37])
    assert not np.isin(data_of(scenario, 0, 20, seed=1), data).any()


def test_the_callers_generators_are_left_as_they_were():
    held = np.random.default_rng(3)
    study = Study.of(level_of(lambda n, level: [level + held.normal() + np.random.randn()]))
    before = held.bit_generator.state, np.random.get_state()[1].tolist()
    study.replicates.take(0, 5)
    assert (held.bit_generator.state, np.random.get_state()[1].tolist()) == before
    assert np.random.default_rng().random() != np.random.default_rng().random()


def test_a_rare_glitch_is_random_and_a_draw_to_no_effect_is_not():
    glitching = level_of(lambda n, level: np.full(n, level + 10 * (np.random.rand() < 0.02)))
    assert np.mean(data_of(glitching, 0, 2000) > 5) == pytest.approx(0.02, abs=0.01)
    noise = cc.noise.Gaussian(1.0)
    plain = level_of(lambda n, level: np.full(n, level), noise=noise)
    idle = level_of(lambda n, level: np.full(n, level + 1e-16 * np.random.rand()), noise=noise)
    assert not Study.of(idle).is_random
    assert np.array_equal(data_of(idle), data_of(plain))


def test_a_rare_glitch_in_a_slow_generator_is_random_too(monkeypatch):
    monkeypatch.setattr("crimecheck.execution.simulation._TOO_SLOW_TO_TRY", 0.0)
    glitching = level_of(lambda n, level: np.full(n, level + 10 * (np.random.rand() < 0.02)))
    assert np.mean(data_of(glitching, 0, 2000) > 5) == pytest.approx(0.02, abs=0.01)
    shuffling = level_of(lambda n, level: shuffled(np.full(n, level)))
    assert not Study.of(shuffling).is_random


shuffled = np.random.permutation  # a library's draw, to no effect


def test_a_deterministic_generator_is_called_twice_and_its_noise_is_the_documented_stream():
    calls = []
    scenario = level_of(lambda n, level: calls.append(1) or [level] * n, noise=cc.noise.Gaussian(2))
    rng = np.random.default_rng(np.random.SeedSequence(7, spawn_key=(1, 0)))
    assert np.array_equal(data_of(scenario, seed=7), 1 + 2 * rng.standard_normal((400, 4)))
    assert len(calls) == 2


def test_a_source_that_cannot_be_seeded_still_draws_anew_and_the_run_says_so():
    run = cc.run(level_of(holding(partial(next, itertools.count()))), 20)
    assert run.replicates.estimate.nunique() == 20
    assert "cannot be seeded" in " ".join(run.notes)


def events(n, rng, level):
    return rng.exponential(level, rng.poisson(n))


def gaps(n, rng, level):
    return np.ma.masked_where(rng.random(n) < 0.2, rng.exponential(level, n))


def table(n, rng, level):
    return pd.DataFrame({"wait": events(n, rng, level)}).assign(kind="a")


def trains(n, rng, level):
    return {"cells": [events(n / 2, rng, level), events(n / 2, rng, level)]}


# The mean of m exponential times has spread 1/√m.
@pytest.mark.parametrize(
    ("generator", "times", "count"),
    [
        (events, lambda y: y, 100),
        (gaps, lambda y: y, 80),
        (table, lambda y: y.wait[y.kind == "a"], 100),
        (trains, lambda y: np.concatenate(y["cells"]), 100),
    ],
)
def test_irregular_data_reach_the_solver_as_they_are(generator, times, count):
    run = cc.run(level_of(generator, x=100, solver=lambda x, y: mean(x, times(y))), 300)
    row = run.summary.loc["level"]
    assert run.study.is_irregular
    assert row.n == 300
    assert abs(row.bias) < 4 * row.bias_mcse
    assert abs(row.emp_se - count**-0.5) < 3 * row.emp_se_mcse


def test_data_may_be_an_object_of_any_class():
    class Record:
        def __init__(self, n, rng, level):
            self.times = events(n, rng, level)

    run = cc.run(level_of(Record, x=100, solver=lambda x, y: mean(x, y.times)), 5)
    assert run.study.is_repeatable
    plain = cc.run(level_of(events, x=100), 5)
    assert run.replicates.estimate.tolist() == plain.replicates.estimate.tolist()


def test_a_noise_function_may_make_the_events():
    scenario = level_of(lambda n, level: [level], noise=lambda clean, rng: events(100, rng, *clean))
    row = cc.run(scenario, 300).summary.loc["level"]
    assert abs(row.emp_se - 0.1) < 3 * row.emp_se_mcse


def test_noise_goes_on_top_of_gaps_empty_lists_and_columns():
    noise = cc.noise.Gaussian(3.0)
    data = data_of(level_of(gaps, x=50, noise=noise))
    assert np.isnan(data).mean() == pytest.approx(0.2, abs=0.02)
    assert np.nanvar(data) == pytest.approx(1 + 9, rel=0.05)
    assert min(map(len, data_of(level_of(events, x=1, noise=noise), 0, 20))) == 0
    frames = pd.concat(list(data_of(level_of(table, x=200, noise={"wait": noise}), 0, 30)))
    assert frames.wait.var() == pytest.approx(1 + 9, rel=0.08)
    with pytest.raises(cc.CrimecheckError, match="where it goes"):
        Study.of(level_of(table, noise=noise))


@given(
    st.integers(0, 50), st.integers(1, 9), st.integers(0, 2**40), st.sampled_from([events, gaps])
)
def test_a_replicates_data_do_not_depend_on_its_batch(start, length, seed, generator):
    replicates = Study.of(level_of(generator, x=9, noise=cc.noise.Gaussian(1)), seed).replicates
    last = start + length - 1
    together, alone = replicates.take(start, last + 1), replicates.take(last, last + 1)
    assert same_data(row_of(together.data, length - 1), row_of(alone.data, 0))


def test_a_simulation_that_fails_costs_its_replicate_alone():
    def fragile(n, rng, level):
        if (luck := rng.random()) < 0.5:
            raise OverflowError("diverged")
        return [np.inf if luck < 0.6 else luck]

    luck = data_of(level_of(lambda n, rng, level: [rng.random()]), 0, 100, seed=3)[:, 0]
    run = cc.run(level_of(fragile), 100, seed=3)
    assert run.failures.replicate.tolist() == np.flatnonzero(luck < 0.6).tolist()
    assert set(run.failures.kind) == {"simulation"}
    assert run.replicates.estimate.tolist() == luck[luck >= 0.6].tolist()
    with pytest.raises(cc.CrimecheckError, match="diverged"):
        cc.replay(level_of(fragile), int(np.argmin(luck)), seed=3)
    with pytest.raises(cc.CrimecheckError, match=r"all failed.*ZeroDivisionError"):
        cc.run(level_of(lambda n, rng, level: 1 / 0), 100)


def test_workers_do_not_repeat_one_anothers_draws():
    held = np.random.default_rng(3)
    scenario = level_of(
        lambda n, level: held.exponential(level, held.poisson(n)),
        x=50,
        solver=lambda x, y: {"level": y.mean()},
    )
    here, there = (cc.run(scenario, 40, n_jobs=jobs).replicates.estimate for jobs in (1, 2))
    assert here.tolist() == there.tolist()
    assert here.nunique() == 40


def test_an_analysis_that_cannot_apply_says_why():
    study = Study.of(level_of(events, x=20))
    with pytest.raises(cc.NotApplicable, match="An export needs data that are finite arrays"):
        study.require("An export", Need.ANY_TRUTH, Need.REGULAR)
    assert "random" in study.why_not(Need.DETERMINISTIC)
    assert not Study.of(level_of(lambda n, level: [level])).why_not(*Need)


def chance(n, level):
    return np.full(n, level / 4)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"noise": lambda p, rng: rng.binomial(1, p)}, stats.bernoulli(0.25)),
        ({"noise": cc.noise.Poisson()}, stats.poisson(0.25)),
        ({"generator": lambda n, rng, level: rng.random(n) < 0.4}, stats.bernoulli(0.25)),
        ({"generator": lambda n, rng, level: rng.poisson(2, n)}, stats.poisson(0.25)),
        ({"generator": lambda n, rng, level: rng.laplace(0, 0.5**0.5, n)}, stats.norm(0.25)),
        ({"noise": lambda p, rng: p + rng.laplace(0, 0.5**0.5, p.shape)}, stats.norm(0.25)),
    ],
)
def test_the_twin_has_the_models_mean_and_the_datas_kind_of_noise(fields, expected):
    scenario = level_of(**{"generator": lambda n, level: np.full(n, 0.4)} | fields, x=50)
    data = Study.of(scenario.replace(model=chance)).but(twin={}).replicates.take(0, 200).data
    for value in (-0.5, 0.1, 0.9, 1.0):
        assert np.mean(data <= value) == pytest.approx(expected.cdf(value), abs=0.02)


def test_the_twin_of_counts_is_gaussian_where_the_model_goes_below_zero():
    scenario = level_of(lambda n, level: np.full(n, 4.0), noise=cc.noise.Poisson())
    study = Study.of(scenario.replace(model=lambda n, level: np.full(n, -level))).but(twin={})
    assert (
        stats.kstest(study.replicates.take(0, 99).data[:, 0], stats.norm(-1, 2).cdf).pvalue > 0.01
    )


def test_the_twin_of_events_needs_a_model_that_makes_events():
    scenario = level_of(lambda n, rng, level: 2 * events(n, rng, level), x=50)
    run = cc.run(scenario.replace(model=events), 50, twin=True)
    assert run.replicates.estimate.tolist() == (2 * run.twin.replicates.estimate).tolist()
    with pytest.raises(cc.CrimecheckError, match="assumed_noise"):
        cc.run(scenario.replace(model=chance), 50, twin=True)


def with_a_dead_pixel(n, level, excess=0.0):
    return np.ma.masked_greater([*np.full(n, level + excess), 99.0], 90)


def in_a_table(n, level, excess=0.0):
    return pd.DataFrame({"y": np.full(n, level + excess), "kind": "a"})


@pytest.mark.parametrize(
    ("formula", "noise", "read"),
    [
        (with_a_dead_pixel, cc.noise.Gaussian(0.02), lambda y: y.compressed()),
        (in_a_table, {"y": cc.noise.Gaussian(0.02)}, lambda y: y.y[y.kind == "a"]),
    ],
)
def test_a_formula_keeps_its_mask_or_its_table(formula, noise, read):
    def solver(x, y):
        return {"level": read(y).mean()}

    crime = level_of(formula, model=formula, noise=noise, solver=solver)
    assert cc.audit(crime).verdict in ("crime", "equivalent")
    run = cc.run(crime.replace(generator=partial(formula, excess=0.1)), 100, twin=True)
    assert run.summary.bias["level"] == pytest.approx(0.1, abs=0.004)
    assert run.summary.emp_se["level"] == pytest.approx(0.01, rel=0.25)
    assert run.twin.summary.bias["level"] == pytest.approx(0, abs=0.004)


def test_a_simulators_mask_reaches_the_solver():
    masked = level_of(gaps, x=100, solver=lambda x, y: {"level": y.count() / 80})
    assert cc.run(masked, 100).summary.bias["level"] == pytest.approx(0, abs=0.02)
