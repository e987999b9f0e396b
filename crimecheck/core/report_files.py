"""The files that a report may be written to. The command line checks them before any work."""

import os
from collections.abc import Sequence
from pathlib import Path

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.outputs import FilePath, require_replaceable

FIGURE_ENDINGS = (".pdf", ".svg", ".png")
PAPER_ENDINGS = (".tex", ".md")
REPORT_ENDINGS = (".html", ".htm", *FIGURE_ENDINGS, *PAPER_ENDINGS)

# On the first line of LaTeX and Markdown, which tells them from a manuscript of the same name.
SIGNATURE = "Written by crimecheck, which replaces this file when it is asked to."


def report_paths(paths: FilePath | Sequence[FilePath]) -> list[Path]:
    """One path or several as a list, once it is known that each may be written."""
    several = paths if isinstance(paths, list | tuple) else [paths]
    if not several or not all(isinstance(path, str | os.PathLike) for path in several):
        raise CrimecheckError('Give the file and then the results: cc.report("out.html", result).')
    files = [Path(path) for path in several]  # type: ignore[arg-type]
    for file in files:
        require_replaceable(file)
        if file.suffix.lower() in PAPER_ENDINGS and file.is_file() and _is_manuscript(file):
            raise CrimecheckError(
                f"{file} was not written by crimecheck, and would be overwritten. "
                "Name another file."
            )
    return files


def _is_manuscript(file: Path) -> bool:
    # Read through a descriptor, which `outputs.guarding` does not take for reading an input.
    with os.fdopen(os.open(file, os.O_RDONLY), "rb") as opened:
        first_line = opened.readline()
    return bool(first_line) and SIGNATURE.encode() not in first_line
