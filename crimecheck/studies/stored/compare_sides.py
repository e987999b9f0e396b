"""Which old run stands against which new one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.outcomes import Outcomes
from crimecheck.runner.result import Run
from crimecheck.storage import history
from crimecheck.storage.database import Store, StorePath
from crimecheck.storage.history import BASELINE, Visit
from crimecheck.storage.records import intact_outcomes, knob_text, label_of


@dataclass(frozen=True, eq=False)
class Side:
    """A run, stored or not. With no outcomes, `trouble` is the call for that and the reason."""

    name: str
    label: str
    outcomes: Outcomes | None = None
    trouble: tuple[str, str] = ("", "")
    run: int | None = None
    session: int = 0
    seed: int = 0
    level: float = 0.95
    antithetic: bool = False
    verdict: str = "unknown"
    leaked: bool = False
    waiver: str | None = None
    fingerprint: str | None = None


Pair = tuple[Side | None, Side | None]


def pairs_of(old: Any, new: Any) -> list[Pair]:
    if new is None:
        return _within(old)
    (before, old_file, pinned), (after, new_file, _) = _sides(old), _sides(new)
    if len(before) == len(after) == 1 and _is_one_run(old) and _is_one_run(new):
        return [(before[0], after[0])]
    if pinned and old_file == new_file and history.split_reference(new)[1] is None:
        return _since_pin(before, after, history.split_reference(new)[0])
    return _matched(before, after)


def _is_one_run(source: Any) -> bool:
    if isinstance(source, Run | list | tuple):
        return isinstance(source, Run)
    return (history.split_reference(source)[1] or "").isdecimal()


def _sides(source: Any) -> tuple[list[Side], Path | None, bool]:
    """With their store, and whether they are a pin."""
    if isinstance(source, Run | list | tuple):
        runs = [source] if isinstance(source, Run) else source
        return [_of_run(run) for run in runs], None, False
    path, which = history.split_reference(source)
    with Store(path) as store:
        sides = [_of_visit(store, visit) for visit in history.chosen(store, which)]
        return sides, store.path.resolve(), which is not None and not which.isdecimal()


def _matched(before: list[Side], after: list[Side]) -> list[Pair]:
    """By name, knobs and solver; what is left over, by name alone."""
    exact = {side.label: side for side in after}
    labels = {side.label for side in before}
    spare = [side for side in after if side.label not in labels]
    pairs: list[Pair] = []
    for old in reversed(before):
        new = exact.get(old.label) or next((s for s in reversed(spare) if s.name == old.name), None)
        spare = [side for side in spare if side is not new]
        pairs.insert(0, (old, new))
    return pairs + [(None, side) for side in spare]


def _since_pin(pinned: list[Side], latest: list[Side], path: StorePath) -> list[Pair]:
    since, there = {side.name: side.session for side in pinned}, {side.name for side in latest}
    pairs: list[Pair] = []
    with Store(path) as store:
        good = _finished(history.visits(store))
        for old, new in _matched(pinned, [s for s in latest if s.session > since.get(s.name, 0)]):
            if old and not new and old.name in there:
                new = Side(
                    old.name, old.label, trouble=("undecided", "not run since it was pinned")
                )
            elif new and not old:  # added after the pin, so its own first run stands in
                first = [v for v in good if v.label == new.label and v.session < new.session][:1]
                old = _of_visit(store, first[0]) if first else None
            pairs.append((old, new))
    return pairs


def _finished(visits: list[Visit]) -> list[Visit]:
    return [each for each in visits if each.record and each.record.state == "finished"]


def _within(path: StorePath) -> list[Pair]:
    """A store's latest runs against its baseline, or else each against the one before."""
    if isinstance(path, Run | list | tuple):
        raise CrimecheckError("compare needs an old run and a new one, or one store.")
    file, which = history.split_reference(path)
    with Store(file) as store:
        if which is not None or BASELINE in history.pins(store):
            return pairs_of(f"{file}@{which or BASELINE}", file)
        visits = history.visits(store)
        good = _finished(visits)
        pairs: list[Pair] = []
        for visit in history.latest(store):
            earlier = [e for e in good if e.name == visit.name and e.session < visit.session]
            alike = [each for each in earlier if each.label == visit.label]
            is_last = visit.session == max(e.session for e in visits if e.name == visit.name)
            before = alike or (earlier if is_last else [])
            pairs.append(
                (_of_visit(store, before[-1]) if before else None, _of_visit(store, visit))
            )
        for name, times in history.vanished(store, visits).items():
            pairs += [(Side(name, name), None)] * (times == 1)
        return pairs


def _of_visit(store: Store, visit: Visit) -> Side:
    name, label, record = visit.name, visit.label, visit.record
    if record is None:
        return Side(name, label, trouble=("worse", f"broken: {visit.error}"), session=visit.session)
    if record.state != "finished":
        unfinished = "undecided", f"stopped at {record.saved:,} of {record.replicates:,} replicates"
        trouble = ("worse", "every fit failed") if record.state == "failed" else unfinished
        return Side(name, label, trouble=trouble, run=record.id, session=visit.session)
    return Side(
        name,
        label,
        intact_outcomes(store, record.id),
        run=record.id,
        session=visit.session,
        seed=record.seed,
        level=record.level,
        antithetic=record.options["antithetic"],
        verdict=record.verdict or "crime",  # a twin
        leaked=record.leaked,
        waiver=record.waiver,
        fingerprint=record.fingerprint,
    )


def _of_run(run: Any) -> Side:
    if not isinstance(run, Run):
        raise CrimecheckError(
            f"compare takes stores or results of cc.run; got {type(run).__name__}."
        )
    name, origin = run.scenario.name, run.scenario.origin
    knobs = {knob: knob_text(value) for knob, value in origin.knobs.items()} if origin else {}
    return Side(
        name,
        label_of(name, knobs, origin.solver if origin else None),
        run.outcomes,
        run=run.stored_as,
        seed=run.study.seed,
        level=run.study.level,
        antithetic=run.study.antithetic,
        verdict=run.audit.verdict,
        leaked=run.audit.leaked,
        waiver=run.audit.waiver,
    )
