"""`crimecheck export`: data for a solver in another language.

It is the first half of an exchange. `crimecheck import` scores what comes back.
"""

from pathlib import Path
from typing import Annotated

import typer

from crimecheck.cli import options
from crimecheck.cli.output import Reply


def command(
    target: options.Target,
    folder: Annotated[Path, typer.Argument(help="A new folder.")],
    knobs: options.Knobs = None,
    replicates: options.Replicates = None,
    seed: options.Seed = 0,
    as_json: options.AsJson = False,
) -> Reply:
    """Write a scenario's data without the truth, for a solver in MATLAB, Julia or R."""
    from crimecheck.studies.external.exchange import export_data

    export_data(options.select_one(target, knobs), folder, replicates, seed=seed)
    names = sorted(path.name for path in folder.iterdir())
    message = (
        f"Wrote {', '.join(names)} in {folder}. Fill in estimates.csv, then `crimecheck import`."
    )
    return Reply([message], {"folder": folder, "files": names})
