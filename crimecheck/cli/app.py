"""The `crimecheck` program: its commands, in the groups that `--help` shows."""

import importlib
import io
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from crimecheck.cli.command import Command

# Each command is the function `command` in the file of its name under `commands/`.
GROUPS = {
    "Audit and score": ("audit", "run", "list", "sbc"),
    "Find what breaks a solver": ("stress", "sweep", "breakdown", "falsify"),
    "Explain a bias": ("anatomy", "detectability", "refine", "error-budget", "transport", "design"),
    "Stored runs": ("runs", "pin", "compare", "report", "verify"),
    "Measured data, and solvers in other languages": (
        *("anchor", "calibrate"),
        *("export", "import", "score"),
    ),
}
_CODE_FILES = (".py", ".ipynb")


class GroupedHelp(TyperGroup):
    """Lists the commands by purpose, each with the whole of its summary."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """Called for `--help`, in place of the one list with cut summaries."""
        for title, names in GROUPS.items():
            summaries = [(self.commands[name].help or "").partition("\n\n")[0] for name in names]
            with formatter.section(title):
                formatter.write_dl(list(zip(names, summaries, strict=True)))


app = typer.Typer(
    cls=GroupedHelp,
    help="Audit a solver's validation for the inverse crime, and score it on honest data.",
    epilog="Exit status: 0 fine; 1 a failed audit, check or comparison; 2 bad usage or input; "
    "3 undecided, or nothing to judge.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Rich's help takes twice as long to start
)

for _names in GROUPS.values():
    for _name in _names:
        # By name, since `import` and `list` are commands, and no statement could import the first.
        _module = importlib.import_module(f"crimecheck.cli.commands.{_name.replace('-', '_')}")
        app.command(_name, cls=Command)(_module.command)


def _show_version(wanted: bool) -> None:
    """Serve `--version`, which ends the program before any command is looked for."""
    if wanted:
        typer.echo(f"crimecheck {sys.modules['crimecheck'].__version__}")
        raise typer.Exit


@app.callback()
def _program_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """The options that come before a command."""


def with_files_expanded(words: list[str]) -> list[str]:
    """Expand patterns of code files, as Windows' shells do not. "ring/*" names scenarios."""
    import glob

    expanded = []
    for word in words:
        names_files = word.lower().endswith(_CODE_FILES) and not Path(word).exists()
        matches = sorted(glob.glob(word)) if names_files else []  # noqa: PTH207
        expanded += matches or [word]
    return expanded


def main() -> None:
    """Run the program on the process's own command line."""
    for stream in (sys.stdout, sys.stderr):
        # A console or a pipe may lack Greek letters. That must not cost the answer.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    words = with_files_expanded(sys.argv[1:]) if os.name == "nt" else sys.argv[1:]
    app(words, prog_name="crimecheck", windows_expand_args=False)
