"""`crimecheck compare`: whether the scores of stored runs got worse.

It is made for CI: a worse score exits with 1, and an undecided one with 3.
"""

from typing import Annotated

import typer

from crimecheck.cli.options import AsJson, Report
from crimecheck.cli.output import Reply, reply
from crimecheck.cli.store_options import Junit, Markdown, StoreFile, required_store
from crimecheck.core.outputs import write_text
from crimecheck.core.settings import setting


def command(
    old: StoreFile = None,
    new: Annotated[str | None, typer.Argument(help="The newer store, run or pin.")] = None,
    markdown: Markdown = None,
    junit: Junit = None,
    report: Report = None,
    as_json: AsJson = False,
) -> Reply:
    """Call each score better, same, worse or undecided.

    Given one store, its latest runs meet the baseline, or else the runs before them.
    """
    from crimecheck.reporting import formats
    from crimecheck.studies.stored.compare import compare

    old = required_store(old)
    # A lone store is the newer side, and the baseline in the settings is the older.
    if new is None and "@" not in old and (baseline := setting("baseline")) is not None:
        old, new = str(baseline), old
    comparison = compare(old, new)
    if markdown is not None:
        write_text(markdown, formats.comparison_markdown(comparison))
    if junit is not None:
        write_text(junit, formats.junit("compare", formats.comparison_cases(comparison)))
    return reply(comparison, report, comparison.status)
