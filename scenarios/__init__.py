"""Pairings of a generator with a solver, one file a family. Importing this registers them all.

A scenario function takes knobs, checks them, and returns a `Scenario`: a truth and a design, a
generator from `generators`, noise, and a solver with a model from `solvers.models`. Its `expect`
holds the verdict and the limits that `crimecheck run --check` enforces.

Every command imports this package, so solvers and heavy libraries are imported inside functions.
"""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
