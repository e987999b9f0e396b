"""From a solver's estimates to scores, each with its Monte Carlo error.

There are two steps. In the process that made the fits, `tabulate` sets a batch of `Estimates`
beside its truths and gives `Outcomes`: a few numbers for each fit. On the way, `interchange`
undoes swapped labels, `derived` and `entries` add the quantities that follow from the parameters,
`metrics` calls the user's own scores, and `fields` reduces an image to one row. Once the batches
are joined, `summary` makes the tables, by the formulas in `scores`. That step needs nothing but
the `Outcomes`, so a stored run can be scored without its code.
"""
