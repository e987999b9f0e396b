"""Tensors, optimisers that work in place, and compilers."""

import pytest

TORCH = """
import torch
t = torch.linspace(0, 4, 30)
def decay(p): return p[0] * torch.exp(-p[1] * t)
true = torch.tensor([2.0, 0.6])
y = DATA + 0.01 * torch.randn(30, generator=torch.Generator().manual_seed(0))
p = torch.tensor([1.8, 0.7], requires_grad=True)
for _ in range(30):
    torch.nn.functional.mse_loss(decay(p), y).backward()
    with torch.no_grad():
        p.sub_(0.3 * p.grad).grad.zero_()
assert torch.allclose(p, true, rtol=0.3)
"""
JAX = """
import jax, jax.numpy as jnp
t = jnp.asarray(t)
def decay(p): return p[0] * jnp.exp(-p[1] * t)
true = jnp.array([2.0, 0.6])
y = DATA + rng.normal(0, 0.01, 50)
slope = jax.jit(jax.grad(lambda p: jnp.mean((decay(p) - y) ** 2)))
p = jnp.array([1.8, 0.7])
for _ in range(30):
    p = p - 0.3 * slope(p)
assert np.allclose(p, true, rtol=0.3)
"""


@pytest.mark.parametrize(
    ("library", "source"), [("torch", TORCH), ("jax", JAX)], ids=["torch", "jax"]
)
@pytest.mark.parametrize(
    ("data", "verdict"),
    [("decay(true)", "crime"), ("true[0] / (1 + true[1] * t / 8) ** 8", "independent")],
)
def test_a_training_loop_is_ordinary_code(library, source, data, verdict, audit):
    pytest.importorskip(library)
    assert audit(source.replace("DATA", data))[0].verdict == verdict


NETWORK = """
import torch
from torch import nn
torch.manual_seed(0)
def network(): return nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 1))
class Tilted(nn.Module):
    def __init__(self):
        super().__init__()
        self.height, self.line = nn.Parameter(torch.tensor(0.2)), nn.Linear(1, 1)
    def forward(self, x): return self.line(x) + self.height * torch.sin(x)
x = torch.linspace(-2, 2, 20)[:, None]
y, model = DATA + 0.01 * torch.randn(20, 1), MODEL
for _ in range(25):
    nn.functional.mse_loss(model(x), y).backward()
    with torch.no_grad():
        for weight in model.parameters():
            weight.sub_(0.1 * weight.grad).grad.zero_()
"""


@pytest.mark.parametrize(
    ("data", "model", "passes"),
    [
        ("torch.sin(x)", "network()", True),
        ("network()(x).detach()", "network()", False),
        ("x / 2 + torch.sin(x)", "Tilted()", False),
    ],
)
def test_a_network_passes_on_a_formula_that_is_not_its_own(data, model, passes, audit):
    pytest.importorskip("torch")
    assert audit(NETWORK.replace("DATA", data).replace("MODEL", model))[0].ok == passes


def test_numba_compiles_a_function_however_it_is_handed_over(audit):
    pytest.importorskip("numba")
    source = """
import numba
def speed_up(function): return numba.njit(function)
def build(scale):
    def power(x, n): return 1.0 if n == 0 else scale * x ** n
    return speed_up(power)
assert build(2.0)(3.0, 2) == 18.0
"""
    assert audit(source)[0].verdict == "no-validation"
