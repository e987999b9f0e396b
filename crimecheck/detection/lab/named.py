"""The audit of one validation whose roles a reviewer has named. It knows no framework.

δ is the script's data with the noise off, less the named model at the truth. Where the truth is not
in the solver's terms, it is what the best fit leaves. That these are the right expressions is the
reviewer's word. That they behave as their roles require is tested.
"""

import contextlib
from dataclasses import replace
from typing import Any

import numpy as np

from crimecheck.core.types import Array
from crimecheck.detection.evidence import Evidence, Finding
from crimecheck.detection.lab.free_run import FreeRun
from crimecheck.detection.lab.likeness import identical, joined
from crimecheck.detection.lab.measuring import MeasuredModel
from crimecheck.detection.lab.named_doubts import doubts_about_pattern
from crimecheck.detection.lab.named_model import NamedModel, NoSuchOutput
from crimecheck.detection.lab.pairing import Pairing, pair
from crimecheck.detection.lab.regridding import regridded
from crimecheck.detection.lab.role_doubts import estimate_from
from crimecheck.detection.lab.roles import (
    RolesDoNotHold,
    location_of_place,
    parse_role,
    quotes_of,
    spelled,
    written,
)
from crimecheck.detection.lab.script_noise import ScriptNoise
from crimecheck.detection.lab.series import Series, StepModel, by_step, steps_in
from crimecheck.detection.lab.subject import NUDGE, Subject
from crimecheck.detection.lab.unknowns import MOST_FITTED
from crimecheck.detection.scripts.reports import shortened
from crimecheck.tracing import criteria
from crimecheck.tracing.lab.messages import Parts, Place
from crimecheck.tracing.lab.parts import split
from crimecheck.tracing.lab.predicting import AS_CALLED
from crimecheck.tracing.lab.sketches import altered, equal
from crimecheck.tracing.lab.syntax import is_a_slice, items_of, names_of
from crimecheck.tracing.query.history import SMALLEST_FIELD

NAMED_ROLES = "named roles"

_LEAKS = 0.1  # of a change in the truth that reaches the estimate while the data stay as they were
_MOST_NAMED = 4  # shared functions


class NamedValidation:
    """Raises `CrimecheckError` where the roles do not hold, or the model cannot be evaluated."""

    def __init__(self, subject: Subject, model: str) -> None:
        self.subject, self.places, self.model = subject, subject.places, model
        own, changed = (subject.read(log, "truth") for log in (subject.own, subject.response))
        if changed and not identical(own, changed):
            truth, data = (spelled(self.places[role]) for role in ("truth", "data"))
            raise RolesDoNotHold(
                f"The truth {truth} is computed from the data {data}, so it is no truth."
            )
        if not np.isfinite(joined(subject.read(subject.own, "data"))).all():
            raise RolesDoNotHold(
                f"The data {spelled(self.places['data'])} have gaps. Name them at a line before "
                "the gaps are made, or name the part that is fitted, such as `y[good]`."
            )
        found = subject.read(subject.own, "estimate")
        if not any(np.isfinite(found[path]).any() for path in subject.responding):
            raise RolesDoNotHold(f"The estimate {spelled(self.places['estimate'])} is not finite.")
        # Batches that are drawn afresh from one truth are each a whole set of data.
        batch = joined(subject.last(subject.own, "data"))
        self.is_in_batches = subject.stacked == ["data"] and batch.size >= SMALLEST_FIELD
        subject.stacked = [] if self.is_in_batches else subject.stacked
        self.pairings: list[Pairing] = []
        with contextlib.suppress(RolesDoNotHold):
            self.pairings = [pair(subject)] if own else []
        self.pairing = next(iter(self.pairings), None)
        self.noise, self.has_side_path = ScriptNoise(subject), False
        self.whole_model: NamedModel | None = None  # once it has given all the data in one call
        self.own = self.noise.data_in(self.noise.own)

    def evidence(self, name: str) -> Evidence:
        """δ and what is shared, with whatever is still in doubt."""
        sites = {"made": self.places["data"], "inverted": self.places["estimate"]}
        evidence = Evidence(name, separate=True, rule=NAMED_ROLES)
        evidence.sites = {role: location_of_place(place) for role, place in sites.items()}
        evidence.quotes = quotes_of(evidence.sites)
        evidence = self._measured(evidence)
        if evidence.mismatch is None:  # then nothing shows that these things belong together
            return replace(evidence, findings=[])
        if (ending := self.subject.own["ending"]) and not evidence.mismatch.same_numbers:
            evidence.doubts.insert(0, f"Part of the script did not run. {shortened(ending)}")
        if self.is_in_batches:
            evidence.notes.append("The data come in batches, and δ is that of the last.")
        # Where the data reach the solver by a second path, so does a change in the truth.
        is_a_part = is_a_slice(self.places["data"]["expression"])
        if not (self.has_side_path or self.is_in_batches or is_a_part):
            evidence.findings += self._leak()
        return evidence

    def with_its_own_unknowns(self) -> "NamedValidation | None":
        """The same study, with the fitted values that the model reads as its estimate.

        People name the curve that was drawn from a fitted object, or its slope without its offset.
        """
        model, job = self.whole_model, self.subject.lab.job
        if model is None or not (model.follows_the_data and (fitted := model.fitted_inputs())):
            return None
        places = {**self.places}
        places["estimate"] = places["estimate"] | {"expression": f"({', '.join(fitted)},)"}
        truth = self.subject.read(self.subject.own, "truth")
        if truth and joined(truth).size >= min(MOST_FITTED, joined(self.own).size):
            del places["truth"]  # it is a curve too
        roles = {role: written(place, job) for role, place in places.items()}
        return NamedValidation(Subject(self.subject.lab, roles, faithful=False), self.model)

    def _measured(self, evidence: Evidence) -> Evidence:
        """As the model of all the data, or else as that of a filter's step."""
        # A plain vector is far more often a signal than the history of one number.
        has_states = self.pairing and 0 < self._steps() < joined(self.pairing.truth).size
        expression = parse_role("model", self.model, self.subject.lab.job)["expression"]
        ways = [self._of_whole_data, self._of_series][
            : 2 if self.subject.stacked or has_states else 1
        ]
        if len(items_of(expression)) == 2 and (has_states or len(self.own) == 1):
            ways = [self._of_series] * bool(self.pairing) + [self._of_a_free_run]
            # With no steps in sight, the two may as well be two outputs.
            ways += [] if self._steps() or self.subject.stacked else [self._of_whole_data]
        problems: list[RolesDoNotHold] = []
        for way in ways:
            try:
                return way(replace(evidence))
            except RolesDoNotHold as problem:
                problems.append(problem)
                if way == self._of_whole_data and not isinstance(problem, NoSuchOutput):
                    break
        raise next((p for p in problems if not isinstance(p, NoSuchOutput)), problems[0])

    def _steps(self) -> int:
        return steps_in(self.pairing.truth, self.own) if self.pairing else 0

    def _of_whole_data(self, evidence: Evidence) -> Evidence:
        """The model gives all the data in one call."""
        measured = MeasuredModel(self.noise, self.pairings or regridded(self.subject), self.model)
        model, self.has_side_path = measured.model, measured.has_side_path
        self.whole_model = model
        evidence.findings = self._sharing(model.seen, model.form)
        measured.judge(shared={finding.rule for finding in evidence.findings})
        evidence.notes = [self._whose_word(model.place, model.form), *measured.notes]
        evidence.mismatch, evidence.doubts = measured.mismatch, measured.doubts
        if not (measured.mismatch and measured.mismatch.same_numbers and self.pairing):
            return evidence
        truth, doubt = joined(self.pairing.truth), ""
        if self._only_observes(measured):
            is_exact = Series(self.subject, self.pairing, self.own).tracking().same_numbers
            doubt = "" if is_exact else _only_one_of_two(model.place, False)
        elif truth.size > MOST_FITTED and equal(truth, joined(measured.clean)):
            doubt = "The data are the truth itself, with noise. That is denoising, with no model."
        return replace(evidence, mismatch=None, doubts=[doubt]) if doubt else evidence

    def _only_observes(self, measured: MeasuredModel) -> bool:
        """Whether each step of the truth gives one of the data, and the solver links the steps."""
        # A filter is always given noise.
        if not (count := self._steps()) or self.pairing is None or not self.noise.groups:
            return False
        truth, clean = joined(self.pairing.truth), joined(measured.clean)
        if truth.size == count and not criteria.is_affine(truth, clean):
            return False  # a mask or a spectrum works point by point too
        if _steps_changed(split(measured.model.change, self.own), count) > 1:
            return False
        data = joined(self.own)
        data[data.size // 3] += NUDGE * np.abs(data).max()
        moved = estimate_from(self.subject, self.pairing, split(data, self.own))
        own = self.pairing.point(self.subject.read(self.subject.own, "estimate"))
        return moved is None or _steps_changed(self.pairing.as_truth(moved - own), count) > 1

    def _of_series(self, evidence: Evidence) -> Evidence:
        """The model is that of one step of a filter."""
        if self.pairing is None:
            raise RolesDoNotHold(
                "The data arrive step by step. Name the true state and its estimate within the "
                "same loop, or name how the state moves and how it is observed, as in `(F, H)`."
            )
        series = Series(self.subject, self.pairing, self.own)
        if series.tracking().same_numbers and (settled := self._by_the_filter(evidence, series)):
            return settled
        models = series.models(self.model)
        worst = max(models, key=lambda model: model.mismatch.relative)
        self._note_steps(evidence, models, worst)
        if not worst.mismatch.same_numbers:
            evidence.mismatch, evidence.doubts = worst.mismatch, doubts_about_pattern(worst.delta)
            if series.is_settling():
                evidence.doubts.append("With the noise off, the estimate is closing on the truth.")
        elif len({model.is_motion for model in models}) > 1:
            evidence.mismatch = worst.mismatch
        else:
            evidence.doubts = [_only_one_of_two(worst.place, worst.is_motion)]
        return evidence

    def _by_the_filter(self, evidence: Evidence, series: Series) -> Evidence | None:
        """It stays on the truth. That is an answer, even if its models cannot be called."""
        places, shared = series.places_of(self.model), []
        for place in places:
            seen = series.evaluate(place, True, series.states[:, None])[0]
            shared.append([f for form in [*seen["calls"], ""] for f in self._sharing(seen, form)])
        # Particles with no spread ignore the data, and so say nothing of how those were made.
        if not (len(places) > 1 and all(shared)) and not series.heeds_the_data():
            return None
        findings = {finding.rule: finding for found in shared for finding in found}
        notes = [
            self._whose_word(places[0], "by the filter itself"),
            "With the noise off, the estimate stays on the true state.",
        ]
        return replace(
            evidence, findings=list(findings.values()), mismatch=series.tracking(), notes=notes
        )

    def _of_a_free_run(self, evidence: Evidence) -> Evidence:
        """The model is both steps of a filter, whose true state is not at hand."""
        run = FreeRun(Series(self.subject, None, self.own), self.model)
        self._note_steps(evidence, run.models, run.models[0])
        evidence.notes.append("δ is what the nearest path of the model leaves, with no noise.")
        evidence.doubts = run.doubts()
        evidence.mismatch = None if evidence.doubts else run.mismatch
        return evidence

    def _note_steps(self, evidence: Evidence, models: list[StepModel], main: StepModel) -> None:
        found = [finding for model in models for finding in self._sharing(model.seen, model.form)]
        evidence.findings = list({finding.rule: finding for finding in found}.values())
        evidence.notes = [self._whose_word(main.place, f"at each step, {main.form}")]

    def _whose_word(self, model: Place, form: str) -> str:
        """Which parts were measured, and which were only named."""
        text = model["expression"]
        how = f"{form}, with M = `{text}`" if "as `" in form.partition(", read")[0] else form
        seen = (
            "That the solver calls it was seen."
            if AS_CALLED in form
            else "That the solver uses it was not seen."
        )
        roles = ", ".join(f"the {role} {spelled(place)}" for role, place in self.places.items())
        return (
            f"This rests on your word for {roles}, and the solver's model `{text}`, which was "
            f"evaluated {how}. {seen} Measured: δ, and that the estimate follows the data."
        )

    def _leak(self) -> list[Finding]:
        """Change the truth and hold the data: an honest estimate does not move."""
        if (pairing := self.pairing) is None:
            return []
        own = pairing.point(self.subject.read(self.subject.own, "estimate"))
        truth: Array = joined(pairing.truth)
        change = altered(truth, NUDGE) - truth
        nudged = pairing.as_truth(truth + change)
        moved = estimate_from(self.subject, pairing, self.own, truth=nudged)
        if moved is None or not change.any():
            return []
        share = abs(np.vdot(change, moved - own)) / np.vdot(change, change).real
        if not _LEAKS <= share < np.inf:  # a solver may have diverged
            return []
        if self.whole_model and self.whole_model.is_built_from(nudged):
            return []  # then more than the named data were simulated and handed over
        seen = (
            f"With the data held fixed, {share:.0%} of a change in the truth "
            f"{spelled(self.places['truth'])} still reaches the estimate."
        )
        where = location_of_place(self.places["truth"])
        return [Finding("truth-leak", criteria.leak_text(seen), where)]

    def _sharing(self, seen: dict[str, Any], form: str) -> list[Finding]:
        """The code or the operator that both made the data and serves the model."""
        called, makers = seen["calls"].get(form, {}), seen.get("makers", {})
        shared = {where: name for where, name in called.items() if where in makers}
        if shared and set(shared.values()).isdisjoint(seen["unused"]):
            names = [f"{name}()" for name in list(shared.values())[:_MOST_NAMED]]
            where = shortened(next(iter(shared)))
            return [Finding("shared-code", criteria.shared_code_text(names), where)]
        # Compiled functions and matrices make no call that can be seen, so their names are sought
        # in the statements that ran between the truth and the data.
        roles = set().union(*(names_of(place["expression"]) for place in self.places.values()))
        where = location_of_place(self.places["data"])
        return [
            Finding(
                "shared-operator", criteria.shared_operator_text(f"{mark[0]} (`{name}`)"), where
            )
            for name, mark in seen["objects"].items()
            if seen.get("makers_objects", {}).get(name) == mark
            and name not in {*roles, *seen["unused"]}
        ]


def _steps_changed(change: Parts, count: int) -> int:
    return int(by_step(change, count).any(axis=1).sum())


def _only_one_of_two(model: Place, is_motion: bool) -> str:
    named, other = ("moves", "is observed")[:: 1 if is_motion else -1]
    return (
        f"The model {spelled(model)} agrees with how the state {named}, but with the noise off the "
        f"estimate still misses the truth. If this is a filter, name how the state {other} too, as "
        "in `(F, H)`."
    )
