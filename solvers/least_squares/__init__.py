"""Nonlinear least squares, on many data sets at once.

`solver` takes the user's model and data, and `options` turns the start, bounds and weights into
flat arrays. `marquardt.minimise`, one level up, then fits the rows: the easy ones by
`normal_equations`, with `shared_path` and its `polynomial` to spare a costly model's calls; those
on a fold by `newton`; and the rest by `trust_region`. `solver` puts the names back on the answers.
"""
