"""How much of each generic effect a solver can take, from a few hundred fits.

`directions` lists the ways to dose a scenario, and `experiment` fits the same noise with and
without a dose. A `mimic`, least squares made linear, answers for thousands of data sets at no cost,
and the `forecast` corrects it by the paired fits. `search` follows the forecast to the dose at
which a limit breaks, and hands over to `breakdown` where fits fail or jump. `api` runs the searches
in turn within one allowance, and `gate` holds a solver to stated doses.
"""
