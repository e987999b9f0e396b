"""δ, on a named model that gives all the data at once, and whether it means what it seems to."""

import contextlib
from dataclasses import replace

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.types import Array
from crimecheck.detection.evidence import Mismatch
from crimecheck.detection.lab.exact_fit import (
    doubts_about_an_exact_fit,
    name_the_truth,
    numbers_typed_for,
    returns_typed_values,
)
from crimecheck.detection.lab.fitted_object import curve_that_misses
from crimecheck.detection.lab.likeness import (
    joined,
    relative_error,
    resembles,
    worst_error,
)
from crimecheck.detection.lab.named_doubts import (
    doubts_about_noise,
    has_scatter,
    is_computed,
    may_be_measured,
)
from crimecheck.detection.lab.named_model import ADVICE, BestFit, NamedModel, unmoved_text
from crimecheck.detection.lab.pairing import Pairing
from crimecheck.detection.lab.role_doubts import (
    NEGLIGIBLE_ERROR,
    UNFELT,
    doubts_about_recovery,
    doubts_about_the_truth,
    estimate_from,
)
from crimecheck.detection.lab.roles import spelled
from crimecheck.detection.lab.ruler import LONG_SUM, Ruler
from crimecheck.detection.lab.script_noise import ScriptNoise
from crimecheck.detection.lab.unknowns import MOST_FITTED
from crimecheck.detection.scripts.reports import shortened
from crimecheck.tracing import criteria
from crimecheck.tracing.lab.parts import split
from crimecheck.tracing.lab.sketches import equal, gap
from crimecheck.tracing.lab.syntax import names_of
from crimecheck.tracing.query.history import SMALLEST_FIELD

# A model that leaves more than this share of the data's spread, beyond twice the noise, at the
# script's own estimate, is not what the script fitted.
_WORST_FIT = 0.5
_AT_BEST = 0.3  # of the fitted curve's spread: a solver may stop, or be held, this far short
_LARGEST_BIAS = 0.1  # conventions, such as a width or a half-width, differ by more than this
_STUCK = 0.5  # of the misfit, that a fit from another start may leave
_NEAR_THE_MODEL = 0.2  # relative; the error of a discretisation is smaller


class MeasuredModel:
    """`judge` sets `mismatch`, `doubts` and `notes`. With no mismatch, the roles did not hold.

    `pairings` has the one way to compare the estimate with the truth; or several, where the truth
    is on another grid; or none.
    """

    def __init__(self, noise: ScriptNoise, pairings: list[Pairing], text: str) -> None:
        self.noise, self.subject = noise, noise.subject
        self.own = noise.data_in(noise.own)
        self.pairing = next(iter(pairings), None)
        self.model = NamedModel(
            self.subject, self.pairing, text, self.own, noise.data_in(noise.clean)
        )
        self.vector, self.prediction = self.model.unknowns.truth, self.model.at_truth
        # A solver may take its start or its weights from another copy of the data. Those draws
        # are noise all the same, unless they are in its model, as sample points are.
        self.has_side_path = self._adopt_noise()
        self.clean = noise.data_in(noise.clean)
        self.ruler = Ruler(noise, self.model.place, self.vector.size)
        self.model.noise_off = noise.off
        self._advice = name_the_truth(self.subject)
        self._is_computed = is_computed(self.model.seen, joined(self.own).size)
        self.mismatch: Mismatch | None = None
        self.doubts: list[str] = []
        self.notes: list[str] = []
        self.is_far_from_the_truth = False  # then δ is what the best fit leaves, in any units
        self.is_regridded = len(pairings) > 1 and self.model.responds
        if self.is_regridded:
            self._choose_grid(pairings)

    def _adopt_noise(self) -> bool:
        model, adopted = self.model, []
        for group in self.noise.passed_on:
            changed = model.with_draws(model.unknowns.estimate, {group: "fresh"})
            adopted += [group] if changed and equal(changed[1], model.at_estimate) else []
        if adopted:
            self.noise.adopt(adopted)
        return bool(adopted)

    def _choose_grid(self, pairings: list[Pairing]) -> None:
        """Take the reading of the truth that leaves the least δ. The script may hold one itself."""
        fields = [joined(pairing.truth) for pairing in pairings]
        alike = [array.ravel() for array in self.model.seen.get("lookalikes", [])]
        fields += [array for array in alike if resembles(array, fields[0])]
        predictions = self.model.at(list(map(self.model.unknowns.holding, fields)))
        best = int(np.argmin([self.ruler.size(prediction).relative for prediction in predictions]))
        self.pairing = replace(pairings[0], truth=pairings[0].as_truth(fields[best]))
        self.vector, self.prediction = self.model.unknowns.holding(fields[best]), predictions[best]
        self.notes.append(
            "The truth was brought to the estimate's grid, in the way that fits best."
        )

    def judge(self, shared: set[str]) -> None:
        """`shared` has the kinds of sharing that were seen between the two sides."""
        self.doubts = self._doubts_about_the_model()
        if self.doubts or self._agrees_at_the_truth(shared) or self._has_noisy_inputs(shared):
            return
        model, best = self.model, None
        if (model.unknowns.are_few and not model.is_fixed) or self.prediction is None:
            best = model.best_fit(self.clean)
        if best and self._is_exact(best) and not self._is_absorbed(best):
            self._judge_an_exact_fit(best)
        if self.mismatch is None and best and best.values is not None:
            self._try_without_the_mean()
        if self.mismatch or self.doubts:
            return
        if self.prediction is None or (best and self.pairing and not self._is_in_terms_of(best)):
            self.doubts = self._fall_back_on(best, shared)
        if self.doubts or self.prediction is None:
            return
        mismatch = self.ruler.size(self.prediction)
        if not (self.noise.groups or self.subject.truth_reaches_data):
            self.doubts = self._doubts_about_a_formula(mismatch)
        if not self.doubts:
            self.mismatch = mismatch
            delta = joined(self.clean) - self.prediction
            is_at_truth = model.is_fixed or model.responds
            is_at_truth &= best is None or self.prediction is not best.prediction
            self.doubts = doubts_about_the_truth(self.subject) or self._doubts_about_the_solver(
                self.prediction, shared, is_at_truth
            )
            if shared and mismatch.relative < criteria.SMALL:
                self.doubts.append("δ is small enough to be a tolerance within the shared code.")
            self.doubts = self.doubts or doubts_about_noise(
                self.noise, model, self.vector, delta, is_at_truth
            )

    def _is_in_terms_of(self, best: BestFit) -> bool:
        """Whether the truth has a value for each unknown, and in units that are plainly its own."""
        unknowns = self.model.unknowns
        is_far = best.values is not None and not resembles(best.values, unknowns.truth)
        self.is_far_from_the_truth = is_far
        return unknowns.are_all_true and not is_far

    def _doubts_about_the_model(self) -> list[str]:
        """Whether this is what the solver fits at all."""
        model, data = self.model, spelled(self.subject.places["data"])
        # An expression may restate a model that the solver holds in another form. If so, a few
        # parameters come back from noise-free data.
        for name in model.seen["unused"]:
            made_the_data = name in model.seen.get("makers", {}).values()
            if name == model.place["expression"] or (made_the_data and self._misses_the_truth()):
                return [f"The solver never calls `{name}`. Name the function that it fits."]
        own = joined(self.own)
        allowed = _WORST_FIT * criteria.spread(own) + 2 * np.linalg.norm(own - joined(self.clean))
        agrees = self.prediction is not None and self.ruler.size(self.prediction).same_numbers
        if not (agrees or np.linalg.norm(own - model.at_estimate) <= allowed or self._is_at_best()):
            where = spelled(model.place)
            return [f"At the script's own estimate, {where} does not fit the data {data}. {ADVICE}"]
        return []

    def _is_at_best(self) -> bool:
        """Whether the estimate is this model's best fit. Then it was used, however ill it fits."""
        model = self.model
        best = model.best_fit(self.own) if model.responds and model.unknowns.are_few else None
        if best is None or best.values is None:
            return False
        return gap(model.at_estimate, best.prediction) < _AT_BEST

    def _misses_the_truth(self) -> bool:
        """Whether there are a few parameters, and noise-free data do not give them back."""
        if self.pairing is None or (truth := joined(self.pairing.truth)).size >= SMALLEST_FIELD:
            return False
        found = estimate_from(self.subject, self.pairing, self.clean)
        return found is None or relative_error(found, truth) > NEGLIGIBLE_ERROR

    def _agrees_at_the_truth(self, shared: set[str]) -> bool:
        """If they do, the verdict is settled or withheld here."""
        if self.prediction is None:
            return False
        if not self.ruler.size(self.prediction).same_numbers and self.noise.groups:
            # The noise may be in the model too: in a regressor, or in other fitted values.
            with contextlib.suppress(CrimecheckError):  # the solver may need its noise
                (quiet,) = self.model.at([self.vector], self.clean)
                # An estimate that is merely near its truth must not make the two sides agree.
                left = self.ruler.size(quiet)
                if left.relative < (LONG_SUM if left.same_numbers else np.inf):
                    self.prediction = quiet
        if not (mismatch := self.ruler.explained(self.prediction)).same_numbers:
            return False
        if self._may_be_a_closed_form(mismatch, shared):
            self.doubts = [
                f"The model gives the data to a relative {mismatch.relative:.2g}, but did not make "
                "them. They may be a closed form that its grid resolves so well that this test can "
                "hardly fail. Try a coarser grid, or a rougher truth."
            ]
        else:
            self._convict(mismatch)
        return True

    def _try_without_the_mean(self) -> None:
        """An intercept takes up the mean of one-sided noise, and is then not the true one."""
        if (mean := self.noise.mean) is None or not mean.any():
            return
        bare = split(joined(self.clean) - mean, self.clean)
        best = self.model.best_fit(bare)
        if not (best and self._is_exact(best._replace(prediction=best.prediction + mean))):
            return
        if not doubts_about_an_exact_fit(self.model, self.pairing, bare, best):
            self._convict(self.ruler.explained(best.prediction))

    def _has_noisy_inputs(self, shared: set[str]) -> bool:
        """Noise in the points that the solver is given is no physics. It settles or withholds."""
        groups, vector = self.noise.beside_the_data, self.vector
        quiet = self.model.with_draws(vector, dict.fromkeys(groups, "centre")) if groups else None
        if quiet is None:
            return False
        noisy = self.model.at_estimate if self.prediction is None else self.prediction
        if (
            equal(quiet[1], noisy)
            or self.ruler.size(quiet[1]).relative > self.ruler.size(noisy).relative
        ):
            return False  # the draws are the solver's own, as random features are
        if self.prediction is not None:
            self.prediction = quiet[1]
        if not self._agrees_at_the_truth(shared):
            where = shortened(self.subject.own["draws"][groups[0]]["location"])
            self.doubts = [
                f"The draws at {where} put noise into the model's inputs, which may be all of δ. "
                "Write the model on the inputs as they were before that."
            ]
        return True

    def _may_be_a_closed_form(self, mismatch: Mismatch, shared: set[str]) -> bool:
        """A few parameters may be typed twice. A field that is typed twice was worked out."""
        if self.pairing is None or joined(self.pairing.truth).size < SMALLEST_FIELD:
            return False
        is_rounding = mismatch.relative <= max(mismatch.rounding, LONG_SUM) or mismatch.artefact
        is_computed = self.subject.truth_reaches_data
        if "shared-code" in shared or (is_computed and (is_rounding or shared)):
            return False
        # The same sums give the very same bits, as they do for a second copy of the truth.
        return mismatch.relative > 0

    def _convict(self, mismatch: Mismatch) -> None:
        self.doubts = self.ruler.doubts_about_the_draws()
        self.mismatch = None if self.doubts else mismatch

    def _is_exact(self, best: BestFit) -> bool:
        """Whether the fit leaves nothing, though the model cannot fit just anything."""
        if not self.ruler.size(best.prediction).same_numbers:
            return False
        if best.values is not None and best.has_many_terms:
            return self.prediction is None or best.values.size < SMALLEST_FIELD
        return True

    def _is_absorbed(self, best: BestFit) -> bool:
        """Whether the exact fit has the truth's own parameters, each a little off: that is bias."""
        unknowns = self.model.unknowns
        if best.values is None or not (unknowns.are_all_true and self.subject.truth_reaches_data):
            return False
        return worst_error(best.values, unknowns.truth) < _LARGEST_BIAS

    def _judge_an_exact_fit(self, best: BestFit) -> None:
        self.doubts = doubts_about_an_exact_fit(self.model, self.pairing, self.clean, best)
        if not self.doubts:
            self.notes.append("δ is what the model leaves of the noise-free data, once fitted.")
            self._convict(self.ruler.size(best.prediction))

    def _fall_back_on(self, best: BestFit | None, shared: set[str]) -> list[str]:
        """With no truth in the solver's terms, δ is at least what the best fit leaves."""
        if not self.model.responds:
            return self._fall_back_on_its_curve(shared)
        if best is None or best.values is None or not best.converged:
            return [f"The truth cannot be compared with the estimate. {self._advice}"]
        # A fit of the function that made the data may only have stopped in a wrong valley.
        truth = self.subject.read(self.subject.own, "truth")
        has_more = best.values.size < (joined(truth).size if truth else 0) <= MOST_FITTED
        is_linear = self.model.is_linear(best, self.clean)
        if shared and not (self.pairing or has_more or is_linear):
            return [f"The two sides share code, and differ at the best fit. {self._advice}"]
        # Readings may be given noise too. Nobody takes them at random points, though.
        is_simulated = self._is_computed or self.subject.truth_reaches_data or self.noise.others
        if not is_simulated and has_scatter(joined(self.clean) - best.prediction):
            return [f"With no noise the data scatter, as readings do. {self._advice}"]
        starts = self.model.unknowns.other_starts(best.values, numbers_typed_for(self.subject))
        again = best if is_linear else self.model.best_fit(self.clean, starts)
        left = self.ruler.size(best.prediction).relative
        is_better = again is None or self.ruler.size(again.prediction).relative < _STUCK * left
        if is_better or (left > _WORST_FIT and not is_linear):
            return [f"The fit may be stuck, far from the best. {self._advice}"]
        is_unchecked = self.pairing is None or self.is_far_from_the_truth
        if is_unchecked and returns_typed_values(self.model, self.clean):
            return [UNFELT]
        self.vector, self.prediction = best.values, best.prediction
        self.notes.append("δ is what the best fit leaves, which is the least that it can be.")
        return []

    def _fall_back_on_its_curve(self, shared: set[str]) -> list[str]:
        """No values can be put into a fitted object, but it can be fitted again."""
        model = self.model
        is_fitted = model.follows_the_data and "shared-code" not in shared
        if not is_fitted or (curve := curve_that_misses(model, self.clean)) is None:
            return [unmoved_text(model.place)]
        self.prediction = curve
        self.notes.append("δ is what the same fit leaves of the noise-free data.")
        return []

    def _doubts_about_a_formula(self, mismatch: Mismatch) -> list[str]:
        """A formula for the data need not read the truth's array."""
        places = self.subject.places
        if self._is_computed:
            self.notes.append(
                "That the data come from a formula is inferred: the code reads no file, and holds "
                "no table."
            )
            return []
        is_near = "truth" in places and mismatch.relative < _NEAR_THE_MODEL
        if is_near and not may_be_measured(self.clean):
            self.notes.append(
                "That the data come from a formula for this truth is inferred: they are near the "
                "model, and neither rounded nor noisy."
            )
            return []
        return [
            f"The data {spelled(places['data'])} carry no added noise and are not computed from a "
            "named truth, so they may be measurements. Name the values that they are made from."
        ]

    def _doubts_about_the_solver(
        self, prediction: Array, shared: set[str], is_at_truth: bool
    ) -> list[str]:
        """Why a δ that looks real may only show that the roles are wrong."""
        model, clean, where = self.model, joined(self.clean), spelled(self.model.place)
        if not (model.responds or model.is_fixed):
            return []  # a fitted object, which has had its own controls
        data = self.subject.places["data"]
        # It may read the data themselves, as a recursion does its first value.
        reads_data = names_of(model.place["expression"]) & names_of(data["expression"])
        unnamed = set(model.fitted_inputs()) - model.unknowns.indices.keys() if reads_data else True
        if model.follows_the_data and unnamed:
            return [f"{where} reads fitted values that are not in the estimate. Name them all."]
        if self.is_regridded and "shared-operator" in shared:
            return [f"Both sides use one operator, and so one grid. {self._advice}"]
        if model.is_a_guess_at_edges and "shared-operator" in shared:
            return [f"Both sides use {where}, and may apply it in some other way. {ADVICE}"]
        is_field = self.vector.size >= SMALLEST_FIELD
        if (is_field or not self.pairing) and criteria.is_affine(prediction, clean):
            return [f"The data and {where} differ only in scale or offset, as other units would."]
        if self.pairing is None or self.is_far_from_the_truth:
            return []
        return doubts_about_recovery(
            model, self.pairing, self.clean, prediction, bool(shared), is_at_truth
        )
