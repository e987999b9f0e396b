"""Experiments on unmodified code, from the parent's side. `crimecheck.tracing.lab` makes the runs.

A `laboratory` runs one script again and again. On it stand two things.

Where the roles are named (`roles`), a `subject` reads and sets the script's truth, data and
estimate, `pairing` matches the estimate to the truth, and `script_noise` finds the noise. From
these `lifting` makes a scenario, and `named` measures δ on a model that the reviewer names.

Where they are not, `experiments` looks for them, in `logs` of every array that the script computes.

`stage` joins either kind of evidence to that of the tracer's rules.
"""
