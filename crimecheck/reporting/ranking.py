"""A benchmark's page: the ranking beside the crime's, and accuracy against cost."""

from typing import Any

import numpy as np

from crimecheck.core.status import worst_status
from crimecheck.reporting.audit import evidence_blocks
from crimecheck.reporting.discrepancy.axes import ERRORS_IN_BAR, logarithmic
from crimecheck.reporting.page import Heading, Picture, Section
from crimecheck.reporting.style import MUTED, NATURE, TWIN, panels, styled
from crimecheck.runner.marks import Mark, honesty_mark, solver_mark
from crimecheck.studies.ranking import text
from crimecheck.studies.ranking.contest import Contest
from crimecheck.studies.ranking.result import Benchmark, rank_text

_BEST = "How did the best solver do?"
_MOST_PICTURES = 6  # scenarios that are drawn; those that the crime reverses come first
_INCHES_PER_SOLVER = 0.42
_WIDE_RANGE = 20  # scores that differ by this factor get a logarithmic axis


def benchmark_sections(result: Benchmark) -> list[Section]:
    """One section for a single scenario; for several, the whole table and then one for each."""
    contests = result.contests
    drawn = sorted(contests, key=lambda name: not contests[name].reversals)[:_MOST_PICTURES]
    sections = [_section(result, name, is_drawn=name in drawn) for name in contests]
    errors = [
        Section(name, why, badge="error", tone="failed") for name, why in result.errors.items()
    ]
    if len(contests) == 1:
        return sections + errors
    summary = Section("Ranking", result.sentence, [result.brief()])
    return [summary, *sections, *errors]


def _section(result: Benchmark, name: str, *, is_drawn: bool) -> Section:
    """One scenario's ranking, with its small print and its audit folded away."""
    contest = result.contests[name]
    blocks: list[Any] = [ranking_picture(contest)] if is_drawn else []
    blocks += [result.brief(name), *text.remarks(contest)]
    blocks += [Heading("Small print"), *text.small_print(contest)]
    sentence = f"{text.outcome(contest)} {text.caveat({name: contest})}".strip()
    badge = ("the crime reverses it", "undecided") if contest.reversals else ("", "")
    if not contest.runs:
        return Section(name, sentence, blocks)
    # Of the solvers' audits, the first that is as bad as any speaks for them all.
    status = worst_status(run.audit.status for run in contest.runs.values())
    solver, run = next(pair for pair in contest.runs.items() if pair[1].audit.status == status)
    blocks += [Heading(f"The audit, with {solver}"), *evidence_blocks(run.audit)]
    marks = [honesty_mark(run.audit), *_winners_mark(contest)]
    return Section(name, sentence, blocks, *badge, marks=marks)


def _winners_mark(contest: Contest) -> list[Mark]:
    """The best of several solvers may still be poor."""
    for name in contest.honest.places:
        if run := contest.runs.get(name):
            mark = solver_mark(run.solver_status, f"{name}: {run.sentence}")
            return [mark._replace(question=_BEST)]
    return []


@styled
def ranking_picture(contest: Contest) -> Picture:
    """Each solver's score on both kinds of data, and its score against its time."""
    height = max(2.6, 1.2 + _INCHES_PER_SOLVER * len(contest.honest.places))
    figure, (scores, costs) = panels(2, columns=2, height=height)
    _draw_scores(scores, contest)
    _draw_costs(costs, contest)
    if contest.crime.places:
        figure.legend(*scores.get_legend_handles_labels(), loc="outside lower left", ncols=2)
    return Picture(
        figure,
        "Numbers are ranks, and = marks a tie. Bars are two Monte Carlo errors. The solvers share "
        "their data, so a difference can be established where bars overlap.",
    )


def _draw_scores(panel: Any, contest: Contest) -> None:
    """A row for each solver, with its score and rank; just below, the same under the crime."""
    names = list(contest.honest.places)
    sides = [(contest.honest, "the scenario's data", NATURE, "o", -0.14)]
    if contest.crime.places:
        sides.append((contest.crime, "the solver's own data (the crime)", TWIN, "s", 0.14))
    drawn: list[float] = []
    for standings, label, colour, marker, shift in sides:
        places = {
            name: place for name, place in standings.places.items() if np.isfinite(place.score)
        }
        rows = [names.index(name) + shift for name in places]
        scores = [place.score for place in places.values()]
        bars = np.nan_to_num([ERRORS_IN_BAR * place.mcse for place in places.values()])
        panel.errorbar(scores, rows, xerr=bars, fmt=marker, ms=5, color=colour, label=label)
        drawn += scores
        # If some solver has no twin, the crime's ranks are of a smaller field, and are left off.
        if standings is contest.honest or not contest.no_twin:
            for name, end, row in zip(places, scores + bars, rows, strict=True):
                _label(panel, rank_text(standings, name), (end, row), colour)
    for row in range(1, len(names)):
        panel.axhline(row - 0.5, color=MUTED, lw=0.4)
    panel.set_yticks(range(len(names)), names)
    panel.set(ylim=(len(names) - 0.5, -0.5), xlabel=_score_label(contest))
    panel.margins(x=0.12)
    _scale(panel, "x", drawn)


def _draw_costs(panel: Any, contest: Contest) -> None:
    """Each solver's score against its time for one fit."""
    places = {name: contest.honest.places[name] for name in contest.runs}
    places = {name: place for name, place in places.items() if np.isfinite(place.score)}
    times = [1000 * contest.runs[name].seconds for name in places]
    for (name, place), time in zip(places.items(), times, strict=True):
        bar = np.nan_to_num(ERRORS_IN_BAR * place.mcse)
        panel.errorbar(time, place.score, bar, fmt="o", ms=5, color=NATURE)
        _label(panel, name, (time, place.score), "black")
    panel.set(xlabel="milliseconds a fit", ylabel="score")
    panel.margins(y=0.15)
    if times and all(time > 0 for time in times):
        # Room on the right for the names; and a range wide enough that noise in timing looks small.
        panel.set_xlim(min(times) / 2, max(times) * max(3, (max(times) / min(times)) ** 0.3))
        logarithmic(panel, "x")
    _scale(panel, "y", [place.score for place in places.values()])


def _score_label(contest: Contest) -> str:
    return f"{contest.criterion.title}\n({contest.criterion.best})"


def _label(panel: Any, label: str, where: tuple[float, float], colour: str) -> None:
    """Write just to the right of a point."""
    panel.annotate(label, where, (6, 0), textcoords="offset points", va="center", color=colour)


def _scale(panel: Any, axis: str, scores: list[float]) -> None:
    """Choose a logarithmic axis where one bad solver would squeeze the others together."""
    if scores and 0 < _WIDE_RANGE * min(scores) < max(scores):
        logarithmic(panel, axis)
    else:
        panel.locator_params(axis=axis, nbins=5)
