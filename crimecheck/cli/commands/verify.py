"""`crimecheck verify`: whether a store says what its code gives.

It is for a reviewer, who has another's store. So it warns before it runs their code.
"""

from typing import Annotated

import typer

from crimecheck.cli.options import AsJson, Jobs, Report, Timeout
from crimecheck.cli.output import Reply, reply
from crimecheck.cli.store_options import StoreFile, required_store

Code = Annotated[
    list[str] | None,
    typer.Argument(help="The scenarios to replay. By default those that the store names."),
]
Sample = Annotated[int, typer.Option("--sample", help="Replicates to replay from each run.")]
# Not the `seed` of the settings: whoever made the claim must not choose the sample.
Seed = Annotated[int | None, typer.Option("--seed", help="Chooses them. By default new each time.")]
Replay = Annotated[
    bool, typer.Option("--replay/--no-replay", help="Without the replay, no code is run.")
]


def command(
    store: StoreFile = None,
    targets: Code = None,
    sample: Sample = 20,
    sample_seed: Seed = None,
    jobs: Jobs = 1,
    timeout: Timeout = None,
    replay: Replay = True,
    report: Report = None,
    as_json: AsJson = False,
) -> Reply:
    """Recompute a store's scores, replay some replicates, and repeat the audit.

    This runs the code of the scenarios.
    """
    from crimecheck.studies.stored.verify import verify

    path = required_store(store)
    if replay:
        typer.echo("Verifying runs the scenarios' code; --no-replay runs none.", err=True)
    result = verify(
        path,
        *targets or [],
        sample=sample,
        seed=sample_seed,
        n_jobs=jobs,
        timeout=timeout,
        replay=replay,
    )
    return reply(result, report, result.status)
