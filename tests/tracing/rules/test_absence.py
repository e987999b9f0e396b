"""`no-validation` is said only on evidence. Each pair differs in what makes one a validation."""

import sys

import numpy as np
import pytest

from crimecheck.tracing.query.similarity import has_few_digits, is_grid

BUMP = "bump = 3 * np.exp(-(t - 2.2) ** 2 / 0.18)\n"
PATCH = "x = np.zeros((8, 8)); x[2:5, 3:6] = 1 + t[:9].reshape(3, 3)\nk = np.fft.fft2(x)\n"
WALK = "x, seen = 0.0, []\nfor _ in range(9):\n    x = 0.9 * x + 1 + rng.normal(0, 0.3)\n"
DECAY = "p, _ = curve_fit(lambda t, a, k: a * np.exp(-k * t), t, np.load('y.npy'))\n"

PAIRS = {
    "moments": (BUMP + "print(np.sum(t * bump) / np.sum(bump))", BUMP + "print(np.sum(bump))"),
    "whole numbers with noise": (
        "total = 0\nfor i in range(20): total = total + i * (3 * i + rng.normal())",
        "total = 0\nfor i in range(20): total = total + i * (3 + rng.normal())",
    ),
    "sample": (
        "rate = 2.5\nprint(1 / rng.exponential(1 / rate, 2000).mean())",
        "rate = 2.5\nprint(np.median(rng.exponential(1 / rate, 2000)))",
    ),
    "image": (PATCH + "k[4] = 0\nprint(np.fft.ifft2(k).real)", PATCH + "print(np.abs(k))"),
    "modes": (
        "frames = np.sin(t[:, None] - 0.7 * t[:9])\nu = np.linalg.svd(frames)[0]",
        "frames = np.sin(t[:, None] - 0.7 * t[:9])\nu = frames.T",
    ),
    "a right side that is a ramp": (
        "s = t[1:6]\nx = np.linalg.solve(np.tril(np.cos(s[:, None] - s)), 2 * s)",
        "s = t[1:6]\nx = np.linalg.solve(np.tril(np.cos(s[:, None] - s)), [1, 2, 3, 4, 5])",
    ),
    "a right side from a loop": (
        "A = np.tril(np.cos(t[:, None] - t))\nnp.linalg.solve(A, [2 - s * s for s in t.tolist()])",
        "A = np.tril(np.cos(t[:, None] - t))\nb = [2 - s * s for s in t.tolist()]",
    ),
    "a count": (
        "from scipy import stats\nk = rng.binomial(50, 0.3)\nprint(stats.binom.pmf(k, 50, t / 5))",
        "from scipy import stats\nprint(stats.binom.pmf(15, 50, t / 5))",
    ),
    "a chain of states": (
        "s = [0]\nfor _ in range(99): s.append(rng.choice(2, p=[[0.9, 0.1], [0.3, 0.7]][s[-1]]))",
        "s = [0]\nfor _ in range(99): s.append(1 - s[-1])",
    ),
    "a delay": (
        "late = np.roll(t, 7)\nprint(np.argmax(np.correlate(late, t, 'full')))",
        "late = np.roll(t, 7)\nprint(np.argmax(late))",
    ),
    "a field that is sharpened": (
        "load = np.convolve(np.sin(t) / 100, [-1e4, 2e4, -1e4], 'valid')\n"
        "print(np.nanmean(load - np.sin(t[1:-1])))",
        "mean = np.convolve(np.sin(t), np.hanning(7) / 3, 'valid')\n"
        "print(np.nanmean(mean - np.sin(t[3:-3])))",
    ),
    "readings": (
        WALK + "    z = x + rng.normal(0, 0.5)\n    seen.append(np.exp(-(z - t) ** 2).sum())",
        WALK + "    z = x + rng.normal(0, 0.5)\n    seen.append(z)",
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_what_no_rule_reads_is_unknown_and_a_forward_run_is_no_validation(name, audit):
    assert [audit(source)[0].verdict for source in PAIRS[name]] == ["unknown", "no-validation"]


@pytest.mark.parametrize(
    ("decimals", "check", "verdict"),
    [
        (2, "", "no-validation"),
        (17, "", "unknown"),
        (2, "assert np.allclose(p, [2.0, 1.3], rtol=0.1)", "unknown"),
    ],
)
def test_stored_data_are_called_measured_only_if_they_look_so(decimals, check, verdict, audit):
    noise = np.random.default_rng(0).normal(0, 0.05, 50)
    np.save("y.npy", np.round(2 * np.exp(-1.3 * np.linspace(0, 5, 50)) + noise, decimals))
    assert audit(DECAY + check)[0].verdict == verdict


def test_a_doubt_about_stored_data_keeps_no_honest_study_beside_them_from_passing(audit):
    noise = np.random.default_rng(0).normal(0, 0.05, 50)
    np.save("y.npy", 2 * np.exp(-1.3 * np.linspace(0, 5, 50)) + noise)
    honest = "np.polyfit(t, np.sqrt(t) + rng.normal(0, 0.01, 50), 1)"
    assert audit(DECAY + honest)[0].verdict == "independent"


def test_samples_of_a_prior_keep_no_honest_study_beside_them_from_passing(audit):
    prior = "samples = np.linalg.solve(np.tri(50), rng.normal(size=(50, 4)))\n"
    honest = "np.polyfit(t, np.sqrt(t) + rng.normal(0, 0.01, 50), 1)"
    assert [found.verdict for found in audit(prior + honest)] == ["independent"]


def test_numbers_that_come_out_of_an_object_unseen_are_not_taken_for_measured(
    audit, tmp_path, monkeypatch
):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/stores.py").write_text(
        "import numpy as np\n"
        "class Store:\n"
        "    def close(self): pass\n"
        "    def fill(self): self.wave = np.sin(1.1 * np.arange(20.0))\n"
        "def strongest(wave): return np.abs(np.fft.rfft(wave)).argmax()\n"
    )
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    monkeypatch.delitem(sys.modules, "stores", raising=False)
    source = "from stores import *\nstore = Store()\nstore.fill()\nprint(strongest(store.wave))"
    assert audit(source)[0].verdict == "unknown"


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_digits_tell_an_instrument_from_a_program(kind):
    values = np.random.default_rng(0).normal(5, 1, 200)
    assert has_few_digits(values.round(3).astype(kind).astype(float))
    assert has_few_digits((values * 8).round() * np.pi)  # counts, in other units
    assert not has_few_digits(values.astype(kind).astype(float))


def test_coordinates_are_told_from_curves():
    x = np.linspace(1, 2, 9)
    assert all(is_grid(grid.ravel(), grid.shape) for grid in (x, 10**x, np.meshgrid(x, x)[1]))
    assert not is_grid(x**2)


@pytest.mark.parametrize(
    ("check", "verdict"), [(" - np.exp(-1)", "unknown"), ("", "no-validation")]
)
def test_data_may_be_a_function_that_a_library_evaluates(
    check, verdict, audit, tmp_path, monkeypatch
):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/laplace.py").write_text(
        "def invert(transform, time): return transform(1 / time) / time\n"
    )
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    monkeypatch.delitem(sys.modules, "laplace", raising=False)
    source = f"import laplace\nprint(laplace.invert(lambda s: 1 / (s + 1), t[10]){check})"
    assert audit(source)[0].verdict == verdict
