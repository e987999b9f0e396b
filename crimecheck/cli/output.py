"""What commands print, and their exit statuses."""

import contextlib
import json
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import typer

from crimecheck.core.display import as_text, jsonable
from crimecheck.core.errors import CrimecheckError
from crimecheck.core.result import Result
from crimecheck.core.status import Status

# 2 is also what the parser gives for bad usage. Undecided has a number of its own, so that a CI job
# can tell it from both a pass and a failure.
EXIT_STATUS = {"passed": 0, "failed": 1, "bad-input": 2, "undecided": 3}


@dataclass(frozen=True)
class Reply:
    """What a command returns: `blocks` for people, `document` for `--json`, and a status."""

    blocks: Iterable[Any]
    document: Any
    status: Status | Literal["bad-input"] = "passed"


def reply(
    result: Result,
    report: Path | list[Path] | None = None,
    status: Status | Literal["bad-input"] = "passed",
) -> Reply:
    """The reply of a command that has one result. With `report`, those files are written too."""
    if report:
        from crimecheck.reporting.results import report as write_report

        write_report(report, result)
    return Reply(result.describe(), result, status)


def show_reply(reply: Reply, as_json: bool, written: Iterable[Path]) -> None:
    """Print the reply, and name the files that the command was asked to write."""
    if as_json:
        typer.echo(json.dumps(jsonable(reply.document), indent=2, allow_nan=False))
        return
    for block in [*reply.blocks, *(f"Wrote {path}" for path in written if path.is_file())]:
        typer.echo(_harmless(as_text(block)) + "\n")


def show_error(error: CrimecheckError, as_json: bool) -> None:
    """Print the error for people, and with `--json` as the one document too."""
    typer.echo(f"Error: {_harmless(str(error))}", err=True)
    if as_json:
        typer.echo(json.dumps({"error": str(error)}))


def _harmless(text: str) -> str:
    """Escape control characters, so that users' text cannot steer the terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


@contextlib.contextmanager
def own_warnings_in_plain_words() -> Iterator[None]:
    """At the command line, the file and line from which crimecheck was called are its own."""
    usual = warnings.formatwarning

    def worded(message: Any, category: type[Warning], *place: Any) -> str:
        if category.__module__.startswith("crimecheck."):
            return f"{_harmless(as_text(f'Warning: {message}'))}\n\n"
        return usual(message, category, *place)

    warnings.formatwarning = worded  # type: ignore[assignment]
    try:
        yield
    finally:
        warnings.formatwarning = usual


@contextlib.contextmanager
def output_to_stderr() -> Iterator[None]:
    """Keep what users' code prints, compiled code and workers too, out of the JSON."""
    sys.stdout.flush()
    # Compiled code and child processes write to the descriptor, and never see `sys.stdout`.
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
