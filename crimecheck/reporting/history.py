"""A store's scores over time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib.dates as dates
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from crimecheck.core.display import with_error
from crimecheck.reporting.page import Picture, Section, write_page
from crimecheck.reporting.style import BELIEF, MUTED, NATURE, panels, styled
from crimecheck.scoring.summary import brief
from crimecheck.storage.database import Store, StorePath
from crimecheck.storage.history import BASELINE, pins, vanished, visits
from crimecheck.storage.records import altered, is_intact, sessions, stored_summary
from crimecheck.storage.writing import holdout_looks
from crimecheck.studies.stored.compare import compare

_MOST_PARAMETERS, _MOST_LISTED = 8, 15
_SCORES = ("coverage", "bias", "rmse")


def scores_over_time(path: StorePath) -> pd.DataFrame:
    """A row for each parameter, each time that its scenario was run or found unchanged."""
    tables = []
    with Store(path) as store, store.decoding():
        made, baseline = sessions(store), pins(store).get(BASELINE, [])
        for visit in visits(store):
            if (record := visit.record) is None or record.state != "finished":
                continue
            if not is_intact(store, record):
                raise altered(store, record)
            facts = {
                "scenario": record.label,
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
    comparison = compare(store)
    with Store(store) as opened:
        looks, gone = holdout_looks(opened), vanished(opened, visits(opened))
        against = "the baseline" if BASELINE in pins(opened) else "the runs before"
    sections = [
        Section(
            "The latest runs",
            f"Against {against}. {comparison.sentence}",
            comparison.describe()[1:],
        )
    ]
    for label, rows in scores.groupby("scenario"):
        calls = set(comparison.table.loc[comparison.table["scenario"] == label, "call"])
        name = rows["name"].iloc[0]
        sections.append(_section(label, rows, calls, looks.get(name, 0), name in gone))
    write_page(path, f"crimecheck: {Path(store).name} over time", sections)


def _section(label: str, rows: pd.DataFrame, calls: set[str], looks: int, gone: bool) -> Section:
    each_time = rows.drop_duplicates("session")
    last = each_time.iloc[-1]
    sentence = f"Runs: {len(each_time):,}. The latest verdict is {last['verdict']}."
    sentence += " The solver was given the truth." * bool(last["leaked"])
    sentence += f" Waived: {last['waiver']}" * bool(last["waiver"])
    sentence += f" Looks at its holdout: {looks}." * bool(looks)
    caption = "Bars are ±2 Monte Carlo errors."
    caption += " The dashed line is the baseline." * bool(rows["baseline"].any())
    if (count := rows["parameter"].nunique()) > _MOST_PARAMETERS:
        caption += f" These are the {_MOST_PARAMETERS} of {count} parameters that cover worst."
    listed = each_time.tail(_MOST_LISTED).iloc[::-1]
    table = pd.DataFrame(
        {
            "time (UTC)": listed["time"].dt.strftime("%Y-%m-%d %H:%M"),
            "run": [f"{r.run}{' (baseline)' * r.baseline}" for r in listed.itertuples()],
            "commit": listed["git_commit"].str[:8],
            "verdict": listed["verdict"],
            "fits": listed["n"],
            "failed": [with_error(r.failed, 0, percent=True) for r in listed.itertuples()],
            "waiver": listed["waiver"],
        }
    )
    newest = rows[rows["session"] == last["session"]].set_index("parameter")
    tones = {"worse": "failed", "undecided": "undecided", "better": "passed", "same": "passed"}
    call = next((call for call in tones if call in calls), "")
    badge = "vanished" if gone else call

    def blocks() -> Iterator[Any]:  # drawn as the page is written, so one figure is held at a time
        yield brief(newest)
        if len(each_time) > 1:
            yield Picture(_draw(rows, newest), caption)
        yield table

    return Section(label, sentence, blocks(), badge, "failed" if gone else tones.get(call, ""))


@styled
def _draw(rows: pd.DataFrame, newest: pd.DataFrame) -> Figure:
    names = [
        n for n in newest.index if n in newest["coverage"].sort_values().index[:_MOST_PARAMETERS]
    ]
    scores = [score for score in _SCORES if rows[score].notna().any()]
    figure, axes = panels(len(names) * len(scores), columns=len(scores), height=2.0)
    # Fixed margins: an automatic layout would double the time, and a store may hold hundreds.
    figure.set_layout_engine(None)
    inch = 1 / figure.get_figheight()
    figure.subplots_adjust(0.08, 0.5 * inch, 0.99, 1 - 0.25 * inch, wspace=0.35, hspace=0.65)
    for at, panel in enumerate(axes):
        name, score = names[at // len(scores)], scores[at % len(scores)]
        _draw_score(panel, rows[rows["parameter"] == name], score)
        panel.set_title(f"{score} of {name}"[:45])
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
    if times.max() - times.min() < pd.Timedelta(seconds=5):
        panel.set_xlim(times.min() - pd.Timedelta(seconds=2), times.max() + pd.Timedelta(seconds=2))
    locator = dates.AutoDateLocator(minticks=2, maxticks=6)  # type: ignore[no-untyped-call]
    panel.xaxis.set_major_locator(locator)
    panel.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
