from pathlib import Path
from typing import Annotated

import typer

from crimecheck.cli.options import AsJson, Level
from crimecheck.cli.output import Reply
from crimecheck.core.errors import CrimecheckError


def _column(name: str, text: str, metavar: str = "COLUMN") -> object:
    return typer.Option(name, metavar=metavar, help=text)


def command(
    file: Annotated[Path, typer.Argument(help="A table with a row for each fit.")],
    estimate: Annotated[str, _column("--estimate", "The estimates.")],
    truth: Annotated[str, _column("--truth", "The true value.", "VALUE_OR_COLUMN")],
    more: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    se: Annotated[str | None, _column("--se", "Their standard errors.")] = None,
    lower: Annotated[str | None, _column("--lower", "Their intervals' lower limits.")] = None,
    upper: Annotated[str | None, _column("--upper", "Their intervals' upper limits.")] = None,
    df: Annotated[
        str | None, _column("--df", "For Student's intervals.", "VALUE_OR_COLUMN")
    ] = None,
    by: Annotated[list[str] | None, _column("--by", "Score each group.", "COLUMN ...")] = None,
    level: Level = 0.95,
    as_json: AsJson = False,
) -> Reply:
    """Score a table of estimates from any language."""
    from crimecheck.core.tables.read import find_column, read_table
    from crimecheck.scoring.summary import brief
    from crimecheck.studies.external.score import look_alikes, score

    if more and not by:
        raise CrimecheckError(f"score takes one file, and {more[0]!r} follows no --by.")
    table = read_table(file)
    groups = [
        part
        for name in [*(by or []), *(more or [])]
        for part in ([name] if find_column(table, name) else name.split(","))
    ]
    summary = score(
        table,
        estimate=estimate,
        truth=truth,
        se=se,
        lower=lower,
        upper=upper,
        df=df,
        by=groups,
        level=level,
    )
    for labels in look_alikes(summary.index):
        typer.echo(f"Warning: {labels} look alike, and are scored as separate groups.", err=True)
    plain = summary.rename(columns=lambda name: name.removesuffix("_scored"))
    shown = brief(plain).assign(n=plain["n"].to_numpy())
    shown.loc[plain["n"].to_numpy() == 0, "truth"] = "–"
    blocks = [shown.rename(columns={"n": "fits"})]
    if failed := len(table) - plain["n"].sum():
        blocks.append(
            f"{failed:,} of {len(table):,} rows have no estimate, and count as failed fits."
        )
    return Reply(blocks, summary, "passed" if plain["n"].any() else "undecided")
