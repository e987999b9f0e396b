"""Gathering evidence of an inverse crime, and judging it.

`scenario/` gathers it from a `Scenario`, and `scripts/` from unmodified code. Each fills an
`Evidence` record (`evidence.py`), which `judge.py` turns into an `Audit` with a verdict.
"""
