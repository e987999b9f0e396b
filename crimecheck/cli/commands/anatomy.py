"""`crimecheck anatomy`: where the difference between generator and model goes.

It explains and does not judge, so any answer exits with 0.
"""

from crimecheck.cli import options
from crimecheck.cli.output import Reply, reply


def command(
    target: options.Target,
    knobs: options.Knobs = None,
    solver: options.Solver = None,
    seed: options.Seed = 0,
    level: options.Level = 0.95,
    timeout: options.Timeout = None,
    report: options.Report = None,
    as_json: options.AsJson = False,
) -> Reply:
    """Split a discrepancy into the part that becomes bias and the part that shows."""
    from crimecheck.discrepancy.anatomy import anatomy

    recipe = options.select_one(target, knobs, solver)
    return reply(anatomy(recipe, level=level, seed=seed, timeout=timeout), report)
