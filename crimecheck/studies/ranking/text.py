"""A contest in words."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from crimecheck.core.readable import duration, share
from crimecheck.studies.ranking.contest import Contest

_MOST_NAMED = 3  # in one sentence; the tables have the rest
# Fits are timed one solver after another, on a machine whose load varies, so a smaller ratio of
# their times is not worth a sentence.
_MUCH_QUICKER = 2.5
_SHORTEST_TIMED = 1e-3  # seconds; below it, a cold cache can make that ratio


def listed(names: Iterable[str]) -> str:
    """The names as in a sentence, with a count in place of the end of a long list."""
    names = list(names)
    if len(names) > _MOST_NAMED + 1:
        names = [*names[:_MOST_NAMED], f"{len(names) - _MOST_NAMED} more"]
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)


def outcome(contest: Contest) -> str:
    """Who won, and first of all whether the crime would have said otherwise."""
    first, title = contest.honest.first, contest.criterion.title
    if len(contest.honest.places) == 1:
        return f"{first[0]} is the only solver, so there is no ranking."
    if len(first) == 1:
        rivals = {name: rival for rival, name in reversed(contest.trade_offs)}  # one is enough
        beaten = listed(f"{rival} is better for {name}" for name, rival in rivals.items())
        winner = f"{first[0]} ranks first by {title}" + (f", though {beaten}." if beaten else ".")
    elif (unbeaten := contest.honest.contenders) == first:
        winner = f"No winner is established by {title}: {listed(first)} tie for first."
    else:
        winner = f"No winner is established by {title}; no solver beats {listed(unbeaten)}."
    if not contest.reversals:
        return winner
    order = list(contest.honest.places)
    better, worse = min(contest.reversals, key=lambda pair: [order.index(name) for name in pair])
    count = len(contest.reversals)
    more = f" ({count} pairs change places)" if count > 1 else ""
    return (
        f"The crime reverses the ranking: {worse} beats {better} on data from the solver's own "
        f"model, and loses on the scenario's{more}. {winner}"
    )


def overall(contests: dict[str, Contest]) -> str:
    """The same for several scenarios. Their scores are not added up: they have no common scale."""
    firsts = [contest.honest.first for contest in contests.values()]
    winners = Counter(first[0] for first in firsts if len(first) == 1)
    parts = [f"{name} ranks first in {count}" for name, count in winners.most_common()]
    if ties := len(contests) - winners.total():
        parts.append(f"no winner is established in {ties}")
    tally = f"Of {len(contests)} scenarios, {'; '.join(parts)}."
    reversed_in = [name for name, contest in contests.items() if contest.reversals]
    if not reversed_in:
        return tally
    return f"The crime reverses the ranking in {listed(reversed_in)}. {tally}"


def caveat(contests: dict[str, Contest]) -> str:
    """What the audits say against the ranking; "" if nothing."""
    audits = [
        (scenario, solver, run.audit)
        for scenario, contest in contests.items()
        for solver, run in contest.runs.items()
    ]
    failed = [entry for entry in audits if entry[2].status == "failed"]
    leaked = dict.fromkeys(solver for _, solver, audit in failed if audit.leaked)
    rigged = [(scenario, solver) for scenario, solver, audit in failed if not audit.leaked]
    unsure = [(name, solver) for name, solver, audit in audits if audit.status == "undecided"]
    stateful = [
        (name, solver)
        for name, solver, audit in audits
        if any(finding.rule == "stateful-solver" for finding in audit.findings)
    ]

    def whose(cases: list[tuple[str, str]]) -> str:
        scenarios, solvers = (listed(dict.fromkeys(part)) for part in zip(*cases, strict=True))
        return f"{solvers} in {scenarios}" if len(contests) > 1 else solvers

    sentences = []
    if leaked:
        sentences.append(
            f"The truth leaks to {listed(leaked)}, or the answer ignores the data, so that rank "
            "proves nothing."
        )
    if stateful:
        sentences.append(
            f"The same data gave two answers from {whose(stateful)}, so that rank may be owed to "
            "earlier fits."
        )
    if rigged:
        sentences.append(f"The test is itself an inverse crime for {whose(rigged)}.")
    if unsure:
        sentences.append(f"The audit cannot tell whether it is honest for {whose(unsure)}.")
    return " ".join(sentences)


def remarks(contest: Contest) -> list[str]:
    """What the table of ranks does not show."""
    notes = [
        *_about_doubts(contest),
        *_about_ties(contest),
        *_about_cost(contest),
        *_about_failures(contest),
    ]
    fits = {name: run.outcomes.attempted for name, run in contest.runs.items()}
    if stopped := [f"{name} at {n:,}" for name, n in fits.items() if n < contest.replicates]:
        notes.append(f"Settled early: {', '.join(stopped)} of {contest.replicates:,} replicates.")
    members = next(iter(contest.runs.values())).scenario.members or 1
    if contest.replicates < members:
        notes.append(f"Only the first {contest.replicates:,} of {members:,} truths were used.")
    for reason in dict.fromkeys(contest.no_twin.values()):
        names = listed(name for name, why in contest.no_twin.items() if why == reason)
        notes.append(
            f"There is no ranking under the crime, for lack of a twin of {names}. {reason}"
        )
    return notes


def small_print(contest: Contest) -> list[str]:
    """The runs' own notes, once each."""
    return list(dict.fromkeys(note for run in contest.runs.values() for note in run.notes))


def _about_doubts(contest: Contest) -> list[str]:
    """Why an audit is `unknown`, once for all the solvers that share a reason."""
    doubted: dict[str, list[str]] = {}
    for name, run in contest.runs.items():
        if run.audit.status == "undecided":
            evidence = run.audit.evidence
            reasons = dict.fromkeys(evidence.doubts or evidence.notes)
            doubted.setdefault(" ".join(reasons) or run.audit.sentence, []).append(name)
    return [f"The audit is unknown for {listed(names)}. {why}" for why, names in doubted.items()]


def _about_ties(contest: Contest) -> list[str]:
    """The wins that a shared rank hides."""
    places, notes = contest.honest.places, []
    within = [
        f"{better} beats {worse}"
        for better, worse in contest.honest.wins
        if places[better].rank == places[worse].rank
    ]
    if within:
        notes.append(f"Within a tie, {listed(within)}; others of that rank may lie between.")
    return notes


def _about_cost(contest: Contest) -> list[str]:
    """Where accuracy does not decide, time may. Medians are not moved by a busy moment."""
    runs = {name: contest.runs[name] for name in contest.honest.contenders if name in contest.runs}
    runs = {name: run for name, run in runs.items() if run.seconds > 0}
    times = {name: float(np.median(run.outcomes.seconds)) for name, run in runs.items()}
    if len(times) < 2:
        return []
    quickest, second, *_ = sorted(times, key=times.__getitem__)
    if not times[second] > max(_MUCH_QUICKER * times[quickest], _SHORTEST_TIMED):
        return []
    return [
        f"Of those that may be the best, {quickest} is the quickest: typically "
        f"{duration(times[quickest])} a fit, against {duration(times[second])} for {second}."
    ]


def _about_failures(contest: Contest) -> list[str]:
    """For each solver that lacks some scores, how many and why."""
    notes = [f"{name} has no score. {why}" for name, why in contest.broken.items()]
    for name, run in contest.runs.items():
        place = contest.honest.places[name]
        if not place.failed:
            continue
        own = [failure for failure in run.outcomes.failures if failure.kind != "simulation"]
        cause = f"The first failure: {own[0].message}" if own else "Its fits gave no such value."
        notes.append(
            f"{name} has no score for {place.failed:,} of {place.fits:,} data sets "
            f"({share(place.failed / place.fits)}), and each counts as the worst seen. {cause}"
        )
    return notes
