"""Arguments and options of the commands that use a store."""

from pathlib import Path
from typing import Annotated

import typer

from crimecheck.cli.options import output
from crimecheck.core.errors import CrimecheckError
from crimecheck.core.settings import setting

StoreFile = Annotated[
    str | None,
    typer.Argument(
        metavar="STORE", help="runs.db, runs.db@12 or runs.db@baseline. By default the setting."
    ),
]
Junit = Annotated[
    Path | None,
    typer.Option("--junit", dir_okay=False, callback=output, help="Write JUnit XML."),
]
Markdown = Annotated[
    Path | None,
    typer.Option(
        "--markdown",
        dir_okay=False,
        callback=output,
        help="Write Markdown for a pull request.",
    ),
]


def required_store(given: str | None) -> str:
    """The store that the command line names, or else the one in the settings."""
    if (store := setting("store", given)) is None:
        raise CrimecheckError('Name a store, or set store = "runs.db" under [tool.crimecheck].')
    return str(store)
