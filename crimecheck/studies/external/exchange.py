"""A solver in another language: data go out without their truth, and estimates come back."""

from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from crimecheck.core.errors import CrimecheckError, require_between, suggest
from crimecheck.core.estimate import Estimates
from crimecheck.core.outcomes import Failure, Outcomes, join
from crimecheck.core.registry import ScenarioLike
from crimecheck.core.result import Result
from crimecheck.core.tables.columns import find_column, locate, numbers, source_of
from crimecheck.core.tables.read import read_table
from crimecheck.core.types import Array
from crimecheck.execution.study import Study
from crimecheck.runner.run import checked_length
from crimecheck.runner.sentence import plain_reading
from crimecheck.scoring.summary import brief, long_table, summarise
from crimecheck.studies.external.folder import (
    ESTIMATES,
    columns_of,
    read_manifest,
    require_same_data,
    write_folder,
)
from crimecheck.studies.external.intervals import interval_columns

MOST_NUMBERS = 50_000_000  # about a gigabyte as text
_ROWS_AT_ONCE = 1024  # so that the truths of many large fields are not all held together
_ENDINGS = ("_se", "_lower", "_upper")

# For each parameter, its estimate, se, lower and upper, each with a row for each row of the table.
Answers = dict[str, dict[str, Array]]


@dataclass(frozen=True, eq=False, repr=False)
class Scored(Result):
    """Estimates from outside, scored as a run's are.

    Attributes
    ----------
    summary, replicates
        The same tables as those of a run.
    name, level
        The scenario's name, and the confidence level of the intervals.
    """

    name: str
    outcomes: Outcomes
    summary: pd.DataFrame
    level: float

    @property
    def replicates(self) -> pd.DataFrame:
        """A row for each replicate and parameter."""
        return long_table(self.outcomes)

    @property
    def sentence(self) -> str:
        """What the scores show, with the worst news first."""
        return plain_reading(self.summary, pd.DataFrame(), self.level)

    def describe(self) -> list[Any]:
        count, failed = self.outcomes.attempted, len(self.outcomes.failures)
        blocks = [f"{self.name}: {count:,} replicates. {self.sentence}", brief(self.summary)]
        if failed:
            blocks.append(f"{failed:,} of {count:,} have no estimate, and count as failed fits.")
        return [*blocks, "There is no verdict: the audit cannot see a solver in another language."]

    def to_frame(self) -> pd.DataFrame:
        return self.summary

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "sentence": self.sentence,
            "replicates": self.outcomes.attempted,
            "level": self.level,
            "summary": self.summary,
            "failures": [failure._asdict() for failure in self.outcomes.failures],
        }


def export_data(
    scenario: ScenarioLike,
    folder: str | PathLike[str],
    replicates: int | None = None,
    *,
    seed: int = 0,
) -> Path:
    """Write the data sets that `cc.run` would fit, and their design, for a solver outside Python.

    The truth is left out. The folder gets the arrays as CSV and as data.mat, a README, and an
    estimates.csv to fill in for `score_estimates`. It is written whole or not at all.

    Parameters
    ----------
    scenario
        A scenario, its function or its registered name. Its data must be arrays of one shape, which
        may have gaps, and the same seed must give them again.
    folder
        A new or empty folder.
    replicates
        How many data sets. By default, the scenario's own number.
    seed
        The same seed gives the same data as in a run.

    Returns
    -------
    pathlib.Path
        The folder.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> import crimecheck as cc
    >>> level = cc.Scenario(truth={"mean": 2.0}, x=np.ones(5), generator=lambda x, mean: mean * x,
    ...                     noise=cc.noise.Gaussian(0.1), solver=lambda x, y: [y.mean()])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.loadtxt(cc.export_data(level, folder, 20) / "y.csv", delimiter=",").shape
    (20, 5)
    """
    study, place = Study.of(scenario, seed), Path(folder)
    count = checked_length(study, replicates)
    most = MOST_NUMBERS // max(study.replicates.numbers_each, 1)
    if count > most:
        raise CrimecheckError(
            f"An export holds {MOST_NUMBERS:,} numbers: here, {most:,} replicates."
        )
    if place.exists() and (not place.is_dir() or any(place.iterdir())):
        raise CrimecheckError(f"{place} is in use, and may hold estimates. Name a new folder.")
    write_folder(study, count, place)
    return place


def score_estimates(
    scenario: ScenarioLike,
    folder: str | PathLike[str],
    estimates: pd.DataFrame | str | PathLike[str] | None = None,
    *,
    level: float = 0.95,
) -> Scored:
    """Score the estimates that came back for the data of `export_data`.

    A replicate with no row, or no estimate, is a failed fit. One whose interval is missing or
    infinite counts against coverage.

    Parameters
    ----------
    scenario
        The one that was exported, with the same knobs. This is checked against the data.
    folder
        The folder of the export.
    estimates
        A DataFrame, or any file that `read_table` takes; by default the folder's estimates.csv. It
        has the columns `replicate` (from 1) and NAME for each parameter, and may have NAME_se,
        NAME_lower, NAME_upper and `df`. A field has the columns NAME_1, NAME_2, ...
    level
        The confidence level that the intervals claim.

    Returns
    -------
    Scored
        With the `summary` and `replicates` of a run, and a `sentence`.

    Notes
    -----
    Derived quantities are scored too, but one of several parameters has no interval, since the
    table holds no covariances.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np, pandas as pd
    >>> import crimecheck as cc
    >>> level = cc.Scenario(truth={"mean": 2.0}, x=np.ones(5), generator=lambda x, mean: mean * x,
    ...                     noise=cc.noise.Gaussian(0.1), solver=lambda x, y: [y.mean()])
    >>> answers = pd.DataFrame({"replicate": [1, 2], "mean": [2.25, 2.75]})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     scored = cc.score_estimates(level, cc.export_data(level, folder, 2), answers)
    >>> float(scored.summary.at["mean", "bias"])
    0.5
    """
    level, place = require_between("level", level, 0, 1), Path(folder)
    manifest = read_manifest(place)
    study = Study.of(scenario, manifest.seed, level)
    count = checked_length(study, manifest.replicates)
    require_same_data(study, manifest, place)
    if not isinstance(estimates, pd.DataFrame):
        estimates = read_table(place / ESTIMATES if estimates is None else estimates)
    replicates = _replicates(estimates, count)
    shapes = {name: np.shape(value) for name, value in study.first.target.items()}
    absent = np.setdiff1d(np.arange(count), replicates).tolist()
    failures = [Failure(at, "unsuccessful", "The table has no row for it.") for at in absent]
    scored = _tabulate(study, replicates, _read_answers(estimates, shapes, level))
    outcomes = join([Outcomes(failures=failures), *scored])
    if not outcomes.replicate.size:
        raise CrimecheckError(
            f"{source_of(estimates)} holds no estimates yet: no row has all of {', '.join(shapes)}."
        )
    return Scored(study.scenario.name, outcomes, summarise(outcomes), level)


def _replicates(table: pd.DataFrame, count: int) -> Array:
    """Each row's replicate, counted from 0 as in a run."""
    given = numbers(table, "replicate")
    faults = {
        f"replicates are numbered 1 to {count}": (given < 1) | (given > count) | (given % 1 != 0),
        "this replicate comes twice": pd.Index(given).duplicated(),
    }
    for problem, faulty in faults.items():
        if faulty.any():
            row = int(np.argmax(faulty))
            raise CrimecheckError(f"{locate(table, row)} has replicate {given[row]:g}: {problem}.")
    return np.asarray(given - 1, dtype=int)


def _read_answers(table: pd.DataFrame, shapes: dict[str, tuple[int, ...]], level: float) -> Answers:
    found = _find_columns(table, shapes)
    df = None if "df" in shapes else found["df"]
    answers = {}
    for name, shape in shapes.items():
        points = []
        for point in columns_of(name, shape):
            if (estimate := found[point]) is None:
                known = suggest(point, table.columns)
                raise CrimecheckError(f"{source_of(table)} has no column {point!r}. {known}")
            # With parameters k and k_se, the second is not the error of the first.
            se, lower, upper = (None if point + e in shapes else found[point + e] for e in _ENDINGS)
            points.append(interval_columns(table, estimate, se, lower, upper, df, level))
        answers[name] = {
            role: np.stack([point[role] for point in points], axis=1).reshape(len(table), *shape)
            for role in points[0]
        }
    return answers


def _find_columns(table: pd.DataFrame, shapes: dict[str, tuple[int, ...]]) -> dict[str, str | None]:
    """The table's spelling of each name that it may have. No column serves two of them."""
    points = [point for name, shape in shapes.items() for point in columns_of(name, shape)]
    wanted = ["df", *(point + ending for point in points for ending in ("", *_ENDINGS))]
    found = {name: name if name in table.columns else None for name in wanted}
    spare = table.drop(columns=["replicate", *filter(None, found.values())], errors="ignore")
    for name in table.attrs.get("repeated", ()):
        if name in found:
            find_column(table, name)  # which refuses it
    served: dict[str, str] = {}
    for name in wanted:
        if found[name] is None and (spelling := find_column(spare, name)) is not None:
            if served.setdefault(spelling, name) != name:
                raise CrimecheckError(
                    f"{source_of(table)}: the column {spelling!r} may be {served[spelling]} or "
                    f"{name}. Spell it as the one that it is."
                )
            found[name] = spelling
    return found


def _tabulate(study: Study, replicates: Array, answers: Answers) -> Iterator[Outcomes]:
    """The rows scored against their truths, a stretch of replicates at a time."""
    order = np.argsort(replicates)
    starts = range(0, int(replicates.max(initial=0)) + 1, _ROWS_AT_ONCE)
    for rows in np.split(order, np.searchsorted(replicates[order], starts)):
        if not rows.size:
            continue
        chosen = replicates[rows]
        targets = study.replicates.targets(int(chosen[0]), int(chosen[-1]) + 1)
        estimates = Estimates(
            value={name: given["estimate"][rows] for name, given in answers.items()},
            se={name: given["se"][rows] for name, given in answers.items()},
            interval={
                n: (given["lower"][rows], given["upper"][rows]) for n, given in answers.items()
            },
            level=study.level,
        )
        target = {name: values[chosen - chosen[0]] for name, values in targets.items()}
        yield study.tabulator.tabulate(chosen, target, estimates)
