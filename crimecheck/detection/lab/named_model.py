"""The solver's forward model, as a reviewer has named it, evaluated in the script's own process."""

import contextlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.types import Array
from crimecheck.detection.lab.later_lines import definition_of, steps_to
from crimecheck.detection.lab.likeness import joined
from crimecheck.detection.lab.pairing import Pairing, is_copy
from crimecheck.detection.lab.roles import RolesDoNotHold, parse_role, spelled
from crimecheck.detection.lab.subject import NUDGE, Subject
from crimecheck.detection.lab.unknowns import ModelInputs
from crimecheck.detection.scripts.reports import shortened
from crimecheck.tracing.criteria import spread
from crimecheck.tracing.lab.forms import ROW_BY_ROW
from crimecheck.tracing.lab.kernels import KERNEL_FORMS
from crimecheck.tracing.lab.messages import Log, Parts, Place
from crimecheck.tracing.lab.parts import split
from crimecheck.tracing.lab.predicting import AS_CALLED, AS_WRITTEN
from crimecheck.tracing.lab.sketches import altered, equal

_AS_GOOD = 2.0  # a form of call whose misfit is within this factor of the best may be the solver's
_FITS = 0.5  # of the data's spread: an output that is further from them may be a residual
_SAME_WEIGHTS = 0.05  # a residual's weights agree this well at the estimate and at the truth
ADVICE = "Write it as an expression in the estimate or the truth, such as `decay(t, *fit.x)`."


class NoSuchOutput(RolesDoNotHold):
    """The model can be read, but nothing that it gives has the size of the data."""


class BestFit(NamedTuple):
    """The model's nearest approach to some data. Without `values`, that is the solver's own."""

    prediction: Array
    values: Array | None = None
    converged: bool = False

    @property
    def has_many_terms(self) -> bool:
        """Over half as many as there are data. So many hold any data that are smooth enough."""
        return self.values is not None and 2 * self.values.size > self.prediction.size + 1


def orders_for(subject: Subject, model: Place, outputs: Parts) -> dict[str, Any]:
    """What every plan that evaluates this model says, for outputs that are shaped as these."""
    estimate, data = subject.places["estimate"], subject.places["data"]["expression"]
    steps = steps_to(model, estimate, subject.places.get("truth"))
    visits = subject.own["visits"]["estimate"]
    return {
        "expression": model["expression"],
        "steps": steps,
        "definition": "" if steps else definition_of(model, estimate),
        "shapes": {path.removeprefix(data): array.shape for path, array in outputs.items()},
        # How often a line in a solver's loop runs may depend on the data.
        "visit": visits if subject.response["visits"].get("estimate") == visits else 0,
    }


def prediction_in(log: Log, model: Place) -> dict[str, Any]:
    """What a run says of the model. Raises if it could not be read at all."""
    if "calls" not in log["prediction"]:
        unread = f"The model {spelled(model)} cannot be read."
        if "miss" in log["prediction"]:
            raise CrimecheckError(f"{unread} {log['prediction']['miss']}")
        raise RolesDoNotHold(f"{unread} {shortened(log['ending'] or '')}")
    return log["prediction"]


def unmoved_text(model: Place) -> str:
    return (
        f"The model {spelled(model)} does not change with the estimate. Name the fitted values "
        f"that it reads as the estimate, and not a curve that was drawn from them. {ADVICE}"
    )


def _applies_a_kernel(form: str) -> bool:
    return any(f"`{known}`" in form for known in KERNEL_FORMS)


class NamedModel:
    """Building one finds how to call the model, from the script's own `data` and estimate.

    `at_truth` is None where the truth cannot be put into it. A model may give the residual in
    place of the prediction: then its `weights` on the data are measured, and taken off.
    """

    def __init__(
        self,
        subject: Subject,
        pairing: Pairing | None,
        text: str,
        data: Parts,
        clean: Parts | None = None,
    ) -> None:
        self.subject, self.data = subject, data
        self.place = parse_role("model", text, subject.lab.job)
        if subject.stacked:
            raise NoSuchOutput(
                f"The data arrive step by step, so no one call of {spelled(self.place)} gives them."
            )
        self.unknowns = ModelInputs(subject, pairing)
        self.orders = orders_for(subject, self.place, data) | self.unknowns.orders()
        self.form, self.weights = "", None
        self.noise_off: dict[str, str] = {}  # the draws of a run on other data than the script's
        estimate, truth = self.unknowns.estimate, self.unknowns.truth
        self.vectors = [estimate, truth, self.unknowns.changed_in_part(), altered(truth, NUDGE)]
        self.seen = prediction_in(self._run(self.vectors, lookalikes=truth.size), self.place)
        self.form = self._best_form(joined(data), joined(clean or data))
        outputs = [self._as_prediction(output, data) for output in self.seen["forms"][self.form]]
        self.at_estimate, at_truth, changed, moved = outputs
        self.change = changed - at_truth  # from a change in a part of the unknowns
        self.responds = any(
            (output != at_truth).any() for output in (self.at_estimate, changed, moved)
        )
        self.at_truth = at_truth if pairing and self.responds else None
        # A value that heeds neither the unknowns nor the data is the model at the truth already.
        is_value = self.form.startswith(AS_WRITTEN) and not self.responds
        self.is_fixed = is_value and not self.follows_the_data
        if self.is_fixed:
            self.at_truth = at_truth

    @property
    def points(self) -> Array | None:
        """At which it predicts the data, a row for each; if it is given just one such array."""
        found: Array | None = self.seen["points"][self.form]
        is_data = found is not None and any(is_copy(found, part) for part in self.data.values())
        return None if is_data else found

    @cached_property
    def _on_other_data(self) -> dict[str, Any]:
        other = split(altered(joined(self.data), NUDGE), self.data)
        return prediction_in(self._run([self.unknowns.truth], data=other), self.place)

    @property
    def follows_the_data(self) -> bool:
        """Whether the model, at the same unknowns, is another when the script gets other data."""
        if self.weights is not None:
            return False
        found = self._on_other_data["forms"].get(self.form)
        return not (found and equal(found[0], self.seen["forms"][self.form][1]))

    def fitted_inputs(self) -> list[str]:
        """Expressions for the small arrays within the model's reach that the solver sets."""
        other = self._on_other_data["inputs"]
        return [
            path
            for path, array in self.seen["inputs"].items()
            if not np.array_equal(array, other.get(path, array), equal_nan=True)
            and not any(is_copy(array, data) for data in self.data.values())
        ]

    def is_linear(self, best: BestFit, data: Parts) -> bool:
        """In its unknowns, about a best fit to these data. Then it has no other minimum."""
        assert best.values is not None
        step = altered(np.abs(best.values) + np.abs(best.values).mean(), 1.0)
        with contextlib.suppress(RolesDoNotHold):
            above, below = self.at([best.values + step, best.values - step], data)
            return equal((above + below) / 2, best.prediction)
        return False

    def is_built_from(self, truth: Parts) -> bool:
        """Whether this other truth changes the model itself, as it does a matrix of past states."""
        found = self._run([self.unknowns.estimate], truth=truth)["prediction"].get("forms", {})
        own = self.seen["forms"][self.form][0]
        return self.responds and self.form in found and not equal(found[self.form][0], own)

    def require_response(self) -> None:
        if not self.responds:
            raise RolesDoNotHold(unmoved_text(self.place))

    @property
    def is_a_guess_at_edges(self) -> bool:
        """Whether only a kernel was named, and not how the solver applies it."""
        return _applies_a_kernel(self.form)

    def _best_form(self, data: Array, clean: Array) -> str:
        """The form of call that fits the data at the script's estimate, if any does."""
        forms = {f: found for f, found in self.seen["forms"].items() if np.isfinite(found[0]).all()}
        misfits = {form: np.linalg.norm(found[0] - data) for form, found in forms.items()}
        if min(misfits.values(), default=np.inf) > _FITS * spread(data):
            # The solver may have failed, or the model give the residual.
            exact = [form for form, found in self.seen["forms"].items() if equal(found[1], clean)]
            if form := exact[0] if exact else forms and self._residual_among(forms):
                return str(form)
        if not forms:
            shapes = dict.fromkeys(
                " × ".join(map(str, shape)) or "1" for shape in self.seen["gave"]
            )
            gave = f" It gave {' or '.join(list(shapes)[:3])}." if shapes else ""
            gave += " Of a cost, name the prediction within it: `curve@LINE`." * ("1" in shapes)
            raise NoSuchOutput(
                f"The model {spelled(self.place)} could not be made to give the {data.size} finite "
                f"numbers of the data.{gave} {ADVICE}"
            )
        # What is written, or was seen, needs only to fit. A guess must fit best.
        near = max(_AS_GOOD * min(misfits.values()), _FITS * spread(data))
        close = [form for form in forms if misfits[form] <= near]
        # A column of a matrix may be near the data too, as the last value of a recursion is.
        if moving := [form for form in close if (forms[form][2] != forms[form][1]).any()]:
            close = [form for form in close if form in moving or form == AS_WRITTEN]
        known = [form for form in close if form.startswith((AS_CALLED, AS_WRITTEN))]
        if known:
            return str(min(known, key=misfits.__getitem__))
        good = [
            form for form in close if misfits[form] <= _AS_GOOD * min(misfits[f] for f in close)
        ]
        if all(map(_applies_a_kernel, good)):
            # The data cannot tell these conventions apart, so the one with the least δ is taken.
            near_ones = (f for f in filter(_applies_a_kernel, forms) if misfits[f] <= near)
            return str(min(near_ones, key=lambda form: np.linalg.norm(forms[form][1] - clean)))
        good = [form for form in good if ROW_BY_ROW not in form] or good  # a last resort
        for other in good[1:]:
            if not equal(forms[other][1], forms[good[0]][1]):
                raise RolesDoNotHold(
                    f"The model {spelled(self.place)} fits the data both {good[0]} and {other}, "
                    f"which differ. {ADVICE}"
                )
        return str(good[0])

    def _residual_among(self, forms: dict[str, list[Array]]) -> str:
        """The form whose outputs move point by point with the data, if there is one."""
        data = joined(self.data)
        # Its sign alternates, which a curve that is only fitted to the data cannot follow.
        dose = NUDGE * spread(data) / np.sqrt(data.size) * (-1.0) ** np.arange(data.size)
        log = self._run(self.vectors[:2], data=split(data + dose, self.data))
        for form, outputs in log["prediction"].get("forms", {}).items():
            if form in forms:
                first, second = (
                    (old - new) / dose for old, new in zip(forms[form][:2], outputs, strict=True)
                )
                is_one_sign = np.all((second * np.conj(second[0])).real > 0)
                if is_one_sign and np.all(np.abs(first - second) < _SAME_WEIGHTS * np.abs(second)):
                    self.weights = second
                    return str(form)
        return ""

    def _as_prediction(self, output: Array, data: Parts) -> Array:
        """`data` are those of the run that gave the output."""
        return output if self.weights is None else joined(data) + output / self.weights

    def at(self, vectors: list[Array], data: Parts | None = None) -> list[Array]:
        """The model at these values of the unknowns: on the script's data, or quietly on these."""
        log = self._run(vectors, data=data, draws=self.noise_off if data else {})
        forms = prediction_in(log, self.place)["forms"]
        if self.form not in forms:
            raise RolesDoNotHold(f"The model {spelled(self.place)} failed at these values.")
        return [self._as_prediction(output, data or self.data) for output in forms[self.form]]

    def predict(self, truth: Array) -> Array:
        """The model at these parameters, in the order of the truth, as one vector."""
        return self.at([self.unknowns.holding(truth)])[0]

    def best_fit(self, data: Parts, starts: Sequence[Array] = ()) -> BestFit | None:
        """A few unknowns are fitted here. Of others, the script's own fit to these data is read."""
        unknowns, wanted = self.unknowns, joined(data)
        # A residual is fitted to zero.
        fit = wanted * (self.weights is None) if self.responds and unknowns.are_few else None
        starts = list(starts) or self.vectors[: 1 if unknowns.pairing is None else 2]
        seen = self._run(starts, fit, data=data, draws=self.noise_off)["prediction"]
        found = [
            BestFit(wanted + left / (1 if self.weights is None else self.weights), values, done)
            for values, left, done in seen.get("fits", [])
        ]
        if not self.is_fixed and self.weights is None and not found:
            found = [BestFit(output) for output in seen.get("as_it_stands", {}).values()]
        return min(found, key=lambda fit: np.linalg.norm(fit.prediction - wanted), default=None)

    def with_draws(
        self, vector: Array, draws: dict[str, str], seed: int = 1
    ) -> tuple[Array, Array] | None:
        """The data, and the model at this vector, when the script's random draws are changed."""
        log = self._run([vector], truth=self.unknowns.own_truth, draws=draws, seed=seed)
        parts, outputs = self.subject.read(log, "data"), log["prediction"].get("forms", {})
        data = {path: parts[path] for path in self.data if path in parts}
        if self.form not in outputs or data.keys() != self.data.keys():
            return None
        return joined(data), self._as_prediction(outputs[self.form][0], data)

    def _run(self, vectors: list[Array], fit: Any = None, lookalikes: int = 0, **more: Any) -> Log:
        """One run, in which the model is evaluated at each of these vectors."""
        orders = self.orders | {"vectors": vectors, "lookalikes": lookalikes}
        orders |= {"form": self.form} if self.form else {}
        orders |= {"fit": fit} if fit is not None else {}
        roles = self.subject.places | {"model": self.place}
        return self.subject.run(roles=roles, predict=orders, stop_after={}, **more)
