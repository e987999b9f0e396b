"""The coarse forward models that built-in solvers believe in.

Each is `model(x, **parameters)`, or builds the matrix of a linear one. A file in `scenarios` hands
it to a solver, and pairs that with finer physics from `generators`, which is written separately.
"""
