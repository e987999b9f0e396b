"""The generator, noise, model and solver of a lifted scenario. Each call runs the script."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from crimecheck.core.covariance import Covariance
from crimecheck.core.errors import CrimecheckError, FitError
from crimecheck.core.estimate import Estimate
from crimecheck.core.scenario import Scenario
from crimecheck.core.types import Array, Data, Parameters
from crimecheck.detection.judge import Audit
from crimecheck.detection.lab.likeness import joined, worst_error
from crimecheck.detection.lab.named_model import NamedModel
from crimecheck.detection.lab.pairing import pair
from crimecheck.detection.lab.roles import spelled
from crimecheck.detection.lab.script_noise import ScriptNoise
from crimecheck.detection.lab.subject import Subject
from crimecheck.detection.scripts.reports import shortened
from crimecheck.noise import Gaussian, Poisson
from crimecheck.noise.combined import covariance_of
from crimecheck.tracing.lab.messages import Log, Parts
from crimecheck.tracing.lab.parts import split

# Doubling the residuals makes a covariance that is estimated from them four times larger.
_GROWS_WITH_RESIDUALS = 1.5
_EQUAL_WIDTHS = 1e-3  # relative

# Judges a scenario that is built on a script, given `twin` and `allow_crime` as `cc.audit` is.
Auditor = Callable[["LiftedScript", Scenario, bool, str | None], Audit]


class ScriptCheck(NamedTuple):
    """One of the script's own assertions: how often one run made it, and how often it failed."""

    location: str
    made: int
    failed: int
    message: str


@dataclass(frozen=True)
class Replay:
    """One run of a lifted script, on one data set.

    Attributes
    ----------
    estimate
        None if the script did not get as far as its estimate.
    error
        The distance from the estimate to the script's own truth: the largest relative error of a
        few parameters, or for a field the error over its variation. NaN without an estimate.
    checks
        The script's own assertions. They were recorded, and not raised.
    ending
        Why the script stopped early, if it did.
    """

    estimate: Estimate | None
    error: float
    checks: tuple[ScriptCheck, ...]
    ending: str | None

    @property
    def failed_checks(self) -> list[ScriptCheck]:
        """Those of the checks that failed at least once."""
        return [check for check in self.checks if check.failed]

    @property
    def passed(self) -> bool:
        """Whether the script would have run through, with none of its assertions failing."""
        return self.estimate is not None and not self.ending and not self.failed_checks


class LiftedScript:
    """What a scenario from `from_script` knows of its script, as `scenario.solver.script`.

    Attributes
    ----------
    roles
        Each role as `expression@line`, whether it was given or found.
    truth, data, clean
        The script's own truth and data, and those data with the noise off.
    own
        The script's own run, as a `Replay`.
    notes
        What a reader should know of how it was lifted.
    """

    def __init__(self, subject: Subject, roles: Mapping[str, str], auditor: Auditor) -> None:
        self.subject, self.roles, self.auditor = subject, dict(roles), auditor
        self.pairing, self.noise = pair(subject), ScriptNoise(subject)
        self.truth = self.pairing.named(joined(self.pairing.truth))
        self.data, self.clean = self.as_data(self.noise.own), self.as_data(self.noise.clean)
        self._df = self._degrees_of_freedom() if "cov" in subject.places else None
        self.own = self._replay_of(subject.own)
        self.model = None
        if "model" in roles:
            self.model = NamedModel(subject, self.pairing, roles["model"], self._data_parts)
            self.model.require_response()
        self.audit: Audit | None = None  # of the script, once it has been wanted

    @functools.cached_property
    def _data_parts(self) -> Parts:
        """An object may hold one array under two names. It is one output."""
        own, kept = self.noise.own, dict[str, Array]()
        for path in self.noise.paths:
            if not any(np.array_equal(own[path], other) for other in kept.values()):
                kept[path] = own[path]
        return kept

    def as_data(self, parts: Parts) -> Data:
        """The script's numbers as a scenario's data: an array, or a dict of them for several
        outputs."""
        arrays = {path: np.atleast_1d(parts[path] * 1.0) for path in self._data_parts}
        return arrays if len(arrays) > 1 else next(iter(arrays.values()))

    def _as_parts(self, data: Data) -> Parts:
        """The inverse of `as_data`."""
        outputs = data if isinstance(data, Mapping) else dict.fromkeys(self._data_parts, data)
        parts = {}
        for path in self.noise.paths:
            own = self.noise.own[path]
            name = next(p for p, array in self._data_parts.items() if np.array_equal(array, own))
            given: Any = outputs.get(name, ())
            if np.size(given) != own.size:
                raise CrimecheckError(f"The script's data `{name}` have the shape {own.shape}.")
            new = np.reshape(given, own.shape)
            # Counts that are still whole numbers keep their type, which the script may rely on.
            is_whole = own.dtype.kind in "iu" and np.array_equal(new, new.astype(own.dtype))
            parts[path] = new.astype(own.dtype) if is_whole else new
        return parts

    def generate(self, truth: Parameters) -> Data:
        """The script's data at this truth, with the noise off."""
        if all(np.array_equal(truth[name], value) for name, value in self.truth.items()):
            return self.as_data(self.noise.clean)
        where = spelled(self.subject.places["truth"])
        if not self.subject.truth_reaches_data:
            raise CrimecheckError(
                f"Changing {where} does not change the script's data, so they can be made at the "
                "script's own truth alone."
            )
        data = self.noise.without_noise(self.pairing.as_truth(self.pairing.vector(truth)))
        if not data:
            ending = shortened(self.noise.last_log["ending"] or "")
            raise CrimecheckError(f"With {where} changed, the script made no data. {ending}")
        return self.as_data(data)

    def replay(self, data: Data) -> Replay:
        """Run the script with these data in place of its own. Its truth stays its own."""
        return self._replay_of(
            self.subject.run(data=self._as_parts(data), unread=["truth", "data"])
        )

    def _replay_of(self, log: Log) -> Replay:
        """What a run came to."""
        checks = tuple(
            ScriptCheck(**check)._replace(location=shortened(check["location"]))
            for check in log["assertions"]
        )
        ending = shortened(log["ending"]) if log["ending"] else None
        if "data" in log["unset"]:
            return Replay(
                None, np.nan, checks, f"The data could not be set: {log['unset']['data']}"
            )
        parts, own = (self.subject.read(run, "estimate") for run in (log, self.subject.own))
        # An estimate that is read in a loop has a value even if the script then crashed there.
        is_cut_short = ending and not self.subject.own["ending"] and not self._is_past_estimate(log)
        if is_cut_short or not all(self._fits(parts, own, path) for path in self.pairing.paths):
            return Replay(None, np.nan, checks, ending or "It gave no estimate of the usual shape.")
        error = worst_error(self.pairing.point(parts), joined(self.pairing.truth))
        return Replay(self._estimate(parts, log), error, checks, ending)

    def _is_past_estimate(self, log: Log) -> bool:
        return log["visits"].get("estimate", 0) >= self.subject.own["visits"]["estimate"]

    def _fits(self, parts: Parts, own: Parts, path: str) -> bool:
        if self.pairing.draws is not None:  # there may be more or fewer draws
            return path in parts and parts[path].ndim == own[path].ndim
        return path in parts and parts[path].size == own[path].size

    def _estimate(self, parts: Parts, log: Log) -> Estimate:
        samples = self.pairing.samples(parts)
        if self.pairing.draws is not None:
            return Estimate(draws=self.pairing.named(samples))
        value = self.pairing.named(samples[0])
        return Estimate(value=value, cov=self._covariance(log), df=self._df)

    def _covariance(self, log: Log) -> Array | None:
        """The named covariance in one run, in the order of the scenario's parameters."""
        parts = self.subject.read(log, "cov")
        if not parts:
            return None
        size = sum(np.size(value) for value in self.truth.values())
        if (cov := joined(parts)).size != size**2:
            raise CrimecheckError(
                f"The cov {spelled(self.subject.places['cov'])} has {cov.size} numbers, but the "
                f"estimate has {size} values. It must be their {size} × {size} covariance matrix."
            )
        return self.pairing.in_order(cov.reshape(size, size), self.subject.read(log, "estimate"))

    def _degrees_of_freedom(self) -> int | None:
        """A covariance that is estimated from the residuals calls for Student's interval."""
        if not self.noise.groups:
            return None
        louder = {p: 2 * self.noise.own[p] - self.noise.clean[p] for p in self.noise.paths}
        own, new = map(self._covariance, (self.subject.own, self.subject.run(data=louder)))
        if own is None or new is None or np.trace(new) < _GROWS_WITH_RESIDUALS * np.trace(own):
            return None
        data = joined(self._data_parts)
        return max(data.size * (2 if np.iscomplexobj(data) else 1) - len(own), 1)

    def noise_model(self) -> Any:
        """A built-in model where one is exactly the script's noise, and else the script's own."""
        if not self.noise.groups:
            return None
        if self.noise.is_poisson():
            return Poisson()
        return self.white_noise() if self.noise.gaussian_widths else ScriptsOwnNoise(self)

    def white_noise(self) -> Any:
        """Normal noise of the script's size at each point."""
        models = {}
        for path in self._data_parts:
            width = np.atleast_1d(self.noise.widths[path]).astype(float)
            is_even = np.ptp(width) <= _EQUAL_WIDTHS * width.max()
            models[path] = Gaussian(float(width.mean()) if is_even else width)
        return models if len(models) > 1 else next(iter(models.values()))

    @property
    def notes(self) -> list[str]:
        """What a reader should know of how it was lifted."""
        places, notes = self.subject.places, []
        if list(self.pairing.paths) != list(self.subject.read(self.subject.own, "estimate")):
            notes.append(f"The estimate is read as `{', '.join(self.pairing.paths)}`.")
        if not self.noise.groups:
            notes.append(f"The data {spelled(places['data'])} have no noise. State some: noise=.")
        if not self.subject.truth_reaches_data:
            notes.append(f"Changing {spelled(places['truth'])} leaves the data alone: it is fixed.")
        if self.own.ending:
            notes.append(f"After its estimate, the script's own run ended early. {self.own.ending}")
        return notes

    def close(self) -> None:
        """End the process that runs the script. It starts again if the scenario is used."""
        self.subject.lab.close()


@dataclass(frozen=True)
class _ScriptSide:
    script: LiftedScript

    def audit_elsewhere(
        self, scenario: Scenario, twin: bool = False, allow_crime: str | None = None
    ) -> Audit:
        """`cc.audit` cannot watch code in another process, and asks here instead."""
        return self.script.auditor(self.script, scenario, twin, allow_crime)


class ScriptGenerator(_ScriptSide):
    """Sets the truth, turns the noise off, and stops at the data."""

    calls = 0

    def __call__(self, x: Any, /, **truth: Any) -> Data:
        ScriptGenerator.calls += 1
        return self.script.generate(truth)


class ScriptModel(_ScriptSide):
    """The model that was named, at any parameters."""

    def __call__(self, x: Any, /, **parameters: Any) -> Data:
        script = self.script
        assert script.model is not None
        if all(np.array_equal(parameters[name], value) for name, value in script.truth.items()):
            prediction = script.model.at_truth
            assert prediction is not None
        else:
            prediction = script.model.predict(script.pairing.vector(parameters))
        return script.as_data(split(prediction, script._data_parts))


@dataclass(frozen=True)
class ScriptSolver(_ScriptSide):
    """Sets the data and reads the estimate."""

    strict: bool = False

    def __call__(self, x: Any, y: Data) -> Estimate:
        replay = self.script.replay(y)
        if replay.estimate is None:
            raise FitError(replay.ending)
        if self.strict and not replay.passed:
            failed = [f"{check.location}: {check.message}" for check in replay.failed_checks]
            raise FitError(
                f"The script's own check failed at {failed[0]}" if failed else replay.ending
            )
        return replay.estimate

    def with_its_checks(self) -> "ScriptSolver":
        """The same solver, but a fit fails if one of the script's own assertions does."""
        return replace(self, strict=True)


@dataclass(frozen=True)
class ScriptsOwnNoise:
    """Noise that no built-in model matches. Each draw runs the script as far as its data."""

    script: LiftedScript

    def __call__(self, clean: Data, rng: np.random.Generator) -> Data:
        script = self.script
        fresh = script.noise.fresh(int(rng.integers(2**62)))
        if not fresh:
            raise CrimecheckError("With new noise, the script did not get as far as its data.")
        noisy = script.as_data(fresh)
        if isinstance(clean, Mapping):
            return {name: clean[name] - script.clean[name] + noisy[name] for name in clean}
        return clean - script.clean + noisy

    def covariance(self, clean: Data) -> Covariance:
        """The variances, from a few draws. Correlations would need thousands, and are left out."""
        return covariance_of(self.script.white_noise(), clean)
