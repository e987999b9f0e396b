"""The solver's forward model, as a reviewer has named it, evaluated in the script's own process."""

from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.types import Array
from crimecheck.detection.lab.likeness import joined
from crimecheck.detection.lab.pairing import Pairing
from crimecheck.detection.lab.roles import parse_role, spelled
from crimecheck.detection.lab.subject import RolesDoNotHold, Subject
from crimecheck.detection.scripts.reports import shortened
from crimecheck.tracing.criteria import EXACT, spread
from crimecheck.tracing.lab.messages import Log, Parts
from crimecheck.tracing.lab.predicting import AS_CALLED

_AS_GOOD = 2.0  # a form of call whose misfit is within this factor of the best may be the solver's
_ADVICE = "Write it as an expression in the estimate or the truth, such as `decay(t, *fit.x)`."


class NamedModel:
    """Building one finds how to call the model, from the script's own `data` and estimate."""

    def __init__(self, subject: Subject, pairing: Pairing, text: str, data: Parts) -> None:
        self.subject, self.pairing, self.size = subject, pairing, joined(data).size
        self.place = parse_role("model", text, subject.lab.job)
        self.form = ""
        if subject.stacked:
            raise RolesDoNotHold(
                f"The data arrive step by step, so no one call of {spelled(self.place)} gives them."
            )
        estimate = pairing.point(subject.read(subject.own, "estimate"))
        self.seen = self._checked(self._run([estimate, joined(pairing.truth)]))
        self.form = self._best_form(joined(data))
        self.at_estimate, self.at_truth = map(np.ravel, self.seen["forms"][self.form])

    def _best_form(self, data: Array) -> str:
        """The form of call that fits the data at the script's estimate. The truth has no say."""
        forms = {f: both for f, both in self.seen["forms"].items() if np.isfinite(both).all()}
        if not forms:
            raise RolesDoNotHold(
                f"The model {spelled(self.place)} could not be made to give the {self.size} finite "
                f"numbers of the data. {_ADVICE}"
            )
        misfits = {form: np.linalg.norm(both[0].ravel() - data) for form, both in forms.items()}
        good = [form for form in forms if misfits[form] <= _AS_GOOD * min(misfits.values())]
        if AS_CALLED in good:
            return AS_CALLED
        first = forms[good[0]][1].ravel()
        for other in good[1:]:
            if np.linalg.norm(forms[other][1].ravel() - first) > EXACT * spread(first):
                raise RolesDoNotHold(
                    f"The model {spelled(self.place)} fits the data both as {good[0]} and as "
                    f"{other}, which differ. {_ADVICE}"
                )
        return str(good[0])

    def predict(self, vector: Array) -> Array:
        """The model at these parameters, in the order of the truth, as one vector."""
        forms = self._checked(self._run([vector]))["forms"]
        if self.form not in forms:
            raise RolesDoNotHold(f"The model {spelled(self.place)} failed at these values.")
        return np.ravel(forms[self.form][0])

    def with_draws(self, draws: dict[str, str]) -> tuple[Parts, Array]:
        """The data, and the model at the truth, when the script's random draws are changed."""
        truth = self.pairing.truth
        log = self._run([joined(truth)], truth=truth, draws=draws, seed=1)
        predictions = log["prediction"].get("forms", {}).get(self.form, [np.empty(0)])
        return self.subject.read(log, "data"), np.ravel(predictions[0])

    def _run(self, vectors: list[Array], **more: Any) -> Log:
        """One run, in which the model is evaluated at each of these vectors."""
        subject, pairing = self.subject, self.pairing
        own = subject.read(subject.own, "estimate")
        settings = [
            {
                "vector": vector,
                "parts": {
                    "truth": pairing.as_truth(vector),
                    "estimate": pairing.as_estimate(vector, own),
                },
            }
            for vector in vectors
        ]
        paths = pairing.paths if pairing.draws is None else tuple(pairing.truth)
        orders = {"expression": self.place["expression"], "size": self.size, "settings": settings}
        orders |= {"argument": ", ".join(paths)} | ({"form": self.form} if self.form else {})
        roles = dict(subject.places)
        if self.place["line"]:
            roles["model"] = self.place
            orders |= {"role": "model", "visit": 1}
        else:
            orders |= {"role": "estimate", "visit": subject.own["visits"]["estimate"]}
        return subject.run(roles=roles, predict=orders, stop_after={}, **more)

    def _checked(self, log: Log) -> dict[str, Any]:
        if "forms" not in log["prediction"]:
            problem = log["prediction"].get("miss") or shortened(log["ending"] or "")
            raise CrimecheckError(
                f"The model {spelled(self.place)} cannot be read. "
                + (problem or "No statement on that line ran.")
            )
        return log["prediction"]
