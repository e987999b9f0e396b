"""Bayesian calibration: y = model(x, θ) + δ(x) + noise, where δ is what the model gets wrong.

The public solvers are in `methods` and `functional`, on the base class in `solver`. A fit takes
five steps.

1. `design` binds the model to x, and scans it over the `priors`. Later fits on that x reuse it.
2. `modes` finds the least-squares minima, which say where to look.
3. A `target` is the density to draw from: `constant` for fixed θ, `correction` for θ(x). δ is a
   Gaussian process (`discrepancy`, `kernels`, `constraints`), which `likelihood` integrates out.
4. The cheapest method that passes its own checks draws from it: `quadrature`, then `importance`
   sampling from a `mixture`, then `mcmc`.
5. `posterior` holds the draws, and draws δ given them when asked for a prediction or for `checks`.
"""
