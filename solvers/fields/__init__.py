"""Solvers for fields: problems with so many unknowns that the data alone cannot settle them.

`base` checks the matrix and flattens the data, which are then whitened. From there:

spectral       Tikhonov and truncated SVD. `factorisation` splits the problem into independent
               components (`krylov` stands in where it is too large), and `rules` chooses how
               many of them to believe.
gaussian       the exact posterior of a linear model, by the algebra in `prior`
gauss_newton   the most probable field of a nonlinear model, by the same algebra at each step
"""
