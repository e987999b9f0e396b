"""Variance reduction: smaller Monte Carlo errors from as many fits.

`reduction.plan_reduction` picks a method before the run, and `Reduction.summarise` turns the run's
outcomes into a sharper summary.

- With a model, `linearised` makes a stand-in for the solver that is nearly free. `regression` fits
  the solver's errors to the stand-in's answers, and `controls` makes scores of that.
- Without one, `antithetic` uses each noise twice, the second time negated.
- Either method leaves so little scatter that one rare fit can outweigh it. `tails` therefore tries
  the solver on a few extreme data sets, and widens the errors if it acts differently there.

`means` holds the plain estimates that all of them fall back on, and `notes` says what was done.
"""
