"""The verdicts of a whole session: in the terminal, and as a page."""

import base64
import pickle
from collections import Counter
from operator import itemgetter
from pathlib import Path

import pytest

from crimecheck.core.errors import CrimecheckError
from crimecheck.plugin.records import PytestRecord

_MOST_LISTED = 20  # past this, what needs no attention is only counted, unless -v is given
_WORD_WIDTH, _VERDICT_WIDTH = 12, 14  # one more than "(undecided)" and "no-validation"
_COLOURS = {"passed": "green", "failed": "red", "undecided": "yellow"}


class Summary:
    """A pytest plugin for the process that reports. `page` is where the HTML goes, if anywhere."""

    def __init__(self, seed: int, page: Path | None) -> None:
        self.seed, self.page = seed, page
        self.records: list[PytestRecord] = []
        self.failed_tests: set[str] = set()
        self.about_page = ""

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Gather the verdicts of one phase of one test, from this process or a worker."""
        self.records += getattr(report, "crimecheck_records", [])
        if report.failed:
            self.failed_tests.add(report.nodeid)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Write the page. If that fails, a run that had passed ends in a usage error."""
        self.records.sort(key=lambda record: record["test"])  # workers finish in any order
        if self.page is None or session.config.getoption("collectonly"):
            return
        from crimecheck.reporting.suite import write_suite_page

        # These pickles were made in this session, by this process or its own workers.
        packed = filter(None, (record["section"] for record in _distinct(self.records)))
        sections = [pickle.loads(base64.b64decode(section)) for section in packed]
        waivers = dict.fromkeys(
            (record["test"], record["waiver"]) for record in self.records if record["waiver"]
        )
        try:
            write_suite_page(self.page, self._tally(), list(waivers), sections)
            self.about_page = f"The report is in {self.page}"
        except CrimecheckError as error:
            self.about_page = str(error)
            session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        """List the verdicts, then their tally, then where the page is."""
        wanted = self.records and terminalreporter.config.getini("crimecheck_summary")
        if not wanted and not self.about_page:
            return
        terminalreporter.section("crimecheck")
        listed = self.records
        if terminalreporter.verbosity <= 0:
            listed = [record for record in listed if record["verdict"] != "no-validation"]
            if len(listed) > _MOST_LISTED:
                listed = [record for record in listed if self._needs_attention(record)]
        for record in _distinct(listed):
            word = self._word(record)
            colour = _COLOURS.get(word)
            terminalreporter.write(f"{word:<{_WORD_WIDTH}}", **({colour: True} if colour else {}))
            terminalreporter.write(f"{record['verdict']:<{_VERDICT_WIDTH}}{record['test']}\n")
            waiver = record["waiver"] and f"waived: {record['waiver']}"
            for line in filter(None, [record["detail"], waiver]):
                terminalreporter.write(f"{'':<{_WORD_WIDTH}}{line}\n")
        terminalreporter.write(self._tally() + "\n")
        if any(self._word(record).startswith("(") for record in listed):
            terminalreporter.write("An outcome in brackets did not fail its test.\n")
        if self.about_page:
            terminalreporter.write(self.about_page + "\n")

    def _word(self, record: PytestRecord) -> str:
        """The outcome that opens a record's line."""
        if record["verdict"] == "no-validation":
            return ""
        if record["status"] == "passed":
            return "waived" if record["waiver"] else "passed"
        # As under pytest.raises or xfail, or from --crimecheck, which only reports.
        return record["status"] if record["test"] in self.failed_tests else f"({record['status']})"

    def _needs_attention(self, record: PytestRecord) -> bool:
        """A waiver is always listed, so that it is not forgotten."""
        return bool(record["waiver"]) or record["status"] != "passed"

    def _tally(self) -> str:
        """The count of each verdict, and the seed that repeats the run."""
        if not self.records:
            return "No test gave a verdict. Use cc.assert_recovers in a test, or pass --crimecheck."
        verdicts = Counter(record["verdict"] for record in self.records)
        counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
        waived = sum(bool(record["waiver"]) for record in self.records)
        if waived:
            counts += f"; {waived} waived"
        return f"Verdicts: {counts}. Seed {self.seed}."


def _distinct(records: list[PytestRecord]) -> list[PytestRecord]:
    """The last of each test's like verdicts: under Hypothesis there are many."""
    kind = itemgetter("test", "name", "verdict", "status", "waiver")
    return list({kind(record): record for record in records}.values())
