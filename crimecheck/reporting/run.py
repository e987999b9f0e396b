"""The page of a run: two marks, a picture and the scores, with the evidence folded away."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from crimecheck.core.outputs import FilePath
from crimecheck.core.readable import plus_minus
from crimecheck.reporting import run_pictures
from crimecheck.reporting.audit import evidence_blocks
from crimecheck.reporting.data_pictures import data_pictures
from crimecheck.reporting.fields import field_pictures, worst_member_pictures
from crimecheck.reporting.page import Code, Heading, Section
from crimecheck.reporting.writing import write_report
from crimecheck.runner.overview import headline_scores
from crimecheck.runner.result import Run
from crimecheck.scoring.summary import brief

# Up to this many runs, each gets all its figures. Of more, the few that did worst get their main
# one, and the rest thumbnails: a figure takes a quarter of a second.
_MOST_IN_FULL, _MOST_WITH_FIGURE = 6, 3

_KEY = (
    "Each score is given ± its Monte Carlo standard error, and a percentage is of the truth. The "
    "spread is the real scatter of the estimates, and the reported error is what the solver claims."
)
_FIELDS = "A field's scores are relative to the truth's variation, so a flat answer scores 100%."
_TWIN = (
    "The twin is the same study with the crime committed on purpose, on the same random numbers: "
    "the gap between the two is how much the crime would have flattered the solver."
)


def write_run_report(
    paths: FilePath | Sequence[FilePath],
    runs: Sequence[Run],
    errors: Mapping[str, str] | None = None,
) -> None:
    """`errors` holds, by name, the message of each scenario that could not be run."""
    broken = [Section(name, text, [], "error", "failed") for name, text in (errors or {}).items()]
    write_report(paths, "crimecheck: recovery of the truth", [*run_sections(runs), *broken], runs)


def run_sections(runs: Sequence[Run]) -> list[Section]:
    """A section for each run. Several are first drawn side by side."""
    if len(runs) <= 1:
        return [run_section(run) for run in runs]
    blocks: list[Any] = [run_pictures.overview_picture(runs)]
    if len(runs) <= _MOST_IN_FULL:
        return [Section("Side by side", blocks=blocks), *map(run_section, runs)]
    worst = sorted(runs, key=_concern)[:_MOST_WITH_FIGURE]
    blocks.append("Only the worst few have a figure below. Report on one alone for all of its own.")
    sections = [
        _section(run, _main_pictures(run) if run in worst else run_pictures.error_sketches(run), [])
        for run in runs
    ]
    return [Section("Side by side", blocks=blocks), *sections]


def run_section(run: Run) -> Section:
    """One run, with all its pictures."""
    more = [Heading("The data"), *data_pictures(run)]
    more += [Heading("The intervals"), *run_pictures.interval_pictures(run)]
    return _section(run, [*_main_pictures(run), *worst_member_pictures(run)], more)


def _concern(run: Run) -> tuple[bool, float]:
    """Sorts the run that a reader should see first to the front."""
    return run.solver_status != "failed", run.summary["coverage"].fillna(1.0).min()


def _main_pictures(run: Run) -> list[Any]:
    return [*field_pictures(run), *run_pictures.estimate_pictures(run)]


def _section(run: Run, pictures: list[Any], folded: list[Any]) -> Section:
    """A run's section, with `pictures` in view and the blocks of `folded` after the evidence."""
    origin = run.scenario.origin
    knobs = [f"{knob} = {value}" for knob, value in (origin.knobs if origin else {}).items()]
    blocks = [*pictures, _beside_twin(run), *_metrics(run), *run.about_members()]
    blocks += [", ".join([run.about_fits(), *knobs]) + ".", *_failures(run, "Failed fits")]
    blocks += _failures(run.twin, "Failed fits in the twin") if run.twin else []
    blocks += [Heading("Evidence"), *evidence_blocks(run.audit), *folded]
    blocks += [Heading("How to read the scores"), _KEY]
    blocks += [text for text, applies in ((_FIELDS, run.fields), (_TWIN, run.twin)) if applies]
    blocks += [Heading(f"Notes ({len(run.notes)})"), *run.notes]
    return Section(run.scenario.name, "", blocks, marks=run.marks, scores=headline_scores(run))


def _beside_twin(run: Run) -> pd.DataFrame:
    """Each parameter's scores, with the twin's in the row below."""
    if run.twin is None:
        return brief(run.summary)
    sides = {"this run": brief(run.summary), "twin": brief(run.twin.summary)}
    both = pd.concat(sides, names=["data"]).swaplevel()
    order = [(name, side) for name in run.summary.index for side in sides]
    return both.loc[[row for row in order if row in both.index]]


def _metrics(run: Run) -> list[Any]:
    """The table of the user's own metrics, beside the twin's, if there are any."""
    if not run.outcomes.metrics:
        return []
    table = pd.DataFrame(index=run.metrics.index)
    for label, side in (("this run", run), ("twin", run.twin)):
        if side:
            own = side.metrics.reindex(table.index)
            table[label] = list(map(plus_minus, own["value"], own["mcse"]))
    table["better"] = ["higher" if up else "lower" for up in run.metrics["higher_is_better"]]
    if (run.metrics["n"] < run.outcomes.replicate.size).any():
        table["computed for"] = [f"{count:,} fits" for count in run.metrics["n"]]
    return [table]


def _failures(run: Run, label: str) -> list[Any]:
    """Each kind of failed fit, with the command that replays one."""
    if not run.outcomes.failures:
        return []
    blocks: list[Any] = [Heading(f"{label} ({len(run.outcomes.failures):,})")]
    for text in run.failures_by_kind():
        sentence, _, command = text.rpartition("\n  ")
        blocks += [sentence, Code(command)]
    return blocks
