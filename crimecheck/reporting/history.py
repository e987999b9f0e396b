"""A store's scores over time.

`scores_over_time` reads the store into one table. The page opens with the latest comparison, and
then gives each study its two marks, its charts and its latest runs.
"""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.dates as dates
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from crimecheck.core.display import heading_of
from crimecheck.core.readable import share
from crimecheck.core.status import worst_status
from crimecheck.detection.judge import MEANINGS
from crimecheck.reporting.discrepancy.axes import ERRORS_IN_BAR
from crimecheck.reporting.page import Heading, Picture, Section
from crimecheck.reporting.privacy import shareable
from crimecheck.reporting.sketches import Sketch, Sketches, strokes
from crimecheck.reporting.style import BELIEF, MUTED, NATURE, panels, styled
from crimecheck.reporting.writing import write_report
from crimecheck.runner.expectations import CARRIED_STATE
from crimecheck.runner.marks import solver_mark, verdict_mark
from crimecheck.runner.sentence import solver_reading
from crimecheck.scoring.summary import brief
from crimecheck.storage.database import Store, StorePath
from crimecheck.storage.history import BASELINE, holdout_looks, pins, vanished, visits
from crimecheck.storage.records import altered, is_intact, sessions, stored_summary
from crimecheck.studies.stored.compare import compare
from crimecheck.studies.stored.compare_result import STATUS_OF_CALL, Comparison

_MOST_PARAMETERS = 8  # that are charted for one study, a row of panels each
_MOST_LISTED = 15  # of its latest runs: two weeks of nightly ones
_SCORES = ("coverage", "bias", "rmse")
# Up to this many studies, each gets a figure. Of more, the few that need attention do, and the rest
# get thumbnails, which cost no time.
_MOST_IN_FULL, _MOST_WITH_FIGURE = 6, 2
# The colours of the studies' badges, in the order in which they claim a figure.
_URGENCY = ("failed", "undecided", "passed", "")
# The columns of `scores_over_time` that a section reads once for each time.
_FACTS = [
    "time",
    "session",
    "git_commit",
    "run",
    "verdict",
    "leaked",
    "stateful",
    "waiver",
    "level",
    "baseline",
    "n",
    "failed",
]
_LONGEST_TITLE = 45  # characters that fit above a panel


def scores_over_time(path: StorePath) -> pd.DataFrame:
    """A row for each parameter, each time that its scenario was run or found unchanged."""
    tables = []
    with Store(path) as store, store.decoding():
        made, baseline = sessions(store), pins(store).get(BASELINE, [])
        history = [visit for visit in visits(store) if visit.finished]
        keys = list({visit.key for visit in history})
        for visit in history:
            record = visit.record
            assert record is not None
            if not is_intact(store, record):
                raise altered(store, record)
            facts = {
                "scenario": visit.key.label_among(keys),
                "name": record.name,
                "time": pd.Timestamp(made[visit.session]["started"]),
                "session": visit.session,
                "git_commit": made[visit.session]["git_commit"] or "",
                "run": record.id,
                "verdict": record.verdict,
                "leaked": record.leaked,
                "stateful": any(
                    finding["rule"] == "stateful-solver"
                    for finding in record.audit.get("findings", [])
                ),
                "waiver": record.waiver or "",
                "level": record.level,
                "baseline": record.id in baseline,
            }
            tables.append(stored_summary(store, record.id).reset_index().assign(**facts))
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=["scenario"])


def write_history_report(
    paths: Path | Sequence[Path], store: StorePath, scores: pd.DataFrame
) -> None:
    """The latest comparison, and then a section for each study. `scores` is `scores_over_time`."""
    comparison = compare(store)
    with Store(store) as opened:
        looks, gone = holdout_looks(opened), vanished(opened, visits(opened))
        against = "the baseline" if BASELINE in pins(opened) else "the runs before"
    sections = [
        Section(
            "The latest runs",
            f"Against {against}. {comparison.sentence}",
            [Heading("What moved", is_open=not comparison.ok), *comparison.describe()[1:]],
        )
    ]
    studies = dict(list(scores.groupby("scenario")))
    changes = {label: _change(comparison, label, rows, gone) for label, rows in studies.items()}
    repeated = [label for label, rows in studies.items() if rows["session"].nunique() > 1]
    drawn = sorted(repeated, key=lambda label: _URGENCY.index(changes[label].tone))
    if len(drawn) > _MOST_IN_FULL:
        drawn = drawn[:_MOST_WITH_FIGURE]
    for label, rows in studies.items():
        seen = looks.get(rows["name"].iloc[0], 0)
        sections.append(_section(label, rows, changes[label], seen, has_figure=label in drawn))
    write_report(paths, f"crimecheck: {Path(store).name} over time", sections)


class _Change(NamedTuple):
    """A study's badge for how it moved, the badge's colour, and what is poor about the study."""

    badge: str = ""
    tone: str = ""
    shortfalls: tuple[str, ...] = ()


def _change(comparison: Comparison, label: str, rows: pd.DataFrame, gone: Any) -> _Change:
    """Green is kept for a study that is both no worse and sound."""
    if rows["name"].iloc[0] in gone:
        return _Change("vanished", "failed")
    table = comparison.table
    own = table[(table["scenario"] == label) | table["new_run"].isin(rows["run"])]
    call = next((call for call in STATUS_OF_CALL if call in set(own["call"])), "")
    poor = tuple(
        text for name in set(own["scenario"]) for text in comparison.shortfalls.get(name, [])
    )
    if poor and call in ("same", "better"):
        return _Change(f"{call}, but poor", "undecided", poor)
    return _Change(call, STATUS_OF_CALL.get(call, ""), poor)


def _sentence(count: int, change: _Change, looks: int) -> str:
    """The line below the scores. Looks at a holdout are counted, since each one wears it out."""
    sentences = [f"Still poor: {'; '.join(change.shortfalls)}."] if change.shortfalls else []
    sentences.append(f"Runs: {count:,}.")
    if looks:
        sentences.append(f"Looks at its holdout: {looks}.")
    return " ".join(sentences)


def _caption(rows: pd.DataFrame) -> str:
    caption = "Bars are ±2 Monte Carlo errors."
    if rows["baseline"].any():
        caption += " The dashed line is the baseline."
    if (count := rows["parameter"].nunique()) > _MOST_PARAMETERS:
        caption += f" These are the {_MOST_PARAMETERS} of {count} parameters that cover worst."
    return caption


def _latest_runs(each_time: list[dict[str, Any]]) -> pd.DataFrame:
    """The newest first, with no column that is empty."""
    listed = [
        {
            "time (UTC)": f"{visit['time']:%Y-%m-%d %H:%M}",
            "run": f"{visit['run']} (baseline)" if visit["baseline"] else str(visit["run"]),
            "commit": visit["git_commit"][:8],
            "verdict": visit["verdict"],
            "fits": f"{visit['n']:,}",
            "failed": share(visit["failed"]),
            "waiver": visit["waiver"],
        }
        for visit in reversed(each_time[-_MOST_LISTED:])
    ]
    used = [heading for heading in listed[0] if any(row[heading] for row in listed)]
    return pd.DataFrame(listed, columns=used)


def _section(
    label: str, rows: pd.DataFrame, change: _Change, looks: int, *, has_figure: bool
) -> Section:
    """One study. Its marks and its table are its newest run's, and its charts show them all."""
    each_time = rows.drop_duplicates("session")[_FACTS].to_dict("records")
    last = each_time[-1]
    newest = rows[rows["session"] == last["session"]].set_index("parameter")
    honesty = verdict_mark(last["verdict"], last["leaked"], bool(last["waiver"]))
    reasons = ["The solver was given the truth."] if last["leaked"] else []
    reasons += [f"Waived: {last['waiver']}"] if last["waiver"] else []
    status, reading = solver_reading(newest, pd.DataFrame(), last["level"])
    if last["stateful"]:
        status, reading = worst_status([status, "undecided"]), f"{CARRIED_STATE} {reading}"
    marks = [
        honesty._replace(reason=" ".join([MEANINGS.get(last["verdict"], ""), *reasons])),
        solver_mark(status, reading),
    ]
    blocks: list[Any] = []
    if has_figure:
        blocks.append(Picture(_draw(rows, newest), _caption(rows)))
    elif len(each_time) > 1:
        blocks.append(_sketches(rows, newest))
    blocks += [brief(newest), _sentence(len(each_time), change, looks)]
    blocks += [Heading("Its latest runs"), _latest_runs(each_time)]
    return Section(label, "", blocks, change.badge, change.tone, marks)


def _charted(rows: pd.DataFrame, newest: pd.DataFrame) -> tuple[list[str], list[str]]:
    """The parameters and the scores that get a chart."""
    worst = newest["coverage"].sort_values().index[:_MOST_PARAMETERS]
    names = [name for name in newest.index if name in worst]
    return names, [score for score in _SCORES if rows[score].notna().any()]


def _ideal(score: str, level: float) -> float | None:
    """What a faultless solver would score. The RMSE has no such value."""
    return {"coverage": level, "bias": 0.0}.get(score)


def _sketches(rows: pd.DataFrame, newest: pd.DataFrame) -> Sketches:
    """Thumbnails of the scores over time, for a study that gets no figure."""
    names, scores = _charted(rows, newest)
    parameters, level, sketches = rows["parameter"].to_numpy(), rows["level"].iloc[-1], []
    columns = {score: rows[score].to_numpy(float) for score in scores}
    for name, score in itertools.product(names, scores):
        values = columns[score][parameters == name]
        # An unseen line sets the scale, or else a wobble in the noise would fill the chart.
        error = newest.at[name, "rmse"]
        reach = {"coverage": (0.0, 1.0), "bias": (-error, error), "rmse": (0.0, 2 * error)}[score]
        frame = np.zeros(2), np.array(reach), "none"
        lines = [frame, (np.arange(values.size), values, NATURE)]
        text = share if score == "coverage" else "{:.2g}".format
        ends = ("–" if np.isnan(value) else text(value) for value in values[[0, -1]])
        title = f"{heading_of(score)} of {name}"
        sketches.append(Sketch(title, strokes(lines, level=_ideal(score, level)), *ends))
    return Sketches(sketches, "From the first run to the latest. A grey line is the ideal.")


@styled
def _draw(rows: pd.DataFrame, newest: pd.DataFrame) -> Figure:
    """A row of panels for each parameter, and a column for each score."""
    names, scores = _charted(rows, newest)
    figure, axes = panels(len(names) * len(scores), columns=len(scores), height=2.0)
    # Fixed margins: an automatic layout would double the time, and gains nothing here.
    figure.set_layout_engine(None)
    inch = 1 / figure.get_figheight()
    figure.subplots_adjust(0.08, 0.5 * inch, 0.975, 1 - 0.25 * inch, wspace=0.4, hspace=0.65)
    for at, panel in enumerate(axes):
        name, score = names[at // len(scores)], scores[at % len(scores)]
        _draw_score(panel, rows[rows["parameter"] == name], score)
        panel.set_title(shareable(f"{heading_of(score)} of {name}")[:_LONGEST_TITLE])
    return figure


def _draw_score(panel: Any, rows: pd.DataFrame, score: str) -> None:
    """One score of one parameter over time, with its ideal and its baseline."""
    times = rows["time"].dt.tz_localize(None)
    errors = ERRORS_IN_BAR * np.nan_to_num(rows[f"{score}_mcse"])
    panel.errorbar(times, rows[score], errors, color=NATURE, marker="o", markersize=3, linewidth=1)
    if (ideal := _ideal(score, rows["level"].iloc[-1])) is not None:
        panel.axhline(ideal, color=MUTED, linewidth=0.8)
    for value in rows.loc[rows["baseline"], score].head(1):
        panel.axhline(value, color=BELIEF, linestyle="--", linewidth=1)
    if score == "coverage":
        panel.yaxis.set_major_formatter(PercentFormatter(1))
    # The axis has no ticks for a span of moments.
    if times.max() - times.min() < pd.Timedelta(seconds=5):
        panel.set_xlim(times.min() - pd.Timedelta(seconds=2), times.max() + pd.Timedelta(seconds=2))
    locator = dates.AutoDateLocator(minticks=2, maxticks=6)  # type: ignore[no-untyped-call]
    panel.xaxis.set_major_locator(locator)
    panel.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
