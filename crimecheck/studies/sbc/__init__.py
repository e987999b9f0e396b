"""Simulation-based calibration: do a Bayesian solver's draws mean what they claim?

`api` draws truths from the prior and fits each one's data. `ranks` places the truth among the
draws, and `uniformity` tests those places, which a right solver spreads evenly.
"""
