"""Which old run stands against which new one.

Two rules hold throughout. A run is never set against itself, and it looks back past the runs that
only restate it, so asking again, even on another seed, cannot hide what it changed. And one solver
is set against another only where both runs are named outright.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from crimecheck.core.errors import CrimecheckError
from crimecheck.runner.result import Run
from crimecheck.storage import history
from crimecheck.storage.database import Store, StorePath
from crimecheck.storage.history import BASELINE, Visit
from crimecheck.storage.identity import StudyKey
from crimecheck.storage.records import Record, makeup_of
from crimecheck.studies.stored.compare_calls import call_all, changes_between
from crimecheck.studies.stored.compare_sides import Side, side_of_run, side_of_visit


@dataclass(frozen=True)
class Pair:
    """With no `old` the study is new, and with no `new` it has vanished.

    doubt: why the two cannot be compared, if they cannot.
    """

    old: Side | None
    new: Side | None
    doubt: str = ""


def pairs_of(old: Any, new: Any) -> list[Pair]:
    """The arguments are those of `compare`."""
    if new is None:
        return _within(old)
    (before, old_file, old_part), (after, new_file, new_part) = _sides(old), _sides(new)
    one_file = old_file is not None and old_file == new_file
    if _is_one_run(old, old_part) and _is_one_run(new, new_part):
        pairs = [Pair(before[0], after[0])]
    elif one_file and new_part is None and old_part is None:
        with Store(old) as store:  # as if it were named once, so that it cannot hide its changes
            return _against_earlier(store)
    elif one_file and new_part is None and not _is_one_run(old, old_part):
        return _since_pin(before, after, new)
    else:
        pairs = _matched(before, after)
    return [
        replace(pair, doubt="both sides are the same run") if _is_itself(pair, one_file) else pair
        for pair in pairs
    ]


def _is_one_run(source: Any, part: str | None) -> bool:
    return isinstance(source, Run) or (part or "").isdecimal()


def _is_itself(pair: Pair, one_file: bool) -> bool:
    """Whether it is one result, one row of a store, or that row in a copy that has not run it."""
    old, new = pair.old, pair.new
    if not (old and new and new.outcomes):
        return False
    if old.seal is not None and old.seal == new.seal:
        return one_file or new.session <= old.session
    return old.outcomes is new.outcomes


def _sides(source: Any) -> tuple[list[Side], Path | None, str | None]:
    """With their store, and what followed its @."""
    if isinstance(source, Run | list | tuple):
        runs = [source] if isinstance(source, Run) else source
        return [side_of_run(run) for run in runs], None, None
    path, part = history.split_reference(source)
    with Store(path) as store:
        stale = history.unreached(store) if part is None else set()
        sides = [_side(store, visit, stale) for visit in history.chosen(store, part)]
        return sides, store.path.resolve(), part


def _side(store: Store, visit: Visit, stale: set[str]) -> Side:
    return replace(side_of_visit(store, visit), is_stale=visit.name in stale)


def _matched(before: list[Side], after: list[Side]) -> list[Pair]:
    """By study; what is left over, by name and solver, since a knob may be what has changed."""
    spare = [new for new in after if not any(new.key.is_study_of(old.key) for old in before)]
    pairs: list[Pair] = []
    for old in reversed(before):
        exact = [new for new in after if new.key.is_study_of(old.key)]
        namesakes = [new for new in spare if new.key.name == old.key.name]
        # A broken scenario has no solver, and stands for every study of its name.
        alike = [new for new in namesakes if new.key.has_solver_of(old.key) or not new.outcomes]
        new = next(reversed(exact or alike or namesakes), None)
        spare = [side for side in spare if side is not new]
        other_solver = new is not None and not (exact or alike) and old.outcomes is not None
        pairs.insert(0, Pair(old, new, _other_solver(old.key) if other_solver else ""))
    return pairs + [Pair(None, new) for new in spare]


def _other_solver(old: StudyKey) -> str:
    solver = old.solver_target or old.solver_name or "another"
    return f"the earlier run had the solver {solver}; name both runs to compare them"


def _since_pin(pinned: list[Side], latest: list[Side], path: StorePath) -> list[Pair]:
    """Pinned runs against those asked for after the pin. An earlier one says nothing new."""
    pinned_at = {side.key.name: side.session for side in pinned}
    since = [side for side in latest if side.session > pinned_at.get(side.key.name, 0)]
    pairs = []
    with Store(path) as store:
        finished = [visit for visit in history.visits(store) if visit.finished]
        for pair in _matched(pinned, since):
            old, new = pair.old, pair.new
            if old and not new and any(side.key.name == old.key.name for side in latest):
                pair = Pair(old, None, "not run since it was pinned")
            elif new and not old:  # added after the pin, so its own first run stands in
                own = [visit for visit in finished if visit.key.is_study_of(new.key)]
                if own and own[0].session < new.session:
                    pair = Pair(side_of_visit(store, own[0]), new)
            pairs.append(pair)
    return pairs


def _within(path: StorePath) -> list[Pair]:
    """A store's latest runs against its baseline, or else each against the one before."""
    if isinstance(path, Run | list | tuple):
        raise CrimecheckError("compare needs an old run and a new one, or one store.")
    file, part = history.split_reference(path)
    with Store(file) as store:
        if part is None and BASELINE not in history.pins(store):
            return _against_earlier(store)
    return pairs_of(f"{file}@{part or BASELINE}", file)


def _against_earlier(store: Store) -> list[Pair]:
    """With no baseline: each study's latest run against its own past."""
    visits, stale, pairs = history.visits(store), history.unreached(store), []
    for last in history.latest(store):
        namesakes = [visit for visit in visits if visit.name == last.name]
        pairs.append(_with_predecessor(store, last, _side(store, last, stale), namesakes))
    for name, times in history.vanished(store, visits).items():
        if times == 1:  # said once; after that it is simply gone
            pairs.append(Pair(Side(StudyKey(name, name)), None))
    return pairs


def _with_predecessor(store: Store, last: Visit, new: Side, namesakes: list[Visit]) -> Pair:
    """`new`, the run of the visit `last`, against the run before its latest real change."""
    if last.record is None:
        return Pair(None, new)
    own = [
        visit
        for visit in namesakes
        if visit.finished and visit.session < last.session and visit.key.is_study_of(last.key)
    ]
    restated, different = _looking_back(store, last.record, new, own)
    # The step from a run that it restates still counts where that is itself worse: a solver that
    # became slow, or a change that the fingerprint cannot see.
    if restated and _is_worse(restated, new):
        different = restated
    if different:
        return Pair(different, new, _TURNS if _take_turns(different, new, [*own, last]) else "")
    # With no past of its own, it meets the study that it took over from: the one that was last
    # asked for before it, and never since.
    since = own[0].session if own else last.session
    others = [visit for visit in namesakes if not visit.key.is_study_of(last.key) and visit.record]
    if others and others[-1].session < since:
        alike = [visit for visit in others if visit.finished and visit.key.has_solver_of(last.key)]
        if alike:
            return Pair(side_of_visit(store, alike[-1]), new)
        if not others[-1].key.has_solver_of(last.key):
            return Pair(None, new, _other_solver(others[-1].key))
    return Pair(restated, new)


def _looking_back(
    store: Store, record: Record, new: Side, earlier: list[Visit]
) -> tuple[Side | None, Side | None]:
    """The nearest run that `new` only restates, and the nearest that really differs from it.

    A run restates another if it has its numbers, whatever was edited, or has its code and was made
    on another seed or at another level.
    """
    restated: Side | None = None
    makeup, seen = makeup_of(store, record), new
    for visit in {visit.record.id: visit for visit in reversed(earlier) if visit.record}.values():
        assert visit.record
        old, old_makeup = side_of_visit(store, visit), makeup_of(store, visit.record)
        other_data = (old.seed, old.level) != (seen.seed, seen.level)
        if not (seen.has_numbers_of(old) or (other_data and old_makeup == makeup)):
            return restated, old
        if restated is None or new.repeats(restated):  # a mere repeat has nothing to tell
            restated = old
        makeup, seen = old_makeup, old  # an idle edit may follow a new seed, and so on
    return restated, None


def _is_worse(old: Side, new: Side) -> bool:
    """Whether any score of this one pair would be called worse."""
    if new.outcomes is None:
        return False
    (called,) = call_all([changes_between(old, new)], [new.level])
    return any(change.call == "worse" for change in called)


_TURNS = "two solvers or scenarios of one name seem to take turns; give each a name of its own"


def _take_turns(old: Side, new: Side, visits: list[Visit]) -> bool:
    """Whether two runs were asked for as A, B, A, B: two nameless solvers, kept side by side."""
    if new.key.own_solver or new.key.solver_target:
        return False
    order = iter(visit.record and visit.record.id for visit in visits)  # `in` moves along it
    return all(run in order for run in (old.run, new.run, old.run, new.run))
