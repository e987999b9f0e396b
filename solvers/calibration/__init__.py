"""Calibration curves, and running them backwards.

`calibrate` has `fitting` (with `orthogonal`, for errors in x) turn standards into `curves`, and
asks `scatter` whether they need weights. `inverse` puts a question to the curves, through `roots`,
and `predictions`, `monte_carlo` and `lookup` hold the answers. `rivals` finds other curves that fit
as well, and `coverage` simulates the intervals under them. `solver` does it all in each replicate
of a scenario, and `columns` takes standards from a user's table.
"""
