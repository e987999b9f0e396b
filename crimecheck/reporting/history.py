"""A store's scores over time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.dates as dates
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from crimecheck.reporting.formats import without_folders
from crimecheck.reporting.page import Picture, Section, write_page
from crimecheck.reporting.style import BELIEF, MUTED, NATURE, panels, styled
from crimecheck.scoring.summary import brief
from crimecheck.storage.database import Store, StorePath
from crimecheck.storage.history import BASELINE, holdout_looks, pins, vanished, visits
from crimecheck.storage.records import altered, is_intact, sessions, stored_summary
from crimecheck.studies.stored.compare import compare
from crimecheck.studies.stored.compare_result import STATUS_OF_CALL, Comparison

_MOST_PARAMETERS, _MOST_LISTED = 8, 15
_SCORES = {"coverage": "Coverage", "bias": "Bias", "rmse": "RMSE"}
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
                "waiver": record.waiver or "",
                "level": record.level,
                "baseline": record.id in baseline,
            }
            tables.append(stored_summary(store, record.id).reset_index().assign(**facts))
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=["scenario"])


def write_history_report(path: Path, store: StorePath, scores: pd.DataFrame) -> None:
    """The latest comparison, and then a section for each study. `scores` is `scores_over_time`."""
    comparison = compare(store)
    with Store(store) as opened:
        looks, gone = holdout_looks(opened), vanished(opened, visits(opened))
        against = "the baseline" if BASELINE in pins(opened) else "the runs before"
    sections = [
        Section(
            "The latest runs",
            f"Against {against}. {comparison.sentence}",
            [_shareable(block) for block in comparison.describe()[1:]],
        )
    ]
    for label, rows in scores.groupby("scenario"):
        name = rows["name"].iloc[0]
        mark = _Mark("vanished", "failed") if name in gone else _mark(comparison, label, rows)
        sections.append(_section(label, rows, mark, looks.get(name, 0)))
    write_page(path, f"crimecheck: {Path(store).name} over time", sections)


def _shareable(block: Any) -> Any:
    """A sentence or a table, with no absolute path. Errors, knobs and waivers may hold them."""
    if isinstance(block, pd.DataFrame):
        return block.map(_shareable)
    return without_folders(block) if isinstance(block, str) else block


class _Mark(NamedTuple):
    """A study's badge, its colour, and what is poor about the study."""

    badge: str = ""
    tone: str = ""
    shortfalls: tuple[str, ...] = ()


def _mark(comparison: Comparison, label: str, rows: pd.DataFrame) -> _Mark:
    """Green is kept for a study that is both no worse and sound."""
    table = comparison.table
    own = table[(table["scenario"] == label) | table["new_run"].isin(rows["run"])]
    call = next((call for call in STATUS_OF_CALL if call in set(own["call"])), "")
    poor = tuple(
        text for name in set(own["scenario"]) for text in comparison.shortfalls.get(name, [])
    )
    if poor and call in ("same", "better"):
        return _Mark(f"{call}, but poor", "undecided", poor)
    return _Mark(call, STATUS_OF_CALL.get(call, ""), poor)


def _sentence(each_time: pd.DataFrame, mark: _Mark, looks: int) -> str:
    last = each_time.iloc[-1]
    sentences = [f"Still poor: {'; '.join(mark.shortfalls)}."] if mark.shortfalls else []
    sentences.append(f"Runs: {len(each_time):,}. The latest verdict is {last['verdict']}.")
    if last["leaked"]:
        sentences.append("The solver was given the truth.")
    if looks:
        sentences.append(f"Looks at its holdout: {looks}.")
    if last["waiver"]:
        sentences.append(f"Waived: {last['waiver']}")
    return " ".join(sentences)


def _caption(rows: pd.DataFrame) -> str:
    caption = "Bars are ±2 Monte Carlo errors."
    if rows["baseline"].any():
        caption += " The dashed line is the baseline."
    if (count := rows["parameter"].nunique()) > _MOST_PARAMETERS:
        caption += f" These are the {_MOST_PARAMETERS} of {count} parameters that cover worst."
    return caption


def _latest_runs(each_time: pd.DataFrame) -> pd.DataFrame:
    listed = each_time.tail(_MOST_LISTED).iloc[::-1]
    table = pd.DataFrame(
        {
            "time (UTC)": listed["time"].dt.strftime("%Y-%m-%d %H:%M"),
            "run": [
                f"{row.run} (baseline)" if row.baseline else str(row.run)
                for row in listed.itertuples()
            ],
            "commit": listed["git_commit"].str[:8],
            "verdict": listed["verdict"],
            "fits": listed["n"].map("{:,}".format),
            "failed": listed["failed"].map("{:.1%}".format),
            "waiver": listed["waiver"],
        }
    )
    return table.loc[:, (table != "").any()]


def _section(label: str, rows: pd.DataFrame, mark: _Mark, looks: int) -> Section:
    each_time = rows.drop_duplicates("session")
    sentence = _shareable(_sentence(each_time, mark, looks))
    newest = rows[rows["session"] == each_time["session"].iloc[-1]].set_index("parameter")

    def blocks() -> Iterator[Any]:  # drawn as the page is written, so one figure is held at a time
        if len(each_time) > 1:
            yield Picture(_draw(rows, newest), _caption(rows))
        yield brief(newest)
        yield _shareable(_latest_runs(each_time))

    return Section(_shareable(label), sentence, blocks(), mark.badge, mark.tone)


@styled
def _draw(rows: pd.DataFrame, newest: pd.DataFrame) -> Figure:
    """A row of panels for each parameter, and a column for each score."""
    worst = newest["coverage"].sort_values().index[:_MOST_PARAMETERS]
    names = [name for name in newest.index if name in worst]
    scores = [score for score in _SCORES if rows[score].notna().any()]
    figure, axes = panels(len(names) * len(scores), columns=len(scores), height=2.0)
    # Fixed margins: an automatic layout would double the time, and a store may hold hundreds.
    figure.set_layout_engine(None)
    inch = 1 / figure.get_figheight()
    figure.subplots_adjust(0.08, 0.5 * inch, 0.99, 1 - 0.25 * inch, wspace=0.35, hspace=0.65)
    for at, panel in enumerate(axes):
        name, score = names[at // len(scores)], scores[at % len(scores)]
        _draw_score(panel, rows[rows["parameter"] == name], score)
        panel.set_title(f"{_SCORES[score]} of {name}"[:_LONGEST_TITLE])
    return figure


def _draw_score(panel: Any, rows: pd.DataFrame, score: str) -> None:
    times = rows["time"].dt.tz_localize(None)
    errors = 2 * np.nan_to_num(rows[f"{score}_mcse"])
    panel.errorbar(times, rows[score], errors, color=NATURE, marker="o", markersize=3, linewidth=1)
    if score != "rmse":
        panel.axhline(
            rows["level"].iloc[-1] if score == "coverage" else 0, color=MUTED, linewidth=0.8
        )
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
