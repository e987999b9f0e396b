"""The store: one SQLite file that keeps runs, so that they can be resumed, compared and verified.

A run passes through this room in three steps.

1. What it is made of is noted. `fingerprint` follows the scenario's code (`bytecode`) and digests
   the values that it reaches (`contents`). `files` watches what it reads, and `environment` and
   `machine` tell where it runs.
2. It is written. `writing` enters a session and the run (`records`), and saves the run's
   replicates as they finish (`replicates`, `extras`) in the file that `database` opens.
3. It is read. `history` tells which runs are the latest or are pinned, and `reading` gives them as
   tables.

Nothing here calls a solver. Whether a stored run still holds is settled by `runner.stored`, which
fits a few of its replicates again.
"""
