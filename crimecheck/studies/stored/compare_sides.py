"""One side of a comparison: a run from a store or from memory, in the same form."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.outcomes import COLUMNS, Outcomes
from crimecheck.runner.result import Run
from crimecheck.runner.stored_fingerprint import key_of
from crimecheck.storage import machine
from crimecheck.storage.database import Store
from crimecheck.storage.history import Visit
from crimecheck.storage.identity import StudyKey
from crimecheck.storage.records import RULES, ingredients_of, intact_outcomes, session_of


@dataclass(frozen=True, eq=False)
class Side:
    """A run, stored or not. With no outcomes, `trouble` is the call for that and the reason.

    session: the number of the command that last asked for it.
    seal: when a stored run was made and its checksum, which its copies in other files share.
    is_stale: whether a later command should have run it again, and did not get that far.
    code: the digests of the user's functions.
    rules, machine, crowding: as in `storage.records.Record`.
    """

    key: StudyKey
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
    seal: tuple[str, str | None] | None = None
    is_stale: bool = False
    code: frozenset[str] = frozenset()
    rules: int = RULES
    is_random: bool = False
    machine: str | None = None
    crowding: float = 1.0

    def repeats(self, other: "Side") -> bool:
        """Whether the same code gave the same numbers, in the replicates that both have.

        It is so for a run that was read back, made longer or shorter, or made afresh.
        """
        same_code = self.fingerprint is not None and self.fingerprint == other.fingerprint
        return same_code and self.has_numbers_of(other)

    def has_numbers_of(self, other: "Side") -> bool:
        """Whether the verdicts, and the replicates that both have, agree to the last digit."""
        if not (self.outcomes and other.outcomes):
            return False
        count = min(self.outcomes.attempted, other.outcomes.attempted)
        mine, theirs = self.outcomes.first(count), other.outcomes.first(count)
        arrays = [(mine.replicate, theirs.replicate)]
        arrays += [(mine.columns[name], theirs.columns[name]) for name in COLUMNS]
        arrays += [
            (mine.metrics[name], theirs.metrics.get(name, np.zeros(0))) for name in mine.metrics
        ]
        return (self.verdict, self.leaked) == (other.verdict, other.leaked) and all(
            np.array_equal(first, second, equal_nan=True) for first, second in arrays
        )


def side_of_visit(store: Store, visit: Visit) -> Side:
    """A run that was edited after it was saved is refused."""
    record = visit.record
    if record is None:
        return Side(visit.key, trouble=("worse", f"broken: {visit.error}"), session=visit.session)
    if record.state != "finished":
        unfinished = "undecided", f"stopped at {record.saved:,} of {record.replicates:,} replicates"
        trouble = ("worse", "every fit failed") if record.state == "failed" else unfinished
        return Side(visit.key, trouble=trouble, run=record.id, session=visit.session)
    ingredients = ingredients_of(store, record.id)
    return Side(
        visit.key,
        intact_outcomes(store, record.id),
        run=record.id,
        session=visit.session,
        seed=record.seed,
        level=record.level,
        antithetic=record.options["antithetic"],
        verdict=record.verdict or "crime",  # a twin has no audit of its own
        leaked=record.leaked,
        waiver=record.waiver,
        fingerprint=record.fingerprint,
        seal=(session_of(store, record)["started"], record.checksum),
        code=frozenset(
            piece.portable for (kind, _), piece in ingredients.items() if kind == "code"
        ),
        rules=record.rules,
        is_random=record.options.get("random", False),
        machine=record.options.get("machine"),
        crowding=record.options.get("crowding") or 1.0,
    )


def side_of_run(run: Any) -> Side:
    """A result of `cc.run`. Fits that were read from a store may have been timed elsewhere."""
    if not isinstance(run, Run):
        raise CrimecheckError(
            f"compare takes stores or results of cc.run; got {type(run).__name__}."
        )
    return Side(
        key_of(run.study),
        run.outcomes,
        run=run.stored_as,
        seed=run.study.seed,
        level=run.study.level,
        antithetic=run.study.antithetic,
        verdict=run.audit.verdict,
        leaked=run.audit.leaked,
        waiver=run.audit.waiver,
        is_random=run.study.is_random,
        machine=None if run.reused else machine.identity(),
        crowding=machine.load_per_core(),
    )
