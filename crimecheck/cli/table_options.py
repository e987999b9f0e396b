"""The argument and options of every command that reads a table."""

from typing import Annotated, Any

import typer


def table_file(holds: str) -> Any:
    """The argument that names the file, with what it `holds` for its help."""
    return typer.Argument(
        help=f"{holds} Text, a workbook, .npy, .npz, .mat or HDF5; FILE::PART picks a sheet, a "
        "variable or a block."
    )


def option(name: str, metavar: str, text: str, **more: Any) -> Any:
    """An option whose help says what its default is, if that needs saying."""
    return typer.Option(name, metavar=metavar, help=text, show_default=False, **more)


Text = str | None
DecimalMark = Annotated[Text, option("--decimal", "MARK", "The table's . or , if it is in doubt.")]
Encoding = Annotated[
    Text, option("--encoding", "NAME", "The table's, such as shift_jis, if its names look wrong.")
]
