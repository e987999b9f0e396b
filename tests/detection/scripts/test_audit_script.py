import json
import textwrap
from pathlib import Path

import pytest

from crimecheck.core.errors import CrimecheckError
from crimecheck.detection.scripts.audit import audit_script

CRIME = """import numpy as np
A, truth = np.tri(9), np.sin(np.arange(9.0))
assert np.allclose(np.linalg.solve(A, A @ truth), truth)
"""
HONEST = """import numpy as np
t = np.linspace(0, 1, 30)
y = np.sin(0.5 * t) + np.random.default_rng(0).normal(0, 1e-4, 30)
assert abs(np.polyfit(t, y, 1)[0] - 0.5) < 0.05
"""
CASES = f"""import unittest
class Cases(unittest.TestCase):
    def test_honest(self):
{textwrap.indent(HONEST, " " * 8)}
    def test_crash(self):
        open("missing.csv")
    def test_failure(self):
        self.assertEqual(1, 2)
    def test_subtest(self):
        with self.subTest():
            [][0]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def verdicts(found):
    return {audit.evidence.name.split("::")[-1]: audit.verdict for audit in found.validations}


def test_the_result_has_the_common_interface_and_a_pattern_finds_its_files():
    Path("a.py").write_text(CRIME)
    found = audit_script(Path("*.py"))
    assert (found.verdict, found.ok, found.status) == ("crime", False, "failed")
    assert "shared-operator" in [finding.rule for finding in found.findings]
    assert found.to_frame()[["verdict", "inverted"]].to_numpy().tolist() == [["crime", "a.py:3"]]
    assert list(json.loads(json.dumps(found.to_dict()))) == [
        *("verdict", "ok", "findings", "validations")
    ]
    assert found.sentence in repr(found)


@pytest.mark.parametrize(
    ("path", "options", "cause"),
    [
        ("ring/exact", {}, "use cc.audit"),
        (len, {}, "use cc.audit"),
        ([], {}, "takes the paths"),
        ("a.py", {"arguments": "-n 3"}, "a list of words"),
        ("a.py", {"timeout": 0}, "timeout"),
    ],
)
def test_bad_arguments_are_refused(path, options, cause):
    Path("a.py").write_text("")
    with pytest.raises(CrimecheckError, match=cause):
        audit_script(path, **options)


def test_windows_and_prompts_stop_nothing():
    Path("a.py").write_text(
        "import matplotlib\nmatplotlib.use('TkAgg')\nimport matplotlib.pyplot as plt\n"
        "plt.switch_backend('QtAgg')\nplt.figure()\nplt.pause(99)\nplt.waitforbuttonpress()\n"
        "plt.show()\ninput('Press Enter')\nbreakpoint()\n"
    )
    assert audit_script("a.py", timeout=60).verdict == "no-validation"


def test_a_suites_own_options_and_its_broken_parts_hide_no_test():
    Path("pytest.ini").write_text("[pytest]\naddopts = -x --ff --pdb --crimecheck-strict\n")
    Path("test_a.py").write_text("import not_installed\n")
    Path("test_b.py").write_text(CASES)
    found = audit_script(".")
    assert verdicts(found) == {
        "test_a.py": "unknown",
        "test_honest": "independent",
        **dict.fromkeys(("test_crash", "test_failure", "test_subtest"), "unknown"),
    }
    assert not found.ok
    for cause in ("not_installed", "FileNotFoundError", "1 != 2", "IndexError"):
        assert cause in str(found)


def test_a_crash_that_unittest_swallows_keeps_a_script_from_passing():
    Path("a.py").write_text(CASES + "unittest.main(exit=False)\n")
    found = audit_script("a.py")
    assert (found.verdict, found.ok) == ("unknown", False)
    assert "FileNotFoundError" in str(found)


def test_a_suite_with_threads_is_audited_without_a_fork():
    Path("test_a.py").write_text(
        "import os, threading\nthreading.Thread(target=threading.Event().wait).start()\n"
        "os.fork = os.abort\n"
        f"def test_crime():\n{textwrap.indent(CRIME, '    ')}"
        f"def test_honest():\n{textwrap.indent(HONEST, '    ')}"
    )
    assert verdicts(audit_script("test_a.py"))["test_crime"] == "crime"


def test_a_suite_may_ask_for_coverage_that_is_not_installed(tmp_path):
    settings = "[pytest]\naddopts = -p no:pytest_cov --cov=. --cov-report html\n"
    (tmp_path / "pytest.ini").write_text(settings)
    (tmp_path / "test_solve.py").write_text(
        "import numpy as np\n"
        "def test_solve():\n"
        "    A, x = np.tri(9), np.sin(np.arange(9.0))\n"
        "    assert np.allclose(np.linalg.solve(A, A @ x), x)\n"
    )
    assert audit_script(tmp_path / "test_solve.py").verdict == "crime"


def test_settings_for_plugins_that_are_missing_stop_no_audit():
    Path("pytest.ini").write_text(
        "[pytest]\nrequired_plugins = pytest-absent\nabsent_limit = 3\nfilterwarnings = error\n"
        "addopts = --absent 4 -j auto --other=1 --strict-markers --strict-config --size 9 "
        "-m 'not absent' elsewhere\n"
    )
    Path("conftest.py").write_text("def pytest_addoption(parser): parser.addoption('--size')")
    Path("test_a.py").write_text(
        "import numpy as np, pytest\n@pytest.mark.absent\ndef test_it(request):\n"
        "    n = int(request.config.getoption('--size'))\n"
        "    A, x = np.tri(n), np.sin(np.arange(9.0))\n"
        "    assert np.allclose(np.linalg.solve(A, A @ x), x)\n"
    )
    assert audit_script("test_a.py::test_it").verdict == "crime"
    with pytest.raises(CrimecheckError, match="--typed"):  # a slip of the user's own is shown
        audit_script("test_a.py::test_it", arguments=["--typed"])


@pytest.mark.parametrize(("name", "verdict"), [("fit_tests", "crime"), ("checks", "unknown")])
def test_a_test_inside_a_large_package_is_traced_or_left_unknown(name, verdict):
    Path("large").mkdir()
    Path("large/__init__.py").write_text("# a library\n" * 20_000)
    Path(f"large/{name}.py").write_text(
        "import numpy as np\n"
        "def test_solve():\n"
        "    A, x = np.tri(20), np.sin(np.arange(20.0))\n"
        "    assert np.allclose(np.linalg.solve(A, A @ x), x)\n"
    )
    assert audit_script(f"large/{name}.py::test_solve").verdict == verdict


@pytest.mark.parametrize(
    ("fitted", "data", "verdict"),
    [
        ("y / y[0]", "1.03 * curve", "equivalent"),
        ("y - y[-1]", "curve + 0.06", "unknown"),
        ("y", "curve + 0.06", "independent"),
    ],
)
def test_what_a_library_does_to_the_data_before_its_fit_is_no_discrepancy(fitted, data, verdict):
    Path("large").mkdir()
    Path("large/__init__.py").write_text(
        "import numpy as np\nfrom scipy.optimize import curve_fit\n"
        "def decay(t, k): return np.exp(-k * t)\n"
        f"def rate(t, y): return curve_fit(decay, t, {fitted}, [1.0])[0][0]\n"
        + "# a library\n"
        * 20_000
    )
    Path("a.py").write_text(
        "import numpy as np, large\nt, k = np.linspace(0, 4, 40), 3.0\ncurve = np.exp(-k * t)\n"
        f"y = {data} + np.random.default_rng(1).normal(0, 0.001, 40)\n"
        "print(large.rate(t, y) - k)\n"
    )
    assert audit_script("a.py").verdict == verdict


def test_an_object_that_solves_when_it_is_read_is_no_proof_of_no_validation():
    Path("large").mkdir()
    Path("large/__init__.py").write_text(
        "import numpy as np\n"
        "class Sweep:\n"
        "    def __init__(self, values): self.values = values\n"
        "def simulate(): return Sweep(2.5 * np.arange(9.0))\n"
        "class Calibration:\n"
        "    def __init__(self, sweep): self.sweep = sweep\n"
        "    gain = property(lambda self: Sweep(self.sweep.values[1]))\n" + "# a library\n" * 20_000
    )
    Path("a.py").write_text("import large\nprint(large.Calibration(large.simulate()).gain)\n")
    assert audit_script("a.py", experiments=False).verdict == "unknown"


def test_a_named_test_whose_file_cannot_be_imported_is_refused_with_that_cause():
    Path("test_a.py").write_text("import no_such_library\ndef test_a(): pass\n")
    with pytest.raises(CrimecheckError, match="No module named 'no_such_library'"):
        audit_script("test_a.py::test_a")
