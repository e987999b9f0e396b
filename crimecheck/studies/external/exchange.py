"""A solver in another language: data go out without their truth, and estimates come back."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy

from crimecheck.core.errors import CrimecheckError, describe_exception, require_between
from crimecheck.core.estimate import Estimates
from crimecheck.core.layout import outputs
from crimecheck.core.outcomes import Failure, Outcomes, join
from crimecheck.core.registry import ScenarioLike
from crimecheck.core.result import Result
from crimecheck.core.tables.read import find_column, locate, numbers, read_table, write_csv
from crimecheck.core.types import Array
from crimecheck.execution.study import Study
from crimecheck.runner.run import checked_length
from crimecheck.runner.sentence import plain_reading
from crimecheck.scoring.summary import brief, long_table, summarise
from crimecheck.studies.external.score import interval_columns

MOST_NUMBERS = 50_000_000
_MANIFEST, _ESTIMATES = "manifest.json", "estimates.csv"
_ROWS_AT_ONCE = 1024

_README = """\
{count} data sets from the scenario {name}. The truth is not in this folder.

data.mat       every array, for MATLAB, Octave, MAT.jl or R.matlab. A data set is a row: y(i, :).
*.csv          the same arrays with no header: a data set is a row, and x is a column or a matrix.
               Complex arrays come as _real and _imag. manifest.json gives the shapes; an array of
               more dimensions is flattened with its last index running fastest.
estimates.csv  for you to fill in. Row i of the data is the replicate numbered i, from 1.
               Each parameter may have NAME_se, or NAME_lower and NAME_upper; a column df gives
               Student's intervals. A field has the columns NAME_1, NAME_2, ...
               Leave a failed fit's cells empty or NaN.

Then run `crimecheck import`, with the scenario and knobs of the export, and this folder.
"""


@dataclass(frozen=True, eq=False, repr=False)
class Scored(Result):
    """Estimates from outside, with the `summary` and `replicates` of a run."""

    name: str
    outcomes: Outcomes
    summary: pd.DataFrame
    level: float

    @property
    def replicates(self) -> pd.DataFrame:
        return long_table(self.outcomes)

    def describe(self) -> list[Any]:
        count, failed = self.outcomes.attempted, len(self.outcomes.failures)
        reading = plain_reading(self.summary, pd.DataFrame(), self.level)
        return [
            f"{self.name}: {count:,} replicates. {reading}",
            brief(self.summary),
            *[f"{failed:,} of {count:,} have no estimate, and count as failed fits."]
            * bool(failed),
            "There is no verdict: the audit cannot see a solver in another language.",
        ]

    def to_dict(self) -> dict[str, Any]:
        failures = [each._asdict() for each in self.outcomes.failures]
        counts = {"replicates": self.outcomes.attempted, "level": self.level}
        return {"name": self.name, **counts, "summary": self.summary, "failures": failures}


def export_data(
    scenario: ScenarioLike,
    folder: str | PathLike[str],
    replicates: int | None = None,
    *,
    seed: int = 0,
) -> Path:
    """Write the data sets that `cc.run` would fit, and their design, into a new folder."""
    study, place = Study.of(scenario, seed), Path(folder)
    count = checked_length(study, replicates)
    if count * study.replicates.layout.size > MOST_NUMBERS:
        most = MOST_NUMBERS // study.replicates.layout.size
        raise CrimecheckError(
            f"An export holds {MOST_NUMBERS:,} numbers: here, {most:,} replicates."
        )
    if place.exists() and (not place.is_dir() or any(place.iterdir())):
        raise CrimecheckError(f"{place} is in use, and may hold estimates. Name a new folder.")
    data = outputs(study.replicates.take(0, count).data)
    arrays = _plain_names(
        [*_design("x", study.scenario.x), *((f"y_{n}" if n else "y", y) for n, y in data.items())]
    )
    shapes = {name: np.shape(value) for name, value in study.first.target.items()}
    manifest = {
        "scenario": study.scenario.name,
        "seed": study.seed,
        "replicates": count,
        "parameters": shapes,
        "arrays": {name: array.shape for name, array in arrays.items()},
        "sample": _sample(study, count).tolist(),
    }
    names = [name for each, shape in shapes.items() for name in _columns(each, shape)]
    names += [f"{name}_se" for name, shape in shapes.items() if not shape]
    try:
        place.mkdir(parents=True, exist_ok=True)
        scipy.io.savemat(place / "data.mat", arrays, oned_as="column")
        for name, array in arrays.items():
            rows = np.atleast_1d(array).reshape(len(np.atleast_1d(array)), -1)
            parts = (
                {"_real": rows.real, "_imag": rows.imag} if np.iscomplexobj(rows) else {"": rows}
            )
            for ending, part in parts.items():
                np.savetxt(place / f"{name}{ending}.csv", part, "%.17g", ",")
        (place / _MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
        text = _README.format(count=count, name=study.scenario.name)
        (place / "README.txt").write_text(text, encoding="utf-8")
    except OSError as error:
        raise CrimecheckError(f"Cannot write in {place}: {error.strerror}.") from None
    template = pd.DataFrame({"replicate": np.arange(1, count + 1)})
    write_csv(template.reindex(columns=["replicate", *names]), place / _ESTIMATES)
    return place


def _design(name: str, x: Any, depth: int = 3) -> Iterator[tuple[str, Array]]:
    """The numbers in a design: an array, or a dict, table, tuple or object of them."""
    if hasattr(x, "toarray"):
        x = x.toarray()
    members: Any = {}
    if isinstance(x, Mapping | pd.DataFrame):
        members = x
    elif isinstance(x, tuple) or (isinstance(x, list) and len(set(map(np.shape, x))) > 1):
        members = dict(zip(getattr(x, "_fields", range(1, len(x) + 1)), x, strict=True))
    elif (array := np.asarray(x)).dtype.kind in "biufc":
        yield name, array.astype(np.result_type(array, float))
    else:
        members = {key: each for key, each in getattr(x, "__dict__", {}).items() if key[0] != "_"}
    for key, member in members.items() if depth else ():
        yield from _design(f"{name}_{key}", member, depth - 1)


def _plain_names(arrays: list[tuple[str, Array]]) -> dict[str, Array]:
    """Names that are safe as files and as MATLAB's variables."""
    plain: dict[str, Array] = {}
    for name, array in arrays:
        safe = re.sub(r"[^A-Za-z0-9]", "_", name)[:50]
        taken = safe.lower() in map(str.lower, plain)
        plain[f"{safe}_{len(plain)}" if taken else safe] = array
    return plain


def _columns(name: str, shape: tuple[int, ...]) -> list[str]:
    return [f"{name}_{at + 1}" for at in range(int(np.prod(shape)))] if shape else [name]


def _sample(study: Study, count: int) -> Array:
    """Sums of the first and last data sets, which show whether a scenario still gives them."""
    flat = study.replicates.layout.flatten
    ends = np.concatenate([flat(study.replicates.take(at, at + 1).data) for at in (0, count - 1)])
    return np.array([part.sum(axis=1) for part in np.array_split(ends, 4, axis=1)]).ravel()


def score_estimates(
    scenario: ScenarioLike,
    folder: str | PathLike[str],
    estimates: pd.DataFrame | str | PathLike[str] | None = None,
    *,
    level: float = 0.95,
) -> Scored:
    """Score the estimates for an exported folder; by default, those in its estimates.csv."""
    level, path = require_between("level", level, 0, 1), Path(folder, _MANIFEST)
    try:
        manifest = json.loads(path.read_text(encoding="utf-8-sig"))
        seed, count, then = (
            manifest["seed"],
            manifest["replicates"],
            np.array(manifest["sample"], float),
        )
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise CrimecheckError(
            f"{folder} is no folder from `crimecheck export`: {describe_exception(error)}"
        ) from None
    study = Study.of(scenario, seed, level)
    now = _sample(study, count := checked_length(study, count))
    if now.shape != then.shape or not np.allclose(now, then, rtol=0, atol=1e-9 * np.abs(now).max()):
        raise CrimecheckError(
            f"{study.scenario.name} does not give the data in {folder}, which came from "
            f"{manifest.get('scenario')}. Use the code and the knobs (--set) of the export."
        )
    estimates = Path(folder, _ESTIMATES) if estimates is None else estimates
    table = estimates if isinstance(estimates, pd.DataFrame) else read_table(estimates)
    rows = _replicates(table, count)
    read = {name: _read(table, name, np.shape(v), level) for name, v in study.first.target.items()}
    parts = [
        Outcomes(
            failures=[
                Failure(at, "unsuccessful", "The table has no row for it.")
                for at in np.setdiff1d(np.arange(count), rows).tolist()
            ]
        )
    ]
    order = np.argsort(rows)
    for chosen in np.split(order, np.searchsorted(rows[order], range(0, count, _ROWS_AT_ONCE))):
        if chosen.size:
            batch = study.replicates.take(int(rows[chosen[0]]), int(rows[chosen[-1]]) + 1)
            target = {name: each[rows[chosen] - batch.start] for name, each in batch.target.items()}
            answers = Estimates(
                value={name: c["estimate"][chosen] for name, c in read.items()},
                se={name: c["se"][chosen] for name, c in read.items()},
                interval={
                    name: (c["lower"][chosen], c["upper"][chosen]) for name, c in read.items()
                },
                level=level,
            )
            parts.append(study.tabulator.tabulate(rows[chosen], target, answers))
    if not (outcomes := join(parts)).replicate.size:
        source = table.attrs.get("source", "The table")
        raise CrimecheckError(
            f"{source} holds no estimates yet: no row has all of {', '.join(read)}."
        )
    return Scored(study.scenario.name, outcomes, summarise(outcomes), level)


def _replicates(table: pd.DataFrame, count: int) -> Array:
    """From 0, as in a run."""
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


def _read(table: pd.DataFrame, name: str, shape: tuple[int, ...], level: float) -> dict[str, Array]:
    df, points = find_column(table, "df"), []
    for each in _columns(name, shape):
        # A field may have thousands of columns, so only its exact names are looked for.
        names = [f"{each}_{ending}" for ending in ("se", "lower", "upper")]
        se, lower, upper = (
            (n if n in table.columns else None) if shape else find_column(table, n) for n in names
        )
        points.append(interval_columns(table, each, se, lower, upper, df, level))
    return {
        role: np.stack([point[role] for point in points], axis=1).reshape(len(table), *shape)
        for role in points[0]
    }
