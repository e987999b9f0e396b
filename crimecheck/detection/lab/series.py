"""Named roles for a filter, whose truth, data and estimate are series of steps.

A filter has two models: how the state moves, and how it is observed. Honest tests mostly keep the
second and change the first, so to agree with one of them convicts no one. The filter itself is
asked. With every random draw centred, and once put on the true state, it stays there if and only
if both of its models are those that made the data. Where no true state is named, see `free_run`.
"""

import itertools
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from crimecheck.core.types import Array
from crimecheck.detection.evidence import Mismatch
from crimecheck.detection.lab.likeness import joined
from crimecheck.detection.lab.named_model import orders_for, prediction_in
from crimecheck.detection.lab.pairing import Pairing
from crimecheck.detection.lab.roles import RolesDoNotHold, location_of_place, parse_role, spelled
from crimecheck.detection.lab.subject import NUDGE, Subject
from crimecheck.tracing import criteria
from crimecheck.tracing.lab.messages import Log, Parts, Place
from crimecheck.tracing.lab.parts import split
from crimecheck.tracing.lab.sketches import altered
from crimecheck.tracing.lab.syntax import items_of

_FEWEST_STEPS = 8
_LARGEST_STATE = 12  # where a truth is known to be a series only by its shape
_WORST_MODEL = 0.5  # relative: a model that is further off describes something else
_STILL_SETTLING = 0.1  # of the error at first: below this at the end, it may be on its way to none
_PICKS = ("choice", "choices", "integers", "randint", "multinomial")  # indices have no centre
_RESTARTED = 1  # the step at which the estimate is put on the truth. The first may be a mere guess.


class StepModel(NamedTuple):
    """A named model, as measured along the noise-free series."""

    place: Place
    is_motion: bool  # and not the observation
    delta: Array
    mismatch: Mismatch
    seen: dict[str, Any]
    form: str


def steps_in(parts: Parts, data: Parts) -> int:
    """The length of an axis that the truth and the data share, if each step has few values."""
    shared = set.intersection(*(set(array.shape) for array in (*parts.values(), *data.values())))
    count = max(shared, default=0)
    return count if _FEWEST_STEPS <= count >= joined(parts).size / _LARGEST_STATE else 0


def by_step(parts: Parts, count: int) -> Array:
    """A row for each step."""
    rows = [np.moveaxis(a, a.shape.index(count), 0).reshape(count, -1) for a in parts.values()]
    return np.asarray(np.hstack(rows) * 1.0)


class Series:
    """Building one runs the script with all its draws centred. Raises if no series is left.

    `states` has a row for each step: of the truth, or with no `pairing` of the estimate.
    """

    def __init__(self, subject: Subject, pairing: Pairing | None, data: Parts) -> None:
        self.subject, self.role = subject, "truth" if pairing else "estimate"
        self.pairing = pairing
        self.count = subject.own["visits"]["data"] if subject.stacked else 0
        if pairing and self.count and "truth" not in subject.stacked:
            raise RolesDoNotHold(
                "The data arrive step by step. Name the true state and its estimate at lines "
                "within the same loop, or name three arrays that hold all the steps."
            )
        if pairing is None and subject.own["visits"]["estimate"] == self.count:
            subject.stacked = ["data", "estimate"]
        self.count = self.count or steps_in(pairing.truth if pairing else data, data)
        self.paths = pairing.paths if pairing else self._paths_of_states()
        laws = {name: group["law"] for name, group in subject.own["draws"].items()}
        self.draws = {name: "centre" for name, law in laws.items() if law not in _PICKS}
        self.quiet = subject.run(draws=self.draws)
        self.parts = self._read(self.quiet, self.role, pairing.truth if pairing else self.paths)
        self.data_parts = self._read(self.quiet, "data", data)
        self.states, self.data = (by_step(p, self.count) for p in (self.parts, self.data_parts))
        moving = self.states if pairing else self.data
        if not np.ptp(moving.real, axis=0).any() or not np.isfinite(moving).all():
            where = spelled(subject.places["truth" if pairing else "data"])
            raise RolesDoNotHold(
                f"With the noise off, {where} stands still, and any model would hold it."
            )

    def _paths_of_states(self) -> tuple[str, ...]:
        """The first part of the estimate with a value at each step, or all that were listed."""
        parts = self.subject.read(self.subject.own, "estimate")
        paths = [path for path in self.subject.responding if path in parts]
        paths = [path for path in paths if self.count in self._whole_steps(parts[path]).shape]
        if len(items_of(self.subject.places["estimate"]["expression"])) == 1:
            paths = paths[:1]
        if not (paths and self.count):
            where = spelled(self.subject.places["estimate"])
            raise RolesDoNotHold(f"The estimate {where} does not hold a state for each datum.")
        return tuple(paths)

    def _whole_steps(self, array: Array) -> Array:
        """Without the guess that a record may begin with. A smoother's one vector gets rows."""
        if array.ndim == 1 and array.size > self.count > 1 and not array.size % self.count:
            return array.reshape(self.count, -1)
        if self.role == "truth" or self.count in array.shape or self.count + 1 not in array.shape:
            return array
        return np.delete(array, 0, array.shape.index(self.count + 1))

    def estimates(self, log: Log) -> Array:
        """A row for each step."""
        parts = self._read(log, "estimate", self.paths)
        if self.pairing and self.pairing.draws is not None:  # particles, or an ensemble
            parts = self.pairing.as_truth(self.pairing.point(parts))
        return by_step(parts, self.count)

    def _read(self, log: Log, role: str, paths: Iterable[str]) -> Parts:
        parts = {p: self._whole_steps(a) for p, a in self.subject.read(log, role).items()}
        if not all(self.count in np.shape(parts.get(path, ())) for path in paths):
            where = spelled(self.subject.places[role])
            raise RolesDoNotHold(f"With the noise off, {where} is not {self.count} steps long.")
        return {path: parts[path] for path in paths}

    @cached_property
    def errors(self) -> Array:
        """Of the estimate at each step, once it is put on the truth, if it can be."""
        log = self.quiet
        if self.subject.stacked:
            step = self._one_step(self._read(log, "estimate", self.paths))
            start = {str(_RESTARTED): split(self.states[_RESTARTED], step)}
            log = self.subject.run(draws=self.draws, values={"estimate": start})
        return self.estimates(log) - self.states

    def _one_step(self, parts: Parts) -> Parts:
        return {path: array.take(0, array.shape.index(self.count)) for path, array in parts.items()}

    def tracking(self) -> Mismatch:
        """How far the estimate is from the truth, once the error of its start has died away."""
        steps = slice(-self.count // 4 if self.is_settling() else _RESTARTED + 1, None)
        return self.size(self.errors[steps], self.states[steps], self.subject.places["estimate"])

    def heeds_the_data(self) -> bool:
        """With all its draws centred."""
        other = {path: altered(array, NUDGE) for path, array in self.data_parts.items()}
        log = self.subject.run(data=other, draws=self.draws)
        return not np.array_equal(self.estimates(log), self.estimates(self.quiet))

    def is_settling(self) -> bool:
        """Whether the error is that of a wrong start. One that a manoeuvre causes comes later."""
        sizes = np.linalg.norm(self.errors[_RESTARTED + 1 :], axis=1)
        quarters = [np.linalg.norm(quarter) for quarter in np.array_split(sizes, 4)]
        starts_off = sizes[0] > _STILL_SETTLING * sizes.max()
        is_falling = np.all(np.diff(quarters) < criteria.EXACT * quarters[0])
        return bool(starts_off and is_falling and quarters[3] < _STILL_SETTLING * quarters[0])

    @staticmethod
    def size(delta: Array, of: Array, place: Place) -> Mismatch:
        """Relative to how much each column of `of` varies."""
        spread = float(np.linalg.norm(of - of.mean(axis=0))) or criteria.spread(of) or 1.0
        relative, rounding = float(np.linalg.norm(delta)) / spread, criteria.rounding_of(of, of)
        return Mismatch(relative, None, None, location_of_place(place), rounding)

    def places_of(self, text: str) -> list[Place]:
        """One for each model that is named."""
        place = parse_role("model", text, self.subject.lab.job)
        return [place | {"expression": item} for item in items_of(place["expression"])]

    def models(self, text: str) -> list[StepModel]:
        """Each model that is named, as the motion or the observation: whichever it is nearer."""
        models = self.places_of(text)
        readings = [[*self._readings(m, True), *self._readings(m, False)] for m in models]
        near = [[r for r in found if r.mismatch.relative < _WORST_MODEL] for found in readings]
        for model, found in zip(models, near, strict=True):
            if not found:
                raise RolesDoNotHold(
                    f"The model {spelled(model)} takes the state neither to the next one nor "
                    "to the data. Write it for one step, such as `F @ x + B @ u`, or `(F, H)`."
                )

        def rank(choice: tuple[StepModel, ...]) -> tuple[int, float]:
            """Two models are one of each kind, even where both are the identity."""
            kinds = len({reading.is_motion for reading in choice})
            return -kinds, sum(reading.mismatch.relative for reading in choice)

        return list(min(itertools.product(*near), key=rank))

    def _readings(self, model: Place, is_motion: bool) -> Iterator[StepModel]:
        """δ along the series for each form of call. The motion is applied to the step before."""
        wanted = self.states if is_motion else self.data
        states = np.roll(self.states, 1, axis=0) if is_motion else self.states
        seen, forms = self.evaluate(model, is_motion, states[:, None])
        for form, outputs in forms.items():
            delta = (wanted - outputs[:, 0])[is_motion:]
            yield StepModel(model, is_motion, delta, self.size(delta, wanted, model), seen, form)

    def evaluate(
        self, model: Place, is_motion: bool, states: Array, form: str = ""
    ) -> tuple[dict[str, Any], dict[str, Array]]:
        """What was seen, and each form's outputs. The axes are the step, the trial, the values."""
        subject, wanted = self.subject, self.states if is_motion else self.data
        orders = orders_for(subject, model, {"": wanted[0]}) | {"steps": [], "definition": ""}
        orders |= {"vectors": list(np.concatenate(states)), "indices": {}, "arguments": [""]}
        orders |= {"form": form} if form else {}
        if subject.stacked:
            estimate = self._read(self.quiet, "estimate", self.paths)
            sides = {self.role: self.parts, "estimate": estimate}
            numbers = np.arange(self.states.shape[1])
            indices = {role: split(numbers, self._one_step(parts)) for role, parts in sides.items()}
            arguments = [", ".join(self.paths), ""]
            orders |= {"in_turn": states, "vectors": [], "indices": indices, "arguments": arguments}
        roles = subject.places | {"model": model}
        log = subject.run(roles=roles, predict=orders, draws=self.draws, stop_after={})
        seen = prediction_in(log, model)
        steps, forms = seen.get("steps", [seen.get("forms", {})]), {}
        for name in steps[-1]:
            outputs = [output for step in steps for output in step.get(name, [])]
            if len(outputs) == states[..., 0].size and "convolve(" not in name:
                forms[name] = np.reshape(outputs, (*states.shape[:2], -1))
        return seen, forms
