from pathlib import Path
from typing import Annotated, Any

import typer

from crimecheck.cli.options import AsJson, Level, Report, Seed, output, parse_knobs
from crimecheck.cli.output import Reply
from crimecheck.core.errors import CrimecheckError

_INPUTS_TRIED = 5


def _option(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, show_default=False)


def _output(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, show_default=False, callback=output)


Text = str | None
Numbers = list[float] | None


def command(
    table: Annotated[Path, typer.Argument(help="The standards and the response to each.")],
    x: Annotated[Text, _option("--x", "COLUMN", "The standards: a name or a number.")] = None,
    y: Annotated[Text, _option("--y", "COLUMN", "The response.")] = None,
    degree: Annotated[
        int | None, _option("--degree", "N", "Of the polynomial; 1 if not given.")
    ] = None,
    reading: Annotated[
        Numbers, _option("--reading", "Y", "A reading to invert. Repeatable.")
    ] = None,
    readings: Annotated[Path | None, _option("--readings", "FILE", "A table of readings.")] = None,
    readings_column: Annotated[
        Text, _option("--readings-column", "COLUMN", "Its column, if it is not named like --y.")
    ] = None,
    one_sample: Annotated[
        bool, typer.Option("--one-sample", help="All the readings are repeats of one sample.")
    ] = False,
    pool: Annotated[
        bool, typer.Option("--pool", help="Add that sample's scatter to the noise's estimate.")
    ] = False,
    repeats: Annotated[int, _option("--repeats", "M", "Each reading is a mean of so many.")] = 1,
    mean_response: Annotated[
        bool, typer.Option("--mean-response", help="The readings are targets, with no noise.")
    ] = False,
    level: Level = 0.95,
    interval: Annotated[str, typer.Option(help="inversion, wald or monte-carlo.")] = "inversion",
    reading_sigma: Annotated[
        float | None, _option("--reading-sigma", "SD", "A reading's noise, if not the standards'.")
    ] = None,
    within: Annotated[
        tuple[float, float] | None, _option("--within", "LOW HIGH", "Known limits of the input.")
    ] = None,
    model: Annotated[
        Text, _option("--model", "FILE.py::FUNCTION", "Your own curve, model(x, a, b, ...).")
    ] = None,
    start: Annotated[
        list[str] | None, _option("--start", "NAME=VALUE", "Its first guesses. Repeatable.")
    ] = None,
    sigma: Annotated[Text, _option("--sigma", "COLUMN|SD", "Standard deviations of y.")] = None,
    weights: Annotated[Text, _option("--weights", "COLUMN", "Or weights of y, 1/sigma².")] = None,
    sigma_x: Annotated[Text, _option("--sigma-x", "COLUMN|SD", "Standard deviations of x.")] = None,
    weights_x: Annotated[Text, _option("--weights-x", "COLUMN", "Or weights of x.")] = None,
    absolute_sigma: Annotated[
        bool, typer.Option("--absolute-sigma", help="Do not rescale them to the residuals.")
    ] = False,
    decimal: Annotated[Text, _option("--decimal", "MARK", "The tables' mark, if in doubt.")] = None,
    out: Annotated[Path | None, _output("--out", "FILE.csv", "Write the inputs.")] = None,
    lookup: Annotated[Path | None, _output("--lookup", "FILE.csv", "Write a lookup table.")] = None,
    points: Annotated[int, typer.Option(help="Of the lookup table.")] = 256,
    replicates: Annotated[
        int | None, _option("--replicates", "N", "For the check of coverage; 0 leaves it out.")
    ] = None,
    seed: Seed = 0,
    as_json: AsJson = False,
    report: Report = None,
) -> Reply:
    """Fit a calibration curve to a table, and find the input behind each reading."""
    import numpy as np

    from crimecheck.core.modules import import_function
    from crimecheck.core.tables.read import read_table, write_csv
    from crimecheck.solvers.calibration.calibrate import calibrate
    from crimecheck.solvers.calibration.columns import read_readings, read_standards

    if pool and not one_sample:
        raise CrimecheckError("--pool needs --one-sample: it pools the scatter of repeats.")
    if one_sample and repeats != 1:
        raise CrimecheckError("Give --one-sample with every reading, or --repeats with their mean.")
    errors = {"sigma": (sigma, weights), "sigma_x": (sigma_x, weights_x)}
    labels, standards = read_standards(read_table(table, decimal=decimal), x, y, errors)
    values = np.array(reading or [])
    if readings is not None:
        listed = read_readings(read_table(readings, decimal=decimal), readings_column, labels[1])
        values = np.concatenate([values, listed])
    calibration = calibrate(
        degree=degree,
        model=import_function(model) if model else None,
        start=parse_knobs(start) or None,
        absolute_sigma=absolute_sigma,
        **standards,
    )
    question: dict[str, Any] = {
        "level": level,
        "interval": interval.lower(),
        "repeats": max(len(values), 1) if one_sample else repeats,
        "mean_response": mean_response,
        "reading_sigma": reading_sigma,
        "within": within,
        "seed": seed,
    }
    predictions = coverage = None
    if one_sample:
        predictions = calibration.predict_sample(values, pool=pool, **question)
    elif len(values) or out:
        predictions = calibration.predict(values, **question)
    tabulated = calibration.lookup_table(points, within) if lookup else None
    if replicates != 0:
        inputs = _inputs_to_try(predictions, calibration.range)
        coverage = calibration.coverage(inputs, replicates=replicates, **question)

    if out and predictions is not None:
        write_csv(predictions.to_frame(), out)
    if lookup and tabulated:
        tabulated.to_csv(lookup)
    if report:
        from crimecheck.reporting.calibration import calibration_sections
        from crimecheck.reporting.page import write_page

        sections = calibration_sections(calibration, predictions, coverage, labels, level)
        write_page(report, f"Calibration: {table.name}", sections)
    parts = [each for each in (calibration, predictions, tabulated, coverage) if each is not None]
    if not as_json:
        return Reply([block for part in parts for block in part.describe()], None)
    document = calibration.to_dict() | (
        predictions.to_dict() if predictions else {"predictions": []}
    )
    return Reply([], document | {"coverage": coverage, "lookup": tabulated})


def _inputs_to_try(predictions: Any, calibrated: tuple[float, float]) -> Any:
    """The estimates, or a spread of them; with none, points along the calibrated range."""
    import numpy as np

    estimates = [] if predictions is None else predictions.estimate
    found = np.unique(np.compress(np.isfinite(estimates), estimates))
    if len(found) > _INPUTS_TRIED:
        return np.quantile(found, np.linspace(0, 1, _INPUTS_TRIED), method="nearest")
    return found if len(found) else np.linspace(*calibrated, _INPUTS_TRIED)
