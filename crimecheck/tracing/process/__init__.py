"""The process in which audited code runs, and what keeps it from doing harm or getting stuck.

`detection.scripts.launch` starts `child.py` under the user's Python, with an order. Then:

1. `session` sets the limits, and is the only way back to the parent.
2. `protection` puts the code on a throwaway copy of the user's files: `sandbox` holds what the
   operating system offers, `project_copy` and `write_guard` what works everywhere.
3. `unattended` makes sure that no window or prompt waits for a person.
4. The order's entry point runs the code, through `scripts` (with `notebook_shell`) or
   `pytest_run`. The entry point of an audit is `running`, which records the run on a tape.
5. `reports` examines the tape, and writes the result as lines of JSON. For tests that happens
   after each one (`suites`), kept apart from the rest of the suite by `isolation`.
"""
