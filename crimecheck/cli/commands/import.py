from pathlib import Path
from typing import Annotated

import typer

from crimecheck.cli import options
from crimecheck.cli.output import Reply


def command(
    target: options.Target,
    folder: Annotated[Path, typer.Argument(help="The folder that `export` wrote.")],
    estimates: Annotated[
        Path | None, typer.Argument(help="By default the folder's estimates.csv.")
    ] = None,
    knobs: options.Knobs = None,
    level: options.Level = 0.95,
    as_json: options.AsJson = False,
) -> Reply:
    """Score the estimates that came back for exported data."""
    from crimecheck.studies.external.exchange import score_estimates

    scored = score_estimates(options.select_one(target, knobs), folder, estimates, level=level)
    return Reply(scored.describe(), scored)
