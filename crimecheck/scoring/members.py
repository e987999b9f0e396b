"""Truth against estimate for each member of a family of truths, and the member that fares worst."""

import numpy as np
import pandas as pd

from crimecheck.core.outcomes import Outcomes


def member_table(outcomes: Outcomes, members: int | None) -> pd.DataFrame:
    """A row for each member and parameter. With no list of `members`, each replicate is one.

    A field has no single truth or estimate, and its `error` is relative.
    """
    failed = np.array([failure.replicate for failure in outcomes.failures], dtype=int)
    replicate = np.concatenate([outcomes.replicate, failed])
    member = pd.Index(replicate % members if members else replicate, name="member")
    tables = {}
    for name in outcomes.parameters:
        fits = pd.DataFrame(outcomes.of(name)).reindex(range(replicate.size)).set_index(member)
        fits["error"] = (fits["estimate"] - fits["truth"]) ** 2
        fits["failed"] = fits["estimate"].isna()
        groups = fits.groupby("member")
        table = groups[["truth", "estimate", "error", "covered", "failed"]].mean()
        table["error"] **= 0.5
        if name in outcomes.fields:
            table[["truth", "estimate"]] = np.nan
        tables[name] = table.rename(columns={"covered": "coverage"}).assign(
            n=groups["error"].count()
        )
    return pd.concat(tables, names=["parameter"]).reset_index()


def worst_members(table: pd.DataFrame) -> pd.DataFrame:
    """For each parameter, the row of `member_table` with the largest error."""
    known = table.dropna(subset="error")
    return known.loc[known.groupby("parameter", sort=False)["error"].idxmax()].set_index(
        "parameter"
    )
