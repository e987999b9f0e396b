"""Gathering the evidence on one scenario, step by step, from at most seven fits."""

import contextlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.layout import DataLayout, row_of
from crimecheck.core.scenario import Scenario
from crimecheck.core.signatures import location_of, named_parameters
from crimecheck.core.types import Data, Parameters
from crimecheck.detection.evidence import Evidence, Finding, Mismatch
from crimecheck.detection.scenario import probes
from crimecheck.detection.scenario.leaks import Suspect, scrambled, suspects
from crimecheck.detection.scenario.mismatch import local_geometry, measure, relative_gap
from crimecheck.detection.scenario.observed_model import seen_model
from crimecheck.detection.scenario.sharing import same_grid, shared_code, shared_operators
from crimecheck.detection.scenario.trace import Trace
from crimecheck.detection.scenario.values import snapshot
from crimecheck.execution.replicates import assumed_noise, missing_arguments, model_arguments
from crimecheck.execution.study import Study
from crimecheck.noise.combined import covariance_of


@dataclass
class Inquiry:
    """It stays in one process, and each step is a task there, so that each fit can be timed."""

    study: Study
    fits: dict[str, probes.Probe] = field(default_factory=dict)
    # What is still to be fitted: name -> data.
    wanted: dict[str, Data] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    suspects: list[Suspect] = field(default_factory=list)

    def prepare(self) -> None:
        self.study.prepare()

    def watch_nature(self) -> None:
        # The truth comes last, so that a generator that leaves it behind leaves the real one.
        other = probes.another_truth(self.study)
        self.case, trace = probes.watch_generator(self.study, self.study.first.truth)
        self.nature = [trace, *([other[1]] if other else [])]
        self.other = other[0] if other else None
        noisy = row_of(self.study.replicates.take(0, 1).data, 0)
        self.wanted = {"noisy": noisy, "clean": self.case.clean}
        self.wanted |= {"other": self.other.clean} if self.other else {}
        self.wanted["again"] = noisy

    def fit_next(self) -> bool:
        """Whether more fits are wanted."""
        name = next(iter(self.wanted))
        watch = name in ("clean", "other", "blind")
        with scrambled(self.suspects if name == "blind" else []):
            self.fits[name] = probes.probe(self.study, self.wanted.pop(name), watch=watch)
            if name == "blind":
                self.still_held = self._suspects("blind")
        return bool(self.wanted)

    def measure(self) -> bool:
        """Find the solver's forward model and δ. Returns whether that calls for more fits."""
        if self.fits and all(fit.unreadable for fit in self.fits.values()):
            raise CrimecheckError(self.fits["noisy"].problem.partition(": ")[2])
        with probes.quietly():
            self.belief = [fit.trace for fit in self.fits.values()]
            self.forward, self.nuisance, self.mismatch = self._closest_model()
            if self._frozen() and (far := probes.another_truth(self.study, 0.6, near=False)):
                probes.watch_generator(self.study, self.study.first.truth)
                self.wanted["far"] = far[0].clean
            if self.other and "other" in self.fits:
                self.suspects = self._suspects("other")
                if self.suspects and all(each.holder is not None for each in self.suspects):
                    self.wanted["blind"] = self.other.clean
            doubted = self.forward is not self.study.scenario or self._error("clean") < 1e-5
            if self.mismatch and not self.mismatch.same_numbers and doubted:
                arguments = model_arguments(self.forward, self.case.target, self.nuisance)
                self.wanted["modelled"] = self.forward.predict(arguments)
        return bool(self.wanted)

    def _suspects(self, fit: str) -> list[Suspect]:
        truths = [self.case.target, self.case.truth]
        return suspects(
            self.fits[fit].trace, self.fits["clean"].trace, truths, self.study.scenario.x
        )

    def _closest_model(self) -> tuple[Scenario, Parameters, Mismatch | None]:
        """The declared model, unless there is none or the solver is seen to use a closer one."""
        scenario, clean = self.study.scenario, self.fits.get("clean")
        cases = probes.cases_of(self.study, self.case)
        fitted = clean.estimate.value if clean and clean.estimate else {}
        missing = missing_arguments(scenario, self.case.target)
        nuisance = self.study.twin or {name: fitted[name] for name in missing if name in fitted}
        declared, trace = None, Trace(snapshot)
        if scenario.model is not None and len(nuisance) == len(missing):
            with trace.watching():
                scenario.predict(model_arguments(scenario, self.case.target, nuisance))
            self.belief.append(trace)
            # Fitted nuisance values belong to the first truth alone.
            usable = cases[:1] if nuisance else cases
            declared = measure(scenario, usable, nuisance, location_of(scenario.model))
            taken = named_parameters(scenario.model, 1).keys() - self.case.target.keys()
            if free := {name: fitted[name] for name in taken & fitted.keys() - nuisance.keys()}:
                # A default is no part of the model where the solver fits that parameter.
                closest = measure(scenario, cases[:1], nuisance | free, declared.location)
                if closest.same_numbers:
                    return scenario, nuisance | free, closest
        if (declared and declared.same_numbers) or not (clean and clean.estimate):
            return scenario, nuisance, declared
        if declared and getattr(scenario.solver, "model", None) is scenario.model:
            return scenario, nuisance, declared
        if seen := seen_model(
            clean.trace,
            self.fits.get("other", clean).trace,
            clean.y,
            clean.estimate,
            self.case.target,
        ):
            layout = DataLayout.of(self.case.clean)
            forward = scenario.replace(model=lambda x, **p: layout.unflatten(seen.predict(p)))
            with contextlib.suppress(CrimecheckError):
                mismatch = measure(forward, cases[:1], {}, seen.location)
                if declared is None or mismatch.same_numbers:
                    other = ", which is not the model that the scenario names" if declared else ""
                    self.notes.append(f"The solver is seen to use {seen.name}{other}.")
                    return forward, {}, mismatch
        return scenario, nuisance, declared

    def _value(self, fit: str, name: str) -> Any:
        estimate = self.fits[fit].estimate if fit in self.fits else None
        return np.ravel(estimate.value[name]) if estimate else None

    def _error(self, fit: str) -> float:
        """The worst relative error of that fit; NaN if it failed."""
        errors = [
            np.linalg.norm(value - np.ravel(truth)) / (np.linalg.norm(truth) or 1.0)
            for name, truth in self.case.target.items()
            if (value := self._value(fit, name)) is not None
        ]
        return float(max(errors, default=np.nan))

    def _frozen(self) -> list[str]:
        """Parameters that stay at the truth whatever the data; all of them, if none moves."""
        target = self.case.target
        fits = [
            fit
            for fit, probe in self.fits.items()
            if probe.estimate and fit not in ("modelled", "blind")
        ]
        if not {"clean", "noisy"} & set(fits) or not {"other", "far"} & set(fits):
            return []
        flat = DataLayout.of(self.case.clean).flatten
        if self.other is None or np.array_equal(flat(self.case.clean), flat(self.other.clean)):
            return []
        still = [
            name
            for name in target
            if all(
                np.array_equal(self._value(fit, name), self._value(fits[0], name)) for fit in fits
            )
        ]
        if len(still) == len(target):
            return still
        return [
            name
            for name in still
            if np.array_equal(self._value(fits[0], name), np.ravel(target[name]))
            and not np.array_equal(target[name], self.other.target[name])
        ]

    def conclude(self) -> Evidence:
        scenario, mismatch = self.study.scenario, self.mismatch
        # A built-in solver is better known by the model that it was given.
        solver = location_of(getattr(scenario.solver, "model", None) or scenario.solver)
        if mismatch and not mismatch.same_numbers and (doubt := self._doubt(mismatch)):
            self.notes.append(doubt)
            mismatch = None
        sides = scenario, self.case, self.nature, self.belief
        with probes.quietly():
            findings = shared_code(*sides)
            findings += shared_operators(*sides, bool(mismatch and mismatch.same_numbers))
            if findings and scenario.noise is None and self._error("clean") < 1e-9:
                message = (
                    "With no noise, the solver undoes the generator exactly. That shows that one "
                    "inverts the other, not that either is right. Add noise and physics."
                )
                findings.append(Finding("round-trip", message, solver))
            findings += same_grid(*sides) + self._about_solver(solver) + self._about_noise()
            if mismatch:
                mismatch, more = local_geometry(self.forward, self.case, self.nuisance, mismatch)
                findings += more
        if mismatch and not mismatch.same_numbers:
            in_noise = (
                f", a distance of {mismatch.distance:.3g} in the noise" if mismatch.distance else ""
            )
            self.notes.append(
                f"The generator and the model differ by {100 * mismatch.relative:.2g}% of the "
                f"data's variation{in_noise}."
            )
        if self.mismatch is None:
            self.notes.append(
                "The solver's forward model could not be evaluated at the truth. Add model= to "
                "the Scenario, with defaults for any parameters beyond the estimand."
            )
        if "clean" in self.fits and (problem := self.fits["clean"].problem):
            self.notes.append(f"The solver failed on noise-free data: {problem}")
        return Evidence(
            scenario.name + " (twin)" * (self.study.twin is not None),
            findings,
            mismatch,
            separate=True,
            sites={"made": location_of(scenario.generator), "inverted": solver},
            notes=self.notes,
        )

    def _doubt(self, mismatch: Mismatch) -> str:
        """Why a δ that looks real may not be."""
        if self._error("modelled") > max(1e-3, 2 * self._error("clean")):
            return (
                "The solver recovers the truth far better from the generator's data than from "
                "the model's, so that model is not the one it uses. Correct model=."
            )
        scatter = relative_gap(self.case.clean, self.study.first.clean)
        if self.study.twin is None and 3 * scatter > mismatch.relative:
            return (
                "The generator gives other data on each call, and δ is no larger than that "
                "scatter. Move its randomness into noise=."
            )
        return ""

    def _about_solver(self, place: str) -> list[Finding]:
        findings = []
        if frozen := self._frozen():
            message = (
                f"The estimate of {', '.join(frozen)} ignores the data: it is the same for data "
                "from other truths. Estimate it from the data, or take it out of the truth."
            )
            findings.append(Finding("truth-leak", message, place))
        elif self.suspects:
            used = "blind" not in self.fits or self._differ("other", "blind")
            findings += [each.finding for each in (self.suspects if used else self.still_held)[:1]]
        if "again" in self.fits and self._differ("noisy", "again"):
            message = (
                "The same data and seed gave two answers, so one fit changes the next. Pass "
                "rebuild=True (--rebuild) for a new solver in each fit, or draw from rng=."
            )
            findings.append(Finding("stateful-solver", message, place))
        return findings

    def _differ(self, first: str, second: str) -> bool:
        if self.fits[first].problem or self.fits[second].problem:
            return bool(self.fits[first].problem) != bool(self.fits[second].problem)
        pairs = [(self._value(first, name), self._value(second, name)) for name in self.case.target]
        return any(np.abs(a - b).max() > 1e-13 * np.abs(a).max() for a, b in pairs)

    def _about_noise(self) -> list[Finding]:
        scenario, clean = self.study.scenario, self.case.clean
        real, assumed = self.study.replicates.noise, assumed_noise(scenario, clean)
        if real is not assumed and repr(real) != repr(assumed):
            return []
        ours, theirs = covariance_of(real, clean), covariance_of(assumed, clean)
        probe = np.cos(np.arange(ours.size))
        if not ours.variance.any() or not np.allclose(
            ours.apply(probe), theirs.apply(probe), atol=0
        ):
            return []
        message = (
            "The noise is exactly what the solver assumes, so its intervals are tested at their "
            "best. Try correlated or heavy-tailed noise too."
        )
        return [Finding("same-noise", message, location_of(scenario.generator))]
