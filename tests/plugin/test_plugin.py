"""Real pytest runs, in processes of their own."""

import re
import shutil
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "lifetime"
NO_LAST_COLLECTION = ("-p", "no:unraisableexception")  # which collects all garbage five times
QUIET = ("-p", "no:cacheprovider", "-p", "no:hypothesispytest", *NO_LAST_COLLECTION)
# Rewriting the assertions of Hypothesis itself takes seconds, wherever Python may keep no bytecode.
QUICK = ("--assert=plain", *NO_LAST_COLLECTION)


def properties(path):
    return {
        case.get("name"): {each.get("name"): each.get("value") for each in case.iter("property")}
        for case in ET.parse(path).iter("testcase")
    }


@pytest.fixture
def example(pytester):
    shutil.copytree(EXAMPLE, pytester.path, dirs_exist_ok=True)
    return pytester


def test_the_example_gives_the_same_verdicts_with_and_without_xdist(example):
    seen = []
    for more in [(), ("-n", "2")]:
        reports = ("--junitxml=out.xml", "--crimecheck-report=pages/out.html")
        result = example.runpytest_subprocess(*QUICK, "--hypothesis-seed=0", *reports, *more)
        result.assert_outcomes(passed=8)
        summary = re.search(r"= crimecheck =+\n(.*)The report", result.stdout.str(), re.DOTALL)[1]
        page = (example.path / "pages" / "out.html").read_text(encoding="utf-8")
        seen.append((summary, properties(example.path / "out.xml"), page))
    assert seen[0] == seen[1]
    summary, cases, page = seen[0]
    assert re.search(r"waived +crime .*test_the_fit_inverts_its_own_model", summary)
    assert re.search(r"\(failed\) +independent .*test_a_dirty_sample", summary)
    assert "a unit test of the fit itself" in summary
    assert "a unit test of the fit itself" in page
    routine = cases["test_the_lifetime_is_recovered[lifetime/impure]"]
    assert (routine["crimecheck.verdict"], routine["crimecheck.seed"]) == ("independent", "2024")
    assert abs(float(routine["crimecheck.bias.lifetime"])) < 0.02


def test_options_markers_and_failures_reach_the_summary(example):
    example.makepyfile(
        test_more="""
        import pytest, scenarios, solvers
        import crimecheck as cc

        crime = scenarios.impure().replace(generator=solvers.single_exponential)

        @pytest.mark.allow_crime(reason="<b>bold</b>")
        class TestWaived:
            def test_waived(self):
                cc.assert_no_crime(crime)

            def test_unaudited(self):
                pass

        def test_the_waiver_has_ended():
            cc.assert_no_crime(crime)

        @pytest.mark.allow_crime
        def test_no_reason():
            pass

        @pytest.mark.each_scenario("lifetime/imp*", knobs={"impurity": 0.004})
        def test_short_of_budget(scenario):
            assert scenario.origin.knobs == {"impurity": 0.004}
            cc.assert_recovers(scenario, rtol=0.01)
        """,
        test_typo="""
        import pytest

        @pytest.mark.each_scenario("lifetime/impur")
        def test_typo(scenario):
            pass
        """,
    )
    options = ["--crimecheck-seed=5", "-o", "crimecheck_budget=30", "--crimecheck-report=out.html"]
    files = ["test_more.py", "test_typo.py", "--continue-on-collection-errors"]
    result = example.runpytest_subprocess(*QUIET, "--strict-markers", *options, *files)
    result.assert_outcomes(passed=2, failed=2, errors=2)
    for line in [
        "*Did you mean 'lifetime/impure'*",
        "crimecheck: lifetime/impure: 30 solver calls leave about *",
        "*allow_crime needs its reason*",
        "waived *not audited *test_unaudited",
        "undecided *independent *test_short_of_budget*",
        "*30 solver calls, seed 5;*",
        "failed *crime *test_the_waiver_has_ended",
    ]:
        result.stdout.fnmatch_lines([line])
    page = (example.path / "out.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;bold" in page
    assert "<b>bold" not in page


def test_the_fixture_works_with_given_and_is_new_for_each_test(example):
    example.makepyfile(
        test_given="""
        import pytest, scenarios
        from hypothesis import given, settings
        import crimecheck as cc

        seen = []

        @pytest.mark.each_scenario("lifetime/impure")
        class TestTogether:
            @settings(max_examples=2, deadline=None)
            @given(noise=cc.strategies.noises(10.0))
            def test_noise(self, scenario, noise):
                seen.append(scenario)
                cc.assert_no_crime(scenario.replace(noise=noise))

            def test_new(self, scenario):
                assert seen and scenario not in seen
        """
    )
    example.runpytest_subprocess(*QUICK, "test_given.py").assert_outcomes(passed=2)


def test_coverage_figures_are_the_same_with_and_without_crimecheck(pytester):
    pytest.importorskip("pytest_cov")
    pytester.makepyfile(
        physics="""
        def level(x, height):
            if height > 1e6:
                return None
            for point in range(3):
                if point == 1:
                    break
            return height + 0 * x
        """,
        test_level="""
        import numpy as np, physics
        import crimecheck as cc

        def test_level():
            fields = {"truth": {"height": 1.0}, "x": np.arange(3.0), "noise": None}
            cc.audit(cc.Scenario(model=physics.level, solver=lambda x, y: y[:1], **fields))
            assert physics.level(1.0, 2.0) == 2.0
        """,
    )
    for option in [(), ("--crimecheck",)]:
        measure = ("--cov=.", "--cov-branch", "--cov-report=term-missing")
        result = pytester.runpytest_subprocess(*QUIET, *measure, *option)
        # Line 3 never runs, and the loop never runs to its end.
        result.stdout.fnmatch_lines(["physics.py * 3, 4->7", "test_level.py * 100%"])


def test_a_suite_that_does_not_use_it_sees_nothing_and_imports_nothing_heavy(pytester):
    pytester.makepyfile(
        """
        import sys

        def test_light():
            assert "crimecheck.plugin" in sys.modules
            assert not {"numpy", "scipy", "pandas", "matplotlib"} & set(sys.modules)
        """
    )
    result = pytester.runpytest_subprocess(*QUIET, "-q", "--junitxml=out.xml")
    result.assert_outcomes(passed=1)
    assert "crimecheck" not in result.stdout.str().replace(str(pytester.path), "")
    assert properties(pytester.path / "out.xml") == {"test_light": {}}


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--crimecheck-seed=-1", "*seed must be*"),
        ("--crimecheck-budget=weekly", "*budget must be quick, nightly*"),
        ("--crimecheck-report=test_mine.py", "*needs an HTML file's name*"),
    ],
)
def test_a_bad_option_is_refused_before_any_test(pytester, option, message):
    result = pytester.runpytest(*QUIET, option)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([message])
