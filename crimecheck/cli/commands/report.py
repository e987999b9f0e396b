"""`crimecheck report`: a store's scores over time."""

from pathlib import Path
from typing import Annotated

import typer

from crimecheck.cli.options import AsJson, page
from crimecheck.cli.output import Reply
from crimecheck.cli.store_options import StoreFile, required_store

Output = Annotated[
    Path | None,
    typer.Option(
        "--output",
        "--report",
        "-o",
        dir_okay=False,
        callback=page,
        help="The page, or a .pdf, .svg, .png, .tex or .md. By default beside the store.",
    ),
]


def command(store: StoreFile = None, output: Output = None, as_json: AsJson = False) -> Reply:
    """Draw a store's scores over time."""
    from crimecheck.reporting.history import scores_over_time, write_history_report

    path = Path(required_store(store))
    scores = scores_over_time(path)
    if scores.empty:
        return Reply([f"{path} holds no finished run."], {"scores": []}, "undecided")
    beside = path.with_suffix(".html")
    # A store that is itself named .html must not be replaced by its page.
    written = output or (beside if beside != path else path.with_suffix(".report.html"))
    write_history_report(written, path, scores)
    # A page that an option named is announced for every command alike.
    return Reply([] if output else [f"Wrote {written}"], {"report": written, "scores": scores})
