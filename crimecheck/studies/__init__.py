"""Questions that take several runs to answer, a folder for each family of questions.

A study builds scenarios at the settings that it needs (`ranges`, `variants`), has the runner fit
them within an `allowance` of calls and time, and returns one result. The folders do not import
each other, bar `stress`, which is built on `doses` and `causes`, and the sweep, which compares its
solvers through `ranking`.
"""
