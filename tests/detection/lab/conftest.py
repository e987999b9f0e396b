import textwrap

import pytest

# A blur, a solver for it, and a curve with a solver of its own. NumPy alone, so that runs are
# quick.
PRELUDE = """\
import numpy as np
rng, n = np.random.default_rng(0), 40
s = np.linspace(0, 1, n)
def blur(width):
    kernel = np.exp(-0.5 * ((s[:, None] - s) / width) ** 2)
    return kernel / kernel.sum(axis=1, keepdims=True)
def landweber(A, y, steps=40):
    x = np.zeros(n)
    for _ in range(steps):
        x = x + A.T @ (y - A @ x)
    return x
def decay(t, a, k): return a * np.exp(-k * t)
def fit(model, t, y):
    p = np.array([1.5, 1.0])
    for _ in range(12):
        r = y - model(t, *p)
        J = np.transpose([(model(t, *(p + 1e-7 * e)) - model(t, *p)) / 1e-7 for e in np.eye(2)])
        p = p + np.linalg.lstsq(J, r, rcond=None)[0]
    return p
A, t, image = blur(0.05), 4 * s, np.sin(7 * s) + (s > 0.5)
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Writes a script in the working folder. After the prelude, its own lines begin at 21."""
    monkeypatch.chdir(tmp_path)

    def write(body, name="study.py", prelude=True):
        (tmp_path / name).write_text(PRELUDE * prelude + textwrap.dedent(body).lstrip("\n"))
        return name

    return write
