"""A value that was only computed from the truth is no leak. It must carry something of it."""

import pytest

STUDY = """\
A, truth = np.exp(-10 * abs(t[:, None] - t)), np.sin(t) ** 2
y = 3 * np.tanh(A @ truth / 3) + rng.normal(0, 0.01, 50)
{}
print(np.linalg.norm(x - truth))
"""
DESCENT = "\nfor _ in range(30): x += 0.05 * A.T @ (y - A @ x)"
SWEEP = """\
def solve(weight): return np.linalg.solve(A.T @ A + weight * np.eye(50), A.T @ y)
rows = [dict(w=w, left=np.linalg.norm(A @ solve(w) - y), off=np.linalg.norm(solve(w) - truth))
        for w in (0.01, 0.1, 1.0)]
x = solve(min(rows, key=lambda row: abs(row["{}"] - 0.07))["w"])"""
TABLE = "import pandas as pd\nx = pd.DataFrame(dict(true=truth, guess=0.5)).{}.to_numpy().copy()"


@pytest.mark.parametrize(
    ("innocent", "leaking"),
    [
        ("x = 0 * truth" + DESCENT, "x = 0.9 * truth" + DESCENT),
        ("x = np.full_like(truth, 0.5)" + DESCENT, "x = 1.0 * (truth > 0.5)" + DESCENT),
        ("x = truth.copy(); x[:] = 0" + DESCENT, "x = truth.copy(); x[:9] = 0" + DESCENT),
        (TABLE.format("guess") + DESCENT, TABLE.format("true") + DESCENT),
        (SWEEP.format("left"), SWEEP.format("off")),
    ],
)
def test_only_what_changes_with_the_truth_leaks(innocent, leaking, audit):
    found = [any(one.leaked for one in audit(STUDY.format(code))) for code in (innocent, leaking)]
    assert found == [False, True]
