import pytest

from crimecheck.detection.evidence import Evidence, Mismatch
from crimecheck.detection.judge import judge
from crimecheck.detection.lab.experiments import convict, convict_by_model
from crimecheck.detection.lab.laboratory import Laboratory
from crimecheck.detection.lab.stage import second_stage
from crimecheck.detection.lab.workbench import ProcessorBudget, Workbench
from crimecheck.detection.scripts.launch import ScriptJob

NOISE = "0.01 * rng.normal(size=n)"
CRIMES = {
    "swap": f"p0 = np.array([2, 1.3])\ny = decay(t, *p0) + {NOISE}\np = fit(decay, t, y)",
    "matrix": "y = A @ image\nx = np.linalg.solve(A.T @ A + 1e-3 * np.eye(n), A.T @ y)",
    "meets": f"y = 2.2 * np.exp(-1.3 * t) + {NOISE}\np = fit(decay, t, y)",
}
LOOP = "x = np.zeros(n)\nfor _ in range(40):\n    x = x + {}.T @ (y - {} @ x)\n"
# Each has the solver's model, the truth and something like the data, and would pass a looser test.
NEAR_MISSES = {
    "physics added after the noise": f"y = A @ image + {NOISE}\ny = y + 0.05 * np.sin(30 * s)\n"
    + LOOP.format("A", "A"),
    "the true operator only reports progress": f"y, B = A @ image + {NOISE}, blur(0.06)\n"
    + LOOP.format("B", "B")
    + "    progress = np.linalg.norm(A @ x - y)",
    "the true operator is only the backprojector": "y, B = A @ image, blur(0.06)\n"
    + LOOP.format("A", "B"),
    "a randomly perturbed operator": "y = (A + 0.002 * rng.normal(size=A.shape)) @ image\n"
    + LOOP.format("A", "A"),
    "a gain that the amplitude absorbs": f"y = 1.05 * decay(t, 2.0, 1.3) + {NOISE}\n"
    "p = fit(decay, t, y)",
    "two models that end in one instrument": "def instrument(curve): return A @ curve\n"
    f"y = instrument(decay(t, 2.0, 1.3) + 0.1 * np.exp(-0.2 * t)) + {NOISE}\n"
    "p = fit(lambda t, a, k: instrument(decay(t, a, k)), t, y)",
    "two operators that end in one": f"y = A @ (blur(0.04) @ image) + {NOISE}\n"
    "B, x = blur(0.03), np.zeros(n)\nfor _ in range(60):\n    u = B @ x\n    r = y - A @ u\n"
    "    x = x + B.T @ (A.T @ r)",
    "a setting that the solver ties": "def model(a, k, floor): return decay(t, a, k) + floor\n"
    f"y = model(2.0, 1.3, 0.3) + {NOISE}\n"
    "p = fit(lambda t, a, k: model(a, k, a / 20) - y, t, 0 * t)",
    "unknowns on a coarser grid": f"def f(x): return A @ x\ny = f(image) + {NOISE}\n"
    "P, c = np.repeat(np.eye(20), 2, 0), np.zeros(20)\n"
    "def step(c): return P.T @ A.T @ (y - f(P @ c))\nfor _ in range(40): c = c + 0.4 * step(c)",
    "a bootstrap": "y = 2 * np.exp(-t) + 0.03 * np.cos(np.arange(n) ** 2)\n"
    f"best = fit(decay, t, y)\nagain = fit(decay, t, decay(t, *best) + {NOISE})",
    "a smoother that fits anything": f"y = image + {NOISE}\nx = np.zeros(n)\n"
    "for _ in range(60):\n    x = x + 0.5 * (y - x)",
    "a simulation that comes full circle": "R = np.roll(np.eye(n), 4, 0)\nu = v = R @ image\n"
    "for _ in range(9):\n    v = R @ v\n    change = np.abs(v - u).max()",
}


def experiment_on(path, layers=True, convict=convict):
    with Laboratory(ScriptJob((path,), layers=layers)) as lab:
        workbench = Workbench(lab, ProcessorBudget(60))
        assert workbench.clean.log["ending"] is None
        return convict(workbench, path)


@pytest.mark.parametrize(
    ("kind", "verdict", "line"),
    [("swap", "crime", 22), ("matrix", "crime", 21), ("meets", "equivalent", 21)],
)
def test_each_experiment_convicts_its_crime_at_the_right_line(script, kind, verdict, line):
    on_a_copy = kind == "swap"
    evidence = experiment_on(script(CRIMES[kind]), not on_a_copy, convict_by_model)
    assert (evidence.rule, judge(evidence).verdict) == (kind, verdict)
    assert evidence.sites["made"] == f"study.py:{line}"


@pytest.mark.parametrize("case", NEAR_MISSES)
def test_no_near_miss_is_accused(script, case):
    assert experiment_on(script(NEAR_MISSES[case])) is None


def staged(path, rules, timeout=600.0, **report):
    job, reports = ScriptJob((path,), timeout=timeout), {"": {"seconds": 10.0, **report}}
    (audit,) = second_stage(job, reports, {"": [judge(rules)]}, {}, True)[""]
    return audit


def test_no_experiment_is_made_where_tracing_saw_a_bootstrap(script):
    undecided = Evidence("study.py", doubts=["It may be a bootstrap."])
    assert staged(script(CRIMES["matrix"]), undecided).verdict == "crime"
    assert staged(script(CRIMES["matrix"]), undecided, ambiguous=True).verdict == "unknown"


def test_a_conviction_of_what_the_rules_passed_is_unknown_with_both(script):
    passed = Evidence("study.py", mismatch=Mismatch(0.02, 5.0), separate=True)
    audit = staged(script(CRIMES["matrix"]), passed)
    assert audit.verdict == "unknown"
    assert "`independent`" in audit.evidence.notes[0] and "`crime`" in audit.evidence.notes[1]


def test_a_spent_budget_is_said_and_clears_nothing(script):
    audit = staged(script(CRIMES["matrix"]), Evidence("study.py"), timeout=10.02)
    assert audit.verdict == "unknown"
    assert "ran out of their 0.02 s" in audit.evidence.notes[0]


SIMULATION = """\
def simulate(x0):
    x = np.full(300, x0)
    for i in range(1, 300):
        x[i] = x[i - 1] - 0.01 * x[i - 1] ** 2
    return x
def misfit(x0): return simulate(x0)[::30] - y
y = simulate(2.0)[::30] * {gain}
found = 3.0
for _ in range(6):
    left = misfit(found)
    slope = (misfit(found + 1e-6) - left) / 1e-6
    found = found - slope @ left / (slope @ slope)
"""


@pytest.mark.parametrize(("gain", "rule"), [("1", "swap"), ("1.02", None)])
def test_one_typed_number_through_a_hot_loop_with_no_noise(script, gain, rule):
    with Laboratory(ScriptJob((script(SIMULATION.format(gain=gain)),))) as lab:
        workbench = Workbench(lab, ProcessorBudget(60), draws=False)
        evidence = convict_by_model(workbench, "study.py")
    assert (evidence and evidence.rule) == rule
    assert workbench.swapped.all[-1].clock < 10_000  # of 20 runs of 300 turns, with 10 values each
    assert rule or lab.runs < 5


def test_the_first_run_cuts_the_budget_to_some_plain_runs():
    quick, slow = ProcessorBudget(40, spent=12), ProcessorBudget(40, spent=12)
    quick.calibrate(plain=3)
    slow.calibrate(plain=9)
    assert (quick.left, slow.left) == (8 * 3 - 12, 40)
