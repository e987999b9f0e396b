"""Differences between two solvers' scores on the same data sets."""

import numpy as np
import pandas as pd

from crimecheck.core.outcomes import Outcomes
from crimecheck.core.types import Array


def paired_differences(solver: Outcomes, baseline: Outcomes) -> pd.DataFrame:
    """Solver − baseline, over the replicates that both fitted. Their shared noise cancels."""
    _, own, other = np.intersect1d(solver.replicate, baseline.replicate, return_indices=True)
    rows = []
    for name in (name for name in solver.parameters if name in baseline.parameters):
        first, second = _terms(solver.of(name), own), _terms(baseline.of(name), other)
        for score in first:
            both = np.isfinite(first[score]) & np.isfinite(second[score])
            if both.sum() < 2 or (score == "bias" and name in solver.fields):
                continue
            (a, a_parts), (b, b_parts) = (_score(score, t[score][both]) for t in (first, second))
            mcse = np.std(a_parts - b_parts, ddof=1) / np.sqrt(both.sum())
            rows.append((name, score, a - b, mcse, int(both.sum())))
    return pd.DataFrame(rows, columns=["parameter", "score", "difference", "mcse", "pairs"])


def _terms(columns: dict[str, Array], rows: Array) -> dict[str, Array]:
    error = (columns["estimate"] - columns["truth"])[rows]
    covered, width = columns["covered"][rows], columns["width"][rows]
    return {"bias": error, "rmse": error**2, "coverage": covered, "width": width}


def _score(score: str, terms: Array) -> tuple[float, Array]:
    """Its value, and each replicate's influence on it."""
    if score != "rmse":
        return float(terms.mean()), terms
    root = float(np.sqrt(terms.mean()))
    return root, terms / (2 * root or 1.0)
