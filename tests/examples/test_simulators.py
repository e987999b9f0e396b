"""The five studies in examples/simulators, each against a plain loop or a closed form."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import crimecheck as cc
from crimecheck.core.modules import import_file
from crimecheck.execution.study import Study


def example(name, *libraries):
    for library in libraries:
        pytest.importorskip(library)
    return import_file(Path(__file__).parents[2] / "examples" / "simulators" / f"{name}.py")


def test_recovery_from_choices_agrees_with_a_plain_loop():
    scenario, rng = example("choices").optimist(trials=100), np.random.default_rng(1)
    sessions = (scenario.generator(scenario.x, rng, **scenario.truth) for _ in range(60))
    loop = [scenario.solver(scenario.x, session).value["sharpness"] for session in sessions]
    run = cc.run(scenario, 60).replicates.query("parameter == 'sharpness'")
    assert stats.ks_2samp(loop, run.estimate).pvalue > 0.01


def test_dead_time_lengthens_the_lifetime_by_itself():
    run = cc.run(example("lifetime", "iminuit").muons(dead_time=0.2), 150, twin=True)
    row, twin = run.summary.loc["lifetime"], run.twin.summary.loc["lifetime"]
    assert abs(row.bias - 0.2) < 3 * row.bias_mcse
    assert abs(twin.bias) < 3 * twin.bias_mcse
    seen = 400 * np.exp(-0.2 / 2.197)
    assert abs(row.emp_se - 2.197 / np.sqrt(seen)) < 3 * row.emp_se_mcse


@pytest.mark.skipif(not shutil.which("cc"), reason="it needs a C compiler")
def test_drag_biases_gravity_as_the_exact_fall_says():
    scenario = example("falling").falling(drag=0.01, sigma=0.001)
    shape = scenario.x**2 / 2
    fallen = np.log(np.cosh(np.sqrt(9.81 * 0.01) * scenario.x)) / 0.01
    run = cc.run(scenario, 40)
    row = run.summary.loc["gravity"]
    assert abs(row.bias - (shape @ fallen / (shape @ shape) - 9.81)) < 3 * row.bias_mcse
    assert row.model_se == pytest.approx(0.001 / np.linalg.norm(shape))


def test_the_training_simulator_flatters_the_network_as_a_plain_loop_finds():
    torch = pytest.importorskip("torch")

    module = example("network", "torch")
    scenario, rng = module.learned(), np.random.default_rng(1)
    truths = torch.tensor([list(module.prior(rng).values()) for _ in range(2000)])
    noise = torch.tensor(rng.normal(0, module.SIGMA, (2000, 30)), dtype=torch.float32)
    run = cc.run(scenario, 300, twin=True)
    for simulator, scores in ((scenario.generator, run), (module.one_pool, run.twin)):
        found = module.trained()(simulator(module.TIMES, truths[:, :1], truths[:, 1:]) + noise)
        rmse = (found - truths)[:, 1].square().mean().sqrt().item()
        row = scores.summary.loc["rate"]
        assert abs(row.rmse - rmse) < 4 * row.rmse_mcse
    assert run.summary.rmse["rate"] > 5 * run.twin.summary.rmse["rate"]


def test_numpyro_gives_the_conjugate_posterior_and_passes_only_with_the_right_prior():
    counts = example("posterior", "numpyro").counts
    scenario = counts()
    seen = Study.of(scenario).replicates.take(0, 1).data.sum()
    exact = stats.gamma(3 + seen, scale=1 / (1 + scenario.x.sum()))
    assert stats.kstest(cc.replay(scenario, 0).draws["rate"][::10], exact.cdf).pvalue > 0.01
    assert cc.sbc(scenario, 100).ok
    assert cc.sbc(counts(prior_shape=8.0), 100).verdict == "miscalibrated"
