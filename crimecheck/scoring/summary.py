"""Outcomes as the tables that users read."""

from typing import Any

import numpy as np
import pandas as pd

from crimecheck.core.display import heading_of
from crimecheck.core.outcomes import Outcomes
from crimecheck.core.readable import number, plus_minus
from crimecheck.scoring.fields import field_scores
from crimecheck.scoring.scores import mean_of, score_parameter

# An error outside these shares of the truth is given in the truth's own units.
_LEAST_IN_PERCENT, _MOST_IN_PERCENT = 1e-4, 10.0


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


def sizes_of_truths(summary: pd.DataFrame) -> pd.Series:
    """What each row's errors can be given as a share of, and NaN where nothing can.

    A field's are relative already. A truth that is zero, or is drawn on both sides of zero, has no
    size: its `rel_bias` is then not its bias over its mean.
    """
    return pd.Series(_sizes(summary), summary.index)


def _sizes(summary: pd.DataFrame) -> np.ndarray:
    size = np.abs(summary["truth"].to_numpy(float))
    relative = summary["rel_bias"].to_numpy(float) if "rel_bias" in summary else np.nan
    with np.errstate(invalid="ignore"):  # an infinite score
        one_sign = np.isclose(
            np.abs(relative) * size, np.abs(summary["bias"].to_numpy(float)), 1e-6, 0
        )
    return np.where(np.isnan(size), 1.0, np.where((size > 0) & one_sign, size, np.nan))


def reads_in_percent(summary: pd.DataFrame) -> np.ndarray:
    """For each row, whether its errors are best given as a percentage. A field's always are."""
    relative = summary["rmse"].to_numpy(float) / _sizes(summary)
    in_range = (relative > _LEAST_IN_PERCENT) & (relative < _MOST_IN_PERCENT)
    return np.asarray(in_range | np.isnan(summary["truth"].to_numpy(float)))


def brief(summary: pd.DataFrame) -> pd.DataFrame:
    """The main scores as text, each ± its Monte Carlo error, in percent where that reads well."""
    rows = [dict(zip(summary.columns, row, strict=True)) for row in summary.to_numpy(object)]
    texts = map(_brief_row, rows, _sizes(summary), reads_in_percent(summary))
    return pd.DataFrame(list(texts), index=summary.index)


def _brief_row(row: dict[str, Any], size: float, percent: bool) -> dict[str, str]:
    is_field = bool(np.isnan(row["truth"]))
    unit = size if percent and not is_field else 1.0
    texts = {"truth": "field" if is_field else number(row["truth"])}
    for score in ("bias", "emp_se", "model_se", "rmse"):
        value, error = row[score] / unit, row[f"{score}_mcse"] / unit
        signed = score == "bias" and not is_field
        texts[heading_of(score)] = plus_minus(value, error, percent=percent, signed=signed)
    return texts | {"coverage": plus_minus(row["coverage"], row["coverage_mcse"], percent=True)}


def metric_table(outcomes: Outcomes) -> pd.DataFrame:
    """A row for each metric: its mean, over the `n` fits for which it could be computed."""
    rows = {
        name: [*mean_of(values), np.sum(~np.isnan(values)), name in outcomes.higher_is_better]
        for name, values in outcomes.metrics.items()
    }
    columns = ["value", "mcse", "n", "higher_is_better"]
    return pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("metric")
