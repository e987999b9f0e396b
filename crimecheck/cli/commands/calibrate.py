"""`crimecheck calibrate`: a curve from standards, and the inputs behind new readings.

One call can give four results: the curve, the predictions, a lookup table and a check of coverage.
`_Findings` gathers them into one reply and one page.
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from crimecheck.cli.options import AsJson, Level, Report, Seed, output, parse_knobs
from crimecheck.cli.output import Reply
from crimecheck.cli.table_options import DecimalMark, Encoding, Text, option, table_file
from crimecheck.core.errors import CrimecheckError

_INPUTS_TRIED = 5  # by the check of coverage, which makes a study at each

Numbers = list[float] | None


def command(
    table: Annotated[Path, table_file("The standards and the response to each.")],
    x: Annotated[Text, option("--x", "COLUMN", "The standards: a name or a number.")] = None,
    y: Annotated[Text, option("--y", "COLUMN", "The response.")] = None,
    degree: Annotated[
        int | None, option("--degree", "N", "Of the polynomial; 1 if not given.")
    ] = None,
    reading: Annotated[
        Numbers, option("--reading", "Y", "A reading to invert. Repeatable.")
    ] = None,
    readings: Annotated[
        Path | None, option("--readings", "FILE", "A table of readings, also as FILE::PART.")
    ] = None,
    readings_column: Annotated[
        Text, option("--readings-column", "COLUMN", "Its column, if it is not named like --y.")
    ] = None,
    one_sample: Annotated[
        bool, typer.Option("--one-sample", help="All the readings are repeats of one sample.")
    ] = False,
    pool: Annotated[
        bool, typer.Option("--pool", help="Add that sample's scatter to the noise's estimate.")
    ] = False,
    repeats: Annotated[int, option("--repeats", "M", "Each reading is a mean of so many.")] = 1,
    mean_response: Annotated[
        bool, typer.Option("--mean-response", help="The readings are targets, with no noise.")
    ] = False,
    level: Level = 0.95,
    interval: Annotated[str, typer.Option(help="inversion, wald or monte-carlo.")] = "inversion",
    reading_sigma: Annotated[
        float | None, option("--reading-sigma", "SD", "A reading's noise, if not the standards'.")
    ] = None,
    within: Annotated[
        tuple[float, float] | None, option("--within", "LOW HIGH", "Known limits of the input.")
    ] = None,
    model: Annotated[
        Text, option("--model", "FILE.py::FUNCTION", "Your own curve, model(x, a, b, ...).")
    ] = None,
    start: Annotated[
        list[str] | None, option("--start", "NAME=VALUE", "Its first guesses. Repeatable.")
    ] = None,
    sigma: Annotated[Text, option("--sigma", "COLUMN|SD", "Standard deviations of y.")] = None,
    weights: Annotated[
        Text, option("--weights", "COLUMN", "Or weights of y, 1/sigma²; auto learns them.")
    ] = None,
    sigma_x: Annotated[Text, option("--sigma-x", "COLUMN|SD", "Standard deviations of x.")] = None,
    weights_x: Annotated[Text, option("--weights-x", "COLUMN", "Or weights of x.")] = None,
    absolute_sigma: Annotated[
        bool, typer.Option("--absolute-sigma", help="Do not rescale them to the residuals.")
    ] = False,
    decimal: DecimalMark = None,
    encoding: Encoding = None,
    out: Annotated[
        Path | None, option("--out", "FILE.csv", "Write the inputs.", callback=output)
    ] = None,
    lookup: Annotated[
        Path | None, option("--lookup", "FILE.csv", "Write a lookup table.", callback=output)
    ] = None,
    points: Annotated[int, typer.Option(help="Of the lookup table.")] = 256,
    replicates: Annotated[
        int | None, option("--replicates", "N", "For the check of coverage; 0 leaves it out.")
    ] = None,
    seed: Seed = 0,
    as_json: AsJson = False,
    report: Report = None,
) -> Reply:
    """Fit a calibration curve to a table, and find the input behind each reading."""
    from crimecheck.core.modules import import_function
    from crimecheck.core.tables.read import read_table, write_csv
    from crimecheck.solvers.calibration.calibrate import calibrate
    from crimecheck.solvers.calibration.columns import read_readings, read_standards

    _check_sample_options(one_sample, pool, repeats)
    read = partial(read_table, decimal=decimal, encoding=encoding)
    errors = {"sigma": (sigma, weights), "sigma_x": (sigma_x, weights_x)}
    labels, standards = read_standards(read(table), x, y, errors)
    values = list(reading or [])
    if readings is not None:
        values += read_readings(read(readings), readings_column, labels[1]).tolist()
    curve: dict[str, Any] = {
        "model": import_function(model) if model else None,
        "start": parse_knobs(start) or None,
    }
    calibration = calibrate(degree=degree, absolute_sigma=absolute_sigma, **curve, **standards)
    # The check of coverage is asked the same question, so it tests the very intervals printed.
    question: dict[str, Any] = {
        "level": level,
        "interval": interval.lower(),
        "repeats": max(len(values), 1) if one_sample else repeats,
        "mean_response": mean_response,
        "reading_sigma": reading_sigma,
        "within": within,
        "seed": seed,
    }
    found = _Findings(calibration)
    if one_sample:
        found.predictions = calibration.predict_sample(values, pool=pool, **question)
    elif values or out:
        found.predictions = calibration.predict(values, **question)
    if lookup:
        found.lookup = calibration.lookup_table(points, within)
    if replicates != 0:
        found.coverage = calibration.coverage(found.inputs(), replicates=replicates, **question)

    # Nothing is written until everything has been worked out.
    if out:
        write_csv(found.predictions.to_frame(), out)
    if lookup:
        found.lookup.to_csv(lookup)
    if report:
        found.write(report, table.name, labels, level)
    return Reply([], found.to_dict()) if as_json else Reply(found.describe(), None)


def _check_sample_options(one_sample: bool, pool: bool, repeats: int) -> None:
    """Refuse options about repeats that would be ignored, or would contradict each other."""
    if pool and not one_sample:
        raise CrimecheckError("--pool needs --one-sample: it pools the scatter of repeats.")
    if one_sample and repeats != 1:
        raise CrimecheckError("Give --one-sample with every reading, or --repeats with their mean.")


@dataclass
class _Findings:
    """The results that make up the reply. Those that were not asked for are None."""

    calibration: Any
    predictions: Any = None
    lookup: Any = None
    coverage: Any = None

    def inputs(self) -> Any:
        """Where to check coverage: at the estimates, or with none, along the calibrated range."""
        import numpy as np

        estimates = [] if self.predictions is None else self.predictions.estimate
        finite = np.unique(np.compress(np.isfinite(estimates), estimates))
        if len(finite) > _INPUTS_TRIED:
            return np.quantile(finite, np.linspace(0, 1, _INPUTS_TRIED), method="nearest")
        low, high = self.calibration.range
        return finite if len(finite) else np.linspace(low, high, _INPUTS_TRIED)

    def describe(self) -> list[Any]:
        parts = (self.calibration, self.predictions, self.lookup, self.coverage)
        return [block for part in parts if part is not None for block in part.describe()]

    def to_dict(self) -> dict[str, Any]:
        predicted = self.predictions.to_dict() if self.predictions else {"predictions": []}
        extras = {"coverage": self.coverage, "lookup": self.lookup}
        return {**self.calibration.to_dict(), **predicted, **extras}

    def write(self, paths: list[Path], name: str, labels: tuple[str, str], level: float) -> None:
        """Write the page. `name` is the table's, and `labels` are those of its x and y."""
        from crimecheck.reporting.calibration import calibration_sections
        from crimecheck.reporting.writing import write_report

        parts = (self.calibration, self.predictions, self.coverage)
        sections = calibration_sections(*parts, labels, level)
        write_report(paths, f"Calibration: {name}", sections, [self.calibration])
