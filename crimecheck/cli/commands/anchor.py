"""`crimecheck anchor`: how far a fit to measured data can be trusted.

This file reads the trace from a table and chooses the solver: the built-in one for a resonator, or
the user's own. The study itself is in `studies/anchor`. Its verdict sets the exit status only with
`--check`.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from crimecheck.cli.options import (
    AsJson,
    Jobs,
    Report,
    Seed,
    Timeout,
    import_functions,
    parse_knobs,
)
from crimecheck.cli.output import Reply
from crimecheck.cli.table_options import DecimalMark, Encoding, Text, option, table_file
from crimecheck.core.errors import CrimecheckError

if TYPE_CHECKING:
    import pandas as pd

    from crimecheck.core.types import Array, Function

_FUNCTION = "FILE.py::FUNCTION"


def _repeated(flag: str, metavar: str, text: str) -> Any:
    """An option that gathers a list."""
    return option(flag, metavar, f"{text} Repeatable.")


def command(
    table: Annotated[Path, table_file("The measured data.")],
    x: Annotated[
        Text, option("--x", "COLUMN", "The design, by name or number. By default the first.")
    ] = None,
    y: Annotated[Text, option("--y", "COLUMN", "The data. By default the second.")] = None,
    imag: Annotated[str | None, typer.Option(help="The column of y's imaginary part.")] = None,
    window: Annotated[
        tuple[float, float] | None, typer.Option(metavar="LOW HIGH", help="The part of x to use.")
    ] = None,
    ring: Annotated[
        bool, typer.Option("--ring", help="Fit a resonator's dip: a Lorentzian on a slope.")
    ] = False,
    unit: Annotated[
        str | None, typer.Option(help="For --ring: nm, um, GHz, ... By default from x's name.")
    ] = None,
    db: Annotated[
        bool | None, typer.Option("--db/--linear", help="For --ring. By default from y's name.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar=_FUNCTION, help="Your model(x, **parameters).")
    ] = None,
    solver: Annotated[
        str | None, typer.Option(metavar=_FUNCTION, help="Your solver(x, y), or least squares.")
    ] = None,
    start: Annotated[
        list[str] | None, _repeated("--start", "NAME=VALUE", "A first guess, for least squares.")
    ] = None,
    extra: Annotated[
        list[str] | None, _repeated("--extra", _FUNCTION, "The model with extra physics.")
    ] = None,
    effect: Annotated[
        list[str] | None, _repeated("--effect", "NAME", "A generic effect to try; by default all.")
    ] = None,
    derived: Annotated[
        list[str] | None, _repeated("--derived", _FUNCTION, "A function of the parameters.")
    ] = None,
    judge: Annotated[
        list[str] | None, _repeated("--judge", "NAME", "A quantity for the verdict.")
    ] = None,
    tolerance: Annotated[float, typer.Option(help="The relative error that matters.")] = 0.1,
    replicates: Annotated[
        int, typer.Option("--replicates", "-n", help="Synthetic data sets to fit.")
    ] = 200,
    check: Annotated[
        bool, typer.Option("--check", help="Exit with 1 if not trusted, and 3 if undecided.")
    ] = False,
    decimal: DecimalMark = None,
    encoding: Encoding = None,
    seed: Seed = 0,
    jobs: Jobs = 1,
    timeout: Timeout = None,
    report: Report = None,
    as_json: AsJson = False,
) -> Reply:
    """Fit measured data, and say how far extra physics would move the fit.

    It runs the Python files that it is given, and only reads the table.
    """
    from crimecheck.core.tables.read import read_table
    from crimecheck.scenarios import ring_measured
    from crimecheck.studies.anchor.api import anchor

    # Both were given, or neither.
    if ring == bool(model or solver or start):
        raise CrimecheckError(
            "Say what to fit: either --ring, or your own --model file.py::function (with --start "
            "or --solver)."
        )
    if not ring and (unit or db is not None):
        raise CrimecheckError("--unit, --db and --linear go with --ring. Convert in your model.")
    measured = read_table(table, decimal=decimal, encoding=encoding)
    design, data, x_name, y_name = _trace(measured, x, y, imag, window)
    options: dict[str, Any] = {
        "extras": import_functions(extra),
        "effects": effect or None,
        "derived": import_functions(derived),
        "judge": judge,
        "tolerance": tolerance,
        "replicates": replicates,
        "seed": seed,
        "n_jobs": jobs,
        "timeout": timeout,
    }
    if ring:
        unit = unit or ring_measured.unit_named(x_name)
        if unit is None:
            raise CrimecheckError(
                f"The name {x_name!r} does not give its unit. Add --unit, one of "
                f"{', '.join(ring_measured.UNITS)}."
            )
        db = ring_measured.names_decibels(y_name) if db is None else db
        result = ring_measured.anchor_ring(design, data, unit, db=db, **options)
        notes = ring_measured.ring_notes(result, unit)
        # The fit works in gigahertz, and the page is drawn in the table's own unit.
        shown = ring_measured.from_gigahertz(result.x, unit)
        if db or imag:
            y_name += ", as linear power"
    else:
        fit, belief = _own_solver(model, solver, start)
        result, notes, shown = anchor(design, data, fit, model=belief, **options), [], None
    blocks = [*result.describe(), *notes]
    if report:
        from crimecheck.reporting.anchor import Axes, anchor_section
        from crimecheck.reporting.writing import write_report

        title = table.name + (f", {window[0]:.10g} to {window[1]:.10g}" if window else "")
        section = anchor_section(result, title, Axes(x_name, y_name, shown), notes)
        write_report(report, "crimecheck anchor", [section], [result])
    return Reply(blocks, result.to_dict() | {"notes": notes}, result.status if check else "passed")


def _trace(
    table: "pd.DataFrame", x: Text, y: Text, imag: Text, window: tuple[float, float] | None
) -> tuple["Array", "Array", str, str]:
    """The design and the data inside the window, and their columns' names."""
    import numpy as np

    from crimecheck.core.tables.columns import numbers, x_and_y
    from crimecheck.studies.anchor.api import within

    x, y = x_and_y(table, x, y)
    if window:  # a gap in the data elsewhere does no harm
        table = table.iloc[within(numbers(table, x), np.arange(len(table)), window)[1]]
    data = numbers(table, y) + 1j * numbers(table, imag) if imag else numbers(table, y)
    design = numbers(table, x)
    # Rows in no order would make a misfit look like white noise.
    order = np.argsort(design, kind="stable")
    x_name, y_name = (f"column {name}" if name.isdecimal() else name for name in (x, y))
    return design[order], data[order], x_name, y_name


def _own_solver(
    model: str | None, solver: str | None, start: list[str] | None
) -> tuple["Function", "Function | None"]:
    """The user's solver, or least squares from their first guesses; and their model."""
    from crimecheck.core.modules import import_function
    from crimecheck.core.signatures import named_parameters, required_parameters
    from crimecheck.solvers.least_squares.solver import LeastSquares

    belief = import_function(model) if model else None
    if solver:
        if start:
            raise CrimecheckError("--start is for the built-in least squares, not for --solver.")
        fit = import_function(solver)
        if belief is None and not hasattr(fit, "model"):
            raise CrimecheckError("Name the solver's forward model too: --model file.py::function.")
        return fit, belief
    if belief is None:
        raise CrimecheckError("--start needs a model: --model file.py::function.")
    guesses, required = parse_knobs(start), required_parameters(belief, 1)
    if missing := [name for name in required if name not in guesses]:
        flags = " ".join(f"--start {name}=…" for name in missing)
        raise CrimecheckError(f"Least squares needs a first guess of each parameter: add {flags}")
    # With no --start, every parameter has a default, and those serve as the first guesses.
    defaults = {
        name: default
        for name, default in named_parameters(belief, 1).items()
        if type(default) in (int, float)
    }
    return LeastSquares(belief, guesses or defaults), belief
