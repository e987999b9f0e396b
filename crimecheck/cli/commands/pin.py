"""`crimecheck pin`: a name for a store's latest runs.

Compared only with the night before, a score can decay by steps that are each too small to show. A
pin stays where it is.
"""

from typing import Annotated

import typer

from crimecheck.cli.options import AsJson
from crimecheck.cli.output import Reply
from crimecheck.cli.store_options import StoreFile, required_store


def command(
    store: StoreFile = None,
    name: Annotated[str, typer.Option("--name", help="The pin's name.")] = "baseline",
    as_json: AsJson = False,
) -> Reply:
    """Pin a store's latest runs as the baseline for `compare`, so that slow decay shows."""
    from crimecheck.storage.history import pin

    pinned = pin(required_store(store), name)
    lines = [f"Pinned as {name}:", *(f"  run {run.id}: {run.label}" for run in pinned)]
    return Reply(["\n".join(lines)], {"name": name, "runs": [run.id for run in pinned]})
