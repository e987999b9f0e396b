"""`crimecheck import`: the scores of an outside solver, on data that `export` wrote.

The folder holds no truth, so the scenario is named again to supply it.
"""

from pathlib import Path
from typing import Annotated

import typer

from crimecheck.cli import options
from crimecheck.cli.output import Reply, reply
from crimecheck.cli.table_options import DecimalMark, Encoding, table_file


def command(
    target: options.Target,
    folder: Annotated[Path, typer.Argument(help="The folder that `export` wrote.")],
    estimates: Annotated[Path | None, table_file("By default the folder's estimates.csv.")] = None,
    knobs: options.Knobs = None,
    level: options.Level = 0.95,
    decimal: DecimalMark = None,
    encoding: Encoding = None,
    report: options.Report = None,
    as_json: options.AsJson = False,
) -> Reply:
    """Score the estimates that came back for exported data."""
    from crimecheck.core.tables.read import read_table
    from crimecheck.studies.external.exchange import score_estimates
    from crimecheck.studies.external.folder import ESTIMATES, read_manifest

    scenario = options.select_one(target, knobs)
    read_manifest(folder)  # a wrong folder is named as that, and not as a missing table
    table = read_table(estimates or folder / ESTIMATES, decimal=decimal, encoding=encoding)
    return reply(score_estimates(scenario, folder, table, level=level), report)
