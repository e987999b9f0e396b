import json
import shutil
import sys
from xml.etree import ElementTree as ET

import numpy as np
import pytest
import scipy
from typer.testing import CliRunner

import crimecheck as cc
from crimecheck.cli.app import app
from crimecheck.core.metrics import Metric
from crimecheck.core.outcomes import Outcomes
from crimecheck.core.registry import Recipe
from crimecheck.reporting import formats
from crimecheck.storage.history import pin
from crimecheck.studies.stored.compare_calls import call_all, change_in_time
from crimecheck.studies.stored.compare_scores import changes

HOSTILE = "<script>x</script> | `a` [b](c) @all\n# \x1b"


def flat(x, mean):
    return np.full(4, mean)


class Mean:
    def __init__(self, shift, narrow, fail):
        self.shift, self.narrow, self.fail = shift, narrow, fail

    def __call__(self, x, y):
        return self.fit_many(x, y[None])[0]

    def fit_many(self, x, ys):
        failures = dict.fromkeys(np.flatnonzero(ys[:, 0] - ys[:, 1] > self.fail).tolist(), "no")
        se = {"mean": np.array(0.05 * self.narrow)} if self.narrow else {}
        return cc.Estimates(value={"mean": ys.mean(axis=1) + self.shift}, se=se, failures=failures)


def study(shift=0.0, narrow=1.0, fail=9.0, honest=True):
    def tilted(x, mean):
        return mean + np.array([0.2, 0.2, -0.2, -0.2])

    return cc.Scenario(
        truth={"mean": 1.0},
        x=None,
        generator=tilted if honest else flat,
        noise=cc.noise.Gaussian(0.1),
        solver=Mean(shift, narrow, fail),
        model=flat,
    )


def run(count=1000, seed=0, store=None, name="mean", **knobs):
    return cc.run(Recipe(name, study, knobs=knobs), count, seed=seed, store=store)


def moved(comparison):
    return {
        (r.score, r.call)
        for r in comparison.table.query("call not in ['same', 'new']").itertuples()
    }


@pytest.mark.parametrize(
    ("old", "new", "calls"),
    [
        ({}, {"seed": 1}, set()),
        ({}, {"shift": 0.002}, set()),  # certain, but too small to matter
        ({}, {"shift": 0.02}, {("bias", "worse")}),
        ({"shift": 0.02}, {}, {("bias", "better")}),
        ({"shift": 0.02}, {"shift": -0.02}, set()),
        ({}, {"narrow": 0.79}, {("coverage", "worse"), ("width", "worse")}),
        ({"narrow": 0.79}, {}, {("coverage", "better")}),
        ({}, {"narrow": 3}, {("width", "worse")}),
        ({"narrow": 3}, {}, {("coverage", "better"), ("width", "better")}),
        ({}, {"narrow": 0}, {("coverage", "worse")}),
        ({}, {"fail": 0.27}, {("failed", "worse")}),
        ({}, {"honest": False}, {("verdict", "worse")}),
    ],
)
def test_each_change_gets_its_call(old, new, calls):
    assert moved(cc.compare(run(**old), run(**new))) == calls


def test_a_short_run_is_undecided_and_never_the_same():
    comparison = cc.compare(run(30), run(30, shift=1e-6))
    assert ("coverage", "undecided") in moved(comparison) and comparison.status == "undecided"


def simulated(rng, coverage, count=1000):
    error, half = rng.normal(size=(count, 1)), scipy.special.ndtri((1 + coverage) / 2)
    columns = {"truth": 0 * error, "estimate": error, "covered": 1.0 * (abs(error) < half)}
    return Outcomes(("a",), np.arange(count), columns | {"width": 0 * error + 1})


def test_false_alarms_are_rare_and_a_fall_in_coverage_is_caught():
    rng = np.random.default_rng(0)

    def calls(coverage):
        studies = [changes(simulated(rng, 0.95), simulated(rng, coverage)) for _ in range(100)]
        return [each for study in call_all(studies, [0.95] * 100) for each in study]

    assert not [each for _ in range(3) for each in calls(0.95) if each.call == "worse"]
    assert sum(each.call == "worse" for each in calls(0.88)) >= 92
    assert sum(each.call == "same" and each.score == "coverage" for each in calls(0.90)) <= 7


def test_a_baseline_shows_decay_that_no_single_step_does(tmp_path):
    store = tmp_path / "runs.db"
    run(store=store)
    assert cc.compare(store).status == "undecided"
    pin(store, "first")
    assert "not run since" in str(cc.compare(f"{store}@first"))
    for step in (1, 2, 3):
        run(store=store, shift=0.006 * step)
        assert cc.compare(store).ok
    assert moved(cc.compare(f"{store}@first", store)) == {("bias", "worse")}
    assert moved(cc.compare(f"{store}@4", f"{store}@1")) == {("bias", "better")}
    pin(f"{store}@1")
    assert cc.compare(store).status == "failed"


def test_a_scenario_added_after_the_pin_is_held_to_its_first_run(tmp_path):
    store = tmp_path / "runs.db"
    run(store=store)
    pin(store)
    run(store=store)
    for narrow in (1.0, 0.5):
        cc.run(Recipe("later", lambda narrow=narrow: study(narrow=narrow)), 300, store=store)
    assert ("coverage", "worse") in moved(cc.compare(store))


SUITE = """
import numpy as np, crimecheck as cc
def {0}(): return cc.Scenario(truth={{"a": 1.0}}, x=None, generator=lambda x, a: np.full(4, a),
    noise=cc.noise.Gaussian(0.1), solver=lambda x, y: {{"a": y.mean() {1}}})
"""


@pytest.mark.parametrize(
    ("second", "note"), [("", "vanished"), (SUITE.format("two", "+ None"), "Every fit failed")]
)
def test_a_scenario_that_vanishes_or_breaks_is_worse(tmp_path, monkeypatch, second, note):
    for night, text in (("old", SUITE.format("two", "")), ("new", second)):
        (tmp_path / night).mkdir()
        monkeypatch.chdir(tmp_path / night)
        (tmp_path / night / "suite.py").write_text(SUITE.format("one", "") + text)
        for store in (f"../{night}.db", "../both.db"):
            CliRunner().invoke(app, ["run", "suite.py", "-n", "100", "--store", store])
    for stores in (["../old.db", "../new.db"], ["../both.db"]):
        result = CliRunner().invoke(app, ["compare", *stores, "--json"])
        (worse,) = [row for row in json.loads(result.stdout)["scores"] if row["call"] != "same"]
        assert (result.exit_code, worse["scenario"]) == (1, "two") and note in worse["note"]
    assert CliRunner().invoke(app, ["compare", "../old.db", "../old.db"]).exit_code == 3


def test_names_stay_text_in_markdown_junit_and_the_report(tmp_path):
    from markdown_it import MarkdownIt

    store = tmp_path / "runs.db"
    run(store=store, name=HOSTILE)
    run(store=store, name=HOSTILE, narrow=0.5)
    files = ["--markdown", str(tmp_path / "c.md"), "--junit", str(tmp_path / "c.xml")]
    assert CliRunner().invoke(app, ["compare", str(store), *files]).exit_code == 1
    page = MarkdownIt().enable("table").render((tmp_path / "c.md").read_text())
    assert "<code>&lt;script&gt;x&lt;/script&gt; | `a` [b](c) @all" in page
    assert "<script" not in page and "<a " not in page and "<h1" not in page
    suite = ET.parse(tmp_path / "c.xml").find("testsuite")
    assert suite.get("failures") == "2" and suite[0].get("classname").startswith("<script>x")
    run(store=store, name=HOSTILE, narrow=0.5)  # a second night, which gives it a picture
    assert CliRunner().invoke(app, ["report", str(store)]).exit_code == 0
    report = (tmp_path / "runs.html").read_text()
    assert "&lt;script&gt;" in report and "<script" not in report and "data:image/png" in report


def test_undecided_is_not_a_pass_in_junit():
    text = formats.junit("t", formats.comparison_cases(cc.compare(run(30), run(30, shift=1e-6))))
    assert ET.fromstring(text).findall(".//skipped")


def test_a_report_is_never_written_over_a_store(tmp_path):
    store = tmp_path / "runs.db"
    run(10, store=store)
    assert CliRunner().invoke(app, ["compare", str(store), "--junit", str(store)]).exit_code == 2
    assert len(cc.read_runs(store).runs) == 1


@pytest.mark.parametrize(
    "again",
    [
        *({}, {"replicates": 400}, {"replicates": 100}, {"fresh": True}, {"allow_crime": "why"}),
        *({"seed": 1}, {"level": 0.9}, {"rebuild": True}),
    ],
)
@pytest.mark.parametrize("by_knob", [False, True])
def test_asking_again_for_a_run_does_not_hide_its_regression(tmp_path, again, by_knob):
    store = tmp_path / "runs.db"
    good, bad = (
        Recipe("mean", study, knobs={"shift": shift})
        if by_knob
        else Recipe("mean", lambda shift=shift: study(shift))
        for shift in (0.0, 0.1)
    )
    cc.run(good, 200, store=store)
    cc.run(bad, 200, store=store)
    cc.run(bad, **{"replicates": 200} | again, store=store)
    for comparison in (cc.compare(store), cc.compare(store, store)):
        assert ("bias", "worse") in moved(comparison)
        assert set(comparison.table["old_run"].dropna()) == {1}


def test_idle_edits_and_new_seeds_in_any_order_leave_a_regression_in_view(tmp_path):
    store = tmp_path / "runs.db"
    for shift, edit, seed in [(0, 0, 0), (0.1, 0, 0), (0.1, 1, 0), (0.1, 1, 1), (0.1, 2, 1)]:
        recipe = Recipe("mean", lambda shift=shift, edit=edit: study(shift))
        cc.run(recipe, 200, seed=seed, store=store)
        assert (("bias", "worse") in moved(cc.compare(store))) == bool(shift)


def test_an_unseen_change_on_a_new_seed_is_not_excused_by_a_poor_past(tmp_path, monkeypatch):
    store = tmp_path / "runs.db"
    cc.run(Recipe("mean", lambda: study(0.1)), 200, store=store)
    for seed, shift in enumerate([0.0, 0.1]):  # a library's setting, which no fingerprint holds
        monkeypatch.setattr(json, "shift", shift, raising=False)
        scenario = study().replace(solver=lambda x, y: [y.mean() + json.shift], model=flat)
        cc.run(Recipe("mean", lambda scenario=scenario: scenario), 200, seed=seed, store=store)
    assert ("bias", "worse") in moved(cc.compare(store))


@pytest.mark.parametrize(
    ("pinned", "more"),
    [(False, []), (True, []), (True, ["--solver", "own", "--solver", "suite.py::fit"])],
)
@pytest.mark.parametrize("mishap", ["def (", "import no_such_module", None])
def test_last_nights_runs_do_not_pass_for_a_night_that_never_ran(
    tmp_path, monkeypatch, mishap, pinned, more
):
    def night(text):
        for name in [name for name in sys.modules if name.startswith("suite_")]:
            del sys.modules[name]  # each night is a new process
        (tmp_path / "suite.py").write_text(suite + text)
        CliRunner().invoke(app, ["run", "suite.py", "-n", "20", "--store", "runs.db", *more])
        return cc.compare("runs.db").status

    suite = SUITE.format("one", "") + "def fit(x, y): return [y[0]]\n"
    monkeypatch.chdir(tmp_path)
    night("")
    if pinned:
        pin("runs.db")
    assert night("") == "passed"
    if mishap is None:  # killed before the run has left any row
        with monkeypatch.context() as patch:
            patch.setattr("crimecheck.runner.stored.fingerprint_of", lambda _: sys.exit(1))
            assert night("") == "undecided"
    else:
        assert night(mishap) == "undecided"
    assert night("") == "passed"


def test_a_copy_of_a_store_is_no_second_run_until_it_is_run(tmp_path):
    store, copy, apart = (tmp_path / f"{name}.db" for name in ("runs", "copy", "apart"))
    run(store=store)
    shutil.copy(store, copy)
    assert cc.compare(store, copy).status == cc.compare(store, store).status == "undecided"
    run(store=copy)
    run(store=apart)
    assert cc.compare(store, copy).ok and cc.compare(store, apart).ok


def test_a_run_named_twice_is_not_compared(tmp_path):
    store = tmp_path / "runs.db"
    once = run(store=store)
    for sides in ([once, once], [f"{store}@1", f"{store}@1"], [f"{store}@1"]):
        assert cc.compare(*sides).status == "undecided"
    run(store=store)
    unchanged = cc.compare(store)
    assert unchanged.ok and unchanged.table[["old_run", "p"]].isna().all(axis=None)


def whole(x, y):
    return {"mean": y.mean()}


def first_only(x, y):
    return {"mean": y[0]}


def test_one_solver_meets_another_only_when_both_runs_are_named(tmp_path):
    store, other = tmp_path / "runs.db", tmp_path / "other.db"
    scenarios = [study().replace(solver=solver, model=flat) for solver in (whole, first_only)]
    for scenario in scenarios:
        cc.run(scenario, 100, store=store)
    assert cc.compare(store).status == "undecided"
    assert cc.compare(f"{store}@1", f"{store}@2").status == "failed"
    cc.run(scenarios[1], 100, store=other)
    assert cc.compare(f"{store}@1", other).status == "undecided"
    assert len(pin(store)) == 2
    for scenario in scenarios:
        cc.run(scenario, 100, store=store)
    assert cc.compare(store).ok and cc.compare(store).table["scenario"].nunique() == 2


def test_nameless_solvers_that_take_turns_are_not_called_worse(tmp_path):
    for shift in (0.0, 0.1, 0.0, 0.1):
        cc.run(study(shift), 100, store=tmp_path / "runs.db")
    assert cc.compare(tmp_path / "runs.db").status == "undecided"


def test_a_scenario_that_chooses_another_solver_is_still_held_to_its_past(tmp_path):
    for solver in (whole, first_only):
        recipe = Recipe("mean", lambda solver=solver: study().replace(solver=solver, model=flat))
        cc.run(recipe, 100, store=tmp_path / "runs.db")
    assert ("rmse", "worse") in moved(cc.compare(tmp_path / "runs.db"))


def with_bars(bar, count=400):
    """A run whose standard error is `bar(u)`, for a u from 0 to 1 that is apart from the error."""

    def solver(x, y):
        u = scipy.special.ndtr((y[0] - y[1]) / 0.1 / np.sqrt(2))
        return cc.Estimate(value={"mean": y.mean()}, se={"mean": bar(u)})

    return cc.run(study().replace(solver=solver, model=flat), count)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (0.05, lambda u: np.inf),
        (0.05, lambda u: np.inf if u < 0.1 else 0.05),
        (0.05, lambda u: np.nan if u < 0.1 else 0.05),
        (0.05, lambda u: 1e6),
        (0.05, lambda u: 1e300),
        (0.05, lambda u: 10 ** (200 * u) * 1e3 if u < 0.06 else 0.05),
        (0.05, lambda u: 0.0),
        (0.02, lambda u: 1.0 if u < 0.9 else 0.02),  # it covers now, but says nothing
    ],
)
def test_intervals_that_became_useless_are_worse(old, new):
    assert cc.compare(with_bars(lambda u: old), with_bars(new)).status == "failed"


@pytest.mark.parametrize(("higher", "call"), [(False, "worse"), (True, "better")])
def test_a_metric_is_judged_in_its_own_direction(higher, call):
    metric = Metric(lambda estimate, truth: estimate["mean"], higher_is_better=higher)
    old, new = (cc.run(study(s).replace(metrics={"m": metric}), 200) for s in (-0.02, 0.02))
    assert ("metric", call) in moved(cc.compare(old, new))
    assert ("metric", "worse") in moved(cc.compare(old, cc.run(study(-0.02), 200)))


def test_a_much_slower_solver_is_worse_but_a_noisy_computer_is_not():
    rng = np.random.default_rng(0)

    def times(seconds, stalled=0.0):
        stalls = rng.exponential(20 * seconds, 100) * (rng.random(100) < stalled)
        return seconds * rng.lognormal(0, 0.3, 100) + stalls

    def calls(old, new, crowding=1.0):
        return [change.call for change in change_in_time(old, new, (1.0, crowding))]

    assert calls(times(0.01), times(0.05)) == ["worse"]
    assert calls(times(0.05), times(0.01)) == ["better"]
    assert not calls(times(0.01), times(0.05), crowding=5.0)
    assert not any(calls(times(0.01), times(0.015, stalled=0.5)) for _ in range(100))


def test_a_solver_that_stays_poor_gets_no_plain_same(tmp_path):
    store = tmp_path / "runs.db"
    for seed in (0, 1):
        run(4000, seed, store, narrow=0.385)  # 2Φ(0.385 × 1.96) − 1 = 55%
    comparison = cc.compare(store)
    assert comparison.ok and "still poor" in comparison.sentence and "covers 5" in str(comparison)
    assert "covers 5" in formats.comparison_markdown(comparison)
    CliRunner().invoke(app, ["report", str(store)])
    page = (tmp_path / "runs.html").read_text()
    assert "same, but poor" in page and "badge passed" not in page
    assert not cc.compare(run(), run(seed=1)).shortfalls


def test_the_history_page_names_no_folder(tmp_path):
    (tmp_path / "suite.py").write_text(SUITE.format("one", "") + "def fit(x, y): return 1 / 0")
    store, suite = str(tmp_path / "runs.db"), str(tmp_path / "suite.py")
    for more in ([], ["--solver", f"{suite}::fit"]):
        CliRunner().invoke(app, ["run", suite, "-n", "20", "--store", store, *more])
    CliRunner().invoke(app, ["report", store])
    CliRunner().invoke(app, ["compare", store, "--markdown", str(tmp_path / "pr.md")])
    for page in ("runs.html", "pr.md"):
        text = (tmp_path / page).read_text()
        assert "Every fit failed" in text and tmp_path.parent.name not in text
