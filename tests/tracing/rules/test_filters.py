"""State estimators: each way of writing one, on its own model and on others."""

import sys
from textwrap import dedent, indent

import pytest

from crimecheck.tracing.rules import examination

RULES = {"same-transition", "held-model", "tracking"}
CONVICTIONS, PASSES = ("crime", "equivalent"), ("independent", "partial")

LIBRARY = """
import numpy as np

class Kalman:
    def __init__(self, F, B=None):
        self.F, self.B, self.H, self.x, self.P = F, B, np.eye(1, 2), np.zeros(2), 10 * np.eye(2)
    def predict(self, u=None):
        self.x = self.F @ self.x + (0 if u is None else self.B @ u)
        self.P = self.F @ self.P @ self.F.T + 0.01 * np.eye(2)
    def update(self, z):
        gain = self.P @ self.H.T / (self.H @ self.P @ self.H.T + 1)
        self.x, self.P = self.x + gain @ (z - self.H @ self.x), self.P - gain @ self.H @ self.P
    def batch(self, readings):
        return np.array([(self.predict(), self.update(z), self.x)[2] for z in readings])

class Ensemble:
    def __init__(self, step):
        self.step, self.members = step, np.random.RandomState(0).randn(4, 2)
    def predict(self):
        self.members = np.array([self.step(member) for member in self.members])
    def update(self, z):
        c = np.cov(self.members.T)
        self.members = self.members + np.outer(z - self.members[:, 0], c[0] / (c[0, 0] + 0.01))

def forecast(step, x):
    return np.array([x := step(x) for _ in range(6)])
"""
TWIN = """
def step(x, g=1.0): return x + 0.1 * np.array([x[1], -g * np.sin(x[0])])
x, zs = np.array([1.0, 0.2]), []
for k in range(8):
    x = {truth}; zs.append({sensor} + rng.normal(0, 0.05))
"""
# Each steps a state, or all its members, that is called `s`.
ESTIMATORS = {
    "ensemble": """
        s = rng.normal(0, 0.5, (2, 5))
        for z in zs:
            s = {step}
            c = np.cov(s); s = s + c[:, :1] / (c[0, 0] + 0.01) * (z + rng.normal(0, 0.05, 5) - s[0])
        """,
    "particles": """
        s = rng.normal(0, 1, (2, 40))
        for z in zs:
            s = {step}
            w = np.exp(-((s[0] - z) ** 2)); s = s[:, rng.choice(40, 40, p=w / w.sum())]
        """,
    "library": """
        from estimators import Ensemble
        ensemble = Ensemble(lambda s: {step})
        for z in zs:
            ensemble.predict(); ensemble.update(z)
        """,
    "variational": """
        def cost(s):
            total = 0
            for z in zs:
                s = {step}
                total += (s[0] - z) ** 2
            return total
        minimize(cost, [0.5, 0.0], options=dict(maxiter=2))
        """,
}
LINE = "np.array([[1, 1.0], [0, 1]])"
WRITTEN = f"""
F, x, P = {LINE}, np.zeros(2), 10 * np.eye(2)
for z in true + rng.normal(0, 0.5, len(true)):
    x, P = F @ x, F @ P @ F.T + 0.01 * np.eye(2); gain = P[0] / (P[0, 0] + 1)
    x, P = x + gain * (z - x[0]), P - np.outer(gain, P[0])
"""
TRACKERS = {
    "written": WRITTEN,
    "turns": f"from estimators import Kalman; kalman = Kalman({LINE})\n"
    "for value in true:\n    kalman.predict(); kalman.update(value + rng.normal(0, 0.5))",
    "batch": f"from estimators import Kalman; Kalman({LINE}).batch(true + rng.normal(0, 0.5, 24))",
}
LEVEL = """
x, P = 0.0, 1.0
for k, z in enumerate(true + rng.normal(0, 0.3, 30), 1):
    {gain}; x = x + gain * (z - x)
"""
KALMAN_GAIN = "P = P + 0.1; gain = P / (P + 1); P = P * (1 - gain)"


@pytest.fixture
def verdict(audit, tmp_path, monkeypatch):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/estimators.py").write_text(LIBRARY)
    monkeypatch.delitem(sys.modules, "estimators", raising=False)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    monkeypatch.setattr(examination, "RULES", [r for r in examination.RULES if r.name in RULES])
    monkeypatch.setattr(examination.Examination, "_find_unread", lambda self: None)

    def run(*parts):
        found = audit("\n".join(map(dedent, parts)))
        assert not any("could not be examined" in n for one in found for n in one.evidence.notes)
        return found[0].verdict

    return run


def twin(estimator, truth="step(x)", sensor="x[0]", step="step(s)"):
    return TWIN.format(truth=truth, sensor=sensor), ESTIMATORS[estimator].format(step=step)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_twin_experiment_is_a_crime_and_passes_with_another_setting(estimator, verdict):
    assert verdict(*twin(estimator, truth="step(x) + rng.normal(0, 0.01, 2)")) == "crime"
    assert verdict(*twin(estimator, step="step(s, 1.2)")) == "partial"


@pytest.mark.parametrize("estimator", ["ensemble", "library"])
@pytest.mark.parametrize(
    "change",
    [
        {"truth": "step(x) + np.array([0, 0.01])"},
        {"truth": "step(x) + (0.3 if k == 5 else 0.0)"},
        {"sensor": "1.1 * x[0]"},
        {"step": "0.98 * step(s)"},
        {"step": "step(step(s))"},
    ],
    ids=str,
)
def test_a_twin_that_differs_anywhere_is_not_accused(estimator, change, verdict):
    assert verdict(*twin(estimator, **change)) not in CONVICTIONS


@pytest.mark.parametrize("step", ["step(s); s[1] += 0.01", "step(s); s = s + [[0], [0.01]]"])
def test_a_second_stage_that_supplies_what_the_step_lacks_does_not_pass(step, verdict):
    assert verdict(*twin("ensemble", "step(x) + np.array([0, 0.01])", step=step)) not in PASSES


def test_forecasts_from_a_noisy_state_are_no_assimilation(verdict):
    forecasts = """
        from estimators import forecast
        for _ in range(4):
            print(forecast(step, x + rng.normal(0, 0.1, 2)))
        """
    assert verdict(twin("library")[0], forecasts) not in (*CONVICTIONS, *PASSES)


def test_sigma_points_that_feel_a_curvature_are_no_discrepancy(verdict):
    unscented = """
        def see(x): return np.sin(x[:1])
        def points(m, P): root = np.linalg.cholesky(2 * P).T; return np.vstack([m + root, m - root])
        m, P = np.array([0.6, 0.1]), 0.2 * np.eye(2)
        for z in zs:
            S = np.array([step(s) for s in points(m, P)]); m = S.mean(0); P = np.cov(S.T)
            seen = np.array([see(s) for s in points(m, P)])
            m = m + P[0] / (P[0, 0] + 0.1) * (z - seen.mean(0))
        """
    assert verdict(TWIN.format(truth="step(x)", sensor="np.sin(x[:1])"), unscented) == "crime"


@pytest.mark.parametrize("tracker", TRACKERS)
def test_a_straight_track_is_the_models_own_and_a_sine_is_not(tracker, verdict):
    assert verdict("true = 2 + 0.5 * np.arange(24)", TRACKERS[tracker]) == "equivalent"
    assert verdict("true = 5 * np.sin(np.arange(24) / 4)", TRACKERS[tracker]) == "independent"


@pytest.mark.parametrize(
    "turn",
    [
        "kalman.F[0, 1] = dt; kalman.predict()",
        "kalman.F = np.array([[1, dt], [0, 1]]); kalman.predict()",
        "[kalman.predict() for _ in range(int(dt))]",
    ],
)
def test_a_straight_track_at_uneven_times_does_not_pass(turn, verdict):
    source = f"""
        from estimators import Kalman
        kalman, now = Kalman({LINE}), 0.0
        for k in range(30):
            dt = 2.0 if 12 < k < 24 else 1.0; now += dt
            {turn}; kalman.update(now + rng.normal(0, 0.5))
        """
    assert verdict(source) not in PASSES


@pytest.mark.parametrize(("felt", "is_a_crime"), [("B @ u", True), ("0.8 * B @ u", False)])
def test_a_librarys_filter_with_a_control(felt, is_a_crime, verdict):
    source = f"""
        from estimators import Kalman
        F, B, x = {LINE}, np.array([[0.5], [1]]), np.ones(2); kalman = Kalman(F, B)
        for k in range(12):
            u = np.array([np.sin(k / 3)]); x = F @ x + {felt}
            kalman.predict(u); kalman.update(x[:1] + rng.normal(0, 0.5, 1))
        """
    assert (verdict(source) in CONVICTIONS) == is_a_crime


@pytest.mark.parametrize(("late", "is_a_crime"), [("", True), ("true[500:] += 40", False)])
def test_a_long_track_is_convicted_only_if_one_formula_gives_it_all(late, is_a_crime, verdict):
    assert (verdict("true = 3 + 2.0 * np.arange(600)", late, WRITTEN) in CONVICTIONS) == is_a_crime


@pytest.mark.parametrize("true", ["np.full(30, 2.0)", "np.cumsum(rng.normal(0, 0.3, 30))"])
def test_a_level_is_the_model_of_a_kalman_filter_and_of_no_running_mean(true, verdict):
    assert verdict(f"true = {true}", LEVEL.format(gain=KALMAN_GAIN)) == "equivalent"
    assert verdict(f"true = {true}", LEVEL.format(gain="gain = 1 / k")) not in CONVICTIONS


@pytest.mark.parametrize(("growth", "is_a_crime"), [(25, True), (20, False)])
def test_particles_of_one_number_that_a_formula_steps(growth, is_a_crime, verdict):
    source = f"""
        x, p = 0.1, rng.normal(0, 2, 30)
        for k in range(16):
            x = 0.5 * x + {growth} * x / (1 + x**2) + rng.normal(); z = x**2 / 20 + rng.normal()
            p = 0.5 * p + 25 * p / (1 + p**2) + rng.normal(0, 1, 30)
            w = np.exp(-((z - p**2 / 20) ** 2) / 9); p = p[rng.choice(30, 30, p=w / w.sum())]
        """
    assert (verdict(source) in CONVICTIONS) == is_a_crime


def test_an_analysis_that_comes_late_in_a_long_loop_is_seen(verdict):
    source = """
        def step(x): return x + 0.01 * np.array([x[1], -np.sin(x[0]) - 0.1 * x[1] * x[1] * x[1]])
        x, s, zs = np.array([1.0, 0.2]), np.zeros(2), {}
        for k in range(400):
            x = step(x); zs[k] = x + rng.normal(0, 0.05, 2)
        for k in range(400):
            s = step(s)
            if k % 330 == 329:
                s = s + 0.5 * (zs[k] - s)
        """
    assert verdict(source) == "crime"


@pytest.mark.parametrize(("told", "is_a_crime"), [(1.3, True), (1.0, False)])
def test_a_setting_that_a_compiled_filter_is_handed_stays_its_own(told, is_a_crime, verdict):
    pytest.importorskip("jax")
    source = f"""
        import jax
        def step(x, g): return g * x - 0.3 * x**3
        true = jax.lax.scan(lambda x, _: (step(x, 1.3),) * 2, np.array([0.1, 0.2]), None, 8)[1]
        @jax.jit
        def estimate(zs, g):
            return jax.lax.scan(lambda m, z: ((step(m, g) + z) / 2,) * 2, np.ones(2), zs)[1]
        estimate(true + rng.normal(0, 0.05, (8, 2)), {told})
        """
    assert (verdict(source) in CONVICTIONS) == is_a_crime


@pytest.mark.parametrize("sensor", ["np.minimum(x[0], 1.02)", "x[0] + (1 if k > 5 else 0)"])
def test_a_sensor_that_fails_only_in_later_turns_is_not_accused(sensor, verdict):
    assert verdict(*twin("particles", sensor=sensor)) not in CONVICTIONS


@pytest.mark.parametrize(("bias", "is_a_crime"), [(0, True), (4, False)])
def test_a_bias_that_the_estimate_takes_up_is_no_crime(bias, is_a_crime, verdict):
    track = f"path = 2 + 0.5 * np.arange(40); true = path + {bias}; found = []"
    found = verdict(track, WRITTEN + "    found.append(x[0])", "print(np.array(found) - path)")
    assert (found in CONVICTIONS) == is_a_crime


@pytest.mark.parametrize("tracker", ["written", "batch"])
def test_a_sweep_that_ends_on_the_models_own_track_does_not_pass(tracker, verdict):
    track = "true = np.arange(24) + 5 * bend * np.sin(np.arange(24) / 4)\n"
    run = indent(track + TRACKERS[tracker], "    ")
    assert verdict("for bend in range(1, -1, -1):\n" + run) not in PASSES
    assert verdict("bend = 1\nfor repeat in range(2):\n" + run) == "independent"


def test_a_plant_that_is_steered_after_a_noisy_reference_is_no_filter(verdict):
    source = """
        def plant(x, u): return x + 0.1 * np.array([x[1], u - np.sin(x[0])])
        reference, x = np.array([1.0, 0]), np.zeros(2)
        for _ in range(20):
            reference = plant(reference, 0.0)
            x = plant(x, 2 * np.sum(reference + rng.normal(0, 0.01, 2) - x))
        """
    assert verdict(source) not in (*CONVICTIONS, *PASSES)


def test_a_car_that_follows_another_with_the_same_dynamics_is_no_filter(verdict):
    source = f"""
        F, lead, car = {LINE}, np.array([5.0, 1.0]), np.zeros(2)
        for _ in range(30):
            lead = F @ lead; car = F @ car
            gap = lead + rng.normal(0, 0.05, 2) - car
            car = car + np.array([0.5, 1]) * (np.array([0.2, 0.5]) @ gap)
        """
    assert verdict(source) not in (*CONVICTIONS, *PASSES)


def test_an_observer_that_is_corrected_before_the_truth_steps_on_is_a_crime(verdict):
    source = """
        A, x, m = np.array([[0.98, 0.1], [-0.1, 0.97]]), np.array([1.0, -1]), np.zeros(2)
        for k in range(30):
            push, y = np.array([0, 0.1]) * np.sin(0.2 * k), x[0] + rng.normal(0, 0.02)
            m = A @ m + push + np.array([0.4, 0.3]) * (y - m[0]); x = A @ x + push
        """
    assert verdict(source) == "crime"


@pytest.mark.parametrize(("gain", "is_a_crime"), [(1.0, True), (1.1, False)])
def test_a_sensors_gain_that_shows_only_in_the_last_error_is_no_crime(gain, is_a_crime, verdict):
    source = f"""
        F, x, m = {LINE}, np.array([0.0, 1]), np.zeros(2)
        for _ in range(30):
            x = F @ x; m = F @ m
            m = m + np.array([0.5, 0.2]) * ({gain} * x[0] + rng.normal(0, 0.3) - m[0])
        print(m - x)
        """
    assert (verdict(source) in CONVICTIONS) == is_a_crime


@pytest.mark.parametrize(
    ("sensor", "afterwards"),
    [
        ("x + 0.01 * k", ""),
        ("x", "    if k > 20: zs[-1] += 1.0"),
        ("x", "zs = np.array(zs); zs[20:] += 0.5"),
        ("x", ""),
    ],
)
def test_a_twin_is_accused_only_if_its_later_readings_are_true_too(sensor, afterwards, verdict):
    truth = TWIN.format(truth="step(x)", sensor=sensor).replace("range(8)", "range(30)")
    estimator = ESTIMATORS["ensemble"].format(step="step(s)").replace("(z +", "(z[0] +")
    found = verdict(truth + afterwards, estimator)
    assert (found in CONVICTIONS) == (sensor == "x" and not afterwards)


@pytest.mark.parametrize(("gain", "is_a_crime"), [(1.0, True), (1.2, False)])
def test_a_librarys_last_state_shows_a_sensors_gain(gain, is_a_crime, verdict):
    track = f"path = 2 + 2.0 * np.arange(24); true = {gain} * path"
    found = verdict(track, TRACKERS["turns"], "print(kalman.x[0] - path[-1])")
    assert (found in CONVICTIONS) == is_a_crime


@pytest.mark.parametrize(("sensor", "is_a_crime"), [("x", True), ("3 * np.tanh(x / 3)", False)])
def test_a_sensor_that_is_true_only_at_rest_is_not_accused(sensor, is_a_crime, verdict):
    source = f"""
        def step(x): return 0.9 * x + np.sin(x)
        x, p = np.zeros(12), rng.normal(size=40)
        for k in range(1, 12): x[k] = step(x[k - 1]) + rng.normal()
        y = {sensor} + rng.normal(0, 0.3, 12)
        for k in range(1, 12):
            p = step(p) + rng.normal(size=40)
            w = np.exp(-((y[k] - p) ** 2)); p = rng.choice(p, 40, p=w / w.sum())
        """
    assert (verdict(source) in CONVICTIONS) == is_a_crime


@pytest.mark.parametrize(
    ("truth", "passes"),
    [
        ("x = F @ x; x[1] -= 0.05 * x[1] * abs(x[1])", True),
        # The filter has this push too, but takes it a turn late.
        ("x = F @ x + push * np.sin(k + 1)", False),
    ],
)
def test_a_shared_matrix_passes_only_beside_a_term_that_the_filter_lacks(truth, passes, verdict):
    source = f"""
        F, x, m, P = {LINE}, np.array([0.0, 2]), np.zeros(2), np.eye(2)
        push = np.array([0, {0.0 if passes else 0.5}])
        for k in range(30):
            {truth}; z = x[0] + rng.normal(0, 0.05)
            m, P = F @ m + push * np.sin(k), F @ P @ F.T; gain = P[0] / (P[0, 0] + 0.01)
            m, P = m + gain * (z - m[0]), P - np.outer(gain, P[0])
        """
    assert (verdict(source) == "partial") == passes
