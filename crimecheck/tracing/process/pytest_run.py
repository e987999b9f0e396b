"""Running the user's tests in this process, whatever their own settings ask for."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from crimecheck.tracing.process.session import Session

Method = TypeVar("Method", bound=Callable[..., Any])

# Options of pytest and its plugins, by their names in `config.option`, and what an audit needs.
_OVERRIDES: dict[str, Any] = {
    # Tests must run here, where they are traced.
    "numprocesses": 0,
    "dist": "no",
    "distload": False,
    "tx": [],
    "looponfail": False,
    "forked": False,
    # All of them must run, whatever became of the others.
    "maxfail": 0,
    "stepwise": False,
    "stepwise_skip": False,
    "stepwise_reset": False,
    "lf": False,
    "continue_on_collection_errors": True,
    # Nobody is there to debug, and tracing takes time that the suite's own limit does not allow.
    "usepdb": False,
    "trace": False,
    "timeout": 0,
    # They are being audited already.
    "crimecheck": False,
    "crimecheck_strict": False,
    "crimecheck_report": None,
}


def pytest_hook(**options: bool) -> Callable[[Method], Method]:
    """`pytest.hookimpl`, without importing pytest."""

    def mark(method: Method) -> Method:
        vars(method)["pytest_impl"] = options
        return method

    return mark


def run_pytest(session: Session, plugins: Sequence[object]) -> int:
    """Run the session's tests with these plugins, and return pytest's exit status."""
    sys.path.insert(0, str(Path.cwd()))  # as `python -m pytest` does
    os.environ.pop("PYTEST_ADDOPTS", None)  # it is meant for whoever started us
    try:
        pytest = importlib.import_module("pytest")
    except ImportError:
        session.refuse("That Python has no pytest.")
    options = ["-q", "-W", "ignore::pytest.PytestUnknownMarkWarning"]
    words = [*options, *session.files, *session.arguments]
    return int(pytest.main(words, [_AuditSettings(), *plugins]))


class _AuditSettings:
    """A plugin. It changes options once they are parsed: only then is it known which exist."""

    @pytest_hook(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any, parser: Any) -> Iterator[None]:
        options = early_config.known_args_namespace
        if hasattr(options, "cov_source"):
            options.cov_source = []  # pytest-cov would start now, and measure rewritten code
        else:
            _accept_coverage_options(parser)
        if not hasattr(options, "crimecheck"):
            _accept_our_options(parser)
        yield

    @pytest_hook(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Iterator[None]:
        for name in _OVERRIDES.keys() & vars(config.option).keys():
            setattr(config.option, name, _OVERRIDES[name])
        yield

    def pytest_configure(self, config: Any) -> None:
        config.addinivalue_line("markers", "allow_crime(reason): waive the audit")


def _accept_coverage_options(parser: Any) -> None:
    """The suite's settings may name them, though this Python has no pytest-cov."""
    with contextlib.suppress(ValueError):  # another plugin has taken the name
        parser.addoption("--cov", nargs="?")
        for name in ("report", "config", "fail-under", "context"):
            parser.addoption(f"--cov-{name}")
        for flag in ("--cov-branch", "--cov-append", "--no-cov", "--no-cov-on-fail"):
            parser.addoption(flag, action="store_true")


def _accept_our_options(parser: Any) -> None:
    """The suite's settings may name them, though this Python has no crimecheck."""
    with contextlib.suppress(ValueError):
        for flag in ("--crimecheck", "--crimecheck-strict"):
            parser.addoption(flag, action="store_true")
        for name in ("seed", "budget", "report"):
            parser.addoption(f"--crimecheck-{name}")
        for name in ("seed", "budget", "summary"):
            parser.addini(f"crimecheck_{name}", "")
