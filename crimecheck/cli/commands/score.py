"""`crimecheck score`: bias, spread and coverage from a table of estimates.

It needs no scenario, and so gives no audit.
"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from crimecheck.cli.options import AsJson, Level, Report
from crimecheck.cli.output import Reply, reply
from crimecheck.cli.table_options import DecimalMark, Encoding, Text, option, table_file
from crimecheck.core.errors import CrimecheckError
from crimecheck.core.status import Status


def command(
    file: Annotated[Path, table_file("A table with a row for each fit.")],
    estimate: Annotated[str, option("--estimate", "COLUMN", "The estimates.")],
    truth: Annotated[str, option("--truth", "VALUE_OR_COLUMN", "The true value.")],
    # The further words of `--by a b c`, which the parser takes for arguments.
    more: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    se: Annotated[Text, option("--se", "COLUMN", "Their standard errors.")] = None,
    lower: Annotated[Text, option("--lower", "COLUMN", "Their intervals' lower limits.")] = None,
    upper: Annotated[Text, option("--upper", "COLUMN", "Their intervals' upper limits.")] = None,
    df: Annotated[Text, option("--df", "VALUE_OR_COLUMN", "For Student's intervals.")] = None,
    by: Annotated[list[str] | None, option("--by", "COLUMN ...", "Score each group.")] = None,
    level: Level = 0.95,
    decimal: DecimalMark = None,
    encoding: Encoding = None,
    report: Report = None,
    as_json: AsJson = False,
) -> Reply:
    """Score a table of estimates from any language."""
    from crimecheck.core.tables.columns import find_column
    from crimecheck.core.tables.read import read_table
    from crimecheck.studies.external.score import score_table

    if more and not by:
        raise CrimecheckError(f"score takes one file, and {more[0]!r} follows no --by.")
    # "a,b" is two columns, unless one is called so.
    words = [*(by or []), *(more or [])]
    labels = [*words, *(part for word in words for part in word.split(","))]
    table = read_table(file, decimal=decimal, encoding=encoding, labels=labels)
    groups: list[str] = []
    for word in words:
        groups += [word] if find_column(table, word) else word.split(",")
    uncertainty = {"se": se, "lower": lower, "upper": upper, "df": df}
    scores = score_table(table, estimate, truth, uncertainty, groups, level)
    # On standard error, where they are seen with --json too.
    for warning in scores.warnings():
        typer.echo(f"Warning: {warning}", err=True)
    status: Status = "passed" if scores.fits else "undecided"
    return replace(reply(scores, report, status), document=scores.summary)
