"""Outcomes as the tables that users read."""

from typing import Any

import numpy as np
import pandas as pd

from crimecheck.core.display import number, with_error
from crimecheck.core.outcomes import Outcomes
from crimecheck.scoring.fields import field_scores
from crimecheck.scoring.scores import mean_of, score_parameter


def score_row(outcomes: Outcomes, name: str) -> dict[str, float]:
    """Every score of one parameter or field."""
    columns = outcomes.of(name)
    row = score_parameter(columns, outcomes.attempted)
    if name not in outcomes.fields:
        return row
    with np.errstate(all="ignore"):
        return field_scores(row, outcomes.fields[name], (outcomes.replicate, columns["estimate"]))


def summarise(outcomes: Outcomes) -> pd.DataFrame:
    """A row for each parameter. A metric scores the whole fit, so it is the same on every row."""
    metrics = {}
    with np.errstate(invalid="ignore"):  # an exact answer has an infinite PSNR
        for name, values in outcomes.metrics.items():
            metrics[name], metrics[f"{name}_mcse"] = mean_of(values)
    rows = [score_row(outcomes, name) | metrics for name in outcomes.parameters]
    return pd.DataFrame(rows, index=pd.Index(outcomes.parameters, name="parameter"))


def long_table(outcomes: Outcomes) -> pd.DataFrame:
    """A row for each replicate and parameter."""
    names = pd.Index(outcomes.parameters)
    table = {
        "replicate": np.repeat(outcomes.replicate, len(names)),
        "parameter": names.take(np.tile(np.arange(len(names)), outcomes.replicate.size)),
    }
    table |= {name: column.ravel() for name, column in outcomes.columns.items()}
    if outcomes.replicate.size:
        covered = [outcomes.of(name)["covered"] for name in outcomes.parameters]
        table["covered"] = np.column_stack(covered).ravel()
    table |= {name: np.repeat(values, len(names)) for name, values in outcomes.metrics.items()}
    return pd.DataFrame(table)


def brief(summary: pd.DataFrame) -> pd.DataFrame:
    """The main scores as text, each ± its Monte Carlo error. A field's are relative."""

    def row_of(row: Any) -> dict[str, str]:
        field = bool(np.isnan(row["truth"]))
        texts = {"truth": "field" if field else number(row["truth"])}
        for score in ("bias", "emp_se", "model_se", "rmse", "coverage"):
            percent = field or score == "coverage"
            texts[score] = with_error(row[score], row[f"{score}_mcse"], percent=percent)
        return texts

    return pd.DataFrame([row_of(row) for _, row in summary.iterrows()], index=summary.index)
