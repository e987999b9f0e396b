"""The audit of one validation whose roles a reviewer has named. It knows no framework.

δ is the script's data with the noise off, less the named model at the truth. That these are the
right expressions is the reviewer's word. That they behave as their roles require is tested.
"""

import numpy as np

from crimecheck.core.types import Array
from crimecheck.detection.evidence import Evidence, Finding, Mismatch
from crimecheck.detection.lab.likeness import (
    RESEMBLANCE,
    correlation,
    identical,
    joined,
    relative_error,
    resembles,
)
from crimecheck.detection.lab.named_model import NamedModel
from crimecheck.detection.lab.pairing import Pairing, pair
from crimecheck.detection.lab.roles import NEEDED, location_of_place, quotes_of, spelled
from crimecheck.detection.lab.script_noise import ScriptNoise
from crimecheck.detection.lab.subject import NUDGE, Subject
from crimecheck.detection.scenario.patterns import looks_like_noise
from crimecheck.detection.scripts.reports import shortened
from crimecheck.tracing import criteria
from crimecheck.tracing.lab.messages import Parts
from crimecheck.tracing.lab.parts import split
from crimecheck.tracing.lab.predicting import AS_CALLED, AS_WRITTEN
from crimecheck.tracing.lab.sketches import altered
from crimecheck.tracing.lab.syntax import names_of
from crimecheck.tracing.query.similarity import looks_like_outliers

NAMED_ROLES = "named roles"

# A model that leaves more than this share of the data's spread, beyond twice the noise, at the
# script's own estimate, is not what the script fitted.
_WORST_FIT = 0.5
_LEAKS = 0.1  # of a change in the truth that reaches the estimate while the data stay as they were
_MUCH_WORSE = 2.0  # the solver's error on its supposed model's data, over that on the script's
_NEGLIGIBLE_ERROR = 1e-3
_FEWEST_FOR_A_SHAPE = 30
_NEAR_THE_MODEL = 0.1  # relative; the error of a discretisation is smaller
_DIFFERENCES = 8  # their order. They shrink a smooth curve, and make noise a hundred times larger.
_MOST_NAMED = 4  # shared functions


class NamedValidation:
    """Raises `CrimecheckError` where the roles do not hold, or the model cannot be evaluated."""

    def __init__(self, subject: Subject, model: str) -> None:
        self.subject, self.places = subject, subject.places
        self.pairing: Pairing = pair(subject)
        self.noise = ScriptNoise(subject)
        self.own, self.clean = (
            {path: parts[path] for path in self.noise.paths}
            for parts in (self.noise.own, self.noise.clean)
        )
        self.model = NamedModel(subject, self.pairing, model, self.own)
        self.is_inferred = False  # that the data are synthetic
        self.truth = joined(self.pairing.truth)
        self.delta = joined(self.clean) - self.model.at_truth

    def evidence(self, name: str) -> Evidence:
        """δ and what is shared, with whatever is still in doubt."""
        sites = {"made": self.places["data"], "inverted": self.places["estimate"]}
        evidence = Evidence(name, self._sharing(), separate=True, rule=NAMED_ROLES)
        evidence.sites = {role: location_of_place(place) for role, place in sites.items()}
        evidence.quotes = quotes_of(evidence.sites)
        mismatch = self._mismatch()
        evidence.notes.append(self._whose_word())
        if doubts := self._gate(mismatch):  # then δ is the distance between two unrelated things
            evidence.doubts, evidence.findings = doubts, []
            return evidence
        if self.is_inferred:
            evidence.notes.append(
                "That the data come from a formula for this truth is inferred: they are smooth to "
                "six digits, and near the model."
            )
        evidence.mismatch = mismatch
        evidence.findings += self._leak()
        if not mismatch.same_numbers:
            evidence.doubts = self._doubts_about_a_pass()
        return evidence

    def _mismatch(self) -> Mismatch:
        """The size of δ, relative to the data and in the script's own noise."""
        clean, distance = joined(self.clean), None
        if self.noise.groups:
            widths = joined(self.noise.widths)
            noisy = widths > 0
            distance = float(np.linalg.norm(self.delta[noisy] / widths[noisy]))
        relative = float(np.linalg.norm(self.delta)) / (criteria.spread(clean) or 1.0)
        place = self.model.place if self.model.place["line"] else self.places["estimate"]
        rounding = criteria.rounding_of(clean, self.model.at_truth)
        return Mismatch(relative, distance, None, location_of_place(place), rounding)

    def _whose_word(self) -> str:
        """Which parts were measured, and which were only named."""
        form, model = self.model.form, self.model.place["expression"]
        how = form if form in (AS_CALLED, AS_WRITTEN) else f"as {form}, with M = `{model}`"
        seen = (
            "That the solver calls it was seen."
            if form == AS_CALLED
            else "That the solver uses it was not seen."
        )
        roles = ", ".join(f"the {role} {spelled(self.places[role])}" for role in NEEDED)
        return (
            f"This rests on your word for {roles}, and the solver's model `{model}`, which was "
            f"evaluated {how}. {seen} Measured: δ, and that the estimate follows the data."
        )

    def _gate(self, mismatch: Mismatch) -> list[str]:
        """Whether these are a truth, its data and their model at all."""
        truth, data = (spelled(self.places[role]) for role in ("truth", "data"))
        subject, model = self.subject, spelled(self.model.place)
        if not identical(
            subject.read(subject.response, "truth"), subject.read(subject.own, "truth")
        ):
            return [f"The truth {truth} is computed from the data {data}, so it is no truth."]
        # Data that equal the model at the truth came from it, even if they were typed or loaded.
        is_synthetic = self.noise.groups or subject.truth_reaches_data or mismatch.same_numbers
        if not (is_synthetic or self._is_closed_form(mismatch)):
            return [
                f"The data {data} carry no added noise and are not computed from {truth}, so they "
                "may be measurements. Name the values that the data are made from."
            ]
        if self.model.seen.get("unused"):
            return [f"The solver never calls {model}. Name the function that it fits."]
        own = joined(self.own)
        allowed = _WORST_FIT * criteria.spread(own) + 2 * np.linalg.norm(own - joined(self.clean))
        if np.linalg.norm(own - self.model.at_estimate) > allowed and not mismatch.same_numbers:
            return [f"At the script's own estimate, {model} does not fit the data {data}."]
        return []

    def _is_closed_form(self, mismatch: Mismatch) -> bool:
        """A formula for the data need not read the truth's array. No measurement is so smooth."""
        is_formula = all(map(_is_smooth_to_rounding, self.clean.values()))
        self.is_inferred = is_formula and mismatch.relative < _NEAR_THE_MODEL
        return self.is_inferred

    def _estimate_from(self, data: Parts | None = None, **more: object) -> Array | None:
        """The script's estimate from these data; None if it gave none."""
        log = self.subject.run(data=data, **more)  # type: ignore[arg-type]
        parts = self.subject.read(log, "estimate")
        try:
            point = self.pairing.point(parts)
        except (KeyError, ValueError):
            return None
        return point if point.size == self.truth.size else None

    def _leak(self) -> list[Finding]:
        """Change the truth and hold the data: an honest estimate does not move."""
        own = self.pairing.point(self.subject.read(self.subject.own, "estimate"))
        nudged = altered(self.truth, NUDGE)
        moved = self._estimate_from(self.own, truth=self.pairing.as_truth(nudged))
        change = nudged - self.truth
        if moved is None or not change.any():
            return []
        share = abs(np.vdot(change, moved - own)) / np.vdot(change, change).real
        if share < _LEAKS:
            return []
        seen = (
            f"With the data held fixed, {share:.0%} of a change in the truth "
            f"{spelled(self.places['truth'])} still reaches the estimate."
        )
        where = location_of_place(self.places["truth"])
        return [Finding("truth-leak", criteria.leak_text(seen), where)]

    def _doubts_about_a_pass(self) -> list[str]:
        """Why a δ that looks real may only show that the roles are wrong."""
        if ending := self.subject.own["ending"]:
            return [f"Part of the script did not run. {shortened(ending)}"]
        model = spelled(self.model.place)
        from_clean = self._estimate_from(self.clean)
        from_model = self._estimate_from(split(self.model.at_truth, self.clean))
        if from_clean is None or from_model is None:
            return ["The solver failed on noise-free data, so δ could not be checked against it."]
        errors = [relative_error(estimate, self.truth) for estimate in (from_clean, from_model)]
        if not resembles(from_model, self.truth) or not resembles(from_clean, self.truth):
            return [
                f"Even without noise the estimate is far from {spelled(self.places['truth'])}. "
                "They may be in different units or in another order."
            ]
        left = np.linalg.norm(joined(self.clean) - self.model.predict(from_clean))
        if left < criteria.SMALL * np.linalg.norm(self.delta):
            return [
                f"{model} fits the noise-free data exactly, at other values than the truth. The "
                "two sides may be one model with different parameters."
            ]
        if errors[1] > max(_NEGLIGIBLE_ERROR, _MUCH_WORSE * errors[0]):
            return [
                f"The solver recovers the truth far better from the script's data than from those "
                f"of {model}, so that is not the model it uses."
            ]
        return (
            doubts_about_pattern(*split(self.delta, self.clean).values())
            or self._doubts_about_the_mean()
            or self._doubts_about_draws()
        )

    def _doubts_about_the_mean(self) -> list[str]:
        """One-sided noise shifts the data by about its own width, and that is no physics."""
        mean = self.noise.mean()
        width = np.linalg.norm(joined(self.own) - joined(self.clean))
        if mean is None or not np.linalg.norm(mean) <= criteria.RESOLVED * width:
            return []
        if np.linalg.norm(self.delta - mean) >= np.linalg.norm(mean):
            return []
        return ["δ is mostly the mean of the noise. Centre the noise on zero, and audit again."]

    def _doubts_about_draws(self) -> list[str]:
        """δ must not be noise that was taken for a random design."""
        if not self.noise.others:
            return []
        draws = dict.fromkeys(self.noise.others, "fresh") | dict.fromkeys(
            self.noise.groups, "centre"
        )
        subject = self.subject
        clean, predicted = self.model.with_draws(draws)
        if clean.keys() >= self.clean.keys() and predicted.size == self.delta.size:
            again = joined({path: clean[path] for path in self.clean}) - predicted
            if correlation(again, self.delta) > RESEMBLANCE:
                return []
        where = shortened(subject.own["draws"][self.noise.others[0]]["location"])
        return [
            f"δ changes with the random draws at {where}, so it may be noise and no discrepancy."
        ]

    def _sharing(self) -> list[Finding]:
        """The code or the operator that both made the data and serves the model."""
        seen, findings = self.model.seen, []
        called = seen["calls"][self.model.form]
        shared = {where: name for where, name in called.items() if where in seen.get("makers", {})}
        if shared:
            names = [f"{name}()" for name in list(shared.values())[:_MOST_NAMED]]
            where = shortened(next(iter(shared)))
            findings.append(Finding("shared-code", criteria.shared_code_text(names), where))
        # Compiled functions and matrices make no call that can be seen, so their names are sought
        # in the statements that ran between the truth and the data.
        roles = [self.places[role]["expression"] for role in ("truth", "estimate")]
        for name, mark in seen["objects"].items():
            is_same = seen.get("makers_objects", {}).get(name) == mark
            if is_same and not shared and not any(name in names_of(role) for role in roles):
                text = criteria.shared_operator_text(f"{mark[0]} (`{name}`)")
                findings.append(
                    Finding("shared-operator", text, location_of_place(self.places["data"]))
                )
        return findings


def _is_smooth_to_rounding(data: Array) -> bool:
    """Whether high differences along the longest axis all but vanish."""
    if data.ndim == 0 or max(data.shape) < 2 * _DIFFERENCES:
        return False
    differences = np.abs(np.diff(data * 1.0, _DIFFERENCES, axis=int(np.argmax(data.shape))))
    # Not the largest, for a formula may have a kink; and not the zeros of padding or a plateau.
    differences = differences[differences > 0]
    typical = criteria.spread(data * 1.0) / np.sqrt(data.size)
    return bool(differences.size and np.quantile(differences, 0.9) < criteria.EXACT * typical)


def doubts_about_pattern(*outputs: Array) -> list[str]:
    """Noise that could not be switched off, as from a file, must not pass for a discrepancy."""
    sides = [side for delta in outputs for side in (delta.real, delta.imag) if side.any()]
    if sides and all(looks_like_outliers(side.ravel()) for side in sides):
        return ["δ is a few outliers, and no physics that the solver lacks."]
    # A few points cannot show that they have a shape.
    if not all(side.size >= _FEWEST_FOR_A_SHAPE and looks_like_noise(side) for side in sides):
        return []
    return ["δ looks like one more draw of noise, and not like physics that the solver lacks."]
