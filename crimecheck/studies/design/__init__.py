"""Other designs and other regimes: what to measure, and how far a fit carries.

`choose` makes the model linear at each of the `candidates`, and `search` picks the subset with the
least bias² + variance. `transport` fits in one regime and predicts in others.
"""
