"""Running the user's tests in this process, whatever their own settings ask for."""

from __future__ import annotations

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
    # Marks and settings may belong to plugins that this Python lacks.
    "strict": False,
    "strict_markers": False,
    "strict_config": False,
    # They are being audited already.
    "crimecheck": False,
    "crimecheck_strict": False,
    "crimecheck_report": None,
}
_LENIENT = ("required_plugins=", "strict=false", "strict_markers=false", "strict_config=false")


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
    options = ["-q", *(f"--override-ini={setting}" for setting in _LENIENT)]
    options += [f"-Wignore::pytest.Pytest{kind}Warning" for kind in ("UnknownMark", "Config")]
    words = [*options, *session.files, *session.arguments]
    return int(pytest.main(words, [_AuditSettings(session), *plugins]))


class _AuditSettings:
    """A plugin. It changes options once they are parsed: only then is it known which exist."""

    def __init__(self, session: Session) -> None:
        self.names_a_test = any("::" in file for file in session.files)

    @pytest_hook(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: Any, parser: Any, args: list[str]
    ) -> Iterator[None]:
        options = early_config.known_args_namespace
        if hasattr(options, "cov_source"):
            options.cov_source = []  # pytest-cov would start now, and measure rewritten code
        yield  # the suite's conftest.py may add options of its own
        settings = list(early_config.getini("addopts"))
        if args[: len(settings)] == settings:
            args[: len(settings)] = self._usable(settings, parser)

    def _usable(self, settings: list[str], parser: Any) -> list[str]:
        """The suite's `addopts`, less those of plugins that this Python lacks.

        Its folders go too, and its choice of tests where one is named: the audit has a target.
        """
        groups: list[list[str]] = []  # an option with the words after it
        for word in settings:
            groups += [[]] * (word.startswith("-") or not groups)
            groups[-1].append(word)
        kept = []
        for words in groups:
            known, unknown = parser.parse_known_and_unknown_args(words)
            chooses = self.names_a_test and (known.markexpr or known.keyword)
            if not (unknown or chooses):
                kept += words[: len(words) - len(known.file_or_dir)]
        return kept

    @pytest_hook(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Iterator[None]:
        for name in _OVERRIDES.keys() & vars(config.option).keys():
            setattr(config.option, name, _OVERRIDES[name])
        yield

    def pytest_configure(self, config: Any) -> None:
        config.addinivalue_line("markers", "allow_crime(reason): waive the audit")
