"""What `cc.stress` gives back."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from crimecheck.core.limits import Limit
from crimecheck.core.result import Result
from crimecheck.effects.catalogue import EFFECTS, Effect
from crimecheck.studies.stress.finding import ASSERTION, SILENT, EffectFinding

ANY_SHAPE = Effect("a discrepancy of {} of the signal's range (root mean square)", 0.5)


@dataclass(frozen=True, eq=False, repr=False)
class Stress(Result):
    """The dose of each effect at which a solver gives way.

    table: a row for each effect. `status` is as in `breakdown`. `dose` has its sign, and a 95%
        interval from `lower` to `upper`; `parameter` gives way in its `score`; `noticed` is how
        often the residual checks would object there; `wanders` is the parameter of `wander`; and
        `survives_to` is the largest dose tried of an effect that does no harm.
    smallest: the least discrepancy of any shape that would do it, as a root mean square over the
        signal's range. It is None where the solver's gradient is not known.
    left_out: effect -> why it makes no sense for these data.
    """

    name: str
    findings: dict[str, EffectFinding]
    any_shape: EffectFinding | None
    left_out: dict[str, str]
    default_limits: bool
    calls: int

    json_keys = ("name", "sentence", "table", "smallest", "left_out", "calls", "ok")
    caveat = (
        "This measures fragility, not guilt: an honest test fails at some dose too, and nothing "
        "here says that real data have these effects."
    )

    @cached_property
    def ordered(self) -> dict[str, EffectFinding]:
        """Silent failures first, then those that show, then the rest; each by its dose."""

        def place(name: str) -> tuple[int, bool, bool, float]:
            found = self.findings[name]
            rank = ("already-broken", "breaks", "undecided", "survives").index(found.status)
            size = found.size if found.status == "breaks" else 0.0
            return rank, found.noticed >= SILENT, EFFECTS[name].on_noise, size

        return {name: self.findings[name] for name in sorted(self.findings, key=place)}

    @cached_property
    def table(self) -> pd.DataFrame:
        rows = [_row(found) for found in self.ordered.values()]
        return pd.DataFrame(rows, index=pd.Index(list(self.ordered), name="effect"))

    @property
    def smallest(self) -> float | None:
        found = self.any_shape
        return found.size if found and found.status == "breaks" else None

    @property
    def ok(self) -> bool:
        """Whether the solver was shown to survive every effect, up to the largest dose tried."""
        return all(found.status == "survives" for found in self.findings.values())

    @property
    def is_decided(self) -> bool:
        """Whether any effect got an answer."""
        return any(found.status != "undecided" for found in self.findings.values())

    @property
    def sentence(self) -> str:
        name, first = next(iter(self.ordered.items()))
        if self.ok:
            return (
                "The solver survives every effect that was tried, up to the largest dose of each."
            )
        if first.limit is None:
            return (
                "Undecided: no effect was shown to break the solver, and not all were shown to be "
                "safe. Raise max_calls or max_time, or the largest dose if it is near the limit."
            )
        if first.status == "already-broken":
            return f"Even with no effect, {first.limit.breach}: the cause lies elsewhere."
        dose = dose_phrase(name, first.direction.sign * first.size, first.direction.wandering)
        text = f"{dose} makes {self.consequence(first.limit)}"
        if first.noticed < SILENT:
            text += ", and the fit still looks good"
        elif first.noticed >= SILENT:
            text += f", but the residuals would show it in {first.noticed:.0%} of fits"
        return text[0].upper() + text[1:] + "."

    def consequence(self, limit: Limit) -> str:
        """What a dose makes happen, as in "makes the intervals of rate miss"."""
        if limit.score == ASSERTION:
            return f"the assertion at {limit.parameter} fail" if limit.parameter else "it crash"
        if limit.key == "min_coverage":
            return f"the intervals of {limit.parameter} miss"
        if self.default_limits and limit.score in ("rmse", "metric"):
            return f"{'the error of ' if limit.score == 'rmse' else ''}{limit.parameter} double"
        return limit.breach.replace("exceeds", "exceed").replace("falls", "fall")

    def brief(self) -> pd.DataFrame:
        """The table in words."""
        rows = [_brief_row(EFFECTS[name], found) for name, found in self.ordered.items()]
        table = pd.DataFrame(rows, index=self.table.index)
        return table.loc[:, (table != "").any()]

    def notes(self) -> list[str]:
        """What a reader of the table should know."""
        notes = []
        if self.smallest and self.any_shape and self.any_shape.limit:
            size = ANY_SHAPE.phrase.format(ANY_SHAPE.size_text(self.smallest))
            what = self.consequence(self.any_shape.limit)
            notes.append(f"In the worst shape there is, {size} makes {what}.")
        limits = {found.limit for found in self.findings.values() if found.limit}
        if floors := {limit.value for limit in limits if limit.key == "min_coverage"}:
            notes.append(
                f"Intervals miss once they hold the truth under {min(floors):.0%} of the time."
            )
        if any(
            found.status != "survives" and not found.precise for found in self.findings.values()
        ):
            notes.append("Some doses are rough or undecided. More solver calls may sharpen them.")
        if any(
            found.limit and math.isnan(found.noticed)
            for found in self.findings.values()
            if not found.is_bound
        ):
            notes.append(
                "Residuals tell nothing where there is no model, or where the usual checks object "
                "to most fits with no effect at all."
            )
        for reason in dict.fromkeys(self.left_out.values()):
            names = [name for name, its_reason in self.left_out.items() if its_reason == reason]
            notes.append(f"Left out ({', '.join(names)}): {reason}.")
        return [" ".join(notes), self.caveat] if notes else [self.caveat]

    def describe(self) -> list[Any]:
        head = f"{self.name}: {self.sentence} It took {self.calls:,} solver calls."
        if all(found.status == "already-broken" for found in self.findings.values()):
            return [head, self.caveat]
        return [head, self.brief(), *self.notes()]

    def to_frame(self) -> pd.DataFrame:
        return self.table


def dose_phrase(effect: str, dose: float, wandering: str = "") -> str:
    """A dose in words: "an offset of 0.42% of the signal's range"."""
    text = EFFECTS[effect].phrase.format(EFFECTS[effect].size_text(dose))
    return text.replace("a parameter", f"a value of {wandering}")


def _row(found: EffectFinding) -> dict[str, Any]:
    sign, survives = found.direction.sign, found.status == "survives"
    lower, upper = sorted(sign * end for end in found.interval)
    return {
        "status": found.status,
        "dose": math.nan if survives else sign * found.size,
        "lower": lower,
        "upper": upper,
        "parameter": found.limit.parameter or None if found.limit else None,
        "score": found.limit.score if found.limit else None,
        "noticed": found.noticed,
        "precise": found.precise,
        "wanders": found.direction.wandering or None if found.status == "breaks" else None,
        "survives_to": found.size if survives else math.nan,
    }


def _brief_row(effect: Effect, found: EffectFinding) -> dict[str, str]:
    row = dict.fromkeys(("breaks at", "interval", "gives way", "residuals show it"), "")
    if found.status == "survives":
        return row | {"breaks at": f"survives {effect.size_text(found.size)}"}
    if found.limit is None:
        return row | {"breaks at": "undecided"}
    wandering = found.direction.wandering
    return {
        "breaks at": effect.size_text(found.direction.sign * found.size)
        + (" or less" if found.is_bound else "")
        + (f" in {wandering}" if wandering else ""),
        "interval": " to ".join(
            effect.size_text(found.direction.sign * end) for end in found.interval
        ),
        "gives way": found.limit.parameter or "fits fail",
        "residuals show it": "" if math.isnan(found.noticed) else f"{found.noticed:.0%}",
    }
