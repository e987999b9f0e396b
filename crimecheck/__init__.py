"""Catch the inverse crime: audit a solver's validation and score it on honest data.

A `Scenario` pairs a generator of data with a solver. `audit` says whether that test is rigged,
`run` scores the solver on it, and `assert_recovers` makes a test of both. Every call returns a
result with `.sentence`, `.to_frame()` and `.to_dict()`, which `report` and `plot` can show.
"""

import lazy_loader

from crimecheck.core.clone import find_folders_beside

__version__ = "0.2.0"

find_folders_beside()

# The public names are listed once, in __init__.pyi, and imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
