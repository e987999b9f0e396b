"""Belief: coarser models, and ways to invert them.

A solver is built once from a model and its options. `solver(x, y)` then gives an `Estimate`, and
where it has `fit_many(x, ys)` a run hands it thousands of data sets at once. No solver sees a
truth, and none shares model code with `generators`.

least_squares   a few parameters of a nonlinear model; `marquardt` is its method on flat arrays
fields          many unknowns, held in check by a penalty or a prior
bayes           posteriors that allow for the model being wrong
calibration     calibration curves, and readings turned back into values
models          the coarse physics that the built-in scenarios fit
"""

import lazy_loader

# The public names are listed once, in __init__.pyi, and imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
