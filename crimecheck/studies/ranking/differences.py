"""Every score of one solver less another's, on the same data sets."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from crimecheck.core.outcomes import Outcomes
from crimecheck.scoring.scores import mean_of
from crimecheck.studies.ranking.criteria import MeanMetric, RmsError
from crimecheck.studies.ranking.evidence import Risk
from crimecheck.studies.ranking.standings import duel

COLUMNS = ["parameter", "score", "difference", "mcse", "pairs", "better"]


def paired_differences(pair: Mapping[str, Outcomes], tables: int = 1) -> pd.DataFrame:
    """The first solver less the second, with Monte Carlo errors from which shared noise cancels.

    The rms error and the metrics are compared as a benchmark ranks them: failures count against
    their solver, and `better` names the one that is shown to be better. Bias, coverage and width
    are over the data sets that both fitted. As in a summary, each parameter repeats the metrics.

    tables: how many such tables share the risk of a false `better`.
    """
    first, second = pair.values()
    names = [name for name in first.parameters if name in second.parameters]
    risk = Risk(tables * (len(names) + len(first.metrics)), first.attempted)
    by_metric = {
        name: duel(MeanMetric((name,), name in first.higher_is_better), pair, risk)
        for name in first.metrics
    }
    rows = []
    for name in names:
        duels = {"rmse": duel(RmsError((name,)), pair, risk)} | by_metric
        ranked = {
            score: (made.difference, made.mcse, made.pairs, made.better)
            for score, made in duels.items()
        }
        found = ranked | _plain_differences(first, second, name)
        order = ["bias", "rmse", "coverage", "width", *by_metric]
        rows += [(name, score, *found[score]) for score in order if score in found]
    return pd.DataFrame(rows, columns=COLUMNS)


def _plain_differences(
    first: Outcomes, second: Outcomes, name: str
) -> dict[str, tuple[float, float, int, str]]:
    _, own, other = np.intersect1d(first.replicate, second.replicate, return_indices=True)
    mine, theirs = first.of(name), second.of(name)
    columns = {"bias": "estimate", "coverage": "covered", "width": "width"}
    if name in first.fields:  # its bias is no mean over the fits
        del columns["bias"]
    found = {}
    for score, column in columns.items():
        gaps = mine[column][own] - theirs[column][other]
        if (gaps := gaps[np.isfinite(gaps)]).size > 1:
            found[score] = (*mean_of(gaps), gaps.size, "")
    return found
