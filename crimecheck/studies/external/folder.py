"""The folder of an export: writing it, and checking that it belongs to a scenario."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy

from crimecheck.core.errors import CrimecheckError, describe_exception
from crimecheck.core.frameworks import to_numpy
from crimecheck.core.layout import numbers_in, outputs
from crimecheck.core.outputs import replacing
from crimecheck.core.tables.read import write_csv
from crimecheck.core.types import Array, Data
from crimecheck.execution.needs import Need, NotApplicable
from crimecheck.execution.study import Study

MANIFEST, ESTIMATES = "manifest.json", "estimates.csv"

# A design is searched this deep for arrays: a dict of objects that hold tuples of them.
_DESIGN_DEPTH = 3
_LONGEST_NAME = 50  # MATLAB allows 63 characters, and a clash adds a number
# The first and last data sets are each summed in this many parts. Two such samples are the same
# within a share of their largest that leaves room for another machine's rounding.
_SAMPLE_PARTS = 4
_SAME_SAMPLE = 1e-9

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


class Manifest(NamedTuple):
    """What an import needs to know of the export."""

    scenario: str
    seed: int
    replicates: int
    sample: Array


def write_folder(study: Study, count: int, folder: Path) -> None:
    """Write every file of the export, or none."""
    data = outputs(_exportable(study, 0, count))
    named_data = [(f"y_{name}" if name else "y", values) for name, values in data.items()]
    arrays = _plain_names([*_design("x", study.scenario.x, _DESIGN_DEPTH), *named_data])
    shapes = {name: np.shape(value) for name, value in study.first.target.items()}
    manifest = {
        "scenario": study.scenario.name,
        "seed": study.seed,
        "replicates": count,
        "parameters": shapes,
        "arrays": {name: array.shape for name, array in arrays.items()},
        "sample": _sample(study, count).tolist(),
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CrimecheckError(f"Cannot write in {folder}: {error.strerror}.") from None
    with ExitStack() as drafts:  # each takes its place only once all are written

        def draft(name: str) -> Path:
            return drafts.enter_context(replacing(folder / name))

        draft(MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
        scipy.io.savemat(draft("data.mat"), arrays, oned_as="column")
        for name, array in arrays.items():
            for ending, matrix in _real_matrices(array).items():
                np.savetxt(draft(f"{name}{ending}.csv"), matrix, "%.17g", ",")
        readme = _README.format(count=count, name=study.scenario.name)
        draft("README.txt").write_text(readme, encoding="utf-8")
        write_csv(_template(shapes, count), draft(ESTIMATES))


def read_manifest(folder: Path) -> Manifest:
    """The manifest of a folder that `write_folder` wrote."""
    try:
        fields = json.loads((folder / MANIFEST).read_text(encoding="utf-8-sig"))
        sample = np.array(fields["sample"], float)
        return Manifest(fields.get("scenario"), fields["seed"], fields["replicates"], sample)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise CrimecheckError(
            f"{folder} is no folder from `crimecheck export`: {describe_exception(error)}"
        ) from None


def require_same_data(study: Study, manifest: Manifest, folder: Path) -> None:
    """Refuse a scenario that does not give the exported data, and so may have other truths."""
    now, then = _sample(study, manifest.replicates), manifest.sample
    tolerance = _SAME_SAMPLE * np.abs(now).max()
    if now.shape != then.shape or not np.allclose(now, then, rtol=0, atol=tolerance):
        raise CrimecheckError(
            f"{study.scenario.name} does not give the data in {folder}, which came from "
            f"{manifest.scenario}. Use the code and the knobs (--set) of the export."
        )


def columns_of(name: str, shape: tuple[int, ...]) -> list[str]:
    """The columns of estimates.csv that hold a parameter: one for each point of a field."""
    return [f"{name}_{at + 1}" for at in range(int(np.prod(shape)))] if shape else [name]


def _exportable(study: Study, start: int, stop: int) -> Data:
    """These data sets as arrays with a row for each, or the reason why there are none."""
    if not study.is_repeatable:
        raise NotApplicable(
            "Export and import need a seed to give the same data again, to check that the "
            "estimates are of this scenario, but this generator's randomness cannot be seeded. "
            "Give it an rng parameter, and draw from that."
        )
    batch = study.replicates.take(start, stop)
    if batch.failures:
        failure = batch.failures[0]
        raise CrimecheckError(f"Replicate {failure.replicate} has no data. {failure.message}")
    if batch.is_ragged:
        raise NotApplicable(
            f"An export {Need.REGULAR.value} cc.Program calls a solver of any kind."
        )
    return batch.data


def _sample(study: Study, count: int) -> Array:
    """Sums of the first and last data sets, which show whether a scenario still gives them."""
    ends = [_exportable(study, at, at + 1) for at in (0, count - 1)]
    if study.is_irregular:  # it has gaps, or varies in length elsewhere
        rows = [numbers_in(data) for data in ends]
    else:
        rows = [study.replicates.layout.flatten(data)[0] for data in ends]
    sums = [[part.sum() for part in np.array_split(row, _SAMPLE_PARTS)] for row in rows]
    return np.array(sums).T.ravel()


def _design(name: str, x: Any, depth: int) -> Iterator[tuple[str, Array]]:
    """The numbers in a design: an array, or a dict, table, tuple or object of them."""
    x = x.toarray() if hasattr(x, "toarray") else to_numpy(x)
    members: Any = {}
    if isinstance(x, Mapping | pd.DataFrame):
        members = x
    elif isinstance(x, tuple) or (isinstance(x, list) and len(set(map(np.shape, x))) > 1):
        members = dict(zip(getattr(x, "_fields", range(1, len(x) + 1)), x, strict=True))
    elif (array := np.asarray(x)).dtype.kind in "biufc":
        yield name, array.astype(np.result_type(array, float))
    else:
        attributes = getattr(x, "__dict__", {})
        members = {key: value for key, value in attributes.items() if not key.startswith("_")}
    if depth:
        for key, member in members.items():
            yield from _design(f"{name}_{key}", member, depth - 1)


def _plain_names(arrays: list[tuple[str, Array]]) -> dict[str, Array]:
    """Names that are safe as MATLAB's variables, and as files where letter case is ignored."""
    plain: dict[str, Array] = {}
    for name, array in arrays:
        safe = re.sub(r"[^A-Za-z0-9]", "_", name)[:_LONGEST_NAME]
        is_taken = safe.lower() in map(str.lower, plain)
        plain[f"{safe}_{len(plain)}" if is_taken else safe] = array
    return plain


def _real_matrices(array: Array) -> dict[str, Array]:
    """An array as a CSV file can hold it, by the ending of that file's name."""
    rows = np.atleast_1d(array)
    rows = rows.reshape(len(rows), -1)
    return {"_real": rows.real, "_imag": rows.imag} if np.iscomplexobj(rows) else {"": rows}


def _template(shapes: dict[str, tuple[int, ...]], count: int) -> pd.DataFrame:
    """The table to fill in, with only its replicates' numbers."""
    names = [column for name, shape in shapes.items() for column in columns_of(name, shape)]
    names += [f"{name}_se" for name, shape in shapes.items() if not shape]
    numbered = pd.DataFrame({"replicate": np.arange(1, count + 1)})
    return numbered.reindex(columns=["replicate", *names])
