"""Data that are a random draw, and solvers that are a likelihood or a probabilistic program."""

import sys
from pathlib import Path

import pytest

from crimecheck.tracing.rules import examination

CONVICTIONS = ("crime", "equivalent")
OF_SAMPLES = (
    "typed-likelihood",
    "autoregression",
    "mixture",
    "histogram",
    "simulator",
    "learned",
    "family",
    "scalar-search",
)
_, *PARTS = Path(__file__).with_name("sample_scripts.txt").read_text().split("=== ")
SCRIPTS = {part.split()[0]: (part.split()[1], part.split("\n", 1)[1]) for part in PARTS}

PROGRAM = """
import jax, numpyro, numpyro.distributions as dist
from numpyro.infer import SVI, Trace_ELBO
y = {}
def model(y):
    a, b = numpyro.param("a", 0.5), numpyro.param("b", 0.5)
    numpyro.sample("y", dist.Normal(a * t + b, 0.1), obs=y)
svi = SVI(model, lambda y: None, numpyro.optim.Adam(0.1), Trace_ELBO())
print(svi.get_params(svi.init(jax.random.PRNGKey(0), y)))
"""


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_sample_is_convicted_only_where_the_solver_holds_its_law(name, audit, monkeypatch):
    monkeypatch.setattr(
        examination, "RULES", [r for r in examination.RULES if r.name in OF_SAMPLES]
    )
    rule, source = SCRIPTS[name]
    worst = audit(source)[0]
    assert (worst.evidence.rule if worst.verdict in CONVICTIONS else "-") == rule
    assert not any("could not be examined" in note for note in worst.evidence.notes)


def test_a_program_with_a_hinge_beyond_its_data_does_not_pass(audit):
    pytest.importorskip("numpyro")
    source = PROGRAM.format("2 * np.maximum(t - 2.2, 0) + t + rng.normal(0, 0.1, 50)")
    hinged = "a * t + 2 * jax.numpy.maximum(t - 100 * b, 0)"
    assert audit(source.replace("a * t + b", hinged))[0].verdict != "independent"


def test_no_rule_takes_the_noise_off_a_histogram_by_putting_all_in_one_bin(audit):
    assert audit(SCRIPTS["bell_on_heavy_tails"][1])[0].verdict == "unknown"


def test_a_posterior_of_another_family_is_not_called_no_validation(audit):
    source = "x = 1.3 + rng.laplace(0, 2, 30)\np = np.exp(-((x[:, None] - t) ** 2).sum(0) / 8)\n"
    assert audit(source + "print(t @ (p / p.sum()) - 1.3)")[0].verdict == "unknown"


def test_the_lines_are_those_of_the_draw_and_of_the_optimisers_call(audit):
    sites = audit(SCRIPTS["gamma_likelihood"][1])[0].evidence.sites
    assert [sites[role].rpartition(":")[2] for role in ("made", "inverted")] == ["3", "7"]


@pytest.mark.parametrize(("bend", "verdict"), [(0.0, "equivalent"), (0.2, "independent")])
def test_a_program_is_judged_by_the_mean_of_what_it_observes(bend, verdict, audit):
    pytest.importorskip("numpyro")
    worst = audit(PROGRAM.format(f"2.3 * t + 1.4 + {bend} * t**2 + rng.normal(0, 0.1, 50)"))[0]
    assert (worst.verdict, worst.evidence.rule) == (verdict, "program")


def test_a_kernel_that_spreads_points_onto_a_grid_is_no_grid_search(audit_by):
    source = """x, cells = rng.random(50) - 0.5, np.arange(-10, 10)
weights = np.exp(-((cells / 20 + np.zeros((50, 1)) - x[:, None]) ** 2))
assert np.allclose(weights.sum(axis=1), [np.exp(-((cells / 20 - one) ** 2)).sum() for one in x])
"""
    assert audit_by("grid", source).evidence.rule == ""


@pytest.mark.parametrize(
    "noise", ["normal(size=60) + np.r_[np.zeros(59), np.nan]", "normal(0, 0, 60)"]
)
def test_a_series_with_a_nan_or_no_noise_leaves_no_doubt(noise, audit_by):
    found = audit_by("autoregression", f"np.cumsum(np.arange(60) + rng.{noise}).sum()")
    assert not any("could not be examined" in note for note in found.evidence.notes)


HIDDEN = """
import numpy as np

class Mixture:
    def __init__(self, parts, tails=50):
        self.parts, self.tails, self.centres = parts, tails, np.arange(parts) * 3.0
    def sample(self, count):
        rng = np.random.default_rng(0)
        return rng.choice(self.centres, count) + rng.standard_t(self.tails, count)
    def fit(self, values):
        self.centres = np.quantile(values, (np.arange(self.parts) + 0.5) / self.parts)
"""


OWN_SAMPLES = {
    "for parts in range(1, 9): Mixture(parts).fit(x)": True,
    "for parts in range(1, 8): Mixture(parts).fit(x)": False,
    "Mixture(8).fit(x[:40])": True,
    "Mixture(8).fit(x[x > 2])": False,
    "Mixture(8).fit(x[::2])": False,
    "Mixture(8, tails=2).fit(x)": False,
    "model.tails = 2; y = model.sample(60); Mixture(8).fit(y)": False,
    "model.fit(x)": True,
    "model.centres[0] = 5.0; model.fit(x)": False,
}


@pytest.mark.parametrize("fit", OWN_SAMPLES)
def test_a_models_own_sample_must_be_whole_and_the_model_unchanged(
    fit, audit_by, tmp_path, monkeypatch
):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/hidden.py").write_text(HIDDEN)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    monkeypatch.delitem(sys.modules, "hidden", raising=False)
    source = f"from hidden import Mixture\nmodel = Mixture(8); x = model.sample(60)\n{fit}"
    assert (audit_by("own-sample", source).verdict in CONVICTIONS) == OWN_SAMPLES[fit]


@pytest.mark.parametrize(("bend", "verdict"), [(0.0, "equivalent"), (0.2, "independent")])
def test_a_pyro_program_is_read_as_a_numpyro_one_is(bend, verdict, audit_by):
    pytest.importorskip("pyro")
    source = f"""import torch, pyro, pyro.distributions as dist
x = torch.linspace(0, 5, 50); y = 2.3 * x + 1.4 + {bend} * x**2 + 0.1 * torch.randn(50)
def model(y):
    a, b = pyro.sample("a", dist.Normal(0.0, 5.0)), pyro.sample("b", dist.Normal(0.0, 5.0))
    with pyro.plate("data", 50): pyro.sample("y", dist.Normal(a * x + b, 0.1), obs=y)
guide = pyro.infer.autoguide.AutoDelta(model)
pyro.infer.SVI(model, guide, pyro.optim.Adam({{}}), pyro.infer.Trace_ELBO()).step(y)
"""
    assert audit_by("program", source).verdict == verdict
