"""How scores change with the knobs: on a grid, at the dose that breaks a solver, and in mixes.

`sweep` runs a grid. `breakdown` and `falsify` search instead. Both fit a `point` (one setting of
the knobs) until its `margins` to the limits are plainly on one side, and then choose the next.
"""
