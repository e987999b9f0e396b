"""Scoring a solver that crimecheck cannot call, such as one in MATLAB, Julia or R.

`exchange` writes a scenario's data sets, without their truth, into a folder that `folder` lays out.
The solver fills in a table there, and `exchange` reads it back and scores it as a run would.
`score` needs no scenario: it takes any table that has the truth beside the estimates. Both read
their columns through `intervals`.
"""
