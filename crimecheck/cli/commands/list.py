"""`crimecheck list`: the scenarios that can be run, and their knobs."""

from typing import Annotated

import typer

from crimecheck.cli.options import AsJson, Tags, select
from crimecheck.cli.output import Reply


def command(
    targets: Annotated[list[str] | None, typer.Argument(help="Names, globs or files.")] = None,
    tags: Tags = None,
    as_json: AsJson = False,
) -> Reply:
    """List the scenarios; name some to see their knobs."""
    recipes = select(targets or ["*"], tags=tags)
    width = max(len(recipe.name) for recipe in recipes)
    lines = []
    for recipe in recipes:
        lines.append(f"  {recipe.name:{width}}  {recipe.description}")
        if not targets:  # the knobs of every scenario would fill several screens
            continue
        for knob, default in recipe.defaults.items():
            ends = recipe.ranges.get(knob)
            span = f"  (off {ends[0]:g}, worst {ends[1]:g})" if ends else ""
            lines.append(f"      {knob}={default!r}{span}")
    document = [
        {
            "name": recipe.name,
            "description": recipe.description,
            "knobs": recipe.defaults,
            "ranges": recipe.ranges,
            "tags": recipe.tags,
            "replicates": recipe.replicates,
            "expect": recipe.expect,
        }
        for recipe in recipes
    ]
    return Reply(["\n".join(lines)], document)
