"""`cc.report` and `cc.plot`: a page, a figure or a table for any result."""

import pkgutil
from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.outputs import FilePath
from crimecheck.core.report_files import report_paths
from crimecheck.core.result import Judgement, Result, require_result
from crimecheck.reporting.page import Heading, Section
from crimecheck.reporting.privacy import make_shareable
from crimecheck.reporting.writing import figures_of, write_report
from crimecheck.runner.marks import HONESTY, Mark, solver_mark

# A result's class -> the function under `reporting` that gives its section, or a list of them.
# They are named and not imported, so that a run's page does not wait for every study to load.
SECTION_MAKERS = {
    "Run": "run:run_section",
    "Audit": "audit:audit_section",
    "ScriptAudit": "audit:script_sections",
    "Recovery": "suite:recovery_section",
    "Benchmark": "ranking:benchmark_sections",
    "Stress": "stress:stress_section",
    "ScriptStress": "stress:script_stress_sections",
    "Anchor": "anchor:anchor_section",
    "SBCResult": "sbc:sbc_section",
    "Calibration": "calibration:calibration_sections",
    **dict.fromkeys(
        [
            "Anatomy",
            "Detectability",
            "Refinement",
            "ErrorBudget",
            "Sweep",
            "Breakdown",
            "Falsification",
            "Transport",
            "Design",
        ],
        "discrepancy.page:section_of",
    ),
}
# For a result that has no name, and whose class's name is not plain words.
_TITLES = {
    "StoredRuns": "Stored runs",
    "TableScores": "Scores",
    "LookupTable": "Lookup table",
    "FunctionalPosterior": "Posterior",
}
# A store may hold a crime, and a scenario may expect its solver to fail.
_FAINT_PRAISE = {"Verification": "holds", "Check": "as expected", "Comparison": "no worse"}
_MOST_ROWS = 300  # of a table that a result does not print itself
_MOST_ROWS_OPEN = 12  # a longer one would push what follows off the screen, so it is folded


def report(path: FilePath | Sequence[FilePath], *results: Result) -> None:
    """Write results as a page to send, or as figures and tables for a paper.

    Parameters
    ----------
    path : str or path, or a list of them
        The ending chooses what is written. ``.html``: one self-contained page. ``.pdf``: every
        figure, a page each. ``.svg`` or ``.png``: the main figure. ``.tex`` or ``.md``: a methods
        paragraph and the tables. A file is written whole or not at all, and never over source
        code, a store or a manuscript.
    *results : results
        What any of crimecheck's calls returned, in any mix.

    Returns
    -------
    None

    Notes
    -----
    A `.tex` file needs the packages booktabs and graphicx, and LuaLaTeX for names in scripts other
    than Latin and Greek. A page of more than six scenarios has full figures only for those that
    most need attention.

    Examples
    --------
    >>> import crimecheck as cc
    >>> cc.report(["ring.html", "ring.tex"], cc.audit("ring/exact"))
    """
    paths = report_paths(path)
    if not results:
        raise CrimecheckError('Give the file and then the results: cc.report("out.html", result).')
    if all(type(result).__name__ == "Run" for result in results):
        from crimecheck.reporting.run import write_run_report

        write_run_report(paths, results)  # type: ignore[arg-type]
    else:
        sections = [section for result in results for section in sections_of(result)]
        write_report(paths, "crimecheck", sections, results)


def plot(result: Result) -> Figure:
    """Draw a result's main picture: the first on its page, or else its sentence and table.

    Parameters
    ----------
    result : result
        What any of crimecheck's calls returned.

    Returns
    -------
    matplotlib.figure.Figure
        It opens no window. Change it, save it with ``savefig``, or let a notebook show it.

    Examples
    --------
    >>> import crimecheck as cc
    >>> cc.plot(cc.anatomy("ring/exact")).savefig("anatomy.pdf")
    """
    return make_shareable(figures_of(sections_of(result))[0])


def sections_of(result: Result) -> list[Section]:
    """A result's part of a page. One with no pictures of its own is shown as it prints."""
    require_result(result)
    kind = type(result).__name__
    if kind in SECTION_MAKERS:
        made = pkgutil.resolve_name(f"crimecheck.reporting.{SECTION_MAKERS[kind]}")(result)
        return made if isinstance(made, list) else [made]
    if not isinstance(result, Result):  # the table of `cc.score`
        return [Section("Scores", result.sentence, [result.to_frame()])]
    title, blocks = str(getattr(result, "name", _TITLES.get(kind, kind))), _after_sentence(result)
    if kind == "Scored":
        return [Section(title, blocks=blocks, marks=_marks_of_outsider(result))]
    return [Section(title, result.sentence, blocks, *_badge(result))]


def _badge(result: Result) -> tuple[str, str]:
    """Its text and tone. Green would be read as praise of the solver, which these do not give."""
    if not isinstance(result, Judgement):
        return "", ""
    if result.ok and getattr(result, "shortfalls", None):
        return "no worse, but poor", "undecided"
    if result.ok and (word := _FAINT_PRAISE.get(type(result).__name__)):
        return word, ""
    return result.status, result.status


def _after_sentence(result: Result) -> list[Any]:
    """What a result prints, less its sentence, which is not to be said twice."""
    blocks = []
    for block in result.describe():
        if not isinstance(block, str):
            blocks.append(block)
        elif (rest := block.rpartition(result.sentence)[2].strip()) not in result.sentence:
            blocks.append(rest)
    if all(isinstance(block, str) for block in blocks) and len(table := result.to_frame()):
        cut = f", to row {_MOST_ROWS} of {len(table):,}" if len(table) > _MOST_ROWS else ""
        heading = Heading(f"The table{cut}", is_open=len(table) <= _MOST_ROWS_OPEN)
        blocks += [heading, table.head(_MOST_ROWS)]
    return blocks


def _marks_of_outsider(scored: Any) -> list[Mark]:
    """For a solver in another language, whose estimates can be scored but not audited."""
    from crimecheck.runner.sentence import solver_reading

    status = solver_reading(scored.summary, scored.summary.iloc[:0], scored.level).status
    unseen = Mark(HONESTY, "Cannot tell", "undecided", "The audit cannot see an outside solver.")
    return [unseen, solver_mark(status, scored.sentence)]
