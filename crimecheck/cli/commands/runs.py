"""`crimecheck runs`: what a store holds."""

from pathlib import Path
from typing import Annotated

import typer

from crimecheck.cli.options import AsJson
from crimecheck.cli.output import Reply
from crimecheck.cli.store_options import StoreFile, required_store

Csv = Annotated[
    Path | None,
    typer.Option(
        "--csv",
        metavar="FOLDER",
        file_okay=False,
        help="Write the runs, scores, replicates and failures there.",
    ),
]


def command(store: StoreFile = None, csv: Csv = None, as_json: AsJson = False) -> Reply:
    """List a store's runs, or write them as CSV."""
    from crimecheck.storage.reading import read_runs

    stored = read_runs(required_store(store))
    written = [f"Wrote {', '.join(map(str, stored.to_csv(csv)))}"] if csv is not None else []
    return Reply([*stored.describe(), *written], stored)
