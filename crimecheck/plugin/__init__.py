"""The pytest plugin. It loads in every suite, so it imports nothing heavy until it is used.

This file has the hooks. Around each test they give the assertions a `Context`: the seed, the budget
and the test's waiver. Verdicts come back through `records`, travel on the test's report (between
processes, under xdist), and end in `summary`, which prints them and writes the page. `selection`
serves the `each_scenario` marker, and `suite_audit` the option `--crimecheck`.
"""

import contextlib
import os
from collections.abc import Generator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from crimecheck.core.errors import CrimecheckError
from crimecheck.plugin.records import record_audit, take_records, waiver_of
from crimecheck.plugin.summary import Summary
from crimecheck.studies.assertions.context import Context, read_budget, using

if TYPE_CHECKING:
    from crimecheck.core.scenario import Scenario

_CONTEXT = pytest.StashKey[Context]()
_SEED_HELP = "Seed of the assertions: a whole number, or 'random'. Default: 0."
_BUDGET_HELP = "Solver calls for one assertion: 'quick' (default), 'nightly' or a number."


def pytest_addoption(parser: pytest.Parser) -> None:
    """Declare the options. The seed and the budget may stand in the ini file too."""
    group = parser.getgroup("crimecheck", "crimecheck: inverse crimes and honest recovery tests")
    group.addoption(
        "--crimecheck", action="store_true", help="Audit every test for the inverse crime."
    )
    group.addoption(
        "--crimecheck-strict",
        action="store_true",
        help="Audit every test, and fail those that commit the crime without a waiver.",
    )
    group.addoption("--crimecheck-seed", metavar="SEED", help=_SEED_HELP)
    group.addoption("--crimecheck-budget", metavar="BUDGET", help=_BUDGET_HELP)
    group.addoption("--crimecheck-report", metavar="PATH", help="Write the verdicts as HTML.")
    parser.addini("crimecheck_seed", _SEED_HELP, default="0")
    parser.addini("crimecheck_budget", _BUDGET_HELP, default="quick")
    parser.addini("crimecheck_summary", "List the verdicts in the terminal.", "bool", default=True)


def pytest_configure(config: pytest.Config) -> None:
    """Declare the markers and read the options, so that a bad one stops pytest before any test."""
    config.addinivalue_line(
        "markers", "allow_crime(reason): this test commits the inverse crime on purpose."
    )
    config.addinivalue_line(
        "markers",
        "each_scenario(*names, tags=(), knobs=None): run once for each registered scenario that "
        "matches, as the fixture `scenario`.",
    )
    worker = getattr(config, "workerinput", {})  # xdist's, which must share a random seed
    try:
        seed = worker.get("crimecheck_seed", _read_seed(_setting(config, "seed")))
        budget = read_budget(_setting(config, "budget"))
        config.stash[_CONTEXT] = Context(seed, budget, announce=partial(_announce, config))
        # Only the process that gathers the reports prints them.
        if not worker:
            config.pluginmanager.register(Summary(seed, _page_path(config)), "crimecheck-summary")
    except CrimecheckError as error:
        raise pytest.UsageError(f"crimecheck: {error}") from None
    if config.getoption("crimecheck") or config.getoption("crimecheck_strict"):
        from crimecheck.plugin.suite_audit import SuiteAudit

        config.pluginmanager.register(SuiteAudit(config), "crimecheck-suite-audit")


def _announce(config: pytest.Config, text: str) -> None:
    """Write to the terminal now, past the capture: a slow test should not hold its warning back."""
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    if terminal is None or not config.getini("crimecheck_summary"):
        return
    capture = config.pluginmanager.get_plugin("capturemanager")
    with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():
        terminal.write(f"\ncrimecheck: {text}\n", yellow=True, flush=True)


def _setting(config: pytest.Config, name: str) -> str:
    """The option if it was given, or else the ini setting."""
    given = config.getoption(f"crimecheck_{name}")
    return str(config.getini(f"crimecheck_{name}") if given is None else given).strip()


def _read_seed(text: str) -> int:
    """The seed as a number. A random one is printed in the summary, so a failure can be rerun."""
    if text == "random":
        return int.from_bytes(os.urandom(4))
    if not text.isdecimal():
        raise CrimecheckError(f"The seed must be a whole number or 'random'; got {text!r}.")
    return int(text)


def _page_path(config: pytest.Config) -> Path | None:
    """Checked before any test runs, so that a bad name costs nothing."""
    if (given := config.getoption("crimecheck_report")) is None:
        return None
    from crimecheck.core.outputs import require_replaceable

    path = config.invocation_params.dir / Path(given).expanduser()
    # Given no value, the option would swallow the test file that follows it.
    if path.is_dir() or path.suffix.lower() not in (".html", ".htm"):
        raise CrimecheckError(
            f"The report needs an HTML file's name: --crimecheck-report=out.html; got {given!r}."
        )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CrimecheckError(f"Cannot make the report's folder: {error}.") from None
    require_replaceable(path)
    return path


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """Hand the seed to one of xdist's workers."""
    node.workerinput["crimecheck_seed"] = node.config.stash[_CONTEXT].seed


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Make one test for each scenario that an `each_scenario` marker selects."""
    if (marker := metafunc.definition.get_closest_marker("each_scenario")) is None:
        return
    from crimecheck.plugin.selection import selected

    try:
        if "scenario" not in metafunc.fixturenames:
            raise CrimecheckError("The test needs an argument named `scenario`.")
        recipes = selected(marker, metafunc.config.rootpath)
    except CrimecheckError as error:
        problem = f"{metafunc.definition.nodeid}: each_scenario: {error}"
    else:
        names = [recipe.name for recipe in recipes]
        metafunc.parametrize("scenario", recipes, ids=names, indirect=True, scope="function")
        return
    # Outside the handler, so that pytest shows the message and no chain of exceptions.
    pytest.fail(problem, pytrace=False)


# Hypothesis refuses a fixture that is declared with function scope, lest one example change it for
# the next. A Scenario is frozen. The `scope` given to `parametrize` still builds one for each test.
@pytest.fixture(scope="class")
def scenario(request: pytest.FixtureRequest) -> "Scenario":
    """Each registered scenario that the test's `each_scenario` marker selects."""
    from crimecheck.core.registry import as_scenario

    if not hasattr(request, "param"):
        pytest.fail(
            "The fixture `scenario` needs a marker, such as "
            '@pytest.mark.each_scenario("family/*"), or a fixture of your own by that name.',
            pytrace=False,
        )
    return as_scenario(request.param)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    """Run a test, with its fixtures, in a context of its own."""
    context = item.config.stash[_CONTEXT]
    with using(context._replace(waiver=waiver_of(item), listen=partial(record_audit, item))):
        return (yield)


def pytest_runtest_setup(item: pytest.Item) -> None:
    """Fail a test whose waiver gives no reason."""
    if item.get_closest_marker("allow_crime") and not waiver_of(item):
        pytest.fail(
            'allow_crime needs its reason: @pytest.mark.allow_crime("tests the optimiser").',
            pytrace=False,
        )


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Put the verdicts on the report, which is all that xdist sends back."""
    report = yield
    if records := take_records(item, last=call.when == "teardown"):
        report.user_properties = list(item.user_properties)
        vars(report)["crimecheck_records"] = records
    return report
