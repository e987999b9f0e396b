"""`cc.report` and `cc.plot`: a page or a figure for any result."""

import pkgutil
import textwrap

from matplotlib.figure import Figure

from crimecheck.core.display import as_text
from crimecheck.core.errors import CrimecheckError
from crimecheck.core.outputs import FilePath, require_replaceable
from crimecheck.core.result import Judgement, Result
from crimecheck.reporting.page import Picture, Section, write_page
from crimecheck.reporting.style import styled

# A result's class -> the function under `reporting` that gives its section, or a list of them.
# They are named and not imported, so that a run's page does not wait for every study to load.
SECTION_MAKERS = {
    "Run": "run:run_section",
    "Audit": "audit:audit_section",
    "ScriptAudit": "audit:script_sections",
    "Benchmark": "ranking:benchmark_sections",
    "Stress": "stress:stress_section",
    "ScriptStress": "stress:script_stress_sections",
    "Anchor": "anchor:anchor_section",
    "SBCResult": "sbc:sbc_section",
    "Calibration": "calibration:calibration_sections",
    "Anatomy": "discrepancy.page:section_of",
    "Detectability": "discrepancy.page:section_of",
    "Refinement": "discrepancy.page:section_of",
    "ErrorBudget": "discrepancy.page:section_of",
    "Sweep": "discrepancy.page:section_of",
    "Breakdown": "discrepancy.page:section_of",
    "Falsification": "discrepancy.page:section_of",
    "Transport": "discrepancy.page:section_of",
    "Design": "discrepancy.page:section_of",
}

# For a result that is drawn as text.
_MOST_ROWS, _MOST_COLUMNS, _WIDTH = 20, 8, 110
_INCHES_PER_LINE, _INCHES_PER_LETTER = 0.17, 0.078


def report(path: FilePath, *results: Result) -> None:
    """Write one self-contained HTML page, with a section for each result.

    Parameters
    ----------
    path : str or path
        The page to write. It is written whole or not at all, and never over source code or a store.
    *results : results
        What any of crimecheck's calls returned, in any mix.

    Returns
    -------
    None

    Examples
    --------
    >>> import crimecheck as cc
    >>> cc.report("ring.html", cc.audit("ring/exact"))
    """
    if isinstance(path, Result) or not results:
        raise CrimecheckError('Give the page and then the results: cc.report("out.html", result).')
    require_replaceable(path)
    write_page(path, "crimecheck", [part for result in results for part in sections_of(result)])


def plot(result: Result) -> Figure:
    """Draw a result's main picture: the first on its page, or else its sentence and table.

    Parameters
    ----------
    result : result
        What any of crimecheck's calls returned.

    Returns
    -------
    matplotlib.figure.Figure
        It opens no window. Save it with ``savefig``, or let a notebook show it.

    Examples
    --------
    >>> import crimecheck as cc
    >>> cc.plot(cc.anatomy("ring/exact")).savefig("anatomy.pdf")
    """
    for section in sections_of(result):
        for block in section.blocks:
            if isinstance(block, Picture):
                return block.figure
    return _text_figure(result)


def sections_of(result: Result) -> list[Section]:
    """A result's part of a page. One with no pictures of its own is shown as it prints."""
    if not isinstance(result, Result):
        raise CrimecheckError(
            "This takes a result of crimecheck's, such as cc.run's or cc.audit's; "
            f"got {type(result).__name__}."
        )
    kind = type(result).__name__
    if kind in SECTION_MAKERS:
        made = pkgutil.resolve_name(f"crimecheck.reporting.{SECTION_MAKERS[kind]}")(result)
        return made if isinstance(made, list) else [made]
    sentence = result.sentence
    blocks = [part for part in result.describe() if not isinstance(part, str) or part != sentence]
    status = result.status if isinstance(result, Judgement) else ""
    return [Section(str(getattr(result, "name", kind)), sentence, blocks, status, status)]


@styled
def _text_figure(result: Result) -> Figure:
    lines = textwrap.wrap(result.sentence, _WIDTH)
    if len(table := result.to_frame()):
        shown = as_text(table.iloc[:_MOST_ROWS, :_MOST_COLUMNS]).splitlines()
        lines += ["", *(line[:_WIDTH] for line in shown)]
    size = _INCHES_PER_LETTER * (_WIDTH + 4), _INCHES_PER_LINE * (len(lines) + 2)
    figure = Figure(figsize=size)
    figure.text(0.02, 0.5, "\n".join(lines), family="monospace", va="center")
    return figure
